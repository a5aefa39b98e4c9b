// The region cards. To add text to them, add a function to CARD_STATISTICS or CARD_SENTENCES, and its
// message to text.json. Each function receives (region, formatter, data) and returns a string or a falsy value.

const MAX_MERGED_NAMES = 4; // listed on a card at a step of the tree

function shouldShowCompactness(region) {
  return region.compactness && region.pieces === 1;
}

/** Short phrases, joined into one line below the region's name. */
const CARD_STATISTICS = [
  (region, formatter) => formatter.formatUnitCount(region.n_units + region.n_shared),
  (region, formatter) =>
    region.area_km2 && formatter.formatMessage("area", { area: formatter.formatRounded(region.area_km2) }),
  (region, formatter) => region.pieces > 1 && formatter.formatPlural("pieces", region.pieces),
  (region, formatter) => region.joined_by && formatter.formatPlural("parts", region.parts),
  (region, formatter) =>
    shouldShowCompactness(region) &&
    formatter.formatMessage("shape", { share: formatter.formatPercent(region.compactness) }),
  (region, formatter) =>
    region.stability !== undefined &&
    formatter.formatMessage("stability", { share: formatter.formatShare(region.stability) }),
];

/** Sentences, each in a paragraph below the rule. */
const CARD_SENTENCES = [describeRuleAccuracy, describeDrainage, describeMatchedZone];

function describeRuleAccuracy({ description }, formatter) {
  return joinSentences(...description.accuracy.map((phrase) => formatter.formatPhrase(phrase)));
}

function describeDrainage({ flows }, formatter, { regions }) {
  if (flows.length === 0) return null;
  const destinations = flows.map(({ into, share }) => {
    const name = regions[into]?.name ?? formatter.formatMessage("outlet");
    return formatter.formatMessage("destination", { region: name, share: formatter.formatShare(share) });
  });
  return formatter.formatMessage("drains", { regions: formatter.formatList(destinations) });
}

function describeMatchedZone({ matches: zone }, formatter, { against }) {
  return zone && against && formatter.formatMessage("matches", { zone, column: against.label });
}

function describeRegionSize({ label, sums, departures, missed: violatingRegions }, regionIndex, formatter) {
  const values = { column: label, size: formatter.formatRounded(sums[regionIndex]) };
  if (!departures) return formatter.formatMessage("size", values);
  const key = violatingRegions.includes(regionIndex) ? "departure_missed" : "departure";
  const departure = formatter.formatSignedPercent(departures[regionIndex]);
  return formatter.formatMessage(key, { ...values, departure });
}

/** Return a bar from the center of its track, which reaches the end at a `deviation` of ±2. */
function createDeviationBar(deviation) {
  const bar = createElement("span", deviation < 0 ? "bar below" : "bar above");
  bar.style.width = `${Math.min(Math.abs(deviation) / 2, 1) * 50}%`;
  return bar;
}

/** Return a row with a categorical feature's level and share, or a numeric feature's bar and mean. */
function createFeatureRow({ label, value, deviation, share, overall, count }, formatter) {
  const labelText = count === undefined ? label : formatter.formatPlural("measured", count, "count", { column: label });
  const row = createElement("div", "feature", createElement("span", "label", labelText));
  const isCategorical = share !== undefined;
  if (isCategorical) {
    row.append(createElement("span", "level", value ?? ""));
    row.append(createElement("span", "value", formatter.formatPercent(share)));
  } else {
    row.append(createElement("span", "bar-track", value !== null && createDeviationBar(deviation)));
    row.append(createElement("span", "value", formatter.formatExact(value)));
  }
  if (overall !== undefined) row.title = formatter.formatMessage("average", { value: formatter.formatExact(overall) });
  return row;
}

/** Return a list with an item for each condition of a rule, or with one item for the distinctive features. */
function createDescriptionList({ is_rule: isRule, phrases }, formatter) {
  const texts = phrases.map((phrase) => formatter.formatPhrase(phrase));
  const lines = isRule || texts.length === 0 ? texts : [formatter.formatList(texts)];
  const items = lines.map((line) => createElement("li", "", line));
  return createElement("ul", isRule ? "rule" : "rule description", ...items);
}

/** Return {element, button, setState}. A click anywhere on the card calls `onSelect(regionIndex)`;
 *  the button in its heading gives keyboard access. */
function createRegionCard(regionIndex, data, formatter, onSelect) {
  const region = data.regions[regionIndex];
  const collectTexts = (textFunctions) =>
    textFunctions.map((getText) => getText(region, formatter, data)).filter(Boolean);
  const button = createElement("button", "", region.name);
  const mergeNote = createElement("p", "caption merge-note");
  const scalarFeatures = region.traits.filter((feature) => !feature.is_series);
  const chartedSeries = region.n_units ? data.series : [];
  const element = createElement(
    "article",
    "card",
    createElement("h3", "", createElement("span", "badge", region.region), button),
    mergeNote,
    createCaption(collectTexts(CARD_STATISTICS).join(" · ")),
    region.n_shared > 0 && createCaption(formatter.formatPlural("shared", region.n_units)),
    createDescriptionList(region.description, formatter),
    ...collectTexts(CARD_SENTENCES).map(createCaption),
    ...data.sizes.map((size) => createCaption(describeRegionSize(size, regionIndex, formatter))),
    createElement("div", "features", ...scalarFeatures.map((feature) => createFeatureRow(feature, formatter))),
    ...chartedSeries.map((series) => createSeriesChart(series, regionIndex, formatter)),
  );
  element.style.setProperty("--region-color", getRegionCssColor(regionIndex));
  element.onclick = () => onSelect(regionIndex);
  return {
    element,
    button,
    /** Regions with equal `representatives` are merged at the current step of the tree. */
    setState(isSelected, representatives) {
      button.setAttribute("aria-pressed", isSelected);
      const isMerged = (_, index) => index !== regionIndex && representatives[index] === representatives[regionIndex];
      const mergedNames = data.regions.filter(isMerged).map(({ name }) => name);
      const regions = formatter.formatTruncatedList(mergedNames, MAX_MERGED_NAMES);
      mergeNote.textContent = mergedNames.length ? formatter.formatMessage("joined", { regions }) : "";
    },
  };
}
