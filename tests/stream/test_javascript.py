"""The JavaScript client, in Node."""

import gzip
import json
import shutil
import subprocess
import tarfile

import pytest

from collectors import SITE, SURVEY
from experiments import js_client
from hushstream.stream import load_pipeline, parse_pipeline
from hushstream.stream.client.javascript import client_script
from hushstream.stream.client.manifest import manifest
from support import ROOT, TELEMETRY, hushstream
from two_clients import in_both

PACKAGE = ROOT / "stream" / "client" / "js"
VECTORS = [*map(json.loads, (ROOT / "docs" / "report_vectors.jsonl").read_text().splitlines())]


def test_it_gives_the_published_reports(node):
    examples = [(vector["privatizer"], own) for vector in VECTORS for own in vector["examples"]]
    made = js_client.in_javascript({"privatizer": keys} | own for keys, own in examples)
    assert made == [[own["report"]] for _, own in examples]


@pytest.mark.slow_repeats
@pytest.mark.parametrize("case", [*js_client.cases()], ids=lambda case: case[0])
def test_its_own_noise_has_pythons_distribution_and_stays_within_epsilon(node, case):
    found = js_client.measure(*case[1:], 8000)
    assert found.p_value > js_client.FALSE_ALARM
    assert found.certain_log_ratio <= found.epsilon


VALUES = [
    True,
    False,
    0,
    1,
    -1,
    2.5,
    7,
    "7.0",
    " yes",
    "N",
    "TRUE",
    "",
    None,
    "a",
    "A",
    "1e1",
    "0x1",
]
VALUES += ["Zu\u0308rich", "STRASSE", "1_0", [1], {"v": 1}, 1e300, "nan"]


@pytest.mark.parametrize(
    "keys",
    [
        'type = "privatizer", input = "v", epsilon = 20',
        'type = "privatizer", input = "v", epsilon = 20, default = true',
        'type = "privatizer", input = "v", epsilon = 20, categories = '
        '[7, "a", "true", "Zürich", "straße"]',
        *(
            f'type = "threshold", input = "v", {q}'
            for q in ("above = 1", "below = 1", 'equals = "a"')
        ),
    ],
)
@pytest.mark.parametrize("ignore_case", ["true", "false"])
def test_it_reads_values_as_python_does(node, keys, ignore_case):
    """At an epsilon of 20, a report is the truth in all but one of a hundred million."""
    first = "code" if "threshold" in keys else "report"
    report = 'operators.report = { type = "privatizer", input = "code", epsilon = 20 }'
    estimator = "histogram" if "categories" in keys else "proportion"
    pipeline = parse_pipeline(f"""
        name = "p"
        privacy.reports = "unlimited"
        input.ignore_case = {ignore_case}
        operators.{first} = {{ {keys} }}
        {report * (first == "code")}
        operators.fit = {{ type = "{estimator}", input = "report" }}
    """)
    made = in_both(pipeline, [(0, {"v": value}) for value in VALUES])
    assert {type(own) for own in made} >= {dict, str}


def test_its_own_tests_pass(node, tmp_path):
    for path in SURVEY, TELEMETRY:
        (tmp_path / f"{path.stem}.json").write_text(json.dumps(manifest(load_pipeline(path))))
    done = subprocess.run(
        [node, "--test", ROOT / "tests/client.test.mjs"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_it_is_small_and_packs_with_its_types(node, tmp_path):
    assert len(gzip.compress(client_script())) < 15_000
    copy = shutil.copytree(PACKAGE, tmp_path / "js")
    subprocess.run(["npm", "pack", "--silent"], cwd=copy, check=True, capture_output=True)
    with tarfile.open(next(copy.glob("*.tgz"))) as packed:
        assert (
            b"report(event: object): Promise<boolean>"
            in packed.extractfile("package/types/client.d.ts").read()
        )


def test_the_example_has_the_files_that_check_writes(tmp_path):
    hushstream("check", SURVEY, "--write-client", tmp_path / "new")
    for name in "client.js", "manifest.json":
        remedy = f"run: hushstream check {SURVEY} --write-client {SITE}"
        is_current = (SITE / name).read_bytes() == (tmp_path / "new" / name).read_bytes()
        assert is_current, remedy
    assert (SITE / "manifest.json").read_text() == hushstream("check", SURVEY, "--json").stdout
