// The content of a unit's tooltip and of its detail panel. An attribute is a [label, text] pair.

const MAX_TOOLTIP_ROWS = 10;
const MIN_LISTED_MEMBERSHIP = 0.1; // for the regions ranked third and fourth

function formatAttributes(unitIndex, fields) {
  return fields.map((field) => [field.label, field.formatValue(unitIndex)]);
}

function createValueCell(text) {
  return createElement("td", "", createElement("bdi", "", text));
}

function createAttributeTable(attributes) {
  const createRow = ([label, text]) => createElement("tr", "", createElement("th", "", label), createValueCell(text));
  return createElement("table", "attributes", ...attributes.map(createRow));
}

class UnitDetails {
  constructor(data, fields, formatter) {
    Object.assign(this, { data, fields, formatter });
    this.fieldByColumn = new Map(fields.map((field) => [field.column, field]));
  }

  getFieldsByRole(...roles) {
    return roles.flatMap((role) => this.fields.filter((field) => field.role === role));
  }

  /** Return the fields with the role "value", except sparse ones that omit the unit's region. */
  getValueFields(unitIndex) {
    const regionIndex = this.data.units.regions[unitIndex];
    return this.getFieldsByRole("value").filter(({ regions }) => regions?.includes(regionIndex) ?? true);
  }

  getUnitId(unitIndex) {
    return this.data.units.ids?.[unitIndex] ?? String(unitIndex + 1);
  }

  /** Return the unit's entry of `data.regions`, or undefined if it has no region. */
  getRegion(unitIndex) {
    return this.data.regions[this.data.units.regions[unitIndex]];
  }

  createRegionHeading(unitIndex) {
    const regionIndex = this.data.units.regions[unitIndex];
    const swatch = regionIndex === null ? createSwatch(this.data.noRegionColor) : createRegionSwatch(regionIndex);
    const name = this.getRegion(unitIndex)?.name ?? this.formatter.formatMessage("no_region");
    return createElement("strong", "", swatch, name);
  }

  /** The stored values are rounded, but never across a threshold, so the comparison is exact. */
  isConditionMet(unitIndex, { column, above = -Infinity, up_to: upTo = Infinity, levels }) {
    const field = this.fieldByColumn.get(column);
    const value = field.values[unitIndex];
    if (levels) return levels.includes(field.levels[value]);
    return value !== null && above < value && value <= upTo;
  }

  /** Return the unit's two highest memberships, and the next two if they reach MIN_LISTED_MEMBERSHIP. */
  formatTopMemberships(unitIndex) {
    const { formatter, data } = this;
    const getMembership = (field) => field.values[unitIndex];
    const rankedFields = this.getFieldsByRole("membership").filter((field) => getMembership(field) > 0);
    rankedFields.sort((a, b) => getMembership(b) - getMembership(a));
    const isListed = (field, rank) => rank < 2 || (rank < 4 && getMembership(field) >= MIN_LISTED_MEMBERSHIP);
    const texts = rankedFields.filter(isListed).map((field) => {
      const values = { region: data.regions[field.region].name, share: field.formatValue(unitIndex) };
      return formatter.formatMessage("rival", values);
    });
    return texts.join(", ");
  }

  /** Return the attributes that identify the unit and qualify its assignment: memberships, shares and flags. */
  getSummaryAttributes(unitIndex) {
    const { formatter, data } = this;
    const secondaryRegionNames = (data.units.others[unitIndex] ?? []).map((index) => data.regions[index].name);
    const memberships = this.formatTopMemberships(unitIndex);
    const flags = this.getFieldsByRole("flag").filter((field) => field.values[unitIndex] && field.key !== "overlap");
    const assignmentFields = this.getRegion(unitIndex) ? [...this.getFieldsByRole("share"), ...flags] : [];
    return [
      [data.units.idLabel, this.getUnitId(unitIndex)],
      ...formatAttributes(unitIndex, this.getFieldsByRole("included")),
      secondaryRegionNames.length > 0 && [
        formatter.formatMessage("also_in"),
        formatter.formatList(secondaryRegionNames),
      ],
      memberships && [formatter.formatMessage("rivals"), memberships],
      ...formatAttributes(unitIndex, assignmentFields),
    ].filter(Boolean);
  }

  /** Return the tooltip's nodes. `colorField` and the fields of the rule come first, and are never truncated. */
  createTooltipContent(unitIndex, colorField) {
    const region = this.getRegion(unitIndex);
    const ruleFields = (region?.conditions ?? []).map(({ column }) => this.fieldByColumn.get(column));
    const needsColorField = ["value", "membership"].includes(colorField?.role);
    const requiredFields = new Set(needsColorField ? [colorField, ...ruleFields] : ruleFields);
    const valueFields = region ? [...new Set([...requiredFields, ...this.getValueFields(unitIndex)])] : [];
    const summaryAttributes = this.getSummaryAttributes(unitIndex);
    const maxFieldCount = Math.max(requiredFields.size, MAX_TOOLTIP_ROWS - summaryAttributes.length);
    const valueAttributes = formatAttributes(unitIndex, valueFields.slice(0, maxFieldCount));
    const table = createAttributeTable([...summaryAttributes, ...valueAttributes]);
    const nodes = [this.createRegionHeading(unitIndex), table];
    if (valueFields.length > maxFieldCount) nodes.push(createCaption(this.formatter.formatMessage("click_for_more")));
    return nodes;
  }

  /** Return nodes that show each condition of the region's rule, the unit's value, and whether it is met. */
  createRuleExplanation(unitIndex) {
    const { formatter } = this;
    const { conditions, weak: isWeakRule } = this.getRegion(unitIndex);
    if (isWeakRule) return [createElement("p", "explanation", formatter.formatMessage("weak"))];
    if (!conditions?.length) return [];
    const isMet = conditions.map((condition) => this.isConditionMet(unitIndex, condition));
    const rows = conditions.map((condition, i) =>
      createElement(
        "tr",
        isMet[i] ? "met" : "not-met",
        createElement("td", "", formatter.formatPhrase(condition.phrase)),
        createValueCell(this.fieldByColumn.get(condition.column).formatValue(unitIndex)),
        createElement("td", "", formatter.formatMessage(isMet[i] ? "met" : "not_met")),
      ),
    );
    const headings = [formatter.formatMessage("condition"), formatter.formatMessage("own_value"), ""];
    const headerRow = createElement("tr", "", ...headings.map((text) => createElement("th", "", text)));
    const tableSections = [createElement("thead", "", headerRow), createElement("tbody", "", ...rows)];
    const isRuleTree = this.data.splits?.[0]?.answers.length > 0; // any other rule is only descriptive
    let key = "exception";
    if (!isMet.includes(false)) key = isRuleTree ? "meets_exact" : "meets";
    return [
      createElement("h3", "", formatter.formatMessage("why")),
      createElement("table", "conditions", ...tableSections),
      createElement("p", "explanation", formatter.formatMessage(key)),
    ];
  }

  createPanelContent(unitIndex, onClose, onShowRegion) {
    const { formatter, data } = this;
    const closeButton = createButton("close", "×", onClose);
    closeButton.setAttribute("aria-label", formatter.formatMessage("close"));
    const headerNodes = [
      createElement("h2", "", this.createRegionHeading(unitIndex)),
      closeButton,
      createAttributeTable(this.getSummaryAttributes(unitIndex)),
    ];
    if (!this.getRegion(unitIndex)) {
      return [...headerNodes, createElement("p", "explanation", describeExclusionReasons(data, formatter))];
    }
    const isApplicable = (field) => field.role === "share" || field.values[unitIndex];
    const applicableFields = this.getFieldsByRole("share", "flag").filter(isApplicable);
    const definitionKeys = applicableFields.map(({ key }) => `about_${key}`).filter((key) => formatter.hasMessage(key));
    return [
      ...headerNodes,
      ...definitionKeys.map((key) => createCaption(formatter.formatMessage(key))),
      ...this.createRuleExplanation(unitIndex),
      createButton("outline-button", formatter.formatMessage("show_region"), onShowRegion),
      createElement("h3", "", formatter.formatMessage("values")),
      createAttributeTable(formatAttributes(unitIndex, this.getValueFields(unitIndex))),
    ];
  }
}
