"""Districts: contiguous regions within size bounds, with a minimal edge cut."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from geoclust import graphs
from geoclust.errors import GeoclustError, warn
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.base import Fit, Regionalizer, document_estimator, draw_seed
from geoclust.methods.bounds import Bounds, PerSizeValue, build_size_bounds
from geoclust.methods.search.request import PartitionRequest, SearchResult
from geoclust.options.settings import Settings
from geoclust.type_aliases import Seed

DEFAULT_BALANCE = 0.05  # the target `balance` if no bound is given
BALANCE_PRECISION = 0.05  # relative width at which the bisection on the balance stops


@dataclass(frozen=True)
class _DistrictsSettings(Settings):
    effort: float
    min_size: PerSizeValue
    max_size: PerSizeValue
    balance: PerSizeValue


@document_estimator
class Districts(Regionalizer):
    """Contiguous regions within size bounds that minimize the edge cut.

    The columns of X are not used. With no bound, every size is balanced within 5% if feasible.

    Parameters
    ----------
    n_clusters : int or 'max', default 2
        Number of regions, or 'max' for as many as `min_size` allows.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's region, from 0: largest first, or as `start` and `fixed` number them.
    cut_links_ : int
        The number of edges between units of different regions.
    moved_ : numpy.ndarray or None
        With `start`, the units that have left their initial region.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")
    >>> model = geoclust.Districts(4, balance="1%").fit(basins, size=basins["area_km2"])
    >>> areas = basins["area_km2"].groupby(model.labels_).sum()
    >>> bool((areas / areas.mean()).between(0.99, 1.01).all())
    True
    """

    supported_fit_arguments = ("size",)

    def __init__(
        self,
        n_clusters: int | str = 2,
        *,
        effort: float = 1,
        min_size: float | Mapping[str, float] | None = None,
        max_size: float | Mapping[str, float] | None = None,
        balance: float | str | Mapping[str, float | str] | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_clusters,
            scale="none",
            transforms=None,
            column_weights=None,
            categorical=None,
            nodata=None,
            n_jobs=n_jobs,
        )
        self.effort = effort
        self.min_size = min_size
        self.max_size = max_size
        self.balance = balance
        self.random_state = random_state

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        if adjacency is None:
            raise GeoclustError("districts_require_graph")
        settings = self._read_settings(_DistrictsSettings)
        k = self._validate_k_or_max(len(features))
        features = features.drop_all_columns()
        bounds = build_size_bounds(
            features, k, settings.min_size, settings.max_size, settings.balance
        )
        request = PartitionRequest(
            features, adjacency, k, settings.effort, draw_seed(self.random_state)
        )
        if k and settings.min_size is settings.max_size is settings.balance is None:
            fit = _fit_with_default_balance(request, k)
        else:
            request.check_bounds_feasible(bounds)
            fit = request.validate_result_and_build_fit(request.find_partition(bounds), bounds, {})
        self.moved_ = fit.moved_mask
        is_cut = ~graphs.compute_internal_edge_mask(adjacency, fit.labels)
        self.cut_links_ = int(np.count_nonzero(is_cut)) // 2
        return fit


def _fit_with_default_balance(request: PartitionRequest, k: int) -> Fit:
    """Return districts within DEFAULT_BALANCE, or as close as the graph and `max_moved` allow."""
    features = request.features
    default_bounds = build_size_bounds(features, k, balance=DEFAULT_BALANCE)
    result = _search_with_balance_tolerance(request, k, DEFAULT_BALANCE)
    if not features.constraints.is_within_move_limit(result.labels):
        result = _search_best_balance_within_max_moved(request, k)
    if not any(bounds.is_violated_by(result.labels) for bounds in default_bounds):
        return request.validate_result_and_build_fit(
            result, default_bounds, {"balance": DEFAULT_BALANCE}
        )
    imbalance = _compute_max_relative_size_deviation(features, result.labels)
    warn("default_balance_not_met", balance=DEFAULT_BALANCE, imbalance=imbalance)
    if imbalance >= 1:
        return request.validate_result_and_build_fit(result, (), {})
    achieved_bounds = build_size_bounds(features, k, balance=imbalance)
    return request.validate_result_and_build_fit(result, achieved_bounds, {"balance": imbalance})


def _search_with_balance_tolerance(
    request: PartitionRequest, k: int, balance: float
) -> SearchResult:
    requested = build_size_bounds(request.features, k, balance=balance)
    return request.find_partition(
        [
            _relax_infeasible_balance_bounds(bounds, request.component_labels, k)
            for bounds in requested
        ]
    )


def _search_best_balance_within_max_moved(request: PartitionRequest, k: int) -> SearchResult:
    """Bisect on `balance` and return the most balanced partition that `max_moved` allows."""
    features = request.features
    best = request.find_partition(())
    infeasible, feasible = (
        DEFAULT_BALANCE,
        _compute_max_relative_size_deviation(features, best.labels),
    )
    while feasible - infeasible > BALANCE_PRECISION * feasible:
        balance = (infeasible + feasible) / 2
        result = _search_with_balance_tolerance(request, k, balance)
        imbalance = _compute_max_relative_size_deviation(features, result.labels)
        if features.constraints.is_within_move_limit(result.labels) and imbalance < feasible:
            best, feasible = result, imbalance
        else:
            infeasible = balance
    return best


def _compute_max_relative_size_deviation(features: Features, labels: np.ndarray) -> float:
    """Return the largest relative deviation of a district from the mean, over all sizes."""
    region_sizes = (np.bincount(labels, sizes) for sizes in features.sizes.values())
    return max(
        Bounds.compute_max_relative_deviation(sizes) for sizes in region_sizes if sizes.any()
    )


def _relax_infeasible_balance_bounds(
    bounds: Bounds, component_labels: np.ndarray, k: int
) -> Bounds:
    """Return `bounds` relaxed where the components or integer sizes make them infeasible.

    If a component cannot meet them, the sizes are rescaled so that each component is balanced
    separately. Otherwise, bounds on integer sizes widen to the integers around the target size.
    """
    assert bounds.target_size is not None
    component_sizes = np.bincount(component_labels, bounds.sizes)
    unit_counts = np.bincount(component_labels)
    region_counts = np.ones(len(component_sizes))
    for _ in range(k - len(component_sizes)):  # add a region where the mean size is largest
        priorities = np.where(region_counts < unit_counts, component_sizes / region_counts, -1)
        region_counts[priorities.argmax()] += 1
    mean_sizes = component_sizes / region_counts
    if bounds.compute_total_violation(mean_sizes):
        scale_factors = bounds.target_size / np.where(mean_sizes > 0, mean_sizes, 1)
        scaled_sizes = bounds.sizes * scale_factors[component_labels]
        # The units of a component with total size 0 get equal sizes.
        uniform_sizes = bounds.target_size * region_counts / unit_counts
        has_size = mean_sizes[component_labels] > 0
        sizes = np.where(has_size, scaled_sizes, uniform_sizes[component_labels])
        return replace(bounds, sizes=sizes)
    if (bounds.sizes % 1).any():
        return bounds
    min_size = min(bounds.min_size, math.floor(bounds.target_size))
    max_size = max(bounds.max_size, math.ceil(bounds.target_size))
    return replace(bounds, min_size=min_size, max_size=max_size)
