"""Functions for the clients of the endurance tests, which run inside a sandbox."""

import http.client
import os
import socket
import ssl
import struct
import time

API = "api.example.com"
TOKEN = os.environ.get("STORED") or os.environ.get("TOKEN", "")
CONTEXT = ssl.create_default_context()
socket.setdefaulttimeout(100)


def stage(name: str) -> None:
    """Pauses until the test has taken its measurements for this stage."""
    open(f"run/{name}", "w").close()
    while not os.path.exists(f"run/{name}.go"):
        time.sleep(0.01)


addresses: dict[str, str] = {}


def plain(port: int = 8080, host: str = API) -> socket.socket:
    """Opens a TCP connection."""
    if host not in addresses:
        addresses[host] = socket.gethostbyname(host)
    connection = socket.socket()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.connect((addresses[host], port))
    return connection


def intercepted() -> ssl.SSLSocket:
    """Opens a TLS connection that the proxy intercepts."""
    return CONTEXT.wrap_socket(plain(8443), server_hostname=API)


def head(path: str, more: str = "") -> bytes:
    """A GET request with the secret. `more` holds further header lines."""
    return f"GET {path} HTTP/1.1\r\nAuthorization: {TOKEN}\r\n{more}\r\n".encode()


def get(connection: socket.socket, path: str = "/ok", more: str = "") -> tuple[int, bytes]:
    connection.sendall(head(path, more))
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def until(connection: socket.socket, end: bytes, times: int = 1) -> bytes:
    """Reads until `end` has arrived that many times."""
    received = b""
    while received.count(end) < times:
        chunk = connection.recv(65536)
        assert chunk, received
        received += chunk
    return received


def events(connection: socket.socket) -> socket.socket:
    """Starts a stream that never ends."""
    connection.sendall(head("/events"))
    until(connection, b"tick!")
    return connection


def is_reset(connection: socket.socket) -> bool:
    """Whether the TCP state is CLOSE, which is 7."""
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) == b"\x07"


def question(name: str) -> bytes:
    """A DNS query for an IPv4 address."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 1, 256, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"


resolver = socket.socket(type=socket.SOCK_DGRAM)
resolver.connect(("127.0.0.53", 53))


def look_up(name: str) -> str | None:
    resolver.send(question(name))
    answer = resolver.recv(512)
    return None if answer[3] & 15 else socket.inet_ntoa(answer[-4:])


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def streams(path: str, count: int) -> socket.socket:
    """Sends requests over HTTP/2, with no window for the responses' bodies."""
    fields = {":method": "GET", ":scheme": "http", ":authority": f"{API}:8080", ":path": path}
    block = b"".join(
        b"\0%c%s%c%s" % (len(k), k.encode(), len(v), v.encode()) for k, v in fields.items()
    )
    start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, struct.pack(">HI", 4, 0))
    connection = plain()
    connection.sendall(start + b"".join(frame(1, 5, 2 * n + 1, block) for n in range(count)))
    return connection


def answers(connection: socket.socket, count: int) -> list[int]:
    """The kinds of the next frames that answer a request: 1 is a head, and 3 a reset."""
    kinds: list[int] = []
    with connection.makefile("rb") as reader:
        while len(kinds) < count and (start := reader.read(9)):
            reader.read(int.from_bytes(start[:3], "big"))
            kinds += [start[3]] if start[3] in (1, 3) else []
    return kinds


def curl(*arguments: str) -> list[str]:
    return ["curl", "-sS", "-H", f"Authorization: {TOKEN}", *arguments]
