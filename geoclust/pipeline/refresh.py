"""Detection of edits to a stored result, and rebuilding the data derived from its `units`."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from geoclust.errors import GeoclustError, collect_warnings, warn
from geoclust.evaluation.scores import compute_column_scores, score_partition
from geoclust.inputs.columns import Column
from geoclust.inputs.graph.rivers import NEXT_UNIT_COLUMN
from geoclust.inputs.layer import Layer
from geoclust.inputs.preprocessing.features import UNIT_COUNT_NAME, Features
from geoclust.inputs.preprocessing.smoothing import compute_neighborhood_means
from geoclust.methods.bounds import Bounds, build_size_bounds
from geoclust.options.settings import ColumnRoles, ColumnTypes, GraphOptions, PreprocessingOptions
from geoclust.pipeline.assemble import Partition, assemble_result
from geoclust.pipeline.dataset import Dataset, build_dataset
from geoclust.pipeline.region_table import FieldArrays, copy_names_and_colors
from geoclust.results.data import ResultData
from geoclust.results.metadata import RunMetadata
from geoclust.results.migrations import MigratedResult
from geoclust.tree import Tree


def rebuild_result_if_stale(stored: MigratedResult, file_name: str) -> ResultData:
    """Return the stored result, rebuilt with a warning if it is inconsistent with its `units`."""
    result = stored.result
    is_edited = _has_edited_units(result)
    if not is_edited and _is_region_table_consistent(result):
        return rebuild_result_from_units(result) if stored.needs_rebuild else result
    rebuilt = rebuild_result_from_units(result, is_edited=is_edited)
    with collect_warnings(quiet=True) as diagnostics:
        warn("units_edited" if is_edited else "regions_edited", file=file_name)
        if dropped_count := result.labels.count() - rebuilt.labels.count():
            warn("units_not_imputable", count=dropped_count)
        elif (imputed_count := _count_imputed_units(rebuilt) - _count_imputed_units(result)) > 0:
            warn("edited_units_imputed", count=imputed_count)
    for diagnostic in diagnostics:
        warn(diagnostic)
    run = replace(rebuilt.run, diagnostics=[*rebuilt.run.diagnostics, *diagnostics])
    return replace(rebuilt, run=run)


def _has_edited_units(result: ResultData) -> bool:
    with suppress(KeyError, ValueError):  # a column was deleted, or holds another type
        return result.input_columns.compute_fingerprint() != result.run.fingerprint
    return True


def _is_region_table_consistent(result: ResultData) -> bool:
    """Return whether `regions` has all its fields, and rows that agree with the labels."""
    regions, run = result.regions, result.run
    required = ["region", "name", "color", "n_units"]
    profile_fields = {field for profile in run.column_profiles for field in profile.fields.values()}
    if not {*required, *profile_fields} <= set(regions) or regions[required].isna().any(axis=None):
        return False
    nonempty = regions[regions["n_units"] > 0]
    return (
        len(regions) == (len(run.rules) or run.params["k"])
        and regions["region"].is_unique
        and result.labels.value_counts().to_dict() == dict(nonempty[["region", "n_units"]].values)
        and not (result.spatial_units.has_geometry and nonempty.geometry.isna().any())
    )


def _count_imputed_units(result: ResultData) -> int:
    imputed_mask = result.units.filter(result.run.added_columns).get("imputed")
    return 0 if imputed_mask is None else int(imputed_mask.sum())


def rebuild_result_from_units(result: ResultData, *, is_edited: bool = False) -> ResultData:
    """Return `result` reassembled from its `units`, with the same region names and colors.

    Unless `is_edited`, the fit's scores, tree, curve and centers are kept.
    """
    run = result.run
    with collect_warnings(quiet=True):  # the original run has already issued them
        dataset = _rebuild_dataset(result)
        unit_regions = result.labels[dataset.included_mask].to_numpy(int)
        region_numbers, labels = np.unique(unit_regions, return_inverse=True)
        column_names = {column.name for column in dataset.columns}
        remaining_columns = [column for column in run.columns if column.name in column_names]
        features = dataset.build_features(replace(run, columns=remaining_columns).scaling_options)
        means = {
            name: mean
            for name, mean in run.means.items()
            if run.tree and name in run.tree.columns and mean.column in column_names
        }
        mean_columns: list[Column] = []
        if dataset.adjacency is not None:
            mean_columns = compute_neighborhood_means(
                means, dataset.columns, dataset.adjacency, dataset.weights
            )
        tree, scores = run.tree_with_input_column_names, result.scores
        if is_edited:
            tree = _recount_moves_or_drop_non_rule_tree(tree, dataset, mean_columns, unit_regions)
            scores = score_partition(features, dataset.adjacency, labels)
        partition = Partition(
            method=run.method,
            labels=labels,
            region_numbers=region_numbers,
            scores=scores,
            needs_rules=not (run.params.get("by") and not run.rules),
            params={**run.params, "k": len(region_numbers), "dissimilarity": None},
            column_scores=compute_column_scores(features, labels),
            tree=tree,
            encoders=features.encoders,
            bounds=_restore_size_bounds(run, features, len(region_numbers)),
            means=means,
            mean_columns=mean_columns,
            curve=None if is_edited else run.curve,
            centers=None if is_edited else run.centers,
            unit_fields=_collect_method_specific_unit_fields(result, dataset),
            is_edited=is_edited or run.is_edited,
        )
        rebuilt = assemble_result(dataset, partition, list(run.diagnostics))
    return replace(rebuilt, regions=copy_names_and_colors(rebuilt.regions, result.regions))


def _rebuild_dataset(result: ResultData) -> Dataset:
    """Return the dataset of the labeled units. Missing values are imputed, or else dropped."""
    layer = result.input_columns.to_layer()
    columns = []
    for stored in result.run.columns:
        if stored.name in layer.columns:
            levels = stored.levels or ()
            column = layer.read_column(stored.name, stored.kind, known_levels=levels)
            columns.append(column.move_levels_to_front(levels))
    if result.run.columns and not (columns or result.run.series):
        raise GeoclustError("fitted_columns_deleted")
    preprocessing = _restore_preprocessing_options(result, layer)
    unzoned_mask = result.labels.isna().to_numpy()
    build_with_options = partial(
        build_dataset,
        layer,
        columns,
        is_spatial=False,
        unzoned_mask=unzoned_mask,
        is_validated=True,
    )
    # A unit that was excluded for missing values may since have been assigned a region manually.
    with suppress(GeoclustError):
        dataset = build_with_options(replace(preprocessing, missing="impute"))
        has_imputed_units = dataset.added_fields["imputed"].any()
        if not has_imputed_units and "imputed" not in result.run.added_columns:
            del dataset.added_fields["imputed"]
        return dataset
    return build_with_options(replace(preprocessing, missing="drop"))


def _restore_preprocessing_options(result: ResultData, layer: Layer) -> PreprocessingOptions:
    """Return the run's options, without its constraints and any column that was deleted."""
    stored = result.run.preprocessing_options
    available_names = {*layer.columns, "area"}
    weight, size, within = stored.roles.weight, stored.roles.size, stored.roles.within
    profiles = [
        profile
        for profile in result.run.column_profiles
        if profile.is_descriptive and profile.name in available_names
    ]
    roles = replace(
        ColumnRoles.from_options({}),
        weight=weight if weight in available_names else None,
        size=size if set(size or []) <= {*available_names, UNIT_COUNT_NAME} else None,
        within=within if within in available_names else None,
        describe=[profile.name for profile in profiles],
    )
    column_types = ColumnTypes(
        categorical=[profile.name for profile in profiles if profile.level_shares is not None],
        ordered=None,
        numeric=[profile.name for profile in profiles if profile.level_shares is None],
    )

    stored_graph = stored.graph_options
    downstream = _find_downstream_column(stored_graph, layer)
    graph_options = replace(GraphOptions.from_options({}), downstream=downstream)
    is_downstream_missing = stored_graph.graph_rule == "flow" and not downstream
    is_reproducible = stored_graph.is_reproducible and not is_downstream_missing
    if is_reproducible:
        graph_options = replace(
            graph_options, graph=stored_graph.graph, tolerance=stored_graph.tolerance
        )
    else:  # the stored adjacency includes the edges to islands
        graph = "none" if result.adjacency is None else result.adjacency
        graph_options = replace(graph_options, graph=graph)
    return replace(
        stored,
        graph_options=graph_options,
        column_types=column_types,
        roles=roles,
        max_moved=None,
        dissimilarity=None,
        islands="link" if is_reproducible and stored.islands == "link" else "separate",
    )


def _find_downstream_column(graph_options: GraphOptions, layer: Layer) -> str | None:
    """Return the downstream column, preferring the one that was resolved through a network."""
    if layer.ids is None or graph_options.downstream not in layer.columns:
        return None
    resolved_name = NEXT_UNIT_COLUMN.format(graph_options.downstream)
    return resolved_name if resolved_name in layer.columns else graph_options.downstream


def _recount_moves_or_drop_non_rule_tree(
    tree: Tree | None, dataset: Dataset, mean_columns: list[Column], unit_regions: np.ndarray
) -> Tree | None:
    """Return a rule tree with `n_moved` recounted, or None for any other tree, which is stale."""
    columns = {column.name: column for column in [*dataset.columns, *mean_columns]}
    if tree is None or not tree.has_rules:
        return None
    if not set(tree.columns) <= columns.keys():
        return tree
    predicted_regions = tree.predict(columns, len(unit_regions)) + 1
    return replace(tree, n_moved=int((predicted_regions != unit_regions).sum()))


def _restore_size_bounds(run: RunMetadata, features: Features, k: int) -> tuple[Bounds, ...]:
    """Return the size bounds that the run requested, which the edited regions may violate."""
    min_sizes, max_sizes, balances = {}, {}, {}
    for bounds in run.bounds:
        if bounds.name not in features.sizes:
            continue
        if bounds.balance is not None:
            balances[bounds.name] = bounds.balance
            continue
        if bounds.min_size:
            min_sizes[bounds.name] = bounds.min_size
        if bounds.max_size:
            max_sizes[bounds.name] = bounds.max_size
    return build_size_bounds(features, k, min_sizes, max_sizes, balances)


def _collect_method_specific_unit_fields(result: ResultData, dataset: Dataset) -> FieldArrays:
    """Return the fields of `units` that only the method can compute, such as memberships."""
    run, units = result.run, result.units[dataset.included_mask]
    recomputed_names = {
        "region",
        "imputed",
        "against",
        "changed",
        *dataset.added_fields,
        *run.means,
        *(f"{name}_filled" for name in dataset.layer.columns),
    }
    fields = {
        name: units[name].array
        for name in run.added_columns
        if name not in recomputed_names and name in units
    }
    if "all_regions" in fields:
        fields["all_regions"] = _reconcile_all_regions_column(units)
    return fields


def _reconcile_all_regions_column(units: pd.DataFrame) -> np.ndarray:
    """Return `all_regions` without the regions that no longer exist.

    A unit that was moved to a region outside its list belongs to that region only.
    """
    primary_regions = units["region"].astype(str)
    existing_regions = set(primary_regions)
    texts = []
    for primary, text in zip(primary_regions, units["all_regions"].fillna(""), strict=True):
        numbers = text.split(",")
        if primary not in numbers:
            numbers = [primary]
        texts.append(",".join(number for number in numbers if number in existing_regions))
    return np.array(texts, object)
