//! Shows the user an untrusted policy, and asks whether to trust it.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use common::text::{escape_path, plural};
use policy::trust::{OnUntrusted, Problem, Review};

use crate::output::{say, warn};

/// For commands that grant nothing, and so may use a policy that is not trusted.
pub const WARN: OnUntrusted<'static> = OnUntrusted::Warn(&|review| {
    warn(format!(
        "{}, so a run will not use it until you run: {}",
        problem(review),
        review.trust_command()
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
    if is_missing {
        say(format!("to bring it back, answer no, and run: {}", review.restore_command()));
    }
    confirm(if is_missing { "Go on without it? [y/N] " } else { "Trust it? [y/N] " })
}

fn problem(review: &Review) -> String {
    let problem = review.problem().map(|problem| problem.to_string()).unwrap_or_default();
    format!("{} {problem}", escape_path(review.path()))
}

/// Describes each file that differs from its trusted copy.
pub fn changes(review: &Review) -> String {
    let mut report = String::new();
    let paths: BTreeSet<_> = review.current().keys().chain(review.trusted().keys()).collect();
    for path in paths {
        let (trusted, current) = (review.trusted().get(path), review.current().get(path));
        if trusted == current {
            continue;
        }
        let is_certificate =
            path != review.path() && path.extension().is_none_or(|extension| extension != "toml");
        let _ = writeln!(report, "\n{}:", escape_path(path));
        if !is_certificate {
            report += &diff(trusted.map(Vec::as_slice), current.map(Vec::as_slice));
        } else if current.is_none_or(Vec::is_empty) {
            report += "- no longer trusted as a CA\n";
        } else {
            report += "+ new certificates to trust as a CA\n";
        }
    }
    report
}

/// Shows a policy file with its changes marked. `None` stands for a file that does not exist.
///
/// The whole file is shown, because a changed line means nothing without its table and its key.
fn diff(trusted: Option<&[u8]>, current: Option<&[u8]>) -> String {
    let [old, new] =
        [trusted, current].map(|file| String::from_utf8_lossy(file.unwrap_or_default()));
    let [old, new] =
        [&old, &new].map(|text| text.trim_start_matches('\u{feff}').lines().collect::<Vec<_>>());
    let diff = similar::TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_slices(&old, &new);
    let (mut report, mut changed) = (String::new(), 0);
    for change in diff.iter_all_changes() {
        changed += u64::from(change.tag() != similar::ChangeTag::Equal);
        let _ = writeln!(report, "{} {}", change.tag(), change.value().replace('\t', "    "));
    }
    let is_added_or_removed = trusted.is_none() || current.is_none();
    let _ = match changed {
        0 if new.is_empty() && is_added_or_removed => {
            writeln!(report, "(it is empty, so it grants nothing)")
        }
        0 => writeln!(report, "(only its line endings or its byte-order mark differ)"),
        _ => writeln!(report, "({} added or removed)", plural(changed, "line")),
    };
    report
}

/// Asks a question at the terminal, and returns whether the answer is yes.
pub fn confirm(question: &str) -> io::Result<bool> {
    // Discard the input that is waiting. An earlier sandbox can have put it there, with an escape
    // code that makes the terminal reply.
    nix::sys::termios::tcflush(io::stdin(), nix::sys::termios::FlushArg::TCIFLUSH)?;
    io::stderr().write_all(question.as_bytes())?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
