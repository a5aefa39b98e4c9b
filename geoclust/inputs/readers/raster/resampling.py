"""The ellipsoidal areas of cells, and resampling a band to another grid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from rasterio.enums import Resampling
from rasterio.warp import reproject, transform_bounds
from rasterio.windows import Window
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from geoclust import progress
from geoclust.compute import make_batch_slices
from geoclust.errors import GeoclustError
from geoclust.inputs.preprocessing import missing_values
from geoclust.inputs.readers.raster.source import (
    MAX_CELLS_IN_MEMORY,
    PLACEHOLDER_CRS,
    Raster,
    RasterReader,
    check_read_limit,
)
from geoclust.units import cells
from geoclust.units.cells import CellUnits, Grid
from geoclust.units.geodesy import get_geodesy

LATTICE_SIZE = 33  # cells along each axis at which a projection's areas are measured
SUBDIVISIONS = 8  # of the narrowest cell along an unevenly spaced axis
MARGIN = 4  # source cells around a tile: one for rounding, three for the count divisors
MIN_OVERLAP = 1e-6  # of a cell: a smaller overlap is rounding error
MAX_WINDOW_CELLS = 100_000_000  # source cells under one target cell


@dataclass(frozen=True)
class CellAreas:
    """A matrix of relative areas, stored as the product `row_factors @ column_factors.T`."""

    row_factors: np.ndarray
    column_factors: np.ndarray

    def read(self, window: Window) -> np.ndarray:
        rows, columns = window.toslices()
        return self.row_factors[rows] @ self.column_factors[columns].T


def compute_relative_cell_areas(
    grid: Grid, row_edges: np.ndarray | None = None, column_edges: np.ndarray | None = None
) -> CellAreas | None:
    """Return the relative cell areas, or None if all are equal. The edges are as in `Raster`."""
    geodesy = get_geodesy(grid.crs)
    if geodesy is None or geodesy.is_area_preserving(np.array(grid.extent)):
        if row_edges is None and column_edges is None:
            return None
        rows = columns = np.arange(1)
    elif geodesy.is_graticule:
        rows, columns = np.arange(grid.n_rows), np.arange(1)
    else:
        rows, columns = (
            np.unique(np.linspace(0, size - 1, LATTICE_SIZE).astype(int))
            for size in (grid.n_rows, grid.n_columns)
        )
    areas = CellUnits(grid, (rows[:, None] * grid.n_columns + columns).ravel()).areas
    # A cell outside a projection's domain has area 0, which would leave a mean undefined.
    lattice = np.maximum(areas / (areas.max() or 1), 1e-9).reshape(len(rows), len(columns))
    return CellAreas(
        _interpolate_axis_area_factors(rows, lattice, grid.n_rows, row_edges),
        _interpolate_axis_area_factors(columns, np.eye(len(columns)), grid.n_columns, column_edges),
    )


def _interpolate_axis_area_factors(
    indices: np.ndarray, samples: np.ndarray, size: int, edges: np.ndarray | None
) -> np.ndarray:
    """Interpolate `samples` at `indices` to all `size` cells, scaled by each cell's width."""
    edges = np.arange(size + 1) if edges is None else edges
    centers = ((edges[:-1] + edges[1:] - 1) / 2).clip(indices[0], indices[-1])
    if len(indices) > 1:
        samples = make_interp_spline(indices, samples, k=1)(centers)
    return samples * np.diff(edges)[:, None]


class _RegularSource:
    """A raster on an evenly spaced grid, which subdivides the cells of an uneven axis."""

    def __init__(self, reader: RasterReader) -> None:
        raster, grid = reader.raster, reader.raster.grid
        self._reader = reader
        self._rows = _map_subdivisions_to_cell_indices(grid.n_rows, raster.row_edges)
        self._columns = _map_subdivisions_to_cell_indices(grid.n_columns, raster.column_edges)
        self.grid = replace(
            grid,
            width=grid.width * (grid.n_columns / len(self._columns)),
            height=grid.height * (grid.n_rows / len(self._rows)),
            n_rows=len(self._rows),
            n_columns=len(self._columns),
        )

    def read_values_and_part_counts(
        self, band: int, window: Window
    ) -> tuple[np.ndarray, np.ndarray | int]:
        """Return the values, and the number of parts into which each one's cell is divided."""
        if self._reader.raster.is_regular:
            return self._reader.read(band, window), 1
        row_slice, column_slice = window.toslices()
        rows, columns = self._rows[row_slice], self._columns[column_slice]
        stored = Window.from_slices((rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1))
        values = self._reader.read(band, stored)[np.ix_(rows - rows[0], columns - columns[0])]
        return values, np.outer(np.bincount(self._rows)[rows], np.bincount(self._columns)[columns])


def _map_subdivisions_to_cell_indices(size: int, edges: np.ndarray | None) -> np.ndarray:
    """Return the index of the stored cell under each evenly spaced part of an axis."""
    if edges is None:
        return np.arange(size)
    part_count = size * math.ceil(SUBDIVISIONS / np.diff(edges).min())
    return np.searchsorted(edges, (np.arange(part_count) + 0.5) * size / part_count) - 1


def resample_band_with_source_extremes(
    reader: RasterReader,
    band: int,
    grid: Grid,
    method: Resampling,
    is_unit: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the band on `grid`, and the extremes of its source values for the nodata check.

    `Resampling.average` weights cells by their true area. `Resampling.sum` conserves the total,
    and assigns it to the cells of `grid` where `is_unit` is true.
    """
    if reader.raster.is_regular and (
        aligned_window := reader.raster.grid.find_exact_subgrid_window(grid)
    ):
        return reader.read(band, Window(*aligned_window)), np.empty(0)
    source = _RegularSource(reader)
    check_source_cell_limits(reader.raster, grid)
    areas = compute_relative_cell_areas(source.grid) if method == Resampling.average else None
    resampled, extremes = np.full((grid.n_rows, grid.n_columns), np.nan), [np.empty(0)]
    tiles = _split_into_tiles(source.grid, grid)
    with progress.track_step(f"Resampling {reader.raster.path.name}", len(tiles)) as advance:
        for tile in tiles:
            target, output = grid.crop_to_window(*tile), resampled[Window(*tile).toslices()]
            for window, window_grid in _iter_overlapping_source_windows(source.grid, target):
                values, part_counts = source.read_values_and_part_counts(band, window)
                extremes.append(missing_values.find_extremes_and_nodata_candidates(values))
                if not len(extremes[-1]):
                    continue
                if method == Resampling.sum:
                    counts = values / part_counts
                    if is_unit is not None:
                        counts /= _compute_count_conserving_divisors(
                            counts, window_grid, grid, is_unit
                        )
                    warped = _warp_values(counts, window_grid, target, Resampling.sum)
                    np.add(output, warped, out=output, where=~np.isnan(output + warped))
                elif areas is not None:
                    warped = _warp_area_weighted_mean(
                        values, areas.read(window), window_grid, target
                    )
                else:
                    warped = _warp_values(values, window_grid, target, method)
                np.copyto(output, warped, where=np.isnan(output))
            advance()
    return resampled, np.concatenate(extremes)


def check_source_cell_limits(raster: Raster, grid: Grid) -> None:
    """Raise an error if `raster` has too many cells under `grid`, or under one cell of it."""
    cell_count = _count_source_cells(raster.grid, grid)
    check_read_limit(raster, cell_count)
    if (per_cell := cell_count // (grid.n_rows * grid.n_columns)) > MAX_WINDOW_CELLS:
        raise GeoclustError(
            "cell_size_too_large", count=per_cell, file=raster.path.name, limit=MAX_WINDOW_CELLS
        )


def _count_source_cells(source: Grid, target: Grid) -> int:
    return sum(
        window.width * window.height
        for window, _ in _iter_overlapping_source_windows(source, target)
    )


def _split_into_tiles(source: Grid, target: Grid) -> list[cells.CellWindow]:
    """Split `target` into windows over about `MAX_CELLS_IN_MEMORY` source cells, rows first."""
    cells_per_row = _count_source_cells(source, target) / target.n_rows + 1
    rows_per_tile = MAX_CELLS_IN_MEMORY / cells_per_row
    row_slices = make_batch_slices(target.n_rows, max(int(rows_per_tile), 1))
    column_slices = make_batch_slices(
        target.n_columns, max(int(rows_per_tile * target.n_columns), 1)
    )
    return [
        (columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start)
        for rows, columns in product(row_slices, column_slices)
    ]


def _iter_overlapping_source_windows(source: Grid, target: Grid) -> Iterator[tuple[Window, Grid]]:
    """Yield the windows of `source` under `target`, each with its grid.

    A geographic window is shifted by a full turn where needed to match the target's longitudes.
    """
    extent = target.extent
    if source.crs != target.crs:
        extent = transform_bounds(target.crs, source.crs, *extent, densify_pts=50)
    west, south, east, north = extent if np.isfinite(extent).all() else source.extent
    period = source.longitude_period
    east += period * (east < west)  # the extent crosses the antimeridian
    for shift in (0, -period, period) if period else (0,):
        shifted = replace(source, west=source.west + shift)
        overlap = min(east, shifted.extent[2]) - max(west, shifted.west)
        window = shifted.find_covering_window((west, south, east, north), MARGIN)
        if overlap > MIN_OVERLAP * min(source.width, east - west) and min(window[2:]) > 0:
            yield Window(*window), shifted.crop_to_window(*window)


def _warp_values(values: np.ndarray, source: Grid, target: Grid, method: Resampling) -> np.ndarray:
    warped = np.full((target.n_rows, target.n_columns), np.nan)
    is_same_crs = source.crs == target.crs
    # Without a nodata border, GDAL extends the outermost cells beyond the source's extent.
    padded_grid = source.crop_to_window(-1, -1, source.n_columns + 2, source.n_rows + 2)
    reproject(
        np.pad(values, 1, constant_values=np.nan),
        warped,
        src_transform=padded_grid.affine,
        src_crs=PLACEHOLDER_CRS if is_same_crs else source.crs,
        dst_transform=target.affine,
        dst_crs=PLACEHOLDER_CRS if is_same_crs else target.crs,
        src_nodata=np.nan,
        dst_nodata=np.nan,
        resampling=method,
    )
    return warped


def _warp_area_weighted_mean(
    values: np.ndarray, areas: np.ndarray, source: Grid, target: Grid
) -> np.ndarray:
    weights = np.where(np.isnan(values), np.nan, areas)
    weighted = _warp_values(values * weights, source, target, Resampling.average)
    mean_weights = _warp_values(weights, source, target, Resampling.average)
    return missing_values.round_off_summation_error(weighted / mean_weights)


def _compute_count_conserving_divisors(
    counts: np.ndarray, source: Grid, grid: Grid, is_unit: np.ndarray
) -> np.ndarray:
    """Return the divisors of `counts` that move each count onto the units that its cell overlaps.

    The divisor is the fraction of the cell that units cover, as on a coast. Where positive counts
    continue for more than one cell beyond the units, the boundary is that of a study area: the
    divisor is 1, and the units receive only the fraction that they cover.
    """
    if is_unit.all():
        return np.ones(counts.shape)
    unit_overlap, grid_overlap = np.zeros((2, *counts.shape))
    for window, window_grid in _iter_overlapping_source_windows(grid, source):
        mask = is_unit[window.toslices()].astype(np.float64)
        for overlap, weights in ((unit_overlap, mask), (grid_overlap, np.ones_like(mask))):
            overlap += np.nan_to_num(_warp_values(weights, window_grid, source, Resampling.sum))
    has_units = unit_overlap > MIN_OVERLAP * grid_overlap
    is_beyond = (counts > 0) & ~ndimage.maximum_filter(has_units, size=3)
    is_cut = ndimage.maximum_filter(is_beyond, size=5)
    return np.divide(
        unit_overlap, grid_overlap, out=np.ones(counts.shape), where=has_units & ~is_cut
    )
