"""User-supplied dissimilarity matrices, and overlapping k-means with blend="sum"."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn.preprocessing import scale

import geoclust
from geoclust import SpatialOverlappingKMeans, regionalize
from geoclust.inputs.readers import dissimilarity
from tests import data
from tests.data import TERRAIN, raises_code
from tests.zonings import LINKAGES

METHOD_OPTIONS = [
    *({"method": "hierarchical", "linkage": name} for name in LINKAGES),
    {"method": "skater"},
]


def build_euclidean_matrix(frame, weights=None):
    centered = frame[TERRAIN] - np.average(frame[TERRAIN], axis=0, weights=weights)
    scaled = centered / np.sqrt(np.average(centered**2, axis=0, weights=weights))
    return pd.DataFrame(squareform(pdist(scaled)), frame["id"], frame["id"])


@pytest.mark.slow
@pytest.mark.parametrize("weight", [None, "area_km2"])
@pytest.mark.parametrize("method_options", [*METHOD_OPTIONS, {"method": "cdivclust"}], ids=str)
def test_a_euclidean_matrix_gives_the_regions_of_its_columns(method_options, weight):
    frame = data.read_dataset("jacksboro")
    table = build_euclidean_matrix(frame, weight and frame[weight]).sample(frac=1, random_state=0)
    expected = regionalize(frame, TERRAIN, 7, weight=weight, **method_options)
    columns = TERRAIN if method_options["method"] == "cdivclust" else None
    result = regionalize(
        frame, columns, 7, id="id", weight=weight, dissimilarity=table, **method_options
    )
    assert result.labels.equals(expected.labels)
    assert result.scores == pytest.approx(expected.scores)
    assert "explained by the regions (of the given dissimilarities)" in str(result)


@pytest.mark.parametrize("has_graph", [False, True])
@pytest.mark.parametrize("linkage", LINKAGES)
def test_linkages_match_scipy_on_complete_graph(linkage, has_graph):
    values = np.random.default_rng(0).random((60, 4))
    distances = pdist(values, "cityblock")
    graph = sparse.csr_array(~np.eye(60, dtype=bool)) if has_graph else None
    model = geoclust.SpatialAgglomerative(3, linkage=linkage)
    model.fit(values, graph=graph, dissimilarity=squareform(distances))
    assert model.linkage_matrix_ == pytest.approx(hierarchy.linkage(distances, linkage))


def test_skater_matches_brute_force_on_path_graph():
    rng = np.random.default_rng(0)
    for _ in range(10):
        matrix = squareform(rng.random(66))
        split_inertias = [
            sum(
                (matrix[part, part] ** 2).mean() * len(matrix[part])
                for part in np.s_[:split_index, split_index:]
            )
            for split_index in range(1, 12)
        ]
        labels = regionalize(
            data.make_grid(1, 12), k=2, method="skater", dissimilarity=matrix
        ).labels
        assert np.flatnonzero(np.diff(labels)).tolist() == [np.argmin(split_inertias)]


@pytest.mark.slow
@pytest.mark.parametrize("file_format", ["csv", "semicolons", "r", "xlsx", "npy"])
def test_matrix_file_determines_labels_and_columns_give_rules(file_format, cli):
    frame = data.read_dataset("jacksboro")
    table = build_euclidean_matrix(frame)
    suffix = file_format if file_format in ("xlsx", "npy") else "csv"
    path = f"distances.{suffix}"
    writers = {
        "csv": lambda: table.iloc[::-1].to_csv(path, encoding="utf-8-sig"),
        "semicolons": lambda: table.to_csv(path, sep=";", decimal=","),
        "r": lambda: table.to_csv(path, index_label=False),
        "xlsx": lambda: table.to_excel(path),
        "npy": lambda: np.save(path, table.to_numpy()),
    }
    writers[file_format]()
    options = ("--id", "id", "--dissimilarity", path, "-m", "hierarchical", "-o", "out.gpkg")
    cli("run", data.JACKSBORO, "-c", "steep_pct", "-k", 5, *options)
    result = geoclust.load("out.gpkg")
    assert result.labels.equals(regionalize(frame, TERRAIN, 5, "hierarchical").labels)
    data.assert_rules_are_true(result)


@pytest.mark.parametrize(
    ("cell", "value", "code", "params"),
    [
        ((3, 8), np.nan, "dissimilarity_not_finite", {}),
        ((3, 8), "far", "dissimilarity_not_finite", {}),
        ((3, 8), -1, "dissimilarity_negative", {"value": -1}),
        ((3, 8), 50, "dissimilarity_asymmetric", {"value": 50}),
        ((3, 3), 1, "dissimilarity_diagonal_nonzero", {"value": 1}),
    ],
)
def test_error_identifies_invalid_matrix_entry(cell, value, code, params):
    frame = data.read_dataset("jacksboro")
    table = build_euclidean_matrix(frame).astype(object)
    table.iloc[cell] = value
    with raises_code(code, **params) as caught:
        regionalize(frame, k=3, method="skater", id="id", dissimilarity=table)
    assert f"from id {cell[0] + 1} to {cell[1] + 1} is" in str(caught.value)


def test_missing_id_unsupported_method_and_oversized_matrix_raise(monkeypatch):
    frame = data.read_dataset("jacksboro")
    options = {"id": "id", "dissimilarity": build_euclidean_matrix(frame)}
    with raises_code("dissimilarity_ids_missing", axis="column", units=[7]):
        regionalize(
            frame,
            k=3,
            method="skater",
            id="id",
            dissimilarity=build_euclidean_matrix(frame).drop(columns=7),
        )
    with raises_code("dissimilarity_unsupported", method="kmeans"):
        regionalize(frame, TERRAIN, 3, "kmeans", **options)
    monkeypatch.setattr(dissimilarity, "MAX_UNITS", 100)
    with raises_code("dissimilarity_too_large", unit_count=140, limit=100):
        regionalize(frame, k=3, method="skater", **options)


def make_plume_data(seed, noise=0.3):
    """Return a grid and the true memberships of two pollutant plumes that overlap in the middle."""
    frame = data.make_grid(24, 30)[["geometry"]]
    x, y = np.arange(720) % 30, np.arange(720) // 30
    true_mask = np.column_stack([x + np.sin(y / 3) < 20, x - np.cos(y / 4) > 9])
    values = true_mask @ np.array([[3, 2, 0.5, 1], [1, 2, 3, 2]])
    values = values + np.random.default_rng(seed).normal(0, noise, values.shape)
    return frame.join(pd.DataFrame(values).add_prefix("p")), true_mask


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_sum_blend_recovers_plumes_better_than_mean_blend(seed):
    frame, true_mask = make_plume_data(seed, noise=0.8)
    accuracy = {}
    for blend in ("mean", "sum"):
        model = SpatialOverlappingKMeans(2, blend=blend).fit(frame)
        member_mask = model.memberships_ > 0
        accuracy[blend] = max(
            (mask == true_mask).all(axis=1).mean() for mask in (member_mask, member_mask[:, ::-1])
        )
    assert accuracy["sum"] > 0.97 > 0.8 > accuracy["mean"]
    assert np.sort(model.cluster_centers_[:, 0]) == pytest.approx([1, 3], abs=0.2)


@pytest.mark.parametrize("k", [2, 4, 8])
@pytest.mark.parametrize("spatial_weight", [0, 0.3])
def test_sum_blend_objective_never_increases(k, spatial_weight):
    frame = make_plume_data(k, noise=1)[0]
    model = SpatialOverlappingKMeans(
        k, blend="sum", spatial_weight=spatial_weight, tol=0, max_iter=25
    )
    weights = np.random.default_rng(0).uniform(0.5, 2, len(frame))
    history = model.fit(frame, sample_weight=weights).objective_history_
    assert (np.diff(history) <= 1e-9 * history[0]).all()
    assert history[-1] < history[0]


@pytest.mark.parametrize("max_overlap", [None, 2])
@pytest.mark.parametrize("k", [2, 3, 4])
def test_sum_blend_matches_brute_force(k, max_overlap):
    rng = np.random.default_rng(k)
    values = (rng.random((80, k)) < 0.5) @ rng.uniform(0, 4, (k, 5)) + rng.normal(0, 0.5, (80, 5))
    model = SpatialOverlappingKMeans(
        k, blend="sum", max_overlap=max_overlap, tol=0, max_iter=80
    ).fit(values)
    member_mask, scaled = model.memberships_ > 0, values / values.std(axis=0)
    centers = np.linalg.lstsq(member_mask.astype(float), scaled)[0]
    assert model.cluster_centers_ == pytest.approx(centers * values.std(axis=0), abs=1e-6)

    priors = member_mask.mean(axis=0).clip(1e-6, 1 - 1e-6)
    region_sets = np.array(
        [
            region_set
            for region_set in itertools.product([0, 1], repeat=k)
            if 0 < sum(region_set) <= (max_overlap or k)
        ]
    )
    errors = ((scaled[:, None] - region_sets @ centers) ** 2).sum(axis=2)
    variance = scale(values).var() / k
    costs = errors - 2 * variance * np.log(np.where(region_sets, priors, 1 - priors)).sum(axis=1)
    assert np.array_equal(region_sets[costs.argmin(axis=1)], member_mask)
    assert model.objective_history_[-1] == pytest.approx(costs.min(axis=1).sum())
