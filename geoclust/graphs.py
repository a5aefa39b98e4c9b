"""Operations on the adjacency graph of the units, and on their labels.

An `Adjacency` is a symmetric boolean CSR array with int32 indices and an empty diagonal.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from geoclust.compute import inlined, kernel

Adjacency: TypeAlias = sparse.csr_array


class CsrGraph(NamedTuple):
    """An adjacency for kernels: unit i's neighbors are `indices[indptr[i] : indptr[i + 1]]`."""

    indptr: np.ndarray
    indices: np.ndarray


def to_csr_graph(adjacency: Adjacency) -> CsrGraph:
    return CsrGraph(adjacency.indptr, adjacency.indices)


def from_csr_arrays(indptr: np.ndarray, indices: np.ndarray) -> Adjacency:
    return sparse.csr_array((np.ones(len(indices), bool), indices, indptr), (len(indptr) - 1,) * 2)


def to_symmetric_adjacency(matrix: sparse.sparray) -> Adjacency:
    """Return the graph with an edge i != j wherever `matrix` is nonzero at (i, j) or (j, i)."""
    adjacency = sparse.csr_array(matrix, dtype=bool)
    adjacency = adjacency + adjacency.T
    if adjacency.diagonal().any():
        adjacency = adjacency > sparse.eye_array(adjacency.shape[0], dtype=bool, format="csr")
    adjacency.indices, adjacency.indptr = sparse.safely_cast_index_arrays(adjacency, np.int32)
    return adjacency


def from_edges(n_units: int, sources: np.ndarray, targets: np.ndarray) -> Adjacency:
    """Return the undirected graph of the edges, without duplicates and self-loops."""
    endpoints = np.asarray(sources, np.int32), np.asarray(targets, np.int32)
    matrix = sparse.coo_array((np.ones(len(sources), bool), endpoints), (n_units, n_units))
    return to_symmetric_adjacency(matrix)


def list_edges(adjacency: Adjacency) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources and the targets of the edges, each edge once, with source < target."""
    sources, targets = adjacency.tocoo().coords
    is_upper_triangle = sources < targets
    return sources[is_upper_triangle], targets[is_upper_triangle]


def extract_subgraph(adjacency: Adjacency, included_mask: np.ndarray) -> Adjacency:
    """Return the subgraph induced by the units in `included_mask`."""
    return adjacency if included_mask.all() else adjacency[included_mask][:, included_mask]


def expand_subgraph_to_all_rows(adjacency: Adjacency, included_mask: np.ndarray) -> Adjacency:
    """Return a graph of the units in `included_mask` on all rows, with the others isolated."""
    if included_mask.all():
        return adjacency
    sources, targets = list_edges(adjacency)
    rows = np.flatnonzero(included_mask)
    return from_edges(len(included_mask), rows[sources], rows[targets])


def renumber_by_descending_size(labels: np.ndarray) -> np.ndarray:
    """Return `labels` renumbered from 0 by descending unit count, and then by first row."""
    counts = np.bincount(labels)
    first_rows = np.full(len(counts), len(labels))
    np.minimum.at(first_rows, labels, np.arange(len(labels)))
    return rank_by_descending_size(counts, first_rows)[labels]


def rank_by_descending_size(counts: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
    """Return each group's rank from 0, by descending `counts` and then ascending `first_rows`."""
    return np.argsort(np.lexsort((first_rows, -counts)))


@inlined
def find_root(parents: np.ndarray, unit: int) -> int:
    """Return the root of `unit` in a union-find forest, with path halving."""
    while parents[unit] != unit:
        parents[unit] = parents[parents[unit]]
        unit = parents[unit]
    return unit


@kernel
def _fill_region_component_labels(labels: np.ndarray, graph: CsrGraph, out: np.ndarray) -> None:
    """Write each unit's connected component within its region to `out`, initially 0, 1, 2...

    Union-find, in which a component's root is its first unit. O(units + edges x log units).
    """
    indptr, indices = graph
    for unit in range(len(labels)):
        root = unit
        for edge in range(indptr[unit], indptr[unit + 1]):
            neighbor = indices[edge]
            if neighbor < unit and labels[neighbor] == labels[unit]:
                neighbor_root = find_root(out, neighbor)
                merged_root = max(root, neighbor_root)
                root = min(root, neighbor_root)
                out[merged_root] = root
    n_components = 0
    for unit in range(len(labels)):
        if out[unit] == unit:
            out[unit] = n_components
            n_components += 1
        else:
            out[unit] = out[out[unit]]  # the parent has a lower index, so it is already labeled


def label_region_components(adjacency: Adjacency, labels: np.ndarray) -> np.ndarray:
    """Return each unit's connected component, without the edges between regions; 0 is largest."""
    component_labels = np.arange(len(labels), dtype=np.int32)
    _fill_region_component_labels(
        labels.astype(np.int32), to_csr_graph(adjacency), component_labels
    )
    return renumber_by_descending_size(component_labels)


def label_components(adjacency: Adjacency) -> np.ndarray:
    """Return each unit's connected component; 0 is the largest."""
    return label_region_components(adjacency, np.zeros(adjacency.shape[0], np.int32))


def compute_internal_edge_mask(adjacency: Adjacency, labels: np.ndarray) -> np.ndarray:
    """Return, for each entry of `adjacency.indices`, whether both endpoints have one label."""
    labels = labels.astype(np.min_scalar_type(labels.max()))  # a small dtype fits in the cache
    return np.repeat(labels, np.diff(adjacency.indptr)) == labels[adjacency.indices]


def remove_cut_edges(adjacency: Adjacency, labels: np.ndarray) -> Adjacency:
    """Return a copy of `adjacency` without the edges between different `labels`."""
    internal_graph = adjacency.copy()
    internal_graph.data = compute_internal_edge_mask(adjacency, labels)
    internal_graph.eliminate_zeros()
    return internal_graph


def count_region_components(adjacency: Adjacency, labels: np.ndarray, k: int) -> np.ndarray:
    """Return the number of connected components in each of the `k` regions."""
    component_labels = label_region_components(adjacency, labels)
    region_by_component = np.empty(component_labels.max() + 1, int)
    region_by_component[component_labels] = labels
    return np.bincount(region_by_component, minlength=k)


def build_region_adjacency(adjacency: Adjacency, labels: np.ndarray, k: int) -> Adjacency:
    """Return the quotient graph, whose nodes are the `k` regions."""
    cut_edges = np.flatnonzero(~compute_internal_edge_mask(adjacency, labels))
    sources = np.searchsorted(adjacency.indptr, cut_edges, "right") - 1
    return from_edges(k, labels[sources], labels[adjacency.indices[cut_edges]])


def group_rows_by_label(labels: np.ndarray, k: int) -> list[np.ndarray]:
    """Return the ascending row indices of each label, for at least `k` labels."""
    stops = np.cumsum(np.bincount(labels, minlength=k))
    return np.split(np.argsort(labels, kind="stable"), stops[:-1])


def compute_contingency_matrix(
    row_labels: np.ndarray, column_labels: np.ndarray, k: int
) -> np.ndarray:
    """Return the k x k counts of the units by their labels in two partitions."""
    return np.bincount(row_labels * k + column_labels, minlength=k * k).reshape(k, k)


def compute_weighted_group_sums(
    values: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the weighted sums of the rows of `values`, one row for each label."""
    membership = sparse.csc_array((weights, labels, np.arange(len(labels) + 1)))
    return membership @ values


def compute_weighted_group_means(
    values: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the weighted means of the rows of `values` by label; 0 for a label of weight 0."""
    group_weights = np.bincount(labels, weights)
    divisors = np.where(group_weights > 0, group_weights, 1)
    return compute_weighted_group_sums(values, weights, labels) / divisors[:, None]
