// What is kept for one person and pipeline.

/**
 * @typedef {object} Held What a person's events of one period come to so far, under send = "at_end".
 * @property {number} time Of the event that is drawn.
 * @property {number} due
 * @property {number} events
 * @property {import("./events.js").Values} values
 * @property {Record<string, number>} [counts] For each mean, of how many values it is.
 */

/**
 * @typedef {object} Ledger
 * @property {number} hushstream_budget
 * @property {number[]} sent When the reports that a budget counts were made.
 * @property {[number, number][]} epsilons Those times again, each with what was spent then.
 * @property {number[]} counted The times of the events that were reported in the latest periods.
 * @property {number} [closed] The last such time that was dropped. Its period and all earlier ones count as spent.
 * @property {Held[]} held
 * @property {number} [cohort]
 */

/**
 * A damaged one is an error, since a new one would free what was spent.
 * @param {string | null | undefined} stored
 * @returns {Ledger}
 */
export function readLedger(stored) {
  try {
    // `memoize` left `secret` and `paid`, from which a person's answers could be worked out.
    const { secret, paid, ...ledger } = { epsilons: [], counted: [], held: [], ...JSON.parse(stored ?? '{"hushstream_budget":1,"sent":[]}') };
    const amounts = [...ledger.sent, ...ledger.epsilons.flat(), ledger.cohort ?? 0, ...ledger.held.map((/** @type {Held} */ own) => own.events)];
    const times = [...ledger.counted, ledger.closed ?? 0, ...ledger.held.flatMap((/** @type {Held} */ own) => [own.time, own.due])];
    // Reports from before there were limits count too.
    if (!ledger.counted.length) ledger.counted = ledger.sent.length || !secret ? [...ledger.sent] : [0];
    if (ledger.hushstream_budget === 1 && [...amounts, ...times].every(Number.isFinite) && amounts.every((n) => n >= 0)) return ledger;
  } catch {}
  throw new Error("the ledger is damaged, or from a newer version, so what was spent is unknown");
}

/**
 * Adds what an earlier version of the client spent. Doing so twice adds nothing more.
 * @param {Ledger} ledger
 * @param {Ledger} earlier
 * @returns {Ledger}
 */
export function mergeLedgers(ledger, earlier) {
  return {
    ...ledger,
    cohort: ledger.cohort ?? earlier.cohort,
    sent: [...earlier.sent.filter((time) => !ledger.sent.includes(time)), ...ledger.sent],
    epsilons: [...earlier.epsilons.filter(([time]) => !ledger.sent.includes(time)), ...ledger.epsilons],
    counted: [...earlier.counted.filter((time) => !ledger.counted.includes(time)), ...ledger.counted],
  };
}
