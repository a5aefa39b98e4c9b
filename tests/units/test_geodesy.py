"""Areas, distances and adjacency anywhere on the globe, against pyproj's geodesics."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely

import geoclust
from geoclust import neighbors
from geoclust.units.projection import MapProjection
from tests.data import make_grid, raises_code, to_edge_set

GLOBAL_CENTERS = [(179.9, -17), (-180, 65), (0, 0), (12, 48), (-70, -55), (100, 78)]
POLAR_CENTERS = [(0, 90), (40, 89.7), (180, 89.9), (0, -90), (-120, -89.5)]
ROTATED = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=18 +ellps=WGS84"
CENTERS_BY_CRS = {
    **dict.fromkeys([4326, "IAU_2015:49900", "IAU_2015:30100"], (*GLOBAL_CENTERS, *POLAR_CENTERS)),
    **dict.fromkeys([3857, 3832, 4087, 6933, 8857, "ESRI:54009", "ESRI:54030"], GLOBAL_CENTERS),
    **dict.fromkeys(["ESRI:54003", "ESRI:54008", "ESRI:54042", "IAU_2015:49910"], GLOBAL_CENTERS),
    3413: [*POLAR_CENTERS[:3], (180, 60), (-45, 54)],
    3031: [*POLAR_CENTERS[3:], (180, -60)],
    6931: [*POLAR_CENTERS[:3], (180, 10)],
    3994: [(180, -41), (170, -20)],
    3034: [(10, 52), (25, 70), (-20, 30)],
    5070: [(-96, 40), (-150, 64)],
    32660: [(177, 50), (-179.9, 5), (150, 10)],
    2274: [(-86, 36), (-80, 10)],  # feet
    4807: [(2, 47)],  # grads from Paris
    7405: [(-2, 53)],  # with heights
    ROTATED: [(10, 50), (180, 89.9)],
}


def get_lon_lat_crs_and_geod(crs):
    geod = pyproj.CRS(crs).get_geod()
    return f"+proj=longlat +a={geod.a} +b={geod.b}", geod


def make_irregular_ring(geod, lon, lat, radius, rng):
    """Return 40 vertices around `lon` and `lat`, with longitudes wrapped to [-180, 180]."""
    bearings = np.sort(rng.random(40) / 2 + np.arange(40)) * 9
    radii = radius * rng.uniform(0.9, 1.1, 40)
    return np.column_stack(geod.fwd(np.full(40, lon), np.full(40, lat), bearings, radii)[:2])


def densify_along_geodesics(geod, ring):
    edges = zip(ring, np.roll(ring, -1, axis=0), strict=True)
    return np.vstack([[start, *geod.npts(*start, *end, 9)] for start, end in edges])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("crs", "center"),
    [(crs, center) for crs, centers in CENTERS_BY_CRS.items() for center in centers],
    ids=str,
)
def test_areas_distances_and_compactness_are_geodesic(crs, center):
    rng = np.random.default_rng(abs(hash(center)))
    lon_lat_crs, geod = get_lon_lat_crs_and_geod(crs)
    radius = geod.a * 10 ** rng.uniform(-4, -2.3)
    distance = radius * (2.4 + 10 ** rng.uniform(-1, 1))
    other_center = geod.fwd(*center, rng.uniform(0, 360), distance)[:2]
    rings = [
        make_irregular_ring(geod, *ring_center, radius, rng)
        for ring_center in (center, other_center)
    ]
    # Near a pole, a segment that is straight in degrees is not a geodesic.
    if pyproj.CRS(crs).is_geographic and abs(center[1]) > 89:
        rings = [densify_along_geodesics(geod, ring) for ring in rings]
    frame = gpd.GeoDataFrame({"v": [0, 1]}, geometry=shapely.polygons(rings), crs=lon_lat_crs)
    result = geoclust.regionalize(frame.to_crs(crs), "v", 2, "kmeans", islands="link")

    area, perimeter = np.abs([geod.polygon_area_perimeter(*ring.T) for ring in rings]).T
    regions = result.regions.iloc[result.labels - 1]
    assert regions["area_km2"].to_numpy() == pytest.approx(area / 1e6, rel=0.005)
    compactness = 4 * np.pi * area / perimeter**2
    assert regions["compactness"].to_numpy() == pytest.approx(compactness, rel=0.015)
    assert regions["parts"].tolist() == [1, 1]
    first, second = (
        densify_along_geodesics(geod, ring) if len(ring) == 40 else ring for ring in rings
    )
    distances = geod.inv(
        *np.repeat(first, len(second), axis=0).T, *np.tile(second, (len(first), 1)).T
    )[2]
    assert result.data.island_edges["gap_m"].item() == pytest.approx(distances.min(), rel=0.005)
    for tolerance, n_edges in ((distances.min() * 0.995, 0), (distances.min() * 1.005, 1)):
        assert len(to_edge_set(neighbors(result.units, tolerance=tolerance))) == n_edges


def build_graticule(lons, lats, step, lon_offset=0.0, wrap=True):
    """Return cells in row-major order. With `wrap`, longitudes are wrapped to [-180, 180)."""
    west, south = (corner.ravel() for corner in np.meshgrid(lons, lats))
    cells = shapely.box(west + lon_offset, south, west + lon_offset + step, south + step)
    if wrap:
        cells = shapely.transform(cells, lambda xy: np.c_[(xy[:, 0] + 180) % 360 - 180, xy[:, 1]])
    return gpd.GeoDataFrame({"v": np.cos(np.radians(west)), "w": south}, geometry=cells, crs=4326)


def build_global_grid(**options):
    return build_graticule(range(-180, 180, 10), range(-90, 90, 10), 10, **options)


def build_expected_edges(rule, n_rows=18):
    offsets = [(0, 1), (1, 0), (1, 1), (1, -1)][: 2 if rule == "rook" else 4]
    return {
        frozenset((36 * row + column, 36 * (row + row_offset) + (column + column_offset) % 36))
        for row_offset, column_offset in offsets
        for row in range(n_rows - row_offset)
        for column in range(36)
    }


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["queen", "rook"])
@pytest.mark.parametrize(
    ("lon_offset", "wrap"),
    [(0, False), (0, True), (180, False), (5, True), (-93.7, True), (3, False)],
)
def test_longitude_offset_preserves_edges_and_areas(rule, lon_offset, wrap):
    frame = build_global_grid(lon_offset=lon_offset, wrap=wrap)
    assert to_edge_set(neighbors(frame, rule)) == build_expected_edges(rule)
    result = geoclust.score(frame, "v", frame["w"] + 90, graph=rule)  # a negative zone is missing
    geod = pyproj.Geod(ellps="WGS84")
    bands = result.regions.assign(south=result.regions["name"].astype(float)).sort_values("south")
    circle = np.linspace(0, 360, 3600, endpoint=False)
    caps = [geod.polygon_area_perimeter(circle, circle * 0 + lat)[0] for lat in range(0, 91, 10)]
    northern = -np.diff(np.abs(caps)) / 1e6
    assert bands["area_km2"].to_numpy() == pytest.approx(np.r_[northern[::-1], northern], rel=1e-5)
    assert bands["parts"].eq(1).all()
    assert bands["compactness"].iloc[[0, -1]].to_numpy() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("crs", [3857, 3832, 8857, "ESRI:54009", "ESRI:54030"])
@pytest.mark.parametrize("rule", ["queen", "rook"])
@pytest.mark.parametrize("lon_offset", [0, 4])
def test_edges_cross_the_antimeridian_of_a_projection(crs, rule, lon_offset):
    frame = build_graticule(range(-180, 180, 10), range(20, 60, 10), 10, lon_offset).to_crs(crs)
    assert to_edge_set(neighbors(frame, rule)) == build_expected_edges(rule, 4)


@pytest.mark.parametrize("rule", ["queen", "rook"])
def test_tolerance_adds_no_spurious_edges(rule):
    assert to_edge_set(
        neighbors(build_global_grid(wrap=False), rule, tolerance=10)
    ) == build_expected_edges(rule)


def test_region_is_contiguous_across_the_antimeridian():
    frame = build_graticule(range(-180, 180, 10), [-15, -5, 5], 10, wrap=False)
    frame["v"] = frame["v"] < -0.5
    result = geoclust.regionalize(frame, "v", 2, "kmeans")
    assert result.data.adjacency.nnz // 2 == 324
    assert result.scores["explained"] == pytest.approx(1)
    assert result.regions["parts"].tolist() == [1, 1]


def test_nearest_unit_of_an_island_is_geodesic():
    rng = np.random.default_rng(0)
    geod = pyproj.Geod(ellps="WGS84")
    centers = np.c_[rng.uniform(-180, 180, 40), np.degrees(np.arcsin(rng.uniform(-1, 1, 40)))]
    rings = [make_irregular_ring(geod, *center, 100, rng) for center in centers]
    frame = gpd.GeoDataFrame({"v": range(40)}, geometry=shapely.polygons(rings), crs=4326)
    distances = geod.inv(*np.repeat(centers, 40, axis=0).T, *np.tile(centers, (40, 1)).T)[2]
    distances = np.where(np.eye(40), np.inf, distances.reshape(40, 40))
    islands = geoclust.inspect(frame).islands
    assert islands["nearest"].tolist() == distances.argmin(axis=1)[islands["unit"]].tolist()
    assert islands["distance_m"].to_numpy() == pytest.approx(
        distances.min(1)[islands["unit"]], abs=250
    )


def test_knn_of_a_unit_across_the_antimeridian():
    frame = build_graticule([170, 179.5, -171, 0, 2], [0], 1)
    assert to_edge_set(neighbors(frame, "knn:1")) >= {frozenset((1, 2)), frozenset((3, 4))}
    assert frozenset((1, 3)) not in to_edge_set(neighbors(frame, "knn:1"))


@pytest.mark.parametrize("crs", [32616, 4326, None])
@pytest.mark.parametrize(
    ("x", "code"), [(-3.4e38, "vertex_out_of_range"), (np.nan, "vertex_not_finite")]
)
def test_invalid_vertex_error_names_the_unit(crs, x, code):
    frame = make_grid(4, 4).to_crs(crs or 32616).set_crs(crs, allow_override=True)
    ring = shapely.get_coordinates(frame.geometry[5])
    ring[1] = x
    with np.errstate(invalid="ignore"):
        frame.loc[5, "geometry"] = shapely.polygons(ring)
    with raises_code(code, units=[6]) as caught:
        geoclust.regionalize(frame, "a", 2, id="id")
    assert "1 unit (id 6)" in str(caught.value)
    with raises_code(code, units=[5]) as caught:
        geoclust.CDivclusT(2).fit(frame[["a", "geometry"]])
    assert "1 unit (index 5)" in str(caught.value)


def test_meters_in_a_geographic_crs_raise_a_crs_error():
    with raises_code("coordinates_outside_crs", crs="WGS 84"):
        geoclust.regionalize(make_grid(3, 3).set_crs(4326, allow_override=True), "a", 2)


@pytest.mark.parametrize("crs", [32616, 4326])
def test_zero_area_polygon_is_connected(crs, tmp_path):
    frame = make_grid(2, 3)
    frame.loc[5, "geometry"] = shapely.box(501_000, 4e6, 501_000, 4e6 + 50)
    result = geoclust.regionalize(frame.to_crs(crs), "a", 2, "kmeans", islands="link")
    assert result.data.island_edges["gap_m"].item() == pytest.approx(700, rel=0.005)
    result.to_geopackage(tmp_path / "out.gpkg")
    result.to_map(tmp_path / "out.html")


def test_projection_preserves_width_across_the_antimeridian():
    geometries = build_graticule(np.arange(176.5, 182), [-19, -18], 1).geometry
    for projection in (
        MapProjection.choose_native_or_equal_area(geometries),
        MapProjection.choose_for_web_map(geometries, with_basemap=True),
    ):
        projected = projection.project_geometries(geometries)
        west, _, east, _ = shapely.total_bounds(projected)
        assert east - west == pytest.approx(6 * 111e3, rel=0.06)
        assert shapely.get_num_geometries(projected).max() == 1


def test_global_and_polar_projections_are_equal_area():
    cap = build_graticule(range(-180, 180, 10), [70, 80], 10, wrap=False)
    for frame in (build_global_grid(lon_offset=5), build_global_grid(wrap=False), cap):
        zones = frame["w"] + 90  # a negative zone is missing
        areas = geoclust.score(frame, "v", zones).regions.set_index("name")["area_km2"]
        for projection in (
            MapProjection.choose_native_or_equal_area(frame.geometry),
            MapProjection.choose_for_web_map(frame.geometry, with_basemap=False),
        ):
            projected = (
                pd.Series(shapely.area(projection.project_geometries(frame.geometry)))
                .groupby(zones)
                .sum()
            )
            assert projected.to_numpy() / 1e6 == pytest.approx(
                areas[projected.index.astype(str)], rel=1e-3
            )
            assert projection.is_global == (frame is not cap)
