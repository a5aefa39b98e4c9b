"""Captures the screenshots for docs/qgis.md, and one of each dialog, in the QGIS desktop.

With the plugin installed and set up, run from the repository root:

    qgis --nologo --noversioncheck --code tools/capture_qgis_screenshots.py

The images are written to build/qgis. Copy those that the manual uses to docs/images.
"""

import os
import tempfile
from pathlib import Path

import processing
from qgis.core import QgsApplication, QgsProject, QgsRasterLayer, QgsVectorLayer
from qgis.gui import QgsCollapsibleGroupBox
from qgis.PyQt import sip
from qgis.PyQt.QtCore import Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QDialog, QDockWidget, QGroupBox, QScrollArea, QWidget
from qgis.utils import iface

OUTPUT_DIRECTORY = Path("build/qgis")
TERRAIN_COLUMNS = ["elev_mean", "relief", "slope_deg", "hypso_int", "hand_mean"]


def save_screenshot(widget: QWidget, image_name: str) -> None:
    QTest.qWait(300)
    widget.grab().save(str(OUTPUT_DIRECTORY / f"{image_name}.png"))


def open_dialog(algorithm_id: str, **parameters: object) -> QDialog:
    parameters = {"COLUMNS": TERRAIN_COLUMNS, **parameters}
    dialog = processing.createAlgorithmDialog(algorithm_id, parameters)
    dialog.show()
    dialog.resize(1000, 840)
    return dialog


def save_dialog_screenshots() -> None:
    """Capture each algorithm's dialog, with the advanced parameters collapsed and expanded."""
    for algorithm in QgsApplication.processingRegistry().providerById("geoclust").algorithms():
        dialog = open_dialog(algorithm.id())
        save_screenshot(dialog, algorithm.name())
        group_box = sip.cast(dialog.findChild(QGroupBox, "grpAdvanced"), QgsCollapsibleGroupBox)
        group_box.setCollapsed(False)
        parameter_panel = dialog.mainWidget().findChild(QScrollArea).widget()
        save_screenshot(parameter_panel, f"{algorithm.name()}-all")
        group_box.setCollapsed(True)
        dialog.close()


def run_with_screenshots(
    algorithm: str, image_name: str, output_paths: dict[str, str], **parameters: object
) -> None:
    """Run `algorithm` in its dialog. Capture the dialog before the run, and the log after it."""
    dialog = open_dialog(f"geoclust:{algorithm}", **parameters)
    save_screenshot(dialog, image_name)
    dialog.setParameters(output_paths)  # after the screenshot, which must show no local path
    dialog.runButton().click()
    while not dialog.runButton().isEnabled():
        QTest.qWait(100)
    save_screenshot(dialog, f"log-{algorithm}")
    dialog.close()


def save_map_screenshot(image_name: str) -> None:
    """Capture the main window, with only the map canvas and the Layers panel visible."""
    window = iface.mainWindow()
    for dock in window.findChildren(QDockWidget):
        dock.setVisible(dock.objectName() == "Layers")
    window.resize(1400, 680)
    panel = window.findChild(QDockWidget, "Layers")
    window.resizeDocks([panel], [830], Qt.Orientation.Horizontal)
    iface.messageBar().clearWidgets()
    QTest.qWait(500)
    iface.mapCanvas().zoomToFullExtent()
    QTest.qWait(2000)
    save_screenshot(window, image_name)


def main() -> None:
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    project = QgsProject.instance()
    dem = project.addMapLayer(QgsRasterLayer("data/jacksboro_dem.tif", "Elevation"))
    basins = project.addMapLayer(QgsVectorLayer("data/jacksboro.gpkg", "Sub-basins"))
    save_dialog_screenshots()
    with tempfile.TemporaryDirectory(dir=OUTPUT_DIRECTORY.resolve()) as directory:
        paths = {"OUTPUT": f"{directory}/landforms.gpkg", "GEOTIFF": f"{directory}/landforms.tif"}
        run_with_screenshots("cells", "qgis-raster", paths, INPUT=dem, CELL_SIZE=250)
        save_map_screenshot("raster-result")
        project.layerTreeRoot().removeChildren(0, 1)
        project.removeMapLayer(dem)

        paths = {"OUTPUT": f"{directory}/districts.gpkg"}
        parameters = {"INPUT": basins, "K": 6, "SIZE": ["area_km2"], "BALANCE_PERCENT": 2}
        run_with_screenshots("districts", "qgis-districts", paths, **parameters)
        save_map_screenshot("districts-result")
        project.layerTreeRoot().removeChildren(0, 1)

        paths = {"OUTPUT": f"{directory}/terrain.gpkg"}
        run_with_screenshots("ruletree", "qgis-dialog", paths, INPUT=basins)
        save_map_screenshot("qgis-result")
    os._exit(0)  # a normal exit would prompt to save the project


QTimer.singleShot(0, main)
