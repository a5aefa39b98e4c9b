"""The objective of the search. No other module computes one of its terms.

    cost = inertia + edge_cut_weight x edge_cut + move_penalty x moved units
    penalized cost = cost + penalty_weight x bound penalty

`compute_terms_and_region_sizes` is the full evaluation. Each kind of local change has one
incremental form: `compute_node_insert_or_remove_deltas`, `compute_merge_cost_and_penalty_deltas`
and `compute_split_costs_and_penalty`. These return the unweighted bound penalty too, because the
search adapts its weight.

In an inlined function, do not let an array's last use be in one branch only: Numba then keeps its
reference counting in the caller's loop.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from geoclust.compute import inlined, kernel
from geoclust.methods.bounds import Bounds
from geoclust.methods.distances import compute_squared_distance
from geoclust.methods.search.graph import (
    UNASSIGNED,
    GroupTotals,
    SearchGraph,
    compute_group_means_and_totals,
)

LOWER_BOUND, UPPER_BOUND, SIZE_SCALE = range(3)  # the columns of `Objective.size_bounds`
INSERT, REMOVE = 1, -1  # the `sign` of `compute_node_insert_or_remove_deltas`
# The columns of the additive split statistics. Weighted features follow the sizes.
WEIGHT, FIRST_AFFINITY, FIXED_IN_FIRST, FIXED_IN_SECOND, SIZES = range(5)


class Objective(NamedTuple):
    """The parameters of the terms."""

    has_features: bool  # False omits the inertia, as for districts
    edge_cut_weight: float
    move_penalty: float  # per unit outside its initial region
    penalty_weight: float  # of the bound penalty
    size_bounds: np.ndarray  # one row per column of `SearchGraph.sizes`


class Terms(NamedTuple):
    """The unweighted value of each term for one partition."""

    inertia: float
    edge_cut: float
    n_moved: int
    bound_penalty: float

    def compute_cost_without_bound_penalty(self, objective: Objective) -> float:
        """Return the weighted sum of the terms, without the bound penalty."""
        cost = self.inertia + objective.edge_cut_weight * self.edge_cut
        return cost + objective.move_penalty * self.n_moved


@inlined
def scale_penalties(objective: Objective, bound_factor: float, move_factor: float) -> Objective:
    has_features, edge_cut_weight, move_penalty, penalty_weight, size_bounds = objective
    move_penalty, penalty_weight = move_factor * move_penalty, bound_factor * penalty_weight
    return Objective(has_features, edge_cut_weight, move_penalty, penalty_weight, size_bounds)


@inlined
def _compute_inertia_delta(weight: float, other_weight: float, distance: float) -> float:
    """Return Ward's (1963) merge cost at a squared `distance`. A negative `weight` is a removal."""
    return weight * other_weight / (weight + other_weight) * distance


@inlined
def compute_edge_cut_cost(edge_cut: int, objective: Objective) -> float:
    return objective.edge_cut_weight * edge_cut


@inlined
def compute_move_cost(n_moved: float, objective: Objective) -> float:
    return objective.move_penalty * n_moved


@inlined
def count_moved_units(graph: SearchGraph, labels: np.ndarray) -> int:
    initial_labels, move_counts, n_moved = graph.initial_labels, graph.move_counts, 0
    for node in range(len(initial_labels)):
        n_moved += move_counts[node] * (labels[node] != initial_labels[node])
    return n_moved


@inlined
def _compute_size_penalty(size: float, bounds: np.ndarray, column: int) -> float:
    """Return v + v^2, where `size` violates the bounds by v times the column's SIZE_SCALE."""
    violation = max(bounds[column, LOWER_BOUND] - size, size - bounds[column, UPPER_BOUND], 0.0)
    scaled_violation = violation / bounds[column, SIZE_SCALE]
    return scaled_violation * (1 + scaled_violation)


@kernel
def compute_bound_penalty(region_sizes: np.ndarray, size_bounds: np.ndarray) -> float:
    """Return the regions' total penalty, which is 0 only if all are feasible. O(k x sizes)."""
    penalty = 0.0
    for region in range(len(region_sizes)):
        for column in range(len(size_bounds)):
            penalty += _compute_size_penalty(region_sizes[region, column], size_bounds, column)
    return penalty


@kernel
def compute_terms_and_region_sizes(
    graph: SearchGraph, labels: np.ndarray, k: int, total_inertia: float, objective: Objective
) -> tuple[Terms, np.ndarray]:
    """Return the terms and the region sizes of a partition. O(nodes x features + edges).

    The features are centered, so the inertia is `total_inertia` less that of the region means.
    """
    means, weights, sizes = compute_group_means_and_totals(graph, labels, k)
    between_inertia = edge_cut = 0.0
    for region in range(k):
        for feature in range(means.shape[1]):
            between_inertia += weights[region] * means[region, feature] * means[region, feature]
    inertia = max(total_inertia - between_inertia, 0.0) if objective.has_features else 0.0
    for node in range(len(labels)):
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            edge_cut += graph.edge_weights[edge] * (labels[graph.indices[edge]] != labels[node])
    penalty = compute_bound_penalty(sizes, objective.size_bounds)
    return Terms(inertia, edge_cut / 2, count_moved_units(graph, labels), penalty), sizes


@inlined
def compute_node_insert_or_remove_deltas(
    accumulated_delta: float, sign: int, node: int, region: int, edge_weight: int,
    graph: SearchGraph, regions: GroupTotals, objective: Objective,
) -> tuple[float, float, bool]:  # fmt: skip
    """Add to `delta` the penalized cost of half a move: `node` enters or leaves `region`.

    `sign` is INSERT or REMOVE, and `edge_weight` is the total between `node` and `region`. Also
    returns the change in bound penalty, and whether moves elsewhere in `region` may lower it.
    """
    if objective.has_features:
        distance = compute_squared_distance(graph.means, node, regions.means, region)
        weight = sign * graph.weights[node]
        accumulated_delta += _compute_inertia_delta(weight, regions.weights[region], distance)
    accumulated_delta -= sign * compute_edge_cut_cost(edge_weight, objective)
    if objective.move_penalty and region == graph.initial_labels[node]:
        accumulated_delta -= sign * compute_move_cost(graph.move_counts[node], objective)
    bounds, penalty, is_bound_active = objective.size_bounds, 0.0, False
    for column in range(len(bounds)):
        size = regions.sizes[region, column]
        new_size = size + sign * graph.sizes[node, column]
        penalty += _compute_size_penalty(new_size, bounds, column)
        penalty -= _compute_size_penalty(size, bounds, column)
        is_bound_active |= (size if sign == INSERT else new_size) < bounds[column, LOWER_BOUND]
        is_bound_active |= (sign == REMOVE) & (bounds[column, UPPER_BOUND] < np.inf)
    return accumulated_delta + objective.penalty_weight * penalty, penalty, is_bound_active


@inlined
def compute_merge_cost_and_penalty_deltas(
    groups: GroupTotals, first: int, second: int, objective: Objective
) -> tuple[float, float]:
    """Return the change in penalized cost and in bound penalty if one group absorbs another.

    The absorbed group remains as an empty region. The edge cut and moved units are not included.
    """
    bounds, delta, penalty = objective.size_bounds, 0.0, 0.0
    if objective.has_features:
        distance = compute_squared_distance(groups.means, first, groups.means, second)
        delta = _compute_inertia_delta(groups.weights[first], groups.weights[second], distance)
    for column in range(len(bounds)):
        size, other_size = groups.sizes[first, column], groups.sizes[second, column]
        after = _compute_size_penalty(size + other_size, bounds, column)
        before = _compute_size_penalty(size, bounds, column)
        penalty += after + _compute_size_penalty(0.0, bounds, column)
        penalty -= before + _compute_size_penalty(other_size, bounds, column)
    return delta + objective.penalty_weight * penalty, penalty


@inlined
def fill_node_split_statistics(
    statistics: np.ndarray, row: int, graph: SearchGraph, node: int, first: int, second: int
) -> None:
    """Write to `statistics[row]` what `node` adds to a part of regions `first` and `second`."""
    statistics[row, WEIGHT] = graph.weights[node]
    if len(graph.initial_labels):
        side = int(graph.initial_labels[node] == first) - int(graph.initial_labels[node] == second)
        statistics[row, FIRST_AFFINITY] = graph.move_counts[node] * side
    n_sizes = graph.sizes.shape[1]
    for column in range(n_sizes):
        statistics[row, SIZES + column] = graph.sizes[node, column]
    for column in range(graph.means.shape[1]):
        statistics[row, SIZES + n_sizes + column] = graph.weights[node] * graph.means[node, column]


@inlined
def compute_split_costs_and_penalty(
    sums: np.ndarray, part: int, edge_cut: int, objective: Objective
) -> tuple[float, float, float]:
    """Evaluate the split of two merged regions (statistics `sums[0]`) into `part` and the rest.

    Returns the cost if `part` becomes the first region, the cost if it becomes the second, and
    the bound penalty. The costs omit a constant that is the same for every split of the pair.
    """
    n_sizes, inertia, penalty = len(objective.size_bounds), 0.0, 0.0
    for column in range(n_sizes):
        size, total_size = sums[part, SIZES + column], sums[0, SIZES + column]
        penalty += _compute_size_penalty(size, objective.size_bounds, column)
        penalty += _compute_size_penalty(total_size - size, objective.size_bounds, column)
    if objective.has_features:  # Ward's formula, in weighted sums instead of means
        fraction, squared_norm = sums[part, WEIGHT] / sums[0, WEIGHT], 0.0
        for column in range(SIZES + n_sizes, sums.shape[1]):
            moment = sums[part, column] - fraction * sums[0, column]
            squared_norm += moment * moment
        inertia = -squared_norm / (sums[part, WEIGHT] * max(1 - fraction, 1e-15))
    cut_cost, affinity = compute_edge_cut_cost(edge_cut, objective), sums[part, FIRST_AFFINITY]
    as_first = cut_cost - compute_move_cost(affinity, objective)
    as_second = cut_cost - compute_move_cost(sums[0, FIRST_AFFINITY] - affinity, objective)
    return inertia + as_first, inertia + as_second, penalty


@dataclass(frozen=True, order=True)
class Solution:
    """An evaluated partition, ordered by `violation`, then `excess_moves`, then `cost`."""

    violation: float  # of the size bounds, as a fraction of the total size
    excess_moves: float  # moved units beyond `Problem.max_moved`
    cost: float
    inertia: float = field(compare=False)
    labels: np.ndarray = field(compare=False)


@dataclass(frozen=True)
class Problem:
    """Minimize the cost over partitions into `k` connected regions within `bounds`."""

    k: int
    n_nodes: int  # of the finest graph
    has_features: bool
    total_inertia: float
    edge_cut_weight: float
    bounds: tuple[Bounds, ...]  # one per column of `SearchGraph.sizes`
    move_penalty: float = 0.0
    max_moved: float = math.inf  # in units
    fixed_groups: np.ndarray | None = None  # node groups; one holds all of a region's fixed nodes

    @cached_property
    def objective(self) -> Objective:
        """The objective with a `penalty_weight` of 0, and each total size as its SIZE_SCALE."""
        rows = [
            (bounds.lower_bound, bounds.upper_bound, bounds.sizes.sum() or 1.0)
            for bounds in self.bounds
        ]
        bounds = np.array(rows, float).reshape(-1, 3)
        return Objective(self.has_features, self.edge_cut_weight, self.move_penalty, 0.0, bounds)

    def evaluate_solution(self, graph: SearchGraph, labels: np.ndarray) -> Solution:
        """Return `labels` evaluated. Violation and cost are infinite if a fixed label is broken."""
        terms, sizes = compute_terms_and_region_sizes(
            graph, labels, self.k, self.total_inertia, self.objective
        )
        cost, violation = terms.compute_cost_without_bound_penalty(self.objective), 0.0
        if terms.bound_penalty:
            lower_bounds, upper_bounds, total_sizes = self.objective.size_bounds.T
            violations = np.abs(sizes - sizes.clip(lower_bounds, upper_bounds)) / total_sizes
            violation = float(np.float32(violations.sum()))  # rounded so that equal violations tie
        if len(graph.fixed_labels) and not _can_match_fixed_labels(labels, graph.fixed_labels):
            violation = cost = math.inf
        excess_moves = max(terms.n_moved - self.max_moved, 0)
        return Solution(violation, excess_moves, cost, terms.inertia, labels)


def _can_match_fixed_labels(labels: np.ndarray, fixed_labels: np.ndarray) -> bool:
    """Return whether some renumbering of `labels` agrees with `fixed_labels`."""
    is_fixed = fixed_labels != UNASSIGNED
    pairs = set(zip(fixed_labels[is_fixed].tolist(), labels[is_fixed].tolist(), strict=True))
    return len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
