"""Whether the service is well."""

import time
from collections.abc import Mapping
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
    stale = {n: age for n, age in status.seconds_uncommitted().items() if age > STALE_SECONDS}
    events = Tile(
        "Events", f"{results.events:,}", "so far" if rate is None else f"{rate:,.0f} a second"
    )
    state, alarm = ("Live", "good"), trouble
    if status.is_finished:
        state, events = ("Finished", "soft"), events._replace(remark="in all")
    elif trouble:
        state, events = ("Interrupted", "bad"), events._replace(remark="none are being counted")
    elif silence:
        state = "Waiting", "warn"
        events = events._replace(remark=f"no progress for {silence:.0f} s")
    elif stale:
        state, alarm = ("Stalled", "bad"), _stall(status, stale)
    elif status.dropped_run.is_suspect:
        dropped = f"[input] where has dropped all of the last {status.dropped_run.length:,}"
        state, events = ("All filtered out", "warn"), events._replace(remark=dropped, tone="warn")
    elif _is_behind(status, rate):
        state = "Catching up" if results.catching_up else "Behind", "warn"
    return {
        "state": state,
        "alarm": alarm,
        "will_finish": status.will_finish,
        "finished": status.is_finished,
        "seconds": time.time(),
        "events": events,
        "keeping_up": _keeping_up(status, rate, silence, stale) if status.lag else None,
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


def _keeping_up(
    status: LiveStatus, rate: float | None, silence: float, stale: Mapping[int, float]
) -> Tile:
    name = "Keeping up"
    if status.unreadiness:
        return Tile(name, "no", "nothing can be committed", "bad")
    if silence:
        return Tile(name, "not known", f"no word from Kafka for {silence:.0f} s", "warn")
    to_go = f"{_messages(sum(status.lag.values()))} to go"
    if stale:
        return Tile(name, "stalled", to_go, "bad")
    if _is_behind(status, rate):
        return Tile(name, "behind", to_go, "warn")
    return Tile(name, "yes", to_go, "good")


def _is_behind(status: LiveStatus, rate: float | None) -> bool:
    most = max(FEW_MESSAGES, SECONDS_BEHIND * (rate or 0))
    return status.results.catching_up or sum(status.lag.values()) > most


def _stall(status: LiveStatus, stale: Mapping[int, float]) -> str:
    lag, seconds = status.lag, min(stale.values())
    numbers = f"partition{'s' * (len(stale) > 1)} {listed([*map(str, stale)])}"
    what = "anything" if stale.keys() == lag.keys() else numbers
    since = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
    waiting = sum(lag.get(number, 0) for number in stale)
    lacking = f", so these figures leave out {_messages(waiting)}" * bool(waiting)
    return (
        f"No worker has committed {what} for {since}{lacking}. Check that the workers are running."
    )


def _messages(count: int) -> str:
    return f"{count:,} message{'s' * (count != 1)}"
