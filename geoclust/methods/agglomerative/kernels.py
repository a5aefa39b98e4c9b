"""Agglomerative clustering of adjacent clusters, in O(units + edges) memory.

A cluster's id is the index of one of its units. Edge e has the half-edges 2e and 2e + 1, each in
the linked list of its source cluster. A priority queue holds the cost of each cluster's cheapest
edge, and is updated lazily. Every edge was examined from one endpoint after its last change, so
the head of the queue, unless it is stale, is the cheapest edge of all.
"""

from typing import NamedTuple

import numpy as np

from geoclust.compute import inlined, kernel
from geoclust.methods.distances import (
    add_point_to_cluster_mean_and_weight,
    compute_squared_distance,
    compute_ward_cost,
)

WARD, CENTROID, SINGLE, COMPLETE, AVERAGE = range(5)
NONE = -1
DISTANCES_PER_CALL = 10_000_000  # bounds the work between progress reports


class LinkageData(NamedTuple):
    """The data of the units, for the linkages that are defined over all pairs."""

    features: np.ndarray
    weights: np.ndarray
    dissimilarity: np.ndarray  # empty, or a precomputed matrix that merges overwrite with linkages


class ClusterArrays(NamedTuple):
    means: np.ndarray
    weights: np.ndarray
    counts: np.ndarray  # 0 once merged into another
    nodes: np.ndarray  # the cluster's index in SciPy's linkage matrix
    next_unit: np.ndarray  # the linked list of each cluster's units, which starts at its id
    last_unit: np.ndarray


class HalfEdgeLists(NamedTuple):
    """The adjacency of the clusters, as a linked list of each cluster's outgoing half-edges."""

    first_half_edge: np.ndarray  # by cluster
    next_half_edge: np.ndarray
    targets: np.ndarray  # by half-edge; NONE once the edge is removed
    costs: np.ndarray  # by edge
    half_edge_to: np.ndarray  # by target cluster during a merge, otherwise NONE


class TournamentTree(NamedTuple):
    """A priority queue: cluster c is leaf n + c, and each node holds its children's minimum."""

    costs: np.ndarray
    ranks: np.ndarray  # (merged count << 32) + cluster; small merges win ties, to prevent chaining


@inlined
def _set_priority(queue: TournamentTree, cluster: int, cost: float, merged_count: int) -> None:
    """Set the key of `cluster` to `cost`, with ties broken by `merged_count`. O(log units)."""
    costs, ranks = queue
    node = len(costs) // 2 + cluster
    costs[node], ranks[node] = cost, (np.int64(merged_count) << 32) + cluster
    while node > 1:
        sibling = node ^ 1
        is_tied = costs[sibling] == costs[node]
        is_sibling_better = (costs[sibling] < costs[node]) | (
            is_tied & (ranks[sibling] < ranks[node])
        )
        winner = sibling if is_sibling_better else node
        node >>= 1
        if ranks[node] == ranks[winner] and costs[node] == costs[winner]:
            break
        costs[node], ranks[node] = costs[winner], ranks[winner]


@inlined
def _find_min_edge_cost_and_neighbor(
    cluster: int, clusters: ClusterArrays, edges: HalfEdgeLists
) -> tuple[float, int]:
    """Return the cost and target of the cheapest edge of `cluster`; small targets win ties."""
    min_cost, partner, half_edge = np.inf, cluster, edges.first_half_edge[cluster]
    while half_edge != NONE:
        target, cost = edges.targets[half_edge], edges.costs[half_edge >> 1]
        if target != NONE and (
            cost < min_cost
            or (cost == min_cost and clusters.counts[target] < clusters.counts[partner])
        ):
            min_cost, partner = cost, target
        half_edge = edges.next_half_edge[half_edge]
    return min_cost, partner


@inlined
def _compute_linkage_over_unit_pairs(
    a: int, b: int, linkage: int, data: LinkageData, next_unit: np.ndarray
) -> float:
    """Return the single, complete or average linkage of `a` and `b`. O(|a| x |b| x features)."""
    features, weights, _ = data
    min_squared, max_squared, total, pair_weight = np.inf, 0.0, 0.0, 0.0
    while a != NONE:
        unit = b
        while unit != NONE:
            squared = compute_squared_distance(features, a, features, unit)
            if linkage == AVERAGE:
                total += weights[a] * weights[unit] * np.sqrt(squared)
                pair_weight += weights[a] * weights[unit]
            else:
                min_squared, max_squared = min(min_squared, squared), max(max_squared, squared)
            unit = next_unit[unit]
        a = next_unit[a]
    if linkage == AVERAGE:
        return total / pair_weight
    return np.sqrt(min_squared if linkage == SINGLE else max_squared)


@inlined
def _combine_linkages_for_union(
    linkage: int, first: float, second: float, first_fraction: float
) -> float:
    """Return the single, complete or average linkage to a union, from those to its two clusters."""
    if linkage == AVERAGE:
        return second + first_fraction * (first - second)
    return min(first, second) if linkage == SINGLE else max(first, second)


@inlined
def _compute_linkage_from_means(linkage: int, clusters: ClusterArrays, a: int, b: int) -> float:
    """Return the Ward or, for any other `linkage`, the centroid linkage of `a` and `b`."""
    if linkage == WARD:
        return np.sqrt(2 * compute_ward_cost(clusters.means, clusters.weights, a, b))
    return np.sqrt(compute_squared_distance(clusters.means, a, clusters.means, b))


@inlined
def _apply_lance_williams(
    linkage: int, to_a: float, to_b: float, a_to_b: float, weights: tuple[float, float, float]
) -> float:
    """Return the linkage from a cluster c to the union of a and b (Lance and Williams 1967).

    `weights` are those of a, b and c.
    """
    weight_a, weight_b, weight_c = weights
    fraction_a = weight_a / (weight_a + weight_b)
    if linkage == WARD:
        squared = (
            (weight_a + weight_c) * to_a**2 + (weight_b + weight_c) * to_b**2 - weight_c * a_to_b**2
        )
        return np.sqrt(max(squared, 0.0) / (weight_a + weight_b + weight_c))
    if linkage == CENTROID:
        squared = fraction_a * to_a**2 + (1 - fraction_a) * (to_b**2 - fraction_a * a_to_b**2)
        return np.sqrt(max(squared, 0.0))
    return _combine_linkages_for_union(linkage, to_a, to_b, fraction_a)


@kernel
def _update_dissimilarity_row(
    a: int, b: int, linkage: int, clusters: ClusterArrays, dissimilarity: np.ndarray
) -> None:
    """Write the Lance-Williams linkages of the union of `a` and `b` to row `a`. O(units)."""
    weights, a_to_b = clusters.weights, _get_stored_linkage(a, b, clusters, dissimilarity)
    for c in range(len(dissimilarity)):
        if clusters.counts[c] and c != a and c != b:
            to_a, to_b = (
                _get_stored_linkage(a, c, clusters, dissimilarity),
                _get_stored_linkage(b, c, clusters, dissimilarity),
            )
            weights_abc = weights[a], weights[b], weights[c]
            dissimilarity[a, c] = _apply_lance_williams(linkage, to_a, to_b, a_to_b, weights_abc)


@inlined
def _get_stored_linkage(
    a: int, b: int, clusters: ClusterArrays, dissimilarity: np.ndarray
) -> float:
    """Return the linkage of `a` and `b` from the row of the more recently merged cluster."""
    is_b_newer = clusters.nodes[b] > max(clusters.nodes[a], len(dissimilarity) - 1)
    return dissimilarity[b, a] if is_b_newer else dissimilarity[a, b]


@kernel
def initialize_edges_and_queue(
    linkage: int,
    data: LinkageData,
    clusters: ClusterArrays,
    edges: HalfEdgeLists,
    queue: TournamentTree,
) -> None:
    """Build the half-edge lists, compute the edge costs and fill `queue`. O(edges x features)."""
    for half_edge in range(len(edges.targets)):
        source = edges.targets[half_edge ^ 1]
        edges.next_half_edge[half_edge] = edges.first_half_edge[source]
        edges.first_half_edge[source] = half_edge
        if half_edge & 1 and len(data.dissimilarity):
            edges.costs[half_edge >> 1] = data.dissimilarity[source, edges.targets[half_edge]]
        elif half_edge & 1:
            edges.costs[half_edge >> 1] = _compute_linkage_from_means(
                linkage, clusters, source, edges.targets[half_edge]
            )
    for cluster in range(len(clusters.counts)):
        _set_priority(
            queue, cluster, _find_min_edge_cost_and_neighbor(cluster, clusters, edges)[0], 2
        )


@kernel
def _merge_clusters_and_count_work(
    a: int,
    b: int,
    linkage: int,
    data: LinkageData,
    clusters: ClusterArrays,
    edges: HalfEdgeLists,
) -> int:
    """Merge `b` into `a` and update the costs of its edges. Return the work, in distances.

    O(their edges x features), plus O(units) with a dissimilarity matrix, or else, for a pairwise
    linkage, the pairs of units that become adjacent.
    """
    first_half_edge, next_half_edge, targets, costs, half_edge_to = edges
    is_pairwise, work = linkage >= SINGLE, len(data.dissimilarity)
    if len(data.dissimilarity):
        _update_dissimilarity_row(a, b, linkage, clusters, data.dissimilarity)
    fraction_a = clusters.weights[a] / (clusters.weights[a] + clusters.weights[b])
    add_point_to_cluster_mean_and_weight(
        clusters.means, clusters.weights, a, clusters.means, b, clusters.weights[b]
    )

    # Concatenate the two lists, keeping one half-edge per neighbor.
    head = NONE
    for source in (a, b):
        half_edge = first_half_edge[source]
        while half_edge != NONE:
            target, successor = targets[half_edge], next_half_edge[half_edge]
            if target in (a, b):
                targets[half_edge] = targets[half_edge ^ 1] = NONE
            elif target != NONE and half_edge_to[target] != NONE:  # adjacent to both a and b
                shared_edge = half_edge_to[target] >> 1
                costs[shared_edge] = _combine_linkages_for_union(
                    linkage, costs[shared_edge], costs[half_edge >> 1], fraction_a
                )
                targets[half_edge] = targets[half_edge ^ 1] = half_edge_to[target] = NONE
            elif target != NONE:
                half_edge_to[target] = half_edge
                next_half_edge[half_edge] = head
                head = half_edge
            half_edge = successor
    first_half_edge[a], first_half_edge[b] = head, NONE

    while head != NONE:
        target, edge = targets[head], head >> 1
        if len(data.dissimilarity):
            costs[edge] = data.dissimilarity[a, target]
        elif not is_pairwise:
            costs[edge] = _compute_linkage_from_means(linkage, clusters, a, target)
        elif half_edge_to[target] != NONE:  # previously adjacent to only one of a and b
            nonadjacent, fraction = (
                (b, fraction_a) if targets[head ^ 1] == a else (a, 1 - fraction_a)
            )
            new_linkage = _compute_linkage_over_unit_pairs(
                nonadjacent, target, linkage, data, clusters.next_unit
            )
            costs[edge] = _combine_linkages_for_union(linkage, costs[edge], new_linkage, fraction)
            work += np.int64(clusters.counts[nonadjacent]) * clusters.counts[target]
        targets[head ^ 1] = a
        half_edge_to[target] = NONE
        head = next_half_edge[head]
        work += 4

    clusters.next_unit[clusters.last_unit[a]] = b
    clusters.last_unit[a] = clusters.last_unit[b]
    clusters.counts[a] += clusters.counts[b]
    clusters.counts[b] = 0
    return work


@kernel
def merge_required_pairs(
    pairs: np.ndarray,
    linkage: int,
    data: LinkageData,
    clusters: ClusterArrays,
    edges: HalfEdgeLists,
    queue: TournamentTree,
    merges: np.ndarray,
) -> None:
    """Fill the first rows of `merges`, at height 0: merge each `pairs[i, 1]` into `pairs[i, 0]`."""
    counts, nodes = clusters.counts, clusters.nodes
    for row in range(len(pairs)):
        a, b = pairs[row, 0], pairs[row, 1]
        merges[row, 0], merges[row, 1] = nodes[a], nodes[b]
        merges[row, 2], merges[row, 3] = 0.0, counts[a] + counts[b]
        _merge_clusters_and_count_work(a, b, linkage, data, clusters, edges)
        nodes[a] = len(counts) + row
        _set_priority(queue, b, np.inf, 0)
        _set_priority(queue, a, 0.0, 0)  # a lower bound, which forces a recomputation


@kernel
def merge_cheapest_pairs(
    n_merged: int,
    linkage: int,
    data: LinkageData,
    clusters: ClusterArrays,
    edges: HalfEdgeLists,
    queue: TournamentTree,
    merges: np.ndarray,
) -> int:
    """Merge along the cheapest edge repeatedly, filling `merges` from row `n_merged`.

    Returns the new number of filled rows, after about DISTANCES_PER_CALL distances at most.
    """
    counts, nodes = clusters.counts, clusters.nodes
    budget = DISTANCES_PER_CALL
    while n_merged < len(merges) and budget > 0:
        a = queue.ranks[1] & 0xFFFFFFFF
        cost, b = _find_min_edge_cost_and_neighbor(a, clusters, edges)
        if cost <= queue.costs[1] and counts[a] + counts[b] <= queue.ranks[1] >> 32:
            merges[n_merged, 0], merges[n_merged, 1] = (
                min(nodes[a], nodes[b]),
                max(nodes[a], nodes[b]),
            )
            merges[n_merged, 2], merges[n_merged, 3] = cost, counts[a] + counts[b]
            budget -= _merge_clusters_and_count_work(a, b, linkage, data, clusters, edges)
            nodes[a] = len(counts) + n_merged
            n_merged += 1
            _set_priority(queue, b, np.inf, 0)
            cost, b = _find_min_edge_cost_and_neighbor(a, clusters, edges)
        _set_priority(queue, a, cost, counts[a] + counts[b])
    return n_merged
