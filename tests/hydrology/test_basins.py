"""Drainage, `within` zones, descriptive columns, scored partitions and table export."""

import csv
from collections import Counter
from pathlib import Path

import geopandas as gpd
import numpy as np
import openpyxl
import pandas as pd
import pytest

import geoclust
from geoclust import regionalize
from tests import data
from tests.data import get_warnings, raises_code

NETWORK_COLUMNS = {
    "jacksboro": ("id", "next_down"),
    "bow": ("COMID", "NextDownID"),
    "new_hope": ("FEATUREID", "next_down"),
    "restigouche.zip": ("SubId", "DowSubId"),
}


def make_river_chain(n_units, **columns):
    return data.make_grid(1, n_units).assign(**{"down": [*range(2, n_units + 1), 0], **columns})


def assert_drainage_matches_traversal(result, frame, id_column, downstream_column):
    """Compare the drainage of `result` with a downstream traversal from every unit."""
    next_ids = dict(zip(frame[id_column], frame[downstream_column], strict=True))
    region_by_id = dict(zip(frame[id_column], result.labels, strict=True))
    areas = frame.to_crs("+proj=cea +ellps=WGS84").make_valid().area / 1e6
    upstream_areas = np.zeros(result.k)
    outlets = [set() for _ in range(result.k)]
    downstream_regions = [set() for _ in range(result.k)]
    flow_areas = Counter()
    for unit, area in zip(frame[id_column], areas, strict=True):
        path = [unit]
        while next_ids[path[-1]] in next_ids:
            path.append(next_ids[path[-1]])
        path_regions = [region_by_id[step] for step in path if pd.notna(region_by_id[step])]
        upstream_areas[np.array(list(set(path_regions)), int) - 1] += area
        if pd.notna(region_by_id[unit]):
            target = next((number for number in path_regions if number != path_regions[0]), 0)
            flow_areas[path_regions[0], target] += area
        if pd.notna(region_by_id[unit]) and path_regions[1:2] != path_regions[:1]:
            outlets[path_regions[0] - 1].add(str(unit))
            downstream_regions[path_regions[0] - 1].update(map(str, path_regions[1:2]))
    regions, flows = result.regions, result.drainage.fillna(0).set_index(["region", "into"])
    assert flows["area_km2"].to_dict() == pytest.approx(flow_areas, rel=3e-3)
    by_region = flows.groupby("region").sum()
    assert by_region["area_km2"].tolist() == pytest.approx(regions["area_km2"].tolist())
    assert by_region["share"].tolist() == pytest.approx([1] * result.k)
    assert regions["upstream_area_km2"].tolist() == pytest.approx(upstream_areas, rel=2e-3)
    assert [set(text.split(",")) for text in regions["outlets"]] == outlets
    drains_to = [set(filter(None, text.split(","))) for text in regions["drains_to"].fillna("")]
    assert drains_to == downstream_regions


@pytest.mark.reference
@pytest.mark.parametrize("method", ["kmeans", "hierarchical", "skater"])
@pytest.mark.parametrize("name", ["bow", "new_hope"])
def test_flow_regions_have_one_outlet(name, method):
    frame = data.read_dataset(name)
    id_column, downstream_column = NETWORK_COLUMNS[name]
    result = regionalize(
        frame,
        data.SETS[name][0],
        8,
        method,
        graph="flow",
        id=id_column,
        downstream=downstream_column,
    )
    assert result.regions["n_outlets"].tolist() == [1] * 8
    assert_drainage_matches_traversal(result, frame, id_column, downstream_column)


@pytest.mark.reference
@pytest.mark.parametrize("name", NETWORK_COLUMNS)
def test_drainage_of_fragmented_regions_with_excluded_units(name, tmp_path):
    frame = data.read_dataset(name)
    id_column, downstream_column = NETWORK_COLUMNS[name]
    frame["x"] = np.where(
        np.arange(len(frame)) % 7 == 0, np.nan, np.random.default_rng(0).random(len(frame))
    )
    regionalize(
        frame, "x", 5, id=id_column, downstream=downstream_column, missing="drop"
    ).to_geopackage(tmp_path / "r.gpkg")
    assert_drainage_matches_traversal(
        geoclust.load(tmp_path / "r.gpkg"), frame, id_column, downstream_column
    )


@pytest.mark.parametrize("outlet", [0, -1, -9999, None, 77, 4])
def test_outlet_codes_unknown_ids_and_self_loops_are_outlets(outlet):
    frame = make_river_chain(4, down=pd.array([2, 3, 4, outlet], "Int64"))
    result = regionalize(frame, "a", 2, graph="flow", id="id", downstream="down")
    assert data.to_edge_set(result.graph) == {frozenset((n, n + 1)) for n in range(3)}
    unknown_ids = get_warnings(result).get("outlets_assumed", {}).get("values")
    assert unknown_ids == (["77"] if outlet == 77 else None)


def test_cycle_error_lists_its_units():
    with raises_code("downstream_cycle", column="down", id_column="id") as caught:
        regionalize(
            make_river_chain(6, down=[2, 3, 4, 2, 6, 0]), "a", 2, id="id", downstream="down"
        )
    assert caught.value.params["ids"] in ([2, 3, 4], [3, 4, 2], [4, 2, 3])


def test_excluded_unit_does_not_disconnect_the_flow_graph():
    frame = make_river_chain(6, a=[1, None, None, 2, 8, 9])
    frame.loc[4, "geometry"] = None
    result = regionalize(
        frame, "a", 1, "skater", graph="flow", id="id", downstream="down", missing="drop"
    )
    assert data.to_edge_set(result.graph) == {frozenset((0, 3)), frozenset((3, 5))}


def test_flow_components_are_connected_across_shared_borders():
    frame = data.read_dataset("jacksboro")
    options = {"graph": "flow", "id": "id", "downstream": "next_down"}
    with raises_code("k_below_component_count", k=5, min_k=18):
        regionalize(frame, data.TERRAIN, 5, "kmeans", **options)
    result = regionalize(frame, data.TERRAIN, 5, "kmeans", islands="link", **options)
    flow_graph = geoclust.neighbors(frame, "flow", id="id", downstream="next_down")
    component_labels = flow_graph.component_labels
    rook_edges = data.to_edge_set(geoclust.neighbors(frame, "rook"))
    assert data.to_edge_set(result.graph) - data.to_edge_set(flow_graph) == {
        edge for edge in rook_edges if component_labels[list(edge)].nunique() == 2
    }


@pytest.mark.slow
@pytest.mark.parametrize("method", ["kmeans", "hierarchical", "skater", "cdivclust"])
def test_drainage_of_a_chain_of_100_000_units(method):
    frame = make_river_chain(100_000).set_crs(None, allow_override=True)
    result = regionalize(
        frame, "a,b", 6, method, graph="flow", id="id", downstream="down", contiguous=True
    )
    assert result.regions["n_outlets"].tolist() == [1] * 6
    assert result.regions["upstream_area"].max() == pytest.approx(frame.area.sum())


@pytest.mark.parametrize(
    "options",
    [
        {"method": "kmeans"},
        {"method": "hierarchical"},
        {"method": "skater"},
        {"contiguous": True},
        {"method": "fuzzy", "contiguous": True},
    ],
)
def test_no_region_spans_two_within_zones(options):
    frame = data.make_grid(8, 8).assign(
        side=lambda f: np.where((f.index // 8 + f.index % 8) < 7, "west", "east")
    )
    frame.loc[63, "side"] = "west"  # an exclave
    for k, islands in ((3, "separate"), (5, "separate"), (2, "link")):
        result = regionalize(frame, "a,b", k, within="side", islands=islands, **options)
        assert result.units.groupby("region")["side"].nunique().tolist() == [1] * k


def test_noncontiguous_method_rejects_within():
    with raises_code("contiguity_required", option="within") as caught:
        regionalize(data.make_grid(3, 3).assign(side=1), "a", 2, within="side")
    assert ("contiguous", True) in caught.value.options


def test_descriptive_columns_and_area_weighted_profiles():
    frame = data.read_dataset("jacksboro")
    frame["flow"] = frame["steep_pct"].where(frame.index % 3 == 0)
    frame["soil"], frame["empty"] = np.where(frame["elev_min"] > 400, "thin", "deep"), np.nan
    result = regionalize(frame, data.TERRAIN, 5, describe="flow,soil,empty")
    assert result.labels.equals(regionalize(frame, data.TERRAIN, 5).labels)
    flow = frame["flow"].groupby(result.labels)
    assert result.regions["mean_flow"].tolist() == pytest.approx(flow.mean().tolist())
    assert result.scores["explained_flow"] == pytest.approx(
        1 - (frame["flow"] - flow.transform("mean")).var() / frame["flow"].var()
    )
    assert (
        result.regions["main_soil"].tolist()
        == frame["soil"].groupby(result.labels).agg(lambda s: s.mode()[0]).tolist()
    )
    areas = frame.to_crs(5070).area
    by_area = (frame["relief"] * areas).groupby(result.labels).sum() / areas.groupby(
        result.labels
    ).sum()
    assert result.regions["area_mean_relief"].tolist() == pytest.approx(by_area.tolist(), rel=1e-4)
    assert result.data.run.profile_weights == "equal"
    assert "flow" in result.to_map().get_root().render()


def test_scores_of_an_edited_result_match_direct_calculation(cli):
    columns = ",".join(data.TERRAIN)
    original = cli("run", data.JACKSBORO, "-c", columns, "-k", 5, "-o", "r.gpkg", "--json")
    score_arguments = ("score", "r.gpkg", "-c", columns, "--regions", "region", "--json")
    assert cli(*score_arguments)["scores"] == pytest.approx(original["scores"])
    units = gpd.read_file("r.gpkg", layer="units")
    units.loc[units.index[units["region"] == 1][:12], "region"] = 4
    units.to_file("r.gpkg", layer="units")
    scores = cli(*score_arguments, "-o", "s.gpkg", "--map", "s.html")["scores"]
    z_scores = (units[data.TERRAIN] - units[data.TERRAIN].mean()) / units[data.TERRAIN].std(ddof=0)
    assert scores["within"] == pytest.approx(
        ((z_scores - z_scores.groupby(units["region"]).transform("mean")) ** 2).sum(axis=None)
    )
    edges = [tuple(edge) for edge in data.to_edge_set(geoclust.neighbors(units))]
    assert scores["inner_links"] == pytest.approx(
        np.mean([units["region"][source] == units["region"][target] for source, target in edges])
    )
    assert geoclust.load("s.gpkg").labels.tolist() == units["region"].tolist()


def test_score_accepts_named_zones_and_missing_values():
    frame = data.make_grid(1, 6).assign(zone=["North", "South", "South", None, "South", "North"])
    result = geoclust.score(frame, columns=["a"], regions="zone")
    assert result.regions[["name", "n_units", "pieces"]].to_numpy().tolist() == [
        ["South", 3, 2],
        ["North", 2, 2],
    ]
    assert result.labels.isna().sum() == 1


def test_table_export_preserves_text_and_escapes_formulas(cli):
    codes = ["007", "=1+1", "@SUM(A1)", "-5", "Rhône", "+cmd"]
    data.make_grid(1, 6).assign(code=codes, big=2**60 + np.arange(6)).to_file("in.gpkg")
    arguments = ("run", "in.gpkg", "-c", "a", "-k", 2, "--names", "=A1,B")
    cli(*arguments, "--id", "code", "-o", "t.xlsx")
    cli(*arguments, "--id", "big", "-o", "big.xlsx")
    cli(*arguments, "--id", "code", "-o", "t.csv")
    sheet = openpyxl.load_workbook("t.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [
        (text, "s") for text in ["code", *codes]
    ]
    assert {cell.data_type for cell in sheet["C"]} == {"s"}
    assert openpyxl.load_workbook("big.xlsx").active["A3"].value == str(2**60 + 1)
    rows = list(csv.DictReader(Path("t.csv").read_text("utf-8-sig").splitlines()))
    assert [row["code"] for row in rows] == ["007", "'=1+1", "'@SUM(A1)", "-5", "Rhône", "'+cmd"]
    assert {(row["region"], row["region_name"]) for row in rows} == {("1", "'=A1"), ("2", "B")}
