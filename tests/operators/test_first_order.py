import os
import subprocess
import sys

import numpy as np
import pytest

from experiments.constraints import CASES, measure
from hushstream.operators import Box
from hushstream.operators.optimizers.constraints import Features
from hushstream.operators.optimizers.losses import LOSSES
from hushstream.operators.optimizers.moments import Moments
from hushstream.operators.optimizers.per_event import EventStepper
from hushstream.operators.optimizers.settings import pose
from hushstream.operators.optimizers.stages import new_track
from hushstream.stream import Run
from support import COMMAND, ROOT, columns, fitted, optimizer, values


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


def test_the_counts_of_changes_are_those_seen_by_looking_after_every_event():
    random = np.random.default_rng(1)
    x = random.standard_normal((900, 3))
    y = x @ [1, -0.5, 0] + random.standard_normal(len(x))
    methods = ["rda", "sgd"]
    run = Run(optimizer(3, '{ type = "nonnegative" }', methods=methods))
    run.update(columns(x[:256], y[:256]))
    faces = []
    for event in range(256, len(y) + 1):
        faces.append([[c.active for c in result.constraints] for result in run.results().results])
        run.update(columns(x[event : event + 1], y[event : event + 1]))
    changed = (np.diff(faces, axis=0) != 0).any(axis=2)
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


@pytest.mark.parametrize("size", [1, 7, 8, 9, 23])
@pytest.mark.parametrize("lazy", [False, True])
def test_the_kernel_follows_the_update_rule_at_any_width(size, lazy):
    random, rate = np.random.default_rng(size), 1e-3
    x, y = random.standard_normal((60, size)), random.standard_normal(60)
    names = Features(dict.fromkeys(map(str, range(size)), ()))
    problem = pose(LOSSES["squared"](), names, [Box(lower=0, upper=0.005)], True, 0.3)
    moments, published = Moments.of(x, np.zeros(size)), random.standard_normal(size + 1)
    np.testing.assert_allclose(moments.sums[:2], [x.sum(axis=0), (x**2).sum(axis=0)])
    track = new_track(problem, moments, np.zeros(size + 1), np.ones(2), lazy, False)
    track.rate, (z, theta, total) = rate, np.zeros((3, size + 1))
    for row, target in zip(np.column_stack([x - track.mean, np.ones(60)]), y, strict=True):
        gradient = (row @ theta - target) * row + 0.3 * np.append(theta[:-1], 0)
        z = (z if lazy else theta) - rate * track.metric * gradient
        theta = np.append(z[:-1].clip(0, 0.005), z[-1])
        total = total + theta
    steps = EventStepper(problem).advance(track, x, y, published)
    np.testing.assert_allclose([track.theta, track.total], [theta, total], atol=1e-14)
    np.testing.assert_allclose(steps.predictions, x @ published[:-1] + published[-1])
    np.testing.assert_array_equal(track.face, problem.region.face_of(theta[:-1]))
