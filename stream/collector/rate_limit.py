"""Limits each sender's reports, without keeping any address."""

import secrets
import time
from hashlib import blake2b
from ipaddress import IPv6Address

SLOTS = 2**16  # So few that a slot cannot name an address.
BURST_SECONDS = 20


class RateLimit:
    """A limit on each sender's reports a second, as leaky buckets found by a hash of the address.

    A bucket holds only the time at which it will be empty.
    """

    def __init__(self, reports_per_second: float) -> None:
        self._rate, self._key = reports_per_second, secrets.token_bytes(16)
        self._empty_at = [0.0] * SLOTS

    def wait(self, address: str, reports: int) -> float:
        """The seconds until this sender may send again. If that is 0, the reports are counted."""
        network = address if ":" not in address else _ipv6_network(address)
        slot = int.from_bytes(blake2b(network.encode(), digest_size=2, key=self._key).digest())
        now = time.monotonic()
        if (excess := self._empty_at[slot] - now - BURST_SECONDS) > 0:
            return excess
        self._empty_at[slot] = max(self._empty_at[slot], now) + reports / self._rate
        return 0.0


def _ipv6_network(address: str) -> str:
    """One household has a whole /64."""
    try:
        parsed = IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
