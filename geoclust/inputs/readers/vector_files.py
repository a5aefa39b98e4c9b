"""Reading a vector layer from a file, preserving every row, column and value."""

import codecs
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from geoclust.errors import GeoclustError, warn
from geoclust.inputs.frames import make_unique_name
from geoclust.inputs.readers import fields
from geoclust.inputs.readers.gdal_io import (
    ARCHIVE_SUFFIXES,
    list_archive_datasets,
    make_gdal_safe_path,
    translate_gdal_warnings,
)
from geoclust.messages import Diagnostic, build_diagnostic

PARQUET_SUFFIXES = (".parquet", ".geoparquet")
LAYER_NAME_SEPARATOR = "|layername="  # QGIS's syntax for one layer of a dataset
_LIBRARY_ERRORS = (DataSourceError, DataLayerError, pa.ArrowException, shapely.GEOSException)
# By default, pandas converts these Arrow types to float or object if a value is null.
_NULLABLE_DTYPES = {
    pa.int8(): pd.Int8Dtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int32(): pd.Int32Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint8(): pd.UInt8Dtype(),
    pa.uint16(): pd.UInt16Dtype(),
    pa.uint32(): pd.UInt32Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
}


class SourceFrame(NamedTuple):
    frame: pd.DataFrame
    aliases: Mapping[str, str] = {}  # GDAL field aliases, by column name


def validate_input_path(path: object) -> Path:
    """Return `path` with '~' expanded, or raise if it is not an existing path."""
    if not isinstance(path, str | os.PathLike):
        raise GeoclustError("source_type_unsupported", type_name=type(path).__name__)
    if not os.path.exists(os.path.expanduser(path)):
        raise GeoclustError("file_not_found", path=path)
    return Path(path).expanduser()


def resolve_existing_paths(*sources: object) -> list[Path]:
    """Return the resolved paths of the `sources` that exist on disk. No output may replace one."""
    names = [os.fspath(source) for source in sources if isinstance(source, str | os.PathLike)]
    paths = [os.path.expanduser(name.partition(LAYER_NAME_SEPARATOR)[0]) for name in names]
    return [Path(path).resolve() for path in paths if os.path.exists(path)]


def normalize_encoding_name(encoding: str) -> str:
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise GeoclustError("encoding_unknown", encoding=encoding) from None


def read_layer(
    path: Path, layer: str | None = None, encoding: str | None = None, id_column: str | None = None
) -> SourceFrame:
    """Return the features and field aliases of `layer` in the dataset at `path`.

    `encoding` applies only to shapefiles, because the other formats define their own.
    """
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            pandas_options = {"types_mapper": _NULLABLE_DTYPES.get}
            source_frame = SourceFrame(
                gpd.read_parquet(path.absolute(), to_pandas_kwargs=pandas_options)
            )
        else:
            with (
                translate_gdal_warnings(path.name),
                fields.prefix_builtin_kml_fields(),
                make_gdal_safe_path(path) as gdal_path,
            ):
                source, layer = _resolve_dataset_and_layer(gdal_path, layer, path.name)
                source_frame = _read_with_gdal(source, layer, encoding, id_column)
    except GeoclustError:
        raise
    except (*_LIBRARY_ERRORS, BadZipFile, OSError, ValueError) as error:
        raise _build_read_error(path.name, encoding or "UTF-8", error) from error
    frame = source_frame.frame
    nullable_dtypes = frame.dtypes[frame.dtypes.isin(_NULLABLE_DTYPES.values())]
    numpy_dtypes = {
        name: dtype.numpy_dtype
        for name, dtype in nullable_dtypes.items()
        if not frame[name].hasnans
    }
    return SourceFrame(frame.astype(numpy_dtypes), source_frame.aliases)


def iter_other_layers_with_titles(
    path: Path, excluded_layer: str | None
) -> Iterator[tuple[Diagnostic, pd.DataFrame]]:
    """Yield (title, attribute table) for each layer of a database, except the input `layer`."""
    if path.suffix.lower() not in (".gpkg", ".gdb", ".sqlite"):
        return
    with translate_gdal_warnings(path.name), make_gdal_safe_path(path) as gdal_path:
        input_layer = _select_dataset_layer(str(gdal_path), excluded_layer, path.name)
        layer_names = [name for name, _ in pyogrio.list_layers(gdal_path) if name != input_layer]
    for name in layer_names:
        with translate_gdal_warnings(path.name), make_gdal_safe_path(path) as gdal_path:
            table = pyogrio.read_arrow(gdal_path, name, read_geometry=False)[1]
        yield (
            build_diagnostic("layer_title", layer=name),
            table.to_pandas(types_mapper=_NULLABLE_DTYPES.get),
        )


def _build_read_error(file_name: str, encoding: str, error: Exception) -> GeoclustError:
    # Arrow has no exception type or code for invalid UTF-8.
    is_invalid_utf8 = isinstance(error, pa.ArrowException) and "utf" in str(error).lower()
    if is_invalid_utf8 or isinstance(error, UnicodeError):
        return GeoclustError("layer_not_decodable", file=file_name, encoding=encoding)
    cause = str(error).partition(";")[0].rstrip(".")
    return GeoclustError("layer_unreadable", file=file_name, cause=cause)


def _read_with_gdal(
    source: str, layer: str, encoding: str | None, id_column: str | None
) -> SourceFrame:
    raw_encoding = "ISO-8859-1" if encoding and source.lower().endswith(".shp") else None
    info = pyogrio.read_info(source, layer, encoding=raw_encoding)
    text_encoding = None
    if encoding and info["driver"] == "ESRI Shapefile":
        text_encoding = normalize_encoding_name(encoding)
    has_stored_fids = bool(info["fid_column"]) or info["driver"].startswith("GeoJSON")
    should_read_fids = has_stored_fids and info["fid_column"] not in info["fields"]
    # GDAL and Python name encodings differently, so read the raw bytes as ISO-8859-1.
    meta, table = pyogrio.read_arrow(
        source,
        layer,
        encoding=text_encoding and "ISO-8859-1",
        return_fids=should_read_fids,
        datetime_as_string=True,
    )
    table = fields.restore_domain_codes(fields.parse_datetime_fields(table))
    table.validate(full=True)
    geometries = None
    if meta["geometry_type"]:
        wkb_index = table.schema.get_all_field_indices(meta["geometry_name"] or "wkb_geometry")[-1]
        geometries = _parse_wkb_or_reread_linearized(
            table.column(wkb_index).to_numpy(), source, layer
        )
        table = table.remove_column(wkb_index)
    frame = table.to_pandas(types_mapper=_NULLABLE_DTYPES.get)
    if text_encoding:
        frame = _decode_text_columns(frame, text_encoding)
    if should_read_fids:
        frame = _rename_or_drop_fid_column(frame, info["fid_column"], id_column)
    if info["driver"] == "LIBKML":
        frame = fields.restore_builtin_kml_fields(frame)
    frame = fields.decode_domain_columns(frame, table.schema, source, info["driver"])
    if geometries is not None:
        geometry_name = make_unique_name("geometry", frame.columns)
        frame[geometry_name] = gpd.GeoSeries(geometries, crs=_drop_undefined_crs(meta["crs"]))
        frame = gpd.GeoDataFrame(frame, geometry=geometry_name)
    return SourceFrame(frame, fields.get_field_aliases(table.schema))


def _decode_text_columns(frame: pd.DataFrame, encoding: str) -> pd.DataFrame:
    """Return `frame` with its names and text, which were read as Latin-1, decoded as `encoding`."""

    def decode_text(text: str) -> str:
        return text.encode("latin-1").decode(encoding)

    text_columns = [
        name for name, series in frame.items() if pd.api.types.infer_dtype(series) == "string"
    ]
    decoded_columns = {
        name: frame[name].map(decode_text, na_action="ignore") for name in text_columns
    }
    return frame.assign(**decoded_columns).rename(columns=decode_text)


def _rename_or_drop_fid_column(
    frame: pd.DataFrame, fid_name: str, id_column: str | None
) -> pd.DataFrame:
    """Return `frame` with its first column, the FIDs, named `fid_name` or dropped.

    The FIDs are user data, unless they are sequential, have a default name and are not `id_column`.
    """
    fids = frame.iloc[:, 0]
    attributes = frame.iloc[:, 1:]
    if fid_name:
        first_fid = 1
        has_default_name = bool(re.fullmatch(r"fid(_\d+)?", fid_name))
    else:  # GeoJSON has no FID column name
        first_fid = 0
        has_default_name = True
        fid_name = make_unique_name("id", attributes.columns)
    is_sequential = np.array_equal(fids, np.arange(first_fid, first_fid + len(fids)))
    if is_sequential and has_default_name and fid_name != id_column:
        return attributes
    return frame.set_axis([fid_name, *attributes.columns], axis=1)


def _drop_undefined_crs(crs: str | None) -> str | None:
    """Return `crs`, or None if it is GDAL's placeholder for a GeoPackage srs_id of 0 or -1."""
    return None if re.match(r'\w+\["Undefined (geographic|Cartesian) SRS', crs or "") else crs


def _parse_wkb_or_reread_linearized(wkb: np.ndarray, source: str, layer: str) -> np.ndarray:
    """Return `wkb` as geometries. If it contains curves, reread `layer` with them linearized."""
    with suppress(NotImplementedError):
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
        max_type_id = shapely.get_type_id(geometries).max(initial=0)
        if max_type_id <= shapely.GeometryType.GEOMETRYCOLLECTION:
            return geometries
    warn("curves_linearized")
    return shapely.from_wkb(pyogrio.raw.read(source, layer, columns=[])[2], on_invalid="fix")


def _resolve_dataset_and_layer(path: Path, layer: str | None, file_name: str) -> tuple[str, str]:
    """Return GDAL's dataset name and the layer name for `layer` in `path`, a file or archive."""
    datasets = list_archive_datasets(path) if path.suffix.lower() in ARCHIVE_SUFFIXES else {}
    # GDAL loses the schema fields of a KMZ's only document, which is therefore read as a member.
    # Several documents link to each other, and GDAL must open the KMZ itself to follow the links.
    if path.suffix.lower() == ".kmz" and len(datasets) > 1:
        datasets = {}
    if len(datasets) < 2:
        source = next(iter(datasets.values()), str(path))
        return source, _select_dataset_layer(source, layer, file_name)
    by_full_name = {}
    for member_path, source in datasets.items():
        names = [name for name, geometry_type in pyogrio.list_layers(source) if geometry_type]
        for name in names:
            by_full_name[member_path if len(names) == 1 else f"{member_path}/{name}"] = source, name
    layer_names = [name for _, name in by_full_name.values()]
    by_unique_name = {
        name if layer_names.count(name) == 1 else full_name: (source, name)
        for full_name, (source, name) in by_full_name.items()
    }
    if layer and layer in by_full_name:
        return by_full_name[layer]
    return by_unique_name[_select_layer_name(by_unique_name, layer, file_name)]


def _select_dataset_layer(source: str, layer: str | None, file_name: str) -> str:
    """Return `layer` if the dataset `source` has it, or its default layer if `layer` is None."""
    layers = pyogrio.list_layers(source)
    if layer is None and {"units", "regions", "run"} <= set(layers[:, 0]):
        return "units"  # a geoclust result
    if layer in layers[:, 0]:
        return str(layer)
    spatial_layers = [name for name, geometry_type in layers if geometry_type]
    return _select_layer_name(spatial_layers, layer, file_name)


def _select_layer_name(layer_names: Collection[str], layer: str | None, file_name: str) -> str:
    """Return `layer` if it is in `layer_names`, or their only entry if `layer` is None."""
    if not layer_names:
        raise GeoclustError("file_without_spatial_layer", file=file_name)
    if layer is None and len(layer_names) > 1:
        raise GeoclustError("layer_ambiguous", file=file_name, layers=layer_names)
    if layer is not None and layer not in layer_names:
        raise GeoclustError("layer_not_found", file=file_name, layer=layer, layers=layer_names)
    return layer or next(iter(layer_names))
