//! `sandbox diff`: shows what a run, a step or a private copy has changed.

use std::io::Write;

use anyhow::Result;
use common::text::{escape, escape_path, plural};
use serde_json::json;
use workspace::checkpoints::{Body, Changes, FileChange, GitChange, History, Uncovered};

use super::find;
use super::patch::{Printer, display_name};
use crate::cli::checkpoints::DiffOptions;
use crate::output::{print_json, say, some_paths};
use crate::pager::page;

const MAX_NAME_WIDTH: usize = 60;
const MAX_BAR_WIDTH: u64 = 40;
const MAX_UNCOVERED_SHOWN: usize = 8;

pub fn diff(options: &DiffOptions) -> Result<u8> {
    let history = find::history(options.run.as_deref())?;
    let selection = find::selection(&history, options.step, &options.paths, options.all)?;
    let there = if options.paths.is_empty() { "" } else { " at those paths" };
    let (changes, mut notes) = match &options.copy {
        Some(name) => {
            let changes = history.changes_in_copy(name, &selection)?;
            let note = changes
                .is_empty()
                .then(|| format!("the copy {name} has no changes{there} to apply"));
            (changes, Vec::from_iter(note))
        }
        None => {
            let run = find::run(&history, options.run.as_deref())?;
            let (changes, mut notes) = (history.changes(&run, &selection)?, Vec::new());
            if changes.is_empty() {
                let hint = if options.run.is_none() {
                    find::earlier_hint(&history, &run, "diff")?
                } else {
                    String::new()
                };
                notes.push(format!(
                    "{} has changed nothing{there}{}{hint}",
                    find::name(&run, options.step),
                    find::covered(&changes)
                ));
            } else if run.is_undone() {
                notes.push(format!("{} has been undone", find::name(&run, None)));
            } else if run.copy().is_some() {
                notes.push(format!("these are the changes of {}", find::name(&run, options.step)));
            }
            if let outside @ [_, ..] = &run.changed_outside(&selection)[..]
                && !options.all
            {
                notes.push(format!(
                    "during the run, you or another program also changed {}; --all shows those changes too",
                    some_paths(outside)
                ));
            }
            (changes, notes)
        }
    };
    notes.extend(changes.uncovered.iter().take(MAX_UNCOVERED_SHOWN).map(
        |Uncovered { path, reason, was_removed }| {
            let what = if *was_removed { "removed" } else { "made" };
            format!("{} was {what}, and checkpoints leave it out ({reason})", escape_path(path))
        },
    ));
    if options.json {
        print_as_json(&history, &changes, options.stat, &mut std::io::stdout().lock())?;
    } else if !changes.is_empty() {
        page(|out, has_colours| {
            let mut printer = Printer { out, has_colours, is_raw: options.raw };
            if options.stat {
                print_stat(&history, &changes, &mut printer)
            } else {
                print_patches(&history, &changes, &mut printer)
            }
        })?;
    }
    notes.into_iter().for_each(say);
    Ok(0)
}

fn print_patches(history: &History, changes: &Changes, printer: &mut Printer<'_>) -> Result<()> {
    for GitChange { path, parts } in &changes.git {
        printer.heading(&format!(
            "# git's data in {}: {}",
            escape_path(path),
            escape(&parts.join(", "))
        ))?;
    }
    changes.files.iter().try_for_each(|file| Ok(printer.file(file, &history.patch(file)?)?))
}

fn print_stat(history: &History, changes: &Changes, printer: &mut Printer<'_>) -> Result<()> {
    let mut rows = Vec::new();
    for file in &changes.files {
        let patch = history.patch(file)?;
        let [old, new] = file.lens().map(|len| len.unwrap_or(0));
        let words = match (&patch.body, file.modes()) {
            (Body::Text(hunks), _) if !hunks.is_empty() => None,
            (Body::Text(_), _) if patch.is_masked => Some("masked".into()),
            (Body::Text(_), [Some(old), Some(new)]) if old != new => {
                Some(format!("mode {old:o} -> {new:o}"))
            }
            (Body::Text(_), _) => Some(format!("{:?}", file.status).to_lowercase()),
            _ => Some(format!("Bin {old} -> {new} bytes")),
        };
        rows.push((display_name(file), patch.line_counts(), words));
    }
    let of_git = changes.git.iter().map(|GitChange { path, parts }| {
        (escape_path(path), (0, 0), Some(escape(&parts.join(", "))))
    });
    rows.extend(of_git);
    let width =
        rows.iter().map(|(name, ..)| name.chars().count()).max().unwrap_or(0).min(MAX_NAME_WIDTH);
    let most = rows.iter().map(|(_, (added, removed), _)| added + removed).max().unwrap_or(0);
    let (mut all_added, mut all_removed) = (0, 0);
    for (name, (added, removed), words) in rows {
        write!(printer.out, " {name:width$} | ")?;
        match words {
            Some(words) => writeln!(printer.out, "{words}")?,
            None => {
                write!(
                    printer.out,
                    "{:>digits$} ",
                    added + removed,
                    digits = most.to_string().len()
                )?;
                printer.bar([added, removed].map(|count| {
                    (count * MAX_BAR_WIDTH).div_ceil(most.max(MAX_BAR_WIDTH)) as usize
                }))?;
            }
        }
        (all_added, all_removed) = (all_added + added, all_removed + removed);
    }
    let [files, added, removed] =
        [(changes.files.len() as u64, "file"), (all_added, "insertion"), (all_removed, "deletion")]
            .map(|(count, noun)| plural(count, noun));
    Ok(writeln!(printer.out, " {files} changed, {added}(+), {removed}(-)")?)
}

fn print_as_json(
    history: &History,
    changes: &Changes,
    omits_patch: bool,
    out: &mut dyn Write,
) -> Result<()> {
    for file in &changes.files {
        let (patch, mut text) = (history.patch(file)?, Vec::new());
        let ([old_mode, new_mode], [old_size, new_size]) =
            (file.modes().map(|mode| Some(format!("{:o}", mode?))), file.lens());
        let (added, removed) = patch.line_counts();
        let mut object = file_as_json(file);
        let details = json!({
            "old_mode": old_mode, "new_mode": new_mode, "old_size": old_size, "new_size": new_size,
            "added": added, "removed": removed, "binary": !matches!(patch.body, Body::Text(_)), "masked": patch.is_masked,
        });
        details
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| object[key] = value.clone());
        if !omits_patch {
            Printer { out: &mut text, has_colours: false, is_raw: true }.file(file, &patch)?;
            object["patch"] = String::from_utf8_lossy(&text).into();
        }
        print_json(&[object], out)?;
    }
    print_json(&Vec::from_iter(changes.git.iter().map(git_as_json)), out)
}

pub fn file_as_json(file: &FileChange) -> serde_json::Value {
    let from = file.renamed_from.as_ref().map(|(from, _)| from.to_string_lossy());
    json!({ "path": file.path.to_string_lossy(), "status": file.status, "type": file.kind, "from": from })
}

pub fn git_as_json(GitChange { path, parts }: &GitChange) -> serde_json::Value {
    json!({ "path": path.to_string_lossy(), "status": "modified", "type": "git", "parts": parts })
}
