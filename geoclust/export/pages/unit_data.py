"""The web page's per-unit data.

A field's `role` selects where the page shows it: "value" for a feature or a column in a rule,
and "included" for a column in the option `include`. The other roles are result columns, each
with the `key` of its message.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from geoclust.export.i18n import MessageCatalog
from geoclust.export.pages import notes, thresholds
from geoclust.export.pages.region_data import find_secondary_region_indices_by_row
from geoclust.inputs import frames
from geoclust.inputs.columns import expand_column_patterns, infer_column_kind
from geoclust.inputs.numbers import to_canonical_text
from geoclust.results.data import ResultData
from geoclust.results.descriptions import build_column_label_phrase
from geoclust.type_aliases import JsonObject

VALUE_DIGITS = 4  # significant digits of a unit's value
FLAG_COLORS = ["#e9edf0", "#d55e00"]  # for false and true


def build_unit_data(
    result: ResultData,
    include: list[str],
    column_labels: Mapping[str, str],
    catalog: MessageCatalog,
) -> JsonObject:
    secondary_regions = find_secondary_region_indices_by_row(result)
    id_column = result.run.read_options.id
    ids = result.input_columns.ids
    feature_fields = _encode_feature_fields(result, column_labels, catalog)
    fields = {field["column"]: field for field in feature_fields}
    for name in expand_column_patterns(include, frames.drop_geometry_columns(result.units).columns):
        if name not in fields:
            series = result.input_columns.read_profiled_or_stored_series(name)
            fields[name] = _encode_included_field(series, column_labels.get(name, name))
    region_indices = pd.Series(result.region_indices, dtype="Int64").mask(result.region_indices < 0)
    return {
        "regions": region_indices.to_numpy(object, na_value=None).tolist(),
        "others": secondary_regions,
        "idLabel": column_labels.get(id_column, id_column) if id_column else catalog["row"],
        "ids": None if ids is None else [to_canonical_text(value) for value in ids],
        "fields": [
            *fields.values(),
            *_encode_flag_fields(result, catalog),
            *_encode_membership_fields(result, catalog),
        ],
    }


def _encode_feature_fields(
    result: ResultData, column_labels: Mapping[str, str], catalog: MessageCatalog
) -> Iterator[JsonObject]:
    """Yield a field for each feature column, and for each neighborhood mean in a condition."""
    thresholds_by_column = thresholds.collect_condition_thresholds_by_column(result)
    for profile in result.run.column_profiles:
        if profile.is_descriptive:
            continue
        name = result.input_columns.get_stored_name(profile.name)
        series = result.input_columns.read_profiled_series(profile)
        if profile.level_shares:
            values = _encode_categorical_values(series)
        else:
            values = _encode_numeric_values(series, thresholds_by_column.get(name, []))
        yield {"role": "value", "column": name, "label": column_labels.get(name, name), **values}
    for name in result.run.means:
        if name in thresholds_by_column and name in result.units:
            label = build_column_label_phrase(name, result, column_labels, catalog)
            values = _encode_neighborhood_means(result, name, thresholds_by_column[name])
            yield {"role": "value", "column": name, "label": label, **values}


def _encode_neighborhood_means(
    result: ResultData, name: str, column_thresholds: list[float]
) -> JsonObject:
    """Return the values of the neighborhood mean `name`.

    Descriptive rules can use dozens of means, which would double the page size. Unless the tree
    splits on `name`, only the units of the `regions` whose rules use it are encoded.
    """
    if result.run.tree and name in result.run.tree.columns:
        return _encode_numeric_values(result.units[name], column_thresholds)
    region_indices = [
        index
        for index, rule in enumerate(result.run.rules)
        if any(condition.column == name for condition in rule.conditions)
    ]
    unit_mask = np.isin(result.region_indices, region_indices)
    values = _encode_numeric_values(result.units[name][unit_mask], column_thresholds)
    return values | {"regions": region_indices}


def _encode_included_field(series: pd.Series, label: str) -> JsonObject:
    """Return the field of a column in `include`.

    Integers can be ids, codes or years, so they keep every digit and get no group separators.
    """
    field = {"role": "included", "label": label}
    if infer_column_kind(series) != "numeric":
        return field | _encode_categorical_values(series)
    numbers = series.dropna().to_numpy(float)
    if series.dtype.kind in "iu" and (np.abs(numbers) >= thresholds.MAX_EXACT_INTEGER).any():
        return field | _encode_categorical_values(series.astype("string"))
    is_integer = bool((numbers == numbers.round()).all())
    return field | _encode_numeric_values(series, []) | {"isCode": is_integer}


def _encode_flag_fields(result: ResultData, catalog: MessageCatalog) -> Iterator[JsonObject]:
    flags = notes.get_flag_columns_by_message_key(result)
    if "all_regions" in result.run.added_columns:
        flags["overlap"] = result.units["all_regions"].str.contains(",")
    for key, flag in flags.items():
        yield {
            "role": "flag",
            "key": key,
            "label": catalog[key],
            "levels": [catalog["no"], catalog["yes"]],
            "colors": FLAG_COLORS,
            **_encode_numeric_values(flag.astype("Int64"), []),
        }


def _encode_membership_fields(result: ResultData, catalog: MessageCatalog) -> Iterator[JsonObject]:
    """Yield the uncertainty, confidence and per-region membership fields that `result` has."""
    fields: dict[str, JsonObject] = {
        key: {"role": "share", "key": key, "label": catalog[key]}
        for key in ("uncertainty", "confidence")
    }
    for index, (number, name) in enumerate(result.regions[["region", "name"]].to_numpy()):
        region_name = catalog.format_region_name(number, name)
        label = catalog.format_message("membership", region=region_name)
        field = {"role": "membership", "key": "membership", "label": label, "region": index}
        fields[f"membership_{number}"] = field
    for name, field in fields.items():
        if name in result.run.added_columns:
            values = _encode_numeric_values(result.units[name].round(2), [])
            yield field | values | {"isShare": True}


def _encode_numeric_values(series: pd.Series, column_thresholds: list[float]) -> JsonObject:
    numbers = series.to_numpy(float, na_value=np.nan)
    rounded = thresholds.round_without_crossing_thresholds(numbers, VALUE_DIGITS, column_thresholds)
    return {"values": rounded}


def _encode_categorical_values(series: pd.Series) -> JsonObject:
    texts = series.map(to_canonical_text, na_action="ignore").astype("string")
    codes, levels = pd.factorize(texts, sort=True)
    return {"values": codes.tolist(), "levels": levels.tolist()}
