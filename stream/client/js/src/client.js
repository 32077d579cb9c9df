// The client: it makes reports within a person's limit, and has them delivered.

import { readLedger } from "./ledger.js";
import { readManifest } from "./manifest.js";
import { Outbox, fetchAnonymously } from "./outbox.js";
import { Reporter } from "./reporter.js";
import { databaseStore, itemStore, memoryStore } from "./storage.js";

/**
 * @typedef {object} Options
 * @property {string} [url] The collector's.
 * @property {string} [token]
 * @property {string[]} [expose] Exposed fields to send, with no noise.
 * @property {import("./budget.js").Budget} [budget]
 * @property {import("./storage.js").Items} [storage] In place of IndexedDB.
 * @property {number} [flushSeconds] How long a report waits for others.
 * @property {(problem: Error) => void} [onError] Told of reports that were refused or given up, storage that failed, and bad plans.
 */

/**
 * @typedef {"counted" | "waiting" | "spent" | "filtered" | "failed"} Outcome
 * The collector has it; it is kept to be sent later; the person's limit is spent; `where` drops it; or see `onError`.
 */

/** @typedef {import("./reporter.js").Made} Made */
/** @typedef {(ledger: import("./ledger.js").Ledger) => Made} Step */

const PLAN_MS = 60_000;
const LONGEST_SLEEP_MS = 3_600_000; // Timers stand still while a device sleeps.
const NO_STORAGE =
  "hushstream: give `storage` that lasts, so that this person's reports can be limited; or, to send every event " +
  'and protect only each event, set [privacy] reports = "unlimited", make a new manifest, and give no `budget`';

/** Privatizes one person's events on their device, and sends what the pipeline's limit allows. */
export class Client {
  #reporter;
  #options;
  /** @type {import("./storage.js").Store[]} In the order in which they are tried. */
  #stores;
  #outbox;
  /** @type {Promise<unknown>} */
  #turn = Promise.resolve();
  /** @type {any} */
  #dueTimer;
  #planAt = -Infinity;
  #isInMemory = false;
  #closing = new AbortController();

  /**
   * @param {object} manifest Ship it with the application. It decides how private the reports are.
   * @param {Options} [options]
   */
  constructor(manifest, options = {}) {
    this.#reporter = new Reporter(readManifest(manifest), options.expose ?? [], options.budget);
    this.#options = { ...options, onError: options.onError ?? console.warn, url: options.url?.replace(/\/(reports)?$/, "") };
    const { needsLedger } = this.#reporter;
    const name = `hushstream.${this.#reporter.manifest.pipeline}`;
    const isBrowser = "indexedDB" in globalThis || "document" in globalThis;
    const lasting = options.storage ? [itemStore(name, options.storage)] : isBrowser ? [databaseStore(name, needsLedger ? "strict" : "relaxed")] : [];
    this.#stores = needsLedger ? lasting : [...lasting, memoryStore()];
    if (!this.#stores.length) throw new TypeError(NO_STORAGE);
    this.#outbox = new Outbox(this.#stores, this.#options, this.#closing.signal);
    if (options.url !== undefined) this.#outbox.start().then(() => this.#queueDue());
  }

  /**
   * Privatizes an event, and queues it for the collector. False if the limit is spent, or storage failed.
   * @param {object} event
   */
  async report(event) {
    return !["spent", "failed"].includes((await this.#take(event, true)).outcome);
  }

  /**
   * Privatizes an event, sends it at once, and says what became of it.
   * @param {object} event
   * @returns {Promise<Outcome>}
   */
  async submit(event) {
    const { line, outcome } = await this.#take(event, true);
    return line ? this.#outbox.sendNow(line) : outcome;
  }

  /**
   * Privatizes an event, for you to deliver. Null if there is nothing to send now.
   * @param {object} event
   */
  async envelope(event) {
    return (await this.#take(event, false)).line ?? null;
  }

  /** Under send = "at_end", the envelope of a period that is over, for you to deliver. Call it until it gives null. */
  async due() {
    return this.#reporter.atEnd ? ((await this.#commit((ledger) => this.#reporter.due(ledger), false)).line ?? null) : null;
  }

  /**
   * Takes what `/plan` gave. With a `url` it does so by itself. Returns the privatizers whose reports will be skipped.
   * @param {object} plan
   */
  follow(plan) {
    return this.#reporter.follow(plan);
  }

  /** Sends what is queued or due. False if some of it must wait for another try. */
  async flush() {
    if (this.#options.url === undefined) return true;
    await this.#turn;
    await this.#queueDue();
    return this.#outbox.flush();
  }

  /** Flushes, and stops its timers. */
  close() {
    this.#closing.abort();
    clearTimeout(this.#dueTimer);
    return this.flush();
  }

  /**
   * @param {object} event
   * @param {boolean} isQueued
   * @returns {Promise<Made>}
   */
  async #take(event, isQueued) {
    if (isQueued && this.#options.url === undefined) throw new TypeError("hushstream: sending needs the collector's `url`");
    const [values, now] = [this.#reporter.reader.read(event), Date.now() / 1000];
    if (!values) return { outcome: "filtered" };
    const made = await this.#commit((ledger) => this.#reporter.report(values, now, ledger), isQueued);
    if (isQueued && made.outcome === "waiting") this.#queueDue();
    return made;
  }

  async #queueDue() {
    if (!this.#reporter.atEnd) return;
    let made;
    do made = await this.#commit((ledger) => this.#reporter.due(ledger), true);
    while (made.line);
    clearTimeout(this.#dueTimer);
    if (made.next === undefined || this.#closing.signal.aborted) return;
    this.#dueTimer = setTimeout(() => this.#queueDue(), Math.min(Math.ceil(1000 * made.next) - Date.now(), LONGEST_SLEEP_MS));
    this.#dueTimer.unref?.(); // A process need not stay for it: the next one sends it.
  }

  /**
   * Takes a step on the ledger. No envelope leaves here before its cost is stored.
   * @param {Step} step
   * @param {boolean} isQueued
   * @returns {Promise<Made>}
   */
  #commit(step, isQueued) {
    const { needsLedger, manifest } = this.#reporter;
    const isKept = needsLedger || manifest.cohorts;
    /** @param {import("./storage.js").Saved} saved */
    const change = (saved) => {
      const ledger = readLedger(isKept ? saved.ledger : null);
      const made = step(ledger);
      if (isKept && made.outcome === "waiting") saved.ledger = JSON.stringify(ledger);
      return made;
    };
    const done = this.#turn.then(async () => {
      if (isQueued) await this.#renewPlan(change);
      else if (!isKept) return change({});
      for (const store of this.#stores) {
        try {
          return await (isQueued ? this.#outbox.add(store, change) : store(change));
        } catch (cause) {
          const effect = needsLedger ? "nothing was reported" : "reports are kept only in memory";
          const { name, message } = Object(cause);
          if (!this.#isInMemory) this.#options.onError(new Error(`hushstream: storage failed, so ${effect}: ${message || name}`, { cause }));
          this.#isInMemory = !needsLedger;
        }
      }
      return /** @type {Made} */ ({ outcome: "failed" });
    });
    this.#turn = done.catch(() => {});
    return done;
  }

  /**
   * Only for an envelope that is about to be sent, as the request would show events that are not.
   * A report under an old plan still counts, so only the first is waited for.
   * @param {(saved: import("./storage.js").Saved) => Made} change
   */
  async #renewPlan(change) {
    const { needsPlan, needsLedger } = this.#reporter;
    if (!needsPlan || Date.now() - this.#planAt <= PLAN_MS) return;
    if (needsLedger && !(await this.#stores[0]((saved) => change({ ...saved }).line).catch(() => null))) return;
    const fetched = fetchAnonymously(`${this.#options.url}/plan`, 2000).then((answer) => answer.json());
    const done = fetched.then((plan) => this.follow(plan), () => {}).catch(this.#options.onError);
    const isFirst = this.#planAt === -Infinity;
    this.#planAt = Date.now();
    if (isFirst) await done;
  }
}
