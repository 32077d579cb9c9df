"""Clients in other languages are written against these vectors, so they hold for good."""

import json
import tomllib

import pytest

import reference_client
import report_vectors
from hushstream.operators.privacy.mechanisms import MECHANISMS
from hushstream.stream import Run, parse_pipeline
from operator_examples import SAVED
from support import ROOT

PUBLISHED = list(map(json.loads, (ROOT / "docs" / "report_vectors.jsonl").read_text().splitlines()))


def test_the_real_code_gives_the_published_reports_for_every_mechanism():
    made = json.loads(json.dumps(list(report_vectors.vectors())))
    assert made == PUBLISHED
    assert {vector["privatizer"]["mechanism"] for vector in PUBLISHED} == {
        *MECHANISMS,
        "pilot_or_bit",
    }


def test_every_way_of_hiding_has_examples_with_and_without_an_answer():
    seen = {
        (vector["privatizer"]["mechanism"], None in example["event"].values())
        for vector in PUBLISHED
        for example in vector["examples"]
        if vector["privatizer"]["missing"] == "hide"
    }
    able = MECHANISMS.keys() - {"laplace", "exponential"}
    assert seen == {(name, is_missing) for name in able for is_missing in (False, True)}


@pytest.mark.parametrize("vector", PUBLISHED, ids=lambda vector: vector["privatizer"]["mechanism"])
def test_a_client_written_from_the_docs_gives_them_too_and_they_count(vector):
    operators = tomllib.loads(vector["pipeline"])["operators"]
    run = Run(parse_pipeline(vector["pipeline"], SAVED))
    for example in vector["examples"]:
        given = example["event"], example["centres"], example["words"]
        report = reference_client.report(operators, vector["privatizer"], *given)
        assert report == example["report"]
        run.receive(json.dumps({"hushstream": 1, "reports": {"report": report}}))
    assert run.results().of("fit").n == len(vector["examples"])
