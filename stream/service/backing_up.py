"""Copies the committed state out of a service's state topic, and back into it."""

from __future__ import annotations

import logging
import time
from contextlib import ExitStack, closing

from msgspec.structs import replace

from hushstream.operators.sealing import seal, version_of

from ..engine.runs import joined
from ..errors import HushstreamError, SnapshotError
from ..kafka.clients import client
from ..kafka.cluster import Cluster
from ..kafka.interface import Assignment, GroupMember, Outage, Record, is_same_topic
from ..kafka.transactions import Transactions
from ..state.backups import Snapshots, events_in, in_the_way
from ..state.records import Records
from ..state.run_state import Position, RunState
from ..state.snapshots import Header, header_key, read_header, save_partition, verify, with_notes_of
from .alignment import inherit
from .amending import JOINING_SECONDS, still_running
from .committed import POLL_SECONDS, Committed, naming_the_state_topic
from .job import Job
from .resuming import Resumption, Trace
from .topics import prepare_topics

log = logging.getLogger("hushstream")


def committed_snapshots(job: Job) -> Snapshots:
    """Each partition's last commit. It only reads, so workers may be running."""
    with closing(Cluster(job.kafka)) as cluster:
        topic, events = (
            cluster.require(str(job.kafka.state_topic)),
            cluster.describe(job.kafka.topic),
        )
        with closing(Committed(job, cluster, topic)) as committed:
            committed.catch_up()
            committed.catch_up()  # During a long read, compaction may have overtaken the first end.
            snapshots = _snapshots(committed, events.partitions if events else 0)
    if not snapshots:
        raise HushstreamError(f"{topic.name} holds no state")
    with naming_the_state_topic(job):
        for number, records in snapshots.items():
            verify(records, number)
    return snapshots


def restore_committed(job: Job, backup: Snapshots, may_replace: bool) -> None:
    """Write the backup and its offsets in one transaction, as the group's only member, so that
    Kafka refuses the commit if a worker starts."""
    kafka = job.kafka
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(kafka)))
        if cluster.has_members(str(kafka.group)):
            raise still_running(job)
        topics = prepare_topics(cluster, job)
        committed = stack.enter_context(closing(Committed(job, cluster, topics.state)))
        committed.catch_up()
        member = stack.enter_context(closing(client(kafka).member(kafka)))
        assignment = _join_alone(job, member, topics.events.partitions)
        committed.aim_at_end(committed=False)  # A dead worker's transaction may yet commit.
        while not committed.is_caught_up:
            committed.read(POLL_SECONDS)
        present = _snapshots(committed, topics.events.partitions)
        intact = _intact_headers(present)
        events = sum(header.counts.read for header in intact.values())
        if not may_replace and (events or len(intact) < len(present)):
            holds = f"{events:,} events" if len(intact) == len(present) else "a damaged state"
            raise in_the_way(topics.state.name, holds, backup)

        resumption = Resumption(job, cluster)
        restored = _continued(job, backup, intact, resumption)
        if kafka.results_topic and 0 in intact:  # That topic does not go back with the state.
            restored[0] = with_notes_of(restored[0], present[0], kafka.results_topic)
        records = [
            Record(topics.state.name, 0, *change)
            for number in sorted({*present, *restored})
            for change in _changes(present.get(number, {}), restored.get(number, {}), number)
        ]
        traces = {n: _trace(read_header(restored[n], n)) for n in assignment.partitions}
        offsets = {number: trace.offset for number, trace in traces.items()}
        identity = f"{kafka.group}.restore"
        writer = stack.enter_context(closing(Transactions(kafka, identity, topics.batch_bytes)))
        try:
            writer.commit(records, offsets, assignment, {n: t.text() for n, t in traces.items()})
        except Outage as error:
            raise HushstreamError(
                f"{error}; try again with no worker running, and for a large state with a longer "
                "[kafka] session_timeout_seconds"
            ) from None
    log.info("restored %s events", f"{events_in(backup):,}")
    versions = 1 + max(sum(end > t.offset for end in t.read_before) for t in traces.values())
    if job.pipeline.privatizers and versions > 1:
        log.warning(
            "if the topic has raw events, those after the backup are privatized again, and "
            "privacy.versions will be at least %d",
            versions,
        )


def _snapshots(committed: Committed, partitions: int) -> dict[int, Records]:
    """With any that have lost their header."""
    numbers = sorted({*committed.numbers, *range(partitions)})
    return {number: records for number in numbers if (records := committed.snapshot(number))}


def _join_alone(job: Job, member: GroupMember, partitions: int) -> Assignment:
    deadline = time.monotonic() + JOINING_SECONDS
    while not (member.assignment and len(member.assignment.partitions) == partitions):
        if time.monotonic() > deadline:
            raise still_running(job)
        member.poll(0.1)
    return member.assignment


def _intact_headers(snapshots: Snapshots) -> dict[int, Header]:
    headers = {}
    for number, records in snapshots.items():
        try:
            headers[number] = verify(records, number)
        except SnapshotError:
            continue
    return headers


def _continued(
    job: Job, backup: Snapshots, present: dict[int, Header], resumption: Resumption
) -> dict[int, Records]:
    """The backup, with headers that keep what has been written and spent since it was made."""
    added = set(range(resumption.topic.partitions)) - backup.keys()
    restored = {**backup, **{n: _empty(job, backup, n, resumption.beginning(n)) for n in added}}
    headers = {number: read_header(records, number) for number, records in restored.items()}
    versions = max(header.report_versions for header in headers.values())
    for number in range(resumption.topic.partitions):
        header, end = headers[number], resumption.ends[number]
        assert header.position
        position = resumption.resumed(number, header.position)
        # A lost state may have logged reports beyond the group's offset. One that is here has them.
        gone, reach = resumption.traces.get(number, Trace()), end
        if (other := present.get(number)) and other.position:
            header.privacy_holds &= other.privacy_holds
            if is_same_topic(other.position.topic_id, position.topic_id):
                gone, reach = _trace(other), other.position.offset
        is_short = position.lost > header.position.lost
        position = resumption.in_place_of(
            gone, reach, position, versions, is_short, header.retention.events
        )
        position.published = min(end, max(position.published, gone.published, gone.offset))
        position.final_windows = {
            name: joined([*position.final_windows.get(name, []), *gone.final_windows.get(name, [])])
            for name in {*position.final_windows, *gone.final_windows}
        }
        position.partitions, position.is_behind = len(resumption.ends), position.offset < end
        header = replace(header, position=position, report_versions=max(versions, gone.versions))
        # In its own format, so that the release that made the backup can go on from it.
        key = header_key(number)
        restored[number] = {
            **restored[number],
            key: seal(header, version_of(restored[number][key])),
        }
    return restored


def _empty(job: Job, backup: Snapshots, number: int, position: Position) -> Records:
    """The snapshot of a partition that was added since the backup."""
    state = RunState(job.pipeline)
    state.people, state.positions[number] = None, position
    partition = state.partition(number)
    if windows := job.pipeline.slicing.windows:
        inherit(partition, [read_header(own, n) for n, own in backup.items()], windows)
    return save_partition(state, number)


def _trace(header: Header) -> Trace:
    assert header.position
    return Trace.of(header.position, header.report_versions)


def _changes(old: Records, new: Records, number: int) -> list[tuple[bytes, bytes | None]]:
    """The header comes last, as it ends a snapshot."""
    keys = sorted({*old, *new} - {header_key(number)})
    return [(key, new.get(key)) for key in (*keys, header_key(number))]
