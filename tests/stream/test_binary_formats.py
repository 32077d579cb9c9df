"""Avro and Protobuf, against what their libraries write and what JSON gives."""

import io
import json
import resource
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf import descriptor_pb2, json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from hushstream.operators.contract import Field
from hushstream.stream import InputError
from hushstream.stream.decoding.batch import Batch
from hushstream.stream.decoding.formats import Schema
from hushstream.stream.files import FileSource
from hushstream.stream.pipeline.sections import InputSection
from schemas import (
    HEADER,
    avro,
    avro_schema,
    decode,
    message_type,
    proto_class,
    proto_file,
    proto_schema,
    record,
)

NAN = np.nan
FIELDS = [
    Field("id", "label"),
    Field("text", "label"),
    Field("x", "number"),
    Field("short", "number"),
    Field("yes", "yes_no"),
    Field("inner.x", "number"),
    Field("tags.k", "label"),
    Field("v", "number", length=2),
]
AVRO = record(
    unread={"type": "array", "items": {"type": "map", "values": ["null", "Event"]}},
    id=["null", "long"],
    text="string",
    x=["double", "null"],
    short="float",
    yes="boolean",
    inner=["null", record("Inner", x="int")],
    tags={"type": "map", "values": "string"},
    v={"type": "array", "items": "double"},
)
TAGS = message_type("TagsEntry", key="string", value="string")
TAGS.options.map_entry = True
PROTO = proto_file(
    message_type(
        "Event",
        [TAGS],
        id="optional int64",
        text="string",
        x="optional double",
        short="float",
        yes="bool",
        inner=".test.Inner",
        tags="repeated .test.Event.TagsEntry",
        v="repeated double",
    ),
    message_type("Inner", x="sint32"),
)
Event = proto_class(PROTO)
finite = st.floats(allow_nan=False, allow_infinity=False)
events = st.fixed_dictionaries(
    {
        "id": st.none() | st.integers(-(2**63), 2**63 - 1),
        "text": st.text(max_size=9),
        "x": st.none() | finite,
        "short": st.builds(
            lambda *n: float("{}e{}".format(*n)),
            st.integers(-999_999, 999_999),
            st.integers(-15, 15),
        ),
        "yes": st.booleans(),
        "inner": st.none() | st.fixed_dictionaries({"x": st.integers(-(2**31), 2**31 - 1)}),
        "tags": st.dictionaries(st.sampled_from("jkl"), st.text(max_size=3)),
        "v": st.lists(finite, max_size=3),
    }
)


def as_avro(event):
    return avro(AVRO, event | {"unread": [{"a": None, "b": event | {"unread": []}}]})


def as_protobuf(event):
    return HEADER + b"\0" + json_format.ParseDict(event, Event()).SerializeToString()


FORMATS = {"avro": (avro_schema(AVRO), as_avro), "protobuf": (proto_schema(PROTO), as_protobuf)}
EXAMPLE = {"id": 7, "text": "abc", "x": 1.5, "short": 0.1, "yes": True, "inner": {"x": -300}}
EXAMPLE |= {"tags": {"k": "v"}, "v": [1.0, 2.0]}


def assert_reads_as_json(batch, rows, fields=FIELDS):
    expected = decode(None, fields, [json.dumps(row).encode() for row in rows])
    for field in fields:
        np.testing.assert_array_equal(batch.columns[field], expected.columns[field], field.name)


def read_file(path, fields=FIELDS, size=1000, **keys):
    return Batch.join(list(FileSource(InputSection(**keys), [path], fields).batches(size)))


def container(rows, codec="null", schema=AVRO, **options):
    fastavro.writer(file := io.BytesIO(), schema, rows, codec, **options)
    return file.getvalue()


@pytest.mark.parametrize("form", FORMATS)
@given(st.lists(st.tuples(events, st.booleans()), min_size=1, max_size=5))
def test_any_events_read_as_they_do_in_json_even_mixed_with_it(form, rows):
    schema, write = FORMATS[form]
    messages = [json.dumps(row).encode() if is_json else write(row) for row, is_json in rows]
    assert_reads_as_json(decode(schema, FIELDS, messages), [row for row, _ in rows])


@settings(max_examples=40)
@given(st.lists(events, min_size=1, max_size=5))
def test_any_events_read_alike_from_files(tmp_path_factory, rows):
    path, rows = tmp_path_factory.mktemp("files") / "events", [*rows, EXAMPLE]
    path.write_bytes(container([row | {"unread": []} for row in rows], sync_interval=50))
    assert_reads_as_json(read_file(path, size=2), rows)
    path.write_text(json.dumps(rows, indent=1))
    assert_reads_as_json(read_file(path), rows)
    types = {"id": pa.int64(), "text": pa.binary(), "x": pa.float64(), "short": pa.float32()}
    types |= {"yes": pa.bool_(), "inner": pa.struct({"x": pa.int32()}), "v": pa.list_(pa.float64())}
    pq.write_table(pa.Table.from_pylist(rows, pa.schema(types)), path)
    fields = [field for field in FIELDS if field.name != "tags.k"]
    assert_reads_as_json(read_file(path, fields), rows, fields)
    produced = list(FileSource(InputSection(), [path], fields).messages())
    assert_reads_as_json(decode(None, fields, produced), rows, fields)


@pytest.mark.parametrize("form", FORMATS)
@given(st.data())
def test_a_corrupt_message_costs_no_other(form, data):
    schema, write = FORMATS[form]
    good = write(EXAMPLE)
    start, stop = sorted(data.draw(st.tuples(*[st.integers(len(HEADER), len(good))] * 2)))
    batch = decode(
        schema, FIELDS, [good, good[:start] + data.draw(st.binary()) + good[stop:], good]
    )
    assert [r.reason for r in batch.rejections] in ([], [f"bad_{form}"])
    assert batch.size + len(batch.rejections) == 3
    assert_reads_as_json(batch.take(np.array([0, -1])), [EXAMPLE] * 2)


def test_an_avro_message_that_is_cut_off_or_too_long_is_rejected():
    good = as_avro(EXAMPLE)
    messages = [good[:stop] for stop in range(len(HEADER), len(good))] + [good + b"\0"]
    assert len(decode(avro_schema(AVRO), FIELDS, messages).rejections) == len(messages)


def absurd_messages():
    nulls = record(v={"type": "array", "items": {"type": "array", "items": "null"}})
    huge = avro("long", 2**60)
    deep = record(v=["null", "Event"])
    for schema, message in [
        (record(v="string"), huge),
        (record(v="bytes"), avro("long", -5)),
        (record(v="long"), HEADER + b"\xff" * 50),
        (record(v={"type": "array", "items": "double"}), huge),
        (nulls, HEADER + b"\2" + huge[5:] + b"\0\0"),
        (deep, HEADER + b"\2" * 900_000 + b"\0"),
    ]:
        yield avro_schema(schema), message, 0
    ones = record(v={"type": "array", "items": "int"})
    yield avro_schema(ones), avro(ones, {"v": [1] * 900_000}), 50
    nested = proto_schema(proto_file(message_type("Event", v="repeated .test.Event")))
    for message in b"\0\n\xff\xff\xff\xff\7", b"\xfe\xff\xff\7", b"\2\x7e", b"":
        yield nested, HEADER + message, 0
    yield nested, HEADER + b"\0" + b"\n\0" * 450_000, 50


@pytest.mark.slow
def test_absurd_lengths_are_rejected_within_a_cap_on_memory():
    program = f"""
import runpy
own = runpy.run_path({__file__!r})
for schema, message, read in own["absurd_messages"]():
    assert own["decode"](schema, own["FIELDS"], [message] * 50).size == read
"""
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path = {sys.path!r}{program}"],
        capture_output=True,
        timeout=100,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9)),
    )
    assert done.returncode == 0, done.stderr


MOMENT = datetime(2031, 3, 5, 3, 30, tzinfo=UTC)
SECONDS = MOMENT.timestamp()
NUMBER, LABEL = Field("v", "number"), Field("v", "label")
TIME = Field("v", "time", clock=("", "America/New_York"))
DECIMAL = {"logicalType": "decimal", "precision": 20, "scale": 2}


@pytest.mark.parametrize(
    ("kind", "value", "field", "expected"),
    [
        ({"type": "bytes"} | DECIMAL, Decimal("-10.50"), NUMBER, -10.5),
        (
            {"type": "fixed", "name": "f", "size": 9} | DECIMAL,
            Decimal(2**53 + 1),
            LABEL,
            str(2**53 + 1),
        ),
        (
            record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes"),
            {"scale": 1, "value": b"\x19"},
            NUMBER,
            2.5,
        ),
        ({"type": "int", "logicalType": "date"}, date(2031, 3, 5), TIME, SECONDS + 5400),
        ({"type": "int", "logicalType": "date"}, date(2031, 3, 5), LABEL, "2031-03-05"),
        ({"type": "long", "logicalType": "timestamp-micros"}, MOMENT, TIME, SECONDS),
        ({"type": "long", "logicalType": "timestamp-millis"}, 2**62, TIME, NAN),
        (
            {"type": "long", "logicalType": "local-timestamp-millis"},
            1000 * int(SECONDS),
            TIME,
            SECONDS + 5 * 3600,
        ),
        (
            {"type": "long", "connect.name": "io.debezium.time.NanoTimestamp"},
            10**9,
            TIME,
            1 + 5 * 3600,
        ),
        ({"type": "enum", "name": "e", "symbols": ["A", "B"]}, "B", LABEL, "B"),
        (["string", "long", "double"], 7, LABEL, "7"),
        ("float", 0.1, LABEL, "0.1"),
    ],
)
def test_avros_types_read_as_what_they_mean(kind, value, field, expected):
    schema = record(v=["null", *kind] if isinstance(kind, list) else ["null", kind])
    batch = decode(avro_schema(schema), [field], [avro(schema, {"v": v}) for v in (value, None)])
    np.testing.assert_array_equal(batch.columns[field], [expected, "" if field is LABEL else NAN])


def test_avros_names_resolve_through_namespaces_and_references():
    shared = record("Amount", cents="long") | {"namespace": "shop"}
    schema = Schema(
        "AVRO",
        json.dumps(record("shop.Sale", net="Amount", v="shop.Amount")),
        (("a", json.dumps(shared)),),
    )
    field = Field("v.cents", "number")
    assert decode(schema, [field], [HEADER + b"\2\6"]).columns[field].tolist() == [3]


def test_an_avro_block_may_state_its_size():
    field, schema = Field("v", "number", length=3), record(v={"type": "array", "items": "int"})
    message = HEADER + bytes([3, 4, 2, 4, 2, 6, 0])  # -2 items in 2 bytes, and then 1 more.
    assert decode(avro_schema(schema), [field], [message]).columns[field].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("kind", "imported", "value", "field", "expected"),
    [
        (".google.protobuf.Timestamp", "google/protobuf/timestamp", {"seconds": 5}, TIME, [5, NAN]),
        (
            ".google.protobuf.Timestamp",
            "google/protobuf/timestamp",
            {"seconds": 2**60},
            TIME,
            [NAN, NAN],
        ),
        (
            ".google.protobuf.FloatValue",
            "google/protobuf/wrappers",
            {"value": 0.1},
            NUMBER,
            [0.1, NAN],
        ),
        (
            ".google.type.Date",
            "google/type/date",
            {"year": 2031, "month": 3, "day": 5},
            LABEL,
            ["2031-03-05", ""],
        ),
        (
            ".google.type.Money",
            "google/type/money",
            {"units": 10, "nanos": 5 * 10**8},
            NUMBER,
            [10.5, NAN],
        ),
        (
            ".confluent.type.Decimal",
            "confluent/type/decimal",
            {"value": b"\4\x1a", "scale": 2},
            NUMBER,
            [10.5, NAN],
        ),
        (".test.Plan", "confluent/meta", 1, LABEL, ["PAID", "FREE"]),
        ("bool", "confluent/meta", True, Field("v", "yes_no"), [1, 0]),
        ("uint64", "confluent/meta", 2**64 - 1, LABEL, [str(2**64 - 1), "0"]),
    ],
)
def test_protobufs_types_and_what_it_leaves_out(kind, imported, value, field, expected):
    names = [{"name": "FREE", "number": 0}, {"name": "PAID", "number": 1}]
    plan = descriptor_pb2.EnumDescriptorProto(name="Plan", value=names)
    file = proto_file(
        message_type("Event", v=kind), imports=[f"{imported}.proto"], enum_type=[plan]
    )
    written = [proto_class(file)(**own).SerializeToString() for own in ({"v": value}, {})]
    batch = decode(proto_schema(file), [field], [HEADER + b"\0" + own for own in written])
    np.testing.assert_array_equal(batch.columns[field], expected)


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_an_avro_file_in_each_codec(tmp_path, codec):
    rows = [EXAMPLE | {"id": n, "unread": []} for n in range(500)]
    (path := tmp_path / "e.avro").write_bytes(content := container(rows, codec, sync_interval=999))
    assert_reads_as_json(read_file(path), rows)
    for damaged in content[:-3], content[:50], content[:-99] + content[-90:]:
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_file(path)


def test_an_avro_file_may_have_large_blocks_and_names_a_missing_column(tmp_path):
    rows, schema = [{"v": n, "pad": "x" * 9000} for n in range(999)], record(pad="string", v="int")
    (path := tmp_path / "e.avro").write_bytes(container(rows, schema=schema, sync_interval=10**7))
    assert read_file(path, [NUMBER]).columns[NUMBER].tolist() == list(range(999))
    with pytest.raises(InputError, match=r"no column named 'pads' \(did you mean 'pad'"):
        read_file(path, [Field("pads", "label")])
