"""Simulated annealing (Kirkpatrick et al. 1983) by node moves that keep every region connected."""

from typing import NamedTuple

import numpy as np

from geoclust.compute import inlined, kernel
from geoclust.methods.connectivity import Workspace, is_region_connected_without_node
from geoclust.methods.distances import add_point_to_cluster_mean_and_weight
from geoclust.methods.search.graph import (
    UNASSIGNED,
    GroupTotals,
    SearchGraph,
    compute_group_means_and_totals,
)
from geoclust.methods.search.objective import (
    INSERT,
    REMOVE,
    Objective,
    compute_bound_penalty,
    compute_move_cost,
    compute_node_insert_or_remove_deltas,
    count_moved_units,
    scale_penalties,
)

MAX_DELTA_TEMPERATURES = 5  # a move that costs this many temperatures is rejected without a draw
INACTIVE_NODES_PER_VISIT = 32  # skipping this many inactive nodes counts as one visit of work
FEASIBLE_FACTOR, INFEASIBLE_FACTOR = 0.97, 1.01  # scale the penalty multiplier after each step
MIN_MULTIPLIER, MAX_MULTIPLIER = 0.1, 1000.0  # the range of the penalty multiplier


class SweepState(NamedTuple):
    labels: np.ndarray
    regions: GroupTotals
    is_active: np.ndarray  # by node; one with no promising move is skipped until a neighbor moves
    edge_weight_to: np.ndarray  # by region, from the current node; all 0 between nodes


@inlined
def draw_uniform(rng_state: np.ndarray) -> float:
    """Return the next number in (0, 1) from Knuth's MMIX linear congruential generator."""
    rng_state[0] = rng_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return ((rng_state[0] >> np.uint64(40)) + 0.5) / 2.0**24


@inlined
def update_penalty_multiplier(multiplier: float, is_feasible: bool) -> float:
    """Return `multiplier` decreased if `is_feasible`, else increased; reset it if out of range."""
    multiplier *= FEASIBLE_FACTOR if is_feasible else INFEASIBLE_FACTOR
    return multiplier if MIN_MULTIPLIER < multiplier < MAX_MULTIPLIER else MIN_MULTIPLIER


@inlined
def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """Replace slice assignment, which takes Numba seconds to compile."""
    for index in range(len(source)):
        target[index] = source[index]


@inlined
def _create_sweep_state(graph: SearchGraph, labels: np.ndarray, k: int) -> SweepState:
    regions = compute_group_means_and_totals(graph, labels, k)
    return SweepState(labels, regions, np.ones(len(labels), np.bool_), np.zeros(k, np.int32))


@kernel
def _run_metropolis_sweep(
    graph: SearchGraph, state: SweepState, objective: Objective, temperature: float,
    rng_state: np.ndarray, workspace: Workspace,
) -> tuple[int, int, float]:  # fmt: skip
    """Apply each active node's best move if the Metropolis criterion accepts it.

    Returns the numbers of visits and moves, and the change in cost. O(edges x features).
    """
    indptr, indices, fixed_labels = graph.indptr, graph.indices, graph.fixed_labels
    labels, regions, is_active, edge_weight_to = state
    marks, queue = workspace
    n_visits, n_moves, cost_change = 0, 0, 0.0
    for node in range(len(labels)):
        if not is_active[node] or (len(fixed_labels) and fixed_labels[node] != UNASSIGNED):
            continue
        n_visits += 1
        source, weight, n_targets = labels[node], graph.weights[node], 0
        for edge in range(indptr[node], indptr[node + 1]):
            region = labels[indices[edge]]
            queue[n_targets] = region
            n_targets += (region != source) & (edge_weight_to[region] == 0)
            edge_weight_to[region] += graph.edge_weights[edge]
        source_edge_weight, edge_weight_to[source] = edge_weight_to[source], 0
        is_active[node] = n_targets > 0
        if n_targets == 0:
            continue

        best_delta, target_penalty, target, is_near_bound = np.inf, 0.0, source, False
        for index in range(n_targets):
            region = queue[index]
            delta, penalty, is_bound_active = (
                compute_node_insert_or_remove_deltas(  # adding to -0.0 compiles to nothing
                    -0.0, INSERT, node, region, edge_weight_to[region], graph, regions, objective
                )
            )
            is_near_bound |= is_bound_active
            if delta < best_delta:
                best_delta, target_penalty, target = delta, penalty, region
            edge_weight_to[region] = 0
        if source_edge_weight == 0 or regions.weights[source] - weight <= 1e-12 * weight:
            continue
        delta, source_penalty, is_bound_active = compute_node_insert_or_remove_deltas(
            best_delta, REMOVE, node, source, source_edge_weight, graph, regions, objective
        )

        if delta >= MAX_DELTA_TEMPERATURES * temperature:
            is_active[node] = is_near_bound | is_bound_active
            continue
        if delta >= 0 and delta > -temperature * np.log(draw_uniform(rng_state)):
            continue
        is_active[node] = is_region_connected_without_node(
            node, labels, indptr, indices, marks, queue
        )
        if is_active[node]:
            add_point_to_cluster_mean_and_weight(
                regions.means, regions.weights, source, graph.means, node, -weight
            )
            add_point_to_cluster_mean_and_weight(
                regions.means, regions.weights, target, graph.means, node, weight
            )
            for column in range(graph.sizes.shape[1]):
                regions.sizes[source, column] -= graph.sizes[node, column]
                regions.sizes[target, column] += graph.sizes[node, column]
            labels[node] = target
            for edge in range(indptr[node], indptr[node + 1]):
                is_active[indices[edge]] = True
            n_moves += 1
            cost_change += delta - objective.penalty_weight * (target_penalty + source_penalty)
    return n_visits, n_moves, cost_change


@kernel
def anneal_with_schedule(
    graph: SearchGraph, labels: np.ndarray, k: int, objective: Objective, temperatures: np.ndarray,
    rng_state: np.ndarray, workspace: Workspace,
) -> None:  # fmt: skip
    """Refine `labels` in place, with one sweep per temperature. All nodes reactivate at 0."""
    state = _create_sweep_state(graph, labels, k)
    for sweep, temperature in enumerate(temperatures):
        if sweep and temperature == 0 < temperatures[sweep - 1]:
            state.is_active.fill(True)
        n_moves = _run_metropolis_sweep(graph, state, objective, temperature, rng_state, workspace)[
            1
        ]
        if n_moves == 0 and temperature == 0:
            break


@kernel
def anneal_with_adaptive_penalty(
    graph: SearchGraph, labels: np.ndarray, k: int, objective: Objective,
    temperature_range: tuple[float, float], budget: int, max_moved: float,
    rng_state: np.ndarray, workspace: Workspace,
) -> None:  # fmt: skip
    """Anneal for `budget` node visits, with strategic oscillation (Glover and Hao 2011).

    `labels` becomes the best feasible partition, or the last partition if none was feasible. A
    finite `max_moved` is one more bound, with `move_penalty` as its adaptive penalty.
    """
    state, (initial, final) = _create_sweep_state(graph, labels.copy(), k), temperature_range
    work, bound_multiplier, move_multiplier, cost, best_cost = 0, 1.0, 1.0, 0.0, np.inf
    n_moved = count_moved_units(graph, labels)
    while work < budget:
        temperature = initial + (final - initial) * work / budget
        scaled = scale_penalties(objective, bound_multiplier, move_multiplier)
        n_visits, _, change = _run_metropolis_sweep(
            graph, state, scaled, temperature, rng_state, workspace
        )
        work += 1 + n_visits + len(labels) // INACTIVE_NODES_PER_VISIT
        cost += change
        is_feasible = compute_bound_penalty(state.regions.sizes, objective.size_bounds) == 0
        bound_multiplier = update_penalty_multiplier(bound_multiplier, is_feasible)
        if max_moved < np.inf:
            n_moved_before, n_moved = n_moved, count_moved_units(graph, state.labels)
            cost -= compute_move_cost(n_moved - n_moved_before, scaled)
            move_multiplier = update_penalty_multiplier(move_multiplier, n_moved <= max_moved)
            is_feasible &= n_moved <= max_moved
        if is_feasible and cost < best_cost:
            best_cost = cost
            copy_into(labels, state.labels)
    if best_cost == np.inf:
        copy_into(labels, state.labels)
