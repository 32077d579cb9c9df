"""Asks the services beside a cluster: its schema registry, and its issuer of tokens."""

import http.client
import ssl
import urllib.error
import urllib.request
from base64 import b64encode
from typing import Any

import msgspec

from ..errors import HushstreamError
from ..pipeline.sections import Credentials
from .interface import Outage
from .security import distrust, password

PATIENCE_SECONDS = 10
LARGEST_ANSWER = 2**23


def ask(
    service: str, url: str, given: Credentials, trusted: ssl.SSLContext, form: bytes | None = None
) -> tuple[int, dict[str, Any]]:
    """The status, which is 200 or a client's error, and any JSON object that came with it."""
    request = urllib.request.Request(url, form, {"Accept": "application/json"})
    if given.username:
        login = b64encode(f"{given.username}:{password(given)}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {login}")
    try:
        try:
            answer = urllib.request.urlopen(request, timeout=PATIENCE_SECONDS, context=trusted)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            status, body = answer.status, answer.read(LARGEST_ANSWER)
    except (OSError, http.client.HTTPException) as error:
        if isinstance(cause := getattr(error, "reason", error), ssl.SSLCertVerificationError):
            raise HushstreamError(f"{service}: {distrust(given, cause)}") from None
        raise Outage(
            f"cannot reach {service}: {getattr(cause, 'strerror', None) or 'no answer'}"
        ) from None
    if status == 401:
        advice = f"check [{given.TABLE}] username, and the password"
        raise HushstreamError(f"{service} refused the login ({status}); {advice}")
    try:
        if status < 500 and status not in (408, 429):
            return status, found if isinstance(found := msgspec.json.decode(body), dict) else {}
    except (ValueError, RecursionError):
        pass
    raise Outage(f"{service} gave no usable answer (status {status})")
