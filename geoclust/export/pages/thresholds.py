"""Rule conditions for the web page, and rounding that never contradicts one of them."""

from collections.abc import Mapping

import numpy as np

from geoclust.conditions import Condition, Interval
from geoclust.export.i18n import MessageCatalog
from geoclust.inputs.numbers import round_to_significant_digits
from geoclust.results.data import ResultData
from geoclust.results.descriptions import describe_condition, resolve_unimputed_column_name
from geoclust.results.schema import encode_condition
from geoclust.type_aliases import JsonObject

MAX_EXACT_INTEGER = 1e15  # a round limit below 2**53, above which float64 skips integers
ROUND_TRIP_DIGITS = 17  # significant digits that identify any float64


def encode_page_condition(
    condition: Condition,
    result: ResultData,
    column_labels: Mapping[str, str],
    catalog: MessageCatalog,
) -> JsonObject:
    """Return the condition's phrase, and the bounds or levels that the page tests a unit by."""
    return encode_condition(condition) | {
        "column": resolve_unimputed_column_name(condition.column, result),
        "phrase": describe_condition(condition, result, column_labels, catalog),
    }


def collect_condition_thresholds_by_column(result: ResultData) -> dict[str, list[float]]:
    """Return the interval bounds of all rule and split conditions, by source column."""
    conditions = [condition for rule in result.run.rules for condition in rule.conditions]
    if result.run.tree:
        for split in result.run.tree.splits:
            conditions += split.conditions
    thresholds: dict[str, list[float]] = {}
    for condition in conditions:
        if isinstance(condition, Interval):
            column = resolve_unimputed_column_name(condition.column, result)
            thresholds.setdefault(column, []).extend([condition.lower_bound, condition.upper_bound])
    return thresholds


def round_without_crossing_thresholds(
    numbers: np.ndarray, digits: int, thresholds: list[float]
) -> list[float | None]:
    """Return `numbers` rounded to `digits` significant digits, with None for non-finite values.

    Digits before the decimal point are kept, and a value gets more digits if rounding would move
    it across one of `thresholds`. The page prints the values unchanged, so none is rounded twice.
    """
    is_finite = np.isfinite(numbers)
    numbers = np.where(is_finite, numbers, 0)
    magnitudes = np.abs(numbers)
    sorted_thresholds = np.unique(thresholds)
    rounded = np.where(
        magnitudes < 10 ** (digits - 1),
        round_to_significant_digits(numbers, digits),
        np.round(numbers),
    )
    bins = np.searchsorted(sorted_thresholds, numbers)
    is_tiny = (magnitudes > 0) & (magnitudes < 1 / MAX_EXACT_INTEGER)
    is_extreme = (magnitudes >= MAX_EXACT_INTEGER) | is_tiny
    pending = np.flatnonzero(is_extreme | (np.searchsorted(sorted_thresholds, rounded) != bins))
    for precision in range(digits, ROUND_TRIP_DIGITS + 1):
        rounded[pending] = [float(f"{number:.{precision}g}") for number in numbers[pending]]
        is_too_coarse = ~is_extreme[pending] & (magnitudes[pending] >= 10.0**precision)
        has_crossed = np.searchsorted(sorted_thresholds, rounded[pending]) != bins[pending]
        pending = pending[has_crossed | is_too_coarse]
    is_integer = (rounded == np.round(rounded)) & (np.abs(rounded) < MAX_EXACT_INTEGER)
    json_values = rounded.astype(object)
    json_values[is_integer] = rounded[is_integer].astype(int)
    json_values[~is_finite] = None
    return json_values.tolist()
