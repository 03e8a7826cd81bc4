//! Helper functions that the tests' shell scripts and Python programs can call.

/// The start of every shell script, inside a sandbox and outside.
///
/// | Function | What it does |
/// |---|---|
/// | `eventually 'CONDITION'` | Repeats a command until it succeeds. Exits with 99 after about 30 s. |
/// | `pause PID` | Stops a process, and waits until its state is `T`, or `t` if it is traced |
/// | `tool NAME ARGUMENTS [CONNECTION]` | In a sandbox, calls an MCP tool and prints the JSON-RPC response |
/// | `status ARGUMENT...` | Runs curl, and prints only the HTTP status and a space. No response is `000`. |
pub const SHELL: &str = r#"
eventually() {
    tries=0
    until eval "$1"; do
        tries=$((tries + 1)); [ $tries -lt 1500 ] || { echo "never: $1" >&2; exit 99; }
        sleep 0.02
    done
}
pause() { kill -STOP "$1"; eventually "grep -qi '^State:.t' /proc/$1/status"; }
tool() {
    printf '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":%s}}' "$1" "$2" |
        curl -s -m 90 --data-binary @- "http://mcp.sandbox.internal/$3"
}
status() { curl -s -m 20 -o /dev/null -w '%{http_code} ' "$@"; }
"#;

/// The start of the code that `Rig::python` runs. `dial` opens a TCP connection, `tls` opens a TLS
/// connection with strict checks, and `ask` sends bytes and returns the whole reply.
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
    """Reads until the connection ends. Appends <reset> if the peer reset it."""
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

/// Python that starts an interactive bash on a pseudo-terminal. `send(keys, expected)` types the
/// keys, and returns the output once that contains `expected`.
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
