"""Lower and upper size bounds, balance and max-p."""

import geopandas as gpd
import numpy as np
import pytest
import shapely
from scipy import sparse

import geoclust
from geoclust import GeoclustError, RegionalKMeans, regionalize
from tests import data
from tests.data import raises_code
from tests.methods.diagnostics import IMPOSSIBLE, NOT_FOUND, assert_diagnostic
from tests.zonings import (
    assert_k_connected_regions,
    compute_inertia,
    enumerate_grid_partitions,
    is_balanced,
)


@pytest.mark.slow
def test_random_bounds_are_satisfied_or_raise():
    error_codes = []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        n_units = int(rng.integers(8, 70))
        graph = data.make_random_graph(n_units, rng, 6 / n_units)
        sizes = rng.lognormal(0, 0.7, n_units) * (rng.random(n_units) > 0.1)
        k = int(rng.integers(1, 7))
        min_size, max_size = sizes.sum() / k * np.array([rng.uniform(0, 1), rng.uniform(1, 2)])
        model = RegionalKMeans(k, min_size=min_size, max_size=max_size)
        try:
            model.fit(rng.normal(size=(n_units, 2)), graph=graph, size=sizes)
        except GeoclustError as error:
            error_codes.append(error.code)
            continue
        assert_k_connected_regions(model.labels_, graph, k)
        region_sizes = np.bincount(model.labels_, sizes)
        assert min_size <= region_sizes.min() <= region_sizes.max() <= max_size
    assert len(error_codes) < 50
    assert set(error_codes) <= {*IMPOSSIBLE, *NOT_FOUND, "k_below_component_count"}


def test_min_size_applies_to_size_column():
    frame = data.make_grid(4, 5).assign(people=50)
    result = regionalize(frame, "a,b", 4, "kmeans", size="people", min_size=190)
    assert result.regions["size"].min() >= 190
    assert result.regions["compactness"].between(0.2, np.pi / 4 + 1e-9).all()
    with raises_code("k_violates_bounds", total=1000) as caught:
        regionalize(frame, "a,b", 4, "kmeans", size="people", min_size=260)
    assert str(caught.value) == (
        "Impossible: the total size is 1,000, which cannot form 4 regions of size at least 260 in "
        "people. These bounds allow k from 1 to 3. Change k or relax the bounds."
    )


@pytest.mark.slow
def test_balanced_kmeans_matches_enumerated_optimum():
    n_feasible = n_optimal = 0
    for seed in range(150):
        rng, k = np.random.default_rng(seed), 2 + seed % 2
        graph, partitions = enumerate_grid_partitions(3, 3, k)
        partitions = partitions[partitions[:, 0] == 0]  # the numbering does not matter here
        values = rng.normal(size=(9, 2))
        sizes = rng.integers(1, 30, 9)
        balance = rng.choice([0.01, 0.05, 0.2])
        feasible_partitions = partitions[is_balanced(partitions, sizes, balance)]
        model = RegionalKMeans(k, balance=balance, compactness=0, scale="none")
        if not len(feasible_partitions):
            with pytest.raises(GeoclustError) as caught:
                model.fit(values, graph=graph, size=sizes)
            assert caught.value.code in IMPOSSIBLE | NOT_FOUND
            continue
        model.fit(values, graph=graph, size=sizes)
        n_feasible += 1
        n_optimal += model.inertia_ == pytest.approx(
            min(compute_inertia(values, labels) for labels in feasible_partitions)
        )
    assert n_feasible > 80
    assert n_optimal >= 0.95 * n_feasible


@pytest.mark.parametrize(
    ("people", "settings", "code", "params"),
    [
        ([1, 1, 9, 1, 1, 1], {"max_size": 8}, "unit_exceeds_max_size", {"unit": 2, "size": 9}),
        ([1] * 6, {"max_size": 2}, "k_violates_bounds", {"total": 6}),
        ([1] * 6, {"min_size": 4, "max_size": 3}, "size_range_empty", {}),
        (
            [3, 3, 1, 1, 1, 1],
            {"balance": 0},
            "bounds_not_met",
            {
                "nearest": ("size_between", {"low": 4, "high": 6}),
                "relaxation": ("in_size_column", {"clause": ("relaxed_balance", {"balance": 0.2})}),
            },
        ),
        (
            [1, 6, 1, 1, 1, 1],
            {"min_size": 5},
            "bounds_not_met",
            {"relaxation": ("in_size_column", {"clause": ("relaxed_min_size", {"size": 4})})},
        ),
        ([1] * 6, {"k": "max"}, "k_max_requires_min_size", {}),
        ([1] * 6, {"k": "max", "method": "skater"}, "max_k_unsupported", {}),
    ],
)
def test_infeasible_bounds_raise_specific_code(people, settings, code, params):
    frame = data.make_grid(1, 6).assign(people=people)
    with pytest.raises(GeoclustError) as caught:
        regionalize(frame, "a", size="people", **{"k": 2, "method": "kmeans", **settings})
    assert_diagnostic(caught.value, code, params)
    assert (code in NOT_FOUND) == (code == "bounds_not_met")


def test_balance_holds_for_fractional_sizes():
    result = regionalize(data.JACKSBORO, data.TERRAIN, 6, "kmeans", size="area", balance=0.05)
    assert (result.regions["size"] / result.regions["size"].mean()).between(0.95, 1.05).all()
    exact_result = regionalize(data.make_grid(4, 6), "a,b", 4, "kmeans", size="area", balance=0)
    assert exact_result.regions["n_units"].tolist() == [6] * 4


@pytest.mark.parametrize("method", ["cdivclust", "divclust", "ruletree", "skater", "kmeans"])
@pytest.mark.parametrize("contiguous", [False, True])
@pytest.mark.parametrize("size", [0.1, 0.7, 1 / 3])
def test_exactly_feasible_min_size_is_within_tolerance(method, contiguous, size):
    frame = data.make_grid(1, 20).assign(a=np.arange(20.0) ** 3, share=size)
    options = {"size": "share", "contiguous": contiguous}
    result = regionalize(frame, "a", 2, method, min_size=10 * size, **options)
    assert result.regions["n_units"].tolist() == [10, 10]
    with raises_code("k_violates_bounds"):
        regionalize(frame, "a", 2, method, min_size=10 * size * (1 + 1e-7), **options)


def test_categorical_split_uses_min_size_tolerance():
    frame = data.make_grid(1, 20).assign(kind=np.repeat(list("pq"), 10), share=0.1)
    result = regionalize(frame, "kind", 2, "divclust", size="share", min_size=1)
    assert result.regions["n_units"].tolist() == [10, 10]


@pytest.mark.parametrize(("id_column", "unit"), [(None, 4), ("code", "D")])
def test_size_error_names_unit_after_rows_are_dropped(id_column, unit, tmp_path):
    frame = data.make_grid(2, 3).assign(code=list("ABCDEF"), people=[1, 1, 1, 9, 1, 1])
    frame.assign(a=frame["a"].mask(frame.index < 2)).to_file(tmp_path / "in.gpkg")
    options = {"size": "people", "max_size": 8, "missing": "drop", "id": id_column}
    with raises_code("unit_exceeds_max_size", id_name=id_column or "row", unit=unit, size=9):
        regionalize(tmp_path / "in.gpkg", "a", 2, "kmeans", **options)


@pytest.mark.parametrize(
    "options", [{}, {"contiguous": True}, {"method": "kmeans"}, {"method": "ruletree"}]
)
def test_automatic_min_size_bounds_unit_count_and_weight(options):
    frame = data.make_grid(10, 10)
    is_corner = (frame["a"] < 3.5) & (frame["b"] < 3.5)
    frame = frame.assign(c=is_corner * 1e3, w=np.where(is_corner, 0.01, 1))
    frame.loc[99, ["c", "w"]] = -1e3, 30
    result = regionalize(frame, "a,b,c", 4, weight="w", **options)
    assert result.params["min_size"] == 5
    assert result.regions["n_units"].min() >= 5
    assert frame["w"].groupby(result.labels).sum().min() >= frame["w"].sum() / 20


def test_kmeans_isolates_outlier_only_with_zero_min_size():
    frame = data.make_grid(8, 8)
    frame.loc[20, "a"] = 60
    assert regionalize(frame, "a,b", 3, "kmeans").regions["n_units"].min() >= 4
    assert regionalize(frame, "a,b", 3, "kmeans", min_size=0).regions["n_units"].min() == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"contiguous": True}, {"method": "kmeans"}, {"method": "kmeans", "max_size": 60}]
)
def test_automatic_min_size_is_relaxed_on_star_graph(options):
    star = sparse.coo_array((np.ones(59), (np.zeros(59, int), np.arange(1, 60))), (60, 60))
    result = regionalize(data.make_grid(6, 10), "a,b", 4, graph=star, **options)
    assert result.regions["n_units"].tolist() == [57, 1, 1, 1]
    assert result.params["min_size"] <= 1


def test_small_component_does_not_lower_automatic_min_size():
    frame = data.make_grid(8, 8).drop([54, 55, 62])
    frame.loc[20, "a"] = 60
    sizes = regionalize(frame, "a,b", 4, "kmeans").regions["n_units"].tolist()
    assert sizes[-1] == 1
    assert sizes[-2] >= 3


def test_component_below_min_size_raises():
    with raises_code("component_violates_bounds", id_name="index", unit=9) as caught:
        regionalize(data.make_grid(1, 10).drop(8), "a", 3, "kmeans", min_size=2)
    assert ("islands", "link") in caught.value.options


@pytest.mark.parametrize("method", ["cdivclust", "divclust", "ruletree", "skater", "kmeans"])
def test_size_and_min_size_are_consistent_across_methods(method):
    frame = data.read_dataset("jacksboro").assign(band=lambda f: (f["elev_max"] // 200).astype(int))
    result = regionalize(
        frame, [*data.TERRAIN, "band"], 4, method, size="area", min_size=130, categorical="band"
    )
    assert result.regions["size"].min() >= 130
    assert result.regions["size"].tolist() == pytest.approx(result.regions["area_km2"].tolist())
    assert regionalize(frame, data.TERRAIN, 4, method, min_size=22).regions["n_units"].min() >= 22


def test_max_p_finds_known_optimum_on_grid():
    result = regionalize(data.make_grid(6, 6), "a,b", "max", "kmeans", min_size=4, graph="rook")
    assert result.regions["n_units"].tolist() == [4] * 9
    assert result.params["k"] == result.scores["pieces"] == 9


@pytest.mark.reference
def test_max_p_reaches_targets_on_us_counties():
    result = regionalize(
        data.read_dataset("us_counties"),
        data.SETS["us_counties"][0],
        "max",
        "kmeans",
        size="PO90",
        min_size=5e6,
    )
    assert result.k >= 43
    assert result.scores["explained"] > 0.331
    assert result.regions["size"].min() >= 5e6


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "k", "settings"),
    [
        ("us_counties", 10, {"size": "PO90", "balance": 0.02}),
        ("england", 50, {"islands": "link", "balance": 0.05}),
    ],
)
def test_balance_holds_across_seeds(name, k, settings):
    frame = data.read_dataset(name)
    comparison = geoclust.compare(
        frame, data.SETS[name][0], k, "kmeans", {"seed": range(10)}, **settings
    )
    assert comparison.table["pieces"].tolist() == [k] * 10
    for _, labels in comparison.labels.items():
        sizes = np.bincount(labels - 1, frame.get(settings.get("size")))
        assert np.abs(sizes / sizes.mean() - 1).max() <= settings["balance"]


def test_compactness_is_independent_of_longitude():
    west = np.array([-170, -60, 20, 100, 175])
    squares = gpd.GeoSeries(shapely.box(west, -0.5, west + 1, 0.5), crs=4326)
    frame = gpd.GeoDataFrame({"a": [1, 2, 4, 8, 16]}, geometry=squares)
    result = regionalize(frame, "a", 5, "divclust", graph="none")
    assert result.regions["compactness"].tolist() == pytest.approx([np.pi / 4] * 5, rel=0.01)
