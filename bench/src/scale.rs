//! 10,000 rules and 100 secrets, against one of each.

use std::fs;

use anyhow::Result;

use crate::arena::SANDBOX;
use crate::peers::{CLIENTS, Mode, ORIGIN};
use crate::race::{Against, Bench, compare, figure};
use crate::traffic::client;

/// Each with its count of rules and secrets, and whether all secrets are for the host that is called.
const POLICIES: [(&str, usize, usize, bool); 3] = [
    ("1 rule, 1 secret", 1, 1, false),
    ("10,000 rules, 100 secrets for 100 hosts", 10_000, 100, false),
    ("10,000 rules, 100 secrets for the one host", 10_000, 100, true),
];

pub fn run(bench: &Bench) -> Result<()> {
    for (work, mode, title) in [
        ("reconnect", Mode::Tunnel, "Tunnel, new connections/s"),
        ("requests", Mode::Opened, "Opened TLS, requests/s"),
        ("large", Mode::Opened, "Opened TLS, MB/s"),
    ] {
        let mut contenders = Vec::new();
        for (number, (name, rules, secrets, is_crowded)) in POLICIES.into_iter().enumerate() {
            let own = if mode == Mode::Opened { ORIGIN } else { "other.example.test" };
            let file = format!("{number}.toml");
            fs::write(bench.project.join(&file), policy(rules, secrets, own, is_crowded))?;
            let words = client(work, mode, ORIGIN);
            let mut command = bench
                .direct(&format!("{SANDBOX} run --quiet {CLIENTS} --policy {file} -- {words}"));
            command.envs((1..secrets).map(|number| (format!("KEY_{number}"), value(number))));
            contenders.push((name.into(), command));
        }
        compare(title, 9, Against::Ratio, contenders, figure)?;
    }
    Ok(())
}

/// The rules are of every kind, a fifth of them deny, and the one that counts comes last.
fn policy(rules: usize, secrets: usize, own: &str, is_crowded: bool) -> String {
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
        let host =
            if is_crowded { own.into() } else { format!("h{}.example.test", number * 30 + 4) };
        secret(&format!("KEY_{number}"), &host)
    });
    let secrets: String = others.chain([secret("TOKEN", own)]).collect();
    format!("{secrets}[network]\nallow = [{}'{ORIGIN}']\ndeny = [{}]\n", list(false), list(true))
}

fn value(number: usize) -> String {
    const LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    let next = |seed: &u64| Some(seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let seeds = std::iter::successors(Some(number as u64), next).skip(2).take(42);
    seeds.map(|seed| char::from(LETTERS[(seed >> 33) as usize % LETTERS.len()])).collect()
}
