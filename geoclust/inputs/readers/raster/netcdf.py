"""Reading NetCDF variables, decoded by xarray."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import pyproj
import xarray as xr
from rasterio.windows import Window

from geoclust.errors import GeoclustError
from geoclust.inputs.readers.raster import netcdf_grid
from geoclust.inputs.readers.raster.netcdf_grid import Axis
from geoclust.inputs.readers.raster.source import (
    Band,
    ClassNames,
    Raster,
    WindowReader,
    build_read_error,
)


def list_variables(path: Path) -> list[str | None]:
    """Return the names of the numeric data variables that have two horizontal dimensions."""
    with _open_gridded_variables(path) as variables:
        return list(variables)


def open_raster(path: Path, variable: str | None, default_crs: pyproj.CRS | None) -> Raster:
    """Return `variable` as a raster whose bands are its non-horizontal dimensions, in C order.

    `default_crs` applies if the file has no CRS.
    """
    with _open_gridded_variables(path) as variables:
        array, dataset = variables[str(variable)]
        grid, x, y = netcdf_grid.build_grid_and_axes(array, dataset, default_crs, path.name)
        band_count = array.size // (grid.n_rows * grid.n_columns)
        return Raster(
            path,
            variable,
            grid,
            bands=(Band(None, *_get_scale_and_offset(array)),) * band_count,
            class_names=_get_class_names(array),
            open_reader=partial(_open_reader, path, str(variable), x, y),
            row_edges=y.normalized_uneven_edges,
            column_edges=x.normalized_uneven_edges,
        )


@contextmanager
def _open_gridded_variables(path: Path) -> Iterator[dict[str, tuple[xr.DataArray, xr.Dataset]]]:
    """Yield each gridded variable, lazily loaded, with the dataset of its group."""
    try:
        tree = xr.open_datatree(path, engine="netcdf4", decode_cf=False, cache=False)
    except (OSError, ValueError) as error:
        raise build_read_error(path, error) from error
    with tree:
        variables = {}
        for group in tree.subtree:
            dataset = _decode_cf_without_unpacking(group.to_dataset())
            for name, array in dataset.data_vars.items():
                if netcdf_grid.is_gridded(array):
                    variables[f"{group.path}/{name}".lstrip("/")] = array, dataset
        if not variables:
            raise GeoclustError("netcdf_not_gridded", file=path.name)
        _check_file_not_truncated(path, tree)
        if len(variables) == 1:  # the name is unique without its group
            variables = {name.rpartition("/")[2]: entry for name, entry in variables.items()}
        yield variables


def _check_file_not_truncated(path: Path, tree: xr.DataTree) -> None:
    """Reject a truncated classic file, whose absent bytes the NetCDF library reads as zeros."""
    with path.open("rb") as file:
        is_classic = file.read(3) == b"CDF"
    if is_classic and path.stat().st_size < tree.to_dataset().nbytes:
        raise GeoclustError("netcdf_truncated", file=path.name)


def _decode_cf_without_unpacking(stored: xr.Dataset) -> xr.Dataset:
    """Apply the CF conventions, but keep gridded variables packed.

    `valid_range` and the user's nodata codes refer to packed values. `RasterReader` unpacks them.
    """
    stored = stored.copy()
    for variable in stored.variables.values():
        # xarray would turn the data variables that these attributes name into coordinates.
        variable.attrs.pop("cell_measures", None)
        variable.attrs.pop("formula_terms", None)
    for array in stored.data_vars.values():
        if array.ndim < 2 or array.dtype.kind not in "iuf" or netcdf_grid.get_lon_lat_axis(array):
            continue
        for key in array.attrs.keys() & {"scale_factor", "add_offset"}:
            array.attrs[f"deferred_{key}"] = array.attrs.pop(key)
        if array.dtype.itemsize > 1:  # cells never written hold the library's default
            default_fill = netCDF4.default_fillvals[array.dtype.str[1:]]
            array.attrs.setdefault("_FillValue", array.dtype.type(default_fill))
        if array.dtype.kind == "f" and "missing_value" in array.attrs:  # may be of a wider type
            array.attrs["missing_value"] = np.asarray(array.attrs["missing_value"], array.dtype)
    with warnings.catch_warnings():
        # These report several fill values, or references to variables that a subset omits.
        warnings.simplefilter("ignore", xr.SerializationWarning)
        warnings.simplefilter("ignore", UserWarning)
        return xr.decode_cf(stored, decode_times=False, decode_timedelta=False, decode_coords="all")


def _get_scale_and_offset(array: xr.DataArray) -> tuple[float, float]:
    scale = array.attrs.get("deferred_scale_factor", 1)
    offset = array.attrs.get("deferred_add_offset", 0)
    return float(scale), float(offset)


def _get_numeric_attribute(array: xr.DataArray, attribute: str) -> np.ndarray:
    """Return a numeric attribute, reinterpreted as unsigned if the variable is."""
    value = array.attrs.get(attribute, [])
    if isinstance(value, str):
        return np.array(value.replace(",", " ").split(), float)
    numbers = np.atleast_1d(value)
    if array.encoding.get("_Unsigned") == "true" and numbers.dtype.kind == "i":
        return numbers.astype(f"u{array.encoding['dtype'].itemsize}")
    return numbers


def _get_class_names(array: xr.DataArray) -> ClassNames:
    codes = _get_numeric_attribute(array, "flag_values").astype(float).tolist()
    return dict(zip(codes, str(array.attrs.get("flag_meanings", "")).split(), strict=False))


def _get_packed_valid_range(array: xr.DataArray) -> tuple[float, float]:
    """Return the valid range in packed units, which xarray does not apply."""
    stored_type = array.encoding["dtype"]
    scale, offset = _get_scale_and_offset(array)
    valid_range = _get_numeric_attribute(array, "valid_range")
    lower = valid_range[:1] if len(valid_range) == 2 else _get_numeric_attribute(array, "valid_min")
    upper = valid_range[1:] if len(valid_range) == 2 else _get_numeric_attribute(array, "valid_max")
    bounds = np.array([next(iter(lower), -math.inf), next(iter(upper), math.inf)], float)
    if stored_type.kind == "f":
        with np.errstate(over="ignore"):
            bounds = bounds.astype(stored_type)
    elif any(len(bound) and bound.dtype.kind == "f" for bound in (lower, upper)):
        bounds = np.sort(np.round((bounds - offset) / scale))  # stated in unpacked units
    return float(bounds[0]), float(bounds[1])


@contextmanager
def _open_reader(path: Path, variable: str, x: Axis, y: Axis) -> Iterator[WindowReader]:
    with _open_gridded_variables(path) as variables:
        array = variables[variable][0]
        lower, upper = _get_packed_valid_range(array)
        band_sizes = {
            name: size for name, size in array.sizes.items() if name not in (x.name, y.name)
        }

        def read_window(band: int, window: Window) -> np.ndarray:
            if not (window.width and window.height):
                return np.empty((window.height, window.width))
            band_index = np.unravel_index(band, tuple(band_sizes.values()))
            selection = {
                **dict(zip(band_sizes, band_index, strict=True)),
                x.name: x.to_slice(window.col_off, window.width),
                y.name: y.to_slice(window.row_off, window.height),
            }
            try:
                stored = array.variable.isel(selection).load().transpose(y.name, x.name).values
            except (OSError, RuntimeError) as error:
                raise build_read_error(path, error) from error
            values = np.array(stored[:: y.direction, :: x.direction], np.float64, order="C")
            values[(values < lower) | (values > upper)] = np.nan
            return values

        yield read_window
