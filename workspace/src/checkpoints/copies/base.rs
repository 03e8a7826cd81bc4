//! What the workspace has been given of a private copy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::checkpoints::compare::Lookup;
use crate::checkpoints::store::{AnyPath, CopyInfo};

/// An apply with conflicts leaves some paths behind. So each path has a base of its own: what it was at the
/// latest apply that did not leave it, or else when the copy was made.
pub(super) struct Base {
    /// The newest first. The last has left nothing.
    pub layers: Vec<Lookup>,
    left: Vec<BTreeSet<PathBuf>>,
}

impl Base {
    pub fn of(info: &CopyInfo) -> Self {
        let (mut layers, mut left) = (Vec::new(), Vec::new());
        let standing = info.applied.iter().rev().filter(|apply| !apply.is_undone);
        let applies = standing.map(|apply| (&apply.checkpoint, &apply.left[..]));
        for (checkpoint, paths) in applies.chain([(&info.base, &[][..])]) {
            layers.push(Lookup::new(checkpoint.clone()));
            left.push(paths.iter().map(|AnyPath(path)| path.clone()).collect());
            if paths.is_empty() {
                break;
            }
        }
        Self { layers, left }
    }

    /// The index of the layer that is the base of `path`.
    pub fn layer_of(&self, path: &Path) -> usize {
        let has_left =
            |left: &&BTreeSet<PathBuf>| path.ancestors().any(|above| left.contains(above));
        self.left.iter().take_while(has_left).count()
    }
}
