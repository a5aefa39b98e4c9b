"""Print the benchmarks as Markdown tables. Run: python -m benchmarks [SUITE...]"""

import sys
import warnings
from importlib import import_module

from geoclust import GeoclustWarning
from geoclust.pipeline.precompile import compile_all_kernels

SUITES = ("end_to_end", "speed", "interfaces", "quality", "districts", "rasters")


def format_cell(value):
    if not isinstance(value, float):
        return str(value)
    if value >= 100:
        return f"{value:,.0f}"
    if value >= 10:
        return f"{value:.1f}"
    if value >= 0.1:
        return f"{value:.2f}"
    return f"{value:.2g}" if value >= 0.005 else "0"


def main():
    warnings.simplefilter("ignore", GeoclustWarning)
    compile_all_kernels()
    for suite in sys.argv[1:] or SUITES:
        for title, table in import_module(f"benchmarks.{suite}").run():
            rows = [
                [table.index.name or "", *table.columns],
                ["---"] * (table.shape[1] + 1),
                *table.itertuples(),
            ]
            lines = ("| " + " | ".join(map(format_cell, row)) + " |" for row in rows)
            print(f"### {title}\n", *lines, "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
