// Arrows for the drainage between regions.

const FLOW_COLOR = "#0b5cad";

function getBboxCenter([minX, minY, maxX, maxY]) {
  return [(minX + maxX) / 2, (minY + maxY) / 2];
}

/** Return the {lines, weight, outlet} of the arrow from `source` to `target`, which are grid coordinates.
 *  The weight grows with `share`. An arrow to an outlet (`into` is null) has no head and ends on `target`. */
function computeFlowArrow(source, target, { into, share }, transform) {
  const [x, y] = source;
  const dx = target[0] - x;
  const dy = target[1] - y;
  // Both offsets are fractions of the distance from source to target.
  const interpolateLatLng = (axialOffset, lateralOffset) =>
    transform.toLatLng([x + axialOffset * dx - lateralOffset * dy, y + axialOffset * dy + lateralOffset * dx]);
  const weight = 1 + 7 * share;
  if (into === null) {
    const outlet = interpolateLatLng(1, 0);
    return { lines: [[interpolateLatLng(0.1, 0), outlet]], weight, outlet };
  }
  const tip = interpolateLatLng(0.88, 0.02);
  const shaft = [interpolateLatLng(0.1, 0.02), tip];
  const head = [interpolateLatLng(0.8, 0.06), tip, interpolateLatLng(0.8, -0.02)];
  return { lines: [shaft, head], weight };
}

/** Return a layer group with an arrow from each region to each region or outlet unit that it drains into. */
function createFlowLayer({ regions, labelPoints }, { transform, unitGeometries }) {
  const arrows = regions.flatMap(({ flows }, regionIndex) => {
    const drawableFlows = flows.filter(({ into }) => into !== null || unitGeometries);
    return drawableFlows.map((flow) => {
      const target = flow.into === null ? getBboxCenter(unitGeometries.getBbox(flow.exit)) : labelPoints[flow.into];
      return computeFlowArrow(labelPoints[regionIndex], target, flow, transform);
    });
  });
  const createStyle = (color, weight) => ({ color, weight, interactive: false, className: "flow" });
  const outletStyle = { ...createStyle(FLOW_COLOR, 2), fillColor: "#ffffff", fillOpacity: 1 };
  const createOutletMarker = ({ outlet, weight }) => L.circleMarker(outlet, { ...outletStyle, radius: weight + 2 });
  const casings = arrows.map(({ lines, weight }) => L.polyline(lines, createStyle("#ffffff", weight + 3)));
  const strokes = arrows.map(({ lines, weight }) => L.polyline(lines, createStyle(FLOW_COLOR, weight)));
  const outletMarkers = arrows.filter(({ outlet }) => outlet).map(createOutletMarker);
  return L.layerGroup([...casings, ...strokes, ...outletMarkers]);
}
