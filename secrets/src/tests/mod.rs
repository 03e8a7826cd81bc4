//! Helpers for this crate's tests, and tests of what holds across its modules.

mod masked;

use std::sync::Arc;

use crate::store::{self, Entry};
use crate::{
    Call, LoadedSecret, Place, Refusal, Renewal, RequestInfo, Scrubber, SecretSpec, Value, Vault,
};

/// The placeholder of the first secret of [`call`].
pub const PLACEHOLDER: &str = "sandbox:resolve:env:S0";

/// A call that may have these values in bodies and messages.
pub fn call(values: &[impl AsRef<str>]) -> Call {
    let secrets = values.iter().enumerate().map(|(index, value)| LoadedSecret {
        spec: SecretSpec {
            places: Some(vec![Place::Body, Place::WebSocket]),
            ..SecretSpec::new(format!("S{index}").parse().unwrap())
        },
        value: Value::new(value.as_ref().as_bytes()).unwrap(),
        renewal: Renewal::None,
    });
    let vault = Arc::new(Vault::new(secrets.collect(), None).unwrap());
    Call::new(vault, RequestInfo { target: None, tls: true, methods: Vec::new(), path: "/".into() })
}

pub fn scrubber(values: &[impl AsRef<str>]) -> Scrubber {
    call(values).scrubber().unwrap()
}

#[test]
fn a_stored_entry_keeps_its_released_json() {
    let json = concat!(
        r#"{"hosts":["api.example.com:8443"],"plaintext":[],"requests":["GET /v1/*"],"#,
        r#""in":["header:x-key","body"],"limits":{"expires":"2030-01-01T00:00:00Z","max_uses":5,"#,
        r#""uses":1,"rate":{"count":30,"seconds":60},"recent":[1000],"#,
        r#""since":{"wall":"2029-01-01T00:00:00Z","boot":7,"uptime_ms":9}},"#,
        r#""set":"2029-01-01T00:00:00Z","revoked":null}"#,
    );
    let entry: Entry = serde_json::from_str(json).unwrap();
    assert_eq!(serde_json::to_string(&entry).unwrap(), json);
}

#[test]
fn a_refusal_for_a_damaged_store_is_one_line() {
    let error = store::Error::Damaged(store::Damage::Missing(store::StoreFile::Key));
    assert_eq!(
        Refusal::from(error).to_string(),
        "the secret store cannot be used: it is damaged (the key file is missing), and has been left \
         as it is; restore the directory from a backup, or move it aside to start an empty store"
    );
}
