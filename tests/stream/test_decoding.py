import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushstream.operators.contract import Field
from hushstream.stream.decoding.batch import Reason
from hushstream.stream.decoding.messages import MessageDecoder
from hushstream.stream.decoding.values import read_columns, read_values

NAN = np.nan
NUMBER, YES_NO = Field("v", "number"), Field("v", "yes_no")
CATEGORY = Field("v", "category", ("a", "7", "true"))
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
    | st.sampled_from(["1", " 2.5", "yes", "a", "nan", 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("v"), inner),
    max_leaves=3,
)  # fmt: skip


def decode(fields, *messages):
    return MessageDecoder(fields).decode(messages, range(len(messages)), "topic/0", "offset")


@pytest.mark.parametrize(
    ("field", "given_values", "expected"),
    [
        (NUMBER, [3, 3.5, "3.5", " .144 ", "1e3"], [3, 3.5, 3.5, 0.144, 1000]),
        (NUMBER, [None, "", "NA", "nan", "inf", "yes", [1], {}, 10**400], [NAN] * 9),
        (NUMBER, [True, False, "True", " false"], [1, 0, 1, 0]),
        (YES_NO, [-1, "-1", -1.0], [0] * 3),
        (NUMBER, ["1", "2024_01"], [1, NAN]),
        (CATEGORY, ["7.0", "True", "07", "caf\udce9"], [1, 2, 3, NAN]),
        (YES_NO, [True, 1, 1.0, "Yes", " y", "TRUE", "1"], [1] * 7),
        (YES_NO, [False, 0, "N", "no", "false", "0.0"], [0] * 6),
        (YES_NO, [None, "", 2, 0.5, "maybe", [1]], [NAN] * 6),
        (
            CATEGORY,
            ["a", " a ", 7, 7.0, True, "A", "", None, []],
            [0, 0, 1, 1, 2, 3, NAN, NAN, NAN],
        ),
    ],
)
def test_values_mean_what_they_say_and_never_become_zero(field, given_values, expected):
    np.testing.assert_array_equal(read_values(field, given_values), expected)


@given(st.lists(json_values, min_size=1), st.sampled_from([NUMBER, YES_NO, CATEGORY]))
def test_a_value_reads_the_same_whatever_shares_its_batch(items, field):
    together = decode([field], *(json.dumps({"v": item}).encode() for item in items))
    alone = [read_values(field, [item, None])[0] for item in items]
    assert not together.rejections
    np.testing.assert_array_equal(together.columns[field], alone)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, Reason.TOMBSTONE),
        (b"", Reason.BAD_JSON),
        (b'{"v": 1', Reason.BAD_JSON),
        (b'{"v": 1}{"v": 2}', Reason.BAD_JSON),
        (b'{"v": 1, "unread": "\xff"}', Reason.BAD_UTF8),
        (b"[1]", Reason.NOT_AN_OBJECT),
        (b'\0\0\0\0\1{"v": 1}', Reason.SCHEMA_REGISTRY),
        (b'{"v":' + b"[" * 100_000, Reason.TOO_DEEP),
        (b'{"v": 1, "unread": "' + b"x" * 10**6 + b'"}', Reason.TOO_LONG),
    ],
    ids=lambda value: value.value if isinstance(value, Reason) else "",
)
def test_a_bad_message_is_rejected_by_position_and_costs_no_other(message, reason):
    batch = decode([NUMBER], b'{"v": 1}', message, b'{"v": 2}')
    assert batch.rejections == [("topic/0", "offset", 1, reason)]
    assert batch.columns[NUMBER].tolist() == [1, 2]


@given(st.lists(st.binary(max_size=12)))
def test_any_bytes_are_parsed_or_rejected(messages):
    batch = decode([NUMBER], *messages)
    assert batch.size + len(batch.rejections) == len(messages)


def test_masked_entries_are_missing():
    columns = read_columns([NUMBER], {"v": np.ma.masked_equal([1.0, -999.0], -999.0)})
    np.testing.assert_array_equal(columns[NUMBER], [1, NAN])


def test_a_dotted_name_prefers_the_literal_field_and_otherwise_reaches_inside():
    field = Field("a.b.c", "number")
    messages = [
        b'{"a.b.c": 1, "a": {"b": {"c": 2}}}',
        b'{"a": {"b": {"c": 2}}}',
        b'{"a": {"b": 3}}',
    ]
    np.testing.assert_array_equal(decode([field], *messages).columns[field], [1, 2, NAN])


@pytest.mark.parametrize("name", ['say "hi"', "back\\slash", "p44/42", "größe", "class", "a\tb"])
def test_any_name_can_be_a_field(name):
    field = Field(name, "number")
    assert decode([field], json.dumps({name: 4}).encode()).columns[field].tolist() == [4]
