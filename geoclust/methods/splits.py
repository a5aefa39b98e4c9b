"""Binning of columns for the split search, and conversion of a split to branch conditions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from geoclust.compute import kernel, parallel_map
from geoclust.conditions import Condition, Interval, LevelSet, find_shortest_decimal_near_midpoint
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.smoothing import NeighborhoodMean, compute_neighborhood_means

BINNING_SAMPLE_SIZE = 20_000  # the maximum number of values from which bin edges are estimated


@dataclass(frozen=True)
class BinnedColumns:
    """Candidate split columns, with one bin per level or per quantile of a numeric column."""

    columns: list[Column]
    bins: np.ndarray  # units x columns
    n_bins: int
    smoothing_ranks: np.ndarray  # per column: 0 if raw, then 1, 2 for means of increasing radius

    @classmethod
    def from_columns(
        cls,
        raw_columns: Sequence[Column],
        means: Mapping[str, NeighborhoodMean],
        adjacency: Adjacency,
        weights: np.ndarray,
        max_bins: int,
    ) -> Self:
        """Return `raw_columns` and their neighborhood `means`, binned."""
        columns = [
            *raw_columns,
            *compute_neighborhood_means(means, raw_columns, adjacency, weights),
        ]
        rounds = [0] * len(raw_columns) + [mean.rounds for mean in means.values()]
        column_bins = parallel_map(lambda column: _compute_bin_indices(column, max_bins), columns)
        n_bins = max(int(bins.max()) + 1 for bins in column_bins)
        n_bins = max(n_bins, *(len(column.levels) for column in raw_columns))
        smoothing_ranks = np.unique(rounds, return_inverse=True)[1]
        return cls(columns, np.stack(column_bins, 1), n_bins, smoothing_ranks)

    @cached_property
    def categorical_indices(self) -> list[int]:
        """The indices of the columns with unordered levels."""
        return [index for index, column in enumerate(self.columns) if column.kind == "categorical"]


def _compute_bin_indices(column: Column, max_bins: int) -> np.ndarray:
    """Return the bin index of each value: its level code, or one of `max_bins` quantile bins."""
    if column.levels:
        return column.values.astype(np.uint16)
    sample = np.sort(column.values[:: len(column.values) // BINNING_SAMPLE_SIZE + 1])
    quantiles = np.unique(np.r_[column.values.min(), sample, column.values.max()])
    if len(quantiles) > max_bins:
        quantiles = np.unique(sample[np.linspace(0, len(sample) - 1, max_bins).astype(int)])
    # Each bin edge is a round number between consecutive quantiles, so that thresholds are round.
    with np.errstate(all="ignore"):
        steps = 10.0 ** np.floor(np.log10(np.diff(quantiles)))
        rounded = np.ceil(quantiles[:-1] / steps) * steps
    is_in_interval = (quantiles[:-1] <= rounded) & (rounded < quantiles[1:])
    bin_edges = np.where(is_in_interval, rounded, quantiles[:-1])
    padded_edges = np.full(2 ** len(bin_edges).bit_length(), np.inf)
    padded_edges[: len(bin_edges)] = bin_edges
    bins = np.empty(len(column.values), np.uint16)
    _fill_bin_indices(np.ascontiguousarray(column.values), padded_edges, bins)
    return bins


@kernel
def _fill_bin_indices(values: np.ndarray, bin_edges: np.ndarray, out: np.ndarray) -> None:
    """Set `out[i]` to the number of `bin_edges` below `values[i]`, by branchless binary search.

    The length of `bin_edges` must be a power of two. O(values x log(bin_edges)).
    """
    for i in range(len(values)):
        n_below, step = 0, len(bin_edges) // 2
        while step:
            n_below += step * (bin_edges[n_below + step - 1] < values[i])
            step //= 2
        out[i] = n_below


def build_branch_conditions(
    column: Column,
    left_units: np.ndarray,
    right_units: np.ndarray,
    path_conditions: Mapping[str, Condition],
    choose_threshold: Callable[[float, float], float] = find_shortest_decimal_near_midpoint,
) -> tuple[Condition, Condition]:
    """Return the left and right conditions on `column` that separate the two sets of units.

    `path_conditions` hold in the parent node, and the levels that they exclude are not listed.
    """
    max_left = float(column.values[left_units].max())
    min_right = float(column.values[right_units].min())
    if not column.levels:
        threshold = choose_threshold(max_left, min_right)
        left_condition = Interval(column.name, upper_bound=threshold)
        right_condition = Interval(column.name, lower_bound=threshold)
        return left_condition, right_condition
    # A level absent from the node goes to the nearer child if ordered, else to the larger child.
    codes = np.arange(len(column.levels))
    if column.is_ordered:
        goes_left = codes <= (max_left + min_right) / 2
    elif len(left_units) >= len(right_units):
        goes_left = ~np.isin(codes, column.values[right_units])
    else:
        goes_left = np.isin(codes, column.values[left_units])
    path_condition = path_conditions.get(column.name)
    is_reachable = path_condition.compute_mask(codes, column.levels) if path_condition else True

    def build_level_set(level_mask: np.ndarray) -> LevelSet:
        levels = tuple(column.levels[code] for code in codes[level_mask & is_reachable])
        return LevelSet(column.name, levels)

    return build_level_set(goes_left), build_level_set(~goes_left)
