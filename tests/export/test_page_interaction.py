"""Interaction with the map page: printing, keyboard navigation, search, labels and panning."""

import re
from itertools import combinations

import numpy as np
import pytest
import shapely
from scipy import ndimage

from geoclust import regionalize, score
from geoclust.export.pages.thresholds import round_without_crossing_thresholds
from tests import data
from tests.browsers import (
    PHONE_VIEWPORT,
    compute_color_mask,
    decode_png,
    locate_unit,
    read_canvas_color,
)
from tests.data import get_colors

LONG_NAMES = [f"Residential hillsides of the {side} bank" for side in "ABCDEFGH"]
FOCUSED_NAME_SCRIPT = """() => {
  const element = document.activeElement;
  const fallback = element.tagName == "BUTTON" ? element.innerText : element.type ?? "";
  return element.getAttribute("aria-label") ?? fallback;
}"""
# Searches for each id, and returns the heading, explanation and condition rows of its panel.
UNIT_PANELS_SCRIPT = """ids => ids.map(id => {
  const form = document.querySelector(".search");
  const panel = document.querySelector(".unit");
  form.querySelector("input").value = id;
  form.requestSubmit();
  const rows = [...panel.querySelectorAll(".conditions tbody tr")];
  return [panel.querySelector("h2").innerText, panel.querySelector(".explanation").innerText,
          rows.map(row => [...row.cells].map(cell => cell.innerText))];
})"""
LABEL_BOUNDS_SCRIPT = """() => [...document.querySelectorAll(".region-label :is(.name, .badge)")]
  .filter(label => label.checkVisibility())
  .map(label => label.getBoundingClientRect())
  .map(box => [box.left, box.top, box.right, box.bottom])"""


@pytest.fixture
def save_page(tmp_path):
    """Return a function that saves a result as a page and returns its path."""

    def save_result(result, **options):
        result.to_map(tmp_path / "page.html", overwrite=True, **options)
        return tmp_path / "page.html"

    return save_result


@pytest.fixture(scope="module")
def jacksboro():
    frame = data.read_dataset("jacksboro")
    frame["place"] = [f"Creek {n}" for n in frame["id"]]
    frame.loc[55, "place"] = "Saint-Étienne Hollow"
    frame["code"] = frame["id"] + 7_120_000
    return regionalize(frame, data.TERRAIN, 5, id="id", downstream="next_down")


def test_printout_has_map_legend_and_rules(open_in_browser, save_page, jacksboro):
    driver = open_in_browser(save_page(jacksboro, names={2: "Mountains"}))
    point = locate_unit(driver, jacksboro.units, 55)
    first_page, printed_text = driver.render_printout()
    colors = get_colors(jacksboro).values()
    pixel_counts = np.array([compute_color_mask(first_page, color).sum() for color in colors])
    areas = jacksboro.regions["area_km2"].to_numpy()
    assert pixel_counts.sum() > 120_000  # the map is about 490 by 460 pixels
    assert pixel_counts / pixel_counts.sum() == pytest.approx(areas / areas.sum(), abs=0.025)
    assert "Region 1 2. Mountains Region 3 Region 4 Region 5" in printed_text
    assert "elev_mean above 338 and up to 410" in printed_text
    assert "Whole map" not in printed_text
    assert locate_unit(driver, jacksboro.units, 55) == point
    assert read_canvas_color(driver, point) == get_colors(jacksboro)[2]


def test_no_tile_edge_splits_a_unit_on_screen_or_in_print(open_in_browser, save_page):
    driver = open_in_browser(save_page(regionalize(data.make_grid(1, 2), "a", 2)))
    for image in (decode_png(driver.take_screenshot()), driver.render_printout()[0]):
        for color in ("#88ccee", "#cc6677"):
            component_labels = ndimage.label(compute_color_mask(image, color))[0]
            largest_component = np.bincount(component_labels.ravel())[1:].argmax()
            rows, columns = ndimage.find_objects(component_labels)[largest_component]
            height = rows.stop - rows.start
            width = columns.stop - columns.start
            assert height > 280
            assert width == pytest.approx(height, rel=0.02)  # no line splits the square unit


def test_every_control_works_by_keyboard(open_in_browser, save_page, jacksboro):
    driver = open_in_browser(save_page(jacksboro))
    card_names = [f"Region {n}" for n in range(1, 6)]
    control_names = [
        "Find by id",
        "Whole map",
        "select-one",
        "checkbox",
        "Map.",
        "Zoom in",
        "Zoom out",
    ]

    def assert_focus_order(key, expected_names):
        for expected_name in expected_names:
            driver.press_key(key)
            assert driver.evaluate(FOCUSED_NAME_SCRIPT).startswith(expected_name)

    def get_zoom():
        return driver.evaluate("() => geoclustMap.getZoom()")

    full_extent_zoom = get_zoom()
    assert_focus_order("Tab", [*control_names, *card_names, "range"])
    driver.press_key("ArrowLeft")
    assert driver.get_visible_text("output") == "Regions shown: 4"
    assert_focus_order("Shift+Tab", ["Region 5", "Region 4"])
    for key in ("Space", "Enter"):
        driver.press_key(key)
        assert driver.get_visible_text("[aria-pressed=true]") == "Region 4"
        assert driver.get_visible_text("output") == "Regions shown: 5"
        driver.press_key("Escape")
        assert (driver.get_visible_text("[aria-pressed=true]"), get_zoom()) == (
            "",
            full_extent_zoom,
        )
    assert_focus_order("Shift+Tab", [*card_names[2::-1], "Zoom out", "Zoom in", "Map."])
    driver.press_key("Enter")
    center_mask = jacksboro.units.contains(shapely.box(*jacksboro.units.total_bounds).centroid)
    assert f"id {jacksboro.units['id'][center_mask].item()} " in driver.get_visible_text(".unit")
    driver.press_key("Escape")
    assert driver.get_visible_text(".unit") == ""
    assert_focus_order("Shift+Tab", ["checkbox"])
    driver.press_key("Space")
    arrow_count_script = """() =>
      document.querySelectorAll("path.flow[stroke='#0b5cad'][fill=none]").length"""
    assert driver.evaluate(arrow_count_script) == len(jacksboro.drainage)
    assert_focus_order("Shift+Tab", ["select-one"])
    driver.press_key("ArrowDown")
    assert driver.get_visible_text(".legend strong") == "elev_mean"

    canceled_shortcuts_script = """() => [
      ...document.querySelectorAll("button, input, .folium-map")
    ].flatMap(target => {
      const shortcuts = [{key: "p", ctrlKey: true}, {key: "f", ctrlKey: true}, {key: "F5"}];
      return shortcuts.filter(shortcut => {
        const event = new KeyboardEvent("keydown", {...shortcut, bubbles: true, cancelable: true});
        return !target.dispatchEvent(event);
      });
    })"""
    assert driver.evaluate(canceled_shortcuts_script) == []
    viewport_meta_script = """() =>
      [...document.querySelectorAll("[name=viewport]")].map(meta => meta.content)"""
    assert driver.evaluate(viewport_meta_script) == ["width=device-width, initial-scale=1"]


def test_search_opens_and_highlights_the_matching_unit(open_in_browser, save_page, jacksboro):
    driver = open_in_browser(save_page(jacksboro, include="place,code"))
    units = jacksboro.units
    driver.press_key("Tab")
    driver.type_text("saint etienne")
    assert (
        driver.get_visible_text(".search-results") == "56 · Saint-Étienne Hollow · 7120056 Region 2"
    )
    driver.press_key("ArrowDown")
    driver.press_key("Enter")
    panel = driver.get_visible_text(".unit")
    assert "id 56 place Saint-Étienne Hollow code 7120056" in panel
    assert f"elev_mean above 410 {units['elev_mean'][55]:.1f} met" in panel
    assert "because it meets every condition" in panel
    highlight_bounds_script = """() => {
      const box = document.querySelector("path.highlight").getBoundingClientRect();
      return [box.left, box.top, box.right, box.bottom];
    }"""
    box = shapely.box(*driver.evaluate(highlight_bounds_script))
    assert box.contains(shapely.Point(locate_unit(driver, units, 55)))
    assert 80**2 < box.area < 200**2

    driver.press_key("Escape")
    assert driver.evaluate(FOCUSED_NAME_SCRIPT) == "Find by id, place, or code"
    for query, expected_pattern in (
        ("7", r"7 · Creek 7 .* and 132 more"),
        ("zzz", "No unit matches."),
    ):
        driver.evaluate("() => document.activeElement.select()")
        driver.type_text(query)
        assert re.fullmatch(expected_pattern, driver.get_visible_text(".search-results"))
    driver.click_at(*locate_unit(driver, units, 65))
    assert "id 66 " in driver.get_visible_text(".unit")


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "options"),
    [("lyon", {}), ("lyon", {"method": "kmeans"}), ("jacksboro", {"smooth": 2})],
    ids=["lyon", "lyon described", "smoothed"],
)
def test_displayed_values_agree_with_rule_conditions_for_every_unit(
    open_in_browser, save_page, name, options
):
    result = regionalize(data.read_dataset(name), *data.SETS[name], **options)
    driver = open_in_browser(save_page(result))
    units = result.units
    unit_ids = [str(row + 1) for row in range(len(units))]
    batches = [unit_ids[start : start + 100] for start in range(0, len(unit_ids), 100)]
    panels = [panel for batch in batches for panel in driver.evaluate(UNIT_PANELS_SCRIPT, batch)]
    n_exceptions = 0
    for (_, unit), (heading, explanation, condition_rows) in zip(
        units.iterrows(), panels, strict=True
    ):
        rule = result.data.run.rules[unit["region"] - 1]
        assert heading == f"Region {unit['region']}"
        for condition, (phrase, value_text, status) in zip(
            rule.conditions, condition_rows, strict=True
        ):
            lower_match = re.search(r"above (-?[\d,.]+)", phrase)
            upper_match = re.search(r"up to (-?[\d,.]+)", phrase)
            lower_bound = float(lower_match[1].replace(",", "")) if lower_match else -np.inf
            upper_bound = float(upper_match[1].replace(",", "")) if upper_match else np.inf
            value = float(value_text.replace(",", ""))
            exact_value = unit[condition.column]
            assert (lower_bound, upper_bound) == (condition.lower_bound, condition.upper_bound)
            assert (lower_bound < value <= upper_bound) == (status == "met")
            assert (lower_bound < exact_value <= upper_bound) == (status == "met")
            assert value == round(exact_value, len(value_text.partition(".")[2]))
            assert value == pytest.approx(exact_value, rel=5e-4)
        is_exception = any(status != "met" for *_, status in condition_rows)
        assert ("exception" in explanation) == is_exception
        n_exceptions += is_exception
    regions = result.regions
    assert n_exceptions == round((regions["n_units"] * (1 - regions["obeyed"])).sum())


def test_rounding_never_crosses_a_threshold():
    values = np.array([17.7497, 19.33004, 19.33, 19.32996, 1234.4, 56789.2, 4.6123e22, np.nan])
    expected = [17.75, 19.33004, 19.33, 19.33, 1234.4, 56789, 4.612e22, None]
    assert round_without_crossing_thresholds(values, 4, [19.33, 1234]) == expected
    rng = np.random.default_rng(0)
    thresholds = np.sort(rng.normal(size=50) * 10.0 ** rng.integers(-20, 20, 50))
    relative_offsets = rng.normal(size=(40, 50)) * 10.0 ** -rng.integers(1, 17, (40, 50))
    near_values = (thresholds * (1 + relative_offsets)).ravel()
    rounded = np.array(round_without_crossing_thresholds(near_values, 4, list(thresholds)), float)
    assert np.array_equal(rounded[:, None] > thresholds, near_values[:, None] > thresholds)


def test_rounded_card_mean_satisfies_its_rule(open_page, save_page):
    frame = data.make_grid(2, 2).assign(a=[19.321, 19.322, 19.338, 19.339])
    result = regionalize(frame, "a", 2, "divclust")
    cards = open_page(save_page(result)).inner_text(".cards")
    assert re.search(r"a above 19\.33\s[^\d]+19\.34$", cards)


def test_truncated_tooltip_keeps_rule_columns(open_page, save_page):
    frame = data.make_grid(4, 4)
    frame = frame.assign(**{f"c{n}": np.arange(16) % 2 for n in range(20)}, name="Here")
    labels = (frame["a"] > 1.5).astype(int).to_numpy()
    page = open_page(save_page(score(frame, "c*,a", labels), include="name"), PHONE_VIEWPORT)
    page.mouse.move(*locate_unit(page, frame, 15))
    assert f"name\tHere\na\t{frame['a'][15]:.4g}" in page.inner_text(".tooltip")
    page.mouse.click(*locate_unit(page, frame, 15))
    assert all(f"c{n}\t1" in page.inner_text(".unit") for n in range(20))


@pytest.mark.reference
@pytest.mark.parametrize(("viewport", "max_covered_units"), [(None, 25), (PHONE_VIEWPORT, 75)])
def test_labels_cover_few_units_and_do_not_intercept_clicks(
    open_page, save_page, viewport, max_covered_units
):
    result = regionalize(data.read_dataset("lyon"), *data.SETS["lyon"])
    page = open_page(save_page(result, names=LONG_NAMES), viewport)
    boxes = [shapely.box(*box) for box in page.evaluate(LABEL_BOUNDS_SCRIPT)]
    assert len(boxes) == 8
    assert not any(first.intersects(second) for first, second in combinations(boxes, 2))
    points = shapely.points([locate_unit(page, result.units, unit) for unit in range(506)])
    covered_units = np.flatnonzero(shapely.union_all(boxes).contains(points))
    assert 0 < len(covered_units) <= max_covered_units
    unit = result.units.area.iloc[covered_units].idxmax()
    page.mouse.click(points[unit].x, points[unit].y)
    assert f"Row\t{unit + 1}\n" in page.inner_text(".unit")


def test_small_region_has_offset_label_and_is_zoomed_to_on_click(open_page, save_page):
    frame = data.make_grid(60, 60)
    labels = np.ones(3600, int)
    labels[[1830, 1831, 1890]] = 2, 3, 4
    result = score(frame, "a", labels)
    page = open_page(save_page(result, names={2: "The old town"}))
    boxes = [shapely.box(*box) for box in page.evaluate(LABEL_BOUNDS_SCRIPT)]
    small_region_points = shapely.multipoints(
        [locate_unit(page, frame, unit) for unit in (1830, 1831, 1890)]
    )
    assert len(boxes) == 4
    assert not any(
        first.intersects(second) for first, second in combinations([*boxes, small_region_points], 2)
    )
    page.locator(".card").nth(1).click()
    assert page.locator(".region-label .name").is_visible()
    assert read_canvas_color(page, [700, 300]) == get_colors(result)[2]
    page.get_by_text("Whole map").click()
    assert read_canvas_color(page, locate_unit(page, frame, 0)) == get_colors(result)[1]


def test_canvas_stays_aligned_after_resize_zoom_and_drag(open_page, save_page, jacksboro):
    page = open_page(save_page(jacksboro))

    def assert_canvas_aligned():
        page.wait_for_function("!document.querySelector('.leaflet-zoom-anim, .leaflet-pan-anim')")
        points = {unit: locate_unit(page, jacksboro.units, unit) for unit in range(0, 140, 5)}
        visible_points = {
            unit: (x, y) for unit, (x, y) in points.items() if 430 < x < 990 and 60 < y < 590
        }
        colors = [read_canvas_color(page, point) for point in visible_points.values()]
        assert colors
        assert colors == [get_colors(jacksboro)[jacksboro.labels[unit]] for unit in visible_points]

    page.set_viewport_size({"width": 1000, "height": 600})
    page.wait_for_function("geoclustMap.getSize().x == 580")
    assert_canvas_aligned()
    full_extent_zoom = page.evaluate("geoclustMap.getZoom()")
    page.get_by_label("Zoom in").click()
    page.wait_for_function(f"geoclustMap.getZoom() > {full_extent_zoom}")
    assert_canvas_aligned()
    page.mouse.move(900, 500)
    page.mouse.down()
    page.mouse.move(600, 250, steps=4)
    page.wait_for_timeout(100)  # a pause before the release prevents inertial panning
    page.mouse.up()
    assert_canvas_aligned()


def test_figure_has_accurate_scale_bar_and_badges_that_cover_no_region():
    frame = data.make_grid(60, 60)
    labels = np.ones(3600, int)
    labels[[1830, 1831, 1890]] = 2, 3, 4
    figure = score(frame.to_crs(4326), "a", labels).plot()
    figure.draw_without_rendering()
    ax = figure.axes[0]
    boxes = [shapely.box(*text.get_bbox_patch().get_window_extent().extents) for text in ax.texts]
    small_region_points = shapely.multipoints(
        ax.transData.transform([text.xy for text in ax.texts[1:]])
    )
    assert not any(
        a.intersects(b) for a, b in combinations([*boxes, small_region_points.buffer(4)], 2)
    )
    scale_bar = ax.artists[-1]
    bar_length = scale_bar.size_bar.get_children()[0].get_window_extent().width
    assert scale_bar.txt_label.get_text() == "1 km"
    assert bar_length == pytest.approx(ax.bbox.width / 1.04 / 6, rel=0.02)  # the map is 6 km wide
    assert figure.bbox.contains(*scale_bar.get_window_extent().min)
