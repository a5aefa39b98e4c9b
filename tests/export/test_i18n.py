"""The page's text: warnings, glossary, number formats, translations and basemap attribution."""

import json
import re

import numpy as np
import pytest

from geoclust import GeoclustWarning, regionalize, score
from geoclust.export.pages import notes
from geoclust.messages import load_templates
from geoclust.results import migrations
from geoclust.results.descriptions import load_english_sentences
from tests import data
from tests.browsers import locate_unit, read_canvas_color
from tests.data import get_colors, raises_code

ENGLISH = load_english_sentences()


def open_unit_panel(page, row):
    """Search for the unit at `row`, and return the text of its panel."""
    page.fill(".search input", str(row + 1))
    page.keyboard.press("Enter")
    return page.inner_text(".unit")


def test_excluded_units_are_counted_and_explained_without_their_ids(open_result_page):
    frame = data.make_grid(4, 4).assign(id=[f"secret{n}" for n in range(16)])
    frame.loc[[0, 5], "a"] = None
    result = regionalize(frame.set_index("id"), "a", 2, missing="drop")
    page = open_result_page(result)
    assert page.inner_text(".legend") == "No region (2 units)"
    assert "2 units have no region. Units with missing values" in page.inner_text("header")
    assert read_canvas_color(page, locate_unit(page, frame, 0)) == "#d9d9d9"
    assert re.match("No region.*missing values", open_unit_panel(page, 5), re.S)
    assert "secret" not in page.content()
    assert result.plot().axes[0].get_legend().get_texts()[-1].get_text() == "No region (2 units)"


def test_context_layer_is_in_legend_or_reported_outside_map(open_result_page, tmp_path):
    frame = data.make_grid(3, 3)
    result = regionalize(frame, "a", 2)
    frame.boundary.to_file(tmp_path / "rivers.gpkg")
    assert (
        open_result_page(result, context=tmp_path / "rivers.gpkg").inner_text(".legend") == "rivers"
    )
    with pytest.warns(GeoclustWarning) as caught:
        page = open_result_page(result, context=frame.translate(50_000))
    assert [warning.message.code for warning in caught] == ["context_outside_map"]
    assert "lies outside this map" in page.inner_text("header")
    assert not page.locator(".legend").is_visible()


def test_soft_result_lists_top_memberships_and_defines_terms(open_result_page):
    result = regionalize(data.JACKSBORO, data.TERRAIN, 4, "fuzzy", contiguous=True, stability=5)
    page = open_result_page(result)
    units = result.units
    row = units["uncertainty"][units["moved"]].idxmax()
    top_memberships = units.filter(like="membership_").loc[row].nlargest(2)
    expected_memberships = ", ".join(
        f"Region {name[-1]} {share:.0%}" for name, share in top_memberships.items()
    )
    panel = open_unit_panel(page, row)
    assert expected_memberships in panel
    assert ENGLISH["about_moved"] in panel
    for term in ("uncertainty", "confidence", "stability", "moved"):
        assert ENGLISH[f"about_{term}"] in page.inner_text(".glossary")
    assert f"{units['moved'].sum()} units were moved" in page.inner_text("header")


def test_overlapping_card_counts_all_units_in_its_area(open_result_page):
    result = regionalize(data.JACKSBORO, data.TERRAIN, 5, "overlapping")
    members = result.units[result.units["all_regions"].str.contains("1")]
    card = open_result_page(result).inner_text(".card")
    assert f"{len(members)} units · {members['area_km2'].sum():.0f} km²" in card
    assert f"Of these, {(result.labels == 1).sum()} have it as their main region" in card


@pytest.mark.parametrize(
    ("k", "method", "options", "message_key"),
    [
        (6, "fuzzy", {"fuzziness": 4}, "note_collapsed"),
        (5, "fuzzy", {"max_iter": 2}, "note_unsettled"),
        (5, "overlapping", {"contiguous": True}, "note_overlaps_lost"),
        ("2:4", "skater", {}, "note_edge"),
    ],
)
def test_result_warnings_appear_on_page(open_result_page, k, method, options, message_key):
    result = regionalize(data.JACKSBORO, data.TERRAIN, k, method, **options)
    assert ENGLISH[message_key] in open_result_page(result).inner_text(".warnings")


def test_every_mapped_diagnostic_code_and_message_key_exists():
    known_codes = {*load_templates(), *migrations._CODE_BY_PHRASE.values()}
    for code, message_key in (notes._REASON_BY_CODE | notes._NOTE_BY_CODE).items():
        assert code in known_codes
        assert message_key in ENGLISH


def test_page_formats_numbers_and_plurals(open_result_page):
    frame = data.make_grid(2, 2).assign(a=[-1, -1, 0.9, 0.9], b=0.000214, c=[2.5e-9, 0, 0, 4.6e22])
    page = open_result_page(regionalize(frame, "a", 2), include="b,c")
    assert "a above 0\n" in page.inner_text(".cards")
    assert "b\t0.000214\nc\t2.5 \u00d7 10⁻⁹" in open_unit_panel(page, 0)
    assert "4 units were put in 1 region," in open_result_page(
        regionalize(frame, "a", 1)
    ).inner_text("header")


def test_card_shows_missing_value_of_descriptive_column(open_result_page):
    frame = data.make_grid(2, 4).assign(flow=[1.5, *[np.nan] * 7])
    page = open_result_page(regionalize(frame, "a", 2, "divclust", describe="flow"))
    values = page.locator(".feature", has_text="flow").locator(".value").all_inner_texts()
    assert sorted(values) == ["1.5", "no value"]


def test_translation_applies_to_page_and_figure(open_result_page, tmp_path):
    french = {"locale": "fr", "region": "Région {number}", "above": "{column} plus de {low}"}
    french |= {"made": "{k} région(s)", "pieces_one": "{count} morceau", "decimal_mark": ","}
    (tmp_path / "fr.json").write_text(json.dumps(french))
    result = regionalize(data.JACKSBORO, data.TERRAIN, 5)
    card = open_result_page(result, text=tmp_path / "fr.json").inner_text(".card")
    legend_text = result.plot(text=french).axes[0].get_legend().get_texts()[0].get_text()
    for text in (card, legend_text.replace("\n", " ")):
        assert "Région 1" in text
        assert "slope_deg plus de 12,75" in text
    single_region_result = regionalize(data.JACKSBORO, data.TERRAIN, 1)
    assert "1 région(s)" in open_result_page(single_region_result, text=french).inner_text("header")


@pytest.mark.parametrize(
    ("locale", "expected_lines"),
    [
        ("en", ["a up to 1,500", "cover is x or y"]),
        ("de", ["a up to 1.500", "cover is x oder y"]),
        ("he", ["\u2068a\u2069 up to \u20681,500\u2069"]),
    ],
)
def test_page_formats_condition_values_for_the_locale(open_result_page, locale, expected_lines):
    frame = data.make_grid(2, 4).assign(a=[1400] * 4 + [1600] * 4, cover=list("xyzzxyzz"))
    frame["zone"] = [1, 1, 2, 2, 3, 3, 3, 3]
    result = score(frame, "a,cover", "zone")
    page = open_result_page(result, text={"locale": locale})
    assert set(expected_lines) <= set(page.locator(".rule li").all_text_contents())
    legend = result.plot(text={"locale": locale}).axes[0].get_legend()
    assert "a up to 1500" in legend.get_texts()[0].get_text()
    assert "cover is x / y" in legend.get_texts()[0].get_text()


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ({"abov": ""}, "translation_key_unknown", "Did you mean 'above'"),
        (
            {"above": "{column} de {high}"},
            "translation_placeholder_unknown",
            "{high}. It can use: {column}, {low}.",
        ),
        ({"units_few": "{nombre}"}, "translation_placeholder_unknown", "{nombre}"),
        ({"locale": "français"}, "translation_locale_invalid", "'français'"),
    ],
)
def test_invalid_translation_is_rejected(text, code, message):
    with raises_code(code) as caught:
        regionalize(data.make_grid(2, 2), "a", 2).to_map(text=text)
    assert message in str(caught.value)


def test_complete_right_to_left_translation_leaves_no_english(open_result_page):
    hebrew = {
        key: " ".join(["מילה", *re.findall(r"\{\w+\}", template)])
        for key, template in ENGLISH.items()
    }
    hebrew |= {"locale": "he", "decimal_mark": ".", "method_fuzzy": "שיטה"}
    frame = data.make_grid(6, 6).rename(columns={"a": "א", "b": "ב"})
    frame.loc[35, "א"] = np.nan
    result = regionalize(frame, "א,ב", "2:4", "fuzzy", missing="drop", stability=3)
    page = open_result_page(result, text=hebrew, context=frame.boundary[:1])
    open_unit_panel(page, 14)
    page_text = page.evaluate("""() => document.title + document.body.innerText +
      [...document.body.querySelectorAll("*")].flatMap(element =>
        ["title", "aria-label", "placeholder"].map(name => element.getAttribute(name))).join("")""")
    assert re.findall("[A-Za-z]+", page_text) == []
    assert page.locator("aside").bounding_box()["x"] > page.locator("main").bounding_box()["x"]
    assert (
        read_canvas_color(page, locate_unit(page, frame, 14))
        == get_colors(result)[result.labels[14]]
    )
    ax = result.plot(text=hebrew).axes[0]
    figure_texts = [
        text.get_text() for text in (*ax.get_legend().get_texts(), ax.artists[-1].txt_label)
    ]
    assert re.findall("[A-Za-z]+", "".join(figure_texts) + ax.get_title("left")) == []


@pytest.mark.parametrize(
    ("tiles", "attribution", "max_zoom"),
    [
        ("OpenTopoMap", "OpenTopoMap", 17),
        ("https://tiles.test/{z}/{x}/{y}.png|attribution=© <b>Us</b>|max_zoom=9", "© <b>Us</b>", 9),
    ],
)
def test_basemap_has_attribution_and_requests_no_tile_above_max_zoom(
    browser, tmp_path, tiles, attribution, max_zoom
):
    regionalize(data.make_grid(3, 3, side=10), "a", 2).to_map(tmp_path / "page.html", tiles=tiles)
    page = browser.new_page(offline=True)
    requested_urls = []

    def record_and_abort(route):
        requested_urls.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith("file:"), record_and_abort)
    page.goto((tmp_path / "page.html").as_uri())
    assert attribution in page.inner_text(".leaflet-control-attribution")
    assert {url.split("/")[3] for url in requested_urls} == {str(max_zoom)}
    page.close()


@pytest.mark.parametrize(
    ("tiles", "code", "params"),
    [
        ("nonsense", "tiles_provider_unknown", {"provider": "nonsense"}),
        (
            "Thunderforest.Landscape",
            "tiles_provider_needs_key",
            {"provider": "Thunderforest.Landscape"},
        ),
        (
            "https://tiles.test/{z}/{x}/{y}.png?key={apikey}",
            "tiles_placeholder_unfilled",
            {"placeholder": "apikey"},
        ),
        ("OpenTopoMap|zoom=3", "tiles_suffix_invalid", {"suffix": "zoom=3"}),
    ],
)
def test_invalid_tiles_option_is_rejected(tiles, code, params):
    with raises_code(code, **params):
        regionalize(data.make_grid(2, 2), "a", 2).to_map(tiles=tiles)
