// Numbers as text, and text as elements. A name is only ever put in a text node.

const byId = (id) => document.getElementById(id);
const FORMATS = Array.from({ length: 8 }, (_, n) => new Intl.NumberFormat("en-US", { minimumFractionDigits: n, maximumFractionDigits: n }));
const count = (n) => FORMATS[0].format(n);
const plural = (n, noun, nouns = `${noun}s`) => `${count(n)} ${n === 1 ? noun : nouns}`;
const digits = (x, n) => (x == null ? "–" : String(Number(x.toPrecision(n))));
const clock = (seconds) => new Date(1000 * seconds).toLocaleTimeString([], { timeZoneName: "short" });
const listed = (names, most = 8) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${count(names.length - most)} more` : "");

/** `kind` is a tag, and then its classes after dots. */
function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

/** To the digits that the estimate's standard error supports. */
function figure(value, estimate) {
  if (!value || !estimate.stderr) return digits(value, 4);
  const size = Math.floor(Math.log10(Math.abs(value)));
  const decimals = Math.max(1 - Math.floor(Math.log10(estimate.stderr)), -size, 0);
  if (decimals > 7 || size >= 9) return value.toPrecision(Math.min(decimals + size + 1, 6));
  return FORMATS[decimals].format(value);
}

/** One that may lie `beyond` its range comes with words, such as "over 30". */
const valueWords = (estimate) => estimate.beyond ?? figure(estimate.value, estimate);

function interval(estimate) {
  if (estimate.lower == null) return estimate.upper == null ? "not known yet" : `up to ${figure(estimate.upper, estimate)}`;
  if (estimate.upper == null) return `${figure(estimate.lower, estimate)} or more`;
  if (estimate.lower === estimate.upper && !estimate.stderr) return "on its bound";
  return `${figure(estimate.lower, estimate)} to ${figure(estimate.upper, estimate)}`;
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Gives an element new children. It is held as it is while the reader has text in it selected. */
function fill(element, ...children) {
  const selection = getSelection();
  const isHeld = !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(element);
  element.classList.toggle("held", isHeld);
  if (isHeld) return;
  const focused = document.activeElement;
  morph(element, el("div", ...children));
  // A link whose row has moved is a new element.
  if (focused?.href && !focused.isConnected) [...element.querySelectorAll("a")].find(({ href }) => href === focused.href)?.focus({ preventScroll: true });
}

/** Changes only what differs, so that focus stays where it is. */
function morph(old, fresh) {
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  after.forEach((node, i) => {
    if (!before[i]) old.append(node);
    else if (before[i].isEqualNode(node)) return;
    else if (before[i].cloneNode().isEqualNode(node.cloneNode())) morph(before[i], node);
    else before[i].replaceWith(node);
  });
  before.slice(after.length).forEach((node) => node.remove());
}

/** Each option is a value and its text. */
function fillSelect(select, options, chosen) {
  morph(select, el("div", ...options.map(([value, text]) => new Option(text, value))));
  select.value = chosen;
}

/** Shortens long names so that they still differ: each keeps the part where it leaves its closest. */
function distinctLabels(names, most) {
  const letters = names.map((name) => [...name]);
  const labels = letters.map((own, i) => {
    if (own.length <= most) return names[i];
    const shared = (other, j) => (i === j ? 0 : own.findIndex((letter, at) => letter !== other[at]));
    const [head, parts] = [Math.floor(most / 3), Math.max(0, ...letters.map(shared))];
    if (parts < most - 4 && !names.some((name, j) => j !== i && name.startsWith(names[i]))) return `${own.slice(0, most - 1).join("")}…`;
    const from = Math.min(parts < most - 4 ? Infinity : parts - head, own.length - (most - head - 2));
    const to = from + most - head - 2;
    return `${own.slice(0, head).join("")}…${own.slice(from, to).join("")}${to < own.length ? "…" : ""}`;
  });
  return labels.map((label, i) => (labels.indexOf(label) === i ? label : `${label} (${i + 1})`));
}
