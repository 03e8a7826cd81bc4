//! Times sandbox against its peers: `sandbox-bench SANDBOX PEERS [PART]...`.

#![forbid(unsafe_code)]

mod arena;
mod client;
mod door;
mod lens;
mod origin;
mod peers;
mod race;
mod scale;
mod start;
mod traffic;
mod watch;

use anyhow::{Context, Result, bail};

use race::Bench;

type Part = fn(&Bench) -> Result<()>;

const PARTS: [(&str, Part); 9] = [
    ("start", start::run),
    ("memory", start::memory),
    ("tunnel", traffic::tunnel),
    ("opened", traffic::opened),
    ("latency", traffic::latency),
    ("scale", scale::run),
    ("watch", watch::run),
    ("lens", lens::run),
    ("door", door::run),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["client", work, url] => client::run(work, url),
        ["inside", names @ ..] => {
            let parts = parts(names)?;
            origin::start()?;
            parts.iter().try_for_each(|part| part(&Bench::new()?))
        }
        [sandbox, peers, names @ ..] => {
            parts(names)?;
            arena::enter(sandbox.as_ref(), peers.as_ref(), names)
        }
        _ => bail!("usage: sandbox-bench SANDBOX PEERS [PART]..."),
    }
}

/// With no name, all of them.
fn parts(names: &[&str]) -> Result<Vec<Part>> {
    let all = PARTS.map(|(name, _)| name);
    let named = |name: &&str| {
        let found = PARTS.iter().find(|(own, _)| own == name);
        found.map(|(_, part)| *part).with_context(|| format!("the parts are {}", all.join(", ")))
    };
    if names.is_empty() { &all } else { names }.iter().map(named).collect()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which nothing here needs")]
fn cryptography() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // P-384, which rustls prefers, would make a direct call slow, and so flatter each proxy.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    rustls::crypto::CryptoProvider { kx_groups, ..default_provider() }.into()
}
