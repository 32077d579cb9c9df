"""Logins over TLS, and the ACLs that docs/kafka.md lists."""

import re
import ssl
import time
from base64 import urlsafe_b64decode
from threading import Event, Thread
from urllib.parse import parse_qs, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from kafka.errors import SaslAuthenticationFailedError
from msgspec.structs import replace

from experiments.fleet import wait_for
from hushstream.stream import HushstreamError, load_pipeline
from hushstream.stream.kafka.cluster import Cluster
from hushstream.stream.kafka.connection import talking
from hushstream.stream.kafka.interface import Outage
from hushstream.stream.kafka.producer import produce
from hushstream.stream.kafka.tokens import Tokens
from hushstream.stream.pipeline.sections import KafkaSection
from hushstream.stream.service.supervisor import Supervisor
from secure_broker import PASSWORD
from stand_ins import standing_in, unsigned_token
from support import hushstream, results_after, service
from topics import events


def documented_rights(topic):
    on_state = ("READ", "WRITE", "DESCRIBE_CONFIGS", "CREATE")
    return [
        ("TOPIC", topic.name, "LITERAL", "READ"),
        ("GROUP", topic.group, "LITERAL", "READ"),
        ("TRANSACTIONAL_ID", f"{topic.group}.", "PREFIXED", "WRITE"),
        *(("TOPIC", topic.state, "LITERAL", operation) for operation in on_state),
    ]


def grant(topic, rights, user="ada"):
    acls = [
        ACL(
            f"User:{user}",
            "*",
            ACLOperation[operation],
            ACLPermissionType.ALLOW,
            ResourcePattern(ResourceType[kind], name, ACLResourcePatternType[pattern]),
        )
        for kind, name, pattern, operation in rights
    ]
    with topic.admin() as admin:
        assert not admin.create_acls(acls)["failed"]
        scram = UserScramCredentialUpsertion("ada", ScramMechanism.SCRAM_SHA_512, PASSWORD)
        admin.alter_user_scram_credentials([scram])


@pytest.fixture
def arguments(topic, secure, monkeypatch):
    monkeypatch.setenv("HUSHSTREAM_KAFKA_PASSWORD", PASSWORD)

    def made(sasl="PLAIN", keys="", ca_file=f"ca_file = '{secure.certificate}'"):
        keys = f'tls = true\n{ca_file}\nsasl = "{sasl}"\nusername = "ada"\n{keys}'
        return "serve", topic.pipeline(keys), "--brokers", secure.address

    return made


def refusal(arguments, status=1):
    started = time.monotonic()
    done = hushstream(*arguments, "--listen", "127.0.0.1:0", status=status)
    assert time.monotonic() - started < 30
    assert "CANARY" not in done.stderr
    progress = "reading ", "compiling "
    lines = [line for line in done.stderr.splitlines() if not line.startswith(progress)]
    assert len(lines) == 1, done.stderr
    return lines[0]


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("sasl", "keys"), [("PLAIN", ""), ("SCRAM-SHA-512", 'password_file = "secret"')]
)
def test_the_right_password_is_accepted_and_a_wrong_one_refused(
    topic, arguments, monkeypatch, sasl, keys
):
    grant(topic, documented_rights(topic))
    (topic.folder / "secret").write_text(f"{PASSWORD}\r\n")
    topic.send(events(10))
    with service(*arguments(sasl, keys)) as url:
        assert results_after(url, 10)["events"] == 10
    monkeypatch.setenv("HUSHSTREAM_KAFKA_PASSWORD", "CANARY-wrong")
    assert f"refused the {sasl} login of 'ada'; check the password" in refusal(arguments(sasl))


@pytest.mark.slow_repeats
@pytest.mark.parametrize(
    ("withheld", "message"),
    [
        (0, "denied the right to describe the topic"),
        (1, "as the group"),
        (2, "denied the right to use the transactional id"),
        (4, "denied the right to commit to"),
    ],
)
def test_a_missing_right_is_one_line(topic, arguments, withheld, message):
    grant(topic, [right for n, right in enumerate(documented_rights(topic)) if n != withheld])
    assert message in refusal(arguments())


def test_record_needs_only_the_right_to_read_the_topic(topic, arguments):
    grant(topic, documented_rights(topic)[:1])
    topic.send(events(10))
    _, pipeline, *brokers = arguments()
    hushstream("record", pipeline, topic.folder / "saved.jsonl", "--raw", *brokers)
    assert (topic.folder / "saved.jsonl").read_text().count('"offset"') == 10


def test_an_untrusted_certificate_is_one_line(arguments):
    assert "its certificate is not trusted (unable" in refusal(arguments(ca_file=""))


def test_a_password_in_the_wrong_place_is_not_repeated(arguments):
    assert "kafka.password: unknown key" in refusal(arguments(keys='password = "CANARY"'), 2)
    assert "is not set" in refusal(arguments(keys='password_env = "CANARY"'), 2)


@pytest.mark.slow
def test_a_client_certificate_logs_in_and_its_lack_is_named(topic, secure):
    keys = f"tls = true\nca_file = '{secure.certificate}'\n"
    topic.send(events(10))
    brokers = "--brokers", secure.mutual_address
    assert "cert_file" in refusal(["serve", topic.pipeline(keys), *brokers])
    with service("serve", topic.pipeline(f"{keys}cert_file = '{secure.store}'"), *brokers) as url:
        assert results_after(url, 10)["events"] == 10


@pytest.mark.slow
def test_oauth_with_an_issuer_or_with_a_given_token(topic, arguments, monkeypatch):
    grant(topic, documented_rights(topic))
    topic.send(events(10))
    with standing_in() as issuer:
        issuer.login, keys = f"ada:{PASSWORD}", f'token_url = "{issuer.url}/token"\nscope = "kafka"'
        with service(*arguments("OAUTHBEARER", keys)) as url:
            assert results_after(url, 10)["events"] == 10
        assert issuer.forms == [{"grant_type": ["client_credentials"], "scope": ["kafka"]}]
        issuer.login = "ada:another"
        assert "/token refused the login (401)" in refusal(arguments("OAUTHBEARER", keys))
    assert "refused the OAUTHBEARER token" in refusal(arguments("OAUTHBEARER"))
    monkeypatch.setenv("HUSHSTREAM_KAFKA_PASSWORD", unsigned_token("ada"))
    done = hushstream("record", *arguments("OAUTHBEARER")[1:], topic.folder / "out", "--raw")
    assert "recorded 10 messages" in done.stderr


def test_a_login_that_is_refused_after_connecting_is_an_outage():
    with pytest.raises(Outage), talking(KafkaSection("any"), "commit"):
        raise SaslAuthenticationFailedError


@pytest.mark.slow
@pytest.mark.parametrize("client", ["kafka-python"])  # The other logs no refusal.
def test_serve_outlasts_a_second_login_under_another_name(
    start, topic, secure, monkeypatch, caplog
):
    """MSK's principal has the session's name in it, which some sources of credentials change."""
    grant(topic, documented_rights(topic), "*")
    keys = f"tls = true\nca_file = '{secure.certificate}'\nsasl = 'OAUTHBEARER'"
    path, stop = topic.pipeline(keys), Event()
    path.write_text(path.read_text().replace(topic.broker, secure.address))
    monkeypatch.setenv("HUSHSTREAM_KAFKA_PASSWORD", unsigned_token("ada"))
    (first := start(path)).close()
    monkeypatch.setenv("HUSHSTREAM_KAFKA_PASSWORD", unsigned_token("ada", seconds=25))
    (thread := Thread(target=Supervisor(first.process).run, args=[stop])).start()
    try:
        topic.send(events(10))
        wait_for(lambda: first.status.results.events == 10, "the first login", 30)
        monkeypatch.setenv("HUSHSTREAM_KAFKA_PASSWORD", unsigned_token("another"))
        # The broker may close the connection before it says "Cannot change principals".
        wait_for(lambda: "re-authentication failed" in caplog.text, "the refusal", 60)
        topic.send(events(10, 10))
        wait_for(lambda: first.status.results.events == 20, "the events", 60)
    finally:
        stop.set()
        thread.join()


def test_msks_iam_sends_a_signed_request_as_its_token(topic, secure, monkeypatch):
    """Only MSK can check that token, so the broker gets one of its own kind instead."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "EXAMPLEKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    keys = (
        f"tls = true\nca_file = '{secure.certificate}'\nsasl = 'AWS_MSK_IAM'\nregion = 'eu-west-1'"
    )
    kafka = load_pipeline(topic.pipeline(keys)).kafka
    token = Tokens(kafka).current()
    query = parse_qs(urlsplit(urlsafe_b64decode(f"{token.text}==").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"]
    assert re.match(r"EXAMPLEKEY/\d+/eu-west-1/kafka-cluster/", query["X-Amz-Credential"][0])
    assert time.time() < token.renew_at < token.expires_at

    accepted = unsigned_token("ada"), 1000 * token.expires_at
    monkeypatch.setattr(MSKAuthTokenProvider, "generate_auth_token", lambda _: accepted)
    grant(topic, [("TOPIC", topic.name, "LITERAL", "WRITE")])
    assert produce(replace(kafka, brokers=secure.address), events(3), None) == 3


@pytest.mark.slow
@pytest.mark.usefixtures("broker")
def test_a_setting_accepts_what_only_the_strict_checks_of_python_3_13_refuse(secure, monkeypatch):
    def strict(*arguments, default=ssl.create_default_context, **keys):
        context = default(*arguments, **keys)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    files = {"ca_file": str(secure.certificate), "cert_file": str(secure.store)}
    kafka = KafkaSection("any", secure.mutual_address, tls=True, **files)
    with pytest.raises(HushstreamError, match=r"\[kafka\] strict_certificates = false accepts it"):
        Cluster(kafka)
    Cluster(replace(kafka, strict_certificates=False)).close()
