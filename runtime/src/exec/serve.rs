//! The supervisor's side of `sandbox exec`.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use approvals::RunContext;
use launcher::stage::Running;
use launcher::{Channel, Command, FileSystem, Sandbox, borrow_all};
use lens::{Body, Phase, Run};
use policy::RunSpec;

use super::protocol::{Answer, Conditions, Request};
use crate::environment::CommandError;

/// What a run needs to take in more commands.
pub struct Host {
    pub spec: Arc<RunSpec>,
    /// The run's own command, whose environment the others get.
    pub command: Command,
    pub file_system: Arc<FileSystem>,
}

impl Host {
    /// Answers one caller. It fails only if the log cannot be written.
    pub fn serve(
        &self,
        caller: UnixStream,
        sandbox: &Sandbox<Running>,
        context: &RunContext,
    ) -> io::Result<()> {
        let caller = Channel::from(OwnedFd::from(caller));
        match caller.receive_with_fds() {
            Ok((Request::Prepare { wants_terminal }, _)) => {
                let _ = match wants_terminal
                    .then(|| launcher::open_terminal(self.file_system.root()))
                    .transpose()
                {
                    Ok(pty) => caller.send_with_fds(
                        &Answer::Ok(self.conditions()),
                        &borrow_all(pty.as_slice().as_flattened()),
                    ),
                    Err(errno) => caller.send(&Answer::<()>::Err(format!(
                        "cannot make a terminal inside: {errno}"
                    ))),
                };
            }
            Ok((Request::Start { words, directory, variables }, streams)) => {
                match self.guest(&words, directory.into(), variables, context) {
                    Ok(guest) => {
                        let command =
                            words.iter().map(|word| word.to_string_lossy().into()).collect();
                        context.journal.record(Body::Run(Run {
                            phase: Phase::Exec,
                            command,
                            ..Run::default()
                        }))?;
                        // A caller that has given up waiting must not have its command run later.
                        if caller.send(&Answer::Ok(())).is_ok() {
                            sandbox.start_guest(guest, streams, caller);
                        }
                    }
                    Err(error) => drop(caller.send(&Answer::<()>::Err(error.to_string()))),
                }
            }
            Err(_) => {}
        }
        Ok(())
    }

    fn conditions(&self) -> Conditions {
        let redaction = &self.spec.policy().redaction;
        let patterns =
            || redaction.rules.patterns.iter().map(|pattern| pattern.regex().into()).collect();
        Conditions {
            redaction: redaction.output.map(|_| (patterns(), redaction.rules.replacement.clone())),
        }
    }

    fn guest(
        &self,
        words: &[OsString],
        directory: PathBuf,
        variables: Vec<(OsString, OsString)>,
        context: &RunContext,
    ) -> Result<Command, CommandError> {
        let (program, arguments) = words.split_first().ok_or(CommandError::Missing)?;
        let found_in = |word: &OsString| {
            [&context.vault, &context.withheld]
                .into_iter()
                .find_map(|vault| vault.found_in(word.as_encoded_bytes()))
        };
        if let Some(secret) = words.iter().find_map(found_in) {
            return Err(CommandError::SecretInArgument(secret.clone()));
        }
        let project = self.spec.project();
        let is_in_workspace =
            project.workspace.as_ref().is_some_and(|top| directory.starts_with(top));
        let directory = if is_in_workspace { directory } else { project.directory.clone() };
        let mut environment = self.command.environment.clone();
        environment.extend(variables);
        environment.push(("PWD".into(), directory.clone().into()));
        let (name, arguments) = (program.clone(), arguments.into());
        Ok(Command {
            program: program.clone(),
            name,
            arguments,
            environment,
            directory,
            takes_terminal: false,
        })
    }
}
