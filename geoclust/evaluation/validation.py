"""External validation of the regions on a column that was not clustered on, such as gauged flow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from geoclust.evaluation.scores import Scores
from geoclust.inputs.columns import Column

MIN_VALUE_COUNT = 10  # for a conclusive score, counting only regions with at least two values


class ValidationScore(NamedTuple):
    """Fractions of a column's variance, or None if it has none. The names prefix score keys."""

    explained: float | None  # in-sample, by the region means; biased upward with few values
    predicted: float | None  # leave-one-out; negative if worse than the overall mean


def _compute_squared_residuals(
    column: Column, weights: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return each value's squared distance to its group's mean, encoded as for clustering."""
    group_weights = np.bincount(labels, weights)[labels]
    if not column.levels:
        centered = column.values - column.values.mean()
        return (centered - np.bincount(labels, weights * centered)[labels] / group_weights) ** 2
    codes = column.values.astype(int)
    level_weights = np.bincount(codes, weights).clip(np.finfo(float).eps * weights.sum())
    inverse_frequencies = weights.sum() / level_weights
    shares = sparse.csr_array((weights / group_weights, (labels, codes)))
    squared_mean_norms = (shares.power(2) @ inverse_frequencies)[labels]
    return squared_mean_norms + (1 - 2 * shares[labels, codes]) * inverse_frequencies[codes]


def _compute_squared_leave_one_out_errors(
    squared_residuals: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return each squared error from the mean of the group's other values; NaN for a singleton."""
    group_weights = np.bincount(labels, weights)[labels]
    remaining_weights = np.where(np.bincount(labels)[labels] > 1, group_weights - weights, np.nan)
    return squared_residuals * (group_weights / remaining_weights) ** 2


def score_external_validation_column(
    column: Column, weights: np.ndarray, labels: np.ndarray
) -> ValidationScore:
    """Return how well `labels` explain and predict the non-missing values of `column`.

    The only value in a region is predicted by the overall mean of the others, which is no gain.
    """
    has_value = ~np.isnan(column.values) & (weights > 0)
    if not has_value.any() or not np.ptp(column.values[has_value]):
        return ValidationScore(None, None)
    column, weights, labels = column.take_rows(has_value), weights[has_value], labels[has_value]
    single_group = np.zeros_like(labels)
    within = _compute_squared_residuals(column, weights, labels)
    total = _compute_squared_residuals(column, weights, single_group)
    baseline_errors = _compute_squared_leave_one_out_errors(total, weights, single_group)
    region_errors = _compute_squared_leave_one_out_errors(within, weights, labels)
    region_errors = np.where(np.isnan(region_errors), baseline_errors, region_errors)
    return ValidationScore(
        explained=float(np.clip(1 - (weights @ within) / (weights @ total), 0, 1)),
        predicted=float(1 - (weights @ region_errors) / (weights @ baseline_errors)),
    )


def compute_external_validation_scores(
    columns: Sequence[Column], weights: np.ndarray, labels: np.ndarray
) -> Scores:
    """Return the scores explained_NAME and predicted_NAME of each of the `columns`."""
    return {
        f"{prefix}_{column.name}": score
        for column in columns
        for prefix, score in score_external_validation_column(column, weights, labels)
        ._asdict()
        .items()
    }


def has_enough_values_for_validation(counts_by_region: np.ndarray) -> bool:
    """Return whether a column with these counts of values has a conclusive validation score."""
    return bool(counts_by_region[counts_by_region > 1].sum() >= MIN_VALUE_COUNT)
