"""Locating the Python environment that has geoclust, and the algorithm that installs it."""

from __future__ import annotations

import json
import os
from pathlib import Path
from urllib.parse import quote

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import (
    QgsApplication,
    QgsNetworkAccessManager,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputString,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFile,
)
from qgis.PyQt.QtCore import QLockFile, QUrl
from qgis.PyQt.QtNetwork import QNetworkProxy

from . import installer
from .errors import PluginError, ProcessError
from .process_runner import build_isolated_python_command, run_command

PLUGIN_DIRECTORY = Path(__file__).parent
DECLARATIONS = json.loads((PLUGIN_DIRECTORY / "declarations.json").read_text("utf-8"))
PYTHON_SETTING = "GEOCLUST_PYTHON"
SETUP_HINT = (
    'Run "Set up geoclust" in the Processing toolbox, once. Or name a Python that has it, under '
    "Settings > Options > Processing > Providers > geoclust, or in the variable GEOCLUST_PYTHON."
)


def _get_environments_directory() -> Path:
    """Return the directory in the QGIS profile that contains the plugin's environments."""
    return Path(QgsApplication.qgisSettingsDirPath(), "geoclust")


def _get_configured_python() -> str | None:
    return os.environ.get(PYTHON_SETTING) or ProcessingConfig.getSetting(PYTHON_SETTING)


def find_and_verify_geoclust_python(feedback: QgsProcessingFeedback) -> Path:
    """Return the interpreter to run, after checking that its geoclust has the plugin's version."""
    root_directory = _get_environments_directory()
    location = _get_configured_python() or installer.find_installed_environment(root_directory)
    if not location:
        raise PluginError(f"geoclust is not installed yet. {SETUP_HINT}")
    path = Path(location)
    python = installer.get_environment_python(path) if path.is_dir() else path
    try:
        command = build_isolated_python_command(python, "-m", "geoclust", "--version")
        version = run_command(command, feedback, quiet=True).split()[-1:]
    except ProcessError as error:
        raise PluginError(f"geoclust does not run in {python} ({error}). {SETUP_HINT}") from None
    if version != [DECLARATIONS["version"]]:
        raise PluginError(
            f"This plugin needs geoclust {DECLARATIONS['version']}, but {python} has version "
            f"{''.join(version)}. {SETUP_HINT}"
        )
    return python


def _build_proxy_variables() -> dict[str, str]:
    """Return QGIS's proxy as environment variables. pip and uv already detect a system proxy."""
    manager = QgsNetworkAccessManager.instance()
    proxy = manager.fallbackProxy()
    if not proxy.hostName():
        return {}
    scheme = "socks5h" if proxy.type() == QNetworkProxy.ProxyType.Socks5Proxy else "http"
    userinfo = f"{quote(proxy.user(), '')}:{quote(proxy.password(), '')}@" if proxy.user() else ""
    port = f":{proxy.port()}" if proxy.port() else ""
    proxy_url = f"{scheme}://{userinfo}{proxy.hostName()}{port}"
    bypass_hosts = [QUrl.fromUserInput(url).host() for url in manager.noProxyList() if url]
    variables = {
        "http_proxy": proxy_url,
        "https_proxy": proxy_url,
        "no_proxy": ",".join(bypass_hosts),
    }
    return {**variables, **{name.upper(): value for name, value in variables.items()}}


class SetupAlgorithm(QgsProcessingAlgorithm):
    def name(self) -> str:
        return "setup"

    def displayName(self) -> str:
        return "Set up geoclust"

    def tags(self) -> list[str]:
        return ["install", "update", "setup"]

    def shortHelpString(self) -> str:
        return (
            "Press Run once, and again after the plugin is updated. It takes a few minutes and "
            "about 1 GB, and needs the internet. QGIS's proxy settings are used.\n"
            "geoclust goes into a private Python environment in your QGIS profile. If this "
            "computer has no suitable Python, one is downloaded too. QGIS's own is not changed.\n"
            "If you cancel, or if it fails, an earlier installation keeps working."
        )

    def createInstance(self) -> SetupAlgorithm:
        return SetupAlgorithm()

    def initAlgorithm(self, config: dict | None = None) -> None:
        parameter = QgsProcessingParameterFile("BASE_PYTHON", "Python to build on", optional=True)
        parameter.setFileFilter("All files (*)")  # the default *.* excludes "python3"
        parameter.setHelp("Python 3.11 or newer. Left empty, one is found or downloaded.")
        parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
        self.addParameter(parameter)
        self.addOutput(QgsProcessingOutputString("PYTHON", "The new environment's Python"))

    def processAlgorithm(
        self, parameters: dict, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict:
        wheel = next(PLUGIN_DIRECTORY.glob("geoclust-*.whl"), None)
        if wheel is None:
            raise QgsProcessingException("This copy of the plugin has no wheel. Install its zip.")
        base_python = self.parameterAsFile(parameters, "BASE_PYTHON", context)
        base_pythons = [base_python] if base_python else installer.find_base_pythons()
        root_directory = _get_environments_directory()
        root_directory.mkdir(parents=True, exist_ok=True)
        lock = QLockFile(str(root_directory / "lock"))
        lock.setStaleLockTime(0)  # the lock is stale only when its process has exited
        if not lock.tryLock(0):
            raise QgsProcessingException("Another set-up is running. Wait for it to finish.")
        try:
            setup = installer.Installer(root_directory, wheel, feedback, _build_proxy_variables())
            python = setup.install_geoclust(base_pythons, allow_download=not base_python)
        except PluginError as error:
            raise QgsProcessingException(str(error)) from None
        finally:
            lock.unlock()
        feedback.pushInfo("geoclust is ready. Its tools are in the Processing toolbox.")
        if configured_python := _get_configured_python():
            feedback.pushWarning(
                f"{configured_python} is named in the settings and is used instead."
            )
        return {"PYTHON": str(python)}
