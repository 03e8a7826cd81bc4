//! What else a host brings, which a person should know before they open it.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

use netpolicy::{Host, Pattern};
use policy::{Policy, Secret};

/// The names that lead to this machine or to its cloud's credentials, as `ip6-localhost` does. A
/// rule for one passes the check of addresses, since the file is the user's word.
static NEAR_NAMES: LazyLock<Vec<(Host, IpAddr)>> = LazyLock::new(|| {
    let (file, mut names) = (std::fs::read("/etc/hosts").unwrap_or_default(), Vec::new());
    for line in String::from_utf8_lossy(&file).lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let address = words.next().and_then(|word| word.parse().ok());
        let address = address.filter(|&address| netpolicy::is_sensitive(address));
        names.extend(words.filter_map(|word| word.parse().ok().zip(address)));
    }
    names
});

pub struct Cautions(Vec<(Pattern, String)>);

impl Cautions {
    pub fn new(policy: &Policy) -> Self {
        let mut cautions = Vec::new();
        for Secret { spec, .. } in
            policy.secrets.values().filter(|own| !policy.withholds(&own.spec.name))
        {
            let words = format!("The agent could use your key {} there.", spec.name);
            cautions.extend(spec.hosts.iter().map(|hosts| (hosts.clone(), words.clone())));
        }
        for (name, url) in policy.mcp.iter().filter_map(|(name, own)| Some((name, own.url()?))) {
            let words = format!(
                "The agent could call the MCP server {name} there, past the tools that you picked."
            );
            cautions.push((url.rule.pattern().clone(), words));
        }
        Self(cautions)
    }

    pub fn about(&self, hosts: &[Pattern]) -> BTreeSet<String> {
        let near = hosts.iter().filter_map(|hosts| {
            let (name, address) = NEAR_NAMES.iter().find(|(name, _)| hosts.matches_host(name))?;
            Some(format!(
                "This reaches your own machine or its link: /etc/hosts leads {name} to {address}."
            ))
        });
        let applying = self.0.iter().filter(|(own, _)| hosts.iter().any(|host| host.overlaps(own)));
        applying.map(|(_, words)| words.clone()).chain(near).collect()
    }
}
