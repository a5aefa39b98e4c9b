"""`inspect` and `neighbors`: a layer's columns and its graph, without clustering."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import geopandas as gpd
import numpy as np
import pandas as pd

from geoclust import graphs
from geoclust.errors import GeoclustError, warn
from geoclust.export import display, formats, summaries
from geoclust.export.files.outputs import write_output
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import (
    check_level_limit_and_id_likeness,
    infer_column_kind,
    read_column,
)
from geoclust.inputs.graph.build import apply_bridges_and_barriers, build_graph, resolve_graph_rule
from geoclust.inputs.graph.rivers import read_downstream_rows
from geoclust.inputs.graph.user_graphs import to_libpysal
from geoclust.inputs.layer import Layer
from geoclust.inputs.preprocessing import missing_values
from geoclust.inputs.readers.dispatch import list_auxiliary_sources, open_layer
from geoclust.inputs.readers.vector_files import resolve_existing_paths
from geoclust.messages import format_count
from geoclust.options import arguments, common
from geoclust.options.settings import ExecutionOptions, GraphOptions, ReadOptions
from geoclust.options.signatures import add_options_to_signature_and_docstring
from geoclust.pipeline.execution import configure_run_and_collect_warnings
from geoclust.results.exploration import InspectionData
from geoclust.type_aliases import FilePath, Source
from geoclust.units import contiguity
from geoclust.units.base import Units
from geoclust.units.parts import find_bridging_multipart_units
from geoclust.units.separation import DistanceIndex

if TYPE_CHECKING:
    from libpysal.graph import Graph

_NEIGHBORS_OPTIONS = [option for option in common.INSPECT_OPTIONS if option.name != "graph"]


@dataclass(repr=False, eq=False)
class Inspection(InspectionData):
    """A layer's columns and adjacency, as `inspect` returns them.

    Attributes
    ----------
    columns : pandas.DataFrame
        Each column's kind, missing values and range, with a note on any problem.
    component_sizes : list of int or None
        The number of units in each connected component of the graph.
    islands : pandas.DataFrame or None
        For each component but the largest, the nearest unit outside it and the distance.
    overlaps : pandas.DataFrame or None
        Each overlapping pair, with the share of the smaller unit that the other covers.
    exclaves : pandas.DataFrame or None
        Each unit whose separate parts connect units that are otherwise not adjacent, with the
        distance between those parts.
    changed_links : pandas.DataFrame or None
        Each edge that `barriers` remove or `bridges` add.
    invalid : list
        The units whose polygons are invalid.

    Examples
    --------
    >>> geoclust.inspect("data/jacksboro.gpkg", id="id").save_links("links.gal")
    """

    input_paths: Sequence[Path] = ()

    def __repr__(self) -> str:
        unit_count = format_count(len(self.layer.frame), "unit")
        edge_count = format_count(self.n_edges, "link")
        return f"<geoclust.Inspection: {unit_count}, {edge_count}>"

    def __str__(self) -> str:
        return display.render_text(summaries.summarize_inspection(self))

    def _repr_html_(self) -> str:
        blocks = summaries.summarize_inspection(self)
        return display.render_html(summaries.append_warnings(blocks, self.warnings))

    @add_options_to_signature_and_docstring(common.OVERWRITE)
    def save_links(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the adjacency graph.

        Parameters
        ----------
        path : path
            A .gpkg file with a line for each edge, or a .gal or .gwt file.
        """
        write_output(self, path, formats.GRAPH_WRITERS, overwrite, self.input_paths)


@add_options_to_signature_and_docstring(common.SOURCE, *common.INSPECT_OPTIONS)
def inspect(source: Source, **options: object) -> Inspection:
    """Describe the columns and the adjacency graph of a frame or a file, with any defects.

    Returns
    -------
    Inspection

    Examples
    --------
    >>> geoclust.inspect("data/jacksboro.gpkg").component_sizes
    [140]
    """
    option_values = arguments.validate_options_and_fill_defaults(common.INSPECT_OPTIONS, options)
    read_options = ReadOptions.from_options(option_values)
    graph_options = GraphOptions.from_options(option_values)
    with configure_run_and_collect_warnings(
        ExecutionOptions.from_options(option_values)
    ) as diagnostics:
        layer = open_layer(source, read_options)
        graph_options = resolve_graph_rule(graph_options, layer.units)
        columns = _build_column_summary_table(layer)
        input_paths = resolve_existing_paths(
            source, *list_auxiliary_sources(read_options), *graph_options.input_sources
        )
        inspection = Inspection(layer, columns, [], diagnostics, input_paths=input_paths)
        if layer.units.may_have_slivers:
            is_invalid = layer.units.eligible_mask & ~layer.units.geometries.is_valid
            inspection.invalid = layer.unit_names[is_invalid].tolist()
        _, downstream = read_downstream_rows(layer, graph_options)
        try:
            adjacency = build_graph(layer, graph_options, downstream)
        except GeoclustError as error:
            if options.get("graph") is not None:
                raise
            # The default rule may not apply to points or a table. Still report the columns.
            warn(error.diagnostic)
            return inspection
        if adjacency is not None:
            _set_inspection_graph_attributes(inspection, adjacency, graph_options)
        return inspection


def _build_column_summary_table(layer: Layer) -> pd.DataFrame:
    rows = [_summarize_layer_column(layer, name) for name in layer.columns]
    table = pd.DataFrame(rows, columns=["column", "kind", "missing", "distinct", "values", "note"])
    return table.astype({"missing": "Int64", "distinct": "Int64"})


def _summarize_layer_column(layer: Layer, name: str) -> dict[str, object]:
    """Return a row of `Inspection.columns`. Zonal statistics are slow, so are not computed."""
    is_zonal_statistic = layer.units.may_have_slivers and any(
        lazy_columns.has_column(name) for lazy_columns in layer.lazy_columns
    )
    if not is_zonal_statistic:
        return _build_column_summary_row(layer.get_series(name))
    kind = "categorical" if name.endswith("_main") else "numeric"
    return {"column": name, "kind": kind, "values": "", "note": "computed from a raster"}


def _build_column_summary_row(series: pd.Series) -> dict[str, object]:
    """Return the row of `Inspection.columns` for `series`."""
    kind = infer_column_kind(series)
    note = ""
    comparable = series if kind == "numeric" else series.astype("string")
    missing_count = int(series.isna().sum())
    distinct_count = int(comparable.nunique())
    try:
        column = read_column(series)
        missing_count = int((~np.isfinite(column.values)).sum())
        check_level_limit_and_id_likeness(column)
        if codes := missing_values.detect_nodata_codes(column):
            note = f"no-data code {missing_values.format_nodata_codes(codes)}"
        elif distinct_count < 2:
            note = "constant"
    except GeoclustError:
        note = {
            "numbers as text": "mark as numeric or categorical",
            "categorical": "too many levels: an id?",
        }.get(kind, "cannot be clustered")
    values_text = ", ".join(comparable.dropna().drop_duplicates().head(3).astype("string"))
    if kind == "numeric" and missing_count < len(series):
        value_range = np.nanmin(column.values), np.nanmax(column.values)
        values_text = " to ".join(
            f"{limit:.0f}" if 1e6 <= abs(limit) < 1e15 else f"{limit:.6g}" for limit in value_range
        )
    return {
        "column": series.name,
        "kind": kind,
        "missing": missing_count,
        "distinct": distinct_count,
        "values": values_text,
        "note": note,
    }


def _set_inspection_graph_attributes(
    inspection: Inspection, base_adjacency: Adjacency, graph_options: GraphOptions
) -> None:
    """Set the graph attributes of `inspection`.

    `base_adjacency` covers the eligible units, before barriers and bridges are applied.
    """
    layer, eligible_mask = inspection.layer, inspection.layer.units.eligible_mask
    units = layer.units.select_units(eligible_mask)
    unit_names = layer.unit_names[eligible_mask]
    adjacency = apply_bridges_and_barriers(base_adjacency, layer.units, graph_options)
    if graph_options.barriers is not None or graph_options.bridges is not None:
        removed = base_adjacency > adjacency
        added = adjacency > base_adjacency
        inspection.removed_edges = graphs.expand_subgraph_to_all_rows(removed, eligible_mask)
        inspection.added_edges = graphs.expand_subgraph_to_all_rows(added, eligible_mask)
        changes = [
            _build_changed_edge_table(removed, unit_names, "cut"),
            _build_changed_edge_table(added, unit_names, "added"),
        ]
        inspection.changed_links = pd.concat(changes, ignore_index=True)
    component_labels = graphs.label_components(adjacency)
    inspection.adjacency = graphs.expand_subgraph_to_all_rows(adjacency, eligible_mask)
    inspection.component_sizes = np.bincount(component_labels).tolist()
    if not layer.units.has_geometry:
        return
    if component_labels.any():
        inspection.islands = _build_island_table(units, unit_names, component_labels)
    if graph_options.is_contiguity and units.may_have_slivers:
        geometries = units.valid_geometries
        inspection.exclaves = _build_exclave_table(geometries, unit_names, base_adjacency)
        inspection.overlaps = _build_overlap_table(geometries, unit_names, base_adjacency)


def _build_changed_edge_table(edges: Adjacency, unit_names: pd.Index, change: str) -> pd.DataFrame:
    sources, targets = graphs.list_edges(edges)
    return pd.DataFrame(
        {"unit": unit_names[sources], "other": unit_names[targets], "change": change}
    )


def _build_island_table(
    units: Units, unit_names: pd.Index, component_labels: np.ndarray
) -> pd.DataFrame:
    """Return, for each component but the largest, its size and the nearest unit outside it."""
    boundary_rows = np.flatnonzero(units.compute_boundary_candidate_mask(component_labels))
    boundary_labels = component_labels[boundary_rows]
    queries = np.flatnonzero(boundary_labels > 0)
    distance_index = DistanceIndex(units.get_antimeridian_cut_geometries(boundary_rows))
    nearest, distances = distance_index.find_nearest_in_other_group(boundary_labels, queries)
    query_rows = boundary_rows[queries]
    columns = {
        "unit": unit_names[query_rows],
        "nearest": unit_names[boundary_rows[nearest]],
        "distance_m": distances,
    }
    pairs = pd.DataFrame(columns, component_labels[query_rows]).sort_values("distance_m")
    islands = pairs.groupby(level=0).head(1).sort_index().reset_index(drop=True)
    islands.insert(0, "n_units", np.bincount(component_labels)[1:])
    return islands


def _build_exclave_table(
    geometries: gpd.GeoSeries, unit_names: pd.Index, adjacency: Adjacency
) -> pd.DataFrame:
    rows, distances = find_bridging_multipart_units(geometries, adjacency)
    table = pd.DataFrame({"unit": unit_names[rows], "distance_m": distances})
    return table.sort_values("distance_m", ascending=False, ignore_index=True)


def _build_overlap_table(
    geometries: gpd.GeoSeries, unit_names: pd.Index, adjacency: Adjacency
) -> pd.DataFrame:
    (sources, targets), fractions = contiguity.find_overlap_pairs_and_fractions(
        geometries, adjacency
    )
    table = pd.DataFrame(
        {"unit": unit_names[sources], "other": unit_names[targets], "share": fractions}
    )
    return table.sort_values("share", ascending=False, ignore_index=True)


@add_options_to_signature_and_docstring(replace(common.SOURCE, name="frame"), *_NEIGHBORS_OPTIONS)
def neighbors(
    frame: Source, rule: FilePath = "auto", tolerance: float = 0.0, **options: object
) -> "Graph":
    """Build the adjacency graph of a frame's or a file's units.

    Parameters
    ----------
    rule : str or path, default 'auto'
        "queen", "rook", "delaunay", "knn:N", "flow", or a GAL or GWT file. "auto" is queen for
        polygons, rook for cells and delaunay for points.

    Returns
    -------
    libpysal.graph.Graph
        On the frame's index.

    Examples
    --------
    >>> geoclust.neighbors("data/jacksboro.gpkg").n_edges // 2
    375
    """
    option_values = arguments.validate_options_and_fill_defaults(
        _NEIGHBORS_OPTIONS, {**options, "tolerance": tolerance}
    )
    graph_options = GraphOptions.from_options({**option_values, "graph": rule})
    with configure_run_and_collect_warnings(ExecutionOptions.from_options(option_values)):
        layer = open_layer(frame, ReadOptions.from_options(option_values))
        graph_options = resolve_graph_rule(graph_options, layer.units)
        _, downstream = read_downstream_rows(layer, graph_options)
        adjacency = build_graph(layer, graph_options, downstream)
        if adjacency is None:
            raise GeoclustError("neighbors_needs_rule")
        adjacency = apply_bridges_and_barriers(adjacency, layer.units, graph_options)
        adjacency = graphs.expand_subgraph_to_all_rows(adjacency, layer.units.eligible_mask)
        return to_libpysal(adjacency, layer.frame.index)
