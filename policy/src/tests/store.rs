//! A policy can narrow a stored secret, and can never widen it.

use secrets::Value;

use super::{Fixture, texts};
use crate::store::{Changes, ScopeText, SelectionError, manage};
use crate::{StoredSecretError, Warning};

fn with_stored_token(hosts_in_policy: &str) -> Fixture {
    let fixture = Fixture::with_policy(&format!(
        "network.allow = ['a.test']\nsecrets.TOKEN.hosts = {hosts_in_policy}"
    ));
    let scope = ScopeText { host: vec!["a.test".into()], ..ScopeText::default() };
    let changes = Changes::parse(&fixture.project, &scope).unwrap();
    let value = Value::new(b"a-long-test-value").unwrap();
    manage::set(&fixture.project, &"TOKEN".parse().unwrap(), &changes, &value).unwrap();
    fixture
}

#[test]
fn hosts_beyond_the_stored_ones_are_cut_off() {
    let spec = with_stored_token("['a.test', 'b.test']").spec();
    assert_eq!(
        texts(spec.policy().secrets.values().flat_map(|secret| &secret.spec.hosts)),
        ["a.test"]
    );
    assert!(matches!(spec.warnings()[..], [Warning::WiderThanStored { .. }]));
    assert!(spec.require_stored_secrets().is_ok());
}

#[test]
fn a_secret_with_no_stored_host_left_stops_a_run() {
    let error = with_stored_token("['b.test']").spec().require_stored_secrets().unwrap_err();
    assert!(matches!(*error.fault, StoredSecretError::OutOfScope { .. }));
}

#[test]
fn a_key_typed_in_place_of_a_name_is_not_shown() {
    let error = SelectionError::NothingStored("sk_live_pasted".parse().unwrap());
    assert!(!format!("{error} {error:?}").contains("pasted"));
}
