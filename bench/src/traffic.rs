//! Calls through each contender, against the same calls made directly.

use anyhow::Result;

use crate::arena::{BENCH, SANDBOX};
use crate::origin::{BUNDLE, CA};
use crate::peers::{HTTP2_ORIGIN, Mode, NGINX_OPENED, NGINX_TUNNEL, ORIGIN};
use crate::race::{Against, Bench, Contenders, compare, figure, finish};

const ROUNDS: usize = 5;

pub fn tunnel(bench: &Bench) -> Result<()> {
    throughput(bench, Mode::Tunnel, "Tunnel")
}

pub fn opened(bench: &Bench) -> Result<()> {
    let store = format!("echo $TOKEN | {SANDBOX} secret set TOKEN --host {ORIGIN}");
    finish(bench.command("sh", "-c").arg(store))?;
    throughput(bench, Mode::Opened, "Opened TLS")
}

pub fn latency(bench: &Bench) -> Result<()> {
    for (mode, name) in [(Mode::Tunnel, "Tunnel"), (Mode::Opened, "Opened TLS")] {
        let _servers = (bench.nginx()?, bench.mitmproxy(mode)?);
        for (work, what) in [("connect", "a call on a new connection"), ("events", "an event")] {
            for client in ["curl", "python", "node"] {
                let mut contenders = contenders(bench, mode, &format!("{client}-{work}"))?;
                // curl reads its roots for each connection, and the system's would drown the figure.
                let usual = ("SSL_CERT_FILE".as_ref(), Some(BUNDLE.as_ref()));
                for (_, command) in &mut contenders {
                    if command.get_envs().any(|own| own == usual) {
                        command.env("SSL_CERT_FILE", CA);
                    }
                }
                let title = format!("{name}, ms for {what}, {client}");
                let rounds = if (mode, work) == (Mode::Tunnel, "connect") { 31 } else { 7 };
                compare(&title, rounds, Against::Difference, contenders, figure)?;
            }
        }
    }
    Ok(())
}

pub fn client(work: &str, mode: Mode, host: &str) -> String {
    let path = if mode == Mode::Opened { "keyed" } else { "open" };
    format!("{BENCH} client {work} https://{host}/{path}")
}

fn throughput(bench: &Bench, mode: Mode, name: &str) -> Result<()> {
    let _servers = (bench.nginx()?, bench.mitmproxy(mode)?);
    for (work, what) in [("requests", "requests/s on 16 connections"), ("large", "MB/s for 1 GB")] {
        let mut contenders = contenders(bench, mode, work)?;
        if mode == Mode::Opened {
            let command = bench.sandbox(mode, HTTP2_ORIGIN, &client(work, mode, HTTP2_ORIGIN));
            contenders.insert(2, ("sandbox, to an origin with HTTP/2".into(), command));
            let mut command = bench.sandbox(mode, ORIGIN, &client(work, mode, ORIGIN));
            command.env_remove("TOKEN");
            contenders.insert(3, ("sandbox, with the key in its store".into(), command));
        }
        compare(&format!("{name}, {what}"), ROUNDS, Against::Ratio, contenders, figure)?;
    }
    Ok(())
}

fn contenders(bench: &Bench, mode: Mode, work: &str) -> Result<Contenders> {
    let words = client(work, mode, ORIGIN);
    let host = if mode == Mode::Opened { NGINX_OPENED } else { NGINX_TUNNEL };
    let mut nginx = bench.direct(&client(work, mode, host));
    nginx.env("TOKEN", "placeholder");
    let mut all = vec![
        ("direct", bench.direct(&words)),
        ("sandbox", bench.sandbox(mode, ORIGIN, &words)),
        ("nginx", nginx),
        ("srt", bench.srt(mode, &words)?),
        ("mitmproxy", bench.behind_mitmproxy(mode, &words)),
    ];
    if mode == Mode::Tunnel {
        all.push(("codex", bench.codex(&words)?));
    }
    Ok(all.into_iter().map(|(name, command)| (name.into(), command)).collect())
}
