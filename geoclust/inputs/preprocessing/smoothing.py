"""Neighborhood means: smoothed split features, which give regions with fewer components."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse

from geoclust.compute import make_batch_slices, parallel_map
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.frames import make_unique_name
from geoclust.inputs.preprocessing.missing_values import round_off_summation_error

SMOOTHED_COLUMN_NAME = "neighbourhood mean of {}"
MAX_AUTO_ROUNDS = 40  # the limit of `choose_smoothing_rounds`
UNITS_PER_ROUND = 15  # of the mean region, so that a neighborhood is much smaller than a region
# A unit's weight spreads like a lazy random walk that stays with probability 1/7. 90% of it lies
# within RADIUS_FACTOR x sqrt(rounds) edges.
RADIUS_FACTOR = math.sqrt(math.log(10) * 6 / 7)
MAX_RESCALED_ROUNDS = 1_000  # the limit of `NeighborhoodMean.rescale_to_edge_length`


@dataclass(frozen=True)
class NeighborhoodMean:
    """The definition of a column that is averaged `rounds` times over each unit's neighborhood."""

    column: str
    rounds: int
    radius_km: float | None = None  # approximate; None if the units are not georeferenced

    def format_name(self, column_label: str) -> str:
        """Return a name such as "mean of slope within ~3 km"."""
        if self.radius_km is None:
            radius = f"{self.rounds} step{'s' * (self.rounds > 1)}"
        else:
            radius = f"~{self.radius_km:g} km"
        return f"mean of {column_label} within {radius}"

    def rescale_to_edge_length(self, edge_length_km: float | None) -> "NeighborhoodMean":
        """Return the mean with about the same radius on a graph with another `edge_length_km`."""
        if self.radius_km is None or not edge_length_km:
            return self
        if 0.8 < estimate_radius_km(self.rounds, edge_length_km) / self.radius_km < 1.25:
            return self
        rounds = round((self.radius_km / RADIUS_FACTOR / edge_length_km) ** 2)
        return replace(self, rounds=min(rounds, MAX_RESCALED_ROUNDS))


NeighborhoodMeans: TypeAlias = dict[str, NeighborhoodMean]  # by their name in rules and `units`


def estimate_radius_km(rounds: int, edge_length_km: float) -> float:
    """Return the radius that holds 90% of a mean's weight, to two significant digits."""
    return float(f"{edge_length_km * min(rounds, RADIUS_FACTOR * math.sqrt(rounds)):.2g}")


def choose_smoothing_rounds(n_units: int, k: int) -> int:
    return min(MAX_AUTO_ROUNDS, max(1, n_units // (UNITS_PER_ROUND * k)))


def define_single_scale_means(column_names: Iterable[str], rounds: int) -> NeighborhoodMeans:
    """Return one mean for each column, or none if `rounds` is 0."""
    return {
        SMOOTHED_COLUMN_NAME.format(name): NeighborhoodMean(name, rounds)
        for name in column_names
        if rounds
    }


def define_two_scale_means(
    columns: Sequence[Column], max_rounds: int, edge_length_km: float | None
) -> NeighborhoodMeans:
    """Return the means of each numeric column after sqrt(`max_rounds`) and `max_rounds` rounds."""
    means: NeighborhoodMeans = {}
    column_names = [column.name for column in columns]
    for rounds in sorted({round(math.sqrt(max_rounds)), max_rounds} - {0}):
        radius_km = estimate_radius_km(rounds, edge_length_km) if edge_length_km else None
        for column in columns:
            if not column.levels:
                mean = NeighborhoodMean(column.name, rounds, radius_km)
                means[make_unique_name(mean.format_name(column.name), column_names)] = mean
    return means


def compute_neighborhood_means(
    means: Mapping[str, NeighborhoodMean],
    columns: Sequence[Column],
    adjacency: Adjacency,
    weights: np.ndarray,
) -> list[Column]:
    """Return a column for each of `means`. O(rounds x edges x columns)."""
    if not means:
        return []
    averaging_matrix = _build_averaging_matrix(adjacency, weights)
    raw_values = {column.name: column.values for column in columns}
    output_names = {(mean.column, mean.rounds): name for name, mean in means.items()}
    source_names = list(dict.fromkeys(mean.column for mean in means.values()))

    def smooth_columns(names: list[str]) -> dict[str, np.ndarray]:
        matrix = np.column_stack([raw_values[name] for name in names])
        outputs = {}
        max_rounds = max(rounds for name, rounds in output_names if name in names)
        for rounds in range(max_rounds + 1):
            matrix = averaging_matrix @ matrix if rounds else matrix
            for index, name in enumerate(names):
                if (name, rounds) in output_names:
                    outputs[output_names[name, rounds]] = round_off_summation_error(
                        matrix[:, index].copy()
                    )
        return outputs

    batch_size = min(8, (len(source_names) + 1) // 2)
    batches = [source_names[batch] for batch in make_batch_slices(len(source_names), batch_size)]
    smoothed_values: dict[str, np.ndarray] = {}
    for outputs in parallel_map(smooth_columns, batches):
        smoothed_values |= outputs
    return [Column(name, smoothed_values[name]) for name in means]


def _build_averaging_matrix(adjacency: Adjacency, weights: np.ndarray) -> sparse.csr_array:
    """Return the row-stochastic matrix of one round; identity where a neighborhood has weight 0."""
    totals = weights + adjacency @ weights
    is_weightless = totals == 0
    totals[is_weightless] = 1
    shares = weights[adjacency.indices] / np.repeat(totals, np.diff(adjacency.indptr))
    off_diagonal = sparse.csr_array((shares, adjacency.indices, adjacency.indptr), adjacency.shape)
    return off_diagonal + sparse.diags_array(weights / totals + is_weightless, format="csr")
