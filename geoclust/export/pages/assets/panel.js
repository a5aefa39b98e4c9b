// The sidebar's sections other than the cards: the summary, the glossary, the tree and the selection of k.

const MAX_LISTED_NAMES = 6; // of columns or regions in one sentence of the summary

/** Return the sentence that says how many units form how many regions, and by which columns. */
function describeClustering(data, formatter) {
  if (data.unitCount === 1) return formatter.formatMessage("lone_unit");
  const columnCount = data.columns.length;
  const columns =
    columnCount > MAX_LISTED_NAMES
      ? formatter.formatPlural("many_columns", columnCount)
      : formatter.formatList(data.columns);
  let key = "drawn";
  if (columnCount > 0) key = data.given ? "given" : "made";
  const units = formatter.formatInteger(data.unitCount);
  return formatter.formatPlural(key, data.regions.length, "k", { units, columns });
}

/** Return the sentence on explained variance and contiguity, or null. For an applied result, it says how
 *  the units were assigned. A region that is connected only through `joined_by` is not called contiguous. */
function describeScores({ scores, regions, by: assignmentMethod }, formatter) {
  if (assignmentMethod === "rules") return formatter.formatMessage("applied");
  if (assignmentMethod) return formatter.formatMessage(`applied_${assignmentMethod}`);
  if (regions.length === 1) return null;
  const { explained, pieces: componentCount } = scores;
  const isFragmented = componentCount > regions.length;
  const isContiguous = componentCount === regions.length && !regions.some((region) => region.joined_by);
  const hasExplained = explained !== undefined;
  const values = { explained: formatter.formatPercent(explained), pieces: formatter.formatInteger(componentCount) };
  if (isContiguous) return formatter.formatMessage(hasExplained ? "fit_whole" : "whole", values);
  if (isFragmented) return formatter.formatMessage(hasExplained ? "fit_pieces" : "scattered", values);
  return hasExplained ? formatter.formatMessage("fit", values) : null;
}

function formatRegionNames(regionIndices, { regions }, formatter) {
  const names = regionIndices.map((index) => regions[index].name);
  return formatter.formatTruncatedList(names, MAX_LISTED_NAMES);
}

/** Return a sentence for each cause by which some contiguous region has several polygon parts. */
function describeMultipartRegions(data, formatter) {
  return ["corner", "exclave", "link"].flatMap((cause) => {
    const regionIndices = [...data.regions.keys()].filter((index) => data.regions[index].joined_by?.includes(cause));
    if (regionIndices.length === 0) return [];
    return formatter.formatMessage(`tied_${cause}`, { regions: formatRegionNames(regionIndices, data, formatter) });
  });
}

function describeSizeBounds({ label, low: lowerBound, high: upperBound, missed: violatingRegions }, data, formatter) {
  let key = "limit_between";
  if (lowerBound === null) key = "limit_below";
  else if (upperBound === null) key = "limit_above";
  const low = formatter.formatRounded(lowerBound ?? 0);
  const high = formatter.formatRounded(upperBound ?? 0);
  const outcome = violatingRegions.length
    ? formatter.formatMessage("limit_missed", { regions: formatRegionNames(violatingRegions, data, formatter) })
    : formatter.formatMessage("limit_met");
  return joinSentences(formatter.formatMessage(key, { column: label, low, high }), outcome);
}

function describeValidationScore({ label, count, predicted, without: regionsWithoutValues }, data, formatter) {
  let key = "inconclusive";
  if (predicted !== null) key = predicted > 0 ? "predicted" : "not_predicted";
  const values = { column: label, count: formatter.formatInteger(count), share: formatter.formatPercent(predicted) };
  const missingValuesSentence =
    regionsWithoutValues.length > 0 &&
    formatter.formatMessage("without_values", { regions: formatRegionNames(regionsWithoutValues, data, formatter) });
  return joinSentences(formatter.formatMessage(key, values), missingValuesSentence);
}

function describeExclusionReasons({ leftOut }, formatter) {
  return joinSentences(...leftOut.reasons.map((reason) => formatter.formatMessage(reason)));
}

function collectWarnings(data, formatter) {
  const excludedCount = data.leftOut.count;
  const formatNote = ({ name, count }) => (count ? formatter.formatPlural(name, count) : formatter.formatMessage(name));
  return [
    !data.units && formatter.formatMessage("regions_only", { limit: formatter.formatInteger(data.unitLimit) }),
    excludedCount > 0 &&
      joinSentences(formatter.formatPlural("left_out", excludedCount), describeExclusionReasons(data, formatter)),
    ...describeMultipartRegions(data, formatter),
    ...data.notes.map(formatNote),
  ].filter(Boolean);
}

function createSummaryHeader(data, formatter) {
  const overview = joinSentences(
    describeClustering(data, formatter),
    data.edited && formatter.formatMessage("edited"),
    describeScores(data, formatter),
  );
  const boundedSizes = data.sizes.filter((size) => size.departures);
  const validationLines = [
    ...boundedSizes.map((size) => describeSizeBounds(size, data, formatter)),
    ...data.evidence.map((score) => describeValidationScore(score, data, formatter)),
    data.against && formatter.formatPlural("compared", data.against.count, "count", { column: data.against.label }),
  ].filter(Boolean);
  const hasOverlaps = Object.keys(data.units?.others ?? {}).length > 0;
  const warningItems = collectWarnings(data, formatter).map((warning) => createElement("li", "", warning));
  return createElement(
    "header",
    "",
    createElement("h1", "", data.title),
    createElement("p", "", overview),
    ...validationLines.map((line) => createElement("p", "validation", line)),
    hasOverlaps && createCaption(formatter.formatMessage("stripes")),
    warningItems.length > 0 && createElement("ul", "warnings", ...warningItems),
  );
}

/** Return the caption that explains the bars and series charts on the cards, or null if there are none. */
function createChartCaption({ weightLabel, transformed, regions, series }, formatter) {
  const features = regions.flatMap((region) => region.traits);
  if (!features.length) return null;
  const text = joinSentences(
    features.some((feature) => !feature.is_series) && formatter.formatMessage("chart"),
    series.length > 0 && formatter.formatMessage("series_key"),
    transformed.length > 0 && formatter.formatMessage("transformed", { columns: formatter.formatList(transformed) }),
    formatter.formatMessage(weightLabel ? "weighted" : "unweighted", { column: weightLabel }),
  );
  return createCaption(text);
}

/** Return a section that defines each term that the page uses, or null if there is none. */
function createGlossarySection({ regions, units }, formatter) {
  const usedTerms = new Set(units?.fields.map((field) => field.key));
  if (regions.some((region) => region.stability !== undefined)) usedTerms.add("stability");
  if (regions.some(shouldShowCompactness)) usedTerms.add("shape");
  const definedTerms = [...usedTerms].filter((term) => formatter.hasMessage(`about_${term}`));
  if (definedTerms.length === 0) return null;
  const definitions = definedTerms.map((term) => createCaption(formatter.formatMessage(`about_${term}`)));
  const heading = createElement("h2", "", formatter.formatMessage("terms"));
  return createElement("section", "glossary", heading, ...definitions);
}

/** Return the subtree below `node` as nested lists, or null for a leaf. The children of split i are the
 *  nodes 2i + 1 and 2i + 2. An item's `data-step` is the number of regions at which it appears. */
function createTreeList(data, formatter, node = 0) {
  const splitIndex = data.splits.findIndex((split) => split.node === node);
  if (splitIndex < 0) return null;
  const items = [0, 1].map((branch) => {
    const childNode = 2 * splitIndex + 1 + branch;
    const region = data.regions.find((candidate) => candidate.node === childNode);
    const condition = data.splits[splitIndex].answers[branch];
    const line = createElement(
      "div",
      "",
      condition ? formatter.formatPhrase(condition.phrase) : !region && formatter.formatMessage("group"),
      region && createElement("span", "leaf", createRegionSwatch(data.regions.indexOf(region)), region.name),
    );
    const item = createElement("li", "", line, createTreeList(data, formatter, childNode));
    item.dataset.step = splitIndex + 2;
    return item;
  });
  return createElement("ul", "", ...items);
}

/** Return {element, setStep} for the tree and its slider. `onStepChange` receives the number of regions to show. */
function createTreeSection(data, formatter, onStepChange) {
  const regionCount = data.regions.length;
  const heading = createElement("h2", "", formatter.formatMessage("tree"));
  const slider = Object.assign(createElement("input"), { type: "range", min: 1, max: regionCount, value: regionCount });
  slider.oninput = () => onStepChange(slider.valueAsNumber);
  const stepOutput = createElement("output");
  const tree = createElement("div", "tree", createTreeList(data, formatter));
  return {
    element: createElement("section", "", heading, createElement("label", "slider", slider, stepOutput), tree),
    setStep(step) {
      slider.value = step;
      stepOutput.textContent = formatter.formatMessage("step", { k: step });
      for (const item of tree.querySelectorAll("li")) {
        const itemStep = Number(item.dataset.step);
        item.classList.toggle("future-step", itemStep > step);
        item.classList.toggle("current-step", step < regionCount && itemStep === step);
      }
    },
  };
}

/** Return, for each region, the index of the first region in its subtree when the tree is cut to `step` leaves. */
function findRepresentativeRegions(step, { regions, splits }) {
  if (step === regions.length) return regions.map((_, index) => index);
  const lastNode = 2 * (step - 1);
  const ancestors = regions.map(({ node }) => {
    while (node > lastNode) node = splits[(node - 1) >> 1].node;
    return node;
  });
  return ancestors.map((node) => ancestors.indexOf(node));
}

/** Return an SVG chart of the Calinski-Harabasz `index` against `k` for the points of `curve`. */
function createKSelectionChart(curve, selectedK, ariaLabel) {
  const minK = curve[0].k;
  const maxK = curve.at(-1).k;
  const maxScore = Math.max(...curve.map((point) => point.index)) || 1;
  const scaleX = (k) => 14 + (312 * (k - minK)) / (maxK - minK || 1);
  const scaleY = (score) => 100 - (88 * score) / maxScore;
  const tickInterval = Math.ceil(curve.length / 15);
  const points = curve.map(({ k, index: score }) => `${scaleX(k)},${scaleY(score)}`);
  const attributes = { viewBox: "0 0 340 122", class: "curve", role: "img", "aria-label": ariaLabel };
  const chart = createSvgElement("svg", attributes);
  chart.append(
    createSvgElement("line", { x1: 6, x2: 334, y1: 100, y2: 100 }),
    createSvgElement("polyline", { points: points.join(" ") }),
  );
  curve.forEach(({ k, index: score }, i) => {
    const className = k === selectedK ? "selected" : "";
    const radius = k === selectedK ? 6 : 3;
    chart.append(createSvgElement("circle", { cx: scaleX(k), cy: scaleY(score), r: radius, class: className }));
    if (i % tickInterval === 0) chart.append(createSvgElement("text", { x: scaleX(k), y: 116, class: className }, k));
  });
  return chart;
}

function createKSelectionSection({ curve, regions }, formatter) {
  const description = formatter.formatMessage("curve_note", { low: curve[0].k, high: curve.at(-1).k });
  return createElement(
    "section",
    "",
    createElement("h2", "", formatter.formatPlural("curve", regions.length, "k")),
    createKSelectionChart(curve, regions.length, description),
    createCaption(description),
  );
}
