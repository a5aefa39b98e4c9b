"""Rule induction, and the accuracy that each output reports for a rule."""

import html
import re
from itertools import combinations

import numpy as np
import pytest

import geoclust
from geoclust import regionalize
from geoclust.evaluation.profiles import MIN_DISTINCTIVE_Z_SCORE
from tests import data
from tests.data import JACKSBORO, TERRAIN, assert_rules_are_true, evaluate_rule_text, run_sql


def extract_thresholds(rule):
    return re.findall(r"(?:<= |> )(\S+)|(\S+) < ", rule)


@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_every_method_has_accurate_short_rules(method):
    frame = data.read_dataset("jacksboro")
    frame["band"] = np.take(["low", "mid", "high"], (frame["elev_max"] // 400).astype(int))
    result = regionalize(frame, [*TERRAIN, "band"], 6, method)
    assert_rules_are_true(result)
    assert result.regions["description"].str.len().all()
    if result.tree is None or not result.tree.has_rules:
        assert all(
            len(extract_thresholds(rule)) + rule.count(" in {") <= 3
            for rule in result.rules.values()
        )


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "max_false_positive_rate"),
    [
        ("jacksboro", 0.05),
        ("bow", 0.05),
        ("guerry", 0.05),
        ("lyon", 0.05),
        ("us_counties", 0.05),
        ("england", 0.12),
    ],
)
def test_kmeans_rules_have_few_false_positives_and_round_thresholds(name, max_false_positive_rate):
    result = regionalize(data.read_dataset(name), *data.SETS[name], "kmeans", islands="drop")
    assert_rules_are_true(result)
    assert result.regions["elsewhere"].mean() <= max_false_positive_rate
    numbers = ["".join(pair) for rule in result.rules.values() for pair in extract_thresholds(rule)]
    assert np.median([len(re.sub(r"\D", "", number).strip("0")) for number in numbers]) <= 3


def test_rules_of_many_small_regions_have_few_false_positives():
    result = regionalize(data.make_planted_regions(3000, signal=3), "x*", 80, "skater")
    assert_rules_are_true(result)
    assert result.regions["elsewhere"].mean() <= 0.05


def test_beam_search_is_near_the_brute_force_optimum():
    actual_count = optimal_count = 0
    for seed in range(15):
        rng = np.random.default_rng(seed)
        frame = data.make_grid(4, 6).assign(a=rng.normal(size=24), b=rng.normal(size=24))
        region_mask = (frame["a"] + frame["b"] + rng.normal(size=24) / 2).rank().to_numpy() <= 10
        result = geoclust.score(frame, "a,b", 2 - region_mask, graph="none")
        masks = [
            frame[column].to_numpy() * sign <= threshold * sign
            for column in "ab"
            for sign in (1, -1)
            for threshold in frame[column]
        ]
        masks = [mask for mask in masks if mask[region_mask].sum() >= 9]
        rules = (x & y & z for x, y, z in combinations(masks, 3))
        optimal_count += min(
            rule[~region_mask].sum() for rule in rules if rule[region_mask].sum() >= 9
        )
        actual_count += evaluate_rule_text(result.rules[1], frame)[~region_mask].sum()
    assert optimal_count <= actual_count <= optimal_count + 2


def test_tree_rule_is_kept_only_with_the_minimum_recall():
    frame = data.make_planted_regions(800, signal=3)
    result = regionalize(frame, "x*", 5, contiguous=True)
    is_kept = []
    for region, rule in enumerate(result.tree.rules(), 1):
        is_kept.append(evaluate_rule_text(rule, frame)[result.labels == region].mean() >= 0.9)
        assert (result.rules[region] == rule) == is_kept[-1]
    assert set(is_kept) == {True, False}
    assert "are not the regions' rules" in str(result.tree)
    assert "changed region" in result.plot_dendrogram().axes[1].get_title("left")
    assert '"splits":null' in result.to_map().get_root().render()


def test_rules_name_the_imputed_column():
    frame = data.make_grid(5, 5)
    frame.loc[12, "a"] = np.nan
    result = regionalize(frame, "a", 2, missing="impute")
    assert all(rule.startswith("a_filled ") for rule in result.rules.values())
    assert_rules_are_true(result)


def test_every_output_reports_recall_and_false_positive_rate(cli, open_page, tmp_path):
    arguments = ("run", JACKSBORO, "-c", ",".join(TERRAIN), "-k", 5, "-m", "skater")
    summary = cli(*arguments, "-o", "r.gpkg", "--map", "r.html").stdout
    result = geoclust.load("r.gpkg")
    region = result.regions[result.regions["elsewhere"] > 0.005].iloc[0]
    recall, false_positive_rate = f"{region['obeyed']:.0%}", f"{region['elsewhere']:.0%}"
    assert re.search(rf"{recall} +{false_positive_rate} +{re.escape(region['rule'])}", summary)
    accuracy = f"{recall} of its units, {false_positive_rate} of others"
    entry = f"{region['name']} ({accuracy}): {region['rule']}"
    legend = result.plot().axes[0].get_legend().get_texts()
    assert entry in [text.get_text().replace("\n", " ") for text in legend]
    for (style,) in run_sql("r.gpkg", "SELECT styleQML FROM layer_styles"):
        assert entry in html.unescape(style)
    card = open_page(tmp_path / "r.html").locator(".card").nth(region["region"] - 1).inner_text()
    assert (
        f"This holds for {recall} of its units. Of the other units, {false_positive_rate} meet it."
        in card
    )
    report = cli(*arguments, "--json")
    assert report["elsewhere"][str(region["region"])] == region["elsewhere"]


@pytest.mark.parametrize(("k", "figsize"), [(10, None), (24, None), (10, (9, 4))])
def test_legend_of_long_rules_fits_in_the_figure(k, figsize):
    figure = regionalize(data.make_planted_regions(1000), "x*", k, "kmeans").plot(figsize=figsize)
    figure.draw_without_rendering()
    legend = figure.axes[0].get_legend()
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
    assert not any(
        re.search(r"(<=|>|km)$", text.get_text(), re.MULTILINE) for text in legend.get_texts()
    )


def test_weak_rules_are_flagged_in_every_output(open_page, tmp_path):
    frame = data.make_grid(30, 30)
    result = geoclust.score(frame, "a,b", np.random.default_rng(0).integers(1, 3, 900))
    assert_rules_are_true(result)
    assert "No short rule was found to set regions 1, 2 apart" in str(result)
    legend = [
        text.get_text().replace("\n", " ")
        for text in result.plot().axes[0].get_legend().get_texts()
    ]
    assert legend[0] == "Region 1: close to the average (no short rule sets it apart)"
    result.to_map(tmp_path / "r.html")
    assert "No short rule sets this region apart." in open_page(tmp_path / "r.html").inner_text(
        ".card"
    )


def test_descriptions_compare_on_the_transformed_scale(tmp_path):
    flow = 10.0 ** np.repeat([-2, 0, 2.4], 12) * np.random.default_rng(0).uniform(1, 2, 36)
    flow[-1] = 1e5
    result = regionalize(
        data.make_grid(6, 6).assign(flow=flow), "flow", 3, "kmeans", transform="log"
    )
    result.to_geopackage(tmp_path / "r.gpkg")
    by_flow = result.regions.sort_values("mean_flow")["description"].tolist()
    assert by_flow == ["low flow", "close to the average", "high flow"]
    cards = data.read_page_data(geoclust.load(tmp_path / "r.gpkg"))["regions"]
    low, average, high = sorted(card["traits"][0]["deviation"] for card in cards)
    assert low <= -MIN_DISTINCTIVE_Z_SCORE < average < MIN_DISTINCTIVE_Z_SCORE <= high


def test_summary_of_fragmented_regions_suggests_spatial_methods():
    summary = str(regionalize(data.make_planted_regions(600), "x*", 5))
    assert re.search(r"lie in \d+ pieces. Method ruletree .* method kmeans", summary)
    assert "ruletree" not in str(regionalize(JACKSBORO, TERRAIN, 5))


def test_contiguous_format_1_result_gets_accurate_rules():
    result = geoclust.load(data.ROOT / "tests/formats/v1-contiguous.gpkg")
    stored_recall = run_sql(
        data.ROOT / "tests/formats/v1-contiguous.gpkg", "SELECT min(obeyed) FROM regions"
    )
    assert stored_recall[0][0] < 0.9
    assert_rules_are_true(result)
    assert result.tree.k == 3
    assert result.tree.moved_units_warning
