"""The compiled scan of JSON gives what the parser gives for each message on its own."""

import json
import math
import random
import subprocess
import sys

import numpy as np
import pytest

from hushstream.operators.contract import Field
from hushstream.stream import InputError
from hushstream.stream.decoding import json_format
from hushstream.stream.decoding.formats import field_paths
from hushstream.stream.decoding.joined import Joined
from hushstream.stream.decoding.json_columns import Scanned, Scanner
from hushstream.stream.decoding.json_format import WRAPPERS, JsonFormat
from hushstream.stream.decoding.messages import MessageDecoder
from hushstream.stream.files import FileSource
from hushstream.stream.pipeline.sections import InputSection

KINDS = ["number", "yes_no", "label", "unit", "time", "token", "id"]
FIELDS = [
    *(Field(name, kind) for name in ("a", "b.c") for kind in KINDS),
    Field("ab", "category", ("x", "7", "true", "é")),
    Field("é", "text", longest=4),
    Field('b"c', "number"),
    Field("absent", "label"),
]
KEYS = ["a", "a", "a", "b", "b", "c", "b.c", "ab", "é", "", "abc", "z", "after", "op"]
ODD_KEYS = ["\\u0061", 'b\\"c', "schema", "payload", "hushstream", "reports", "__op", "__deleted"]
TEXTS = ["x", " x ", "", "7", "1.5", "yes", "d", "é", "\\u00e9", "😀", "\\ud83d\\ude00", "\\ud800"]
TEXTS += [
    '\\"',
    "\\\\",
    "\\n\\/",
    "\\u0000",
    "}",
    "[1]",
    "\x7f",
    "2031-01-02T03:04:05Z",
    "5 May 2031",
]
WORDS = ["true", "false", "null", "0", "1", "-1", "7", "7.0", "-0", "-0.0", "-0e0", "1924992000"]
WORDS += ["9007199254740993", "18446744073709551617", "-9223372036854775809", "1e999", "5e-324"]
WORDS += ["1.7976931348623159e308", "2.4703282292062327E-324", "0.1e+1", "9" * 99]
ODD_WORDS = ["NaN", "-Infinity", "01", "-", "1.", ".5", "+1", "1e", "1e+", "0x1", "tru", "True", ""]
ODD_WORDS += ["nulll", '"\\x"', '"\\u12g4"', '"\t"', "'x'", "[1,]", "[1}", "{]", '{"a"}', "{1:1}"]
ODD_WORDS += ["9" * 400, "9" * 5000, "1e99999", *("[" * n + "]" * n for n in (31, 32, 5000))]
DAMAGE = [b"", b"\xff", b"\xc3", b"\xa9", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\0", b"\x0c", b"{}"]
DAMAGE += [bytes([byte]) for byte in b'"\\{}[],: -.e0']


@pytest.fixture(autouse=True)
def scanning_from_the_start(monkeypatch):
    monkeypatch.setattr(JsonFormat, "_until_scanning", 0)


def number(draw):
    if draw.random() < 0.3:
        return repr(draw.gauss(0, 1) * 10.0 ** draw.randint(-320, 300))
    fraction = "".join(draw.choices("0123456789", k=draw.randrange(19)))
    whole = draw.randrange(10 ** draw.randrange(19))
    return f"{draw.choice(['', '-'])}{whole}.{fraction}".rstrip(".")


def spaced(draw, text):
    return draw.choice(["", "", " ", "\t\r\n"]) + text + draw.choice(["", "", " "])


def value(draw, depth):
    if draw.random() < 0.03:
        return draw.choice(ODD_WORDS)
    if depth and draw.random() < 0.2:
        items = (spaced(draw, value(draw, depth - 1)) for _ in range(draw.randrange(3)))
        return table(draw, depth - 1) if draw.random() < 0.7 else f"[{','.join(items)}]"
    return draw.choice([number(draw), draw.choice(WORDS), f'"{draw.choice(TEXTS)}"'])


def table(draw, depth):
    keys = draw.sample(KEYS, draw.randrange(5)) + draw.sample(ODD_KEYS, draw.random() < 0.1)
    values = [
        table(draw, 1) if key in ("b", "after") and depth else value(draw, depth) for key in keys
    ]
    names = [spaced(draw, f'"{key}"') for key in keys]
    return (
        "{" + ",".join(f"{k}:{spaced(draw, v)}" for k, v in zip(names, values, strict=True)) + "}"
    )


def message(draw, damage):
    text = spaced(draw, table(draw, 2)).encode()
    if draw.random() < 0.2:
        at = draw.choice([0, len(text), draw.randrange(len(text)), draw.randrange(len(text))])
        return text[:at] + draw.choice(damage) + draw.choice([text[at:], text[at + 1 :], b"", text])
    return text


def read(fields, messages, size, envelope=None):
    """Each message's values to the last bit, or its rejection; and the fields that none had."""
    decoder, rows = MessageDecoder(fields, InputSection(envelope=envelope)), []
    for start in range(0, len(messages), size):
        batch = decoder.decode(messages[start : start + size], range(start, start + size), "", "")
        blank = np.full(batch.size, np.nan)
        columns = {field: batch.columns.get(field, blank) for field in decoder.fields}
        columns |= {f: abs(c) for f, c in columns.items() if f.kind == "yes_no"}  # No may be -0.
        own = list(map(repr, zip(*(c.tolist() for c in columns.values()), strict=True)))
        for gap, rejection in reversed(list(zip(batch.gaps, batch.rejections, strict=True))):
            own.insert(gap, rejection)
        rows += own
    return rows, decoder.absent


def plain_share(fields, messages):
    scanned = Scanned(Scanner(field_paths(fields), WRAPPERS), Joined.of(messages))
    return 1 - len(scanned.others) / len(messages)


@pytest.mark.parametrize("seed", range(4))
def test_awkward_messages_are_read_as_the_parser_reads_them(seed, monkeypatch):
    draw, envelope = random.Random(seed), "debezium" if seed % 4 == 3 else None
    messages = [message(draw, DAMAGE) for _ in range(3000)]
    if seed % 2:  # Text beyond ASCII is scanned only if all is UTF-8.
        messages = [own.decode(errors="replace").encode() for own in messages]
    assert 0.25 < plain_share(FIELDS, messages) < 0.75
    scanned = read(FIELDS, messages, 1000, envelope)
    monkeypatch.setattr(json_format, "FEWEST_SCANNED", math.inf)
    assert scanned == read(FIELDS, messages, 100, envelope)


def test_every_float_is_pythons_to_the_last_bit():
    draw, field = random.Random(0), Field("a", "number")
    texts = [number(draw) for _ in range(30_000)] + ["-0", "-0.0", "-0.000", "-0e1"]
    messages = [f'{{"a":{text}}}'.encode() for text in texts]
    assert plain_share([field], messages) == 1
    expected = [repr((float(json.loads(text)),)) for text in texts]
    columns = MessageDecoder([field]).decode(messages, range(len(texts)), "", "").columns
    assert [repr((own,)) for own in columns[field].tolist()] == expected


@pytest.mark.parametrize("texts", [[t for t in TEXTS if "\\" not in t], ["2031-01-02 03:04", ""]])
def test_a_column_of_text_alone_is_read_as_each_text_is(texts):
    events = [dict.fromkeys(["a", "ab", "é", "b.c"], text) for text in texts] * 150
    messages = [json.dumps(event, ensure_ascii=False).encode() for event in events]
    assert plain_share(FIELDS, messages) == 1
    assert read(FIELDS, messages, len(messages)) == read(FIELDS, messages, 50)


def test_a_message_cannot_end_its_neighbours_text_or_character():
    halves = [b'{"a":"x', b'"}', b'{"z":"\xc3', b'\xa9"}', b'{"a":1', b"}", b"", b'{"a":2}'] * 40
    batch = MessageDecoder([field := Field("a", "number")]).decode(halves, range(320), "", "")
    assert batch.columns[field].tolist() == [2] * 40


def test_a_files_first_time_is_checked_though_its_message_is_not_plain(tmp_path):
    (path := tmp_path / "e.jsonl").write_text('{"a":45000,"z":NaN}\n' + '{"a":1924992000}\n' * 300)
    with pytest.raises(InputError, match="count of days"):
        list(FileSource(InputSection(), [path], [Field("a", "time")]).batches(1000))


def test_only_a_long_stream_loads_the_scan():
    program = """
import sys
from hushstream.operators.contract import Field
from hushstream.stream.decoding.messages import MessageDecoder
for size in 90_000, 20_000:
    MessageDecoder([Field("a", "number")]).decode([b'{"a":1}'] * size, range(size), "", "")
    print("numba" in sys.modules, "pyarrow" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["False False", "True False"]
