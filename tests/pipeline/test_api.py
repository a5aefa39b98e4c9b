"""What Python users see: types, signatures, docstrings and notebook displays."""

import doctest
import inspect
import os
import pydoc
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import geopandas
import jedi
import numpy as np
import pandas as pd
import pytest

import geoclust
from geoclust import regionalize
from geoclust.options import common
from geoclust.options.methods import METHODS, merge_options_of_all_methods
from geoclust.tree import Tree
from tests import data
from tests.data import JACKSBORO, TERRAIN, make_grid, raises_code

USER_SCRIPT = """\
import geoclust
from geoclust import doesnotexist  # attr-defined

result = geoclust.regionalize("basins.gpkg", ["slope"], range(3, 6), min_size=4, islands="link")
reveal_type(result)  # Result
reveal_type(result.rules)  # dict[int, str]
reveal_type(geoclust.compare("basins.gpkg", "slope", vary={"alpha": [0.1]}))  # Comparison
reveal_type(geoclust.inspect("basins.gpkg", id="id"))  # Inspection
reveal_type(geoclust.score("basins.gpkg", "slope", "zone", transform={"slope": "log"}))  # Result
reveal_type(geoclust.apply(result, "new.gpkg", nodata=[-9999]))  # Result
reveal_type(geoclust.RegionalKMeans(4, balance=0.1).fit([[1.0], [2.0]]))  # RegionalKMeans
result.to_map("page.html", title="Basins", names={1: "Hills"})

geoclust.regionalize("basins.gpkg", "slope", 5, min_sise=4)  # call-arg
geoclust.regionalize("basins.gpkg", "slope", 5, tolerance="wide")  # arg-type
geoclust.regionalize("basins.gpkg", "slope", 5, "ward")  # arg-type
geoclust.score("basins.gpkg", "slope", "zone", contiguous=True)  # call-arg
geoclust.Skater(3, min_size="large")  # arg-type
result.to_map(titel="Basins")  # call-arg
result.region  # attr-defined
"""
CALLS = {
    geoclust.regionalize: [
        *merge_options_of_all_methods(),
        *common.COMMON_OPTIONS,
        *common.STABILITY_OPTIONS,
    ],
    geoclust.compare: [*merge_options_of_all_methods(), *common.COMMON_OPTIONS, common.SCHEDULER],
    geoclust.score: common.SCORE_OPTIONS,
    geoclust.apply: common.APPLY_OPTIONS,
    geoclust.inspect: common.INSPECT_OPTIONS,
    geoclust.Result.to_map: common.PAGE_OPTIONS,
    **{getattr(geoclust, method.estimator): method.options for method in METHODS.values()},
}
PUBLIC = [getattr(geoclust, name) for name in geoclust.__all__ if not name.startswith("Geoclust")]
MEMBERS = [
    Tree,
    *(
        member
        for name, member in inspect.getmembers(geoclust.Result, inspect.isfunction)
        if name.startswith(("to_", "plot", "with_"))
    ),
]


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    """The built wheel, unpacked as pip would."""
    directory = tmp_path_factory.mktemp("site")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory)
    return directory


@pytest.mark.slow
def test_mypy_reports_types_and_errors_in_user_script(site, tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    stdout = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "script.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    ).stdout
    errors = re.findall(r"script.py:(\d+): error: .*\[([a-z-]+)\]$", stdout, re.MULTILINE)
    types = re.findall(r'script.py:(\d+): note: Revealed type is "(.*)"', stdout)
    reported = {int(line): re.sub(r"(\w+\.)+", "", message) for line, message in errors + types}
    lines = enumerate(USER_SCRIPT.splitlines(), 1)
    assert reported == {
        number: line.partition("  # ")[2] for number, line in lines if "  # " in line
    }, stdout


def test_jedi_completes_names_and_keywords_and_shows_docs(site, tmp_path):
    project = jedi.Project(tmp_path, sys_path=[str(site)], smart_sys_path=False)

    def build_script(code):
        return jedi.Script(f"import geoclust\n{code}", project=project)

    assert {completion.name for completion in build_script("geoclust.").complete()} >= set(
        geoclust.__all__
    )
    assert [
        completion.name for completion in build_script("geoclust.regionalize(x, isl").complete()
    ] == ["islands="]
    assert (
        "Units cut off from the rest" in build_script("geoclust.regionalize").help()[0].docstring()
    )


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_help_documents_every_option(call):
    help_text = " ".join(
        pydoc.render_doc(call, renderer=pydoc.plaintext).replace("|  ", "").split()
    )
    for option in CALLS[call]:
        assert option.name in inspect.signature(call).parameters
        assert " ".join(option.help.split()) in help_text


def test_signature_defaults_equal_effective_defaults():
    parameters = inspect.signature(regionalize).parameters.values()
    defaults = {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.kind == parameter.KEYWORD_ONLY
    }
    explicit_result = regionalize(JACKSBORO, TERRAIN, 3, **defaults)
    assert explicit_result.params == regionalize(JACKSBORO, TERRAIN, 3).params


@pytest.mark.slow
@pytest.mark.parametrize("public", [*PUBLIC, *MEMBERS], ids=lambda public: public.__qualname__)
def test_docstrings_name_every_parameter_and_their_examples_run(public, tmp_path, monkeypatch):
    text = inspect.getdoc(public)
    if inspect.isfunction(public) or hasattr(public, "fit"):
        parameters = set(inspect.signature(public).parameters) - {"self"}
        assert parameters <= set(re.findall(r"^(\w+) : ", text, re.MULTILINE))
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(data.ROOT / "data")
    modules = {"geoclust": geoclust, "geopandas": geopandas, "numpy": np, "pandas": pd}
    example = doctest.DocTestParser().get_doctest(text, modules, public.__name__, None, None)
    outcome = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert outcome.attempted
    assert not outcome.failed


def test_str_equals_cli_output(cli):
    result = regionalize(JACKSBORO, TERRAIN, "3:5", describe="steep_pct")
    invocation = cli(
        "run", JACKSBORO, "-c", ",".join(TERRAIN), "-k", "3:5", "--describe", "steep_pct"
    )
    assert f"{result}\n" == invocation.stdout
    assert f"{geoclust.inspect(JACKSBORO)}\n" == cli("inspect", JACKSBORO).stdout


def test_repr_html_shows_summary_and_escapes_user_text(open_page, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    frame = make_grid(4, 4).rename(columns={"a": name}).assign(flat=1)
    result = regionalize(frame, [name, "b", "flat"], 3).with_names({1: "<b>Hills</b>"})
    expected = [
        (
            result,
            ["16 units in k = 3", "<b>Hills</b>", *result.rules.values(), "'flat' is constant"],
        ),
        (result.tree, ["all (16 units)", "region 3", name]),
        (geoclust.compare(frame, [name], 2, "skater,kmeans"), ["skater", "kmeans", "explained"]),
        (geoclust.inspect(frame), ["16 units", name, "42 links"]),
    ]
    for number, (displayed, texts) in enumerate(expected):
        (path := tmp_path / f"{number}.html").write_text(displayed._repr_html_(), "utf-8")
        visible_text = open_page(path).inner_text("body")
        assert [text for text in texts if text not in visible_text] == []


def test_image_export_does_not_build_page_data(tmp_path, monkeypatch):
    result = regionalize(make_grid(3, 3), "a", 2)
    with monkeypatch.context() as patched:
        patched.setattr("geoclust.export.pages.map_page.build_page_data", None)
        page = result.to_map(tmp_path / "map.png", title="Two")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert '"title":"Two"' in page.get_root().render()


def test_plot_colors_units_by_column():
    frame = make_grid(2, 3).assign(depth=[1, 2, 3, 4, 5, np.nan], soil=[*"ppqqr", None])
    result = regionalize(frame, "a", 2)
    figure = result.plot(column="depth", figsize=(5, 3), labels={"depth": "depth (m)"})
    map_axes, colorbar = figure.axes
    assert figure.get_size_inches().tolist() == [5, 3]
    assert (colorbar.get_ylabel(), colorbar.get_ylim()) == ("depth (m)", (1, 5))
    lightness = map_axes.collections[0].get_facecolors()[:, :3].sum(axis=1)
    assert (np.diff(lightness[:5]) < 0).all()
    legend = result.plot(column="soil").axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["p", "q", "r", "No value"]
    with raises_code("column_not_found", column="dept") as caught:
        result.plot(column="dept")
    assert caught.match("Did you mean 'depth'")


def test_profile_plots_show_region_quartiles_and_level_shares():
    frame = data.read_dataset("jacksboro")
    frame["band"] = np.where(frame["relief"] > 400, "rough", "smooth")
    frame["gauged"] = frame["steep_pct"].where(frame["id"] % 3 == 0, -9999)
    result = regionalize(frame, "elev_mean,slope_deg", 3, describe="band,gauged", nodata=-9999)
    elevation, _, band, gauged = result.plot_profiles(names=["A", "B", "C"]).axes
    assert [label.get_text() for label in elevation.get_yticklabels()] == ["A", "B", "C"]
    for panel, values in (
        (elevation, frame["elev_mean"]),
        (gauged, frame["gauged"].replace(-9999, np.nan)),
    ):
        boxes = [patch.get_path().get_extents().intervalx for patch in panel.patches]
        quartiles = values.groupby(result.labels).quantile([0.25, 0.75])
        assert np.ravel(boxes) == pytest.approx(quartiles.to_numpy())
    rough_shares = (frame["band"] == "rough").groupby(result.labels).mean()
    assert [bar.get_width() for bar in band.patches[:3]] == pytest.approx(rough_shares.tolist())
    assert band.get_title("left") == "band (not clustered on)"
