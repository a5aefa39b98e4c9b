"""The docs' code and the examples run, and the package works once installed."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import geoclust
from tests import data
from tests.conftest import require_program
from tests.data import ROOT
from tools.walkthroughs import WALKTHROUGH_PATHS as WALKTHROUGHS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
DATASET_CALL = re.compile(r'\b(?:get_dataset_path|read_dataset)\("([\w.]+)')


def list_code_blocks(page):
    return re.findall(r"```(bash|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_code_blocks(page)], ids=lambda page: page.name
)
def test_documented_code_runs(page, cli):
    Path("data").symlink_to(ROOT / "data")
    executed_count = 0
    for language, code in list_code_blocks(page):
        if language == "python":
            exec(code, {})
            executed_count += 1
            continue
        for command in re.findall(
            r"(?:^|\.venv/bin/)geoclust (.*)", code.replace("\\\n", ""), re.MULTILINE
        ):
            cli(*shlex.split(command))
            executed_count += 1
    assert executed_count


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, *WALKTHROUGHS], ids=lambda page: page.relative_to(ROOT).as_posix()
)
def test_documentation_links_resolve(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"


def test_contributing_page_lists_every_reference_dataset():
    names = set(data.SETS) - {"jacksboro"}
    for path in [*ROOT.glob("tests/**/*.py"), *ROOT.glob("benchmarks/*.py")]:
        names.update(DATASET_CALL.findall(path.read_text("utf-8")))
    text = (ROOT / "docs/contributing.md").read_text("utf-8")
    assert [name for name in names - {"jacksboro"} if f"`{name}" not in text] == []


def test_ci_runs_readme_test_command():
    command = re.search(r"^.*-m pytest$", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)[0]
    assert command in (ROOT / ".ci/run").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_script_runs(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example))
    assert capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_package_runs_when_installed_outside_checkout(origin, wheel, tmp_path):
    pip, site = [sys.executable, "-m", "pip", "-q"], tmp_path / "site"
    if origin == "git" and not (ROOT / ".git").exists():
        pytest.skip("the source tree is not a git checkout")
    if origin == "git":
        require_program(shutil.which("git"), "git")
    source = wheel if origin == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, source], check=True)
    arguments = ["run", data.JACKSBORO, "-c", ",".join(data.TERRAIN), "-k", "5"]
    arguments += ["-o", "r.gpkg", "--map", "r.html"]
    subprocess.run(
        [site / "bin/geoclust", *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        check=True,
    )
    cache_files = list(site.rglob("*.nbi"))
    assert cache_files, "the installed copy did not run: it has no Numba cache files"
    version_tag = geoclust.__version__.replace(".", "_")  # so that no later release reads them
    assert all(version_tag in path.name for path in cache_files)
    assert geoclust.load(tmp_path / "r.gpkg").scores["explained"] == pytest.approx(0.6389, abs=1e-4)
    assert "function showPage" in (tmp_path / "r.html").read_text("utf-8")
