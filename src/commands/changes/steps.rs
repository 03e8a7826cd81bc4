//! `sandbox steps`: lists a run's steps, each with its commands and its files.

use std::io::Write;

use anyhow::Result;
use common::text::{escape, escape_path, truncate_chars};
use serde_json::json;
use workspace::checkpoints::{FileChange, FileStatus, GitChange, Step};

use super::diff::{file_as_json, git_as_json};
use super::find;
use super::patch::{Printer, display_name};
use crate::cli::checkpoints::StepsOptions;
use crate::output::{first_few, local_time, print_json, say};
use crate::pager::page;

const MAX_COMMANDS_SHOWN: usize = 6;
const MAX_COMMAND_CHARS: usize = 150;
const MAX_FILES_SHOWN: usize = 8;
const MAX_LEFT_OUT_SHOWN: usize = 8;

pub fn steps(options: &StepsOptions) -> Result<u8> {
    let history = find::history(options.run.as_deref())?;
    let run = history.find(options.run.as_deref())?;
    let steps = history.steps(&run)?;
    if options.json {
        let as_json = |Step { number, time, commands, is_undone, changes }: &Step| {
            let files =
                changes.files.iter().map(file_as_json).chain(changes.git.iter().map(git_as_json));
            json!({ "run": run.id(), "step": number, "time": time, "commands": commands, "undone": is_undone, "files": Vec::from_iter(files) })
        };
        print_json(&Vec::from_iter(steps.iter().map(as_json)), &mut std::io::stdout().lock())?;
    } else if steps.is_empty() {
        let hint = if options.run.is_none() {
            find::earlier_hint(&history, &run, "steps")?
        } else {
            String::new()
        };
        say(format!("{} has changed nothing{hint}", find::name(&run, None)));
    } else {
        page(|out, has_colours| {
            writeln!(
                out,
                "{}{}",
                escape(&find::name(&run, None)),
                if run.is_live { ", still running" } else { "" }
            )?;
            let mut printer = Printer { out, has_colours, is_raw: false };
            steps.iter().try_for_each(|step| print(step, &mut printer))?;
            if let left_out @ [_, ..] = run.left_out() {
                let paths = Vec::from_iter(left_out.iter().map(|(path, _)| escape(path)));
                writeln!(
                    out,
                    "\nleft out of the checkpoints: {}",
                    first_few(&paths, MAX_LEFT_OUT_SHOWN)
                )?;
            }
            Ok(writeln!(
                out,
                "\nto see a step: sandbox diff {0} --step N\nto undo it:    sandbox undo {0} --step N",
                run.id()
            )?)
        })?;
    }
    Ok(0)
}

fn print(
    Step { number, time, commands, is_undone, changes }: &Step,
    printer: &mut Printer<'_>,
) -> Result<()> {
    writeln!(printer.out)?;
    printer.heading(
        format!(
            "step {number}{}  {}  {}",
            if *is_undone { " (undone)" } else { "" },
            local_time(*time),
            changes.counts()
        )
        .trim_end(),
    )?;
    let commands = commands
        .iter()
        .map(|line| format!("$ {}", escape(&truncate_chars(line.clone(), MAX_COMMAND_CHARS))));
    print_some(commands, MAX_COMMANDS_SHOWN, printer.out)?;
    print_some(
        changes.files.iter().map(|file| format!("{} {}", letter(file), display_name(file))),
        MAX_FILES_SHOWN,
        printer.out,
    )?;
    let of_git = changes.git.iter().map(|GitChange { path, parts }| {
        format!("M {}: {}", escape_path(path), escape(&parts.join(", ")))
    });
    let uncovered = changes.uncovered.iter().map(|uncovered| {
        format!(
            "{} {} (left out: {})",
            if uncovered.was_removed { 'D' } else { 'A' },
            escape_path(&uncovered.path),
            uncovered.reason
        )
    });
    print_some(of_git.chain(uncovered), MAX_FILES_SHOWN, printer.out)
}

/// Prints indented lines, and counts those beyond `max`.
pub fn print_some(
    mut lines: impl Iterator<Item = String>,
    max: usize,
    out: &mut dyn Write,
) -> Result<()> {
    lines.by_ref().take(max).try_for_each(|line| writeln!(out, "  {line}"))?;
    match lines.count() {
        0 => Ok(()),
        more => Ok(writeln!(out, "  and {more} more")?),
    }
}

fn letter(file: &FileChange) -> char {
    match file.status {
        FileStatus::Added => 'A',
        FileStatus::Modified => 'M',
        FileStatus::Deleted => 'D',
        FileStatus::Renamed => 'R',
    }
}
