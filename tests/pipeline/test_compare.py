"""Method comparison, selection of k, stability and clique recovery."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from geoclust import compare, recover_cliques, regionalize
from geoclust.evaluation import stability
from geoclust.methods.agglomerative import estimator as agglomerative
from geoclust.methods.base import Regionalizer
from tests import data
from tests.data import get_warnings, raises_code


@pytest.mark.slow
@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_auto_k_recovers_planted_k(method):
    frame = data.make_planted_regions(600, signal=10, seed=1)
    result = regionalize(frame, "x*", "auto", method)
    assert result.k == 5
    assert adjusted_rand_score(result.labels, frame["truth"]) > 0.9


@pytest.mark.slow
def test_each_comparison_row_equals_regionalize():
    frame = data.read_dataset("jacksboro")
    vary = {"alpha": [0.1, "auto"], "linkage": ["ward", "average"]}
    comparison = compare(frame, data.TERRAIN, "3:5", "all", vary, weight="area", min_size=4, seed=3)
    assert len(comparison.table) == (len(data.CLUSTERING_METHODS) + 2) * 3
    for index, row in comparison.table.iterrows():
        method_options = {name: row[name] for name in vary if pd.notna(row[name])}
        if row["method"] in ("cdivclust", "divclust", "ruletree", "kmeans", "skater"):
            method_options["min_size"] = 4
        expected = regionalize(
            frame, data.TERRAIN, row["k"], row["method"], weight="area", seed=3, **method_options
        )
        assert comparison.labels[index].tolist() == expected.labels.tolist()
        assert row[list(expected.scores)].tolist() == pytest.approx(list(expected.scores.values()))
    first, second = comparison.table.index[comparison.table["k"] == 4][:2]
    assert comparison.agreement(4).iloc[0, 1] == adjusted_rand_score(
        comparison.labels[first], comparison.labels[second]
    )


def test_hierarchy_is_built_once_for_all_ks(monkeypatch):
    calls = []
    compute_linkage = agglomerative._compute_linkage_matrix
    monkeypatch.setattr(
        agglomerative,
        "_compute_linkage_matrix",
        lambda *args: calls.append(1) or compute_linkage(*args),
    )
    assert len(compare(data.make_grid(6, 6), "a,b", "2:9", "hierarchical").table) == 8
    assert len(calls) == 1


def test_failed_fit_does_not_penalize_its_k():
    comparison = compare(
        data.JACKSBORO, data.TERRAIN, "2:8", "cdivclust,kmeans,skater", max_size=40
    )
    assert comparison.failed_ks == {"kmeans": [2, 3]}
    assert (
        comparison.best_k
        == comparison.table["k"][comparison.table["calinski_harabasz"].idxmax()]
        == 2
    )
    assert get_warnings(comparison)["best_k_at_range_edge"] == {"best_k": 2, "min_k": 2, "max_k": 8}


def test_best_k_summary_and_range_warning():
    frame = data.make_planted_regions(600, signal=10, seed=1)
    interior, at_limit, single_k = (
        compare(frame, "x*", k, "skater,divclust") for k in ("3:7", "3:5", 4)
    )
    assert (interior.best_k_summary[-14:], interior.warnings) == ("best at k = 5.", [])
    assert get_warnings(at_limit) == {"best_k_at_range_edge": {"best_k": 5, "min_k": 3, "max_k": 5}}
    assert (single_k.best_k, single_k.warnings) == (4, [])
    assert "no k can be called the best" in single_k.best_k_summary
    steps = data.make_grid(3, 4).assign(a=np.repeat([0, 1, 5], 4))
    assert compare(steps, "a", "2:4", "hierarchical").best_k == 3  # a perfect fit has no index


def test_alpha_curve_equals_single_fits():
    frame = data.read_dataset("jacksboro")
    curve = compare(frame, data.TERRAIN, 5, "cdivclust").alpha_curve
    assert curve["alpha"][curve["automatic"]].item() == pytest.approx(0.182165, abs=1e-6)
    for row in curve.iloc[[0, -1]].itertuples():
        scores = regionalize(frame, data.TERRAIN, 5, alpha=row.alpha).scores
        assert (row.explained, row.pieces) == (scores["explained"], scores["pieces"])


def test_compare_command_and_page(cli, cli_error, open_page, tmp_path):
    frame = pd.concat(
        [data.make_grid(6, 6), data.make_grid(1, 3, origin=(501_000, 4e6)).drop(1)],
        ignore_index=True,
    )
    frame.rename(columns={"a": "<img src=x>"}).to_file("in.gpkg")
    arguments = ("-c", "<img src=x>,b", "-k", "2:4", "--vary", "smooth=0,1")
    report = cli("compare", "in.gpkg", *arguments, "-o", "t.csv", "--map", "p.html", "--json")
    assert len(report["table"]) == len(pd.read_csv("t.csv")) == 2 * 3 + 3 * 2
    assert any("No result for kmeans at k = 2" in warning for warning in report["warnings"])
    page = open_page(tmp_path / "p.html")
    assert "<img src=x>" in page.inner_text("main")
    page.select_option("#k", "4")
    assert page.locator(".maps img:visible").count() == 5
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    error = cli_error("compare", "in.gpkg", "-c", "b", "--vary", "grid=3")
    assert (error["code"], error["params"]["name"]) == ("option_not_variable", "grid")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("matrix_type", [np.asarray, sparse.csr_array])
def test_planted_cliques_are_recovered(seed, matrix_type):
    truth, graph = data.make_noisy_cliques(0.2, seed)
    assert adjusted_rand_score(truth, recover_cliques(matrix_type(graph))) >= 0.99


def test_noise_free_cliques_and_singletons_are_recovered():
    truth = np.array([0, 1, 0, 2, 0, 1, 3])
    assert recover_cliques(truth[:, None] == truth).tolist() == truth.tolist()
    with raises_code("similarity_invalid"):
        recover_cliques(np.triu(np.ones((3, 3))))


@pytest.mark.slow
@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_low_confidence_units_are_misassigned_more_often(method):
    frame = data.make_planted_regions(1500, signal=1.6)
    fast_options = {"n_init": 1} if method in ("fuzzy", "mixture", "overlapping") else {}
    result = regionalize(frame, "x*", 5, method, stability=40, **fast_options)
    is_misassigned = frame["truth"] != frame["truth"].groupby(result.labels).transform(
        lambda truth: truth.mode()[0]
    )
    is_uncertain = result.units["confidence"].rank(method="first") <= 150
    assert is_misassigned[is_uncertain].mean() > is_misassigned[~is_uncertain].mean() + 0.1
    assert result.units["confidence"].between(0, 1).all()
    assert result.regions["stability"].between(0, 1).all()


def test_cores_are_cliques_of_dense_coassignment_matrix():
    rng = np.random.default_rng(0)
    labels, is_unstable = np.repeat([0, 1, 2], [50, 30, 20]), np.arange(100) % 10 == 0
    refits = [
        rng.permutation(3)[np.where(is_unstable, rng.integers(0, 3, 100), labels)]
        for _ in range(60)
    ]
    scores = stability.compute_stability_scores(labels, refits)
    assert np.array_equal(scores.cores, np.where(is_unstable, 0, labels + 1))
    assert (scores.confidence[~is_unstable] == 1).all()
    assert scores.confidence[is_unstable].mean() == pytest.approx(1 / 3, abs=0.07)
    coassignment = np.mean([refit[:, None] == refit for refit in refits], axis=0)
    assert np.array_equal(recover_cliques(coassignment, 0.8)[~is_unstable], labels[~is_unstable])
    jaccard = [
        max(
            ((labels == 0) & (refit == cluster)).sum() / ((labels == 0) | (refit == cluster)).sum()
            for cluster in range(3)
        )
        for refit in refits
    ]
    assert scores.region_stability[0] == pytest.approx(np.mean(jaccard))


@pytest.mark.slow
@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_k_search_fits_each_k_once_and_equals_single_fit(method, monkeypatch):
    frame, fitted_ks = data.make_planted_regions(300, signal=10, seed=1), []
    expected = regionalize(frame, "x*", 5, method)
    fit_features = Regionalizer.fit_features

    def record_fit(model, *args):
        fitted_ks.append(model.n_clusters)
        return fit_features(model, *args)

    monkeypatch.setattr(type(expected.model), "fit_features", record_fit)
    result = regionalize(frame, "x*", "4:7", method)
    assert fitted_ks == ([7] if expected.model.is_nested() else [7, 6, 5, 4])
    pd.testing.assert_frame_equal(result.units, expected.units)
    pd.testing.assert_frame_equal(result.regions, expected.regions)
    assert result.params == expected.params
    assert result.data.run.tree == expected.data.run.tree
    assert result.model.get_params() == expected.model.get_params()
    for name in ("labels_", "heights_", "rules_"):
        assert np.array_equal(getattr(result.model, name, []), getattr(expected.model, name, []))
    if expected.model.is_nested():
        assert result.model.tree_ == expected.model.tree_
        assert np.array_equal(result.model.cut(3), expected.model.cut(3))
