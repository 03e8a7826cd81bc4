//! The `sandbox` command. This crate only parses arguments and prints: each file in `commands/`
//! calls a library crate, and turns what it returns into text.

#![forbid(unsafe_code)]

mod cli;
mod commands;
mod inside;
mod output;
mod trust;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Context;
use runtime::FAILURE;

use cli::{Cli, Command};

fn main() -> ExitCode {
    launcher::take_over_if_internal();
    launcher::memory::tune();
    output::print_logged_warnings();
    let cli = match Cli::read() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    let status = inside::check(&cli.command).and_then(|()| match cli.command {
        Command::Run(options) if inside::is_inside() => {
            commands::run::run(&options).context("this is inside a sandbox already")
        }
        Command::Run(options) => commands::run::run(&options),
        Command::Allow(options) => commands::allow::allow(&options),
        Command::Approve(options) => commands::approve::approve(&options),
        Command::Policy(options) => commands::policy::dispatch(&options),
        Command::Secret(command) => commands::secret::dispatch(&command),
        Command::Redact(options) => commands::redact::redact(&options),
        Command::Mcp { name } => {
            runtime::mcp::bridge(name.as_deref(), std::io::stdin(), std::io::stdout()).map(|()| 0)
        }
        Command::Init => commands::init::init(),
        Command::Doctor => commands::doctor::doctor(),
        Command::Ps { json } => commands::live::ps(json),
        Command::Stop { run } => commands::live::stop(&run),
        Command::Trail { runs, json } => commands::trail::trail(runs, json),
        Command::Completions { shell } => commands::completions(shell),
        Command::Lens(options) if options.page.web || options.page.html.is_some() => {
            commands::lens::page(&options)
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
            output::say(format!("{error:#}"));
            FAILURE
        }
    })
}
