//! Carries in what chooses a tool's version, and what a tool has downloaded for its own use.
//!
//! Without its settings a shim does not fail: it runs the system's program.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use common::paths;
use launcher::GENERATED_DIR;
use policy::Project;
use policy::settings::decode;
use secrets::keyfile;
use toml::Table;

use super::findings::Findings;
use crate::git::settings::may_hold_token;
use crate::view::{MountReason, View};
use crate::warning::Warning;

pub const MISE: &str = "mise";
/// Shims look for these in each directory above the current one, and in the home.
const VERSION_FILES: [&str; 7] = [
    ".tool-versions",
    ".go-version",
    ".java-version",
    ".node-version",
    ".nvmrc",
    ".python-version",
    ".ruby-version",
];
/// The tables of mise's config that choose versions. Others, such as `env`, often hold keys.
const MISE_TABLES: [&str; 4] = ["tools", "alias", "tool_alias", "settings"];
/// A variable with such a name tells a tool where it is installed.
const DIRECTORY_ENDINGS: [&str; 5] = ["HOME", "ROOT", "_DIR", "_PREFIX", "_INSTALL"];
/// Tools write to these, so inside they must keep their defaults in the private home.
const NEVER_PASSED: [&str; 5] = ["HOME", "CARGO_HOME", "PIPX_HOME", "UV_TOOL_DIR", "XDG_BIN_HOME"];
/// These name the active environment, which may be in the workspace or the system.
const ENVIRONMENTS: [&str; 3] = ["CONDA_PREFIX", "GOROOT", "VIRTUAL_ENV"];
const PLAYWRIGHT_VARIABLE: &str = "PLAYWRIGHT_BROWSERS_PATH";

pub fn add(view: &mut View, project: &Project, scans: &[&Findings]) {
    let above_workspace =
        project.workspace.iter().flat_map(|workspace| workspace.ancestors().skip(1));
    let mut above = Vec::from_iter(above_workspace.filter(|path| path.parent().is_some()));
    if !above.contains(&project.home.real.as_path()) {
        above.push(&project.home.real);
    }
    if scans.iter().any(|scan| scan.has_shims) {
        for path in
            above.iter().flat_map(|directory| VERSION_FILES.map(|name| directory.join(name)))
        {
            // A stranger's repository could have a link of this name to a key.
            let name =
                |path: &Path| Some(path.file_name()?.to_str()?.trim_start_matches('.').to_owned());
            if path.is_file() && path.canonicalize().is_ok_and(|real| name(&real) == name(&path)) {
                view.grant_implicitly(project, &path, MountReason::Toolchain);
            }
        }
    }
    if scans.iter().any(|scan| scan.notable.iter().any(|name| name == MISE) || scan.has_shims) {
        add_mise_config(view, project, &above);
    }
    add_downloads(view, project);
}

/// The host's variables that the visible tools need. Each value is a visible path or a version.
pub fn variables(view: &View, search_path: &[PathBuf]) -> Vec<(String, OsString)> {
    let is_wanted = |(name, value): &(String, OsString)| {
        let path = Path::new(value);
        let reason = || {
            let real = paths::resolve(path).ok().filter(|_| path.is_absolute())?.real;
            view.access(&real).and(view.mount_of(&real)).map(|(.., reason)| reason)
        };
        if ENVIRONMENTS.contains(&name.as_str()) {
            reason().is_some()
        } else if DIRECTORY_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            !NEVER_PASSED.contains(&name.as_str())
                && (reason() == Some(&MountReason::Toolchain)
                    || search_path.iter().any(|entry| entry == path)
                        && view.mounts_under(path).next().is_some())
        } else {
            chooses_version(name) && value.to_str().is_some_and(|text| !keyfile::has_token(text))
        }
    };
    let all = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    all.filter(|_| !search_path.is_empty()).filter(is_wanted).collect()
}

/// As `PYENV_VERSION` and `ASDF_NODEJS_VERSION` do.
fn chooses_version(name: &str) -> bool {
    name.ends_with("ENV_VERSION")
        || name.ends_with("_VERSION") && (name.starts_with("ASDF_") || name.starts_with("MISE_"))
        || ["GOTOOLCHAIN", "RUSTUP_TOOLCHAIN"].contains(&name)
}

/// Merges the versions from mise's global config, and from those `above` the workspace, into one file.
fn add_mise_config(view: &mut View, project: &Project, above: &[&Path]) {
    let directory =
        paths::from_variable("MISE_CONFIG_DIR").unwrap_or(project.state.config.join(MISE));
    let mut files = Vec::from_iter(paths::entries(directory.join("conf.d")));
    files.sort();
    files.push(
        paths::from_variable("MISE_GLOBAL_CONFIG_FILE").unwrap_or(directory.join("config.toml")),
    );
    files.extend(
        above
            .iter()
            .rev()
            .flat_map(|above| ["mise.toml", ".mise.toml"].map(|name| above.join(name))),
    );
    let mut merged = Table::new();
    for file in files
        .into_iter()
        .filter(|file| file.extension().is_some_and(|ending| ending == "toml") && file.is_file())
    {
        match read_toml(view, project, &file) {
            Ok(config) => merge_versions(&mut merged, config),
            Err(why) => view.warnings.push(Warning::VersionsNotCarried { file, why }),
        }
    }
    if !merged.is_empty() {
        view.generated_files.insert("mise.toml".into(), merged.to_string());
        let file = Path::new(GENERATED_DIR).join("mise.toml");
        view.tool_variables.push(("MISE_GLOBAL_CONFIG_FILE".into(), file.into()));
    }
    // mise's record of trusted configs is outside. In here, such a config can do no more than the command.
    let workspace = project.workspace.clone();
    view.tool_variables
        .extend(workspace.map(|path| ("MISE_TRUSTED_CONFIG_PATHS".into(), path.into())));
}

/// An error quotes nothing of the file, which may hold keys.
fn read_toml(view: &View, project: &Project, file: &Path) -> Result<Table, String> {
    let real = project.resolve(file, &view.writable).map_err(|cause| cause.to_string())?.real;
    let bytes = paths::read(&real, 1).map_err(|cause| cause.to_string())?;
    let text = decode(&real, &bytes).map_err(|cause| cause.to_string())?;
    text.parse().map_err(|cause: toml::de::Error| {
        let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {} is not valid TOML", before.matches('\n').count() + 1)
    })
}

fn merge_versions(merged: &mut Table, mut config: Table) {
    for name in MISE_TABLES {
        let Some(toml::Value::Table(mut table)) = config.remove(name) else { continue };
        table.retain(|key, value| {
            !keyfile::is_secret_name(key) && !may_hold_token(&value.to_string())
        });
        if let Some(earlier) = merged.entry(name).or_insert(Table::new().into()).as_table_mut() {
            earlier.extend(table);
        }
    }
}

/// Shows each of Playwright's browsers, and each Go that `golang.org/dl` has fetched. The directories
/// above them stay the sandbox's own, so that it can add more, and sees no browser's profile.
fn add_downloads(view: &mut View, project: &Project) {
    let home = &project.state.home;
    let cache = paths::from_variable("XDG_CACHE_HOME").unwrap_or(home.join(".cache"));
    let browsers = paths::from_variable(PLAYWRIGHT_VARIABLE).unwrap_or(cache.join("ms-playwright"));
    if env::var_os(PLAYWRIGHT_VARIABLE).is_some_and(|value| value == "0") {
        // The browsers are then in the project's own packages.
        view.tool_variables.push((PLAYWRIGHT_VARIABLE.into(), "0".into()));
    } else if browsers != home.join(".cache/ms-playwright") && browsers.is_dir() {
        view.tool_variables.push((PLAYWRIGHT_VARIABLE.into(), browsers.clone().into()));
    }
    for (directory, marker) in
        [(browsers, "INSTALLATION_COMPLETE"), (home.join("sdk"), ".unpacked-success")]
    {
        for path in paths::entries(directory).filter(|path| paths::exists(&path.join(marker))) {
            // A run in one of the user's projects there could have made the marker.
            let real = paths::resolve_partly(&path).0.real;
            if project.writable_by_a_sandbox(&real, &view.writable).is_none() {
                view.grant_implicitly(project, &path, MountReason::Toolchain);
            }
        }
    }
}
