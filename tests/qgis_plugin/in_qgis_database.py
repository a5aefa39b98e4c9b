"""Run by QGIS's own Python: writes sinks to databases, and prints each outcome as JSON."""

import json
import shutil
import sys
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsProcessingException,
    QgsProject,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsVectorLayerExporter,
)

plugin_directory, output_directory, sample_path, connection_uri = sys.argv[1:]
application = QgsApplication([], False)
application.initQgis()
sys.path += [plugin_directory, str(Path(QgsApplication.pkgDataPath(), "python/plugins"))]

import geoclust_qgis  # noqa: E402
import processing  # noqa: E402
from processing.core.Processing import Processing  # noqa: E402

Processing.initialize()
plugin = geoclust_qgis.classFactory(None)
plugin.initProcessing()
project, outcomes = QgsProject.instance(), {}


def run_algorithm(**parameters):
    """Return the error message, or None if the algorithm succeeds."""
    defaults = {"INPUT": sample_path, "COLUMNS": ["relief"], "K": 3, "OUTPUT": "TEMPORARY_OUTPUT"}
    try:
        processing.run("geoclust:divclust", {**defaults, **parameters})
    except QgsProcessingException as error:
        return str(error)
    return None


def count_features(layer):
    return len(list(layer.getFeatures()))


def run_overwrite_scenarios(provider, uri_template):
    """Return the outcome of each write to a table of `provider` that could lose data."""
    uri, new_uri = uri_template.format("basins"), uri_template.format("zones")
    sink, new_sink = f"{provider}:{uri}", f"{provider}:{new_uri}"
    sample = QgsVectorLayer(sample_path)
    QgsVectorLayerExporter.exportLayer(sample, uri, provider, sample.crs())
    layer = project.addMapLayer(QgsVectorLayer(uri, "basins", provider))
    results = {
        "existing": run_algorithm(REGIONS=sink),
        "input": run_algorithm(INPUT=layer, REGIONS=sink, OVERWRITE=True),
        "duplicate": run_algorithm(REGIONS=new_sink, UNITS=new_sink),
    }
    layer.startEditing()
    results["editing"] = run_algorithm(REGIONS=sink, OVERWRITE=True)
    layer.rollBack()
    results["count after errors"] = count_features(layer)
    results["new"] = run_algorithm(REGIONS=new_sink)
    new_layer = project.addMapLayer(QgsVectorLayer(new_uri, "zones", provider))
    results["overwrite"] = run_algorithm(REGIONS=new_sink, K=4, OVERWRITE=True)
    results["count after overwrite"] = count_features(new_layer)
    return results


outcomes["postgres"] = run_overwrite_scenarios(
    "postgres", connection_uri + ' table="public"."{}" (geom)'
)
outcomes["default schema"] = run_algorithm(
    REGIONS=f'postgis:{connection_uri} table="basins" (geom)'
)
missing_uri = connection_uri.replace("dbname='postgres'", "dbname='missing'")
outcomes["unreachable"] = run_algorithm(REGIONS=f'postgres:{missing_uri} table="zones" (geom)')

spatialite_path = f"{output_directory}/user.sqlite"
QgsVectorFileWriter.writeAsVectorFormat(
    QgsVectorLayer(sample_path),
    spatialite_path,
    "UTF-8",
    driverName="SQLite",
    datasourceOptions=["SPATIALITE=YES"],
)
outcomes["spatialite"] = run_overwrite_scenarios(
    "spatialite", f"dbname='{spatialite_path}' table=\"{{}}\" (geom)"
)

truncated_path = Path(shutil.copy(sample_path, f"{output_directory}/truncated.gpkg"))
truncated_path.write_bytes(truncated_path.read_bytes()[:5000])
outcomes["unreadable"] = run_algorithm(REGIONS=str(truncated_path), OVERWRITE=True)

plugin.unload()
print(json.dumps(outcomes), flush=True)
project.clear()
