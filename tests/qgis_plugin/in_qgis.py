"""Run by QGIS's own Python: calls the algorithms from a script, and prints the outcomes as JSON."""

import json
import sys
import threading
import time
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsFeatureRequest,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProject,
    QgsVectorLayer,
    QgsVectorLayerJoinInfo,
)

plugin_directory = sys.argv[1]
output_directory = Path(sys.argv[2])
sample_path = sys.argv[3]
application = QgsApplication([], False)
application.initQgis()
sys.path += [plugin_directory, str(Path(QgsApplication.pkgDataPath(), "python/plugins"))]

import geoclust_qgis  # noqa: E402
import processing  # noqa: E402
from processing.core.Processing import Processing  # noqa: E402

Processing.initialize()
plugin = geoclust_qgis.classFactory(None)
plugin.initProcessing()
project = QgsProject.instance()
outcomes = {}


def load_sample_layer():
    return project.addMapLayer(QgsVectorLayer(sample_path, "sample"))


def run_cdivclust(
    output_name, source, columns=("relief", "slope_deg"), feedback=None, context=None, **overrides
):
    parameters = {
        "INPUT": source,
        "COLUMNS": list(columns),
        "K": 3,
        "OUTPUT": str(output_directory / f"{output_name}.gpkg"),
    }
    return processing.run(
        "geoclust:cdivclust", {**parameters, **overrides}, feedback=feedback, context=context
    )


layer = load_sample_layer()
layer.selectByExpression("id <= 90")
run_cdivclust("selection", QgsProcessingFeatureSourceDefinition(layer.id(), True))
run_cdivclust("memory", layer.materialize(QgsFeatureRequest().setFilterExpression("id <= 90")))
layer = load_sample_layer()
layer.setSubsetString("id <= 90")
run_cdivclust("filter", layer)

layer = load_sample_layer()
join = QgsVectorLayerJoinInfo()
join.setJoinLayer(load_sample_layer())
join.setJoinFieldName("id")
join.setTargetFieldName("id")
join.setPrefix("joined ")
layer.addJoin(join)
run_cdivclust("join", layer, ["joined relief", "slope_deg"])

layer = load_sample_layer()
layer.startEditing()
layer.deleteFeatures([feature.id() for feature in layer.getFeatures("id > 90")])
run_cdivclust("edited", layer)
layer.rollBack()

try:
    run_cdivclust(
        "overwrite",
        QgsProcessingFeatureSourceDefinition(layer.id(), False, 50),
        OUTPUT=sample_path,
        OVERWRITE=True,
    )
except QgsProcessingException as error:
    outcomes["overwrite input"] = str(error)

outcomes["progress"] = []
feedback = QgsProcessingFeedback()
context = QgsProcessingContext()
context.setProject(project)
feedback.progressChanged.connect(outcomes["progress"].append)
algorithm = QgsApplication.processingRegistry().createAlgorithmById("geoclust:cdivclust")
parameters = {
    "INPUT": sample_path,
    "COLUMNS": ["relief"],
    "K": 3,
    "OUTPUT": str(output_directory / "styled.gpkg"),
}
algorithm.run(parameters, context, feedback)

model = QgsProcessingModelAlgorithm("two steps")
ParameterSource = QgsProcessingModelChildParameterSource
for name, algorithm_id, source, values in (
    (
        "first",
        "geoclust:skater",
        ParameterSource.fromStaticValue(sample_path),
        {"COLUMNS": ["relief"], "K": 12, "OUTPUT": str(output_directory / "step.gpkg")},
    ),
    (
        "second",
        "geoclust:hierarchical",
        ParameterSource.fromChildOutput("first", "REGIONS"),
        {"COLUMNS": ["mean_relief"], "K": 3, "OUTPUT": str(output_directory / "model.gpkg")},
    ),
):
    step = QgsProcessingModelChildAlgorithm(algorithm_id)
    step.setChildId(name)
    step.addParameterSources("INPUT", [source])
    for key, value in values.items():
        step.addParameterSources(key, [ParameterSource.fromStaticValue(value)])
    model.addChildAlgorithm(step)
processing.run(model, {})

feedback = QgsProcessingFeedback()
start_time = time.monotonic()
threading.Timer(3, feedback.cancel).start()
try:
    run_cdivclust("cancelled", sample_path, feedback=feedback, STABILITY=10_000, CONTIGUOUS=True)
except QgsProcessingException:
    outcomes["seconds to cancel"] = time.monotonic() - start_time - 3

plugin.unload()
print(json.dumps(outcomes), flush=True)
project.clear()
