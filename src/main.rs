//! The `sandbox` command. This crate only parses arguments and prints: each file in `commands/`
//! calls a library crate, and turns what it returns into text.

#![forbid(unsafe_code)]

mod cli;
mod commands;
mod flags;
mod inside;
mod output;
mod pager;
mod progress;
mod trust;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use runtime::mcp::BridgeError;
use runtime::redact::FilterError;
use runtime::{FAILURE, helpers};

use cli::{Cli, Command};
use output::Format;

/// The status of a program that SIGPIPE has killed. `sandbox lens | head` ends with it, silently.
const BROKEN_PIPE: u8 = 141;

fn main() -> ExitCode {
    // Pid 1 and the other helper processes are this binary too. For them, this does not return.
    if let Err(error) = launcher::take_over_if_internal() {
        output::say(error.to_string());
        return FAILURE.into();
    }
    if let Some(outcome) = act_as_helper() {
        return outcome.map_or_else(
            |error| {
                output::say(error.to_string());
                FAILURE.into()
            },
            |()| ExitCode::SUCCESS,
        );
    }
    launcher::allocator::tune();
    output::print_logged_warnings();
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    ExitCode::from(match dispatch(cli.command) {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) => BROKEN_PIPE,
        Err(error) => {
            output::say(format!("{error:#}"));
            FAILURE
        }
    })
}

/// Under other names, this program is a helper of the proxy, or the browser inside a sandbox.
fn act_as_helper() -> Option<std::io::Result<()>> {
    let mut arguments = std::env::args_os();
    let name = PathBuf::from(arguments.next()?);
    if let Some(outcome) = helpers::serve(name.as_os_str()) {
        return Some(outcome);
    }
    let is_browser = name.file_name() == Path::new(workspace::BROWSER).file_name();
    is_browser.then(|| {
        runtime::logins::ask_to_open(&arguments.next_back().unwrap_or_default().to_string_lossy())
    })
}

/// Carries out a command, and returns the status to exit with.
fn dispatch(command: Command) -> Result<u8> {
    inside::refuse_if_inside(&command)?;
    match command {
        // A run within a sandbox is tried. If it fails, that is the likely cause.
        Command::Run(options) if runtime::is_inside_sandbox() => {
            commands::run::run(&options).context("this is inside a sandbox already")
        }
        Command::Run(options) => commands::run::run(&options),
        Command::Diff(options) => commands::changes::diff(&options),
        Command::Steps(options) => commands::changes::steps(&options),
        Command::Undo(options) => commands::changes::undo(&options),
        Command::Redo(options) => commands::changes::redo(&options),
        Command::Apply(options) => commands::changes::apply(&options),
        Command::Discard { names } => commands::changes::discard(&names),
        Command::Clean(options) => commands::clean::clean(&options),
        Command::Allow(options) => commands::allow::allow(&options),
        Command::Approve(options) => commands::approve::approve(&options),
        Command::Policy(options) => commands::policy::dispatch(&options),
        Command::Secret(command) => commands::secret::dispatch(&command),
        Command::Redact(options) => commands::redact::redact(&options),
        Command::Mcp { name, probe: true } => {
            runtime::mcp::probe(name.as_deref())?;
            Ok(0)
        }
        Command::Mcp { name, probe: false } => {
            runtime::mcp::bridge(name.as_deref(), std::io::stdin(), std::io::stdout())?;
            Ok(0)
        }
        Command::Login(options) => commands::login::login(&options),
        Command::Init => commands::init::init(),
        Command::Setup(options) => commands::setup::setup(&options),
        Command::Exec { misplaced, command, .. } if command.is_empty() || !misplaced.is_empty() => {
            anyhow::bail!("put -- before the command: sandbox exec [RUN] -- COMMAND")
        }
        Command::Exec { run, for_mcp, command, .. } => {
            commands::exec::exec(run.as_deref(), command, for_mcp)
        }
        Command::Shell { run } => commands::exec::shell(run.as_deref()),
        Command::Doctor => commands::doctor::doctor(),
        Command::Ps { json } => commands::live::ps(Format::from_json_flag(json)),
        Command::Stop { run } => commands::live::stop(&run),
        Command::Publish { port: None, .. } => commands::publish::list(),
        Command::Publish { port: Some(port), run } => {
            commands::publish::publish(port, run.as_deref())
        }
        Command::Trail { runs: false, json } => {
            commands::trail::changes(Format::from_json_flag(json))
        }
        Command::Trail { runs: true, json } => commands::trail::runs(Format::from_json_flag(json)),
        Command::Completions { shell } => commands::completions(shell),
        Command::Lens(options) if options.page.web || options.page.html.is_some() => {
            commands::lens::page(&options)
        }
        Command::Lens(options) => commands::lens::dispatch(&options),
    }
}

/// Whether the reader of standard output has left. For `sandbox redact` and `sandbox mcp` the
/// runtime does the writing, so the I/O error is wrapped in an error of the runtime.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
        || error.downcast_ref().is_some_and(FilterError::is_broken_pipe)
        || error.downcast_ref().is_some_and(BridgeError::is_broken_pipe)
}
