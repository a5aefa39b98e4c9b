"""Districts, and bounds on several sizes at once."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import geoclust
from geoclust import Districts, GeoclustError, RegionalKMeans, Skater, graphs
from geoclust.inputs.preprocessing.features import Sizes, encode_columns
from geoclust.methods.bounds import build_size_bounds
from geoclust.options.methods import METHODS
from geoclust.options.settings import ScalingOptions
from tests import data
from tests.data import raises_code
from tests.methods.diagnostics import IMPOSSIBLE, NOT_FOUND, assert_diagnostic, warns_code
from tests.zonings import (
    assert_k_connected_regions,
    build_featureless_frame,
    build_rook_grid,
    compute_imbalance,
    count_cut_edges,
    enumerate_grid_partitions,
    is_balanced,
)

BALANCE = next(option for option in METHODS["districts"].options if option.name == "balance")


def test_featureless_array_equals_featureless_frame():
    graph = geoclust.neighbors(data.make_grid(6, 6), "rook").sparse
    array_labels = Districts(4).fit_predict(np.empty((36, 0)), graph=graph)
    assert np.array_equal(
        array_labels, Districts(4).fit_predict(build_featureless_frame(36), graph=graph)
    )
    assert np.bincount(array_labels).tolist() == [9] * 4


@pytest.mark.reference
def test_edge_cut_reaches_published_optima():
    instances = json.loads(data.get_dataset_path("districts.json").read_text())
    is_best_cut = []
    for instance in instances.values():
        people, k = np.array(instance["population"]), instance["k"]
        graph = sparse.coo_array(
            (np.ones(len(instance["links"])), np.transpose(instance["links"])), (len(people),) * 2
        )
        graph = sparse.csr_array(graph + graph.T)
        model = Districts(k, balance="0.5%").fit(
            build_featureless_frame(len(people)), graph=graph, size=people
        )
        assert_k_connected_regions(model.labels_, graph, k)
        assert compute_imbalance(model.labels_, people) <= 0.005
        assert model.cut_links_ == count_cut_edges(model.labels_, graph)
        assert model.cut_links_ >= instance["best_cut"] or not instance["proven"]
        is_best_cut.append(model.cut_links_ <= instance["best_cut"])
    assert sum(is_best_cut) >= 14


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "k", "max_unit_size"), [((3, 4), 2, 30), ((3, 3), 3, 14)])
def test_edge_cut_under_two_bounds_matches_enumerated_optimum(shape, k, max_unit_size):
    graph, partitions = enumerate_grid_partitions(*shape, k)
    n_units, n_feasible = graph.shape[0], 0
    for seed in range(16):
        rng = np.random.default_rng(seed)
        sizes = pd.DataFrame(
            rng.integers(6, max_unit_size, (n_units, 2)), columns=["people", "area"]
        )
        is_feasible = is_balanced(partitions, sizes["people"].to_numpy(), 0.08)
        is_feasible &= is_balanced(partitions, sizes["area"].to_numpy(), 0.15)
        model = Districts(k, balance={"people": "8%", "area": 0.15})
        if is_feasible.any():
            model.fit(build_featureless_frame(n_units), graph=graph, size=sizes)
            assert (partitions[is_feasible] == model.labels_).all(axis=1).any()
            assert model.cut_links_ == count_cut_edges(partitions[is_feasible], graph).min()
            n_feasible += 1
        else:
            with pytest.raises(GeoclustError) as caught:
                model.fit(build_featureless_frame(n_units), graph=graph, size=sizes)
            assert caught.value.code in IMPOSSIBLE | NOT_FOUND
    assert n_feasible >= 5


@pytest.mark.reference
def test_multiple_size_bounds_hold_across_seeds():
    frame = data.read_dataset("us_counties")
    graph = geoclust.neighbors(frame, "rook")
    sizes = pd.DataFrame({"PO90": frame["PO90"], "area": frame.to_crs(5070).area})
    for seed in range(10):
        model = Districts(6, balance={"PO90": "5%", "area": "10%"}, random_state=seed)
        labels = model.fit_predict(frame, graph=graph, size=sizes)
        assert_k_connected_regions(labels, sparse.csr_array(graph.sparse), 6)
        assert compute_imbalance(labels, sizes["PO90"]) <= 0.05
        assert compute_imbalance(labels, sizes["area"]) <= 0.10


@pytest.mark.slow
def test_grid_partition_is_invariant_to_columns_and_row_order():
    frame = data.make_grid(12, 12).assign(a=np.nan)
    model = Districts(4, balance=0).fit(frame)
    assert model.cut_links_ == 24
    assert np.array_equal(Districts(4, balance=0).fit_predict(frame[["geometry"]]), model.labels_)
    labels = Districts(5).fit_predict(frame)
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled_labels = pd.Series(
        Districts(5, n_jobs=1).fit_predict(shuffled), shuffled.index
    ).sort_index()
    assert len(set(zip(labels, shuffled_labels, strict=True))) == 5


def fit_with_sizes(model, graph, **sizes):
    n_units = graph.shape[0]
    features = encode_columns(
        [], np.ones(n_units), pd.RangeIndex(n_units), ScalingOptions.from_options({})
    )
    if sizes:
        features = dataclasses.replace(features, size=Sizes(sizes))
    return features, model.fit_features(features, graphs.to_symmetric_adjacency(graph))


def test_default_balance_is_met_or_reported():
    fit = fit_with_sizes(Districts(3), build_rook_grid(9, 10))[1]
    assert fit.resolved_options["balance"] == 0.05 >= compute_imbalance(fit.labels)
    with warns_code("default_balance_not_met", imbalance=0.2):
        fit = fit_with_sizes(Districts(3), build_rook_grid(2, 5))[1]
    assert np.bincount(fit.labels).tolist() == [4, 3, 3]
    assert fit.resolved_options["balance"] == 0.2


def test_components_are_balanced_separately():
    graph = sparse.block_diag([build_rook_grid(6, 8), build_rook_grid(1, 2)])
    with warns_code("default_balance_not_met", balance=0.05):
        labels = Districts(4).fit_predict(build_featureless_frame(50), graph=graph)
    assert np.bincount(labels).tolist() == [16, 16, 16, 2]


def test_max_k_maximizes_district_count():
    model = Districts("max", min_size=4).fit(data.make_grid(6, 6))
    assert np.bincount(model.labels_).tolist() == [4] * 9
    assert model.cut_links_ == 24
    sizes = pd.DataFrame({"people": np.ones(36), "shops": np.arange(36) % 6 == 0})
    labels = Districts("max", min_size={"people": 4, "shops": 2}).fit_predict(
        data.make_grid(6, 6), size=sizes.astype(float)
    )
    assert np.bincount(labels, sizes["shops"]).tolist() == [2, 2, 2]


def test_fit_returns_bounds_from_options():
    sizes = {"people": np.full(24, 50.0), "area": np.full(24, 2.0), "unbound": np.ones(24)}
    options = {"balance": {"people": 0.1}, "max_size": {"area": 20}}
    features, fit = fit_with_sizes(Districts(3, **options), build_rook_grid(4, 6), **sizes)
    for all_bounds in (fit.bounds, build_size_bounds(features, 3, **options)):
        actual = [
            (bounds.size_name, round(bounds.min_size), round(bounds.max_size), bounds.target_size)
            for bounds in all_bounds
        ]
        assert actual == [("people", 360, 440, 400), ("area", 0, 20, None)]


def test_kmeans_satisfies_bound_on_each_size():
    frame = data.read_dataset("jacksboro")
    sizes = frame[["area_km2", "relief"]]
    model = RegionalKMeans(
        4, balance={"area_km2": "3%"}, max_size={"relief": 0.3 * sizes["relief"].sum()}
    )
    labels = model.fit_predict(frame[[*data.TERRAIN, "geometry"]], size=sizes)
    assert compute_imbalance(labels, sizes["area_km2"]) <= 0.03
    assert np.bincount(labels, sizes["relief"]).max() <= 0.3 * sizes["relief"].sum()


@pytest.mark.parametrize("estimator", [Skater, geoclust.CDivclusT, geoclust.RegionalRuleTree])
def test_tree_methods_support_min_size_on_one_size_only(estimator):
    frame = data.make_grid(6, 6)[["a", "b", "geometry"]]
    sizes = pd.DataFrame({"people": np.ones(36), "area": np.arange(36.0)})
    labels = estimator(3, min_size={"area": 150}).fit_predict(frame, size=sizes)
    assert np.bincount(labels, sizes["area"]).min() >= 150
    with raises_code("min_size_for_multiple_sizes", sizes=["people", "area"]):
        estimator(3, min_size=3).fit(frame, size=sizes)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.05, 0.05),
        ("5%", 0.05),
        (("0.05",), 0.05),
        ("150%", None),
        (["people=5%", "area=0.1"], {"people": 0.05, "area": 0.1}),
        (["people=5%", "10%"], {"people": 0.05, "*": 0.1}),
        (["people=5%", "people=6%"], None),
        ([0.1, 0.2], None),
    ],
)
def test_balance_option_parses_valid_forms_and_rejects_others(value, expected):
    if expected is None:
        with pytest.raises(GeoclustError) as caught:
            BALANCE.validate_value(value)
        assert caught.value.params["option"] == "balance"
    else:
        assert BALANCE.validate_value(value) == BALANCE.validate_value(expected) == expected


def test_balance_of_one_or_more_raises():
    with raises_code("share_above_one", value=5, share=0.05):
        Districts(2, balance=5).fit(data.make_grid(2, 2))
    with raises_code("share_ambiguous", option="balance"):
        Districts(2, balance=1).fit(data.make_grid(2, 2))


@pytest.mark.parametrize(
    ("settings", "has_size_columns", "code", "params"),
    [
        (
            {"min_size": 5e6},
            False,
            "k_violates_bounds",
            {"bounds": ("size_at_least", {"low": 5e6}), "hint": ("sizes_are_unit_counts", {})},
        ),
        (
            {"min_size": 5e6, "n_clusters": "max"},
            False,
            "k_violates_bounds",
            {"hint": ("sizes_are_unit_counts", {})},
        ),
        (
            {"min_size": {"area": 4}},
            True,
            "k_violates_bounds",
            {
                "bounds": (
                    "in_size_column",
                    {"clause": ("size_at_least", {"low": 4}), "column": "area"},
                )
            },
        ),
        (
            {"balance": {"peple": 0.1}},
            True,
            "bound_for_unknown_size",
            {"names": ["peple"], "sizes": ["people", "area"]},
        ),
    ],
)
def test_bound_errors_name_the_size(settings, has_size_columns, code, params):
    sizes = pd.DataFrame({"people": [3, 3, 1, 1, 1, 1], "area": [2, 1, 1, 1, 0.5, 0.5]})
    with pytest.raises(GeoclustError) as caught:
        Districts(**settings).fit(data.make_grid(1, 6), size=sizes if has_size_columns else None)
    assert_diagnostic(caught.value, code, params)


def test_not_found_error_reports_sizes_and_relaxation():
    sizes = pd.DataFrame({"people": [3, 3, 1, 1, 1, 1], "area": [2, 1, 1, 1, 0.5, 0.5]})
    with raises_code("bounds_not_met") as caught:
        Districts(balance=0).fit(data.make_grid(1, 6), size=sizes)
    assert caught.value.options == [("effort", None)]
    assert str(caught.value).startswith(
        "Not found: the search found no 2 contiguous regions of size 5 to 5 in people, though they "
        "may exist. The nearest result has sizes 4 to 6. Relax the bounds to balance=0.2 (20%) in "
        "people,"
    )
