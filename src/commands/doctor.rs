//! `sandbox doctor`: tries each layer for real.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use launcher::Limits;
use lens::table::{BAD, DIM, GOOD};
use proxy::{Chain, Roots};

use crate::cli::PolicyFlags;
use crate::message::{plural, shown, warn};
use crate::policy::{Policy, Untrusted};
use crate::project::Project;
use crate::run::cgroup::Cgroup;
use crate::run::plan;
use crate::{files, paths};

const LAYERS: [&str; 5] = ["namespaces", "network", "mounts", "Landlock", "seccomp"];

pub fn doctor() -> Result<u8> {
    let project = Project::find()?;
    let policy = Policy::load(&project, &PolicyFlags::default(), Untrusted::Warn);
    let policy = policy.inspect_err(|error| warn(format!("{error:#}"))).unwrap_or_default();
    let mut found = launcher::probe(&plan::network(&policy.network), &plan::bare()?);
    let layers = LAYERS.map(|layer| {
        let at = found.iter().position(|(name, _)| name == layer);
        (layer, at.map(|at| found.remove(at).1.map_err(anyhow::Error::from)))
    });
    let is_sound = layers.iter().all(|(_, finding)| matches!(finding, Some(Ok(_))));
    let others = [
        ("limits", Some(Ok(limits()))),
        ("CA bundle", Some(bundle(&project))),
        ("way out", Some(way_out())),
        ("whole run", is_sound.then(|| whole_run(&policy))),
    ];
    let mut status = 0;
    for (name, finding) in layers.into_iter().chain(others) {
        let (style, mark, text) = match finding {
            Some(Ok(text)) => (GOOD, "ok", text),
            Some(Err(error)) => (BAD, "FAILED", format!("{error:#}")),
            None => (DIM, "-", "not tried".into()),
        };
        status |= u8::from(mark != "ok");
        let text = text.lines().map(lens::escape).collect::<Vec<_>>().join(&format!("\n{:20}", ""));
        writeln!(anstream::stdout(), "{style}{mark:7}{style:#} {name:11} {text}")?;
    }
    Ok(status)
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
    let path =
        files::host_bundle(project, &[])?.with_context(|| format!("there is none\n{remedy}"))?;
    let count = Roots::default()
        .add(&paths::read(&path, 16).with_context(|| format!("cannot read {}", shown(&path)))?);
    ensure!(count > 0, "{} holds no certificate\n{remedy}", shown(&path));
    Ok(format!("{} in {}", plural(count as u64, "certificate"), shown(&path)))
}

fn way_out() -> Result<String> {
    let is_chained = Chain::from_environment().map_err(anyhow::Error::msg)?.is_used();
    Ok(if is_chained { "through the host's proxy, which was not called" } else { "direct" }.into())
}

/// In a home of its own, so that it leaves nothing in the user's state.
fn whole_run(policy: &Policy) -> Result<String> {
    let home = tempfile::tempdir().context("cannot make a temporary directory")?;
    let (workspace, file) = (home.path().join("project"), home.path().join("policy.toml"));
    std::fs::create_dir(&workspace)?;
    std::fs::write(
        &file,
        if policy.network.explicit_proxy { "network.capture = 'proxy'" } else { "" },
    )?;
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
