"""Three methods on one map: homogeneity, contiguity and rules. Writes to ./example-output."""

from pathlib import Path

from matplotlib.figure import Figure

import geoclust

output_directory = Path("example-output")
output_directory.mkdir(exist_ok=True)
basins = Path(__file__).parents[1] / "data" / "jacksboro.gpkg"
column_labels = {"elev_mean": "elevation", "slope_deg": "slope", "hypso_int": "hypsometry"}

figure = Figure((9.5, 10), layout="compressed")
for ax, method in zip(figure.subplots(3), ["cdivclust", "ruletree", "kmeans"], strict=True):
    result = geoclust.regionalize(basins, list(column_labels), 5, method)
    explained, n_components = result.scores["explained"], result.scores["pieces"]
    title = f"{method}: {explained:.0%} explained, {n_components} pieces"
    result.plot(ax, title=title, labels=column_labels)
    print(result, end="\n\n")
figure.savefig(output_directory / "three_methods.png", dpi=90, bbox_inches="tight")
