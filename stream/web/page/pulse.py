"""Whether the service is well."""

import time
from typing import Any

from ...monitoring.privacy_statement import listed
from ...monitoring.status import LiveStatus
from .overview import Tile

SECONDS_BEHIND = 10  # A lag of up to this much work is only commits in flight.
FEW_MESSAGES = 100
STALE_SECONDS = 60


def pulse(status: LiveStatus) -> dict[str, Any]:
    results, samples, trouble = status.results, status.pace.samples, status.unreadiness
    silence = 0.0 if status.is_finished else status.pace.silence()
    rate = None if trouble or silence or not samples else samples[-1].event_rate
    if status.is_finished:
        state, pace = ("Finished", "soft"), "in all"
    elif trouble:
        state, pace = ("Interrupted", "bad"), "none are being counted"
    elif silence:
        state, pace = ("Waiting", "warn"), f"no progress for {silence:.0f} s"
    else:
        state, pace = ("Live", "good"), "so far" if rate is None else f"{rate:,.0f} a second"
    return {
        "state": state,
        "alarm": trouble,
        "finished": status.is_finished,
        "seconds": time.time(),
        "events": Tile("Events", f"{results.events:,}", pace),
        "keeping_up": _keeping_up(status, rate, silence) if status.lag else None,
        "samples": samples,
        "partitions": [
            (
                part.partition,
                part.offset,
                part.lost,
                status.lag.get(part.partition),
                part.committed_at,
            )
            for part in results.partitions
        ],
    }


def _keeping_up(status: LiveStatus, rate: float | None, silence: float) -> Tile:
    name, lag, now = "Keeping up", sum(status.lag.values()), time.time()
    if status.unreadiness:
        return Tile(name, "no", "nothing can be committed", "bad")
    if silence:
        return Tile(name, "not known", f"no word from Kafka for {silence:.0f} s", "warn")
    if stale := [str(n) for n, at in status.commit_times.items() if now - at > STALE_SECONDS]:
        return Tile(name, "stalled", f"no commits on partition {listed(stale)}", "bad")
    to_go = f"{lag:,} message{'s' * (lag != 1)} to go"
    if lag > max(FEW_MESSAGES, SECONDS_BEHIND * (rate or 0)):
        return Tile(name, "behind", to_go, "warn")
    return Tile(name, "yes", to_go, "good")
