// The mechanisms of docs/reports.md. Each makes every draw, in that page's order.

import { dot } from "./encoders.js";

/** @typedef {(value: number[], keys: Record<string, any>, question: import("./encoders.js").Question) => number[]} Mechanism */

/** @type {(a: number, b: number) => number} */
const rising = (a, b) => a - b;

/** @type {Mechanism} */
const randomizedResponse = ([bit], { flip }, { words }) => [Number(Boolean(bit) !== words.below(flip))];

/** @type {Mechanism} */
function subset([truth], { miss, members, size }, { words }) {
  const misses = words.below(miss);
  const others = words.sample(members, size - 1, !misses).map((other) => other + Number(other >= truth));
  return (misses ? others : [...others, truth]).sort(rising); // The order of choice would give the truth away.
}

/** @type {Mechanism} */
function squareWave(xs, { levels, window, blanket }, { words }) {
  const rounded = xs.map((x) => words.level(x, levels));
  const blankets = xs.map(() => words.below(blanket));
  const anywhere = xs.map(() => words.integer(levels + window - 1));
  const near = rounded.map((level) => level + words.integer(window));
  return near.map((symbol, index) => (blankets[index] ? anywhere[index] : symbol));
}

/** @type {Mechanism} */
const tabulated = ([x], { rows, levels }, { words }) => [words.pick(rows[words.level(x, levels)])];

/** @type {Mechanism} */
function sampled(xs, keys, question) {
  const chosen = question.words.sample(keys.coordinates, keys.size).sort(rising);
  const symbols = squareWave(chosen.map((index) => xs[index]), keys, question);
  return chosen.map((coordinate, index) => coordinate * (keys.levels + keys.window - 1) + symbols[index]);
}

/** @type {Mechanism} */
function hypercube(xs, { blanket, differences }, { words }) {
  const bits = xs.map((x) => words.level(x, 2));
  const isBlanket = words.below(blanket);
  let wanted = words.pick(differences);
  return bits.map((bit, index) => {
    const left = bits.length - index;
    const flips = Number(words.integer(2 * left) < (isBlanket ? left : 2 * wanted));
    wanted -= flips;
    return bit ^ flips;
  });
}

/** @type {Mechanism} */
function pilotOrBit(xs, keys, question) {
  const { words, centres } = question;
  const [isPilot, isMoment] = [words.below(keys.pilot), words.below(keys.moment ?? "0")];
  const start = keys.size * words.integer(centres.length / keys.size);
  const chosen = centres.slice(start, start + keys.size);
  const direction = chosen.map((centre) => (centre - 2 ** 23) / 2 ** 18);
  const sizes = direction.slice(0, -1).map(Math.abs);
  const [first, kind, other] = [2 * sizes.length, 5, sizes.length].map((count) => words.integer(count));
  const i = first < sizes.length ? first : sizes.indexOf(Math.max(...sizes));
  const j = [sizes.length, sizes.length, i, i, other][kind];
  const moment = i === j ? 2 * xs[i] * xs[i] - 1 : xs[i] * xs[j];
  const [bit] = randomizedResponse([Number(words.happens((1 + (isMoment ? moment : dot(xs, direction))) / 2))], keys, question);
  const signs = hypercube(xs, keys, question);
  if (isMoment && !isPilot) return [3 + bit, i, j, ...Array(keys.size - 2).fill(0)];
  return isPilot || centres.every((centre) => centre === 2 ** 23) ? [0, ...signs] : [1 + bit, ...chosen];
}

/** @type {Mechanism} */
function codebook(xs, { blanket, pairs, favoured }, { words }) {
  const seed = words.integer(2 ** 32);
  const isTurned = !words.happens((1 + Math.hypot(...xs)) / 2);
  const isBlanket = words.below(blanket);
  const [anywhere, rank] = [words.integer(2 * pairs), words.integer(favoured)];
  const alignments = Array.from({ length: pairs }, (_, pair) => {
    const direction = xs.map((_, index) => normalAt((BigInt(seed) << 32n) + BigInt(pair * xs.length + index + 1)));
    return dot(direction, xs) / Math.hypot(...direction);
  });
  const pair = [...alignments.keys()].sort((a, b) => Math.abs(alignments[b]) - Math.abs(alignments[a]))[rank];
  return [seed, isBlanket ? anywhere : 2 * pair + Number(alignments[pair] < 0 !== isTurned)];
}

/** @type {Mechanism} */
function projective([point], { prime, dimension, blanket }, { words }) {
  const direction = words.integer((prime ** dimension - 1) / (prime - 1));
  const [isBlanket, anywhere] = [words.below(blanket), words.integer(prime)];
  let [rest, power, dotted] = [direction, 1, 0];
  for (; rest >= power; power *= prime) rest -= power;
  for (let place = 1; place <= power; place *= prime) {
    dotted += (Math.floor((power + rest) / place) % prime) * (Math.floor(point / place) % prime);
  }
  return [direction * prime + (isBlanket ? anywhere : dotted % prime)];
}

/** @type {Mechanism} */
function prefixes(bytes, keys, question) {
  const row = question.words.integer(keys.row_count);
  const prefix = bytes.slice(0, 2 + Math.floor(row / keys.hashes)).filter(Boolean);
  const digest = prefix.reduce((earlier, byte) => splitMix(earlier + BigInt(byte)), 0n);
  const hash = BigInt.asUintN(64, digest * (splitMix(BigInt(row + 1)) | 1n)) >> 32n;
  return [row, ...projective([Number((hash * BigInt(keys.prime ** keys.dimension)) >> 32n)], keys, question)];
}

/** @param {bigint} position */
function splitMix(position) {
  let z = BigInt.asUintN(64, position * 0x9e3779b97f4a7c15n);
  z = BigInt.asUintN(64, (z ^ (z >> 30n)) * 0xbf58476d1ce4e5b9n);
  z = BigInt.asUintN(64, (z ^ (z >> 27n)) * 0x94d049bb133111ebn);
  return z ^ (z >> 31n);
}

// Acklam's rational approximation of the normal quantile, good to nine digits.
const CENTRE_ABOVE = [-39.69683028665376, 220.9460984245205, -275.9285104469687, 138.357751867269, -30.66479806614716, 2.506628277459239];
const CENTRE_BELOW = [-54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972, -13.28068155288572, 1];
const TAIL_ABOVE = [-0.007784894002430293, -0.3223964580411365, -2.400758277161838, -2.549732539343734, 4.374664141464968, 2.938163982698783];
const TAIL_BELOW = [0.007784695709041462, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1];

/** @param {bigint} position */
function normalAt(position) {
  /** @type {(coefficients: number[], x: number) => number} */
  const polynomial = (coefficients, x) => coefficients.reduce((sum, next) => sum * x + next);
  const p = (Number(splitMix(position) >> 12n) + 0.5) / 2 ** 52;
  const [q, tail] = [p - 0.5, Math.min(p, 1 - p)];
  if (tail >= 0.02425) return (q * polynomial(CENTRE_ABOVE, q * q)) / polynomial(CENTRE_BELOW, q * q);
  const root = Math.sqrt(-2 * Math.log(tail));
  return (-Math.sign(q) * polynomial(TAIL_ABOVE, root)) / polynomial(TAIL_BELOW, root);
}

/** @type {Record<string, Mechanism>} */
export const MECHANISMS = {
  randomized_response: randomizedResponse,
  subset,
  square_wave: squareWave,
  laplace: tabulated,
  exponential: tabulated,
  sampled_bits: sampled,
  sampled_waves: sampled,
  hypercube,
  codebook,
  projective,
  prefixes,
  pilot_or_bit: pilotOrBit,
};
