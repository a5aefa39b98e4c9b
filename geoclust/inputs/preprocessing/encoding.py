"""Encoders, which map one column to features and features back to the column's raw units."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from geoclust.compute import make_batch_slices
from geoclust.errors import GeoclustError, warn
from geoclust.inputs.columns import Column

ROW_BATCH_SIZE = 16_000  # small enough for a batch to fit in the CPU cache

BatchEncoder = Callable[[slice], np.ndarray]  # returns the features of a slice of rows


@dataclass(frozen=True)
class ColumnTransform:
    """A monotonic transform of a numeric column: "log", "log1p", "rank", or None for identity."""

    name: str | None = None
    ranks: tuple[np.ndarray, np.ndarray] | None = None  # distinct values, weighted mid-ranks

    @classmethod
    def from_column(
        cls, name: str | None, column: Column, weights: np.ndarray
    ) -> "ColumnTransform":
        """Return the transform `name`, fitted to `column`."""
        if name == "share":
            raise GeoclustError("share_of_column")
        if name != "rank":
            return cls(name)
        unique_values, inverse = np.unique(column.values, return_inverse=True)
        tie_weights = np.bincount(inverse, weights)
        return cls(name, (unique_values, np.cumsum(tie_weights) - tie_weights / 2))

    def transform_column(self, column: Column) -> np.ndarray:
        if self.name is None:
            return column.values
        if self.ranks is not None:
            return np.interp(column.values, *self.ranks)
        lower_bound = 0 if self.name == "log" else -1
        if (is_undefined := column.values <= lower_bound).any():
            raise GeoclustError(
                "log_undefined",
                column=column.name,
                limit=lower_bound,
                count=is_undefined.sum(),
                transform=self.name,
            )
        return np.log(column.values) if self.name == "log" else np.log1p(column.values)

    def invert_values(self, values: np.ndarray) -> np.ndarray:
        """Return transformed `values` in raw units."""
        if self.name is None:
            return values
        if self.ranks is not None:
            unique_values, ranks = self.ranks
            return np.interp(values, ranks, unique_values)
        return np.exp(values) if self.name == "log" else np.expm1(values)


@dataclass(frozen=True)
class NumericEncoder:
    """Encodes a value as one feature: (transform(value) - center) / divisor x sqrt(weight)."""

    name: str
    weight: float
    transform: ColumnTransform
    center: float
    divisor: float

    kind = "numeric"
    n_features = 1

    @property
    def encoded_zero(self) -> np.ndarray:
        """The feature of a transformed value of 0."""
        return np.array([-self.center / self.divisor * np.sqrt(self.weight)])

    def make_batch_encoder(self, column: Column) -> BatchEncoder:
        values = self.transform.transform_column(column)
        divisor = self.divisor / np.sqrt(self.weight) if self.weight else np.inf
        return lambda rows: (values[rows, None] - self.center) / divisor

    def decode_features(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """Return the raw values of `features`, by the column's name."""
        values = _remove_column_weight(features[:, 0], self.weight) * self.divisor + self.center
        return {self.name: self.transform.invert_values(values)}


@dataclass(frozen=True)
class CategoricalEncoder:
    """Encodes each level of frequency f as a feature: (indicator - f) / sqrt(f) x sqrt(weight)."""

    name: str
    weight: float
    kind: str
    levels: tuple[str, ...]
    frequencies: np.ndarray

    @property
    def n_features(self) -> int:
        return len(self.levels)

    @property
    def encoded_zero(self) -> np.ndarray:
        """The features of a unit whose indicators are all 0."""
        return -np.sqrt(self.frequencies * self.weight)

    def make_batch_encoder(self, column: Column) -> BatchEncoder:
        """Return the encoder of `column`'s rows. An unseen level has all indicators 0."""
        if unseen_levels := sorted(set(column.levels) - set(self.levels)):
            warn("unseen_categories", column=column.name, levels=unseen_levels)
        indicators = np.equal.outer(column.levels, self.levels)
        divisors = np.sqrt(np.where(self.frequencies > 0, self.frequencies, 1))
        level_features = (indicators - self.frequencies) / divisors * np.sqrt(self.weight)
        return lambda rows: level_features[column.values[rows].astype(int)]

    def decode_features(self, features: np.ndarray) -> dict[str, np.ndarray]:
        """Return the share of each level in `features`, by "column = level"."""
        unweighted = _remove_column_weight(features, self.weight)
        shares = unweighted * np.sqrt(self.frequencies) + self.frequencies
        return {
            f"{self.name} = {level}": shares[:, index] for index, level in enumerate(self.levels)
        }


Encoder = NumericEncoder | CategoricalEncoder


def _remove_column_weight(features: np.ndarray, weight: float) -> np.ndarray:
    return features * (1 / np.sqrt(weight or np.inf))


def _round_low_bits(value: float, scale: float) -> float:
    """Return `value` rounded to 40 bits relative to `scale`.

    The lower bits depend on the summation order, so they would break ties by row order.
    """
    resolution = math.ldexp(1, math.frexp(scale)[1] - 40)
    return round(value / resolution) * resolution


def fit_categorical_encoder(
    column: Column, weights: np.ndarray, column_weight: float
) -> CategoricalEncoder:
    frequencies = np.bincount(column.values.astype(int), weights) / len(weights)
    rounded = np.array([_round_low_bits(frequency, frequency) for frequency in frequencies])
    return CategoricalEncoder(column.name, column_weight, column.kind, column.levels, rounded)


def fit_numeric_encoder(
    column: Column,
    weights: np.ndarray,
    column_weight: float,
    transform_name: str | None,
    scale: str,
) -> NumericEncoder:
    """Return the encoder of `column`. `scale` selects the divisor, and `weights` have mean 1."""
    transform = ColumnTransform.from_column(transform_name, column, weights)
    values = transform.transform_column(column)
    center = np.einsum("i,i", weights, values) / len(values)
    sum_of_squares = 0.0
    for rows in make_batch_slices(len(values), ROW_BATCH_SIZE):
        deviations = values[rows] - center
        sum_of_squares += np.einsum("i,i,i", weights[rows], deviations, deviations)
    std = np.sqrt(sum_of_squares / len(values))
    if not 0 < std < np.inf:
        raise GeoclustError("variance_out_of_range", column=column.name)
    center = _round_low_bits(center, std)
    divisor = _round_low_bits(std, std)
    if scale == "none":
        divisor = 1.0
    elif scale == "range":
        divisor = np.ptp(values)
    elif scale == "robust":
        if interquartile_range := np.ptp(np.percentile(values, [25, 75])):
            divisor = interquartile_range
        else:
            warn("zero_interquartile_range", column=column.name)
    return NumericEncoder(column.name, column_weight, transform, float(center), float(divisor))
