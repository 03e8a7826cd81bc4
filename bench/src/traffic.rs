//! Measures throughput and latency through each contender, against the same calls made directly.

use anyhow::Result;

use crate::measure::{Bench, Contenders, Relation, compare, printed_number, run_to_end};
use crate::namespace::{BENCH, SANDBOX};
use crate::origin::{BUNDLE, CA};
use crate::peers::{HTTP2_ORIGIN, Mode, NGINX_INTERCEPT, NGINX_TUNNEL, ORIGIN};

const ROUNDS: usize = 5;

pub fn tunnel(bench: &Bench) -> Result<()> {
    throughput(bench, Mode::Tunnel, "Tunnel")
}

pub fn intercept(bench: &Bench) -> Result<()> {
    let store = format!("echo $TOKEN | {SANDBOX} secret set TOKEN --host {ORIGIN}");
    run_to_end(bench.command("sh", "-c").arg(store))?;
    throughput(bench, Mode::Intercept, "Intercepted TLS")
}

pub fn latency(bench: &Bench) -> Result<()> {
    for (mode, name) in [(Mode::Tunnel, "Tunnel"), (Mode::Intercept, "Intercepted TLS")] {
        let _servers = (bench.nginx()?, bench.mitmproxy(mode)?);
        for (work, what) in [("connect", "a call on a new connection"), ("events", "an event")] {
            for client in ["curl", "python", "node"] {
                let mut contenders = contenders(bench, mode, &format!("{client}-{work}"))?;
                // curl parses its CA file for each connection. With all the system's roots, that
                // would take far longer than the call.
                let full_bundle = ("SSL_CERT_FILE".as_ref(), Some(BUNDLE.as_ref()));
                for (_, command) in &mut contenders {
                    if command.get_envs().any(|variable| variable == full_bundle) {
                        command.env("SSL_CERT_FILE", CA);
                    }
                }
                let title = format!("{name}, ms for {what}, {client}");
                let rounds = if (mode, work) == (Mode::Tunnel, "connect") { 31 } else { 7 };
                compare(&title, rounds, Relation::Difference, contenders, printed_number)?;
            }
        }
    }
    Ok(())
}

/// The command line of this program's client, for one kind of work.
pub fn client(work: &str, mode: Mode, host: &str) -> String {
    let path = if mode == Mode::Intercept { "keyed" } else { "open" };
    format!("{BENCH} client {work} https://{host}/{path}")
}

fn throughput(bench: &Bench, mode: Mode, name: &str) -> Result<()> {
    let _servers = (bench.nginx()?, bench.mitmproxy(mode)?);
    for (work, what) in [("requests", "requests/s on 16 connections"), ("large", "MB/s for 1 GB")] {
        let mut contenders = contenders(bench, mode, work)?;
        if mode == Mode::Intercept {
            let command = bench.sandbox(mode, HTTP2_ORIGIN, &client(work, mode, HTTP2_ORIGIN));
            contenders.insert(2, ("sandbox, to an origin with HTTP/2".into(), command));
            let mut command = bench.sandbox(mode, ORIGIN, &client(work, mode, ORIGIN));
            command.env_remove("TOKEN");
            contenders.insert(3, ("sandbox, with the key in its store".into(), command));
        }
        compare(&format!("{name}, {what}"), ROUNDS, Relation::Ratio, contenders, printed_number)?;
    }
    Ok(())
}

fn contenders(bench: &Bench, mode: Mode, work: &str) -> Result<Contenders> {
    let command_line = client(work, mode, ORIGIN);
    let host = if mode == Mode::Intercept { NGINX_INTERCEPT } else { NGINX_TUNNEL };
    let mut nginx = bench.direct(&client(work, mode, host));
    nginx.env("TOKEN", "placeholder");
    let mut all = vec![
        ("direct", bench.direct(&command_line)),
        ("sandbox", bench.sandbox(mode, ORIGIN, &command_line)),
        ("nginx", nginx),
        ("srt", bench.srt(mode, &command_line)?),
        ("mitmproxy", bench.behind_mitmproxy(mode, &command_line)),
    ];
    if mode == Mode::Tunnel {
        all.push(("codex", bench.codex(&command_line)?));
    }
    Ok(all.into_iter().map(|(name, command)| (name.into(), command)).collect())
}
