// What a value means as a time, in seconds since 1970, and what the clocks of a time zone show.

export const DAY = 86_400;

/** @type {Record<string, number>} */
const PER_SECOND = { seconds: 1, milliseconds: 1e3, microseconds: 1e6, nanoseconds: 1e9 };
/** @type {Record<string, number>} */
const DAY_ZERO = { days: 0, spreadsheet: -25_569 };
const ISO = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[-+]\d\d:\d\d)?)?$/;
const COMPACT_DATE = /^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?$/;

/** @type {Record<string, Intl.DateTimeFormat>} */
const CLOCKS = {};

/**
 * What the zone's clocks show at a time, as seconds since they showed 1970.
 * @param {number} time
 * @param {string} timeZone
 */
export function toLocal(time, timeZone) {
  const n = "numeric";
  CLOCKS[timeZone] ??= new Intl.DateTimeFormat("en-US", { timeZone, hourCycle: "h23", year: n, month: n, day: n, hour: n, minute: n, second: n });
  const shown = Object.fromEntries(CLOCKS[timeZone].formatToParts(1000 * time).map(({ type, value }) => [type, Number(value)]));
  return Date.UTC(shown.year, shown.month - 1, shown.day, shown.hour, shown.minute, shown.second) / 1000;
}

/**
 * The reverse. A time that the clocks skip or repeat takes the offset from before they changed, as in Python.
 * @param {number} local
 * @param {string} zone
 */
export function fromLocal(local, zone) {
  const offsetAt = (/** @type {number} */ time) => toLocal(Math.floor(time), zone) - Math.floor(time);
  const offsets = [offsetAt(local - DAY), offsetAt(local + DAY)];
  return local - (offsets.find((offset) => offsetAt(local - offset) === offset) ?? offsets[0]);
}

/**
 * Takes a Date, ISO 8601, or a number of the format's unit. Anything else is NaN.
 * @param {unknown} value
 * @param {string[]} clock The pipeline's `time_format`, and the zone of a time that names none.
 * @param {string} [databaseZone] That zone for all but dates. A bare count is then a time on its clocks too.
 */
export function readTime(value, [format, zone] = ["", "UTC"], databaseZone = undefined) {
  const text = String(value instanceof Date ? value.toJSON() : value).trim();
  const [, date, hours, offset] = ISO.exec(text) ?? [];
  let time = NaN;
  if (date) {
    // Date.parse takes the 30th of February.
    if (new Date(date).toJSON()?.startsWith(date)) time = Date.parse(`${date}T${hours ?? "00:00"}${offset ?? "Z"}`) / 1000;
  } else if (/^-?\d+(\.\d+)?$/.test(text)) {
    const count = Number(text);
    const bySize = format || COMPACT_DATE.test(text) ? NaN : (Object.values(PER_SECOND).find((unit) => Math.abs(count) < 1e11 * unit) ?? NaN);
    time = format in DAY_ZERO ? (count + DAY_ZERO[format]) * DAY : count / (PER_SECOND[format] ?? bySize);
  }
  if (!(time > Date.UTC(1000, 0) / 1000 && time < Date.UTC(9000, 0) / 1000)) return NaN;
  if (date ? !hours : format in DAY_ZERO) return fromLocal(time, zone);
  return !offset && (date || databaseZone) ? fromLocal(time, databaseZone ?? zone) : time;
}
