"""Spellings of one category are one level, and case-sensitive codes stay distinct."""

import pandas as pd
import pytest

import geoclust
from geoclust import regionalize
from tests.data import get_warnings, make_grid, raises_code

CLEAN_FRAME = make_grid(2, 4).assign(cover=["forest", "forest", "crop land", "crop land"] * 2)
SPELLINGS = [
    *("Forest", "forest", "crop land", "CROP  LAND"),
    *("forest", "forest.", "crop land", "\uff43rop land"),
]
MIXED_SPELLING_FRAME = CLEAN_FRAME.assign(cover=SPELLINGS)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_feature_levels_use_most_frequent_spelling(dtype):
    result = regionalize(MIXED_SPELLING_FRAME.astype({"cover": dtype}), "cover", 2)
    expected = regionalize(CLEAN_FRAME, "cover", 2)
    assert result.labels.equals(expected.labels)
    assert result.regions["rule"].tolist() == expected.regions["rule"].tolist()
    assert get_warnings(result)["spellings_merged"]["column"] == "cover"
    assert "'Forest' as 'forest'" in result.warnings[0]
    assert result.units["cover"].tolist() == SPELLINGS


@pytest.mark.parametrize("role", ["within", "start", "together"])
def test_constraint_columns_merge_spellings(role):
    result, expected = (
        regionalize(frame, "a", 2, "kmeans", **{role: "cover"})
        for frame in (MIXED_SPELLING_FRAME, CLEAN_FRAME)
    )
    assert result.labels.equals(expected.labels)


def test_score_ignores_spelling():
    result = geoclust.score(MIXED_SPELLING_FRAME, columns="a", regions="cover")
    assert sorted(result.regions["name"]) == ["crop land", "forest"]


def test_fixed_matches_the_spelling_of_start():
    frame = CLEAN_FRAME.assign(site=["FOREST", *[None] * 7])
    result = regionalize(frame, "a", 2, "kmeans", start="cover", fixed="site")
    assert sorted(result.regions["name"]) == ["crop land", "forest"]


@pytest.mark.parametrize("by", ["rules", "likeness"])
def test_apply_matches_the_spelling_of_the_fit(by):
    fitted = regionalize(CLEAN_FRAME, "cover", 2)
    applied = geoclust.apply(
        fitted, CLEAN_FRAME.assign(cover=CLEAN_FRAME["cover"].str.title()), by=by
    )
    assert applied.labels.tolist() == fitted.labels.tolist()


def test_predict_matches_the_spelling_of_the_fit():
    model = geoclust.DivclusT(2).fit(pd.DataFrame(CLEAN_FRAME[["cover"]]))
    assert model.predict(pd.DataFrame({"cover": ["FOREST"]})).tolist() == [model.labels_[0]]


@pytest.mark.parametrize("codes", [("Qa", "QA"), ("BSh", "Bsh"), ("QTal", "Qtal")])
def test_codes_that_differ_only_in_case_require_categorical(codes):
    frame = CLEAN_FRAME.assign(cover=[codes[0], codes[0], codes[1], codes[1]] * 2)
    with raises_code("codes_differ_in_case", column="cover", codes=sorted(codes)) as caught:
        regionalize(frame, "cover", 2)
    assert caught.value.options == [("categorical", "cover")]
    with raises_code("codes_differ_in_case", column="cover"):
        regionalize(frame, "a", 2, "kmeans", within="cover")
    with raises_code("codes_differ_in_case", column="cover"):
        geoclust.DivclusT(2).fit(frame[["cover"]])
    assert len(geoclust.DivclusT(2, categorical="cover").fit(frame[["cover"]]).rules_) == 2
    result = regionalize(frame, "cover", 2, categorical="cover")
    assert result.labels.groupby(frame["cover"]).nunique().tolist() == [1, 1]


@pytest.mark.parametrize("levels", [["Qa", "QA"], ["Polish", "polish"]])
def test_a_stored_result_keeps_levels_that_differ_only_in_case(levels, tmp_path):
    frame = CLEAN_FRAME.assign(cover=[levels[0], levels[0], levels[1], levels[1]] * 2)
    fitted = regionalize(frame, "cover", 2, ordered={"cover": levels})
    fitted.to_geopackage(tmp_path / "fit.gpkg")
    loaded = geoclust.load(tmp_path / "fit.gpkg")
    profile = loaded.data.run.column_profiles[0]
    column = loaded.data.input_columns.read_profiled_column(profile)
    assert set(column.levels) == set(levels)
    assert geoclust.apply(loaded, frame).labels.tolist() == fitted.labels.tolist()
