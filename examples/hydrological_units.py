"""Management units for a river basin. Writes to ./example-output."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

import geoclust

output_directory = Path("example-output")
output_directory.mkdir(exist_ok=True)
basins = gpd.read_file(Path(__file__).parents[1] / "data" / "jacksboro.gpkg")
terrain = ["elev_mean", "relief", "slope_deg", "hand_mean", "hypso_int"]
network_options = {"id": "id", "downstream": "next_down"}

# Classify the landscape types. The rules have thresholds in meters and degrees.
landscapes = geoclust.regionalize(basins, terrain, k=5, **network_options)
print(landscapes, landscapes.tree, sep="\n\n")

# Management units must follow the rivers and stay on one side of the main divide. The sample has
# no such column, so each sub-basin gets the side on which its river leaves the tile.
river_ids = geoclust.neighbors(basins, "flow", **network_options).component_labels
outlet_north = (
    basins.bounds["maxy"].where(basins["next_down"] == 0).groupby(river_ids).transform("max")
)
basins["side"] = np.where(outlet_north > basins.total_bounds[[1, 3]].mean(), "north", "south")

# Choose k by a validation column that is not clustered. Like gauge data, it has missing values.
basins["surveyed_steep_pct"] = basins["steep_pct"].where(basins["id"] % 3 == 0)

options = {"graph": "flow", "islands": "link", "within": "side", "describe": "surveyed_steep_pct"}
comparison = geoclust.compare(basins, terrain, "3:9", "kmeans", **options, **network_options)
scores = comparison.table.set_index("k")
k = scores["predicted_surveyed_steep_pct"].idxmax()
print(scores[["explained", "predicted_surveyed_steep_pct"]].round(2))
print(f"The survey favours k = {k}.")

result = geoclust.regionalize(
    basins, terrain, k, "kmeans", stability=30, **options, **network_options
)
summary_columns = ["region", "area_km2", "n_outlets", "drainage", "upstream_area_km2", "stability"]
print(
    result.regions[[*summary_columns, "mean_relief", "area_mean_relief"]]
    .round(2)
    .to_string(index=False)
)
result.to_geopackage(output_directory / "management_units.gpkg", overwrite=True)
result.to_map(output_directory / "management_units.html", title="Management units", overwrite=True)
result.to_table(output_directory / "management_units.xlsx", overwrite=True)

# Assign three unsurveyed sites to regions: by location, and by similarity of terrain.
sites = pd.DataFrame({"lon": [-84.35, -84.25, -84.12], "lat": [36.68, 36.55, 36.50]})
by_location = geoclust.apply(result, sites, by="place", x="lon", y="lat")
site_terrain = [[640, 420, 16, 105, 0.42], [560, 480, 15, 110, 0.40], [1900, 900, 30, 300, 0.5]]
by_similarity = geoclust.apply(result, pd.DataFrame(site_terrain, columns=terrain), by="likeness")
print(
    sites.assign(
        lies_in=by_location.labels,
        is_like=by_similarity.labels,
        unlike=by_similarity.units["unlike"],
    )
)

# Score a manual edit that moves the sub-basin with the lowest confidence to region 1.
basins["agreed"] = result.labels
basins.loc[result.units["confidence"][result.labels > 1].idxmin(), "agreed"] = 1
edited = geoclust.score(basins, terrain, regions="agreed", **network_options)
print(f"Explained: {result.scores['explained']:.2%} before, {edited.scores['explained']:.2%} after")
