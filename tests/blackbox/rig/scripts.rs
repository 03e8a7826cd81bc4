//! What the tests' scripts start with.

/// For both sides. Every wait is for a condition, and is bounded.
pub const SHELL: &str = r#"
eventually() {
    tries=0
    until eval "$1"; do
        tries=$((tries + 1)); [ $tries -lt 1500 ] || { echo "never: $1" >&2; exit 99; }
        sleep 0.02
    done
}
# Stops a process, and waits until it stands still. Its state is then T, or t if it is traced.
pause() { kill -STOP "$1"; eventually "grep -qi '^State:.t' /proc/$1/status"; }
# Inside: `tool NAME ARGUMENTS [CONNECTION]` calls an MCP tool, and prints the JSON-RPC response.
tool() {
    printf '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":%s}}' "$1" "$2" |
        curl -s -m 90 --data-binary @- "http://mcp.sandbox.internal/$3"
}
status() { curl -s -m 20 -o /dev/null -w '%{http_code} ' "$@"; }
"#;

pub const PYTHON: &str = r#"
import socket
import ssl
def dial(host: str, port: int) -> socket.socket:
    return socket.create_connection((host, port), timeout=20)
def strict() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context
def tls(host: str, name: str = "") -> ssl.SSLSocket:
    return strict().wrap_socket(dial(host, 443), server_hostname=name or host)
def rest(connection: socket.socket) -> bytes:
    """All that the peer still sends, and how it ended if that was by a reset."""
    received = bytearray()
    try:
        while chunk := connection.recv(65536):
            received += chunk
    except ConnectionResetError:
        received += b"<reset>"
    return bytes(received)
def ask(host: str, port: int, request: bytes) -> bytes:
    try:
        connection = dial(host, port)
        connection.sendall(request)
    except (ConnectionResetError, BrokenPipeError):
        return b"<reset>"
    return rest(connection)
"#;

/// Types into an interactive shell.
pub const TERMINAL: &str = r#"
import os, pty, select, sys
pid, terminal = pty.fork()
if not pid:
    os.execvpe("bash", ["bash", "--norc", "-ib"], os.environ | {"PS1": "outside> "})
def send(keys: bytes, expected: bytes) -> bytes:
    os.write(terminal, keys)
    seen = b""
    while expected not in seen:
        if not select.select([terminal], [], [], 20)[0]:
            sys.exit(f"after {keys!r} came {seen!r}, and no {expected!r}")
        seen += os.read(terminal, 999)
    return seen
send(b"", b"outside> ")
"#;
