import urllib.error
from contextlib import closing

import pytest

import local_kafka
from experiments import collected_faults, faults
from experiments.fleet import Service, clinic_pipeline, create_topic, wait_for
from support import get

pytestmark = pytest.mark.skipif(bool(local_kafka.missing_tools()), reason="needs Apache Kafka")


@pytest.mark.slow
def test_three_workers_count_each_event_once_through_every_kind_of_fault(tmp_path):
    outcome = faults.measure(tmp_path, count=5, session=3)
    assert outcome.faults.keys() == set(faults.FAULTS)
    assert set(outcome.counted) == {outcome.sent}
    assert outcome.gap < 1e-9
    assert outcome.unreported == 0
    assert max(outcome.stops) < 5


@pytest.mark.slow
def test_collected_reports_count_once_and_final_windows_are_those_of_a_calm_run(tmp_path):
    outcome = collected_faults.measure(tmp_path, count=4, session=3)
    assert outcome.faults.keys() > set(collected_faults.OWN_FAULTS)
    assert set(outcome.counted) == {outcome.acknowledged}
    assert min(outcome.repeats, outcome.finals) > 50
    assert (outcome.miscounted, outcome.gap) == (0, pytest.approx(0, abs=1e-9))


@pytest.mark.slow
def test_an_outage_shows_and_does_not_hold_up_sigterm(tmp_path, client):
    def readiness():
        try:
            return get(f"{worker.url}/readyz")
        except urllib.error.HTTPError as error:
            return f"{error.code}: {error.read().decode()}"

    with local_kafka.Broker(tmp_path, local_kafka.free_port()) as broker:
        create_topic(broker.address, "events", 1)
        pipeline = clinic_pipeline(
            tmp_path / "p.toml", broker.address, "events", f'client = "{client}"'
        )
        with closing(Service(pipeline)) as worker:
            wait_for(lambda: worker.results().get("partitions"), "a commit")
            wait_for(lambda: readiness() == "ok\n", "readiness", 10)
            broker.process.kill()
            wait_for(lambda: readiness().startswith("503: Kafka at"), "the outage to show", 30)
            assert worker.results()["partitions"]
            assert worker.stop() < 5
    assert "trying again in" in worker.log.read_text()
