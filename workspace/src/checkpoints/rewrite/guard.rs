//! Keeps what the command may have written from going where git on the host would run it.
//!
//! During a run the mediator sees to that. But a plan puts together files from different moments, and a
//! file that was harmless when it was recorded may be a repository's config or hook now.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use common::paths;
use policy::Project;
use rustix::fs::FileType;

use super::planner::Planner;
use crate::checkpoints::disk;
use crate::checkpoints::entry::{Entry, Hash, Node, Status};
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::repository_of_checkout;
use crate::checkpoints::paths::{parents_of, shown};
use crate::git::carry::{self, Carried};
use crate::git::layout::REPOSITORY_MARKERS;
use crate::git::referenced::{self, Site, UserConfig};

const MAX_READ_BYTES: u64 = 1 << 20;
const CONFIGS: [&str; 2] = ["config", "config.worktree"];

/// What is known of the files that a plan puts back.
#[derive(Default)]
pub struct Provenance<'a> {
    /// The paths at which the recorded changes had a file or a directory, at the one moment that the plan goes
    /// back to. It is empty for an apply, whose files were never on the host.
    pub earlier: BTreeSet<&'a Path>,
    /// Whether a content is known to be the user's, and no command's.
    pub is_users: Option<&'a dyn Fn(&Hash) -> bool>,
    /// A config or a hook on the disk with no later change time was protected while those changes were made.
    pub protected_until: Option<i64>,
}

struct Guard<'a, 'p> {
    planner: &'a Planner<'p>,
    project: &'a Project,
    provenance: &'a Provenance<'a>,
    /// What the configs on the disk tell git to include or run.
    named: Vec<PathBuf>,
    /// Whether each directory above an action is a repository's own once the plan is carried out.
    is_repository: HashMap<&'a Path, bool>,
}

impl Planner<'_> {
    /// Strikes the unsafe actions. Call it after all else that adds or removes one.
    pub fn withhold_what_git_runs(
        &mut self,
        project: &Project,
        provenance: &Provenance<'_>,
    ) -> Result<()> {
        let guard = Guard::new(self, project, provenance)?;
        let mut struck = Vec::new();
        for (path, action) in &self.actions {
            if let Some(to) = &action.to
                && guard.is_unsafe(path, action.now.as_ref(), to)?
            {
                struck.push(path.clone());
            }
        }
        for path in struck {
            // A new repository needs a config, and gets the part that runs nothing.
            let action = self
                .actions
                .get(&path)
                .filter(|action| action.now.is_none() && path.ends_with("config"));
            let text = self
                .store
                .read_file(action.and_then(|action| action.to.as_ref()), MAX_READ_BYTES)?;
            let harmless =
                text.and_then(|text| carry::carry(b"", &text, b"", Carried::Harmless(&|_| false)));
            match harmless.zip(self.actions.get_mut(&path)) {
                Some((text, action)) => action.to = Some(self.store.put_file(text, 0o644)?),
                None => self.actions.retain(|other, _| !other.starts_with(&path)),
            }
            self.withheld.push(path);
        }
        Ok(())
    }

    /// Whether something is at `path` once the plan has been carried out.
    pub fn will_exist(&self, path: &Path) -> bool {
        self.actions.get(path).map_or_else(|| self.exists(path), |action| action.to.is_some())
    }
}

impl<'a, 'p> Guard<'a, 'p> {
    fn new(
        planner: &'a Planner<'p>,
        project: &'a Project,
        provenance: &'a Provenance<'a>,
    ) -> Result<Self> {
        let new = planner.actions.iter().filter(|(_, action)| action.to.is_some());
        let directories = BTreeSet::from_iter(new.flat_map(|(path, _)| parents_of(path)));
        let (user, places) = (UserConfig::read(project), &planner.root.places);
        let may_be_site = |directory: &&&Path| {
            [".git", "HEAD"].iter().any(|name| planner.exists(&directory.join(name)))
        };
        let sites = directories
            .iter()
            .filter(may_be_site)
            .flat_map(|directory| Site::all_at(&places.real(directory)));
        let named =
            sites.flat_map(|site| referenced::find(&site, &user)).chain(referenced::of_user(&user));
        let real = named.map(|(path, _)| paths::resolve_partly(&path).0.real);
        let named = real.filter_map(|path| places.name_of(&path)).collect();
        let is_repository =
            |directory| (directory, is_repository(directory, |path| planner.will_exist(path)));
        Ok(Self {
            planner,
            project,
            provenance,
            named,
            is_repository: directories.into_iter().map(is_repository).collect(),
        })
    }

    fn is_unsafe(&self, path: &Path, now: Option<&Entry>, to: &Entry) -> Result<bool> {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { return Ok(false) };
        let is_repository = |directory: &Path| self.is_repository.get(directory) == Some(&true);
        let is_marker =
            REPOSITORY_MARKERS.iter().chain(&["commondir"]).any(|marker| name == *marker);
        if is_marker
            && now.is_none()
            && is_repository(directory)
            && self.would_adopt_unsafe_files(directory)?
        {
            return Ok(true);
        } else if to.is_directory() {
            return Ok(false);
        }
        let mut hooks =
            path.ancestors().filter(|above| above.ends_with("hooks")).filter_map(Path::parent);
        let of_hook = hooks.find(|above| is_repository(above));
        let of_config = Some(directory)
            .filter(|_| CONFIGS.iter().any(|config| name == *config) && is_repository(directory));
        Ok(match (of_hook.or(of_config), name.to_str()) {
            (Some(repository), _)
                if self.is_restored_whole(repository) || self.is_moved(name, to) =>
            {
                // The top of the workspace is the checkout of a linked repository too.
                let checkout = shown(repository).parent().filter(|_| repository.ends_with(".git"));
                of_hook.is_none()
                    && self
                        .names_later_files([checkout.unwrap_or(repository), repository], Some(to))?
            }
            (Some(_), _) if of_hook.is_some() => !is_sample(path, to),
            (Some(_), _) => !self.is_harmless_change(now, to)?,
            _ if self
                .named
                .iter()
                .any(|named| path.starts_with(named) || named.starts_with(path)) =>
            {
                !self
                    .provenance
                    .is_users
                    .zip(to.content())
                    .is_some_and(|(is_users, content)| is_users(content))
            }
            (None, Some(".git")) => match self.repository_behind(directory, to, "gitdir:")? {
                Some(real) => self.checkout_has_later_files(directory, &real)?,
                None => true,
            },
            (None, Some("commondir")) if is_repository(directory) => {
                self.repository_behind(directory, to, "")?.is_none()
            }
            _ => false,
        })
    }

    /// A directory that was a repository when it was recorded had its config and hooks protected.
    fn is_restored_whole(&self, repository: &Path) -> bool {
        is_repository(repository, |path| self.provenance.earlier.contains(path))
    }

    /// Whether a config names hooks or includes a file that was changed while no config protected it.
    fn names_later_files(
        &self,
        [checkout, repository]: [&Path; 2],
        config: Option<&Entry>,
    ) -> Result<bool> {
        let text = self.planner.store.read_file(config, MAX_READ_BYTES)?.unwrap_or_default();
        let (places, until) =
            (&self.planner.root.places, self.provenance.protected_until.unwrap_or(i64::MIN));
        let is_later = |path: &PathBuf| {
            let inner = places.name_of(path).filter(|inner| {
                !self.planner.actions.contains_key(inner) && !self.planner.settled.contains(inner)
            });
            let file = inner.and_then(|inner| self.planner.root.stat(&inner).ok().flatten());
            file.is_some_and(|file| {
                disk::file_type(&file) != FileType::Directory && Status::of(&file).changed > until
            })
        };
        Ok(referenced::in_text(&text).into_iter().any(|(named, is_from_checkout)| {
            let start = if is_from_checkout { checkout } else { repository };
            let named = paths::resolve_partly(&places.real(start).join(named));
            let links = named.0.links.into_iter().map(|(link, _)| link);
            links
                .chain(paths::entries(&named.0.real))
                .chain([named.0.real.clone()])
                .any(|path| is_later(&path))
        }))
    }

    /// The same for a directory that becomes a checkout of the repository at the real path `git_directory`.
    fn checkout_has_later_files(&self, checkout: &Path, git_directory: &Path) -> Result<bool> {
        let repository = repository_of_checkout(git_directory);
        let Some(path) = self.planner.root.places.name_of(&repository.join("config")) else {
            return Ok(false);
        };
        let config = self.planner.planned(&path)?;
        // With its `.git` in place, the directory has been protected all along.
        Ok(!self.planner.exists(&checkout.join(".git"))
            && self.names_later_files([checkout; 2], config.as_ref())?)
    }

    /// Whether the plan only moves a file of the user's, as when a repository is renamed.
    fn is_moved(&self, name: &OsStr, to: &Entry) -> bool {
        self.planner.actions.iter().any(|(path, action)| {
            let is_same =
                action.to.is_none() && action.now.as_ref().is_some_and(|now| now.node == to.node);
            let is_protected =
                |above: &Path| is_repository(above, |path| self.planner.exists(path));
            is_same
                && path.file_name() == Some(name)
                && path.ancestors().skip(1).take(2).any(is_protected)
        })
    }

    fn is_harmless_change(&self, now: Option<&Entry>, to: &Entry) -> Result<bool> {
        let [now, to] =
            [now, Some(to)].map(|file| self.planner.store.read_file(file, MAX_READ_BYTES));
        let now = now?.unwrap_or_default();
        Ok(to?.is_some_and(|to| carry::adds_only_harmless(&now, &to)))
    }

    /// Whether a directory that is no repository yet has a config or hooks which the plan leaves there.
    fn would_adopt_unsafe_files(&self, directory: &Path) -> Result<bool> {
        if is_repository(directory, |path| self.planner.exists(path)) {
            return Ok(false);
        }
        let hooks = directory.join("hooks");
        let names = self.planner.root.names_in(&hooks);
        let in_hooks = names.iter().map(|name| hooks.join(OsStr::from_bytes(name)));
        for path in CONFIGS
            .iter()
            .chain(&["hooks", "commondir"])
            .map(|name| directory.join(name))
            .chain(in_hooks)
        {
            let entry = self
                .planner
                .observe(&path, None)?
                .filter(|_| !self.planner.actions.contains_key(&path));
            let was_protected = |Status { changed, .. }| {
                self.provenance.protected_until.is_some_and(|until| changed <= until)
            };
            if let Some(entry) =
                entry.filter(|entry| !entry.is_directory() && !was_protected(entry.status))
            {
                let is_config = CONFIGS.iter().any(|config| path == directory.join(config));
                if !(is_sample(&path, &entry)
                    || is_config && self.is_harmless_change(None, &entry)?)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The real path of the repository that a link, or a file with a path after `prefix`, leads to from
    /// `directory`. Every run protects the config and the hooks of one, except in a private home.
    fn repository_behind(
        &self,
        directory: &Path,
        pointer: &Entry,
        prefix: &str,
    ) -> Result<Option<PathBuf>> {
        let text = self.planner.store.read_file(Some(pointer), MAX_READ_BYTES)?;
        let named = match &pointer.node {
            Node::Link(text) => Some(&text[..]),
            _ => text
                .as_ref()
                .and_then(|text| Some(text.strip_prefix(prefix.as_bytes())?.trim_ascii())),
        };
        let (Some(named), places) = (named, &self.planner.root.places) else { return Ok(None) };
        let mut target = places.real(directory);
        for part in Path::new(OsStr::from_bytes(named)).components() {
            match part {
                Component::ParentDir => _ = target.pop(),
                part => target.push(part),
            }
            // A link in the workspace may be the command's, and could lead anywhere later.
            let is_link =
                match places.name_of(&target).map(|inner| self.planner.actions.get(&inner)) {
                    Some(Some(action)) => !action.to.as_ref().is_some_and(Entry::is_directory),
                    Some(None) => target.is_symlink(),
                    None => {
                        target = paths::resolve_partly(&target).0.real;
                        false
                    }
                };
            if is_link {
                return Ok(None);
            }
        }
        let is_protected = match places.name_of(&target) {
            Some(inner) => is_repository(&inner, |path| self.planner.will_exist(path)),
            None => {
                is_repository(&target, paths::exists)
                    && self.project.state.refuse_reserved(&target).is_ok()
            }
        };
        Ok(is_protected.then_some(target))
    }
}

/// Whether git takes a directory for a repository's or a linked worktree's own.
fn is_repository(directory: &Path, exists: impl Fn(&Path) -> bool) -> bool {
    let has = |name: &str| exists(&directory.join(name));
    has("HEAD") && (REPOSITORY_MARKERS.into_iter().all(has) || has("commondir"))
}

fn is_sample(path: &Path, entry: &Entry) -> bool {
    entry.is_file() && path.extension().is_some_and(|ending| ending == "sample")
}
