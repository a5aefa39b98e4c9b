"""Queen and rook contiguity of polygons."""

import geopandas as gpd
import numpy as np
import shapely

from geoclust import graphs, progress
from geoclust.compute import make_batch_slices, parallel_map
from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.units import antimeridian, measurement
from geoclust.units.geometry import (
    build_box_intersection_graph,
    compute_box_distances,
    repair_geometries,
)
from geoclust.units.separation import DistanceIndex, LocalProjection

POLYGONS_PER_TILE = 8_000  # in one call to libpysal
PAIR_BATCH_SIZE = 10_000  # polygon pairs per parallel task
MAX_NEIGHBORS = 200  # the limit on the mean number of neighbors per unit
MAX_EDGES = 30_000_000
RELATIVE_ROUNDING_ERROR = 1e-12  # times the largest coordinate: a narrower gap counts as contact
CORNER_WIDTHS = 8  # a contact no longer than this many overlap or gap widths is a corner
# The lower and upper bound on that length, as fractions of the pair's shorter perimeter.
CORNER_LENGTH_FRACTIONS = (1e-5, 0.1)


def build_contiguity(geometries: gpd.GeoSeries, rule: str, tolerance: float) -> Adjacency:
    """Return the "queen" or "rook" graph, in which gaps up to `tolerance` meters are contacts.

    `geometries` must be non-empty polygons that are cut at the antimeridian.
    """
    polygons = geometries.to_numpy()
    if (is_not_polygon := shapely.get_dimensions(polygons) < 2).any():
        raise GeoclustError("contiguity_needs_polygons", rule=rule, count=is_not_polygon.sum())
    boxes = shapely.bounds(polygons)
    projections: list[LocalProjection] = []
    if tolerance:
        projections = DistanceIndex(geometries).build_local_projections(
            tolerance, exclude_poles=True
        )
        _check_tolerance_not_too_large(
            projections, tolerance, measurement.get_length_unit(geometries.crs)
        )
    tiles = _split_into_tiles(boxes)
    with progress.track_step(progress.Phase.GRAPH, len(tiles) + 1) as advance:
        adjacency = _build_contiguity_within_tiles(polygons, tiles, advance)
        max_distances = np.full(len(polygons), RELATIVE_ROUNDING_ERROR * np.abs(boxes).max())
        if not tolerance or projections[0].transformer:
            adjacency = adjacency + _find_new_edges_within_distance(
                polygons, max_distances, adjacency
            )
    if tolerance:
        return _build_contiguity_with_tolerance(projections, rule, tolerance, adjacency)
    if rule == "rook":
        adjacency = _drop_corner_contacts(polygons, max_distances, adjacency)
    if antimeridian.can_cross_antimeridian(geometries, boxes):
        adjacency = adjacency + _build_antimeridian_contiguity(geometries, rule)
    return adjacency


def _build_contiguity_with_tolerance(
    projections: list[LocalProjection], rule: str, tolerance: float, known_edges: Adjacency
) -> Adjacency:
    """Return the contiguity within `tolerance` meters. `known_edges` join units that touch."""
    edges = []
    for projection in projections:
        units, polygons = projection.units, projection.geometries
        meters = tolerance + RELATIVE_ROUNDING_ERROR * np.abs(shapely.total_bounds(polygons)).max()
        max_distances = meters * projection.max_scale
        adjacency = known_edges[units][:, units]
        candidates = _find_new_edges_within_distance(polygons, max_distances, adjacency)
        pairs = np.array(graphs.list_edges(candidates))
        pairs = pairs[:, projection.is_within_distance(pairs, meters)]
        adjacency = adjacency + graphs.from_edges(len(units), *pairs)
        if rule == "rook":
            adjacency = _drop_corner_contacts(polygons, max_distances, adjacency)
        edges.append(units[np.array(graphs.list_edges(adjacency))])
    return graphs.from_edges(known_edges.shape[0], *np.hstack(edges))


def _build_antimeridian_contiguity(geometries: gpd.GeoSeries, rule: str) -> Adjacency:
    units, aligned = antimeridian.find_and_align_antimeridian_polygons(geometries)
    pairs = np.empty((2, 0), int)
    if len(units):
        adjacency = build_contiguity(gpd.GeoSeries(aligned), rule, antimeridian.TOLERANCE_DEGREES)
        pairs = np.array(graphs.list_edges(adjacency))
    return graphs.from_edges(len(geometries), *units[pairs])


def check_graph_size_limits(mean_degree: float, n_units: int, hint: Diagnostic) -> None:
    """Raise an error with `hint` if the graph would exceed `MAX_NEIGHBORS` or `MAX_EDGES`."""
    if mean_degree > MAX_NEIGHBORS or mean_degree * n_units / 2 > MAX_EDGES:
        raise GeoclustError(
            "too_many_neighbors",
            count=mean_degree,
            max_neighbors=MAX_NEIGHBORS,
            max_links=MAX_EDGES,
            hint=hint,
        )


def _check_tolerance_not_too_large(
    projections: list[LocalProjection], tolerance: float, length_unit: str
) -> None:
    """Raise an error if `tolerance` gives a sample of bounding boxes too many neighbors."""
    projection = max(projections, key=lambda projection: len(projection.units))
    boxes = shapely.bounds(projection.geometries)
    n_units = len(boxes)
    sample_rows = range(0, n_units, n_units // 30 + 1)

    def count_neighbors(distance: float) -> np.ndarray:
        is_near = [
            compute_box_distances(boxes[[row]], boxes) <= distance * projection.min_scale[row]
            for row in sample_rows
        ]
        return np.sum(is_near, axis=1) - 1

    hint = build_diagnostic("reduce_tolerance", tolerance=tolerance, length_unit=length_unit)
    n_within, n_touching = count_neighbors(tolerance), count_neighbors(0)
    check_graph_size_limits(np.mean(n_within - n_touching), n_units, hint)
    if n_units > 9 and n_within.min() == n_units - 1 > 2 * np.median(n_touching):
        raise GeoclustError("tolerance_links_all_units", hint=hint)


def _split_into_tiles(boxes: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each tile, by sorting `boxes` into vertical strips and then by y."""
    west, south = boxes[:, :2].T
    n_strips = int(np.sqrt(len(boxes) / POLYGONS_PER_TILE)) + 1
    strips = np.argsort(np.argsort(west)) * n_strips // len(boxes)
    order = np.lexsort((south, strips))
    return [order[batch] for batch in make_batch_slices(len(order), POLYGONS_PER_TILE)]


def _build_contiguity_within_tiles(
    polygons: np.ndarray, tiles: list[np.ndarray], advance: progress.ProgressCallback
) -> Adjacency:
    """Return libpysal's fuzzy contiguity per tile. Tiles make it parallel and interruptible."""
    from libpysal.graph import Graph

    def find_tile_edges(tile: np.ndarray) -> np.ndarray:
        pairs = Graph.build_fuzzy_contiguity(gpd.GeoSeries(polygons[tile])).adjacency.index
        advance()
        return tile[np.array([pairs.get_level_values(0), pairs.get_level_values(1)])]

    return graphs.from_edges(len(polygons), *np.hstack(parallel_map(find_tile_edges, tiles)))


def _find_new_edges_within_distance(
    polygons: np.ndarray, max_distances: np.ndarray, known_edges: Adjacency
) -> Adjacency:
    """Return the pairs that are not `known_edges` and are within both their `max_distances`.

    These are the contacts across tiles, across rounding errors, or within a tolerance.
    """
    padded_boxes = shapely.bounds(polygons) + np.outer(max_distances / 2, [-1, -1, 1, 1])
    candidates = np.array(
        graphs.list_edges(build_box_intersection_graph(padded_boxes) > known_edges)
    )

    def filter_candidates(batch: slice) -> np.ndarray:
        pairs = candidates[:, slice(*np.searchsorted(candidates[0], [batch.start, batch.stop]))]
        # A prepared geometry avoids comparing all pairs of segments. No other batch prepares these.
        sources = polygons[batch]
        prepared = sources[
            (shapely.get_num_coordinates(sources) > 50) & ~shapely.is_prepared(sources)
        ]
        shapely.prepare(prepared)
        is_near = shapely.dwithin(*polygons[pairs], max_distances[pairs].min(axis=0))
        shapely.destroy_prepared(prepared)
        return pairs[:, is_near]

    batch_size = min(POLYGONS_PER_TILE // 2, len(polygons) // 8 + 1)
    edges = parallel_map(filter_candidates, make_batch_slices(len(polygons), batch_size))
    return graphs.from_edges(len(polygons), *np.hstack(edges))


def _drop_corner_contacts(
    polygons: np.ndarray, max_distances: np.ndarray, queen: Adjacency
) -> Adjacency:
    """Return `queen` without corner contacts, even if an overlap or tolerance gives them length."""
    polygons = repair_geometries(polygons)
    pairs = np.array(graphs.list_edges(queen))
    all_boxes = shapely.bounds(polygons)

    def measure_contacts(batch: slice) -> np.ndarray:
        """Return the length and width of each contact."""
        first, second = polygons[pairs[:, batch]]
        boxes = all_boxes[pairs[:, batch]]
        distances = max_distances[pairs[:, batch]].min(axis=0)
        shared_box_sides = boxes[:, :, 2:].min(axis=0) - boxes[:, :, :2].max(axis=0)
        lengths = np.abs(shared_box_sides).sum(axis=1)
        widths = np.zeros(len(first))
        # Only a contact that is neither a point nor an exactly shared line needs an overlay.
        is_inexact = lengths > 2 * distances
        shares_line = shapely.relate_pattern(first[is_inexact], second[is_inexact], "F***1****")
        is_inexact[is_inexact] = ~shares_line
        buffers = [
            shapely.buffer(side[is_inexact], distances[is_inexact] * 0.51, quad_segs=2)
            for side in (first, second)
        ]
        strips = shapely.intersection(*buffers)
        lengths[is_inexact] = shapely.length(strips) / 2
        widths[is_inexact] = shapely.area(strips) / np.maximum(lengths, distances)[is_inexact]
        advance()
        return np.array([lengths, widths])

    batches = make_batch_slices(pairs.shape[1], PAIR_BATCH_SIZE)
    with progress.track_step(progress.Phase.BORDERS, len(batches)) as advance:
        lengths, widths = np.hstack(parallel_map(measure_contacts, batches))
    max_widths = max_distances.copy()
    np.maximum.at(max_widths, pairs.ravel(), np.tile(widths, 2))
    perimeters = shapely.length(polygons)[pairs].min(axis=0)
    length_bounds = np.outer(CORNER_LENGTH_FRACTIONS, perimeters)
    max_corner_lengths = np.clip(CORNER_WIDTHS * max_widths[pairs].max(axis=0), *length_bounds)
    return graphs.from_edges(len(polygons), *pairs[:, lengths > max_corner_lengths])


def find_overlap_pairs_and_fractions(
    geometries: gpd.GeoSeries, adjacency: Adjacency
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges whose valid polygons overlap, and the covered fraction of the smaller."""
    polygons = geometries.to_numpy()
    pairs = np.array(graphs.list_edges(adjacency))

    def has_overlap(batch: slice) -> np.ndarray:
        return shapely.relate_pattern(*polygons[pairs[:, batch]], "2********")

    batches = make_batch_slices(pairs.shape[1], PAIR_BATCH_SIZE)
    pairs = pairs[:, np.concatenate(parallel_map(has_overlap, batches))]
    overlap_areas = shapely.area(shapely.intersection(*polygons[pairs]))
    fractions = overlap_areas / shapely.area(polygons[pairs]).min(axis=0)
    return pairs[:, fractions > 1e-9], fractions[fractions > 1e-9]
