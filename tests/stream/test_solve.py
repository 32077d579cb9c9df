"""`solve`, against cvxpy and on awkward files."""

import json

import cvxpy as cp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from experiments import sketches
from experiments.reference import in_cvxpy, solve_tightly
from hushstream.operators.optimizers.batch.sketches import SKETCHES
from hushstream.stream import HushstreamError, parse_pipeline, replay, solve
from support import CLINIC, assert_same, hushstream, values

CONSTRAINTS = {
    "none": "",
    "nonnegative": '{ type = "nonnegative" }',
    "box": '{ type = "box", lower = -0.05, upper = 0.1 }',
    "simplex": '{ type = "simplex" }',
    "l1_ball": '{ type = "l1_ball", radius = 0.5 }',
    "l2_ball": '{ type = "l2_ball", radius = 0.3 }',
    "linear": '{ type = "linear", coefficients = { "x[0]" = 1, "x[1]" = 2 }, equals = 0.1 }',
    "quadratic": '{ type = "quadratic", features = ["x[0]", "x[1]"], matrix = [[2, 1], [1, 2]], upper = 0.01 }',  # noqa: E501
}
RISKS = {
    "squared": lambda u, y: cp.sum_squares(u - y) / 2,
    "huber": lambda u, y: cp.sum(cp.huber(u - y, 1.0)) / 2,
    "logistic": lambda u, y: cp.sum(cp.logistic(u)) - y @ u,
    "poisson": lambda u, y: cp.sum(cp.exp(u)) - y @ u,
    "min_variance": lambda u, y: cp.sum_squares(u) / 2,
}
ITERATING = ["newton", "iterative_sketch"]


def text(size, constraint="none", loss="squared", keys=""):
    return f"""
        name = "wide"
        input.arrays.x = {size}
        [operators.fit]
        type = "optimizer"
        loss = "{loss}"
        features = ["x"]
        {'target = "y"' * (loss != "min_variance")}
        {"delta = 1" * (loss == "huber")}
        constraints = [{CONSTRAINTS[constraint]}]
        {keys}
    """


def pipeline(*arguments, **keys):
    return parse_pipeline(text(*arguments, **keys), wide=True)


def data(events, size, loss="squared"):
    random = np.random.default_rng(0)
    x = random.standard_normal((events, size)) + 0.5 * random.standard_normal((events, 1))
    u = x[:, :4] @ [0.5, -0.4, 0.3, 0.2] + 0.3
    if loss == "poisson":
        return x, 1.0 * random.poisson(np.exp(u))
    if loss == "logistic":
        return x, 1.0 * (u + random.logistic(size=events) > 0)
    return x, u + random.standard_normal(events)


@pytest.fixture
def saved(tmp_path):
    def save(x, y, name="rows"):
        rows = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
        pq.write_table(pa.table({"x": rows, "y": y}), path := tmp_path / f"{name}.parquet")
        return path

    return save


def by_cvxpy(chain, x, y):
    keys, theta, level = chain.settings["fit"], cp.Variable(x.shape[1]), cp.Variable()
    names = [f"x[{index}]" for index in range(x.shape[1])]
    limits = [limit for each in keys.constraints for limit in in_cvxpy(each, theta, names)]
    solve_tightly(cp.Problem(cp.Minimize(RISKS[keys.loss](x @ theta + level, y) / len(y)), limits))
    return theta.value


@pytest.mark.parametrize(
    ("constraint", "loss"),
    [
        *((constraint, "squared") for constraint in CONSTRAINTS),
        ("l1_ball", "huber"),
        ("none", "logistic"),
        ("l2_ball", "logistic"),
        ("nonnegative", "poisson"),
        ("simplex", "min_variance"),
    ],
)
def test_both_iterations_reach_the_solution_of_cvxpy(saved, constraint, loss):
    (x, y), chain = data(600, 6, loss), pipeline(6, constraint, loss)
    best, path = by_cvxpy(chain, x, y), saved(x, y)
    for method in ITERATING:
        found = solve(chain, path, method=method).of("fit")
        assert (found.method, found.n) == (method, 600)
        exactness_of_cvxpy = 1e-5 if constraint == "l2_ball" else 2e-6
        np.testing.assert_allclose(values(found)[:6], best, atol=exactness_of_cvxpy)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("constraint", ["nonnegative", "simplex", "l1_ball", "l2_ball"])
@pytest.mark.parametrize("method", ITERATING)
def test_so_they_do_where_the_problem_is_too_wide_for_the_qp_solver(saved, constraint, method):
    (x, y), chain = data(900, 210), pipeline(210, constraint)
    x, y, theta = x - x.mean(axis=0), y - y.mean(), cp.Variable(210)
    risk = cp.quad_form(theta, cp.psd_wrap(x.T @ x / 900)) / 2 - y @ x / 900 @ theta
    limits = in_cvxpy(chain.settings["fit"].constraints[0], theta, [*map(str, range(210))])
    solve_tightly(cp.Problem(cp.Minimize(risk), limits))
    found = solve(chain, saved(x, y), method=method).of("fit")
    np.testing.assert_allclose(values(found)[:-1], theta.value, atol=2e-6)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("constraint", sketches.CASES)
def test_only_the_iterative_sketch_gains_with_each_pass(constraint):
    small = {"events": 4000, "size": 40}
    for sketch in SKETCHES:
        errors = sketches.errors(constraint, "iterative_sketch", sketch, **small)
        assert all(error < max(0.6**step, 1e-6) for step, error in enumerate(errors))
        assert errors[-1] < 1e-6
    for method in ("classical_sketch", "hessian_sketch"):
        assert 0.02 < sketches.errors(constraint, method, **small)[-1] < 1


@pytest.mark.parametrize("kind", SKETCHES)
def test_a_sketch_keeps_inner_products_on_average(kind):
    random, rows = np.random.default_rng(0), data(1500, 4)[0]
    grams = []
    for _ in range(60):
        sketch = SKETCHES[kind](64, 4, random)
        for block in np.array_split(rows, 7):
            sketch.add(block, np.full(len(block), 2.0))
        grams.append(sketch.result().T @ sketch.result())
    assert abs(np.mean(grams, axis=0) / 4 - rows.T @ rows).max() < 0.08 * (rows.T @ rows).max()


def test_newton_gives_the_intervals_and_verdicts_of_a_replay(saved):
    chain, path = pipeline(6, "nonnegative", keys='methods = ["newton"]'), saved(*data(3000, 6))
    solved, streamed = solve(chain, path).of("fit"), replay(chain, path).of("fit")
    np.testing.assert_allclose(values(solved), values(streamed), atol=1e-8)
    np.testing.assert_allclose(values(solved, "stderr"), values(streamed, "stderr"), rtol=0.05)
    assert [c.verdict for c in solved.constraints] == [c.verdict for c in streamed.constraints]


@pytest.mark.parametrize("method", ITERATING)
def test_the_order_of_the_rows_and_their_split_into_files_do_not_matter(saved, method):
    x, y = data(3000, 6, "logistic")
    chain = parse_pipeline("input.independent = true\n" + text(6, "l1_ball", "logistic"))
    order = np.argsort(y + 1e-3 * x[:, 0])
    parts = [saved(x[rows], y[rows], i) for i, rows in enumerate(np.array_split(order, 3))]
    whole = solve(chain, saved(x, y), method=method)
    assert_same(solve(chain, *parts, method=method), whole, 1e-7)


@pytest.mark.parametrize("method", ITERATING)
def test_awkward_columns_give_the_best_predictions_and_bad_rows_are_counted(saved, method):
    x, y = data(2000, 6)
    x[:, 3], x[:, 4], x[:, 5] = 7.0, x[:, 0], 1e9 + 1e3 * x[:, 5]
    design = np.column_stack([x - x.mean(axis=0), np.ones(2000)])[2:]
    best = design @ np.linalg.lstsq(design, y[2:])[0]
    x[0, 1], y[1] = 1e300, np.nan
    found = solve(pipeline(6), saved(x, y), method=method).of("fit")
    assert (found.n, found.skipped) == (1998, 2)
    np.testing.assert_allclose(x[2:] @ values(found)[:-1] + values(found)[-1], best, atol=1e-6)
    assert found.estimates["x[0]"].stderr is None


@pytest.mark.slow
def test_it_takes_more_features_than_a_stream_may_have_and_than_there_are_rows(saved):
    x, y = data(400, 1200)
    found = solve(pipeline(1200, "l1_ball"), saved(x, y), method="iterative_sketch").of("fit")
    theta = values(found)[:-1]
    slope = x.T @ (x @ theta + values(found)[-1] - y) / 400
    assert abs(theta).sum() == pytest.approx(0.5)
    assert slope @ theta + 0.5 * abs(slope).max() < 1e-8  # Frank and Wolfe's bound on the gap.


@pytest.mark.parametrize("method", ITERATING)
def test_classes_that_a_feature_separates_are_an_error(saved, method):
    x, _ = data(500, 4)
    with pytest.raises(HushstreamError, match="separates the outcomes"):
        solve(pipeline(4, loss="logistic"), saved(x, 1.0 * (x[:, 0] > 0)), method=method)


@pytest.mark.parametrize("method", ["iterative_sketch", "hessian_sketch", "classical_sketch"])
@pytest.mark.parametrize("rows", [1, 30, 45])
def test_a_sketch_that_is_too_small_is_an_error(saved, method, rows):
    with pytest.raises(HushstreamError, match=f"a sketch of {rows} rows is too small"):
        solve(pipeline(40), saved(*data(2000, 40)), method=method, sketch_size=rows)


def test_a_failure_to_converge_is_an_error(saved):
    with pytest.raises(HushstreamError, match=r"no convergence after 100 passes.*--sketch-size"):
        solve(pipeline(40), saved(*data(2000, 40)), sketch_size=60, tolerance=1e-12)


def test_one_pass_of_a_sketch_says_that_it_is_approximate(saved):
    found = solve(pipeline(6), saved(*data(600, 6)), method="classical_sketch").of("fit")
    assert found.warnings == ("approximate",)


@pytest.mark.parametrize(
    ("chain", "options", "complaint"),
    [
        (text(4, keys="half_life = 50"), {}, "weighs all rows equally"),
        (text(4).replace("input.", 'input.group_by = ["y"]\ninput.'), {}, "no group_by"),
        (text(4, loss="huber"), {"method": "hessian_sketch"}, "needs a quadratic loss"),
        (text(4), {"method": "newtn"}, "did you mean 'newton'"),
        (text(4), {"sketch_size": 0}, "sketch_size"),
        (text(4), {"tolerance": float("nan")}, "tolerance"),
        (
            text(4).replace('"y"', '"sent"').replace(
                "[op", 'operators.sent = { type = "privatizer", input = "y", range = [0, 1], epsilon = 1 }\n[op'  # noqa: E501
            ),
            {},
            "runs no privatizer",
        ),
    ],
)  # fmt: skip
def test_what_it_cannot_do_is_refused(saved, chain, options, complaint):
    with pytest.raises(HushstreamError, match=complaint):
        solve(parse_pipeline(chain), saved(*data(100, 4)), **options)


def test_the_command_shows_its_passes_and_leaves_out_what_is_private(clinic_csv):
    done = hushstream("solve", CLINIC, clinic_csv, "--json", "--method", "iterative_sketch")
    (found,) = json.loads(done.stdout)["results"]
    assert (found["operator"], found["n"]) == ("visits", 20_190)
    assert "pass 2 by iterative_sketch" in done.stderr
    assert "runs no privatizer" in done.stderr


def test_the_command_refuses_standard_input():
    done = hushstream("solve", CLINIC, "-", stdin="mdvis\n1\n", status=1)
    assert "save standard input to a file" in done.stderr


def test_a_constraint_on_other_features_does_not_hide_separation(saved):
    x, y = data(3000, 4, "logistic")
    x[:, 3] = np.arange(3000) % 20 == 0
    rows, bounded = saved(x, np.maximum(y, x[:, 3])), text(4, loss="logistic")
    box = '[{ type = "box", features = ["x[0]"], upper = 0.2 }]'
    bounded = parse_pipeline(bounded.replace("constraints = []", f"constraints = {box}"))
    with pytest.raises(HushstreamError, match="separates the outcomes"):
        solve(bounded, rows)
    found = replay(bounded, rows).of("fit")
    assert (found.status, found.estimates["x[3]"].stderr) == ("too_wide", None)


def test_a_change_within_the_file_is_placed_as_replay_places_it(saved):
    x, y = data(20_000, 4)
    rows = saved(x, y + (np.arange(20_000) > 5000))
    found = solve(pipeline(4), rows).of("fit")
    assert (found.status, found.changes) == (
        "drifting",
        replay(pipeline(4), rows).of("fit").changes,
    )
    unordered = parse_pipeline("input.independent = true" + text(4))
    assert solve(unordered, rows).of("fit").status == "settled"


def test_a_negative_seed_is_refused(saved):
    with pytest.raises(HushstreamError, match="seed: must be at least 0"):
        solve(pipeline(4), saved(*data(50, 4)), seed=-1)


@pytest.mark.parametrize("tolerance", [0.1, 1e-4, 1e-12])
def test_a_curved_loss_has_the_same_intervals_at_any_tolerance(saved, tolerance):
    rows, logistic = saved(*data(3000, 4, "logistic")), parse_pipeline(text(4, loss="logistic"))
    found = solve(logistic, rows, tolerance=tolerance).of("fit").estimates.values()
    usual = solve(logistic, rows).of("fit").estimates.values()
    assert [e.stderr for e in found] == pytest.approx([e.stderr for e in usual], rel=0.1)
