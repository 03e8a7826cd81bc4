//! `sandbox approve`: shows the questions that are waiting, and takes the user's answers.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use approvals::queue::{self, Entry};
use approvals::{Answer, Subject};
use common::state::State;
use common::text::{escape, escape_path};
use lens::table::{BAD, DIM};
use nix::sys::termios::{FlushArg, tcflush};

use crate::cli::ApproveOptions;
use crate::output::{print_json, say};

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub fn approve(options: &ApproveOptions) -> Result<u8> {
    let state = State::locate()?;
    if let (Some(id), Some(answer)) = (&options.id, answer_in_flags(options)) {
        approvals::answer(&state, id, answer, options.seen)?.into_iter().for_each(say);
        return Ok(0);
    }
    let can_ask = !options.json && io::stdin().is_terminal() && io::stdout().is_terminal();
    ensure!(
        can_ask || !options.watch,
        "--watch needs a terminal; elsewhere, ask again with --json"
    );
    if options.watch {
        say("waiting for questions; Ctrl-C stops");
    }
    let mut seen = HashSet::new();
    loop {
        let waiting = match &options.id {
            Some(id) if seen.is_empty() => vec![queue::find(&state, id)?],
            Some(_) => return Ok(0),
            None => queue::waiting(&state)?,
        };
        match waiting.into_iter().find(|entry| seen.insert(entry.id.clone())) {
            Some(entry) if options.json => print_json(&[entry], &mut io::stdout())?,
            Some(entry) => {
                show(&entry)?;
                if can_ask { ask(&state, &entry)? } else { print_how_to_answer(&entry)? }
            }
            None if options.watch => std::thread::sleep(WATCH_INTERVAL),
            None => break,
        }
    }
    if seen.is_empty() && !options.json {
        say("no question waits; `sandbox approve --watch` stays for those that come");
    }
    Ok(0)
}

fn answer_in_flags(options: &ApproveOptions) -> Option<Answer> {
    match options {
        ApproveOptions { deny: true, .. } => Some(Answer::Deny),
        ApproveOptions { once: true, .. } => Some(Answer::Once),
        ApproveOptions { always: true, .. } => Some(Answer::Always),
        _ => None,
    }
}

fn print_how_to_answer(entry: &Entry) -> io::Result<()> {
    let flags = match entry.question.subject {
        Subject::Secret { .. } => "--deny".into(),
        Subject::Host { .. } => format!("--deny | --once --seen {} | --always", entry.count),
        _ => "--deny | --once | --always".into(),
    };
    writeln!(io::stdout(), "  To answer     sandbox approve {} {flags}\n", entry.id)
}

/// Prints a question. What an answer would allow comes last, so that no long text from the agent
/// can push it off the screen.
fn show(entry: &Entry) -> Result<()> {
    let (question, mut out) = (&entry.question, anstream::stdout().lock());
    let left = entry.seconds_left();
    let repeats =
        if entry.count > 1 { format!(", asked {} times", entry.count) } else { "".into() };
    writeln!(out, "{}  {DIM}{left} s left{repeats}{DIM:#}", entry.id)?;
    let mut row = |label: &str, text: &str| writeln!(out, "  {DIM}{label:12}{DIM:#}  {text}");
    row("Run", &format!("{}: {:.200}", entry.run, common::text::shell_words(&entry.command)))?;
    if let Some(path) = &entry.workspace {
        row("Workspace", &escape_path(path))?;
    }
    let unverified = |text: &str| format!("{DIM}(unverified){DIM:#} {text:?}");
    if let Some(process) = &question.process {
        row("Its program", &unverified(process))?;
    }
    if let Some(claim) = &question.claim {
        row("Its reason", &unverified(claim))?;
    }
    if let Subject::Tool { arguments, .. } = &question.subject {
        let outline = approvals::outline_arguments(arguments)?.map(|text| ("In short", text));
        for (label, text) in
            [("Arguments", approvals::pretty_arguments(arguments)?)].into_iter().chain(outline)
        {
            for (index, line) in text.split('\n').enumerate() {
                row(if index == 0 { label } else { "" }, &common::text::json_for_terminals(line))?;
            }
        }
    }
    for (index, call) in entry.calls.iter().enumerate() {
        row(if index == 0 { "Once sends" } else { "" }, &escape(call))?;
    }
    row("Wants to", &escape(&question.subject.to_string()))?;
    if let Subject::Secret { scope, .. } = &question.subject {
        row("For", &escape(scope))?;
    }
    for warning in &question.warnings {
        for (index, line) in warning.lines().enumerate() {
            row(if index == 0 { "Warning" } else { "" }, &format!("{BAD}{}{BAD:#}", escape(line)))?;
        }
    }
    let is_tool = matches!(question.subject, Subject::Tool { .. });
    let scope = if is_tool { "allows any arguments, and " } else { "" };
    Ok(match (&question.subject, &entry.policy) {
        (Subject::Secret { link, .. }, _) => row("Open", &escape(link)),
        (_, Some(file)) => row("Always", &format!("{scope}adds it to {}", escape_path(&file.path))),
        (_, None) => row("Always", &format!("{scope}lasts until the run ends")),
    }?)
}

/// Asks for the answer at the terminal, and sends it to the run.
fn ask(state: &State, entry: &Entry) -> Result<()> {
    let choices = match entry.question.subject {
        Subject::Secret { .. } => "[d]eny",
        _ => "[d]eny, allow [o]nce, [a]lways allow",
    };
    let answer = loop {
        // A key that was typed before the question appeared is no answer to it.
        tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
        write!(io::stdout(), "{choices}, or Enter to leave it waiting: ")?;
        io::stdout().flush()?;
        let mut line = String::new();
        io::stdin().read_line(&mut line)?;
        let typed = line.trim().to_lowercase();
        let is_meant =
            |answer: &Answer| [&answer.as_str()[..1], answer.as_str()].contains(&&*typed);
        match Answer::ALL.into_iter().find(is_meant) {
            None if !typed.is_empty() => {}
            answer => break answer,
        }
    };
    match answer.map(|answer| approvals::answer(state, &entry.id, answer, Some(entry.count))) {
        Some(Ok(messages)) => messages.into_iter().for_each(say),
        Some(Err(error)) => say(format!("{error:#}")),
        None => {}
    }
    Ok(writeln!(io::stdout())?)
}
