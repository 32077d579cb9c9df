// Takes the two documents, from the file itself or again and again from the service, and shows them.

const POLL_MS = 1000;
const PATIENCE_MS = 20000;
const BYTES_PER_MS = 120; // Large results are fetched less often, to keep to this.
// Plotly is large, so the first results are fetched while it loads.
const scriptsLoaded = new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
const page = { due: 0 };
const otherTabs = new BroadcastChannel(location.pathname);

function lay(outline) {
  document.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
  page.cards = outline.estimators.map((about) => makeCard(about, outline));
  [page.comparison, page.service] = [new Comparison(outline), new ServiceCard()];
  byId("estimators").replaceChildren(...part(page.cards, "element"));
  byId("introduction").textContent = outline.introduction;
  byId("name").textContent = outline.name;
  document.title = `${outline.name} · hushstream`;
  showChain(outline);
}

/** `asked` is the selection that the view was fetched for. */
function receive(view, asked) {
  if (view.instance !== page.view?.instance) lay(view.outline);
  Object.assign(page, { view, asked });
  showView();
}

function showView() {
  const { view } = page;
  const asked = view.whole ? { ...page.first, ...chosen() } : page.asked;
  const selection = resolve(asked, view);
  // The largest group may change, which must not change what is shown.
  if (view.usual.group) page.first ??= { group: view.usual.group };
  showChoices(view, selection, chosen());
  fill(byId("promises"), ...view.promises.map((words) => el("p", words)));
  showNotices(view, asked.notice);
  for (const card of page.cards) {
    card.show(view.entries.filter((entry) => entry.operator === card.about.name && entry.group === selection.group), view, selection);
  }
  page.comparison.show(view, selection);
  showPulse();
  if (page.jump && (view.whole || page.hash === location.hash)) jump(asked.card);
  Object.assign(document.body.dataset, { events: view.events, selection: new URLSearchParams(asked) });
}

/** Goes to the card, or to the list of a warning's places, that a link has named. */
function jump(name) {
  page.jump = false;
  const target = name === "" ? byId("warned") : page.cards.find((card) => card.about.name === name)?.element;
  if (!target) return;
  withAttributes(target, { tabindex: -1 }).focus({ preventScroll: true });
  target.scrollIntoView();
}

function showChoices({ groups, group_by: fields, windows, outline, epsilon, promises }, { group, window }, asked) {
  const labels = distinctLabels(groups.length > 100 ? [] : part(groups, 1), 60);
  fillSelect(byId("groups").lastElementChild, groups.map(([label, name], i) => [label, labels[i] ?? name]), group);
  fillSelect(byId("windows").lastElementChild, windows.map((span) => [span.start, windowWords(span)]).reverse(), window);
  [byId("groups").hidden, byId("windows").hidden, byId("axis").hidden] = [!fields.length, !windows.length, windows.length > 0];
  const span = windows.find((own) => own.start === window);
  const isGone = (key, shown) => asked[key] != null && asked[key] !== shown;
  const sentences = [
    (isGone("group", group) || isGone("window", window)) && `The group or window in the link is not among the results${groups.some(([, name]) => name === "other") ? ', though a group may be counted in "other"' : ""}.`,
    fields.length > 0 && `These are the answers for ${groupWords(groups).get(group)}.`,
    span && `${outline.windows}: this is the one from ${span.label}${span.final ? ", now final" : span.closed ? "" : ", still open"}.`,
    span?.closed && asked.window == null && (promises.length ? "Later ones show only a count until they are final." : "The next has barely begun, or has few events."),
    epsilon,
  ];
  fill(byId("place"), sentences.filter(Boolean).join(" "));
}

function showPulse() {
  const { pulse, view, isLost } = page;
  const since = pulse ? ` These figures are from ${clock(pulse.seconds)}.` : "";
  const [word, tone] = isLost ? ["Lost", "bad"] : pulse.state;
  const alarm = isLost ? `Lost contact with the service.${since} Still trying.` : pulse.alarm;
  Object.assign(byId("status"), { className: `pill ${tone}` });
  morph(byId("status"), el("div", word));
  morph(byId("alarm"), el("div", alarm ?? ""));
  byId("alarm").hidden = !alarm;
  document.body.classList.toggle("lost", Boolean(isLost));
  if (!view) return;
  showTiles(pulse, view, isLost);
  page.service.show(pulse, view);
}

async function get(path, headers) {
  const reply = await fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!reply.ok && reply.status !== 304) throw new Error(reply.statusText);
  return reply;
}

/** Null if it has not changed, or is no longer what is asked for. */
async function fetchView() {
  const [hash, asked] = [location.hash, { ...page.first, ...chosen() }];
  const reply = await get(`view?${new URLSearchParams(asked)}`, page.hash === hash ? { "If-None-Match": page.tag } : {});
  if (!reply.ok) return null;
  const text = await reply.text();
  if (hash !== location.hash || page.view?.whole) return null;
  Object.assign(page, { hash, tag: reply.headers.get("ETag"), due: performance.now() + text.length / BYTES_PER_MS });
  return [JSON.parse(text), asked];
}

function showLast(pulse, view) {
  Object.assign(page, { pulse, isLost: false });
  receive(view);
}

/** The same in all the tabs that share a browser's few connections, as they also share storage. */
function browserName() {
  try {
    return (localStorage.hushstream ??= String(Math.random()));
  } catch {
    return ""; // Storage is forbidden.
  }
}

/** A replay answers this once it has ended, with its last results. */
async function awaitEnding() {
  const reply = await fetch(`ending?browser=${browserName()}`, { cache: "no-store" });
  if (reply.status !== 200) return;
  const [both] = await Promise.all([reply.json(), scriptsLoaded]);
  otherTabs.postMessage(both);
  showLast(...both);
}

async function poll() {
  if (page.view?.whole) return;
  if (page.pulse?.will_finish !== false) page.ending ??= awaitEnding().catch(() => null).finally(() => (page.ending = null));
  let [pulse, fetched] = [];
  try {
    pulse = await (await get("pulse")).json();
    if (pulse.finished) await (page.ending ?? awaitEnding());
    else if (performance.now() >= page.due) fetched = await fetchView();
  } catch {
    pulse = null;
  }
  await scriptsLoaded;
  if (page.view?.whole) return;
  Object.assign(page, { pulse: pulse ?? page.pulse, isLost: !pulse });
  const drawing = performance.now();
  try {
    if (fetched) receive(...fetched);
    else showPulse();
  } finally {
    // On a slow device, drawing takes no more than a third of the time.
    setTimeout(poll, Math.max(POLL_MS, 2 * (performance.now() - drawing)));
  }
}

const redraw = () => page.view && showView();

otherTabs.onmessage = async ({ data: [pulse, view] }) => {
  await scriptsLoaded;
  if (!page.view?.whole && pulse.instance === page.pulse?.instance) showLast(pulse, view);
};
onhashchange = async () => {
  page.jump = true;
  if (page.view?.whole) return showView();
  const fetched = await fetchView().catch(() => null);
  if (fetched && page.pulse) receive(...fetched);
};
document.addEventListener("click", (event) => {
  if (event.target.closest("a")?.href !== location.href) return;
  event.preventDefault(); // It changes no fragment, and the browser would only drop the focus.
  jump(chosen().card);
});
document.onselectionchange = () => getSelection().isCollapsed && document.querySelector(".held") && redraw();
byId("groups").onchange = ({ target }) => choose({ group: target.value });
byId("windows").onchange = ({ target }) => choose({ window: target.value });
byId("linear").onchange = matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
page.jump = true;
if (byId("saved")) {
  const [pulse, view] = JSON.parse(byId("saved").textContent);
  showLast({ ...pulse, state: [`Saved ${new Date(1000 * pulse.seconds).toLocaleString([], { timeZoneName: "short" })}`, "soft"] }, view);
} else {
  poll();
}
