"""[privacy] epsilon: each envelope answers a random subset of the questions."""

import json
import math
import re
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.stats import chi2, chisquare

import operator_examples as examples
from collectors import Collector
from experiments import sampling as ten
from hushstream.stream import PipelineError, Run, parse_pipeline
from hushstream.stream.client import Budget, Client
from hushstream.stream.client.manifest import manifest
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.values import read_columns
from hushstream.stream.kafka.clients import client as kafka_client
from hushstream.stream.monitoring.sampling_advice import describe_shares, sampling_advice
from hushstream.stream.monitoring.unused_events import describe_unused, why_no_answer
from hushstream.stream.pipeline.sampling import Sampling
from hushstream.stream.state.records import Allowance, read_key
from hushstream.stream.state.report_log import LogHistory, ReportLog
from hushstream.stream.state.snapshots import load_partitions, save_partition
from support import assert_same, hushstream
from two_clients import in_node
from workers import NEVER, reach, read_to

EVENT = {"a": True, "b": False, "c": True}
FALSE_ALARM = 1e-6
PRIVATE = {name: text for name, text in examples.EXAMPLES.items() if "privatizer" in text}
SPARSE = """
    operators.report = { type = "privatizer", input = "bit", epsilon = 3.0 }
    operators.ids = { type = "hashed", inputs = ["count"], bits = 8 }
    [operators.fit]
    type = "optimizer"
    loss = "squared"
    target = "report"
    features = ["a", "ids"]
"""
MODELS = {"sparse": SPARSE, "sparse that forgets": f'input.time = "c"\n{SPARSE}half_life = "5s"'}


def text(keys="", privatizer="", epsilons=(1, 1, 1), most=1):
    return f'name = "p"\n{f"privacy.epsilon = {most}" * bool(most)}\n{keys}\n' + "".join(
        f'[operators.r{q}]\ntype = "privatizer"\ninput = "{q}"\nepsilon = {e}\n{privatizer}\n'
        f'[operators.{q}_share]\ntype = "proportion"\ninput = "r{q}"\n'
        for q, e in zip("abc", epsilons, strict=False)
    )


def survey(*keys, **more):
    return parse_pipeline(text(*keys, **more))


def answers(size, seed=0):
    return dict(
        zip("abc", 1.0 * (np.random.default_rng(seed).random((3, size)) < 0.3), strict=True)
    )


def received(pipeline, envelopes):
    (run := Run(pipeline)).receive(envelopes)
    return run.results()


def assert_even(envelopes, subsets):
    seen = Counter(tuple(sorted(envelope["reports"])) for envelope in envelopes)
    assert seen.keys() == set(subsets)
    assert chisquare([*seen.values()]).pvalue > FALSE_ALARM


@pytest.mark.parametrize(
    ("epsilons", "most", "shares", "cost"),
    [
        ([2] * 10, 2, [0.1] * 10, 2),
        ([1] * 5, 2.5, [0.4] * 5, 2),
        ([0.1] * 4, 0.3, [0.75] * 4, 0.3),
        ([2, 0.1], 2, [0.5] * 2, 2),
        ([2] + [0.2] * 10, 2, [0.5] * 11, 2),
        ([1.5, 1.5, 0.5], 2, [0.5, 0.5, 1], 2),
        ([1, 1], 5, [1, 1], 2),
    ],
)
def test_shares_and_the_cost_of_an_envelope(epsilons, most, shares, cost):
    sampling = Sampling(dict(zip("abcdefghijk", epsilons, strict=False)), most)
    assert [*sampling.shares.values()] == shares
    assert sampling.epsilon == pytest.approx(cost)


def test_every_subset_fits_and_is_full_and_keeps_together_what_one_estimator_reads():
    random = np.random.default_rng(0)
    for _ in range(200):
        epsilons = dict(zip("abcdefg", random.integers(1, 5, 7).tolist(), strict=True))
        sampling = Sampling(epsilons, 12, ["ab", "cb"])
        assert min(sampling.shares.values()) > 0
        for subset in sampling.subsets:
            room = 12 - sum(epsilons[name] for name in subset)
            assert room >= 0
            assert all(epsilons[name] > room for name in set("defg") - set(subset))
            assert len({*"abc"} & {*subset}) in (0, 3)


def test_a_privatizer_that_does_not_fit_alone_is_refused():
    with pytest.raises(PipelineError, match="epsilon: is below the 3 that an answer to 'rb' costs"):
        survey(epsilons=(1, 3), most=2)


def test_the_ten_questions_have_the_error_of_the_formula():
    found = np.array([ten.ours(2, 10_000, seed) for seed in range(15)])
    # Noise of e^2 / (e^2 - 1)^2, and a tenth of the people.
    variances = (math.e**2 / (math.e**2 - 1) ** 2 + ten.SHARES * (1 - ten.SHARES)) / 1000
    statistic = ((found[:, 0] - ten.SHARES) ** 2 / variances).sum()
    assert chi2.ppf(0.001, 150) < statistic < chi2.isf(0.001, 150)
    # With no allowance for dependence, the stated errors are the formula's too.
    run = Run(parse_pipeline(f"{ten.pipeline_text(2)}input.independent = true"), insecure_seed=0)
    run.update(dict(zip(ten.NAMES, ten.answers(1_000_000, 0).T, strict=True)))
    stated = [own.estimates["proportion"].stderr for own in run.results().results]
    assert stated == pytest.approx(np.sqrt(variances / 100), rel=0.01)


def with_a_rival(name, keys=""):
    """An example, and another question that leaves it half of the events."""
    own = (PRIVATE | MODELS)[name]
    epsilon = parse_pipeline(f'name = "test"\n{own}', examples.SAVED).epsilon_per_event
    return parse_pipeline(
        f"""name = "test"
        privacy.epsilon = {epsilon}
        operators.rival = {{ type = "privatizer", input = "c2", range = [0, 9], epsilon = {epsilon} }}
        operators.rivals = {{ type = "mean", input = "rival" }}
        {keys}
        {own}""",  # noqa: E501
        examples.SAVED,
    )


@pytest.mark.parametrize("name", PRIVATE)
def test_every_estimator_sees_just_the_asked_events_in_any_batches_and_over_a_restore(name):
    pipeline = with_a_rival(name)
    (learned,) = (whole := Run(pipeline, insecure_seed=1)).learn(
        Batch.of(read_columns(pipeline.fields, examples.events()))
    )
    first = examples.feed(Run(pipeline, insecure_seed=1), stop=2, size=1)
    first = examples.feed(first, 2, 700, 233)
    pieces = examples.feed(Run.restore(pipeline, first.save(), insecure_seed=1), 700)
    assert_same(pieces.results(), whole.results())

    asked, (operator,) = learned.events.asked["report"], examples.pipeline(name).estimators
    result = whole.results().of(operator)
    assert (asked != learned.events.asked["rival"]).all()
    assert np.isnan(learned.reports["report"].values[~asked]).all()
    assert result.not_asked == np.count_nonzero(~asked)
    lacking = np.isnan(examples.events()["a"][asked]).sum()
    assert (result.n, result.skipped_by_cause) == (asked.sum() - lacking, {"missing": lacking})
    assert whole.results().unusable_by_field == {"a": lacking}


def test_the_subsets_do_not_depend_on_the_values_and_are_new_in_each_run():
    def asked(table, seed):
        batch = Batch.of(read_columns(pipeline.fields, table))
        return Run(pipeline, insecure_seed=seed).learn(batch)[0].events.asked["ra"].tolist()

    pipeline, blank = survey(), dict.fromkeys("abc", [None] * 200)
    assert asked(answers(200), 1) == asked(answers(200, 1), 1) == asked(blank, 1)
    assert asked(blank, None) != asked(blank, None)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", ["private_target", "sparse", "sparse that forgets"])
def test_a_model_predicts_the_events_that_were_not_asked_and_learns_nothing_from_them(name):
    keys = 'kafka = { topic = "in", predictions_topic = "out" }'
    run = Run(pipeline := with_a_rival(name, keys), insecure_seed=1)
    batch = Batch.of(read_columns(pipeline.fields, examples.events()))
    *_, (learned,) = (run.learn(batch.take(r)) for r in (slice(1400), slice(1400, -1)))
    assert (np.isnan(learned.predictions["fit"]) == np.isnan(examples.events()["a"][1400:-1])).all()
    run.feed(batch.take(slice(-1, None)))
    plain = examples.feed(Run(with_a_rival(name), insecure_seed=1))
    assert_same(run.results(), plain.results())


def test_groups_and_their_total_skip_only_what_was_asked():
    keys = 'input = { group_by = ["g"], total = true, min_group_size = 50 }'
    run = Run(survey(keys, 'missing = "hide"'), insecure_seed=1)
    run.update(answers(1000) | {"g": ["large"] * 900 + ["small"] * 100})
    large, small, total = (
        run.results().of("a_share", group=group) for group in ({"g": "large"}, {"g": "small"}, {})
    )
    assert (large.n + large.not_asked, large.skipped) == (900, 0)
    # It has 100 people, and too few of them were asked.
    assert (small.status, small.skipped + small.not_asked) == ("withheld", 100)
    assert total.skipped_by_cause == small.skipped_by_cause == {"small_group": small.skipped}
    assert (total.n, total.not_asked) == (large.n, large.not_asked + small.not_asked)


def test_a_large_state_is_saved_by_increments_even_if_none_of_its_events_was_asked():
    long = text(privatizer=f"categories = {[*range(4000)]}").replace("proportion", "histogram")
    run = Run(pipeline := parse_pipeline(long), insecure_seed=1)
    for size in (3000, 1, 1, 1):
        run.update(dict.fromkeys("abc", np.arange(size)))
        records = save_partition(run, 0, Allowance())
    assert sum(read_key(key).kind == "increment" for key in records) == 9
    load_partitions(loaded := Run(pipeline), {0: records})
    assert loaded.results() == run.results()


def test_results_state_the_old_epsilon_while_they_hold_events_that_cost_it():
    def privacy_on(day):
        run.update(answers(100) | {"t": [86_400 * day] * 100})
        return Run.restore(run.pipeline, run.save()).results().privacy

    keys = 'input = { time = "t", window = "1d", keep_windows = 2 }'
    run = Run(survey(keys, most=None))
    assert privacy_on(1000).epsilon_per_event == 3
    run = Run.restore(survey(keys), run.save())
    assert privacy_on(1001).promise.startswith("Each event is protected by epsilon 3,")
    assert privacy_on(1002).epsilon_per_event == 1


def test_a_question_that_nobody_was_asked_yet_is_no_fault():
    results = received(pipeline := survey(), [Client(pipeline).report(EVENT, {})])
    assert sorted((r.n, r.skipped, r.not_asked) for r in results.results) == [
        *[(0, 0, 1)] * 2,
        (1, 0, 0),
    ]
    assert (results.unused, results.unusable_reports) == (0, {})
    assert not [*describe_unused(pipeline, results)]
    assert why_no_answer(pipeline, results) is None


def from_python(pipeline, event, count):
    client = Client(pipeline)
    return [json.loads(client.report(event, {})) for _ in range(count)]


def from_javascript(pipeline, event, count):
    request = {"manifest": manifest(pipeline), "options": {}, "steps": [(0, event)] * count}
    return in_node("history.mjs", request)["made"]


@pytest.mark.parametrize("send", [from_python, from_javascript])
def test_clients_draw_evenly_and_tell_no_answer_from_no_question(send, request):
    if send is from_javascript:
        request.getfixturevalue("node")
    pipeline = survey("privacy.reports = 300", 'missing = "show"', epsilons=(2, 1, 1), most=2)
    envelopes = send(pipeline, EVENT | {"c": None}, 300)
    assert_even(envelopes, [("ra",), ("rb", "rc")])
    results = received(pipeline, map(json.dumps, envelopes))
    a, b, c = results.results
    assert (a.n + b.n, a.skipped, b.skipped, c.n, c.skipped) == (300, 0, 0, 0, b.n)
    assert results.unusable_reports == {"rc": {"missing": b.n}}
    assert (results.privacy.epsilon_per_event, results.privacy.epsilon_per_person) == (2, 600)


def test_only_a_manifest_that_samples_has_the_version_that_older_clients_refuse():
    assert manifest(survey(most=3)) == manifest(survey(most=None))
    made = manifest(survey())
    assert (made["hushstream_manifest"], made["epsilon_per_event"]) == (3, 1)
    assert made["promise"] == "All that a person ever sends is protected by epsilon 1."


def test_a_budget_is_charged_the_most_that_an_envelope_costs():
    pipeline = survey(epsilons=(1, 0.25), most=1)
    client, ledger = Client(pipeline, budget=Budget(epsilon=20)), {}
    assert sum(client.report(EVENT, ledger) is not None for _ in range(40)) == 20


def test_at_the_end_of_a_period_one_subset_is_sent(on_day):
    client, ledger = Client(survey('privacy.send = "at_end"\nprivacy.period = "1d"')), {}
    on_day(0)
    assert [client.report(EVENT, ledger) for _ in range(3)] == [None] * 3
    on_day(3)
    (envelope,) = iter(lambda: client.due(ledger), None)
    assert len(json.loads(envelope)["reports"]) == 1


def test_an_envelope_that_answers_more_than_fits_is_rejected():
    pipeline, (fits,) = survey(), from_python(survey(), EVENT, 1)
    (everything,) = from_python(survey(most=None), EVENT, 1)
    forged = everything | {"limit": fits["limit"], "sampled": True, "id": "forged"}
    (split,) = from_python(survey(epsilons=(0.25, 0.25, 0.5), most=None), EVENT, 1)
    (single,) = from_python(survey(epsilons=(1,), most=None), EVENT, 1)
    results = received(pipeline, map(json.dumps, [fits, everything, forged, split, single]))
    assert results.rejected_by_reason == {"over_epsilon": 2}
    assert sum(result.n for result in results.results) == 2
    assert results.unusable_reports["ra"] == {"other_settings": 1}


@pytest.mark.slow
def test_the_collector_refuses_it_and_keeps_sampled_envelopes_over_a_crash(tmp_path):
    (path := tmp_path / "p.toml").write_text(text(privatizer='missing = "show"'))
    envelopes = from_python(path, EVENT | {"c": None}, 60)
    collector = Collector(tmp_path, path, "--checkpoint", tmp_path / "state")
    try:
        status, body = collector.post(*from_python(survey(most=None), EVENT, 1))
        assert (status, body["error"]) == (400, "it answers more than fits in [privacy] epsilon")
        assert collector.post(*envelopes) == (200, {"accepted": 60})
        collector.close()
        collector.start()
        expected = received(parse_pipeline(path.read_text()), map(json.dumps, envelopes))
        assert_same(collector.results()["results"], json.loads(expected.to_json())["results"])
    finally:
        collector.close()


def test_privatize_steers_by_the_reports_that_it_sends_and_replay_finds_no_fault(tmp_path):
    (path := tmp_path / "p.toml").write_text(
        'name = "p"\nprivacy.epsilon = 4\n'
        'operators.rival = { type = "privatizer", input = "b", epsilon = 4 }\n'
        'operators.rivals = { type = "proportion", input = "rival" }\n'
        + examples.EXAMPLES["quantile"]
    )

    def privatized(values):
        (rows := tmp_path / "rows.csv").write_text("a,b\n" + "".join(f"{v},1\n" for v in values))
        done = hushstream("privatize", path, rows, "--insecure-seed", 1)
        assert "lack" not in done.stderr
        return done.stdout, [json.loads(line)["reports"] for line in done.stdout.splitlines()]

    lines, reports = privatized(values := np.random.default_rng(0).normal(size=600))
    assert_even([{"reports": own} for own in reports], [("rival",), ("report",)])
    # A centre that depended on a value that was not asked for would tell of it.
    assert privatized(np.where(["report" in own for own in reports], values, 8))[1] == reports
    (file := tmp_path / "reports.jsonl").write_text(lines)
    done = hushstream("replay", path, file, "--privatized")
    assert not re.search("skipped|missing|rejected", done.stdout + done.stderr)


def read_with_log(pipeline, records, size):
    """As a worker does. Returns who was asked what, the reports, and the log's new records."""
    history = LogHistory()
    for key, value in records.items():
        history.take(key, read_key(key).operator, value)
    log, offsets = ReportLog(pipeline, 0, "id", history), np.arange(size)
    batch = Batch.of(read_columns(pipeline.fields, answers(size)))
    batch = replace(batch, offsets=offsets, logged_reports=log.recall(offsets))
    ((events, reports, _),) = Run(pipeline).learn(batch)
    log.add(events, reports)
    values = np.hstack([own.values for own in reports.values()])
    return ~np.isnan(values), values, log.take_new()


@pytest.mark.parametrize("kept", [*product([False, True], repeat=3)][1:])
def test_a_retry_keeps_the_subset_whichever_records_a_crash_has_left(kept):
    pipeline, kept = survey(most=2), np.array(kept)
    _, first, records = read_with_log(pipeline, {}, 3000)
    left = {key: records[key] for key, is_kept in zip(records, kept, strict=True) if is_kept}
    asked, second, new = read_with_log(pipeline, left, 3000)
    np.testing.assert_array_equal(second[:, kept], first[:, kept])
    assert (asked.sum(axis=1) == 2).all()
    assert chisquare((~asked).sum(axis=0)).pvalue > FALSE_ALARM
    assert new.keys() == records.keys() - left.keys()


def test_a_retry_after_the_epsilon_was_lowered_asks_nothing_new_and_uses_only_what_fits():
    was_asked, _, records = read_with_log(survey(most=2), {}, 300)
    asked, _, new = read_with_log(survey(most=1), records, 300)
    assert asked.sum(axis=1).max() == 1
    assert not (asked & ~was_asked).any()
    assert not new


@pytest.mark.slow
def test_a_loop_of_crashes_shows_one_subset_in_the_reports_topic(start, topic, monkeypatch):
    def crash(writer):
        writer.abort()
        raise TimeoutError

    topic.send([json.dumps(EVENT).encode()] * 100)
    path = topic.pipeline(f'reports_topic = "{topic.name}.out"', text(), commit_seconds=NEVER)
    path.write_text(path.read_text() + "[privacy]\nepsilon = 1\n")
    for _ in range(2):
        read_to(100, worker := start(path, seed=None))
        with monkeypatch.context() as patch:
            patch.setattr(kafka_client(worker.job.kafka).producer, "commit", crash)
            worker.commit()
        worker.close()
    read_to(100, worker := start(path, seed=None))
    worker.commit()
    results = reach(100, worker)
    written = [own.value for own in topic.read(f"{topic.name}.out", "read_uncommitted")]
    assert written == written[:100] * 3
    assert_even(map(json.loads, written[:100]), [("ra",), ("rb",), ("rc",)])
    replayed = json.loads(received(survey(), written[:100]).to_json())
    assert_same(replayed["results"], results["results"])
    assert results["privacy"]["versions"] == 1


def test_check_advises_sampling_only_where_it_does_better():
    advice = sampling_advice(parse_pipeline(ten.pipeline_text(0.2)))
    assert "[privacy] epsilon = 2 and give each privatizer epsilon = 2." in advice
    worth = (1 / (4 * math.tanh(0.1) ** 2)) / (10 / (4 * math.tanh(1) ** 2))
    assert f"at least {math.floor(10 * worth) / 10} times" in advice
    assert sampling_advice(parse_pipeline(ten.pipeline_text(2))) is None
    assert sampling_advice(survey(epsilons=(4, 4, 4), most=None)) is None


def test_check_shows_each_share(tmp_path):
    (path := tmp_path / "p.toml").write_text(text(epsilons=(1.5, 1.5, 0.5), most=2))
    shown = hushstream("check", path).stdout
    assert "- in 100% of envelopes: rc\n- in 50% of envelopes: ra, rb\n" in shown
    assert not [*describe_shares(survey(most=None))]
