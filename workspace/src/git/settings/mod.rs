//! git's settings inside: all of the user's that affect a result, and none that holds a token.
//!
//! The system's config becomes a generated file, and the user's becomes `~/.gitconfig` in the private
//! home. Each thus keeps its scope, so that `git config --global` and a program that turns one scope
//! off behave as they do outside. The few settings that must win over all others are in a variable.

mod copier;
mod filters;
mod global;
mod hooks;
mod host;
mod overrides;
mod signing;
mod tokens;
mod treatment;
mod urls;

use std::path::PathBuf;

use common::paths;
use policy::{Policy, Project};

use self::copier::Copier;
pub(crate) use self::global::write_global;
use self::host::Host;
pub(crate) use self::tokens::in_text as may_hold_token;
use super::config::is_true;
use crate::view::View;

/// The name of the generated file that git inside reads as its system config.
pub const FILE: &str = "gitconfig";
/// The end of that file. In a run with no mediator, nothing else keeps an automatic `git gc` from
/// pruning the worktrees that it cannot see.
const KEEP_WORKTREES: &str = "[gc]\n\tworktreePruneExpire = never\n";

pub(crate) fn add(view: &mut View, project: &Project, policy: &Policy) {
    let (xdg, home) = (project.state.config.join("git"), &project.state.home);
    let has_system = !std::env::var("GIT_CONFIG_NOSYSTEM").is_ok_and(|value| is_true(&value));
    let system_file = paths::from_variable("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".into());
    let global_files: Vec<PathBuf> = match paths::from_variable("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file],
        None => vec![xdg.join("config"), home.join(".gitconfig")],
    };

    let mut copier = Copier::new(Host { view, project, policy });
    let mut system = if has_system { copier.copy_top(&system_file) } else { String::new() };
    let own = String::from_iter(global_files.iter().map(|file| copier.copy_top(file)));
    let global = copier.copy_default_files(&xdg) + &own;
    let mut overrides = copier.finish();
    overrides.extend(overrides::of_presets(policy));

    view.git_overrides = overrides::to_variable(&overrides);
    if view.is_private(&project.home.real.join(global::NAME)) {
        view.generated_files.insert(global::GENERATED_NAME.into(), global);
    } else {
        // A grant shows the user's own file there, but perhaps not the files that it names.
        system += &global;
    }
    view.generated_files.insert(FILE.into(), system + KEEP_WORKTREES);
}
