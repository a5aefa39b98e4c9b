"""Spatial fuzzy c-means (Cai et al. 2007)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist, pdist

from geoclust.compute import (
    inlined,
    kernel,
    make_batch_slices,
    parallel_map,
    sum_tuples_elementwise,
)
from geoclust.errors import UnreachableKError, collect_warnings, warn
from geoclust.methods.base import Fit, document_estimator
from geoclust.methods.distances import TILE_SIZE, fill_squared_center_distances
from geoclust.methods.ordering import OrderedUnits
from geoclust.methods.parameters import generate_init
from geoclust.methods.soft.base import (
    IterationSettings,
    SoftRegionalizer,
    compute_partition_coefficient_and_entropy,
    compute_weighted_neighbor_means,
)
from geoclust.type_aliases import Seed

# Tried in order. The first four have exponents that need only squaring; the last is the minimum.
AUTO_FUZZINESS = (1.5, 1.25, 1.125, 1.0625, 1.01)
MIN_ABANDONED_FUZZINESS = 1.125  # a fit below this is never aborted, as centers may still separate
MIN_MEMBERSHIP_MARGIN = 0.2  # a unit's margin is 1 - second highest / highest membership


@dataclass(frozen=True)
class _FuzzySettings(IterationSettings):
    fuzziness: float | Literal["auto"]
    spatial_weight: float


class _SmoothedFeatures(NamedTuple):
    """The spatial error of each unit, rewritten as a distance to one point.

    For features x, neighbor mean l, spatial weight s and center v, |x - v|^2 + s |l - v|^2 equals
    (1 + s) (|point - v|^2 + offset), with the point between x and l.
    """

    points: np.ndarray  # features x units
    offsets: np.ndarray
    weights: np.ndarray


@inlined
def _fill_squared_errors_and_unit_minima(
    smoothed: _SmoothedFeatures,
    tile_start: int,
    tile_size: int,
    centers: np.ndarray,
    min_errors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write one tile's centers x units errors to `out`, and each unit's minimum to `min_errors`."""
    fill_squared_center_distances(smoothed.points, tile_start, tile_size, centers, out)
    offsets = smoothed.offsets[tile_start : tile_start + tile_size]
    min_errors[:] = np.inf
    for cluster in range(len(centers)):
        errors = out[cluster]
        for index in range(tile_size):
            errors[index] += offsets[index]
            min_errors[index] = min(min_errors[index], errors[index])


@inlined
def _raise_to_power(values: np.ndarray, length: int, power: float) -> None:
    """Raise `values[:length]` to `power` in place, by repeated squaring for 1, 2, 4, 8 and 16."""
    if power in (1.0, 2.0, 4.0, 8.0, 16.0):
        for index in range(length):
            value = values[index]
            value *= value if power >= 2 else 1.0
            value *= value if power >= 4 else 1.0
            value *= value if power >= 8 else 1.0
            value *= value if power >= 16 else 1.0
            values[index] = value
    else:
        for index in range(length):
            values[index] **= power


@kernel
def _run_fuzzy_cmeans_step_on_batch(
    start: int,
    stop: int,
    smoothed: _SmoothedFeatures,
    centers: np.ndarray,
    m: float,
    out_memberships: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Run a fuzzy c-means step (Bezdek 1981) with fuzziness `m` on the units `start` to `stop`.

    Returns the sums of w u^m x and of w u^m by center, and the objective. Writes u to
    `memberships`, unless that is empty. O(units x centers x features), one tile at a time.

        ratio     = min_error / error,  which is at most 1, so that no power overflows
        power     = ratio^(1 / (m - 1)),  with `total` its sum over the centers
        u         = power / total
        w u^m     = power * ratio * scale,  with scale = w / total^m
        objective = sum of w u^m error = sum over units of scale * total * min_error
    """
    k, n_features = centers.shape
    sums, objective = np.zeros((k, n_features + 1)), 0.0
    tile_values = np.zeros((k, TILE_SIZE))  # the errors, overwritten by power * ratio
    min_errors, totals, powers = np.empty(TILE_SIZE), np.empty(TILE_SIZE), np.empty(TILE_SIZE)
    scaled_points = np.empty((TILE_SIZE, n_features + 1))  # scale x (features, 1)
    for tile_start in range(start, stop, TILE_SIZE):
        tile_size = min(TILE_SIZE, stop - tile_start)
        _fill_squared_errors_and_unit_minima(
            smoothed, tile_start, tile_size, centers, min_errors, tile_values
        )
        totals[:] = 0.0
        for cluster in range(k):
            row = tile_values[cluster]
            for index in range(tile_size):
                row[index] = powers[index] = min_errors[index] / row[index]
            _raise_to_power(powers, tile_size, 1 / (m - 1))
            for index in range(tile_size):
                totals[index] += powers[index]
                row[index] *= powers[index]
            if len(out_memberships):
                out_memberships[tile_start : tile_start + tile_size, cluster] = powers[:tile_size]
        scaled_points[tile_size:] = 0.0
        for index in range(tile_size):
            total_to_m = totals[index] * np.sqrt(totals[index]) if m == 1.5 else totals[index] ** m
            scale = smoothed.weights[tile_start + index] / total_to_m
            objective += scale * totals[index] * min_errors[index]
            for feature in range(n_features):
                scaled_points[index, feature] = scale * smoothed.points[feature, tile_start + index]
            scaled_points[index, n_features] = scale
            if len(out_memberships):
                out_memberships[tile_start + index] /= totals[index]
        sums += tile_values @ scaled_points
    return sums[:, :n_features], sums[:, n_features], objective


class _FuzzyState:
    centers: np.ndarray

    def __init__(self, units: OrderedUnits, spatial_weight: float, fuzziness: float) -> None:
        self.spatial_weight = spatial_weight
        self.fuzziness = fuzziness
        self.set_units(units)

    def set_units(self, units: OrderedUnits) -> None:
        neighbor_share = self.spatial_weight / (1 + self.spatial_weight)
        differences = compute_weighted_neighbor_means(units) - units.matrix
        points = np.ascontiguousarray((units.matrix + neighbor_share * differences).T)
        # Strictly positive, so that a unit on a center gets membership 1 and no 0 / 0.
        offsets = (
            neighbor_share * (1 - neighbor_share) * np.einsum("ij,ij->i", differences, differences)
            + 1e-300
        )
        self.smoothed = _SmoothedFeatures(points, offsets, units.weights)

    def _compute_center_sums_and_objective(
        self, out_memberships: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the results of `_run_fuzzy_cmeans_step_on_batch`, summed over all units."""

        def accumulate_batch(batch: slice) -> tuple[np.ndarray, np.ndarray, float]:
            return _run_fuzzy_cmeans_step_on_batch(
                batch.start,
                batch.stop,
                self.smoothed,
                self.centers,
                self.fuzziness,
                out_memberships,
            )

        batch_size = TILE_SIZE * max(8, 500 // len(self.centers))
        batches = make_batch_slices(len(self.smoothed.weights), batch_size)
        return sum_tuples_elementwise(parallel_map(accumulate_batch, batches))

    def run_iteration(self) -> float:
        sums, weight_sums, objective = self._compute_center_sums_and_objective(np.empty((0, 0)))
        weight_sums = weight_sums[:, None]
        self.centers = np.divide(sums, weight_sums, out=self.centers.copy(), where=weight_sums > 0)
        return (1 + self.spatial_weight) * objective

    def compute_memberships(self) -> np.ndarray:
        memberships = np.empty((len(self.smoothed.weights), len(self.centers)))
        self._compute_center_sums_and_objective(memberships)
        return memberships


@document_estimator
@generate_init
class SpatialFuzzyCMeans(SoftRegionalizer[_FuzzyState]):
    """Fuzzy c-means whose error includes the distance from a unit's neighbor mean to the center.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's main region, from 0 and largest first.
    memberships_ : numpy.ndarray
        Each unit's degree of membership in each region.
    centers_, cluster_centers_ : DataFrame, numpy.ndarray
        The centers in the columns' own units, with a proportion for each level of a category.
    scores_, n_iter_, converged_, objective_history_
        The scores, iteration count, convergence status and objective of each iteration.
    fuzziness_ : float
        The resolved value of `fuzziness`.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.SpatialFuzzyCMeans(3).fit(basins)
    >>> model.memberships_[0].round(2).tolist()
    [0.98, 0.0, 0.02]
    """

    fuzziness: float | str = "auto"
    spatial_weight: float = 2.0
    init: str | ArrayLike = "kmeans"
    n_init: int = 4
    max_iter: int = 300
    tol: float = 1e-7
    random_state: Seed = 0

    def _initialize_state(
        self,
        units: OrderedUnits,
        k: int,
        spatial_weight: float,
        fuzziness: float,
        rng: np.random.Generator,
    ) -> _FuzzyState:
        state = _FuzzyState(units, spatial_weight, fuzziness)
        centers, memberships = self._resolve_init(units, k, rng, state.smoothed.points.T)
        if memberships is not None:
            weights = units.weights[:, None] * memberships**fuzziness
            centers = (state.smoothed.points @ weights / weights.sum(axis=0)).T
        state.centers = np.ascontiguousarray(centers)
        return state

    def _fit_state_and_memberships(
        self, units: OrderedUnits, k: int
    ) -> tuple[_FuzzyState, np.ndarray]:
        settings = self._read_settings(_FuzzySettings)
        spatial_weight = settings.spatial_weight if units.adjacency.nnz else 0.0
        candidates = AUTO_FUZZINESS if settings.fuzziness == "auto" else (settings.fuzziness,)
        for fuzziness in candidates:
            initialize = partial(self._initialize_state, units, k, spatial_weight, fuzziness)
            can_abort = fuzziness != candidates[-1] and fuzziness >= MIN_ABANDONED_FUZZINESS
            should_abort = _has_empty_or_indistinct_cluster if can_abort else None
            with collect_warnings(quiet=True) as diagnostics:
                state, memberships = self._run_multistart(
                    units, k, settings, [initialize], should_abort
                )
            if not _has_empty_or_indistinct_cluster(memberships):
                break
        else:
            if settings.fuzziness == "auto":
                raise UnreachableKError("centers_always_coincide", k=k, fuzziness=fuzziness)
            # This is the solution at the requested fuzziness, and its memberships show the overlap.
            warn("centers_coincide", fuzziness=fuzziness)
        for diagnostic in diagnostics:
            warn(diagnostic)
        return state, memberships

    def _set_fitted_attributes_and_add_scores(
        self, fit: Fit, state: _FuzzyState, units: OrderedUnits, memberships: np.ndarray
    ) -> Fit:
        self.fuzziness_ = state.fuzziness
        scores = compute_partition_coefficient_and_entropy(memberships, units.weights)
        min_separation = pdist(state.centers, "sqeuclidean").min(initial=np.inf)
        if 0 < min_separation < np.inf:
            errors = cdist(units.matrix, state.centers, "sqeuclidean")
            errors *= memberships**state.fuzziness
            total_error = np.einsum("i,ij->", units.weights, errors)
            scores["xie_beni"] = float(total_error / (len(units) * min_separation))
        return replace(fit, scores=scores, resolved_options={"fuzziness": state.fuzziness})


def _has_empty_or_indistinct_cluster(memberships: np.ndarray) -> bool:
    """Return whether a cluster is empty, or its mean margin is below MIN_MEMBERSHIP_MARGIN."""
    k = memberships.shape[1]
    if k == 1:
        return False
    sample = memberships[:: len(memberships) // (1000 * k) + 1]
    second_highest, highest = np.partition(sample, -2)[:, -2:].T
    main_clusters = sample.argmax(axis=1)
    counts = np.bincount(main_clusters, minlength=k)
    is_empty = np.bincount(memberships.argmax(axis=1), minlength=k) == 0
    margin_sums = np.bincount(main_clusters, 1 - second_highest / highest, k)
    return bool((is_empty | (margin_sums < MIN_MEMBERSHIP_MARGIN * counts)).any())
