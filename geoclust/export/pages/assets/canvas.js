// A single canvas that covers the map's viewport. Unlike tiles, it shows no tile edges and prints as it is.

const stripePatternCache = {};

function getStripePattern(color) {
  if (!stripePatternCache[color]) {
    const canvas = Object.assign(document.createElement("canvas"), { width: 8, height: 8 });
    const context = canvas.getContext("2d");
    context.strokeStyle = color;
    context.lineWidth = 2.4;
    context.stroke(new Path2D("M-4,4 L4,-4 M-2,10 L10,-2 M4,12 L12,4"));
    stripePatternCache[color] = context.createPattern(canvas, "repeat");
  }
  return stripePatternCache[color];
}

/** Draw the `geometries` in `viewport`. `getStyle(index)` returns {fill, stripeColor, stroke, lineWidth, alpha}. */
function drawGeometries(context, viewport, geometries, getStyle) {
  for (const index of geometries.queryBbox(viewport.bbox)) {
    const { fill, stripeColor, stroke, lineWidth = 1, alpha = 1 } = getStyle(index);
    if (!fill && !stroke) continue;
    context.beginPath();
    geometries.tracePath(index, context, viewport);
    context.globalAlpha = alpha;
    for (const fillStyle of [fill, stripeColor && getStripePattern(stripeColor)]) {
      if (!fillStyle) continue;
      context.fillStyle = fillStyle;
      context.fill("evenodd");
    }
    if (stroke) {
      context.strokeStyle = stroke;
      context.lineWidth = lineWidth;
      context.stroke();
    }
  }
}

/** A canvas on a Leaflet map. Each redraw calls `drawLayers(drawLayer, scale)`, which calls
 *  `drawLayer(geometries, getStyle)` for each layer. `scale` is pixels per grid step. */
class CanvasOverlay {
  static PADDING = 0.25; // of the map's size, on each side, so that a short pan needs no redraw
  static PRINT_PIXEL_RATIO = 3;
  static CLIP_MARGIN = 6; // pixels by which a stroke or a point's circle can exceed its bbox

  constructor(map, transform, drawLayers) {
    Object.assign(this, { map, transform, drawLayers });
    this.canvas = createElement("canvas", "shapes");
    map.createPane("shapes").style.zIndex = 250; // above the tile pane and below the overlay pane
    // L.svgOverlay positions and scales any element, not only an SVG.
    this.layer = L.svgOverlay(this.canvas, transform.toLatLngBounds([0, 0, 1, 1]), { pane: "shapes" }).addTo(map);
  }

  coversViewport() {
    return this.zoom === this.map.getZoom() && this.pixelBounds.contains(this.map.getPixelBounds());
  }

  redraw(isPrinting) {
    this.updateBounds(isPrinting ? 0 : CanvasOverlay.PADDING);
    const context = this.resetContext(isPrinting ? CanvasOverlay.PRINT_PIXEL_RATIO : window.devicePixelRatio);
    const viewport = this.computeViewport();
    const drawLayer = (geometries, getStyle) => drawGeometries(context, viewport, geometries, getStyle);
    this.drawLayers(drawLayer, viewport.scale);
  }

  /** Position the canvas over the map's bounds, extended on each side by `paddingRatio` of their size. */
  updateBounds(paddingRatio) {
    const { map } = this;
    const mapBounds = map.getPixelBounds();
    const padding = map.getSize().multiplyBy(paddingRatio).round();
    this.pixelBounds = L.bounds(mapBounds.min.subtract(padding), mapBounds.max.add(padding));
    this.zoom = map.getZoom();
    const corners = [this.pixelBounds.min, this.pixelBounds.max].map((corner) => map.unproject(corner));
    this.layer.setBounds(L.latLngBounds(corners));
  }

  /** Resize and clear the canvas, and return its context, scaled to CSS pixels. */
  resetContext(pixelRatio) {
    const { canvas } = this;
    const size = this.pixelBounds.getSize();
    canvas.width = Math.round(size.x * pixelRatio);
    canvas.height = Math.round(size.y * pixelRatio);
    const context = canvas.getContext("2d");
    context.scale(canvas.width / size.x, canvas.height / size.y);
    context.lineJoin = "bevel";
    return context;
  }

  /** Return the canvas's origin and bbox in grid coordinates, and its scale. */
  computeViewport() {
    const { transform, pixelBounds } = this;
    const size = pixelBounds.getSize();
    const scale = transform.getScale(this.zoom);
    const originX = pixelBounds.min.x / scale - transform.left / transform.step;
    const originY = pixelBounds.min.y / scale - transform.top / transform.step;
    const margin = CanvasOverlay.CLIP_MARGIN / scale;
    const maxX = originX + size.x / scale + margin;
    const maxY = originY + size.y / scale + margin;
    return { originX, originY, scale, bbox: [originX - margin, originY - margin, maxX, maxY] };
  }
}
