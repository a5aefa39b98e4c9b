"""The outputs of a run: the files that geoclust writes, the sinks and the layers to load."""

from __future__ import annotations

import glob
import shutil
from itertools import combinations
from pathlib import Path

from qgis.core import QgsProcessingUtils, QgsProject, QgsVectorLayer, QgsWkbTypes

from . import loading
from .errors import PluginError
from .layers import get_source_path, get_table_name, is_same_file
from .messages import format_field_reference
from .parameters import AlgorithmRun, to_cli_flag
from .sinks import Sink

_TABLE_SUFFIXES = (".csv", ".xlsx")
_GEOTIFF_SUFFIXES = (".tif", ".tiff")


class OutputManager:
    """Checks the destinations before geoclust runs. Afterwards, writes sinks and loads layers."""

    def __init__(self, declaration: dict, run: AlgorithmRun) -> None:
        self.declaration = declaration
        self.run = run
        outputs = declaration["outputs"]
        self._file_outputs = [output for output in outputs if output["option"]]
        self.file_paths = {
            name: run.algorithm.parameterAsFileOutput(run.parameters, name, run.context)
            for name in (output["name"] for output in self._file_outputs)
            if name == "OUTPUT" or run.parameters.get(name)
        }
        self.sinks = [Sink.from_output(output, run) for output in outputs if not output["option"]]
        self._input_layers = [
            layer for field in declaration["fields"] for layer in run.get_layers(field)
        ]
        self._is_overwriting = Path(self.file_paths["OUTPUT"]).exists()

    def build_output_cli_arguments(self) -> list[str]:
        """Return the command-line argument for each requested output file."""
        return [
            f"{to_cli_flag(output['option'])}={self.file_paths[output['name']]}"
            for output in self._file_outputs
            if output["name"] in self.file_paths
        ]

    def _get_result_layer_uris(self) -> dict[str, str]:
        """Return the URIs of the layers in the result file, by the name of their sink."""
        path = self.file_paths["OUTPUT"]
        suffix = Path(path).suffix.lower()
        if suffix in _TABLE_SUFFIXES:
            uri = f"{path}|option:AUTODETECT_TYPE=YES" if suffix == ".csv" else path
            return {sink.name: uri for sink in self.sinks if sink.name in ("UNITS", "SCORES")}
        if suffix == ".gpkg":
            return {sink.name: f"{path}|layername={sink.name.lower()}" for sink in self.sinks}
        return {}

    def check_destinations(self) -> None:
        """Raise `PluginError` if an output would lose data. geoclust checks its own files too."""
        sinks = [sink for sink in self.sinks if sink.destination]
        self._check_inputs_not_replaced(sinks)
        self._check_destinations_distinct(sinks)
        self._check_edited_layers_not_replaced(sinks)
        fields = self.declaration["fields"]
        overwrite_field = next(field for field in fields if field["name"] == "OVERWRITE")
        for sink in sinks:
            if sink.name not in self._get_result_layer_uris():
                file_name = Path(self.file_paths["OUTPUT"]).name
                raise PluginError(
                    f'{file_name} has nothing for "{sink.label}". End its name in '
                    f"{self._get_default_suffix()}, or skip that output."
                )
            sink.check_overwrite_allowed(
                self.run.is_checked("OVERWRITE"), format_field_reference(overwrite_field)
            )

    def _check_inputs_not_replaced(self, sinks: list[Sink]) -> None:
        # geoclust cannot check this when it reads a temporary copy of the layer.
        for layer in self._input_layers:
            source_path = get_source_path(layer)
            conflicts = [is_same_file(source_path, path) for path in self.file_paths.values()]
            conflicts += [sink.would_replace_layer(layer) for sink in sinks]
            if any(conflicts):
                raise PluginError(
                    f"{source_path or layer.name()} is the input, which is never replaced. Choose "
                    "another name."
                )

    def _check_destinations_distinct(self, sinks: list[Sink]) -> None:
        paths = self.file_paths.values()
        conflicts = [sink.would_replace_table(path, "") for sink in sinks for path in paths]
        conflicts += [left.has_same_destination(right) for left, right in combinations(sinks, 2)]
        if any(conflicts):
            raise PluginError("Two outputs go to the same place. Give each its own name.")

    def _check_edited_layers_not_replaced(self, sinks: list[Sink]) -> None:
        project = self.run.context.project()
        layers = loading.find_vector_layers(project, self.file_paths["OUTPUT"])
        layers += [layer for sink in sinks for layer in sink.find_replaced_layers(project)]
        for layer in layers:
            if layer.isEditable():
                raise PluginError(
                    f"The layer {layer.name()} is being edited, and would be replaced. Stop "
                    "editing it, or choose another name."
                )

    def _get_default_suffix(self) -> str:
        return "." + self.run.algorithm.parameterDefinition("OUTPUT").defaultFileExtension()

    def remove_leftover_temporary_directories(self) -> None:
        """Remove the temporary directories that a killed geoclust leaves beside its outputs."""
        for path in map(Path, self.file_paths.values()):
            for directory in path.parent.glob(f".geoclust-{glob.escape(path.name[:60])}-*"):
                shutil.rmtree(directory, ignore_errors=True)

    def write_sinks_and_load_layers(self) -> dict[str, str]:
        """Write the sinks, refresh or load the layers, and return the algorithm's outputs."""
        project = self.run.context.project()
        for layer in loading.find_vector_layers(project, self.file_paths["OUTPUT"]):
            loading.reload_and_restyle_vector_layer(layer)
        outputs = dict(self.file_paths)
        uris = self._get_result_layer_uris()
        group = loading.LayerGroup(self._build_group_title())
        for rank, sink in enumerate(sink for sink in self.sinks if sink.name in uris):
            outputs[sink.name] = self._write_sink_and_load_layer(sink, uris[sink.name], group, rank)
        for name, path in self.file_paths.items():
            if Path(path).suffix.lower() in _GEOTIFF_SUFFIXES:
                self._refresh_or_load_raster_output(name, path, group)
        return outputs

    def _refresh_or_load_raster_output(
        self, name: str, path: str, group: loading.LayerGroup
    ) -> None:
        """Refresh the project's layers of `path`. If there is none, load it if requested."""
        context = self.run.context
        project = self._get_target_project(self.sinks[0])
        is_loaded = loading.reload_and_restyle_raster_layers(context.project(), path)
        if project and not is_loaded:
            processor = loading.LayerPostProcessor("Cells", None, group, len(self.sinks), project)
            processor.load_on_completion(path, name, context)

    def _write_sink_and_load_layer(
        self, sink: Sink, uri: str, group: loading.LayerGroup, rank: int
    ) -> str:
        """Copy the result's layer at `uri` to `sink` and load it, each if requested.

        Return the URI of the copy, or `uri` if the sink is skipped.
        """
        context = self.run.context
        project = self._get_target_project(sink)
        if not (project or sink.destination):
            return uri
        if self._is_overwriting:
            loading.reset_pooled_connections(uri)
        result_layer = QgsVectorLayer(uri, "", "ogr")
        renderer = result_layer.renderer().clone() if result_layer.renderer() else None
        if sink.destination:
            uri = sink.write_layer(result_layer, self.run)
            loaded_layers = sink.find_replaced_layers(context.project())
            for layer in loaded_layers:
                loading.reload_and_restyle_vector_layer(layer, renderer)
        else:
            table = get_table_name(result_layer)
            loaded_layers = loading.find_vector_layers(project, self.file_paths["OUTPUT"], table)
        if result_layer.geometryType() == QgsWkbTypes.GeometryType.PointGeometry:
            rank = -1  # above the region polygons, which would hide the points
        if project and not loaded_layers:
            custom_name = sink.definition.destinationName if sink.definition else ""  # from a model
            name = custom_name or sink.name.capitalize()
            target_group = None if custom_name else group
            processor = loading.LayerPostProcessor(name, renderer, target_group, rank, project)
            processor.load_on_completion(uri, sink.name, context)
        return uri

    def _get_target_project(self, sink: Sink) -> QgsProject | None:
        """Return the project into which to load the layer of `sink`, or None to not load it.

        If any sink is in use, each sink's own setting applies instead of the parameter LOAD.
        """
        run = self.run
        if any(candidate.destination or candidate.definition for candidate in self.sinks):
            return sink.project
        if "LOAD" in run.parameters:
            should_load = run.is_checked("LOAD")
        else:
            is_model_step = run.context.expressionContext().indexOfScope("algorithm_inputs") >= 0
            should_load = not is_model_step
        return run.context.project() if should_load else None

    def _build_group_title(self) -> str:
        """Return the result file's stem, or "input layer, algorithm" if the file is temporary."""
        path = Path(self.file_paths["OUTPUT"])
        if Path(QgsProcessingUtils.tempFolder()) not in path.parents:
            return path.stem
        input_name = self._input_layers[0].name() if self._input_layers else ""
        return ", ".join(filter(None, [input_name, self.declaration["title"]]))
