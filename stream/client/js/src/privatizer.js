// One privatizer's report of one event.

import { standardValue } from "./encoders.js";
import { MECHANISMS } from "./mechanisms.js";

/**
 * Null if an input is missing.
 * @param {Record<string, any>} privatizer
 * @param {object} event
 * @param {import("./encoders.js").Question} question
 */
export function privatize(privatizer, event, question) {
  const standard = standardValue(privatizer, event, question);
  const value = standard && MECHANISMS[privatizer.mechanism](standard, privatizer, question);
  return value && { settings: privatizer.settings, value, ...(question.centre === undefined ? {} : { centre: question.centre }) };
}
