// How groups and periods differ, in one estimate.

const FORMULA = /^([=@\t\r]|[-+](?![0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?$))/; // Text that a spreadsheet would run.

function download(name, rows) {
  const cell = (value) => (typeof value === "string" ? `"${value.replace(FORMULA, "'$&").replaceAll('"', '""')}"` : (value ?? ""));
  const href = URL.createObjectURL(new Blob(rows.map((row) => `${row.map(cell).join(",")}\r\n`), { type: "text/csv" }));
  Object.assign(el("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** In a table of windows, "higher" alone would read as a rise over time. */
function verdictCell(difference, decided, baseline) {
  const others = decided > 0 && `, but it differs in ${plural(decided, "other estimate")}`;
  return el("span", verdictWord(difference), el("small.soft", difference.verdict === "undecided" ? ` against ${baseline}${others || ""}` : ` than ${baseline}`));
}

/** A table of one estimate in several places. Each row has a `name`, an `entry` and a `link`. */
class PlacesTable {
  constructor(noun, outline) {
    Object.assign(this, { noun, outline, box: scrollBox(`${noun}s`, `Every ${noun}`, { searchable: noun !== "group" }) });
    this.button = Object.assign(el("button", `Download the ${noun}s`), { onclick: () => this.download() });
  }

  show(rows) {
    this.rows = rows;
    this.compares = rows.some((row) => row.difference);
    const headings = [this.noun, "events", "estimate", "95% interval", ...(this.compares ? ["difference from the baseline", "its interval", "verdict"] : []), "status"];
    fillTable(this.box, headings, rows, ({ name, entry, estimate, difference: d, link: target, tone }) => {
      const compared = d ? [signed(d), interval(d), verdictCell(d, entry.decided, this.outline.baseline)] : ["", "", entry.compared?.is_baseline ? el("b", "baseline") : ""];
      const named = el(tone === "chosen" ? "b.chosen" : "span", link(name, target));
      const status = el("span", statusPill(entry.status, this.outline), entry.warnings.length > 0 && el("small.soft", ` ${entry.warnings.join(", ").replaceAll("_", " ")}`));
      const isWithheld = entry.status === "withheld";
      return [named, isWithheld && !entry.n ? "–" : count(entry.n), valueWords(estimate), isWithheld || entry.status === "no_intervals" ? "" : interval(estimate), ...(this.compares ? compared : []), status];
    });
  }

  download() {
    const keys = ["value", "stderr", "lower", "upper"];
    const compared = (cells) => (this.compares ? cells : []);
    const header = [this.noun, "n", ...keys, ...compared(["difference", "difference_stderr", "difference_lower", "difference_upper", "verdict", "baseline"]), "status", "warnings"];
    const cells = ({ name, entry, estimate, difference }) => [name, entry.n, ...keys.map((key) => estimate[key]), ...compared([...[...keys, "verdict"].map((key) => difference?.[key]), entry.compared?.baseline]), entry.status, entry.warnings.join(" ")];
    download(`${this.noun}s.csv`, [header, ...this.rows.map(cells)]);
  }
}

class Comparison {
  constructor(outline) {
    const select = (onchange) => Object.assign(el("select"), { onchange: ({ target }) => choose(onchange(target.value)) });
    [this.operator, this.estimate] = [select((operator) => ({ operator, estimate: null })), select((estimate) => ({ estimate }))];
    [this.groups, this.windows] = [new PlacesTable("group", outline), new PlacesTable("window", outline)];
    [this.ranks, this.periods, this.groupsRemark] = [chartBox("Every group's estimate, in order"), chartBox("The estimate in each window", ".tall"), el("p.soft")];
    this.search = Object.assign(el("input"), { type: "search", placeholder: "Find a group", ariaLabel: "Find a group", oninput: () => this.showGroups() });
    this.groupsPart = section("Groups", "", this.groupsRemark, el("div.controls", this.search, this.groups.button), el("div.beside", this.ranks, this.groups.box));
    this.windowsPart = section("Windows", "", (this.windowsRemark = el("p.soft")), el("div.controls", this.windows.button), el("div.beside", this.periods, this.windows.box));
    const controls = el("div.controls", el("label", "Estimator ", this.operator), el("label", "Estimate ", this.estimate));
    byId("comparison").replaceChildren(el("h2", "How groups and periods differ"), controls, this.groupsPart, this.windowsPart);
  }

  show(view, selection) {
    Object.assign(this, { view, selection });
    [this.groupsPart.hidden, this.windowsPart.hidden] = [view.groups.length < 2, !view.windows.length];
    byId("comparison").hidden = this.groupsPart.hidden && this.windowsPart.hidden;
    if (byId("comparison").hidden) return;
    const own = view.entries.filter((entry) => entry.operator === selection.operator);
    const here = own.find((entry) => entry.group === selection.group && entry.window === selection.window);
    const names = [...new Set([...part(here?.estimates ?? [], 0), selection.estimate])];
    fillSelect(this.operator, view.outline.estimators.map(({ name }) => [name, name]), selection.operator);
    fillSelect(this.estimate, names.map((name) => [name, name]), selection.estimate);
    this.inWindow = own.filter((entry) => entry.window === selection.window);
    if (!this.groupsPart.hidden) this.showGroups();
    if (!this.windowsPart.hidden) this.showWindows(own.filter((entry) => entry.group === selection.group));
  }

  row(entry, name, key) {
    const [, estimate, difference] = [...entry.estimates, ...(entry.unlisted ?? [])].find(([own]) => own === this.selection.estimate) ?? [null, {}];
    const tone = entry[key] === this.selection[key] ? "chosen" : this.view.outline.statuses[entry.status][1];
    return { entry, name, estimate, difference, tone, link: { [key]: entry[key] } };
  }

  showGroups() {
    const [names, wanted] = [new Map(this.view.groups), this.search.value.toLowerCase()];
    const all = this.inWindow.map((entry) => this.row(entry, names.get(entry.group), "group"));
    const rows = all.filter(({ name }) => name.toLowerCase().includes(wanted));
    rows.sort((a, b) => (b.estimate.value ?? -Number.MAX_VALUE) - (a.estimate.value ?? -Number.MAX_VALUE));
    const { baseline } = this.view.outline;
    const isSame = all.some(({ entry }) => entry.compared && entry.compared.baseline !== baseline);
    const shown = rows.length < all.length ? `${count(rows.length)} of ${count(all.length)}` : `All ${count(all.length)}`;
    fill(this.groupsRemark, `${shown}, by ${listed(this.view.group_by)}. `, baseline ? `Each is compared with the group that has ${baseline}${isSame ? ", and is otherwise the same" : ""}. ${UNDECIDED}` : "To test their differences, set [input] compare.");
    this.groups.show(rows);
    rankChart(this.ranks, rows.filter(({ estimate }) => estimate.value != null), this.selection.estimate);
  }

  showWindows(entries) {
    const { windows } = this.view;
    const labels = new Map(windows.map((span) => [span.start, windowWords(span)]));
    const newestFirst = entries.toSorted((a, b) => seconds(b.window) - seconds(a.window));
    this.windows.show(newestFirst.map((entry) => this.row(entry, labels.get(entry.window), "window")));
    const { groups, group_by: fields, outline } = this.view;
    const whose = fields.length > 0 ? `, for ${groupWords(groups).get(this.selection.group)}` : "";
    fill(this.windowsRemark, `${outline.windows}${whose}.`, this.windows.compares && ` Each is compared with ${entries.find((entry) => entry.compared).compared.baseline} in the same window, so a difference is not a change over time. ${UNDECIDED}`);
    trackChart(this.periods, windowTrack(entries, windows, this.selection.window, { estimates: [[this.selection.estimate]] }), 0);
  }
}
