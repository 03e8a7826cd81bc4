//! Times sandbox against its peers: `sandbox-bench SANDBOX [start | watch | lens]...`.

#![forbid(unsafe_code)]

mod lens;
mod race;
mod start;
mod watch;

use anyhow::{Context, Result, bail};

use race::Bench;

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let sandbox =
        arguments.next().context("usage: sandbox-bench SANDBOX [start | watch | lens]...")?;
    let mut parts: Vec<_> = arguments.collect();
    if parts.is_empty() {
        parts = ["start", "watch", "lens"].map(String::from).into();
    }
    for part in parts {
        let bench = Bench::new(sandbox.as_ref())?;
        match &*part {
            "start" => start::run(&bench)?,
            "watch" => watch::run(&bench)?,
            "lens" => lens::run(&bench)?,
            _ => bail!("the parts are start, watch and lens"),
        }
    }
    Ok(())
}
