"""A binary tree of splits, and the rules that its split conditions define.

Node 0 is the root. Split s creates the nodes 2s + 1 (yes) and 2s + 2 (no), so the first k - 1
splits are the tree for k regions, whatever their heights.
"""

import html
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from geoclust import graphs
from geoclust.conditions import (
    ColumnLike,
    Condition,
    format_conditions,
    intersect_conditions_by_column,
    rename_condition_columns,
)
from geoclust.errors import GeoclustError
from geoclust.messages import format_count


@dataclass(frozen=True)
class Split:
    """The split of `node` into two children."""

    node: int
    height: float
    conditions: tuple[Condition, ...] = ()  # one per child; empty in a hierarchy without rules


@dataclass
class Tree:
    """The splits that made the regions. Print it, or `cut` it to see an earlier stage.

    Attributes
    ----------
    splits : list of Split
        In the order in which they were made.
    counts, first_rows : list of int
        Each node's number of units and its first row, which determine the region numbers.
    n_moved : int
        The number of units that changed region afterwards, as with `contiguous`.

    Examples
    --------
    >>> print(geoclust.regionalize("data/jacksboro.gpkg", "elev_mean", 2).tree)
    all (140 units)
    |-- elev_mean <= 430 (44 units) -> region 2
    |-- elev_mean > 430 (96 units) -> region 1
    """

    splits: list[Split]
    counts: list[int]
    first_rows: list[int]
    n_moved: int = 0

    @property
    def moved_units_warning(self) -> str:
        if not self.n_moved:
            return ""
        return (
            f"{format_count(self.n_moved, 'unit')} changed region after these splits, which "
            "therefore are not the regions' rules."
        )

    @property
    def k(self) -> int:
        return len(self.splits) + 1

    @property
    def has_rules(self) -> bool:
        return all(split.conditions for split in self.splits)

    @property
    def columns(self) -> list[str]:
        """The names of the split features, in order of first use."""
        names = (condition.column for split in self.splits for condition in split.conditions)
        return list(dict.fromkeys(names))

    def add_split(self, split: Split, *child_rows: np.ndarray) -> None:
        """Append `split`. `child_rows` are the rows of its yes child and of its no child."""
        self.splits.append(split)
        self.counts += [len(rows) for rows in child_rows]
        self.first_rows += [int(rows.min()) for rows in child_rows]

    def cut(self, k: int) -> "Tree":
        """Return the tree of the first k - 1 splits."""
        if not 1 <= k <= self.k:
            raise GeoclustError("tree_cut_out_of_range", max_k=self.k, k=k)
        nodes = slice(2 * k - 1)
        return Tree(self.splits[: k - 1], self.counts[nodes], self.first_rows[nodes], self.n_moved)

    def rename_columns(self, new_names: Mapping[str, str]) -> "Tree":
        splits = [
            replace(split, conditions=rename_condition_columns(split.conditions, new_names))
            for split in self.splits
        ]
        return replace(self, splits=splits)

    def recount_node_sizes(self, labels: np.ndarray, n_moved: int) -> "Tree":
        """Return the tree with the counts of `labels`, in which `n_moved` units changed region.

        The new counts can renumber the regions.
        """
        counts, first_rows = list(self.counts), list(self.first_rows)
        _, leaf_first_rows, leaf_counts = np.unique(labels, return_index=True, return_counts=True)
        for leaf, first_row, count in zip(
            self.list_leaves_in_label_order(),
            leaf_first_rows.tolist(),
            leaf_counts.tolist(),
            strict=True,
        ):
            counts[leaf], first_rows[leaf] = count, first_row
        for split_index, split in reversed(list(enumerate(self.splits))):
            children = slice(2 * split_index + 1, 2 * split_index + 3)
            counts[split.node] = sum(counts[children])
            first_rows[split.node] = min(first_rows[children])
        return Tree(self.splits, counts, first_rows, n_moved)

    def list_leaves_in_label_order(self) -> list[int]:
        """Return the node of each region, in label order."""
        leaves = np.setdiff1d(np.arange(len(self.counts)), [split.node for split in self.splits])
        labels = graphs.rank_by_descending_size(
            np.take(self.counts, leaves), np.take(self.first_rows, leaves)
        )
        return leaves[np.argsort(labels)].tolist()

    def label_nodes_at_cut(self, k: int) -> np.ndarray:
        """Return each node's label when the tree is cut at `k`; -1 for the nodes above the cut."""
        labels = np.full(len(self.counts), -1)
        labels[self.cut(k).list_leaves_in_label_order()] = range(k)
        for index in range(k - 1, len(self.splits)):
            labels[2 * index + 1 : 2 * index + 3] = labels[self.splits[index].node]
        return labels

    def collect_path_conditions(self, node: int) -> dict[str, Condition]:
        """Return the conditions from the root to `node`, merged by column in order of first use."""
        path = []
        while node:
            split_index, side = divmod(node - 1, 2)
            path.append(self.splits[split_index].conditions[side])
            node = self.splits[split_index].node
        return {
            condition.column: condition
            for condition in intersect_conditions_by_column(reversed(path))
        }

    def rules(self) -> list[str]:
        """Return the text of each region's rule, in label order."""
        return [
            format_conditions(self.collect_path_conditions(leaf).values())
            for leaf in self.list_leaves_in_label_order()
        ]

    def predict(self, columns: Mapping[str, ColumnLike], n_units: int) -> np.ndarray:
        """Return labels from 0, or -1 where no rule matches. `columns` has the split features."""
        rows_by_node = {0: np.arange(n_units)}
        for split_index, split in enumerate(self.splits):
            rows = rows_by_node.pop(split.node)
            column = columns[split.conditions[0].column]
            for side, condition in enumerate(split.conditions):
                is_match = condition.compute_mask(column.values[rows], column.levels)
                rows_by_node[2 * split_index + 1 + side] = rows[is_match]
        labels = np.full(n_units, -1)
        for label, leaf in enumerate(self.list_leaves_in_label_order()):
            labels[rows_by_node[leaf]] = label
        return labels

    def list_preorder_nodes_with_depth(self) -> list[tuple[int, int]]:
        """Return every (node, depth) in preorder, with the yes child before the no child."""
        split_by_node = {split.node: index for index, split in enumerate(self.splits)}
        visited = []
        stack = [(0, 0)]
        while stack:
            node, depth = stack.pop()
            visited.append((node, depth))
            if node in split_by_node:
                stack += [(2 * split_by_node[node] + offset, depth + 1) for offset in (2, 1)]
        return visited

    def _list_depth_caption_region_rows(self) -> list[tuple[int, str, str]]:
        """Return each node's depth, caption and region (empty unless a leaf), in preorder."""
        regions = {
            leaf: f"region {label + 1}"
            for label, leaf in enumerate(self.list_leaves_in_label_order())
        }
        captions = []
        for node, depth in self.list_preorder_nodes_with_depth():
            title = "all"
            if node:
                split_index, side = divmod(node - 1, 2)
                conditions = self.splits[split_index].conditions
                title = str(conditions[side]) if conditions else "group"
            size = format_count(self.counts[node], "unit")
            captions.append((depth, f"{title} ({size})", regions.get(node, "")))
        return captions

    def __str__(self) -> str:
        lines = []
        for depth, caption, region in self._list_depth_caption_region_rows():
            branch = "|   " * (depth - 1) + "|-- " if depth else ""
            lines.append(f"{branch}{caption} -> {region}" if region else f"{branch}{caption}")
        return "\n".join([*lines, self.moved_units_warning]).rstrip()

    def _repr_html_(self) -> str:
        parts = []
        previous_depth = -1
        for depth, caption, region in self._list_depth_caption_region_rows():
            parts.append("<ul>" if depth > previous_depth else "</ul>" * (previous_depth - depth))
            parts.append(f"<li>{html.escape(caption)}")
            parts.append(f" &rarr; <b>{region}</b>" if region else "")
            previous_depth = depth
        closing_tags = "</ul>" * (previous_depth + 1)
        content = "".join([*parts, closing_tags, self.moved_units_warning])
        return f"<div class='tex2jax_ignore mathjax_ignore'>{content}</div>"
