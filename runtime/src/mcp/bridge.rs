//! `sandbox mcp`: joins standard input and output to the gateway, from inside a sandbox.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use gateway::bridge::{END_OF_INPUT, PROTOCOL};
use launcher::GENERATED_DIR;
use netpolicy::Host;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// The characters that are percent-encoded in a server's name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Connects to the MCP server `name`, or to the built-in tools if there is no name. Copies messages
/// both ways until the gateway closes the connection.
pub fn bridge(
    name: Option<&str>,
    input: impl Read + Send + 'static,
    output: impl Write,
) -> Result<()> {
    let address = std::fs::read_to_string(Path::new(GENERATED_DIR).join(workspace::MCP_ADDRESS_FILE)).or(Err(anyhow!(
        "`sandbox mcp` works only inside a sandbox: start your agent with `sandbox run`, and let the agent start this"
    )))?;
    let mut stream = TcpStream::connect(address).context("cannot reach the gateway")?;
    stream.set_nodelay(true)?;
    let (host, name) = (Host::GATEWAY, utf8_percent_encode(name.unwrap_or_default(), ESCAPED));
    let head = format!(
        "GET http://{host}/{name} HTTP/1.1\r\nhost: {host}\r\nconnection: upgrade, close\r\nupgrade: {PROTOCOL}\r\n\r\n"
    );
    stream.write_all(head.as_bytes())?;
    let mut responses = BufReader::new(stream.try_clone()?);
    let lines =
        responses.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<io::Result<Vec<_>>>().context("the gateway does not answer")?;
    if !head.first().is_some_and(|status| status.starts_with("HTTP/1.1 101")) {
        let refusal: Value =
            serde_json::from_reader(responses).context("the gateway does not answer")?;
        let message = refusal["error"]["message"].as_str().unwrap_or_default();
        bail!("{}", message.trim_start_matches("sandbox: "));
    }
    std::thread::Builder::new().spawn(move || {
        let _ = copy(input, &stream);
        // The input's last line may lack its newline.
        stream.write_all(&[b"\n", END_OF_INPUT].concat())
    })?;
    Ok(copy(responses, output)?)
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
