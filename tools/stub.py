"""Rendering the type stub that declares the package's lazy imports and keyword arguments."""

import ast
import inspect
import textwrap
from collections.abc import Callable

import geoclust
from geoclust.options.methods import METHOD
from geoclust.options.signatures import format_type_annotation

HEADER = """# Generated from geoclust/options and the docstrings by: python -m tools.generate

from collections.abc import Iterable, Mapping
from typing import Literal

import pandas as pd
from libpysal.graph import Graph
from numpy.typing import ArrayLike
from pyproj import CRS

from geoclust.type_aliases import FilePath, GraphObject, Names, Rasters, Source, Table
"""


def _render_function_stub(function: Callable[..., object]) -> str:
    """Return the stub of `function`, with its `**options` expanded to keyword parameters."""
    definition = ast.parse(inspect.getsource(function)).body[0]
    assert isinstance(definition, ast.FunctionDef)
    assert definition.returns
    annotations = {
        arg.arg: ast.unparse(arg.annotation) for arg in definition.args.args if arg.annotation
    }
    if METHOD.name in annotations:
        annotations[METHOD.name] = format_type_annotation(METHOD)
    lines = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in lines:
            lines.append("*")
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        lines.append(f"{name}: {annotations.get(name, parameter.annotation)}{default}")
    docstring = textwrap.indent(f'"""{function.__doc__}\n"""', "    ")
    parameters = "".join(f"    {line},\n" for line in lines)
    return_type = ast.unparse(definition.returns)
    return f"def {definition.name}(\n{parameters}) -> {return_type}:\n{docstring}\n"


def render_stub() -> str:
    """Return the content of geoclust/__init__.pyi."""
    imports, functions = [], []
    for name in geoclust.__all__:
        member = getattr(geoclust, name)
        if inspect.isfunction(member) and hasattr(member, "__signature__"):
            functions.append(_render_function_stub(member))
        else:
            imports.append(f"from {member.__module__} import {name} as {name}\n")
    names = "".join(f"    {name!r},\n" for name in sorted(geoclust.__all__))
    constants = f"__version__: str\n__all__ = [\n{names}]\n"
    return "\n".join([HEADER + "".join(sorted(imports)), constants, *functions])
