"""The map page in Chromium, loaded from disk with the network blocked."""

import datetime
import decimal
import json
import re
from itertools import pairwise
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely

import geoclust
from geoclust import graphs, regionalize
from geoclust.export import legend
from geoclust.export.pages import map_page
from geoclust.export.pages.drawing import Paths, compute_removable_vertex_mask
from tests import data
from tests.browsers import locate_unit, read_canvas_color
from tests.data import get_colors

INJECTION_STRINGS = [
    "</script>",
    "<img src=x onerror=alert(1)>",
    "{{7*7}}",
    "{% x",
    "Rhône 流域",
    "<!--<script>",
]


def read_embedded_data(path):
    match = re.search(r'id="geoclust-data">(.*?)</script>', path.read_text("utf-8"))
    return json.loads(match[1])


@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_tooltip_selection_slider_and_color_menu_work_for_every_method(method, open_page, tmp_path):
    frame = data.make_grid(9, 9)
    result = regionalize(frame, "a,b", 4, method, id="id")
    result.to_map(tmp_path / "page.html", labels={"a": "Height (m)"})
    page = open_page(tmp_path / "page.html")
    corner_unit_by_region = {result.labels[unit]: unit for unit in (0, 8, 72, 80)}
    points = {
        region: locate_unit(page, frame, unit) for region, unit in corner_unit_by_region.items()
    }
    first_region, second_region = list(points)[:2]
    cards = page.locator(".card")
    tooltip = page.locator(".tooltip")
    assert cards.count() == page.locator(".region-label").count() == 4
    assert f"{result.scores['explained']:.0%}" in page.locator("header").inner_text()
    assert page.locator(".leaflet-control-scale").is_visible()
    for region, point in points.items():
        assert read_canvas_color(page, point) == result.regions["color"][region - 1]

    page.mouse.move(*points[first_region])
    assert re.search(
        rf"Region {first_region}\s+id\s+{corner_unit_by_region[first_region] + 1}\s",
        tooltip.inner_text(),
    )
    assert (
        f"Height (m)\t{frame['a'][corner_unit_by_region[first_region]]:.4g}"
        in tooltip.inner_text().split("\n")
    )

    cards.nth(first_region - 1).click()
    assert cards.nth(first_region - 1).locator("button").get_attribute("aria-pressed") == "true"
    assert (
        read_canvas_color(page, locate_unit(page, frame, corner_unit_by_region[first_region]))
        == get_colors(result)[first_region]
    )
    page.evaluate("geoclustMap.setZoom(geoclustMap.getZoom() - 2, {animate: false}) && 0")
    assert (
        read_canvas_color(page, locate_unit(page, frame, corner_unit_by_region[second_region]))
        == "translucent"
    )
    page.get_by_text("Whole map").click()
    assert read_canvas_color(page, points[second_region]) == get_colors(result)[second_region]
    page.mouse.click(*points[second_region])
    assert re.match(
        rf"Region {second_region}\s.*id\s+{corner_unit_by_region[second_region] + 1}\s",
        page.inner_text(".unit"),
        re.S,
    )

    if result.tree:
        page.locator(".slider input").fill("2")
        labels_at_k2 = result.model.cut(2)
        for region, unit in corner_unit_by_region.items():
            has_same_color = read_canvas_color(page, points[region]) == read_canvas_color(
                page, points[first_region]
            )
            assert has_same_color == (
                labels_at_k2[unit] == labels_at_k2[corner_unit_by_region[first_region]]
            )
        assert page.locator(".tree li.future-step").count() == 4
        for region, point in points.items():
            border_color = cards.nth(region - 1).evaluate(
                "card => getComputedStyle(card).borderLeftColor"
            )
            assert "#" + bytes(
                map(int, re.findall(r"\d+", border_color))
            ).hex() == read_canvas_color(page, point)

    page.locator(".controls select").select_option(label="Height (m)")
    min_value_color = read_canvas_color(page, locate_unit(page, frame, frame["a"].idxmin()))
    max_value_color = read_canvas_color(page, locate_unit(page, frame, frame["a"].idxmax()))
    assert (min_value_color, max_value_color) == ("#ffffcc", "#0c2c84")
    for index in range(page.locator(".controls option").count()):
        page.locator(".controls select").select_option(index=index)
        assert page.locator(".legend").is_visible() == (index > 0)


def test_page_shows_overlaps_moved_units_confidence_and_drainage(open_page, tmp_path):
    frame = data.read_dataset("jacksboro")
    network_options = {"id": "id", "downstream": "next_down"}
    for method, label, options in (
        ("overlapping", "In several regions", {}),
        ("cdivclust", "Moved to join its region", {"contiguous": True, "stability": 5}),
    ):
        result = regionalize(frame, data.TERRAIN, 5, method, **options, **network_options)
        result.to_map(tmp_path / f"{method}.html")
        page = open_page(tmp_path / f"{method}.html")
        units = result.units
        is_flagged = units["moved"] if options else units["all_regions"].str.contains(",")
        largest_units = [
            (units["area_km2"] * (is_flagged == flag)).idxmax() for flag in (True, False)
        ]
        points = [locate_unit(page, frame, unit) for unit in largest_units]
        page.locator(".controls select").select_option(label=label)
        assert [read_canvas_color(page, point) for point in points] == ["#d55e00", "#e9edf0"]
        page.mouse.move(*points[0])
        assert ("Confidence" if options else "Also in") in page.locator(".tooltip").inner_text()
        page.get_by_label("Show where the water goes").check()
        arrows = page.locator("path.flow[stroke='#0b5cad'][fill='none']")
        assert arrows.count() == len(result.drainage)
        assert "Drains into Region" in page.locator(".cards").inner_text()


def test_page_shows_labeled_rules_and_selected_k(open_page, tmp_path):
    result = regionalize(data.JACKSBORO, data.TERRAIN, "5:6")
    result.to_map(tmp_path / "page.html", labels=["elev_mean=Height (m)"], names={3: "Hills"})
    page = open_page(tmp_path / "page.html")
    card = page.locator(".card").nth(2).inner_text()
    assert "Hills" in card
    assert "Height (m) above 338 and up to 410" in card
    assert page.locator(".curve text.selected").text_content() == "5"


@pytest.mark.parametrize("text", INJECTION_STRINGS)
def test_user_text_is_rendered_literally(text, open_page, tmp_path):
    frame = data.make_grid(2, 2).assign(
        id=[f"{text}{n}" for n in range(4)],
        day=[datetime.date(2020, 1, 31), None, None, None],
        exact=[decimal.Decimal("1.5"), None, None, None],
        nothing=None,
        endless=np.inf,
        **{text: [text, text, "other", "other"]},
    )
    regionalize(frame, [text], 2, id="id").to_map(
        tmp_path / "page.html",
        title=text,
        names=[text, "B"],
        include="day,exact,nothing,endless",
        text={"colour_by": text},
    )
    page = open_page(tmp_path / "page.html")
    assert page.title() == page.locator("h1").inner_text() == text
    assert f"{text} is {text}" in page.locator(".card").first.inner_text()
    assert page.locator(".region-label .name").first.text_content() == text
    page.mouse.move(*locate_unit(page, frame, 0))
    for expected in (f"{text}0", f"{text}\t{text}", "2020-01-31", "1.5", "no value"):
        assert expected in page.locator(".tooltip").inner_text()
    page.fill(".search input", f"{text}1")
    assert f"{text}1" in page.locator(".search-results button").first.inner_text()
    page.keyboard.press("Enter")
    assert f"{text} is {text}\t{text}\tmet" in page.inner_text(".unit")


def test_only_id_and_clustering_columns_are_embedded(tmp_path):
    frame = data.make_grid(3, 3).assign(owner="Mrs Secret", income=987654)
    rivers = gpd.GeoDataFrame({"note": ["Mr Hidden"]}, geometry=frame.boundary[:1])
    result = regionalize(frame, "a", 2, id="id")
    result.to_map(tmp_path / "page.html", context=rivers)
    assert not re.search("Secret|Hidden|987654|income", (tmp_path / "page.html").read_text("utf-8"))
    assert read_embedded_data(tmp_path / "page.html")["context"]["ringCounts"] == [1]
    assert "Mrs Secret" in result.to_map(include="owner").get_root().render()


@pytest.mark.parametrize("kind", ["points", "no crs", "regions only", "missing values"])
def test_page_handles_unusual_layers(kind, open_page, tmp_path, monkeypatch):
    frame = data.make_grid(5, 5)
    if kind == "points":
        frame = frame.set_geometry(frame.centroid)
    elif kind == "no crs":
        frame = frame.set_crs(None, allow_override=True)
    elif kind == "missing values":
        frame.loc[0, "geometry"] = None
        frame.loc[1, "a"] = None
    else:
        monkeypatch.setattr(map_page, "MAX_UNITS", 20)
    result = regionalize(frame, "a", 2, graph="knn:4", missing="drop")
    result.to_map(tmp_path / "page.html", context=frame.geometry[3:4].boundary)
    page = open_page(tmp_path / "page.html")
    point = (1000, 400) if kind == "no crs" else locate_unit(page, frame, 12)
    page.mouse.move(*point)
    assert "Region" in page.locator(".tooltip").inner_text()
    page.mouse.down()
    page.mouse.up()
    selector = "[aria-pressed=true]" if kind == "regions only" else ".unit"
    assert "Region" in page.inner_text(selector)
    assert page.locator("path.highlight").count() == (0 if kind == "regions only" else 2)
    assert ("only the regions" in page.locator("header").inner_text()) == (kind == "regions only")


def test_map_command_reproduces_page_and_stores_names(cli, cli_error):
    run_arguments = ("run", data.JACKSBORO, "-c", "relief,slope_deg", "-k", "3:5", "--smooth", 1)
    cli(*run_arguments, "-o", "r.gpkg", "--map", "first.html")
    cli("map", "r.gpkg", "-o", "again.html")
    assert read_embedded_data(Path("again.html")) == read_embedded_data(Path("first.html"))
    original = geoclust.load("r.gpkg")
    cli("map", "r.gpkg", "--names", "2=Hills & <dales>", "--store-names", "-o", "map.pdf")
    renamed = geoclust.load("r.gpkg")
    assert renamed.regions["name"].tolist()[:2] == ["Region 1", "Hills & <dales>"]
    assert renamed.units.equals(original.units)
    style = gpd.read_file("r.gpkg", layer="layer_styles")["styleQML"][0]
    assert "Hills &amp; &lt;dales&gt;: " in style
    assert Path("map.pdf").read_bytes().startswith(b"%PDF")
    error = cli_error("map", "r.gpkg", "--names", "A,B", "-o", "x.html")
    assert (error["code"], error["params"]["count"]) == ("name_count_mismatch", 2)


@pytest.mark.parametrize("k", [5, 12, 20, 60, 400])
def test_adjacent_regions_have_colorblind_safe_contrast(k):
    cells = data.make_voronoi_cells(k, np.random.default_rng(k))[0]
    adjacency = graphs.to_symmetric_adjacency(geoclust.neighbors(cells).sparse)
    colors = legend.assign_region_colors(k, adjacency)
    palette_indices = np.array([legend.PALETTE.index(color) for color in colors])
    edges = np.array(graphs.list_edges(adjacency))
    distances = legend.compute_colorblind_palette_distances()[tuple(palette_indices[edges])]
    assert distances.min() > (19 if k <= 20 else 15)
    assert len(set(palette_indices)) == min(k, len(legend.PALETTE))


def test_twenty_mutually_adjacent_regions_have_distinct_colors():
    complete_graph = graphs.from_edges(20, *np.triu_indices(20, 1))
    colors = legend.assign_region_colors(20, complete_graph)
    palette_indices = [legend.PALETTE.index(color) for color in colors]
    distances = legend.compute_colorblind_palette_distances()[
        np.ix_(palette_indices, palette_indices)
    ]
    assert distances[np.triu_indices(20, 1)].min() > 15


def to_polygons(paths):
    rings = shapely.linearrings(paths.xy, indices=paths.path_index)
    return shapely.make_valid(shapely.polygons(rings))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_simplification_opens_no_gaps_and_collapses_no_unit(seed):
    voronoi_cells = data.make_voronoi_cells(900, np.random.default_rng(seed))[0]
    cells = data.add_boundary_vertices(voronoi_cells, 400).to_numpy().copy()
    cells[7] = cells[7].buffer(30)  # overlaps its neighbors, so the coverage is invalid
    paths = Paths.from_geometries(cells)
    simplified = to_polygons(paths.select_vertices(~compute_removable_vertex_mask(paths, 100)))
    assert (
        shapely.get_num_coordinates(simplified).sum() < shapely.get_num_coordinates(cells).sum() / 5
    )
    assert shapely.union_all(cells).difference(shapely.union_all(simplified)).area < 1e-3
    assert shapely.hausdorff_distance(cells, simplified).max() <= 200
    assert (shapely.area(simplified) > 0.7 * shapely.area(cells)).all()


def decode_segments(encoded_paths):
    """Return the undirected segments of nonzero length in the delta-encoded rings."""
    deltas = np.reshape(encoded_paths["steps"], (-1, 2))
    vertices = list(map(tuple, deltas.cumsum(axis=0)))
    ring_offsets = np.cumsum([0, *encoded_paths["ringSizes"]])
    rings = [vertices[start:stop] for start, stop in pairwise(ring_offsets)]
    segments = [segment for ring in rings for segment in pairwise(ring + ring[:1])]
    return {frozenset(segment) for segment in segments if segment[0] != segment[1]}


def test_region_boundaries_follow_simplified_units(tmp_path):
    frame = data.make_planted_regions(700)
    frame = frame.set_geometry(data.add_boundary_vertices(frame.geometry, 400))
    regionalize(frame, "x*", 5).to_map(tmp_path / "page.html")
    page_data = read_embedded_data(tmp_path / "page.html")
    unit_segments = decode_segments(page_data["cells"])
    boundary_segments = decode_segments(page_data["outlines"])
    assert boundary_segments < unit_segments
    assert len(unit_segments) < frame.count_coordinates().sum() / 5
