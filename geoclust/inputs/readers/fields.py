"""Field metadata of vector formats: aliases, coded domains, datetimes and KML schemas."""

import xml.etree.ElementTree as ET
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pandas as pd
import pyarrow as pa
import pyogrio

from geoclust.errors import warn
from geoclust.inputs.frames import make_unique_name
from geoclust.inputs.numbers import to_canonical_text

CodedDomain = dict[str, str]  # from a code to its name, which may be empty

_TIMESTAMP_TYPES = (pa.timestamp("ms"), pa.timestamp("ms", "UTC"))
_KML_FIELD_PREFIX = "geoclust_kml_"  # of the built-in KML fields below
_KML_DATA_FIELDS = ("id", "Name", "description", "timestamp", "begin", "end")
_KML_DISPLAY_FIELDS = ("altitudeMode", "tessellate", "extrude", "visibility", "drawOrder", "icon")


def _get_ogr_metadata(field: pa.Field, key: str) -> str:
    return (field.metadata or {}).get(f"GDAL:OGR:{key}".encode(), b"").decode()


def get_field_aliases(schema: pa.Schema) -> dict[str, str]:
    """Return the alias of each field that has one, by field name."""
    aliases = {field.name: _get_ogr_metadata(field, "alternative_name") for field in schema}
    return {name: alias for name, alias in aliases.items() if alias not in ("", name)}


def restore_domain_codes(table: pa.Table) -> pa.Table:
    """Return `table` with each dictionary-encoded domain field as its stored integer codes.

    GDAL replaces small codes with their names, and loses the codes that have no name.
    """
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type) and _get_ogr_metadata(field, "domain_name"):
            chunks = [chunk.indices for chunk in table.column(index).chunks]
            codes = pa.chunked_array(chunks, field.type.index_type)
            table = table.set_column(index, field.with_type(codes.type), codes)
    return table


def decode_domain_columns(
    frame: pd.DataFrame, schema: pa.Schema, source: str, driver: str
) -> pd.DataFrame:
    """Convert each numeric column with a coded domain to a categorical, and return `frame`.

    `frame` is modified in place. The codes of column NAME move to a new column, NAME_code.
    """
    domain_by_column = {
        field.name: domain_name
        for field in schema
        if (domain_name := _get_ogr_metadata(field, "domain_name"))
    }
    domains = _read_coded_domains(source, driver) if domain_by_column else {}
    for name, domain_name in domain_by_column.items():
        if domain_name in domains and pd.api.types.is_numeric_dtype(frame[name]):
            code_column = make_unique_name(f"{name}_code", frame.columns)
            frame.insert(frame.columns.get_loc(name) + 1, code_column, frame[name])
            codes = pd.Categorical(frame[name])
            category_names = _build_category_names(codes.categories, domains[domain_name])
            frame[name] = codes.rename_categories(category_names)
            warn("domain_decoded", column=name, code_column=code_column)
    return frame


def _build_category_names(codes: pd.Index, domain: CodedDomain) -> list[str]:
    """Return a distinct name for each of `codes`, even if `domain` omits or repeats names."""
    code_texts = [to_canonical_text(code) for code in codes]
    names = [domain.get(code_text) or code_text for code_text in code_texts]
    return [
        name if names.count(name) == 1 else f"{name} ({code_text})"
        for name, code_text in zip(names, code_texts, strict=True)
    ]


def _read_coded_domains(source: str, driver: str) -> dict[str, CodedDomain]:
    """Return the coded field domains of the dataset `source`, by domain name.

    pyogrio has no API for domains, so this reads the system table of each `driver`.
    """
    domains: dict[str, CodedDomain] = {}
    if driver == "GPKG":
        query = "SELECT constraint_name, value, description FROM gpkg_data_column_constraints"
        rows = pyogrio.read_dataframe(source, sql=f"{query} WHERE constraint_type = 'enum'")
        for domain, code, name in rows.to_numpy(object, na_value=""):
            domains.setdefault(domain, {})[code] = name
    elif driver == "OpenFileGDB":
        items = pyogrio.read_dataframe(
            source, "GDB_Items", columns=["Definition"], read_geometry=False
        )
        for definition in items["Definition"].dropna():
            if "<CodedValues" in definition:
                root = ET.fromstring(definition)
                domains[root.findtext("DomainName", "")] = {
                    value.findtext("Code", ""): value.findtext("Name", "")
                    for value in root.iter("CodedValue")
                }
    return domains


def parse_datetime_fields(table: pa.Table) -> pa.Table:
    """Convert the DateTime fields of a `table` that was read with `datetime_as_string=True`.

    Values with no time zone stay naive, and values with one are converted to UTC. A field that
    mixes the two forms stays text, because no timestamp type preserves both.
    """
    for index, field in enumerate(table.schema):
        if _get_ogr_metadata(field, "type") != "DateTime":
            continue
        for timestamp_type in _TIMESTAMP_TYPES:
            with suppress(pa.ArrowInvalid):  # each type accepts only its own form
                timestamps = table.column(index).cast(timestamp_type)
                table = table.set_column(index, field.with_type(timestamp_type), timestamps)
                break
    return table


@contextmanager
def prefix_builtin_kml_fields() -> Iterator[None]:
    """Make GDAL prefix its built-in KML fields, or it renames a user's field `id` to `id2`."""
    field_names = (*_KML_DATA_FIELDS, *_KML_DISPLAY_FIELDS)
    options = {f"LIBKML_{name.upper()}_FIELD": _KML_FIELD_PREFIX + name for name in field_names}
    previous_options = {key: pyogrio.get_gdal_config_option(key) for key in options}
    pyogrio.set_gdal_config_options(options)
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options(previous_options)


def restore_builtin_kml_fields(frame: pd.DataFrame) -> pd.DataFrame:
    """Remove the prefix of built-in fields that hold data, and drop the others."""
    for name in (*_KML_DATA_FIELDS, *_KML_DISPLAY_FIELDS):
        prefixed_name = _KML_FIELD_PREFIX + name
        if prefixed_name not in frame:  # the fields depend on GDAL's version
            continue
        if name in _KML_DATA_FIELDS and frame[prefixed_name].notna().any():
            frame = frame.rename(columns={prefixed_name: make_unique_name(name, frame.columns)})
        else:
            frame = frame.drop(columns=prefixed_name)
    return frame
