//! Asks the host's C library, where `nsswitch.conf` has more sources of names than the hosts file
//! and DNS: systemd-resolved, mDNS, or the names of containers.
//!
//! Those sources parse replies from the network in C, so they run in a helper process with no keys.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{IpAddr, ToSocketAddrs};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::lock;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

/// The variables that change how the C library resolves names.
const VARIABLES: [&str; 3] = ["LOCALDOMAIN", "RES_OPTIONS", "HOSTALIASES"];
/// The library gives no TTL. An answer is kept just long enough to serve a burst of connections.
const ANSWER_LIFETIME: Duration = Duration::from_secs(5);
const MAX_HELPERS: usize = 16;
const MAX_REPLY_BYTES: u64 = 64 << 10;

/// What the `hosts` line of `nsswitch.conf` says.
#[derive(Debug, PartialEq)]
pub(super) struct Sources {
    /// The hosts file comes before DNS.
    pub prefers_hosts_file: bool,
    /// It takes the C library to follow the line.
    pub needs_library: bool,
}

type SharedAnswer = Arc<OnceCell<Vec<IpAddr>>>;

/// Runs the helper for each lookup.
pub(super) struct Nss {
    helper: fn() -> Command,
    running: Semaphore,
    recent: Mutex<HashMap<String, (Instant, SharedAnswer)>>,
}

/// A helper, which is killed when nobody waits for its answer any more.
struct Helper(Child);

impl Sources {
    pub fn parse(nsswitch_conf: &[u8]) -> Self {
        let text = String::from_utf8_lossy(nsswitch_conf);
        let mut lines = text.lines().filter_map(|line| line.split('#').next()?.split_once(':'));
        let line = lines.rfind(|(database, _)| database.trim() == "hosts");
        let words = Vec::from_iter(line.map_or("files dns", |(_, line)| line).split_whitespace());
        let first = words.iter().find(|word| ["files", "dns"].contains(word));
        Self {
            prefers_hosts_file: first == Some(&"files"),
            needs_library: words != ["files", "dns"]
                || VARIABLES.iter().any(|name| std::env::var_os(name).is_some()),
        }
    }
}

impl Nss {
    pub fn new(helper: fn() -> Command) -> Self {
        Self { helper, running: Semaphore::new(MAX_HELPERS), recent: Mutex::default() }
    }

    /// The addresses of `name`. A name that ends with a dot gets no search domain.
    pub async fn addresses(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let answer = {
            let mut recent = lock(&self.recent);
            recent.retain(|_, (asked_at, _)| asked_at.elapsed() < ANSWER_LIFETIME);
            recent.entry(name.into()).or_insert_with(|| (Instant::now(), Arc::default())).1.clone()
        };
        answer.get_or_try_init(|| self.ask_helper(name)).await.cloned()
    }

    async fn ask_helper(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let _turn = self.running.acquire().await.map_err(io::Error::other)?;
        let (name_reader, mut name_writer) = io::pipe()?;
        name_writer.write_all(name.as_bytes())?;
        drop(name_writer);
        let (reply_reader, reply_writer) = io::pipe()?;
        let variables =
            VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let started = (self.helper)()
            .envs(variables)
            .stdin(name_reader)
            .stdout(reply_writer)
            .stderr(Stdio::null())
            .spawn();
        let _helper = Helper(started?);
        let mut reply = Vec::new();
        let reader = pipe::Receiver::from_owned_fd(reply_reader.into())?;
        reader.take(MAX_REPLY_BYTES).read_to_end(&mut reply).await?;
        let reply: Result<_, String> = serde_json::from_slice(&reply)
            .map_err(|_| io::Error::other("the host's resolver ended without an answer"))?;
        reply.map_err(io::Error::other)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The helper's work: reads a name from standard input, and writes its addresses to standard output.
pub fn serve_as_resolver_helper() -> io::Result<()> {
    let name = io::read_to_string(io::stdin())?;
    let reply: Result<Vec<IpAddr>, String> = match (name.as_str(), 0).to_socket_addrs() {
        Ok(found) => Ok(found.map(|address| address.ip()).collect()),
        Err(error) => Err(error.to_string()),
    };
    let mut out = io::stdout();
    serde_json::to_writer(&mut out, &reply)?;
    out.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_plain_line_does_without_the_library() {
        for (text, prefers_hosts_file, needs_library) in [
            ("", true, false),
            ("passwd: files sss\nhosts:\tfiles  dns # mdns\n#hosts: dns", true, false),
            ("hosts: files mdns4_minimal [NOTFOUND=return] dns", true, true),
            ("hosts: mymachines resolve [!UNAVAIL=return] files myhostname dns", true, true),
            ("hosts: dns files", false, true),
            ("hosts: files", true, true),
        ] {
            let expected = Sources { prefers_hosts_file, needs_library };
            assert_eq!(Sources::parse(text.as_bytes()), expected, "{text}");
        }
    }
}
