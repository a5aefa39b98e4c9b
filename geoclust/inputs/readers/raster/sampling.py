"""Projecting units onto a raster's grid, and sampling it at points or in other cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio.enums import Resampling
from rasterio.windows import Window

from geoclust import progress
from geoclust.inputs.lazy_columns import ColumnValues
from geoclust.inputs.readers.raster import source
from geoclust.inputs.readers.raster.classes import (
    is_categorical_band,
    is_size_or_weight_column,
    to_categorical,
)
from geoclust.inputs.readers.raster.resampling import resample_band_with_source_extremes
from geoclust.inputs.readers.raster.source import Raster, RasterReader
from geoclust.options.settings import ReadOptions
from geoclust.units import antimeridian, measurement
from geoclust.units.base import Units
from geoclust.units.cells import CellUnits, Grid
from geoclust.units.geodesy import get_geodesy
from geoclust.units.geometry import extract_polygons_with_rows, repair_geometries

TILE_SIZE = 512  # the side, in cells, of the tiles by which points are grouped for reading


def _to_grid_crs(geometries: gpd.GeoSeries, grid: Grid) -> gpd.GeoSeries:
    geodesy = get_geodesy(geometries.crs)
    if (
        geodesy is None
        or grid.crs is None
        or geometries.crs.equals(grid.crs, ignore_axis_order=True)
    ):
        return geometries
    densified = measurement.densify_for_reprojection(geometries.to_numpy(), geodesy)
    return gpd.GeoSeries(densified, crs=geometries.crs).to_crs(grid.crs)


def project_polygons_to_grid_crs(grid: Grid, geometries: gpd.GeoSeries) -> np.ndarray:
    """Return valid (multi)polygons in the CRS of `grid`, empty if outside that CRS's domain."""
    reprojected = _to_grid_crs(geometries, grid)
    polygons = reprojected.to_numpy().copy()
    boxes = shapely.bounds(polygons)
    polygons[~np.isfinite(boxes).all(axis=1)] = shapely.Polygon()
    if reprojected is not geometries:
        cut_polygons = antimeridian.cut_at_antimeridian(
            gpd.GeoSeries(polygons, crs=grid.crs), shapely.bounds(polygons)
        )
        polygons = repair_geometries(cut_polygons.to_numpy())
    boxes = shapely.bounds(polygons)
    # The grid may run from 0 to 360 degrees, and the polygons from -180 to 180.
    if period := grid.longitude_period:
        for row in np.flatnonzero((boxes[:, 0] < grid.west) | (boxes[:, 2] > grid.west + period)):
            polygons[row] = antimeridian.wrap_longitudes(
                polygons[row], grid.west, period, max_latitude=period
            )
    is_collection = shapely.get_type_id(polygons) == shapely.GeometryType.GEOMETRYCOLLECTION
    for row in np.flatnonzero(is_collection):
        polygons[row] = shapely.MultiPolygon(list(extract_polygons_with_rows(polygons[[row]])[0]))
    return polygons


@dataclass
class SampledColumns:
    """A column for each band, sampled at points or resampled to cells.

    `names` has one entry per band, and a caller may replace it to rename the columns.
    """

    raster: Raster
    raster_names: list[str]
    names: list[str]
    units: Units
    read_options: ReadOptions

    def has_column(self, name: str) -> bool:
        return name in self.names

    def compute_columns(self, names: Sequence[str]) -> ColumnValues:
        source.check_both_or_neither_have_crs(self.raster, self.units.crs)
        columns: ColumnValues = {}
        with (
            RasterReader(self.raster) as reader,
            progress.track_step(progress.Phase.READ_RASTERS, len(names)) as advance,
        ):
            for name in names:
                band = self.names.index(name)
                has_classes = is_categorical_band(
                    self.raster, band, [*self.raster_names, name], self.read_options
                )
                values = self._read_column(reader, name, has_classes)
                if np.isnan(values).all():
                    raise source.build_no_overlap_error(self.raster)
                if has_classes:
                    columns[name] = to_categorical(values, self.raster.class_names, name)
                else:
                    columns[name] = values
                advance()
        return columns

    def _read_column(self, reader: RasterReader, name: str, has_classes: bool) -> np.ndarray:
        band, units = self.names.index(name), self.units
        if not isinstance(units, CellUnits):
            return _sample_at_points(reader, band, units)
        if has_classes:
            values, _ = resample_band_with_source_extremes(
                reader, band, units.grid, Resampling.mode
            )
            return values.ravel()[units.index]
        method = (
            Resampling.sum
            if is_size_or_weight_column(name, self.read_options)
            else Resampling.average
        )
        is_unit = units.to_raster(units.eligible_mask, False)
        values, extremes = resample_band_with_source_extremes(
            reader, band, units.grid, method, is_unit
        )
        if self.read_options.nodata != []:  # an empty list declares that no value is nodata
            source.check_undeclared_nodata(self.raster, name, extremes)
        return values.ravel()[units.index]


def _find_cell_indices(raster: Raster, points: gpd.GeoSeries) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's row and column, as floats that may be outside the grid or NaN."""
    grid = raster.grid
    xy = shapely.bounds(_to_grid_crs(points, grid).to_numpy())[:, :2]
    with np.errstate(invalid="ignore"):
        if period := grid.longitude_period:
            xy[:, 0] -= period * np.floor((xy[:, 0] - grid.west) / period)
        columns, rows = np.floor(raster.to_fractional_cell_indices(xy)).T
    return rows, columns


def _sample_at_points(reader: RasterReader, band: int, units: Units) -> np.ndarray:
    """Return the value of `band` at each unit's representative point, or NaN outside the grid."""
    grid = reader.raster.grid
    rows, columns = _find_cell_indices(reader.raster, units.geometries.representative_point())
    is_inside = (rows >= 0) & (rows < grid.n_rows) & (columns >= 0) & (columns < grid.n_columns)
    cells = pd.DataFrame({"row": rows, "column": columns})[is_inside].astype(int)
    values = np.full(len(rows), np.nan)
    for _, tile_cells in cells.groupby([cells["row"] // TILE_SIZE, cells["column"] // TILE_SIZE]):
        (top, left), (bottom, right) = tile_cells.min(), tile_cells.max()
        window_values = reader.read(band, Window(left, top, right + 1 - left, bottom + 1 - top))
        values[tile_cells.index] = window_values[
            tile_cells["row"] - top, tile_cells["column"] - left
        ]
    return values
