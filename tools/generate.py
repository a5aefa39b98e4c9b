"""Writes the files that are generated from `geoclust.options`. Run: python -m tools.generate"""

import json
from collections.abc import Iterable
from pathlib import Path

import geoclust
from geoclust.options import common
from geoclust.options.methods import METHOD, METHODS
from geoclust.options.option import Option
from tools.dialog_texts import QGIS_EQUIVALENTS
from tools.dialogs import build_dialogs
from tools.stub import render_stub

ROOT = Path(__file__).parent.parent
# Replaces `Option.expected_text` in the column "Takes", where that would be misleading.
EXPECTED_TEXT_OVERRIDES = {
    "k": "a whole number, a range, `auto` or `max`",
    "methods": "methods",
    "ordered": "levels, by column",
    "vary": "values, by option",
}


def _format_option_row(option: Option) -> str:
    default = "" if option.default is None else f"`{option.default_text}`"
    expected_text = option.expected_text.replace("'", "`")
    if option.per_column:
        expected_text += ", by column"
    if option.per_size:
        expected_text += ", also by column"
    expected_text = EXPECTED_TEXT_OVERRIDES.get(option.name, expected_text)
    help_text = option.help.replace("*", "&#42;").replace("|", "&#124;")
    return f"| `{option.name}` | {expected_text} | {default} | {help_text} |"


def _format_option_table(options: Iterable[Option]) -> list[str]:
    """Return the lines of a Markdown table of `options`, followed by a blank line."""
    header = ["| Option | Takes | Default | Meaning |", "|---|---|---|---|"]
    return [*header, *map(_format_option_row, options), ""]


def _render_option_reference() -> str:
    """Return the content of docs/options.md."""
    sections = {
        "The request": (common.COLUMNS, common.K, METHOD),
        "Reading": common.READ_OPTIONS,
        "Neighbours": (*common.GRAPH_OPTIONS, common.ISLANDS, common.CONTIGUOUS, common.WITHIN),
        "Values": (*common.MISSING_VALUE_OPTIONS, *common.COLUMN_OPTIONS, common.DISSIMILARITY),
        "An earlier zoning, and fixed places": common.CONSTRAINT_OPTIONS,
        "Running": (
            common.SEED,
            *common.EXECUTION_OPTIONS,
            *common.STABILITY_OPTIONS,
            common.OVERWRITE,
        ),
        "The page": common.PAGE_OPTIONS,
        "compare": (common.COMPARED_METHODS, common.VARY),
        "score": (common.REGIONS, common.AGAINST),
        "apply": (common.BY,),
    }
    lines = [
        "# Options",
        "",
        "<!-- Generated from geoclust/options by: python -m tools.generate -->",
        "",
        "An option is `min_size=4` in Python, `--min-size 4` on the command line and `MIN_SIZE` in",
        "QGIS. One that goes by column is a dict in Python, and a repeated `COLUMN=value`",
        "elsewhere. [The reference](reference.md) says which call takes which.",
        "",
    ]
    for title, options in sections.items():
        lines += [f"## {title}", "", *_format_option_table(options)]
    for method in METHODS.values():
        description = f"{method.title}, the estimator `{method.estimator}`. {method.help}"
        lines += [
            f"## Method {method.name}",
            "",
            description,
            "",
            *_format_option_table(method.options),
        ]
    return "\n".join(lines)


def _render_declarations() -> str:
    """Return the content of declarations.json, with one field per line for readable diffs."""
    blocks = []
    for dialog in build_dialogs():
        metadata = json.dumps(dialog.serialize_metadata())
        fields = ",\n    ".join(map(json.dumps, dialog.serialize_fields()))
        blocks.append(f'  {metadata[:-1]}, "fields": [\n    {fields}\n  ]}}')
    header = json.dumps({"version": geoclust.__version__, "qgis_equivalents": QGIS_EQUIVALENTS})
    algorithms = ",\n".join(blocks)
    return f'{header[:-1]}, "algorithms": [\n{algorithms}\n]}}\n'


def render_generated_files() -> dict[Path, str]:
    """Return the content of each generated file, by path."""
    return {
        ROOT / "qgis_plugin/declarations.json": _render_declarations(),
        ROOT / "docs/options.md": _render_option_reference(),
        ROOT / "geoclust/__init__.pyi": render_stub(),
    }


if __name__ == "__main__":
    for path, text in render_generated_files().items():
        path.write_text(text, "utf-8")
