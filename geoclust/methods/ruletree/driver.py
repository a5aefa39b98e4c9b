"""Multi-start iterated local search for a rule tree.

The budget is an operation count, never a time, so that results are reproducible. A large input is
searched on a sample of neighborhoods, which represents both terms of the objective. The best trees
are then refined on a larger sample, and their thresholds on all units.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from geoclust import graphs, progress
from geoclust.compute import parallel_map
from geoclust.methods.ruletree.kernels import FEATURES, LEAF, SIZE, WEIGHT, TrainingData, TreeArrays
from geoclust.methods.ruletree.moves import (
    NO_COLUMNS,
    TreeOptimizer,
    allocate_tree,
    copy_tree,
    count_leaves,
    iter_nodes,
    replace_node_with_child,
)
from geoclust.methods.splits import BinnedColumns

MIN_SAMPLE_SIZE = 4_000  # units in the search sample, at effort=1
SAMPLE_SIZE_PER_REGION = 100  # enlarges the search sample for large k
REFINEMENT_SAMPLE_FACTOR = 8  # the refinement sample's size, relative to the search sample
MULTIPLICATIONS_PER_START = 3e8  # the budget that sets the iteration count of one start
MIN_ITERATIONS, MAX_ITERATIONS = 2, 60  # per start, at effort=1
COLUMN_FRACTION = 0.5  # of the columns that are split candidates in an iteration
MAX_CANDIDATE_COLUMNS = 48  # per step, after the initial tree is grown
SMOOTHING_PENALTY = 0.004  # per split and smoothing rank, as a fraction of total inertia / k


@dataclass(frozen=True, order=True)
class _ScoredTree:
    """An evaluated tree, ordered by `n_leaves` (at most k) and then by `score`."""

    n_leaves: int
    score: float
    tree: TreeArrays = field(compare=False)


def _evaluate_tree(optimizer: TreeOptimizer, tree: TreeArrays) -> _ScoredTree:
    return _ScoredTree(count_leaves(tree), optimizer.score_tree(tree), tree)


class _Subproblem:
    """A sample of about `n_units` units, or all of them, with the objective scaled to match."""

    def __init__(
        self, full_data: TrainingData, binned_columns: BinnedColumns, k: int, n_units: int
    ) -> None:
        if 1.5 * n_units > len(full_data.unit_records):
            self.data = full_data
        else:
            self.data = _sample_units_with_neighbors(full_data, n_units)
        self.binned_columns = binned_columns
        records = self.data.unit_records
        inertia = ((records[:, FEATURES:] ** 2).sum(axis=1) / records[:, WEIGHT]).sum()
        self.column_penalties = SMOOTHING_PENALTY * inertia / k * binned_columns.smoothing_ranks

    def create_optimizer(self) -> TreeOptimizer:
        return TreeOptimizer(self.data, self.binned_columns, self.column_penalties)


def _sample_units_with_neighbors(data: TrainingData, sample_size: int) -> TrainingData:
    """Return about `sample_size` units: evenly spaced ones and their neighbors.

    The edge cut weight and the lower bound are rescaled to the sample.
    """
    n_units, n_edges = len(data.unit_records), len(data.indices)
    graph = graphs.from_csr_arrays(data.indptr, data.indices)
    n_centers = round(sample_size / (1 + n_edges / n_units))
    centers = np.linspace(0, n_units - 1, n_centers).astype(int)
    is_sampled = np.zeros(n_units, bool)
    is_sampled[centers] = is_sampled[graph[centers].indices] = True
    subgraph = graphs.extract_subgraph(graph, is_sampled)
    records, bins = data.unit_records[is_sampled], data.bins[is_sampled]
    edge_fraction = max(subgraph.nnz, 1) / max(n_edges, 1)
    size_fraction = records[:, SIZE].sum() / data.unit_records[:, SIZE].sum()
    edge_cut_weight = data.edge_cut_weight * is_sampled.mean() / edge_fraction
    lower_bound = data.lower_bound * size_fraction
    return TrainingData(
        records, bins, subgraph.indptr, subgraph.indices, edge_cut_weight, lower_bound
    )


def search_best_tree(
    data: TrainingData, binned_columns: BinnedColumns, k: int, effort: float, seed: int
) -> TreeArrays:
    """Return the best tree found, with fewer than `k` leaves if no further split is feasible."""
    sample_size = round(max(MIN_SAMPLE_SIZE, SAMPLE_SIZE_PER_REGION * k) * max(1, effort**0.5))
    search_problem = _Subproblem(data, binned_columns, k, sample_size)
    refinement_problem = _Subproblem(
        data, binned_columns, k, REFINEMENT_SAMPLE_FACTOR * sample_size
    )
    all_columns = np.arange(data.bins.shape[1])
    n_starts = 2 * max(1, round(math.sqrt(effort)))
    n_columns = min(len(all_columns), 2 * MAX_CANDIDATE_COLUMNS)
    n_values = len(search_problem.data.unit_records) * n_columns
    iteration_cost = n_values * (data.unit_records.shape[1] + 10) * math.log2(k + 1)
    n_iterations = np.clip(
        MULTIPLICATIONS_PER_START / iteration_cost, MIN_ITERATIONS, MAX_ITERATIONS
    )
    n_iterations = math.ceil(n_iterations * 2 * effort / n_starts)

    def run_start(seed_sequence: np.random.SeedSequence) -> _ScoredTree:
        optimizer = search_problem.create_optimizer()
        rng = np.random.default_rng(seed_sequence)
        tree = allocate_tree(k, binned_columns.n_bins)
        optimizer.grow_tree(tree, k, all_columns)
        optimizer.optimize_splits(tree, _sample_columns(all_columns, 1, rng))
        best = _evaluate_tree(optimizer, tree)
        for _ in range(n_iterations if k > 1 else 0):
            trial = _prune_and_regrow_tree_copy(optimizer, best.tree, k, rng)
            best = max(best, _evaluate_tree(optimizer, trial))
            advance()
        refiner = refinement_problem.create_optimizer()
        _repair_and_optimize_tree(refiner, best.tree, k, _sample_columns(all_columns, 1, rng))
        return _evaluate_tree(refiner, best.tree)

    seed_sequences = np.random.SeedSequence(seed).spawn(n_starts)
    with progress.track_step("Searching for rules", n_starts * n_iterations) as advance:
        tree = max(parallel_map(run_start, seed_sequences)).tree
    if refinement_problem.data is not data:
        full_problem = _Subproblem(data, binned_columns, k, len(data.unit_records))
        _repair_and_optimize_tree(full_problem.create_optimizer(), tree, k, NO_COLUMNS)
    return tree


def _sample_columns(columns: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return a random `fraction` of `columns`, but at most MAX_CANDIDATE_COLUMNS."""
    count = min(math.ceil(fraction * len(columns)), MAX_CANDIDATE_COLUMNS)
    return columns if count == len(columns) else rng.permutation(columns)[:count]


def _prune_and_regrow_tree_copy(
    optimizer: TreeOptimizer, tree: TreeArrays, k: int, rng: np.random.Generator
) -> TreeArrays:
    """Return a copy of `tree`, pruned at a random node and regrown on random column subsets."""
    trial, all_columns = copy_tree(tree), np.arange(optimizer.data.bins.shape[1])
    if inner_nodes := [node for node in iter_nodes(trial) if trial.split_columns[node] != LEAF]:
        node = inner_nodes[rng.integers(len(inner_nodes))]
        if rng.random() < 0.5:
            trial.split_columns[node] = LEAF
        else:
            replace_node_with_child(trial, node, trial.children[node, rng.integers(2)])
            optimizer.repair_undersized_leaves(trial)
            optimizer.optimize_splits(trial, NO_COLUMNS)

    optimizer.grow_tree(trial, k, _sample_columns(all_columns, COLUMN_FRACTION, rng))
    optimizer.optimize_splits(trial, _sample_columns(all_columns, COLUMN_FRACTION, rng))
    return trial


def _repair_and_optimize_tree(
    optimizer: TreeOptimizer, tree: TreeArrays, k: int, candidate_columns: np.ndarray
) -> None:
    """Repair and optimize `tree` in place on a different sample, where a leaf may be too small."""
    optimizer.repair_undersized_leaves(tree)
    if count_leaves(tree) < k:
        optimizer.grow_tree(tree, k, np.arange(optimizer.data.bins.shape[1]))
    if len(candidate_columns):
        optimizer.optimize_splits(tree, candidate_columns)
    optimizer.optimize_splits(tree, NO_COLUMNS)
