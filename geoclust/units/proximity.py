"""Graphs of points or centroids: k nearest neighbors and Delaunay."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from geoclust import graphs
from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.messages import build_diagnostic
from geoclust.units.contiguity import check_graph_size_limits

LONG_EDGE_FACTOR = 1.5  # times the median edge length: a longer hull edge may be dropped


def build_knn_adjacency(coordinates: np.ndarray, n_neighbors: int) -> Adjacency:
    """Return the symmetrized graph that joins each point to its `n_neighbors` nearest."""
    n_units = len(coordinates)
    if not 0 < n_neighbors < n_units:
        raise GeoclustError(
            "knn_out_of_range", count=n_neighbors, unit_count=n_units, limit=n_units - 1
        )
    check_graph_size_limits(n_neighbors, n_units, build_diagnostic("reduce_knn", count=n_neighbors))
    order = np.lexsort(coordinates.T)  # so that ties do not depend on the row order
    nearest = KDTree(coordinates[order]).query(coordinates[order], n_neighbors + 1)[1]
    is_neighbor = nearest != np.arange(n_units)[:, None]
    is_neighbor[is_neighbor.all(axis=1), -1] = False  # duplicates can displace the query point
    return graphs.from_edges(n_units, np.repeat(order, n_neighbors), order[nearest[is_neighbor]])


def build_delaunay_adjacency(xy: np.ndarray) -> Adjacency:
    """Return the Delaunay graph of `xy`, in a conformal projection, without long hull edges.

    Coincident points are joined to the first of them, and share its neighbors.
    """
    sites, site_ids = np.unique(xy, axis=0, return_inverse=True)
    site_ids = site_ids.ravel()  # NumPy 2.0.0 returns shape (n, 1)
    site_graph = _drop_long_hull_edges(sites, _build_triangulation_graph(sites))
    first_rows = np.unique(site_ids, return_index=True)[1]
    with_self_loops = site_graph + sparse.eye_array(len(sites), dtype=bool, format="csr")
    sources, targets = with_self_loops[site_ids].tocoo().coords
    return graphs.from_edges(len(xy), sources, first_rows[targets])


def _build_triangulation_graph(sites: np.ndarray) -> Adjacency:
    """Return the Delaunay graph of distinct `sites`, or a path if they are collinear."""
    from libpysal.graph import Graph

    centered = sites - sites.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(centered, full_matrices=False)
    if len(sites) < 3 or singular_values[1] <= 1e-9 * singular_values[0]:
        order = np.argsort(centered @ axes[0])
        return graphs.from_edges(len(sites), order[:-1], order[1:])
    if len(sites) == 3:
        return graphs.from_edges(3, np.array([0, 0, 1]), np.array([1, 2, 2]))
    triangulation = Graph.build_triangulation(centered, kernel="identity", coplanar="clique")
    pairs = triangulation.adjacency.index
    return graphs.from_edges(len(sites), pairs.get_level_values(0), pairs.get_level_values(1))


def _drop_long_hull_edges(sites: np.ndarray, adjacency: Adjacency) -> Adjacency:
    """Return `adjacency` after repeatedly dropping long hull edges opposite an obtuse angle.

    The other two sides of such a triangle are shorter, so the graph stays connected.
    """
    sources, targets = graphs.list_edges(adjacency)
    if len(sources) < 3:
        return adjacency
    # One-based, because a sparse matrix does not store 0.
    edge_ids = sparse.csr_array(
        (np.arange(1, len(sources) + 1), (sources, targets)), adjacency.shape
    )
    edge_ids = edge_ids + edge_ids.T
    # A triangle is a base edge and an apex that is adjacent to both of its endpoints.
    bases, apexes = adjacency[sources].multiply(adjacency[targets]).tocoo().coords
    if not len(bases):
        return adjacency
    legs = np.array([edge_ids[sources[bases], apexes], edge_ids[targets[bases], apexes]]) - 1
    points = sites[:, 0] + 1j * sites[:, 1]
    # The argument of each complex product is the angle at the apex.
    angles = (points[sources[bases]] - points[apexes]) * (
        points[targets[bases]] - points[apexes]
    ).conj()
    lengths = np.abs(points[sources] - points[targets])
    is_long = lengths > LONG_EDGE_FACTOR * np.median(lengths)
    keep_mask = np.ones(len(sources), bool)
    while True:
        is_intact = keep_mask[legs].all(axis=0)
        has_left, has_right, has_obtuse = (
            np.bincount(bases[is_intact & mask], minlength=len(sources)) > 0
            for mask in (angles.imag > 0, angles.imag < 0, angles.real < -1e-9 * np.abs(angles))
        )
        drop_mask = keep_mask & is_long & has_obtuse & ~(has_left & has_right)
        if not drop_mask.any():
            return graphs.from_edges(len(sites), sources[keep_mask], targets[keep_mask])
        keep_mask &= ~drop_mask
