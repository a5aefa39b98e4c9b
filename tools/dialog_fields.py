"""Converting a declared option to the fields of a QGIS dialog."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from geoclust.inputs.readers.raster.zonal import STATISTICS
from geoclust.options.methods import METHODS
from geoclust.options.option import Option
from tools.dialog_texts import FieldText

Widget = Literal[
    "integer", "number", "choice", "choices", "field", "fields", "flag", "file", "text", "lines",
    "layer", "polygon_layer", "line_layer", "table", "raster", "rasters",
]  # fmt: skip

_WIDGET_BY_KIND: dict[str, Widget] = {
    "integer": "integer",
    "number": "number",
    "choice": "choice",
    "flag": "flag",
    "column": "field",
    "columns": "fields",
    "pairs": "lines",
}
# For options whose kind does not determine the widget.
_WIDGET_BY_OPTION: dict[str, Widget] = {
    "graph": "choice",
    "methods": "choices",
    "context": "layer",
    "mask": "polygon_layer",
    "barriers": "line_layer",
    "bridges": "line_layer",
    "network": "table",
    "text": "file",
    "dissimilarity": "file",
}
_CHOICES_BY_OPTION = {
    "graph": ("auto", "queen", "rook", "delaunay", "knn:4", "knn:6", "knn:8", "flow", "none"),
    "methods": tuple(METHODS),
}


@dataclass(frozen=True)
class Field:
    """A parameter of a dialog. `qgis_plugin/parameters.py` reads its JSON form."""

    name: str
    widget: Widget
    text: FieldText = FieldText("", "")  # noqa: RUF009  used if `FIELD_TEXTS` has no entry
    option: str = ""  # the option that receives the value
    default: str | float | list[str] | None = None
    gui_default: int | None = None  # a default in the dialog, but not in scripts
    required: bool = False
    required_unless: tuple[str, ...] = ()  # it may be empty only if one of these fields is set
    fallback: int | None = None  # the value if `required_unless` requires one and it is empty
    choices: tuple[str, ...] = ()  # for a number, the keywords that a script may pass instead
    minimum: float | None = None
    maximum: float | None = None
    is_automatic: bool = False  # whether geoclust computes the number if it is not set
    checked_value: str = ""  # the option's value if this check box is checked
    has_priority: bool = False  # if set, it suppresses the option's other fields
    is_additive: bool = False  # its values are passed even if another field has priority
    is_percentage: bool = False
    is_numeric: bool = False  # whether each of its lines ends in a number
    is_categorical: bool = False  # whether its rasters contain class codes
    columns_option: str = ""  # the option that receives the column names of its rasters
    statistic: str = ""  # the zonal statistic of its rasters, overriding the field STATISTICS


# Fields that follow those derived from the option's declaration.
_EXTRA_FIELDS = {
    "k": [Field("K_MAX", "integer", minimum=1)],
    "graph": [Field("GRAPH_FILE", "file", option="graph", has_priority=True)],
    "balance": [
        Field(
            "BALANCE_PERCENT",
            "number",
            option="balance",
            minimum=0,
            maximum=100,
            has_priority=True,
            is_percentage=True,
        )
    ],
    "size": [
        Field("SIZE_BY_AREA", "flag", option="size", checked_value="area", has_priority=True),
        Field("MORE_SIZES", "choices", option="size", choices=("area", "units"), is_additive=True),
    ],
}
# Fields that replace those derived from the option's declaration.
_REPLACEMENT_FIELDS = {
    "max_moved": [
        Field(
            "MAX_MOVED_PERCENT",
            "number",
            option="max_moved",
            minimum=0,
            maximum=100,
            is_percentage=True,
        )
    ],
    "raster": [
        Field("RASTERS", "rasters", option="raster", columns_option="columns"),
        Field("STATISTICS", "choices", default=["mean"], choices=STATISTICS),
        Field(
            "CLASS_RASTERS",
            "rasters",
            option="raster",
            columns_option="columns",
            statistic="share_*",
            is_categorical=True,
        ),
    ],
}


def build_option_fields(option: Option) -> list[Field]:
    """Return the option's primary field, and fields for the values that its widget cannot hold."""
    if option.name in _REPLACEMENT_FIELDS:
        return _REPLACEMENT_FIELDS[option.name]
    primary = _build_primary_field(option)
    fields = [primary]
    if primary.widget in ("integer", "number", "field", "fields"):
        keywords = [keyword for keyword in option.choices if keyword != option.default]
        fields += [_build_keyword_field(primary, keyword) for keyword in keywords]
    if option.per_size:
        fields.append(_build_per_size_field(primary, option))
    return [*fields, *_EXTRA_FIELDS.get(option.name, [])]


def _build_primary_field(option: Option) -> Field:
    default_widget = "lines" if option.per_column else _WIDGET_BY_KIND.get(option.kind, "text")
    widget = _WIDGET_BY_OPTION.get(option.name, default_widget)
    text = FieldText(
        option.label or option.name.replace("_", " ").capitalize(),
        option.help.replace("column", "field")
        .replace("Column", "Field")
        .replace("COLUMN", "FIELD"),
        "one a line" if widget == "lines" else "",
    )
    field = Field(option.name.upper(), widget, text, option.name, option.default)
    if widget in ("choice", "choices"):
        choices = _CHOICES_BY_OPTION.get(option.name, option.choices)
        if isinstance(option.default, str) and option.default not in choices:
            choices = (option.default, *choices)
        return replace(field, choices=choices)
    if widget in ("integer", "number"):
        is_automatic = isinstance(option.default, str)
        return replace(
            field,
            default=None if is_automatic else option.default,
            is_automatic=is_automatic,
            choices=option.choices,
            minimum=option.minimum if math.isfinite(option.minimum) else None,
            maximum=option.maximum if math.isfinite(option.maximum) else None,
        )
    return replace(field, is_numeric=option.kind == "number")


def _build_keyword_field(primary: Field, keyword: str) -> Field:
    """Return a check box that sets the option of `primary` to `keyword`."""
    suffix = "BY_AREA" if keyword == "area" else keyword.upper()
    return Field(
        f"{primary.name}_{suffix}",
        "flag",
        FieldText(f"{primary.text.label}: {keyword}", primary.text.help),
        primary.option,
        checked_value=keyword,
        has_priority=True,
    )


def _build_per_size_field(primary: Field, option: Option) -> Field:
    """Return a multiline field that takes a value of `option` for each size column."""
    return Field(
        f"{primary.name}_BY_FIELD",
        "lines",
        FieldText(
            f"{primary.text.label} by field", primary.text.help, "one a line, as FIELD=value"
        ),
        option.name,
        is_additive=True,
        is_percentage=option.is_fraction,
        is_numeric=True,
    )
