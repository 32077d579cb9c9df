"""`min_group_size` counts people, and the public plan gives away no label and no one's value."""

import gzip
import json

import msgspec
import numpy as np
import pytest

from hushstream.stream import Run, parse_pipeline
from hushstream.stream.client import Client
from hushstream.stream.state.records import Allowance
from hushstream.stream.state.snapshots import load_partitions, save_partition
from operator_examples import EVENTS, EXAMPLES, SAVED, events
from support import assert_adds_up, assert_same

DAY = 86_400
START = 20_000 * DAY
UNIT = 'input.unit = "user"'
PERSON = 'privacy = { person = "user", reports = 1000 }'
EITHER = pytest.mark.parametrize("keys", [UNIT, PERSON], ids=["unit", "person"])
SHARE = 'operators.found = { type = "proportion", input = "v" }'
PRIVATE = """
    operators.report = { type = "privatizer", input = "v", epsilon = 1.0 }
    operators.found = { type = "proportion", input = "report" }
"""
MEDIAN = """
    [operators]
    bit = { type = "score_binarizer", input = "v", family = "quantile", q = 0.5, parameter_range = [0, 99] }
    report = { type = "privatizer", input = "bit", epsilon = 4 }
    found = { type = "quantile", input = "report" }
"""  # noqa: E501
ADDRESS = "ann@example.com"


def grouped(keys, operators=SHARE, fewest=20, by='["g"]'):
    size = f"input.min_group_size = {fewest}" if fewest else ""
    return parse_pipeline(f'name = "p"\ninput.group_by = {by}\n{size}\n{keys}\n{operators}', SAVED)


def send(run, users, group="a", value=1, partition=0, **more):
    users = list(users)
    columns = {"g": group, "v": value} | more
    run.update(
        {k: [v] * len(users) for k, v in columns.items()} | {"user": users}, partition=partition
    )
    return run


def shown(run):
    """By label, the events behind each estimate that is shown. The total's label is blank."""
    assert_adds_up(results := run.results())
    return {own.group_label: own.n for own in results.results if own.n}


@EITHER
def test_one_persons_events_show_neither_their_label_nor_their_value(keys):
    run = Run(grouped(f"{keys}\ninput.total = true"), insecure_seed=0)
    for partition in range(25):
        send(run, ["ann"] * 30, ADDRESS, partition=partition)
    send(run, range(100), value=0)
    assert shown(run) == {"a": 100, "": 100}
    assert ADDRESS not in run.results().to_json()
    assert run.results().of("found", group={}).estimates["proportion"].value == 0


@EITHER
@pytest.mark.parametrize("fewest", [5, 50, 3000])
def test_a_group_shows_soon_after_it_has_that_many_people_and_never_before(keys, fewest):
    run = Run(pipeline := grouped(keys, fewest=fewest), insecure_seed=0)
    for partition in range(3):
        send(run, [*range(fewest - 1)] * 2, partition=partition)
        run = Run.restore(pipeline, run.save())
    assert not shown(run)
    # With four bits for each, a seventh more people are needed on average.
    assert "a" in shown(send(run, range(fewest, fewest + fewest // 4 + 3), partition=1))


def test_with_one_report_each_a_group_shows_at_just_that_many_people():
    run = Run(grouped('privacy.person = "user"', fewest=500))
    assert not shown(send(run, [*range(499)] * 3))
    assert shown(send(run, [499])) == {"a": 500}


@EITHER
def test_people_whose_values_are_unusable_and_events_of_no_one_give_no_cover(keys):
    run = send(Run(grouped(keys)), ["ann"] * 100)
    send(run, range(100), value=None)
    send(run, [None] * 100)
    assert run.results().of("found", group={"g": "a"}).status == "withheld"


@pytest.mark.slow_repeats
@pytest.mark.parametrize("name", EXAMPLES)
def test_every_estimator_counts_its_people(name):
    pipeline = grouped(UNIT, EXAMPLES[name])
    for people in 19, 40:
        run = Run(pipeline, insecure_seed=0)
        run.update(events() | {"g": ["a"] * EVENTS, "user": np.arange(EVENTS) % people})
        assert bool(shown(run)) == (people > 19)


def test_the_count_of_people_is_kept_by_a_commit_that_saves_only_inputs():
    features = [f"x{n}" for n in range(60)]
    fit = f'{{ type = "optimizer", loss = "squared", target = "v", features = {features} }}'
    run = Run(pipeline := grouped(UNIT, f"operators.found = {fit}"))
    for users in np.zeros(500, int), np.arange(30):
        table = np.random.default_rng(0).standard_normal((61, len(users)))
        columns = dict(zip([*features, "v"], table, strict=True))
        run.update(columns | {"user": users, "g": ["a"] * len(users)})
        records = save_partition(run, 0, Allowance())
    assert any(b"increment" in key for key in records)
    load_partitions(loaded := Run(pipeline), {0: records})
    assert shown(loaded) == shown(run) == {"a": 530}


def reports(pipeline, people, each, days=1):
    client, ledgers = Client(pipeline, expose=["g", "at"][: 1 + bool(pipeline.input.time)]), {}
    visits = ((p, d) for p in range(people) for d in range(days) for _ in range(each))
    return [
        client.report({"g": "a", "v": 1, "at": START + day * DAY}, ledgers.setdefault(person, {}))
        for person, day in visits
    ]


@pytest.mark.parametrize(
    ("keys", "each", "days"),
    [
        ("privacy.reports = 3", 3, 1),
        ('privacy.period = "1d"\ninput.time = "at"\ninput.window = "2d"', 1, 2),
        (UNIT, 1, 1),
    ],
)
def test_the_limit_says_at_least_how_many_clients_have_sent(keys, each, days):
    run = Run(pipeline := grouped(keys, PRIVATE, fewest=100))
    sent = reports(pipeline, 100, each, days)
    run.receive(sent[: 99 * each * days])
    assert not shown(run)
    run.receive(sent[99 * each * days :])
    assert shown(run) == {"a": len(sent)}


def test_cohorts_count_clients_that_may_send_without_end_until_all_are_taken():
    keys = 'privacy.period = "1d"\ninput.time = "at"'
    (sent,) = reports(grouped(keys, PRIVATE), 1, 1)

    def is_shown(cohorts, fewest):
        run, envelope = Run(grouped(keys, PRIVATE, fewest)), json.loads(sent) | {"id": None}
        run.receive(json.dumps(envelope | {"cohort": n % cohorts}) for n in range(300))
        return bool(shown(run))

    assert [is_shown(cohorts, 20) for cohorts in (1, 19, 20)] == [False, False, True]
    assert [is_shown(*case) for case in [(63, 300), (64, 300), (64, 301)]] == [False, True, False]


def test_a_window_that_summer_time_puts_across_two_periods_may_have_two_of_a_persons_reports():
    keys = 'privacy.period = "1d"\ninput.timezone = "Europe/Paris"\ninput.window = "{}"'
    assert [grouped(keys.format(length), PRIVATE).has_cohorts for length in ("1h", "6h", "1d")] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(("keys", "missing"), [(UNIT, "show"), (PERSON, "hide")])
def test_an_added_category_is_withheld_until_enough_people_were_asked_about_it(keys, missing):
    def listing(*categories):
        report = (
            f'{{ type = "privatizer", input = "v", epsilon = 3, categories = {[*categories]} }}'
        )
        report = report.replace("{", f'{{ missing = "{missing}",')
        found = 'operators.found = { type = "histogram", input = "report" }'
        return grouped(keys, f"operators.report = {report}\n{found}")

    def known(run):
        return [
            n for n, own in run.results().of("found").estimates.items() if own.lower is not None
        ]

    run = send(Run(listing(1, 2), insecure_seed=0), range(200))
    run = send(Run.restore(listing(1, 2, 3), run.save()), ["ann"] * 500, value=3)
    assert known(run) == ["1", "2"]
    assert (run.results().of("found").estimates["3"].projected or 0) < 0.5
    assert known(send(run, range(30))) == ["1", "2", "3", "other"]


def test_people_who_count_again_after_a_reset_are_not_taken_for_more():
    run = send(Run(grouped(PERSON)), range(15))
    edited = grouped(PERSON.replace('"user"', '"again"'))
    run = Run.restore(edited, run.save(), reset=["privacy.person"])
    run.update({"again": range(15), "g": ["a"] * 15, "v": [1] * 15})
    assert not shown(run)


def test_a_state_of_format_2_counts_its_units_by_their_buckets():
    saved = msgspec.msgpack.decode(gzip.decompress((SAVED / "units-2.gz").read_bytes()))
    run = Run.restore(parse_pipeline(saved["pipeline"]), saved["snapshot"])
    before = {
        (r["operator"], r["group"]["g"]): r["n"] for r in json.loads(saved["results"])["results"]
    }
    after = {(r.operator, r.group["g"]): r.n for r in run.results().results if r.n}
    assert before.keys() - after.keys() == {("share", ADDRESS), ("fit", ADDRESS)}
    assert after.items() <= before.items()
    assert_same(Run.restore(run.pipeline, run.save()).results(), run.results())


def plans_for(pipeline, feed):
    """Those that two different values of one person lead to."""
    return [feed(Run(pipeline, insecure_seed=0), value).plan() for value in (9, 71)]


@pytest.mark.parametrize("fewest", [None, 50])
def test_the_plan_shows_neither_an_undeclared_label_nor_its_one_persons_value(fewest):
    def feed(run, value):
        run.update({"g": ["a"] * 20_000, "v": np.linspace(30, 50, 20_000)})
        send(run, ["ann"] * 2000, ADDRESS, value)
        found = run.results().of("found", group={"g": ADDRESS}).estimates["quantile"]
        assert found.value == pytest.approx(value, rel=0.002)
        return run

    pipeline = grouped("", MEDIAN, fewest)
    assert plans_for(pipeline, feed) == [Run(pipeline).plan()] * 2


def test_clients_of_undeclared_groups_share_a_plan_that_leaves_out_the_small_groups():
    def feed(run, value):
        client = Client(run.pipeline, expose=["g", "user"], insecure_seed=0)
        for start in range(0, 1000, 50):
            client.follow(run.plan())
            sent = [{"g": "a", "v": 30 + n % 21, "user": n} for n in range(start, start + 50)]
            sent += [{"g": ADDRESS, "v": value, "user": "ann"}] * 50
            run.receive([client.report(event) for event in sent])
        return run

    pipeline = grouped(f'{UNIT}\nprivacy.reports = "unlimited"', MEDIAN)
    plan, other = plans_for(pipeline, feed)
    (request,) = json.loads(plan)["privatizers"].values()
    assert (plan, "groups" in request) == (other, False)
    centres = pipeline.operators["bit"].coordinates(np.array(request["centres"]))
    assert 36 < np.median(centres) < 44


@EITHER
@pytest.mark.parametrize("group", ["a", ADDRESS])
def test_a_declared_groups_plan_and_the_overflows_wait_for_enough_people(keys, group):
    pipeline = grouped(keys, MEDIAN, by='{ g = ["a", "b"] }')
    alone = plans_for(pipeline, lambda run, value: send(run, ["ann"] * 1000, group, value))
    many = plans_for(pipeline, lambda run, value: send(run, range(1000), group, value))
    assert (len({*alone}), len({*many})) == (1, 2)
    assert ('"g":"a"' in many[0]) == (group == "a")
    assert ADDRESS not in many[0]
