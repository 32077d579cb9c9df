"""What Kafka Connect's converters write for Debezium.

change_events.json comes from real ones, by scripts/converters/write. Its table has a snapshot row
at the price 10, inserts at 30 and at NULL, an update to 40, and a delete. Confluent's converters
are not in Maven Central, so their schemas are written here as their source builds them.
"""

import json
from base64 import b64decode
from datetime import UTC, date, datetime
from pathlib import Path

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from hushstream.operators.contract import Field
from hushstream.stream import InputError, Run, parse_pipeline, replay
from hushstream.stream.decoding.formats import Schema
from hushstream.stream.decoding.values import read_array, read_values
from schemas import HEADER, decode, message_type, proto_class, proto_file, proto_schema, record
from support import ANY_PORT, assert_adds_up, hushstream
from workers import reach

WRITTEN = json.loads(Path(__file__).with_name("change_events.json").read_text())
FORMS = ["connect", "json", "avro"]
PIPELINE = """
name = "orders"
[operators.dear]
type = "threshold"
input = "price"
above = 20
[operators.share]
type = "proportion"
input = "dear"
"""
ENVELOPE = '[input]\nenvelope = "debezium"\n'
SHANGHAI = ("", "Asia/Shanghai")
EVENING = datetime(2031, 3, 4, 12, tzinfo=UTC).timestamp()  # 20:00 in Shanghai.
MIDNIGHT, WALL_CLOCK = EVENING - 20 * 3600, int(EVENING) + 8 * 3600
PRICE = Field("price", "number")


def written(stream, form):
    own = WRITTEN[f"{stream}, {form}"]
    if form == "avro":
        return Schema("AVRO", own["schema"]), [HEADER + b64decode(m) for m in own["messages"]]
    return None, [message.encode() for message in own["messages"]]


def file_of(stream, form, folder):
    path = folder / f"{stream}.{'jsonl' if form in ('json', 'connect') else form}"
    if form in ("csv", "parquet"):
        table = pa.Table.from_pylist(list(map(json.loads, written(stream, "json")[1])))
        (pyarrow.csv.write_csv if form == "csv" else pq.write_table)(table.drop("ratio"), path)
        return path
    schema, messages = written(stream, form)
    with path.open("wb") as file:
        if schema:
            fastavro.writer(file, json.loads(schema.text), [], sync_marker=(sync := b"s" * 16))
            file.write(b"\x0a")  # Five records, and then their bytes.
            fastavro.schemaless_writer(file, "bytes", b"".join(m[len(HEADER) :] for m in messages))
            file.write(sync)
        else:
            file.write(b"\n".join(messages))
    return path


def first_row(schema, messages, fields, envelope="debezium", **settings):
    columns = decode(schema, fields, messages, envelope, **settings).columns
    return [columns[field][0] for field in fields]


def times(*names):
    return [Field(name, "time", clock=SHANGHAI) for name in names]


@pytest.mark.parametrize("form", ["connect", "avro"])
@pytest.mark.parametrize(("stream", "envelope"), [("envelope", "debezium"), ("unwrapped", None)])
def test_a_schema_explains_decimals_and_which_times_have_no_zone(stream, envelope, form):
    fields = times("millis", "micros", "nanos", "zoned", "bigint", "day")
    fields += [Field(name, "number") for name in ("amount", "ratio", "day")]
    found = first_row(*written(stream, form), fields, envelope)
    assert found == [*[EVENING] * 5, MIDNIGHT, 12.34, -2.5, 22342]


@pytest.mark.parametrize(
    ("form", "stored", "day"),
    [
        *((form, "", 4) for form in ("connect", "avro")),
        *((form, "Asia/Shanghai", 4) for form in FORMS),
        *((form, "UTC", 5) for form in FORMS),
    ],
)
def test_the_window_of_a_wall_clock_time(form, stored, day, tmp_path):
    text = PIPELINE + '[input]\nenvelope = "debezium"\ntime = "micros"\nwindow = "1d"\n'
    text += 'timezone = "Asia/Shanghai"\n' + f'database_timezone = "{stored}"' * bool(stored)
    results = replay(parse_pipeline(text), file_of("envelope", form, tmp_path))
    assert {str(own.window.start)[:10] for own in results.results} == {f"2031-03-0{day}"}


def time_field(name="at", keys='database_timezone = "UTC"'):
    text = f'[input]\ntime = "{name}"\nwindow = "1d"\ntimezone = "Asia/Shanghai"\n{keys}'
    return parse_pipeline(PIPELINE + text).slicing.clock.field


@pytest.mark.parametrize("many", [1, 100])
@pytest.mark.parametrize(
    ("form", "day", "midnight"),
    [
        ("", "2031-03-04", "2031-03-04 00:00:00"),
        ("", "4 March 2031", "20310304T00"),
        ("", date(2031, 3, 4), datetime(2031, 3, 4)),
        ("%d/%m/%Y", "04/03/2031", "2031-03-04T00:00"),
        ("days", 22342, "2031-03-04T00:00"),
    ],
)
def test_a_date_is_not_in_the_databases_zone_but_its_midnight_is(form, day, midnight, many):
    field = time_field(keys='database_timezone = "UTC"\n' + f'time_format = "{form}"' * bool(form))
    read = read_values(field, [day, midnight, None] * many)
    np.testing.assert_array_equal(read, [MIDNIGHT, MIDNIGHT + 8 * 3600, np.nan] * many)


def test_nor_is_a_date_that_has_a_type():
    assert read_array(time_field(), np.array(["2031-03-04"], "M8[D]")) == [MIDNIGHT]
    for form in "connect", "avro":
        assert first_row(*written("envelope", form), [time_field("day")]) == [MIDNIGHT]


@pytest.mark.parametrize("form", ["jsonl", "union", "csv", "parquet", "avro"])
@pytest.mark.parametrize(("name", "day"), [("at", 4), ("__ts_ms", 5), ("__source_ts_us", 5)])
def test_a_bare_count_is_in_the_databases_zone_unless_debezium_made_it(name, day, form, tmp_path):
    count = WALL_CLOCK * 10**6
    row = {name: {"long": count} if form == "union" else count, "price": 30}
    with (path := tmp_path / f"rows.{form}").open("wb") as file:
        if form == "avro":
            fastavro.writer(file, record(**dict.fromkeys(row, "long")), [row])
        elif write := {"csv": pyarrow.csv.write_csv, "parquet": pq.write_table}.get(form):
            write(pa.Table.from_pylist([row]), file)
        else:
            file.write(json.dumps(row).encode())
    text = f'[input]\ntime = "{name}"\nwindow = "1d"\ntimezone = "Asia/Shanghai"\n'
    results = replay(parse_pipeline(PIPELINE + text + 'database_timezone = "Asia/Shanghai"'), path)
    assert results.of("share").window.start[:10] == f"2031-03-0{day}"


def protobuf(row, rows, ts_ms="int64", **columns):
    value = message_type("Value", **columns)
    envelope = message_type("Event", [value], after=".test.Event.Value", op="string", ts_ms=ts_ms)
    file = proto_file(envelope, imports=["google/protobuf/wrappers.proto"])
    changes = [proto_class(file)(after=own, op="c") for own in (row, *rows)]
    return proto_schema(file), [HEADER + b"\0" + own.SerializeToString() for own in changes]


@pytest.mark.parametrize("form", ["json", "protobuf"])
def test_the_zone_of_a_bare_count_is_not_guessed(form):
    sent = (
        written("envelope", form)
        if form == "json"
        else protobuf({"micros": WALL_CLOCK * 10**6}, [], micros="optional int64")
    )
    assert np.isnan(first_row(*sent, times("micros"))).all()
    assert first_row(*sent, [Field("micros", "time", database_zone=SHANGHAI[1])]) == [EVENING]
    assert first_row(*sent, [Field("micros", "time")]) == [WALL_CLOCK]


LOCAL = PIPELINE + ENVELOPE + 'time = "at"\nwindow = "1d"\ntimezone = "Asia/Shanghai"\n'
ZONED = "2031-03-04T12:00:00Z"


def inserts(*times):
    return [json.dumps({"op": "c", "after": {"at": at, "price": 30}}).encode() for at in times]


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("bare", [WALL_CLOCK, {"long": WALL_CLOCK}])
def test_one_bare_count_is_skipped_and_a_file_of_them_is_refused(bare, size, tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b"\n".join(inserts(bare, ZONED, ZONED, bare)))
    results = replay(parse_pipeline(LOCAL), path, batch_size=size)
    assert (results.of("share").n, results.unusable_by_field) == (2, {"at": 2})
    path.write_bytes(b"\n".join(inserts(ZONED, bare, bare, bare)))
    with pytest.raises(InputError, match=r"a\.jsonl.*'at'.*database_timezone"):
        replay(parse_pipeline(LOCAL), path, batch_size=size)


@pytest.mark.slow
@pytest.mark.parametrize("client", ["kafka-python"])
def test_serve_stops_for_bare_counts_only_while_they_are_most_of_the_latest(topic, start):
    topic.send(inserts(*[WALL_CLOCK] * 300))
    done = hushstream("serve", topic.pipeline(text=LOCAL), *ANY_PORT, status=1)
    assert "database_timezone" in done.stderr
    topic.send(inserts(*[ZONED] * 99, WALL_CLOCK))
    results = reach(400, start(topic.pipeline(text=LOCAL)))
    assert (results["results"][0]["n"], results["unusable_by_field"]) == (99, {"at": 301})


def test_the_envelopes_own_times_and_zoned_ones_need_no_schema():
    fields = times("ts_ms", "ts_ns", "source.ts_ms", "zoned")
    assert first_row(*written("envelope", "json"), fields) == [EVENING] * 4


@pytest.mark.parametrize(("kind", "value"), [("double", 2.5), ("int32", 2), ("bool", True)])
def test_a_protobuf_column_that_hides_null_is_refused_unless_it_is_never_null(kind, value):
    schema, messages = protobuf({"price": value}, [{}], price=kind)
    advice = r"optional\.for\.nullables or wrapper\.for\.nullables.*not_null = \[\"price\"]"
    with pytest.raises(InputError, match=advice):
        decode(schema, [PRICE], messages, "debezium")
    batch = decode(schema, [PRICE], messages, "debezium", not_null=("price",))
    assert batch.columns[PRICE].tolist() == [value, 0]


@pytest.mark.parametrize(
    ("price", "ts_ms", "zero"),
    [
        ("optional double", "optional int64", 0),
        (".google.protobuf.DoubleValue", ".google.protobuf.Int64Value", {}),
    ],
)
def test_with_either_setting_null_is_missing_and_a_plain_column_is_never_null(price, ts_ms, zero):
    schema, messages = protobuf({"price": zero}, [{"count": 3}], ts_ms, price=price, count="int32")
    columns = decode(
        schema, [PRICE, count := Field("count", "number")], messages, "debezium"
    ).columns
    np.testing.assert_array_equal([columns[PRICE], columns[count]], [[0, np.nan], [0, 3]])


def test_a_nested_protobuf_number_that_hides_null_is_refused():
    place = message_type("Place", x="double", y="optional double")
    schema, messages = protobuf({"loc": {}}, [], nested=[place], loc=".test.Event.Value.Place")
    x, y = Field("loc.x", "number"), Field("loc.y", "number")
    with pytest.raises(InputError, match=r'not_null = \["loc\.x"]'):
        first_row(schema, messages, [x])
    found = first_row(schema, messages, [x, y], not_null=("loc.x",))
    np.testing.assert_array_equal(found, [0, np.nan])


def test_a_null_text_in_protobuf_is_missing():
    schema, messages = protobuf({"plan": "paid"}, [{}], plan="string", unread="double")
    batch = decode(schema, [plan := Field("plan", "label")], messages, "debezium")
    assert batch.columns[plan].tolist() == ["paid", ""]


GOOGLE = {
    "type": "calendar_period color date datetime dayofweek decimal expr fraction interval latlng "
    "money month phone_number postal_address quaternion timeofday",
    "protobuf": "any api descriptor duration empty field_mask source_context struct timestamp type "
    "wrappers",
}


def test_a_schema_may_import_every_file_that_is_built_into_the_registry():
    names = [f"google/{folder}/{n}" for folder, own in GOOGLE.items() for n in own.split()]
    names += ["confluent/meta", "confluent/type/decimal", "confluent/type/variant"]
    event = message_type("Event", data=".confluent.type.Variant", price="double")
    file = proto_file(event, imports=[f"{name}.proto" for name in names])
    message = proto_class(file)(data={"metadata": b"\1\0\0", "value": b"\x0c\x07"}, price=2.5)
    sent = proto_schema(file), [HEADER + b"\0" + message.SerializeToString()]
    found = first_row(*sent, [PRICE, Field("data", "number")], None)
    np.testing.assert_array_equal(found, [2.5, np.nan])


def as_json_schema(own):
    """Connect's schema as JsonSchemaConverter translates it. Both write the same payload."""
    if own["type"] == "struct":
        inner = {field["field"]: as_json_schema(field) for field in own["fields"]}
        schema = {"type": "object", "properties": inner}
    else:
        kind = {"bytes": "number", "double": "number", "string": "string"}.get(own["type"])
        schema = {"type": kind or "integer", "connect.type": own["type"]}
    keys = {"name": "title", "parameters": "connect.parameters"}
    schema |= {theirs: own[key] for key, theirs in keys.items() if key in own}
    return {"oneOf": [{"type": "null"}, schema]} if own["optional"] else schema


@pytest.mark.parametrize(("stream", "envelope"), [("envelope", "debezium"), ("unwrapped", None)])
def test_a_json_schema_in_the_registry_explains_decimals_and_times(stream, envelope):
    schema = as_json_schema(json.loads(written(stream, "connect")[1][0])["schema"])
    sent = Schema("JSON", json.dumps(schema)), [HEADER + m for m in written(stream, "json")[1]]
    fields = [
        *times("micros", "bigint", "day"),
        Field("amount", "number"),
        Field("ratio", "number"),
    ]
    assert first_row(*sent, fields, envelope) == [EVENING, EVENING, MIDNIGHT, 12.34, -2.5]


@pytest.mark.parametrize(
    "text", ["true", "[", '{"properties": {"price": true}}', '{"oneOf": [{"$ref": "#"}]}']
)
def test_a_json_schema_that_explains_nothing_changes_nothing(text):
    assert first_row(Schema("JSON", text), [HEADER + b'{"price": 3}'], [PRICE], None) == [3]


@pytest.mark.parametrize("form", FORMS)
def test_an_envelope_that_is_forgotten_or_set_wrongly_is_named(form, tmp_path):
    changes, rows = (file_of(stream, form, tmp_path) for stream in ("envelope", "unwrapped"))
    with pytest.raises(InputError, match=r'set \[input] envelope = "debezium"'):
        replay(parse_pipeline(PIPELINE), changes)
    with pytest.raises(InputError, match=r"remove \[input] envelope"):
        replay(parse_pipeline(PIPELINE + ENVELOPE), rows)
    with pytest.raises(InputError, match="no column named 'cost'"):
        replay(parse_pipeline(PIPELINE.replace("price", "cost") + ENVELOPE), changes)


@pytest.mark.parametrize(
    ("setting", "lines", "hint"),
    [
        ("", [b'{"op": "t", "after": null}', *inserts(ZONED)], r"set \[input] envelope"),
        (ENVELOPE, [b'{"op": "u", "price": 3}'], r"remove \[input] envelope"),
        (ENVELOPE, [b'{"op": "c", "after": {"cost": 3}, "price": 3}'], "no column named 'price'"),
    ],
)
def test_neither_a_truncation_nor_a_rows_own_op_hides_the_hint(setting, lines, hint, tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
    with pytest.raises(InputError, match=hint):
        replay(parse_pipeline(PIPELINE + setting), path, batch_size=1)


@pytest.mark.parametrize("form", ["jsonl", "avro"])
@pytest.mark.parametrize("setting", ["", ENVELOPE], ids=["forgotten", "set"])
def test_mongodbs_string_is_named(setting, form, tmp_path):
    change = {"after": '{"price": 10.5}', "op": "c"}
    with (path := tmp_path / f"changes.{form}").open("wb") as file:
        if form == "avro":
            fastavro.writer(file, record(after=["null", "string"], op="string"), [change])
        else:
            file.write(json.dumps(change).encode())
    with pytest.raises(InputError, match="`after` is JSON in a string"):
        replay(parse_pipeline(PIPELINE + setting), path)


@pytest.mark.parametrize("form", [*FORMS, "csv", "parquet"])
@pytest.mark.parametrize(
    ("stream", "ignored", "n"),
    [("unwrapped", {"delete": 1}, 3), ("with op", {"update": 1, "delete": 1}, 2)],
)
def test_unwrapped_rows_that_are_marked_are_not_new(stream, ignored, n, form, tmp_path):
    assert_adds_up(results := replay(parse_pipeline(PIPELINE), file_of(stream, form, tmp_path)))
    assert (results.changes_ignored, results.of("share").n) == (ignored, n)


def test_marks_in_protobuf_and_anothers_op():
    file = proto_file(message_type("Event", price="double", __deleted="string", __op="int32"))
    rows = [proto_class(file)(price=1, __deleted=mark, __op=1) for mark in ("false", "true")]
    run = Run(pipeline := parse_pipeline(PIPELINE))
    messages = [HEADER + b"\0" + row.SerializeToString() for row in rows]
    run.feed(decode(proto_schema(file), pipeline.fields, messages))
    assert (run.results().changes_ignored, run.results().of("share").n) == ({"delete": 1}, 1)


def test_a_pipeline_that_reads_a_mark_gets_every_row(tmp_path):
    text = 'name = "deletes"\noperators.share = { type = "proportion", input = "__deleted" }'
    results = replay(parse_pipeline(text), file_of("with op", "json", tmp_path))
    assert results.of("share").estimates["proportion"].value == pytest.approx(1 / 5)


def test_marked_and_plain_files_may_be_shuffled_together_and_resumed(tmp_path):
    (plain := tmp_path / "plain.csv").write_text("price\n5\n")
    (pipeline := tmp_path / "p.toml").write_text(PIPELINE)
    files = plain, file_of("with op", "json", tmp_path)
    for options in [["--shuffle"], *[["--checkpoint", tmp_path / "saved"]] * 2]:
        results = json.loads(hushstream("replay", pipeline, *files, "--json", *options).stdout)
        assert (results["filtered"], results["results"][0]["n"]) == (2, 3)


@pytest.mark.slow
@pytest.mark.parametrize("client", ["kafka-python"])
@pytest.mark.parametrize(
    ("stream", "wrong", "right"),
    [("envelope", "", ENVELOPE), ("with op", ENVELOPE, "")],
    ids=["forgotten", "set wrongly"],
)
def test_serve_names_a_wrong_envelope_and_leaves_all_unread(topic, start, stream, wrong, right):
    topic.send(written(stream, "connect")[1])
    done = hushstream("serve", topic.pipeline(text=PIPELINE + wrong), *ANY_PORT, status=1)
    assert "[input] envelope" in done.stderr
    results = reach(5, start(topic.pipeline(text=PIPELINE + right)))
    assert (results["filtered"], results["results"][0]["n"]) == (2, 2)
