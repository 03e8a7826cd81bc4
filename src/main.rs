//! The `sandbox` command.

#![forbid(unsafe_code)]

mod any_path;
mod approvals;
mod cli;
mod collect;
mod commands;
mod control;
mod export;
mod files;
mod inside;
mod mcp;
mod message;
mod outside;
mod paths;
mod policy;
mod presets;
mod project;
mod redact;
mod retention;
mod run;
mod settings;
mod state;
mod tools;
mod trail;
mod web;

use std::io::ErrorKind;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Context;

use cli::{Cli, Command};

/// The status for a failure of our own, as `env` and `timeout` use it.
const FAILURE: u8 = 125;

fn main() -> ExitCode {
    launcher::take_over_if_internal();
    launcher::memory::tune();
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    let status = inside::check(&cli.command).and_then(|()| match cli.command {
        Command::Run(options) if inside::is_inside() => {
            run::run(&options).context("this is inside a sandbox already")
        }
        Command::Run(options) => run::run(&options),
        Command::Allow(options) => commands::allow::allow(&options),
        Command::Approve(options) => commands::approve::approve(&options),
        Command::Policy(options) => commands::policy::dispatch(&options),
        Command::Secret(command) => commands::secret::dispatch(&command),
        Command::Redact(options) => redact::filter(&options),
        Command::Mcp { name } => mcp::bridge::bridge(name.as_deref()),
        Command::Init => commands::init::init(),
        Command::Doctor => commands::doctor::doctor(),
        Command::Ps { json } => commands::live::ps(json),
        Command::Stop { run } => commands::live::stop(&run),
        Command::Trail { runs, json } => commands::trail::trail(runs, json),
        Command::Completions { shell } => commands::completions(shell),
        Command::Lens(options) if options.page.web || options.page.html.is_some() => {
            web::dispatch(&options)
        }
        Command::Lens(options) => commands::lens::dispatch(&options),
    });
    let reader_left = |error: &anyhow::Error| {
        error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    ExitCode::from(match status {
        Ok(status) => status,
        // As a program that SIGPIPE has ended: `sandbox lens | head` needs no message.
        Err(error) if reader_left(&error) => 141,
        Err(error) => {
            message::say(format!("{error:#}"));
            FAILURE
        }
    })
}

/// A panic in one thread must not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
