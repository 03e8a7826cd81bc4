//! What the user is told when a run ends.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nix::errno::Errno;
use proxy::Tally;

use super::observe::Findings;
use crate::files::View;
use crate::message::{plural, say, shown};
use crate::project::Project;

const MOST_SHOWN: usize = 8;
const MOST_FILES_SHOWN: usize = 4;
const MOST_TO_REVIEW: usize = 40;

/// What was not blocked by a rule, and yet may have puzzled the command.
pub fn troubles(tally: &Tally) {
    for (place, cause) in tally.failures.iter().take(MOST_SHOWN) {
        say(format!("{place} is allowed, but a call to it failed ({})", lens::escape(cause)));
    }
    for place in &tally.undelivered {
        say(format!(
            "reset the connection to {place}: the command had left, and not all that it wrote could be delivered"
        ));
    }
    if !tally.scrubbed.is_empty() {
        let line = |(request, &count): (&String, &u64)| {
            let times = if count > 1 { format!(" ({count} times)") } else { String::new() };
            format!("\n  {}{times}", lens::escape(request))
        };
        let lines = String::from_iter(tally.scrubbed.iter().map(line));
        say(format!(
            "these responses held a secret's value, so the command got them changed:{lines}"
        ));
    }
    for path in tally.refrozen.iter().take(MOST_SHOWN) {
        say(format!(
            "{} was replaced during the run, and the command could open it for a moment: check it",
            lens::escape(path)
        ));
    }
    for path in tally.hidden.iter().take(MOST_SHOWN) {
        say(format!("hid {}, which appeared during the run", lens::escape(path)));
    }
    if !tally.hidden.is_empty() {
        say("to let the command use such a file, list it in unhide under [filesystem]");
    }
}

pub fn learned(tally: &Tally, run: &str) {
    if tally.learned > 0 {
        say(format!(
            "let {} to unlisted hosts through\nto see their rules: sandbox policy suggest {run}",
            plural(tally.learned, "call")
        ));
    }
}

pub fn refused_configs(paths: &[PathBuf]) {
    for path in paths.iter().take(MOST_SHOWN) {
        say(format!(
            "git could not change {}: it is read-only inside, as git on the host runs what it says\n\
             set remotes, upstreams and options outside; `git push` and `git pull origin BRANCH` need no upstream",
            shown(path)
        ));
    }
}

/// A run that has left something for git on the host to run has failed, however it ended.
pub fn with_moved<T>(ending: Result<T>, moved: &[PathBuf]) -> Result<T> {
    let places: Vec<_> = moved.iter().map(|path| shown(path)).collect();
    let cause = ending.as_ref().err().map(|error| format!("{error:#}\n")).unwrap_or_default();
    ensure!(
        moved.is_empty(),
        "{cause}set aside what git on the host might have run, as {}\nread it, and remove it unless you made it",
        places.join(", ")
    );
    ending
}

pub fn blocked(tally: &Tally, run: &str, allow_command: &str) {
    let mut calls: Vec<_> = tally.calls.iter().collect();
    calls.sort_by_key(|(_, count)| Reverse(**count));
    calls.truncate(MOST_SHOWN);
    for &(call, &count) in &calls {
        let what = match call.protocol.as_str() {
            "dns" => format!("{} of", plural(count, "lookup")),
            "tool" => format!("{} of the tool", plural(count, "call")),
            "udp" | "icmp" | "ip" => {
                format!("{} to", plural(count, &format!("{} packet", call.protocol.to_uppercase())))
            }
            _ => format!("{} to", plural(count, "call")),
        };
        let place = if call.place == "-" { "an unknown host" } else { &call.place };
        let advice = call
            .suggestion
            .as_ref()
            .map(|rule| format!("\nto allow it: {allow_command} {}", lens::shell_words(&[rule])));
        say(format!(
            "blocked {what} {} ({}){}",
            lens::escape(place),
            lens::escape(&call.reason),
            advice.unwrap_or_default()
        ));
    }
    if let more @ 1.. = tally.total - calls.iter().map(|(_, count)| **count).sum::<u64>() {
        say(format!("blocked {more} more; to see them all: sandbox lens {run} --blocked"));
    }
}

/// `here` is the current directory.
pub fn files(findings: &Findings, here: &Path, run: &str) {
    let name = |path: &str| shown(Path::new(path).strip_prefix(here).unwrap_or(path.as_ref()));
    for (path, (verb, why, _)) in findings.blocked.iter().take(MOST_FILES_SHOWN) {
        say(format!("blocked an attempt to {verb} {} ({})", name(path), lens::escape(why)));
    }
    if let more @ 1.. = findings.blocked.len().saturating_sub(MOST_FILES_SHOWN) {
        say(format!(
            "blocked attempts on {}; to see them all: sandbox lens {run} --blocked",
            plural(more as u64, "more path")
        ));
    }
    if findings.blocked.values().any(|(.., needs)| needs.is_some()) {
        say(format!("to see the grants that were lacking: sandbox policy suggest {run}"));
    }
    if findings.unreadable > 0 {
        say(format!(
            "could not read the arguments of {}, so the log may lack files or programs",
            plural(findings.unreadable, "system call")
        ));
    }
    let lines = findings.review.iter().take(MOST_TO_REVIEW);
    let mut lines: Vec<_> =
        lines.map(|file| format!("  {} ({})", name(&file.path), file.reason)).collect();
    if let more @ 1.. = findings.review.len() - lines.len() {
        lines.push(format!("  and {more} more; to see them all: sandbox lens {run} --summary"));
    }
    lines.extend(
        findings.review_is_partial.then(|| "  there were too many to list them all".into()),
    );
    if !lines.is_empty() {
        say(format!(
            "the run added or changed files that may be executed outside it; read them first:\n{}",
            lines.join("\n")
        ));
    }
}

/// The status and the message for a command that could not be executed.
pub fn not_started(
    project: &Project,
    view: &View,
    program: &OsStr,
    errno: Errno,
) -> (u8, Option<String>) {
    let name = shown(Path::new(program));
    if errno != Errno::ENOENT {
        return (126, Some(format!("cannot run {name}: {}", errno.desc())));
    }
    let on_host = project.program(program);
    let advice = on_host.and_then(|path| crate::paths::resolve(&path).ok()).map(|found| {
        let way = found.links.iter().map(|(link, _)| link).chain([&found.real]);
        let unseen = way.filter(|path| {
            view.mount_of(path).is_none() || view.access(path).is_none() && !path.is_dir()
        });
        let flags: Vec<_> = unseen
            .filter_map(|path| path.parent())
            .flat_map(|place| ["--read".into(), shown(place)])
            .collect();
        match flags.is_empty() {
            true => "\nthe file is there, but the interpreter that it names is not".into(),
            false => format!(
                "\nit is on the host, but not visible inside: add {}",
                lens::shell_words(&flags)
            ),
        }
    });
    (127, Some(format!("{name}: command not found{}", advice.unwrap_or_default())))
}
