//! Compares a policy of 10,000 rules and 100 secrets with a policy that has one of each.

use std::fs;

use anyhow::Result;

use crate::measure::{Bench, Relation, compare, printed_number};
use crate::namespace::SANDBOX;
use crate::peers::{CLIENT_GRANTS, Mode, ORIGIN};
use crate::traffic::client;

/// Each policy's name, its numbers of rules and of secrets, and whether all secrets share one host.
const POLICIES: [(&str, usize, usize, bool); 3] = [
    ("1 rule, 1 secret", 1, 1, false),
    ("10,000 rules, 100 secrets for 100 hosts", 10_000, 100, false),
    ("10,000 rules, 100 secrets for the one host", 10_000, 100, true),
];

pub fn run(bench: &Bench) -> Result<()> {
    for (work, mode, title) in [
        ("reconnect", Mode::Tunnel, "Tunnel, new connections/s"),
        ("requests", Mode::Intercept, "Intercepted TLS, requests/s"),
        ("large", Mode::Intercept, "Intercepted TLS, MB/s"),
    ] {
        let mut contenders = Vec::new();
        for (number, (name, rules, secrets, share_host)) in POLICIES.into_iter().enumerate() {
            let secret_host = if mode == Mode::Intercept { ORIGIN } else { "other.example.test" };
            let file = format!("{number}.toml");
            fs::write(bench.project.join(&file), policy(rules, secrets, secret_host, share_host))?;
            let command_line = client(work, mode, ORIGIN);
            let mut command = bench.direct(&format!(
                "{SANDBOX} run --quiet {CLIENT_GRANTS} --policy {file} -- {command_line}"
            ));
            command.envs((1..secrets).map(|number| (format!("KEY_{number}"), value(number))));
            contenders.push((name.into(), command));
        }
        compare(title, 9, Relation::Ratio, contenders, printed_number)?;
    }
    Ok(())
}

/// A policy with rules of every kind, a fifth of which deny. The rule that allows the origin is last.
fn policy(rules: usize, secrets: usize, secret_host: &str, share_host: bool) -> String {
    let rule = |number: usize| match number % 6 {
        0 => format!("'*.w{number}.example.test',"),
        1 => format!("'**.d{number}.example.test',"),
        2 => format!("'10.{}.{}.0/24',", number / 256, number % 256),
        3 => format!("'GET r{number}.example.test/v1/**',"),
        _ => format!("'h{number}.example.test',"),
    };
    let list = |denies| -> String {
        (1..rules).filter(|number| (number % 5 == 0) == denies).map(rule).collect()
    };
    let secret = |name: &str, host: &str| {
        format!("secrets.{name} = {{ hosts = ['{host}'], from.env = '{name}' }}\n")
    };
    let others = (1..secrets).map(|number| {
        let host = if share_host {
            secret_host.into()
        } else {
            format!("h{}.example.test", number * 30 + 4)
        };
        secret(&format!("KEY_{number}"), &host)
    });
    let secrets: String = others.chain([secret("TOKEN", secret_host)]).collect();
    format!("{secrets}[network]\nallow = [{}'{ORIGIN}']\ndeny = [{}]\n", list(false), list(true))
}

/// A made-up secret that looks random, and is the same in every run.
fn value(number: usize) -> String {
    const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    let next = |seed: &u64| Some(seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let seeds = std::iter::successors(Some(number as u64), next).skip(2).take(42);
    seeds.map(|seed| char::from(LETTERS[(seed >> 33) as usize % LETTERS.len()])).collect()
}
