//! The origin's side of HTTP: connections that are shared, and kept for the next request.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use common::lock;
use http::request::Parts;
use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::client::conn::TrySendError;
use netpolicy::Target;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::body::Payload;
use crate::delivery::Unwritten;
use crate::failure::Failure;
use crate::meter::Meter;
use crate::permit::Permit;
use crate::upstream::{MOST_STREAMS, STREAM_WINDOW, Sender, Stream, connect, frame};
use crate::{Account, Proxy};

const LONGEST_IDLE: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_secs(5);
const MOST_KEPT: usize = 256;
const MOST_REMEMBERED: usize = 1024;
/// How long a request waits for a connection that another is dialling, before it dials its own.
const SHARING_PATIENCE: Duration = Duration::from_secs(3);
/// For an origin to say how many streams it takes. One that takes a single one cannot be told from silence.
const SETTINGS_PATIENCE: Duration = Duration::from_millis(500);
/// How far hyper reads ahead over HTTP/1.1: one frame that is handed on, and its buffer.
const READ_AHEAD: u32 = 800 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Transport {
    Plain,
    PlainHttp2,
    /// HTTP/2 if the origin has it, whatever the client speaks.
    Tls,
    TlsHttp1,
}

pub(crate) struct Outgoing {
    pub transport: Transport,
    pub authority: String,
    /// Its URI is a path and a query.
    pub head: Parts,
    pub body: Payload,
    /// Whether it must not be sent twice, as each time would be a use of a secret.
    pub is_metered: bool,
    pub unwritten: Option<Unwritten>,
}

/// Where a response comes from. It is among the response's extensions, and must last as long as its body.
#[derive(Clone, Default)]
pub(crate) struct Source {
    /// How many bytes can come in while nobody takes them.
    pub backlog: usize,
    _stream: Option<Arc<Stream>>,
}

#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    /// Each with its last use, in that order.
    connections: VecDeque<(Key, Sender, Instant)>,
    is_swept: bool,
    /// The latest dial for each key. Those who wait for it hear when it is dropped.
    dials: HashMap<Key, Weak<Dial>>,
    /// Those whose origins have turned HTTP/2 down.
    unshared: HashSet<Key>,
}

type Dial = watch::Sender<()>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    target: Target,
    transport: Transport,
    /// A wildcard's request must not ride on a connection to an address that it may not reach.
    by_wildcard: bool,
    /// Nor on one to an address that only an earlier policy, or a pin, has let through.
    edition: u64,
    is_learned: bool,
}

impl Pool {
    pub async fn send(
        &self,
        proxy: &Proxy,
        permit: &Permit,
        outgoing: Outgoing,
    ) -> Result<Response<Incoming>, Failure> {
        let Outgoing { transport, authority, head, mut body, is_metered, unwritten } = outgoing;
        let grant = permit.grant();
        let key = Key {
            target: grant.target().clone(),
            transport,
            by_wildcard: grant.by_wildcard(),
            edition: proxy.rules.edition(),
            is_learned: grant.is_learned(),
        };
        let repeatable = head.method.is_idempotent() && body.is_end_stream() && !is_metered;
        let delivery = unwritten.as_ref().map(|unwritten| unwritten.0.clone());
        if let Some(account) = head.extensions.get::<Account>() {
            let mut meter = Meter::new(account.hold(0), Source::default(), None);
            meter.unwritten = unwritten.map(Arc::new);
            body.set_meter(meter);
        }
        let (mut idle, mut dial) = self.find(&key).await;
        loop {
            let reused = idle.is_some();
            let sender = match idle.take() {
                Some(sender) => sender,
                None => {
                    let sender = Box::pin(connect(proxy, permit, transport)).await?;
                    dial.take().into_iter().for_each(|dial| self.announce(&key, &sender, dial));
                    sender
                }
            };
            delivery.iter().for_each(|delivery| delivery.note_connected());
            let request = frame(&sender, transport, &authority, head.clone(), body)
                .map_err(|error| Failure::upstream("cannot build the request", &error))?;
            let mut error = match self.send_on(key.clone(), sender, request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            // The origin may have closed a kept connection just as it was taken.
            body = match error.take_message() {
                Some(unsent) if reused => unsent.into_body(),
                None if reused && repeatable => Payload::default(),
                _ => return Err(Failure::upstream("no response", error.error())),
            };
        }
    }

    async fn send_on(
        &self,
        key: Key,
        sender: Sender,
        request: Request<Payload>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Payload>>> {
        let (mut response, most, stream) = match sender {
            Sender::Http2(mut sender, streams) => {
                let stream = Arc::new(streams.open());
                self.put(key, Sender::Http2(sender.clone(), streams));
                (sender.try_send_request(request).await?, STREAM_WINDOW, Some(stream))
            }
            Sender::Http1(mut sender) => {
                let response = sender.try_send_request(request).await?;
                if sender.is_ready() {
                    self.put(key, Sender::Http1(sender));
                } else {
                    let pool = self.clone();
                    tokio::spawn(async move {
                        if sender.ready().await.is_ok() {
                            pool.put(key, Sender::Http1(sender));
                        }
                    });
                }
                (response, READ_AHEAD, None)
            }
        };
        let length = response.body().size_hint().upper().unwrap_or(u64::MAX);
        let backlog = length.min(most.into()) as usize;
        response.extensions_mut().insert(Source { backlog, _stream: stream });
        Ok(response)
    }

    /// Closes each connection as soon as no request is on it.
    pub fn clear(&self) {
        lock(&self.0).connections.clear();
    }

    /// A connection with room, or else the dial that others may wait for. A burst of requests to an
    /// origin with HTTP/2 would otherwise make a connection each.
    async fn find(&self, key: &Key) -> (Option<Sender>, Option<Arc<Dial>>) {
        let sender = self.take(key);
        if sender.is_some() || matches!(key.transport, Transport::Plain | Transport::TlsHttp1) {
            return (sender, None);
        }
        let mut other = {
            let Kept { dials, unshared, .. } = &mut *lock(&self.0);
            match dials.get(key).and_then(Weak::upgrade) {
                _ if unshared.contains(key) => return (None, None),
                Some(dial) if dial.receiver_count() + 1 < MOST_STREAMS => dial.subscribe(),
                _ => {
                    if dials.len() >= MOST_REMEMBERED {
                        dials.clear();
                    }
                    let dial = Arc::new(Dial::new(()));
                    dials.insert(key.clone(), Arc::downgrade(&dial));
                    return (None, Some(dial));
                }
            }
        };
        let _ = timeout(SHARING_PATIENCE, other.changed()).await;
        (self.take(key), None)
    }

    /// Lets those who wait for a new connection go on, once it is known how many it takes.
    fn announce(&self, key: &Key, sender: &Sender, dial: Arc<Dial>) {
        let Sender::Http2(_, streams) = sender else {
            let unshared = &mut lock(&self.0).unshared;
            if unshared.len() >= MOST_REMEMBERED {
                unshared.clear();
            }
            unshared.insert(key.clone());
            return;
        };
        let streams = streams.clone();
        tokio::spawn(timeout(SETTINGS_PATIENCE, async move {
            // hyper has no way to wait for the origin's settings.
            while streams.most() == 1 {
                sleep(Duration::from_millis(1)).await;
            }
            drop(dial);
        }));
    }

    fn take(&self, key: &Key) -> Option<Sender> {
        let connections = &mut lock(&self.0).connections;
        let at = connections.iter().rposition(|(own, sender, since)| {
            own == key && sender.has_room() && since.elapsed() < LONGEST_IDLE
        })?;
        connections.remove(at).map(|(_, sender, _)| sender)
    }

    fn put(&self, key: Key, sender: Sender) {
        let mut kept = lock(&self.0);
        if kept.connections.len() == MOST_KEPT {
            kept.connections.pop_front();
        }
        kept.connections.push_back((key, sender, Instant::now()));
        if !std::mem::replace(&mut kept.is_swept, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    /// Ends when none is left.
    async fn sweep(self) {
        loop {
            sleep(SWEEP).await;
            let mut kept = lock(&self.0);
            kept.connections.retain(|(.., since)| since.elapsed() < LONGEST_IDLE);
            kept.is_swept = !kept.connections.is_empty();
            if !kept.is_swept {
                return;
            }
        }
    }
}
