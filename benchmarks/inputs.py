"""Benchmark inputs. Synthetic files are generated from seeds, and cached in CACHE_DIRECTORY."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from rasterio.transform import from_origin
from scipy import ndimage, sparse

import geoclust
from tests import data

CACHE_DIRECTORY = Path(tempfile.gettempdir(), "geoclust-benchmarks")
STRESS_CASES = ("100 columns", "k = 200", "categories", "ties")
SETS = data.SETS | {"restigouche": ("MeanElev,BasSlope,RivSlope", 6)}
SOURCES = {"restigouche": "restigouche.zip"}


def generate_smooth_features(xy, n_columns, rng, signal=1.5):
    """Return random sinusoids of `xy` with amplitude `signal`, plus standard normal noise."""
    waves = np.sin(xy @ rng.normal(size=(2, n_columns)) * 6 + rng.random(n_columns) * 6)
    return signal * waves + rng.normal(size=waves.shape)


def generate_lattice(n_units, signal=1.5):
    """Return ten features, the queen adjacency and the coordinates of a shuffled square grid."""
    rng = np.random.default_rng(0)
    side = round(n_units**0.5)
    tridiagonal = sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    graph = sparse.csr_array(sparse.kron(tridiagonal, tridiagonal) - sparse.eye_array(side**2))
    order = rng.permutation(side**2)
    xy = np.column_stack(np.divmod(order, side)) / side
    return generate_smooth_features(xy, 10, rng, signal), graph[order][:, order], xy


class ReferenceMap(NamedTuple):
    frame: gpd.GeoDataFrame
    columns: list[str]
    values: np.ndarray  # z-scores
    graph: sparse.csr_array


def load_reference_map(name, **options):
    """Return the units of the dataset `name` that `regionalize` includes under `options`."""
    source = data.get_dataset_path(SOURCES.get(name, name))
    result = geoclust.regionalize(source, SETS[name][0], 2, **options)
    included_mask = result.labels.notna().to_numpy()
    columns = result.params["columns"]
    frame = result.units.loc[included_mask, result.units.columns != "region"].reset_index(drop=True)
    values = (frame[columns] - frame[columns].mean()) / frame[columns].std()
    return ReferenceMap(
        frame, columns, values.to_numpy(), result.data.adjacency[included_mask][:, included_mask]
    )


def _ensure_cached_file(name, write_file):
    """Return the path of the cached file `name`, creating it with `write_file` if it is missing."""
    path = CACHE_DIRECTORY / name
    if not path.exists():
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        temporary_path = CACHE_DIRECTORY / f"draft{path.suffix}"
        write_file(temporary_path)
        temporary_path.replace(path)
    return path


def ensure_polygon_file(case):
    """Return the path of a layer of Voronoi cells. `case` is a unit count or the name of a case."""
    return _ensure_cached_file(
        f"{case}.gpkg", lambda path: _generate_polygons(case).to_file(path, layer="units")
    )


def _generate_polygons(case):
    rng = np.random.default_rng(0)
    default_count = 50_000 if case == "borders" else 33_000
    n_units = case if isinstance(case, int) else default_count
    cells, xy = data.make_voronoi_cells(n_units, rng)
    n_columns = 100 if case == "100 columns" else 10
    table = pd.DataFrame(generate_smooth_features(xy, n_columns, rng)).add_prefix("x")
    if case == "categories":
        table[table.columns[:8]] = "c" + (table.iloc[:, :8] * 1.5).round().astype(int).astype(str)
    elif case == "ties":
        table = (table.iloc[:, :6] > 0).astype(int)
    elif case == "borders":
        cells = data.add_boundary_vertices(cells, 80)
    return gpd.GeoDataFrame(table, geometry=cells)


def ensure_planning_file(n_units, variant="polygons"):
    """Return the path of a layer with population, zones, a monthly series and a river network.

    No constant of geoclust is tuned on it.
    """

    def write_layer(path):
        rng = np.random.default_rng(7)
        cells, xy = data.make_voronoi_cells(n_units, rng)
        table = pd.DataFrame(generate_smooth_features(xy, 5, rng)).add_prefix("x")
        months = pd.DataFrame(10 + generate_smooth_features(xy, 12, rng)).add_prefix("month")
        table = table.join(months)
        table["people"] = rng.lognormal(5, 0.7, n_units).round()
        table["zone"] = 1 + (xy[:, 0] ** 1.1 * 5).astype(int) + 5 * (xy[:, 1] * 4).astype(int)
        strip = xy[:, 1] * n_units**0.5 // 1  # the river reverses direction in each strip
        table["id"] = np.argsort(np.lexsort((xy[:, 0] * (-1) ** strip, strip))) + 1
        table["next"] = table["id"] - 1
        if variant == "points":
            cells = cells.centroid
        elif variant == "degrees":
            cells = cells.to_crs(4326)
        elif variant == "islands":
            is_island = rng.random(n_units) < 0.1
            cells[is_island] = cells[is_island].centroid.buffer(2, resolution=2)
        gpd.GeoDataFrame(table, geometry=cells).to_file(path, layer="units")

    return _ensure_cached_file(f"planning {variant} {n_units}.gpkg", write_layer)


def ensure_barrier_file():
    """Return the path of a layer of nine lines that almost cross the Voronoi layers."""
    lines = [[(450_000 + x, 4_010_000), (455_000 + x, 4_090_000)] for x in range(0, 90_000, 10_000)]
    return _ensure_cached_file(
        "barriers.gpkg", gpd.GeoSeries(shapely.linestrings(lines), crs=32616).to_file
    )


def ensure_raster_file(n_cells, n_bands=1):
    """Return the path of a raster of noise at five scales, which covers the Voronoi layers."""
    rng = np.random.default_rng(0)
    side = round(n_cells**0.5)

    def generate_band():
        scales = (4, 16, 64, 256, 1024)
        return sum(
            ndimage.zoom(rng.normal(size=(scale, scale)), side / scale, order=1) / scale**0.6
            for scale in scales
        )

    def write_raster(path):
        profile = {"count": n_bands, "height": side, "width": side, "dtype": "float32"}
        transform = from_origin(450_000, 4_100_000, 1e5 / side, 1e5 / side)
        with rasterio.open(path, "w", crs=32616, transform=transform, **profile) as file:
            file.write(np.array([generate_band() for _ in range(n_bands)], "float32"))

    return _ensure_cached_file(f"z{n_cells}x{n_bands}.tif", write_raster)
