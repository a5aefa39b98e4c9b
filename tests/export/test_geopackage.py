"""Lossless round trips from input layers to GeoPackage, GeoTIFF and CSV outputs."""

import csv
import datetime
import decimal
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from geopandas.testing import assert_geodataframe_equal

import geoclust
from geoclust import regionalize
from geoclust.export.files.layers import write_layer
from tests import data
from tests.data import make_grid, raises_code, run_sql

NAMES = ["Rhône", "Zürich", "São"] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "suffix", ["gpkg", "shp", "geojson", "fgb", "parquet", "shp.zip", "folder.zip"]
)
def test_each_vector_format_round_trips(suffix, cli):
    frame = make_grid(3, 3).assign(name=NAMES, count=pd.array([None, *range(8)], "Int64"))
    if suffix == "parquet":
        frame.to_parquet("in.parquet")
    elif suffix == "folder.zip":
        Path("top/inner").mkdir(parents=True)
        frame.to_file("top/inner/in.shp")
        shutil.make_archive("in.folder", "zip", "top")
    else:
        frame.to_file(f"in.{suffix}")
    cli("run", f"in.{suffix}", "-c", "a,b", "-k", 2, "-o", "out.gpkg")
    units = geoclust.load("out.gpkg").units.sort_values("id", ignore_index=True)
    assert_geodataframe_equal(
        units, regionalize(frame, "a,b", 2).units, check_dtype=False, check_like=True
    )
    assert units["count"].dtype.kind == "i"


@pytest.mark.parametrize(("encoding", "has_cpg"), [("cp1252", True), ("utf-8", False)])
def test_non_ascii_dbf_text_is_decoded(encoding, has_cpg, cli):
    make_grid(3, 3).assign(name=NAMES).to_file("in.shp", encoding=encoding)
    if not has_cpg:
        Path("in.cpg").unlink()
    cli("run", "in.shp", "-c", "a", "-k", 2, "-o", "out.gpkg")
    assert geoclust.load("out.gpkg").units["name"].tolist() == NAMES


@pytest.mark.parametrize("cpg_content", ["UTF-8", ""])
def test_undecodable_dbf_requires_the_encoding_option(cpg_content, cli):
    make_grid(3, 3).assign(name=NAMES).to_file("in.shp", encoding="cp1252")
    Path("in.cpg").write_text(cpg_content)
    assert "--encoding" in cli("run", "in.shp", "-c", "a", "-k", 2, exit_code=2).stderr
    cli("run", "in.shp", "-c", "a", "-k", 2, "-o", "out.gpkg", "--encoding", "cp1252")
    assert geoclust.load("out.gpkg").units["name"].tolist() == NAMES


@pytest.mark.parametrize(
    "encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8"), ("cp1252", "cp1252")]
)
def test_encoding_option_does_not_corrupt_utf8_inputs(encodings, cli):
    make_grid(3, 3).assign(name=NAMES).to_file("in.shp", encoding=encodings[0])
    Path("in.cpg").unlink()
    pd.DataFrame({"id": range(1, 10), "river": NAMES}).to_csv(
        "t.csv", index=False, encoding=encodings[1]
    )
    units = regionalize("in.shp", "a", 2, join="t.csv", id="id", encoding="cp1252").units
    assert units["name"].tolist() == units["river"].tolist() == NAMES


def test_curved_geometries_are_linearized(cli):
    arcs = [
        f"CURVEPOLYGON(COMPOUNDCURVE(({x} 1,{x} 0,{x + 1} 0,{x + 1} 1),"
        f"CIRCULARSTRING({x + 1} 1,{x}.5 1.2,{x} 1)))"
        for x in range(3)
    ]
    pd.DataFrame({"WKT": arcs, "a": [1, 2, 9]}).to_csv("arcs.csv", index=False)
    meta, table = pyogrio.read_arrow("arcs.csv", AUTODETECT_TYPE="YES", KEEP_GEOM_COLUMNS="NO")
    pyogrio.write_arrow(
        table,
        "in.gpkg",
        geometry_name=meta["geometry_name"] or "wkb_geometry",
        geometry_type="Unknown",
        crs="EPSG:32616",
    )
    report = cli("run", "in.gpkg", "-c", "a", "-k", 2, "-o", "out.gpkg", "--json")
    assert report["graph"]["links"] == 2
    assert report["diagnostics"][0]["code"] == "curves_linearized"
    assert geoclust.load("out.gpkg").units.area.between(1.1, 1.2).all()


def test_multilayer_input_requires_a_layer_name(cli, cli_error):
    make_grid(2, 2).to_file("in.gpkg", layer="small")
    make_grid(3, 3).to_file("in.gpkg", layer="large")
    run_arguments = ("run", "in.gpkg", "-c", "a", "-k", 2)
    error = cli_error(*run_arguments)
    assert (error["code"], error["params"]["layers"]) == ("layer_ambiguous", ["small", "large"])
    assert "Did you mean 'large'" in cli(*run_arguments, "--layer", "larg", exit_code=2).stderr
    assert cli(*run_arguments, "--layer", "large", "--json")["n_units"] == 9


def test_layer_without_crs_round_trips(tmp_path):
    result = regionalize(make_grid(3, 3).set_crs(None, allow_override=True), "a", 2)
    result.to_geopackage(tmp_path / "out.gpkg")
    assert geoclust.load(tmp_path / "out.gpkg").units.crs is None
    assert result.regions["area"].sum() == 90_000


@pytest.mark.slow
@pytest.mark.parametrize("fid", [[7, 3, 9], [1, 1, 2], [1, 2, 3], ["x", "y", "z"]])
def test_columns_and_values_survive_two_round_trips(fid, cli):
    frame = make_grid(1, 3).assign(
        fid=fid,
        Name=list("abc"),
        NAME=list("ABC"),
        geom=list("ghi"),
        Region=list("NSE"),
        big=[2**62 + 1, 2**53 + 1, -5],
        holes=pd.array([2**62 + 1, None, 3], "Int64"),
        flag=pd.array([True, None, False], "boolean"),
        day=[datetime.date(2020, 1, 31), None, datetime.date(1999, 12, 1)],
    )
    frame.to_parquet("in.parquet")
    report = cli("run", "in.parquet", "-c", "a", "-k", 2, "-o", "one.gpkg", "--json")
    new_names = {warning["params"].get("new_name") for warning in report["diagnostics"]}
    assert {"Region_1", "NAME_1"} <= new_names
    cli("run", "one.gpkg", "--layer", "units", "-c", "a", "-k", 3, "-o", "two.gpkg")
    expected = frame.rename(columns={"NAME": "NAME_1", "Region": "Region_1"})
    for path in ("one.gpkg", "two.gpkg"):
        assert_geodataframe_equal(geoclust.load(path).units[expected.columns], expected)
    assert (
        geoclust.load("two.gpkg").units["region_2"].tolist()
        == geoclust.load("one.gpkg").labels.tolist()
    )


@pytest.mark.parametrize("fid_column", ["fid", "OBJECTID"])
def test_input_fid_column_is_preserved(fid_column, tmp_path):
    make_grid(1, 3).assign(**{fid_column: [7, 3, 9]}).to_file(tmp_path / "in.gpkg", FID=fid_column)
    regionalize(tmp_path / "in.gpkg", "a", 2, id=fid_column).to_geopackage(tmp_path / "out.gpkg")
    assert sorted(run_sql(tmp_path / "out.gpkg", f"SELECT id, {fid_column} FROM units")) == [
        (1, 7),
        (2, 3),
        (3, 9),
    ]


def test_unsupported_field_types_are_stored_as_text(tmp_path):
    frame = make_grid(1, 2).assign(
        lists=[[1, 2], []],
        mixed=[1, "a"],
        huge=np.array([2**64 - 1, 1], np.uint64),
        exact=[decimal.Decimal("0.10000000000000000001"), None],
        kind=pd.Categorical(["x", None]),
        nothing=None,
        when=pd.to_datetime(["2020-01-01 12:30", None]),
    )
    frame["centre"] = gpd.GeoSeries([shapely.Point(1, 2), None])
    frame[5] = 1.5
    regionalize(frame.set_axis(pd.Index(["p", "q"], name="key")), "a", 2).to_geopackage(
        tmp_path / "out.gpkg"
    )
    first_row = geoclust.load(tmp_path / "out.gpkg").units.iloc[0]
    expected = [
        "p",
        "[1, 2]",
        "1",
        str(2**64 - 1),
        "0.10000000000000000001",
        "x",
        "POINT (1 2)",
        1.5,
    ]
    assert (
        first_row[["key", "lists", "mixed", "huge", "exact", "kind", "centre", "5"]].tolist()
        == expected
    )
    assert first_row["when"] == frame["when"][0]


def test_naive_times_stay_naive_and_aware_times_become_utc(cli):
    naive = pd.to_datetime(["2020-01-01 12:30:00.250", None, "1850-07-01 00:00:00.000"])
    frame = make_grid(1, 3).assign(naive=naive, aware=naive.tz_localize("Etc/GMT-2"))
    regionalize(frame, "a", 2).to_geopackage("first.gpkg")
    cli("run", "first.gpkg", "-c", "a", "-k", 2, "-o", "second.gpkg")
    for path in ("first.gpkg", "second.gpkg"):
        assert run_sql(path, "SELECT naive, aware FROM units LIMIT 2") == [
            ("2020-01-01T12:30:00.250", "2020-01-01T10:30:00.250Z"),
            (None, None),
        ]
        units = geoclust.load(path).units
        assert units["naive"].tolist() == frame["naive"].tolist()
        assert units["aware"].tolist() == frame["aware"].tolist()


def test_mixed_naive_and_aware_times_are_preserved(cli):
    times = ["2020-01-01T12:30:00.250", "2020-01-01T12:30:00.250Z"]
    make_grid(1, 2).assign(time=pd.to_datetime([times[0]] * 2)).to_file("in.gpkg", layer="sites")
    run_sql("in.gpkg", f"UPDATE sites SET time = '{times[1]}' WHERE id = 2")
    cli("run", "in.gpkg", "-c", "a", "-k", 2, "-o", "out.gpkg")
    assert run_sql("out.gpkg", "SELECT time FROM units") == [(time,) for time in times]


@pytest.mark.parametrize("has_z", [False, True])
@pytest.mark.parametrize(
    ("single", "multi"),
    [
        ("POINT (0 0)", "MULTIPOINT (1 1, 2 2)"),
        ("LINESTRING (0 0, 1 1)", "MULTILINESTRING ((1 1, 2 2), (3 3, 4 4))"),
        ("POLYGON ((0 0, 1 0, 1 1, 0 0))", "MULTIPOLYGON (((2 2, 3 2, 3 3, 2 2)))"),
    ],
)
def test_mixed_single_and_multipart_geometries_are_promoted(single, multi, has_z, tmp_path):
    geometries = gpd.GeoSeries.from_wkt(
        [single, multi, None, "GEOMETRYCOLLECTION EMPTY"], crs=32616
    )
    geometries = geometries.force_3d(7) if has_z else geometries
    write_layer(gpd.GeoDataFrame(geometry=geometries), path := tmp_path / "out.gpkg", "mixed")
    expected_type = geometries[1].geom_type
    assert pyogrio.read_info(path)["geometry_type"] == expected_type + " Z" * has_z
    stored = gpd.read_file(path)
    assert set(stored.geom_type.dropna()) == {expected_type}
    assert stored.get_coordinates(include_z=True).equals(geometries.get_coordinates(include_z=True))
    assert stored.geometry[2] is None
    assert stored.geometry[3].is_empty


def test_promotion_to_multipolygon_is_not_an_edit(tmp_path, validate_geopackage):
    frame = make_grid(3, 3)
    frame.loc[0, "geometry"] = shapely.MultiPolygon([frame.geometry[0]])
    result = regionalize(frame, "a", 2)
    result.to_geopackage(path := tmp_path / "out.gpkg")
    assert pyogrio.read_info(path, "units")["geometry_type"] == "MultiPolygon"
    assert result.units.geom_type[1] == "Polygon"
    loaded = geoclust.load(path)
    assert not loaded.data.run.is_edited
    assert loaded.warnings == result.warnings
    assert loaded.units.geom_equals(frame.geometry).all()
    validate_geopackage(path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids some of these characters")
@pytest.mark.parametrize(
    "name", ["a;b", "a!b", "a?b#c", "a%20b", "a:b", "a|b", "a'\"b", "a\tb", "a.zip", " a", "file:a"]
)
def test_output_paths_can_contain_uri_characters(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    result = regionalize(make_grid(3, 3), "a", 2)
    for _ in range(2):
        result.to_geopackage(f"{name}/{name}.gpkg", overwrite=True)
    assert list(Path().rglob("*")) == [Path(name), Path(name, f"{name}.gpkg")]
    assert geoclust.load(f"{name}/{name}.gpkg").labels.equals(result.labels)


def test_gdal_warnings_from_writing_are_not_shown(tmp_path, recwarn, capfd):
    """GDAL warns about a layer name with a space and a mismatched suffix; pyogrio about no CRS."""
    frame = make_grid(1, 2).set_crs(None, allow_override=True)
    write_layer(frame, tmp_path / "out.db", "a layer")
    assert not recwarn.list
    assert capfd.readouterr().err == ""


def write_gradient_raster(path, crs):
    transform = rasterio.Affine(0.1, 0, 1, 0, -0.1, 2)
    with rasterio.open(path, "w", "GTiff", 16, 16, 1, crs, transform, "float32") as file:
        file.write(np.arange(256, dtype=np.float32).reshape(16, 16), 1)


@pytest.mark.parametrize(
    "crs", ["EPSG:4326", "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +lon_0=18 +datum=WGS84"]
)
def test_geotiff_keeps_its_crs(crs, tmp_path):
    write_gradient_raster(tmp_path / "in.tif", crs)
    regionalize(tmp_path / "in.tif", "*", 2).to_geotiff(tmp_path / "a;b!c.tif")
    with (
        rasterio.open(tmp_path / "in.tif") as source,
        rasterio.open(tmp_path / "a;b!c.tif") as output,
    ):
        assert source.crs is not None
        assert output.crs == source.crs
        assert output.transform == source.transform


def test_overwriting_a_geotiff_deletes_its_external_overviews(tmp_path):
    write_gradient_raster(tmp_path / "in.tif", "EPSG:4326")
    regionalize(tmp_path / "in.tif", "*", 2).to_geotiff(path := tmp_path / "out.tif")
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as file:
        file.build_overviews([2])
    assert Path(f"{path}.ovr").exists()
    regionalize(tmp_path / "in.tif", "*", 4).to_geotiff(path, overwrite=True)
    with rasterio.open(path) as file:
        assert set(file.read(1, out_shape=(8, 8)).ravel()) == {1, 2, 3, 4}


def test_csv_escapes_formulas_after_whitespace(tmp_path):
    formulas = [" =1+1", "\n=1+2", "\t+A1", "\r\n -A2", "\xa0@SUM(A1)", "=5", "-5\n+1"]
    plain_texts = ["-5.5", "+7", " a=b", "a\r=1+1", "a\n=1+2"]
    frame = make_grid(3, 4).assign(id=formulas + plain_texts)
    regionalize(frame, "a", 2, id="id").to_table(tmp_path / "units.csv")
    with (tmp_path / "units.csv").open(encoding="utf-8-sig", newline="") as file:
        ids = [row["id"] for row in csv.DictReader(file)]
    assert ids == [f"'{formula}" for formula in formulas] + plain_texts


def test_csv_chunks_form_one_table(tmp_path, monkeypatch):
    monkeypatch.setattr("geoclust.export.files.spreadsheets.CSV_CHUNK_ROWS", 4)
    result = regionalize(make_grid(3, 3), "a", 2, id="id")
    result.to_table(tmp_path / "units.csv")
    table = pd.read_csv(tmp_path / "units.csv")
    assert table["id"].tolist() == list(range(1, 10))
    assert table["region"].tolist() == result.labels.tolist()


@pytest.mark.reference
@pytest.mark.parametrize("name", data.SETS)
def test_reference_dataset_results_round_trip(name, cli):
    path = data.get_dataset_path(name)
    columns, k = data.SETS[name]
    report = cli("run", path, "-c", columns, "-k", k, "-o", "out.gpkg", "--json")
    loaded = geoclust.load("out.gpkg")
    expected = regionalize(path, columns, k)
    assert_geodataframe_equal(loaded.units, expected.units, check_like=True)
    assert_geodataframe_equal(loaded.regions, expected.regions)
    assert loaded.scores == expected.scores == report["scores"]
    assert loaded.params == expected.params == report["params"]
    assert (loaded.rules, loaded.tree, loaded.warnings) == (
        expected.rules,
        expected.tree,
        expected.warnings,
    )
    assert (loaded.data.adjacency != expected.data.adjacency).nnz == 0
    original = gpd.read_file(path)
    assert loaded.units.geom_equals_exact(original.geometry, 0).all()
    assert loaded.units.crs == original.crs


def test_geopackage_matches_the_documented_schema(tmp_path):
    path = tmp_path / "out.gpkg"
    geoclust.inspect(data.JACKSBORO).save_links(tmp_path / "private.gal")
    regionalize(data.JACKSBORO, data.TERRAIN, 5, graph=str(tmp_path / "private.gal")).to_geopackage(
        path
    )
    expected_tables = {"units", "regions", "rules", "scores", "links", "run", "layer_styles"}
    assert set(pyogrio.list_layers(path)[:, 0]) == expected_tables
    assert run_sql(path, "PRAGMA user_version") == [(10200,)]
    assert run_sql(path, "SELECT count(*) FROM links") == [(375,)]
    assert str(tmp_path).encode() not in path.read_bytes()
    run_sql(path, "UPDATE run SET value = '99' WHERE key = 'format_version'")
    with raises_code("result_format_too_new", file="out.gpkg"):
        geoclust.load(path)
    with raises_code("not_a_result", file="jacksboro.gpkg"):
        geoclust.load(data.JACKSBORO)


def test_inputs_are_never_replaced_and_outputs_require_overwrite(cli, cli_error):
    make_grid(3, 3).to_file("in.gpkg")
    Path("alias.gpkg").symlink_to("in.gpkg")
    Path("old.html").write_text("mine")
    original_content = Path("in.gpkg").read_bytes()
    run_arguments = ("run", "in.gpkg", "-c", "a", "-k", 2)
    assert (
        "--overwrite"
        in cli(*run_arguments, "-o", "new.gpkg", "--map", "old.html", exit_code=2).stderr
    )
    for name in ("in.gpkg", "alias.gpkg"):
        assert cli_error(*run_arguments, "-o", name, "--overwrite")["code"] == "output_is_input"
    with raises_code("output_is_input", file="in.gpkg"):
        regionalize("in.gpkg", "a", 2).to_geopackage("in.gpkg", overwrite=True)
    cli(*run_arguments, "-o", "new.gpkg", "--map", "new.html", "--labels", "nothing=x", exit_code=2)
    assert sorted(path.name for path in Path().iterdir()) == ["alias.gpkg", "in.gpkg", "old.html"]
    assert (Path("in.gpkg").read_bytes(), Path("old.html").read_text()) == (
        original_content,
        "mine",
    )
    cli(*run_arguments, "--map", "old.html", "--overwrite")
    assert "geoclust" in Path("old.html").read_text()


def test_geopackage_with_an_open_connection_is_not_replaced(tmp_path):
    result = regionalize(make_grid(3, 3), "a", 2)
    result.to_geopackage(tmp_path / "out.gpkg")
    with closing(sqlite3.connect(tmp_path / "out.gpkg")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        with raises_code("output_in_use"):
            result.to_geopackage(tmp_path / "out.gpkg", overwrite=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
@pytest.mark.parametrize(
    ("handler", "exit_code"), [("SIG_IGN", 2), ("SIG_DFL", -25)], ids=["full", "killed"]
)
def test_interrupted_write_preserves_the_existing_output(handler, exit_code, tmp_path):
    path = tmp_path / "out.gpkg"
    regionalize(data.JACKSBORO, data.TERRAIN, 3).to_geopackage(path)
    original_content = path.read_bytes()
    script = (
        f"import resource, signal; signal.signal(signal.SIGXFSZ, signal.{handler});"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000));"
        "from geoclust.__main__ import run_program; run_program()"
    )
    arguments = ["run", data.JACKSBORO, "-c", "relief", "-k", "5", "-o", path, "--overwrite"]
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert process.returncode == exit_code, process.stderr
    assert "Traceback" not in process.stderr
    assert path.read_bytes() == original_content
