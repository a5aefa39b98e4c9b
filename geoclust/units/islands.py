"""Disconnected graphs: diagnosing their components, and finding edges that connect them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from geoclust import graphs
from geoclust.graphs import Adjacency
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.units.base import Units
from geoclust.units.geometry import argsort_west_to_east
from geoclust.units.separation import DistanceIndex

GAP_SAMPLE_SIZE = 500  # the number of units whose gaps `diagnose_fragmentation_by_gaps` measures
SLIVER_GAP_FRACTION = 0.01  # of the median unit width: a narrower median gap indicates slivers
ARCHIPELAGO_GAP_FRACTION = 0.1  # of the median unit width: a wider one indicates real islands
MIN_FRAGMENT_COUNT = 8  # fewer components than this also indicate real islands
# A component is small up to this fraction of the largest, or up to this many units.
SMALL_COMPONENT_FRACTION = 0.01
SMALL_COMPONENT_SIZE = 4


class ConnectingEdges(NamedTuple):
    pairs: np.ndarray  # unit rows, of shape (2, n_edges)
    lengths: np.ndarray


def build_component_sizes_diagnostic(component_labels: np.ndarray) -> Diagnostic:
    sizes = np.bincount(component_labels)
    return build_diagnostic("component_sizes", count=len(sizes), sizes=sizes)


def compute_largest_component_mask(component_labels: np.ndarray, units: Units) -> np.ndarray:
    """Return a mask of the units in the largest component. A tie goes to the westernmost."""
    sizes = np.bincount(component_labels)
    is_candidate = sizes[component_labels] == sizes.max()
    if is_candidate.sum() == sizes.max() or not units.has_geometry:
        return component_labels == 0
    westernmost = argsort_west_to_east(units.bounding_boxes[is_candidate])[0]
    return component_labels == component_labels[is_candidate][westernmost]


def compute_small_component_mask(component_labels: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """Return a mask of the units whose component is small relative to the largest in its zone."""
    sizes = np.bincount(component_labels)[component_labels]
    largest_by_zone = np.zeros(zones.max() + 1, int)
    np.maximum.at(largest_by_zone, zones, sizes)
    largest_sizes = largest_by_zone[zones]
    thresholds = np.maximum(SMALL_COMPONENT_FRACTION * largest_sizes, SMALL_COMPONENT_SIZE)
    return (sizes < largest_sizes) & (sizes <= thresholds)


def _find_minimum_spanning_edges(
    index: DistanceIndex, component_labels: np.ndarray
) -> ConnectingEdges:
    """Return the edges of a minimum spanning tree of the components, by Boruvka's algorithm."""
    forest = DisjointSet(range(component_labels.max() + 1))
    pairs, lengths = [], []
    while forest.n_subsets > 1:  # each tree but the largest adds its shortest outgoing edge
        roots = np.array([forest[component] for component in range(len(forest))])
        groups = graphs.renumber_by_descending_size(roots[component_labels])
        units = np.flatnonzero(groups > 0)
        nearest, distances = index.find_nearest_in_other_group(groups, units)
        order = np.argsort(distances, kind="stable")
        first_of_group = np.unique(groups[units[order]], return_index=True)[1]
        for best in order[np.sort(first_of_group)]:
            if forest.merge(component_labels[units[best]], component_labels[nearest[best]]):
                pairs.append((units[best], nearest[best]))
                lengths.append(distances[best])
    return ConnectingEdges(np.array(pairs, int).reshape(-1, 2).T, np.array(lengths))


def find_edges_connecting_components(
    units: Units, component_labels: np.ndarray, zones: np.ndarray, use_shared_borders: bool
) -> ConnectingEdges:
    """Return the shortest edges that make each zone a single component.

    With `use_shared_borders`, as for river networks, all rook edges between components come first.
    """
    pairs = np.empty((2, 0), int)
    if use_shared_borders and units.is_polygonal:
        rook = graphs.remove_cut_edges(units.build_adjacency("rook", 0), zones)
        pairs = np.array(graphs.list_edges(rook))
        pairs = pairs[:, component_labels[pairs[0]] != component_labels[pairs[1]]]
        component_graph = graphs.from_edges(component_labels.max() + 1, *component_labels[pairs])
        component_labels = graphs.label_components(component_graph)[component_labels]
    edges = [(pairs, np.zeros(pairs.shape[1]))]
    is_on_boundary = units.compute_boundary_candidate_mask(component_labels)
    boxes = units.bounding_boxes
    for rows in graphs.group_rows_by_label(zones, 1):
        rows = rows[is_on_boundary[rows]]
        rows = rows[argsort_west_to_east(boxes[rows])]  # ties are independent of the row order
        if (local_labels := pd.factorize(component_labels[rows])[0]).any():
            index = DistanceIndex(units.get_antimeridian_cut_geometries(rows))
            local_pairs, lengths = _find_minimum_spanning_edges(index, local_labels)
            edges.append((rows[local_pairs], lengths))
    all_pairs, all_lengths = zip(*edges, strict=True)
    return ConnectingEdges(np.hstack(all_pairs), np.hstack(all_lengths))


def diagnose_fragmentation_by_gaps(
    units: Units, adjacency: Adjacency, *, will_connect_islands: bool = False
) -> Diagnostic | None:
    """Return a diagnostic with a suggested tolerance if gaps fragment `adjacency`, else None.

    With `will_connect_islands`, a real archipelago is accepted.
    """
    component_labels = graphs.label_components(adjacency)
    n_components, n_units = component_labels.max() + 1, len(component_labels)
    if n_components < 3 or 2 * np.count_nonzero(component_labels == 0) > n_units:
        return None
    if not units.may_have_slivers:
        return None
    sample_rows = np.flatnonzero(component_labels > 0)
    sample_rows = sample_rows[:: len(sample_rows) // GAP_SAMPLE_SIZE + 1]
    index = DistanceIndex(units.get_antimeridian_cut_geometries(np.arange(n_units)))
    gaps = index.find_nearest_in_other_group(component_labels, sample_rows).distances
    width = np.median(np.sqrt(units.areas[sample_rows])) * (1e3 if units.is_georeferenced else 1)
    gap = np.median(gaps)
    is_archipelago = n_components < MIN_FRAGMENT_COUNT or gap > ARCHIPELAGO_GAP_FRACTION * width
    is_plausible = 2 * n_components <= n_units or (will_connect_islands and is_archipelago)
    if gap > SLIVER_GAP_FRACTION * width and is_plausible:
        return None
    widest_gap = gaps[gaps <= 10 * gap].max()
    tolerance = float(f"{2 * widest_gap:.1g}")
    if tolerance <= 1.42 * widest_gap:  # after rounding, it must still span the gap's diagonal
        tolerance = float(f"{2 * widest_gap:.2g}")
    return build_diagnostic(
        "adjacency_fragmented",
        components=build_component_sizes_diagnostic(component_labels),
        gap=gap,
        length_unit=units.length_unit,
        tolerance=tolerance,
        hint=build_diagnostic(
            "use_knn_for_islands" if will_connect_islands else "use_link_or_knn_for_islands"
        ),
    )
