//! The differences from outside that a user could miss, and is therefore told of.

use std::path::PathBuf;

/// One such difference. Each path is a real path of the host's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum FileNotice {
    /// This dotenv file was empty inside, so the command got none of its settings.
    Emptied(PathBuf),
    /// The command has read this file, which holds nothing but a key and so was empty.
    KeyWasRead(PathBuf),
    /// A change of the user's to this file has replaced one of the command's.
    Overridden(PathBuf),
    /// The command has made a worktree at this path, which the host does not have.
    WorktreeOnlyInside(PathBuf),
    /// The command saw this file as git has it, without the user's edits.
    EditsHidden(PathBuf),
    /// The command's changes to this file or directory could not be saved for later runs.
    NotSaved(PathBuf),
    /// The command has deleted a repository. It could not have made a full copy of the config and hooks.
    RepositoryDeleted {
        /// The repository's own directory.
        repository: PathBuf,
        /// Where its config and hooks are kept.
        backup: PathBuf,
    },
}

impl FileNotice {
    /// The path that the notice is about. The command may have chosen it.
    pub fn path_mut(&mut self) -> &mut PathBuf {
        match self {
            Self::Emptied(path)
            | Self::KeyWasRead(path)
            | Self::Overridden(path)
            | Self::WorktreeOnlyInside(path)
            | Self::EditsHidden(path)
            | Self::NotSaved(path)
            | Self::RepositoryDeleted { repository: path, .. } => path,
        }
    }
}
