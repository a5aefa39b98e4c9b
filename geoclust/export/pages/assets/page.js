// The entry point: builds the map and the sidebar, and keeps both in sync with one state object.

const TOOLTIP_OFFSET = 14; // pixels from the pointer

/** Return the tooltip's CSS position on one axis: after `pointer`, or before it if it would overflow. */
function computeTooltipPosition(pointer, tooltipSize, containerSize) {
  const wouldOverflow = pointer + TOOLTIP_OFFSET + tooltipSize > containerSize;
  const position = wouldOverflow ? pointer - TOOLTIP_OFFSET - tooltipSize : pointer + TOOLTIP_OFFSET;
  return `${Math.max(4, position)}px`;
}

function setDocumentMetadata(data, formatter) {
  document.documentElement.lang = data.text.locale;
  document.documentElement.dir = formatter.isRightToLeft ? "rtl" : "ltr";
  document.title = data.title;
  // folium's viewport setting disables pinch zoom.
  document.querySelector("meta[name=viewport]").content = "width=device-width, initial-scale=1";
}

/** Build the page around the Leaflet `map`. `data` is the JSON that map_page.py embeds. */
function showPage(map, data) {
  const formatter = new LocaleFormatter(data.text);
  const fields = createFields(data, formatter);
  const colorFields = fields.filter((field) => !field.regions); // those with values for all units
  const unitDetails = data.units && new UnitDetails(data, fields, formatter);
  const regionCount = data.regions.length;
  const state = { selectedRegion: null, selectedUnit: null, colorField: null, treeStep: regionCount, regionColors: [] };
  const mapContainer = map.getContainer();
  let focusReturnTarget; // receives the focus when the unit panel closes
  setDocumentMetadata(data, formatter);

  const searchBox = unitDetails && createSearchBox(unitDetails, showSearchResult);
  const menuLabels = [formatter.formatMessage("regions"), ...colorFields.map((field) => field.label)];
  const colorMenu = createElement("select", "", ...menuLabels.map((label) => createElement("option", "", label)));
  colorMenu.onchange = () => updateState({ colorField: colorFields[colorMenu.selectedIndex - 1] ?? null });
  const hasFlows = data.regions.some((region) => region.flows.length > 0);
  const flowCheckbox = Object.assign(createElement("input"), { type: "checkbox" });
  flowCheckbox.onchange = () => (flowCheckbox.checked ? flowLayer.addTo(map) : flowLayer.remove());
  const controls = createElement(
    "div",
    "controls",
    searchBox?.element,
    createButton("outline-button", formatter.formatMessage("whole_map"), resetView),
    colorFields.length > 0 && createElement("label", "menu", formatter.formatMessage("colour_by"), colorMenu),
    hasFlows && createElement("label", "", flowCheckbox, formatter.formatMessage("show_flow")),
  );

  const unitPanel = Object.assign(createElement("section", "unit"), { tabIndex: -1, hidden: true });
  const header = createSummaryHeader(data, formatter);
  const cards = data.regions.map((_, regionIndex) => createRegionCard(regionIndex, data, formatter, toggleRegion));
  const treeSection = data.splits?.length > 0 && createTreeSection(data, formatter, selectTreeStep);
  const sidebar = createElement(
    "aside",
    "",
    unitPanel,
    header,
    createElement("section", "cards", ...cards.map((card) => card.element)),
    createChartCaption(data, formatter),
    createGlossarySection(data, formatter),
    treeSection?.element,
    data.curve && createKSelectionSection(data, formatter),
    createElement("footer", "caption", formatter.formatMessage("credit", { method: data.method })),
  );
  sidebar.tabIndex = -1; // Firefox would make any scroll container a tab stop

  const legend = createElement("div", "legend");
  const tooltip = Object.assign(createElement("div", "tooltip"), { hidden: true });
  mapContainer.dir = "ltr";
  const mapFrame = createElement("div", "map-frame", mapContainer, legend, tooltip);
  document.body.prepend(createElement("main", "", controls, mapFrame), sidebar);
  map.invalidateSize({ animate: false });
  const regionMap = new RegionMap(map, data, state, formatter);
  const flowLayer = createFlowLayer(data, regionMap);

  /** Merge `changes` into the state, call the optional `moveMap`, and update the sidebar and the map. */
  function updateState(changes, moveMap) {
    Object.assign(state, changes);
    const representatives = findRepresentativeRegions(state.treeStep, data);
    state.regionColors = representatives.map((regionIndex) => data.regions[regionIndex].color);
    state.regionColors.forEach((color, index) => document.body.style.setProperty(`--region-${index}`, color));
    cards.forEach((card, index) => card.setState(index === state.selectedRegion, representatives));
    if (treeSection) treeSection.setStep(state.treeStep);
    colorMenu.selectedIndex = colorFields.indexOf(state.colorField) + 1;
    legend.replaceChildren(...createLegendRows(state.colorField, data, formatter));
    document.body.classList.toggle("tree-truncated", state.treeStep < regionCount);
    regionMap.redrawAfter(moveMap);
  }

  function resetView() {
    updateState({ selectedRegion: null, treeStep: regionCount }, () => regionMap.zoomToFullExtent());
  }

  function selectTreeStep(treeStep) {
    updateState({ treeStep, colorField: null, selectedRegion: null });
  }

  function selectRegion(regionIndex) {
    const bbox = regionMap.regionGeometries.getBbox(regionIndex);
    updateState({ selectedRegion: regionIndex, treeStep: regionCount }, () => regionMap.zoomToBbox(bbox, 0.05));
    cards[regionIndex].element.scrollIntoView({ block: "nearest" });
  }

  function toggleRegion(regionIndex) {
    if (regionIndex === state.selectedRegion) resetView();
    else selectRegion(regionIndex);
  }

  /** Highlight unit `unitIndex` and open its panel, or clear both if it is null. */
  function selectUnit(unitIndex) {
    const hadFocus = unitPanel.contains(document.activeElement);
    state.selectedUnit = unitIndex;
    regionMap.highlightUnit(unitIndex);
    unitPanel.hidden = unitIndex === null;
    if (unitIndex === null) {
      if (hadFocus) focusReturnTarget.focus();
      return;
    }
    const regionIndex = data.units.regions[unitIndex];
    const showRegion = () => {
      selectRegion(regionIndex);
      cards[regionIndex].button.focus();
    };
    unitPanel.replaceChildren(...unitDetails.createPanelContent(unitIndex, () => selectUnit(null), showRegion));
    sidebar.scrollTop = 0;
    if (state.selectedRegion !== null && state.selectedRegion !== regionIndex) updateState({ selectedRegion: null });
  }

  function showSearchResult(unitIndex) {
    selectUnit(unitIndex);
    regionMap.zoomToBbox(regionMap.unitGeometries.getBbox(unitIndex), 2.5);
    focusReturnTarget = searchBox.input;
    unitPanel.focus({ preventScroll: true });
  }

  function selectAtLatLng(latLng) {
    const hitIndex = regionMap.hitTest(latLng) ?? null;
    focusReturnTarget = mapContainer;
    if (unitDetails) selectUnit(hitIndex);
    else if (hitIndex !== null) toggleRegion(hitIndex);
  }

  function updateTooltip({ latlng, containerPoint, originalEvent }) {
    const isOverControl = originalEvent.target.closest(".leaflet-control") !== null;
    const hitIndex = isOverControl ? undefined : regionMap.hitTest(latlng);
    tooltip.hidden = hitIndex === undefined;
    if (tooltip.hidden) return;
    if (unitDetails) tooltip.replaceChildren(...unitDetails.createTooltipContent(hitIndex, state.colorField));
    else tooltip.replaceChildren(data.regions[hitIndex].name);
    tooltip.style.left = computeTooltipPosition(containerPoint.x, tooltip.offsetWidth, map.getSize().x);
    tooltip.style.top = computeTooltipPosition(containerPoint.y, tooltip.offsetHeight, map.getSize().y);
  }

  map.on({ mousemove: updateTooltip, click: ({ latlng }) => selectAtLatLng(latlng) });
  // A tap fires mousemove as well as click, and the panel that it opens supersedes the tooltip.
  map.on("mouseout movestart click", () => (tooltip.hidden = true));
  mapContainer.addEventListener("keydown", (event) => {
    if (event.target !== mapContainer || !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    selectAtLatLng(map.getCenter());
  });
  document.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    if (state.selectedUnit === null) resetView();
    else selectUnit(null);
  });

  function setPrintLayout(isPrinting) {
    document.body.classList.toggle("printing", isPrinting);
    if (isPrinting) document.body.prepend(header);
    else unitPanel.after(header);
  }

  let exitPrintMode;
  window.addEventListener("beforeprint", () => {
    exitPrintMode ??= regionMap.enterPrintMode(setPrintLayout);
  });
  window.addEventListener("afterprint", () => {
    exitPrintMode?.();
    exitPrintMode = null;
  });
  updateState({ colorField: colorFields.find((field) => field.key === "changed") ?? null });
  window.geoclustMap = map;
}
