"""Region colors and legend entries, shared by the web page, the figures and the QGIS styles."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np

from geoclust.conditions import Rule, format_percentage
from geoclust.graphs import Adjacency
from geoclust.results.data import ResultData
from geoclust.results.descriptions import format_top_distinctive_features
from geoclust.results.naming import parse_key_value_option
from geoclust.results.tables import compute_distinctive_features
from geoclust.type_aliases import Texts

# Paul Tol's colorblind-safe "muted" scheme, followed by colors chosen to maximize their
# `compute_colorblind_palette_distances` distance from that scheme, from each other and from gray.
PALETTE = (
    *("#88ccee", "#cc6677", "#ddcc77", "#117733", "#332288", "#44aa99", "#882255", "#999933"),
    *("#aa4499", "#dd88ff", "#992200", "#2266dd", "#cc8866", "#ddaa22", "#99cc99", "#ddee66"),
    *("#9988cc", "#0077cc", "#99ffaa", "#335533"),
)
NO_REGION_COLOR = "#d9d9d9"
CONTEXT_COLOR = "#0b5cad"
MIN_COLOR_DISTANCE = 20.0  # the CIE76 distance at which adjacent regions are easily distinguished

# Linear RGB as seen with normal vision, protanopia and deuteranopia (Machado et al. 2009).
_COLOR_VISION_MATRICES = np.array([
    np.eye(3),
    [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
])  # fmt: skip
_RGB_TO_XYZ = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)


class LegendEntry(NamedTuple):
    region: int
    text: str
    color: str


def compute_colorblind_palette_distances() -> np.ndarray:
    """Return the pairwise CIE76 distances of `PALETTE`, minimized over the color vision types."""
    rgb = np.array([list(bytes.fromhex(color[1:])) for color in PALETTE]) / 255
    linear_rgb = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    perceived = (linear_rgb @ _COLOR_VISION_MATRICES.transpose(0, 2, 1)).clip(0, 1)
    x, y, z = np.cbrt(perceived @ _RGB_TO_XYZ.T / _RGB_TO_XYZ.sum(axis=1)).transpose(2, 0, 1)
    lab = np.stack([116 * y, 500 * (x - y), 200 * (y - z)], axis=-1)
    return np.linalg.norm(lab[:, :, None] - lab[:, None], axis=-1).min(axis=0)


def assign_region_colors(k: int, adjacency: Adjacency | None) -> list[str]:
    """Return a hex color for each of `k` regions, by greedy coloring of their `adjacency`.

    Each region gets the least used color that contrasts with its neighbors. If `adjacency` is
    None, every pair of regions is treated as adjacent.
    """
    distances = compute_colorblind_palette_distances()
    color_indices = np.full(k, -1)
    use_counts = np.zeros(len(PALETTE), int)
    order = range(k)
    if adjacency is not None and k > len(PALETTE):
        order = np.argsort(-np.diff(adjacency.indptr), kind="stable").tolist()
    for region in order:
        neighbor_colors = color_indices
        if adjacency is not None:
            neighbors = adjacency.indices[adjacency.indptr[region] : adjacency.indptr[region + 1]]
            neighbor_colors = color_indices[neighbors]
        assigned_colors = neighbor_colors[neighbor_colors >= 0]
        contrast = distances[assigned_colors].min(axis=0, initial=MIN_COLOR_DISTANCE)
        # If the palette is large enough, colors are unique so that the legend is unambiguous.
        sort_keys = (-contrast, use_counts) if k <= len(PALETTE) else (use_counts, -contrast)
        color_indices[region] = np.lexsort(sort_keys)[0]
        use_counts[color_indices[region]] += 1
    if adjacency is not None and k <= len(PALETTE):
        color_indices = _improve_contrast_by_swaps(color_indices, adjacency, distances)
    return [PALETTE[index] for index in color_indices]


def _improve_contrast_by_swaps(
    color_indices: np.ndarray, adjacency: Adjacency, distances: np.ndarray
) -> np.ndarray:
    """Return `color_indices` after steepest descent over swaps of two palette colors.

    The greedy coloring leaves the last regions few choices. The cost is the total penalty for
    low contrast between adjacent regions.
    """
    sources, targets = adjacency.nonzero()
    penalties = (MIN_COLOR_DISTANCE - distances).clip(0) ** 4  # the closest pair dominates
    permutation = np.r_[color_indices, np.setdiff1d(range(len(PALETTE)), color_indices)]
    n_colors = len(permutation)
    swaps = np.tile(np.arange(n_colors), (n_colors * (n_colors - 1) // 2 + 1, 1))
    for swap, pair in zip(swaps[1:], combinations(range(n_colors), 2), strict=True):
        swap[list(pair)] = pair[::-1]
    while True:
        candidates = permutation[swaps]  # row 0 is the identity
        best_index = penalties[candidates[:, sources], candidates[:, targets]].sum(axis=1).argmin()
        if best_index == 0:
            return permutation[: len(color_indices)]
        permutation = candidates[best_index]


def resolve_column_labels(result: ResultData, labels: Texts | None) -> dict[str, str]:
    """Return display labels by input name and stored name. `labels` overrides field aliases."""
    run = result.run
    column_names = [
        *run.clustered_names,
        *run.renamed_columns,
        *result.units.columns,
        *filter(None, [run.read_options.id]),
    ]
    user_labels = run.aliases | parse_key_value_option(labels, [*column_names, "area"], "labels")
    column_labels = user_labels | {
        result.input_columns.get_stored_name(name): user_label
        for name, user_label in user_labels.items()
    }
    for name, label in user_labels.items():
        if f"{name}_filled" in run.added_columns:
            column_labels.setdefault(f"{name}_filled", label)
    for name, mean in run.means.items():
        if mean.column in user_labels:
            prefix, _, suffix = name.partition(f"mean of {mean.column}")
            column_labels.setdefault(name, f"{prefix}mean of {user_labels[mean.column]}{suffix}")
    return column_labels


def build_region_legend_entries(
    result: ResultData, column_labels: Mapping[str, str] | None = None
) -> list[LegendEntry]:
    """Return each region's entry: its name, and its rule with the accuracy or its description."""
    if column_labels is None:
        column_labels = resolve_column_labels(result, None)
    suffixes = [""] * result.k
    if "description" in result.regions:
        suffixes = [
            f": {format_top_distinctive_features(features, column_labels)}"
            for features in compute_distinctive_features(result)
        ]
    for index, rule in enumerate(result.run.rules):
        if rule.has_high_false_positive_rate:
            suffixes[index] += " (no short rule sets it apart)"
        else:
            suffixes[index] = _format_rule_and_accuracy_suffix(rule.rename_columns(column_labels))
    rows = result.regions[["region", "name", "color"]].to_numpy().tolist()
    return [
        LegendEntry(number, name + suffix, color)
        for (number, name, color), suffix in zip(rows, suffixes, strict=True)
    ]


def _format_rule_and_accuracy_suffix(rule: Rule) -> str:
    """Return the text after a region's name. Rates come first: a narrow panel truncates the end."""
    if rule.is_exact:
        return f": {rule} (exact)"
    recall = format_percentage(rule.recall)
    false_positive_rate = format_percentage(rule.false_positive_rate)
    return f" ({recall} of its units, {false_positive_rate} of others): {rule}"
