"""Numba kernels of the divisive methods.

`records` has one row per unit, so that everything a sweep reads about a unit is adjacent in memory:
the fields below, then its features. The `criterion` module defines the unit and edge terms.
"""

from typing import NamedTuple

import numpy as np

from geoclust.compute import PREFETCH_DISTANCE, kernel, prefetch_element, prefetch_row
from geoclust.methods.distances import compute_squared_distance

WEIGHT = 0
UNIT_TERM = 1
EDGE_SUM = 2  # the sum of the edge terms between the unit and the rest of its leaf
FEATURES = 3  # the index of the first feature


class CsrEdgeTerms(NamedTuple):
    """All edge terms, as a symmetric CSR matrix."""

    indptr: np.ndarray
    indices: np.ndarray
    terms: np.ndarray


class CooEdgeTerms(NamedTuple):
    """A subset of the edge terms, with one entry per undirected edge."""

    sources: np.ndarray
    targets: np.ndarray
    terms: np.ndarray


class LeafStatistics(NamedTuple):
    """The totals over a leaf's units that its splits are evaluated against."""

    weight: float
    mean: np.ndarray  # in the layout of a record, with 0 in the other fields
    graph_cost: float
    tie_tolerance: float  # heights that differ by less are tied


@kernel
def find_max_squared_distance(
    points: np.ndarray, radii: np.ndarray, max_squared_distance: float, max_pairs: int
) -> float:
    """Return the largest squared distance between `points`, or `max_distance` if that is larger.

    Branch and bound: `radii` are the distances from the mean, in decreasing order, and the distance
    of two points is at most the sum of their radii. Exact unless it needs more than `max_pairs`
    pairs. O(points + max_pairs x features).
    """
    for i in range(1, len(radii)):
        for j in range(i):
            if max_pairs == 0 or (radii[i] + radii[j]) ** 2 <= max_squared_distance:
                break
            max_pairs -= 1
            max_squared_distance = max(
                max_squared_distance, compute_squared_distance(points, i, points, j)
            )
    return max_squared_distance


@kernel
def fill_edges_to_leaf(
    units: np.ndarray,
    target_leaf: int,
    edge_terms: CsrEdgeTerms,
    leaf_ids: np.ndarray,
    out: CooEdgeTerms,
) -> int:
    """Write each edge from `units` into `target_leaf` to `out` once, and return the count.

    O(edges of `units`).
    """
    indptr, indices, terms = edge_terms
    n_edges = 0
    for source in units:
        min_target = source + 1 if leaf_ids[source] == target_leaf else 0
        for edge in range(np.uint64(indptr[source]), np.uint64(indptr[source + 1])):
            target = np.uint32(indices[edge])
            # Always write, and advance conditionally: a branch here would be unpredictable.
            out.sources[n_edges] = source
            out.targets[n_edges] = target
            out.terms[n_edges] = terms[edge]
            n_edges += (leaf_ids[target] == target_leaf) & (target >= min_target)
    return n_edges


@kernel
def add_edge_terms_to_both_endpoints(edges: CooEdgeTerms, sign: float, records: np.ndarray) -> None:
    """Add (`sign` 1) or subtract (-1) each edge term in the EDGE_SUM of both endpoints."""
    for edge, term in enumerate(edges.terms):
        records[edges.sources[edge], EDGE_SUM] += sign * term
        records[edges.targets[edge], EDGE_SUM] += sign * term


@kernel
def add_edge_terms_to_higher_rank_endpoint(
    edges: CooEdgeTerms, sign: float, ranks: np.ndarray, preceding_edge_sums: np.ndarray
) -> None:
    """Add (`sign` 1) or subtract (-1) each edge term at the endpoint with the higher rank."""
    for edge, term in enumerate(edges.terms):
        source, target = edges.sources[edge], edges.targets[edge]
        half = sign * term / 2
        signed_half = half * np.copysign(1.0, ranks[source] - ranks[target])  # branchless
        preceding_edge_sums[source] += half + signed_half
        preceding_edge_sums[target] += half - signed_half


@kernel
def sum_records_by_group(
    units: np.ndarray, records: np.ndarray, group_ids: np.ndarray, sums: np.ndarray
) -> None:
    """Add each unit's record, with its features weighted, to `sums[group_ids[unit]]`."""
    for index, unit in enumerate(units):
        if index + PREFETCH_DISTANCE < len(units):
            prefetch_row(records, units[index + PREFETCH_DISTANCE])
        group, weight = group_ids[unit], records[unit, WEIGHT]
        for field in range(FEATURES):
            sums[group, field] += records[unit, field]
        for field in range(FEATURES, records.shape[1]):
            sums[group, field] += weight * records[unit, field]


@kernel
def sum_leaf_edge_terms_by_level_pair(
    units: np.ndarray,
    level_codes: np.ndarray,
    leaf_ids: np.ndarray,
    edge_terms: CsrEdgeTerms,
    sums: np.ndarray,
) -> None:
    """Add each edge term inside the leaf of `units` to `sums[source level, target level]`."""
    indptr, indices, terms = edge_terms
    for source in units:
        for edge in range(indptr[source], indptr[source + 1]):
            target = indices[edge]
            if leaf_ids[target] == leaf_ids[source]:
                sums[level_codes[source], level_codes[target]] += terms[edge]


@kernel
def partition_units_by_leaf(
    units: np.ndarray, leaf_ids: np.ndarray, left_leaf: int, buffer: np.ndarray
) -> None:
    """Stably partition `units` in place, with those of `left_leaf` first. O(units)."""
    n_left = n_right = 0
    for index in range(len(units)):
        unit = units[index]
        is_left = leaf_ids[unit] == left_leaf
        units[n_left] = buffer[n_right] = unit  # writing both avoids an unpredictable branch
        n_left += is_left
        n_right += 1 - is_left
    for index in range(n_right):
        units[n_left + index] = buffer[index]


@kernel
def count_units_to_reach_lower_bound(
    units: np.ndarray, step: int, records: np.ndarray, sizes: np.ndarray, lower_bound: float
) -> int:
    """Return how many `units` a child needs to have positive weight and reach `lower_bound`.

    They are counted from the front if `step` is 1, and from the back if it is -1. Returns
    `len(units)` if all of them are not enough.
    """
    size, has_weight = 0.0, False
    for offset in range(len(units)):
        unit = units[offset if step > 0 else len(units) - 1 - offset]
        size += sizes[unit]
        has_weight = has_weight or records[unit, WEIGHT] > 0
        if has_weight and size >= lower_bound:
            return offset + 1
    return len(units)


@kernel
def find_best_split_height_and_left_count(
    units: np.ndarray,
    values: np.ndarray,
    preceding_edge_sums: np.ndarray,
    records: np.ndarray,
    leaf: LeafStatistics,
    is_feature: np.ndarray,
    inertia_factor: float,
    min_left: int,
    max_left: int,
) -> tuple[float, int]:
    """Return the height and left unit count of the best split of `units`, sorted by `values`.

    The left child has `min_left` to `max_left` units. Returns (-inf, 0) if no split is feasible.

    This is the sorted sweep of DIVCLUS-T (Chavent et al. 2007), which moves one unit at a time from
    right to left. `moment` is the left child's weighted sum of deviations from the leaf mean.
    `preceding_edge_sums[unit]` sums the edge terms to the earlier `units`. O(units x features).
    """
    weight, mean, graph_cost, tie_tolerance = leaf
    best_height, best_n_left = -np.inf, 0
    moment = np.zeros(len(mean))
    weight_left, cost_left, cost_right = 0.0, 0.0, graph_cost
    for index in range(max_left):
        if index + PREFETCH_DISTANCE < len(units):
            upcoming_unit = units[index + PREFETCH_DISTANCE]
            prefetch_row(records, upcoming_unit)
            prefetch_element(preceding_edge_sums, upcoming_unit)
        unit = np.uint32(units[index])
        unit_weight, unit_term, preceding_sum = (
            records[unit, WEIGHT],
            records[unit, UNIT_TERM],
            preceding_edge_sums[unit],
        )
        weight_left += unit_weight
        cost_left += unit_term - preceding_sum
        cost_right -= unit_term - (records[unit, EDGE_SUM] - preceding_sum)
        squared_moment = 0.0
        for field in range(records.shape[1]):  # only a loop over the full record vectorizes
            new_moment = moment[field] + unit_weight * (
                records[unit, field] * is_feature[field] - mean[field]
            )
            moment[field] = new_moment
            squared_moment += new_moment * new_moment

        weight_right = weight - weight_left
        height = graph_cost / weight + (
            inertia_factor * squared_moment * weight
            - cost_left * weight_right
            - cost_right * weight_left
        ) / (weight_left * weight_right)
        is_feasible = index + 1 >= min_left and weight_right > 0
        if (
            height > best_height + tie_tolerance
            and is_feasible
            and values[unit] != values[units[index + 1]]
        ):
            best_height, best_n_left = height, index + 1
    return best_height, best_n_left
