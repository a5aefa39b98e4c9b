"""Areas, perimeters and centroids on the ellipsoid, for any CRS.

Geometries must be valid and cut at the antimeridian. Without a CRS, all results are in map units.
"""

import geopandas as gpd
import numpy as np
import pyproj
import shapely

from geoclust.compute import make_batch_slices, parallel_map
from geoclust.units import antimeridian
from geoclust.units.geodesy import Geodesy, get_geodesy, is_georeferenced
from geoclust.units.geometry import (
    GEOMETRY_BATCH_SIZE,
    compute_extent,
    densify_geometries,
    extract_parts_with_rows,
    extract_polygons_with_rows,
)

MAX_SEGMENT_FRACTION = 0.005  # of the ellipsoid's radius: a shorter segment counts as a geodesic


def get_length_unit(crs: pyproj.CRS | None) -> str:
    return "m" if is_georeferenced(crs) else "map units"


def compute_total_bounds(geometries: gpd.GeoSeries) -> np.ndarray:
    return compute_extent(shapely.bounds(geometries.to_numpy()))


def densify_for_reprojection(geometries: np.ndarray, geodesy: Geodesy) -> np.ndarray:
    max_segment_length = MAX_SEGMENT_FRACTION * geodesy.radius / geodesy.meters_per_unit
    return densify_geometries(geometries, max_segment_length)


def compute_areas(geometries: gpd.GeoSeries) -> np.ndarray:
    """Return the areas in km²."""
    array = geometries.to_numpy()
    if (geodesy := get_geodesy(geometries.crs)) is None:
        return shapely.area(array)
    if geodesy.is_area_preserving(compute_total_bounds(geometries)):
        return shapely.area(array) * geodesy.meters_per_unit**2 / 1e6
    batches = make_batch_slices(len(array), GEOMETRY_BATCH_SIZE)
    areas = parallel_map(lambda batch: _compute_ellipsoidal_areas(array[batch], geodesy), batches)
    return np.concatenate(areas) / 1e6


def _compute_ellipsoidal_areas(geometries: np.ndarray, geodesy: Geodesy) -> np.ndarray:
    """Return the areas in m², as sums of trapezoids to the equator on the authalic sphere.

    In a geographic CRS, a segment is a geodesic or follows its parallel. In a projected CRS, it is
    straight in the plane.
    """
    if not geodesy.is_graticule:
        geometries = densify_for_reprojection(geometries, geodesy)
    polygons, rows = extract_polygons_with_rows(geometries)
    rings, polygon_ids = shapely.get_rings(polygons, return_index=True)
    xy, ring_ids = shapely.get_coordinates(rings, return_index=True)
    lon, lat = np.radians(geodesy.to_lon_lat(xy)).T
    lat, squared_radius = _compute_authalic_lat_and_squared_radius(lat, geodesy.geod)

    delta_lon = np.diff(lon) * (np.diff(ring_ids) == 0)
    if not geodesy.is_graticule:
        delta_lon -= 2 * np.pi * np.round(delta_lon / (2 * np.pi))
    tangents = np.tan(lat / 2)
    lat_factors = (tangents[:-1] + tangents[1:]) / (1 + tangents[:-1] * tangents[1:]).clip(1e-300)
    trapezoids = 2 * np.arctan(np.tan(delta_lon / 2) * lat_factors)
    if geodesy.is_graticule:
        follows_parallel = (np.abs(np.diff(lat)) < 1e-12) | (np.abs(delta_lon) > np.pi)
        trapezoids[follows_parallel] = (delta_lon * np.sin(lat[1:]))[follows_parallel]

    ring_areas = np.abs(np.bincount(ring_ids[1:], trapezoids, len(rings)))
    encloses_pole = np.abs(np.bincount(ring_ids[1:], delta_lon, len(rings))) > np.pi
    ring_areas[encloses_pole] = 2 * np.pi - ring_areas[encloses_pole]
    is_shell = np.diff(polygon_ids, prepend=-1) > 0
    signed_areas = np.where(is_shell, ring_areas, -ring_areas)
    return squared_radius * np.bincount(rows[polygon_ids], signed_areas, len(geometries))


def _compute_authalic_lat_and_squared_radius(
    lat: np.ndarray, geod: pyproj.Geod
) -> tuple[np.ndarray, float]:
    """Return the authalic latitudes in radians, and the authalic sphere's squared radius."""
    e2 = geod.es
    shift = (e2 / 3 + 31 * e2**2 / 180) * np.sin(2 * lat) - 17 * e2**2 / 360 * np.sin(4 * lat)
    return lat - shift, geod.a**2 * (1 - e2 / 3 - e2**2 / 15)


def compute_perimeters(geometries: gpd.GeoSeries) -> np.ndarray:
    """Return the perimeters in km, excluding any cut along the antimeridian."""
    array = geometries.to_numpy()
    if (geodesy := get_geodesy(geometries.crs)) is None:
        return shapely.length(array)
    if geodesy.is_length_preserving(compute_total_bounds(geometries)):
        return shapely.length(array) * geodesy.meters_per_unit / 1e3
    polygons, rows = extract_polygons_with_rows(densify_for_reprojection(array, geodesy))
    rings, polygon_ids = shapely.get_rings(polygons, return_index=True)
    xy, ring_ids = shapely.get_coordinates(rings, return_index=True)
    chords = np.linalg.norm(np.diff(geodesy.to_geocentric(geodesy.to_lon_lat(xy)), axis=0), axis=1)
    is_segment = np.diff(ring_ids) == 0
    lengths = np.bincount(rows[polygon_ids][ring_ids[1:]], chords * is_segment, len(array))
    if not antimeridian.can_cross_antimeridian(geometries):
        return lengths / 1e3
    cut_lengths = [
        2 * antimeridian.measure_antimeridian_cut_length(geometry, geodesy) for geometry in array
    ]
    return (lengths - cut_lengths) / 1e3


def compute_polsby_popper_scores(geometries: gpd.GeoSeries) -> np.ndarray:
    """Return the Polsby-Popper scores: 1 for a disc, and near 0 for an elongated polygon.

    On a sphere of radius R, a disc of area A has the squared perimeter A (4 pi - A / R²).
    """
    areas = compute_areas(geometries)
    perimeters = compute_perimeters(geometries)
    geodesy = get_geodesy(geometries.crs)
    curvature = 0 if geodesy is None else (1e3 / geodesy.radius) ** 2
    squared_disc_perimeters = areas * (4 * np.pi - areas * curvature)
    return (squared_disc_perimeters / np.where(perimeters > 0, perimeters, np.nan) ** 2).clip(0, 1)


def compute_centroids(geometries: gpd.GeoSeries) -> np.ndarray:
    """Return the centroids in the CRS; across the antimeridian, that of the largest part."""
    array = geometries.to_numpy()
    centroids = shapely.centroid(array)
    if geodesy := get_geodesy(geometries.crs):
        boxes = shapely.bounds(array)
        for row in np.flatnonzero(geodesy.can_span_antimeridian(boxes[:, 2] - boxes[:, 0])):
            parts = extract_parts_with_rows(array[[row]])[0]
            centroids[row] = parts[shapely.area(parts).argmax()].centroid
    return shapely.get_coordinates(centroids)


def to_cartesian_meters(xy: np.ndarray, crs: pyproj.CRS | None) -> np.ndarray:
    """Return `xy` in meters: planar if the CRS preserves lengths, and geocentric otherwise."""
    if (geodesy := get_geodesy(crs)) is None:
        return xy
    if geodesy.is_length_preserving(compute_extent(np.tile(xy, 2))):
        return xy * geodesy.meters_per_unit
    return geodesy.to_geocentric(geodesy.to_lon_lat(xy))
