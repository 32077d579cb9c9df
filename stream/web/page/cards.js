// A card for each estimator: its answer in the chosen group and window, and the way there.

const MOST_RULES = 6; // Of what is done to the inputs. More are folded away.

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

const changeWords = (time) => `changed ${time ? `${time.slice(0, 10)}<br>${time.slice(11, 16)} ${page.view.outline.zone}` : "here"}<br>(estimated)`;

/** An entry's history, as the charts take it. */
function eventTrack({ history, methods }) {
  const changes = methods[0].changes.map(({ event, time }) => ({ x: event, text: changeWords(time) }));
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
    marked: entries.flatMap((entry) => entry.changes).filter(({ time }) => time).map(({ time, estimate, before, after }) => ({ x: seconds(time), text: estimate == null ? changeWords(time) : `${inert(estimate)} ${after > before ? "rose" : "fell"}` })),
  };
}

class Card {
  constructor(about, outline) {
    Object.assign(this, { about, outline, meanings: new Map(about.meanings) });
    [this.pill, this.basis, this.notes, this.body] = [el("span"), el("p.soft"), el("div.notes"), el("div")];
    [this.race, this.predictions, this.difference] = [raceBox(), el("div.predictions"), el("p.difference")];
    const rules = about.treatment.join(" ");
    const folded = about.treatment.length > MOST_RULES && el("details", el("summary", "What is clipped or missing"), rules);
    const [subject, treatment] = [el("p.subject", about.subject), el("div.soft.treatment", folded || rules, about.subject && el("p", `Method: ${about.does}.`))];
    const title = el("div.title", el("h2", about.heading ?? about.name), this.pill);
    this.element = el("section.card", title, el("p", about.remark ?? ""), subject, this.basis, this.notes, this.body, treatment);
    this.element.dataset.operator = about.name;
  }

  /** `entries` are its own in the chosen group, one for each window. */
  show(entries, { windows, promises, absences, crowds, counts_people }, { group, window: start }) {
    const entry = entries.find((own) => own.window === start);
    const status = entry?.status ?? "waiting";
    fill(this.pill, entry && statusPill(status, this.outline));
    const [lead] = entry?.methods ?? [{}];
    const among = lead.answered?.value != null && `among the ${Math.round(100 * Math.min(1, Math.max(0, lead.answered.value)))}% or so who answered`;
    const costs = [among, lead.anytime === false && "intervals are for one look", entry && (counts_people ? plural(entry.n, "person", "people") : plural(entry.n, "event")), lead.skipped && `${count(lead.skipped)} skipped`, lead.design_effect > 1 && `design effect ${digits(lead.design_effect, 2)}`, ...epsilonWords(lead)];
    fill(this.basis, [!this.about.subject && this.about.does, ...costs].filter(Boolean).join(" · "));
    const [, tone, meaning] = this.outline.statuses[status];
    const isCounting = promises.length > 0 && !windows.find((span) => span.start === start)?.final;
    const absent = !entry && ["soft", isCounting ? this.outline.statuses.collecting[2] : group ? new Map(absences).get(start) : "each group is asked its own questions here, so there is no total; choose a group"];
    const own = entry?.width_note ? ["warn", entry.width_note] : ["too_wide", "no_intervals", "withheld", "collecting"].includes(status) && [tone, meaning];
    const crowd = new Map(crowds).has(start) && ["crowd", new Map(crowds).get(start)];
    fill(this.notes, ...[crowd, absent, own, ...(entry?.notes ?? [])].filter(Boolean).map(([kind, words]) => el(`p.${kind}`, sentence(words))));
    this.body.hidden = !entry?.n || ["withheld", "collecting"].includes(status);
    if (this.body.hidden) return;
    [this.entry, this.names, this.estimates] = [entry, part(entry.estimates, 0), part(entry.estimates, 1)];
    this.hasIntervals = !lead.method || lead.method === "newton";
    this.draw(this.about.shape ? null : windows.length ? windowTrack(entries, windows, start, entry) : eventTrack(entry));
    this.race.element.hidden = !entry.race;
    if (entry.race) fillRace(this.race, entry.race);
    fill(this.predictions, ...predictionWords(entry.reaches));
    fill(this.difference, ...differenceWords(entry, this.about.size === 1));
  }

  label(name) {
    return el("span", name, this.meanings.has(name) && el("small.soft", ` ${this.meanings.get(name)}`));
  }

  fillEstimates(box) {
    const [lead, ...others] = this.entry.methods;
    const projects = this.estimates.some((e) => e.projected != null);
    const [differences, baseline] = [part(this.entry.estimates, 2), this.entry.compared?.baseline];
    const compared = differences.some(Boolean) ? [`difference from ${baseline.length > 20 ? "the baseline" : baseline}`, ...["its interval", "verdict"].map((text) => this.hasIntervals && text)] : [null, null, null];
    const headings = ["Name", others.length ? lead.method : "estimate", this.hasIntervals && "95% interval", projects && "projected", ...compared, ...part(others, "method")];
    fillTable(box, headings.filter(Boolean), this.estimates, (e, i) => {
      const d = differences[i];
      const difference = d ? [signed(d), interval(d), verdictWord(d)] : ["", "", ""];
      const cells = [this.label(this.names[i]), valueWords(e), interval(e), figure(e.projected, e), ...difference, ...others.map((method) => figure(method.values[i], e))];
      return cells.filter((_, column) => headings[column]);
    });
  }
}

class NumberCard extends Card {
  constructor(...parts) {
    super(...parts);
    this.body.append((this.headline = el("p.headline")), (this.meaning = el("p.soft.meaning")), this.difference, (this.chart = chartBox("The estimate along the stream")));
  }

  draw(track) {
    const [[name, estimate]] = this.entry.estimates;
    fill(this.headline, el("strong", valueWords(estimate)), " ", el("span.whole", `95% interval: ${interval(estimate)}`));
    fill(this.meaning, [name, this.meanings.get(name)].filter(Boolean).join(": "));
    trackChart(this.chart, track, 0);
  }
}

function makeCard(about, outline) {
  const kind = about.shape === "crosstab" ? CrossCard : about.shape ? ShapeCard : about.type === "optimizer" ? OptimizerCard : about.size > 1 ? VectorCard : NumberCard;
  return new kind(about, outline);
}
