"""Rule induction: a few conditions that match nearly all units of a region, and few others.

A region's units are the positives, and all other units are the negatives. A beam search peels bins
off either end of one column at a time. It may exclude the positives that `MIN_RECALL` allows, and
penalizes early exclusions, so that part of this budget remains for later conditions.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from geoclust import graphs
from geoclust.compute import kernel, parallel_map
from geoclust.conditions import (
    Condition,
    Interval,
    LevelSet,
    Rule,
    find_shortest_decimal,
    intersect_conditions_by_column,
)
from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.smoothing import (
    NeighborhoodMeans,
    choose_smoothing_rounds,
    define_two_scale_means,
)
from geoclust.methods.ordering import UnitOrder
from geoclust.methods.splits import BinnedColumns

MAX_CONDITIONS = 3  # in one rule
BEAM_WIDTH, NARROW_BEAM_WIDTH = 6, 3
MAX_WIDE_BEAM_REGIONS = 50  # each region needs one search, so more regions use the narrow beam
MAX_BINS = 256  # of a numeric column
MAX_SMOOTHED_COLUMNS = 24  # the columns whose neighborhood means are candidate features
RECALL_LOSS_PENALTY = 0.25  # relative cost of using the whole budget, per remaining condition
CONDITION_PENALTY = 1.04  # cost factor for each condition
SMOOTHING_PENALTY = 1.04  # cost factor for each step to a wider neighborhood mean
COST_OFFSET_FRACTION = 0.03  # of the positives; so few false positives rarely justify a condition
ROUNDING_TOLERANCE = 0.02  # the relative increase in false positives for a rounder threshold
MAX_SAMPLED_NEGATIVES = 30_000  # that the search tracks
MAX_BINNED_NEGATIVES = 1_500  # that one histogram counts
MIN_PARALLEL_REGION_SIZE = 1_000  # in units; with smaller regions, threads mostly wait for the GIL
PENALIZED, GREEDY = range(2)  # the cost criteria, with and without RECALL_LOSS_PENALTY


class RuleSearchResult(NamedTuple):
    rules: list[Rule]
    means: NeighborhoodMeans  # that the rules use
    columns: list[Column]  # the values of `means`


def evaluate_rule(
    conditions: Sequence[Condition], columns: Mapping[str, Column], region_mask: np.ndarray
) -> Rule:
    """Return the rule of `conditions`, with its accuracy for the units in `region_mask`."""
    is_match = np.ones(len(region_mask), bool)
    for condition in conditions:
        column = columns[condition.column]
        is_match &= condition.compute_mask(column.values, column.levels)
    n_positives = int(np.count_nonzero(region_mask))
    n_true_positives = int(np.count_nonzero(is_match & region_mask))
    n_false_positives = np.count_nonzero(is_match) - n_true_positives
    recall = n_true_positives / n_positives if n_positives else 1.0
    false_positive_rate = n_false_positives / max(len(region_mask) - n_positives, 1)
    return Rule(tuple(conditions), float(recall), float(false_positive_rate))


def induce_region_rules(
    labels: np.ndarray,
    regions: Sequence[int],
    columns: Sequence[Column],
    adjacency: Adjacency | None,
    weights: np.ndarray,
    edge_length_km: float | None,
) -> RuleSearchResult:
    """Return a rule for each label in `regions`, on `columns` and their neighborhood means."""
    order = UnitOrder.build_canonical_bfs_order([column.values for column in columns], adjacency)
    k = int(labels.max()) + 1
    labels = labels[order.rows]
    rounds = choose_smoothing_rounds(len(labels), k) if order.adjacency.nnz else 0
    columns = [column.take_rows(order.rows) for column in columns]
    columns_to_smooth = _select_columns_to_smooth(columns, labels)
    means = define_two_scale_means(columns_to_smooth, rounds, edge_length_km)
    weights = weights[order.rows]
    binned = BinnedColumns.from_columns(columns, means, order.adjacency, weights, MAX_BINS)
    column_by_name = {column.name: column for column in binned.columns}
    rows_by_region = graphs.group_rows_by_label(labels, k)
    sampled_rows = np.arange(0, len(labels), len(labels) // MAX_SAMPLED_NEGATIVES + 1)
    sampling_rate = len(sampled_rows) / len(labels)
    beam_width = NARROW_BEAM_WIDTH if k > MAX_WIDE_BEAM_REGIONS else BEAM_WIDTH

    def find_region_rule(region: int) -> Rule:
        region_mask = labels == region
        positives = rows_by_region[region]
        negatives = sampled_rows[~region_mask[sampled_rows]]
        bin_conditions = _find_conditions_by_beam_search(
            binned, positives, negatives, sampling_rate, beam_width
        )
        conditions = _convert_bin_conditions_to_raw_values(
            bin_conditions, binned, positives, region_mask
        )
        return evaluate_rule(conditions, column_by_name, region_mask)

    use_threads = len(labels) >= MIN_PARALLEL_REGION_SIZE * k
    rules = parallel_map(find_region_rule, regions, use_threads=use_threads)
    used_names = {condition.column for rule in rules for condition in rule.conditions}
    means = {name: mean for name, mean in means.items() if name in used_names}
    mean_columns = [
        Column(name, order.restore_row_order(column_by_name[name].values)) for name in means
    ]
    return RuleSearchResult(rules, means, mean_columns)


def _select_columns_to_smooth(columns: Sequence[Column], labels: np.ndarray) -> Sequence[Column]:
    """Return the `MAX_SMOOTHED_COLUMNS` numeric columns that `labels` explain best."""
    numeric_columns = [column for column in columns if not column.levels]
    if len(numeric_columns) <= MAX_SMOOTHED_COLUMNS:
        return numeric_columns
    counts = np.bincount(labels).clip(1)

    def compute_explained_variance(column: Column) -> float:
        centered = column.values - column.values.mean()
        return (np.bincount(labels, centered) ** 2 / counts).sum() / (centered @ centered or 1)

    return sorted(numeric_columns, key=compute_explained_variance)[-MAX_SMOOTHED_COLUMNS:]


class _BinCondition(NamedTuple):
    feature: int  # an index into `BinnedColumns.columns`
    bin_mask: np.ndarray  # the bins that satisfy the condition
    is_upper_bound: bool


class _PartialRule(NamedTuple):
    conditions: tuple[_BinCondition, ...]
    positives: np.ndarray  # the rows in the region that match all conditions
    negatives: np.ndarray  # the sampled rows of other regions that do
    complexity_penalty: float  # a factor on the cost


@kernel
def _fill_histograms(bins: np.ndarray, rows: np.ndarray, stride: int, out: np.ndarray) -> None:
    """Count every `stride`-th of `rows` in `out[feature, bin]`. O(rows / stride x features)."""
    for index in range(0, len(rows), stride):
        row_bins = bins[rows[index]]
        for feature in range(len(row_bins)):
            out[feature, row_bins[feature]] += 1


@kernel
def _filter_rows_by_bin(
    bins: np.ndarray, rows: np.ndarray, feature: int, bin_mask: np.ndarray
) -> np.ndarray:
    """Return the `rows` whose bin of `feature` is in `bin_mask`. Branch-free, O(rows)."""
    matches, count = np.empty_like(rows), 0
    for row in rows:
        matches[count] = row
        count += bin_mask[bins[row, feature]]
    return matches[:count]


@kernel
def _find_min_cost_bin_exclusions(
    positive_counts: np.ndarray,
    negative_counts: np.ndarray,
    max_lost: int,
    cost_offset: float,
    loss_penalty: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum costs and their numbers of peeled bins, by feature, end and criterion.

    A scan of the histograms (features x bins) from each end, until more than `max_lost` positives
    are excluded. The cost is the remaining negatives plus `cost_offset`. PENALIZED raises it by
    the fraction `loss_penalty` for each excluded positive. O(features x bins).
    """
    n_features, n_bins = positive_counts.shape
    costs, peels = np.full((n_features, 2, 2), np.inf), np.zeros((n_features, 2, 2), np.int64)
    n_negatives = negative_counts[0].sum()
    for feature in range(n_features):
        for is_upper_bound in range(2):
            n_lost, n_remaining = 0, n_negatives
            for n_peeled in range(1, n_bins):
                peeled_bin = n_bins - n_peeled if is_upper_bound else n_peeled - 1
                n_lost += positive_counts[feature, peeled_bin]
                if n_lost > max_lost:
                    break
                if negative_counts[feature, peeled_bin] == 0:
                    continue
                n_remaining -= negative_counts[feature, peeled_bin]
                for criterion in (PENALIZED, GREEDY):
                    cost = (n_remaining + cost_offset) * (
                        1 + loss_penalty * n_lost * (criterion == PENALIZED)
                    )
                    if cost < costs[feature, is_upper_bound, criterion]:
                        costs[feature, is_upper_bound, criterion] = cost
                        peels[feature, is_upper_bound, criterion] = n_peeled
    return costs, peels


class _RuleExtensions:
    """The best condition to add to `rule`, and its cost, by feature, end and criterion."""

    def __init__(
        self,
        rule: _PartialRule,
        binned: BinnedColumns,
        max_lost: int,
        cost_offset: float,
        loss_penalty: float,
    ) -> None:
        self.rule = rule
        self.n_bins = binned.n_bins
        shape = (2, len(binned.columns), binned.n_bins)
        positive_counts, negative_counts = np.zeros(shape, np.int32)
        stride = len(rule.negatives) // MAX_BINNED_NEGATIVES + 1
        _fill_histograms(binned.bins, rule.positives, 1, positive_counts)
        _fill_histograms(binned.bins, rule.negatives, stride, negative_counts)
        self.bin_orders = {}
        for feature in binned.categorical_indices:  # sort the levels by their odds of a positive
            odds = positive_counts[feature] / (negative_counts[feature] + 1e-9)
            order = np.argsort(odds, kind="stable")
            positive_counts[feature] = positive_counts[feature, order]
            negative_counts[feature] = negative_counts[feature, order]
            self.bin_orders[feature] = order
        costs, self.peel_counts = _find_min_cost_bin_exclusions(
            positive_counts, negative_counts, max_lost, cost_offset / stride, loss_penalty
        )
        self.complexity_penalties = (
            rule.complexity_penalty * CONDITION_PENALTY * SMOOTHING_PENALTY**binned.smoothing_ranks
        )
        self.costs = costs * (stride * self.complexity_penalties)[:, None, None]

    def build_condition(self, feature: int, is_upper_bound: int, criterion: int) -> _BinCondition:
        order = self.bin_orders.get(feature, np.arange(self.n_bins))
        if is_upper_bound:
            order = order[::-1]
        bin_mask = np.ones(self.n_bins, bool)
        bin_mask[order[: self.peel_counts[feature, is_upper_bound, criterion]]] = False
        return _BinCondition(feature, bin_mask, bool(is_upper_bound))


def _find_conditions_by_beam_search(
    binned: BinnedColumns,
    positives: np.ndarray,
    negatives: np.ndarray,
    sampling_rate: float,
    beam_width: int,
) -> tuple[_BinCondition, ...]:
    """Return the conditions of the lowest-cost rule. `sampling_rate` is that of `negatives`."""
    min_matches = Rule.count_matches_for_min_recall(len(positives))
    cost_offset = COST_OFFSET_FRACTION * len(positives) * sampling_rate
    beam = [_PartialRule((), positives, negatives, 1.0)]
    best_conditions = beam[0].conditions
    best_cost = len(negatives) + cost_offset
    for n_remaining in reversed(range(MAX_CONDITIONS)):
        loss_penalty = RECALL_LOSS_PENALTY * n_remaining / (len(positives) - min_matches + 1)
        extensions = []
        for rule in beam:
            max_lost = len(rule.positives) - min_matches
            extensions.append(_RuleExtensions(rule, binned, max_lost, cost_offset, loss_penalty))
        costs = np.array([extension.costs for extension in extensions])
        final_costs = costs[..., GREEDY]
        if final_costs.min() < best_cost:
            index, feature, end = np.unravel_index(final_costs.argmin(), final_costs.shape)
            condition = extensions[index].build_condition(int(feature), int(end), GREEDY)
            best_conditions = (*beam[index].conditions, condition)
            best_cost = final_costs.min()
        if not n_remaining:
            break
        beam = _select_next_beam(extensions, costs[..., PENALIZED], binned, beam_width)
        if not beam:
            break
    return best_conditions


def _select_next_beam(
    extensions: list[_RuleExtensions], costs: np.ndarray, binned: BinnedColumns, beam_width: int
) -> list[_PartialRule]:
    """Return the lowest-cost extended rules, at most one for each set of (feature, end) pairs."""
    beam: dict[frozenset[tuple[int, bool]], _PartialRule] = {}
    candidates = np.argsort(costs, axis=None, kind="stable")[: 2 * beam_width]
    for index, feature, end in zip(*np.unravel_index(candidates, costs.shape), strict=True):
        if len(beam) == beam_width or costs[index, feature, end] == np.inf:
            break
        extension = extensions[index]
        rule = extension.rule
        added = extension.build_condition(int(feature), int(end), PENALIZED)
        conditions = (*rule.conditions, added)
        key = frozenset((condition.feature, condition.is_upper_bound) for condition in conditions)
        if key not in beam:
            beam[key] = _PartialRule(
                conditions,
                _filter_rows_by_bin(binned.bins, rule.positives, added.feature, added.bin_mask),
                _filter_rows_by_bin(binned.bins, rule.negatives, added.feature, added.bin_mask),
                extension.complexity_penalties[feature],
            )
    return list(beam.values())


def _convert_bin_conditions_to_raw_values(
    bin_conditions: Sequence[_BinCondition],
    binned: BinnedColumns,
    positives: np.ndarray,
    region_mask: np.ndarray,
) -> list[Condition]:
    """Return the conditions on raw values, with thresholds rounded within `ROUNDING_TOLERANCE`."""
    columns = [binned.columns[bin_condition.feature] for bin_condition in bin_conditions]
    for feature, bin_mask, _ in bin_conditions:
        positives = _filter_rows_by_bin(binned.bins, positives, feature, bin_mask)
    conditions = [
        _build_tightest_condition(bin_condition, column, positives)
        for bin_condition, column in zip(bin_conditions, columns, strict=True)
    ]
    masks = [
        condition.compute_mask(column.values, column.levels)
        for condition, column in zip(conditions, columns, strict=True)
    ]
    for index, (bin_condition, column) in enumerate(zip(bin_conditions, columns, strict=True)):
        if not column.levels:
            is_negative = np.logical_and.reduce([~region_mask, *masks[:index], *masks[index + 1 :]])
            conditions[index] = _build_rounded_interval(
                bin_condition, column, column.values[positives], column.values[is_negative]
            )
            masks[index] = conditions[index].compute_mask(column.values, ())
    return intersect_conditions_by_column(conditions)


def _build_tightest_condition(
    bin_condition: _BinCondition, column: Column, positives: np.ndarray
) -> Condition:
    """Return the narrowest one-sided condition, or level set, that matches all `positives`."""
    values = column.values[positives]
    if column.is_ordered:
        if bin_condition.is_upper_bound:
            return LevelSet(column.name, column.levels[: int(values.max()) + 1])
        return LevelSet(column.name, column.levels[int(values.min()) :])
    if column.levels:
        return LevelSet(column.name, tuple(column.levels[int(code)] for code in np.unique(values)))
    if bin_condition.is_upper_bound:
        return Interval(column.name, upper_bound=float(values.max()))
    return Interval(column.name, lower_bound=float(np.nextafter(values.min(), -np.inf)))


def _build_rounded_interval(
    bin_condition: _BinCondition,
    column: Column,
    positive_values: np.ndarray,
    negative_values: np.ndarray,
) -> Interval:
    """Return a one-sided interval with a round threshold that includes all `positive_values`.

    `negative_values` are those of the negatives that match the rule's other conditions. The
    interval is unbounded if it can exclude none of them.
    """
    sign = 1 if bin_condition.is_upper_bound else -1
    last_included = (sign * positive_values).max()
    negative_values = sign * negative_values
    excludable = negative_values[negative_values > last_included]
    if not len(excludable):
        return Interval(column.name)
    n_false_positives = len(negative_values) - len(excludable)
    n_admitted = min(int(ROUNDING_TOLERANCE * n_false_positives), len(excludable) // 2)
    first_excluded = np.partition(excludable, n_admitted)[n_admitted]
    if bin_condition.is_upper_bound:
        threshold = find_shortest_decimal(last_included, first_excluded)
        return Interval(column.name, upper_bound=threshold)
    threshold = find_shortest_decimal(-first_excluded, -last_included)
    return Interval(column.name, lower_bound=threshold)
