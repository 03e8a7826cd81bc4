//! The proxy as the supervisor sees it.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use common::lock;
use http::{Request, Response};
use lens::{Actor, Network};
use netpolicy::{Pattern, Policy, Rule, Target};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::accept::accept_loop;
use super::captured::Captured;
use super::dns::{self, DnsOverTcp};
use super::fetch::{self, FetchError, FetchedBody};
use super::inbound::{InsideSockets, Published};
use super::loopback::{self, Loopback, NewListener, PortConflict};
use super::packets;
use crate::context::{Config, Context};
use crate::decision::HostApprover;
use crate::internal_host::InternalHost;
use crate::key_advisor::KeyAdvisor;
use crate::ssh_agent::{self, SshAgent};

/// How often a `localhost` port is looked at while it waits for a server to end, or for an approved call.
const LOOPBACK_INTERVAL: Duration = Duration::from_millis(500);

/// The proxy of one run. [`Proxy::serve`] runs it, and the other methods may be called from any
/// thread meanwhile.
pub struct Proxy {
    pub(crate) context: Arc<Context>,
    loopback: Loopback,
    /// [`Proxy::serve`] takes it.
    new_listeners: Mutex<Option<mpsc::UnboundedReceiver<NewListener>>>,
}

/// The sockets that the sandbox's traffic arrives on.
pub struct Listeners {
    /// For the sandbox's TCP connections, whether they are captured or made to the explicit proxy.
    pub captured: Vec<TcpListener>,
    /// For DNS questions over UDP.
    pub dns_udp: UdpSocket,
    /// For DNS questions over TCP.
    pub dns_tcp: TcpListener,
    /// The SSH agent, if the policy has one.
    pub ssh_agent: Option<SshAgent>,
}

impl Proxy {
    /// Makes a proxy. It does no I/O until it serves or fetches.
    pub fn new(config: Config) -> Arc<Self> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let loopback = Loopback::new(&config.policy, sender);
        Arc::new(Self {
            context: Context::new(config),
            loopback,
            new_listeners: Some(receiver).into(),
        })
    }

    /// Sets how the proxy makes sockets on the sandbox's loopback. Call it before [`Proxy::serve`].
    pub fn set_inside_sockets(&self, sockets: InsideSockets) {
        let _ = self.loopback.inside.set(sockets);
    }

    /// Serves until [`Proxy::end`] is called, and then until what the command sent is delivered.
    pub async fn serve(self: Arc<Self>, listeners: Listeners) -> io::Result<()> {
        let (context, mut loops) = (&self.context, JoinSet::new());
        for listener in listeners.captured {
            loops.spawn(accept_loop(context.clone(), listener, Captured));
        }
        loops.spawn(accept_loop(context.clone(), listeners.dns_tcp, DnsOverTcp));
        loops.spawn(dns::serve_udp(context.clone(), listeners.dns_udp));
        if let Some(agent) = listeners.ssh_agent {
            loops.spawn(ssh_agent::serve(context.clone(), agent));
        }
        let mut new_listeners =
            lock(&self.new_listeners).take().ok_or(io::ErrorKind::AlreadyExists)?;
        loop {
            tokio::select! {
                biased;
                Some(listener) = new_listeners.recv() => drop(loops.spawn(self.clone().serve_new(listener))),
                result = loops.join_next() => match result {
                    Some(result) => result??,
                    None => break,
                },
                () = tokio::time::sleep(LOOPBACK_INTERVAL) => if self.loopback.is_unsettled() {
                    self.loopback.update(context);
                },
            }
        }
        self.finish().await;
        Ok(())
    }

    async fn serve_new(self: Arc<Self>, listener: NewListener) -> io::Result<()> {
        let context = self.context.clone();
        match listener {
            NewListener::ToHost(listener, stopped) => tokio::select! {
                result = accept_loop(context, listener, Captured) => result,
                _ = stopped => Ok(()),
            },
            NewListener::Published(listener, port) => {
                let sockets =
                    self.loopback.inside.get().ok_or(io::ErrorKind::NotConnected)?.clone();
                accept_loop(context, listener, Published { sockets, port }).await
            }
        }
    }

    /// Leads the connections of `listeners`, which are on the host, to `port` inside.
    pub fn publish(&self, port: u16, listeners: Vec<TcpListener>) {
        self.context.policy.publish(port);
        for listener in listeners {
            let _ = self.loopback.new_listeners.send(NewListener::Published(listener, port));
        }
    }

    /// True if this port of the sandbox's loopback leads to the proxy, and so to no server inside.
    pub fn has_port(&self, port: u16) -> bool {
        self.loopback.has(port)
    }

    /// Logs a connection to `localhost` that was refused inside, while the host has a server on its port.
    pub fn log_missed_server(&self, port: u16, mark: u32) {
        loopback::log_missed_server(&self.context, port, mark);
    }

    /// Tells the proxy that no process is left in the sandbox.
    pub fn end(&self) {
        self.context.shutdown.begin();
    }

    /// The hosts that have yet to take what the command wrote. [`Proxy::serve`] waits for them.
    pub fn slow_hosts(&self) -> Vec<String> {
        let redacted = |target: Target| {
            let mut host = target.to_string();
            self.context.journal.redact(&mut host);
            host
        };
        self.context.deliveries.pending().into_iter().map(redacted).collect()
    }

    /// Makes [`Proxy::serve`] reset the connections to the slow hosts, and wait no longer.
    pub fn stop_waiting(&self) {
        self.context.deliveries.stop_waiting();
    }

    /// The network policy in force.
    pub fn policy(&self) -> Arc<Policy> {
        self.context.policy.current()
    }

    /// Replaces the policy, and closes the connections that the new one may not allow. The stand-in
    /// addresses stay as they were at the start, and published ports stay published.
    pub fn set_policy(&self, policy: Policy) -> Vec<PortConflict> {
        self.context.policy.replace(policy);
        self.loopback.update(&self.context)
    }

    /// Adds rules for the rest of the run. They carry over into each policy that replaces this one,
    /// until a policy has the rule itself. A host that is newly inspected loses its connections.
    pub fn add_rules(&self, allow: Vec<Rule>, inspect: Vec<Pattern>) {
        self.context.policy.add(allow, inspect);
        self.loopback.update(&self.context);
    }

    /// Allows one call that matches `rule`, within the next ten minutes. If `shown` is not empty, the
    /// call must repeat one of those calls, which the user has seen.
    pub fn allow_once(&self, rule: Rule, shown: Vec<Network>) {
        self.context.approvals.add_pass(rule, shown);
        self.loopback.update(&self.context);
    }

    /// Sets who is asked about a host that no rule allows. Until then nobody is asked. Only the
    /// first call has an effect.
    pub fn set_approver(&self, approver: Arc<dyn HostApprover>) {
        self.context.approvals.set_approver(approver);
    }

    /// Sets who answers the requests for the MCP gateway. Only the first call has an effect.
    pub fn set_internal_host(&self, host: Arc<dyn InternalHost>) {
        let _ = self.context.internal_host.set(host);
    }

    /// Sets who answers the requests for the login host. Only the first call has an effect.
    pub fn set_login_host(&self, host: Arc<dyn InternalHost>) {
        let _ = self.context.login_host.set(host);
    }

    /// Sets who says how to make a masked key work. Only the first call has an effect.
    pub fn set_key_advisor(&self, advisor: Arc<dyn KeyAdvisor>) {
        let _ = self.context.key_advisor.set(advisor);
    }

    /// Lines for the sandbox's hosts file, with the DNS stub's answers for the first allowed names.
    pub fn hosts_lines(&self) -> String {
        self.context.dns.hosts_lines()
    }

    /// Sends a request of the supervisor's own in the way that a sandbox's request goes: decided,
    /// logged, swapped and scrubbed. A refusal or an upstream failure comes back as the 403 or 502
    /// that a sandbox would get.
    pub async fn fetch(
        &self,
        target: &Target,
        tls: bool,
        request: Request<Bytes>,
        caller: &Actor,
    ) -> Result<Response<FetchedBody>, FetchError> {
        fetch::fetch(&self.context, target, tls, request, caller).await
    }

    /// Logs a packet that the ruleset dropped. `packet` starts at its IP header, and `mark` is the
    /// mark of the socket that sent it.
    pub fn log_dropped(&self, packet: &[u8], mark: u32) {
        packets::log_packet(&self.context, packet, mark);
    }

    /// Logs one event for `count` dropped packets of which the kernel kept no record.
    pub fn log_dropped_without_details(&self, count: u64) {
        packets::log_count(&self.context, count);
    }

    /// Waits for the connections that are still open, and logs what is still unlogged.
    async fn finish(&self) {
        let Context { deliveries, slots, journal, vault, dns, .. } = &*self.context;
        deliveries.note_end();
        slots.drain().await;
        for target in deliveries.finish().await {
            journal.count_undelivered(&target);
        }
        vault.close();
        dns.flush();
    }
}
