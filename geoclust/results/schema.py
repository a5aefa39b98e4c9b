"""The stored format of the table `run`, key by key. Each key is one row, with a JSON value.

The keys are released: the classes may be renamed, but the keys may not. A change here needs a new
`FORMAT_VERSION`, a step in `migrations` and a file in tests/formats.
"""

import math
import unicodedata
from dataclasses import fields
from typing import TYPE_CHECKING, TypeVar

from pyproj import CRS

from geoclust.conditions import Condition, Interval, LevelSet, Rule
from geoclust.evaluation.profiles import ColumnProfile
from geoclust.evaluation.scores import ColumnScore
from geoclust.hydrology.drainage import RegionFlow
from geoclust.inputs.preprocessing.series import ColumnSeries
from geoclust.inputs.preprocessing.smoothing import NeighborhoodMean
from geoclust.messages import Diagnostic, OptionReference
from geoclust.results.metadata import RunMetadata, StoredBounds
from geoclust.tree import Split, Tree
from geoclust.type_aliases import JsonObject
from geoclust.units.cells import Grid

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")

FORMAT_VERSION = 4

# The keys of each flat record, in the order of its class's fields.
_KEYS: dict[type, str] = {
    ColumnScore: "name kind weight share explained transform centre divisor levels frequencies",
    ColumnProfile: "name described fields mean deviation shares transformed",
    NeighborhoodMean: "column rounds km",
    RegionFlow: "region into area share main_exit",
    StoredBounds: "name field low high balance",
    ColumnSeries: "name sources steps level",
    Grid: "west north width height n_rows n_columns crs",
    OptionReference: "text option value is_advice",
}


def encode_run(run: RunMetadata) -> JsonObject:
    """Return the rows of the table `run`."""
    grid = run.grid and encode_record(run.grid) | {"crs": run.grid.crs and run.grid.crs.to_wkt()}
    return {
        "format_version": FORMAT_VERSION,
        "geoclust_version": run.geoclust_version,
        "method": run.method,
        "params": run.params,
        "columns": [_encode_column_score(column) for column in run.columns],
        "curve": run.curve,
        "warnings": list(map(str, run.diagnostics)),
        "diagnostics": list(map(encode_diagnostic, run.diagnostics)),
        **_omit_nulls({"centers": run.centers}),
        "tree": run.tree and _encode_tree(run.tree),
        "overall": [_omit_nulls(encode_record(profile)) for profile in run.column_profiles],
        "profile_weights": run.profile_weights,
        "renamed": run.renamed_columns,
        "added": run.added_columns,
        "aliases": run.aliases,
        "rules": list(map(_encode_rule, run.rules)),
        "means": {name: encode_record(mean) for name, mean in run.means.items()},
        "fingerprint": run.fingerprint,
        "edited": run.is_edited,
        "flows": list(map(encode_record, run.flows)),
        "bounds": list(map(encode_record, run.bounds)),
        "series": list(map(encode_record, run.series)),
        "grid": grid,
    }


def decode_run(stored: JsonObject) -> RunMetadata:
    """Return the metadata from the rows of a table `run` in the current format."""
    grid = stored["grid"]
    return RunMetadata(
        geoclust_version=stored["geoclust_version"],
        method=stored["method"],
        params=stored["params"],
        columns=[_decode_record(ColumnScore, column) for column in stored["columns"]],
        curve=stored["curve"],
        diagnostics=list(map(_decode_diagnostic, stored["diagnostics"])),
        centers=stored.get("centers"),
        tree=stored["tree"] and _decode_tree(stored["tree"]),
        column_profiles=[_decode_record(ColumnProfile, profile) for profile in stored["overall"]],
        profile_weights=stored["profile_weights"],
        renamed_columns=stored["renamed"],
        added_columns=stored["added"],
        aliases=stored["aliases"],
        rules=list(map(_decode_rule, stored["rules"])),
        means={
            name: _decode_record(NeighborhoodMean, mean) for name, mean in stored["means"].items()
        },
        fingerprint=stored["fingerprint"],
        is_edited=stored["edited"],
        flows=[_decode_record(RegionFlow, flow) for flow in stored["flows"]],
        bounds=[_decode_record(StoredBounds, bounds) for bounds in stored["bounds"]],
        series=[_decode_record(ColumnSeries, series) for series in stored["series"]],
        grid=grid and _decode_record(Grid, grid | {"crs": grid["crs"] and CRS(grid["crs"])}),
    )


def encode_record(record: "DataclassInstance") -> JsonObject:
    """Return a flat record under its stored keys."""
    values = (getattr(record, field.name) for field in fields(record))
    return dict(zip(_KEYS[type(record)].split(), values, strict=True))


def _decode_record(record_type: type[T], stored: JsonObject) -> T:
    return record_type(*map(stored.get, _KEYS[record_type].split()))


def _omit_nulls(stored: JsonObject) -> JsonObject:
    return {key: value for key, value in stored.items() if value is not None}


def _encode_column_score(column: ColumnScore) -> JsonObject:
    stored = _omit_nulls(encode_record(column))
    return stored if column.levels else stored | {"transform": column.transform}


def encode_diagnostic(diagnostic: Diagnostic) -> JsonObject:
    """Return the code, the parameters, and the message as parts: text, or an option."""
    parts = [part if isinstance(part, str) else encode_record(part) for part in diagnostic.parts]
    return {"code": diagnostic.code, "params": diagnostic.params, "parts": parts}


def _decode_diagnostic(stored: JsonObject) -> Diagnostic:
    parts = tuple(
        part if isinstance(part, str) else _decode_record(OptionReference, part)
        for part in stored["parts"]
    )
    return Diagnostic(stored["code"], stored["params"], parts)


def encode_condition(condition: Condition) -> JsonObject:
    """Return the column with its levels, or with the finite bounds of its interval."""
    if isinstance(condition, LevelSet):
        return {"column": condition.column, "levels": condition.levels}
    bounds = {"above": condition.lower_bound, "up_to": condition.upper_bound}
    finite_bounds = {key: bound for key, bound in bounds.items() if math.isfinite(bound)}
    return {"column": condition.column} | finite_bounds


def _decode_condition(stored: JsonObject) -> Condition:
    if "levels" in stored:
        levels = (unicodedata.normalize("NFC", level) for level in stored["levels"])
        return LevelSet(stored["column"], tuple(levels))
    return Interval(stored["column"], stored.get("above", -math.inf), stored.get("up_to", math.inf))


def _encode_rule(rule: Rule) -> JsonObject:
    conditions = list(map(encode_condition, rule.conditions))
    return {"conditions": conditions, "obeyed": rule.recall, "elsewhere": rule.false_positive_rate}


def _decode_rule(stored: JsonObject) -> Rule:
    conditions = tuple(map(_decode_condition, stored["conditions"]))
    return Rule(conditions, stored["obeyed"], stored["elsewhere"])


def _encode_tree(tree: Tree) -> JsonObject:
    splits = []
    for split in tree.splits:
        conditions = list(map(encode_condition, split.conditions))
        splits.append({"node": split.node, "height": split.height, "answers": conditions})
    return {
        "splits": splits,
        "counts": tree.counts,
        "first_rows": tree.first_rows,
        "n_moved": tree.n_moved,
    }


def _decode_tree(stored: JsonObject) -> Tree:
    splits = [
        Split(split["node"], split["height"], tuple(map(_decode_condition, split["answers"])))
        for split in stored["splits"]
    ]
    return Tree(splits, stored["counts"], stored["first_rows"], stored["n_moved"])
