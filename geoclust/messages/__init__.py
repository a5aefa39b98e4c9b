"""Diagnostics: a code and parameters, rendered by the templates in this package's TOML files.

A template is a `str.format` string with these additional fields:

    {--missing}, {--missing:drop}, {--k:{best_k}}   advise an option, with or without a value
    {@min_size}, {@k:{k}}                           mention an option, with or without a value
    {option:advice}, {option:mention}               the same, for an option named by a parameter
    {names:list}, {names:list 40}, {names:quoted}   the first 8 (or 40) items, plain or quoted
    {count:#row}                                    "3 rows", for a number or a collection
    {ids:units}                                     "3 units (id 4, 7, 9)", for a named index
    {name:suggest known}                            " Did you mean 'x'?", from parameter `known`

A parameter that is None renders as nothing, and one that is a `Diagnostic` as its message.
"""

import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from itertools import islice
from string import Formatter
from typing import Any

UNCLASSIFIED = "unclassified"  # the code of a message that exists only as text
MAX_STORED_ITEMS = 40  # of a parameter that is a collection

_estimator_keywords: ContextVar[Mapping[str, str] | None] = ContextVar("keywords", default=None)


@dataclass(frozen=True)
class OptionReference:
    """An option in a message. An interface such as QGIS replaces `text` by its own label."""

    text: str  # as the terminal and Python show it
    option: str
    value: object
    is_advice: bool


@dataclass(frozen=True)
class Diagnostic:
    """A warning, an error, or a part of the message of one."""

    code: str
    params: Mapping[str, object]  # plain JSON values
    parts: tuple[str | OptionReference, ...]

    def __str__(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def options(self) -> list[tuple[str, object]]:
        """The (option, value) pairs that the message advises."""
        references = (part for part in self.parts if isinstance(part, OptionReference))
        return [(part.option, part.value) for part in references if part.is_advice]


def build_diagnostic(code: str, /, **params: object) -> Diagnostic:
    """Render the template of `code` with `params`."""
    parts = tuple(_render_template(load_templates()[code], params))
    return Diagnostic(code, {name: to_json_value(value) for name, value in params.items()}, parts)


@cache
def load_templates() -> dict[str, str]:
    """Return the template of every code."""
    templates: dict[str, str] = {}
    for file in files(__name__).iterdir():
        if file.name.endswith(".toml"):
            templates |= tomllib.loads(file.read_text("utf-8"))
    return {code: " ".join(template.split()) for code, template in templates.items()}


def _render_template(template: str, params: Mapping[str, Any]) -> Iterator[str | OptionReference]:
    for literal, field, spec, conversion in Formatter().parse(template):
        yield literal
        if field is None or spec is None:
            continue
        if field.startswith(("--", "@")):
            value = params[spec[1:-1]] if spec.startswith("{") else spec == "True" or spec or None
            yield _build_option_reference(field.lstrip("-@"), value, field.startswith("--"))
        elif spec in ("advice", "mention"):
            yield _build_option_reference(params[field], None, spec == "advice")
        elif isinstance(params[field], Diagnostic):
            yield from params[field].parts
        elif conversion == "r":
            yield repr(to_json_value(params[field]))
        elif params[field] is not None:
            yield _format_template_field(params[field], spec, params)


def _format_template_field(value: Any, spec: str, params: Mapping[str, Any]) -> str:
    style, _, argument = spec.partition(" ")
    if style == "list":
        return format_list(value, int(argument or 8))
    if style == "quoted":
        return format_list([repr(to_json_value(item)) for item in value], int(argument or 8))
    if style == "units":
        return f"{format_count(len(value), 'unit')} ({value.name or 'index'} {format_list(value)})"
    if style == "suggest":
        return format_suggestion(value, params[argument])
    if spec.startswith("#"):
        return format_count(len(value) if isinstance(value, Collection) else value, spec[1:])
    return format(value, spec)


def _build_option_reference(option: str, value: object, is_advice: bool) -> OptionReference:
    value, keywords = to_json_value(value), _estimator_keywords.get()
    keyword = (keywords or {}).get(option, option)
    assignment = f"{keyword}={'...' if value is None else repr(value)}"
    if not is_advice:
        text = keyword if value is None else assignment
    elif keywords is not None:
        text = assignment if option in keywords else f"regionalize(..., {assignment})"
    else:
        flag = "-k" if option == "k" else "--" + option.replace("_", "-")
        has_argument = value is not None and value is not True
        text = f"{flag} {value} ({assignment})" if has_argument else f"{flag} ({assignment})"
    return OptionReference(text, option, value, is_advice)


@contextmanager
def use_estimator_keywords(keywords: Mapping[str, str]) -> Iterator[None]:
    """Inside the block, name options as an estimator does; `keywords` maps option to keyword."""
    token = _estimator_keywords.set(keywords)
    try:
        yield
    finally:
        _estimator_keywords.reset(token)


def to_json_value(value: object) -> object:
    """Convert a parameter to a JSON value. A collection keeps `MAX_STORED_ITEMS` items."""
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if abs(value) < float("inf") else str(value)
    if isinstance(value, Diagnostic):
        return {"code": value.code, "params": value.params}
    if isinstance(value, Collection):
        return [to_json_value(item) for item in islice(value, MAX_STORED_ITEMS)]
    return str(value)


def format_list(items: Collection[object], max_items: int = 8) -> str:
    """Return the first `max_items` items and the count of the rest: "a, b, c and 12 more"."""
    text = ", ".join(str(item) for item in islice(items, max_items))
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items:,} more"


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural: "3 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_suggestion(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the closest of `known_names`, or "" if none is close."""
    name_by_key = {name.casefold(): name for name in known_names}
    matches = get_close_matches(unknown_name.casefold(), name_by_key, n=1)
    return f" Did you mean {name_by_key[matches[0]]!r}?" if matches else ""
