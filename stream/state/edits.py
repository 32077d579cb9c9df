"""The record of the settings under which a partition was saved, by which it survives an edit."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from hushstream.operators.sealing import seal, unseal

from ..pipeline import Pipeline
from ..pipeline.edits import Edit, SavedSettings
from .records import Key, Records

Notes = dict[tuple[str, ...], bytes]


class Version(Struct, frozen=True):
    """The note of the entries of a window that were last written, or are being written."""

    digest: bytes = b""
    remaining: int = 0
    fingerprints: dict[str, str] = {}
    """Of the estimators that made its records."""


def settings_key(partition: int) -> bytes:
    return Key(partition, "", (), None, "settings").encode()


@lru_cache(maxsize=4)
def sealed_settings(pipeline: Pipeline) -> bytes:
    return seal(SavedSettings.of(pipeline))


def edit_of(pipeline: Pipeline, records: Records, partition: int) -> Edit:
    """From the settings in a partition's snapshot to this pipeline."""
    sealed = records.get(settings_key(partition))
    return _edit(pipeline, None if sealed == sealed_settings(pipeline) else sealed)


@lru_cache(maxsize=4)
def _edit(pipeline: Pipeline, sealed: bytes | None) -> Edit:
    return Edit(pipeline, unseal(sealed, SavedSettings) if sealed else None)


def carried_notes(notes: Mapping[tuple[str, ...], bytes], edit: Edit) -> Notes:
    """An estimator that migrates still has its windows' events, so it goes on writing them."""
    carried, cores = dict(notes), edit.cores()
    for key in (key for key in notes if cores and key[-1] == "version"):
        version = unseal(notes[key], Version)
        own = {name: cores.get((name, core), core) for name, core in version.fingerprints.items()}
        carried[key] = seal(replace(version, fingerprints=own))
    return carried
