"""The HTML page of `compare`, in a browser."""

import shlex
import shutil

import numpy as np
import pytest

import geoclust
from geoclust import compare
from geoclust.export.legend import PALETTE
from geoclust.export.pages import comparison_page
from tests import data
from tests.browsers import PHONE_VIEWPORT, compute_color_mask, decode_png


@pytest.fixture
def open_comparison(open_page, tmp_path):
    """Return a function that saves a comparison as a page and opens it."""

    def save_and_open(comparison, viewport=None):
        comparison.save(page=tmp_path / "page.html", overwrite=True)
        return open_page(tmp_path / "page.html", viewport)

    return save_and_open


@pytest.mark.slow
def test_selected_fit_command_and_call_reproduce_its_labels(cli, open_comparison, tmp_path):
    shutil.copy(data.JACKSBORO, tmp_path / "my basins.gpkg")
    options = {"transform": {"relief": "log"}, "weight": "area", "nodata": "none", "min_size": 9}
    vary = {"contiguous": [False, True], "alpha": [0.123456789]}
    source = tmp_path / "my basins.gpkg"
    comparison = compare(source, data.TERRAIN, "2:5", "cdivclust,hierarchical", vary, **options)
    page = open_comparison(comparison)
    assert str(tmp_path) not in page.content()
    assert "--weight area --transform relief=log --min-size 9" in page.inner_text(".fixed")
    for row in (3, 6, 14):
        page.locator(".fits button").nth(row).click()
        fit = page.locator(".fit:visible")
        k = comparison.table["k"][row]
        assert page.locator("section:visible h2").first.inner_text() == f"The maps at k = {k}"
        thumbnail = decode_png(fit.locator("img").screenshot())
        assert sum(compute_color_mask(thumbnail, color).mean() > 0.005 for color in PALETTE) == k
        cli(*shlex.split(fit.locator(".command").inner_text())[1:], "--overwrite")
        python_result = eval(fit.locator(".call").inner_text(), {"geoclust": geoclust})
        for result in (geoclust.load("regions.gpkg"), python_result):
            assert result.labels.tolist() == comparison.labels[row].tolist()


def test_k_can_be_selected_by_keyboard(open_in_browser, tmp_path):
    compare(data.JACKSBORO, data.TERRAIN, "2:4", "skater").save(page=tmp_path / "page.html")
    driver = open_in_browser(tmp_path / "page.html")
    for key in ("Tab", "Tab", "ArrowDown"):
        driver.press_key(key)
    assert "-k 3 -m skater" in driver.get_visible_text(".fit:not([hidden])")
    assert "The maps at k = 3" in driver.get_visible_text("section:not([hidden])")


@pytest.mark.slow
def test_thirty_settings_appear_in_legend_maps_and_agreement_matrix(open_comparison, monkeypatch):
    comparison = compare(
        data.make_grid(6, 6), "a,b", 4, "cdivclust", {"alpha": np.linspace(0, 1, 30)}
    )
    page = open_comparison(comparison)
    assert page.locator(".key button").count() == page.locator(".maps img:visible").count() == 30
    agreement = np.array(page.locator(".agreement td").all_inner_texts(), float).reshape(30, 30)
    assert agreement == pytest.approx(comparison.agreement().to_numpy(), abs=0.0051)
    assert page.inner_text(".scale").split() == ["0.00", "0.25", "0.50", "0.75", "1.00"]
    assert "no k can be called the best" in page.inner_text("main")
    ticks = page.locator(".chart").first.locator("[id^=xtick] text").all_text_contents()
    assert ticks == ["4"]
    assert "geoclust run INPUT" in page.inner_text(".fit:visible")
    monkeypatch.setattr(comparison_page, "MAX_AGREEMENT_SETTINGS", 20)
    assert "A grid holds 20 settings, and there are 30" in open_comparison(comparison).inner_text(
        "main"
    )


def test_page_without_graph_fits_phone_viewport(open_comparison):
    page = open_comparison(
        compare(data.make_grid(6, 6), "a,b", "2:4", "divclust", graph="none"), PHONE_VIEWPORT
    )
    charts = page.locator(".chart").all()
    assert [chart.locator("[id*=-line-] use").count() for chart in charts] == [3, 3]
    font_sizes_script = """() => [...document.querySelectorAll(".chart text")].map(text =>
      parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a)"""
    assert min(page.evaluate(font_sizes_script)) >= 11
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT[0]


def test_fit_warnings_are_shown_with_their_fit(open_comparison):
    comparison = compare(data.JACKSBORO, data.TERRAIN, [2, 6], "fuzzy,skater", fuzziness=3)
    warning = comparison.diagnostics[0]
    assert (warning.code, warning.params["setting"]) == ("setting_warning", "fuzzy")
    assert warning.params["ks"] == [6]
    assert warning.params["warning"] == {"code": "centers_coincide", "params": {"fuzziness": 3}}
    page = open_comparison(comparison)
    page.locator(".fits button", has_text="⚠").click()
    assert "cluster centers nearly coincide" in page.inner_text(".fit:visible")
    assert "on its input" not in page.inner_text("main")


def test_best_k_at_range_edge_is_a_warning_and_on_the_page(open_comparison):
    comparison = compare(data.JACKSBORO, "relief", "2:3", "skater")
    params = data.get_warnings(comparison)["best_k_at_range_edge"]
    assert params == {"best_k": comparison.best_k, "min_k": 2, "max_k": 3}
    assert "edge of the range 2 to 3" in open_comparison(comparison).inner_text(".note")
