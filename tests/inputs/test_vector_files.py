"""Edge cases of file formats, archives, nodata codes and flags preserve the input values."""

import json
import shutil
import sys
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
import shapely

import geoclust
from geoclust import SpatialGaussianMixture, regionalize
from tests import data
from tests.data import JACKSBORO, get_warnings, make_grid, raises_code, run_sql

CREATE_DOMAIN_DATASET_SCRIPT = """
import sys
from osgeo import gdal, ogr
source = gdal.GetDriverByName(sys.argv[1]).Create(sys.argv[2], 0, 0, 0, 0)
domains = {"cover": {"11": "Water", "42": "Forest", "81000": "Pasture"}}
domains["soil"] = {"1": "Clay", "2": None}
for name, codes in domains.items():
    source.AddFieldDomain(ogr.CreateCodedFieldDomain(name, "", ogr.OFTInteger, 0, codes))
source.AddFieldDomain(ogr.CreateRangeFieldDomain("depth", "", ogr.OFTInteger, 0, 0, True, 99, True))
layer = source.CreateLayer("plots", geom_type=ogr.wkbPolygon)
for name in ("cover", "soil", "depth"):
    field = ogr.FieldDefn(name, ogr.OFTInteger)
    field.SetDomainName(name)
    field.SetAlternativeName(name.title() + " class")
    layer.CreateField(field)
for x in range(9):
    feature = ogr.Feature(layer.GetLayerDefn())
    feature["cover"], feature["soil"] = [11, 42, 81000][x // 3], [1, 2, 7][x % 3]
    feature["depth"] = x
    feature.SetGeometry(ogr.CreateGeometryFromWkt(f"POLYGON(({x} 0,{x+1} 0,{x+1} 1,{x} 1,{x} 0))"))
    layer.CreateFeature(feature)
"""


@pytest.mark.parametrize(
    "code",
    [-222222222, -888888888, -555555555, 99.99, np.float32(99.99), np.float32(-222222222),
     7777, -1111.1, 666, 255, -128, 99, -999.25, 2**32 - 1, -(2.0**63), 1e36],
)  # fmt: skip
def test_nodata_codes_are_detected_by_pattern(code):
    frame = make_grid(4, 4).assign(a=np.r_[code, code, np.linspace(3, 30, 14)])
    with raises_code("nodata_code_suspected", columns=["a"]) as caught:
        regionalize(frame, "a", 2)
    suggested_nodata = next(value for option, value in caught.value.options if option == "nodata")
    assert regionalize(frame, "a", 2, nodata=suggested_nodata, missing="drop").labels.count() == 14


@pytest.mark.parametrize(
    "values",
    [[200, 310, 666, 450, 700, 520], [200, 310, 666, 450, 600, 520], [0, 255, 0, 0, 255, 255],
     [111, 222, 333, 111, 222, 333], [1, 2, 3, 4, 5, 1234], [0.1, 0.2, 0.1, 0.15, 0.2, 0.999]],
)  # fmt: skip
def test_values_that_resemble_nodata_codes_are_kept(values):
    assert regionalize(make_grid(2, 3).assign(a=values), "a", 2).labels.count() == 6


def test_nodata_error_omits_valid_666():
    with raises_code("nodata_code_suspected", columns=["a"]) as caught:
        regionalize(make_grid(2, 3).assign(a=[200, 310, 666, 450, 600, -222222222]), "a", 2)
    assert caught.value.params["details"][0]["params"]["codes"] == "-222222222"


@pytest.mark.parametrize(
    "flags",
    ["--weight area --weight relief", "-k 4", "--map a.html --map b.html",
     "--transform a=log --transform a=rank", "--names 1=A --names 1=B"],
)  # fmt: skip
def test_repeated_flag_with_conflicting_values_raises(flags, cli_error):
    error = cli_error("run", JACKSBORO, "-c", "relief", "-k", 3, *flags.split())
    assert error["code"] == ("duplicate_option_key" if "=" in flags else "flag_repeated")


def test_one_flag_sets_several_names_or_labels(cli):
    arguments = (
        "run",
        JACKSBORO,
        "-c",
        "relief,elev_mean",
        "-k",
        3,
        "--map",
        "map.html",
        "-o",
        "r.gpkg",
    )
    cli(*arguments, "--names", "1=Hills, high,3=B", "--labels", "relief=Relief, m,elev_mean=Height")
    assert geoclust.load("r.gpkg").regions["name"].tolist() == ["Hills, high", "Region 2", "B"]
    assert '"columns":["Relief, m","Height"]' in Path("map.html").read_text("utf-8")


def test_nfc_and_nfd_names_and_levels_are_equal():
    composed, decomposed = (unicodedata.normalize(form, "forêt") for form in ("NFC", "NFD"))
    frame = make_grid(2, 3).assign(
        **{decomposed: [composed, decomposed, composed, "lac", "lac", "lac"]}
    )
    result = regionalize(frame, composed, 2, ordered={composed: [decomposed, "lac"]})
    assert result.data.run.columns[0].levels == [composed, "lac"]
    applied = geoclust.apply(result, frame)
    assert result.labels.tolist() == applied.labels.tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(("driver", "name"), [("GPKG", "in.gpkg"), ("OpenFileGDB", "in.gdb")])
def test_coded_domains_and_field_aliases_are_applied(driver, name, gdal, cli):
    assert gdal("-c", CREATE_DOMAIN_DATASET_SCRIPT, driver, name) == ""
    if driver == "GPKG":  # older releases of GDAL store no aliases in one
        run_sql(
            name, "UPDATE gpkg_data_columns SET name = 'Cover class' WHERE column_name = 'cover'"
        )
    else:
        name = shutil.make_archive("in.gdb", "zip", ".", "in.gdb")
    cli("run", name, "-c", "cover", "--describe", "soil,depth", "-k", 3, "-o", "out.gpkg")
    result = geoclust.load("out.gpkg")
    assert sorted(result.rules.values()) == [
        f"cover in {{{level}}}" for level in ("Forest", "Pasture", "Water")
    ]
    assert result.units["cover_code"].tolist() == [11] * 3 + [42] * 3 + [81000] * 3
    assert result.units["soil"].tolist() == ["Clay", "2", "7"] * 3
    assert result.regions["mean_depth"].tolist() == [1, 4, 7]
    assert '"columns":["Cover class"]' in result.to_map().get_root().render()
    assert '"columns":["Mine"]' in result.to_map(labels={"cover": "Mine"}).get_root().render()


def test_timestamps_and_z_coordinates_survive_export(validate_geopackage, tmp_path):
    frame = make_grid(1, 3).assign(
        paris=pd.Timestamp("2020-06-01 12:30", tz="Europe/Paris"),
        offset=pd.Timestamp("2020-06-01 12:30+02:00"),
        plain=pd.Timestamp("2020-06-01 10:30"),
        fine=pd.Timestamp("2020-06-01 10:30:00.123456"),
    )
    frame.loc[0, "geometry"] = shapely.force_3d(frame.geometry[0], 5)
    regionalize(frame, "a", 2).to_geopackage(path := tmp_path / "out.gpkg")
    stored = run_sql(path, "SELECT paris, offset, plain, fine FROM units")[0]
    assert stored[:2] == ("2020-06-01T10:30:00.000Z",) * 2
    assert stored[2:] == ("2020-06-01T10:30:00.000", "2020-06-01 10:30:00.123456")
    # GeoPackage 1.2 allows only UTC times, so the validator would report the naive column.
    regionalize(frame.drop(columns="plain"), "a", 2).to_geopackage(tmp_path / "utc.gpkg")
    validate_geopackage(tmp_path / "utc.gpkg")
    assert geoclust.load(path).units.has_z.tolist() == [True, False, False]


def test_nullable_uint64_keeps_precision(cli):
    cells = pd.array([2**60 + 1, None, 2**60 + 3], "UInt64")
    frame = make_grid(1, 3).assign(cell=cells)
    frame.to_parquet("pandas.parquet")
    table = pq.read_table("pandas.parquet")  # as programs other than pandas write it
    pq.write_table(
        table.replace_schema_metadata({"geo": table.schema.metadata[b"geo"]}), "in.parquet"
    )
    cli("run", "in.parquet", "-c", "a", "-k", 2, "-o", "out.gpkg")
    assert run_sql("out.gpkg", "SELECT cell FROM units") == [(2**60 + 1,), (None,), (2**60 + 3,)]


@pytest.mark.parametrize("ids", [[70, 3, 9], [0, 1, 2]])
@pytest.mark.parametrize("name", ["in.geojson", "in.parquet"])
def test_feature_ids_and_index_are_read_as_id_column(name, ids, cli):
    frame = make_grid(1, 3).assign(id=ids).set_index("id").to_crs(4326)
    features = json.loads(frame.to_json())
    for feature in features["features"]:
        feature["id"] = int(feature["id"])
    Path("in.geojson").write_text(json.dumps(features))
    frame.to_parquet("in.parquet")
    cli("run", name, "-c", "a", "-k", 2, "--id", "id", "-o", "out.csv")
    assert pd.read_csv("out.csv")["id"].tolist() == ids
    if ids[0]:
        cli("run", name, "-c", "a", "-k", 2, "-o", "out.gpkg")
        assert geoclust.load("out.gpkg").units["id"].tolist() == ids


def test_zip_with_duplicate_layer_name_requires_member_path(cli, cli_error):
    for year, side in ((2010, 2), (2020, 3)):
        Path(f"top/{year}").mkdir(parents=True)
        make_grid(side, side).to_file(f"top/{year}/tracts.shp")
    arguments = ("run", shutil.make_archive("both", "zip", "top"), "-c", "a", "-k", 2)
    error = cli_error(*arguments)
    assert error["code"] == "layer_ambiguous"
    assert error["params"]["layers"] == ["2010/tracts", "2020/tracts"]
    assert cli(*arguments, "--layer", "2020/tracts", "--json")["n_units"] == 9


@pytest.mark.parametrize("directory", ["", "data/"])
@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "gdb"])
def test_zipped_geopackage_geojson_and_geodatabase_are_read(suffix, directory, cli):
    Path("top", directory).mkdir(parents=True)
    driver = "OpenFileGDB" if suffix == "gdb" else None
    make_grid(3, 3).drop(columns="id").to_file(f"top/{directory}plots.{suffix}", driver=driver)
    archive = shutil.make_archive("in", "zip", "top")
    assert cli("run", archive, "-c", "a", "-k", 2, "--json")["n_units"] == 9


@pytest.mark.parametrize("name", ["in.gpkg", "in.shp", "in.shp.zip"])
def test_path_with_exclamation_mark_is_read_and_written(name, cli):
    Path("plain").mkdir()
    make_grid(3, 3).to_file(f"plain/{name}")
    for file in list(Path("plain").iterdir()):
        file.rename(file.with_name(f"!{file.name}"))
    Path("plain").rename("new!")
    for _ in range(2):
        cli("run", f"new!/!{name}", "-c", "a", "-k", 2, "-o", "new!/out!.gpkg", "--overwrite")
    assert len(geoclust.load("new!/out!.gpkg").units) == 9


def test_cell_above_csv_field_size_limit_is_read(cli):
    pd.DataFrame({"id": [1, 2, 3], "c": [1, 2, 9], "note": "x" * 200_000}).to_csv("t.csv")
    result = regionalize(make_grid(1, 3), "c", 2, id="id", join="t.csv")
    assert len(result.units["note"][0]) == 200_000


@pytest.mark.parametrize("srs_id", [0, -1])
def test_undefined_srs_id_is_read_as_no_crs(srs_id, tmp_path):
    make_grid(3, 3).to_file(path := tmp_path / "in.gpkg")
    for table in ("gpkg_geometry_columns", "gpkg_contents"):
        run_sql(path, f"UPDATE {table} SET srs_id = {srs_id}")
    assert regionalize(path, "a", 2).regions["area"].sum() == 90_000


@pytest.mark.parametrize(
    ("encoding", "gdal_encoding", "text"),
    [("euc-kr", "EUC-KR", "서울"), ("shift_jis", "CP932", "東京"), ("mac_roman", "MACINTOSH", "é")],
)
def test_shapefile_accepts_python_codec_names(encoding, gdal_encoding, text, tmp_path):
    make_grid(1, 3).assign(**{text: text}).to_file(tmp_path / "in.shp", encoding=gdal_encoding)
    (tmp_path / "in.cpg").unlink()
    assert regionalize(tmp_path / "in.shp", "a", 2, encoding=encoding).units[text][0] == text


def write_join_workbook(path, rows):
    """Write `rows` and a hidden sheet to `path`, and return the options that join the workbook."""
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    hidden_sheet = workbook.create_sheet("old")
    hidden_sheet.append(["id", "c"])
    hidden_sheet.append([1, 100])
    hidden_sheet.sheet_state = "hidden"
    workbook.save(path)
    return {"id": "id", "join": path}


def test_hidden_sheet_is_skipped_and_uncached_formula_raises(tmp_path):
    rows = [["id", "c", "d"], *([n, n * n, f"=B{n + 1}*2"] for n in (1, 2, 3))]
    join_options = write_join_workbook(tmp_path / "t.xlsx", rows)
    result = regionalize(make_grid(1, 3), "c", 2, **join_options)
    assert result.units["c"].tolist() == [1, 4, 9]
    result.to_geopackage(tmp_path / "out.gpkg")
    with raises_code("formulas_without_values", column="d", formula="=B2*2"):
        regionalize(make_grid(1, 3), "d", 2, missing="impute", **join_options)
    assert geoclust.inspect(make_grid(1, 3), sheet="old", **join_options).layer.frame["c"][0] == 100


@pytest.mark.parametrize("member", ["xl/styles.xml", "xl/worksheets/sheet1.xml", "xl/workbook.xml"])
def test_corrupt_workbook_raises(member, tmp_path):
    write_join_workbook(tmp_path / "valid.xlsx", [["id", "c"], [1, 1]])
    with (
        zipfile.ZipFile(tmp_path / "valid.xlsx") as valid_archive,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as corrupt_archive,
    ):
        for name in valid_archive.namelist():
            corrupt_archive.writestr(
                name, valid_archive.read(name)[: -30 if name == member else None]
            )
    with raises_code("workbook_unreadable", file="t.xlsx") as caught:
        regionalize(make_grid(1, 3), "c", 2, id="id", join=tmp_path / "t.xlsx")
    assert caught.value.params["cause"]


def test_linear_rings_survive_export(validate_geopackage, tmp_path):
    rings = make_grid(2, 3).pipe(lambda frame: frame.set_geometry(frame.exterior))
    result = regionalize(rings, "a", 2, graph="knn:2")
    result.to_geopackage(tmp_path / "out.gpkg")
    validate_geopackage(tmp_path / "out.gpkg")
    assert geoclust.load(tmp_path / "out.gpkg").units.length.tolist() == [400] * 6
    assert result.regions.length.sum() == 2400


@pytest.mark.slow
@pytest.mark.parametrize("method", ["cdivclust", "kmeans", "fuzzy"])
def test_stability_is_invariant_to_row_order(method):
    frame = data.read_dataset("jacksboro")
    first, second = (
        regionalize(rows, data.TERRAIN, 4, method, stability=8).units.sort_index()
        for rows in (frame, frame.sample(frac=1, random_state=0))
    )
    assert first["confidence"].min() < 1
    assert first[["confidence", "core"]].equals(second[["confidence", "core"]])


@pytest.mark.parametrize("islands", ["link", "drop"])
def test_island_policy_with_tied_components_is_invariant_to_row_order(islands):
    frame = make_grid(5, 5).drop([2, 7, 10, 11, 12, 13, 14, 17, 22])
    edge_sets = [
        data.to_edge_set(
            regionalize(frame.sample(frac=1, random_state=seed), "a,b", 2, islands=islands).graph
        )
        for seed in range(6)
    ]
    assert all(edges == edge_sets[0] for edges in edge_sets)


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_the_mixture_keeps_small_variances_far_from_the_origin(covariance_type):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 2)) * 0.1 + np.repeat([[0, 0], [3e8, -1e8]], 200, axis=0)
    model = SpatialGaussianMixture(2, covariance_type=covariance_type, scale="none").fit(values)
    assert np.einsum("kff->kf", model.covariances_) == pytest.approx(
        np.full((2, 2), 0.01), rel=0.25
    )
    assert model.scores_["log_likelihood"] / 400 == pytest.approx(
        -np.log(4 * np.pi * np.e * 0.01), abs=0.15
    )


@pytest.mark.parametrize("k", [15, 30])
def test_overlapping_region_geometries_contain_their_units(k):
    result = regionalize(JACKSBORO, "elev_mean,relief,slope_deg", k, "overlapping")
    region_geometries = result.regions.geometry[result.labels - 1].reset_index(drop=True)
    assert region_geometries.contains(result.units.representative_point()).all()


def build_kml():
    placemarks = [
        f'<Placemark id="p{n}"><name>Unit {n}</name><ExtendedData><SchemaData schemaUrl="#s">'
        f'<SimpleData name="id">{n}</SimpleData><SimpleData name="visibility">{n}.5</SimpleData>'
        "</SchemaData></ExtendedData><Polygon><outerBoundaryIs><LinearRing><coordinates>"
        f"{n},45 {n + 1},45 {n + 1},46 {n},46 {n},45"
        "</coordinates></LinearRing></outerBoundaryIs></Polygon></Placemark>"
        for n in (1, 2, 3)
    ]
    return (
        '<kml xmlns="http://www.opengis.net/kml/2.2"><Document><Schema name="s" id="s">'
        '<SimpleField name="id" type="int"/><SimpleField name="visibility" type="float"/></Schema>'
        f"<Folder><name>s</name>{''.join(placemarks)}</Folder></Document></kml>"
    )


@pytest.mark.parametrize("name", ["in.kml", "in.kmz"])
def test_kml_schema_fields_keep_their_names(name, tmp_path):
    (tmp_path / "in.kml").write_text(build_kml())
    with zipfile.ZipFile(tmp_path / "in.kmz", "w") as archive:
        archive.writestr("doc.kml", build_kml())
    units = regionalize(tmp_path / name, "visibility", 2, id="id").units
    assert units.drop(columns=["geometry", "region"]).to_dict("list") == {
        "id": [1, 2, 3],
        "visibility": [1.5, 2.5, 3.5],
        "id_1": ["p1", "p2", "p3"],
        "Name": ["Unit 1", "Unit 2", "Unit 3"],
    }


def test_kmz_with_linked_documents_is_read(tmp_path):
    frame = make_grid(2, 2).to_crs(4326)
    frame.to_file(tmp_path / "in.kmz", driver="LIBKML")
    units = regionalize(tmp_path / "in.kmz", "a", 2).units
    assert units["a"].tolist() == pytest.approx(frame["a"].tolist())


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids most of these characters")
@pytest.mark.parametrize("stem", ["a;b", "a?b#c", " a\tb", "{a}", "zip:a", "GPKG:a", "50%20"])
def test_file_name_with_reserved_characters_is_read(stem, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = make_grid(2, 2)
    for suffix in (".gpkg", ".shp", ".shp.zip"):
        frame.to_file(f"in{suffix}")
    frame.to_parquet("in.parquet")
    for path in list(Path().iterdir()):
        path.rename(stem + path.name.removeprefix("in"))
    for suffix in (".gpkg", ".shp", ".shp.zip", ".parquet"):
        units = regionalize(stem + suffix, "a", 2).units
        assert units["a"].tolist() == pytest.approx(frame["a"].tolist())


def test_gdal_warnings_are_translated(tmp_path):
    """Any warning other than a GeoclustWarning is an error in this suite."""
    path = tmp_path / "in.geojson"
    collection = json.loads(make_grid(1, 3).to_crs(4326).to_json(drop_id=True))
    features = collection["features"]
    features[0]["geometry"]["coordinates"][0].pop()  # GDAL warns of the unclosed ring
    path.write_text(json.dumps(collection))
    assert "gdal_data_loss" not in get_warnings(regionalize(path, "a", 2))
    path.write_text(
        json.dumps(collection | {"features": [feature | {"id": 7} for feature in features]})
    )
    warning = get_warnings(regionalize(path, "a", 2))["gdal_data_loss"]
    assert "Several features with id = 7" in warning["cause"]


def test_a_value_that_gdal_would_change_is_an_error(tmp_path):
    make_grid(1, 3).assign(rain=[123.45, 2, 3]).to_file(tmp_path / "in.shp")
    table = tmp_path / "in.dbf"
    table.write_bytes(table.read_bytes().replace(b"123.45", b"123,45"))
    with raises_code("field_value_invalid", file="in.shp") as caught:
        regionalize(tmp_path / "in.shp", "rain", 2)
    assert "123,45" in caught.value.params["cause"]
