"""TLS and SASL. A password comes from the environment or a file, and is never shown."""

import os
import ssl
from pathlib import Path

from ..errors import problem_at
from ..pipeline.sections import KafkaSection

PASSWORD_VARIABLE = "HUSHSTREAM_KAFKA_PASSWORD"


def protocol(kafka: KafkaSection) -> str:
    return ("SASL_" if kafka.sasl else "") + ("SSL" if kafka.tls else "PLAINTEXT")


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


def password(kafka: KafkaSection) -> str | None:
    if not kafka.sasl:
        return None
    if kafka.password_file:
        try:
            return Path(kafka.password_file).read_text(encoding="utf-8-sig").rstrip("\r\n")
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8")
            raise problem_at("kafka.password_file", reason) from None
    if secret := os.environ.get(kafka.password_env or PASSWORD_VARIABLE):
        return secret
    # The variable goes unnamed, in case the password itself was put in its place.
    if kafka.password_env:
        raise problem_at("kafka.password_env", "the environment variable that it names is not set")
    raise problem_at("kafka.sasl", f"needs a password: set {PASSWORD_VARIABLE}, or password_file")
