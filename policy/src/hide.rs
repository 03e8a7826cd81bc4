//! Reads the entries of `hide` as `.gitignore` reads its lines, from the top of the workspace.
//!
//! An entry can also be read as a path: `/data` may mean the workspace's `data` or the host's
//! `/data`. Where both readings make sense, both are hidden, so one entry can give two rules.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::pattern::{Part, PathPattern, PatternError};
use crate::project::Project;
use crate::system::{SCRATCH, SYSTEM};

/// One reading of an entry of `hide`.
#[derive(Clone)]
pub struct HideRule {
    pattern: PathPattern,
    /// The entry starts with `!`, and takes back what the entries before it match.
    pub is_exception: bool,
    /// The entry ends in `/`, and matches only directories.
    pub only_directories: bool,
    /// The entry is in the personal policy. Only that policy can make an exception to it, and it makes
    /// none to the project's entries.
    pub is_personal: bool,
    /// The entry ends in `/**`: `pattern` is a directory, and the rule matches all that is in it.
    is_contents: bool,
    /// Set for an absolute pattern that could match the workspace or the system's directories. It
    /// holds the workspace. The rule leaves those alone, and applies only in the other grants.
    spared_workspace: Option<PathBuf>,
}

/// An entry of `hide`, while its readings are worked out.
struct Entry<'a> {
    project: &'a Project,
    /// The entry without its `!`.
    text: &'a str,
    is_exception: bool,
    workspace: &'a Path,
    /// The directory of the policy file.
    base: &'a Path,
}

impl HideRule {
    /// Returns the one or two readings of an entry. `base` is the policy file's directory.
    pub(crate) fn parse(
        project: &Project,
        base: &Path,
        text: &str,
    ) -> Result<Vec<Self>, PatternError> {
        if text.starts_with('#') {
            return Err(PatternError::Comment);
        }
        let text = if text.ends_with("\\ ") { text } else { text.trim_end_matches(' ') };
        let is_exception = text.starts_with('!');
        let text = text.strip_prefix('!').unwrap_or(text);
        if text.trim_matches('/').is_empty() {
            return Err(PatternError::Empty);
        }
        let workspace = project.workspace.as_deref().unwrap_or(base);
        let entry = Entry { project, text, is_exception, workspace, base };
        match text.split('/').next() {
            Some("~" | "." | "..") => Ok(vec![entry.rule(base, text)?]),
            Some("") => entry.readings_of_absolute(),
            _ => entry.readings_of_relative(),
        }
    }

    /// Whether the rule hides `path` or a directory above it, whatever later exceptions say.
    pub fn hides(&self, path: &Path) -> bool {
        let is_spared = self.spared_workspace.as_ref().is_some_and(|workspace| {
            path.starts_with(workspace) || SYSTEM.iter().any(|system| path.starts_with(system))
        });
        !self.is_exception && !is_spared && self.pattern.covers(path)
    }

    /// Returns the patterns to mask for this rule, and the exceptions from them. `grants` are the
    /// granted paths, and `later` are the rules that follow this one.
    pub fn patterns<'a>(
        &self,
        grants: impl Iterator<Item = &'a PathBuf>,
        later: &[Self],
    ) -> (Vec<PathPattern>, Vec<Self>) {
        let is_own_exception =
            |rule: &&Self| rule.is_exception && rule.is_personal == self.is_personal;
        let mut exceptions = Vec::from_iter(later.iter().filter(is_own_exception).cloned());
        // One mask over a whole directory is cheaper, but leaves no room for an exception in it.
        let pattern =
            if exceptions.is_empty() { self.pattern.clone() } else { self.pattern_per_entry() };
        let Some(workspace) = &self.spared_workspace else { return (vec![pattern], exceptions) };
        // A grant may hold the workspace, so no directory on the way to the workspace is masked.
        exceptions.extend(workspace.ancestors().map(|directory| Self {
            pattern: PathPattern::literal(directory),
            is_exception: true,
            only_directories: false,
            is_personal: self.is_personal,
            is_contents: false,
            spared_workspace: None,
        }));
        let grants = grants.filter(|grant| !grant.starts_with(workspace));
        (grants.flat_map(|grant| pattern.restricted_to(grant)).collect(), exceptions)
    }

    /// Whether the rule matches `path` itself, and not only a directory above it.
    pub fn matches(&self, path: &Path) -> bool {
        self.pattern_per_entry().matches(path) && (!self.only_directories || path.is_dir())
    }

    /// The pattern, made to match each entry under a final `/**` and not their directory.
    fn pattern_per_entry(&self) -> PathPattern {
        match self.is_contents {
            true => self.pattern.clone().then(Part::AnyDepth).then(Part::Any),
            false => self.pattern.clone(),
        }
    }
}

impl Entry<'_> {
    /// As in `.gitignore`, a name with no slash matches at any depth of the workspace. Like any path
    /// in a policy, the entry also counts from the policy file's directory.
    fn readings_of_relative(&self) -> Result<Vec<HideRule>, PatternError> {
        let Self { text, workspace, base, .. } = *self;
        let is_anchored = text.trim_end_matches('/').contains('/');
        let name = if text.trim_matches(['*', '/']).is_empty() { "*" } else { text };
        let glob = if is_anchored { text.into() } else { format!("**/{name}") };
        let mut rules = vec![self.rule(workspace, &glob)?];
        if base != workspace && (is_anchored || !base.starts_with(workspace)) {
            rules.push(self.rule(base, text)?);
        }
        Ok(rules)
    }

    /// As in `.gitignore`, a leading slash is the top of the workspace. The entry is also read as a
    /// path of the host, unless that would hide what a run needs.
    fn readings_of_absolute(&self) -> Result<Vec<HideRule>, PatternError> {
        let Self { text, workspace, base, .. } = *self;
        let mut rules = vec![self.rule(workspace, &format!(".{text}"))?];
        if self.is_only_for_workspace() {
            return Ok(rules);
        }
        let on_host = self.rule(base, text)?;
        let covers_workspace = on_host.pattern.covers(workspace);
        // Such a pattern leaves no way to tell the workspace from what it is meant to hide.
        let is_too_wide = covers_workspace && (on_host.is_contents || !text.contains('*'));
        if !is_too_wide {
            let spares_workspace = covers_workspace || text.starts_with("/*");
            let spared_workspace = spares_workspace.then(|| workspace.to_owned());
            rules.push(HideRule { spared_workspace, ..on_host });
        }
        Ok(rules)
    }

    /// Whether the entry, as a path of the host, would hide what programs need. In a `.gitignore`,
    /// lines such as `/lib/**/*.so`, `/var/` and `/tmp/*` mean the project's own files.
    fn is_only_for_workspace(&self) -> bool {
        let directory = self.text.trim_end_matches('/').trim_end_matches("/*");
        let Ok(pattern) = PathPattern::parse(self.project, Path::new("/"), directory) else {
            return true;
        };
        let Some(first) = pattern.0.first() else { return true };
        let is_in_programs =
            ["bin", "sbin", "lib", "lib64"].iter().any(|name| first.matches(name.as_ref()));
        let mut needed = SYSTEM.iter().chain(&SCRATCH).filter(|path| **path != "/opt");
        !self.text.starts_with("/*")
            && (is_in_programs || needed.any(|path| pattern.covers(Path::new(path))))
    }

    fn rule(&self, base: &Path, glob: &str) -> Result<HideRule, PatternError> {
        Ok(HideRule {
            pattern: PathPattern::parse(self.project, base, glob)?,
            is_exception: self.is_exception,
            only_directories: self.text.ends_with('/'),
            is_personal: false,
            is_contents: glob.ends_with("/**"),
            spared_workspace: None,
        })
    }
}

impl fmt::Display for HideRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = if self.is_exception { "!" } else { "" };
        let end = if self.only_directories { "/" } else { "" };
        write!(f, "{start}{}{end}", self.pattern)
    }
}
