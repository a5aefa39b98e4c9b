"""Points from a table, their Delaunay graph and their Voronoi regions."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from scipy.spatial import Delaunay, KDTree

import geoclust
from geoclust import graphs, neighbors
from tests import data
from tests.data import get_warnings, raises_code, to_edge_set
from tests.rasters import make_smooth_bands, write_raster

UTM = {"x": "east", "y": "north", "crs": 32616}


def make_utm_gauges(count=150, seed=0):
    east, north, noise = np.random.default_rng(seed).random((3, count))
    table = {"east": 500_000 + 2400 * east, "north": 4e6 + 2000 * north, "v": east + noise / 9}
    return pd.DataFrame(table)


@pytest.mark.parametrize("seed", range(4))
def test_delaunay_graph_omits_long_hull_edges(seed):
    table = make_utm_gauges(400, seed)
    xy = table[["east", "north"]].to_numpy()
    triangles = Delaunay(xy - xy.mean(axis=0)).simplices
    delaunay_edges = {
        frozenset(pair) for n in range(3) for pair in np.delete(triangles, n, 1).tolist()
    }
    graph = neighbors(table, **UTM)
    actual_edges = to_edge_set(graph)
    assert actual_edges < delaunay_edges
    assert graph.n_components == 1
    boundary = shapely.box(500_000, 4e6, 502_400, 4_002_000).exterior
    assert all(
        boundary.distance(shapely.MultiPoint(xy[list(pair)])) < 250
        for pair in delaunay_edges - actual_edges
    )
    max_lengths = [
        max(np.hypot(*np.subtract(*xy[list(pair)])) for pair in edges)
        for edges in (actual_edges, delaunay_edges)
    ]
    assert max_lengths[0] < 500 < max_lengths[1]


@pytest.mark.parametrize(
    "xy",
    [[(0, 0), (1, 1)], [(0, 0), (2, 2), (1, 1), (3, 3)], [(0, 0), (1, 0), (0, 1)], [(1, 1)] * 3],
)
def test_degenerate_point_sets_are_connected(xy):
    frame = gpd.GeoDataFrame({"v": range(len(xy))}, geometry=shapely.points(xy))
    result = geoclust.regionalize(frame, "v", 2, "kmeans")
    assert not graphs.label_components(result.data.adjacency).any()


def test_coincident_points_share_their_neighbors():
    table = make_utm_gauges(40)
    table = pd.concat([table, table[:1].assign(v=5), table[:1].assign(v=6)], ignore_index=True)
    neighbors_by_row = neighbors(table, **UTM).neighbors
    shared_neighbors = set(neighbors_by_row[0]) - {40, 41}
    assert set(neighbors_by_row[40]) == set(neighbors_by_row[41]) == shared_neighbors | {0}
    assert geoclust.regionalize(table, "v", 3, "kmeans", **UTM).regions.area.gt(0).all()


def test_regions_are_unions_of_voronoi_cells():
    table = make_utm_gauges()
    result = geoclust.regionalize(table, "v", 4, "kmeans", **UTM)
    query_xy = make_utm_gauges(2000, 1)[["east", "north"]].to_numpy()
    nearest = KDTree(table[["east", "north"]]).query(query_xy)[1]
    query_rows, region_rows = result.regions.sindex.query(shapely.points(query_xy), "within")
    assert len(query_rows) > 1800
    assert np.array_equal(region_rows + 1, result.labels[nearest[query_rows]])
    assert result.regions["area_km2"].sum() == pytest.approx(4.8, rel=0.15)


@pytest.mark.parametrize("crs", [32616, 4326])
def test_mask_clips_regions_and_excludes_points(crs, tmp_path):
    disc = gpd.GeoSeries([shapely.Point(501_200, 4_001_000).buffer(1100)], crs=32616)
    points = gpd.GeoDataFrame(
        make_utm_gauges(),
        geometry=gpd.points_from_xy(*make_utm_gauges().to_numpy().T[:2]),
        crs=32616,
    )
    result = geoclust.regionalize(points.to_crs(crs), "v", 3, mask=disc)
    assert result.labels.notna().equals(points.within(disc[0]))
    assert result.regions["area_km2"].sum() == pytest.approx(disc.area[0] / 1e6, rel=0.002)
    result.to_geopackage(tmp_path / "out.gpkg")
    data.run_sql(tmp_path / "out.gpkg", "UPDATE units SET region = 1 WHERE region = 3")
    assert geoclust.load(tmp_path / "out.gpkg").regions["area_km2"].sum() == pytest.approx(
        result.regions["area_km2"].sum(), rel=1e-4
    )


def test_global_points_have_local_edges_and_cover_the_ellipsoid():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-180, 180, 300), np.degrees(np.arcsin(rng.uniform(-1, 1, 300)))
    table = pd.DataFrame({"lon": lon, "lat": lat})
    result = geoclust.regionalize(table, "lat", 4, "kmeans", x="lon", y="lat")
    sources, targets = graphs.list_edges(result.data.adjacency)
    lengths = pyproj.Geod(ellps="WGS84").inv(
        lon[sources], lat[sources], lon[targets], lat[targets]
    )[2]
    assert lengths.max() < 5e6
    assert (np.abs(lon[sources] - lon[targets]) > 300).any()
    assert result.regions["area_km2"].sum() == pytest.approx(510e6, rel=0.05)
    region_by_point = result.regions.geometry.to_numpy()[result.labels - 1]
    assert shapely.intersects_xy(region_by_point, lon, lat).all()


def test_geographic_crs_is_inferred_only_if_unambiguous():
    table = pd.DataFrame({"gauge_lon": [1, 2, 3, 2], "Lat": [50, 51, 50, 53], "v": [1, 2, 3, 4]})
    assert geoclust.regionalize(table, "v", 2, x="gauge_lon", y="Lat").units.crs == 4326
    with raises_code("coordinates_swapped", x="Lat", y="gauge_lon"):
        geoclust.regionalize(table, "v", 2, x="Lat", y="gauge_lon")
    unnamed = table.set_axis(["along", "plat", "v"], axis=1)
    with raises_code("coordinates_without_crs", x="along", y="plat") as caught:
        geoclust.regionalize(unnamed, "v", 2, x="along", y="plat")
    assert caught.value.options == [("crs", "EPSG:4326")]
    assert geoclust.regionalize(unnamed, "v", 2, x="along", y="plat", crs="none").units.crs is None
    with raises_code("coordinates_outside_crs"):
        geoclust.regionalize(table * 1e4, "v", 2, x="gauge_lon", y="Lat")
    with raises_code("crs_unknown", crs="EPSG:0"):
        geoclust.regionalize(table, "v", 2, x="gauge_lon", y="Lat", crs="EPSG:0")
    with raises_code("adjacency_needs_geometry") as caught:
        geoclust.regionalize(table, "v", 2)
    assert ("x", None) in caught.value.options


def test_csv_points_sample_a_raster_in_fit_and_apply(cli):
    band, table = make_smooth_bands()[0], make_utm_gauges()
    write_raster("z.tif", band)
    table.loc[3, "east"] = np.nan
    table.to_csv("gauges.csv", index=False, sep=";", decimal=",")
    options = ("--x", "east", "--y", "north", "--crs", "EPSG:32616", "--raster", "z.tif")
    cli("run", "gauges.csv", *options, "-c", "z", "-k", 3, "-o", "fit.gpkg", "--map", "page.html")
    units = geoclust.load("fit.gpkg").units
    assert np.flatnonzero(units["region"].isna()).tolist() == [3]
    table = table.drop(index=3)
    rows, columns = ((4_002_000 - table["north"]) // 100), ((table["east"] - 500_000) // 100)
    assert units["z"].dropna().tolist() == band[rows.astype(int), columns.astype(int)].tolist()
    applied = geoclust.apply("fit.gpkg", table, raster="z.tif")
    assert applied.labels.tolist() == units["region"].dropna().tolist()


@pytest.mark.reference
def test_camels_gauges_form_contiguous_regions(cli):
    path = data.get_dataset_path("camels.csv")
    options = ("--x", "gauge_lon", "--y", "gauge_lat", "--id", "gauge_id", "-m", "kmeans")
    cli("run", path, *options, "-c", "aridity,frac_snow,p_seasonality", "-k", 8, "-o", "out.gpkg")
    result = geoclust.load("out.gpkg")
    assert (result.data.input_columns.ids[0], result.scores["pieces"]) == ("01013500", 8)
    assert result.regions["area_km2"].sum() == pytest.approx(7.8e6, rel=0.25)


def make_lon_lat_gauges():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform([-72, 43], [-69, 46], (30, 2)).round(3).T
    ids = [f"G{index:02}" for index in range(30)]
    return pd.DataFrame({"id": ids, "lon": lon, "lat": lat, "rain": 100 * lat + rng.random(30)})


def format_angle(angle, hemispheres, template):
    minutes, seconds = divmod(round(abs(angle) * 3600, 1), 60)
    degrees, minutes = divmod(int(minutes), 60)
    parts = {"d": degrees, "m": minutes, "s": seconds, "dm": minutes + seconds / 60}
    sign = "-" * (angle < 0)
    return template.format(**parts, dd=abs(angle), h=hemispheres[angle < 0], sign=sign)


@pytest.mark.parametrize(
    "template",
    [
        "{d}°{m:02}'{s:04.1f}\"{h}",
        "{h} {d}° {m}\u2032 {s:.1f}\u2033",
        "{sign}{d}:{m}:{s:.1f}",
        "{d} {m} {s:.1f} {h}",
        "{d}°{dm:.4f}'{h}",
        "{dd}°{h}",
    ],
)
def test_degrees_minutes_and_seconds(template, tmp_path):
    table = make_lon_lat_gauges()
    table.loc[0, "lon"] = -0.5  # the sign is not in the degrees
    lon = [format_angle(angle, "EW", template) for angle in table["lon"].tolist()]
    lat = [format_angle(angle, "NS", template) for angle in table["lat"].tolist()]
    table.assign(lon=lon, lat=lat).to_csv(tmp_path / "dms.csv", index=False)
    result = geoclust.regionalize(tmp_path / "dms.csv", "rain", 3, x="lon", y="lat")
    np.testing.assert_allclose(result.units.get_coordinates(), table[["lon", "lat"]], atol=1e-9)


@pytest.mark.parametrize("angle", ["70°75'00\"W", "44°30'N", "-70°30'W", "70.5°30'W", "unknown"])
def test_invalid_angle_error_names_the_value(angle):
    table = make_lon_lat_gauges().assign(lon=["70°30'W"] * 29 + [angle])
    with raises_code("angle_invalid", column="lon", value=angle):
        geoclust.regionalize(table, "rain", 3, x="lon", y="lat")


@pytest.mark.parametrize("is_layer", [False, True])
def test_null_island_is_a_missing_coordinate(is_layer):
    table = make_lon_lat_gauges()
    expected = geoclust.regionalize(table.drop(index=[3, 17]), "rain", 3, x="lon", y="lat")
    table.loc[[3, 17], ["lon", "lat"]] = 0
    options = {} if is_layer else {"x": "lon", "y": "lat"}
    if is_layer:
        table = gpd.GeoDataFrame(table, geometry=shapely.points(table[["lon", "lat"]]), crs=4326)
    result = geoclust.regionalize(table, "rain", 3, id="id", **options)
    assert get_warnings(result)["null_island_masked"] == {"units": ["G03", "G17"]}
    assert result.labels.dropna().tolist() == expected.labels.tolist()
    assert result.regions["area_km2"].tolist() == pytest.approx(expected.regions["area_km2"])
    assert not geoclust.regionalize(table, "rain", 3, nodata="none", **options).labels.hasnans


def test_origin_within_a_point_grid_is_not_missing():
    lon, lat = np.mgrid[-10:11:5, -10:11:5].reshape(2, -1)
    table = pd.DataFrame({"lon": lon, "lat": lat, "rain": lon + lat})
    assert not geoclust.regionalize(table, "rain", 3, x="lon", y="lat").labels.hasnans
