"""The renewal of tokens, against local stand-ins for their issuers."""

import os
import time
from threading import Event
from unittest.mock import patch

import pytest

from hushstream.stream import HushstreamError
from hushstream.stream.kafka import tokens
from hushstream.stream.pipeline.sections import KafkaSection
from stand_ins import standing_in


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by some seconds."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(tokens.Tokens, "_issued", {})
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.fixture
def issuer():
    with standing_in() as own:
        yield own


@pytest.fixture
def source(issuer, wait, monkeypatch):
    """Of tokens that last an hour."""
    monkeypatch.setenv("HUSHSTREAM_KAFKA_PASSWORD", "right")
    url = f"{issuer.url}/token"
    return tokens.Tokens(KafkaSection("any", sasl="OAUTHBEARER", username="ada", token_url=url))


@pytest.mark.parametrize("trouble", [{"is_down": True}, {"login": "ada:changed"}])
def test_a_token_is_used_until_it_expires_if_it_cannot_be_renewed(
    issuer, source, wait, caplog, trouble
):
    first = source.token()
    with patch.multiple(issuer, **trouble):
        wait(1801)
        assert [source.token(), source.token()] == [first, first]
        assert caplog.text.count("keeping the old token") == 1
    wait(901)
    assert (second := source.token()) != first
    with patch.multiple(issuer, **trouble):
        wait(3599)
        assert source.token() == second
        wait(2)
        with pytest.raises(HushstreamError, match="the token endpoint"):
            source.token()


def test_a_slow_issuer_does_not_hold_up_a_login(issuer, source, wait, monkeypatch):
    first, answer, go = source.token(), issuer.answer, Event()
    monkeypatch.setattr(tokens, "RENEWAL_SECONDS", 0.05)
    issuer.answer = lambda *request: go.wait(5) and answer(*request)
    wait(1801)
    assert source.token() == first
    go.set()
    deadline = time.monotonic() + 5
    while source.token() == first:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("chosen", [{}, {"AWS_ROLE_SESSION_NAME": "mine"}])
def test_an_eks_role_keeps_its_session_name(issuer, wait, tmp_path, chosen):
    (identity := tmp_path / "token").write_text("from-kubernetes")
    environment = chosen | {
        "HOME": str(tmp_path),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"{issuer.url}/sts",
        "AWS_DEFAULT_REGION": "eu-west-1",
        "AWS_ROLE_ARN": "arn:aws:iam::111122223333:role/example",
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(identity),
    }
    with patch.dict(os.environ, environment, clear=True):
        source = tokens.Tokens(KafkaSection("any", sasl="AWS_MSK_IAM", region="eu-west-1"))
        wait(1000)
        source.token()
    names = [form["RoleSessionName"][0] for form in issuer.forms]
    assert names == 2 * [chosen.get("AWS_ROLE_SESSION_NAME", "hushstream")]
