"""Intervals where events depend on each other, along the stream or within a unit."""

import numpy as np
import pytest
import statsmodels.api as sm

from experiments import dependence, watching
from hushstream.operators import OnlineOptimizer
from hushstream.stream import PipelineError, Run, parse_pipeline
from hushstream.stream.client import Client
from hushstream.stream.pipeline.sizes import most_record_bytes
from support import assert_same, binomial_margin, values

RUNS = 60


def result(case, stream, keys="", events=20_000):
    run = Run(dependence.pipeline(case, keys), insecure_seed=0)
    run.update(dependence.draw(case, stream, events, 0))
    return run.results().of("fit")


@pytest.mark.slow_repeats
@pytest.mark.parametrize("case", dependence.CASES)
@pytest.mark.parametrize(("stream", "partitions"), [("AR(1)", 1), ("AR(1)", 3), ("units", 2)])
def test_intervals_cover_under_dependence(case, stream, partitions):
    outcome = dependence.measure(case, stream, partitions, RUNS, events=10_000, looks=1)
    assert outcome.one_look > 0.95 - binomial_margin(0.95, RUNS)
    assert outcome.watching > 0.95
    assert outcome.warned > 0.3  # A histogram's own noise hides most of it.


@pytest.mark.slow_repeats
@pytest.mark.parametrize("case", dependence.CASES)
def test_independent_events_keep_their_intervals(case):
    outcome = dependence.measure(case, "independent", 1, RUNS, events=10_000, looks=1)
    assert outcome.warned <= 0.05
    assert outcome.width < 1.05


def test_the_design_effect_of_an_intercept_is_that_of_theory():
    for stream, keys, expected in ("AR(1)", "", 19), ("units", 'input.unit = "person"', 50):
        found = result("a regression", stream, keys, 100_000)
        assert found.design_effect == pytest.approx(expected, rel=0.4)
        assert "dependent" in found.warnings


def test_independent_turns_off_the_widening_along_the_stream_but_not_that_of_units():
    keys = "input.independent = true\n"
    assert result("a regression", "AR(1)", keys).design_effect == 1
    assert result("a regression", "units", keys + 'input.unit = "person"').design_effect > 25


def test_a_regressions_errors_are_near_newey_wests_and_the_cluster_robust_ones():
    for stream in "AR(1)", "units":
        drawn = dependence.draw("a regression", stream, 50_000, 1)
        x, units = np.column_stack([drawn["a"], drawn["b"]]), drawn["person"]
        kind = ("HAC", {"maxlags": 200}) if stream == "AR(1)" else ("cluster", {"groups": units})
        theirs = sm.OLS(drawn["y"], sm.add_constant(x, prepend=False)).fit("pinv", *kind).bse
        optimizer = OnlineOptimizer(2)
        optimizer.update(x, drawn["y"], units=units if stream == "units" else None)
        np.testing.assert_allclose(values(optimizer.result(), "stderr"), theirs, rtol=0.25)


@pytest.mark.slow
def test_repeat_senders_do_not_make_a_constraint_look_binding():
    random, verdicts = np.random.default_rng(0), {False: [], True: []}
    for _ in range(40):
        units = random.permutation(20_000) // 100
        x, y = random.standard_normal((200, 1))[units], random.standard_normal(200)[units]
        for named, found in verdicts.items():
            optimizer = OnlineOptimizer(
                1, constraints=[{"type": "nonnegative"}], methods=["newton"]
            )
            optimizer.update(x, y, units=units if named else None)
            found.append(optimizer.result().constraints[0].verdict)
    assert verdicts[True].count("undecided") >= 39
    assert verdicts[False].count("undecided") < 20


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", watching.CASES)
def test_every_private_estimator_widens_for_runs_of_one_value(name):
    case, found = watching.CASES[name], []
    x = case.draw(np.random.default_rng(0), 60_000)
    for rows in np.arange(len(x)), np.arange(len(x)) // 100:
        run = Run(case.pipeline(4.0), insecure_seed=0)
        run.update({"x": x[rows]})
        found.append(run.results().of("fit"))
    assert ["dependent" in own.warnings for own in found] == [False, True]
    assert values(found[1], "stderr").mean() > 2 * values(found[0], "stderr").mean()


def test_a_units_id_is_neither_sent_nor_stored():
    keys = 'input.unit = "person"\nprivacy.reports = "unlimited"'
    pipeline = dependence.pipeline("a private rate", keys)
    events = [{"x": person % 2, "person": f"secret-{person}"} for person in range(100)] * 50
    client, run = Client(pipeline, expose=["person"]), Run(pipeline)
    envelopes = [client.report(event) for event in events]
    run.receive(envelopes)
    assert "secret" not in str(envelopes)
    assert b"secret" not in run.save()
    assert run.results().of("fit").design_effect > 4
    assert_same(Run.restore(pipeline, run.save()).results(), run.results())


def test_a_unit_cannot_be_a_sensitive_field():
    operators = dependence.CASES["a private rate"].operators
    with pytest.raises(PipelineError, match="'x'"):
        parse_pipeline(f'name = "test"\ninput.unit = "x"\n{operators}')


@pytest.mark.parametrize("case", dependence.CASES)
def test_the_state_stays_within_the_size_that_check_gives(case):
    run = Run(pipeline := dependence.pipeline(case, 'input.unit = "person"'))
    run.update(dependence.draw(case, "units", 200_000, 0))
    assert len(run.save()) < sum(most_record_bytes(pipeline)) + 4096
