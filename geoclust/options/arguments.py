"""Validating the arguments of a call: its options, columns and values of k."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Literal, TypeAlias

from geoclust.errors import GeoclustError
from geoclust.messages import format_list
from geoclust.options.common import COLUMNS, K
from geoclust.options.methods import METHODS, Method
from geoclust.options.option import Option, to_list

RegionCount: TypeAlias = int | Literal["max"]
MAX_K_CANDIDATES = 1_000


def validate_options_and_fill_defaults(
    declarations: Iterable[Option], options: Mapping[str, object]
) -> dict[str, object]:
    """Return the validated value or the default of each of `declarations`, by option name.

    Raise if `options` has a name that is not declared.
    """
    option_by_name = {option.name: option for option in declarations}
    for name, value in options.items():
        if name in option_by_name:
            continue
        method_names = [
            method.name
            for method in METHODS.values()
            if any(option.name == name for option in method.options)
        ]
        if not method_names:
            raise GeoclustError("unknown_option", name=name, known=option_by_name)
        if value is not None:
            raise GeoclustError("option_not_for_method", option=name, methods=method_names)
    return {
        name: option.validate_value_with_ambiguity_check(options.get(name))
        for name, option in option_by_name.items()
    }


def validate_nonempty_columns_option(columns: object) -> list[str]:
    """Return the option `columns` as a list of selectors, or raise if it is empty."""
    if not (selectors := COLUMNS.validate_value(columns)):
        raise GeoclustError("columns_required")
    return selectors


def parse_k_candidates(k: object, method: Method | None = None) -> list[RegionCount]:
    """Return the sorted values of k that 5, "3:12", "auto", "max" or an iterable specifies."""
    if isinstance(k, str) and k == "max":
        if not (method and method.supports_max_k):
            method_names = [method.name for method in METHODS.values() if method.supports_max_k]
            raise GeoclustError("max_k_unsupported", methods=method_names)
        return ["max"]
    try:
        values = _parse_k_range(k)
        bounded_values = (
            islice(values, MAX_K_CANDIDATES + 1) if isinstance(values, range) else values
        )
        k_values = {K.validate_value(value) for value in to_list(bounded_values)}
    except GeoclustError:
        values = k
        k_values = set()
    if 0 < len(k_values) <= MAX_K_CANDIDATES and None not in k_values:
        return sorted(k_values)
    raise GeoclustError("invalid_k", limit=MAX_K_CANDIDATES, value=_format_k(values))


def _format_k(k: object) -> str:
    """Return `k` without Python syntax, since a QGIS dialog shows it too."""
    if isinstance(k, range):
        steps = "" if k.step == 1 else f" in steps of {k.step}"
        return f"{k.start} to {k.stop - 1}{steps}" if k.step > 0 else f"{k.start} downwards"
    return format_list(to_list(k)) or "nothing"


def _parse_k_range(k: object) -> object:
    """Return the range that "3:12" or "auto" denotes, or any other `k` unchanged."""
    if not (isinstance(k, str) and (k == "auto" or ":" in k)):
        return k
    first_k, _, last_k = ("2:15" if k == "auto" else k).partition(":")
    return range(K.validate_value(first_k), K.validate_value(last_k) + 1)
