"""`regionalize`: read, preprocess, fit and assemble a result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import entr

from geoclust import progress
from geoclust.errors import GeoclustError, UnreachableKError, warn
from geoclust.evaluation.scores import (
    Scores,
    compute_column_scores,
    select_best_k,
    warn_if_best_k_at_range_limit,
)
from geoclust.export.files.layers import check_column_limit
from geoclust.inputs.readers.dispatch import list_auxiliary_sources
from geoclust.inputs.readers.vector_files import resolve_existing_paths
from geoclust.methods.base import Fit
from geoclust.options import arguments, common
from geoclust.options.arguments import RegionCount
from geoclust.options.methods import (
    METHOD,
    Method,
    get_method_declaration,
    merge_options_of_all_methods,
)
from geoclust.options.settings import (
    ExecutionOptions,
    PreprocessingOptions,
    ReadOptions,
    ScalingOptions,
    StabilityOptions,
)
from geoclust.options.signatures import add_options_to_signature_and_docstring
from geoclust.pipeline.assemble import FieldArrays, Partition, assemble_result
from geoclust.pipeline.dataset import build_dataset, read_layer_and_feature_columns
from geoclust.pipeline.execution import configure_run_and_collect_warnings
from geoclust.pipeline.fitting import FitData, ModelConfig, ScoredFit, fit_and_score_each_k
from geoclust.pipeline.region_table import copy_names_and_colors
from geoclust.pipeline.result import Result
from geoclust.pipeline.trials import estimate_stability
from geoclust.results.naming import rename_regions
from geoclust.type_aliases import Names, Source


@add_options_to_signature_and_docstring(
    common.SOURCE,
    common.COLUMNS,
    common.K,
    METHOD,
    *merge_options_of_all_methods(),
    *common.COMMON_OPTIONS,
    *common.STABILITY_OPTIONS,
)
def regionalize(
    source: Source,
    columns: Names | None = None,
    k: int | str | Iterable[int] | None = None,
    method: str = "cdivclust",
    **options: object,
) -> Result:
    """Group the units of a frame or a file into k regions.

    Each method-specific option lists, in brackets, the methods that accept it and their defaults.

    Returns
    -------
    Result
        The regions with their rules or descriptions, and methods to export and plot them.

    Examples
    --------
    >>> result = geoclust.regionalize("data/jacksboro.gpkg", ["elev_mean", "relief"], k=3)
    >>> result.rules[1]
    'elev_mean > 410 and relief <= 474'
    >>> connected = geoclust.regionalize("data/jacksboro.gpkg", "elev_*", 4, "kmeans", min_size=20)
    >>> connected.scores["pieces"]
    4
    """
    return run_regionalization(source, columns, k, method, options)


def run_regionalization(
    source: Source,
    columns: object,
    k: object,
    method: object,
    options: Mapping[str, object],
    *,
    for_geopackage: bool = False,
) -> Result:
    """Return the result of `regionalize` for unvalidated arguments.

    `for_geopackage` raises before the fit if the result would exceed a GeoPackage's column limit.
    """
    declaration = get_method_declaration(method)
    option_values = arguments.validate_options_and_fill_defaults(
        (*common.COMMON_OPTIONS, *common.STABILITY_OPTIONS, *declaration.options), options
    )
    patterns = _validate_columns_argument(columns, declaration, option_values)
    is_k_from_start = k is None and option_values["start"]
    ks = [] if is_k_from_start else arguments.parse_k_candidates(k, declaration)
    if len(ks) > 1 and not declaration.has_features:
        raise GeoclustError("k_range_unsupported", method=declaration.name)
    read_options = ReadOptions.from_options(option_values)
    preprocessing = PreprocessingOptions.from_options(option_values)
    stability_options = StabilityOptions.from_options(option_values)
    execution = ExecutionOptions.from_options(option_values)
    config = ModelConfig.from_options(declaration, option_values)
    config.check_options_supported(preprocessing)
    uses_columns = declaration.has_features and preprocessing.dissimilarity is None
    if stability_options.stability and not uses_columns:
        raise GeoclustError("stability_without_columns")

    with configure_run_and_collect_warnings(execution) as diagnostics:
        layer, feature_columns = read_layer_and_feature_columns(
            source, patterns, read_options, preprocessing
        )
        min_k = ks[0] if ks and ks[0] != "max" else None
        if for_geopackage:
            n_memberships = min_k if declaration.is_soft and min_k else 0
            check_column_limit(len(layer.to_frame().columns) + 1 + n_memberships, "units")
            fields_per_column = 2 if layer.units.is_polygonal else 1
            check_column_limit(len(feature_columns) * fields_per_column, "regions")
        dataset = build_dataset(
            layer,
            feature_columns,
            preprocessing,
            is_spatial=config.is_spatial,
            contiguity=declaration.default_contiguity,
        )
        zones = dataset.build_zone_numbering(min_k)
        ks = ks or [len(zones.values) if zones else 0]
        scaling = ScalingOptions.from_options(option_values)
        features = dataset.build_features(scaling, [declaration], min_k)
        data = FitData(features, dataset.adjacency)
        best, curve = _find_best_fit_and_score_curve(config, ks, data)
        for diagnostic in best.diagnostics:
            warn(diagnostic)

        fit = best.fit
        unit_fields = _build_unit_fields(fit)
        region_fields: FieldArrays = {}
        if stability_options.stability:
            stability = estimate_stability(fit, config, data, stability_options, execution)
            unit_fields["confidence"] = stability.confidence
            unit_fields["core"] = pd.arrays.IntegerArray(stability.cores, stability.cores == 0)
            region_fields["stability"] = stability.region_stability
        column_names = [column.name for column in feature_columns]
        partition = Partition(
            method=declaration.name,
            labels=fit.labels,
            region_numbers=zones.list_region_numbers(fit.k) if zones else None,
            scores=best.scores,
            bounds=fit.bounds,
            params={"columns": column_names, "k": fit.k, **option_values, **fit.resolved_options},
            column_scores=compute_column_scores(features, fit.labels),
            encoders=features.encoders,
            tree=fit.tree,
            means=fit.means,
            mean_columns=fit.mean_columns,
            centers=None if fit.centers is None else fit.centers.to_dict("list"),
            curve=curve,
            unit_fields=unit_fields,
            region_fields=region_fields,
        )
        result = assemble_result(dataset, partition, diagnostics)
        result = rename_regions(result, zones.names if zones else None)
        start_regions = layer.find_region_table() if preprocessing.roles.start == "region" else None
        if start_regions is not None:
            result = replace(result, regions=copy_names_and_colors(result.regions, start_regions))
    input_paths = resolve_existing_paths(
        source, *list_auxiliary_sources(read_options), *preprocessing.input_sources
    )
    return Result(result, input_paths, best.model)


def _validate_columns_argument(
    columns: object, method: Method, options: Mapping[str, object]
) -> list[str]:
    """Return the names and patterns in `columns`; empty if the run needs no columns."""
    has_columns = bool(common.COLUMNS.validate_value(columns))
    if not method.has_features and (has_columns or options["series"]):
        raise GeoclustError("method_takes_no_columns", method=method.name)
    uses_dissimilarity = (
        options["dissimilarity"] is not None and method.contiguity_mode == "guaranteed"
    )
    if not has_columns and (not method.has_features or options["series"] or uses_dissimilarity):
        return []
    return arguments.validate_nonempty_columns_option(columns)


def _find_best_fit_and_score_curve(
    config: ModelConfig, ks: Sequence[RegionCount], data: FitData
) -> tuple[ScoredFit, list[Scores] | None]:
    """Return the fit at the best of `ks`, and the scores at each k if there are several."""
    curve: dict[int, Scores] = {}
    failures = {}
    phase = progress.Phase.FIT if len(ks) == 1 else progress.Phase.FIT_EACH_K
    with progress.track_step(phase, len(ks)) as advance:
        for k, outcome in fit_and_score_each_k(config, ks, data):
            if isinstance(outcome, UnreachableKError):
                failures[k] = outcome
            elif len(ks) == 1:
                return outcome, None
            else:
                curve[outcome.fit.k] = outcome.scores
                if select_best_k(curve) == outcome.fit.k:
                    best = outcome
            advance()
    if not curve:
        raise failures[ks[0]]
    if failures:
        warn("k_values_skipped", ks=sorted(failures), reason=failures[min(failures)].diagnostic)
    warn_if_best_k_at_range_limit(curve)
    return best, [{"k": k, **curve[k]} for k in sorted(curve)]


def _build_unit_fields(fit: Fit) -> FieldArrays:
    """Return the columns that `fit` adds to `units`, besides `region`."""
    fields: FieldArrays = dict(fit.unit_columns)
    if fit.moved_mask is not None:
        fields["moved"] = fit.moved_mask
    if fit.memberships is not None:
        fields |= {
            f"membership_{number}": memberships
            for number, memberships in enumerate(fit.memberships.T, 1)
        }
        entropy = entr(fit.memberships).sum(axis=1)
        fields["uncertainty"] = (entropy / np.log(max(fit.k, 2))).clip(0, 1)
        if fit.is_overlapping:
            fields["all_regions"] = _format_region_numbers_per_unit(fit.memberships > 0)
    return fields


def _format_region_numbers_per_unit(membership_mask: np.ndarray) -> np.ndarray:
    """Return each unit's region numbers as text, such as "2,5"."""
    bitsets, inverse = np.unique(np.packbits(membership_mask, axis=1), axis=0, return_inverse=True)
    texts = [",".join(map(str, np.flatnonzero(np.unpackbits(bits)) + 1)) for bits in bitsets]
    return np.array(texts, object)[inverse.ravel()]  # NumPy 2.0.0 returns shape (n, 1)
