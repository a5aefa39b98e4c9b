"""The interface that polygons, points, cells and table rows share."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj

from geoclust import progress
from geoclust.graphs import Adjacency
from geoclust.units import measurement, proximity
from geoclust.units.geodesy import is_georeferenced
from geoclust.units.parts import PartCounts
from geoclust.units.projection import MapProjection

EDGE_LENGTH_SAMPLE_SIZE = 1_000  # the number of units that `estimate_neighbor_distance_km` samples


class Centroids(NamedTuple):
    xy: np.ndarray  # in meters
    projection: MapProjection | None  # to project other units to the same plane


class DissolvedRegions(NamedTuple):
    """Regions as units, one for each region, with their part counts and compactness."""

    units: "Units"
    parts: PartCounts | None = None  # None unless the original units are polygonal
    compactness: np.ndarray | None = None


class Units(ABC):
    """Polygons, points, cells or table rows, in the order of their table.

    An operation that a subclass does not support raises `GeoclustError`. Optional steps check
    `has_geometry` or `is_polygonal` first.
    """

    has_geometry: bool  # whether `geometries` is available
    default_graph = "queen"
    has_noise_components = False  # whether small components are noise instead of islands
    may_have_slivers = False  # whether slivers can separate units that should touch
    crs: pyproj.CRS | None = None

    def validate_coordinates(self, unit_names: pd.Index) -> None:  # noqa: B027
        """Raise an error with the `names` of units with non-finite or out-of-range vertices."""

    @property
    @abstractmethod
    def is_polygonal(self) -> bool:
        """Whether queen and rook contiguity are defined."""

    @property
    @abstractmethod
    def eligible_mask(self) -> np.ndarray:
        """False for the units that have an empty geometry or lie outside the mask polygon."""

    @abstractmethod
    def select_units(self, keep_mask: np.ndarray) -> Self:
        """Return the units where `keep_mask` is true."""

    @abstractmethod
    def build_adjacency(self, rule: str, tolerance: float) -> Adjacency:
        """Return the graph for "queen", "rook", "delaunay" or "knn:N". Units must be eligible."""

    def _build_centroid_adjacency(self, rule: str) -> Adjacency:
        xy = self.compute_centroids()
        with progress.track_step(progress.Phase.GRAPH):
            if rule == "delaunay":
                projection = MapProjection.choose_conformal(xy, self.crs)
                return proximity.build_delaunay_adjacency(projection.project_points(xy))
            n_neighbors = int(rule.removeprefix("knn:"))
            coordinates = measurement.to_cartesian_meters(xy, self.crs)
            return proximity.build_knn_adjacency(coordinates, n_neighbors)

    @property
    @abstractmethod
    def areas(self) -> np.ndarray:
        """In km², or in squared map units without a CRS; 0 for a unit that is not polygonal."""

    @property
    def is_georeferenced(self) -> bool:
        """Whether the CRS is geographic or projected, on the Earth or another body."""
        return is_georeferenced(self.crs)

    @property
    def length_unit(self) -> str:
        return measurement.get_length_unit(self.crs)

    @property
    @abstractmethod
    def bounding_boxes(self) -> np.ndarray:
        """Each unit's west, south, east and north, in the layer's CRS."""

    def compute_boundary_candidate_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the units that may be the nearest of their label to another label."""
        return np.ones(len(labels), bool)

    @abstractmethod
    def compute_centroids(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the x and y of the centroids of `rows`, in the layer's CRS."""

    def compute_representative_points(self, rows: np.ndarray) -> np.ndarray:
        """Return the x and y of a point inside each unit of `rows`, in the layer's CRS."""
        return self.compute_centroids(rows)

    def project_centroids(self, projection: MapProjection | None = None) -> Centroids | None:
        """Return the centroids in `projection` or one chosen for them; None without geometry."""
        if not self.has_geometry:
            return None
        points = gpd.GeoSeries.from_xy(*self.compute_centroids().T, crs=self.crs)
        projection = projection or MapProjection.choose_native_or_equal_area(points)
        if self.is_georeferenced and is_georeferenced(projection.crs):
            points = points.to_crs(projection.crs)
        return Centroids(projection.project_points(points.get_coordinates().to_numpy()), projection)

    def estimate_neighbor_distance_km(self, adjacency: Adjacency) -> float | None:
        """Return the median over sampled units of the RMS centroid distance to their neighbors.

        Returns None if the units are not georeferenced, or there is no edge, or the median is 0.
        """
        if not self.is_georeferenced or not adjacency.nnz:
            return None
        # Sampling by a hash of the coordinates makes the estimate independent of the row order.
        hashes = np.sin(1e3 * self.bounding_boxes @ [1, 2, 3, 5]) * 1e3 % 1
        is_sampled = hashes < EDGE_LENGTH_SAMPLE_SIZE / len(hashes)
        sample_rows = np.flatnonzero(is_sampled & (np.diff(adjacency.indptr) > 0))
        sources, targets = adjacency[sample_rows].tocoo().coords
        if not len(sources):
            return None
        centroids = self.compute_centroids(np.r_[sample_rows[sources], targets])
        endpoints = measurement.to_cartesian_meters(centroids, self.crs)
        squared_lengths = (np.subtract(*np.split(endpoints, 2)) ** 2).sum(axis=1)
        mean_squares = np.bincount(sources, squared_lengths) / np.bincount(sources)
        return float(np.sqrt(np.median(mean_squares))) / 1e3 or None

    @abstractmethod
    def dissolve_regions(
        self, members: list[np.ndarray], contiguity: Adjacency | None, tolerance: float
    ) -> DissolvedRegions:
        """Return one unit for each array of rows in `members`.

        `contiguity`, the graph of the units that touch within `tolerance`, only saves time.
        """

    @property
    @abstractmethod
    def geometries(self) -> gpd.GeoSeries:
        """The unmodified input geometries, for drawing and export."""

    def get_antimeridian_cut_geometries(self, rows: np.ndarray) -> gpd.GeoSeries:
        """Return geometries for measuring distances: cut at the antimeridian, but not repaired."""
        return self.geometries.iloc[rows]

    @property
    def valid_geometries(self) -> gpd.GeoSeries:
        """The geometries for overlay operations: cut at the antimeridian and repaired."""
        return self.geometries

    def attach_geometry(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table`, which has one row per unit, with the geometry of vector units."""
        return table
