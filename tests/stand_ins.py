"""Local stand-ins for a schema registry, an issuer of OAuth tokens and AWS's token service."""

import json
import time
from base64 import b64encode, urlsafe_b64encode
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit
from uuid import NAMESPACE_OID, uuid5


def unsigned_token(subject, seconds=3600):
    """Kafka's own validator for trials accepts it."""
    claims = {"sub": subject, "iat": int(time.time()) - 5, "exp": int(time.time()) + seconds}
    parts = (urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none"}, claims))
    return "".join(f"{part.decode().rstrip('=')}." for part in parts)


NOT_FOUND = 404, {"error_code": 40403, "message": "Schema not found"}
NO_ROUTE = 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
CREDENTIALS = """<R><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>EXAMPLEKEY</AccessKeyId><SecretAccessKey>example</SecretAccessKey>
<SessionToken>example</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></R>"""


def context_of(subject):
    return subject[: subject.index(":", 1) + 1] if subject.startswith(":.") else ""


class StandIn:
    """As a registry it follows the source of Confluent's, in which each context has its own ids."""

    def __init__(self):
        self.login, self.is_down, self.url = None, False, ""
        self.schemas, self.subjects, self.guids, self.forms = defaultdict(list), {}, {}, []

    def register(self, subject, schema):
        schema = {key: value for key, value in schema.items() if value}
        if schema not in (known := self.schemas[context_of(subject)]):
            known.append(schema)
        number, versions = known.index(schema) + 1, self.subjects.setdefault(subject, [])
        versions += [number] * (number not in versions)
        self.guids[guid := str(uuid5(NAMESPACE_OID, json.dumps(schema)))] = schema
        version = versions.index(number) + 1
        return schema | {"id": number, "guid": guid, "subject": subject, "version": version}

    def answer(self, method, path, query, body):
        match method, *path:
            case "POST", "token":
                self.forms.append(parse_qs(body.decode()))
                return 200, {"access_token": unsigned_token("ada"), "expires_in": 3600}
            case "POST", "sts":
                self.forms.append(parse_qs(body.decode()))
                return 200, CREDENTIALS
            case "POST", "subjects", subject, *_:
                return 200, self.register(subject, json.loads(body))
            case "GET", "subjects", subject, "versions", version if subject in self.subjects:
                number = self.subjects[subject][-1 if version == "latest" else int(version) - 1]
                return self._under(subject, number, query)
            case "GET", "schemas", "ids", number:
                holders = self.holders(int(number), query.get("subject", [None])[0])
                return self._under(holders[0], int(number), query) if holders else NOT_FOUND
            case "GET", "schemas", "ids", number, "versions":
                holders = self.holders(int(number))
                return (200, [{"subject": own} for own in holders]) if holders else NOT_FOUND
            case "GET", "schemas", "guids", guid:
                return self._shown(self.guids[guid], query) if guid in self.guids else NOT_FOUND
            case "GET", "schemas", "types":
                return 200, ["JSON", "PROTOBUF", "AVRO"]
        return NO_ROUTE

    def holders(self, number, subject=None):
        """The subjects with this id: that one in any context, and then the default context's."""
        found = sorted((s for s, ids in self.subjects.items() if number in ids), key=context_of)
        named = [own for own in found if own.removeprefix(context_of(own)) == subject]
        return named + [own for own in found if not context_of(own)]

    def _under(self, subject, number, query):
        schema = self.schemas[context_of(subject)][number - 1]
        return self._shown(schema | {"subject": subject}, query)

    def _shown(self, schema, query):
        if schema.get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]:
            return 200, schema | {"schema": 'syntax = "proto3";'}
        return 200, schema


class Redpanda(StandIn):
    """Its ACLs, as in its source. `rights` holds the subjects that may be read, or "registry"."""

    rights = ()

    def answer(self, method, path, query, body):
        match method, *path:
            case "GET", "schemas", "guids", _:
                return NO_ROUTE
            case "GET", "schemas", "ids", number:
                needed = self.holders(int(number))
            case "GET", "schemas", "ids", _, "versions":
                needed = ["registry"]
            case "GET", "subjects", subject, *_:
                needed = [subject]
            case _:
                return super().answer(method, path, query, body)
        if set(needed).isdisjoint(self.rights):
            return 403, {"error_code": 403, "message": "Forbidden (missing required ACLs)"}
        return super().answer(method, path, query, body)


@contextmanager
def standing_in(tls=None, kind=StandIn):
    own = kind()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body, url = (
                self.rfile.read(int(self.headers["Content-Length"] or 0)),
                urlsplit(self.path),
            )
            path = [unquote(part) for part in url.path.strip("/").split("/")]
            expected = own.login and f"Basic {b64encode(own.login.encode()).decode()}"
            if own.is_down or (expected and self.headers["Authorization"] != expected):
                status, answer = 503 if own.is_down else 401, {}
            else:
                status, answer = own.answer(self.command, path, parse_qs(url.query), body)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        own.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield own
        finally:
            server.shutdown()
