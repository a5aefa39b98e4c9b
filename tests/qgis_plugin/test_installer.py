"""The plugin's installer, tested with fakes: broken Pythons, a package index, a proxy and uv."""

import io
import os
import shutil
import socket
import sys
import threading
import zipfile
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from qgis_plugin import installer
from qgis_plugin.errors import CanceledError, PluginError
from qgis_plugin.process_runner import build_isolated_python_command, run_command
from tests.qgis_plugin.test_algorithms import (
    QgisRunner,
    plugin_zip,  # noqa: F401
)

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the fakes are shell scripts")


def build_wheel(name, version="1", files=None, metadata=""):
    """Return {file name: content} of a minimal wheel that contains `files`."""
    dist_info = f"{name}-{version}.dist-info"
    header = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    contents = {
        f"{dist_info}/METADATA": header + metadata,
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{dist_info}/RECORD": "",
        **(files or {}),
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in contents.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, text)
    return {f"{name}-{version}-py3-none-any.whl": buffer.getvalue()}


def write_geoclust_wheel(directory):
    metadata = (
        'Requires-Dist: numba\nProvides-Extra: raster\nRequires-Dist: grids; extra == "raster"'
    )
    wheel = build_wheel("geoclust", files={"geoclust.py": ""}, metadata=metadata)
    ((name, content),) = wheel.items()
    (directory / name).write_bytes(content)
    return directory / name


class PackageIndexHandler(BaseHTTPRequestHandler):
    """A package index. It also acts as an HTTP proxy, serving the same files for any host."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Proxy-Authorization"]))
        files = self.server.files
        name = urlsplit(self.path).path.strip("/")
        matches = [file_name for file_name in files if file_name.startswith(f"{name}-")]
        links = "".join(f'<a href="/{file_name}">{file_name}</a>' for file_name in matches)
        body = files.get(name, f"<!DOCTYPE html>{links}".encode())
        self.send_response(200)
        self.send_header("Content-Type", "application/zip" if name in files else "text/html")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), PackageIndexHandler)
    server.requests = []
    server.files = {
        **build_wheel("click"),
        **build_wheel("numba"),
        **build_wheel("grids", files={"grids.py": ""}),
    }
    server.files["numba-2.tar.gz"] = b"newer, but it would have to be compiled"
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}")
    threading.Thread(target=server.serve_forever, args=[0.05]).start()
    yield server
    server.shutdown()
    server.server_close()


class FakeFeedback:
    """Reports cancellation once the progress text equals `cancel_at`."""

    def __init__(self, cancel_at=None):
        self.step = ""
        self.cancel_at = cancel_at

    def setProgressText(self, step):
        self.step = step

    def isCanceled(self):
        return self.step == self.cancel_at

    def setProgress(self, _):
        pass

    pushInfo = setProgress


@pytest.fixture
def root_directory(tmp_path):
    """The installer's root directory, with a complete previous installation."""
    environment = tmp_path / "profile ü" / "environment"
    environment.mkdir(parents=True)
    (environment / "complete").touch()
    return environment.parent


@pytest.fixture
def run_installer(root_directory, tmp_path, server, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")  # excludes uv

    def install_from(*bases, cancel_at=None):
        setup = installer.Installer(
            root_directory, write_geoclust_wheel(tmp_path), FakeFeedback(cancel_at)
        )
        python = setup.install_geoclust(list(map(str, bases)), allow_download=True)
        return python, setup.failures

    return install_from


@pytest.fixture
def make_fake_python(tmp_path):
    """Writes a Python that runs `preamble` before a -c script, and `venv_preamble` in its venvs."""

    def write_script(name, preamble="pass", venv_preamble="pass"):
        path = tmp_path / name
        path.write_text(f"""#!{sys.executable}
import pathlib, runpy, sys, venv
mode, target, *arguments = sys.argv[4:]
sys.argv = [target, *arguments]
if mode == "-c":
    {preamble}
    exec(target)
elif target != "venv":
    runpy.run_module(target, run_name="__main__")
else:
    venv.main()
    site = next(pathlib.Path(arguments[-1]).glob("lib/*/site-packages"))
    (site / "fault.pth").write_text({f"import sys; {venv_preamble}"!r})
""")
        path.chmod(0o755)
        return path

    return write_script


def is_installation_unchanged(root_directory):
    """Return whether the previous environment is still the active and only one."""
    active_environment = installer.find_installed_environment(root_directory)
    environment_count = len(list(root_directory.glob("env*")))
    return active_environment == root_directory / "environment" and environment_count == 1


@pytest.mark.slow
def test_unusable_base_pythons_are_skipped(run_installer, make_fake_python, root_directory, server):
    bases = [
        make_fake_python("old", preamble="sys.version_info = (3, 9, 5)"),
        make_fake_python("osgeo4w", venv_preamble="sys.modules['_sqlite3'] = None"),
        make_fake_python("no-ssl", venv_preamble="sys.modules['_ssl'] = None"),
        make_fake_python("debian", venv_preamble="sys.modules['ensurepip'] = None"),
        make_fake_python("bundle", venv_preamble="import os; os._exit(1)"),
        root_directory / "absent",
    ]
    python, failures = run_installer(*bases, sys.executable)
    causes = ["older than 3.11", "sqlite3", "ssl", "ensurepip", "code 1", "cannot be started"]
    for failure, base, cause in zip(failures, bases, causes, strict=True):
        assert failure.startswith(str(base))
        assert cause in failure
    active_environment = installer.find_installed_environment(root_directory)
    assert list(root_directory.iterdir()) == [active_environment] == [python.parents[1]]
    command = build_isolated_python_command(python, "-c", "import geoclust, grids, sqlite3")
    run_command(command, FakeFeedback())
    downloads = [path for path, _ in server.requests]
    # The dependency of the extra "raster" is downloaded only for the usable Python.
    assert downloads.count("/grids-1-py3-none-any.whl") == 1
    assert "/numba-2.tar.gz" not in downloads


@pytest.mark.slow
def test_missing_numba_wheel_is_detected_before_installing(run_installer, root_directory, server):
    del server.files["numba-1-py3-none-any.whl"]
    with pytest.raises(PluginError, match=r"(?s)Install Python 3.12.*numba is not built for it"):
        run_installer(sys.executable)
    assert not [path for path, _ in server.requests if "grids" in path]
    assert is_installation_unchanged(root_directory)


def build_uv_wheel(script):
    return build_wheel("uv", files={"uv-1.data/scripts/uv": f"#!/bin/sh\n{script}\n"})


@pytest.mark.slow
def test_uv_downloads_python_if_no_base_is_usable(
    run_installer, make_fake_python, root_directory, server
):
    server.files |= build_uv_wheel(f"""cd "$(dirname "$UV_PYTHON_INSTALL_DIR")"
case $2 in
  install) mkdir pythons && ln -s {os.path.realpath(sys.executable)} pythons/python$3 ;;
  find) ls "$PWD"/pythons/python3.12 ;;
esac""")
    python, _ = run_installer(make_fake_python("old", preamble="sys.version_info = (3, 9, 5)"))
    assert installer.find_installed_environment(root_directory) == python.parents[1]
    assert str(root_directory / "pythons") in (python.parents[1] / "pyvenv.cfg").read_text()


@pytest.mark.slow
def test_failed_uv_download_is_reported(run_installer, make_fake_python, root_directory, server):
    server.files |= build_uv_wheel("echo 'error: Failed to download' >&2; exit 1")
    with pytest.raises(PluginError, match="uv: It could not be downloaded"):
        run_installer(make_fake_python("broken", venv_preamble="sys.modules['_sqlite3'] = None"))
    assert is_installation_unchanged(root_directory)


def test_missing_python_is_reported(run_installer, root_directory):
    with pytest.raises(PluginError, match=r"(?s)from python.org.*No Python here has pip"):
        run_installer()
    assert is_installation_unchanged(root_directory)


@pytest.mark.slow
def test_unreachable_index_is_reported(run_installer, root_directory, monkeypatch):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        with pytest.raises(PluginError, match=r"no connection.*proxy.*Nothing was changed"):
            run_installer(sys.executable)
    assert is_installation_unchanged(root_directory)


@pytest.mark.slow
def test_cancellation_keeps_previous_installation(run_installer, root_directory):
    with pytest.raises(CanceledError):
        run_installer(sys.executable, cancel_at="Installing geoclust and its libraries")
    assert is_installation_unchanged(root_directory)


@pytest.mark.qgis
@pytest.mark.parametrize("version", ["3.22", "3.44"])
def test_qgis_proxy_settings_are_used(version, plugin_zip, server, tmp_path, monkeypatch):  # noqa: F811
    with socket.socket() as unused_socket:  # nothing listens, so only the proxy can respond
        unused_socket.bind(("127.0.0.1", 0))
        index_url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        monkeypatch.setenv("PIP_INDEX_URL", index_url)
        qgis = QgisRunner(version, plugin_zip, tmp_path)
        plugin = qgis.plugin_directory / "geoclust_qgis"
        next(plugin.glob("*.whl")).unlink()
        write_geoclust_wheel(plugin)
        with next(tmp_path.glob("profile/**/QGIS3.ini")).open("a") as settings:
            settings.write(
                "\n[proxy]\nproxyEnabled=true\nproxyType=HttpProxy\nproxyHost=127.0.0.1\n"
                f"proxyPort={server.server_port}\nproxyUser=ana\nproxyPassword=p@ss/word\n"
            )
        process = qgis.run_unchecked("setup", python="")
    assert process.returncode == 0, process.stdout + process.stderr
    authorization = "Basic " + b64encode(b"ana:p@ss/word").decode()
    assert (f"{index_url}/grids-1-py3-none-any.whl", authorization) in server.requests
    assert "word" not in process.stdout + process.stderr


def test_python_org_installations_are_found_on_windows(tmp_path, monkeypatch):
    prefixes = ["user/Programs/Python/Python313", "user/Programs/Python/Python311", "all/Python312"]
    expected = [str(tmp_path / prefix / "python.exe") for prefix in [*prefixes, "osgeo4w"]]
    for path in map(Path, expected):
        path.parent.mkdir(parents=True)
        path.touch()
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "user"))
    monkeypatch.setenv("PROGRAMFILES", str(tmp_path / "all"))
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "osgeo4w"))
    monkeypatch.setattr(shutil, "which", lambda name: name if name in expected else None)
    assert installer.find_base_pythons() == expected
