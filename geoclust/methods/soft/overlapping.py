"""Overlapping k-means (Cleuziou 2008), with a penalty on neighbors whose cluster sets differ."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import logit

from geoclust import graphs
from geoclust.compute import parallel_map, sum_tuples_elementwise
from geoclust.errors import warn
from geoclust.methods.base import Fit, document_estimator
from geoclust.methods.distances import compute_squared_edge_distances
from geoclust.methods.ordering import OrderedUnits
from geoclust.methods.parameters import generate_init
from geoclust.methods.soft import overlapping_kernels as kernels
from geoclust.methods.soft.base import (
    IterationSettings,
    SoftRegionalizer,
    find_nearest_center_indices,
    smooth_with_neighbors,
)
from geoclust.type_aliases import Seed

MAX_ASSIGNMENT_SWEEPS = 30  # for the final sets, with the centers fixed
MAX_EXTRA_INIT_CLUSTERS = 8  # k-means centers beyond k, as candidates for the additive model
MIN_PRIOR = 1e-6  # bounds the prior probability of a membership away from 0 and 1


@dataclass(frozen=True)
class _OverlappingSettings(IterationSettings):
    max_overlap: int | None
    spatial_weight: float
    blend: str


class _AdditiveModel(NamedTuple):
    """The fixed parameters of `blend="sum"` (Banerjee et al. 2005)."""

    origin: np.ndarray  # the features of a unit with 0 in every column
    variance: float  # of the noise in one feature; scales the prior costs against the errors


class _OverlappingState:
    """The centers and each unit's cluster set.

    `data` and the normal equations, `gram` @ centers = `moments`, are relative to `origin`.
    """

    centers: np.ndarray

    def __init__(
        self,
        units: OrderedUnits,
        k: int,
        settings: _OverlappingSettings,
        additive: _AdditiveModel | None,
    ) -> None:
        spatial_weight = settings.spatial_weight if units.adjacency.nnz else 0.0
        self.edge_penalty = spatial_weight * units.total_inertia / len(units)
        self.max_overlap = min(settings.max_overlap or k, k)
        self.is_additive = additive is not None
        self.origin = additive.origin if additive else np.zeros(units.matrix.shape[1])
        self.variance = additive.variance if additive else 0.0
        self.priors = np.full(k, 0.5)
        self.set_units(units)

    def set_units(self, units: OrderedUnits) -> None:
        self.units = units
        graph = units.adjacency
        matrix = units.matrix - self.origin if self.is_additive else units.matrix
        points = np.ascontiguousarray(matrix.T)
        self.data = kernels.OverlapData(matrix, points, units.weights, graph.indptr, graph.indices)
        self.batch_groups = units.split_into_even_and_odd_batches()
        self.cluster_sets = np.zeros((len(units), self.max_overlap), np.uint16)
        self.set_sizes = np.zeros(len(units), np.uint16)

    def reset_cluster_sets_to_nearest_center(self, points: np.ndarray) -> None:
        """Reset each unit's set to the center nearest to its row of `points`."""
        labels = find_nearest_center_indices(points, self.centers)
        self.cluster_sets[:, 0] = labels
        self.set_sizes[:] = 1
        weights, k = self.units.weights, len(self.centers)
        self.gram = np.diag(np.bincount(labels, weights, k))
        self.moments = np.zeros_like(self.centers)
        group_sums = graphs.compute_weighted_group_sums(self.data.matrix, weights, labels)
        self.moments[: labels.max() + 1] = group_sums
        is_internal = graphs.compute_internal_edge_mask(self.units.adjacency, labels)
        self.disagreement = (~is_internal).sum() / 2  # the edge cut, as no sets overlap yet

    def _update_cluster_sets_and_get_objective(self) -> float:
        """Update each unit's cluster set and the normal equations. Return the objective."""
        centers = self.centers - self.origin
        if self.is_additive:
            centers = np.vstack([centers, np.zeros_like(self.origin)])
        prior_costs = -2 * self.variance * logit(self.priors) if self.is_additive else None
        center_distances = cdist(centers, centers, "sqeuclidean")
        model = kernels.OverlapModel(centers, center_distances, self.edge_penalty)

        def assign_batch(batch: slice) -> tuple[float, float, np.ndarray, np.ndarray]:
            return kernels.update_cluster_sets_and_sum_statistics(
                batch.start,
                batch.stop,
                self.data,
                model,
                prior_costs,
                self.cluster_sets,
                self.set_sizes,
            )

        results = [parallel_map(assign_batch, batches) for batches in self.batch_groups]
        error, agreement_gain, moments_change, gram_change = sum_tuples_elementwise(chain(*results))
        self.disagreement -= agreement_gain
        self.moments = self.moments + moments_change
        self.gram = self.gram + gram_change
        total_weight = self.units.weights.sum()
        empty_set_cost = -2 * self.variance * np.log1p(-self.priors).sum() * total_weight
        return error + empty_set_cost + self.edge_penalty * self.disagreement

    def run_iteration(self) -> float:
        objective = self._update_cluster_sets_and_get_objective()
        moments, gram = self.moments, self.gram
        if self.is_additive:
            residuals = moments - gram @ (self.centers - self.origin)
            self.centers += np.linalg.lstsq(gram, residuals, rcond=1e-10)[0]
            priors = gram.diagonal() / self.units.weights.sum()
            self.priors = priors.clip(MIN_PRIOR, 1 - MIN_PRIOR)
            return objective
        for cluster in np.flatnonzero(gram.diagonal() > 1e-7):  # one Gauss-Seidel sweep
            residual = moments[cluster] - gram[cluster] @ self.centers
            self.centers[cluster] += residual / gram[cluster, cluster]
        return objective

    def compute_memberships(self) -> np.ndarray:
        if not self.set_sizes.any():
            points = smooth_with_neighbors(self.units) if self.edge_penalty else self.units.matrix
            self.reset_cluster_sets_to_nearest_center(points)
        objective = np.inf
        for _ in range(MAX_ASSIGNMENT_SWEEPS):
            previous_objective = objective
            objective = self._update_cluster_sets_and_get_objective()
            if previous_objective - objective <= 1e-5 * objective:
                break
        rows, set_indices = np.nonzero(np.arange(self.max_overlap) < self.set_sizes[:, None])
        memberships = np.zeros((len(self.set_sizes), len(self.centers)))
        memberships[rows, self.cluster_sets[rows, set_indices]] = 1 / self.set_sizes[rows]
        return memberships


def _compute_min_distance_to_row_or_pair_sum(vector: np.ndarray, terms: np.ndarray) -> float:
    """Return the minimum distance from `vector` to a row of `terms` or a sum of two rows."""
    residuals = vector - terms
    pair_distances = cdist(residuals, terms) + np.diag(np.full(len(terms), np.inf))
    return min(np.linalg.norm(residuals, axis=1).min(), pair_distances.min())


def _estimate_noise_variance(units: OrderedUnits, k: int) -> float:
    """Return a feature's variance between neighbors, at most 1 / `k` of its total variance."""
    variance = units.total_inertia / units.weights.sum() / k
    if units.adjacency.nnz:
        squared_distances = compute_squared_edge_distances(units.matrix, units.adjacency)
        variance = min(variance, float(np.median(squared_distances)) / 2)
    return variance / units.matrix.shape[1]


@document_estimator
@generate_init
class SpatialOverlappingKMeans(SoftRegionalizer[_OverlappingState]):
    """k-means in which a unit may belong to several regions, modeled by the mean of their centers.

    `spatial_weight=0` is Cleuziou's method, and with `max_overlap=1` that is k-means. With
    `blend='sum'` a unit is modeled by the sum of the centers, as for overlapping pollution sources.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's main region, from 0 and largest first.
    memberships_ : numpy.ndarray
        1 / s for each of a unit's s regions.
    centers_, cluster_centers_ : DataFrame, numpy.ndarray
        The centers in the columns' own units, with a proportion for each level of a category.
    scores_, n_iter_, converged_, objective_history_
        The scores, iteration count, convergence status and objective of each iteration.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.SpatialOverlappingKMeans(3, max_overlap=2).fit(basins)
    >>> numpy.unique(model.memberships_).tolist()
    [0.0, 0.5, 1.0]
    """

    max_overlap: int | None = None
    blend: str = "mean"
    spatial_weight: float = 0.3
    init: str | ArrayLike = "kmeans"
    n_init: int = 4
    max_iter: int = 300
    tol: float = 1e-6
    random_state: Seed = 0

    def _fit_state_and_memberships(
        self, units: OrderedUnits, k: int
    ) -> tuple[_OverlappingState, np.ndarray]:
        settings = self._read_settings(_OverlappingSettings)
        additive = None
        if settings.blend == "sum":
            origin = np.concatenate([encoder.encoded_zero for encoder in self.encoders_])
            additive = _AdditiveModel(origin, _estimate_noise_variance(units, k))

        def initialize_state(rng: np.random.Generator) -> _OverlappingState:
            state = _OverlappingState(units, k, settings, additive)
            points = smooth_with_neighbors(units) if state.edge_penalty else units.matrix
            centers: np.ndarray | None
            if additive and isinstance(self.init, str):
                centers = self._initialize_centers_by_pruning_sums(
                    units, k, rng, points, additive.origin
                )
                memberships = None
            else:
                centers, memberships = self._resolve_init(units, k, rng, points)
            if memberships is not None:
                weights = units.weights[:, None] * memberships
                centers = weights.T @ units.matrix / weights.sum(axis=0)[:, None]
            state.centers = np.ascontiguousarray(centers)
            state.reset_cluster_sets_to_nearest_center(points)
            return state

        state, memberships = self._run_multistart(units, k, settings, [initialize_state])
        _ensure_each_cluster_has_main_member(state, memberships, units)
        return state, memberships

    def _initialize_centers_by_pruning_sums(
        self,
        units: OrderedUnits,
        k: int,
        rng: np.random.Generator,
        points: np.ndarray,
        origin: np.ndarray,
    ) -> np.ndarray:
        """Return `k` of a larger set of k-means centers, without those nearest to a sum of two."""
        n_candidates = int(rng.integers(k + 1, 2 * k + 1))
        n_candidates = min(n_candidates, k + MAX_EXTRA_INIT_CLUSTERS, len(units))
        centers = self._resolve_init(units, n_candidates, rng, points).centers
        assert centers is not None
        while len(centers) > k:
            vectors = centers - origin
            distances = [
                _compute_min_distance_to_row_or_pair_sum(vector, np.delete(vectors, index, axis=0))
                for index, vector in enumerate(vectors)
            ]
            centers = np.delete(centers, np.argmin(distances), axis=0)
        return centers

    def _select_main_cluster_per_unit(
        self, state: _OverlappingState, memberships: np.ndarray
    ) -> np.ndarray:
        return state.cluster_sets[:, 0].astype(int)

    def _set_fitted_attributes_and_add_scores(
        self, fit: Fit, state: _OverlappingState, units: OrderedUnits, memberships: np.ndarray
    ) -> Fit:
        overlap_share = float((np.count_nonzero(memberships, axis=1) > 1).mean())
        return replace(fit, is_overlapping=True, scores={"overlap_share": overlap_share})


def _ensure_each_cluster_has_main_member(
    state: _OverlappingState, memberships: np.ndarray, units: OrderedUnits
) -> None:
    """Make each cluster that is no unit's main cluster the main cluster of the nearest unit.

    That unit's old main cluster must keep a unit. If the unit was not yet a member, it leaves its
    other clusters, and a cluster with no other member is centered on it, as in k-means.
    """
    k = len(state.centers)
    main_clusters = state.cluster_sets[:, 0]  # a view, so that assignments change the sets
    for empty_cluster in np.flatnonzero(np.bincount(main_clusters, minlength=k) == 0):
        is_removable = np.bincount(main_clusters, minlength=k)[main_clusters] > 1
        distances = ((units.matrix - state.centers[empty_cluster]) ** 2).sum(axis=1)
        unit = np.where(is_removable, distances, np.inf).argmin()
        main_clusters[unit] = empty_cluster
        if not memberships[unit, empty_cluster]:
            if not memberships[:, empty_cluster].any():
                state.centers[empty_cluster] = units.matrix[unit]
            memberships[unit] = np.arange(k) == empty_cluster
        warn("cluster_refilled", k=k)
