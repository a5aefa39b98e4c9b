"""Run one interface once, in its own process. Print the seconds by phase and the peak memory."""

import json
import re
import sys
import time
from collections import Counter
from contextlib import contextmanager, redirect_stdout
from enum import Enum
from importlib import import_module
from pathlib import Path

PHASES = {  # by the name of the member of `progress.Phase`
    **dict.fromkeys(("READ", "READ_DISSIMILARITY", "READ_RASTERS"), "read"),
    **dict.fromkeys(("GRAPH", "BORDERS"), "graph"),
    **dict.fromkeys(("FIT", "FIT_EACH_K"), "fit"),
    "FEATURES": "features",
    "SCORE": "score",
    "RULES": "rules",
    "DISSOLVE": "dissolve",
    "GEOPACKAGE": "GeoPackage",
    "PAGE": "page",
}
phase_seconds, phase_stack = Counter(), ["other"]
last_timestamp = time.perf_counter()


def read_peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def record_elapsed_time():
    """Add the time since the previous call to the current phase."""
    global last_timestamp
    phase_seconds[phase_stack[-1]] += time.perf_counter() - last_timestamp
    last_timestamp = time.perf_counter()


@contextmanager
def track_phase(name):
    record_elapsed_time()
    phase_stack.append(name)
    yield lambda by=1: None
    record_elapsed_time()
    phase_stack.pop()


def track_progress_step(description, total=None):
    """Replace `progress.track_step`. A step that is not a `Phase` counts in the enclosing phase."""
    name = PHASES[description.name] if isinstance(description, Enum) else phase_stack[-1]
    return track_phase(name)


def fit_estimator(n_units, options):
    from benchmarks.inputs import generate_lattice
    from geoclust.options.methods import METHODS

    method = METHODS[options["method"]]
    values, graph, xy = generate_lattice(n_units)
    fit_arguments = {"coordinates": xy} if method.needs_coordinates else {}
    model = getattr(import_module("geoclust"), method.estimator)(options["k"])
    with track_phase("fit"):
        model.fit(values if method.has_features else values[:, :0], graph=graph, **fit_arguments)


def main(interface, source, options, directory):
    with track_phase("import"):
        from geoclust import progress, regionalize
        from geoclust.cli.commands import main as command_line
        from geoclust.options.methods import METHODS

        import_module(f"geoclust.{METHODS[options['method']].module}")
    progress.track_step = track_progress_step
    if interface == "estimator":
        fit_estimator(source, options)
    elif interface == "regionalize":
        regionalize(source, **options)
    else:
        flags = [format_cli_flag(name, value) for name, value in options.items()]
        outputs = ["-o", f"{directory}/out.gpkg", "--map", f"{directory}/out.html", "--overwrite"]
        with redirect_stdout(sys.stderr):
            if exit_code := command_line(["run", source, *flags, *outputs], standalone_mode=False):
                sys.exit(exit_code)
    record_elapsed_time()
    print(json.dumps({"seconds": phase_seconds, "megabytes": read_peak_megabytes()}))


def format_cli_flag(name, value):
    if isinstance(value, dict):
        value = "=".join(*value.items())
    if name == "k":
        return f"-k{value}"
    return f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
