// Reads an application's event, and refuses one that would be reported wrongly or incompletely.

import { fieldsOf } from "./manifest.js";
import { readTime } from "./times.js";
import { isInvisible, isUsable, lookUp, readField, trim } from "./values.js";

/** @typedef {Record<string, unknown>} Values An event's values by field, as plain data, with null for a field that it lacks. */

const SHORTEST_SLIP = 5; // Shorter names that are a letter apart are often different words.
/** @type {Record<string, string>} */
const EXPECTED = { number: "a number", yes_no: "yes or no", label: "text of up to 200 characters", time: "a Date, or a time in ISO 8601" };

/** Takes from events the values that a client needs, and applies the pipeline's `where`. */
export class EventReader {
  #manifest;
  /** @type {Map<import("./values.js").Field, string>} The fields that an event must have, each with the remedy. */
  #required = new Map();
  #hidden = new Set();

  /**
   * @param {import("./manifest.js").Manifest} manifest
   * @param {import("./values.js").Field[]} exposed
   */
  constructor(manifest, exposed) {
    const { privatizers, time } = (this.#manifest = manifest);
    this.fields = [...Object.values(privatizers).flatMap(fieldsOf), ...exposed, ...(time ? [time] : [])];
    for (const [name, privatizer] of Object.entries(privatizers)) {
      for (const field of fieldsOf(privatizer)) {
        if (privatizer.missing === "hide" || field.default !== undefined) this.#hidden.add(field.name);
        else if (!privatizer.missing) this.#required.set(field, `to allow that, set missing = "hide" on the privatizer '${name}'`);
      }
    }
    if (time) this.#required.set(time, "it decides the event's period, window or weight");
  }

  /**
   * Null if `where` drops it. An error never quotes a value.
   * @param {object} event
   */
  read(event) {
    const { where, time } = this.#manifest;
    const tested = this.#values(event, where?.fields ?? []);
    if (where?.fields.some((field) => !field.values.includes(readField(field, tested)[0]))) return null;
    const values = this.#values(event, this.fields);
    for (const field of this.fields) {
      const { name, kind, length } = field;
      if (values[name] !== null && (field === time ? Number.isNaN(readTime(values[name], time.clock, time.database_zone)) : !isUsable(field, values[name]))) {
        const expected = length ? `an array of ${length} numbers` : (EXPECTED[kind] ?? "text");
        if (!isInvisible(values[name])) throw new TypeError(`hushstream: the event's '${name}' is not ${expected}`);
        values[name] = null;
      }
      if (values[name] === null && this.#required.has(field)) throw new TypeError(`hushstream: the event has no '${name}'; ${this.#required.get(field)}`);
    }
    return values;
  }

  /**
   * @param {object} event
   * @param {{ name: string }[]} fields
   * @returns {Values}
   */
  #values(event, fields) {
    const { sensitive, exposed, group_by } = this.#manifest;
    for (const { name } of fields) {
      const isAbsent = lookUp(event, name) === undefined;
      // Being refused must not show that a hidden field was absent.
      const keys = isAbsent || this.#hidden.has(name) ? keysOf(event) : [];
      const key = keys.find((key) => isSlip(key, name) && !sensitive.includes(key) && !exposed.includes(key));
      if (key) throw new TypeError(`hushstream: the event has '${key}', which looks like '${name}' misspelt; mend it, or leave it out`);
      if (isAbsent && group_by.includes(name)) throw new TypeError(`hushstream: the event has no '${name}'; null puts it in the group 'other'`);
    }
    return Object.fromEntries(fields.map(({ name }) => [name, plain(lookUp(event, name))]));
  }
}

/**
 * As JSON can hold it, and reads the same. Null for each way in which programs write that there is no value.
 * @param {any} value
 * @returns {unknown}
 */
function plain(value) {
  // Avro's JSON wraps a union's value in its type.
  if (value?.constructor === Object && /^(boolean|int|long|float|double|string|array)$/.test(Object.keys(value).join())) [value] = Object.values(value);
  if (value === undefined || Number.isNaN(value) || (typeof value === "string" && !trim(value))) return null;
  if (value instanceof Date) return value.toJSON() ?? {}; // An invalid one is unusable, not missing.
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return Array.from(/** @type {any} */ (value), plain);
  return typeof value === "bigint" ? String(value) : value;
}

/**
 * Whether they differ only in case and separators, or by one letter or one exchange of two.
 * @param {string[]} names
 */
function isSlip(...names) {
  let [a, b] = names.map((name) => name.toLowerCase().replace(/[-_ ]/g, "")).sort((x, y) => x.length - y.length);
  if (a === b) return true;
  if (b.length < SHORTEST_SLIP || a.replace(/\D/g, "") !== b.replace(/\D/g, "")) return false;
  while (a[0] === b[0]) [a, b] = [a.slice(1), b.slice(1)];
  return b.slice(1) === a || (a.length === b.length && [b[0] + a.slice(1), a[1] + a[0] + a.slice(2)].includes(b));
}

/**
 * With nested ones as dotted names.
 * @param {object} table
 * @returns {string[]}
 */
function keysOf(table, depth = 4) {
  return Object.entries(table).flatMap(([key, value]) => {
    const inner = depth && value?.constructor === Object ? keysOf(value, depth - 1) : [];
    return [key, ...inner.map((own) => `${key}.${own}`)];
  });
}
