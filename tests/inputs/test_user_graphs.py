"""Matching the node ids of a user-supplied graph to rows."""

import numpy as np
import pytest
from libpysal.graph import Graph
from libpysal.weights import Queen

import geoclust
from geoclust import regionalize
from tests import data
from tests.data import TERRAIN, get_warnings, raises_code, to_edge_set


def assert_graph_is_queen_contiguity(result):
    assert to_edge_set(result.graph) == to_edge_set(geoclust.neighbors(result.units))


def write_gal(path, header, keys, frame):
    """Write the queen graph of `frame` with `keys` as node ids, and return `path`."""
    graph, keys = geoclust.neighbors(frame).sparse.tolil(), np.asarray(keys).astype(str)
    lines = [
        f"{key} {len(row)}\n{' '.join(keys[row])}"
        for key, row in zip(keys, graph.rows, strict=True)
    ]
    path.write_text("\n".join([header, *lines]))
    return path


@pytest.fixture
def basins():
    frame = data.read_dataset("jacksboro")
    return frame.assign(fips=[f"{47001 + 2 * n:07}" for n in range(len(frame))])


@pytest.mark.slow
@pytest.mark.parametrize("order", ["elev_mean", "reversed", "rolled", "two swapped"])
@pytest.mark.parametrize("built", ["after, by position", "before, by index", "as a Graph"])
def test_graph_ids_are_inferred_as_row_numbers_or_index(order, built, basins):
    rows = {
        "elev_mean": basins["elev_mean"].argsort(),
        "reversed": range(139, -1, -1),
        "rolled": np.roll(range(140), 1),
        "two swapped": [70, *range(1, 70), 0, *range(71, 140)],
    }[order]
    frame = basins.iloc[list(rows)]
    graph = Queen.from_dataframe(basins if built.startswith("before") else frame, use_index=False)
    graph = Graph.from_W(graph) if built == "as a Graph" else graph
    result = regionalize(frame, TERRAIN, 5, "kmeans", graph=graph)
    assert_graph_is_queen_contiguity(result)
    chosen = get_warnings(result).get("graph_ids_inferred", {}).get("chosen")
    assert chosen == (None if built.startswith("before") else "row numbers")
    model = geoclust.RegionalKMeans(5).fit(frame[[*TERRAIN, "geometry"]], graph=graph)
    assert (model.labels_ + 1).tolist() == result.labels.tolist()


def test_ambiguous_w_without_geometry_is_rejected(basins):
    frame = basins.sort_values("elev_mean")
    graph = Queen.from_dataframe(frame, use_index=False)
    with raises_code("graph_ids_ambiguous", interpretations=["the index", "row numbers"]) as caught:
        geoclust.Skater(3).fit(frame[TERRAIN], graph=graph)
    assert "pass graph.sparse" in str(caught.value)
    expected = geoclust.Skater(3).fit(frame[[*TERRAIN, "geometry"]]).labels_
    for unambiguous in (graph.sparse, Queen.from_dataframe(frame, use_index=True)):
        assert np.array_equal(
            geoclust.Skater(3).fit(frame[TERRAIN], graph=unambiguous).labels_, expected
        )


def test_geometry_overrides_a_coincidental_id_column_match(basins):
    frame = basins.assign(id=np.random.default_rng(0).permutation(140))
    assert_graph_is_queen_contiguity(
        regionalize(frame, TERRAIN, 3, graph=geoclust.neighbors(frame), id="id")
    )
    by_id = geoclust.neighbors(frame.set_index("id"))
    assert_graph_is_queen_contiguity(regionalize(frame, TERRAIN, 3, graph=by_id, id="id"))


@pytest.mark.parametrize(
    ("header", "keys", "id_column"),
    [
        ("0 140 basins id", "id", "fips"),  # a join on FIPS, with a file that is keyed otherwise
        ("0 140 basins ID", "id", "other"),  # both columns hold 1 to 140
        ("140", "rows", "id"),  # as spdep writes it
        ("0 140 basins id", "rows", "id"),
        ("140", "rows", "fips"),
        ("140", "id", "id"),
        ("140", "id", None),  # neither the header nor `id` names the column
    ],
)
def test_gal_ids_are_matched_to_the_correct_column(header, keys, id_column, basins, tmp_path):
    frame = basins.sort_values("relief", ignore_index=True)
    frame["other"] = np.random.default_rng(0).permutation(140) + 1
    path = write_gal(tmp_path / "w.gal", header, frame.get(keys, range(1, 141)), frame)
    join = id_column and frame[[id_column]].assign(rain=frame["elev_max"])
    assert_graph_is_queen_contiguity(
        regionalize(frame, TERRAIN, 3, graph=path, id=id_column, join=join)
    )


@pytest.mark.parametrize("shuffled", [False, True])
def test_nonspatial_graph_is_accepted_with_a_warning(shuffled, basins):
    random_graph = Graph.from_sparse(
        data.make_random_graph(140, np.random.default_rng(0), 0.05).astype(float)
    )
    frame = basins.sample(frac=1, random_state=0) if shuffled else basins
    result = regionalize(frame, TERRAIN, 3, graph=random_graph)
    assert to_edge_set(result.graph) == to_edge_set(random_graph)
    assert "graph_not_spatial" in get_warnings(result)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["elev_mean", "relief", "rolled", "two swapped"])
@pytest.mark.parametrize("form", ["gal", "sparse", "Graph"])
@pytest.mark.parametrize("rule", ["queen", "knn:5"])
def test_positional_graph_on_reordered_rows_is_rejected(order, form, rule, basins, tmp_path):
    row_orders = {
        "rolled": np.roll(range(140), 7),
        "two swapped": [70, *range(1, 70), 0, *range(71, 140)],
    }
    rows = row_orders[order] if order in row_orders else basins[order].argsort()
    layer = basins[[*TERRAIN, "geometry"]]
    graph = geoclust.neighbors(layer, rule)
    geoclust.inspect(layer, graph=rule).save_links(tmp_path / "w.gal")
    graph = {"gal": tmp_path / "w.gal", "sparse": graph.sparse, "Graph": graph}[form]
    assert regionalize(layer, TERRAIN, 4, "skater", graph=graph).k == 4
    with raises_code("graph_misaligned"):
        regionalize(layer.iloc[rows].reset_index(drop=True), TERRAIN, 4, "skater", graph=graph)


@pytest.mark.reference
@pytest.mark.parametrize("name", ["us_counties", "lyon", "restigouche.zip"])
@pytest.mark.parametrize("rule", ["rook", "delaunay", "knn:3"])
def test_aligned_graphs_of_real_maps_are_accepted(name, rule):
    layer = data.read_dataset(name)
    for units in (layer, layer.set_geometry(layer.representative_point())):
        graph = geoclust.neighbors(layer, rule)
        assert to_edge_set(geoclust.neighbors(units, graph.sparse)) == to_edge_set(graph)
