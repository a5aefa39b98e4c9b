"""The weighted graph that the search partitions: its construction and its contraction."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from geoclust.compute import inlined, kernel
from geoclust.methods.distances import add_point_to_cluster_mean_and_weight
from geoclust.methods.ordering import OrderedUnits

UNASSIGNED = -1  # the label of a node that has no initial or fixed region
NO_LABELS = np.empty(0, np.int32)


class SearchGraph(NamedTuple):
    """One level of the multilevel hierarchy, in CSR form. A node is a connected set of units."""

    means: np.ndarray  # nodes x features
    weights: np.ndarray
    sizes: np.ndarray  # nodes x bounded sizes
    indptr: np.ndarray
    indices: np.ndarray
    edge_weights: np.ndarray  # the number of edges between units that each edge represents
    initial_labels: np.ndarray  # the majority of the units' `start` labels; empty without `start`
    move_counts: np.ndarray  # the units that count as moved if the node leaves its initial region
    fixed_labels: np.ndarray  # empty without `fixed`


class GroupTotals(NamedTuple):
    """The weighted feature means, total weight and total sizes of each group of nodes."""

    means: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray


def build_search_graph(
    units: OrderedUnits, sizes: list[np.ndarray], node_ids: np.ndarray, *, has_features: bool
) -> SearchGraph:
    """Return the finest graph, with unit i in node `node_ids[i]`. `sizes` are in row order."""
    adjacency, size_table = units.adjacency, np.empty((len(units), len(sizes)))
    for column, values in enumerate(sizes):
        size_table[:, column] = values[units.rows]
    weights = units.weights
    if not has_features:  # the weights then only steer the coarsening toward equal sizes
        weights = 1 + (size_table / size_table.mean(axis=0)).sum(axis=1) / max(len(sizes), 1)
    edges = adjacency.indptr, adjacency.indices, np.ones(adjacency.nnz, np.int32)
    graph = SearchGraph(units.matrix, weights, size_table, *edges, NO_LABELS, NO_LABELS, NO_LABELS)
    if np.array_equal(node_ids, np.arange(len(units))):
        return graph
    return contract_graph(graph, node_ids.astype(np.int32), int(node_ids.max()) + 1)


def attach_initial_labels_and_move_counts(
    graph: SearchGraph, node_ids: np.ndarray, unit_labels: np.ndarray, *, use_margin: bool
) -> SearchGraph:
    """Return `graph` with the majority of each node's `unit_labels` as its initial label.

    The move count is the majority's unit count, an upper bound on the cost of a move. With
    `use_margin` it is the margin over the runner-up, which is exact for a node in two regions.
    """
    n_nodes, is_labeled = len(graph.weights), unit_labels != UNASSIGNED
    coordinates = node_ids[is_labeled], unit_labels[is_labeled]
    ones = np.ones(np.count_nonzero(is_labeled), np.int32)
    votes = sparse.csr_array((ones, coordinates), (n_nodes, unit_labels.max() + 2)).tocoo()
    order = np.lexsort((votes.data, votes.row))  # each node's majority label comes last
    nodes, regions, counts = votes.row[order], votes.col[order], votes.data[order]
    is_majority = np.diff(nodes, append=n_nodes) > 0
    labels, move_counts = np.full(n_nodes, UNASSIGNED, np.int32), np.zeros(n_nodes, np.int32)
    labels[nodes[is_majority]] = regions[is_majority]
    if use_margin:  # subtract the runner-up's count
        np.minimum.at(move_counts, nodes[~is_majority], -counts[~is_majority])
    move_counts[nodes[is_majority]] += counts[is_majority]
    return graph._replace(initial_labels=labels, move_counts=move_counts)


def attach_fixed_labels(
    graph: SearchGraph, node_ids: np.ndarray, unit_labels: np.ndarray
) -> SearchGraph:
    """Return `graph` with each node fixed in the region that `unit_labels` gives to its units."""
    fixed_labels = np.full(len(graph.weights), UNASSIGNED, np.int32)
    np.maximum.at(fixed_labels, node_ids, unit_labels)
    return graph._replace(fixed_labels=fixed_labels)


@kernel
def compute_group_means_and_totals(
    graph: SearchGraph, group_ids: np.ndarray, n_groups: int
) -> GroupTotals:
    """Aggregate nodes by `group_ids`, with running means (West 1979). O(nodes x features)."""
    means = np.zeros((n_groups, graph.means.shape[1]))
    weights, sizes = np.zeros(n_groups), np.zeros((n_groups, graph.sizes.shape[1]))
    for node in range(len(group_ids)):
        add_point_to_cluster_mean_and_weight(
            means, weights, group_ids[node], graph.means, node, graph.weights[node]
        )
        for column in range(sizes.shape[1]):
            sizes[group_ids[node], column] += graph.sizes[node, column]
    return GroupTotals(means, weights, sizes)


@inlined
def _merge_initial_labels_and_move_counts(
    graph: SearchGraph, group_ids: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's initial label and move count, by weighted Boyer-Moore majority vote."""
    labels, move_counts = np.zeros(n_groups, np.int32), np.zeros(n_groups, np.int32)
    for node in range(len(graph.initial_labels)):
        group, label, count = group_ids[node], graph.initial_labels[node], graph.move_counts[node]
        if labels[group] == label:
            move_counts[group] += count
        elif move_counts[group] >= count:
            move_counts[group] -= count
        else:
            labels[group], move_counts[group] = label, count - move_counts[group]
    return labels, move_counts


@kernel
def contract_graph(graph: SearchGraph, group_ids: np.ndarray, n_groups: int) -> SearchGraph:
    """Return the quotient graph of `group_ids`, with the weights of parallel edges summed.

    The contraction of METIS (Karypis and Kumar 1998). O(nodes x features + edges).
    """
    first_node, next_node = np.full(n_groups, -1, np.int32), np.empty(len(group_ids), np.int32)
    for node in range(len(group_ids)):
        next_node[node] = first_node[group_ids[node]]
        first_node[group_ids[node]] = node
    indptr, edge_index = np.zeros(n_groups + 1, np.int32), np.full(n_groups, -1, np.int32)
    indices, edge_weights = np.empty_like(graph.indices), np.empty_like(graph.edge_weights)
    n_edges = 0
    for group in range(n_groups):
        node = first_node[group]
        while node >= 0:
            for edge in range(graph.indptr[node], graph.indptr[node + 1]):
                neighbor = group_ids[graph.indices[edge]]
                if edge_index[neighbor] >= indptr[group]:
                    edge_weights[edge_index[neighbor]] += graph.edge_weights[edge]
                elif neighbor != group:
                    edge_index[neighbor] = n_edges
                    indices[n_edges], edge_weights[n_edges] = neighbor, graph.edge_weights[edge]
                    n_edges += 1
            node = next_node[node]
        indptr[group + 1] = n_edges
    means, weights, sizes = compute_group_means_and_totals(graph, group_ids, n_groups)
    n_labeled = n_groups if len(graph.initial_labels) else 0
    initial_labels, move_counts = _merge_initial_labels_and_move_counts(graph, group_ids, n_labeled)
    fixed_labels = np.full(n_groups if len(graph.fixed_labels) else 0, UNASSIGNED, np.int32)
    for node in range(len(graph.fixed_labels)):
        fixed_labels[group_ids[node]] = max(fixed_labels[group_ids[node]], graph.fixed_labels[node])
    indices, edge_weights = indices[:n_edges].copy(), edge_weights[:n_edges].copy()
    return SearchGraph(
        means, weights, sizes, indptr, indices, edge_weights,
        initial_labels, move_counts, fixed_labels,
    )  # fmt: skip
