//! The user's toolchains and agents, which often lie under the home.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use super::View;
use crate::paths;
use crate::presets::Preset;
use crate::project::Project;

struct Toolchain {
    /// It names another place than `usual`.
    variable: &'static str,
    /// From the home.
    usual: &'static str,
    /// The part that is visible.
    part: &'static str,
    /// Globs in that part for the files that may hold a registry's token.
    credentials: &'static [&'static str],
}

const TOOLCHAINS: [Toolchain; 9] = [
    Toolchain::new("RUSTUP_HOME", ".rustup", "", &[]),
    Toolchain::new("CARGO_HOME", ".cargo", "bin", &[]),
    Toolchain::new("NVM_DIR", ".nvm", "", &[".npmrc", "versions/node/*/etc/npmrc"]),
    Toolchain::new(
        "PYENV_ROOT",
        ".pyenv",
        "",
        &["versions/*/pip.conf", "versions/*/envs/*/pip.conf"],
    ),
    Toolchain::new("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "", &["*/pip.conf"]),
    Toolchain::new("UV_TOOL_DIR", ".local/share/uv/tools", "", &["*/uv-receipt.toml"]),
    Toolchain::new("PIPX_HOME", ".local/share/pipx", "venvs", &PIPX),
    Toolchain::new("PIPX_HOME", ".local/pipx", "venvs", &PIPX),
    Toolchain::new("XDG_BIN_HOME", ".local/bin", "", &[]),
];
const PIPX: [&str; 2] = ["*/pip.conf", "*/pipx_metadata.json"];
/// These go inside with their directories. The others would send a tool's writes there.
const PASSED: [&str; 4] = ["NVM_DIR", "PYENV_ROOT", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR"];

impl Toolchain {
    const fn new(
        variable: &'static str,
        usual: &'static str,
        part: &'static str,
        credentials: &'static [&'static str],
    ) -> Self {
        Self { variable, usual, part, credentials }
    }
}

/// The place of each toolchain that is installed, and the globs for its credentials.
pub fn toolchains(project: &Project) -> impl Iterator<Item = (PathBuf, &'static [&'static str])> {
    let places = TOOLCHAINS.iter().map(|toolchain| {
        let top = named_by(toolchain.variable);
        let top = top.unwrap_or_else(|| project.state.home.join(toolchain.usual));
        (top.join(toolchain.part), toolchain.credentials)
    });
    places.filter(|(place, _)| place.is_dir())
}

/// What the toolchains need in the environment.
pub fn variables(view: &View) -> Vec<(&'static str, OsString)> {
    let access = |path: &Path| view.access(&paths::resolve(path).ok()?.real);
    let passed = PASSED.into_iter().filter_map(|name| {
        Some((name, named_by(name).filter(|place| access(place).is_some())?.into()))
    });
    // uv locks its directory of tools even to run one from its cache.
    let uv = view.home.join(".local/share/uv");
    let is_frozen = access(&uv.join("tools")) == Some(launcher::Access::Read);
    passed.chain(is_frozen.then(|| ("UV_TOOL_DIR", uv.join("private-tools").into()))).collect()
}

/// A program as the shell would find it, after the package tree or the environment that it is in.
pub fn installation(project: &Project, program: &OsStr) -> Vec<PathBuf> {
    let is_path = program.as_encoded_bytes().contains(&b'/');
    let search = if is_path { "".into() } else { env::var_os("PATH").unwrap_or_default() };
    let mut places = env::split_paths(&search).map(|place| project.directory.join(place));
    let Some(path) = places.find_map(|place| Some(place.join(program)).filter(|at| at.is_file()))
    else {
        return Vec::new();
    };
    // A link that a sandbox has planted must not pick the tree.
    let Ok(found) = project.resolve(&path, &[]) else { return Vec::new() };
    let above = || found.real.ancestors().skip(1);
    let packages = above().filter(|place| place.ends_with("node_modules")).last();
    let environment = above().nth(1).filter(|place| place.join("pyvenv.cfg").is_file());
    packages.or(environment).map(Path::to_owned).into_iter().chain([path]).collect()
}

/// The user's instructions and skills for an agent.
pub fn instructions(project: &Project, preset: &Preset) -> Vec<PathBuf> {
    let directory = project.state.home.join(&preset.directory);
    let entries = |place: PathBuf| {
        let paths = fs::read_dir(place).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| !path.file_name().is_some_and(is_dotted)).collect::<Vec<_>>()
    };
    let each = |name: &String| match name.strip_suffix("/*") {
        Some(parent) => entries(directory.join(parent)),
        None => {
            // Skills are often links to a checkout somewhere else.
            let links = entries(directory.join(name)).into_iter().filter(|path| path.is_symlink());
            [directory.join(name)].into_iter().chain(links).collect()
        }
    };
    preset.show.iter().flat_map(each).collect()
}

fn is_dotted(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

fn named_by(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|place| place.is_absolute())
}
