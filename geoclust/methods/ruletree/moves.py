"""Local search operators on a rule tree: growing, optimizing splits and pruning."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geoclust import graphs
from geoclust.methods.ruletree import kernels
from geoclust.methods.ruletree.kernels import (
    COUNT,
    FEATURES,
    LEAF,
    SIZE,
    WEIGHT,
    NodeRouting,
    TrainingData,
    TreeArrays,
)
from geoclust.methods.splits import BinnedColumns

COMPONENT_PENALTY = 1.0  # cut edges charged per extra component when complete trees are compared
NO_COLUMNS = np.empty(0, np.int64)  # as `candidate_columns`: optimize the thresholds only


class BinnedSplit(NamedTuple):
    """A split column, the bins that go left, and the resulting score of the leaves below."""

    score: float
    column: int
    goes_left: np.ndarray  # per bin


def allocate_tree(k: int, n_bins: int) -> TreeArrays:
    """Return a tree that consists of a root leaf, with capacity for `k` leaves."""
    n_nodes = 2 * k + 1  # includes two spare nodes
    goes_left = np.zeros((n_nodes, n_bins), bool)
    split_columns = np.full(n_nodes, LEAF, np.int32)
    children = np.zeros((n_nodes, 2), np.int32)
    return TreeArrays(split_columns, goes_left, children)


def copy_tree(tree: TreeArrays) -> TreeArrays:
    return TreeArrays(tree.split_columns.copy(), tree.goes_left.copy(), tree.children.copy())


def iter_nodes(tree: TreeArrays, root: int = 0) -> Iterator[int]:
    """Yield the nodes of the subtree at `root` depth-first, each before its children."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if tree.split_columns[node] != LEAF:
            stack += tree.children[node].tolist()


def count_leaves(tree: TreeArrays, root: int = 0) -> int:
    return (sum(1 for _ in iter_nodes(tree, root)) + 1) // 2


def compute_between_inertia_per_leaf(sums: np.ndarray) -> np.ndarray:
    """Return each leaf's between-leaf inertia, from the `sums` of its unit records."""
    return (sums[:, FEATURES:] ** 2).sum(axis=1) / np.maximum(sums[:, WEIGHT], 1e-300)


class TreeOptimizer:
    """Modifies trees in place to raise their score. A split costs its `column_penalties` entry."""

    def __init__(
        self, data: TrainingData, binned_columns: BinnedColumns, column_penalties: np.ndarray
    ) -> None:
        self.data = data
        self.column_penalties = column_penalties
        self.graph = graphs.from_csr_arrays(data.indptr, data.indices)
        self.n_bins = binned_columns.n_bins
        self.categorical_indices = set(binned_columns.categorical_indices)
        self.all_units = np.arange(len(data.unit_records), dtype=np.int32)
        self.local_indices = np.full(len(data.unit_records), -1, np.int32)

    def route_all_units_to_leaves(self, tree: TreeArrays) -> np.ndarray:
        return kernels.route_units_to_leaves(tree, self.data.bins, self.all_units, 0)

    def score_tree(self, tree: TreeArrays) -> float:
        """Return the score of `tree`, including the component and column penalties."""
        leaves = self.route_all_units_to_leaves(tree)
        sums = kernels.sum_records_by_leaf(
            self.data.unit_records, self.all_units, leaves, len(tree.split_columns)
        )
        node_columns = [tree.split_columns[node] for node in iter_nodes(tree)]
        used_columns = [column for column in node_columns if column != LEAF]
        edge_cut = np.count_nonzero(~graphs.compute_internal_edge_mask(self.graph, leaves)) / 2
        edge_cut += COMPONENT_PENALTY * graphs.label_region_components(self.graph, leaves).max()
        return float(
            compute_between_inertia_per_leaf(sums).sum()
            - self.data.edge_cut_weight * edge_cut
            - self.column_penalties[used_columns].sum()
        )

    def route_units_to_children(
        self, tree: TreeArrays, node: int, units: np.ndarray
    ) -> list[tuple[int, np.ndarray]]:
        """Return (child, its subset of `units`) for the left and the right child of `node`."""
        goes_left = tree.goes_left[node][self.data.bins[units, tree.split_columns[node]]]
        left, right = tree.children[node].tolist()
        return [(left, units[goes_left]), (right, units[~goes_left])]

    def grow_tree(self, tree: TreeArrays, k: int, candidate_columns: np.ndarray) -> None:
        """Split leaves best-first, until there are `k` or no split is feasible."""
        free_nodes = sorted(
            set(range(len(tree.split_columns))) - set(iter_nodes(tree)), reverse=True
        )
        leaves = self.route_all_units_to_leaves(tree)
        units_by_leaf = {
            leaf: self.all_units[leaves == leaf] for leaf in np.unique(leaves).tolist()
        }
        splits: dict[int, BinnedSplit] = {}
        while len(units_by_leaf) < k:
            for leaf in units_by_leaf.keys() - splits.keys():
                splits[leaf] = self._find_leaf_split(units_by_leaf[leaf], candidate_columns)
            leaf = max(sorted(splits), key=lambda candidate: splits[candidate].score)
            best = splits.pop(leaf)
            if best.score == -np.inf:
                return
            tree.split_columns[leaf], tree.goes_left[leaf] = best.column, best.goes_left
            tree.children[leaf] = free_nodes.pop(), free_nodes.pop()
            tree.split_columns[tree.children[leaf]] = LEAF
            units_by_leaf.update(self.route_units_to_children(tree, leaf, units_by_leaf.pop(leaf)))

    def optimize_splits(self, tree: TreeArrays, candidate_columns: np.ndarray) -> None:
        """Replace each split, top-down, with the best one while its subtrees stay fixed.

        A node's current column is always tried in addition to `candidate_columns`.
        """
        stack = [(0, self.all_units)]
        while stack:
            node, units = stack.pop()
            if tree.split_columns[node] != LEAF:
                self._optimize_node_split(tree, node, units, candidate_columns)
                stack += self.route_units_to_children(tree, node, units)

    def repair_undersized_leaves(self, tree: TreeArrays) -> None:
        """Fix each leaf below the lower bound: move its parent's threshold, or else prune it."""
        while True:
            leaves = self.route_all_units_to_leaves(tree)
            sums = kernels.sum_records_by_leaf(
                self.data.unit_records, self.all_units, leaves, len(tree.split_columns)
            )
            is_undersized = (sums[:, SIZE] < self.data.lower_bound) | (sums[:, COUNT] == 0)
            is_undersized_leaf = is_undersized & (tree.split_columns == LEAF)
            inner_nodes = (node for node in iter_nodes(tree) if tree.split_columns[node] != LEAF)
            parents = (
                node for node in inner_nodes if is_undersized_leaf[tree.children[node]].any()
            )
            parent = next(parents, None)
            if parent is None:
                return
            left, right = tree.children[parent]
            subtree_leaves = [
                node for node in iter_nodes(tree, parent) if tree.split_columns[node] == LEAF
            ]
            units = self.all_units[np.isin(leaves, subtree_leaves)]
            has_empty_leaf = not sums[subtree_leaves, COUNT].all()
            if has_empty_leaf or not self._optimize_node_split(tree, parent, units, NO_COLUMNS):
                replace_node_with_child(tree, parent, right if is_undersized_leaf[left] else left)

    def _optimize_node_split(
        self, tree: TreeArrays, node: int, units: np.ndarray, candidate_columns: np.ndarray
    ) -> bool:
        """Give `node` its best split. Return False, with no change, if none is feasible."""
        left, right = tree.children[node]
        bins, current_column = self.data.bins, tree.split_columns[node]
        routing = NodeRouting(
            units,
            kernels.route_units_to_leaves(tree, bins, units, left),
            kernels.route_units_to_leaves(tree, bins, units, right),
        )
        columns = np.append(current_column, candidate_columns[candidate_columns != current_column])
        best = self._find_best_split(
            routing, len(tree.split_columns), columns, tree.goes_left[node]
        )
        if best.score > -np.inf:
            tree.split_columns[node], tree.goes_left[node] = best.column, best.goes_left
        return best.score > -np.inf

    def _find_leaf_split(self, units: np.ndarray, candidate_columns: np.ndarray) -> BinnedSplit:
        """Return the best split of a leaf with `units`. Its `score` is the gain over the leaf."""
        zero_labels = np.zeros(len(units), np.int32)
        routing = NodeRouting(units, zero_labels + 1, zero_labels)
        best = self._find_best_split(routing, 2, candidate_columns)
        leaf_sums = kernels.sum_records_by_leaf(self.data.unit_records, units, zero_labels, 1)
        leaf_score = compute_between_inertia_per_leaf(leaf_sums)[0]
        return best._replace(score=best.score - leaf_score)

    def _find_best_split(
        self,
        routing: NodeRouting,
        n_nodes: int,
        columns: np.ndarray,
        current_goes_left: np.ndarray | None = None,
    ) -> BinnedSplit:
        """Return the split with the highest penalized score over `columns`.

        `current_goes_left` is the bin mask of the node's existing split, on `columns[0]`.
        """
        bins = kernels.gather_bins(self.data.bins, routing.units, columns)
        level_ranks = {}
        for index, column in enumerate(columns.tolist() if self.categorical_indices else []):
            if column in self.categorical_indices:
                leading_levels = current_goes_left if index == 0 else None
                level_ranks[index] = self._rank_levels_by_principal_axis(
                    routing.units, bins[:, index], leading_levels
                )
                bins[:, index] = level_ranks[index][bins[:, index]]
        scores = kernels.score_thresholds(
            self.data, routing, bins, self.n_bins, n_nodes, self.local_indices
        )
        scores -= self.column_penalties[columns, None]
        index, last_left_bin = divmod(int(scores.argmax()), self.n_bins)
        goes_left = level_ranks.get(index, np.arange(self.n_bins)) <= last_left_bin
        return BinnedSplit(scores[index, last_left_bin], int(columns[index]), goes_left)

    def _rank_levels_by_principal_axis(
        self, units: np.ndarray, level_codes: np.ndarray, leading_levels: np.ndarray | None
    ) -> np.ndarray:
        """Return each level's rank along the principal axis of the level means.

        The mask `leading_levels` is ranked first, so that the sweep includes the current split.
        """
        sums = kernels.sum_records_by_leaf(
            self.data.unit_records, units, level_codes.astype(np.int32), self.n_bins
        )
        is_present = sums[:, COUNT] > 0
        weights = sums[is_present, WEIGHT, None]
        level_means = sums[is_present, FEATURES:] / weights
        deviations = level_means - sums[:, FEATURES:].sum(axis=0) / weights.sum()
        principal_axis = np.linalg.svd(deviations * np.sqrt(weights), False)[2][0]
        projections = np.zeros(self.n_bins)
        projections[is_present] = deviations @ principal_axis
        if leading_levels is None:
            return np.argsort(np.argsort(projections, kind="stable"))
        if projections[leading_levels] @ sums[leading_levels, WEIGHT] > 0:
            projections *= -1
        return np.argsort(np.lexsort((projections, ~leading_levels)))


def replace_node_with_child(tree: TreeArrays, node: int, child: int) -> None:
    tree.split_columns[node] = tree.split_columns[child]
    tree.goes_left[node] = tree.goes_left[child]
    tree.children[node] = tree.children[child]
