"""Conversions between a CRS and its ellipsoid, which may be that of a body other than the Earth."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyproj

from geoclust.compute import make_batch_slices, parallel_map
from geoclust.errors import GeoclustError

POINT_BATCH_SIZE = 100_000  # points per parallel task
MAX_PLANAR_DISTORTION = 0.003  # below this relative scale error, measure in the CRS's plane
DISTORTION_LATTICE_SIZE = 7  # points along each side of an extent at which the scale is sampled
ANTIMERIDIAN_SNAP_DEGREES = 3e-4  # the error of a world projection's inverse at its outer edge
EARTH_RADIUS_RANGE = (6.3e6, 6.45e6)  # in meters


class Distortion(NamedTuple):
    """The largest relative errors of a projection within an extent."""

    length: float
    area: float
    shape: float


def is_georeferenced(crs: pyproj.CRS | None) -> bool:
    return crs is not None and (crs.is_geographic or crs.is_projected)


def transform_points(xy: np.ndarray, transformer: pyproj.Transformer) -> np.ndarray:
    batches = make_batch_slices(len(xy), POINT_BATCH_SIZE)
    return np.hstack(parallel_map(lambda batch: transformer.transform(*xy[batch].T), batches)).T


def inverse_transform_points(xy: np.ndarray, transformer: pyproj.Transformer) -> np.ndarray:
    return np.column_stack(transformer.transform(xy[:, 0], xy[:, 1], direction="INVERSE"))


_get_pipeline_transformer = lru_cache(pyproj.Transformer.from_pipeline)


class Geodesy:
    """The geodetic operations of a CRS. Longitudes are not wrapped at 180 degrees."""

    def __init__(self, crs: pyproj.CRS) -> None:
        self._crs_2d = crs_2d = crs.to_2d()
        self.crs = (crs_2d.is_bound and crs_2d.source_crs) or crs_2d
        self.geod: pyproj.Geod = crs.get_geod()  # type: ignore[assignment]
        self.ellipsoid = f"+a={self.geod.a} +b={self.geod.b}"
        self.radius = (2 * self.geod.a + self.geod.b) / 3
        self.is_earth = EARTH_RADIUS_RANGE[0] < self.radius < EARTH_RADIUS_RANGE[1]
        self.is_angular = self.crs.is_geographic
        self.is_graticule = self.is_angular and not self.crs.is_derived  # no rotated pole
        # The factor converts to meters or radians. `meters_per_unit` ignores distortion.
        self._unit_conversion_factor = self.crs.axis_info[0].unit_conversion_factor
        self.meters_per_unit = self._unit_conversion_factor * (
            self.radius if self.is_angular else 1
        )

    @cached_property
    def _lon_lat_transformer(self) -> pyproj.Transformer:
        target = f"+proj=longlat {self.ellipsoid}"
        try:
            return pyproj.Transformer.from_crs(self.crs, target, always_xy=True, force_over=True)
        except pyproj.exceptions.ProjError as error:
            raise GeoclustError("crs_not_convertible", crs=self.crs.name) from error

    def to_lon_lat_or_inf(self, xy: np.ndarray) -> np.ndarray:
        """Return `xy` in degrees, with infinity for points outside the projection's domain."""
        degrees = transform_points(xy, self._lon_lat_transformer)
        # Rounding can put a point on the domain's boundary outside it: retry closer to the origin.
        for shrinkage in 10.0 ** np.arange(-10, -3):
            is_outside = ~np.isfinite(degrees[:, 0] + degrees[:, 1])
            if not is_outside.any():
                break
            shrunk_xy = xy[is_outside] * (1 - shrinkage)
            degrees[is_outside] = transform_points(shrunk_xy, self._lon_lat_transformer)
        degrees[~(np.abs(degrees[:, 1]) <= 90.5)] = np.inf
        return degrees

    def to_lon_lat(self, xy: np.ndarray) -> np.ndarray:
        """Return `xy` in degrees. Raise an error if a point is outside the projection's domain."""
        degrees = self.to_lon_lat_or_inf(xy)
        if not np.isfinite(degrees).all():
            raise GeoclustError("coordinates_outside_crs", crs=self.crs.name)
        return degrees.clip([-np.inf, -90], [np.inf, 90])

    def from_lon_lat(self, degrees: np.ndarray) -> np.ndarray:
        """Return longitudes and latitudes in the CRS's coordinates."""
        lon, lat = degrees.T
        if not self.is_angular:
            lon = lon - 360 * np.round((lon - self._central_meridian) / (360 + 1e-6))
        return inverse_transform_points(np.column_stack([lon, lat]), self._lon_lat_transformer)

    @cached_property
    def _wgs84_transformer(self) -> pyproj.Transformer:
        return pyproj.Transformer.from_crs(self._crs_2d, 4326, always_xy=True, force_over=True)

    def to_wgs84(self, xy: np.ndarray) -> np.ndarray:
        """Return `xy` in degrees, with the datum shift to WGS 84 wherever it is defined."""
        degrees = transform_points(xy, self._wgs84_transformer)
        if (is_undefined := ~np.isfinite(degrees).all(axis=1)).any():
            degrees[is_undefined] = self.to_lon_lat(xy[is_undefined])
        return degrees

    def to_geocentric(self, degrees: np.ndarray) -> np.ndarray:
        """Return the geocentric x, y and z, in meters, of longitudes and latitudes."""
        lon, lat = np.radians(degrees).T
        prime_vertical_radius = self.geod.a / np.sqrt(1 - self.geod.es * np.sin(lat) ** 2)
        axis_distance = prime_vertical_radius * np.cos(lat)
        z = prime_vertical_radius * (1 - self.geod.es) * np.sin(lat)
        return np.column_stack([axis_distance * np.cos(lon), axis_distance * np.sin(lon), z])

    def from_geocentric(self, xyz: np.ndarray) -> np.ndarray:
        """Return the longitudes and latitudes of `xyz`, projected radially onto the ellipsoid."""
        x, y, z = xyz.T
        lat = np.arctan2(z, np.hypot(x, y) * (1 - self.geod.es))
        return np.degrees(np.column_stack([np.arctan2(y, x), lat]))

    def compute_geodesic_distances(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the distances in meters between `starts` and `ends`, which are in degrees."""
        return np.atleast_1d(self.geod.inv(*starts.T, *ends.T)[2])

    def build_transformer_from_lon_lat(self, proj_string: str) -> pyproj.Transformer:
        """Return the transformer from degrees on this ellipsoid to the projection `proj_string`."""
        return _get_pipeline_transformer(f"{proj_string} {self.ellipsoid}")

    def compute_max_distortion(self, extent: np.ndarray) -> Distortion:
        """Return the distortion from the singular values of the Jacobian on a lattice in `extent`.

        It is infinite for a geographic CRS, or if `extent` leaves the projection's domain.
        """
        if self.is_angular:
            return Distortion(np.inf, np.inf, np.inf)
        axes = np.linspace(extent[:2], extent[2:], DISTORTION_LATTICE_SIZE).T
        lattice = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        step = 1e-5 * self.radius
        offsets = np.array([[0, 0], [step, 0], [0, step]]) / self.meters_per_unit
        degrees = self.to_lon_lat_or_inf((lattice + offsets[:, None]).reshape(-1, 2))
        if not np.isfinite(degrees).all():
            return Distortion(np.inf, np.inf, np.inf)
        start, *ends = np.split(self.to_geocentric(degrees), 3)
        jacobians = np.stack([end - start for end in ends], axis=-1) / step
        max_scales, min_scales = np.linalg.svd(jacobians, compute_uv=False).T
        return Distortion(
            length=np.abs(np.r_[max_scales, min_scales] - 1).max(),
            area=np.abs(max_scales * min_scales - 1).max(),
            shape=1 - min_scales.min() / max_scales.max(),
        )

    def is_length_preserving(self, extent: np.ndarray) -> bool:
        return self.compute_max_distortion(extent).length < MAX_PLANAR_DISTORTION

    def is_area_preserving(self, extent: np.ndarray) -> bool:
        return self.compute_max_distortion(extent).area < MAX_PLANAR_DISTORTION

    def can_span_antimeridian(self, width: np.ndarray) -> np.ndarray:
        """Return whether an extent of `width` CRS units may reach both antimeridian limits."""
        return width * self.meters_per_unit > self.radius * (np.pi if self.is_angular else 0.5)

    @cached_property
    def _central_meridian(self) -> float:
        """The projection's central longitude, in degrees from Greenwich."""
        operation, prime_meridian = self.crs.coordinate_operation, self.crs.prime_meridian
        assert operation is not None
        assert prime_meridian is not None
        longitudes = [
            parameter
            for parameter in operation.params
            if parameter.name.lower().startswith(("longitude", "lon_0"))
        ]
        radians = 0.0
        if longitudes:
            radians = float(longitudes[0].value) * longitudes[0].unit_conversion_factor
        offset = prime_meridian.longitude * float(prime_meridian.unit_conversion_factor)
        return float(np.degrees(radians + offset))

    def to_centered_degrees(self, xy: np.ndarray) -> np.ndarray:
        """Return `xy` in degrees from the central meridian.

        The antimeridian is then at -180 and 180, or at 0 and 360 for data in that convention.
        """
        if self.is_angular:
            return xy * round(np.degrees(self._unit_conversion_factor), 12)
        degrees = self.to_lon_lat_or_inf(xy) - [self._central_meridian, 0]
        is_on_antimeridian = np.abs(np.abs(degrees[:, 0]) - 180) < ANTIMERIDIAN_SNAP_DEGREES
        degrees[is_on_antimeridian, 0] = degrees[is_on_antimeridian, 0].round()
        return degrees

    def from_centered_degrees(self, degrees: np.ndarray) -> np.ndarray:
        """Return the inverse of `to_centered_degrees`."""
        if self.is_angular:
            return degrees / round(np.degrees(self._unit_conversion_factor), 12)
        return self.from_lon_lat(degrees + np.array([self._central_meridian, 0]))


@lru_cache
def get_geodesy(crs: pyproj.CRS | None) -> Geodesy | None:
    """Return the cached `Geodesy` of `crs`, or None unless it is geographic or projected."""
    return Geodesy(crs) if crs is not None and is_georeferenced(crs) else None
