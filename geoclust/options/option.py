"""The declaration of an option, and the validation of values against it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

from geoclust.errors import GeoclustError

T = TypeVar("T")
OptionKind = Literal[
    "integer", "number", "choice", "flag", "text", "column", "source", "columns", "numbers", "pairs"
]
_KIND_DESCRIPTIONS = {
    "integer": "a whole number",
    "number": "a number",
    "numbers": "numbers",
    "flag": "True or False",
    "column": "a column",
    "columns": "columns",
}


@runtime_checkable
class SupportsItems(Protocol):
    """A mapping or a pandas Series."""

    def items(self) -> Iterable[tuple[object, object]]: ...


@dataclass(frozen=True)
class Option:
    """The declaration of an option, which accepts a value of its `kind` or one of its `choices`.

    The kinds `source` (text or an object) and `pairs` are validated by the code that reads them.
    With `per_column`, the value is a mapping by column name, or a list of "column=value".
    `per_size` allows those forms too, but a scalar stays a scalar. With `is_fraction`, the value is
    from 0 to 1, or a percentage such as "5%".
    """

    name: str
    kind: OptionKind
    help: str
    default: str | float | list[str] | None = None
    choices: tuple[str, ...] = ()
    minimum: float = -math.inf
    maximum: float = math.inf
    per_column: bool = False
    per_size: bool = False
    is_fraction: bool = False
    advanced: bool = False  # whether a dialog lists it under the advanced parameters
    label: str = ""  # the dialog label, if `name` is not descriptive enough
    python_type: str = ""  # the type annotation, if `kind` does not determine it

    @property
    def is_repeatable(self) -> bool:
        return self.per_column or self.per_size or self.kind in ("columns", "numbers", "pairs")

    @property
    def expected_text(self) -> str:
        """A description of the valid values, for errors and the reference page."""
        expected = _KIND_DESCRIPTIONS.get(self.kind, "")
        if self.maximum < math.inf:
            expected += f" from {self.minimum:.10g} to {self.maximum:.10g}"
        elif self.minimum > -math.inf:
            expected += f" of at least {self.minimum:g}"
        if self.is_fraction:
            expected += " or a percentage"
        return " or ".join(filter(None, [expected, *map(repr, self.choices)])) or "text"

    @property
    def default_text(self) -> str:
        """The default in command-line syntax."""
        if isinstance(self.default, list):
            return ",".join(self.default)
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)

    def validate_value_with_ambiguity_check(self, value: object) -> Any:
        """Return `validate_value(value)`, but reject a fraction of 1, which may mean 1% or 100%."""
        if self.is_fraction:
            entries = self._split_column_entries(value)
            if any(_to_float_or_nan(item) == 1 for _, item in entries):
                raise GeoclustError("share_ambiguous", option=self.name)
        return self.validate_value(value)

    def validate_value(self, value: object) -> Any:
        """Return `value` as plain Python data, or the default for None. Text is parsed."""
        if value is None:
            return self.default
        if not (self.per_column or self.per_size):
            return self._validate_single_value(value)
        entries = [
            (column, self._validate_single_value(item))
            for column, item in self._split_column_entries(value)
        ]
        by_column = to_dict_without_conflicts(entries, self.name)
        if self.per_column:
            return by_column
        if by_column.keys() <= {"*"}:
            return by_column.get("*", self.default)
        for choice in set(self.choices) & set(by_column.values()):
            raise GeoclustError("keyword_by_column", option=self.name, value=choice)
        return by_column

    def _split_column_entries(self, value: object) -> Iterable[tuple[str, object]]:
        """Return `value` as (column, value) pairs. The column is "*" if none is specified."""
        if isinstance(value, SupportsItems):
            return [(str(column), item) for column, item in value.items()]
        if self.per_size and not any(isinstance(entry, str) for entry in to_list(value)):
            return [("*", value)]
        entries = [str(entry).rpartition("=") for entry in to_list(value)]
        if self.kind == "columns":  # the value itself is a comma-separated list
            return [(column or "*", item.split(",")) for column, _, item in entries]
        return [(column or "*", item) for column, _, item in entries]

    def _validate_single_value(self, value: object) -> object:
        if self.kind in ("source", "pairs"):
            return value
        if self.kind == "columns":
            return [str(name) for name in to_list(value)]
        if self.kind == "numbers":
            items = [part for item in to_list(value) for part in str(item).split(",")]
            scalar_option = replace(self, kind="number")
            return [
                scalar_option._validate_single_value(item)
                for item in items
                if item not in self.choices
            ]
        if isinstance(value, str) and value in self.choices:
            return value
        if self.kind == "flag" and str(value).lower() in ("true", "false", "1", "0"):
            return str(value).lower() in ("true", "1")
        if self.kind in ("text", "column") and isinstance(value, str):
            return value
        if self.kind in ("integer", "number"):
            number = self._parse_fraction(value) if self.is_fraction else _to_float_or_nan(value)
            if math.isfinite(number) and self.minimum <= number <= self.maximum:
                if self.kind == "number":
                    return number
                if number.is_integer():
                    return int(value) if isinstance(value, Integral) else int(number)
        raise GeoclustError(
            "invalid_option_value",
            option=self.name,
            expected=self.expected_text,
            value=_format_short_repr(value),
        )

    def _parse_fraction(self, value: object) -> float:
        if isinstance(value, str) and value.rstrip().endswith("%"):
            return _to_float_or_nan(value.rstrip()[:-1]) / 100
        if 1 < (number := _to_float_or_nan(value)) <= 100:
            raise GeoclustError(
                "share_above_one", option=self.name, value=number, share=number / 100
            )
        return number


def to_dict_without_conflicts(entries: Iterable[tuple[str, T]], option_name: str) -> dict[str, T]:
    """Return `entries` as a dict. Raise if a key of the option has two different values."""
    value_by_key: dict[str, T] = {}
    for key, value in entries:
        if value_by_key.setdefault(key, value) != value:
            raise GeoclustError(
                "duplicate_option_key",
                option=option_name,
                key=key,
                first=value_by_key[key],
                second=value,
            )
    return value_by_key


def to_list(value: object) -> list[object]:
    """Return an iterable as a list, and a scalar or a string as a list of one item."""
    is_scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    return list(value) if isinstance(value, Iterable) and not is_scalar else [value]


def _to_float_or_nan(value: object) -> float:
    """Return `value` as a float, or NaN if it is not a number."""
    try:
        return float(value) if isinstance(value, str | Real) and value is not True else math.nan
    except ValueError:
        return math.nan


def _format_short_repr(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 80 and "\n" not in text else f"a {type(value).__name__}"
