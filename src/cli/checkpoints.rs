//! The flags of the commands that review and take back a run's changes.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Args)]
pub struct DiffOptions {
    /// The run's ID or its first characters [default: this project's latest run]
    pub run: Option<String>,
    /// Show only this step, as numbered by `sandbox steps`
    #[arg(long, value_name = "N")]
    pub step: Option<usize>,
    /// Show what has changed in the private copy NAME, and is not applied yet
    #[arg(long, value_name = "NAME", conflicts_with_all = ["run", "step", "all"])]
    pub copy: Option<String>,
    /// Also show what you or other programs changed during the run
    #[arg(long, conflicts_with = "step")]
    pub all: bool,
    /// List the files, with how many lines have changed in each
    #[arg(long)]
    pub stat: bool,
    /// Print JSON, one object per file
    #[arg(long)]
    pub json: bool,
    /// Do not escape control characters, as `git apply` needs. Keys stay masked
    #[arg(long, conflicts_with_all = ["stat", "json"])]
    pub raw: bool,
    /// Show only these files and directories
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct StepsOptions {
    /// The run's ID or its first characters [default: this project's latest run]
    pub run: Option<String>,
    /// Print JSON, one object per step
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(after_help = "Exits with 1 if you decline, or if a conflict has left a file as it is.")]
pub struct UndoOptions {
    /// The run's ID or its first characters [default: this project's latest run]
    pub run: Option<String>,
    /// Undo only this step, as numbered by `sandbox steps`
    #[arg(long, value_name = "N")]
    pub step: Option<usize>,
    /// Also undo what you changed during the run, and overwrite your later edits of the same files.
    /// `sandbox redo` brings them back
    #[arg(long)]
    pub all: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Undo only these files and directories
    #[arg(last = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
#[command(after_help = "Exits with 1 if you decline, or if a conflict has left a file as it is.")]
pub struct RedoOptions {
    /// Overwrite the edits that you have made to the same files since the undo, after asking
    #[arg(long)]
    pub all: bool,
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
#[command(after_help = "Exits with 1 if there is a conflict. `sandbox undo` takes an apply back.")]
pub struct ApplyOptions {
    /// The copy, as named by `sandbox run --copy`
    pub name: String,
    /// Where you and the copy have changed the same lines, write both between conflict markers
    #[arg(long)]
    pub markers: bool,
    /// Replace each file that has a conflict with the copy's version, whole
    #[arg(long, conflicts_with = "markers")]
    pub overwrite: bool,
}

#[derive(Args)]
pub struct CleanOptions {
    /// What to free, in all projects [default: checkpoints and logs]
    #[arg(value_name = "WHAT")]
    pub sorts: Vec<CleanSort>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Only this project's checkpoints, copies and private home
    #[arg(long)]
    pub here: bool,
    /// Only list what the state holds, as JSON, one object per line
    #[arg(long, conflicts_with = "yes")]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum CleanSort {
    /// Past runs can then no longer be undone
    Checkpoints,
    /// Private copies, with the work in them that you have not applied
    Copies,
    /// Private homes, with the agents' logins and conversations
    Homes,
    /// The logs of the runs that have ended
    Logs,
}
