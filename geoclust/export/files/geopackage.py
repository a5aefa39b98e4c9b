"""Writing the result GeoPackage with its QGIS styles, and reading it back."""

import json
import re
import shutil
import sqlite3
import xml.etree.ElementTree as ET
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio

from geoclust import graphs, progress
from geoclust.errors import GeoclustError
from geoclust.evaluation.scores import Scores
from geoclust.export.files.layers import choose_geometry_column_name, write_layer
from geoclust.export.files.verification import verify_database_fully_written
from geoclust.export.legend import NO_REGION_COLOR, build_region_legend_entries
from geoclust.inputs.frames import make_unique_name
from geoclust.inputs.numbers import normalize_cell_text
from geoclust.inputs.readers.gdal_io import make_gdal_safe_path, translate_gdal_warnings
from geoclust.inputs.readers.vector_files import read_layer
from geoclust.results import migrations, schema
from geoclust.results.data import ResultData
from geoclust.results.metadata import RunMetadata
from geoclust.results.tables import build_drainage_table
from geoclust.units.cells import COLUMN_FIELD, ROW_FIELD

POINT_TYPES = ("Point", "MultiPoint")
MAX_STROKED_UNITS = 5_000  # with more units, their strokes would hide the fill colors


def write_result(result: ResultData, path: Path) -> None:
    run = schema.encode_run(result.run)
    score_values = _convert_scores_to_float_array(result.scores)
    run_values = [_encode_json(value) for value in run.values()]
    tables = {
        "units": _move_index_to_columns(result.units),
        "regions": result.regions,
        "island_links": result.island_edges,
        "rules": _build_rules_table(result),
        "drainage": build_drainage_table(result),
        "scores": pd.DataFrame({"score": list(result.scores), "value": score_values}),
        "links": build_edge_table(result.adjacency) if _should_store_edges(result) else None,
        "run": pd.DataFrame({"key": list(run), "value": run_values}),
    }
    tables = {name: table for name, table in tables.items() if table is not None}
    with progress.track_step(progress.Phase.GEOPACKAGE, len(tables)) as advance:
        for name, table in tables.items():
            write_layer(table, path, name)
            advance()
    if result.spatial_units.has_geometry:
        write_layer(_build_style_table(result), path, "layer_styles")


def _should_store_edges(result: ResultData) -> bool:
    """Return whether to write `links`. Grid edges are derivable, and would dominate the file."""
    return result.adjacency is not None and not _is_adjacency_derivable_from_grid(result.run)


def _is_adjacency_derivable_from_grid(run: RunMetadata) -> bool:
    """Return whether the graph is the contiguity of raster cells, which the grid determines."""
    graph_options = run.preprocessing_options.graph_options
    is_plain_contiguity = (
        graph_options.is_contiguity
        and graph_options.is_reproducible
        and not run.preprocessing_options.roles.within
    )
    return run.grid is not None and is_plain_contiguity


def _rebuild_grid_adjacency(result: ResultData) -> graphs.Adjacency:
    """Return the contiguity graph of the cells that have a region, plus the island edges."""
    included_mask = result.labels.notna().to_numpy()
    graph_rule = str(result.run.preprocessing_options.graph_options.graph_rule)
    subgraph = result.spatial_units.select_units(included_mask).build_adjacency(graph_rule, 0)
    adjacency = graphs.expand_subgraph_to_all_rows(subgraph, included_mask)
    if result.island_edges is None:
        return adjacency
    n_units = len(included_mask)
    endpoints = result.island_edges[["from_unit", "to_unit"]].to_numpy() - 1
    endpoints = endpoints[endpoints.max(axis=1) < n_units]
    return adjacency + graphs.from_edges(n_units, *endpoints.T)


def _encode_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _convert_scores_to_float_array(scores: Scores) -> np.ndarray:
    return np.array(list(scores.values()), float)


def _move_index_to_columns(units: pd.DataFrame) -> pd.DataFrame:
    """Return `units` with its index levels as columns, unless they repeat a column or the row."""
    index = units.index
    units = units.reset_index(drop=True)
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        if name is None and values.equals(units.index):
            continue
        if name not in units or not values.equals(pd.Index(units[name])):
            column_name = make_unique_name(str(name or "index"), units.columns)
            units.insert(level, column_name, values, allow_duplicates=True)
    return units


def _build_rules_table(result: ResultData) -> pd.DataFrame:
    if "rule" not in result.regions:
        return pd.DataFrame({"region": pd.Series(dtype=int), "rule": pd.Series(dtype="string")})
    return pd.DataFrame(result.regions.filter(["region", "rule", "obeyed", "elsewhere"]))


def build_edge_table(adjacency: graphs.Adjacency) -> pd.DataFrame:
    """Return one row per undirected edge, with the 1-based unit rows of its endpoints."""
    sources, targets = graphs.list_edges(adjacency)
    return pd.DataFrame({"from_unit": sources + 1, "to_unit": targets + 1})


def _build_style_table(result: ResultData) -> pd.DataFrame:
    """Return the `layer_styles` table, from which QGIS loads each layer's default style."""
    categories = build_region_legend_entries(result)
    null_categories = [(None, "No region", NO_REGION_COLOR)] if result.labels.hasnans else []
    unit_stroke_width = 0.1 if len(result.units) <= MAX_STROKED_UNITS else 0
    layers: dict[str, tuple[pd.DataFrame, list[tuple[int | None, str, str]], float]] = {
        "units": (result.units, [*categories, *null_categories], unit_stroke_width),
        "regions": (result.regions, [*categories], 0.3),
    }
    if result.run.grid is not None:
        del layers["units"]
    return pd.DataFrame(
        {
            "f_table_catalog": "",
            "f_table_schema": "",
            "f_table_name": list(layers),
            "f_geometry_column": [
                choose_geometry_column_name(layer) for layer, _, _ in layers.values()
            ],
            "styleName": list(layers),
            "styleQML": [
                build_categorized_qml(
                    entries, layer.geom_type.isin(POINT_TYPES).any(), stroke_width
                )
                for layer, entries, stroke_width in layers.values()
            ],
            "styleSLD": "",
            "useAsDefault": True,
            "description": "Coloured by region",
            "owner": "",
            "ui": "",
            "update_time": datetime.now(UTC).replace(microsecond=0),
        }
    )


def _format_qgis_color(hex_color: str, alpha: int = 255) -> str:
    return ",".join(map(str, [*bytes.fromhex(hex_color[1:]), alpha]))


def _replace_control_characters(text: str) -> str:
    return re.sub("[\x00-\x1f]", " ", text)  # XML 1.0 forbids most of these


def replace_qml_category_labels(qml: str, labels_by_region: Mapping[str, str]) -> str:
    """Return `qml` with new category labels. The user's other style settings are preserved."""
    root = ET.fromstring(qml)
    for category in root.iterfind("renderer-v2[@attr='region']/categories/category"):
        if category.get("value") in labels_by_region:
            category.set(
                "label", _replace_control_characters(labels_by_region[category.attrib["value"]])
            )
    return ET.tostring(root, encoding="unicode")


def build_categorized_qml(
    categories: Sequence[tuple[int | None, str, str]], is_point_layer: bool, stroke_width: float
) -> str:
    """Return a QGIS style that is categorized by the field `region`.

    Each of `categories` is (region number or None, label, hex color). `stroke_width` is in mm.
    """
    root = ET.Element("qgis", version="3.22.0", styleCategories="Symbology")
    renderer = ET.SubElement(root, "renderer-v2", type="categorizedSymbol", attr="region")
    category_list = ET.SubElement(renderer, "categories")
    symbols = ET.SubElement(renderer, "symbols")
    symbol_type = "marker" if is_point_layer else "fill"
    symbol_class = "SimpleMarker" if is_point_layer else "SimpleFill"
    if stroke_width > 0.2:
        stroke_color = _format_qgis_color("#222222")
    else:
        stroke_color = _format_qgis_color("#ffffff", alpha=110)
    for index, (region, label, color) in enumerate(categories):
        value = "" if region is None else str(region)
        ET.SubElement(
            category_list,
            "category",
            value=value,
            symbol=str(index),
            label=_replace_control_characters(label),
            render="true",
        )
        symbol = ET.SubElement(symbols, "symbol", name=str(index), type=symbol_type, alpha="1")
        symbol_layer = ET.SubElement(symbol, "layer", {"class": symbol_class})
        properties = {
            "color": _format_qgis_color(color or NO_REGION_COLOR),
            "outline_color": stroke_color,
            "outline_width": str(stroke_width),
            "outline_style": "solid" if stroke_width else "no",
        }
        option_map = ET.SubElement(symbol_layer, "Option", type="Map")
        for name, property_value in properties.items():
            ET.SubElement(option_map, "Option", name=name, value=property_value, type="QString")
    return ET.tostring(root, encoding="unicode")


def copy_geopackage_with_new_region_names(
    source_path: Path, result: ResultData, path: Path
) -> None:
    """Copy `source_path` to `path`, updating only the region names and the style labels."""
    shutil.copyfile(source_path, path)
    labels_by_region = {
        str(number): label for number, label, _ in build_region_legend_entries(result)
    }
    with closing(sqlite3.connect(path)) as database, database:
        # SQLite must resolve the functions in the R-tree triggers, although these do not fire.
        for function_name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            database.create_function(function_name, 1, lambda _: None)
        names = result.regions[["name", "region"]].to_numpy().tolist()
        database.executemany("UPDATE regions SET name = ? WHERE region = ?", names)
        if result.spatial_units.has_geometry:
            query = "SELECT rowid, styleQML FROM layer_styles WHERE f_table_name IN (?, ?)"
            for rowid, qml in database.execute(query, ("units", "regions")).fetchall():
                statement = "UPDATE layer_styles SET styleQML = ? WHERE rowid = ?"
                database.execute(
                    statement, (replace_qml_category_labels(qml, labels_by_region), rowid)
                )
    verify_database_fully_written(path)


def read_result(path: Path) -> migrations.MigratedResult:
    """Return the result stored in `path`, migrated to the current format."""
    try:
        with make_gdal_safe_path(path) as gdal_path, translate_gdal_warnings(path.name):
            layer_names = pyogrio.list_layers(gdal_path)[:, 0]
    except pyogrio.errors.DataSourceError:
        layer_names = []
    if not {"run", "units", "scores"} <= set(layer_names):
        raise GeoclustError("not_a_result", file=path.name)
    run = {key: json.loads(value) for key, value in read_layer(path, "run").frame.to_numpy()}
    if run["format_version"] > schema.FORMAT_VERSION:
        raise GeoclustError(
            "result_format_too_new", file=path.name, version=run["geoclust_version"]
        )
    units = _read_layer_with_fid_index(path, "units")
    regions = pd.DataFrame({"region": []})
    if "regions" in layer_names:
        regions = _read_layer_with_fid_index(path, "regions")
    if "region" in regions:
        regions = regions.sort_values("region", ignore_index=True)
    scores = _read_scores(path)
    adjacency = _read_adjacency(path, units.index) if "links" in layer_names else None
    island_edges = read_layer(path, "island_links").frame if "island_links" in layer_names else None
    result = ResultData(
        units=units.assign(region=_parse_region_numbers(units, path.name)).reset_index(drop=True),
        regions=regions,
        scores=scores,
        run=schema.decode_run(migrations.migrate_run(run, units)),
        adjacency=adjacency,
        island_edges=island_edges,
    )
    missing_columns = [name for name in (ROW_FIELD, COLUMN_FIELD) if name not in units]
    if result.run.grid is not None and missing_columns:
        raise GeoclustError("result_cell_index_missing", file=path.name, columns=missing_columns)
    if _is_adjacency_derivable_from_grid(result.run):
        result = replace(result, adjacency=_rebuild_grid_adjacency(result))
    return migrations.migrate_tables(result)


def _read_scores(path: Path) -> Scores:
    scores: Scores = {}
    for name, value in read_layer(path, "scores").frame.to_numpy():
        if np.isnan(value):
            scores[name] = None
        elif name in ("pieces", "cut_links"):
            scores[name] = int(value)
        else:
            scores[name] = value
    return scores


def _read_adjacency(path: Path, unit_fids: pd.Index) -> graphs.Adjacency:
    """Return the graph in `links`, without the edges of units that the user has deleted."""
    endpoint_fids = read_layer(path, "links").frame[["from_unit", "to_unit"]].to_numpy().ravel()
    rows = unit_fids.get_indexer(endpoint_fids).reshape(-1, 2)
    return graphs.from_edges(len(unit_fids), *rows[(rows >= 0).all(axis=1)].T)


def _parse_region_numbers(units: pd.DataFrame, file_name: str) -> pd.Series:
    """Return the field `region` as Int64, whatever its type after edits. Values <= 0 become NA."""
    if "region" not in units:
        raise GeoclustError("result_region_field_missing", file=file_name)
    values = units["region"]
    if not pd.api.types.is_numeric_dtype(values):
        values = normalize_cell_text(values)
    numbers = pd.to_numeric(values, errors="coerce").astype("Float64")
    is_integer = ((numbers % 1 == 0) & (numbers < 2**31)).fillna(False)
    is_invalid = values.notna() & ~is_integer
    if is_invalid.any():
        invalid_values = values[is_invalid].unique()
        raise GeoclustError("result_region_not_integer", file=file_name, values=invalid_values)
    return numbers.mask(numbers <= 0).astype("Int64")


def _read_layer_with_fid_index(path: Path, layer_name: str) -> pd.DataFrame:
    with make_gdal_safe_path(path) as gdal_path, translate_gdal_warnings(path.name):
        fid_column = pyogrio.read_info(gdal_path, layer_name)["fid_column"]
    return read_layer(path, layer_name, id_column=fid_column).frame.set_index(fid_column)
