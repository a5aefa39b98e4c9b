// Search for a unit by its id, or by a name or code in an included column.

const MAX_SEARCH_RESULTS = 8;

/** Return `text` in lower case, without diacritics, and with a space for each run of punctuation. */
function normalizeSearchText(text) {
  const withoutDiacritics = text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "");
  return withoutDiacritics.toLowerCase().replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").trim();
}

/** Return the indices of the units that match `query`: by literal id first, then by full key, prefix and substring.
 *  `keysByUnit` holds each unit's normalized texts. */
function findMatchingUnits(query, keysByUnit, getUnitId) {
  const normalizedQuery = normalizeSearchText(query);
  const idMatches = [];
  const fullMatches = [];
  const prefixMatches = [];
  const substringMatches = [];
  keysByUnit.forEach((keys, unitIndex) => {
    if (getUnitId(unitIndex) === query) idMatches.push(unitIndex);
    else if (!normalizedQuery) return;
    else if (keys.includes(normalizedQuery)) fullMatches.push(unitIndex);
    else if (keys.some((key) => key.startsWith(normalizedQuery))) prefixMatches.push(unitIndex);
    else if (keys.some((key) => key.includes(normalizedQuery))) substringMatches.push(unitIndex);
  });
  return [idMatches, fullMatches, prefixMatches, substringMatches].flat();
}

/** Return {element, input} for the search form. Choosing a result calls `onSelect(unitIndex)`. */
function createSearchBox(unitDetails, onSelect) {
  const { formatter, data } = unitDetails;
  const searchFields = unitDetails.getFieldsByRole("included").filter((field) => field.levels || field.isCode);
  const columnLabels = [...new Set([data.units.idLabel, ...searchFields.map((field) => field.label)])];
  const placeholder = formatter.formatMessage("search", { columns: formatter.formatList(columnLabels, "disjunction") });
  const input = createElement("input");
  Object.assign(input, { type: "search", placeholder, title: placeholder, autocomplete: "off" });
  input.setAttribute("aria-label", placeholder);
  const resultList = createElement("div", "search-results");
  resultList.setAttribute("aria-live", "polite");
  const form = createElement("form", "search", input, resultList);
  form.setAttribute("role", "search");
  let keysByUnit; // built at the first search, so that the page loads quickly

  function getSearchTexts(unitIndex) {
    const presentFields = searchFields.filter((field) => !isMissingValue(field, field.values[unitIndex]));
    return [unitDetails.getUnitId(unitIndex), ...presentFields.map((field) => field.formatValue(unitIndex))];
  }

  function createResultButton(unitIndex) {
    const title = createElement("bdi", "", [...new Set(getSearchTexts(unitIndex))].join(" · "));
    const content = createElement("span", "", title, unitDetails.createRegionHeading(unitIndex));
    return createButton("", content, () => {
      resultList.replaceChildren();
      onSelect(unitIndex);
    });
  }

  function updateResults() {
    const query = input.value.trim();
    keysByUnit ??= data.units.regions.map((_, unitIndex) => getSearchTexts(unitIndex).map(normalizeSearchText));
    const matches = query ? findMatchingUnits(query, keysByUnit, (unitIndex) => unitDetails.getUnitId(unitIndex)) : [];
    resultList.replaceChildren(...matches.slice(0, MAX_SEARCH_RESULTS).map(createResultButton));
    const omittedCount = matches.length - MAX_SEARCH_RESULTS;
    let statusText = "";
    if (omittedCount > 0) statusText = formatter.formatPlural("more", omittedCount);
    else if (query && matches.length === 0) statusText = formatter.formatMessage("no_match");
    if (statusText) resultList.append(createCaption(statusText));
  }

  input.oninput = updateResults;
  form.onsubmit = (event) => {
    event.preventDefault();
    updateResults();
    resultList.querySelector("button")?.click();
  };
  form.addEventListener("keydown", (event) => {
    const focusTargets = [input, ...resultList.querySelectorAll("button")];
    const focusOffset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (focusOffset) {
      event.preventDefault();
      focusTargets[focusTargets.indexOf(event.target) + focusOffset]?.focus();
    } else if (event.key === "Escape" && resultList.hasChildNodes()) {
      event.stopPropagation();
      input.focus();
      resultList.replaceChildren();
    }
  });
  for (const type of ["pointerdown", "focusin"]) {
    document.addEventListener(type, (event) => {
      if (!form.contains(event.target)) resultList.replaceChildren();
    });
  }
  return { element: form, input };
}
