"""The top of the page, and its tables of groups and windows: nothing there misleads."""

import subprocess
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect

from hushstream.operators.advice import Situation
from hushstream.stream import Run, parse_pipeline
from hushstream.stream.engine.pseudonyms import SECRET_VARIABLE
from hushstream.stream.monitoring.metrics import ResultsCollector
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.server import listening
from pages import SHARE, card, opened, rows, run_of, saved, tile
from support import service_process

MONDAY, DAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp(), 86_400
PHONE = {"width": 390, "height": 800}
NO_CHARTS = "Plotly = new Proxy({}, { get: () => async () => {} })"


@pytest.mark.slow
def test_an_added_operator_leaves_no_event_unused(browser, tmp_path):
    before = run_of(SHARE, {"bit": [1, 0] * 500})
    edited = parse_pipeline(f'name = "test"\n{SHARE}\n{SHARE.replace("share", "again")}')
    run = Run.restore(edited, before.save())
    with opened(browser, saved(run, tmp_path)) as page:
        expect(tile(page, "Not used").locator("strong")).to_have_text("0")
        expect(page.locator("#notices")).to_contain_text("No event has come since 'again' began")
        expect(page.locator("#notices")).not_to_contain_text("not used")
    run.update({"bit": [1, None]})
    assert (run.results().unused, run.results().of("again").skipped) == (1, 1001)
    metrics = {metric.name: metric for metric in ResultsCollector(LiveStatus(run)).collect()}
    assert [sample.value for sample in metrics["hushstream_skipped"].samples] == [1, 1]


@pytest.mark.slow
def test_a_pooled_group_is_not_said_to_have_no_events(browser, tmp_path):
    text = 'input = { group_by = ["g"], time = "t", window = "1d", min_group_size = 50 }\n'
    groups = ["a"] * 100 + ["b"] * 100 + ["a"] * 200 + ["b"] * 10
    times = MONDAY + DAY * (np.arange(410) >= 200)
    run = run_of(text + SHARE, {"g": groups, "t": times, "bit": [1, 0] * 205})
    with opened(browser, saved(run, tmp_path) + "#group=b") as page:
        expect(card(page, "share")).to_contain_text("too small to be shown here")
        expect(card(page, "share")).not_to_contain_text("no events")


@pytest.mark.slow
def test_distributions_open_on_a_share_that_differs(browser):
    text = """
        input = { group_by = ["g"], compare = { g = "a" } }
        operators.bins = { type = "bins", input = "x", edges = [-2, -1, 0, 1, 2] }
        operators.sent = { type = "privatizer", input = "bins", epsilon = 4 }
        operators.spread = { type = "distribution", input = "sent", quantiles = [0.5] }
    """
    x = np.random.default_rng(0).normal(size=20_000) * np.tile([0.5, 2], 10_000)
    run = run_of(text, {"g": ["a", "b"] * 10_000, "x": x})
    median, *_ = found = run.results().of("spread", group={"g": "b"}).differences
    assert found[median].verdict == "undecided"
    with listening("127.0.0.1", 0, LiveStatus(run)) as url, opened(browser, url) as page:
        verdicts = lambda: {row[0]: row[6] for row in rows(page.locator(".groups"))}  # noqa: E731
        assert verdicts() == {"a": "baseline", "b": "higher than g = a"}
        page.locator("#comparison select").last.select_option(median)
        expect(page.locator(".groups")).to_contain_text("but it differs in 4 other estimates")


@pytest.mark.slow
def test_each_difference_names_its_own_baseline_and_fits_a_phone(browser, tmp_path):
    text = 'input = { group_by = ["g", "c"], compare = { g = "a" }, time = "t", window = "1d" }\n'
    n, long = np.arange(4000), "W" * 90
    table = {"g": np.array(["a", "b"])[n % 2], "c": np.array(["FR", long])[n // 2 % 2]}
    run = run_of(text + SHARE, table | {"t": MONDAY + DAY * (n // 2000), "bit": n % 6 % 5 == 1})
    with opened(browser, saved(run, tmp_path) + f"#group=b,{long}", viewport=PHONE) as page:
        assert {row[0]: row[6] for row in rows(page.locator(".groups"))} == {
            "a, FR": "baseline",
            "b, FR": "higher than g = a",
            f"a, {long}": "baseline",
            f"b, {long}": "higher than g = a",
        }
        assert [row[6] for row in rows(page.locator(".windows"))] == ["higher than g = a"] * 2
        expect(page.locator("#comparison")).to_contain_text(
            f"with g = a, c = {long} in the same window"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        for verdict in page.locator("#comparison td:nth-child(7) b").all():
            box = verdict.bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= PHONE["width"]


def test_a_warning_leads_to_all_its_places_and_its_link_works_twice(any_browser):
    n = np.arange(20_000)
    run = run_of('input.group_by = ["g"]\n' + SHARE, {"g": n % 5, "bit": n > 10_000})
    with (
        listening("127.0.0.1", 0, LiveStatus(run)) as url,
        opened(any_browser, url, viewport={"width": 390, "height": 400}) as page,
    ):
        notice = page.locator("#notices .bad")
        for _ in range(2):
            notice.locator("a").first.click()
            expect(card(page, "share")).to_be_focused()
            expect(card(page, "share").locator("h2")).to_be_in_viewport()
        notice.get_by_text("and 2 more").click()
        expect(page.locator("#warned")).to_be_focused()
        assert [row[0][:5] for row in rows(page.locator("#warned"))] == [
            f"g = {g}" for g in range(5)
        ]
        page.locator("#warned").get_by_text("g = 4").click()
        expect(page.locator("#place")).to_contain_text("g = 4")
        page.get_by_text("Hide this list").click()
        expect(page.locator("#warned")).to_be_hidden()


@pytest.mark.slow
def test_a_tab_that_slept_gets_a_finished_replays_last_figures(browser, tmp_path):
    (path := tmp_path / "p.toml").write_text(f'name = "t"\n{SHARE}')
    with (
        service_process("replay", path, "-", stdin=subprocess.PIPE) as (process, url),
        opened(browser, url, allowed="ERR_CONNECTION") as page,
    ):
        tab = page.context.new_cdp_session(page)
        tab.send("Debugger.enable")
        tab.send("Debugger.pause")  # No timer or script runs, as in a frozen tab.
        process.stdin.write("bit\n" + "1\n0\n" * 600)
        process.stdin.close()
        assert process.wait(30) == 0
        tab.send("Debugger.disable")
        expect(page.locator("#status")).to_have_text("Finished")
        expect(tile(page, "Events")).to_contain_text("1,200")
        page.wait_for_timeout(1500)
        expect(page.locator("#alarm")).to_be_hidden()


@pytest.mark.slow
def test_every_tab_of_every_browser_at_one_address_gets_the_last_figures(browser):
    status = LiveStatus(run := run_of(SHARE, {"bit": [1, 0] * 100}), command=Situation.FILES)
    with ExitStack() as stack:
        contexts = [stack.enter_context(closing(browser.new_context())) for _ in range(2)]
        tabs = [contexts[0].new_page() for _ in range(7)] + [contexts[1].new_page()]
        with listening("127.0.0.1", 0, status) as url:
            for tab in tabs:  # The seventh would find no connection if all were held.
                tab.add_init_script("setTimeout = () => 0")  # It polls once, and then sleeps.
                tab.route("**/plotly.js", lambda route: route.fulfill(body=NO_CHARTS))
                tab.goto(url)
                expect(tile(tab, "Events")).to_contain_text("200")
            run.update({"bit": [1, 0] * 500})
            status.finish(run)
        for tab in tabs:
            expect(tab.locator("#status")).to_have_text("Finished")
            expect(tile(tab, "Events")).to_contain_text("1,200")


@pytest.mark.parametrize(("reports", "words"), [(1, "100 people"), (2, "200 events")])
def test_a_card_counts_people_where_each_has_one_report(
    browser, tmp_path, monkeypatch, reports, words
):
    monkeypatch.setenv(SECRET_VARIABLE, "a secret of over thirty-two characters, for tests")
    text = f"""
        privacy = {{ person = "who", reports = {reports} }}
        operators.report = {{ type = "privatizer", input = "bit", epsilon = 1.0 }}
        operators.share = {{ type = "proportion", input = "report" }}
    """
    run = run_of(text, {"who": [*map(str, range(100))] * 3, "bit": [1, 0] * 150})
    with opened(browser, saved(run, tmp_path)) as page:
        expect(card(page, "share")).to_contain_text(words)


@pytest.mark.slow
def test_a_link_keeps_the_focus_when_its_row_moves_and_a_withheld_row_has_no_figures(browser):
    text = 'input = { group_by = ["g"], min_group_size = 50 }\n'
    groups = ["a"] * 100 + ["b"] * 100 + ["c"] * 4
    status = LiveStatus(run := run_of(text + SHARE, {"g": groups, "bit": [1, 0] * 102}))
    with listening("127.0.0.1", 0, status) as url, opened(browser, url) as page:
        table = page.locator(".groups")
        assert rows(table)[2][:4] == ["other", "\N{EN DASH}", "\N{EN DASH}", ""]
        table.get_by_role("link", name="b", exact=True).focus()
        run.update({"g": ["b"] * 4, "bit": [1] * 4})
        status.publish(run)
        expect(table.locator("a")).to_have_text(["b", "a", "other"])
        expect(table.locator("a").first).to_be_focused(timeout=1000)
