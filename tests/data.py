"""Datasets, synthetic layers and assertions that the tests and the benchmarks share."""

import json
import os
import re
import sqlite3
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import sparse

from geoclust import GeoclustError
from geoclust.options.methods import METHODS

ROOT = Path(__file__).parent.parent
JACKSBORO = ROOT / "data" / "jacksboro.gpkg"
FORMATS_DIRECTORY = ROOT / "tests" / "formats"  # a result in each released format
REFERENCE_DIRECTORY = Path(
    os.environ.get("GEOCLUST_REFERENCE", ROOT.parent / "shared/data/reference")
).resolve()
CLUSTERING_METHODS = [name for name, method in METHODS.items() if method.has_features]
TERRAIN = ["elev_mean", "relief", "slope_deg", "hand_mean", "hypso_int"]
# The columns and k that the published and expected values are for.
SETS = {
    "jacksboro": (",".join(TERRAIN), 5),
    "bow": ("frac_1,frac_8,frac_10,frac_15,frac_16,slope", 5),
    "guerry": ("Crime_pers,Crime_prop,Literacy,Donations,Infants,Suicides", 5),
    "lyon": ("Lden,NO2,PM25,VegHautPrt,Pct0_14,Pct_65,Pct_Img,TxChom1564,Pct_brevet,NivVieMed", 8),
    "us_counties": ("HR90,RD90,PS90,UE90,DV90,MA90", 10),
    "england": ("*_rank", 20),
    "climate_grid": ("pr*,temp*", 5),
    "fish_river": ("elevation,slope_m_km,bexp_soil_layers_stag=1", 5),
    "new_hope": ("AreaSqKM,LENGTHKM,MAXELEVSMO", 5),
}


def skip_outside_ci(reason):
    """Skip the test, or fail it in CI, which has every program and dataset."""
    end_test = pytest.fail if os.environ.get("CI") else pytest.skip
    end_test(reason)


def get_dataset_path(name):
    """Return the path of a dataset. Ends the test if a non-redistributable one is absent."""
    if name == "jacksboro":
        return JACKSBORO
    path = REFERENCE_DIRECTORY / (name if "." in name else f"{name}.gpkg")
    if not path.exists():
        file_name = path.relative_to(REFERENCE_DIRECTORY)
        skip_outside_ci(f"{file_name} is not in the directory that GEOCLUST_REFERENCE names")
    return path


@cache
def _read_cached_dataset(name):
    return gpd.read_file(get_dataset_path(name))


def read_dataset(name):
    return _read_cached_dataset(name).copy()


def read_protein_table():
    return pd.read_csv(ROOT / "data" / "protein.csv", index_col=0)


def make_grid(n_rows, n_columns, *, grow=0.0, side=100.0, origin=(500_000, 4_000_000), seed=0):
    """Return UTM squares in row order, each buffered by `grow` meters, with id, a and b columns."""
    y, x = np.divmod(np.arange(n_rows * n_columns), n_columns)
    west, south = origin[0] + x * side, origin[1] + y * side
    cells = shapely.box(west - grow, south - grow, west + side + grow, south + side + grow)
    noise = np.random.default_rng(seed).normal(size=(2, len(x)))
    table = {"id": np.arange(1, len(x) + 1), "a": x + noise[0] / 4, "b": y + noise[1] / 4}
    return gpd.GeoDataFrame(table, geometry=cells, crs=32616)


def make_voronoi_cells(n_units, rng):
    """Return Voronoi cells of a 100 km square, in random order, and their seeds in [0, 1]."""
    seeds = rng.random((n_units, 2))
    square = shapely.box(0, 0, 1, 1)
    cells = shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=square, ordered=True)
    cells = shapely.clip_by_rect(shapely.get_parts(cells), 0, 0, 1, 1)
    scaled_cells = shapely.transform(cells, lambda xy: xy * 1e5 + (450_000, 4_000_000))
    return gpd.GeoSeries(scaled_cells, crs=32616), seeds


def make_planted_regions(n_units=3000, *, signal=2.0, blend=0.0, seed=0):
    """Return five compact regions. Region r has mean `signal` in column r, with N(0, 1) noise.

    Within `blend` of a boundary (the map is 1 wide), a unit's mean is that of the two regions.
    """
    rng = np.random.default_rng(seed)
    cells, seeds = make_voronoi_cells(n_units, rng)
    centers = np.array([[0.2, 0.2], [0.8, 0.2], [0.5, 0.5], [0.2, 0.8], [0.8, 0.8]])
    squared_distances = ((seeds[:, None] - centers) ** 2).sum(axis=2)
    first, second = np.argsort(squared_distances)[:, :2].T
    sorted_distances = np.sort(squared_distances)
    center_distances = np.linalg.norm(centers[first] - centers[second], axis=1)
    is_blended = (sorted_distances[:, 1] - sorted_distances[:, 0]) / (2 * center_distances) < blend
    means = signal * (np.eye(5)[first] + np.eye(5)[np.where(is_blended, second, first)]) / 2
    table = pd.DataFrame(means + rng.normal(size=means.shape)).add_prefix("x")
    return gpd.GeoDataFrame(table.assign(truth=first, band=is_blended), geometry=cells)


def make_random_graph(n_units, rng, density=0.25):
    """Return a symmetric adjacency matrix, which is often disconnected."""
    upper = np.triu(rng.random((n_units, n_units)) < density, 1)
    return sparse.csr_array(upper | upper.T)


@contextmanager
def raises_code(code, **params):
    """Expect a GeoclustError with this code and at least these parameters. Yields pytest's info."""
    with pytest.raises(GeoclustError) as caught:
        yield caught
    assert caught.value.code == code, str(caught.value)
    assert {name: caught.value.params.get(name) for name in params} == params


def get_warnings(result):
    """Return the parameters of a result's warnings by code; of a repeated code, the last."""
    return {diagnostic.code: diagnostic.params for diagnostic in result.diagnostics}


def read_page_data(result):
    """Return the JSON block of the result's web page."""
    page = result.to_map().get_root().render()
    return json.loads(re.search(r'id="geoclust-data">(.*?)</script>', page)[1])


def get_colors(result):
    return dict(zip(result.regions["region"], result.regions["color"], strict=True))


def to_edge_set(graph):
    """Return a libpysal Graph's edges as a set of unordered pairs of ids."""
    weights = graph.adjacency
    return {frozenset(pair) for pair in weights.index[weights > 0]}


def add_boundary_vertices(cells, n_vertices):
    """Return `cells` with sinusoidal, exactly shared boundaries of about `n_vertices` per cell."""
    step = cells.length.mean() / n_vertices
    xy, cell_indices = shapely.get_coordinates(cells.to_numpy(), return_index=True)
    is_edge = cell_indices[1:] == cell_indices[:-1]
    start, end = xy[:-1][is_edge], xy[1:][is_edge]
    counts = np.ceil(np.hypot(*(end - start).T) / step).astype(int).clip(1)
    edge_indices = np.repeat(np.arange(len(counts)), counts)
    offsets = (np.arange(len(edge_indices)) - (np.cumsum(counts) - counts)[edge_indices])[:, None]
    totals = counts[edge_indices, None]
    # The sum is symmetric in the endpoints, so both cells of an edge get identical points.
    points = (start[edge_indices] * (totals - offsets) + end[edge_indices] * offsets) / totals
    points = np.where(offsets == 0, start[edge_indices], points)
    points += step / 2 * np.sin(points[:, ::-1] / step * 0.6)
    rings = shapely.linearrings(points, indices=cell_indices[1:][is_edge][edge_indices])
    return gpd.GeoSeries(shapely.polygons(rings), crs=cells.crs)


def make_noisy_cliques(flip_probability, seed):
    """Return labels and graph of five unequal cliques on 600 nodes, with random pairs flipped."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(range(5), [200, 160, 120, 80, 40]))
    flip_mask = np.triu(rng.random((600, 600)) < flip_probability, 1)
    return labels, (labels[:, None] == labels) ^ (flip_mask | flip_mask.T)


def run_sql(path, sql):
    """Execute and commit one statement on a GeoPackage, and return its rows."""
    with closing(sqlite3.connect(path)) as connection, connection:
        # The triggers of the spatial index call these functions.
        for function in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            connection.create_function(function, 1, lambda _: None)
        return connection.execute(sql).fetchall()


def evaluate_rule_text(rule, table):
    """Return the mask of the rows that satisfy a printed `rule`, independently of the tree."""
    match_mask = np.ones(len(table), bool)
    if rule == "all units":
        return match_mask
    conditions = re.split(r' and (?=(?:[^"]*"[^"]*")*[^"]*$)', rule)
    columns = []
    for condition in conditions:
        if match := re.fullmatch(r"(.+) in \{(.*)\}", condition):
            levels = re.findall(r'"[^"]*"|[^, ][^,]*', match[2])
            levels = [json.loads(level) if level[0] == '"' else level for level in levels]
            column, condition_mask = match[1], table[match[1]].astype(str).isin(levels)
        elif match := re.fullmatch(r"(?:(\S+) < )?(.+) <= (\S+)", condition):
            column = match[2]
            condition_mask = table[column].between(
                float(match[1] or "-inf"), float(match[3]), "right"
            )
        else:
            column, lower_bound = condition.rsplit(" > ", 1)
            condition_mask = table[column] > float(lower_bound)
        match_mask &= condition_mask.to_numpy(bool, na_value=False)
        columns.append(column)
    assert len(set(columns)) == len(columns), "conditions on one column are merged"
    return match_mask


def assert_rules_are_true(result):
    """Assert that each printed rule has its reported recall and false positive rate."""
    units = result.units[result.labels.notna()]
    for region in result.regions[result.regions["n_units"] > 0].itertuples():
        is_match = evaluate_rule_text(region.rule, units)
        is_member = (units["region"] == region.region).to_numpy(bool)
        assert is_match[is_member].mean() == pytest.approx(region.obeyed), region.rule
        assert is_match[~is_member].sum() / max((~is_member).sum(), 1) == pytest.approx(
            region.elsewhere
        )
        assert region.obeyed >= 0.9
