"""Messages that confluent-kafka's own serializers wrote, with a stand-in for the registry."""

import json
import shutil
import ssl
from threading import Event, Thread
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from apicurio import apicurio
from experiments.fleet import wait_for
from hushstream.operators.contract import Field
from hushstream.stream import HushstreamError, parse_pipeline, replay
from hushstream.stream.decoding.messages import MessageDecoder
from hushstream.stream.kafka.interface import Outage
from hushstream.stream.kafka.registry import Registry, Withheld
from hushstream.stream.pipeline.sections import RegistrySection
from hushstream.stream.service.supervisor import Supervisor
from schemas import message_type, proto_class, proto_file, record
from stand_ins import NOT_FOUND, Redpanda, StandIn, standing_in
from support import ROOT, assert_same, hushstream
from topics import replayed
from workers import reach, step_until

OPERATORS = """
[operators.report]
type = "privatizer"
input = "clicked"
epsilon = 2
[operators.rate]
type = "proportion"
input = "report"
[operators.fit]
type = "optimizer"
loss = "squared"
target = "y"
features = ["x", "shop.size"]
"""
DRAFT = "http://json-schema.org/draft-07/schema#"
GROUPED = '[input]\ngroup_by = ["plan"]'


def events(count, is_new):
    """The new schema puts `x` first, and adds `shop`."""
    random = np.random.default_rng(is_new)
    for _ in range(count):
        x, size = round(random.normal(), 3), int(random.integers(3))
        event = {"clicked": bool(random.random() < 0.1), "plan": str(random.choice(["a", "NA"]))}
        yield event | {"x": x, "y": 2 * x + size} | ({"shop": {"size": size}} if is_new else {})


def serializer(form, registry, is_new, **more):
    client = SchemaRegistryClient({"url": registry.url})
    keys = {"subject.name.strategy.type": "TOPIC"} | {
        k.replace("_", "."): v for k, v in more.items()
    }
    if form == "json":
        schema = {"$schema": DRAFT, "title": f"Event{is_new}", "type": "object"}
        return JSONSerializer(json.dumps(schema), client, conf=keys)
    if form == "avro":
        old = {"clicked": "boolean", "plan": "string", "x": "float", "y": "double"}
        new = {"x": 0} | old | {"x": ["null", "double"], "shop": record("Shop", size="int")}
        return AvroSerializer(client, json.dumps(record(**(new if is_new else old))), conf=keys)
    shop = proto_file(message_type("Shop", size="int32"), name="shop.proto")
    types = {"clicked": "bool", "plan": "string", "x": "float", "y": "double"}
    event = message_type("Event", **types | ({"shop": ".test.Shop"} if is_new else {}))
    if is_new:
        file = proto_file(
            message_type("Other"), message_type("Outer", [event]), imports=[shop.name]
        )
        kind = proto_class(shop, file, name="Outer.Event")
    else:
        kind = proto_class(proto_file(event))
    write = ProtobufSerializer(kind, client, keys)
    return lambda event, context: write(kind(**event), context)


def written(form, registry, count=150, topic="events"):
    context = SerializationContext(topic, "value")
    writers = {is_new: serializer(form, registry, is_new) for is_new in (False, True)}
    return [write(e, context) for is_new, write in writers.items() for e in events(count, is_new)]


def plain(count=150):
    return [json.dumps(e).encode() for is_new in (False, True) for e in events(count, is_new)]


def send_with_ids_in_headers(topic, form, registry):
    """Avro's `clicked = false` is a zero byte, with which Schema Registry's framing begins too."""
    keys = {"schema_id_serializer": header_schema_id_serializer}
    with topic.producer() as sender:
        for is_new in False, True:
            write = serializer(form, registry, is_new, **keys)
            for event in events(50, is_new):
                value = write(event, SerializationContext("events", "value", headers := []))
                sender.send(topic.name, value, None, [("trace", b"1"), *headers], 0)
        sender.send(topic.name, None, b"key", headers, 0)
        sender.send(topic.name, value, None, [(headers[0][0], b"\1" + bytes(17))], 0)
        sender.flush()


@pytest.fixture
def registry():
    with standing_in() as own:
        yield own


def pipeline(topic, registry):
    return topic.pipeline(f'schema_registry.url = "{registry.url}"\n{GROUPED}', OPERATORS)


@pytest.mark.slow_repeats
@pytest.mark.parametrize("form", ["avro", "protobuf", "json"])
def test_each_format_gives_the_results_of_plain_json_live_and_recorded(
    start, topic, registry, form
):
    send_with_ids_in_headers(topic, form, registry)
    topic.send([*written(form, registry), b"\0\0\0\0\x63 no such schema"])
    live = reach(403, start(path := pipeline(topic, registry)))
    expected = replayed(path, {0: [*plain(50), None, None, *plain()]})
    assert_same(live["results"], expected["results"])
    assert live["rejected_by_reason"] == {"tombstone": 1, "unknown_schema": 2}

    out = topic.folder / "recording"
    span = ("--from-offset", "102") if form == "avro" else ("--to-offset", "9")
    assert "--raw saves them" in hushstream("record", path, out, *span, status=2).stderr
    hushstream("record", path, out, "--raw")
    registry.is_down = True
    again = replay(parse_pipeline(path.read_text()), out, insecure_seed=1)
    assert_same(again, live | {"partitions": []})


def client_of(registry):
    return Registry(RegistrySection(url=registry.url), "events")


def assert_read_as_plain(messages, url):
    fields = [Field("y", "number"), Field("shop.size", "number")]
    decoder = MessageDecoder(fields, None, Registry(RegistrySection(url=url), "events"))
    found, wanted = (decoder.decode(own, range(300), "", "") for own in (messages, plain()))
    np.testing.assert_equal(found.columns, wanted.columns)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mvn"), reason="needs Java 17 and Maven")
def test_a_real_apicurio_registry(tmp_path):
    with apicurio(tmp_path) as url:
        registry = SimpleNamespace(url=url)
        assert_read_as_plain(written("avro", registry), url)
        assert_read_as_plain(written("json", registry, topic="another"), url)
        assert client_of(registry)(99) is None
        assert client_of(registry)(str(uuid4())) is None


@pytest.mark.slow
@pytest.mark.parametrize("client", ["confluent-kafka"])
def test_a_header_whose_name_is_not_text_is_passed_over(start, topic, registry):
    class NotText(str):
        def encode(self, *_):
            return b"\xff"

    with topic.producer() as sender:
        for message in written("json", registry):  # Enough for Python to specialise the call.
            sender.send(topic.name, message, None, [(NotText(), b"")], 0)
        sender.flush()
    assert reach(300, start(pipeline(topic, registry)))["rejected"] == 0


def test_a_guid_is_unknown_to_a_registry_without_them_but_not_to_a_wrong_url():
    guid = str(uuid4())
    with standing_in(kind=Redpanda) as registry:
        assert client_of(registry)(guid) is None
        registry.url += "/wrong"
        with pytest.raises(Outage, match="check its url"):
            client_of(registry)(guid)


def test_messages_are_read_by_the_schemas_of_their_own_context(registry):
    """The first id means another schema in the default context, and the second means none."""
    registry.register("other-value", {"schema": json.dumps(record(x="boolean"))})
    assert_read_as_plain(written("avro", registry, topic=":.linked:events"), registry.url)


def test_a_reference_is_to_a_subject_in_the_context_of_its_schema(registry):
    for subject in "shop", ":.linked:shop", ":.shared:plan":
        registry.register(subject, {"schema": subject})
    references = [{"name": s, "subject": s, "version": 1} for s in ("shop", ":.shared:plan")]
    found = registry.register(":.linked:events-value", {"schema": "a", "references": references})
    texts = [text for _, text in client_of(registry)(found["id"]).references]
    assert texts == [":.linked:shop", ":.shared:plan"]


@pytest.mark.parametrize("refusal", [NOT_FOUND, (403, {"error_code": 40301})])
def test_a_schema_outside_the_subject_of_the_topic_is_found(refusal):
    class Narrow(StandIn):
        def answer(self, method, path, query, body):
            return refusal if "subject" in query else super().answer(method, path, query, body)

    with standing_in(kind=Narrow) as registry:
        registry.register("com.example.Event", {"schema": '"long"'})
        assert client_of(registry)(1).text == '"long"'
        if refusal is NOT_FOUND:
            assert client_of(registry)(2) is None
        else:  # It may be in the context that we may not search.
            with pytest.raises(Withheld, match="username, its rights and the password"):
                client_of(registry)(2)


@pytest.mark.parametrize(
    ("rights", "number", "is_absent"),
    [
        (["events-value"], 99, True),
        (["registry"], 99, True),
        (["other-value"], 99, False),
        ([], 1, False),
        (["events-value", "registry"], 2, False),
    ],
)
def test_redpandas_403_passes_a_message_only_if_a_right_shows_why(rights, number, is_absent):
    with standing_in(kind=Redpanda) as registry:
        registry.rights = rights
        for subject in "events-value", "other-value":
            registry.register(subject, {"schema": subject})
        if is_absent:
            assert client_of(registry)(number) is None
        else:
            with pytest.raises(Withheld, match=rf"schema {number} \(403\); grant Read"):
                client_of(registry)(number)


def test_a_wrong_password_or_a_missing_right_loses_nothing(start, topic, monkeypatch):
    with standing_in(kind=Redpanda) as registry:
        messages = written("avro", registry, 5, topic.name)
        topic.send([b"{}", *messages[:5], b"\0\0\0\0\x63 no such schema", *messages[5:]])
        login = f'schema_registry = {{url = "{registry.url}", username = "ada"}}'
        path, registry.login = topic.pipeline(f"{login}\n{GROUPED}", OPERATORS), "ada:right"
        for password, problem in ("wrong", "refused the login"), ("right", "/0, offset 1: the sch"):
            monkeypatch.setenv("HUSHSTREAM_REGISTRY_PASSWORD", password)
            with pytest.raises(HushstreamError, match=problem):
                step_until(lambda: False, worker := start(path))
            worker.close()
        registry.rights = [f"{topic.name}-value"]
        assert reach(12, start(path))["rejected_by_reason"] == {"unknown_schema": 1}


def test_a_registry_that_is_down_is_waited_out(start, topic, registry):
    topic.send(written("avro", registry))
    registry.is_down, stop = True, Event()
    (first := start(pipeline(topic, registry))).close()
    (thread := Thread(target=Supervisor(first.process).run, args=[stop])).start()
    try:
        wait_for(lambda: "the schema registry at" in str(first.status.unreadiness), "the outage")
        registry.is_down = False
        wait_for(lambda: first.status.results.events == 300, "the events", 60)
    finally:
        stop.set()
        thread.join()
    assert (first.status.results.rejected, first.status.unreadiness) == (0, None)


def test_a_registry_with_tls_a_client_certificate_and_a_login(secure, monkeypatch):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=secure.certificate)
    tls.load_cert_chain(secure.store)
    tls.verify_mode = ssl.CERT_REQUIRED
    keys = {"username": "ada", "cert_file": str(secure.store), "ca_file": str(secure.certificate)}
    with standing_in(tls) as registry:
        registry.login = "ada:right"
        registry.register("events-value", {"schema": '"long"'})

        def fetch(password, **changes):
            monkeypatch.setenv("HUSHSTREAM_REGISTRY_PASSWORD", password)
            return Registry(RegistrySection(**{"url": registry.url} | keys | changes), "events")(1)

        assert fetch("right").text == '"long"'
        with pytest.raises(HushstreamError, match=r"refused the login \(401\)"):
            fetch("wrong")
        with pytest.raises(HushstreamError, match=r"check \[kafka.schema_registry\] ca_file"):
            fetch("right", ca_file=None)
        with pytest.raises(Outage, match="check its url"):
            fetch("right", url=f"{registry.url}/wrong")


def test_a_recording_of_version_2_opens_for_good():
    results = replay(
        parse_pipeline(f'name = "p"\n{OPERATORS}'), ROOT / "tests/saved/recording-2.jsonl"
    )
    assert (results.events, results.rejected, results.of("fit").n) == (30, 0, 15)
    assert results.of("fit").estimates["x"].value == pytest.approx(2)
