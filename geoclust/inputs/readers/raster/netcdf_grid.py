"""Deriving a NetCDF variable's grid and CRS from its decoded coordinates."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pyproj
import xarray as xr

from geoclust.errors import GeoclustError
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.units.cells import Grid
from geoclust.units.geodesy import get_geodesy

SPACING_TOLERANCE = 0.01  # of a cell: the largest deviation of an evenly spaced coordinate
MAX_DATUM_SHIFT = 500  # meters by which 2-D longitudes and latitudes may differ from the CRS's
_LON_LAT_LABELS = {
    "X": r"degrees?_?e(ast)?|lon|long|longitude",
    "Y": r"degrees?_?n(orth)?|lat|latitude",
}
_AXIS_LABELS = {
    "X": r"x|xc|rlon|easting|grid_longitude|projection_x_(angular_)?coordinate",
    "Y": r"y|yc|rlat|northing|grid_latitude|projection_y_(angular_)?coordinate",
}
_METERS_PER_UNIT = {
    r"m|met(er|re)s?": 1.0,
    r"km|kilomet(er|re)s?": 1000.0,
    r"ft|foot|feet": 0.3048,
    r"us[ _]survey[ _]f(oo|ee)t|foot_us": 1200 / 3937,
}
_CRS_TEXT_ATTRIBUTES = ("epsg_code", "proj4", "proj4_params", "proj4string", "proj4text", "srid")


@dataclass(frozen=True)
class Axis:
    """A horizontal dimension. `edges` are its cell boundaries, from the west or the north.

    `direction` is -1 if the file stores the cells in the opposite order, else 1.
    """

    name: Hashable
    edges: np.ndarray
    direction: int
    is_even: bool

    @property
    def size(self) -> int:
        return len(self.edges) - 1

    @property
    def step(self) -> float:
        return float(abs(self.edges[-1] - self.edges[0])) / self.size

    @property
    def normalized_uneven_edges(self) -> np.ndarray | None:
        """`edges` in multiples of the mean `step` from the first, unless evenly spaced."""
        return None if self.is_even else np.abs(self.edges - self.edges[0]) / self.step

    def to_slice(self, offset: int, length: int) -> slice:
        """Convert a range of cells from the west or north to the file's index range."""
        start = offset if self.direction > 0 else self.size - offset - length
        return slice(start, start + length)


def _infer_axis_from_labels(array: xr.DataArray, patterns: dict[str, str]) -> str | None:
    labels = [array.attrs.get(key) for key in ("standard_name", "units", "axis")]
    for label in [*labels, array.name]:
        for axis, pattern in patterns.items():
            if re.fullmatch(pattern, str(label).strip(), re.I):
                return axis
    return None


def get_lon_lat_axis(array: xr.DataArray) -> str | None:
    """Return "X" if `array` holds true longitudes, "Y" for true latitudes, else None."""
    if str(array.attrs.get("standard_name")).startswith(("grid_", "projection_")):
        return None
    return _infer_axis_from_labels(array, _LON_LAT_LABELS)


def _find_xy_coordinates(array: xr.DataArray, ndim: int) -> list[xr.DataArray]:
    """Return the x and y coordinates that have `ndim` dimensions, or an empty list."""
    by_axis: dict[str | None, xr.DataArray] = {}
    for name in sorted(array.coords, key=lambda name: name not in array.dims):
        coordinate = array.coords[name]
        if coordinate.ndim == ndim and coordinate.dtype.kind in "iuf":
            other_axis = _infer_axis_from_labels(coordinate, _AXIS_LABELS) if ndim == 1 else None
            by_axis.setdefault(get_lon_lat_axis(coordinate) or other_axis, coordinate)
    if not {"X", "Y"} <= by_axis.keys():
        return []
    x, y = by_axis["X"], by_axis["Y"]
    return [x, y] if len({*x.dims, *y.dims}) == 2 else []


def is_gridded(array: xr.DataArray) -> bool:
    """Return whether `array` holds numeric data, not coordinates, on two horizontal axes."""
    if array.dtype.kind not in "iufb" or not array.size or get_lon_lat_axis(array):
        return False
    return any(_find_xy_coordinates(array, ndim) for ndim in (1, 2, 3))


def build_grid_and_axes(
    array: xr.DataArray, dataset: xr.Dataset, default_crs: pyproj.CRS | None, file_name: str
) -> tuple[Grid, Axis, Axis]:
    """Return the north-up grid of `array` with its x and y axes."""
    label = build_diagnostic("netcdf_variable", name=array.name, file=file_name)
    mapping = _find_grid_mapping(array, dataset)
    lon_lat, coordinates = _find_xy_coordinates(array, 2), _find_xy_coordinates(array, 1)
    if lon_lat and not (coordinates and mapping):
        coordinates = _reduce_to_1d_coordinates(*lon_lat) or coordinates
    if not coordinates:
        raise GeoclustError("netcdf_curvilinear", variable=label)
    crs = _build_crs(mapping, coordinates, default_crs, label)
    x, y = (
        _build_axis(coordinate, dataset, sign, crs, mapping, label)
        for coordinate, sign in zip(coordinates, (1, -1), strict=True)
    )
    grid = Grid(float(x.edges[0]), float(y.edges[0]), x.step, y.step, y.size, x.size, crs)
    if lon_lat:
        _check_against_lon_lat(grid, x, y, lon_lat, label)
    return grid, x, y


def _find_grid_mapping(array: xr.DataArray, dataset: xr.Dataset) -> dict[str, object]:
    """Return the attributes of the grid mapping variable; of several, the projected one's."""
    names = str(array.encoding.get("grid_mapping", "")).split()
    names = [name.rstrip(":") for name in names if name.endswith(":")] or names
    mappings = [dict(dataset[name].attrs) for name in names if name in dataset.variables]
    mappings.sort(key=lambda mapping: mapping.get("grid_mapping_name") == "latitude_longitude")
    return mappings[0] if mappings else {}


def _reduce_to_1d_coordinates(lon: xr.DataArray, lat: xr.DataArray) -> list[xr.DataArray]:
    """Return 1-D coordinates if `lon` and `lat` each vary along one dimension only."""
    for x_name, y_name in (lon.dims, lon.dims[::-1]):
        x, y = lon.isel({y_name: 0}, drop=True), lat.isel({x_name: 0}, drop=True)
        opposite_x, opposite_y = lon.isel({y_name: -1}), lat.isel({x_name: -1})
        if np.allclose(np.r_[x, y], np.r_[opposite_x, opposite_y], rtol=0, atol=1e-6):
            return [x, y]
    return []


def _get_meters_per_unit(coordinate: xr.DataArray) -> float | None:
    """Parse a length unit with an optional factor, such as "km" or "100 km"."""
    units = str(coordinate.attrs.get("units", "")).strip()
    for pattern, meters in _METERS_PER_UNIT.items():
        if match := re.fullmatch(rf"(\d+\.?\d*)?\s*(?:{pattern})", units, re.I):
            return float(match[1] or 1) * meters
    return None


def _build_crs(
    mapping: dict[str, object],
    coordinates: list[xr.DataArray],
    default_crs: pyproj.CRS | None,
    label: Diagnostic,
) -> pyproj.CRS | None:
    x, y = coordinates
    is_in_degree_range = bool(np.abs(x).max() <= 720 and np.abs(y).max() <= 90.5)
    is_lon_lat = is_in_degree_range and all(map(get_lon_lat_axis, coordinates))
    # CF states the false origin in the axes' unit, and pyproj expects meters.
    parameters = mapping | {
        key: np.asarray(mapping[key], float).item() * (_get_meters_per_unit(x) or 1)
        for key in mapping.keys() & {"false_easting", "false_northing"}
    }
    crs_texts = [value for key, value in mapping.items() if key.lower() in _CRS_TEXT_ATTRIBUTES]
    crs = None
    try:
        if mapping.keys() & {"grid_mapping_name", "crs_wkt", "spatial_ref"}:
            # The subclasses that `from_cf` returns do not support `to_2d`.
            crs = pyproj.CRS(pyproj.CRS.from_cf(parameters).to_wkt())
        elif crs_texts:
            crs = pyproj.CRS(str(crs_texts[0]))
    except (pyproj.exceptions.CRSError, KeyError, ValueError, TypeError) as error:
        if not (is_lon_lat or default_crs):
            raise GeoclustError(
                "netcdf_grid_mapping_invalid", variable=label, reason=str(error)
            ) from error
    if is_lon_lat and not (crs and crs.is_geographic):
        return pyproj.CRS(4326)
    return crs or default_crs


def _get_unit_factor(
    coordinate: xr.DataArray, crs: pyproj.CRS | None, mapping: dict[str, object], label: Diagnostic
) -> float:
    """Return the factor that converts `coordinate` to the unit of `crs`."""
    units = str(coordinate.attrs.get("units", "")).strip()
    if crs is None or units in ("", "1"):
        return 1
    meters = _get_meters_per_unit(coordinate)
    if units.startswith("rad") and "perspective_point_height" in mapping:  # scanning angles
        meters = np.asarray(mapping["perspective_point_height"], float).item()
    if crs.is_geographic and units.lower().startswith(("deg", "decimal")):
        return 1
    if not crs.is_geographic and meters:
        return round(meters / crs.axis_info[0].unit_conversion_factor, 12)
    raise GeoclustError(
        "netcdf_unit_not_convertible",
        variable=label,
        coordinate=coordinate.name,
        unit=units,
        crs_unit=crs.axis_info[0].unit_name,
    )


def _build_axis(
    coordinate: xr.DataArray,
    dataset: xr.Dataset,
    sign: int,
    crs: pyproj.CRS | None,
    mapping: dict[str, object],
    label: Diagnostic,
) -> Axis:
    """Return the axis of `coordinate`. `sign` is 1 for x (edges ascend) and -1 for y (descend)."""
    stored = coordinate.to_numpy()
    centers = stored.astype(np.float64)
    is_longitude = sign > 0 and crs is not None and crs.is_geographic
    if is_longitude:
        centers = np.unwrap(centers, period=360)
        centers -= 360 * (centers.min() > 180)
    direction = -1 if sign * centers[-1] < sign * centers[0] else 1
    if not (sign * direction * np.diff(centers) > 0).all():
        raise GeoclustError("netcdf_not_monotonic", variable=label, coordinate=coordinate.name)
    bounds_name = coordinate.encoding.get("bounds")
    if bounds_name in dataset.variables and dataset[bounds_name].shape == (len(centers), 2):
        offsets = dataset[bounds_name].to_numpy() - stored[:, None].astype(np.float64)
        offsets = (offsets + 180) % 360 - 180 if is_longitude else offsets
        bounds = (centers[:, None] + offsets)[::direction]
    else:
        bounds = None
    # Coordinates stored as float32 are uneven by their rounding error.
    rounding_error = float(np.spacing(np.abs(stored).max())) if stored.dtype.kind == "f" else 0
    edges, is_even = _compute_cell_edges_and_evenness(
        centers[::direction], bounds, sign, rounding_error
    )
    if edges is None:
        raise GeoclustError("netcdf_cell_size_unknown", variable=label, coordinate=coordinate.name)
    factor = _get_unit_factor(coordinate, crs, mapping, label)
    return Axis(coordinate.dims[0], edges * factor, direction, is_even)


def _compute_cell_edges_and_evenness(
    centers: np.ndarray, bounds: np.ndarray | None, sign: int, rounding_error: float
) -> tuple[np.ndarray | None, bool]:
    """Return the cell boundaries, and whether they are evenly spaced.

    They are `bounds` if those are strictly monotonic, and else the midpoints of `centers`.
    """

    def is_even(values: np.ndarray) -> bool:
        regular, step = np.linspace(values[0], values[-1], len(values), retstep=True)
        return np.abs(values - regular).max() <= max(SPACING_TOLERANCE * abs(step), rounding_error)

    if bounds is not None:
        ordered = sign * np.sort(sign * bounds, axis=1)
        edges = np.r_[ordered[:, 0], ordered[-1, 1]]
        # A regular global grid states half cells at the poles, which `CellUnits` clips itself.
        is_regular = len(centers) > 3 and is_even(centers) and abs(edges[[0, -1]]).max() == 90
        if (sign * np.diff(edges) > 0).all() and not is_regular:
            return edges, is_even(edges)
    if len(centers) < 2:
        return None, False
    if is_even(centers):
        step = (centers[-1] - centers[0]) / (len(centers) - 1)
        return centers[0] + step * (np.arange(len(centers) + 1) - 0.5), True
    padded = np.pad(centers, 1, "reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2, False


def _check_against_lon_lat(
    grid: Grid, x: Axis, y: Axis, lon_lat: list[xr.DataArray], label: Diagnostic
) -> None:
    """Raise an error if the CRS puts a sample of cells away from their stated lon and lat."""
    geodesy = get_geodesy(grid.crs)
    if geodesy is None or set(lon_lat[0].dims) != {x.name, y.name}:
        return
    selection, centers = {}, []
    for axis in (x, y):
        indices = np.unique(np.linspace(0, axis.size - 1, 5).astype(int))
        selection[axis.name] = indices
        centers.append(((axis.edges[:-1] + axis.edges[1:]) / 2)[:: axis.direction][indices])
    samples = [array.isel(selection).transpose(y.name, x.name).to_numpy() for array in lon_lat]
    stated = np.stack(samples, axis=-1).reshape(-1, 2).astype(np.float64)
    computed = geodesy.to_lon_lat_or_inf(np.stack(np.meshgrid(*centers), axis=-1).reshape(-1, 2))
    distance = np.fmax.reduce(geodesy.compute_geodesic_distances(stated, computed))
    if distance > max(max(grid.width, grid.height) * geodesy.meters_per_unit, MAX_DATUM_SHIFT):
        raise GeoclustError(
            "netcdf_grid_mapping_mismatch", variable=label, distance_km=distance / 1000
        )
