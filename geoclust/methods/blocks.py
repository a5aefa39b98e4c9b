"""Contraction of the `together` groups into connected blocks of units."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from geoclust import graphs
from geoclust.errors import GeoclustError, UnreachableKError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.constraints import NO_REGION, Constraints
from geoclust.messages import Diagnostic, build_diagnostic
from geoclust.methods.ordering import UnitOrder

# The cost of a path edge that crosses a boundary of `start` or `fixed`, where others cost 1. It is
# the longest detour that a path takes to stay in its group's region.
REGION_CROSSING_COST = 1_000


class Blocks(NamedTuple):
    """Connected sets of units that must each lie in one region."""

    block_ids: np.ndarray  # per unit, in `UnitOrder`
    n_blocks: int
    joined_groups: list[object]  # disconnected groups, whose blocks include connecting units

    @property
    def joined_groups_hint(self) -> Diagnostic | None:
        """The hint for an error that different connecting paths might have avoided."""
        if not self.joined_groups:
            return None
        return build_diagnostic("groups_were_joined", groups=self.joined_groups)


def build_together_group_blocks(
    units: UnitOrder, constraints: Constraints, k: int | None
) -> Blocks:
    """Return one block per `together` group and one per ungrouped unit.

    A disconnected group absorbs the shortest paths between its components. Raises an error if fewer
    than `k` blocks remain.
    """
    n_units = len(units)
    if constraints.together is None:
        return Blocks(np.arange(n_units, dtype=np.int32), n_units, [])
    constraints = constraints.take(units.rows)
    assert constraints.together is not None
    codes, group_names = pd.factorize(constraints.together)
    group_ids = np.where(codes < 0, len(group_names) + np.arange(n_units), codes)
    n_groups = len(group_names) + int((codes < 0).sum())
    if k and n_groups < k:
        raise UnreachableKError("k_exceeds_group_count", group_count=n_groups, k=k)
    component_labels = graphs.label_region_components(units.adjacency, group_ids)
    first_units = np.unique(component_labels, return_index=True)[1]
    n_components = len(first_units)
    disconnected_groups = np.flatnonzero(np.bincount(group_ids[first_units]) > 1)
    if not len(disconnected_groups):
        return Blocks(component_labels, n_components, [])

    cost_graph = _build_component_cost_graph(
        units.adjacency, component_labels, n_components, constraints
    )
    sources, targets = [], []
    for group in disconnected_groups:
        terminals = np.flatnonzero(group_ids[first_units] == group)
        if (path_nodes := find_shortest_path_tree_nodes(cost_graph, terminals)) is None:
            raise GeoclustError("group_spans_components", group=group_names[group])
        sources += path_nodes
        targets += [terminals[0]] * len(path_nodes)
    path_graph = graphs.from_edges(n_components, np.array(sources), np.array(targets))
    component_blocks = graphs.label_components(path_graph)
    n_blocks = int(component_blocks.max()) + 1
    joined_groups = sorted(group_names[disconnected_groups], key=str)
    blocks = Blocks(component_blocks[component_labels], n_blocks, joined_groups)
    if k and blocks.n_blocks < k:
        raise UnreachableKError("k_exceeds_joined_groups", k=k, hint=blocks.joined_groups_hint)
    warn("groups_not_contiguous", groups=blocks.joined_groups)
    return blocks


def _build_component_cost_graph(
    adjacency: Adjacency, component_labels: np.ndarray, n_components: int, constraints: Constraints
) -> sparse.csr_array:
    """Return the components' adjacency, with higher costs across `start` and `fixed` boundaries."""
    component_adjacency = graphs.build_region_adjacency(adjacency, component_labels, n_components)
    cost_graph = component_adjacency.astype(float)
    for labels in (constraints.start, constraints.fixed):
        if labels is not None:
            component_regions = np.full(n_components, NO_REGION)
            np.maximum.at(component_regions, component_labels, labels)
            is_internal = graphs.compute_internal_edge_mask(
                component_adjacency, component_regions + 1
            )
            cost_graph.data += REGION_CROSSING_COST * ~is_internal
    return cost_graph


def find_shortest_path_tree_nodes(
    cost_graph: sparse.csr_array, terminals: np.ndarray
) -> list[int] | None:
    """Return the nodes on the shortest paths from `terminals[0]` to the other terminals.

    Returns None if a terminal is unreachable.
    """
    distances, predecessors = csgraph.dijkstra(
        cost_graph, indices=terminals[0], return_predecessors=True
    )
    if np.isinf(distances[terminals]).any():
        return None
    path_nodes = {int(terminals[0])}
    for node in terminals.tolist():
        while node not in path_nodes:
            path_nodes.add(node)
            node = int(predecessors[node])
    return list(path_nodes)
