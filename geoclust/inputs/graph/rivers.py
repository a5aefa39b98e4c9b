"""River networks: the downstream column, with any junctions, reaches and sinks.

An array `downstream` holds the row that each unit drains into, or OUTLET.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from geoclust import graphs
from geoclust.errors import GeoclustError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs import frames
from geoclust.inputs.columns import resolve_column_name
from geoclust.inputs.graph import alignment
from geoclust.inputs.layer import Layer
from geoclust.inputs.readers import auxiliary
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.options.settings import GraphOptions

OUTLET = -1
OUTLET_CODES = ("", "0", "-1", "-9999")  # downstream values that mean an outlet, unless an id
MAX_UNCHECKED_OUTLETS = 3  # up to this many unknown ids are accepted in a layer of any size
NEXT_UNIT_COLUMN = "{}_unit"  # the column of `units` that names the next unit, past any junctions
SINK_CODE = 2  # in HydroBASINS' field ENDO


def read_downstream_rows(
    layer: Layer, options: GraphOptions, *, is_validated: bool = False
) -> tuple[Layer, np.ndarray | None]:
    """Return the layer and the row that each unit drains into, or None without `downstream`.

    If the column refers to junctions or reaches, the layer gains the output `NEXT_UNIT_COLUMN`.
    `is_validated` skips the plausibility checks, which an earlier run has passed.
    """
    if (column := options.downstream) is None:
        if options.network is not None:
            raise GeoclustError("network_needs_downstream")
        return layer, None
    if (unit_ids := layer.ids) is None:
        raise GeoclustError("downstream_needs_id")
    targets = layer.get_series(column)
    network_tables = []
    if options.network is not None:
        network = auxiliary.read_auxiliary_table(options.network, layer.encoding)
        resolve_column_name(column, list(getattr(network, "columns", [])))
        network_tables.append((build_diagnostic("network_table"), network))
    if has_unknown_ids(targets, unit_ids):
        tables = network_tables or layer.iter_related_tables()
        if (next_units := trace_next_unit_ids(layer, targets, tables)) is not None:
            layer = replace(layer, output_columns={NEXT_UNIT_COLUMN.format(column): next_units})
            targets = next_units
    downstream = resolve_downstream_rows(targets, unit_ids, is_validated=is_validated)
    downstream = mark_endorheic_sinks_as_outlets(layer, column, downstream)
    sources = np.flatnonzero(downstream != OUTLET)
    edges = np.array([sources, downstream[sources]])
    should_check = not is_validated and layer.units.is_polygonal
    if should_check and alignment.has_nonspatial_edges(edges, layer.units):
        raise GeoclustError("downstream_not_spatial", column=column, id_column=unit_ids.name)
    return layer, downstream


def resolve_downstream_rows(
    targets: pd.Series, unit_ids: pd.Index, *, is_validated: bool = False
) -> np.ndarray:
    """Return the row of each downstream id in `targets`, or OUTLET, as also for a self-loop.

    Raise on a cycle and, unless `is_validated`, if most values match none of `unit_ids`.
    """
    keys = frames.to_id_keys(targets)
    downstream = np.full(len(targets), OUTLET)
    is_outlet_code = keys.isin(OUTLET_CODES) & ~keys.isin(frames.to_id_keys(unit_ids))
    downstream[~is_outlet_code] = frames.find_id_indices(keys[~is_outlet_code], unit_ids)
    is_unknown = (downstream == OUTLET) & ~is_outlet_code
    column = targets.name
    unknown_ids = keys[is_unknown].unique()
    downstream[downstream == np.arange(len(downstream))] = OUTLET
    if len(downstream) > 1 and (downstream == OUTLET).all():
        raise GeoclustError(
            "downstream_unmatched",
            column=column,
            values=keys.unique(),
            id_column=unit_ids.name,
            ids=unit_ids,
        )
    if not is_validated and is_unknown.sum() > max(len(downstream) / 2, MAX_UNCHECKED_OUTLETS):
        raise GeoclustError(
            "downstream_mostly_unmatched",
            column=column,
            id_column=unit_ids.name,
            values=unknown_ids,
            count=is_unknown.sum(),
            unit_count=len(downstream),
        )
    if is_unknown.any():
        warn("outlets_assumed", column=column, values=unknown_ids, units=unit_ids[is_unknown])
    is_ambiguous = keys.isin(OUTLET_CODES) & ~is_outlet_code
    if is_ambiguous.any() and (downstream != OUTLET).all():
        raise GeoclustError("outlet_mark_ambiguous", column=column, value=keys[is_ambiguous][0])
    if cycle := _find_cycle(downstream):
        raise GeoclustError(
            "downstream_cycle", column=column, id_column=unit_ids.name, ids=unit_ids[cycle]
        )
    return downstream


def _find_cycle(downstream: np.ndarray) -> list[int]:
    """Return the rows of one cycle in flow order, or an empty list if there is none."""
    final_rows = find_next_included_rows(downstream, np.zeros(len(downstream), bool))
    if (final_rows == OUTLET).all():
        return []
    cycle = [int(final_rows.max())]
    while downstream[cycle[-1]] != cycle[0]:
        cycle.append(downstream[cycle[-1]])
    return cycle


def find_next_included_rows(downstream: np.ndarray, included_mask: np.ndarray) -> np.ndarray:
    """Return each unit's first downstream row in `included_mask`, or OUTLET.

    An excluded unit thus does not disconnect the network. Pointer jumping, O(n log n).
    """
    next_rows = downstream.copy()
    for _ in range(len(next_rows).bit_length()):
        unresolved = np.flatnonzero((next_rows != OUTLET) & ~included_mask[next_rows])
        next_rows[unresolved] = next_rows[next_rows[unresolved]]
    return next_rows


def build_flow_graph(downstream: np.ndarray, included_mask: np.ndarray) -> Adjacency:
    """Return the graph of the included units, with an edge to each one's next downstream."""
    next_rows = find_next_included_rows(downstream, included_mask)[included_mask]
    node_by_row = np.cumsum(included_mask) - 1
    sources = np.flatnonzero(next_rows != OUTLET)
    return graphs.from_edges(int(included_mask.sum()), sources, node_by_row[next_rows[sources]])


def has_unknown_ids(targets: pd.Series, unit_ids: pd.Index) -> bool:
    """Return whether any of `targets` is neither in `unit_ids` nor an outlet code."""
    keys = frames.to_id_keys(targets)
    return not (keys.isin(OUTLET_CODES) | keys.isin(frames.to_id_keys(unit_ids))).all()


def trace_next_unit_ids(
    layer: Layer, targets: pd.Series, tables: Iterable[tuple[Diagnostic, pd.DataFrame]]
) -> pd.Series | None:
    """Return the id of each unit's next unit, traced through `tables`; None if none is usable.

    A table is usable if it has the column of `targets`, and another with the ids that it refers to.
    """
    assert layer.ids is not None
    target_keys, column = frames.to_id_keys(targets), str(targets.name)
    rows = np.arange(len(layer.ids))
    row_by_id = pd.Series(rows, frames.to_id_keys(layer.ids))
    successors = pd.Series([], pd.Index([], dtype=object), object)  # of each junction or reach
    unused_tables = {title: table for title, table in tables if column in table}
    used_titles: list[Diagnostic] = []
    while True:
        referenced_ids = target_keys.append(pd.Index(successors, dtype=object))
        known_ids = [*OUTLET_CODES, *row_by_id.index, *successors.index]
        unknown_ids = referenced_ids.difference(known_ids)
        key_columns = {
            title: _find_key_column(table, column, unknown_ids)
            for title, table in unused_tables.items()
        }
        if (title := next((title for title, key in key_columns.items() if key), None)) is None:
            break
        table, key = unused_tables.pop(title), key_columns[title]
        used_titles.append(title)
        successors = pd.concat([successors, _read_successors(table, str(key), column, title)])
        successors = successors[~successors.index.duplicated()]
        if key in layer.frame:  # the tables may identify the units by another column than `id`
            row_by_key = pd.Series(rows, frames.to_id_keys(layer.frame[key]))
            row_by_id = pd.concat([row_by_id, row_by_key])
            row_by_id = row_by_id[~row_by_id.index.duplicated() & (row_by_id.index != "")]
    if not used_titles:
        return None
    warn("network_followed", column=column, tables=used_titles)
    successors = successors.drop(row_by_id.index, errors="ignore")
    downstream = _trace_next_unit_rows(target_keys, row_by_id, successors)
    next_ids = pd.Series(layer.ids.array.take(downstream.clip(0)), name=column)
    return next_ids.convert_dtypes().mask(downstream == OUTLET)


def _find_key_column(table: pd.DataFrame, target_column: str, ids: pd.Index) -> str | None:
    """Return the column besides `target_column` that contains most of `ids`, if any has one."""
    counts = {
        name: ids.isin(frames.to_id_keys(values.drop_duplicates())).sum()
        for name, values in frames.drop_geometry_columns(table).items()
        if name != target_column and (values.dtype.kind != "f" or not (values % 1).any())
    }
    best_column = max(counts, key=lambda name: counts[name], default=None)
    return best_column if best_column and counts[best_column] else None


def _read_successors(
    table: pd.DataFrame, key_column: str, target_column: str, title: Diagnostic
) -> pd.Series:
    """Return the ids in `target_column`, indexed by `key_column`. Raise on a bifurcation."""
    sources = frames.to_id_keys(table[key_column])
    targets = frames.to_id_keys(table[target_column])
    edges = pd.DataFrame({"source": sources, "target": targets})
    edges = edges[edges["source"] != ""].drop_duplicates()
    if (is_fork := edges["source"].duplicated()).any():
        fork_ids = edges["source"][is_fork].unique()
        raise GeoclustError(
            "network_fork", table=title, id_column=key_column, ids=fork_ids, column=target_column
        )
    return pd.Series(edges["target"].to_numpy(object), pd.Index(edges["source"], dtype=object))


def _trace_next_unit_rows(
    targets: pd.Index, row_by_id: pd.Series, successors: pd.Series
) -> np.ndarray:
    """Return each unit's downstream row, skipping the junctions and reaches in `successors`."""
    n_units = len(targets)
    junction_nodes = pd.Series(n_units + np.arange(len(successors)), successors.index)
    node_by_id = pd.concat([row_by_id, junction_nodes])
    downstream = node_by_id.reindex([*targets, *successors], fill_value=OUTLET).to_numpy().copy()
    nodes = np.arange(len(downstream))
    downstream[downstream == nodes] = OUTLET
    downstream = find_next_included_rows(downstream, nodes < n_units)[:n_units]
    if (is_in_cycle := downstream >= n_units).any():
        cycle_ids = successors.index[np.unique(downstream[is_in_cycle]) - n_units]
        raise GeoclustError("network_cycle", ids=cycle_ids)
    return downstream


def mark_endorheic_sinks_as_outlets(
    layer: Layer, column: str, downstream: np.ndarray
) -> np.ndarray:
    """Return `downstream` with HydroBASINS' endorheic sinks as outlets.

    Its `column` NEXT_DOWN connects a sink to the surrounding basin, though no water flows there.
    """
    sink_columns = [name for name in layer.frame if name.upper() == "ENDO"]
    if column.upper() != "NEXT_DOWN" or not sink_columns:
        return downstream
    sink_column = sink_columns[0]
    codes = pd.to_numeric(layer.frame[sink_column], errors="coerce").to_numpy(float, na_value=0)
    is_sink = codes == SINK_CODE
    if (is_virtual := is_sink & (downstream != OUTLET)).any():
        units = layer.unit_names[is_virtual]
        warn("sinks_assumed", sink_column=sink_column, value=SINK_CODE, column=column, units=units)
    return np.where(is_sink, OUTLET, downstream)
