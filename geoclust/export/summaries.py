"""Text summaries of a result, a comparison and an inspection, as display blocks."""

from collections.abc import Iterable, Iterator

import pandas as pd

from geoclust.evaluation.profiles import ColumnProfile
from geoclust.evaluation.validation import has_enough_values_for_validation
from geoclust.export import summary_tables
from geoclust.export.display import Block, LineBlock, TableBlock, format_display_value
from geoclust.messages import format_count, format_list
from geoclust.methods.bounds import format_region_size
from geoclust.options.methods import METHODS
from geoclust.results.data import ResultData
from geoclust.results.exploration import ComparisonData, InspectionData
from geoclust.results.metadata import StoredBounds
from geoclust.results.tables import (
    build_region_by_zone_crosstab,
    build_scores_by_k_table,
    group_regions_by_multipart_cause,
)

MAX_CROSS_TABLE_COLUMNS = 20  # a wider cross table is omitted
MAX_COMPONENTS_PER_REGION = 3  # above this mean, the method's fragmentation hint is shown
_MULTIPART_MESSAGES = {
    "corner": "Parts of {} meet only at a corner; graph rook would not count that as touching.",
    "exclave": "Parts of {} are tied together only by a unit that is itself in several parts.",
    "link": "Parts of {} are tied together by links between units that share no border.",
}


def summarize_result(result: ResultData) -> Iterator[Block]:
    yield LineBlock(_format_heading(result), bold=True)
    yield from map(LineBlock, _format_score_and_bound_lines(result))
    yield summary_tables.build_region_summary(result)
    for index, hint in enumerate(_format_rule_and_fragmentation_hints(result)):
        yield LineBlock(hint, starts_section=index == 0)
    for series in result.run.series:
        yield from summary_tables.build_series_sparkline_blocks(result, series)
    if "explained" in result.scores and result.run.columns:
        yield summary_tables.build_variance_by_column_table(result)
    cross_table = build_region_by_zone_crosstab(result)
    if cross_table is not None and cross_table.shape[1] <= MAX_CROSS_TABLE_COLUMNS:
        against = result.run.params["against"]
        yield LineBlock(f"Units by region, and by zone of {against!r}:", starts_section=True)
        yield TableBlock(
            cross_table.rename(columns=format_display_value).reset_index(allow_duplicates=True)
        )
    if (curve := build_scores_by_k_table(result)) is not None:
        yield summary_tables.build_scores_by_k_summary(curve, result.k)


def _format_heading(result: ResultData) -> str:
    """Return the first line: how the partition was produced, and its unit and region counts."""
    counts = f"{format_count(result.labels.count(), 'unit')} in k = {result.k} regions"
    if result.run.is_edited:
        return f"Edited by hand: {counts}"
    if assignment_mode := result.run.params.get("by"):
        return (
            f"Labelled by {assignment_mode}, from a result of {result.run.method_title}: {counts}"
        )
    if (method := METHODS.get(result.run.method)) is None:
        return f"The zoning in {result.run.params['regions']!r}: {counts}"
    basic_options = {
        option.name: result.run.params.get(option.name)
        for option in method.options
        if not option.advanced
    }
    shown_options = {
        name: value
        for name, value in basic_options.items()
        if value and not isinstance(value, dict)
    }
    settings = ", ".join(
        f"{name} {format_display_value(value)}" for name, value in shown_options.items()
    )
    return f"{method.title}: {counts} ({settings})" if settings else f"{method.title}: {counts}"


def _format_score_and_bound_lines(result: ResultData) -> Iterator[str]:
    """Yield one line for each score, size bound and validation score that `result` has."""
    scores, units = result.scores, result.units
    if "explained" in scores:
        basis = " (of the given dissimilarities)" * bool(result.run.params.get("dissimilarity"))
        yield f"Variance explained by the regions{basis}: {scores['explained']:.1%}"
    if scores["pieces"]:
        yield f"Connected pieces: {scores['pieces']:,}"
    if scores["inner_links"] is not None:
        yield f"Links between neighbours that stay in a region: {scores['inner_links']:.0%}"
    if "explained" not in scores and scores.get("cut_links") is not None:
        yield f"Links between regions: {scores['cut_links']:,}"
    yield from (_format_size_bounds_status(bounds, result.regions) for bounds in result.run.bounds)
    if "moved" in result.run.added_columns:
        start_column = result.run.preprocessing_options.roles.start
        reason = (
            f"from their zone in {start_column!r}" if start_column else "to make the regions whole"
        )
        yield f"Units moved {reason}: {units['moved'].sum():,}"
    if "changed" in result.run.added_columns:
        changed_count = f"{units['changed'].sum():,} of {units['changed'].count():,}"
        yield f"Units that are in another zone in {result.run.params['against']!r}: {changed_count}"
    if scores.get("adjusted_rand") is not None:
        yield f"Agreement of the two zonings (adjusted Rand): {scores['adjusted_rand']:.3f}"
    if "stability" in result.regions:
        yield from _format_stability_and_core_lines(result)
    for profile in result.run.column_profiles:
        if profile.is_descriptive:
            yield from _format_validation_score(result, profile)


def _format_stability_and_core_lines(result: ResultData) -> Iterator[str]:
    """Yield the range of region stability, and the sizes of the cores if there are any."""
    stability = result.regions["stability"]
    core_sizes = result.units["core"].value_counts()
    yield (
        f"Stability, or how far refits find each region again: {stability.mean():.0%} on average "
        f"({stability.min():.0%} to {stability.max():.0%})"
    )
    if len(core_sizes):
        core_count = format_count(len(core_sizes), "core")
        core_share = core_sizes.sum() / result.labels.count()
        yield (
            f"  Groups that nearly always stay together: {core_count} of median "
            f"size {core_sizes.median():,g}, with {core_share:.0%} of the units"
        )


def _format_validation_score(result: ResultData, profile: ColumnProfile) -> Iterator[str]:
    """Yield how well the regions predict a descriptive column, and its value counts by region."""
    name = format_display_value(profile.name)
    score = result.scores.get(f"predicted_{profile.name}")
    counts = result.regions.set_index("region")[profile.fields["n"]]
    value_count = format_count(counts.sum(), "value")
    if not has_enough_values_for_validation(counts.to_numpy()):
        yield f"Nothing can be concluded from {name}: too few of its {value_count} share a region"
    elif score is None:
        yield f"Nothing can be concluded from {name}: all of its {value_count} are the same"
    else:
        suffix = "" if score > 0 else ", so the regions are of no help"
        yield f"Variance of {name} predicted from the others in a region: {score:.1%}{suffix}"
    if counts.any() and counts.sum() < result.labels.count():
        empty_regions = counts.index[counts == 0].tolist()
        empty_text = f"; none in {_format_region_list(empty_regions)}" if empty_regions else ""
        yield f"  Its values by region: {format_list(counts.tolist(), 40)}{empty_text}"


def _format_size_bounds_status(bounds: StoredBounds, regions: pd.DataFrame) -> str:
    """Return a line that states `bounds` and lists the regions that violate them."""
    lower_bound = None if bounds.min_size is None else format_region_size(bounds.min_size)
    upper_bound = None if bounds.max_size is None else format_region_size(bounds.max_size)
    if lower_bound and upper_bound:
        range_text = f"{lower_bound} to {upper_bound}"
    elif lower_bound:
        range_text = f"at least {lower_bound}"
    else:
        range_text = f"at most {upper_bound}"
    if bounds.balance is not None:
        range_text += f", within {100 * bounds.balance:g}% of the mean"
    infeasible_regions = regions["region"][~bounds.compute_feasible_mask(regions)].tolist()
    status = f"missed by {_format_region_list(infeasible_regions)}" if infeasible_regions else "met"
    return f"Bounds on {format_display_value(bounds.name)} ({range_text}): {status}"


def _format_rule_and_fragmentation_hints(result: ResultData) -> Iterator[str]:
    """Yield explanations of inexact rules, multipart regions and fragmentation."""
    rules = result.run.rules
    if not all(rule.is_exact for rule in rules):
        yield "Obeyed: the region's units that meet its rule. Elsewhere: the other units that do."
    numbers = result.regions["region"].tolist()
    weak_regions = [
        number
        for number, rule in zip(numbers, rules, strict=False)
        if rule.has_high_false_positive_rate
    ]
    if weak_regions:
        names = _format_region_list(weak_regions)
        yield f"No short rule was found to set {names} apart: most other units meet the best one."
    yield from _explain_part_component_mismatch(result)
    method = METHODS.get(result.run.method)
    n_components = result.scores["pieces"] or 0
    is_fragmented = n_components > MAX_COMPONENTS_PER_REGION * result.k
    if method and method.fragmentation_hint and is_fragmented and "explained" in result.scores:
        yield f"The {result.k} regions lie in {n_components:,} pieces. {method.fragmentation_hint}"


def _format_region_list(numbers: list[int]) -> str:
    return f"region {numbers[0]}" if len(numbers) == 1 else f"regions {format_list(numbers)}"


def _explain_part_component_mismatch(result: ResultData) -> Iterator[str]:
    """Yield the reasons why regions' polygon part counts differ from their component counts."""
    regions = result.regions
    if not {"parts", "pieces"} <= set(regions) or regions["parts"].equals(regions["pieces"]):
        return
    if "all_regions" in result.run.added_columns:
        yield "Parts on the ground include the units that a region shares; pieces do not."
        return
    for cause, numbers in group_regions_by_multipart_cause(result).items():
        yield _MULTIPART_MESSAGES[cause].format(_format_region_list(numbers))
    if numbers := regions["region"][regions["parts"] < regions["pieces"]].tolist():
        yield f"Pieces of {_format_region_list(numbers)} share a border on the ground, but no link."


def summarize_comparison(comparison: ComparisonData) -> Iterator[Block]:
    yield TableBlock(comparison.summary_table.round({"seconds": 3}), len(comparison.table))
    yield LineBlock(comparison.best_k_summary, starts_section=True)
    yield from (LineBlock(format_display_value(line)) for line in comparison.validation_summaries)


def summarize_inspection(inspection: InspectionData) -> Iterator[Block]:
    id_name = inspection.layer.unit_names.name or "index"
    unit_count = format_count(len(inspection.layer.frame), "unit")
    yield LineBlock(f"{unit_count}, {inspection.crs_name or 'no CRS'}", bold=True)
    yield TableBlock(inspection.columns, len(inspection.columns))
    if inspection.invalid:
        invalid_ids = format_list(inspection.invalid)
        heading = f"Invalid polygons, which can still be used: {id_name} {invalid_ids}"
        yield LineBlock(heading, starts_section=True)
    if sizes := inspection.component_sizes:
        edge_count = format_count(inspection.n_edges, "link")
        components = f"{format_count(len(sizes), 'component')} ({format_list(sizes)} units)"
        yield LineBlock(f"{edge_count}, {components}", bold=True, starts_section=True)
    if inspection.islands is not None:
        yield LineBlock(f"Islands, each with its nearest unit (by {id_name}):", starts_section=True)
        yield TableBlock(inspection.islands)
    if inspection.changed_links is not None:
        changes = inspection.changed_links["change"]
        removed_count = format_count((changes == "cut").sum(), "link")
        added_count = format_count((changes == "added").sum(), "link")
        heading = f"Barriers cut {removed_count}, and bridges add {added_count} (by {id_name}):"
        yield LineBlock(heading, starts_section=True)
        yield TableBlock(inspection.changed_links, max_rows=20)
    if inspection.overlaps is not None:
        heading = f"{format_count(len(inspection.overlaps), 'overlap')} between neighbours"
        yield LineBlock(heading, starts_section=True)
        if len(inspection.overlaps):
            yield TableBlock(inspection.overlaps, max_rows=10)
    if inspection.exclaves is not None and len(inspection.exclaves):
        heading = f"Units in several places, which can tie distant places together (by {id_name}):"
        yield LineBlock(heading, starts_section=True)
        yield TableBlock(inspection.exclaves, max_rows=10)


def append_warnings(blocks: Iterable[Block], warnings: Iterable[str]) -> list[Block]:
    return [*blocks, *(LineBlock(f"Note: {warning}") for warning in warnings)]
