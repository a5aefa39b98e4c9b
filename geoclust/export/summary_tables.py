"""The tables of a result's text summary."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from geoclust.conditions import format_percentage
from geoclust.export.display import Block, LineBlock, TableBlock, format_display_value
from geoclust.inputs.preprocessing.features import UNIT_COUNT_NAME
from geoclust.inputs.preprocessing.series import ColumnSeries, replace_columns_with_series_names
from geoclust.results.data import ResultData
from geoclust.results.descriptions import (
    describe_distinctive_feature,
    format_phrase,
    load_english_sentences,
)
from geoclust.results.naming import is_custom_region_name
from geoclust.results.schema import encode_record
from geoclust.results.tables import (
    compute_distinctive_features,
    compute_series_means_and_quartiles,
    get_region_sizes,
)

SPARKLINE_CHARACTERS = "_.-=+*#@"  # in ascending order; ASCII, for any console encoding
MAX_SPARKLINE_WIDTH = 60  # characters
_REGION_HEADERS = {
    "region": "region",
    "name": "name",
    "n_units": "units",
    "size": "size",
    "area_km2": "km2",
    "pieces": "pieces",
    "parts": "parts",
    "n_outlets": "outlets",
    "drainage": "drains to",
    "matches": "matches",
    "stability": "stability",
    "obeyed": "obeyed",
    "elsewhere": "elsewhere",
    "rule": "rule",
    "description": "description",
}


def build_region_summary(result: ResultData) -> TableBlock:
    """Return the table with one row per region, without redundant columns."""
    regions = pd.DataFrame(result.regions).filter(list(_REGION_HEADERS))
    if not any(map(is_custom_region_name, regions["region"], regions["name"])):
        del regions["name"]
    size_index = regions.columns.get_loc("size")
    del regions["size"]
    for name, values in reversed(_build_size_and_deviation_columns(result)):
        regions.insert(size_index, name, values, allow_duplicates=True)
    if "parts" in regions and regions["parts"].equals(regions.get("pieces")):
        del regions["parts"]
    if rules := result.run.rules:
        regions["obeyed"] = [format_percentage(rule.recall) for rule in rules]
        regions["elsewhere"] = [format_percentage(rule.false_positive_rate) for rule in rules]
        del regions["description"]
    return TableBlock(regions.rename(columns=_REGION_HEADERS), colors=list(result.regions["color"]))


def _build_size_and_deviation_columns(result: ResultData) -> list[tuple[str, pd.Series]]:
    """Return (header, values) for each size column, and for each bounded size's departures."""
    bounds_by_name = {bounds.name: bounds for bounds in result.run.bounds}
    region_sizes = get_region_sizes(result)
    columns = []
    for name, sizes in region_sizes.items():
        if name != UNIT_COUNT_NAME:
            header = "size" if len(region_sizes) == 1 else f"size: {format_display_value(name)}"
            columns.append((header, sizes))
        if name in bounds_by_name:
            departures = bounds_by_name[name].compute_relative_deviations_from_mean(result.regions)
            columns.append(("off target", departures.map(_format_signed_percentage)))
    return columns


def _format_signed_percentage(fraction: float) -> str:
    return f"{fraction:+z.1%}" if np.isfinite(fraction) else ""


def build_variance_by_column_table(result: ResultData) -> TableBlock:
    """Return the table of each column's share of the total variance, and the fraction explained."""
    columns = pd.DataFrame(map(encode_record, result.run.columns))
    columns["between"] = columns["share"] * columns["explained"]
    columns["name"] = replace_columns_with_series_names(columns["name"], result.run.series)
    sums = columns.groupby("name", sort=False)[["share", "between"]].sum()
    table = {
        "column": sums.index,
        "share of all variance": sums["share"].map("{:.0%}".format),
        "explained": (sums["between"] / sums["share"]).fillna(0).map("{:.0%}".format),
    }
    return TableBlock(pd.DataFrame(table), 20)


def build_series_sparkline_blocks(result: ResultData, series: ColumnSeries) -> Iterator[Block]:
    """Yield a heading and a table with each region's mean curve of `series` as a sparkline."""
    bands = compute_series_means_and_quartiles(result, series)
    steps = np.array(bands.steps)
    has_units = result.regions["n_units"].to_numpy() > 0
    means = bands.means[has_units]
    sentences = load_english_sentences()
    contrasts = [
        format_phrase(describe_distinctive_feature(feature, {}, sentences))
        if feature.qualifier
        else "close to it"
        for region_features in compute_distinctive_features(result)
        for feature in region_features
        if feature.is_series and feature.name == series.name
    ]
    table = {
        "region": result.regions["region"][has_units],
        "curve": _render_sparklines(means),
        "highest": steps[np.nan_to_num(means).argmax(axis=1)],
        "lowest": steps[np.nan_to_num(means).argmin(axis=1)],
        "against the whole area": contrasts,
    }
    prefix = "The shape of" if series.mean_column is None else "The curve of"
    heading = f"{prefix} {format_display_value(series.name)}, from {steps[0]} to {steps[-1]}:"
    yield LineBlock(heading, starts_section=True)
    yield TableBlock(pd.DataFrame(table))


def _render_sparklines(curves: np.ndarray) -> list[str]:
    """Return one string of `SPARKLINE_CHARACTERS` per row of `curves`, on a common scale."""
    minimum, maximum = np.nanmin(curves), np.nanmax(curves)
    normalized = (curves - minimum) / (maximum - minimum or 1)
    heights = np.nan_to_num(normalized * (len(SPARKLINE_CHARACTERS) - 1)).round().astype(int)
    stride = curves.shape[1] // (MAX_SPARKLINE_WIDTH + 1) + 1
    return ["".join(SPARKLINE_CHARACTERS[height] for height in row) for row in heights[:, ::stride]]


def build_scores_by_k_summary(curve: pd.DataFrame, best_k: int) -> TableBlock:
    """Return the table of scores at each k, with a Calinski-Harabasz bar and `best_k` marked."""
    scores = curve["calinski_harabasz"].astype(float)
    bar_lengths = (30 * scores / scores.max()).fillna(0).round().astype(int)
    table = {
        "explained": curve["explained"].map("{:.1%}".format),
        "pieces": curve["pieces"],
        "Calinski-Harabasz": scores,
        " ": ["#" * length + " < chosen" * (k == best_k) for k, length in bar_lengths.items()],
    }
    return TableBlock(pd.DataFrame(table).reset_index())
