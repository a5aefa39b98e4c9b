"""Reference implementations of partition metrics, and enumeration of small grid partitions."""

from functools import cache
from itertools import permutations, product

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import geoclust
from geoclust import RegionalKMeans, Skater, SpatialAgglomerative
from tests import data

LINKAGES = ["ward", "single", "complete", "average", "centroid"]
CONTIGUOUS_ESTIMATORS = [
    Skater(),
    RegionalKMeans(),
    *(SpatialAgglomerative(linkage=name) for name in LINKAGES),
]


def assert_k_connected_regions(labels, graph, k):
    labels = np.asarray(labels)
    assert len(set(labels)) == k
    for label in set(labels):
        in_region = labels == label
        assert connected_components(graph[in_region][:, in_region])[0] == 1


def compute_inertia(values, labels, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    inertia = 0
    for label in set(labels):
        region_values, region_weights = values[labels == label], weights[labels == label]
        deviations = region_values - np.average(region_values, 0, region_weights)
        inertia += region_weights @ (deviations**2).sum(axis=1)
    return inertia


def is_contiguous_partition(labels, graph):
    internal_edges = sparse.csr_array(graph.toarray() * (labels[:, None] == labels))
    return connected_components(internal_edges)[0] == len(set(labels)) == labels.max() + 1 > 1


def build_rook_grid(n_rows, n_columns):
    return sparse.csr_array(geoclust.neighbors(data.make_grid(n_rows, n_columns), "rook").sparse)


def build_featureless_frame(n_units):
    return pd.DataFrame(index=range(n_units))


def count_cut_edges(labels, graph):
    sources, targets = graph.nonzero()
    return (labels[..., sources] != labels[..., targets]).sum(axis=-1) // 2


def compute_imbalance(labels, sizes=None):
    region_sizes = np.bincount(labels, sizes)
    return np.abs(region_sizes / region_sizes.mean() - 1).max()


@cache
def enumerate_grid_partitions(n_rows, n_columns, k):
    """Return a rook grid and all its contiguous k-partitions, under every label permutation."""
    graph = build_rook_grid(n_rows, n_columns)
    labelings = (np.array(labels) for labels in product(range(k), repeat=n_rows * n_columns))
    candidates = (labels for labels in labelings if labels[0] == 0 and labels.max() == k - 1)
    partitions = [labels for labels in candidates if is_contiguous_partition(labels, graph)]
    permuted = [np.take(order, labels) for labels in partitions for order in permutations(range(k))]
    return graph, np.unique(permuted, axis=0)


def is_balanced(partitions, sizes, balance):
    k = partitions.max() + 1
    region_sizes = np.stack([(partitions == region) @ sizes for region in range(k)])
    return (np.abs(region_sizes * k / sizes.sum() - 1) <= balance + 1e-12).all(axis=0)
