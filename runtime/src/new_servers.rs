//! Tells the user of a server that has started inside, whose `localhost` link would not work outside.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::publish::Port;

/// A server is mentioned only if it still listens after this long. A test's server mostly does not.
pub const MIN_AGE: Duration = Duration::from_secs(2);
const MAX_MENTIONS: usize = 3;

#[derive(Default)]
pub struct NewServers {
    mentioned: BTreeSet<u16>,
}

impl NewServers {
    /// Picks from the ports that were `bound` those to mention now. Nothing is printed into a file, a
    /// pipe or the screen of a full-screen program.
    pub fn pick(&mut self, mut bound: Vec<u16>, ports: impl FnOnce() -> Vec<Port>) -> Vec<u16> {
        let prints_lines = || {
            tcgetattr(io::stderr())
                .is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON))
        };
        if bound.is_empty() || self.mentioned.len() >= MAX_MENTIONS || !prints_lines() {
            return Vec::new();
        }
        let ports = ports();
        bound.retain(|&bound| {
            ports.iter().any(|port| port.inside == bound && port.on_host.is_none())
                && self.mentioned.len() < MAX_MENTIONS
                && self.mentioned.insert(bound)
        });
        bound
    }
}
