"""CAST (Ben-Dor, Shamir and Yakhini 1999): recovering disjoint cliques from a noisy similarity."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from geoclust import graphs
from geoclust.errors import GeoclustError
from geoclust.options.option import Option
from geoclust.type_aliases import GraphObject

MAX_GROWTH_STEPS = 200  # batches of additions or removals for one cluster
MAX_REASSIGNMENT_PASSES = 10  # over all items, after the clusters are grown
NO_CLUSTER = -1


class Similarity(Protocol):
    """A symmetric similarity from 0 to 1, which is 1 between an item and itself."""

    def sum_similarities(self, members: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return each target's affinity: the sum of its similarities to the `members`."""

    def filter_candidates(self, seed: int, items: np.ndarray, threshold: float) -> np.ndarray:
        """Return the `items` that could share a cluster with `seed` at `threshold`."""


def cluster_by_affinity(
    similarity: Similarity,
    seeds: np.ndarray,
    threshold: float,
    min_size: int = 1,
    max_clusters: float = np.inf,
) -> np.ndarray:
    """Return CAST's labels, after growing at most `max_clusters` from the `seeds` in order.

    `seeds` is a permutation of all items. An item that fits no cluster of at least `min_size`
    items is labeled NO_CLUSTER.
    """
    labels = np.full(len(seeds), NO_CLUSTER)
    is_available = np.ones(len(seeds), bool)
    n_grown = n_accepted = 0
    for seed in seeds:
        if is_available[seed] and n_grown < max_clusters:
            candidates = similarity.filter_candidates(seed, np.flatnonzero(is_available), threshold)
            members = _grow_cluster(similarity, seed, candidates, threshold)
            n_grown += 1
            is_available[members] = False
            is_available[seed] = False  # even if it was removed from its cluster
            if len(members) >= min_size:
                labels[members] = n_accepted
                n_accepted += 1
    for _ in range(MAX_REASSIGNMENT_PASSES):
        previous_labels = labels
        labels = _reassign_items_to_best_clusters(similarity, previous_labels, threshold, min_size)
        if (labels != previous_labels).mean() < 1e-3:
            break
    return labels


def _grow_cluster(
    similarity: Similarity, seed: int, candidates: np.ndarray, threshold: float
) -> np.ndarray:
    """Return the cluster of `seed`: add high-affinity items, else remove low-affinity members.

    Items move in batches of up to half the cluster, so that a large cluster takes few steps.
    """
    is_member = candidates == seed
    affinities = similarity.sum_similarities(np.array([seed]), candidates)
    for _ in range(MAX_GROWTH_STEPS):
        size = int(is_member.sum())
        addable = np.flatnonzero(~is_member & (affinities >= threshold * size))
        if len(addable):
            added = _select_top_items(addable, affinities[addable], size // 2)
            is_member[added] = True
            affinities += similarity.sum_similarities(candidates[added], candidates)
            continue
        removable = np.flatnonzero(is_member & (affinities - 1 < threshold * (size - 1) - 1e-9))
        if not len(removable):
            break
        removed = _select_top_items(removable, -affinities[removable], size // 10)
        is_member[removed] = False
        affinities -= similarity.sum_similarities(candidates[removed], candidates)
    return candidates[is_member]


def _select_top_items(items: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` items with the highest `scores`, and at least one."""
    count = max(count, 1)
    return items if len(items) <= count else items[np.argsort(-scores, kind="stable")[:count]]


def _reassign_items_to_best_clusters(
    similarity: Similarity, labels: np.ndarray, threshold: float, min_size: int
) -> np.ndarray:
    """Return, for each item, the cluster with the largest sum of similarity less `threshold`.

    A mean instead of the sum would favor a spurious edge to a singleton cluster.
    """
    items = np.arange(len(labels))
    best_margins = np.full(len(labels), -1e-9)
    new_labels = np.full(len(labels), NO_CLUSTER)
    for cluster, members in enumerate(graphs.group_rows_by_label(labels + 1, 1)[1:]):
        if len(members) >= min_size:
            margins = similarity.sum_similarities(members, items) - threshold * len(members)
            margins[members] -= 1 - threshold
            is_better = margins > best_margins
            new_labels[is_better] = cluster
            best_margins[is_better] = margins[is_better]
    return new_labels


class _MatrixSimilarity:
    """The `Similarity` of an explicit matrix, whose diagonal is treated as 1."""

    def __init__(self, matrix: np.ndarray | sparse.csr_array) -> None:
        self.matrix, self.diagonal = matrix, matrix.diagonal()

    def sum_similarities(self, members: np.ndarray, targets: np.ndarray) -> np.ndarray:
        affinities = self.matrix[members].sum(axis=0)
        affinities[members] += 1 - self.diagonal[members]
        return affinities[targets]

    def filter_candidates(self, seed: int, items: np.ndarray, threshold: float) -> np.ndarray:
        return items


def recover_cliques(similarity: ArrayLike | GraphObject, threshold: float = 0.5) -> np.ndarray:
    """Find the disjoint cliques that are hidden in a noisy graph.

    Parameters
    ----------
    similarity : array, sparse matrix, or libpysal Graph or W
        Symmetric, with values from 0 to 1.
    threshold : float, default 0.5
        The minimum mean similarity of an item to its clique.

    Returns
    -------
    numpy.ndarray
        Each item's clique, from 0 and largest first.

    Examples
    --------
    >>> geoclust.recover_cliques([[1, 0, 0.1], [0, 1, 0.9], [0.1, 0.9, 1]]).tolist()
    [1, 0, 0]
    """
    option = Option("threshold", "number", "", 0.5, minimum=0, maximum=1)
    threshold = option.validate_value(threshold)
    from libpysal.graph import Graph
    from libpysal.weights import W

    if isinstance(similarity, Graph | W):
        similarity = similarity.sparse
    matrix = (
        sparse.csr_array(similarity, dtype=float)
        if sparse.issparse(similarity)
        else np.asarray(similarity, float)
    )
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise GeoclustError("similarity_not_square", shape=matrix.shape)
    if not 0 <= matrix.min() <= matrix.max() <= 1 + 1e-9 or abs(matrix - matrix.T).max() > 1e-6:
        raise GeoclustError("similarity_invalid")
    seeds = np.argsort(-matrix.sum(axis=0), kind="stable")
    labels = cluster_by_affinity(_MatrixSimilarity(matrix), seeds, threshold)
    is_singleton = labels == NO_CLUSTER
    labels[is_singleton] = labels.max() + 1 + np.arange(is_singleton.sum())
    return graphs.renumber_by_descending_size(labels)
