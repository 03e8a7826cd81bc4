//! Explains why a database's client finds no Unix socket, when the host has one at that path.
//!
//! Other sockets get no event. Many programs try those of nscd, syslog or D-Bus, and do well without.

use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path};

use lens::{BlockReason, Journal, Network};

/// Where the servers put their sockets. The command learns nothing about any other place.
const DIRECTORIES: [&str; 4] = ["/run", "/var/run", "/tmp", "/var/lib/mysql"];

#[derive(Debug, thiserror::Error)]
#[error("the socket is on your machine, outside the sandbox")]
pub(super) struct HostSocket {
    path: String,
    /// How the usual client is told to use TCP.
    client: &'static str,
    port: u16,
}

impl BlockReason for HostSocket {
    fn stayed_inside(&self) -> bool {
        true
    }

    fn hint(&self) -> Option<String> {
        let Self { client, port, .. } = self;
        Some(format!(
            "connect over TCP, as with `{client}`, and allow that: sandbox allow localhost:{port}\n\
             or list the socket in sockets under [filesystem]"
        ))
    }
}

impl HostSocket {
    /// The database's socket that the host has at `path`, if it has one.
    pub fn find(path: &Path) -> Option<Self> {
        let (client, port) = match path.file_name()?.to_str()? {
            "mysql.sock" | "mysqld.sock" => ("mysql -h 127.0.0.1", 3306),
            "redis.sock" | "redis-server.sock" => ("redis-cli -h localhost", 6379),
            name => ("psql -h localhost", name.strip_prefix(".s.PGSQL.")?.parse().ok()?),
        };
        let is_on_host = DIRECTORIES.iter().any(|directory| path.starts_with(directory))
            && !path.components().any(|part| part == Component::ParentDir)
            && path.metadata().is_ok_and(|file| file.file_type().is_socket());
        is_on_host.then(|| Self { path: path.to_string_lossy().into(), client, port })
    }

    /// Logs a connection to this socket as Blocked.
    pub fn log(&self, journal: &Journal) {
        let host = Some(self.path.clone());
        journal.block(Network { protocol: "unix".into(), host, ..Network::default() }, self);
    }
}
