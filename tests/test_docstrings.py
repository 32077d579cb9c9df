"""Every public name has an example in its docstring, and every example runs."""

import ast
import doctest
import importlib
import inspect
import re

import pytest

from support import ROOT

PACKAGES = ["operators", "operators.river", "stream", "stream.client"]
PUBLIC = {
    name: getattr(module, name)
    for module in (importlib.import_module(f"hushstream.{package}") for package in PACKAGES)
    for name in module.__all__
}


def examples(name):
    namespace = vars(inspect.getmodule(PUBLIC[name]))
    return doctest.DocTestFinder().find(PUBLIC[name], name, globs=dict(namespace))


@pytest.mark.parametrize("name", PUBLIC)
def test_its_examples_run(name):
    assert ">>>" in PUBLIC[name].__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert not sum(runner.run(test).failed for test in examples(name))


def test_every_documented_method_is_in_an_example():
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("python.md", "clients.md"))
    documented = set(re.findall(r"`\w*(\.\w+\()", pages))
    code = "".join(e.source for name in PUBLIC for test in examples(name) for e in test.examples)
    assert len(documented) > 15
    assert {call for call in documented if call not in code} == set()


def test_every_public_class_says_what_it_is_in_its_first_line():
    sources = [*(ROOT / "operators").rglob("*.py"), *(ROOT / "stream").rglob("*.py")]
    nodes = [node for path in sources for node in ast.parse(path.read_text()).body]
    classes = [n for n in nodes if isinstance(n, ast.ClassDef) and not n.name.startswith("_")]
    first_lines = [(own.name, (ast.get_docstring(own) or "").partition("\n")[0]) for own in classes]
    assert len(classes) > 100
    assert [name for name, line in first_lines if not line.endswith(".")] == []
