"""A local test of whether a node can leave its region without disconnecting it."""

from typing import NamedTuple

import numpy as np

from geoclust.compute import kernel

MAX_EXPANSIONS = (
    60  # the nodes that `is_region_connected_without_node` expands before it returns False
)
TARGET, VISITED = 1, 2  # the values of `Workspace.marks`


class Workspace(NamedTuple):
    """Buffers for `is_region_connected_without_node`, which leaves `marks` all 0."""

    marks: np.ndarray
    queue: np.ndarray


def allocate_bfs_workspace(n_nodes: int) -> Workspace:
    return Workspace(np.zeros(n_nodes, np.uint8), np.empty(n_nodes + 1, np.int32))


@kernel
def is_region_connected_without_node(
    node: int,
    labels: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    marks: np.ndarray,
    queue: np.ndarray,
) -> bool:
    """Return whether a bounded breadth-first search connects the neighbors of `node` without it.

    The search stays in the node's region. The result is False if it reaches MAX_EXPANSIONS, or if
    `node` is the region's only node. O(MAX_EXPANSIONS x degree).
    """
    region, n_unreached = labels[node], 0
    for edge in range(indptr[node], indptr[node + 1]):
        if labels[indices[edge]] == region:
            marks[indices[edge]] = TARGET
            queue[0] = indices[edge]  # the search starts from any one target
            n_unreached += 1
    if n_unreached == 0:
        return False
    marks[node] = marks[queue[0]] = VISITED
    n_unreached -= 1
    n_queued, n_expanded = 1, 0
    while n_unreached and n_expanded < min(n_queued, MAX_EXPANSIONS):
        current = queue[n_expanded]
        n_expanded += 1
        for edge in range(indptr[current], indptr[current + 1]):
            neighbor = indices[edge]
            if labels[neighbor] == region and marks[neighbor] != VISITED:
                queue[n_queued] = neighbor
                if marks[neighbor] == TARGET:  # expand it next: targets tend to be adjacent
                    queue[n_queued], queue[n_expanded] = queue[n_expanded], neighbor
                    n_unreached -= 1
                marks[neighbor] = VISITED
                n_queued += 1
    for index in range(n_queued):
        marks[queue[index]] = 0
    for edge in range(indptr[node], indptr[node + 1]):
        marks[indices[edge]] = 0
    marks[node] = 0
    return n_unreached == 0
