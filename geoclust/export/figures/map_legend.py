"""The legend of a static map, in English or translated by a message catalog."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from geoclust.export.figures.charts import disable_mathtext, get_root_figure
from geoclust.export.i18n import MessageCatalog
from geoclust.export.legend import build_region_legend_entries
from geoclust.results.data import ResultData
from geoclust.results.descriptions import RegionDescription, describe_region, format_phrase
from geoclust.results.naming import is_custom_region_name
from geoclust.results.tables import compute_distinctive_features


class MapLegendEntry(NamedTuple):
    color: str
    text: str
    symbol: Literal["area", "line", "dot"] = "area"


def draw_legend(
    ax: Axes, entries: Sequence[MapLegendEntry], can_resize: bool, title: str | None
) -> None:
    """Draw the legend to the right of `ax`.

    To fit it, the figure's height increases if `can_resize`; otherwise the font size decreases.
    """
    font_size, line_width = (9.0, 56) if len(entries) <= 11 else (7.0, 80)
    wrapped_texts = [_wrap_legend_text(entry.text, line_width) for entry in entries]
    figure = get_root_figure(ax)
    # Heights are in points, of which there are 72 per inch.
    legend_height = font_size * sum(1.25 * len(lines) + 0.5 for lines in wrapped_texts)
    if can_resize:
        figure.set_figheight(max(figure.get_figheight(), 1 + legend_height / 72))
    else:
        axes_height = 72 * figure.get_figheight() * ax.get_position(original=True).height
        font_size *= min(1, axes_height / legend_height)
    legend = ax.legend(
        [_create_legend_handle(entry) for entry in entries],
        ["\n".join(lines) for lines in wrapped_texts],
        title=title,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        fontsize=font_size,
    )
    disable_mathtext(legend.get_title(), *legend.get_texts())


def _create_legend_handle(entry: MapLegendEntry) -> Artist:
    if entry.symbol == "dot":
        return Line2D([], [], color=entry.color, linestyle="none", marker="o", markersize=3.5)
    if entry.symbol == "line":
        return Line2D([], [], color=entry.color)
    return Patch(color=entry.color)


def _wrap_legend_text(text: str, width: int) -> list[str]:
    """Wrap `text` between conditions where possible, keeping each with its threshold."""
    lines: list[str] = []
    for clause in re.split(r"(?<=\):) |(?<=;) | (?=and |\([^()]*\)$)", text):
        if lines and len(lines[-1]) + len(clause) < width:
            lines[-1] += f" {clause}"
        else:
            lines += textwrap.wrap(clause, width)
    return lines


def build_localized_region_entries(
    result: ResultData, column_labels: Mapping[str, str], catalog: MessageCatalog | None
) -> list[MapLegendEntry]:
    """Return one entry per region. A custom name is prefixed with the region's number."""
    rows = result.regions[["region", "name", "color"]].to_numpy()
    if catalog is None:
        texts = [entry.text for entry in build_region_legend_entries(result, column_labels)]
    else:
        texts = []
        for index, features in enumerate(compute_distinctive_features(result)):
            number, name, _ = rows[index]
            description = describe_region(index, features, result, column_labels, catalog)
            name = catalog.format_region_name(number, name)
            texts.append(_format_region_entry(name, description, catalog["decimal_mark"]))
    return [
        MapLegendEntry(color, f"{number}. {text}" if is_custom_region_name(number, name) else text)
        for (number, name, color), text in zip(rows, texts, strict=True)
    ]


def _format_region_entry(name: str, description: RegionDescription, decimal_mark: str) -> str:
    if not description.phrases:
        return name
    phrases = "; ".join(format_phrase(phrase, decimal_mark) for phrase in description.phrases)
    accuracy = " ".join(map(format_phrase, description.accuracy))
    return f"{name}: {phrases}. {accuracy}"
