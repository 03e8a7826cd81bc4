//! The data door: an agent gets rows from object storage, and never the key to it.

#![forbid(unsafe_code)]

mod door;
mod fault;
mod ledger;
mod mcp;
mod places;
mod question;
mod rules;
mod settings;
mod store;
mod table;
mod worker;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{anyhow, ensure, Context, Result};
use clap::{Parser, Subcommand};
use common::door::{Handover, HANDOVER_VERSION};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{signal, SignalKind};

use door::Door;
use mcp::Server;
use mcp::record::Record;
use rules::{Rules, Source};

/// Gives an agent rows from files and object storage over MCP, and keeps the storage's key.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The file that names all that can be reached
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
    /// Open a local page to tick roots, edit deny rules and try a path
    Settings {
        /// The port on 127.0.0.1 [default: a free one]
        #[arg(long)]
        port: Option<u16>,
    },
    #[command(hide = true)]
    ForSandbox,
    #[command(hide = true)]
    Work,
}

fn main() -> ExitCode {
    let run = |arguments: Arguments| {
        // No core dump holds the sign-in, and no other process of the user's can read it here.
        nix::sys::prctl::set_dumpable(false)?;
        if let Command::Work = arguments.command {
            return worker::main().map(|()| true);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let done = runtime.block_on(dispatch(arguments));
        // A read of standard input cannot be called off.
        runtime.shutdown_background();
        done
    };
    match run(Arguments::parse()) {
        Ok(is_fine) => u8::from(!is_fine).into(),
        Err(error) => {
            say(format!("{error:#}"));
            2.into()
        }
    }
}

async fn dispatch(Arguments { rules, command }: Arguments) -> Result<bool> {
    let source = || Source::read(rules.as_ref().context("name the rules: --rules door.toml")?);
    match command {
        Command::Test { path } => {
            let (is_allowed, why) = verdict(&source()?.rules()?, &path);
            let word = if is_allowed { "allowed" } else { "denied" };
            writeln!(io::stdout(), "{word}: {}", common::text::escape(&why))?;
            return Ok(is_allowed);
        }
        Command::Check => return check(&Door::new(source()?, String::new())?).await,
        Command::Settings { port } => settings::serve(source()?, port.unwrap_or(0)).await?,
        Command::Serve { port, log } => serve(source()?, port, log).await?,
        Command::ForSandbox | Command::Work => serve_sandbox().await?,
    }
    Ok(true)
}

async fn check(door: &Door) -> Result<bool> {
    let mut is_fine = true;
    for (name, root) in &door.rules.roots {
        let line = match root.enabled {
            false => format!("off     {name}"),
            true => match door.try_root(name).await {
                Ok(true) => format!("ok      {name}: {}", root.written),
                Ok(false) => {
                    format!("empty   {name}: nothing is at {}, or all is denied", root.written)
                }
                Err(fault) => {
                    is_fine = false;
                    format!("failed  {}", fault.blocked.unwrap_or(fault.words))
                }
            },
        };
        writeln!(io::stdout(), "{}", common::text::escape(&line))?;
    }
    Ok(is_fine)
}

async fn serve(source: Source, port: Option<u16>, log: Option<PathBuf>) -> Result<()> {
    let random = ring::rand::generate::<[u8; 6]>(&ring::rand::SystemRandom::new());
    let run = hex::encode(random.or(Err(anyhow!("the kernel gives no random bytes")))?.expose());
    let door = Door::new(source.clone(), run.clone())?;
    let record = Some(Record::new(log.as_deref(), &run, &source.path)?);
    let server = Arc::new(Server { door, record });
    let serving = async {
        match port {
            Some(port) => mcp::http::serve(server.clone(), port).await,
            None => {
                Ok(mcp::stdio::serve(server.clone(), BufReader::new(tokio::io::stdin())).await?)
            }
        }
    };
    let (mut interrupt, mut end) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let done = tokio::select! {
        done = serving => done,
        _ = interrupt.recv() => Ok(()),
        _ = end.recv() => Ok(()),
    };
    server.record.iter().for_each(Record::close);
    done
}

/// The rules come as the bytes that sandbox has trusted. The file is not read a second time.
async fn serve_sandbox() -> Result<()> {
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    let (mut input, mut line) = (BufReader::new(tokio::io::stdin()), String::new());
    input.read_line(&mut line).await?;
    let handover =
        serde_json::from_str::<Handover>(&line).ok().filter(|own| own.v == HANDOVER_VERSION);
    let Handover { parent, run, path, text, closed, .. } =
        handover.context("this is not the version of sandbox: install both from one release")?;
    ensure!(std::os::unix::process::parent_id() == parent, "the run has ended");
    let server = Server { door: Door::new(Source { path, text, closed }, run)?, record: None };
    Ok(mcp::stdio::serve(server.into(), input).await?)
}

/// Whether an agent may read a path, and why. Nothing is sent.
fn verdict(rules: &Rules, path: &str) -> (bool, String) {
    let place = rules.admit(path).and_then(|place| store::foresee(rules, &place).map(|()| place));
    match place {
        Ok(place) => {
            let (name, root) = (place.root(), &rules.root_of(&place).written);
            (true, format!("{place} is in the root {name} = {root:?}, and matches no deny pattern"))
        }
        Err(fault) => (false, fault.blocked.unwrap_or(fault.words)),
    }
}

fn say(words: impl Display) {
    let lines = Vec::from_iter(words.to_string().lines().map(common::text::escape));
    let _ = writeln!(io::stderr(), "sandbox-door: {}", lines.join("\n"));
}
