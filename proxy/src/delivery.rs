//! Sees to it that what the command has written reaches its host, even after the command has ended.
//!
//! A write inside succeeds as soon as our buffers have it, and ours as soon as the kernel has it. So
//! a run lasts for as long as its hosts keep taking such data. A connection that is given up is
//! reset, and the summary names its host.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::lock;
use netpolicy::Target;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::DRAIN;

/// How long a host may take nothing, before the rest is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Fewer bytes are no progress. They may only be answers to a host's pings.
const MIN_PROGRESS: u64 = 1024;
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// All that is on its way out.
pub(crate) struct Deliveries {
    open: Mutex<HashMap<u64, Entry>>,
    sockets: Mutex<HashMap<Target, HashMap<u64, Arc<Socket>>>>,
    unsent_bytes: fn(RawFd) -> u64,
    next_id: AtomicU64,
    has_ended: AtomicBool,
    may_wait: AtomicBool,
}

struct Entry {
    target: Target,
    stage: Stage,
    /// Whether it was pending when the command ended. The run then waits for its end.
    is_awaited: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// The host has not been reached yet.
    Dialling,
    Writing,
    /// The kernel has it all, and may not have sent it all.
    Written,
}

struct Socket {
    fd: RawFd,
    written: AtomicU64,
    /// What `written` was when all had last been sent. It spares idle sockets a system call.
    flushed: AtomicU64,
    is_abandoned: AtomicBool,
}

/// One request, or one direction of a connection. It ends when it is dropped.
pub(crate) struct Delivery {
    all: Arc<Deliveries>,
    id: u64,
    target: Target,
}

/// Lives for as long as some of a request's body has yet to be written.
pub(crate) struct Unwritten(pub Arc<Delivery>);

/// The kernel's queue of one socket. It must be dropped before that socket.
pub(crate) struct SendQueue {
    all: Arc<Deliveries>,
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

    pub fn begin(self: &Arc<Self>, target: &Target, stage: Stage) -> Delivery {
        let (id, is_awaited) = (self.next_id.fetch_add(1, Relaxed), self.has_ended());
        lock(&self.open).insert(id, Entry { target: target.clone(), stage, is_awaited });
        Delivery { all: self.clone(), id, target: target.clone() }
    }

    /// Starts to follow a socket to `target`.
    pub fn queue_of(self: &Arc<Self>, stream: &TcpStream, target: &Target) -> SendQueue {
        let (id, (written, flushed, is_abandoned)) =
            (self.next_id.fetch_add(1, Relaxed), Default::default());
        let socket = Arc::new(Socket { fd: stream.as_raw_fd(), written, flushed, is_abandoned });
        lock(&self.sockets).entry(target.clone()).or_default().insert(id, socket.clone());
        SendQueue { all: self.clone(), id, target: target.clone(), socket }
    }

    /// Says that the command has ended.
    pub fn note_end(&self) {
        self.has_ended.store(true, Relaxed);
        let pending = self.pending();
        lock(&self.open)
            .values_mut()
            .for_each(|entry| entry.is_awaited = pending.contains(&entry.target));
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

    /// Waits while the hosts keep taking data. Returns those that have not got all of theirs.
    pub async fn finish(&self) -> HashSet<Target> {
        let mut progress = Progress::new();
        loop {
            let pending = self.pending();
            let open = lock(&self.open)
                .values()
                .filter(|entry| entry.is_awaited)
                .map(|entry| (entry.stage, pending.contains(&entry.target)))
                .collect::<Vec<_>>();
            // Otherwise only a host's greeting or its answer is missing, which nobody is left to read.
            let is_sending =
                open.iter().any(|&(stage, is_pending)| stage != Stage::Dialling && is_pending);
            let sent = lock(&self.sockets)
                .values()
                .flat_map(HashMap::values)
                .map(|socket| self.sent(socket))
                .sum();
            if open.is_empty()
                || progress.has_stalled(sent, is_sending)
                || !self.may_wait.load(Relaxed)
            {
                pending.iter().for_each(|target| self.abandon(target));
                return pending;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The hosts that have yet to get some of a delivery.
    pub fn pending(&self) -> HashSet<Target> {
        let mut is_written = HashMap::new();
        for Entry { target, stage, .. } in lock(&self.open).values() {
            *is_written.entry(target.clone()).or_insert(true) &= *stage == Stage::Written;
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

    fn sockets_to(&self, target: &Target) -> Vec<Arc<Socket>> {
        lock(&self.sockets).get(target).into_iter().flat_map(HashMap::values).cloned().collect()
    }

    fn has_unsent(&self, target: &Target) -> bool {
        lock(&self.sockets)
            .get(target)
            .is_some_and(|sockets| sockets.values().any(|socket| self.unsent(socket) > 0))
    }

    fn abandon(&self, target: &Target) {
        self.sockets_to(target)
            .iter()
            .for_each(|socket| socket.is_abandoned.store(self.unsent(socket) > 0, Relaxed));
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
        self.advance(Stage::Writing);
    }

    fn advance(&self, stage: Stage) {
        lock(&self.all.open)
            .entry(self.id)
            .and_modify(|entry| entry.stage = entry.stage.max(stage));
    }

    /// Ends it early, for a host that wants no more of it.
    pub fn cancel(&self) {
        lock(&self.all.open).remove(&self.id);
    }

    /// Whether its host has yet to get some of it.
    pub fn is_pending(&self) -> bool {
        self.stage()
            .is_some_and(|stage| stage != Stage::Written || self.all.has_unsent(&self.target))
    }

    /// Whether the end of the run waits for it.
    pub fn is_awaited(&self) -> bool {
        lock(&self.all.open).get(&self.id).is_some_and(|entry| entry.is_awaited)
    }

    /// Waits until its host has stopped taking data. If some are left, its connection is then reset.
    pub async fn stalled(&self) {
        let mut progress = Progress::new();
        let sent =
            || self.all.sockets_to(&self.target).iter().map(|socket| self.all.sent(socket)).sum();
        while !progress
            .has_stalled(sent(), self.stage() != Some(Stage::Dialling) && self.is_pending())
        {
            sleep(5 * POLL_INTERVAL).await;
        }
        self.all.abandon(&self.target);
    }

    fn stage(&self) -> Option<Stage> {
        lock(&self.all.open).get(&self.id).map(|entry| entry.stage)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        self.0.advance(Stage::Written);
    }
}

impl SendQueue {
    /// Counts bytes that have been written to the socket.
    pub fn add(&self, bytes: usize) {
        self.socket.written.fetch_add(bytes as u64, Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.all.unsent(&self.socket) == 0
    }

    pub fn sent(&self) -> u64 {
        self.all.sent(&self.socket)
    }

    /// Whether a delivery has been given up with data left in here.
    pub fn is_abandoned(&self) -> bool {
        self.socket.is_abandoned.load(Relaxed) && !self.is_empty()
    }
}

impl Drop for SendQueue {
    fn drop(&mut self) {
        let mut sockets = lock(&self.all.sockets);
        if sockets
            .get_mut(&self.target)
            .is_some_and(|own| own.remove(&self.id).is_some() && own.is_empty())
        {
            sockets.remove(&self.target);
        }
    }
}

impl Progress {
    pub fn new() -> Self {
        Self { sent: 0, since: Instant::now() }
    }

    /// `sent` counts bytes. A host that is not being sent anything gets much less time.
    pub fn has_stalled(&mut self, sent: u64, is_sending: bool) -> bool {
        if sent.abs_diff(self.sent) >= MIN_PROGRESS {
            *self = Self { sent, since: Instant::now() };
        }
        self.since.elapsed() > if is_sending { STALL_TIMEOUT } else { DRAIN }
    }
}
