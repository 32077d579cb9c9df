import json
import multiprocessing
import re
import subprocess
import sys
import time
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.private_mle import pipeline as mle_pipeline
from hushstream.operators.estimators.centres import MOST_CENTRES
from hushstream.stream import InputError, PipelineError, Run, load_pipeline, parse_pipeline
from hushstream.stream.client import Budget, Client
from hushstream.stream.pipeline.sizes import most_record_bytes
from support import CLINIC, SESSION, TELEMETRY, assert_same, binomial_margin, hushstream

VISIT = dict.fromkeys(["mdvis", "lncoins", "idp", "lpi", "physlm", "disea", "hlthf"], 1)
VISIT |= {"wait_minutes": 12, "name": "Ada"}
APP, VISITS = load_pipeline(TELEMETRY), load_pipeline(CLINIC)
NO_PERIOD = parse_pipeline(re.sub(r"\[privacy]\n.*", "", TELEMETRY.read_text()))
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def envelope(client=None, event=SESSION):
    return json.loads((client or Client(APP)).report(event, {}, with_id=False))


def received(pipeline, envelopes):
    run = Run(pipeline)
    run.receive(map(json.dumps, envelopes))
    return run


def test_it_imports_nothing_heavy():
    program = f"""
import sys
from hushstream.stream.client import Client
for pipeline, event in [({str(TELEMETRY)!r}, {SESSION}), ({str(CLINIC)!r}, {VISIT})]:
    assert Client(pipeline).report(event, {{}})
print(*sys.modules)"""
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "numpy" in imported
    assert not imported & {"numba", "kafka", "river", "pyarrow"}


def test_only_fields_that_the_caller_names_are_sent():
    assert envelope(Client(VISITS), VISIT).keys() == {"hushstream", "reports", "limit"}
    assert envelope(Client(VISITS, expose=["idp"]), VISIT)["exposed"] == {"idp": 1}
    for name, message in [("hlthf", "is sensitive"), ("name", "no operator reads")]:
        with pytest.raises(PipelineError, match=message):
            Client(VISITS, expose=[name])


@given(st.sampled_from(["settings", "centres", "epsilon", "input", "expose"]), ANY_JSON)
def test_no_plan_changes_anything_but_the_centres(key, value):
    plan, client = json.loads(Run(APP).plan()), Client(APP, insecure_seed=1)
    for request in (plan, *plan["privatizers"].values()):
        request[key] = value
    plan["privatizers"]["secret"] = {"settings": "", "centres": [1]}
    try:
        client.follow(plan)
    except InputError:
        client = Client(APP, insecure_seed=1)
    sent, plain = envelope(client), envelope(Client(APP, insecure_seed=1))
    for steered in APP.steered_by:
        assert sent["reports"].pop(steered).keys() == plain["reports"].pop(steered).keys()
    assert sent | {"cohort": 0} == plain | {"cohort": 0}


@pytest.mark.parametrize("centres", [[0], [2**48], [0, 2**48] * 32])
def test_a_bit_is_flipped_as_often_at_any_centres(centres):
    pipeline, n = mle_pipeline("gaussian", 1.0), 1500
    client, plan = Client(pipeline, insecure_seed=0), json.loads(Run(pipeline).plan())
    plan["privatizers"]["report"]["centres"] = centres
    assert client.follow(plan) == []
    reports = [envelope(client, {"x": 0})["reports"]["report"] for _ in range(n)]
    flipped, chance = [r["value"] != [r["centre"] == 0] for r in reports], 1 / (1 + np.e)
    assert abs(np.mean(flipped) - chance) < binomial_margin(chance, n)


@pytest.mark.parametrize("centres", [[], [-1], [2**48 + 1], [0.5], [1] * 65])
def test_a_plan_with_impossible_centres_is_refused(centres):
    plan = json.loads(Run(APP).plan())
    plan["privatizers"]["taps_report"]["centres"] = centres
    with pytest.raises(InputError):
        Client(APP).follow(plan)


def test_reports_under_other_settings_are_foreseen_and_skipped():
    other = parse_pipeline(TELEMETRY.read_text().replace("range = [1, 5]", "range = [0, 5]"))
    client = Client(other)
    assert client.follow(Run(APP).plan()) == ["rating_report"]
    results = received(APP, [envelope(client)]).results()
    assert results.unusable_reports == {"rating_report": {"other_settings": 1}}
    assert [result.operator for result in results.results if result.skipped] == ["mean_rating"]


@pytest.mark.parametrize("name", APP.privatizers)
def test_a_report_outside_the_alphabet_moves_nothing(name):
    good = [envelope() for _ in range(20)]
    report = good[0]["reports"][name]
    width, top = len(report["value"]), APP.privatizers[name].mechanism.alphabet[0]
    changes = [{"value": [v] * width} for v in (top, -1, 0.5, "1", True, None, 10**30, np.nan)]
    changes += [{"value": v} for v in ([], [0] * (width + 1), 0)]
    changes += [{"centre": c} for c in (-1, 2**48 + 1, None if "centre" in report else 5)]
    bad = [{"hushstream": 1, "reports": {name: report | change}} for change in changes]
    results = received(APP, good + bad).results()
    assert results.unusable_reports[name] == {"invalid": len(bad)}
    for result, clean in zip(results.results, received(APP, good).results().results, strict=True):
        assert (result.skipped, result.estimates) == (len(bad), clean.estimates)


def test_a_subset_that_names_one_category_twice_is_invalid():
    pipeline = parse_pipeline(TELEMETRY.read_text().replace("epsilon = 1.0", "epsilon = 0.01"))
    sent = envelope(Client(pipeline))
    sent["reports"]["platform_report"]["value"] = [1, 1]
    assert received(pipeline, [sent]).results().unusable_reports == {
        "platform_report": {"invalid": 1}
    }


def test_what_is_no_envelope_is_rejected_by_reason():
    sent = [SESSION, {"hushstream": 2, "reports": {}}, {"hushstream": 2}, {"hushstream": 1}, []]
    assert received(APP, sent).results().rejected_by_reason == {
        "not_a_report": 2,
        "report_version": 2,
        "not_an_object": 1,
    }


def test_invented_centres_cannot_grow_the_state_and_batching_never_shows():
    sent, random = [], np.random.default_rng(0)
    template = envelope()
    for centre in random.integers(2**48, size=3 * MOST_CENTRES).tolist():
        reports = {name: template["reports"][name] | {"centre": centre} for name in APP.steered_by}
        sent.append({"hushstream": 1, "reports": reports})
    whole, pieces = received(APP, sent), Run(APP)
    for start in range(0, len(sent), 7):
        pieces.receive(map(json.dumps, sent[start : start + 7]))
    assert len(whole.save()) < sum(most_record_bytes(APP)) + 4096
    assert whole.results().of("tap_rate").n <= MOST_CENTRES
    assert_same(pieces.results(), whole.results())


@pytest.mark.parametrize(
    ("wild", "tame"),
    [
        ({"rating": 1e300, "hour": -7}, {"rating": 5, "hour": 0}),
        ({"platform": "CANARY"}, {"platform": "tv"}),
        ({"platform": float("nan"), "crashed": None}, {"platform": "tv", "crashed": 0}),
    ],
)
def test_a_wild_value_gives_the_reports_of_a_tame_one(wild, tame):
    clients = [Client(NO_PERIOD, insecure_seed=0) for _ in range(2)]
    for _ in range(20):
        assert envelope(clients[0], SESSION | wild) == envelope(clients[1], SESSION | tame)


def test_forked_clients_never_repeat_noise():
    def reports():
        return str([envelope(client)["reports"] for _ in range(20)])

    client, forking = Client(APP), multiprocessing.get_context("fork")
    envelope(client)
    queue = forking.SimpleQueue()
    children = [forking.Process(target=lambda: queue.put(reports())) for _ in range(2)]
    for child in children:
        child.start()
    assert len({queue.get(), queue.get(), reports()}) == 3
    for child in children:
        child.join()


def test_a_seeded_client_voids_the_servers_privacy():
    assert received(APP, [envelope()]).results().privacy.holds
    assert not received(APP, [envelope(Client(APP, insecure_seed=1))]).results().privacy.holds


def test_a_budget_stops_reports_until_the_oldest_has_aged(monkeypatch):
    client, stored = Client(NO_PERIOD, budget=Budget(2, timedelta(days=1))), "{}"

    def sent_at(hours):
        nonlocal stored
        monkeypatch.setattr(time, "time", lambda: 1e9 + 3600 * hours)
        ledger = json.loads(stored)
        report, stored = client.report(SESSION, ledger), json.dumps(ledger)
        return report is not None

    hours = [0, 12, 13, -100, 24.1, 25, 36.1]
    assert [*map(sent_at, hours)] == [True, True, False, False, True, False, True]


def test_a_ledger_of_version_1_holds_for_good_and_a_damaged_one_frees_nothing():
    assert Budget(3).remaining({"hushstream_budget": 1, "sent": [1.5, 2]}) == 1
    client = Client(APP, budget=Budget(1))
    for ledger in ({"sent": []}, {"hushstream_budget": 2, "sent": []}):
        with pytest.raises(InputError):
            client.report(SESSION, ledger)
    with pytest.raises(TypeError, match="needs a ledger"):
        client.report(SESSION)


def test_privatizing_a_file_and_replaying_the_reports_is_the_same_as_all_in_one(telemetry_csv):
    seeded = ("--insecure-seed", 4)
    reports = hushstream("privatize", TELEMETRY, telemetry_csv, *seeded).stdout
    replayed = hushstream("replay", TELEMETRY, "-", "--privatized", "--json", stdin=reports)
    direct = hushstream("replay", TELEMETRY, telemetry_csv, "--json", *seeded)
    replayed, direct = json.loads(replayed.stdout), json.loads(direct.stdout)
    assert [own.pop("privacy")["per"] for own in (replayed, direct)] == ["person", "event"]
    assert_same(replayed, direct)
    assert (
        "use --privatized" in hushstream("replay", TELEMETRY, "-", stdin=reports, status=1).stderr
    )


def test_privatize_follows_a_saved_plan_and_sends_the_exposed_fields_named(clinic_csv, tmp_path):
    plan = json.loads(Run(VISITS).plan())
    plan["privatizers"]["wait_report"]["centres"] = [12345]
    (saved := tmp_path / "plan.json").write_text(json.dumps(plan))
    done = hushstream("privatize", CLINIC, clinic_csv, "--plan", saved, "--expose", "idp")
    sent = list(map(json.loads, done.stdout.splitlines()))
    assert {(e["reports"]["wait_report"]["centre"], *e["exposed"]) for e in sent} == {
        (12345, "idp")
    }
    assert "not sent, as no --expose names them: lncoins" in done.stderr
    refused = hushstream("privatize", TELEMETRY, clinic_csv, "--plan", saved, status=1)
    assert "the plan is for other settings" in refused.stderr


def test_privatize_searches_for_each_windows_own_quantile(tmp_path):
    (path := tmp_path / "p.toml").write_text("""
        name = "test"
        input = { time = "t", window = "1d" }
        [operators]
        side.type = "score_binarizer"
        side.input = "v"
        side.family = "quantile"
        side.q = 0.5
        side.parameter_range = [0, 1000]
        report = { type = "privatizer", input = "side", epsilon = 2 }
        median = { type = "quantile", input = "report" }
    """)
    values = np.random.default_rng(0).normal(np.repeat([40, 400], 10_000), 10)
    rows = (f"{1_700_000_000 + 86_400 * (n // 10_000)},{v}\n" for n, v in enumerate(values))
    (data := tmp_path / "in.csv").write_text("t,v\n" + "".join(rows))
    made = hushstream("privatize", path, data, "--expose", "t", "--insecure-seed", 1).stdout
    (run := Run(load_pipeline(path))).receive(made.splitlines())
    found = [result.estimates["quantile"] for result in run.results().results]
    assert [(own.lower, own.upper) for own in found] == [
        pytest.approx((truth, truth), abs=5) for truth in (40, 400)
    ]
