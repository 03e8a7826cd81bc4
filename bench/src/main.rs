//! Measures sandbox against its peers, which are other sandboxes and proxies. Run it through
//! `scripts/bench`, which installs the peers.
//!
//! The program runs in four roles, and starts itself for the last three:
//!
//! | Arguments | Role |
//! |---|---|
//! | `SANDBOX PEERS [PART]...` | Prepares a directory and enters new namespaces: see `namespace.rs` |
//! | `inside [PART]...` | Starts the origin server, and runs the [`PARTS`] |
//! | `client WORK URL` | Makes calls from within a sandbox or through a proxy: see `client.rs` |
//! | `first-write` | Times its own first write: see `checkpoints.rs` |
//!
//! A part builds a command for each *contender*, and `measure.rs` runs and compares those.

#![forbid(unsafe_code)]

mod checkpoints;
mod client;
mod database;
mod door;
mod lens;
mod measure;
mod namespace;
mod origin;
mod peers;
mod scale;
mod setup;
mod start;
mod traffic;
mod work;

use anyhow::{Context, Result, bail};

use measure::Bench;

type Part = fn(&Bench) -> Result<()>;

const PARTS: [(&str, Part); 12] = [
    ("start", start::run),
    ("memory", start::memory),
    ("tunnel", traffic::tunnel),
    ("intercept", traffic::intercept),
    ("latency", traffic::latency),
    ("database", database::run),
    ("scale", scale::run),
    ("tree", start::large_tree),
    ("work", work::run),
    ("checkpoints", checkpoints::run),
    ("lens", lens::run),
    ("door", door::run),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["client", work, url] => client::run(work, url),
        ["first-write"] => checkpoints::time_first_write(),
        ["inside", names @ ..] => {
            let parts = parts(names)?;
            origin::start()?;
            parts.iter().try_for_each(|part| part(&Bench::new()?))
        }
        [sandbox, peers, names @ ..] => {
            parts(names)?;
            namespace::enter(sandbox.as_ref(), peers.as_ref(), names)
        }
        _ => bail!("usage: sandbox-bench SANDBOX PEERS [PART]..."),
    }
}

/// The parts with these names, or all parts if there are no names.
fn parts(names: &[&str]) -> Result<Vec<Part>> {
    let all = PARTS.map(|(name, _)| name);
    let named = |name: &&str| {
        let found = PARTS.iter().find(|(part_name, _)| part_name == name);
        found.map(|(_, part)| *part).with_context(|| format!("the parts are {}", all.join(", ")))
    };
    if names.is_empty() { &all } else { names }.iter().map(named).collect()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which nothing here needs")]
fn crypto_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // P-384, which rustls prefers, would make a direct call slow, and so flatter each proxy.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    rustls::crypto::CryptoProvider { kx_groups, ..default_provider() }.into()
}
