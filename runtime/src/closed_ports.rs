//! Finds the refused connections that would have reached a server outside the sandbox.
//!
//! The sandbox's kernel refuses a connection to a closed port at once, and the ruleset only reports that.
//! So a program that waits for a server of its own sees what it always sees, whatever runs on the host.

use std::sync::Arc;

use nix::unistd::Pid;
use proxy::{CallerLookup, ClosedPort, Proxy};

use crate::listening;
use crate::publish::Publisher;

pub struct ClosedPorts {
    init: Pid,
    callers: Arc<dyn CallerLookup>,
    /// The port, the family and the process of the connection that was logged last.
    previous: Option<(u16, bool, Option<u32>)>,
}

impl ClosedPorts {
    /// `init` is the sandbox's pid 1.
    pub fn new(init: Pid, callers: Arc<dyn CallerLookup>) -> Self {
        Self { init, callers, previous: None }
    }

    /// Logs those of `refused` whose port has a server on the host, and none inside.
    pub fn log(&mut self, mut refused: Vec<ClosedPort>, proxy: &Proxy, publisher: &Publisher) {
        refused.retain(|closed| closed.is_on_localhost() && !publisher.uses(closed.port));
        if refused.is_empty() {
            return;
        }
        let on_host = listening::on_host().unwrap_or_default();
        refused.retain(|closed| on_host.contains(&closed.port));
        if refused.is_empty() {
            return;
        }
        let inside = listening::inside(self.init).ok();
        for ClosedPort { address, port, mark } in refused {
            // A client tries `::1` before it finds its server at 127.0.0.1, which may have ended by now.
            let was_bound = || self.callers.at_port(port).pid.is_some();
            let has_server_inside = match &inside {
                Some(ports) => ports.contains(&port) || address.is_ipv6() && was_bound(),
                None => was_bound(),
            };
            if has_server_inside {
                continue;
            }
            // Trying both addresses of `localhost` is one call.
            let pid = self.callers.of_mark(mark).pid;
            if self.previous.take() != Some((port, !address.is_ipv6(), pid)) {
                self.previous = Some((port, address.is_ipv6(), pid));
                proxy.log_missed_server(port, mark);
            }
        }
    }
}
