//! `sandbox approve`: shows what waits, and takes the answers.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use approvals::queue::{self, Entry};
use approvals::{Answer, Subject};
use common::state::State;
use common::text::{escape, shown};
use lens::table::{BAD, DIM};
use nix::sys::termios::{FlushArg, tcflush};

use crate::cli::ApproveOptions;
use crate::output::say;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

pub fn approve(options: &ApproveOptions) -> Result<u8> {
    let state = State::locate()?;
    let given = Answer::ALL.into_iter().zip([options.deny, options.once, options.always]);
    if let Some((id, (answer, _))) = options.id.as_ref().zip(given.into_iter().find(|own| own.1)) {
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
            Some(entry) if options.json => {
                let json = common::text::json_for_terminals(&serde_json::to_string(&entry)?);
                writeln!(io::stdout(), "{json}")?;
            }
            Some(entry) => {
                show(&entry)?;
                match (can_ask, &entry.question.subject) {
                    (true, _) => ask(&state, &entry)?,
                    (_, Subject::Secret { .. }) => hint(&entry, "--deny")?,
                    (_, Subject::Host { .. }) => {
                        hint(&entry, &format!("--deny | --once --seen {} | --always", entry.count))?
                    }
                    _ => hint(&entry, "--deny | --once | --always")?,
                }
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

fn hint(entry: &Entry, flags: &str) -> io::Result<()> {
    writeln!(io::stdout(), "  To answer     sandbox approve {} {flags}\n", entry.id)
}

/// What will be enforced comes last, where no long text can have pushed it off the screen.
fn show(entry: &Entry) -> Result<()> {
    let (question, mut out) = (&entry.question, anstream::stdout().lock());
    let left = entry.seconds_left();
    let repeats =
        if entry.count > 1 { format!(", asked {} times", entry.count) } else { "".into() };
    writeln!(out, "{}  {DIM}{left} s left{repeats}{DIM:#}", entry.id)?;
    let mut row = |label: &str, text: &str| writeln!(out, "  {DIM}{label:12}{DIM:#}  {text}");
    row("Run", &format!("{}: {:.200}", entry.run, common::text::shell_words(&entry.command)))?;
    entry.workspace.iter().try_for_each(|path| row("Workspace", &shown(path)))?;
    for (label, text) in [("Its program", &question.process), ("Its reason", &question.claim)] {
        let unverified = |text: &String| format!("{DIM}(unverified){DIM:#} {text:?}");
        text.iter().try_for_each(|text| row(label, &unverified(text)))?;
    }
    if let Subject::Tool { arguments, .. } = &question.subject {
        let outline = approvals::outlined(arguments)?.map(|text| ("In short", text));
        for (label, text) in
            [("Arguments", approvals::laid_out(arguments)?)].into_iter().chain(outline)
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
        row("Warning", &format!("{BAD}{}{BAD:#}", escape(warning)))?;
    }
    let is_tool = matches!(question.subject, Subject::Tool { .. });
    let scope = if is_tool { "allows any arguments, and " } else { "" };
    Ok(match (&question.subject, &entry.policy) {
        (Subject::Secret { link, .. }, _) => row("Open", &escape(link)),
        (_, Some(file)) => row("Always", &format!("{scope}adds it to {}", shown(&file.path))),
        (_, None) => row("Always", &format!("{scope}lasts until the run ends")),
    }?)
}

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
        let is_meant = |answer: &Answer| [&answer.word()[..1], answer.word()].contains(&&*typed);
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
