"""Barriers and bridges."""

import geopandas as gpd
import numpy as np
import pytest
import shapely

import geoclust
from geoclust import neighbors, regionalize
from tests import data
from tests.data import get_warnings, make_grid, raises_code, to_edge_set


def make_lines(*paths):
    """Return a line for each path, whose coordinates are meters from the grid's origin."""
    return gpd.GeoSeries(map(shapely.LineString, paths), crs=32616).translate(500_000, 4_000_000)


RIVER = make_lines([(300, -50), (300, 650)])
IS_WEST = np.arange(36) % 6 < 3


# The barrier runs along boundaries, through units, or through their centers.
@pytest.mark.parametrize("x", [300, 260, 250])
@pytest.mark.parametrize("crs", [32616, 4326])
def test_barrier_removes_the_edges_that_it_intersects(x, crs):
    barrier = make_lines([(x, -50), (x, 650)])
    graph = neighbors(make_grid(6, 6), barriers=barrier if x == 250 else barrier.to_crs(crs))
    is_west = IS_WEST if x > 250 else np.arange(36) % 6 < 2
    assert to_edge_set(graph) == {
        edge for edge in to_edge_set(neighbors(make_grid(6, 6))) if len({*is_west[[*edge]]}) == 1
    }


@pytest.mark.parametrize("islands", ["separate", "link"])
@pytest.mark.parametrize("method", ["kmeans", "hierarchical", "skater", "cdivclust"])
def test_no_region_crosses_a_barrier(method, islands, tmp_path):
    options = {"barriers": RIVER, "contiguous": method == "cdivclust", "islands": islands}
    result = regionalize(make_grid(6, 6), "b", 3, method, **options)
    assert not set(result.labels[IS_WEST]) & set(result.labels[~IS_WEST])
    result.to_geopackage(tmp_path / "out.gpkg")
    data.run_sql(tmp_path / "out.gpkg", "UPDATE units SET region = 1")
    assert geoclust.load(tmp_path / "out.gpkg").scores["pieces"] == 2


def test_noncontiguous_method_rejects_barriers():
    with raises_code("contiguity_required") as caught:
        regionalize(make_grid(6, 6), "b", 3, barriers=RIVER)
    assert caught.value.options == [("barriers", None), ("contiguous", True)]


def test_bridges_cross_barriers_and_connect_islands(cli):
    frame = make_grid(6, 6)
    frame.loc[35, "geometry"] = shapely.affinity.translate(frame.geometry[35], 1000)
    frame.to_file("in.gpkg")
    RIVER.to_file("lines.gpkg", layer="river")
    make_lines([(250, 50), (350, 50)], [(550, 450), (1490, 550)]).to_file(
        "lines.gpkg", layer="ways"
    )
    edit_flags = (
        "--barriers",
        "lines.gpkg|layername=river",
        "--bridges",
        "lines.gpkg|layername=ways",
    )
    report = cli("inspect", "in.gpkg", "--graph", "rook", *edit_flags, "--json", "-o", "links.gpkg")
    changes = [(edge["unit"], edge["other"], edge["change"]) for edge in report["changed_links"]]
    assert changes == [*((n, n + 1, "cut") for n in range(9, 36, 6)), (30, 36, "added")]
    assert gpd.read_file("links.gpkg")["change"].value_counts()[["cut", "added"]].tolist() == [5, 1]
    process = cli("run", "in.gpkg", "-c", "a", "-k", 1, "-m", "kmeans", *edit_flags)
    assert "links between units that share no border" in process.stdout


def test_ineffective_bridges_and_barriers_are_reported():
    with raises_code("bridge_misses_units", rows=[2]):
        neighbors(
            make_grid(6, 6), bridges=make_lines([(50, 50), (550, 50)], [(9000, 0), (9100, 0)])
        )
    with raises_code("barriers_outside_extent"):
        regionalize(make_grid(6, 6), "a", 2, "skater", barriers=RIVER.translate(9000))
    result = regionalize(make_grid(6, 6), "a", 2, "skater", barriers=RIVER.translate(-290))
    assert "barriers_without_effect" in get_warnings(result)


def test_all_interfaces_build_the_same_edited_graph():
    frame = make_grid(6, 6)
    frame.loc[0, "geometry"] = None
    edits = {
        "barriers": RIVER,
        "bridges": make_lines([(250, 50), (350, 50)], [(50, 550), (550, 550)]),
    }
    remaining_edges = {
        edge for edge in to_edge_set(neighbors(frame)) if len({*IS_WEST[[*edge]]}) == 1
    }
    expected = remaining_edges | {frozenset((2, 3)), frozenset((30, 35))}
    assert to_edge_set(neighbors(frame, **edits)) == expected
    assert to_edge_set(regionalize(frame, "a", 2, "skater", **edits).graph) == expected
    assert geoclust.inspect(frame, **edits).n_edges == len(expected)
