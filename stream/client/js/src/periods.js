// Which period or window a time falls in, and when each starts, by the rules of the service.

import { DAY, fromLocal, toLocal } from "./times.js";

/** @typedef {{ days: number, timezone: string } | { seconds: number, offset: number }} Periods */

const FIRST_MONDAY = 4; // In days since 1970.
const OFFSET_STEP = 900; // Time zones differ, and change, by multiples of this many seconds.

/**
 * @param {Periods | null} periods Null for one that lasts for ever.
 * @param {number} time
 */
export function periodOf(periods, time) {
  if (!periods) return 0;
  if ("seconds" in periods) return Math.floor((time + periods.offset) / periods.seconds);
  const day = Math.floor(toLocal(Math.floor(time / OFFSET_STEP) * OFFSET_STEP, periods.timezone) / DAY);
  return Math.floor((day - FIRST_MONDAY) / periods.days);
}

/**
 * @param {Periods} periods
 * @param {number} number
 */
export function startOf(periods, number) {
  if ("seconds" in periods) return number * periods.seconds - periods.offset;
  return fromLocal((FIRST_MONDAY + number * periods.days) * DAY, periods.timezone);
}
