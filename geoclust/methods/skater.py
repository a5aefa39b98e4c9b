"""SKATER (Assunção et al. 2006): cut a minimum spanning tree where the inertia falls most."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from sklearn.utils.validation import check_is_fitted

from geoclust import graphs, progress
from geoclust.compute import inlined, kernel
from geoclust.errors import UnreachableKError
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.base import Fit, build_complete_graph, document_estimator
from geoclust.methods.blocks import build_together_group_blocks
from geoclust.methods.bounds import Bounds, PerSizeValue
from geoclust.methods.distances import compute_squared_edge_distances
from geoclust.methods.ordering import OrderedUnits, order_units_canonically
from geoclust.methods.parameters import generate_init
from geoclust.methods.trees import TreeRegionalizer
from geoclust.options.settings import Settings
from geoclust.tree import Split, Tree

WEIGHT, SIZE, FEATURES = range(3)  # the columns of the additive statistics
ROW_SUM, LCA_SUM = FEATURES, FEATURES + 1  # replace the features if `dissimilarity` is given


@dataclass(frozen=True)
class _SkaterSettings(Settings):
    min_size: PerSizeValue


@document_estimator
@generate_init
class Skater(TreeRegionalizer):
    """SKATER: connected regions, from cutting a minimum spanning tree of the adjacency graph.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's region, from 0 and largest first.
    tree_ : Tree
        The cuts, in order.
    heights_ : numpy.ndarray
        The decrease in the within-region sum of squares at each cut.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.Skater(4, min_size=10).fit(basins)
    >>> numpy.bincount(model.labels_).tolist()
    [53, 44, 32, 11]
    """

    min_size: PerSizeValue = None

    supported_fit_arguments = ("size", "dissimilarity")

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        k = self._validate_k(len(features))
        bounds = Bounds.from_min_size(features, self._read_settings(_SkaterSettings).min_size)
        if adjacency is None:
            adjacency = build_complete_graph(len(features))
        units = order_units_canonically(features, adjacency)
        component_labels = graphs.label_components(units.adjacency)
        bounds.check_k_feasible(units.restore_row_order(component_labels), k)
        blocks = build_together_group_blocks(units, features.constraints, k)
        tree, leaf_ids = _build_and_cut_spanning_forest(
            units, features.dissimilarity, component_labels, blocks.block_ids, k, bounds
        )
        if tree.k < k:
            raise UnreachableKError(
                "skater_stopped_by_bounds",
                region_count=tree.k,
                bounds=bounds.describe_range(),
                k=k,
                hint=blocks.joined_groups_hint,
            )
        self._n_components = component_labels.max() + 1
        self._store_tree(tree, leaf_ids)
        return Fit(self.cut(k), tree, bounds=(bounds,))

    def is_nested(self) -> bool:
        return True

    def cut(self, n_clusters: int) -> np.ndarray:
        """Return the labels after the first `n_clusters` - 1 cuts of the fitted tree."""
        check_is_fitted(self, "tree_")
        if 0 < n_clusters < self._n_components:
            raise UnreachableKError(
                "cut_below_component_count", min_k=self._n_components, k=n_clusters
            )
        return super().cut(n_clusters)


def _build_mst_preorder_and_parents(
    units: OrderedUnits,
    distances: np.ndarray | None,
    component_labels: np.ndarray,
    block_ids: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum spanning forest: the units in preorder, and their parents' indices in it.

    Each subtree is thus a slice of the order. The components' roots are chained into one tree.
    Edges inside a block are the shortest, so that each block is connected in the tree.
    """
    edges = sparse.triu(units.adjacency, format="csr")
    # SciPy treats a length of 0 as a missing edge.
    tiny = np.finfo(float).tiny
    if distances is None:
        lengths = compute_squared_edge_distances(units.matrix, edges)
    else:
        lengths = distances[*units.rows[np.array(edges.tocoo().coords)]]
    lengths = np.maximum(lengths, 2 * tiny)
    edges.data = np.where(graphs.compute_internal_edge_mask(edges, block_ids), tiny, lengths)
    sources, targets = csgraph.minimum_spanning_tree(edges, overwrite=True).tocoo().coords
    roots = np.unique(component_labels, return_index=True)[1]
    tree = graphs.from_edges(len(units), np.r_[sources, roots[:-1]], np.r_[targets, roots[1:]])
    order, parents = csgraph.depth_first_order(tree, roots[0])
    preorder_index = np.argsort(order)
    return order, np.r_[0, preorder_index[parents[order[1:]]]].astype(np.int32)


@inlined
def _compute_inertia_decrease_from_features(sums: np.ndarray, unit: int, root: int) -> float:
    """Return the decrease in inertia from cutting the edge above `unit`, by Ward's formula."""
    fraction, squared_norm = sums[unit, WEIGHT] / sums[root, WEIGHT], 0.0
    for column in range(FEATURES, sums.shape[1]):
        moment = sums[unit, column] - fraction * sums[root, column]
        squared_norm += moment * moment
    return squared_norm / (sums[unit, WEIGHT] * max(1 - fraction, 1e-15))


@inlined
def _compute_inertia_decrease_from_distances(sums: np.ndarray, unit: int, root: int) -> float:
    """Return the decrease in inertia from cutting the edge above `unit`, from pairwise distances.

    A group's inertia is the weighted sum of its pairs' squared distances, divided by its weight.
    """
    total, inside = sums[root, LCA_SUM], sums[unit, LCA_SUM]
    outside = total - sums[unit, ROW_SUM] + inside
    outside_weight = max(sums[root, WEIGHT] - sums[unit, WEIGHT], 1e-15)
    return total / sums[root, WEIGHT] - inside / sums[unit, WEIGHT] - outside / outside_weight


@kernel
def _sum_squared_distances_by_row_and_lca(
    members: np.ndarray,
    parents: np.ndarray,
    input_rows: np.ndarray,
    weights: np.ndarray,
    distances: np.ndarray,
) -> np.ndarray:
    """Return the columns ROW_SUM and LCA_SUM for `members`, a subtree in preorder. O(members^2).

    ROW_SUM adds a member's weighted squared distances to all other members. LCA_SUM adds those of
    the pairs whose lowest common ancestor it is.
    """
    n_members = len(members)
    parent_indices = np.searchsorted(members, parents[members])
    subtree_ends = np.arange(1, n_members + 1)  # exclusive, in preorder
    for index in range(n_members - 1, 0, -1):
        subtree_ends[parent_indices[index]] = max(
            subtree_ends[parent_indices[index]], subtree_ends[index]
        )
    columns, member_weights = input_rows[members], weights[members]
    row_sums, lca_sums = np.zeros(n_members), np.zeros(n_members)
    for first in range(n_members):
        row, ancestor = distances[columns[first]], first
        for second in range(first + 1, n_members):
            while second >= subtree_ends[ancestor]:
                ancestor = parent_indices[ancestor]
            term = member_weights[first] * member_weights[second] * row[columns[second]] ** 2
            row_sums[first] += term
            row_sums[second] += term
            lca_sums[ancestor] += term
    return np.column_stack((row_sums, lca_sums))


@kernel
def _find_best_cut_gain_and_index(
    members: np.ndarray,
    parents: np.ndarray,
    is_cuttable: np.ndarray,
    statistics: np.ndarray,
    sums: np.ndarray,
    lower_bound: float,
    is_pairwise: bool,
) -> tuple[float, int]:
    """Return the largest decrease in inertia from one cut, and the index of the member below it.

    The gain is -inf if no cuttable edge leaves a size of `lower_bound` on both sides. `sums` gets
    the totals of `statistics` over each member's subtree. O(members x features).
    """
    for unit in members:
        for column in range(statistics.shape[1]):
            sums[unit, column] = statistics[unit, column]
    for index in range(len(members) - 1, 0, -1):
        unit = members[index]
        for column in range(statistics.shape[1]):
            sums[parents[unit], column] += sums[unit, column]
    root, best_gain, best_index = members[0], -np.inf, 0
    for index in range(1, len(members)):
        unit = members[index]
        if (
            is_cuttable[unit]
            and min(sums[unit, SIZE], sums[root, SIZE] - sums[unit, SIZE]) >= lower_bound
        ):
            gain = (
                _compute_inertia_decrease_from_distances(sums, unit, root)
                if is_pairwise
                else _compute_inertia_decrease_from_features(sums, unit, root)
            )
            if gain > best_gain:
                best_gain, best_index = gain, index
    return best_gain, best_index


def _build_and_cut_spanning_forest(
    units: OrderedUnits,
    distances: np.ndarray | None,
    component_labels: np.ndarray,
    block_ids: np.ndarray,
    k: int,
    bounds: Bounds,
) -> tuple[Tree, np.ndarray]:
    """Return the tree of greedy cuts, and the leaf of each input row.

    The connected components are separated first. The tree has fewer than `k` leaves if `bounds` or
    the blocks allow no further cut.
    """
    order, parents = _build_mst_preorder_and_parents(units, distances, component_labels, block_ids)
    is_cuttable = block_ids[order] != block_ids[order[parents]]  # each unit's parent edge
    sizes = bounds.sizes[units.rows]
    if distances is None:
        moments = units.weights[:, None] * units.matrix
    else:
        moments = np.zeros((len(units), 2))  # ROW_SUM and LCA_SUM, filled for each region
    statistics = np.column_stack([units.weights, sizes, moments])[order]
    subtree_sums = np.empty_like(statistics)
    input_rows = units.rows[order]
    component_labels = component_labels[order]
    tree = Tree([], [len(units)], [0])
    members = {0: np.arange(len(units))}  # by leaf, as preorder indices

    def split_node(node: int, height: float, in_first: np.ndarray) -> list[int]:
        region = members.pop(node)
        children = [len(tree.counts), len(tree.counts) + 1]
        members.update(zip(children, (region[in_first], region[~in_first]), strict=True))
        tree.add_split(Split(node, height), *(input_rows[members[child]] for child in children))
        return children

    def evaluate_region(region: np.ndarray) -> tuple[float, int]:
        if distances is not None:
            statistics[region, FEATURES:] = _sum_squared_distances_by_row_and_lca(
                region, parents, input_rows, statistics[:, WEIGHT], distances
            )
        is_pairwise = distances is not None
        return _find_best_cut_gain_and_index(
            region, parents, is_cuttable, statistics, subtree_sums, bounds.lower_bound, is_pairwise
        )

    for component in range(component_labels.max()):
        remainder_node = len(tree.counts) - 1
        split_node(remainder_node, 0.0, component_labels[members[remainder_node]] == component)
    best_cuts: dict[int, tuple[float, int]] = {}
    new_nodes = list(members)
    with progress.track_step("Cutting the spanning tree", k - tree.k) as advance:
        while tree.k < k:
            for node in new_nodes:
                best_cuts[node] = evaluate_region(members[node])
            node = max(best_cuts, key=lambda candidate: best_cuts[candidate][0])
            gain, cut_index = best_cuts.pop(node)
            if gain == -np.inf:
                break
            # In preorder, the subtree ends at the first unit whose parent precedes its root.
            region = members[node]
            is_outside = np.append(parents[region[cut_index + 1 :]] < region[cut_index], True)
            in_first = np.zeros(len(region), bool)
            in_first[cut_index : cut_index + 1 + is_outside.argmax()] = True
            new_nodes = split_node(node, gain, in_first)
            advance()
    leaf_ids = np.empty(len(units), int)
    for node, region in members.items():
        leaf_ids[input_rows[region]] = node
    return tree, leaf_ids
