"""Registering the Processing provider, its algorithms and its setting."""

from __future__ import annotations

from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .algorithms import CommandAlgorithm
from .environment import DECLARATIONS, PYTHON_SETTING, SetupAlgorithm


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "geoclust"

    def name(self) -> str:
        return "geoclust"

    def icon(self) -> QIcon:
        return QIcon(str(Path(__file__).with_name("icon.svg")))

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        description = "Python that has geoclust (leave empty to use the plugin's own)"
        ProcessingConfig.addSetting(
            Setting(self.name(), PYTHON_SETTING, description, "", valuetype=Setting.FILE)
        )
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(PYTHON_SETTING)

    def loadAlgorithms(self) -> None:
        self.addAlgorithm(SetupAlgorithm())
        for declaration in DECLARATIONS["algorithms"]:
            self.addAlgorithm(CommandAlgorithm(declaration))


class Plugin:
    def initProcessing(self) -> None:
        self.provider = Provider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)
