//! Recognises network rules that parse, but that nobody means: a port or a preset in place of a host, or a
//! misspelt method.

use std::net::Ipv4Addr;

use crate::presets;

const METHODS: [&str; 7] = ["DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"];

/// What is probably wrong with a rule.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum RuleMistake {
    #[error("{0} is a port, and a rule needs a host: for this machine's, write localhost:{0}")]
    Port(u16),
    #[error("{0} is no whole address: write all four numbers, as in 192.0.2.7, or a host's name")]
    PartialAddress(String),
    #[error(
        "{name} is the preset for {about}, and not a host: use --preset {name}, or put extends = [\"{name}\"] at the top of the policy\n\
         for a host that is really called so, give its port: {name}:443"
    )]
    Preset { name: &'static str, about: &'static str },
    #[error("this method looks like a misspelt {0}, so no request would match the rule")]
    Method(&'static str),
}

/// Fails if the text of a rule is probably a mistake.
///
/// That is an error for a rule on the command line. In a policy file it is only a warning, so that
/// the file can still be opened and edited.
pub fn check_rule(text: &str) -> Result<(), RuleMistake> {
    let text = text.trim();
    let is_number =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if let Ok(port) = text.trim_start_matches(':').parse() {
        Err(RuleMistake::Port(port))
    } else if is_number && text.parse::<Ipv4Addr>().is_err() {
        Err(RuleMistake::PartialAddress(text.into()))
    } else if let Some(preset) = presets::named(text) {
        Err(RuleMistake::Preset { name: preset.name, about: &preset.about })
    } else if let Some(meant) = meant_method(text) {
        Err(RuleMistake::Method(meant))
    } else {
        Ok(())
    }
}

/// Servers have methods of their own, so only one that is a single slip from a usual one counts.
fn meant_method(rule: &str) -> Option<&'static str> {
    let written = rule.split_once(' ')?.0.to_ascii_uppercase();
    METHODS.into_iter().find(|method| strsim::damerau_levenshtein(method, &written) == 1)
}
