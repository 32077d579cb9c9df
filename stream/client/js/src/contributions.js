// Applies the pipeline's limit to one person's ledger.

import { periodOf, startOf } from "./periods.js";
import { DAY } from "./times.js";
import { readField } from "./values.js";
import { Words } from "./words.js";

const MOST_PERIODS = 32; // That a ledger tells apart.
const BACKLOG_SECONDS = 600; // For which a period that is already over waits for its other events.
const LARGEST_SUM = 1e300; // JSON has no infinity.

/**
 * Counts a person's envelopes by period, and under "at_end" sums up each period's events.
 * Nothing that it decides depends on a value: only on the events' times, and on chance.
 */
export class Contributions {
  #limit;
  #fields;

  /**
   * @param {import("./manifest.js").Limit} limit
   * @param {import("./values.js").Field[]} fields
   */
  constructor(limit, fields) {
    this.#limit = limit;
    // Of a field's readings, one that has a default.
    this.#fields = new Map([...fields, ...fields.filter((own) => own.default !== undefined)].map((own) => [own.name, own]));
  }

  /**
   * @param {import("./ledger.js").Ledger} ledger
   * @param {number} time
   */
  hasRoom({ closed, counted }, time) {
    const period = this.#period(time);
    if (typeof closed === "number" && period <= this.#period(closed)) return false;
    return counted.filter((own) => this.#period(own) === period).length < (this.#limit.reports ?? Infinity);
  }

  /**
   * @param {import("./ledger.js").Ledger} ledger
   * @param {number} time
   */
  count(ledger, time) {
    if (!(this.#limit.reports && this.hasRoom(ledger, time))) return;
    const counted = [...ledger.counted, time].sort((a, b) => a - b);
    const periods = counted.map((own) => this.#period(own));
    const kept = periods.indexOf([...new Set(periods)].slice(-MOST_PERIODS)[0]);
    if (kept) ledger.closed = counted[kept - 1];
    ledger.counted = counted.slice(kept);
  }

  /**
   * Adds an event to its period's summary. False if that has been sent.
   * @param {import("./ledger.js").Ledger} ledger
   * @param {import("./events.js").Values} values
   * @param {number} time
   */
  hold(ledger, values, time) {
    if (!this.hasRoom(ledger, time)) return false;
    const period = this.#period(time);
    let held = ledger.held.find((own) => this.#period(own.time) === period);
    if (!held) {
      held = { time, due: this.#dueTime(period), events: 0, values: {} };
      ledger.held = [...ledger.held, held].sort((a, b) => a.time - b.time).slice(-MOST_PERIODS);
    }
    const isDrawn = Words.secure().integer(++held.events) === 0; // Which leaves each event equally likely.
    if (isDrawn) held.time = time;
    for (const [name, field] of this.#fields) {
      if (Object.hasOwn(this.#limit.summarise, name)) this.#summarise(held, field, values);
      else if (isDrawn) held.values[name] = values[name];
    }
    return true;
  }

  /**
   * An event that has no value adds the field's default, or else nothing.
   * @param {import("./ledger.js").Held} held
   * @param {import("./values.js").Field} field
   * @param {import("./events.js").Values} values
   */
  #summarise(held, field, values) {
    const { name } = field;
    if (values[name] === null && field.default === undefined) return;
    const summary = this.#limit.summarise[name];
    const [added] = readField(field, values);
    const isFirst = (held.values[name] ?? null) === null;
    const old = isFirst ? added : readField(field, held.values)[0];
    if (summary === "last") held.values[name] = values[name];
    else if (summary === "sum") held.values[name] = Math.min(Math.max(added + (isFirst ? 0 : old), -LARGEST_SUM), LARGEST_SUM);
    else if (summary === "mean") {
      const count = ((held.counts ??= {})[name] = (held.counts[name] ?? 0) + 1);
      held.values[name] = old * (1 - 1 / count) + added / count;
    } else held.values[name] = summary === "max" ? Math.max(old, added) : Math.min(old, added);
  }

  /** @param {number} time */
  #period(time) {
    return periodOf(this.#limit.period, time);
  }

  /**
   * At random within a day of its end, so that devices do not all send at once.
   * @param {number} period
   */
  #dueTime(period) {
    const periods = /** @type {import("./periods.js").Periods} */ (this.#limit.period);
    const longest = "seconds" in periods ? Math.min(periods.seconds, DAY) : DAY;
    const [end, now] = [startOf(periods, period + 1), Date.now() / 1000];
    return (now < end ? end : now + Math.min(longest, BACKLOG_SECONDS)) + Words.secure().integer(1000 * longest) / 1000;
  }
}
