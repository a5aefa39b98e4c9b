"""The adjacency graph as a line layer, or as a GAL or GWT file."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from geoclust import graphs
from geoclust.errors import GeoclustError
from geoclust.export.files.layers import write_layer
from geoclust.export.files.verification import write_and_verify_checksum
from geoclust.graphs import Adjacency
from geoclust.inputs.frames import to_id_keys
from geoclust.results.exploration import InspectionData
from geoclust.units.antimeridian import build_shortest_lines
from geoclust.units.base import Units


def build_edge_lines(units: Units, edges: np.ndarray, ids: pd.Index | None) -> gpd.GeoDataFrame:
    """Return a line between representative points for each of `edges`, a 2 x n array of rows."""
    rows, endpoint_indices = np.unique(edges.T, return_inverse=True)
    points = units.compute_representative_points(rows)
    lines = build_shortest_lines(points[endpoint_indices].reshape(-1, 2, 2), units.crs)
    fields = {"from_unit": edges[0] + 1, "to_unit": edges[1] + 1}
    if ids is not None:
        fields |= {"from_id": ids[edges[0]], "to_id": ids[edges[1]]}
    return gpd.GeoDataFrame(fields, geometry=lines, crs=units.crs)


def _get_adjacency_or_raise(inspection: InspectionData) -> Adjacency:
    if inspection.adjacency is None:
        raise GeoclustError("no_graph_to_save")
    return inspection.adjacency


def write_edge_layer(inspection: InspectionData, path: Path) -> None:
    """Write the layer `links`. Its field `change` marks the edges that were removed or added."""
    adjacency = _get_adjacency_or_raise(inspection)
    if inspection.removed_edges is not None:
        adjacency = adjacency + inspection.removed_edges
    edges = np.array(graphs.list_edges(adjacency))
    lines = build_edge_lines(inspection.layer.units, edges, inspection.layer.ids)
    if inspection.removed_edges is not None and inspection.added_edges is not None and len(lines):
        changes = [inspection.removed_edges[*edges], inspection.added_edges[*edges]]
        lines["change"] = np.select(changes, ["cut", "added"], "")
    write_layer(lines, path, "links")


def write_gal_or_gwt(inspection: InspectionData, path: Path) -> None:
    """Write GAL or GWT, by the suffix of `path`. The header names the id column if there is one."""
    adjacency = _get_adjacency_or_raise(inspection)
    ids = inspection.layer.ids
    n_units = adjacency.shape[0]
    keys = to_id_keys(pd.RangeIndex(1, n_units + 1) if ids is None else ids).to_numpy()
    if key_with_space := next((key for key in keys if len(key.split()) > 1), None):
        raise GeoclustError("graph_file_id_has_space", id=key_with_space)
    if ids is not None and len(str(ids.name).split()) == 1:
        lines = [f"0 {n_units} units {ids.name}"]
    else:
        lines = [str(n_units)]
    neighbor_lists = np.split(adjacency.indices, adjacency.indptr[1:-1])
    for key, neighbors in zip(keys, neighbor_lists, strict=True):
        if path.suffix == ".gal":
            lines += [f"{key} {len(neighbors)}", " ".join(keys[neighbors])]
        else:
            lines += [f"{key} {neighbor} 1" for neighbor in keys[neighbors]]
    write_and_verify_checksum(path, ["\n".join([*lines, ""]).encode()])
