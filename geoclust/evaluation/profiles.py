"""Each region's statistics in raw units, and the features that distinguish it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from geoclust import graphs
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing.series import ColumnSeries
from geoclust.type_aliases import JsonObject

MIN_DISTINCTIVE_Z_SCORE = 0.35  # from this magnitude, a feature is "high", "low" or "mostly"


def compute_region_means_or_modes(
    column: Column, weights: np.ndarray, labels: np.ndarray, k: int
) -> dict[str, pd.Series]:
    """Return each region's weighted `mean`, or its `main` level and that level's `share`."""
    has_value = ~np.isnan(column.values)
    values, labels, weights = column.values[has_value], labels[has_value], weights[has_value]
    region_weights = pd.Series(np.bincount(labels, weights, k)).replace(0, np.nan)
    if not column.levels:
        return {"mean": np.bincount(labels, weights * values, k) / region_weights}
    level_weights = np.zeros((k, len(column.levels)))
    np.add.at(level_weights, (labels, values.astype(int)), weights)
    main_levels = pd.Series(np.take(column.levels, level_weights.argmax(axis=1)))
    return {
        "main": main_levels.where(region_weights.notna()),
        "share": level_weights.max(axis=1) / region_weights,
    }


@dataclass(frozen=True)
class ColumnProfile:
    """A column's statistics over all units, with which each region is compared."""

    name: str
    is_descriptive: bool  # reported, but not clustered on
    fields: dict[str, str]  # the field of the table of regions that holds each statistic
    mean: float | None = None
    std: float | None = None
    level_shares: dict[str, float] | None = None  # of a categorical column
    transformed_z_scores: list[float] | None = None  # by region, if the column was transformed


def build_column_profile(
    column: Column, weights: np.ndarray, is_descriptive: bool, fields: dict[str, str]
) -> ColumnProfile:
    """Return the weighted statistics of the non-missing values of `column`."""
    has_value = ~np.isnan(column.values)
    values = column.values[has_value]
    weights = weights[has_value] / (weights[has_value].sum() or 1)
    if column.levels:
        shares = np.bincount(values.astype(int), weights, len(column.levels)).tolist()
        level_shares = dict(zip(column.levels, shares, strict=True))
        return ColumnProfile(column.name, is_descriptive, fields, level_shares=level_shares)
    mean = float((weights * values).sum())
    std = float(np.sqrt((weights * (values - mean) ** 2).sum()))
    return ColumnProfile(column.name, is_descriptive, fields, mean, std)


def compute_region_z_scores(
    values: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> list[float]:
    """Return each region's mean less the overall mean, in overall standard deviations."""
    centered = values - np.average(values, weights=weights)
    std = np.sqrt(np.average(centered**2, weights=weights)) or 1
    region_means = graphs.compute_weighted_group_means(centered[:, None], weights, labels)[:, 0]
    return (region_means / std).tolist()


@dataclass(frozen=True)
class DistinctiveFeature:
    """How one region differs from all units in one column or series."""

    name: str
    is_descriptive: bool
    value: float | str | None = None  # the region's mean, or its main level
    z_score: float = 0.0
    qualifier: str | None = None  # "high", "low" or "mostly", from MIN_DISTINCTIVE_Z_SCORE
    overall_mean: float | None = None
    share: float | None = None  # of the main level
    step_range: tuple[str, str] | None = None  # a series' distinctive steps, unless all are
    is_series: bool = False


def _build_column_distinctive_feature(
    region: JsonObject, label: int, profile: ColumnProfile
) -> DistinctiveFeature:
    """Return the feature of one column. `region` is row `label` of the table of regions."""
    value = region[profile.fields["mean" if profile.level_shares is None else "main"]]
    if pd.isna(value):
        return DistinctiveFeature(profile.name, profile.is_descriptive)
    share, qualifier = None, None
    if profile.level_shares is None:
        if profile.transformed_z_scores is None:
            z_score = (value - profile.mean) / (profile.std or 1)
        else:
            z_score = profile.transformed_z_scores[label]
        if abs(z_score) >= MIN_DISTINCTIVE_Z_SCORE:
            qualifier = "high" if z_score > 0 else "low"
    else:
        share = region[profile.fields["share"]]
        overall_share = profile.level_shares[value]
        indicator_std = np.sqrt(max(overall_share * (1 - overall_share), 0))
        z_score = (share - overall_share) / (indicator_std or 1)
        if share > 0.5 and z_score >= MIN_DISTINCTIVE_Z_SCORE:
            qualifier = "mostly"
    if profile.is_descriptive:
        qualifier = None
    return DistinctiveFeature(
        profile.name, profile.is_descriptive, value, z_score, qualifier, profile.mean, share
    )


def _build_series_distinctive_feature(
    series: ColumnSeries, steps: list[DistinctiveFeature], profiles: Mapping[str, ColumnProfile]
) -> DistinctiveFeature:
    """Return the feature of `series`: the run of `steps` that deviates most from the mean curve."""
    stds = np.array([profiles[step.name].std or 0 for step in steps])
    z_scores = np.array([step.z_score for step in steps])
    if all(profiles[step.name].transformed_z_scores is None for step in steps):
        z_scores *= stds / (np.sqrt(np.mean(stds**2)) or 1)  # the steps share a pooled scale
    feature = DistinctiveFeature(series.name, False, is_series=True)
    magnitudes = np.abs(z_scores)
    if not len(z_scores) or magnitudes.max() < MIN_DISTINCTIVE_Z_SCORE:
        return feature
    peak_index = magnitudes.argmax()
    sign = np.sign(z_scores[peak_index])
    feature = replace(feature, qualifier="high" if sign > 0 else "low")
    threshold = max(MIN_DISTINCTIVE_Z_SCORE, magnitudes.max() / 2)
    if (sign * z_scores > 0).all() and sign * z_scores.mean() >= threshold:
        return replace(feature, z_score=float(z_scores.mean()))
    is_distinctive = sign * z_scores >= threshold
    run_ids = np.cumsum(~is_distinctive)
    peak_run = np.flatnonzero(is_distinctive & (run_ids == run_ids[peak_index]))
    first, last = (
        series.source_columns[series.steps.index(steps[index].name)] for index in peak_run[[0, -1]]
    )
    return replace(feature, z_score=float(z_scores[peak_run].mean()), step_range=(first, last))


def rank_distinctive_features(
    regions: pd.DataFrame,
    profiles: Sequence[ColumnProfile],
    all_series: Sequence[ColumnSeries] = (),
) -> list[list[DistinctiveFeature]]:
    """Return each region's features by descending absolute z-score. A series is one feature."""
    profile_by_name = {profile.name: profile for profile in profiles}
    rankings: list[list[DistinctiveFeature]] = []
    for label, region in enumerate(pd.DataFrame(regions).to_dict("records")):
        if region["n_units"] == 0:  # as after `apply`, if no new unit is assigned to the region
            rankings.append([])
            continue
        column_features = {
            profile.name: _build_column_distinctive_feature(region, label, profile)
            for profile in profiles
        }
        series_features = []
        for series in all_series:
            steps = [column_features.pop(step) for step in series.steps if step in column_features]
            column_features.pop(series.mean_column or "", None)
            series_features.append(
                _build_series_distinctive_feature(series, steps, profile_by_name)
            )
        features = [*column_features.values(), *series_features]
        rankings.append(sorted(features, key=lambda feature: -abs(feature.z_score)))
    return rankings
