// Keeps envelopes until a collector has them.

import { readQueue } from "./storage.js";

/** @typedef {import("./storage.js").Queued} Queued */
/** @typedef {import("./storage.js").Store} Store */

const HOUR_MS = 3_600_000;
const WEEK_MS = 7 * 24 * HOUR_MS;
const LATELY_MS = 10_000;
const USUAL_WAIT = 2;
const MOST_QUEUED = 1000;
const BATCH_BYTES = 50_000; // A request that outlives its page may have 64 kB.

/**
 * @param {string} url
 * @param {number} patience In milliseconds.
 * @param {RequestInit} [request]
 */
export function fetchAnonymously(url, patience, request) {
  return fetch(url, { credentials: "omit", referrerPolicy: "no-referrer", signal: AbortSignal.timeout(patience), ...request });
}

/**
 * The queues of some stores, and the requests that empty them.
 *
 * A page that closes never learns whether its last request arrived, and the service remembers an id only so long.
 * So a first envelope goes at once, to learn whether the collector is up. One that follows a delivery waits for others,
 * and is expected to arrive: unless a request fails, it is given up after an hour. Any other is kept for a week.
 */
export class Outbox {
  #options;
  /** @type {Map<Store, Queued[]>} Each store's queue, as it was last seen. */
  #queues;
  /** @type {Promise<unknown>} */
  #sending = Promise.resolve();
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #timer;
  #deliveredAt = -Infinity;
  #failures = 0;
  #closed;

  /**
   * @param {Store[]} stores
   * @param {import("./client.js").Options & { onError: (problem: Error) => void }} options
   * @param {AbortSignal} closed
   */
  constructor(stores, options, closed) {
    this.#queues = new Map(stores.map((store) => [store, []]));
    this.#options = options;
    this.#closed = closed;
  }

  /** Sends what an earlier visit left, and whatever is queued when the page is hidden or closed. */
  async start() {
    const options = { signal: this.#closed };
    globalThis.addEventListener?.("pagehide", () => this.#sendAtOnce(), options);
    globalThis.document?.addEventListener("visibilitychange", () => document.hidden && this.#sendAtOnce(), options);
    for (const store of this.#queues.keys()) if ((await this.#change(store, (queue) => queue).catch(() => [])).length) this.#flushIn(0);
  }

  /**
   * Queues the envelope that `make` gives, in the same transaction as its change to the ledger.
   * @template {{ line?: string }} Made
   * @param {Store} store
   * @param {(saved: import("./storage.js").Saved) => Made} make
   */
  async add(store, make) {
    const isUp = Date.now() - this.#deliveredAt < LATELY_MS;
    const wait = globalThis.document?.hidden ? 0 : (this.#options.flushSeconds ?? (isUp ? USUAL_WAIT : 0));
    const life = isUp && 1000 * wait < LATELY_MS ? { until: Date.now() + HOUR_MS, expected: true } : { until: Date.now() + WEEK_MS };
    let made = /** @type {Made} */ ({});
    await this.#change(store, (queue, saved) => ((made = make(saved)).line ? [...queue, { line: made.line, ...life }] : queue));
    if (made.line) this.#flushIn(wait);
    return made;
  }

  /**
   * Sends one queued envelope now, and says what became of it. Another tab may send it too.
   * @param {string} line
   */
  async sendNow(line) {
    this.#stopTimer();
    const outcome = await this.#inTurn(() => this.#deliver([line]));
    if (outcome !== "waiting" && this.#batch().length) this.#flushIn(0);
    return outcome;
  }

  /** False if some envelopes must wait for another try. */
  flush() {
    return this.#inTurn(async () => {
      this.#stopTimer();
      await this.#changeAll((queue) => queue);
      for (let lines; (lines = this.#batch()).length; ) if ((await this.#deliver(lines)) === "waiting") return false;
      return true;
    });
  }

  /** @param {string[]} lines */
  async #deliver(lines) {
    const { token, url, onError } = this.#options;
    const body = lines.join("\n");
    const headers = token ? { Authorization: `Bearer ${token}` } : undefined;
    const keepalive = new Blob([body]).size <= BATCH_BYTES;
    const answer = await fetchAnonymously(`${url}/reports`, 20_000, { method: "POST", body, headers, keepalive }).catch(() => null);
    const { error = answer?.status, line } = (await answer?.json().catch(() => null)) ?? {};
    if (answer && (answer.ok || [400, 413].includes(answer.status))) {
      const settled = lines[line - 1] ? [lines[line - 1]] : lines;
      [this.#failures, this.#deliveredAt] = [0, Date.now()];
      await this.#changeAll((queue) => queue.filter((own) => !settled.includes(own.line)));
      if (!answer.ok) onError(new Error(`hushstream: a report was refused: ${error}`));
      return answer.ok ? "counted" : "failed";
    }
    this.#deliveredAt = -Infinity;
    await this.#changeAll((queue) => queue.map((own) => (own.expected ? { line: own.line, until: Date.now() + WEEK_MS } : own)));
    if (!answer || answer.status >= 500 || [408, 429].includes(answer.status)) {
      const backoff = Math.min(2 ** this.#failures++, 300) * (1 + Math.random());
      this.#flushIn(Math.max(backoff, Number(answer?.headers.get("Retry-After")) || 0));
    } else {
      // The origin, token or address is wrong. That can be mended, and the person may have no other report.
      onError(new Error(`hushstream: reports were refused, and are kept for another try: ${error}`));
    }
    return "waiting";
  }

  /** A closing page cannot wait for storage. What it sends stays queued until an answer comes. */
  #sendAtOnce() {
    if (this.#batch().length) this.#deliver(this.#batch());
  }

  #batch() {
    let bytes = 0;
    const lines = [...this.#queues.values()].flat().filter((own) => own.until > Date.now()).map((own) => own.line);
    return lines.filter((line, index) => (bytes += 3 * line.length) <= BATCH_BYTES || !index);
  }

  /**
   * Where a store fails, only its queue as last seen is changed. At worst, an envelope is sent again.
   * @param {(queue: Queued[]) => Queued[]} change
   */
  async #changeAll(change) {
    for (const [store, seen] of this.#queues) await this.#change(store, change).catch(() => this.#queues.set(store, change(seen)));
  }

  /**
   * @param {Store} store
   * @param {(queue: Queued[], saved: import("./storage.js").Saved) => Queued[]} change
   */
  async #change(store, change) {
    const { kept, lost } = await store((saved) => {
      const queue = change(readQueue(saved.queue), saved);
      const kept = queue.filter((own) => own.until > Date.now()).slice(-MOST_QUEUED);
      if (kept.length || saved.queue) saved.queue = JSON.stringify(kept);
      const isLost = (/** @type {Queued} */ own) => !own.expected || own.until > Date.now();
      return { kept, lost: queue.filter(isLost).length - kept.length };
    });
    this.#queues.set(store, kept);
    if (lost > 0) this.#options.onError(new Error(`hushstream: ${lost} of the oldest reports were given up, with no answer from the collector`));
    return kept;
  }

  /**
   * @template T
   * @param {() => Promise<T>} send
   */
  #inTurn(send) {
    const sent = this.#sending.then(send);
    this.#sending = sent.catch(() => {});
    return sent;
  }

  /** @param {number} seconds */
  #flushIn(seconds) {
    if (!this.#closed.aborted) this.#timer ??= setTimeout(() => this.flush(), 1000 * seconds);
  }

  #stopTimer() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}
