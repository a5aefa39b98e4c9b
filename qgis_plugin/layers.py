"""Locating a layer's data source, and passing a vector layer to geoclust as a file."""

from __future__ import annotations

from itertools import count
from pathlib import Path

from qgis.core import (
    QgsFeatureRequest,
    QgsFields,
    QgsMapLayer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingFeatureSource,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsVectorFileWriter,
    QgsVectorLayer,
)

from .errors import CanceledError, PluginError


def get_vector_layer(
    algorithm: QgsProcessingAlgorithm, name: str, parameters: dict, context: QgsProcessingContext
) -> QgsVectorLayer | None:
    """Return the layer of the feature source parameter `name`, ignoring any selection."""
    value = parameters.get(name)
    if isinstance(value, QgsProcessingFeatureSourceDefinition):
        parameters = {name: value.source}
    return algorithm.parameterAsVectorLayer(parameters, name, context)


def _decode_source_uri(layer: QgsMapLayer | None) -> dict:
    registry = QgsProviderRegistry.instance()
    return {} if layer is None else registry.decodeUri(layer.providerType(), layer.source())


def get_source_path(layer: QgsMapLayer | None) -> str:
    """Return the path of the layer's file, or "" if it has none."""
    return str(_decode_source_uri(layer).get("path") or "")


def get_netcdf_variable(layer: QgsMapLayer) -> str:
    """Return the NetCDF variable in the layer's source, or "" if the file has a single raster."""
    return str(_decode_source_uri(layer).get("layerName") or "")


def get_table_name(layer: QgsMapLayer | None) -> str:
    """Return the layer's name in its file, even if its source has only an index or the path."""
    uri_parts = _decode_source_uri(layer)
    if uri_parts.get("layerName") or not uri_parts.get("path"):
        return str(uri_parts.get("layerName") or "")
    tables = QgsProviderRegistry.instance().querySublayers(uri_parts["path"])
    layer_index = int(uri_parts.get("layerId") or 0)
    return next((table.name() for table in tables if table.layerNumber() == layer_index), "")


def is_same_file(first_path: str, second_path: str) -> bool:
    if not (first_path and second_path):
        return False
    if Path(first_path).exists() and Path(second_path).exists():
        return Path(first_path).samefile(second_path)
    return Path(first_path).resolve() == Path(second_path).resolve()


def get_or_export_geopackage(
    algorithm: QgsProcessingAlgorithm,
    name: str,
    parameters: dict,
    context: QgsProcessingContext,
    feedback: QgsProcessingFeedback,
) -> tuple[str, str]:
    """Return the path and table name of a GeoPackage with the features of parameter `name`.

    A temporary copy is exported unless the source is a GeoPackage without a selection, filter,
    join or unsaved edit. The table name is "" if the source file has only one table.
    """
    source = algorithm.parameterAsSource(parameters, name, context)
    layer = get_vector_layer(algorithm, name, parameters, context)
    if source is None:
        raise PluginError(algorithm.invalidSourceError(parameters, name))
    path = get_source_path(layer)
    is_entire_layer = not isinstance(parameters[name], QgsProcessingFeatureSourceDefinition)
    if is_entire_layer and Path(path).suffix.lower() == ".gpkg" and _is_identical_to_source(layer):
        has_multiple_tables = len(QgsProviderRegistry.instance().querySublayers(path)) > 1
        return path, get_table_name(layer) if has_multiple_tables else ""
    return _export_to_geopackage(source, context, feedback), "units"


def _is_identical_to_source(layer: QgsVectorLayer) -> bool:
    provider = layer.dataProvider()
    has_same_fields = layer.fields().names() == provider.fields().names()
    has_same_schema = has_same_fields and layer.crs() == provider.crs()
    return has_same_schema and not layer.subsetString() and not layer.isModified()


def build_fid_and_geometry_name_options(fields: QgsFields) -> list[str]:
    """Return layer options that give the FID and geometry columns names not used in `fields`."""
    used_names = {name.lower() for name in fields.names()}

    def find_unused_name(stem: str) -> str:
        candidates = (f"{stem}_{number}" if number else stem for number in count())
        return next(name for name in candidates if name not in used_names)

    return [f"FID={find_unused_name('fid')}", f"GEOMETRY_NAME={find_unused_name('geom')}"]


def _export_to_geopackage(
    source: QgsProcessingFeatureSource,
    context: QgsProcessingContext,
    feedback: QgsProcessingFeedback,
) -> str:
    """Write `source` to the table "units" of a temporary GeoPackage, and return its path."""
    path = QgsProcessingUtils.generateTempFilename("input.gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName = "GPKG"
    options.layerName = "units"
    options.fileEncoding = "UTF-8"
    options.layerOptions = [
        *build_fid_and_geometry_name_options(source.fields()),
        "SPATIAL_INDEX=NO",
    ]
    writer = QgsVectorFileWriter.create(
        path,
        source.fields(),
        source.wkbType(),
        source.sourceCrs(),
        context.transformContext(),
        options,
    )
    skip_validity_checks = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
    for feature in source.getFeatures(QgsFeatureRequest(), skip_validity_checks):
        if feedback.isCanceled():
            raise CanceledError
        if not writer.addFeature(feature):
            raise PluginError(f"Could not pass the layer on: {writer.errorMessage()}")
    del writer  # closes the file
    return path
