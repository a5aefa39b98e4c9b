"""`apply` flags units far outside the fitted values, and raises if most are."""

import numpy as np
import pytest

import geoclust
from geoclust import regionalize
from tests import data
from tests.data import JACKSBORO, ROOT, TERRAIN, get_warnings, make_grid, raises_code

FEET_PER_METER = 3.28084


@pytest.fixture(scope="module")
def fitted():
    return regionalize(JACKSBORO, TERRAIN, 5)


def get_differing_columns(error):
    return [difference["params"]["column"] for difference in error.params["differences"]]


@pytest.mark.parametrize("by", ["rules", "likeness"])
def test_different_measurement_unit_is_rejected(by, fitted):
    basins = data.read_dataset("jacksboro")
    basins[["elev_mean", "relief", "hand_mean"]] *= FEET_PER_METER
    with raises_code("values_outside_fit") as caught:
        geoclust.apply(fitted, basins, by=by)
    assert get_differing_columns(caught.value)[0] == "elev_mean"
    assert caught.value.options == [("by", "place")]


def test_few_outlying_units_are_flagged(fitted):
    basins = data.read_dataset("jacksboro")
    assert not geoclust.apply(fitted, basins).units["unlike"].any()
    basins.loc[[3, 8], "elev_mean"] = [5000, -40]
    basins.loc[9, "elev_mean"] = fitted.units["elev_mean"].max() + 10
    applied = geoclust.apply(fitted, basins)
    assert np.flatnonzero(applied.units["unlike"]).tolist() == [3, 8]
    assert get_warnings(applied)["units_unlike_regions"] == {"units": [3, 8]}


def test_unseen_category_is_flagged_by_likeness():
    frame = make_grid(6, 6).assign(soil=["clay", "sand", "loam"] * 12)
    result = regionalize(frame, "a,soil", 2, "kmeans")
    frame.loc[14, "soil"] = "peat"
    unlike = geoclust.apply(result, frame, by="likeness").units["unlike"]
    assert np.flatnonzero(unlike).tolist() == [14]


@pytest.mark.reference
def test_raster_of_different_quantity_is_rejected():
    result = regionalize(ROOT / "data" / "jacksboro_dem.tif", "elev", 3, cell_size=2000)
    with raises_code("values_outside_fit") as caught:
        geoclust.apply(result, data.get_dataset_path("rhine_slope.tif"))
    assert get_differing_columns(caught.value) == ["elev"]
