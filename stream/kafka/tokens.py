"""Tokens for SASL's OAUTHBEARER, which MSK's IAM also uses."""

import logging
import os
import time
from threading import Lock
from typing import NamedTuple
from urllib.parse import urlencode

from kafka.net.sasl.oauth import AbstractTokenProvider

from ..background import in_background
from ..errors import HushstreamError, problem_at
from ..pipeline.sections import KafkaSection
from .http import ask
from .interface import Outage
from .security import password, tls_context

log = logging.getLogger("hushstream")

USUAL_SECONDS = 300  # The life of a token that states none.
RENEWAL_SECONDS = 1  # How long a login waits for a new token, if the old one is valid.


class Token(NamedTuple):
    """An OAuth bearer token, with its times of expiry and renewal in seconds since 1970."""

    text: str
    expires_at: float
    renew_at: float


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """The source of OAuth bearer tokens for Kafka logins, which renews them as they age.

    Making one fetches a token, so that a wrong setting is named before any client hides it.
    """

    _lock, _issued = Lock(), dict[str, Token]()  # A worker's clients share them.

    def __init__(self, kafka: KafkaSection) -> None:
        self._kafka = kafka
        self.current()

    def current(self) -> Token:
        kafka, now = self._kafka, time.time()
        if kafka.sasl == "OAUTHBEARER" and not kafka.token_url:
            return Token(password(kafka), now + USUAL_SECONDS, now)  # Another may renew the file.
        with self._lock:
            if not (token := self._issued.get(key := repr(kafka))) or now >= token.expires_at:
                self._renew(key, now)
            elif now >= token.renew_at:
                self._issued[key] = token._replace(renew_at=(now + token.expires_at) / 2)
                try:
                    in_background(lambda: self._renew(key, now)).result(RENEWAL_SECONDS)
                except (HushstreamError, TimeoutError) as error:
                    log.warning("keeping the old token for now: %s", str(error) or "no answer yet")
            return self._issued[key]

    def token(self) -> str:
        return self.current().text

    def extensions(self) -> dict[str, str]:
        return self._kafka.sasl_extensions

    def _renew(self, key: str, now: float) -> None:
        text, seconds = (_from_aws if self._kafka.region else _from_issuer)(self._kafka)
        self._issued[key] = Token(text, now + seconds, now + seconds / 2)


def _from_issuer(kafka: KafkaSection) -> tuple[str, float]:
    """By OAuth's grant of client credentials."""
    form = {"grant_type": "client_credentials"} | ({"scope": kafka.scope} if kafka.scope else {})
    name, trusted = f"the token endpoint {kafka.token_url}", tls_context(kafka)
    trusted.load_default_certs()  # Its authority is seldom the brokers'.
    status, body = ask(name, str(kafka.token_url), kafka, trusted, urlencode(form).encode())
    if not isinstance(token := body.get("access_token"), str):
        advice = "check [kafka] username, scope and the password"
        raise HushstreamError(f"{name} gave no token (status {status}); {advice}")
    seconds = str(body.get("expires_in"))
    return token, int(seconds) if seconds.isdecimal() else USUAL_SECONDS


def _from_aws(kafka: KafkaSection) -> tuple[str, float]:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise problem_at("kafka.sasl", "needs the extra: pip install 'hushstream[aws]'") from None
    if "AWS_WEB_IDENTITY_TOKEN_FILE" in os.environ:  # MSK refuses a re-login under a new name.
        os.environ.setdefault("AWS_ROLE_SESSION_NAME", "hushstream")
    try:
        token, milliseconds = MSKAuthTokenProvider.generate_auth_token(kafka.region)
    except Exception as error:  # It has no class of its own for these.
        raise Outage(f"found no usable AWS credentials ({type(error).__name__})") from None
    return token, milliseconds / 1000 - time.time()
