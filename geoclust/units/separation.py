"""Distances between geometries, in meters on the ellipsoid.

If the CRS distorts lengths, near pairs are found in a polar stereographic projection of each
hemisphere, which is conformal and has no antimeridian, and are then measured along the geodesic.
Distant pairs are found among the geocentric coordinates of the vertices.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pyproj
import shapely
from scipy.spatial import KDTree

from geoclust.compute import parallel_map
from geoclust.units.geodesy import Geodesy, get_geodesy, inverse_transform_points, transform_points
from geoclust.units.geometry import densify_geometries
from geoclust.units.measurement import compute_total_bounds

MAX_SEGMENT_FRACTION = 1.5e-4  # of the ellipsoid's radius: the segment length for densification
MAX_ADDED_VERTICES = 300_000  # segments are left longer if densification would add more
# Of the ellipsoid's radius: up to this distance, a projection's scale counts as constant.
MAX_PLANAR_DISTANCE_FRACTION = 0.002


@dataclass(frozen=True)
class LocalProjection:
    """The projected `geometries` of `units`, with bounds on the scale factor around each.

    `geodesy` and `transformer` are None if the layer's CRS already preserves lengths.
    """

    units: np.ndarray
    geometries: np.ndarray
    min_scale: np.ndarray
    max_scale: np.ndarray
    geodesy: Geodesy | None = None
    transformer: pyproj.Transformer | None = None

    def compute_distances(self, pairs: np.ndarray) -> np.ndarray:
        """Return the distances in meters between `pairs` of indices into `geometries`."""
        if self.geodesy is None or self.transformer is None:
            return shapely.distance(*self.geometries[pairs])
        endpoints = shapely.get_coordinates(shapely.shortest_line(*self.geometries[pairs]))
        degrees = inverse_transform_points(endpoints, self.transformer)
        return self.geodesy.compute_geodesic_distances(degrees[::2], degrees[1::2])

    def is_within_distance(self, pairs: np.ndarray, meters: float) -> np.ndarray:
        """Return a mask of the `pairs` within `meters`. All must be within it at `max_scale`."""
        if self.transformer is None:
            return np.ones(pairs.shape[1], bool)
        planar_distances = meters * self.min_scale[pairs].min(axis=0)
        is_within = shapely.dwithin(*self.geometries[pairs], planar_distances)
        is_within[~is_within] = self.compute_distances(pairs[:, ~is_within]) <= meters
        return is_within


class NearestUnits(NamedTuple):
    units: np.ndarray
    distances: np.ndarray


class DistanceIndex:
    """Distance queries on non-empty geometries that are cut at the antimeridian."""

    def __init__(self, geometries: gpd.GeoSeries) -> None:
        self._geometries = geometries.to_numpy()
        geodesy = get_geodesy(geometries.crs)
        self._meters_per_unit = 1.0 if geodesy is None else geodesy.meters_per_unit
        is_planar = geodesy is None or geodesy.is_length_preserving(
            compute_total_bounds(geometries)
        )
        self._geodesy = None if is_planar else geodesy

    def build_local_projections(
        self, max_distance: float, *, exclude_poles: bool = False
    ) -> list[LocalProjection]:
        """Return projections such that any two geometries within `max_distance` share one.

        With `exclude_poles`, geometries in a geographic CRS are clipped short of a pole, where all
        the cells of a graticule's last row would otherwise touch.
        """
        if (geodesy := self._geodesy) is None:
            geometries, scales = self._geometries, np.ones(len(self._geometries))
            if self._meters_per_unit != 1:
                geometries = shapely.transform(geometries, lambda xy: xy * self._meters_per_unit)
            return [LocalProjection(np.arange(len(geometries)), geometries, scales, scales)]
        hemispheres = [
            self._project_hemisphere(geodesy, sign, max_distance, exclude_poles) for sign in (1, -1)
        ]
        return list(filter(None, hemispheres))

    @cached_property
    def _lon_lat_geometries(self) -> np.ndarray:
        geodesy = self._geodesy
        assert geodesy is not None
        min_length = shapely.length(self._geometries).sum() / MAX_ADDED_VERTICES
        length = max(MAX_SEGMENT_FRACTION * geodesy.radius / geodesy.meters_per_unit, min_length)
        return shapely.transform(densify_geometries(self._geometries, length), geodesy.to_lon_lat)

    def _project_hemisphere(
        self, geodesy: Geodesy, sign: int, max_distance: float, exclude_poles: bool
    ) -> LocalProjection | None:
        """Return the northern (`sign` 1) or southern (-1) hemisphere, or None if it is empty."""
        margin = 1.02 * np.degrees(max_distance / geodesy.radius) + 1e-6
        min_lat, max_lat = np.sort(sign * shapely.bounds(self._lon_lat_geometries)[:, 1::2]).T
        if not len(units := np.flatnonzero(max_lat >= -margin)):
            return None
        transformer = geodesy.build_transformer_from_lon_lat(f"+proj=stere +lat_0={90 * sign}")
        is_clipped = (max_lat == 90) & exclude_poles & geodesy.is_graticule
        lat_limits = np.where(is_clipped, 90 - (90 - min_lat) / 10, 90)[units]
        degrees, rows = shapely.get_coordinates(self._lon_lat_geometries[units], return_index=True)
        degrees[:, 1] = sign * (sign * degrees[:, 1]).clip(-89, lat_limits[rows])

        def compute_scale(lat: np.ndarray) -> np.ndarray:
            return 2 / (1 + np.sin(np.radians(lat.clip(-89, 90))))

        geometries = shapely.transform(
            self._lon_lat_geometries[units], lambda _: transform_points(degrees, transformer)
        )
        contains_pole = shapely.intersects_xy(geometries, 0, 0)
        min_scale = 0.98 * compute_scale(np.where(contains_pole, 90, max_lat[units] + margin))
        max_scale = 1.02 * compute_scale(min_lat[units] - margin)
        return LocalProjection(units, geometries, min_scale, max_scale, geodesy, transformer)

    @cached_property
    def _projections_for_nearest_search(self) -> list[LocalProjection]:
        max_distance = MAX_PLANAR_DISTANCE_FRACTION * self._geodesy.radius if self._geodesy else 0
        return self.build_local_projections(max_distance)

    def find_nearest_in_other_group(self, groups: np.ndarray, units: np.ndarray) -> NearestUnits:
        """Return the nearest unit of another group for each of `units`, none being in group 0."""
        best = NearestUnits(np.zeros(len(units), int), np.full(len(units), np.inf))
        for projection in self._projections_for_nearest_search:
            _update_nearest_in_other_group(
                best, groups, units, partial(_find_nearest_projected, projection)
            )
        if self._geodesy is None:
            return best
        is_distant = best.distances > MAX_PLANAR_DISTANCE_FRACTION * self._geodesy.radius
        if is_distant.any():
            distant = NearestUnits(best.units[is_distant], best.distances[is_distant])
            _update_nearest_in_other_group(
                distant, groups, units[is_distant], self._find_nearest_geocentric
            )
            best.units[is_distant], best.distances[is_distant] = distant
        return best

    @cached_property
    def _vertex_lon_lat_xyz_and_units(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each vertex's longitude and latitude, geocentric coordinates, and unit."""
        assert self._geodesy is not None
        degrees, vertex_units = shapely.get_coordinates(self._lon_lat_geometries, return_index=True)
        return degrees, self._geodesy.to_geocentric(degrees), vertex_units

    def _find_nearest_geocentric(self, queries: np.ndarray, targets: np.ndarray) -> NearestUnits:
        """Return the nearest of `targets` to each of `queries`, by chords between vertices."""
        assert self._geodesy is not None
        degrees, xyz, vertex_units = self._vertex_lon_lat_xyz_and_units
        query_vertices = np.flatnonzero(np.isin(vertex_units, queries))
        target_vertices = np.flatnonzero(np.isin(vertex_units, targets))
        # Non-compact nodes make queries from distant points many times faster.
        tree = KDTree(xyz[target_vertices], compact_nodes=False, balanced_tree=False)
        chords, matches = tree.query(xyz[query_vertices])
        order = np.lexsort((chords, vertex_units[query_vertices]))
        shortest = order[np.searchsorted(vertex_units[query_vertices][order], queries)]
        starts, ends = query_vertices[shortest], target_vertices[matches[shortest]]
        distances = self._geodesy.compute_geodesic_distances(degrees[starts], degrees[ends])
        return NearestUnits(vertex_units[ends], distances)


def _find_nearest_projected(
    projection: LocalProjection, queries: np.ndarray, targets: np.ndarray
) -> NearestUnits:
    """Return the nearest of `targets` to each of `queries`; outside `projection`, at infinity."""
    nearest = NearestUnits(np.zeros(len(queries), int), np.full(len(queries), np.inf))
    present = np.flatnonzero(np.isin(queries, projection.units))
    query_rows = np.searchsorted(projection.units, queries[present])
    target_rows = np.flatnonzero(np.isin(projection.units, targets))
    if len(query_rows) and len(target_rows):
        tree = shapely.STRtree(projection.geometries[target_rows])
        inputs, matches = tree.query_nearest(projection.geometries[query_rows], all_matches=False)
        pairs = np.array([query_rows[inputs], target_rows[matches]])
        nearest.units[present[inputs]] = projection.units[target_rows[matches]]
        nearest.distances[present[inputs]] = projection.compute_distances(pairs)
    return nearest


def _update_nearest_in_other_group(
    best: NearestUnits,
    groups: np.ndarray,
    units: np.ndarray,
    find_nearest: Callable[[np.ndarray, np.ndarray], NearestUnits],
) -> None:
    """Update `best` in place with any nearer unit of another group that `find_nearest` returns.

    Any two group ids differ in some bit, so two searches per bit cover every pair of groups.
    """
    main_rows, other_rows = np.flatnonzero(groups == 0), np.flatnonzero(groups > 0)
    jobs = [(np.arange(len(units)), main_rows)]
    for bit in range(int(groups.max()).bit_length()):
        bits = (groups >> bit) & 1
        for value in (0, 1):
            queries = np.flatnonzero(bits[units] == value)
            targets = other_rows[bits[other_rows] != value]
            jobs.append((queries, targets))
    jobs = [job for job in jobs if all(map(len, job))]
    results = parallel_map(lambda job: find_nearest(units[job[0]], job[1]), jobs)
    for (queries, _), nearest in zip(jobs, results, strict=True):
        is_nearer = nearest.distances < best.distances[queries]
        best.units[queries[is_nearer]] = nearest.units[is_nearer]
        best.distances[queries[is_nearer]] = nearest.distances[is_nearer]
