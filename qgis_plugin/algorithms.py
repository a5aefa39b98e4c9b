"""The Processing algorithm that runs a geoclust command."""

from __future__ import annotations

from functools import partial

from qgis.core import (
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFeatureSink,
    QgsProcessingParameterFileDestination,
)

from . import messages
from .environment import DECLARATIONS, find_and_verify_geoclust_python
from .errors import PluginError, ProcessError
from .parameters import AlgorithmRun, create_input_parameter
from .process_runner import build_isolated_python_command, run_command
from .results import OutputManager


class CommandAlgorithm(QgsProcessingAlgorithm):
    """An algorithm defined by `declaration`, an item of "algorithms" in declarations.json."""

    def __init__(self, declaration: dict) -> None:
        super().__init__()
        self.declaration = declaration

    def createInstance(self) -> CommandAlgorithm:
        return CommandAlgorithm(self.declaration)

    def name(self) -> str:
        return self.declaration["name"]

    def displayName(self) -> str:
        return self.declaration["title"]

    def group(self) -> str:
        return self.declaration["group"]

    def groupId(self) -> str:
        return self.group().split()[0].lower()

    def tags(self) -> list[str]:
        return self.declaration["tags"]

    def shortDescription(self) -> str:
        return self.declaration["help"][0]

    def shortHelpString(self) -> str:
        return messages.format_help_html(self.declaration)

    def initAlgorithm(self, config: dict | None = None) -> None:
        for field in self.declaration["fields"]:
            self.addParameter(create_input_parameter(field))
        # LOAD is for scripts. If it were visible, every step of a model would save it as checked.
        load = QgsProcessingParameterBoolean("LOAD", "Add the result to the map", None, True)
        load.setFlags(load.flags() | QgsProcessingParameterDefinition.Flag.FlagHidden)
        self.addParameter(load)
        for output in self.declaration["outputs"]:
            self.addParameter(_create_output_parameter(output))

    def processAlgorithm(
        self, parameters: dict, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict:
        try:
            return self._run_geoclust(AlgorithmRun(self, parameters, context, feedback))
        except ProcessError as error:
            raise QgsProcessingException(
                f"geoclust stopped unexpectedly. {error}. The log has the details."
            ) from None
        except PluginError as error:
            raise QgsProcessingException(str(error)) from None

    def _run_geoclust(self, run: AlgorithmRun) -> dict:
        """Run the command in a subprocess, and return the algorithm's outputs."""
        declaration = self.declaration
        feedback = run.feedback
        output_manager = OutputManager(declaration, run)
        output_manager.check_destinations()
        arguments = [
            *output_manager.build_output_cli_arguments(),
            *run.build_cli_arguments(declaration["fields"]),
        ]
        python = find_and_verify_geoclust_python(feedback)
        command = build_isolated_python_command(
            python, "-m", "geoclust", *declaration["command"], *arguments
        )
        format_diagnostic = partial(messages.format_diagnostic, DECLARATIONS, declaration)
        try:
            summary = run_command(command, feedback, format_diagnostic=format_diagnostic)
        except PluginError:
            output_manager.remove_leftover_temporary_directories()
            raise
        # The log collapses ordinary spaces, which would misalign the tables.
        lines = (line.rstrip().replace(" ", "\u00a0") for line in summary.splitlines())
        feedback.pushConsoleInfo("\n".join(lines))
        outputs = output_manager.write_sinks_and_load_layers()
        feedback.setProgress(100)
        return outputs


def _create_output_parameter(output: dict) -> QgsProcessingParameterDefinition:
    """Return a file destination if `output` has an option, and otherwise a feature sink."""
    name, label = output["name"], output["label"]
    if output["option"]:
        is_optional = name != "OUTPUT"
        parameter = QgsProcessingParameterFileDestination(
            name, label, output["filter"], None, is_optional
        )
    else:
        types = QgsProcessing.SourceType
        source_type = types.TypeVector if name == "SCORES" else types.TypeVectorAnyGeometry
        parameter = QgsProcessingParameterFeatureSink(
            name, label, source_type, optional=True, createByDefault=False
        )
    parameter.setHelp(output["help"])
    return parameter
