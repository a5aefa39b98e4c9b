"""Header and data-row detection, shared by points, plain tables, joins, networks and matrices."""

import csv
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import geoclust
from geoclust import regionalize
from tests.data import make_grid, raises_code

IDS = ["G0", "G1", "G2", "G3", "G4", "G5"]
TABLE = pd.DataFrame(
    {
        "id": IDS,
        "lon": [-70.5, -69.25, -71.75, -69.5, -70.125, -71.0],
        "lat": [44.5, 43.25, 44.75, 45.5, 43.0, 45.25],
        "rain": [982.5, 902.0, 1094.0, 1116.0, 850.25, 1200.0],
    }
)
MATRIX = pd.DataFrame(cdist(TABLE[["rain"]], TABLE[["rain"]]), IDS, IDS).reset_index(names="id")
LAYER = make_grid(2, 3)[["geometry"]].assign(id=IDS)


def to_rows(frame):
    return [list(frame.columns), *frame.to_numpy().tolist()]


def compute_column_sums(rows):
    return np.sum([row[1:] for row in rows], axis=0).tolist()


LAYOUTS = {
    "title": lambda rows: [["Rainfall, by gauge"], [], *rows],
    "metadata": lambda rows: [["# Exported: 2020-01-01"], ["Source:", "survey", "v2"], *rows],
    "group_names": lambda rows: [["Gauge", "Position", "", "Climate"], *rows],
    "units": lambda rows: [rows[0], ["", "deg", "deg", "mm"], *rows[1:]],
    "labeled_units": lambda rows: [rows[0], ["code", "°E", "°N", "[mm/a]"], *rows[1:]],
    "total": lambda rows: [*rows, ["Total", "", "", compute_column_sums(rows[1:])[2]]],
    "stale_total": lambda rows: [*rows, [], ["TOTAL:", 1, 2, 3]],
    "first_total": lambda rows: [rows[0], ["Total", *compute_column_sums(rows[1:])], *rows[1:]],
    "unlabeled_total": lambda rows: [*rows, ["", *compute_column_sums(rows[1:])]],
    "finnish_total": lambda rows: [*rows, ["Yhteensä", *compute_column_sums(rows[1:])]],
    "mean": lambda rows: [
        *rows,
        ["Mean", *(round(total / 6, 2) for total in compute_column_sums(rows[1:]))],
    ],
    "subtotals": lambda rows: [
        *rows[:4],
        ["Subtotal", *compute_column_sums(rows[1:4])],
        *rows[4:],
        ["Subtotal", *compute_column_sums(rows[4:])],
        ["Grand total", *compute_column_sums(rows[1:])],
    ],
    "notes": lambda rows: [*rows, [], ["Provisional data"], ["Source: survey", 2020]],
    "total_and_note": lambda rows: [
        *rows,
        ["Total", *compute_column_sums(rows[1:])],
        ["Provisional"],
    ],
    "empty_rows": lambda rows: [*rows[:3], [], ["", "", ""], *rows[3:], []],
    "repeated_header": lambda rows: [*rows[:4], rows[0], *rows[4:]],
    "header_case": lambda rows: [[name.swapcase() for name in rows[0]], *rows[1:]],
}


def write_rows(path, rows):
    if path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        return path
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)
    return path


def regionalize_table(path, **options):
    return regionalize(path, "rain", 2, "hierarchical", graph="none", **options)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_reader_finds_the_same_data_rows(layout, suffix, tmp_path):
    path = write_rows(tmp_path / f"table{suffix}", LAYOUTS[layout](to_rows(TABLE)))
    results = {
        "plain": regionalize_table(path),
        "with id": regionalize_table(path, id="id"),
        "points": regionalize_table(path, id="id", x="lon", y="lat"),
        "join": regionalize(LAYER, "rain", 2, "hierarchical", id="id", join=path),
    }
    for reader, result in results.items():
        units = result.units.rename(columns=str.lower)
        assert units[TABLE.columns].to_numpy().tolist() == TABLE.to_numpy().tolist(), reader
    path = write_rows(tmp_path / f"matrix{suffix}", LAYOUTS[layout](to_rows(MATRIX)))
    result = regionalize(LAYER, k=2, method="hierarchical", id="id", dissimilarity=path)
    assert result.labels.tolist() == results["join"].labels.tolist()
    assert result.scores["explained"] == pytest.approx(results["join"].scores["explained"])


def test_warning_lists_skipped_rows(tmp_path):
    rows = LAYOUTS["total"](to_rows(TABLE))
    result = regionalize_table(write_rows(tmp_path / "t.csv", LAYOUTS["units"](rows)), id="id")
    assert result.warnings[0] == (
        "Skipped 2 rows of t.csv: row 2 ('deg') as measurement units, "
        "row 9 ('Total') as a total or other statistic."
    )


@pytest.mark.parametrize("id_column", ["id", None])
@pytest.mark.parametrize("index", [0, 3, 5])
@pytest.mark.parametrize("name", ["Max", "Sum", "All Saints", "Total Creek", "#12", "mm"])
def test_units_named_like_statistics_are_kept(name, index, id_column, tmp_path):
    table = TABLE.replace(IDS[index], name)
    result = regionalize_table(write_rows(tmp_path / "t.csv", to_rows(table)), id=id_column)
    assert result.units["id"].tolist() == table["id"].tolist()


@pytest.mark.parametrize("id_column", ["id", None])
@pytest.mark.parametrize("index", [0, 5])
@pytest.mark.parametrize("missing", ["", "NA", "-"])
def test_units_with_only_missing_values_are_kept(missing, index, id_column, tmp_path):
    rows = to_rows(TABLE)
    rows[index + 1][1:] = [missing] * 3
    result = regionalize_table(write_rows(tmp_path / "t.csv", rows), id=id_column, missing="drop")
    assert result.units["id"].tolist() == IDS
    assert np.flatnonzero(result.labels.isna()).tolist() == [index]


def test_an_ambiguous_total_row_is_an_error_unless_the_layer_has_its_id(tmp_path):
    path = write_rows(tmp_path / "t.csv", to_rows(TABLE.replace("G3", "Total")))
    with raises_code("total_row_ambiguous", file="t.csv", row=5, label="Total"):
        regionalize_table(path, id="id")
    result = regionalize(LAYER.replace("G3", "Total"), "rain", 2, id="id", join=path)
    assert result.units["rain"].tolist() == TABLE["rain"].tolist()


def test_total_as_a_category_is_kept(tmp_path):
    table = TABLE.assign(id=["Total", "Shell"] * 3)
    assert len(regionalize_table(write_rows(tmp_path / "t.csv", to_rows(table))).units) == 6


def test_network_table_skips_title_and_note(tmp_path):
    rows = [["Junctions"], [], ["node", "down"], ["j1", "G1"], ["j2", "G2"], ["Source: survey"]]
    layer = make_grid(1, 3).assign(id=IDS[:3], down=["j1", "j2", None])
    network = write_rows(tmp_path / "network.csv", rows)
    result = regionalize(layer, "a", 2, id="id", downstream="down", network=network)
    assert result.units["down_unit"].tolist()[:2] == ["G1", "G2"]


@pytest.mark.parametrize(
    ("cell_text", "expected"), [("12.5-", -12.5), ("\uff11\uff12.5", 12.5), ("#DIV/0!", np.nan)]
)
def test_trailing_minus_full_width_digits_and_errors_are_parsed(cell_text, expected, tmp_path):
    rows = to_rows(TABLE)
    rows[2][3] = cell_text
    result = regionalize_table(write_rows(tmp_path / "t.csv", rows), missing="drop")
    np.testing.assert_equal(result.units["rain"][1], expected)


def test_formatted_empty_cell_does_not_increase_peak_memory(tmp_path):
    workbook = openpyxl.load_workbook(write_rows(tmp_path / "t.xlsx", to_rows(TABLE)))
    workbook.active["XFD2000"].font = openpyxl.styles.Font(bold=True)
    workbook.save(tmp_path / "t.xlsx")
    geoclust.inspect(TABLE, graph="none")  # excludes lazy imports from the trace
    tracemalloc.start()
    frame = geoclust.inspect(tmp_path / "t.xlsx", graph="none").layer.frame
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame.to_numpy().tolist() == TABLE.to_numpy().tolist()
    assert peak_bytes < 30e6  # a dense grid of 2,000 x 16,384 references takes 262 MB


def test_matrix_reader_handles_encoding_decimal_mark_and_label_column(tmp_path):
    path = tmp_path / "matrix.csv"
    ids = ["Rhône", "b", "c"]
    options = {"k": 2, "method": "hierarchical", "id": "id", "dissimilarity": path}
    layer = make_grid(1, 3).assign(id=ids)
    path.write_text("c;b;Rhône;id\n1.250;9;0;Rhône\n1.200;0;9;b\n0;1.200;1.250;c\n", "cp1252")
    with raises_code("table_not_decodable", file="matrix.csv") as caught:
        regionalize(layer, **options)
    assert caught.value.options == [("encoding", "cp1252")]
    with raises_code("decimal_mark_ambiguous", value="1.250"):
        regionalize(layer, encoding="cp1252", **options)
    for decimal, expected in [(",", [1, 1, 2]), (".", [2, 1, 1])]:
        result = regionalize(layer, encoding="cp1252", decimal=decimal, **options)
        assert result.labels.tolist() == expected
