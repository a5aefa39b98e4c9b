"""The constraints `start`, `max_moved`, `fixed` and `together`."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.cluster import hierarchy

import geoclust
from geoclust import Districts, GeoclustError, RegionalKMeans, graphs
from geoclust.inputs.columns import read_column
from geoclust.inputs.preprocessing.constraints import Constraints
from geoclust.inputs.preprocessing.features import encode_columns
from geoclust.options.methods import METHODS
from geoclust.options.settings import ScalingOptions
from geoclust.pipeline.fitting import FitData, ModelConfig
from tests import data
from tests.data import raises_code
from tests.methods.diagnostics import IMPOSSIBLE, NOT_FOUND, assert_diagnostic, warns_code
from tests.zonings import (
    CONTIGUOUS_ESTIMATORS,
    assert_k_connected_regions,
    build_featureless_frame,
    build_rook_grid,
    compute_imbalance,
    count_cut_edges,
    enumerate_grid_partitions,
    is_balanced,
)


def assert_groups_not_split(labels, groups):
    assert pd.Series(labels).groupby(np.asarray(groups)).nunique().le(1).all()


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [Districts, RegionalKMeans])
@pytest.mark.parametrize(("shape", "k"), [((3, 5), 2), ((3, 3), 3)])
def test_rebalancing_from_start_moves_nearly_minimal_units(estimator, shape, k):
    graph, partitions = enumerate_grid_partitions(*shape, k)
    excess_moves = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        people, values = rng.uniform(5, 30, graph.shape[0]), rng.normal(size=(graph.shape[0], 2))
        if not len(feasible_before := partitions[is_balanced(partitions, people, 0.05)]):
            continue
        start = rng.choice(feasible_before)
        people[start == 0] *= 1.1
        if len(feasible_after := partitions[is_balanced(partitions, people, 0.05)]):
            model = estimator(k, balance="5%").fit(values, graph=graph, size=people, start=start)
            assert (feasible_after == model.labels_).all(axis=1).any()
            assert np.array_equal(model.moved_, model.labels_ != start)
            excess_moves.append(model.moved_.sum() - (feasible_after != start).sum(axis=1).min())
    assert len(excess_moves) >= 8
    assert max(excess_moves) <= 1


@pytest.mark.reference
def test_start_rebalances_us_counties_with_few_moves():
    frame = data.read_dataset("us_counties")
    fit_arguments = {"X": frame, "graph": geoclust.neighbors(frame, "rook")}
    start = Districts(6, balance="1%").fit(**fit_arguments, size=frame["PO90"]).labels_
    people = frame["PO90"] * np.where(start == 2, 1.1, 1)
    model = Districts(6, balance="1%").fit(**fit_arguments, size=people, start=start)
    assert compute_imbalance(model.labels_, people) <= 0.01 < compute_imbalance(start, people)
    assert model.moved_.mean() < 0.02


@pytest.mark.parametrize("estimator", [Districts, RegionalKMeans])
def test_feasible_start_is_preserved_and_new_units_are_assigned(estimator):
    frame = data.make_grid(6, 10)[["a", "b", "geometry"]]
    expected = np.tile([1, 2, 2, 2, 2, 2, 2, 0, 0, 0], 6)
    start = pd.Series(expected, dtype="Int64").mask(np.isin(range(60), [14, 26, 27, 59]))
    model = estimator(3, min_size=6).fit(frame, start=start)
    assert np.array_equal(model.labels_, expected)
    assert not model.moved_.any()


def test_automatic_min_size_forces_no_move():
    start = (np.arange(64) == 0).astype(int)
    model = RegionalKMeans(2).fit(data.make_grid(8, 8)[["a", "geometry"]], start=start)
    assert np.array_equal(model.labels_, start)


def test_start_with_additional_region_moves_minimal_units():
    start = np.tile([0] * 6 + [1] * 6, 4)
    model = Districts(3, balance=0).fit(data.make_grid(4, 12), start=start)
    assert np.bincount(model.labels_).tolist() == [16] * 3
    assert model.moved_.sum() == 16


@pytest.mark.slow
def test_larger_max_moved_lowers_inertia():
    frame = data.read_dataset("jacksboro")[[*data.TERRAIN, "geometry"]]
    start = Districts(5).fit_predict(frame)
    models = [
        RegionalKMeans(5, compactness=0).fit(frame, start=start, max_moved=max_moved)
        for max_moved in (None, "5%", 0.2, 0.9)
    ]
    move_counts = [model.moved_.sum() for model in models]
    assert 0 == move_counts[0] < move_counts[1] <= 7 < move_counts[2] <= 28 < move_counts[3] <= 126
    assert (np.diff([model.inertia_ for model in models]) < 0).all()
    assert models[3].inertia_ <= 1.02 * RegionalKMeans(5, compactness=0).fit(frame).inertia_


@pytest.mark.slow
def test_max_moved_and_fixed_match_enumerated_optimum():
    graph, partitions = enumerate_grid_partitions(3, 5, 2)
    balanced_partitions, n_optimal = partitions[is_balanced(partitions, np.ones(15), 0.2)], 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        start, fixed = rng.choice(balanced_partitions), np.full(15, -1)
        fixed_units = rng.choice(15, 3, replace=False)
        fixed[fixed_units] = start[fixed_units]
        feasible = balanced_partitions[
            (balanced_partitions[:, fixed_units] == fixed[fixed_units]).all(axis=1)
        ]
        model = Districts(2, balance=0.2).fit(build_featureless_frame(15), graph=graph, fixed=fixed)
        assert (feasible == model.labels_).all(axis=1).any()
        assert model.cut_links_ == count_cut_edges(feasible, graph).min()
        feasible = feasible[(feasible != start).sum(axis=1) <= 3]
        model.fit(
            build_featureless_frame(15), graph=graph, fixed=fixed, start=start, max_moved="20%"
        )
        assert (feasible == model.labels_).all(axis=1).any()
        n_optimal += model.cut_links_ == count_cut_edges(feasible, graph).min()
    assert n_optimal >= 18


def make_random_problem(seed):
    """Return a model and inputs with random bounds and constraints.

    A planted partition satisfies them, except for every third seed, when they may be infeasible.
    """
    rng = np.random.default_rng(seed)
    n_rows, n_columns = rng.integers(3, 8, 2)
    k = int(rng.integers(1, 6))
    n_units = n_rows * n_columns
    graph = build_rook_grid(n_rows, n_columns)
    if seed % 4 == 0:
        graph = data.make_random_graph(n_units, rng, 3.5 / n_units)
    component_labels = graphs.label_components(graphs.to_symmetric_adjacency(graph))
    k += int(component_labels.max())
    planted = geoclust.Skater(min(k, n_units)).fit_predict(
        rng.normal(size=(n_units, 1)), graph=graph
    )
    planted = rng.permutation(planted.max() + 1)[planted]
    sizes = pd.DataFrame(rng.lognormal(0, 0.5, (n_units, 2)), columns=["p", "q"])
    region_sizes = sizes.groupby(planted).sum()
    is_feasible = seed % 3 > 0
    target_labels = planted
    if not is_feasible:
        target_labels = np.where(rng.random(n_units) < 0.2, rng.choice(planted, n_units), planted)
    slack = 1.1 if is_feasible else 0.95
    options = {
        "min_size": {"p": region_sizes["p"].min() / slack},
        "max_size": {"q": region_sizes["q"].max() * slack},
        "balance": {"p": min(0.99, compute_imbalance(planted, sizes["p"]) * slack)},
    }
    if compute_imbalance(planted, sizes["p"]) > 0.9:
        del options["balance"]
    arguments = {
        "start": np.where(
            rng.random(n_units) < 0.2, rng.integers(-1, planted.max() + 1, n_units), planted
        ),
        "fixed": np.where(rng.random(n_units) < 0.12, target_labels, -1),
        "together": np.where(
            rng.random(n_units) < 0.25, target_labels * 2 + rng.integers(0, 2, n_units), np.nan
        ),
    }
    options = {name: value for name, value in options.items() if rng.random() < 0.6}
    arguments = {name: value for name, value in arguments.items() if rng.random() < 0.6}
    if "start" in arguments and rng.random() < 0.5:
        arguments["max_moved"] = 0.4 if is_feasible else 0.1
    estimator = rng.choice([Districts, RegionalKMeans])
    model = estimator(int(planted.max()) + 1, effort=0.3, **options)
    return model, rng.normal(size=(n_units, 2)), graph, sizes, arguments, is_feasible


@pytest.mark.slow
def test_random_constraints_are_satisfied_or_raise():
    outcomes = Counter()
    for seed in range(120):
        model, values, graph, sizes, arguments, is_feasible = make_random_problem(seed)
        try:
            labels = model.fit_predict(values, graph=graph, size=sizes, **arguments)
        except GeoclustError as error:
            assert error.code in IMPOSSIBLE | NOT_FOUND  # noqa: PT017
            outcomes[is_feasible, "Impossible" if error.code in IMPOSSIBLE else "Not found"] += 1
            continue
        outcomes[is_feasible, "met"] += 1
        assert_k_connected_regions(labels, graph, model.n_clusters)
        region_sizes = sizes.groupby(labels).sum()
        if isinstance(model.min_size, dict):
            assert region_sizes["p"].min() >= model.min_size["p"] - 1e-6
        if model.max_size:
            assert region_sizes["q"].max() <= model.max_size["q"] + 1e-6
        if model.balance:
            assert compute_imbalance(labels, sizes["p"]) <= model.balance["p"] + 1e-6
        if (fixed := arguments.get("fixed")) is not None:
            assert np.array_equal(labels[fixed >= 0], fixed[fixed >= 0])
        if "together" in arguments:
            assert_groups_not_split(labels, arguments["together"])
        if (start := arguments.get("start")) is not None:
            assert np.array_equal(model.moved_, (start >= 0) & (labels != start))
            assert model.moved_[start >= 0].mean() <= arguments.get("max_moved", 1)
    assert {outcome for _, outcome in outcomes} == {"met", "Impossible", "Not found"}
    assert not outcomes[True, "Impossible"], "the planted partition is feasible"
    assert outcomes[True, "met"] >= 0.85 * 80, outcomes


def make_town_groups():
    """Return 2 x 2 groups on an 8 x 8 grid. The first is disconnected; the last row has none."""
    y, x = np.divmod(np.arange(64), 8)
    names = pd.Series(y // 2 * 4 + x // 2).map("town {}".format).mask(y == 7)
    names[5] = "town 0"
    return names


@pytest.mark.slow
@pytest.mark.parametrize("model", [*CONTIGUOUS_ESTIMATORS, Districts()], ids=repr)
def test_together_holds_for_all_contiguous_methods(model):
    graph = build_rook_grid(8, 8)
    for k in (2, 5, 12):
        values = np.random.default_rng(k).normal(size=(64, 2))
        with warns_code("groups_not_contiguous", groups=["town 0"]):
            model.set_params(n_clusters=k).fit(values, graph=graph, together=make_town_groups())
        assert_k_connected_regions(model.labels_, graph, k)
        assert_groups_not_split(model.labels_, make_town_groups())
        if hasattr(model, "linkage_matrix_"):
            assert hierarchy.is_valid_linkage(model.linkage_matrix_)


@pytest.mark.parametrize("linkage", ["ward", "centroid"])
def test_hierarchy_of_groups_equals_hierarchy_of_group_means(linkage):
    values = np.random.default_rng(0).normal(size=(64, 2))
    y, x = np.divmod(np.arange(64), 8)
    groups = y // 2 * 4 + x // 2
    model = geoclust.SpatialAgglomerative(5, linkage=linkage, scale="none")
    group_labels = model.fit_predict(
        pd.DataFrame(values).groupby(groups).mean(), graph=build_rook_grid(4, 4)
    )
    labels = model.fit_predict(values, graph=build_rook_grid(8, 8), together=groups)
    assert len(set(zip(labels, group_labels[groups], strict=True))) == 5


@pytest.mark.parametrize("method", ["divclust", "cdivclust", "fuzzy"])
def test_together_holds_with_contiguous_option(method):
    graph = graphs.to_symmetric_adjacency(build_rook_grid(8, 8))
    for k in (2, 5, 12):
        column = read_column(pd.Series(np.random.default_rng(k).normal(size=64), name="a"), None)
        features = encode_columns(
            [column], np.ones(64), pd.RangeIndex(64), ScalingOptions.from_options({})
        )
        constraints = Constraints(together=pd.Categorical(make_town_groups()))
        fit_data = FitData(replace(features, constraints=constraints), graph)
        config = ModelConfig.from_options(METHODS[method], {"k": k, "contiguous": True})
        labels = config.enforce_contiguity_if_enabled(config.fit_model(fit_data), fit_data).labels
        assert_k_connected_regions(labels, graph, k)
        assert_groups_not_split(labels, make_town_groups())
    with raises_code("together_not_supported", method=method) as caught:
        ModelConfig.from_options(METHODS[method], {"k": 2}).fit_model(fit_data)
    assert ("contiguous", True) in caught.value.options


def test_constraints_are_invariant_to_row_order():
    frame = data.make_grid(8, 8).assign(
        town=make_town_groups(), start=np.arange(64) // 22, fixed=np.nan
    )
    frame.loc[[0, 62], "fixed"] = 0

    def fit_labels(frame):
        constraints = {"start": frame["start"], "fixed": frame["fixed"], "together": frame["town"]}
        labels = RegionalKMeans(3, balance=0.3).fit_predict(frame[["a", "geometry"]], **constraints)
        return pd.Series(labels, frame.index).sort_index()

    assert fit_labels(frame).equals(fit_labels(frame.sample(frac=1, random_state=0)))


N = None  # a unit without a fixed label


@pytest.mark.parametrize(
    ("settings", "arguments", "code", "params"),
    [
        ({}, {"fixed": [0, 1, 0, N, N, N]}, "fixed_units_separated", {"units": [0, 2]}),
        ({}, {"fixed": [0] * 6}, "k_violates_fixed", {"region_count": 1}),
        (
            {},
            {"start": [1, 1, 1, 2, 2, 2]},
            "region_number_exceeds_k",
            {"option": "start", "units": [3, 4, 5], "k": 2},
        ),
        ({}, {"start": list("aaabbb")}, "invalid_label_array", {"argument": "start"}),
        ({}, {"start": [0, 1]}, "argument_length_mismatch", {"unit_count": 6}),
        ({}, {"max_moved": 0.1}, "max_moved_requires_start", {}),
        ({}, {"start": [0] * 6, "max_moved": 10}, "share_above_one", {"value": 10}),
        ({}, {"together": ["a"] * 6}, "k_exceeds_group_count", {"group_count": 1}),
        (
            {},
            {"together": list("abbbba")},
            "k_exceeds_joined_groups",
            {"hint": ("groups_were_joined", {"groups": ["a"]})},
        ),
        (
            {},
            {"together": list("aabbcc"), "fixed": [0, 1, N, N, N, N]},
            "fixed_splits_group",
            {"group": "a"},
        ),
        (
            {"max_size": 3},
            {"together": list("aaaabc")},
            "group_exceeds_max_size",
            {"group": "a", "size": 4},
        ),
        (
            {"max_size": 3},
            {"fixed": [0, 0, 0, 0, N, N]},
            "fixed_exceeds_max_size",
            {"units": [0, 1, 2, 3]},
        ),
        (
            {"max_size": 3},
            {"fixed": [0, N, N, 0, N, N]},
            "bounds_not_met",
            {
                "requirements": ("satisfying_constraint", {"option": "fixed"}),
                "relaxation": ("relaxed_max_size", {"size": 4}),
            },
        ),
        (
            {"balance": 0},
            {"start": [0, 0, 0, 0, 0, 1], "max_moved": 0.2},
            "forced_moves_exceed_max_moved",
            {
                "cause": (
                    "moves_forced_by_size",
                    {"bounds": ("size_between", {"low": 3, "high": 3})},
                ),
                "move_count": 2,
                "limit": 1,
            },
        ),
        (
            {"min_size": 3},
            {"start": [0, 0, 0, 0, 0, 1], "max_moved": 0.2},
            "max_moved_not_met",
            {"limit": 1, "move_count": 2},
        ),
        (
            {},
            {"start": [0, 0, 0, 1, 1, 1], "fixed": [N, N, 1, N, N, N], "max_moved": 0},
            "forced_moves_exceed_max_moved",
            {"cause": ("moves_forced_by_option", {"option": "fixed"}), "move_count": 1},
        ),
        ({"n_clusters": "max", "min_size": 2}, {"start": [0] * 6}, "k_max_with_region_numbers", {}),
    ],
)
def test_conflicting_constraints_raise_specific_code(settings, arguments, code, params):
    with pytest.raises(GeoclustError) as caught:
        Districts(**settings).fit(data.make_grid(1, 6), **arguments)
    assert_diagnostic(caught.value, code, params)


def test_group_spanning_components_raises_with_group_name():
    graph = sparse.block_diag([build_rook_grid(1, 3), build_rook_grid(1, 3)])
    with raises_code("group_spans_components", group="b") as caught:
        geoclust.Skater(2).fit(np.arange(6)[:, None], graph=graph, together=list("aabbcc"))
    assert str(caught.value).startswith("Impossible: together keeps 'b' in one contiguous region")


def test_unsupported_constraint_raises():
    with raises_code(
        "constraint_not_supported",
        method="skater",
        constraint="start",
        methods=["kmeans", "districts"],
    ):
        geoclust.Skater(2).fit(data.make_grid(1, 6), start=[0] * 6)
