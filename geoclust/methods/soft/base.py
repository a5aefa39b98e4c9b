"""The driver that the soft methods share: initialization, convergence and the fitted result."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import entr
from sklearn.cluster import kmeans_plusplus
from sklearn.utils.validation import check_is_fitted

from geoclust import graphs, progress
from geoclust.compute import make_batch_slices, parallel_map
from geoclust.errors import GeoclustError, UnreachableKError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.features import (
    Features,
    build_feature_matrix,
    decode_to_raw_units,
)
from geoclust.methods.base import Fit, check_distinct_row_count, draw_seed
from geoclust.methods.ordering import OrderedUnits, order_units_canonically
from geoclust.methods.parameters import FeatureRegionalizer
from geoclust.methods.sample import EstimatorInput
from geoclust.options.settings import Settings
from geoclust.type_aliases import GraphObject, Seed, Table

INIT_SAMPLE_SIZE = 3_000  # units sampled for the initial k-means
KMEANS_N_INIT, KMEANS_ITERATIONS = 3, 8  # its restarts, and the iterations of each
MAX_K_FOR_RESTARTS = 50  # above this k, restarts have almost equal inertia, so one is run

MIN_TRIAL_ITERATIONS = 8  # per start, before the best start is selected
TRIAL_WORK_BUDGET = 10_000_000  # units x features x k x iterations; allows a longer trial
MAX_PARALLEL_MEMBERSHIPS = 2_000_000  # units x k, below which the starts run in parallel
MAX_REGIONS = 1_000
MAX_MEMBERSHIPS = 100_000_000  # units x k


class SoftState(Protocol):
    """The model and working arrays of one start of a soft method."""

    centers: np.ndarray

    def run_iteration(self) -> float:
        """Update the memberships, then the model. Return the objective, which is minimized."""

    def compute_memberships(self) -> np.ndarray:
        """Return the units x k memberships under the current model."""

    def set_units(self, units: OrderedUnits) -> None:
        """Replace the units and keep the model parameters."""


StateT = TypeVar("StateT", bound=SoftState)


@dataclass(frozen=True)
class IterationSettings(Settings):
    n_init: int
    max_iter: int
    tol: float | None  # None for a method that always runs `max_iter` iterations


class Initialization(NamedTuple):
    """Initial centers or initial memberships. The other field is None."""

    centers: np.ndarray | None
    memberships: np.ndarray | None


class _Prediction(NamedTuple):
    labels: np.ndarray
    memberships: np.ndarray


class SoftRegionalizer(FeatureRegionalizer, Generic[StateT]):
    """The base of the estimators that give memberships.

    A subclass implements `_fit_state_and_memberships`, which calls `_run_multistart`, and
    `_set_fitted_attributes_and_add_scores`.
    """

    init: str | ArrayLike
    random_state: Seed

    def _fit_state_and_memberships(self, units: OrderedUnits, k: int) -> tuple[StateT, np.ndarray]:
        """Return the fitted state and its memberships."""
        raise NotImplementedError

    def _set_fitted_attributes_and_add_scores(
        self, fit: Fit, state: StateT, units: OrderedUnits, memberships: np.ndarray
    ) -> Fit:
        """Set the method's fitted attributes, and return `fit` with the method's scores."""
        raise NotImplementedError

    def _get_tolerance_scale_factor(self, units: OrderedUnits) -> float:
        """Return the factor that converts `tol` to an absolute change in the objective."""
        return units.total_inertia

    def _select_main_cluster_per_unit(self, state: StateT, memberships: np.ndarray) -> np.ndarray:
        return memberships.argmax(axis=1)

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        k = self._validate_k(len(features))
        max_k = min(MAX_REGIONS, MAX_MEMBERSHIPS // len(features))
        if k > max_k:
            raise GeoclustError(
                "too_many_memberships",
                max_regions=MAX_REGIONS,
                max_memberships=MAX_MEMBERSHIPS,
                max_k=max_k,
            )
        units = order_units_canonically(features, adjacency)
        check_distinct_row_count(units.matrix, k)
        state, memberships = self._fit_state_and_memberships(units, k)
        main_clusters = self._select_main_cluster_per_unit(state, memberships)
        _fill_empty_clusters(main_clusters, memberships, units, state.centers)
        labels = graphs.renumber_by_descending_size(units.restore_row_order(main_clusters))
        self._cluster_of_label = np.empty(k, int)  # maps a label to the state's cluster index
        self._cluster_of_label[labels[units.rows]] = main_clusters
        self._projection = features.centroids.projection if features.centroids else None
        self.memberships_ = units.restore_row_order(memberships[:, self._cluster_of_label])
        self.centers_ = decode_to_raw_units(
            state.centers[self._cluster_of_label], features.encoders
        )
        self.cluster_centers_ = self.centers_.to_numpy()
        fit = Fit(labels, memberships=self.memberships_, centers=self.centers_)
        fit = self._set_fitted_attributes_and_add_scores(fit, state, units, memberships)
        self.scores_ = dict(fit.scores)
        state.set_units(
            units.build_single_unit_placeholder()
        )  # keeps the training data out of pickles
        self._state = state
        return fit

    def _run_multistart(
        self,
        units: OrderedUnits,
        k: int,
        settings: IterationSettings,
        initializers: Sequence[Callable[[np.random.Generator], StateT]],
        should_abort: Callable[[np.ndarray], bool] | None = None,
    ) -> tuple[StateT, np.ndarray]:
        """Return the state and memberships of the best of `settings.n_init` starts.

        The starts cycle through `initializers`. Each runs a few trial iterations, and only the one
        with the lowest objective continues. It stops early if `should_abort(memberships)`, which is
        tested each time the iteration count doubles.
        """
        n_starts = settings.n_init if isinstance(self.init, str) else 1
        has_tolerance = settings.tol is not None
        min_improvement = (settings.tol or 0) * self._get_tolerance_scale_factor(units)
        max_iter = settings.max_iter
        budget_iter = TRIAL_WORK_BUDGET // units.matrix.size // k
        trial_iter = min(max_iter, max(MIN_TRIAL_ITERATIONS, budget_iter))

        def has_converged(history: list[float]) -> bool:
            return len(history) > 1 and abs(history[-2] - history[-1]) < min_improvement

        def iterate_state(state: StateT, history: list[float], target_iter: int) -> None:
            while len(history) < target_iter and not has_converged(history):
                history.append(state.run_iteration())
                advance()

        def run_trial(index: int) -> tuple[StateT, list[float]]:
            initialize = initializers[index % len(initializers)]
            state = initialize(np.random.default_rng(seeds[index]))
            history: list[float] = []
            iterate_state(state, history, trial_iter if has_tolerance else max_iter)
            return state, history

        seeds = np.random.SeedSequence(draw_seed(self.random_state)).spawn(n_starts)
        total_iter = (n_starts - 1) * trial_iter + max_iter
        with progress.track_step(progress.Phase.FIT, total_iter) as advance:
            # A large input uses threads within each start, so only two states are in memory.
            is_parallel = n_starts > 1 and len(units) * k < MAX_PARALLEL_MEMBERSHIPS
            indices = range(n_starts)
            trials = parallel_map(run_trial, indices) if is_parallel else map(run_trial, indices)
            state, history = min(trials, key=lambda trial: trial[1][-1])
            while should_abort and 2 * len(history) < max_iter and not has_converged(history):
                iterate_state(state, history, 2 * len(history))
                if should_abort(state.compute_memberships()):
                    break
            else:
                iterate_state(state, history, max_iter)
        self.objective_history_ = np.array(history)
        self.n_iter_ = len(history)
        self.converged_ = has_converged(history) or not has_tolerance
        if not self.converged_ and min_improvement:
            warn("not_converged", iteration_count=len(history))
        return state, state.compute_memberships()

    def _resolve_init(
        self, units: OrderedUnits, k: int, rng: np.random.Generator, points: np.ndarray
    ) -> Initialization:
        """Return the centers or memberships that `init` specifies; "kmeans" clusters `points`."""
        if isinstance(self.init, str) and self.init == "kmeans":
            return Initialization(estimate_kmeans_centers(points, units.weights, k, rng), None)
        init = np.empty(0) if isinstance(self.init, str) else np.asarray(self.init, float)
        if init.shape == (k, len(self.encoders_)) == (k, units.matrix.shape[1]):
            columns = [
                Column(encoder.name, init[:, index]) for index, encoder in enumerate(self.encoders_)
            ]
            return Initialization(build_feature_matrix(self.encoders_, columns), None)
        if init.shape == (len(units),) and set(init) == set(range(k)):
            init = np.eye(k)[init.astype(int)]
        if init.shape == (len(units), k) and init.min() >= 0 and init.sum(axis=0).all():
            return Initialization(None, init[units.rows])
        raise GeoclustError("init_invalid")

    def predict(
        self,
        X: Table,
        *,
        graph: GraphObject | None = None,
        sample_weight: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
    ) -> np.ndarray:
        """Predict the main region of new units.

        Parameters
        ----------
        X, graph, sample_weight, coordinates
            As in `fit`.

        Returns
        -------
        numpy.ndarray
            The main region of each unit, from 0.
        """
        return self._predict_labels_and_memberships(X, graph, sample_weight, coordinates).labels

    def predict_proba(
        self,
        X: Table,
        *,
        graph: GraphObject | None = None,
        sample_weight: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
    ) -> np.ndarray:
        """Predict the memberships of new units.

        Parameters
        ----------
        X, graph, sample_weight, coordinates
            As in `fit`.

        Returns
        -------
        numpy.ndarray
            A row for each unit, and a column for each region.
        """
        return self._predict_labels_and_memberships(
            X, graph, sample_weight, coordinates
        ).memberships

    def _predict_labels_and_memberships(
        self,
        X: Table,
        graph: GraphObject | None,
        sample_weight: ArrayLike | None,
        coordinates: ArrayLike | None,
    ) -> _Prediction:
        check_is_fitted(self, "memberships_")
        with self._use_thread_limit_and_hint_keywords():
            inputs = EstimatorInput.from_table(X)
            column_types = {encoder.name: encoder.kind for encoder in self.encoders_}
            columns = self._read_prediction_columns(inputs, column_types)
            needs_coordinates = self.declaration.needs_coordinates
            matrix = build_feature_matrix(self.encoders_, columns)
            weights = inputs.read_normalized_weights(sample_weight)
            centroids, adjacency = None, None
            if needs_coordinates:
                centroids = inputs.read_centroids(coordinates, self._projection)
            else:
                adjacency = inputs.build_adjacency(graph)
            features = Features(
                columns, matrix, weights, self.encoders_, inputs.unit_names, centroids=centroids
            )
            units = order_units_canonically(features, adjacency)
            state = copy(self._state)
            state.set_units(units)
            memberships = state.compute_memberships()
            main_clusters = self._select_main_cluster_per_unit(state, memberships)
            labels = np.argsort(self._cluster_of_label)[main_clusters]
        return _Prediction(
            units.restore_row_order(labels),
            units.restore_row_order(memberships[:, self._cluster_of_label]),
        )


def estimate_kmeans_centers(
    points: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray:
    """Return initial centers from k-means++ and a few of Lloyd's iterations on a sample."""
    sample_size = min(len(points), max(INIT_SAMPLE_SIZE, 20 * k))
    rows = rng.choice(len(points), sample_size, replace=False)
    points, weights = points[rows], weights[rows]

    def run_kmeans() -> tuple[float, np.ndarray]:
        seed = rng.integers(2**31)
        centers = kmeans_plusplus(points, k, sample_weight=weights, random_state=seed)[0]
        for _ in range(KMEANS_ITERATIONS):
            labels = find_nearest_center_indices(points, centers)
            nonempty = np.flatnonzero(np.bincount(labels))
            centers[nonempty] = graphs.compute_weighted_group_means(points, weights, labels)[
                nonempty
            ]
        inertia = weights @ ((points - centers[labels]) ** 2).sum(axis=1)
        return float(inertia), centers

    n_init = KMEANS_N_INIT if k <= MAX_K_FOR_RESTARTS else 1
    results = [run_kmeans() for _ in range(n_init)]
    return min(results, key=lambda result: result[0])[1]


def find_nearest_center_indices(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the index of each point's nearest center."""
    half_norms = (centers**2).sum(axis=1) / 2
    batches = make_batch_slices(len(points), 50_000 // len(centers) + 1)  # sized for the CPU cache
    return np.concatenate(
        [(half_norms - points[batch] @ centers.T).argmin(axis=1) for batch in batches]
    )


def compute_weighted_neighbor_means(units: OrderedUnits) -> np.ndarray:
    """Return the weighted mean of each unit's neighbors, or its own features if it has none."""
    graph = units.adjacency
    weighted = sparse.csr_array(
        (units.weights[graph.indices], graph.indices, graph.indptr), graph.shape
    )
    neighbor_weights = weighted.sum(axis=1)[:, None]
    return np.divide(
        weighted @ units.matrix,
        neighbor_weights,
        out=units.matrix.copy(),
        where=neighbor_weights > 0,
    )


def smooth_with_neighbors(units: OrderedUnits) -> np.ndarray:
    """Return the features averaged with the neighbor means, to initialize with less noise."""
    return (units.matrix + 2 * compute_weighted_neighbor_means(units)) / 3


def _fill_empty_clusters(
    main_clusters: np.ndarray, memberships: np.ndarray, units: OrderedUnits, centers: np.ndarray
) -> None:
    """Assign a unit to each cluster that is absent from `main_clusters`, in place.

    The unit is the nearest one whose membership in that cluster ties with its highest. Raises
    `UnreachableKError` if there is none: the model then has fewer than k regions.
    """
    k = len(centers)
    for empty_cluster in np.flatnonzero(np.bincount(main_clusters, minlength=k) == 0):
        counts = np.bincount(main_clusters, minlength=k)
        is_tied = memberships[:, empty_cluster] == memberships.max(axis=1)
        candidates = np.flatnonzero(is_tied & (counts[main_clusters] > 1))
        if not len(candidates):
            region_count = int(np.count_nonzero(counts))
            raise UnreachableKError("fewer_regions_than_k", region_count=region_count, k=k)
        distances = ((units.matrix[candidates] - centers[empty_cluster]) ** 2).sum(axis=1)
        main_clusters[candidates[distances.argmin()]] = empty_cluster


def compute_partition_coefficient_and_entropy(
    memberships: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """Return the partition coefficient and entropy, which are 1 and 0 for a hard partition."""
    coefficient = np.einsum("i,ij,ij", weights, memberships, memberships) / len(weights)
    entropy = np.einsum("i,ij->", weights, entr(memberships)) / len(weights)
    return {"partition_coefficient": float(coefficient), "partition_entropy": float(entropy)}
