"""Writes messages with a schema, by fastavro and protobuf, and decodes them as the service does."""

import io
import json
from base64 import b64encode

import fastavro
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from hushstream.stream.decoding.formats import Schema
from hushstream.stream.decoding.messages import MessageDecoder
from hushstream.stream.pipeline.sections import InputSection

HEADER = b"\0\0\0\0\1"


def record(name="Event", **types):
    fields = [{"name": field, "type": own} for field, own in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def avro(schema, event):
    fastavro.schemaless_writer(written := io.BytesIO(), schema, event)
    return HEADER + written.getvalue()


def avro_schema(schema):
    return Schema("AVRO", json.dumps(schema))


def message_type(name, nested=(), **types):
    """A type is that of a .proto file, as in "repeated double" or "optional .pkg.Name"."""
    own = descriptor_pb2.DescriptorProto(name=name, nested_type=nested)
    for number, (field_name, words) in enumerate(types.items(), 1):
        *label, kind = words.split()
        field = own.field.add(name=field_name, number=number, label=1 + 2 * (label == ["repeated"]))
        if kind.startswith("."):
            field.type_name = kind
        else:
            field.type = getattr(field, f"TYPE_{kind.upper()}")
        if label == ["optional"]:
            field.proto3_optional, field.oneof_index = True, len(own.oneof_decl)
            own.oneof_decl.add(name=f"_{field_name}")
    return own


def proto_file(*types, imports=(), name="event.proto", **more):
    return descriptor_pb2.FileDescriptorProto(
        name=name, package="test", syntax="proto3", message_type=types, dependency=imports, **more
    )


def proto_class(*files, name="Event"):
    pool, added = descriptor_pool.DescriptorPool(), {file.name for file in files}

    def add_imports(names):
        for own in (own for own in names if own not in added):
            added.add(own)
            module = own.removesuffix(".proto").replace("/", ".") + "_pb2"
            prefix = "confluent_kafka.schema_registry." * own.startswith("confluent")
            # An older confluent-kafka lacks some.
            file = pytest.importorskip(prefix + module).DESCRIPTOR
            add_imports(needed.name for needed in file.dependencies)
            pool.AddSerializedFile(file.serialized_pb)

    for file in files:
        add_imports(file.dependency)
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"test.{name}"))


def proto_schema(file):
    return Schema("PROTOBUF", b64encode(file.SerializeToString()).decode())


def decode(schema, fields, messages, envelope=None, **settings):
    decoder = MessageDecoder(fields, InputSection(envelope=envelope, **settings), {1: schema}.get)
    return decoder.decode(messages, range(len(messages)), "topic/0", "offset")
