"""Counting the polygon parts of regions, and finding multipart units that bridge the graph."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely

from geoclust import graphs
from geoclust.graphs import Adjacency
from geoclust.units import antimeridian
from geoclust.units.contiguity import build_contiguity
from geoclust.units.geometry import extract_polygons_with_rows
from geoclust.units.separation import DistanceIndex

MAX_ISLET_FRACTION = 0.1  # of a region's area: a smaller part of only exclaves is not counted


class PartCounts(NamedTuple):
    counts: np.ndarray  # one per region
    exclave_counts: np.ndarray  # how many fewer there would be if each unit were one polygon


def count_parts_and_exclaves_by_region(
    regions: gpd.GeoSeries, unit_geometries: np.ndarray, members: list[np.ndarray], tolerance: float
) -> PartCounts:
    """Return the number of parts, which are rook-contiguous within `tolerance`, of each region.

    A part is counted if it holds the largest polygon of a unit or exceeds `MAX_ISLET_FRACTION`.
    """
    can_polygons_join = bool(tolerance) or antimeridian.can_cross_antimeridian(regions)
    is_multipart = shapely.get_num_geometries(unit_geometries) > 1
    counts = []
    for region, units in zip(regions, members, strict=True):
        polygons = extract_polygons_with_rows(np.array([region]))[0]
        part_labels = np.arange(len(polygons))
        if can_polygons_join and len(polygons) > 1:
            series = gpd.GeoSeries(polygons, crs=regions.crs)
            part_labels = graphs.label_components(build_contiguity(series, "rook", tolerance))
        multipart_units = unit_geometries[units[is_multipart[units]]]
        counts.append(_count_region_parts_and_exclaves(polygons, part_labels, multipart_units))
    return PartCounts(*np.array(counts).T)


def _count_region_parts_and_exclaves(
    polygons: np.ndarray, part_labels: np.ndarray, multipart_units: np.ndarray
) -> tuple[int, int]:
    """Return the entries of `PartCounts` for the region that consists of `polygons`."""
    n_parts = part_labels.max(initial=-1) + 1
    if n_parts < 2 or not len(multipart_units):
        return n_parts, 0
    unit_polygons, unit_ids = extract_polygons_with_rows(multipart_units)
    tree = shapely.STRtree(shapely.point_on_surface(unit_polygons))
    container_ids, contained_ids = tree.query(polygons, "contains")
    containing_parts = part_labels[container_ids]
    unit_ids = unit_ids[contained_ids]
    areas = shapely.area(unit_polygons[contained_ids])

    area_order = np.argsort(areas)
    largest_by_unit = np.zeros(len(multipart_units), int)
    largest_by_unit[unit_ids[area_order]] = area_order  # the last assignment wins
    is_exclave = largest_by_unit[unit_ids] != np.arange(len(unit_ids))
    part_areas = np.bincount(part_labels, shapely.area(polygons))
    exclave_areas = np.bincount(containing_parts, areas * is_exclave, n_parts)
    has_only_exclaves = exclave_areas > 0.999 * part_areas
    is_counted = ~has_only_exclaves | (part_areas > MAX_ISLET_FRACTION * part_areas.sum())

    # Join the part of each polygon to the part of the largest polygon of the same unit.
    edges = np.array([containing_parts, containing_parts[largest_by_unit[unit_ids]]])
    edges = edges[:, is_counted[containing_parts]]
    component_labels = graphs.label_components(graphs.from_edges(n_parts, *edges))
    n_counted = int(is_counted.sum())
    return n_counted, n_counted - len(np.unique(component_labels[is_counted]))


class BridgingUnits(NamedTuple):
    units: np.ndarray
    gaps: np.ndarray  # in meters, between the unit's polygons


def find_bridging_multipart_units(geometries: gpd.GeoSeries, adjacency: Adjacency) -> BridgingUnits:
    """Return the multipart units whose polygons have groups of neighbors that are not adjacent."""
    array = geometries.to_numpy()
    gap_by_unit = {}
    for unit in np.flatnonzero(shapely.get_num_geometries(array) > 1):
        polygons = extract_polygons_with_rows(array[[unit]])[0]
        neighbors = adjacency.indices[adjacency.indptr[unit] : adjacency.indptr[unit + 1]]
        n_neighbors = len(neighbors)
        if n_neighbors < 2 or len(polygons) < 2:
            continue
        # The nodes of this local graph are the neighbors, followed by the unit's polygons.
        polygon_edges = shapely.STRtree(polygons).query_nearest(array[neighbors], all_matches=True)
        polygon_edges[1] += n_neighbors
        neighbor_edges = np.array(graphs.list_edges(adjacency[neighbors][:, neighbors]))
        sources, targets = np.hstack([neighbor_edges, polygon_edges])
        local_graph = graphs.from_edges(n_neighbors + len(polygons), sources, targets)
        component_labels = graphs.label_components(local_graph)
        polygon_labels = component_labels[n_neighbors:]
        has_neighbors = np.isin(polygon_labels, component_labels[:n_neighbors])
        groups = np.unique(polygon_labels[has_neighbors], return_inverse=True)[1]
        if groups.any():
            index = DistanceIndex(gpd.GeoSeries(polygons[has_neighbors], crs=geometries.crs))
            distances = index.find_nearest_in_other_group(groups, np.flatnonzero(groups)).distances
            gap_by_unit[unit] = max(
                distances[groups[groups > 0] == group].min() for group in range(1, groups.max() + 1)
            )
    gap_by_unit = {unit: gap for unit, gap in gap_by_unit.items() if gap > 1e-3}
    return BridgingUnits(np.array(list(gap_by_unit), int), np.array(list(gap_by_unit.values())))
