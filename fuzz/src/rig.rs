//! The parts of a run, in memory.

use std::sync::Arc;

use lens::{Actor, Journal, Log};
use netpolicy::Policy;
use nix::sys::memfd::{MFdFlags, memfd_create};
use proxy::{CallerLookup, CertificateAuthority, Config, Proxy, UpstreamProxy};
use secrets::{LoadedSecret, Renewal, SecretSpec, Value, Vault};
use tokio::runtime::{Builder, Runtime};

/// Attributes every call to an unknown process.
struct Nobody;

impl CallerLookup for Nobody {
    fn of_mark(&self, _: u32) -> Actor {
        Actor::default()
    }

    fn at_port(&self, _: u16) -> Actor {
        Actor::default()
    }
}

/// A Tokio runtime with no I/O driver, so nothing on it can open a connection.
pub fn runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    #[cfg(feature = "libfuzzer")]
    builder.start_paused(true);
    builder.enable_time().build().expect("a runtime")
}

pub fn spec(name: &str) -> SecretSpec {
    SecretSpec::new(name.parse().expect("a name"))
}

/// A vault with these secrets, or `None` if a run would refuse them.
pub fn vault<'a>(secrets: impl IntoIterator<Item = (SecretSpec, &'a str)>) -> Option<Arc<Vault>> {
    let loaded = secrets.into_iter().map(|(spec, value)| {
        let value = Value::new(value.as_bytes()).ok()?;
        value.fits(spec.places()).ok()?;
        Some(LoadedSecret { spec, value, renewal: Renewal::None })
    });
    Vault::new(loaded.collect::<Option<_>>()?, None).ok().map(Arc::new)
}

/// Returns `text` if it is a valid secret value that needs no trimming.
pub fn value(text: &str) -> Option<&str> {
    let is_tidy = text.trim() == text && !text.starts_with('\u{feff}') && !text.contains('\r');
    (is_tidy && Value::new(text.as_bytes()).is_ok()).then_some(text)
}

pub fn proxy(policy: Policy) -> (Arc<Proxy>, Arc<Journal>) {
    let vault = vault([]).expect("an empty vault");
    let file = memfd_create("log", MFdFlags::empty()).expect("a file in memory");
    let journal = Journal::new(Log::new(file.into(), "fuzz".into()).expect("a log"), vault.clone());
    let proxy = Proxy::new(Config {
        policy,
        unsent_bytes: |_| 0,
        vault,
        journal: journal.clone(),
        callers: Arc::new(Nobody),
        authority: CertificateAuthority::new("fuzz").expect("a CA"),
        ca_bundle: Default::default(),
        client_certificates: Vec::new(),
        refresh_helper: || std::process::Command::new("false"),
        resolver_helper: || std::process::Command::new("false"),
        upstream_proxy: UpstreamProxy::default(),
        allow_command: "sandbox allow".into(),
    });
    (proxy, journal)
}

pub fn contains(bytes: &[u8], part: &str) -> bool {
    bytes.windows(part.len()).any(|window| window == part.as_bytes())
}
