// The hushstream client, from `hushstream check --write-client`. Do not edit it.
export class Words {
constructor(next) {
this.next = next;}
static secure() {
const pool = new BigUint64Array(64);
let left = 0;
return new Words(() => {
if (!left) left = crypto.getRandomValues(pool).length;
return pool[--left];});}
below(threshold) {
return this.next() < BigInt(threshold);}
happens(chance) {
return Number(this.next() >> 11n) < chance * 2 ** 53;}
integer(count) {
return Number(this.next() % BigInt(count));}
pick(thresholds) {
const word = this.next();
return thresholds.filter((threshold) => BigInt(threshold) <= word).length;}
level(x, levels) {
const steps = ((Math.min(Math.max(x || 0, -1), 1) + 1) / 2) * (levels - 1);
return Math.floor(steps) + Number(this.happens(steps - Math.floor(steps)));}
sample(count, among, skipFirst = false) {
const chosen = new Set();
for (let top = among - count; top < among; top++) {
const candidate = this.integer(top + 1);
if (!skipFirst || top > among - count) chosen.add(chosen.has(candidate) ? top : candidate);}
return [...chosen];}}
export const hex = (bytes) => [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
export const randomHex = (bytes) => hex(crypto.getRandomValues(new Uint8Array(bytes)));
const DECIMAL = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const LONGEST_LABEL = 200;
export function lookUp(event, name) {
return event[name] !== undefined ? event[name] : name.split(".").reduce((inner, key) => inner?.[key], event);}
function readNumber(value) {
if (typeof value === "string") {
const text = value.trim().toLowerCase();
value = DECIMAL.test(text) ? Number(text) : text === "true" ? 1 : text === "false" ? 0 : NaN;}
const number = ["number", "boolean", "bigint"].includes(typeof value) ? Number(value) : NaN;
return Number.isFinite(number) ? number + 0 : NaN;}
function readYesNo(value) {
const word = typeof value === "string" ? value.trim().toLowerCase() : "";
if (/^(yes|y|t|no|n|f)$/.test(word)) return Number("yt".includes(word[0]));
const number = readNumber(value);
return [-1, 0, 1].includes(number) ? Number(number > 0) : NaN;}
export function readText(value, ignoreCase = false) {
const isExact = typeof value === "number" ? Math.abs(value) < 2 ** 53 : ["string", "boolean", "bigint"].includes(typeof value);
const text = isExact ? String(value).trim().replace(/^(-?\d+)\.0+$/, "$1") : "";
if (/\p{Surrogate}/u.test(text)) return "";
const isFolded = ignoreCase || /^(true|false)$/i.test(text);
return (isFolded ? text.toUpperCase().toLowerCase().replaceAll("ς", "σ") : text).normalize("NFC");}
const POSITIONS = new WeakMap();
function readCategory(field, value) {
const listed = field.categories ?? [];
if (!POSITIONS.has(field)) {
const usual = listed.map((name) => readText(name, field.ignore_case));
POSITIONS.set(field, new Map([...usual, ...listed].map((name, index) => [name, index % listed.length])));}
const text = readText(value, field.ignore_case);
const positions = POSITIONS.get(field);
return text ? (positions?.get(String(value).trim()) ?? positions?.get(text) ?? listed.length) : NaN;}
function readEntries(field, value) {
if (field.length) {
const entries = Array.isArray(value) || ArrayBuffer.isView(value) ? Array.from((value)) : [];
return entries.length === field.length ? entries.map(readNumber) : Array(field.length).fill(NaN);}
if (field.longest) {
const bytes = new Uint8Array(field.longest);
new TextEncoder().encodeInto(readText(value, field.ignore_case).replaceAll("\0", ""), bytes);
return [...bytes].map((byte) => (bytes[0] ? byte : NaN));}
if (field.kind === "category") return [readCategory(field, value)];
return [field.kind === "yes_no" ? readYesNo(value) : readNumber(value)];}
export function readField(field, event) {
return readEntries(field, lookUp(event, field.name)).map((x) => (Number.isNaN(x) ? (field.default ?? NaN) : x));}
export function isUsable(field, value) {
if (field.longest || ["number", "yes_no", "category"].includes(field.kind)) return !readEntries(field, value).some(Number.isNaN);
const { length } = [...readText(value, field.ignore_case)];
return field.kind === "time" || (length > 0 && (field.kind !== "label" || length <= LONGEST_LABEL));}
export function asRead(readings, event) {
const value = lookUp(event, readings[0].name);
const listed = readings.flatMap((field) => field.categories ?? []);
let unlisted = "other";
while (listed.includes(unlisted)) unlisted += "*";
let sent;
for (const kind of ["yes_no", "number", "category", "time", "token", "label"]) {
for (const field of readings.filter((own) => own.kind === kind)) {
const entries = readEntries(field, value);
const text = readText(value, field.ignore_case);
if (kind === "token" || kind === "label") sent = text || sent;
else if (kind === "time") sent ??= typeof value === "number" ? value : /\d/.test(text) && text.length <= 100 ? text : undefined;
else if (field.length) sent = entries;
else if (Number.isNaN(entries[0])) continue;
else if (kind === "category") sent = field.categories?.[entries[0]] ?? sent ?? unlisted;
else sent = kind === "number" ? entries[0] : Boolean(entries[0]);}}
return sent;}
export const DAY = 86_400;
const PER_SECOND = { seconds: 1, milliseconds: 1e3, microseconds: 1e6, nanoseconds: 1e9 };
const DAY_ZERO = { days: 0, spreadsheet: -25_569 };
const ISO = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[-+]\d\d:\d\d)?)?$/;
const COMPACT_DATE = /^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?$/;
const CLOCKS = {};
export function toLocal(time, timeZone) {
const n = "numeric";
CLOCKS[timeZone] ??= new Intl.DateTimeFormat("en-US", { timeZone, hourCycle: "h23", year: n, month: n, day: n, hour: n, minute: n, second: n });
const shown = Object.fromEntries(CLOCKS[timeZone].formatToParts(1000 * time).map(({ type, value }) => [type, Number(value)]));
return Date.UTC(shown.year, shown.month - 1, shown.day, shown.hour, shown.minute, shown.second) / 1000;}
export function fromLocal(local, zone) {
const offsetAt = (time) => toLocal(Math.floor(time), zone) - Math.floor(time);
const offsets = [offsetAt(local - DAY), offsetAt(local + DAY)];
return local - (offsets.find((offset) => offsetAt(local - offset) === offset) ?? offsets[0]);}
export function readTime(value, [format, zone] = ["", "UTC"]) {
const text = String(value instanceof Date ? value.toJSON() : value).trim();
const [, date, hours = "00:00", offset] = ISO.exec(text) ?? [];
let time = NaN;
if (date) {
if (new Date(date).toJSON()?.startsWith(date)) time = Date.parse(`${date}T${hours}${offset ?? "Z"}`) / 1000;} else if (/^-?\d+(\.\d+)?$/.test(text)) {
const count = Number(text);
const bySize = format || COMPACT_DATE.test(text) ? NaN : (Object.values(PER_SECOND).find((unit) => Math.abs(count) < 1e11 * unit) ?? NaN);
time = format in DAY_ZERO ? (count + DAY_ZERO[format]) * DAY : count / (PER_SECOND[format] ?? bySize);}
if (!(time > Date.UTC(1000, 0) / 1000 && time < Date.UTC(9000, 0) / 1000)) return NaN;
return (date ? !offset : format in DAY_ZERO) ? fromLocal(time, zone) : time;}
const FIRST_MONDAY = 4;
const OFFSET_STEP = 900;
export function periodOf(periods, time) {
if (!periods) return 0;
if ("seconds" in periods) return Math.floor((time + periods.offset) / periods.seconds);
const day = Math.floor(toLocal(Math.floor(time / OFFSET_STEP) * OFFSET_STEP, periods.timezone) / DAY);
return Math.floor((day - FIRST_MONDAY) / periods.days);}
export function startOf(periods, number) {
if ("seconds" in periods) return number * periods.seconds - periods.offset;
return fromLocal((FIRST_MONDAY + number * periods.days) * DAY, periods.timezone);}
const clip = (x, [lowest, highest]) => Math.min(Math.max(x, lowest), highest);
const inBox = (x, range) => 2 * ((clip(x, range) - range[0]) / (range[1] - range[0])) - 1;
export const dot = (xs, ys) => xs.reduce((sum, x, index) => sum + x * ys[index], 0);
function design(inputs, { ranges, intercept }) {
const reach = ([lowest, highest]) => (intercept ? (highest - lowest) / 2 : Math.max(-lowest, highest));
const scaled = (x, range) => (clip(x, range) - (intercept ? (range[0] + range[1]) / 2 : 0)) / reach(range);
const x = inputs.slice(0, -1).map((value, index) => scaled(value, ranges[index]));
const last = ranges.at(-1);
const [y, ...ends] = [inputs[x.length], ...last].map((value) => scaled(value, last));
return { x: intercept ? [...x, 1] : x, y, ends, unit: reach(last) };}
export const chooseCentre = (question) =>
(question.centre = question.centres[question.centres.length > 1 ? question.words.integer(question.centres.length) : 0]);
const ENCODERS = {
threshold: ([x], keys) => [Number("above" in keys ? x > keys.above : "below" in keys ? x < keys.below : x === keys.equals)],
one_hot: ([position], keys) => keys.inputs[0].categories.map((_, index) => Number(index === position)),
bins: ([x], { edges }) => [edges.filter((edge) => edge < x).length],
cross(inputs, keys) {
const rest = [...inputs];
let cell = 0;
for (const [index, size] of keys.sizes.entries()) {
const answer = keys.inputs[index].type === "one_hot" ? [...rest.splice(0, size - 1), 1].indexOf(1) : Number(rest.shift());
cell = cell * size + answer;}
return [cell];},
series([x], { range, terms }) {
const angle = (Math.PI * (clip(x, range) - range[0])) / (range[1] - range[0]);
return Array.from({ length: terms }, (_, index) => Math.SQRT2 * Math.cos(angle * (index + 1)));},
score_binarizer([x], { family, parameter_range: [lowest, highest], location }, question) {
const share = chooseCentre(question) / 2 ** 48;
const c = share === 1 ? highest : lowest + (highest - lowest) * share;
const scale = lowest * (highest / lowest) ** share;
if (family === "gaussian_scale") return [Number(Math.abs(x - location) > scale)];
if (family === "exponential") return [Number(x < 1 / scale)];
if (family === "poisson") return [Number(x > Math.floor(scale + 1e-6))];
return [Number(family === "quantile" ? x <= c : x > c)];},
gradient(inputs, keys, question) {
const isLogistic = keys.loss === "logistic";
const { x, y, ends, unit } = design(inputs, keys);
const theta = question.centres.slice(1).map((centre) => (centre - 2 ** 47) / 2 ** 32);
const most = (keys.delta ?? Infinity) / unit;
const slope = (u, y) => (isLogistic ? 1 / (1 + Math.exp(-u)) - y : clip(u - y, [-most, most]));
const middle = keys.intercept ? theta[theta.length - 1] : 0;
const reach = theta.slice(0, inputs.length - 1).reduce((sum, entry) => sum + Math.abs(entry), 0);
const [least, greatest] = isLogistic ? [0, 1] : ends;
const bound = Math.max(Math.abs(slope(middle + reach, least)), Math.abs(slope(middle - reach, greatest)));
const factor = slope(dot(x, theta), isLogistic ? inputs[inputs.length - 1] : y) / bound;
question.centre = question.centres[0];
return x.map((entry) => entry * factor || 0);},
influence: (inputs, keys) => design(inputs, keys).x.map((entry) => (inputs.at(-1) ? entry : -entry)),};
function evaluate(sources, event, question) {
const parts = [];
for (const source of sources) {
const inputs = "inputs" in source ? evaluate(source.inputs, event, question) : readField((source), event);
if (!inputs || inputs.some(Number.isNaN)) return null;
parts.push(source.type === "field" ? inputs : ENCODERS[source.type](inputs, source, question));}
return parts.flat();}
export function standardValue({ inputs, ranges, norm }, event, question) {
const values = evaluate(inputs, event, question);
if (values && norm) {
const largest = Math.max(norm, ...values.map(Math.abs));
const boxed = values.map((x) => x / largest);
const length = Math.max(Math.hypot(...boxed), 1);
return boxed.map((x) => x / length);}
return values && ranges ? values.map((x, index) => inBox(x, ranges[index])) : values;}
export const isKnownSource = (source) =>
!("inputs" in source) || (Object.hasOwn(ENCODERS, source.type) && source.inputs.every(isKnownSource));
const rising = (a, b) => a - b;
const randomizedResponse = ([bit], { flip }, { words }) => [Number(Boolean(bit) !== words.below(flip))];
function subset([truth], { miss, members, size }, { words }) {
const misses = words.below(miss);
const others = words.sample(members, size - 1, !misses).map((other) => other + Number(other >= truth));
return (misses ? others : [...others, truth]).sort(rising);}
function squareWave(xs, { levels, window, blanket }, { words }) {
const rounded = xs.map((x) => words.level(x, levels));
const blankets = xs.map(() => words.below(blanket));
const anywhere = xs.map(() => words.integer(levels + window - 1));
const near = rounded.map((level) => level + words.integer(window));
return near.map((symbol, index) => (blankets[index] ? anywhere[index] : symbol));}
const tabulated = ([x], { rows, levels }, { words }) => [words.pick(rows[words.level(x, levels)])];
function sampled(xs, keys, question) {
const chosen = question.words.sample(keys.coordinates, keys.size).sort(rising);
const symbols = squareWave(chosen.map((index) => xs[index]), keys, question);
return chosen.map((coordinate, index) => coordinate * (keys.levels + keys.window - 1) + symbols[index]);}
function hypercube(xs, { blanket, differences }, { words }) {
const bits = xs.map((x) => words.level(x, 2));
const isBlanket = words.below(blanket);
let wanted = words.pick(differences);
return bits.map((bit, index) => {
const left = bits.length - index;
const flips = Number(words.integer(2 * left) < (isBlanket ? left : 2 * wanted));
wanted -= flips;
return bit ^ flips;});}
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
return isPilot || centres.every((centre) => centre === 2 ** 23) ? [0, ...signs] : [1 + bit, ...chosen];}
function codebook(xs, { blanket, pairs, favoured }, { words }) {
const seed = words.integer(2 ** 32);
const isTurned = !words.happens((1 + Math.hypot(...xs)) / 2);
const isBlanket = words.below(blanket);
const [anywhere, rank] = [words.integer(2 * pairs), words.integer(favoured)];
const alignments = Array.from({ length: pairs }, (_, pair) => {
const direction = xs.map((_, index) => normalAt((BigInt(seed) << 32n) + BigInt(pair * xs.length + index + 1)));
return dot(direction, xs) / Math.hypot(...direction);});
const pair = [...alignments.keys()].sort((a, b) => Math.abs(alignments[b]) - Math.abs(alignments[a]))[rank];
return [seed, isBlanket ? anywhere : 2 * pair + Number(alignments[pair] < 0 !== isTurned)];}
function projective([point], { prime, dimension, blanket }, { words }) {
const direction = words.integer((prime ** dimension - 1) / (prime - 1));
const [isBlanket, anywhere] = [words.below(blanket), words.integer(prime)];
let [rest, power, dotted] = [direction, 1, 0];
for (; rest >= power; power *= prime) rest -= power;
for (let place = 1; place <= power; place *= prime) {
dotted += (Math.floor((power + rest) / place) % prime) * (Math.floor(point / place) % prime);}
return [direction * prime + (isBlanket ? anywhere : dotted % prime)];}
function prefixes(bytes, keys, question) {
const row = question.words.integer(keys.row_count);
const prefix = bytes.slice(0, 2 + Math.floor(row / keys.hashes)).filter(Boolean);
const digest = prefix.reduce((earlier, byte) => splitMix(earlier + BigInt(byte)), 0n);
const hash = BigInt.asUintN(64, digest * (splitMix(BigInt(row + 1)) | 1n)) >> 32n;
return [row, ...projective([Number((hash * BigInt(keys.prime ** keys.dimension)) >> 32n)], keys, question)];}
function splitMix(position) {
let z = BigInt.asUintN(64, position * 0x9e3779b97f4a7c15n);
z = BigInt.asUintN(64, (z ^ (z >> 30n)) * 0xbf58476d1ce4e5b9n);
z = BigInt.asUintN(64, (z ^ (z >> 27n)) * 0x94d049bb133111ebn);
return z ^ (z >> 31n);}
const CENTRE_ABOVE = [-39.69683028665376, 220.9460984245205, -275.9285104469687, 138.357751867269, -30.66479806614716, 2.506628277459239];
const CENTRE_BELOW = [-54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972, -13.28068155288572, 1];
const TAIL_ABOVE = [-0.007784894002430293, -0.3223964580411365, -2.400758277161838, -2.549732539343734, 4.374664141464968, 2.938163982698783];
const TAIL_BELOW = [0.007784695709041462, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1];
function normalAt(position) {
const polynomial = (coefficients, x) => coefficients.reduce((sum, next) => sum * x + next);
const p = (Number(splitMix(position) >> 12n) + 0.5) / 2 ** 52;
const [q, tail] = [p - 0.5, Math.min(p, 1 - p)];
if (tail >= 0.02425) return (q * polynomial(CENTRE_ABOVE, q * q)) / polynomial(CENTRE_BELOW, q * q);
const root = Math.sqrt(-2 * Math.log(tail));
return (-Math.sign(q) * polynomial(TAIL_ABOVE, root)) / polynomial(TAIL_BELOW, root);}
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
pilot_or_bit: pilotOrBit,};
const ALWAYS = String(2n ** 64n);
function hiding(answer, keys, question) {
const [mechanism, { words }] = [MECHANISMS[keys.mechanism], question];
if (keys.inputs[0].type === "score_binarizer") {
if (!answer) chooseCentre(question);
const neutral = Number(words.happens(keys.inputs[0].q));
return mechanism(answer ?? [neutral], keys, question);}
if (keys.mechanism === "prefixes") return mechanism(answer ?? [], keys, question);
if (!keys.deny) return mechanism([answer ? answer[0] + 1 : 0], keys, question);
const [denies, pretends] = [words.below(keys.deny), words.below(keys.pretend)];
const blanket = answer && !denies ? keys.blanket : ALWAYS;
return [Number(answer ? !denies : pretends), ...mechanism(answer ?? Array(keys.size).fill(0), { ...keys, blanket }, question)];}
export function privatize(privatizer, event, question) {
const standard = standardValue(privatizer, event, question);
const hides = privatizer.missing === "hide";
const value = hides ? hiding(standard, privatizer, question) : standard && MECHANISMS[privatizer.mechanism](standard, privatizer, question);
return value && { settings: privatizer.settings, value, ...(question.centre === undefined ? {} : { centre: question.centre }) };}
export function readManifest(given) {
const areKnown = Object.values(given?.privatizers ?? {}).every((own) => Object.hasOwn(MECHANISMS, own.mechanism) && own.inputs?.every(isKnownSource));
const version = given?.hushstream_manifest;
if (!(version === 3 ? given.subsets?.length : [1, 2].includes(version)) || !areKnown) {
throw new TypeError("hushstream: give the manifest that `hushstream check --json` prints, of this version");}
return version === 1 ? fromFirstVersion(given) : given;}
function fromFirstVersion(given) {
const named = Object.entries(given.privatizers);
const stated = named.some(([, own]) => own.memoize);
return {
...given,
limit: { settings: null, stated, reports: stated ? 1 : null, period: null, send: "first", summarise: {} },
where: null,
window: null,
time: null,
privatizers: Object.fromEntries(named.map(([name, own]) => [name, { ...own, missing: own.memoize ? null : "show" }])),};}
export const fieldsOf = (source) => (source.inputs ? source.inputs.flatMap(fieldsOf) : [source]);
const SHORTEST_SLIP = 5;
const EXPECTED = { number: "a number", yes_no: "yes or no", label: "text of up to 200 characters", time: "a Date, or a time in ISO 8601" };
export class EventReader {
#manifest;
#required = new Map();
#hidden = new Set();
constructor(manifest, exposed) {
const { privatizers, time } = (this.#manifest = manifest);
this.fields = [...Object.values(privatizers).flatMap(fieldsOf), ...exposed, ...(time ? [time] : [])];
for (const [name, privatizer] of Object.entries(privatizers)) {
for (const field of fieldsOf(privatizer)) {
if (privatizer.missing === "hide" || field.default !== undefined) this.#hidden.add(field.name);
else if (!privatizer.missing) this.#required.set(field, `to allow that, set missing = "hide" on the privatizer '${name}'`);}}
if (time) this.#required.set(time, "it decides the event's period, window or weight");}
read(event) {
const { where, time } = this.#manifest;
const tested = this.#values(event, where?.fields ?? []);
if (where?.fields.some((field) => !field.values.includes(readField(field, tested)[0]))) return null;
const values = this.#values(event, this.fields);
for (const field of this.fields) {
const { name, kind, length } = field;
if (values[name] === null) {
if (this.#required.has(field)) throw new TypeError(`hushstream: the event has no '${name}'; ${this.#required.get(field)}`);} else if (field === time ? Number.isNaN(readTime(values[name], time.clock)) : !isUsable(field, values[name])) {
throw new TypeError(`hushstream: the event's '${name}' is not ${length ? `an array of ${length} numbers` : (EXPECTED[kind] ?? "text")}`);}}
return values;}
#values(event, fields) {
const { sensitive, exposed, group_by } = this.#manifest;
for (const { name } of fields) {
const isAbsent = lookUp(event, name) === undefined;
const keys = isAbsent || this.#hidden.has(name) ? keysOf(event) : [];
const key = keys.find((key) => isSlip(key, name) && !sensitive.includes(key) && !exposed.includes(key));
if (key) throw new TypeError(`hushstream: the event has '${key}', which looks like '${name}' misspelt; mend it, or leave it out`);
if (isAbsent && group_by.includes(name)) throw new TypeError(`hushstream: the event has no '${name}'; null puts it in the group 'other'`);}
return Object.fromEntries(fields.map(({ name }) => [name, plain(lookUp(event, name))]));}}
function plain(value) {
if (value === undefined || Number.isNaN(value) || (typeof value === "string" && !value.trim())) return null;
if (value instanceof Date) return value.toJSON() ?? {};
if (Array.isArray(value) || ArrayBuffer.isView(value)) return Array.from((value), plain);
return typeof value === "bigint" ? String(value) : value;}
function isSlip(...names) {
let [a, b] = names.map((name) => name.toLowerCase().replace(/[-_ ]/g, "")).sort((x, y) => x.length - y.length);
if (a === b) return true;
if (b.length < SHORTEST_SLIP || a.replace(/\D/g, "") !== b.replace(/\D/g, "")) return false;
while (a[0] === b[0]) [a, b] = [a.slice(1), b.slice(1)];
return b.slice(1) === a || (a.length === b.length && [b[0] + a.slice(1), a[1] + a[0] + a.slice(2)].includes(b));}
function keysOf(table, depth = 4) {
return Object.entries(table).flatMap(([key, value]) => {
const inner = depth && value?.constructor === Object ? keysOf(value, depth - 1) : [];
return [key, ...inner.map((own) => `${key}.${own}`)];});}
export function readLedger(stored) {
try {
const { secret, paid, ...ledger } = { epsilons: [], counted: [], held: [], ...JSON.parse(stored ?? '{"hushstream_budget":1,"sent":[]}') };
const amounts = [...ledger.sent, ...ledger.epsilons.flat(), ledger.cohort ?? 0, ...ledger.held.map((own) => own.events)];
const times = [...ledger.counted, ledger.closed ?? 0, ...ledger.held.flatMap((own) => [own.time, own.due])];
if (!ledger.counted.length) ledger.counted = ledger.sent.length || !secret ? [...ledger.sent] : [0];
if (ledger.hushstream_budget === 1 && [...amounts, ...times].every(Number.isFinite) && amounts.every((n) => n >= 0)) return ledger;} catch {}
throw new Error("the ledger is damaged, or from a newer version, so what was spent is unknown");}
export function mergeLedgers(ledger, earlier) {
return {
...ledger,
cohort: ledger.cohort ?? earlier.cohort,
sent: [...earlier.sent.filter((time) => !ledger.sent.includes(time)), ...ledger.sent],
epsilons: [...earlier.epsilons.filter(([time]) => !ledger.sent.includes(time)), ...ledger.epsilons],
counted: [...earlier.counted.filter((time) => !ledger.counted.includes(time)), ...ledger.counted],};}
const ROUNDING = 1e-9;
export function keepsLimit({ limit, epsilon_per_event: epsilon }, budget) {
if (!budget) return Boolean(limit.reports);
const isLimit = Object.entries(budget).every(([key, most]) => ["reports", "epsilon", "seconds"].includes(key) && most > 0);
if (!isLimit || !(budget.reports || budget.epsilon)) {
throw new TypeError("hushstream: a budget has `reports` or `epsilon`, and may have `seconds`, each above 0");}
const most = Math.min(budget.reports ?? Infinity, Math.floor(((budget.epsilon ?? Infinity) + ROUNDING) / epsilon));
if (most < 1) throw new TypeError(`hushstream: the budget is below one envelope, which costs an epsilon of ${epsilon}`);
return Boolean(limit.reports) && (limit.stated || !(budget.seconds || most > 1));}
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
ledger.epsilons.push([now, epsilon]);}
return true;}
const MOST_PERIODS = 32;
const BACKLOG_SECONDS = 600;
const LARGEST_SUM = 1e300;
export class Contributions {
#limit;
#fields;
constructor(limit, fields) {
this.#limit = limit;
this.#fields = new Map([...fields, ...fields.filter((own) => own.default !== undefined)].map((own) => [own.name, own]));}
hasRoom({ closed, counted }, time) {
const period = this.#period(time);
if (typeof closed === "number" && period <= this.#period(closed)) return false;
return counted.filter((own) => this.#period(own) === period).length < (this.#limit.reports ?? Infinity);}
count(ledger, time) {
if (!(this.#limit.reports && this.hasRoom(ledger, time))) return;
const counted = [...ledger.counted, time].sort((a, b) => a - b);
const periods = counted.map((own) => this.#period(own));
const kept = periods.indexOf([...new Set(periods)].slice(-MOST_PERIODS)[0]);
if (kept) ledger.closed = counted[kept - 1];
ledger.counted = counted.slice(kept);}
hold(ledger, values, time) {
if (!this.hasRoom(ledger, time)) return false;
const period = this.#period(time);
let held = ledger.held.find((own) => this.#period(own.time) === period);
if (!held) {
held = { time, due: this.#dueTime(period), events: 0, values: {} };
ledger.held = [...ledger.held, held].sort((a, b) => a.time - b.time).slice(-MOST_PERIODS);}
const isDrawn = Words.secure().integer(++held.events) === 0;
if (isDrawn) held.time = time;
for (const [name, field] of this.#fields) {
if (Object.hasOwn(this.#limit.summarise, name)) this.#summarise(held, field, values);
else if (isDrawn) held.values[name] = values[name];}
return true;}
#summarise(held, field, values) {
const { name } = field;
if (values[name] === null && field.default === undefined) return;
const summary = this.#limit.summarise[name];
const [added] = readField(field, values);
const isFirst = (held.values[name] ?? null) === null;
const old = isFirst ? added : readField(field, held.values)[0];
if (summary === "last") held.values[name] = values[name];
else if (summary === "sum") held.values[name] = Math.min(Math.max(added + (isFirst ? 0 : old), -LARGEST_SUM), LARGEST_SUM);
else if (summary === "mean") {
const count = ((held.counts ??= {})[name] = (held.counts[name] ?? 0) + 1);
held.values[name] = old * (1 - 1 / count) + added / count;} else held.values[name] = summary === "max" ? Math.max(old, added) : Math.min(old, added);}
#period(time) {
return periodOf(this.#limit.period, time);}
#dueTime(period) {
const periods = (this.#limit.period);
const longest = "seconds" in periods ? Math.min(periods.seconds, DAY) : DAY;
const [end, now] = [startOf(periods, period + 1), Date.now() / 1000];
return (now < end ? end : now + Math.min(longest, BACKLOG_SECONDS)) + Words.secure().integer(1000 * longest) / 1000;}}
const COHORTS = 64;
export class Reporter {
#centres = new Map();
#readings;
#budget;
#isLimited;
#contributions;
constructor(manifest, expose, budget) {
for (const name of expose.filter((name) => !manifest.exposed.includes(name))) {
throw new TypeError(`hushstream: '${name}' ${manifest.sensitive.includes(name) ? "is sensitive, so it cannot be exposed" : "is read by no operator"}`);}
const needed = [...manifest.group_by, ...(manifest.window && manifest.time ? [manifest.time.name] : [])];
for (const name of needed.filter((name) => !expose.includes(name))) {
throw new TypeError(`hushstream: ${manifest.group_by.includes(name) ? "[input] group_by" : "a window or half_life"} needs '${name}', which has no noise; to send it, list it in \`expose\``);}
this.manifest = manifest;
this.#readings = expose.map((name) => manifest.exposed_fields.filter((field) => field.name === name));
this.#budget = budget;
this.#isLimited = keepsLimit(manifest, budget);
this.reader = new EventReader(manifest, this.#readings.flat());
this.#contributions = new Contributions(manifest.limit, this.reader.fields);
this.needsLedger = this.#isLimited || Boolean(budget);
this.needsPlan = Object.values(manifest.privatizers).some((own) => own.centres);
this.atEnd = manifest.limit.send === "at_end";}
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
centres.set(this.#key(name, wanted.group), [...wanted.centres]);}}}
this.#centres = centres;
return differing;}
report(values, now, ledger) {
const { time } = this.manifest;
const moment = time ? readTime(values[time.name], time.clock) : now;
if (this.atEnd) return { outcome: this.#contributions.hold(ledger, values, moment) ? "waiting" : "spent" };
ledger.held = [];
return this.#spend(ledger, moment) ? { outcome: "waiting", line: this.#envelope(values, moment, ledger) } : { outcome: "spent" };}
due(ledger) {
const now = Date.now() / 1000;
ledger.held = ledger.held.filter((own) => this.#contributions.hasRoom(ledger, own.time));
const held = ledger.held.find((own) => own.due <= now);
if (!(held && this.#spend(ledger, held.time))) {
return { outcome: "spent", next: ledger.held.length ? Math.min(...ledger.held.map(({ due }) => (due > now ? due : Infinity))) : undefined };}
ledger.held = ledger.held.filter((own) => own !== held);
return { outcome: "waiting", line: this.#envelope(held.values, held.time, ledger) };}
#spend(ledger, moment) {
if (this.#isLimited && !this.#contributions.hasRoom(ledger, moment)) return false;
if (this.#budget && !spend(ledger, this.#budget, this.manifest.epsilon_per_event)) return false;
this.#contributions.count(ledger, moment);
if (this.manifest.cohorts) ledger.cohort ??= Words.secure().integer(COHORTS);
return true;}
#envelope(values, moment, ledger) {
const { window, time, cohorts, limit, where, privatizers, subsets } = this.manifest;
const shownTime = Math.round(1000 * (window ? startOf(window, periodOf(window, moment)) : moment));
const pairs = this.#readings.map((own) => [own[0].name, own[0].name === time?.name ? new Date(shownTime).toJSON() : asRead(own, values)]);
const exposed = Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
const asked = subsets ? subsets[Words.secure().integer(subsets.length)] : Object.keys(privatizers);
const reports = asked.map((name) => {
const privatizer = privatizers[name];
const centres = this.#centres.get(this.#key(name, exposed)) ?? this.#centres.get(this.#key(name)) ?? privatizer.centres;
return [name, privatize(privatizer, values, { words: Words.secure(), centres }) ?? (subsets ? null : undefined)];});
return JSON.stringify({
hushstream: 1,
reports: Object.fromEntries(reports),
exposed: Object.keys(exposed).length ? exposed : undefined,
timestamp: window && !time ? shownTime : undefined,
id: randomHex(12),
cohort: cohorts ? ledger.cohort : undefined,
limit: (this.#isLimited && limit.settings) || undefined,
where: where?.settings,
sampled: subsets && true,});}
#key(name, group) {
return JSON.stringify([name, group && this.manifest.group_by.map((field) => String(group[field]))]);}}
function allows(privatizer, centres) {
const encoder = privatizer.inputs[0].type;
const largest = encoder === "influence" ? 2 ** 24 : 2 ** 48;
const count = Array.isArray(centres) ? centres.length : 0;
const fits = encoder === "score_binarizer" ? count >= 1 && count <= 64 : count === privatizer.centres.length;
return fits && centres.every((centre) => Number.isInteger(centre) && centre >= 0 && centre <= largest);}
const PARTS = (["ledger", "queue"]);
const MOVED = '{"hushstream_budget":2}';
export function databaseStore(name, durability) {
let opened;
const forget = () => (opened = undefined);
return async (change) => {
try {
const transaction = (await (opened ??= openDatabase(forget))).transaction("saved", "readwrite", { durability });
return await changeRecord(transaction, name, change);} catch (error) {
opened?.then((database) => database.close(), () => {});
forget();
throw error;}};}
function openDatabase(onClose) {
return new Promise((resolve, reject) => {
if (!globalThis.indexedDB) throw new Error("there is no IndexedDB, so the client needs `storage`");
const request = indexedDB.open("hushstream", 1);
request.onupgradeneeded = () => request.result.createObjectStore("saved");
request.onerror = () => reject(request.error);
request.onsuccess = () => {
request.result.onclose = request.result.onversionchange = () => (request.result.close(), onClose());
resolve(request.result);};});}
function changeRecord(transaction, name, change) {
return new Promise((resolve, reject) => {
const records = transaction.objectStore("saved");
const request = records.get(name);
transaction.onabort = () => reject(transaction.error);
request.onsuccess = () => {
try {
const saved = { ...request.result };
const clearEarlier = takeEarlier(name, saved);
const result = change(saved);
if (PARTS.some((part) => saved[part] !== request.result?.[part])) records.put(saved, name);
transaction.oncomplete = () => (resolve(result), clearEarlier());
transaction.commit?.();} catch (error) {
reject(error);}};});}
function takeEarlier(name, saved) {
let items = [];
try {
items = PARTS.map((part) => localStorage.getItem(`${name}.${part}`));} catch {}
const [ledger, queue] = items;
const hasLedger = ledger && ledger !== MOVED;
if (hasLedger) saved.ledger = JSON.stringify(mergeLedgers(readLedger(saved.ledger), readLedger(ledger)));
if (queue) saved.queue = JSON.stringify([...new Map([queue, saved.queue].flatMap(readQueue).map((own) => [own.line, own])).values()]);
return () => {
if (queue) localStorage.removeItem(`${name}.queue`);
if (hasLedger) localStorage.setItem(`${name}.ledger`, MOVED);};}
const TURNS = new WeakMap();
export function itemStore(name, items) {
async function changeItems(change) {
const before = { ledger: await items.getItem(`${name}.ledger`), queue: await items.getItem(`${name}.queue`) };
const saved = { ...before };
const result = change(saved);
const isSpent = saved.ledger !== before.ledger;
if (isSpent) await items.setItem(`${name}.ledger`, String(saved.ledger));
try {
if (saved.queue !== before.queue) await items.setItem(`${name}.queue`, String(saved.queue));} catch (error) {
const isUnsent = (await items.getItem(`${name}.queue`)) === before.queue;
if (isSpent && isUnsent) await items.setItem(`${name}.ledger`, before.ledger ?? JSON.stringify(readLedger(null)));
throw error;}
return result;}
return (change) => {
const locks = globalThis.navigator?.locks;
const work = () => changeItems(change);
const done = Promise.resolve(TURNS.get(items)).then(async () => await (locks ? locks.request(`${name}.ledger`, work) : work()));
TURNS.set(items, done.catch(() => {}));
return done;};}
export function memoryStore() {
const saved = {};
return async (change) => change(saved);}
export function readQueue(stored) {
try {
return JSON.parse(stored ?? "[]").filter((own) => typeof own?.line === "string");} catch {
return [];}}
const HOUR_MS = 3_600_000;
const WEEK_MS = 7 * 24 * HOUR_MS;
const LATELY_MS = 10_000;
const USUAL_WAIT = 2;
const MOST_QUEUED = 1000;
const BATCH_BYTES = 50_000;
export function fetchAnonymously(url, patience, request) {
return fetch(url, { credentials: "omit", referrerPolicy: "no-referrer", signal: AbortSignal.timeout(patience), ...request });}
export class Outbox {
#options;
#queues;
#sending = Promise.resolve();
#timer;
#deliveredAt = -Infinity;
#failures = 0;
#closed;
constructor(stores, options, closed) {
this.#queues = new Map(stores.map((store) => [store, []]));
this.#options = options;
this.#closed = closed;}
async start() {
const options = { signal: this.#closed };
globalThis.addEventListener?.("pagehide", () => this.#sendAtOnce(), options);
globalThis.document?.addEventListener("visibilitychange", () => document.hidden && this.#sendAtOnce(), options);
for (const store of this.#queues.keys()) if ((await this.#change(store, (queue) => queue).catch(() => [])).length) this.#flushIn(0);}
async add(store, make) {
const isUp = Date.now() - this.#deliveredAt < LATELY_MS;
const wait = globalThis.document?.hidden ? 0 : (this.#options.flushSeconds ?? (isUp ? USUAL_WAIT : 0));
const life = isUp && 1000 * wait < LATELY_MS ? { until: Date.now() + HOUR_MS, expected: true } : { until: Date.now() + WEEK_MS };
let made = ({});
await this.#change(store, (queue, saved) => ((made = make(saved)).line ? [...queue, { line: made.line, ...life }] : queue));
if (made.line) this.#flushIn(wait);
return made;}
async sendNow(line) {
this.#stopTimer();
const outcome = await this.#inTurn(() => this.#deliver([line]));
if (outcome !== "waiting" && this.#batch().length) this.#flushIn(0);
return outcome;}
flush() {
return this.#inTurn(async () => {
this.#stopTimer();
await this.#changeAll((queue) => queue);
for (let lines; (lines = this.#batch()).length; ) if ((await this.#deliver(lines)) === "waiting") return false;
return true;});}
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
return answer.ok ? "counted" : "failed";}
this.#deliveredAt = -Infinity;
await this.#changeAll((queue) => queue.map((own) => (own.expected ? { line: own.line, until: Date.now() + WEEK_MS } : own)));
if (!answer || answer.status >= 500 || [408, 429].includes(answer.status)) {
const backoff = Math.min(2 ** this.#failures++, 300) * (1 + Math.random());
this.#flushIn(Math.max(backoff, Number(answer?.headers.get("Retry-After")) || 0));} else {
onError(new Error(`hushstream: reports were refused, and are kept for another try: ${error}`));}
return "waiting";}
#sendAtOnce() {
if (this.#batch().length) this.#deliver(this.#batch());}
#batch() {
let bytes = 0;
const lines = [...this.#queues.values()].flat().filter((own) => own.until > Date.now()).map((own) => own.line);
return lines.filter((line, index) => (bytes += 3 * line.length) <= BATCH_BYTES || !index);}
async #changeAll(change) {
for (const [store, seen] of this.#queues) await this.#change(store, change).catch(() => this.#queues.set(store, change(seen)));}
async #change(store, change) {
const { kept, lost } = await store((saved) => {
const queue = change(readQueue(saved.queue), saved);
const kept = queue.filter((own) => own.until > Date.now()).slice(-MOST_QUEUED);
if (kept.length || saved.queue) saved.queue = JSON.stringify(kept);
const isLost = (own) => !own.expected || own.until > Date.now();
return { kept, lost: queue.filter(isLost).length - kept.length };});
this.#queues.set(store, kept);
if (lost > 0) this.#options.onError(new Error(`hushstream: ${lost} of the oldest reports were given up, with no answer from the collector`));
return kept;}
#inTurn(send) {
const sent = this.#sending.then(send);
this.#sending = sent.catch(() => {});
return sent;}
#flushIn(seconds) {
if (!this.#closed.aborted) this.#timer ??= setTimeout(() => this.flush(), 1000 * seconds);}
#stopTimer() {
clearTimeout(this.#timer);
this.#timer = undefined;}}
const PLAN_MS = 60_000;
const LONGEST_SLEEP_MS = 3_600_000;
const NO_STORAGE =
"hushstream: give `storage` that lasts, so that this person's reports can be limited; or, to send every event " +
'and protect only each event, set [privacy] reports = "unlimited", make a new manifest, and give no `budget`';
export class Client {
#reporter;
#options;
#stores;
#outbox;
#turn = Promise.resolve();
#dueTimer;
#planAt = -Infinity;
#isInMemory = false;
#closing = new AbortController();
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
if (options.url !== undefined) this.#outbox.start().then(() => this.#queueDue());}
async report(event) {
return !["spent", "failed"].includes((await this.#take(event, true)).outcome);}
async submit(event) {
const { line, outcome } = await this.#take(event, true);
return line ? this.#outbox.sendNow(line) : outcome;}
async envelope(event) {
return (await this.#take(event, false)).line ?? null;}
async due() {
return this.#reporter.atEnd ? ((await this.#commit((ledger) => this.#reporter.due(ledger), false)).line ?? null) : null;}
follow(plan) {
return this.#reporter.follow(plan);}
async flush() {
if (this.#options.url === undefined) return true;
await this.#turn;
await this.#queueDue();
return this.#outbox.flush();}
close() {
this.#closing.abort();
clearTimeout(this.#dueTimer);
return this.flush();}
async #take(event, isQueued) {
if (isQueued && this.#options.url === undefined) throw new TypeError("hushstream: sending needs the collector's `url`");
const [values, now] = [this.#reporter.reader.read(event), Date.now() / 1000];
if (!values) return { outcome: "filtered" };
const made = await this.#commit((ledger) => this.#reporter.report(values, now, ledger), isQueued);
if (isQueued && made.outcome === "waiting") this.#queueDue();
return made;}
async #queueDue() {
if (!this.#reporter.atEnd) return;
let made;
do made = await this.#commit((ledger) => this.#reporter.due(ledger), true);
while (made.line);
clearTimeout(this.#dueTimer);
if (made.next === undefined || this.#closing.signal.aborted) return;
this.#dueTimer = setTimeout(() => this.#queueDue(), Math.min(Math.ceil(1000 * made.next) - Date.now(), LONGEST_SLEEP_MS));
this.#dueTimer.unref?.();}
#commit(step, isQueued) {
const { needsLedger, manifest } = this.#reporter;
const isKept = needsLedger || manifest.cohorts;
const change = (saved) => {
const ledger = readLedger(isKept ? saved.ledger : null);
const made = step(ledger);
if (isKept && made.outcome === "waiting") saved.ledger = JSON.stringify(ledger);
return made;};
const done = this.#turn.then(async () => {
if (isQueued) await this.#renewPlan(change);
else if (!isKept) return change({});
for (const store of this.#stores) {
try {
return await (isQueued ? this.#outbox.add(store, change) : store(change));} catch (cause) {
const effect = needsLedger ? "nothing was reported" : "reports are kept only in memory";
const { name, message } = Object(cause);
if (!this.#isInMemory) this.#options.onError(new Error(`hushstream: storage failed, so ${effect}: ${message || name}`, { cause }));
this.#isInMemory = !needsLedger;}}
return ({ outcome: "failed" });});
this.#turn = done.catch(() => {});
return done;}
async #renewPlan(change) {
const { needsPlan, needsLedger } = this.#reporter;
if (!needsPlan || Date.now() - this.#planAt <= PLAN_MS) return;
if (needsLedger && !(await this.#stores[0]((saved) => change({ ...saved }).line).catch(() => null))) return;
const fetched = fetchAnonymously(`${this.#options.url}/plan`, 2000).then((answer) => answer.json());
const done = fetched.then((plan) => this.follow(plan), () => {}).catch(this.#options.onError);
const isFirst = this.#planAt === -Infinity;
this.#planAt = Date.now();
if (isFirst) await done;}}
