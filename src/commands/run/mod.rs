//! `sandbox run`: hands the options to the runtime, and prints what it reports.

mod strays;
mod summary;

use anyhow::Result;
use common::text::{comma_separated, escape, escape_path};
use policy::Flags;
use runtime::logins::{LoginState, Standing};
use runtime::{Notice, Report, RunRequest};
use secrets::{Database, Name};

use crate::cli::RunOptions;
use crate::output::{self, say, warn};
use crate::trust;

pub fn run(options: &RunOptions) -> Result<u8> {
    let RunOptions {
        policy,
        no_preset,
        copy,
        no_checkpoints,
        log,
        learn,
        fail_on_blocked,
        unattended,
        for_mcp,
        quiet,
        command,
    } = options;
    let flags = Flags {
        command: command.clone(),
        no_preset: *no_preset,
        learn: *learn,
        copy: copy.clone(),
        no_checkpoints: *no_checkpoints,
        ..policy.into()
    };
    carry_out(&RunRequest {
        log: log.clone(),
        unattended: *unattended,
        fail_on_blocked: *fail_on_blocked,
        for_mcp: *for_mcp,
        ..request(flags, *quiet)
    })
    .map(|report| report.status)
}

/// Like `sandbox run --quiet`, for another command that needs a run.
pub fn run_quietly(flags: Flags) -> Result<Report> {
    carry_out(&request(flags, true))
}

fn request(flags: Flags, quiet: bool) -> RunRequest<'static> {
    RunRequest {
        flags,
        on_untrusted: trust::ask_if_possible(),
        ask_about_servers: (trust::can_ask() && !quiet)
            .then_some(super::setup::ask_about_new_servers),
        log: None,
        unattended: false,
        fail_on_blocked: false,
        for_mcp: false,
        quiet,
        serve_key_form: web::serve_key_form,
        show_login_page: |connection, page| {
            say(format!(
                "[mcp.{connection}] needs your login; if no browser opens, open this link:\n{page}"
            ))
        },
        on_progress: if quiet { |_| {} } else { crate::progress::show },
        notify: &print_notice,
    }
}

fn carry_out(request: &RunRequest<'_>) -> Result<Report> {
    let report = runtime::run(request)?;
    summary::print_lost_events(&report);
    if !request.quiet {
        summary::print(&report);
    }
    if let Some(error) = &report.error {
        say(error);
    }
    if report.was_interrupted {
        runtime::die_of_ctrl_c()?;
    }
    Ok(report)
}

fn print_notice(notice: Notice<'_>) {
    match notice {
        Notice::Preset { applied, by_command } => output::preset(applied, by_command),
        Notice::SecretFromDotenv { name, file, passed_over } => {
            let other = passed_over.map(|other| format!(", and not from {}", escape_path(other)));
            say(format!("{name} comes from {}{}", escape_path(file), other.unwrap_or_default()))
        }
        Notice::Database { name, database: Database { engine, target, .. } } => {
            say(format!("{name} is for {engine} at {target}; its password stays outside"))
        }
        Notice::Login(LoginState { preset, standing }) => {
            let (about, name) = (&preset.about, Name::of_login(preset.name));
            let again = format!(
                "log in again inside\nto use another account, first run: sandbox secret rm {name}"
            );
            say(match standing {
                Standing::LoggedIn(account) => {
                    let account =
                        account.as_ref().map(|account| format!(" as {}", escape(account)));
                    format!(
                        "{about} is logged in{}; the tokens stay outside",
                        account.unwrap_or_default()
                    )
                }
                Standing::Expired | Standing::Ended => {
                    format!("the login to {about} has expired, or a logout has ended it: {again}")
                }
                Standing::Revoked => format!("you have revoked {name}: {again}"),
                Standing::LoggedOutHere => format!(
                    "you have logged out of {about} in this project: log in again inside\nto remove the login from other projects too: sandbox secret rm {name}"
                ),
                Standing::None => format!(
                    "no key for {about}, so log in inside; the tokens stay outside, and serve all your projects"
                ),
            })
        }
        Notice::InCopy { name, is_new, unreadable } => {
            say(match is_new {
                true => format!(
                    "made the copy {name}; the command works there, and your files stay as they are"
                ),
                false => {
                    format!("the command works in the copy {name}, as earlier runs have left it")
                }
            });
            if !unreadable.is_empty() {
                warn(format!(
                    "the copy lacks what you cannot read: {}",
                    output::some_paths(unreadable)
                ));
            }
        }
        Notice::UnlistedHostsWait => {
            say("calls to unlisted hosts will wait for your answer: sandbox approve --watch")
        }
        Notice::UnlistedHostsBlocked => {
            say("this run is unattended, so an unlisted host is blocked at once")
        }
        Notice::PortMoved { inside, on_host } => say(format!(
            "port {inside} is not available on this machine, so it is published at localhost:{on_host}"
        )),
        Notice::NewServer { port, run } => say(format!(
            "a server listens on port {port} inside; to reach it from this machine: sandbox publish {port} {run}"
        )),
        Notice::Warning(warning) => warn(warning),
        Notice::StillDelivering(hosts) => say(format!(
            "the command has ended; still delivering what it wrote to {} (Ctrl-C gives up)",
            comma_separated(&hosts)
        )),
    }
}
