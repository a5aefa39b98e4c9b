"""The operators of the multilevel local search (after Karypis and Kumar 1998).

Coarsening merges similar neighbors into larger nodes. Uncoarsening anneals the boundary nodes
at each level, so large groups move first and single units last. Size bounds are a penalty that
tightens as the nodes get smaller.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from geoclust.methods.connectivity import allocate_bfs_workspace
from geoclust.methods.search.annealing import anneal_with_adaptive_penalty, anneal_with_schedule
from geoclust.methods.search.coarsening import (
    find_cheapest_merge_partners_and_costs,
    group_nodes_with_partners,
)
from geoclust.methods.search.graph import SearchGraph, contract_graph
from geoclust.methods.search.objective import (
    LOWER_BOUND,
    SIZE_SCALE,
    UPPER_BOUND,
    Objective,
    Problem,
    Solution,
)
from geoclust.methods.search.recombination import anneal_by_recombination

# Tuned on the benchmarks `quality` and `districts`. Temperatures and penalties are multiples of
# `LocalSearch.estimate_node_move_cost`.
MERGE_FRACTION = 0.85  # of the nodes, cheapest first, that may merge in one coarsening step
MERGE_NOISE = 1.0  # merge costs are multiplied by 1 to 1 + MERGE_NOISE
MERGE_NODES_PER_REGION = 6  # merges get the bound penalty of a graph with this many nodes
INITIAL_TEMPERATURE = 0.3  # of the refinement at each level
COARSE_SWEEPS, FINE_SWEEPS = 6, 12  # per refinement of a coarse level, and of the finest
REFINEMENT_GROWTH = 1.5  # the growth in node count between two refined levels
BASE_PENALTY, MAX_PENALTY = 0.6, 300.0  # the range of the bound penalty's weight
PENALTY_GROWTH, REPAIR_SWEEPS = 4, 12  # the factor on that weight, and the sweeps, per repair step
EDGE_COST_SCALE = 2.0  # without features, the cost scale in mean edge costs
RECOMBINATION_NODES_PER_REGION = 20  # the size of the graph on which regions are recombined
RECOMBINATION_SLACK = 0.5  # widens the bounds on that graph, in mean node sizes
RECOMBINATION_TEMPERATURES, ANNEALING_TEMPERATURES = (1.0, 0.33), (0.6, 0.2)  # initial and final


class CoarseningStep(NamedTuple):
    graph: SearchGraph
    group_ids: np.ndarray  # for each node of `graph`, its node in the next coarser graph


def project_to_coarse_level(values: np.ndarray, steps: list[CoarseningStep]) -> np.ndarray:
    """Return node `values`, which are constant in each group, for the graph after `steps`."""
    for _, group_ids in steps:
        coarse_values = np.empty(group_ids.max() + 1, values.dtype)
        coarse_values[group_ids] = values
        values = coarse_values
    return values


class LocalSearch:
    """One search trajectory, with its own random state and buffers."""

    def __init__(self, problem: Problem, seed: np.random.SeedSequence) -> None:
        self.problem, self.rng = problem, np.random.default_rng(seed)
        self.rng_state = self.rng.integers(2**63, size=1, dtype=np.uint64)
        self.workspace = allocate_bfs_workspace(problem.n_nodes)
        self.inertia = problem.total_inertia  # of the current solution; scales the temperature
        self.extra_move_penalty = 0.0  # added to `problem.move_penalty` to satisfy `max_moved`

    def estimate_node_move_cost(self, graph: SearchGraph, inertia: float) -> float:
        """Return the typical cost of moving one node of `graph`."""
        n_nodes = len(graph.weights)
        move_cost = self.extra_move_penalty * self.problem.n_nodes / n_nodes
        if self.problem.has_features:
            return inertia / n_nodes + move_cost
        mean_edge_weight = float(graph.edge_weights.mean()) if len(graph.edge_weights) else 1.0
        return EDGE_COST_SCALE * self.problem.edge_cut_weight * mean_edge_weight + move_cost

    def _build_objective(self, graph: SearchGraph, penalty: float, n_nodes: int = 0) -> Objective:
        """Return the objective in which one mean node of violation costs `penalty` cost scales."""
        problem, n_nodes = self.problem, n_nodes or len(graph.weights)
        cost_scale = self.estimate_node_move_cost(graph, problem.total_inertia)
        return problem.objective._replace(
            move_penalty=problem.move_penalty + self.extra_move_penalty,
            penalty_weight=penalty * cost_scale * len(graph.weights) / n_nodes,
            size_bounds=problem.objective.size_bounds / (1, 1, n_nodes),
        )

    def _draw_temperature_range(
        self, graph: SearchGraph, relative_range: tuple[float, float], boost: float = 1.0
    ) -> tuple[float, float]:
        """Return `relative_range` at a random scale, as no one temperature suits every input."""
        scale = self.estimate_node_move_cost(graph, self.inertia) * boost
        scale *= 2 ** self.rng.uniform(-0.5, 0.5)
        return relative_range[0] * scale, relative_range[1] * scale

    def coarsen_graph(
        self, graph: SearchGraph, min_nodes: int, zones: np.ndarray | None = None
    ) -> tuple[list[CoarseningStep], SearchGraph]:
        """Merge nodes within `zones` until `min_nodes` remain or none can merge."""
        steps: list[CoarseningStep] = []
        k, fixed_groups = self.problem.k, self.problem.fixed_groups
        if zones is None and fixed_groups is not None and len(graph.weights) == len(fixed_groups):
            steps.append(CoarseningStep(graph, fixed_groups))
            graph = contract_graph(graph, fixed_groups, int(fixed_groups.max()) + 1)
        zones = np.zeros(len(graph.weights), np.int64) if zones is None else zones.astype(np.int64)
        objective = self._build_objective(graph, BASE_PENALTY, MERGE_NODES_PER_REGION * k)
        while (n_nodes := len(graph.weights)) > min_nodes:
            partners, costs = find_cheapest_merge_partners_and_costs(
                graph, zones, objective, MERGE_NOISE, self.rng_state
            )
            n_candidates = math.ceil(MERGE_FRACTION * np.count_nonzero(costs < np.inf))
            if not n_candidates:
                break
            candidates = np.argsort(costs)[:n_candidates]
            max_merges = min(n_nodes - min_nodes, (n_nodes - k) // 2 + 1)
            group_ids, n_groups = group_nodes_with_partners(
                graph, candidates, partners, costs[candidates[-1]], objective, max_merges
            )
            steps.append(CoarseningStep(graph, group_ids))
            graph = contract_graph(graph, group_ids, n_groups)
            zones = project_to_coarse_level(zones, steps[-1:])
        return steps, graph

    def _anneal_labels_in_place(
        self, graph: SearchGraph, labels: np.ndarray, k: int, n_sweeps: int, penalty: float
    ) -> None:
        """Anneal `labels` in place. The temperature rises with `penalty`, so nodes still move."""
        initial = INITIAL_TEMPERATURE * self.estimate_node_move_cost(graph, self.inertia)
        initial *= (penalty / BASE_PENALTY) ** 0.25
        schedule = np.arange(n_sweeps, -2, -1).clip(0) * (initial / n_sweeps)
        objective = self._build_objective(graph, penalty)
        anneal_with_schedule(graph, labels, k, objective, schedule, self.rng_state, self.workspace)

    def _uncoarsen_and_refine_labels(
        self, steps: list[CoarseningStep], labels: np.ndarray, k: int
    ) -> np.ndarray:
        """Project `labels` through `steps` and refine them. Empties `steps` to free each level."""
        n_refined = 0
        while steps:
            graph, group_ids = steps.pop()
            labels = labels[group_ids]
            if not steps or len(labels) >= REFINEMENT_GROWTH * n_refined:
                n_sweeps = COARSE_SWEEPS if steps else FINE_SWEEPS
                self._anneal_labels_in_place(graph, labels, k, n_sweeps, BASE_PENALTY)
                n_refined = len(labels)
        return labels

    def uncoarsen_refine_and_repair_solution(
        self, graph: SearchGraph, steps: list[CoarseningStep], labels: np.ndarray,
        penalty: float = BASE_PENALTY,
    ) -> Solution:  # fmt: skip
        """Project `labels` through `steps` onto `graph`, refine them, and return the `Solution`.

        The finest graph is repaired by raising `penalty`. On others a violation adds to the cost.
        """
        problem = self.problem
        labels = self._uncoarsen_and_refine_labels(steps, labels, problem.k)
        solution = problem.evaluate_solution(graph, labels)
        if len(labels) < problem.n_nodes:
            scale = self.estimate_node_move_cost(graph, problem.total_inertia) * len(labels)
            return replace(solution, violation=0.0, cost=solution.cost + scale * solution.violation)
        while 0 < solution.violation < math.inf and penalty <= MAX_PENALTY:
            penalty *= PENALTY_GROWTH
            self._anneal_labels_in_place(graph, labels, problem.k, REPAIR_SWEEPS, penalty)
            solution = problem.evaluate_solution(graph, labels)
        return solution

    def build_multilevel_solution(self, graph: SearchGraph) -> Solution:
        """Coarsen `graph` to k nodes, make each a region, and uncoarsen."""
        steps, _ = self.coarsen_graph(graph, self.problem.k)
        return self.uncoarsen_refine_and_repair_solution(
            graph, steps, np.arange(self.problem.k, dtype=np.int32)
        )

    def perturb_by_split_and_merge(self, graph: SearchGraph, solution: Solution) -> Solution:
        """Split some regions and merge others."""
        k, self.inertia = self.problem.k, solution.inertia
        n_parts = min(k + 1 + int(self.rng.integers(2 + k // 8)), len(solution.labels))
        steps, coarse = self.coarsen_graph(graph, n_parts, solution.labels)
        if self.rng.random() < 0.5:  # refine the parts before choosing the merges
            labels = self._uncoarsen_and_refine_labels(
                steps, np.arange(n_parts, dtype=np.int32), n_parts
            )
            steps, coarse = self.coarsen_graph(graph, n_parts, labels)
        else:  # only one part of each region may merge, so that the split is not undone
            order, zones = self.rng.permutation(n_parts), np.arange(1, n_parts + 1)
            part_labels = project_to_coarse_level(solution.labels, steps)[order]
            zones[order[np.unique(part_labels, return_index=True)[1]]] = 0
            merge_steps, coarse = self.coarsen_graph(coarse, k, zones)
            steps += merge_steps
        merge_steps, coarse = self.coarsen_graph(coarse, k)
        if len(coarse.weights) != k:  # other regions separate two fixed nodes of a split region
            return solution
        return self.uncoarsen_refine_and_repair_solution(
            graph, steps + merge_steps, np.arange(k, dtype=np.int32)
        )

    def refine_on_partition_overlay(
        self, graph: SearchGraph, solution: Solution, other: Solution
    ) -> Solution:
        """Refine `solution`, contracting no edge that it or `other` cuts (as in KaFFPaE)."""
        k, self.inertia = self.problem.k, solution.inertia
        overlay = solution.labels.astype(np.int64) * k + other.labels
        steps, coarse = self.coarsen_graph(graph, k, overlay)
        labels = project_to_coarse_level(solution.labels, steps).copy()
        self._anneal_labels_in_place(coarse, labels, k, FINE_SWEEPS, BASE_PENALTY)
        return self.uncoarsen_refine_and_repair_solution(graph, steps, labels)

    def recombine_region_pairs(
        self, graph: SearchGraph, solution: Solution, budget: int
    ) -> Solution:
        """Split pairs of regions anew, on a graph that is coarse enough for many proposals."""
        k, self.inertia = self.problem.k, solution.inertia
        n_nodes = RECOMBINATION_NODES_PER_REGION * k
        steps, coarse = self.coarsen_graph(graph, n_nodes, solution.labels)
        labels = project_to_coarse_level(solution.labels, steps).copy()
        objective = self._build_objective(coarse, BASE_PENALTY)
        if steps:
            slack = RECOMBINATION_SLACK * objective.size_bounds[:, SIZE_SCALE]
            objective.size_bounds[:, LOWER_BOUND] -= slack
            objective.size_bounds[:, UPPER_BOUND] += slack
        temperatures = self._draw_temperature_range(coarse, RECOMBINATION_TEMPERATURES)
        anneal_by_recombination(coarse, labels, k, objective, temperatures, budget, self.rng_state)
        return self.uncoarsen_refine_and_repair_solution(graph, steps, labels)

    def anneal_solution(
        self, graph: SearchGraph, solution: Solution, budget: int, boost: float = 1.0
    ) -> Solution:
        """Anneal with an adaptive penalty. `boost` scales both the penalty and the temperature."""
        k, labels, self.inertia = self.problem.k, solution.labels.copy(), solution.inertia
        objective = self._build_objective(graph, BASE_PENALTY * boost)
        temperatures = self._draw_temperature_range(graph, ANNEALING_TEMPERATURES, boost)
        max_moved = math.inf if solution.excess_moves else float(self.problem.max_moved or math.inf)
        buffers = self.rng_state, self.workspace
        anneal_with_adaptive_penalty(
            graph, labels, k, objective, temperatures, budget, max_moved, *buffers
        )
        return self.uncoarsen_refine_and_repair_solution(graph, [], labels)

    def anneal_nodes_without_initial_label(
        self, graph: SearchGraph, solution: Solution
    ) -> Solution:
        """Anneal below the move and bound penalties, so mainly nodes with no initial label move."""
        k, labels = self.problem.k, solution.labels.copy()
        objective = self._build_objective(graph, MAX_PENALTY)
        schedule = np.linspace(self.problem.edge_cut_weight, 0, 4 * FINE_SWEEPS)
        anneal_with_schedule(graph, labels, k, objective, schedule, self.rng_state, self.workspace)
        return self.problem.evaluate_solution(graph, labels)

    def merge_undersized_regions(self, graph: SearchGraph, solution: Solution) -> Solution | None:
        """Merge some regions that are below a lower bound and reduce k, or else return None."""
        k, self.inertia = self.problem.k, solution.inertia
        regions = contract_graph(graph, solution.labels, k)
        objective = self._build_objective(regions, MAX_PENALTY)
        objective.size_bounds[:, [LOWER_BOUND, UPPER_BOUND]] = 0.0  # favors the smallest partner
        zones = np.zeros(k, np.int64)
        partners, costs = find_cheapest_merge_partners_and_costs(
            regions, zones, objective, 0.0, self.rng_state
        )
        lower_bounds = self.problem.objective.size_bounds[:, LOWER_BOUND]
        ratios = (regions.sizes[:, lower_bounds > 0] / lower_bounds[lower_bounds > 0]).min(axis=1)
        order = np.argsort(ratios)
        small = order[(ratios[order] < 1) & (costs[order] < np.inf)]
        if not len(small):
            return None
        max_merges = max(1, int((1 - ratios[small]).sum() / 2), len(small) // 16)
        group_ids, k = group_nodes_with_partners(
            regions, small, partners, -np.inf, objective, max_merges
        )
        self.problem = replace(self.problem, k=k)
        labels = group_ids[solution.labels]
        return self.uncoarsen_refine_and_repair_solution(
            graph, [], labels, PENALTY_GROWTH * BASE_PENALTY
        )
