"""A result's web page: one offline HTML file, built on folium, with only the requested data."""

import html
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import ClassVar, cast

import folium
import numpy as np
from branca.element import Element, Figure, MacroElement
from xstatic.pkg import leaflet

from geoclust import progress
from geoclust.errors import warn
from geoclust.export.i18n import MessageCatalog, load_catalog, read_page_asset
from geoclust.export.legend import CONTEXT_COLOR, NO_REGION_COLOR, PALETTE, resolve_column_labels
from geoclust.export.overlays import read_context_layer
from geoclust.export.pages import notes, region_data
from geoclust.export.pages.basemap import parse_tiles_option
from geoclust.export.pages.drawing import encode_map_geometry
from geoclust.export.pages.region_data import (
    build_region_cards,
    encode_series_curves,
    get_tree_if_labels_unchanged,
)
from geoclust.export.pages.thresholds import encode_page_condition
from geoclust.export.pages.unit_data import build_unit_data
from geoclust.options.settings import PageOptions
from geoclust.results.data import ResultData
from geoclust.results.metadata import GIVEN_METHOD
from geoclust.results.naming import rename_regions
from geoclust.type_aliases import JsonObject

MAX_UNITS = 200_000  # with more units, the page contains only the regions

SCRIPTS = (
    *("words.js", "shapes.js", "canvas.js", "labels.js", "flow.js", "views.js", "cards.js"),
    *("series.js", "panel.js", "unit.js", "search.js", "map.js", "page.js"),
)


def build_page_data(result: ResultData, page_options: PageOptions) -> JsonObject:
    """Return the JSON object that the page's `showPage` receives."""
    units = result.spatial_units
    catalog = load_catalog(page_options.text)
    tile_layer = parse_tiles_option(page_options.tiles, units.crs)
    column_labels = resolve_column_labels(result, page_options.labels)
    context = read_context_layer(page_options.context, units)

    unit_data = None
    unit_geometries = units.get_antimeridian_cut_geometries(np.arange(0))
    if len(result.units) <= MAX_UNITS:
        unit_data = build_unit_data(result, page_options.include or [], column_labels, catalog)
        unit_geometries = units.geometries
    else:
        warn("page_unit_limit", limit=MAX_UNITS)
    weight = result.run.preprocessing_options.roles.weight
    curve = result.run.curve
    k_scores = curve and [{"k": row["k"], "index": row["calinski_harabasz"] or 0} for row in curve]
    feature_labels = [column_labels.get(name, name) for name in result.run.clustered_names]
    if result.run.params.get("dissimilarity"):
        feature_labels = [catalog["distances"]]
    splits = _encode_splits(result, column_labels, catalog)
    context_geometries = context.geometries if context else None
    return {
        "title": catalog.translate_default_title(page_options.title),
        "text": catalog,
        "method": catalog.get(f"method_{result.run.method}", result.run.method_title),
        "given": result.run.method == GIVEN_METHOD,
        "edited": result.run.is_edited,
        "transformed": [
            column_labels.get(profile.name, profile.name)
            for profile in result.run.column_profiles
            if profile.transformed_z_scores
        ],
        "columns": feature_labels,
        "by": result.run.params.get("by"),
        "sizes": region_data.encode_region_sizes_and_bounds(result, column_labels, catalog),
        "evidence": region_data.encode_validation_scores(result, column_labels),
        "against": region_data.encode_reference_label_and_change_count(result, column_labels),
        "series": encode_series_curves(result, column_labels, catalog),
        "weightLabel": weight and column_labels.get(weight, weight),
        "scores": result.scores,
        "notes": notes.encode_page_notes(result, context),
        "leftOut": notes.encode_exclusion_count_and_reasons(result),
        "unitCount": int(result.labels.count()),
        "unitLimit": MAX_UNITS,
        "palette": PALETTE,
        "noRegionColor": NO_REGION_COLOR,
        "contextColor": CONTEXT_COLOR,
        "contextName": context and catalog.format_context_layer_label(context.name),
        "regions": build_region_cards(result, column_labels, catalog),
        "units": unit_data,
        "splits": splits,
        "curve": k_scores,
        "tiles": tile_layer,
        **encode_map_geometry(
            unit_geometries,
            len(result.units),
            result.regions.geometry,
            context_geometries,
            bool(tile_layer),
        ),
    }


def _encode_splits(
    result: ResultData, column_labels: Mapping[str, str], catalog: MessageCatalog
) -> list[JsonObject] | None:
    """Return each split's node and branch conditions, or None if there is no current tree."""
    if not (tree := get_tree_if_labels_unchanged(result)):
        return None
    splits = []
    for split in tree.splits:
        conditions = [
            encode_page_condition(condition, result, column_labels, catalog)
            for condition in split.conditions
        ]
        splits.append({"node": split.node, "answers": conditions})
    return splits


class _RawElement(Element):
    """Literal content. Other elements would parse it, user text included, as a Jinja template."""

    def __init__(self, content: str) -> None:
        super().__init__()
        self.content = content

    def render(self, **kwargs: object) -> str:
        return self.content


class _StartupScript(MacroElement):
    """Embeds the page's data and calls `showPage` after folium's script has created the map."""

    def render(self, **kwargs: object) -> str:
        page = cast(WebPage, self._parent)
        page.embed_data()
        data_expression = 'JSON.parse(document.getElementById("geoclust-data").textContent)'
        script = _RawElement(f"showPage({page.get_name()}, {data_expression});")
        page.document.script.add_child(script, name="geoclust")
        return ""


class WebPage(folium.Map):
    """A folium map whose data is built at the first render, or earlier by `embed_data`."""

    default_js: ClassVar[list[tuple[str, str]]] = []  # type: ignore[misc]
    default_css: ClassVar[list[tuple[str, str]]] = []  # type: ignore[misc]

    def __init__(self, result: ResultData, page_options: PageOptions) -> None:
        super().__init__(
            tiles=None, zoomSnap=0.1, maxZoom=24, attributionControl=False, fadeAnimation=False
        )
        result = rename_regions(result, page_options.names)
        self._pending: tuple[ResultData, PageOptions] | None = (result, page_options)
        self.add_child(_StartupScript())
        self.document.title = html.escape(page_options.title)
        style = Path(leaflet.BASE_DIR, "leaflet.css").read_text("utf-8")
        script = Path(leaflet.BASE_DIR, "leaflet.js").read_text("utf-8")
        script = "\n".join(
            [script.partition("//# sourceMappingURL")[0], *map(read_page_asset, SCRIPTS)]
        )
        self.document.header.add_child(
            _RawElement(
                f"<style>{style}{read_page_asset('page.css')}</style><script>{script}</script>"
            )
        )

    @property
    def document(self) -> Figure:
        return cast(Figure, self.get_root())

    def embed_data(self) -> None:
        """Build the page's JSON and add it to the document. Later calls have no effect."""
        if self._pending is None:
            return
        with progress.track_step(progress.Phase.PAGE):
            data = build_page_data(*self._pending)
        self._pending = None
        payload = json.dumps(data, separators=(",", ":"), allow_nan=False, default=asdict)
        payload = payload.replace("<", "\\u003c")  # so that no text can close the script element
        self.document.html.add_child(
            _RawElement(
                f"<noscript>{html.escape(data['text']['no_script'])}</noscript>"
                f'<script type="application/json" id="geoclust-data">{payload}</script>'
            )
        )
