"""A stand-in for the login and model hosts of Anthropic, OpenAI and Google.

Usage: vendors.py ADDRESS PEM_FILE STATE_DIR

It reads these files in STATE_DIR at each request:
  lifetime   how many seconds new access tokens last
  account    the email address of whoever logs in
  hold       while it exists, a refresh uses up its token, creates `held`, and waits
  expire     access tokens issued before this file's mtime get 401
  fail       the status with which token endpoints answer, without using anything up

It appends to `issued` (secrets) and `requests`, and creates `listening` when it is ready.
"""

import base64
import hashlib
import json
import secrets
import ssl
import sys
import threading
import time
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

Json = dict[str, Any]
ADDRESS, PEM_FILE, STATE = sys.argv[1], sys.argv[2], Path(sys.argv[3])
REPLY = "Signed in."
VENDORS = {
    "anthropic": ["claude.com", "claude.ai", "platform.claude.com", "api.anthropic.com"],
    "openai": ["auth.openai.com", "chatgpt.com", "api.openai.com"],
    "google": ["accounts.google.com", "codeassist.google.com", "developers.google.com",
               "oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com"],
}  # fmt: skip
PAGES = ("/success", "/auth_success_gemini", "/code/callback", "/authcode", "/buy_credits")


@dataclass
class Login:
    vendor: str
    query: Json  # What the authorise page was asked for.
    is_console: bool
    email: str = field(default_factory=lambda: knob("account", "user@example.com"))
    alive: bool = True

    def id(self, kind: str) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}:{self.email}"))


@dataclass
class Token:
    kind: str
    login: Login
    lifetime: float
    issued: float = field(default_factory=time.time)
    used: bool = False


@dataclass
class Answer:
    status: int
    body: Json | list[Json]  # A list is a stream of events.
    location: str = ""


TOKENS: dict[str, Token] = {}
LOCK = threading.Lock()


def knob(name: str, default: str) -> str:
    try:
        return (STATE / name).read_text().strip() or default
    except FileNotFoundError:
        return default


def append(name: str, line: str) -> None:
    with (STATE / name).open("a") as file:
        file.write(line + "\n")


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def issue(kind: str, login: Login, prefix: str, length: int, lifetime: float = 1e9) -> str:
    secret = secrets.token_urlsafe(length)[:length]
    TOKENS[prefix + secret] = Token(kind, login, lifetime)
    append("issued", secret if prefix.startswith("eyJ") else prefix + secret)
    return prefix + secret


def issue_jwt(kind: str, login: Login, claims: Json, lifetime: int) -> str:
    now = int(time.time())
    claims = claims | {"sub": login.id("user"), "iat": now, "exp": now + lifetime}
    parts = [{"alg": "RS256", "kid": "stand-in", "typ": "JWT"}, claims]
    prefix = "".join(encode(json.dumps(part).encode()) + "." for part in parts)
    return issue(kind, login, prefix, 342, lifetime)


def find(vendor: str, text: str, *kinds: str) -> Token | None:
    token = TOKENS.get(text)
    if not token or token.kind not in kinds or token.login.vendor != vendor:
        return None
    expire = STATE / "expire"
    if token.kind == "access" and expire.exists() and token.issued < expire.stat().st_mtime:
        return None
    return token if token.login.alive and time.time() < token.issued + token.lifetime else None


def new_tokens(login: Login, lifetime: int, is_refresh: bool) -> Json:
    scope = login.query.get("scope", "")
    common = {"token_type": "Bearer", "expires_in": lifetime, "scope": scope}
    identity = {"aud": login.query.get("client_id"), "email": login.email, "email_verified": True}
    if login.vendor == "anthropic":
        return common | {
            "access_token": issue("access", login, "sk-ant-oat01-", 95, lifetime),
            "refresh_token": issue("refresh", login, "sk-ant-ort01-", 95),
            "account": {"uuid": login.id("user"), "email_address": login.email},
            "organization": {"uuid": login.id("group"), "name": "Stand-in"},
        }
    if login.vendor == "google":
        if not is_refresh:
            common["refresh_token"] = issue("refresh", login, "1//", 100)
        return common | {
            "access_token": issue("access", login, "ya29.", 248, lifetime),
            "id_token": issue_jwt("id", login, identity | {"iss": "accounts.google.com"}, 3600),
        }
    ids = {"chatgpt_account_id": login.id("group"), "chatgpt_user_id": login.id("user")}
    claims = {
        "iss": "https://auth.openai.com",
        "https://api.openai.com/auth": ids | {"chatgpt_plan_type": "plus"},
    }
    return common | {
        "access_token": issue_jwt("access", login, claims, lifetime),
        "refresh_token": issue("refresh", login, "rt_", 87),
        "id_token": issue_jwt("id", login, identity | claims, 3600),
    }


def invalid_grant(vendor: str, reused: bool = False) -> Answer:
    if vendor == "openai" and reused:
        error = {"type": "invalid_request_error", "code": "refresh_token_reused"}
        return Answer(401, {"error": error | {"message": "This token was used before."}})
    return Answer(400, {"error": "invalid_grant", "error_description": "The grant is not valid."})


def authorise(vendor: str, path: str, query: Json) -> Answer:
    is_console = vendor == "anthropic" and path == "/oauth/authorize"
    if is_console and "org:create_api_key" in query.get("scope", ""):
        query["scope"] = "org:create_api_key user:profile"  # Claude then asks for an API key.
    code = secrets.token_urlsafe(32)
    TOKENS[code] = Token("code", Login(vendor, query, is_console), 600)
    back = urlencode({"code": code, "state": query.get("state", "")})
    return Answer(302, {}, f"{query['redirect_uri']}?{back}")


def matches_authorisation(asked: Json, fields: Json) -> bool:
    challenge = encode(hashlib.sha256(fields.get("code_verifier", "").encode()).digest())
    # Gemini's browser flow has no PKCE.
    proven: bool = asked.get("code_challenge", challenge) == challenge
    return proven and bool(asked["redirect_uri"] == fields.get("redirect_uri"))


def grant(vendor: str, fields: Json) -> Answer:
    if status := knob("fail", ""):
        return Answer(int(status), {"message": "The request did not get through."})
    if token := find(vendor, fields.get("subject_token", ""), "id"):
        return Answer(200, {"access_token": issue("key", token.login, "sk-proj-", 156)})
    is_refresh = fields.get("grant_type") == "refresh_token"
    name, kind = ("refresh_token", "refresh") if is_refresh else ("code", "code")
    with LOCK:
        token = find(vendor, fields.get(name, ""), kind)
        if not token or not (is_refresh or matches_authorisation(token.login.query, fields)):
            return invalid_grant(vendor)
        if token.used:
            token.login.alive = False
            return invalid_grant(vendor, reused=is_refresh)
        # Google does not rotate refresh tokens, and Gemini would throw a new one away.
        token.used = not (is_refresh and vendor == "google")
    if is_refresh and (STATE / "hold").exists():
        (STATE / "held").touch()
        while (STATE / "hold").exists():
            time.sleep(0.02)
    lifetime = fields.get("expires_in") or knob("lifetime", "3600")
    return Answer(200, new_tokens(token.login, int(lifetime), is_refresh))


def model_events(vendor: str) -> list[Json]:
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    if vendor == "anthropic":
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": REPLY}
        return [
            {"type": "message_start", "message": message | {"model": "stand-in", "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
    if vendor == "openai":
        item = message | {"content": [{"type": "output_text", "text": REPLY}]}
        return [
            {"type": "response.created", "response": {"id": "resp_1"}},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": {"id": "resp_1", "usage": usage}},
        ]
    return [gemini_says(REPLY)]


def gemini_says(text: str) -> Json:
    content = {"role": "model", "parts": [{"text": text}]}
    return {"response": {"candidates": [{"content": content, "finishReason": "STOP"}]}}


def resource(login: Login, path: str) -> Json | list[Json] | None:
    """What a caller with a valid token finds at the path."""
    user, group = login.id("user"), login.id("group")
    match path:
        case "/v1/messages" | "/v1/responses" | "/backend-api/codex/responses":
            return model_events(login.vendor)
        case "/v1internal:streamGenerateContent":
            return model_events(login.vendor)
        case "/v1internal:generateContent":  # Gemini asks which model suits the prompt.
            return gemini_says('{"complexity_reasoning": "Short.", "complexity_score": 1}')
        case "/api/oauth/profile":
            plan = "api_individual" if login.is_console else "claude_max"
            organization = {"uuid": group, "name": "Stand-in", "organization_type": plan}
            return {"account": {"uuid": user, "email": login.email}, "organization": organization}
        case "/api/oauth/claude_cli/roles":
            return {"organization_role": "admin", "organization_name": "Stand-in"}
        case "/api/oauth/claude_cli/create_api_key":
            return {"raw_key": issue("key", login, "sk-ant-api03-", 95)}
        case "/backend-api/codex/models":
            return {"models": []}
        case "/backend-api/wham/accounts/check":
            account = {"id": group, "workspace_backend_origin": "https://chatgpt.com"}
            return {"accounts": [account | {"account_routing_override": "NO_CONSTRAINT"}]}
        case "/tokeninfo":
            return {"scope": login.query.get("scope", ""), "expires_in": 3600, "email": login.email}
        case "/oauth2/v2/userinfo":
            return {"id": user, "email": login.email}
        case "/v1internal:loadCodeAssist":
            return {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "stand-in"}
        case "/v1internal:listExperiments" | "/v1internal:retrieveUserQuota":
            return {}
    return None


def route(vendor: str, path: str, fields: Json, bearer: str) -> Answer:
    if path.endswith(("/oauth/authorize", "/o/oauth2/v2/auth")):
        return authorise(vendor, path, fields)
    if path in ("/v1/oauth/token", "/oauth/token", "/token"):
        return grant(vendor, fields)
    if path.endswith("/revoke"):
        if token := find(vendor, fields.get("token", ""), "refresh", "access"):
            token.login.alive = False
        return Answer(200, {})
    if path.endswith((*PAGES, "/hello")):
        return Answer(200, fields)
    if not (token := find(vendor, bearer, "access", "key")):
        error = {"type": "authentication_error", "message": "The token is unknown or has expired."}
        return Answer(401, {"type": "error", "error": error})
    body = resource(token.login, path)
    return Answer(404, {}) if body is None else Answer(200, body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self) -> bytes:
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers["content-length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self, host: str) -> Answer:
        url, body = urlsplit(self.path), self.read_body()
        vendor = next((name for name, hosts in VENDORS.items() if host in hosts), None)
        if not vendor:
            return Answer(404, {})
        if self.headers["upgrade"]:
            return Answer(426, {})  # Codex then falls back from WebSocket to HTTP at once.
        fields: Json = dict(parse_qsl(url.query))
        if "urlencoded" in self.headers.get("content-type", ""):
            fields.update(parse_qsl(body.decode()))
        elif body.startswith(b"{"):
            fields.update(json.loads(body))
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return route(vendor, url.path, fields, bearer or self.headers.get("x-api-key", ""))

    def serve(self) -> None:
        host = self.headers.get("host", "").removesuffix(":443")
        answer = self.answer(host)
        append("requests", f"{self.command} {host} {urlsplit(self.path).path} {answer.status}")
        kind, text = "application/json", json.dumps(answer.body)
        if isinstance(answer.body, list):
            kind, text = "text/event-stream", "".join(map(framed, answer.body))
        self.send_response_only(answer.status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        if answer.location:
            self.send_header("Location", answer.location)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text.encode())

    do_GET = do_HEAD = do_POST = serve


def framed(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def main() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(PEM_FILE)
    server = ThreadingHTTPServer((ADDRESS, 443), Handler)
    # Each handshake happens in its own thread, so a silent client holds up nobody.
    server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    (STATE / "listening").touch()
    server.serve_forever()


if __name__ == "__main__":
    main()
