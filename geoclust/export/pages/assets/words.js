// DOM helpers and locale-aware formatting. All text is inserted as text nodes, never as markup.

/** Return a new element. Children that are null, undefined or false are skipped. */
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}

function createButton(className, content, onclick) {
  return Object.assign(createElement("button", className, content), { type: "button", onclick });
}

function createCaption(text) {
  return createElement("p", "caption", text);
}

function createSwatch(color) {
  const swatch = createElement("span", "swatch");
  swatch.style.background = color;
  return swatch;
}

/** Return a reference to the region's CSS custom property, which the tree slider updates. */
function getRegionCssColor(regionIndex) {
  return `var(--region-${regionIndex})`;
}

function createRegionSwatch(regionIndex) {
  return createSwatch(getRegionCssColor(regionIndex));
}

/** Join the truthy `sentences` with spaces. */
function joinSentences(...sentences) {
  return sentences.filter(Boolean).join(" ");
}

const RIGHT_TO_LEFT_SCRIPTS = ["Arab", "Hebr", "Thaa", "Syrc", "Nkoo", "Adlm", "Rohg"];
const SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹";

/** Formats messages, numbers and lists for a locale. `messages` has the keys of text.json. */
class LocaleFormatter {
  constructor(messages) {
    const { locale } = messages;
    this.messages = messages;
    this.isRightToLeft = RIGHT_TO_LEFT_SCRIPTS.includes(new Intl.Locale(locale).maximize().script);
    this.pluralRules = new Intl.PluralRules(locale);
    this.listFormatByType = {};
    const createNumberFormat = (options) => new Intl.NumberFormat(locale, options);
    this.formatPercent = createNumberFormat({ style: "percent" }).format;
    this.formatSignedPercent = createNumberFormat({
      style: "percent",
      signDisplay: "exceptZero",
      minimumFractionDigits: 1,
    }).format;
    this.formatInteger = createNumberFormat({ maximumFractionDigits: 0 }).format;
    this.formatDecimal = createNumberFormat({ maximumSignificantDigits: 17 }).format;
    this.scientificFormat = createNumberFormat({ notation: "scientific", maximumSignificantDigits: 17 });
  }

  /** Bidirectional isolation keeps a Latin name or a number in order in right-to-left text. */
  isolateBidi(value) {
    return this.isRightToLeft ? `\u2068${value}\u2069` : value;
  }

  hasMessage(key) {
    return key in this.messages;
  }

  /** Return the message `key` with its placeholders replaced by `values`. */
  formatMessage(key, values = {}) {
    return this.messages[key].replace(/\{(\w+)\}/g, (_, name) => this.isolateBidi(values[name]));
  }

  /** Return the plural form of the message `key` for `count`, which fills `countPlaceholder`. */
  formatPlural(key, count, countPlaceholder = "count", values = {}) {
    const pluralKey = `${key}_${this.pluralRules.select(count)}`;
    const allValues = { ...values, [countPlaceholder]: this.formatInteger(count) };
    return this.formatMessage(this.hasMessage(pluralKey) ? pluralKey : key, allValues);
  }

  formatList(items, type = "conjunction") {
    this.listFormatByType[type] ??= new Intl.ListFormat(this.messages.locale, { type });
    return this.listFormatByType[type].format(items);
  }

  /** Return all `items` if there are at most `maxItems`, else `maxItems` - 1 of them and a count of the rest. */
  formatTruncatedList(items, maxItems) {
    if (items.length <= maxItems) return this.formatList(items);
    const listedItems = items.slice(0, maxItems - 1);
    return `${listedItems.join(", ")} ${this.formatPlural("more", items.length - listedItems.length)}`;
  }

  /** Return `value` with all its digits, in scientific notation if it is very large or very small. */
  formatExact(value) {
    if (value === null) return this.formatMessage("no_value");
    const magnitude = Math.abs(value);
    const isModerate = magnitude < 1e15 && (magnitude === 0 || magnitude >= 1e-6);
    if (isModerate) return this.formatDecimal(value + 0); // -0 + 0 is 0
    const parts = this.scientificFormat.formatToParts(value);
    const mantissaParts = parts.filter(({ type }) => !type.startsWith("exponent"));
    const mantissa = mantissaParts.map((part) => part.value).join("");
    const exponent = value.toExponential().split(/e\+?/)[1];
    const superscript = exponent.replace(/./g, (character) => SUPERSCRIPT_DIGITS[character] ?? "⁻");
    return `${mantissa} × 10${superscript}`;
  }

  /** Return `value` with three significant digits, or with all its integer digits if it has more. */
  formatRounded(value) {
    const magnitude = Math.abs(value);
    const rounded = magnitude >= 100 && magnitude < 1e15 ? Math.round(value) : Number(value.toPrecision(3));
    return this.formatExact(rounded);
  }

  formatUnitCount(count) {
    return count === 1 ? this.formatMessage("one_unit") : this.formatPlural("units", count);
  }

  /** Return a percentage that reads 0% or 100% only if `share` is exactly 0 or 1. */
  formatShare(share) {
    if (share > 0 && share < 0.005) return `<${this.formatPercent(0.01)}`;
    return this.formatPercent(share < 1 ? Math.min(share, 0.99) : 1);
  }

  /** Format the numbers and lists in a `Phrase` of results/descriptions.py for the locale. */
  formatPhrase(phrase) {
    if (typeof phrase === "string") return phrase;
    if (typeof phrase === "number") return this.formatExact(phrase);
    if (phrase.levels) return this.formatList(phrase.levels, "disjunction");
    if (!Array.isArray(phrase)) return this.formatShare(phrase.share);
    // Literal text and placeholder values alternate.
    return phrase.map((part, index) => (index % 2 ? this.isolateBidi(this.formatPhrase(part)) : part)).join("");
  }
}
