"""Static charts: the dendrogram, the scores by k, and the component planes of a GeoSOM."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from geoclust.errors import GeoclustError
from geoclust.export.legend import NO_REGION_COLOR, PALETTE
from geoclust.messages import format_count
from geoclust.tree import Tree

if TYPE_CHECKING:
    from geoclust.methods.soft.som import GeoSOM

FOREGROUND_COLOR = "#333333"
MAX_COMPONENT_PLANES = 46
PLANES_PER_ROW = 4


def disable_mathtext(*texts: Text) -> None:
    """Render a $ in `texts` literally, since they can contain user-supplied strings."""
    for text in texts:
        text.set_parse_math(False)


def assign_level_colors(n_levels: int) -> list[str]:
    """Return a hex color per category level. The palette is rotated to differ from the regions'."""
    if n_levels <= len(PALETTE):
        return list(np.roll(PALETTE, 7)[:n_levels])
    return [to_hex(color) for color in colormaps["turbo"](np.linspace(0, 1, n_levels))]


def plot_tree(tree: Tree | None, colors: Mapping[int, str], ax: Axes | None = None) -> Figure:
    """Return a dendrogram of `tree`, with the leaves colored by region number from `colors`.

    Split heights can be negative or non-monotonic, so the x axis is the split order and each
    height is a bar above its split.
    """
    if tree is None:
        raise GeoclustError("no_tree_to_plot")
    if ax is None:
        ax = _create_tree_axes_below_height_chart(tree)
    node_y = _draw_branches_and_compute_node_y(ax, tree)
    leaves = tree.list_leaves_in_label_order()
    leaf_colors = [colors.get(number, NO_REGION_COLOR) for number in range(1, tree.k + 1)]
    ax.scatter(
        [tree.k + 0.5] * tree.k,
        [node_y[leaf] for leaf in leaves],
        s=120,
        c=leaf_colors,
        marker="s",
        zorder=3,
    )
    leaf_labels = [
        f"Region {region} ({format_count(tree.counts[leaf], 'unit')})"
        for region, leaf in enumerate(leaves, 1)
    ]
    ax.set_yticks([node_y[leaf] for leaf in leaves], leaf_labels)
    ax.set(xlim=(-0.2, tree.k + 0.7), ylim=(tree.k - 0.5, -0.5), xticks=range(1, tree.k))
    ax.set_xlabel("Order of splitting" + ("  (yes: up, no: down)" if tree.has_rules else ""))
    ax.set_title(textwrap.fill(tree.moved_units_warning, 80), size=9, loc="left")
    ax.tick_params(left=False, labelleft=False, labelright=True)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return get_root_figure(ax)


def _create_tree_axes_below_height_chart(tree: Tree) -> Axes:
    """Create a figure with a bar chart of the split heights, and return the empty axes below it."""
    figsize = min(5 + 0.6 * tree.k, 40), min(2.4 + 0.55 * tree.k, 60)
    figure = Figure(figsize, layout="constrained")
    height_ax, ax = figure.subplots(2, sharex=True, height_ratios=[1, 0.55 * tree.k + 0.5])
    height_ax.bar(range(1, tree.k), [split.height for split in tree.splits], 0.25, color="#8899aa")
    height_ax.axhline(0, color=FOREGROUND_COLOR, linewidth=0.8)
    height_ax.set_ylabel("Height")
    height_ax.spines[["top", "right", "bottom"]].set_visible(False)
    height_ax.tick_params(bottom=False)
    return ax


def _draw_branches_and_compute_node_y(ax: Axes, tree: Tree) -> dict[int, float]:
    """Draw the splits, and return each node's y: a leaf's row, or the midpoint of its children."""
    split_index_by_node = {split.node: split_index for split_index, split in enumerate(tree.splits)}
    nodes = [node for node, _ in tree.list_preorder_nodes_with_depth()]
    leaves = [node for node in nodes if node not in split_index_by_node]
    node_y: dict[int, float] = {leaf: row for row, leaf in enumerate(leaves)}
    for node in reversed(nodes):
        if (split_index := split_index_by_node.get(node)) is None:
            continue
        children = 2 * split_index + 1, 2 * split_index + 2
        node_y[node] = (node_y[children[0]] + node_y[children[1]]) / 2
        child_x = [split_index_by_node.get(child, tree.k - 0.5) + 1 for child in children]
        x = [child_x[0], split_index + 1, split_index + 1, child_x[1]]
        y = np.repeat([node_y[child] for child in children], 2)
        ax.plot(x, y, color=FOREGROUND_COLOR, linewidth=1)
        for condition in tree.splits[split_index].conditions[:1]:
            label = textwrap.shorten(f"{condition} ?", 70, placeholder=" ... ?")
            bbox = {"boxstyle": "round", "facecolor": "white", "edgecolor": "#bbbbbb"}
            text = ax.text(
                split_index + 1, node_y[node], label, size=8, ha="center", va="center", bbox=bbox
            )
            disable_mathtext(text)
    return node_y


def plot_scores_by_k(curve: pd.DataFrame | None, best_k: int) -> Figure:
    if curve is None:
        raise GeoclustError("no_curve_to_plot")
    figure = Figure((8, 3.2), layout="constrained")
    titles = {"calinski_harabasz": "Calinski-Harabasz index", "explained": "Share explained"}
    for ax, (score, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        ax.plot(curve.index, curve[score].astype(float), "o-", color="#332288")
        ax.axvline(best_k, color="#cc6677", linestyle=":", label=f"chosen: k = {best_k}")
        ax.set(xlabel="Number of regions", title=title)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return figure


def plot_som_planes(model: "GeoSOM", region_colors: Sequence[str]) -> Figure:
    """Return a figure of the neurons' regions, the U-matrix and the unscaled component planes."""
    panels = [("U-matrix", model.u_matrix_, "Greys")]
    for name, values in model.codebook_.iloc[:, :MAX_COMPONENT_PLANES].items():
        panels.append((name, values.to_numpy().reshape(model.u_matrix_.shape), "YlGnBu"))
    n_axes = 1 + len(panels)
    n_rows = math.ceil(n_axes / PLANES_PER_ROW)
    figure = Figure((13, 2.8 * n_rows), layout="constrained")
    region_ax, *plane_axes = (
        figure.add_subplot(n_rows, PLANES_PER_ROW, index, xticks=[], yticks=[])
        for index in range(1, n_axes + 1)
    )
    region_ax.imshow(to_rgba_array(region_colors)[model.neuron_labels_])
    region_ax.set_title("Regions")
    for ax, (title, values, cmap) in zip(plane_axes, panels, strict=True):
        figure.colorbar(ax.imshow(values, cmap=cmap), shrink=0.85)
        disable_mathtext(ax.set_title(title))
    return figure


def get_root_figure(ax: Axes) -> Figure:
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure
