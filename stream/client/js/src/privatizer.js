// One privatizer's report of one event.

import { chooseCentre, standardValue } from "./encoders.js";
import { MECHANISMS } from "./mechanisms.js";

const ALWAYS = String(2n ** 64n);

/**
 * The report under missing = "hide", as docs/reports.md says. No answer is null.
 * @param {number[] | null} answer
 * @param {Record<string, any>} keys
 * @param {import("./encoders.js").Question} question
 */
function hiding(answer, keys, question) {
  const [mechanism, { words }] = [MECHANISMS[keys.mechanism], question];
  if (keys.inputs[0].type === "score_binarizer") {
    if (!answer) chooseCentre(question);
    const neutral = Number(words.happens(keys.inputs[0].q));
    return mechanism(answer ?? [neutral], keys, question);
  }
  if (keys.mechanism === "prefixes") return mechanism(answer ?? [], keys, question);
  if (!keys.deny) return mechanism([answer ? answer[0] + 1 : 0], keys, question);
  const [denies, pretends] = [words.below(keys.deny), words.below(keys.pretend)];
  const blanket = answer && !denies ? keys.blanket : ALWAYS;
  return [Number(answer ? !denies : pretends), ...mechanism(answer ?? Array(keys.size).fill(0), { ...keys, blanket }, question)];
}

/**
 * Null if an input is missing, unless the privatizer hides that.
 * @param {Record<string, any>} privatizer
 * @param {object} event
 * @param {import("./encoders.js").Question} question
 */
export function privatize(privatizer, event, question) {
  const standard = standardValue(privatizer, event, question);
  const hides = privatizer.missing === "hide";
  const value = hides ? hiding(standard, privatizer, question) : standard && MECHANISMS[privatizer.mechanism](standard, privatizer, question);
  return value && { settings: privatizer.settings, value, ...(question.centre === undefined ? {} : { centre: question.centre }) };
}
