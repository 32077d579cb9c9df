"""What every Kafka client shares: its settings, deadlines, and plain words for its failures."""

import logging
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import BufferingHandler
from typing import Any, TypeVar
from urllib.parse import urlsplit

from kafka import errors

from ..background import in_background
from ..errors import HushstreamError
from ..pipeline.sections import KafkaSection
from .interface import Outage
from .security import distrust, password, protocol, tls_context
from .tokens import Tokens

try:
    from confluent_kafka import KafkaException
except ImportError:  # It is an extra.
    KafkaException = type("KafkaException", (Exception,), {})  # type: ignore[misc,assignment]

T = TypeVar("T")

PATIENCE_SECONDS = 5
DEFAULT_PORT = 9092
REFUSED_LOGIN = errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError


def group_timeouts(kafka: KafkaSection) -> dict[str, int]:
    session_ms = round(1000 * kafka.session_timeout_seconds)
    return {
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": min(1000, session_ms // 4),
        "max_poll_interval_ms": max(300_000, 2 * session_ms),
        "metadata_max_age_ms": 5000,  # So that added partitions are noticed.
    }


def reading(topic: str, group: str | None = None) -> str:
    return f"read the topic {topic!r}" + (f" as the group {group!r}" if group else "")


def client_settings(kafka: KafkaSection) -> dict[str, Any]:
    """For kafka-python, which asks the questions about topics whichever client reads them."""
    return {
        "bootstrap_servers": kafka.brokers.replace(" ", ""),
        "bootstrap_timeout_ms": 1000 * PATIENCE_SECONDS,
        "reconnect_backoff_max_ms": 1000,
        "client_id": "hushstream",
        "security_protocol": protocol(kafka),
        "ssl_context": tls_context(kafka) if kafka.tls else None,
        "sasl_mechanism": "OAUTHBEARER" if kafka.uses_tokens else kafka.sasl,
        "sasl_oauth_token_provider": Tokens(kafka) if kafka.uses_tokens else None,
        "sasl_plain_username": kafka.username,
        "sasl_plain_password": password(kafka) if kafka.sasl and not kafka.uses_tokens else None,
    }


@contextmanager
def connecting(kafka: KafkaSection) -> Iterator[None]:
    """Only here is a refused login final: later, the broker may just want a new connection."""
    logger, logged = logging.getLogger("kafka"), BufferingHandler(capacity=10_000)
    logger.addHandler(logged)  # The client only logs a refusal, and tries until it times out.
    try:
        with talking(kafka, "connect"):
            yield
    except (Outage, ValueError):
        if any(isinstance(part, REFUSED_LOGIN) for own in logged.buffer for part in own.args or ()):
            raise HushstreamError(f"Kafka at {kafka.brokers} {_refused_login(kafka)}") from None
        raise Outage(f"cannot reach Kafka at {kafka.brokers}: {_diagnosis(kafka)}") from None
    finally:
        logger.removeHandler(logged)


@contextmanager
def talking(kafka: KafkaSection, task: str) -> Iterator[None]:
    """The client's own messages may quote records, so only the kind of error is passed on."""
    place = f"Kafka at {kafka.brokers}"
    try:
        yield
    except (errors.KafkaError, KafkaException, OSError) as error:
        denial, is_confluent = _denial(error), isinstance(error, KafkaException)
        kind = error.args[0].name() if is_confluent else type(denial or error).__name__
        if denial or kind.endswith("AUTHORIZATION_FAILED"):
            problem = f"{place} denied the right to {task} ({kind})"
            raise HushstreamError(f"{problem}; see the ACLs in docs/kafka.md") from None
        raise Outage(f"{place} failed to {task}: {kind}") from None


def within(seconds: float, call: Callable[[], T]) -> T:
    """For calls that have no timeout of their own. One that overruns is left to its thread."""
    return in_background(call).result(seconds)


def _denial(error: BaseException | None) -> BaseException | None:
    """A producer wraps the error that spoiled its transaction in others."""
    if error is None or isinstance(error, errors.AuthorizationError):
        return error
    wrapped = (part for part in error.args if isinstance(part, BaseException))
    return _denial(next(wrapped, error.__cause__))


def _refused_login(kafka: KafkaSection) -> str:
    if kafka.uses_tokens:
        return f"refused the {kafka.sasl} token; check its rights, and [kafka] tls and sasl"
    advice = "check the password, and [kafka] tls and sasl"
    return f"refused the {kafka.sasl} login of {kafka.username!r}; {advice}"


def _diagnosis(kafka: KafkaSection) -> str:
    """The client only times out, so the first broker is tried again for the reason."""
    advice = "check [kafka] brokers or --brokers"
    try:
        first = urlsplit(f"//{kafka.brokers.split(',')[0].strip()}")
        host, port = first.hostname or "", first.port or DEFAULT_PORT
        with socket.create_connection((host, port), timeout=2) as connection:
            if kafka.tls:
                advice = "check that this listener speaks TLS"
                with tls_context(kafka).wrap_socket(connection, server_hostname=host) as secure:
                    advice = "it may need a client certificate; check [kafka] cert_file"
                    with suppress(TimeoutError):  # TLS 1.3 refuses one only after the handshake.
                        secure.recv(1)
    except ssl.SSLCertVerificationError as error:
        return distrust(kafka, error)
    except ValueError:
        return "brokers must be HOST:PORT, separated by commas"
    except OSError as error:
        return f"{getattr(error, 'reason', None) or error.strerror or 'no answer'}; {advice}"
    silent = "it accepts connections but gives no answer"
    if kafka.sasl:  # The client drops a refusal that arrives with the end of the connection.
        return f"{silent}, or {_refused_login(kafka)}"
    return f"{silent}; check [kafka] tls and sasl"
