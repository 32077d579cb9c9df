"""Private targets, private gradients and the one-step estimator."""

import json

import numpy as np
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import exact
from experiments import private_gradients, private_target
from hushstream.operators.contract import Column, Context
from hushstream.operators.private_models import gradient, influence
from hushstream.stream import InputError, PipelineError, Run, parse_pipeline
from hushstream.stream.client import Client
from operator_examples import EXAMPLES, SAVED
from support import binomial_margin, values


def changed(example, *replacements):
    text = EXAMPLES[example]
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    return parse_pipeline(f'name = "test"\n{text}', SAVED)


@pytest.mark.slow
@pytest.mark.parametrize("loss", private_target.CASES)
def test_intervals_include_the_noise_of_a_private_target(loss):
    covered, errors = private_target.measure(loss, runs=80, events=5000)
    assert abs(covered.mean() - 0.95) < binomial_margin(0.95, covered.size)
    assert (errors.mean(axis=0) < np.array([1.01, 1.6, 1.6, 8]) * errors[:, 0].mean()).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", private_gradients.CASES)
def test_rda_on_private_gradients_is_near_the_bound_and_finds_the_active_set(name):
    errors, right = private_gradients.measure(name, "rda", runs=8, looks=np.array([200_000]))
    assert errors.mean() < 2.5
    assert right.all()


@pytest.mark.parametrize("loss", gradient.LOSSES)
def test_a_gradient_fills_its_box_and_never_leaves_it(loss):
    target = '"bit"' if loss == "logistic" else '"y"'
    encoder = changed("gradient", ('"squared"', f'"{loss}"'), ('"y"', target)).operators["slope"]
    random = np.random.default_rng(0)
    for iterate in random.standard_normal((10, 3)) * np.geomspace(0.01, 1e6, 10)[:, None]:
        rows = random.choice([-1e300, -3, 0, 1, 1e300], (3, 500))
        rows[2] = rows[2] > 0 if loss == "logistic" else rows[2]
        sent = encoder.apply([*map(Column, rows)], Context(None, encoder.plan(0, iterate)))
        assert abs(sent.values).max() == pytest.approx(1, abs=1e-12)


def logistic_events(count, seed):
    random = np.random.default_rng(seed)
    public = np.loadtxt(SAVED / "covariates.csv", delimiter=",", skiprows=1).clip(-3, 3)
    a, b = random.choice(public, count).T
    return {"a": a, "b": b, "bit": random.random(count) < special.expit(0.8 * a - 0.5 * b + 0.3)}


def test_logistic_gradients_lead_to_the_fit_of_the_raw_events():
    limit = '{ type = "l2_ball", radius = 0.3 }'
    chain = changed("gradient", ('"squared"', '"logistic"'), ('"y"', '"bit"'), (limit, ""))
    run, events = Run(chain, insecure_seed=0), logistic_events(300_000, 0)
    run.update(events)
    fit = LogisticRegression(C=np.inf).fit(np.c_[events["a"], events["b"]], events["bit"])
    for result in run.results().results:
        np.testing.assert_allclose(values(result), np.append(fit.coef_, fit.intercept_), atol=0.1)


@pytest.mark.slow
def test_one_step_beats_its_pilot_and_its_interval_covers():
    chain, found = changed("one_step", ("4.0", "1.0")), []
    alone = changed("one_step", ("4.0", "1.0"), ("ranges", "pilot_share = 1, ranges"))
    for seed in range(60):
        runs = [Run(each, insecure_seed=seed) for each in (chain, alone)]
        for run in runs:
            run.update(logistic_events(60_000, seed))
        local, whole = (run.results().of("fit").estimates["functional"] for run in runs)
        found.append([local.value - 1.3, whole.value - 1.3, local.stderr])
    local, whole, stderr = np.array(found).T
    assert local.std() < 0.8 * whole.std()
    assert abs(local.mean()) < local.std() / 2
    assert np.mean(abs(local) < 1.96 * stderr) > 0.95 - binomial_margin(0.95, 60)


@pytest.mark.parametrize("epsilon", [0.3, 2.0])
@pytest.mark.parametrize("direction", [[0, 0], [0.5, -0.25], [32, -32]])
def test_no_direction_makes_a_report_say_more_than_epsilon(epsilon, direction):
    plan = tuple(int(influence.ZERO + entry / influence.GRID_STEP) for entry in direction)
    mechanism = influence.PilotOrBit(epsilon, 2, 0.2).under(plan)
    tables = [exact.chances(mechanism, value) for value in ([1, 1], [-1, -1], [1, -1], [0.2, 1])]
    assert 0.999 * np.exp(epsilon) < exact.worst_ratio(tables) <= exact.exp_from_below(epsilon)


def through_clients(chain, events, plan_every):
    run, client = Run(chain), Client(chain, insecure_seed=0)
    for number, row in enumerate(zip(*(c.tolist() for c in events.values()), strict=True)):
        if number % plan_every == 0:
            assert client.follow(run.plan()) == []
        run.receive(client.report(dict(zip(events, row, strict=True)), {}))
    return run.results().of("fit")


@pytest.mark.slow
def test_clients_with_a_lagging_plan_fit_by_gradients():
    chain = changed(
        "gradient",
        (', "dual_averaging", "sgd"', ""),
        ('type = "l2_ball", radius = 0.3', 'type = "nonnegative"'),
    )
    a, b, noise = np.random.default_rng(0).uniform(-3, 3, (3, 8000))
    found = through_clients(chain, {"a": a, "b": b, "y": 0.5 * a - 0.3 * b + 0.1 * noise}, 50)
    assert (found.n, found.warnings) == (8000, ())
    np.testing.assert_allclose(values(found), [0.5, 0, 0], atol=0.08)
    assert [status.active for status in found.constraints] == [False, True]


@pytest.mark.slow
def test_clients_that_never_fetch_the_plan_are_named_as_the_cause():
    events = dict(zip("aby", np.random.default_rng(0).uniform(-3, 3, (3, 1000)), strict=True))
    assert "stale_plan" in through_clients(changed("gradient"), events, 10**6).warnings


def test_a_long_file_of_covariates_is_used_up_to_its_limit(tmp_path, caplog):
    rows = np.random.default_rng(0).uniform(-1, 1, (100_010, 2)).round(3)
    np.savetxt(tmp_path / "covariates.csv", rows, "%g", ",", header="a,b", comments="")
    pipeline = parse_pipeline(f'name = "test"\n{EXAMPLES["one_step"]}', tmp_path)
    Run(pipeline)
    (estimator,) = pipeline.estimators.values()
    np.testing.assert_allclose(3 * estimator.covariates[:, :2], rows[:100_000], atol=1e-12)
    assert "only the first 100,000 rows" in caplog.text


@pytest.mark.slow
def test_clients_of_one_step_need_no_covariates(tmp_path):
    text = f'name = "test"\n{EXAMPLES["one_step"]}'
    run, client = Run(changed("one_step")), Client(parse_pipeline(text, tmp_path), insecure_seed=0)
    events, stages = logistic_events(4000, 0), set()
    for number, row in enumerate(zip(*(c.tolist() for c in events.values()), strict=True)):
        if number % 500 == 0:
            client.follow(run.plan())
        run.receive(report := client.report(dict(zip(events, row, strict=True)), {}))
        stages.add(json.loads(report)["reports"]["report"]["value"][0])
    found = run.results().of("fit")
    assert (found.n, stages) == (4000, {0, 1, 2, 3, 4})
    assert found.estimates["functional"].value == pytest.approx(1.3, abs=0.5)


@pytest.mark.parametrize("example", ["gradient", "one_step"])
def test_a_plan_of_the_wrong_shape_is_refused(example):
    client, plan = Client(changed(example)), json.loads(Run(changed(example)).plan())
    good = plan["privatizers"]["report"]["centres"]
    for centres in ([], good[1:], [*good, 1], [-1, *good[1:]], [*good[1:], 2**60]):
        plan["privatizers"]["report"]["centres"] = centres
        with pytest.raises(InputError, match="no valid centres"):
            client.follow(plan)


@pytest.mark.parametrize(
    ("example", "old", "new", "complaint"),
    [
        ("private_target", '"logistic"', '"huber"', "would bias the huber loss"),
        ("private_target", '"logistic"', '"poisson"', "would bias the poisson loss"),
        ("private_target", "epsilon", "range = [0, 5], epsilon", "needs a private yes/no"),
        ("private_target", "epsilon", "categories = [1, 2], epsilon", "one yes/no or one number"),
        ("gradient", '"sgd"', '"newton"', "newton needs the features"),
        ("gradient", '"squared"', '"poisson"', "must be one of squared, huber, logistic"),
        ("gradient", ", ranges = [-3, 3]", "", r"needs \[lowest, highest\] for a, b, y"),
        ("gradient", "[-3, 3]", "{ a = [0, 1], bb = [0, 1] }", "did you mean 'b'"),
        ("one_step", "b = -1", "bb = -1", "did you mean 'b'"),
        ("one_step", "a = 1, b = -1", "a = 0", "a weight that is not 0"),
        ("one_step", "covariates.csv", "absent.csv", "signed.covariates.*absent.csv"),
        ("one_step", "[-3, 3]", "[10, 11]", "signed.covariates.*constant"),
        ("one_step", 'type = "one_step"', 'type = "mean"', "one_step"),
    ],
)
def test_a_model_that_cannot_work_is_refused(example, old, new, complaint):
    with pytest.raises(PipelineError, match=complaint):
        Run(changed(example, (old, new)))


@pytest.mark.slow_repeats
@pytest.mark.parametrize("seed", range(6))
def test_a_rare_private_target_does_not_drive_a_fit_away(seed):
    pipeline = parse_pipeline("""
        name = "test"
        [operators]
        report = { type = "privatizer", input = "y", epsilon = 1.0 }
        fit = { type = "optimizer", loss = "logistic", target = "report", features = ["a", "b"] }
    """)
    random, run = np.random.default_rng(seed), Run(pipeline, insecure_seed=seed)
    a, b = random.standard_normal(150_000), random.random(150_000) < 0.3
    run.update({"a": a, "b": b, "y": random.random(150_000) < special.expit(a / 2 + b / 2 - 5)})
    for found in run.results().results:
        np.testing.assert_allclose(values(found), [0.5, 0.5, -5], atol=3)
