"""Creating the plugin's virtual environment. This module does not need QGIS."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import PluginError, ProcessError
from .process_runner import build_isolated_python_command, run_command

if TYPE_CHECKING:
    from qgis.core import QgsProcessingFeedback

UV_PYTHON_VERSION = "3.12"  # every dependency has wheels for it, including on Intel Macs
_COMPLETION_MARKER = "complete"  # a file in an environment whose installation succeeded
_VERSION_CHECK = "import sys; sys.version_info >= (3, 11) or sys.exit('It is older than 3.11')"
# OSGeo4W's Python has these modules, but an environment created from it may not.
_MODULE_CHECK = """
import importlib, sys
for name in "sqlite3", "ssl", "ctypes", "zlib", "ensurepip":
    try:
        importlib.import_module(name)
    except ImportError:
        sys.exit(f"An environment made from it lacks {name}")
"""
_NO_NETWORK_MESSAGE = (
    "The Python packages cannot be downloaded, as there is no connection to their server. Check "
    "that you are online, and the proxy under Settings > Options > Network. Nothing was changed."
)


def get_environment_python(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def find_installed_environment(root_directory: Path) -> Path | None:
    """Return the newest completely installed environment in `root_directory`, if there is one."""
    markers = list(root_directory.glob(f"environment*/{_COMPLETION_MARKER}"))
    markers.sort(key=lambda marker: marker.stat().st_mtime)
    return markers[-1].parent if markers else None


def find_base_pythons() -> list[str]:
    """Return the interpreters from which to try creating an environment, in order of preference.

    `sys.executable` is not one of them: on Windows and macOS it is QGIS itself.
    """
    bundled = [Path(sys.prefix, "python.exe"), Path(sys.prefix, "bin/python3")]
    on_path = [*(f"python3.{minor}" for minor in (13, 12, 11, 14)), "python3", "python", "py"]
    if sys.platform == "darwin":  # the application bundle's Python creates broken environments
        executable_directory = Path(sys.executable).parent
        candidates = [
            *_glob_descending("/Library/Frameworks/Python.framework/Versions", "3.*/bin/python3"),
            *(Path(prefix, "bin/python3") for prefix in ("/opt/homebrew", "/usr/local")),
            *on_path,
            *bundled,
            *(executable_directory / name for name in ("python", "bin/python3")),
        ]
    elif sys.platform == "win32":  # QGIS's launcher removes python.org's installations from PATH
        candidates = [
            *_glob_descending(os.environ["LOCALAPPDATA"], "Programs/Python/Python3*/python.exe"),
            *_glob_descending(os.environ["PROGRAMFILES"], "Python3*/python.exe"),
            *bundled,
            *on_path,
        ]
    else:
        candidates = [*bundled, *on_path]
    executables = filter(None, (shutil.which(str(candidate)) for candidate in candidates))
    executable_by_real_path: dict[str, str] = {}
    for executable in executables:
        executable_by_real_path.setdefault(os.path.realpath(executable), executable)
    return list(executable_by_real_path.values())


def _glob_descending(directory: str, pattern: str) -> list[Path]:
    """Return the paths that match `pattern` in reverse order, so the newest version is first."""
    return sorted(Path(directory).glob(pattern), reverse=True)


@dataclass
class Installer:
    """Installs `wheel` in a new environment. The previous one is removed only after success."""

    root_directory: Path  # contains the environments
    wheel: Path
    feedback: QgsProcessingFeedback
    proxy_variables: Mapping[str, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # one message per rejected base Python

    def install_geoclust(self, base_pythons: list[str], *, allow_download: bool) -> Path:
        """Install with the first usable of `base_pythons`, and return the environment's Python.

        With `allow_download`, uv downloads an interpreter if none of them is usable.
        """
        for base_python in self._iter_local_then_downloaded_pythons(base_pythons, allow_download):
            environment = Path(tempfile.mkdtemp(prefix="environment-", dir=self.root_directory))
            try:
                self._create_and_check_environment(base_python, environment)
                self._install_geoclust_and_compile_kernels(get_environment_python(environment))
                (environment / _COMPLETION_MARKER).touch()
            except ProcessError as error:
                self._record_failure(base_python, error)
            else:
                self._remove_other_environments(environment)
                return get_environment_python(environment)
            finally:
                if not (environment / _COMPLETION_MARKER).exists():
                    shutil.rmtree(environment, ignore_errors=True)
        message = (
            "No Python was found that can hold geoclust, and nothing was changed. Install Python "
            f"{UV_PYTHON_VERSION} from python.org (on Debian and Ubuntu, the package python3-venv) "
            "and run this again."
        )
        raise PluginError("\n".join([message, *self.failures]))

    def _iter_local_then_downloaded_pythons(
        self, base_pythons: list[str], allow_download: bool
    ) -> Iterator[str]:
        yield from base_pythons
        if allow_download:
            try:
                yield self._download_python(base_pythons)
            except ProcessError as error:
                self._record_failure("A Python from uv", error)

    def _record_failure(self, base_python: str, error: ProcessError) -> None:
        self.failures.append(f"{base_python}: {error}.")
        self.feedback.pushInfo(self.failures[-1])

    def _create_and_check_environment(self, base_python: str, environment: Path) -> None:
        """Create `environment`, and check that it is usable before the long download."""
        self.feedback.setProgressText(f"Trying {base_python}")
        python = get_environment_python(environment)
        self._run_command_with_proxy(
            build_isolated_python_command(base_python, "-c", _VERSION_CHECK)
        )
        self._run_command_with_proxy(
            build_isolated_python_command(base_python, "-m", "venv", "--without-pip", environment)
        )
        self._run_command_with_proxy(build_isolated_python_command(python, "-c", _MODULE_CHECK))
        self._run_command_with_proxy(build_isolated_python_command(python, "-m", "ensurepip"))
        if not self._can_download_wheel(python, "click"):  # it has a wheel for every Python
            raise PluginError(_NO_NETWORK_MESSAGE)
        if not self._can_download_wheel(python, "numba"):  # the last to support a new Python
            raise ProcessError("The library numba is not built for it")

    def _can_download_wheel(self, python: str | Path, package: str) -> bool:
        options = ["--no-deps", "--no-cache-dir", "--retries=1", "--timeout=30"]
        with tempfile.TemporaryDirectory() as directory:
            command = _build_pip_command(python, "download", *options, "--dest", directory, package)
            try:
                self._run_command_with_proxy(command)
            except ProcessError as error:
                self.feedback.pushInfo(f"{error}.")
                return False
        return True

    def _install_geoclust_and_compile_kernels(self, python: Path) -> None:
        """Install geoclust and its dependencies for `python`, and compile its kernels."""
        self.feedback.setProgressText("Installing geoclust and its libraries")
        self.feedback.setProgress(5)
        try:
            self._run_command_with_proxy(
                _build_pip_command(python, "install", f"{self.wheel}[raster]"), verbose=True
            )
        except ProcessError:
            if not self._can_download_wheel(python, "click"):
                raise PluginError(_NO_NETWORK_MESSAGE) from None
            raise
        self.feedback.setProgress(10)
        self._run_command_with_proxy(
            build_isolated_python_command(python, "-m", "geoclust", "compile"), verbose=True
        )

    def _download_python(self, base_pythons: list[str]) -> str:
        """Download an interpreter with uv, and return its path."""
        self.feedback.setProgressText(f"Downloading Python {UV_PYTHON_VERSION} with uv")
        # These keep uv from writing outside `root_directory`.
        uv_variables = {
            "UV_PYTHON_INSTALL_DIR": str(self.root_directory / "pythons"),
            "UV_PYTHON_INSTALL_BIN": "0",
            "UV_PYTHON_INSTALL_REGISTRY": "0",
            "UV_PYTHON_PREFERENCE": "only-managed",
            "UV_NO_CACHE": "1",
        }
        with tempfile.TemporaryDirectory() as directory:
            uv = shutil.which("uv") or self._download_uv(base_pythons, Path(directory))
            try:
                self._run_command_with_proxy(
                    [uv, "python", "install", UV_PYTHON_VERSION], uv_variables, verbose=True
                )
            except ProcessError:
                raise ProcessError(
                    "It could not be downloaded. Check that you are online"
                ) from None
            find_command = [uv, "python", "find", "--system", UV_PYTHON_VERSION]
            return self._run_command_with_proxy(find_command, uv_variables).strip()

    def _download_uv(self, base_pythons: list[str], directory: Path) -> str:
        """Install uv in `directory`, and return its path. An unusable base may still have pip."""
        cause = "No Python here has pip, with which to download uv"
        for python in base_pythons:
            with suppress(ProcessError):
                self._run_command_with_proxy(
                    build_isolated_python_command(python, "-m", "pip", "--version")
                )
                cause = "uv could not be downloaded. Check that you are online"
                options = ["--retries=1", "--target", str(directory)]
                self._run_command_with_proxy(_build_pip_command(python, "install", *options, "uv"))
                if uv := shutil.which("uv", path=directory / "bin"):
                    return uv
        raise ProcessError(cause)

    def _remove_other_environments(self, current_environment: Path) -> None:
        for environment in set(self.root_directory.glob("environment*")) - {current_environment}:
            # The marker is removed first, because rmtree skips files that are in use.
            (environment / _COMPLETION_MARKER).unlink(missing_ok=True)
            shutil.rmtree(environment, ignore_errors=True)

    def _run_command_with_proxy(
        self,
        command: list[str],
        variables: Mapping[str, str] | None = None,
        *,
        verbose: bool = False,
    ) -> str:
        """Run `command` with the proxy settings. Return its stdout, or log it if `verbose`."""
        return run_command(
            command,
            self.feedback,
            extra_environment={**self.proxy_variables, **(variables or {})},
            merge_stdout=verbose,
            quiet=not verbose,
        )


def _build_pip_command(python: str | Path, subcommand: str, *arguments: str | Path) -> list[str]:
    """Return a pip command that accepts only wheels, because users have no compilers."""
    options = ["--only-binary=:all:", "--progress-bar=off", "--disable-pip-version-check"]
    return build_isolated_python_command(python, "-m", "pip", subcommand, *options, *arguments)
