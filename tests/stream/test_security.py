"""SASL over TLS, and the ACLs that docs/kafka.md lists."""

import time

import pytest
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

from secure_broker import PASSWORD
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


def grant(topic, rights):
    acls = [
        ACL(
            "User:ada",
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


def refusal(arguments):
    started = time.monotonic()
    done = hushstream(*arguments, "--listen", "127.0.0.1:0")
    assert time.monotonic() - started < 30
    assert done.returncode
    assert "CANARY" not in done.stderr
    progress = "reading ", "compiling "
    lines = [line for line in done.stderr.splitlines() if not line.startswith(progress)]
    assert len(lines) == 1, done.stderr
    return lines[0]


@pytest.mark.parametrize(
    ("sasl", "keys"), [("PLAIN", ""), ("SCRAM-SHA-512", 'password_file = "secret"')]
)
def test_the_right_password_is_accepted_and_a_wrong_one_refused(
    topic, arguments, monkeypatch, sasl, keys
):
    grant(topic, documented_rights(topic))
    (topic.folder / "secret").write_text(f"{PASSWORD}\r\n")
    topic.send(events(10))
    with service(*arguments(sasl, keys)) as (_, url):
        assert results_after(url, 10)["events"] == 10
    monkeypatch.setenv("HUSHSTREAM_KAFKA_PASSWORD", "CANARY-wrong")
    assert f"refused the {sasl} login of 'ada'; check the password" in refusal(arguments(sasl))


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
    done = hushstream("record", pipeline, topic.folder / "saved.jsonl", "--raw", *brokers)
    assert done.returncode == 0, done.stderr
    assert (topic.folder / "saved.jsonl").read_text().count('"offset"') == 10


def test_an_untrusted_certificate_is_one_line(arguments):
    assert "its certificate is not trusted (self" in refusal(arguments(ca_file=""))


def test_a_password_in_the_wrong_place_is_not_repeated(arguments):
    assert "kafka.password: unknown key" in refusal(arguments(keys='password = "CANARY"'))
    assert "is not set" in refusal(arguments(keys='password_env = "CANARY"'))
