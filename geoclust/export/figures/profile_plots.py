"""Plots of each column's distribution by region."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter

from geoclust import graphs
from geoclust.errors import GeoclustError
from geoclust.evaluation.profiles import ColumnProfile
from geoclust.export.figures.charts import FOREGROUND_COLOR, assign_level_colors, disable_mathtext
from geoclust.export.legend import resolve_column_labels
from geoclust.inputs.columns import expand_column_patterns
from geoclust.inputs.preprocessing.series import ColumnSeries
from geoclust.options.settings import PageOptions
from geoclust.results.data import ResultData
from geoclust.results.naming import rename_regions
from geoclust.results.tables import compute_series_means_and_quartiles

MAX_PANELS = 60
MAX_REGIONS = 100
PANELS_PER_ROW = 3
CURVES_PER_ROW = 5
MAX_LEGEND_LEVELS = 12


def plot_profiles(
    result: ResultData,
    column_patterns: list[str] | None,
    page_options: PageOptions,
    figsize: tuple[float, float] | None,
) -> Figure:
    """Return a figure with one panel per selected column, and one subfigure per selected series."""
    result = rename_regions(result, page_options.names)
    profiles_by_name = {profile.name: profile for profile in result.run.column_profiles}
    series_by_name = {series.name: series for series in result.run.series}
    series_columns = {name for series in series_by_name.values() for name in series.columns}
    default_names = [
        *(name for name in profiles_by_name if name not in series_columns),
        *series_by_name,
    ]
    selected_names = expand_column_patterns(
        column_patterns or default_names, {**profiles_by_name, **series_by_name}
    )
    profiles = [profiles_by_name[name] for name in selected_names if name not in series_by_name]
    selected_series = [series_by_name[name] for name in selected_names if name in series_by_name]
    if not 0 < len(selected_names) <= MAX_PANELS or result.k > MAX_REGIONS:
        raise GeoclustError(
            "profile_plot_limit",
            column_count=len(selected_names),
            region_count=result.k,
            max_columns=MAX_PANELS,
            max_regions=MAX_REGIONS,
        )
    n_panel_rows = math.ceil(len(profiles) / PANELS_PER_ROW)
    n_curve_columns = min(result.k, CURVES_PER_ROW)
    heights = [0.6 + 1.5 * math.ceil(result.k / n_curve_columns)] * len(selected_series)
    heights += [0.4 + n_panel_rows * (0.9 + 0.3 * result.k)] * bool(profiles)
    panels_width = 1.2 + 3.4 * min(len(profiles), PANELS_PER_ROW)
    curves_width = (0.8 + 2.1 * n_curve_columns) * bool(selected_series)
    width = max(panels_width, curves_width)
    figure = Figure(figsize or (width, sum(heights)), layout="constrained")
    subfigures = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).ravel()
    column_labels = resolve_column_labels(result, page_options.labels)
    for subfigure, series in zip(subfigures, selected_series, strict=False):
        _draw_series_panel_per_region(subfigure, result, series, column_labels)
    if profiles:
        _draw_distribution_panel_per_column(subfigures[-1], result, profiles, column_labels)
    return figure


def _draw_series_panel_per_region(
    figure: SubFigure, result: ResultData, series: ColumnSeries, column_labels: dict[str, str]
) -> None:
    """Draw one panel per region: its mean curve, its interquartile band and the overall mean."""
    bands = compute_series_means_and_quartiles(result, series)
    n_columns = min(result.k, CURVES_PER_ROW)
    shape = math.ceil(result.k / n_columns), n_columns
    panels = figure.subplots(*shape, sharey=True, squeeze=False).ravel()
    steps = np.arange(len(bands.steps))
    ticks = np.unique(np.linspace(0, steps[-1], 3).astype(int))
    for region, (name, color) in enumerate(result.regions[["name", "color"]].to_numpy()):
        ax = panels[region]
        ax.fill_between(
            steps,
            bands.lower_quartiles[region],
            bands.upper_quartiles[region],
            color=color,
            alpha=0.5,
            lw=0,
        )
        ax.plot(steps, bands.overall_means, color=FOREGROUND_COLOR, linestyle=":", linewidth=1)
        ax.plot(steps, bands.means[region], color="black", linewidth=1.4)
        tick_labels = [column_labels.get(bands.steps[step], bands.steps[step]) for step in ticks]
        ax.set_xticks(ticks, tick_labels, size=8)
        ax.spines[["top", "right"]].set_visible(False)
        disable_mathtext(ax.set_title(name, loc="left", size=9), *ax.get_xticklabels())
    for ax in panels[result.k :]:
        ax.remove()
    if series.mean_column is None:
        panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    title = column_labels.get(series.name, series.name)
    if not series.mean_column:
        title += ", as shares of its sum"
    disable_mathtext(figure.suptitle(title, size=11))
    caption = "Line: the region's mean. Band: the middle half of its units. Dotted: the whole area."
    figure.supxlabel(caption, size=8, color=FOREGROUND_COLOR)


def _draw_distribution_panel_per_column(
    figure: SubFigure,
    result: ResultData,
    profiles: list[ColumnProfile],
    column_labels: dict[str, str],
) -> None:
    """Draw one panel per column: box plots if it is numeric, stacked bars if it is categorical."""
    n_columns = min(len(profiles), PANELS_PER_ROW)
    shape = math.ceil(len(profiles) / n_columns), n_columns
    panels = figure.subplots(*shape, sharey=True, squeeze=False).ravel()
    rows_by_region = graphs.group_rows_by_label(result.region_indices + 1, result.k + 1)[1:]
    for ax, profile in zip(panels, profiles, strict=False):
        values = result.input_columns.read_profiled_series(profile)
        values_by_region = [values.iloc[rows].dropna() for rows in rows_by_region]
        if profile.level_shares is None:
            _draw_box_plots(ax, values_by_region, profile, list(result.regions["color"]))
        else:
            _draw_level_share_bars(ax, values_by_region, list(profile.level_shares))
        title = column_labels.get(profile.name, profile.name)
        if profile.is_descriptive:
            title += " (not clustered on)"
        disable_mathtext(ax.set_title(textwrap.fill(title, 40), loc="left", size=10))
        ax.spines[["top", "right", "left"]].set_visible(False)
        ax.tick_params(left=False)
    for ax in panels[len(profiles) :]:
        ax.remove()
    panels[0].set_yticks(range(result.k), result.regions["name"])
    panels[0].set_ylim(result.k - 0.5, -0.5)
    for ax in figure.axes:
        disable_mathtext(*ax.get_yticklabels())
    if any(profile.level_shares is None for profile in profiles):
        caption = (
            "Boxes: the middle half of a region's units, and their median. Whiskers: 5 to 95%.\n"
            "Dotted: the mean of the whole area."
        )
        figure.supxlabel(caption, size=8, color=FOREGROUND_COLOR)


def _draw_box_plots(
    ax: Axes, values_by_region: list[pd.Series], profile: ColumnProfile, colors: list[str]
) -> None:
    artists = ax.boxplot(
        [values.to_numpy(float) for values in values_by_region],
        positions=range(len(values_by_region)),
        orientation="horizontal",
        whis=(5, 95),
        widths=0.65,
        showfliers=False,
        patch_artist=True,
        manage_ticks=False,
        medianprops={
            "color": "black",
            "path_effects": [withStroke(linewidth=3, foreground="white")],
        },
    )
    for patch, color in zip(artists["boxes"], colors, strict=True):
        patch.set_facecolor(color)
    ax.axvline(profile.mean or 0, color=FOREGROUND_COLOR, linestyle=":", linewidth=1)


def _draw_level_share_bars(ax: Axes, values_by_region: list[pd.Series], levels: list[str]) -> None:
    shares = pd.DataFrame([values.value_counts(normalize=True) for values in values_by_region])
    shares = shares.reindex(columns=levels).fillna(0)
    left = np.zeros(len(shares))
    bars = {}
    for level, color in zip(levels, assign_level_colors(len(levels)), strict=True):
        bars[level] = ax.barh(range(len(shares)), shares[level], 0.65, left, color=color)
        left = left + shares[level].to_numpy()
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    top_levels = set(shares.sum().nlargest(MAX_LEGEND_LEVELS).index)
    legend_levels = [level for level in levels if level in top_levels]
    legend = ax.legend(
        [bars[level] for level in legend_levels],
        [textwrap.shorten(level, 30) for level in legend_levels],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=8,
    )
    disable_mathtext(*legend.get_texts())
