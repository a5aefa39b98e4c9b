import gc
import importlib.util
import json
import shutil
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from click.testing import CliRunner

from geoclust.cli.commands import main
from tests.browsers import ChromiumDriver, FirefoxDriver
from tests.data import ROOT, skip_outside_ci

MARKER_BY_FIXTURE = {"browser": "browser", "open_in_browser": "browser", "qgis": "qgis"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects the tests
def pytest_collection_modifyitems(items):
    """Mark the tests whose fixtures start a browser or QGIS."""
    for item in items:
        for fixture in MARKER_BY_FIXTURE.keys() & set(item.fixturenames):
            item.add_marker(MARKER_BY_FIXTURE[fixture])


def require_program(program, name):
    """Return `program` if it is truthy. Otherwise fail the test in CI, and skip it elsewhere."""
    if not program:
        skip_outside_ci(f"{name} is not installed")
    return program


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command line in an empty directory, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, exit_code=0):
        invocation = CliRunner().invoke(
            main, [str(argument) for argument in arguments], catch_exceptions=False
        )
        assert invocation.exit_code == exit_code, invocation.output
        return (
            json.loads(invocation.stdout) if "--json" in arguments and not exit_code else invocation
        )

    return run_command


@pytest.fixture
def cli_error(cli, monkeypatch):
    """Runs a command that must fail, and returns the error's `code`, `params` and `parts`."""

    def run_failing_command(*arguments):
        with monkeypatch.context() as patched:
            patched.setenv("GEOCLUST_MESSAGES", "json")
            last_line = cli(*arguments, exit_code=2).stderr.splitlines()[-1]
        return json.loads(last_line.removeprefix("message "))

    return run_failing_command


@pytest.fixture(scope="session")
def gdal():
    """Runs the system's Python, which has GDAL's own bindings, and returns its output."""

    def run_python(*arguments):
        process = subprocess.run(
            ["/usr/bin/python3", "-I", *map(str, arguments)], capture_output=True, text=True
        )
        return process.stdout + process.stderr

    require_program(
        Path("/usr/bin/python3").exists() and not run_python("-c", "import osgeo_utils"),
        "python3-gdal",
    )
    return run_python


@pytest.fixture
def validate_geopackage(gdal):
    """Asserts that a file passes GDAL's GeoPackage validator."""

    def assert_valid_geopackage(path):
        assert gdal("-m", "osgeo_utils.samples.validate_gpkg", "-k", "--extra", path) == ""

    return assert_valid_geopackage


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = require_program(
        shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium"
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Opens a file with the network blocked. Any request or console error fails the test."""
    context, errors = browser.new_context(viewport={"width": 1300, "height": 800}), []
    context.route(lambda url: not url.startswith("file:"), lambda route: route.abort())

    def open_file(path, size=None):
        page = context.new_page()
        if size:
            page.set_viewport_size({"width": size[0], "height": size[1]})
        page.on(
            "request", lambda request: request.url == path.as_uri() or errors.append(request.url)
        )
        page.on("console", lambda message: message.type != "error" or errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog.message))
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert not errors


@pytest.fixture
def open_result_page(open_page, tmp_path):
    """Saves a result as a page, and opens it."""

    def save_and_open(result, **options):
        result.to_map(tmp_path / "page.html", overwrite=True, **options)
        return open_page(tmp_path / "page.html")

    return save_and_open


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    """Playwright cannot drive a stock Firefox, so Mozilla's own Marionette does."""
    program = require_program(shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox")
    require_program(importlib.util.find_spec("marionette_driver"), "marionette-driver")
    from marionette_driver.marionette import Marionette

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    directory = tmp_path_factory.mktemp("firefox")
    paths = {"workspace": str(directory), "gecko_log": str(directory / "log")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)  # it drops sockets while Firefox starts
        driver = Marionette(bin=program, headless=True, port=port, **paths)
        gc.collect()
    driver.start_session()
    driver.set_window_rect(width=1300, height=880)
    yield driver
    driver.quit()
    driver.cleanup()


@pytest.fixture(params=["chromium", "firefox"])
def open_in_browser(request):
    """Opens a file in each browser in turn, and returns that browser's driver."""
    if request.param == "firefox":
        return lambda path: FirefoxDriver(request.getfixturevalue("firefox"), path)
    return lambda path: ChromiumDriver(request.getfixturevalue("open_page")(path))
