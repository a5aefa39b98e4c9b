// The units' fields and the legend. A field is an entry of `data.units.fields` plus a renderer:
// getColor(unitIndex), formatValue(unitIndex) and getLegendEntries(), which returns [color, text] pairs.

const COLOR_RAMP = ["#ffffcc", "#c7e9b4", "#7fcdbb", "#41b6c4", "#1d91c0", "#225ea8", "#0c2c84"];
const SHARE_CLASS_BREAKS = [0, 0.2, 0.4, 0.6, 0.8];

/** A missing value is null or, in a categorical field, a negative code. */
function isMissingValue(field, value) {
  return value === null || (field.levels && value < 0);
}

function createCategoricalRenderer({ values: codes, levels, colors }, formatter, { palette, noRegionColor }) {
  colors ??= palette;
  return {
    getColor(unitIndex) {
      const code = codes[unitIndex];
      return levels[code] === undefined ? noRegionColor : colors[code % colors.length];
    },
    formatValue: (unitIndex) => levels[codes[unitIndex]] ?? formatter.formatMessage("no_value"),
    getLegendEntries() {
      const entries = levels.slice(0, colors.length).map((level, code) => [colors[code], level]);
      const omittedCount = levels.length - colors.length;
      if (omittedCount > 0) entries.push([null, formatter.formatPlural("more", omittedCount)]);
      return entries;
    },
  };
}

/** Return the distinct lower bounds of one quantile class for each color of the ramp. */
function computeQuantileBreaks(sortedValues) {
  if (sortedValues.length === 0) return [];
  const quantiles = COLOR_RAMP.map((_, i) => sortedValues[Math.floor((i * sortedValues.length) / COLOR_RAMP.length)]);
  return [...new Set(quantiles)];
}

/** Return classes as {lowerBound, upperBound, color}: equal intervals if `isShare`, and otherwise quantiles. */
function classifyValues(values, isShare) {
  const sortedValues = Float64Array.from(values.filter((value) => value !== null)).sort();
  const breaks = isShare ? SHARE_CLASS_BREAKS : computeQuantileBreaks(sortedValues);
  const maxValue = isShare ? 1 : sortedValues.at(-1);
  return breaks.map((lowerBound, i) => ({
    lowerBound,
    upperBound: breaks[i + 1] ?? maxValue,
    color: COLOR_RAMP[Math.round((i * (COLOR_RAMP.length - 1)) / (breaks.length - 1 || 1))],
  }));
}

function createGraduatedRenderer({ values, isShare, isCode }, formatter, { noRegionColor }) {
  let cachedClasses;
  const getClasses = () => (cachedClasses ??= classifyValues(values, isShare));

  function formatNumber(value) {
    if (value === null) return formatter.formatMessage("no_value");
    if (isShare) return formatter.formatPercent(value);
    return isCode ? String(value) : formatter.formatExact(value);
  }

  return {
    getColor(unitIndex) {
      const value = values[unitIndex];
      if (value === null) return noRegionColor;
      return getClasses().findLast(({ lowerBound }) => lowerBound <= value).color;
    },
    formatValue: (unitIndex) => formatNumber(values[unitIndex]),
    getLegendEntries() {
      const entries = getClasses().map(({ lowerBound, upperBound, color }) => [
        color,
        `${formatNumber(lowerBound)} – ${formatNumber(upperBound)}`,
      ]);
      return entries.reverse();
    },
  };
}

/** Return `field` with a value for every unit. A field with `regions` stores values only for their units. */
function expandSparseField(field, units) {
  if (!field.regions) return field;
  let nextIndex = 0;
  const values = units.regions.map((region) => (field.regions.includes(region) ? field.values[nextIndex++] : null));
  return { ...field, values };
}

function createFields(data, formatter) {
  if (!data.units) return [];
  return data.units.fields.map((storedField) => {
    const field = expandSparseField(storedField, data.units);
    const createRenderer = field.levels ? createCategoricalRenderer : createGraduatedRenderer;
    // A label's trailing comma is needed only inside a condition.
    const label = formatter.formatPhrase(field.label).replace(/[,،]$/, "");
    return { ...field, ...createRenderer(field, formatter, data), label };
  });
}

function createLegendRow(swatch, text, className = "") {
  return createElement("div", className, swatch, createElement("bdi", "", text));
}

function createFieldLegendRows(field, data, formatter) {
  const rows = field.getLegendEntries().map(([color, text]) => createLegendRow(color && createSwatch(color), text));
  if (field.values.some((value) => isMissingValue(field, value))) {
    rows.push(createLegendRow(createSwatch(data.noRegionColor), formatter.formatMessage("no_value")));
  }
  return [createElement("strong", "", field.label), ...rows];
}

/** The regions' rows are shown only in print, where the cards may be on another page. */
function createRegionLegendRows(data, formatter) {
  const rows = data.regions.map(({ region: number, name, renamed }, regionIndex) =>
    createLegendRow(createRegionSwatch(regionIndex), renamed ? `${number}. ${name}` : name, "print-only"),
  );
  if (data.units && data.leftOut.count > 0) {
    const text = `${formatter.formatMessage("no_region")} (${formatter.formatUnitCount(data.leftOut.count)})`;
    rows.push(createLegendRow(createSwatch(data.noRegionColor), text));
  }
  return rows;
}

/** Return the legend's rows for `colorField`, or for the regions if it is null, and for any context layer. */
function createLegendRows(colorField, data, formatter) {
  const rows = colorField
    ? createFieldLegendRows(colorField, data, formatter)
    : createRegionLegendRows(data, formatter);
  if (data.context) {
    const swatch = createSwatch(data.contextColor);
    swatch.classList.add("line");
    rows.push(createLegendRow(swatch, data.contextName));
  }
  return rows;
}
