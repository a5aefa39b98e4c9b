"""The regional rule tree as a scikit-learn estimator."""

import heapq
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from geoclust.conditions import find_shortest_decimal
from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.features import Features
from geoclust.inputs.preprocessing.smoothing import choose_smoothing_rounds, define_two_scale_means
from geoclust.methods.base import Fit, document_estimator, draw_seed
from geoclust.methods.bounds import Bounds, PerSizeValue
from geoclust.methods.ordering import OrderedUnits, order_units_canonically
from geoclust.methods.parameters import generate_init
from geoclust.methods.ruletree import driver, kernels
from geoclust.methods.ruletree.kernels import LEAF, TrainingData, TreeArrays
from geoclust.methods.ruletree.moves import compute_between_inertia_per_leaf
from geoclust.methods.splits import BinnedColumns, build_branch_conditions
from geoclust.methods.trees import FittedTree, RuleTreeRegionalizer
from geoclust.options.settings import Settings
from geoclust.tree import Split, Tree
from geoclust.type_aliases import Seed

DEFAULT_BIN_COUNT = 256  # quantile bins per numeric column
BINS_PER_REGION = 4  # raises the bin count for large k
MAX_BIN_COUNT = 30_000  # bin indices are stored as uint16
MAX_PRINCIPAL_COMPONENTS = 24  # more features are reduced to this many


@dataclass(frozen=True)
class _RuleTreeSettings(Settings):
    compactness: float | Literal["auto"]
    smooth: int | Literal["auto"]
    min_size: PerSizeValue | Literal["auto"]
    effort: float


@document_estimator
@generate_init
class RegionalRuleTree(RuleTreeRegionalizer):
    """A tree of exact rules that minimizes the inertia plus a weighted edge cut.

    A split uses a column's raw value, or its mean over a narrow or a wide neighborhood.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's region, from 0 and largest first.
    rules_ : list of str
        Each region's rule.
    tree_ : Tree
        The splits. It is printable.
    heights_ : numpy.ndarray
        The decrease in variance at each split.
    compactness_, smooth_, min_size_ : float
        The values that were used.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.RegionalRuleTree(3).fit(basins)
    >>> bool((model.predict(basins) == model.labels_).all())
    True
    """

    compactness: float | str = "auto"
    smooth: int | str = "auto"
    min_size: PerSizeValue | str = "auto"
    effort: float = 1
    random_state: Seed = 0

    supported_fit_arguments = ("size",)

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        n_units = len(features)
        settings = self._read_settings(_RuleTreeSettings)
        k = self._validate_k(n_units)
        seed = draw_seed(self.random_state)
        compactness, rounds = settings.compactness, settings.smooth
        if compactness == "auto":
            compactness = _compute_default_compactness(n_units, k)
        if rounds == "auto":
            rounds = 0 if adjacency is None else choose_smoothing_rounds(n_units, k)
        if rounds and adjacency is None:
            raise GeoclustError("smooth_requires_graph")

        units = order_units_canonically(features, adjacency)
        raw_columns = [column.take_rows(units.rows) for column in features.columns]
        means = define_two_scale_means(raw_columns, rounds, features.edge_length_km)
        n_bins = min(max(DEFAULT_BIN_COUNT, BINS_PER_REGION * k), MAX_BIN_COUNT)
        binned_columns = BinnedColumns.from_columns(
            raw_columns, means, units.adjacency, features.weights[units.rows], n_bins
        )
        matrix = _reduce_features_by_pca(units)
        edge_cut_weight = compactness * units.total_inertia / n_units

        def build_tree(bounds: Bounds) -> FittedTree:
            weights, graph = units.weights, units.adjacency
            sizes, weighted_features = bounds.sizes[units.rows], weights[:, None] * matrix
            records = np.column_stack([weights, sizes, np.ones(n_units), weighted_features])
            lower_bound = float(bounds.lower_bound)
            data = TrainingData(
                records,
                binned_columns.bins,
                graph.indptr,
                graph.indices,
                edge_cut_weight,
                lower_bound,
            )
            tree_arrays = driver.search_best_tree(data, binned_columns, k, settings.effort, seed)
            return _convert_to_rule_tree(tree_arrays, data, binned_columns, units)

        fit = self._fit_tree_with_min_size(features, k, settings.min_size, build_tree, means)
        mean_columns = [
            Column(column.name, units.restore_row_order(column.values))
            for column in binned_columns.columns
            if column.name in fit.means
        ]
        self.compactness_, self.smooth_ = compactness, rounds
        resolved_options = {**fit.resolved_options, "compactness": compactness, "smooth": rounds}
        return replace(fit, mean_columns=mean_columns, resolved_options=resolved_options)


def _compute_default_compactness(n_units: int, k: int) -> float:
    """Return about twice regional k-means' default, as a tree has no contiguity constraint."""
    return round(max(0.31, 0.019 * math.sqrt(n_units / k) + 0.07), 3)


def _reduce_features_by_pca(units: OrderedUnits) -> np.ndarray:
    """Return the features, projected onto at most MAX_PRINCIPAL_COMPONENTS principal components.

    Little is lost, as region means differ mainly along the leading components.
    """
    if units.matrix.shape[1] <= MAX_PRINCIPAL_COMPONENTS:
        return units.matrix
    eigenvectors = np.linalg.eigh(units.matrix.T @ (units.weights[:, None] * units.matrix))[1]
    return units.matrix @ eigenvectors[:, -MAX_PRINCIPAL_COMPONENTS:]


def _convert_to_rule_tree(
    tree_arrays: TreeArrays, data: TrainingData, binned_columns: BinnedColumns, units: OrderedUnits
) -> FittedTree:
    """Return `tree_arrays` as a `Tree` with conditions on raw values, in best-first split order."""
    tree, leaf_ids = Tree([], [len(units)], [0]), np.zeros(len(units), np.int32)
    heap: list[tuple[float, int, int, np.ndarray, np.ndarray]] = []

    def visit_node(array_node: int, tree_node: int, node_units: np.ndarray) -> None:
        if tree_arrays.split_columns[array_node] == LEAF:
            leaf_ids[node_units] = tree_node
            return
        bins = data.bins[node_units, tree_arrays.split_columns[array_node]]
        goes_left = tree_arrays.goes_left[array_node][bins]
        child_sums = kernels.sum_records_by_leaf(
            data.unit_records, node_units, goes_left.astype(np.int32), 2
        )
        parent_sums = child_sums.sum(axis=0, keepdims=True)
        gain = (
            compute_between_inertia_per_leaf(child_sums).sum()
            - compute_between_inertia_per_leaf(parent_sums)[0]
        )
        left_units, right_units = node_units[goes_left], node_units[~goes_left]
        heapq.heappush(heap, (-gain / len(units), tree_node, array_node, left_units, right_units))

    visit_node(0, 0, np.arange(len(units), dtype=np.int32))
    while heap:
        negative_height, tree_node, array_node, left_units, right_units = heapq.heappop(heap)
        column = binned_columns.columns[tree_arrays.split_columns[array_node]]
        path_conditions = tree.collect_path_conditions(tree_node)
        conditions = build_branch_conditions(
            column, left_units, right_units, path_conditions, find_shortest_decimal
        )
        split = Split(tree_node, float(-negative_height), conditions)
        tree.add_split(split, units.rows[left_units], units.rows[right_units])
        visit_node(tree_arrays.children[array_node, 0], len(tree.counts) - 2, left_units)
        visit_node(tree_arrays.children[array_node, 1], len(tree.counts) - 1, right_units)
    return FittedTree(tree, units.restore_row_order(leaf_ids))
