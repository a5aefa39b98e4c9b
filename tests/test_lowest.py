"""Smoke tests of every dependency. CI also runs them on the lowest supported versions."""

import pytest

import geoclust
from tests import data
from tests.data import JACKSBORO, TERRAIN, assert_rules_are_true


@pytest.mark.parametrize("method", data.CLUSTERING_METHODS)
def test_every_method_fits_and_round_trips(method, tmp_path):
    options = {"id": "id", "downstream": "next_down", "contiguous": True, "stability": 2}
    result = geoclust.regionalize(JACKSBORO, TERRAIN, 4, method, graph="rook", **options)
    assert result.scores["pieces"] == 4
    assert_rules_are_true(result)
    result.to_geopackage(tmp_path / "r.gpkg")
    assert geoclust.load(tmp_path / "r.gpkg").rules == result.rules


def test_every_input_and_output_format(cli, tmp_path):
    frame = data.read_dataset("jacksboro").assign(
        band=lambda table: (table["relief"] > 400).map(str)
    )
    frame.drop(columns="relief").to_parquet("in.parquet")
    frame[["id", "relief"]].to_excel("t.xlsx", index=False)
    arguments = ["in.parquet", "-c", "relief,slope_deg,band", "-k", "3:4"]
    arguments += ["--id", "id", "--join", "t.xlsx"]
    chart_flags = ("--dendrogram", "tree.png", "--curve", "k.svg")
    cli(
        "run", *arguments, "-o", "r.gpkg", "--map", "r.html", "--tiles", "OpenTopoMap", *chart_flags
    )
    assert "opentopomap.org" in (tmp_path / "r.html").read_text("utf-8")
    cli("map", "r.gpkg", "-o", "r.pdf")
    cli("compare", *arguments, "-o", "c.xlsx", "--map", "c.html")
    assert "375 links" in cli("inspect", "in.parquet", "-o", "links.gpkg").stdout
    result = geoclust.load("r.gpkg")
    assert geoclust.apply(result, frame).labels.equals(result.labels)
    assert len(result.plot_profiles().axes) == 3
    assert result.plot(column="relief").axes[1].get_ylabel() == "relief"


def test_points_get_territories_and_round_trip(tmp_path):
    points = data.read_dataset("jacksboro")
    points = points.set_geometry(points.representative_point())
    result = geoclust.regionalize(points, TERRAIN, 4, "kmeans", contiguous=True)
    assert result.scores["pieces"] == 4
    territories = result.regions.geometry.iloc[result.labels.to_numpy(int) - 1]
    assert territories.intersects(points, align=False).all()
    result.to_geopackage(tmp_path / "r.gpkg")
    assert geoclust.load(tmp_path / "r.gpkg").labels.tolist() == result.labels.tolist()


def test_overlapping_regions_are_listed_for_each_unit():
    units = geoclust.regionalize(JACKSBORO, TERRAIN, 4, "overlapping").units
    is_member = units.filter(like="membership_").to_numpy() > 0
    expected = [",".join(map(str, row.nonzero()[0] + 1)) for row in is_member]
    assert units["all_regions"].tolist() == expected
