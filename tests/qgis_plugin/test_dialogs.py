"""The dialogs' declarations, and diagnostics formatted with their labels. No QGIS is needed."""

import json
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pytest

import geoclust
from geoclust import regionalize
from geoclust.options import common
from geoclust.options.methods import METHODS
from geoclust.options.option import Option
from qgis_plugin import messages
from tests import data
from tools import dialogs
from tools.dialog_fields import build_option_fields
from tools.dialog_texts import FIELD_TEXTS

DECLARATIONS = json.loads((data.ROOT / "qgis_plugin/declarations.json").read_text("utf-8"))
DIALOGS = {algorithm["name"]: algorithm for algorithm in DECLARATIONS["algorithms"]}


@pytest.mark.parametrize("name", DIALOGS)
def test_dialog_has_at_most_ten_basic_parameters_and_complete_help(name):
    dialog = DIALOGS[name]
    basic_names = [field["name"] for field in dialog["fields"] if not field.get("advanced")]
    assert basic_names == ["INPUT", *dialogs.BASIC_FIELDS[name].split()]
    assert len(basic_names) + len(dialog["outputs"]) <= 10
    text = messages.format_help_html(dialog)
    for field in dialog["fields"]:
        assert f"<b>{field['label']}</b>: " in text.replace("&#x27;", "'")
        assert field["help"]
        assert "_" not in messages.format_field_label(field)


def test_no_field_text_is_unused():
    valid_keys = set()
    for dialog in DIALOGS.values():
        for field in dialog["fields"]:
            valid_keys |= {field["name"], f"{dialog['name']}.{field['name']}"}
    assert set(FIELD_TEXTS) <= valid_keys


def test_new_option_becomes_last_advanced_field():
    new_option = Option("tile_size", "number", "Side of a tile of each column.", minimum=0)
    dialog = dialogs.build_dialogs()[0]
    last = replace(dialog, inputs=[new_option, *dialog.inputs]).serialize_fields()[-1]
    assert (last["name"], last["widget"], last["advanced"]) == ("TILE_SIZE", "number", True)
    assert (last["label"], last["help"]) == ("Tile size", "Side of a tile of each field.")


def test_per_size_option_has_number_and_multiline_fields():
    option = Option("min_size", "number", "Least size.", minimum=0, per_size=True)
    fields = [(field.name, field.widget, field.option) for field in build_option_fields(option)]
    assert fields == [
        ("MIN_SIZE", "number", "min_size"),
        ("MIN_SIZE_BY_FIELD", "lines", "min_size"),
    ]


def test_error_lists_advised_options():
    frame = data.make_grid(3, 3).assign(a=[None, *range(8)])
    with data.raises_code("missing_values") as raised:
        regionalize(frame, "a", 2)
    assert raised.value.options == [("missing", "drop"), ("missing", "impute")]


@pytest.mark.parametrize(
    ("k", "expected"),
    [(range(8, 4), "8 to 3"), ("8:3", "8 to 3"), ([2, 0], "2, 0"), ([], "nothing")],
)
def test_invalid_k_is_formatted_without_python_syntax(k, expected):
    with data.raises_code("invalid_k", value=expected):
        regionalize(data.make_grid(3, 3), "a", k)


@pytest.fixture
def run_for_dialog(cli, monkeypatch):
    """Runs the CLI, and returns its diagnostics by kind, formatted as in the method's dialog."""
    monkeypatch.setenv("GEOCLUST_MESSAGES", "json")
    frame = data.make_grid(4, 4).assign(flat=1, **{"--id (id=x)": [None, *range(15)]})
    frame.to_file("in.gpkg")

    def run_and_format(method, *arguments, exit_code=2):
        stderr = cli("run", "in.gpkg", "-m", method, *arguments, exit_code=exit_code).stderr
        lines = [line for line in stderr.splitlines() if line.startswith("message ")]
        diagnostics = [json.loads(line.removeprefix("message ")) for line in lines]
        format_parts = partial(messages.format_diagnostic, DECLARATIONS, DIALOGS[method])
        return {diagnostic["kind"]: format_parts(diagnostic["parts"]) for diagnostic in diagnostics}

    return run_and_format


@pytest.mark.parametrize(
    ("method", "arguments", "expected"),
    [
        ("skater", "-k 2 --graph flow", 'needs "Downstream id field" (under Advanced) and "Id'),
        ("skater", "-k 2 --min-size 9", "Impossible"),
        ("kmeans", "-k max", '"As many regions as possible" (under Advanced)'),
        ("kmeans", "-k 2 --column-weights a=0", '"Weights of fields" (under Advanced) is 0'),
        ("kmeans", "-k 2 --graph none --tolerance 1", '"Gaps to close" (under Advanced) applies'),
        ("fuzzy", "-k 2 --within flat", 'Add "Make every region one piece", or use'),
        ("som", "-k 2 --grid big", '"Grid of neurons" = 8x6 (under Advanced)'),
    ],
)
def test_errors_use_dialog_labels(method, arguments, expected, run_for_dialog):
    message = run_for_dialog(method, "-c", "a", *arguments.split())["error"]
    assert expected in message
    for option_syntax in ("--", "_", "='"):
        assert option_syntax not in message


def test_column_name_is_not_parsed_as_option_reference(run_for_dialog):
    message = run_for_dialog("skater", "-k", "2", "--columns=--id (id=x)")["error"]
    assert "'--id (id=x)'" in message
    assert '"Missing values" = drop (under Advanced)' in message


def test_warnings_use_dialog_labels_but_are_stored_unchanged(run_for_dialog):
    arguments = ["-c", "a,b", "-k", "3", "--max-iter", "1", "-o", "r.gpkg"]
    warning = run_for_dialog("fuzzy", *arguments, exit_code=0)["note"]
    assert 'Raise "Most iterations" (under Advanced).' in warning
    assert "Raise --max-iter (max_iter=...)" in geoclust.load("r.gpkg").warnings[-1]


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("balance", 0.125, '"Balance" = 12.5%'),
        ("min_size", "auto", '"Smallest region" = Not set'),
        ("size", "area", '"Size is area" (under Advanced)'),
        ("method", "skater", 'the tool "SKATER"'),
        ("join", None, "Layer Properties > Joins"),
    ],
)
def test_advised_values_use_dialog_input_format(option, value, expected):
    parts = [{"option": option, "value": value}]
    assert messages.format_diagnostic(DECLARATIONS, DIALOGS["kmeans"], parts) == expected


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_every_option_has_field_with_same_name(method):
    field_names = {field["name"] for field in DIALOGS[method.name]["fields"]}
    options = (
        *method.options,
        *common.SCORE_OPTIONS,
        *common.STABILITY_OPTIONS,
        *common.PAGE_OPTIONS,
    )
    option_names = {option.name for option in options}
    option_names -= {*DECLARATIONS["qgis_equivalents"], "cell_size", "raster"}
    if not method.has_features:
        option_names -= {"series", "scale", "transform", "column_weights", "stability", "scheduler"}
    assert {name.upper() for name in option_names} | {"RASTERS"} <= field_names


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_dialog_has_constraint_field_only_if_method_supports_it(method):
    frame = data.make_grid(4, 4).assign(half=[1] * 8 + [2] * 8, depot=[1, *[None] * 15])
    values = frame["a"].to_numpy()
    distances = abs(values[:, None] - values)
    dialog_options = {field.get("option") for field in DIALOGS[method.name]["fields"]}
    columns = "a" if method.has_features else None
    value_by_option = {"start": "half", "fixed": "depot", "dissimilarity": distances}
    for option, value in value_by_option.items():
        with nullcontext() if option in dialog_options else pytest.raises(geoclust.GeoclustError):
            regionalize(frame, columns, 2, method.name, **{option: value})
