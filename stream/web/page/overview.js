// The parts about the whole pipeline: the tiles, the warnings, the service and the chain.

const groupWords = (groups) => new Map(groups.map(([label, , words]) => [label, words]));
const windowWords = ({ label, closed, final }) => `${label}${final ? " (final)" : closed ? "" : " (open)"}`;
const FIRST_PLACES = 3; // Of a notice.
const GAP_SECONDS = 8; // Between samples of the pace.

function showTiles(pulse, view, isLost) {
  const unknown = ([name, figure]) => [name, name === "Events" ? figure : "not known", "no contact with the service", ""];
  const [events, keepingUp] = [pulse.events, pulse.keeping_up].map((own) => (own && isLost ? unknown(own) : own));
  const tile = ([name, figure, remark, tone]) => el("div.tile", el("span", name), el(`strong.${tone}`, figure), el("small", remark));
  const tiles = [events, ...view.tiles, keepingUp].filter(Boolean).map(tile);
  const box = byId("tiles");
  if (box.children.length !== tiles.length) box.replaceChildren(...tiles);
  else tiles.forEach((own, i) => fill(box.children[i], ...own.childNodes));
}

/** The notice whose key is `listed` has a table of all its places. */
function showNotices({ notices, groups, group_by: fields, windows }, listed) {
  const [names, labels] = [groupWords(groups), new Map(windows.map((span) => [span.start, span.label]))];
  const place = (operator, [group, window, detail]) => {
    const words = [fields.length > 0 && names.get(group), labels.get(window), detail].filter(Boolean).join(", ");
    return link(words || "show", { group, window, card: operator });
  };
  const words = ([, text, operator]) => (operator == null ? [sentence(text)] : [el("b", `${operator}: `), `${text}.`]);
  const item = (notice) => {
    const [tone, , operator, places, size, key] = notice;
    const more = size > FIRST_PLACES && link(`and ${count(size - FIRST_PLACES)} more`, { notice: key, card: "" });
    return el(`li.${tone}`, el("span", ...words(notice), ...places.slice(0, FIRST_PLACES).map((own) => place(operator, own)), more));
  };
  fill(byId("notices"), ...notices.map(item));
  const whole = notices.find((notice) => listed && notice[5] === listed);
  byId("warned").hidden = !whole;
  if (!whole) return;
  if (!byId("warned").firstChild) byId("warned").append(el("h2", "Every place with this warning"), el("p"), scrollBox("warned", "Places with this warning"));
  const [, remark, table] = byId("warned").children;
  fill(remark, ...words(whole), " ", link("Hide this list", { notice: null }));
  fillTable(table, ["Place"], whole[3], (own) => [place(whole[2], own)]);
}

function showChain({ estimators, sensitive, slicing }) {
  const step = (kind, name, remark) => el(`span.step.${kind}`, name, el("small", remark));
  const routes = estimators.map(({ name, type, fields, steps }) => {
    const hidden = fields.filter((field) => sensitive.includes(field));
    const exposed = fields.filter((field) => !sensitive.includes(field));
    const isPrivate = steps.some((s) => s.epsilon);
    const parts = [
      ...(hidden.length ? [step("raw", listed(hidden), "sensitive")] : []),
      ...steps.filter(() => hidden.length).map(show),
      ...(exposed.length ? [step("open", listed(exposed), "exposed: used as it is")] : []),
      ...steps.filter(() => !hidden.length).map(show),
      step(isPrivate ? "private" : "open", name, type),
    ];
    function show(s) {
      return s.epsilon ? step("boundary", `${s.name}, ε = ${s.epsilon}`, s.does) : step(isPrivate ? "raw" : "open", s.name, s.does);
    }
    return el("div.route", ...parts.flatMap((own, i) => (i ? ["→", own] : [own])));
  });
  const first = slicing.length > 0 && el("div.route", "For every estimator:", ...slicing.map(([field, use]) => step("open", field, `exposed: ${use}`)));
  const key = "Raw sensitive values (red) stop at a privatizer. Only its random reports (green) go on.";
  fill(byId("chain"), el("h2", "Chain"), el("p.soft", sensitive.length ? key : ""), first, ...routes);
}

class ServiceCard {
  constructor() {
    const fields = { "Events a second": 4, "Not used, a second": 5, "Lag, in messages": 3 };
    this.charts = Object.entries(fields).map(([name, field]) => {
      const chart = chartBox(name);
      return { name, field, chart, box: el("div", el("h4", name), chart) };
    });
    [this.causes, this.partitions] = [scrollBox("causes", "Events that were not used"), scrollBox("partitions", "Partitions")];
    const multiples = el("div.multiples", ...part(this.charts, "box"));
    byId("service").replaceChildren(el("h2", "Stream"), multiples, el("div.pair", this.causes, this.partitions));
  }

  show({ samples, partitions }, { events, causes }) {
    const broken = samples.flatMap((sample, i) => (i && sample[0] - samples[i - 1][0] > GAP_SECONDS ? [[sample[0] - 1], sample] : [sample]));
    const series = this.charts.map(({ field }) => broken.map((sample) => sample[field] ?? null));
    this.charts.forEach(({ box }, i) => (box.hidden = known(series[i]).length < 3));
    this.charts.forEach(({ name, chart, box }, i) => box.hidden || paceChart(chart, part(broken, 0), series[i], name));
    fillTable(this.causes, ["What became of them", "events"], [["read", events], ...causes], ([cause, n]) => [cause, count(n)]);
    this.partitions.hidden = !partitions.length;
    fillTable(this.partitions, ["partition", "offset", "lag", "committed at"], partitions, ([number, offset, lost, lag, committed]) => [
      lost ? `${number} (${count(lost)} lost)` : String(number),
      count(offset),
      lag == null ? "–" : count(lag),
      clock(committed),
    ]);
  }
}
