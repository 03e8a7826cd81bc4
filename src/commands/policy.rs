//! `sandbox policy`.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};

use super::{live, show, suggest, test};
use crate::cli::{PolicyCommand, PolicyFlags, PolicyOptions};
use crate::files::{self, View, Watcher};
use crate::message::{plural, shown, warn};
use crate::policy::trust::Review;
use crate::policy::{Policy, Untrusted};
use crate::project::{POLICY_FILE, Project};

pub fn dispatch(options: &PolicyOptions) -> Result<u8> {
    if let PolicyCommand::Schema = options.command {
        writeln!(stdout(), "{:#}", crate::policy::schema())?;
        return Ok(0);
    }
    let project = Project::find()?;
    if let PolicyCommand::Trust = options.command {
        return trust(&project, &options.flags);
    }
    let mut policy = Policy::load(&project, &options.flags, Untrusted::Warn)?;
    if let PolicyCommand::Suggest { run, log } = &options.command {
        return suggest::suggest(&project, &policy, run.as_deref(), log.as_deref());
    }
    // The store is this machine's, and a policy is valid without it.
    let stored = policy.narrow_to_store(&project);
    let stored = stored.errors.iter().map(|error| format!("{error:#}")).chain(stored.warnings);
    let about_presets = policy.presets.iter().flat_map(|own| own.warnings.clone());
    let stored = stored.chain(about_presets);
    let view = View::new(&project, &policy)?;
    let stored = stored.chain(view.warnings.clone());
    let stored = stored.chain(policy.connection_warnings());
    let stored = stored.chain(crate::mcp::server::warnings(&project, &policy, &view.writable));
    let stored = stored.chain(crate::mcp::door::warnings(&project, &policy, &view));
    let repositories = files::git::Repositories::find(&view)?;
    let guards = files::guards(&project, &policy, &view, &repositories, None)?;
    let found = Watcher::new(&view, guards.clone(), &policy.unhide)?.scan()?;
    let refusal = policy
        .nested
        .then(|| crate::run::nested::check(&view, &repositories, &found).err())
        .flatten();
    let stored = stored.chain(refusal.map(|error| format!("a run would be refused: {error}")));
    let (report, status) = match &options.command {
        PolicyCommand::Show { nft: true } => {
            ensure!(!policy.network.explicit_proxy, "with capture = \"proxy\" there is no ruleset");
            (format!("{:#}\n", netpolicy::ruleset(&policy.network.localhost_ports())), 0)
        }
        PolicyCommand::Show { nft: false } => (show::describe(&project, &policy, &view, &found), 0),
        PolicyCommand::Test { target } => {
            test::verdict(&project, &policy, &view, &guards, &found, target)?
        }
        _ => (check(&policy, stored.collect()), 0),
    };
    anstream::stdout().write_all(report.as_bytes())?;
    Ok(status)
}

fn check(policy: &Policy, about_store: Vec<String>) -> String {
    let warnings =
        [policy.void_rules(), policy.doubtful_rules(), about_store, policy.unreachable_secrets()]
            .concat();
    warnings.iter().for_each(warn);
    let subject =
        policy.file.as_deref().map_or(format!("there is no {POLICY_FILE}; the policy"), shown);
    match warnings.len() {
        0 => format!("{subject} is valid\n"),
        count => format!("{subject} is valid, with {}\n", plural(count as u64, "warning")),
    }
}

fn trust(project: &Project, flags: &PolicyFlags) -> Result<u8> {
    let path = match &flags.file {
        Some(file) => project.resolve(&project.absolute(file, &project.directory), &[])?.real,
        None => project.needed_workspace()?.join(POLICY_FILE),
    };
    let review = Review::new(project, &path)?;
    review.policy.validate()?;
    let (name, exists) = (shown(&path), review.policy.file.is_some());
    if review.is_trusted() {
        ensure!(exists, "there is no {name} to trust");
        writeln!(stdout(), "{name} is trusted already")?;
        return live::reload(&project.state, &path);
    }
    review.accept(&project.state)?;
    let changes: String =
        review.changes().trim_start().lines().map(|line| lens::escape(line) + "\n").collect();
    writeln!(stdout(), "{changes}\n{} {name}", if exists { "trusted" } else { "forgot" })?;
    live::reload(&project.state, &path)
}
