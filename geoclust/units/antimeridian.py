"""Geometries that cross the antimeridian, which here is 180 degrees from a CRS's central meridian.

Coordinates named `degrees` are those of `Geodesy.to_centered_degrees`.
"""

import geopandas as gpd
import numpy as np
import pyproj
import shapely
import shapely.affinity
from scipy.spatial import KDTree

from geoclust.units.geodesy import Geodesy, get_geodesy
from geoclust.units.geometry import (
    compute_extent,
    extract_parts_with_rows,
    extract_polygons_with_rows,
    repair_geometries,
)

TOLERANCE_DEGREES = 1e-6  # a vertex this close to the antimeridian or a pole counts as on it
GEODESIC_SEGMENTS = 32  # the number of segments that replace an edge across the antimeridian


def can_cross_antimeridian(geometries: gpd.GeoSeries, boxes: np.ndarray | None = None) -> bool:
    """Return whether the layer is wide enough to lie on both sides of the antimeridian.

    Passing its bounding `boxes` avoids computing them again.
    """
    if (geodesy := get_geodesy(geometries.crs)) is None or not len(geometries):
        return False
    if boxes is None:
        boxes = shapely.bounds(geometries.to_numpy())
    west, _, east, _ = compute_extent(boxes)
    return bool(geodesy.can_span_antimeridian(east - west))


def cut_at_antimeridian(geometries: gpd.GeoSeries, boxes: np.ndarray) -> gpd.GeoSeries:
    """Return `geometries` with each polygon that crosses the antimeridian split along it."""
    if (geodesy := get_geodesy(geometries.crs)) is None:
        return geometries
    wide_rows = np.flatnonzero(geodesy.can_span_antimeridian(boxes[:, 2] - boxes[:, 0]))
    if not len(wide_rows):
        return geometries
    output = geometries.to_numpy().copy()
    for row in wide_rows[shapely.get_dimensions(output[wide_rows]) == 2]:
        polygons = extract_polygons_with_rows(output[[row]])[0]
        cut_polygons = [_cut_polygon_at_antimeridian(polygon, geodesy) for polygon in polygons]
        if any(new is not old for new, old in zip(cut_polygons, polygons, strict=True)):
            output[row] = shapely.multipolygons(
                extract_polygons_with_rows(np.array(cut_polygons))[0]
            )
    return gpd.GeoSeries(output, crs=geometries.crs)


def _cut_polygon_at_antimeridian(polygon: shapely.Polygon, geodesy: Geodesy) -> shapely.Geometry:
    """Return `polygon` split at the antimeridian, or the same object if it does not cross it."""
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon)]
    if not _compute_wraparound_edge_mask(rings[0], geodesy).any():
        return polygon
    max_lon = geodesy.to_centered_degrees(rings[0])[:, 0].max()
    west = 0 if max_lon > 180 + TOLERANCE_DEGREES else -180
    shell, *holes = (_build_longitude_wrapped_polygon(ring, geodesy, west) for ring in rings)
    wrapped = shapely.difference(shell, shapely.union_all(holes)) if holes else shell
    return shapely.transform(
        wrapped, lambda degrees: _restore_crs_coordinates(degrees, np.vstack(rings), geodesy)
    )


def _restore_crs_coordinates(
    degrees: np.ndarray, original_xy: np.ndarray, geodesy: Geodesy
) -> np.ndarray:
    """Return `degrees` in the CRS, with `original_xy` exact so that neighbors still share them."""
    xy = geodesy.from_centered_degrees(degrees)
    tree = KDTree(geodesy.to_centered_degrees(original_xy))
    distances, nearest = tree.query(degrees, distance_upper_bound=1e-10)
    is_original = np.isfinite(distances)
    xy[is_original] = original_xy[nearest[is_original]]
    return xy


def _compute_wraparound_edge_mask(ring: np.ndarray, geodesy: Geodesy) -> np.ndarray:
    """Return a mask of the edges that span over 180 degrees of longitude in the CRS's plane."""
    lon, lat = geodesy.to_centered_degrees(ring).T
    midpoint_lon = geodesy.to_centered_degrees((ring[:-1] + ring[1:]) / 2)[:, 0]
    with np.errstate(invalid="ignore"):  # points outside the projection's domain are infinite
        lon_spans = np.abs(np.diff(lon))
        is_midpoint_between = (midpoint_lon - lon[:-1]) * (midpoint_lon - lon[1:]) < 0
        is_long = (lon_spans > 180 + TOLERANCE_DEGREES) & is_midpoint_between
    # A latitude band or a polar cap has such edges by design: a full parallel, or one along a pole.
    is_at_pole = np.abs(lat) > 90 - TOLERANCE_DEGREES
    may_be_intended = (lon_spans > 360 - TOLERANCE_DEGREES) | (is_at_pole[:-1] & is_at_pole[1:])
    return is_long & (is_long & ~may_be_intended).any()


def _build_longitude_wrapped_polygon(
    ring: np.ndarray, geodesy: Geodesy, west: float
) -> shapely.Geometry:
    """Return the interior of `ring` in degrees, with longitudes from `west` to `west` + 360."""
    degrees = geodesy.to_centered_degrees(ring)
    is_crossing = _compute_wraparound_edge_mask(ring, geodesy)
    degrees[1:, 0] -= 360 * np.cumsum(np.sign(np.diff(degrees[:, 0])) * is_crossing)
    for edge in np.flatnonzero(is_crossing)[::-1]:
        points = _interpolate_geodesic(degrees[edge], degrees[edge + 1], geodesy)
        degrees = np.insert(degrees, edge + 1, points, axis=0)
    first_lon, last_lon = degrees[[0, -1], 0]
    if abs(last_lon - first_lon) > 180:  # the ring encloses a pole
        pole_lat = np.copysign(90, degrees[:, 1].mean())
        degrees = np.r_[degrees, [[last_lon, pole_lat], [first_lon, pole_lat]]]
    unwrapped = repair_geometries(shapely.polygons([degrees]))[0]
    return wrap_longitudes(unwrapped, west, 360, max_latitude=90)


def wrap_longitudes(
    geometry: shapely.Geometry, west: float, period: float, *, max_latitude: float
) -> shapely.Geometry:
    """Return `geometry` wrapped into [`west`, `west` + `period`], clipped at `max_latitude`."""
    copies = [shapely.affinity.translate(geometry, shift) for shift in (-period, 0, period)]
    domain = shapely.box(west, -max_latitude, west + period, max_latitude)
    clipped = shapely.intersection(copies, domain)
    return shapely.union_all(extract_polygons_with_rows(clipped)[0])


def _interpolate_geodesic(start: np.ndarray, end: np.ndarray, geodesy: Geodesy) -> np.ndarray:
    """Return the intermediate points of a geodesic, which are the same in either direction.

    An edge along a parallel or to a pole gets none.
    """
    is_along_parallel = abs(start[1] - end[1]) < TOLERANCE_DEGREES
    reaches_pole = max(abs(start[1]), abs(end[1])) > 90 - TOLERANCE_DEGREES
    if is_along_parallel or reaches_pole:
        return np.empty((0, 2))
    if start[0] > end[0]:
        return _interpolate_geodesic(end, start, geodesy)[::-1]
    points = geodesy.geod.npts(0, start[1], end[0] - start[0], end[1], GEODESIC_SEGMENTS - 1)
    return np.array(points) + np.array([start[0], 0])


def build_shortest_lines(endpoints: np.ndarray, crs: pyproj.CRS | None) -> np.ndarray:
    """Return a line for each pair of `endpoints`, whose shape is (n, 2, 2).

    In a geographic CRS a line spans at most 180 degrees, so it may end beyond the antimeridian.
    """
    if (geodesy := get_geodesy(crs)) and geodesy.is_angular:
        degrees = geodesy.to_centered_degrees(endpoints)
        degrees[:, 1, 0] -= 360 * np.round((degrees[:, 1, 0] - degrees[:, 0, 0]) / 360)
        endpoints = geodesy.from_centered_degrees(degrees)
    return shapely.linestrings(endpoints)


def find_and_align_antimeridian_polygons(
    geometries: gpd.GeoSeries,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that touch the antimeridian, and their polygons there in degrees.

    Those at the western limit are shifted by 360 degrees, to adjoin those at the eastern limit.
    """
    geodesy = get_geodesy(geometries.crs)
    assert geodesy is not None
    polygons, rows = extract_polygons_with_rows(geometries.to_numpy())
    degrees = shapely.transform(polygons, geodesy.to_centered_degrees)
    west, _, east, _ = shapely.bounds(degrees).T
    is_western = west < east.max() - 360 + TOLERANCE_DEGREES
    is_eastern = east > west.min() + 360 - TOLERANCE_DEGREES
    shifted = shapely.transform(degrees[is_western], lambda xy: xy + np.array([360, 0]))
    return np.r_[rows[is_western], rows[is_eastern]], np.r_[shifted, degrees[is_eastern]]


def measure_antimeridian_cut_length(geometry: shapely.Geometry, geodesy: Geodesy) -> float:
    """Return the length in meters of the antimeridian that has `geometry` on both sides."""
    polygons = extract_polygons_with_rows(np.array([geometry]))[0]
    rings = extract_parts_with_rows(shapely.boundary(polygons))[0]
    if not len(rings):
        return 0.0
    xy, ring_ids = shapely.get_coordinates(rings, return_index=True)
    lon, lat = geodesy.to_centered_degrees(xy).T
    is_western = lon < lon.max() - 360 + TOLERANCE_DEGREES
    is_eastern = lon > lon.min() + 360 - TOLERANCE_DEGREES
    lat_intervals = []
    for is_on_side in (is_western, is_eastern):
        starts = np.flatnonzero(is_on_side[:-1] & is_on_side[1:] & (np.diff(ring_ids) == 0))
        lat_intervals.append(np.sort([lat[starts], lat[starts + 1]], axis=0))
    (south, north), (other_south, other_north) = lat_intervals
    overlaps = np.minimum.outer(north, other_north) - np.maximum.outer(south, other_south)
    return float(np.radians(overlaps.clip(0).sum()) * geodesy.radius)
