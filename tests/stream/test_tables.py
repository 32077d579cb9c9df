"""The results as a data frame, as CSV and as HTML."""

import io
import json

import pandas as pd
import pytest

from hushstream.stream import Run, parse_pipeline
from support import CLINIC, hushstream

LABELS = ["=SUM(A1)", "<script>alert(1)</script>", "-3", "Zürich"]


@pytest.fixture
def results():
    pipeline = """
        name = "test"
        input.group_by = ["site"]
        operators.rate = { type = "proportion", input = "bit" }
    """
    (run := Run(parse_pipeline(pipeline))).update({"site": LABELS * 2, "bit": [1] * 4 + [0] * 4})
    return run.results()


def test_labels_stay_text(results):
    assert set(results.to_frame()["group"]) == set(LABELS)
    cells = pd.read_csv(io.StringIO(results.to_csv()), dtype=str)["group"]
    assert set(cells) == {"'=SUM(A1)", *LABELS[1:]}
    assert "<script>" not in results._repr_html_()
    assert "<td>&lt;script&gt;alert(1)&lt;/script&gt;</td>" in results._repr_html_()


def test_the_csv_holds_the_figures_of_the_json(clinic_csv):
    command = "replay", CLINIC, clinic_csv, "--insecure-seed", 1
    table = pd.read_csv(io.StringIO(hushstream(*command, "--csv").stdout))
    expected = [
        [result["operator"], name, estimate["value"], estimate["lower"], result["n"]]
        for result in json.loads(hushstream(*command, "--json").stdout)["results"]
        for name, estimate in result["estimates"].items()
    ]
    assert table[["operator", "parameter", "value", "lower", "n"]].to_numpy().tolist() == expected
    assert "cannot be combined" in hushstream(*command, "--csv", "--json", status=2).stderr
