//! The pool of HTTP connections to origins. Clients share them, and they are kept for reuse.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use common::lock;
use http::request::Parts;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::client::conn::TrySendError;
use netpolicy::Target;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{Connector, MAX_STREAMS, STREAM_WINDOW_BYTES, Sender, Transport};
use crate::bounded_set::BoundedSet;
use crate::decision::{LivePolicy, Permit};
use crate::delivery::UnsentBodyGuard;
use crate::error::{Cause, Failure, UpstreamError};
use crate::limits::MemoryAccount;
use crate::message::{Backlog, Meter, Payload};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const MAX_KEPT_CONNECTIONS: usize = 256;
const MAX_TRACKED_DIALS: usize = 1024;
/// How long a request waits for a connection that another request is dialling, before it dials too.
const SHARED_DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long an HTTP/2 origin gets to say how many streams it takes. An origin that takes one stream
/// cannot be told from one that has not said yet.
const SETTINGS_TIMEOUT: Duration = Duration::from_millis(500);
/// How far hyper reads ahead over HTTP/1.1: the frame that it has handed on, and its buffer.
const HTTP1_READ_AHEAD_BYTES: u32 = 800 << 10;

/// A request that is ready for its origin.
pub(crate) struct OutgoingRequest {
    pub transport: Transport,
    pub authority: String,
    /// The URI has only a path and a query.
    pub head: Parts,
    pub body: Payload,
    /// True if the request must not be sent twice, as each time would be a use of a limited secret.
    pub uses_limited_secret: bool,
}

pub(crate) struct Pool {
    connector: Connector,
    policy: LivePolicy,
    state: Mutex<State>,
    /// The keys whose origin has turned HTTP/2 down, so that no request waits for another's dial.
    http1_only: BoundedSet<Key>,
}

#[derive(Default)]
struct State {
    /// The least recently used connection is first.
    kept: VecDeque<KeptConnection>,
    has_sweeper: bool,
    /// The latest dial for each key.
    dials: HashMap<Key, Weak<Dial>>,
}

struct KeptConnection {
    key: Key,
    sender: Sender,
    last_used: Instant,
}

/// A dial that is under way. Dropping it wakes the requests that wait for its connection.
type Dial = watch::Sender<()>;

/// Requests share a connection only if their keys are equal.
///
/// The address of a connection was checked for the request that dialled it. The last three fields
/// keep another request off that connection if the address might not pass its own check.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    target: Target,
    transport: Transport,
    by_wildcard: bool,
    is_learned: bool,
    policy_version: u64,
}

impl Pool {
    pub fn new(connector: Connector, policy: LivePolicy) -> Arc<Self> {
        Arc::new(Self {
            connector,
            policy,
            state: Mutex::default(),
            http1_only: BoundedSet::default(),
        })
    }

    /// Closes each kept connection, as soon as no request is using it.
    pub fn clear(&self) {
        lock(&self.state).kept.clear();
    }

    /// Sends a request on a kept connection or a new one, and waits for the response's head.
    pub(super) async fn send(
        self: &Arc<Self>,
        permit: &Permit,
        request: OutgoingRequest,
        unwritten: Option<UnsentBodyGuard>,
    ) -> Result<Response<Incoming>, Failure> {
        let OutgoingRequest { transport, authority, head, mut body, uses_limited_secret } = request;
        let key = self.key(permit, transport);
        let is_repeatable =
            head.method.is_idempotent() && body.is_end_stream() && !uses_limited_secret;
        let delivery = unwritten.as_ref().map(|unwritten| unwritten.0.clone());
        if let Some(account) = head.extensions.get::<MemoryAccount>() {
            body.set_meter(Meter::for_request(account, unwritten));
        }
        let (mut kept, mut dial) = self.take_or_wait(&key).await;
        loop {
            let is_reused = kept.is_some();
            let sender = match kept.take() {
                Some(sender) => sender,
                None => Box::pin(self.connector.connect(permit, transport)).await?,
            };
            if let Some(dial) = dial.take() {
                self.finish_dial(&key, &sender, dial);
            }
            if let Some(delivery) = &delivery {
                delivery.note_connected();
            }
            let request = sender.build_request(transport, &authority, head.clone(), body);
            let request =
                request.map_err(|error| UpstreamError::InvalidRequest(Cause::new(error)))?;
            let mut error = match self.send_on(key.clone(), sender, request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            // The origin may have closed a kept connection just as it was taken. If it is safe, the
            // request is tried once more, on a new connection.
            body = match error.take_message() {
                Some(unsent) if is_reused => unsent.into_body(),
                None if is_reused && is_repeatable => Payload::default(),
                _ => return Err(UpstreamError::NoResponse(Cause::new(error.into_error())).into()),
            };
        }
    }

    fn key(&self, permit: &Permit, transport: Transport) -> Key {
        Key {
            target: permit.target().clone(),
            transport,
            by_wildcard: permit.grant().by_wildcard(),
            is_learned: permit.grant().is_learned(),
            policy_version: self.policy.version(),
        }
    }

    /// Sends a request, and returns the connection to the pool as soon as it can take another.
    async fn send_on(
        self: &Arc<Self>,
        key: Key,
        sender: Sender,
        request: Request<Payload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Payload>>> {
        let (mut response, window, stream) = match sender {
            Sender::Http2(mut sender, streams) => {
                let stream: Arc<dyn Send + Sync> = Arc::new(streams.open());
                self.keep(key, Sender::Http2(sender.clone(), streams));
                (sender.try_send_request(request).await?, STREAM_WINDOW_BYTES, Some(stream))
            }
            Sender::Http1(mut sender) => {
                let response = sender.try_send_request(request).await?;
                if sender.is_ready() {
                    self.keep(key, Sender::Http1(sender));
                } else {
                    let pool = self.clone();
                    tokio::spawn(async move {
                        if sender.ready().await.is_ok() {
                            pool.keep(key, Sender::Http1(sender));
                        }
                    });
                }
                (response, HTTP1_READ_AHEAD_BYTES, None)
            }
        };
        let length = response.body().size_hint().upper().unwrap_or(u64::MAX);
        let max_bytes = length.min(window.into()) as usize;
        response.extensions_mut().insert(Backlog { max_bytes, _stream: stream });
        Ok(response)
    }

    /// Takes a kept connection. If there is none, the caller must dial, and may get a [`Dial`] that
    /// later requests wait for. Without that wait, a burst of requests to an HTTP/2 origin would
    /// open a connection each.
    async fn take_or_wait(&self, key: &Key) -> (Option<Sender>, Option<Arc<Dial>>) {
        let sender = self.take(key);
        if sender.is_some()
            || matches!(key.transport, Transport::PlainHttp1 | Transport::TlsHttp1)
            || self.http1_only.contains(key)
        {
            return (sender, None);
        }
        let mut other_dial = {
            let dials = &mut lock(&self.state).dials;
            match dials.get(key).and_then(Weak::upgrade) {
                Some(dial) if dial.receiver_count() + 1 < MAX_STREAMS => dial.subscribe(),
                _ => {
                    if dials.len() >= MAX_TRACKED_DIALS {
                        dials.clear();
                    }
                    let dial = Arc::new(Dial::new(()));
                    dials.insert(key.clone(), Arc::downgrade(&dial));
                    return (None, Some(dial));
                }
            }
        };
        let _ = timeout(SHARED_DIAL_TIMEOUT, other_dial.changed()).await;
        (self.take(key), None)
    }

    /// Wakes the requests that wait for a new connection, once it is known how many it can take.
    fn finish_dial(&self, key: &Key, sender: &Sender, dial: Arc<Dial>) {
        let Sender::Http2(_, streams) = sender else { return self.http1_only.insert(key.clone()) };
        let streams = streams.clone();
        tokio::spawn(timeout(SETTINGS_TIMEOUT, async move {
            // hyper has no way to wait for the origin's settings.
            while streams.limit() == 1 {
                sleep(Duration::from_millis(1)).await;
            }
            drop(dial);
        }));
    }

    fn take(&self, key: &Key) -> Option<Sender> {
        let kept = &mut lock(&self.state).kept;
        let index = kept.iter().rposition(|connection| {
            connection.key == *key && connection.sender.has_room() && connection.is_fresh()
        })?;
        kept.remove(index).map(|connection| connection.sender)
    }

    fn keep(self: &Arc<Self>, key: Key, sender: Sender) {
        let mut state = lock(&self.state);
        if state.kept.len() == MAX_KEPT_CONNECTIONS {
            state.kept.pop_front();
        }
        state.kept.push_back(KeptConnection { key, sender, last_used: Instant::now() });
        if !std::mem::replace(&mut state.has_sweeper, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    /// Closes the connections that have been idle too long. It ends when the pool is empty.
    async fn sweep(self: Arc<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let mut state = lock(&self.state);
            state.kept.retain(KeptConnection::is_fresh);
            if state.kept.is_empty() {
                state.has_sweeper = false;
                return;
            }
        }
    }
}

impl KeptConnection {
    fn is_fresh(&self) -> bool {
        self.last_used.elapsed() < IDLE_TIMEOUT
    }
}
