"""The C-DIVCLUS-T criterion (Chavent et al. 2008), in a form that a sweep updates incrementally.

With weights that sum to 1, the published D(C) of a cluster of weight mu rearranges to

    D(C)          = inertia_factor * inertia(C) + graph_cost(C) / mu
    graph_cost(C) = sum of unit_term_i over C - sum of edge_term_ij over the pairs in C

    unit_term_i  = (1 - alpha) / 2 * sum over neighbors j of w_i w_j (1 - d_ij^2)
    edge_term_ij = w_i w_j ((1 - alpha) (1 - d_ij^2) + alpha d_ij^2), for neighbors

Only neighbors have edge terms, because the inertia accounts for all other pairs. A dissimilarity
matrix has no inertia, so every pair then has an edge term: the above minus alpha w_i w_j d_ij^2.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.distances import compute_squared_edge_distances
from geoclust.methods.divisive.kernels import find_max_squared_distance

MAX_DIAMETER_MULTIPLICATIONS = 100_000_000  # the budget of the exact diameter search


@dataclass(frozen=True)
class Criterion:
    """The precomputed terms of D(C), as the module docstring defines them."""

    alpha: float
    weights: np.ndarray
    features: np.ndarray
    inertia_factor: float
    unit_terms: np.ndarray
    edge_terms: sparse.csr_array


def build_criterion(
    features: Features, adjacency: Adjacency | None, alpha: float | str
) -> Criterion:
    """Return the criterion for `alpha`, which is a number, "auto" or "endpoints".

    Without `adjacency` this is the DIVCLUS-T criterion: the inertia, with unscaled distances.
    """
    n_units, dissimilarity = len(features), features.dissimilarity
    weights = features.weights / n_units
    graph = sparse.csr_array((n_units, n_units)) if adjacency is None else adjacency
    degrees = np.diff(graph.indptr)

    def to_edge_matrix(values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((values, graph.indices, graph.indptr), graph.shape)

    if dissimilarity is None:
        scale = 1.0 if adjacency is None else _compute_squared_diameter(features)
        edge_distances = compute_squared_edge_distances(features.matrix, graph)
        all_pairs_distance = 2 * features.total_inertia / n_units / scale
    else:
        squared_distances = np.square((dissimilarity + dissimilarity.T) / 2)  # exactly symmetric
        np.fill_diagonal(squared_distances, 0)
        scale = 1.0 if adjacency is None else float(squared_distances.max())
        edge_distances = squared_distances[np.repeat(np.arange(n_units), degrees), graph.indices]
        all_pairs_distance = weights @ squared_distances @ weights / scale
    edge_distances /= scale
    # A scaled distance can exceed 1 if the diameter search exhausted its budget.
    edge_similarities = np.maximum(1 - edge_distances, 0)
    neighbor_similarities = to_edge_matrix(edge_similarities) @ weights
    neighbor_distances = to_edge_matrix(edge_distances) @ weights

    if isinstance(alpha, str):  # A / (A + B), as in docs/methods.md
        if alpha == "endpoints":
            similarity = neighbor_similarities.sum()
        else:
            similarity = (weights * neighbor_similarities).sum()
        non_neighbor_distance = max(all_pairs_distance - (weights * neighbor_distances).sum(), 0)
        alpha = float(similarity / (similarity + non_neighbor_distance)) if similarity else 1.0
    unit_terms = (1 - alpha) / 2 * weights * neighbor_similarities
    pair_weights = np.repeat(weights, degrees) * weights[graph.indices]
    edge_terms = to_edge_matrix(
        pair_weights * ((1 - alpha) * edge_similarities + alpha * edge_distances)
    )
    if dissimilarity is None:
        return Criterion(alpha, weights, features.matrix, alpha / scale, unit_terms, edge_terms)

    squared_distances *= -alpha / scale * weights[:, None]
    squared_distances *= weights
    squared_distances[edge_terms.tocoo().coords] += edge_terms.data
    all_units = np.arange(n_units, dtype=np.int32)
    indptr = np.arange(n_units + 1, dtype=np.int32) * n_units
    edge_terms = sparse.csr_array((squared_distances.ravel(), np.tile(all_units, n_units), indptr))
    return Criterion(alpha, weights, np.empty((n_units, 0)), 0.0, unit_terms, edge_terms)


def _compute_squared_diameter(features: Features) -> float:
    """Return the largest squared distance between two units, within the multiplication budget."""
    radii = np.sqrt(features.squared_norms)
    # Two farthest-point steps give a lower bound, in case the exact search exhausts its budget.
    point = features.matrix[radii.argmax()]
    lower_bound = 0.0
    for _ in range(2):
        shifted_distances = features.squared_norms - 2 * np.einsum("ij,j", features.matrix, point)
        farthest = features.matrix[shifted_distances.argmax()]
        lower_bound = max(lower_bound, float(((farthest - point) ** 2).sum()))
        point = farthest
    candidates = np.flatnonzero(radii + radii.max() >= np.sqrt(lower_bound))
    candidates = candidates[np.argsort(-radii[candidates])]
    max_pairs = MAX_DIAMETER_MULTIPLICATIONS // features.matrix.shape[1]
    return find_max_squared_distance(
        features.matrix[candidates], radii[candidates], lower_bound, max_pairs
    )
