import numpy as np
import pytest
from scipy import integrate, stats

from hushstream.operators.estimators.intervals import share_intervals, watched_width
from hushstream.stream import PipelineError, Run, parse_pipeline
from support import binomial_margin

PRIVATE = parse_pipeline("""
    name = "test"
    operators.report = { type = "privatizer", input = "answer", epsilon = 1.0 }
    operators.share = { type = "proportion", input = "report" }
""")


def estimate(run):
    return run.results().of("share").estimates["proportion"]


@pytest.mark.parametrize(("ones", "n"), [(3, 10), (1, 50), (400, 1000)])
def test_the_interval_ends_where_the_likelihood_is_a_twentieth_of_its_mean(ones, n):
    mean = integrate.quad(lambda r: stats.binom.pmf(ones, n, r), 0, 1, points=[ones / n])[0]
    for (end,) in share_intervals(np.array([ones]), n):
        assert stats.binom.pmf(ones, n, end) == pytest.approx(mean / 20, rel=1e-6)


@pytest.mark.slow
def test_it_is_unbiased_with_the_stated_error_and_safe_to_watch():
    runs, n, truth = 300, 4000, 0.2
    finals, held = [], []
    for seed in range(runs):
        answers = np.random.default_rng(seed).random(n) < truth
        run, looks = Run(PRIVATE, insecure_seed=seed), []
        for chunk in np.split(answers, np.geomspace(10, n, 20).astype(int)[:-1]):
            run.update({"answer": chunk})
            looks.append(estimate(run))
        finals.append(looks[-1].value)
        held.append(all(look.lower <= truth <= look.upper for look in looks))
    deviation = np.sqrt((1 / (4 * np.tanh(0.5) ** 2) - (truth - 0.5) ** 2) / n)
    assert abs(np.mean(finals) - truth) < 3.3 * deviation / np.sqrt(runs)
    assert np.std(finals) == pytest.approx(deviation, rel=3.3 / np.sqrt(2 * runs))
    assert looks[-1].stderr == pytest.approx(deviation, rel=0.02)
    assert np.mean(held) > 0.95 - binomial_margin(0.95, runs)


def test_a_watched_random_walk_stays_within_the_width():
    counts = np.arange(1, 20_001)
    widths = np.array([watched_width(n) for n in counts])
    walks = np.random.default_rng(0).standard_normal((500, len(counts))).cumsum(axis=1)
    held = (np.abs(walks) <= widths * np.sqrt(counts)).all(axis=1)
    assert 0.95 - binomial_margin(0.95, 500) < held.mean() < 1


def test_an_estimate_below_zero_is_zero_and_says_so():
    edges = []
    for seed in range(20):
        run = Run(PRIVATE, insecure_seed=seed)
        run.update({"answer": [False] * 100})
        assert 0 <= estimate(run).lower <= estimate(run).value <= estimate(run).upper
        edges.append(estimate(run).value == 0)
        assert ("at_range_edge" in run.results().of("share").warnings) == edges[-1]
    assert any(edges)


@pytest.mark.parametrize(
    ("keys", "answers", "share", "skipped"),
    [
        ("above = 2", [1, 2, 3, "4.5", None], 0.5, 1),
        ("below = 2", [1, 2, 3, 4, "many"], 0.25, 1),
        ("equals = 2", [1, 2, "2.0", True, "many"], 0.5, 1),
        ("equals = true", ["Yes", "N", 1, 7], 2 / 3, 1),
        ('equals = "NO"', ["NO", " NO ", "no", 47, ""], 0.5, 1),
        ("above = 2, default = 3", [1, None], 0.5, 0),
        ('equals = "a", default = "b"', ["a", None], 0.5, 0),
    ],
)
def test_thresholds_ask_their_question(keys, answers, share, skipped):
    run = Run(
        parse_pipeline(f"""
            name = "test"
            operators.bit = {{ type = "threshold", input = "answer", {keys} }}
            operators.share = {{ type = "proportion", input = "bit" }}
        """)
    )
    run.update({"answer": answers})
    assert estimate(run).value == pytest.approx(share)
    assert run.results().of("share").skipped == skipped


def share_of(encoder):
    return parse_pipeline(f"""
        name = "test"
        operators.code = {{ {encoder} }}
        operators.share = {{ type = "proportion", input = "code" }}
    """)


@pytest.mark.parametrize(
    "encoder", ['type = "bins", input = "x", edges = [1, 2]', 'type = "cross", inputs = ["x", "y"]']
)
def test_more_than_two_categories_are_no_yes_no(encoder):
    with pytest.raises(PipelineError, match=r"share\.input: 'code' is no yes/no"):
        share_of(encoder)


def test_a_product_counts_only_where_it_is_a_yes_no():
    run = Run(share_of('type = "product", inputs = ["x", "y"]'))
    run.update({"x": [1, 0, 5, None], "y": [1, 1, 2, 1]})
    assert estimate(run).value == 0.5
    assert run.results().skip_causes("share") == {"missing": 2}
