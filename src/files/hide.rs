//! Reads the patterns of `hide` as `.gitignore` reads its lines, from the top of the workspace.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};

use super::PathPattern;
use super::pattern::Part;
use super::view::{SCRATCH, SYSTEM};
use crate::project::Project;

/// One entry of `hide`.
#[derive(Clone)]
pub struct HideRule {
    pub pattern: PathPattern,
    /// It starts with `!`, and takes back what the entries before it match.
    pub is_exception: bool,
    /// It ends in `/`.
    pub only_directories: bool,
    /// It ends in `/**`: `pattern` is a directory, and it matches all that is in there.
    pub(super) is_contents: bool,
    /// It is an absolute path that starts with a wildcard, which must not reach the system's files.
    pub(super) is_only_in_grants: bool,
}

impl HideRule {
    /// `base` is the policy file's directory. An entry gives a second rule if it can also be read as a
    /// path: an absolute one, or one from that directory.
    pub fn parse(project: &Project, base: &Path, text: &str) -> Result<Vec<Self>> {
        ensure!(
            !text.starts_with('#'),
            "in .gitignore this is a comment; for a name that starts with #, write \\#"
        );
        let text = if text.ends_with("\\ ") { text } else { text.trim_end_matches(' ') };
        let (text, is_exception) =
            text.strip_prefix('!').map_or((text, false), |rest| (rest, true));
        ensure!(!text.trim_matches('/').is_empty(), "expected a pattern, such as *.pem");
        let rule = |base: &Path, glob: &str| -> Result<_> {
            let is_contents = glob.ends_with("/**");
            Ok(Self {
                pattern: PathPattern::parse(project, base, glob)?,
                is_exception,
                only_directories: text.ends_with('/'),
                is_contents,
                is_only_in_grants: false,
            })
        };
        let top = project.workspace.as_deref().unwrap_or(base);
        match text.split('/').next() {
            Some("~" | "." | "..") => Ok(vec![rule(base, text)?]),
            Some("") => {
                // In a .gitignore, /lib, /var/ and /tmp/* are the project's own.
                let whole = text.trim_end_matches('/').trim_end_matches("/*");
                let whole = rule(Path::new("/"), whole);
                let needed = SYSTEM.iter().chain(&SCRATCH).filter(|place| **place != "/opt");
                let is_only_in_grants = text.starts_with("/*");
                let mut needed = needed.map(Path::new).filter(|_| !is_only_in_grants).chain([top]);
                let is_harmless = whole.is_ok_and(|whole| {
                    !whole.pattern.0.is_empty()
                        && !needed.any(|place| whole.pattern.takes_in(place))
                });
                let outside =
                    is_harmless.then(|| Ok(Self { is_only_in_grants, ..rule(base, text)? }));
                [rule(top, &format!(".{text}"))].into_iter().chain(outside).collect()
            }
            _ => {
                let is_anchored = text.trim_end_matches('/').contains('/');
                let name = if text.trim_matches(['*', '/']).is_empty() { "*" } else { text };
                let in_workspace =
                    if is_anchored { rule(top, text) } else { rule(top, &format!("**/{name}")) };
                // Like any path in a policy, it also counts from its file.
                let is_elsewhere = base != top && (is_anchored || !base.starts_with(top));
                [in_workspace].into_iter().chain(is_elsewhere.then(|| rule(base, text))).collect()
            }
        }
    }

    /// Whether it takes in `path`, whatever later entries say.
    pub fn hides(&self, path: &Path) -> bool {
        !self.is_exception && self.pattern.takes_in(path)
    }

    /// The pattern, made to match each entry under a final `**` on its own.
    pub(super) fn entry_by_entry(&self) -> PathPattern {
        match self.is_contents {
            true => self.pattern.clone().then(Part::AnyDepth).then(Part::Any),
            false => self.pattern.clone(),
        }
    }

    /// Whether it matches `path` itself, and not only a directory above it.
    pub(super) fn matches(&self, path: &Path) -> bool {
        self.entry_by_entry().matches(path) && (!self.only_directories || path.is_dir())
    }
}

impl fmt::Display for HideRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = if self.is_exception { "!" } else { "" };
        let end = if self.only_directories { "/" } else { "" };
        write!(f, "{start}{}{end}", self.pattern)
    }
}
