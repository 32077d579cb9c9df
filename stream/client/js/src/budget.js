// Holds a person to a number of reports, or an epsilon, in any stretch of time.

/**
 * @typedef {object} Budget At most these `reports` and this `epsilon` in any stretch of `seconds`, or else ever.
 * @property {number} [reports]
 * @property {number} [epsilon]
 * @property {number} [seconds]
 */

const ROUNDING = 1e-9; // So that three reports at 0.1 fit in 0.3.

/**
 * Checks a budget. It replaces a limit that the file does not state, unless it allows only one report.
 * @param {import("./manifest.js").Manifest} manifest
 * @param {Budget} [budget]
 */
export function keepsLimit({ limit, epsilon_per_event: epsilon }, budget) {
  if (!budget) return Boolean(limit.reports);
  const isLimit = Object.entries(budget).every(([key, most]) => ["reports", "epsilon", "seconds"].includes(key) && most > 0);
  if (!isLimit || !(budget.reports || budget.epsilon)) {
    throw new TypeError("hushstream: a budget has `reports` or `epsilon`, and may have `seconds`, each above 0");
  }
  const most = Math.min(budget.reports ?? Infinity, Math.floor(((budget.epsilon ?? Infinity) + ROUNDING) / epsilon));
  if (most < 1) throw new TypeError(`hushstream: the budget is below one envelope, which costs an epsilon of ${epsilon}`);
  return Boolean(limit.reports) && (limit.stated || !(budget.seconds || most > 1));
}

/**
 * Enters a report, if there is room for it. One that has no recorded cost is as dear.
 * A time in the future counts, so setting the clock back frees nothing.
 * @param {import("./ledger.js").Ledger} ledger
 * @param {Budget} budget
 * @param {number} epsilon
 */
export function spend(ledger, budget, epsilon) {
  const now = Date.now() / 1000;
  const cutoff = now - (budget.seconds ?? Infinity);
  ledger.sent = ledger.sent.filter((moment) => moment > cutoff);
  ledger.epsilons = ledger.epsilons.filter(([moment]) => moment > cutoff);
  const unknown = Math.max(ledger.sent.length - ledger.epsilons.length, 0);
  const spent = ledger.epsilons.reduce((sum, [, cost]) => sum + cost, unknown * epsilon);
  if (ledger.sent.length >= (budget.reports ?? Infinity)) return false;
  if (spent + epsilon > (budget.epsilon ?? Infinity) + ROUNDING) return false;
  if (epsilon || budget.reports) {
    ledger.sent.push(now);
    ledger.epsilons.push([now, epsilon]);
  }
  return true;
}
