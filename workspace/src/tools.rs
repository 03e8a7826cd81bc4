//! Makes the user's toolchains and agents visible. They often lie under the home, which
//! a sandbox does not see otherwise.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use launcher::{Access, GENERATED_DIR, MountKind};
use policy::presets::Delivery;
use policy::presets::registry::CARGO_CONFIG;
use policy::{PathPattern, PatternError, Policy, Project, mcp_offer};

use crate::view::{MountReason, View};
use crate::warning::Warning;

struct Toolchain {
    /// The variable that can name another directory than `default`.
    variable: &'static str,
    /// The toolchain's directory, relative to the home.
    default: &'static str,
    /// The part of that directory that is visible. Empty for all of it.
    visible: &'static str,
    /// Globs, relative to the visible part, for the files that may hold a registry's token.
    token_files: &'static [&'static str],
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
    Toolchain::new("PIPX_HOME", ".local/share/pipx", "venvs", &PIPX_TOKEN_FILES),
    Toolchain::new("PIPX_HOME", ".local/pipx", "venvs", &PIPX_TOKEN_FILES),
    Toolchain::new("XDG_BIN_HOME", ".local/bin", "", &[]),
];
const PIPX_TOKEN_FILES: [&str; 2] = ["*/pip.conf", "*/pipx_metadata.json"];
/// The files of a Python environment that may hold a registry's token.
const VENV_TOKEN_FILES: [&str; 3] = ["pip.conf", "pipx_metadata.json", "uv-receipt.toml"];
/// These variables are passed in if their directories are visible. The toolchains' other variables
/// are not, because they would make a tool write to a read-only directory.
const PASSED_VARIABLES: [&str; 5] =
    ["JAVA_HOME", "NVM_DIR", "PYENV_ROOT", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR"];

impl Toolchain {
    const fn new(
        variable: &'static str,
        default: &'static str,
        visible: &'static str,
        token_files: &'static [&'static str],
    ) -> Self {
        Self { variable, default, visible, token_files }
    }

    fn visible_directory(&self, project: &Project) -> PathBuf {
        let named = paths::from_variable(self.variable);
        named.unwrap_or_else(|| project.state.home.join(self.default)).join(self.visible)
    }
}

/// Call this after the policy's grants. It leaves what they show as it is.
pub(crate) fn add(view: &mut View, project: &Project, policy: &Policy) -> Result<(), PatternError> {
    for toolchain in TOOLCHAINS.iter().filter(|_| !policy.without_toolchains) {
        let directory = toolchain.visible_directory(project);
        if directory.is_dir()
            && let Some(real) = view.grant_implicitly(project, &directory, MountReason::Toolchain)
        {
            hide_token_files(view, project, &real, toolchain.token_files)?;
        }
    }
    // No variable can name a config for cargo, but it reads one in each directory above the project.
    if view.generated_files.contains_key(CARGO_CONFIG) {
        let link = MountKind::Link(Path::new(GENERATED_DIR).join(CARGO_CONFIG));
        view.add(Resolved::direct("/.cargo/config.toml"), link, MountReason::Preset("cargo"));
    }
    link_mcp_offers(view, project, policy);
    if let Some(program) = &policy.agent {
        add_installation(view, project, program)?;
    }
    Ok(())
}

/// The variables that the visible toolchains need inside.
pub fn variables(view: &View) -> Vec<(&'static str, OsString)> {
    let access = |path: &Path| view.access(&paths::resolve(path).ok()?.real);
    let mut variables = Vec::new();
    for name in PASSED_VARIABLES {
        let directory = paths::from_variable(name).filter(|path| access(path).is_some());
        variables.extend(directory.map(|path| (name, path.into())));
    }
    // uv locks its directory of tools even to run a tool from its cache, so it needs a writable one.
    let uv = view.home.join(".local/share/uv");
    if access(&uv.join("tools")) == Some(Access::Read) {
        variables.push(("UV_TOOL_DIR", uv.join("private-tools").into()));
    }
    variables
}

/// Makes the links through which an agent finds the run's MCP servers. No link is made in a granted
/// directory, because that directory is the user's own.
fn link_mcp_offers(view: &mut View, project: &Project, policy: &Policy) {
    for (agent, offer) in mcp_offer::offers(policy) {
        let Delivery::Link(link) = &offer.by else { continue };
        let link = project.home.real.join(link);
        if !view.is_private(&link) {
            view.warnings.push(Warning::McpLinkGranted { agent, link });
            continue;
        }
        for (link, target) in mcp_offer::links(agent, link) {
            view.add(Resolved::direct(link), MountKind::Link(target), MountReason::Preset(agent));
        }
    }
}

/// Shows a program as the shell would find it, with the `node_modules` or the Python environment
/// that it lies in.
fn add_installation(view: &mut View, project: &Project, name: &OsStr) -> Result<(), PatternError> {
    // `resolve` refuses a link that a sandbox could have planted, which must not pick the tree.
    let program =
        project.program(name).and_then(|path| project.resolve(&path, &view.writable).ok());
    let Some(program) = program else { return Ok(()) };
    let above = || program.real.ancestors().skip(1);
    let node_modules = above().filter(|directory| directory.ends_with("node_modules")).last();
    let venv = above().nth(1).filter(|directory| {
        let marker = directory.join("pyvenv.cfg");
        marker.is_file() && project.state.writable_ancestor(&marker).is_none()
    });
    let tree = node_modules.or(venv).unwrap_or(&program.real);
    if let Some(real) = view.grant_implicitly(project, tree, MountReason::AgentInstallation) {
        hide_token_files(view, project, &real, &VENV_TOKEN_FILES)?;
        let lacks_a_link = program.links.iter().any(|(link, _)| view.access(link).is_none());
        view.program = lacks_a_link.then_some(program.real);
    }
    Ok(())
}

fn hide_token_files(
    view: &mut View,
    project: &Project,
    directory: &Path,
    globs: &[&str],
) -> Result<(), PatternError> {
    for glob in globs {
        view.token_patterns.push(PathPattern::parse(project, directory, glob)?);
    }
    Ok(())
}
