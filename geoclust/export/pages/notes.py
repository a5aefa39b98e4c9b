"""The web page's notes on a result, as keys of the message catalog.

Diagnostics contain ids, values and hints for the analyst, so their text is never copied to the
page. A diagnostic's code selects a translatable message for the page's readers instead.
"""

import pandas as pd

from geoclust.export.overlays import ContextLayer
from geoclust.results.data import ResultData
from geoclust.type_aliases import JsonObject
from geoclust.units.vector import PointUnits

_REASON_BY_CODE = {
    "units_with_missing_values": "left_out_missing",
    "units_not_imputable": "left_out_missing",
    "units_disconnected": "left_out_cut_off",
    "units_without_geometry": "left_out_shapeless",
    "units_without_zone": "left_out_unzoned",
    "units_outside_mask": "left_out_outside",
    "units_outside_regions": "left_out_outside",
    "units_meet_no_rule": "left_out_unmatched",
    "units_in_uncovered_category": "left_out_uncovered",
}
_NOTE_BY_CODE = {
    "centers_coincide": "note_collapsed",
    "not_converged": "note_unsettled",
    "cluster_refilled": "note_empty",
    "cluster_without_variance": "note_no_spread",
    "best_k_at_range_edge": "note_edge",
    "outliers_dominate_variance": "note_outliers",
    "components_linked": "note_linked",
    "refits_failed": "note_refits",
}


def encode_exclusion_count_and_reasons(result: ResultData) -> JsonObject:
    """Return the number of units without a region, and the message keys of the reasons."""
    reasons = _map_diagnostics_to_message_keys(result, _REASON_BY_CODE)
    if result.run.is_edited and not reasons:
        reasons = ["left_out_unzoned"]
    return {"count": int(result.labels.isna().sum()), "reasons": reasons}


def encode_page_notes(result: ResultData, context: ContextLayer | None) -> list[JsonObject]:
    """Return each note's message key as `name`, and a `count` if the message takes one."""
    columns = result.run.added_columns
    message_keys = _map_diagnostics_to_message_keys(result, _NOTE_BY_CODE)
    if _has_voronoi_regions(result):
        message_keys.append("territories")
    if result.run.method == "overlapping" and "moved" in columns and "all_regions" not in columns:
        message_keys.append("note_overlaps_lost")
    if context and context.geometries is None:
        message_keys.append("note_context")
    notes: list[JsonObject] = [{"name": message_key} for message_key in message_keys]
    for key, flag in get_flag_columns_by_message_key(result).items():
        if key != "changed" and (count := int(flag.sum())):
            notes.append({"name": f"note_{key}", "count": count})
    return notes


def get_flag_columns_by_message_key(result: ResultData) -> dict[str, pd.Series]:
    """Return the boolean result columns of `units`, by message key."""
    keys = {name: name for name in ("moved", "imputed", "changed", "unlike")}
    if result.run.preprocessing_options.roles.start:
        keys["moved"] = "restarted"
    return {
        key: result.units[name] for name, key in keys.items() if name in result.run.added_columns
    }


def _has_voronoi_regions(result: ResultData) -> bool:
    """Return whether the regions are unions of the Voronoi cells of this result's point units.

    Points assigned with by="place" have the regions of the fitted result instead.
    """
    return (
        isinstance(result.spatial_units, PointUnits)
        and result.regions.geom_type.eq("MultiPolygon").any()
        and result.run.params.get("by") != "place"
    )


def _map_diagnostics_to_message_keys(result: ResultData, key_by_code: dict[str, str]) -> list[str]:
    codes = {diagnostic.code for diagnostic in result.run.diagnostics}
    return list(dict.fromkeys(key for code, key in key_by_code.items() if code in codes))
