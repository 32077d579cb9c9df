import csv
import gzip
import io
import json
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushstream.stream import InputError, Run, load_pipeline, parse_pipeline, replay
from hushstream.stream.files import FileSource
from support import CLINIC, assert_same

SMALL = """
    name = "test"
    operators.high = { type = "threshold", input = "a", above = 1 }
    operators.share = { type = "proportion", input = "high" }
    operators.agree = { type = "proportion", input = "b" }
"""


def read(tmp_path, content, name="events.csv", toml=SMALL):
    """The rows that a file gives, and the lines that it loses."""
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    batches = list(FileSource(parse_pipeline(toml), [path]).batches(2))
    rows = [row for batch in batches for row in zip(*batch.columns.values(), strict=True)]
    return rows, [(r.position, r.reason) for batch in batches for r in batch.rejections]


@pytest.fixture(scope="module")
def expected(clinic_csv):
    return replay(load_pipeline(CLINIC), clinic_csv, insecure_seed=1)


@pytest.mark.parametrize("form", ["jsonl", "jsonl.gz", "tsv", "csv.gz", "parquet", "unnamed"])
def test_every_format_gives_the_same_results(form, clinic_csv, expected, tmp_path):
    table, path = pyarrow.csv.read_csv(clinic_csv), tmp_path / f"events.{form}"
    with (gzip.open if form.endswith("gz") else open)(path, "wt") as file:
        if form.startswith(("jsonl", "unnamed")):
            file.writelines(json.dumps(row) + "\n" for row in table.to_pylist())
        else:
            rows = csv.reader(clinic_csv.read_text().splitlines())
            csv.writer(file, delimiter="\t" if form == "tsv" else ",").writerows(rows)
    if form == "parquet":
        pq.write_table(table, path, row_group_size=3000)
    assert_same(replay(load_pipeline(CLINIC), path, insecure_seed=1), expected)


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 7])
def test_the_clinic_example_is_the_same_at_any_batch_size(size, clinic_csv, tmp_path):
    (path := tmp_path / "start.csv").write_text(
        "\n".join(clinic_csv.read_text().split("\n")[:3000])
    )
    replayed = partial(replay, load_pipeline(CLINIC), path, insecure_seed=1)
    assert_same(replayed(batch_size=size), replayed())


def test_several_files_are_one_stream(clinic_csv, expected, tmp_path):
    header, *rows = clinic_csv.read_text().splitlines(keepends=True)
    paths = [tmp_path / "first.csv", tmp_path / "second.csv"]
    for path, part in zip(paths, (rows[:777], rows[777:]), strict=True):
        path.write_text(header + "".join(part))
    assert_same(replay(load_pipeline(CLINIC), *paths, insecure_seed=1), expected)


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1,yes\n2.5,no",
        "\ufeffa,b\r\n1,yes\r\n2.5,no\r\n",
        "A,B\n1,yes\n2.5,no",
        "a,b\r1,yes\r2.5,no\r",
        "a,b\n1,yes,\n2.5,no,\n",
        "a,b,\n1,yes\n2.5,no,\n",
        'a,"a long\nname",b\n1,,yes\n2.5,,no\n',
        'Disks of 5"\na,b\n1,yes\n2.5,no\n',
        '"a";"b"\n"1";"yes"\n"2.5";"no"\n',
        " a , b \n1, yes\n\n,\n 2.5 ,no \n",
        "Survey of 2026\n\na,b\n1,yes\n2.5,no\n",
        'b,note,a\nyes,"two\nlines, ""quoted""",1\nno,5" disk,2.5\n',
        b"a,b,note\n1,yes,caf\xe9\n2.5,no,\n",
    ],
)
def test_csv_as_people_save_it(content, tmp_path):
    assert read(tmp_path, content) == ([(1, 1), (2.5, 0)], [])


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("1 2,5 1.234,5 1.234", [1, 2.5, 1234.5, 1234]),
        ("1 2.5 1,234.5 1,234", [1, 2.5, 1234.5, 1234]),
        ("0,125 1\u00a0234", [0.125, 1234]),
        ("1.234 NA ? 0.125", [1.234, np.nan, np.nan, 0.125]),
        ("$1,200.00 -$5 $-5 ($7.50) $-", [1200, -5, -5, -7.5, 0]),
        ("1.200,50\u00a0€ 3€ \u22124,5€", [1200.5, 3, -4.5]),
        ("\uff11\uff12\uff05 0.5% 0", [12, 0.5, 0]),
        ("5- 1,20,000.5 - 1-2", [-5, 120000.5, np.nan, np.nan]),
        ("1 " * 2000 + "2.5", [1] * 2000 + [2.5]),
    ],
    ids=range(9),
)
def test_the_decimal_mark_is_known_from_a_number_that_shows_it(cells, numbers, tmp_path):
    rows, _ = read(tmp_path, "a;b\n" + "".join(f"{cell};yes\n" for cell in cells.split(" ")))
    np.testing.assert_array_equal([row[0] for row in rows], numbers)


def test_another_column_may_show_the_decimal_mark(tmp_path):
    assert read(tmp_path, "a;b;rate\n1.200;yes;0,5\n") == ([(1200, 1)], [])


@pytest.mark.parametrize("cells", [("$1", "2", "€1"), ("0.5", "0.1", "50%")])
def test_a_column_in_two_units_is_refused(cells, tmp_path):
    with pytest.raises(InputError, match="'a' mixes currencies"):
        read(tmp_path, "a,b\n" + "".join(f"{cell},yes\n" for cell in cells))


@settings(max_examples=60)
@given(st.lists(st.lists(st.text('a1,"\r\n \t;', max_size=6), min_size=2, max_size=2), min_size=2))
def test_any_rfc_4180_file_gives_its_rows(tmp_path_factory, notes):
    rows = [[n or "a", one, "yes" if n else "b", other] for n, (one, other) in enumerate(notes)]
    rows[0][1::2] = [f"x{name}" for name in notes[0]]
    csv.writer(text := io.StringIO()).writerows(rows)
    found = read(tmp_path_factory.mktemp("csv"), text.getvalue())
    assert found == ([(n, 1) for n in range(1, len(notes))], [])


def test_a_comma_that_could_mark_thousands_needs_the_setting(tmp_path):
    content = "a;b\n1;yes\n2,500;no\n"
    with pytest.raises(InputError, match=r"set \[input\] decimal"):
        read(tmp_path, content)
    for mark, number in [(",", 2.5), (".", 2500)]:
        rows, _ = read(tmp_path, content, toml=SMALL + f'input.decimal = "{mark}"')
        assert rows[1] == (number, 0)


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize("before", [1, 2000])
@pytest.mark.parametrize("cell", ["4.000", "4.000 €"])
def test_a_point_that_could_mark_thousands_needs_the_setting(cell, before, separator, tmp_path):
    content = ("a;b\n" + "900;yes\n" * before + f"{cell};no\n").replace(";", separator)
    with pytest.raises(InputError, match=r"a point in it; set \[input\] decimal"):
        read(tmp_path, content)
    for mark, number in [(".", 4), (",", 4000)]:
        rows, _ = read(tmp_path, content, toml=SMALL + f'input.decimal = "{mark}"')
        assert rows[-1] == (number, 0)
    assert read(tmp_path, content.replace(separator, ","))[0][-1] == (4, 0)


FLAG = 'name = "test"\noperators.share = { type = "proportion", input = "b", default = false }\n'
HIDDEN = """
    name = "test"
    operators.report = { type = "privatizer", input = "b", epsilon = 1.0, missing = "hide" }
    operators.share = { type = "proportion", input = "report" }
"""


@pytest.mark.parametrize("toml", [FLAG, HIDDEN])
@pytest.mark.parametrize("content", ["a,b\n1,1\n,\n\n,\n1,\n", "b\n1\n\n\n0\n"])
def test_empty_rows_that_would_count_need_the_setting(toml, content, tmp_path):
    with pytest.raises(InputError, match=r"line 3: every cell is empty; set \[input\] empty_rows"):
        read(tmp_path, content, toml=toml)
    for setting, n in [("keep", 4), ("ignore", 2)]:
        pipeline = parse_pipeline(toml + f'input.empty_rows = "{setting}"')
        results = replay(pipeline, tmp_path / "events.csv")
        assert (results.events, results.of("share").n) == (n, n)


def test_a_line_of_separators_within_a_quoted_cell_is_no_empty_row(tmp_path):
    assert read(tmp_path, 'a,b\n"x\n,\ny",1\n', toml=FLAG) == ([(1,)], [])


@pytest.mark.parametrize("others", ["05.03;", "1.5;1,2"])
def test_a_point_in_another_column_leaves_the_decimal_mark_open(others, tmp_path):
    with pytest.raises(InputError, match="a point in it"):
        read(tmp_path, f"a;b;c;d\n900;yes;{others}\n4.200;no;{others}\n")


def test_a_table_of_change_events_is_not_taken_for_inserts(tmp_path):
    toml = FLAG.replace('"b"', '"after.b"') + 'input.envelope = "debezium"'
    with pytest.raises(InputError, match="learn only new rows with where"):
        read(tmp_path, "op,after.b\nc,1\nu,0\n", toml=toml)


def test_a_program_that_gives_unwrapped_rows_has_deletes_and_updates_left_out():
    run = Run(parse_pipeline(FLAG))
    run.update({"b": [1, 0, 0], "__op": ["c", "u", None], "__deleted": [False, False, True]})
    assert (run.results().of("share").n, run.results().filtered) == (1, 2)


@pytest.mark.parametrize("key", ['time = "a"\ninput.window = "1d"', "where = { a = 1 }"])
def test_empty_rows_that_could_not_count_need_no_setting(key, tmp_path):
    rows, _ = read(tmp_path, "a,b\n1,1\n,\n1,\n,\n", toml=f"{FLAG}input.{key}")
    assert len(rows) == 2


@pytest.mark.parametrize("rows", [["r1,1,", "r2,2,yes"], ["r1,1,yes", "r2,2,"]])
def test_a_column_of_row_names_that_the_header_lacks_is_refused(rows, tmp_path):
    with pytest.raises(InputError, match="one more cell than its header"):
        read(tmp_path, "\n".join(["a,b", *rows]))
    assert read(tmp_path, "\n".join(["a,b", rows[0], "3,no", rows[1]]))[1]


@pytest.mark.parametrize("flagged", range(3))
def test_a_field_with_a_default_need_be_in_only_one_json_file(flagged, tmp_path):
    paths = [tmp_path / f"{day}.jsonl" for day in range(3)]
    for path in paths:
        path.write_text('{"a": 1}\n')
    (empty := tmp_path / "empty.jsonl").touch()
    for files in paths, [*paths, empty]:
        with pytest.raises(InputError, match="no column named 'b'"):
            replay(parse_pipeline(FLAG), *files)
    paths[flagged].write_text('{"a": 1}\n{"b": true}\n')
    share = replay(parse_pipeline(FLAG), *paths).of("share").estimates["proportion"]
    assert share.value == 0.25


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_is_a_number_of_seconds_in_any_unit(unit, tmp_path):
    waits = np.array([1, 90, "NaT", 0], "m8[s]").astype(f"m8[{unit}]")
    pq.write_table(pa.table({"a": waits, "b": [True] * 4}), path := tmp_path / "waits.parquet")
    source = FileSource(pipeline := parse_pipeline(SMALL), [path])
    assert [json.loads(own)["a"] for own in source.messages()] == [1, 90, None, 0]
    found = [replay(pipeline, path)]
    for column in waits, list(waits), waits.astype("m8[s]").tolist():
        (run := Run(pipeline)).update({"a": column, "b": [True] * 4})
        found.append(run.results())
    for results in found:
        assert results.of("share").estimates["proportion"].value == pytest.approx(1 / 3)


@pytest.mark.parametrize("header", ["", "\ufeff", "x, B, A\n"])
def test_columns_name_a_file_with_or_without_a_header(header, tmp_path):
    toml = SMALL + 'input.columns = ["x", "b", "a"]'
    assert read(tmp_path, f"{header}0, yes, 1\n0, no, 2.5\n", toml=toml) == ([(1, 1), (2.5, 0)], [])


def test_another_separator_is_a_setting(tmp_path):
    assert read(tmp_path, "a~b\n1~yes\n", toml=SMALL + 'input.separator = "~"') == ([(1, 1)], [])


def test_a_label_in_another_encoding_names_the_setting(tmp_path):
    content, toml = "a,b,town\n1,yes,Köln\n".encode("cp1252"), SMALL + 'input.group_by = ["town"]\n'
    with pytest.raises(InputError, match=r"'town' is not utf-8 text; set \[input\] encoding"):
        read(tmp_path, content, toml=toml)
    assert read(tmp_path, content, toml=toml + 'input.encoding = "cp1252"')[0] == [(1, 1, "Köln")]


def test_the_replacement_character_is_text(tmp_path):
    toml = SMALL + 'input.group_by = ["town"]'
    assert read(tmp_path, "a,b,town\n1,yes,B\ufffdta\n", toml=toml)[0] == [(1, 1, "B\ufffdta")]


TIMED = SMALL + 'input.time = "t"\ninput.window = "1d"\ninput.timezone = "Europe/Paris"\n'


@pytest.mark.parametrize(
    "spelling",
    [
        *("2031-03-14T09:30:00Z", "2031-03-14 10:30", "2031-03-14T04:30:00.000-05:00"),
        *("1931247000", "1931247000000", "1931247000.0", "2031/03/14 10:30"),
        *("1931247000000000", "1931247000000000000", "2031-03-14 04:30:00 UTC-05:00"),
        *("Fri Mar 14 2031 04:30:00 GMT-0500 (Colombia Standard Time)", "3/14/31 10:30"),
        *("2031-03-14 04:30:00 -0500 -05 m=+0.01", "2031-03-14 05:30:00.000000000 -0400 EDT"),
        *("2031-03-14T04:30-05:00[America/Lima]", "Fri Mar 14 10:30:00 CET 2031"),
        *('"3/14/2031, 10:30:00\u202fAM"', "14-Mar-2031 15:00 GMT+5:30"),
        *(
            "14.03.2031 10:30",
            "3/14/2031 10:30 AM",
            "14 Mar 2031 09:30 GMT",
            '"March 14, 2031 10:30"',
        ),
    ],
)
def test_the_usual_spellings_of_a_time(spelling, tmp_path):
    assert read(tmp_path, f"a,b,t\n1,yes,{spelling}\n", toml=TIMED)[0] == [(1, 1, 1931247000)]


@pytest.mark.parametrize(
    ("spelling", "pattern"),
    [("02/03/2031", "%d/%m/%Y"), ("3/2/31", "%m/%d/%y"), ("20310302", "%Y%m%d")],
)
def test_an_ambiguous_date_names_the_setting_that_settles_it(spelling, pattern, tmp_path):
    content = f"a,b,t\n1,yes,{spelling}\n1,yes,2031-03-02\n"
    with pytest.raises(InputError, match=r"day or month first; set \[input\] time_format"):
        read(tmp_path, content, toml=TIMED)
    (one, other), _ = read(tmp_path, content, toml=TIMED + f'input.time_format = "{pattern}"')
    assert one == other


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_one_order_of_day_and_month_holds_for_the_whole_column(form, tmp_path):
    def days(*dates):
        lines = [
            f"1,1,{d}" if form == "csv" else json.dumps({"a": 1, "b": 1, "t": d}) for d in dates
        ]
        content = "\n".join(["a,b,t"] * (form == "csv") + lines)
        times = np.array(read(tmp_path, content, f"e.{form}", TIMED)[0])[:, 2]
        return ((times - times[0]) / 86_400).tolist()

    assert days(*(f"{day:02}/03/2031" for day in range(1, 21))) == list(range(20))
    assert days(*(f"3/{day}/2031" for day in range(1, 21))) == list(range(20))
    with pytest.raises(InputError, match="day or month first"):
        days("13/03/2031", "13/03/2031", "03/14/2031")


def test_a_stream_never_guesses_the_order_of_day_and_month():
    (run := Run(parse_pipeline(TIMED))).update({"a": [1], "b": [1], "t": ["13/03/2031"]})
    assert run.results().unusable_by_field == {"t": 1}


@pytest.mark.parametrize(
    "spelling",
    ["2031/13/03", "14 Mar 2031 10:30 IST", "10:30", "March", "soon", "1e300", "2031-13-45", "NA"],
)
def test_what_is_no_whole_time_is_missing(spelling, tmp_path):
    assert np.isnan(read(tmp_path, f"a,b,t\n1,yes,{spelling}\n", toml=TIMED)[0][0][2])


def test_another_encoding_is_a_setting(tmp_path):
    content = "a,b\n1,yes\n".encode("utf-16")
    with pytest.raises(InputError, match=r"set \[input\] encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, toml=SMALL + 'input.encoding = "utf-16"') == ([(1, 1)], [])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("7", "ragged_row"),
        ("7,yes,extra", "ragged_row"),
        ('7,"yes', "bad_quoting"),
        ("7," + "y" * 3 * 10**6, "too_long"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_row_costs_only_itself(line, reason, tmp_path):
    content = f"a,b\n1,yes\n{line}\n2,no\n3,no\n"
    assert read(tmp_path, content) == ([(1, 1), (2, 0), (3, 0)], [(3, reason)])


def test_two_stray_quotes_never_swallow_rows_in_silence(tmp_path, caplog):
    assert len(read(tmp_path, 'a,b,note\n1,yes,"1 Road\nTown, XX, UK"\n')[0]) == 1
    assert not caplog.text
    assert len(read(tmp_path, 'a,b,note\n1,yes,"\n2,no,x\n3,no,x"\n4,no,x\n')[0]) == 2
    assert "line 2: a quoted cell holds lines that look like rows" in caplog.text
    rows, lost = read(tmp_path, 'a\tb\tnote\n1\tyes\t"5 inch\n2\tno\t5"\n3\tno\t"Hi" there\n')
    assert (rows, lost) == ([(1, 1), (2, 0), (3, 0)], [])


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "ragged parquet"])
def test_arrays_read_alike_in_every_format(form, tmp_path):
    toml = """
        name = "test"
        input.arrays = { v = 2 }
        operators.fit = { type = "optimizer", loss = "min_variance", features = ["v"] }
    """
    vectors = [[1.0, 2.5], [3.0, None] if form == "parquet" else [3.0], [4.0, 5.0]]
    if form.endswith("parquet"):
        pq.write_table(pa.table({"v": vectors}), sink := pa.BufferOutputStream())
        content = sink.getvalue().to_pybytes()
    elif form == "csv":
        content = "v\n" + "".join(f'"{vector}"\n' for vector in vectors)
    else:
        content = "".join(json.dumps({"v": vector}) + "\n" for vector in vectors)
    (first,), (second,), (third,) = read(tmp_path, content, f"e.{form}", toml)[0]
    assert (first.tolist(), third.tolist()) == ([1, 2.5], [4, 5])
    assert np.isnan(second).any()


def test_a_bad_json_line_costs_only_itself(tmp_path):
    good = '{"a": 1, "b": true}'
    content = f"\ufeff{good}\r\n\n{good[:-1]}\n{'x' * 3 * 10**6}\n{good}"
    assert read(tmp_path, content, "e.jsonl") == ([(1, 1)] * 2, [(3, "bad_json"), (4, "too_long")])


def test_parquet_reads_nested_decimal_and_dictionary_columns(tmp_path):
    inner = pa.StructArray.from_arrays([pa.array([1, 2]).cast(pa.decimal128(22, 2))], ["a"])
    table = pa.table({"outer": inner, "b": pa.array(["yes", "no"]).dictionary_encode()})
    pq.write_table(table, sink := pa.BufferOutputStream())
    toml = SMALL.replace('"a"', '"outer.a"')
    assert read(tmp_path, sink.getvalue().to_pybytes(), "e.parquet", toml) == ([(1, 1), (2, 0)], [])


def test_parquet_reads_string_views_with_nulls(tmp_path):
    table = pa.table({"a": [1, 2], "b": pa.array([None, "yes"], pa.string_view())})
    try:
        pq.write_table(table, sink := pa.BufferOutputStream())
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write string views")
    rows, _ = read(tmp_path, sink.getvalue().to_pybytes(), "e.parquet")
    np.testing.assert_array_equal(rows, [(1, np.nan), (2, 1)])


def test_a_parquet_time_out_of_range_costs_only_itself_even_without_pandas(tmp_path):
    times = pa.array([1931247000 * 10**6, 2**62], pa.timestamp("us", "UTC"))
    unread = pa.array([{"at": 1}, None], pa.struct({"at": pa.timestamp("ns")}))
    pq.write_table(
        pa.table({"a": [1, 1], "b": [1, 1], "t": times, "u": unread}), path := tmp_path / "p"
    )
    np.testing.assert_array_equal(
        read(tmp_path, path.read_bytes(), toml=TIMED)[0], [(1, 1, 1931247000), (1, 1, np.nan)]
    )
    first, _ = map(json.loads, FileSource(parse_pipeline(TIMED), [path]).messages())
    assert first["u"] == {"at": "1970-01-01 00:00:00.000000001"}  # Only pandas has such a time.


def test_a_parquet_page_that_fails_its_checksum_is_refused(tmp_path):
    table, sink = pa.table({"a": [1.5, 2.5, 9.0], "b": [1] * 3}), pa.BufferOutputStream()
    pq.write_table(table, sink, compression="none", write_page_checksum=True)
    content = sink.getvalue().to_pybytes().replace(np.float64(2.5).tobytes(), bytes(8))
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path, content)


def test_a_partitioned_folder_is_one_table(tmp_path):
    table = pa.table({"town": ["A/B", "C", None] * 2, "a": range(6), "b": [1] * 6})
    pq.write_to_dataset(table, folder := tmp_path / "table", partition_cols=["town", "b"])
    (folder / "_SUCCESS").touch()
    results = replay(parse_pipeline(SMALL + 'input.group_by = ["town"]'), folder).results
    assert {r.group_label: r.n for r in results} == {"A/B": 2, "C": 2, "other": 2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.csv", "a,bb\n1,yes\n", r"no column named 'b' \(did you mean 'bb'\?\)"),
        ("e.jsonl", '{"a": 1, "bb": true}\n', r"no column named 'b' \(did you mean 'bb'\?\)"),
        ("e.csv", "a,b,a\n1,yes,2\n", "two columns are named 'a'"),
        ("e.csv", "a,B,B \n1,yes,no\n", "but for letter case at most; spell it"),
        ("e.jsonl", '{"a": 1}\n', "no column named 'b'$"),
        ("e.csv", "aa,bb\n1,yes\n", "named 'a', 'b'; if it has no"),  # It may be a row of data.
        ("e.json", '{\n"a": 1, "b": 1}', "one object on each line"),
        ("e.json", '[\n{"a": 1, "b": 1},\n{"a": 1', "cut off or malformed at line 3"),
        ("e.jsonl", '{"a": 1}'.encode("utf-16"), "must be UTF-8"),
        ("e.jsonl", '{"a": 1}\r{"a": 1}', "must end in LF"),
        ("e.csv", "", "the file is empty"),
        (
            "e.csv.gz",
            gzip.compress(b"a,b\n" + b"1,yes\n" * 999, mtime=0)[:-20],
            "cut off or damaged",
        ),
        ("e.parquet", b"PAR1 and then nothing", "cut off or damaged"),
        ("e.xlsx", b"PK\x03\x04", "save it as CSV"),
        ("e.jsonl.gz", gzip.compress(b"x" * 10**6, mtime=0) * 200, "line 1 does not end"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_an_unreadable_file_says_why(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_csv_becomes_json_without_changing_any_text(tmp_path):
    path = tmp_path / "e.csv"
    path.write_text("a,b,zip,version,note\n-1.5,1,007,1.10,\n")
    (message,) = FileSource(parse_pipeline(SMALL), [path]).messages()
    assert json.loads(message) == {"a": -1.5, "b": 1, "zip": "007", "version": "1.10", "note": None}


def test_a_spreadsheets_count_of_days_is_not_taken_for_seconds(tmp_path):
    content = "a,b,t\n1,yes,46082\n"
    with pytest.raises(InputError, match="spreadsheet's count of days"):
        read(tmp_path, content, toml=TIMED)
    assert read(tmp_path, content, toml=TIMED + 'input.time_format = "seconds"')[0][0][2] == 46082
    as_days = read(tmp_path, content, toml=TIMED + 'input.time_format = "spreadsheet"')
    assert as_days == read(tmp_path, content.replace("46082", "2026-03-01"), toml=TIMED)
