"""Reads a document that the user names by a path or a URL."""

from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar
from urllib.request import urlopen

from ..errors import InputError

T = TypeVar("T")

LONGEST_DOCUMENT = 2**28


def load_document(location: str, parse: Callable[[bytes], T]) -> T:
    try:
        remote = location.startswith(("http://", "https://"))
        with urlopen(location, timeout=30) if remote else Path(location).open("rb") as stream:
            return parse(stream.read(LONGEST_DOCUMENT))
    except (OSError, ValueError, HTTPException, InputError) as error:
        reason = getattr(error, "strerror", None) or getattr(error, "reason", error)
        raise InputError(f"{location}: {reason}") from None
