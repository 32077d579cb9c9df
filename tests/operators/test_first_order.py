import os
import subprocess
import sys

import numpy as np
import pytest

from experiments.constraints import CASES, measure
from hushstream.operators import OnlineOptimizer
from hushstream.stream import Run
from support import COMMAND, ROOT, columns, fitted, optimizer, values


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_four_constraint_table(name):
    figures = measure(name, runs=24)
    efficiency, _ = figures["rda"]
    assert efficiency.value <= 1.2 + 2 * efficiency.stderr
    assert figures["rda"][1].value >= 0.99
    assert figures["dual_averaging"][1].value >= 0.99
    assert figures["sgd"][1].value < 0.8


def test_only_a_curved_constraint_sets_rda_apart_from_dual_averaging():
    random = np.random.default_rng(0)
    x = random.standard_normal((50_000, 4))
    y = x @ [2, -2, 1, 0] + random.standard_normal(len(x))
    flat = fitted(optimizer(4, '{ type = "l1_ball", radius = 1 }'), x, y)
    assert flat.of("fit", "rda").estimates == flat.of("fit", "dual_averaging").estimates
    curved = fitted(optimizer(4, '{ type = "l2_ball", radius = 1 }'), x, y)
    rda, dual = (values(curved.of("fit", method))[:4] for method in ("rda", "dual_averaging"))
    assert np.linalg.norm(rda) == pytest.approx(1, abs=1e-9)
    assert not np.allclose(rda, dual, atol=1e-5)


@pytest.mark.slow
def test_the_counts_of_changes_are_those_seen_by_looking_after_every_event():
    random = np.random.default_rng(1)
    x = random.standard_normal((900, 3))
    y = x @ [1, -0.5, 0] + random.standard_normal(len(x))
    methods = ["rda", "sgd"]
    run = Run(optimizer(3, '{ type = "nonnegative" }', methods=methods))
    run.update(columns(x[:256], y[:256]))
    active_sets = []
    for event in range(256, len(y) + 1):
        active_sets.append(
            [[c.active for c in result.constraints] for result in run.results().results]
        )
        run.update(columns(x[event : event + 1], y[event : event + 1]))
    changed = (np.diff(active_sets, axis=0) != 0).any(axis=2)
    for result, changes in zip(run.results().results, changed.T, strict=True):
        assert result.convergence.active_set_changes == changes.sum() > 0
        assert result.convergence.stable_events == len(changes) - 1 - np.flatnonzero(changes)[-1]


def test_the_loss_is_that_of_predictions_made_before_learning():
    random = np.random.default_rng(2)
    x = random.standard_normal((30_000, 3))
    noise = 2 * random.standard_normal(len(x))
    for result in fitted(optimizer(3), x, x @ [1, 2, 3] + noise).results:
        unavoidable = np.mean(noise[256:] ** 2) / 2
        assert unavoidable < result.convergence.loss < 1.01 * unavoidable


def test_a_wide_problem_needs_no_newton_and_has_no_intervals():
    random = np.random.default_rng(3)
    truth = np.where(np.arange(1200) < 5, 1.0, 0.0)
    x = random.standard_normal((12_000, 1200))
    pipeline = optimizer(1200, '{ type = "l1_ball", radius = 4.5 }', methods=["rda"])
    result = fitted(pipeline, x, x @ truth + 0.5 * random.standard_normal(len(x))).of("fit")
    np.testing.assert_allclose(values(result)[:-1], 0.9 * truth, atol=0.1)
    assert np.isnan(values(result, "stderr")).all()
    assert result.convergence.distance is None


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    script = """
import numpy as np, support
x = np.random.default_rng(0).standard_normal((400, 2))
support.fitted(support.optimizer(2, '{ type = "simplex" }'), x, x[:, 0])
support.fitted(support.optimizer(2, '{ type = "l2_ball", radius = 1 }', "logistic"), x, x[:, 0] > 0)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    cold, warm = (
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=ROOT / "tests", env=environment, text=True
        )
        for _ in range(2)
    )
    saved = [line for line in cold.splitlines() if "data saved" in line]
    assert sum("kernels.advance" in line for line in saved) == 1
    assert "data loaded" in warm
    assert "saved" not in warm


@pytest.mark.slow
def test_it_works_where_no_folder_can_hold_the_cache(tmp_path):
    """numba is left only the folder that NUMBA_CACHE_DIR names, which cannot be made."""
    (blocker := tmp_path / "file").touch()
    unwritable = {
        "NUMBA_CACHE_DIR": str(blocker / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    done = subprocess.run(
        [COMMAND, "demo", "--json"], env=os.environ | unwritable, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("compiling the optimizers' kernels") == 1


@pytest.mark.parametrize(("loss", "level"), [("squared", 10), ("huber", -1e6), ("poisson", 5)])
def test_a_wide_fit_starts_at_the_level_of_its_target(loss, level):
    x = np.random.default_rng(0).normal(size=(500, 201))
    fit = OnlineOptimizer(201, loss, methods=["rda"])
    fit.update(x, np.full(500, target := np.exp(level) if loss == "poisson" else level))
    assert fit.predict(x) == pytest.approx(target, rel=1e-3)
