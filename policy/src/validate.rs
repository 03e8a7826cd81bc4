//! Errors and warnings that only the whole policy shows.

use anyhow::{Result, bail, ensure};
use common::text::shown;
use netpolicy::{Index, Rule};
use ring::digest::{SHA256, digest};

use super::{Policy, Source};

impl Policy {
    pub fn validate(&self) -> Result<()> {
        self.keep_sign_in_out()?;
        let passed = self.pass.iter().map(|name| (&name.value, &name.origin, true));
        let set = self.set.iter().map(|(name, value)| (name, &value.origin, false));
        for (name, origin, is_passed) in passed.chain(set) {
            for (secret_name, secret) in &self.secrets {
                if is_passed
                    && matches!(&secret.source.value, Source::Env(source) if source == name)
                {
                    bail!(origin.error(format!("{name} holds the value of the secret {secret_name}, so it cannot be passed in: remove it here")));
                } else if name == secret_name && self.withholds(name) {
                    bail!(origin.error(format!(
                        "{name} is an MCP connection's secret, and stays outside: remove it here"
                    )));
                } else if name == secret_name {
                    bail!(origin.error(format!(
                        "{name} is a secret, and holds its placeholder inside: remove it here"
                    )));
                }
            }
        }
        for (rule, origin) in self.allow_rules() {
            if let Some(port) =
                rule.pattern().localhost_port().filter(|port| self.network.publish.contains(port))
            {
                bail!(origin.error(format!(
                    "port {port} is published too: keep publish for a server inside, or this rule for one on the host"
                )));
            }
        }
        // Each has two listeners, and one message hands all of them out.
        ensure!(
            !self.network.explicit_proxy || self.network.localhost_ports().len() <= 100,
            "with capture = \"proxy\", at most 100 ports of localhost can be allowed"
        );
        if let Some(rule) = self.network.rule_within_stand_ins() {
            let (_, origin) = self.allow_rules().find(|(own, _)| *own == rule).unzip();
            let message = "inside, these addresses stand in for names: allow a name, and pin it under [network.hosts]";
            origin.map_or(Ok(()), |origin| Err(origin.error(message)))?;
        }
        Ok(())
    }

    /// Once one file is pinned, all must be: any of them can widen the policy.
    pub(crate) fn check_digests(&self, pins: &[String]) -> Result<()> {
        let is_digest = |pin: &String| hex::decode(pin).is_ok_and(|bytes| bytes.len() == 32);
        ensure!(
            pins.iter().all(is_digest),
            "--policy-sha256 takes 64 hexadecimal digits, as sha256sum prints them"
        );
        for (path, bytes) in self.files.iter().filter(|_| !pins.is_empty()) {
            let actual = hex::encode(digest(&SHA256, bytes));
            ensure!(
                pins.iter().any(|pin| pin.eq_ignore_ascii_case(&actual)),
                "{} has the SHA-256 {actual}, which no --policy-sha256 gives\n\
                 read the file, and pin that if it is as you mean it",
                shown(path)
            );
        }
        Ok(())
    }

    /// Rules that have no effect.
    pub fn void_rules(&self) -> Vec<String> {
        let (allow, deny) = (&self.network.allow, &self.network.deny);
        let (allowing, denying) = (Index::new(allow), Index::new(deny));
        let warnings = self.allow_rules().filter_map(|(rule, origin)| {
            let mut is_earlier = true;
            let broader = |other: &&Rule| {
                let is_itself = std::ptr::eq(*other, rule);
                is_earlier &= !is_itself;
                !is_itself
                    && other.covers(rule)
                    && (is_earlier || !rule.covers(other))
                    && !rule.opens_more_than(other)
            };
            let why = match denying.around(deny, rule.pattern()).find(|deny| deny.covers(rule)) {
                Some(deny) => format!("deny has \"{deny}\""),
                None => format!(
                    "\"{}\" already allows all of it",
                    allowing.around(allow, rule.pattern()).find(broader)?
                ),
            };
            Some(format!("{}: \"{rule}\" has no effect: {why}", origin.place()))
        });
        warnings.collect()
    }

    /// Hosts of secrets that cannot be reached.
    pub fn unreachable_secrets(&self) -> Vec<String> {
        let hosts = self
            .secrets
            .values()
            .filter(|secret| !self.withholds(&secret.spec.name))
            .flat_map(|secret| secret.spec.hosts.iter().map(move |host| (secret, host)));
        let closed = hosts.filter(|(_, host)| {
            !self.network.allow.iter().any(|rule| rule.pattern().overlaps(host))
        });
        let warnings = closed.map(|(secret, host)| {
            let (place, name) = (secret.source.origin.place(), &secret.spec.name);
            format!("{place}: no rule allows {host}, so {name} cannot reach it: add it to allow under [network]")
        });
        warnings.collect()
    }

    fn allow_rules(&self) -> impl Iterator<Item = (&Rule, &crate::origin::Origin)> {
        self.network.allow.iter().zip(&self.allow_origins)
    }
}
