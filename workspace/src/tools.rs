//! The user's toolchains and agents, which often lie under the home.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::Result;
use common::paths::{self, Resolved};
use common::text::shown;
use launcher::{GENERATED_DIR, MountKind};
use policy::presets::registry::CARGO_CONFIG;
use policy::presets::{Preset, Way};
use policy::{PathPattern, Policy, Project, offer};

use super::View;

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
const IN_ENVIRONMENT: [&str; 3] = ["pip.conf", "pipx_metadata.json", "uv-receipt.toml"];
/// These go inside with their directories. The others would send a tool's writes there.
const PASSED: [&str; 5] =
    ["JAVA_HOME", "NVM_DIR", "PYENV_ROOT", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR"];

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

impl View {
    /// After the policy's grants, which they never narrow.
    pub(crate) fn add_tools(&mut self, project: &Project, policy: &Policy) -> Result<()> {
        for toolchain in TOOLCHAINS.iter().filter(|_| !policy.without_toolchains) {
            let top = paths::from_variable(toolchain.variable);
            let place = top
                .unwrap_or_else(|| project.state.home.join(toolchain.usual))
                .join(toolchain.part);
            if place.is_dir()
                && let Some(real) = self.offer(project, &place, "toolchain")
            {
                self.hide_in(project, &real, toolchain.credentials)?;
            }
        }
        // cargo reads such a file in each directory above the project, and takes no variable for one.
        if self.texts.contains_key(CARGO_CONFIG) {
            let link = MountKind::Link(Path::new(GENERATED_DIR).join(CARGO_CONFIG));
            self.add(Resolved::direct("/.cargo/config.toml"), link, "preset cargo");
        }
        self.link_offers(project, policy);
        if let Some(program) = &policy.agent {
            self.add_installation(project, program)?;
        }
        policy.presets.iter().try_for_each(|own| self.add_instructions(project, own.preset))
    }

    /// Nothing is made in a directory that is granted, as that is the user's own.
    fn link_offers(&mut self, project: &Project, policy: &Policy) {
        for (name, offer) in offer::offers(policy) {
            let Way::Link(link) = &offer.by else { continue };
            let link = project.home.real.join(link);
            if !self.is_private(&link) {
                let link = shown(&link);
                self.warnings.push(format!(
                    "{name} is not told of the run's MCP servers, as a grant covers {link}"
                ));
                continue;
            }
            for (link, target) in offer::links(name, link) {
                self.add(
                    Resolved::direct(link),
                    MountKind::Link(target),
                    &format!("preset {name}"),
                );
            }
        }
    }

    /// A program as the shell would find it, with the package tree or the environment that it is in.
    fn add_installation(&mut self, project: &Project, program: &OsStr) -> Result<()> {
        // A link that a sandbox has planted must not pick the tree.
        let found =
            project.program(program).and_then(|path| project.resolve(&path, &self.writable).ok());
        let Some(found) = found else { return Ok(()) };
        let above = || found.real.ancestors().skip(1);
        let packages = above().filter(|place| place.ends_with("node_modules")).last();
        let environment = above().nth(1).filter(|place| {
            place.join("pyvenv.cfg").is_file()
                && project.state.once_writable(&place.join("pyvenv.cfg")).is_none()
        });
        let tree = packages.or(environment).unwrap_or(&found.real);
        if let Some(real) = self.offer(project, tree, "the agent's installation") {
            self.hide_in(project, &real, &IN_ENVIRONMENT)?;
            let is_lost = found.links.iter().any(|(link, _)| self.access(link).is_none());
            self.program = is_lost.then_some(found.real);
        }
        Ok(())
    }

    /// The user's instructions and skills for an agent.
    fn add_instructions(&mut self, project: &Project, preset: &Preset) -> Result<()> {
        for name in &preset.show {
            let top = project.state.home.join(&preset.directory).join(name.trim_end_matches("/*"));
            if !self.may_follow(&top, |real| real.file_name() == top.file_name()) {
                continue;
            }
            let mut shown: Vec<_> = paths::entries(&top).collect();
            shown.retain(|path| !path.file_name().is_some_and(is_dotted));
            // Skills are often links to a checkout somewhere else.
            if name.ends_with("/*") || shown.iter().any(|path| path.is_symlink()) {
                shown.retain(|path| self.may_follow(path, |real| real.join("SKILL.md").is_file()));
            } else {
                shown = vec![top];
            }
            for path in shown {
                let real = self.offer(project, &path, &format!("preset {}", preset.name));
                if let Some(real) = real.filter(|real| {
                    real.is_dir() && !self.writable.iter().any(|own| real.starts_with(own))
                }) {
                    self.hide_in(project, &real, &[".git/config"])?;
                    self.instructions.push(real);
                }
            }
        }
        Ok(())
    }

    /// A link can come along in a directory that the user has copied from a stranger, and lead to
    /// `~/.ssh`. So its target must look like instructions, or be visible anyway.
    fn may_follow(&mut self, path: &Path, fits: impl Fn(&Path) -> bool) -> bool {
        let Some(real) = path.is_symlink().then(|| path.canonicalize().ok()).flatten() else {
            return !path.is_symlink();
        };
        let is_markdown = real.is_file() && real.extension().is_some_and(|kind| kind == "md");
        let follows = is_markdown || real.is_dir() && fits(&real) || self.access(&real).is_some();
        if !follows {
            self.leave_out(path, &real, "it is a link to neither a skill nor Markdown");
        }
        follows
    }

    fn hide_in(&mut self, project: &Project, place: &Path, globs: &[&str]) -> Result<()> {
        for glob in globs {
            self.credentials.push(PathPattern::parse(project, place, glob)?);
        }
        Ok(())
    }
}

/// What the toolchains need in the environment.
pub fn variables(view: &View) -> Vec<(&'static str, OsString)> {
    let access = |path: &Path| view.access(&paths::resolve(path).ok()?.real);
    let passed = PASSED.into_iter().filter_map(|name| {
        Some((name, paths::from_variable(name).filter(|place| access(place).is_some())?.into()))
    });
    // uv locks its directory of tools even to run one from its cache.
    let uv = view.home.join(".local/share/uv");
    let is_frozen = access(&uv.join("tools")) == Some(launcher::Access::Read);
    passed.chain(is_frozen.then(|| ("UV_TOOL_DIR", uv.join("private-tools").into()))).collect()
}

fn is_dotted(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}
