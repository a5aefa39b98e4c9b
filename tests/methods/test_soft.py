"""Fuzzy c-means, the Gaussian mixture, GeoSOM and overlapping k-means."""

import pickle
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import skfuzzy
from minisom import MiniSom
from scipy.spatial.distance import cdist, pdist
from scipy.special import entr, logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import geoclust
from geoclust import (
    GeoSOM,
    SpatialFuzzyCMeans,
    SpatialGaussianMixture,
    SpatialOverlappingKMeans,
    regionalize,
)
from geoclust.errors import UnreachableKError
from geoclust.methods import ordering
from geoclust.methods.soft import fuzzy, gaussians, mixture
from tests import data
from tests.data import get_warnings, raises_code
from tests.methods.diagnostics import warns_code

SOFT_METHODS = ["fuzzy", "mixture", "som", "overlapping"]
FEWER_REGIONS_THAN_K = {("huge", "mixture"), ("huge", "som")}
BLOBS = data.make_planted_regions(700, signal=2.5).filter(like="x").to_numpy()


@pytest.mark.reference
@pytest.mark.parametrize(
    ("spatial_weight", "entropy", "coefficient"), [(0, 0.732, 0.607), (0.7, 0.765, 0.592)]
)
def test_fuzzy_scores_match_geocmeans(spatial_weight, entropy, coefficient):
    frame, columns = data.read_dataset("lyon"), data.SETS["lyon"][0].split(",")
    frame[columns] /= frame[columns].std()
    scores_by_seed = [
        regionalize(
            frame,
            columns,
            4,
            "fuzzy",
            fuzziness=1.5,
            spatial_weight=spatial_weight,
            scale="none",
            seed=seed,
            n_init=1,
        ).scores
        for seed in range(6)  # there are two optima at weight 0
    ]
    pairs = [
        (scores["partition_entropy"], scores["partition_coefficient"]) for scores in scores_by_seed
    ]
    assert pytest.approx((entropy, coefficient), abs=0.001) in pairs


@pytest.mark.parametrize("fuzziness", [1.3, 1.5, 2.0, 2.7])
def test_fuzzy_matches_scikit_fuzzy(fuzziness):
    init = np.random.default_rng(0).dirichlet(np.full(4, 0.2), len(BLOBS))
    model = SpatialFuzzyCMeans(
        4, fuzziness=fuzziness, init=init, max_iter=12, tol=0, scale="none"
    ).fit(BLOBS)
    centers, memberships, *_, coefficient = skfuzzy.cmeans(
        BLOBS.T, 4, fuzziness, 0, 13, init=init.T
    )
    order = cdist(model.cluster_centers_, centers).argmin(axis=1)
    assert model.cluster_centers_ == pytest.approx(centers[order])
    assert model.memberships_ == pytest.approx(memberships[order].T)
    assert model.scores_["partition_coefficient"] == pytest.approx(coefficient)
    xie_beni = (memberships.T**fuzziness * cdist(BLOBS, centers) ** 2).sum() / (
        len(BLOBS) * pdist(centers).min() ** 2
    )
    assert model.scores_["xie_beni"] == pytest.approx(xie_beni)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_mixture_matches_scikit_learn(covariance_type):
    labels = cdist(BLOBS, BLOBS[:3]).argmin(axis=1)
    groups = [BLOBS[labels == label] for label in range(3)]
    mixing_weights, regularization = np.bincount(labels) / len(labels), 1e-6 * np.eye(5)
    covariances = np.array([np.cov(group.T, bias=True) + regularization for group in groups])
    precisions = {
        "full": np.linalg.inv(covariances),
        "tied": np.linalg.inv(np.tensordot(mixing_weights, covariances, 1)),
        "diag": 1 / covariances.diagonal(0, 1, 2),
        "spherical": 1 / covariances.diagonal(0, 1, 2).mean(axis=1),
    }[covariance_type]
    means = [group.mean(axis=0) for group in groups]
    peer = GaussianMixture(
        3,
        covariance_type=covariance_type,
        tol=0,
        max_iter=15,
        weights_init=mixing_weights,
        means_init=means,
        precisions_init=precisions,
    )
    with pytest.warns(UserWarning, match="did not converge"):
        peer.fit(BLOBS)
    model = SpatialGaussianMixture(
        3, covariance_type=covariance_type, init=BLOBS[:3], tol=0, max_iter=15, scale="none"
    ).fit(BLOBS)
    order = cdist(model.cluster_centers_, peer.means_).argmin(axis=1)
    assert model.cluster_centers_ == pytest.approx(peer.means_[order])
    assert model.memberships_ == pytest.approx(peer.predict_proba(BLOBS)[:, order], abs=1e-8)
    assert model.scores_["bic"] == pytest.approx(peer.bic(BLOBS))


def test_mixture_converges_to_the_neighborhood_em_fixed_point():
    frame = data.make_planted_regions(400, signal=1.5)
    values, graph = frame.filter(like="x").to_numpy(), geoclust.neighbors(frame).sparse
    model = SpatialGaussianMixture(
        5, spatial_weight=0.6, tol=1e-13, max_iter=3000, n_init=1, scale="none"
    ).fit(values, graph=graph)
    normals = map(multivariate_normal, model.cluster_centers_, model.covariances_)
    expected = np.column_stack([normal.pdf(values) for normal in normals]) * model.weights_
    expected *= np.exp(0.6 * graph @ model.memberships_)
    assert model.memberships_ == pytest.approx(
        expected / expected.sum(axis=1, keepdims=True), abs=1e-4
    )
    hard = SpatialGaussianMixture(5, hard=True).fit(values, graph=graph)
    assert set(hard.memberships_.ravel()) == {0, 1}


def test_mixture_sums_over_members_equal_sums_over_tiles(monkeypatch):
    values = np.random.default_rng(0).normal(size=(900, gaussians.MIN_SPARSE_FEATURES))
    values[:300] += 1
    weights = np.random.default_rng(1).random(900)
    by_members = SpatialGaussianMixture(2).fit(values, sample_weight=weights)
    monkeypatch.setattr(gaussians, "MIN_SPARSE_FEATURES", 1000)
    by_tiles = SpatialGaussianMixture(2).fit(values, sample_weight=weights)
    assert by_members.covariances_ == pytest.approx(by_tiles.covariances_, abs=1e-9)


def test_batched_e_step_reports_the_neighborhood_em_criterion(monkeypatch):
    monkeypatch.setattr(ordering, "SWEEP_BATCH_SIZE", 50)
    frame = data.make_planted_regions(1500, signal=1.5)
    values, graph = frame.filter(like="x").to_numpy(), geoclust.neighbors(frame).sparse
    model = SpatialGaussianMixture(5, spatial_weight=0.6, tol=1e-12, scale="none")
    memberships = model.fit(values, graph=graph).memberships_
    normals = map(multivariate_normal, model.cluster_centers_, model.covariances_)
    log_densities = np.column_stack([normal.logpdf(values) for normal in normals]) + np.log(
        model.weights_
    )
    criterion = (
        memberships * (log_densities + 0.3 * graph @ memberships) + entr(memberships)
    ).sum()
    assert -model.objective_history_[-1] == pytest.approx(criterion, rel=1e-7)
    assert np.diff(model.objective_history_).max() < 1e-6


def fit_reference_overlapping_kmeans(values, weights, centers, n_iter):
    """Return the centers and cluster sets of Cleuziou's algorithm, implemented directly."""

    def compute_error(value, clusters):
        return ((value - centers[clusters].mean(axis=0)) ** 2).sum()

    def assign_set(value, old_set):
        ranked = np.argsort(((centers - value) ** 2).sum(axis=1)).tolist()
        size = 1
        while size < len(centers) and compute_error(value, ranked[: size + 1]) < compute_error(
            value, ranked[:size]
        ):
            size += 1
        return (
            old_set
            if old_set and compute_error(value, old_set) < compute_error(value, ranked[:size])
            else ranked[:size]
        )

    sets, centers = [None] * len(values), centers.copy()
    for _ in range(n_iter):
        sets = list(map(assign_set, values, sets))
        for cluster in range(len(centers)):
            members = [unit for unit, clusters in enumerate(sets) if cluster in clusters]
            targets = [
                len(sets[unit]) * values[unit] - centers[sets[unit]].sum(axis=0) + centers[cluster]
                for unit in members
            ]
            centers[cluster] = np.average(
                targets, 0, [weights[unit] / len(sets[unit]) ** 2 for unit in members]
            )
    return centers, list(map(assign_set, values, sets))


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_matches_the_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    values, weights, init = BLOBS[:200], rng.uniform(0.5, 2, 200), rng.normal(size=(4, 5))
    centers, sets = fit_reference_overlapping_kmeans(values, weights, init, 6)
    model = SpatialOverlappingKMeans(4, init=init, max_iter=6, tol=0, scale="none").fit(
        values, sample_weight=weights
    )
    order = cdist(model.cluster_centers_, centers).argmin(axis=1)
    assert model.cluster_centers_ == pytest.approx(centers[order])
    assert [set(order[row > 0]) for row in model.memberships_] == list(map(set, sets))


def test_max_overlap_of_one_equals_kmeans():
    model = SpatialOverlappingKMeans(5, max_overlap=1, init=BLOBS[:5], tol=1e-12, scale="none").fit(
        BLOBS
    )
    peer = KMeans(5, init=BLOBS[:5], n_init=1, tol=0).fit(BLOBS)
    assert adjusted_rand_score(model.labels_, peer.labels_) == 1


def test_overlapping_objective_equals_the_documented_formula():
    frame = data.make_planted_regions(300, blend=0.05)
    values, graph = frame.filter(like="x").to_numpy(), geoclust.neighbors(frame).sparse
    model = SpatialOverlappingKMeans(5, tol=1e-14, n_init=1, scale="none").fit(values, graph=graph)
    memberships, (sources, targets) = model.memberships_, graph.nonzero()
    error = ((values - memberships @ model.cluster_centers_) ** 2).sum()
    penalty = (
        0.3
        * values.var(axis=0).sum()
        * np.abs(memberships[sources] - memberships[targets]).sum()
        / 4
    )
    assert model.objective_history_[-1] == pytest.approx(error + penalty)


@pytest.mark.parametrize("seed", range(3))
def test_som_quantization_error_is_at_most_that_of_minisom(seed):
    model = GeoSOM(3, grid=(6, 6), max_iter=20, scale="none", random_state=seed).fit(BLOBS)
    peer = MiniSom(6, 6, 5, random_seed=seed)
    peer.random_weights_init(BLOBS)
    peer.train(BLOBS, 20 * len(BLOBS), random_order=True)
    distances = cdist(BLOBS, model.codebook_)
    assert np.array_equal(model.neurons_, distances.argmin(axis=1))
    assert model.scores_["quantization_error"] == pytest.approx(distances.min(axis=1).mean())
    assert model.scores_["quantization_error"] <= peer.quantization_error(BLOBS)
    (rows, columns) = np.divmod(distances.argsort(axis=1)[:, :2], 6)
    is_nonadjacent = (np.ptp(rows, axis=1) > 1) | (np.ptp(columns, axis=1) > 1)
    assert model.scores_["topographic_error"] == pytest.approx(is_nonadjacent.mean())


@pytest.mark.parametrize(
    "model",
    [
        SpatialFuzzyCMeans(fuzziness=1.7, spatial_weight=0.8),
        SpatialOverlappingKMeans(spatial_weight=0.2),
        SpatialGaussianMixture(spatial_weight=0.7, hard=True, covariance_type="tied"),
        *(
            SpatialGaussianMixture(spatial_weight=0.7, covariance_type=covariance_type)
            for covariance_type in ("full", "diag", "spherical")
        ),
    ],
    ids=repr,
)
def test_objective_decreases_monotonically(model):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        values, weights = rng.normal(size=(150, 3)), rng.uniform(0.2, 2, 150)
        model.set_params(
            n_clusters=2 + seed % 3,
            tol=0,
            max_iter=25,
            init=rng.permutation(np.arange(150) % (2 + seed % 3)),
        )
        model.objective_history_ = None
        with suppress(UnreachableKError):  # noise can empty a cluster, after all the iterations
            model.fit(values, graph=data.make_random_graph(150, rng, 0.02), sample_weight=weights)
        history = model.objective_history_
        assert np.diff(history).max() <= 1e-6 * np.abs(history).max()
        assert history[-1] < history[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "min_rand_index"),
    [("fuzzy", 0.95), ("mixture", 0.95), ("som", 0.9), ("overlapping", 0.9)],
)
@pytest.mark.parametrize("seed", range(3))
def test_soft_methods_recover_planted_regions(method, min_rand_index, seed):
    frame = data.make_planted_regions(seed=seed)
    kmeans = KMeans(5, n_init=3, random_state=0).fit(frame.filter(like="x"))
    assert adjusted_rand_score(frame["truth"], kmeans.labels_) == pytest.approx(0.54, abs=0.05)
    assert (
        adjusted_rand_score(frame["truth"], regionalize(frame, "x*", 5, method).labels)
        >= min_rand_index
    )


def test_overlaps_concentrate_in_the_boundary_band_and_are_exported(tmp_path):
    frame = data.make_planted_regions(blend=0.04)
    regionalize(frame, "x*", 5, "overlapping").to_geopackage(tmp_path / "out.gpkg")
    result = geoclust.load(tmp_path / "out.gpkg")
    region_lists = result.units["all_regions"].str.split(",")
    is_overlapping = region_lists.str.len() > 1
    assert is_overlapping[frame["band"]].mean() > 0.6
    assert is_overlapping[~frame["band"]].mean() < 0.1
    assert all(
        str(main) in regions for main, regions in zip(result.labels, region_lists, strict=True)
    )
    assert result.regions.area.sum() == pytest.approx((frame.area * region_lists.str.len()).sum())


@pytest.mark.reference
@pytest.mark.parametrize("method", SOFT_METHODS)
@pytest.mark.parametrize("name", ["lyon", "bow", "us_counties"])
def test_spatial_term_reduces_the_component_count(name, method):
    nonspatial_options = {"geo_tolerance": 999} if method == "som" else {"spatial_weight": 0}
    spatial, nonspatial = (
        regionalize(data.read_dataset(name), *data.SETS[name], method, **options)
        for options in ({}, nonspatial_options)
    )
    assert spatial.scores["pieces"] <= 0.8 * nonspatial.scores["pieces"]
    assert spatial.regions["n_units"].min() > 1


@pytest.mark.parametrize("method", SOFT_METHODS)
def test_memberships_centers_and_predictions_are_consistent(method):
    frame = data.make_planted_regions(900, signal=5)
    frame["x0"], frame["x1"] = np.exp(frame["x0"] / 4), frame["x1"] * 1000 + 5e4
    frame["kind"] = np.where(frame["truth"] == 2, "wet", "dry")
    options = {"transform": {"x0": "log", "x3": "rank"}, "column_weights": {"x1": 2}}
    result = regionalize(frame, "x*,kind", 5, method, **options)
    memberships, model = result.units.filter(like="membership_").to_numpy(), result.model
    assert memberships.sum(axis=1) == pytest.approx(1)
    assert (memberships[np.arange(900), result.labels - 1] == memberships.max(axis=1)).all()
    assert result.units["uncertainty"].between(0, 1).all()
    assert model.centers_["x1"].tolist() == pytest.approx(
        result.regions["mean_x1"].tolist(), abs=700
    )
    assert model.centers_["kind = wet"].max() == pytest.approx(1, abs=0.15)
    unpickled = pickle.loads(pickle.dumps(model))
    assert (unpickled.predict(frame) == model.labels_).mean() > 0.99
    new_frame = frame.cx[:490_000, :].to_crs(4326)
    assert (unpickled.predict(new_frame) == model.labels_[new_frame.index]).mean() > 0.97
    assert unpickled.predict_proba(new_frame).shape == (len(new_frame), 5)


@pytest.mark.slow
@pytest.mark.parametrize("method", SOFT_METHODS)
@pytest.mark.parametrize(
    "case", ["categories", "shares", "on centers", "islands", "huge", "one region", "singletons"]
)
def test_degenerate_inputs_give_finite_results(method, case, tmp_path):
    frame, rng = data.make_grid(6, 6), np.random.default_rng(0)
    k, options = {"one region": 1, "singletons": 36}.get(case, 3), {}
    if case == "categories":
        frame["a"], frame["b"] = rng.choice(list("xyz"), 36), rng.choice(list("pq"), 36)
    elif case == "shares":
        frame["a"] = rng.random(36)
        frame["b"] = 1 - frame["a"]
    elif case == "on centers":
        frame["a"] = frame["b"] = np.arange(36) // 12
    elif case == "islands":
        frame = frame.drop([1, 6, 7, 28, 29, 34])
    elif case == "huge":
        frame.loc[3, "a"], options = 4.6e22, {"scale": "none"}
    if (case, method) in FEWER_REGIONS_THAN_K:
        with raises_code("fewer_regions_than_k", k=k) as caught:
            regionalize(frame, "a,b", k, method, **options)
        assert caught.value.params["region_count"] < k
        return
    result = regionalize(frame, "a,b", k, method, **options)
    assert result.k == k
    assert not result.units.isna().any(axis=None)
    assert np.isfinite(result.model.cluster_centers_).all()
    assert np.isfinite([value for value in result.scores.values() if value is not None]).all()
    result.to_geopackage(tmp_path / "out.gpkg")


def test_collapse_and_non_convergence_are_reported():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 30)))
    with warns_code("centers_coincide", fuzziness=2):
        SpatialFuzzyCMeans(4, fuzziness=2).fit(noise)
    model = SpatialFuzzyCMeans(4).fit(noise)
    assert model.fuzziness_ < 1.5
    assert pdist(model.cluster_centers_).min() > 0.5
    with warns_code("not_converged", iteration_count=2):
        assert not SpatialGaussianMixture(4, max_iter=2).fit(BLOBS).converged_


def test_centers_that_coincide_at_every_automatic_fuzziness_are_an_error(monkeypatch):
    monkeypatch.setattr(fuzzy, "AUTO_FUZZINESS", (3.0, 2.0))
    with raises_code("centers_always_coincide", fuzziness=2) as caught:
        SpatialFuzzyCMeans(4).fit(np.random.default_rng(0).normal(size=(400, 30)))
    assert caught.type is UnreachableKError


def test_som_exports_neurons_and_plots_the_u_matrix(cli):
    cli(
        "run",
        data.JACKSBORO,
        "-c",
        "relief,slope_deg",
        "-k",
        4,
        "-m",
        "som",
        "--grid",
        "4x5",
        "--planes",
        "p.png",
        "-o",
        "r.gpkg",
    )
    assert geoclust.load("r.gpkg").units["neuron"].between(1, 20).all()
    table = data.read_protein_table()
    model = GeoSOM(4, grid="4x5").fit(table)
    assert {"U-matrix", "Fish"} <= {ax.get_title() for ax in geoclust.plot_som(model).axes}
    codebook = ((model.codebook_ - table.mean()) / table.std(ddof=0)).to_numpy()
    assert model.u_matrix_[0, 0] == pytest.approx(cdist(codebook[:1], codebook[[1, 5, 6]]).mean())


def test_mixture_softmax_matches_scipy():
    logits = np.random.default_rng(0).uniform(-30, 0, (200, 7)) + 1e3
    probabilities, weights = logits.copy(), np.linspace(0, 2, 200)
    log_likelihood = mixture._compute_log_likelihood(probabilities, weights)
    assert probabilities == pytest.approx(softmax(logits, axis=1), abs=1e-10)
    assert log_likelihood == pytest.approx(weights @ logsumexp(logits, axis=1), abs=1e-8)


def test_mixture_sparse_densities_equal_dense_densities(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abcdefghijkl"), (900, 4))).add_prefix("c")
    table["x"] = rng.normal(size=900) + np.arange(900) // 300 * 3
    sparse_model = SpatialGaussianMixture(3, reg_covar=0.01).fit(table)
    assert sparse_model.covariances_.shape[1] >= gaussians.MIN_SPARSE_FEATURES
    monkeypatch.setattr(gaussians, "MAX_SPARSE_DENSITY", 0)
    dense_model = SpatialGaussianMixture(3, reg_covar=0.01).fit(table)
    assert sparse_model.memberships_ == pytest.approx(dense_model.memberships_, abs=1e-7)
    assert sparse_model.scores_["bic"] == pytest.approx(dense_model.scores_["bic"])


def test_automatic_fuzziness_equals_a_fit_at_the_resolved_value():
    values = np.random.default_rng(0).normal(size=(6000, 10))
    automatic = SpatialFuzzyCMeans(40).fit(values)
    assert automatic.fuzziness_ < 1.5
    explicit = SpatialFuzzyCMeans(40, fuzziness=automatic.fuzziness_).fit(values)
    assert np.array_equal(automatic.memberships_, explicit.memberships_)


def make_discrete_noise(kind, unit_count):
    rng = np.random.default_rng(0)
    return {
        "5 levels": rng.choice(list("abcde"), unit_count),
        "12 levels": rng.choice(list("abcdefghijkl"), unit_count),
        "rare levels": rng.choice(list("abcde"), unit_count, p=[0.6, 0.3, 0.06, 0.03, 0.01]),
        "binary": rng.integers(2, size=unit_count),
        "ordinal": rng.integers(3, size=unit_count),
        "zero-inflated": rng.exponential(size=unit_count) * (rng.random(unit_count) < 0.4),
    }[kind]


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["5 levels", "12 levels", "rare levels", "binary", "ordinal", "zero-inflated"]
)
@pytest.mark.parametrize(("spatial_weight", "signal"), [("auto", 2), (0, 4)])
def test_mixture_ignores_a_discrete_noise_column(kind, spatial_weight, signal):
    frame = data.make_planted_regions(1000, signal=signal)
    frame["noise"] = make_discrete_noise(kind, len(frame))
    result = regionalize(frame, "x*,noise", 5, "mixture", spatial_weight=spatial_weight)
    assert adjusted_rand_score(frame["truth"], result.labels) > 0.93
    assert "cluster_without_variance" not in get_warnings(result)


def test_mixture_combines_an_informative_category_with_numeric_columns():
    """x0 and x1 identify two of the five regions. The category is random in 30% of the units."""
    frame, rng = data.make_planted_regions(1000), np.random.default_rng(0)
    codes = np.where(rng.random(1000) < 0.7, frame["truth"], rng.integers(5, size=1000))
    frame["cover"] = np.array(list("abcde"))[codes]
    numeric, mixed = (regionalize(frame, c, 5, "mixture").labels for c in ("x0,x1", "x0,x1,cover"))
    assert adjusted_rand_score(frame["truth"], codes) < 0.6
    assert adjusted_rand_score(frame["truth"], numeric) < 0.6
    assert adjusted_rand_score(frame["truth"], mixed) > 0.9


@pytest.mark.parametrize("max_ratio", [gaussians.MAX_CANCELLATION_RATIO, 0])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_dequantization_equals_a_gaussian_fit_to_jittered_values(
    covariance_type, max_ratio, monkeypatch
):
    monkeypatch.setattr(gaussians, "MAX_CANCELLATION_RATIO", max_ratio)
    rng = np.random.default_rng(0)
    flags = rng.integers(2, size=300)
    values = np.column_stack([rng.normal(size=300) + flags, flags])
    offset = [0, np.sqrt(1 / 12)]  # plus and minus: the moments of a uniform interval of width 1
    jittered = np.vstack([values + offset, values - offset])
    peer = GaussianMixture(1, covariance_type=covariance_type).fit(jittered)
    model = SpatialGaussianMixture(1, covariance_type=covariance_type, scale="none").fit(values)
    assert model.scores_["log_likelihood"] / 300 == pytest.approx(peer.score(jittered))


@pytest.mark.reference
def test_mixture_on_the_bow_basin_is_not_a_grouping_of_land_cover_classes():
    frame = data.read_dataset("bow")
    labels = regionalize(frame, "slope,landcover_major", 4, "mixture").labels
    assert labels.groupby(frame["landcover_major"]).nunique().max() > 1


def test_automatic_spatial_weight_is_lowered_until_no_cluster_is_empty():
    frame = data.make_grid(6, 6)
    frame["a"] = np.random.default_rng(0).random(36)
    frame["b"] = 1 - frame["a"]
    model = SpatialGaussianMixture(3).fit(frame[["a", "b", "geometry"]])
    assert model.spatial_weight_ <= 0.5
    assert set(model.memberships_.argmax(axis=1)) == {0, 1, 2}
    with raises_code("fewer_regions_than_k", region_count=1, k=3) as caught:
        model.set_params(spatial_weight=1.5).fit(frame[["a", "b", "geometry"]])
    assert caught.type is UnreachableKError


def test_empty_overlapping_cluster_is_centered_on_its_assigned_unit():
    frame = data.make_planted_regions(200, signal=0)[["x0", "geometry"]]
    with warns_code("cluster_refilled", k=8):
        model = SpatialOverlappingKMeans(8, spatial_weight=100).fit(frame)
    singletons = np.flatnonzero(np.count_nonzero(model.memberships_, axis=0) == 1)
    assert len(singletons)
    for cluster in singletons:
        [value] = frame["x0"][model.labels_ == cluster]
        assert model.cluster_centers_[cluster, 0] == pytest.approx(value)


@pytest.mark.slow
@pytest.mark.parametrize("method", SOFT_METHODS)
@pytest.mark.parametrize("k", [5, 10, 15, 30])
def test_default_options_give_k_regions_on_the_sample_data(method, k):
    result = regionalize(data.read_dataset("jacksboro"), data.TERRAIN, k, method)
    assert result.labels.nunique() == k
