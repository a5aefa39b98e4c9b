"""The methods that guarantee connected regions, and contiguous=True."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score

import geoclust
from geoclust import GeoclustError, RegionalKMeans, Skater, SpatialAgglomerative, regionalize
from geoclust.methods.search import partitioner
from geoclust.methods.search.local_search import LocalSearch
from geoclust.options.methods import METHODS
from tests import data
from tests.data import raises_code
from tests.zonings import (
    CONTIGUOUS_ESTIMATORS,
    LINKAGES,
    assert_k_connected_regions,
    compute_inertia,
    count_cut_edges,
    enumerate_grid_partitions,
)


def generate_degenerate_case(seed):
    """Return values, weights, a graph and feasible k values, with ties, zeros and islands."""
    rng = np.random.default_rng(seed)
    n_units = int(rng.integers(2, 45))
    values = rng.integers(0, 3, (n_units, 2)) if seed % 2 else rng.normal(size=(n_units, 2))
    values[0], values[1] = 0, 1
    weights = np.r_[1, 1, rng.integers(0, 4, n_units - 2)] if seed % 3 == 0 else None
    graph = data.make_random_graph(n_units, rng, rng.choice([1, 2.5, 6]) / n_units)
    n_components = connected_components(graph)[0]
    return (
        values,
        weights,
        graph,
        sorted({n_components, int(rng.integers(n_components, n_units + 1)), n_units}),
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", CONTIGUOUS_ESTIMATORS, ids=repr)
def test_degenerate_inputs_give_exactly_k_connected_regions(model):
    for seed in range(60):
        values, weights, graph, k_values = generate_degenerate_case(seed)
        for k in k_values:
            model.set_params(n_clusters=k).fit(values, graph=graph, sample_weight=weights)
            assert_k_connected_regions(model.labels_, graph, k)
            assert (np.diff(np.bincount(model.labels_)) <= 0).all()
            if hasattr(model, "tree_"):
                leaf_counts = np.take(model.tree_.counts, model.tree_.list_leaves_in_label_order())
                assert leaf_counts.tolist() == np.bincount(model.labels_).tolist()
            if hasattr(model, "linkage_matrix_"):
                assert hierarchy.is_valid_linkage(model.linkage_matrix_)


def iter_brute_force_merges(values, weights, adjacency, linkage):
    """Yield the height and the labels after each merge, by evaluating all adjacent pairs."""

    def compute_linkage(a, b):
        distances = cdist(values[a], values[b])
        centroid_distance = np.linalg.norm(
            np.average(values[a], 0, weights[a]) - np.average(values[b], 0, weights[b])
        )
        return {
            "single": distances.min(),
            "complete": distances.max(),
            "average": np.average(distances, weights=np.outer(weights[a], weights[b])),
            "centroid": centroid_distance,
            "ward": centroid_distance * np.sqrt(2 / (1 / weights[a].sum() + 1 / weights[b].sum())),
        }[linkage]

    clusters = [[unit] for unit in range(len(values))]
    while candidates := [
        (compute_linkage(a, b), a, b)
        for a, b in combinations(clusters, 2)
        if adjacency[np.ix_(a, b)].any()
    ]:
        height, a, b = min(candidates)
        clusters = [cluster for cluster in clusters if cluster not in (a, b)] + [a + b]
        yield (
            height,
            [
                next(label for label, cluster in enumerate(clusters) if unit in cluster)
                for unit in range(len(values))
            ],
        )


@pytest.mark.slow
@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("seed", range(5))
def test_linkages_equal_brute_force(linkage, seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(22, 3)), rng.uniform(0.2, 3, 22)
    graph = data.make_random_graph(22, rng, 0.15) if seed else None
    adjacency = graph.toarray() if seed else ~np.eye(22, dtype=bool)
    model = SpatialAgglomerative(22, linkage=linkage, scale="none").fit(
        values, graph=graph, sample_weight=weights
    )
    for step, (height, labels) in enumerate(
        iter_brute_force_merges(values, weights / weights.mean(), adjacency, linkage)
    ):
        assert model.linkage_matrix_[step, 2] == pytest.approx(height)
        assert adjusted_rand_score(model.cut(21 - step), labels) == 1


@pytest.mark.parametrize("linkage", LINKAGES)
def test_linkages_equal_scipy_on_a_complete_graph(linkage):
    values = np.random.default_rng(0).normal(size=(120, 4))
    for graph in (sparse.csr_array(np.ones((120, 120))), None):
        model = SpatialAgglomerative(linkage=linkage, scale="none").fit(values, graph=graph)
        assert model.linkage_matrix_ == pytest.approx(hierarchy.linkage(values, linkage))


def test_ward_equals_scikit_learn():
    frame = data.make_planted_regions(2000, signal=1)
    values, graph = frame.filter(like="x").to_numpy(), geoclust.neighbors(frame).sparse
    model = SpatialAgglomerative(5, scale="none").fit(values, graph=graph)
    for k in (2, 5, 40, 700):
        peer = AgglomerativeClustering(k, connectivity=graph).fit(values)
        assert adjusted_rand_score(model.cut(k), peer.labels_) == 1


def test_ward_matches_published_values_on_the_protein_data():
    table = data.read_protein_table()
    curve = regionalize(table, list(table), "2:10", "hierarchical", graph="none").curve
    published = [34.7, 48.5, 58.5, 66.7, 72.4, 76.1, 79.0, 81.6, 84.0]
    assert (100 * curve["explained"]).tolist() == pytest.approx(published, abs=0.1)


@pytest.mark.reference
@pytest.mark.parametrize(
    ("method", "options", "explained"),
    [
        ("skater", {}, 0.3763),
        ("hierarchical", {"linkage": "average"}, 0.2148),
        ("hierarchical", {}, 0.4242),
    ],
)
def test_explained_variance_matches_reference_values_on_guerry(method, options, explained):
    result = regionalize(data.read_dataset("guerry"), *data.SETS["guerry"], method, **options)
    assert result.scores["explained"] == pytest.approx(explained, abs=1e-4)
    assert result.plot_dendrogram().axes[1].get_yticklabels()


@pytest.mark.parametrize("seed", range(6))
def test_skater_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(30, 2))
    weights = rng.uniform(0.5, 2, 30)
    sizes = rng.integers(1, 5, 30)
    values[1] = values[0]  # an edge of length 0
    graph = geoclust.neighbors(data.make_grid(5, 6), "rook").sparse
    lower_bound = seed % 2 * 7
    values[6], values[7] = values[6] + 9, values[7] - 9
    model = Skater(5, min_size=lower_bound, scale="none").fit(
        values, graph=graph, sample_weight=weights, size=sizes
    )
    forest = minimum_spanning_tree(graph.toarray() * (cdist(values, values) + 1)).toarray()
    for k in range(2, 6):
        candidates = []
        for edge in zip(*forest.nonzero(), strict=True):
            trial = forest.copy()
            trial[edge] = 0
            labels = connected_components(trial, directed=False)[1]
            if np.bincount(labels, sizes).min() >= lower_bound:
                candidates.append((compute_inertia(values, labels, weights), edge, labels))
        _, edge, labels = min(candidates, key=lambda candidate: candidate[0])
        forest[edge] = 0
        assert adjusted_rand_score(model.cut(k), labels) == 1


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "best_known"),
    [
        ("jacksboro", 0.690),
        ("bow", 0.662),
        ("guerry", 0.430),
        ("lyon", 0.470),
        ("us_counties", 0.398),
        ("england", 0.416),
    ],
)
def test_kmeans_reaches_the_best_known_explained_variance(name, best_known):
    unconstrained = {"compactness": 0, "min_size": 0, "islands": "drop"}
    result = regionalize(data.read_dataset(name), *data.SETS[name], "kmeans", **unconstrained)
    assert round(result.scores["explained"], 3) >= best_known


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "explained", "min_inner_share"),
    [("us_counties", 0.370, 0.865), ("england", 0.32, 0.92)],
)
def test_kmeans_meets_score_targets_with_default_options(name, explained, min_inner_share):
    scores = regionalize(data.read_dataset(name), *data.SETS[name], "kmeans", islands="drop").scores
    assert scores["explained"] >= explained
    assert scores["inner_links"] >= min_inner_share


def test_kmeans_without_a_graph_matches_scikit_learn():
    values = data.make_planted_regions(600, signal=4).filter(like="x").to_numpy()
    model = RegionalKMeans(5, scale="none").fit(values)
    peer = KMeans(5, n_init=10, random_state=0).fit(values)
    assert model.inertia_ == pytest.approx(peer.inertia_, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_labels_are_independent_of_the_thread_count(method):
    frame = data.make_planted_regions(30_000 if method != "som" else 2_000)
    table, graph = frame.drop(columns=["truth", "band"]), geoclust.neighbors(frame)
    estimator = getattr(geoclust, METHODS[method].estimator)
    options = {"n_init": 1, "max_iter": 4} if "n_init" in estimator().get_params() else {}
    serial, parallel = (
        estimator(5, n_jobs=n_jobs, **options).fit(table, graph=graph) for n_jobs in (1, 3)
    )
    assert np.array_equal(serial.labels_, parallel.labels_)


@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_estimator_and_regionalize_agree_with_categories_and_weights(method):
    frame = data.read_dataset("jacksboro")
    frame["band"] = pd.cut(frame["elev_max"], 3, labels=["low", "mid", "high"]).astype(str)
    columns = ["relief", "slope_deg", "band"]
    result = regionalize(frame, columns, 4, method, weight="area_km2")
    model = getattr(geoclust, METHODS[method].estimator)(4)
    labels = model.fit_predict(frame[[*columns, "geometry"]], sample_weight=frame["area_km2"])
    assert np.array_equal(labels + 1, result.labels)


@pytest.mark.slow
@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_island_policies_give_k_connected_regions(method, cli, cli_error):
    islands = [
        data.make_grid(2, 2, origin=(501_000, 4e6), seed=1),
        data.make_grid(1, 1, origin=(502_000, 4e6)),
    ]
    pd.concat([data.make_grid(5, 5), *islands], ignore_index=True).to_file("in.gpkg")
    arguments = (
        f"run in.gpkg -c a,b -m {method} --json --overwrite -o out.gpkg --map out.html".split()
    )
    if METHODS[method].contiguity_mode != "guaranteed":
        arguments.append("--contiguous")
    error = cli_error(*arguments, "-k", 2)
    assert error["code"] == "k_below_component_count"
    assert error["params"]["components"]["params"]["sizes"] == [25, 4, 1]
    for policy in ("link", "drop"):
        assert {"option": "islands", "value": policy} in error["parts"]
    for k, policy in ((4, "separate"), (2, "link"), (2, "drop")):
        assert cli(*arguments, "-k", k, "--islands", policy)["scores"]["pieces"] == k
        assert geoclust.load("out.gpkg").regions["pieces"].tolist() == [1] * k


@pytest.mark.parametrize(
    ("linkage", "limit", "has_graph", "code"),
    [
        ("average", 100_000, True, "linkage_too_large"),
        ("ward", 20_000, False, "hierarchy_without_graph_too_large"),
    ],
)
def test_quadratic_linkages_reject_unit_counts_above_the_limit(linkage, limit, has_graph, code):
    n_units = limit + 1
    chain = sparse.eye_array(n_units, k=1) if has_graph else None
    with raises_code(code, limit=limit, unit_count=n_units):
        SpatialAgglomerative(linkage=linkage).fit(np.arange(n_units)[:, None], graph=chain)


def count_separable_units(values, graph, fuzziness=1.01):
    """Count the units that fuzzy c-means can separate at the default spatial_weight of 2.

    A unit's error is 3 (|point - center|^2 + offset). Two points hold two distinct centers only if
    their squared distance exceeds about 2 (fuzziness - 1) offset; closer points count as one.
    """
    z_scores = (values - values.mean(axis=0)) / values.std(axis=0)
    degrees = graph.sum(axis=1)[:, None]
    lags = np.where(degrees > 0, graph @ z_scores / degrees.clip(1), z_scores)
    points = (z_scores + 2 * lags) / 3
    offsets = 2 / 9 * ((z_scores - lags) ** 2).sum(axis=1)
    is_close = cdist(points, points, "sqeuclidean") <= 2 * (fuzziness - 1) * offsets
    return connected_components(is_close, directed=False)[0]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["divclust", "cdivclust", "fuzzy", "overlapping"])
def test_contiguous_gives_k_connected_regions_on_degenerate_graphs(method):
    for seed in range(0, 80, 2):
        values, _, graph, k_values = generate_degenerate_case(seed)
        table = pd.DataFrame(values, columns=["a", "b"])
        for k in k_values:
            try:
                result = regionalize(table, "a,b", k, method, graph=graph, contiguous=True)
            except GeoclustError as error:
                assert (method, error.code) == ("fuzzy", "centers_always_coincide")  # noqa: PT017
                assert count_separable_units(values, graph) < k
                continue
            assert_k_connected_regions(result.labels, graph, k)
            assert (np.diff(result.regions["n_units"]) <= 0).all()
            is_unmoved = ~result.units["moved"].to_numpy(bool)
            assert (
                adjusted_rand_score(result.labels[is_unmoved], result.model.labels_[is_unmoved])
                == 1
            )
            data.assert_rules_are_true(result)


@pytest.mark.slow
def test_contiguous_cost_is_near_the_brute_force_optimum():
    frame, n_near_optimal = data.make_grid(3, 4), 0
    graph, partitions = enumerate_grid_partitions(3, 4, 2)
    for seed in range(40):
        values = np.random.default_rng(seed).normal(size=12)
        result = regionalize(
            frame.assign(a=values), "a", 2, "divclust", graph="rook", contiguous=True
        )
        start, z_scores = result.model.labels_, (values / values.std())[:, None]
        component_counts = [
            connected_components(graph[start == region][:, start == region])[0] for region in (0, 1)
        ]
        is_fixed = np.isin(start, np.flatnonzero(np.equal(component_counts, 1)))

        def compute_cost(partition, start=start, z_scores=z_scores):
            n_moved = (partition != start).sum()
            return (
                compute_inertia(z_scores, partition)
                + 0.225 * count_cut_edges(partition, graph)
                + 0.5 * n_moved
            )

        labels = np.where(result.units["moved"], 1 - start, start)
        assert not result.units["moved"][is_fixed].any()
        min_cost = min(
            compute_cost(candidate)
            for candidate in partitions
            if (candidate == start)[is_fixed].all()
        )
        n_near_optimal += compute_cost(labels) <= 1.15 * min_cost
    assert n_near_optimal >= 32


def test_contiguous_keeps_connected_regions_and_builds_no_corridor():
    stripes = np.tile([0, 0, 0, 5, 5, 0, 0, 9, 9, 9], 6)
    result = regionalize(
        data.make_grid(6, 10).assign(a=stripes), "a", 3, "divclust", contiguous=True
    )
    rows = result.labels.to_numpy(int).reshape(6, 10)
    assert (rows == rows[0]).all()
    assert not result.units["moved"][stripes > 0].any()
    already_contiguous = regionalize(data.JACKSBORO, data.TERRAIN, 5, "skater", contiguous=True)
    assert not already_contiguous.units["moved"].any()


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "explained", "min_inner_share"), [("us_counties", 0.34, 0.82), ("lyon", 0.37, 0.83)]
)
def test_contiguous_meets_score_targets_on_reference_maps(name, explained, min_inner_share):
    result = regionalize(data.read_dataset(name), *data.SETS[name], contiguous=True)
    assert result.scores["explained"] >= explained
    assert result.scores["inner_links"] >= min_inner_share
    assert (
        result.regions["n_units"].min()
        >= result.params["min_size"]
        == len(result.units) // (5 * result.k)
    )
    data.assert_rules_are_true(result)


def test_coarsening_a_large_map_keeps_few_nodes_under_a_high_edge_cut_weight(monkeypatch):
    """All levels are in memory at once, so their total node count determines the peak."""
    node_counts, coarsen_graph = [], LocalSearch.coarsen_graph

    def record_node_count(*arguments):
        steps, coarse = coarsen_graph(*arguments)
        node_counts.append(sum(len(step.group_ids) for step in steps))
        return steps, coarse

    monkeypatch.setattr(LocalSearch, "coarsen_graph", record_node_count)
    regionalize(data.make_planted_regions(10_000), "x*", 2, "kmeans", compactness=3)
    assert max(node_counts) < 4 * 10_000


@pytest.mark.parametrize("options", [{}, {"balance": 0.001}])
def test_search_on_a_coarsened_graph_is_within_one_percent_of_the_full_search(options, monkeypatch):
    frame = data.make_planted_regions(6000).drop(columns=["truth", "band"])
    graph = geoclust.neighbors(frame)
    full_search = geoclust.RegionalKMeans(5, **options).fit(frame, graph=graph)
    monkeypatch.setattr(partitioner, "MIN_COARSE_NODES", 500)
    monkeypatch.setattr(partitioner, "COARSE_NODES_PER_REGION", 100)
    coarse_search = geoclust.RegionalKMeans(5, **options).fit(frame, graph=graph)
    assert not np.array_equal(coarse_search.labels_, full_search.labels_)
    assert coarse_search.inertia_ < 1.01 * full_search.inertia_
    assert geoclust.score(frame, regions=coarse_search.labels_, graph=graph).scores["pieces"] == 5
    assert not options or np.ptp(np.bincount(coarse_search.labels_)) <= 2
