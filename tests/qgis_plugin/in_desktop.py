"""Run by the QGIS desktop: drives the plugin's dialogs, and writes outcomes.json."""

import faulthandler
import json
import os
import shutil
import traceback
from pathlib import Path

import processing
import qgis.utils
from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
from processing.modeler.ModelerParametersDialog import ModelerParametersDialog
from qgis.core import (
    QgsApplication,
    QgsFeatureRequest,
    QgsProcessingException,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProcessingModelOutput,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsRasterLayer,
    QgsRasterRange,
    QgsSingleSymbolRenderer,
    QgsSymbol,
    QgsVectorLayer,
)
from qgis.gui import QgsProcessingToolboxProxyModel
from qgis.PyQt.QtCore import QLocale, QModelIndex, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QTextEdit

TEST_DIRECTORY = Path(os.environ["GEOCLUST_TEST_DIRECTORY"])
SAMPLE_PATH = str(TEST_DIRECTORY / "sample.gpkg")
DEM_PATH = str(TEST_DIRECTORY / "dem.tif")
BASE_PARAMETERS = {"INPUT": SAMPLE_PATH, "COLUMNS": ["relief"], "K": 3}
project = QgsProject.instance()
registry = QgsApplication.processingRegistry()
ParameterSource = QgsProcessingModelChildParameterSource


def get_path(name):
    return str(TEST_DIRECTORY / name)


def build_loaded_output(destination):
    """Return an output with "Open output file after running algorithm" checked."""
    return QgsProcessingOutputLayerDefinition(destination, project)


def describe_node(node):
    """Return the JSON description of a layer tree node and its descendants."""
    if node.nodeType() == node.NodeType.NodeGroup:
        return {
            "name": node.name(),
            "children": [describe_node(child) for child in node.children()],
        }
    layer = node.layer()
    if isinstance(layer, QgsRasterLayer):
        return describe_raster_layer(layer)
    categories = getattr(layer.renderer(), "categories", list)()
    # QGIS reads features through other connections than the fields, so both are recorded.
    rows = list(layer.getFeatures())
    fields = layer.fields().names()
    return {
        "name": layer.name(),
        "id": layer.id(),
        "source": layer.source(),
        "legend": [[entry.label(), entry.symbol().color().name()] for entry in categories],
        "fields": fields,
        "numeric fields": [field.name() for field in layer.fields() if field.isNumeric()],
        "count": layer.featureCount(),
        "region": [row["region"] for row in rows] if "region" in fields else None,
        "k": [row["k"] for row in rows] if "k" in fields else None,
    }


def describe_raster_layer(layer):
    classes = getattr(layer.renderer(), "classes", list)()
    block = layer.dataProvider().block(1, layer.extent(), layer.width(), layer.height())
    n_cells = layer.width() * layer.height()
    values = {block.value(index) for index in range(n_cells) if not block.isNoData(index)}
    return {
        "name": layer.name(),
        "id": layer.id(),
        "legend": [[entry.label, entry.color.name()] for entry in classes if entry.color.alpha()],
        "values": sorted(values),
        "bands": layer.bandCount(),
    }


def describe_layer_tree():
    return describe_node(project.layerTreeRoot())["children"]


def create_dialog(algorithm, **parameters):
    name = f"geoclust:{algorithm}" if isinstance(algorithm, str) else algorithm
    return processing.createAlgorithmDialog(name, parameters)


def run_dialog(dialog):
    """Click Run, wait until the algorithm finishes, and return the log."""
    dialog.show()
    dialog.runButton().click()
    while not dialog.runButton().isEnabled() or QgsApplication.taskManager().count():
        QTest.qWait(20)
    log = dialog.findChild(QTextEdit, "txtLog").toPlainText()
    dialog.close()
    return log


def run_in_dialog(algorithm, **parameters):
    return run_dialog(create_dialog(algorithm, **parameters))


def type_number(dialog, name, text, locale=None):
    spin_box = dialog.mainWidget().wrappers[name].wrappedWidget()
    spin_box.setLocale(locale or QLocale())
    spin_box.selectAll()
    QTest.keyClicks(spin_box, text)
    spin_box.interpretText()


def capture_error(algorithm, **parameters):
    """Run `algorithm` without a dialog. Return its error message, or None if it succeeds."""
    try:
        processing.run(
            f"geoclust:{algorithm}",
            {**BASE_PARAMETERS, "OUTPUT": get_path("error.gpkg"), **parameters},
        )
    except QgsProcessingException as error:
        return str(error)


def run_overwrite_scenario():
    parameters = {**BASE_PARAMETERS, "OUTPUT": get_path("again.gpkg"), "OVERWRITE": True}
    run_in_dialog("cdivclust", **parameters)
    outcomes = {"first": describe_layer_tree()}
    qgis.utils.iface.mapCanvas().refresh()
    qgis.utils.iface.mapCanvas().waitWhileRendering()
    outcomes["log"] = run_in_dialog("cdivclust", **{**parameters, "K": 5, "COLUMNS": ["elev_mean"]})
    outcomes["second"] = describe_layer_tree()
    units = project.mapLayersByName("Units (again)")[0]
    units.setRenderer(QgsSingleSymbolRenderer(QgsSymbol.defaultSymbol(units.geometryType())))
    run_in_dialog("cdivclust", **parameters)
    outcomes["third"] = describe_layer_tree()
    units.startEditing()
    outcomes["while editing"] = capture_error("cdivclust", **parameters)
    units.rollBack()
    return outcomes


def run_temporary_output_scenario():
    layer = project.addMapLayer(QgsVectorLayer(SAMPLE_PATH, "Basins"))
    for _ in range(2):
        run_in_dialog("skater", **{**BASE_PARAMETERS, "INPUT": layer})
    return describe_layer_tree()


def run_sink_scenario():
    user_path = shutil.copy(SAMPLE_PATH, get_path("user.gpkg"))
    table_uri = f"ogr:dbname='{user_path}' table=\"zones\" (geom)"
    parameters = {
        **BASE_PARAMETERS,
        "INPUT": user_path,
        "REGIONS": build_loaded_output(table_uri),
        "UNITS": build_loaded_output("TEMPORARY_OUTPUT"),
    }
    outcomes = {
        "log": run_in_dialog("skater", **parameters, OUTPUT=get_path("sinks.gpkg")),
        "first": describe_layer_tree(),
    }
    rerun_parameters = {**BASE_PARAMETERS, "K": 5, "REGIONS": build_loaded_output(table_uri)}
    outcomes["without overwrite"] = capture_error("skater", **rerun_parameters)
    run_in_dialog("skater", **rerun_parameters, OVERWRITE=True)
    outcomes["second"] = describe_layer_tree()
    sample = QgsVectorLayer(SAMPLE_PATH)
    input_table = sample.dataProvider().subLayers()[0].split("!!::!!")[1]
    outcomes["errors"] = [
        capture_error("skater", OVERWRITE=True, **destinations)
        for destinations in (
            {"REGIONS": user_path},
            {"UNITS": SAMPLE_PATH},
            {"UNITS": f"ogr:dbname='{SAMPLE_PATH}' table=\"{input_table}\" (geom)"},
            {"UNITS": get_path("error.gpkg")},
            {"UNITS": get_path("one.shp"), "REGIONS": get_path("one.shp")},
            {"OUTPUT": get_path("error.csv"), "REGIONS": "TEMPORARY_OUTPUT"},
        )
    ]
    duplicate_fid_layer = sample.materialize(QgsFeatureRequest())
    duplicate_fid_layer.dataProvider().changeAttributeValues(
        {feature.id(): {0: 7} for feature in duplicate_fid_layer.getFeatures()}
    )
    outcomes["duplicate fid"] = capture_error(
        "skater", INPUT=duplicate_fid_layer, UNITS=get_path("fids.gpkg")
    )
    return outcomes


def build_model(steps, outputs=()):
    """Return a model. `steps` is {id: (algorithm, values)}; an output is (id, name, title)."""
    model = QgsProcessingModelAlgorithm("model")
    model.setProvider(registry.providerById("model"))
    for name, (algorithm, values) in steps.items():
        step = QgsProcessingModelChildAlgorithm(f"geoclust:{algorithm}")
        step.setChildId(name)
        for key, value in values.items():
            is_source = isinstance(value, ParameterSource)
            source = value if is_source else ParameterSource.fromStaticValue(value)
            step.addParameterSources(key, [source])
        model_outputs = {}
        for child_id, output, title in outputs:
            if child_id == name:
                model_outputs[title] = QgsProcessingModelOutput(title, title)
                model_outputs[title].setChildId(child_id)
                model_outputs[title].setChildOutputName(output)
        step.setModelOutputs(model_outputs)
        model.addChildAlgorithm(step)
    model.updateDestinationParameters()
    return model


def run_model_scenario():
    second_input = {
        "INPUT": ParameterSource.fromChildOutput("first", "REGIONS"),
        "COLUMNS": ["mean_relief"],
    }
    steps = {
        "first": ("skater", {**BASE_PARAMETERS, "K": 12}),
        "unconnected": ("divclust", BASE_PARAMETERS),
        "second": ("hierarchical", {**second_input, "K": 3}),
    }
    model = build_model(steps, [("second", "REGIONS", "Provinces")])
    output = model.destinationParameterDefinitions()[0].name()
    outcomes = {
        "log": run_in_dialog(model, **{output: build_loaded_output("TEMPORARY_OUTPUT")}),
        "named": describe_layer_tree(),
    }
    project.clear()
    # The values in a model saved when LOAD was a visible check box and numbers were text.
    legacy_values = {"LOAD": True, "MIN_SIZE": "auto", "ALPHA": "auto"}
    steps = {
        "first": ("cdivclust", {**BASE_PARAMETERS, **legacy_values, "K": 12}),
        "second": (
            "hierarchical",
            {**second_input, "K": 3, "LOAD": True, "OUTPUT": get_path("last.gpkg")},
        ),
    }
    model = build_model(steps)
    run_in_dialog(model)
    outcomes["legacy"] = describe_layer_tree()
    editor = ModelerParametersDialog(
        registry.createAlgorithmById("geoclust:cdivclust"), model, "first"
    )
    saved_sources = editor.createAlgorithm().parameterSources()
    outcomes["saved again"] = {
        name: repr(saved_sources[name][0].staticValue()) for name in ("MIN_SIZE", "ALPHA", "K")
    }
    outcomes["saves LOAD"] = "LOAD" in saved_sources
    return outcomes


def run_batch_scenario():
    outcomes = {}
    for load in (False, True):
        algorithm = registry.createAlgorithmById("geoclust:skater")
        dialog = BatchAlgorithmDialog(algorithm, qgis.utils.iface.mainWindow())
        panel = dialog.mainWidget()
        panel.addRow()
        for row, k in enumerate((3, 4)):
            for name, value in {**BASE_PARAMETERS, "K": k}.items():
                wrapper = panel.wrappers[row][panel.parameter_to_column[name]]
                wrapper.setParameterValue(value, processing.tools.dataobjects.createContext())
            cell = panel.tblParameters.cellWidget(row + 1, panel.parameter_to_column["OUTPUT"])
            cell.setValue(get_path(f"batch {load} {k}.gpkg"))
        panel.checkLoadLayersOnCompletion.setChecked(load)
        outcomes[f"log {load}"] = run_dialog(dialog)
        outcomes[str(load)] = describe_layer_tree()
    return outcomes


def run_script_scenario():
    processing.runAndLoadResults(
        "geoclust:skater", {**BASE_PARAMETERS, "OUTPUT": get_path("loaded.gpkg")}
    )
    not_loaded = {**BASE_PARAMETERS, "OUTPUT": get_path("not loaded.gpkg"), "LOAD": False}
    processing.runAndLoadResults("geoclust:skater", not_loaded)
    return describe_layer_tree()


def run_table_scenario():
    log = run_in_dialog("skater", **BASE_PARAMETERS, OUTPUT=get_path("table.csv"))
    log += run_in_dialog("compare", INPUT=SAMPLE_PATH, COLUMNS=["relief"], METHODS=["skater"])
    log += run_in_dialog("inspect", INPUT=SAMPLE_PATH, OUTPUT=get_path("links.gpkg"))
    return {"log": log, "tree": describe_layer_tree()}


def run_number_input_scenario():
    dialog = create_dialog(
        "kmeans", **BASE_PARAMETERS, OUTPUT=get_path("balanced.gpkg"), COLUMN_WEIGHTS="relief=0,5"
    )
    german_locale = QLocale(QLocale.Language.German)
    original_locale = QLocale()
    QLocale.setDefault(german_locale)
    type_number(dialog, "BALANCE_PERCENT", "5")
    type_number(dialog, "COMPACTNESS", "0,5", german_locale)
    outcomes = {"log": run_dialog(dialog)}
    QLocale.setDefault(original_locale)
    for algorithm, name in (("kmeans", "BALANCE"), ("cdivclust", "ALPHA")):
        dialog = create_dialog(algorithm, **BASE_PARAMETERS)
        type_number(dialog, name, "5")
        outcomes[name] = run_dialog(dialog)
    return outcomes


def run_districts_scenario():
    plan_parameters = {"INPUT": get_path("plan.gpkg"), "SIZE": ["area_km2"]}
    dialog = create_dialog(
        "districts",
        **plan_parameters,
        START="today",
        FIXED="depot",
        TOGETHER="town",
        MORE_SIZES=["units"],
        BALANCE_BY_FIELD="units=20",
        BARRIERS=get_path("barrier.gpkg"),
        BRIDGES=get_path("bridge.gpkg"),
        OUTPUT=get_path("districts.gpkg"),
    )
    type_number(dialog, "BALANCE_PERCENT", "3")
    type_number(dialog, "MAX_MOVED_PERCENT", "40")
    log = run_dialog(dialog)
    score_parameters = {"ZONING": "region", "AGAINST": "today", "BALANCE_PERCENT": 3}
    plan_parameters["INPUT"] = get_path("districts.gpkg|layername=units")
    log += run_in_dialog(
        "score", **plan_parameters, **score_parameters, OUTPUT=get_path("zonings.gpkg")
    )
    barrier_path = get_path("barrier.gpkg")
    return {
        "log": log,
        "no k": capture_error("districts", K=None),
        "overwrite input": capture_error(
            "districts", BARRIERS=barrier_path, REGIONS=barrier_path, OVERWRITE=True
        ),
    }


def run_raster_input_scenario():
    files = {"OUTPUT": get_path("cells.gpkg"), "GEOTIFF": get_path("cells.tif"), "OVERWRITE": True}
    parameters = {"INPUT": DEM_PATH, "CELL_SIZE": 1000, **files}
    outcomes = {
        "log": run_in_dialog("cells", **parameters, K=3, METHOD="fuzzy"),
        "fuzzy": describe_layer_tree(),
    }
    shutil.copy(get_path("cells.gpkg"), get_path("fuzzy cells.gpkg"))
    qgis.utils.iface.mapCanvas().refresh()
    qgis.utils.iface.mapCanvas().waitWhileRendering()
    outcomes["log"] += run_in_dialog(
        "cells", **parameters, K=4, CLASS_RASTERS=[get_path("cover.tif")], MASK=SAMPLE_PATH
    )
    outcomes["again"] = describe_layer_tree()
    project.clear()
    outcomes["opened directly"] = describe_raster_layer(QgsRasterLayer(get_path("cells.tif")))
    return outcomes


def run_raster_attribute_scenario():
    dem_layer = project.addMapLayer(QgsRasterLayer(DEM_PATH, "height, m"))
    rasters = {"RASTERS": [dem_layer.id()], "CLASS_RASTERS": [get_path("cover.tif")], "K": 3}
    log = run_in_dialog(
        "divclust",
        INPUT=SAMPLE_PATH,
        **rasters,
        STATISTICS=["mean", "sd"],
        OUTPUT=get_path("z.gpkg"),
    )
    apply_parameters = {
        "RESULT": get_path("z.gpkg"),
        "RASTERS": [dem_layer.id(), get_path("cover.tif")],
        "BY": "rules",
    }
    log += run_in_dialog(
        "apply", INPUT=SAMPLE_PATH, **apply_parameters, OUTPUT=get_path("applied.gpkg")
    )
    dem_layer.dataProvider().setUserNoDataValue(1, [QgsRasterRange(700, 9999)])
    project.layerTreeRoot().removeChildren(0, 2)
    point_parameters = {"INPUT": get_path("points.gpkg"), "MISSING": "drop"}
    log += run_in_dialog("skater", **point_parameters, **rasters, OUTPUT=get_path("gauges.gpkg"))
    return {
        "log": log,
        "tree": describe_layer_tree(),
        "no columns": capture_error("skater", COLUMNS=None),
    }


def collect_default_arguments():
    """Return the command-line arguments that each dialog builds from its initial values."""
    from geoclust_qgis.parameters import AlgorithmRun

    outcomes = {}
    for algorithm in registry.providerById("geoclust").algorithms():
        if algorithm.name() != "setup":
            input_path = DEM_PATH if algorithm.name() == "cells" else SAMPLE_PATH
            parameters = {**BASE_PARAMETERS, "INPUT": input_path}
            dialog = create_dialog(algorithm.name(), **parameters, ZONING="id", RESULT=SAMPLE_PATH)
            context = processing.tools.dataobjects.createContext()
            run = AlgorithmRun(algorithm, dialog.createProcessingParameters(), context, None)
            outcomes[algorithm.name()] = run.build_cli_arguments(algorithm.declaration["fields"])
            dialog.close()
    return outcomes


def collect_setup_parameters():
    dialog = create_dialog("setup", BASE_PYTHON="/usr/bin/python3")
    return dialog.createProcessingParameters()


def collect_toolbox_matches():
    model = QgsProcessingToolboxProxyModel()

    def iter_algorithm_ids(parent):
        for row in range(model.rowCount(parent)):
            index = model.index(row, 0, parent)
            algorithm = model.toolboxModel().algorithmForIndex(model.mapToSource(index))
            yield from [algorithm.id()] if algorithm else iter_algorithm_ids(index)

    outcomes = {}
    for query in ("balanced", "contiguous", "constrained", "max-p", "regionalisation", "dem"):
        model.setFilterString(query)
        matches = {
            name for name in iter_algorithm_ids(QModelIndex()) if name.startswith("geoclust:")
        }
        outcomes[query] = sorted(name.partition(":")[2] for name in matches)
    return outcomes


SCENARIOS = {
    "overwrite": run_overwrite_scenario,
    "temporary_output": run_temporary_output_scenario,
    "sink": run_sink_scenario,
    "model": run_model_scenario,
    "batch": run_batch_scenario,
    "script": run_script_scenario,
    "table": run_table_scenario,
    "number_input": run_number_input_scenario,
    "districts": run_districts_scenario,
    "raster_input": run_raster_input_scenario,
    "raster_attribute": run_raster_attribute_scenario,
    "default_arguments": collect_default_arguments,
    "setup_parameters": collect_setup_parameters,
    "toolbox_matches": collect_toolbox_matches,
}


def main():
    faulthandler.enable(file=2)
    outcomes = {}
    for name, run_scenario in SCENARIOS.items():
        # A timeout, because a modal message box would block forever.
        faulthandler.dump_traceback_later(400, exit=True, file=2)
        try:
            outcomes[name] = run_scenario()
        except Exception:
            outcomes[name] = {"crash": traceback.format_exc()}
        project.clear()
        (TEST_DIRECTORY / "outcomes.json").write_text(json.dumps(outcomes, default=str))
    os._exit(0)


QTimer.singleShot(0, main)
