"""The cells of a raster as units, stored as indices instead of polygons."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely

from geoclust import graphs, progress
from geoclust.compute import make_batch_slices, parallel_map
from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.units import measurement
from geoclust.units.base import DissolvedRegions, Units
from geoclust.units.geodesy import Geodesy, get_geodesy
from geoclust.units.geometry import collect_multipolygons
from geoclust.units.parts import count_parts_and_exclaves_by_region
from geoclust.units.vector import PolygonUnits

if TYPE_CHECKING:
    from affine import Affine

# The fields of the layer `units` that locate a cell. They count from 1 at the north-west corner.
ROW_FIELD, COLUMN_FIELD = "cell_row", "cell_column"
CELL_BATCH_SIZE = 200_000  # cells per parallel task
_NEIGHBOR_OFFSETS = {"rook": [(0, 1), (1, 0)], "queen": [(0, 1), (1, 0), (1, 1), (1, -1)]}

CellWindow = tuple[int, int, int, int]  # column offset, row offset, width and height, in cells


@dataclass(frozen=True)
class Grid:
    """A north-up raster grid. `width` and `height` are the cell size, in the CRS's unit."""

    west: float
    north: float
    width: float
    height: float
    n_rows: int
    n_columns: int
    crs: pyproj.CRS | None

    @property
    def extent(self) -> tuple[float, ...]:
        south = self.north - self.n_rows * self.height
        return self.west, south, self.west + self.n_columns * self.width, self.north

    @property
    def affine(self) -> "Affine":
        from affine import Affine

        return Affine(self.width, 0, self.west, 0, -self.height, self.north)

    @property
    def longitude_period(self) -> float:
        """360 degrees in the unit of a geographic CRS; 0 for any other CRS."""
        geodesy = get_geodesy(self.crs)
        if geodesy and geodesy.is_angular:
            return float(geodesy.from_centered_degrees(np.array(360.0)))
        return 0

    @property
    def is_periodic(self) -> bool:
        """Whether the grid spans 360 degrees, so that its last column adjoins its first."""
        if (geodesy := get_geodesy(self.crs)) is None or self.n_columns < 3:
            return False
        west, south, east, north = self.extent
        center_y = (south + north) / 2
        degrees = geodesy.to_centered_degrees(np.array([[west, center_y], [east, center_y]]))
        return np.isfinite(degrees).all() and abs(np.ptp(degrees[:, 0]) - 360) < 36 / self.n_columns

    def crop_to_window(self, left: int, top: int, width: int, height: int) -> Self:
        """Return the grid of a window, which may extend beyond this grid."""
        west = self.west + left * self.width
        north = self.north - top * self.height
        return replace(self, west=west, north=north, n_rows=height, n_columns=width)

    def find_covering_window(self, extent: tuple[float, ...], margin: int = 0) -> CellWindow:
        """Return the window of the cells that intersect `extent`, padded by `margin` cells."""
        west, south, east, north = np.nan_to_num(extent)
        left = max(math.floor((west - self.west) / self.width) - margin, 0)
        right = min(math.ceil((east - self.west) / self.width) + margin, self.n_columns)
        top = max(math.floor((self.north - north) / self.height) - margin, 0)
        bottom = min(math.ceil((self.north - south) / self.height) + margin, self.n_rows)
        return left, top, max(right - left, 0), max(bottom - top, 0)

    def find_exact_subgrid_window(self, subgrid: "Grid") -> CellWindow | None:
        """Return the window that has exactly the cells of `subgrid`, or None if there is none."""
        left = round((subgrid.west - self.west) / self.width)
        top = round((self.north - subgrid.north) / self.height)
        window = left, top, subgrid.n_columns, subgrid.n_rows
        is_inside = (
            0 <= left <= self.n_columns - subgrid.n_columns
            and 0 <= top <= self.n_rows - subgrid.n_rows
        )
        window_extent = self.crop_to_window(*window).extent
        is_aligned = np.allclose(window_extent, subgrid.extent, rtol=0, atol=self.width / 1e3)
        return window if is_inside and is_aligned and self.crs == subgrid.crs else None

    def compute_northwest_corners(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the x and y of the north-west corners of the cells at `rows` and `columns`."""
        return np.column_stack([self.west + columns * self.width, self.north - rows * self.height])


class CellUnits(Units):
    """A subset of the cells of `grid`. `index` holds their flat, row-major indices."""

    has_geometry = True
    is_polygonal = True
    default_graph = "rook"
    has_noise_components = True

    def __init__(self, grid: Grid, index: np.ndarray) -> None:
        self.grid = grid
        self.index = index
        self.crs = grid.crs

    @classmethod
    def from_table(cls, grid: Grid, table: pd.DataFrame) -> Self:
        rows, columns = (table[name].to_numpy(np.int64) - 1 for name in (ROW_FIELD, COLUMN_FIELD))
        return cls(grid, rows * grid.n_columns + columns)

    def to_table(self) -> pd.DataFrame:
        """Return each unit's one-based grid row and column."""
        rows, columns = (indices.astype(np.int32) + 1 for indices in self._get_row_column_indices())
        return pd.DataFrame({ROW_FIELD: rows, COLUMN_FIELD: columns})

    @property
    def names(self) -> pd.Index:
        return pd.Index(self.index + 1, name="cell")

    def _get_row_column_indices(
        self, units: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(self.index[units], self.grid.n_columns)

    def to_raster(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """Return the units' `values` as a 2-D array, with `fill_value` in the other cells."""
        raster = np.full((self.grid.n_rows, self.grid.n_columns), fill_value, values.dtype)
        raster.flat[self.index] = values
        return raster

    @property
    def eligible_mask(self) -> np.ndarray:
        return np.ones(len(self.index), bool)

    def select_units(self, keep_mask: np.ndarray) -> Self:
        return self if keep_mask.all() else type(self)(self.grid, self.index[keep_mask])

    def build_adjacency(self, rule: str, tolerance: float) -> Adjacency:
        if tolerance:
            raise GeoclustError("tolerance_with_cells")
        if rule not in _NEIGHBOR_OFFSETS:
            return self._build_centroid_adjacency(rule)
        with progress.track_step(progress.Phase.GRAPH):
            n_units = len(self.index)
            sources, targets = [], []
            unit_ids = self._to_padded_raster(np.arange(n_units, dtype=np.int32))
            for row_offset, column_offset in _NEIGHBOR_OFFSETS[rule]:
                neighbors = self._get_neighbor_values(unit_ids, row_offset, column_offset)
                sources.append(np.flatnonzero(neighbors >= 0).astype(np.int32))
                targets.append(neighbors[sources[-1]])
            return graphs.from_edges(n_units, np.concatenate(sources), np.concatenate(targets))

    def _to_padded_raster(self, values: np.ndarray) -> np.ndarray:
        """Return `to_raster(values, -1)` padded by one cell, with wraparound if it is periodic."""
        raster = np.pad(self.to_raster(values, -1), 1, constant_values=-1)
        if self.grid.is_periodic:
            raster[:, [0, -1]] = raster[:, [-2, 1]]
        return raster

    def _get_neighbor_values(
        self, padded: np.ndarray, row_offset: int, column_offset: int
    ) -> np.ndarray:
        """Return the value of `padded` at these offsets from each unit."""
        shifted = padded[1 + row_offset :, 1 + column_offset :]
        return shifted[: self.grid.n_rows, : self.grid.n_columns].ravel()[self.index]

    def compute_boundary_candidate_mask(self, labels: np.ndarray) -> np.ndarray:
        padded = self._to_padded_raster(labels.astype(np.int32))
        offsets = (0, 1), (1, 0), (0, -1), (-1, 0)
        differs = [self._get_neighbor_values(padded, *offset) != labels for offset in offsets]
        return np.any(differs, axis=0)

    @cached_property
    def areas(self) -> np.ndarray:
        grid, geodesy = self.grid, get_geodesy(self.crs)
        if geodesy is None or geodesy.is_area_preserving(np.array(grid.extent)):
            cell_area = measurement.compute_areas(
                self.get_antimeridian_cut_geometries(np.arange(1))
            )[0]
            return np.full(len(self.index), cell_area)
        if geodesy.is_graticule:
            first_column = CellUnits(grid, np.arange(grid.n_rows) * grid.n_columns)
            area_by_row = measurement.compute_areas(first_column.geometries)
            return area_by_row[self._get_row_column_indices()[0]]
        batches = make_batch_slices(len(self.index), CELL_BATCH_SIZE)
        return np.concatenate(
            parallel_map(lambda batch: self._compute_geocentric_areas(batch, geodesy), batches)
        )

    def _compute_geocentric_areas(self, batch: slice, geodesy: Geodesy) -> np.ndarray:
        """Return areas in km², as half the cross product of each cell's geocentric diagonals.

        A cell with a corner outside the projection's domain has area 0.
        """
        west, south, east, north = self._compute_bounding_boxes(batch).T
        corners = np.c_[np.r_[west, east, east, west], np.r_[south, north, south, north]]
        with np.errstate(invalid="ignore"):
            sw, ne, se, nw = np.split(geodesy.to_geocentric(geodesy.to_lon_lat_or_inf(corners)), 4)
        return np.nan_to_num(np.linalg.norm(np.cross(ne - sw, nw - se), axis=1)) / 2e6

    def _compute_bounding_boxes(self, units: np.ndarray | slice) -> np.ndarray:
        rows, columns = self._get_row_column_indices(units)
        grid = self.grid
        boxes = np.hstack(
            [
                grid.compute_northwest_corners(rows + 1, columns),
                grid.compute_northwest_corners(rows, columns + 1),
            ]
        )
        return self._clip_latitudes(boxes.reshape(-1, 2)).reshape(-1, 4)

    def _clip_latitudes(self, xy: np.ndarray) -> np.ndarray:
        """Clip `xy` in place at the poles, which cells centered on a pole extend beyond."""
        if period := self.grid.longitude_period:
            xy[:, 1] = xy[:, 1].clip(-period / 4, period / 4)
        return xy

    @property
    def bounding_boxes(self) -> np.ndarray:
        return self._compute_bounding_boxes(slice(None))

    def compute_centroids(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        boxes = self._compute_bounding_boxes(rows)
        return (boxes[:, :2] + boxes[:, 2:]) / 2

    def dissolve_regions(
        self, members: list[np.ndarray], contiguity: Adjacency | None, tolerance: float
    ) -> DissolvedRegions:
        with progress.track_step(progress.Phase.DISSOLVE):
            n_distinct_units = np.count_nonzero(np.bincount(np.concatenate(members)))
            has_overlap = sum(map(len, members)) > n_distinct_units
            disjoint_sets = [[units] for units in members] if has_overlap else [members]
            polygons = [self._polygonize_regions(disjoint) for disjoint in disjoint_sets]
            regions = gpd.GeoSeries(np.concatenate(polygons), crs=self.crs)
        parts = count_parts_and_exclaves_by_region(
            regions, np.full(len(self.index), None), members, 0
        )
        compactness = measurement.compute_polsby_popper_scores(regions)
        return DissolvedRegions(PolygonUnits(regions), parts, compactness)

    def _polygonize_regions(self, members: list[np.ndarray]) -> np.ndarray:
        """Return a multipolygon for each array of units in `members`, which must be disjoint."""
        from rasterio.features import shapes

        labels = np.full(len(self.index), -1, np.int32)
        for label, units in enumerate(members):
            labels[units] = label
        label_raster = self.to_raster(labels, -1)
        rings, polygon_offsets, polygon_labels = [], [0], []
        for polygon, label in shapes(label_raster, mask=label_raster >= 0):
            rings += [np.array(ring, np.int32) for ring in polygon["coordinates"]]
            polygon_offsets.append(len(rings))
            polygon_labels.append(int(label))
        if not rings:
            return np.full(len(members), shapely.MultiPolygon())
        columns, rows = np.concatenate(rings).T
        xy = self._clip_latitudes(self.grid.compute_northwest_corners(rows, columns))
        offsets = np.cumsum([0, *map(len, rings)]), np.array(polygon_offsets)
        polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, xy, offsets)
        return collect_multipolygons(polygons, np.array(polygon_labels), len(members))

    @property
    def geometries(self) -> gpd.GeoSeries:
        return self.get_antimeridian_cut_geometries(np.arange(len(self.index)))

    def get_antimeridian_cut_geometries(self, rows: np.ndarray) -> gpd.GeoSeries:
        return gpd.GeoSeries(shapely.box(*self._compute_bounding_boxes(rows).T), crs=self.crs)
