"""Choosing the nodes that merge in one coarsening step."""

import numpy as np

from geoclust.compute import inlined, kernel
from geoclust.methods.search.annealing import draw_uniform
from geoclust.methods.search.graph import UNASSIGNED, GroupTotals, SearchGraph
from geoclust.methods.search.objective import (
    Objective,
    compute_edge_cut_cost,
    compute_merge_cost_and_penalty_deltas,
)

TIE_BREAKER = 1e-12  # the cost per unit of weight, so that lighter pairs win ties


@inlined
def _compute_merge_cost(
    groups: GroupTotals, first: int, second: int, edge_weight: int, objective: Objective,
    tie_breaker: float, noise_factor: float,
) -> float:  # fmt: skip
    """Return the merge delta. Without features, rate light nodes on heavy edges lowest instead."""
    delta, penalty = compute_merge_cost_and_penalty_deltas(groups, first, second, objective)
    weight, other_weight = groups.weights[first], groups.weights[second]
    cut_cost = compute_edge_cut_cost(edge_weight, objective)
    if objective.has_features:
        return (delta + tie_breaker * (weight + other_weight)) * noise_factor - cut_cost
    return weight * other_weight / edge_weight * (1 + penalty) * noise_factor


@inlined
def _has_fixed_label_conflict(label: int, other_label: int) -> bool:
    return label != other_label and label != UNASSIGNED and other_label != UNASSIGNED


@kernel
def find_cheapest_merge_partners_and_costs(
    graph: SearchGraph, zones: np.ndarray, objective: Objective, noise: float, rng_state: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's cheapest neighbor in its zone, and that cost (infinite if it has none).

    Each cost is scaled by a random factor from 1 to 1 + `noise`. O(edges x features).
    """
    nodes, fixed_labels = GroupTotals(graph.means, graph.weights, graph.sizes), graph.fixed_labels
    partners, costs = np.empty(len(zones), np.int32), np.full(len(zones), np.inf)
    for node in range(len(zones)):
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            neighbor = graph.indices[edge]
            if neighbor < node or zones[neighbor] != zones[node]:
                continue
            if len(fixed_labels) and _has_fixed_label_conflict(
                fixed_labels[node], fixed_labels[neighbor]
            ):
                continue
            edge_weight, factor = graph.edge_weights[edge], 1 + noise * draw_uniform(rng_state)
            cost = _compute_merge_cost(
                nodes, node, neighbor, edge_weight, objective, TIE_BREAKER, factor
            )
            if cost < costs[node]:
                costs[node], partners[node] = cost, neighbor
            if cost < costs[neighbor]:
                costs[neighbor], partners[neighbor] = cost, node
    return partners, costs


@kernel
def group_nodes_with_partners(
    graph: SearchGraph, candidates: np.ndarray, partners: np.ndarray, max_cost: float,
    objective: Objective, max_merges: int,
) -> tuple[np.ndarray, int]:  # fmt: skip
    """Merge `candidates` in order into their `partners`. Returns the group ids and their count.

    First-choice coarsening (Karypis and Kumar 2000): a node joins a partner that has merged
    already only if that costs at most `max_cost`. O(nodes x features + edges).
    """
    weights, sizes = graph.weights.copy(), graph.sizes.copy()
    groups = GroupTotals(graph.means, weights, sizes)  # a group keeps the mean of its root
    roots, is_merged = np.arange(len(weights)), np.zeros(len(weights), np.bool_)
    fixed_labels = graph.fixed_labels.copy()
    for node in candidates:
        if max_merges == 0:
            break
        root = roots[partners[node]]
        if is_merged[node]:
            continue
        if len(fixed_labels) and _has_fixed_label_conflict(fixed_labels[node], fixed_labels[root]):
            continue
        if is_merged[root]:
            edge_weight = 0
            for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                edge_weight += graph.edge_weights[edge] * (graph.indices[edge] == partners[node])
            if _compute_merge_cost(groups, node, root, edge_weight, objective, 0.0, 1.0) > max_cost:
                continue
        roots[node] = root
        is_merged[node] = is_merged[root] = True
        weights[root] += weights[node]
        for column in range(sizes.shape[1]):
            sizes[root, column] += sizes[node, column]
        if len(fixed_labels):
            fixed_labels[root] = max(fixed_labels[root], fixed_labels[node])
        max_merges -= 1
    group_ids, n_groups = np.empty(len(roots), np.int32), 0
    for node in range(len(roots)):
        group_ids[node] = n_groups
        n_groups += roots[node] == node
    for node in range(len(roots)):
        group_ids[node] = group_ids[roots[node]]
    return group_ids, n_groups
