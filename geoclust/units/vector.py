"""The features of a vector layer as units: polygons, or points with their Voronoi cells."""

from functools import cached_property
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.units import antimeridian, measurement
from geoclust.units.base import DissolvedRegions, Units
from geoclust.units.contiguity import build_contiguity
from geoclust.units.dissolve import dissolve_groups
from geoclust.units.geodesy import get_geodesy
from geoclust.units.geometry import (
    collect_multipolygons,
    densify_geometries,
    extract_polygons_with_rows,
    repair_geometries,
)
from geoclust.units.parts import count_parts_and_exclaves_by_region
from geoclust.units.projection import MapProjection

MAX_COORDINATE_RADII = 200  # the largest valid projected coordinate, in radii of the ellipsoid
# Without a CRS: the largest valid offset from the median, in interquartile ranges per unit.
MAX_COORDINATE_SPREADS = 1e4


class PolygonUnits(Units):
    """Vector features of any type. Those outside the polygon `mask` are not eligible."""

    has_geometry = True
    may_have_slivers = True

    def __init__(self, geometries: gpd.GeoSeries, mask: shapely.Geometry | None = None) -> None:
        self._geometries = geometries
        self.mask = mask
        self.crs = geometries.crs

    def validate_coordinates(self, unit_names: pd.Index) -> None:
        array, boxes = self.geometries.to_numpy(), self.bounding_boxes
        is_present = shapely.get_num_coordinates(array) > 0
        if not is_present.any():
            return
        is_finite = np.isfinite(shapely.length(array)) & np.isfinite(boxes).all(axis=1)
        if (is_invalid := is_present & ~is_finite).any():
            raise GeoclustError("vertex_not_finite", units=unit_names[is_invalid])
        is_outlier = is_present & _flag_implausible_bounding_boxes(boxes, self.geometries)
        if (geodesy := get_geodesy(self.crs)) and is_outlier.sum() > max(is_present.sum() / 2, 1):
            geodesy.to_lon_lat(boxes[is_outlier].reshape(-1, 2))  # raises if the CRS is the cause
        if is_outlier.any():
            farthest = max(boxes[is_outlier].ravel(), key=abs)
            raise GeoclustError(
                "vertex_out_of_range", coordinate=farthest, units=unit_names[is_outlier]
            )

    @cached_property
    def is_polygonal(self) -> bool:
        dimensions = shapely.get_dimensions(self.geometries.to_numpy()[self.eligible_mask])
        return bool((dimensions == 2).all())

    @cached_property
    def eligible_mask(self) -> np.ndarray:
        if self.mask is None:
            return shapely.get_num_coordinates(self.geometries.to_numpy()) > 0
        shapely.prepare(self.mask)
        points = shapely.point_on_surface(self._antimeridian_cut_geometries.to_numpy())
        return shapely.intersects(self.mask, points)

    def select_units(self, keep_mask: np.ndarray) -> Self:
        if keep_mask.all():
            return self
        return type(self)(self.geometries[keep_mask].reset_index(drop=True), self.mask)

    def build_adjacency(self, rule: str, tolerance: float) -> Adjacency:
        if rule not in ("queen", "rook"):
            return self._build_centroid_adjacency(rule)
        return build_contiguity(self._antimeridian_cut_geometries, rule, tolerance)

    @cached_property
    def areas(self) -> np.ndarray:
        return np.nan_to_num(measurement.compute_areas(self.valid_geometries))

    @cached_property
    def bounding_boxes(self) -> np.ndarray:
        return shapely.bounds(self.geometries.to_numpy())

    def compute_centroids(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return measurement.compute_centroids(self._antimeridian_cut_geometries.iloc[rows])

    def compute_representative_points(self, rows: np.ndarray) -> np.ndarray:
        points = shapely.point_on_surface(self._antimeridian_cut_geometries.to_numpy()[rows])
        return shapely.get_coordinates(points)

    def dissolve_regions(
        self, members: list[np.ndarray], contiguity: Adjacency | None, tolerance: float
    ) -> DissolvedRegions:
        valid_geometries = self.valid_geometries.to_numpy()
        dissolved = dissolve_groups(valid_geometries, members, contiguity, has_gaps=tolerance > 0)
        regions = gpd.GeoSeries(dissolved, crs=self.crs)
        if not self.areas.any():
            return DissolvedRegions(PolygonUnits(regions))
        parts = count_parts_and_exclaves_by_region(regions, valid_geometries, members, tolerance)
        compactness = measurement.compute_polsby_popper_scores(regions)
        return DissolvedRegions(PolygonUnits(regions), parts, compactness)

    @property
    def geometries(self) -> gpd.GeoSeries:
        return self._geometries

    @cached_property
    def _antimeridian_cut_geometries(self) -> gpd.GeoSeries:
        return antimeridian.cut_at_antimeridian(self.geometries, self.bounding_boxes)

    def get_antimeridian_cut_geometries(self, rows: np.ndarray) -> gpd.GeoSeries:
        return self._antimeridian_cut_geometries.iloc[rows]

    @cached_property
    def valid_geometries(self) -> gpd.GeoSeries:
        return gpd.GeoSeries(
            repair_geometries(self._antimeridian_cut_geometries.to_numpy()), crs=self.crs
        )

    def attach_geometry(self, table: pd.DataFrame) -> pd.DataFrame:
        return gpd.GeoDataFrame(table, geometry=self.geometries)


class PointUnits(PolygonUnits):
    default_graph = "delaunay"
    may_have_slivers = False

    def dissolve_regions(
        self, members: list[np.ndarray], contiguity: Adjacency | None, tolerance: float
    ) -> DissolvedRegions:
        """Return the unions of Voronoi cells. Coincident points share one, even across regions."""
        rows = np.unique(np.concatenate(members))
        sites, site_ids = np.unique(self.compute_centroids(rows), axis=0, return_inverse=True)
        site_ids = site_ids.ravel()  # NumPy 2.0.0 returns shape (n, 1)
        if len(sites) < 2:
            return super().dissolve_regions(members, contiguity, tolerance)
        projection = MapProjection.choose_conformal(sites, self.crs)
        cells, domain = _build_voronoi_cells_and_clip_domain(
            projection.project_points(sites), projection, self.mask
        )
        groups = [np.unique(site_ids[np.searchsorted(rows, units)]) for units in members]
        if projection.is_global:  # a region may enclose the projection's singular point
            clipped = shapely.intersection(cells, domain)
            polygons = dissolve_groups(
                self._unproject_geometries(clipped, projection), groups, None
            )
        else:
            clipped = shapely.intersection(dissolve_groups(cells, groups, None), domain)
            polygons = self._unproject_geometries(clipped, projection)
        if self.mask is not None:
            polygons = shapely.intersection(polygons, self.mask)
        multipolygons = collect_multipolygons(*extract_polygons_with_rows(polygons), len(members))
        regions = gpd.GeoSeries(multipolygons, crs=self.crs)
        compactness = measurement.compute_polsby_popper_scores(regions)
        return DissolvedRegions(PolygonUnits(regions), None, compactness)

    def _unproject_geometries(self, projected: np.ndarray, projection: MapProjection) -> np.ndarray:
        """Return `projected` in the layer's CRS, cut at the antimeridian and repaired."""
        if (geodesy := get_geodesy(self.crs)) and projection.definition:
            max_segment_length = measurement.MAX_SEGMENT_FRACTION * geodesy.radius
            projected = densify_geometries(projected, max_segment_length)
        array = shapely.transform(projected, projection.unproject_points)
        series = gpd.GeoSeries(array, crs=self.crs)
        series = antimeridian.cut_at_antimeridian(series, shapely.bounds(series.to_numpy()))
        return repair_geometries(series.to_numpy())


def _flag_implausible_bounding_boxes(boxes: np.ndarray, geometries: gpd.GeoSeries) -> np.ndarray:
    """Return a mask of the `boxes` with a coordinate that is implausible for the layer's CRS."""
    if (geodesy := get_geodesy(geometries.crs)) is None:
        q1, median, q3 = np.nanquantile(boxes.reshape(-1, 2), [0.25, 0.5, 0.75], axis=0)
        spread = (q3 - q1).max() or np.inf
        max_offset = MAX_COORDINATE_SPREADS * spread * len(boxes)
        return (np.abs(boxes - np.tile(median, 2)) > max_offset).any(axis=1)
    if geodesy.is_angular:
        degrees = np.abs(geodesy.to_centered_degrees(boxes))
        return (degrees > [720, 90.5, 720, 90.5]).any(axis=1)
    max_coordinate = MAX_COORDINATE_RADII * geodesy.radius / geodesy.meters_per_unit
    return (np.abs(boxes) > max_coordinate).any(axis=1)


def _build_voronoi_cells_and_clip_domain(
    xy: np.ndarray, projection: MapProjection, mask: shapely.Geometry | None
) -> tuple[np.ndarray, shapely.Geometry]:
    """Return the Voronoi cells of the projected points `xy`, and the domain to clip them to."""
    sites = shapely.multipoints(xy)
    spacing = np.quantile(KDTree(xy).query(xy, 2)[0][:, 1], 0.9)
    if mask is None:
        hull = shapely.concave_hull(sites, ratio=0.3)
        domain = shapely.buffer(hull, spacing / 2, quad_segs=4)
    else:  # the domain only has to cover `mask`, which the caller applies in the layer's CRS
        envelope = shapely.segmentize(mask.envelope, mask.length / 100)
        envelope_xy = projection.project_points(shapely.get_coordinates(envelope))
        hull = shapely.multipoints(np.r_[xy, envelope_xy]).convex_hull
        domain = hull.buffer(spacing, quad_segs=2)
    cells = shapely.get_parts(shapely.voronoi_polygons(sites, extend_to=domain, ordered=True))
    return repair_geometries(cells), domain
