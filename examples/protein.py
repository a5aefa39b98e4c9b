"""DIVCLUS-T on a non-spatial table: European diets in 1973. Writes to ./example-output."""

from pathlib import Path

import pandas as pd

import geoclust

output_directory = Path("example-output")
output_directory.mkdir(exist_ok=True)
diets = pd.read_csv(Path(__file__).parents[1] / "data" / "protein.csv", index_col="Country")

model = geoclust.DivclusT(6).fit(diets)
print(model.tree_)
for label, rule in enumerate(model.rules_):
    print(f"{rule}: {', '.join(diets.index[model.labels_ == label])}")

print("The average diet meets:", model.rules_[model.predict(diets.mean().to_frame().T)[0]])
geoclust.plot_dendrogram(model).savefig(output_directory / "protein.png")
