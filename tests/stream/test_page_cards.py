"""What the page's cards say of their numbers, and how their tables read."""

from datetime import UTC, datetime
from statistics import NormalDist

import numpy as np
import pytest
from playwright.sync_api import expect

from hushstream.operators.optimizers.serving.prediction_intervals import reaches
from hushstream.stream import Run, parse_pipeline
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.web.page.definitions import subject, treatment
from hushstream.stream.web.server import listening
from operator_examples import EXAMPLES, pipeline
from pages import SHARE, card, layout, opened, rows, run_of, saved

PHONE = {"width": 390, "height": 800}
LONG = "x" * 120
MONDAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
COMPARED = """
    input = { group_by = ["arm", "land"], compare = { arm = "A" } }
    [operators]
    all = { type = "cross", inputs = ["kind", "paid", "left"], categories = { kind = ["a", "b"] } }
    all_sent = { type = "privatizer", input = "all", epsilon = 6 }
    leaving = { type = "crosstab", input = "all_sent" }
    bin = { type = "bins", input = "wait", edges = [1, 2, 5] }
    bin_sent = { type = "privatizer", input = "bin", epsilon = 6 }
    waits = { type = "distribution", input = "bin_sent", quantiles = [0.01, 0.5, 0.99] }
    [operators.fit]
    type = "optimizer"
    loss = "squared"
    target = "y"
    features = ["x"]
    constraints = [{ type = "nonnegative" }]
"""
# Each number of a table that is broken over two lines, or reaches outside its cell or its card.
CUT_NUMBERS = r"""() => [...document.querySelectorAll("td")].filter((cell) => cell.offsetWidth)
  .flatMap((cell) => {
    const [walker, cut] = [document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), []];
    const boxes = [cell, cell.closest(".card")].map((own) => own.getBoundingClientRect());
    for (let node; (node = walker.nextNode()); )
      for (const { 0: text, index } of node.data.matchAll(/-?\d[\d.,]*\d/g)) {
        const range = new Range();
        range.setStart(node, index), range.setEnd(node, index + text.length);
        const [own, ...more] = range.getClientRects();
        const isOut = (box) => own.left < box.left - 1 || own.right > box.right + 1;
        if (more.length || boxes.some(isOut)) cut.push(text);
      }
    return cut;
  })"""


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    random, n = np.random.default_rng(0), 24_000
    arm, x = random.choice(["A", "B"], n), random.normal(size=n)
    kind, paid = random.choice(["a", "b"], n), random.random(n) < 0.5
    events = {"arm": arm, "land": random.choice(["FR", LONG], n), "kind": kind, "paid": paid}
    events["left"] = random.random(n) < np.where((arm == "B") & paid & (kind == "b"), 0.8, 0.2)
    events |= {"wait": random.exponential(3, n), "x": x}
    events["y"] = 0.001 * (x * (1 + (arm == "B")) + random.normal(size=n))
    run = run_of(COMPARED, events)
    return saved(run, tmp_path_factory.mktemp("page")), run.results()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("nonnegative", "Predicts the mean of 'y', by least squares."),
        ("lasso_quantile", "Predicts the 0.8 quantile of 'y'."),
        ("private_target", "Predicts the chance that 'bit' is yes. The coefficients are in log"),
        ("shaped", "The offset 'bit' enters with its coefficient fixed at 1. Events are weighted"),
        ("shaped", "The curve of 'a' is flat outside -2 to 2."),
        ("vectors", "An unlisted value of 'count' gives no feature."),
        ("gradient", "Predicts the mean of 'y'"),
        ("gradient", "A value of 'a', 'b' or 'y' is clipped to the range -3 to 3."),
        ("one_step", "Effects on the chance that 'bit' is yes"),
        ("hashed", "A missing 'count' or 'bit' gives no feature. An event that lacks"),
        ("min_variance", "The weights of 'a', 'b' and 'c' whose sum varies least."),
        ("mean", "A value of 'a' is clipped to the range -2 to 3. An event that lacks 'a' is skip"),
        ("mean_in_a_ball", "The vector of 'a' and 'pair' is clipped to a length of 3."),
        ("density", "A value of 'a' is clipped to the range -3 to 3."),
        ("distribution", "Only the bin of 'a' is known, with edges at -1, 0, 1, 2."),
        ("top_terms", "A value of 'a' is cut to its first 2 bytes."),
        ("histogram", "An unlisted value of 'a' counts as 'other'."),
    ],
)
def test_an_estimator_says_its_target_and_what_is_done_to_its_inputs(name, words):
    own = pipeline(name)
    (estimator,) = own.estimators
    said = [subject(own, estimator), *treatment(own, estimator)]
    assert all(any(part in sentence for sentence in said) for part in words.split(". "))


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_field_has_a_rule_for_missing_values_and_every_fit_a_subject(name):
    own = pipeline(name)
    (estimator,) = own.estimators
    rules = [rule for rule in treatment(own, estimator) if "lacks" in rule or "missing" in rule]
    assert all(repr(field.name) in " ".join(rules) for field in own.fields_of(estimator))
    assert subject(own, estimator) or estimator != "fit"


@pytest.mark.parametrize(
    ("keys", "estimator", "words"),
    [
        ("default = false", "proportion", "A missing 'v' counts as no."),
        ('missing = "hide"', "proportion", "A missing 'v' counts as no answer, and the estimate"),
        ('missing = "show"', "proportion", "An event that lacks 'v' sends no report"),
        ("range = [0, 9], default = 0", "mean", "A missing 'v' counts as 0."),
        ('categories = ["a", "b"], default = "b"', "histogram", "A missing 'v' counts as 'b'."),
    ],
)
def test_a_missing_value_is_said_to_count_as_it_does(keys, estimator, words):
    own = parse_pipeline(f"""name = "t"
        operators.sent = {{ type = "privatizer", input = "v", epsilon = 1, {keys} }}
        operators.found = {{ type = "{estimator}", input = "sent" }}""")
    assert treatment(own, "found")[-1].startswith(words)


def test_only_the_pilots_rows_of_one_step_are_rough():
    meanings = Run(pipeline("one_step")).pipeline.estimators["fit"].spec.meanings
    assert {name for name in meanings if "rough" in meanings[name]} == {"a", "b", "intercept"}


def test_the_interval_around_a_prediction_is_that_of_the_noise():
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    text = 'operators.fit = { type = "optimizer", loss = "squared", target = "y", features = ["x"]}'
    (found,) = reaches(run_of(text, {"x": x, "y": x + 10 * noise}).results().of("fit"))
    # Four standard errors of a quantile of 256 errors, in deviations of the noise.
    end = NormalDist().inv_cdf(0.95)
    error = 4 * (0.05 * 0.95 / 256) ** 0.5 / NormalDist().pdf(end)
    assert [found.lower / 10, found.upper / 10] == pytest.approx([-end, end], abs=error)


@pytest.mark.slow
def test_a_table_is_sorted_by_keyboard_and_searched_and_stays_so(any_browser):
    names = [f"k{n}" for n in range(30)]
    text = f"""
        operators.sent = {{ type = "privatizer", input = "k", categories = {names}, epsilon = 20 }}
        operators.kinds = {{ type = "histogram", input = "sent" }}
    """
    status = LiveStatus(run := run_of(text, {"k": np.repeat(names, np.arange(1, 31))}))
    with listening("127.0.0.1", 0, status) as url, opened(any_browser, url) as page:
        page.get_by_text("All the numbers").click()
        table = card(page, "kinds").locator(".estimates")
        expect(table.locator(".size")).to_have_text("12 of 31 rows")
        table.get_by_role("button", name="Show all").click()
        expect(table.locator("tbody tr:visible")).to_have_count(31)
        table.get_by_role("button", name="estimate").press("Enter")
        page.keyboard.press("Enter")
        assert [row[0] for row in rows(table)] == [*names[::-1], "other"]
        run.update({"k": ["k2"] * 535})
        status.publish(run)
        page.wait_for_selector('body[data-events="1000"]')
        expect(table.locator('th[aria-sort="descending"] button')).to_be_focused()
        table.get_by_role("searchbox").fill("K2")
        assert [row[0] for row in rows(table)] == ["k2", *names[:19:-1]]
        expect(table.locator(".size")).to_have_text("11 rows found among 31")


@pytest.mark.slow
def test_cards_name_their_baseline_and_show_a_grid_and_what_is_beyond_the_edges(browser, compared):
    url, results = compared
    with opened(browser, f"{url}#group=B,FR") as page:
        fit, group = card(page, "fit"), {"arm": "B", "land": "FR"}
        expect(fit.locator(".difference")).to_contain_text("arm = A, land = FR: higher in 'x'")
        found = results.of("fit", group=group)
        name, _, _, difference, _, verdict, _ = rows(fit.locator(".estimates"))[0]
        assert (name, verdict) == ("x", "higher")
        assert float(difference) == pytest.approx(found.differences["x"].value, rel=0.01)
        for words in ("Predicts the mean of 'y'", "Slack: the", "Undecided means", "90% of the"):
            expect(fit.get_by_text(words)).to_be_visible()
        expect(fit.locator(".predictions")).to_contain_text(f"{reaches(found)[0].upper:.3g} above")

        grid = card(page, "leaving").locator(".grid")
        rates = results.of("leaving", group=group).estimates
        assert grid.locator("th").all_text_contents()[1:] == ["left=no", "left=yes"]
        assert [row[0] for row in rows(grid)] == [
            f"kind={kind}, paid={paid}" for kind in "ab" for paid in ("no", "yes")
        ]
        for given, _, cell in rows(grid):
            rate = rates[f"left=yes | {given}"].value
            assert float(cell.split()[0]) == pytest.approx(rate, abs=0.001)
            assert ("higher" in cell) == (given == "kind=b, paid=yes")

        ends = card(page, "waits").locator(".quantile b").all_text_contents()
        assert ends[::2] == ["under 1", "over 5"]
        page.locator("#groups select").select_option("A,FR")
        expect(fit.locator(".difference")).to_contain_text("is the baseline (arm = A, land = FR)")


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_no_number_is_cut_and_axe_finds_nothing_serious(browser, compared, axe, scheme):
    url = f"{compared[0]}#group=B,{LONG}"
    with opened(browser, url, viewport=PHONE, color_scheme=scheme) as page:
        for summary in page.locator("summary").all():
            summary.click()
        page.wait_for_function("document.documentElement.scrollWidth <= 390")
        expect(card(page, "leaving").locator(".estimates .stacked")).to_be_visible()
        assert page.evaluate(CUT_NUMBERS) == []
        scrolling = "all => all.filter(own => own.scrollWidth > own.clientWidth + 1).length"
        assert page.locator(".table, .frame").evaluate_all(scrolling) == 0
        page.evaluate(axe)
        found = page.evaluate("axe.run()")["violations"]
        serious = [own for own in found if own["impact"] in ("serious", "critical")]
        assert [(own["id"], own["nodes"][0]["html"]) for own in serious] == []
        page.add_style_tag(content=".frame { width: 900px } .stacked td { margin-left: 330px }")
        assert page.evaluate(CUT_NUMBERS)


@pytest.mark.slow
def test_a_chart_names_its_zone_and_calls_a_change_an_estimate(browser, tmp_path):
    text = f'input = {{ time = "t", window = "1w", timezone = "Asia/Tokyo" }}\n{SHARE}'
    days = np.linspace(0, 4, 20_000)
    bit = np.random.default_rng(0).random(len(days)) < np.where(days > 2, 0.6, 0.1)
    run = run_of(text, {"t": MONDAY + 86_400 * days, "bit": bit})
    with opened(browser, saved(run, tmp_path)) as page:
        drawn = layout(card(page, "share"))
        assert drawn["xaxis"]["title"]["text"] == "window's start (Asia/Tokyo)"
        assert drawn["annotations"][0]["text"].endswith("Asia/Tokyo<br>(estimated)")


@pytest.mark.slow
def test_a_waiting_crowd_says_how_far_it_has_come_and_when_it_is_final(browser, tmp_path):
    run = Run(
        parse_pipeline(f"""name = "t"
        input = {{ time = "t", window = "1d", grace = "2h", timezone = "Europe/Paris" }}
        privacy = {{ crowd = 1000, person = "who" }}
        operators.sent = {{ type = "privatizer", input = "bit", epsilon = 1 }}
        {SHARE.replace('"bit"', '"sent"')}""")
    )
    run.update({"t": [MONDAY] * 70, "who": [*map(str, range(70))], "bit": [1] * 70})
    with opened(browser, saved(run, tmp_path)) as page:
        expect(card(page, "share").locator(".crowd")).to_have_text(
            "This window has 70 reports so far, and a result needs 1,000. "
            "It will be final once the stream passes 2026-03-03 02:00 Europe/Paris."
        )
