"""A stand-in for an OAuth issuer, for GitHub's API for apps, and for the APIs that take their tokens.

Usage: issuer.py ADDRESS PEM_FILE STATE_DIR

  /token          client credentials, token exchange, and refresh tokens that work once; ?form answers
                  in that encoding
  /api            says whether the bearer token is valid
  /echo           repeats the Authorization header
  /repos, /app    a GitHub App's installation and its tokens, for the public key STATE_DIR/app.pub

It reads these files in STATE_DIR at each request:
  lifetime   how many seconds a new token lasts
  hold       while it exists, a refresh uses up its token, creates `held`, and waits
  clients    if it exists at the start, a client needs a certificate from this CA

It appends to `issued` and `requests`, and creates `listening` when it is ready.
"""

import base64
import json
import secrets
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

Json = dict[str, Any]
ADDRESS, PEM_FILE, STATE = sys.argv[1], sys.argv[2], Path(sys.argv[3])
CLIENT_SECRET = "made-up-key-7Qw2xP9zLk"
EXPIRIES: dict[str, float] = {}
UNUSED = {"first-refresh-3kQ9xW2mZ7pL"}
LOCK = threading.Lock()


def append(name: str, line: str) -> None:
    with (STATE / name).open("a") as file:
        file.write(line + "\n")


def lifetime() -> int:
    knob = STATE / "lifetime"
    return int(knob.read_text()) if knob.exists() else 3600


def issue(prefix: str) -> str:
    token = prefix + secrets.token_hex(18)
    append("issued", token)
    EXPIRIES[token] = time.time() + lifetime()
    return token


def grant(fields: Json) -> tuple[int, Json]:
    if fields.get("grant_type") == "refresh_token":
        with LOCK:
            if fields["refresh_token"] not in UNUSED:
                UNUSED.clear()  # As real issuers do, it takes reuse for theft.
                return 400, {"error": "invalid_grant"}
            UNUSED.remove(fields["refresh_token"])
        if (STATE / "hold").exists():
            (STATE / "held").touch()
        while (STATE / "hold").exists():
            time.sleep(0.02)
    elif fields.get("subject_token") in UNUSED:
        return 200, {"access_token": issue("at-"), "token_type": "Bearer"}
    elif fields.get("client_secret") != CLIENT_SECRET:
        return 401, {"error": "invalid_client"}
    refresh_token = issue("rt-")
    UNUSED.add(refresh_token)
    tokens = {"access_token": issue("at-"), "refresh_token": refresh_token}
    return 200, tokens | {"token_type": "Bearer", "expires_in": lifetime()}


def is_from_app(jwt: str) -> bool:
    signed, _, signature = jwt.rpartition(".")
    (STATE / "signature").write_bytes(base64.urlsafe_b64decode(signature + "=="))
    verify = ["openssl", "dgst", "-sha256", "-verify", "app.pub", "-signature", "signature"]
    if subprocess.run(verify, input=signed.encode(), cwd=STATE).returncode:
        return False
    claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
    now = time.time()
    return bool(claims["iss"] == 1234 and claims["iat"] <= now < claims["exp"] <= now + 600)


def route(path: str, bearer: str, fields: Json) -> tuple[int, Json]:
    if path.startswith("/token"):
        return grant(fields)
    if path == "/echo":
        return 200, {"seen": bearer}
    if path == "/api":
        return (200 if EXPIRIES.get(bearer, 0) > time.time() else 401), {}
    if not (bearer == CLIENT_SECRET or is_from_app(bearer)):
        return 401, {"message": "Bad credentials"}
    if path == "/repos/acme/shop/installation":
        return 200, {"id": 77}
    if path == "/app/installations/77/access_tokens":
        append("requests", f"scope {json.dumps(fields, sort_keys=True)}")
        expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + lifetime()))
        return 201, {"token": issue("ghs_"), "expires_at": expiry, "permissions": {}}
    return 404, {"message": "Not Found"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"] or 0)).decode()
        fields = json.loads(body) if body.startswith("{") else dict(parse_qsl(body))
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        if certificate := self.connection.getpeercert():
            status, answer = 200, {"client": certificate["subject"][0][0][1]}
        else:
            status, answer = route(self.path, bearer, fields)
        append("requests", f"{self.command} {self.headers['host']} {self.path} {status}")
        text = urlencode(answer) if self.path.endswith("?form") else json.dumps(answer)
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = serve


def main() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(PEM_FILE)
    if (STATE / "clients").exists():
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(STATE / "clients")
    server = ThreadingHTTPServer((ADDRESS, 443), Handler)
    server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    (STATE / "listening").touch()
    server.serve_forever()


if __name__ == "__main__":
    main()
