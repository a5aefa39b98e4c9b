"""User-supplied graphs, as objects or as GAL or GWT files, and conversion to libpysal."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy import sparse

from geoclust import graphs
from geoclust.errors import GeoclustError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs import frames
from geoclust.inputs.frames import drop_geometry_columns, get_column_or_index_level
from geoclust.inputs.graph import alignment
from geoclust.inputs.graph.alignment import IdMapping
from geoclust.type_aliases import GraphObject
from geoclust.units.base import Units

if TYPE_CHECKING:
    from libpysal.graph import Graph

GRAPH_FILE_SUFFIXES = (".gal", ".gwt")
_ID_TYPES = ("integer", "floating", "string", "mixed-integer", "categorical")


def to_libpysal(adjacency: Adjacency, index: pd.Index) -> "Graph":
    """Return a `Graph` on `index`, or on row indices if `index` cannot identify the units."""
    from libpysal.graph import Graph

    if isinstance(index, pd.MultiIndex) or index.has_duplicates or index.hasnans:
        index = pd.RangeIndex(len(index))
    isolate_loops = sparse.diags_array((np.diff(adjacency.indptr) == 0).astype(int), dtype=int)
    sources, targets = (adjacency + isolate_loops).sorted_indices().tocoo().coords
    edges = pd.MultiIndex([index, index], [sources, targets], names=["focal", "neighbor"])
    return Graph(pd.Series((sources != targets).astype(int), edges, name="weight"), is_sorted=True)


def convert_graph_to_aligned_adjacency(
    graph: GraphObject, units: Units, index: pd.Index | None, unit_ids: pd.Index | None = None
) -> Adjacency:
    """Return the adjacency of `graph` in row order.

    A libpysal Graph or W is matched to `unit_ids` or `index`; a sparse matrix is in row order.
    """
    from libpysal.weights import W

    n_units = len(units.eligible_mask)
    matrix, graph_ids = _extract_matrix_and_ids(graph)
    if matrix.shape != (n_units, n_units):
        raise GeoclustError("graph_size_mismatch", graph_count=matrix.shape[0], unit_count=n_units)
    adjacency = graphs.to_symmetric_adjacency(matrix)
    if graph_ids is not None:
        label_mappings = []
        if unit_ids is not None:
            label_mappings += alignment.list_mappings_by_label(
                graph_ids, unit_ids, repr(unit_ids.name)
            )
        if index is not None:
            label_mappings += alignment.list_mappings_by_label(graph_ids, index, "the index")
        # W's builders use row numbers by default; Graph's use the index.
        rows = _resolve_node_rows(graph_ids, label_mappings, adjacency, units, isinstance(graph, W))
        if rows is None and index is not None:
            raise GeoclustError("graph_ids_not_in_index", ids=graph_ids, index=index)
        if rows is not None and not np.array_equal(rows, np.arange(n_units)):
            adjacency = graphs.from_edges(n_units, *rows[np.array(graphs.list_edges(adjacency))])
    alignment.check_graph_matches_row_order(adjacency, units)
    return adjacency


def _extract_matrix_and_ids(graph: GraphObject) -> tuple[sparse.sparray, pd.Index | None]:
    """Return the sparse matrix of `graph`, and its node ids in matrix order if it has any."""
    from libpysal.graph import Graph
    from libpysal.weights import W

    if isinstance(graph, W):
        return graph.sparse, pd.Index(graph.id_order)
    if isinstance(graph, Graph):
        weights = graph.adjacency
        edges = weights.index
        graph_ids = edges.levels[0][pd.unique(edges.codes[0])]
        endpoints = [graph_ids.get_indexer(edges.levels[end])[edges.codes[end]] for end in (0, 1)]
        shape = (len(graph_ids),) * 2
        return sparse.coo_array((weights.to_numpy() != 0, endpoints), shape), graph_ids
    if sparse.issparse(graph):
        return graph, None
    raise GeoclustError("invalid_graph_type", value=f"{graph!r:.40}")


def _resolve_node_rows(
    graph_ids: pd.Index,
    label_mappings: list[IdMapping],
    adjacency: Adjacency,
    units: Units,
    is_often_positional: bool,
) -> np.ndarray | None:
    """Return the row of each node, by one of `label_mappings` or by row number; None if no fit.

    Raise if the mappings give different graphs and none is preferable. `is_often_positional` says
    that this type of graph defaults to row numbers, so that labels are not preferable.
    """
    n_units = len(graph_ids)
    mappings = list(label_mappings)
    # Ids in exactly the order of the labels were taken from them, and are not row numbers.
    if not any(np.array_equal(mapping.rows, np.arange(n_units)) for mapping in label_mappings):
        mappings += alignment.list_mappings_by_row_number(graph_ids, n_units, first_number=0)
    if all(np.array_equal(mapping.rows, mappings[0].rows) for mapping in mappings):
        return mappings[0].emit_warnings_and_get_rows() if mappings else None
    edges = np.array(graphs.list_edges(adjacency))
    mappings = alignment.deduplicate_mappings(mappings, edges, n_units)
    has_label_conflict = len(alignment.deduplicate_mappings(label_mappings, edges, n_units)) > 1
    is_ambiguous = has_label_conflict or (is_often_positional and not units.has_geometry)
    if (
        len(mappings) == 1
        or not is_ambiguous
        or alignment.infer_mapping_from_geometry(mappings, edges, units)
    ):
        return alignment.select_mapping(mappings, edges, units).emit_warnings_and_get_rows()
    raise GeoclustError(
        "graph_ids_ambiguous", interpretations=[mapping.description for mapping in mappings]
    )


class _GraphFile(NamedTuple):
    n_units: int  # as the header declares
    id_column: str | None  # as the header declares, case-folded
    ids: pd.Index
    edges: np.ndarray  # 2 x m indices into `ids`


def read_graph_file(
    path: Path, frame: pd.DataFrame, units: Units, unit_ids: pd.Index | None
) -> Adjacency:
    """Return the adjacency in a GAL or GWT file, in the row order of `frame`.

    Its ids are matched to the column that its header names, else to `unit_ids`, else to row
    numbers, unless the geometry indicates another mapping.
    """
    n_units, header_column, file_ids, edges = _parse_graph_file(path)
    if n_units != len(frame):
        raise GeoclustError(
            "graph_file_size_mismatch", file=path.name, graph_count=n_units, unit_count=len(frame)
        )

    def map_ids_to_columns(names: list[str]) -> list[IdMapping]:
        column_mappings = []
        for name in names:
            labels = pd.Index(get_column_or_index_level(frame, name))
            column_mappings += alignment.list_mappings_by_label(file_ids, labels, repr(name))
        return column_mappings

    attributes = drop_geometry_columns(frame)
    id_columns = [name for name, series in attributes.items() if infer_dtype(series) in _ID_TYPES]
    id_columns += filter(None, frame.index.names)
    declared_columns = [name for name in id_columns if str(name).casefold() == header_column]
    if unit_ids is not None:
        declared_columns.append(unit_ids.name)
    declared_mappings = map_ids_to_columns(declared_columns)
    first_number = 0 if "0" in file_ids else 1
    row_mappings = alignment.list_mappings_by_row_number(file_ids, n_units, first_number)
    mappings = alignment.deduplicate_mappings(declared_mappings + row_mappings, edges, n_units)
    if units.has_geometry and alignment.infer_mapping_from_geometry(mappings, edges, units) is None:
        # The ids may be those of an undeclared column.
        all_mappings = mappings + map_ids_to_columns(id_columns)
        all_mappings = alignment.deduplicate_mappings(all_mappings, edges, n_units)
        if inferred := alignment.infer_mapping_from_geometry(all_mappings, edges, units):
            mappings = all_mappings if mappings else [inferred]
    if not mappings:
        known_ids = pd.RangeIndex(n_units + 1) if unit_ids is None else unit_ids
        unknown_ids = file_ids[frames.find_id_indices(file_ids, known_ids) < 0]
        raise GeoclustError("graph_file_unknown_ids", file=path.name, ids=unknown_ids)
    mapping = alignment.select_mapping(mappings, edges, units)
    if not declared_mappings and len(mappings) == 1:
        warn("graph_file_ids_assumed", file=path.name, chosen=mapping.description)
    adjacency = graphs.from_edges(n_units, *mapping.emit_warnings_and_get_rows()[edges])
    by_row_number = mapping.description == alignment.ROW_NUMBERS
    alignment.check_graph_matches_row_order(adjacency, units, by_row_number=by_row_number)
    return adjacency


def _parse_graph_file(path: Path) -> _GraphFile:
    # libpysal's readers turn the id 01 into 1 and drop the header that names the id column.
    try:
        header, *lines = path.read_text("utf-8-sig").strip().splitlines()
        fields = header.split()
        n_units = int(fields[0] if len(fields) == 1 else fields[1])
        is_gal = path.suffix.lower() == ".gal"
        id_pairs = _parse_gal_edges(lines, n_units) if is_gal else _parse_gwt_edges(lines)
    except (ValueError, IndexError, OSError) as error:
        raise GeoclustError(
            "graph_file_unreadable",
            file=path.name,
            format=path.suffix[1:].upper(),
            cause=str(error),
        ) from error
    id_column = fields[-1].casefold() if len(fields) > 3 else None
    indices, file_ids = pd.factorize(np.array(id_pairs, object).ravel())
    edges = indices.reshape(-1, 2).T
    return _GraphFile(n_units, id_column, pd.Index(file_ids), edges[:, edges[0] != edges[1]])


def _parse_gal_edges(lines: list[str], n_units: int) -> list[tuple[str, str]]:
    """Return the id pairs, with a self-loop for each unit, so that isolates keep their ids."""
    tokens = " ".join(lines).split()
    id_pairs = []
    offset = 0
    for _ in range(n_units):
        source, degree = tokens[offset], int(tokens[offset + 1])
        neighbors = tokens[offset + 2 : offset + 2 + degree]
        id_pairs += [(source, target) for target in [source, *neighbors]]
        offset += 2 + degree
    if offset != len(tokens):
        raise ValueError("its neighbor counts do not match its ids")
    return id_pairs


def _parse_gwt_edges(lines: list[str]) -> list[tuple[str, str]]:
    """Return the id pairs, including those of weight 0, as the weight is often a distance."""
    records = (line.split() for line in lines if line.strip())
    return [(source, target) for source, target, _ in records]
