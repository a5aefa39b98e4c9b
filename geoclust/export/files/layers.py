"""Lossless writing of a table as a GeoPackage layer."""

import json
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from shapely import GeometryType

from geoclust.errors import GeoclustError
from geoclust.export.files.verification import verify_layer_fully_written
from geoclust.inputs.frames import make_unique_name
from geoclust.inputs.readers.gdal_io import make_gdal_safe_path
from geoclust.units.factory import build_units

MAX_COLUMNS = 1_999  # SQLite's limit, less the feature id
_NATIVE_TYPES = ("int", "float", "double", "bool", "string", "large_string", "binary", "date")
_MULTIPART_TYPES = (
    (GeometryType.POINT, GeometryType.MULTIPOINT, shapely.multipoints),
    (GeometryType.LINESTRING, GeometryType.MULTILINESTRING, shapely.multilinestrings),
    (GeometryType.POLYGON, GeometryType.MULTIPOLYGON, shapely.multipolygons),
)


def choose_geometry_column_name(table: pd.DataFrame) -> str:
    return make_unique_name("geom", table.columns.drop(table.active_geometry_name))


def write_layer(table: pd.DataFrame, path: Path, layer_name: str) -> None:
    """Add `table` to the GeoPackage at `path`, and verify the written layer.

    The FID and geometry columns get names that differ from all of the table's fields.
    """
    check_column_limit(len(table.columns), layer_name)
    units = build_units(table)
    fields = table.drop(columns=table.active_geometry_name) if units.has_geometry else table
    arrays = {column: _to_storable_array(values) for column, values in fields.items()}
    layer_options = {"FID": make_unique_name("fid", fields.columns)}
    geometry_options = {}
    if units.has_geometry:
        geometries = _promote_to_multipart_if_mixed(units.geometries)
        geometry_column = choose_geometry_column_name(table)
        layer_options["GEOMETRY_NAME"] = geometry_column
        arrays[geometry_column] = pa.array(geometries.to_wkb(flavor="iso"), pa.large_binary())
        crs = geometries.crs.to_wkt() if geometries.crs else None
        geometry_options = {
            "geometry_name": geometry_column,
            "geometry_type": _infer_ogr_geometry_type(geometries),
            "crs": crs,
        }
    with warnings.catch_warnings(), make_gdal_safe_path(path) as gdal_path:
        # `_to_storable_array` prevents lossy conversions, and verification detects failed writes.
        warnings.simplefilter("ignore", RuntimeWarning)  # from GDAL
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.write_arrow(
            pa.table(arrays),
            gdal_path,
            layer=layer_name,
            driver="GPKG",
            dataset_options={"VERSION": "1.2"},
            layer_options=layer_options,
            **geometry_options,
        )
    verify_layer_fully_written(path, layer_name, len(table), layer_options.get("GEOMETRY_NAME"))
    if units.has_geometry and len(set(shapely.has_z(units.geometries.dropna().to_numpy()))) > 1:
        # z = 2 declares that Z values are optional.
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(
                "UPDATE gpkg_geometry_columns SET z = 2 WHERE table_name = ?", (layer_name,)
            )


def check_column_limit(n_columns: int, layer_name: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise GeoclustError(
            "geopackage_column_limit", layer=layer_name, count=n_columns, limit=MAX_COLUMNS
        )


def _promote_to_multipart_if_mixed(series: gpd.GeoSeries) -> gpd.GeoSeries:
    """Convert single-part geometries to multipart if `series` mixes the two forms of one type."""
    geometries = series.to_numpy().copy()
    type_ids = shapely.get_type_id(geometries)
    is_empty = shapely.is_empty(geometries)
    present_types = set(np.unique(type_ids[~is_empty])) - {GeometryType.MISSING}
    for single_type, multi_type, collect_parts in _MULTIPART_TYPES:
        if present_types == {single_type, multi_type}:
            is_single = (type_ids == single_type) & ~is_empty
            geometries[is_single] = collect_parts(geometries[is_single, np.newaxis])
            geometries[is_empty] = shapely.empty(1, multi_type)
            return gpd.GeoSeries(geometries, crs=series.crs)
    return series


def _infer_ogr_geometry_type(geometries: gpd.GeoSeries) -> str:
    type_names = geometries.geom_type.dropna().replace("LinearRing", "LineString").unique()
    if len(type_names) != 1:
        return "Unknown"
    return type_names[0] + (" Z" if geometries.has_z.any() else "")


def _to_storable_array(values: pd.Series) -> pa.Array:
    """Return `values` in a GeoPackage field type, or as text if no such type is lossless."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    try:
        array = pa.array(values, from_pandas=True)
        if pa.types.is_unsigned_integer(array.type):
            return array.cast(pa.int64())
        if pa.types.is_timestamp(array.type):  # in milliseconds, and in UTC if it has a time zone
            return array.cast(pa.timestamp("ms", "UTC" if array.type.tz else None))
        if str(array.type).startswith(_NATIVE_TYPES) and values.dtype.name != "geometry":
            return array
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    texts = values.astype(object).map(_serialize_value, na_action="ignore")
    return pa.array(texts, pa.string(), from_pandas=True)


def _serialize_value(value: object) -> str:
    """Return an array, list or dict as JSON, and any other value as its `str`."""
    if isinstance(value, np.ndarray | list | dict):
        container = value.tolist() if isinstance(value, np.ndarray) else value
        return json.dumps(container, ensure_ascii=False, default=str)
    return str(value)
