"""Parsing of the option `tiles`: a provider name or URL template, then `|name=value` suffixes."""

import html
import re

import xyzservices
from pyproj import CRS

from geoclust.errors import GeoclustError
from geoclust.type_aliases import JsonObject
from geoclust.units.geodesy import get_geodesy

DEFAULT_MAX_ZOOM = 18
_LEAFLET_PLACEHOLDERS = {"z", "x", "y", "-y", "s", "r"}


def parse_tiles_option(tiles: str | None, crs: CRS | None) -> JsonObject | None:
    """Return the URL template and options of a Leaflet tile layer, or None if `tiles` is None."""
    if tiles is None:
        return None
    if (geodesy := get_geodesy(crs)) is None or not geodesy.is_earth:
        raise GeoclustError("basemap_needs_crs")
    source, *suffixes = re.split(r"\|(?=\w+=)", tiles)
    if re.match(r"https?://.*\{z\}", source):
        layer = _build_url_tile_layer(source)
    else:
        layer = _build_provider_tile_layer(source)
    for suffix in suffixes:
        name, _, value = suffix.partition("=")
        if name == "attribution":  # Leaflet renders it as HTML
            layer["attribution"] = " ".join([layer["attribution"], html.escape(value)]).strip()
        elif name == "max_zoom" and re.fullmatch("[0-9]{1,2}", value):
            layer["maxNativeZoom"] = int(value)
        else:
            raise GeoclustError("tiles_suffix_invalid", suffix=suffix)
    return layer


def _build_url_tile_layer(url: str) -> JsonObject:
    for placeholder in re.findall(r"\{([^{}]*)\}", url):
        if placeholder not in _LEAFLET_PLACEHOLDERS:
            raise GeoclustError("tiles_placeholder_unfilled", placeholder=placeholder)
    return {"url": url, "attribution": "", "maxNativeZoom": DEFAULT_MAX_ZOOM}


def _build_provider_tile_layer(name: str) -> JsonObject:
    try:
        full_name = "OpenStreetMap.Mapnik" if name.lower() == "openstreetmap" else name
        provider = xyzservices.providers.query_name(full_name)
    except ValueError as error:
        raise GeoclustError("tiles_provider_unknown", provider=name) from error
    if provider.requires_token():
        raise GeoclustError("tiles_provider_needs_key", provider=provider.name)
    return {
        "url": provider.build_url(),
        "attribution": provider.html_attribution,
        "minZoom": provider.get("min_zoom", 0),
        "maxNativeZoom": provider.get("max_zoom", DEFAULT_MAX_ZOOM),
        "tms": provider.get("tms", False),
    }
