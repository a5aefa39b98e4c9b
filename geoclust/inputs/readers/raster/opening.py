"""Opening rasters of any format, as cell units or as sources of columns."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
from rasterio.enums import Resampling
from rasterio.features import geometry_mask

from geoclust.errors import GeoclustError, warn
from geoclust.inputs.columns import is_selected_by_patterns
from geoclust.inputs.lazy_columns import (
    LazyColumns,
    check_raster_packages_installed,
    parse_raster_option,
)
from geoclust.inputs.readers import auxiliary, vector_files
from geoclust.inputs.readers.raster import gdal_formats, resampling, sampling, zonal
from geoclust.inputs.readers.raster.classes import is_categorical_band
from geoclust.inputs.readers.raster.source import Raster, RasterReader
from geoclust.inputs.readers.vector_files import LAYER_NAME_SEPARATOR
from geoclust.options.settings import ReadOptions
from geoclust.units.base import Units
from geoclust.units.cells import CellUnits, Grid
from geoclust.units.geodesy import get_geodesy

NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
MAX_DATA_CELLS = 10_000_000  # the limit on cells with data, which become units
MAX_GRID_CELLS = 100_000_000  # the limit on all cells of the grid


class _Decoder(Protocol):
    def list_variables(self, path: Path) -> list[str | None]: ...

    def open_raster(
        self, path: Path, variable: str | None, default_crs: pyproj.CRS | None
    ) -> Raster: ...


def _get_format_backend(path: Path) -> _Decoder:
    if path.suffix.lower() not in NETCDF_SUFFIXES:
        return gdal_formats
    check_raster_packages_installed(("xarray", "netCDF4"))
    from geoclust.inputs.readers.raster import netcdf

    return netcdf


def list_variables(path: Path) -> list[str | None]:
    """Return the names of the gridded variables, or `[None]` for a plain raster."""
    return _get_format_backend(path).list_variables(path)


def choose_variable(path: Path, variable: str | None, raster_name: str | None = None) -> str | None:
    """Return `variable` if given, else the only variable, else the one called `raster_name`."""
    names = list_variables(path)
    if variable is None and len(names) == 1:
        return names[0]
    if (chosen := variable or raster_name) in names:
        return chosen
    variables = [name for name in names if name]
    if variable is None:
        example = f"{path.name}{LAYER_NAME_SEPARATOR}{variables[0]}"
        raise GeoclustError(
            "raster_variable_ambiguous", file=path.name, variables=variables, example=example
        )
    if not variables:
        raise GeoclustError("raster_without_variables", file=path.name, variable=variable)
    raise GeoclustError(
        "raster_variable_not_found", file=path.name, variable=variable, variables=variables
    )


def open_raster(
    path: Path, variable: str | None, default_crs: pyproj.CRS | None, nodata: list[float] | None
) -> Raster:
    """Return `variable` with the extra `nodata` codes, and `default_crs` if it has no CRS."""
    raster = _get_format_backend(path).open_raster(path, variable, default_crs)
    return replace(raster, nodata=tuple(nodata or ()))


def open_cell_units_and_bands(
    path: Path, options: ReadOptions, default_crs: pyproj.CRS | None
) -> tuple[CellUnits, list[LazyColumns]]:
    """Return the cells that have data in any band, and the bands as lazy columns."""
    variables = [choose_variable(path, options.layer)] if options.layer else list_variables(path)
    rasters = [open_raster(path, variable, default_crs, options.nodata) for variable in variables]
    if len({raster.grid for raster in rasters}) > 1:
        raise GeoclustError("raster_grids_differ", file=path.name, variables=variables)
    grid, is_in_mask = _build_unit_grid_and_mask(rasters[0], options)
    if not all(raster.is_regular for raster in rasters):
        warn("raster_unevenly_spaced", file=path.name)
    has_data = np.zeros((grid.n_rows, grid.n_columns), bool)
    for raster in rasters:
        with RasterReader(raster) as reader:
            for band in range(len(raster.bands)):
                maxima, _ = resampling.resample_band_with_source_extremes(
                    reader, band, grid, Resampling.max
                )
                has_data |= np.isfinite(maxima)
    cells = CellUnits(grid, np.flatnonzero(has_data & is_in_mask))
    if not len(cells.index):
        raise GeoclustError(
            "raster_empty" if options.mask is None else "raster_empty_in_mask", file=path.name
        )
    if (count := len(cells.index)) > MAX_DATA_CELLS:
        cell_size = _suggest_cell_size(grid, count)
        raise GeoclustError(
            "too_many_data_cells", count=count, limit=MAX_DATA_CELLS, cell_size=cell_size
        )
    lazy_columns: list[LazyColumns] = []
    for raster in rasters:
        name = raster.variable or path.stem
        descriptions = None if raster.variable else raster.band_descriptions
        names = descriptions or raster.build_band_names(name)
        lazy_columns.append(sampling.SampledColumns(raster, [name], names, cells, options))
    return cells, lazy_columns


def _build_unit_grid_and_mask(raster: Raster, options: ReadOptions) -> tuple[Grid, np.ndarray]:
    """Return the grid of the units, and a mask of the cells centered inside `options.mask`."""
    grid = raster.grid
    if options.cell_size is not None:
        grid = _coarsen_grid(grid, options.cell_size)
    if options.mask is None:
        _check_grid_size(raster, grid)
        return grid, np.array(True)
    mask_geometry = auxiliary.read_mask_geometry(options.mask, raster.grid.crs)
    mask = sampling.project_polygons_to_grid_crs(grid, mask_geometry)
    window = grid.find_covering_window(tuple(gpd.GeoSeries(mask).total_bounds))
    if min(window[2:]) == 0:
        raise GeoclustError("mask_outside_raster")
    grid = grid.crop_to_window(*window)
    _check_grid_size(raster, grid)
    polygons = [polygon for polygon in mask if not polygon.is_empty]
    return grid, geometry_mask(polygons, (grid.n_rows, grid.n_columns), grid.affine, invert=True)


def _check_grid_size(raster: Raster, grid: Grid) -> None:
    resampling.check_source_cell_limits(raster, grid)  # first, as no `cell_size` lifts this limit
    if (count := grid.n_rows * grid.n_columns) > MAX_GRID_CELLS:
        cell_size = _suggest_cell_size(grid, count)
        raise GeoclustError(
            "too_many_cells", count=count, limit=MAX_GRID_CELLS, cell_size=cell_size
        )


def _compute_cell_height_meters(grid: Grid) -> float:
    geodesy = get_geodesy(grid.crs)
    return grid.height * (geodesy.meters_per_unit if geodesy else 1)


def _coarsen_grid(grid: Grid, cell_size: float) -> Grid:
    """Return a grid over the same extent, with cells `cell_size` meters high.

    In a geographic CRS no size in meters is exact, so the factor is rounded to an integer.
    """
    height_meters = _compute_cell_height_meters(grid)
    factor = cell_size / height_meters
    if grid.longitude_period and factor < 0.5 and grid.height <= cell_size <= 10:
        meters = round(cell_size / grid.height * height_meters)
        raise GeoclustError("cell_size_in_degrees", cell_size=cell_size, meters=meters)
    factor = round(factor) if grid.longitude_period else round(factor, 9)
    if factor < 1:
        raise GeoclustError("cell_size_too_small", cell_size=cell_size, height=height_meters)
    width = grid.width * factor if grid.longitude_period else max(grid.height * factor, grid.width)
    n_rows = math.ceil(round(grid.n_rows / factor, 6))
    n_columns = math.ceil(round(grid.n_columns * grid.width / width, 6))
    return Grid(grid.west, grid.north, width, grid.height * factor, n_rows, n_columns, grid.crs)


def _suggest_cell_size(grid: Grid, cell_count: int) -> int:
    """Return a `cell_size` that reduces `cell_count` cells of `grid` to about `MAX_DATA_CELLS`."""
    factor = math.ceil(math.sqrt(cell_count / MAX_DATA_CELLS))
    return math.ceil(_compute_cell_height_meters(grid) * factor)


def open_raster_columns(
    units: Units, unit_names: pd.Index, options: ReadOptions, default_crs: pyproj.CRS | None
) -> list[LazyColumns]:
    """Return the lazy columns of the option `raster`: zonal for polygons, and else sampled."""
    if not units.has_geometry:
        raise GeoclustError("raster_needs_geometry")
    lazy_columns: list[LazyColumns] = []
    for name, source in parse_raster_option(options.raster).items():
        file, _, requested_variable = source.partition(LAYER_NAME_SEPARATOR)
        path = vector_files.validate_input_path(file)
        variable = choose_variable(path, requested_variable or None, name)
        raster = open_raster(path, variable, default_crs, options.nodata)
        if isinstance(units, CellUnits) or not units.is_polygonal:
            band_names = raster.build_band_names(name)
            lazy_columns.append(sampling.SampledColumns(raster, [name], band_names, units, options))
        else:
            lazy_columns += _build_zonal_columns(raster, name, units, unit_names, options)
    return lazy_columns


def _build_zonal_columns(
    raster: Raster, name: str, units: Units, unit_names: pd.Index, options: ReadOptions
) -> list[LazyColumns]:
    """Return class shares for each categorical band, and statistics if any band is numeric."""
    band_names = raster.build_band_names(name)
    lazy_columns: list[LazyColumns] = []
    for band, band_name in enumerate(band_names):
        aliases = [name, band_name]
        columns = [f"{band_name}_{statistic}" for statistic in zonal.STATISTICS]
        is_numeric = any(
            is_selected_by_patterns(column, options.numeric or []) for column in columns
        )
        is_numeric &= not any(
            is_selected_by_patterns(alias, options.categorical or []) for alias in aliases
        )
        if not is_numeric and is_categorical_band(raster, band, aliases, options):
            lazy_columns.append(
                zonal.ZonalClassShares(raster, band_name, aliases, units, unit_names, band)
            )
    if len(lazy_columns) < len(band_names):
        aliases = [name, *band_names]
        skip_nodata_check = options.nodata == []  # which declares that no value is a nodata code
        lazy_columns.append(
            zonal.ZonalStatistics(raster, name, aliases, units, unit_names, skip_nodata_check)
        )
    return lazy_columns
