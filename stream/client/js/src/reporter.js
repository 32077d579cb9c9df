// One event in, one envelope out. The manifest alone decides what is read and what epsilon is spent.

import { isKnownSource, standardValue } from "./encoders.js";
import { spend } from "./ledger.js";
import { MECHANISMS } from "./mechanisms.js";
import { privatize } from "./privatizer.js";
import { asRead } from "./values.js";
import { Words, hex, randomHex } from "./words.js";

/**
 * @typedef {object} Manifest What `hushstream check PIPELINE --json` prints.
 * @property {number} hushstream_manifest
 * @property {string} pipeline
 * @property {number} epsilon_per_event
 * @property {string[]} sensitive
 * @property {string[]} exposed
 * @property {any[]} exposed_fields
 * @property {string[]} group_by
 * @property {boolean} cohorts
 * @property {Record<string, Record<string, any>>} privatizers
 */

const COHORTS = 64;
const MOST_PAID = 1000; // An answer that is forgotten is only charged again.

export class Reporter {
  /** @type {Map<string, number[]>} */
  #centres = new Map();

  /**
   * @param {Manifest} manifest
   * @param {string[]} expose
   */
  constructor(manifest, expose) {
    const privatizers = Object.values(manifest?.privatizers ?? {});
    const areKnown = privatizers.every((own) => Object.hasOwn(MECHANISMS, own.mechanism) && own.inputs?.every(isKnownSource));
    if (manifest?.hushstream_manifest !== 1 || !areKnown) {
      throw new TypeError("hushstream: give the manifest that `hushstream check --json` prints, of this version");
    }
    for (const name of expose.filter((name) => !manifest.exposed.includes(name))) {
      throw new TypeError(`hushstream: '${name}' ${manifest.sensitive.includes(name) ? "is sensitive, so it cannot be exposed" : "is read by no operator"}`);
    }
    this.manifest = manifest;
    this.readings = expose.map((name) => manifest.exposed_fields.filter((field) => field.name === name));
    this.needsPlan = privatizers.some((own) => own.centres);
    this.memoizes = privatizers.some((own) => own.memoize);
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
   * Null if the budget is spent. Otherwise it changes the ledger, which must be stored before sending.
   * @param {object} event
   * @param {import("./ledger.js").Ledger} ledger
   * @param {import("./ledger.js").Budget} [budget]
   */
  async envelope(event, ledger, budget) {
    const pairs = this.readings.map((own) => [own[0].name, asRead(own, event)]);
    const exposed = Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
    const reports = [];
    let cost = 0;
    for (const [name, privatizer] of Object.entries(this.manifest.privatizers)) {
      const centres = this.#centres.get(this.#key(name, exposed)) ?? this.#centres.get(this.#key(name)) ?? privatizer.centres;
      const question = { words: Words.secure(), centres };
      let isPaid = false;
      const answer = privatizer.memoize && standardValue(privatizer, event, question);
      if (answer) {
        // The noise is a keyed function of the answer, so no answer need be stored.
        const digest = await keyedHash((ledger.secret ??= randomHex(32)), JSON.stringify([name, privatizer.settings, answer]));
        const receipt = hex(digest.slice(32, 44));
        question.words = await Words.keyed(digest.slice(0, 32), 5 * Math.min(privatizer.size, 4097) + 16);
        isPaid = ledger.paid.includes(receipt);
        if (budget && !isPaid) ledger.paid = [...ledger.paid.slice(1 - MOST_PAID), receipt];
        reports.push([name, { settings: privatizer.settings, value: MECHANISMS[privatizer.mechanism](answer, privatizer, question) }]);
      } else {
        const report = privatizer.memoize ? null : privatize(privatizer, event, question);
        if (!report) continue;
        reports.push([name, report]);
      }
      cost += isPaid ? 0 : privatizer.epsilon;
    }
    if (budget && !spend(ledger, budget, reports.length ? cost : null, this.manifest.epsilon_per_event)) return null;
    const cohort = this.manifest.cohorts ? (ledger.cohort ??= Words.secure().integer(COHORTS)) : undefined;
    const shown = Object.keys(exposed).length ? exposed : undefined;
    return JSON.stringify({ hushstream: 1, reports: Object.fromEntries(reports), exposed: shown, id: randomHex(12), cohort });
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

/**
 * @param {string} secret
 * @param {string} message
 */
async function keyedHash(secret, message) {
  const utf8 = new TextEncoder();
  const key = await crypto.subtle.importKey("raw", utf8.encode(secret), { name: "HMAC", hash: "SHA-512" }, false, ["sign"]);
  return new Uint8Array(await crypto.subtle.sign("HMAC", key, utf8.encode(message)));
}
