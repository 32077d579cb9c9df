// One event in, one envelope out. The manifest alone decides what is read, what epsilon is spent, and how often.

import { keepsLimit, spend } from "./budget.js";
import { Contributions } from "./contributions.js";
import { EventReader } from "./events.js";
import { periodOf, startOf } from "./periods.js";
import { privatize } from "./privatizer.js";
import { readTime } from "./times.js";
import { asRead } from "./values.js";
import { Words, randomHex } from "./words.js";

/**
 * @typedef {object} Made What a step on a ledger gave. If it is "waiting", the ledger must be stored before anything is sent.
 * @property {import("./client.js").Outcome} outcome
 * @property {string} [line] An envelope.
 * @property {number} [next] When the next envelope falls due.
 */

const COHORTS = 64;

/** Makes the envelopes that a person's ledger has room for. It neither stores nor sends. */
export class Reporter {
  /** @type {Map<string, number[]>} */
  #centres = new Map();
  #readings;
  #budget;
  #isLimited;
  #contributions;

  /**
   * @param {import("./manifest.js").Manifest} manifest
   * @param {string[]} expose
   * @param {import("./budget.js").Budget} [budget]
   */
  constructor(manifest, expose, budget) {
    for (const name of expose.filter((name) => !manifest.exposed.includes(name))) {
      throw new TypeError(`hushstream: '${name}' ${manifest.sensitive.includes(name) ? "is sensitive, so it cannot be exposed" : "is read by no operator"}`);
    }
    const needed = [...manifest.group_by, ...(manifest.window && manifest.time ? [manifest.time.name] : [])];
    for (const name of needed.filter((name) => !expose.includes(name))) {
      throw new TypeError(`hushstream: ${manifest.group_by.includes(name) ? "[input] group_by" : "a window or half_life"} needs '${name}', which has no noise; to send it, list it in \`expose\``);
    }
    this.manifest = manifest;
    this.#readings = expose.map((name) => manifest.exposed_fields.filter((field) => field.name === name));
    this.#budget = budget;
    this.#isLimited = keepsLimit(manifest, budget);
    this.reader = new EventReader(manifest, this.#readings.flat());
    this.#contributions = new Contributions(manifest.limit, this.reader.fields);
    this.needsLedger = this.#isLimited || Boolean(budget);
    this.needsPlan = Object.values(manifest.privatizers).some((own) => own.centres);
    this.atEnd = manifest.limit.send === "at_end";
  }

  /**
   * Takes the centres, and nothing else. Returns the privatizers whose reports the service will skip.
   * @param {any} plan
   */
  follow(plan) {
    if (plan?.hushstream_plan !== 1) throw new TypeError("hushstream: this is no plan, as /plan gives");
    const centres = new Map();
    const differing = [];
    for (const [name, privatizer] of Object.entries(this.manifest.privatizers)) {
      const request = plan.privatizers[name];
      if (![request?.settings, ...(request?.earlier ?? [])].includes(privatizer.settings)) differing.push(name);
      else if (privatizer.centres) {
        for (const wanted of [request, ...(request.groups ?? [])]) {
          if (!allows(privatizer, wanted.centres)) throw new TypeError(`hushstream: the plan has no valid centres for '${name}'`);
          centres.set(this.#key(name, wanted.group), [...wanted.centres]);
        }
      }
    }
    this.#centres = centres;
    return differing;
  }

  /**
   * @param {import("./events.js").Values} values
   * @param {number} now
   * @param {import("./ledger.js").Ledger} ledger
   * @returns {Made}
   */
  report(values, now, ledger) {
    const { time } = this.manifest;
    const moment = time ? readTime(values[time.name], time.clock, time.database_zone) : now;
    if (this.atEnd) return { outcome: this.#contributions.hold(ledger, values, moment) ? "waiting" : "spent" };
    ledger.held = []; // Raw values that were held under an earlier manifest, and will never be due.
    return this.#spend(ledger, moment) ? { outcome: "waiting", line: this.#envelope(values, moment, ledger) } : { outcome: "spent" };
  }

  /**
   * @param {import("./ledger.js").Ledger} ledger
   * @returns {Made}
   */
  due(ledger) {
    const now = Date.now() / 1000;
    ledger.held = ledger.held.filter((own) => this.#contributions.hasRoom(ledger, own.time));
    const held = ledger.held.find((own) => own.due <= now);
    if (!(held && this.#spend(ledger, held.time))) {
      // One that is due already waits for the budget, which may free it at any time.
      return { outcome: "spent", next: ledger.held.length ? Math.min(...ledger.held.map(({ due }) => (due > now ? due : Infinity))) : undefined };
    }
    ledger.held = ledger.held.filter((own) => own !== held);
    return { outcome: "waiting", line: this.#envelope(held.values, held.time, ledger) };
  }

  /**
   * Every envelope is charged the same, so that being refused says nothing of its values.
   * @param {import("./ledger.js").Ledger} ledger
   * @param {number} moment
   */
  #spend(ledger, moment) {
    if (this.#isLimited && !this.#contributions.hasRoom(ledger, moment)) return false;
    if (this.#budget && !spend(ledger, this.#budget, this.manifest.epsilon_per_event)) return false;
    this.#contributions.count(ledger, moment);
    if (this.manifest.cohorts) ledger.cohort ??= Words.secure().integer(COHORTS);
    return true;
  }

  /**
   * Of an event's time, it shows only the window.
   * @param {import("./events.js").Values} values
   * @param {number} moment
   * @param {import("./ledger.js").Ledger} ledger
   */
  #envelope(values, moment, ledger) {
    const { window, time, cohorts, limit, where, privatizers, subsets } = this.manifest;
    const shownTime = Math.round(1000 * (window ? startOf(window, periodOf(window, moment)) : moment));
    const pairs = this.#readings.map((own) => [own[0].name, own[0].name === time?.name ? new Date(shownTime).toJSON() : asRead(own, values)]);
    const exposed = Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
    const asked = subsets ? subsets[Words.secure().integer(subsets.length)] : Object.keys(privatizers);
    const reports = asked.map((name) => {
      const privatizer = privatizers[name];
      const centres = this.#centres.get(this.#key(name, exposed)) ?? this.#centres.get(this.#key(name)) ?? privatizer.centres;
      return [name, privatize(privatizer, values, { words: Words.secure(), centres }) ?? (subsets ? null : undefined)];
    });
    return JSON.stringify({
      hushstream: 1,
      reports: Object.fromEntries(reports),
      exposed: Object.keys(exposed).length ? exposed : undefined,
      timestamp: window && !time ? shownTime : undefined,
      id: randomHex(12),
      cohort: cohorts ? ledger.cohort : undefined,
      limit: (this.#isLimited && limit.settings) || undefined,
      where: where?.settings,
      sampled: subsets && true,
    });
  }

  /**
   * @param {string} name
   * @param {Record<string, unknown>} [group]
   */
  #key(name, group) {
    return JSON.stringify([name, group && this.manifest.group_by.map((field) => String(group[field]))]);
  }
}

/**
 * @param {Record<string, any>} privatizer
 * @param {any} centres
 */
function allows(privatizer, centres) {
  const encoder = privatizer.inputs[0].type;
  const largest = encoder === "influence" ? 2 ** 24 : 2 ** 48;
  const count = Array.isArray(centres) ? centres.length : 0;
  const fits = encoder === "score_binarizer" ? count >= 1 && count <= 64 : count === privatizer.centres.length;
  return fits && centres.every((/** @type {number} */ centre) => Number.isInteger(centre) && centre >= 0 && centre <= largest);
}
