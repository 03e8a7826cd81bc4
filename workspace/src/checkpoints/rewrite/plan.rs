//! What an undo, a redo or an apply is about to do.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use crate::checkpoints::disk::Root;
use crate::checkpoints::entry::{Change, Entry};
use crate::checkpoints::review::Changes;
use crate::checkpoints::store::{CopyInfo, Record};

/// What an undo, a redo or an apply is about to do. Making a plan changes nothing in the workspace.
pub struct Plan {
    /// The changes that it will make.
    pub changes: Changes,
    /// The files in which it will combine a change with other edits.
    pub merged: Vec<PathBuf>,
    /// The files that will get conflict markers.
    pub marked: Vec<PathBuf>,
    /// The files whose later edits it will overwrite, as it was told to.
    pub overwritten: Vec<PathBuf>,
    /// What it cannot change, and so leaves as it is.
    pub conflicts: Vec<(PathBuf, Conflict)>,
    /// The hooks and configs that it leaves out, because git on the host would run what they say.
    pub withheld: Vec<PathBuf>,
    /// For an undo: what was changed from outside during the run, and stays.
    pub outside: Vec<PathBuf>,
    /// For an apply: each reference, as in `branch main`, whose commits in the copy go to another, with that one's name.
    pub side_branches: Vec<(String, String)>,
    /// For an apply: whether what the copy has committed arrives in the files uncommitted.
    pub is_uncommitted: bool,
    pub(in crate::checkpoints) actions: BTreeMap<PathBuf, Action>,
    /// What the record needs to know of files that stay as they are.
    pub(super) context: Vec<Change>,
    pub(in crate::checkpoints) root: Root,
    pub(in crate::checkpoints) record: Record,
    pub(in crate::checkpoints) afterwards: Afterwards,
}

/// One path's part of a plan.
pub struct Action {
    /// What is there now.
    pub now: Option<Entry>,
    pub to: Option<Entry>,
    /// Whether an interrupted attempt has left `now`, and has recorded what was there before.
    pub is_resumed: bool,
}

/// What the store notes once a plan has been carried out.
#[derive(Default)]
pub struct Afterwards {
    /// The IDs of records, each with whether it is undone from then on.
    pub undone: Vec<(String, bool)>,
    /// A copy's name, and what is known of it from then on.
    pub copy: Option<(String, CopyInfo)>,
    /// A copy's list of masked files, and the workspace's, to which it is added before anything is written.
    pub masked_files: Option<[PathBuf; 2]>,
}

/// What to do with a file that has been edited in a way that conflicts with the change.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OnConflict {
    /// Leave the file as it is.
    #[default]
    Leave,
    /// Write both versions of the lines, between conflict markers.
    Mark,
    /// Overwrite the file. The store keeps what was there.
    Overwrite,
}

/// Why a path is left as it is. It is displayed as the reason.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Conflict {
    /// It has been edited since.
    Edited,
    /// It has been deleted since.
    Deleted,
    /// It was edited from outside during the run, on top of the command's change.
    EditedDuringRun,
    /// It is a directory with other files in it, or it is no directory and should be one.
    InTheWay,
    /// The store has no room for a version of it.
    Unsaved,
    /// It is a repository's own directory, in which git has been used since.
    RepositoryUsed,
    /// The same, where git has pruned an object that is needed.
    Pruned,
    /// The same, where git holds a lock.
    Locked,
    /// It is a branch that a checkout has switched to since, or that another checkout has worked on.
    CheckedOut,
    /// It is a branch or a tag whose name clashes with a newer one, as `feature` does with `feature/x`.
    NameTaken,
    /// It is a repository that would be removed, and has a newer worktree.
    HasWorktree,
    /// It is a linked worktree's repository, and is no longer where it was.
    RepositoryGone,
    /// It is older than the run, and the command has moved it here from a place that checkpoints leave out.
    MovedIn,
    /// A later step of the run has changed it too.
    LaterStep,
}

impl Plan {
    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.actions.is_empty()
    }

    /// Stands for all that the plan writes and overwrites, so that a page can confirm the plan it has shown.
    pub fn digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for (path, Action { now, to, .. }) in &self.actions {
            let [now, to] =
                [now, to].map(|entry| entry.as_ref().map(|entry| (&entry.node, entry.mode)));
            hasher.update(format!("{:?}", (path, now, to)).as_bytes());
        }
        hasher.finalize().to_string()
    }
}

impl Conflict {
    /// Whether [`OnConflict::Overwrite`] would settle it.
    pub fn can_be_overwritten(self) -> bool {
        !matches!(
            self,
            Self::InTheWay
                | Self::Unsaved
                | Self::Pruned
                | Self::Locked
                | Self::CheckedOut
                | Self::NameTaken
                | Self::HasWorktree
                | Self::RepositoryGone
                | Self::MovedIn
        )
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Edited => "it has been edited since",
            Self::Deleted => "it has been deleted since",
            Self::EditedDuringRun => {
                "you edited it during the run, so only what the command did after that is undone"
            }
            Self::InTheWay => "something else is in its place: move that away",
            Self::Pruned => {
                "git has since deleted a commit or a staged file that is needed, so the branches and the index stay"
            }
            Self::RepositoryGone => "the worktree's repository has been moved or deleted since",
            Self::CheckedOut => "a checkout is using this branch, so the branches and the index stay: switch it to another",
            Self::NameTaken => "a newer branch or tag is in its way, so the branches and the index stay: rename that one",
            Self::HasWorktree => "a newer worktree uses this repository: remove that worktree first",
            Self::Locked => "it has a .lock file: wait for git, or remove that file",
            Self::MovedIn => "the command moved it here from a place that checkpoints leave out: move it back yourself",
            Self::LaterStep => "a later step has changed it too: undo that step first",
            Self::Unsaved => "the checkpoints have no room for it",
            Self::RepositoryUsed => "git has been used since, so the branches and the index stay",
        })
    }
}
