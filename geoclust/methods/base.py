"""The base class of all estimators, and the `Fit` that they return."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_random_state

from geoclust.compute import limit_threads, run_concurrently
from geoclust.errors import GeoclustError, UnreachableKError
from geoclust.graphs import Adjacency, from_edges
from geoclust.inputs.columns import Column, expand_column_patterns
from geoclust.inputs.preprocessing.constraints import Constraints
from geoclust.inputs.preprocessing.encoding import Encoder
from geoclust.inputs.preprocessing.features import Features
from geoclust.inputs.preprocessing.preparation import (
    attach_centroids_and_edge_length,
    build_features,
)
from geoclust.inputs.preprocessing.smoothing import NeighborhoodMeans
from geoclust.messages import use_estimator_keywords
from geoclust.methods.bounds import Bounds
from geoclust.methods.feasibility import assert_bounds_and_constraints_hold
from geoclust.methods.sample import EstimatorInput
from geoclust.options import common
from geoclust.options.arguments import parse_k_candidates
from geoclust.options.methods import MAX_MOVED, METHODS, Method
from geoclust.options.option import Option
from geoclust.options.settings import ScalingOptions, Settings
from geoclust.options.signatures import Documented, add_options_to_signature_and_docstring
from geoclust.tree import Tree
from geoclust.type_aliases import (
    ColumnKeys,
    ColumnWeights,
    GraphObject,
    NoData,
    Seed,
    Table,
    Transforms,
)

MAX_COMPLETE_GRAPH_UNITS = 3_000  # limits the O(n^2) memory of `build_complete_graph`
# The estimator keyword of each option that has a different one. Most are scikit-learn's names.
# `transform` is renamed because scikit-learn treats any object that has it as a transformer.
ESTIMATOR_KEYWORDS = {
    "k": "n_clusters",
    "seed": "random_state",
    "jobs": "n_jobs",
    "transform": "transforms",
}
_SHARED_OPTIONS = (
    Option("k", "integer", "Number of regions."),
    common.SEED,
    common.SCALE,
    common.TRANSFORM,
    common.COLUMN_WEIGHTS,
    common.CATEGORICAL,
    common.NODATA,
    common.JOBS,
)
_INIT_OPTION = Option(
    "init",
    "source",
    "Where to start: kmeans, k centers in raw units, a label for each unit, or memberships.",
    python_type="str | ArrayLike",
)

S = TypeVar("S", bound=Settings)
V = TypeVar("V")


@dataclass(frozen=True)
class Fit:
    """The output of a method.

    `labels` start at 0 and are ordered by decreasing unit count, unless `start` or `fixed` sets the
    numbering. The other fields index the clusters by the same labels.
    """

    labels: np.ndarray
    tree: Tree | None = None
    means: NeighborhoodMeans = field(default_factory=dict)  # that splits may use as columns
    mean_columns: Sequence[Column] = ()  # the values of `means`
    memberships: np.ndarray | None = None  # units x clusters
    is_overlapping: bool = False  # a unit belongs to every cluster with a nonzero membership
    centers: pd.DataFrame | None = None  # in raw units
    scores: Mapping[str, float] = field(default_factory=dict)  # specific to the method
    unit_columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    resolved_options: Mapping[str, object] = field(default_factory=dict)  # with "auto" replaced
    bounds: tuple[Bounds, ...] = ()  # one per bounded size; later stages must satisfy them
    moved_mask: np.ndarray | None = None  # units that left `start`, or were moved for contiguity
    has_fixed_numbering: bool = False  # `start` or `fixed` sets the numbering

    @property
    def k(self) -> int:
        return int(self.labels.max()) + 1


def _find_method_declaration(estimator: type) -> Method:
    """Return the `Method` that declares the `estimator` class or one of its bases."""
    class_names = [cls.__name__ for cls in estimator.__mro__]
    return next(method for method in METHODS.values() if method.estimator in class_names)


def document_estimator(estimator: Documented) -> Documented:
    """Add the declared options to an estimator's docstring."""
    assert isinstance(estimator, type)
    shared_options = [
        replace(option, name=ESTIMATOR_KEYWORDS.get(option.name, option.name))
        for option in _SHARED_OPTIONS
    ]
    method_options = _find_method_declaration(estimator).options
    return add_options_to_signature_and_docstring(*shared_options, _INIT_OPTION, *method_options)(
        estimator
    )


class Regionalizer(ClusterMixin, BaseEstimator):
    """Base class. A subclass implements `_fit` and is declared in `geoclust.options.methods`."""

    # Which of `size`, `coordinates` and `dissimilarity` the method accepts in `fit`.
    supported_fit_arguments: ClassVar[tuple[str, ...]] = ()
    labels_: np.ndarray
    encoders_: list[Encoder]

    def __init__(
        self,
        n_clusters: int | str,
        *,
        scale: str,
        transforms: Transforms | None,
        column_weights: ColumnWeights | None,
        categorical: ColumnKeys | None,
        nodata: NoData | None,
        n_jobs: int | None,
    ) -> None:
        self.n_clusters = n_clusters
        self.scale = scale
        self.transforms = transforms
        self.column_weights = column_weights
        self.categorical = categorical
        self.nodata = nodata
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Table,
        y: object = None,
        *,
        graph: GraphObject | None = None,
        sample_weight: ArrayLike | None = None,
        size: Table | Mapping[str, ArrayLike] | None = None,
        start: ArrayLike | None = None,
        max_moved: float | str | None = None,
        fixed: ArrayLike | None = None,
        together: ArrayLike | None = None,
        coordinates: ArrayLike | None = None,
        dissimilarity: Table | None = None,
    ) -> Self:
        """Cluster the rows of X.

        Parameters
        ----------
        X : GeoDataFrame, DataFrame or array
            Every column but the geometry is a feature, in raw units.
        y : ignored
        graph : libpysal Graph or W, or sparse matrix, optional
            The adjacency. A Graph or W is aligned with X's index, and a matrix is in row order. By
            default a GeoDataFrame uses queen contiguity (rook for `Districts`, Delaunay for
            points), and a table without geometry uses the non-spatial method.
        sample_weight : array, optional
            The weight of each unit.
        size : array or DataFrame, optional
            Each unit's contribution to its region's size, for the methods with size bounds. With
            several columns, `min_size`, `max_size` and `balance` may be dicts by column.
        start : array, optional
            Initial labels, from 0, with -1 or NaN for a new unit. Regions keep their numbers, and
            as few units move as the other constraints require. For `Districts` and
            `RegionalKMeans`.
        max_moved : float or str, optional
            The fraction of the units in `start` that may move to lower the cost: 0.1 or '10%'.
        fixed : array, optional
            The label that a unit must get, and -1 or NaN for the others. For the same two methods.
        together : array, optional
            Units with equal values stay in one region; -1 and missing values mean no group. For the
            methods that guarantee contiguous regions.
        coordinates : array of shape (n, 2), optional
            The units' centroids, for `GeoSOM`.
        dissimilarity : array or DataFrame of shape (n, n), optional
            Replaces the distances between rows, in `CDivclusT`, `DivclusT`, `Skater` and
            `SpatialAgglomerative`. The last two then need no columns.

        Returns
        -------
        self
        """
        optional_arguments = {
            "size": size,
            "coordinates": coordinates,
            "dissimilarity": dissimilarity,
        }
        for name, value in optional_arguments.items():
            if value is not None and name not in self.supported_fit_arguments:
                raise GeoclustError(
                    "unused_fit_argument", estimator=type(self).__name__, argument=name
                )
        method = self.declaration
        with self._use_thread_limit_and_hint_keywords():
            for option in method.options:
                option.validate_value_with_ambiguity_check(getattr(self, option.name))
            is_distance_only = dissimilarity is not None and method.contiguity_mode == "guaranteed"
            needs_columns = method.has_features and not is_distance_only
            inputs = EstimatorInput.from_table(X, needs_columns=needs_columns)
            constraints = Constraints(
                inputs.read_labels(start, "start"),
                MAX_MOVED.validate_value_with_ambiguity_check(max_moved),
                inputs.read_labels(fixed, "fixed"),
                inputs.read_together_groups(together),
            )
            self._validate_input_and_store_column_names(inputs)

            def read_features() -> Features:
                return build_features(
                    self._read_columns(inputs),
                    inputs.read_normalized_weights(sample_weight),
                    inputs.unit_names,
                    self._read_scaling_options(),
                    size=inputs.read_sizes(size),
                    constraints=constraints,
                    dissimilarity=inputs.read_dissimilarity(dissimilarity),
                )

            needs_graph = method.is_spatial and (graph is not None or not method.needs_coordinates)

            def build_adjacency() -> Adjacency | None:
                if not needs_graph:
                    return None
                return inputs.build_adjacency(graph, method.default_contiguity)

            # Only a user's graph is converted concurrently: polygon contiguity has its own threads.
            features, adjacency = run_concurrently(
                read_features, build_adjacency, use_threads=needs_graph and graph is not None
            )
            centroids = None if coordinates is None else inputs.read_centroids(coordinates)
            features = attach_centroids_and_edge_length(
                features, [method], inputs.units, adjacency, centroids
            )
            self.fit_features(features, adjacency)
        return self

    def fit_features(self, features: Features, adjacency: Adjacency | None) -> Fit:
        """Fit to preprocessed inputs, which several fits can share, and return the `Fit`."""
        params = self.get_params()
        method_options = {
            option.name: option.validate_value(params[option.name])
            for option in self.declaration.options
        }
        check_constraints_supported(self.declaration, features.constraints.active_options)
        self.encoders_ = features.encoders
        fit = self._fit(features, adjacency)
        assert_bounds_and_constraints_hold(fit.labels, features, fit.bounds)
        self.labels_ = fit.labels
        resolved_options = {
            name: fit.resolved_options.get(name, method_options[name]) for name in method_options
        }
        return replace(
            fit, resolved_options=resolved_options, bounds=tuple(filter(None, fit.bounds))
        )

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        raise NotImplementedError

    def is_nested(self) -> bool:
        """Return whether `cut(k)` equals the labels of a fit with that k."""
        return False

    def cut(self, n_clusters: int) -> np.ndarray:
        raise NotImplementedError(f"{type(self).__name__} builds no hierarchy to cut.")

    def copy_truncated(self, n_clusters: int) -> Self:
        """Return a copy of a nested model that equals a fit with the smaller `n_clusters`."""
        model = copy(self)
        model.n_clusters = n_clusters
        model.labels_ = self.cut(n_clusters)
        model._truncate_hierarchy(n_clusters)
        return model

    def _truncate_hierarchy(self, k: int) -> None:
        """Discard the splits beyond `k` regions. `labels_` must already be those for `k`."""
        raise NotImplementedError

    @property
    def declaration(self) -> Method:
        return _find_method_declaration(type(self))

    def _read_settings(self, settings_class: type[S]) -> S:
        """Return the method's validated options as an instance of `settings_class`."""
        return settings_class.from_options(self.get_params(), self.declaration.options)

    def _validate_k(self, n_units: int) -> int:
        """Return `n_clusters`, which must be a single integer of at most `n_units`."""
        k, *extra_candidates = parse_k_candidates(self.n_clusters, self.declaration)
        if extra_candidates or k == "max":
            raise GeoclustError("n_clusters_not_single")
        if k > n_units:
            raise UnreachableKError("k_exceeds_units", k=k, unit_count=n_units)
        return k

    def _validate_k_or_max(self, n_units: int) -> int | None:
        """Return the validated `n_clusters`, or None if it is "max"."""
        is_max = isinstance(self.n_clusters, str) and self.n_clusters == "max"
        return None if is_max else self._validate_k(n_units)

    @contextmanager
    def _use_thread_limit_and_hint_keywords(self) -> Iterator[None]:
        """Limit the threads to `n_jobs`, and restrict hints to this estimator's keywords."""
        option_by_keyword = {keyword: option for option, keyword in ESTIMATOR_KEYWORDS.items()}
        keywords = [
            *self.get_params(),
            *self.supported_fit_arguments,
            *self.declaration.supported_constraints,
            "graph",
        ]
        keyword_by_option = {option_by_keyword.get(name, name): name for name in keywords}
        n_jobs = common.JOBS.validate_value(self.n_jobs)
        with limit_threads(n_jobs), use_estimator_keywords(keyword_by_option):
            yield

    def _validate_input_and_store_column_names(self, inputs: EstimatorInput) -> None:
        if len(inputs.table) == 1:
            raise GeoclustError("single_sample")
        self._column_names = list(inputs.table.columns)
        self.n_features_in_ = len(self._column_names)
        if inputs.is_frame:
            self.feature_names_in_ = np.array(self._column_names, object)

    def _read_columns(self, inputs: EstimatorInput) -> list[Column]:
        names = self._column_names if self.declaration.has_features else []
        patterns = common.CATEGORICAL.validate_value(self.categorical) or []
        categorical_names = expand_column_patterns(self._resolve_column_names(patterns), names)
        kinds = {name: "categorical" if name in categorical_names else None for name in names}
        return inputs.read_columns(kinds, common.NODATA.validate_value(self.nodata))

    def _read_scaling_options(self) -> ScalingOptions:
        scale = common.SCALE.validate_value(self.scale)
        transforms = common.TRANSFORM.validate_value(self.transforms) or {}
        weights = common.COLUMN_WEIGHTS.validate_value(self.column_weights) or {}
        return ScalingOptions(
            scale, self._resolve_column_keys(transforms), self._resolve_column_keys(weights)
        )

    def _read_prediction_columns(
        self, inputs: EstimatorInput, kinds: Mapping[str, str]
    ) -> list[Column]:
        """Return the columns named in `kinds`, read with the category levels of the fit."""
        if not inputs.is_frame:  # an array must have the columns of the fit, in order
            names = getattr(self, "_column_names", [encoder.name for encoder in self.encoders_])
            if inputs.table.shape[1] != len(names):
                raise GeoclustError(
                    "feature_count_mismatch",
                    count=inputs.table.shape[1],
                    estimator=type(self).__name__,
                    expected_count=len(names),
                )
            inputs = replace(inputs, table=inputs.table.set_axis(names, axis=1))
        nodata = common.NODATA.validate_value(self.nodata)
        return inputs.read_columns(dict(kinds), nodata, self.encoders_)

    def _resolve_column_names(self, keys: Iterable[str]) -> list[str]:
        """Return `keys` with each column index replaced by its name in an array: x0, x1..."""
        return [
            f"x{key}" if key.isdigit() and key not in self._column_names else key for key in keys
        ]

    def _resolve_column_keys(self, by_column: Mapping[str, V]) -> dict[str, V]:
        return dict(zip(self._resolve_column_names(by_column), by_column.values(), strict=True))


def check_constraints_supported(method: Method, constraints: Iterable[str]) -> None:
    """Raise an error if `method` does not enforce one of the named `constraints`."""
    for name in constraints:
        if name not in method.supported_constraints:
            supporting_methods = [
                candidate.name
                for candidate in METHODS.values()
                if name in candidate.supported_constraints
            ]
            raise GeoclustError(
                "together_not_supported" if name == "together" else "constraint_not_supported",
                method=method.name,
                constraint=name,
                methods=supporting_methods,
            )


def draw_seed(random_state: Seed) -> int:
    return int(check_random_state(random_state).randint(2**31))


def build_complete_graph(n_units: int) -> Adjacency:
    """Return an edge for every pair of units, to run a graph-based method without adjacency."""
    if n_units > MAX_COMPLETE_GRAPH_UNITS:
        raise GeoclustError(
            "complete_graph_too_large", limit=MAX_COMPLETE_GRAPH_UNITS, unit_count=n_units
        )
    return from_edges(n_units, *np.triu_indices(n_units, 1))


def check_distinct_row_count(matrix: np.ndarray, k: int) -> None:
    """Raise an error unless `matrix` has `k` distinct rows, as center-based methods require."""
    for rows in (matrix[: 4 * k], matrix):  # the first rows usually suffice
        n_distinct = len(np.unique(rows, axis=0))
        if n_distinct >= k:
            return
    raise build_too_few_distinct_units_error(k, n_distinct)


def build_too_few_distinct_units_error(k: int, n_distinct: int) -> UnreachableKError:
    return UnreachableKError("k_exceeds_distinct_units", k=k, distinct_count=n_distinct)
