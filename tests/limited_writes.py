"""Subprocess script: overwrite one output of each format under a range of file size limits.

It prints a JSON object with the outcomes of the attempts, by file name. An outcome is "complete"
(the new content), "refused" (an error, with the old files unchanged) or a description of a loss.
"""

import json
import re
import resource
import signal
import sqlite3
import sys
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import openpyxl
import rasterio
from matplotlib.figure import Figure

import geoclust
from geoclust.export import formats
from geoclust.export.files import geopackage
from geoclust.export.files.outputs import OutputTransaction, write_output
from tests.data import make_grid


def read_content(path):
    """Return the content of `path`, without the timestamps and random ids that vary by run."""
    if path.suffix == ".gpkg":
        with closing(sqlite3.connect(path)) as database:
            content = "\n".join(database.iterdump()).encode()
    elif path.suffix == ".xlsx":
        return list(openpyxl.load_workbook(path).active.values)
    else:
        content = path.read_bytes()
    return re.sub(rb"\d{4}-\d\d-\d\dT[\d:.]+|D:\d{14}|_[0-9a-f]{32}", b"", content)


def read_directory(directory, read_file):
    return {path.name: read_file(path) for path in directory.iterdir()}


def write_with_limit(write, path, max_bytes, expected_content):
    for existing_path in path.parent.iterdir():
        existing_path.write_bytes(b"earlier")  # small, so that its backup is within the limit
    original_bytes = read_directory(path.parent, Path.read_bytes)
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        write(path, overwrite=True)
    except geoclust.GeoclustError:
        is_unchanged = read_directory(path.parent, Path.read_bytes) == original_bytes
        return "refused" if is_unchanged else f"earlier file changed at {max_bytes} bytes"
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    is_complete = read_directory(path.parent, read_content) == expected_content
    return "complete" if is_complete else f"incomplete file at {max_bytes} bytes"


def build_raster_result(directory, side):
    values = np.random.default_rng(0).random((side, side), np.float32)
    transform = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)
    path = directory / f"input_{side}.tif"
    with rasterio.open(path, "w", "GTiff", side, side, 1, 32616, transform, "float32") as file:
        file.write(values, 1)
    return geoclust.regionalize(path, "*", 3, "kmeans", graph="none")


def build_writers(directory):
    frame = make_grid(20, 20)
    result = geoclust.regionalize(frame, "a,b", 3)
    inspection = geoclust.inspect(frame)
    comparison = geoclust.compare(make_grid(3, 3), "a", 2, "skater")
    result.to_geopackage(original_path := directory / "original.gpkg")
    with closing(sqlite3.connect(original_path)) as database:
        database.execute("PRAGMA journal_mode = WAL")  # as QGIS can leave it
    long_names = {"1": "long name " * 2000}
    renamed_result = result.with_names(long_names)
    small_raster_result = build_raster_result(directory, 4).with_names(long_names)

    def store_names(path, overwrite):
        outputs = OutputTransaction(overwrite, [])
        outputs.add_in_place_update(
            path,
            {".gpkg": partial(geopackage.copy_geopackage_with_new_region_names, original_path)},
        )
        outputs.write_and_commit_files(renamed_result.data)

    image_writers = formats.build_image_writers(lambda figure: figure)
    figure = Figure(figsize=(2, 2))
    figure.text(0.5, 0.5, "regions")
    write_image = partial(write_output, figure, writers=image_writers, input_paths=[])
    return {
        "result.gpkg": result.to_geopackage,
        "links.gpkg": inspection.save_links,
        "names.gpkg": store_names,
        "regions.tif": build_raster_result(directory, 200).to_geotiff,
        "large_sidecar.tif": small_raster_result.to_geotiff,
        "units.csv": result.to_table,
        "units.xlsx": result.to_table,
        "links.gal": inspection.save_links,
        "links.gwt": inspection.save_links,
        "map.html": result.to_map,
        "comparison.html": lambda path, overwrite: comparison.save(page=path, overwrite=overwrite),
        "figure.png": write_image,
        "figure.svg": write_image,
        "figure.pdf": write_image,
    }


def main(directory):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    matplotlib.rcParams["svg.hashsalt"] = "constant"
    outcomes = defaultdict(list)
    for name, write in build_writers(directory).items():
        path = directory / name.replace(".", "_") / name
        path.parent.mkdir()
        write(path, overwrite=True)
        expected_content = read_directory(path.parent, read_content)
        size = max(read_directory(path.parent, lambda file: file.stat().st_size).values())
        limits = [size // 8, size // 2, size * 7 // 8, size - 100, size - 1, size * 2, size * 100]
        for max_bytes in limits:
            outcomes[name].append(write_with_limit(write, path, max_bytes, expected_content))
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
