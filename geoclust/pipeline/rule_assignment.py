"""Assigning new units by rules: a tree's exact rules, or each region's approximate rule."""

from dataclasses import replace

import numpy as np

from geoclust.conditions import Rule
from geoclust.errors import GeoclustError, warn
from geoclust.inputs.columns import Column
from geoclust.inputs.frames import read_unit_ids
from geoclust.inputs.layer import Layer
from geoclust.messages import build_diagnostic
from geoclust.methods.trees import (
    compute_neighborhood_mean_columns,
    get_source_column_names,
    predict_labels_and_neighborhood_means,
)
from geoclust.options.settings import GraphOptions, PreprocessingOptions
from geoclust.pipeline import assignment
from geoclust.pipeline.assignment import ApplyOptions, Assignment
from geoclust.pipeline.dataset import Dataset, build_dataset
from geoclust.results.data import ResultData
from geoclust.units.factory import has_same_bounding_boxes


def assign_by_rules(fitted: ResultData, layer: Layer, overrides: ApplyOptions) -> Assignment:
    """Assign units by the fit's rule tree, or else by its rules. Unmatched units are excluded."""
    tree = fitted.run.tree_with_input_column_names
    rules = _rename_rules_to_input_columns(fitted)
    if tree is not None and tree.has_rules:
        split_names = set(tree.columns)
    elif rules:
        tree = None
        split_names = {condition.column for rule in rules for condition in rule.conditions}
    else:
        raise GeoclustError("result_without_rules")
    means = {name: mean for name, mean in fitted.run.means.items() if name in split_names}
    has_same_geometry = has_same_bounding_boxes(layer.units, fitted.spatial_units)
    has_same_units = has_same_geometry or _is_same_non_spatial_table(layer, fitted)
    preprocessing = _inherit_preprocessing_for_rules(
        fitted, layer, overrides, bool(means), has_same_units
    )
    id_column = fitted.run.read_options.id
    if preprocessing.graph_options.downstream and layer.ids is None and id_column:
        layer = replace(layer, ids=read_unit_ids(layer.frame, id_column))
    required_names = get_source_column_names(split_names, means)
    if preprocessing.missing == "drop" and has_same_units:
        # A missing value in any fitted column excluded its unit from the fit.
        profiled_names = {profile.name for profile in fitted.run.column_profiles}
        required_names |= profiled_names & set(layer.columns)
    columns = assignment.read_new_columns_as_fitted(fitted, layer, required_names)
    dataset = build_dataset(layer, columns, preprocessing, is_spatial=bool(means))
    outlier_mask = assignment.check_fitted_range_and_flag_outliers(fitted, dataset)

    means = {
        name: mean.rescale_to_edge_length(dataset.typical_edge_length_km)
        for name, mean in means.items()
    }
    columns, adjacency, weights = dataset.columns, dataset.adjacency, dataset.weights
    if tree is None:
        mean_columns = compute_neighborhood_mean_columns(means, columns, adjacency, weights)
        labels = _label_by_most_specific_rule(rules, [*columns, *mean_columns], dataset)
    else:
        labels, mean_columns = predict_labels_and_neighborhood_means(
            tree, means, columns, adjacency, weights
        )
    has_region = labels >= 0
    unassigned_names = dataset.unit_names[~has_region]
    if tree is None:
        warning = build_diagnostic("units_meet_no_rule", units=unassigned_names)
    else:
        warning = build_diagnostic("units_in_uncovered_category", units=unassigned_names)
    dataset.exclude_units_with_warning(~has_region, warning)
    labels = labels[has_region]
    if tree is not None:
        labels = _reapply_fitted_unit_moves(fitted, dataset, labels, has_same_units)
    mean_columns = [column.take_rows(has_region) for column in mean_columns]
    unit_fields = {"unlike": outlier_mask[has_region]}
    return Assignment(dataset, labels, unit_fields, tree, means, mean_columns)


def _rename_rules_to_input_columns(fitted: ResultData) -> list[Rule]:
    """Return the fit's rules, with renamed and imputed columns under their input names."""
    run = fitted.run
    input_names = {new: old for old, new in run.renamed_columns.items()}
    input_names |= {
        f"{profile.name}_filled": profile.name
        for profile in run.column_profiles
        if f"{profile.name}_filled" in run.added_columns
    }
    return [rule.rename_columns(input_names) for rule in run.rules]


def _label_by_most_specific_rule(
    rules: list[Rule], columns: list[Column], dataset: Dataset
) -> np.ndarray:
    """Return each unit's matching rule with the lowest false positive rate, or -1 for none."""
    columns_by_name = {column.name: column for column in columns}
    labels = np.full(len(dataset.weights), -1)
    match_counts = np.zeros(len(labels), int)
    for region in sorted(range(len(rules)), key=lambda region: -rules[region].false_positive_rate):
        match_mask = np.ones(len(labels), bool)
        for condition in rules[region].conditions:
            column = columns_by_name[condition.column]
            match_mask &= condition.compute_mask(column.values, column.levels)
        labels[match_mask] = region
        match_counts += match_mask
    if (match_counts > 1).any():
        warn("units_meet_several_rules", units=dataset.unit_names[match_counts > 1])
    return labels


def _is_same_non_spatial_table(layer: Layer, fitted: ResultData) -> bool:
    """Return whether `layer` has no geometry and equals the fitted columns row for row."""
    names = [column.name for column in fitted.run.columns]
    if layer.units.has_geometry or not set(names) <= set(layer.columns):
        return False
    stored_names = [fitted.input_columns.get_stored_name(name) for name in names]
    fitted_values = fitted.units.reindex(columns=stored_names).astype("string").fillna("")
    new_values = layer.frame[names].astype("string").fillna("")
    return np.array_equal(fitted_values, new_values)


def _inherit_preprocessing_for_rules(
    fitted: ResultData,
    layer: Layer,
    overrides: ApplyOptions,
    uses_means: bool,
    has_same_units: bool,
) -> PreprocessingOptions:
    """Return the fit's options that affect the values in its rules, with `overrides` applied.

    `uses_means` is whether the rules have conditions on neighborhood means.
    """
    stored = fitted.run.preprocessing_options
    settings = assignment.inherit_missing_and_series_options(fitted).replace_options(overrides)
    if not (uses_means or has_same_units or settings.missing == "impute"):
        return settings

    available_names = {*layer.columns, *layer.frame.index.names}
    if layer.units.is_polygonal:
        available_names.add("area")
    weight, within, size = stored.roles.weight, stored.roles.within, stored.roles.size
    roles = replace(
        settings.roles,
        weight=weight if uses_means or weight in available_names else None,
        within=within if within in available_names else None,
        # A missing size excluded its unit from the fit.
        size=size if has_same_units and set(size or []) <= available_names else None,
    )
    if has_same_units or stored.islands == "link":
        settings = replace(settings, islands=stored.islands)
    if "graph" not in overrides:
        graph_options = _inherit_graph_options(
            fitted, layer, available_names, uses_means, has_same_units
        )
        settings = replace(settings, graph_options=graph_options.replace_options(overrides))
    return replace(settings, roles=roles)


def _inherit_graph_options(
    fitted: ResultData,
    layer: Layer,
    available_names: set[str],
    uses_means: bool,
    has_same_units: bool,
) -> GraphOptions:
    """Return the fit's adjacency rule, or else its adjacency matrix if the units are the same."""
    graph_options = fitted.run.preprocessing_options.graph_options
    defaults = GraphOptions.from_options({})
    if graph_options.graph_rule == "flow":
        can_rebuild = {graph_options.downstream, fitted.run.read_options.id} <= available_names
    else:
        is_applicable = layer.units.is_polygonal or not graph_options.is_contiguity
        can_rebuild = graph_options.is_reproducible and is_applicable
    if can_rebuild or (uses_means and graph_options.is_reproducible):
        downstream = graph_options.downstream if graph_options.graph_rule == "flow" else None
        return replace(
            defaults,
            graph=graph_options.graph,
            tolerance=graph_options.tolerance,
            downstream=downstream,
        )
    if has_same_units and fitted.adjacency is not None:
        return replace(defaults, graph=fitted.adjacency)
    if uses_means:
        raise GeoclustError("fitted_graph_required", graph=graph_options.graph)
    return defaults


def _reapply_fitted_unit_moves(
    fitted: ResultData, dataset: Dataset, labels: np.ndarray, has_same_units: bool
) -> np.ndarray:
    """Return `labels` with the fit's moves reapplied to units with the same geometry and values."""
    if fitted.run.is_edited:
        warn("rules_ignore_edits")
    if "moved" not in fitted.run.added_columns or fitted.run.is_edited:
        return labels
    restore_mask = np.zeros(len(labels), bool)
    if has_same_units:
        restore_mask = fitted.units["moved"].to_numpy(bool, na_value=False)[dataset.included_mask]
        profiles = {profile.name: profile for profile in fitted.run.column_profiles}
        for column in dataset.columns:
            fitted_values = fitted.input_columns.read_profiled_series(profiles[column.name])
            restore_mask &= (
                fitted_values.to_numpy()[dataset.included_mask] == column.decode_values()
            )
    if (n_moved := int(fitted.units["moved"].sum())) > restore_mask.sum():
        warn("moves_not_applied", count=n_moved)
    if not restore_mask.any():
        return labels
    fitted_labels = fitted.labels.to_numpy(int, na_value=0)[dataset.included_mask] - 1
    return np.where(restore_mask, fitted_labels, labels)
