"""Group polygons into regions that are alike, hold together on the map and can be explained.

Start with `regionalize`. The examples in these docstrings run in a clone of the project, which
has the sample data.
"""

from importlib import import_module

from geoclust.errors import GeoclustError, GeoclustWarning
from geoclust.options.methods import METHODS
from geoclust.version import __version__ as __version__

# Imported lazily, so that `geoclust --help` does not wait for libpysal. Editors and type
# checkers read __init__.pyi, which is generated from these names.
_MODULE_BY_NAME = {
    "regionalize": "pipeline.regionalize",
    "neighbors": "pipeline.inspection",
    "compare": "pipeline.compare",
    "score": "pipeline.score",
    "recover_cliques": "evaluation.cliques",
    "apply": "pipeline.apply",
    "inspect": "pipeline.inspection",
    "load": "pipeline.result",
    "Result": "pipeline.result",
    "Comparison": "pipeline.compare",
    "Inspection": "pipeline.inspection",
    "plot_dendrogram": "pipeline.plots",
    "plot_som": "pipeline.plots",
    **{method.estimator: method.module for method in METHODS.values()},
}
__all__ = ["GeoclustError", "GeoclustWarning", *_MODULE_BY_NAME]


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'geoclust' has no attribute {name!r}")
    return getattr(import_module(f"geoclust.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
