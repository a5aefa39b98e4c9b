"""pandas and NumPy inputs: indexes, Series, compact dtypes and estimator arguments."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import geoclust
from geoclust import CDivclusT, RegionalKMeans, SpatialFuzzyCMeans, regionalize
from tests import data
from tests.data import TERRAIN, make_grid, raises_code


@pytest.mark.parametrize("name", ["id", "region"])
def test_the_id_may_be_the_index(name, tmp_path):
    frame = (
        data.read_dataset("jacksboro").rename(columns={"id": name}).sample(frac=1, random_state=0)
    )
    table = frame[[name, "relief"]].rename(columns={"relief": "joined"}).sort_values(name)
    options = {"id": name, "downstream": "next_down"}
    expected = regionalize(frame, "elev_mean,joined", 4, join=table, **options)
    indexed = regionalize(
        frame.set_index(name), "elev_mean,joined", 4, join=table.set_index(name), **options
    )
    assert indexed.labels.tolist() == expected.labels.tolist()
    assert indexed.regions["outlets"].equals(expected.regions["outlets"])
    indexed.to_geopackage(tmp_path / "r.gpkg")
    for result in (indexed, geoclust.load(tmp_path / "r.gpkg")):
        result.to_table(tmp_path / "r.csv", overwrite=True)
        assert pd.read_csv(tmp_path / "r.csv").iloc[:, 0].tolist() == frame[name].tolist()
        assert f'"ids":["{frame[name].iloc[0]}",' in result.to_map().get_root().render()


def test_score_accepts_partition_as_series_or_array():
    frame = data.read_dataset("jacksboro").sample(frac=1, random_state=0)
    result = regionalize(frame, TERRAIN, 4)
    labels_by_id = result.labels.set_axis(frame["id"]).sort_index()
    for zones in (
        result.labels,
        result.labels.sort_index(),
        result.labels.to_numpy(),
        labels_by_id,
    ):
        scored = geoclust.score(frame, TERRAIN, zones, id="id")
        assert scored.labels.equals(result.labels)
        assert scored.scores == result.scores
    assert geoclust.score(frame, TERRAIN, result.labels[:100]).labels.count() == 100
    with raises_code("zoning_index_mismatch", option="regions"):
        geoclust.score(frame, TERRAIN, result.labels.rename(lambda label: f"u{label}"))
    with raises_code("zoning_length_mismatch", count=140):
        geoclust.score(frame, TERRAIN, [1, 2])


@pytest.mark.parametrize("k_values", [np.arange(3, 6), [5, 3, 4], pd.Series([3, 4, 5]), {3, 4, 5}])
def test_k_may_be_any_collection(k_values):
    assert regionalize(make_grid(4, 4), "a,b", k_values).curve.index.tolist() == [3, 4, 5]
    assert geoclust.compare(make_grid(4, 4), "a,b", k_values, "skater").table["k"].tolist() == [
        3,
        4,
        5,
    ]


def test_options_by_column_may_be_a_series():
    weights = pd.Series({"a": 3.0, "b": 1.0})
    result = regionalize(make_grid(4, 4), weights.index, np.int64(2), column_weights=weights)
    assert [column.share for column in result.data.run.columns] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        ("kind", pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
        ("kind", pd.SparseDtype(object)),
        ("a", pd.SparseDtype(float, 0.0)),
        ("a", np.float16),
        ("a", pd.ArrowDtype(pa.float16())),
    ],
    ids=str,
)
def test_compact_dtypes_give_equal_results(column, dtype, tmp_path):
    frame = make_grid(4, 4).assign(a=np.arange(16) % 5 / 4, kind=list("qqpr") * 4)
    compact = frame.astype({column: dtype})
    expected = regionalize(frame, "a,kind", 4)
    result = regionalize(compact, "a,kind", 4)
    assert (result.rules, result.labels.tolist()) == (expected.rules, expected.labels.tolist())
    model = CDivclusT(4).fit(compact[["a", "kind", "geometry"]])
    assert (model.predict(compact) + 1).tolist() == expected.labels.tolist()
    result.to_geopackage(tmp_path / "r.gpkg")
    assert geoclust.load(tmp_path / "r.gpkg").units[column].tolist() == frame[column].tolist()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ward", [("method", "hierarchical")]),
        ("maxp", [("method", "kmeans"), ("k", "max"), ("min_size", None)]),
        ("Max-P", [("method", "kmeans"), ("k", "max"), ("min_size", None)]),
        ("azp", [("method", "kmeans")]),
    ],
)
@pytest.mark.parametrize("function", [regionalize, geoclust.compare])
def test_external_method_name_suggests_equivalent_method(function, name, options):
    with raises_code("method_has_other_name", name=name) as caught:
        function(make_grid(3, 3), "a", 2, name)
    assert caught.value.options == options


@pytest.mark.parametrize("function", [regionalize, geoclust.compare])
def test_a_misspelled_method_gets_a_suggestion(function):
    with raises_code("unknown_method", name="SKATER") as caught:
        function(make_grid(3, 3), "a", 2, "SKATER")
    assert "Did you mean 'skater'" in str(caught.value)


@pytest.mark.parametrize("estimator", [CDivclusT, SpatialFuzzyCMeans])
def test_estimator_nodata_none_keeps_999(estimator):
    values = np.r_[np.arange(9.0), 999][:, None]
    with raises_code("nodata_code_suspected") as caught:
        estimator(2).fit(values)
    assert "use nodata='none'" in str(caught.value)
    assert "--" not in str(caught.value)
    model = estimator(2, nodata="none").fit(values)
    assert model.predict(values).tolist() == model.labels_.tolist() == [0] * 9 + [1]
    with raises_code("missing_values") as caught:
        estimator(2, nodata=999).fit(values)
    assert caught.value.params["details"][0]["params"]["units"] == [9]


def test_estimator_hint_names_its_parameter_or_regionalize():
    disconnected = make_grid(1, 7).drop([2, 4])[["a", "geometry"]]
    with raises_code("k_below_component_count") as caught:
        RegionalKMeans(2).fit(disconnected, graph=geoclust.neighbors(disconnected))
    assert "with regionalize(..., islands='link')" in str(caught.value)
    with raises_code("variance_out_of_range") as caught:
        RegionalKMeans(2).fit(np.arange(6.0)[:, None] * 1e-200)
    assert "use transforms='rank'" in str(caught.value)
