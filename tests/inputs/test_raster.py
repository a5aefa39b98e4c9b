"""Masks, area weights, counts, color tables, nodata codes and read limits of rasters."""

import numpy as np
import pyproj
import pytest
import rasterio
from rasterio.enums import ColorInterp
from rasterio.transform import Affine, from_origin

import geoclust
from geoclust.inputs.readers.raster import resampling
from tests import data
from tests.data import raises_code
from tests.rasters import UTM, build_boxes, make_smooth_bands, read_columns, write_raster

HALVES = build_boxes([500_000, 501_200], 4e6, [501_200, 502_400], 4_002_000, 32616)


@pytest.mark.parametrize("is_south_up", [False, True])
@pytest.mark.parametrize(
    ("dtype", "opaque"), [("uint8", 255), ("int16", 255), ("float32", 255), ("float32", 1)]
)
def test_alpha_band_is_a_mask(dtype, opaque, is_south_up, tmp_path):
    values, alpha = np.full((2, 20, 24), [[[100]], [[opaque]]], dtype)
    values[:8], alpha[:8] = 7, 0
    transform = Affine(100, 0, 500_000, 0, 100, 4e6) if is_south_up else UTM["transform"]
    path = write_raster(tmp_path / "z.tif", [values, alpha], transform=transform, alpha="YES")
    with rasterio.open(path) as file:
        assert file.colorinterp[1] == ColorInterp.alpha
    assert read_columns(HALVES, "z_mean", raster=path)[1]["z_mean"].tolist() == [100, 100]
    assert read_columns(path, "z")[1]["z"].tolist() == [100] * 12 * 24


@pytest.mark.parametrize("stored_code", [-3.40282e38, np.finfo("float32").min])
def test_declared_nodata_matches_as_in_gdal(stored_code, tmp_path):
    values = np.full((20, 24), 5, "float32")
    values[0] = stored_code
    path = write_raster(tmp_path / "z.tif", values, nodata=-3.40282e38)
    assert read_columns(path, "z")[1]["z"].tolist() == [5] * 19 * 24


@pytest.mark.parametrize("crs", [4326, 3857])
def test_zonal_statistics_weight_cells_by_area(crs, tmp_path):
    to_crs = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    west, south, east, north = to_crs.transform_bounds(0, 50, 10, 82)
    transform = from_origin(west, north, (east - west) / 4, (north - south) / 320)
    values = np.zeros((320, 4))
    values[:170] = 1
    path = write_raster(tmp_path / "z.tif", values, crs=crs, transform=transform)
    boundary = to_crs.transform(0, north + 170 * transform.e, direction="INVERSE")[1]
    parts = build_boxes(0, [boundary, 50], 10, 82).to_crs(6933).area  # an equal-area CRS
    share, box = parts[0] / parts[1], build_boxes(0, 50, 10, 82)
    statistics = read_columns(box, "z_mean,z_sd,z_sum", raster=path)[1].iloc[0].tolist()
    assert statistics == pytest.approx([share, np.sqrt(share * (1 - share)), 680], rel=2e-3)
    classes = read_columns(box, "z_share_1,z_main", raster=path, categorical="z")[1]
    assert classes.iloc[0].tolist() == [pytest.approx(share, rel=2e-3), "0"]


def test_coarsening_weights_cells_by_area(tmp_path):
    values = np.repeat([1.0, 0.0], [17 * 32, 15 * 32]).reshape(32, 32)
    path = write_raster(tmp_path / "z.tif", values, crs=4326, transform=from_origin(0, 82, 1, 1))
    mean = read_columns(path, "z", cell_size=32 * 111_319)[1]["z"].item()
    assert mean == pytest.approx(0.375, abs=1e-3)


def test_coarse_cells_that_extend_beyond_the_raster(tmp_path):
    values = make_smooth_bands()[0]
    means = read_columns(write_raster(tmp_path / "z.tif", values), "z", cell_size=700)[1]["z"]
    blocks = np.pad(values, ((0, 1), (0, 4)), constant_values=np.nan).reshape(3, 7, 4, 7)
    assert means.to_numpy() == pytest.approx(np.nanmean(blocks, axis=(1, 3)).ravel())


@pytest.mark.parametrize("role", ["size", "weight"])
@pytest.mark.parametrize("cell_size", [500, 730])
def test_coarsening_conserves_counts(role, cell_size, tmp_path):
    counts = np.random.default_rng(0).poisson(9, (40, 40)).astype("float32")
    counts[:7, :9] = -99999
    path = write_raster(tmp_path / "pop.tif", counts, nodata=-99999)
    columns = read_columns(path, "pop", cell_size=cell_size, **{role: "pop"})[1]
    assert columns["pop"].sum() == pytest.approx(counts[counts >= 0].sum())


def test_counts_are_conserved_by_fit_load_and_apply(tmp_path):
    counts = np.random.default_rng(0).poisson(9, (20, 24)).astype("float32")
    path = write_raster(tmp_path / "in.tif", [counts, make_smooth_bands()[0]], ["pop", "z"])
    result = geoclust.regionalize(path, "z,pop", 3, "divclust", size="pop", cell_size=200)
    result.to_geopackage(tmp_path / "fit.gpkg")
    for variant in (result, geoclust.load(tmp_path / "fit.gpkg"), geoclust.apply(result, path)):
        assert variant.units["pop"].sum() == pytest.approx(counts.sum())


@pytest.mark.parametrize("max_cells", [10**6, 60])
@pytest.mark.parametrize(
    ("crs", "transform", "shape"),
    [
        (32616, from_origin(500_130, 4_001_900, 35, 35), (40, 50)),
        (32616, from_origin(500_130, 4_001_900, 430, 430), (4, 5)),
        (4326, from_origin(-86.998, 36.16, 4e-4, 4e-4), (30, 40)),
        (4326, from_origin(273.002, 36.16, 4e-3, 4e-3), (3, 5)),
    ],
)
def test_resampling_conserves_counts(crs, transform, shape, max_cells, tmp_path, monkeypatch):
    monkeypatch.setattr(resampling, "MAX_CELLS_IN_MEMORY", max_cells)
    counts = np.random.default_rng(0).poisson(9, shape).astype(float)
    auxiliary = write_raster(tmp_path / "pop.tif", counts, crs=crs, transform=transform)
    source = write_raster(tmp_path / "dem.tif", make_smooth_bands()[0])
    columns = read_columns(source, "pop", raster=auxiliary, size="pop")[1]
    assert columns["pop"].sum() == pytest.approx(counts.sum(), rel=1e-6)


@pytest.mark.parametrize(("is_coast", "expected"), [(True, 5 * 3 * 16), (False, 20 * 10)])
def test_counts_in_partially_covered_cells(is_coast, expected, tmp_path):
    """Counts that end at the units are conserved; counts that continue are divided by area."""
    elevation, counts = make_smooth_bands()[0], np.full((5, 6), 16.0)
    elevation[:, 10:] = np.nan
    if is_coast:
        counts[:, 3:] = np.nan
    auxiliary = write_raster(
        tmp_path / "pop.tif", counts, transform=from_origin(500_000, 4_002_000, 400, 400)
    )
    columns = read_columns(
        write_raster(tmp_path / "z.tif", elevation), "pop", raster=auxiliary, size="pop"
    )[1]
    assert columns["pop"].sum() == pytest.approx(expected)


@pytest.mark.reference
def test_population_of_sao_miguel_is_conserved():
    dem = data.get_dataset_path("sao_miguel/eu_dem_v11.tif")
    raster = {"pop": dem.with_name("gpw_v411_2020_count_2020.tif")}
    columns = read_columns(dem, "pop", raster=raster, size="pop")[1]
    assert columns["pop"].sum() == pytest.approx(145_603, rel=0.005)


def test_resampling_across_the_first_meridian_of_a_global_grid(tmp_path):
    lon = np.tile(np.arange(360) + 0.5, (180, 1))
    auxiliary = write_raster(
        tmp_path / "lon.tif", lon, crs=4326, transform=from_origin(0, 90, 1, 1)
    )
    source = write_raster(
        tmp_path / "z.tif", np.eye(2, 4), crs=4326, transform=from_origin(-4, 2, 2, 1)
    )
    means = read_columns(source, "lon", raster=auxiliary)[1]["lon"]
    assert means.tolist() == pytest.approx([357, 359, 1, 3] * 2)


def write_paletted(path, values):
    write_raster(path, values)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {code: (code, 255 - code, 0) for code in range(256)})
    return str(path)


def test_color_table_means_categories(tmp_path):
    path = write_paletted(tmp_path / "lc.tif", np.tile(np.uint8([[10, 10], [10, 90]]), (10, 12)))
    assert set(read_columns(path, "lc", cell_size=200)[1]["lc"]) == {"10"}
    assert read_columns(HALVES, "lc_share_90", raster=path)[1]["lc_share_90"].tolist() == [0.25] * 2


def test_categorical_matches_raster_name_in_any_case(tmp_path):
    path = write_raster(tmp_path / "lc.tif", np.tile(np.uint8([[10, 10], [10, 90]]), (10, 12)))
    assert set(read_columns(path, "lc", cell_size=200, categorical="LC")[1]["lc"]) == {"10"}


def test_numeric_overrides_a_color_table(tmp_path):
    values = (np.arange(480) % 240).astype("uint8").reshape(20, 24)
    path = write_paletted(tmp_path / "z.tif", values)
    with raises_code("too_many_raster_classes", column="z") as caught:
        geoclust.regionalize(path, "z", 2)
    assert caught.value.options == [("numeric", "z")]
    result = geoclust.regionalize(path, "z", 2, numeric="z", cell_size=200)
    expected = values.reshape(10, 2, 12, 2).mean(axis=(1, 3)).ravel()
    for units in (result.units, geoclust.apply(result, path).units):
        assert units["z"].to_numpy() == pytest.approx(expected)
    for name in ("z", "z_mean"):
        units = geoclust.regionalize(HALVES, "z_mean", 2, raster=path, numeric=name).units
        assert units["z_mean"].tolist() == [values[:, :12].mean(), values[:, 12:].mean()]


def test_saturated_pixels_are_values(tmp_path):
    values = np.random.default_rng(0).integers(20, 60, (200, 240)).astype("uint8")
    values[5, [3, 203]], values[7, [1, 2]] = 255, [180, 240]
    path = write_raster(
        tmp_path / "z.tif", values, transform=from_origin(500_000, 4_002_000, 10, 10)
    )
    assert read_columns(path, "z", cell_size=100)[1]["z"].mean() == pytest.approx(values.mean())
    means = read_columns(HALVES, "z_mean", raster=path)[1]["z_mean"]
    assert means.mean() == pytest.approx(values.mean())
    values[7, [1, 2]] = 30
    with raises_code("nodata_code_suspected") as caught:
        read_columns(write_raster(tmp_path / "z.tif", values), "z", cell_size=1000)
    assert ("nodata", "255") in caught.value.options


def test_nodata_code_among_categories():
    frame = data.make_grid(3, 3).assign(soil=[1, 2, 3, 1, 2, 3, 1, 99, -9999])
    with raises_code("nodata_code_suspected") as caught:
        geoclust.regionalize(frame, "a,soil", 2, categorical="soil")
    assert "'soil' holds -9999" in str(caught.value)
    assert ("nodata", "-9999") in caught.value.options
    options = {"categorical": "soil", "nodata": -9999, "missing": "drop"}
    assert geoclust.regionalize(frame, "a,soil", 2, **options).labels.count() == 8
    frame["soil"] = frame["soil"].replace(-9999, 255)
    assert geoclust.regionalize(frame, "a,soil", 2, categorical="soil").labels.count() == 9


def test_read_limit(tmp_path):
    path, values = tmp_path / "z.tif", make_smooth_bands()[0].astype("float32")
    profile = {"width": 200_000, "height": 200_000, "count": 1, "dtype": "float32", "nodata": -9999}
    tiling = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "sparse_ok": True}
    transform = from_origin(500_000, 4_002_000, 1, 1)
    with rasterio.open(path, "w", crs=32616, transform=transform, **profile, **tiling) as file:
        file.write(values, 1, window=((0, 20), (0, 24)))
    corner = build_boxes(500_000, 4_001_000, 501_000, 4_002_000, 32616)
    assert len(read_columns(path, "z", cell_size=2, mask=corner)[1]) == 10 * 12

    full_extent = build_boxes(500_000, 3_802_000, 700_000, 4_002_000, 32616)
    coarse = write_raster(
        tmp_path / "c.tif", values, transform=from_origin(500_000, 4_002_000, 1e4, 1e4)
    )
    for source, column, options in (
        (path, "z", {}),
        (path, "z", {"cell_size": 1000}),
        (path, "z", {"cell_size": 1000, "mask": full_extent}),
        (coarse, "z", {"raster": path}),
        (full_extent, "z_mean", {"raster": path}),
    ):
        with raises_code("raster_read_limit_exceeded", count=40_000_000_000, file="z.tif"):
            read_columns(source, column, **options)
