"""Messages that confluent-kafka's own serializers wrote, with a stand-in for the registry."""

import json
import ssl
from threading import Event, Thread

import numpy as np
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from experiments.fleet import wait_for
from hushstream.stream import HushstreamError, parse_pipeline, replay
from hushstream.stream.kafka.interface import Outage
from hushstream.stream.kafka.registry import Registry
from hushstream.stream.pipeline.sections import RegistrySection
from hushstream.stream.service.supervisor import Supervisor
from schemas import message_type, proto_class, proto_file, record
from stand_ins import standing_in
from support import ROOT, assert_same, hushstream
from topics import replayed
from workers import reach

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
GROUPED = '[input]\ngroup_by = ["plan"]'


def events(count, is_new):
    """The new schema puts `x` first, and adds `shop`."""
    random = np.random.default_rng(is_new)
    for _ in range(count):
        x, size = round(random.normal(), 3), int(random.integers(3))
        event = {"clicked": bool(random.random() < 0.1), "plan": str(random.choice(["a", "NA"]))}
        yield event | {"x": x, "y": 2 * x + size} | ({"shop": {"size": size}} if is_new else {})


def serializer(form, registry, is_new):
    client = SchemaRegistryClient({"url": registry.url})
    keys = {"subject.name.strategy.type": "TOPIC"}
    if form == "json":
        schema = {"title": f"Event{is_new}", "type": "object"}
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


def written(form, registry, count=150):
    context = SerializationContext("events", "value")
    writers = {is_new: serializer(form, registry, is_new) for is_new in (False, True)}
    return [write(e, context) for is_new, write in writers.items() for e in events(count, is_new)]


@pytest.fixture
def registry():
    with standing_in() as own:
        yield own


def pipeline(topic, registry):
    return topic.pipeline(f'schema_registry.url = "{registry.url}"\n{GROUPED}', OPERATORS)


@pytest.mark.parametrize("form", ["avro", "protobuf", "json"])
def test_each_format_gives_the_results_of_plain_json_live_and_recorded(
    start, topic, registry, form
):
    topic.send([*written(form, registry), b"\0\0\0\0\x63 no such schema"])
    live = reach(301, start(path := pipeline(topic, registry)))
    plain = [json.dumps(e).encode() for is_new in (False, True) for e in events(150, is_new)]
    assert_same(live["results"], replayed(path, {0: plain})["results"])
    assert live["rejected_by_reason"] == {"unknown_schema": 1}

    out = topic.folder / "recording"
    assert "--raw saves them" in hushstream("record", path, out, status=2).stderr
    hushstream("record", path, out, "--raw")
    registry.is_down = True
    again = replay(parse_pipeline(path.read_text()), out, insecure_seed=1)
    assert_same(again, live | {"partitions": []})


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
        registry.register("events", {"schema": '"long"'})

        def fetch(password, **changes):
            monkeypatch.setenv("HUSHSTREAM_REGISTRY_PASSWORD", password)
            return Registry(RegistrySection(**{"url": registry.url} | keys | changes))(1)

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
