"""The web page's per-region data: cards, sizes, validation scores and a reference partition."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from geoclust.evaluation.profiles import DistinctiveFeature
from geoclust.evaluation.validation import has_enough_values_for_validation
from geoclust.export.i18n import MessageCatalog
from geoclust.export.pages import thresholds
from geoclust.inputs.preprocessing.features import UNIT_COUNT_NAME
from geoclust.results.data import ResultData
from geoclust.results.descriptions import MAX_CARD_FEATURES, describe_region
from geoclust.results.naming import is_custom_region_name
from geoclust.results.tables import (
    compute_distinctive_features,
    compute_series_means_and_quartiles,
    get_region_sizes,
)
from geoclust.tree import Tree
from geoclust.type_aliases import JsonObject

MEAN_DIGITS = 3  # significant digits of a mean
# The columns of `regions` that are copied to the cards unchanged. cards.js formats them.
_CARD_COLUMNS = (
    "region",
    "n_units",
    "area_km2",
    "pieces",
    "parts",
    "joined_by",
    "compactness",
    "stability",
    "matches",
)


def get_tree_if_labels_unchanged(result: ResultData) -> Tree | None:
    """Return the tree, or None if there is none or units have changed region since its fit."""
    tree = result.run.tree
    return None if tree is None or tree.n_moved or result.run.is_edited else tree


def find_secondary_region_indices_by_row(result: ResultData) -> dict[int, list[int]]:
    """Return the indices of the non-primary regions, by the row of each unit that has any."""
    if "all_regions" not in result.run.added_columns:
        return {}
    index_by_number = {number: index for index, number in enumerate(result.regions["region"])}
    region_lists = result.units["all_regions"].to_numpy(object, na_value="")
    primary_regions = result.labels.to_numpy(int, na_value=0)
    secondary_regions = {}
    for row, region_list in enumerate(region_lists):
        if "," in region_list:
            numbers = map(int, region_list.split(","))
            secondary_regions[row] = [
                index_by_number[number] for number in numbers if number != primary_regions[row]
            ]
    return secondary_regions


def build_region_cards(
    result: ResultData, column_labels: Mapping[str, str], catalog: MessageCatalog
) -> list[JsonObject]:
    """Return the data of each region's card in the page's side panel."""
    tree = get_tree_if_labels_unchanged(result)
    leaves = tree.list_leaves_in_label_order() if tree else []
    thresholds_by_column = thresholds.collect_condition_thresholds_by_column(result)
    index_by_number = {number: index for index, number in enumerate(result.regions["region"])}
    features_by_region = compute_distinctive_features(result)
    count_fields = {
        profile.name: profile.fields["n"]
        for profile in result.run.column_profiles
        if profile.is_descriptive
    }
    secondary_indices = list(
        chain.from_iterable(find_secondary_region_indices_by_row(result).values())
    )
    n_shared = np.bincount(np.array(secondary_indices, int), minlength=result.k)

    def encode_features(
        features: Sequence[DistinctiveFeature], row: JsonObject
    ) -> list[JsonObject]:
        clustered = [feature for feature in features if not feature.is_descriptive]
        descriptive = [feature for feature in features if feature.is_descriptive]
        encoded_features = []
        for feature in clustered[:MAX_CARD_FEATURES] + descriptive:
            stored_name = result.input_columns.get_stored_name(feature.name)
            column_thresholds = thresholds_by_column.get(stored_name, [])
            encoded = _encode_distinctive_feature(feature, column_labels, column_thresholds)
            if feature.name in count_fields:
                encoded["count"] = row[count_fields[feature.name]]
            encoded_features.append(encoded)
        return encoded_features

    cards = []
    for index, row in enumerate(result.regions.to_dict("records")):
        features = features_by_region[index]
        description = describe_region(index, features, result, column_labels, catalog)
        card = {
            **{column: row[column] for column in _CARD_COLUMNS if pd.notna(row.get(column))},
            "name": catalog.format_region_name(row["region"], row["name"]),
            "renamed": is_custom_region_name(row["region"], row["name"]),
            "color": row["color"],
            "n_shared": int(n_shared[index]),
            "description": description._asdict(),
            "traits": encode_features(features, row),
            "flows": _encode_outflows(row["region"], result, index_by_number),
        }
        if tree:
            card["node"] = leaves[index]
        if result.run.rules:
            rule = result.run.rules[index]
            card["weak"] = rule.has_high_false_positive_rate
            card["conditions"] = [
                thresholds.encode_page_condition(condition, result, column_labels, catalog)
                for condition in rule.conditions
            ]
        cards.append(card)
    return cards


def _encode_outflows(
    region_number: int, result: ResultData, index_by_number: Mapping[int, int]
) -> list[JsonObject]:
    """Return a region's outflows. `into` is a region index (None at an outlet), `exit` a row."""
    outflows = []
    for flow in result.run.flows:
        if flow.region != region_number:
            continue
        downstream = flow.downstream_region
        downstream_index = None if downstream is None else index_by_number.get(downstream)
        exit_row = flow.main_outlet_row - 1
        outflows.append({"into": downstream_index, "share": flow.share, "exit": exit_row})
    return outflows


def encode_series_curves(
    result: ResultData, column_labels: Mapping[str, str], catalog: MessageCatalog
) -> list[JsonObject]:
    """Return each series' curves by region, rounded to four significant digits of their range."""
    curves = []
    for series in result.run.series:
        bands = compute_series_means_and_quartiles(result, series)
        label = column_labels.get(series.name, series.name)
        if not series.mean_column:
            label = catalog.format_message("shape_of", column=label)
        statistics = {
            "overall": bands.overall_means,
            "means": bands.means,
            "low": bands.lower_quartiles,
            "high": bands.upper_quartiles,
        }
        value_range = np.nanmax(bands.upper_quartiles) - np.nanmin(bands.lower_quartiles)
        decimals = 3 - int(np.floor(np.log10(value_range or 1)))
        curves.append(
            {
                "label": label,
                "isShare": series.mean_column is None,
                "steps": [column_labels.get(step, step) for step in bands.steps],
                **{
                    name: np.nan_to_num(values).round(decimals).tolist()
                    for name, values in statistics.items()
                },
            }
        )
    return curves


def _encode_distinctive_feature(
    feature: DistinctiveFeature, column_labels: Mapping[str, str], column_thresholds: list[float]
) -> JsonObject:
    encoded: JsonObject = {
        "name": feature.name,
        "label": column_labels.get(feature.name, feature.name),
        "value": feature.value,
        "deviation": feature.z_score,
        "is_series": feature.is_series,
    }
    if feature.overall_mean is not None:
        means = np.array([feature.value, feature.overall_mean], float)
        encoded["value"], encoded["overall"] = thresholds.round_without_crossing_thresholds(
            means, MEAN_DIGITS, column_thresholds
        )
    if feature.share is not None:
        encoded["share"] = feature.share
    return encoded


def _resolve_size_label(
    size_name: str, result: ResultData, column_labels: Mapping[str, str], catalog: MessageCatalog
) -> str:
    """Return the label of a size: the user's label, else its column name, else a built-in label."""
    builtin_labels = {UNIT_COUNT_NAME: catalog["count_of_units"]}
    if result.spatial_units.is_georeferenced:
        builtin_labels["area"] = catalog["area_in_km2"]
    default = size_name if size_name in result.units else builtin_labels.get(size_name, size_name)
    return column_labels.get(size_name, default)


def encode_region_sizes_and_bounds(
    result: ResultData, column_labels: Mapping[str, str], catalog: MessageCatalog
) -> list[JsonObject]:
    """Return each size by region, except unbounded counts and areas, which the cards have."""
    bounds_by_name = {bounds.name: bounds for bounds in result.run.bounds}
    sizes = []
    for name, sums in get_region_sizes(result).items():
        label = _resolve_size_label(name, result, column_labels, catalog)
        size = {"label": label, "sums": sums.tolist()}
        if bounds := bounds_by_name.get(name):
            size |= {
                "low": bounds.min_size,
                "high": bounds.max_size,
                "departures": bounds.compute_relative_deviations_from_mean(result.regions)
                .fillna(0)
                .tolist(),
                "missed": np.flatnonzero(~bounds.compute_feasible_mask(result.regions)).tolist(),
            }
        if bounds or name not in (UNIT_COUNT_NAME, "area"):
            sizes.append(size)
    return sizes


def encode_validation_scores(
    result: ResultData, column_labels: Mapping[str, str]
) -> list[JsonObject]:
    """Return each descriptive column's score. `predicted` is None if it is inconclusive."""
    scores = []
    for profile in result.run.column_profiles:
        if profile.is_descriptive:
            counts = result.regions[profile.fields["n"]].to_numpy()
            score = result.scores.get(f"predicted_{profile.name}")
            scores.append(
                {
                    "label": column_labels.get(profile.name, profile.name),
                    "count": int(counts.sum()),
                    "predicted": score if has_enough_values_for_validation(counts) else None,
                    "without": np.flatnonzero(counts == 0).tolist(),
                }
            )
    return scores


def encode_reference_label_and_change_count(
    result: ResultData, column_labels: Mapping[str, str]
) -> JsonObject | None:
    """Return the label of the column `against` and the number of changed units, or None."""
    if "changed" not in result.run.added_columns:
        return None
    name = result.run.params["against"]
    return {"label": column_labels.get(name, name), "count": int(result.units["changed"].sum())}
