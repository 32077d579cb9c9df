"""Lists, objects, binary, and texts that look the same or are cut."""

import enum
import io
import json
import sys
import unicodedata
import uuid

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import schemas
from hushstream.operators.contract import Column, Field
from hushstream.operators.spelling import exact_spelling, usual_spelling
from hushstream.stream import Run, parse_pipeline, predict, replay
from hushstream.stream.client import Client
from hushstream.stream.client.envelopes import _as_read
from hushstream.stream.client.manifest import manifest
from hushstream.stream.decoding import values as reading
from hushstream.stream.decoding.values import read_values
from hushstream.stream.errors import InputError
from hushstream.stream.monitoring.unused_events import describe_unused
from hushstream.stream.state.forgetting import forget_group
from support import assert_same
from two_clients import in_both, in_node

HEART, ID = "\u2764", uuid.UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")
SHARE = 'operators.share = { type = "proportion", input = "ok" }'
TAGS = [["sport", "art"], ["art"], [], None, ["art", "art", None]] * 200
Y = [4, 1, 0, 0, 1] * 200


def made(operators=SHARE, keys=""):
    return parse_pipeline(f'name = "p"\n{operators}\n[input]\n{keys}')


def hashed(terms='inputs = ["tags"]', keys=""):
    fit = '{ type = "optimizer", loss = "squared", target = "y", features = ["ids"] }'
    return made(
        f'operators.ids = {{ type = "hashed", bits = 14, {terms} }}\noperators.fit = {fit}', keys
    )


def terms(size=12, keys=""):
    report = f'{{ type = "privatizer", input = "q", text = {size}, epsilon = 10 }}'
    top = '{ type = "top_terms", input = "report" }'
    return made(f"operators.report = {report}\noperators.top = {top}", keys)


def run_of(pipeline, columns):
    (run := Run(pipeline, insecure_seed=0)).update(columns)
    return run


def values_of(finding):
    return {name: estimate.value for name, estimate in finding.estimates.items()}


def sizes_of(results):
    return {result.group["v"]: result.n for result in results.results}


def write_avro(path, types, rows):
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    fastavro.writer(file := io.BytesIO(), {"type": "record", "name": "e", "fields": fields}, rows)
    path.write_bytes(file.getvalue())


def test_a_list_gives_a_feature_for_each_item_in_every_format(tmp_path):
    rows = [{"tags": tags, "y": y} for tags, y in zip(TAGS, Y, strict=True)]
    (tmp_path / "e.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "e.parquet")
    pd.DataFrame({"tags": [t and json.dumps(t) for t in TAGS], "y": Y}).to_csv(tmp_path / "e.csv")
    array = {"type": "array", "items": ["null", "string"]}
    write_avro(tmp_path / "e.avro", {"tags": ["null", array], "y": "int"}, rows)
    results = run_of(hashed(), pd.DataFrame(rows)).results()
    expected = {"intercept": 0, "tags=sport": 3, "tags=art": 1}
    assert values_of(results.of("fit")) == pytest.approx(expected, abs=0.02)
    assert results.unusable_by_field == {}
    for path in tmp_path.iterdir():
        assert_same(replay(hashed(), path).of("fit"), results.of("fit"))
    new = {"tags": ["sport", ["art", "sport"], None]}
    assert predict(hashed(), results, new)["fit"] == pytest.approx([3, 4, 0], abs=0.02)


def test_lists_in_messages_of_a_registry():
    field, lists = Field("v", "token"), [["a", "b"], [], ["c"]]
    kind = schemas.proto_class(
        file := schemas.proto_file(schemas.message_type("Event", v="repeated string"))
    )
    record = schemas.record(v={"type": "array", "items": "string"})
    written = {
        schemas.proto_schema(file): [
            schemas.HEADER + b"\0" + kind(v=v).SerializeToString() for v in lists
        ],
        schemas.avro_schema(record): [schemas.avro(record, {"v": v}) for v in lists],
    }
    for schema, messages in written.items():
        batch = schemas.decode(schema, [field], [messages[0][:-1], *messages])
        found = [own.tokens.tolist() for own in batch.columns[field][:, 0]]
        assert found == [read_values(field, own).tolist() for own in lists]


@pytest.mark.parametrize(
    ("kind", "items", "texts"),
    [("float", [0.1, 2], ["0.1", "2"]), (".test.Colour", [0, 1], ["RED", "BLUE"])],
)
def test_an_item_in_protobuf_is_read_as_a_single_value_is(kind, items, texts):
    colour = {
        "name": "Colour",
        "value": [{"name": "RED", "number": 0}, {"name": "BLUE", "number": 1}],
    }
    file = schemas.proto_file(
        schemas.message_type("Event", v=f"repeated {kind}"), enum_type=[colour]
    )
    events = [schemas.proto_class(file)(v=own) for own in (items, [], items[1:])]
    messages = [schemas.HEADER + b"\0" + own.SerializeToString() for own in events]
    batch = schemas.decode(schemas.proto_schema(file), [field := Field("v", "token")], messages)
    found = [own.tokens.tolist() for own in batch.columns[field][:, 0]]
    assert found == [read_values(field, own).tolist() for own in (texts, [], texts[1:])]


@pytest.mark.parametrize("is_item", [False, True])
@pytest.mark.parametrize(
    ("kind", "odd"),
    [
        (schemas.record("Inner", a="int"), {"a": 1}),
        ({"type": "map", "values": "int"}, {"a": 1}),
        ({"type": "array", "items": {"type": "array", "items": "int"}}, [[1]]),
    ],
)
def test_avro_counts_an_object_as_json_does(kind, odd, is_item, tmp_path):
    kind, tags = ["null", "string", kind], ["a", odd, None, "b"]
    if is_item:
        kind, tags = {"type": "array", "items": kind}, [["c", own] for own in tags]
    rows = [{"tags": own, "y": y} for y, own in enumerate(tags)] * 50
    (tmp_path / "e.jsonl").write_text("\n".join(map(json.dumps, rows)))
    write_avro(tmp_path / "e.avro", {"tags": kind, "y": "int"}, rows)
    one, other = (replay(hashed(), path) for path in tmp_path.iterdir())
    assert one.unusable_by_field == other.unusable_by_field == {"tags": 50}
    assert_same(one.of("fit"), other.of("fit"))


def test_crosses_of_lists_have_the_hashes_and_names_of_their_items():
    operator = hashed('inputs = ["a", "b"], crosses = [["a", "b"], ["b", "c", "a"]]').operators[
        "ids"
    ]

    def features(*events):
        columns = zip(operator.inputs, zip(*events, strict=True), strict=True)
        columns = [Column(field.filled(read_values(field, own))) for field, own in columns]
        hashes, named = operator.entries(operator.apply(columns, None).values)
        places = np.flatnonzero(hashes)
        names = map(operator.name, *named(places))
        return [*zip(places // hashes.shape[1], hashes.ravel()[places], names, strict=True)]

    found = features(("x", None, "y"), (["p", "q"], [1, 2, 3], "z"))
    singly = features(*((a, b, "z") for a in "pq" for b in (1, 2, 3)))
    assert sorted(own[1:] for own in found if own[0]) == sorted({own[1:] for own in singly})
    assert [own[2] for own in found if not own[0]] == ["a=x"]


def test_batches_and_restarts_do_not_show_where_lists_grow_longer():
    pipeline, rng = hashed(keys='group_by = ["g"]\ntotal = true'), np.random.default_rng(0)
    tags = [rng.choice(400, n // 2).tolist() if n > 300 and n % 3 else "a" for n in range(600)]
    rows = pd.DataFrame({"tags": tags, "g": [0, 0, 0, 1] * 150, "y": rng.normal(size=600)})
    run = Run(pipeline)
    for start in range(0, 600, 150):
        run.update(rows[start : start + 150])
        run = Run.restore(pipeline, run.save())
    assert_same(
        *(json.loads(own.results().to_json())["results"] for own in (run, run_of(pipeline, rows)))
    )


def test_what_gives_no_feature_is_counted_unless_it_is_missing():
    tags = [{"a": 1}, ["a", {"b": 1}], 1e300, [*range(501)], [*range(500)], None, pd.NA, "[x]"]
    results = run_of(hashed(), {"tags": tags, "y": [1] * 8}).results()
    assert (results.of("fit").n, results.unusable_by_field) == (8, {"tags": 4})
    assert "'tags' lost features in 4 events" in next(describe_unused(hashed(), results))


def test_a_list_survives_an_envelope():
    tokens = read_values(field := Field("v", "token"), [["a", "x" * 30, {}], "b"])
    again = read_values(field, json.loads(json.dumps(_as_read([field], {field: tokens}))))
    np.testing.assert_array_equal(again[0, 0].tokens[:, 0], tokens[0, 0].tokens[:, 0])
    assert again[0, 0] < 0 < again[1, 0] == tokens[1, 0]


def test_a_union_in_avros_json_is_its_value(tmp_path):
    types = {"v": ["null", "string"], "ok": ["null", "boolean", "double"]}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    rows = [{"v": "free", "ok": False}, {"v": "paid", "ok": 1.0}]
    with (path := tmp_path / "e.jsonl").open("w") as file:
        fastavro.json_writer(file, {"type": "record", "name": "e", "fields": fields}, rows)
    assert '{"string": "free"}' in path.read_text()
    assert sizes_of(replay(made(keys='group_by = ["v"]'), path)) == {"free": 1, "paid": 1}


@pytest.mark.parametrize("by", ['["v"]', f'{{ v = ["free", "{ID}"] }}'])
def test_a_group_is_its_text_or_is_reported(by):
    plan = enum.Enum("Plan", {"FREE": "free"})
    texts = [b"free", bytearray(b"free"), memoryview(b"free"), np.bytes_(b"free"), plan.FREE]
    given, pipeline = [*texts, ID, {"name": "secret"}, pd.NaT], made(keys=f"group_by = {by}")
    results = run_of(pipeline, {"v": given, "ok": [1] * 8}).results()
    assert sizes_of(results) == {"free": 5, str(ID): 1, "other": 2}
    (words,) = describe_unused(pipeline, results)
    assert words.startswith("'v' was missing or not text")
    assert words.endswith("in 2 events, which are in the group 'other'")


def test_binary_that_is_no_text_is_not_the_category_other():
    found = read_values(Field("v", "category", ("a", "ff:00")), [b"a", b"b", b"\xff\0", b"\xfe"])
    np.testing.assert_array_equal(found, [0, 2, 1, np.nan])


def test_a_uuid_in_a_file_is_its_text(tmp_path):
    kind = {"type": "fixed", "name": "id", "size": 16, "logicalType": "uuid"}
    write_avro(tmp_path / "e.avro", {"v": kind, "ok": "int"}, [{"v": ID.bytes, "ok": 1}])
    pq.write_table(pa.table({"v": pa.array([ID.bytes], pa.uuid()), "ok": [1]}), tmp_path / "e.pq")
    for path in tmp_path.iterdir():
        assert sizes_of(replay(made(keys='group_by = ["v"]'), path)) == {str(ID): 1}


ALIKE = [(f"{HEART}\ufe0f", HEART), ("\uff21b", "Ab"), ("\ufb01", "fi"), ("a\xa0b\u200b", "a b")]
FOLDED = [("İzmir", "izmir"), ("IŞIK", "\u0131ş\u0131k"), ("GROẞ", "groß"), ("ΟΔΌΣ", "οδός")]


@pytest.mark.parametrize(("one", "other"), ALIKE + FOLDED)
def test_texts_that_look_the_same_are_one_term_category_and_group(one, other):
    case = (one, other) in FOLDED
    for kind, keys in {
        "text": {"longest": 12},
        "category": {"categories": (one,)},
        "label": {},
    }.items():
        column = read_values(Field("v", kind, ignore_case=case, **keys), [one, other, "else"])
        assert column.tolist()[0] == column.tolist()[1] != column.tolist()[2]


@pytest.mark.parametrize("case", [False, True])
def test_superscripts_subscripts_and_fractions_keep_their_meaning(case):
    texts = ["10²", "102", "2⁵", "25", "1½", "11/2", "x₂", "x2", "2ⁿ", "10⁻³", "1º", "5㎡"]
    field = Field("v", "label", ignore_case=case)
    assert read_values(field, [*texts, "\uff11\uff10²"]).tolist() == [*texts, "10²"]


def test_ids_and_hashed_values_keep_the_spelling_under_which_they_are_stored():
    for field in Field("v", "id"), Field("v", "token"), Field("v", "label", is_id=True):
        one, other = read_values(field, ["\uff21", "A"]).tolist()
        assert one != other


@pytest.mark.slow
@pytest.mark.parametrize("case", [False, True])
def test_a_text_that_a_client_has_spelled_is_not_changed_again(case):
    for code in range(sys.maxunicode + 1):
        if unicodedata.category(chr(code)) not in ("Cn", "Co", "Cs"):
            usual = usual_spelling(f"i{chr(code)}a", case)
            assert usual_spelling(usual, case) == usual, hex(code)


@pytest.mark.parametrize("case", ["true", "false"])
def test_both_clients_read_categories_and_send_groups_and_lists_alike(node, case):
    listed = f"categories = {json.dumps([one for one, _ in ALIKE + FOLDED])}"
    pipeline = parse_pipeline(f"""
        name = "p"
        privacy.reports = "unlimited"
        input = {{ ignore_case = {case}, group_by = ["g"] }}
        operators.report = {{ type = "privatizer", input = "v", epsilon = 20, {listed} }}
        operators.top = {{ type = "histogram", input = "report" }}
        operators.ids = {{ type = "hashed", inputs = ["tags"] }}
        operators.fit = {{ type = "optimizer", loss = "squared", target = "y", features = ["ids"] }}
    """)
    texts = [text for pair in ALIKE + FOLDED for text in pair] + ["\uff11\uff10²", "1½ \U0001d400"]
    events = [{"v": text, "g": text, "tags": ["a", "\uff42"], "y": 1} for text in texts]
    events += [events[0] | wrong for wrong in ({"v": "\ufe0f"}, {"tags": ["a", {}]})]
    made = in_both(pipeline, [(0, event) for event in events], expose=["g", "tags", "y"])
    assert [type(own) for own in made] == [dict] * len(texts) + [str] * 2


@pytest.mark.parametrize("missing", ["", ', missing = "hide"'])
def test_text_that_cannot_be_seen_is_no_answer_in_both_clients(node, missing):
    pipeline = parse_pipeline(f"""
        name = "p"
        privacy.reports = "unlimited"
        operators.report = {{ type = "privatizer", input = "q", text = 8, epsilon = 4{missing} }}
        operators.top = {{ type = "top_terms", input = "report" }}
    """)
    unseen = ["", "\u200b", "\ufeff", "\u200e \ufe0f", "\0", "\x85", {"string": ""}]
    request = {"manifest": manifest(pipeline), "options": {}, "ledger": None}
    theirs = in_node("history.mjs", request | {"steps": [(0, {"q": q}) for q in unseen]})["made"]
    for text, sent in zip(unseen, theirs, strict=True):
        if missing:
            assert sent["reports"].keys() == {"report"}
            assert Client(pipeline)._reader.read({"q": text}) == {"q": None}
        else:
            assert "the event has no 'q'" in sent
            with pytest.raises(InputError, match="the event has no 'q'"):
                Client(pipeline).report({"q": text})


def test_both_clients_send_a_hashed_value_as_the_service_would_read_it(node):
    pipeline = parse_pipeline("""
        name = "p"
        privacy.reports = "unlimited"
        operators.ids = { type = "hashed", inputs = ["tags"] }
        operators.fit = { type = "optimizer", loss = "squared", target = "y", features = ["ids"] }
    """)
    cases = [({"string": "a"}, "a"), ("a\ufeff", "a\ufeff"), ("\u200b", "\u200b"), ("a\x85\0", "a")]
    cases += [(1e-7, "1e-07"), (-2.5e-5, "-2.5e-05"), (1e-10, "1e-10"), (1e-4, "0.0001")]
    values = [*(value for value, _ in cases), '["a",{}]', {"string": "a", "int": 1}]
    steps = [(0, {"tags": value, "y": {"int": 1}}) for value in values]
    *made, nested, other = in_both(pipeline, steps, expose=["tags", "y"])
    assert [own["exposed"]["tags"] for own in made] == [text for _, text in cases]
    assert nested == other == "the event's 'tags'"


def test_a_term_is_marked_if_it_may_have_been_cut():
    texts = ["weather in paris", "weather in perth", "weather in été", "eleven byte", "news"]
    texts += ["日本語の天気", "a日本語の天気", "1000000000.005", f"{HEART}\ufe0f", HEART]
    found = run_of(terms(), {"q": texts * 2000}).results().of("top")
    shares = {"weather in p…": 0.2, HEART: 0.2, "weather in …": 0.1, "1000000000.0…": 0.1}
    shares |= dict.fromkeys(["eleven byte", "news", "日本語の…", "a日本語…"], 0.1)
    assert found.estimates.keys() == shares.keys()
    assert all(found.estimates[t].lower < s < found.estimates[t].upper for t, s in shares.items())


def test_a_text_is_sent_as_its_bytes_alone_as_older_clients_send_it():
    sent = read_values(Field("q", "text", longest=4), ["news", "newsy", "日本", "日"])
    assert sent.tolist() == [[*b"news"]] * 2 + [[*"日".encode(), 0]] * 2


def test_terms_from_older_clients_add_to_todays(monkeypatch):
    texts = {"q": ["weather news", "東京の天気", f"{HEART * 3}\ufe0f", "İzmir"] * 4000}
    with monkeypatch.context() as older:
        older.setattr(reading, "usual_spelling", exact_spelling)
        run = run_of(terms(keys="ignore_case = true"), texts)
    run.update(texts)
    found = run.results().of("top").estimates
    assert found.keys() == {"weather news…", "東京の天…", f"{HEART * 3}…", "izmir"}
    assert all(own.lower < 0.25 < own.upper for own in found.values())


def test_groups_that_were_stored_in_another_spelling_go_on(monkeypatch):
    pipeline = made(keys='group_by = ["v"]')
    events = {"v": [f"{HEART}\ufe0f", "\uff21\uff22", "A\uff22"], "ok": [1] * 3}
    with monkeypatch.context() as older:
        older.setattr(reading, "usual_spelling", lambda text, _: text)
        stored = run_of(pipeline, events).save()
    (run := Run.restore(pipeline, stored)).update(events)
    assert sizes_of(run.results()) == {HEART: 2, "AB": 3, "\uff21\uff22": 1}
    assert forget_group(run, ("AB",)) == 4
    assert sizes_of(run.results()) == {HEART: 2}
