"""Running a subprocess from QGIS, with progress reporting and cancellation."""

from __future__ import annotations

import json
import os
import subprocess  # nosec B404
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING

from .errors import CanceledError, PluginError, ProcessError

if TYPE_CHECKING:
    from qgis.core import QgsProcessingFeedback

# QGIS sets these variables for its own libraries. They would misconfigure those of a subprocess.
_QGIS_VARIABLE_PREFIXES = (
    "PYTHON",
    "GDAL_",
    "PROJ_",
    "OGR_",
    "QT_",
    "QGIS_",
    "DYLD_",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
)
_MACHINE_READABLE_OUTPUT = {"GEOCLUST_PROGRESS": "lines", "GEOCLUST_MESSAGES": "json"}
_POLL_SECONDS = 0.05  # between checks for new output and for cancellation


def build_isolated_python_command(python: str | Path, *arguments: str | Path) -> list[str]:
    """Return a command that runs `python` in isolated mode, without the user's site packages."""
    return [str(python), "-I", "-X", "utf8", *map(str, arguments)]


def _format_diagnostic_with_option_names(parts: list) -> str:
    return "".join(part if isinstance(part, str) else part["option"] for part in parts)


def run_command(
    command: list[str],
    feedback: QgsProcessingFeedback,
    *,
    extra_environment: Mapping[str, str] | None = None,
    merge_stdout: bool = False,
    quiet: bool = False,
    format_diagnostic: Callable[[list], str] = _format_diagnostic_with_option_names,
) -> str:
    """Run `command` and return its stdout.

    Its stderr is logged to `feedback`, unless `quiet`. `merge_stdout` redirects stdout to stderr.
    `format_diagnostic` converts the parts of a geoclust diagnostic to text.
    """
    inherited_environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_QGIS_VARIABLE_PREFIXES)
    }
    environment = {**inherited_environment, **_MACHINE_READABLE_OUTPUT, **(extra_environment or {})}
    with tempfile.TemporaryDirectory() as directory:
        # Unlike a pipe, a file never blocks its reader, so cancellation is always detected.
        out_path = Path(directory, "out")
        err_path = Path(directory, "err")
        with out_path.open("wb") as out, err_path.open("wb") as err, err_path.open("rb") as reader:
            try:
                # An argument list without a shell, so user input is never interpreted.
                process = subprocess.Popen(  # nosec B603
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=err if merge_stdout else out,
                    stderr=err,
                    env=environment,
                    creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
                )
            except OSError as error:
                raise ProcessError(f"It cannot be started: {error.strerror}") from error
            parser = _StderrParser(feedback, format_diagnostic, quiet)
            for line in _iter_lines_until_exit_or_cancel(process, reader, feedback):
                parser.parse_and_forward_line(line)
        if parser.error_message:
            raise PluginError(parser.error_message)
        if process.returncode < 0:
            raise ProcessError("The system stopped it, as happens when memory runs out")
        if process.returncode:
            raise ProcessError(parser.last_line or f"It ended with code {process.returncode}")
        return out_path.read_text("utf-8", "replace")


def _iter_lines_until_exit_or_cancel(
    process: subprocess.Popen, reader: IO[bytes], feedback: QgsProcessingFeedback
) -> Iterator[str]:
    """Yield the lines of `reader` until `process` exits. Kill it if `feedback` is canceled."""
    partial_line = b""
    while process.returncode is None:
        try:
            process.wait(_POLL_SECONDS)
        except subprocess.TimeoutExpired:
            if feedback.isCanceled():
                process.kill()
                process.wait()
                raise CanceledError from None
        *lines, partial_line = (partial_line + reader.read()).split(b"\n")
        yield from (line.decode("utf-8", "replace").rstrip() for line in lines)


class _StderrParser:
    """Forwards progress reports, diagnostics and other lines of stderr to `feedback`.

    geoclust's `progress.py` and `cli/diagnostics.py` define the line formats.
    """

    def __init__(
        self, feedback: QgsProcessingFeedback, format_diagnostic: Callable[[list], str], quiet: bool
    ) -> None:
        self.feedback = feedback
        self.format_diagnostic = format_diagnostic
        self.quiet = quiet
        self.current_step = ""
        self.error_message = ""
        self.last_line = ""

    def parse_and_forward_line(self, line: str) -> None:
        line_type, _, payload = line.partition(" ")
        percent, _, step = payload.partition(" ")
        if line_type == "progress" and percent.isdigit():
            self.feedback.setProgress(max(self.feedback.progress(), int(percent)))
            if step != self.current_step:
                self.current_step = step
                self.feedback.setProgressText(step)
        elif line_type == "message" and payload.startswith("{"):
            diagnostic = json.loads(payload)
            text = self.format_diagnostic(diagnostic["parts"])
            if diagnostic["kind"] == "error":
                self.error_message = text
            else:
                self.feedback.pushWarning(f"Note: {text}")
        elif line:
            self.last_line = line.rstrip(".")
            if not self.quiet:
                self.feedback.pushInfo(line)
