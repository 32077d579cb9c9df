"""A topic on the test broker, and what tests do to it from outside."""

import itertools
import json
import uuid
from contextlib import closing

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from experiments.fleet import clinic_events, clinic_pipeline, create_topic, read_topic
from hushstream.stream import Run, load_pipeline
from hushstream.stream.decoding.messages import MessageDecoder


def events(count, start=0):
    return list(itertools.islice(clinic_events(), start, start + count))


def replayed(path, messages_by_partition):
    """The results of these messages under the seed 1, with no broker."""
    run = Run(pipeline := load_pipeline(path), insecure_seed=1)
    for number, messages in messages_by_partition.items():
        run.feed(
            MessageDecoder(pipeline.fields).decode(messages, range(len(messages)), "", "", number)
        )
    return json.loads(run.results().to_json())


def untimed(results):
    """Of `wait`, only the counts: its centres depend on how the partitions' reading was timed."""
    return [{"n": own["n"]} if own["operator"] == "wait" else own for own in results]


class Topic:
    def __init__(self, broker, client, folder):
        self.client = client
        self.broker, self.folder, self.name = broker, folder, f"t{uuid.uuid4().hex[:8]}"
        self.group, self.state = f"hushstream.{self.name}", f"hushstream.{self.name}.state"
        create_topic(broker, self.name, 2, **{"retention.ms": "-1"})  # Some timestamps are old.

    def pipeline(self, keys="", text="", commit_seconds=0.1):
        keys = f"commit_seconds = {commit_seconds}\nsession_timeout_seconds = 6\n{keys}"
        keys = f'client = "{self.client}"\n{keys}'
        return clinic_pipeline(self.folder / "pipeline.toml", self.broker, self.name, keys, text)

    def admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.broker))

    def producer(self, **options):
        return closing(KafkaProducer(bootstrap_servers=self.broker, linger_ms=10, **options))

    def send(self, messages, partition=0, topic=None, key=b"CANARY", timestamp=None, **options):
        headers = [("user", b"CANARY")]
        with self.producer(**options) as sender:
            place = key, headers, partition, timestamp
            for future in [sender.send(topic or self.name, value, *place) for value in messages]:
                future.get(30)

    def transact(self, messages, commit):
        with self.producer(transactional_id=self.name) as sender:
            sender.init_transactions()
            sender.begin_transaction()
            for message in messages:
                sender.send(self.name, message, partition=0)
            sender.flush()
            (sender.commit_transaction if commit else sender.abort_transaction)()

    def read(self, topic, isolation="read_committed"):
        return list(read_topic(self.broker, topic, isolation))

    def ends(self):
        with closing(KafkaConsumer(bootstrap_servers=self.broker)) as reader:
            return reader.end_offsets([TopicPartition(self.name, n) for n in range(2)])

    def group_offsets(self):
        with self.admin() as admin:
            found = admin.list_group_offsets(self.group)[self.group]
        return {partition: committed.offset for partition, committed in found.items()}
