"""Normalizing the column names, dtypes and ids of input frames, and matching ids."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from geoclust.errors import GeoclustError, warn
from geoclust.inputs.columns import resolve_column_name
from geoclust.inputs.numbers import to_canonical_text


def make_unique_name(name: str, existing_names: Iterable[str]) -> str:
    """Return the first of `name`, name_1, name_2, ... that is not in `existing_names`.

    The comparison is case-insensitive, as in a GeoPackage.
    """
    lowercase_names = {str(existing_name).lower() for existing_name in existing_names}
    candidates = (
        f"{name}_{suffix}" if suffix else name for suffix in range(len(lowercase_names) + 1)
    )
    return next(candidate for candidate in candidates if candidate.lower() not in lowercase_names)


def deduplicate_column_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `frame` whose column names are unique, non-empty strings."""
    original_names = [str(name) for name in frame.columns]
    new_names: list[str] = []
    for name in original_names:
        new_name = name
        if name in ["", *new_names]:
            new_name = make_unique_name(name or "field", original_names + new_names)
        new_names.append(new_name)
        if name and new_name != name:
            warn("column_name_duplicated", column=name, new_name=new_name)
    return frame.set_axis(new_names, axis=1)


def normalize_dtypes(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a shallow copy of `frame` with `normalize_series_dtype` applied to each column."""
    normalized = frame.copy(deep=False)
    for index, (_, series) in enumerate(frame.items()):
        if (converted := normalize_series_dtype(series)) is not series:
            normalized.isetitem(index, converted)
    return normalized


def normalize_series_dtype(series: pd.Series) -> pd.Series:
    """Return `series` with sparse as dense, float16 as float32 and Arrow dictionary as category."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    arrow_type = series.dtype.pyarrow_dtype if isinstance(series.dtype, pd.ArrowDtype) else None
    if series.dtype == np.float16 or arrow_type == pa.float16():
        return series.astype(np.float32)
    if isinstance(arrow_type, pa.DictionaryType):
        categorical = pa.array(series).to_pandas().set_axis(series.index).rename(series.name)
        if arrow_type.ordered:
            return categorical
        return categorical.cat.reorder_categories(categorical.cat.categories.sort_values())
    return series


def drop_geometry_columns(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(frame.loc[:, [dtype.name != "geometry" for dtype in frame.dtypes]])


def get_column_or_index_level(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return the column `name` of `frame`, or else the index level `name`."""
    if name not in frame.columns and name in frame.index.names:
        return pd.Series(frame.index.get_level_values(name), frame.index)
    return frame[resolve_column_name(name, frame.columns)]


def to_id_keys(ids: pd.Index | pd.Series) -> pd.Index:
    """Return `ids` as canonical text, with an empty string for a missing id."""
    pairs = zip(ids.tolist(), pd.isna(ids), strict=True)
    keys = ["" if is_missing else to_canonical_text(value) for value, is_missing in pairs]
    return pd.Index(keys, dtype=object)


def read_unit_ids(frame: pd.DataFrame, column: str) -> pd.Index:
    """Return the ids in the column or index level `column`. Raise if one is missing or repeated."""
    ids = pd.Index(get_column_or_index_level(frame, column), name=column)
    keys = ids if pd.api.types.is_numeric_dtype(ids) else to_id_keys(ids)
    if (missing_rows := np.flatnonzero(ids.isna() | (keys == ""))).size:
        raise GeoclustError("ids_missing", column=column, rows=missing_rows + 1)
    if len(duplicates := find_duplicates(keys)):
        raise GeoclustError("ids_duplicated", column=column, ids=duplicates)
    return ids


def find_duplicates(keys: pd.Index) -> pd.Index:
    return keys[keys.duplicated()].unique()


def find_id_indices(query_ids: pd.Index, target_ids: pd.Index) -> np.ndarray:
    """Return the index in `target_ids` of each of `query_ids`, or -1, as `Index.get_indexer` does.

    Ids are compared as text, so '01' is not '1'. If one side was stored as numbers and has lost its
    leading zeros, the zeros are ignored, provided that more ids then match and no target becomes
    ambiguous. Case is ignored only if no id matches otherwise.
    """
    query_keys = to_id_keys(query_ids)
    target_keys = to_id_keys(target_ids)
    exact_indexer = target_keys.get_indexer(query_keys)
    if (exact_indexer >= 0).all():
        return exact_indexer
    folded_targets = target_keys.str.casefold()
    if (exact_indexer < 0).all() and folded_targets.is_unique:
        folded_indexer = folded_targets.get_indexer(query_keys.str.casefold())
        if (folded_indexer >= 0).any():
            example_row = np.argmax(folded_indexer >= 0)
            warn(
                "ids_matched_ignoring_case",
                id=query_keys[example_row],
                match=target_keys[folded_indexer[example_row]],
            )
            return folded_indexer
    unpadded_queries = _strip_zero_padding(query_keys)
    unpadded_targets = _strip_zero_padding(target_keys)
    has_padding = [keys.str.match("0[0-9]").any() for keys in (query_keys, target_keys)]
    if all(has_padding) or unpadded_targets.has_duplicates:
        return exact_indexer
    unpadded_indexer = unpadded_targets.get_indexer(unpadded_queries)
    if (unpadded_indexer >= 0).sum() == (exact_indexer >= 0).sum():
        return exact_indexer
    example_row = np.argmax(unpadded_indexer != exact_indexer)
    warn(
        "ids_matched_as_numbers",
        id=query_keys[example_row],
        match=target_keys[unpadded_indexer[example_row]],
    )
    return unpadded_indexer


def _strip_zero_padding(keys: pd.Index) -> pd.Index:
    """Return `keys` with integers stripped of leading zeros and of a suffix such as '.0'."""
    return keys.str.replace(r"^0*([0-9]+?)(?:[.,]0{1,2})?$", r"\1", regex=True)
