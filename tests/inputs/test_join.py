"""Joining CSV, xlsx and in-memory attribute tables to a layer by id."""

import openpyxl
import pandas as pd
import pytest

from geoclust import GeoclustWarning, regionalize
from tests.data import get_warnings, make_grid, raises_code

LAYER = make_grid(2, 2)[["geometry"]].assign(code=["01", "02", "03", "10"])
EXPECTED_RAIN = [1250.5, 980.25, 3.5, 12.0]
CLEAN_CSV = "code,rain,river\n10,12,Aa\n01,1250.5,Rhône\n02,980.25,Bb\n03,3.5,Cc\n"
DECIMAL_COMMA_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


def regionalize_with_join(tmp_path, content, layer=LAYER, **options):
    path = content
    if isinstance(content, str | bytes):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return regionalize(layer, "rain", 2, join=path, id="code", **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        DECIMAL_COMMA_CSV,
        "\ufeff" + DECIMAL_COMMA_CSV.replace("\n", "\r\n"),
        DECIMAL_COMMA_CSV.encode("utf-16"),  # with a byte order mark
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", ", "),
        "sep=;\n" + DECIMAL_COMMA_CSV,
        "Rainfall, by code, 2020\n\n" + DECIMAL_COMMA_CSV,
        "Rainfall,,\n,,\n" + CLEAN_CSV + ",,\nTotal,2246.25,\nSource: survey,see notes,\n",
        CLEAN_CSV.replace("river\n", "river\n,mm,\n"),
        CLEAN_CSV.replace("\n", ",\n"),
        CLEAN_CSV.replace("code", " Code "),
        CLEAN_CSV.replace("1250.5", '"1,250.5"'),
        DECIMAL_COMMA_CSV.replace("1250,5", "1.250,5"),
        DECIMAL_COMMA_CSV.replace("1250,5", "1\u202f250,5"),
        CLEAN_CSV.replace("\n0", "\n"),
    ],
)
def test_csv_dialects_and_layouts_give_equal_values(content, tmp_path):
    units = regionalize_with_join(tmp_path, content).units
    assert units.columns.tolist() == ["geometry", "code", "rain", "river", "region"]
    assert units["rain"].tolist() == EXPECTED_RAIN
    assert units["river"].tolist() == ["Rhône", "Bb", "Cc", "Aa"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_non_utf8_table_requires_encoding(encoding, tmp_path):
    with raises_code("table_not_decodable", file="table.csv") as caught:
        regionalize_with_join(tmp_path, DECIMAL_COMMA_CSV.encode(encoding))
    assert caught.value.options == [("encoding", "cp1252")]
    result = regionalize_with_join(tmp_path, DECIMAL_COMMA_CSV.encode(encoding), encoding=encoding)
    assert result.units["river"][0] == "Rhône"


def test_ambiguous_decimal_mark_requires_decimal(tmp_path):
    content = "code;rain\n01;1.250\n02;980\n03;3.500\n10;12\n"
    with raises_code("numbers_stored_as_text", column="rain") as caught:
        regionalize_with_join(tmp_path, content)
    assert caught.value.params["cause"]["params"] == {"value": "1.250"}
    assert ("decimal", None) in caught.value.options
    for decimal, expected in [(",", [1250, 980, 3500, 12]), (".", [1.25, 980, 3.5, 12])]:
        result = regionalize_with_join(tmp_path, content, decimal=decimal)
        assert result.units["rain"].tolist() == expected


MISSING_RAIN = [{"code": "column_in_units", "params": {"column": "rain", "units": ["03"]}}]
INVALID_NUMBER = {"code": "cause_invalid_numbers", "params": {"values": ["<5"]}}


@pytest.mark.parametrize(
    ("content", "code", "params"),
    [
        (CLEAN_CSV + "02,1,Dd\n", "join_ids_duplicated", {"ids": ["02"]}),
        (CLEAN_CSV.replace("03,3.5,Cc\n", ""), "missing_values", {"details": MISSING_RAIN}),
        (CLEAN_CSV.replace("3.5", "NA"), "missing_values", {"details": MISSING_RAIN}),
        (CLEAN_CSV.replace("3.5", "3,5"), "row_wider_than_header", {"row": 5, "cell_count": 4}),
        (CLEAN_CSV.replace("3.5", "<5"), "numbers_stored_as_text", {"cause": INVALID_NUMBER}),
        (CLEAN_CSV.replace("Bb", '"Bb'), "quote_unbalanced", {"line": 5}),
        (CLEAN_CSV.replace("code", "key"), "header_not_found", {"column": "code"}),
        ("code,rain\nx,1\ny,2\n", "join_ids_disjoint", {"table_ids": ["x", "y"]}),
        ("code,rain\n", "join_ids_disjoint", {"table_ids": []}),
        ("", "table_empty", {}),
    ],
)
def test_malformed_tables_raise(content, code, params, tmp_path):
    with raises_code(code, **params):
        regionalize_with_join(tmp_path, content)


def test_warnings_list_unmatched_ids(tmp_path):
    with pytest.warns(GeoclustWarning):
        result = regionalize_with_join(tmp_path, CLEAN_CSV.replace("03,", "77,"), missing="drop")
    assert get_warnings(result)["join_rows_unmatched"] == {"ids": ["77"]}
    assert result.warnings[1] == "The joined table has no row for 1 unit (code 03)."


def test_ids_that_differ_in_leading_zeros_stay_distinct(tmp_path):
    layer = LAYER.assign(code=["1", "01", "001", "9007199254740993"])
    content = "code,rain,zip\n001,3,007\n9007199254740993,4,010\n01,2,007\n1,1,1\n"
    units = regionalize_with_join(tmp_path, content, layer).units
    assert units["rain"].tolist() == [1, 2, 3, 4]
    assert units["zip"].tolist() == ["1", "007", "007", "010"]


def test_column_name_collision_renames_layer_column(tmp_path):
    units = regionalize_with_join(
        tmp_path, CLEAN_CSV, LAYER.assign(rain=0, code=[1, 2, 3, 10])
    ).units
    assert (units["rain"].tolist(), units["rain_1"].tolist()) == (EXPECTED_RAIN, [0] * 4)


def test_join_accepts_data_frame(tmp_path):
    table = pd.DataFrame({"code": LAYER["code"], "rain": EXPECTED_RAIN})[::-1]
    assert regionalize_with_join(tmp_path, table).units["rain"].tolist() == EXPECTED_RAIN


def test_join_selects_workbook_sheet_or_raises(tmp_path):
    path = tmp_path / "table.xlsx"
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this file"])
    sheet = workbook.create_sheet("2020")
    rows = [["Rainfall"], [], [None, "code", "rain"], [None, 10, 12], [None, "01", 1250.5]]
    for row in [*rows, [None, "02", "980,25"], [None, "03", 3.5]]:
        sheet.append(row)
    workbook.save(path)
    assert regionalize_with_join(tmp_path, path).units["rain"].tolist() == EXPECTED_RAIN
    workbook.copy_worksheet(sheet).title = "2021"
    workbook.save(path)
    with raises_code("sheet_ambiguous", sheets=["2020", "2021"]):
        regionalize_with_join(tmp_path, path)
    result = regionalize_with_join(tmp_path, path, sheet="2021")
    assert result.units["rain"].tolist() == EXPECTED_RAIN
    path.write_text(CLEAN_CSV)
    with raises_code("workbook_unreadable", file="table.xlsx"):
        regionalize_with_join(tmp_path, path)


@pytest.mark.parametrize(
    ("ids", "code", "params"),
    [
        ("1123", "ids_duplicated", {"ids": ["1"]}),
        (["1", None, "2", "3"], "ids_missing", {"rows": [2]}),
    ],
)
def test_duplicate_or_missing_layer_ids_raise(ids, code, params, tmp_path):
    with raises_code(code, **params):
        regionalize_with_join(tmp_path, CLEAN_CSV, LAYER.assign(code=list(ids)))
