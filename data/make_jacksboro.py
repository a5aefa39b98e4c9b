"""Derives the sample's DEM and sub-basins from matplotlib's sample elevation tile.

Needs pyflwdir and rasterio. Run: python make_jacksboro.py OUT.gpkg DEM.tif
"""

import sys
from collections import defaultdict

import geopandas as gpd
import numpy as np
import pandas as pd
import pyflwdir
import rasterio.features
import rasterio.transform
import shapely
from matplotlib.cbook import get_sample_data

WANTED_BASINS = 140
STREAM_KM2 = 0.5  # what a cell must drain to count as a stream, for the height above streams
STEEP_DEGREES = 15


def link_ends(flow, drained_km2, threshold):
    """The last cell of each stream link: the one above a confluence, or an outlet."""
    stream = np.flatnonzero(drained_km2 >= threshold)
    below = flow.idxs_ds[stream]
    inflows = np.bincount(below[below != stream], minlength=drained_km2.size)
    return stream[(below == stream) | (inflows[below] > 1)]


def terrain(basins, elevation, height_above_stream, cell_metres):
    slope = np.degrees(np.arctan(np.hypot(*np.gradient(elevation, *cell_metres))))
    layers = {
        "z": elevation,
        "slope": slope,
        "steep": slope > STEEP_DEGREES,
        "hand": height_above_stream,
    }
    inside = basins > 0  # the rest drains off the tile with no stream
    cells = pd.DataFrame({name: grid[inside] for name, grid in layers.items()}).groupby(
        basins[inside]
    )
    low, mean, high = (cells["z"].agg(name).astype(float) for name in ("min", "mean", "max"))
    columns = {
        "area_km2": cells.size() * np.prod(cell_metres) / 1e6,
        "elev_mean": mean,
        "elev_min": low,
        "elev_max": high,
        "relief": high - low,
        "slope_deg": cells["slope"].mean(),
        "steep_pct": 100 * cells["steep"].mean(),
        "hand_mean": cells["hand"].mean(),
        "hypso_int": (mean - low) / (high - low),
    }
    return pd.DataFrame(columns).astype(float)


def outlines(basins, placement):
    """Traced in cell coordinates with a vertex at each corner, so neighbours match exactly."""
    parts = defaultdict(list)
    for outline, basin in rasterio.features.shapes(basins, mask=basins > 0):
        parts[int(basin)].append(shapely.geometry.shape(outline))
    traced = shapely.segmentize([shapely.MultiPolygon(parts[basin]) for basin in sorted(parts)], 1)
    size, corner = (placement.a, placement.e), (placement.c, placement.f)
    return shapely.transform(traced, lambda cells: cells.round() * size + corner)


def write_dem(path, elevation, placement):
    height, width = elevation.shape
    layout = {"height": height, "width": width, "count": 1, "crs": 4326, "transform": placement}
    with rasterio.open(path, "w", dtype="int16", compress="deflate", predictor=2, **layout) as file:
        file.write(elevation.astype("int16"), 1)
        file.set_band_description(1, "elev")


def main(path, dem_path):
    tile = get_sample_data("jacksboro_fault_dem.npz")
    elevation = tile["elevation"].astype("float32")
    # The file calls its northern edge ymin.
    west, north, south, dx, dy = (float(tile[key]) for key in ("xmin", "ymin", "ymax", "dx", "dy"))
    placement = rasterio.transform.from_origin(west, north, dx, dy)
    write_dem(dem_path, elevation, placement)
    cell_metres = dy * 111_000, dx * 111_320 * np.cos(np.radians((north + south) / 2))

    flow = pyflwdir.from_dem(elevation, transform=placement, latlon=True, outlets="edge")
    drained = flow.upstream_area("km2")
    candidates = (link_ends(flow, drained, threshold) for threshold in np.arange(2, 6, 0.05))
    ends = min(candidates, key=lambda cells: abs(len(cells) - WANTED_BASINS))
    basins = flow.basins(idxs=ends).astype("int32")

    table = terrain(basins, elevation, flow.hand(drained >= STREAM_KM2, elevation), cell_metres)
    below = flow.idxs_ds[ends]
    table.insert(0, "next_down", np.where(below == ends, 0, basins.flat[below]))
    table = table.assign(up_area_km2=drained.flat[ends]).round(3).reset_index(names="id")
    gpd.GeoDataFrame(table, geometry=outlines(basins, placement), crs=4326).to_file(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
