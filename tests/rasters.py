"""Small synthetic rasters."""

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio.transform import from_origin

from geoclust.inputs.readers.dispatch import open_layer
from geoclust.options.settings import ReadOptions
from tests.data import ROOT

DEM = ROOT / "data" / "jacksboro_dem.tif"
UTM = {"crs": 32616, "transform": from_origin(500_000, 4_002_000, 100, 100)}


def write_raster(path, values, names=(), **profile):
    """Write `values` as one band, or as several along the first axis, and return the path."""
    bands = np.asarray(values).reshape(-1, *np.shape(values)[-2:])
    count, height, width = bands.shape
    layout = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
    with rasterio.open(path, "w", **layout | UTM | profile) as file:
        file.write(bands)
        for band, name in enumerate(names, 1):
            file.set_band_description(band, name)
    return str(path)


def make_smooth_bands(shape=(20, 24), seed=0):
    """Return two smooth bands with Gaussian noise."""
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    smooth = np.array([np.sin(4 * x) + y, np.cos(5 * y) * x])
    return smooth + np.random.default_rng(seed).normal(0, 0.1, smooth.shape)


def read_columns(source, columns, **options):
    """Return the units of `source` and a frame of `columns`, without fitting regions."""
    layer = open_layer(source, ReadOptions.from_options(options))
    return layer.units, pd.DataFrame({name: layer.get_series(name) for name in columns.split(",")})


def build_boxes(west, south, east, north, crs=4326):
    boxes = np.atleast_1d(shapely.box(west, south, east, north))
    return gpd.GeoDataFrame(geometry=boxes, crs=crs)
