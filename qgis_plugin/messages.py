"""Formatting a dialog's labels and help, and geoclust's diagnostics in terms of those labels."""

from __future__ import annotations

import html


def format_field_label(field: dict) -> str:
    """Return the label that the dialog shows, with the unit in parentheses."""
    remarks = [field.get("unit"), "automatic if not set" if field.get("is_automatic") else ""]
    suffix = "; ".join(filter(None, remarks))
    return f"{field['label']} ({suffix})" if suffix else field["label"]


def format_field_reference(field: dict, value: str = "") -> str:
    """Return the text that names `field` in a message: '"Label" = value (under Advanced)'."""
    assignment = f" = {value}" if value else ""
    location = " (under Advanced)" if field.get("advanced") else ""
    return f'"{field["label"]}"{assignment}{location}'


def format_help_html(algorithm: dict) -> str:
    """Return the content of the dialog's help panel."""
    basic_fields = [field for field in algorithm["fields"] if not field.get("advanced")]
    advanced_fields = [field for field in algorithm["fields"] if field.get("advanced")]
    paragraphs = [
        *map(html.escape, algorithm["help"]),
        *map(_format_help_entry, [*basic_fields, *algorithm["outputs"]]),
        "<h3>Advanced parameters</h3>",
        *map(_format_help_entry, advanced_fields),
    ]
    return "\n".join(paragraphs)


def _format_help_entry(entry: dict) -> str:
    return f"<b>{html.escape(entry['label'])}</b>: {html.escape(entry['help'])}"


def format_diagnostic(declarations: dict, algorithm: dict, parts: list) -> str:
    """Join the `parts` of a diagnostic, replacing each option by its field in `algorithm`."""
    return "".join(
        part if isinstance(part, str) else _format_option_reference(declarations, algorithm, **part)
        for part in parts
    )


def _format_option_reference(
    declarations: dict, algorithm: dict, option: str, value: object
) -> str:
    """Return the tool, QGIS setting or dialog field through which `option` is set to `value`."""
    for candidate in declarations["algorithms"]:
        if option == "method" and value == candidate["name"]:
            return f'the tool "{candidate["title"]}"'
    if option in declarations["qgis_equivalents"]:
        return declarations["qgis_equivalents"][option]
    fields = [field for field in algorithm["fields"] if field.get("option") == option]
    for field in fields:
        if value is not None and field.get("checked_value") == value:
            return format_field_reference(field)
    value_fields = [field for field in fields if "checked_value" not in field]
    if not value_fields:
        return f"{option.replace('_', ' ')} {_format_input_value(value)}".strip()
    per_column_fields = [field for field in value_fields if field["name"].endswith("_BY_FIELD")]
    is_per_column = per_column_fields and (isinstance(value, dict) or "=" in str(value))
    field = (per_column_fields if is_per_column else value_fields)[0]  # basic fields come first
    if field.get("is_automatic") and value == "auto":
        return format_field_reference(field, "Not set")
    if field.get("is_percentage") and isinstance(value, (int, float)):
        return format_field_reference(field, f"{value * 100:.10g}%")
    return format_field_reference(field, _format_input_value(value))


def _format_input_value(value: object) -> str:
    """Return `value` as the user types it in a dialog, or "" for None and True."""
    if value is None or value is True:
        return ""
    if isinstance(value, dict):
        entries = (f"{column}={_format_input_value(item)}" for column, item in value.items())
        return " and ".join(entries)
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
