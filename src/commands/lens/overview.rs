//! `sandbox lens --summary`: what a run did, what was stopped, and what to change.

use std::cmp::Reverse;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use common::text::{escape, listed, plural, shell_words, shortened};
use lens::query::Filter;
use lens::query::overview::{Host, Overview, Tally};
use lens::table::{BAD, DIM, columns, size};

use crate::output::print_json;

const MOST_SHOWN: usize = 10;

pub fn print(logs: &[PathBuf], filter: &Filter, as_json: bool, out: &mut dyn Write) -> Result<()> {
    let overview = Overview::read(logs, filter)?;
    match as_json {
        true => print_json(&overview.hosts_by_calls(), out),
        false => Ok(out.write_all(text(&overview, logs.len()).as_bytes())?),
    }
}

fn title(overview: &Overview, run_count: usize) -> String {
    match &overview.run {
        _ if run_count != 1 => plural(run_count as u64, "run"),
        Some(id) => {
            let exit = overview.exit.map(|status| format!("  (exit {status})")).unwrap_or_default();
            format!("{id}  {}{exit}", shortened(shell_words(&overview.command), 100))
        }
        None => String::new(),
    }
}

fn text(overview: &Overview, run_count: usize) -> String {
    let (hosts, is_one_run) = (overview.hosts_by_calls(), run_count == 1);
    let mut sections = vec![escape(&title(overview, run_count)) + "\n"];
    let row = |host: &Host| {
        let [allowed, blocked] =
            [host.calls.allowed, host.calls.blocked].map(|count| count.to_string());
        let [secrets, processes] =
            [&host.secrets, &host.processes].map(|names| listed(&Vec::from_iter(names)));
        let [sent, received] = [host.bytes_sent, host.bytes_received].map(size);
        [host.host.clone(), allowed, blocked, sent, received, secrets, processes]
    };
    let headings = ["HOST", "ALLOWED", "BLOCKED", "SENT", "RECEIVED", "SECRETS", "PROCESSES"];
    sections.push(if hosts.is_empty() {
        "No network calls.\n".into()
    } else {
        columns(headings, hosts.into_iter().map(row))
    });
    sections.extend((!overview.tools.is_empty()).then(|| tool_table(overview)));

    let totals = [("Programs", &overview.programs), ("Files", &overview.files)];
    let totals = totals.into_iter().filter(|(_, tally)| !tally.is_empty()).map(|(label, tally)| {
        let top = ranked(tally).map(|(name, count)| format!("{} {count}", escape(name)));
        let top: Vec<_> = top.chain(more(tally)).collect();
        format!("{DIM}{label:8}{DIM:#}  {}\n", listed(&top))
    });
    sections.push(totals.collect());

    let stopped =
        ranked(&overview.blocked).map(|(what, count)| format!("{count:5}  {}", escape(what)));
    let rest =
        more(&overview.blocked).map(|rest| format!("       {rest}; --blocked shows them all"));
    sections.push(section(&format!("{BAD}Blocked{BAD:#}"), stopped.chain(rest)));

    let rules = overview.rules.iter().take(MOST_SHOWN).map(|command| format!("  {command}"));
    let id = overview.run.as_ref().filter(|_| is_one_run).map_or("RUN".into(), |id| escape(id));
    let others = (overview.lacks_grants || overview.rules.len() > MOST_SHOWN)
        .then(|| format!("  sandbox policy suggest {id}"));
    sections.push(section("To allow what you expected", rules.chain(others)));

    let review = overview
        .review
        .iter()
        .map(|file| escape(&format!("  {} ({})", overview.short(&file.path), file.reason)));
    sections.push(section(&format!("{BAD}Read before they are executed outside{BAD:#}"), review));
    sections.extend(
        (overview.lost > 0).then(|| format!("The log lacks {}.\n", plural(overview.lost, "event"))),
    );
    sections.extend((overview.unended > 0).then(|| {
        let runs = if is_one_run {
            "The run has".into()
        } else {
            format!("{} of the runs have", overview.unended)
        };
        format!("{runs} no end in the log, and so no list of files to review: see --kind file.\n")
    }));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn tool_table(overview: &Overview) -> String {
    let mut tools = Vec::from_iter(&overview.tools);
    tools.sort_by_key(|(_, tool)| Reverse(tool.calls.allowed.saturating_add(tool.calls.blocked)));
    let rows = tools.into_iter().map(|(name, tool)| {
        let [allowed, blocked, failed] =
            [tool.calls.allowed, tool.calls.blocked, tool.failed].map(|count| count.to_string());
        let [secrets, processes] =
            [&tool.secrets, &tool.processes].map(|names| listed(&Vec::from_iter(names)));
        [name.clone(), allowed, blocked, failed, secrets, processes]
    });
    columns(["TOOL", "ALLOWED", "BLOCKED", "FAILED", "SECRETS", "PROCESSES"], rows)
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.map(|line| line + "\n").collect();
    if lines.is_empty() { lines } else { format!("{title}\n{lines}") }
}

fn ranked(tally: &Tally) -> impl Iterator<Item = (&String, &u64)> {
    let mut all = Vec::from_iter(tally);
    all.sort_by_key(|(_, count)| Reverse(**count));
    all.into_iter().take(MOST_SHOWN)
}

fn more(tally: &Tally) -> Option<String> {
    (tally.len() > MOST_SHOWN).then(|| format!("and {} more", tally.len() - MOST_SHOWN))
}
