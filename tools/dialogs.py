"""The declarations of the QGIS dialogs: their fields, outputs and search tags.

Every field that is not in `BASIC_FIELDS` is advanced. `dialog_texts.py` has the labels and help.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from geoclust.options import common
from geoclust.options.methods import METHODS, Method, merge_options_of_all_methods
from geoclust.options.option import Option
from tools.dialog_fields import Field, build_option_fields
from tools.dialog_texts import FIELD_TEXTS, QGIS_EQUIVALENTS

# The fields after INPUT, in workflow order. With the outputs, a dialog shows at most ten.
BASIC_FIELDS = {
    "cdivclust": "COLUMNS K ALPHA MIN_SIZE CONTIGUOUS",
    "divclust": "COLUMNS K MIN_SIZE CONTIGUOUS",
    "ruletree": "COLUMNS K COMPACTNESS MIN_SIZE CONTIGUOUS",
    "kmeans": "COLUMNS K SIZE MIN_SIZE BALANCE_PERCENT",
    "districts": "K SIZE BALANCE_PERCENT START MAX_MOVED_PERCENT",
    "hierarchical": "COLUMNS K K_MAX LINKAGE",
    "skater": "COLUMNS K SIZE MIN_SIZE",
    "fuzzy": "COLUMNS K FUZZINESS SPATIAL_WEIGHT CONTIGUOUS",
    "mixture": "COLUMNS K COVARIANCE_TYPE SPATIAL_WEIGHT CONTIGUOUS",
    "som": "COLUMNS K GEO_TOLERANCE CONTIGUOUS",
    "overlapping": "COLUMNS K MAX_OVERLAP SPATIAL_WEIGHT",
    "cells": "RASTERS METHOD K CELL_SIZE MASK",
    "compare": "COLUMNS METHODS K K_MAX",
    "inspect": "GRAPH TOLERANCE ID DOWNSTREAM",
    "apply": "RESULT BY",
    "score": "ZONING AGAINST COLUMNS SIZE BALANCE_PERCENT",
}

# For the toolbox search, which also matches the title, the group and the first line of help.
METHOD_TAGS = "regionalization, regionalisation, clustering, zones, zoning, regions"
CONTIGUITY_TAGS = "contiguous, contiguity, connected, spatially constrained"
TAGS = {
    "cdivclust": "rules, decision tree, explainable, divisive",
    "divclust": "rules, decision tree, explainable, divisive, typology",
    "ruletree": "rules, decision tree, explainable",
    "kmeans": "balanced, equal population, districts, territories, max-p, maxp, azp, minimum size",
    "districts": "equal population, redistricting, territories, wards, max-p, maxp, minimum size",
    "hierarchical": "ward, agglomerative, redcap, schc, nested, dendrogram",
    "skater": "minimum size, multivariate",
    "fuzzy": "fcm, soft, membership",
    "mixture": "gmm, soft, probability",
    "som": "kohonen, self-organizing, soft",
    "overlapping": "transition, soft",
    "cells": "dem, grid, pixels, geotiff, netcdf, segmentation, landforms",
    "compare": "number of clusters, choose k, scores",
    "inspect": "neighbors, adjacency, weights, islands, overlaps, gaps",
    "apply": "rules, predict, classify",
    "score": "evaluate, judge, existing zones, two plans, agreement, changes",
}

# The toolbox group and a sentence of help, by a method's contiguity mode.
GROUP_BY_CONTIGUITY = {
    "guaranteed": ("Connected regions", "Every region is one connected piece."),
    "encouraged": (
        "Rules and soft borders",
        "Neighbours tend to stay together, but a region can lie in several pieces unless you tick "
        "'Make every region one piece'.",
    ),
    "ignored": ("Rules and soft borders", "A region can lie in many pieces."),
}
UTILITY_GROUP = "Check and reuse"
DISSIMILARITY_METHODS = ("cdivclust", "divclust", "hierarchical", "skater")
_START_FIELDS = ("START", "MAX_MOVED_PERCENT", "FIXED")  # need a method with `supports_start`


class Output(NamedTuple):
    """A file that geoclust writes, or, without an `option`, a sink for a layer of the result."""

    name: str
    label: str
    help: str
    option: str = ""
    filter: str = ""


_GEOPACKAGE_FILTER = "GeoPackage (*.gpkg)"
_TABLE_FILTER = "CSV table (*.csv);;Excel workbook (*.xlsx)"
_HTML_FILTER = "HTML files (*.html)"
_SINK_HELP = "A copy for a model's next step, or for a GeoPackage of your own."

# The sinks are in the order of the layer tree, and named after their tables.
REGION_OUTPUTS = (
    Output(
        "OUTPUT",
        "Result",
        "A GeoPackage, which is added to the map as a group. Regions has one feature for each "
        "region, with its rule and profile. Units is your layer with a field 'region'. A .csv or "
        ".xlsx holds only each unit's region.",
        "output",
        f"{_GEOPACKAGE_FILTER};;{_TABLE_FILTER}",
    ),
    Output("MAP", "Web page", "A map that works offline and can be e-mailed.", "map", _HTML_FILTER),
    Output("REGIONS", "Regions as a separate layer", _SINK_HELP),
    Output("UNITS", "Units as a separate layer", _SINK_HELP),
)
CELL_OUTPUTS = (
    Output(
        "OUTPUT",
        "Result",
        "A GeoPackage. Its layer Regions has a polygon for each region, with its rule and profile.",
        "output",
        _GEOPACKAGE_FILTER,
    ),
    Output(
        "GEOTIFF",
        "Result as a raster",
        "Band 1 is each cell's region. Memberships and confidence are further bands. Keep the "
        ".aux.xml file beside it, which holds the legend.",
        "output",
        "GeoTIFF (*.tif)",
    ),
    *REGION_OUTPUTS[1:3],
)
COMPARE_OUTPUTS = (
    Output("OUTPUT", "Table of scores", "A row for each method and k.", "output", _TABLE_FILTER),
    Output(
        "MAP", "Comparison page", "Curves, small maps and their agreement.", "map", _HTML_FILTER
    ),
    Output("SCORES", "Scores as a separate layer", _SINK_HELP),
)
INSPECT_OUTPUTS = (
    Output("OUTPUT", "Links", "A line between every two neighbours.", "output", _GEOPACKAGE_FILTER),
    Output("LINKS", "Links as a separate layer", _SINK_HELP),
)


@dataclass(frozen=True)
class Dialog:
    name: str
    title: str
    group: str
    help: list[str]
    command: list[str]
    inputs: Iterable[Option | Field]
    outputs: tuple[Output, ...] = REGION_OUTPUTS
    tags: str = ""  # in addition to those in TAGS
    excluded_fields: Collection[str] = ("CELL_SIZE",)  # invalid or meaningless for the command

    def build_fields(self) -> list[Field]:
        fields = [Field("INPUT", "layer", required=True)]
        for entry in (*self.inputs, common.OVERWRITE):
            if isinstance(entry, Field):
                fields.append(entry)
            elif entry.name not in QGIS_EQUIVALENTS:
                fields += build_option_fields(entry)
        fields = [field for field in fields if field.name not in self.excluded_fields]
        return [self._apply_overrides(field) for field in fields]

    def _apply_overrides(self, field: Field) -> Field:
        """Return `field` with its entries in `FIELD_TEXTS` and `_FIELD_OVERRIDES` applied."""
        qualified_name = f"{self.name}.{field.name}"
        overrides = _FIELD_OVERRIDES.get(qualified_name, _FIELD_OVERRIDES.get(field.name, {}))
        text = FIELD_TEXTS.get(qualified_name) or FIELD_TEXTS.get(field.name, field.text)
        if self.name == "cells" and (method_names := _list_methods_with_option(field.option)):
            text = text._replace(help=f"{text.help} Only for {', '.join(method_names)}.")
        return replace(field, text=text, **overrides)

    def serialize_fields(self) -> list[dict[str, object]]:
        """Return the JSON objects of the fields, in display order."""
        basic_names = ["INPUT", *BASIC_FIELDS.get(self.name, "COLUMNS K").split()]
        order = [*basic_names, *FIELD_TEXTS]
        fields = sorted(
            self.build_fields(),
            key=lambda field: order.index(field.name) if field.name in order else len(order),
        )
        return [_serialize_field(field, advanced=field.name not in basic_names) for field in fields]

    def serialize_metadata(self) -> dict[str, object]:
        """Return the JSON object of the dialog, without its fields."""
        tags = ", ".join(filter(None, [self.name, TAGS.get(self.name), self.tags]))
        return {
            "name": self.name,
            "title": self.title,
            "group": self.group,
            "help": self.help,
            "tags": tags.split(", "),
            "command": self.command,
            "outputs": [output._asdict() for output in self.outputs],
        }


_RASTER_METHODS = [method for method in METHODS.values() if method.has_features]

# Attributes that differ from the option's declaration, by "FIELD" or "dialog.FIELD".
_FIELD_OVERRIDES: dict[str, dict] = {
    "COLUMNS": {"required_unless": ("RASTERS", "CLASS_RASTERS", "SERIES", "DISSIMILARITY")},
    "score.COLUMNS": {},
    "K": {"default": 5},
    "kmeans.K": {"gui_default": 5, "fallback": 5, "required_unless": ("START", "MAX_P")},
    "districts.K": {"required_unless": ("START", "MAX_P")},
    "districts.RASTERS": {"columns_option": "size", "statistic": "sum"},
    "cells.INPUT": {"widget": "raster"},
    "cells.GRAPH": {"choices": ("auto", "rook", "queen", "none")},
    # These two commands have no option `columns`.
    **{
        f"{dialog}.{field}": {"columns_option": ""}
        for dialog in ("apply", "inspect")
        for field in ("RASTERS", "CLASS_RASTERS")
    },
    "compare.K": {"default": 3},
    "compare.K_MAX": {"gui_default": 8},
}


def _list_methods_with_option(option_name: str) -> list[str]:
    """Return the names of the raster methods that declare the option; [] for a common option."""
    return [
        method.name
        for method in _RASTER_METHODS
        if any(option.name == option_name for option in method.options)
    ]


def _serialize_field(field: Field, *, advanced: bool) -> dict[str, object]:
    """Return the JSON object of `field`. Empty values are omitted to keep the file small."""
    entries = {**vars(field), **field.text._asdict(), "advanced": advanced}
    del entries["text"]
    return {
        key: value
        for key, value in entries.items()
        if value is not False and value not in (None, "", ())
    }


def _build_method_dialog(method: Method) -> Dialog:
    group, contiguity_help = GROUP_BY_CONTIGUITY[method.contiguity_mode]
    is_contiguous = method.contiguity_mode == "guaranteed"
    inputs: list[Option | Field] = [common.COLUMNS, common.K, *method.options]
    if method.supports_max_k:
        inputs.append(Field("MAX_P", "flag", option="k", checked_value="max", has_priority=True))
    return Dialog(
        method.name,
        "Balanced districts" if method.name == "districts" else method.title,
        group,
        [method.help, contiguity_help],
        ["run", f"--method={method.name}"],
        [*inputs, *common.COMMON_OPTIONS, *common.STABILITY_OPTIONS, *common.PAGE_OPTIONS],
        tags=f"{METHOD_TAGS}, {CONTIGUITY_TAGS}" if is_contiguous else METHOD_TAGS,
        excluded_fields=_list_unsupported_fields(method),
    )


def _list_unsupported_fields(method: Method) -> list[str]:
    names = ["CELL_SIZE"]
    if method.contiguity_mode == "guaranteed":
        names.append("CONTIGUOUS")
    if not method.supports_start:
        names += _START_FIELDS
    if method.name not in DISSIMILARITY_METHODS:
        names.append("DISSIMILARITY")
    if not any(option.per_size for option in method.options):
        names.append("MORE_SIZES")
    if not method.has_features:
        names += ["COLUMNS", "STATISTICS", "CLASS_RASTERS", "SERIES", "SCALE", "TRANSFORM"]
        names += ["COLUMN_WEIGHTS", "K_MAX", "STABILITY", "SCHEDULER"]
    return names


def _build_raster_dialog() -> Dialog:
    method_names = tuple(method.name for method in _RASTER_METHODS)
    method_fields = [
        field for option in merge_options_of_all_methods() for field in build_option_fields(option)
    ]
    # A raster has no attribute table, so the fields that name a column do not apply.
    column_field_names = [
        field.name
        for option in (
            *common.COMMON_OPTIONS,
            *common.PAGE_OPTIONS,
            *merge_options_of_all_methods(),
        )
        for field in build_option_fields(option)
        if field.widget in ("field", "fields") or field.name.endswith("_BY_FIELD")
    ]
    return Dialog(
        "cells",
        "Regions from a raster",
        "Rasters",
        [
            "Groups the cells of a raster, such as a DEM, by all its bands and by any further "
            "rasters.",
            "To group polygons or points by rasters, use a method's own tool, and its advanced "
            "field 'Rasters to group by'.",
        ],
        ["run"],
        [
            Field("METHOD", "choice", option="method", default="kmeans", choices=method_names),
            Field("INPUT_CLASSES", "flag"),
            common.K,
            *(field for field in method_fields if field.checked_value != "auto"),
            *common.COMMON_OPTIONS,
            *common.STABILITY_OPTIONS,
            *common.PAGE_OPTIONS,
        ],
        CELL_OUTPUTS,
        f"{METHOD_TAGS}, {CONTIGUITY_TAGS}",
        [
            *column_field_names,
            *_START_FIELDS,
            *("STATISTICS", "MORE_SIZES", "DISSIMILARITY", "NETWORK", "GRAPH_FILE", "TOLERANCE"),
            *("DECIMAL", "ORDERED", "BALANCE"),
        ],
    )


def build_dialogs() -> list[Dialog]:
    return [
        *map(_build_method_dialog, METHODS.values()),
        _build_raster_dialog(),
        Dialog(
            "compare",
            "Compare methods",
            UTILITY_GROUP,
            [
                "Runs several methods at several numbers of regions, and shows their scores, maps "
                "and agreement on one page."
            ],
            ["compare"],
            [
                common.COLUMNS,
                common.K,
                common.COMPARED_METHODS,
                common.VARY,
                *common.COMMON_OPTIONS,
                common.SCHEDULER,
            ],
            COMPARE_OUTPUTS,
            excluded_fields=("CELL_SIZE", *_START_FIELDS),
        ),
        Dialog(
            "inspect",
            "Inspect neighbours",
            UTILITY_GROUP,
            [
                "Lists the fields with their gaps, and the islands and overlaps, in the log. Draws "
                "a line between every two neighbours."
            ],
            ["inspect"],
            common.INSPECT_OPTIONS,
            INSPECT_OUTPUTS,
            excluded_fields=("CELL_SIZE", "STATISTICS"),
        ),
        Dialog(
            "apply",
            "Apply a result to new units",
            UTILITY_GROUP,
            [
                "Gives new units the regions of an earlier result: by its rules, by where they "
                "lie, or by their likeness to the regions.",
                "Unless you set them, neighbours and missing values are treated as they were then.",
            ],
            ["apply"],
            [Field("RESULT", "file", required=True), *common.APPLY_OPTIONS, *common.PAGE_OPTIONS],
            excluded_fields=("CELL_SIZE", "STATISTICS", "CLASS_RASTERS"),
        ),
        Dialog(
            "score",
            "Score or compare zonings",
            UTILITY_GROUP,
            [
                "Judges regions that exist already, or that you have edited by hand, and compares "
                "them with a second zoning.",
                "With bounds on size, it says which regions meet them.",
            ],
            ["score"],
            [
                common.COLUMNS,
                Field("ZONING", "field", option="regions", required=True),
                common.AGAINST,
                *common.SCORE_OPTIONS,
                *common.SIZE_BOUND_OPTIONS,
                *common.PAGE_OPTIONS,
            ],
        ),
    ]
