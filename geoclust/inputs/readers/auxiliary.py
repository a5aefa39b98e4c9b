"""Reading the auxiliary layers and tables that options specify, such as a mask."""

from os import PathLike

import geopandas as gpd
import pandas as pd
import pyproj
import shapely

from geoclust.errors import GeoclustError
from geoclust.inputs.readers import table, vector_files
from geoclust.inputs.readers.table_files import TABLE_SUFFIXES
from geoclust.type_aliases import Source
from geoclust.units.geodesy import get_geodesy, is_georeferenced
from geoclust.units.geometry import extract_polygons_with_rows
from geoclust.units.measurement import densify_for_reprojection
from geoclust.units.vector import PolygonUnits


def read_auxiliary_table(source: Source, encoding: str | None = None) -> pd.DataFrame:
    """Return `source` as a frame. It is a frame, or the path of a table or a vector dataset.

    FILE|layername=NAME selects a layer or a sheet.
    """
    if not isinstance(source, str | PathLike):
        return source
    file_name, _, layer = str(source).partition(vector_files.LAYER_NAME_SEPARATOR)
    path = vector_files.validate_input_path(file_name)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return table.read_table(path, None, encoding, layer or None).cells
    return vector_files.read_layer(path, layer or None).frame


def read_auxiliary_geometries(
    source: Source, option_name: str, crs: pyproj.CRS | None
) -> gpd.GeoSeries:
    """Return the geometries of `source`, reprojected to `crs`. Errors cite `option_name`."""
    geometries = getattr(read_auxiliary_table(source), "geometry", None)
    if not isinstance(geometries, gpd.GeoSeries):
        raise GeoclustError("auxiliary_without_geometry", role=option_name)
    if is_georeferenced(geometries.crs) != is_georeferenced(crs):
        raise GeoclustError("auxiliary_crs_mismatch", role=option_name)
    geometries = geometries.reset_index(drop=True)
    if (geodesy := get_geodesy(geometries.crs)) is None or geometries.crs == crs:
        return geometries
    densified = densify_for_reprojection(geometries.to_numpy(), geodesy)
    return gpd.GeoSeries(densified, crs=geometries.crs).to_crs(crs)


def read_mask_geometry(source: Source, crs: pyproj.CRS | None) -> gpd.GeoSeries:
    """Return the union of the polygons of `source`, as one valid geometry in `crs`."""
    mask_units = PolygonUnits(read_auxiliary_geometries(source, "mask", crs))
    polygons = extract_polygons_with_rows(mask_units.valid_geometries.to_numpy())[0]
    if not len(polygons):
        raise GeoclustError("mask_without_polygons")
    return gpd.GeoSeries([shapely.union_all(polygons)], crs=crs)
