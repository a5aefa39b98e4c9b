"""Ahead-of-time compilation of the Numba kernels."""

import geopandas as gpd
import numpy as np
import shapely

from geoclust import progress
from geoclust.errors import collect_warnings
from geoclust.options.methods import METHODS
from geoclust.pipeline.regionalize import regionalize


def compile_all_kernels() -> None:
    """Fill Numba's cache by running every method on a synthetic 6 x 6 grid."""
    y, x = np.divmod(np.arange(36), 6)
    columns = {
        "id": np.arange(1, 37),
        "next": np.arange(36),
        "x": x % 4,
        "row": y,
        "kind": np.where(y % 3, "a", "b"),
    }
    frame = gpd.GeoDataFrame(columns, geometry=shapely.box(x, y, x + 1, y + 1))
    options = {"id": "id", "downstream": "next", "contiguous": True, "stability": 2}
    with (
        progress.configure_reporting(True),
        progress.track_step("Compiling", len(METHODS)) as advance,
    ):
        for method in METHODS.values():
            with collect_warnings(quiet=True):
                if method.has_features:
                    regionalize(frame, "x,kind", 3, method.name, progress=False, **options)
                else:
                    regionalize(frame, None, 3, method.name, progress=False, together="row")
            advance()
        with collect_warnings(quiet=True):
            for method_name in ("hierarchical", "skater"):
                distances = np.abs(y[:, None] - y) + np.abs(x[:, None] - x)
                regionalize(
                    frame,
                    None,
                    3,
                    method_name,
                    together="row",
                    dissimilarity=distances,
                    progress=False,
                )
