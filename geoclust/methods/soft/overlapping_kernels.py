"""The assignment step of overlapping k-means: each unit's set of clusters.

The mean model approximates a unit by the mean of its centers, and the additive model by their sum.
A set is `clusters[:size]`. `distances` holds one tile's squared distances, as centers x units.
"""

from typing import NamedTuple

import numpy as np

from geoclust.compute import inlined, kernel
from geoclust.methods.distances import TILE_SIZE, fill_squared_center_distances

MAX_EXHAUSTIVE_K = 5  # up to this k, the additive model tests every set
N_GREEDY_STARTS = 4  # above it, sets are grown from this many of the best singletons


class OverlapData(NamedTuple):
    matrix: np.ndarray  # units x features
    points: np.ndarray  # features x units
    weights: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray


class OverlapModel(NamedTuple):
    centers: np.ndarray
    center_distances: np.ndarray  # squared, between each pair of centers
    edge_penalty: float  # for an edge between units that share no cluster


@inlined
def _compute_squared_error_to_center_mean(
    clusters: np.ndarray,
    size: int,
    distances: np.ndarray,
    tile_index: int,
    center_distances: np.ndarray,
) -> float:
    """Return the squared distance from unit `tile_index` to the mean of the set's centers."""
    to_centers = between_centers = 0.0
    for a in range(size):
        to_centers += distances[clusters[a], tile_index]
        for b in range(a):
            between_centers += center_distances[clusters[a], clusters[b]]
    return (to_centers - between_centers / size) / size


@inlined
def _sum_membership_shared_with_neighbors(
    clusters: np.ndarray, size: int, votes: np.ndarray, max_neighbor_size: int
) -> float:
    """Return the membership that the set shares with each neighbor's set, summed over neighbors.

    `votes[s - 1, c]` counts the neighbors that have cluster c in a set of size s.
    """
    agreement = 0.0
    for row in range(max_neighbor_size):
        count = 0.0
        for a in range(size):
            count += votes[row, clusters[a]]
        agreement += count / max(size, row + 1)
    return agreement


@kernel
def _add_to_normal_equations(
    clusters: np.ndarray,
    size: int,
    weight: float,
    coefficient: float,
    matrix: np.ndarray,
    unit: int,
    moments: np.ndarray,
    gram: np.ndarray,
) -> None:
    """Add `unit`, with `coefficient` on each center of its set, to `gram` @ centers = `moments`.

    A negative `weight` removes the unit. O(size x (size + features)).
    """
    for a in range(size):
        for feature in range(matrix.shape[1]):
            moments[clusters[a], feature] += weight * coefficient * matrix[unit, feature]
        for b in range(size):
            gram[clusters[a], clusters[b]] += weight * coefficient * coefficient


@inlined
def _compute_additive_error_plus_prior_cost(
    clusters: np.ndarray,
    size: int,
    distances: np.ndarray,
    tile_index: int,
    center_distances: np.ndarray,
    prior_costs: np.ndarray,
) -> float:
    """Return the squared distance to the sum of the set's centers, plus their `prior_costs`."""
    origin = len(prior_costs)
    error = (1 - size) * distances[origin, tile_index]
    for a in range(size):
        error += distances[clusters[a], tile_index] + prior_costs[clusters[a]]
        for b in range(a):
            error += (
                center_distances[clusters[a], origin]
                + center_distances[clusters[b], origin]
                - center_distances[clusters[a], clusters[b]]
            )
    return error


class _UnitTerms(NamedTuple):
    """The inputs to one unit's cost. Its distances are the column `tile_index` of `distances`."""

    weight: float
    distances: np.ndarray
    tile_index: int
    votes: np.ndarray
    max_neighbor_set_size: int
    prior_costs: np.ndarray


@inlined
def _compute_additive_cost_with_spatial_term(
    clusters: np.ndarray, size: int, unit: _UnitTerms, model: OverlapModel
) -> float:
    """Return the set's weighted additive error, minus the reward for agreement with neighbors."""
    error = unit.weight * _compute_additive_error_plus_prior_cost(
        clusters, size, unit.distances, unit.tile_index, model.center_distances, unit.prior_costs
    )
    return error - model.edge_penalty * _sum_membership_shared_with_neighbors(
        clusters, size, unit.votes, unit.max_neighbor_set_size
    )


@kernel
def _fill_best_additive_set_and_get_size(
    unit: _UnitTerms,
    model: OverlapModel,
    singleton_costs: np.ndarray,
    candidate: np.ndarray,
    best_set: np.ndarray,
) -> int:
    """Write the cheapest set found to `best_set`, best singleton first, and return its size.

    Tests all 2^k - 1 sets if k <= MAX_EXHAUSTIVE_K, and otherwise grows N_GREEDY_STARTS sets.
    `candidate` is a buffer.
    """
    k, max_size, best_size, min_cost = len(singleton_costs), len(best_set), 0, np.inf
    order = np.argsort(singleton_costs)
    for attempt in range((1 << k) - 1 if k <= MAX_EXHAUSTIVE_K else N_GREEDY_STARTS):
        if k <= MAX_EXHAUSTIVE_K:
            size = 0
            for rank in range(k):
                if (attempt + 1) >> rank & 1 and size < max_size:
                    candidate[size] = order[rank]
                    size += 1
        else:
            candidate[0] = order[attempt]
            size = _grow_additive_set_and_get_size(unit, model, candidate)
        cost = _compute_additive_cost_with_spatial_term(candidate, size, unit, model)
        if cost < min_cost:
            best_size, min_cost = size, cost
            for a in range(size):
                best_set[a] = candidate[a]
    return best_size


@kernel
def _grow_additive_set_and_get_size(
    unit: _UnitTerms, model: OverlapModel, candidate: np.ndarray
) -> int:
    """Extend `candidate[:1]` by greedy forward selection, and return the size of the set.

    Each step evaluates k sets, and adds the cluster that lowers the cost most.
    """
    size, cost = 1, _compute_additive_cost_with_spatial_term(candidate, 1, unit, model)
    while size < len(candidate):
        best_cluster = -1
        for cluster in range(len(unit.prior_costs)):
            is_new = True
            for a in range(size):
                is_new &= candidate[a] != cluster
            candidate[size] = cluster
            new_cost = _compute_additive_cost_with_spatial_term(candidate, size + 1, unit, model)
            if is_new and new_cost < cost:
                best_cluster, cost = cluster, new_cost
        if best_cluster < 0:
            break
        candidate[size] = best_cluster
        size += 1
    return size


@kernel
def update_cluster_sets_and_sum_statistics(
    start: int,
    stop: int,
    data: OverlapData,
    model: OverlapModel,
    prior_costs: np.ndarray | None,
    cluster_sets: np.ndarray,
    set_sizes: np.ndarray,
) -> tuple[float, float, np.ndarray, np.ndarray]:
    """Update the sets of the units `start` to `stop`, sequentially and in place (Cleuziou 2008).

    A unit's set is the first `set_sizes[unit]` entries of `cluster_sets[unit]`, main cluster first.
    `prior_costs`, one per cluster, selects the additive model, whose last center is the origin.
    Returns the error, the gain in agreement, and the changes to `moments` and `gram`.
    O(units x k x features + edges) for the mean model with small sets.
    """
    matrix, points, weights, indptr, indices = data
    centers, center_distances, edge_penalty = model
    k, max_size = len(centers) - (prior_costs is not None), cluster_sets.shape[1]
    distances, singleton_costs, votes = (
        np.empty((len(centers), TILE_SIZE)),
        np.empty(k),
        np.zeros((max_size, k)),
    )
    candidate, old_set = np.empty(max_size, np.uint16), np.empty(max_size, np.uint16)
    moments, gram = np.zeros((k, matrix.shape[1])), np.zeros((k, k))
    total_error = agreement_gain = 0.0
    for tile_start in range(start, stop, TILE_SIZE):
        tile_size = min(TILE_SIZE, stop - tile_start)
        fill_squared_center_distances(points, tile_start, tile_size, centers, distances)
        for tile_index in range(tile_size):
            unit, max_neighbor_size = tile_start + tile_index, 0
            for edge in range(indptr[unit], indptr[unit + 1] if edge_penalty else 0):
                neighbor = indices[edge]
                max_neighbor_size = max(max_neighbor_size, set_sizes[neighbor])
                for a in range(set_sizes[neighbor]):
                    votes[set_sizes[neighbor] - 1, cluster_sets[neighbor, a]] += 1
            for cluster in range(k):
                singleton_costs[cluster] = weights[unit] * distances[cluster, tile_index]
            for row in range(max_neighbor_size):
                vote_weight = edge_penalty / (row + 1)
                for cluster in range(k):
                    singleton_costs[cluster] -= vote_weight * votes[row, cluster]

            size, cost, error, agreement = 0, np.inf, 0.0, 0.0
            if prior_costs is not None:
                terms = _UnitTerms(
                    weights[unit], distances, tile_index, votes, max_neighbor_size, prior_costs
                )
                size = _fill_best_additive_set_and_get_size(
                    terms, model, singleton_costs, old_set, candidate
                )
                error = weights[unit] * _compute_additive_error_plus_prior_cost(
                    candidate, size, distances, tile_index, center_distances, prior_costs
                )
                agreement = _sum_membership_shared_with_neighbors(
                    candidate, size, votes, max_neighbor_size
                )
                cost = error - edge_penalty * agreement
            while size < max_size and prior_costs is None:  # add clusters while the cost falls
                best_cluster, min_cost = 0, np.inf
                for cluster in range(k):
                    best_cluster = cluster if singleton_costs[cluster] < min_cost else best_cluster
                    min_cost = min(min_cost, singleton_costs[cluster])
                candidate[size] = best_cluster
                singleton_costs[best_cluster] = np.inf
                new_error = weights[unit] * _compute_squared_error_to_center_mean(
                    candidate, size + 1, distances, tile_index, center_distances
                )
                new_agreement = _sum_membership_shared_with_neighbors(
                    candidate, size + 1, votes, max_neighbor_size
                )
                if new_error - edge_penalty * new_agreement >= cost:
                    break
                size += 1
                error, agreement = new_error, new_agreement
                cost = error - edge_penalty * agreement

            old_size = set_sizes[unit]
            has_changed = size != old_size
            for a in range(old_size):
                old_set[a] = cluster_sets[unit, a]
                has_changed |= old_set[a] != candidate[a]
            if has_changed:
                if prior_costs is not None:
                    old_error = weights[unit] * _compute_additive_error_plus_prior_cost(
                        old_set, old_size, distances, tile_index, center_distances, prior_costs
                    )
                else:
                    old_error = weights[unit] * _compute_squared_error_to_center_mean(
                        old_set, old_size, distances, tile_index, center_distances
                    )
                old_agreement = _sum_membership_shared_with_neighbors(
                    old_set, old_size, votes, max_neighbor_size
                )
                if old_error - edge_penalty * old_agreement < cost - 1e-12 * abs(cost):
                    error = old_error
                else:
                    old_coefficient, coefficient = (
                        (1 / old_size, 1 / size) if prior_costs is None else (1.0, 1.0)
                    )
                    _add_to_normal_equations(
                        old_set,
                        old_size,
                        -weights[unit],
                        old_coefficient,
                        matrix,
                        unit,
                        moments,
                        gram,
                    )
                    _add_to_normal_equations(
                        candidate, size, weights[unit], coefficient, matrix, unit, moments, gram
                    )
                    set_sizes[unit] = size
                    agreement_gain = agreement_gain + agreement - old_agreement
                    for a in range(size):
                        cluster_sets[unit, a] = candidate[a]

            total_error += error
            for row in range(max_neighbor_size):
                for cluster in range(k):
                    votes[row, cluster] = 0
    return total_error, agreement_gain, moments, gram
