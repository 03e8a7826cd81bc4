//! Rules that are valid, and that nobody means: a port or a preset in the place of a host.

use std::net::Ipv4Addr;

use anyhow::{Result, bail};

use super::Policy;
use crate::presets;

impl Policy {
    /// Only warnings, as a policy file with such a rule must still open.
    pub fn doubtful_rules(&self) -> Vec<String> {
        let warning = |(rule, origin): (&netpolicy::Rule, &crate::origin::Origin)| {
            check_rule(&rule.to_string()).err().map(|error| format!("{}: {error}", origin.place()))
        };
        self.network.allow.iter().zip(&self.allow_origins).filter_map(warning).collect()
    }
}

/// For a rule that a person has just typed.
pub fn check_rule(text: &str) -> Result<()> {
    let text = text.trim();
    let is_number =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
        bail!(
            "{port} is a port, and a rule needs a host: for this machine's, write localhost:{port}"
        );
    } else if is_number && text.parse::<Ipv4Addr>().is_err() {
        bail!(
            "{text} is no whole address: write all four numbers, as in 192.0.2.7, or a host's name"
        );
    } else if let Ok(preset) = presets::named(text) {
        bail!(
            "{text} is the preset for {}, and not a host: use --preset {text}, or put extends = [\"{text}\"] at the top of the policy\n\
             for a host that is really called so, give its port: {text}:443",
            preset.about
        );
    }
    Ok(())
}
