"""Dissolving units into one geometry for each region, and filling the slivers between them."""

from functools import cache

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from geoclust import graphs, progress
from geoclust.compute import parallel_map
from geoclust.units.geometry import (
    apply_morphological_closing,
    build_box_intersection_graph,
    collect_multipolygons,
    extract_parts_with_rows,
    extract_polygons_with_rows,
    repair_geometries,
)

SPIKE_COSINE = -0.9999  # a vertex is a spike if the cosine of its turning angle is below this
POLYGONAL_TYPES = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
SLIVER_WIDTH_FRACTION = 1e-3  # of the median unit's width: narrower gaps are filled


def dissolve_groups(
    valid_geometries: np.ndarray,
    members: list[np.ndarray],
    contiguity: graphs.Adjacency | None,
    *,
    has_gaps: bool = False,
) -> np.ndarray:
    """Return the union of each array of rows in `members`, as multi-part geometries.

    `contiguity`, the graph of the units that touch, only saves time. With `has_gaps`, sliver
    detection is skipped and every polygon is treated as having slivers.
    """
    areas = np.nan_to_num(shapely.area(valid_geometries))
    sliver_width = (
        SLIVER_WIDTH_FRACTION * np.sqrt(np.median(areas[areas > 0])) if areas.any() else 0
    )

    @cache
    def find_thin_units() -> np.ndarray:
        return np.flatnonzero(2 * areas < sliver_width * shapely.length(valid_geometries))

    def dissolve_group(units: np.ndarray) -> shapely.Geometry:
        component_labels = np.zeros(len(units), int)
        if contiguity is not None:
            component_labels = graphs.label_components(contiguity[units][:, units])
        geometries = valid_geometries[units]
        polygons = _try_coverage_union(geometries, component_labels, areas[units].sum())
        if polygons is None and not areas[units].any():
            return _collect_lines_or_points(geometries)
        if polygons is None or has_gaps:
            polygons = _union_polygons(geometries) if polygons is None else polygons
            sliver_mask = np.ones(len(polygons), bool)
        else:
            sliver_mask = flag_polygons_with_slivers(polygons, sliver_width)
        if sliver_mask.any():
            thin_units = valid_geometries[np.setdiff1d(find_thin_units(), units)]
            polygons = fill_sliver_gaps(polygons, sliver_mask, sliver_width, thin_units)
        return shapely.multipolygons(polygons)

    def dissolve_with_progress(units: np.ndarray) -> shapely.Geometry:
        dissolved = dissolve_group(units)
        advance()
        return dissolved

    with progress.track_step(progress.Phase.DISSOLVE, len(members)) as advance:
        return np.array(parallel_map(dissolve_with_progress, members), object)


def _try_coverage_union(
    geometries: np.ndarray, component_labels: np.ndarray, expected_area: float
) -> np.ndarray | None:
    """Return the polygons of GEOS's coverage union, or None if it is invalid or changes the area.

    It is over ten times faster than a general union, but correct only if shared boundaries match
    exactly. It runs per component, because GEOS tests each hole against every shell.
    """
    if not len(geometries) or not np.isin(shapely.get_type_id(geometries), POLYGONAL_TYPES).all():
        return None
    is_isolated = np.bincount(component_labels)[component_labels] == 1
    rows = np.flatnonzero(~is_isolated)[np.argsort(component_labels[~is_isolated], kind="stable")]
    components = shapely.geometrycollections(geometries[rows], indices=component_labels[rows])
    try:
        unions = shapely.coverage_union_all(components[:, None], axis=1)
    except shapely.GEOSException:
        return None
    polygons = extract_parts_with_rows(np.r_[unions, geometries[is_isolated]])[0]
    dissolved = shapely.multipolygons(polygons)
    is_area_conserved = np.isclose(dissolved.area, expected_area, rtol=1e-9, atol=0)
    return polygons if expected_area and is_area_conserved and dissolved.is_valid else None


def _union_polygons(geometries: np.ndarray) -> np.ndarray:
    return shapely.get_parts(shapely.union_all(extract_polygons_with_rows(geometries)[0]))


def _collect_lines_or_points(geometries: np.ndarray) -> shapely.Geometry:
    """Return the lines as a MultiLineString or, if there are none, the points as a MultiPoint."""
    parts = extract_parts_with_rows(geometries)[0]
    dimensions = shapely.get_dimensions(parts)
    constructor = shapely.multilinestrings if dimensions.any() else shapely.multipoints
    return constructor(parts[dimensions == dimensions.max(initial=0)])


def flag_polygons_with_slivers(polygons: np.ndarray, sliver_width: float) -> np.ndarray:
    """Return a mask of the polygons with a degenerate ring or a vertex nearly on another's."""
    rings, ring_polygons = _extract_rings_with_polygon_indices(polygons)
    xy, ring_ids = shapely.get_coordinates(rings, return_index=True)
    points = xy.view(complex).ravel()
    sliver_mask = np.zeros(len(polygons), bool)
    sliver_mask[ring_polygons[_flag_spiked_or_tiny_rings(points, ring_ids, sliver_width)]] = True

    # Snap the vertices to a fine grid, and compare each with one representative of its bin.
    polygon_ids = ring_polygons[ring_ids]
    bins = pd.factorize(np.round(points / (sliver_width / 100)))[0]
    representative_by_bin = np.empty(bins.max() + 1, int)
    representative_by_bin[bins] = np.arange(len(bins))
    representatives = representative_by_bin[bins]
    is_mismatch = (points != points[representatives]) & (
        polygon_ids != polygon_ids[representatives]
    )
    sliver_mask[polygon_ids[is_mismatch]] = True
    return sliver_mask


def _extract_rings_with_polygon_indices(polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rings and their polygon indices. To save a copy, a lone shell stays a polygon."""
    has_holes = shapely.get_num_interior_rings(polygons) > 0
    rings, subset_ids = shapely.get_rings(polygons[has_holes], return_index=True)
    polygon_ids = np.r_[np.flatnonzero(~has_holes), np.flatnonzero(has_holes)[subset_ids]]
    return np.r_[polygons[~has_holes], rings], polygon_ids


def _flag_spiked_or_tiny_rings(
    points: np.ndarray, ring_ids: np.ndarray, sliver_width: float
) -> np.ndarray:
    """Return a mask of the rings that have a spike, or no segment longer than `sliver_width`.

    `points` holds the vertices as complex numbers.
    """
    segments = np.diff(points)
    lengths = np.abs(segments)
    is_long = (np.diff(ring_ids) == 0) & (lengths > sliver_width)
    headings, segment_rings = segments[is_long] / lengths[is_long], ring_ids[1:][is_long]
    is_degenerate = np.bincount(segment_rings, minlength=ring_ids[-1] + 1) == 0
    is_first = np.diff(segment_rings, prepend=-1) > 0
    next_headings = np.roll(headings, -1)
    next_headings[np.roll(is_first, -1)] = headings[is_first]
    is_degenerate[segment_rings[(headings * next_headings.conj()).real < SPIKE_COSINE]] = True
    return is_degenerate


def fill_sliver_gaps(
    polygons: np.ndarray,
    sliver_mask: np.ndarray,
    sliver_width: float,
    excluded_geometries: np.ndarray,
) -> np.ndarray:
    """Return `polygons` with the slivers filled between any two, and inside those of `sliver_mask`.

    `thin_units` are other regions' units that are as thin as a sliver, and must not be covered.
    Groups of nearby polygons are processed separately, because GEOS is quadratic in their number.
    """
    groups = _label_nearby_polygon_groups(polygons, sliver_width)
    needs_filling = (np.bincount(groups, sliver_mask) > 0) | (np.bincount(groups) > 1)
    is_selected = needs_filling[groups]
    selected_groups = np.unique(groups[is_selected], return_inverse=True)[1]
    unfilled = collect_multipolygons(polygons[is_selected], selected_groups, needs_filling.sum())
    filled = _close_gaps_and_snap_to_vertices(unfilled, sliver_width)
    if len(excluded_geometries):
        excluded = shapely.union_all(excluded_geometries)
        shapely.prepare(excluded)
        intersects = shapely.intersects(excluded, filled)
        filled[intersects] = shapely.difference(
            filled[intersects], shapely.difference(excluded, unfilled[intersects])
        )
    filled = np.where(shapely.area(filled) > 0, filled, unfilled)
    return np.r_[extract_polygons_with_rows(filled)[0], polygons[~is_selected]]


def _label_nearby_polygon_groups(polygons: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the component labels of the graph that joins polygons within `max_distance`."""
    padded_boxes = shapely.bounds(polygons) + max_distance / 2 * np.array([-1, -1, 1, 1])
    pairs = np.array(build_box_intersection_graph(padded_boxes).nonzero())
    # The polygon with more vertices comes first, because only the first argument is used prepared.
    ranks = np.argsort(np.argsort(shapely.get_num_coordinates(polygons)))
    pairs = pairs[:, ranks[pairs[0]] > ranks[pairs[1]]]
    prepared = polygons[shapely.get_num_coordinates(polygons) > 50]
    shapely.prepare(prepared)
    is_near = shapely.dwithin(*polygons[pairs], max_distance)
    shapely.destroy_prepared(prepared)
    return graphs.label_components(graphs.from_edges(len(polygons), *pairs[:, is_near]))


def _close_gaps_and_snap_to_vertices(geometries: np.ndarray, sliver_width: float) -> np.ndarray:
    """Return the morphological closing of `geometries`, snapped to their original vertices."""
    vertices = shapely.get_coordinates(geometries)
    tree = KDTree(vertices)

    def snap_to_vertices(xy: np.ndarray) -> np.ndarray:
        distances, nearest = tree.query(xy, distance_upper_bound=sliver_width / 10)
        xy[np.isfinite(distances)] = vertices[nearest[np.isfinite(distances)]]
        return xy

    closed = apply_morphological_closing(geometries, sliver_width)
    # A slight extra erosion keeps polygons that meet at a corner from merging.
    eroded = shapely.buffer(closed, -sliver_width / 1000, join_style="mitre")
    return repair_geometries(shapely.transform(eroded, snap_to_vertices))
