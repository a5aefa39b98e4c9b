"""Best-first tree building: find each leaf's best split, then apply the highest one."""

from dataclasses import dataclass
from functools import cache, partial
from operator import call

import numpy as np

from geoclust import progress
from geoclust.compute import make_batch_slices, parallel_map
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.bounds import Bounds
from geoclust.methods.divisive import kernels
from geoclust.methods.divisive.criterion import Criterion
from geoclust.methods.divisive.kernels import (
    EDGE_SUM,
    FEATURES,
    UNIT_TERM,
    WEIGHT,
    CooEdgeTerms,
    CsrEdgeTerms,
    LeafStatistics,
)
from geoclust.methods.splits import build_branch_conditions
from geoclust.tree import Split, Tree

MAX_EXHAUSTIVE_LEVELS = 12  # up to this many levels, every subset is evaluated
TIE_TOLERANCE = 1e-10  # for equal heights, relative to the magnitude of their terms
EDGE_BATCH_SIZE = 4_000_000  # edge terms per batch, which limits the temporary memory
MIN_PARALLEL_UNITS = 4_000  # with fewer units, the thread overhead exceeds the gain


@dataclass(frozen=True)
class LevelStatistics:
    """Sums over one leaf's units for each level that occurs in it."""

    sizes: np.ndarray
    weights: np.ndarray
    moments: np.ndarray  # weighted deviations from the leaf's mean, times sqrt(inertia_factor)
    graph_cost_matrix: np.ndarray  # s @ matrix @ s is the graph cost of the 0/1 level subset s
    lower_bound: float

    def compute_split_heights(self, subsets: np.ndarray) -> np.ndarray:
        """Return the height for each 0/1 row of `subsets`, or -inf where it is infeasible."""
        cost_matrix = self.graph_cost_matrix - self.moments @ self.moments.T
        heights = np.full(len(subsets), self.graph_cost_matrix.sum() / self.weights.sum())
        for child_levels in (subsets, 1 - subsets):
            weight = child_levels @ self.weights
            is_feasible = (weight > 0) & (child_levels @ self.sizes >= self.lower_bound)
            child_costs = np.einsum("ij,ij->i", child_levels @ cost_matrix, child_levels)
            heights -= child_costs / np.where(is_feasible, weight, 1)
            heights[~is_feasible] = -np.inf
        return heights


@cache
def _enumerate_level_bipartitions(n_levels: int) -> np.ndarray:
    """Return one 0/1 row per bipartition of the levels, with level 0 in the left child."""
    odd_numbers = np.arange(1, 2**n_levels - 1, 2)
    return ((odd_numbers[:, None] >> np.arange(n_levels)) & 1).astype(float)


def find_best_level_split(
    levels: LevelStatistics, tie_tolerance: float
) -> tuple[float, np.ndarray]:
    """Return the height and the left child's level mask for the best split of two or more levels.

    The search is exhaustive up to MAX_EXHAUSTIVE_LEVELS. Beyond that, it takes the best prefix
    along the principal axis and improves it by moving single levels.
    """

    def select_best(subsets: np.ndarray) -> tuple[float, np.ndarray]:
        heights = levels.compute_split_heights(subsets)
        best_index = np.argmax(heights >= heights.max() - tie_tolerance)
        return float(heights[best_index]), subsets[best_index]

    n_levels = len(levels.sizes)
    if n_levels <= MAX_EXHAUSTIVE_LEVELS:
        height, subset = select_best(_enumerate_level_bipartitions(n_levels))
        return height, subset > 0

    ranks = np.argsort(_argsort_levels_by_principal_axis(levels))
    prefixes = ranks < np.arange(1, n_levels)[:, None]
    height, subset = select_best(prefixes.astype(float))
    while True:
        flipped_height, flipped_subset = select_best(np.abs(subset - np.eye(n_levels)))
        if not flipped_height > height + tie_tolerance:
            return height, subset == subset[0]
        height, subset = flipped_height, flipped_subset


def _argsort_levels_by_principal_axis(levels: LevelStatistics) -> np.ndarray:
    """Return the level indices sorted along the first principal axis of the level means.

    If all moments are 0, as with a dissimilarity matrix, the graph cost defines the axis.
    """
    sqrt_weights = np.sqrt(np.where(levels.weights > 0, levels.weights, np.inf))
    gram_matrix = levels.moments @ levels.moments.T
    if not gram_matrix.any():
        centering = np.eye(len(sqrt_weights)) - levels.weights[:, None] / levels.weights.sum()
        gram_matrix = -centering @ levels.graph_cost_matrix @ centering.T
    eigenvectors = np.linalg.eigh(gram_matrix / np.outer(sqrt_weights, sqrt_weights))[1]
    projections = eigenvectors[:, -1] / sqrt_weights
    return np.argsort(projections, kind="stable")


@dataclass(frozen=True)
class SplitCandidate:
    height: float
    column: int
    n_left: int = 0  # for an ordered column: the leaf's first `n_left` sorted units go left
    left_levels: np.ndarray | None = None  # for an unordered column: the level codes that go left


@dataclass
class Leaf:
    """A leaf of the growing tree. `span` is the slice of its units in every sorted order."""

    node: int
    span: slice
    statistics: LeafStatistics
    best_split: SplitCandidate | None = None


class TreeBuilder:
    """Grows a tree from presorted columns, keeping each leaf's units adjacent in every order.

    `split_columns` are the columns of `features` or their neighborhood means. The `criterion`
    evaluates the splits on them.
    """

    def __init__(
        self, split_columns: list[Column], features: Features, criterion: Criterion
    ) -> None:
        self.split_columns = split_columns
        self.features = features
        self.criterion = criterion
        n_units = len(features)
        edge_terms = criterion.edge_terms
        self.edge_terms = CsrEdgeTerms(edge_terms.indptr, edge_terms.indices, edge_terms.data)
        self.degrees = np.diff(edge_terms.indptr)
        self.level_codes = {
            index: column.values.astype(np.int32)
            for index, column in enumerate(split_columns)
            if column.kind == "categorical"
        }
        ordered_columns = [
            index for index in range(len(split_columns)) if index not in self.level_codes
        ]
        self.order_indices = {
            index: order_index for order_index, index in enumerate(ordered_columns)
        }
        self.units = np.arange(n_units, dtype=np.int32)
        self.orders = np.empty((len(ordered_columns), n_units), np.int32)
        self.ranks = np.empty_like(self.orders)

        def sort_column(order_index: int) -> None:
            order = np.argsort(split_columns[ordered_columns[order_index]].values)
            self.orders[order_index] = order
            self.ranks[order_index, order] = self.units

        parallel_map(
            sort_column, range(len(ordered_columns)), use_threads=n_units >= MIN_PARALLEL_UNITS
        )
        n_fields = FEATURES + criterion.features.shape[1]
        self.unit_records = _allocate_cache_aligned_rows(n_units, n_fields)
        self.unit_records[:, WEIGHT] = criterion.weights
        self.unit_records[:, UNIT_TERM] = criterion.unit_terms
        feature_fields = slice(FEATURES, n_fields)
        self.unit_records[:, feature_fields] = criterion.features
        self.is_feature = np.zeros(self.unit_records.shape[1])
        self.is_feature[feature_fields] = 1
        self.leaf_ids = np.zeros(n_units, np.int32)
        self.preceding_edge_sums = np.zeros(self.orders.shape)
        self.tree = Tree([], [n_units], [0])
        self._update_edge_term_sums(1.0, self.units, 0)

    def grow_tree(self, k: int, bounds: Bounds) -> None:
        """Split until the tree has `k` leaves or no split is feasible. Call it only once."""
        self.sizes, self.lower_bound = bounds.sizes, float(bounds.lower_bound)
        leaves = [self._build_leaf(0, slice(0, len(self.units)))]
        self._partition_orders_and_set_best_splits(leaves)
        with progress.track_step("Growing the tree", k - 1) as advance:
            while self.tree.k < k and (leaves := [leaf for leaf in leaves if leaf.best_split]):
                heights = np.array([leaf.best_split.height for leaf in leaves if leaf.best_split])
                tolerances = np.array([leaf.statistics.tie_tolerance for leaf in leaves])
                best_index = int(np.argmax(heights + tolerances >= heights.max()))
                parent = leaves.pop(best_index)
                children = self._split_leaf(parent)
                if self.tree.k < k:
                    self._partition_orders_and_set_best_splits(children, parent)
                leaves += children
                advance()

    def _update_edge_term_sums(self, sign: float, units: np.ndarray, target_leaf: int) -> None:
        """Add (`sign` 1) or subtract (-1) the edge terms between `units` and `target_leaf`."""
        if not self.criterion.edge_terms.nnz:
            return
        units_per_batch = EDGE_BATCH_SIZE * len(self.units) // self.criterion.edge_terms.nnz + 1
        for batch in make_batch_slices(len(units), units_per_batch):
            edges = self._select_edges_to_leaf(units[batch], target_leaf)
            tasks = [
                partial(kernels.add_edge_terms_to_both_endpoints, edges, sign, self.unit_records)
            ]
            for ranks, sums in zip(self.ranks, self.preceding_edge_sums, strict=True):
                tasks.append(
                    partial(
                        kernels.add_edge_terms_to_higher_rank_endpoint, edges, sign, ranks, sums
                    )
                )
            parallel_map(call, tasks, use_threads=len(edges.sources) >= 5 * MIN_PARALLEL_UNITS)

    def _select_edges_to_leaf(self, units: np.ndarray, target_leaf: int) -> CooEdgeTerms:
        capacity = self.degrees[units].sum()
        buffers = CooEdgeTerms(
            np.empty(capacity, np.uint32), np.empty(capacity, np.uint32), np.empty(capacity)
        )
        n_edges = kernels.fill_edges_to_leaf(
            units, target_leaf, self.edge_terms, self.leaf_ids, buffers
        )
        return CooEdgeTerms(*(buffer[:n_edges] for buffer in buffers))

    def _build_leaf(self, node: int, span: slice) -> Leaf:
        units = self.units[span]
        sums = np.zeros((node + 1, self.unit_records.shape[1]))
        kernels.sum_records_by_group(units, self.unit_records, self.leaf_ids, sums)
        weight, unit_term_sum, edge_sum = sums[node, [WEIGHT, UNIT_TERM, EDGE_SUM]]
        mean = sums[node] * self.is_feature / weight
        # A sample suffices, as the tie tolerance needs only the inertia's order of magnitude.
        sample = self.unit_records[units[:: len(units) // 32 + 1]] * self.is_feature
        inertia = weight * ((sample - mean) ** 2).sum() / len(sample)
        magnitude = (
            self.criterion.inertia_factor * inertia + (unit_term_sum + abs(edge_sum)) / weight
        )
        graph_cost = unit_term_sum - edge_sum / 2  # each edge is summed at both endpoints
        return Leaf(node, span, LeafStatistics(weight, mean, graph_cost, TIE_TOLERANCE * magnitude))

    def _partition_orders_and_set_best_splits(
        self, leaves: list[Leaf], parent: Leaf | None = None
    ) -> None:
        """Set `best_split` on `leaves`: the root, or the two children of `parent`.

        Each column's task first partitions the parent's span of its order between the children.
        """
        span = (parent or leaves[0]).span
        left_node = leaves[0].node
        leaves = [leaf for leaf in leaves if self.tree.counts[leaf.node] > 1]

        def search_column(column: int) -> list[SplitCandidate]:
            if column in self.level_codes:
                return [self._find_categorical_split(leaf, column) for leaf in leaves]
            if parent and leaves:
                units = self.orders[self.order_indices[column], span]
                kernels.partition_units_by_leaf(
                    units, self.leaf_ids, left_node, np.empty_like(units)
                )
            return [self._find_threshold_split(leaf, column) for leaf in leaves]

        use_threads = span.stop - span.start >= MIN_PARALLEL_UNITS
        candidates_by_column = parallel_map(
            search_column, range(len(self.split_columns)), use_threads=use_threads
        )
        for leaf, candidates in zip(leaves, zip(*candidates_by_column, strict=True), strict=True):
            max_height = max(candidate.height for candidate in candidates)
            if max_height > -np.inf:
                min_height = max_height - leaf.statistics.tie_tolerance
                ties = [candidate for candidate in candidates if candidate.height >= min_height]
                leaf.best_split = (
                    ties[0] if len(ties) == 1 else self._break_tie_by_explained_variance(leaf, ties)
                )

    def _find_threshold_split(self, leaf: Leaf, column: int) -> SplitCandidate:
        order_index = self.order_indices[column]
        units = self.orders[order_index, leaf.span]
        min_left = kernels.count_units_to_reach_lower_bound(
            units, 1, self.unit_records, self.sizes, self.lower_bound
        )
        min_right = kernels.count_units_to_reach_lower_bound(
            units, -1, self.unit_records, self.sizes, self.lower_bound
        )
        height, n_left = kernels.find_best_split_height_and_left_count(
            units,
            self.split_columns[column].values,
            self.preceding_edge_sums[order_index],
            self.unit_records,
            leaf.statistics,
            self.is_feature,
            self.criterion.inertia_factor,
            min_left,
            len(units) - min_right,
        )
        return SplitCandidate(height, column, n_left)

    def _find_categorical_split(self, leaf: Leaf, column: int) -> SplitCandidate:
        units, codes = self.units[leaf.span], self.level_codes[column]
        n_levels = len(self.split_columns[column].levels)
        present_levels = np.flatnonzero(np.bincount(codes[units]))
        if len(present_levels) < 2:
            return SplitCandidate(-np.inf, column)
        sums = np.zeros((n_levels, self.unit_records.shape[1]))
        edge_sums = np.zeros((n_levels, n_levels))
        kernels.sum_records_by_group(units, self.unit_records, codes, sums)
        kernels.sum_leaf_edge_terms_by_level_pair(
            units, codes, self.leaf_ids, self.edge_terms, edge_sums
        )
        sums = sums[present_levels]
        edge_sums = edge_sums[np.ix_(present_levels, present_levels)]
        moments = sums * self.is_feature - np.outer(sums[:, WEIGHT], leaf.statistics.mean)
        moments *= np.sqrt(self.criterion.inertia_factor)
        cost_matrix = np.diag(sums[:, UNIT_TERM]) - edge_sums / 2
        sizes = np.bincount(codes[units], self.sizes[units])[present_levels]
        levels = LevelStatistics(sizes, sums[:, WEIGHT], moments, cost_matrix, self.lower_bound)
        height, goes_left = find_best_level_split(levels, leaf.statistics.tie_tolerance)
        return SplitCandidate(height, column, left_levels=present_levels[goes_left])

    def _get_child_units(self, leaf: Leaf, split: SplitCandidate) -> tuple[np.ndarray, np.ndarray]:
        """Return the units of `leaf` that `split` sends left, and those that it sends right."""
        if split.left_levels is None:
            units = self.orders[self.order_indices[split.column], leaf.span]
            return units[: split.n_left], units[split.n_left :]
        units = self.units[leaf.span]
        goes_left = np.isin(self.level_codes[split.column][units], split.left_levels)
        return units[goes_left], units[~goes_left]

    def _break_tie_by_explained_variance(
        self, leaf: Leaf, ties: list[SplitCandidate]
    ) -> SplitCandidate:
        """Return the split that explains the largest fraction of its own column's variance.

        Remaining ties go to a numeric column, and then to the first column.
        """

        def compute_explained_variance(split: SplitCandidate) -> float:
            left_units, right_units = self._get_child_units(leaf, split)
            units, n_left = np.concatenate([left_units, right_units]), len(left_units)
            weights = self.features.weights[units]
            values = self.features.matrix[units, self.features.column_slices[split.column]]
            values -= weights @ values / weights.sum()
            total_inertia = weights @ (values**2).sum(axis=1)
            squared_moment = ((weights[:n_left] @ values[:n_left]) ** 2).sum()
            between_inertia = squared_moment * (
                1 / weights[:n_left].sum() + 1 / weights[n_left:].sum()
            )
            return between_inertia / total_inertia if total_inertia else 0.0

        ratios = [compute_explained_variance(split) for split in ties]
        min_ratio = max(ratios) - TIE_TOLERANCE
        best = [split for split, ratio in zip(ties, ratios, strict=True) if ratio >= min_ratio]
        return min(best, key=lambda split: bool(self.split_columns[split.column].levels))

    def _split_leaf(self, leaf: Leaf) -> list[Leaf]:
        """Apply `leaf.best_split` to the tree, and return the two new leaves."""
        split = leaf.best_split
        assert split is not None
        left_units, right_units = self._get_child_units(leaf, split)
        left_node, right_node = len(self.tree.counts), len(self.tree.counts) + 1
        if split.left_levels is None:  # the two units next to the threshold define it
            defining_units = left_units[-1:], right_units[:1]
        else:
            defining_units = left_units, right_units
        conditions = build_branch_conditions(
            self.split_columns[split.column],
            *defining_units,
            self.tree.collect_path_conditions(leaf.node),
        )
        self.tree.add_split(Split(leaf.node, split.height, conditions), left_units, right_units)
        self.leaf_ids[left_units], self.leaf_ids[right_units] = left_node, right_node

        units, middle = self.units[leaf.span], leaf.span.start + len(left_units)
        kernels.partition_units_by_leaf(units, self.leaf_ids, left_node, np.empty_like(units))
        spans = {
            left_node: slice(leaf.span.start, middle),
            right_node: slice(middle, leaf.span.stop),
        }
        if len(left_units) < len(right_units):
            smaller, larger = left_node, right_node
        else:
            smaller, larger = right_node, left_node
        self._update_edge_term_sums(-1.0, self.units[spans[smaller]], larger)
        return parallel_map(
            lambda node: self._build_leaf(node, spans[node]),
            spans,
            use_threads=len(units) > 3 * MIN_PARALLEL_UNITS,
        )


def _allocate_cache_aligned_rows(n_rows: int, n_fields: int) -> np.ndarray:
    """Return a zero matrix whose rows are aligned and padded to 64-byte cache lines.

    A sweep is limited by memory latency, so each row should span as few lines as possible.
    """
    floats_per_line = 8
    width = -(-n_fields // floats_per_line) * floats_per_line
    buffer = np.zeros(n_rows * width + floats_per_line)
    start = -(buffer.ctypes.data // buffer.itemsize) % floats_per_line
    return buffer[start : start + n_rows * width].reshape(n_rows, width)
