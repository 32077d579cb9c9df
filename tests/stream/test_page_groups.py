"""The page's groups, windows and warnings."""

import csv
from datetime import UTC, datetime

import numpy as np
import pytest
from playwright.sync_api import expect

from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.server import listening
from pages import SHARE, card, layout, opened, rows, run_of, saved, tile, traces

MONDAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
HOURLY = 'input = { time = "t", window = "1h", timezone = "Europe/Paris" }\n' + SHARE


def test_drift_in_another_group_and_week_reaches_the_top_and_leads_there(any_browser):
    random, n = np.random.default_rng(0), 120_000
    days, group = np.linspace(0, 20.9, n), random.choice(["big", "big", "<b>, small"], n)
    bit = random.random(n) < np.where((group != "big") & (days > 10), 0.4, 0.1)
    text = 'input = { group_by = ["g"], time = "t", window = "1w" }\n' + SHARE
    status = LiveStatus(run_of(text, {"g": group, "t": MONDAY + 86_400 * days, "bit": bit}))
    with listening("127.0.0.1", 0, status) as url, opened(any_browser, url) as page:
        expect(card(page, "share").locator(".pill")).to_have_text("settled")
        expect(tile(page, "Settled")).to_contain_text("5 of 61 drifting")
        expect(page.locator("#notices .bad")).to_contain_text("shorten [input] window")
        page.locator("#notices .bad a").click()
        expect(card(page, "share").locator(".pill")).to_have_text("drifting")
        page.reload()
        expect(page.locator("#place")).to_contain_text(
            "g = <b>, small. Windows of 1w, in UTC time: this is the one from 2026-03-09 UTC."
        )
        marked = layout(card(page, "share"))
        assert (marked["shapes"][0]["x0"] - MONDAY) / 86_400 == pytest.approx(10, abs=0.3)
        assert marked["annotations"][0]["text"].startswith("changed 2026-03-1")


@pytest.mark.slow
def test_all_groups_are_sorted_searched_and_downloaded_and_each_has_its_own_history(
    browser, tmp_path
):
    random, names = np.random.default_rng(0), ["=1+1", *(f"g{n}" for n in range(222))]
    group = random.integers(223, size=60_000)
    text = 'input = { group_by = ["g"], compare = { g = "g0" } }\n' + SHARE
    run = run_of(text, {"g": np.array(names)[group], "bit": random.random(60_000) < group / 223})
    found = {result.group["g"]: result for result in run.results().results}
    with (
        listening("127.0.0.1", 0, LiveStatus(run)) as url,
        opened(browser, f"{url}/#group=g221") as page,
    ):
        curve = traces(card(page, "share"))[-1]
        assert (curve["x"][0] < 20, len(curve["x"]) > 8, curve["x"][-1]) == (
            True,
            True,
            found["g221"].n,
        )
        table = rows(page.locator(".groups"))
        shares = [found[row[0]].estimates["proportion"].value for row in table]
        assert (len(shares), shares, table[0][6]) == (
            223,
            sorted(shares, reverse=True),
            "higher than g = g0",
        )
        assert sum(len(trace["x"]) for trace in traces(page.locator("#comparison"))) == 223
        with page.expect_download() as download:
            page.get_by_text("Download the groups").click()
        with download.value.path().open() as file:
            lines = {line["group"]: line for line in csv.DictReader(file)}
        assert float(lines["g7"]["difference"]) == found["g7"].differences["proportion"].value
        assert lines.keys() == {"'=1+1", *names[1:]}
        page.get_by_label("Find a group").fill("G22")
        assert sorted(row[0] for row in rows(page.locator(".groups"))) == ["g22", "g220", "g221"]
        page.get_by_role("link", name="g220").click()
        expect(page.locator("#place")).to_contain_text("g = g220")
        assert page.url.endswith("#group=g220")


@pytest.mark.slow
def test_a_gap_is_a_gap_the_autumn_hour_is_two_points_and_a_new_window_waits(any_browser, tmp_path):
    midnight = datetime(2026, 10, 25, tzinfo=UTC).timestamp()
    hours = np.repeat([0, 1, 2, 5, 6], [400, 400, 400, 400, 30])
    run = run_of(HOURLY, {"t": midnight + 3600 * hours, "bit": hours == 5})
    with opened(any_browser, saved(run, tmp_path)) as page:
        curve = traces(card(page, "share"))[-1]
        assert [(x - midnight) / 3600 for x in curve["x"]] == [0, 1, 2, 3, 5, 6]
        assert curve["y"] == [0, 0, 0, None, 1, 0]
        labels = [row[0].removeprefix("2026-10-25 ") for row in rows(page.locator(".windows"))]
        assert labels == [
            "07:00 UTC+1 (open)",
            "06:00 UTC+1",
            "03:00 UTC+1",
            "02:00 UTC+1",
            "02:00 UTC+2",
        ]
        expect(page.locator(".headline strong")).to_have_text("1")
        expect(page.locator("#place")).to_contain_text("Windows of 1h, in Europe/Paris time")
        expect(page.locator("#place")).to_contain_text("The next has barely begun")


@pytest.mark.slow
def test_a_single_window_has_one_tick(browser, tmp_path):
    with opened(
        browser, saved(run_of(HOURLY, {"t": [MONDAY] * 9, "bit": [1] * 9}), tmp_path)
    ) as page:
        assert card(page, "share").locator(".xtick").all_text_contents() == ["2026-03-0201:00"]
        expect(card(page, "share").locator(".xtitle")).to_contain_text("Europe/Paris")


@pytest.mark.slow
def test_a_histogram_is_shown_for_any_window_and_followed_across_them(browser):
    text = """
        input = { time = "t", window = "1d" }
        operators.sent = { type = "privatizer", input = "k", categories = ["a", "b"], epsilon = 9 }
        operators.kinds = { type = "histogram", input = "sent" }
    """
    days = np.repeat([0, 1], 500)
    status = LiveStatus(
        run_of(text, {"t": MONDAY + 86_400 * days, "k": np.array(["a", "b"])[days]})
    )
    with listening("127.0.0.1", 0, status) as url, opened(browser, url) as page:
        assert traces(card(page, "kinds"))[0]["x"] == pytest.approx([0, 1, 0], abs=0.02)
        assert traces(page.locator("#comparison"))[0]["y"] == pytest.approx([1, 0], abs=0.02)
        page.locator("#windows select").select_option(label="2026-03-02 UTC")
        page.wait_for_selector('body[data-selection*="window"]')
        assert traces(card(page, "kinds"))[0]["x"] == pytest.approx([1, 0, 0], abs=0.02)
