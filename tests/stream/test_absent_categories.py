"""A category that never occurs, or a baseline that never does, must not hold back a fit."""

import numpy as np
import pytest
import statsmodels.api as sm

from hushstream.stream import Run, parse_pipeline, predict


def run_of(categories, extra=""):
    text = f"""
        name = "test"
        {extra}
        [operators]
        c = {{ type = "one_hot", input = "k", categories = {[*categories]} }}
        fit = {{ type = "optimizer", loss = "squared", target = "y", features = ["x", "c"] }}
    """
    return Run(parse_pipeline(text))


def rows(seen, n=4000, seed=0, noise=1):
    random = np.random.default_rng(seed)
    k, x = random.choice([*seen], n), random.normal(size=n)
    return {"k": k, "x": x, "y": 9 * x + (k == "b") - 2 * (k == "c") + random.normal(0, noise, n)}


@pytest.mark.parametrize("partitions", [1, 3])
def test_the_others_settle_as_if_an_unseen_category_were_not_listed(partitions):
    events, run = rows("abc"), run_of("bzc")
    for at in range(partitions):
        run.update({name: own[at::partitions] for name, own in events.items()}, partition=at)
    design = np.c_[events["x"], events["k"] == "b", events["k"] == "c", np.ones(4000)]
    exact = sm.OLS(events["y"], design).fit(cov_type="HC1")
    for found in run.results().results:
        assert (found.status, found.warned_estimates) == ("settled", {"not_seen": ("c=z",)})
    estimates = dict(run.results().of("fit", "newton").estimates)
    assert estimates.pop("c=z").lower is None
    assert [own.value for own in estimates.values()] == pytest.approx(exact.params)
    assert [own.stderr for own in estimates.values()] == pytest.approx(exact.bse, rel=0.02)


def test_a_category_is_unseen_only_until_it_occurs():
    (run := run_of("bc")).update(rows("ab"))
    run.update(rows("abc", seed=1))
    found = run.results().of("fit", "newton")
    assert "not_seen" not in found.warnings
    assert found.estimates["c=c"].lower < -2 < found.estimates["c=c"].upper


def test_a_fit_that_lists_every_category_settles_and_predicts():
    (run := run_of("abc")).update(rows("abc"))
    found, collinear = run.results().of("fit", "newton"), ("c=a", "c=b", "c=c", "intercept")
    assert (found.status, found.warned_estimates) == ("settled", {"collinear": collinear})
    predicted = predict(run.pipeline, run.results(), {"k": [*"abc"], "x": [0, 0, 0]})["fit"]
    assert predicted == pytest.approx([0, 1, -2], abs=3.3 * (3 / 4000) ** 0.5)


def test_it_does_not_settle_before_the_categories_can_be_told_apart():
    (run := run_of("abc")).update(rows("abc", n=300, noise=10))
    found = run.results().of("fit", "newton")
    assert (found.status, found.too_wide) == ("too_wide", ("c=a", "c=b", "c=c"))


def test_each_group_names_what_it_lacks():
    run = run_of("bc", extra='input.group_by = ["g"]')
    for seen in "abc", "ab", "bc", "b":
        run.update(rows(seen) | {"g": [seen] * 4000})
    found = [own for own in run.results().results if own.method == "newton" and own.group]
    assert {own.status for own in found} == {"settled"}
    assert {own.group["g"]: own.warned_estimates or {} for own in found} == {
        "abc": {},
        "ab": {"not_seen": ("c=c",)},
        "bc": {"collinear": ("c=b", "c=c", "intercept")},
        "b": {"not_seen": ("c=c",), "collinear": ("c=b", "intercept")},
    }
