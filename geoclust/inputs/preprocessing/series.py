"""Series: several columns that form one curve, such as the twelve months of a flow regime."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError
from geoclust.inputs.columns import Column
from geoclust.inputs.layer import Layer
from geoclust.inputs.preprocessing.encoding import Encoder, NumericEncoder
from geoclust.inputs.preprocessing.features import Features, build_feature_matrix, encode_columns
from geoclust.inputs.preprocessing.missing_values import round_off_summation_error
from geoclust.options.settings import ScalingOptions, SeriesOptions

SHARE_TRANSFORM = "share"


@dataclass(frozen=True)
class ColumnSeries:
    """The names of a series and of its input and derived columns."""

    name: str
    source_columns: list[str]
    steps: list[str]  # the columns that are clustered on: `source_columns`, or their shares
    mean_column: str | None  # the mean of the steps, as a split feature; None for shares

    @property
    def columns(self) -> list[str]:
        return [*self.steps, *filter(None, [self.mean_column])]


def replace_columns_with_series_names(
    columns: Iterable[str], all_series: Iterable[ColumnSeries]
) -> list[str]:
    """Return `columns`, with each one that belongs to a series replaced by the series' name."""
    series_by_column = {name: series.name for series in all_series for name in series.columns}
    return [series_by_column.get(name, name) for name in columns]


def resolve_series(options: SeriesOptions, layer: Layer) -> list[ColumnSeries]:
    """Return the series that `options` declare, with their patterns expanded on `layer`."""
    transform = options.transform or {}
    all_series = []
    for name, patterns in (options.series or {}).items():
        if name == "*":
            raise GeoclustError("series_needs_name")
        columns = layer.select_column_names(
            _expand_raster_name_to_band_glob(pattern, layer.columns) for pattern in patterns
        )
        if len(columns) < 2:
            raise GeoclustError("series_too_short", series=name, columns=columns)
        if transform.get(name, transform.get("*")) == SHARE_TRANSFORM:
            steps = [f"share of {column}" for column in columns]
            all_series.append(ColumnSeries(name, columns, steps, None))
        else:
            all_series.append(ColumnSeries(name, columns, columns, f"level of {name}"))
    all_columns = pd.Index([column for series in all_series for column in series.source_columns])
    if all_columns.has_duplicates:
        raise GeoclustError("column_in_two_series", column=all_columns[all_columns.duplicated()][0])
    _check_share_and_rank_transforms(transform, [series.name for series in all_series])
    return all_series


def _check_share_and_rank_transforms(
    transform: Mapping[str, str], series_names: Collection[str]
) -> None:
    """Raise if "share" is applied to a single column, or "rank" to a series."""
    for key, transform_name in transform.items():
        is_series = key in series_names or (key == "*" and bool(series_names))
        if transform_name == SHARE_TRANSFORM and not is_series:
            raise GeoclustError("share_needs_series", name=key)
        if transform_name == "rank" and is_series:
            raise GeoclustError("rank_of_series")


def _expand_raster_name_to_band_glob(pattern: str, columns: Collection[str]) -> str:
    """If `pattern` names a raster, return the glob of its bands or of their zonal means."""
    bands = [name for name in columns if name.startswith(f"{pattern}_")]
    if pattern in columns or not bands:
        return pattern
    return f"{pattern}_*_mean" if any(name.endswith("_mean") for name in bands) else f"{pattern}_*"


def derive_series_mean_or_shares(
    series: ColumnSeries, columns: Mapping[str, Column], unit_names: pd.Index
) -> list[Column]:
    """Return the mean column of `series`, or else each step's share of the unit's total."""
    matrix = np.column_stack([columns[name].values for name in series.source_columns])
    if series.mean_column:
        return [Column(series.mean_column, round_off_summation_error(matrix.mean(axis=1)))]
    totals = matrix.sum(axis=1)
    if (is_undefined := (matrix < 0).any(axis=1) | (totals == 0)).any():
        raise GeoclustError("shares_undefined", series=series.name, units=unit_names[is_undefined])
    return [
        Column(step, round_off_summation_error(values / totals))
        for step, values in zip(series.steps, matrix.T, strict=True)
    ]


def encode_with_series(
    columns: Sequence[Column],
    weights: np.ndarray,
    unit_names: pd.Index,
    scaling: ScalingOptions,
    all_series: Sequence[ColumnSeries],
) -> Features:
    """Return the features of `columns`, in which each series has the weight of one column.

    The steps of a series share one divisor, which preserves the shape of its curve.
    """
    if not all_series:
        return encode_columns(columns, weights, unit_names, scaling)
    varying_names = {column.name for column in columns if np.ptp(column.values[weights > 0])}
    # A constant step, such as a dry month, is dropped without a warning.
    constant_steps = {name for series in all_series for name in series.columns} - varying_names
    columns = [column for column in columns if column.name not in constant_steps] or columns
    scaling = _expand_scaling_to_steps(scaling, all_series, varying_names)
    features = encode_columns(columns, weights, unit_names, scaling)
    encoders = {encoder.name: encoder for encoder in features.encoders}
    for series in all_series:
        encoders |= _pool_encoder_divisors(
            encoders[step] for step in series.steps if step in encoders
        )
    pooled_encoders = list(encoders.values())
    matrix = build_feature_matrix(pooled_encoders, features.columns)
    return replace(features, encoders=pooled_encoders, matrix=matrix)


def _expand_scaling_to_steps(
    scaling: ScalingOptions, all_series: Sequence[ColumnSeries], varying_names: set[str]
) -> ScalingOptions:
    """Return `scaling` with each series' transform and weight distributed over its steps."""
    transform, weights = dict(scaling.transform or {}), dict(scaling.column_weights or {})
    if transform.get("*") == SHARE_TRANSFORM:
        del transform["*"]
    for series in all_series:
        steps = [step for step in series.steps if step in varying_names]
        if (transform_name := transform.pop(series.name, None)) not in (None, SHARE_TRANSFORM):
            transform |= dict.fromkeys(steps, str(transform_name))
        series_weight = weights.pop(series.name, weights.get("*", 1.0))
        weights |= {step: weights.get(step, series_weight / len(steps)) for step in steps}
        if series.mean_column in varying_names:
            weights[series.mean_column] = 0.0
    return replace(scaling, transform=transform, column_weights=weights)


def _pool_encoder_divisors(encoders: Iterable[Encoder]) -> dict[str, Encoder]:
    """Return the numeric `encoders` by name, with the root mean square of their divisors."""
    numeric = [encoder for encoder in encoders if isinstance(encoder, NumericEncoder)]
    divisor = np.sqrt(sum(encoder.divisor**2 for encoder in numeric) / max(len(numeric), 1))
    return {encoder.name: replace(encoder, divisor=float(divisor)) for encoder in numeric}
