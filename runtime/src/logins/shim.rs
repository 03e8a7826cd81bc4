//! The browser inside a sandbox. It asks the supervisor to open a page.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;

use launcher::GENERATED_DIR;
use netpolicy::Host;

/// The path on the login host that takes a page's URL.
pub(super) const OPEN_PATH: &str = "/open";

/// Fails with the supervisor's reason if the page was not opened.
pub fn ask_to_open(url: &str) -> io::Result<()> {
    let (host, length) = (Host::LOGIN, url.len());
    let gateway =
        std::fs::read_to_string(Path::new(GENERATED_DIR).join(workspace::MCP_ADDRESS_FILE))?;
    let mut stream = TcpStream::connect(gateway.replace(Host::GATEWAY, host))?;
    let head = format!(
        "POST http://{host}{OPEN_PATH} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\ncontent-length: {length}"
    );
    stream.write_all(format!("{head}\r\n\r\n{url}").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    match response.starts_with("HTTP/1.1 200") {
        true => Ok(()),
        false => Err(io::Error::other(
            response.split_once("\r\n\r\n").map_or("no answer", |(_, reason)| reason),
        )),
    }
}
