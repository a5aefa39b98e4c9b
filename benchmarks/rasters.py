"""Rasters: zonal statistics against exactextract, and cells against a script with Ward's method."""

import tempfile
from pathlib import Path

import geopandas as gpd
from exactextract import exact_extract

import geoclust
from benchmarks import inputs
from benchmarks.timing import (
    N_CORES,
    PythonCommand,
    build_cli_command,
    build_table,
    limit_to_one_thread,
    measure_interleaved,
    measure_seconds,
)
from geoclust.inputs.readers.dispatch import open_layer
from geoclust.options.settings import ReadOptions
from tests import data

BASELINE_SCRIPT = """
import sys, numpy, rasterio
from scipy.ndimage import label
from sklearn.cluster import AgglomerativeClustering
from sklearn.feature_extraction.image import grid_to_graph
from sklearn.preprocessing import scale
with rasterio.open(sys.argv[1]) as first, rasterio.open(sys.argv[2]) as second:
    bands = numpy.ma.stack([first.read(1, masked=True), second.read(1, masked=True)])
    profile = first.profile
valid = ~bands.mask.any(axis=0)
parts = label(valid)[0]
valid = parts == numpy.bincount(parts[valid]).argmax()
ward = AgglomerativeClustering(10, connectivity=grid_to_graph(*valid.shape, mask=valid))
regions = numpy.zeros(valid.shape, "uint8")
regions[valid] = ward.fit_predict(scale(bands.data[:, valid].T.astype(float))) + 1
with rasterio.open(sys.argv[3], "w", **profile | {"dtype": "uint8", "nodata": 0}) as file:
    file.write(regions, 1)
"""


def measure_zonal_statistics():
    """Return the times on one thread, from polygons in memory and a raster on disk."""
    basins, elevation = map(data.get_dataset_path, ("rhine_basins", "rhine_elevation.tif"))
    municipalities = data.get_dataset_path("sao_miguel/concelhos.gpkg")
    dem, cover = (
        municipalities.with_name("eu_dem_v11.tif"),
        municipalities.with_name("clc2018_v2020_20u1.tif"),
    )
    mean = {"z_mean": "mean"}
    cases = {
        "mean and deviation, rhine_basins": (basins, elevation, mean | {"z_sd": "stdev"}),
        "mean, sao_miguel": (municipalities, dem, mean),
        "main class, sao_miguel": (municipalities, cover, {"z_main": "majority"}),
        "mean, 10,000 polygons": (
            inputs.ensure_polygon_file(10_000),
            inputs.ensure_raster_file(400_000),
            mean,
        ),
    }
    return build_table({name: compare_with_exactextract(*case) for name, case in cases.items()})


def compare_with_exactextract(polygons, raster, statistics):
    """Return both libraries' seconds. `statistics` maps columns to exactextract's operations."""
    frame, path = gpd.read_file(polygons), str(raster)
    read_options = ReadOptions.from_options({"raster": {"z": path}})
    compute_with_geoclust = limit_to_one_thread(
        lambda: open_layer(frame, read_options).materialize_columns(list(statistics))
    )
    times = measure_interleaved(
        [compute_with_geoclust, lambda: exact_extract(path, frame, [*statistics.values()])], 3
    )
    return {"geoclust": times[0], "exactextract": times[1]}


def measure_rhine(directory):
    elevation, slope = map(data.get_dataset_path, ("rhine_elevation.tif", "rhine_slope.tif"))
    our_output, peer_output = directory / "geoclust.tif", directory / "peer.tif"
    rows = {}
    arguments = ["--raster", slope, "-c", "rhine_*", "-k", 10, "-m", "kmeans", "-o", our_output]
    script = PythonCommand("-c", BASELINE_SCRIPT, elevation, slope, peer_output)
    for name, command, output in (
        (
            "kmeans, 1 thread",
            build_cli_command("run", elevation, *arguments, "--jobs", 1),
            our_output,
        ),
        (f"kmeans, {N_CORES} threads", build_cli_command("run", elevation, *arguments), our_output),
        ("a script with Ward, 1 thread", script, peer_output),
    ):
        elapsed = measure_seconds(command)
        rasters = {"slope": slope, "zone": output}
        scores = geoclust.score(elevation, "rhine_elevation,slope", "zone", raster=rasters).scores
        rows[name] = {
            "seconds": elapsed,
            "explained": f"{scores['explained']:.3f}",
            "inner_links": f"{scores['inner_links']:.3f}",
        }
    return build_table(rows)


def measure_five_million_cells(directory):
    rows, source = {}, inputs.ensure_raster_file(5_000_000, 4)
    for method in ("cdivclust", "ruletree", "kmeans"):
        output = directory / "out.tif"
        command = build_cli_command("run", source, "-c", "z*", "-k", 10, "-m", method, "-o", output)
        rows[method] = {"seconds": measure_seconds(command, 1), "peak MB": command.peak_megabytes}
    return build_table(rows, "method")


def run():
    yield "Zonal statistics", measure_zonal_statistics()
    with tempfile.TemporaryDirectory() as directory:
        yield "The Rhine", measure_rhine(Path(directory))
        yield "Five million cells", measure_five_million_cells(Path(directory))
