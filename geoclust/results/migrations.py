"""Migrations from older stored formats. No other module depends on one.

`migrate_run` converts the rows of the table `run` from each format to the next. `migrate_tables`
then computes what an older release did not store. It tests the content and not the version, since
a release that saved an older result again wrote the new version without adding the missing parts.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from geoclust.conditions import Rule
from geoclust.errors import collect_warnings
from geoclust.evaluation.validation import compute_external_validation_scores
from geoclust.hydrology.drainage import compute_drainage_between_regions, format_region_flows
from geoclust.inputs.frames import make_unique_name
from geoclust.inputs.graph.rivers import read_downstream_rows
from geoclust.messages import UNCLASSIFIED
from geoclust.results.data import ResultData
from geoclust.results.descriptions import format_top_distinctive_features
from geoclust.results.tables import compute_distinctive_features
from geoclust.type_aliases import JsonObject

NO_FINGERPRINT = -1  # equals no hash, so the units count as edited

# Formats 1 to 3 stored only the text of a warning. These phrases are theirs, and never change.
_CODE_BY_PHRASE = {
    "with missing values.": "units_with_missing_values",
    "gaps that cannot be filled": "units_not_imputable",
    "with no connection to the largest part": "units_disconnected",
    "No geometry, and so no region": "units_without_geometry",
    "with no zone.": "units_without_zone",
    "outside the mask.": "units_outside_mask",
    "with a place outside every region": "units_outside_regions",
    "with values that meet no rule": "units_meet_no_rule",
    "with a category that no rule covers": "units_in_uncovered_category",
    "centres have fallen onto each other": "centers_coincide",
    "The fit was still improving": "not_converged",
    "A cluster was left with no unit": "cluster_refilled",
    "A cluster has no spread": "cluster_without_variance",
    "edge of the range": "best_k_at_range_edge",
    "If such outliers should not shape": "outliers_dominate_variance",
    "They were joined by": "components_linked",
    "regions and did not count": "refits_failed",
}


class MigratedResult(NamedTuple):
    result: ResultData
    needs_rebuild: bool  # whether the rules must be searched again, which `pipeline` does


def migrate_run(run: JsonObject, units: pd.DataFrame) -> JsonObject:
    """Return the rows of the table `run` in the current format."""
    for migrate in _RUN_MIGRATIONS[run["format_version"] - 1 :]:
        run = migrate(run, units)
    return run


def _migrate_run_from_1(run: JsonObject, units: pd.DataFrame) -> JsonObject:
    """Format 1 had neighborhood means only from `smooth`, and did not count moved units."""
    rounds = run["params"].get("smooth")
    names = [column["name"] for column in run["columns"] if column["kind"] == "numeric" and rounds]
    means = {f"neighbourhood mean of {name}": {"column": name, "rounds": rounds} for name in names}
    n_moved = int(units["moved"].sum()) if "moved" in run["added"] and "moved" in units else 0
    tree = run["tree"] and {"n_moved": n_moved} | run["tree"]
    defaults: JsonObject = {"aliases": {}, "rules": [], "fingerprint": None, "edited": False}
    return defaults | run | {"means": means, "tree": tree}


def _migrate_run_from_2(run: JsonObject, units: pd.DataFrame) -> JsonObject:
    return {"flows": [], "bounds": [], "series": [], "grid": None} | run


def _migrate_run_from_3(run: JsonObject, units: pd.DataFrame) -> JsonObject:
    diagnostics = []
    for text in run["warnings"]:
        codes = (code for phrase, code in _CODE_BY_PHRASE.items() if phrase in text)
        diagnostics.append({"code": next(codes, UNCLASSIFIED), "params": {}, "parts": [text]})
    fingerprint = NO_FINGERPRINT if run["fingerprint"] is None else run["fingerprint"]
    return run | {"diagnostics": diagnostics, "fingerprint": fingerprint}


_RUN_MIGRATIONS = (_migrate_run_from_1, _migrate_run_from_2, _migrate_run_from_3)


def migrate_tables(result: ResultData) -> MigratedResult:
    """Add what formats 1 and 2 lack. A step whose columns were deleted is left to the rebuild."""
    # Format 1 kept a rule even if few of its region's units satisfied it.
    needs_rebuild = (
        "obeyed" in result.regions and "moved" in result.run.added_columns and not result.run.rules
    )
    steps = (
        _add_fingerprint_if_unedited,
        _add_rules_from_tree,
        _add_rule_accuracy_and_descriptions,
        _add_assignment_mode,
    )
    for migrate in (*steps, _add_drainage_flows, _add_value_counts_and_validation_scores):
        with collect_warnings(quiet=True), suppress(KeyError, ValueError):
            result = migrate(result)
    return MigratedResult(result, needs_rebuild)


def _add_fingerprint_if_unedited(result: ResultData) -> ResultData:
    """Treat the units as unedited if they reproduce the counts and means in `regions`."""
    if result.run.fingerprint != NO_FINGERPRINT:
        return result
    regions, labels = result.regions.set_index("region"), result.labels
    if labels.value_counts().to_dict() != regions["n_units"][regions["n_units"] > 0].to_dict():
        return result
    weights = pd.Series(result.input_columns.read_unit_weights(), labels.index)
    for profile in result.run.column_profiles:
        is_clustered_number = profile.level_shares is None and not profile.is_descriptive
        if not is_clustered_number or weights[labels.notna()].hasnans:
            continue
        sums = (result.input_columns.read_profiled_series(profile) * weights).groupby(labels).sum()
        means = (sums / weights.groupby(labels).sum()).reindex(regions.index)
        stored_means = regions[profile.fields["mean"]]
        tolerance = 1e-9 * (profile.std or 0)
        if not np.allclose(means, stored_means, rtol=1e-7, atol=tolerance, equal_nan=True):
            return result
    fingerprint = result.input_columns.compute_fingerprint()
    return replace(result, run=replace(result.run, fingerprint=fingerprint))


def _add_rules_from_tree(result: ResultData) -> ResultData:
    """Format 1 had the rules only in the tree."""
    run, tree = result.run, result.run.tree
    if run.rules or tree is None or not tree.has_rules or "moved" in run.added_columns:
        return result
    rules = [
        Rule(tuple(tree.collect_path_conditions(leaf).values()), 1.0, 0.0)
        for leaf in tree.list_leaves_in_label_order()
    ]
    return replace(result, run=replace(run, rules=rules))


def _add_rule_accuracy_and_descriptions(result: ResultData) -> ResultData:
    """Format 1 had the column `rule` alone for a region with an exact rule."""
    run = result.run
    if not run.rules or "description" in result.regions:
        return result
    regions = result.regions.assign(
        obeyed=[rule.recall for rule in run.rules],
        elsewhere=[rule.false_positive_rate for rule in run.rules],
        description=[
            format_top_distinctive_features(features, run.renamed_columns)
            for features in compute_distinctive_features(result)
        ],
    )
    return replace(result, regions=regions)


def _add_assignment_mode(result: ResultData) -> ResultData:
    """In formats 1 and 2, `apply` always used rules, and only its results lack `explained`."""
    run = result.run
    if not run.columns or "explained" in result.scores or run.params.get("by"):
        return result
    return replace(result, run=replace(run, params=run.params | {"by": "rules"}))


def _add_drainage_flows(result: ResultData) -> ResultData:
    """Formats 1 and 2 named the regions downstream, but not their shares."""
    if "drains_to" not in result.regions or result.run.flows:
        return result
    layer = result.input_columns.to_layer()
    graph_options = result.run.preprocessing_options.graph_options
    _, downstream = read_downstream_rows(layer, graph_options, is_validated=True)
    assert downstream is not None
    numbers = result.regions["region"].to_numpy()
    flows = compute_drainage_between_regions(
        downstream, result.region_indices, numbers, layer.units.areas
    )
    regions = result.regions.assign(drainage=format_region_flows(flows, numbers))
    return replace(result, regions=regions, run=replace(result.run, flows=flows))


def _add_value_counts_and_validation_scores(result: ResultData) -> ResultData:
    """Formats 1 and 2 lack `n_NAME` and `predicted_NAME` for a column in `describe`."""
    for index, profile in enumerate(result.run.column_profiles):
        if not profile.is_descriptive or "n" in profile.fields:
            continue
        has_region = result.region_indices >= 0
        column = result.input_columns.read_profiled_column(profile).take_rows(has_region)
        weights = result.input_columns.read_unit_weights()[has_region]
        labels = result.region_indices[has_region]
        field = make_unique_name(f"n_{profile.name}", result.regions.columns)
        counts = np.bincount(labels[~np.isnan(column.values) & (weights > 0)], minlength=result.k)
        profiles = list(result.run.column_profiles)
        profiles[index] = replace(profile, fields=profile.fields | {"n": field})
        result = replace(
            result,
            regions=result.regions.assign(**{field: counts}),
            scores={
                **result.scores,
                **compute_external_validation_scores([column], weights, labels),
            },
            run=replace(result.run, column_profiles=profiles),
        )
    return result
