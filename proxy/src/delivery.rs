//! Makes sure that what the command has written reaches its host, even after the command has ended.
//!
//! The command's write succeeds as soon as the proxy's buffers have the data, and the proxy's write
//! as soon as the kernel has them. So the command can end long before its upload does. The run then
//! lasts for as long as its hosts keep taking data. A connection that is given up is reset, and the
//! run's summary names its host.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::lock;
use netpolicy::Target;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use crate::limits::DRAIN_TIMEOUT;

/// How long a host may take nothing, before the rest is given up.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Fewer bytes than this are not progress, since they may only be answers to a host's pings.
const MIN_PROGRESS_BYTES: u64 = 1024;
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// All of a run's data that is on its way to a host.
pub(crate) struct Deliveries {
    open: Mutex<HashMap<u64, Entry>>,
    sockets: Mutex<HashMap<Target, HashMap<u64, Arc<Socket>>>>,
    /// Asks the kernel how many bytes of a socket it has not sent yet.
    unsent_bytes: fn(RawFd) -> u64,
    next_id: AtomicU64,
    has_ended: AtomicBool,
    /// False once the user has asked not to wait any longer.
    may_wait: AtomicBool,
}

struct Entry {
    target: Target,
    stage: DeliveryStage,
    /// True if the end of the run waits for this delivery: it was pending when the command ended,
    /// or began after that.
    is_awaited: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DeliveryStage {
    /// The host has not been reached yet.
    Dialling,
    /// The proxy still has some of the data.
    Writing,
    /// The kernel has all the data, but may not have sent them all.
    Written,
}

struct Socket {
    fd: RawFd,
    /// How many bytes have been written to the socket.
    written: AtomicU64,
    /// The value of `written` when the kernel's queue was last seen empty. It spares idle sockets a
    /// system call.
    flushed: AtomicU64,
    is_abandoned: AtomicBool,
}

/// One request, or the outward direction of one connection. It ends when it is dropped.
pub(crate) struct Delivery {
    deliveries: Arc<Deliveries>,
    id: u64,
    target: Target,
}

/// Lives while some of a request's body has yet to be written to the socket.
pub(crate) struct UnsentBodyGuard(pub Arc<Delivery>);

/// The kernel's send queue of one socket. It holds the socket's descriptor number, so it must be
/// dropped before the socket.
pub(crate) struct SendQueue {
    deliveries: Arc<Deliveries>,
    id: u64,
    target: Target,
    socket: Arc<Socket>,
}

/// Tells a host that is slow from one that has stopped.
pub(crate) struct Progress {
    sent: u64,
    since: Instant,
}

impl Deliveries {
    pub fn new(unsent_bytes: fn(RawFd) -> u64) -> Arc<Self> {
        let (open, sockets, next_id, has_ended) = Default::default();
        Arc::new(Self { open, sockets, unsent_bytes, next_id, has_ended, may_wait: true.into() })
    }

    pub fn begin(self: &Arc<Self>, target: &Target, stage: DeliveryStage) -> Delivery {
        let (id, is_awaited) = (self.next_id.fetch_add(1, Relaxed), self.has_ended());
        lock(&self.open).insert(id, Entry { target: target.clone(), stage, is_awaited });
        Delivery { deliveries: self.clone(), id, target: target.clone() }
    }

    /// Starts to follow the send queue of a socket to `target`.
    pub fn track(self: &Arc<Self>, stream: &TcpStream, target: &Target) -> SendQueue {
        let (id, (written, flushed, is_abandoned)) =
            (self.next_id.fetch_add(1, Relaxed), Default::default());
        let socket = Arc::new(Socket { fd: stream.as_raw_fd(), written, flushed, is_abandoned });
        lock(&self.sockets).entry(target.clone()).or_default().insert(id, socket.clone());
        SendQueue { deliveries: self.clone(), id, target: target.clone(), socket }
    }

    /// Notes that the command has ended.
    pub fn note_end(&self) {
        self.has_ended.store(true, Relaxed);
        let pending = self.pending();
        for entry in lock(&self.open).values_mut() {
            entry.is_awaited = pending.contains(&entry.target);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    pub fn stop_waiting(&self) {
        self.may_wait.store(false, Relaxed);
    }

    /// Waits until the end of the run has nothing left to wait for.
    pub async fn settled(&self) {
        while self.is_waiting() {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits for the awaited deliveries, while their hosts keep taking data. Returns the hosts that
    /// have not got all of theirs.
    pub async fn finish(&self) -> HashSet<Target> {
        let mut progress = Progress::new();
        loop {
            let pending = self.pending();
            let timeout = if self.is_sending_to(&pending) { STALL_TIMEOUT } else { DRAIN_TIMEOUT };
            if !self.is_waiting()
                || progress.has_stalled(self.total_sent(), timeout)
                || !self.may_wait.load(Relaxed)
            {
                for target in &pending {
                    self.abandon(target);
                }
                return pending;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The hosts that have yet to get some of a delivery.
    pub fn pending(&self) -> HashSet<Target> {
        let mut is_written = HashMap::new();
        for Entry { target, stage, .. } in lock(&self.open).values() {
            *is_written.entry(target.clone()).or_insert(true) &= *stage == DeliveryStage::Written;
        }
        is_written
            .into_iter()
            .filter(|(target, is_written)| !is_written || self.has_unsent(target))
            .map(|(target, _)| target)
            .collect()
    }

    fn is_waiting(&self) -> bool {
        lock(&self.open).values().any(|entry| entry.is_awaited)
    }

    /// True if an awaited delivery has reached its host and has data left. Otherwise only a host's
    /// greeting or answer is missing, which nobody is left to read, so the wait is short.
    fn is_sending_to(&self, pending: &HashSet<Target>) -> bool {
        lock(&self.open).values().any(|entry| {
            entry.is_awaited
                && entry.stage != DeliveryStage::Dialling
                && pending.contains(&entry.target)
        })
    }

    fn total_sent(&self) -> u64 {
        lock(&self.sockets).values().flat_map(HashMap::values).map(|socket| self.sent(socket)).sum()
    }

    fn sockets_to(&self, target: &Target) -> Vec<Arc<Socket>> {
        lock(&self.sockets).get(target).into_iter().flat_map(HashMap::values).cloned().collect()
    }

    fn has_unsent(&self, target: &Target) -> bool {
        lock(&self.sockets)
            .get(target)
            .is_some_and(|sockets| sockets.values().any(|socket| self.unsent(socket) > 0))
    }

    /// Marks the sockets to `target` that still have data, so that they close with a reset.
    fn abandon(&self, target: &Target) {
        for socket in self.sockets_to(target) {
            socket.is_abandoned.store(self.unsent(&socket) > 0, Relaxed);
        }
    }

    fn unsent(&self, Socket { fd, written, flushed, .. }: &Socket) -> u64 {
        let written = written.load(Relaxed);
        let unsent = if written == flushed.load(Relaxed) { 0 } else { (self.unsent_bytes)(*fd) };
        if unsent == 0 {
            flushed.store(written, Relaxed);
        }
        unsent
    }

    fn sent(&self, socket: &Socket) -> u64 {
        socket.written.load(Relaxed).saturating_sub(self.unsent(socket))
    }
}

impl Delivery {
    pub fn note_connected(&self) {
        self.advance(DeliveryStage::Writing);
    }

    fn advance(&self, stage: DeliveryStage) {
        lock(&self.deliveries.open)
            .entry(self.id)
            .and_modify(|entry| entry.stage = entry.stage.max(stage));
    }

    /// Ends the delivery early, for a host that wants no more of it.
    pub fn cancel(&self) {
        lock(&self.deliveries.open).remove(&self.id);
    }

    /// True if the host has yet to get some of the data.
    pub fn is_pending(&self) -> bool {
        self.stage().is_some_and(|stage| {
            stage != DeliveryStage::Written || self.deliveries.has_unsent(&self.target)
        })
    }

    /// True if the end of the run waits for this delivery.
    pub fn is_awaited(&self) -> bool {
        lock(&self.deliveries.open).get(&self.id).is_some_and(|entry| entry.is_awaited)
    }

    /// Waits until the host has stopped taking data. A connection with data left is then reset.
    pub async fn stalled(&self) {
        let mut progress = Progress::new();
        loop {
            let sockets = self.deliveries.sockets_to(&self.target);
            let sent = sockets.into_iter().map(|socket| self.deliveries.sent(&socket)).sum();
            let is_sending = self.stage() != Some(DeliveryStage::Dialling) && self.is_pending();
            if progress.has_stalled(sent, if is_sending { STALL_TIMEOUT } else { DRAIN_TIMEOUT }) {
                return self.deliveries.abandon(&self.target);
            }
            sleep(5 * POLL_INTERVAL).await;
        }
    }

    fn stage(&self) -> Option<DeliveryStage> {
        lock(&self.deliveries.open).get(&self.id).map(|entry| entry.stage)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Drop for UnsentBodyGuard {
    fn drop(&mut self) {
        self.0.advance(DeliveryStage::Written);
    }
}

impl SendQueue {
    /// Counts bytes that have been written to the socket.
    pub fn add(&self, bytes: usize) {
        self.socket.written.fetch_add(bytes as u64, Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.deliveries.unsent(&self.socket) == 0
    }

    pub fn sent(&self) -> u64 {
        self.deliveries.sent(&self.socket)
    }

    /// True if a delivery has been given up while this queue still has data.
    pub fn is_abandoned(&self) -> bool {
        self.socket.is_abandoned.load(Relaxed) && !self.is_empty()
    }
}

impl Drop for SendQueue {
    fn drop(&mut self) {
        let mut sockets = lock(&self.deliveries.sockets);
        if sockets
            .get_mut(&self.target)
            .is_some_and(|to_target| to_target.remove(&self.id).is_some() && to_target.is_empty())
        {
            sockets.remove(&self.target);
        }
    }
}

impl Progress {
    pub fn new() -> Self {
        Self { sent: 0, since: Instant::now() }
    }

    /// Takes the count of bytes sent so far. True if the count has hardly changed for `timeout`.
    pub fn has_stalled(&mut self, sent: u64, timeout: Duration) -> bool {
        if sent.abs_diff(self.sent) >= MIN_PROGRESS_BYTES {
            *self = Self { sent, since: Instant::now() };
        }
        self.since.elapsed() > timeout
    }
}
