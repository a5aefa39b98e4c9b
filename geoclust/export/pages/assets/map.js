// The map: its layers and controls, its viewport, and hit testing.

const BOUNDARY_COLOR = "#1f2933";
const UNSELECTED_ALPHA = 0.22; // of the other regions while one is selected

/** Return a metric scale control with translated units, for which Leaflet has no option. */
function createScaleControl(formatter) {
  const TranslatedScale = L.Control.Scale.extend({
    _updateMetric(maxMeters) {
      const meters = this._getRoundNum(maxMeters);
      const key = meters < 1000 ? "m" : "km";
      const value = key === "m" ? meters : meters / 1000;
      this._mScale.textContent = formatter.formatMessage(key, { value: formatter.formatExact(value) });
      this._mScale.style.width = `${Math.round((this.options.maxWidth * meters) / maxMeters)}px`;
    },
  });
  return new TranslatedScale({ imperial: false });
}

class RegionMap {
  /** `state` is shared with `showPage`, and is read at each redraw. */
  constructor(map, data, state, formatter) {
    Object.assign(this, { map, data, state });
    this.transform = new GridTransform(data.grid);
    this.unitGeometries = data.cells && new GeometryArray(data.cells);
    this.regionGeometries = new GeometryArray(data.outlines);
    this.contextGeometries = data.context && new GeometryArray(data.context);
    this.fullExtent = this.transform.toLatLngBounds([0, 0, ...data.grid.size]);
    this.zoomToFullExtent();
    this.overlay = new CanvasOverlay(map, this.transform, (drawLayer, scale) => this.drawLayers(drawLayer, scale));
    this.labels = createRegionLabels(map, this.transform, this.regionGeometries, data);
    this.highlightLayer = L.layerGroup().addTo(map);
    this.addControls(formatter);
    if (data.tiles) {
      L.tileLayer(data.tiles.url, { ...data.tiles, maxZoom: 24 }).addTo(map);
      L.control.attribution({ prefix: false }).addTo(map);
      this.overlay.layer.setOpacity(0.75);
    }
    map.on("movestart", () => (this.isAtFullExtent = false));
    map.on("resize", () => this.isAtFullExtent && this.zoomToFullExtent());
    map.on("moveend", () => this.refreshLayers());
  }

  addControls(formatter) {
    const { map } = this;
    const zoomInTitle = formatter.formatMessage("zoom_in");
    const zoomOutTitle = formatter.formatMessage("zoom_out");
    map.zoomControl.remove();
    L.control.zoom({ zoomInTitle, zoomOutTitle }).addTo(map);
    if (this.data.hasScale) createScaleControl(formatter).addTo(map);
    map.getContainer().setAttribute("role", "application");
    map.getContainer().setAttribute("aria-label", formatter.formatMessage("map_keys"));
  }

  drawLayers(drawLayer, scale) {
    const unitPixelWidth = this.data.unitWidth * scale;
    this.drawFills(drawLayer, unitPixelWidth);
    if (this.contextGeometries) {
      drawLayer(this.contextGeometries, () => ({ stroke: "#ffffff", lineWidth: 3, alpha: 0.7 }));
      drawLayer(this.contextGeometries, () => ({ stroke: this.data.contextColor, lineWidth: 1.4 }));
    }
    this.drawRegionBoundaries(drawLayer, unitPixelWidth);
  }

  drawFills(drawLayer, unitPixelWidth) {
    const { unitGeometries, regionGeometries, data } = this;
    const { selectedRegion, colorField, regionColors } = this.state;
    const getAlpha = (isSelected) => (selectedRegion === null || isSelected ? 1 : UNSELECTED_ALPHA);
    const fillRegions = (opacity) =>
      drawLayer(regionGeometries, (regionIndex) => ({
        fill: regionColors[regionIndex],
        alpha: opacity * getAlpha(regionIndex === selectedRegion),
      }));
    if (data.territories && !colorField) fillRegions(0.55);
    if (!unitGeometries) {
      fillRegions(1);
      return;
    }
    const hairlineWidth = 1 / window.devicePixelRatio;
    drawLayer(unitGeometries, (unitIndex) => {
      const regionIndex = data.units.regions[unitIndex];
      const secondaryRegions = data.units.others[unitIndex];
      const fill = colorField?.getColor(unitIndex) ?? regionColors[regionIndex] ?? data.noRegionColor;
      const alpha = getAlpha(regionIndex === selectedRegion || secondaryRegions?.includes(selectedRegion));
      const stripeColor = !colorField && regionColors[secondaryRegions?.[0]];
      if (unitPixelWidth > 12) return { fill, stripeColor, stroke: "#ffffff80", lineWidth: 0.6, alpha };
      // Stroking small units in their fill color covers the antialiasing artifacts between them.
      return { fill, stripeColor, stroke: alpha === 1 && fill, lineWidth: hairlineWidth, alpha };
    });
  }

  drawRegionBoundaries(drawLayer, unitPixelWidth) {
    const { regionGeometries, data } = this;
    const { selectedRegion, colorField, treeStep } = this.state;
    const isDense = data.scores.pieces > 300 && unitPixelWidth < 12;
    if (isDense && unitPixelWidth < 2) return; // the strokes would cover the fills
    if (colorField && !isDense) drawLayer(regionGeometries, () => ({ stroke: "#ffffff", lineWidth: 3 }));
    const showsAllRegions = treeStep === data.regions.length && selectedRegion === null;
    const lineWidth = isDense ? 0.15 : 1.1;
    drawLayer(regionGeometries, (regionIndex) => {
      if (regionIndex === selectedRegion) return { stroke: BOUNDARY_COLOR, lineWidth: 2 * lineWidth };
      return { stroke: showsAllRegions && BOUNDARY_COLOR, lineWidth };
    });
  }

  /** Place the labels, and redraw the canvas if `hasStateChanged` or it no longer covers the viewport. */
  refreshLayers(hasStateChanged = false) {
    if (this.isRedrawSuspended) return;
    if (hasStateChanged || !this.overlay.coversViewport()) this.overlay.redraw(this.isPrinting);
    placeRegionLabels(this.labels, this.map, this.transform);
  }

  /** Call the optional `moveMap` with redrawing suspended, and then redraw once. */
  redrawAfter(moveMap) {
    this.isRedrawSuspended = true;
    moveMap?.();
    this.isRedrawSuspended = false;
    this.refreshLayers(true);
  }

  fitBounds(bounds, padding = 20) {
    this.map.fitBounds(bounds, { padding: [padding, padding], animate: false });
  }

  zoomToFullExtent() {
    this.fitBounds(this.fullExtent);
    this.isAtFullExtent = true;
  }

  /** Zoom to `bbox` plus `marginRatio` times its size on each side, but out no further than the full extent. */
  zoomToBbox(bbox, marginRatio) {
    if (!bbox) return;
    const [minX, minY, maxX, maxY] = bbox;
    const size = Math.max(maxX - minX, maxY - minY) || this.data.unitWidth * 10;
    const margin = marginRatio * size;
    const bounds = this.transform.toLatLngBounds([minX - margin, minY - margin, maxX + margin, maxY + margin]);
    if (this.map.getBoundsZoom(bounds) <= this.map.getBoundsZoom(this.fullExtent)) {
      this.zoomToFullExtent();
      return;
    }
    this.fitBounds(bounds);
    this.isAtFullExtent = false;
  }

  /** Stroke the boundary of unit `unitIndex`, or clear the highlight if it is null. */
  highlightUnit(unitIndex) {
    this.highlightLayer.clearLayers();
    if (unitIndex === null) return;
    const dimension = this.unitGeometries.dimensions[unitIndex];
    const toLatLngs = (ring) => ring.map((vertex) => this.transform.toLatLng(vertex));
    const rings = this.unitGeometries.getRings(unitIndex).map(toLatLngs);
    const addStroke = (color, weight) => {
      const style = { color, weight, fill: false, interactive: false, className: "highlight" };
      if (dimension === 0) rings.forEach(([latLng]) => L.circleMarker(latLng, style).addTo(this.highlightLayer));
      else if (dimension === 1) L.polyline(rings, style).addTo(this.highlightLayer);
      else L.polygon(rings, style).addTo(this.highlightLayer);
    };
    addStroke("#ffffff", 7);
    addStroke("#000000", 3);
  }

  /** Return the index of the unit at `latLng` (of the region, if the page has no units), or undefined. */
  hitTest(latLng) {
    const geometries = this.unitGeometries ?? this.regionGeometries;
    const [x, y] = this.transform.fromLatLng(latLng);
    return geometries.hitTest(x, y, this.transform.getScale(this.map.getZoom()));
  }

  /** Redraw the visible extent at the size that `setPrintLayout(true)` gives the map.
   *  Return a function that restores the screen layout and view. */
  enterPrintMode(setPrintLayout) {
    const { map, isAtFullExtent } = this;
    const center = map.getCenter();
    const zoom = map.getZoom();
    const visibleBounds = map.getBounds();
    const switchLayout = (isPrinting, restoreView) =>
      this.redrawAfter(() => {
        this.isPrinting = isPrinting;
        setPrintLayout(isPrinting);
        map.invalidateSize({ animate: false });
        if (isAtFullExtent) this.zoomToFullExtent();
        else restoreView();
      });
    switchLayout(true, () => this.fitBounds(visibleBounds, 0));
    return () => switchLayout(false, () => map.setView(center, zoom, { animate: false }));
  }
}
