"""The plugin's dialogs, models and batches, in the desktops of QGIS 3.22 and 3.44."""

import json
import shutil
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely

import geoclust
from geoclust import regionalize
from geoclust.options.methods import METHODS
from tests import data
from tests.qgis_plugin.test_algorithms import (
    plugin_zip,  # noqa: F401
    qgis,  # noqa: F401
)


def write_input_files(directory):
    shutil.copy(data.JACKSBORO, directory / "sample.gpkg")
    shutil.copy(data.ROOT / "data/jacksboro_dem.tif", directory / "dem.tif")
    with rasterio.open(directory / "dem.tif") as dem:
        profile = dem.profile
        cover = 1 + (dem.read() > 500)
    with rasterio.open(directory / "cover.tif", "w", **profile) as file:
        file.write(cover)
    basins = data.read_dataset("jacksboro")
    points = basins.representative_point()
    shifted_points = points.translate(1e-5, 1e-5)  # off the cell boundaries
    basins.set_geometry(shifted_points).to_file(directory / "points.gpkg")
    basins.assign(
        today=np.where(points.x < points.x.quantile(0.4), "West", "East"),
        depot=np.where(points.x == points.x.min(), "West", None),
        town=np.where(basins["id"].isin(basins.loc[5, ["id", "next_down"]]), "Caryville", None),
    ).to_file(directory / "plan.gpkg")
    for name, end_rows in (("barrier", [20, 40]), ("bridge", [0, 100])):
        line = shapely.LineString(points[end_rows].tolist())
        gpd.GeoSeries([line], crs=basins.crs).to_file(directory / f"{name}.gpkg")


@pytest.fixture(scope="module")
def directory(qgis, tmp_path_factory):  # noqa: F811
    """The directory in which in_desktop.py has run all its scenarios."""
    directory = tmp_path_factory.mktemp("desktop")
    write_input_files(directory)
    process = qgis.run_desktop_script(Path(__file__).with_name("in_desktop.py"), directory)
    assert process.returncode == 0, process.stderr[-3000:]
    return directory


@pytest.fixture
def read_outcome(directory):
    def read_scenario_outcome(scenario):
        outcome = json.loads((directory / "outcomes.json").read_text())[scenario]
        assert "crash" not in outcome, outcome["crash"]
        return outcome

    return read_scenario_outcome


def list_node_names(nodes):
    """Return the names in a layer tree. A group is {name: the names of its children}."""
    return [
        {node["name"]: list_node_names(node["children"])} if "children" in node else node["name"]
        for node in nodes
    ]


def build_expected_group(title):
    return {title: [f"Regions ({title})", f"Units ({title})"]}


def build_expected_legend(result):
    colors = result.regions["color"]
    return [
        [f"Region {region}: {rule} (exact)", colors[region - 1]]
        for region, rule in result.rules.items()
    ]


def test_rerun_refreshes_loaded_layers(read_outcome):
    outcome = read_outcome("overwrite")
    first = regionalize(data.JACKSBORO, "relief", 3)
    second = regionalize(data.JACKSBORO, "elev_mean", 5)
    for run, expected in (("first", first), ("second", second), ("third", first)):
        assert list_node_names(outcome[run]) == [build_expected_group("again")]
        regions, units = outcome[run][0]["children"]
        assert regions["id"] == outcome["first"][0]["children"][0]["id"]  # layouts refer to the id
        assert regions["legend"] == build_expected_legend(expected)
        assert regions["region"] == list(expected.rules)
        assert regions["count"] == expected.k
        assert regions["fields"][1:] == list(expected.regions.columns.drop("geometry"))
        assert units["region"] == expected.labels.tolist()
        # Before the third run, the user replaced the style.
        assert units["legend"] == ([] if run == "third" else build_expected_legend(expected))
    assert "Units (again) is being edited" in outcome["while editing"]


def test_temporary_output_is_named_after_input_and_method(read_outcome):
    expected = [
        build_expected_group("Basins, SKATER 2"),
        build_expected_group("Basins, SKATER"),
        "Basins",
    ]
    assert list_node_names(read_outcome("temporary_output")) == expected


def test_sinks_receive_features_and_style(read_outcome, directory):
    outcome = read_outcome("sink")
    first, second = (regionalize(data.JACKSBORO, "relief", k, "skater") for k in (3, 5))
    for run in ("first", "second"):
        assert list_node_names(outcome[run]) == [build_expected_group("sinks")]
    regions, units = outcome["first"][0]["children"]
    assert regions["source"].endswith("user.gpkg|layername=zones")
    assert units["region"] == first.labels.tolist()
    assert [color for _, color in units["legend"]] == first.regions["color"].tolist()

    assert 'tick "Overwrite existing results" (under Advanced)' in outcome["without overwrite"]
    regions, units = outcome["second"][0]["children"]
    assert regions["region"] == [1, 2, 3, 4, 5]
    assert [color for _, color in regions["legend"]] == second.regions["color"].tolist()
    input_table = pyogrio.list_layers(data.JACKSBORO)[0, 0]
    assert set(pyogrio.list_layers(directory / "user.gpkg")[:, 0]) == {input_table, "zones"}
    zones = gpd.read_file(directory / "user.gpkg", layer="zones")
    assert zones.geom_equals(second.regions.geometry).all()
    assert zones["rule"].tolist() == second.regions["rule"].tolist()

    assert outcome["duplicate fid"] is None
    assert gpd.read_file(directory / "fids.gpkg")["fid"].tolist() == [7] * 140


def test_invalid_sink_destinations_are_rejected(read_outcome, directory):
    causes = ["would be lost", *["is the input"] * 2, *["same place"] * 2, "End its name in .gpkg"]
    for message, cause in zip(read_outcome("sink")["errors"], causes, strict=True):
        assert cause in message
    assert gpd.read_file(directory / "sample.gpkg").equals(gpd.read_file(data.JACKSBORO))


def test_model_loads_only_named_outputs(read_outcome):
    outcome = read_outcome("model")
    assert list_node_names(outcome["named"]) == ["Provinces"], outcome["log"]
    first = regionalize(data.JACKSBORO, "relief", 12, "skater")
    expected = regionalize(first.regions, "mean_relief", 3, "hierarchical")
    assert [color for _, color in outcome["named"][0]["legend"]] == expected.regions[
        "color"
    ].tolist()


def test_legacy_model_with_load_and_auto_runs_and_is_editable(read_outcome):
    outcome = read_outcome("model")
    assert list_node_names(outcome["legacy"]) == [build_expected_group("last")]
    assert outcome["saved again"].pop("K") == "12"
    assert set(outcome["saved again"].values()) <= {"None", "NULL"}
    assert not outcome["saves LOAD"]


def test_batch_loads_one_group_per_result_if_requested(read_outcome, directory):
    outcome = read_outcome("batch")
    assert outcome["False"] == []
    assert geoclust.load(directory / "batch False 4.gpkg").k == 4
    assert list_node_names(outcome["True"]) == [
        build_expected_group("batch True 4"),
        build_expected_group("batch True 3"),
    ], outcome["log True"]
    assert [len(node["children"][0]["legend"]) for node in outcome["True"]] == [4, 3]


def test_load_parameter_controls_loading_in_scripts(read_outcome):
    assert list_node_names(read_outcome("script")) == [build_expected_group("loaded")]


def test_table_and_edge_outputs_are_loaded(read_outcome):
    outcome = read_outcome("table")
    assert "not correctly generated" not in outcome["log"]
    links, scores, table = (node["children"][0] for node in outcome["tree"])
    assert table["region"] == regionalize(data.JACKSBORO, "relief", 3, "skater").labels.tolist()
    assert scores["k"] == [3, 4, 5, 6, 7, 8]
    assert "explained" in scores["numeric fields"]
    assert links["count"] == 375


def test_typed_numbers_follow_locale_and_are_validated(read_outcome, directory):
    outcome = read_outcome("number_input")
    assert (directory / "balanced.gpkg").exists(), outcome["log"]
    result = geoclust.load(directory / "balanced.gpkg")
    assert result.regions["n_units"].between(0.95 * 140 / 3, 1.05 * 140 / 3).all()
    assert result.params["compactness"] == 0.5
    assert result.params["column_weights"] == {"relief": 0.5}
    assert '"Balance as a share" (under Advanced) must be from 0 to 1, not 5.' in outcome["BALANCE"]
    assert '"Likeness against closeness" must be from 0 to 1, not 5.' in outcome["ALPHA"]


def load_result(directory, name, outcome):
    assert (directory / name).exists(), outcome["log"]
    return geoclust.load(directory / name)


def test_districts_with_all_constraints_match_python_api(read_outcome, directory):
    outcome = read_outcome("districts")
    result = load_result(directory, "districts.gpkg", outcome)
    expected = regionalize(
        directory / "plan.gpkg",
        method="districts",
        size=["area_km2", "units"],
        balance={"*": 0.03, "units": 0.2},
        start="today",
        max_moved=0.4,
        fixed="depot",
        together="town",
        barriers=directory / "barrier.gpkg",
        bridges=directory / "bridge.gpkg",
    )
    assert result.labels.tolist() == expected.labels.tolist()
    assert (result.data.adjacency != expected.data.adjacency).nnz == 0
    for option in ("size", "balance", "start", "max_moved", "fixed", "together"):
        assert result.params[option] == expected.params[option]
    assert 'Fill in "Number of districts", or "Zoning in force".' in outcome["no k"]
    assert "never replaced" in outcome["overwrite input"]


def test_score_compares_two_partitions(read_outcome, directory):
    result = load_result(directory, "zonings.gpkg", read_outcome("districts"))
    expected = geoclust.score(
        geoclust.load(directory / "districts.gpkg").units, None, "region", "today"
    )
    assert result.scores["adjusted_rand"] == pytest.approx(expected.scores["adjusted_rand"])
    assert result.params["balance"] == 0.03


def test_raster_result_is_styled_on_load_and_on_rerun(read_outcome, directory):
    outcome = read_outcome("raster_input")
    assert load_result(directory, "fuzzy cells.gpkg", outcome).params["columns"] == ["elev"]
    expected = regionalize(
        directory / "dem.tif",
        "elev,cover",
        4,
        "kmeans",
        cell_size=1000,
        mask=data.JACKSBORO,
        raster=directory / "cover.tif",
        categorical="cover",
    )
    assert geoclust.load(directory / "cells.gpkg").labels.tolist() == expected.labels.tolist()
    for run, k in (("fuzzy", 3), ("again", 4)):
        assert list_node_names(outcome[run]) == [{"cells": ["Regions (cells)", "Cells (cells)"]}]
        regions, cells = outcome[run][0]["children"]
        assert cells["legend"] == regions["legend"]
        assert cells["values"] == regions["region"] == list(range(1, k + 1))
        assert (cells["bands"] > k) == (run == "fuzzy")
    assert outcome["opened directly"]["legend"] == regions["legend"]


def test_rasters_provide_zonal_statistics_for_polygons(read_outcome, directory):
    result = load_result(directory, "z.gpkg", read_outcome("raster_attribute"))
    rasters = {"height_m": directory / "dem.tif", "cover": directory / "cover.tif"}
    columns = ["height_m_mean", "height_m_sd", "cover_share_1", "cover_share_2"]
    expected = regionalize(
        data.JACKSBORO, columns, 3, "divclust", raster=rasters, categorical="cover"
    )
    assert result.params["columns"] == columns
    assert result.rules == expected.rules
    applied = load_result(directory, "applied.gpkg", read_outcome("raster_attribute"))
    assert applied.labels.tolist() == expected.labels.tolist()
    assert (
        'Fill in "Fields to group by", or "Rasters'
        in read_outcome("raster_attribute")["no columns"]
    )


def test_points_load_above_regions_and_respect_user_nodata(read_outcome, directory):
    outcome = read_outcome("raster_attribute")
    units = load_result(directory, "gauges.gpkg", outcome).units
    assert list_node_names(outcome["tree"])[0] == {"gauges": ["Units (gauges)", "Regions (gauges)"]}
    with rasterio.open(directory / "dem.tif") as dem:
        heights = np.ravel(list(dem.sample(units.to_crs(dem.crs).get_coordinates().to_numpy())))
    assert (heights >= 700).any()  # the QGIS layer declares these values as nodata
    assert units["region"].isna().tolist() == (heights >= 700).tolist()
    assert units["height_m"].dropna().tolist() == heights[heights < 700].tolist()


@pytest.mark.parametrize("method", METHODS)
def test_unmodified_dialog_passes_declared_defaults(method, read_outcome):
    arguments = read_outcome("default_arguments")[method]
    value_by_flag = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
    for option in METHODS[method].options:
        flag = "--" + option.name.replace("_", "-")
        assert option.validate_value(value_by_flag.get(flag)) == option.default, flag


def test_setup_accepts_python_path_without_extension(read_outcome):
    assert read_outcome("setup_parameters") == {"BASE_PYTHON": "/usr/bin/python3"}


def test_toolbox_search_matches_tags(read_outcome):
    matches = read_outcome("toolbox_matches")
    contiguous_methods = sorted(
        name for name, method in METHODS.items() if method.contiguity_mode == "guaranteed"
    )
    assert matches["contiguous"] == matches["constrained"] == ["cells", *contiguous_methods]
    assert matches["regionalisation"] == sorted(["cells", *METHODS])
    assert "cells" in matches["dem"]
    for query in ("balanced", "max-p"):
        assert matches[query] == ["districts", "kmeans"]
