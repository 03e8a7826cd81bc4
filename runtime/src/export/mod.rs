//! Sends a log to an OTLP collector. It reads the file as any reader would, so however slow the
//! collector is, no call waits and no event is held in memory.

mod answer;

use std::env;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use common::lock;
use common::text::shown;
use http::{HeaderMap, HeaderName, HeaderValue};
use lens::Reader;
use lens::otlp::{self, Endpoint};
use netpolicy::CaBundle;
use percent_encoding::percent_decode_str;
use policy::Project;
use proxy::{Collector, UpstreamProxy};
use tokio::runtime::Runtime;

use answer::Outcome;

const ENDPOINT: &str = "SANDBOX_OTLP";
const HEADERS: &str = "SANDBOX_OTLP_HEADERS";
const BATCH_BYTES: usize = 256 << 10;
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long the end of a run waits for the collector.
const LAST_CHANCE: Duration = Duration::from_secs(2);
/// How often `sandbox lens --otlp` sends one request again, if the collector says when.
const MAX_RETRIES: u32 = 5;

pub(crate) struct Exporter {
    endpoint: Endpoint,
    collector: Collector,
    runtime: Runtime,
    reader: Reader,
    /// A request that has not been taken yet, and its number of events.
    pending: Option<(String, u64)>,
}

/// An export that goes on beside a run.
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
    pub cause: Option<String>,
}

#[derive(Default)]
struct Progress {
    sent: u64,
    error: Option<String>,
    has_ended: bool,
    is_done: bool,
}

/// The variable wins over a policy.
pub fn endpoint(of_policy: Option<&Endpoint>) -> Result<Option<Endpoint>> {
    match env::var_os(ENDPOINT).filter(|text| !text.is_empty()) {
        Some(text) => {
            text.to_string_lossy().parse().map(Some).map_err(|error| anyhow!("{ENDPOINT}: {error}"))
        }
        None => Ok(of_policy.cloned()),
    }
}

/// Sends whole logs to a collector that the user has named, and returns the number of events.
/// `on_retry` hears why a request will be sent again, and after how long.
pub fn send_logs(
    project: &Project,
    logs: &[PathBuf],
    endpoint: &Endpoint,
    on_retry: impl Fn(&str, Duration),
) -> Result<u64> {
    let (ca_bundle, mut sent) = (workspace::host_ca_bundle(project, &[])?, 0);
    for log in logs {
        let file = File::open(log).with_context(|| format!("cannot read {}", shown(log)))?;
        let mut exporter = Exporter::new(endpoint.clone(), true, &ca_bundle, file)?;
        sent += exporter
            .send_all(&on_retry)
            .with_context(|| format!("cannot send all of {} to {endpoint}", shown(log)))?;
    }
    Ok(sent)
}

impl Exporter {
    /// Our headers go only to an endpoint that the user has named, and to none of a policy's.
    pub fn new(
        endpoint: Endpoint,
        is_users: bool,
        ca_bundle: &CaBundle,
        log: File,
    ) -> Result<Self> {
        let chain = UpstreamProxy::from_environment().map_err(anyhow::Error::msg)?;
        let headers = is_users.then(headers).transpose()?.unwrap_or_default();
        let collector = Collector::new(endpoint.clone(), headers, chain, ca_bundle);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { endpoint, collector, runtime, reader: Reader::new(log), pending: None })
    }

    /// Sends all that the log has by now, and returns the number of events.
    fn send_all(&mut self, on_retry: &impl Fn(&str, Duration)) -> Result<u64> {
        let (mut sent, mut retries) = (0, 0);
        while let Some(outcome) = self.step()? {
            match outcome {
                Outcome::Final { accepted, problem: None } => {
                    (sent, retries) = (sent + accepted, 0)
                }
                Outcome::Retry { problem, after: Some(after) }
                    if after <= LONGEST_PAUSE && retries < MAX_RETRIES =>
                {
                    on_retry(&problem, after);
                    std::thread::sleep(after);
                    retries += 1;
                }
                Outcome::Final { problem: Some(problem), .. } | Outcome::Retry { problem, .. } => {
                    bail!(problem)
                }
            }
        }
        Ok(sent)
    }

    pub fn start(mut self) -> Result<Export> {
        let export = Export { endpoint: self.endpoint.clone(), shared: Arc::default() };
        let shared = export.shared.clone();
        let work = move || {
            let (progress, changed) = &*shared;
            self.keep_sending(progress, changed);
            lock(progress).is_done = true;
            changed.notify_all();
        };
        std::thread::Builder::new().spawn(work).context("cannot start the export")?;
        Ok(export)
    }

    /// Returns after one last try, once the run has ended.
    fn keep_sending(&mut self, progress: &Mutex<Progress>, changed: &Condvar) {
        let mut backoff = INTERVAL;
        loop {
            let had_ended = lock(progress).has_ended;
            let outcome = self.step().unwrap_or_else(|error| {
                Some(Outcome::Retry { problem: format!("{error:#}"), after: None })
            });
            let (mut progress, now) = (lock(progress), Instant::now());
            let (pause, not_before) = match outcome {
                None => (INTERVAL, now),
                Some(Outcome::Final { accepted, problem }) => {
                    (progress.sent, backoff) = (progress.sent + accepted, INTERVAL);
                    progress.error = problem.or(progress.error.take());
                    continue;
                }
                Some(Outcome::Retry { problem, after }) => {
                    (progress.error, backoff) = (Some(problem), LONGEST_PAUSE.min(2 * backoff));
                    (
                        after.map_or_else(|| with_jitter(backoff), |after| after.max(INTERVAL)),
                        now + after.unwrap_or_default(),
                    )
                }
            };
            if had_ended && not_before == now {
                return;
            }
            drop(changed.wait_timeout_while(progress, pause, |progress| !progress.has_ended));
            // The end of the run cuts our own pause short, and not the one that the collector asks for.
            match not_before.saturating_duration_since(Instant::now()) {
                left if left < LAST_CHANCE => std::thread::sleep(left),
                _ => return,
            }
        }
    }

    /// Sends the next events, or those that are to be sent again. `None` if there are none.
    fn step(&mut self) -> Result<Option<Outcome>> {
        let (request, count) = self.pending.take().map_or_else(|| self.next_request(), Ok)?;
        if count == 0 {
            return Ok(None);
        }
        let outcome =
            Outcome::of(self.runtime.block_on(self.collector.post(request.clone().into())), count);
        self.pending = matches!(outcome, Outcome::Retry { .. }).then_some((request, count));
        Ok(Some(outcome))
    }

    fn next_request(&mut self) -> Result<(String, u64)> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(glance) = self.reader.next_glance()?
        {
            bytes += self.reader.text().len();
            records.push(otlp::record(&glance, self.reader.text())?);
        }
        let (count, machine) = (records.len() as u64, nix::unistd::gethostname()?);
        Ok((otlp::request(records, &machine.to_string_lossy()).to_string(), count))
    }
}

impl Export {
    /// For when the log is complete, with this many events.
    pub fn finish(self, events: u64) -> Option<Unsent> {
        let (progress, changed) = &*self.shared;
        lock(progress).has_ended = true;
        changed.notify_all();
        let waited = changed.wait_timeout_while(lock(progress), LAST_CHANCE, |own| !own.is_done);
        let progress = waited.unwrap_or_else(PoisonError::into_inner).0;
        let count = events.checked_sub(progress.sent).filter(|&count| count > 0)?;
        Some(Unsent { count, endpoint: self.endpoint, cause: progress.error.clone() })
    }
}

/// From half of `pause` to all of it, so that many runs do not come back at once.
fn with_jitter(pause: Duration) -> Duration {
    let random = ring::rand::generate::<[u8; 1]>(&ring::rand::SystemRandom::new());
    pause / 2 + pause / 512 * random.map_or(0, |byte| byte.expose()[0].into())
}

/// In the form of `OTEL_EXPORTER_OTLP_HEADERS`. No error quotes them.
fn headers() -> Result<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = Vec::from_iter(percent_decode_str(value.trim()));
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let text = env::var_os(HEADERS).unwrap_or_default();
    let headers = text
        .to_string_lossy()
        .split(',')
        .filter(|pair| !pair.trim().is_empty())
        .map(header)
        .collect::<Option<_>>();
    headers.with_context(|| format!("{HEADERS} must have the form NAME=VALUE,NAME=VALUE"))
}
