"""Tables and mappings that are derived from a result's data."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geoclust.evaluation.profiles import DistinctiveFeature, rank_distinctive_features
from geoclust.inputs.preprocessing.features import UNIT_COUNT_NAME
from geoclust.inputs.preprocessing.series import ColumnSeries
from geoclust.results.data import ResultData
from geoclust.results.schema import encode_record


class SeriesBands(NamedTuple):
    """The statistics of a series, by step. `means` and the quartiles have a row for each region."""

    steps: list[str]
    overall_means: np.ndarray
    means: np.ndarray
    lower_quartiles: np.ndarray
    upper_quartiles: np.ndarray


def get_column_by_region_number(result: ResultData, column: str) -> dict[int, Any]:
    """Return a column of `regions` by region number; empty if the result lacks that column."""
    if column not in result.regions:
        return {}
    return dict(zip(result.regions["region"].tolist(), result.regions[column], strict=True))


def build_scores_by_k_table(result: ResultData) -> pd.DataFrame | None:
    return pd.DataFrame(result.run.curve).set_index("k") if result.run.curve else None


def build_drainage_table(result: ResultData) -> pd.DataFrame | None:
    if not result.run.flows:
        return None
    table = pd.DataFrame(map(encode_record, result.run.flows)).astype({"into": "Int64"})
    if result.spatial_units.is_georeferenced:
        return table.rename(columns={"area": "area_km2"})
    return table


def build_region_by_zone_crosstab(result: ResultData) -> pd.DataFrame | None:
    """Return the unit counts by region and reference zone, with matched zones on the diagonal."""
    if "against" not in result.run.added_columns:
        return None
    counts = pd.crosstab(result.labels.to_numpy(), result.units["against"].to_numpy())
    matched_zones = get_column_by_region_number(result, "matches").values()
    order = dict.fromkeys([*(zone for zone in matched_zones if zone in counts), *counts])
    return counts[list(order)].rename_axis(index="region", columns=None)


def get_region_sizes(result: ResultData) -> dict[str, pd.Series]:
    """Return the regions' sums of each `size`, or else their counts of units."""
    names = result.run.preprocessing_options.roles.size or [UNIT_COUNT_NAME]
    return {name: result.regions.get(f"size_{name}", result.regions["size"]) for name in names}


def compute_distinctive_features(result: ResultData) -> list[list[DistinctiveFeature]]:
    """Return each region's features, by descending deviation from the overall profile."""
    return rank_distinctive_features(result.regions, result.run.column_profiles, result.run.series)


def group_regions_by_multipart_cause(result: ResultData) -> dict[str, list[int]]:
    """Return the regions whose parts are joined only by a "corner", an "exclave" or a "link"."""
    if "joined_by" not in result.regions:
        return {}
    causes = result.regions.set_index("region")["joined_by"].dropna().str.split(",").explode()
    return {cause: group.index.tolist() for cause, group in causes.groupby(causes)}


def compute_series_means_and_quartiles(result: ResultData, series: ColumnSeries) -> SeriesBands:
    """Return the mean and quartiles of `series` in each region, and its overall mean."""
    profiles = {profile.name: profile for profile in result.run.column_profiles}
    steps = [profiles[step] for step in series.steps if step in profiles]
    values = pd.concat(map(result.input_columns.read_profiled_series, steps), axis=1)
    by_region = values.groupby(result.region_indices)
    lower_quartiles = by_region.quantile(0.25).reindex(range(result.k)).to_numpy()
    upper_quartiles = by_region.quantile(0.75).reindex(range(result.k)).to_numpy()
    means = result.regions[[step.fields["mean"] for step in steps]].to_numpy(float)
    overall_means = np.array([step.mean for step in steps])
    names = [series.source_columns[series.steps.index(step.name)] for step in steps]
    return SeriesBands(names, overall_means, means, lower_quartiles, upper_quartiles)
