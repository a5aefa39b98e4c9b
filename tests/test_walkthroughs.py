"""The walk-throughs show the actual output, and their claims about the results are true."""

import re
from pathlib import Path

import pytest

import geoclust
from geoclust.cli.commands import main
from tests.browsers import ChromiumDriver
from tests.data import ROOT
from tools.walkthroughs import (
    IMAGE_PATTERN,
    STEP_PATTERN,
    WALKTHROUGH_PATHS,
    capture_cli_output,
    parse_command_arguments,
)


@pytest.fixture(autouse=True)
def sample_data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(ROOT / "data")


def read_walkthrough(name):
    return (ROOT / f"docs/walkthroughs/{name}.md").read_text("utf-8")


def run_walkthrough(text, jobs=1):
    steps = list(STEP_PATTERN.finditer(text))
    assert len(steps) == text.count("```bash") > 0, "a command has no output block"
    for step in steps:
        arguments = parse_command_arguments(step["command"])
        if any(flag.name == "jobs" for flag in main.commands[arguments[0]].params):
            arguments += ["--jobs", str(jobs)]
        assert capture_cli_output(arguments) == step["output"], "run python -m tools.walkthroughs"


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("name", [page.stem for page in WALKTHROUGH_PATHS])
def test_documented_output_matches_actual_output(name, jobs):
    run_walkthrough(read_walkthrough(name), jobs)
    figures = {path.name for path in Path().glob("*.png")}
    screenshots = {"committee.png", "committee-5.png"} if name == "committee" else set()
    assert set(IMAGE_PATTERN.findall(read_walkthrough(name))) == figures | screenshots


def test_method_table_matches_scores():
    rows = re.findall(
        r"^\| `(\w+)` \| (\d+%) \| (\d+) \|", read_walkthrough("landscapes"), re.MULTILINE
    )
    assert len(rows) == 3
    for method, explained, component_count in rows:
        cells = geoclust.regionalize("data/jacksboro_dem.tif", "elev", 4, method, cell_size=500)
        assert f"{cells.scores['explained']:.0%}" == explained
        assert cells.scores["pieces"] == int(component_count)


@pytest.mark.slow
def test_revised_plan_keeps_previous_regions_and_colors():
    run_walkthrough(read_walkthrough("districts"))
    first, revised = (geoclust.load(name) for name in ("districts.gpkg", "revised.gpkg"))
    units = revised.units
    assert units["region_1"].tolist() == first.units["region"].tolist()
    assert units["moved"].tolist() == (units["region"] != units["region_1"]).tolist()
    assert revised.regions["color"].tolist() == first.regions["color"].tolist()


def test_committee_page_matches_walkthrough(open_page):
    text = read_walkthrough("committee")
    run_walkthrough(text)
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert Path("committee.html").stat().st_size < 1_000_000
    page, python_page = (
        open_page(Path(name).resolve()) for name in ("committee.html", "zones.html")
    )
    visible_text = ChromiumDriver(page).get_visible_text("body")
    assert "capture 72% of the differences" in visible_text
    assert visible_text == ChromiumDriver(python_page).get_visible_text("body")
    page.get_by_placeholder("Find by id").fill("5")
    page.keyboard.press("Enter")
    assert "slope (°) up to 12.75 12.66 met" in ChromiumDriver(page).get_visible_text("body")
