"""Picks the Kafka client that the pipeline file names."""

from typing import NamedTuple

from ..errors import problem_at
from ..pipeline.sections import KafkaSection
from .interface import GroupMember, TopicConsumer, TopicProducer


class Client(NamedTuple):
    """The classes through which one client library reads from Kafka and writes to it."""

    consumer: type[TopicConsumer]
    member: type[GroupMember]
    producer: type[TopicProducer]


def client(kafka: KafkaSection) -> Client:
    if kafka.client == "kafka-python":
        from .with_kafka_python import KafkaPythonConsumer, KafkaPythonMember, KafkaPythonProducer

        return Client(KafkaPythonConsumer, KafkaPythonMember, KafkaPythonProducer)
    try:
        from .with_confluent import ConfluentConsumer, ConfluentMember, ConfluentProducer
    except ImportError:
        raise problem_at(
            "kafka.client", "needs the extra: pip install 'hushstream[fast]'"
        ) from None
    return Client(ConfluentConsumer, ConfluentMember, ConfluentProducer)
