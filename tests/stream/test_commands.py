import json
import os
import pty
import signal
import socket
import subprocess
import sys

import pytest
from rich.console import Console

from example_data import WAIT_RATE
from hushstream.stream.demo import Demo
from hushstream.stream.offline.loop import feed_all
from support import (
    CLINIC,
    COMMAND,
    METHODS,
    get,
    hushstream,
    metric,
    results_after,
    service_process,
)

TRUE_SHARE = 1560 / 20190
HEADER = "mdvis,lncoins,idp,lpi,physlm,disea,hlthf,wait_minutes\n"


def by_name(document):
    return {(result["operator"], result["method"]): result for result in document["results"]}


def test_replay_prints_the_results_document(clinic_csv):
    done = hushstream("replay", CLINIC, clinic_csv, "--json", "--insecure-seed", 1)
    assert done.stderr == ""
    document = json.loads(done.stdout, parse_constant=pytest.fail)
    assert [document[key] for key in ("events", "rejected", "filtered", "expired")] == [
        20190,
        0,
        0,
        0,
    ]
    assert document["privacy"] == {
        "epsilon_per_event": 2.0,
        "holds": False,
        "versions": 1,
        "unknown_reports": 0,
        "exposed": ["lncoins", "idp", "lpi", "physlm", "disea", "mdvis"],
        "per": "event",
        "epsilon_per_person": None,
        "period": None,
        "within_limit": 0,
        "outside_limit": 20190,
        "promise": "The promise of privacy is void.",
        "estimand": "events, so a person who sends more counts for more",
    }
    results = by_name(document)
    share, rate = results["unwell", None], results["wait", None]["estimates"]["rate"]
    assert share.keys() == {
        *("operator", "method", "group", "window", "n", "skipped"),
        *("epsilon", "anytime", "warnings", "estimates"),
        *("skipped_by_cause", "not_asked", "design_effect", "outliers", "status", "changes"),
        "too_wide",
    }
    assert (
        share["estimates"]["proportion"]["lower"]
        < TRUE_SHARE
        < share["estimates"]["proportion"]["upper"]
    )
    assert rate["lower"] < WAIT_RATE < rate["upper"]
    newton = results["visits", "newton"]
    assert newton["estimates"]["idp"] == {"value": 0, "stderr": 0, "lower": 0, "upper": 0}
    assert newton["constraints"][1] == {
        "name": "idp >= 0",
        "active": True,
        "multiplier": pytest.approx(0.1, abs=0.005),
        "verdict": "binding",
    }


def test_replay_reads_standard_input_and_prints_a_table(clinic_csv):
    done = hushstream("replay", CLINIC, "-", stdin=clinic_csv.read_text())
    assert all(word in done.stdout for word in ("20,190 events", "idp >= 0", "binding", "0.124"))
    assert "void" not in done.stdout


@pytest.mark.slow
def test_shuffling_keeps_the_batch_fit_and_resampling_voids_privacy(clinic_csv):
    def run(*options):
        return json.loads(hushstream("replay", CLINIC, clinic_csv, "--json", *options).stdout)

    def disea(document, method):
        return by_name(document)["visits", method]["estimates"]["disea"]["value"]

    ordered, shuffled = run(), run("--shuffle", "--seed", 1)
    assert disea(shuffled, "newton") == pytest.approx(disea(ordered, "newton"), rel=1e-9)
    assert disea(shuffled, "rda") != pytest.approx(disea(ordered, "rda"), rel=1e-3)
    assert shuffled["privacy"]["holds"]
    large, small = (run("--resample", 3000, "--seed", 2, "--batch-size", n) for n in (3000, 7))
    assert (large["events"], large["privacy"]["holds"]) == (3000, False)
    assert disea(small, "rda") == pytest.approx(disea(large, "rda"), rel=1e-9)


def test_bad_rows_are_counted_and_explained_without_their_values(tmp_path):
    events, rejects = tmp_path / "events.csv", tmp_path / "rejects.jsonl"
    rows = ["1,2,0,3,0,4,yes,8675309"] * 3 + ["1,2,0,3,0,4,CANARY,CANARY"] + ["CANARY,8675309"] * 30
    events.write_text(HEADER + "\n".join(rows))
    done = hushstream("replay", CLINIC, events, "--json", "--rejects", rejects)
    document = json.loads(done.stdout)
    assert (document["events"], document["rejected"]) == (34, 30)
    assert all(r["n"] + r["skipped"] == 4 for r in document["results"])
    assert (
        "'unwell' skipped 1 of 4 events: 'hlthf' was missing or not yes or no in 1" in done.stderr
    )
    assert done.stderr.count(", line ") == 10
    lines = [json.loads(line) for line in rejects.read_text().splitlines()]
    assert lines[0] == {"source": str(events), "line": 6, "reason": "ragged_row"}
    assert len(lines) == 30
    shown = done.stdout + done.stderr + rejects.read_text()
    assert "CANARY" not in shown
    assert "8675309" not in shown


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "message"),
    [
        (["replay", CLINIC, "-"], HEADER + "1,2,0,3,0,4,maybe,5", 1, "'unwell' could use no event"),
        (["replay", CLINIC, "-"], HEADER, 1, "the input has no events"),
        (["replay", CLINIC, "-"], HEADER.replace("lpi", "lpii"), 1, "did you mean 'lpii'?"),
        (["replay", CLINIC, "nowhere.csv"], "", 1, "nowhere.csv: No such file"),
        (["replay", CLINIC, CLINIC.parent], "", 1, ".toml: no column named"),
        (["replay", CLINIC, "-", "--rejects", CLINIC], "", 2, "would overwrite an input"),
        (["replay", CLINIC, "-", "--batch-size", 0], "", 2, "--batch-size"),
        (["replay", CLINIC, "-", "--listen", "9464"], "", 2, "must be HOST:PORT"),
        (["check", "nowhere.toml"], "", 2, "nowhere.toml: No such file"),
        (["check", __file__], "", 2, "not valid TOML"),
    ],
)
def test_a_mistake_gets_a_message_and_a_status(arguments, stdin, status, message):
    assert message in hushstream(*arguments, stdin=stdin, status=status).stderr


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = hushstream("demo", "--listen", f"127.0.0.1:{taken.getsockname()[1]}", status=1)
    assert done.stderr.count("\n") == 1
    assert "Address already in use" in done.stderr


def test_help_does_not_wait_for_numpy():
    command = [sys.executable, "-X", "importtime", COMMAND, "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "replay" in done.stdout
    assert "typer" in done.stderr
    assert "numpy" not in done.stderr


def test_check_explains_the_cost_and_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", COMMAND, "check", CLINIC, "--average-level"],
        capture_output=True,
        text=True,
    )
    rows = [line.split() for line in done.stdout.splitlines()]
    # ln(2 cosh(1) - 1), and 1 / (1 + e^epsilon)
    assert ["unwell_report", "1", "0.735", "26.9%"] in rows
    assert ["per", "event", "2", "1.47", "11.9%"] in rows
    assert any(row[:3] == ["unwell", "±0.01", "45,000"] for row in rows)
    assert "Sensitive fields: hlthf, wait_minutes" in done.stdout
    assert "±0.021" in done.stdout  # 1.96 / (2 tanh(1/2) sqrt(10,000))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"numba", "kafka", "pyarrow", "river", "scipy.special"}


@pytest.mark.parametrize(("groups", "warns"), [(10, False), (1000, True)])
def test_check_warns_of_a_state_too_large_for_memory(tmp_path, groups, warns):
    (path := tmp_path / "wide.toml").write_text(f"""
        name = "wide"
        input = {{ arrays = {{ x = 200 }}, group_by = ["g"], max_groups = {groups} }}
        operators.fit = {{ type = "optimizer", loss = "squared", target = "y", features = ["x"] }}
    """)
    assert ("the state may grow to" in hushstream("check", path).stdout) == warns


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(clinic_csv):
    screen, terminal = pty.openpty()
    command = [COMMAND, "replay", CLINIC, clinic_csv, "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        while b"100%" not in shown:
            shown += os.read(screen, 4096)
        assert json.load(process.stdout)["events"] == 20190
    os.close(screen)


def test_the_demo_finds_the_truth_and_says_that_it_is_resampled():
    done = hushstream("demo", "--json")
    document = json.loads(done.stdout)
    assert "resampled" in done.stderr
    assert not document["privacy"]["holds"]
    results = by_name(document)
    share = results["fair_health", None]["estimates"]["proportion"]
    assert abs(share["value"] - TRUE_SHARE) < 6 * share["stderr"]  # Its noise is not seeded.
    for method in ("newton", "rda", "dual_averaging"):
        active = {c["name"] for c in results["visits", method]["constraints"] if c["active"]}
        assert active == {"lncoins >= 0", "idp >= 0", "lpi >= 0", "fmde >= 0", "l2 norm <= 0.1"}
    rate = results["wait", None]["estimates"]["rate"]
    assert abs(rate["value"] - 0.05) < 6 * rate["stderr"]
    rda, dual, sgd = (results["visits", m]["convergence"]["distance"] for m in METHODS[1:])
    assert 2 * rda < dual < sgd / 2
    changes = {m: results["visits", m]["convergence"]["active_set_changes"] for m in ("rda", "sgd")}
    assert changes["sgd"] > 100 * changes["rda"]


def test_the_demo_fits_a_small_terminal():
    demo = Demo()
    feed_all(demo.batches(200_000, 50_000), demo.run)
    lines = Console(width=80).render_lines(demo.view(demo.run.results(), "http://127.0.0.1:9464"))
    assert len(lines) < 24


def test_the_demo_prints_its_rows():
    header, *rows = hushstream("demo", "--rows").stdout.splitlines()
    assert (header.split(",")[0], len(rows)) == ("mdvis", 20_190)


def test_the_demo_streams_until_interrupted():
    with service_process("demo", "--events-per-second", 20_000) as (process, url):
        results_after(url, 30_000)
        assert metric(get(f"{url}/metrics"), "privacy_holds") == [0]
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 0


def test_a_skip_is_not_blamed_on_a_field_that_only_another_operator_needs(tmp_path):
    (pipeline := tmp_path / "p.toml").write_text("""
        name = "p"
        operators.ids = { type = "hashed", inputs = ["a"], bits = 8 }
        operators.fit = { type = "optimizer", features = ["ids"], target = "y", loss = "squared" }
        operators.share = { type = "proportion", input = "a" }
    """)
    done = hushstream("replay", pipeline, "-", stdin='{"a":"u","y":1}\n{"a":1,"y":2}\n{"a":1}\n')
    assert "'fit' skipped 1 of 3 events: 'y' was missing or not a number in 1\n" in done.stderr


def test_a_wrong_address_is_blamed_on_its_own_option():
    done = hushstream("collect", CLINIC, "--admin", "9464", status=2)
    assert "--admin: must be HOST:PORT" in done.stderr
