"""A canonical order of the units, which depends on the data and not on the row order.

Methods that draw random numbers or break ties use it, so that shuffling the rows does not change
the result. It is breadth-first, which also puts neighbors close together in memory.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from geoclust import graphs
from geoclust.compute import kernel, make_batch_slices
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features

SWEEP_BATCH_SIZE = 12_800  # units per thread task in a sequential sweep, for small k
MIN_WEIGHT = 1e-9  # replaces a weight of 0, so that every cluster has a mean


@dataclass(frozen=True)
class UnitOrder:
    """A permutation of the units and their adjacency. Unit i is input row `rows[i]`."""

    rows: np.ndarray
    adjacency: Adjacency

    @staticmethod
    def build_canonical_bfs_order(
        columns: list[np.ndarray], adjacency: Adjacency | None
    ) -> "UnitOrder":
        """Return the breadth-first order in which hashes of `columns` break all ties."""
        n_units = len(columns[0])
        graph = sparse.csr_array((n_units, n_units), dtype=bool) if adjacency is None else adjacency
        hashes = np.zeros(n_units, np.uint64)
        for values in columns:
            hashes = _mix_hashes(hashes + values.view(np.uint64))
        sorted_hashes = np.sort(hashes)
        if (sorted_hashes[1:] == sorted_hashes[:-1]).any():
            # Distinguish equal units by their neighbors' hashes (Weisfeiler-Leman refinement).
            integer_graph = graph.astype(np.uint64)
            for _ in range(4):
                hashes = _mix_hashes(_mix_hashes(hashes) + integer_graph @ hashes)
        rows, indptr, indices = _renumber_graph_breadth_first(
            np.argsort(hashes), hashes, graph.indptr, graph.indices
        )
        return UnitOrder(rows, graphs.from_csr_arrays(indptr, indices))

    def __len__(self) -> int:
        return len(self.rows)

    def restore_row_order(self, values: np.ndarray) -> np.ndarray:
        """Return the per-unit `values` permuted from this order to the input row order."""
        restored = np.empty_like(values)
        restored[self.rows] = values
        return restored


@dataclass(frozen=True)
class OrderedUnits(UnitOrder):
    """The features, weights and coordinates of the units, in canonical order."""

    matrix: np.ndarray
    weights: np.ndarray
    coordinates: np.ndarray | None
    total_inertia: float

    def select_and_recenter_units(self, mask: np.ndarray) -> "OrderedUnits":
        """Return the units in `mask`, with their features centered on their weighted mean."""
        weights = self.weights[mask]
        matrix = self.matrix[mask] - np.average(self.matrix[mask], axis=0, weights=weights)
        total_inertia = float(np.einsum("i,ij,ij", weights, matrix, matrix))
        coordinates = None if self.coordinates is None else self.coordinates[mask]
        adjacency = graphs.extract_subgraph(self.adjacency, mask)
        return OrderedUnits(self.rows[mask], adjacency, matrix, weights, coordinates, total_inertia)

    def build_single_unit_placeholder(self) -> "OrderedUnits":
        """Return a single all-zero unit with the same feature count, and none of the data."""
        matrix = np.zeros((1, self.matrix.shape[1]))
        adjacency = sparse.csr_array((1, 1), dtype=bool)
        return OrderedUnits(np.zeros(1, int), adjacency, matrix, np.ones(1), np.zeros((1, 2)), 0.0)

    def split_into_even_and_odd_batches(self, k: int = 1) -> tuple[list[slice], list[slice]]:
        """Return two lists of slices that together cover the units.

        No edge joins two slices of one list, so a sequential sweep can process them concurrently.
        """
        sources, targets = self.adjacency.tocoo().coords
        bandwidth = (targets - sources).max(initial=1)
        # The work per unit grows with `k`, so a smaller batch then justifies a thread.
        batch_size = min(SWEEP_BATCH_SIZE, 20 * SWEEP_BATCH_SIZE // k)
        batches = make_batch_slices(len(self), max(batch_size, bandwidth))
        return batches[::2], batches[1::2]


def order_units_canonically(features: Features, adjacency: Adjacency | None) -> OrderedUnits:
    """Return the units of `features` in canonical order."""
    key_columns = [column.values for column in features.columns] or list(features.sizes.values())
    if features.dissimilarity is not None:  # a row's extremes do not depend on the column order
        key_columns = [
            *key_columns,
            features.dissimilarity.max(axis=1),
            _compute_min_positive_distance_per_row(features.dissimilarity),
        ]
    for labels in (features.constraints.start, features.constraints.fixed):
        if labels is not None:
            key_columns.append(labels.astype(float))
    needs_coordinates = adjacency is None or not adjacency.nnz or not features.columns
    if features.centroids is not None and needs_coordinates:
        key_columns += list(features.centroids.xy.T)
    order = UnitOrder.build_canonical_bfs_order(key_columns, adjacency)
    rows = order.rows
    return OrderedUnits(
        rows,
        order.adjacency,
        features.matrix.take(rows, axis=0),
        np.maximum(features.weights[rows], MIN_WEIGHT),
        None if features.centroids is None else features.centroids.xy[rows],
        features.total_inertia,
    )


def _compute_min_positive_distance_per_row(distances: np.ndarray) -> np.ndarray:
    return distances.min(axis=1, where=distances > 0, initial=np.inf)


def _mix_hashes(hashes: np.ndarray) -> np.ndarray:
    """Return 64-bit `hashes` passed through an xorshift-multiply mixer."""
    hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ (hashes >> np.uint64(29))


@kernel
def _renumber_graph_breadth_first(
    rows_by_hash: np.ndarray, hashes: np.ndarray, indptr: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows in breadth-first order, and the CSR arrays of the renumbered graph.

    Roots and neighbors are taken by increasing hash. The neighbors are insertion-sorted, so the
    cost is O(sum of squared degrees).
    """
    rows, new_ids = np.empty(len(hashes), np.int32), np.full(len(hashes), -1, np.int32)
    new_indptr, new_indices = np.zeros(len(indptr), np.int32), np.empty(len(indices), np.int32)
    n_queued = next_root = 0
    for n_visited in range(len(hashes)):
        if n_visited == n_queued:
            while new_ids[rows_by_hash[next_root]] >= 0:
                next_root += 1
            rows[n_queued] = rows_by_hash[next_root]
            new_ids[rows[n_queued]] = n_queued
            n_queued += 1
        row, start = rows[n_visited], new_indptr[n_visited]
        stop = start
        for edge in range(indptr[row], indptr[row + 1]):
            neighbor, slot = indices[edge], stop
            while slot > start and hashes[new_indices[slot - 1]] > hashes[neighbor]:
                new_indices[slot] = new_indices[slot - 1]
                slot -= 1
            new_indices[slot] = neighbor
            stop += 1
        for slot in range(start, stop):
            neighbor = new_indices[slot]
            if new_ids[neighbor] < 0:
                rows[n_queued] = neighbor
                new_ids[neighbor] = n_queued
                n_queued += 1
            new_indices[slot] = new_ids[neighbor]
        new_indptr[n_visited + 1] = stop
    return rows, new_indptr, new_indices
