//! Reads the patterns of `hide` as `.gitignore` reads its lines, from the top of the workspace.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::PathPattern;
use super::pattern::Part;
use crate::project::Project;
use crate::system::{SCRATCH, SYSTEM};

/// One entry of `hide`.
#[derive(Clone)]
pub struct HideRule {
    pub pattern: PathPattern,
    /// It starts with `!`, and takes back what the entries before it match.
    pub is_exception: bool,
    /// It ends in `/`.
    pub only_directories: bool,
    /// It ends in `/**`: `pattern` is a directory, and it matches all that is in there.
    is_contents: bool,
    /// The workspace, if the rule spares that and the system, and applies only in the other grants.
    spares: Option<PathBuf>,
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
                spares: None,
            })
        };
        let top = project.workspace.as_deref().unwrap_or(base);
        match text.split('/').next() {
            Some("~" | "." | "..") => Ok(vec![rule(base, text)?]),
            Some("") => {
                let whole = rule(Path::new("/"), text.trim_end_matches('/').trim_end_matches("/*"));
                let is_a_path = whole.is_ok_and(|whole| !is_projects_own(text, &whole.pattern));
                let outside = is_a_path.then(|| rule(base, text)).transpose()?.and_then(|rule| {
                    let has_workspace = rule.pattern.takes_in(top);
                    // Such a pattern leaves no way to tell the workspace from what it is meant to hide.
                    let is_too_wide = has_workspace && (rule.is_contents || !text.contains('*'));
                    let spares = (has_workspace || text.starts_with("/*")).then(|| top.to_owned());
                    (!is_too_wide).then_some(Ok(Self { spares, ..rule }))
                });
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
        let is_spared = self.spares.as_ref().is_some_and(|top| {
            path.starts_with(top) || SYSTEM.iter().any(|place| path.starts_with(place))
        });
        !self.is_exception && !is_spared && self.pattern.takes_in(path)
    }

    /// The patterns to guard, and the exceptions from them. `grants` are the granted paths, and `later`
    /// the rules after this one.
    pub fn patterns<'a>(
        &self,
        grants: impl Iterator<Item = &'a PathBuf>,
        later: &[Self],
    ) -> (Vec<PathPattern>, Vec<Self>) {
        let mut exceptions = Vec::from_iter(later.iter().filter(|own| own.is_exception).cloned());
        let pattern =
            if exceptions.is_empty() { self.pattern.clone() } else { self.entry_by_entry() };
        let Some(top) = &self.spares else { return (vec![pattern], exceptions) };
        // A grant may hold the workspace.
        exceptions.extend(top.ancestors().map(|place| Self {
            pattern: PathPattern::literal(place),
            is_exception: true,
            only_directories: false,
            is_contents: false,
            spares: None,
        }));
        let grants = grants.filter(|grant| !grant.starts_with(top));
        (grants.flat_map(|grant| pattern.under(grant)).collect(), exceptions)
    }

    /// The pattern, made to match each entry under a final `**` on its own.
    fn entry_by_entry(&self) -> PathPattern {
        match self.is_contents {
            true => self.pattern.clone().then(Part::AnyDepth).then(Part::Any),
            false => self.pattern.clone(),
        }
    }

    /// Whether it matches `path` itself, and not only a directory above it.
    pub fn matches(&self, path: &Path) -> bool {
        self.entry_by_entry().matches(path) && (!self.only_directories || path.is_dir())
    }
}

/// Whether `text`, as an absolute path, would hide what programs need. In a `.gitignore`, lines such
/// as `/lib/**/*.so`, `/var/` and `/tmp/*` mean the project's own files. `whole` lacks a final `/*`.
fn is_projects_own(text: &str, whole: &PathPattern) -> bool {
    let Some(first) = whole.0.first() else { return true };
    let mut needed = SYSTEM.iter().chain(&SCRATCH).filter(|place| **place != "/opt");
    !text.starts_with("/*")
        && (["bin", "sbin", "lib", "lib64"].iter().any(|name| first.matches(name.as_ref()))
            || needed.any(|place| whole.takes_in(Path::new(place))))
}

impl fmt::Display for HideRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = if self.is_exception { "!" } else { "" };
        let end = if self.only_directories { "/" } else { "" };
        write!(f, "{start}{}{end}", self.pattern)
    }
}
