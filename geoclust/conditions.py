"""Conditions on one column, and rules, which are conjunctions of conditions."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

MIN_RECALL = 0.9  # every reported rule matches at least this fraction of its region's units
MAX_FALSE_POSITIVE_RATE = 0.5  # a rule that matches more of the other units is weak


@dataclass(frozen=True)
class Interval:
    """The condition `lower_bound < column <= upper_bound`."""

    column: str
    lower_bound: float = -math.inf
    upper_bound: float = math.inf

    def __and__(self, other: "Condition") -> "Interval":
        assert isinstance(other, Interval)
        lower_bound = max(self.lower_bound, other.lower_bound)
        upper_bound = min(self.upper_bound, other.upper_bound)
        return Interval(self.column, lower_bound, upper_bound)

    def __str__(self) -> str:
        if self.upper_bound == math.inf:
            return f"{self.column} > {_format_round_trip_number(self.lower_bound)}"
        prefix = (
            ""
            if self.lower_bound == -math.inf
            else f"{_format_round_trip_number(self.lower_bound)} < "
        )
        return f"{prefix}{self.column} <= {_format_round_trip_number(self.upper_bound)}"

    def compute_mask(self, values: np.ndarray, levels: tuple[str, ...]) -> np.ndarray:
        """Return which `values` satisfy the condition. `levels` is unused."""
        return (self.lower_bound < values) & (values <= self.upper_bound)


@dataclass(frozen=True)
class LevelSet:
    """The condition `column in {levels}`."""

    column: str
    levels: tuple[str, ...]

    def __and__(self, other: "Condition") -> "LevelSet":
        assert isinstance(other, LevelSet)
        return LevelSet(self.column, tuple(level for level in self.levels if level in other.levels))

    def __str__(self) -> str:
        return f"{self.column} in {{{', '.join(map(_quote_level_if_needed, self.levels))}}}"

    def compute_mask(self, values: np.ndarray, levels: tuple[str, ...]) -> np.ndarray:
        """Return which `values`, which are indices into `levels`, satisfy the condition."""
        return np.isin(values, [code for code, level in enumerate(levels) if level in self.levels])


Condition = Interval | LevelSet


class ColumnLike(Protocol):
    """A column on which conditions can be evaluated."""

    @property
    def values(self) -> np.ndarray: ...

    @property
    def levels(self) -> tuple[str, ...]: ...


def rename_condition_columns(
    conditions: Iterable[Condition], new_names: Mapping[str, str]
) -> tuple[Condition, ...]:
    return tuple(
        replace(condition, column=new_names.get(condition.column, condition.column))
        for condition in conditions
    )


def intersect_conditions_by_column(conditions: Iterable[Condition]) -> list[Condition]:
    """Return one condition for each column, in order of first use. Omit unbounded intervals."""
    by_column: dict[str, Condition] = {}
    for condition in conditions:
        by_column[condition.column] = by_column.get(condition.column, condition) & condition
    return [
        condition for condition in by_column.values() if condition != Interval(condition.column)
    ]


def format_conditions(conditions: Iterable[Condition]) -> str:
    return " and ".join(map(str, conditions)) or "all units"


@dataclass(frozen=True)
class Rule:
    """A conjunction of conditions that describes a region, and its accuracy."""

    conditions: tuple[Condition, ...]
    recall: float  # the matching fraction of the region's units; `obeyed` in outputs
    false_positive_rate: float  # the matching fraction of the other units; `elsewhere` in outputs

    def __str__(self) -> str:
        return format_conditions(self.conditions)

    @staticmethod
    def count_matches_for_min_recall(n_units: int) -> int:
        """Return how many of a region's `n_units` a rule must match to have `MIN_RECALL`."""
        return math.ceil(round(MIN_RECALL * n_units, 6))

    @property
    def has_min_recall(self) -> bool:
        return self.recall >= MIN_RECALL

    @property
    def is_exact(self) -> bool:
        return self.recall == 1 and self.false_positive_rate == 0

    @property
    def has_high_false_positive_rate(self) -> bool:
        return self.false_positive_rate > MAX_FALSE_POSITIVE_RATE

    def rename_columns(self, new_names: Mapping[str, str]) -> "Rule":
        return replace(self, conditions=rename_condition_columns(self.conditions, new_names))


def format_percentage(share: float) -> str:
    """Return `share` in whole percent, with "0%" and "100%" only for exactly 0 and 1."""
    if 0 < share < 0.005:
        return "<1%"
    return f"{min(share, 0.99) if share < 1 else 1:.0%}"


def _format_round_trip_number(value: float) -> str:
    """Return the shortest text that parses back to exactly `value`."""
    return repr(value + 0.0).removesuffix(".0")


def _quote_level_if_needed(level: str) -> str:
    """Return `level`, quoted if it contains a delimiter of the rule syntax."""
    return json.dumps(level, ensure_ascii=False) if re.search(r'[,{}"\n]| and ', level) else level


def find_shortest_decimal_near_midpoint(lower: float, upper: float) -> float:
    """Return the number with the fewest digits in the middle half of (`lower`, `upper`).

    Return `lower` if no number fits there.
    """
    midpoint = lower / 2 + upper / 2
    tolerance = upper / 4 - lower / 4
    if tolerance > 0:
        min_decimals = -math.floor(math.log10(tolerance)) - 2
        for decimals in range(min_decimals, min_decimals + 4):
            candidate = round(midpoint, decimals)
            if abs(candidate - midpoint) <= tolerance and lower < candidate < upper:
                return candidate
    return lower


def find_shortest_decimal(lower: float, upper: float) -> float:
    """Return the number with the fewest digits in the half-open interval [`lower`, `upper`)."""
    lower, upper = float(lower), float(upper)
    if lower <= 0 < upper:
        return 0.0
    midpoint = lower / 2 + upper / 2
    min_decimals = -math.floor(math.log10(max(abs(lower), abs(upper))))
    for decimals in range(min_decimals, min_decimals + 16):
        if lower <= (candidate := round(midpoint, decimals)) < upper:
            return candidate
    return lower
