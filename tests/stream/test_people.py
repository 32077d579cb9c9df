"""Small groups, budgets, and pipelines that change while their clients do not."""

import math
import re

import numpy as np
import pytest

from collectors import SURVEY
from hushstream.stream import Run, SnapshotError, load_pipeline, parse_pipeline
from hushstream.stream.client import Budget, Client
from hushstream.stream.monitoring.status import LiveStatus
from hushstream.stream.state.records import Allowance
from hushstream.stream.state.snapshots import load_partitions, save_partition
from hushstream.stream.web.server import listening
from support import SESSION, TELEMETRY, assert_adds_up, get, hushstream, metric


def test_a_released_ledgers_reports_each_count_as_a_whole_event():
    client, ledger = (
        Client(SURVEY, budget=Budget(epsilon=2.5)),
        {"hushstream_budget": 1, "sent": [1.5, 2]},
    )
    assert client.report({"uses_blocker": True}, ledger) is None


def test_check_states_the_epsilon_that_people_need():
    said = " ".join(
        hushstream("check", SURVEY, "--people", 10_000, "--precision", 0.02).stdout.split()
    )
    needed = float(re.search(r"needed by 10,000 people.*blockers ±0.02 (\S+)", said)[1])
    assert 0 <= needed - 2 * math.atanh(1.96 / (2 * 0.02 * 100)) < 0.1


def test_reports_of_an_unknown_privatizer_are_counted_and_flagged():
    (run := Run(load_pipeline(SURVEY))).receive(Client(TELEMETRY).report(SESSION, {}))
    assert run.results().privacy.unknown_reports == 6
    assert "more for 6 reports of unknown privatizers" in run.results().summary_lines()[1]


@pytest.mark.parametrize("strays", [1, 30])
def test_a_small_group_is_shown_nowhere(strays):
    run = Run(
        parse_pipeline(
            TELEMETRY.read_text()
            + '[operators.plain]\ntype = "proportion"\ninput = "bit"\n'
            + '[input]\ngroup_by = ["g"]\ntotal = true\nmin_group_size = 20'
        )
    )
    labels = ["large"] * 50 + [f"CANARY{n}@example.com" for n in range(strays)]
    columns = {field.name: [1] * len(labels) for field in run.pipeline.fields}
    run.update(columns | {"g": labels, "bit": [label != "large" for label in labels]})
    assert_adds_up(results := run.results())
    with listening("127.0.0.1", 0, LiveStatus(run)) as url:
        shown = [get(f"{url}/{route}") for route in ("metrics", "results", "plan", "view?whole")]
    assert "CANARY" not in "".join(shown)
    pooled = [results.of("plain", group=group) for group in ({"g": "other"}, {})]
    assert all("small_groups" in result.warnings for result in pooled[: 1 + (strays == 1)])
    if strays == 1:
        assert metric(shown[0], "estimate", operator="plain") == [0, 0]
        assert [result.skipped_by_cause for result in pooled] == [{"small_group": 1}] * 2
    else:
        assert [result.n for result in pooled] == [30, 80]


def with_categories(count, keys="", missing="show", epsilon=1):
    return parse_pipeline(f"""
        name = "p"
        {keys}
        [operators.report]
        type = "privatizer"
        input = "v"
        epsilon = {epsilon}
        missing = "{missing}"
        categories = {[*range(count)]}
        [operators.shares]
        type = "histogram"
        input = "report"
    """)


SHARES = {0: 0.4, 1: 0.1, 3: 0.3, 99: 0.2}


def answers(count, seed):
    return np.random.default_rng(seed).choice([*SHARES], count, p=[*SHARES.values()])


def test_added_categories_keep_history_and_old_clients_keep_counting():
    old, middle, new = (with_categories(count, 'input.unit = "u"') for count in (2, 3, 12))
    (run := Run(old, insecure_seed=0)).update({"v": answers(20_000, 0), "u": np.arange(20_000)})
    run = Run.restore(new, Run.restore(middle, run.save()).save())
    before = run.results().of("shares")
    assert (before.n, before.estimates["3"].value, before.estimates["other"].value) == (
        20_000,
        None,
        None,
    )
    for seed, pipeline in enumerate([old, middle, new], 1):
        client = Client(pipeline, insecure_seed=seed)
        assert client.follow(run.plan()) == []
        run.receive([client.report({"v": int(v)}, {}) for v in answers(2000, seed)])
    found = Run.restore(new, run.save()).results().of("shares")
    assert (found.n, found.skipped) == (26_000, 0)
    for name, estimate in found.estimates.items():
        assert (
            abs(estimate.value - SHARES.get(99 if name == "other" else int(name), 0))
            < 3.5 * estimate.stderr
        )
    assert found.estimates["0"].stderr < found.estimates["3"].stderr / 3
    with pytest.raises(SnapshotError, match="--reset shares"):
        Run.restore(with_categories(12, 'input.unit = "u"', epsilon=2), run.save())


def with_a_category_added(before, after, keys="", seed=0):
    run = Run(with_categories(3, keys), insecure_seed=seed)
    run.update({"v": answers(before, seed), "g": ["a"] * before})
    run = Run.restore(with_categories(4, keys), run.save(), insecure_seed=seed)
    run.update({"v": answers(after, seed + 100), "g": ["a"] * after})
    return run.results().of("shares")


def test_an_added_category_is_not_taken_for_dependence():
    found = [with_a_category_added(50_000, 5000, seed=seed) for seed in range(10)]
    assert not any("dependent" in result.warnings for result in found)
    assert np.median([result.design_effect for result in found]) == 1


@pytest.mark.slow_repeats
@pytest.mark.parametrize("has_changed", [False, True])
@pytest.mark.parametrize(("added", "missing"), [(1, "show"), (20, "hide")])
def test_clients_that_take_up_added_categories_are_no_drift_and_hide_none(
    added, missing, has_changed
):
    old, middle, new = (with_categories(n, missing=missing, epsilon=4) for n in (2, 3, 3 + added))
    (run := Run(old, insecure_seed=0)).update({"v": answers(500, 0)})
    run, n = Run.restore(new, run.save()), 4000
    clients = [Client(own, insecure_seed=seed) for seed, own in enumerate([old, middle, new], 1)]
    upgrades = np.random.default_rng(0).binomial(2, np.linspace(0, 1, n))
    values = np.where(has_changed & (np.arange(n) > n / 2), 1, answers(n, 1)).tolist()
    for part in np.array_split(np.arange(n), 3):
        run.receive([clients[upgrades[at]].report({"v": values[at]}, {}) for at in part])
        run = Run.restore(new, run.save())
    warnings = run.results().of("shares").warnings
    assert ("drift" in warnings, "dependent" in warnings) == (has_changed, has_changed)


@pytest.mark.parametrize("later", [49, 50])
def test_an_added_category_is_withheld_until_enough_reports_list_it(later):
    keys = 'input = { group_by = ["g"], min_group_size = 50 }'
    found = with_a_category_added(1000, later, keys).estimates
    assert [found[name].value is None for name in ("0", "3", "other")] == [False, *[later < 50] * 2]


@pytest.mark.parametrize("usable", [49, 50])
def test_a_plan_does_not_show_an_estimate_that_is_withheld(usable):
    pipeline = parse_pipeline("""
        name = "p"
        input = { group_by = { g = ["a"] }, min_group_size = 50 }
        [operators.bit]
        type = "score_binarizer"
        input = "v"
        family = "quantile"
        q = 0.5
        parameter_range = [0, 99]
        [operators]
        report = { type = "privatizer", input = "bit", epsilon = 8 }
        median = { type = "quantile", input = "report" }
    """)
    plans = set()
    for value in 9, 71:
        run = Run(pipeline, insecure_seed=0)
        run.update({"v": [value] * usable + [None] * 10, "g": ["a"] * (usable + 10)})
        assert (run.results().of("median").status == "withheld") == (usable < 50)
        plans.add(run.plan())
    assert len(plans) == (1 if usable < 50 else 2)


def test_inputs_that_were_saved_under_the_shorter_list_are_read_by_it():
    (run := Run(with_categories(50), insecure_seed=0)).update({"v": answers(5000, 0)})
    for _ in range(2):
        save_partition(run, 0, Allowance())
        run.update({"v": answers(5, 1)})
    records = save_partition(run, 0, Allowance())
    assert any(b"increment" in key for key in records)
    later = Run(with_categories(51))
    load_partitions(later, {0: records})
    found, expected = later.results().of("shares").estimates, run.results().of("shares").estimates
    assert found["50"].value is None
    assert [found[str(n)].value for n in range(50)] == pytest.approx(
        [expected[str(n)].value for n in range(50)]
    )


def test_the_epsilon_that_people_need_is_found_for_a_model_with_public_covariates():
    said = hushstream("check", TELEMETRY.with_name("churn_effect.toml"), "--people", 10**7).stdout
    once, watching = re.search(r"10,000,000 people.*?±\S+ +(\S+) +(\S+)", said, re.S).groups()
    assert 0 < float(once) < float(watching) < 20


@pytest.mark.parametrize(
    ("people", "status"), [(1, "too_wide"), (5, "too_wide"), (1500, "settled")]
)
def test_answers_that_all_agree_are_worth_only_as_many_as_the_people(people, status):
    top = 'name = "p"\ninput.unit = "u"\noperators.s = { type = "proportion", input = "v" }'
    (run := Run(parse_pipeline(top))).update({"u": np.arange(1500) % people, "v": [0] * 1500})
    found = run.results().of("s")
    assert found.status == status
    assert found.estimates["proportion"].upper > 1 - 0.05 ** (1 / people)
