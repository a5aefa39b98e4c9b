"""Results of earlier releases load completely. Each file was written by the release it names."""

import json

import numpy as np
import pytest

import geoclust
from geoclust.results.schema import FORMAT_VERSION, encode_run
from tests.data import FORMATS_DIRECTORY, get_warnings, read_page_data, run_sql

ALL_FILES = sorted(path.name for path in FORMATS_DIRECTORY.glob("*.gpkg"))
RIVER_FILES = [name for name in ALL_FILES if "river" in name]


def read_run_table(path):
    return {key: json.loads(value) for key, value in run_sql(path, "SELECT key, value FROM run")}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_opens(version):
    stored = geoclust.load(FORMATS_DIRECTORY / f"v{version}.gpkg")
    assert len(stored.rules) == stored.k == 4
    assert stored.regions["obeyed"].tolist() == [1] * 4
    assert stored.curve.index.tolist() == [4, 5]
    assert stored.graph.n == len(stored.units) == 16
    assert stored.scores["explained"] > 0.5
    applied = geoclust.apply(stored, stored.units[["a", "cover", "geometry"]])
    assert applied.labels.equals(stored.labels)
    page = read_page_data(stored)
    assert "Lowland" in [region["name"] for region in page["regions"]]
    assert {"name": "note_edge"} in page["notes"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ALL_FILES)
def test_stored_result_prints_and_saves_unchanged(name, tmp_path):
    stored = geoclust.load(FORMATS_DIRECTORY / name)
    assert not stored.data.run.is_edited
    assert stored.warnings == read_run_table(FORMATS_DIRECTORY / name)["warnings"]
    assert f"in k = {stored.k} regions" in str(stored)
    stored.to_geopackage(tmp_path / "new.gpkg")
    assert read_run_table(tmp_path / "new.gpkg")["format_version"] == FORMAT_VERSION
    saved = geoclust.load(tmp_path / "new.gpkg")
    assert (str(saved), saved.diagnostics) == (str(stored), stored.diagnostics)


@pytest.mark.parametrize("name", RIVER_FILES)
def test_missing_parts_are_computed_as_a_new_run_would(name):
    stored = geoclust.load(FORMATS_DIRECTORY / name)
    layer = stored.units.drop(columns="region")
    options = {"id": "id", "describe": "flow", "downstream": "down", "weight": "area"}
    expected = geoclust.regionalize(layer, "a", 2, "divclust", missing="drop", **options)
    assert stored.labels.equals(expected.labels)
    del expected.scores["cut_links"]  # which these formats lack, and which nothing needs
    assert stored.scores == pytest.approx(expected.scores)
    assert stored.regions["n_flow"].tolist() == expected.regions["n_flow"].tolist()
    assert np.allclose(stored.drainage["share"], expected.drainage["share"])
    assert list(get_warnings(stored)) == ["units_with_missing_values"]
    assert read_page_data(stored)["leftOut"] == {"count": 1, "reasons": ["left_out_missing"]}


def test_format_2_applied_result_is_marked_by_rules():
    stored = geoclust.load(FORMATS_DIRECTORY / "v2-applied.gpkg")
    assert stored.params["by"] == read_page_data(stored)["by"] == "rules"


@pytest.mark.parametrize("name", ["v3.gpkg", "v3-cells.gpkg", "v4.gpkg", "v4-records.gpkg"])
def test_stored_keys_do_not_change(name):
    stored = read_run_table(FORMATS_DIRECTORY / name)
    encoded = json.loads(json.dumps(encode_run(geoclust.load(FORMATS_DIRECTORY / name).data.run)))
    del stored["format_version"]
    assert {key: encoded[key] for key in stored} == stored


def test_stored_keys_map_to_correct_fields():
    """The schema maps keys to fields by position, so reordered fields would swap values."""
    stored = read_run_table(FORMATS_DIRECTORY / "v4-records.gpkg")
    result = build_result_with_every_record(
        geoclust.load(FORMATS_DIRECTORY / "v4-records.gpkg").units
    )
    encoded = json.loads(json.dumps(encode_run(result.data.run)))
    for key in ("columns", "overall", "flows", "bounds", "series"):
        for record, expected in zip(encoded[key], stored[key], strict=True):
            scalars = {
                name: value
                for name, value in expected.items()
                if not isinstance(value, dict | list)
            }
            assert record.keys() == expected.keys()
            assert {name: record[name] for name in scalars} == pytest.approx(scalars)


def build_result_with_every_record(units):
    layer = units[["id", "a", "b", "c", "cover", "down", "geometry"]]
    options = {"id": "id", "downstream": "down", "series": {"curve": "b,c"}, "smooth": 1}
    return geoclust.regionalize(layer, "a,cover", "2:3", min_size=3, **options)
