"""Squared Euclidean distances between feature vectors, and incremental cluster means."""

import numpy as np

from geoclust.compute import (
    PREFETCH_DISTANCE,
    inlined,
    kernel,
    make_batch_slices,
    parallel_map,
    prefetch_row,
)
from geoclust.graphs import Adjacency

TILE_SIZE = 256  # units per tile, so that a tile's distances to all centers fit in the cache


@inlined
def compute_squared_distance(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    """Return the squared Euclidean distance between `first[i]` and `second[j]`."""
    squared_distance = 0.0
    for feature in range(first.shape[1]):
        difference = first[i, feature] - second[j, feature]
        squared_distance += difference * difference
    return squared_distance


@inlined
def compute_ward_cost(means: np.ndarray, weights: np.ndarray, i: int, j: int) -> float:
    """Return the increase in inertia if clusters `i` and `j` merge (Ward 1963)."""
    weight_factor = weights[i] * weights[j] / (weights[i] + weights[j])
    return weight_factor * compute_squared_distance(means, i, means, j)


@inlined
def add_point_to_cluster_mean_and_weight(
    means: np.ndarray,
    weights: np.ndarray,
    cluster: int,
    points: np.ndarray,
    row: int,
    weight: float,
) -> None:
    """Add `points[row]` to the mean and weight of `cluster`. A negative `weight` removes it."""
    weights[cluster] += weight
    fraction = weight / weights[cluster]
    for feature in range(means.shape[1]):
        means[cluster, feature] += fraction * (points[row, feature] - means[cluster, feature])


@kernel
def fill_squared_center_distances(
    points: np.ndarray, start: int, n_units: int, centers: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[c, t]` to the squared distance from `centers[c]` to unit `start + t`.

    `points` has one row per feature, so that the inner loop runs over units and vectorizes.
    O(n_units x centers x features).
    """
    n_features = len(points)
    for c in range(len(centers)):
        distances = out[c]
        distances[:n_units] = 0.0
        for f in range(0, n_features - 2, 3):  # unrolled, as a store costs more than an addition
            xs, x = points[f, start : start + n_units], centers[c, f]
            ys, y = points[f + 1, start : start + n_units], centers[c, f + 1]
            zs, z = points[f + 2, start : start + n_units], centers[c, f + 2]
            for t in range(n_units):
                distances[t] += (xs[t] - x) ** 2 + (ys[t] - y) ** 2 + (zs[t] - z) ** 2
        for f in range(n_features - n_features % 3, n_features):
            xs, x = points[f, start : start + n_units], centers[c, f]
            for t in range(n_units):
                distances[t] += (xs[t] - x) ** 2


@kernel
def _fill_squared_edge_distances(
    start: int,
    stop: int,
    features: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out[edge]` to the squared distance along each edge of units `start` to `stop`."""
    for unit in range(start, stop):
        for edge in range(indptr[unit], indptr[unit + 1]):
            if edge + PREFETCH_DISTANCE < len(indices):
                prefetch_row(features, indices[edge + PREFETCH_DISTANCE])
            out[edge] = compute_squared_distance(features, unit, features, indices[edge])


def compute_squared_edge_distances(features: np.ndarray, adjacency: Adjacency) -> np.ndarray:
    """Return the squared distance for each stored entry of `adjacency`. O(edges x features)."""
    distances = np.empty(adjacency.nnz)
    parallel_map(
        lambda batch: _fill_squared_edge_distances(
            batch.start, batch.stop, features, adjacency.indptr, adjacency.indices, distances
        ),
        make_batch_slices(len(features), 25_000),
    )
    return distances
