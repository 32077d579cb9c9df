// Turns an event into the value that a mechanism takes, as docs/reports.md says.

import { readField } from "./values.js";

/** @typedef {import("./values.js").Field | Record<string, any>} Source */
/** @typedef {{ words: import("./words.js").Words, centres: number[], centre?: number }} Question */
/** @typedef {(inputs: number[], keys: Record<string, any>, question: Question) => number[]} Encoder */

/** @type {(x: number, range: number[]) => number} */
const clip = (x, [lowest, highest]) => Math.min(Math.max(x, lowest), highest);

/** @type {(x: number, range: number[]) => number} */
const inBox = (x, range) => 2 * ((clip(x, range) - range[0]) / (range[1] - range[0])) - 1;

/** @type {(xs: number[], ys: number[]) => number} */
export const dot = (xs, ys) => xs.reduce((sum, x, index) => sum + x * ys[index], 0);

/**
 * A model's features and target, each mapped to [-1, 1]. The intercept's 1 comes after the features.
 * @param {number[]} inputs
 * @param {Record<string, any>} keys
 */
function design(inputs, { ranges, intercept }) {
  /** @type {(range: number[]) => number} */
  const reach = ([lowest, highest]) => (intercept ? (highest - lowest) / 2 : Math.max(-lowest, highest));
  /** @type {(x: number, range: number[]) => number} */
  const scaled = (x, range) => (clip(x, range) - (intercept ? (range[0] + range[1]) / 2 : 0)) / reach(range);
  const x = inputs.slice(0, -1).map((value, index) => scaled(value, ranges[index]));
  const last = ranges.at(-1);
  const [y, ...ends] = [inputs[x.length], ...last].map((value) => scaled(value, last));
  return { x: intercept ? [...x, 1] : x, y, ends, unit: reach(last) };
}

/** @type {(question: Question) => number} */
export const chooseCentre = (question) =>
  (question.centre = question.centres[question.centres.length > 1 ? question.words.integer(question.centres.length) : 0]);

/** @type {Record<string, Encoder>} */
const ENCODERS = {
  threshold: ([x], keys) => [Number("above" in keys ? x > keys.above : "below" in keys ? x < keys.below : x === keys.equals)],

  one_hot: ([position], keys) => keys.inputs[0].categories.map((/** @type {string} */ _, /** @type {number} */ index) => Number(index === position)),

  bins: ([x], { edges }) => [edges.filter((/** @type {number} */ edge) => edge < x).length],

  cross(inputs, keys) {
    const rest = [...inputs];
    let cell = 0;
    for (const [index, size] of keys.sizes.entries()) {
      const answer = keys.inputs[index].type === "one_hot" ? [...rest.splice(0, size - 1), 1].indexOf(1) : Number(rest.shift());
      cell = cell * size + answer;
    }
    return [cell];
  },

  series([x], { range, terms }) {
    const angle = (Math.PI * (clip(x, range) - range[0])) / (range[1] - range[0]);
    return Array.from({ length: terms }, (_, index) => Math.SQRT2 * Math.cos(angle * (index + 1)));
  },

  score_binarizer([x], { family, parameter_range: [lowest, highest], location }, question) {
    const share = chooseCentre(question) / 2 ** 48;
    const c = share === 1 ? highest : lowest + (highest - lowest) * share;
    const scale = lowest * (highest / lowest) ** share;
    if (family === "gaussian_scale") return [Number(Math.abs(x - location) > scale)];
    if (family === "exponential") return [Number(x < 1 / scale)];
    if (family === "poisson") return [Number(x > Math.floor(scale + 1e-6))];
    return [Number(family === "quantile" ? x <= c : x > c)];
  },

  gradient(inputs, keys, question) {
    const isLogistic = keys.loss === "logistic";
    const { x, y, ends, unit } = design(inputs, keys);
    const theta = question.centres.slice(1).map((centre) => (centre - 2 ** 47) / 2 ** 32);
    const most = (keys.delta ?? Infinity) / unit;
    /** @type {(u: number, y: number) => number} */
    const slope = (u, y) => (isLogistic ? 1 / (1 + Math.exp(-u)) - y : clip(u - y, [-most, most]));
    const middle = keys.intercept ? theta[theta.length - 1] : 0;
    const reach = theta.slice(0, inputs.length - 1).reduce((sum, entry) => sum + Math.abs(entry), 0);
    const [least, greatest] = isLogistic ? [0, 1] : ends;
    const bound = Math.max(Math.abs(slope(middle + reach, least)), Math.abs(slope(middle - reach, greatest)));
    const factor = slope(dot(x, theta), isLogistic ? inputs[inputs.length - 1] : y) / bound;
    question.centre = question.centres[0];
    return x.map((entry) => entry * factor || 0);
  },

  influence: (inputs, keys) => design(inputs, keys).x.map((entry) => (inputs.at(-1) ? entry : -entry)),
};

/**
 * @param {Source[]} sources
 * @param {object} event
 * @param {Question} question
 * @returns {number[] | null}
 */
function evaluate(sources, event, question) {
  const parts = [];
  for (const source of sources) {
    const inputs = "inputs" in source ? evaluate(source.inputs, event, question) : readField(/** @type {any} */ (source), event);
    if (!inputs || inputs.some(Number.isNaN)) return null;
    parts.push(source.type === "field" ? inputs : ENCODERS[source.type](inputs, source, question));
  }
  return parts.flat();
}

/**
 * Null if an input is missing.
 * @param {Record<string, any>} privatizer
 * @param {object} event
 * @param {Question} question
 */
export function standardValue({ inputs, ranges, norm }, event, question) {
  const values = evaluate(inputs, event, question);
  if (values && norm) {
    const largest = Math.max(norm, ...values.map(Math.abs));
    const boxed = values.map((x) => x / largest);
    const length = Math.max(Math.hypot(...boxed), 1);
    return boxed.map((x) => x / length);
  }
  return values && ranges ? values.map((x, index) => inBox(x, ranges[index])) : values;
}

/** @type {(source: Source) => boolean} */
export const isKnownSource = (source) =>
  !("inputs" in source) || (Object.hasOwn(ENCODERS, source.type) && source.inputs.every(isKnownSource));
