"""Assembly of a `ResultData` from a partition: rules, tables, scores and metadata."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pyproj import CRS

import geoclust
from geoclust import graphs, progress
from geoclust.conditions import Rule
from geoclust.errors import warn
from geoclust.evaluation.profiles import rank_distinctive_features
from geoclust.evaluation.rules import RuleSearchResult, evaluate_rule, induce_region_rules
from geoclust.evaluation.scores import ColumnScore, Scores
from geoclust.evaluation.validation import compute_external_validation_scores
from geoclust.export.files.graph_files import build_edge_lines
from geoclust.inputs.columns import Column
from geoclust.inputs.frames import make_unique_name
from geoclust.inputs.lazy_columns import parse_raster_option
from geoclust.inputs.preprocessing.encoding import Encoder
from geoclust.inputs.preprocessing.smoothing import NeighborhoodMeans
from geoclust.messages import Diagnostic
from geoclust.methods.bounds import Bounds
from geoclust.pipeline.dataset import Dataset
from geoclust.pipeline.region_table import (
    FieldArrays,
    add_transformed_z_scores,
    build_region_table_profiles_and_flows,
)
from geoclust.results.data import ResultData
from geoclust.results.descriptions import format_top_distinctive_features
from geoclust.results.metadata import RunMetadata, StoredBounds
from geoclust.tree import Tree
from geoclust.type_aliases import JsonObject
from geoclust.units.cells import CellUnits

FILE_OPTIONS = ("join", "graph", "mask", "network", "barriers", "bridges", "dissimilarity")


@dataclass(frozen=True)
class Partition:
    """Labels from a fit, from rules or from the user, with the data that a result stores for them.

    `labels` are zero-based. They, `mean_columns` and `unit_fields` cover the included units only.
    """

    method: str
    labels: np.ndarray
    scores: Scores
    params: Mapping[str, object]
    column_scores: list[ColumnScore]
    region_numbers: np.ndarray | None = None  # by label; None means 1 to k
    encoders: Sequence[Encoder] = ()
    tree: Tree | None = None
    means: NeighborhoodMeans = field(default_factory=dict)  # the tree's smoothed split features
    mean_columns: Sequence[Column] = ()  # the values of `means`
    centers: dict[str, list[float]] | None = None
    curve: list[Scores] | None = None
    unit_fields: FieldArrays = field(default_factory=dict)
    region_fields: FieldArrays = field(default_factory=dict)
    bounds: Sequence[Bounds] = ()
    is_edited: bool = False
    needs_rules: bool = True


def assemble_result(
    dataset: Dataset, partition: Partition, diagnostics: list[Diagnostic]
) -> ResultData:
    """Return the tables `units` and `regions`, the scores and the metadata of `partition`."""
    layer, labels = dataset.layer, partition.labels
    region_numbers = partition.region_numbers
    if region_numbers is None:
        region_numbers = np.arange(1, labels.max() + 2)
    rule_search = RuleSearchResult([], {}, [])
    if partition.needs_rules and dataset.columns:
        with progress.track_step(progress.Phase.RULES):
            rule_search = derive_region_rules(
                dataset, labels, region_numbers, partition.tree, list(partition.mean_columns)
            )
    means = partition.means | rule_search.means
    mean_columns = [*partition.mean_columns, *rule_search.columns]

    unit_fields: FieldArrays = {"region": region_numbers[labels], **dataset.added_fields}
    unit_fields |= {column.name: column.values for column in mean_columns}
    unit_fields |= partition.unit_fields
    units, renamed_columns = _build_unit_table_and_column_renames(dataset, unit_fields)

    adjacency = None
    if dataset.adjacency is not None:
        adjacency = graphs.expand_subgraph_to_all_rows(dataset.adjacency, dataset.included_mask)
    membership_field = "all_regions" if "all_regions" in unit_fields else "region"
    region_rows = _list_region_rows(units[membership_field], region_numbers)
    regions, profiles, flows = build_region_table_profiles_and_flows(
        dataset, labels, region_numbers, region_rows, adjacency
    )
    profiles = add_transformed_z_scores(profiles, partition.encoders, dataset, labels)

    # A rule must name the columns of `units` that hold the values it was evaluated on.
    stored_names = {old: new for old, new in renamed_columns.items() if old not in means}
    imputed_names = {
        column.name: f"{column.name}_filled"
        for column in dataset.columns
        if f"{column.name}_filled" in unit_fields
    }
    rules = [rule.rename_columns(stored_names | imputed_names) for rule in rule_search.rules]
    descriptions = []
    if dataset.columns:
        for features in rank_distinctive_features(regions, profiles, dataset.series):
            descriptions.append(format_top_distinctive_features(features, renamed_columns))
    _insert_rules_descriptions_and_fields(regions, rules, descriptions, partition.region_fields)
    size_bounds = [
        StoredBounds.from_bounds(bounds, regions)
        for bounds in partition.bounds
        if not bounds.is_automatic
    ]
    _insert_size_bound_check_columns(regions, size_bounds)

    descriptive_columns = dataset.descriptive_columns
    validation_scores = compute_external_validation_scores(
        descriptive_columns, dataset.weights, labels
    )
    run = RunMetadata(
        geoclust_version=geoclust.__version__,
        method=partition.method,
        params=_encode_params_for_json(partition.params, dataset),
        columns=partition.column_scores,
        curve=partition.curve,
        diagnostics=list(diagnostics),
        centers=partition.centers,
        tree=partition.tree and partition.tree.rename_columns(stored_names),
        column_profiles=profiles,
        profile_weights=dataset.settings.roles.weight or "equal",
        renamed_columns=renamed_columns,
        added_columns=list(unit_fields),
        aliases=layer.alias_by_output_column,
        rules=rules,
        means=means,
        is_edited=partition.is_edited,
        flows=flows,
        bounds=size_bounds,
        series=dataset.series,
        grid=layer.units.grid if isinstance(layer.units, CellUnits) else None,
    )
    scores = partition.scores | validation_scores
    result = ResultData(units, regions, scores, run, adjacency, _build_island_edge_lines(dataset))
    return replace(result, run=replace(run, fingerprint=result.input_columns.compute_fingerprint()))


def derive_region_rules(
    dataset: Dataset,
    labels: np.ndarray,
    region_numbers: np.ndarray,
    tree: Tree | None,
    mean_columns: list[Column],
) -> RuleSearchResult:
    """Return a rule for each region: that of `tree` if it is accurate, else one from a search.

    `mean_columns` are the neighborhood means that `tree` splits on.
    """
    tree_rules = _evaluate_tree_rules(
        tree, [*dataset.columns, *mean_columns], labels, region_numbers
    )
    rules = {
        region: rule
        for region, rule in tree_rules.items()
        if rule.has_min_recall and not rule.has_high_false_positive_rate
    }
    rule_search = RuleSearchResult([], {}, [])
    if regions_to_search := [
        region for region in range(len(region_numbers)) if region not in rules
    ]:
        rule_search = induce_region_rules(
            labels,
            regions_to_search,
            dataset.columns,
            dataset.adjacency,
            dataset.weights,
            dataset.typical_edge_length_km,
        )
    rules.update(zip(regions_to_search, rule_search.rules, strict=True))
    return rule_search._replace(rules=[rules[region] for region in range(len(region_numbers))])


def _evaluate_tree_rules(
    tree: Tree | None, columns: list[Column], labels: np.ndarray, region_numbers: np.ndarray
) -> dict[int, Rule]:
    """Return the rule of each region that has a leaf in `tree`, whatever its accuracy."""
    columns_by_name = {column.name: column for column in columns}
    if tree is None or not tree.has_rules or not set(tree.columns) <= columns_by_name.keys():
        return {}
    leaves = dict(enumerate(tree.list_leaves_in_label_order(), 1))
    paths = {
        region: tuple(tree.collect_path_conditions(leaves[number]).values())
        for region, number in enumerate(region_numbers)
        if number in leaves
    }
    if np.array_equal(tree.predict(columns_by_name, len(labels)) + 1, region_numbers[labels]):
        return {region: Rule(path, 1.0, 0.0) for region, path in paths.items()}
    return {
        region: evaluate_rule(path, columns_by_name, labels == region)
        for region, path in paths.items()
    }


def _build_unit_table_and_column_renames(
    dataset: Dataset, unit_fields: FieldArrays
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return the input table with `unit_fields` appended, and the new names of renamed columns."""
    frame, ids = dataset.layer.to_frame(), dataset.layer.ids
    id_level = [] if ids is None or ids.name in frame else [ids.name]
    renamed_columns = _resolve_name_collisions([*frame.columns, *id_level], unit_fields)
    units = _rename_columns_and_index(frame, renamed_columns)
    for name, values in unit_fields.items():
        units[name] = expand_to_all_units(values, dataset.included_mask)
    return units, renamed_columns


def _resolve_name_collisions(
    columns: Iterable[str], reserved_names: Iterable[str]
) -> dict[str, str]:
    """Return new names for the `columns` that collide, ignoring case as a GeoPackage does."""
    used_names = {name.lower(): name for name in reserved_names}
    new_names: dict[str, str] = {}
    for name in columns:
        if name.lower() in used_names:
            new_names[name] = make_unique_name(name, [*columns, *used_names, *new_names.values()])
            existing = used_names[name.lower()]
            warn("output_column_renamed", column=name, existing=existing, new_name=new_names[name])
        used_names.setdefault(name.lower(), name)
    return new_names


def _rename_columns_and_index(frame: pd.DataFrame, new_names: Mapping[str, str]) -> pd.DataFrame:
    units = frame.rename(columns=new_names)
    units.index = units.index.set_names(
        [name if name in frame else new_names.get(name, name) for name in frame.index.names]
    )
    geometry_name = getattr(frame, "active_geometry_name", "")
    return units.set_geometry(new_names[geometry_name]) if geometry_name in new_names else units


def expand_to_all_units(values: np.ndarray, included_mask: np.ndarray) -> ArrayLike:
    """Return `values` scattered to the rows in `included_mask`, and missing values elsewhere."""
    array = values if values.dtype.kind == "f" else pd.array(values, copy=False)
    if included_mask.all():
        return array
    indices = np.where(included_mask, np.cumsum(included_mask) - 1, -1)
    return pd.api.extensions.take(array, indices, allow_fill=True)


def _list_region_rows(memberships: pd.Series, region_numbers: np.ndarray) -> list[np.ndarray]:
    """Return each region's rows. `memberships` holds region numbers, or lists such as "2,5"."""
    memberships = memberships.reset_index(drop=True).dropna()
    if memberships.dtype.kind not in "iu":
        memberships = memberships.str.split(",").explode()
    region_indices = np.searchsorted(region_numbers, memberships.to_numpy(int))
    groups = graphs.group_rows_by_label(region_indices, len(region_numbers))
    return [memberships.index.to_numpy()[indices] for indices in groups]


def _insert_rules_descriptions_and_fields(
    regions: pd.DataFrame, rules: list[Rule], descriptions: list[str], region_fields: FieldArrays
) -> None:
    """Insert the rules, `descriptions` and `region_fields` after the column `name`."""
    columns: dict[str, Sized] = {
        "rule": list(map(str, rules)),
        "obeyed": [rule.recall for rule in rules],
        "elsewhere": [rule.false_positive_rate for rule in rules],
        "description": descriptions,
        **region_fields,
    }
    nonempty_columns = {name: column for name, column in columns.items() if len(column)}
    for index, (name, column) in enumerate(nonempty_columns.items(), 2):
        regions.insert(index, name, column)


def _insert_size_bound_check_columns(
    regions: pd.DataFrame, size_bounds: list[StoredBounds]
) -> None:
    """Insert `departure_NAME` after each bounded size, and `within_bounds` after the last one."""
    for bounds in size_bounds:
        index = regions.columns.get_loc(bounds.field) + 1
        regions.insert(
            index,
            bounds.deviation_column_name,
            bounds.compute_relative_deviations_from_mean(regions),
        )
    if size_bounds:
        feasible_mask = np.all(
            [bounds.compute_feasible_mask(regions) for bounds in size_bounds], axis=0
        )
        last_index = max(
            regions.columns.get_loc(bounds.deviation_column_name) for bounds in size_bounds
        )
        regions.insert(last_index + 1, "within_bounds", feasible_mask)


def _build_island_edge_lines(dataset: Dataset) -> gpd.GeoDataFrame | None:
    if dataset.island_edges is None:
        return None
    pairs, lengths = dataset.island_edges
    return build_edge_lines(dataset.layer.units, pairs, dataset.layer.ids).assign(gap_m=lengths)


def _encode_params_for_json(params: Mapping[str, object], dataset: Dataset) -> JsonObject:
    """Return `params` as JSON, with `size` and `graph` as `dataset` resolved them."""
    resolved = dict(params)
    if dataset.sizes:
        resolved["size"] = [size.name for size in dataset.sizes]
    if isinstance(resolved.get("graph"), str) and resolved["graph"] == "auto":
        resolved["graph"] = dataset.settings.graph_options.graph_rule
    return {name: _encode_param_for_json(name, value) for name, value in resolved.items()}


def _encode_param_for_json(name: str, value: object) -> object:
    """Return an option's value as JSON. A path is reduced to its name, as results get shared."""
    if isinstance(value, PathLike) or (name in FILE_OPTIONS and isinstance(value, str)):
        return Path(value).name
    if name == "raster" and value is not None:
        return {key: Path(file).name for key, file in parse_raster_option(value).items()}
    if isinstance(value, CRS):
        return value.to_string()
    if name == "size" and isinstance(value, list) and len(value) == 1:
        return value[0]
    if name == "scheduler":
        return None
    if isinstance(value, tuple):
        return list(value)
    if value is None or isinstance(value, str | int | float | list | dict):
        return value
    return f"<{type(value).__name__}>"
