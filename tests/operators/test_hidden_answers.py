"""missing = "hide": no answer is a noised answer, and estimates are among those who answered."""

import csv
import io
import itertools
import json
import math
import re

import numpy as np
import pytest
from scipy import stats

from exact import chances, exp_from_below, worst_ratio
from experiments.missing import CASES, events, holds, measure, pipeline
from hushstream.operators.contract import Column, Context
from hushstream.operators.privacy.mechanisms import MECHANISMS
from hushstream.operators.privacy.mechanisms.no_answer import OrNoAnswer
from hushstream.stream import PipelineError, Run, parse_pipeline
from hushstream.stream.client import Client
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.pipeline.sizes import most_record_bytes
from hushstream.stream.web.server import listening
from support import assert_same, get, hushstream, metric

FALSE_ALARM = 1e-4
ERRORS = stats.norm.isf(FALSE_ALARM / 2)
every_case = pytest.mark.parametrize("name", CASES)


def survey(keys, estimator="proportion", more=""):
    loss = ', loss = "squared"' * (estimator == "optimizer")
    return parse_pipeline(f"""
        name = "survey"
        {more}
        operators.report = {{ type = "privatizer", {keys} }}
        operators.fit = {{ type = "{estimator}", input = "report"{loss} }}
    """)


def drawn(size, answered=0.6, seed=0):
    random = np.random.default_rng(seed)
    return events(random.random(size), random.random(size) < answered)


def fed(chain, *tables, seed=0):
    run = Run(chain, insecure_seed=seed)
    for table in tables:
        run.update(table)
    return run


def assert_near_the_truth(found, name):
    for key, truth in CASES[name].truths.items():
        estimate = found.estimates[key]
        assert holds(estimate, truth)
        assert not estimate.stderr or abs(estimate.value - truth) < ERRORS * estimate.stderr


class Whole:
    """A privatizer, with all that it does to its inputs, in the form of a mechanism."""

    def __init__(self, privatizer):
        self.privatizer = privatizer

    def privatize(self, values, draws):
        return self.privatizer.apply([Column(values)], Context(draws, ())).values.astype(int)


NAN = math.nan
CORNERS = [*itertools.product([0, 1], repeat=2), [0.3, 0.5], [NAN, NAN], [1, NAN]]
BOX = 'input = ["x", "y"], range = [0, 1], mechanism ='
EXACT = {
    "yes/no": ("proportion", 'input = "x"', [[0], [1], [NAN]]),
    "subset": ("histogram", 'input = "x", categories = [1, 2, 3, 4]', [[0], [3], [4], [NAN]]),
    "projective": (
        "histogram",
        'input = "x", categories = [1, 2, 3, 4], mechanism = "projective"',
        [[0], [3], [4], [NAN]],
    ),
    "square_wave": ("mean", 'input = "x", range = [0, 1]', [[0], [0.4], [1], [NAN]]),
    "sampled_bits": ("mean", f'{BOX} "sampled_bits"', CORNERS),
    "sampled_waves": ("mean", f'{BOX} "sampled_waves"', CORNERS),
    "hypercube": ("mean", f'{BOX} "hypercube"', CORNERS),
    "codebook": ("mean", 'input = ["x", "y"], norm = 1', [[1, 0], [-1, 0], [0, 0], [NAN, 0]]),
}


@pytest.mark.parametrize(
    ("name", "epsilon"),
    [
        pytest.param(name, epsilon, marks=[pytest.mark.slow] * (name == "codebook" and epsilon < 4))
        for name, epsilon in itertools.product(EXACT, [0.01, 1.0, 4.0])
    ]
    + [("yes/no", 20.0), ("hypercube", 20.0)],
)
def test_no_answer_is_exactly_as_private_as_any_answer(name, epsilon):
    estimator, keys, values = EXACT[name]
    chain = survey(f'{keys}, epsilon = {epsilon}, missing = "hide"', estimator)
    privatizer = chain.privatizers["report"]
    if name == "codebook":  # The seed is public, so two of them stand for all.
        inner = privatizer.mechanism.inner
        inner.alphabet = (2, inner.alphabet[1])
    tables, limit = [chances(Whole(privatizer), own) for own in values], exp_from_below(epsilon)
    assert worst_ratio(tables) <= limit
    assert worst_ratio([tables[0], tables[-1]]) > 0.999 * limit  # No epsilon is wasted.
    assert privatizer.mechanism.could_send(np.array([*tables[-1]])).all()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("quantile", [[0], [1], [NAN]]),
        pytest.param("top_terms", [[97, 0], [195, 169], [NAN, NAN]], marks=pytest.mark.slow),
    ],
)
def test_so_is_that_of_a_quantile_or_a_text(name, values):
    text = survey('input = "x", text = 2, epsilon = 1, missing = "hide"', "top_terms")
    whole = Whole((text if name == "top_terms" else pipeline(name, 1)).privatizers["report"])
    assert 0.999 * math.e < worst_ratio([chances(whole, v) for v in values]) <= exp_from_below(1)


@pytest.mark.parametrize("epsilon", [0.25, 4.0])
@pytest.mark.parametrize(
    ("name", "size"), [("square_wave", 1), ("sampled_bits", 2), ("hypercube", 3)]
)
def test_the_exact_chances_give_no_bias_and_the_stated_variance_and_level(name, size, epsilon):
    mechanism = OrNoAnswer(MECHANISMS[name](epsilon, size))
    values = np.array([[1] * size, [-1] * size, [0.3] * size, [NAN] * size])
    tables = [chances(mechanism, value) for value in values]
    reports = np.array(sorted(tables[0]))
    channel = np.array([[float(table[tuple(own)]) for own in reports] for table in tables])
    debiased, answered = mechanism.debias(reports), mechanism.answered(reports[:, 0])
    np.testing.assert_allclose(channel @ debiased, np.nan_to_num(values), atol=1e-7)
    np.testing.assert_allclose(channel @ answered, [1, 1, 1, 0], atol=1e-7)
    for value, row in zip(values[:-1], channel[:-1], strict=True):
        residuals = debiased - np.outer(answered, value)
        assert row @ (residuals**2).sum(axis=1) <= mechanism.variance * (1 + 1e-6)
    level = math.log((channel**2 @ (1 / channel).T).max())
    assert level <= mechanism.average_level * (1 + 1e-3) < epsilon


def test_a_rate_of_three_in_ten_survives_four_in_ten_not_answering():
    table = drawn(200_000)
    hidden = fed(pipeline("proportion", 1), table).results().of("fit")
    filled = fed(survey('input = "low", epsilon = 1, default = false'), table).results().of("fit")
    assert filled.estimates["proportion"].value == pytest.approx(0.18, abs=0.01)
    assert hidden.estimates["proportion"].value == pytest.approx(0.30, abs=ERRORS * 0.0042)
    assert hidden.status == "settled"


@every_case
def test_estimates_are_among_answers_and_nothing_counts_the_rest(name):
    run, tables = Run(pipeline(name, 4), insecure_seed=1), [drawn(20_000, seed=s) for s in (0, 1)]
    for partition, table in enumerate(tables):
        run.update(table, partition=partition)
    results = run.results()
    assert_near_the_truth(found := results.of("fit"), name)
    assert (found.n, found.skipped, results.unusable_by_field) == (40_000, 0, {})
    if name != "quantile":
        assert abs(found.answered.value - 0.6) < ERRORS * found.answered.stderr


@every_case
def test_with_the_same_reports_a_snapshot_is_the_same_whoever_answered(name, monkeypatch):
    """So the service keeps nothing of which values were missing but the reports."""
    mechanism = (chain := pipeline(name, 1)).privatizers["report"].mechanism
    privatize = mechanism.privatize
    monkeypatch.setattr(mechanism, "privatize", lambda x, draws: privatize(np.ones(x.shape), draws))
    saved = [fed(chain, drawn(500, answered)).save() for answered in (0, 0.5, 1)]
    assert saved[0] == saved[1] == saved[2]


@every_case
def test_batches_and_restores_never_show(name):
    chain, table = pipeline(name, 4), drawn(3000)
    run = Run(chain, insecure_seed=0)
    for rows in np.split(np.arange(3000), [1, 8, 700]):
        run.update({field: column[rows] for field, column in table.items()})
        run = Run.restore(chain, run.save(), insecure_seed=0)
    assert_same(run.results(), fed(chain, table).results())
    assert len(run.save()) <= sum(most_record_bytes(chain)) + 4096


@every_case
def test_with_no_answers_the_interval_is_the_whole_range(name):
    found = fed(pipeline(name, 2), drawn(5000, answered=0)).results().of("fit")
    assert (found.n, found.status) == (5000, "too_wide")
    for key, truth in CASES[name].truths.items() if name != "top_terms" else ():
        assert holds(found.estimates[key], truth)
        assert name == "quantile" or found.estimates[key].value is None
    assert name != "top_terms" or not found.estimates


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * (n in ("top_terms", "quantile"))) for n in CASES],
)
def test_intervals_hold_at_one_look_and_at_every_look(name):
    runs = 40
    found = measure(name, 4, runs, size=6000, looks=2)
    least = stats.binom.ppf(FALSE_ALARM, runs, 0.95) / runs
    assert found.watched >= least
    assert math.isnan(found.one_look) if name == "quantile" else found.one_look >= least
    assert found.error < 0.05


def test_a_quantile_claims_no_standard_error_that_few_answers_would_make_false():
    found = fed(pipeline("quantile", 4), drawn(30_000, answered=0.1)).results().of("fit")
    assert holds(found.estimates["quantile"], 0.8)
    assert found.estimates["quantile"].stderr is None


@pytest.mark.parametrize("name", ["proportion", "histogram", "mean"])
def test_check_states_the_error_that_there_is_if_all_answer(name):
    precision = (chain := pipeline(name, 1)).estimators["fit"].spec.precision
    estimates = fed(chain, drawn(50_000, answered=1)).results().of("fit").estimates.values()
    assert 0.85 < max(e.stderr for e in estimates) * 50_000**0.5 / precision.deviation < 1.03
    assert precision.measure.endswith("if all answer")


@pytest.mark.parametrize("name", ["proportion", "histogram", "mean", "density", "distribution"])
def test_a_change_of_answers_is_drift_and_a_change_of_who_answers_is_not(name):
    chain, random = pipeline(name, 4), np.random.default_rng(2)
    fewer = fed(chain, drawn(20_000, 0.9), drawn(20_000, 0.3, seed=1)).results().of("fit")
    assert_near_the_truth(fewer, name)
    assert not {"drift", "dependent"} & {*fewer.warnings}
    lower = events(random.random(20_000) / 2, random.random(20_000) < 0.9)
    assert "drift" in fed(chain, drawn(20_000, 0.9), lower).results().of("fit").warnings


@pytest.mark.parametrize("name", ["proportion", "histogram", "mean", "density", "distribution"])
def test_repeated_answers_widen_intervals_and_repeated_silence_does_not(name):
    chain, random = pipeline(name, 6, more='input.unit = "who"'), np.random.default_rng(3)
    who, (x, answers) = random.integers(400, size=20_000), random.random((2, 20_000))
    alike, silent = (
        fed(chain, events(own, answers[who] < 0.6) | {"who": who}).results().of("fit")
        for own in (x[who], x)
    )
    assert_near_the_truth(alike, name)
    assert alike.design_effect > 10
    assert silent.design_effect < 2
    assert silent.answered.stderr > 0.7 * math.sqrt(0.6 * 0.4 / 400)


@pytest.mark.parametrize(("x", "verdict"), [(1, "undecided"), (0.75, "higher")])
def test_groups_are_compared_by_their_answers_and_not_by_who_answers(x, verdict):
    more = 'input = { group_by = { arm = ["a", "b"] }, compare = { arm = "a" } }'
    random = np.random.default_rng(4)
    shy = events(x * random.random(30_000), random.random(30_000) < 0.4)
    tables = drawn(30_000, 0.9) | {"arm": ["a"] * 30_000}, shy | {"arm": ["b"] * 30_000}
    found = (
        fed(pipeline("proportion", 2, more=more), *tables).results().of("fit", group={"arm": "b"})
    )
    assert found.differences["proportion"].verdict == verdict


def test_a_category_can_be_added_and_old_clients_still_count():
    old, new = (
        survey(
            f'input = "word", categories = {listed}, epsilon = 3, missing = "hide"',
            "histogram",
            'privacy.reports = "unlimited"\ninput.unit = "who"',
        )
        for listed in (["tea", "cola"], ["tea", "cola", "milk"])
    )
    first, second = (drawn(30_000, seed=s) | {"who": np.arange(30_000) + 10**s} for s in (5, 6))
    run = Run.restore(new, fed(old, first).save(), insecure_seed=1)
    assert run.results().of("fit").estimates["milk"].value is None
    run.update(second)
    client = Client(old, insecure_seed=2)
    run.receive(client.report({"word": word}) for word in drawn(200)["word"])
    found = run.results().of("fit")
    assert (found.n, found.skipped) == (60_200, 0)
    assert "dependent" not in found.warnings
    assert_near_the_truth(found, "histogram")


@every_case
def test_a_client_sends_one_shape_with_or_without_an_answer(name):
    client, shapes = Client(chain := pipeline(name, 1)), set()
    complete = {"x": 0.1, "y": 0.2, "low": True, "word": "tea"}
    sent = [client.report(event, {}) for event in (complete, {"y": 0.2}, dict.fromkeys(complete))]
    for envelope in map(json.loads, sent):
        report = envelope["reports"]["report"]
        shapes.add((*envelope, *report, len(report["value"])))
    (run := Run(chain)).receive(sent)
    assert (len(shapes), run.results().of("fit").n) == (1, 3)


def yes_no_files(tmp_path):
    (path := tmp_path / "p.toml").write_text("""
        name = "p"
        operators.report = { type = "privatizer", input = "v", epsilon = 20, missing = "hide" }
        operators.fit = { type = "proportion", input = "report" }
    """)
    (rows := tmp_path / "rows.csv").write_text("v,w\n" + "yes,1\nno,1\n,1\nperhaps,1\n" * 250)
    return path, rows


def test_privatize_and_replay_take_blank_and_unusable_values_without_a_word(tmp_path):
    path, rows = yes_no_files(tmp_path)
    sent = hushstream("privatize", path, rows)
    (reports := tmp_path / "reports.jsonl").write_text(sent.stdout)
    for arguments in ([rows], [reports, "--privatized"]):
        done = hushstream("replay", path, *arguments, "--json")
        (found,) = json.loads(done.stdout)["results"]
        assert (found["n"], found["skipped"]) == (1000, 0)
        assert found["estimates"]["proportion"]["value"] == pytest.approx(0.5)
        assert "missing" not in done.stderr + sent.stderr


def test_only_hide_changes_the_fingerprint():
    endings = ("", ', missing = "show"', ', missing = "hide"')
    chains = (survey(f'input = "x", text = 4, epsilon = 1{own}', "top_terms") for own in endings)
    unset, shown, hidden = (chain.fingerprints.reports["report"] for chain in chains)
    assert unset == shown != hidden


MLE = 'type = "score_binarizer", input = "x", family = "poisson", parameter_range = [1, 9]'
GRADIENT = 'type = "gradient", features = ["x"], target = "y", ranges = [0, 1]'
ALSO = """
    operators.again = { type = "privatizer", input = "x", epsilon = 1 }
    operators.other = { type = "proportion", input = "again" }
"""
MODEL = """
    operators.again = { type = "privatizer", input = "y", epsilon = 1, missing = "hide" }
    operators.model = { type = "optimizer", loss = "logistic", target = "again", features = ["z"] }
"""


@pytest.mark.parametrize(
    ("keys", "estimator", "more", "words"),
    [
        ('input = "code"', "private_mle", f"operators.code = {{ {MLE} }}", "report.missing: is"),
        ('input = "code"', "optimizer", f"operators.code = {{ {GRADIENT} }}", "must know which"),
        ('input = "x"', "proportion", MODEL, "model.target: 'again' has missing"),
        ('input = "x"', "proportion", ALSO, "again: would show when 'x' has no value"),
        ('input = "x"', "histogram", "", "must be a privatizer that has `categories`"),
        ('input = "x", categories = [1]', "proportion", "", "reports no yes/no"),
        ('input = "x", default = true', "proportion", "", "only one of default and missing"),
        ('input = "x", range = [0, 1], mechanism = "laplace"', "mean", "", "cannot hide"),
    ],
)
def test_what_cannot_be_hidden_is_refused(keys, estimator, more, words):
    with pytest.raises(PipelineError, match=re.escape(words)):
        survey(f'{keys}, epsilon = 1, missing = "hide"', estimator, more)


def test_a_box_that_is_only_ticked_or_absent_is_still_noticed():
    ticked, chain = np.random.default_rng(5).random(20_000) < 0.3, pipeline("proportion", 2)
    tables = {"low": np.where(ticked, 1, np.nan)}, {"low": np.ones(20_000)}, drawn(20_000)
    warned = ["only_true" in fed(chain, table).results().of("fit").warnings for table in tables]
    assert warned == [True, False, False]


def test_the_table_and_the_metrics_show_the_share_who_answered(tmp_path):
    path, rows = yes_no_files(tmp_path)
    assert (
        "among those who answered, whose share is 0.50" in hushstream("replay", path, rows).stdout
    )
    with listening("127.0.0.1", 0, LiveStatus(run := fed(pipeline("mean", 2), drawn(5000)))) as url:
        shown = metric(get(f"{url}/metrics"), "answered_share")
    assert shown == [run.results().of("fit").answered.value]


def test_the_share_who_answered_is_in_the_csv():
    results = fed(survey('input = "low", epsilon = 2, missing = "hide"'), drawn(2000)).results()
    (row,) = csv.DictReader(io.StringIO(results.to_csv()))
    assert float(row["answered"]) == results.results[0].answered.value
