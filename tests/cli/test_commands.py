"""The commands' outputs, errors and help."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import geoclust
from geoclust.cli.commands import main
from tests import data
from tests.data import JACKSBORO, make_grid

RUN_ARGUMENTS = ("run", JACKSBORO, "-c", ",".join(data.TERRAIN), "-k", 5)


def test_run_prints_summary_and_writes_outputs(cli):
    text = cli(*RUN_ARGUMENTS, "-o", "r.gpkg", "--map", "r.html", "--dendrogram", "tree.svg").stdout
    for expected_text in ("k = 5", "alpha 0.1822", "63.9%", "pieces: 10", "338 < elev_mean <= 410"):
        assert expected_text in text
    assert sorted(path.name for path in Path().iterdir()) == ["r.gpkg", "r.html", "tree.svg"]


def test_title_is_not_treated_as_input_path(cli):
    for title in ("A long title. " * 30, "r.html"):
        cli(*RUN_ARGUMENTS, "--map", "r.html", "--title", title, "--overwrite")
        assert f"<title>{title}</title>" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", JACKSBORO, "-k", 3, "-m", "districts"),
        ("score", JACKSBORO, "--regions", "next_down"),
    ],
)
def test_json_report_without_rules_has_empty_mappings(cli, arguments):
    report = cli(*arguments, "--json")
    assert report["n_units"] == 140
    assert report["rules"] == report["obeyed"] == report["elsewhere"] == {}


def test_json_report_describes_result(cli):
    report = cli(*RUN_ARGUMENTS, "--json")
    assert (report["n_units"], report["k"], report["method"]) == (140, 5, "cdivclust")
    assert report["params"]["alpha"] == pytest.approx(0.182165, abs=1e-6)
    assert report["graph"] == {"links": 375, "components": 1}
    assert report["warnings"] == []


def test_flags_match_python_options(cli):
    report = cli(
        *("run", JACKSBORO, "-c", "elev_*", "-c", "relief", "-k", "3:6", "--json"),
        *("--alpha", "0.5", "--min-size", "4", "--graph", "rook", "--weight", "area_km2"),
        *("--transform", "relief=log", "--column-weights", "elev_*=0.5", "--curve", "k.png"),
    )
    result = geoclust.regionalize(
        JACKSBORO,
        ["elev_mean", "elev_min", "elev_max", "relief"],
        range(3, 7),
        alpha=0.5,
        min_size=4,
        graph="rook",
        weight="area_km2",
        transform={"relief": "log"},
        column_weights={"elev_*": 0.5},
    )
    assert (report["scores"], report["params"]) == (result.scores, result.params)


def test_exact_column_name_precedes_lists_and_globs(cli):
    special_columns = {"a,b": np.arange(9), "x[1]": np.arange(9) % 2, "[bold]x1": np.arange(9) % 3}
    make_grid(3, 3).assign(**special_columns).to_file("in.gpkg")
    arguments = [
        "run",
        "in.gpkg",
        "-k",
        2,
        *(part for name in special_columns for part in ("-c", name)),
    ]
    assert cli(*arguments, "--json")["params"]["columns"] == list(special_columns)
    assert "[bold]x1" in cli(*arguments).stdout


def test_apply_reproduces_labels_and_protects_its_input(cli):
    cli(*RUN_ARGUMENTS, "-o", "r.gpkg")
    cli("apply", "r.gpkg", JACKSBORO, "-o", "again.gpkg", "--map", "again.html")
    assert geoclust.load("again.gpkg").labels.equals(geoclust.load("r.gpkg").labels)
    cli("apply", "r.gpkg", JACKSBORO, "-o", "r.gpkg", "--overwrite", exit_code=2)


def test_run_on_table_without_geometry(cli, cli_error):
    table = data.ROOT / "data" / "protein.csv"
    cli(
        "run",
        table,
        "-c",
        "[!C]*,Cereals",
        "-k",
        5,
        "-m",
        "divclust",
        "--id",
        "Country",
        "-o",
        "p.gpkg",
    )
    assert geoclust.load("p.gpkg").scores["explained"] == pytest.approx(0.655, abs=0.001)
    parts = cli_error("run", table, "-c", "Fish", "-k", 2)["parts"]
    assert {"option": "join", "value": None} in parts


@pytest.mark.parametrize(
    ("arguments", "code", "params"),
    [
        ("in.gpkg -c aa -k 2", "column_not_found", {"column": "aa"}),
        ("in.gpkg -c a -k 2 --weight text", "column_not_numeric", {"column": "text"}),
        ("in.gpkg -c incomplete -k 2", "missing_values", {"columns": ["incomplete"]}),
        ("in.gpkg -c binary -k 3", "k_exceeds_distinct_units", {"distinct_count": 2}),
        ("in.gpkg -c a -k many", "invalid_k", {"value": "many"}),
        ("in.gpkg -k 2", "columns_required", {}),
        ("points.gpkg -c a -k 2 --graph queen", "contiguity_needs_polygons", {"rule": "queen"}),
        ("empty.gpkg -c a -k 2", "input_without_rows", {}),
        ("corrupt.gpkg -c a -k 2", "layer_unreadable", {"file": "corrupt.gpkg"}),
        ("truncated.gpkg -c a -k 2", "layer_unreadable", {"file": "truncated.gpkg"}),
        ("corrupt.parquet -c a -k 2", "layer_unreadable", {"file": "corrupt.parquet"}),
        ("corrupt.zip -c a -k 2", "layer_unreadable", {"file": "corrupt.zip"}),
        ("absent.gpkg -c a -k 2", "file_not_found", {"path": "absent.gpkg"}),
        (
            "in.gpkg -c a -k 2 --curve nonexistent/k.png",
            "output_directory_not_found",
            {"directory": "nonexistent"},
        ),
        ("in.gpkg -c a -k 2 --curve k.png", "no_curve_to_plot", {}),
    ],
)
def test_invalid_input_prints_error_and_writes_nothing(arguments, code, params, cli, monkeypatch):
    monkeypatch.setenv("GEOCLUST_MESSAGES", "json")
    frame = make_grid(3, 3).assign(text="x", incomplete=[None, *range(8)], binary=np.arange(9) % 2)
    frame.to_file("in.gpkg")
    frame[:0].to_file("empty.gpkg")
    frame.set_geometry(frame.centroid).to_file("points.gpkg")
    Path("truncated.gpkg").write_bytes(JACKSBORO.read_bytes()[:200_000])
    for suffix in ("gpkg", "parquet", "zip"):
        Path(f"corrupt.{suffix}").write_text("not a layer")
    paths_before = set(Path().iterdir())
    cli_result = cli("run", *arguments.split(), "-o", "out.gpkg", "--map", "out.html", exit_code=2)
    error = json.loads(cli_result.stderr.splitlines()[-1].removeprefix("message "))
    assert error["code"] == code
    assert params.items() <= error["params"].items()
    assert not cli_result.stdout
    assert set(Path().iterdir()) == paths_before


@pytest.mark.parametrize(
    ("column", "text"),
    [("aa", "no column 'aa'. Did you mean 'a'?"), ("incomplete", "'incomplete' in 1 unit (row 1)")],
)
def test_error_text_names_the_column(column, text, cli):
    make_grid(3, 3).assign(incomplete=[None, *range(8)]).to_file("in.gpkg")
    assert text in cli("run", "in.gpkg", "-c", column, "-k", 2, exit_code=2).stderr


def parse_flags_by_heading(text):
    sections = re.findall(r"^(\w[^:\n]*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {
        heading: re.findall(r"^  (?:-\w, )?(--[\w-]+)", rows, re.MULTILINE)
        for heading, rows in sections
    }


def test_help_has_the_usual_options_on_its_first_screen(cli):
    text = cli("run", "--help").stdout
    expected_flags = ["--columns", "--k", "--method", "--id", "--output", "--map", "--overwrite"]
    first_screen = "".join(text.splitlines(keepends=True)[:30])
    assert parse_flags_by_heading(first_screen)["Usual options"] == expected_flags
    flags_by_section = parse_flags_by_heading(text)
    assert next(iter(flags_by_section)) == "Usual options"
    assert {"--size", "--balance", "--start"} < set(
        flags_by_section["Size and shape of the regions"]
    )
    assert {"--alpha", "--fuzziness"} < set(flags_by_section["Tuning a method"])
    assert all(method in first_screen for method in data.CLUSTERING_METHODS)


@pytest.mark.parametrize("command", main.commands)
def test_help_lists_every_flag_once_in_a_section(command, cli):
    text = cli(command, "--help").stdout
    flags_by_section = parse_flags_by_heading(text)
    assert flags_by_section.pop("Other options") == ["--help"]
    flags = [flag.opts[-1] for flag in main.commands[command].params]
    listed_flags = [flag for section_flags in flags_by_section.values() for flag in section_flags]
    assert sorted(listed_flags) == sorted(flag for flag in flags if flag.startswith("--"))
    assert max(map(len, text.splitlines())) <= 80


def test_command_summaries_are_not_truncated(cli):
    commands = cli("--help").stdout.partition("Commands:")[2]
    assert len(commands.strip().splitlines()) == len(main.commands)
    assert "..." not in commands


@pytest.mark.parametrize("command", [[], ["run"]])
def test_help_imports_no_heavy_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "geoclust", *command, "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "numba", "libpysal", "rich"}


@pytest.mark.slow
def test_only_first_run_reports_compilation(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    arguments = [sys.executable, "-m", "geoclust", *map(str, RUN_ARGUMENTS)]
    first_run, second_run = (
        subprocess.run(arguments, capture_output=True, text=True, check=True) for _ in range(2)
    )
    assert first_run.stderr.count("Compiling") == 1
    assert not second_run.stderr
    assert first_run.stdout == second_run.stdout
