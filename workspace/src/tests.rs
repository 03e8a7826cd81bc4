//! Tests of the verdicts and of the review, on a workspace in a temporary directory. None starts a
//! sandbox.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;

use common::paths::Resolved;
use common::state::State;
use launcher::observe::{Entry, FileOp, ObservedPath};
use lens::Need;
use policy::trust::OnUntrusted;
use policy::{Flags, Project, RunSpec};
use tempfile::TempDir;

use crate::explain::{self, PathVerdict};
use crate::review::Candidates;
use crate::verdict::{Judge, Obstacle, Verdict};
use crate::{MaskReason, MaskRule, Masks, MountReason, Protections, View, Watcher};

/// A home with the workspace `app` in it. Paths in the tests are relative to the home.
struct Home {
    root: PathBuf,
    _directory: TempDir,
}

/// What a run in that workspace would be given.
struct Plan {
    home: Home,
    spec: RunSpec,
    view: Arc<View>,
    rules: Vec<MaskRule>,
    watcher: Watcher,
    masks: Masks,
}

impl Home {
    fn with_files(names: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let home = Self { root: directory.path().canonicalize().unwrap(), _directory: directory };
        for name in names {
            home.write(name, "");
        }
        home
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// The files that need review after these operations, each with its reason.
    fn review(&self, operations: &[(FileOp, &str, Option<&str>)]) -> Vec<String> {
        let mut candidates = Candidates::default();
        for (op, path, from) in operations {
            let from = from.map(|from| self.root.join(from));
            candidates.note(*op, &self.root.join(path), from.as_deref());
        }
        let (files, is_partial) = candidates.confirmed();
        assert!(!is_partial);
        let start = self.root.as_os_str().len() + 1;
        files.iter().map(|file| format!("{}: {}", &file.path[start..], file.reason)).collect()
    }
}

impl Plan {
    fn new() -> Self {
        let home = Home::with_files(&[
            "app/main.rs",
            "app/.env",
            "app/a.pem",
            "app/public.pem",
            "app/.git/config",
            "app/.git/hooks/pre-commit",
            "docs/guide.md",
            "private/notes",
        ]);
        let policy = "[filesystem]\nread = ['~/docs']\nhide = ['*.pem']\nunhide = ['public.pem']";
        home.write("app/sandbox.toml", policy);
        let directory = home.root.join(".local/state/sandbox");
        let state = State {
            home: home.root.clone(),
            config: home.root.join(".config"),
            directory: Resolved::direct(&directory),
            reserved_directories: vec![directory],
        };
        let project = Project::with_workspace(state, Some(home.root.join("app"))).unwrap();
        let spec = RunSpec::compile(project, Flags::default(), OnUntrusted::Warn(&|_| {})).unwrap();
        let view = Arc::new(View::new(&spec).unwrap());
        let rules = Protections::find(&spec, &view, None).unwrap().rules;
        let mut watcher = Watcher::new(&spec, view.clone(), rules.clone()).unwrap();
        let masks = watcher.scan().unwrap();
        Self { home, spec, view, rules, watcher, masks }
    }

    fn explain(&self, name: &str) -> PathVerdict {
        let path = self.home.root.join(name);
        explain::path(self.spec.policy(), &self.view, &self.rules, &self.masks, &path)
    }

    fn judge(
        &self,
        op: FileOp,
        target: (&str, Entry),
        source: Option<(&str, Entry)>,
    ) -> Option<Verdict> {
        let observed =
            |(name, entry)| ObservedPath { path: self.home.root.join::<&str>(name), entry };
        let mut judge = Judge::new(&self.view);
        judge.add_masks(&self.masks);
        judge.file(op, &observed(target), source.map(observed).as_ref())
    }
}

const FILE: Entry = Entry::File { is_executable: false };

#[test]
fn a_path_is_explained_by_its_mask_or_else_its_mount() {
    let plan = Plan::new();
    assert_eq!(plan.explain("app/main.rs"), PathVerdict::Writable(MountReason::Workspace));
    assert_eq!(plan.explain("app/public.pem"), PathVerdict::Writable(MountReason::Workspace));
    assert_eq!(plan.explain("app/a.pem"), PathVerdict::Hidden(MaskReason::PolicyHide));
    assert_eq!(plan.explain("app/not/yet.pem"), PathVerdict::Hidden(MaskReason::PolicyHide));
    assert!(plan.explain("docs/guide.md").to_string().ends_with("app/sandbox.toml:2:9"));
    assert_eq!(plan.explain("private/notes"), PathVerdict::Shadowed(plan.home.root.clone()));
    assert_eq!(plan.explain("/no-such-directory"), PathVerdict::NotGranted);
}

#[test]
fn a_blocked_operation_has_its_reason_and_the_grant_that_it_needs() {
    let plan = Plan::new();
    for (op, target, reason, needs) in [
        (FileOp::Read, ("app/a.pem", FILE), "hidden: the policy's hide", Some(Need::Unhide)),
        (FileOp::Remove, ("app/.git", Entry::Directory), "fixed in place: it is git's", None),
        (FileOp::Write, ("docs/guide.md", FILE), "read-only: ", Some(Need::Write)),
        (FileOp::Write, ("/usr/bin/env", FILE), "read-only: system", None),
        (FileOp::Read, ("private/notes", Entry::Unreachable), "not granted", Some(Need::Read)),
    ] {
        let verdict = plan.judge(op, target, None).unwrap();
        assert!(verdict.to_string().starts_with(reason), "{target:?}: {verdict}");
        assert_eq!((verdict.action(), verdict.needs()), (lens::Action::Blocked, needs));
    }
}

#[test]
fn a_rename_is_judged_at_both_ends() {
    let plan = Plan::new();
    let rename = |from| plan.judge(FileOp::Rename, ("app/new", Entry::Missing), Some((from, FILE)));
    assert_eq!(rename("app/main.rs"), Some(Verdict::Allowed(MountReason::Workspace)));
    assert_eq!(
        rename("app/a.pem"),
        Some(Verdict::SourceBlocked(Obstacle::Hidden(MaskReason::PolicyHide)))
    );
}

#[test]
fn what_would_fail_outside_too_gets_no_verdict() {
    let plan = Plan::new();
    assert_eq!(plan.judge(FileOp::Read, ("app/missing", Entry::Missing), None), None);
    assert_eq!(plan.judge(FileOp::Read, ("private/missing", Entry::Unreachable), None), None);
}

#[test]
fn a_file_that_appears_during_the_run_is_masked() {
    let mut plan = Plan::new();
    plan.home.write("app/new/b.pem", "");
    plan.home.write("app/.git/commondir", "");
    let masks = plan.watcher.changes().unwrap();
    let reason =
        |name| masks.iter().find(|(mask, _)| mask.path.ends_with(name)).map(|(_, reason)| *reason);
    assert_eq!(reason("new/b.pem"), Some(MaskReason::PolicyHide));
    assert_eq!(reason("new"), Some(MaskReason::HoldsProtected));
    assert_eq!(reason("commondir"), Some(MaskReason::GitConfigAbsent));
}

#[test]
fn only_written_files_that_the_host_would_run_need_review() {
    let written =
        [".envrc", "main.rs", "src/config", "x/.git/hooks/a.sample", "x/.git/hooks/post-merge"];
    let home = Home::with_files(&written);
    home.write(".vscode/tasks.json", "not written by the run");
    let mut operations = Vec::from(written.map(|path| (FileOp::Create, path, None)));
    operations.push((FileOp::Create, "removed-again/.envrc", None));
    assert_eq!(
        home.review(&operations),
        [".envrc: a shell runs it", "x/.git/hooks/post-merge: git runs it as a hook"]
    );
}

#[test]
fn files_that_arrive_with_a_directory_or_a_link_need_review() {
    let home = Home::with_files(&[".vscode/tasks.json", "moved/.envrc"]);
    symlink("elsewhere", home.root.join(".husky")).unwrap();
    let review = home.review(&[
        (FileOp::Rename, ".vscode", Some("harmless")),
        (FileOp::Create, "draft/.envrc", None),
        (FileOp::Rename, "moved", Some("draft")),
        (FileOp::Symlink, ".husky", None),
    ]);
    assert_eq!(
        review,
        [
            ".husky: a link in the place of a directory of hooks or settings",
            ".vscode/tasks.json: an editor runs what it says",
            "moved/.envrc: a shell runs it",
        ]
    );
}
