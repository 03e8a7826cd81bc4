//! Sends a log to an OTLP collector. It reads the file as any reader would, so however slow the
//! collector is, no call waits and no event is held in memory.

use std::env;
use std::fs::File;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use lens::{Reader, otlp};
use percent_encoding::percent_decode_str;
use proxy::{Chain, Collector, Endpoint, Roots};
use tokio::runtime::Runtime;

use crate::lock;
use crate::message::{plural, warn};

const ENDPOINT: &str = "SANDBOX_OTLP";
const HEADERS: &str = "SANDBOX_OTLP_HEADERS";
const BATCH_BYTES: usize = 256 << 10;
const INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long the end of a run waits for the collector.
const LAST_CHANCE: Duration = Duration::from_secs(2);

pub struct Exporter {
    endpoint: Endpoint,
    collector: Collector,
    runtime: Runtime,
    reader: Reader,
    /// A request that has not been taken yet, and its number of events.
    pending: Option<(String, u64)>,
}

/// An export that goes on beside a run.
pub struct Export {
    endpoint: Endpoint,
    shared: Arc<(Mutex<Progress>, Condvar)>,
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

impl Exporter {
    /// Our headers go only to an endpoint that the user has named, and to none of a policy's.
    pub fn new(endpoint: Endpoint, is_users: bool, roots: &Roots, log: File) -> Result<Self> {
        let chain = Chain::from_environment().map_err(anyhow::Error::msg)?;
        let headers = is_users.then(headers).transpose()?.unwrap_or_default();
        let collector = Collector::new(endpoint.clone(), headers, chain, roots);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { endpoint, collector, runtime, reader: Reader::new(log), pending: None })
    }

    /// Sends the next events, and returns their number. After an error it sends the same again,
    /// unless the collector has refused them for good.
    pub fn step(&mut self) -> Result<u64> {
        let (request, count) = self.pending.take().map_or_else(|| self.next_request(), Ok)?;
        if count == 0 {
            return Ok(0);
        }
        let answer = self.runtime.block_on(self.collector.post(request.clone().into()));
        let is_final = |status: &StatusCode| {
            status.is_success()
                || [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE].contains(status)
        };
        self.pending = (!answer.as_ref().is_ok_and(is_final)).then_some((request, count));
        match answer? {
            status if status.is_success() => Ok(count),
            status => bail!("it answered {status}"),
        }
    }

    pub fn start(mut self) -> Result<Export> {
        let export = Export { endpoint: self.endpoint.clone(), shared: Arc::default() };
        let shared = export.shared.clone();
        let work = move || {
            let ((progress, changed), mut pause) = (&*shared, INTERVAL);
            loop {
                let had_ended = lock(progress).has_ended;
                let outcome = self.step();
                let mut progress = lock(progress);
                match outcome {
                    Ok(0) => pause = INTERVAL,
                    Ok(count) => {
                        progress.sent += count;
                        continue;
                    }
                    Err(error) => {
                        progress.error = Some(format!("{error:#}"));
                        pause = LONGEST_PAUSE.min(2 * pause);
                    }
                }
                if had_ended {
                    progress.is_done = true;
                    return changed.notify_all();
                }
                drop(changed.wait_timeout_while(progress, pause, |own| !own.has_ended));
            }
        };
        std::thread::Builder::new().spawn(work).context("cannot start the export")?;
        Ok(export)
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
    pub fn finish(self, run: &str, events: u64) {
        let (progress, changed) = &*self.shared;
        lock(progress).has_ended = true;
        changed.notify_all();
        let waited = changed.wait_timeout_while(lock(progress), LAST_CHANCE, |own| !own.is_done);
        let progress = waited.unwrap_or_else(PoisonError::into_inner).0;
        if progress.sent < events {
            warn(format!(
                "{} did not reach {}: {}\nto send the run again: sandbox lens {run} --otlp {}",
                plural(events - progress.sent, "event"),
                self.endpoint,
                progress.error.as_deref().unwrap_or("it is too slow"),
                lens::shell_words(&[self.endpoint.to_string()]),
            ));
        }
    }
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
