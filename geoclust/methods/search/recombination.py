"""ReCom (DeFord, Duchin and Solomon 2021): merge two regions, and cut a random spanning tree.

Both parts are connected whichever tree edge is cut. One step can exchange many nodes, so it can
satisfy bounds that are too narrow for any single-node move.
"""

from typing import NamedTuple

import numpy as np

from geoclust.compute import inlined, kernel
from geoclust.graphs import find_root
from geoclust.methods.search.annealing import copy_into, draw_uniform, update_penalty_multiplier
from geoclust.methods.search.graph import UNASSIGNED, SearchGraph, compute_group_means_and_totals
from geoclust.methods.search.objective import (
    FIXED_IN_FIRST,
    FIXED_IN_SECOND,
    SIZES,
    Objective,
    compute_bound_penalty,
    compute_edge_cut_cost,
    compute_split_costs_and_penalty,
    fill_node_split_statistics,
    scale_penalties,
)

TREES_PER_PAIR = 8  # the spanning trees drawn for each selected pair of regions
SOURCE, TARGET, EDGE_WEIGHT = range(3)  # the columns of `Subgraph.edges`


class Subgraph(NamedTuple):
    """Buffers for the subgraph of two regions, whose nodes are renumbered from 0 as members."""

    nodes: np.ndarray  # by member
    member_ids: np.ndarray  # by node; all UNASSIGNED between pairs
    statistics: np.ndarray  # by member; see `fill_node_split_statistics`
    edges: np.ndarray  # each undirected edge once
    edge_pool: np.ndarray  # edge indices to sample, repeated in proportion to their weights


class SpanningTree(NamedTuple):
    """Buffers for a spanning tree of the members."""

    roots: np.ndarray  # of the union-find structure
    degrees: np.ndarray
    parents: np.ndarray
    order: np.ndarray  # children before their parents
    subtree_sums: np.ndarray  # of `Subgraph.statistics`


@kernel
def _fill_region_pair_subgraph(
    graph: SearchGraph, labels: np.ndarray, start_node: int, second: int, pool_unit: float,
    subgraph: Subgraph,
) -> tuple[int, int, int]:  # fmt: skip
    """Fill `subgraph` by breadth-first search of the region of `start_node` and region `second`.

    Returns the numbers of members, edges and pool entries. O(members x features + their edges).
    """
    nodes, member_ids, statistics, edges, edge_pool = subgraph
    first = labels[start_node]
    nodes[0], member_ids[start_node] = start_node, 0
    member, n_members, n_edges, pool_size = 0, 1, 0, 0
    while member < n_members:
        node = nodes[member]
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            neighbor = graph.indices[edge]
            is_unvisited = member_ids[neighbor] == UNASSIGNED
            if is_unvisited and (labels[neighbor] == first or labels[neighbor] == second):
                nodes[n_members], member_ids[neighbor] = neighbor, n_members
                n_members += 1
            if member_ids[neighbor] > member:
                edges[n_edges, SOURCE], edges[n_edges, TARGET] = member, member_ids[neighbor]
                edges[n_edges, EDGE_WEIGHT] = graph.edge_weights[edge]
                for _ in range(int(np.ceil(graph.edge_weights[edge] / pool_unit))):
                    edge_pool[pool_size] = n_edges
                    pool_size += 1
                n_edges += 1
        fill_node_split_statistics(statistics, member, graph, node, first, second)
        if len(graph.fixed_labels):
            is_fixed = graph.fixed_labels[node] != UNASSIGNED
            statistics[member, FIXED_IN_FIRST] = is_fixed and labels[node] == first
            statistics[member, FIXED_IN_SECOND] = is_fixed and labels[node] == second
        member += 1
    for member in range(n_members):
        member_ids[nodes[member]] = UNASSIGNED
    return n_members, n_edges, pool_size


@kernel
def _draw_spanning_tree_and_sum_subtrees(
    subgraph: Subgraph, n_members: int, pool_size: int, rng_state: np.ndarray, tree: SpanningTree
) -> None:
    """Fill `tree`, rooted at member 0, by Kruskal's algorithm (1956) on shuffled edges.

    `parents` first holds the XOR of a member's tree neighbors. Removing its children leaves its
    parent. O(members x features + edges).
    """
    statistics, edges, edge_pool = subgraph.statistics, subgraph.edges, subgraph.edge_pool
    roots, degrees, parents, order, subtree_sums = tree
    for member in range(n_members):
        roots[member], degrees[member], parents[member] = member, 0, 0
        for column in range(statistics.shape[1]):
            subtree_sums[member, column] = statistics[member, column]
    n_components = n_members
    while n_components > 1:
        index = int(draw_uniform(rng_state) * pool_size)
        pool_size -= 1
        edge = edge_pool[index]
        edge_pool[index], edge_pool[pool_size] = edge_pool[pool_size], edge
        source, target = edges[edge, SOURCE], edges[edge, TARGET]
        source_root, target_root = find_root(roots, source), find_root(roots, target)
        if source_root != target_root:
            roots[max(source_root, target_root)] = min(source_root, target_root)
            degrees[source] += 1
            degrees[target] += 1
            parents[source] ^= target
            parents[target] ^= source
            n_components -= 1
    n_removed = 0
    for member in range(1, n_members):
        leaf = member
        while leaf and degrees[leaf] == 1:
            parent = parents[leaf]
            degrees[leaf] = 0
            degrees[parent] -= 1
            parents[parent] ^= leaf
            for column in range(statistics.shape[1]):
                subtree_sums[parent, column] += subtree_sums[leaf, column]
            order[n_removed] = leaf
            n_removed += 1
            leaf = parent


@kernel
def _find_best_subtree_split(
    sums: np.ndarray, n_members: int, objective: Objective
) -> tuple[int, bool, float, float]:
    """Return the best subtree to split off, whether it becomes the first region, cost and penalty.

    The cost omits the edge cut, and is infinite if every split moves a fixed node. O(sums.size).
    """
    best_penalized_cost, best = np.inf, (0, True, np.inf, 0.0)
    for subtree in range(1, n_members):
        cost_as_first, cost_as_second, penalty = compute_split_costs_and_penalty(
            sums, subtree, 0, objective
        )
        for is_first in (True, False):
            cost = cost_as_first if is_first else cost_as_second
            required = FIXED_IN_FIRST if is_first else FIXED_IN_SECOND
            forbidden = FIXED_IN_SECOND if is_first else FIXED_IN_FIRST
            is_valid = sums[subtree, required] == sums[0, required] and not sums[subtree, forbidden]
            penalized_cost = cost + objective.penalty_weight * penalty
            if penalized_cost < best_penalized_cost and is_valid:
                best_penalized_cost, best = penalized_cost, (subtree, is_first, cost, penalty)
    return best


@inlined
def _sum_cut_weights(edges: np.ndarray, n_edges: int, sides: np.ndarray) -> int:
    total = 0
    for edge in range(n_edges):
        is_cut = sides[edges[edge, SOURCE]] != sides[edges[edge, TARGET]]
        total += edges[edge, EDGE_WEIGHT] * is_cut
    return total


@kernel
def _run_metropolis_split_proposals(
    subgraph: Subgraph, counts: tuple[int, int, int], in_first: np.ndarray, objective: Objective,
    temperature: float, rng_state: np.ndarray, tree: SpanningTree,
) -> float:  # fmt: skip
    """Propose TREES_PER_PAIR splits, and apply to `in_first` those that Metropolis' rule accepts.

    Returns the change in cost. O(TREES_PER_PAIR x (members x features + edges)).
    """
    n_members, n_edges, pool_size = counts
    statistics, edges, sums = subgraph.statistics, subgraph.edges, tree.subtree_sums
    for column in range(statistics.shape[1]):
        sums[0, column] = sums[1, column] = 0.0
        for member in range(n_members):
            sums[0, column] += statistics[member, column]
            sums[1, column] += statistics[member, column] * in_first[member]
    edge_cut = _sum_cut_weights(edges, n_edges, in_first)
    cost, _, penalty = compute_split_costs_and_penalty(sums, 1, edge_cut, objective)
    initial_cost, proposal = cost, np.empty(n_members, np.bool_)
    for _tree_index in range(TREES_PER_PAIR):
        _draw_spanning_tree_and_sum_subtrees(subgraph, n_members, pool_size, rng_state, tree)
        subtree, is_first, new_cost, new_penalty = _find_best_subtree_split(
            sums, n_members, objective
        )
        threshold = cost + objective.penalty_weight * (penalty - new_penalty)
        threshold -= temperature * np.log(draw_uniform(rng_state))
        if new_cost > threshold:
            continue
        proposal[0] = not is_first
        for index in range(n_members - 2, -1, -1):
            member = tree.order[index]
            proposal[member] = is_first if member == subtree else proposal[tree.parents[member]]
        new_cost += compute_edge_cut_cost(_sum_cut_weights(edges, n_edges, proposal), objective)
        if new_cost <= threshold:
            cost, penalty = new_cost, new_penalty
            copy_into(in_first, proposal)
    return cost - initial_cost


@inlined
def _allocate_subgraph_and_spanning_tree(graph: SearchGraph) -> tuple[Subgraph, SpanningTree]:
    shape = len(graph.weights), SIZES + graph.sizes.shape[1] + graph.means.shape[1]
    rows = np.full((6, len(graph.weights)), UNASSIGNED, np.int32)
    edges = np.empty((len(graph.indices) // 2, 3), np.int32)
    edge_pool = np.empty(2 * len(graph.indices), np.int32)
    subgraph = Subgraph(rows[0], rows[1], np.zeros(shape), edges, edge_pool)
    return subgraph, SpanningTree(rows[2], rows[3], rows[4], rows[5], np.zeros(shape))


@kernel
def anneal_by_recombination(
    graph: SearchGraph, labels: np.ndarray, k: int, objective: Objective,
    temperature_range: tuple[float, float], budget: int, rng_state: np.ndarray,
) -> None:  # fmt: skip
    """Anneal by ReCom steps with an adaptive penalty, until the trees have spanned `budget` nodes.

    `labels` becomes the best feasible partition, or the last partition if none was feasible.
    """
    indptr, indices, (initial, final) = graph.indptr, graph.indices, temperature_range
    if not len(indices):
        return
    pool_unit = max(1.0, graph.edge_weights.sum() / len(indices) / 2)  # half the mean edge weight
    subgraph, tree = _allocate_subgraph_and_spanning_tree(graph)
    current, in_first = labels.copy(), np.empty(len(labels), np.bool_)
    sizes, bounds = compute_group_means_and_totals(graph, current, k).sizes, objective.size_bounds
    n_infeasible = 0
    for region in range(k):
        n_infeasible += compute_bound_penalty(sizes[region : region + 1], bounds) > 0
    work, multiplier, cost, best_cost = 0, 1.0, 0.0, np.inf
    while work < budget:
        work += 1
        node = int(draw_uniform(rng_state) * len(labels))
        edge = indptr[node] + int(draw_uniform(rng_state) * (indptr[node + 1] - indptr[node]))
        if edge == indptr[node + 1] or current[indices[edge]] == current[node]:
            continue
        first, second = current[node], current[indices[edge]]
        counts = _fill_region_pair_subgraph(graph, current, node, second, pool_unit, subgraph)
        nodes = subgraph.nodes[: counts[0]]
        for member in range(len(nodes)):
            in_first[member] = current[nodes[member]] == first
        temperature = initial + (final - initial) * work / budget
        scaled = scale_penalties(objective, multiplier, 1.0)
        cost += _run_metropolis_split_proposals(
            subgraph, counts, in_first, scaled, temperature, rng_state, tree
        )
        work += TREES_PER_PAIR * len(nodes)

        for region in (first, second):
            n_infeasible -= compute_bound_penalty(sizes[region : region + 1], bounds) > 0
            sizes[region].fill(0.0)
        for member in range(len(nodes)):
            region = first if in_first[member] else second
            current[nodes[member]] = region
            for column in range(len(bounds)):
                sizes[region, column] += subgraph.statistics[member, SIZES + column]
        for region in (first, second):
            n_infeasible += compute_bound_penalty(sizes[region : region + 1], bounds) > 0
        multiplier = update_penalty_multiplier(multiplier, n_infeasible == 0)
        if n_infeasible == 0 and cost < best_cost:
            best_cost = cost
            copy_into(labels, current)
    if best_cost == np.inf:
        copy_into(labels, current)
