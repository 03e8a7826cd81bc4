//! Serves the listening sockets of a sandbox: answers its DNS questions, and decides, logs and
//! carries its connections.

#![forbid(unsafe_code)]

mod admission;
mod asking;
mod authority;
mod body;
mod budget;
mod callers;
mod chain;
mod collector;
mod connection;
mod delivery;
mod descriptors;
mod dial;
mod dns;
mod draw;
mod exchange;
mod explicit;
mod failure;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod headers;
mod inbound;
mod internal;
mod meter;
mod names;
mod opening;
mod outbound;
mod packet;
mod permit;
mod pool;
mod rehearsal;
mod request;
mod reserved;
mod response;
mod roots;
mod rules;
mod sending;
mod session;
mod tunnel;
mod upstream;
mod websocket;
mod wire;

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsFd, RawFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use lens::Journal;
use netpolicy::{CaBundle, Pattern, Policy, Rule};
use secrets::Vault;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use admission::MOST_CONNECTIONS;
use roots::Roots;

pub use asking::HostApprover;
pub use authority::Authority;
pub use budget::{Account, Share};
pub use callers::CallerLookup;
pub use chain::UpstreamProxy;
pub use collector::Collector;
pub use inbound::InsideSockets;
pub use internal::{Fetched, InternalHost, LONGEST_MESSAGE, Reply};

/// A body of up to this many bytes may be held whole, so that it keeps a `Content-Length`.
const SHORT_BODY: u32 = 1 << 20;
/// For all bodies that are held whole at one time.
const MOST_MEMORY: usize = 256 << 20;
/// How long connections get to end by themselves, once the command has ended.
const DRAIN: Duration = Duration::from_secs(2);

pub struct Proxy {
    rules: rules::Rules,
    asking: asking::Asking,
    internal: OnceLock<Arc<dyn InternalHost>>,
    vault: Arc<Vault>,
    journal: Arc<Journal>,
    callers: Arc<dyn CallerLookup>,
    authority: Authority,
    roots: Roots,
    allow_command: String,
    names: names::Names,
    lookups: dns::Lookups,
    dialler: dial::Dialler,
    pool: pool::Pool,
    greeters: connection::Greeters,
    late_values: response::LateValues,
    deliveries: Arc<delivery::Deliveries>,
    slots: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    budget: budget::Budget,
    /// One permit a byte.
    memory: Arc<Semaphore>,
    ended: watch::Sender<bool>,
}

pub struct Config {
    pub policy: Policy,
    pub vault: Arc<Vault>,
    pub journal: Arc<Journal>,
    pub callers: Arc<dyn CallerLookup>,
    pub authority: Authority,
    pub ca_bundle: CaBundle,
    pub chain: UpstreamProxy,
    /// Asks the kernel how much of a socket's data it has not sent yet. That takes `unsafe`.
    pub unsent_bytes: fn(RawFd) -> u64,
    /// What the user types in front of a rule to add it.
    pub allow_command: String,
}

/// The sockets that the sandbox's traffic arrives on.
pub struct Listeners {
    pub captured: Vec<TcpListener>,
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    /// On the host's loopback.
    pub published: Vec<TcpListener>,
    pub inside: InsideSockets,
}

impl Proxy {
    pub fn new(config: Config) -> Arc<Self> {
        let Config {
            policy,
            vault,
            journal,
            callers,
            authority,
            ca_bundle,
            chain,
            unsent_bytes,
            allow_command,
        } = config;
        Arc::new(Self {
            names: names::Names::new(policy.stand_ins),
            rules: rules::Rules::new(policy),
            asking: Default::default(),
            internal: OnceLock::new(),
            vault,
            journal,
            callers,
            authority,
            roots: Roots::new(ca_bundle),
            allow_command,
            lookups: Default::default(),
            dialler: dial::Dialler::new(chain),
            pool: Default::default(),
            greeters: Default::default(),
            late_values: Default::default(),
            deliveries: delivery::Deliveries::new(unsent_bytes),
            slots: Arc::new(Semaphore::new(MOST_CONNECTIONS as usize)),
            requests: Arc::new(Semaphore::new(session::MOST_REQUESTS)),
            budget: Default::default(),
            memory: Arc::new(Semaphore::new(MOST_MEMORY)),
            ended: watch::Sender::new(false),
        })
    }

    /// Serves until [`Proxy::end`] is called, and then until all that was sent has been handled.
    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> io::Result<()> {
        let mut loops = JoinSet::new();
        for listener in listeners.captured {
            loops.spawn(self.clone().accept(listener, connection::describe, connection::serve));
        }
        for listener in listeners.published {
            let inside = listeners.inside.clone();
            let serve =
                move |proxy, stream, slot| inbound::serve(proxy, inside.clone(), stream, slot);
            loops.spawn(self.clone().accept(listener, inbound::describe, serve));
        }
        loops.spawn(self.clone().accept(listeners.dns_tcp, dns::describe, dns::serve_stream));
        let (proxy, socket) = (self.clone(), listeners.dns_udp);
        socket.set_nonblocking(true)?;
        loops.spawn(
            async move { proxy.pump(&socket, || dns::serve_datagram(&proxy, &socket)).await },
        );
        while let Some(result) = loops.join_next().await {
            result??;
        }
        self.deliveries.note_end();
        // No timer starts when no connection is open, so that a run ends at once.
        if self.slots.available_permits() < MOST_CONNECTIONS as usize {
            let _ = tokio::time::timeout(DRAIN, self.slots.acquire_many(MOST_CONNECTIONS)).await;
        }
        for target in self.deliveries.finish().await {
            self.journal.count_undelivered(&target);
        }
        self.vault.close();
        self.lookups.settle_all(&self.journal);
        Ok(())
    }

    /// Closes the connections that the new policy may not allow. Its `stand_ins` are not used.
    pub fn set_policy(&self, policy: Policy) {
        self.rules.replace(policy);
    }

    /// The network policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.rules.now()
    }

    /// Lines for the sandbox's hosts file: the stub's answers for the first names that are listed.
    pub fn hosts_lines(&self) -> String {
        // One without a dot may be the sandbox's own.
        let policy = self.policy();
        self.names.hosts_lines(policy.exact_names().filter(|name| name.as_str().contains('.')))
    }

    /// Adds to this policy and to those that replace it, until one of them has the rule itself.
    /// A host that is newly inspected loses its connections.
    pub fn add_rules(&self, allow: Vec<Rule>, inspect: Vec<Pattern>) {
        self.rules.add(allow, inspect);
    }

    /// Says that no process is left in the sandbox.
    pub fn end(&self) {
        self.ended.send_replace(true);
    }

    /// The hosts that have yet to take what the command wrote. [`Proxy::serve`] waits for them.
    pub fn slow_hosts(&self) -> Vec<String> {
        let mut hosts = Vec::from_iter(self.deliveries.pending().iter().map(ToString::to_string));
        hosts.iter_mut().for_each(|host| self.journal.redact(host));
        hosts
    }

    /// Has [`Proxy::serve`] reset the connections to those hosts, and wait no longer.
    pub fn stop_waiting(&self) {
        self.deliveries.stop_waiting();
    }

    /// Logs a packet that the ruleset dropped, given from its IP header on.
    pub fn log_dropped(&self, packet: &[u8], mark: u32) {
        packet::log(self, packet, self.callers.of_mark(mark));
    }

    /// Calls `step` whenever `source` is readable, until it would block after [`Proxy::end`].
    async fn pump(
        &self,
        source: &impl AsFd,
        mut step: impl FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        // tokio's own sockets would not try again at the end, when they have seen no readiness yet.
        // This type is its safe way to wait on any descriptor.
        let readiness = Receiver::from_owned_fd_unchecked(source.as_fd().try_clone_to_owned()?)?;
        loop {
            let ended = *self.ended.borrow();
            match step() {
                Ok(()) => tokio::task::coop::consume_budget().await,
                Err(_) if ended => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => tokio::select! {
                    ready = readiness.readable() => drop(readiness.try_io(|| ready.and(Err::<(), _>(error)))),
                    () = self.ended() => {}
                },
                // Out of descriptors or memory, which passes as connections close.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    async fn ended(&self) {
        let _ = self.ended.subscribe().wait_for(|&ended| ended).await;
    }
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange; docs/architecture.md weighs that"
)]
fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// For what seldom happens, and is awaited beside traffic: it is not polled each time that moves.
async fn seldom<T>(event: impl Future<Output = T>) -> T {
    let mut own_waker = FuturesUnordered::from_iter([event]);
    own_waker.select_next_some().await
}
