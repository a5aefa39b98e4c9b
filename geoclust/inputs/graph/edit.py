"""Edits to an adjacency graph: barriers, bridges, and edges between connected components."""

import geopandas as gpd
import numpy as np
import shapely

from geoclust import graphs
from geoclust.compute import make_batch_slices, parallel_map
from geoclust.errors import GeoclustError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.readers.auxiliary import read_auxiliary_geometries
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.type_aliases import Source
from geoclust.units import islands, measurement
from geoclust.units.antimeridian import build_shortest_lines
from geoclust.units.base import Units
from geoclust.units.geometry import compute_extent, extract_parts_with_rows
from geoclust.units.separation import DistanceIndex

EDGE_BATCH_SIZE = 100_000  # edges in one spatial index
# Relative to the extent. It moves a point that lies exactly on a barrier to one side of it.
POINT_OFFSET = np.array([1, 0.618]) * 1e-9


def find_barrier_edges(units: Units, adjacency: Adjacency, barriers: Source) -> Adjacency:
    """Return the edges whose segment between representative points intersects a barrier."""
    geometries = read_auxiliary_geometries(barriers, "barriers", units.crs)
    barrier_parts = extract_parts_with_rows(geometries.to_numpy())[0]
    if not len(barrier_parts) or (shapely.get_dimensions(barrier_parts) == 0).any():
        raise GeoclustError("invalid_barriers")
    extent = shapely.box(*compute_extent(units.bounding_boxes))
    if not shapely.intersects(barrier_parts, extent).any():
        raise GeoclustError("barriers_outside_extent")
    xy = units.compute_representative_points(np.arange(adjacency.shape[0]))
    xy = xy + POINT_OFFSET * np.ptp(xy, axis=0).max()
    edges = np.array(graphs.list_edges(adjacency))

    def find_intersecting_edges(batch: slice) -> np.ndarray:
        tree = shapely.STRtree(build_shortest_lines(xy[edges[:, batch].T], units.crs))
        return batch.start + np.unique(tree.query(barrier_parts, "intersects")[1])

    batches = make_batch_slices(edges.shape[1], EDGE_BATCH_SIZE)
    edge_indices = np.concatenate(parallel_map(find_intersecting_edges, batches))
    if not len(edge_indices):
        warn("barriers_without_effect")
    return graphs.from_edges(adjacency.shape[0], *edges[:, edge_indices])


def build_bridge_edges(units: Units, bridges: Source) -> Adjacency:
    """Return an edge for each line in `bridges`, between the units nearest to its endpoints.

    An endpoint may be at most as far from its unit as from the other endpoint.
    """
    geometries = read_auxiliary_geometries(bridges, "bridges", units.crs)
    lines, bridge_rows = extract_parts_with_rows(shapely.line_merge(geometries.to_numpy()))
    if not len(lines):
        raise GeoclustError("invalid_bridges")
    endpoints = np.r_[shapely.get_point(lines, 0), shapely.get_point(lines, -1)]
    n_units = len(units.eligible_mask)
    unit_geometries = units.get_antimeridian_cut_geometries(np.arange(n_units))
    combined = gpd.GeoSeries(np.r_[unit_geometries.to_numpy(), endpoints], crs=units.crs)
    group_ids = np.r_[np.zeros(n_units, int), np.ones(len(endpoints), int)]
    endpoint_rows = n_units + np.arange(len(endpoints))
    index = DistanceIndex(combined)
    nearest_rows, gaps = index.find_nearest_in_other_group(group_ids, endpoint_rows)
    sources, targets = np.split(nearest_rows, 2)
    xy = measurement.to_cartesian_meters(shapely.get_coordinates(endpoints), units.crs)
    spans = np.linalg.norm(np.subtract(*np.split(xy, 2)), axis=1)
    is_invalid = (sources == targets) | (np.maximum(*np.split(gaps, 2)) > spans)
    if is_invalid.any():
        raise GeoclustError("bridge_misses_units", rows=np.unique(bridge_rows[is_invalid]) + 1)
    return graphs.from_edges(n_units, sources, targets)


def split_zones_and_connect_islands(
    units: Units,
    adjacency: Adjacency,
    within: Column | None,
    *,
    connect_all: bool,
    is_spatial: bool,
    use_shared_borders: bool,
) -> tuple[Adjacency, islands.ConnectingEdges | None]:
    """Return the graph split along `within`, and the edges added to it inside each zone.

    `connect_all` connects all components. Otherwise, if the method `is_spatial`, only small
    components that are noise are connected, and the others cause a warning.
    """
    zones = np.zeros(adjacency.shape[0], int)
    if within:
        zones = np.unique(within.values, return_inverse=True)[1]
        adjacency = graphs.remove_cut_edges(adjacency, zones)
    component_labels = graphs.label_components(adjacency)
    if component_labels.max() == zones.max() or not (connect_all or is_spatial):
        return adjacency, None
    added_edges = None
    if connect_all or (
        units.has_noise_components
        and (is_small := islands.compute_small_component_mask(component_labels, zones)).any()
    ):
        group_ids = component_labels if connect_all else np.where(is_small, component_labels, 0)
        added_edges = islands.find_edges_connecting_components(
            units, group_ids, zones, use_shared_borders
        )
        lengths, unit = added_edges.lengths, units.length_unit
        summary = build_diagnostic(
            "added_links", count=len(lengths), length=lengths.max(), unit=unit
        )
        warn(
            "components_linked" if connect_all else "small_components_linked",
            components=_describe_graph_components(component_labels, within),
            links=summary,
        )
        adjacency = adjacency + graphs.from_edges(len(zones), *added_edges.pairs)
        if connect_all:
            return adjacency, added_edges
        component_labels = graphs.label_components(adjacency)
    if component_labels.max() > zones.max():
        warn("graph_disconnected", components=_describe_graph_components(component_labels, within))
    return adjacency, added_edges


def _describe_graph_components(component_labels: np.ndarray, within: Column | None) -> Diagnostic:
    """Return the clause of a warning that gives the number and sizes of the components."""
    return build_diagnostic(
        "graph_components_within" if within else "graph_components",
        components=islands.build_component_sizes_diagnostic(component_labels),
        column=within and within.name,
    )
