"""The JavaScript client, in Node and in Chromium."""

import gzip
import json
import shutil
import subprocess
import tarfile
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from collectors import SITE, SURVEY, Collector
from experiments import js_client
from experiments.fleet import wait_for
from hushstream.stream import load_pipeline, parse_pipeline
from hushstream.stream.client import Client
from hushstream.stream.client.manifest import manifest
from hushstream.stream.collector.door import client_script
from support import ROOT, TELEMETRY, hushstream, results_after, service

PACKAGE = ROOT / "stream" / "client" / "js"
VECTORS = [*map(json.loads, (ROOT / "docs" / "report_vectors.jsonl").read_text().splitlines())]


def test_it_gives_the_published_reports(node):
    examples = [(vector["privatizer"], own) for vector in VECTORS for own in vector["examples"]]
    made = js_client.in_javascript({"privatizer": keys} | own for keys, own in examples)
    assert made == [[own["report"]] for _, own in examples]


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
        input.ignore_case = {ignore_case}
        operators.{first} = {{ {keys} }}
        {report * (first == "code")}
        operators.fit = {{ type = "{estimator}", input = "report" }}
    """)
    request = {"privatizer": manifest(pipeline)["privatizers"]["report"]}
    made = js_client.in_javascript(request | {"event": {"v": value}} for value in VALUES)
    sent = (json.loads(Client(pipeline).report({"v": value}))["reports"] for value in VALUES)
    assert made == [[reports.get("report")] for reports in sent]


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


def test_it_is_small_and_packs_with_its_types(node, tmp_path):
    assert len(gzip.compress(client_script())) < 15_000
    copy = shutil.copytree(PACKAGE, tmp_path / "js")
    subprocess.run(["npm", "pack", "--silent"], cwd=copy, check=True, capture_output=True)
    with tarfile.open(next(copy.glob("*.tgz"))) as packed:
        assert (
            b"report(event: object): Promise<boolean>"
            in packed.extractfile("package/types/client.d.ts").read()
        )


def test_the_example_has_the_manifest_of_its_pipeline():
    assert (SITE / "manifest.json").read_text() == hushstream("check", SURVEY, "--json").stdout


@contextmanager
def example_site(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=shutil.copytree(SITE, folder))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


MANY_PEOPLE = """async ([url, people]) => {
  const { Client } = await import(`${url}/client.js`);
  const manifest = await (await fetch("manifest.json")).json();
  for (let person = 0; person < people; person++) {
    const own = (key) => `${person} ${key}`;
    const storage = {
      getItem: (key) => localStorage.getItem(own(key)),
      setItem: (key, value) => localStorage.setItem(own(key), value),
    };
    const client = new Client(manifest, { url, storage });
    await client.report({ uses_blocker: person % 5 === 0, email: "CANARY" });
    await client.report({ uses_blocker: "CANARY" });
    if (!(await client.close())) throw new Error("not delivered");
  }
}"""


@pytest.mark.slow_repeats
@pytest.mark.parametrize("store", ["checkpoint", "kafka"])
def test_the_example_page_reports_through_the_collector(browser, broker, tmp_path, store):
    options = (
        ("--brokers", broker, "--partitions", 2)
        if store == "kafka"
        else ("--checkpoint", tmp_path / "saved")
    )
    with (
        example_site(tmp_path / "site") as site,
        closing(Collector(tmp_path, SURVEY, "--allow-origin", site, *options)) as door,
        service("serve", SURVEY, "--privatized", "--brokers", broker)
        if store == "kafka"
        else nullcontext(),
    ):
        index = tmp_path / "site" / "index.html"
        index.write_text(index.read_text().replace("http://127.0.0.1:9470", door.url))
        context, sent = browser.new_context(), []
        context.on("request", lambda request: sent.append(f"{request.url} {request.post_data}"))

        (page := context.new_page()).goto(site)
        page.get_by_role("button", name="Yes").click()
        expect(page.get_by_role("status")).to_have_text("Thank you.")
        page.goto("about:blank")  # Well before its report is due.
        results_after(door.admin, 1)
        page.goto(site)
        wait_for(lambda: door.results()["repeats"], "the report to be sent again")

        page.evaluate(MANY_PEOPLE, [door.url, 400])
        (result,) = results_after(door.admin, 801)["results"]
        share = result["estimates"]["proportion"]
        assert (result["n"], result["skipped"]) == (401, 400)
        assert abs(share["value"] - 0.2) < 5 * share["stderr"] < 0.4
        stored = page.evaluate("JSON.stringify(localStorage)")
        context.close()
    assert "secret" in stored
    assert any("blocker_report" in request for request in sent)
    assert not any(
        raw in text
        for text in (stored, *sent, door.log.read_text())
        for raw in ("CANARY", "uses_blocker")
    )
