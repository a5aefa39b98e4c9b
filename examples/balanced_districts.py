"""Districts of about equal workload, and their rebalancing after the workload changes."""

from pathlib import Path

import geopandas as gpd

import geoclust

basins = gpd.read_file(Path(__file__).parents[1] / "data" / "jacksboro.gpkg")
basins["workload"] = basins["area_km2"]
options = {"method": "districts", "size": "workload"}

initial = geoclust.regionalize(basins, k=6, balance="5%", **options)
print(initial)

# One district's workload grows by 20%. Restore the balance with the fewest moved units.
basins["district"] = initial.labels
basins.loc[basins["district"] == 1, "workload"] *= 1.2
revised = geoclust.regionalize(basins, start="district", balance="5%", **options)
print(geoclust.score(basins, regions=revised.labels, against="district"))

max_p = geoclust.regionalize(basins, k="max", min_size=60, **options)
print(f"{max_p.k} districts have at least 60 each; the least is {max_p.regions['size'].min():.1f}")
