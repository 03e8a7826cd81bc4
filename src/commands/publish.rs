//! `sandbox publish`: lists the servers in running sandboxes, and opens their ports on the host.

use std::io::Write;

use anyhow::Result;
use common::state::State;
use lens::table::DIM;
use runtime::Port;
use runtime::live::{self, RunPorts};

use crate::output::{say, warn};

pub fn list() -> Result<u8> {
    let mut rows = Vec::new();
    for RunPorts { run, ports } in live::ports(&State::locate()?)? {
        for port in ports.inspect_err(|error| warn(error)).unwrap_or_default() {
            let server = if port.is_listening { "listening" } else { "none yet" };
            let on_host = match port.on_host {
                Some(on_host) => format!("localhost:{on_host}"),
                None => format!("not published; to publish: sandbox publish {} {run}", port.inside),
            };
            rows.push(format!("{run:6}  {:5}  {server:9}  {on_host}", port.inside));
        }
    }
    if rows.is_empty() {
        say("no running sandbox has a server");
    } else {
        writeln!(
            anstream::stdout(),
            "{DIM}RUN      PORT  SERVER     ON THIS MACHINE{DIM:#}\n{}",
            rows.join("\n")
        )?;
    }
    Ok(0)
}

/// Prints only the address on standard output, for a script to use.
pub fn publish(port: u16, run: Option<&str>) -> Result<u8> {
    let (run, Port { inside, on_host, is_listening }) =
        live::publish(&State::locate()?, port, run)?;
    let on_host = on_host.unwrap_or(inside);
    let moved = match on_host == inside {
        true => String::new(),
        false => format!(" as port {on_host}, since this machine's port {inside} is not available"),
    };
    let waiting = if is_listening { "" } else { "; no server listens on it yet" };
    say(format!("published port {inside} of run {run}{moved}{waiting}"));
    writeln!(anstream::stdout(), "localhost:{on_host}")?;
    Ok(0)
}
