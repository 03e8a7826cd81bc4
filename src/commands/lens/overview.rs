//! `sandbox lens --summary`: what a run did, what was blocked, and how to allow it.

use std::cmp::Reverse;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use common::text::{comma_separated, escape, plural, shell_words, truncate_chars};
use lens::query::Filter;
use lens::query::overview::{CountsByName, Host, Overview};
use lens::table::{BAD, DIM, columns, size};

use crate::output::{Format, print_json};

const MAX_SHOWN: usize = 10;

pub fn print(logs: &[PathBuf], filter: &Filter, format: Format, out: &mut dyn Write) -> Result<()> {
    let overview = Overview::read(logs, filter)?;
    match format {
        Format::Json => print_json(&overview.hosts_by_calls(), out),
        Format::Text => Ok(out.write_all(text(&overview, logs.len()).as_bytes())?),
    }
}

fn title(overview: &Overview, run_count: usize) -> String {
    match &overview.run {
        _ if run_count != 1 => plural(run_count as u64, "run"),
        Some(id) => {
            let exit = overview.exit.map(|status| format!("  (exit {status})")).unwrap_or_default();
            format!("{id}  {}{exit}", truncate_chars(shell_words(&overview.command), 100))
        }
        None => String::new(),
    }
}

fn text(overview: &Overview, run_count: usize) -> String {
    let mut sections = vec![
        escape(&title(overview, run_count)) + "\n",
        host_table(overview),
        tool_table(overview),
        totals("Programs", &overview.programs) + &totals("Files", &overview.files),
        blocked(overview),
        how_to_allow(overview, run_count),
        files_to_review(overview),
    ];
    if overview.lost > 0 {
        sections.push(format!("The log lacks {}.\n", plural(overview.lost, "event")));
    }
    if overview.unended > 0 {
        let runs = match run_count {
            1 => "The run has".into(),
            _ => format!("{} of the runs have", overview.unended),
        };
        sections.push(format!(
            "{runs} no end in the log, and so no list of files to review: see --kind file.\n"
        ));
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn host_table(overview: &Overview) -> String {
    let hosts = overview.hosts_by_calls();
    if hosts.is_empty() {
        return "No network calls.\n".into();
    }
    let row = |host: &Host| {
        let [allowed, blocked] =
            [host.calls.allowed, host.calls.blocked].map(|count| count.to_string());
        let [secrets, processes] =
            [&host.secrets, &host.processes].map(|names| comma_separated(&Vec::from_iter(names)));
        let [sent, received] = [host.bytes_sent, host.bytes_received].map(size);
        [host.host.clone(), allowed, blocked, sent, received, secrets, processes]
    };
    let headings = ["HOST", "ALLOWED", "BLOCKED", "SENT", "RECEIVED", "SECRETS", "PROCESSES"];
    columns(headings, hosts.into_iter().map(row))
}

fn tool_table(overview: &Overview) -> String {
    if overview.tools.is_empty() {
        return String::new();
    }
    let mut tools = Vec::from_iter(&overview.tools);
    tools.sort_by_key(|(_, tool)| Reverse(tool.calls.allowed.saturating_add(tool.calls.blocked)));
    let rows = tools.into_iter().map(|(name, tool)| {
        let [allowed, blocked, failed] =
            [tool.calls.allowed, tool.calls.blocked, tool.failed].map(|count| count.to_string());
        let [secrets, processes] =
            [&tool.secrets, &tool.processes].map(|names| comma_separated(&Vec::from_iter(names)));
        [name.clone(), allowed, blocked, failed, secrets, processes]
    });
    columns(["TOOL", "ALLOWED", "BLOCKED", "FAILED", "SECRETS", "PROCESSES"], rows)
}

/// One line with the most frequent entries of `tally`.
fn totals(label: &str, tally: &CountsByName) -> String {
    if tally.is_empty() {
        return String::new();
    }
    let top = ranked(tally).map(|(name, count)| format!("{} {count}", escape(name)));
    let top: Vec<_> = top.chain(more(tally)).collect();
    format!("{DIM}{label:8}{DIM:#}  {}\n", comma_separated(&top))
}

fn blocked(overview: &Overview) -> String {
    let lines =
        ranked(&overview.blocked).map(|(what, count)| format!("{count:5}  {}", escape(what)));
    let rest =
        more(&overview.blocked).map(|rest| format!("       {rest}; --blocked shows them all"));
    section(&format!("{BAD}Blocked{BAD:#}"), lines.chain(rest))
}

fn how_to_allow(overview: &Overview, run_count: usize) -> String {
    let rules = overview.rules.iter().take(MAX_SHOWN).map(|command| format!("  {command}"));
    let id = overview.run.as_ref().filter(|_| run_count == 1).map_or("RUN".into(), |id| escape(id));
    let others = (overview.lacks_grants || overview.rules.len() > MAX_SHOWN)
        .then(|| format!("  sandbox policy suggest {id}"));
    section("To allow what you expected", rules.chain(others))
}

fn files_to_review(overview: &Overview) -> String {
    let lines = overview
        .review
        .iter()
        .map(|file| escape(&format!("  {} ({})", overview.relative_path(&file.path), file.reason)));
    section(&format!("{BAD}Read before they are executed outside{BAD:#}"), lines)
}

/// Puts a title above `lines`. With no lines, the section is empty.
fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.map(|line| line + "\n").collect();
    if lines.is_empty() { lines } else { format!("{title}\n{lines}") }
}

/// The most frequent entries, highest count first.
fn ranked(tally: &CountsByName) -> impl Iterator<Item = (&String, &u64)> {
    let mut all = Vec::from_iter(tally);
    all.sort_by_key(|(_, count)| Reverse(**count));
    all.into_iter().take(MAX_SHOWN)
}

/// Says how many entries [`ranked`] leaves out, if any.
fn more(tally: &CountsByName) -> Option<String> {
    (tally.len() > MAX_SHOWN).then(|| format!("and {} more", tally.len() - MAX_SHOWN))
}
