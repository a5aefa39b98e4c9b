"""Series: several columns that are clustered as one curve."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import geoclust
from geoclust import regionalize
from geoclust.results.tables import compute_distinctive_features, compute_series_means_and_quartiles
from tests import data
from tests.data import raises_code
from tests.rasters import write_raster

MONTHS = [f"q{month:02d}" for month in range(1, 13)]
SHARE_OPTIONS = {"series": {"flow": "q*"}, "transform": {"flow": "share"}}


def make_flow_regimes(n_units=1200, seed=0):
    """Return five compact regions with different peak months, and magnitudes from 1 to 10."""
    frame = data.make_planted_regions(n_units, seed=seed)[["truth", "x0", "geometry"]]
    rng = np.random.default_rng(seed)
    peaks = np.array([1, 3.5, 6, 8, 10.5])[frame["truth"], None]
    curves = 1 + 0.5 * np.cos((np.arange(1, 13) - peaks) * np.pi / 6)
    magnitudes = 10 ** rng.random((n_units, 1))
    return frame.join(
        pd.DataFrame(magnitudes * curves * rng.lognormal(0, 0.2, curves.shape), columns=MONTHS)
    )


@pytest.mark.parametrize("method", ["kmeans", "hierarchical"])
@pytest.mark.parametrize("seed", range(2))
def test_share_transform_recovers_regimes_regardless_of_magnitude(method, seed):
    frame = make_flow_regimes(seed=seed)
    result = regionalize(frame, k=5, method=method, **SHARE_OPTIONS)
    assert adjusted_rand_score(frame["truth"], result.labels) >= 0.95
    data.assert_rules_are_true(result)


def test_series_has_a_pooled_scale_and_the_weight_of_one_column():
    frame = make_flow_regimes(200)
    result = regionalize(frame, "x0", 4, "hierarchical", series={"flow": "q*"})
    block = frame[MONTHS] - frame[MONTHS].mean()
    block /= np.sqrt(block.var(ddof=0).sum())
    prescaled = frame.assign(
        x0=(frame["x0"] - frame["x0"].mean()) / frame["x0"].std(ddof=0), **block
    )
    expected = regionalize(prescaled, "x0,q*", 4, "hierarchical", scale="none")
    assert result.labels.equals(expected.labels)
    assert result.scores == pytest.approx(expected.scores)
    assert [line.split()[:2] for line in str(result).splitlines()[-2:]] == [
        ["x0", "50%"],
        ["flow", "50%"],
    ]
    reweighted = regionalize(frame, "x0,q*", 4, series="flow=q*", column_weights={"flow": 3})
    assert reweighted.data.run.columns[0].share == pytest.approx(0.25)


def test_series_profiles_report_bands_and_distinctive_steps():
    frame = make_flow_regimes()
    result = geoclust.score(frame, regions=frame["truth"] + 1, **SHARE_OPTIONS)
    assert result.regions["description"][2].startswith(("high flow from q0", "low flow"))
    bands = compute_series_means_and_quartiles(result.data, result.data.run.series[0])
    shares = frame[MONTHS].div(frame[MONTHS].sum(axis=1), axis=0).groupby(frame["truth"])
    assert bands.means == pytest.approx(shares.mean().to_numpy())
    assert bands.upper_quartiles == pytest.approx(shares.quantile(0.75).to_numpy())
    for features, means in zip(compute_distinctive_features(result.data), bands.means, strict=True):
        first, last = map(MONTHS.index, features[0].step_range)
        is_above = means[first : last + 1] > bands.overall_means[first : last + 1]
        assert is_above.all() if features[0].qualifier == "high" else not is_above.any()
    summary_row = next(
        line.split()
        for line in str(result).splitlines()
        if " q06 " in line and "flow" in line and "#" in line
    )
    assert summary_row[:1] + summary_row[2:4] == ["3", "q06", "q12"]


def test_rules_can_split_on_the_series_mean():
    frame = make_flow_regimes(300)
    result = regionalize(frame, k=3, method="divclust", series={"flow": "q*"})
    assert "level of flow" in result.rules[1]
    assert result.units["level of flow"].to_numpy() == pytest.approx(frame[MONTHS].mean(axis=1))
    assert "high flow throughout" in result.regions["description"].tolist()


@pytest.mark.parametrize(
    "options", [SHARE_OPTIONS, {"series": {"flow": "q*"}, "transform": "flow=log"}]
)
def test_stored_series_result_supports_apply_and_edits(options, tmp_path):
    frame = make_flow_regimes(200)
    result = regionalize(frame, k=4, **options)
    result.to_geopackage(tmp_path / "fit.gpkg")
    assert str(geoclust.load(tmp_path / "fit.gpkg")) == str(result)
    assert geoclust.apply(tmp_path / "fit.gpkg", frame[:50]).labels.equals(result.labels[:50])
    by_likeness = geoclust.apply(tmp_path / "fit.gpkg", frame, by="likeness")
    assert (by_likeness.labels == result.labels).mean() > 0.75
    data.run_sql(tmp_path / "fit.gpkg", "UPDATE units SET region = 1 WHERE region = 4")
    merged = geoclust.score(frame, regions=result.labels.replace(4, 1), **options)
    assert geoclust.load(tmp_path / "fit.gpkg").scores == pytest.approx(merged.scores)


def test_raster_bands_form_a_series_with_a_constant_step(tmp_path):
    rain = np.random.default_rng(0).random((6, 20, 24))
    rain[2] = 0
    path = write_raster(tmp_path / "rain.tif", rain)
    cells = regionalize(path, k=2, series={"rain": "rain"})
    assert cells.data.run.series[0].source_columns == [f"rain_{band}" for band in range(1, 7)]
    assert cells.scores["total"] == pytest.approx(480)
    polygons = regionalize(
        data.make_grid(3, 3, side=500), k=2, raster=path, series={"rain": "rain"}
    )
    assert polygons.data.run.series[0].source_columns[0] == "rain_1_mean"


@pytest.mark.parametrize(
    ("options", "code", "params"),
    [
        ({"series": "q*"}, "series_needs_name", {}),
        ({"series": {"flow": "q01"}}, "series_too_short", {"columns": ["q01"]}),
        ({"series": {"a": "q0*", "b": "q09,q10"}}, "column_in_two_series", {"column": "q09"}),
        ({"transform": "x0=share"}, "share_needs_series", {"name": "x0"}),
        ({"series": {"flow": "q*"}, "transform": "flow=rank"}, "rank_of_series", {}),
        (
            {"series": {"flow": "x0,q01"}, "transform": "share"},
            "shares_undefined",
            {"series": "flow"},
        ),
    ],
)
def test_invalid_series_options_raise(options, code, params):
    with raises_code(code, **params):
        regionalize(make_flow_regimes(50), "x0", 2, **options)
