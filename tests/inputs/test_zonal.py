"""Columns from rasters, for polygons and for points."""

import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from exactextract import exact_extract
from rasterio.transform import Affine, from_origin

import geoclust
from geoclust.inputs.readers.raster import source, zonal
from tests import data
from tests.data import get_warnings, raises_code
from tests.rasters import DEM, build_boxes, make_smooth_bands, write_raster

STATISTICS = "z_mean,z_sd,z_min,z_max,z_range,z_sum"


def make_random_polygons(n_units=12):
    """Return Voronoi cells that lie inside the synthetic raster."""
    cells = data.make_voronoi_cells(n_units, np.random.default_rng(1))[0]
    cells = cells.translate(-450_000, -4e6).scale(0.021, 0.017, origin=(0, 0))
    return gpd.GeoDataFrame(
        {"id": range(1, n_units + 1)}, geometry=cells.translate(500_130, 4_000_110)
    )


def compute_coverage_with_shapely(path, polygons):
    """Return the raster's values, and the fraction of each cell that each polygon covers."""
    with rasterio.open(path) as file:
        values = file.read(1, masked=True).astype(float).filled(np.nan).ravel()
        rows, columns = np.indices(file.shape).reshape(2, -1)
        corners = [file.transform * (columns + step, rows + step) for step in (0, 1)]
        polygons = polygons.segmentize(shapely.length(polygons.to_numpy()).min() / 50).to_crs(
            file.crs
        )
    cells = shapely.box(*corners[0], *corners[1])
    overlap_areas = shapely.area(shapely.intersection(polygons.to_numpy()[:, None], cells))
    return np.nan_to_num(values), overlap_areas / shapely.area(cells) * ~np.isnan(values)


@pytest.mark.parametrize("crs", [32616, 4326, 3857, 5070])
@pytest.mark.parametrize("max_cells", [10**6, 50])
def test_zonal_statistics_match_shapely_overlay(crs, max_cells, tmp_path, monkeypatch):
    monkeypatch.setattr(zonal, "MAX_CELLS_IN_MEMORY", max_cells)
    band = 50 * make_smooth_bands()[0]
    band[5, 3:9] = -9999
    path, frame = (
        write_raster(tmp_path / "z.tif", band, nodata=-9999),
        make_random_polygons().to_crs(crs),
    )
    units = geoclust.regionalize(frame, STATISTICS, 2, raster={"z": path}).units
    values, coverage = compute_coverage_with_shapely(path, frame.geometry)
    mean = coverage @ values / coverage.sum(axis=1)
    deviation = np.sqrt(
        (coverage * (values - mean[:, None]) ** 2).sum(axis=1) / coverage.sum(axis=1)
    )
    touched = np.ma.masked_where(coverage < 1e-9, np.tile(values, (len(frame), 1)))
    expected = [mean, deviation, touched.min(1), touched.max(1), touched.ptp(1), coverage @ values]
    assert pytest.approx(np.array(expected), rel=1e-3) == units[STATISTICS.split(",")].to_numpy().T


@pytest.mark.reference
def test_sao_miguel_means_match_exactextract(cli):
    directory = data.get_dataset_path("sao_miguel/concelhos.gpkg").parent
    rasters = [f"elev={directory}/eu_dem_v11.tif", f"cover={directory}/clc2018_v2020_20u1.tif"]
    cli(
        *("run", directory / "concelhos.gpkg", "--raster", rasters[0], "--raster", rasters[1]),
        *("--categorical", "cover", "-c", "elev_mean,cover_main", "-k", 2, "-o", "out.gpkg"),
    )
    units = geoclust.load("out.gpkg").units
    # By exactextract with coverage_weight=area_spherical_m2.
    expected = [233.710, 453.850, 274.406, 375.457, 312.062, 418.734]
    assert units["elev_mean"].tolist() == pytest.approx(expected, abs=0.01)
    assert "Pastures" in set(units["cover_main"])


def test_only_requested_columns_are_computed_and_stored(tmp_path):
    rasters = {"z": write_raster(tmp_path / "z.tif", 5 + make_smooth_bands()[0]), "unused": DEM}
    result = geoclust.regionalize(
        make_random_polygons(), "z_mean", 2, "kmeans", raster=rasters, describe="z_sd", size="z_sum"
    )
    assert [name for name in result.units if name.startswith(("z_", "un"))] == [
        "z_mean",
        "z_sd",
        "z_sum",
    ]
    assert result.params["raster"] == {"z": "z.tif", "unused": DEM.name}
    available_columns = geoclust.inspect(make_random_polygons(), raster=[rasters["z"]]).columns[
        "column"
    ]
    assert available_columns.tolist() == ["id", *STATISTICS.split(",")]


def test_input_frame_and_shadowed_columns_are_preserved():
    frame = data.read_dataset("jacksboro")
    result = geoclust.regionalize(frame, "elev_mean,elev_min,elev_max", 3, raster={"elev": DEM})
    pd.testing.assert_frame_equal(frame, data.read_dataset("jacksboro"))
    assert result.units["elev_mean_1"].equals(frame["elev_mean"])
    for name in ("elev_min", "elev_max"):
        assert result.units[name].to_numpy() == pytest.approx(frame[name], abs=1e-3)
    expected = exact_extract(str(DEM), frame, "mean(coverage_weight=area_spherical_m2)")
    assert result.units["elev_mean"].to_numpy() == pytest.approx(
        [feature["properties"]["mean"] for feature in expected], abs=1e-3
    )
    assert get_warnings(result)["column_shadowed_by_raster"]["column"].startswith("elev_")


def write_class_raster(tmp_path):
    return write_raster(
        tmp_path / "lc.tif", np.digitize(make_smooth_bands()[0], [0.5, 1.2]).astype("uint8") + 1
    )


def test_class_shares_in_fit_and_apply(tmp_path):
    path, frame = write_class_raster(tmp_path), make_random_polygons()
    options = {"raster": {"cover": path}, "categorical": "cover"}
    result = geoclust.regionalize(frame, "cover_main,cover_share_*", 3, **options)
    values, coverage = compute_coverage_with_shapely(path, frame.geometry)
    expected = coverage @ (values[:, None] == [1, 2, 3]) / coverage.sum(axis=1)[:, None]
    assert result.units.filter(like="cover_share").to_numpy() == pytest.approx(expected, abs=1e-6)
    assert result.units["cover_main"].astype(int).tolist() == list(expected.argmax(axis=1) + 1)

    result.to_geopackage(tmp_path / "fit.gpkg")
    for unit in range(len(frame)):  # a single unit lacks some classes
        applied = geoclust.apply(
            tmp_path / "fit.gpkg", frame[unit : unit + 1], raster={"cover": path}
        )
        assert applied.labels.item() == result.labels[unit]
    with raises_code("fitted_raster_required", file="lc.tif") as caught:
        geoclust.apply(result, frame)
    assert "--raster cover=" in str(caught.value)


CATEGORIES = "<CategoryNames><Category/><Category>bog</Category><Category>wood</Category>"
TABLE = """<GDALRasterAttributeTable>
<FieldDefn index="0"><Name>Value</Name><Type>0</Type><Usage>5</Usage></FieldDefn>
<FieldDefn index="1"><Name>Class</Name><Type>2</Type><Usage>2</Usage></FieldDefn>
<Row index="0"><F>1</F><F>bog</F></Row><Row index="1"><F>2</F><F>wood</F></Row>
</GDALRasterAttributeTable>"""


@pytest.mark.parametrize("names", [f"{CATEGORIES}</CategoryNames>", TABLE, None])
def test_class_names(names, tmp_path):
    path = write_class_raster(tmp_path)
    if names:
        band = f'<PAMDataset><PAMRasterBand band="1">{names}</PAMRasterBand></PAMDataset>'
        (tmp_path / "lc.tif.aux.xml").write_text(band)
    else:
        with rasterio.open(path, "r+") as file:
            file.update_tags(1, flag_values="{1,2}", flag_meanings="bog wood")
    available_columns = (
        geoclust.inspect(make_random_polygons(), raster=f"lc={path}").columns["column"].tolist()
    )
    assert available_columns[1:] == ["lc_main", "lc_share_bog", "lc_share_wood", "lc_share_3"]


def compute_zonal_means(path, frame=None, **options):
    frame = make_random_polygons() if frame is None else frame
    return geoclust.regionalize(frame, "z_mean", 2, raster={"z": path}, **options).units["z_mean"]


def test_means_are_independent_of_packing_and_orientation(tmp_path):
    band = make_smooth_bands()[0].round(2)
    expected = pytest.approx(
        compute_zonal_means(write_raster(tmp_path / "plain.tif", band)).to_numpy()
    )
    packed = write_raster(tmp_path / "packed.tif", np.round((band - 3) * 100).astype("int16"))
    with rasterio.open(packed, "r+") as file:
        file.scales, file.offsets = [0.01], [3]
    assert compute_zonal_means(packed).to_numpy() == expected
    south_up = Affine(100, 0, 500_000, 0, 100, 4_000_000)
    assert (
        compute_zonal_means(
            write_raster(tmp_path / "s.tif", band[::-1], transform=south_up)
        ).to_numpy()
        == expected
    )
    rotated = Affine(0, 100, 500_000, -100, 0, 4_002_000)
    assert (
        compute_zonal_means(
            write_raster(tmp_path / "t.tif", band.T.copy(), transform=rotated)
        ).to_numpy()
        == expected
    )
    without_crs = write_raster(tmp_path / "bare.tif", band, crs=None)
    assert compute_zonal_means(without_crs, crs=32616).to_numpy() == expected
    with raises_code("raster_without_crs", file="bare.tif") as caught:
        compute_zonal_means(without_crs)
    assert caught.value.options == [("crs", None)]


def test_grid_with_longitudes_from_0_to_360(tmp_path):
    lon = np.tile(np.arange(360) + 0.5, (180, 1))
    path = write_raster(tmp_path / "z.tif", lon, crs=4326, transform=from_origin(0, 90, 1, 1))
    boxes = shapely.box([-100, -2, 178], 0, [-98, 2, -178], 2)
    frame = gpd.GeoDataFrame(geometry=boxes, crs=4326)
    assert compute_zonal_means(path, frame, graph="none").tolist() == pytest.approx([261, 180, 180])
    points = frame.set_geometry(shapely.points([-99.9, 0.2, 179.9], 1), crs=4326)
    assert geoclust.regionalize(points, "z", 2, raster=path).units["z"].tolist() == [
        260.5,
        0.5,
        179.5,
    ]


def test_band_columns_are_named_by_number_or_description(tmp_path):
    bands = make_smooth_bands()
    expected = [
        compute_zonal_means(write_raster(tmp_path / f"{index}.tif", band))
        for index, band in enumerate(bands)
    ]
    for names, columns in (((), "z_1_mean,z_2_mean"), (("wet", "dry"), "z_wet_mean,z_dry_mean")):
        path = write_raster(tmp_path / "both.tif", bands, names)
        units = geoclust.regionalize(
            make_random_polygons(), "z_*_mean", 2, raster={"z": path}
        ).units
        assert pytest.approx(np.array(expected)) == units[columns.split(",")].to_numpy().T


def test_cached_window_matches_reads_per_polygon(tmp_path, monkeypatch):
    path, reads = write_raster(tmp_path / "z.tif", make_smooth_bands()[0]), []
    read = source.RasterReader.read

    def record_read(reader, band, window):
        if window.width:  # exactextract also reads an empty window to get the dtype
            reads.append(window)
        return read(reader, band, window)

    monkeypatch.setattr(source.RasterReader, "read", record_read)
    cached_means = compute_zonal_means(path)
    assert len(reads) == 1
    monkeypatch.setattr(zonal, "READ_OVERHEAD_CELLS", 0)
    assert np.array_equal(compute_zonal_means(path), cached_means)
    assert len(reads) > len(cached_means)


def test_raster_with_categorical_and_numeric_bands(tmp_path):
    wet, dry = make_smooth_bands()
    cover = 1.0 + (dry > 0)
    path = write_raster(tmp_path / "both.tif", [wet, cover], ("wet", "cover"))
    options = {"raster": {"z": path}, "categorical": "z_cover"}
    units = geoclust.regionalize(
        make_random_polygons(), "z_wet_mean,z_cover_share_2", 2, **options
    ).units
    assert units["z_wet_mean"].to_numpy() == pytest.approx(
        compute_zonal_means(write_raster(tmp_path / "w.tif", wet))
    )
    expected_shares = compute_zonal_means(write_raster(tmp_path / "c.tif", cover - 1))
    assert units["z_cover_share_2"].to_numpy() == pytest.approx(expected_shares)


@pytest.mark.reference
def test_netcdf_variables():
    path = data.get_dataset_path("carolinas_1999.nc")
    frame = gpd.GeoDataFrame(geometry=shapely.box([-82, -81], 35, [-81, -80], 36), crs=4326)
    with raises_code("raster_variable_ambiguous", variables=["pr", "tas"]):
        geoclust.regionalize(frame, "rain_*", 2, raster={"rain": path})
    rasters = {"pr": path, "heat": f"{path}|layername=tas"}
    units = geoclust.regionalize(frame, "pr_1_mean,heat_7_mean", 2, raster=rasters).units
    with rasterio.open(f"netcdf:{path}:tas") as file:
        july = file.read(7, window=file.window(-82, 35, -81, 36))
    tops = 36 - np.arange(8) / 8
    row_areas = build_boxes(-82, tops - 1 / 8, -81, tops).to_crs(6933).area  # an equal-area CRS
    assert units["heat_7_mean"][0] == pytest.approx(np.average(july.mean(1), weights=row_areas))


def test_uncovered_unit_is_reported_as_missing(tmp_path):
    path = write_raster(tmp_path / "z.tif", make_smooth_bands()[0])
    frame = data.make_grid(1, 4, side=1000, origin=(499_600, 4_000_500))  # 60, 100, 80 and 0%
    with raises_code("missing_values", columns=["z_mean"]) as caught:
        compute_zonal_means(path, frame, id="id")
    assert "'z_mean' in 1 unit (id 4)" in str(caught.value)
    result = geoclust.regionalize(frame, "z_mean", 2, raster={"z": path}, id="id", missing="drop")
    assert result.labels.isna().tolist() == [False, False, False, True]
    warnings = get_warnings(result)
    assert warnings["raster_coverage_partial"] == {
        "file": "z.tif",
        "coverage": 0.6,
        "units": [1, 3],
    }
    assert warnings["raster_coverage_too_low"]["units"] == [4]
    shifted = frame.set_geometry(frame.translate(-500))  # covered 10, 100, 100 and 30%
    with raises_code("missing_values", columns=["z_mean"]) as caught:
        compute_zonal_means(path, shifted, id="id")
    assert "in 1 unit (id 1)." in str(caught.value)


def test_undeclared_nodata_code_raises(tmp_path):
    band = make_smooth_bands()[0]
    band[9, 9] = -9999
    path = write_raster(tmp_path / "z.tif", band)
    with raises_code("nodata_code_suspected") as caught:
        compute_zonal_means(path)
    assert "z.tif does not declare" in str(caught.value)
    assert ("nodata", "-9999") in caught.value.options
    declared = compute_zonal_means(write_raster(tmp_path / "declared.tif", band, nodata=-9999))
    assert compute_zonal_means(path, nodata=-9999).equals(declared)


def test_nodata_error_handles_braces_in_the_file_name(tmp_path):
    band = make_smooth_bands()[0]
    band[9, 9] = -9999
    with raises_code("nodata_code_suspected") as caught:
        compute_zonal_means(write_raster(tmp_path / "z{1}{}.tif", band))
    assert "z{1}{}.tif does not declare" in str(caught.value)
    assert ("nodata", "-9999") in caught.value.options


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_invalid_rasters_raise_specific_errors(tmp_path, monkeypatch):
    with raises_code("raster_not_georeferenced", file="photo.tif"):
        compute_zonal_means(
            write_raster(tmp_path / "photo.tif", make_smooth_bands()[0], crs=None, transform=None)
        )
    with raises_code("raster_outside_units", file=DEM.name) as caught:
        compute_zonal_means(DEM)
    with rasterio.open(DEM) as file:
        assert caught.value.params["extent"] == pytest.approx(list(file.bounds), abs=1e-4)
    (tmp_path / "text.tif").write_text("not a raster")
    with raises_code("raster_unreadable", file="text.tif"):
        compute_zonal_means(tmp_path / "text.tif")
    (tmp_path / "half.tif").write_bytes(DEM.read_bytes()[:50_000])
    with raises_code("raster_unreadable", file="half.tif"):
        geoclust.regionalize(tmp_path / "half.tif", "*", 2)
    monkeypatch.setitem(sys.modules, "exactextract", None)
    with raises_code("raster_extra_missing", packages="rasterio exactextract"):
        compute_zonal_means(DEM)


def test_input_raster_is_never_overwritten(cli_error):
    write_raster("z.tif", make_smooth_bands()[0])
    error = cli_error("run", "z.tif", "-c", "z", "-k", 2, "-o", "z.tif", "--overwrite")
    assert error["code"] == "output_is_input"
    write_raster("other.tif", make_smooth_bands()[1])
    arguments = ("run", "z.tif", "--raster", "b=other.tif", "-c", "z,b", "-k", 2, "--overwrite")
    assert cli_error(*arguments, "-o", "other.tif")["code"] == "output_is_input"
