"""From features, bounds and constraints to a `Problem`, and from its solution to a `Fit`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from geoclust import graphs
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods import feasibility
from geoclust.methods.base import Fit
from geoclust.methods.blocks import build_together_group_blocks
from geoclust.methods.bounds import Bounds
from geoclust.methods.ordering import order_units_canonically
from geoclust.methods.search import initialization, partitioner
from geoclust.methods.search.graph import (
    NO_LABELS,
    UNASSIGNED,
    SearchGraph,
    attach_fixed_labels,
    attach_initial_labels_and_move_counts,
    build_search_graph,
)
from geoclust.methods.search.objective import Problem, Solution


def compute_default_compactness(n_units: int, k: int) -> float:
    """Grow with the root of the region size, as the ratio of inertia to edge cut does."""
    return round(max(0.0131 * math.sqrt(n_units / k) - 0.08, 0.15), 3)


class SearchResult(NamedTuple):
    """The best partition found, which may violate the bounds."""

    labels: np.ndarray  # in row order
    inertia: float
    compactness: float


class PartitionRequest:
    """Units to partition into `k` connected regions, or into as many as fit if `k` is None."""

    def __init__(
        self, features: Features, adjacency: Adjacency, k: int | None, effort: float, seed: int
    ) -> None:
        self.features, self.k, self.effort, self.seed = features, k, effort, seed
        self.units = order_units_canonically(features, adjacency)
        component_labels = graphs.label_components(self.units.adjacency)
        self.component_labels = self.units.restore_row_order(component_labels)
        feasibility.check_constraints_feasible(features, adjacency, self.component_labels, k)
        self.blocks = build_together_group_blocks(self.units, features.constraints, k)
        block_ids = self.units.restore_row_order(self.blocks.block_ids)
        feasibility.check_one_fixed_label_per_block(features, block_ids, self.blocks)

    def check_bounds_feasible(self, bounds: Sequence[Bounds]) -> None:
        """Raise an error if the total sizes or the constraints make `bounds` infeasible."""
        for bound in bounds:
            bound.round_inward_if_integer_sizes().check_k_feasible(
                self.component_labels, self._resolve_k(bounds)
            )
            feasibility.check_constraints_fit_upper_bound(
                self.features, bound.round_inward_if_integer_sizes()
            )

    def find_partition(
        self, bounds: Sequence[Bounds], compactness: float | Literal["auto"] = "auto"
    ) -> SearchResult:
        """Return the best partition found. Without features, the cost is the edge cut alone."""
        units, node_ids, k = self.units, self.blocks.block_ids, self._resolve_k(bounds)
        constraints = self.features.constraints.take(units.rows)
        if compactness == "auto":
            compactness = compute_default_compactness(len(units), k)
        has_features = bool(self.features.columns)
        cut_weight = compactness * units.total_inertia / len(units) if has_features else 1.0
        bounds = tuple(bound.round_inward_if_integer_sizes() for bound in bounds if bound)
        sizes = [bound.sizes for bound in bounds]
        graph = build_search_graph(units, sizes, node_ids, has_features=has_features)
        problem = Problem(
            k, len(graph.weights), has_features, units.total_inertia, cut_weight, bounds
        )
        if constraints.fixed is not None:
            graph = attach_fixed_labels(graph, node_ids, constraints.fixed)
        if (start := constraints.start) is not None:
            max_moved = constraints.max_moved_count or 0
            graph = attach_initial_labels_and_move_counts(
                graph, node_ids, start, use_margin=not max_moved
            )
            n_forced_moves = int((start != UNASSIGNED).sum() - graph.move_counts.sum())
            problem = replace(problem, max_moved=max(max_moved - n_forced_moves, 0))
            best = self._solve_from_initial_labels(graph, problem)
        elif constraints.fixed is not None:
            best = self._solve_from_scratch_and_renumber(graph, problem)
        else:
            solver = partitioner.partition_graph if self.k else partitioner.maximize_region_count
            best = solver(graph, problem, self.effort, self.seed)
        labels = units.restore_row_order(best.labels[node_ids])
        return SearchResult(labels, best.inertia, compactness)

    def validate_result_and_build_fit(
        self, result: SearchResult, bounds: Sequence[Bounds], resolved: dict[str, object]
    ) -> Fit:
        """Return `result` as a `Fit`, or raise an error if it violates a bound or a constraint."""
        constraints = self.features.constraints
        feasibility.check_bounds_and_max_moved(
            result.labels, bounds, constraints, self.blocks.joined_groups_hint
        )
        labels = result.labels.astype(int)
        return Fit(
            labels
            if constraints.has_fixed_numbering
            else graphs.renumber_by_descending_size(labels),
            resolved_options=resolved,
            bounds=tuple(bounds),
            moved_mask=constraints.compute_moved_mask(labels),
            has_fixed_numbering=constraints.has_fixed_numbering,
        )

    def _resolve_k(self, bounds: Sequence[Bounds]) -> int:
        """Return `k`, or if it is None the largest region count that the total sizes allow."""
        if self.k:
            return self.k
        max_k = min(
            max(
                bound.round_inward_if_integer_sizes().compute_feasible_k_range(
                    self.component_labels
                )
            )
            for bound in bounds
            if bound
        )
        return min(max_k, self.blocks.n_blocks)

    def _solve_from_scratch_and_renumber(self, graph: SearchGraph, problem: Problem) -> Solution:
        """Search without the initial labels, then match the region numbers to the constraints."""
        unlabeled = graph._replace(initial_labels=NO_LABELS, move_counts=NO_LABELS)
        if len(graph.fixed_labels):
            labels = initialization.extend_fixed_labels_along_paths(graph, problem.k, self.seed)
            keys = np.where(labels == UNASSIGNED, problem.k + np.arange(len(labels)), labels)
            group_ids = np.unique(keys, return_inverse=True)[1]
            if group_ids.max() + 1 < len(group_ids):
                problem = replace(problem, fixed_groups=group_ids.astype(np.int32))
        best = partitioner.partition_graph(unlabeled, problem, self.effort, self.seed)
        labels = initialization.renumber_to_match_fixed_and_initial(graph, best.labels, problem.k)
        return problem.evaluate_solution(graph, labels)

    def _solve_from_initial_labels(self, graph: SearchGraph, problem: Problem) -> Solution:
        """Repair the initial labels. If that fails or `max_moved` > 0, also search without them."""
        effort, seed = self.effort, self.seed
        fixed_labels = np.full(problem.n_nodes, UNASSIGNED, np.int32)
        if len(graph.fixed_labels):
            fixed_labels = initialization.extend_fixed_labels_along_paths(graph, problem.k, seed)
        labels = initialization.repair_contiguity_and_flag_intact_regions(
            graph, fixed_labels, problem.k
        )[0]
        best = partitioner.improve_partition(graph, problem, labels, effort, seed)
        if best.violation or problem.max_moved:
            fresh = self._solve_from_scratch_and_renumber(graph, problem)
            if best.violation and not fresh.violation:
                fresh = partitioner.improve_partition(graph, problem, fresh.labels, effort, seed)
            best = min(best, fresh)
        return best
