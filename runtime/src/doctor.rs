//! `sandbox doctor`: checks that this machine can run a sandbox, by setting up each layer of
//! confinement.

use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use common::paths;
use common::text::{escape_path, plural};
use launcher::Limits;
use netpolicy::CaBundle;
use policy::Project;
use proxy::{InvalidProxyVariable, UpstreamProxy};
use workspace::CaBundleError;

use crate::cgroup::Cgroup;
use crate::plan::{self, InvalidLandlockAbi};
use crate::warning::CA_BUNDLE_REMEDY;

/// One thing that a run needs.
pub struct Check {
    /// Such as `Landlock`.
    pub name: &'static str,
    /// What was found, or why it failed. `None` if an earlier failure kept it from being tried.
    pub finding: Option<Result<String, CheckError>>,
}

/// Why a check has failed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum CheckError {
    #[error("there is none\n{CA_BUNDLE_REMEDY}")]
    NoCaBundle,
    #[error("cannot read {}: {cause}", escape_path(.path))]
    UnreadableCaBundle { path: PathBuf, cause: io::Error },
    #[error("{} holds no certificate\n{CA_BUNDLE_REMEDY}", escape_path(.0))]
    EmptyCaBundle(PathBuf),
    #[error("cannot make a temporary directory: {cause}")]
    TemporaryDirectory { cause: io::Error },
    #[error("{}", String::from_utf8_lossy(.stderr).trim())]
    RunFailed { stderr: Vec<u8> },
    #[error(transparent)]
    Layer(#[from] launcher::Error),
    #[error(transparent)]
    CaBundle(#[from] CaBundleError),
    #[error(transparent)]
    UpstreamProxy(#[from] InvalidProxyVariable),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Tries each layer, and then a whole run. Call it before the process has a second thread.
pub fn check_machine(
    project: &Project,
    network: &netpolicy::Policy,
) -> Result<Vec<Check>, InvalidLandlockAbi> {
    let mut found = launcher::probe(&plan::network(network), &plan::from_environment()?);
    let layers = launcher::Subsystem::ALL.map(|layer| {
        let index = found.iter().position(|(name, _)| *name == layer);
        (layer.name(), index.map(|index| found.remove(index).1.map_err(CheckError::from)))
    });
    let layers_work = layers.iter().all(|(_, finding)| matches!(finding, Some(Ok(_))));
    let others = [
        ("limits", Some(Ok(check_limits()))),
        ("CA bundle", Some(check_ca_bundle(project))),
        ("way out", Some(check_upstream_proxy())),
        ("whole run", layers_work.then(|| check_whole_run(network))),
    ];
    Ok(layers.into_iter().chain(others).map(|(name, finding)| Check { name, finding }).collect())
}

fn check_limits() -> String {
    match Cgroup::create(&Limits { time: None, memory: Some(1 << 30), processes: Some(1) }) {
        Some(_) => "cgroup v2".into(),
        None => {
            "rlimits, as no cgroup v2 is delegated: memory is limited for each process by itself"
                .into()
        }
    }
}

fn check_ca_bundle(project: &Project) -> Result<String, CheckError> {
    let path = workspace::host_bundle_path(project, &[])?.ok_or(CheckError::NoCaBundle)?;
    let pem = paths::read(&path, 16)
        .map_err(|cause| CheckError::UnreadableCaBundle { path: path.clone(), cause })?;
    let count = CaBundle::default().add(&pem);
    if count == 0 {
        return Err(CheckError::EmptyCaBundle(path));
    }
    Ok(format!("{} in {}", plural(count as u64, "certificate"), escape_path(&path)))
}

fn check_upstream_proxy() -> Result<String, CheckError> {
    let has_upstream_proxy = UpstreamProxy::from_environment()?.is_used();
    Ok(if has_upstream_proxy { "through the host's proxy, which was not called" } else { "direct" }
        .into())
}

/// Runs `sandbox --version` in a sandbox. It uses a temporary home, so that it leaves nothing in
/// the user's state directory.
fn check_whole_run(network: &netpolicy::Policy) -> Result<String, CheckError> {
    let home = tempfile::tempdir().map_err(|cause| CheckError::TemporaryDirectory { cause })?;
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
    if !output.status.success() {
        return Err(CheckError::RunFailed { stderr: output.stderr });
    }
    Ok("a command started and ended".into())
}
