//! The official SDK speaks ACP on both sides of the filter.

use std::fs::File;

use serde_json::Value;

use super::shaped;
use crate::rig::{KEY, with_rig};

const MODULES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/agents/node_modules");

/// The client must hear what it hears with no filter, but for the keys.
fn converse(version: u8, kinds: usize) {
    let modules = File::open(MODULES).expect("scripts/install-agents installs the SDK");
    with_rig(|rig| {
        rig.mount_from_host(&modules, "project/node_modules");
        rig.write("agent.mjs", include_str!("agent.mjs"));
        rig.write("client.mjs", include_str!("client.mjs"));
        // The pattern matches ids too.
        rig.secret_policy("[redact]\noutput = 'acp'\npatterns = ['call-\\d']");
        let keys = format!("{} {KEY} call-9", shaped());
        let (agent, redacted) = (format!("node agent.mjs {version}"), ["[REDACTED]"; 3].join(" "));
        let hear = |command: &str| {
            let output = rig.sh(&format!("node client.mjs {version} '{command}' '{keys}'"));
            (output.ok(), output.stderr)
        };

        let mut expected: Value =
            serde_json::from_str(&hear(&agent).0.replace(&keys, &redacted)).unwrap();
        let streams = Vec::from_iter(expected["streams"].as_object().unwrap().values());
        assert_eq!(streams, vec![&Value::from(format!("é {redacted} sk")); kinds]);
        assert!(expected["details"].to_string().matches(&redacted).count() >= 16, "{expected}");
        if version == 1 {
            expected["written"] = keys.clone().into();
        }
        for (command, complaint) in [
            (format!("{agent} | sandbox redact --acp"), &keys),
            (format!("sandbox run -- {agent}"), &redacted),
        ] {
            let (heard, stderr) = hear(&command);
            assert_eq!(serde_json::from_str::<Value>(&heard).unwrap(), expected);
            assert_eq!(stderr.trim_end(), complaint);
        }
    });
}

#[test]
fn a_real_client_hears_all_but_the_keys_in_version_1() {
    converse(1, 3);
}

#[test]
fn a_real_client_hears_all_but_the_keys_in_version_2() {
    converse(2, 5);
}

#[test]
fn a_line_that_is_too_long_ends_the_stream() {
    with_rig(|rig| {
        rig.policy("redact.output = 'acp'");
        for filter in ["sandbox redact --acp", "sandbox run -- cat"] {
            rig.sh(&format!("head -c 34000000 /dev/zero | {filter}")).refused("longer than 32 MB");
        }
    });
}
