"""From incomplete or disconnected labels to k connected regions for the search to improve.

Each region keeps one component as its seed, and the seeds grow over the other components.
"""

import heapq

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csgraph

from geoclust import graphs
from geoclust.errors import UnreachableKError
from geoclust.graphs import Adjacency
from geoclust.methods.blocks import find_shortest_path_tree_nodes
from geoclust.methods.search.graph import UNASSIGNED, SearchGraph

MAX_ROUTING_ATTEMPTS = 40  # of `extend_fixed_labels_along_paths`
INITIAL_REGION_COST = 0.01  # a path's cost per node of its own initial region; other nodes cost 1


def _to_adjacency(graph: SearchGraph) -> Adjacency:
    """Copy the indices, as SciPy may sort them in place."""
    return graphs.from_csr_arrays(graph.indptr, graph.indices.copy())


def extend_fixed_labels_along_paths(graph: SearchGraph, k: int, seed: int) -> np.ndarray:
    """Return the fixed labels, extended along disjoint paths that connect each region's nodes.

    One region's paths may block another's, so each retry reorders them and penalizes used nodes.
    """
    rng, path_graph = np.random.default_rng(seed), _to_adjacency(graph).astype(float)
    fixed_labels, initial_labels = graph.fixed_labels, graph.initial_labels
    counts = np.bincount(fixed_labels[fixed_labels != UNASSIGNED])
    regions, n_free_regions = np.flatnonzero(counts > 1), k - np.count_nonzero(counts)
    congestion = np.zeros(len(fixed_labels))
    for _ in range(MAX_ROUTING_ATTEMPTS):
        labels = fixed_labels.copy()
        for region in rng.permutation(regions):
            is_initial = initial_labels == region if len(initial_labels) else False
            costs = np.where(is_initial, INITIAL_REGION_COST, 1.0) + congestion
            is_available = (labels == UNASSIGNED) | (labels == region)
            path_graph.data = np.where(is_available, costs, np.inf)[path_graph.indices]
            path = find_shortest_path_tree_nodes(path_graph, np.flatnonzero(fixed_labels == region))
            if path is None:
                break
            labels[path] = region
        else:
            if np.count_nonzero(labels == UNASSIGNED) >= n_free_regions:
                return labels
        congestion += (labels != fixed_labels) * rng.random(len(labels))
    raise UnreachableKError("fixed_paths_not_found")


def repair_contiguity_and_flag_intact_regions(
    graph: SearchGraph, fixed_labels: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return connected labels close to the initial ones, and which regions were connected before.

    `fixed_labels` comes from `extend_fixed_labels_along_paths`, or is all UNASSIGNED.
    """
    adjacency = _to_adjacency(graph)
    labels = np.where(fixed_labels == UNASSIGNED, graph.initial_labels, fixed_labels)
    components = graphs.label_region_components(adjacency, labels)  # of the regions, largest first
    islands = graphs.label_components(adjacency)
    seed_labels = _assign_seed_components_to_regions(components, islands, labels, fixed_labels, k)
    is_labeled, is_outside_seed = labels != UNASSIGNED, seed_labels[components] != labels
    is_connected = np.bincount(labels[is_labeled], is_outside_seed[is_labeled], k) == 0
    labels = _grow_regions_from_seed_components(
        graph, components, seed_labels, labels, is_connected
    )
    for region in np.setdiff1d(np.arange(k), labels):
        labels[_find_removable_node(adjacency, labels, fixed_labels)] = region
    return labels, is_connected


def _assign_seed_components_to_regions(
    components: np.ndarray, islands: np.ndarray, labels: np.ndarray, fixed_labels: np.ndarray,
    k: int,
) -> np.ndarray:  # fmt: skip
    """Return the region that each of the regions' `components` is the seed of, or UNASSIGNED.

    Each of the `islands`, which are the components of the whole graph, gets at least one seed.
    """
    first_nodes = np.unique(components, return_index=True)[1]
    n_components, n_islands = len(first_nodes), islands.max() + 1
    fixed_regions, fixed_nodes = np.unique(fixed_labels, return_index=True)
    is_fixed = np.isin(np.arange(k), fixed_regions)
    is_eligible = (labels[first_nodes] != UNASSIGNED) & ~is_fixed[labels[first_nodes]]
    is_eligible[components[fixed_nodes[fixed_regions != UNASSIGNED]]] = True
    # Assign regions to slots. Slot i < n_islands must be on island i; the others may be anywhere.
    candidates, nodes = np.full((k, k), n_components), first_nodes[is_eligible]
    np.minimum.at(candidates, (labels[nodes], islands[nodes]), np.flatnonzero(is_eligible))
    candidates[:, n_islands:] = candidates.min(axis=1, keepdims=True)
    node_counts = np.append(np.bincount(components), 0.0)[candidates]
    node_counts[is_fixed[:, None] & (candidates == n_components)] = -np.inf
    regions, slots = linear_sum_assignment(node_counts, maximize=True)
    seeds = candidates[regions, slots]
    has_seed, seed_labels = seeds < n_components, np.full(n_components, UNASSIGNED, np.int32)
    seed_labels[seeds[has_seed]] = regions[has_seed]
    unseeded = np.setdiff1d(np.arange(n_islands), islands[first_nodes[seed_labels != UNASSIGNED]])
    largest_on_island = np.unique(islands[first_nodes], return_index=True)[1]
    seed_labels[largest_on_island[unseeded]] = regions[~has_seed][: len(unseeded)]
    return seed_labels


def _grow_regions_from_seed_components(
    graph: SearchGraph, components: np.ndarray, seed_labels: np.ndarray, labels: np.ndarray,
    is_connected: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Return node labels by best-first region growing: fewest moved nodes, then nearest mean.

    A region that `is_connected` gets only the components that no other region can reach.
    """
    k, node_counts = len(is_connected), np.bincount(components)
    means = graphs.compute_weighted_group_means(graph.means, graph.weights, components)
    group_ids = np.where(labels == UNASSIGNED, k, labels)
    centers = np.zeros((k + 1, means.shape[1]))
    group_means = graphs.compute_weighted_group_means(graph.means, graph.weights, group_ids)
    centers[: group_ids.max() + 1] = group_means
    old_labels, new_labels = labels[np.unique(components, return_index=True)[1]], seed_labels.copy()
    adjacency = graphs.build_region_adjacency(_to_adjacency(graph), components, len(node_counts))
    heap: list[tuple[bool, int, float, int, int]] = []

    def push_neighbors(component: int) -> None:
        region = int(new_labels[component])
        neighbors = adjacency.indices[adjacency.indptr[component] : adjacency.indptr[component + 1]]
        neighbors = neighbors[new_labels[neighbors] == UNASSIGNED]
        distances = ((means[neighbors] - centers[region]) ** 2).sum(axis=1)
        n_moved = node_counts[neighbors] * (old_labels[neighbors] != region)
        for entry in zip(n_moved.tolist(), distances.tolist(), neighbors.tolist(), strict=True):
            heapq.heappush(heap, (is_connected[region], *entry, region))

    for component in np.flatnonzero(new_labels != UNASSIGNED).tolist():
        push_neighbors(component)
    while heap:
        *_, component, region = heapq.heappop(heap)
        if new_labels[component] == UNASSIGNED:
            new_labels[component] = region
            push_neighbors(component)
    return new_labels[components]


def _find_removable_node(adjacency: Adjacency, labels: np.ndarray, fixed_labels: np.ndarray) -> int:
    """Return the node farthest from the fixed nodes, in the region with the most free nodes."""
    is_free = fixed_labels == UNASSIGNED
    n_removable = np.bincount(labels, is_free).clip(max=np.bincount(labels) - 1)
    members = np.flatnonzero(labels == n_removable.argmax())
    roots = np.flatnonzero(~is_free[members]) if not is_free[members].all() else [0]
    distances = csgraph.dijkstra(adjacency[members][:, members], indices=roots, min_only=True)
    return int(members[distances.argmax()])


def renumber_to_match_fixed_and_initial(
    graph: SearchGraph, labels: np.ndarray, k: int
) -> np.ndarray:
    """Return `labels` renumbered to match the fixed labels, and then to move the fewest units."""
    overlap = np.zeros((k, k))
    nodes = np.flatnonzero(graph.initial_labels != UNASSIGNED)
    np.add.at(overlap, (labels[nodes], graph.initial_labels[nodes]), graph.move_counts[nodes])
    nodes = np.flatnonzero(graph.fixed_labels != UNASSIGNED)
    np.add.at(overlap, (labels[nodes], graph.fixed_labels[nodes]), graph.move_counts.sum() + 1.0)
    return linear_sum_assignment(overlap, maximize=True)[1][labels].astype(np.int32)
