"""Size bounds and constraint columns, through `regionalize`, the CLI and a stored result."""

import numpy as np
import pandas as pd
import pytest

import geoclust
from geoclust import regionalize
from tests import data
from tests.data import make_grid, raises_code


def make_sales_grid(seed=0):
    rng = np.random.default_rng(seed)
    frame = make_grid(8, 8)
    return frame.assign(clients=rng.integers(20, 40, 64), leads=rng.integers(10, 30, 64))


def add_quadrant_zones(frame, names):
    return frame.assign(zone=np.array(names)[2 * (frame.index // 32) + frame.index % 8 // 4])


def test_districts_reject_columns_and_default_to_rook(tmp_path):
    result = regionalize(make_grid(8, 8), k=4, method="districts", balance=0)
    assert (result.params["graph"], result.scores["cut_links"], result.rules) == ("rook", 16, {})
    result.to_geopackage(tmp_path / "out.gpkg")
    assert str(geoclust.load(tmp_path / "out.gpkg")) == str(result)
    with raises_code("method_takes_no_columns", method="districts"):
        regionalize(make_grid(8, 8), "a", 4, "districts")
    with raises_code("k_range_unsupported", method="districts"):
        regionalize(make_grid(8, 8), k="2:4", method="districts")
    assert regionalize(make_grid(8, 8), k="max", method="districts", min_size=10).k == 6


@pytest.mark.parametrize("method_flags", [("-m", "districts"), ("-m", "kmeans", "-c", "a")])
def test_each_size_has_its_own_bounds(method_flags, cli):
    make_sales_grid().to_file("in.gpkg")
    bounds = ("--balance", "clients=3%", "--balance", "leads=0.1", "--max-size", "units=17")
    sizes = ("--size", "clients", "--size", "leads,units")
    stdout = cli("run", "in.gpkg", *method_flags, "-k", 4, *sizes, *bounds, "-o", "out.gpkg").stdout
    result = geoclust.load("out.gpkg")
    sums = result.units.groupby("region")[["clients", "leads"]].sum()
    departures = sums / sums.mean() - 1
    assert (departures.abs() <= [0.03, 0.1]).all(axis=None)
    assert result.labels.value_counts().max() <= 17
    assert np.array_equal(result.regions[["size_clients", "size_leads"]], sums)
    assert result.regions[["departure_clients", "departure_leads"]].to_numpy() == pytest.approx(
        departures
    )
    assert "within 3% of the mean): met" in stdout
    assert "Bounds on units (at most 17): met" in stdout
    assert all(f"{departure:+z.1%}" in stdout for departure in departures["leads"])

    data.run_sql("out.gpkg", "UPDATE units SET region = 1 WHERE region = 4")
    assert "within 3% of the mean): missed by regions 1, 2, 3" in str(geoclust.load("out.gpkg"))


def test_score_reports_bound_violations():
    frame = make_grid(4, 4).assign(zone=[1] * 8 + [2] * 4 + [3] * 4)
    result = geoclust.score(frame, regions="zone", max_size=6)
    assert result.regions["within_bounds"].tolist() == [False, True, True]
    assert result.regions["departure_units"].tolist() == pytest.approx([0.5, -0.25, -0.25])
    assert "Bounds on units (at most 6): missed by region 1" in str(result)


@pytest.mark.parametrize("zones", [[7, 3, 20, 11], ["West", "Nord", "Ost", "Süd"], [0, 1, 2, 3]])
def test_start_zones_keep_numbers_and_names(zones):
    frame = add_quadrant_zones(make_sales_grid(), zones)
    frame.loc[frame["zone"] == zones[0], "clients"] += 6
    frame["zone"] = frame["zone"].mask(frame.index == 63)
    result = regionalize(frame, method="districts", start="zone", size="clients", balance="5%")
    names = result.labels.map(result.regions.set_index("region")["name"]).str.removeprefix(
        "Region "
    )
    start_names = frame["zone"].convert_dtypes().astype("string")
    assert result.units["moved"].tolist() == (names != start_names).fillna(False).tolist()
    assert 0 < result.units["moved"].sum() <= 5
    assert result.labels.notna().all()
    assert f"moved from their zone in 'zone': {result.units['moved'].sum()}" in str(result)


def test_stored_result_as_start_keeps_labels_and_styles(cli):
    make_sales_grid().to_file("in.gpkg")
    options = ("-m", "districts", "--size", "clients", "--balance", "5%")
    cli("run", "in.gpkg", *options, "-k", 3, "--names", "A,B,C", "-o", "old.gpkg")
    cli("run", "old.gpkg", *options, "--start", "region", "-o", "new.gpkg")
    old, new = geoclust.load("old.gpkg"), geoclust.load("new.gpkg")
    assert new.labels.equals(old.labels)
    pd.testing.assert_frame_equal(new.regions[["name", "color"]], old.regions[["name", "color"]])


@pytest.mark.parametrize(("first", "second", "no_zone"), [(4, 2, 0), ("Depot", "School", None)])
def test_fixed_and_together_constraints_hold(first, second, no_zone):
    frame = make_sales_grid().assign(depot=no_zone, town=np.arange(64) // 2)
    frame.loc[[0, 63], "depot"] = [first, second]
    result = regionalize(frame, "a", 4, "kmeans", fixed="depot", together="town")
    names = result.regions.set_index("region")["name"].str.removeprefix("Region ")
    assert names[result.labels[[0, 63]]].tolist() == [str(first), str(second)]
    assert result.labels.groupby(frame["town"]).nunique().max() == 1


def test_invalid_constraints_raise_specific_errors():
    frame = add_quadrant_zones(make_sales_grid(), [1, 2, 3, 4]).assign(depot=[9] + [0] * 63)
    with raises_code("fixed_zone_unknown", fixed="depot", zones=["9"], start="zone"):
        regionalize(frame, method="districts", start="zone", fixed="depot")
    with raises_code("share_above_one", option="balance", value=5, share=0.05):
        regionalize(frame, k=4, method="districts", balance=5)
    with raises_code("k_violates_bounds") as caught:
        regionalize(frame, k=4, method="districts", min_size=5_000_000)
    assert caught.value.params["hint"]["code"] == "sizes_are_unit_counts"
    with raises_code("constraint_not_supported", method="skater", constraint="start"):
        regionalize(frame, "a", 4, "skater", start="zone")


@pytest.mark.reference
def test_two_sizes_are_balanced_on_us_counties():
    frame = data.read_dataset("us_counties")
    bounds = {"size": "PO90,area", "balance": {"PO90": "5%", "area": "10%"}}
    regions = regionalize(frame, k=6, method="districts", **bounds).regions
    for sums, balance in ((regions["size_PO90"], 0.05), (regions["area_km2"], 0.1)):
        assert (sums / sums.mean() - 1).abs().max() <= balance
    assert regions["pieces"].eq(1).all()


@pytest.mark.slow
@pytest.mark.parametrize("option", ["balance", "max_moved"])
@pytest.mark.parametrize("value", [1, "1", "1.0"])
def test_share_of_one_is_ambiguous(option, value, tmp_path):
    frame = add_quadrant_zones(make_sales_grid(), [1, 2, 3, 4])
    with raises_code("share_ambiguous", option=option):
        regionalize(frame, method="districts", start="zone", **{option: value})
    result = regionalize(frame, method="districts", start="zone", **{option: "100%"})
    result.to_geopackage(tmp_path / "out.gpkg")
    assert geoclust.load(tmp_path / "out.gpkg").params[option] == 1


@pytest.mark.slow
def test_max_moved_takes_priority_over_the_default_balance():
    frame = make_grid(10, 10).assign(zone=np.where(np.arange(100) < 80, 1, 2))
    result = regionalize(frame, method="districts", start="zone", max_moved="10%")
    assert result.units["moved"].sum() == 10
    assert result.regions["n_units"].tolist() == [70, 30]
    with raises_code("forced_moves_exceed_max_moved", move_count=28, limit=10):
        regionalize(frame, method="districts", start="zone", max_moved="10%", balance="5%")


@pytest.mark.slow
@pytest.mark.parametrize("schools", [["Oak", "Elm", "Ash"], ["0", "1", "2"]])
def test_fixed_names_refer_to_the_regions_of_an_earlier_result(schools, cli):
    frame = make_sales_grid().assign(school=None)
    frame.loc[[0, 7, 63], "school"] = [school.replace("0", "00") for school in schools]
    frame.to_file("in.gpkg")
    options = ("-m", "districts", "--fixed", "school")
    cli("run", "in.gpkg", *options, "-k", 3, "-o", "old.gpkg")
    cli("run", "old.gpkg", *options, "--start", "region", "-o", "new.gpkg")
    old, new = geoclust.load("old.gpkg"), geoclust.load("new.gpkg")
    assert new.labels.equals(old.labels)
    names = new.regions.set_index("region")["name"]
    assert names[new.labels[[0, 7, 63]]].tolist() == frame["school"].dropna().tolist()


@pytest.mark.slow
@pytest.mark.parametrize("no_group", [0, -1, -9999, None])
def test_together_does_not_constrain_ungrouped_units(no_group):
    frame = make_sales_grid().assign(town=no_group)
    frame.loc[[27, 28, 35, 36], "town"] = 5
    result = regionalize(frame, k=4, method="districts", together="town", balance=0)
    assert result.regions["n_units"].tolist() == [16] * 4
    assert result.labels[[27, 28, 35, 36]].nunique() == 1


def test_together_keeps_group_zero_when_groups_count_from_zero():
    frame = make_grid(1, 8).assign(town=[0, 0, 0, 0, 0, 1, 1, 1])
    result = regionalize(frame, k=2, method="districts", together="town")
    assert result.labels.tolist() == [1] * 5 + [2] * 3


def test_estimator_does_not_constrain_group_minus_one():
    groups = np.r_[3, 3, np.full(14, -1)]
    model = geoclust.Districts(4, balance=0).fit(make_grid(4, 4), together=groups)
    assert np.bincount(model.labels_).tolist() == [4] * 4


@pytest.mark.parametrize(
    ("code", "nodata"), [(-9999, None), (-1, None), (-3.4028235e38, None), (255, 255)]
)
def test_score_gives_no_region_to_a_nodata_zone(code, nodata):
    frame = make_grid(4, 4).assign(zone=[1] * 6 + [2] * 7 + [code] * 3)
    result = geoclust.score(frame, "a", "zone", against="zone", nodata=nodata)
    assert result.labels.fillna(0).tolist() == [1] * 6 + [2] * 7 + [0] * 3
    assert result.cross_table.shape == (2, 2)
    assert geoclust.score(frame, "a", "zone", nodata="none").k == 3


def test_score_rejects_undeclared_positive_nodata_zone():
    with raises_code("nodata_code_suspected", columns=["zone"]) as caught:
        geoclust.score(make_grid(4, 4).assign(zone=[1] * 6 + [2] * 7 + [9999] * 3), "a", "zone")
    assert caught.match("'zone' holds 9999")
