"""Validation columns, assignment of new units, river networks, and comparison of partitions."""

import itertools

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.metrics import adjusted_rand_score

import geoclust
from geoclust import regionalize
from geoclust.evaluation.validation import score_external_validation_column
from geoclust.inputs.columns import Column
from tests import data
from tests.data import TERRAIN, get_warnings, make_grid, raises_code, to_edge_set


def compute_leave_one_out_score(table, weights, labels):
    """Return the score `predicted` by brute force: recompute the means without each unit."""
    region_error = baseline_error = 0
    for unit in range(len(labels)):
        training_mask = np.arange(len(labels)) != unit
        region_mask = training_mask & (labels == labels[unit])
        errors = [
            weights[unit] * ((table[unit] - np.average(table[rows], 0, weights[rows])) ** 2).sum()
            for rows in (region_mask if region_mask.any() else training_mask, training_mask)
        ]
        region_error += errors[0]
        baseline_error += errors[1]
    return 1 - region_error / baseline_error


@pytest.mark.parametrize("seed", range(8))
def test_predicted_score_equals_brute_force_leave_one_out(seed):
    rng = np.random.default_rng(seed)
    labels, weights = rng.integers(0, 7, 15), rng.uniform(0.2, 3, 15)
    values, codes = rng.normal(labels % 3, 1), rng.permutation(np.arange(15) % 4)
    score = score_external_validation_column(Column("q", values), weights, labels)
    assert score.predicted == pytest.approx(
        compute_leave_one_out_score(values[:, None], weights, labels)
    )
    encoded = np.eye(4)[codes] / np.sqrt(np.bincount(codes, weights) / weights.sum())
    score = score_external_validation_column(
        Column("kind", codes.astype(float), tuple("abcd")), weights, labels
    )
    assert score.predicted == pytest.approx(compute_leave_one_out_score(encoded, weights, labels))


@pytest.mark.parametrize("n_gauges", [7, 40])
def test_predicted_score_is_negative_for_noise_and_high_for_signal(n_gauges):
    rng, weights = np.random.default_rng(0), np.ones(n_gauges)
    labels = rng.integers(0, 6, (500, n_gauges))
    noise = np.array(
        [
            score_external_validation_column(
                Column("q", rng.normal(size=n_gauges)), weights, trial_labels
            )
            for trial_labels in labels
        ]
    )
    assert noise[:, 1].mean() < 0 < 0.1 < noise[:, 0].mean()
    signal = [
        score_external_validation_column(
            Column("q", rng.normal(trial_labels, 0.3)), weights, trial_labels
        ).predicted
        for trial_labels in labels
    ]
    assert np.mean(signal) > (0.9 if n_gauges == 40 else 0.3)


def test_summary_reports_validation_scores_and_value_counts():
    frame = make_grid(6, 6).assign(zone=np.arange(36) // 9 + 1)
    frame["flow"] = (frame["zone"] + frame["a"] / 50).where(frame["zone"] < 4)
    frame["few"] = frame["flow"].where(frame.index % 4 == 0)
    frame["type"] = pd.Series(list("abcdef"), range(0, 36, 6))
    frame["noise"] = frame.index % 9
    result = geoclust.score(frame, "a", "zone", describe="flow,few,type,noise")
    assert result.regions["n_flow"].tolist() == [9, 9, 9, 0]
    text = str(result)
    assert (
        f"flow predicted from the others in a region: {result.scores['predicted_flow']:.1%}" in text
    )
    assert "Its values by region: 9, 9, 9, 0; none in region 4" in text
    assert "Nothing can be concluded from few: too few of its 7 values" in text
    assert "Nothing can be concluded from type" in text
    assert "so the regions are of no help" in text


def test_summary_reports_region_stability_before_cores():
    result = regionalize(data.JACKSBORO, TERRAIN, 5, stability=10)
    lines = str(result).splitlines()
    first_index = next(
        index for index, line in enumerate(lines) if "tability" in line or "core" in line
    )
    assert f"{result.regions['stability'].mean():.0%} on average" in lines[first_index]
    assert f"{result.units['core'].nunique()} cores" in lines[first_index + 1]


@pytest.fixture(scope="module")
def kmeans_result():
    return regionalize(data.JACKSBORO, TERRAIN, 5, "kmeans", transform="relief=log")


def test_points_are_assigned_to_the_containing_region(kmeans_result, tmp_path):
    kmeans_result.to_geopackage(tmp_path / "fit.gpkg")
    sites = [*kmeans_result.units.representative_point(), shapely.Point(-84, 36)]
    applied = geoclust.apply(tmp_path / "fit.gpkg", gpd.GeoSeries(sites, crs=4326).to_crs(32616))
    assert applied.labels[:-1].tolist() == kmeans_result.labels.tolist()
    assert applied.labels.isna().iloc[-1]
    assert "Labelled by place" in str(applied)
    assert get_warnings(applied)["assignment_not_exact"] == {"by": "place"}
    assert applied.regions["area_km2"].equals(kmeans_result.regions["area_km2"])
    applied.to_geopackage(tmp_path / "sites.gpkg")
    assert geoclust.load(tmp_path / "sites.gpkg").labels.equals(applied.labels)
    applied.to_map(tmp_path / "sites.html")


def test_polygons_are_assigned_by_largest_overlap(kmeans_result):
    disks = kmeans_result.units.to_crs(32616).representative_point().buffer(1500)[::5]
    applied = geoclust.apply(kmeans_result, disks, by="place")
    region_geometries = kmeans_result.regions.to_crs(32616).geometry.make_valid().to_numpy()
    shares = (
        shapely.area(shapely.intersection(disks.to_numpy()[:, None], region_geometries))
        / disks.area.iloc[0]
    )
    assert applied.labels.tolist() == list(shares.argmax(axis=1) + 1)
    assert applied.units["overlap"].to_numpy() == pytest.approx(shares.max(axis=1), abs=1e-3)


@pytest.mark.parametrize("options", [{"contiguous": True}, {"method": "overlapping"}])
def test_apply_reproduces_the_labels_of_fitted_units(options):
    result = regionalize(data.JACKSBORO, TERRAIN, 5, **options)
    assert geoclust.apply(result, data.read_dataset("jacksboro")[::2]).labels.equals(
        result.labels[::2]
    )


def test_likeness_assigns_the_nearest_mean_and_flags_outliers(kmeans_result):
    table = data.read_dataset("jacksboro")[TERRAIN]
    scaled = table.assign(relief=np.log(table["relief"]))
    scaled = (scaled - scaled.mean()) / scaled.std(ddof=0)
    means = scaled.groupby(kmeans_result.labels).mean().to_numpy()
    distances = np.linalg.norm(scaled.to_numpy()[:, None] - means, axis=2)
    outlier = table[:1].assign(elev_mean=3000)
    applied = geoclust.apply(kmeans_result, pd.concat([table, outlier], ignore_index=True))
    assert applied.params["by"] == "likeness"
    assert applied.labels[:140].tolist() == list(distances.argmin(axis=1) + 1)
    assert applied.units["distance"][:140].to_numpy() == pytest.approx(distances.min(axis=1))
    assert np.flatnonzero(applied.units["unlike"]).tolist() == [140]


@pytest.mark.parametrize("series", [None, {"curve": ["a", "b"]}])
def test_empty_region_is_not_described_as_average(series, tmp_path):
    frame = make_grid(6, 6)
    fitted = regionalize(frame, "a,b", 3, "kmeans", series=series)
    applied = geoclust.apply(fitted, frame[fitted.labels == 1].head(1), by="likeness")
    empty = applied.regions[applied.regions["n_units"] == 0]
    assert empty["description"].tolist() == ["no units"] * 2
    assert str(applied).count("close to") == 1 + bool(series)  # one unit equals the overall mean
    applied.to_map(tmp_path / "page.html")
    legend = [text.get_text() for text in applied.plot().axes[0].get_legend().get_texts()]
    assert sum("average" in entry for entry in legend) == 1


def test_inexact_rules_assign_only_matching_units(kmeans_result):
    applied = geoclust.apply(kmeans_result, data.JACKSBORO, by="rules")
    is_match = np.array(
        [
            data.evaluate_rule_text(rule, kmeans_result.units)
            for rule in kmeans_result.rules.values()
        ]
    )
    assert applied.labels.notna().tolist() == is_match.any(axis=0).tolist()
    assigned_rows = np.flatnonzero(is_match.any(axis=0))
    assert is_match[applied.labels[assigned_rows] - 1, assigned_rows].all()


def make_river(**columns):
    return make_grid(1, 4).assign(**columns)


CHAIN_EDGES = {frozenset((n, n + 1)) for n in range(3)}


def test_flow_is_traced_through_junctions_and_reaches(tmp_path):
    frame = make_river(to=["j1", "j2", "4", "j9"])
    junctions = pd.DataFrame({"id": ["j1", "j2", "r7", "j9"], "to": ["2", "r7", "3", "j9"]})
    options = {"graph": "flow", "id": "id", "downstream": "to"}
    frame.to_file(tmp_path / "net.gpkg", layer="basins")
    gpd.GeoDataFrame(junctions, geometry=frame.centroid).to_file(
        tmp_path / "net.gpkg", layer="nexus"
    )
    junctions.to_csv(tmp_path / "junctions.csv", index=False)
    joined = pd.concat([frame[["id", "to"]], junctions])
    for source, source_options in (
        (tmp_path / "net.gpkg", {"layer": "basins"}),
        (frame, {"network": tmp_path / "junctions.csv"}),
        (frame.drop(columns="to"), {"join": joined}),
    ):
        result = regionalize(source, "a", 2, "skater", **options, **source_options)
        assert to_edge_set(result.graph) == CHAIN_EDGES
    result.to_geopackage(tmp_path / "out.gpkg")
    data.run_sql(tmp_path / "out.gpkg", "UPDATE units SET region = 1")
    assert geoclust.load(tmp_path / "out.gpkg").regions["outlets"].tolist() == ["4"]


@pytest.mark.reference
@pytest.mark.parametrize("key", ["id", "divide_id"])
def test_hydrofabric_is_traced_through_its_nexus_layer(key):
    path = data.get_dataset_path("hydrofabric.gpkg")
    options = {"layer": "divides", "id": key, "downstream": "toid", "graph": "flow"}
    result = regionalize(path, "areasqkm", 2, "kmeans", **options)
    next_ids = (
        result.units.set_index(key)["toid_unit"].str[-5:].rename(index=lambda name: name[-5:])
    )
    assert next_ids.dropna().to_dict() == {
        "11410": "11223",
        **dict.fromkeys(["11223", "11371", "11509"], "11224"),
    }


def test_unmatched_downstream_ids_raise():
    with raises_code("downstream_unmatched", column="to", values=list("abcd")):
        regionalize(
            make_river(to=list("abcd")), "a", 2, "kmeans", graph="flow", id="id", downstream="to"
        )


def test_endorheic_sink_is_an_outlet():
    frame = make_river(NEXT_DOWN=[2, 3, 4, 0], ENDO=[1, 2, 0, 0], zone=[1, 1, 2, 2])
    result = geoclust.score(frame, "a", "zone", id="id", downstream="NEXT_DOWN")
    assert result.regions["drainage"].tolist() == ["outlet 100%"] * 2
    assert result.regions["upstream_area_km2"].tolist() == pytest.approx([0.02, 0.02])


def test_summary_reports_the_share_of_each_drainage_destination():
    frame = make_river(to=[0, 1, 4, 0], zone=[1, 1, 1, 2])
    result = geoclust.score(frame, "a", "zone", id="id", downstream="to")
    assert "outlet 67%, region 2 33%" in str(result)


@pytest.mark.parametrize("seed", range(6))
def test_zone_matching_minimizes_changed_units(seed, tmp_path):
    rng = np.random.default_rng(seed)
    new, old = rng.permutation(np.arange(30) % 4), rng.integers(0, 3 + seed % 3, 30)
    frame = make_grid(5, 6).assign(new=new + 1, old=np.array(list("vwxyz"))[old])
    geoclust.score(frame, regions="new", against="old").to_geopackage(tmp_path / "out.gpkg")
    result = geoclust.load(tmp_path / "out.gpkg")
    min_changed = min(
        (np.array(zones)[new] != old).sum() for zones in itertools.permutations(range(5), 4)
    )
    assert result.units["changed"].sum() == min_changed
    matches = result.regions["matches"].to_numpy(object, na_value="")[new]
    assert result.units["changed"].tolist() == (matches != frame["old"]).tolist()
    assert result.scores["adjusted_rand"] == pytest.approx(adjusted_rand_score(new, old))
    expected_table = pd.crosstab(frame["new"], frame["old"])
    assert np.array_equal(result.cross_table[expected_table.columns], expected_table)
    assert f"another zone in 'old': {min_changed} of 30" in str(result)
