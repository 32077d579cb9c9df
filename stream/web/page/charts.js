// Each function draws into an element, or updates what it drew there.

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const methodColour = (method) => colour(method ?? "newton");
const known = (numbers) => numbers.filter((x) => x != null);

/** Plotly reads tags and entities in its labels. */
const inert = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const seconds = (time) => Date.parse(time) / 1000;
const chartBox = (label, kind = "") => withAttributes(el(`div.chart${kind}`), { role: "img", "aria-label": label });

function draw(element, traces, xaxis, yaxis, more = {}) {
  const axis = { gridcolor: colour("line"), zeroline: false, automargin: true, fixedrange: true, exponentformat: "SI" };
  const title = xaxis.title && { text: xaxis.title, standoff: 2 };
  const layout = {
    xaxis: { ...axis, ...xaxis, title },
    yaxis: { ...axis, minexponent: 5, nticks: 5, ...yaxis },
    margin: { l: 44, r: 10, t: 6, b: 24 },
    font: { color: colour("soft"), size: 11, family: "system-ui, sans-serif" },
    hoverlabel: { bgcolor: colour("card"), font: { color: colour("ink") } },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    hovermode: "x unified",
    showlegend: false,
    dragmode: false,
    ...more,
  };
  Plotly.react(element, traces, layout, { displayModeBar: false, responsive: true });
}

function eventAxis(x) {
  const span = x.at(-1) / x[0];
  if (byId("linear").checked || !(span > 4)) return { title: "events", type: "linear", nticks: 5, range: [0, 1.03 * (x.at(-1) || 1)] };
  const steps = span > 100 ? [1] : [1, 3];
  const tickvals = Array.from({ length: 16 }, (_, power) => steps.map((step) => step * 10 ** power)).flat();
  const compact = (n) => n.toLocaleString("en-US", { notation: "compact" });
  return { title: "events", type: "log", tickvals, ticktext: tickvals.map(compact) };
}

/** In seconds, and labelled by the pipeline's own clock, so that an hour that repeats is two places. */
function windowAxis(spans, width) {
  const [first, last] = [seconds(spans[0].start), seconds(spans.at(-1).end)];
  const half = (last - seconds(spans.at(-1).start)) / 2;
  const apart = ((last - first) * 95) / Math.max(width - 60, 100);
  const ticks = spans.reduce((kept, span) => (kept.length && seconds(span.start) - seconds(kept.at(-1).start) < apart ? kept : [...kept, span]), []);
  const ticktext = ticks.map((span) => span.label.replace(/ UTC.*/, "").replace(" ", "<br>"));
  return { title: `window's start (${page.view.outline.zone})`, type: "linear", range: [first - half, last], tickvals: ticks.map((span) => seconds(span.start)), ticktext, tickangle: 0 };
}

/** The axis of a track, which follows events or, if it has `spans`, windows. */
const trackAxis = (element, { x, spans }) => (spans ? windowAxis(spans, element.clientWidth) : eventAxis(x));

function line(x, y, method, name = method ?? "estimate") {
  // Under flat constraints dual averaging is rda, so it is dotted to let that show through.
  const style = { color: methodColour(method), width: method === "sgd" ? 1 : 1.8, dash: method === "dual_averaging" ? "2px,3px" : "solid" };
  return { x, y, name, mode: known(y).length < 3 ? "lines+markers" : "lines", line: style, yhoverformat: ".4~g" };
}

function band(x, lower, upper) {
  const kept = x.map((_, i) => i).filter((i) => lower[i] != null && upper[i] != null);
  const edge = (name, y) => ({ ...line(kept.map((i) => x[i]), kept.map((i) => y[i]), null, name), mode: "lines", line: { width: 0 } });
  return [edge("lower", lower), { ...edge("upper", upper), fill: "tonexty", fillcolor: colour("band") }];
}

function errorBars(values, lower, upper, color, width = 3) {
  const reach = (ends) => ends.map((end, i) => (end == null || values[i] == null ? null : Math.abs(end - values[i])));
  return { array: reach(upper), arrayminus: reach(lower), symmetric: false, color, thickness: 1, width };
}

/** A dashed line where the stream changed, and a pale one at the chosen window. */
function marks({ x: all, marked, chosen }, xaxis) {
  const upright = (x, line) => ({ type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, layer: "below", line });
  const place = (x) => (xaxis.type === "log" ? Math.log10(x) : x);
  const [from, to] = xaxis.range ?? [place(all[0]), place(all.at(-1))];
  const side = (x) => (2 * place(x) > from + to ? "right" : "left");
  const label = ({ x, text }) => ({ x: place(x), text, yref: "paper", y: 1, yanchor: "top", xanchor: side(x), align: side(x), showarrow: false, font: { color: colour("bad") }, bgcolor: colour("card") });
  const shapes = marked.map(({ x }) => upright(x, { color: colour("bad"), width: 1.5, dash: "dash" }));
  if (chosen != null) shapes.push(upright(chosen, { color: colour("band"), width: 14 }));
  return { shapes, annotations: marked.slice(0, 1).map(label) };
}

function padded(numbers) {
  const [least, most] = [Math.min(...numbers), Math.max(...numbers)];
  const room = 0.1 * (most - least) || 0.1 * Math.abs(most) || 0.1;
  return numbers.length ? { range: [least - room, most + room] } : {};
}

/** One estimate along a track, under each method. The first method has the intervals. */
function trackChart(element, track, index) {
  const { x, spans, methods } = track;
  const [[lower, upper], values] = [track.bounds, track.values].map((rows) => rows.map((row) => row[index]));
  const xaxis = trackAxis(element, track);
  const lines = methods.map((method, i) => line(x, values[i], method));
  // The widest intervals, shown whole, would flatten all the rest.
  const widths = known(x.map((_, i) => (upper[i] == null || lower[i] == null ? null : upper[i] - lower[i])));
  const usual = spans ? widths.toSorted((a, b) => a - b)[Math.floor((widths.length - 1) / 2)] : widths.at(-1);
  const narrow = (_, i) => upper[i] - lower[i] <= 4 * usual;
  const recent = (_, i) => spans || 50 * x[i] >= x.at(-1);
  const yaxis = padded(known([...lower.filter(narrow), ...upper.filter(narrow), ...values.flatMap((own) => own.filter(recent))]));
  const dotted = spans || x.length < 3;
  if (dotted) Object.assign(lines[0], { mode: "lines+markers", error_y: errorBars(values[0], lower, upper, methodColour(methods[0])) });
  if (spans) lines.forEach((trace) => Object.assign(trace, { text: track.labels, hovertemplate: `%{text}: %{y:.4~g}` }));
  const hover = spans ? { hovermode: "closest" } : {};
  draw(element, [...(dotted ? [] : band(x, lower, upper)), ...lines.reverse()], xaxis, yaxis, { ...marks(track, xaxis), ...hover });
}

function distanceChart(element, track) {
  const positive = track.distances.slice(1).map((own) => own.map((d, i) => (d == null || track.changes[0][i] < 0 ? null : Math.max(d, 0.01))));
  const one = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { color: colour("soft"), width: 1, dash: "dot" } };
  const traces = positive.map((own, i) => line(track.x, own, track.methods[i + 1]));
  const all = [0.1, 4, ...known(positive.flat())];
  const range = [Math.log10(Math.min(...all)) - 0.1, Math.log10(Math.max(...all)) + 0.1];
  draw(element, traces, trackAxis(element, track), { type: "log", dtick: 1, range }, { shapes: [one], hovermode: track.spans ? "closest" : "x unified" });
}

const part = (estimates, key) => estimates.map((estimate) => estimate[key]);

/** A bar has the projected share, where there is one, and its interval stays with the raw value. */
function barChart(element, names, estimates, measure) {
  const rows = names.map((_, row) => row);
  const hover = { hoverinfo: "text", hovertext: names.map((name, row) => `${inert(name)}: ${figure(estimates[row].value, estimates[row])}`) };
  const bars = { type: "bar", orientation: "h", y: rows, x: estimates.map((e) => e.projected ?? e.value), marker: { color: methodColour(), opacity: 0.7 }, ...hover };
  const [values, lower, upper] = ["value", "lower", "upper"].map((key) => part(estimates, key));
  const dots = { mode: "markers", y: rows, x: values, error_x: errorBars(values, lower, upper, colour("ink")), marker: { color: colour("ink"), size: 4 }, ...hover };
  element.style.height = `${Math.max(130, 50 + 20 * rows.length)}px`;
  const ticktext = distinctLabels(names, Math.min(60, Math.floor(element.clientWidth / 13))).map(inert);
  const yaxis = { range: [rows.length - 0.5, -0.5], showgrid: false, tickvals: rows, ticktext };
  draw(element, known(upper).length ? [bars, dots] : [bars], { title: measure }, yaxis, { hovermode: "closest", height: element.clientHeight });
}

const MOST_NAMED = 30;

/** A dot and an interval for each row, in their order. Each has a `name`, an `estimate` and a `tone`. */
function rankChart(element, rows, measure) {
  const isNamed = rows.length <= MOST_NAMED;
  const traces = ["good", "soft", "warn", "bad", "chosen"].map((tone) => {
    const y = rows.map((_, rank) => rank).filter((rank) => rows[rank].tone === tone);
    const estimates = y.map((rank) => rows[rank].estimate);
    const [x, lower, upper] = ["value", "lower", "upper"].map((key) => part(estimates, key));
    const color = tone === "good" ? methodColour() : colour(tone === "chosen" ? "ink" : tone);
    const hovertext = y.map((rank, i) => `${inert(rows[rank].name)}: ${valueWords(estimates[i])} (${interval(estimates[i])})`);
    const error_x = errorBars(x, lower, upper, isNamed || tone === "chosen" ? color : colour("band"), isNamed ? 3 : 0);
    return { mode: "markers", x, y, error_x, marker: { color, size: isNamed || ["bad", "chosen"].includes(tone) ? 7 : 3 }, hovertext, hoverinfo: "text" };
  });
  element.style.height = `${isNamed ? Math.max(130, 50 + 20 * rows.length) : 330}px`;
  const named = isNamed && { tickvals: rows.map((_, rank) => rank), ticktext: distinctLabels(part(rows, "name"), Math.floor(element.clientWidth / 16)).map(inert) };
  const yaxis = { range: [1.01 * rows.length - 0.5, -0.5 - 0.01 * rows.length], showgrid: false, ...(named || { showticklabels: false, title: { text: `${count(rows.length)} groups, in order` } }) };
  draw(element, traces, { title: inert(measure) }, yaxis, { hovermode: "closest", height: element.clientHeight });
}

/** Where `x` are texts, they are evenly spaced. */
function curveChart(element, x, estimates, field, name) {
  const values = estimates.map((e) => e.projected ?? e.value);
  const traces = [...band(x, part(estimates, "lower"), part(estimates, "upper")), line(x, values, null, name)];
  draw(element, traces, { title: inert(field), type: typeof x[0] === "string" ? "category" : "linear" }, { rangemode: "tozero", title: { text: name } });
}

function paceChart(element, times, values, name) {
  const local = times.map((s) => new Date(1000 * s - 60000 * new Date().getTimezoneOffset()).toISOString());
  const range = [0, 1.1 * Math.max(1, ...known(values))];
  draw(element, [line(local, values, undefined, name)], { title: `time (${Intl.DateTimeFormat().resolvedOptions().timeZone})`, type: "date", tickformat: "%H:%M:%S", nticks: 4 }, { range });
}
