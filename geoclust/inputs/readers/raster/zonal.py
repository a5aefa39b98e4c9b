"""Zonal statistics of polygons, weighted by the exact coverage fraction of each cell.

Means, standard deviations and class shares also weight each cell by its ellipsoidal area.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import shapely
from exactextract import Operation, exact_extract
from exactextract.feature import FeatureSource, JSONFeature
from exactextract.raster import RasterSource
from rasterio.windows import Window

from geoclust import progress
from geoclust.errors import warn
from geoclust.inputs.lazy_columns import ColumnValues
from geoclust.inputs.preprocessing import missing_values
from geoclust.inputs.readers.raster import sampling
from geoclust.inputs.readers.raster.classes import to_categorical
from geoclust.inputs.readers.raster.resampling import compute_relative_cell_areas
from geoclust.inputs.readers.raster.source import (
    MAX_CELLS_IN_MEMORY,
    Raster,
    RasterReader,
    build_no_overlap_error,
    check_both_or_neither_have_crs,
    check_read_limit,
    check_undeclared_nodata,
)
from geoclust.units.base import Units
from geoclust.units.cells import Grid
from geoclust.units.geometry import compute_extent

STATISTICS = ("mean", "sd", "min", "max", "range", "sum")
MIN_COVERAGE = 0.25  # a unit with a smaller fraction covered by valid cells gets missing values
PARTIAL_COVERAGE_THRESHOLD = 0.9  # a smaller covered fraction causes a warning
CELL_EDGE_SNAP_TOLERANCE = 1e-6  # in cells: a vertex this close to a cell edge is snapped to it
READ_OVERHEAD_CELLS = 2_000  # the fixed cost of one read, as an equivalent number of cells
POLYGONS_PER_REPORT = 2_000  # between two progress reports
CELLS_PER_REPORT = 50_000_000  # between two progress reports, for large polygons
_AREA_WEIGHTED = ("mean", "stdev", "frac")
_OPERATIONS = {"mean": "mean", "sd": "stdev", "sum": "sum"}


class _WkbFeature(JSONFeature):
    """A feature in WKB. Converting to GeoJSON would take longer than the statistics."""

    def __init__(self, wkb: bytes) -> None:
        super().__init__()
        self._wkb = wkb

    def geometry(self) -> bytes:
        return self._wkb


class _WkbFeatureSource(FeatureSource):
    def __init__(self, polygons: np.ndarray) -> None:
        super().__init__()
        self._wkb = shapely.to_wkb(polygons, output_dimension=2)

    def count(self) -> int:
        return len(self._wkb)

    def __iter__(self) -> Iterator[_WkbFeature]:
        return map(_WkbFeature, self._wkb)

    def srs_wkt(self) -> None:
        return None


class _WindowSource(RasterSource):
    """An exactextract raster in cell coordinates, whose values come from `read`."""

    def __init__(self, name: str, grid: Grid, read: Callable[[Window], np.ndarray]) -> None:
        super().__init__()
        self._grid, self._read = grid, read
        self._cached_window: tuple[Window, np.ndarray] | None = None
        self.set_name(name)

    def cache_window(self, window: Window | None) -> None:
        """Read `window` now, and serve later reads inside it from memory. None clears it."""
        self._cached_window = None if window is None else (window, self._read(window))

    def res(self) -> tuple[float, float]:
        return 1, 1

    def extent(self) -> tuple[float, ...]:
        return 0, -self._grid.n_rows, self._grid.n_columns, 0

    def srs_wkt(self) -> None:
        return None

    def nodata_value(self) -> None:
        return None

    def read_window(self, x0: int, y0: int, nx: int, ny: int) -> np.ndarray:
        if self._cached_window is not None:
            window, values = self._cached_window
            x, y = x0 - window.col_off, y0 - window.row_off
            if 0 <= x <= window.width - nx and 0 <= y <= window.height - ny:
                return values[y : y + ny, x : x + nx].copy()
        return self._read(Window(x0, y0, nx, ny))


def _choose_cache_window(boxes: np.ndarray, grid: Grid, max_cells: int) -> Window | None:
    """Return the window covering `boxes` if one read of it is faster than one read per box."""
    if not len(boxes):
        return None
    index_grid = replace(grid, west=0, north=0, width=1, height=1)  # `boxes` are in cells
    window = Window(*index_grid.find_covering_window(tuple(compute_extent(boxes))))
    if 0 < window.width * window.height <= min(max_cells, READ_OVERHEAD_CELLS * len(boxes)):
        return window
    return None


def _build_operation(
    name: str, band: int, values: _WindowSource, areas: _WindowSource | None
) -> Operation:
    if areas is not None and name in _AREA_WEIGHTED:
        return Operation(f"weighted_{name}", f"band{band}_{name}", values, areas)
    return Operation(name, f"band{band}_{name}", values)


def _check_read_limit_and_batch_rows(
    rows: np.ndarray, boxes: np.ndarray, raster: Raster
) -> list[np.ndarray]:
    """Return `rows` split into one batch per progress report, and check the read limit."""
    grid = raster.grid
    corners = boxes[rows].reshape(-1, 2, 2).clip([0, -grid.n_rows], [grid.n_columns, 0])
    cell_counts = (corners[:, 1] - corners[:, 0]).prod(axis=1)
    check_read_limit(raster, cell_counts.sum())
    work = np.cumsum(np.maximum(cell_counts / CELLS_PER_REPORT, 1 / POLYGONS_PER_REPORT))
    return np.split(rows, np.flatnonzero(np.diff(work.astype(int))) + 1)


@dataclass
class _ZonalColumns:
    raster: Raster
    name: str
    raster_names: list[str]
    units: Units
    unit_names: pd.Index

    @cached_property
    def polygons_in_cell_coordinates(self) -> np.ndarray:
        """The units in cell coordinates, with vertices near a cell edge snapped to it.

        exactextract can miscount an entire cell if a boundary nearly coincides with its edge.
        """
        check_both_or_neither_have_crs(self.raster, self.units.crs)
        grid = self.raster.grid
        polygons = sampling.project_polygons_to_grid_crs(grid, self.units.valid_geometries)
        if not self.raster.is_regular:  # a straight edge bends at each change of cell size
            polygons = shapely.segmentize(polygons, min(grid.width, grid.height) / 2)

        def to_cell_coordinates(xy: np.ndarray) -> np.ndarray:
            indices = self.raster.to_fractional_cell_indices(xy) * [1, -1]
            is_on_edge = np.abs(indices - indices.round()) < CELL_EDGE_SNAP_TOLERANCE
            return np.where(is_on_edge, indices.round(), indices)

        return shapely.transform(polygons, to_cell_coordinates)

    def _read_window(self, reader: RasterReader, band: int, window: Window) -> np.ndarray:
        return reader.read(band, window)

    def compute_statistics(
        self, bands: list[int], operations: list[str]
    ) -> dict[int, pd.DataFrame]:
        """Return exactextract's `operations` by band, for the units with `MIN_COVERAGE`."""
        operations = ["count", *operations]
        areas_in_cells, boxes = (
            shapely.area(self.polygons_in_cell_coordinates),
            shapely.bounds(self.polygons_in_cell_coordinates),
        )
        rows = np.flatnonzero(areas_in_cells > 0)
        rows = rows[np.argsort(-boxes[rows, 3])]  # from north to south, as rasters are stored
        raster, grid = self.raster, self.raster.grid
        batches = _check_read_limit_and_batch_rows(rows, boxes, raster)
        cell_areas = None
        if set(operations) & set(_AREA_WEIGHTED):
            cell_areas = compute_relative_cell_areas(grid, raster.row_edges, raster.column_edges)
        area_source = None if cell_areas is None else _WindowSource("areas", grid, cell_areas.read)
        max_cells = MAX_CELLS_IN_MEMORY // len(bands)
        features = []
        with (
            RasterReader(raster) as reader,
            progress.track_step(progress.Phase.READ_RASTERS, len(batches)) as advance,
        ):
            sources = [
                _WindowSource(f"band{band}", grid, partial(self._read_window, reader, band))
                for band in bands
            ]
            requests = [
                _build_operation(name, band, source, area_source)
                for band, source in zip(bands, sources, strict=True)
                for name in operations
            ]
            for batch in batches:
                window = _choose_cache_window(boxes[batch], grid, max_cells)
                for source in sources:
                    source.cache_window(window)
                polygons = _WkbFeatureSource(self.polygons_in_cell_coordinates[batch])
                features += exact_extract(
                    sources, polygons, requests, max_cells_in_memory=max_cells
                )
                advance()
        table = pd.DataFrame([feature["properties"] for feature in features], rows)
        tables = {}
        for band in bands:
            band_table = table.rename(
                columns=lambda name, band=band: name.removeprefix(f"band{band}_")
            )
            tables[band] = self._filter_by_coverage(
                band_table.reindex(columns=operations), areas_in_cells
            )
        return tables

    def _filter_by_coverage(self, table: pd.DataFrame, areas_in_cells: np.ndarray) -> pd.DataFrame:
        """Return the rows with at least `MIN_COVERAGE`, and warn of low or partial coverage."""
        coverage = np.zeros(len(areas_in_cells))
        coverage[table.index] = table["count"] / areas_in_cells[table.index]
        if not coverage.any():
            raise build_no_overlap_error(self.raster)
        file, names = self.raster.path.name, self.unit_names
        is_low = (coverage < MIN_COVERAGE) & self.units.eligible_mask
        if is_low.any():
            warn("raster_coverage_too_low", file=file, threshold=MIN_COVERAGE, units=names[is_low])
        is_partial = (coverage >= MIN_COVERAGE) & (coverage < PARTIAL_COVERAGE_THRESHOLD)
        if is_partial.any():
            lowest = np.floor(round(100 * coverage[is_partial].min(), 3)) / 100
            warn("raster_coverage_partial", file=file, coverage=lowest, units=names[is_partial])
        return table[coverage[table.index] >= MIN_COVERAGE]


@dataclass
class ZonalStatistics(_ZonalColumns):
    """The columns NAME_mean, NAME_sd and the other `STATISTICS`, for each band."""

    skip_nodata_check: bool  # true if the user declared that no value is a nodata code
    _extremes: dict[int, list[np.ndarray]] = field(default_factory=dict)  # by band and window

    def _read_window(self, reader: RasterReader, band: int, window: Window) -> np.ndarray:
        values = reader.read(band, window)
        self._extremes.setdefault(band, []).append(
            missing_values.find_extremes_and_nodata_candidates(values)
        )
        return values

    def _check_nodata_codes(self, band: int, table: pd.DataFrame) -> None:
        """Raise an error for a likely nodata code in a unit, given the range of all cells read."""
        extremes = np.unique(np.concatenate(self._extremes[band]))
        valid_extremes = [
            value
            for value in missing_values.find_extremes_and_nodata_candidates(extremes)
            if not missing_values.is_possible_nodata_code(value)
        ]
        values = np.r_[table["min"], table["max"], valid_extremes]
        check_undeclared_nodata(self.raster, self.name, values)

    @cached_property
    def _column_definitions(self) -> dict[str, tuple[int, str]]:
        """The band and the statistic of each column name."""
        bands = enumerate(self.raster.build_band_names(self.name))
        return {
            f"{name}_{statistic}": (band, statistic)
            for band, name in bands
            for statistic in STATISTICS
        }

    @property
    def names(self) -> list[str]:
        return list(self._column_definitions)

    def has_column(self, name: str) -> bool:
        return name in self._column_definitions

    def compute_columns(self, names: Sequence[str]) -> ColumnValues:
        definitions = {name: self._column_definitions[name] for name in names}
        operations = {
            _OPERATIONS[statistic]
            for _, statistic in definitions.values()
            if statistic in _OPERATIONS
        }
        bands = sorted({band for band, _ in definitions.values()})
        tables = self.compute_statistics(bands, ["min", "max", *operations])
        columns: ColumnValues = {}
        for name, (band, statistic) in definitions.items():
            table = tables[band].reindex(range(len(self.unit_names))).astype(float)
            if not self.skip_nodata_check:
                self._check_nodata_codes(band, table)
            table["range"] = table["max"] - table["min"]
            columns[name] = table[_OPERATIONS.get(statistic, statistic)].to_numpy()
        return columns


@dataclass
class ZonalClassShares(_ZonalColumns):
    """The columns NAME_main, the majority class, and NAME_share_LEVEL, for one band."""

    band: int

    @cached_property
    def _shares(self) -> pd.DataFrame:
        """Each unit's area fraction, in one column for each class that occurs."""
        table = self.compute_statistics([self.band], ["unique", "frac"])[self.band]
        rows = np.repeat(table.index, table["unique"].map(len))
        values, fractions = (np.concatenate([[], *table[name]]) for name in ("unique", "frac"))
        classes = to_categorical(values, self.raster.class_names, self.name)
        shares = np.full((len(self.unit_names), len(classes.categories)), np.nan)
        shares[table.index] = 0
        np.add.at(shares, (rows, classes.codes), fractions)
        return pd.DataFrame(shares.round(12), columns=classes.categories)

    @property
    def names(self) -> list[str]:
        return [f"{self.name}_main", *(f"{self.name}_share_{level}" for level in self._shares)]

    def has_column(self, name: str) -> bool:
        return name == f"{self.name}_main" or name.startswith(f"{self.name}_share_")

    def compute_columns(self, names: Sequence[str]) -> ColumnValues:
        shares = self._shares
        is_covered = shares.notna().any(axis=1).to_numpy()
        columns: ColumnValues = {}
        for name in names:
            if name == f"{self.name}_main":
                majority = np.where(is_covered, shares.to_numpy().argmax(axis=1), -1)
                categories = pd.Categorical.from_codes(majority, shares.columns)
                columns[name] = categories.remove_unused_categories()
            elif (level := name.removeprefix(f"{self.name}_share_")) in shares:
                columns[name] = shares[level].to_numpy()
            else:
                columns[name] = np.where(is_covered, 0, np.nan)
        return columns
