//! The last step of a run: check the repositories, close the log, and sum up.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use common::text::escape_path;
use lens::Tally;
use nix::errno::Errno;
use nix::sys::signal::Signal;
use policy::Project;
use workspace::View;

use crate::cgroup::{Cgroup, LimitHit};
use crate::ending::{Ending, FAILURE, KILLED};
use crate::export::Unsent;
use crate::log::Unlogged;
use crate::mcp::{self, MissingTool};
use crate::observe::Findings;
use crate::prepare::Run;
use crate::request::RunRequest;

/// How a run has ended, and what the user should know about it. Every text in it is redacted.
pub struct Report {
    /// The run's ID.
    pub id: String,
    /// The status to exit with.
    pub status: u8,
    /// Why the status is not the command's own, if it is not.
    pub error: Option<String>,
    /// Whether Ctrl-C ended the command. See [`die_of_ctrl_c`](crate::die_of_ctrl_c).
    pub was_interrupted: bool,
    /// The blocked and the failed calls.
    pub tally: Tally,
    /// The blocked paths, and the files to review.
    pub findings: Findings,
    /// The git configs that the command tried to change, and could not.
    pub refused_configs: Vec<PathBuf>,
    /// The limits that the command ran into.
    pub limits_hit: Vec<LimitHit>,
    /// The tools that the policy names, and their servers do not have.
    pub missing_tools: Vec<MissingTool>,
    /// The events that could not be written to the log.
    pub unlogged: Option<Unlogged>,
    /// The events that did not reach the OTLP collector.
    pub unsent: Option<Unsent>,
    /// What the user types in front of a network rule to add it.
    pub allow_command: String,
    /// The directory that the command started in.
    pub directory: PathBuf,
}

pub fn finish(run: Run, ending: Result<Ending>, request: &RunRequest<'_>) -> Report {
    let Run { spec, view, repositories, program, mut refused_configs, cgroup, services } = run;
    let (project, id, journal) = (spec.project(), &services.context.run, &services.context.journal);

    let ending = match ending {
        // When memory runs out and all processes are small, the kernel may pick pid 1 to kill. That
        // ends the whole sandbox, and counts as a killed command.
        Err(error)
            if error.is::<launcher::Error>()
                && cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory) =>
        {
            Ok(Ending::Exited(KILLED))
        }
        ending => ending,
    };
    let ending = repositories
        .set_aside(&view, id)
        .map_err(anyhow::Error::from)
        .and_then(|moved| fail_if_moved(ending, &moved));
    let was_interrupted = matches!(ending, Ok(Ending::Interrupted));
    let tally = journal.tally();
    let (status, mut error) = match ending {
        Ok(Ending::Exited(0)) if request.fail_on_blocked && tally.total > 0 => {
            (FAILURE, Some("a call was blocked, and --fail-on-blocked is set".into()))
        }
        Ok(Ending::Exited(status)) => (status, None),
        Ok(Ending::Interrupted) => (128 + Signal::SIGINT as u8, None),
        Ok(Ending::OutOfTime) => {
            (124, Some("the command was ended, as its time under [limits] is up".into()))
        }
        Ok(Ending::Killed) => {
            (KILLED, Some("the command did not end for `sandbox stop`, and was killed".into()))
        }
        Ok(Ending::NotStarted(errno)) => not_started(project, &view, &program, errno),
        Err(error) => (FAILURE, Some(format!("{error:#}"))),
    };

    let findings = services.recorder.finish();
    let last_event = lens::Run {
        exit: Some(status),
        error: error.clone(),
        review: findings.review.clone(),
        lost: Some(findings.unreadable).filter(|&count| count > 0),
        ..lens::Run::default()
    };
    let (unlogged, unsent) = services.log.close(&project.state, journal, id, last_event);

    if let Some(error) = &mut error {
        journal.redact(error);
    }
    refused_configs.retain(|path| repositories.frozen.contains(path));
    let limits_hit = cgroup.map(|cgroup| cgroup.limits_hit()).unwrap_or_default();
    Report {
        id: id.clone(),
        status,
        error,
        was_interrupted,
        tally,
        findings,
        refused_configs,
        limits_hit,
        missing_tools: mcp::missing_tools(&services.gateway, spec.policy(), journal),
        unlogged,
        unsent,
        allow_command: spec.allow_command(),
        directory: project.directory.clone(),
    }
}

/// Turns any ending into an error if files had to be moved away because git on the host might have
/// run them.
fn fail_if_moved<T>(ending: Result<T>, moved: &[PathBuf]) -> Result<T> {
    let paths: Vec<_> = moved.iter().map(|path| escape_path(path)).collect();
    let cause = ending.as_ref().err().map(|error| format!("{error:#}\n")).unwrap_or_default();
    ensure!(
        moved.is_empty(),
        "{cause}set aside what git on the host might have run, as {}\nread it, and remove it unless you made it",
        paths.join(", ")
    );
    ending
}

/// The status and the message for a command that could not be executed.
fn not_started(
    project: &Project,
    view: &View,
    program: &OsStr,
    errno: Errno,
) -> (u8, Option<String>) {
    let name = escape_path(Path::new(program));
    if errno != Errno::ENOENT {
        return (126, Some(format!("cannot run {name}: {}", errno.desc())));
    }
    let on_host = project.program(program);
    let advice = on_host.and_then(|path| common::paths::resolve(&path).ok()).map(|found| {
        let steps = found.links.iter().map(|(link, _)| link).chain([&found.real]);
        let invisible = steps.filter(|path| {
            view.mount_of(path).is_none() || view.access(path).is_none() && !path.is_dir()
        });
        let flags: Vec<_> = invisible
            .filter_map(|path| path.parent())
            .flat_map(|directory| ["--read".into(), escape_path(directory)])
            .collect();
        match flags.is_empty() {
            true => "\nthe file is there, but the interpreter that it names is not".into(),
            false => format!(
                "\nit is on the host, but not visible inside: add {}",
                common::text::shell_words(&flags)
            ),
        }
    });
    (127, Some(format!("{name}: command not found{}", advice.unwrap_or_default())))
}
