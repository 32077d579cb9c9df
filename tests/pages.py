"""Ways to open the page in a browser and to read it."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from hushstream.stream import Run, parse_pipeline
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.offline.loop import feed_all
from hushstream.stream.state.recorder import Recorder
from hushstream.stream.web.page import Page

expect.set_options(timeout=30_000)
SHARE = 'operators.share = { type = "proportion", input = "bit" }'


def recorded(run, columns):
    """The run after these events, with their history."""
    read, recorder = read_columns(run.pipeline.fields, columns), Recorder(run)
    feed_all(recorder.marked([Batch(len(read[run.pipeline.fields[0]]), read)]), run, [recorder])
    return run


def run_of(text, columns):
    return recorded(Run(parse_pipeline(f'name = "test"\n{text}'), insecure_seed=0), columns)


def saved(run, folder):
    (status := LiveStatus(run)).finish(run)
    (path := folder / "page.html").write_bytes(Page(status).saved())
    return path.as_uri()


@contextmanager
def opened(browser, url, allowed="", **options):
    page, faults, requests = browser.new_page(**options), [], []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    page.wait_for_selector("body[data-events]")
    yield page
    page.close()
    assert [fault for fault in faults if not (allowed and allowed in fault)] == []
    own = url.partition("#")[0], "data:", "blob:"
    assert all(request.startswith(own) for request in requests)


def card(page, operator):
    return page.locator(f'[data-operator="{operator}"]')


def tile(page, name):
    return page.locator("#tiles .tile").filter(has=page.get_by_text(name, exact=True))


def traces(within, index=0):
    return within.locator(".js-plotly-plot").nth(index).evaluate("chart => chart.data")


def layout(within):
    return within.locator(".js-plotly-plot").first.evaluate("chart => chart.layout")


def rows(table):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return table.locator("tbody tr").evaluate_all(cells)


def assert_drawn(page):
    drawn = "all => all.map(one => one.querySelectorAll('.js-line, .point').length)"
    marks = page.locator(".chart:visible").evaluate_all(drawn)
    assert marks
    assert all(marks)


def assert_shows(page, results):
    expect(tile(page, "Events")).to_contain_text(f"{results['events']:,}")
    for result in (r for r in results["results"] if r["method"] in (None, "newton")):
        shown, estimates = card(page, result["operator"]), result["estimates"]
        assert shown.locator(".pill").inner_text() == result["status"].replace("_", " ")
        if len(estimates) == 1:
            (estimate,) = estimates.values()
            ends = [trace["y"][-1] for trace in traces(shown)]
            assert ends == pytest.approx([estimate[key] for key in ("lower", "upper", "value")])
            headline = float(shown.locator(".headline strong").inner_text().replace(",", ""))
            assert headline == pytest.approx(
                estimate["value"], rel=1e-3, abs=(estimate["stderr"] or 0) / 10
            )
        else:
            table = rows(shown.locator(".estimates"))
            assert [row[0] for row in table] == list(estimates)
            for row, estimate in zip(table, estimates.values(), strict=True):
                assert float(row[1]) == pytest.approx(
                    estimate["value"], abs=estimate["stderr"] / 10
                )
            verdicts = {row[0]: row[1] for row in rows(shown.locator(".constraints"))[1:]}
            assert verdicts == {c["name"]: c["verdict"] for c in result.get("constraints", [])}
