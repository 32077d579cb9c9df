// What an event's value means, by the rules of docs/input.md. What cannot be used is NaN.

/**
 * @typedef {object} Field
 * @property {"field"} type
 * @property {string} name
 * @property {"number" | "yes_no" | "category" | "label" | "time" | "unit" | "text" | "token"} kind
 * @property {string[]} [categories]
 * @property {number} [length]
 * @property {number} [longest]
 * @property {number} [default]
 * @property {boolean} [ignore_case]
 * @property {string[]} [clock] Of a time: its format, and the zone of those that name none.
 * @property {string} [database_zone] If set, that zone for all but dates.
 */

const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const INVISIBLE = /[\p{VS}\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]/gu;
// All but superscripts, subscripts and fractions, whose meaning form KC changes: 10² is not 102.
const ON_THE_LINE = /[^\xaa\xb2\xb3\xb9\xba\xbc-\xbe\u02b0-\u02b8\u02e0-\u02e4\u1d2c-\u1dbf\u2070-\u209c\u2120\u2122\u2150-\u215f\u2189\u2c7c\u2c7d\u339f-\u33a8]+/g;
const LONGEST_LABEL = 200;

/**
 * A dotted name reaches into nested objects where no field has that literal name.
 * @param {any} event
 * @param {string} name
 */
export function lookUp(event, name) {
  return event[name] !== undefined ? event[name] : name.split(".").reduce((inner, key) => inner?.[key], event);
}

/**
 * As Python does. The built-in would also remove U+FEFF, and so change a hash.
 * @param {string} text
 */
export function trim(text) {
  return text.replace(/^[\p{White_Space}\x1c-\x1f]+|[\p{White_Space}\x1c-\x1f]+$/gu, "");
}

/**
 * Whether it is text in which nothing can be seen.
 * @param {unknown} value
 */
export function isInvisible(value) {
  return typeof value === "string" && !trim(value.replace(INVISIBLE, "").replaceAll("\0", ""));
}

/** @param {unknown} value */
function readNumber(value) {
  if (typeof value === "string") {
    const text = trim(value).toLowerCase();
    value = DECIMAL.test(text) ? Number(text) : text === "true" ? 1 : text === "false" ? 0 : NaN;
  }
  const number = ["number", "boolean", "bigint"].includes(typeof value) ? Number(value) : NaN;
  return Number.isFinite(number) ? number + 0 : NaN;
}

/** @param {unknown} value */
function readYesNo(value) {
  const word = typeof value === "string" ? trim(value).toLowerCase() : "";
  if (/^(yes|y|t|no|n|f)$/.test(word)) return Number("yt".includes(word[0]));
  const number = readNumber(value);
  return [-1, 0, 1].includes(number) ? Number(number > 0) : NaN;
}

/**
 * Blank for what is no text or number.
 * @param {unknown} value
 */
function plainText(value) {
  const isExact = typeof value === "number" ? Math.abs(value) < 2 ** 53 : ["string", "boolean", "bigint"].includes(typeof value);
  // Python gives a small number an exponent sooner, and of two digits.
  if (typeof value === "number" && value && Math.abs(value) < 1e-4) return value.toExponential().replace(/-(\d)$/, "-0$1");
  const text = isExact ? trim(String(value).replace(/\0+$/, "")) : "";
  return /\p{Cs}/u.test(text) ? "" : text;
}

/**
 * Spelled as all texts that look the same are.
 * @param {Field} field
 * @param {unknown} value
 */
function readText(field, value) {
  const compatible = (/** @type {string} */ text) => text.replace(ON_THE_LINE, (run) => run.normalize("NFKC"));
  let text = trim(compatible(plainText(value).replace(INVISIBLE, "")));
  if (field.ignore_case || /^(true|false)$/i.test(text)) text = text.toLowerCase().toUpperCase().toLowerCase().replaceAll("ς", "σ").replaceAll("i\u0307", "i");
  return compatible(text).replace(/^(-?\d+)\.0+$/, "$1");
}

/** @type {WeakMap<Field, Map<string, number>>} */
const POSITIONS = new WeakMap();

/**
 * @param {Field} field
 * @param {unknown} value
 */
function readCategory(field, value) {
  const listed = field.categories ?? [];
  if (!POSITIONS.has(field)) {
    const usual = listed.map((name) => readText(field, name));
    POSITIONS.set(field, new Map([...usual, ...listed].map((name, index) => [name, index % listed.length])));
  }
  const text = readText(field, value);
  const positions = POSITIONS.get(field);
  return text ? (positions?.get(plainText(value)) ?? positions?.get(text) ?? listed.length) : NaN;
}

/**
 * @param {Field} field
 * @param {unknown} value
 * @returns {number[]}
 */
function readEntries(field, value) {
  if (field.length) {
    const entries = Array.isArray(value) || ArrayBuffer.isView(value) ? Array.from(/** @type {any} */ (value)) : [];
    return entries.length === field.length ? entries.map(readNumber) : Array(field.length).fill(NaN);
  }
  if (field.longest) {
    const bytes = new Uint8Array(field.longest); // Only whole characters are written into it.
    new TextEncoder().encodeInto(readText(field, value).replaceAll("\0", ""), bytes);
    return [...bytes].map((byte) => (bytes[0] ? byte : NaN));
  }
  if (field.kind === "category") return [readCategory(field, value)];
  return [field.kind === "yes_no" ? readYesNo(value) : readNumber(value)];
}

/**
 * @param {Field} field
 * @param {object} event
 */
export function readField(field, event) {
  return readEntries(field, lookUp(event, field.name)).map((x) => (Number.isNaN(x) ? (field.default ?? NaN) : x));
}

/**
 * Whether it is a list written as text, with an item that is a list or an object.
 * @param {unknown} value
 */
function isNestedList(value) {
  try {
    return JSON.parse(plainText(value)).some((/** @type {unknown} */ item) => item instanceof Object);
  } catch {
    return false;
  }
}

/**
 * Whether a value can be read without the field's default. A time that only the service reads may have any form.
 * @param {Field} field
 * @param {unknown} value
 */
export function isUsable(field, value) {
  if (field.longest || ["number", "yes_no", "category"].includes(field.kind)) return !readEntries(field, value).some(Number.isNaN);
  if (field.kind === "token") return [value].flat().every((item) => item === null || plainText(item)) && !isNestedList(value);
  const { length } = [...readText(field, value)];
  return field.kind === "time" || (length > 0 && (field.kind !== "label" || length <= LONGEST_LABEL));
}

/**
 * An exposed field as its operators read it, so that nothing else in it travels. A unit's id never does.
 * @param {Field[]} readings
 * @param {object} event
 */
export function asRead(readings, event) {
  const value = lookUp(event, readings[0].name);
  const listed = readings.flatMap((field) => field.categories ?? []);
  let unlisted = "other";
  while (listed.includes(unlisted)) unlisted += "*";
  let sent;
  for (const kind of ["yes_no", "number", "category", "time", "token", "label"]) {
    for (const field of readings.filter((own) => own.kind === kind)) {
      const entries = readEntries(field, value);
      const text = readText(field, value);
      if (kind === "token") sent = Array.isArray(value) ? value.map(plainText) : plainText(value) || sent;
      else if (kind === "label") sent = text || sent;
      else if (kind === "time") sent ??= typeof value === "number" ? value : /\d/.test(text) && text.length <= 100 ? text : undefined;
      else if (field.length) sent = entries;
      else if (Number.isNaN(entries[0])) continue;
      else if (kind === "category") sent = field.categories?.[entries[0]] ?? sent ?? unlisted;
      else sent = kind === "number" ? entries[0] : Boolean(entries[0]);
    }
  }
  return sent;
}
