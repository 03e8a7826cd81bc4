//! `sandbox run`: hands the options to the runtime, and prints what it reports.

mod summary;

use anyhow::Result;
use common::text::{comma_separated, escape_path};
use policy::Flags;
use runtime::{Notice, RunRequest};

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
    let report = runtime::run(&RunRequest {
        flags: Flags {
            command: command.clone(),
            no_preset: *no_preset,
            learn: *learn,
            copy: copy.clone(),
            no_checkpoints: *no_checkpoints,
            ..policy.into()
        },
        on_untrusted: trust::ask_if_possible(),
        log: log.clone(),
        unattended: *unattended,
        fail_on_blocked: *fail_on_blocked,
        for_mcp: *for_mcp,
        quiet: *quiet,
        serve_key_form: web::serve_key_form,
        on_progress: if *quiet { |_| {} } else { crate::progress::show },
        notify: &print_notice,
    })?;
    summary::print_lost_events(&report);
    if !quiet {
        summary::print(&report);
    }
    if let Some(error) = &report.error {
        say(error);
    }
    if report.was_interrupted {
        runtime::die_of_ctrl_c()?;
    }
    Ok(report.status)
}

fn print_notice(notice: Notice<'_>) {
    match notice {
        Notice::Preset { applied, by_command } => output::preset(applied, by_command),
        Notice::SecretFromDotenv { name, file, passed_over } => {
            let other = passed_over.map(|other| format!(", and not from {}", escape_path(other)));
            say(format!("{name} comes from {}{}", escape_path(file), other.unwrap_or_default()))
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
        Notice::Warning(warning) => warn(warning),
        Notice::StillDelivering(hosts) => say(format!(
            "the command has ended; still delivering what it wrote to {} (Ctrl-C gives up)",
            comma_separated(&hosts)
        )),
    }
}
