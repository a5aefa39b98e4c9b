"""GeoSOM (Bação, Lobo and Painho 2005): a self-organizing map whose neurons have coordinates."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage, sparse

from geoclust import graphs
from geoclust.compute import inlined, kernel, make_batch_slices, parallel_map
from geoclust.errors import GeoclustError
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.features import Features, decode_to_raw_units
from geoclust.methods.agglomerative.estimator import SpatialAgglomerative
from geoclust.methods.base import Fit, document_estimator
from geoclust.methods.distances import compute_squared_distance
from geoclust.methods.ordering import MIN_WEIGHT, OrderedUnits
from geoclust.methods.parameters import generate_init
from geoclust.methods.soft.base import IterationSettings, SoftRegionalizer
from geoclust.options.settings import Settings
from geoclust.type_aliases import Seed

INITIAL_LEARNING_RATE = 0.3
FINAL_RADIUS = 0.3  # of the Gaussian neighborhood function, in grid steps
MAX_AUTO_NEURONS, MAX_NEURONS = 900, 10_000  # for grid="auto", and for any grid
SAMPLES_PER_NEURON = 300  # over all epochs, for max_iter="auto"
MEMBERSHIP_SIGMA = 0.5  # in grid steps, of the filter that smooths neuron labels into memberships


class SomSamples(NamedTuple):
    features: np.ndarray
    coordinates: np.ndarray


class Neurons(NamedTuple):
    """The neurons of the grid, in row-major order."""

    codebook: np.ndarray  # neurons x features
    coordinates: np.ndarray  # neurons x 2; empty for the non-spatial SOM
    n_columns: int
    geo_tolerance: int


@inlined
def _find_best_two_neurons_and_squared_error(
    sample: int, samples: SomSamples, neurons: Neurons
) -> tuple[int, int, float]:
    """Return the two neurons closest to `sample` in features, and the best squared distance.

    The candidates are within `geo_tolerance` grid steps of the geographically nearest neuron.
    """
    features, coordinates = samples
    codebook, neuron_xy, n_columns, tolerance = neurons
    nearest, min_distance = 0, np.inf
    for neuron in range(len(neuron_xy)):
        dx, dy = (
            coordinates[sample, 0] - neuron_xy[neuron, 0],
            coordinates[sample, 1] - neuron_xy[neuron, 1],
        )
        if dx * dx + dy * dy < min_distance:
            nearest, min_distance = neuron, dx * dx + dy * dy
    center_row, center_column = nearest // n_columns, nearest % n_columns
    best, second, best_error, second_error = nearest, nearest, np.inf, np.inf
    for row in range(
        max(center_row - tolerance, 0), min(center_row + tolerance + 1, len(codebook) // n_columns)
    ):
        for column in range(
            max(center_column - tolerance, 0), min(center_column + tolerance + 1, n_columns)
        ):
            error = compute_squared_distance(features, sample, codebook, row * n_columns + column)
            if error < best_error:
                second, second_error = best, best_error
                best, best_error = row * n_columns + column, error
            elif error < second_error:
                second, second_error = row * n_columns + column, error
    return best, second, best_error


@kernel
def train_neurons_and_sum_squared_errors(
    order: np.ndarray,
    samples: SomSamples,
    neurons: Neurons,
    start_fraction: float,
    end_fraction: float,
) -> float:
    """Apply Kohonen's online update for each sample in `order`. Return the total squared error.

    The radius and learning rate decay over the training, of which this call covers
    `start_fraction` to `end_fraction`. O(samples x neurons x features) at most.
    """
    features, coordinates = samples
    codebook, neuron_xy, n_columns, _ = neurons
    n_rows = len(codebook) // n_columns
    initial_radius, neighborhood = (
        max(n_rows, n_columns) / 4 + FINAL_RADIUS,
        np.empty(max(n_rows, n_columns)),
    )
    total_error, rate, cutoff = 0.0, 0.0, 0
    for index, sample in enumerate(order):
        if index % 16 == 0:
            fraction = start_fraction + (end_fraction - start_fraction) * index / len(order)
            radius = initial_radius * (FINAL_RADIUS / initial_radius) ** fraction
            rate = INITIAL_LEARNING_RATE * (1 - fraction) ** 2 + 0.002
            cutoff = min(int(2.5 * radius) + 1, len(neighborhood))
            for distance in range(cutoff):
                neighborhood[distance] = np.exp(-((distance / radius) ** 2))
        winner, _, error = _find_best_two_neurons_and_squared_error(sample, samples, neurons)
        total_error += error
        winner_row, winner_column = winner // n_columns, winner % n_columns
        for row in range(max(winner_row - cutoff + 1, 0), min(winner_row + cutoff, n_rows)):
            for column in range(
                max(winner_column - cutoff + 1, 0), min(winner_column + cutoff, n_columns)
            ):
                neuron = row * n_columns + column
                step_size = (
                    rate
                    * neighborhood[abs(row - winner_row)]
                    * neighborhood[abs(column - winner_column)]
                )
                for feature in range(codebook.shape[1]):
                    codebook[neuron, feature] += step_size * (
                        features[sample, feature] - codebook[neuron, feature]
                    )
                for axis in range(2 if len(neuron_xy) else 0):
                    neuron_xy[neuron, axis] += step_size * (
                        coordinates[sample, axis] - neuron_xy[neuron, axis]
                    )
    return total_error


@kernel
def fill_best_two_neurons_and_squared_errors(
    start: int,
    stop: int,
    samples: SomSamples,
    neurons: Neurons,
    matches: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Write the best two neurons of the samples `start` to `stop` to the two rows of `matches`.

    `errors` gets the squared distance to the best. O(samples x neurons x features) at most.
    """
    for sample in range(start, stop):
        best = _find_best_two_neurons_and_squared_error(sample, samples, neurons)
        matches[0, sample], matches[1, sample], errors[sample] = best


@dataclass(frozen=True)
class _SomSettings(Settings):
    grid: str | int | tuple[int, int]
    geo_tolerance: int
    n_init: int
    max_iter: int | Literal["auto"]


class _TrainingPlan(NamedTuple):
    shape: tuple[int, int]
    geo_tolerance: int
    n_epochs: int


class _SomState:
    centers: np.ndarray

    def __init__(
        self, units: OrderedUnits, k: int, plan: _TrainingPlan, rng: np.random.Generator
    ) -> None:
        self.k, self.rng = k, rng
        self.shape, self.n_epochs = plan.shape, plan.n_epochs
        self.epoch = 0
        self.neuron_clusters = np.empty(0, int)
        n_rows, n_columns = plan.shape
        probabilities = units.weights / units.weights.sum()
        initial_rows = rng.choice(len(units), n_rows * n_columns, p=probabilities)
        self.codebook = units.matrix[initial_rows]
        self.neurons = Neurons(self.codebook, np.empty((0, 2)), n_columns, max(plan.shape))
        if units.coordinates is not None and plan.geo_tolerance < max(plan.shape) - 1:
            # A regular initial grid over the extent prevents a twisted topology.
            (west, south), (east, north) = np.quantile(units.coordinates, [0.02, 0.98], axis=0)
            x, y = np.meshgrid(
                np.linspace(west, east, n_columns), np.linspace(north, south, n_rows)
            )
            neuron_xy = np.column_stack([x.ravel(), y.ravel()])
            self.neurons = Neurons(self.codebook, neuron_xy, n_columns, plan.geo_tolerance)
        self.set_units(units)

    def set_units(self, units: OrderedUnits) -> None:
        is_spatial = len(self.neurons.coordinates) > 0
        coordinates = units.coordinates if is_spatial else self.neurons.coordinates
        if coordinates is None:
            raise GeoclustError("som_requires_coordinates")
        self.units = units
        self.samples = SomSamples(units.matrix, coordinates)

    def run_iteration(self) -> float:
        """Train for one epoch, on a systematic sample by weight. Return the total squared error."""
        thresholds = np.arange(len(self.units)) + self.rng.random()
        sampled_rows = np.searchsorted(np.cumsum(self.units.weights), thresholds)
        order = self.rng.permutation(sampled_rows.clip(max=len(thresholds) - 1))
        total_error = 0.0
        for batch in make_batch_slices(len(order), 50_000):
            start_fraction = (self.epoch + batch.start / len(order)) / self.n_epochs
            end_fraction = (self.epoch + batch.stop / len(order)) / self.n_epochs
            total_error += train_neurons_and_sum_squared_errors(
                order[batch], self.samples, self.neurons, start_fraction, end_fraction
            )
        self.epoch += 1
        return total_error

    def compute_memberships(self) -> np.ndarray:
        n_units = len(self.units)
        self.matches = np.empty((2, n_units), np.int32)
        self.errors = np.empty(n_units)

        def match_batch(batch: slice) -> None:
            fill_best_two_neurons_and_squared_errors(
                batch.start, batch.stop, self.samples, self.neurons, self.matches, self.errors
            )

        parallel_map(match_batch, make_batch_slices(n_units, 25_000))
        if not len(self.neuron_clusters):
            self._cluster_neurons_by_ward()
        one_hot = np.eye(self.k)[self.neuron_clusters].reshape(*self.shape, self.k)
        smoothed = ndimage.gaussian_filter(one_hot, MEMBERSHIP_SIGMA, mode="nearest", axes=(0, 1))
        return smoothed.reshape(-1, self.k)[self.matches[0]]

    def _cluster_neurons_by_ward(self) -> None:
        """Cluster the neurons by Ward's method on the grid, weighted by their matched units."""
        n_neurons, winners = len(self.codebook), self.matches[0]
        hit_weights = np.bincount(winners, self.units.weights, n_neurons) + MIN_WEIGHT
        columns = [
            Column(str(feature), values.copy()) for feature, values in enumerate(self.codebook.T)
        ]
        neurons = Features(columns, self.codebook, hit_weights, [], pd.RangeIndex(n_neurons))
        ward = SpatialAgglomerative(self.k)
        self.neuron_clusters = ward.fit_features(neurons, self.build_grid_adjacency()).labels
        self.centers = graphs.compute_weighted_group_means(
            self.codebook, hit_weights, self.neuron_clusters
        )

    def build_grid_adjacency(self) -> Adjacency:
        """Return the queen adjacency of the neurons."""
        row_band, column_band = (np.tri(side, k=1) - np.tri(side, k=-2) for side in self.shape)
        return graphs.to_symmetric_adjacency(
            sparse.kron(sparse.csr_array(row_band), sparse.csr_array(column_band))
        )


@document_estimator
@generate_init
class GeoSOM(SoftRegionalizer[_SomState]):
    """A self-organizing map with geographic matching, whose neurons are clustered into k regions.

    A `geo_tolerance` as large as the grid gives the non-spatial SOM.

    Attributes
    ----------
    labels_ : numpy.ndarray
        Each unit's main region, from 0 and largest first.
    memberships_ : numpy.ndarray
        Each region's weighted fraction of the neurons around the unit's best-matching neuron.
    centers_, cluster_centers_ : DataFrame, numpy.ndarray
        The centers in the columns' own units, with a proportion for each level of a category.
    scores_, n_iter_, converged_, objective_history_
        The scores, iteration count, convergence status and objective of each iteration.
    neurons_ : numpy.ndarray
        Each unit's best-matching neuron, as a row-major index from 0.
    codebook_ : DataFrame
        Each neuron's values, in the columns' own units.
    u_matrix_, neuron_labels_ : numpy.ndarray
        On the grid: each neuron's mean distance to its neighbors, and its region.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")[["elev_mean", "relief", "geometry"]]
    >>> model = geoclust.GeoSOM(3, grid="4x5").fit(basins)
    >>> model.u_matrix_.shape
    (4, 5)
    """

    grid: str | int | tuple[int, int] = "auto"
    geo_tolerance: int = 1
    n_init: int = 1
    max_iter: int | str = "auto"
    random_state: Seed = 0

    supported_fit_arguments = ("coordinates",)
    init = "random"

    def _fit(self, features: Features, adjacency: Adjacency | None) -> Fit:
        if adjacency is not None and features.centroids is None:
            raise GeoclustError("som_requires_coordinates")
        return super()._fit(features, None)

    def _fit_state_and_memberships(
        self, units: OrderedUnits, k: int
    ) -> tuple[_SomState, np.ndarray]:
        settings = self._read_settings(_SomSettings)
        shape = _resolve_grid_shape(settings.grid, units, k)
        n_epochs = settings.max_iter
        if n_epochs == "auto":
            n_epochs = max(2, math.ceil(SAMPLES_PER_NEURON * math.prod(shape) / len(units)))
        plan = _TrainingPlan(shape, settings.geo_tolerance, n_epochs)
        iterations = IterationSettings(settings.n_init, n_epochs, tol=None)
        return self._run_multistart(
            units, k, iterations, [lambda rng: _SomState(units, k, plan, rng)]
        )

    def _set_fitted_attributes_and_add_scores(
        self, fit: Fit, state: _SomState, units: OrderedUnits, memberships: np.ndarray
    ) -> Fit:
        best, second = state.matches
        self.grid_ = "{}x{}".format(*state.shape)
        self.max_iter_ = state.n_epochs
        self.neurons_ = units.restore_row_order(best)
        self.codebook_ = decode_to_raw_units(state.codebook, self.encoders_)
        label_of_cluster = np.argsort(self._cluster_of_label)
        self.neuron_labels_ = label_of_cluster[state.neuron_clusters].reshape(state.shape)
        adjacency = state.build_grid_adjacency()
        sources, targets = adjacency.tocoo().coords
        distances = np.linalg.norm(state.codebook[sources] - state.codebook[targets], axis=1)
        mean_distances = np.bincount(sources, distances) / np.bincount(sources)
        self.u_matrix_ = mean_distances.reshape(state.shape)
        is_nonadjacent = (best != second) & ~adjacency[best, second]
        quantization_error = np.average(np.sqrt(state.errors), weights=units.weights)
        scores = {
            "quantization_error": float(quantization_error),
            "topographic_error": float(np.average(is_nonadjacent, weights=units.weights)),
        }
        return replace(
            fit,
            scores=scores,
            unit_columns={"neuron": self.neurons_ + 1},
            resolved_options={"grid": self.grid_, "max_iter": self.max_iter_},
        )


def _resolve_grid_shape(grid: object, units: OrderedUnits, k: int) -> tuple[int, int]:
    """Return the rows and columns for the option `grid`. "auto" follows the map's aspect ratio."""
    if isinstance(grid, str) and grid == "auto":
        n_neurons = max(min(len(units) / 3, MAX_AUTO_NEURONS), 3 * k, 4)
        width, height = (
            (1, 1) if units.coordinates is None else units.coordinates.std(axis=0) + 1e-9
        )
        n_rows = max(2, round(math.sqrt(n_neurons * np.clip(height / width, 0.2, 5))))
        grid = n_rows, max(2, math.ceil(n_neurons / n_rows))
    sides = [int(side) for side in re.findall(r"-?\d+", str(np.asarray(grid).tolist()))]
    sides = sides * 2 if len(sides) == 1 else sides
    if len(sides) != 2 or min(sides) < 1 or not max(k, 2) <= math.prod(sides) <= MAX_NEURONS:
        raise GeoclustError(
            "som_grid_invalid", grid=grid, min_neurons=max(k, 2), max_neurons=MAX_NEURONS
        )
    return sides[0], sides[1]
