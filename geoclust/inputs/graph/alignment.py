"""Map the node ids of a user-supplied graph to row indices.

An array `edges` has the shape 2 x m: the sources, and then the targets.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from geoclust import graphs
from geoclust.errors import GeoclustError, collect_warnings, warn
from geoclust.graphs import Adjacency
from geoclust.inputs import frames
from geoclust.messages import Diagnostic
from geoclust.units import measurement
from geoclust.units.base import Units
from geoclust.units.geometry import compute_box_distances

SAMPLE_SIZE = 2_000  # the number of edges or units from which a statistic is estimated
MAX_GAP_RATIO = 0.5  # edges are clearly shorter than others below this ratio of mean gaps
MIN_EDGE_COUNT = 30  # a graph with fewer edges is not checked against the geometry
MIN_DEGREE = 3  # a unit with fewer edges may have only long ones, as for a ferry, and is skipped
NEARBY_UNITS = 16  # a neighbor is nearby if it is among this many nearest units
MIN_DIAMETER_RATIO = 0.6  # of a spatial graph's diameter to the square root of its unit count
ROW_NUMBERS = "row numbers"


class IdMapping(NamedTuple):
    """One interpretation of a graph's node ids."""

    description: str  # for messages: a column's name, the index, or ROW_NUMBERS
    rows: np.ndarray  # the row index of each node
    diagnostics: Sequence[Diagnostic] = ()

    def emit_warnings_and_get_rows(self) -> np.ndarray:
        """Return `rows`, and issue the warnings that were deferred until this mapping was used."""
        for diagnostic in self.diagnostics:
            warn(diagnostic)
        return self.rows


def list_mappings_by_label(
    graph_ids: pd.Index, labels: pd.Index, description: str
) -> list[IdMapping]:
    """Return the mapping of `graph_ids` to distinct row `labels`, or no mapping if that fails."""
    if not labels.is_unique:
        return []
    rows = labels.get_indexer(graph_ids)
    diagnostics: list[Diagnostic] = []
    if (rows < 0).any() and not isinstance(labels, pd.MultiIndex):
        if not frames.to_id_keys(labels).is_unique:
            return []
        with collect_warnings(quiet=True) as diagnostics:
            rows = frames.find_id_indices(graph_ids, labels)
    if not _has_unique_valid_rows(rows, len(labels)):
        return []
    return [IdMapping(description, rows, diagnostics)]


def list_mappings_by_row_number(
    graph_ids: pd.Index, n_units: int, first_number: int
) -> list[IdMapping]:
    """Return the mapping of `graph_ids` as row numbers from `first_number`, or no mapping."""
    if isinstance(graph_ids, pd.MultiIndex):
        return []
    numbers = pd.to_numeric(graph_ids, errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        return []
    rows = numbers.astype(int) - first_number
    return [IdMapping(ROW_NUMBERS, rows)] if _has_unique_valid_rows(rows, n_units) else []


def _has_unique_valid_rows(rows: np.ndarray, n_units: int) -> bool:
    return bool(((rows >= 0) & (rows < n_units)).all()) and np.bincount(rows).max(initial=0) < 2


def deduplicate_mappings(
    mappings: Iterable[IdMapping], edges: np.ndarray, n_units: int
) -> list[IdMapping]:
    """Return `mappings` without those that give the same graph as an earlier one."""
    unique_mappings: list[IdMapping] = []

    def is_equivalent(first: IdMapping, second: IdMapping) -> bool:
        if np.array_equal(first.rows, second.rows):
            return True
        first_graph = graphs.from_edges(n_units, *first.rows[edges])
        second_graph = graphs.from_edges(n_units, *second.rows[edges])
        return not (first_graph != second_graph).nnz

    for mapping in mappings:
        if not any(is_equivalent(mapping, earlier) for earlier in unique_mappings):
            unique_mappings.append(mapping)
    return unique_mappings


def infer_mapping_from_geometry(
    mappings: list[IdMapping], edges: np.ndarray, units: Units
) -> IdMapping | None:
    """Return the mapping whose `edges` are short, and clearly shorter than in all the others."""
    if not units.has_geometry or not edges.size:
        return None

    def has_shorter_edges(first: IdMapping, second: IdMapping) -> bool:
        is_different = (first.rows[edges] != second.rows[edges]).any(axis=0)
        sample = _sample_edges(edges[:, is_different])
        first_gap = _compute_mean_box_distance(units, first.rows[sample])
        second_gap = _compute_mean_box_distance(units, second.rows[sample])
        return first_gap < MAX_GAP_RATIO * second_gap

    for mapping in mappings:
        if not _has_shorter_edges_than_random(units, mapping.rows[edges]):
            continue
        alternatives = [candidate for candidate in mappings if candidate is not mapping]
        if all(has_shorter_edges(mapping, alternative) for alternative in alternatives):
            return mapping
    return None


def select_mapping(mappings: list[IdMapping], edges: np.ndarray, units: Units) -> IdMapping:
    """Return the mapping inferred from the geometry, or else the first.

    With several `mappings`, warn unless the geometry confirms the first.
    """
    if len(mappings) == 1:
        return mappings[0]
    default = mappings[0]
    inferred = infer_mapping_from_geometry(mappings, edges, units)
    if inferred is None:
        warn("graph_ids_assumed", chosen=default.description, other=mappings[1].description)
    elif inferred is not default:
        warn("graph_ids_inferred", chosen=inferred.description, other=default.description)
    return inferred or default


def check_graph_matches_row_order(
    adjacency: Adjacency, units: Units, *, by_row_number: bool = False
) -> None:
    """Raise if the graph was built for another order of the rows.

    That is inferred if a spatial graph, or one matched `by_row_number`, has units with no edge to
    a nearby unit. Other graphs, such as trade flows, may connect distant units on purpose.
    """
    edges = np.array(graphs.list_edges(adjacency))
    is_dense = adjacency.nnz > adjacency.shape[0] ** 2 / 4  # so long edges are inevitable
    if not units.has_geometry or edges.shape[1] < MIN_EDGE_COUNT or is_dense:
        return
    displaced_share = _estimate_share_without_nearby_neighbor(adjacency, units)
    if displaced_share and (by_row_number or _has_spatial_graph_diameter(adjacency)):
        raise GeoclustError("graph_misaligned", share=displaced_share)
    if has_nonspatial_edges(edges, units):
        warn("graph_not_spatial")


def has_nonspatial_edges(edges: np.ndarray, units: Units) -> bool:
    """Return whether there are at least `MIN_EDGE_COUNT` edges, about as long as random ones."""
    return edges.shape[1] >= MIN_EDGE_COUNT and not _has_shorter_edges_than_random(units, edges)


def _estimate_share_without_nearby_neighbor(adjacency: Adjacency, units: Units) -> float:
    """Return the share of units that neither touch a graph neighbor nor have one nearby.

    It is 0 if only one unit is displaced, since reordering moves at least two.
    """
    boxes, n_units = units.bounding_boxes, adjacency.shape[0]
    sources, targets = adjacency.tocoo().coords
    is_touching = ~(compute_box_distances(boxes[sources], boxes[targets]) > 0)  # or has no geometry
    is_detached = np.bincount(sources, is_touching, n_units) == 0
    candidates = np.flatnonzero(is_detached & (np.diff(adjacency.indptr) >= MIN_DEGREE))
    if len(candidates) < 2:
        return 0.0
    sample = candidates[:: len(candidates) // SAMPLE_SIZE + 1]
    located_rows = np.flatnonzero(np.isfinite(boxes[:, 0]))
    centers = (boxes[located_rows, :2] + boxes[located_rows, 2:]) / 2
    centers = measurement.to_cartesian_meters(centers, units.crs)
    sample_centers = centers[np.searchsorted(located_rows, sample)]
    tree = KDTree(centers, compact_nodes=False, balanced_tree=False)
    radii = tree.query(sample_centers, [min(NEARBY_UNITS, len(located_rows))])[0].ravel()
    sources, targets = adjacency[sample].tocoo().coords
    offsets = sample_centers[sources] - centers[np.searchsorted(located_rows, targets)]
    is_nearby = np.linalg.norm(offsets, axis=1) <= radii[sources] * (1 + 1e-9)
    is_displaced = np.bincount(sources, is_nearby, len(sample)) == 0
    return is_displaced.mean() * len(candidates) / n_units if is_displaced.sum() > 1 else 0.0


def _has_spatial_graph_diameter(adjacency: Adjacency) -> bool:
    """Return whether the diameter is of the order of sqrt(units), as in a spatial graph."""
    largest_component = graphs.extract_subgraph(adjacency, graphs.label_components(adjacency) == 0)
    farthest_node = csgraph.dijkstra(largest_component, unweighted=True, indices=0).argmax()
    diameter = csgraph.dijkstra(largest_component, unweighted=True, indices=farthest_node).max()
    return bool(diameter >= MIN_DIAMETER_RATIO * np.sqrt(largest_component.shape[0]))


def _sample_edges(edges: np.ndarray) -> np.ndarray:
    return edges[:, :: edges.shape[1] // SAMPLE_SIZE + 1]


def _compute_mean_box_distance(units: Units, edges: np.ndarray) -> float:
    """Return the mean distance between the bounding boxes of each edge's two units."""
    gaps = compute_box_distances(*units.bounding_boxes[edges])
    return float(np.nansum(gaps) / max(np.isfinite(gaps).sum(), 1))


def _has_shorter_edges_than_random(units: Units, edges: np.ndarray) -> bool:
    """Return whether `edges` are clearly shorter than edges between random units."""
    n_units = len(units.eligible_mask)
    random_edges = np.random.default_rng(0).integers(n_units, size=(2, SAMPLE_SIZE))
    mean_gap = _compute_mean_box_distance(units, _sample_edges(edges))
    return mean_gap <= MAX_GAP_RATIO * _compute_mean_box_distance(units, random_edges)
