"""Planar operations on arrays of geometries and of bounding boxes."""

import numpy as np
import shapely

from geoclust import graphs
from geoclust.compute import kernel, make_batch_slices, parallel_map
from geoclust.graphs import Adjacency

GEOMETRY_BATCH_SIZE = 20_000  # geometries per parallel task
BOXES_PER_STRIP = 8_000  # in each horizontal strip of `build_box_intersection_graph`
WEST, SOUTH, EAST, NORTH = range(4)  # the columns of an array of bounding boxes


def extract_parts_with_rows(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygons, lines and points in `geometries`, and the row that each is from."""
    rows = np.flatnonzero(shapely.get_num_coordinates(geometries))
    parts = geometries[rows]
    while (is_multipart := shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        children, parent_ids = shapely.get_parts(parts[is_multipart], return_index=True)
        parts = np.r_[parts[~is_multipart], children]
        rows = np.r_[rows[~is_multipart], rows[is_multipart][parent_ids]]
    return parts, rows


def extract_polygons_with_rows(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the single polygons in `geometries`, and the row that each is from."""
    parts, rows = extract_parts_with_rows(geometries)
    is_polygon = shapely.get_dimensions(parts) == 2
    return parts[is_polygon], rows[is_polygon]


def collect_multipolygons(polygons: np.ndarray, group_ids: np.ndarray, n_groups: int) -> np.ndarray:
    """Return a multipolygon for each group, which is empty if the group has no polygon."""
    order = np.argsort(group_ids, kind="stable")
    multipolygons = np.full(n_groups, shapely.MultiPolygon())
    if len(polygons):
        shapely.multipolygons(polygons[order], indices=group_ids[order], out=multipolygons)
    return multipolygons


def repair_geometries(geometries: np.ndarray) -> np.ndarray:
    """Return valid `geometries`, without modifying the input. A bow-tie keeps both halves."""
    batches = [
        geometries[batch] for batch in make_batch_slices(len(geometries), GEOMETRY_BATCH_SIZE)
    ]
    is_valid = np.concatenate(parallel_map(shapely.is_valid, batches))
    needs_repair = ~is_valid & ~shapely.is_missing(geometries)
    if not needs_repair.any():
        return geometries
    repaired = geometries.copy()
    repaired[needs_repair] = shapely.make_valid(
        geometries[needs_repair], method="structure", keep_collapsed=False
    )
    return repaired


def densify_geometries(geometries: np.ndarray, max_segment_length: float) -> np.ndarray:
    """Return `geometries` with long segments subdivided, so that they curve when reprojected."""
    boxes = shapely.bounds(geometries)
    is_large = np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T) > max_segment_length
    if not is_large.any():
        return geometries
    densified = geometries.copy()
    densified[is_large] = shapely.segmentize(geometries[is_large], max_segment_length)
    return densified


def apply_morphological_closing(geometries: np.ndarray, width: float) -> np.ndarray:
    """Return `geometries` with the slivers and holes narrower than `width` filled."""
    dilated = shapely.buffer(geometries, width / 2, join_style="mitre")
    return shapely.buffer(dilated, -width / 2, join_style="mitre")


def compute_extent(boxes: np.ndarray) -> np.ndarray:
    """Return the west, south, east and north of all `boxes`, ignoring NaN."""
    return np.r_[np.fmin.reduce(boxes[:, :2]), np.fmax.reduce(boxes[:, 2:])]


def compute_box_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the distances between corresponding rows of two arrays of bounding boxes."""
    axis_gaps = np.maximum(first[:, :2] - second[:, 2:], second[:, :2] - first[:, 2:])
    return np.hypot(*axis_gaps.clip(0).T)


def argsort_west_to_east(boxes: np.ndarray) -> np.ndarray:
    """Return the lexicographic order of `boxes`, which is independent of the row order."""
    return np.lexsort(boxes.T[::-1])


def build_box_intersection_graph(boxes: np.ndarray) -> Adjacency:
    """Return the graph of the `boxes` that overlap or touch, by sweeping horizontal strips."""
    order = np.argsort(boxes[:, WEST])
    boxes = boxes[order]
    strip_limits = np.sort(boxes[:, SOUTH])[BOXES_PER_STRIP::BOXES_PER_STRIP]
    first_strip, last_strip = np.searchsorted(strip_limits, boxes.T[[SOUTH, NORTH]], "right")

    def sweep_strip(strip: int) -> np.ndarray:
        rows = np.flatnonzero((first_strip <= strip) & (strip <= last_strip))
        pairs = _find_intersecting_box_pairs(boxes[rows], first_strip[rows] == strip)
        return order[rows][pairs]

    pairs = np.concatenate(parallel_map(sweep_strip, range(len(strip_limits) + 1)))
    return graphs.from_edges(len(boxes), pairs[::2], pairs[1::2])


@kernel
def _find_intersecting_box_pairs(boxes: np.ndarray, starts_in_strip: np.ndarray) -> np.ndarray:
    """Return the flattened index pairs of the intersecting `boxes`, which are sorted by WEST.

    Sweep and prune, in O(boxes + pairs that overlap in x). To avoid duplicates, a pair is reported
    only in the strip where its northern box starts.
    """
    pairs = []
    for i in range(len(boxes)):
        for j in range(i + 1, len(boxes)):
            if boxes[j, WEST] > boxes[i, EAST]:
                break
            overlaps_y = (boxes[j, SOUTH] <= boxes[i, NORTH]) & (boxes[i, SOUTH] <= boxes[j, NORTH])
            if overlaps_y & (starts_in_strip[i] | starts_in_strip[j]):
                pairs.append(i)
                pairs.append(j)
    return np.array(pairs)
