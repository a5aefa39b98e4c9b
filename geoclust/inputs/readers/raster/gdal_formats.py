"""Reading GeoTIFF and the other formats that GDAL decodes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyproj
import rasterio
from affine import Affine
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geoclust.errors import GeoclustError
from geoclust.inputs.readers.raster.classes import read_class_names
from geoclust.inputs.readers.raster.source import Band, Raster, WindowReader, build_read_error
from geoclust.units.cells import Grid


def list_variables(path: Path) -> list[str | None]:
    """Return the names of the subdatasets, or `[None]` for a plain raster."""
    return list(_map_variables_to_dataset_names(path))


def open_raster(path: Path, variable: str | None, default_crs: pyproj.CRS | None) -> Raster:
    """Return the raster of `variable`. `default_crs` applies if the file has no CRS."""
    dataset_name = _map_variables_to_dataset_names(path)[variable]
    with _open_dataset(dataset_name) as file:
        if file.transform.is_identity or not file.count:
            raise GeoclustError("raster_not_georeferenced", file=path.name)
        crs = pyproj.CRS(file.crs.to_wkt()) if file.crs else default_crs
        grid = _build_north_up_grid(file, crs)
        bands = tuple(
            Band(
                file.descriptions[i],
                file.scales[i],
                file.offsets[i],
                _has_non_gray_color_table(file, i),
            )
            for i in _find_data_and_alpha_band_indices(file)[0]
        )
        if not bands:
            raise GeoclustError("raster_only_alpha", file=path.name)
        class_names = read_class_names(path, file)
    open_reader = partial(_open_reader, path, dataset_name, grid)
    return Raster(path, variable, grid, bands, class_names, open_reader)


def _open_dataset(dataset_name: str) -> DatasetReader:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(dataset_name)


def _map_variables_to_dataset_names(path: Path) -> dict[str | None, str]:
    """Map each variable to GDAL's name for its dataset."""
    try:
        with _open_dataset(str(path)) as file:
            tags = file.tags(ns="SUBDATASETS")
            dataset_names = [text for key, text in tags.items() if "_NAME" in key]
            if file.count or not dataset_names:
                return {None: str(path)}
    except RasterioError as error:
        raise build_read_error(path, error) from error
    return {
        dataset_name.rpartition(":")[2].strip("/"): dataset_name for dataset_name in dataset_names
    }


def _find_data_and_alpha_band_indices(file: DatasetReader) -> tuple[list[int], list[int]]:
    """Return the zero-based indices of the data bands and of the alpha bands."""
    is_alpha = np.array(
        [interpretation == ColorInterp.alpha for interpretation in file.colorinterp]
    )
    return np.flatnonzero(~is_alpha).tolist(), np.flatnonzero(is_alpha).tolist()


def _has_non_gray_color_table(file: DatasetReader, index: int) -> bool:
    """Return whether band `index` has a color table other than the identity gray ramp."""
    try:
        colors = file.colormap(index + 1)
    except ValueError:  # rasterio's signal for a band without a table
        return False
    return any(color[:3] != (value,) * 3 for value, color in colors.items())


def _build_north_up_grid(file: DatasetReader, crs: pyproj.CRS | None) -> Grid:
    """Return the grid of `file` or, if it is flipped or rotated, the grid that covers it."""
    a, b, c, d, e, f = tuple(file.transform)[:6]
    if b == d == 0 and a > 0 > e:
        return Grid(c, f, a, -e, file.height, file.width, crs)
    columns, rows = np.meshgrid([0, file.width], [0, file.height])
    x, y = a * columns + b * rows + c, d * columns + e * rows + f
    width, height = float(np.hypot(a, d)), float(np.hypot(b, e))
    n_rows, n_columns = np.ceil(np.round([np.ptp(y) / height, np.ptp(x) / width], 6)).astype(int)
    return Grid(float(x.min()), float(y.max()), width, height, int(n_rows), int(n_columns), crs)


@contextmanager
def _open_reader(path: Path, dataset_name: str, grid: Grid) -> Iterator[WindowReader]:
    with _open_dataset(dataset_name) as file:
        data_bands, alpha_bands = _find_data_and_alpha_band_indices(file)
        mask_flags, nodata_values = file.mask_flag_enums, file.nodatavals

        def read_stored(band: int, window: Window) -> np.ndarray:
            index = data_bands[band]
            try:
                stored = file.read(index + 1, window=window)
                values = stored.astype(np.float64)
                if MaskFlags.all_valid not in mask_flags[index]:
                    values[file.read_masks(index + 1, window=window) == 0] = np.nan
                # GDAL's mask uses one source only, and alpha only for 8 and 16 bits.
                if MaskFlags.nodata not in mask_flags[index] and nodata_values[index] is not None:
                    values[stored == nodata_values[index]] = np.nan
                for alpha_index in alpha_bands:
                    values[~(file.read(alpha_index + 1, window=window) > 0)] = np.nan
            except RasterioError as error:
                raise build_read_error(path, error.__cause__ or error) from error
            return values

        if tuple(file.transform)[:6] == tuple(grid.affine)[:6]:
            yield read_stored
        else:
            yield partial(_read_north_up, read_stored, ~file.transform, file.shape, grid)


def _read_north_up(
    read_stored: WindowReader,
    to_stored: Affine,
    stored_shape: tuple[int, int],
    grid: Grid,
    band: int,
    window: Window,
) -> np.ndarray:
    """Read a window of `grid` from a flipped or rotated file, by nearest neighbor."""
    x = grid.west + (window.col_off + np.arange(window.width) + 0.5) * grid.width
    y = grid.north - (window.row_off + np.arange(window.height)[:, None] + 0.5) * grid.height
    columns = np.floor(to_stored.a * x + to_stored.b * y + to_stored.c).astype(int)
    rows = np.floor(to_stored.d * x + to_stored.e * y + to_stored.f).astype(int)
    is_inside = (
        (rows >= 0) & (rows < stored_shape[0]) & (columns >= 0) & (columns < stored_shape[1])
    )
    values = np.full(is_inside.shape, np.nan)
    if is_inside.any():
        rows, columns = rows[is_inside], columns[is_inside]
        top, left = rows.min(), columns.min()
        stored = read_stored(band, Window(left, top, np.ptp(columns) + 1, np.ptp(rows) + 1))
        values[is_inside] = stored[rows - top, columns - left]
    return values
