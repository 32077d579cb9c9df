// A card for each estimator: its answer in the chosen group and window, and the way there.

const CHARTS_AT_ONCE = 8;
const MOST_BARS = 25;

const section = (heading, remark, ...parts) => el("div", el("h3", heading), el("p.soft", remark), ...parts);
const legend = (methods) => methods.map((method) => withAttributes(el("span.key", method), { style: `--swatch: var(--${method})` }));

function statusPill(status, outline) {
  const [word, tone, meaning] = outline.statuses[status];
  return withAttributes(el(`span.pill.${tone}`, word), { title: sentence(meaning) });
}

/** Under a crowd there are two, and each says whom it is against. */
function epsilonWords({ epsilon, epsilon_for_readers: readers }) {
  const against = readers === undefined ? "" : " against the operator";
  return [epsilon && `ε\u00a0=\u00a0${epsilon}${against}`, readers != null && `ε\u00a0=\u00a0${readers} against readers`];
}

/** An entry's history, as the charts take it. */
function eventTrack({ history, methods }) {
  const changes = methods[0].changes.map(({ event, time }) => ({ x: event, text: `changed ${time?.slice(0, 16).replace("T", " ") ?? ""}` }));
  return { ...history, x: history.events, methods: part(methods, "method"), marked: changes };
}

/** One group's entries in successive windows, in the same form. A window that it lacks is a gap. */
function windowTrack(entries, spans, chosenStart, lead) {
  const byStart = new Map(entries.map((entry) => [entry.window, entry]));
  const points = spans.flatMap((span, i) => [...(i && spans[i - 1].end !== span.start ? [{ start: spans[i - 1].end }] : []), span]);
  const own = points.map((span) => byStart.get(span.start));
  const names = lead.estimates.map(([name]) => name);
  const estimates = own.map((entry) => entry && new Map(entry.estimates));
  const ends = (key) => names.map((name) => estimates.map((found) => found?.get(name)?.[key] ?? null));
  const methods = lead.methods ?? [{ method: null }];
  const of = (read) => methods.map((_, m) => own.map((entry) => (entry?.methods ? read(entry.methods[m]) : null)));
  return {
    spans,
    x: points.map((span) => seconds(span.start)),
    labels: part(points, "label"),
    chosen: seconds(chosenStart),
    methods: part(methods, "method"),
    values: methods.map((_, m) => (m ? names.map((_, i) => own.map((entry) => entry?.methods[m].values[i] ?? null)) : ends("value"))),
    bounds: [ends("lower"), ends("upper")],
    distances: of((method) => method.convergence?.distance ?? null),
    changes: of((method) => method.convergence?.active_set_changes).map((counts) => counts.map((n) => n ?? 0)),
    active: methods.map((method, m) => (method.constraints ?? []).map((_, row) => own.map((entry) => Number(entry?.methods[m].constraints[row].active ?? 0)))),
    marked: entries.flatMap((entry) => entry.changes).filter(({ time }) => time).map(({ time, estimate, before, after }) => ({ x: seconds(time), text: estimate == null ? `changed ${time.slice(0, 16).replace("T", " ")}` : `${inert(estimate)} ${after > before ? "rose" : "fell"}` })),
  };
}

class Card {
  constructor(about, outline) {
    Object.assign(this, { about, outline, meanings: new Map(about.meanings) });
    [this.pill, this.basis, this.notes, this.body] = [el("span"), el("p.soft"), el("div.notes"), el("div")];
    this.race = raceBox();
    const title = el("div.title", el("h2", about.heading ?? about.name), this.pill);
    this.element = el("section.card", title, el("p", about.remark ?? ""), this.basis, this.notes, this.body);
    this.element.dataset.operator = about.name;
  }

  /** `entries` are its own in the chosen group, one for each window. */
  show(entries, { windows, promises, absences }, { group, window: start }) {
    const entry = entries.find((own) => own.window === start);
    const status = entry?.status ?? "waiting";
    fill(this.pill, entry && statusPill(status, this.outline));
    const [lead] = entry?.methods ?? [{}];
    const among = lead.answered?.value != null && `among the ${Math.round(100 * Math.min(1, Math.max(0, lead.answered.value)))}% or so who answered`;
    const costs = [among, lead.anytime === false && "intervals are for one look", entry && plural(entry.n, "event"), lead.skipped && `${count(lead.skipped)} skipped`, lead.design_effect > 1 && `design effect ${digits(lead.design_effect, 2)}`, ...epsilonWords(lead)];
    fill(this.basis, [this.about.does, ...costs.filter(Boolean)].join(" · "));
    const [, tone, meaning] = this.outline.statuses[status];
    const isCounting = promises.length > 0 && !windows.find((span) => span.start === start)?.final;
    const absent = !entry && ["soft", isCounting ? this.outline.statuses.collecting[2] : group ? new Map(absences).get(start) : "each group is asked its own questions here, so there is no total; choose a group"];
    const own = entry?.width_note ? ["warn", entry.width_note] : ["too_wide", "no_intervals", "withheld", "collecting"].includes(status) && [tone, meaning];
    fill(this.notes, ...[absent, own, ...(entry?.notes ?? [])].filter(Boolean).map(([kind, words]) => el(`p.${kind}`, sentence(words))));
    this.body.hidden = !entry?.n || ["withheld", "collecting"].includes(status);
    if (this.body.hidden) return;
    [this.entry, this.names, this.estimates] = [entry, part(entry.estimates, 0), part(entry.estimates, 1)];
    this.hasIntervals = !lead.method || lead.method === "newton";
    this.draw(this.about.shape ? null : windows.length ? windowTrack(entries, windows, start, entry) : eventTrack(entry));
    this.race.element.hidden = !entry.race;
    if (entry.race) fillRace(this.race, entry.race);
  }

  label(name) {
    return el("span", name, this.meanings.has(name) && el("small.soft", ` ${this.meanings.get(name)}`));
  }

  fillEstimates(box) {
    const [lead, ...others] = this.entry.methods;
    const projects = this.estimates.some((e) => e.projected != null);
    const headings = ["Name", lead.method ?? "estimate", this.hasIntervals && "95% interval", projects && "projected", ...part(others, "method")];
    fillTable(box, headings.filter(Boolean), this.estimates, (e, i) => {
      const cells = [this.label(this.names[i]), figure(e.value, e), interval(e), figure(e.projected, e), ...others.map((method) => figure(method.values[i], e))];
      return cells.filter((_, column) => headings[column]);
    });
  }
}

class NumberCard extends Card {
  constructor(...parts) {
    super(...parts);
    this.body.append((this.headline = el("p.headline")), (this.meaning = el("p.soft.meaning")), (this.chart = chartBox("The estimate along the stream")));
  }

  draw(track) {
    const [[name, estimate, difference]] = this.entry.estimates;
    const compared = difference?.value != null && el("span.difference", `Difference from ${this.outline.baseline}: ${difference.value > 0 ? "+" : ""}${figure(difference.value, difference)} (${interval(difference)}), `, el("b", difference.verdict));
    fill(this.headline, el("strong", figure(estimate.value, estimate)), `95% interval: ${interval(estimate)}`, compared);
    fill(this.meaning, [name, this.meanings.get(name)].filter(Boolean).join(": "));
    trackChart(this.chart, track, 0);
  }
}

class ShapeCard extends Card {
  constructor(...parts) {
    super(...parts);
    [this.remark, this.chart, this.table] = [el("p"), chartBox("The estimates", ".tall"), scrollBox("estimates", "All the numbers")];
    this.body.append(this.remark, this.chart, el("details", el("summary.soft", "All the numbers"), this.table), this.race.element);
  }

  draw() {
    const { names, estimates, entry } = this;
    const { shape, fields } = this.about;
    this.fillEstimates(this.table);
    if (shape === "density") {
      fill(this.remark, el("span.soft", "This is a cosine series, which is smoother than the true density. The band is for that series, so a sharp peak may lie outside it."));
      return curveChart(this.chart, names.map(Number), estimates, fields[0], "density");
    }
    if (shape === "distribution") {
      const first = names.findIndex((name) => name.startsWith("<= "));
      fill(this.remark, ...estimates.slice(0, first).map((e, i) => el("span.quantile", `${names[i]} `, el("b", figure(e.value, e)), ` (${interval(e)})`)));
      return curveChart(this.chart, names.slice(first).map((name) => name.slice(3)), estimates.slice(first), fields[0], "share up to it");
    }
    const rows = names.map((_, row) => row).slice(shape === "crosstab" ? names.length / 2 : 0);
    const [{ detection_limit: limit, nonzero, convergence }] = entry.methods;
    const remarks = [
      shape === "crosstab" && "The share of each answer, among those with the answers after the | sign.",
      rows.length > MOST_BARS && shape !== "weights" && `The ${MOST_BARS} largest of ${count(shape === "crosstab" ? rows.length : entry.size)}.`,
      shape === "weights" && `The largest of ${count(nonzero)} weights that are not 0. The loss is ${digits(convergence.loss, 4)}.`,
      estimates.some((e) => e.value < 0 && e.projected != null) && "Noise can put a share's estimate (dot) below 0. The bars are projected: the nearest shares that are valid together.",
      limit && `A term with a share under about ${digits(limit, 2)} may be missed.`,
    ];
    fill(this.remark, el("span.soft", remarks.filter(Boolean).join(" ")));
    const size = (row) => (shape === "weights" ? Math.abs(estimates[row].value) : estimates[row].value);
    if (rows.length > MOST_BARS || shape === "weights") rows.sort((a, b) => size(b) - size(a));
    rows.splice(MOST_BARS);
    this.chart.hidden = !rows.length;
    if (rows.length) barChart(this.chart, rows.map((row) => names[row]), rows.map((row) => estimates[row]), shape === "weights" ? "weight" : "share");
  }
}

class VectorCard extends Card {
  constructor(...parts) {
    super(...parts);
    this.element.classList.add("wide");
    [this.table, this.legend, this.range, this.remark] = [scrollBox("estimates", "Estimates"), el("div.legend"), el("span.soft"), el("p.soft")];
    this.slots = Array.from({ length: CHARTS_AT_ONCE }, () => el("div", el("h4"), chartBox("An estimate along the stream")));
    this.first = 0;
    this.filter = Object.assign(el("input"), { type: "search", placeholder: "Filter by name", ariaLabel: "Filter by name", oninput: () => this.turn(0) });
    const button = (text, step) => Object.assign(el("button", text), { onclick: () => this.turn(this.first + step) });
    this.controls = el("div.controls", this.filter, button("Previous", -CHARTS_AT_ONCE), button("Next", CHARTS_AT_ONCE), this.range);
    this.tables = el("div.tables", section("Estimates", "", this.table));
    this.overTime = section("Estimates over time", "", this.remark, this.legend, this.controls, el("div.multiples", ...this.slots));
    this.body.append(this.tables, this.overTime);
  }

  draw(track) {
    this.fillEstimates(this.table);
    fill(this.remark, this.hasIntervals ? "Each has its 95% interval." : "");
    fill(this.legend, ...(track.methods.length > 1 ? legend(track.methods) : []));
    this.controls.hidden = this.names.length <= CHARTS_AT_ONCE;
    this.track = track;
    this.turn(this.first);
  }

  turn(first) {
    const { names } = this;
    const followed = this.track.values[0].length;
    const matching = names.slice(0, followed).map((_, i) => i).filter((i) => names[i].toLowerCase().includes(this.filter.value.toLowerCase()));
    if (first >= 0 && first < Math.max(matching.length, 1)) this.first = first;
    const shown = matching.slice(this.first, this.first + CHARTS_AT_ONCE);
    const limit = followed < names.length ? `; only the first ${followed} of ${count(names.length)} have a history` : "";
    fill(this.range, `${shown.length && this.first + 1} to ${this.first + shown.length} of ${matching.length}${limit}`);
    this.slots.forEach((slot, i) => {
      slot.hidden = i >= names.length;
      slot.style.visibility = i < shown.length ? "" : "hidden";
    });
    shown.forEach((index, i) => {
      fill(this.slots[i].firstChild, this.label(names[index]));
      trackChart(this.slots[i].lastChild, this.track, index);
    });
  }
}

class OptimizerCard extends VectorCard {
  lay([lead, ...others]) {
    [this.constraints, this.scores] = [scrollBox("constraints", "Constraints"), scrollBox("methods", "Methods")];
    const scores = section("Methods", lead.epsilon && !this.hasIntervals ? "" : "The loss is of predictions made before learning.", this.scores);
    if (this.hasIntervals && others.length) {
      const near = "In standard errors. Below the dotted line, the gap from a refit on all the data is within the noise.";
      this.distance = chartBox("Each method's distance from newton");
      this.overTime.before(section("Distance from newton", near, el("div.legend", ...legend(part(others, "method"))), this.distance));
    }
    this.tables.append(el("div", scores, this.race.element));
    if (lead.constraints.length) {
      const verdicts = this.hasIntervals ? "Binding: the data push against it. The multiplier is the loss that relaxing it by one unit would save. " : "";
      const bars = "A bar runs along the stream, and is filled where that method rested on the constraint.";
      this.tables.after(section(`Constraints (${count(lead.constraints.length)})`, verdicts + bars, this.constraints));
    }
    this.curves = Object.keys(lead.curves ?? {}).map((name) => [name, chartBox(`The curve of ${name}`, ".tall")]);
    const curves = el("div.pair.curves", ...this.curves.map(([name, chart]) => el("div", el("h4", name), chart)));
    if (this.curves.length) this.tables.after(section("Curves", `The effect beside that at the first knot${this.hasIntervals ? ", with its 95% band" : ""}.`, curves));
  }

  draw(track) {
    const { methods } = this.entry;
    if (!this.scores) this.lay(methods);
    super.draw(track);
    fillConstraints(this.constraints, methods, track, this.hasIntervals);
    const headings = ["Method", methods.some(({ convergence }) => convergence.loss != null) && "loss", this.distance && "distance", "changes", "stable for"];
    fillTable(this.scores, headings.filter(Boolean), methods, ({ method, convergence: c }) =>
      [method, digits(c.loss, 5), c.distance?.toFixed(2) ?? "–", count(c.active_set_changes), plural(c.stable_events, "event")].filter((_, column) => headings[column]),
    );
    for (const [name, chart] of this.curves) curveChart(chart, methods[0].curves[name].knots, methods[0].curves[name].effects, name, "effect");
    if (this.distance) distanceChart(this.distance, track);
  }
}

function makeCard(about, outline) {
  const kind = about.shape ? ShapeCard : about.type === "optimizer" ? OptimizerCard : about.size > 1 ? VectorCard : NumberCard;
  return new kind(about, outline);
}
