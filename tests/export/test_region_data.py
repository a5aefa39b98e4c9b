"""The page's content on multipart regions, bounds, validation, drainage, series and unit types."""

import numpy as np
import pandas as pd
import pytest

import geoclust
from geoclust import regionalize
from geoclust.results.tables import compute_series_means_and_quartiles
from tests import data
from tests.browsers import locate_unit, read_canvas_color, read_canvas_rgb
from tests.data import get_colors, make_grid
from tests.inputs.test_series import SHARE_OPTIONS, make_flow_regimes
from tests.rasters import make_smooth_bands, write_raster
from tests.units.test_geodesy import build_graticule


def test_corner_connected_regions_are_not_called_contiguous(open_result_page):
    page = open_result_page(geoclust.score(make_grid(2, 2).assign(zone=[1, 2, 2, 1]), "a", "zone"))
    header = page.inner_text("header")
    assert "one piece" not in header
    assert "In Region 1 and Region 2, some parts meet only at a corner" in header
    assert "rook" in header
    assert "2 parts on the ground" in page.inner_text(".card")


def test_page_reports_size_bounds_and_changed_units(open_result_page):
    frame = make_grid(4, 4).assign(new=[1] * 10 + [2] * 6, old=["N"] * 8 + ["S"] * 8, people=100)
    result = geoclust.score(frame, regions="new", against="old", size="people", max_size=900)
    page = open_result_page(result, labels={"people": "Residents"})
    header = page.inner_text("header")
    first_card = page.inner_text(".card")
    assert "16 units were divided into 2 regions. Each is in one piece." in header
    assert "Residents should be at most 900 in each region. That is missed by Region 1." in header
    assert "Compared with old, 2 units are in another region." in header
    assert "Residents: 1,000 (+25.0% from the average region, outside the limits)" in first_card
    assert "Matched with N of old." in first_card
    colors = [read_canvas_color(page, locate_unit(page, frame, unit)) for unit in (8, 3)]
    assert colors == ["#d55e00", "#e9edf0"]
    legend = result.plot().axes[0].get_legend()
    assert "In another region than before (2)" in legend.texts[-1].get_text()
    marker = legend.legend_handles[-1]
    assert (marker.get_marker(), marker.get_linestyle()) == ("o", "None")


def test_page_reports_validation_scores_and_drainage(open_result_page):
    frame = data.read_dataset("jacksboro")
    frame["flow"] = frame["elev_max"].where((frame["id"] % 2 == 0) & (frame["elev_mean"] < 600))
    frame["few"] = frame["flow"].where(frame["id"] < 9)
    result = regionalize(
        frame, "elev_mean", 4, id="id", downstream="next_down", describe="flow,few"
    )
    page = open_result_page(result)
    header = page.inner_text("header")
    assert f"accounts for {result.scores['predicted_flow']:.0%} of their differences" in header
    assert "Nothing can be concluded from few" in header
    region_without_values = result.regions["name"][result.regions["n_flow"] == 0].item()
    assert f"It has no value in {region_without_values}." in header
    card = page.inner_text(".card")
    assert f"flow, from {result.regions['n_flow'][0]} values" in card
    flows = result.drainage
    for flow in flows[flows["region"] == 1].itertuples():
        name = "an outlet" if pd.isna(flow.into) else f"Region {flow.into}"
        assert f"{name} ({flow.share:.0%} of its area)" in card
    page.get_by_text("Show where the water goes").click()
    arrows = page.locator("path.flow[stroke='#0b5cad'][fill='none']").all()
    widths = [float(arrow.get_attribute("stroke-width")) for arrow in arrows]
    assert widths == pytest.approx(1 + 7 * flows["share"])


def test_each_card_plots_its_series_means(open_result_page):
    frame = make_flow_regimes(300)
    result = geoclust.score(frame, regions=frame["truth"] + 1, **SHARE_OPTIONS)
    page = open_result_page(result)
    assert "compared by flow" in page.inner_text("header")
    means = compute_series_means_and_quartiles(result.data, result.data.run.series[0]).means
    for line, region_means in zip(page.locator(".series .mean").all(), means, strict=True):
        y_coordinates = [
            float(point.split(",")[1]) for point in line.get_attribute("points").split()
        ]
        assert np.corrcoef(y_coordinates, region_means)[0, 1] < -0.999
    axes = result.plot_profiles().axes
    assert [ax.lines[1].get_ydata().tolist() for ax in axes] == means.tolist()


def test_table_page_and_figure_use_the_same_feature_phrases(open_result_page, monkeypatch):
    frame = make_grid(2, 4).assign(cover=list("xxyyxxyy"), zone=[1, 1, 2, 2] * 2)
    result = geoclust.score(frame, "a,cover", "zone")
    monkeypatch.setattr("geoclust.conditions.MAX_FALSE_POSITIVE_RATE", -1)  # every rule is weak
    assert result.regions["description"][0] == "cover mostly x, low a"
    assert open_result_page(result).text_content(".description li") == "cover mostly x and low a"
    legend = result.plot(text={"low": "{column} faible"}).axes[0].get_legend()
    assert legend.get_texts()[0].get_text().startswith("Region 1: cover mostly x;")
    assert "a faible. No short rule" in legend.get_texts()[0].get_text().replace("\n", " ")


def test_cells_point_territories_and_antimeridian_layers_have_region_colors(
    open_result_page, tmp_path
):
    cells = make_grid(20, 24, origin=(500_000, 4_000_000))
    result = regionalize(write_raster(tmp_path / "z.tif", make_smooth_bands()[0]), "z", 3, "kmeans")
    page = open_result_page(result)
    assert (
        read_canvas_color(page, locate_unit(page, cells, 19 * 24))
        == get_colors(result)[result.labels[0]]
    )

    points = make_grid(4, 4)
    result = regionalize(points.set_geometry(points.centroid), "a", 2)
    page = open_result_page(result)
    assert "coloured by the nearest point" in page.inner_text("header")
    for unit in (0, 2):
        offset_point = locate_unit(page, points.translate(30, 30), unit)
        expected_rgb = list(bytes.fromhex(get_colors(result)[result.labels[unit]][1:]))
        assert read_canvas_rgb(page, offset_point) == pytest.approx(expected_rgb, abs=3)

    lons = np.arange(176.5, 182)
    lats = [-19, -18]
    result = regionalize(build_graticule(lons, lats, 1).assign(v=[*range(6)] * 2), "v", 2)
    page = open_result_page(result)
    for unit in (0, 3, 11):
        point = locate_unit(page, build_graticule(lons, lats, 1, wrap=False), unit)
        assert read_canvas_color(page, point) == get_colors(result)[result.labels[unit]]


def test_comparison_has_validation_score_of_every_fit(open_page, tmp_path):
    comparison = geoclust.compare(
        data.JACKSBORO, "elev_mean", "2:4", "skater,divclust", describe="relief"
    )
    for fit in comparison.table.itertuples():
        single_result = regionalize(
            data.JACKSBORO, "elev_mean", fit.k, fit.method, describe="relief"
        )
        assert fit.predicted_relief == pytest.approx(single_result.scores["predicted_relief"])
    best_fit = comparison.table.loc[comparison.table["predicted_relief"].idxmax()]
    expected_summary = f"relief is predicted best by {best_fit['setting']} at k = {best_fit['k']}"
    assert expected_summary in str(comparison)
    comparison.save(page=tmp_path / "page.html")
    page = open_page(tmp_path / "page.html")
    assert expected_summary in page.inner_text("main")
    assert "predicted_relief" in page.inner_text(".chart")
