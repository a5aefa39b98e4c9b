"""The charts and the thumbnail maps of the comparison page."""

import html
import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from geoclust.export.figures.charts import disable_mathtext, get_root_figure
from geoclust.results.exploration import TradeOffCurve
from geoclust.units.base import Units
from geoclust.units.cells import CellUnits
from geoclust.units.geometry import extract_parts_with_rows
from geoclust.units.projection import MapProjection

CHART_FIGSIZE = (4.2, 3.3)  # inches
MAP_PIXELS = 420  # the longer side of a thumbnail map
_COLORS = (
    *("#332288", "#cc6677", "#117733", "#e69f00", "#0072b2"),
    *("#882255", "#44aa99", "#999933", "#aa4499"),
)
_MARKERS = (("o", "●"), ("s", "■"), ("^", "▲"), ("D", "◆"), ("v", "▼"))
_AXIS_TITLES = {
    "k": "Number of regions",
    "calinski_harabasz": "Calinski-Harabasz index",
    "explained": "Share of variance explained",
    "inner_links": "Share of links inside a region",
    "pieces": "Pieces",
}
# The x column, y column and caption of each score chart.
_SCORE_CHARTS = (
    ("k", "calinski_harabasz", "Higher is more distinct. On real maps it often just falls."),
    ("k", "explained", "More regions explain more: look for where the gain levels off."),
    ("inner_links", "explained", "Each line runs through the values of k. The top right is best."),
)


class LineStyle(NamedTuple):
    color: str
    marker: str
    glyph: str  # the marker as a character, for the HTML legend


def get_line_style(setting_index: int) -> LineStyle:
    return LineStyle(
        _COLORS[setting_index % len(_COLORS)], *_MARKERS[setting_index % len(_MARKERS)]
    )


def render_score_charts(table: pd.DataFrame, descriptive_columns: Iterable[str]) -> Iterator[str]:
    """Yield an HTML figure per chart with data. A line's id ends in its setting's index."""
    validation_caption = (
        "Each value of {} is predicted from the others in its region. Noise scores 0 or less."
    )
    validation_charts = [
        ("k", f"predicted_{name}", validation_caption.format(name)) for name in descriptive_columns
    ]
    for x_column, y_column, caption in (*validation_charts, *_SCORE_CHARTS):
        if table[[x_column, y_column]].dropna().empty:
            continue
        ax = _create_chart_axes(x_column, y_column)
        chart_id = f"{x_column}-{y_column if y_column in _AXIS_TITLES else 'predicted'}"
        for index, (_, rows) in enumerate(table.groupby("setting", sort=False)):
            color, marker, _ = get_line_style(index)
            x, y = rows[x_column].astype(float), rows[y_column].astype(float)
            ax.plot(x, y, c=color, marker=marker, markersize=4, gid=f"{chart_id}-line-{index}")
        yield _render_svg_figure(ax, caption)


def render_trade_off_charts(trade_off: TradeOffCurve) -> Iterator[str]:
    curve = trade_off.table
    option = trade_off.declaration.option
    for score in ("explained", "pieces"):
        ax = _create_chart_axes(option, score)
        caption = ""
        ax.plot(curve[option], curve[score], "o-", color=_COLORS[0], markersize=4)
        for value in curve[option][curve["automatic"]]:
            ax.axvline(value, color=_COLORS[1], linestyle=":")
            caption = f"Dotted: the automatic {option}, {value:.3f}."
        yield _render_svg_figure(ax, caption)


def _create_chart_axes(x_column: str, y_column: str) -> Axes:
    ax = Figure(CHART_FIGSIZE, layout="constrained").subplots()
    for axis, name in ((ax.xaxis, x_column), (ax.yaxis, y_column)):
        disable_mathtext(axis.set_label_text(_AXIS_TITLES.get(name, name)))
        if name in ("k", "pieces"):
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _render_svg_figure(ax: Axes, caption: str) -> str:
    """Return an HTML <figure> with the chart as inline SVG."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "geoclust"}):
        get_root_figure(ax).savefig(buffer, format="svg", metadata=no_metadata)
    aria_label = html.escape(f"{ax.get_ylabel()} by {ax.get_xlabel().lower()}")
    svg = f"<svg role='img' aria-label='{aria_label}'" + buffer.getvalue().partition("<svg")[2]
    return f"<figure class='chart'>{svg}<figcaption>{html.escape(caption)}</figcaption></figure>"


def _resample_unit_indices_to_thumbnail(cells: CellUnits) -> np.ndarray:
    """Return the raster of unit rows at thumbnail size, by nearest-neighbor resampling."""
    grid = cells.grid
    raster = cells.to_raster(np.arange(len(cells.index)), -1)
    west, south, east, north = grid.extent
    x_scale = 1.0
    if grid.longitude_period:  # the cosine of the central latitude
        x_scale = np.cos(np.pi * (south + north) / grid.longitude_period)
    size = np.array([north - south, (east - west) * x_scale])
    height, width = np.ceil(size / size.max() * MAP_PIXELS).astype(int)
    rows = np.arange(height) * raster.shape[0] // height
    columns = np.arange(width) * raster.shape[1] // width
    return raster[np.ix_(rows, columns)]


def rasterize_unit_indices(units: Units) -> np.ndarray:
    """Return an image of the unit row at each pixel, or -1. Each thumbnail is a lookup into it."""
    if isinstance(units, CellUnits):
        return _resample_unit_indices_to_thumbnail(units)
    geometries = units.geometries
    projected = (
        MapProjection.choose_native_or_equal_area(geometries).project_geometries(geometries).copy()
    )
    west, south, east, north = shapely.total_bounds(projected)
    extent = max(east - west, north - south) or 1
    is_point_or_line = shapely.get_dimensions(projected) < 2
    projected[is_point_or_line] = shapely.buffer(projected[is_point_or_line], extent / 120)
    parts, unit_rows = extract_parts_with_rows(projected)
    rings = shapely.get_exterior_ring(parts)
    # Larger parts are drawn first, so that they do not cover their enclaves.
    order = np.argsort(-shapely.area(shapely.envelope(parts)))
    xy = shapely.get_coordinates(rings[order])
    ring_vertices = np.split(xy, np.cumsum(shapely.get_num_coordinates(rings[order]))[:-1])
    # Each polygon's 24-bit color is its unit row + 1; the black background is 0.
    rgb = ((unit_rows[order, None] + 1) >> np.array([0, 8, 16])) & 255

    size = np.maximum([east - west, north - south], extent / 5) / extent
    figure = Figure(tuple(size), dpi=MAP_PIXELS, facecolor="black")
    ax = figure.add_axes(
        (0, 0, 1, 1), xlim=(west, west + size[0] * extent), ylim=(south, south + size[1] * extent)
    )
    ax.set_axis_off()
    ax.add_collection(
        PolyCollection(ring_vertices, facecolors=rgb / 255, linewidths=0, antialiased=False),
        autolim=False,
    )
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3] @ np.array([1, 256, 65536]) - 1
