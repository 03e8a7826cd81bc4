//! Prints the summary at the end of a run.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use common::text::{escape, escape_path, plural, shell_words};
use lens::Tally;
use runtime::export::Unsent;
use runtime::mcp::{BlockedServer, MissingTool};
use runtime::{
    BlockedPath, ChangeKind, FileNotice, Findings, LimitHit, PrivateChange, Report, Unlogged,
    UnreadCall,
};
use workspace::checkpoints::Summary;

use crate::output::{first_few, say, some_paths, warn};

const MAX_SHOWN: usize = 8;
const MAX_BLOCKED_PATHS_SHOWN: usize = 4;
const MAX_MASKED_SHOWN: usize = 3;
const MAX_SETTINGS_SHOWN: usize = 12;
const MAX_REVIEW_FILES_SHOWN: usize = 40;

/// Reports what did not reach the log, the collector or the checkpoints. `--quiet` does not hide these.
pub fn print_lost_events(report: &Report) {
    if let Some(Unlogged { count, cause }) = &report.unlogged {
        say(format!("the log is incomplete, lacking {}: {cause}", plural(*count, "event")));
    }
    if let Some(cause) = &report.checkpoint_error {
        warn(format!(
            "the run's last changes are not recorded yet: {cause}\n`sandbox undo {}` tries again",
            report.id
        ));
    }
    if let Some(events) = &report.unsent {
        unsent(events, &report.id);
    }
}

/// Reports what was blocked, what failed, and which files to review.
pub fn print(report: &Report) {
    let Report { id, tally, .. } = report;
    masked(&report.masked, &report.directory);
    unread_calls(&report.unread_calls);
    for name in report.masked_databases.iter().take(MAX_MASKED_SHOWN) {
        say(format!(
            "if the command needs the database of {name}, run again with: --secret {name}"
        ));
    }
    private_changes(&report.private_changes, &report.directory);
    // A search of the project reads each key too, so that is worth a line only after a failure.
    let is_wanted =
        |found: &&FileNotice| report.status != 0 || !matches!(found, FileNotice::KeyWasRead(_));
    report
        .notices
        .iter()
        .filter(is_wanted)
        .take(MAX_SHOWN)
        .for_each(|found| notice(found, &report.directory));
    super::strays::print(report);
    report.limits_hit.iter().copied().for_each(limit_hit);
    tokens(report);
    surprises(tally);
    report.missing_tools.iter().for_each(missing_tool);
    learned(tally, id);
    blocked(tally, id, &report.allow_command);
    for BlockedServer { name, rules, allow_command } in &report.blocked_servers {
        let rules = shell_words(&Vec::from_iter(rules.iter().take(MAX_SHOWN)));
        say(format!(
            "blocked calls of the MCP server {} (no rule allows them)\nto allow them: {allow_command} {rules}",
            escape(name)
        ));
    }
    files(&report.findings, &report.directory, id);
    let has_failed = report.status != 0 && !report.was_interrupted;
    for path in report.findings.partly_shown.iter().filter(|_| has_failed).take(MAX_MASKED_SHOWN) {
        say(format!(
            "a program ran from {}, of which only the programs and libraries are visible\nif it needs the rest: {}",
            escape_path(path),
            shell_words(&["--read", &path.to_string_lossy()])
        ));
    }
    report.changes.iter().for_each(|summary| changes(summary, id, report.copy.as_deref()));
}

/// Counts what the command has changed, and says how to review it and how to take it back.
fn changes(summary: &Summary, run: &str, copy: Option<&str>) {
    let Summary { counts, has_changed_git, removed_uncovered, changed_excluded, unsaved, outside } =
        summary;
    for (path, reason) in removed_uncovered.iter().take(MAX_MASKED_SHOWN) {
        say(format!(
            "the command removed {}, which no undo brings back ({reason})",
            escape_path(path)
        ));
    }
    if !changed_excluded.is_empty() {
        say(format!(
            "the command changed {}, which no undo brings back (the policy excludes it)",
            some_paths(changed_excluded)
        ));
    }
    if !unsaved.is_empty() {
        say(format!(
            "the checkpoints had no room for the new content of {}, so a diff cannot show it",
            some_paths(unsaved)
        ));
    }
    let files =
        (counts.total() > 0).then(|| format!("{} ({counts})", plural(counts.total(), "file")));
    let what =
        Vec::from_iter(files.into_iter().chain(has_changed_git.then(|| "git's data".into())))
            .join(" and ");
    match copy {
        _ if !summary.has_changes() && outside.is_empty() => {}
        _ if !summary.has_changes() => say(format!(
            "changed nothing, but you or another program changed {} meanwhile",
            some_paths(outside)
        )),
        Some(name) => say(format!(
            "changed {what} in the copy {name}\nto review: sandbox diff --copy {name}\nto finish: sandbox apply {name}, or sandbox discard {name}"
        )),
        None => {
            let others = match outside.len() {
                0 => String::new(),
                _ => format!("\nyou or another program also changed: {}", some_paths(outside)),
            };
            say(format!(
                "changed {what}{others}\nto review: sandbox diff {run}\nto undo:   sandbox undo {run}"
            ));
        }
    }
}

fn unsent(Unsent { count, endpoint, cause }: &Unsent, run: &str) {
    warn(format!(
        "{} did not reach {endpoint}: {}\nto send the run again: sandbox lens {run} --otlp {}",
        plural(*count, "event"),
        cause.as_ref().map_or("it is too slow".into(), ToString::to_string),
        common::text::shell_words(&[endpoint.to_string()]),
    ));
}

fn limit_hit(limit: LimitHit) {
    say(match limit {
        LimitHit::Memory => "a process was killed for want of memory: see memory under [limits]",
        LimitHit::Processes => "a process could not start: see processes under [limits]",
    });
}

fn missing_tool(MissingTool { connection, tool, nearest }: &MissingTool) {
    let hint = nearest.as_ref().map(|name| format!("; the nearest is {name}")).unwrap_or_default();
    say(common::text::escape(&format!(
        "[mcp.{connection}] picks {tool}, but its server has no such tool{hint}"
    )));
}

/// Reports what may have surprised the command although no rule blocked it: failed calls,
/// scrubbed responses, and files that were masked during the run.
fn surprises(tally: &Tally) {
    for (destination, cause) in tally.failures.iter().take(MAX_SHOWN) {
        say(format!(
            "{destination} is allowed, but a call to it failed ({})",
            common::text::escape(cause)
        ));
    }
    for destination in &tally.undelivered {
        say(format!(
            "reset the connection to {destination}: the command had left, and not all that it wrote could be delivered"
        ));
    }
    if !tally.scrubbed.is_empty() {
        let line = |(request, &count): (&String, &u64)| {
            let times = if count > 1 { format!(" ({count} times)") } else { String::new() };
            format!("\n  {}{times}", common::text::escape(request))
        };
        let lines = String::from_iter(tally.scrubbed.iter().map(line));
        say(format!(
            "these responses held a secret's value, so the command got them changed:{lines}"
        ));
    }
    for path in tally.refrozen.iter().take(MAX_SHOWN) {
        say(format!(
            "{} was replaced during the run, and the command could open it for a moment: check it",
            common::text::escape(path)
        ));
    }
    for path in tally.hidden.iter().take(MAX_SHOWN) {
        say(format!("hid {}, which appeared during the run", common::text::escape(path)));
    }
    if !tally.hidden.is_empty() {
        say("to let the command use such a file, list it in unhide under [filesystem]");
    }
}

/// Reports what hosts have issued, and the logins that have ended.
fn tokens(Report { tally, rotated, login_command, .. }: &Report) {
    let issued = tally.issued.iter().filter(|(name, _)| name.starts_with("token:"));
    for (name, hosts) in issued.take(MAX_SHOWN) {
        say(format!(
            "kept the tokens of {} outside, for use at {}",
            &name["token:".len()..],
            first_few(hosts, MAX_MASKED_SHOWN)
        ));
    }
    for name in &tally.ended_logins {
        say(match name.strip_prefix("mcp:") {
            Some(server) => {
                format!("{name} has expired; to log in again: {login_command} {server}")
            }
            None => format!("{name} has expired: log in again inside"),
        });
    }
    for (name, is_written) in rotated {
        say(match is_written {
            true => format!(
                "the issuer of {name} has replaced its value, and its file now has the new one"
            ),
            false => format!(
                "the issuer of {name} has replaced its value; runs use the new one, but your own copy no longer works"
            ),
        });
    }
}

fn learned(tally: &Tally, run: &str) {
    if tally.learned > 0 {
        say(format!(
            "let {} to unlisted hosts through\nto see their rules: sandbox policy suggest {run}",
            plural(tally.learned, "call")
        ));
    }
}

fn masked(files: &[PathBuf], directory: &Path) {
    if !files.is_empty() {
        let names = Vec::from_iter(files.iter().map(|path| relative(path, directory)));
        say(format!(
            "masked {} ({}); to list them: sandbox policy show",
            plural(files.len() as u64, "key file"),
            first_few(&names, MAX_MASKED_SHOWN)
        ));
    }
}

/// Says what to do if a host has rejected a masked key in a call that the proxy could not read.
fn unread_calls(calls: &[UnreadCall]) {
    let with_key = calls.iter().filter_map(|call| Some((&call.host, call.key_and_hint.as_ref()?)));
    for (host, (key, hint)) in with_key.take(MAX_MASKED_SHOWN) {
        say(format!("{key} is masked, so {host} may have got only its placeholder\n{hint}"));
    }
    let others = calls.iter().filter(|call| call.key_and_hint.is_none());
    let hosts = Vec::from_iter(others.map(|call| call.host.clone()));
    if let [first, ..] = &hosts[..] {
        let host = if hosts.len() == 1 { first.trim_end_matches(":443") } else { "HOST" };
        say(format!(
            "if {} rejected a masked key, run again with: --secret NAME@{host}",
            first_few(&hosts, MAX_MASKED_SHOWN)
        ));
    }
}

fn notice(notice: &FileNotice, directory: &Path) {
    say(match notice {
        FileNotice::Emptied(path) => format!(
            "{} was empty inside, as it cannot be read or parsed, or has over 1 MiB",
            relative(path, directory)
        ),
        FileNotice::KeyWasRead(path) => format!(
            "the command read the key file {}, which is empty inside\nif it needs that key, list the file in unhide under [filesystem]",
            relative(path, directory)
        ),
        FileNotice::Overridden(path) => format!(
            "your change to {} has replaced a change that a command made to its private copy",
            relative(path, directory)
        ),
        // It is reported with the other files beside the project.
        FileNotice::WorktreeOnlyInside(_) => return,
        FileNotice::EditsHidden(path) => format!(
            "git tracks the key file {}, so the command saw git's version, without your edits",
            relative(path, directory)
        ),
        FileNotice::NotSaved(path) => format!(
            "the command's changes to {} are lost: they have over 4 MiB, or the state directory is full",
            relative(path, directory)
        ),
        FileNotice::RepositoryDeleted { repository, backup } => format!(
            "the command deleted the repository {}; its config and hooks are kept in {}",
            relative(repository, directory),
            escape_path(backup)
        ),
    });
}

fn private_changes(changes: &[PrivateChange], directory: &Path) {
    let line = |PrivateChange { path, kind }: &PrivateChange| {
        let what = match kind {
            ChangeKind::Written => "written".into(),
            ChangeKind::ChangedInGit => "changed in git, and your file is as it was".into(),
            ChangeKind::Removed => "removed".into(),
            ChangeKind::Settings(names) => {
                common::text::escape(&first_few(names, MAX_SETTINGS_SHOWN))
            }
        };
        format!("\n  {} ({what})", relative(path, directory))
    };
    let mut lines = String::from_iter(changes.iter().take(MAX_REVIEW_FILES_SHOWN).map(line));
    if let more @ 1.. = changes.len().saturating_sub(MAX_REVIEW_FILES_SHOWN) {
        lines += &format!("\n  and {more} more");
    }
    if !changes.is_empty() {
        say(format!(
            "these changes stay in the sandbox's private view, and have not reached your files:{lines}"
        ));
    }
}

/// A path under `directory` is shown relative to it.
fn relative(path: &Path, directory: &Path) -> String {
    escape_path(path.strip_prefix(directory).unwrap_or(path))
}

fn blocked(tally: &Tally, run: &str, allow_command: &str) {
    let mut calls: Vec<_> = tally.calls.iter().collect();
    calls.sort_by_key(|(_, count)| Reverse(**count));
    calls.truncate(MAX_SHOWN);
    for &(call, &count) in &calls {
        let what = match call.protocol.as_str() {
            "dns" => format!("{} of", plural(count, "lookup")),
            "tool" => format!("{} of the tool", plural(count, "call")),
            "udp" | "icmp" | "ip" => {
                format!("{} to", plural(count, &format!("{} packet", call.protocol.to_uppercase())))
            }
            _ => format!("{} to", plural(count, "call")),
        };
        let destination =
            if call.destination == "-" { "an unknown host" } else { &call.destination };
        let advice = call.suggestion.as_ref().map(|rule| {
            format!("\nto allow it: {allow_command} {}", common::text::shell_words(&[rule]))
        });
        say(format!(
            "blocked {what} {} ({}){}{}",
            common::text::escape(destination),
            common::text::escape(&call.reason),
            advice.unwrap_or_default(),
            call.hint.as_ref().map(|hint| format!("\n{hint}")).unwrap_or_default()
        ));
    }
    if let more @ 1.. = tally.total - calls.iter().map(|(_, count)| **count).sum::<u64>() {
        say(format!("blocked {more} more; to see them all: sandbox lens {run} --blocked"));
    }
}

/// Reports the blocked paths and the files to review. Paths under `directory` are shown relative to
/// it.
fn files(findings: &Findings, directory: &Path, run: &str) {
    let name = |path: &str| relative(path.as_ref(), directory);
    for (path, BlockedPath { verb, reason, .. }) in
        findings.blocked.iter().take(MAX_BLOCKED_PATHS_SHOWN)
    {
        say(format!(
            "blocked an attempt to {verb} {} ({})",
            name(path),
            common::text::escape(reason)
        ));
    }
    if let more @ 1.. = findings.blocked.len().saturating_sub(MAX_BLOCKED_PATHS_SHOWN) {
        say(format!(
            "blocked attempts on {}; to see them all: sandbox lens {run} --blocked",
            plural(more as u64, "more path")
        ));
    }
    if findings.blocked.values().any(|blocked| blocked.needs.is_some()) {
        say(format!("to see the grants that were lacking: sandbox policy suggest {run}"));
    }
    if findings.unreadable > 0 {
        say(format!(
            "could not read the arguments of {}, so the log may lack files or programs",
            plural(findings.unreadable, "system call")
        ));
    }
    let lines = findings.review.iter().take(MAX_REVIEW_FILES_SHOWN);
    let mut lines: Vec<_> =
        lines.map(|file| format!("  {} ({})", name(&file.path), file.reason)).collect();
    if let more @ 1.. = findings.review.len() - lines.len() {
        lines.push(format!("  and {more} more; to see them all: sandbox lens {run} --summary"));
    }
    if findings.review_is_partial {
        lines.push("  there were too many to list them all".into());
    }
    if !lines.is_empty() {
        say(format!(
            "the run added or changed files that may be executed outside it; read them first:\n{}",
            lines.join("\n")
        ));
    }
}
