"""`score`: evaluate a user-supplied partition, or compare two."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from geoclust import graphs
from geoclust.errors import GeoclustError
from geoclust.evaluation.scores import (
    compute_column_scores,
    match_regions_to_zones,
    score_partition,
)
from geoclust.inputs.columns import Column, read_column
from geoclust.inputs.frames import normalize_series_dtype
from geoclust.inputs.layer import Layer
from geoclust.inputs.preprocessing.constraints import mask_and_check_zone_nodata
from geoclust.inputs.readers.dispatch import list_auxiliary_sources
from geoclust.inputs.readers.vector_files import resolve_existing_paths
from geoclust.methods.bounds import build_size_bounds
from geoclust.options import arguments, common
from geoclust.options.settings import (
    ExecutionOptions,
    PreprocessingOptions,
    ReadOptions,
    ScalingOptions,
)
from geoclust.options.signatures import add_options_to_signature_and_docstring
from geoclust.pipeline.assemble import Partition, assemble_result, expand_to_all_units
from geoclust.pipeline.dataset import build_dataset, read_layer_and_feature_columns
from geoclust.pipeline.execution import configure_run_and_collect_warnings
from geoclust.pipeline.result import Result
from geoclust.results.metadata import GIVEN_METHOD
from geoclust.results.naming import rename_regions
from geoclust.type_aliases import Names, Source


@add_options_to_signature_and_docstring(
    common.SOURCE, common.COLUMNS, *common.SCORE_OPTIONS, *common.SIZE_BOUND_OPTIONS
)
def score(
    source: Source,
    columns: Names | None = None,
    regions: str | pd.Series | ArrayLike | None = None,
    against: str | pd.Series | ArrayLike | None = None,
    **options: object,
) -> Result:
    """Evaluate an existing partition.

    With `min_size`, `max_size` or `balance`, the result says which regions meet them.

    Parameters
    ----------
    regions : str or Series or array
        The partition: a column, a Series on the units' index or ids, or an array in their order.
        Zones that are numbered 1 to k keep their numbers. Others are numbered by size, and named
        after their value. A negative integer, such as -9999, means no zone.
    against : str or Series or array, optional
        A second partition. Each region is matched with one of its zones; `units` gains `against`
        and `changed`, and the result has `cross_table` and the score `adjusted_rand`.

    Returns
    -------
    Result
        With the same scores, profiles and exports as regions that geoclust made.

    Examples
    --------
    >>> basins = geopandas.read_file("data/jacksboro.gpkg")
    >>> result = geoclust.score(basins, ["relief", "slope_deg"], basins["elev_mean"] > 500)
    >>> round(result.scores["explained"], 2)
    0.37
    """
    option_values = arguments.validate_options_and_fill_defaults(
        (*common.SCORE_OPTIONS, *common.SIZE_BOUND_OPTIONS), options
    )
    patterns = common.COLUMNS.validate_value(columns) or []
    read_options = ReadOptions.from_options(option_values)
    preprocessing = PreprocessingOptions.from_options(option_values)
    if regions is None:
        raise GeoclustError("regions_required")
    with configure_run_and_collect_warnings(
        ExecutionOptions.from_options(option_values)
    ) as diagnostics:
        layer, feature_columns = read_layer_and_feature_columns(
            source, patterns, read_options, preprocessing, [regions, against]
        )
        zones = mask_and_check_zone_nodata(
            _read_zone_column(layer, regions, "regions"), preprocessing.nodata
        )
        reference_zones = None
        if against is not None:
            reference_zones = _read_zone_column(layer, against, "against")
            reference_zones = mask_and_check_zone_nodata(reference_zones, preprocessing.nodata)
        unzoned_mask = np.isnan(zones.values)
        dataset = build_dataset(
            layer, feature_columns, preprocessing, is_spatial=False, unzoned_mask=unzoned_mask
        )
        labels, region_names = _convert_zones_to_labels_and_names(zones, dataset.included_mask)
        features = dataset.build_features(ScalingOptions.from_options(option_values))
        bound_values = [
            option.validate_value(option_values[option.name])
            for option in common.SIZE_BOUND_OPTIONS
        ]
        k = int(labels.max()) + 1
        column_names = [column.name for column in feature_columns]
        partition = Partition(
            method=GIVEN_METHOD,
            labels=labels,
            scores=score_partition(features, dataset.adjacency, labels),
            params={"columns": column_names, "k": k, "regions": zones.name, **option_values},
            column_scores=compute_column_scores(features, labels),
            encoders=features.encoders,
            bounds=build_size_bounds(features, k, *bound_values),
        )
        if reference_zones is not None:
            reference_zones = reference_zones.take_rows(dataset.included_mask)
            partition = _add_zone_comparison(partition, reference_zones)
        result = rename_regions(assemble_result(dataset, partition, diagnostics), region_names)
    graph_sources = preprocessing.graph_options.input_sources
    input_paths = resolve_existing_paths(
        source, *list_auxiliary_sources(read_options), *graph_sources
    )
    return Result(result, input_paths)


def _add_zone_comparison(partition: Partition, zones: Column) -> Partition:
    """Return `partition` with its match to the reference `zones`, ignoring units without a zone."""
    has_zone = ~np.isnan(zones.values)
    if not has_zone.any():
        raise GeoclustError("zonings_disjoint", column=zones.name)
    k = int(partition.labels.max()) + 1
    zone_codes = zones.values[has_zone].astype(int)
    matching = match_regions_to_zones(partition.labels[has_zone], zone_codes, k)
    changed = pd.array(expand_to_all_units(matching.changed_mask, has_zone))
    return replace(
        partition,
        scores=partition.scores | {"adjusted_rand": matching.adjusted_rand},
        params={**partition.params, "against": zones.name},
        unit_fields={"against": zones.decode_values(), "changed": changed},
        region_fields={"matches": np.array([*zones.levels, None], object)[matching.zones]},
    )


def _read_zone_column(layer: Layer, zones: str | pd.Series | ArrayLike, option: str) -> Column:
    """Return `zones`, a column name or the values of `option`, as a categorical column."""
    if isinstance(zones, str):
        return layer.read_column(zones, "categorical")
    if isinstance(zones, pd.Series):
        series = _align_series_to_rows(normalize_series_dtype(zones), layer, option)
    elif np.shape(zones) == (len(layer.frame),):
        series = pd.Series(zones)
    else:
        raise GeoclustError("zoning_length_mismatch", option=option, count=len(layer.frame))
    return read_column(series.rename(series.name or option), "categorical")


def _align_series_to_rows(zones: pd.Series, layer: Layer, option: str) -> pd.Series:
    """Return `zones` in row order, matched by index or by id. Absent units get a missing value."""
    candidates = [layer.frame.index] if layer.ids is None else [layer.frame.index, layer.ids]
    if layer.ids is not None and zones.index.name == layer.ids.name:
        candidates.reverse()
    for index in candidates:
        if zones.index.equals(index):
            return zones
        if index.is_unique and zones.index.is_unique and zones.index.isin(index).all():
            return zones.convert_dtypes().reindex(index)
    raise GeoclustError(
        "zoning_index_mismatch", option=option, index=zones.index, expected=layer.frame.index
    )


def _convert_zones_to_labels_and_names(
    zones: Column, included_mask: np.ndarray
) -> tuple[np.ndarray, dict[int, str] | None]:
    """Return zero-based labels, and the names by region number unless the zones are 1 to k."""
    codes, labels = np.unique(zones.values[included_mask].astype(int), return_inverse=True)
    names = np.take(zones.levels, codes)
    if set(names) == {str(number) for number in range(1, len(names) + 1)}:
        return (names.astype(int) - 1)[labels], None
    ranked_labels = graphs.renumber_by_descending_size(labels)
    first_rows = np.unique(ranked_labels, return_index=True)[1]
    return ranked_labels, dict(enumerate(names[labels[first_rows]].tolist(), 1))
