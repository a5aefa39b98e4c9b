"""Feature preparation, shared by the pipeline and the estimators.

The stages are separate calls because work happens between them: the pipeline drops units and
imputes before `build_features`, and an estimator builds its graph in parallel with it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from geoclust.graphs import Adjacency
from geoclust.inputs.columns import Column
from geoclust.inputs.preprocessing import missing_values
from geoclust.inputs.preprocessing.constraints import Constraints
from geoclust.inputs.preprocessing.features import Features, Sizes
from geoclust.inputs.preprocessing.series import ColumnSeries, encode_with_series
from geoclust.messages import build_diagnostic
from geoclust.options.methods import Method
from geoclust.options.settings import ScalingOptions
from geoclust.units.base import Centroids, Units


def mask_nodata_and_check_missing(
    columns: Sequence[Column],
    names: pd.Index,
    nodata: Sequence[float] | None,
    *,
    has_policy: bool,
    required_count: int | None = None,
    checks_codes: bool = True,
) -> list[Column]:
    """Return `columns` with the `nodata` codes made missing, and refuse undeclared codes.

    Missing values are refused in the first `required_count` columns, by default in all.
    `has_policy` says whether the caller has the option `missing`, which errors then advise.
    """
    columns = [
        missing_values.mask_nodata_and_infinities(column, nodata or []) for column in columns
    ]
    if checks_codes:
        hint = None if has_policy else build_diagnostic("replace_code_hint")
        missing_values.check_undeclared_nodata_codes(
            columns, nodata, hint, suggest_missing_option=True
        )
    hint = build_diagnostic("drop_or_impute_hint" if has_policy else "fill_nan_hint")
    missing_values.check_missing_values(columns[:required_count], names, hint)
    return columns


def build_features(
    columns: Sequence[Column],
    weights: np.ndarray,
    names: pd.Index,
    scaling: ScalingOptions,
    *,
    size: Sizes | np.ndarray | None,
    constraints: Constraints,
    dissimilarity: np.ndarray | None,
    series: Sequence[ColumnSeries] = (),
) -> Features:
    """Encode `columns`, which have no missing values, and attach the other data of the units."""
    features = encode_with_series(columns, weights, names, scaling, series)
    return replace(features, size=size, constraints=constraints, dissimilarity=dissimilarity)


def attach_centroids_and_edge_length(
    features: Features,
    methods: Sequence[Method],
    units: Units,
    adjacency: Adjacency | None,
    coordinates: Centroids | None = None,
) -> Features:
    """Attach coordinates (by default those of `units`) and edge length, if `methods` use them."""
    if any(method.needs_coordinates or not method.has_features for method in methods):
        features = replace(features, centroids=coordinates or units.project_centroids())
    if adjacency is not None and any(method.needs_edge_length for method in methods):
        features = replace(features, edge_length_km=units.estimate_neighbor_distance_km(adjacency))
    return features
