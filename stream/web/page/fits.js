// Cards of several numbers that are read one by one, such as a fit's coefficients.

const CHARTS_AT_ONCE = 8;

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
    this.tables = el("div.tables", section("Estimates", "", this.difference, this.table, this.predictions));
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
    [this.constraints, this.scores] = [scrollBox("constraints", "Constraints", { pinned: 1 }), scrollBox("methods", "Methods")];
    const scores = section("Methods", lead.epsilon && !this.hasIntervals ? "" : `The loss is of predictions made before learning.${others.length ? " All but newton predict from an older fit, so theirs is higher if the stream drifts." : ""}`, this.scores);
    if (this.hasIntervals && others.length) {
      const near = "In standard errors. Below the dotted line, the gap from a refit on all the data is within the noise.";
      this.distance = chartBox("Each method's distance from newton");
      this.overTime.before(section("Distance from newton", near, el("div.legend", ...legend(part(others, "method"))), this.distance));
    }
    this.tables.append(el("div", scores, this.race.element));
    if (lead.constraints.length) {
      const verdicts = this.hasIntervals ? `${VERDICT_MEANINGS} The multiplier is the loss that relaxing it by one unit would save. ` : "";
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
