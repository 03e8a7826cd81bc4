//! Sends a log to an OTLP collector.
//!
//! The exporter reads the log's file, like any other reader. So a slow collector delays no call,
//! and no backlog of events is held in memory.

mod response;

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, io};

use bytes::Bytes;
use common::lock;
use common::text::escape_path;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use lens::Reader;
use lens::otlp::{self, Endpoint, ParseEndpointError};
use netpolicy::CaBundle;
use percent_encoding::percent_decode_str;
use policy::Project;
use proxy::{DirectClient, InvalidProxyVariable, UpstreamProxy};
use tokio::runtime::Runtime;
use workspace::CaBundleError;

use response::Outcome;

pub use response::SendError;

const ENDPOINT_VARIABLE: &str = "SANDBOX_OTLP";
const HEADERS_VARIABLE: &str = "SANDBOX_OTLP_HEADERS";
/// A batch is sent once it holds this much of the log.
const BATCH_BYTES: usize = 256 << 10;
/// How often the log is checked for new events. The delay between retries grows from this.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// How long the end of a run waits for the collector.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
/// How many times `sandbox lens --otlp` retries a request. It retries only if the response has
/// `Retry-After`.
const MAX_RETRIES: u32 = 5;

/// Why a log cannot be exported.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ExportError {
    #[error("{ENDPOINT_VARIABLE}: {cause}")]
    InvalidEndpoint { cause: ParseEndpointError },
    #[error("{HEADERS_VARIABLE} must have the form NAME=VALUE,NAME=VALUE")]
    InvalidHeaders,
    #[error("cannot read {}: {cause}", escape_path(.log))]
    Read { log: PathBuf, cause: io::Error },
    #[error("cannot send all of {} to {endpoint}: {cause}", escape_path(.log))]
    Send { log: PathBuf, endpoint: String, cause: SendError },
    #[error("cannot start the export: {cause}")]
    Thread { cause: io::Error },
    #[error(transparent)]
    CaBundle(#[from] CaBundleError),
    #[error(transparent)]
    UpstreamProxy(#[from] InvalidProxyVariable),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Who has named a collector.
#[derive(Clone, Copy)]
pub(crate) enum NamedBy {
    /// The user, in `SANDBOX_OTLP` or with `--otlp`.
    User,
    /// A policy file.
    Policy,
}

/// Reads one log, and sends its events in batches.
pub(crate) struct Exporter {
    endpoint: Endpoint,
    collector: DirectClient,
    headers: HeaderMap,
    runtime: Runtime,
    reader: Reader,
    /// A request that must be sent again, and its number of events.
    pending: Option<(String, u64)>,
}

/// The handle of a thread that exports a log while its run lasts.
pub(crate) struct Export {
    endpoint: Endpoint,
    shared: Arc<(Mutex<Progress>, Condvar)>,
}

/// The events of a run that did not reach its collector.
pub struct Unsent {
    /// How many there are.
    pub count: u64,
    /// The collector.
    pub endpoint: Endpoint,
    /// The last failure. With none, the collector was only too slow.
    pub cause: Option<SendError>,
}

/// What the export thread and the supervisor share.
#[derive(Default)]
struct Progress {
    /// How many events the collector has accepted.
    sent: u64,
    /// The latest failure.
    error: Option<SendError>,
    run_has_ended: bool,
    /// Whether the thread has finished.
    is_done: bool,
}

/// Returns the collector that a run exports to: the one in `SANDBOX_OTLP`, or else the policy's.
pub fn endpoint(from_policy: Option<&Endpoint>) -> Result<Option<Endpoint>, ExportError> {
    match env::var_os(ENDPOINT_VARIABLE).filter(|text| !text.is_empty()) {
        Some(text) => text
            .to_string_lossy()
            .parse()
            .map(Some)
            .map_err(|cause| ExportError::InvalidEndpoint { cause }),
        None => Ok(from_policy.cloned()),
    }
}

/// Sends whole logs to a collector that the user has named, and returns the number of events.
/// `on_retry` is told why a request will be sent again, and after how long.
pub fn send_logs(
    project: &Project,
    logs: &[PathBuf],
    endpoint: &Endpoint,
    on_retry: impl Fn(&SendError, Duration),
) -> Result<u64, ExportError> {
    let (ca_bundle, mut sent) = (workspace::host_ca_bundle(project, &[])?, 0);
    for log in logs {
        let file =
            File::open(log).map_err(|cause| ExportError::Read { log: log.clone(), cause })?;
        let mut exporter = Exporter::new(endpoint.clone(), NamedBy::User, &ca_bundle, file)?;
        sent += exporter.send_all(&on_retry).map_err(|cause| ExportError::Send {
            log: log.clone(),
            endpoint: endpoint.to_string(),
            cause,
        })?;
    }
    Ok(sent)
}

impl Exporter {
    /// Prepares to export `log`. `SANDBOX_OTLP_HEADERS` may hold a key, so those headers go only to
    /// a collector that the user has named.
    pub fn new(
        endpoint: Endpoint,
        named_by: NamedBy,
        ca_bundle: &CaBundle,
        log: File,
    ) -> Result<Self, ExportError> {
        let upstream_proxy = UpstreamProxy::from_environment()?;
        let headers = match named_by {
            NamedBy::User => headers_from_environment()?,
            NamedBy::Policy => HeaderMap::new(),
        };
        let collector = DirectClient::new(endpoint.0.clone(), upstream_proxy, ca_bundle);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { endpoint, collector, headers, runtime, reader: Reader::new(log), pending: None })
    }

    /// Sends all that the log has by now, and returns the number of events.
    fn send_all(&mut self, on_retry: &impl Fn(&SendError, Duration)) -> Result<u64, SendError> {
        let (mut sent, mut retries) = (0, 0);
        while let Some(outcome) = self.send_batch()? {
            match outcome {
                Outcome::Final { accepted, problem: None } => {
                    sent += accepted;
                    retries = 0;
                }
                Outcome::Retry { problem, after: Some(after) }
                    if after <= MAX_RETRY_DELAY && retries < MAX_RETRIES =>
                {
                    on_retry(&problem, after);
                    std::thread::sleep(after);
                    retries += 1;
                }
                Outcome::Final { problem: Some(problem), .. } | Outcome::Retry { problem, .. } => {
                    return Err(problem);
                }
            }
        }
        Ok(sent)
    }

    /// Exports the log on a new thread, following it as it grows.
    pub fn start(mut self) -> Result<Export, ExportError> {
        let export = Export { endpoint: self.endpoint.clone(), shared: Arc::default() };
        let shared = export.shared.clone();
        let work = move || {
            let (progress, changed) = &*shared;
            self.keep_sending(progress, changed);
            lock(progress).is_done = true;
            changed.notify_all();
        };
        std::thread::Builder::new().spawn(work).map_err(|cause| ExportError::Thread { cause })?;
        Ok(export)
    }

    /// Sends events as they are logged, and backs off after a failure. Once the run has ended, it
    /// sends the rest and returns.
    fn keep_sending(&mut self, progress: &Mutex<Progress>, changed: &Condvar) {
        let mut backoff = POLL_INTERVAL;
        loop {
            let had_ended = lock(progress).run_has_ended;
            let outcome = self
                .send_batch()
                .unwrap_or_else(|problem| Some(Outcome::Retry { problem, after: None }));
            let (mut progress, now) = (lock(progress), Instant::now());
            let (pause, not_before) = match outcome {
                None => (POLL_INTERVAL, now),
                Some(Outcome::Final { accepted, problem }) => {
                    progress.sent += accepted;
                    backoff = POLL_INTERVAL;
                    progress.error = problem.or(progress.error.take());
                    continue;
                }
                Some(Outcome::Retry { problem, after }) => {
                    progress.error = Some(problem);
                    backoff = MAX_RETRY_DELAY.min(2 * backoff);
                    match after {
                        Some(after) => (after.max(POLL_INTERVAL), now + after),
                        None => (with_jitter(backoff), now),
                    }
                }
            };
            if had_ended && not_before == now {
                return;
            }
            drop(changed.wait_timeout_while(progress, pause, |progress| !progress.run_has_ended));
            // The end of the run cuts a backoff short, but the collector's `Retry-After` still
            // holds. If that outlasts the supervisor's wait, give up.
            match not_before.saturating_duration_since(Instant::now()) {
                left if left < FINISH_TIMEOUT => std::thread::sleep(left),
                _ => return,
            }
        }
    }

    /// Sends the pending request, or else the next batch. Returns `None` if there is nothing to
    /// send.
    fn send_batch(&mut self) -> Result<Option<Outcome>, SendError> {
        let (request, count) = self.pending.take().map_or_else(|| self.next_request(), Ok)?;
        if count == 0 {
            return Ok(None);
        }
        let outcome = Outcome::from_response(self.post(request.clone()), count);
        self.pending = matches!(outcome, Outcome::Retry { .. }).then_some((request, count));
        Ok(Some(outcome))
    }

    fn post(&self, json: String) -> io::Result<Response<Option<Bytes>>> {
        let request = Request::post(self.collector.url().path_and_query())
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("sandbox/", env!("CARGO_PKG_VERSION")));
        let mut request = request.body(json.into()).map_err(io::Error::other)?;
        request.headers_mut().extend(self.headers.clone());
        self.runtime.block_on(self.collector.send(request))
    }

    /// Reads the next batch from the log. Returns the body of its request, and its number of
    /// events.
    fn next_request(&mut self) -> Result<(String, u64), SendError> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(header) = self.reader.next_header()?
        {
            bytes += self.reader.text().len();
            records.push(otlp::record(&header, self.reader.text())?);
        }
        let (count, machine) = (records.len() as u64, nix::unistd::gethostname()?);
        Ok((otlp::request(records, &machine.to_string_lossy()).to_string(), count))
    }
}

impl Export {
    /// Waits briefly for the export of a complete log, which has `events` events. Returns the
    /// events that the collector has not accepted.
    pub fn finish(self, events: u64) -> Option<Unsent> {
        let (progress, changed) = &*self.shared;
        lock(progress).run_has_ended = true;
        changed.notify_all();
        let waited = changed
            .wait_timeout_while(lock(progress), FINISH_TIMEOUT, |progress| !progress.is_done);
        let mut progress = waited.unwrap_or_else(PoisonError::into_inner).0;
        let count = events.checked_sub(progress.sent).filter(|&count| count > 0)?;
        Some(Unsent { count, endpoint: self.endpoint, cause: progress.error.take() })
    }
}

/// A random time from half of `pause` to all of it, so that many runs do not retry at once.
fn with_jitter(pause: Duration) -> Duration {
    let random = ring::rand::generate::<[u8; 1]>(&ring::rand::SystemRandom::new());
    pause / 2 + pause / 512 * random.map_or(0, |byte| byte.expose()[0].into())
}

/// Parses `SANDBOX_OTLP_HEADERS`, which has the form of `OTEL_EXPORTER_OTLP_HEADERS`. The error
/// does not quote the variable, because it may hold a key.
fn headers_from_environment() -> Result<HeaderMap, ExportError> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = Vec::from_iter(percent_decode_str(value.trim()));
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let text = env::var_os(HEADERS_VARIABLE).unwrap_or_default();
    let headers = text
        .to_string_lossy()
        .split(',')
        .filter(|pair| !pair.trim().is_empty())
        .map(header)
        .collect::<Option<_>>();
    headers.ok_or(ExportError::InvalidHeaders)
}
