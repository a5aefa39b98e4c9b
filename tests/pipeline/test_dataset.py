"""Patterns skip columns with another role, invalid roles raise, and the layer is immutable."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import geoclust
from geoclust import regionalize
from geoclust.inputs.readers.dispatch import open_layer
from geoclust.options.settings import PreprocessingOptions, ReadOptions
from geoclust.pipeline.dataset import build_dataset
from tests import data
from tests.data import JACKSBORO, make_grid, raises_code
from tests.rasters import DEM


def test_pattern_skips_id_and_downstream():
    attributes = (
        data.read_dataset("jacksboro").columns.drop(["id", "next_down", "geometry"]).tolist()
    )
    result = regionalize(JACKSBORO, "*", 4, id="id", downstream="next_down")
    assert result.params["columns"] == attributes
    assert result.labels.equals(regionalize(JACKSBORO, attributes, 4).labels)


@pytest.mark.parametrize(
    "role", ["weight", "size", "within", "start", "fixed", "together", "describe"]
)
def test_pattern_skips_each_role(role):
    frame = make_grid(4, 4).assign(other=np.repeat([1, 2], 8))
    result = regionalize(frame, "*", 2, "kmeans", id="id", **{role: "other"})
    assert result.params["columns"] == ["a", "b"]


def test_pattern_skips_coordinates_and_zone_columns():
    points = pd.DataFrame(make_grid(4, 4).drop(columns="geometry"))
    points = points.assign(lon=points["a"], lat=points["b"], old=1, new=np.repeat([1, 2], 8))
    options = {"id": "id", "x": "lon", "y": "lat"}
    assert geoclust.score(points, "*", "new", "old", **options).params["columns"] == ["a", "b"]
    assert geoclust.compare(points, "[abil]*", 2, "skater", **options).columns == ["a", "b"]


def test_patterns_of_describe_and_series_skip_roles():
    with_describe = regionalize(make_grid(4, 4), "[a]", 2, id="id", describe="*")
    assert with_describe.params["columns"] == ["a"]
    assert with_describe.regions.filter(like="mean_").columns.str[-2:].unique().tolist() == [
        "_a",
        "_b",
    ]
    with_series = regionalize(make_grid(4, 4), k=2, id="id", series={"curve": "*"})
    assert "mean_id" not in with_series.regions


def test_exact_name_selects_a_role_column():
    assert regionalize(make_grid(4, 4), "*,id", 2, id="id").params["columns"] == ["a", "b", "id"]
    with raises_code("pattern_matches_only_roles", pattern="i*", columns=["id"]):
        regionalize(make_grid(4, 4), "i*", 2, id="id")


def test_downstream_column_with_mostly_unknown_ids_is_rejected():
    with raises_code(
        "downstream_mostly_unmatched", count=125, unit_count=140, column="relief", id_column="id"
    ):
        regionalize(JACKSBORO, "elev_mean", 4, id="id", downstream="relief")


def test_downstream_column_of_different_ids_is_rejected():
    basins = data.read_dataset("jacksboro")
    basins["rank"] = basins["id"].sample(frac=1, random_state=0).to_numpy()
    basins["previous"] = basins["rank"] - 1
    with raises_code("downstream_not_spatial", column="previous", id_column="rank"):
        regionalize(basins, "elev_mean", 4, id="rank", downstream="previous")


def test_computed_columns_do_not_modify_the_layer():
    basins = data.read_dataset("jacksboro").assign(
        next_down=lambda frame: frame["next_down"] + 1000
    )
    junctions = pd.DataFrame({"node": basins["id"] + 1000, "next_down": basins["id"]})
    layer = open_layer(basins, ReadOptions.from_options({"id": "id", "raster": {"elev": DEM}}))
    layer = replace(layer, aliases={"elev_mean": "Elevation"})
    settings = PreprocessingOptions.from_options({"downstream": "next_down", "network": junctions})
    dataset = build_dataset(layer, [layer.read_column("elev_mean")], settings, is_spatial=False)
    pd.testing.assert_frame_equal(layer.frame, basins)
    assert layer.aliases == {"elev_mean": "Elevation"}
    output = dataset.layer.to_frame()
    assert output.columns[-2:].tolist() == ["elev_mean", "next_down_unit"]
    assert output["elev_mean_1"].equals(basins["elev_mean"])
    assert dataset.layer.alias_by_output_column == {"elev_mean_1": "Elevation"}
