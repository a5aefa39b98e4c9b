"""A Gaussian mixture fitted by Neighborhood EM (Ambroise, Dang and Govaert 1997)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from geoclust.compute import (
    inlined,
    kernel,
    make_batch_slices,
    parallel_map,
    sum_tuples_elementwise,
)
from geoclust.errors import collect_warnings, warn
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.base import Fit, document_estimator
from geoclust.methods.ordering import OrderedUnits
from geoclust.methods.parameters import generate_init
from geoclust.methods.soft.base import (
    IterationSettings,
    SoftRegionalizer,
    compute_partition_coefficient_and_entropy,
    find_nearest_center_indices,
    smooth_with_neighbors,
)
from geoclust.methods.soft.gaussians import Gaussians, compute_dequantization_variances
from geoclust.type_aliases import Seed

# Upper bounds for "auto", whose estimate diverges on noise-free regions. They are tried in order,
# until no cluster is empty.
MAX_SPATIAL_WEIGHTS = (1.5, 0.5, 0.25, 0.0)
INITIAL_SPATIAL_WEIGHT = 0.5  # for "auto"
MAX_PREDICT_SWEEPS, MEMBERSHIP_TOLERANCE = 30, 1e-4  # the stopping rule of E steps on new units
UPDATED, PENDING = range(2)  # whether the current E step has visited a neighbor
MAX_LOGIT_RANGE = 25  # a logit this far below the maximum gives a membership of 0


@dataclass(frozen=True)
class _MixtureSettings(IterationSettings):
    covariance_type: str
    hard: bool
    spatial_weight: float | Literal["auto"]
    reg_covar: float


class _PottsPrior(NamedTuple):
    """The spatial prior: a neighbor adds `beta` x its weight x its membership to a unit's logit."""

    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray
    beta: float


@inlined
def _approximate_exp_of_nonpositive(x: float) -> float:
    """Return e^x to 11 digits for x from -MAX_LOGIT_RANGE to 0, and 0 below that range.

    A Taylor polynomial with scaling and squaring. Unlike `np.exp`, it lets the caller vectorize.
    """
    s = max(x, -MAX_LOGIT_RANGE) / 128
    high_order = 1 / 120 + s * (1 / 720 + s * (1 / 5040 + s * (1 / 40320 + s * (1 / 362880))))
    value = 1 + s * (1 + s * (1 / 2 + s * (1 / 6 + s * (1 / 24 + s * high_order))))
    value = value**128
    return value if x >= -MAX_LOGIT_RANGE else 0.0


@inlined
def _apply_softmax_and_get_logsumexp(logits: np.ndarray) -> float:
    """Replace `logits` with their softmax, and return their log-sum-exp."""
    max_logit, total = logits[0], 0.0
    for cluster in range(len(logits)):
        max_logit = max(max_logit, logits[cluster])
    for cluster in range(len(logits)):
        logits[cluster] = _approximate_exp_of_nonpositive(logits[cluster] - max_logit)
        total += logits[cluster]
    scale = 1 / total
    for cluster in range(len(logits)):
        logits[cluster] *= scale
    return max_logit + np.log(total)


@inlined
def _apply_hardmax_and_get_max_logit(logits: np.ndarray) -> float:
    """Replace `logits` with the one-hot vector of their argmax, and return their maximum."""
    best = logits.argmax()
    max_logit = logits[best]
    logits[:] = 0.0
    logits[best] = 1.0
    return max_logit


@kernel
def _compute_log_likelihood(log_densities: np.ndarray, weights: np.ndarray) -> float:
    """Return the rows' weighted total log-sum-exp. Overwrites `log_densities`. O(units x k)."""
    total = 0.0
    for unit in range(len(weights)):
        total += weights[unit] * _apply_softmax_and_get_logsumexp(log_densities[unit])
    return total


@kernel
def _compute_pseudo_likelihood_derivatives(
    rows: np.ndarray, memberships: np.ndarray, prior: _PottsPrior
) -> tuple[float, float]:
    """Return the first and the negated second derivative of the log pseudo-likelihood in beta.

    The pseudo-likelihood (Besag 1975) is taken over the units `rows`. O(their edges x k).
    """
    indptr, indices, weights, beta = prior
    k = memberships.shape[1]
    neighbor_sums, probabilities = np.empty(k), np.empty(k)
    gradient, curvature = 0.0, 0.0
    for unit in rows:
        neighbor_sums[:] = 0.0
        for neighbor in indices[indptr[unit] : indptr[unit + 1]]:
            weight = weights[neighbor]
            for cluster in range(k):
                neighbor_sums[cluster] += weight * memberships[neighbor, cluster]
        for cluster in range(k):
            probabilities[cluster] = beta * neighbor_sums[cluster]
        _apply_softmax_and_get_logsumexp(probabilities)
        expected_sum = 0.0
        for cluster in range(k):
            expected_sum += probabilities[cluster] * neighbor_sums[cluster]
        for cluster in range(k):
            gradient += (
                weights[unit] * memberships[unit, cluster] * (neighbor_sums[cluster] - expected_sum)
            )
            curvature += (
                weights[unit]
                * probabilities[cluster]
                * (neighbor_sums[cluster] - expected_sum) ** 2
            )
    return gradient, curvature


@kernel
def _run_e_step_on_batch(
    start: int,
    stop: int,
    is_second_group: bool,
    log_densities: np.ndarray,
    memberships: np.ndarray,
    prior: _PottsPrior,
    hard: bool,
) -> tuple[float, int]:
    """Run the E step of Neighborhood EM on the units `start` to `stop`, sequentially and in place.

    Returns the criterion and the number of memberships that changed by MEMBERSHIP_TOLERANCE or
    more. If `is_second_group`, neighbors outside the batch are already updated. O(edges x k).
    """
    indptr, indices, weights, beta = prior
    k = memberships.shape[1]
    neighbor_sums, logits = np.empty((2, k)), np.empty(k)
    criterion, n_changed = 0.0, 0
    for unit in range(start, stop):
        for cluster in range(k):
            neighbor_sums[UPDATED, cluster] = neighbor_sums[PENDING, cluster] = 0.0
        for edge in range(indptr[unit], indptr[unit + 1] if beta else 0):
            neighbor = indices[edge]
            status = (
                UPDATED
                if (neighbor < unit if start <= neighbor < stop else is_second_group)
                else PENDING
            )
            weight = weights[neighbor]
            for cluster in range(k):
                neighbor_sums[status, cluster] += weight * memberships[neighbor, cluster]
        for cluster in range(k):
            logits[cluster] = log_densities[unit, cluster] + beta * (
                neighbor_sums[UPDATED, cluster] + neighbor_sums[PENDING, cluster]
            )
        unit_criterion = (
            _apply_hardmax_and_get_max_logit(logits)
            if hard
            else _apply_softmax_and_get_logsumexp(logits)
        )
        # Each edge counts once, at its later endpoint, when both endpoints are updated.
        for cluster in range(k):
            membership = logits[cluster]
            n_changed += abs(membership - memberships[unit, cluster]) >= MEMBERSHIP_TOLERANCE
            memberships[unit, cluster] = membership
            unit_criterion -= beta * neighbor_sums[PENDING, cluster] * membership
        criterion += weights[unit] * unit_criterion
    return criterion, n_changed


class _MixtureState:
    def __init__(
        self,
        units: OrderedUnits,
        k: int,
        settings: _MixtureSettings,
        noise_variances: np.ndarray,
        max_beta: float,
    ) -> None:
        self.k = k
        self.gaussians = Gaussians(k, settings.covariance_type, settings.reg_covar, noise_variances)
        self.hard = settings.hard
        beta = settings.spatial_weight if units.adjacency.nnz else 0.0
        self.is_beta_estimated = beta == "auto"
        self.max_beta = max_beta
        self.beta = min(INITIAL_SPATIAL_WEIGHT, max_beta) if beta == "auto" else beta
        self.set_units(units)

    def set_units(self, units: OrderedUnits) -> None:
        self.units = units
        self.memberships = np.zeros((len(units), self.k))
        self.batch_groups = units.split_into_even_and_odd_batches(self.k)
        self._log_densities = np.empty_like(self.memberships)  # reused, as allocation is slow

    def run_m_step(self) -> None:
        self.gaussians.fit(self.units, self.memberships)
        self.centers = self.gaussians.centers

    def compute_weighted_log_densities(self) -> np.ndarray:
        self.gaussians.fill_weighted_log_densities(self.units.matrix, self._log_densities)
        return self._log_densities

    def _build_prior(self) -> _PottsPrior:
        graph = self.units.adjacency
        return _PottsPrior(graph.indptr, graph.indices, self.units.weights, self.beta)

    def _run_e_step(self, log_densities: np.ndarray) -> tuple[float, int]:
        """Update the memberships. Return the criterion and the number of changed memberships."""
        prior = self._build_prior()

        def update_batch(is_second_group: bool, batch: slice) -> tuple[float, int]:
            return _run_e_step_on_batch(
                batch.start,
                batch.stop,
                is_second_group,
                log_densities,
                self.memberships,
                prior,
                self.hard,
            )

        results = []
        for group_index, batches in enumerate(self.batch_groups):
            results += parallel_map(partial(update_batch, group_index > 0), batches)
        return sum_tuples_elementwise(results)

    def run_iteration(self) -> float:
        criterion = self._run_e_step(self.compute_weighted_log_densities())[0]
        self.run_m_step()
        if self.is_beta_estimated:
            self._update_potts_beta_by_newton_step()
        return -criterion

    def _update_potts_beta_by_newton_step(self) -> None:
        """Take one Newton step on the concave log pseudo-likelihood of a sample of units."""
        sample = np.arange(0, len(self.units), len(self.units) // 5_000 + 1)
        compute_derivatives = partial(
            _compute_pseudo_likelihood_derivatives,
            memberships=self.memberships,
            prior=self._build_prior(),
        )
        batches = [sample[batch] for batch in make_batch_slices(len(sample), 2_500)]
        gradient, curvature = sum_tuples_elementwise(parallel_map(compute_derivatives, batches))
        step = np.clip(gradient / max(curvature, 1e-12), -0.25, 0.25)
        self.beta = float(np.clip(self.beta + step, 0, self.max_beta))

    def compute_memberships(self) -> np.ndarray:
        log_densities = self.compute_weighted_log_densities()
        has_memberships = self.memberships.any()
        if not has_memberships:  # start without the prior, so that the first units do not dominate
            self.memberships = softmax(log_densities, axis=1)
        for _ in range(1 if has_memberships else MAX_PREDICT_SWEEPS):
            _, n_changed = self._run_e_step(log_densities)
            if not n_changed:
                break
        return self.memberships


@document_estimator
@generate_init
class SpatialGaussianMixture(SoftRegionalizer[_MixtureState]):
    """A Gaussian mixture in which neighbors tend to share a cluster (Neighborhood EM).

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's main region, from 0 and largest first.
    memberships_ : numpy.ndarray
        Each unit's probability of being in each region.
    centers_, cluster_centers_ : DataFrame, numpy.ndarray
        The centers in the columns' own units, with a proportion for each level of a category.
    scores_, n_iter_, converged_, objective_history_
        The scores, iteration count, convergence status and objective of each iteration.
    weights_, covariances_ : numpy.ndarray
        Each cluster's mixing weight, and its full covariance matrix in the scaled features.
    spatial_weight_ : float
        The resolved value of `spatial_weight`.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.SpatialGaussianMixture(3).fit(basins)
    >>> model.predict_proba(basins).shape
    (140, 3)
    """

    covariance_type: str = "full"
    hard: bool = False
    spatial_weight: float | str = "auto"
    reg_covar: float = 1e-6
    init: str | ArrayLike = "kmeans"
    n_init: int = 4
    max_iter: int = 300
    tol: float = 1e-4
    random_state: Seed = 0

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        self._noise_variances = compute_dequantization_variances(features)
        return super()._fit(features, adjacency)

    def _get_tolerance_scale_factor(self, units: OrderedUnits) -> float:
        return units.matrix.size  # a log-likelihood does not scale with the columns' variance

    def _fit_state_and_memberships(
        self, units: OrderedUnits, k: int
    ) -> tuple[_MixtureState, np.ndarray]:
        settings = self._read_settings(_MixtureSettings)

        is_spatial = settings.spatial_weight and units.adjacency.nnz
        points = units.matrix
        if is_spatial and isinstance(self.init, str):
            points = smooth_with_neighbors(units)

        def initialize_state(
            points: np.ndarray, max_beta: float, rng: np.random.Generator
        ) -> _MixtureState:
            state = _MixtureState(units, k, settings, self._noise_variances, max_beta)
            init = self._resolve_init(units, k, rng, points)
            if init.centers is not None:
                labels = find_nearest_center_indices(points, init.centers)
                state.memberships[np.arange(len(units)), labels] = 1
            else:
                state.memberships = np.ascontiguousarray(init.memberships)
            state.run_m_step()
            return state

        point_sets = [points]
        is_continuous = self._noise_variances == 0
        is_mixed = is_continuous.any() and not is_continuous.all()
        if is_mixed and not is_spatial and isinstance(self.init, str):
            # Unsmoothed, k-means splits on discrete features, and EM stays in that local optimum.
            point_sets.insert(0, points[:, is_continuous])
        for max_beta in MAX_SPATIAL_WEIGHTS:
            initializers = [
                partial(initialize_state, point_set, max_beta) for point_set in point_sets
            ]
            with collect_warnings(quiet=True) as diagnostics:
                state, memberships = self._run_multistart(units, k, settings, initializers)
            if not state.is_beta_estimated:
                break
            if np.bincount(memberships.argmax(axis=1), minlength=k).all():
                break
        for diagnostic in diagnostics:
            warn(diagnostic)
        return state, memberships

    def _set_fitted_attributes_and_add_scores(
        self, fit: Fit, state: _MixtureState, units: OrderedUnits, memberships: np.ndarray
    ) -> Fit:
        gaussians = state.gaussians
        k, n_features = state.centers.shape
        covariances = (
            gaussians.axes * gaussians.variances[:, None] @ gaussians.axes.transpose(0, 2, 1)
        )
        self.covariances_ = covariances[self._cluster_of_label]
        self.weights_ = gaussians.mixing_weights[self._cluster_of_label]
        self.spatial_weight_ = state.beta
        if (gaussians.variances < 2 * gaussians.reg_covar).any():
            warn("cluster_without_variance")
        n_triangular = n_features * (n_features + 1) // 2
        n_covariance_parameters = {
            "full": k * n_triangular,
            "tied": n_triangular,
            "diag": k * n_features,
            "spherical": k,
        }
        n_parameters = n_covariance_parameters[gaussians.covariance_type] + k * n_features + k - 1
        log_likelihood = _compute_log_likelihood(
            state.compute_weighted_log_densities(), units.weights
        )
        bic = float(n_parameters * np.log(len(units)) - 2 * log_likelihood)
        scores = compute_partition_coefficient_and_entropy(memberships, units.weights)
        scores |= {"log_likelihood": log_likelihood, "bic": bic}
        return replace(fit, scores=scores, resolved_options={"spatial_weight": state.beta})
