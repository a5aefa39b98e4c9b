"""The printed rules of the tree methods, and prediction for new units."""

import numpy as np
import pandas as pd
import pytest

import geoclust
from geoclust import CDivclusT, DivclusT
from geoclust.conditions import find_shortest_decimal_near_midpoint
from tests import data
from tests.data import evaluate_rule_text, get_warnings, raises_code
from tests.methods.diagnostics import warns_code


def assert_rules_select_their_regions(result):
    assert len(result.rules) == result.k
    for region, rule in result.rules.items():
        assert np.array_equal(evaluate_rule_text(rule, result.units), result.labels == region), rule


def make_mixed_type_grid(seed=0):
    frame, rng = data.make_grid(14, 14, seed=seed), np.random.default_rng(seed)
    covers = ["crop", "grass", "wood, old", "sand and rock", "urban"]
    frame["cover"] = np.take(covers, (frame["a"] // 3 + rng.integers(0, 2, 196)).astype(int) % 5)
    frame["grade"] = pd.cut(frame["b"], 4, labels=["low", "mid", "high", "top"])
    frame["tiny"] = rng.lognormal(size=196) * 1e-7
    frame["Region"] = rng.integers(0, 4, 196)
    return frame


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "settings",
    [{}, {"smooth": 2}, {"method": "divclust"}, {"transform": {"tiny": "log"}, "weight": "id"}],
)
def test_each_rule_selects_exactly_its_region(seed, settings, tmp_path):
    frame = make_mixed_type_grid(seed)
    columns = ["a", "b", "cover", "grade", "tiny", "Region"]
    result = geoclust.regionalize(frame, columns, 14, categorical="Region", **settings)
    assert_rules_select_their_regions(result)
    result.to_geopackage(tmp_path / "result.gpkg")
    assert_rules_select_their_regions(geoclust.load(tmp_path / "result.gpkg"))
    assert geoclust.apply(tmp_path / "result.gpkg", frame).labels.equals(result.labels)
    weights = frame["id"] if "weight" in settings else None
    assert np.array_equal(result.model.predict(frame, sample_weight=weights) + 1, result.labels)


@pytest.mark.reference
@pytest.mark.parametrize("name", ["bow", "us_counties", "england", "fish_river"])
def test_rules_select_regions_on_reference_datasets(name):
    assert_rules_select_their_regions(
        geoclust.regionalize(data.read_dataset(name), *data.SETS[name])
    )


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [(3, 4, 3.5), (409.3, 410.9, 410), (-2, 3, 0), (90, 180, 140), (1.2e-7, 2.9e-7, 2e-7)],
)
def test_thresholds_are_round(lower, upper, expected):
    assert find_shortest_decimal_near_midpoint(lower, upper) == expected


def test_threshold_separates_adjacent_values():
    rng = np.random.default_rng(0)
    for lower in rng.normal(size=3000) * 10.0 ** rng.integers(-30, 30, 3000):
        for upper in (
            np.nextafter(lower, np.inf),
            lower + abs(lower) * 10.0 ** rng.integers(-15, 3),
        ):
            assert lower <= find_shortest_decimal_near_midpoint(float(lower), float(upper)) < upper


def test_predict_uses_the_printed_threshold():
    model = DivclusT(2).fit(pd.DataFrame({"x": [1.0, 2.0, 3.0, 10.7, 11.0]}))
    assert model.rules_ == ["x <= 7", "x > 7"]
    assert model.predict(np.array([[6.9], [7.0], [7.000001]])).tolist() == [0, 0, 1]


def test_unseen_level_is_unassigned():
    frame = data.make_grid(4, 4).assign(cover=["crop"] * 10 + ["wood"] * 6)
    result = geoclust.regionalize(frame, "cover", 2)
    frame.loc[3, "cover"] = "ice"
    with warns_code("levels_not_in_rules", column="cover", levels=["ice"]):
        assert result.model.predict(frame)[2:5].tolist() == [0, -1, 0]
    applied = geoclust.apply(result, frame)
    assert applied.labels.isna().tolist() == [unit == 3 for unit in range(16)]
    assert get_warnings(applied)["units_in_uncovered_category"] == {"units": [3]}


def test_rules_cover_all_known_level_combinations():
    frame = make_mixed_type_grid()[["a", "cover", "grade", "geometry"]]
    model = CDivclusT(12).fit(frame)
    rng = np.random.default_rng(1)
    new_units = pd.DataFrame(
        {name: rng.permutation(frame[name]) for name in ["a", "cover", "grade"]}
    )
    labels = model.predict(new_units)
    for label, rule in enumerate(model.rules_):
        assert np.array_equal(evaluate_rule_text(rule, new_units), labels == label)
    assert labels.min() == 0


def test_cuts_equal_smaller_fits():
    model = DivclusT(9).fit(data.read_protein_table())
    for k in range(1, 10):
        smaller_model = DivclusT(k).fit(data.read_protein_table())
        assert np.array_equal(model.cut(k), smaller_model.labels_)
        assert model.tree_.cut(k).rules() == smaller_model.rules_
    with raises_code("tree_cut_out_of_range", max_k=9):
        model.cut(10)


def test_regions_are_numbered_by_size_then_first_row():
    model = DivclusT(3).fit([[9], [9], [0], [0], [5], [5], [5]])
    assert model.labels_.tolist() == [1, 1, 2, 2, 0, 0, 0]


def test_tree_is_formatted_as_text():
    assert str(DivclusT(3).fit(pd.DataFrame({"x": [0, 0, 4, 20]})).tree_).splitlines() == [
        "all (4 units)",
        "|-- x <= 10 (3 units)",
        "|   |-- x <= 2 (2 units) -> region 1",
        "|   |-- x > 2 (1 unit) -> region 2",
        "|-- x > 10 (1 unit) -> region 3",
    ]


def test_dendrogram_shows_conditions_and_negative_heights(tmp_path):
    frame = data.read_dataset("jacksboro").rename(columns={"elev_mean": r"$\bad{$"})
    result = geoclust.regionalize(frame, [r"$\bad{$", *data.TERRAIN[1:]], 5)
    height_axes, tree_axes = result.plot_dendrogram().axes
    assert [bar.get_height() for bar in height_axes.patches] == pytest.approx(result.model.heights_)
    assert result.model.heights_.min() < 0
    assert r"$\bad{$ <= 410 ?" in [text.get_text() for text in tree_axes.texts]
    geoclust.plot_dendrogram(result.model).savefig(tmp_path / "tree.png")


def test_apply_preserves_labels_and_requires_only_split_columns():
    frame = data.read_dataset("jacksboro")
    result = geoclust.regionalize(frame, data.TERRAIN, 5).with_names({5: "Valley"})
    lowland = frame[frame["elev_mean"] < 400].drop(columns=["hypso_int", "hand_mean"])
    for new_units in (
        lowland,
        lowland.set_geometry(lowland.representative_point()),
        pd.DataFrame(lowland.iloc[:, :-1]),
    ):
        applied = geoclust.apply(result, new_units)
        assert applied.labels.equals(result.labels[lowland.index])
        assert applied.regions["name"].iloc[4] == "Valley"
        assert applied.regions["n_units"].iloc[0] == 0
    with raises_code("column_not_found", column="relief"):
        geoclust.apply(result, frame.drop(columns="relief"))


def test_curve_rows_equal_single_k_fits():
    frame = data.read_dataset("jacksboro")
    for method in ("cdivclust", "divclust"):
        result = geoclust.regionalize(frame, data.TERRAIN, "3:7", method)
        for k, row in result.curve.iterrows():
            assert geoclust.regionalize(frame, data.TERRAIN, k, method).scores == pytest.approx(
                dict(row)
            )
        assert result.k == result.curve["calinski_harabasz"].idxmax()
        assert "best_k_at_range_edge" in get_warnings(result)


def test_auto_k_stops_at_distinct_unit_count():
    result = geoclust.regionalize(data.make_grid(3, 3).assign(a=[1, 2, 9] * 3), "a", "auto")
    assert result.k == 3
    assert result.curve.index.tolist() == [2, 3]
