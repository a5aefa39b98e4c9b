"""Dissolved regions: slivers are filled, real holes remain, and parts differ from components."""

import numpy as np
import pytest
import shapely

import geoclust
from geoclust.units import dissolve
from geoclust.units.geometry import apply_morphological_closing
from tests import data
from tests.data import make_grid


def list_interior_rings(result):
    return [ring for part in result.regions.explode().geometry for ring in part.interiors]


@pytest.mark.parametrize("angle", [17, 33, 71])
def test_slivers_at_t_junctions_are_filled(angle):
    frame = make_grid(6, 6)
    shift = np.where(np.arange(36) // 6 % 2, 37.3, 0)
    frame.geometry = [
        shapely.affinity.translate(*pair) for pair in zip(frame.geometry, shift, strict=True)
    ]
    frame.geometry = frame.rotate(angle, origin=(500_000, 4e6))
    result = geoclust.regionalize(frame, "a", 1)
    perimeter = 4 * 600 + 10 * 37.3
    assert result.regions.length.item() == pytest.approx(perimeter)
    assert result.regions["compactness"].item() == pytest.approx(4 * np.pi * 600**2 / perimeter**2)
    assert result.regions["parts"].item() == 1


def test_rounding_error_gaps_are_filled():
    frame = make_grid(30, 30, side=0.1, origin=(0, 0))
    assert geoclust.regionalize(frame, "a", 1).regions.length.item() == pytest.approx(12)


def test_sliver_open_to_the_exterior_is_filled():
    frame = make_grid(2, 2, origin=(0, 0))
    frame.loc[0, "geometry"] = shapely.Polygon([(0, 0), (99.99, 0), (100, 100), (0, 100)])
    assert geoclust.regionalize(frame, "a", 1).regions.length.item() == pytest.approx(800)


def test_only_polygons_with_slivers_are_closed(monkeypatch):
    """A morphological closing of all polygons at once takes minutes on a large layer."""
    frame = make_grid(9, 9)
    frame["a"] = (frame.index % 9 % 3 == 0) & (frame.index // 9 % 3 == 0)
    west, south = frame.total_bounds[:2]
    tiny_hole = shapely.box(west + 50, south + 50, west + 50.01, south + 50.01)
    frame.loc[0, "geometry"] = frame.geometry[0] - tiny_hole
    processed = []

    def record_closing(geometries, width):
        processed.extend(geometries)
        return apply_morphological_closing(geometries, width)

    monkeypatch.setattr(dissolve, "apply_morphological_closing", record_closing)
    result = geoclust.regionalize(frame, "a", 2, "divclust")
    assert result.regions.area.tolist() == pytest.approx([720_000, 90_000], abs=1e-6)
    assert shapely.get_num_geometries(processed).tolist() == [1]


@pytest.mark.reference
def test_restigouche_has_no_sliver_holes():
    path = data.get_dataset_path("restigouche.zip")
    result = geoclust.regionalize(path, "MeanElev,BasSlope,RivSlope", 6, "kmeans")
    assert all(
        shapely.Polygon(ring).area * 111e3 * 75e3 > 100 for ring in list_interior_rings(result)
    )
    assert result.regions.is_valid.all()


def test_real_holes_and_excluded_units_remain_holes():
    frame = make_grid(5, 5, grow=-1e-6)
    hole, excluded_unit = (
        frame.geometry[6].centroid.buffer(1),
        frame.geometry[18].centroid.buffer(0.01),
    )
    frame.loc[6, "geometry"] = frame.geometry[6].difference(hole)
    frame.loc[18, "geometry"] = frame.geometry[18].difference(excluded_unit)
    frame.loc[25] = {"id": 26, "a": np.nan, "b": 0, "geometry": excluded_unit}
    frame = frame.set_crs(32616)
    result = geoclust.regionalize(frame, "a", 1, missing="drop", tolerance=0.001)
    areas = sorted(shapely.Polygon(ring).area for ring in list_interior_rings(result))
    assert areas == pytest.approx([excluded_unit.area, hole.area], rel=0.01)


def test_corner_contact_joins_components_but_not_parts():
    frame = make_grid(2, 2).assign(zone=[1, 2, 2, 1])
    result = geoclust.score(frame, "a", "zone")
    assert result.regions[["pieces", "parts"]].to_numpy().tolist() == [[1, 2], [1, 2]]
    assert "Parts of regions 1, 2 meet only at a corner; graph rook" in str(result)
    assert "corner" not in str(geoclust.score(frame, "a", "zone", graph="rook"))


def make_row_with_exclave(exclave):
    frame = make_grid(1, 9, origin=(500_000, 4e6)).assign(zone=[1, 1, 1, 2, 2, 2, 1, 1, 1])
    frame.loc[0, "geometry"] = frame.geometry[0].union(exclave)
    return frame


def test_bridging_exclave_is_reported():
    frame = make_row_with_exclave(shapely.box(500_900, 4e6, 500_910, 4e6 + 10))
    result = geoclust.score(frame, "a", "zone")
    assert result.regions[["pieces", "parts"]].to_numpy().tolist() == [[1, 2], [1, 1]]
    assert "region 1 are tied together only by a unit that is itself in several parts" in str(
        result
    )
    assert "rook" not in str(result)
    inspection = geoclust.inspect(frame, id="id")
    assert inspection.exclaves.to_numpy().tolist() == [[1, 800]]
    assert "Units in several places" in str(inspection)


def test_small_isolated_exclave_is_not_reported():
    frame = make_row_with_exclave(shapely.box(499_900, 4e6, 499_910, 4e6 + 10))
    result = geoclust.score(frame, "a", "zone")
    assert result.regions["parts"].equals(result.regions["pieces"])
    assert "Parts" not in str(result)
    assert geoclust.inspect(frame).exclaves.empty


def test_island_edges_add_parts_but_tolerance_gaps_do_not():
    disconnected = make_grid(1, 4).drop(index=2)
    result = geoclust.regionalize(disconnected, "a", 1, "kmeans", islands="link")
    assert result.regions["parts"].item() == 2
    assert "links between units that share no border" in str(result)
    with_tolerance = geoclust.regionalize(make_grid(3, 3, grow=-2), "a", 1, tolerance=6)
    assert with_tolerance.regions["parts"].item() == 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("grow", [0, 0.001])
def test_grid_parts_equal_rook_components(seed, grow):
    frame = make_grid(12, 12, side=100 + 1 / 3).assign(
        zone=np.random.default_rng(seed).integers(1, 4, 144)
    )
    expected = geoclust.score(frame, "a", "zone", graph="rook").regions["pieces"]
    frame.geometry = frame.buffer(-grow, join_style="mitre") if grow else frame.geometry
    result = geoclust.score(frame, "a", "zone", tolerance=4 * grow)
    assert result.regions["parts"].tolist() == expected.tolist()
