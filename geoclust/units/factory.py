"""Choosing the `Units` subclass for a frame, and the subclass for tables without geometry."""

from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.units.base import DissolvedRegions, Units
from geoclust.units.vector import PointUnits, PolygonUnits


def build_units(frame: pd.DataFrame, mask: shapely.Geometry | None = None) -> Units:
    """Return point or polygon units if `frame` has an active geometry, and else table units."""
    if isinstance(frame, gpd.GeoDataFrame) and frame.active_geometry_name in frame:
        geometries = frame.geometry.reset_index(drop=True)
        is_point_layer = shapely.get_type_id(geometries.to_numpy()).max(initial=-1) == 0
        return PointUnits(geometries, mask) if is_point_layer else PolygonUnits(geometries, mask)
    return NonSpatialUnits(len(frame))


def has_same_bounding_boxes(first: Units, second: Units) -> bool:
    """Return whether both have geometry, with equal bounding boxes in the same order."""
    if not (first.has_geometry and second.has_geometry):
        return False
    return np.array_equal(first.bounding_boxes, second.bounding_boxes, equal_nan=True)


class NonSpatialUnits(Units):
    """The rows of a table without geometry."""

    has_geometry = False
    is_polygonal = False

    def __init__(self, n_units: int) -> None:
        self.n_units = n_units

    @property
    def eligible_mask(self) -> np.ndarray:
        return np.ones(self.n_units, bool)

    def select_units(self, keep_mask: np.ndarray) -> Self:
        return type(self)(int(keep_mask.sum()))

    def build_adjacency(self, rule: str, tolerance: float) -> Adjacency:
        raise GeoclustError("adjacency_needs_geometry")

    @property
    def areas(self) -> np.ndarray:
        return np.zeros(self.n_units)

    @property
    def bounding_boxes(self) -> np.ndarray:
        return np.full((self.n_units, 4), np.nan)

    def compute_centroids(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return shapely.get_coordinates(self.geometries.iloc[rows])

    def dissolve_regions(
        self, members: list[np.ndarray], contiguity: Adjacency | None, tolerance: float
    ) -> DissolvedRegions:
        return DissolvedRegions(NonSpatialUnits(len(members)))

    @property
    def geometries(self) -> gpd.GeoSeries:
        raise GeoclustError("geometry_required")
