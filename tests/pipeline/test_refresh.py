"""Stored results stay consistent: after edits, in `apply`, and for random option combinations."""

import shutil
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from scipy.sparse.csgraph import connected_components

import geoclust
from geoclust import GeoclustError, GeoclustWarning, regionalize
from geoclust.options.methods import METHODS
from tests import data
from tests.data import (
    JACKSBORO,
    TERRAIN,
    assert_rules_are_true,
    get_colors,
    get_warnings,
    raises_code,
    read_page_data,
    run_sql,
)

NAMES = ["A", "B", "C", "D"]
RULE_TREES = ["cdivclust", "divclust", "ruletree"]
EDITS = {
    "one unit": "UPDATE units SET region = 4 "
    "WHERE fid = (SELECT min(fid) FROM units WHERE region = 1)",
    "swap": "UPDATE units SET region = 3 - region WHERE fid IN "
    "(SELECT min(fid) FROM units WHERE region < 3 GROUP BY region)",
    "merge": "UPDATE units SET region = 1 WHERE region = 2",
    "merge last": "UPDATE units SET region = 1 WHERE region = 4",
    "new region": "UPDATE units SET region = 12 WHERE fid < 9",
    "cleared": "UPDATE units SET region = CASE fid WHEN 1 THEN 0 END WHERE fid < 4",
    "deleted": "DELETE FROM units WHERE fid < 4",
    "changed value": "UPDATE units SET relief = 2 * relief WHERE fid = 5",
}


@pytest.fixture
def store_result(tmp_path):
    def write_result(method="cdivclust", source=JACKSBORO, **options):
        result = regionalize(source, TERRAIN, 4, method, id="id", **options).with_names(NAMES)
        result.to_geopackage(tmp_path / "r.gpkg")
        return result, tmp_path / "r.gpkg"

    return write_result


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("method", ["cdivclust", "kmeans", "overlapping"])
def test_derived_data_are_recomputed_after_unit_edits(method, edit, store_result, tmp_path):
    original, path = store_result(method, downstream="next_down", weight="area")
    run_sql(path, EDITS[edit])
    with pytest.warns(GeoclustWarning) as caught:
        result = geoclust.load(path)
    assert "units_edited" in [getattr(warning.message, "code", None) for warning in caught]
    units, regions = result.units, result.regions.set_index("region")
    edited_labels = pd.Series(
        [number for (number,) in run_sql(path, "SELECT region FROM units")], dtype="Int64"
    )
    assert result.labels.equals(edited_labels.mask(edited_labels == 0))
    assert regions["n_units"].to_dict() == result.labels.value_counts().to_dict()
    scored = geoclust.score(units[[*TERRAIN, "geometry"]], TERRAIN, result.labels, weight="area")
    assert result.scores == pytest.approx(scored.scores)
    assert_rules_are_true(result)
    for number, region in regions.iterrows():
        members = units[(units["region"] == number).fillna(False)]
        assert members.representative_point().within(region.geometry).all()
        assert method == "overlapping" or region.geometry.area == pytest.approx(
            shapely.area(members.geometry.array).sum()
        )
        if number <= 4:
            assert (region["name"], region["color"]) == (
                NAMES[number - 1],
                get_colors(original)[number],
            )
    assert regions["color"].is_unique

    page_data = read_page_data(result)
    page_labels = [
        None if index is None else page_data["regions"][index]["region"]
        for index in page_data["units"]["regions"]
    ]
    assert page_labels == result.labels.to_numpy(object, na_value=None).tolist()
    assert page_data["edited"]
    assert page_data["splits"] is None
    assert str(result).startswith("Edited by hand")
    result.plot()
    result.to_geopackage(tmp_path / "again.gpkg")
    reloaded = geoclust.load(tmp_path / "again.gpkg")
    assert (reloaded.rules, reloaded.warnings) == (result.rules, result.warnings)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE regions SET fid = 10 - fid",
        "DELETE FROM regions WHERE region = 4",
        "UPDATE regions SET n_units = 1",
        "ALTER TABLE regions DROP COLUMN mean_relief",
    ],
)
def test_edited_regions_layer_is_rebuilt(edit, store_result):
    original, path = store_result()
    run_sql(path, edit)
    result = geoclust.load(path)
    assert result.regions["name"].tolist()[:3] == NAMES[:3]
    assert (result.rules, result.tree, result.scores) == (
        original.rules,
        original.tree,
        original.scores,
    )
    assert result.regions["n_units"].tolist() == original.regions["n_units"].tolist()
    assert result.regions.geom_equals(original.regions).all()


def test_tree_of_edited_result_reports_moved_units(store_result):
    path = store_result()[1]
    run_sql(path, EDITS["swap"])
    assert "2 units changed region after these splits" in str(geoclust.load(path).tree)


def test_empty_region_of_applied_result_is_not_an_edit(store_result, tmp_path):
    result = store_result()[0]
    geoclust.apply(result, result.units[result.labels > 1][[*TERRAIN, "geometry"]]).to_geopackage(
        tmp_path / "a.gpkg"
    )
    loaded = geoclust.load(tmp_path / "a.gpkg")
    assert (loaded.warnings, loaded.k, loaded.regions["n_units"][0]) == ([], 4, 0)
    assert read_page_data(loaded)["regions"][0]["name"] == "A"


def test_in_memory_edit_is_detected_after_saving(tmp_path):
    result = regionalize(JACKSBORO, TERRAIN, 4)
    pair = result.labels.drop_duplicates().index[:2]
    result.units.loc[pair, "region"] = result.labels[pair[::-1]].to_numpy()
    result.to_geopackage(tmp_path / "r.gpkg")
    assert geoclust.load(tmp_path / "r.gpkg").scores["explained"] < result.scores["explained"]


def test_dtype_conversion_on_storage_is_not_an_edit(tmp_path):
    frame = data.make_grid(3, 4).assign(
        exact=[Decimal(f"1.{n:03}") for n in range(12)],
        day=pd.to_datetime(["2020-01-01", "2021-01-01"] * 6),
        wet=[True, False, False] * 4,
        single=np.linspace(0, 1, 12, dtype=np.float32),
    )
    result = regionalize(frame, "exact,day,wet,single", 3, categorical="day")
    result.to_geopackage(tmp_path / "r.gpkg")
    assert geoclust.load(tmp_path / "r.gpkg").warnings == result.warnings


def test_apply_reuses_fitted_graph_only_for_identical_rows():
    frame = data.make_grid(5, 5)
    table = pd.DataFrame(frame[["a", "b"]])
    result = regionalize(table, "a,b", 3, smooth=2, graph=geoclust.neighbors(frame))
    assert geoclust.apply(result, table).labels.equals(result.labels)
    with raises_code("fitted_graph_required") as caught:
        geoclust.apply(result, table[::-1])
    assert caught.value.options == [("graph", None)]


def test_excluded_unit_can_be_assigned_manually(store_result):
    frame = data.read_dataset("jacksboro")
    _, path = store_result(
        source=frame.assign(relief=frame["relief"].mask(frame.index == 0)), missing="drop"
    )
    run_sql(path, "UPDATE units SET region = 2 WHERE region IS NULL")
    result = geoclust.load(path)
    assert (result.labels[0], result.labels.count(), result.units["imputed"].sum()) == (2, 140, 1)
    assert get_warnings(result)["edited_units_imputed"] == {"count": 1}
    assert_rules_are_true(result)


@pytest.mark.parametrize(
    ("edit", "code", "params"),
    [
        ("UPDATE units SET region = NULL", "no_units_left", {}),
        ("ALTER TABLE units RENAME COLUMN region TO zone", "result_region_field_missing", {}),
        (
            "ALTER TABLE units DROP region; ALTER TABLE units ADD region TEXT DEFAULT 'north'",
            "result_region_not_integer",
            {"values": ["north"]},
        ),
    ],
)
def test_edits_that_destroy_the_partition_are_rejected(edit, code, params, store_result):
    path = store_result()[1]
    for statement in edit.split(";"):
        run_sql(path, statement)
    with raises_code(code, **params):
        geoclust.load(path)


def test_map_command_warns_of_edits_to_format_1(cli):
    shutil.copy(data.FORMATS_DIRECTORY / "v1.gpkg", "old.gpkg")
    assert "edited" not in cli("map", "old.gpkg", "-o", "before.html").stderr
    run_sql("old.gpkg", EDITS["swap"])
    assert "were edited" in cli("map", "old.gpkg", "-o", "after.html").stderr
    assert_rules_are_true(geoclust.load("old.gpkg"))


def test_apply_inherits_decimal_mark(cli):
    frame = data.read_dataset("jacksboro")
    thousands = [f"{meters * 2 + 1000:,.0f}".replace(",", ".") for meters in frame["elev_mean"]]
    pd.DataFrame({"height": thousands, "id": frame["id"]}).to_csv("t.csv", index=False)
    cli("run", "t.csv", "-c", "height", "-k", 3, "-m", "divclust", "--decimal", ",", "-o", "r.gpkg")
    assert geoclust.apply("r.gpkg", "t.csv").labels.equals(geoclust.load("r.gpkg").labels)


def test_apply_inherits_settings_unless_an_option_overrides_them():
    frame = data.make_grid(5, 5)
    result = regionalize(frame, "a,b", 3, smooth=1, graph="rook", tolerance=2, missing="impute")
    names = ("graph", "tolerance", "missing")
    inherited = geoclust.apply(result, frame).params
    assert [inherited[name] for name in names] == ["rook", 2, "impute"]
    overridden = geoclust.apply(result, frame, tolerance=0, missing="drop").params
    assert [overridden[name] for name in names] == ["rook", 0, "drop"]


def draw_random_request(rng, method):
    """Return a random frame (with optional missing values and island), columns and options."""

    def choose_one(*choices):
        return choices[rng.integers(len(choices))]

    frame = data.make_grid(9, 10, seed=rng.integers(99)).drop([7, 17, 18, 19] * choose_one(0, 1))
    frame = frame.sample(frac=1, random_state=rng.integers(99))
    n_units = len(frame)
    frame = frame.assign(
        c=rng.lognormal(size=n_units),
        soil=rng.choice(["clay", "loam", "sand"], n_units),
        side=np.where((frame["id"] - 1) % 10 < 4, "west", "east"),
        people=rng.integers(1, 30, n_units) / choose_one(1, 10),
        down=np.where(frame["id"] > 80, 0, frame["id"] + 10),
    )
    options = {
        "id": "id",
        "graph": choose_one("queen", "queen", "rook", "knn:4", geoclust.neighbors(frame, "rook")),
        "islands": choose_one("separate", "link", "drop"),
        "missing": choose_one("error", "drop", "impute"),
        "weight": choose_one(None, "people", "area"),
        "size": choose_one(None, "people"),
        "scale": choose_one("zscore", "robust", "range"),
        "transform": choose_one(None, {"b": "rank"}, {"a": "rank"}),
        "ordered": choose_one(None, {"soil": ["sand", "loam", "clay"]}),
        "describe": choose_one(None, "side"),
        "contiguous": choose_one(False, False, True),
        "stability": choose_one(0, 0, 3),
        "seed": int(rng.integers(99)),
    }
    if choose_one(False, False, False, True):
        options |= {"graph": "flow", "downstream": "down", "islands": "link"}
    if options["contiguous"] or METHODS[method].contiguity_mode == "guaranteed":
        options["within"] = choose_one(None, "side")
    if options["missing"] != "error":
        options["nodata"] = -9999
        for column, missing_value in (("a", np.nan), ("c", -9999), ("soil", None)):
            frame.loc[frame.index[rng.integers(n_units, size=2)], column] = missing_value
    mean_size = (frame["people"].sum() if options["size"] else n_units) / 5
    method_options = {
        "smooth": choose_one(None, 0, 2),
        "min_size": choose_one(None, None, mean_size / 4),
        "max_size": choose_one(None, None, mean_size * 2.5),
        "balance": choose_one(None, None, 0.5),
        "linkage": choose_one("ward", "average"),
        "covariance_type": choose_one("full", "diag"),
    }
    options |= {
        option.name: method_options[option.name]
        for option in METHODS[method].options
        if option.name in method_options
    }
    return frame, choose_one("a,b", "a,b,c,soil", "b,c,a"), options


@pytest.mark.slow
@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_invariants_hold_for_random_options(method, validate_geopackage, tmp_path):
    n_runs, errors = 40 if method in RULE_TREES else 14, []
    for seed in range(n_runs):
        frame, columns, options = draw_random_request(
            np.random.default_rng([seed, len(method)]), method
        )
        try:
            result = regionalize(frame, columns, 5, method, **options)
        except GeoclustError as error:
            errors.append(error)
            continue
        labels, regions = result.labels, result.regions
        assert sorted(labels.dropna().unique()) == regions["region"].tolist() == [1, 2, 3, 4, 5]
        assert regions.is_valid.all()
        assert (regions.area > 0).all()
        if options["contiguous"] or METHODS[method].contiguity_mode == "guaranteed":
            for number in regions["region"]:
                is_member = (labels == number).to_numpy(bool, na_value=False)
                assert (
                    connected_components(result.data.adjacency[is_member][:, is_member])[0] == 1
                ), seed
                assert not options["within"] or frame["side"][is_member].nunique() == 1
        sizes = (frame["people"] if options["size"] else frame["id"] * 0 + 1).groupby(labels).sum()
        assert sizes.min() >= (options.get("min_size") or 0) - 1e-6
        assert sizes.max() <= (options.get("max_size") or np.inf) + 1e-6
        assert (sizes / sizes.mean() - 1).abs().max() <= (options.get("balance") or np.inf) + 1e-6
        assert_rules_are_true(result)

        result.to_geopackage(path := tmp_path / f"{seed}.gpkg")
        loaded = geoclust.load(path)
        assert loaded.labels.tolist() == labels.tolist()
        assert (loaded.warnings, loaded.scores, loaded.rules) == (
            result.warnings,
            result.scores,
            result.rules,
        )
        assert_geodataframe_equal(loaded.regions, regions, check_dtype=False)
        if seed < 3:
            validate_geopackage(path)
        if method in RULE_TREES:
            assert geoclust.apply(path, frame).labels.equals(labels), seed
    assert len(errors) <= n_runs / 3, errors
    for error in errors:
        is_infeasible = str(error).startswith(("Impossible", "Not found"))  # documented prefixes
        assert is_infeasible or error.code == "k_below_component_count", error
