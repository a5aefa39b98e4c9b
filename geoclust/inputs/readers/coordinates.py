"""Building points from coordinate columns, and parsing the option `crs`."""

import re

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import shapely
from scipy.spatial import KDTree

from geoclust.errors import GeoclustError, warn
from geoclust.inputs import frames, numbers
from geoclust.inputs.columns import (
    Column,
    find_column_name_ignoring_case,
    read_column,
    resolve_column_name,
)
from geoclust.inputs.preprocessing import missing_values
from geoclust.options.settings import ReadOptions

_LONGITUDE_NAME = re.compile(r"(?<![a-z])(lon|lng|long|longitude)(?![a-z])|longitude")
_LATITUDE_NAME = re.compile(r"(?<![a-z])lat(?![a-z])|latitude")
_ANGLE_PART = r"[0-9]+(?:[.,][0-9]+)?"
_ANGLE = re.compile(
    rf"(?P<prefix>[NSEW+-]?)\s*(?P<degrees>{_ANGLE_PART})"
    rf"(?:[°º˚D:\s]+(?P<minutes>{_ANGLE_PART})"
    rf"(?:['\u2032\u2019:\s]+(?P<seconds>{_ANGLE_PART}))?)?"
    r"[°º˚'\"\u2032\u2033\u2019\u201d\s]*(?P<suffix>[NSEW]?)"
)
# A point at (0, 0) is a failed geocode if its distance to the nearest point exceeds both this
# multiple of the spacing of the nearest points, and about 100 km.
MAX_SPACING_RATIO = 3
MIN_ISOLATION_DEGREES, MIN_ISOLATION_METERS = 1, 100_000
NEAREST_POINT_COUNT = 8


def parse_crs(value: object) -> pyproj.CRS | None:
    """Return the CRS that `value` specifies, or None if `value` is None or "none"."""
    if value is None or value == "none":
        return None
    try:
        return pyproj.CRS.from_user_input(value)
    except pyproj.exceptions.CRSError:
        raise GeoclustError("crs_unknown", crs=str(value)[:60]) from None


def add_point_geometry(
    frame: pd.DataFrame, read_options: ReadOptions, crs: pyproj.CRS | None
) -> gpd.GeoDataFrame:
    """Return `frame` with points from the columns `read_options.x` and `read_options.y`.

    `crs` is the parsed `read_options.crs`. A row with a missing coordinate has no geometry.
    """
    if read_options.x is None or read_options.y is None:
        raise GeoclustError("coordinate_column_missing")
    if isinstance(frame, gpd.GeoDataFrame):
        raise GeoclustError("coordinates_with_geometry")
    x_name, y_name = (
        find_column_name_ignoring_case(name, frame.columns)
        or resolve_column_name(name, frame.columns)
        for name in (read_options.x, read_options.y)
    )
    is_swapped = _is_lon_lat_name_pair(read_options.y, read_options.x)
    if read_options.crs is None:
        if not (is_swapped or _is_lon_lat_name_pair(read_options.x, read_options.y)):
            raise GeoclustError("coordinates_without_crs", x=read_options.x, y=read_options.y)
        crs = pyproj.CRS(4326)
    if crs is not None and crs.is_geographic and is_swapped:
        raise GeoclustError("coordinates_swapped", x=read_options.x, y=read_options.y)
    columns = [
        _read_decimal_or_dms_degrees(frame[name], hemispheres, read_options.decimal)
        if crs is not None and crs.is_geographic
        else read_column(frame[name], "numeric", decimal=read_options.decimal)
        for name, hemispheres in ((x_name, "EW"), (y_name, "NS"))
    ]
    nodata_codes = read_options.nodata or []
    x, y = (
        missing_values.mask_nodata_and_infinities(column, nodata_codes).values for column in columns
    )
    points = np.full(len(x), None)
    has_coordinates = ~np.isnan(x + y)
    points[has_coordinates] = shapely.points(x[has_coordinates], y[has_coordinates])
    geometry_name = frames.make_unique_name("geometry", frame.columns)
    point_frame = frame.assign(**{geometry_name: gpd.array.from_shapely(points, crs)})
    return gpd.GeoDataFrame(point_frame, geometry=geometry_name)


def _read_decimal_or_dms_degrees(
    series: pd.Series, hemispheres: str, decimal: str | None
) -> Column:
    """Read decimal degrees, or degrees, minutes and seconds. `hemispheres` is 'EW' or 'NS'."""
    if pd.api.types.is_numeric_dtype(series):
        return read_column(series, "numeric")
    text = numbers.normalize_cell_text(series)
    nonmissing_text = text.dropna()
    matches = [_ANGLE.fullmatch(cell.upper()) for cell in nonmissing_text]
    plain_number_mask = numbers.is_plain_number(nonmissing_text)
    if not any(
        match and not is_plain for match, is_plain in zip(matches, plain_number_mask, strict=True)
    ):
        return read_column(series, "numeric", decimal=decimal)
    degrees = np.full(len(series), np.nan)
    row_indices = np.flatnonzero(text.notna())
    for index, cell, match in zip(row_indices, nonmissing_text, matches, strict=True):
        if match is None or (angle := _parse_dms_angle(match, hemispheres)) is None:
            raise GeoclustError("angle_invalid", column=series.name, value=cell, signs=hemispheres)
        degrees[index] = angle
    return Column(str(series.name), degrees)


def _parse_dms_angle(match: re.Match[str], hemispheres: str) -> float | None:
    """Return decimal degrees, or None if the parts of an `_ANGLE` match are inconsistent."""
    texts = filter(None, match.group("degrees", "minutes", "seconds"))
    parts = [float(text.replace(",", ".")) for text in texts]
    sign = match["prefix"] + match["suffix"]
    if sign not in ("", "+", "-", *hemispheres):
        return None
    if any(part > 60 for part in parts[1:]) or not all(part.is_integer() for part in parts[:-1]):
        return None
    magnitude = sum(part / 60**power for power, part in enumerate(parts))
    return -magnitude if sign in ("-", "S", "W") else magnitude


def mask_null_island(frame: pd.DataFrame, unit_names: pd.Index) -> pd.DataFrame:
    """Return `frame` with no geometry for isolated points at (0, 0), which are failed geocodes."""
    if not isinstance(frame, gpd.GeoDataFrame) or frame.active_geometry_name is None:
        return frame
    geometries = frame.geometry.to_numpy()
    is_point = shapely.get_type_id(geometries) == shapely.GeometryType.POINT
    if frame.crs is None or not is_point.any():
        return frame
    xy = shapely.bounds(geometries)[:, :2]
    origin_mask = is_point & (xy == 0).all(axis=1)
    other_xy = xy[is_point & ~origin_mask & np.isfinite(xy).all(axis=1)]
    if not origin_mask.any() or not _is_origin_isolated(other_xy, frame.crs):
        return frame
    warn("null_island_masked", units=unit_names[origin_mask])
    masked_geometries = gpd.array.from_shapely(np.where(origin_mask, None, geometries), frame.crs)
    return frame.assign(**{frame.active_geometry_name: masked_geometries})


def _is_origin_isolated(xy: np.ndarray, crs: pyproj.CRS) -> bool:
    xy = np.unique(xy, axis=0)
    if not len(xy):
        return False
    distances = np.hypot(*xy.T)
    nearest_xy = xy[np.argsort(distances)[:NEAREST_POINT_COUNT]]
    spacing = np.median(KDTree(xy).query(nearest_xy, k=2)[0][:, 1]) if len(xy) > 1 else 0
    min_distance = MIN_ISOLATION_DEGREES if crs.is_geographic else MIN_ISOLATION_METERS
    return bool(distances.min() > max(MAX_SPACING_RATIO * spacing, min_distance))


def _is_lon_lat_name_pair(x_name: str, y_name: str) -> bool:
    return bool(_LONGITUDE_NAME.search(x_name.lower()) and _LATITUDE_NAME.search(y_name.lower()))
