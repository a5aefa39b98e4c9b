"""Agglomerative clustering as a scikit-learn estimator."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.utils.validation import check_is_fitted

from geoclust import graphs, progress
from geoclust.compute import make_batch_slices, parallel_map
from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.agglomerative import kernels
from geoclust.methods.agglomerative.kernels import NONE
from geoclust.methods.base import Fit, build_complete_graph, document_estimator
from geoclust.methods.blocks import build_together_group_blocks
from geoclust.methods.bounds import check_k_covers_components
from geoclust.methods.ordering import OrderedUnits, order_units_canonically
from geoclust.methods.parameters import FeatureRegionalizer, generate_init
from geoclust.options.settings import Settings
from geoclust.tree import Split, Tree

LINKAGES = ("ward", "centroid", "single", "complete", "average")  # indexed by the kernels' codes
MAX_UNITS_NON_WARD = 100_000  # the other linkages can take quadratic time
MAX_UNITS_WITHOUT_GRAPH = 20_000  # without a graph, memory is quadratic


@dataclass(frozen=True)
class _AgglomerativeSettings(Settings):
    linkage: str


@document_estimator
@generate_init
class SpatialAgglomerative(FeatureRegionalizer):
    """Hierarchical clustering in which only adjacent clusters merge.

    Single, complete and average linkage are taken over all pairs of the two clusters. Connected
    components of the graph merge last, at a height above all others. The groups of `together`
    merge first, at height 0.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's region, from 0 and largest first.
    tree_ : Tree
        The top of the hierarchy.
    linkage_matrix_ : numpy.ndarray
        The hierarchy in SciPy's format, with its rows in merge order.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.SpatialAgglomerative(4).fit(basins)
    >>> numpy.bincount(model.cut(2)).tolist()
    [100, 40]
    """

    linkage: str = "ward"

    supported_fit_arguments = ("dissimilarity",)

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        n_units = len(features)
        k = self._validate_k(n_units)
        linkage = self._read_settings(_AgglomerativeSettings).linkage
        is_weighted = np.ptp(features.weights) > 0 and linkage not in ("single", "complete")
        _check_unit_count_limits(n_units, linkage, adjacency is not None)
        # SciPy's linkage supports neither weights nor constraints.
        if adjacency is None and (is_weighted or features.constraints.active_options):
            adjacency = build_complete_graph(n_units)
        units = order_units_canonically(features, adjacency)
        dissimilarity = _reorder_and_weight_distances(features.dissimilarity, units, linkage)
        blocks = build_together_group_blocks(units, features.constraints, k)
        self._max_k = blocks.n_blocks
        if adjacency is None:
            self._component_labels = np.zeros(n_units, int)
            scipy_input = (
                squareform(dissimilarity, checks=False) if len(dissimilarity) else units.matrix
            )
            merges = hierarchy.linkage(scipy_input, linkage)
        else:
            self._component_labels = graphs.label_components(units.adjacency)
            check_k_covers_components(self._component_labels, k)
            n_components = self._component_labels.max() + 1
            merges = _compute_linkage_matrix(
                units, dissimilarity, blocks.block_ids, LINKAGES.index(linkage), n_components
            )
        node_ids = np.r_[units.rows, n_units : 2 * n_units]  # maps the leaves to input rows
        merges[:, :2] = np.sort(node_ids[merges[:, :2].astype(int)])
        self.linkage_matrix_ = merges
        self.tree_ = self._build_split_tree(k)
        return Fit(self.cut(k), self.tree_)

    def is_nested(self) -> bool:
        return True

    def cut(self, n_clusters: int) -> np.ndarray:
        """Return the labels for `n_clusters` clusters, by undoing the last merges."""
        check_is_fitted(self, "linkage_matrix_")
        if not 1 <= n_clusters <= self._max_k:
            raise GeoclustError("cut_out_of_range", max_k=self._max_k, k=n_clusters)
        check_k_covers_components(self._component_labels, n_clusters)
        return graphs.renumber_by_descending_size(self._find_linkage_node_per_unit(n_clusters))

    def _truncate_hierarchy(self, k: int) -> None:
        self.tree_ = self.tree_.cut(k)

    def _find_linkage_node_per_unit(self, k: int) -> np.ndarray:
        """Return each unit's node in the linkage matrix at `k` clusters, by pointer jumping."""
        n_units = len(self.linkage_matrix_) + 1
        ancestors = np.arange(2 * n_units - k)
        children = self.linkage_matrix_[: n_units - k, :2].astype(int)
        ancestors[children] = np.arange(n_units, 2 * n_units - k)[:, None]
        while not np.array_equal(next_ancestors := ancestors[ancestors], ancestors):
            ancestors = next_ancestors
        return ancestors[:n_units]

    def _build_split_tree(self, k: int) -> Tree:
        """Return the last `k` - 1 merges, in reverse order, as a tree of splits."""
        n_units = len(self.linkage_matrix_) + 1
        nodes, first_rows, counts = np.unique(
            self._find_linkage_node_per_unit(k), return_index=True, return_counts=True
        )
        node_counts = dict(zip(nodes.tolist(), counts.tolist(), strict=True))
        node_first_rows = dict(zip(nodes.tolist(), first_rows.tolist(), strict=True))
        last_merges = list(enumerate(self.linkage_matrix_[n_units - k :].tolist(), 2 * n_units - k))
        for node, (left, right, _, count) in last_merges:
            node_counts[node] = int(count)
            node_first_rows[node] = min(node_first_rows[left], node_first_rows[right])
        tree = Tree([], [n_units], [0])
        tree_nodes = {2 * n_units - 2: 0}  # by node of the linkage matrix
        for node, (left, right, height, _) in reversed(last_merges):
            tree.splits.append(Split(tree_nodes[node], height))
            for child in (left, right):
                tree_nodes[child] = len(tree.counts)
                tree.counts.append(node_counts[child])
                tree.first_rows.append(node_first_rows[child])
        return tree


def _check_unit_count_limits(n_units: int, linkage: str, has_graph: bool) -> None:
    if not has_graph and n_units > MAX_UNITS_WITHOUT_GRAPH:
        raise GeoclustError(
            "hierarchy_without_graph_too_large", limit=MAX_UNITS_WITHOUT_GRAPH, unit_count=n_units
        )
    if linkage != "ward" and n_units > MAX_UNITS_NON_WARD:
        raise GeoclustError(
            "linkage_too_large", linkage=linkage, limit=MAX_UNITS_NON_WARD, unit_count=n_units
        )


def _reorder_and_weight_distances(
    distances: np.ndarray | None, units: OrderedUnits, linkage: str
) -> np.ndarray:
    """Return `distances` copied in the order of `units`, or an empty matrix if it is None.

    For Ward's linkage, each distance is scaled by the weights of its two units.
    """
    if distances is None:
        return np.empty((0, 0))
    linkages, weights = np.empty(distances.shape), units.weights

    def fill_rows(rows: slice) -> None:
        distances[units.rows[rows]].take(units.rows, axis=1, out=linkages[rows], mode="clip")
        if linkage == "ward" and np.ptp(weights):
            linkages[rows] *= np.sqrt(2 / (1 / weights[rows, None] + 1 / weights))

    parallel_map(fill_rows, make_batch_slices(len(linkages), 64))
    return linkages


def _allocate_merge_state(
    units: OrderedUnits,
) -> tuple[kernels.ClusterArrays, kernels.HalfEdgeLists, kernels.TournamentTree]:
    """Return singleton clusters, and the arrays that `initialize_edges_and_queue` fills."""
    n_units = len(units)
    targets = np.column_stack(graphs.list_edges(units.adjacency)).ravel()

    def allocate_int32(value: int, length: int = n_units) -> np.ndarray:
        return np.full(length, value, np.int32)

    unit_ids = np.arange(n_units, dtype=np.int32)
    clusters = kernels.ClusterArrays(
        means=units.matrix.copy(),
        weights=units.weights.copy(),
        counts=allocate_int32(1),
        nodes=unit_ids,
        next_unit=allocate_int32(NONE),
        last_unit=unit_ids.copy(),
    )
    edges = kernels.HalfEdgeLists(
        first_half_edge=allocate_int32(NONE),
        next_half_edge=allocate_int32(NONE, len(targets)),
        targets=targets,
        costs=np.empty(len(targets) // 2),
        half_edge_to=allocate_int32(NONE),
    )
    queue = kernels.TournamentTree(np.full(2 * n_units, np.inf), np.zeros(2 * n_units, np.int64))
    return clusters, edges, queue


def _compute_linkage_matrix(
    units: OrderedUnits,
    dissimilarity: np.ndarray,
    block_ids: np.ndarray,
    linkage: int,
    n_components: int,
) -> np.ndarray:
    """Return SciPy's linkage matrix: merges within blocks, along edges, then of components."""
    n_units = len(units)
    clusters, edges, queue = _allocate_merge_state(units)
    data = kernels.LinkageData(units.matrix, units.weights, dissimilarity)
    kernels.initialize_edges_and_queue(linkage, data, clusters, edges, queue)
    merges = np.empty((n_units - 1, 4))
    n_merged = 0
    n_adjacent = n_units - n_components  # the number of merges within components
    if block_ids.max() + 1 < n_units:
        representatives = np.unique(block_ids, return_index=True)[1][block_ids]
        pairs = np.column_stack([representatives, np.arange(n_units)])
        pairs = pairs[representatives != pairs[:, 1]]
        kernels.merge_required_pairs(pairs, linkage, data, clusters, edges, queue, merges)
        n_merged = len(pairs)
    with progress.track_step("Merging clusters", n_adjacent - n_merged) as advance:
        while n_merged < n_adjacent:
            n_merged_before = n_merged
            n_merged = kernels.merge_cheapest_pairs(
                n_merged, linkage, data, clusters, edges, queue, merges[:n_adjacent]
            )
            advance(n_merged - n_merged_before)

    # Merge each remaining component into the union of those before it.
    roots = np.flatnonzero(clusters.counts)
    merges[n_adjacent:, 0] = clusters.nodes[roots[1:]]
    union_nodes = np.r_[clusters.nodes[roots[0]], n_units + n_adjacent : 2 * n_units - 2]
    merges[n_adjacent:, 1] = union_nodes[: n_components - 1]
    merges[n_adjacent:, 2] = 1.1 * merges[:n_adjacent, 2].max(initial=1e-9)
    merges[n_adjacent:, 3] = np.cumsum(clusters.counts[roots])[1:]
    return merges
