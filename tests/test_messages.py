"""Diagnostics: every call matches its template, and each interface renders the same data."""

import ast
import json
import pickle
import re
from string import Formatter

import pandas as pd
import pytest

import geoclust
from geoclust import GeoclustError, GeoclustWarning, regionalize
from geoclust.messages import load_templates
from geoclust.options import common
from geoclust.options.methods import METHOD, merge_options_of_all_methods
from tests.data import JACKSBORO, ROOT, make_grid

CONSTRUCTORS = ("GeoclustError", "UnreachableKError", "warn", "build_diagnostic")
DECLARED_OPTIONS = (common.COLUMNS, common.K, METHOD, common.REGIONS, common.AGAINST, common.BY)
DECLARED_OPTIONS += (
    common.COMPARED_METHODS,
    common.VARY,
    common.OVERWRITE,
    *common.PAGE_OPTIONS,
    *common.STABILITY_OPTIONS,
)
OPTION_NAMES = {
    option.name
    for option in (*DECLARED_OPTIONS, *common.COMMON_OPTIONS, *merge_options_of_all_methods())
}
SOURCE_FILES = sorted((ROOT / "geoclust").rglob("*.py"))


def list_calls(path):
    """Return the constructor calls in a source file, as (first argument, keyword names)."""
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return [
        (call.args[0], {keyword.arg for keyword in call.keywords})
        for call in calls
        if getattr(call.func, "id", None) in CONSTRUCTORS
    ]


def list_codes(argument):
    """Return the literal codes of an argument, which may be a conditional expression."""
    if isinstance(argument, ast.IfExp):
        return [*list_codes(argument.body), *list_codes(argument.orelse)]
    return [argument.value] if isinstance(argument, ast.Constant) else []


def parse_template(template):
    """Return the template's parameter names, its option names and its literal text."""
    params, options, text = set(), set(), ""
    for literal, field, spec, _ in Formatter().parse(template):
        text += f"{literal} "
        if field and field.startswith(("--", "@")):
            options.add(field.lstrip("-@"))
            params.update(re.findall(r"{(\w+)}", spec))
        elif field:
            params.update([field, *re.findall(r"^suggest (\w+)", spec)])
    return params, options, text


@pytest.mark.parametrize("path", SOURCE_FILES, ids=lambda path: str(path.relative_to(ROOT)))
def test_calls_pass_the_parameters_of_their_templates(path):
    for argument, keywords in list_calls(path):
        assert not isinstance(argument, ast.JoinedStr | ast.BinOp), ast.unparse(argument)
        for code in list_codes(argument):
            assert code in load_templates()
            assert parse_template(load_templates()[code])[0] <= keywords, code


def test_every_template_is_used_and_declared_once():
    calls = [call for path in SOURCE_FILES for call in list_calls(path)]
    used_codes = {code for argument, _ in calls for code in list_codes(argument)}
    catalogs = (path.read_text("utf-8") for path in (ROOT / "geoclust/messages").glob("*.toml"))
    declared_codes = [
        code for text in catalogs for code in re.findall(r"^(\w+) = ", text, re.MULTILINE)
    ]
    assert sorted(declared_codes) == sorted(used_codes)


def test_templates_name_options_only_through_fields():
    compound_names = {name for name in OPTION_NAMES if "_" in name}
    for code, template in load_templates().items():
        _, options, text = parse_template(template)
        assert options <= OPTION_NAMES, code
        assert not compound_names & set(re.findall(r"\w+", text)), code


@pytest.fixture
def incomplete_grid():
    frame = make_grid(3, 3)
    frame.loc[[1, 4], "a"] = None
    return frame


def test_error_has_code_params_and_options(incomplete_grid):
    with pytest.raises(GeoclustError) as caught:
        regionalize(incomplete_grid, "a", 2, id="id")
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert error.code == "missing_values"
        assert error.options == [("missing", "drop"), ("missing", "impute")]
        assert "'a' in 2 units (id 2, 5)" in str(error)
        assert "--missing drop (missing='drop')" in str(error)


def test_estimator_advice_uses_the_estimator_keywords():
    with pytest.raises(GeoclustError, match=r"use categorical='code'") as caught:
        geoclust.DivclusT(2).fit(pd.DataFrame({"code": ["1", "2", "3"]}))
    assert ("categorical", "code") in caught.value.options


def test_warning_is_issued_kept_and_stored(incomplete_grid, tmp_path):
    with pytest.warns(GeoclustWarning) as caught:
        result = regionalize(incomplete_grid, "a", 2, id="id", missing="drop")
    [diagnostic] = result.diagnostics
    assert (diagnostic.code, diagnostic.params) == ("units_with_missing_values", {"units": [2, 5]})
    assert caught[0].message.code == diagnostic.code
    assert result.warnings == [str(caught[0].message)]
    result.to_geopackage(tmp_path / "out.gpkg")
    assert geoclust.load(tmp_path / "out.gpkg").diagnostics == result.diagnostics


def test_user_text_is_not_read_as_a_template_or_an_option(cli, monkeypatch):
    monkeypatch.setenv("GEOCLUST_MESSAGES", "json")
    name = "{--missing:drop} min_size --k (k=...)"
    stderr = cli("run", JACKSBORO, "-c", name, "-k", 2, exit_code=2).stderr
    message = json.loads(stderr.removeprefix("message "))
    assert (message["kind"], message["code"]) == ("error", "column_not_found")
    assert repr(name) in "".join(message["parts"])


def test_json_report_has_the_diagnostics(cli):
    report = cli("run", JACKSBORO, "-c", "relief", "-k", "2:3", "--json")
    assert [entry["code"] for entry in report["diagnostics"]] == ["best_k_at_range_edge"]
    assert len(report["warnings"]) == 1
