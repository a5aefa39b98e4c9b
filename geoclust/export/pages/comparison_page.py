"""The offline page that compares methods, with the command that reproduces each fit.

It contains every fit. comparison.js shows the elements whose `data-k` and `data-setting` match
the selection.
"""

import base64
import io
import shlex
from collections.abc import Iterable, Iterator, Mapping
from html import escape

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image
from scipy.optimize import linear_sum_assignment

from geoclust import graphs
from geoclust.export.i18n import read_page_asset
from geoclust.export.legend import NO_REGION_COLOR, PALETTE
from geoclust.export.pages.comparison_charts import (
    get_line_style,
    rasterize_unit_indices,
    render_score_charts,
    render_trade_off_charts,
)
from geoclust.messages import format_count, format_list
from geoclust.results.exploration import ComparisonData, FitRequest

MAX_AGREEMENT_SETTINGS = 48  # with more settings at one k, the agreement matrix is omitted


def format_shell_command(request: FitRequest, k: int) -> str:
    """Return the POSIX command for a fit. Uppercase placeholders stand for in-memory inputs."""
    columns = request.columns
    if not any("," in name for name in columns):
        columns = [",".join(columns)]
    arguments = ["geoclust", "run", request.source or "INPUT"]
    for name in filter(None, columns):
        arguments += ["-c", name]
    arguments += ["-k", str(k), "-m", request.method]
    arguments += _to_cli_arguments(request.fixed_options | request.varied_options)
    return shlex.join([*arguments, "-o", "regions.gpkg", "--map", "regions.html"])


def format_python_call(request: FitRequest, k: int) -> str:
    def format_argument(name: str, value: object) -> str:
        return name.upper() if value is None else repr(value)

    options = request.fixed_options | request.varied_options
    arguments = [format_argument("input", request.source), repr(request.columns), str(k)]
    arguments.append(repr(request.method))
    arguments += [f"{name}={format_argument(name, value)}" for name, value in options.items()]
    return f"geoclust.regionalize({', '.join(arguments)})"


def _to_cli_arguments(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            yield from [flag] * value
            continue
        for flag_value in _format_flag_values(name.upper() if value is None else value):
            yield from (flag, flag_value)


def _format_flag_values(value: object) -> list[str]:
    """Return one argument for each repetition of the flag that passes `value`."""
    if isinstance(value, dict):
        return [f"{column}={','.join(_format_flag_values(item))}" for column, item in value.items()]
    if isinstance(value, list):
        return [text for item in value for text in _format_flag_values(item)] or ["none"]
    return [repr(value).removesuffix(".0") if isinstance(value, float) else str(value)]


def render_comparison_page(comparison: ComparisonData, title: str | None) -> str:
    title = title or "Comparison of regions"
    table = comparison.table
    setting_indices = {setting: index for index, setting in enumerate(table["setting"].unique())}
    unit_raster = (
        rasterize_unit_indices(comparison.units) if comparison.units.has_geometry else None
    )
    fit_count = format_count(len(table), "fit")
    unit_count = format_count(comparison.labels[0].count(), "unit")
    overview = f"{fit_count} to {unit_count}, on {format_list(comparison.columns, 12)}."
    legend_entries = [_render_legend_entry(name, index) for name, index in setting_indices.items()]
    elements = [
        _render_text_element("h1", title),
        _render_text_element("p", f"{overview} {comparison.best_k_summary}"),
        *(_render_text_element("p", line) for line in comparison.validation_summaries),
        *(_render_text_element("p", line, "fixed") for line in _format_fixed_options(comparison)),
        *(_render_text_element("p", warning, "note") for warning in _format_warnings(comparison)),
        _render_text_element("h2", "How many regions, and at what price?"),
        _render_div("charts", render_score_charts(table, comparison.descriptive_value_counts)),
        _render_div("key", legend_entries),
        "<h2 id='picked'>Pick a result</h2>",
        _render_k_and_setting_selectors(comparison, setting_indices),
        *(
            _render_fit_summary_and_commands(comparison, row, setting_indices)
            for row in table.index
        ),
        "<p id='no-fit' class='note' hidden>This setting has no result at this k.</p>",
    ]
    for k, rows in table.groupby("k"):
        elements.append(f"<section data-k='{k}' {'hidden' * (k != comparison.best_k)}>")
        if unit_raster is not None:
            thumbnails = _render_thumbnail_maps(comparison, rows, unit_raster, setting_indices)
            elements.append(_render_text_element("h2", f"The maps at k = {k}"))
            elements.append(_render_div("maps", thumbnails))
        if len(rows) > 1:
            elements.append(_render_text_element("h2", f"Agreement at k = {k}"))
            elements += _render_agreement_matrix(comparison, k, len(rows))
        elements.append("</section>")
    if (trade_off := comparison.trade_off) and len(trade_off.table):
        heading = f"The trade-off in {trade_off.method_title} at k = {comparison.best_k}"
        elements += [
            _render_text_element("h2", heading),
            _render_text_element("p", trade_off.declaration.help),
            _render_div("charts", render_trade_off_charts(trade_off)),
        ]
    elements += [
        _render_text_element("h2", "Every fit"),
        _render_score_table(comparison, setting_indices),
    ]
    return (
        "<!doctype html><html lang='en'><meta charset='utf-8'>"
        "<meta name='viewport' content='width=device-width, initial-scale=1'>"
        f"{_render_text_element('title', title)}<style>{read_page_asset('comparison.css')}</style>"
        f"<main>{''.join(elements)}</main><script>{read_page_asset('comparison.js')}</script></html>"
    )


def _render_text_element(tag: str, text: str, css_class: str = "") -> str:
    attribute = f" class='{css_class}'" if css_class else ""
    return f"<{tag}{attribute}>{escape(text)}</{tag}>"


def _render_div(css_class: str, children: Iterable[str]) -> str:
    return f"<div class='{css_class}'>{''.join(children)}</div>"


def _format_fixed_options(comparison: ComparisonData) -> list[str]:
    """Return one line for each distinct set of fixed options, with the methods that use it."""
    methods_by_flags: dict[str, dict[str, None]] = {}
    for request in comparison.requests.values():
        flags = shlex.join(_to_cli_arguments(request.fixed_options))
        methods_by_flags.setdefault(flags, {})[request.method] = None
    return [
        f"Fixed for {format_list(methods, len(methods))}: {flags or 'the defaults'}"
        for flags, methods in methods_by_flags.items()
    ]


def _format_warnings(comparison: ComparisonData) -> list[str]:
    """Return the warnings. Those on the input are only counted, as they can leak ids and values."""
    warnings = [str(comparison.best_k_warning)] if comparison.best_k_warning else []
    warnings += [
        f"No result for {name} at k = {format_list(ks)}."
        for name, ks in comparison.failed_ks.items()
    ]
    if n_warned_fits := sum(map(bool, comparison.fit_diagnostics)):
        fit_count = format_count(n_warned_fits, "fit")
        warnings.append(f"There is a note on {fit_count}, marked ⚠. Pick one to read it.")
    if n_excluded := int(comparison.labels[0].isna().sum()):
        warnings.append(f"Left without a region: {format_count(n_excluded, 'unit')}.")
    if comparison.n_input_diagnostics:
        note_count = format_count(comparison.n_input_diagnostics, "note")
        warnings.append(f"The run also gave {note_count} on its input, not shown here.")
    return warnings


def _render_legend_entry(setting: str, setting_index: int) -> str:
    style = get_line_style(setting_index)
    marker = f"<span style='color:{style.color}'>{style.glyph}</span>"
    return f"<button data-setting='{setting_index}'>{marker} {escape(setting)}</button>"


def _render_k_and_setting_selectors(
    comparison: ComparisonData, setting_indices: dict[str, int]
) -> str:
    """Return the <select> elements for k and the setting, preset to the first fit at the best k."""
    table = comparison.table
    best_k = comparison.best_k
    default_setting = table["setting"][table["k"] == best_k].iloc[0]
    ks = sorted(set(table["k"].tolist()))
    k_options = "".join(f"<option {'selected' * (k == best_k)}>{k}" for k in ks)
    setting_options = "".join(
        f"<option {'selected' * (name == default_setting)}>{escape(name)}"
        for name in setting_indices
    )
    return (
        f"<div class='pickers'><label>k <select id='k'>{k_options}</select></label>"
        f"<label>Setting <select id='setting'>{setting_options}</select></label></div>"
    )


def _format_k_and_setting_html_attributes(
    comparison: ComparisonData, row: int, setting_indices: dict[str, int]
) -> str:
    setting, k = comparison.table.loc[row, ["setting", "k"]]
    return f"data-k='{k}' data-setting='{setting_indices[setting]}'"


def _render_fit_name_html(comparison: ComparisonData, row: int) -> str:
    """Return the escaped name of the setting in `row`, marked if that fit has warnings."""
    name = escape(comparison.table.at[row, "setting"])
    return f"{name} ⚠" if comparison.fit_diagnostics[row] else name


def _format_main_scores(fit: pd.Series) -> str:
    suffix = "" if pd.isna(fit["pieces"]) else f", {format_count(int(fit['pieces']), 'piece')}"
    return f"{fit['explained']:.0%} explained{suffix}"


def _render_fit_summary_and_commands(
    comparison: ComparisonData, row: int, setting_indices: dict[str, int]
) -> str:
    """Return a hidden <div> with the fit's scores, warnings, shell command and Python call."""
    fit = comparison.table.loc[row]
    request = comparison.requests[fit["setting"]]
    k = int(fit["k"])
    instruction = "Run this in the folder of the data:"
    if None in (request.source, *request.fixed_options.values()):
        instruction = "Put your data in place of the words in capitals, and run:"
    children = [
        _render_text_element("h3", f"{fit['setting']} at k = {k}: {_format_main_scores(fit)}"),
        *(
            _render_text_element("p", str(diagnostic), "note")
            for diagnostic in comparison.fit_diagnostics[row]
        ),
        _render_text_element("p", instruction),
        _render_text_element("pre", format_shell_command(request, k), "command"),
        _render_text_element("p", "Or in Python:"),
        _render_text_element("pre", format_python_call(request, k), "call"),
    ]
    attributes = _format_k_and_setting_html_attributes(comparison, row, setting_indices)
    return f"<div class='fit' {attributes} hidden>{_render_div('', children)}</div>"


def _render_thumbnail_maps(
    comparison: ComparisonData,
    fits: pd.DataFrame,
    unit_raster: np.ndarray,
    setting_indices: dict[str, int],
) -> Iterator[str]:
    """Yield a <button> with a PNG map for each of `fits`, which all have the same k."""
    k = fits["k"].iloc[0]
    reference_labels = comparison.labels[fits.index[0]].to_numpy(int, na_value=0)
    palette = bytes.fromhex("".join(color[1:] for color in ("#ffffff", NO_REGION_COLOR, *PALETTE)))
    for row, fit in fits.iterrows():
        labels = comparison.labels[row].to_numpy(int, na_value=0)
        # Colors follow the maximum-overlap matching of these regions to those of the first map.
        contingency = graphs.compute_contingency_matrix(labels, reference_labels, k + 1)[1:, 1:]
        matched_regions = linear_sum_assignment(contingency, maximize=True)[1]
        color_indices = np.r_[1, 2 + matched_regions % len(PALETTE)][labels]
        image = Image.fromarray(np.append(color_indices, 0).astype(np.uint8)[unit_raster])
        image.putpalette(palette)
        buffer = io.BytesIO()
        image.save(buffer, "png")
        data_uri = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
        attributes = _format_k_and_setting_html_attributes(comparison, row, setting_indices)
        yield (
            f"<button {attributes}><img alt='' src='{data_uri}'>"
            f"<b>{_render_fit_name_html(comparison, row)}</b>{_format_main_scores(fit)}</button>"
        )


def _render_agreement_matrix(comparison: ComparisonData, k: int, n_settings: int) -> list[str]:
    def render_cell(value: float) -> str:
        background = to_hex(colormaps["Blues"](max(float(value), 0.0)))
        text_style = ";color:#fff" if value > 0.6 else ""
        return f"<td style='background:{background}{text_style}'>{value:z.2f}"

    if n_settings > MAX_AGREEMENT_SETTINGS:
        reason = f"A grid holds {MAX_AGREEMENT_SETTINGS} settings, and there are {n_settings:,}."
        hint = f"In Python, agreement({k}) gives them all."
        return [_render_text_element("p", f"{reason} {hint}", "note")]
    agreement = comparison.agreement(k)
    header = "".join(f"<th>{number}" for number in range(1, n_settings + 1))
    body = "".join(
        f"<tr><th>{number}. {escape(setting)}{''.join(map(render_cell, values))}"
        for number, (setting, values) in enumerate(agreement.iterrows(), 1)
    )
    return [
        _render_text_element(
            "p", "The adjusted Rand index: 1 for the same regions, 0 for no more than chance."
        ),
        f"<table class='scale'><tr>{''.join(map(render_cell, np.linspace(0, 1, 5)))}</table>",
        _render_div("wide", [f"<table class='agreement'><tr><th>{header}{body}</table>"]),
    ]


def _render_score_table(comparison: ComparisonData, setting_indices: dict[str, int]) -> str:
    def render_cell(name: str, value: float) -> str:
        decimals = 0 if name in ("k", "pieces") else 3
        return "<td>" if pd.isna(value) else f"<td>{value:.{decimals}f}"

    scores = comparison.summary_table.drop(columns="setting").dropna(axis=1, how="all")
    header = "".join(_render_text_element("th", name) for name in ["setting", *scores])
    body = ""
    for row, values in scores.iterrows():
        attributes = _format_k_and_setting_html_attributes(comparison, row, setting_indices)
        body += f"<tr {attributes}><th><button>{_render_fit_name_html(comparison, row)}</button>"
        body += "".join(render_cell(name, value) for name, value in values.items())
    return _render_div("wide", [f"<table class='fits'><tr>{header}{body}</table>"])
