"""Overwrite guards, atomic writes, resource limits and restricted execution environments."""

import json
import multiprocessing
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import geoclust
from geoclust import GeoclustError, RegionalKMeans, regionalize
from geoclust.export import formats
from geoclust.export.files import geopackage
from tests import data
from tests.data import JACKSBORO, make_grid, raises_code, run_sql

RUN = ("run", JACKSBORO, "-c", "relief", "-k", 3)


@pytest.fixture
def result():
    return regionalize(make_grid(3, 3), "a", 2)


def call_during_write(monkeypatch, callback):
    """Run `callback` after the outputs are first validated and before they are committed."""
    write_layer = geopackage.write_layer

    def write_layer_and_call(table, path, name):
        write_layer(table, path, name)
        if name == "run":
            callback()

    monkeypatch.setattr(geopackage, "write_layer", write_layer_and_call)


@pytest.mark.parametrize(
    "table_name",
    [
        "rivers",
        "regions",
        "rtree_plots",
        "layer_styles_old",
        "added to a result",
        "qgis_projects",
        "island_links",
    ],
)
def test_overwrite_guard_protects_foreign_tables(table_name, cli, cli_error):
    if table_name in ("rivers", "regions", "rtree_plots", "layer_styles_old"):
        make_grid(2, 2).to_file("project.gpkg", layer=table_name)
    else:
        cli(*RUN, "-o", "project.gpkg")
        table_name = table_name.replace(" ", "_")
        run_sql("project.gpkg", f"CREATE TABLE {table_name} (name)")
    original_content = Path("project.gpkg").read_bytes()
    for command in (RUN, ("inspect", JACKSBORO)):
        error = cli_error(*command, "-o", "project.gpkg", "--overwrite")
        assert (error["code"], error["params"]["tables"]) == (
            "output_has_foreign_tables",
            [table_name],
        )
    assert Path("project.gpkg").read_bytes() == original_content


def test_overwrite_guard_reads_a_geopackage_on_a_network_share(result, tmp_path, monkeypatch):
    """The first directory acts as the server of a UNC path, whose URI is file://server/share."""
    user_path, result_path = tmp_path / "user.gpkg", tmp_path / "result #1?%20.gpkg"
    make_grid(2, 2).to_file(user_path, layer="rivers")
    result.to_geopackage(result_path)
    as_uri = Path.as_uri
    monkeypatch.setattr(Path, "as_uri", lambda path: as_uri(path).replace("///", "//"))
    with pytest.raises(sqlite3.OperationalError, match="invalid uri authority"):
        sqlite3.connect(user_path.as_uri(), uri=True)
    with raises_code("output_has_foreign_tables", tables=["rivers"]):
        result.to_geopackage(user_path, overwrite=True)
    regionalize(make_grid(3, 3), "a", 3).to_geopackage(result_path, overwrite=True)
    assert geoclust.load(result_path).k == 3


@pytest.mark.parametrize("failure", ["truncated", "corrupt schema", "permission denied"])
def test_overwrite_guard_refuses_a_file_it_cannot_read(failure, result, tmp_path, monkeypatch):
    path = tmp_path / "user.gpkg"
    make_grid(2, 2).to_file(path, layer="rivers")
    content = path.read_bytes()
    if failure == "truncated":
        content = content[:5000]
    elif failure == "corrupt schema":
        content = content.replace(b"CREATE TABLE gpkg_contents", b"CREATE ????? gpkg_contents")
    path.write_bytes(content)

    def deny_access(*args, **kwargs):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        if failure == "permission denied":  # file modes do not restrict root
            patch.setattr(Path, "open", deny_access)
        with raises_code("output_not_readable", file=str(path)):
            result.to_geopackage(path, overwrite=True)
    assert path.read_bytes() == content


def test_overwrite_guard_follows_a_symlink_with_another_suffix(result, tmp_path):
    make_grid(2, 2).to_file(tmp_path / "user.gpkg", layer="rivers")
    (tmp_path / "units.csv").symlink_to(tmp_path / "user.gpkg")
    with raises_code("output_has_foreign_tables", tables=["rivers"]):
        result.to_table(tmp_path / "units.csv", overwrite=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
def test_every_writer_is_complete_or_refused_under_a_file_size_limit(tmp_path):
    command = [sys.executable, "-m", "tests.limited_writes", tmp_path]
    process = subprocess.run(command, cwd=data.ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    outcomes = json.loads(process.stdout)
    assert {name: set(values) for name, values in outcomes.items()} == {
        name: {"refused", "complete"} for name in outcomes
    }
    all_formats = [
        formats.GEOPACKAGE_WRITERS,
        formats.GEOTIFF_WRITERS,
        formats.GRAPH_WRITERS,
        formats.TABLE_SUFFIXES,
        formats.IMAGE_SUFFIXES,
        formats.PAGE_SUFFIXES,
    ]
    untested_suffixes = set().union(*all_formats) - {Path(name).suffix for name in outcomes}
    assert untested_suffixes == {".htm", ".tiff"}  # aliases
    for library_output in ("Traceback", "Warning", "_tiff", "ERROR"):
        assert library_output not in process.stderr


def test_overwrite_replaces_geoclust_outputs_and_non_databases(cli):
    Path("out.gpkg").write_text("not a database")
    for command in (("inspect", JACKSBORO), ("inspect", JACKSBORO), RUN, RUN):
        cli(*command, "-o", "out.gpkg", "--overwrite")
    assert geoclust.load("out.gpkg").k == 3


def test_context_layer_and_fitted_result_are_protected_as_inputs(cli, cli_error):
    cli(*RUN, "-o", "old.gpkg")
    context = ("--context", "old.gpkg|layername=regions", "--map", "map.html")
    assert cli_error(*RUN, *context, "-o", "old.gpkg", "--overwrite")["code"] == "output_is_input"
    for fitted in ("old.gpkg", geoclust.load("old.gpkg")):
        with raises_code("output_is_input", file="old.gpkg"):
            geoclust.apply(fitted, JACKSBORO).to_geopackage("old.gpkg", overwrite=True)


@pytest.mark.parametrize("log_suffix", ["wal", "journal"])
@pytest.mark.parametrize("case", ["deleted", "symlink", "appears"])
def test_existing_sqlite_log_blocks_the_write(case, log_suffix, result, tmp_path, monkeypatch):
    path = real_path = tmp_path / "real.gpkg"
    if case != "deleted":
        result.to_geopackage(real_path)
    if case == "symlink":
        (path := tmp_path / "link.gpkg").symlink_to(real_path)
    create_log = Path(f"{real_path}-{log_suffix}").touch
    if case == "appears":
        call_during_write(monkeypatch, create_log)
    else:
        create_log()
    original_content = real_path.exists() and real_path.read_bytes()
    with raises_code("output_has_stale_log" if case == "deleted" else "output_in_use"):
        result.to_geopackage(path, overwrite=True)
    assert (real_path.exists() and real_path.read_bytes()) == original_content


def test_only_one_concurrent_writer_creates_a_new_output(tmp_path, monkeypatch):
    results = [regionalize(make_grid(3, 3), "a", k) for k in (2, 3)]
    barrier = threading.Barrier(2, timeout=30)
    touch = Path.touch

    def touch_after_barrier(path, **options):
        barrier.wait()
        touch(path, **options)

    def try_write(result):
        try:
            return result.to_geopackage(tmp_path / "out.gpkg") or result.k
        except GeoclustError as error:
            return error.code

    monkeypatch.setattr(Path, "touch", touch_after_barrier)
    with ThreadPoolExecutor(2) as pool:
        written_k, error_code = sorted(
            pool.map(try_write, results), key=lambda outcome: isinstance(outcome, str)
        )
    assert error_code == "output_exists"
    assert geoclust.load(tmp_path / "out.gpkg").k == written_k


@pytest.mark.parametrize("first_exists", [True, False])
def test_locked_output_rolls_back_the_other_outputs(first_exists, cli, monkeypatch):
    cli(*RUN[:-1], 2, "--map", "map.html", *["-o", "out.gpkg"] * first_exists)
    original_content = {path: path.read_bytes() for path in Path().iterdir()}
    replace = Path.replace

    def replace_unless_locked(path, target):
        if target.name == "map.html":
            raise PermissionError(13, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    stderr = cli(*RUN, "-o", "out.gpkg", "--map", "map.html", "--overwrite", exit_code=2).stderr
    assert "Could not replace map.html: Access is denied. Close it" in stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_content


@pytest.mark.slow
def test_cli_runs_from_a_read_only_installation(tmp_path):
    """A regular file at each cache directory's path prevents writes even by root."""
    ignore_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(geoclust.__file__).parent, tmp_path / "geoclust", ignore=ignore_caches)
    for blocked_path in [
        *(module.with_name("__pycache__") for module in tmp_path.rglob("__init__.py")),
        tmp_path / "home",
    ]:
        blocked_path.touch()
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_"))
    }
    process = subprocess.run(
        [sys.executable, "-m", "geoclust", *map(str, RUN), "--map", "map.png"],
        cwd=tmp_path,
        env=environment | {"HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert "140 units in k = 3 regions" in process.stdout, process.stderr
    assert "each time, unless NUMBA_CACHE_DIR" in process.stderr


def compute_kmeans_inertia(seed):
    return RegionalKMeans(4).fit(np.random.default_rng(seed).normal(size=(3000, 4))).inertia_


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_kmeans_without_graph_matches_in_a_forked_process():
    from sklearn.cluster import KMeans

    KMeans(4, n_init=1).fit(np.random.default_rng(0).normal(size=(3000, 4)))  # starts OpenMP
    expected = compute_kmeans_inertia(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_kmeans_inertia, [0]).get(60) == expected


def test_concurrent_fits_restore_blas_thread_counts():
    def get_blas_thread_counts():
        return [
            library["num_threads"]
            for library in threadpoolctl.threadpool_info()
            if library["user_api"] == "blas"
        ]

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        expected = get_blas_thread_counts()
        list(pool.map(compute_kmeans_inertia, range(12)))
        assert get_blas_thread_counts() == expected


@pytest.mark.parametrize(
    ("options", "code", "params", "pattern"),
    [
        (
            {"graph": "knn:2000"},
            "too_many_neighbors",
            {"max_neighbors": 200},
            "about 2,000 .*knn:2000",
        ),
        (
            {"tolerance": 5000},
            "too_many_neighbors",
            {"max_neighbors": 200},
            "tolerance from 5,000 m",
        ),
        ({"method": "fuzzy", "k": 2400}, "too_many_memberships", {}, "1,000 regions"),
        ({"method": "overlapping", "k": "1500:2000"}, "too_many_memberships", {}, "1,000 regions"),
        ({"jobs": 100_000}, "invalid_option_value", {"option": "jobs"}, "from -1 to 1024"),
    ],
)
def test_options_beyond_resource_limits_are_rejected(options, code, params, pattern):
    with raises_code(code, **params) as caught:
        regionalize(make_grid(50, 50), "a,b", **{"k": 3, **options})
    assert re.search(pattern, str(caught.value))


def test_tolerance_that_connects_all_units_is_rejected():
    with raises_code("tolerance_links_all_units"):
        regionalize(JACKSBORO, data.TERRAIN, 3, tolerance=100_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "extra_arguments"), [("c1*", ()), ("a", ("-m", "fuzzy", "-k", 30))]
)
def test_geopackage_column_limit_is_checked_before_the_fit(
    columns, extra_arguments, cli_error, monkeypatch
):
    frame = make_grid(6, 6)
    extra_columns = frame[["a"] * 1980].set_axis([f"c{index}" for index in range(1980)], axis=1)
    frame.join(extra_columns).to_parquet("in.parquet")
    monkeypatch.setattr("geoclust.pipeline.regionalize.build_dataset", None)
    error = cli_error(
        "run", "in.parquet", "-c", columns, *(extra_arguments or ("-k", 2)), "-o", "o.gpkg"
    )
    assert (error["code"], error["params"]["limit"]) == ("geopackage_column_limit", 1999)


def test_comparison_page_contains_no_unit_ids(tmp_path):
    frame = make_grid(3, 3).assign(
        id=[f"secret{index}" for index in range(9)], people=[1] * 8 + [5]
    )
    table = frame[["id", "b"]].rename(columns={"b": "c"}).replace("secret0", "patient-x")
    comparison = geoclust.compare(
        frame,
        "c",
        "3:4",
        "kmeans,skater",
        id="id",
        join=table,
        missing="drop",
        size="people",
        max_size=4,
    )
    comparison.save(page=(page_path := tmp_path / "page.html"))
    page_html = page_path.read_text("utf-8")
    assert "patient-x" in " ".join(comparison.warnings)
    assert "patient-x" not in page_html
    assert "secret" not in page_html
    assert "No result for kmeans at k = 3, 4." in page_html
    assert "Left without a region: 1 unit." in page_html
