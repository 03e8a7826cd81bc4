//! `sandbox mcp`: joins standard input and output to the gateway, from inside a sandbox.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;

use gateway::bridge::{END_OF_INPUT, PROTOCOL};
use launcher::GENERATED_DIR;
use netpolicy::Host;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// The characters that are percent-encoded in a server's name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Why the bridge could not connect, or has ended early.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum BridgeError {
    #[error(
        "`sandbox mcp` works only inside a sandbox: start your agent with `sandbox run`, and let the agent start this"
    )]
    OutsideSandbox,
    #[error("cannot reach the gateway: {cause}")]
    Unreachable { cause: io::Error },
    #[error("the gateway does not answer: {cause}")]
    NoAnswer { cause: io::Error },
    #[error("the gateway does not answer: {cause}")]
    MalformedAnswer { cause: serde_json::Error },
    /// `message` is the gateway's own text.
    #[error("{message}")]
    Refused { message: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl BridgeError {
    /// Whether the output's reader, or the gateway, has left.
    pub fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}

/// Connects to the MCP server `name`, or to the built-in tools if there is no name. Copies messages
/// both ways until the gateway closes the connection.
pub fn bridge(
    name: Option<&str>,
    input: impl Read + Send + 'static,
    output: impl Write,
) -> Result<(), BridgeError> {
    let address_file = Path::new(GENERATED_DIR).join(workspace::MCP_ADDRESS_FILE);
    let address = std::fs::read_to_string(address_file).or(Err(BridgeError::OutsideSandbox))?;
    let mut stream =
        TcpStream::connect(address).map_err(|cause| BridgeError::Unreachable { cause })?;
    stream.set_nodelay(true)?;
    let (host, name) = (Host::GATEWAY, utf8_percent_encode(name.unwrap_or_default(), ESCAPED));
    let head = format!(
        "GET http://{host}/{name} HTTP/1.1\r\nhost: {host}\r\nconnection: upgrade, close\r\nupgrade: {PROTOCOL}\r\n\r\n"
    );
    stream.write_all(head.as_bytes())?;
    let mut responses = BufReader::new(stream.try_clone()?);
    let lines =
        responses.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head =
        lines.collect::<io::Result<Vec<_>>>().map_err(|cause| BridgeError::NoAnswer { cause })?;
    if !head.first().is_some_and(|status| status.starts_with("HTTP/1.1 101")) {
        let refusal: Value = serde_json::from_reader(responses)
            .map_err(|cause| BridgeError::MalformedAnswer { cause })?;
        return Err(refusal_in(&refusal));
    }
    std::thread::Builder::new().spawn(move || {
        let _ = copy(input, &stream);
        // The input's last line may lack its newline.
        stream.write_all(&[b"\n", END_OF_INPUT].concat())
    })?;
    Ok(copy(responses, output)?)
}

/// Asks the MCP server `name` for its tools, which makes the gateway log in if the server wants that.
pub fn probe(name: Option<&str>) -> Result<(), BridgeError> {
    let request = br#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#;
    let mut output = Vec::new();
    bridge(name, &request[..], &mut output)?;
    // Notifications may come before the response.
    let last = output.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let response: Value =
        serde_json::from_slice(last).map_err(|cause| BridgeError::MalformedAnswer { cause })?;
    if response.get("error").is_some() { Err(refusal_in(&response)) } else { Ok(()) }
}

fn refusal_in(response: &Value) -> BridgeError {
    let message = response["error"]["message"].as_str().unwrap_or_default();
    BridgeError::Refused { message: message.trim_start_matches("sandbox: ").into() }
}

/// Copies until the input ends. `io::copy` would use `splice`, which keeps a pipe locked while it
/// waits.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(&buffer[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
