"""The examples in the docs run, and their links lead somewhere."""

import re

import pytest

from hushstream.operators.codes import SkipCause, Status, WarningCode
from hushstream.stream import load_pipeline, parse_pipeline
from hushstream.stream.decoding.batch import Reason
from support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}:{index}")
        for page in PAGES
        for index, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
        if language != "toml" or code.startswith("name =")
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run_and_print(code, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(code, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("text", blocks("toml"))
def test_pipelines_in_the_docs_are_valid(text):
    assert parse_pipeline(text).estimators


@pytest.mark.parametrize("path", sorted(ROOT.glob("deploy/pipelines/*.toml")), ids=lambda p: p.name)
def test_example_pipelines_are_valid(path):
    assert load_pipeline(path).estimators


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def table(page, heading):
    """By each code in its first column, a row's other cells."""
    text = (ROOT / "docs" / page).read_text().partition(f"\n| {heading} |")[2].partition("\n\n")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:]]
    return {code: cells for codes, *cells in rows for code in re.findall(r"`(\w+)`", codes)}


def test_the_tables_of_codes_list_just_those_that_exist():
    assert [*table("results.md", "Status")] == [*Status]
    assert table("input.md", "Cause").keys() == {*SkipCause}
    assert table("input.md", "Reason").keys() == {*Reason}
    listed = table("results.md", "Warning")
    statuses = {code: status.strip("`") or "settled" for code, (status, _) in listed.items()}
    assert statuses == {warning: warning.status for warning in WarningCode}
