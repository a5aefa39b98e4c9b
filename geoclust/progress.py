"""Progress reports on standard error, for long-running steps."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from enum import StrEnum
from typing import Protocol

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

DISPLAY_DELAY_SECONDS = 0.5  # before the first bar is drawn, so that short runs do not flicker

_enabled: ContextVar[bool] = ContextVar("progress", default=True)
_display: ContextVar["_LineDisplay | _BarDisplay | None"] = ContextVar("display", default=None)


class Phase(StrEnum):
    """The descriptions of the main steps. The benchmarks identify them by member name."""

    READ = "Reading"
    READ_DISSIMILARITY = "Reading the dissimilarities"
    READ_RASTERS = "Reading rasters"
    GRAPH = "Finding neighbours"
    BORDERS = "Measuring borders"
    FEATURES = "Scaling the columns"
    FIT = "Fitting"
    FIT_EACH_K = "Trying each k"
    SCORE = "Scoring"
    RULES = "Finding rules"
    DISSOLVE = "Dissolving regions"
    GEOPACKAGE = "Writing the GeoPackage"
    PAGE = "Drawing the page"


class ProgressCallback(Protocol):
    """Advances a step's progress by a number of items."""

    def __call__(self, by: int = 1) -> None: ...


class _LineDisplay:
    """Prints lines of "progress PERCENT STEP" for a program, such as QGIS, that draws the bar."""

    STEP_FRACTION = 0.2  # of the remaining progress, as the number of steps is not known ahead

    def __init__(self) -> None:
        self.completed_fraction = 0.0
        self.last_line = ""

    @contextmanager
    def track_step(self, description: str, total: int | None) -> Iterator[ProgressCallback]:
        increment = (1 - self.completed_fraction) * self.STEP_FRACTION / (total or 1)

        def advance_progress(by: int = 1) -> None:
            self.completed_fraction = min(self.completed_fraction + by * increment, 0.99)
            line = f"progress {100 * self.completed_fraction:.0f} {description}\n"
            if line != self.last_line:
                self.last_line = line
                print(line, end="", file=sys.stderr, flush=True)

        advance_progress(0 if total else 1)
        yield advance_progress


class _BarDisplay(Progress):
    """Draws progress bars on a terminal, after `DISPLAY_DELAY_SECONDS`."""

    def __init__(self) -> None:
        self.display_time = time.monotonic() + DISPLAY_DELAY_SECONDS
        super().__init__(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )

    def get_renderable(self) -> RenderableType:
        return super().get_renderable() if time.monotonic() > self.display_time else ""

    @contextmanager
    def track_step(self, description: str, total: int | None) -> Iterator[ProgressCallback]:
        task = self.add_task(description, total=total)
        try:
            yield lambda by=1: self.advance(task, by)
        finally:
            self.remove_task(task)


@contextmanager
def configure_reporting(enabled: bool, *, show_bars: bool = True) -> Iterator[None]:
    """Report the block's steps as bars on a terminal, or as lines if GEOCLUST_PROGRESS=lines.

    Without `show_bars`, as for one of many fits, only `print_status` produces output.
    """
    with ExitStack() as stack:
        display: _LineDisplay | _BarDisplay | None = None
        if enabled and show_bars and os.environ.get("GEOCLUST_PROGRESS") == "lines":
            display = _LineDisplay()
        elif enabled and show_bars and sys.stderr is not None and sys.stderr.isatty():
            display = stack.enter_context(_BarDisplay())
        stack.callback(_enabled.reset, _enabled.set(enabled))
        stack.callback(_display.reset, _display.set(display))
        yield


@contextmanager
def track_step(description: str, total: int | None = None) -> Iterator[ProgressCallback]:
    """Display one step of `total` items, and yield the callback that advances it."""
    if (display := _display.get()) is None:
        yield lambda by=1: None
    else:
        with display.track_step(description, total) as advance:
            yield advance


def print_status(message: str) -> None:
    """Print `message` on standard error, unless reporting is disabled."""
    if _enabled.get():
        print(message, file=sys.stderr, flush=True)
