"""Choosing and applying a map projection for a layer."""

from dataclasses import dataclass
from typing import Self

import geopandas as gpd
import numpy as np
import pyproj
import shapely

from geoclust.units import antimeridian
from geoclust.units.geodesy import Geodesy, get_geodesy, inverse_transform_points, transform_points
from geoclust.units.geometry import (
    apply_morphological_closing,
    compute_extent,
    extract_polygons_with_rows,
    repair_geometries,
)
from geoclust.units.measurement import densify_for_reprojection

MAX_NATIVE_DISTORTION = 0.15  # the layer's projection is kept below this shape and length error
MAX_AZIMUTHAL_RADIUS = 65  # degrees: a layer with a larger bounding cap needs a world projection
MAX_MERCATOR_LATITUDE = 85.05
WEB_MERCATOR_RADIUS = 6_378_137
POLAR_LATITUDE = 80  # beyond this latitude, Mercator is used only with a basemap
MAX_SAMPLE_SIZE = 5_000  # larger layers are sampled to choose a projection
ANTIMERIDIAN_SLIVER_FRACTION = 1e-7  # of the ellipsoid's radius: closes the cut at the antimeridian


@dataclass(frozen=True)
class MapProjection:
    """A projection from `crs` to a plane in meters, or in map units if there is no CRS.

    `definition` is a PROJ string, applied relative to `central_meridian`. If it is empty, the plane
    is that of `crs`.
    """

    crs: pyproj.CRS | None
    definition: str = ""
    central_meridian: float = 0.0
    is_global: bool = False  # if so, no single scale applies

    @classmethod
    def choose_native_or_equal_area(cls, geometries: gpd.GeoSeries) -> Self:
        """Return the layer's projection if its distortion is low, and else an equal-area one."""
        crs = geometries.crs
        if (geodesy := get_geodesy(crs)) is None:
            return cls(crs)
        boxes = shapely.bounds(geometries.to_numpy())
        distortion = geodesy.compute_max_distortion(compute_extent(boxes))
        is_acceptable = max(distortion.shape, distortion.length) < MAX_NATIVE_DISTORTION
        if is_acceptable and not antimeridian.can_cross_antimeridian(geometries, boxes):
            return cls(crs)
        degrees = _sample_boundary_lon_lat(geometries, geodesy)
        (lon, lat), radius = _estimate_bounding_spherical_cap(degrees, geodesy)
        if radius > MAX_AZIMUTHAL_RADIUS:
            central_meridian = _choose_central_meridian(degrees[:, 0])
            return cls(crs, "+proj=eqearth", central_meridian, is_global=True)
        if abs(lat) + radius / 2 > 90:
            lon, lat = 0, np.copysign(90, lat)
        return cls(crs, f"+proj=laea +lat_0={lat:.3f}", round(lon, 3))

    @classmethod
    def choose_for_web_map(cls, geometries: gpd.GeoSeries, *, with_basemap: bool) -> Self:
        """Return Web Mercator, except off the Earth or for polar or global data with no basemap."""
        geodesy = get_geodesy(geometries.crs)
        if geodesy is None or not geodesy.is_earth:
            return cls.choose_native_or_equal_area(geometries)
        degrees = _sample_boundary_lon_lat(geometries, geodesy)
        (_, lat), radius = _estimate_bounding_spherical_cap(degrees, geodesy)
        is_polar = np.abs(degrees[:, 1]).max() > POLAR_LATITUDE or abs(lat) + radius > 90
        if not with_basemap and (is_polar or radius > MAX_AZIMUTHAL_RADIUS):
            return cls.choose_native_or_equal_area(geometries)
        return cls(geometries.crs, "+proj=webmerc", _choose_central_meridian(degrees[:, 0]))

    @classmethod
    def choose_conformal(cls, xy: np.ndarray, crs: pyproj.CRS | None) -> Self:
        """Return the plane of `crs` if it preserves lengths at `xy`, else a stereographic one."""
        geodesy = get_geodesy(crs)
        if geodesy is None or geodesy.is_length_preserving(compute_extent(np.tile(xy, 2))):
            return cls(crs)
        sample = xy[np.lexsort(xy.T)[:: len(xy) // MAX_SAMPLE_SIZE + 1]]
        (lon, lat), radius = _estimate_bounding_spherical_cap(geodesy.to_lon_lat(sample), geodesy)
        is_global = radius > MAX_AZIMUTHAL_RADIUS
        return cls(crs, f"+proj=stere +lat_0={lat:.3f}", round(lon, 3), is_global)

    @property
    def is_mercator(self) -> bool:
        return self.definition == "+proj=webmerc"

    def project_points(self, xy: np.ndarray) -> np.ndarray:
        """Return `xy`, which is in `crs`, in the projected plane."""
        if (geodesy := get_geodesy(self.crs)) is None:
            return xy
        if not self.definition:
            return xy * geodesy.meters_per_unit
        if self.is_mercator:  # basemaps use the WGS 84 datum
            lon, lat = geodesy.to_wgs84(xy).T
            lat = lat.clip(-MAX_MERCATOR_LATITUDE, MAX_MERCATOR_LATITUDE)
            x = np.radians(self._wrap_longitudes(lon))
            y = np.arcsinh(np.tan(np.radians(lat)))
            return WEB_MERCATOR_RADIUS * np.column_stack([x, y])
        lon, lat = geodesy.to_lon_lat(xy).T
        transformer = geodesy.build_transformer_from_lon_lat(f"{self.definition} +over")
        centered_lon = self._wrap_longitudes(lon) - self.central_meridian
        return transform_points(np.column_stack([centered_lon, lat]), transformer)

    def unproject_points(self, xy: np.ndarray) -> np.ndarray:
        """Return the inverse of `project_points`. Web Mercator is not supported."""
        if (geodesy := get_geodesy(self.crs)) is None:
            return xy
        if not self.definition:
            return xy / geodesy.meters_per_unit
        centered_lon, lat = inverse_transform_points(
            xy, geodesy.build_transformer_from_lon_lat(self.definition)
        ).T
        lon = (centered_lon + self.central_meridian + 180) % 360 - 180
        return geodesy.from_lon_lat(np.column_stack([lon, lat]))

    def _wrap_longitudes(self, lon: np.ndarray) -> np.ndarray:
        """Return `lon` within 180 degrees of the central meridian. Both limits keep their sign."""
        return lon - 360 * np.round((lon - self.central_meridian) / (360 + 1e-3))

    def project_geometries(self, geometries: gpd.GeoSeries) -> np.ndarray:
        """Return `geometries` in the projected plane, merged across the antimeridian of `crs`."""
        array = geometries.to_numpy()
        if (geodesy := get_geodesy(self.crs)) is None:
            return array
        if not self.definition:
            is_in_meters = geodesy.meters_per_unit == 1
            return array if is_in_meters else shapely.transform(array, self.project_points)
        boxes = shapely.bounds(array)
        cut_geometries = antimeridian.cut_at_antimeridian(geometries, boxes).to_numpy()
        densified = densify_for_reprojection(cut_geometries, geodesy)
        projected = shapely.transform(densified, self.project_points)
        is_wide = geodesy.can_span_antimeridian(boxes[:, 2] - boxes[:, 0])
        is_polygon = shapely.get_dimensions(cut_geometries) == 2
        sliver_width = ANTIMERIDIAN_SLIVER_FRACTION * geodesy.radius
        for row in np.flatnonzero(is_wide & is_polygon):
            parts = repair_geometries(extract_polygons_with_rows(projected[[row]])[0])
            collection = shapely.geometrycollections(parts)
            projected[row] = apply_morphological_closing(collection, sliver_width)
        return projected


def _sample_boundary_lon_lat(geometries: gpd.GeoSeries, geodesy: Geodesy) -> np.ndarray:
    """Return enough vertices, in degrees, to estimate the geographic extent of the layer."""
    array = geometries.to_numpy()
    boxes = shapely.bounds(array)
    if len(array) > MAX_SAMPLE_SIZE:  # one geometry per lattice cell, plus the outermost ones
        west, south, east, north = compute_extent(boxes)
        cells = np.round(
            (boxes[:, :2] - [west, south]) / max(east - west, north - south, 1e-9) * 70
        )
        order = np.lexsort(boxes.T)
        rows = order[np.unique(cells[order] @ [1, 100], return_index=True)[1]]
        rows = np.r_[rows, np.nanargmin(boxes[:, :2], axis=0), np.nanargmax(boxes[:, 2:], axis=0)]
        array, boxes = array[rows], boxes[rows]
    sample = antimeridian.cut_at_antimeridian(gpd.GeoSeries(array, crs=geometries.crs), boxes)
    xy = shapely.get_coordinates(densify_for_reprojection(sample.to_numpy(), geodesy))
    if not antimeridian.can_cross_antimeridian(geometries, boxes):
        xy = shapely.get_coordinates(shapely.convex_hull(shapely.linestrings(np.r_[xy, xy[:1]])))
    return geodesy.to_lon_lat(xy)


def _estimate_bounding_spherical_cap(
    degrees: np.ndarray, geodesy: Geodesy
) -> tuple[np.ndarray, float]:
    """Return the center and radius, in degrees, of about the smallest enclosing spherical cap."""
    xyz = geodesy.to_geocentric(degrees) / geodesy.radius
    center = (xyz.min(axis=0) + xyz.max(axis=0)) / 2
    for step in range(10, 60):  # move toward the farthest point, with a decreasing step size
        center += (xyz[np.argmin(xyz @ center)] - center) / step
    cosines = xyz @ center / (np.linalg.norm(center) or 1) / np.linalg.norm(xyz, axis=1)
    radius = float(np.degrees(np.arccos(cosines.min().clip(-1, 1))))
    return geodesy.from_geocentric(center[None])[0], radius


def _choose_central_meridian(lon: np.ndarray) -> float:
    """Return a central meridian whose antimeridian lies in an interval that is free of `lon`."""
    midrange = (lon.min() + lon.max()) / 2
    sorted_lon = np.unique(lon % 360)
    intervals = np.diff(sorted_lon, append=sorted_lon[0] + 360)
    if intervals.max() < max(360 - np.ptp(lon) + 1e-6, 30):
        return float(midrange)
    return float((sorted_lon[intervals.argmax()] + intervals.max() / 2) % 360 - 180)
