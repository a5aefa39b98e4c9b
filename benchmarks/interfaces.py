"""Every method and feature through each interface, each run in a new process."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.single_run import PHASES
from benchmarks.timing import build_table, measure_seconds
from geoclust.options.methods import METHODS
from tests.qgis_plugin.test_algorithms import QgisRunner
from tools import build_plugin

K = 20
MIN_PHASE_SECONDS = 0.5  # the growth of a shorter phase is mostly noise


class BenchmarkJob(NamedTuple):
    source: Path
    options: dict  # the keywords of `regionalize`
    algorithm: str  # in QGIS
    qgis_parameters: dict


def build_job(
    source, method, columns=("x0", "x1", "x2", "x3", "x4"), qgis_parameters=None, **options
):
    """Return a job. By default, `qgis_parameters` are the `options` with upper-case names."""
    keywords = {"method": method, "k": K} | options
    if qgis_parameters is None:
        qgis_parameters = {name.upper(): value for name, value in options.items()}
    qgis_parameters = {"K": K} | qgis_parameters
    if columns and METHODS[method].has_features:
        keywords["columns"] = ",".join(columns)
        qgis_parameters["COLUMNS"] = list(columns)
    return BenchmarkJob(source, keywords, method, qgis_parameters)


def build_feature_jobs(n_units):
    """Return a job for each feature of geoclust, by its label in the table."""
    layer = inputs.ensure_planning_file(n_units)
    fine_raster = str(inputs.ensure_raster_file(40 * n_units))
    cell_raster = inputs.ensure_raster_file(n_units, 4)
    balance_options = {"size": "people", "balance": 0.02}
    zonal_job = build_job(
        layer, "kmeans", qgis_parameters={"RASTERS": fine_raster}, raster={"z": fine_raster}
    )
    return {
        "balance": build_job(layer, "kmeans", **balance_options),
        "districts from an earlier zoning": build_job(
            layer, "districts", start="zone", **balance_options
        ),
        "barriers": build_job(layer, "kmeans", barriers=str(inputs.ensure_barrier_file())),
        "contiguous": build_job(layer, "cdivclust", contiguous=True),
        "k from 3 to 12": build_job(
            layer, "cdivclust", qgis_parameters={"K": 3, "K_MAX": 12}, k="3:12"
        ),
        "a curve of 12 months": build_job(
            layer, "kmeans", qgis_parameters={"SERIES": "flow=month*"}, series={"flow": "month*"}
        ),
        "along a river": build_job(layer, "kmeans", graph="flow", id="id", downstream="next"),
        "a tenth are islands": build_job(
            inputs.ensure_planning_file(n_units, "islands"), "kmeans", islands="link"
        ),
        "degrees, with a tolerance": build_job(
            inputs.ensure_planning_file(n_units, "degrees"), "kmeans", tolerance=1
        ),
        "points": build_job(inputs.ensure_planning_file(n_units, "points"), "kmeans"),
        "zonal means, 40 cells a unit": zonal_job._replace(
            options=zonal_job.options | {"columns": zonal_job.options["columns"] + ",z_mean"}
        ),
        "raster cells": BenchmarkJob(
            cell_raster,
            {"method": "kmeans", "k": K, "columns": "z*"},
            "cells",
            {"METHOD": "kmeans", "K": K},
        ),
    }


class InterfaceTimer:
    def __init__(self, directory):
        self.directory = directory
        self.qgis = QgisRunner(
            "3.44", build_plugin.build_plugin_zip(directory, {}), directory / "qgis"
        )
        self.qgis_startup_seconds = measure_seconds(
            lambda: self.qgis.call(self.qgis.program, "help", "geoclust:cdivclust")
        )

    def measure_phases(self, interface, source, options):
        """Run `interface` in a new process. Return its seconds by phase, and its peak MB."""
        arguments = json.dumps([interface, source, options, self.directory], default=str)
        command = [sys.executable, "-m", "benchmarks.single_run", arguments]
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{arguments} failed:\n{process.stderr}")
        measurements = json.loads(process.stdout)
        return measurements["seconds"], measurements["megabytes"]

    def measure_interfaces(self, job):
        """Return the seconds for `regionalize`, the CLI and QGIS, and the CLI's by phase."""
        api_phases = self.measure_phases("regionalize", job.source, job.options)[0]
        cli_phases = self.measure_phases("command line", job.source, job.options)[0]
        outputs = {"OUTPUT": self.directory / "q.gpkg", "MAP": self.directory / "q.html"}
        parameters = {"INPUT": job.source, "OVERWRITE": "true", **outputs, **job.qgis_parameters}
        qgis_seconds = measure_seconds(lambda: self.qgis.run(job.algorithm, **parameters), 1)
        qgis_seconds -= self.qgis_startup_seconds
        api_seconds = sum(api_phases.values()) - api_phases["import"]
        return [api_seconds, sum(cli_phases.values()), qgis_seconds], cli_phases


def format_times(times):
    return " / ".join(f"{elapsed:.1f}" for elapsed in times)


def describe_fastest_growing_phase(small_phases, large_phases):
    """Return the phase with the highest ratio of large to small time, and that ratio."""
    growth = {
        name: large_phases[name] / small_phases[name]
        for name in small_phases
        if large_phases.get(name, 0) > MIN_PHASE_SECONDS
    }
    name = max(growth, key=growth.get)
    return f"{name}, {growth[name]:.0f}x"


def measure_methods(timer):
    """Return the tables of time by method and interface, and by method and phase."""
    rows, phases = {}, {}
    columns = [f"x{index}" for index in range(10)]
    for method in METHODS:
        rows[method] = row = {}
        for n_units in (3_000, 100_000):
            job = build_job(inputs.ensure_polygon_file(n_units), method, columns)
            fit_seconds = timer.measure_phases("estimator", n_units, job.options)[0]["fit"]
            times, small_phases = timer.measure_interfaces(job)
            row[f"{n_units:,}"] = format_times([fit_seconds, *times])
        large_phases, peak_megabytes = timer.measure_phases(
            "command line", inputs.ensure_polygon_file(1_000_000), job.options
        )
        row["1,000,000"] = sum(large_phases.values())
        row["its peak MB"] = peak_megabytes
        row["steepest phase"] = describe_fastest_growing_phase(small_phases, large_phases)
        phase_names = (*PHASES.values(), "other")
        phases[method] = {name: float(large_phases.get(name, 0)) for name in phase_names}
    return build_table(rows, "method"), build_table(phases, "method")


def measure_features(timer):
    small_jobs, large_jobs = build_feature_jobs(10_000), build_feature_jobs(100_000)
    rows = {}
    for name in small_jobs:
        small_times, small_phases = timer.measure_interfaces(small_jobs[name])
        large_times, large_phases = timer.measure_interfaces(large_jobs[name])
        rows[name] = {
            "10,000": format_times(small_times),
            "100,000": format_times(large_times),
            "steepest phase": describe_fastest_growing_phase(small_phases, large_phases),
        }
    return build_table(rows, "feature")


def run():
    with tempfile.TemporaryDirectory() as directory:
        timer = InterfaceTimer(Path(directory))
        yield "Features through each interface", measure_features(timer)
        methods, phases = measure_methods(timer)
        yield "Methods through each interface", methods
        yield "A million polygons by phase", phases
