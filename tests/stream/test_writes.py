"""What the service writes at 100 events a second: short runs of `scripts/experiment writes`."""

import pytest

from experiments.fleet import CLIENTS
from experiments.writes import CASES, MOST_BYTES, MOST_STATE_BYTES, measure
from forked import Forked


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backlog", "library"),
    [("windows", 12_000, 0), ("envelopes", 24_000, 1), ("new groups", 20_000, 0)],
)
def test_all_topics_together_get_at_most_3_megabytes_a_minute(
    broker, tmp_path, name, backlog, library
):
    case = CASES[name]._replace(backlog=backlog)
    written = measure(broker, tmp_path, case, 6, CLIENTS[library], Forked)
    assert 0 < written.topics["state"] <= MOST_STATE_BYTES
    assert sum(written.topics.values()) <= MOST_BYTES
    assert written.records.get("history", 0) < sum(written.records.values()) / 3
