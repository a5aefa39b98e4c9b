// The chart of a series: a region's mean and interquartile band, and the overall mean.

const SERIES_PLOT_AREA = { left: 44, right: 316, top: 8, bottom: 84 }; // in viewBox units

function createSvgElement(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.textContent = text;
  return element;
}

/** Return a figure for region `regionIndex`. All regions share the y scale, so that they can be compared. */
function createSeriesChart({ label, isShare, steps, overall, means, low, high }, regionIndex, formatter) {
  const { left, right, top, bottom } = SERIES_PLOT_AREA;
  const allValues = [overall, ...means, ...low, ...high].flat();
  const minValue = allValues.reduce((a, b) => Math.min(a, b));
  const maxValue = allValues.reduce((a, b) => Math.max(a, b));
  const lastStep = steps.length - 1;
  const scaleX = (step) => left + ((right - left) * step) / (lastStep || 1);
  const scaleY = (value) => bottom - ((bottom - top) * (value - minValue)) / (maxValue - minValue || 1);
  const toPoints = (values) => values.map((value, step) => `${scaleX(step)},${scaleY(value)}`);
  const bandPoints = [...toPoints(high[regionIndex]), ...toPoints(low[regionIndex]).reverse()];

  const chart = createSvgElement("svg", { viewBox: "0 0 320 102", role: "img", "aria-label": label });
  chart.append(
    createSvgElement("polygon", { points: bandPoints.join(" ") }),
    createSvgElement("polyline", { class: "overall", points: toPoints(overall).join(" ") }),
    createSvgElement("polyline", { class: "mean", points: toPoints(means[regionIndex]).join(" ") }),
  );
  for (const value of [minValue, maxValue]) {
    const tickLabel = isShare ? formatter.formatPercent(value) : formatter.formatRounded(value);
    chart.append(createSvgElement("text", { x: left - 5, y: scaleY(value) + 4, "text-anchor": "end" }, tickLabel));
  }
  const tickStepByAnchor = { start: 0, middle: Math.floor(lastStep / 2), end: lastStep };
  for (const [anchor, step] of Object.entries(tickStepByAnchor)) {
    if (anchor === "middle" && step <= 0) continue;
    chart.append(createSvgElement("text", { x: scaleX(step), y: 99, "text-anchor": anchor }, steps[step]));
  }
  return createElement("figure", "series", createElement("figcaption", "caption", label), chart);
}
