"""Selecting a table's columns, and reading them as numbers or as categories."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeVar

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError, warn
from geoclust.inputs import numbers
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.units.cells import COLUMN_FIELD, ROW_FIELD

MAX_LEVELS = 200
MIN_WORD_LENGTH = 4  # letters; a shorter value may be a case-sensitive code, such as 'Qal'
_SHORT_WORDS = ("yes", "no")
_LETTERS = re.compile(r"[^\W\d_]+")
_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_TEXT_TYPES = ("string", "mixed", "mixed-integer")

T = TypeVar("T")


@dataclass(frozen=True)
class Column:
    """A column's float64 `values`: numbers, or indices into `levels`. NaN is a missing value."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()
    is_ordered: bool = False

    @property
    def kind(self) -> str:
        if self.is_ordered:
            return "ordered"
        return "categorical" if self.levels else "numeric"

    def take_rows(self, rows: np.ndarray) -> "Column":
        return replace(self, values=self.values[rows])

    def move_levels_to_front(self, leading_levels: Iterable[str]) -> "Column":
        """Return an equivalent column whose levels start with those of `leading_levels` it has."""
        if not self.levels:
            return self
        existing_levels = [level for level in leading_levels if level in self.levels]
        levels = tuple(dict.fromkeys([*existing_levels, *self.levels]))
        new_codes = np.array([*map(levels.index, self.levels), np.nan])
        return replace(self, values=new_codes[self.to_codes()], levels=levels)

    def to_codes(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the level indices of `rows`. Missing is -1, the last entry of a lookup table."""
        return np.nan_to_num(self.values[rows], nan=-1).astype(int)

    def list_present_levels(self) -> list[str]:
        """Return the levels that at least one row has, in the order of `levels`."""
        return [self.levels[code] for code in np.unique(self.to_codes()) if code >= 0]

    def decode_values(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the numbers or the level names of `rows`. A missing level is None."""
        if not self.levels:
            return self.values[rows]
        return np.array([*self.levels, None], object)[self.to_codes(rows)]


@dataclass(frozen=True)
class Formula:
    """A workbook cell that has a formula and no cached value."""

    text: str

    def __str__(self) -> str:
        return self.text


def resolve_column_name(name: str, column_names: Collection[str]) -> str:
    """Return the entry of `column_names` that has the same canonical text as `name`, or raise."""
    if name in column_names:
        return name
    for candidate in column_names:
        if numbers.to_canonical_text(candidate) == numbers.to_canonical_text(name):
            return candidate
    raise GeoclustError("column_not_found", column=name, columns=column_names)


def find_column_name_ignoring_case(name: str, column_names: Collection[str]) -> str | None:
    """Return `name` if it is in `column_names`, else its only case-insensitive match, or None."""
    if name in column_names:
        return name
    key = numbers.to_canonical_text(name).casefold()
    matches = [
        candidate
        for candidate in column_names
        if numbers.to_canonical_text(candidate).casefold() == key
    ]
    return matches[0] if len(matches) == 1 else None


def expand_column_patterns(selectors: Iterable[str], column_names: Collection[str]) -> list[str]:
    """Return the `column_names` that `selectors` match, in order and without duplicates.

    A selector is an exact name, or else a comma-separated list of names and globs.
    """
    selected: list[str] = []
    # A glob never matches the row and column indices of raster cells.
    glob_candidates = [name for name in column_names if name not in (ROW_FIELD, COLUMN_FIELD)]
    for selector in selectors:
        parts = [selector] if selector in column_names else selector.split(",")
        for part in parts:
            pattern = part if part in column_names else part.strip()
            matches = [name for name in glob_candidates if fnmatchcase(name, pattern)]
            if pattern in column_names or not matches:
                match = find_column_name_ignoring_case(pattern, column_names)
                matches = [match or resolve_column_name(pattern, column_names)]
            selected += matches
    return list(dict.fromkeys(selected))


def is_selected_by_patterns(name: str, selectors: Iterable[str]) -> bool:
    """Return whether one of `selectors`, as in `expand_column_patterns`, matches column `name`."""
    patterns = [part.strip() for selector in selectors for part in [selector, *selector.split(",")]]
    return any(
        find_column_name_ignoring_case(pattern, [name]) or fnmatchcase(name, pattern)
        for pattern in patterns
    )


def expand_column_pattern_keys(
    value_by_selector: Mapping[str, T] | None, column_names: Collection[str]
) -> dict[str, T]:
    """Return the values by column name. The keys of `value_by_selector` may be lists or globs."""
    return {
        name: value
        for selector, value in (value_by_selector or {}).items()
        for name in expand_column_patterns([selector], column_names)
    }


def infer_column_kind(series: pd.Series) -> str:
    """Return 'numeric', 'categorical', 'ordered', 'numbers as text' or an unsupported dtype."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return "ordered" if series.cat.ordered else "categorical"
    inferred_dtype = pd.api.types.infer_dtype(series, skipna=True)
    if inferred_dtype in _NUMBER_TYPES:
        return "numeric"
    if inferred_dtype in _TEXT_TYPES:
        counts = numbers.normalize_cell_text(series).value_counts()
        number_count = counts[numbers.is_number_with_optional_affix(counts.index.to_series())].sum()
        return "numbers as text" if 2 * number_count >= counts.sum() > 0 else "categorical"
    return "categorical" if inferred_dtype == "boolean" else inferred_dtype


def read_column(
    series: pd.Series,
    kind: str | None = None,
    *,
    order: Sequence[str] | None = None,
    decimal: str | None = None,
    known_levels: Collection[str] = (),
) -> Column:
    """Return `series` as a `Column` of `kind`, which is inferred by default.

    `known_levels` are the levels of an earlier fit. They stay distinct, and other spellings of
    them are mapped to them.
    """
    name = str(series.name)
    kind = kind or infer_column_kind(series)
    formulas = (cell for cell in series if isinstance(cell, Formula))
    if series.dtype == object and (formula := next(formulas, None)):
        raise GeoclustError("formulas_without_values", column=name, formula=formula)
    if kind == "numeric":
        return Column(name, _read_numeric_values(series, decimal))
    if kind in ("categorical", "ordered"):
        return _read_categorical_column(series, kind == "ordered", order, known_levels)
    if kind == "numbers as text":
        cause = _diagnose_number_parse_failure(series)
        raise GeoclustError("numbers_stored_as_text", column=name, cause=cause)
    raise GeoclustError("column_type_unsupported", column=name, kind=kind)


def _diagnose_number_parse_failure(series: pd.Series) -> Diagnostic | None:
    """Return the cause that prevents parsing a text column as numbers, if there is one."""
    text = numbers.normalize_cell_text(series).dropna().drop_duplicates()
    invalid_values = text[~numbers.is_plain_number(text)]
    if len(invalid_values):
        return build_diagnostic("cause_invalid_numbers", values=invalid_values)
    if len(numbers.detect_decimal_marks(text)) > 1:
        return build_diagnostic("cause_mixed_decimal_marks")
    if numbers.parse_numbers(text) is None:
        example = text[text.str.contains("[.,]")].iloc[0]
        return build_diagnostic("cause_ambiguous_separator", value=example)
    return None


def _read_numeric_values(series: pd.Series, decimal: str | None) -> np.ndarray:
    if pd.api.types.infer_dtype(series, skipna=True) not in (*_NUMBER_TYPES, "boolean"):
        parsed = numbers.parse_numbers(numbers.normalize_cell_text(series), decimal)
        if parsed is None:
            cause = _diagnose_number_parse_failure(series)
            raise GeoclustError("column_not_numeric", column=series.name, cause=cause)
        series = parsed
    return series.to_numpy(np.float64, na_value=np.nan)


def _read_categorical_column(
    series: pd.Series, is_ordered: bool, order: Sequence[str] | None, known_levels: Collection[str]
) -> Column:
    name = str(series.name)
    try:
        codes, uniques = pd.factorize(series, sort=True)
    except TypeError as error:
        raise GeoclustError("column_not_categorical", column=name) from error
    texts = [numbers.to_canonical_text(value) for value in uniques]
    if order is not None:
        order = list(dict.fromkeys(map(numbers.to_canonical_text, order)))
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes[codes >= 0]).tolist(), strict=True):
        counts[text] += count
    level_by_spelling = map_spellings_to_levels(counts, order or known_levels)
    merged_spellings = [
        build_diagnostic("merged_spelling", spelling=spelling, level=level)
        for spelling, level in level_by_spelling.items()
        if spelling != level
    ]
    if merged_spellings and not known_levels:
        warn("spellings_merged", column=name, spellings=merged_spellings)
    # Levels are ordered by their canonical spellings, regardless of the other spellings.
    spellings = sorted(level_by_spelling, key=lambda text: level_by_spelling[text] != text)
    levels = [
        level for level in dict.fromkeys(map(level_by_spelling.__getitem__, spellings)) if level
    ]
    if order is not None:
        if unlisted_levels := [level for level in levels if level not in order]:
            raise GeoclustError("level_order_incomplete", column=name, levels=unlisted_levels)
        levels = order
    code_by_level = {level: float(index) for index, level in enumerate(levels)}
    new_codes = np.array(
        [*(code_by_level.get(level_by_spelling[text], np.nan) for text in texts), np.nan]
    )
    return Column(name, new_codes[codes], tuple(levels), is_ordered)


def compute_spelling_key(level: str) -> str:
    """Return the key that all spellings of a word or phrase share. A code is its own key.

    A code has no run of `MIN_WORD_LENGTH` letters, or has mixed case within a run, as 'QTal' has.
    """
    text = " ".join(unicodedata.normalize("NFKC", level).split()).removesuffix(".")
    runs = _LETTERS.findall(text)
    has_word = any(len(run) >= MIN_WORD_LENGTH for run in runs) or text.lower() in _SHORT_WORDS
    has_word_case = all(run in (run.lower(), run.upper(), run.capitalize()) for run in runs)
    return text.casefold() if has_word and has_word_case else level


def map_spellings_to_levels(
    counts: Mapping[str, int], known_levels: Collection[str]
) -> dict[str, str]:
    """Map each spelling in `counts` to its level.

    A spelling in `known_levels` is its own level. Any other maps to the known level with the same
    key, or else to the most frequent spelling with that key. Ties are independent of row order.
    """
    known_level_set = set(known_levels)
    by_frequency = sorted(counts, key=lambda spelling: (-counts[spelling], spelling))
    keys = {spelling: compute_spelling_key(spelling) for spelling in [*known_levels, *by_frequency]}
    level_by_key: dict[str, str] = {}
    for spelling, key in keys.items():
        level_by_key.setdefault(key, spelling)
    return {
        spelling: spelling if spelling in known_level_set else level_by_key[keys[spelling]]
        for spelling in counts
    }


def check_code_case_conflicts(
    column_name: str, levels: Iterable[str], known_levels: Collection[str] = ()
) -> None:
    """Raise if two codes differ only in case, unless both are in `known_levels`."""
    groups = defaultdict(list)
    for spelling in dict.fromkeys([*known_levels, *levels]):
        groups[spelling.casefold()].append(spelling)
    for spellings in groups.values():
        if len(spellings) > 1 and not set(spellings) <= set(known_levels):
            raise GeoclustError("codes_differ_in_case", column=column_name, codes=spellings)


def check_level_limit_and_id_likeness(column: Column) -> None:
    """Raise if `column` has so many levels that it resembles an id, or exceeds `MAX_LEVELS`."""
    n_levels, n_units = len(column.levels), len(column.values)
    if n_levels > max(5, 0.9 * n_units) or n_levels > max(20, n_units / 2):
        raise GeoclustError(
            "column_resembles_id", column=column.name, level_count=n_levels, unit_count=n_units
        )
    check_level_limit(column)


def check_level_limit(column: Column) -> None:
    if (n_levels := len(column.levels)) > MAX_LEVELS:
        raise GeoclustError("too_many_levels", column=column.name, count=n_levels, limit=MAX_LEVELS)
