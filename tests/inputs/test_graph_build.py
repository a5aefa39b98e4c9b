"""Graphs from imperfect polygons, from files and from objects, and the island policy."""

import re
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from libpysal.graph import Graph
from libpysal.io import open as open_weights
from scipy.sparse.csgraph import minimum_spanning_tree

import geoclust
from geoclust import GeoclustWarning, graphs, neighbors
from geoclust.units import geometry
from tests import data
from tests.data import get_warnings, make_grid, raises_code, to_edge_set
from tests.rasters import DEM

QUEEN, ROOK = (
    to_edge_set(Graph.build_contiguity(make_grid(3, 3), rook=rook)) for rook in (False, True)
)
BOW_TIE = shapely.Polygon([(1, 1), (2, 2), (2, 1), (1, 2)])


@pytest.mark.parametrize("rule", ["queen", "rook"])
@pytest.mark.parametrize("angle", [0, 17, 33, 71])
def test_contiguity_of_rotated_offset_rectangles(rule, angle):
    rectangles = [
        shapely.box(2 * i + row, row, 2 * i + row + 2, row + 1) for row in (0, 1) for i in range(4)
    ]
    frame = gpd.GeoSeries(rectangles).rotate(angle, origin=(0.1, 0.3)).translate(512_345.6, 4e6)
    between_rows = {
        frozenset((i + step, 4 + i)) for i in range(4) for step in (0, 1) if i + step < 4
    }
    within_rows = {frozenset((i, i + 1)) for i in (0, 1, 2, 4, 5, 6)}
    assert to_edge_set(neighbors(frame, rule)) == between_rows | within_rows


@pytest.mark.parametrize("crs", [32616, 4326, 2274, 3857])
@pytest.mark.parametrize(
    ("buffer", "tolerance"), [(0, 0), (0.05, 0), (-0.001, 0.003), (0, 1), (-2, 6)]
)
def test_contiguity_of_grid_with_overlaps_or_gaps(crs, buffer, tolerance):
    frame = make_grid(3, 3, grow=buffer).to_crs(crs)
    assert (len(QUEEN), len(ROOK)) == (20, 12)
    assert to_edge_set(neighbors(frame, "queen", tolerance)) == QUEEN
    assert to_edge_set(neighbors(frame, "rook", tolerance)) == ROOK


@pytest.mark.parametrize("stretch", [(1.001, 1), (1.001, 1.001)])
def test_rook_contiguity_of_elongated_overlapping_cells(stretch):
    cells = make_grid(3, 3).geometry.scale(20, 1, origin=(0, 0)).scale(*stretch)
    assert to_edge_set(neighbors(cells, "rook")) == ROOK


def test_floating_point_gaps_are_closed():
    y, x = np.divmod(np.arange(900), 30)
    cells = gpd.GeoSeries(shapely.box(x * 0.1, y * 0.1, x * 0.1 + 0.1, y * 0.1 + 0.1))
    assert len(to_edge_set(Graph.build_fuzzy_contiguity(cells))) < 3422
    assert len(to_edge_set(neighbors(cells))) == 3422
    assert len(to_edge_set(neighbors(cells, "rook"))) == 2 * 30 * 29


def test_tiled_contiguity_equals_untiled_libpysal():
    cells = data.make_voronoi_cells(20_000, np.random.default_rng(0))[0]
    assert to_edge_set(neighbors(cells)) == to_edge_set(Graph.build_fuzzy_contiguity(cells))


@pytest.mark.reference
@pytest.mark.parametrize("name", ["jacksboro", "guerry", "us_counties"])
def test_rook_on_valid_coverage_equals_strict_libpysal_contiguity(name):
    frame = data.read_dataset(name)
    expected = Graph.build_contiguity(frame, strict=True)
    assert to_edge_set(neighbors(frame, "rook")) == to_edge_set(expected)


@pytest.mark.parametrize("crs", [32616, 4326, 2274])
@pytest.mark.parametrize("islands", ["separate", "link", "drop"])
def test_fragmented_graph_error_advises_a_sufficient_tolerance(crs, islands):
    frame = make_grid(3, 3, grow=-0.001).to_crs(crs)
    with raises_code("adjacency_fragmented") as caught:
        geoclust.regionalize(frame, "a", 2, islands=islands)
    assert caught.value.params["components"]["params"]["count"] == 9
    tolerance = dict(caught.value.options)["tolerance"]
    assert tolerance < 0.01
    assert to_edge_set(geoclust.regionalize(frame, "a", 2, tolerance=tolerance).graph) == QUEEN
    assert not to_edge_set(neighbors(frame, tolerance=0.0015))


def test_estimator_rejects_strips_separated_by_slivers():
    frame = make_grid(6, 6)
    frame = frame.set_geometry(frame.scale(0.99999, 1))[["a", "geometry"]]
    with raises_code("adjacency_fragmented") as caught:
        geoclust.CDivclusT(2).fit(frame)
    assert "graph=geoclust.neighbors(X, tolerance=...)" in str(caught.value)


@pytest.mark.parametrize("rule", ["queen", "rook"])
def test_self_intersecting_polygon_keeps_its_edges_and_geometry(rule, tmp_path):
    frame = make_grid(3, 3, side=1, origin=(0, 0))
    frame.loc[4, "geometry"] = BOW_TIE
    result = geoclust.regionalize(frame, "a,b", 2, graph=rule)
    assert {frozenset((3, 4)), frozenset((4, 5))} <= to_edge_set(result.graph)
    assert result.regions.is_valid.all()
    assert result.regions.area.sum() == pytest.approx(8.5)
    result.to_geopackage(tmp_path / "out.gpkg")
    assert gpd.read_file(tmp_path / "out.gpkg", layer="units").geometry[4].equals_exact(BOW_TIE, 0)


@pytest.mark.reference
@pytest.mark.parametrize("name", ["bow", "jacksboro", "duplicates"])
def test_regions_are_valid_and_cover_exactly_their_units(name):
    if name == "duplicates":
        result = geoclust.regionalize(make_grid(4, 4).iloc[[*range(16), 5, 0]], "a,b", 2)
    else:
        result = geoclust.regionalize(data.read_dataset(name), *data.SETS[name])
    assert result.regions.is_valid.all()
    for number, region in enumerate(result.regions.geometry, 1):
        units = result.units.geometry[result.labels == number].make_valid(method="structure")
        assert region.symmetric_difference(units.union_all()).area < 1e-9 * region.area


def test_null_and_empty_geometries_are_reported_and_kept_unlabeled(tmp_path):
    frame = make_grid(4, 4)
    frame.loc[[2, 7], "geometry"] = [None, shapely.Polygon()]
    frame.loc[2, "a"] = np.nan
    with pytest.warns(GeoclustWarning, match=r"2 units \(id 3, 8\), with no geometry"):
        result = geoclust.regionalize(frame, "a,b", 3, id="id")
    assert get_warnings(result)["units_without_geometry"] == {"units": [3, 8]}
    result.to_geopackage(tmp_path / "out.gpkg")
    result.to_map(tmp_path / "out.html")
    result.plot()
    assert np.flatnonzero(geoclust.load(tmp_path / "out.gpkg").labels.isna()).tolist() == [2, 7]


def test_knn_graph_of_points_equals_libpysal(tmp_path):
    rng = np.random.default_rng(0)
    points = gpd.GeoDataFrame({"a": rng.random(80)}, geometry=shapely.points(rng.random((80, 2))))
    assert to_edge_set(neighbors(points, "knn:4")) == to_edge_set(Graph.build_knn(points, 4))
    result = geoclust.regionalize(points, "a", 3, graph="knn:4")
    result.to_geopackage(tmp_path / "out.gpkg")
    result.plot()
    assert result.regions.geometry[result.labels - 1].contains(points, align=False).all()
    with raises_code("contiguity_needs_polygons") as caught:
        geoclust.regionalize(points, "a", 3, graph="queen")
    assert re.search("points.*knn", str(caught.value))
    assert neighbors(points.iloc[[0] * 9], "knn:2").cardinalities.min() >= 2


def test_knn_uses_geodesic_distance():
    arctic_points = gpd.GeoSeries(
        shapely.points([(0, 80), (3, 80), (0, 81), (0, 81.1), (3.1, 80)]), crs=4326
    )
    assert frozenset((0, 1)) in to_edge_set(neighbors(arctic_points, "knn:1"))


def make_grid_with_island():
    frame = pd.concat(
        [make_grid(3, 3), make_grid(1, 1, origin=(501_000, 4_000_000))], ignore_index=True
    )
    return frame.assign(code=[f"{n:02d}" for n in range(10, 0, -1)])


@pytest.mark.parametrize("suffix", [".gal", ".gwt"])
@pytest.mark.parametrize("short_header", [False, True])
def test_graph_files_are_matched_by_id(suffix, short_header, tmp_path):
    path = tmp_path / f"links{suffix}"
    geoclust.inspect(make_grid_with_island(), id="code").save_links(path)
    if short_header:
        path.write_text("10\r\n" + path.read_text().partition("\n")[2])
    shuffled = make_grid_with_island().sample(frac=1, random_state=0)
    assert to_edge_set(neighbors(shuffled, path, id="code" if short_header else None)) == QUEEN


def test_graph_files_agree_with_libpysal(tmp_path):
    frame = make_grid_with_island().set_index("code", drop=False).rename_axis(None)
    expected = Graph.build_contiguity(frame, rook=False)
    for suffix, write in ((".gal", expected.to_gal), (".gwt", expected.to_gwt)):
        write(tmp_path / f"libpysal{suffix}")
        assert to_edge_set(
            neighbors(frame, tmp_path / f"libpysal{suffix}", id="code")
        ) == to_edge_set(expected)
    geoclust.inspect(frame[:9], id="code").save_links(tmp_path / "geoclust.gal")
    file = open_weights(str(tmp_path / "geoclust.gal"))
    assert to_edge_set(Graph.from_W(file.read())) == to_edge_set(expected)
    file.close()


@pytest.mark.parametrize(
    ("text", "code", "params"),
    [
        (
            "3\n1 1\n2\n2 1\n1\n3 0\n",
            "graph_file_size_mismatch",
            {"graph_count": 3, "unit_count": 2},
        ),
        ("2\n1 1\n7\n7 1\n1\n", "graph_file_unknown_ids", {"ids": ["7"]}),
        ("2\n1 1\n2\n", "graph_file_unreadable", {"format": "GAL"}),
        ("", "graph_file_unreadable", {"format": "GAL"}),
    ],
)
def test_invalid_graph_files_raise(text, code, params, tmp_path):
    (tmp_path / "bad.gal").write_text(text)
    with raises_code(code, file="bad.gal", **params):
        neighbors(make_grid(1, 2), tmp_path / "bad.gal", id="id")


@pytest.mark.parametrize("convert", [lambda graph: graph, Graph.to_W])
def test_user_graph_is_aligned_and_symmetrized(convert):
    frame = make_grid(5, 5).set_axis([f"u{n}" for n in range(25)])
    directed = Graph.build_knn(frame.centroid, 2)
    assert len(directed.asymmetry())
    shuffled = frame.sample(frac=1, random_state=1)
    assert to_edge_set(
        geoclust.regionalize(shuffled, "a", 3, graph=convert(directed)).graph
    ) == to_edge_set(directed)
    by_id = geoclust.regionalize(
        shuffled.reset_index(), "a,b", 3, graph=convert(directed), id="index"
    )
    model = geoclust.CDivclusT(3).fit(shuffled[["a", "b"]], graph=convert(directed))
    assert np.array_equal(by_id.labels, model.labels_ + 1)
    with raises_code("graph_ids_not_in_index"):
        geoclust.regionalize(frame.reset_index(), "a", 3, graph=convert(directed))
    with raises_code("graph_size_mismatch", graph_count=25, unit_count=24):
        geoclust.regionalize(frame[1:], "a", 3, graph=convert(directed))


def test_exported_graph_equals_libpysal_graph():
    frame = make_grid_with_island().set_index("code")
    actual, expected = neighbors(frame), Graph.build_contiguity(frame, rook=False)
    assert actual.isolates.tolist() == ["01"]
    assert actual.n_components == 2
    assert (actual.sparse != expected.sparse).nnz == 0
    assert np.array_equal(actual.lag(frame["a"]), expected.lag(frame["a"]))


def test_island_policies_separate_link_and_drop(tmp_path):
    frame = make_grid_with_island()
    separate, linked, dropped = (
        geoclust.regionalize(frame, "a", 2, islands=policy, id="code")
        for policy in ("separate", "link", "drop")
    )
    assert to_edge_set(separate.graph) == QUEEN
    description = get_warnings(separate)["graph_disconnected"]["components"]
    assert description["params"]["components"]["params"]["sizes"] == [9, 1]
    assert get_warnings(dropped)["units_disconnected"] == {"units": ["01"]}
    assert get_warnings(linked)["components_linked"]["links"]["params"]["length"] == 700
    assert dropped.labels.isna().tolist() == [False] * 9 + [True]
    assert linked.graph.n_components == 1
    linked.to_geopackage(tmp_path / "out.gpkg")
    layer = gpd.read_file(tmp_path / "out.gpkg", layer="island_links")
    assert layer[["from_id", "gap_m"]].to_numpy().tolist() == [["01", 700]]


@pytest.mark.parametrize("seed", range(5))
def test_island_edges_form_a_minimum_spanning_tree(seed):
    rng = np.random.default_rng(seed)
    frame = gpd.GeoDataFrame(
        {"a": rng.random(60)}, geometry=shapely.buffer(shapely.points(rng.random((60, 2))), 0.02)
    )
    gaps = shapely.distance(frame.geometry.to_numpy()[:, None], frame.geometry.to_numpy())
    result = geoclust.regionalize(frame, "a", 2, islands="link")
    assert not graphs.label_components(result.data.adjacency).any()
    expected_length = minimum_spanning_tree(gaps + 1).sum() - 59
    assert result.data.island_edges["gap_m"].sum() == pytest.approx(expected_length)


def test_inspect_reports_columns_islands_and_overlaps(cli):
    frame = make_grid_with_island().assign(
        flat=1, hole=[np.nan, -9999, *range(8)], name=list("abcdefghij")
    )
    frame.loc[0, "geometry"] = frame.geometry[0].union(
        frame.geometry[1].centroid.buffer(10).envelope
    )
    frame.to_file("in.gpkg")
    report = cli("inspect", "in.gpkg", "--id", "code", "--json", "-o", "links.gpkg")
    columns = {entry["column"]: entry for entry in report["columns"]}
    assert (columns["hole"]["missing"], columns["hole"]["note"]) == (1, "no-data code -9999")
    assert (columns["flat"]["note"], columns["code"]["kind"]) == ("constant", "numbers as text")
    assert "id" in columns["name"]["note"]
    assert report["graph"] == {"links": 20, "components": 2, "sizes": [9, 1]}
    assert [(island["unit"], island["distance_m"]) for island in report["islands"]] == [("01", 700)]
    assert report["overlaps"] == [{"unit": "10", "other": "09", "share": pytest.approx(0.04)}]
    assert len(gpd.read_file("links.gpkg")) == 20
    assert "20 links, 2 components" in cli("inspect", "in.gpkg").stdout


@pytest.mark.slow
def test_inspecting_a_raster_does_not_import_libpysal():
    script = "import sys, geoclust; geoclust.inspect(sys.argv[1]); print('libpysal' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, DEM], text=True) == "False\n"


@pytest.mark.parametrize("seed", range(5))
def test_intersecting_boxes_match_geos(seed, monkeypatch):
    monkeypatch.setattr(geometry, "BOXES_PER_STRIP", 20)
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 40, (300, 2))  # integers, so that many boxes only touch
    sizes = rng.geometric(0.3, (300, 2)) ** rng.integers(1, 3, (300, 2))
    extents = np.hstack([corners, corners + sizes]).astype(float)
    boxes = shapely.box(*extents.T)
    expected = shapely.intersects(boxes[:, None], boxes) & ~np.eye(300, dtype=bool)
    assert (geometry.build_box_intersection_graph(extents).toarray() == expected).all()
