"""A static map for reports, with region numbers and a scale bar."""

import math

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from geoclust.errors import GeoclustError
from geoclust.export.figures.charts import (
    FOREGROUND_COLOR,
    assign_level_colors,
    disable_mathtext,
    get_root_figure,
)
from geoclust.export.figures.map_legend import (
    MapLegendEntry,
    build_localized_region_entries,
    draw_legend,
)
from geoclust.export.i18n import MessageCatalog, load_catalog
from geoclust.export.legend import CONTEXT_COLOR, NO_REGION_COLOR, resolve_column_labels
from geoclust.export.overlays import find_label_point, read_context_layer
from geoclust.export.pages.notes import get_flag_columns_by_message_key
from geoclust.inputs.columns import infer_column_kind, read_column
from geoclust.options.settings import PageOptions
from geoclust.results.data import ResultData
from geoclust.results.naming import rename_regions
from geoclust.results.tables import get_column_by_region_number
from geoclust.units.geometry import extract_parts_with_rows
from geoclust.units.projection import MapProjection
from geoclust.units.vector import PointUnits

MAX_LEGEND_ENTRIES = 30
MAX_REGION_LABELS = 100
MAX_POINT_MARKERS = 5_000
DEFAULT_FIGSIZE = (12, 6.5)  # inches
LABEL_SIZE = 15.0  # points: the width of a region label, including its padding
_LEADER_LINE_STYLE = {
    "arrowstyle": "-",
    "linewidth": 0.7,
    "shrinkA": 0,
    "shrinkB": 0,
    "path_effects": [withStroke(linewidth=1.7, foreground="white")],
}
_ANGLES = np.radians([30, 150, 210, 330, 0, 180, 60, 120, 240, 300, 90, 270])
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
# Label offsets from the anchor, in points and in order of preference.
_CANDIDATE_OFFSETS = np.vstack([distance * _DIRECTIONS for distance in (20, 32, 46, 62, 80)])


class _LabelPlacer(Artist):
    """An invisible artist that offsets the labels that would cover their region or each other.

    It is drawn just before the annotations, because the map scale is known only at draw time.
    `clearances` are the distances, in data units, from each anchor to its region's boundary.
    """

    def __init__(self, ax: Axes, annotations: list[Annotation], clearances: np.ndarray) -> None:
        super().__init__()
        self.ax = ax
        self.annotations = annotations
        self.clearances = clearances
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        pixels_per_point = renderer.points_to_pixels(1)
        data_xy = [annotation.xy for annotation in self.annotations]
        anchors = self.ax.transData.transform(data_xy) / pixels_per_point
        axes_bounds = self.ax.bbox.get_points() / pixels_per_point
        points_per_unit = self.ax.transData.get_matrix()[0, 0] / pixels_per_point
        is_small = self.clearances * points_per_unit < LABEL_SIZE / 2
        occupied = anchors[is_small]
        for index in np.argsort(-self.clearances, kind="stable"):
            offsets = _CANDIDATE_OFFSETS
            if not is_small[index]:
                offsets = np.vstack([[0, 0], offsets])
            candidates = anchors[index] + offsets
            is_free = (np.abs(candidates[:, None] - occupied).max(axis=2) >= LABEL_SIZE).all(axis=1)
            is_inside = ((axes_bounds[0] < candidates) & (candidates < axes_bounds[1])).all(axis=1)
            best_index = (2 * is_free + is_inside).argmax()
            self.annotations[index].set_position(tuple(offsets[best_index]))
            occupied = np.vstack([occupied, candidates[best_index]])


def draw_region_number_labels(
    ax: Axes, region_geometries: np.ndarray, region_numbers: list[int]
) -> None:
    annotations, clearances = [], []
    for number, geometry in zip(region_numbers, region_geometries, strict=True):
        if (point := find_label_point(geometry)) is None:
            continue
        annotation = ax.annotate(
            str(number),
            (point[0], point[1]),
            (0, 0),
            textcoords="offset points",
            size=7,
            ha="center",
            va="center",
            bbox={
                "boxstyle": "round",
                "facecolor": "white",
                "edgecolor": FOREGROUND_COLOR,
                "linewidth": 0.5,
            },
            arrowprops=_LEADER_LINE_STYLE,
            in_layout=False,
        )
        annotations.append(annotation)
        if geometry.area:
            clearances.append(shapely.distance(shapely.Point(point), geometry.boundary))
        else:
            clearances.append(0)
    if annotations:
        ax.add_artist(_LabelPlacer(ax, annotations, np.nan_to_num(np.array(clearances, float))))


def draw_scale_bar(ax: Axes, catalog: MessageCatalog) -> None:
    """Draw a scale bar below `ax`, whose data unit must be the meter.

    Its length is 1, 2 or 5 times a power of ten, and at most a quarter of the map's width.
    """
    max_length = np.ptp(ax.get_xlim()) / 4
    magnitude = 10.0 ** math.floor(math.log10(max_length))
    meters = max(
        step * magnitude for step in (1, 2, 5) if step == 1 or step * magnitude <= max_length
    )
    unit, value = ("m", meters) if meters < 1000 else ("km", meters / 1000)
    bar = AnchoredSizeBar(
        ax.transData,
        meters,
        catalog.format_message(unit, value=f"{value:g}".replace(".", catalog["decimal_mark"])),
        "upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=ax.transAxes,
        size_vertical=max_length / 50,
        sep=3,
        color=FOREGROUND_COLOR,
        frameon=False,
    )
    label = bar.txt_label.get_children()[0]
    label.set_size(8)
    disable_mathtext(label)
    ax.add_artist(bar).set_clip_on(False)


def plot_regions(
    result: ResultData,
    page_options: PageOptions,
    ax: Axes | None = None,
    column: str | None = None,
    figsize: tuple[float, float] | None = None,
) -> Figure:
    """Return a map of the filled regions, or of their boundaries over a choropleth of `column`."""
    result = rename_regions(result, page_options.names)
    units = result.spatial_units
    column_labels = resolve_column_labels(result, page_options.labels)
    catalog = load_catalog(page_options.text)
    context = read_context_layer(page_options.context, units)

    drawn_mask = units.eligible_mask
    if not column:  # the regions cover every other unit
        drawn_mask = drawn_mask & result.labels.isna().to_numpy()
    drawn_units = units.get_antimeridian_cut_geometries(np.flatnonzero(drawn_mask))
    geometries = gpd.GeoSeries([*result.regions.geometry, *drawn_units], crs=units.crs)
    projection = MapProjection.choose_native_or_equal_area(geometries)
    projected = projection.project_geometries(geometries)
    region_geometries, unit_geometries = np.split(projected, [result.k])

    can_resize = ax is None and figsize is None
    ax = ax or Figure(figsize or DEFAULT_FIGSIZE, layout="compressed").subplots()
    edge_width = 0.6 if (result.scores["pieces"] or 0) < 300 else 0.1
    legend_title = None
    if column:
        title = column_labels.get(column, column)
        values = result.input_columns.read_profiled_or_stored_series(column)[drawn_mask]
        colors, entries = _map_colors_and_build_legend_or_colorbar(ax, values, title, catalog)
        _draw_geometries(ax, unit_geometries, colors, edge_width=0)
        transparent = to_rgba_array(["none"] * result.k)
        _draw_geometries(ax, region_geometries, transparent, edge_width=2 * edge_width)
        if entries:  # otherwise the title is on the colorbar
            legend_title = title
    else:
        alpha = 0.7 if "all_regions" in result.run.added_columns else 1
        unit_colors = [NO_REGION_COLOR] * len(unit_geometries)
        colors = to_rgba_array([*result.regions["color"], *unit_colors], alpha)
        _draw_geometries(ax, np.r_[region_geometries, unit_geometries], colors, edge_width)
        entries = []
        if result.k <= MAX_LEGEND_ENTRIES:
            translation = None if page_options.text is None else catalog
            entries = build_localized_region_entries(result, column_labels, translation)
        entries += _build_no_region_entries(result, catalog)
        entries += _draw_changed_or_point_unit_markers(ax, result, projection, catalog)

    if context and context.geometries is not None:
        ax.autoscale(False)
        context_geometries = gpd.GeoSeries(projection.project_geometries(context.geometries))
        context_geometries.plot(ax=ax, facecolor="none", edgecolor=CONTEXT_COLOR, linewidth=0.8)
        context_name = catalog.format_context_layer_label(context.name)
        entries.append(MapLegendEntry(CONTEXT_COLOR, context_name, "line"))
    if entries:
        draw_legend(ax, entries, can_resize, legend_title)
    if result.k <= MAX_REGION_LABELS:
        draw_region_number_labels(
            ax, region_geometries, list(get_column_by_region_number(result, "color"))
        )
    if units.is_georeferenced and not projection.is_global:
        draw_scale_bar(ax, catalog)
    disable_mathtext(ax.set_title(catalog.translate_default_title(page_options.title), loc="left"))
    return get_root_figure(ax)


def _build_no_region_entries(result: ResultData, catalog: MessageCatalog) -> list[MapLegendEntry]:
    """Return the legend entry for units without a region, or an empty list if there are none."""
    if not (n_excluded := int(result.labels.isna().sum())):
        return []
    if n_excluded == 1:
        unit_count = catalog["one_unit"]
    else:
        unit_count = catalog.format_message("units", count=n_excluded)
    return [MapLegendEntry(NO_REGION_COLOR, f"{catalog['no_region']} ({unit_count})")]


def _draw_changed_or_point_unit_markers(
    ax: Axes, result: ResultData, projection: MapProjection, catalog: MessageCatalog
) -> list[MapLegendEntry]:
    """Mark the units whose region changed, or else all point units. Return the legend entries."""
    units = result.spatial_units
    flags = get_flag_columns_by_message_key(result)

    def draw_markers(unit_mask: np.ndarray, size: float, edge_width: float) -> None:
        points = units.compute_representative_points(np.flatnonzero(unit_mask))
        x, y = projection.project_points(points).T
        ax.scatter(
            x, y, s=size, c=FOREGROUND_COLOR, edgecolors="white", linewidths=edge_width, zorder=3
        )

    for key in ("changed", "restarted"):
        if key in flags:
            is_changed = flags[key].to_numpy(bool, na_value=False)
            n_changed = int(is_changed.sum())
            size = min(14, 6e3 / max(n_changed, 1) + 1)
            draw_markers(is_changed, size, edge_width=size / 20)  # visible on dark regions too
            return [MapLegendEntry(FOREGROUND_COLOR, f"{catalog[key]} ({n_changed:,})", "dot")]
    if isinstance(units, PointUnits) and len(result.units) <= MAX_POINT_MARKERS:
        draw_markers(result.labels.notna().to_numpy(), size=3, edge_width=0)
    return []


def _draw_geometries(
    ax: Axes, geometries: np.ndarray, colors: np.ndarray, edge_width: float
) -> None:
    """Draw polygons and points in their RGBA `colors`, at equal aspect with the axis off."""
    parts, geometry_indices = extract_parts_with_rows(geometries)
    order = np.argsort(geometry_indices, kind="stable")
    parts, geometry_indices = parts[order], geometry_indices[order]
    is_polygon = shapely.get_dimensions(parts) == 2
    paths = [
        Path.make_compound_path(
            *(
                Path(shapely.get_coordinates(ring), closed=True)
                for ring in shapely.get_rings(part_indices)
            )
        )
        for part_indices in shapely.orient_polygons(parts[is_polygon])
    ]
    face_colors = colors[geometry_indices[is_polygon]]
    # If edge_width is 0, a hairline in the face color hides antialiasing artifacts between units.
    edge_colors = FOREGROUND_COLOR if edge_width else face_colors
    ax.add_collection(
        PathCollection(
            paths, facecolors=face_colors, edgecolors=edge_colors, linewidths=edge_width or 0.2
        )
    )
    xy, part_indices = shapely.get_coordinates(parts[~is_polygon], return_index=True)
    if len(xy):
        ax.scatter(xy[:, 0], xy[:, 1], s=12, c=colors[geometry_indices[~is_polygon][part_indices]])
    ax.update_datalim(shapely.total_bounds(geometries).reshape(2, 2))
    ax.set(aspect="equal", xmargin=0.02, ymargin=0.02)
    ax.autoscale_view()
    ax.set_axis_off()


def _map_colors_and_build_legend_or_colorbar(
    ax: Axes, series: pd.Series, title: str, catalog: MessageCatalog
) -> tuple[np.ndarray, list[MapLegendEntry]]:
    """Return an RGBA color per value and the legend entries. Numeric `series` draw a colorbar."""
    kind = infer_column_kind(series)
    column = read_column(series, "numeric" if kind == "numeric" else "categorical")
    if not column.levels:
        values = np.ma.masked_invalid(column.values)
        cmap = colormaps["YlGnBu"].with_extremes(bad=NO_REGION_COLOR)
        mappable = ScalarMappable(Normalize(), cmap)
        colors = mappable.to_rgba(values)
        colorbar = get_root_figure(ax).colorbar(mappable, ax=ax, shrink=0.7, label=title)
        disable_mathtext(colorbar.ax.yaxis.label)
        return colors, []
    if len(column.levels) > MAX_LEGEND_ENTRIES:
        raise GeoclustError(
            "legend_category_limit",
            column=column.name,
            count=len(column.levels),
            limit=MAX_LEGEND_ENTRIES,
        )
    palette = assign_level_colors(len(column.levels))
    entries = [
        MapLegendEntry(color, level) for color, level in zip(palette, column.levels, strict=True)
    ]
    if np.isnan(column.values).any():
        label = catalog["no_value"]
        entries.append(MapLegendEntry(NO_REGION_COLOR, label[:1].upper() + label[1:]))
    return to_rgba_array([*palette, NO_REGION_COLOR])[column.to_codes()], entries
