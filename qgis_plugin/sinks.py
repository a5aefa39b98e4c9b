"""Copying a layer of the result to a feature sink, without overwriting the user's other data."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    QgsDataSourceUri,
    QgsFeature,
    QgsFeatureSink,
    QgsFields,
    QgsMapLayer,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsProperty,
    QgsProviderRegistry,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsWkbTypes,
)

from .databases import FILE_PROVIDERS, DatabaseTable, parse_provider_and_uri
from .errors import CanceledError, PluginError
from .layers import (
    build_fid_and_geometry_name_options,
    get_source_path,
    get_table_name,
    is_same_file,
)
from .parameters import AlgorithmRun

_SQLITE_SUFFIXES = (".gpkg", ".sqlite")


@dataclass
class Sink:
    """The value of a feature sink parameter."""

    name: str
    label: str
    destination: str = ""  # empty if the output is skipped
    definition: QgsProcessingOutputLayerDefinition | None = None  # from a dialog or a batch

    @classmethod
    def from_output(cls, output: dict, run: AlgorithmRun) -> Sink:
        value = run.parameters.get(output["name"])
        definition = None
        if isinstance(value, QgsProcessingOutputLayerDefinition):
            definition = value
            value = definition.sink
        if isinstance(value, QgsProperty):
            value = value.valueAsString(run.context.expressionContext())[0]
        return cls(output["name"], output["label"], str(value or ""), definition)

    @property
    def project(self) -> QgsProject | None:
        """The project into which the layer is to be loaded, if any."""
        return self.definition.destinationProject if self.definition else None

    @property
    def file_location(self) -> tuple[str, str]:
        """The destination's path and table name.

        The table name is "" if the entire file is replaced. Both are "" if it is not a file.
        """
        provider, path = parse_provider_and_uri(self.destination)
        if provider not in FILE_PROVIDERS or path in ("", "TEMPORARY_OUTPUT"):
            return "", ""
        if path != self.destination and (uri := QgsDataSourceUri(path)).database():
            return uri.database(), uri.table()
        if not Path(path).suffix:
            path += "." + QgsVectorFileWriter.supportedFormatExtensions()[0]
        return path, ""

    @property
    def database_table(self) -> DatabaseTable | None:
        """The destination, if it is on a database server."""
        return DatabaseTable.from_source(*parse_provider_and_uri(self.destination))

    def would_replace_layer(self, layer: QgsMapLayer | None) -> bool:
        if table := self.database_table:
            return table.is_source_of(layer)
        path = get_source_path(layer)
        if not is_same_file(self.file_location[0], path):
            return False
        return self.would_replace_table(path, get_table_name(layer))

    def has_same_destination(self, other: Sink) -> bool:
        if table := self.database_table:
            return table.is_possibly_same_table(other.database_table)
        return self.would_replace_table(*other.file_location)

    def find_replaced_layers(self, project: QgsProject | None) -> list[QgsVectorLayer]:
        """Return the vector layers of `project` whose source is the destination."""
        layers = project.mapLayers().values() if project else []
        vector_layers = [layer for layer in layers if isinstance(layer, QgsVectorLayer)]
        return [layer for layer in vector_layers if self.would_replace_layer(layer)]

    def would_replace_table(self, path: str, table: str) -> bool:
        """Return whether the sink overwrites `table` in `path`. An empty `table` matches any."""
        sink_path, sink_table = self.file_location
        is_same_table = not (sink_table and table) or sink_table.lower() == table.lower()
        return is_same_file(sink_path, path) and is_same_table

    def check_overwrite_allowed(self, overwrite: bool, overwrite_label: str) -> None:
        """Raise `PluginError` if other layers would be lost, or the destination exists.

        With `overwrite`, it may exist. `overwrite_label` names that check box in the message.
        """
        hint = f"Choose another name, or tick {overwrite_label}."
        database_table = self.database_table
        if database_table and not overwrite and database_table.exists():
            raise PluginError(f"The table {database_table.name} exists. {hint}")
        path, table = self.file_location
        if not path or not Path(path).exists():
            return
        tables = _list_layers(path)
        other_tables = [name for name in tables if name != Path(path).stem]
        if not table and other_tables and Path(path).suffix.lower() in _SQLITE_SUFFIXES:
            raise PluginError(
                f"{path} holds layers that would be lost: {', '.join(other_tables)}. To add one "
                f'to it, choose "Save to GeoPackage" beside "{self.label}".'
            )
        if not overwrite and (not table or table.lower() in map(str.lower, tables)):
            subject = f"The layer {table} in {path}" if table else path
            raise PluginError(f"{subject} exists. {hint}")

    def write_layer(self, layer: QgsVectorLayer, run: AlgorithmRun) -> str:
        """Copy the features of `layer` to the sink, and return the id or URI of the copy."""
        key_indices = layer.primaryKeyAttributes()  # meaningless outside the source file
        attribute_indices = [index for index in layer.attributeList() if index not in key_indices]
        fields = QgsFields()
        for index in attribute_indices:
            fields.append(layer.fields().at(index))
        wkb_type = layer.wkbType()
        if layer.geometryType() == QgsWkbTypes.GeometryType.PolygonGeometry:
            wkb_type = QgsWkbTypes.multiType(wkb_type)  # the layer may mix both types
        target = QgsProcessingOutputLayerDefinition(self.definition or self.destination)
        target.destinationProject = None  # `LayerPostProcessor` loads the layer
        is_geopackage = self.file_location[0].lower().endswith(".gpkg")
        options = build_fid_and_geometry_name_options(fields) if is_geopackage else []
        sink, destination_id = run.algorithm.parameterAsSink(
            {self.name: target},
            self.name,
            run.context,
            fields,
            wkb_type,
            layer.crs(),
            layerOptions=options,
        )
        for feature in layer.getFeatures():
            if run.feedback.isCanceled():
                raise CanceledError
            values = feature.attributes()
            output_feature = QgsFeature(fields)
            output_feature.setAttributes([values[index] for index in attribute_indices])
            output_feature.setGeometry(feature.geometry())
            if not sink.addFeature(output_feature, QgsFeatureSink.Flag.FastInsert):
                raise PluginError(f'Could not write "{self.label}": {sink.lastError()}')
        if not sink.flushBuffer():  # a database sink sends its features in batches
            raise PluginError(f'Could not write "{self.label}": {sink.lastError()}')
        del sink  # closes the file
        return destination_id


def _list_layers(path: str) -> list[str]:
    """Return the layer names in `path`. Raises `PluginError` for a database that cannot be read."""
    sublayers = QgsProviderRegistry.instance().querySublayers(path)
    if not sublayers and Path(path).suffix.lower() in _SQLITE_SUFFIXES:
        # QGIS returns an empty list both for an empty database and for an unreadable one.
        try:
            with closing(sqlite3.connect(path)) as database:
                database.execute("SELECT count(*) FROM sqlite_master")
        except sqlite3.Error as error:
            raise PluginError(
                f"Could not check whether writing to {path} would lose data: {error}. Choose "
                "another name, or delete the file if you do not need it."
            ) from None
    return [sublayer.name() for sublayer in sublayers if sublayer.name() != "layer_styles"]
