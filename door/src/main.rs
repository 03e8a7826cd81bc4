//! The data door: an MCP server that gives an agent rows from local files and object storage, and
//! never the key to that storage.
//!
//! This file is the command line. To follow a call, read these modules in order:
//!
//! 1. [`mcp`] takes the call from a client, or from sandbox's gateway.
//! 2. [`door`] counts the call in the [`ledger`], and starts a worker process for it.
//! 3. [`worker`] confines itself, checks the call against the [`rules`], and runs the SQL engine.
//! 4. [`table`] turns files into tables for the engine, without their hidden columns.
//! 5. [`store`] reads the files' bytes, and only from paths that the rules allow.

#![forbid(unsafe_code)]

mod console;
mod door;
mod environment;
mod fault;
mod ledger;
mod mcp;
mod report;
mod rules;
mod settings;
mod store;
mod table;
mod tools;
mod verdict;
mod worker;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Parser, Subcommand};
use common::door::{HANDOVER_VERSION, Handover};
use common::text::escape;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};

use door::Door;
use mcp::{CallLog, Mode, Server};
use rules::{Rules, RulesFile};
use verdict::Verdict;

/// The exit status for a mistake in the arguments or the rules. Status 1 is for a denied path
/// or a failed check.
const ERROR_STATUS: u8 = 2;

/// Gives an agent rows from files and object storage over MCP, and keeps the storage's key.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The rules file, which names the data that can be read
    #[arg(long, global = true, value_name = "FILE")]
    rules: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say whether a path is allowed or denied, and by which rule; exits 0 or 1
    Test {
        /// As an agent would write it: ROOT/FOLDER/FILE
        path: String,
    },
    /// Check the rules, and sign in to each root; exits 1 if one cannot be listed
    Check,
    /// Serve an MCP client, over stdio unless a port is given
    Serve {
        /// Serve Streamable HTTP on 127.0.0.1, behind $SANDBOX_DOOR_TOKEN or a new token; 0 picks a free port
        #[arg(long)]
        port: Option<u16>,
        /// Keep a log for `sandbox lens --log`, as a new file in this folder
        #[arg(long, value_name = "FOLDER")]
        log: Option<PathBuf>,
    },
    /// Open a local page to enable roots, edit deny rules and try a path
    Settings {
        /// The port on 127.0.0.1 [default: a free one]
        #[arg(long)]
        port: Option<u16>,
    },
    // How a run's gateway starts the door.
    #[command(hide = true)]
    ForSandbox,
    // How the door starts a worker.
    #[command(hide = true)]
    Work,
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        console::say(format!("{error:#}"));
        ERROR_STATUS.into()
    })
}

fn run(Arguments { rules, command }: Arguments) -> Result<ExitCode> {
    // This keeps the storage's keys out of core dumps, and keeps the user's other processes from
    // reading them in this process's memory.
    nix::sys::prctl::set_dumpable(false)?;
    let rules_file = || -> Result<_> {
        Ok(RulesFile::read(rules.as_ref().context("name the rules: --rules door.toml")?)?)
    };
    match command {
        Command::Test { path } => return test(&rules_file()?.parse()?, &path),
        Command::Check => return block_on(check(rules_file()?)),
        Command::Settings { port } => block_on(settings::serve(rules_file()?, port.unwrap_or(0)))?,
        Command::Serve { port, log } => block_on(serve_standalone(rules_file()?, port, log))?,
        Command::ForSandbox => block_on(serve_gateway())?,
        // A worker must confine itself before it has a thread, so it builds its own runtime.
        Command::Work => worker::main()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // A read of standard input cannot be cancelled, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    result
}

/// `sandbox-door test`
fn test(rules: &Rules, path: &str) -> Result<ExitCode> {
    let verdict = Verdict::for_path(rules, path);
    let (label, status) = match verdict {
        Verdict::Allowed { .. } => ("allowed", ExitCode::SUCCESS),
        Verdict::Denied(_) => ("denied", ExitCode::FAILURE),
    };
    writeln!(io::stdout(), "{label}: {}", escape(&verdict.to_string()))?;
    Ok(status)
}

/// `sandbox-door check`
async fn check(rules_file: RulesFile) -> Result<ExitCode> {
    let door = Door::new(rules_file, String::new())?;
    let mut status = ExitCode::SUCCESS;
    for (name, root) in &door.rules.roots {
        let location = &root.location_text;
        let line = if root.enabled {
            match door.root_has_entries(name).await {
                Ok(true) => format!("ok      {name}: {location}"),
                Ok(false) => format!("empty   {name}: nothing is at {location}, or all is denied"),
                Err(fault) => {
                    status = ExitCode::FAILURE;
                    format!("failed  {}", fault.for_user())
                }
            }
        } else {
            format!("off     {name}")
        };
        writeln!(io::stdout(), "{}", escape(&line))?;
    }
    Ok(status)
}

/// `sandbox-door serve`
async fn serve_standalone(
    rules_file: RulesFile,
    port: Option<u16>,
    log_folder: Option<PathBuf>,
) -> Result<()> {
    let run = new_run_id()?;
    let door = Door::new(rules_file.clone(), run.clone())?;
    let call_log = CallLog::new(log_folder.as_deref(), &run, &rules_file.path)?;
    let server = Arc::new(Server { door, mode: Mode::Standalone(call_log) });
    let serving = async {
        match port {
            Some(port) => mcp::serve_http(server.clone(), port).await?,
            None => mcp::serve_stdio(server.clone(), BufReader::new(tokio::io::stdin())).await?,
        }
        Ok(())
    };
    let mut sigint = signal(SignalKind::interrupt())?;
    let mut sigterm = signal(SignalKind::terminate())?;
    let result = tokio::select! {
        result = serving => result,
        _ = sigint.recv() => Ok(()),
        _ = sigterm.recv() => Ok(()),
    };
    server.close();
    result
}

/// Serves the gateway of the run that has started this process.
///
/// The first line of standard input has the text of the rules, as the user has trusted it. The file
/// is not read again, because it may have changed since sandbox checked it.
async fn serve_gateway() -> Result<()> {
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    let mut input = BufReader::new(tokio::io::stdin());
    let mut line = String::new();
    input.read_line(&mut line).await?;
    let Handover { parent, run, path, text, closed, .. } = serde_json::from_str::<Handover>(&line)
        .ok()
        .filter(|handover| handover.v == HANDOVER_VERSION)
        .context(
            "sandbox-door and sandbox have different versions: install both from one release",
        )?;
    // The signal never comes if the run had ended before `set_pdeathsig` was called.
    ensure!(std::os::unix::process::parent_id() == parent, "the run has ended");
    let door = Door::new(RulesFile { path, text, private_paths: closed }, run)?;
    Ok(mcp::serve_stdio(Arc::new(Server { door, mode: Mode::BehindGateway }), input).await?)
}

fn new_run_id() -> Result<String> {
    let random = ring::rand::generate::<[u8; 6]>(&ring::rand::SystemRandom::new());
    Ok(hex::encode(random.map_err(|_| anyhow!("the kernel gives no random bytes"))?.expose()))
}
