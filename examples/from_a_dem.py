"""Landscape units from a DEM's elevation and slope. Writes to ./example-output."""

from pathlib import Path

import numpy as np
import rasterio

import geoclust

output_directory = Path("example-output")
output_directory.mkdir(exist_ok=True)
dem = Path(__file__).parents[1] / "data" / "jacksboro_dem.tif"

# Any GIS can make a slope raster. The sample's cells are about 93 m high and 75 m wide.
with rasterio.open(dem) as file:
    profile, elevation = file.profile, file.read(1).astype("float32")
with rasterio.open(output_directory / "slope.tif", "w", **profile | {"dtype": "float32"}) as file:
    file.write(np.degrees(np.arctan(np.hypot(*np.gradient(elevation, 93, 75)))), 1)

# Use the cells as units, resampled to 370 m to average out individual hillslopes.
slope = {"slope": output_directory / "slope.tif"}
cells = geoclust.regionalize(dem, ["elev", "slope"], 5, "kmeans", raster=slope, cell_size=370)
print(cells)
cells.to_geotiff(output_directory / "landscapes.tif", overwrite=True)
cells.to_map(output_directory / "landscapes.html", title="Landscapes", overwrite=True)
