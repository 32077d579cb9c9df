"""The JavaScript client and the example site, in three tabs of a real browser."""

import json
import shutil
import time
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from collectors import SITE, SURVEY, Collector
from experiments.fleet import wait_for
from hushstream.stream import parse_pipeline
from hushstream.stream.client.javascript import client_script
from hushstream.stream.client.manifest import manifest
from support import ROOT, hushstream, results_after, service

YES, NO = {"uses_blocker": True}, {"uses_blocker": False}
UNLIMITED = '[privacy]\nreports = "unlimited"'
START = """async ([manifest, options]) => {
  const { Client } = await import("./client.js");
  await window.client?.close();
  window.errors = [];
  window.client = new Client(manifest, { ...options, onError: (e) => errors.push(e.message) });
}"""
# The tabs start at one moment, so that they race.
BEGIN = """([method, events, start]) => void (window.done = (async () => {
  await new Promise((resolve) => setTimeout(resolve, start - Date.now()));
  const results = [];
  for (const event of events) results.push(await client[method](event).catch((e) => e.message));
  await client.flush();
  return results;
})())"""
FORGET = """() => new Promise((resolve) => {
  indexedDB.deleteDatabase("hushstream").onsuccess = () => resolve();
})"""
SAVED = """() => new Promise((resolve) => {
  indexedDB.open("hushstream").onsuccess = ({ target }) => {
    const request = target.result.transaction("saved").objectStore("saved").getAll();
    request.onsuccess = () => resolve(JSON.stringify([request.result, localStorage]));
    target.result.close();
  };
})"""

PUT = """({ key, record }) => new Promise((resolve) => {
  const request = indexedDB.open("hushstream", 1);
  request.onupgradeneeded = () => request.result.createObjectStore("saved").put(record, key);
  request.onsuccess = () => resolve(request.result.close());
})"""


class Handler(SimpleHTTPRequestHandler):
    """Serves the site, and stands in for a collector where a test reads the envelopes."""

    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Cache-Control", "no-store")
        if self.path.endswith("?blocked"):  # A sandboxed page may use no storage.
            self.send_header("Content-Security-Policy", "sandbox allow-scripts")
        super().end_headers()

    def do_POST(self):
        lines = self.rfile.read(int(self.headers["Content-Length"])).splitlines()
        self.server.received |= {own["id"]: own for own in map(json.loads, lines)}
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Visitor:
    """One person's browser, with three tabs on a copy of the example site."""

    def __init__(self, context, server, folder):
        self.context, self.folder, self.received = context, folder, server.received
        self.site, self.uncaught = f"http://127.0.0.1:{server.server_port}", []
        self.tabs = [context.new_page() for _ in range(3)]
        for tab in self.tabs:
            tab.on("pageerror", lambda error: self.uncaught.append(error))

    def open(self, page="blank.html"):
        for tab in self.tabs:
            tab.goto(f"{self.site}/{page}")

    def open_example(self, door, query=""):
        index = (SITE / "index.html").read_text().replace("http://127.0.0.1:9470", door.url)
        (self.folder / "index.html").write_text(index)
        self.open(query)

    def answer(self, tab, message):
        self.tabs[tab].get_by_role("button", name="Yes").dispatch_event("click")
        expect(self.tabs[tab].get_by_role("status")).to_contain_text(message)

    def start(self, more="", **options):
        """A new client in each tab. `more` ends the survey's file, within its privatizer."""
        estimator = "[operators.blockers]"
        head, _, tail = SURVEY.read_text().partition(estimator)
        own = manifest(parse_pipeline(f"{head}\n{more}\n{estimator}{tail}"))
        for tab in self.tabs:
            tab.evaluate(START, [own, {"url": self.site} | options])

    def race(self, method, *events):
        """What each call gave, when every tab makes them all."""
        start = self.tabs[0].evaluate("Date.now() + 50")
        for tab in self.tabs:
            tab.evaluate(BEGIN, [method, events, start])
        return [result for tab in self.tabs for result in tab.evaluate("done")]

    def shift_clock(self, seconds):
        """From the next page on."""
        script = f"{{ const now = Date.now; Date.now = () => now() + {1000 * seconds}; }}"
        self.context.add_init_script(script)

    def forget(self):
        """Become a new person. Returns the shapes of what the last one sent."""
        self.tabs[0].evaluate(FORGET)
        shapes = [own | {"id": len(own["id"])} for own in self.received.values()]
        for report in (report for own in shapes for report in own["reports"].values()):
            report["value"] = len(report["value"])
        self.received.clear()
        return shapes

    def errors(self):
        return [error for tab in self.tabs for error in tab.evaluate("errors")]


@pytest.fixture
def visit(tmp_path):
    with ExitStack() as stack:

        def started(browser):
            folder = shutil.copytree(SITE, tmp_path / "site")
            (folder / "client.js").write_bytes(client_script())
            (folder / "blank.html").write_text('<!doctype html><link rel="icon" href="data:,">')
            server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
            server.received = {}
            Thread(target=stack.enter_context(server).serve_forever, args=(0.02,)).start()
            stack.callback(server.shutdown)
            own = Visitor(stack.enter_context(closing(browser.new_context())), server, folder)
            stack.callback(lambda: own.uncaught and pytest.fail(f"uncaught: {own.uncaught}"))
            return own

        yield started


@pytest.fixture
def visitor(visit, any_browser):
    return visit(any_browser)


def collector(visitor, *options, pipeline=SURVEY):
    folder = visitor.folder.parent
    store = () if "--brokers" in options else ("--checkpoint", folder / "saved")
    return closing(Collector(folder, pipeline, *store, *options))


MANY_PEOPLE = """async ([url, people]) => {
  const { Client } = await import(`${url}/client.js`);
  const manifest = await (await fetch("manifest.json")).json();
  await Promise.all(Array.from({ length: people }, async (_, person) => {
    const own = (key) => `${person} ${key}`;
    const storage = {
      getItem: (key) => localStorage.getItem(own(key)),
      setItem: (key, value) => localStorage.setItem(own(key), value),
    };
    const client = new Client(manifest, { url, storage });
    const taken = await client.report({ uses_blocker: person % 5 === 0, email: "CANARY" });
    if (!taken || await client.report({ uses_blocker: true })) throw new Error("not limited");
    while (!(await client.close()));
  }));
}"""


@pytest.mark.slow_repeats
@pytest.mark.parametrize("store", ["checkpoint", "kafka"])
def test_a_visitor_who_answers_twenty_times_and_reloads_counts_once(visit, browser, request, store):
    visitor, sent = visit(browser), []
    visitor.context.on("request", lambda own: sent.append(f"{own.url} {own.post_data}"))
    kafka = ("--brokers", request.getfixturevalue("broker")) if store == "kafka" else ()
    options = (*kafka, "--partitions", 2) if kafka else ()
    with (
        collector(visitor, "--allow-origin", visitor.site, *options) as door,
        service("serve", SURVEY, "--privatized", *kafka) if kafka else nullcontext(),
    ):
        visitor.open_example(door)
        visitor.answer(0, "was counted")
        for count in range(19):
            if count == 9:
                visitor.open_example(door)
            visitor.answer(count % 3, "already answered")
        visitor.tabs[0].evaluate(MANY_PEOPLE, [door.url, 100])
        results = results_after(door.admin, 101)
        stored = visitor.tabs[0].evaluate(SAVED)
    assert (results["results"][0]["n"], results["privacy"]["per"]) == (101, "person")
    assert "counted" in stored
    assert any("blocker_report" in text for text in sent)
    for text in stored, *sent, door.log.read_text():
        assert "CANARY" not in text
        assert "uses_blocker" not in text


@pytest.mark.slow
def test_the_weekly_example_goes_from_a_browser_to_the_dashboard(visit, browser, tmp_path):
    visitor, path, day = visit(browser), tmp_path / "weekly.toml", 86_400
    text = (ROOT / "deploy/pipelines/weekly.toml").read_text()
    path.write_text(text.replace("crowd = 100000", "crowd = 301"))
    hushstream("check", path, "--write-client", visitor.folder)
    # The two later weeks show that this one's grace is over.
    weeks = [(time.time() - days * day, people) for days, people in ((14, 300), (7, 50), (0, 50))]
    rows = (f"{n},{at:.0f},0,1,0,5\n" for at, people in weeks for n in range(people))
    (data := tmp_path / "in.csv").write_text(
        "user,at,crashed,searched,exported,rating\n" + "".join(rows)
    )
    others = hushstream("privatize", path, data, "--expose", "at").stdout.splitlines()
    others.sort(key=lambda line: json.loads(line)["exposed"]["at"])
    with collector(visitor, "--allow-origin", visitor.site, pipeline=path) as door:
        index = (ROOT / "deploy/weekly_site/index.html").read_text()
        (visitor.folder / "index.html").write_text(index.replace("http://127.0.0.1:9470", door.url))
        visitor.shift_clock(-14 * day)
        (tab := visitor.tabs[0]).goto(visitor.site)
        expect(tab.get_by_role("status")).to_contain_text("a visit")
        tab.get_by_role("button", name="Search").click()
        expect(tab.get_by_role("status")).to_contain_text("searched")
        assert door.results()["events"] == 0
        visitor.shift_clock(14 * day)
        tab.reload()
        results_after(door.admin, 1)
        assert door.post(*others[:300])[0] == 200
        assert {own["status"] for own in results_after(door.admin, 301)["results"]} == {
            "collecting"
        }
        assert door.post(*others[300:])[0] == 200
        results = results_after(door.admin, 401)["results"]
        found = next(r for r in results if r["operator"] == "searches" and r["window"]["final"])
        assert found["n"] + found["not_asked"] == 301
        assert found["estimates"]["proportion"]["value"] == pytest.approx(1, abs=0.08)
        tab.goto(door.admin)
        expect(tab.locator("body")).to_contain_text("now final")


@pytest.mark.slow
def test_three_tabs_neither_overspend_nor_lose_reports(visitor):
    visitor.open()
    for more, budget, count in ("", None, 1), ("", {"epsilon": 50}, 50), (UNLIMITED, None, 90):
        visitor.start(more, budget=budget)
        assert visitor.race("report", *[YES] * 30).count(True) == count
        assert (len(visitor.forget()), visitor.errors()) == (count, [])


def test_what_is_sent_depends_on_no_answer(visitor):
    visitor.open()
    seen = []
    for events in [YES, YES, YES], [YES, NO, YES], [{}, {"uses_blocker": None}, NO]:
        visitor.start('missing = "hide"', budget={"epsilon": 4})
        seen.append((sorted(visitor.race("submit", *events)), visitor.forget()))
    assert seen[0] == seen[1] == seen[2]
    assert seen[0][0] == ["counted"] * 4 + ["spent"] * 5


@pytest.mark.slow
def test_an_event_that_is_dropped_or_wrong_is_neither_sent_nor_charged(visitor):
    visitor.open()
    where, home = '[input]\nwhere = { page = "home" }', {"page": "home"}
    with pytest.raises(Exception, match="the budget is below one envelope"):
        visitor.start(where, budget={"epsilon": 0.5})
    visitor.start(where)
    wrong = home, home | {"usesBlocker": True}, home | {"uses_blocker": "perhaps"}
    dropped, *errors = visitor.race("submit", YES | {"page": "help"}, *wrong)[:4]
    assert (dropped, visitor.received) == ("filtered", {})
    for error, expected in zip(errors, ["has no", "misspelt", "not yes or no"], strict=True):
        assert expected in error
    assert sorted(visitor.race("submit", YES | home)) == ["counted", "spent", "spent"]
    assert [[*own] for own in visitor.forget()] == [
        ["hushstream", "reports", "id", "limit", "where"]
    ]


@pytest.mark.slow
def test_a_period_is_sent_once_by_a_timer_or_at_the_next_visit(visitor):
    visitor.open()
    visitor.start('[privacy]\nsend = "at_end"\nperiod = "1s"')
    assert visitor.tabs[0].evaluate("event => client.submit(event)", YES) == "waiting"
    wait_for(lambda: visitor.received, "the timer")
    assert len(visitor.forget()) == 1
    visitor.start(weekly := '[privacy]\nsend = "at_end"\nperiod = "1w"')
    assert (visitor.race("report", YES, NO), visitor.received) == ([True] * 6, {})
    visitor.shift_clock(8 * 86_400)
    visitor.open()
    visitor.start(weekly)
    wait_for(lambda: visitor.received, "the next visit")
    visitor.race("report")
    assert "uses_blocker" not in visitor.tabs[0].evaluate(SAVED)
    assert len(visitor.forget()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["blocked", "full"])
def test_without_storage_it_says_so_and_sends_only_what_needs_no_ledger(visitor, trouble):
    if trouble == "full":
        if visitor.context.browser.browser_type.name != "chromium":
            visitor.context.add_init_script("""IDBObjectStore.prototype.put = () => {
                throw new DOMException("", "QuotaExceededError"); }""")
        else:
            session = visitor.context.new_cdp_session(visitor.tabs[0])
            session.send("Storage.overrideQuotaForOrigin", {"origin": visitor.site, "quotaSize": 1})
    visitor.open(f"?{trouble}")
    visitor.answer(0, "was not counted")
    visitor.start()
    assert (visitor.race("report", YES), visitor.received) == ([False] * 3, {})
    assert ["nothing was reported" in error for error in visitor.errors()] == [True] * 3
    visitor.start(UNLIMITED)
    assert (visitor.race("report", YES, NO), len(visitor.received)) == ([True] * 6, 6)
    assert ["only in memory" in error for error in visitor.errors()] == [True] * 3


def test_what_the_released_client_left_is_sent_and_stays_spent(visitor):
    visitor.open()
    now = time.time()
    ledger = {"hushstream_budget": 1, "sent": [now] * 2, "epsilons": [[now, 1]] * 2, "cohort": 7}
    queue = [{"line": '{"hushstream":1,"reports":{},"id":"old"}', "until": 1000 * now + 10**6}]
    left = {"ledger": ledger | {"secret": "a" * 64, "paid": ["b" * 24]}, "queue": queue}
    for part, value in left.items():
        item = [f"hushstream.survey.{part}", json.dumps(value)]
        visitor.tabs[0].evaluate("item => localStorage.setItem(...item)", item)
    visitor.start()
    assert (visitor.race("submit", YES), [*visitor.received]) == (["spent"] * 3, ["old"])
    visitor.start(budget={"epsilon": 5})
    assert visitor.race("submit", YES, YES).count("counted") == 3
    assert "secret" not in visitor.tabs[0].evaluate(SAVED)


@pytest.mark.slow
def test_a_saved_record_of_indexeddb_is_sent_and_stays_spent(visitor):
    """It has one answer that waits to be sent, at an epsilon of 1."""
    saved = json.loads((ROOT / "tests/saved/clients-1/indexeddb.json").read_text())
    visitor.shift_clock(saved["saved_at"] + 3600 - time.time())
    visitor.open()
    visitor.tabs[0].evaluate(PUT, saved)
    visitor.start()
    assert visitor.race("submit", YES) == ["spent"] * 3
    (queued,) = json.loads(saved["record"]["queue"])
    assert [*visitor.received.values()] == [json.loads(queued["line"])]
    visitor.start(budget={"epsilon": 3})
    assert visitor.race("submit", YES).count("counted") == 2


@pytest.mark.slow
def test_an_answer_while_the_collector_is_down_counts_once_the_next_day(visitor):
    (pipeline := visitor.folder / "p.toml").write_text(
        f'{SURVEY.read_text()}[input]\nwindow = "1h"'
    )
    own = manifest(parse_pipeline(pipeline.read_text()))
    (visitor.folder / "manifest.json").write_text(json.dumps(own))
    with collector(visitor, "--allow-origin", visitor.site, pipeline=pipeline) as door:
        door.close()
        visitor.shift_clock(-86_400)
        visitor.open_example(door)
        visitor.answer(0, "could not be delivered yet")
        visitor.open()
        door.start()
        visitor.shift_clock(86_400)
        visitor.open_example(door)
        wait_for(lambda: "blocker_report" not in visitor.tabs[0].evaluate(SAVED), "an empty queue")
        assert results_after(door.admin, 1)["events"] == 1


@pytest.mark.slow
def test_a_page_that_closes_sends_its_report_which_counts_once(visit, browser):
    visitor = visit(browser)
    with collector(visitor, "--allow-origin", visitor.site) as door:
        visitor.open()
        visitor.start(url=door.url, flushSeconds=600)
        assert visitor.tabs[0].evaluate("event => client.report(event)", YES)
        visitor.tabs[0].goto("about:blank")
        results_after(door.admin, 1)
        visitor.open_example(door)
        wait_for(lambda: door.results()["repeats"], "the report to be sent again")
        assert door.results()["events"] == 1


@pytest.mark.slow
def test_a_refused_origin_reaches_the_page_and_the_log_and_loses_nothing(visitor):
    visitor.open()
    with collector(visitor, "--allow-origin", "https://site.example") as door:
        for token in None, "which makes the browser ask first":
            visitor.start(UNLIMITED, url=door.url, token=token)
            assert visitor.race("submit", YES) == ["waiting"] * 3
            assert {"--allow-origin" in error for error in visitor.errors()} == {True}
        assert door.log.read_text().count(f"refused reports from '{visitor.site}'") == 1
    visitor.start(UNLIMITED)
    wait_for(lambda: len(visitor.received) == 6, "the reports that were kept")
