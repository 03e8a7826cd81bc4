//! Shows the user an untrusted policy, and asks whether to trust it.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use common::text::{plural, shown};
use policy::trust::{OnUntrusted, Problem, Review};

use crate::output::{say, warn};

/// For commands that grant nothing, and so may use a policy that is not trusted.
pub const WARN: OnUntrusted<'static> = OnUntrusted::Warn(&|review| {
    warn(format!(
        "{}, so a run will not use it until you run: sandbox policy trust",
        problem(review)
    ))
});

/// Asks at a terminal, and refuses anywhere else.
pub fn ask_if_possible() -> OnUntrusted<'static> {
    if can_ask() { OnUntrusted::Ask(&ask) } else { OnUntrusted::Refuse }
}

/// Whether there is a terminal to ask a question at.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

fn ask(review: &Review) -> io::Result<bool> {
    say(format!("{}\n{}", problem(review), changes(review)));
    let is_missing = review.problem() == Some(Problem::Missing);
    confirm(if is_missing { "Go on without it? [y/N] " } else { "Trust it? [y/N] " })
}

fn problem(review: &Review) -> String {
    let problem = review.problem().map(|problem| problem.to_string()).unwrap_or_default();
    format!("{} {problem}", shown(review.path()))
}

/// Each file that differs from the trusted copy, with its changes marked; of certificates, only
/// that they differ. It is shown whole, as a line means nothing without its table and its key.
pub fn changes(review: &Review) -> String {
    let mut report = String::new();
    let all: BTreeSet<_> = review.current().keys().chain(review.trusted().keys()).collect();
    for path in
        all.into_iter().filter(|path| review.current().get(*path) != review.trusted().get(*path))
    {
        let [old, new] = [review.trusted(), review.current()]
            .map(|files| String::from_utf8_lossy(files.get(path).map_or(&[], Vec::as_slice)));
        let _ = writeln!(report, "\n{}:", shown(path));
        if path != review.path() && path.extension().is_none_or(|kind| kind != "toml") {
            report += if new.is_empty() {
                "- no longer trusted as a CA\n"
            } else {
                "+ new certificates to trust as a CA\n"
            };
            continue;
        }
        let [old, new] = [&old, &new]
            .map(|text| text.trim_start_matches('\u{feff}').lines().collect::<Vec<_>>());
        let diff = similar::TextDiff::configure()
            .timeout(std::time::Duration::from_secs(1))
            .diff_slices(&old, &new);
        let mut changed = 0;
        for change in diff.iter_all_changes() {
            changed += u64::from(change.tag() != similar::ChangeTag::Equal);
            let _ = writeln!(report, "{} {}", change.tag(), change.value().replace('\t', "    "));
        }
        let _ = match changed {
            0 if new.is_empty()
                && !(review.trusted().contains_key(path)
                    && review.current().contains_key(path)) =>
            {
                writeln!(report, "(it is empty, so it grants nothing)")
            }
            0 => writeln!(report, "(only its line endings or its byte-order mark differ)"),
            _ => writeln!(report, "({} added or removed)", plural(changed, "line")),
        };
    }
    report
}

pub fn confirm(question: &str) -> io::Result<bool> {
    // An earlier sandbox can make a terminal type, by asking it a question. That is no answer.
    nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH)?;
    io::stderr().write_all(question.as_bytes())?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
