"""From raw columns, weights and sizes to the feature matrix that every method uses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from geoclust.compute import make_batch_slices, parallel_map
from geoclust.errors import GeoclustError, warn
from geoclust.inputs.columns import (
    Column,
    check_level_limit_and_id_likeness,
    expand_column_pattern_keys,
)
from geoclust.inputs.preprocessing.constraints import Constraints
from geoclust.inputs.preprocessing.encoding import (
    ROW_BATCH_SIZE,
    Encoder,
    fit_categorical_encoder,
    fit_numeric_encoder,
)
from geoclust.options.settings import ScalingOptions
from geoclust.units.base import Centroids

UNIT_COUNT_NAME, DEFAULT_SIZE_NAME = "units", "size"  # the names of sizes that are not columns


def validate_weights_or_sizes(amounts: np.ndarray, unit_names: pd.Index, name: str) -> np.ndarray:
    """Return the weights or sizes called `name`, which must be non-negative and not all 0."""
    if (is_invalid := ~(np.isfinite(amounts) & (amounts >= 0))).any():
        raise GeoclustError("invalid_amounts", name=name, units=unit_names[is_invalid])
    if not amounts.any():
        raise GeoclustError("amounts_all_zero", name=name)
    return amounts


def scale_weights_to_mean_one(weights: np.ndarray) -> np.ndarray:
    """Return `weights` scaled to mean 1. Sorting makes the sum independent of row order."""
    return weights / np.sort(weights).mean()


@dataclass(frozen=True)
class Sizes:
    """Each unit's contribution to its region's size, for one or more named measures."""

    by_name: Mapping[str, np.ndarray]

    def take(self, rows: np.ndarray) -> "Sizes":
        return Sizes({name: values[rows] for name, values in self.by_name.items()})


@dataclass(frozen=True)
class Features:
    """The input of a fit: the feature matrix and the other data of each unit."""

    columns: list[Column]  # empty for a method without features
    matrix: np.ndarray  # centered and scaled by `encoders`
    weights: np.ndarray  # with mean 1
    encoders: list[Encoder]  # one per column
    unit_names: pd.Index  # for messages
    size: Sizes | np.ndarray | None = None  # an array is one unnamed size
    centroids: Centroids | None = None
    edge_length_km: float | None = None  # of a typical edge
    dissimilarity: np.ndarray | None = None
    unperturbed_weights: np.ndarray | None = None  # set only if `weights` were perturbed
    constraints: Constraints = field(default_factory=Constraints)

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: np.ndarray) -> "Features":
        """Return the features reordered by the permutation `rows`."""
        unperturbed_weights = self.unperturbed_weights
        return replace(
            self,
            columns=[column.take_rows(rows) for column in self.columns],
            matrix=self.matrix[rows],
            weights=self.weights[rows],
            unit_names=self.unit_names[rows],
            unperturbed_weights=None if unperturbed_weights is None else unperturbed_weights[rows],
            size=None if self.size is None else self.size.take(rows),
            centroids=self.centroids and self.centroids._replace(xy=self.centroids.xy[rows]),
            dissimilarity=None if self.dissimilarity is None else self.dissimilarity[rows][:, rows],
            constraints=self.constraints.take(rows),
        )

    def drop_all_columns(self) -> "Features":
        """Return a copy with no columns and an empty matrix."""
        return replace(self, columns=[], matrix=np.empty((len(self), 0)), encoders=[])

    @cached_property
    def column_slices(self) -> list[slice]:
        """The slice of the features in `matrix` that encodes each column."""
        return _compute_column_slices(self.encoders)

    @cached_property
    def sizes(self) -> Mapping[str, np.ndarray]:
        """Each size by name. Without `size`, a region's size is its unit count."""
        if self.size is None:
            return {UNIT_COUNT_NAME: np.ones(len(self))}
        return self.size.by_name if isinstance(self.size, Sizes) else {DEFAULT_SIZE_NAME: self.size}

    @property
    def user_weights(self) -> np.ndarray:
        """The weights before any perturbation."""
        return self.weights if self.unperturbed_weights is None else self.unperturbed_weights

    @cached_property
    def squared_norms(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.matrix, self.matrix)

    @cached_property
    def total_inertia(self) -> float:
        return float((self.weights * self.squared_norms).sum())


def encode_columns(
    columns: Sequence[Column], weights: np.ndarray, unit_names: pd.Index, scaling: ScalingOptions
) -> Features:
    """Return the features of `columns`, which have no missing values.

    Constant columns are dropped with a warning.
    """
    if not columns:
        return Features([], np.empty((len(weights), 0)), weights, [], unit_names)
    column_weights = expand_column_pattern_keys(
        scaling.column_weights, [column.name for column in columns]
    )
    transforms = _resolve_column_transforms(scaling.transform, columns)
    weighted_rows = slice(None) if weights.all() else weights > 0
    constant_names = [
        column.name for column in columns if np.ptp(column.values[weighted_rows]) == 0
    ]
    if len(constant_names) == len(columns):
        raise GeoclustError("all_columns_constant", columns=constant_names)
    for name in constant_names:
        warn("constant_column", column=name)
    varying_columns = [
        _drop_unused_and_check_levels(column)
        for column in columns
        if column.name not in constant_names
    ]
    if not any(column_weights.get(column.name, 1) for column in varying_columns):
        raise GeoclustError("column_weights_all_zero")

    def fit_encoder(column: Column) -> Encoder:
        column_weight = column_weights.get(column.name, 1.0)
        if column.levels:
            return fit_categorical_encoder(column, weights, column_weight)
        transform_name = transforms.get(column.name)
        return fit_numeric_encoder(column, weights, column_weight, transform_name, scaling.scale)

    encoders = parallel_map(fit_encoder, varying_columns, use_threads=len(weights) > ROW_BATCH_SIZE)
    matrix = build_feature_matrix(encoders, varying_columns)
    return Features(varying_columns, matrix, weights, encoders, unit_names)


def _resolve_column_transforms(
    transform: Mapping[str, str] | None, columns: Sequence[Column]
) -> dict[str, str]:
    """Return the transform names by column. Raise if `transform` names a categorical column."""
    for column in columns:
        if column.levels and column.name in (transform or {}):
            raise GeoclustError("category_not_transformable", column=column.name)
    return expand_column_pattern_keys(transform, [column.name for column in columns])


def _drop_unused_and_check_levels(column: Column) -> Column:
    """Return `column` with only the levels that occur, after checking those."""
    if not column.levels:
        return column
    codes = column.values.astype(int)
    used_mask = np.bincount(codes, minlength=len(column.levels)) > 0
    levels = tuple(
        level for level, is_used in zip(column.levels, used_mask, strict=True) if is_used
    )
    column = replace(column, values=(np.cumsum(used_mask) - 1.0)[codes], levels=levels)
    check_level_limit_and_id_likeness(column)
    _warn_if_levels_differ_in_case(column)
    return column


def _warn_if_levels_differ_in_case(column: Column) -> None:
    level_by_key = {level.casefold(): level for level in column.levels}
    if variants := [level for level in column.levels if level_by_key[level.casefold()] != level]:
        other_variant = level_by_key[variants[0].casefold()]
        warn("levels_differ_in_case", column=column.name, level=variants[0], other=other_variant)


def build_feature_matrix(encoders: Sequence[Encoder], columns: Sequence[Column]) -> np.ndarray:
    """Return the features of `columns`, which may hold other units than `encoders` were fit to."""
    batch_encoders = [
        encoder.make_batch_encoder(column)
        for encoder, column in zip(encoders, columns, strict=True)
    ]
    column_slices = _compute_column_slices(encoders)
    matrix = np.empty((len(columns[0].values), column_slices[-1].stop))

    def fill_batch(rows: slice) -> None:
        for column_slice, encode_batch in zip(column_slices, batch_encoders, strict=True):
            matrix[rows, column_slice] = encode_batch(rows)

    parallel_map(fill_batch, make_batch_slices(len(matrix), ROW_BATCH_SIZE))
    return matrix


def _compute_column_slices(encoders: Sequence[Encoder]) -> list[slice]:
    offsets = accumulate((encoder.n_features for encoder in encoders), initial=0)
    return [slice(start, stop) for start, stop in pairwise(offsets)]


def decode_to_raw_units(points: np.ndarray, encoders: Sequence[Encoder]) -> pd.DataFrame:
    """Return feature-space `points` in raw units, with a share for each level of a category."""
    table: dict[str, np.ndarray] = {}
    for encoder, column_slice in zip(encoders, _compute_column_slices(encoders), strict=True):
        table |= encoder.decode_features(points[:, column_slice])
    return pd.DataFrame(table)
