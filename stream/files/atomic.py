"""Writes a file so that a crash leaves either the old one or the new one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ..errors import HushstreamError


@contextmanager
def replacing(path: Path, private: bool = True) -> Iterator[IO[bytes]]:
    """Open a file that will replace `path` once it is whole.

    Only its owner may read a `private` file. Any other keeps its permissions.
    """
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise HushstreamError(f"{path}: not a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
            with (scratch := Path(folder, "partial")).open("wb") as file:
                if private or target.exists():
                    scratch.chmod(0o600 if private else target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        raise HushstreamError(f"{path}: {error.strerror}") from None


def sync_folder(folder: Path) -> None:
    """Flush a folder, where the system can, so that a new name in it survives a loss of power."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
