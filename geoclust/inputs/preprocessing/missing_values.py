"""Missing values: detecting them and nodata codes, and imputing them from neighbors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.numbers import round_to_significant_digits, to_canonical_text
from geoclust.messages import Diagnostic, build_diagnostic


def _generate_repdigits(digits: str, lengths: range, decimals: range) -> list[float]:
    """Return numbers such as 9999 and 99.99. Those with 7 or more digits are only integers."""
    repdigits = [digit * length for digit in digits for length in lengths]
    return [
        int(repdigit) / 10**n_decimals
        for repdigit in repdigits
        for n_decimals in decimals
        if len(repdigit) < 7 or not n_decimals
    ]


_INTEGER_LIMITS = [2.0**bits - offset for bits in (15, 16, 31, 32, 63, 64) for offset in (0, 1)]
_FILL_VALUES = [1e20, 1e30, 1e35, 1e36, 9.96921e36, 1e37, 1e38, 3.4e38, 3.4028235e38]
_UNAMBIGUOUS_MAGNITUDES = np.array(
    [
        *(code for code in _generate_repdigits("9", range(3, 16), range(5)) if code > 99),
        *(code for code in _generate_repdigits("12345678", range(4, 16), range(5)) if code > 1000),
        *(999.25, 9998, *_INTEGER_LIMITS, *_FILL_VALUES, np.finfo(float).max),
    ]
)
_AMBIGUOUS_MAGNITUDES = np.array(
    [99, 127, 128, 255, *_generate_repdigits("12345678", range(3, 4), range(1)), 77.77, 88.88]
)
# float32 rounds these long codes to other integers.
_FLOAT32_REPDIGITS = np.array(_generate_repdigits("12345678", range(8, 11), range(1)), np.float32)
UNAMBIGUOUS_CODES = np.r_[
    _UNAMBIGUOUS_MAGNITUDES,
    -_UNAMBIGUOUS_MAGNITUDES,
    _FLOAT32_REPDIGITS,
    -_FLOAT32_REPDIGITS,
    -99,
    -1e8,
    -1e9,
]
# These are plausible data, so they count only if far from other values that have a nonzero range.
AMBIGUOUS_CODES = np.r_[_AMBIGUOUS_MAGNITUDES, -_AMBIGUOUS_MAGNITUDES, -9.9, -9.99]
MIN_CATEGORY_CODE = 999  # smaller magnitudes, such as 99 and 255, are ordinary class codes


def _is_exact_integer(code: float) -> bool:
    """Return whether `code` is an integer in the range where float64 represents every integer."""
    return code.is_integer() and abs(code) <= 2**53


def _match_code(values: np.ndarray, code: float) -> np.ndarray:
    """Return which `values` equal `code`, within float32 precision unless it is an integer."""
    if _is_exact_integer(code):
        return values == code
    with np.errstate(over="ignore"):
        return np.abs(values - code) <= 1e-6 * abs(code)


def _is_listed_code(codes: np.ndarray, value: float) -> bool:
    """Return whether `value` matches any of `codes`."""
    with np.errstate(over="ignore"):
        candidates = codes[np.abs(codes - value) <= 1e-6 * abs(value)]
    return any(_match_code(np.array(value), float(code)) for code in candidates)


def is_possible_nodata_code(value: float) -> bool:
    return _is_listed_code(UNAMBIGUOUS_CODES, value) or _is_listed_code(AMBIGUOUS_CODES, value)


def find_extremes_and_nodata_candidates(values: np.ndarray) -> np.ndarray:
    """Return the possible nodata codes at both ends of `values`, and the range of the rest.

    `detect_nodata_codes` gives the same result for the extremes of an array's chunks as for the
    array.
    """
    extremes: list[float] = []
    while values.size:
        limits = [float(ufunc.reduce(values, axis=None)) for ufunc in (np.fmin, np.fmax)]
        if np.isnan(limits[0]):
            break
        extremes += limits
        codes = [limit for limit in limits if np.isinf(limit) or is_possible_nodata_code(limit)]
        if not codes:
            break
        values = values[~np.isin(values, codes)]
    return np.array(extremes)


def _parse_levels_as_numbers(column: Column) -> np.ndarray:
    """Return each level of a categorical column as a number, or NaN if it is not one."""
    return pd.to_numeric(pd.Series(column.levels), errors="coerce").to_numpy(float, na_value=np.nan)


def detect_nodata_codes(column: Column) -> list[float]:
    """Return the repdigits and dtype limits in `column` that lie far outside its other values."""
    if column.levels:
        used_levels = np.unique(column.values[np.isfinite(column.values)]).astype(int)
        level_codes = detect_nodata_codes(
            Column(column.name, _parse_levels_as_numbers(column)[used_levels])
        )
        return [code for code in level_codes if abs(code) >= MIN_CATEGORY_CODE]
    values = column.values
    all_codes = np.r_[UNAMBIGUOUS_CODES, AMBIGUOUS_CODES]
    if not np.isfinite(values).all():
        values = values[np.isfinite(values)]
    candidates: list[float] = []
    while len(values):
        minimum, maximum = float(values.min()), float(values.max())
        possible_codes = UNAMBIGUOUS_CODES if minimum == maximum else all_codes
        matches = [limit for limit in (minimum, maximum) if _is_listed_code(possible_codes, limit)]
        if not matches:
            break
        candidates.append(max(matches, key=abs))  # one at a time, as the other limit may be data
        values = values[values != candidates[-1]]
    else:
        return []

    def is_outlier(code: float) -> bool:
        value_range = maximum - minimum
        is_far = not minimum - value_range <= code <= maximum + value_range
        if _is_listed_code(UNAMBIGUOUS_CODES, code):
            return is_far or code < 0 <= minimum  # a negative code in non-negative data is a match
        return is_far and value_range > 0

    return sorted(filter(is_outlier, candidates))


def check_undeclared_nodata_codes(
    columns: Sequence[Column],
    nodata: Sequence[float] | None,
    hint: Diagnostic | None = None,
    *,
    file: str | None = None,
    suggest_missing_option: bool = False,
) -> None:
    """Raise on common nodata codes, unless `nodata` is empty, which declares every value valid.

    `file` is a raster that does not declare the code. The default `hint` advises the option
    `nodata`, and with `advises_policy` also the option `missing`.
    """
    if nodata is not None and not nodata:
        return
    codes_by_column = {
        column.name: codes for column in columns if (codes := detect_nodata_codes(column))
    }
    if not codes_by_column:
        return
    details = [
        build_diagnostic("column_holds_codes", column=name, codes=format_nodata_codes(codes))
        for name, codes in codes_by_column.items()
    ]
    all_codes = format_nodata_codes(sorted(set(nodata or []).union(*codes_by_column.values())))
    hint = hint or build_diagnostic(
        "declare_code_and_policy_hint" if suggest_missing_option else "declare_code_hint",
        codes=all_codes,
    )
    if file is not None:
        hint = build_diagnostic("code_undeclared_in_file", file=file, hint=hint)
    raise GeoclustError(
        "nodata_code_suspected", columns=list(codes_by_column), details=details, hint=hint
    )


def format_nodata_codes(codes: Sequence[float]) -> str:
    """Return `codes` as a value of the option `nodata`."""

    def format_code(code: float) -> str:
        if _is_exact_integer(code):
            return to_canonical_text(code)
        return f"{code:.7g}" if abs(code) < 1e300 else repr(code)  # `_match_code` needs 7 digits

    return ",".join(map(format_code, codes))


def mask_nodata_and_infinities(column: Column, codes: Sequence[float]) -> Column:
    """Return `column` with `codes` and infinities set to missing."""
    is_nodata = np.isinf(column.values)
    for code in codes:
        if not column.levels:
            is_nodata |= _match_code(column.values, code)
        else:
            nodata_levels = np.flatnonzero(_match_code(_parse_levels_as_numbers(column), code))
            is_nodata |= np.isin(column.values, nodata_levels)
    if not is_nodata.any():
        return column
    return replace(column, values=np.where(is_nodata, np.nan, column.values))


def check_missing_values(columns: Sequence[Column], unit_names: pd.Index, hint: Diagnostic) -> None:
    """Raise on missing and infinite values, naming their columns and units."""
    details = [
        build_diagnostic("column_in_units", column=column.name, units=unit_names[is_missing])
        for column in columns
        if (is_missing := ~np.isfinite(column.values)).any()
    ]
    if details:
        column_names = [detail.params["column"] for detail in details]
        raise GeoclustError("missing_values", columns=column_names, details=details, hint=hint)


def impute_from_neighbors(column: Column, adjacency: Adjacency) -> Column:
    """Return `column` with each missing value set to the mean or mode of its neighbors.

    Units are imputed in breadth-first order from those with values. A connected component without
    any value stays missing.
    """
    values = column.values.copy()
    frontier = np.flatnonzero(np.isnan(values))
    while len(frontier):
        sources, neighbors = adjacency[frontier].tocoo().coords
        has_value = ~np.isnan(values[neighbors])
        sources, neighbor_values = sources[has_value], values[neighbors[has_value]]
        if not len(sources):
            break
        frontier_indices, group_ids = np.unique(sources, return_inverse=True)
        imputed_rows = frontier[frontier_indices]
        if column.levels:
            codes = neighbor_values.astype(int)
            level_counts = sparse.csr_array((np.ones(len(group_ids)), (group_ids, codes)))
            values[imputed_rows] = level_counts.argmax(axis=1)
        else:
            means = np.bincount(group_ids, neighbor_values) / np.bincount(group_ids)
            values[imputed_rows] = round_off_summation_error(means)
        adjacent_rows = adjacency[imputed_rows].indices
        frontier = np.unique(adjacent_rows[np.isnan(values[adjacent_rows])])
    return replace(column, values=values)


def round_off_summation_error(means: np.ndarray) -> np.ndarray:
    """Return `means` to 12 digits, so that those which differ only by summation order are equal."""
    return round_to_significant_digits(means, 12)
