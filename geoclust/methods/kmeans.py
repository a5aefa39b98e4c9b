"""Regional k-means as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import ThreadpoolController

from geoclust import graphs
from geoclust.compute import parallel_map
from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.inputs.preprocessing.features import Features
from geoclust.methods.base import Fit, check_distinct_row_count, document_estimator, draw_seed
from geoclust.methods.bounds import Bounds, PerSizeValue, build_size_bounds
from geoclust.methods.ordering import OrderedUnits, order_units_canonically
from geoclust.methods.parameters import FeatureRegionalizer, generate_init
from geoclust.methods.search.request import PartitionRequest, SearchResult
from geoclust.options.settings import Settings
from geoclust.type_aliases import Seed


@dataclass(frozen=True)
class _KMeansSettings(Settings):
    compactness: float | Literal["auto"]
    effort: float
    min_size: PerSizeValue | Literal["auto"]
    max_size: PerSizeValue
    balance: PerSizeValue


@document_estimator
@generate_init
class RegionalKMeans(FeatureRegionalizer):
    """k-means with contiguous regions and optional size bounds.

    Parameters
    ----------
    n_clusters : int or 'max', default 2
        Number of regions, or 'max' for as many as `min_size` allows.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's region, from 0: largest first, or as `start` and `fixed` number them.
    inertia_ : float
        The weighted sum of squares within the regions.
    compactness_, min_size_ : float
        The values that were used. With several sizes, `min_size_` may be a dict.
    moved_ : numpy.ndarray or None
        With `start`, the units that have left their initial region.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.RegionalKMeans(4, balance=0).fit(basins)
    >>> numpy.bincount(model.labels_).tolist()
    [35, 35, 35, 35]
    """

    compactness: float | str = "auto"
    effort: float = 1
    min_size: float | str | Mapping[str, float] = "auto"
    max_size: float | Mapping[str, float] | None = None
    balance: float | str | Mapping[str, float | str] | None = None
    random_state: Seed = 0

    supported_fit_arguments = ("size",)

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        settings = self._read_settings(_KMeansSettings)
        k = self._validate_k_or_max(len(features))
        seed = draw_seed(self.random_state)
        bounds = build_size_bounds(
            features, k, settings.min_size, settings.max_size, settings.balance
        )
        if adjacency is not None:
            request = PartitionRequest(features, adjacency, k, settings.effort, seed)
            request.check_bounds_feasible(bounds)
            if k and settings.min_size == "auto" and settings.balance is None:
                result, bounds = _search_with_automatic_min_size(request, k, bounds, settings)
            else:
                result = request.find_partition(bounds, settings.compactness)
            self.inertia_, self.compactness_ = result.inertia, result.compactness
            fit = request.validate_result_and_build_fit(result, bounds, {})
        elif k is None or bounds or features.constraints.active_options:
            raise GeoclustError("constraints_require_graph")
        else:
            units = order_units_canonically(features, None)
            labels, self.inertia_ = _fit_unconstrained_kmeans(units, k, settings.effort, seed)
            fit = Fit(graphs.renumber_by_descending_size(units.restore_row_order(labels)))
            self.compactness_ = 0.0
        self.moved_, self.min_size_ = fit.moved_mask, settings.min_size
        if settings.min_size == "auto":
            min_sizes = {
                bound.size_name: bound.round_inward_if_integer_sizes().min_size
                for bound in fit.bounds
            }
            self.min_size_ = min_sizes if len(features.sizes) > 1 else sum(min_sizes.values(), 0.0)
        resolved_options = {"compactness": self.compactness_, "min_size": self.min_size_}
        return replace(fit, resolved_options=resolved_options)


def _search_with_automatic_min_size(
    request: PartitionRequest, k: int, upper_bounds: tuple[Bounds, ...], settings: _KMeansSettings
) -> tuple[SearchResult, tuple[Bounds, ...]]:
    """Search with the automatic lower bound, relaxed as needed. Also returns the final bounds."""
    automatic = Bounds.from_automatic_min_size(request.features, k)
    other_bounds = [bounds for bounds in upper_bounds if bounds.size_name != automatic.size_name]
    if len(other_bounds) < len(upper_bounds):  # an upper bound needs the true sizes
        automatic = replace(upper_bounds[0], min_size=automatic.min_size, is_automatic=True)
    automatic = automatic.relax_automatic_bound_for_components(request.component_labels, k)
    if (start := request.features.constraints.start) is not None:  # the bound must force no move
        start_sizes = np.bincount(start + 1, automatic.sizes)[1:]
        min_start_size = float(start_sizes[start_sizes > 0].min(initial=automatic.min_size))
        automatic = replace(automatic, min_size=min_start_size)
    result = request.find_partition([automatic, *other_bounds], settings.compactness)
    min_region_size = float(automatic.compute_region_sizes(result.labels).min())
    automatic = replace(automatic, min_size=min(automatic.min_size, min_region_size))
    final_bounds = (automatic, *other_bounds)
    if automatic.min_size and any(bounds.is_violated_by(result.labels) for bounds in final_bounds):
        return request.find_partition(upper_bounds, settings.compactness), upper_bounds
    return result, final_bounds


def _fit_unconstrained_kmeans(
    units: OrderedUnits, k: int, effort: float, seed: int
) -> tuple[np.ndarray, float]:
    """Return the labels and inertia of the best of several runs of scikit-learn's KMeans."""
    check_distinct_row_count(units.matrix, k)

    def run_kmeans(seed_sequence: np.random.SeedSequence) -> tuple[np.ndarray, float]:
        model = KMeans(k, n_init=1, random_state=seed_sequence.generate_state(1)[0])
        # `parallel_map` replaces OpenMP's threads, which hang in a forked process.
        with openmp.limit(limits=1):
            model.fit(units.matrix, sample_weight=units.weights)
        return model.labels_, model.inertia_

    openmp = ThreadpoolController().select(user_api="openmp")
    seed_sequences = np.random.SeedSequence(seed).spawn(max(1, round(10 * effort)))
    return min(parallel_map(run_kmeans, seed_sequences), key=lambda result: result[1])
