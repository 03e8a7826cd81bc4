//! Says whether an agent may read a path, for `sandbox-door test` and the settings page.

use std::fmt;

use crate::fault::Fault;
use crate::rules::{AllowedPath, Rules};
use crate::store;

/// Its `Display` tells the user why.
#[must_use]
pub enum Verdict {
    Allowed {
        path: AllowedPath,
        /// Where the path's root is, as the rules file spells it.
        root_location: String,
    },
    Denied(Fault),
}

impl Verdict {
    /// Judges `ROOT/PATH` as a call would. It contacts no cloud store, and the path need not exist.
    pub fn for_path(rules: &Rules, path: &str) -> Self {
        let path = match rules.admit(path) {
            Ok(path) => path,
            Err(refusal) => return Self::Denied(refusal.into()),
        };
        if let Err(fault) = store::check_local_path(rules, &path) {
            return Self::Denied(fault);
        }
        Self::Allowed { root_location: rules.root_of(&path).location_text.clone(), path }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allowed { path, root_location } => write!(
                f,
                "{path} is in the root {} = {root_location:?}, and matches no deny pattern",
                path.root()
            ),
            Self::Denied(fault) => f.write_str(&fault.for_user()),
        }
    }
}
