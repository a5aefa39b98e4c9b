"""Missing values, nodata codes, text columns, indexes and option validation."""

import numpy as np
import pandas as pd
import pyproj
import pytest
from sklearn.metrics import adjusted_rand_score

import geoclust
from geoclust import GeoclustWarning, regionalize
from geoclust.options.methods import METHODS
from tests import data
from tests.data import get_warnings, make_grid, raises_code

EXPECTED_ALPHA_TEXT = "a number from 0 to 1 or 'auto' or 'endpoints'"


@pytest.mark.slow
@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
@pytest.mark.parametrize("missing_value", [np.nan, np.inf, -np.inf])
def test_missing_values_raise_or_are_dropped_or_imputed(missing_value, method):
    frame = make_grid(5, 5)
    frame.loc[[6, 18], "a"] = missing_value
    with raises_code("missing_values", columns=["a"]) as caught:
        regionalize(frame, "a,b", 3, method, id="id")
    assert caught.value.params["details"][0]["params"]["units"] == [7, 19]
    assert ("missing", "drop") in caught.value.options
    dropped = regionalize(frame, "a,b", 3, method, missing="drop")
    assert dropped.labels.dropna().equals(regionalize(frame.drop([6, 18]), "a,b", 3, method).labels)
    assert len(dropped.units) == 25
    imputed = regionalize(frame, "a,b", 3, method, missing="impute").units
    assert np.flatnonzero(imputed["imputed"]).tolist() == [6, 18]
    assert imputed["a_filled"][6] == pytest.approx(frame["a"][[0, 1, 2, 5, 7, 10, 11, 12]].mean())
    assert imputed["a"].equals(frame["a"])


def test_imputation_propagates_through_missing_neighbors_and_fills_categories():
    frame = make_grid(1, 7).assign(
        a=[1, None, None, None, None, 5, 5], cover=["x", "", "x", "y", "y", None, "y"]
    )
    units = regionalize(frame, "a,cover", 2, missing="impute").units
    assert units["a_filled"].tolist() == [1, 1, 1, 5, 5, 5, 5]
    assert units["cover_filled"].tolist() == list("xxxyyyy")


def test_island_imputation_requires_islands_link():
    frame = make_grid(1, 7).drop(5).assign(a=[1, 2, 3, 4, 5, None])
    with raises_code(
        "missing_values", columns=["a"], hint={"code": "no_value_to_impute_hint", "params": {}}
    ):
        regionalize(frame, "a", 2, missing="impute")
    assert regionalize(frame, "a", 2, missing="impute", islands="link").units["a_filled"][6] == 5


@pytest.mark.parametrize(
    "code", [-9999, -999, -32768, 99999, np.float32(-3.4028235e38), np.float32(-999.9)]
)
def test_undeclared_nodata_code_raises(code):
    frame = make_grid(4, 4)
    frame.loc[5, "a"] = float(code)
    with raises_code("nodata_code_suspected", columns=["a"]) as caught:
        regionalize(frame, "a,b", 2)
    with raises_code("nodata_code_suspected", columns=["a"]):
        geoclust.DivclusT().fit(frame)
    suggested_nodata = next(value for option, value in caught.value.options if option == "nodata")
    assert (
        regionalize(frame, "a,b", 2, nodata=suggested_nodata, missing="drop").labels.isna().sum()
        == 1
    )
    assert not regionalize(frame, "a,b", 2, nodata="none").labels.hasnans


def test_code_like_value_within_data_range_is_kept():
    assert regionalize(make_grid(2, 3).assign(a=[9999, 9000, 5000, 100, 4, 999]), "a", 2).k == 2
    assert regionalize(make_grid(2, 3).assign(a=[-999, -900, -500, 100, 4, 0]), "a", 2).k == 2


@pytest.mark.reference
def test_nodata_codes_in_new_hope_are_detected_and_imputed():
    frame = data.read_dataset("new_hope")
    for column in ("SLOPE", "VE_MA"):
        with raises_code("nodata_code_suspected", columns=[column]):
            regionalize(frame, column, 3)
    result = regionalize(frame, "SLOPE,VE_MA", 3, nodata=[-9999, -9998], missing="impute")
    assert result.units["imputed"].sum() == (frame[["SLOPE", "VE_MA"]] < -9000).any(axis=1).sum()
    assert result.regions["mean_VE_MA"].min() > 0


def test_constant_column_is_excluded():
    frame = make_grid(4, 4).assign(flat=0.1, kind="one")
    with pytest.warns(GeoclustWarning):
        result = regionalize(frame, "a,flat,kind", 3)
    constant_columns = [
        diagnostic.params["column"]
        for diagnostic in result.diagnostics
        if diagnostic.code == "constant_column"
    ]
    assert constant_columns == ["flat", "kind"]
    assert result.scores == regionalize(frame, "a", 3).scores
    with raises_code("all_columns_constant", columns=["flat"]):
        regionalize(frame, "flat", 2)


@pytest.mark.parametrize("number_format", ["{:.2f}", " {:.2f} ", "{:,.2f}"])
def test_numbers_stored_as_text_require_numeric(number_format):
    clean = make_grid(4, 4)
    clean["a"] = (clean["a"] * 1000).round(2)
    frame = clean.assign(a=clean["a"].map(number_format.format))
    with raises_code("numbers_stored_as_text", column="a") as caught:
        regionalize(frame, "a", 2)
    assert ("numeric", "a") in caught.value.options
    result = regionalize(frame, "a", 3, numeric="a")
    assert result.rules == regionalize(clean, "a", 3).rules
    result.to_map()


@pytest.mark.parametrize(
    ("values", "options", "code", "cause"),
    [
        (["1", "2", "3", "oops"], {}, "numbers_stored_as_text", "not plain numbers: 'oops'"),
        (["1", "2", "3", "oops"], {"numeric": "x"}, "column_not_numeric", "'oops'"),
        (["12%", "15%"] * 2, {}, "numbers_stored_as_text", "'12%', '15%'"),
        (["1,200", "3,400"] * 2, {"numeric": "x"}, "column_not_numeric", "--decimal"),
        (["1.5", "2,5"] * 2, {"numeric": "x"}, "column_not_numeric", "some with a decimal comma"),
        (["low", "high"] * 2, {"weight": "x"}, "column_not_numeric", "'low', 'high'"),
    ],
)
def test_error_explains_non_numeric_text(values, options, code, cause):
    with raises_code(code, column="x") as caught:
        regionalize(make_grid(4, 4).assign(x=values * 4), "x", 2, **options)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("values", "options", "code", "params"),
    [
        (["low", "high"] * 8, {"transform": {"x": "log"}}, "category_not_transformable", {}),
        (
            ["a", "b"] * 8,
            {"ordered": {"x": ["a", "c"]}},
            "level_order_incomplete",
            {"levels": ["b"]},
        ),
        ([f"n{n}" for n in range(16)], {}, "column_resembles_id", {"level_count": 16}),
        (range(16), {"categorical": "x"}, "column_resembles_id", {"level_count": 16}),
        (range(16), {"transform": "log"}, "log_undefined", {"limit": 0, "count": 1}),
        (range(-1, 15), {"weight": "x"}, "invalid_amounts", {"units": [0]}),
        (pd.date_range("2020", periods=16), {}, "column_type_unsupported", {"column": "x"}),
        ([[1], [2]] * 8, {}, "column_not_categorical", {"column": "x"}),
    ],
)
def test_invalid_columns_raise(values, options, code, params):
    with raises_code(code, **params):
        regionalize(make_grid(4, 4).assign(x=values), "x", 2, **options)


def test_too_many_levels_raise():
    frame = make_grid(30, 30).assign(x=np.arange(900) % 201)
    with raises_code("too_many_levels", count=201, limit=200):
        regionalize(frame, "x", 2, categorical="x")


@pytest.mark.reference
def test_integer_codes_equal_text_categories():
    frame = data.read_dataset("fish_river")
    result = regionalize(frame, "ISLTYP,IVGTYP,gw_Coeff", 4, categorical="I*TYP")
    text_frame = frame.assign(
        **{column: "c" + frame[column].astype(str).str.zfill(2) for column in ("ISLTYP", "IVGTYP")}
    )
    assert result.labels.equals(regionalize(text_frame, "ISLTYP,IVGTYP", 4).labels)
    assert all(" in {" in rule for rule in result.rules.values())


def test_ordered_category_allows_only_prefix_splits():
    frame = make_grid(1, 9).assign(a=[0, 0, 0, 0, 9, 9, 0, 0, 0], x=list("llllmmhhh"))
    options = {"method": "divclust", "column_weights": {"x": 0.01}, "min_size": 3}
    assert regionalize(frame, "x", 2, ordered="x=l,m,h", **options).rules[2] == "x in {l}"
    assert (
        regionalize(frame, "x", 2, ordered={"x": list("lhm")}, **options).rules[1] == "x in {h, m}"
    )


def test_variance_shares_and_outliers_are_reported():
    frame = make_grid(10, 10).assign(x=list("abcd") * 25)
    frame.loc[3, "a"] = 500
    result = regionalize(frame, "a,x", 3)
    assert [column.share for column in result.data.run.columns] == pytest.approx([0.25, 0.75])
    warning = get_warnings(result)["outliers_dominate_variance"]
    assert (warning["column"], warning["count"]) == ("a", 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "index",
    [
        np.arange(140) * 7 + 3,
        [f"u{n}" for n in range(140)],
        np.arange(140) % 3,
        [np.nan, *range(139)],
        pd.MultiIndex.from_product([range(14), list("abcdefghij")]),
    ],
    ids=["noncontiguous", "strings", "repeated", "nan", "levels"],
)
@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_any_index_and_order_give_the_same_regions(index, method, tmp_path):
    frame = data.read_dataset("jacksboro")
    expected = regionalize(frame, data.TERRAIN, 5, method).labels
    order = np.random.default_rng(0).permutation(140)
    shuffled = frame.set_axis(index).iloc[order]
    original = shuffled.copy()
    result = regionalize(shuffled, data.TERRAIN, 5, method)
    assert result.labels.index.equals(shuffled.index)
    assert adjusted_rand_score(result.labels, expected[order]) == 1
    assert result.graph.n == 140
    pd.testing.assert_frame_equal(shuffled, original)
    result.to_geopackage(tmp_path / "out.gpkg")


@pytest.mark.parametrize("crs", [4326, 3857, 2274, 32616])
def test_areas_match_geodesic_areas_in_any_crs(crs):
    frame = data.read_dataset("jacksboro")
    geodesic_areas = [
        abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(geometry)[0])
        for geometry in frame.orient_polygons()
    ]
    result = regionalize(frame.to_crs(crs), data.TERRAIN, 4, weight="area")
    by_column = regionalize(frame.assign(w=geodesic_areas), data.TERRAIN, 4, weight="w")
    assert result.regions["area_km2"].sum() == pytest.approx(sum(geodesic_areas) / 1e6, rel=1e-3)
    assert result.labels.equals(by_column.labels)
    units = by_column.units[by_column.labels == 2]
    assert by_column.regions["mean_relief"][1] == pytest.approx(
        np.average(units["relief"], weights=units["w"])
    )


def test_projected_coordinates_with_geographic_crs_raise():
    with raises_code("coordinates_outside_crs"):
        regionalize(make_grid(3, 3).set_crs(4326, allow_override=True), "a", 2)


@pytest.mark.parametrize(
    ("options", "code", "params"),
    [
        (
            {"alpha": 1.5},
            "invalid_option_value",
            {"option": "alpha", "expected": EXPECTED_ALPHA_TEXT},
        ),
        (
            {"method": "divclust", "smooth": 1},
            "option_not_for_method",
            {"methods": ["cdivclust", "ruletree"]},
        ),
        ({"method": "magic"}, "unknown_method", {"name": "magic", "known": list(METHODS)}),
        ({"k": 0}, "invalid_k", {}),
        ({"k": 2.5}, "invalid_k", {}),
        ({"k": "9:3"}, "invalid_k", {}),
        ({"k": 10}, "k_exceeds_units", {"k": 10, "unit_count": 9}),
        ({"graph": "bishop"}, "invalid_graph_rule", {"value": "bishop"}),
        ({"graph": "none", "smooth": 1}, "smooth_requires_graph", {}),
        ({"column_weights": {"c": 2}}, "column_not_found", {"column": "c"}),
        ({"columns": []}, "columns_required", {}),
    ],
)
def test_invalid_options_raise(options, code, params):
    with raises_code(code, **params):
        regionalize(make_grid(3, 3), **{"columns": "a", "k": 2, **options})


def test_a_misspelled_option_gets_a_suggestion():
    with raises_code("unknown_option", name="alpah") as caught:
        regionalize(make_grid(3, 3), "a", 2, alpah=1)
    assert "Did you mean 'alpha'" in str(caught.value)
