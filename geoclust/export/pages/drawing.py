"""Geometry for the web page: simplified without gaps, quantized and delta-encoded."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geoclust.compute import make_batch_slices, parallel_map
from geoclust.export.overlays import find_label_point
from geoclust.type_aliases import JsonObject
from geoclust.units import antimeridian
from geoclust.units.geodesy import is_georeferenced
from geoclust.units.geometry import extract_parts_with_rows
from geoclust.units.projection import MapProjection

MAX_RELATIVE_TOLERANCE = 1 / 12  # caps the tolerance, per ring width, so that small rings survive
# Boundaries are simplified only if their vertex count exceeds the base plus the per-unit budget.
BASE_VERTEX_BUDGET = 200_000
VERTEX_BUDGET_PER_UNIT = 12
EQUATOR_LENGTH = 40_075_016.686  # meters: the side of the Web Mercator square


@dataclass(frozen=True)
class Paths:
    """The closed rings, lines and points of an array of geometries, as flat arrays."""

    xy: np.ndarray  # per vertex
    path_index: np.ndarray  # per vertex
    geometry_index: np.ndarray  # per path
    dimensions: np.ndarray  # per geometry

    @classmethod
    def from_geometries(cls, geometries: np.ndarray) -> Self:
        parts, part_geometries = extract_parts_with_rows(geometries)
        dimensions = shapely.get_dimensions(geometries)
        is_polygon = dimensions[part_geometries] >= 2
        rings, ring_parts = shapely.get_rings(parts[is_polygon], return_index=True)
        paths = np.r_[rings, parts[~is_polygon]]
        ring_geometries = part_geometries[is_polygon][ring_parts]
        geometry_index = np.r_[ring_geometries, part_geometries[~is_polygon]]
        order = np.argsort(geometry_index, kind="stable")
        xy, path_index = shapely.get_coordinates(paths[order], return_index=True)
        return cls(xy, path_index, geometry_index[order], dimensions)

    @property
    def vertex_keys(self) -> np.ndarray:
        """Each vertex as one complex number, which can be hashed."""
        return self.xy.view(complex).ravel()

    def compute_total_bbox_origin_and_size(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounding box as (min x, min y) and (width, height)."""
        origin, max_xy = np.array([(axis.min(), axis.max()) for axis in self.xy.T]).T
        return origin, max_xy - origin

    def compute_first_and_last_vertex_masks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks of each path's first vertex and of its last vertex."""
        is_first = np.diff(self.path_index, prepend=-1) > 0
        return is_first, np.roll(is_first, -1)

    def select_vertices(self, keep_mask: np.ndarray) -> Self:
        return replace(self, xy=self.xy[keep_mask], path_index=self.path_index[keep_mask])

    def drop_vertices_by_key(self, dropped_keys: np.ndarray) -> Self:
        """Return the paths without the vertices whose `vertex_keys` are in `dropped_keys`."""
        keys = pd.Index(self.vertex_keys)
        # `isin` hashes its argument, so filter the long `dropped_keys` by the short `keys` first.
        matching_keys = dropped_keys[pd.Index(dropped_keys).isin(keys)]
        return self.select_vertices(~keys.isin(matching_keys))

    @cached_property
    def areas(self) -> np.ndarray:
        """The area of each ring, by the shoelace formula; 0 for lines and points."""
        x, y = (self.xy - self.xy[:1]).T
        trapezoids = (
            (x + np.roll(x, -1))
            * (np.roll(y, -1) - y)
            * ~self.compute_first_and_last_vertex_masks()[1]
        )
        doubled_areas = np.abs(np.bincount(self.path_index, trapezoids, len(self.geometry_index)))
        return doubled_areas / 2 * (self.dimensions[self.geometry_index] == 2)


def compute_removable_vertex_mask(paths: Paths, tolerance: float) -> np.ndarray:
    """Return a mask of the vertices that Douglas-Peucker simplification at `tolerance` removes.

    A vertex is removed from all rings that contain it or from none, and a boundary that two
    polygons do not share vertex for vertex is unchanged, so no gap can open.
    """
    vertex_ids = pd.factorize(paths.vertex_keys)[0]
    is_first, is_last = paths.compute_first_and_last_vertex_masks()
    previous_ids = np.roll(vertex_ids, 1)
    next_ids = np.roll(vertex_ids, -1)
    # A junction is a vertex whose unordered pair of neighbors differs between rings.
    neighbor_pairs = np.minimum(previous_ids, next_ids) * len(vertex_ids)
    neighbor_pairs += np.maximum(previous_ids, next_ids)
    reference_pairs = np.empty(vertex_ids.max() + 1, int)
    reference_pairs[vertex_ids] = neighbor_pairs
    is_required = np.bincount(vertex_ids) == 1
    is_junction = neighbor_pairs != reference_pairs[vertex_ids]
    is_required[vertex_ids[is_first | is_last | is_junction]] = True

    # The remaining vertices form arcs between junctions. Each arc is simplified as a line.
    starts, stops = np.flatnonzero(np.diff(is_required[vertex_ids])).reshape(-1, 2).T
    arc_sizes = stops + 2 - starts
    ring_tolerances = np.minimum(tolerance, MAX_RELATIVE_TOLERANCE * np.sqrt(paths.areas))
    arc_tolerances = ring_tolerances[paths.path_index[starts]]

    def simplify_arcs(batch: slice) -> np.ndarray:
        sizes = arc_sizes[batch]
        arc_index = np.repeat(np.arange(len(sizes)), sizes)
        rows = np.arange(len(arc_index)) + (starts[batch] + sizes - np.cumsum(sizes))[arc_index]
        # The z coordinate carries the vertex id through the simplification.
        lines = shapely.linestrings(*paths.xy[rows].T, vertex_ids[rows], indices=arc_index)
        simplified = shapely.simplify(lines, arc_tolerances[batch], preserve_topology=False)
        return shapely.get_coordinates(simplified, include_z=True)[:, 2].astype(int)

    if len(starts):
        batches = make_batch_slices(len(starts), len(starts) // 64 + 1)
        for retained_ids in parallel_map(simplify_arcs, batches):
            is_required[retained_ids] = True
    return ~is_required[vertex_ids]


def _estimate_median_width_and_tolerance(paths: Paths) -> tuple[float, float]:
    """Return the median geometry width (the square root of its area) and the display tolerance."""
    extent = paths.compute_total_bbox_origin_and_size()[1].max() or 1e-6
    widths = np.sqrt(np.bincount(paths.geometry_index, paths.areas))
    widths = widths[widths > 0] if widths.any() else np.array([extent / 50])
    tolerance = min(np.quantile(widths, 0.1) / 12, extent / 2000)
    return np.median(widths), max(tolerance, extent / 2**22)


@dataclass(frozen=True)
class SnapGrid:
    """The integer grid that vertices are snapped to. A shared vertex stays shared."""

    origin: np.ndarray
    step: float
    size: np.ndarray
    geometry_width: float

    @classmethod
    def from_paths(cls, paths: Paths, boundaries: Paths) -> "SnapGrid":
        """Return a grid that covers both arguments, at the resolution that `paths` need."""
        width, tolerance = _estimate_median_width_and_tolerance(paths)
        all_vertices = replace(paths, xy=np.r_[paths.xy, boundaries.xy])
        origin, size = all_vertices.compute_total_bbox_origin_and_size()
        step = tolerance / 4
        return cls(origin, step, size / step, width / step)

    def encode_transform(self, projection: MapProjection) -> JsonObject:
        """Return the grid's offset and step as fractions of the Web Mercator square.

        A grid in any other projection is positioned on the equator.
        """
        left, top = 0.5 + self.origin / EQUATOR_LENGTH if projection.is_mercator else (0.5, 0.5)
        step = self.step / EQUATOR_LENGTH
        if not projection.is_mercator:
            if is_georeferenced(projection.crs):  # centered, where the Mercator scale factor is 1
                left, top = 0.5 - self.size * step / 2
            else:
                step = 1e-3 / max(*self.size, 1)
        return {"left": left, "top": top, "step": step, "size": self.size.tolist()}

    def snap_coordinates(self, xy: np.ndarray) -> np.ndarray:
        return np.round((xy - self.origin) / self.step).clip(-(2**29), 2**29).astype(int)

    def snap_and_delta_encode_paths(self, paths: Paths) -> JsonObject:
        """Return `paths` snapped and delta-encoded, without repeated or ring-closing vertices."""
        xy = self.snap_coordinates(paths.xy)
        is_first, is_last = paths.compute_first_and_last_vertex_masks()
        is_distinct = np.diff(xy, axis=0, prepend=0).any(axis=1)
        is_closing = is_last & (paths.dimensions[paths.geometry_index] == 2)[paths.path_index]
        # Simplification can remove the start vertex of a region's ring, which leaves it open.
        is_closing[is_last] &= (xy[is_last] == xy[is_first]).all(axis=1)
        keep_mask = is_first | (is_distinct & ~is_closing)
        ring_sizes = np.bincount(paths.path_index[keep_mask], minlength=len(paths.geometry_index))
        ring_counts = np.bincount(paths.geometry_index, minlength=len(paths.dimensions))
        return {
            "steps": np.diff(xy[keep_mask], axis=0, prepend=0).ravel().tolist(),
            "ringSizes": ring_sizes.tolist(),
            "ringCounts": ring_counts.tolist(),
            "dimensions": paths.dimensions.tolist(),
        }


def encode_map_geometry(
    units: gpd.GeoSeries,
    n_units: int,
    regions: gpd.GeoSeries,
    context: gpd.GeoSeries | None,
    with_basemap: bool,
) -> JsonObject:
    """Return the page's geometry, in which region boundaries coincide with unit boundaries.

    `units` has either all `n_units` geometries or none.
    """
    has_units = len(units) > 0
    has_point_units = has_units and not shapely.get_dimensions(units.to_numpy()).max()
    projection = MapProjection.choose_for_web_map(regions, with_basemap=with_basemap)
    # Projecting after simplification is faster, but needs short segments that do not cross the
    # antimeridian.
    defer_projection = projection.is_mercator and not antimeridian.can_cross_antimeridian(regions)
    if not defer_projection:
        units = gpd.GeoSeries(projection.project_geometries(units)) if has_units else units
        regions = gpd.GeoSeries(projection.project_geometries(regions))
        context = None if context is None else gpd.GeoSeries(projection.project_geometries(context))

    def to_page_coordinates(xy: np.ndarray) -> np.ndarray:
        return (projection.project_points(xy) if defer_projection else xy) * [1, -1]

    def to_page_paths(source_paths: Paths) -> Paths:
        return replace(source_paths, xy=to_page_coordinates(source_paths.xy))

    paths = Paths.from_geometries((units if has_units else regions).to_numpy())
    _, tolerance = _estimate_median_width_and_tolerance(paths)
    is_removed = np.zeros(len(paths.xy), bool)
    if len(paths.xy) > BASE_VERTEX_BUDGET + VERTEX_BUDGET_PER_UNIT * len(paths.dimensions):
        is_removed = compute_removable_vertex_mask(paths, tolerance / 2)
    simplified = to_page_paths(paths.select_vertices(~is_removed))
    boundaries = simplified
    if has_units:
        region_paths = Paths.from_geometries(regions.to_numpy())
        boundaries = to_page_paths(region_paths.drop_vertices_by_key(paths.vertex_keys[is_removed]))
    context_paths = None
    if context is not None:
        context_paths = Paths.from_geometries(context.simplify(tolerance / 4).to_numpy())
    grid = SnapGrid.from_paths(simplified, boundaries)
    return {
        "grid": grid.encode_transform(projection),
        "unitWidth": grid.geometry_width * np.sqrt(len(paths.dimensions) / n_units),
        "hasScale": is_georeferenced(projection.crs) and not projection.is_global,
        "territories": bool(has_point_units and shapely.area(regions.to_numpy()).any()),
        "cells": grid.snap_and_delta_encode_paths(simplified) if has_units else None,
        "outlines": grid.snap_and_delta_encode_paths(boundaries),
        "context": context_paths and grid.snap_and_delta_encode_paths(to_page_paths(context_paths)),
        "labelPoints": [
            None
            if point is None
            else grid.snap_coordinates(to_page_coordinates(point[None]))[0].tolist()
            for point in parallel_map(find_label_point, regions)
        ],
    }
