"""Converting declared fields to Processing parameters, and their values to geoclust's arguments.

`Field` in `tools/dialog_fields.py` documents the keys of a field.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

from qgis.core import (
    QgsMapLayer,
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsWkbTypes,
)
from qgis.PyQt.QtCore import QLocale

from . import rasters
from .errors import PluginError
from .layers import get_or_export_geopackage, get_vector_layer
from .messages import format_field_label, format_field_reference

# The default of an automatic number, which a spin box shows as "Not set". The spin box falls back
# to the default if a saved model has "auto". Without a default it would show 0, and save that.
_AUTOMATIC_SENTINEL = -1
_SOURCE_TYPE_BY_WIDGET = {
    "layer": QgsProcessing.SourceType.TypeVectorAnyGeometry,
    "polygon_layer": QgsProcessing.SourceType.TypeVectorPolygon,
    "line_layer": QgsProcessing.SourceType.TypeVectorLine,
    "table": QgsProcessing.SourceType.TypeVector,
}


class _NumberParameter(QgsProcessingParameterNumber):
    """A number with a wider range than its option, because a spin box silently clamps its input."""

    def __init__(self, field: dict) -> None:
        is_integer = field["widget"] == "integer"
        default = _AUTOMATIC_SENTINEL if field.get("is_automatic") else field.get("default")
        minimum = field.get("minimum", -1e9)
        super().__init__(
            field["name"],
            format_field_label(field),
            self.Type.Integer if is_integer else self.Type.Double,
            default,
            "default" not in field,
            min(minimum, 0),
            2**31 - 1 if is_integer else 1e15,
        )
        self.keywords = field.get("choices", [])
        self.setMetadata({"widget_wrapper": {"decimals": _choose_decimal_count(field)}})
        if "gui_default" in field:
            self.setGuiDefaultValueOverride(field["gui_default"])

    def checkValueIsAcceptable(
        self, value: object, context: QgsProcessingContext | None = None
    ) -> bool:
        is_automatic = self.defaultValue() == _AUTOMATIC_SENTINEL
        if is_automatic and (not value or str(value) == str(_AUTOMATIC_SENTINEL)):
            return True
        if isinstance(value, str) and value in self.keywords:
            return True
        return super().checkValueIsAcceptable(value, context)


def _choose_decimal_count(field: dict) -> int:
    if 0 < field.get("default", 1) < 0.001:
        return 12
    return 2 if field.get("is_percentage") else 4


def create_input_parameter(field: dict) -> QgsProcessingParameterDefinition:
    name, widget = field["name"], field["widget"]
    label = format_field_label(field)
    default = field.get("default")
    is_optional = default is None and not field.get("required")
    if widget in ("integer", "number"):
        parameter = _NumberParameter(field)
    elif widget in ("choice", "choices"):
        parameter = QgsProcessingParameterEnum(
            name, label, field["choices"], widget == "choices", default, is_optional, True
        )
    elif widget in ("field", "fields"):
        parameter = QgsProcessingParameterField(
            name, label, None, "INPUT", allowMultiple=widget == "fields", optional=is_optional
        )
    elif widget == "flag":
        parameter = QgsProcessingParameterBoolean(name, label, bool(default))
    elif widget == "file":
        parameter = QgsProcessingParameterFile(name, label, optional=is_optional)
    elif widget in _SOURCE_TYPE_BY_WIDGET:
        source_types = [_SOURCE_TYPE_BY_WIDGET[widget]]
        parameter = QgsProcessingParameterFeatureSource(
            name, label, source_types, None, is_optional
        )
    elif widget == "raster":
        parameter = QgsProcessingParameterRasterLayer(name, label)
    elif widget == "rasters":
        layer_type = QgsProcessing.SourceType.TypeRaster
        parameter = QgsProcessingParameterMultipleLayers(name, label, layer_type, optional=True)
    else:
        is_multiline = widget == "lines"
        parameter = QgsProcessingParameterString(name, label, default, is_multiline, is_optional)
    parameter.setHelp(field["help"])
    if field.get("advanced"):
        parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
    return parameter


@dataclass
class AlgorithmRun:
    """One execution of an algorithm, with its parameter values."""

    algorithm: QgsProcessingAlgorithm
    parameters: dict
    context: QgsProcessingContext
    feedback: QgsProcessingFeedback

    def is_checked(self, name: str) -> bool:
        return self.algorithm.parameterAsBoolean(self.parameters, name, self.context)

    def get_layers(self, field: dict) -> list[QgsMapLayer]:
        """Return the layers selected in `field`. The list is empty for other types of field."""
        name, widget = field["name"], field["widget"]
        if not self.parameters.get(name):
            return []
        if widget == "rasters":
            return rasters.get_raster_layers(self.algorithm, name, self.parameters, self.context)
        if widget == "raster":
            layer = self.algorithm.parameterAsRasterLayer(self.parameters, name, self.context)
        elif widget in _SOURCE_TYPE_BY_WIDGET:
            layer = get_vector_layer(self.algorithm, name, self.parameters, self.context)
        else:
            layer = None
        return [] if layer is None else [layer]

    def build_cli_arguments(self, fields: list[dict]) -> list[str]:
        """Return the command-line arguments for `fields`: the options, "--" and the input paths."""
        field_by_name = {field["name"]: field for field in fields}
        values = {
            name: self._build_cli_values(field)
            for name, field in field_by_name.items()
            if name != "INPUT"
        }
        _apply_required_fallbacks_or_raise(field_by_name, values)
        if values.get("K_MAX"):
            values["K"] = [
                _validate_and_format_k_range(field_by_name, values["K"], values["K_MAX"][0])
            ]
        options = _build_non_raster_options(fields, values)
        path, layer_name = self._get_or_export_input_file(field_by_name["INPUT"])
        if layer_name:
            options.append(("layer", layer_name))
        if field_by_name["INPUT"]["widget"] == "raster":
            column_options = ["columns", "categorical"] if values["INPUT_CLASSES"] else ["columns"]
            options += product(
                column_options, rasters.list_input_band_column_names(path, layer_name)
            )
        options += self._build_raster_options(field_by_name, values)
        arguments = [
            to_cli_flag(option) + (f"={value}" if value else "") for option, value in options
        ]
        return [*arguments, "--", *values.get("RESULT", []), path]

    def _get_or_export_geopackage(self, name: str) -> tuple[str, str]:
        return get_or_export_geopackage(
            self.algorithm, name, self.parameters, self.context, self.feedback
        )

    def _get_or_export_input_file(self, field: dict) -> tuple[str, str]:
        """Return the path of the input layer, and its table name or NetCDF variable."""
        if field["widget"] != "raster":
            return self._get_or_export_geopackage("INPUT")
        if not (layers := self.get_layers(field)):
            raise PluginError(self.algorithm.invalidRasterError(self.parameters, "INPUT"))
        return rasters.get_or_export_raster_file(layers[0], self.context)

    def _build_raster_options(
        self, field_by_name: dict[str, dict], values: dict[str, list[str]]
    ) -> list[tuple[str, str]]:
        field_layer_pairs = [
            (field, layer)
            for field in field_by_name.values()
            if field["widget"] == "rasters"
            for layer in self.get_layers(field)
        ]
        if not field_layer_pairs:
            return []
        statistics = None
        if field_by_name["INPUT"]["widget"] != "raster" and self._has_polygon_input():
            statistics = values.get("STATISTICS") or ["mean"]
        return rasters.build_raster_options(field_layer_pairs, statistics, self.context)

    def _has_polygon_input(self) -> bool:
        source = self.algorithm.parameterAsSource(self.parameters, "INPUT", self.context)
        geometry_type = QgsWkbTypes.geometryType(source.wkbType())
        return geometry_type == QgsWkbTypes.GeometryType.PolygonGeometry

    def _build_cli_values(self, field: dict) -> list[str]:
        """Return the command-line values of `field`: [] if it is empty, [""] for a bare flag."""
        algorithm = self.algorithm
        name, widget = field["name"], field["widget"]
        getter_arguments = (self.parameters, name, self.context)
        if widget == "flag":
            return [field.get("checked_value", "")] if self.is_checked(name) else []
        value = self.parameters.get(name, field.get("default"))
        if value is None or (isinstance(value, str) and not value):
            return []
        if widget in _SOURCE_TYPE_BY_WIDGET:
            return ["|layername=".join(self._get_or_export_geopackage(name))]
        if widget == "rasters":
            return [layer.name() for layer in self.get_layers(field)]
        if widget == "fields":
            get_strings = getattr(algorithm, "parameterAsStrings", None)  # since QGIS 3.32
            return (get_strings or algorithm.parameterAsFields)(*getter_arguments)
        if widget == "choices":
            return list(filter(None, algorithm.parameterAsEnumStrings(*getter_arguments)))
        text = algorithm.parameterAsString(*getter_arguments)
        if widget in ("integer", "number"):
            return _parse_number_field(field, text)
        if widget == "lines":
            return _parse_multiline_field(field, text)
        return [text] if text else []


def to_cli_flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _build_non_raster_options(
    fields: list[dict], values: dict[str, list[str]]
) -> list[tuple[str, str]]:
    """Return the (option, value) pairs of the non-empty `fields`, except for lists of rasters.

    A field with "has_priority" suppresses its option's other fields, unless they are "is_additive".
    """
    filled_fields = [field for field in fields if "option" in field and values[field["name"]]]
    priority_fields = {
        field["option"]: field for field in filled_fields if field.get("has_priority")
    }
    options = []
    for field in filled_fields:
        is_active = field.get("is_additive") or priority_fields.get(field["option"], field) is field
        if is_active and field["widget"] != "rasters":
            options += [(field["option"], value) for value in values[field["name"]]]
    return options


def _parse_number_field(field: dict, text: str) -> list[str]:
    """Validate `text` against the field's range. Return it as one value, or [] if it is unset."""
    if text in field.get("choices", []):
        return [text]
    if not text or (field.get("is_automatic") and text == str(_AUTOMATIC_SENTINEL)):
        return []
    reference = format_field_reference(field)
    try:
        number = float(text)
    except ValueError:
        raise PluginError(f"{reference} must be a number, not {text}.") from None
    minimum, maximum = field.get("minimum"), field.get("maximum")
    if (minimum is not None and number < minimum) or (maximum is not None and number > maximum):
        valid_range = _format_valid_range(minimum, maximum)
        raise PluginError(f"{reference} must be {valid_range}, not {number:.10g}.")
    return [f"{number:.10g}%" if field.get("is_percentage") else text]


def _format_valid_range(minimum: float | None, maximum: float | None) -> str:
    if maximum is None:
        return f"at least {minimum:.10g}"
    if minimum is None:
        return f"at most {maximum:.10g}"
    return f"from {minimum:.10g} to {maximum:.10g}"


def _parse_multiline_field(field: dict, text: str) -> list[str]:
    """Return one command-line value for each non-blank line of `text`."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if field.get("is_percentage"):
        return [_normalize_decimal_separator(line.rstrip("% ")) + "%" for line in lines]
    if field.get("is_numeric"):
        return [_normalize_decimal_separator(line) for line in lines]
    return lines


def _normalize_decimal_separator(line: str) -> str:
    """Convert "slope=0,5" to "slope=0.5" if the locale of QGIS has a decimal comma."""
    column, equals_sign, value = line.rpartition("=")
    number, is_number = QLocale().toDouble(value)
    return f"{column}{equals_sign}{number}" if is_number and "," in value else line


def _apply_required_fallbacks_or_raise(
    field_by_name: dict[str, dict], values: dict[str, list[str]]
) -> None:
    """Set `values` to the fallback of each empty field whose alternatives are all empty too.

    Raises `PluginError` if such a field has no fallback.
    """
    for name, field in field_by_name.items():
        alternatives = [key for key in field.get("required_unless", []) if key in field_by_name]
        if not alternatives or any(values[key] for key in (name, *alternatives)):
            continue
        if "fallback" not in field:
            alternative = format_field_reference(field_by_name[alternatives[0]])
            raise PluginError(f"Fill in {format_field_reference(field)}, or {alternative}.")
        values[name] = [str(field["fallback"])]


def _validate_and_format_k_range(
    field_by_name: dict[str, dict], k_values: list[str], max_k: str
) -> str:
    """Return "min:max" from the values of the fields K and K_MAX, after validating them."""
    k_reference = format_field_reference(field_by_name["K"])
    max_k_reference = format_field_reference(field_by_name["K_MAX"])
    if not k_values:
        raise PluginError(f"{max_k_reference} needs {k_reference} to start from.")
    (min_k,) = k_values
    if float(max_k) < float(min_k):
        raise PluginError(
            f"{max_k_reference} is {max_k}, which is less than {k_reference}, {min_k}. Raise it, "
            "or clear it."
        )
    return f"{min_k}:{max_k}"
