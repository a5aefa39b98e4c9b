"""DIVCLUS-T and C-DIVCLUS-T against published values, scikit-learn and the dense formula."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score, calinski_harabasz_score
from sklearn.preprocessing import RobustScaler, minmax_scale
from sklearn.tree import DecisionTreeRegressor

import geoclust
from geoclust import CDivclusT, DivclusT
from tests import data
from tests.data import raises_code


def compute_explained_percentages(table, k_range):
    result = geoclust.regionalize(table, list(table), range(k_range[0], k_range[1] + 1), "divclust")
    return (100 * result.curve["explained"]).tolist()


def test_protein_explained_variance_matches_publication():
    published = [37.1, 50.6, 59.2, 65.5, 71.2, 75.5, 79.3, 81.6, 84.0]
    assert compute_explained_percentages(data.read_protein_table(), (2, 10)) == pytest.approx(
        published, abs=0.1
    )


def test_protein_splits_match_publication():
    table = data.read_protein_table()
    tree = DivclusT(6).fit(table).tree_
    published = {
        "Nuts": 3.55,
        "Fruite.veg.": 5.35,
        "Fish": 5.75,
        "Red.Meat": 12.25,
        "Starchy.Foods": 3.95,
    }
    assert [split.conditions[0].column for split in tree.splits] == list(published)
    for split, (column, midpoint) in zip(tree.splits, published.items(), strict=True):
        in_node = np.ones(len(table), bool)
        for name, condition in tree.collect_path_conditions(split.node).items():
            in_node &= condition.compute_mask(table[name].to_numpy(), ())
        values, threshold = table[column][in_node], split.conditions[0].upper_bound
        adjacent_values = values[values < threshold].max(), values[values > threshold].min()
        assert np.mean(adjacent_values) == pytest.approx(midpoint)


@pytest.mark.reference
def test_dogs_explained_variance_matches_publication():
    dogs = pd.read_csv(data.get_dataset_path("dogs.csv"), index_col=0)
    assert compute_explained_percentages(dogs, (2, 5)) == pytest.approx(
        [25.15, 39.21, 53.21, 60.22], abs=0.005
    )


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "n_edges", "alpha", "published", "default"),
    [
        (
            "jacksboro",
            375,
            0.182165,
            (0.5589, 10, [2, 12, 18, 28, 80]),
            (0.6389, 10, [12, 20, 28, 37, 43]),
        ),
        (
            "guerry",
            210,
            0.255269,
            (0.2677, 8, [1, 2, 3, 31, 48]),
            (0.3326, 12, [5, 12, 16, 16, 36]),
        ),
        (
            "bow",
            441,
            0.165578,
            (0.5117, 7, [1, 2, 18, 28, 120]),
            (0.4650, 13, [6, 16, 18, 28, 101]),
        ),
        ("lyon", 1427, 0.104312, (0.3096, 20, None), (0.4402, 46, None)),
        ("us_counties", 9084, 0.029887, (0.2967, 206, None), (0.4734, 624, None)),
    ],
)
def test_reference_datasets_match_expected_values(name, n_edges, alpha, published, default):
    for min_size, (explained, n_components, sizes) in ((1, published), ("auto", default)):
        result = geoclust.regionalize(data.read_dataset(name), *data.SETS[name], min_size=min_size)
        assert len(data.to_edge_set(result.graph)) == n_edges
        assert result.params["alpha"] == pytest.approx(alpha, abs=1e-6)
        assert result.scores["explained"] == pytest.approx(explained, abs=1e-4)
        assert result.scores["pieces"] == n_components
        assert sizes is None or sorted(result.regions["n_units"]) == sizes


@pytest.mark.reference
@pytest.mark.parametrize(("name", "height"), [("jacksboro", 0.003852), ("guerry", -0.001492)])
def test_first_split_height_matches_expected_value(name, height):
    model = geoclust.regionalize(data.read_dataset(name), *data.SETS[name], min_size=1).model
    assert model.heights_[0] == pytest.approx(height, abs=1e-6)


def test_endpoints_alpha_matches_expected_value():
    frame = data.read_dataset("jacksboro")[[*data.TERRAIN, "geometry"]]
    assert CDivclusT(5, alpha="endpoints").fit(frame).alpha_ == pytest.approx(0.968928, abs=1e-6)


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "max_components"), [("guerry", 5), ("lyon", 16), ("us_counties", 86)]
)
def test_smoothing_limits_component_count(name, max_components):
    result = geoclust.regionalize(data.read_dataset(name), *data.SETS[name], smooth=2)
    assert result.scores["pieces"] <= max_components


def encode_dense_features(table, weights):
    blocks = []
    for _, values in table.items():
        if values.dtype.kind in "if":
            deviations = values - weights @ values
            blocks.append(deviations / np.sqrt(weights @ deviations**2))
        else:
            for level in values.unique():
                frequency = weights @ (values == level)
                blocks.append(((values == level) - frequency) / np.sqrt(frequency))
    return np.column_stack(blocks)


def compute_published_criterion(members, weights, is_adjacent, squared_distances, alpha):
    """Return the published criterion D of the cluster mask `members`, from dense matrices."""
    a = (~is_adjacent * squared_distances) @ (weights * members)
    b = (is_adjacent * (1 - squared_distances)) @ (weights * ~members)
    return (weights * (alpha * a + (1 - alpha) * b))[members].sum() / (2 * weights[members].sum())


def iter_split_masks(table, members):
    """Yield the left-child mask of every possible split of `members`."""
    for _, values in table.items():
        present_values = sorted(values[members].unique())
        if values.dtype.kind in "if" or values.dtype == "category":
            if values.dtype == "category":
                present_values = [
                    level for level in values.cat.categories if level in present_values
                ]
            yield from ((values <= threshold).to_numpy() for threshold in present_values[:-1])
        else:
            for size in range(1, len(present_values)):
                yield from (
                    values.isin(subset).to_numpy() for subset in combinations(present_values, size)
                )


def make_random_case(seed):
    rng = np.random.default_rng(seed)
    n_units = int(rng.integers(12, 30))
    table = pd.DataFrame(
        {
            "real": rng.normal(size=n_units),
            "tied": rng.permutation(np.arange(n_units) % 3),
            "cover": rng.permutation(np.resize(list("abcde"), n_units)),
            "grade": pd.Categorical(
                rng.permutation(np.resize(list("lmh"), n_units)), list("lmh"), True
            ),
        }
    )
    table = table.iloc[:, np.sort(rng.choice(4, rng.integers(2, 5), replace=False))]
    weights = rng.uniform(0.1, 3, n_units) if seed % 2 else np.ones(n_units)
    return table, weights / weights.sum(), data.make_random_graph(n_units, rng, 0.12), rng


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_each_split_maximizes_published_criterion(seed):
    table, weights, graph, rng = make_random_case(seed)
    min_size, is_adjacent = int(rng.integers(1, 3)), graph.toarray()
    alpha = ["auto", "endpoints", 0.0, 0.4, 1.0][seed % 5]
    squared_distances = squareform(pdist(encode_dense_features(table, weights), "sqeuclidean"))
    matrix = None
    if seed % 3 == 0:  # a non-Euclidean dissimilarity
        matrix = squareform(rng.random(len(table) * (len(table) - 1) // 2))
        squared_distances = matrix**2
    squared_distances /= squared_distances.max()
    model = CDivclusT(4, alpha=alpha, min_size=min_size)
    model.fit(table, graph=graph, sample_weight=weights, dissimilarity=matrix)

    def compute_cost(members):
        return compute_published_criterion(
            members, weights, is_adjacent, squared_distances, model.alpha_
        )

    all_units = np.ones(len(table), bool)
    if alpha == "auto":
        neighbor_similarity = weights @ (is_adjacent * (1 - squared_distances)) @ weights
        non_neighbor_distance = weights @ (~is_adjacent * squared_distances) @ weights
        assert model.alpha_ == pytest.approx(
            neighbor_similarity / (neighbor_similarity + non_neighbor_distance)
        )
    if alpha == "endpoints":
        assert compute_cost(all_units) == pytest.approx(
            sum(map(compute_cost, np.eye(len(table), dtype=bool)))
        )
    for k, height in enumerate(model.heights_, 1):
        leaves_before = [model.cut(k) == label for label in range(k)]
        max_height = max(
            compute_cost(leaf) - compute_cost(leaf & goes_left) - compute_cost(leaf & ~goes_left)
            for leaf in leaves_before
            for goes_left in iter_split_masks(table, leaf)
            if min((leaf & goes_left).sum(), (leaf & ~goes_left).sum()) >= min_size
        )
        leaves_after = [model.cut(k + 1) == label for label in range(k + 1)]
        assert height == pytest.approx(max_height, abs=1e-12)
        assert sum(map(compute_cost, leaves_before)) - sum(
            map(compute_cost, leaves_after)
        ) == pytest.approx(max_height, abs=1e-12)


@pytest.mark.parametrize("estimator", [DivclusT, CDivclusT])
@pytest.mark.parametrize("seed", range(12))
def test_dissimilarity_fit_equals_feature_fit(estimator, seed):
    table, weights, graph, _ = make_random_case(seed)
    matrix = squareform(pdist(encode_dense_features(table, weights)))
    fit_arguments = {"graph": graph, "sample_weight": weights}
    feature_model = estimator(5).fit(table, **fit_arguments)
    matrix_model = estimator(5).fit(table, dissimilarity=matrix, **fit_arguments)
    assert matrix_model.rules_ == feature_model.rules_
    assert matrix_model.heights_ == pytest.approx(feature_model.heights_)


@pytest.mark.parametrize("with_matrix", [False, True])
def test_level_subset_heuristic_is_nearly_optimal(with_matrix):
    height_ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        level = np.arange(280) % 14
        numbers = rng.normal(size=(14, 2))[level] + rng.normal(size=(280, 2))
        table = pd.DataFrame(numbers).assign(cover=[f"c{code}" for code in level])
        features = encode_dense_features(table.rename(columns=str), np.full(280, 1 / 280))
        # With a matrix, only the category is a split column, but the numbers affect the cost.
        split_table = table[["cover"]] if with_matrix else table
        matrix = squareform(pdist(features)) if with_matrix else None
        height = DivclusT(2).fit(split_table, dissimilarity=matrix).heights_[0]
        subsets = (np.arange(1, 2**13)[:, None] >> np.arange(14)) & 1
        sums = np.array([features[level == code].sum(axis=0) for code in range(14)]) / 280
        left_weights = subsets.mean(axis=1)
        height_ratios.append(
            height
            / (((subsets @ sums) ** 2).sum(axis=1) / (left_weights * (1 - left_weights))).max()
        )
    assert min(height_ratios) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_divclust_equals_multioutput_regression_tree(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(6000, 6)) @ rng.normal(size=(6, 6)), rng.uniform(1, 5, 6000)
    features = encode_dense_features(pd.DataFrame(values), weights / weights.sum())
    expected = (
        DecisionTreeRegressor(max_leaf_nodes=15).fit(features, features, weights).apply(features)
    )
    assert (
        adjusted_rand_score(DivclusT(15).fit(values, sample_weight=weights).labels_, expected) == 1
    )


def test_calinski_harabasz_equals_scikit_learn():
    frame = data.read_dataset("jacksboro")
    result = geoclust.regionalize(frame, data.TERRAIN, 5)
    features = encode_dense_features(frame[data.TERRAIN], np.full(140, 1 / 140))
    scores = result.scores
    assert scores["calinski_harabasz"] == pytest.approx(
        calinski_harabasz_score(features, result.labels)
    )
    assert scores["total"] == pytest.approx(140 * 5)
    assert scores["within"] + scores["between"] == pytest.approx(scores["total"])


def test_result_is_invariant_to_thread_count():
    frame = data.make_grid(250, 250)
    frame["cover"] = np.random.default_rng(0).choice(list("abcd"), len(frame))
    frame["tied"] = frame["a"].round()
    table, graph = frame[["a", "b", "cover", "tied"]], geoclust.neighbors(frame)
    serial_model, *parallel_models = (
        CDivclusT(9, n_jobs=jobs).fit(table, graph=graph) for jobs in (1, 2, 5)
    )
    for model in parallel_models:
        assert np.array_equal(serial_model.labels_, model.labels_)
        assert np.array_equal(serial_model.heights_, model.heights_)


@pytest.mark.parametrize("transform", [None, "rank"])
def test_sample_weight_equals_repeated_rows(transform):
    table = data.read_protein_table().assign(coast=np.resize(["yes", "no", "some"], 25))
    repeats = np.random.default_rng(1).integers(0, 4, 25)
    weighted = DivclusT(5, transforms=transform).fit(table, sample_weight=repeats)
    repeated = DivclusT(5, transforms=transform).fit(table.loc[table.index.repeat(repeats)])
    assert weighted.heights_ == pytest.approx(repeated.heights_)
    assert adjusted_rand_score(weighted.labels_.repeat(repeats), repeated.labels_) == 1


def test_column_weight_equals_repeated_columns():
    table = data.read_protein_table()
    weighted = DivclusT(6, column_weights={"Fish": 3}).fit(table)
    repeated = DivclusT(6).fit(table.assign(second=table["Fish"], third=table["Fish"]))
    assert weighted.heights_ == pytest.approx(repeated.heights_)


@pytest.mark.parametrize(
    ("settings", "preprocess", "scale"),
    [
        ({"transforms": "log"}, np.log, "zscore"),
        ({"transforms": {"*": "log1p"}}, np.log1p, "zscore"),
        ({"transforms": "rank"}, pd.DataFrame.rank, "zscore"),
        ({"scale": "range"}, minmax_scale, "none"),
        ({"scale": "robust"}, RobustScaler().fit_transform, "none"),
    ],
)
def test_transforms_and_scales_equal_external_preprocessing(settings, preprocess, scale):
    table = data.read_protein_table()
    model = DivclusT(6, **settings).fit(table)
    reference_model = DivclusT(6, scale=scale).fit(preprocess(table))
    assert np.array_equal(model.labels_, reference_model.labels_)
    assert model.heights_ == pytest.approx(reference_model.heights_)
    for label, rule in enumerate(model.rules_):  # still in raw units
        selected = table.rename(columns=lambda name: name.replace(".", "_")).eval(
            " ".join(
                token.replace(".", "_") if token[0].isupper() else token for token in rule.split()
            )
        )
        assert np.array_equal(selected, model.labels_ == label)


def test_cdivclust_without_graph_equals_divclust():
    table = data.read_protein_table()
    assert CDivclusT(7).fit(table).rules_ == DivclusT(7).fit(table).rules_


def test_automatic_min_size_is_halved_until_k_is_reached():
    frame = data.make_grid(10, 10).assign(a=[0] * 96 + [1, 1, 1, 2])[["a", "geometry"]]
    assert CDivclusT(2).fit(frame).min_size_ == 2
    assert CDivclusT(3).fit(frame).min_size_ == 1
    with raises_code("tree_stopped_by_min_size", min_size=10, region_count=1):
        CDivclusT(2, min_size=10).fit(frame)


@pytest.mark.parametrize(
    ("matrix", "code"),
    [
        (np.ones((3, 3)), "dissimilarity_malformed"),
        (np.triu(np.ones((25, 25)), 1), "dissimilarity_asymmetric"),
        (np.full((25, 25), np.nan), "dissimilarity_not_finite"),
    ],
)
def test_invalid_dissimilarity_raises(matrix, code):
    with raises_code(code):
        DivclusT(3).fit(data.read_protein_table(), dissimilarity=matrix)


def test_oversized_dissimilarity_raises():
    oversized_matrix = np.broadcast_to(1.0, (10_001, 10_001))
    with raises_code("dissimilarity_too_large", limit=10_000):
        DivclusT(3).fit(np.arange(10_001.0)[:, None], dissimilarity=oversized_matrix)


def test_labeled_dissimilarity_is_aligned():
    table = data.read_protein_table()
    matrix = pd.DataFrame(squareform(pdist(table)), table.index, table.index)
    aligned_model = DivclusT(4).fit(table, dissimilarity=matrix)
    reversed_model = DivclusT(4).fit(table, dissimilarity=matrix.iloc[::-1, ::-1])
    assert aligned_model.rules_ == reversed_model.rules_
