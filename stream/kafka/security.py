"""TLS and SASL. A password comes from the environment or a file, and is never shown."""

import os
import ssl
from pathlib import Path
from typing import Any

from ..errors import problem_at
from ..pipeline.sections import KafkaSection

PASSWORD_VARIABLE = "HUSHSTREAM_KAFKA_PASSWORD"


def security_settings(kafka: KafkaSection) -> dict[str, Any]:
    protocol = ("SASL_" if kafka.sasl else "") + ("SSL" if kafka.tls else "PLAINTEXT")
    return {
        "security_protocol": protocol,
        "ssl_context": tls_context(kafka) if kafka.tls else None,
        "sasl_mechanism": kafka.sasl,
        "sasl_plain_username": kafka.username,
        "sasl_plain_password": _password(kafka) if kafka.sasl else None,
    }


def tls_context(kafka: KafkaSection) -> ssl.SSLContext:
    key = "ca_file"
    try:
        context = ssl.create_default_context(cafile=kafka.ca_file)
        if kafka.cert_file:
            key = "cert_file"
            context.load_cert_chain(kafka.cert_file, kafka.key_file, password="")
    except ssl.SSLError:
        wanted = "a certificate" if key == "ca_file" else "a certificate and its unencrypted key"
        raise problem_at(f"kafka.{key}", f"needs {wanted}, in PEM") from None
    except OSError as error:
        raise problem_at(f"kafka.{key}", str(error.strerror)) from None
    return context


def _password(kafka: KafkaSection) -> str:
    if kafka.password_file:
        try:
            return Path(kafka.password_file).read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8")
            raise problem_at("kafka.password_file", reason) from None
    if password := os.environ.get(kafka.password_env or PASSWORD_VARIABLE):
        return password
    # The variable goes unnamed, in case the password itself was put in its place.
    if kafka.password_env:
        raise problem_at("kafka.password_env", "the environment variable that it names is not set")
    raise problem_at("kafka.sasl", f"needs a password: set {PASSWORD_VARIABLE}, or password_file")
