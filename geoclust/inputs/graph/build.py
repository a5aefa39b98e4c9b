"""Building the adjacency graph for every interface: the rule, its checks, bridges and barriers."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from geoclust import graphs
from geoclust.errors import GeoclustError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs.graph import edit, rivers, user_graphs
from geoclust.inputs.layer import Layer
from geoclust.inputs.readers.vector_files import validate_input_path
from geoclust.messages import Diagnostic
from geoclust.options.settings import GraphOptions
from geoclust.units import islands
from geoclust.units.base import Units


def resolve_graph_rule(
    options: GraphOptions, units: Units, contiguity: str = "queen"
) -> GraphOptions:
    """Replace the rule "auto" by the default of `units`, which for polygons is `contiguity`."""
    return options.resolve_auto_graph(units.default_graph.replace("queen", contiguity))


def build_graph(
    layer: Layer,
    options: GraphOptions,
    downstream: np.ndarray | None,
    *,
    is_strict: bool = False,
    will_connect_islands: bool = False,
) -> Adjacency | None:
    """Return the graph of the eligible units before bridges and barriers; None for rule "none".

    `is_strict` and `will_connect_islands` are passed to `build_spatial_graph`.
    """
    graph, eligible_mask = options.graph, layer.units.eligible_mask
    if options.tolerance and not options.is_contiguity:
        raise GeoclustError("tolerance_needs_contiguity")
    if not eligible_mask.all() and (is_empty := np.isnan(layer.units.bounding_boxes[:, 0])).any():
        warn("units_without_geometry", units=layer.unit_names[is_empty])
    if not isinstance(graph, str | PathLike):
        index = layer.frame.index
        adjacency = user_graphs.convert_graph_to_aligned_adjacency(
            graph, layer.units, index, layer.ids
        )
        return graphs.extract_subgraph(adjacency, eligible_mask)
    if Path(graph).suffix.lower() in user_graphs.GRAPH_FILE_SUFFIXES:
        path = validate_input_path(graph)
        adjacency = user_graphs.read_graph_file(path, layer.frame, layer.units, layer.ids)
        return graphs.extract_subgraph(adjacency, eligible_mask)
    if graph == "none":
        if options.barriers is not None or options.bridges is not None:
            raise GeoclustError("edits_need_graph")
        return None
    if graph == "flow":
        if downstream is None:
            raise GeoclustError("flow_needs_downstream")
        return rivers.build_flow_graph(downstream, eligible_mask)
    if not options.is_builtin_rule:
        raise GeoclustError("invalid_graph_rule", value=str(graph))
    units = layer.units.select_units(eligible_mask)
    return build_spatial_graph(
        units, options, is_strict=is_strict, will_connect_islands=will_connect_islands
    )


def build_spatial_graph(
    units: Units,
    options: GraphOptions,
    *,
    is_strict: bool,
    will_connect_islands: bool = False,
    hint: Diagnostic | None = None,
) -> Adjacency:
    """Return the contiguity or proximity graph of `units`, all of which are eligible.

    Fragmented contiguity is an error if `is_strict`, and otherwise a warning; `hint` is appended
    to its message. With `will_connect_islands`, real islands are accepted.
    """
    adjacency = units.build_adjacency(str(options.graph), options.tolerance)
    if not options.is_contiguity:
        return adjacency
    diagnostic = islands.diagnose_fragmentation_by_gaps(
        units, adjacency, will_connect_islands=will_connect_islands
    )
    if diagnostic:
        if hint:
            diagnostic = replace(diagnostic, parts=(*diagnostic.parts, " ", *hint.parts))
        if is_strict:
            raise GeoclustError(diagnostic)
        warn(diagnostic)
    return adjacency


def add_bridges(
    adjacency: Adjacency, units: Units, included_mask: np.ndarray, options: GraphOptions
) -> tuple[Adjacency, np.ndarray]:
    """Return the included units' graph with the bridges, and those as 2 x m rows of `units`."""
    if options.bridges is None:
        return adjacency, np.empty((2, 0), int)
    bridge_graph = edit.build_bridge_edges(units.select_units(units.eligible_mask), options.bridges)
    bridge_graph = graphs.expand_subgraph_to_all_rows(bridge_graph, units.eligible_mask)
    adjacency = adjacency + graphs.extract_subgraph(bridge_graph, included_mask)
    return adjacency, np.array(graphs.list_edges(bridge_graph))


def apply_barriers(
    adjacency: Adjacency,
    units: Units,
    included_mask: np.ndarray,
    options: GraphOptions,
    bridge_edges: np.ndarray,
) -> Adjacency:
    """Return the included units' graph without the edges over a barrier, except `bridge_edges`."""
    if options.barriers is None:
        return adjacency
    bridge_graph = graphs.from_edges(len(included_mask), *bridge_edges)
    bridge_graph = graphs.extract_subgraph(bridge_graph, included_mask)
    included_units = units.select_units(included_mask)
    barrier_graph = edit.find_barrier_edges(included_units, adjacency, options.barriers)
    return adjacency > (barrier_graph > bridge_graph)  # on boolean arrays, > is the set difference


def apply_bridges_and_barriers(
    adjacency: Adjacency, units: Units, options: GraphOptions
) -> Adjacency:
    """Return the graph of the eligible `units` with bridges and barriers, but no island edges."""
    adjacency, bridge_edges = add_bridges(adjacency, units, units.eligible_mask, options)
    return apply_barriers(adjacency, units, units.eligible_mask, options, bridge_edges)
