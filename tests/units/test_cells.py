"""A raster's cells as units."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from rasterio.transform import from_origin

import geoclust
from geoclust import graphs
from geoclust.inputs.readers.raster import opening, resampling
from geoclust.options.methods import METHODS
from tests import data
from tests.data import get_colors, get_warnings, raises_code, to_edge_set
from tests.rasters import DEM, make_smooth_bands, write_raster


def write_raster_with_hole(path, **profile):
    bands = make_smooth_bands()
    bands[:, 5:8, 6:11] = np.nan
    return write_raster(path, bands, ("a", "b"), **profile)


def read_cell_polygons(path):
    with rasterio.open(path) as file:
        bands = file.read()
        rows, columns = np.nonzero(~np.isnan(bands[0]))
        corners = [file.transform * (columns + step, rows + step) for step in (0, 1)]
        table = dict(zip(file.descriptions, bands[:, rows, columns], strict=True))
        return gpd.GeoDataFrame(table, geometry=shapely.box(*corners[0], *corners[1]), crs=file.crs)


@pytest.mark.slow
@pytest.mark.parametrize("graph", ["rook", "queen"])
@pytest.mark.parametrize("method", METHODS)
def test_cells_and_their_polygons_give_equal_regions(method, graph, tmp_path):
    path, columns = (
        write_raster_with_hole(tmp_path / "in.tif"),
        None if method == "districts" else "a,b",
    )
    cells, polygons = (
        geoclust.regionalize(source, columns, 4, method, graph=graph)
        for source in (path, read_cell_polygons(path))
    )
    assert cells.labels.equals(polygons.labels)
    assert cells.regions.is_valid.all()
    assert cells.regions.geom_equals(polygons.regions).all()
    fields = ["area_km2", "compactness", "pieces", "parts", *(["obeyed"] if columns else [])]
    pd.testing.assert_frame_equal(cells.regions[fields], polygons.regions[fields])


@pytest.mark.parametrize(
    ("crs", "corner", "size"),
    [(4326, (170, 80), 0.5), (3413, (-1e5, -4e6), 5e4), (3857, (0, 9e6), 1e4)],
)
def test_cell_areas_match_polygon_areas(crs, corner, size, tmp_path):
    path = write_raster_with_hole(
        tmp_path / "in.tif", crs=crs, transform=from_origin(*corner, size, size)
    )
    cells, polygons = (
        geoclust.regionalize(source, "a", 3, "divclust")
        for source in (path, read_cell_polygons(path))
    )
    assert cells.regions["area_km2"].to_numpy() == pytest.approx(
        polygons.regions["area_km2"], rel=1e-4
    )


def test_global_grid_is_periodic(tmp_path):
    profile = {"crs": 4326, "transform": from_origin(0, 90, 15, 9)}
    path = write_raster(tmp_path / "world.tif", make_smooth_bands(), ("a", "b"), **profile)
    for rule in ("rook", "queen"):
        assert to_edge_set(geoclust.neighbors(path, rule)) == to_edge_set(
            geoclust.neighbors(read_cell_polygons(path), rule)
        )
    regions = geoclust.regionalize(path, "a", 1).regions
    assert regions["area_km2"].item() == pytest.approx(510_065_622, rel=1e-6)


@pytest.mark.parametrize("max_cells", [10**6, 500])
def test_auxiliary_rasters_are_resampled_to_the_grid(max_cells, tmp_path, monkeypatch):
    monkeypatch.setattr(resampling, "MAX_CELLS_IN_MEMORY", max_cells)
    rng = np.random.default_rng(0)
    fine_profile = {"transform": from_origin(500_000, 4_002_000, 100 / 3, 100 / 3)}
    numbers, classes = rng.random((60, 72)), (rng.random((60, 72)) < 0.5).astype("uint8") * 7
    rasters = {
        "wet": write_raster(tmp_path / "wet.tif", numbers, **fine_profile),
        "cover": write_raster(tmp_path / "cover.tif", classes, **fine_profile),
    }
    source = write_raster(tmp_path / "dem.tif", make_smooth_bands()[0])
    units = geoclust.regionalize(
        source, "dem,wet,cover", 3, raster=rasters, categorical="cover"
    ).units
    block_means = [
        band.reshape(20, 3, 24, 3).mean(axis=(1, 3)).ravel() for band in (numbers, classes)
    ]
    assert units["wet"].to_numpy() == pytest.approx(block_means[0])
    assert units["cover"].tolist() == np.where(block_means[1] > 3.5, "7", "0").tolist()


def test_auxiliary_raster_is_reprojected(tmp_path):
    lat = 36.2 - np.indices((300, 300))[0] * 5e-4 - 2.5e-4
    auxiliary = write_raster(
        tmp_path / "lat.tif", lat, crs=4326, transform=from_origin(-87.05, 36.2, 5e-4, 5e-4)
    )
    source = write_raster_with_hole(tmp_path / "in.tif")
    actual = geoclust.regionalize(source, "lat", 2, raster=auxiliary).units["lat"]
    assert actual.to_numpy() == pytest.approx(
        read_cell_polygons(source).centroid.to_crs(4326).y, abs=1e-4
    )


def test_cell_size_and_mask(tmp_path):
    band = make_smooth_bands()[0]
    source = write_raster(tmp_path / "dem.tif", band)
    coarse = geoclust.regionalize(source, "dem", 2, cell_size=200)
    assert coarse.units["dem"].to_numpy() == pytest.approx(
        band.reshape(10, 2, 12, 2).mean((1, 3)).ravel()
    )
    disc = gpd.GeoSeries([shapely.Point(501_010, 4_001_020).buffer(600)], crs=32616)
    masked = geoclust.regionalize(source, "dem", 2, mask=disc.to_crs(4326))
    cells = read_cell_polygons(write_raster(tmp_path / "named.tif", band, ["dem"]))
    assert masked.units["dem"].tolist() == cells["dem"][cells.centroid.within(disc[0])].tolist()
    with raises_code("cell_size_too_small", cell_size=10, height=100):
        geoclust.regionalize(source, "dem", 2, cell_size=10)
    with raises_code("mask_outside_raster"):
        geoclust.regionalize(source, "dem", 2, mask=disc.translate(1e5))
    with raises_code("cell_size_in_degrees") as caught:
        geoclust.regionalize(DEM, "elev", 2, cell_size=1 / 120)
    assert caught.value.options == [("cell_size", 927)]
    result = geoclust.regionalize(DEM, "elev", 2, cell_size=927)
    assert result.data.run.grid.height == pytest.approx(1 / 120)


def test_cell_limit_error_suggests_a_sufficient_cell_size(monkeypatch):
    monkeypatch.setattr(opening, "MAX_DATA_CELLS", 2_000)
    with raises_code("too_many_data_cells", count=138_632, limit=2_000) as caught:
        geoclust.regionalize(DEM, "elev", 2)
    assert caught.value.options == [("cell_size", 834), ("mask", None)]
    assert "138,632 cells with data" in str(caught.value)
    assert len(geoclust.regionalize(DEM, "elev", 2, cell_size=834).units) <= 2_000


def test_small_components_are_connected(tmp_path):
    band = np.pad(make_smooth_bands()[0], 6, constant_values=np.nan)
    band[1, ::3], band[-2, 4:6] = 1, 2
    result = geoclust.regionalize(write_raster(tmp_path / "dem.tif", band), "dem", 3, "kmeans")
    assert (result.scores["pieces"], result.labels.count()) == (3, 480 + 12 + 2)
    assert "small_components_linked" in get_warnings(result)
    result.to_geopackage(tmp_path / "out.gpkg")
    assert (geoclust.load(tmp_path / "out.gpkg").data.adjacency != result.data.adjacency).nnz == 0


def test_geotiff_has_source_grid_labels_colors_and_names(cli, cli_error):
    write_raster_with_hole("in.tif")
    report = cli(
        "run",
        "in.tif",
        "-c",
        "a,b",
        "-k",
        3,
        "--names",
        "Hill,Dale,<Fen>",
        "-o",
        "out.tif",
        "--json",
    )
    result = geoclust.regionalize("in.tif", "a,b", 3)
    with rasterio.open("out.tif") as file, rasterio.open("in.tif") as source:
        assert (file.transform, file.crs, file.dtypes) == (source.transform, source.crs, ("uint8",))
        regions = file.read(1, masked=True)
        assert np.array_equal(regions.mask, np.isnan(source.read(1)))
        assert regions.compressed().tolist() == result.labels.tolist()
        assert "#{:02x}{:02x}{:02x}".format(*file.colormap(1)[2]) == get_colors(result)[2].lower()
    levels = geoclust.regionalize("out.tif", "region", 2).units["region_1"].cat.categories
    assert levels[2] == f"<Fen>: {report['rules']['3']} (exact)"
    data.make_grid(3, 3).to_file("polygons.gpkg")
    error = cli_error("run", "polygons.gpkg", "-c", "a", "-k", 2, "-o", "no.tif")
    assert error["code"] == "geotiff_needs_cells"


def test_geotiff_has_membership_and_confidence_bands(tmp_path):
    result = geoclust.regionalize(
        write_raster_with_hole(tmp_path / "in.tif"), "a,b", 2, "fuzzy", stability=3
    )
    result.to_geotiff(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert set(file.descriptions) == {
            "region",
            "membership_1",
            "membership_2",
            "uncertainty",
            "confidence",
        }
        for name, band in zip(file.descriptions, file.read(masked=True), strict=True):
            assert band.compressed() == pytest.approx(result.units[name].to_numpy(float), abs=1e-6)


def test_cell_geopackage_supports_load_map_and_apply(tmp_path, cli):
    source = write_raster(tmp_path / "first.tif", make_smooth_bands()[0])
    result = geoclust.regionalize(source, "first", 3, smooth=1)
    result.to_geopackage("fit.gpkg")
    loaded = geoclust.load("fit.gpkg")
    assert (loaded.rules, loaded.scores, loaded.warnings) == (result.rules, result.scores, [])
    assert (loaded.data.adjacency != result.data.adjacency).nnz == 0
    cli("map", "fit.gpkg", "-o", "again.tif")
    cli(
        "apply", "fit.gpkg", write_raster("second.tif", make_smooth_bands()[0]), "-o", "applied.tif"
    )
    for path in ("again.tif", "applied.tif"):
        with rasterio.open(path) as file:
            assert file.read(1).ravel().tolist() == result.labels.tolist()

    data.run_sql("fit.gpkg", "UPDATE units SET region = 1 WHERE region = 3")
    edited = geoclust.load("fit.gpkg")
    assert edited.regions["area_km2"].tolist() == pytest.approx(
        np.bincount(result.labels.replace(3, 1))[1:] / 100
    )


@pytest.mark.reference
def test_netcdf_variables_are_columns():
    path = data.get_dataset_path("carolinas_1999.nc")
    result = geoclust.regionalize(path, "pr_*,tas_*", 4, "kmeans")
    assert len(result.params["columns"]) == 24
    assert result.regions.crs.is_geographic
    assert geoclust.inspect(path, layer="tas").columns["column"].tolist()[-1] == "tas_12"


def test_format_v3_with_cells_loads():
    stored = geoclust.load(data.ROOT / "tests" / "formats" / "v3-cells.gpkg")
    assert not stored.data.run.is_edited
    assert (len(stored.units), stored.k, stored.data.run.grid.crs) == (465, 3, 32616)
    labels = graphs.label_region_components(stored.data.adjacency, stored.data.region_indices)
    assert stored.scores["pieces"] == labels.max() + 1
    assert stored.regions["area_km2"].tolist() == pytest.approx(stored.regions["n_units"] / 100)


def test_glob_excludes_cell_row_and_column(tmp_path):
    result = geoclust.regionalize(write_raster_with_hole(tmp_path / "in.tif"), "*", 3)
    assert result.params["columns"] == ["a", "b"]
