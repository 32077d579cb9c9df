"""The live and the saved page, in a browser."""

import csv
import json
import socket
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from hushstream.stream import Run, load_pipeline
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.server import listening
from operator_examples import EXAMPLES, events, feed, pipeline
from pages import (
    SHARE,
    assert_drawn,
    assert_shows,
    card,
    opened,
    recorded,
    rows,
    run_of,
    saved,
    tile,
    traces,
)
from support import (
    CLINIC,
    METHODS,
    TELEMETRY,
    columns,
    get,
    hushstream,
    optimizer,
    results_after,
    service,
    service_process,
)

NAMES = [
    "p44/42",
    "</script><img src=x onerror=alert(1)>",
    '[bold]"q" &lt;',
    "größe 日本",
    "10",
    "2",
]


def test_the_live_page_matches_the_results_updates_and_says_when_it_is_cut_off(
    any_browser, clinic_csv
):
    with clinic_csv.open() as file:
        table = np.genfromtxt(file, delimiter=",", names=True)
    run = Run(load_pipeline(CLINIC), insecure_seed=0)
    status = LiveStatus(run)

    def advance(start, stop):
        for part in np.array_split(np.random.default_rng(0).permutation(table)[start:stop], 20):
            run.update({name: part[name] for name in table.dtype.names})
            status.publish(run, record=True)

    server = listening("127.0.0.1", 0, status)
    with opened(any_browser, url := server.__enter__(), allowed="ERR_CONNECTION") as page:
        expect(card(page, "visits").locator(".pill")).to_have_text("waiting")
        for start, stop in [(0, 5000), (5000, 20_000)]:
            advance(start, stop)
            page.wait_for_selector(f'body[data-events="{stop}"]')
            assert_shows(page, json.loads(get(f"{url}/results")))
            assert_drawn(page)
        assert len(traces(card(page, "unwell"))[-1]["x"]) >= 38
        expect(page.locator("#tiles")).to_contain_text("but void")
        status.trouble = "Kafka is away"
        expect(page.locator("#alarm")).to_have_text("Kafka is away")
        expect(tile(page, "Events")).to_contain_text("none are being counted")
        server.__exit__(None, None, None)
        expect(page.locator("#alarm")).to_contain_text("Lost contact with the service")
        with listening("127.0.0.1", int(url.rpartition(":")[2]), LiveStatus(Run(run.pipeline))):
            page.wait_for_selector('body[data-events="0"]')
            expect(page.locator("#status")).to_have_text("Live")


@pytest.mark.slow
def test_the_demo_opened_late_shows_sgd_flickering_and_rda_locked_on(browser):
    with service("demo", "--events-per-second", 20_000) as url:
        results_after(url, 100_000)
        with opened(browser, url) as page:
            assert traces(card(page, "fair_health"))[-1]["x"][0] < 200
            strips = page.locator(".changes .strip").evaluate_all(
                "all => all.map(s => s.dataset.flags)"
            )
            assert_drawn(page)
            expect(page.locator("#place")).to_contain_text("at most 7.4 times as likely")
            expect(page.locator("#notices")).to_contain_text("each row is reported many times")
    assert [flags[-10:] for flags in strips] == ["0" * 10] * 3 + ["1" * 10]


def test_the_saved_page_draws_every_private_estimator_with_no_network(
    browser, telemetry_csv, tmp_path
):
    done = hushstream(
        "replay", TELEMETRY, telemetry_csv, "--json", "--html", out := tmp_path / "o.html"
    )
    results = json.loads(done.stdout)
    with opened(browser, out.as_uri(), offline=True, color_scheme="dark") as page:
        assert_shows(page, results)
        assert_drawn(page)
        for name, axis in [("platforms", "x"), ("hours", "y")]:
            (found,) = (r["estimates"] for r in results["results"] if r["operator"] == name)
            drawn = traces(card(page, name))[-(name == "hours")][axis]
            assert drawn == [e["projected"] for e in found.values()]
        expect(card(page, "hours")).to_contain_text("smoother than the true density")
        expect(card(page, "tap_rate").locator(".meaning")).to_have_text("rate: the mean of taps")
        expect(page.locator("#chain .boundary")).to_have_count(6)


@pytest.mark.slow
def test_a_hundred_awkward_names_stay_text_and_fit_a_phone(any_browser, tmp_path):
    names, x = (
        NAMES + [f"x{n}" for n in range(94)],
        np.random.default_rng(0).normal(size=(4000, 101)),
    )
    with (data := tmp_path / "wide.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([[*names, "y"], *x.round(2).tolist()])
    (path := tmp_path / "wide.toml").write_text(f"""
        name = {json.dumps(NAMES[1])}
        [operators.fit]
        type = "optimizer"
        loss = "squared"
        target = "y"
        features = {json.dumps(names[1:] + names[:1])}
        methods = {METHODS}
        constraints = [{{ type = "nonnegative" }}]
    """)
    done = hushstream("replay", path, data, "--json", "--html", out := tmp_path / "out.html")
    with opened(any_browser, out.as_uri(), viewport={"width": 360, "height": 700}) as page:
        assert_shows(page, json.loads(done.stdout))
        assert page.locator("#name").inner_text() == NAMES[1]
        assert page.locator("img").count() == 0
        listed = rows(page.locator(".constraints"))[1:]
        assert sorted(row[0] for row in listed) == sorted(f"{name} >= 0" for name in names)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_placeholder("Filter by name").fill("P44")
        expect(page.locator(".controls + .multiples h4:visible")).to_have_text(["p44/42"])


@pytest.mark.slow
def test_clients_that_never_read_do_not_stall_the_stream():
    with service("demo", "--events-per-second", 20_000) as url:
        idle = [socket.create_connection(("127.0.0.1", int(url.split(":")[2]))) for _ in range(20)]
        for connection in idle[::2]:
            connection.sendall(b"GET /plotly.js HTTP/1.0\r\n\r\n")
        before = results_after(url, 1)["events"]
        assert results_after(url, before + 20_000)["events"] > before
        for connection in idle:
            connection.close()


@pytest.mark.slow
def test_terms_crosstabs_distributions_and_differences_are_drawn(browser, tmp_path):
    random = np.random.default_rng(0)
    arm, x, term = random.integers(2, size=20_000), random.random(20_000), [*NAMES[2:]] * 5000
    with (data := tmp_path / "e.csv").open("w", encoding="utf-8") as file:
        table = zip(arm, x + 0.2 * arm, x + random.random(20_000) > 1, term, strict=True)
        csv.writer(file).writerows([("arm", "a", "bit", "term"), *table])
    (path := tmp_path / "p.toml").write_text(f"""
        name = "test"
        input = {{ group_by = ["arm"], compare = {{ arm = 0 }} }}
        {EXAMPLES["crosstab"]}
        {EXAMPLES["distribution"].replace("report", "sent").replace("-1, 0,", "0.3, 0.6,")}
        operators.word = {{ type = "privatizer", input = "term", text = 17, epsilon = 6 }}
        operators.words = {{ type = "top_terms", input = "word" }}
    """)
    hushstream("replay", path, data, "--html", out := tmp_path / "out.html")
    with opened(browser, out.as_uri()) as page:
        page.locator("#groups select").select_option("1")
        page.get_by_label("Estimator").select_option("spread")
        page.wait_for_selector('body[data-selection*="spread"]')
        page.locator("#comparison select").last.select_option("<= 0.3")
        page.wait_for_selector('body[data-selection*="0.3"]')
        assert_drawn(page)
        assert sorted(card(page, "words").locator(".ytick").all_text_contents()) == sorted(
            NAMES[2:]
        )
        expect(card(page, "spread").locator(".quantile")).to_have_count(2)
        assert [(row[0], row[6]) for row in rows(page.locator(".groups"))] == [
            ("0", "baseline"),
            ("1", "lower than arm = 0"),
        ]


@pytest.mark.slow
def test_an_estimate_among_those_who_answered_says_so(browser):
    hiding = 'operators.r = { type = "privatizer", input = "v", epsilon = 20, missing = "hide" }'
    run = run_of(f"{hiding}\n{SHARE.replace('bit', 'r')}", {"v": [1, 0, 0, None, None] * 200})
    with listening("127.0.0.1", 0, LiveStatus(run)) as url, opened(browser, url) as page:
        expect(card(page, "share")).to_contain_text("among the 60% or so who answered")


@pytest.mark.slow
def test_a_card_names_the_estimate_that_is_too_wide(browser):
    keys = 'type = "optimizer", loss = "squared", target = "y", features = ["a", "b"]'
    a, b, noise = np.random.default_rng(0).normal(size=(3, 300))
    run = run_of(f"operators.fit = {{ {keys} }}", {"a": a, "b": b, "y": 3 * a + noise})
    with listening("127.0.0.1", 0, LiveStatus(run)) as url, opened(browser, url) as page:
        expect(card(page, "fit")).to_contain_text("The interval of 'b' is still too wide")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "place"), [("shaped", ".curves"), ("hashed", "#estimators")])
def test_a_curve_and_the_largest_weights_are_drawn(browser, name, place, tmp_path):
    status = LiveStatus(feed(Run(pipeline(name))))
    found = status.results.of("fit")
    with listening("127.0.0.1", 0, status) as url, opened(browser, url) as page:
        drawn = traces(page.locator(place).first)[-1]
        if found.curves:
            assert drawn["y"] == [effect.value for effect in found.curves["curve"].effects]
        else:
            assert drawn["x"] == sorted((e.value for e in found.estimates.values()), key=abs)[::-1]


@pytest.mark.slow
def test_a_finished_replay_ends_on_its_last_figures(any_browser, tmp_path):
    def send(pairs):
        process.stdin.write("a,1\nb,0\n" * pairs)
        process.stdin.flush()

    (path := tmp_path / "p.toml").write_text(f'name = "t"\ninput.group_by = ["g"]\n{SHARE}')
    with (
        service_process("replay", path, "-", stdin=subprocess.PIPE) as (process, url),
        opened(any_browser, url, allowed="ERR_CONNECTION") as page,
    ):
        # The input ends only once the page is up to date. Replay waits 10 s for a page, and on a
        # busy machine, loading Plotly and the first drawing can each take that long.
        process.stdin.write("g,bit\n")
        for count in 400, 800:
            send(200)
            page.wait_for_selector(f'body[data-events="{count}"]')
        send(200)
        process.stdin.close()
        expect(page.locator("#status")).to_have_text("Finished")
        assert process.wait(30) == 0
        page.locator("#groups select").select_option("b")
        expect(card(page, "share").locator(".headline strong")).to_have_text("0")
        page.wait_for_timeout(1500)
        expect(page.locator("#alarm")).to_be_hidden()
        expect(tile(page, "Events")).to_contain_text("1,200")


@pytest.mark.slow
def test_selected_text_survives_an_update_and_then_catches_up(any_browser):
    status = LiveStatus(run := run_of(SHARE, {"bit": [1, 0] * 100}))
    with listening("127.0.0.1", 0, status) as url, opened(any_browser, url) as page:
        headline = page.locator(".headline strong")
        headline.select_text()
        run.update({"bit": [1] * 200})
        status.publish(run)
        page.wait_for_selector('body[data-events="400"]')
        assert page.evaluate("String(getSelection())") == "0.500"
        page.evaluate("getSelection().removeAllRanges()")
        expect(headline).to_have_text("0.750")


@pytest.mark.slow
def test_long_names_differ_and_negative_shares_are_projected(browser, tmp_path):
    stem = "https://example.org/catalogue/" + "shoes/" * 12
    names = [f"{stem}{end}" for end in ("a", "b", "a/x", f"c{stem}", f"d{stem}")]
    text = f"""
        operators.sent = {{ type = "privatizer", input = "url", categories = {names}, epsilon = 1 }}
        operators.pages = {{ type = "histogram", input = "sent" }}
    """
    run = run_of(text, {"url": names[:1] * 500})
    assert min(e.value for e in run.results().of("pages").estimates.values()) < 0
    with opened(browser, saved(run, tmp_path), viewport={"width": 500, "height": 700}) as page:
        labels = page.locator(".ytick").all_text_contents()
        assert len(set(labels)) == 6
        assert not any(label.endswith(")") for label in labels)
        assert min(traces(card(page, "pages"))[0]["x"]) == 0
        expect(card(page, "pages")).to_contain_text("The bars are projected")


@pytest.mark.slow
def test_two_hundred_constraints_are_all_named_and_what_binds_is_first(browser, tmp_path):
    x = np.random.default_rng(0).normal(size=(12_000, 200))
    pipeline = optimizer(200, '{ type = "nonnegative" }', methods=["newton", "sgd"])
    run = recorded(Run(pipeline), columns(x, x[:, :190].sum(axis=1) - x[:, 190:].sum(axis=1)))
    with opened(browser, saved(run, tmp_path)) as page:
        listed = rows(page.locator(".constraints"))[1:]
        assert {tuple(row[:2]) for row in listed[:10]} == {
            (f"x{n} >= 0", "binding") for n in range(190, 200)
        }
        assert len(listed) == 200
        expect(page.locator(".constraints .strip")).to_have_count(2 * 201)
        expect(page.locator(".controls").first).to_contain_text("only the first 128 of 201")


@pytest.mark.slow
def test_private_gradients_show_no_verdicts_or_bands_and_a_functional_is_named(browser, tmp_path):
    with opened(browser, saved(recorded(Run(pipeline("gradient")), events()), tmp_path)) as page:
        text = card(page, "fit").inner_text()
        assert "no intervals" in text
        assert not any(word in text for word in ("verdict", "undecided", "95%", "Binding"))
        assert not any(trace["y"] for trace in traces(card(page, "fit"))[:2])
    with opened(browser, saved(recorded(Run(pipeline("one_step")), events()), tmp_path)) as page:
        assert rows(page.locator(".estimates"))[0][0].endswith("log odds of a - b")


@pytest.mark.slow
def test_the_chain_names_the_filter_and_each_exposed_field_and_resampling_is_marked(
    browser, tmp_path
):
    text = f'input = {{ group_by = ["g"], time = "t", where = {{ k = ["x", "y"] }} }}\n{SHARE}'
    run = run_of(text, {"g": ["a"], "t": [2e9], "k": ["x"], "bit": [1]})
    run.void_privacy()
    with opened(browser, saved(run, tmp_path)) as page:
        assert page.locator(".route").first.locator(".step").all_text_contents() == [
            'kexposed: keeps only "x" or "y"',
            "gexposed: names the group",
            "texposed: dates any change",
        ]
        expect(page.locator("#notices")).to_contain_text("Rows are resampled")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_nothing_serious(browser, axe, scheme, tmp_path):
    text = f"""
        input = {{ group_by = ["g"], compare = {{ g = 0 }}, time = "t", window = "1h" }}
        {EXAMPLES["nonnegative"].replace('"a", "b"', '"b"')}
    """
    private = EXAMPLES["histogram"] + SHARE
    n = np.arange(len(events()["a"]))
    table = events() | {"g": n % 2, "t": 2e9 + 5 * n, "bit": n > 700}
    for kept in (text, text.split("\n", 2)[2]):
        run = run_of(kept.replace("[operators.fit]", f"{private}\n[operators.fit]"), table)
        with opened(browser, saved(run, tmp_path), color_scheme=scheme) as page:
            page.locator("summary").click()
            page.evaluate(axe)
            found = page.evaluate("axe.run()")
            assert found["passes"]
            serious = [v for v in found["violations"] if v["impact"] in ("serious", "critical")]
            assert [(v["id"], v["nodes"][0]["html"]) for v in serious] == []
