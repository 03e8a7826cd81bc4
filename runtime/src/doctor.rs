//! `sandbox doctor`: tries each layer for real.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use common::paths;
use common::text::{plural, shown};
use launcher::Limits;
use netpolicy::CaBundle;
use policy::Project;
use proxy::UpstreamProxy;

use crate::cgroup::Cgroup;
use crate::plan;

const LAYERS: [&str; 5] = ["namespaces", "network", "mounts", "Landlock", "seccomp"];

/// One thing that a run needs.
pub struct Check {
    /// Such as `Landlock`.
    pub name: &'static str,
    /// What was found, or why it failed. `None` if an earlier failure kept it from being tried.
    pub finding: Option<Result<String>>,
}

/// Tries each layer, and then a whole run. Call it before the process has a second thread.
pub fn check_machine(project: &Project, network: &netpolicy::Policy) -> Result<Vec<Check>> {
    let mut found = launcher::probe(&plan::network(network), &plan::bare()?);
    let layers = LAYERS.map(|layer| {
        let at = found.iter().position(|(name, _)| name == layer);
        (layer, at.map(|at| found.remove(at).1.map_err(anyhow::Error::from)))
    });
    let is_sound = layers.iter().all(|(_, finding)| matches!(finding, Some(Ok(_))));
    let others = [
        ("limits", Some(Ok(limits()))),
        ("CA bundle", Some(bundle(project))),
        ("way out", Some(way_out())),
        ("whole run", is_sound.then(|| whole_run(network))),
    ];
    Ok(layers.into_iter().chain(others).map(|(name, finding)| Check { name, finding }).collect())
}

fn limits() -> String {
    match Cgroup::create(&Limits { time: None, memory: Some(1 << 30), processes: Some(1) }) {
        Some(_) => "cgroup v2".into(),
        None => {
            "rlimits, as no cgroup v2 is delegated: memory is limited for each process by itself"
                .into()
        }
    }
}

fn bundle(project: &Project) -> Result<String> {
    let remedy = "install your system's ca-certificates, or name a PEM file in SSL_CERT_FILE";
    let path = workspace::host_bundle(project, &[])?
        .with_context(|| format!("there is none\n{remedy}"))?;
    let count = CaBundle::default()
        .add(&paths::read(&path, 16).with_context(|| format!("cannot read {}", shown(&path)))?);
    ensure!(count > 0, "{} holds no certificate\n{remedy}", shown(&path));
    Ok(format!("{} in {}", plural(count as u64, "certificate"), shown(&path)))
}

fn way_out() -> Result<String> {
    let is_chained = UpstreamProxy::from_environment().map_err(anyhow::Error::msg)?.is_used();
    Ok(if is_chained { "through the host's proxy, which was not called" } else { "direct" }.into())
}

/// In a home of its own, so that it leaves nothing in the user's state.
fn whole_run(network: &netpolicy::Policy) -> Result<String> {
    let home = tempfile::tempdir().context("cannot make a temporary directory")?;
    let (workspace, file) = (home.path().join("project"), home.path().join("policy.toml"));
    std::fs::create_dir(&workspace)?;
    std::fs::write(&file, if network.explicit_proxy { "network.capture = 'proxy'" } else { "" })?;
    let program = std::env::current_exe()?;
    let mut run = Command::new(&program);
    run.args(["run", "--policy"])
        .arg(file)
        .arg("--read")
        .arg(&program)
        .arg("--")
        .arg(&program)
        .arg("--version");
    let run = run.env("HOME", home.path()).env_remove("XDG_STATE_HOME").current_dir(workspace);
    let output = run.stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok("a command started and ended".into())
}
