"""Numba kernels of the rule tree search: routing units to leaves, and scoring thresholds.

The cost is inertia + edge_cut_weight x edge cut. The inertia is a constant total minus the inertia
between the leaves, so the kernels maximize

    score = between-leaf inertia - edge_cut_weight x edge cut
"""

from typing import NamedTuple

import numpy as np

from geoclust.compute import inlined, kernel

WEIGHT, SIZE, COUNT, FEATURES = range(4)  # the fields of a unit record
LEAF = -1  # the split column of a leaf


class TrainingData(NamedTuple):
    """The units, their CSR adjacency and the parameters of the objective."""

    unit_records: np.ndarray  # per unit: weight, size, 1, then the features times the weight
    bins: np.ndarray  # units x split columns
    indptr: np.ndarray
    indices: np.ndarray
    edge_cut_weight: float
    lower_bound: float  # on the size of a leaf


class TreeArrays(NamedTuple):
    """A binary tree as parallel arrays indexed by node. Node 0 is the root."""

    split_columns: np.ndarray  # LEAF for a leaf
    goes_left: np.ndarray  # nodes x bins
    children: np.ndarray  # nodes x 2: left, right


class NodeRouting(NamedTuple):
    """The units that reach a node, and the leaf that each reaches through either child."""

    units: np.ndarray
    left_leaves: np.ndarray
    right_leaves: np.ndarray


@kernel
def route_units_to_leaves(
    tree: TreeArrays, bins: np.ndarray, units: np.ndarray, root: int
) -> np.ndarray:
    """Return the leaf that each of `units` reaches from node `root`. O(units x depth)."""
    split_columns, goes_left, children = tree
    leaves = np.empty(len(units), np.int32)
    for index, unit in enumerate(units):
        node = root
        while split_columns[node] != LEAF:
            node = children[node, 1 - goes_left[node, bins[unit, split_columns[node]]]]
        leaves[index] = node
    return leaves


@kernel
def gather_bins(bins: np.ndarray, units: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a copy of `bins` restricted to the rows `units` and to `columns`."""
    out = np.empty((len(units), len(columns)), bins.dtype)
    for row, unit in enumerate(units):
        for index, column in enumerate(columns):
            out[row, index] = bins[unit, column]
    return out


@inlined
def _add_record(sums: np.ndarray, leaf: int, records: np.ndarray, unit: int, sign: float) -> None:
    for field in range(records.shape[1]):
        sums[leaf, field] += sign * records[unit, field]


@inlined
def _compute_between_inertia_if_feasible(sums: np.ndarray, leaf: int, lower_bound: float) -> float:
    """Return the leaf's between-leaf inertia, or -inf if it is empty or below `lower_bound`."""
    if sums[leaf, COUNT] < 0.5 or sums[leaf, SIZE] < lower_bound or sums[leaf, WEIGHT] <= 0:
        return -np.inf
    squared_norm = 0.0
    for field in range(FEATURES, sums.shape[1]):
        squared_norm += sums[leaf, field] * sums[leaf, field]
    return squared_norm / sums[leaf, WEIGHT]


@kernel
def _compute_edge_cut_per_threshold(
    data: TrainingData,
    routing: NodeRouting,
    bins: np.ndarray,
    n_bins: int,
    local_indices: np.ndarray,
) -> np.ndarray:
    """Return the edge cut among the routed units, per column and last bin that goes left.

    An edge is always cut from when its first endpoint moves left until its second does. Before and
    after, it is cut if the endpoints' leaves differ. These deltas are prefix-summed over the bins.
    `local_indices` is a buffer that must be all -1, and is restored. O((edges + bins) x columns).
    """
    indptr, indices = data.indptr, data.indices
    units, left_leaves, right_leaves = routing
    n_columns = bins.shape[1]
    edge_cuts, deltas = np.zeros((n_columns, n_bins), np.int32), np.empty(n_columns, np.int32)
    initial_cut = 0
    for i, unit in enumerate(units):
        local_indices[unit] = i
    for i, unit in enumerate(units):
        for column in range(n_columns):
            deltas[column] = 0
        for edge in range(indptr[unit], indptr[unit + 1]):
            j = local_indices[indices[edge]]
            if j >= 0:
                initial_cut += j < i and right_leaves[i] != right_leaves[j]
                delta_if_first = np.int32(right_leaves[i] == right_leaves[j])
                delta_if_second = -np.int32(left_leaves[i] == left_leaves[j])
                tie_break = np.int32(j < i)  # within a bin, the earlier unit goes first
                for column in range(n_columns):
                    is_second = np.int32(bins[j, column]) < np.int32(bins[i, column]) + tie_break
                    deltas[column] += delta_if_second if is_second else delta_if_first
        for column in range(n_columns):
            edge_cuts[column, bins[i, column]] += deltas[column]
    for unit in units:
        local_indices[unit] = -1
    for column in range(n_columns):
        edge_cuts[column, 0] += initial_cut
        for bin_index in range(1, n_bins):
            edge_cuts[column, bin_index] += edge_cuts[column, bin_index - 1]
    return edge_cuts


@inlined
def _counting_sort_rows_by_bin(
    bins: np.ndarray, column: int, bin_ends: np.ndarray, order: np.ndarray
) -> None:
    """Counting-sort the rows of `bins` by `column`. Bin b ends at `bin_ends[b]` in `order`."""
    for bin_index in range(len(bin_ends)):
        bin_ends[bin_index] = 0
    for i in range(len(order)):
        bin_ends[bins[i, column]] += 1
    start = 0
    for bin_index in range(len(bin_ends)):
        count = bin_ends[bin_index]
        bin_ends[bin_index] = start
        start += count
    for i in range(len(order)):
        order[bin_ends[bins[i, column]]] = i
        bin_ends[bins[i, column]] += 1


@kernel
def score_thresholds(
    data: TrainingData,
    routing: NodeRouting,
    bins: np.ndarray,
    n_bins: int,
    n_nodes: int,
    local_indices: np.ndarray,
) -> np.ndarray:
    """Return the score of a node's leaves, per column and last bin that goes left.

    The score is -inf for an empty bin, and where a leaf is empty or below the lower bound. `bins`
    has one row per unit of `routing`. A sweep moves the units from right to left, bin by bin, and
    updates the sums of their leaves. O((units x features + edges) x columns).
    """
    units, n_columns = routing.units, bins.shape[1]
    n_fields = data.unit_records.shape[1]
    records = np.empty((len(units), n_fields))
    leaf_slots, n_leaves = np.full(n_nodes, -1, np.int32), 0  # renumbers the leaves from 0
    left_slots, right_slots = np.empty(len(units), np.int32), np.empty(len(units), np.int32)
    for i, unit in enumerate(units):
        for field in range(n_fields):
            records[i, field] = data.unit_records[unit, field]
        for leaf in (routing.left_leaves[i], routing.right_leaves[i]):
            if leaf_slots[leaf] < 0:
                leaf_slots[leaf] = n_leaves
                n_leaves += 1
        left_slots[i], right_slots[i] = (
            leaf_slots[routing.left_leaves[i]],
            leaf_slots[routing.right_leaves[i]],
        )
    initial_sums = np.zeros((n_leaves, n_fields))
    for i in range(len(units)):
        _add_record(initial_sums, right_slots[i], records, i, 1.0)

    edge_cuts = _compute_edge_cut_per_threshold(data, routing, bins, n_bins, local_indices)
    scores = np.full((n_columns, n_bins), -np.inf)
    bin_ends, order = np.empty(n_bins, np.int32), np.empty(len(units), np.int32)
    sums, leaf_scores, is_stale = (
        np.empty_like(initial_sums),
        np.empty(n_leaves),
        np.empty(n_leaves, np.bool_),
    )
    for column in range(n_columns):
        _counting_sort_rows_by_bin(bins, column, bin_ends, order)
        for leaf in range(n_leaves):
            is_stale[leaf] = True
            for field in range(n_fields):
                sums[leaf, field] = initial_sums[leaf, field]
        start = 0
        for bin_index in range(n_bins):
            if bin_ends[bin_index] == start:
                continue
            for index in range(start, bin_ends[bin_index]):
                i = order[index]
                source, target = right_slots[i], left_slots[i]
                _add_record(sums, source, records, i, -1.0)
                _add_record(sums, target, records, i, 1.0)
                is_stale[source] = is_stale[target] = True
            start, between_inertia = bin_ends[bin_index], 0.0
            for leaf in range(n_leaves):
                if is_stale[leaf]:
                    leaf_scores[leaf], is_stale[leaf] = (
                        _compute_between_inertia_if_feasible(sums, leaf, data.lower_bound),
                        False,
                    )
                between_inertia += leaf_scores[leaf]
            scores[column, bin_index] = (
                between_inertia - data.edge_cut_weight * edge_cuts[column, bin_index]
            )
    return scores


@kernel
def sum_records_by_leaf(
    records: np.ndarray, units: np.ndarray, leaves: np.ndarray, n_nodes: int
) -> np.ndarray:
    """Return the sum of the records for each node, where `units[i]` is in `leaves[i]`."""
    sums = np.zeros((n_nodes, records.shape[1]))
    for index, unit in enumerate(units):
        _add_record(sums, leaves[index], records, unit, 1.0)
    return sums
