"""The regional rule tree."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import geoclust
from geoclust import RegionalRuleTree, regionalize
from geoclust.methods.ruletree import kernels
from tests import data
from tests.data import raises_code
from tests.methods.test_trees import assert_rules_select_their_regions
from tests.zonings import compute_inertia


@pytest.mark.parametrize("seed", range(30))
def test_threshold_scores_equal_brute_force(seed):
    rng, n_units, n_bins = np.random.default_rng(seed), 24, 7
    graph, values = data.make_random_graph(n_units, rng, 0.2), rng.normal(size=(n_units, 3))
    weights, sizes = rng.uniform(0.2, 2, n_units), rng.integers(1, 4, n_units)
    bins = rng.integers(n_bins, size=(n_units, 4)).astype(np.uint16)
    edge_cut_weight, lower_bound = rng.uniform(0, 1), float(rng.integers(0, 5))
    records = np.column_stack([weights, sizes, np.ones(n_units), weights[:, None] * values])
    units = np.flatnonzero(rng.random(n_units) < 0.8).astype(np.int32)
    left_leaves = rng.choice([1, 4][: 1 + seed % 2], len(units)).astype(np.int32)
    right_leaves = rng.choice([0, 2, 5][: 1 + seed % 3], len(units)).astype(np.int32)

    scores = kernels.score_thresholds(
        kernels.TrainingData(
            records, bins, graph.indptr, graph.indices, edge_cut_weight, lower_bound
        ),
        kernels.NodeRouting(units, left_leaves, right_leaves),
        bins[units],
        n_bins,
        6,
        np.full(n_units, -1, np.int32),
    )
    sources, targets = graph[units][:, units].nonzero()
    total_inertia = weights[units] @ (values[units] ** 2).sum(axis=1)
    for column, last_left_bin in np.ndindex(scores.shape):
        leaves = np.where(bins[units, column] <= last_left_bin, left_leaves, right_leaves)
        leaf_sizes = [sizes[units][leaves == leaf].sum() for leaf in {*left_leaves, *right_leaves}]
        expected = -np.inf
        if min(leaf_sizes) >= max(lower_bound, 1) and last_left_bin in bins[units, column]:
            edge_cut = (leaves[sources] != leaves[targets]).sum() / 2
            labels = np.unique(leaves, return_inverse=True)[1]
            inertia = compute_inertia(values[units], labels, weights[units])
            expected = total_inertia - inertia - edge_cut_weight * edge_cut
        assert scores[column, last_left_bin] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_three_leaf_tree_is_near_enumerated_optimum(seed):
    rng = np.random.default_rng(seed)
    graph, values = data.make_random_graph(12, rng), rng.normal(size=(12, 2))
    sources, targets = graph.nonzero()
    variance = values.var(axis=0).sum()

    def compute_cost(labels):
        return (
            compute_inertia(values, labels)
            + 0.2 * variance * (labels[sources] != labels[targets]).sum() / 2
        )

    split_masks = [column <= threshold for column in values.T for threshold in np.sort(column)[:-1]]
    trees = (
        np.where(in_first_leaf, 0, 1 + second_mask)
        for root_mask in split_masks
        for in_first_leaf in (root_mask, ~root_mask)
        for second_mask in split_masks
    )
    min_cost = min(compute_cost(labels) for labels in trees if len(set(labels)) == 3)
    model = RegionalRuleTree(3, compactness=0.2, smooth=0, min_size=0, scale="none")
    # The search charges one cut edge per extra component, which `compute_cost` omits.
    assert compute_cost(model.fit(values, graph=graph).labels_) <= min_cost + 2 * 0.2 * variance


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "min_explained", "min_inner_links", "max_components"),
    [
        ("bow", 0.55, 0.83, 14),
        ("guerry", 0.39, 0.77, 10),
        ("lyon", 0.44, 0.84, 22),
        ("us_counties", 0.32, 0.88, 45),
        ("england", 0.34, 0.91, 350),
    ],
)
def test_reference_datasets_reach_score_targets(
    name, min_explained, min_inner_links, max_components
):
    result = regionalize(data.read_dataset(name), *data.SETS[name], "ruletree", islands="drop")
    assert result.scores["explained"] >= min_explained
    assert result.scores["inner_links"] >= min_inner_links
    assert result.scores["pieces"] <= max_components
    assert result.regions["n_units"].min() >= result.params["min_size"] > 1
    data.assert_rules_are_true(result)
    assert result.regions[["obeyed", "elsewhere"]].drop_duplicates().to_numpy().tolist() == [[1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_planted_regions_are_recovered(seed):
    frame = data.make_planted_regions(seed=seed)
    result = regionalize(frame, "x*", 5, "ruletree")
    assert adjusted_rand_score(result.labels, frame["truth"]) >= 0.93
    assert_rules_select_their_regions(result)
    assert np.array_equal(result.model.predict(frame) + 1, result.labels)


@pytest.mark.parametrize("ordered", [False, True])
def test_categorical_splits_recover_levels(ordered):
    frame = data.make_grid(8, 12)
    x = np.arange(96) % 12
    frame["rock"] = pd.Categorical(np.take(list("dfbeac"), x // 2), list("dfbeac"), ordered)
    frame["depth"] = np.take([0, 0, 5, 5, 9, 9], x // 2) + frame["b"] / 100
    result = regionalize(
        frame, "rock,depth", 3, "ruletree", column_weights={"rock": 0.01}, smooth=0
    )
    assert adjusted_rand_score(result.labels, x // 4) == 1
    category_only_result = regionalize(frame, "rock", 6, "ruletree")
    assert sorted(category_only_result.rules.values()) == [
        f"rock in {{{level}}}" for level in "abcdef"
    ]


def test_zero_smooth_splits_on_raw_columns_only():
    frame = data.make_planted_regions(600)
    result = regionalize(frame, "x*", 5, "ruletree", smooth=0)
    assert set(result.tree.columns) <= set(frame.columns)
    assert list(result.units.columns) == [*frame.columns, "region"]


def test_stated_radius_contains_most_smoothing_weight():
    frame = data.make_grid(61, 61, side=1000).assign(spike=0.0)
    frame["x"] = (frame.index % 61 > 30) + np.random.default_rng(0).normal(size=len(frame)) * 2
    result = regionalize(frame, "x", 2, "ruletree", smooth=25)
    name, radius_km = re.fullmatch(r"(mean of x within ~(.+) km) .*", result.rules[1]).groups()
    frame["x"] = (frame.index == 30 * 61 + 30) * 1.0
    weights = geoclust.apply(result, frame).units[name]
    is_within_radius = frame.centroid.distance(frame.centroid[30 * 61 + 30]) <= 1000 * float(
        radius_km
    )
    assert weights[is_within_radius].sum() / weights.sum() == pytest.approx(0.9, abs=0.05)

    without_crs = frame.assign(x=result.units["x"]).set_crs(None, allow_override=True)
    assert (
        "mean of x within 25 steps"
        in regionalize(without_crs, "x", 2, "ruletree", smooth=25).rules[1]
    )


@pytest.mark.parametrize("crs", [4326, 3857, 2274])
def test_smoothing_radius_is_independent_of_crs(crs):
    frame = data.make_planted_regions(400)
    original = regionalize(frame, "x*", 5, "ruletree")
    reprojected = regionalize(frame.to_crs(crs), "x*", 5, "ruletree")
    assert "km" in original.rules[1]
    assert original.rules == reprojected.rules


def test_smoothing_radius_is_preserved_on_finer_units():
    coarse, fine = data.make_grid(30, 30, side=200), data.make_grid(60, 60, side=100)
    for frame in (coarse, fine):
        frame["x"] = (frame.centroid.x > 503_000) * 1.0
    noise = np.random.default_rng(0).normal(size=900)
    result = regionalize(coarse.assign(x=coarse["x"] + noise), "x", 2, "ruletree", smooth=9)
    (name,) = result.tree.columns
    coarse_means, fine_means = (
        geoclust.apply(result, frame).units[name].to_numpy() for frame in (coarse, fine)
    )
    assert fine_means.reshape(30, 2, 30, 2).mean(axis=(1, 3)).ravel() == pytest.approx(
        coarse_means, abs=0.04
    )


def test_k_is_limited_by_distinct_unit_count():
    with raises_code("k_exceeds_distinct_units", distinct_count=2):
        RegionalRuleTree(3).fit(np.arange(20)[:, None] % 2)
    assert len(set(RegionalRuleTree(300, effort=0.1).fit(np.arange(300.0)[:, None]).labels_)) == 300
