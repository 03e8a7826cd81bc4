//! Applies the tables of plain settings: `[env]`, `[approvals]`, `[checkpoints]`, `[lens]`, `[redact]`
//! and `[limits]`.
//!
//! A key that a file leaves out keeps the value from the files that it extends.

use std::time::Duration;

use common::Interval;
use ignore::gitignore::GitignoreBuilder;
use launcher::observe;
use lens::retention::Retention;

use super::document::{Document, Result};
use super::error::Fault;
use super::format::{self, FileEvents, Output, Protocol, Unattended};
use crate::model::Policy;
use crate::parse::parse;
use crate::sections::{Approvals, LogSettings, OutputFormat, Redaction};

/// Each pattern can compile to 2 MB, and a policy is read before it is trusted.
const MAX_REDACT_PATTERNS: usize = 300;

/// The longest timeout for an approval, and for a request to an MCP server.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const MIN_DISK_BYTES: u64 = 1 << 20;
/// With less memory, no program gets as far as an error message.
const MIN_MEMORY_BYTES: u64 = 16 << 20;

pub fn env(file: &Document<'_>, table: &format::Env, policy: &mut Policy) -> Result<()> {
    let format::Env { pass, set } = table;
    policy.pass.extend(file.convert_all(pass, parse)?);
    policy.set.extend(file.variables(set)?);
    Ok(())
}

pub fn approvals(
    file: &Document<'_>,
    table: &format::Approvals,
    approvals: &mut Approvals,
) -> Result<()> {
    let format::Approvals { timeout, unattended_tools, builtin_tools } = table;
    let timeout = file.optional(timeout, |text| {
        let time = text.parse::<Interval>().ok().filter(|time| time.0 <= MAX_TIMEOUT);
        time.ok_or(Fault::BadApprovalTimeout)
    })?;
    approvals.timeout = timeout.unwrap_or(approvals.timeout);
    approvals.builtin_tools = builtin_tools.unwrap_or(approvals.builtin_tools);
    if let Some(choice) = unattended_tools {
        approvals.allows_unattended_tools = *choice == Unattended::Allow;
    }
    Ok(())
}

pub fn checkpoints(
    file: &Document<'_>,
    table: &format::Checkpoints,
    Policy { checkpoints: settings, origins, .. }: &mut Policy,
) -> Result<()> {
    let format::Checkpoints { enabled, exclude, max_size, keep } = table;
    let pattern = |text: &str| match GitignoreBuilder::new(".").add_line(None, text) {
        Ok(builder) if builder.build().is_ok_and(|patterns| !patterns.is_empty()) => {
            Ok(text.to_owned())
        }
        _ => Err(Fault::BadExclusion),
    };
    settings.exclude.extend(origins.note_list("exclude", file.convert_all(exclude, pattern)?));
    settings.enabled = enabled.unwrap_or(settings.enabled);
    settings.max_bytes = file.optional(max_size, size_on_disk)?.unwrap_or(settings.max_bytes);
    settings.keep = match file.optional(keep, retention)? {
        Some(Retention::For(time)) => Some(time),
        Some(Retention::Forever) => None,
        None => settings.keep,
    };
    Ok(())
}

pub fn lens(file: &Document<'_>, table: &format::Lens, log: &mut LogSettings) -> Result<()> {
    let format::Lens { files, processes, max_size, keep, otlp } = table;
    let files = files.map(|files| match files {
        FileEvents::Off => observe::FileEvents::Off,
        FileEvents::Writes => observe::FileEvents::Writes,
        FileEvents::All => observe::FileEvents::All,
    });
    let (max_size, keep) =
        (file.optional(max_size, size_on_disk)?, file.optional(keep, retention)?);
    log.files = files.or(log.files);
    log.processes = processes.or(log.processes);
    log.max_size = max_size.or(log.max_size);
    log.keep = keep.unwrap_or(log.keep);
    log.otlp = file.optional(otlp, parse)?.or(log.otlp.take());
    Ok(())
}

pub fn redact(
    file: &Document<'_>,
    table: &format::Redact,
    redaction: &mut Redaction,
) -> Result<()> {
    let format::Redact { patterns, replacement, output } = table;
    for text in patterns {
        // A pattern may be a secret itself, so no error quotes it.
        let origin = file.at(text);
        if redaction.rules.patterns.len() >= MAX_REDACT_PATTERNS {
            return Err(origin.unquoted_error(Fault::TooManyRedactPatterns(MAX_REDACT_PATTERNS)));
        }
        let pattern = parse(text.get()).map_err(|cause| origin.unquoted_error(cause.into()))?;
        redaction.rules.patterns.push(pattern);
        redaction.pattern_origins.push(origin);
    }
    if let Some(text) = replacement {
        redaction.rules.replacement = text.clone();
    }
    redaction.output = match output {
        None => redaction.output,
        Some(Output::Switch(is_on)) => is_on.then_some(OutputFormat::Text),
        Some(Output::Protocol(Protocol::Acp)) => Some(OutputFormat::Acp),
    };
    Ok(())
}

pub fn limits(
    file: &Document<'_>,
    table: &format::Limits,
    limits: &mut launcher::Limits,
) -> Result<()> {
    let format::Limits { time, memory, processes } = table;
    let memory = file.optional(memory, |text| {
        let bytes = parse_size(text).filter(|&bytes| bytes >= MIN_MEMORY_BYTES);
        bytes.ok_or(Fault::BadMemorySize)
    })?;
    limits.time = file.optional(time, parse)?.map(|Interval(time)| time).or(limits.time);
    limits.memory = memory.or(limits.memory);
    limits.processes = processes.map(Into::into).or(limits.processes);
    Ok(())
}

fn size_on_disk(text: &str) -> std::result::Result<u64, Fault> {
    parse_size(text).filter(|&bytes| bytes >= MIN_DISK_BYTES).ok_or(Fault::BadDiskSize)
}

fn retention(text: &str) -> std::result::Result<Retention, Fault> {
    match (text, text.parse()) {
        ("forever", _) => Ok(Retention::Forever),
        (_, Ok(Interval(time))) => Ok(Retention::For(time)),
        _ => Err(Fault::BadRetention),
    }
}

/// Parses a size such as `512M` or `1.5GB` into bytes. Units are powers of 1,024, however they are
/// spelt.
fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let shift = match &*unit.to_ascii_uppercase() {
        "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * (1u64 << shift) as f64;
    (bytes < i64::MAX as f64).then_some(bytes as u64)
}
