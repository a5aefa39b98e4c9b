"""Adding declared options to Python signatures and to numpydoc's Parameters section."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from typing import TypeVar

from geoclust.options.option import Option

Documented = TypeVar("Documented", bound=Callable[..., object])

_ANNOTATION_BY_KIND = {
    "integer": "int",
    "number": "float",
    "flag": "bool",
    "text": "str",
    "column": "str",
    "columns": "Names",
    "numbers": "float | Iterable[float]",
    "pairs": "Texts",
}
_NUMPYDOC_TYPE_NAMES = {
    "Names": "str | list of str",
    "Texts": "dict | list of str",
    "Source": "path | DataFrame",
    "FilePath": "str | path",
    "GraphObject": "libpysal Graph | W | sparse matrix",
    "ArrayLike": "array",
    "Rasters": "dict of paths",
}
_PARAMETERS_HEADING = "Parameters\n----------\n"


def format_type_annotation(option: Option) -> str:
    """Return the type annotation of `option`, using the names in `geoclust.type_aliases`."""
    if option.python_type:
        return option.python_type
    union_members = [_ANNOTATION_BY_KIND[option.kind]] if option.kind in _ANNOTATION_BY_KIND else []
    if option.choices and union_members != ["str"]:
        union_members.append(f"Literal{list(option.choices)}")
    value_type = " | ".join(union_members)
    return f"Mapping[str, {value_type}] | Names" if option.per_column else value_type


def _format_numpydoc_entry(option: Option, default: object) -> str:
    type_text = re.sub(r"Literal\[(.*?)\]", r"{\1}", format_type_annotation(option))
    type_text = re.sub(
        r"\w+", lambda match: _NUMPYDOC_TYPE_NAMES.get(match[0], match[0]), type_text
    )
    if default is not inspect.Parameter.empty:
        type_text += ", optional" if default is None else f", default {default!r}"
    description = textwrap.fill(option.help, 88, initial_indent="    ", subsequent_indent="    ")
    return f"{option.name} : {type_text.replace(' | ', ' or ')}\n{description}\n"


def _add_options_to_docstring(target: Callable[..., object], options: Iterable[Option]) -> None:
    """Add `options` to the Parameters section of `target.__doc__`, in signature order."""
    if target.__doc__ is None:  # python -OO
        return
    summary, *sections = re.split(r"(?m)^(?=\w[\w ]*\n---+$)", inspect.cleandoc(target.__doc__))
    parameters_section = ""
    if sections[0].startswith(_PARAMETERS_HEADING):
        parameters_section = sections.pop(0).removeprefix(_PARAMETERS_HEADING)
    existing_entries = {
        entry.partition(" :")[0]: entry.rstrip() + "\n"
        for entry in re.split(r"(?m)^(?=\S)", parameters_section)
    }
    option_by_name = {option.name: option for option in options}
    entries = [
        existing_entries.get(name)
        or _format_numpydoc_entry(option_by_name[name], parameter.default)
        for name, parameter in inspect.signature(target).parameters.items()
        if name != "self"
    ]
    target.__doc__ = "".join([summary, _PARAMETERS_HEADING, *entries, "\n", *sections])


def add_options_to_signature_and_docstring(*options: Option) -> Callable[[Documented], Documented]:
    """Return a decorator that documents `options` in a function's or class's docstring.

    If the signature has `**options`, they replace it as keyword-only parameters.
    """

    def decorate_target(target: Documented) -> Documented:
        signature = inspect.signature(target)
        named_parameters = [
            parameter
            for parameter in signature.parameters.values()
            if parameter.kind != parameter.VAR_KEYWORD
        ]
        if len(named_parameters) < len(signature.parameters):
            keywords = [
                _build_keyword_parameter(option)
                for option in options
                if option.name not in signature.parameters
            ]
            target.__signature__ = signature.replace(parameters=named_parameters + keywords)  # type: ignore[attr-defined]
        _add_options_to_docstring(target, options)
        return target

    return decorate_target


def _build_keyword_parameter(option: Option) -> inspect.Parameter:
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default,
        annotation=format_type_annotation(option) + (" | None" if option.default is None else ""),
    )
