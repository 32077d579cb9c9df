"""A CSV file reads the same wherever its blocks are cut, and whichever way its cells convert."""

import csv
import io
import json
import os
import random
import subprocess
import sys

import numpy as np
import pytest

from hushstream.operators.contract import Field
from hushstream.stream import InputError
from hushstream.stream.files import FileSource, lines
from hushstream.stream.pipeline.sections import InputSection
from support import CLINIC

NUMBER, LABEL = Field("a", "number"), Field("b", "label")


def read(tmp_path, content, size=10_000, name="e.csv", **settings):
    """Each row in its place: its values, or the line and the reason of its rejection."""
    (path := tmp_path / name).write_bytes(content.encode())
    rows = []
    for batch in FileSource(InputSection(**settings), [path], [NUMBER, LABEL]).batches(size):
        own = list(zip(batch.columns[NUMBER].tolist(), batch.columns[LABEL], strict=True))
        for gap, rejection in reversed(list(zip(batch.gaps, batch.rejections, strict=True))):
            own.insert(gap, (rejection.position, rejection.reason))
        assert len(own) <= size
        rows += own
    return rows


@pytest.mark.parametrize("size", [1, 2, 7, 10_000])
@pytest.mark.parametrize("separator", [",", "§"])
def test_good_and_bad_rows_keep_their_places_at_any_cut(size, separator, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BUFFER_BYTES", 11)
    draw, text, expected = random.Random(0), io.StringIO(), []
    (writer := csv.writer(text, delimiter=separator)).writerow("ab")
    for number in range(300):
        line, kind = text.getvalue().count("\n") + 1, draw.randrange(8)
        if kind == 0:
            writer.writerow([number, "x", "extra"])
            expected.append((line, "ragged_row"))
        elif kind == 1:  # The next line's first quote closes this one, in the middle of a cell.
            text.write(f'{number}{separator}"open\r\n\r\n{number}{separator} "x"\r\n')
            expected += [(line, "bad_quoting"), (number, "x")]
        else:
            label = "<" + "".join(draw.choices('é,§"\n\x1f\ufeff ', k=draw.randrange(6))) + ">"
            writer.writerow([number, label])
            expected.append((number, label.replace("\ufeff", "")))  # A label drops invisible text.
    assert read(tmp_path, text.getvalue(), size, separator=separator) == expected


@pytest.mark.parametrize("size", [1, 10_000])
def test_a_number_is_the_same_beside_plain_and_odd_ones(size, tmp_path):
    draw = np.random.default_rng(0)
    cells = ["-0", "+4", ".5", "007", " 7 ", "9007199254740993", "1e-400"]
    cells += map(repr, (draw.normal(size=200) * 10.0 ** draw.integers(-300, 300, 200)).tolist())
    unusable = ["0x1F", "1_0", "inf", "1e999", "2031-01-02", "NA", ""]
    rows = read(tmp_path, "a,b\n" + "".join(f"{cell},x\n" for cell in cells + unusable), size)
    assert [repr(a) for a, _ in rows] == [repr(float(c)) for c in cells] + ["nan"] * len(unusable)


def test_the_decimal_mark_comes_from_rows_and_not_lines(tmp_path):
    content = "a;b\n" + '1.200;"x\ny"\n' * 999 + "0,5;x\n"
    assert read(tmp_path, content, 100)[0] == (1200, "x\ny")


def test_a_warning_of_stray_quotes_does_not_hide_the_decimal_mark(tmp_path, caplog):
    assert read(tmp_path, 'a,b\n1.5,"x\n2,y"\n"1,200",z\n')[1] == (1200, "z")
    assert "look like rows" in caplog.text


def test_a_percent_is_refused_after_a_block_of_plain_numbers(tmp_path):
    with pytest.raises(InputError, match="percents with other numbers"):
        read(tmp_path, "a,b\n0.5,x\n50%,x\n", 1)


def test_cells_padded_with_zero_bytes_keep_their_separators(tmp_path):
    """pyarrow 18 loses them, once it has seen many long cells."""
    labels = ["a long label" + "x" * (n % 9) for n in range(40_000)]
    content = "b,a\n" + "".join(f"{label}\0,1.00000000000\n" for label in labels)
    assert read(tmp_path, content, len(labels)) == [(1, label) for label in labels]


def test_a_run_of_spaces_is_one_separator(tmp_path):
    content = 'a b c\n 1   "x y"  z\n2  z\n'
    assert read(tmp_path, content, separator=" ") == [(1, "x y"), (3, "ragged_row")]


def test_a_block_may_be_long_or_wide(tmp_path):
    assert read(tmp_path, "a,b\n" + "1,x\n" * 300_000, 300_000) == [(1, "x")] * 300_000
    assert (
        read(tmp_path, "c," * 50_000 + "a,b\n" + ('"0",' * 50_000 + "1,x\n") * 2) == [(1, "x")] * 2
    )


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_line_may_have_a_megabyte_beside_its_ending(form, ending, tmp_path):
    header, row = ("a,b,c", "1,x,") if form == "csv" else ("", json.dumps({"a": 1, "b": "x"}))
    content = ending.join([header, row.ljust(10**6), row.ljust(10**6 + 1), row])
    assert read(tmp_path, content, name=f"e.{form}") == [(1, "x"), (3, "too_long"), (1, "x")]


def test_a_quiet_pipe_gives_its_whole_rows_and_then_empty_batches():
    reading, writing = os.pipe()
    os.write(writing, b"a,b\n1,x\n2,")
    batches = FileSource(InputSection(), [f"/dev/fd/{reading}"], [NUMBER, LABEL]).batches(10)
    assert [next(batches).size, next(batches).size] == [1, 0]
    os.write(writing, b"y")
    os.close(writing)
    assert [batch.columns[LABEL].tolist() for batch in batches] == [["y"]]
    os.close(reading)


@pytest.mark.parametrize("arguments", [["--help"], ["check", CLINIC]])
def test_commands_that_read_no_file_do_not_import_pyarrow(arguments):
    program = "from hushstream.stream.cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", program, *arguments]
    assert b"pyarrow" not in subprocess.run(command, capture_output=True, check=True).stderr
