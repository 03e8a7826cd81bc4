//! `sandbox policy`: checks, shows, tests or trusts a policy.

mod show;
mod suggest;

use std::io::{Write, stdout};
use std::path::Path;

use anyhow::{Context, Result};
use common::POLICY_FILE;
use common::text::{escape, escape_path, plural};
use lens::table::{BAD, GOOD};
use policy::trust::{Accepted, Review, TrustChange};
use policy::{Project, RunSpec};
use runtime::{Inspection, TestVerdict};

use crate::cli::{PolicyCommand, PolicyOptions};
use crate::output::{say, warn};
use crate::trust;

pub fn dispatch(PolicyOptions { command, flags }: &PolicyOptions) -> Result<u8> {
    let spec = || RunSpec::compile(Project::find()?, flags.into(), trust::WARN);
    match command {
        PolicyCommand::Schema => print(format!("{:#}\n", policy::schema())),
        PolicyCommand::Trust => accept(&Project::find()?, flags.file.as_deref()),
        PolicyCommand::Restore => restore(&Project::find()?, flags.file.as_deref()),
        PolicyCommand::Suggest { run, log } => {
            suggest::suggest(&spec()?, run.as_deref(), log.as_deref())
        }
        PolicyCommand::Check => check(Inspection::new(&spec()?)?),
        PolicyCommand::Show { nft: false } => print(show::describe(&Inspection::new(&spec()?)?)?),
        PolicyCommand::Show { nft: true } => ruleset(&spec()?),
        PolicyCommand::Test { target } => test(&Inspection::new(&spec()?)?, target),
    }
}

fn print(text: String) -> Result<u8> {
    anstream::stdout().write_all(text.as_bytes())?;
    Ok(0)
}

fn check(inspection: Inspection<'_>) -> Result<u8> {
    let policy = inspection.spec.policy();
    let (file, personal) = (policy.file.as_deref(), policy.personal.as_ref());
    let warnings = inspection.into_warnings();
    warnings.iter().for_each(warn);
    let subject =
        match (file.map(escape_path), personal.map(|personal| escape_path(&personal.file))) {
            (Some(file), Some(personal)) => format!("{file}, together with {personal},"),
            (Some(file), None) => file,
            (None, personal) => {
                format!("there is no {POLICY_FILE}; {}", personal.unwrap_or("the policy".into()))
            }
        };
    print(match warnings.len() {
        0 => format!("{subject} is valid\n"),
        count => format!("{subject} is valid, with {}\n", plural(count as u64, "warning")),
    })
}

fn ruleset(spec: &RunSpec) -> Result<u8> {
    let ruleset = runtime::ruleset(&spec.policy().network)
        .context("with capture = \"proxy\" there is no ruleset")?;
    print(format!("{ruleset:#}\n"))
}

/// Prints the verdict on `target`, and exits with 1 if it is blocked.
fn test(inspection: &Inspection<'_>, target: &str) -> Result<u8> {
    let (subject, verdict) = inspection.test(target)?;
    let (is_allowed, why) = match verdict {
        TestVerdict::Call(verdict) => (verdict.is_allowed(), verdict.to_string()),
        TestVerdict::Path(verdict) => (verdict.is_allowed(), verdict.to_string()),
    };
    let (style, action, status) =
        if is_allowed { (GOOD, "Allowed", 0) } else { (BAD, "Blocked", 1) };
    print(format!("{style}{action}{style:#}  {}\n", escape(&format!("{subject}  ({why})"))))?;
    Ok(status)
}

/// Trusts the policy as it is now, and has the runs that use it read it again.
fn accept(project: &Project, file: Option<&Path>) -> Result<u8> {
    let review = Review::for_trusting(project, file)?;
    let Accepted { change, runs } = review.accept_and_reload(&project.state)?;
    let name = escape_path(review.path());
    let diff = || -> String {
        trust::changes(&review).trim_start().lines().map(|line| escape(line) + "\n").collect()
    };
    match change {
        TrustChange::Unchanged => writeln!(stdout(), "{name} is trusted already")?,
        TrustChange::Trusted => writeln!(stdout(), "{}\ntrusted {name}", diff())?,
        TrustChange::Forgotten => writeln!(stdout(), "{}\nforgot {name}", diff())?,
    }
    runs?.into_iter().for_each(say);
    Ok(0)
}

fn restore(project: &Project, file: Option<&Path>) -> Result<u8> {
    let restored = policy::trust::restore(project, file)?;
    if restored.is_empty() {
        say("no file of the trusted policy is missing");
    }
    print(restored.iter().map(|path| format!("restored {}\n", escape_path(path))).collect())
}
