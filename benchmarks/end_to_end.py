"""End-to-end times: the command line against geopandas and a baseline script, and the web page."""

import os
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

import geopandas as gpd
from playwright.sync_api import sync_playwright

import geoclust
from benchmarks import inputs
from benchmarks.timing import (
    N_CORES,
    PythonCommand,
    build_cli_command,
    build_table,
    measure_interleaved,
    measure_seconds,
)
from tests import data

BASELINE_SCRIPT = """
import sys, geopandas, libpysal
from sklearn.cluster import AgglomerativeClustering
from sklearn.preprocessing import scale
frame = geopandas.read_file(sys.argv[1])
graph = libpysal.weights.Queen.from_dataframe(frame, use_index=False).sparse
ward = AgglomerativeClustering(20, connectivity=graph)
frame["region"] = ward.fit_predict(scale(frame.filter(like="x")))
frame.to_file(sys.argv[2], layer="units")
frame.dissolve("region", aggfunc="mean").to_file(sys.argv[2], layer="regions")
"""
READ_WRITE_SCRIPT = """
import pathlib, sys, geopandas
pathlib.Path(sys.argv[2]).unlink(missing_ok=True)
geopandas.read_file(sys.argv[1]).to_file(sys.argv[2])
"""
WAIT_FOR_PAINT = """new Promise(done =>
  requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"""


def measure_file_to_file(directory):
    """Return the time and memory of each command, relative to a geopandas read and write."""
    rows, methods = {}, ("cdivclust", "ruletree", "kmeans")
    for n_units, n_rounds in ((100_000, 3), (1_000_000, 2)):
        path, output = inputs.ensure_polygon_file(n_units), directory / "out.gpkg"
        commands = {
            "geopandas: read and write": PythonCommand(
                "-c", READ_WRITE_SCRIPT, path, directory / "a.gpkg"
            )
        }
        for method in methods:
            commands[method] = build_cli_command(
                "run", path, "-c", "x*", "-k", 20, "-m", method, "-o", output
            )
        times = dict(zip(commands, measure_interleaved(commands.values(), n_rounds), strict=True))
        baseline_seconds = times["geopandas: read and write"]
        if n_units == 100_000:
            commands["a script with Ward"] = PythonCommand(
                "-c", BASELINE_SCRIPT, path, directory / "b.gpkg"
            )
            times["a script with Ward"] = measure_seconds(commands["a script with Ward"])
            commands["cdivclust, 1 thread"] = PythonCommand(
                *commands["cdivclust"].command[1:], "--jobs", 1
            )
            times["cdivclust, 1 thread"] = measure_seconds(commands["cdivclust, 1 thread"])
        for name, elapsed in times.items():
            rows[f"{n_units:,}, {name}"] = {
                "threads": N_CORES if name in methods else 1,
                "seconds": elapsed,
                "times the floor": elapsed / baseline_seconds,
                "peak MB": commands[name].peak_megabytes,
            }
    return build_table(rows)


def measure_startup(directory):
    columns, k = data.SETS["jacksboro"]
    outputs = ["-o", directory / "out.gpkg", "--map", directory / "out.html"]
    command = build_cli_command("run", data.JACKSBORO, "-c", columns, "-k", k, *outputs)
    warm_seconds, import_seconds = measure_interleaved(
        [command, PythonCommand("-c", "import libpysal, numba, folium")], 4
    )
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(directory / "cache")):
        cold_seconds = measure_seconds(command, 1)
    times = {
        "first run": cold_seconds,
        "later runs": warm_seconds,
        "importing libpysal, numba, folium": import_seconds,
    }
    return build_table({name: {"seconds": elapsed} for name, elapsed in times.items()})


def measure_pages(directory, browser):
    def measure_page_load(path):
        page = browser.new_page(viewport={"width": 1300, "height": 800})
        page.route(lambda url: not url.startswith("file:"), handle_page_request)
        start_time = time.perf_counter()
        page.goto(path.as_uri(), timeout=300_000)
        page.evaluate(WAIT_FOR_PAINT)
        elapsed = time.perf_counter() - start_time
        assert page.locator("canvas, path.leaflet-interactive").count(), f"{path} has no layer"
        page.close()
        return elapsed

    our_page, explore_page = directory / "geoclust.html", directory / "explore.html"
    rows = {}
    for name, frame, columns in (
        ("england", data.read_dataset("england"), "*_rank"),
        ("50,000 detailed polygons", gpd.read_file(inputs.ensure_polygon_file("borders")), "x*"),
    ):
        result = geoclust.regionalize(frame, columns, 20)
        result.to_map(our_page, overwrite=True)
        units = result.units[[*result.params["columns"], "region", "geometry"]]
        units.explore("region", categorical=True, tiles=None).save(explore_page)
        rows[name] = {
            "MB": our_page.stat().st_size / 1e6,
            "MB, explore": explore_page.stat().st_size / 1e6,
            "seconds": min(measure_page_load(our_page), measure_page_load(our_page)),
            "seconds, explore": min(
                measure_page_load(explore_page), measure_page_load(explore_page)
            ),
        }
    return build_table(rows, "map")


def handle_page_request(route):
    """Serve Leaflet from disk, and an empty body for any other request of the `explore` page."""
    from xstatic.pkg import leaflet

    path = Path(leaflet.BASE_DIR, route.request.url.rpartition("/")[2])
    if path.is_file():
        route.fulfill(path=path)
    else:
        route.fulfill(body="")


def run():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        yield "From file to file", measure_file_to_file(directory)
        yield "Start-up", measure_startup(directory)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            yield "The web page", measure_pages(directory, browser)
