"""The plugin's zip, installed in an empty profile of real QGIS 3.22 and 3.44."""

import configparser
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pytest

import geoclust
from geoclust import regionalize
from geoclust.options.methods import METHODS
from tests import data
from tests.conftest import require_program
from tools import generate

PREFIXES = {
    "3.22": Path("/usr"),
    "3.44": Path(os.environ.get("GEOCLUST_QGIS_PREFIX", "/opt/qgis-3.44")),
}
TERRAIN_PARAMETERS = {"INPUT": data.JACKSBORO, "COLUMNS": data.TERRAIN}


def test_generated_files_are_up_to_date():
    for path, text in generate.render_generated_files().items():
        assert path.read_text("utf-8") == text, "run: python -m tools.generate"


@pytest.fixture(scope="module")
def plugin_zip(tmp_path_factory):
    """The zip, built as on a fresh clone by a Python without geoclust or its dependencies."""
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "venv", directory / "bare"], check=True)
    contact = ["--email", "a@example.org", "--repository", "https://example.org/geoclust"]
    script = data.ROOT / "tools/build_plugin.py"
    command = [directory / "bare/bin/python", script, "--output-directory", directory, *contact]
    subprocess.run(command, check=True)
    return directory / f"geoclust_qgis-{geoclust.__version__}.zip"


@pytest.mark.slow
def test_zip_passes_bandit(plugin_zip, tmp_path):
    shutil.unpack_archive(plugin_zip, tmp_path)
    command = [sys.executable, "-m", "bandit", "-q", "-r", "-f", "json", tmp_path]
    report = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    assert report["results"] == report["errors"] == []
    assert report["metrics"]["_totals"]["loc"] > 500


@pytest.mark.slow
def test_zip_meets_plugin_repository_requirements(plugin_zip):
    with zipfile.ZipFile(plugin_zip) as archive:
        names = archive.namelist()
        metadata = configparser.ConfigParser()
        metadata.read_string(archive.read("geoclust_qgis/metadata.txt").decode())
    assert plugin_zip.stat().st_size < 25e6
    assert {name.split("/")[0] for name in names} == {"geoclust_qgis"}
    assert {"geoclust_qgis/LICENSE", "geoclust_qgis/__init__.py"} <= set(names)
    assert f"geoclust_qgis/geoclust-{geoclust.__version__}-py3-none-any.whl" in names
    assert not [name for name in names if re.search(r"__pycache__|\.(pyc|so|dll|exe)$", name)]
    for field in (
        "name",
        "qgisMinimumVersion",
        "description",
        "about",
        "version",
        "author",
        "email",
        "repository",
    ):
        assert metadata["general"][field]


class QgisRunner:
    """Runs QGIS `version` with the plugin installed in a new profile under `root_directory`."""

    def __init__(self, version, plugin_zip, root_directory):
        self.prefix = PREFIXES[version]
        self.plugin_directory = root_directory / "plugins"
        # Debian's qgis_process is a wrapper that does not work.
        self.program = self.prefix / (
            "bin/qgis_process.bin" if version == "3.22" else "bin/qgis_process"
        )
        require_program(self.program.exists(), f"QGIS {version}")
        self.launcher = [] if version == "3.22" else ["micromamba", "run", "-p", str(self.prefix)]
        shutil.unpack_archive(plugin_zip, self.plugin_directory)
        self.environment = os.environ | {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "QT_QPA_PLATFORM": "offscreen",
            "QGIS_CUSTOM_CONFIG_PATH": str(root_directory / "profile"),
            "QGIS_PLUGINPATH": str(self.plugin_directory),
        }
        self.call(self.program, "plugins", "enable", "geoclust_qgis")

    def call(self, *arguments, python=sys.executable, **variables):
        """Run a command in the QGIS environment, with `python` as the plugin's interpreter."""
        environment = self.environment | {"GEOCLUST_PYTHON": str(python), **variables}
        command = [*self.launcher, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)

    def run_desktop_script(self, script, directory):
        """Run `script` in the desktop, without a network so that QGIS fetches no news feed."""
        program = self.prefix / ("bin/qgis" if self.launcher else "bin/qgis.bin")
        xvfb_command = [
            require_program(shutil.which("xvfb-run"), "xvfb"),
            "-a",
            "-s",
            "-screen 0 1600x1200x24",
        ]
        command = [*xvfb_command, "unshare", "-rn", program, "--nologo", "--noversioncheck"]
        variables = {"QT_QPA_PLATFORM": "xcb", "GEOCLUST_TEST_DIRECTORY": str(directory)}
        return self.call(*command, "--code", script, **variables)

    def run_unchecked(self, algorithm, python=sys.executable, **values):
        """Run `algorithm` with qgis_process, and return the completed process."""
        pairs = [
            f"{name}={item}"
            for name, value in values.items()
            for item in (value if isinstance(value, list) else [value])
        ]
        return self.call(
            self.program, "run", f"geoclust:{algorithm}", "--json", "--", *pairs, python=python
        )

    def run(self, algorithm, **values):
        """Assert that `algorithm` succeeds, and return its outputs."""
        process = self.run_unchecked(algorithm, **values)
        assert process.returncode == 0, process.stdout[-2000:] + process.stderr
        return json.loads(process.stdout[process.stdout.index("{") :])["results"]

    def run_expecting_error(self, algorithm, **values):
        """Assert that `algorithm` fails without a traceback, and return its stderr."""
        process = self.run_unchecked(algorithm, **values)
        assert process.returncode != 0
        assert "Traceback" not in process.stderr
        return process.stderr


@pytest.fixture(scope="module", params=PREFIXES)
def qgis(request, plugin_zip, tmp_path_factory):
    return QgisRunner(request.param, plugin_zip, tmp_path_factory.mktemp("qgis"))


def read_labels(path):
    return geoclust.load(path).labels.tolist()


@pytest.mark.parametrize("method", METHODS)
def test_method_matches_python_api(method, qgis, tmp_path):
    parameters = TERRAIN_PARAMETERS if METHODS[method].has_features else {"INPUT": data.JACKSBORO}
    results = qgis.run(method, **parameters, K=4, OUTPUT=tmp_path / "r.gpkg")
    expected = regionalize(data.JACKSBORO, parameters.get("COLUMNS"), 4, method)
    assert read_labels(results["OUTPUT"]) == expected.labels.tolist()
    assert geoclust.load(results["OUTPUT"]).params == expected.params
    assert results["REGIONS"] == f"{tmp_path / 'r.gpkg'}|layername=regions"


def test_advanced_parameters_match_python_api(qgis, tmp_path):
    qgis.run(
        "kmeans",
        **TERRAIN_PARAMETERS,
        MAX_P="true",
        MIN_SIZE=120,
        SIZE_BY_AREA="true",
        GRAPH="flow",
        ID="id",
        DOWNSTREAM="next_down",
        ISLANDS="link",
        TRANSFORM="relief=log\nhypso_int=rank",
        DESCRIBE=["steep_pct"],
        CONTEXT=data.JACKSBORO,
        OUTPUT=tmp_path / "r.gpkg",
        MAP=tmp_path / "r.html",
    )
    expected = regionalize(
        data.JACKSBORO,
        data.TERRAIN,
        "max",
        "kmeans",
        min_size=120,
        size="area",
        graph="flow",
        id="id",
        downstream="next_down",
        islands="link",
        transform={"relief": "log", "hypso_int": "rank"},
        describe="steep_pct",
    )
    assert geoclust.load(tmp_path / "r.gpkg").params == expected.params
    assert read_labels(tmp_path / "r.gpkg") == expected.labels.tolist()
    assert '"context":{' in (tmp_path / "r.html").read_text("utf-8")


def test_series_dissimilarity_and_network_match_python_api(qgis, tmp_path):
    basins = data.read_dataset("jacksboro")
    basins[["id", "next_down"]].to_csv(tmp_path / "reaches.csv", index=False)
    # Two intermediate basins are dropped, so only the network connects their neighbors.
    is_intermediate = basins["id"].isin(basins["next_down"]) & (basins["next_down"] > 0)
    units = basins.drop(basins.index[is_intermediate][:2])
    units.to_file(tmp_path / "in.gpkg")
    relief = units["relief"].to_numpy()
    distances = pd.DataFrame(abs(relief[:, None] - relief), units["id"], units["id"])
    distances.to_csv(tmp_path / "distances.csv")
    options = {
        "series": "height=elev_*",
        "dissimilarity": tmp_path / "distances.csv",
        "network": tmp_path / "reaches.csv",
        "graph": "flow",
        "id": "id",
        "downstream": "next_down",
    }
    parameters = {name.upper(): value for name, value in options.items()}
    qgis.run(
        "hierarchical", INPUT=tmp_path / "in.gpkg", K=22, **parameters, OUTPUT=tmp_path / "r.gpkg"
    )
    expected = regionalize(tmp_path / "in.gpkg", None, 22, "hierarchical", **options)
    assert read_labels(tmp_path / "r.gpkg") == expected.labels.tolist()
    assert geoclust.load(tmp_path / "r.gpkg").params["series"] == {"height": ["elev_*"]}


def test_additive_blend_matches_python_api(qgis, tmp_path):
    qgis.run("overlapping", **TERRAIN_PARAMETERS, K=3, BLEND="sum", OUTPUT=tmp_path / "r.gpkg")
    expected = regionalize(data.JACKSBORO, data.TERRAIN, 3, "overlapping", blend="sum")
    assert geoclust.load(tmp_path / "r.gpkg").params == expected.params


def test_apply_score_inspect_and_compare_match_python_api(qgis, tmp_path):
    outputs = qgis.run(
        "cdivclust", **TERRAIN_PARAMETERS, K=4, K_MAX=6, ALPHA=0.3, OUTPUT=tmp_path / "r.gpkg"
    )
    expected = regionalize(data.JACKSBORO, data.TERRAIN, "4:6", alpha=0.3)
    qgis.run("apply", INPUT=data.JACKSBORO, RESULT=outputs["OUTPUT"], OUTPUT=tmp_path / "a.gpkg")
    qgis.run(
        "score",
        INPUT=outputs["UNITS"],
        COLUMNS=data.TERRAIN,
        ZONING="region",
        OUTPUT=tmp_path / "s.gpkg",
    )
    for name in "ras":
        assert read_labels(tmp_path / f"{name}.gpkg") == expected.labels.tolist()
    qgis.run("inspect", INPUT=data.JACKSBORO, OUTPUT=tmp_path / "links.gpkg")
    assert len(gpd.read_file(tmp_path / "links.gpkg")) == 375
    qgis.run(
        "compare",
        **TERRAIN_PARAMETERS,
        K=3,
        K_MAX=5,
        OUTPUT=tmp_path / "c.csv",
        MAP=tmp_path / "c.html",
    )
    table = geoclust.compare(data.JACKSBORO, data.TERRAIN, "3:5").table
    assert pd.read_csv(tmp_path / "c.csv")["explained"].tolist() == pytest.approx(
        table["explained"].tolist()
    )


def test_special_characters_in_paths_and_field_names(qgis, tmp_path):
    directory = tmp_path / 'Rhône, "aval" d\'été'
    names = {"a": "-pente, moy. é", "b": 'l\'eau "bleue" *'}
    directory.mkdir()
    frame = data.make_grid(5, 5).rename(columns=names)
    for source in ("entrée 1.gpkg", "entrée 1.geojson"):
        frame.to_file(directory / source)
        qgis.run(
            "divclust",
            INPUT=directory / source,
            COLUMNS=list(names.values()),
            K=3,
            OUTPUT=directory / "é, 2.gpkg",
            OVERWRITE="true",
        )
        expected = regionalize(frame, list(names.values()), 3, "divclust")
        assert geoclust.load(directory / "é, 2.gpkg").rules == expected.rules


def test_invalid_k_error_names_dialog_labels(qgis, tmp_path):
    message = qgis.run_expecting_error(
        "skater", **TERRAIN_PARAMETERS, K=500, OUTPUT=tmp_path / "r.gpkg"
    )
    label = '"Number of regions"'
    assert f"{label} is 500, but there are only 140 units. Lower {label}." in message
    message = qgis.run_expecting_error(
        "skater", **TERRAIN_PARAMETERS, K=8, K_MAX=3, OUTPUT=tmp_path / "r.gpkg"
    )
    assert 'is 3, which is less than "Number of regions", 8.' in message
    assert not list(tmp_path.iterdir())


def test_hint_names_dialog_labels(qgis, tmp_path):
    layer = tmp_path / "in.gpkg"
    data.make_grid(4, 4).assign(**{"a (m)": [-9999, *range(15)]}).to_file(layer)
    message = qgis.run_expecting_error(
        "skater", INPUT=layer, COLUMNS="a (m)", OUTPUT=tmp_path / "r.gpkg"
    )
    assert '"No-data codes" = -9999 (under Advanced) and choose "Missing values" = drop' in message


def test_legacy_parameter_values_are_accepted(qgis, tmp_path):
    legacy_values = {"COMPACTNESS": "auto", "MIN_SIZE": "auto", "BALANCE": 0.05, "LOAD": "false"}
    qgis.run(
        "kmeans",
        **TERRAIN_PARAMETERS,
        **legacy_values,
        SIZE="area_km2",
        GRAPH="queen",
        OUTPUT=tmp_path / "k.gpkg",
    )
    expected = regionalize(
        data.JACKSBORO, data.TERRAIN, 5, "kmeans", balance=0.05, size="area_km2", graph="queen"
    )
    assert geoclust.load(tmp_path / "k.gpkg").params == expected.params
    qgis.run(
        "cdivclust", **TERRAIN_PARAMETERS, ALPHA="endpoints", MIN_SIZE=0, OUTPUT=tmp_path / "c.gpkg"
    )
    expected = regionalize(data.JACKSBORO, data.TERRAIN, 5, alpha="endpoints", min_size=0)
    assert geoclust.load(tmp_path / "c.gpkg").params == expected.params


def test_missing_or_mismatched_geoclust_suggests_setup(qgis, tmp_path):
    outdated_python = tmp_path / "python"
    outdated_python.write_text("#!/bin/sh\necho geoclust, version 0.0.1\n")
    outdated_python.chmod(0o755)
    for python, cause in (
        ("", "not installed yet"),
        ("/usr/bin/python3", "No module named geoclust"),
        (outdated_python, "has version 0.0.1"),
    ):
        message = qgis.run_expecting_error(
            "skater", python=python, **TERRAIN_PARAMETERS, OUTPUT=tmp_path / "r.gpkg"
        )
        assert cause in message
        assert "Set up geoclust" in message


@pytest.fixture
def postgis_uri():
    """Start a private PostGIS server on a Unix socket, and yield its QGIS connection string."""
    extensions = Path("/usr/share/postgresql").glob("*/extension/postgis.control")
    version = require_program(next(extensions, None), "PostGIS").parents[1].name
    user = "postgres" if os.geteuid() == 0 else None  # the server does not run as root
    with tempfile.TemporaryDirectory() as directory:

        def run_program(name, *arguments):
            command = [f"/usr/lib/postgresql/{version}/bin/{name}", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True)

        shutil.chown(directory, user or os.geteuid())
        run_program("initdb", "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "-N")
        server_options = f"-k {directory} -p 5432 -c listen_addresses=''"
        run_program("pg_ctl", "start", "-D", "data", "-l", "log", "-o", server_options)
        try:
            uri = f"dbname='postgres' host={directory} port=5432 user='tester'"
            run_program("psql", uri, "-c", "CREATE EXTENSION postgis")
            yield uri
        finally:
            run_program("pg_ctl", "stop", "-D", "data", "-m", "immediate")


def test_database_sinks_are_checked_like_file_sinks(qgis, postgis_uri, tmp_path):
    sample_path = shutil.copy(data.JACKSBORO, tmp_path / "sample.gpkg")
    script = Path(__file__).with_name("in_qgis_database.py")
    python = qgis.prefix / "bin/python3"
    process = qgis.call(python, script, qgis.plugin_directory, tmp_path, sample_path, postgis_uri)
    assert process.stdout.strip().endswith("}"), process.stderr
    outcomes = json.loads(process.stdout.splitlines()[-1])
    for provider in ("postgres", "spatialite"):
        results = outcomes[provider]
        assert "exists. Choose another name, or tick" in results["existing"]
        assert "is the input" in results["input"]
        assert "Two outputs" in results["duplicate"]
        assert "is being edited" in results["editing"]
        assert results["count after errors"] == 140
        assert results["new"] is None
        assert results["overwrite"] is None
        assert results["count after overwrite"] == 4
    assert "postgres.basins exists" in outcomes["default schema"]
    assert "Could not check whether the table missing.zones exists" in outcomes["unreachable"]
    assert "Could not check whether writing to" in outcomes["unreadable"]
    assert (tmp_path / "truncated.gpkg").stat().st_size == 5000


def test_script_inputs_model_progress_and_cancellation(qgis, tmp_path):
    sample = shutil.copy(data.JACKSBORO, tmp_path / "sample.gpkg")
    process = qgis.call(
        qgis.prefix / "bin/python3",
        Path(__file__).with_name("in_qgis.py"),
        qgis.plugin_directory,
        tmp_path,
        sample,
    )
    assert process.stdout.strip().endswith("}"), process.stderr
    outcomes = json.loads(process.stdout.splitlines()[-1])
    frame = data.read_dataset("jacksboro")

    expected = regionalize(frame[frame["id"] <= 90], "relief,slope_deg", 3)
    for name in ("selection", "memory", "filter", "edited"):
        units = geoclust.load(tmp_path / f"{name}.gpkg").units.sort_values("id")
        assert units["region"].tolist() == expected.labels.tolist()
    expected = regionalize(frame, "relief,slope_deg", 3)
    assert read_labels(tmp_path / "join.gpkg") == expected.labels.tolist()
    first_step = regionalize(frame, "relief", 12, "skater")
    expected = regionalize(first_step.regions, "mean_relief", 3, "hierarchical")
    assert read_labels(tmp_path / "model.gpkg") == expected.labels.tolist()

    assert len(set(outcomes["progress"])) > 4
    assert outcomes["progress"] == sorted(outcomes["progress"])
    assert "never replaced" in outcomes["overwrite input"]
    assert len(gpd.read_file(sample)) == 140
    assert outcomes["seconds to cancel"] < 20
    assert not [*tmp_path.glob("cancelled*"), *tmp_path.glob(".geoclust*")]
    commands = subprocess.run(
        [require_program(shutil.which("ps"), "procps"), "-ww", "-e", "-o", "args"],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert str(tmp_path / "cancelled") not in commands


def test_setup_installs_working_environment(qgis, tmp_path):
    python = qgis.run("setup", python="")["PYTHON"]
    assert Path(python).is_relative_to(qgis.plugin_directory.parent / "profile")
    process = qgis.run_unchecked(
        "kmeans", python="", **TERRAIN_PARAMETERS, K=4, OUTPUT=tmp_path / "r.gpkg"
    )
    assert "Compiling" not in process.stdout
    expected = regionalize(data.JACKSBORO, data.TERRAIN, 4, "kmeans")
    assert read_labels(tmp_path / "r.gpkg") == expected.labels.tolist()
    shutil.rmtree(Path(python).parents[1])
