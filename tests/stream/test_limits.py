"""Input past a limit is refused quickly, and no input at all gives a traceback."""

import gzip
import json
import resource
import subprocess
import tomllib
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushstream.stream import HushstreamError, Run, parse_pipeline, replay
from support import CLINIC, COMMAND, TELEMETRY

SLICED = """
name = "test"
[input]
where = { kind = ["a", 1] }
group_by = ["g"]
max_groups = 3
total = true
time = "t"
time_format = "%d/%m/%Y"
window = "1d"
timezone = "Asia/Kolkata"
keep_windows = 2
separator = ","
[operators.share]
type = "proportion"
input = "bit"
"""
PLAIN = 'name = "test"\noperators.share = { type = "proportion", input = "bit" }'
MEGABYTE = 10**6


def bomb(start, repeated, megabytes=1000):
    return gzip.compress(start) + gzip.compress(repeated * (MEGABYTE // len(repeated))) * megabytes


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("line.csv", None, "does not end; the limit is 1 MB"),
        ("line.jsonl.gz", lambda: bomb(b'{"bit": "', b"x"), "does not end; the limit is 1 MB"),
        ("blank.csv.gz", lambda: bomb(b"bit\n1\n", b"\n"), "over a million lines are blank"),
        ("wide.csv.gz", lambda: bomb(b"bit\n", b"x" * 999_999 + b"\n", 300), "could use no event"),
        ("deep.jsonl", lambda: b'{"bit":' * 100_000, "too_deep"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_hostile_sizes_are_refused_within_seconds_and_two_gigabytes(
    name, content, message, tmp_path
):
    (pipeline := tmp_path / "p.toml").write_text(PLAIN)
    with (tmp_path / name).open("wb") as file:
        file.write(content() if content else b"bit\n")
        if not content:
            file.truncate(1000 * MEGABYTE)

    def limit():  # On the processor's time, since the clock's depends on the other tests.
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)

    done = subprocess.run(
        [COMMAND, "replay", pipeline, tmp_path / name],
        capture_output=True,
        text=True,
        preexec_fn=limit,
        timeout=120,
    )
    assert done.returncode == 1
    assert message in done.stderr


CELLS = st.sampled_from(
    [
        "1",
        "a",
        "0,5",
        "1.234",
        "31/12/2030",
        "1/2/3",
        "1e999",
        "-1e17",
        "NA",
        '"',
        "\0",
        "12 March 2031 EST",
        "\n",
    ]
) | st.text(max_size=6)
VALUES = st.recursive(
    CELLS | st.none() | st.booleans() | st.integers() | st.floats() | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(CELLS, inner, max_size=2),
    max_leaves=3,
)
COLUMNS = ["kind", "g", "t", "bit"]
PIPELINES = [parse_pipeline(text) for text in (SLICED, SLICED.replace("time_format", "#"), PLAIN)]


@pytest.mark.slow
@settings(max_examples=300)
@given(
    st.sampled_from(PIPELINES),
    st.binary(max_size=40)
    | st.lists(st.tuples(st.just("a"), CELLS, CELLS, CELLS).map(",".join)).map(
        lambda lines: "\n".join([",".join(COLUMNS), *lines]).encode()
    )
    | st.lists(st.fixed_dictionaries(dict.fromkeys(COLUMNS, VALUES) | {"kind": st.just(1)})).map(
        lambda events: "\n".join(map(json.dumps, events)).encode()
    ),
)
def test_any_file_gives_results_that_add_up_or_a_message(tmp_path_factory, pipeline, content):
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_bytes(content)
    with suppress(HushstreamError):
        results = json.loads((found := replay(pipeline, path)).to_json())
        uses = found.usage()["share"]
        assert results["events"] == found.rejected + found.filtered + found.expired + sum(uses)


TOML_VALUES = st.recursive(
    st.sampled_from(["0", "-1", "1e308", "1e-320", "nan", "true", "2031-01-01", "9" * 30, "{}"])
    | st.sampled_from(["", "a", "bit", "other", "0s", "%", "%Q", "../x", "\0", "1w"]).map(
        json.dumps
    ),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | inner.map(lambda item: f"{{ a = {item} }}")
    ),
    max_leaves=3,
)


@pytest.mark.slow
@settings(max_examples=600)
@given(
    st.sampled_from([SLICED, CLINIC.read_text(), TELEMETRY.read_text()]),
    st.integers(0),
    TOML_VALUES,
)
def test_any_value_in_a_pipeline_file_gives_a_pipeline_or_a_message(text, choice, value):
    lines = text.splitlines()
    keyed = [number for number, line in enumerate(lines) if " = " in line and '"""' not in line]
    number = keyed[choice % len(keyed)]
    lines[number] = f"{lines[number].partition(' = ')[0]} = {value}"
    assert tomllib.loads("\n".join(lines))
    with suppress(HushstreamError):
        assert Run(parse_pipeline("\n".join(lines))).results().events == 0
