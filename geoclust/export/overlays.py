"""Overlays shared by web pages and figures: the context layer and region label points."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely

from geoclust.errors import warn
from geoclust.inputs.readers.auxiliary import read_auxiliary_geometries
from geoclust.inputs.readers.vector_files import LAYER_NAME_SEPARATOR
from geoclust.type_aliases import Source
from geoclust.units.base import Units
from geoclust.units.geometry import compute_extent


class ContextLayer(NamedTuple):
    """The geometries of a context layer, without attributes, in the CRS of the units."""

    name: str | None  # the layer name or file stem
    geometries: gpd.GeoSeries | None  # None if none intersects the extent of the units


def read_context_layer(source: Source | None, units: Units) -> ContextLayer | None:
    if source is None:
        return None
    name = None
    if isinstance(source, str | PathLike):
        path, _, layer_name = str(source).partition(LAYER_NAME_SEPARATOR)
        name = layer_name or Path(path).stem
    geometries = read_auxiliary_geometries(source, "context", units.crs)
    geometries = geometries[np.isfinite(shapely.bounds(geometries.to_numpy())).all(axis=1)]
    if not geometries.intersects(shapely.box(*compute_extent(units.bounding_boxes))).any():
        warn("context_outside_map")
        return ContextLayer(name, None)
    return ContextLayer(name, geometries)


def find_label_point(region: shapely.Geometry | None) -> np.ndarray | None:
    """Return the pole of inaccessibility (x, y) of the largest part, or None if there is none."""
    if region is None or region.is_empty:
        return None
    parts = shapely.get_parts(region)
    largest_part = parts[shapely.area(parts).argmax()]
    if not largest_part.area:
        return shapely.get_coordinates(region.point_on_surface())[0]
    circle = shapely.maximum_inscribed_circle(
        largest_part, tolerance=np.sqrt(largest_part.area) / 30
    )
    return shapely.get_coordinates(circle)[0]
