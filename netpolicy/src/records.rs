//! Decides the DNS questions that only a real name server can answer, such as SRV and TXT.
//!
//! Such a question leaves the machine, so the command must not be able to write data into its name.

use crate::grant::Grant;
use crate::host::{Host, HostName, Target};
use crate::policy::Policy;
use crate::refusal::Refusal;

/// The labels that may stand in front of an allowed name. Any label of the form `_text` would be a
/// way to send text, so there is a list. A rule can name any other in full.
const SERVICE_LABELS: [&str; 32] = [
    "_mongodb._tcp",
    "_mysql._tcp",
    "_mysqlx._tcp",
    "_postgresql._tcp",
    "_couchbase._tcp",
    "_couchbases._tcp",
    "_etcd-client._tcp",
    "_etcd-client-ssl._tcp",
    "_grpclb._tcp",
    "_grpc_config",
    "_http._tcp",
    "_https._tcp",
    "_ldap._tcp",
    "_ldaps._tcp",
    "_kerberos._tcp",
    "_kerberos._udp",
    "_kerberos",
    "_imap._tcp",
    "_imaps._tcp",
    "_submission._tcp",
    "_submissions._tcp",
    "_caldavs._tcp",
    "_carddavs._tcp",
    "_sip._tcp",
    "_sips._tcp",
    "_xmpp-client._tcp",
    "_xmpps-client._tcp",
    "_matrix-fed._tcp",
    "_acme-challenge",
    "_dmarc",
    "_mta-sts",
    "_smtp._tls",
];

impl Policy {
    /// Decides a question for the records of `name`. It passes if a rule allows the name on some port,
    /// or allows the host whose well-known service it names, as `_mongodb._tcp.HOST` does.
    ///
    /// The grant is for port 0, so it opens no connection. Nor does it allow the hosts that the
    /// answer names.
    pub fn decide_records(&self, name: &HostName) -> Result<Grant, Refusal> {
        let host = host_of_service(name).unwrap_or_else(|| name.clone());
        let decisions = [name, &host].map(|name| self.decide_lookup(name));
        if let Some(Err(denied)) =
            decisions.iter().find(|decision| matches!(decision, Err(Refusal::Denied { .. })))
        {
            return Err(denied.clone());
        }
        let target = |name: &HostName| Target { host: Host::Name(name.clone()), port: 0 };
        let by_rule = |target: Target| {
            let candidates = self.indexes.allow.candidates_for(&self.allow, &target.host);
            Grant::by_best_rule(
                &target,
                candidates.filter(|rule| rule.pattern().matches_host(&target.host)),
            )
        };
        match by_rule(target(name)).or_else(|| by_rule(target(&host))) {
            Some(grant) => Ok(grant),
            None => match Self::unlisted_lookup(&host) {
                Refusal::UnlistedHost { suggestion: Some(_) } if self.learn => {
                    Ok(Grant::learned(&target(&host)))
                }
                refusal => Err(refusal),
            },
        }
    }
}

fn host_of_service(name: &HostName) -> Option<HostName> {
    let rest = |labels| name.as_str().strip_prefix(labels)?.strip_prefix('.');
    match SERVICE_LABELS.into_iter().find_map(rest)?.parse() {
        Ok(Host::Name(host)) => Some(host),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pattern::Effect;
    use crate::rule::Rule;

    /// The deciding rule, or the rule that is suggested.
    fn decide(learn: bool, name: &str) -> Result<String, Option<String>> {
        let rules = |texts: &[&str], effect| {
            Vec::from_iter(texts.iter().map(|text| Rule::parse(text, effect).unwrap()))
        };
        let policy = Policy {
            allow: rules(
                &["db.test:27017", "*.one.test", "**.any.test", "_own._tcp.db.test"],
                Effect::Allow,
            ),
            deny: rules(&["shut.any.test", "_dmarc.db.test"], Effect::Deny),
            learn,
            ..Policy::default()
        };
        let Ok(Host::Name(name)) = name.parse() else { panic!("not a name") };
        let decision = policy.decide_records(&name);
        decision
            .map(|grant| grant.rule().into())
            .map_err(|refusal| refusal.suggestion().map(Into::into))
    }

    #[test]
    fn only_a_known_service_may_stand_before_an_allowed_name() {
        for (name, rule) in [
            ("db.test", "db.test:27017"),
            ("_mongodb._tcp.db.test", "db.test:27017"),
            ("_mongodb._tcp.a.one.test", "*.one.test"),
            ("_own._tcp.db.test", "_own._tcp.db.test"),
        ] {
            assert_eq!(decide(false, name), Ok(rule.into()));
        }
        for (name, suggestion) in [
            ("_data._tcp.db.test", "_data._tcp.db.test"),
            ("_mongodb._data.db.test", "_mongodb._data.db.test"),
            ("data._mongodb._tcp.db.test", "data._mongodb._tcp.db.test"),
            ("_mongodb._tcp.data.db.test", "data.db.test"),
            ("_dmarc._mongodb._tcp.db.test", "_mongodb._tcp.db.test"),
        ] {
            assert_eq!(decide(false, name), Err(Some(suggestion.into())));
        }
    }

    #[test]
    fn learning_opens_neither_a_denied_name_nor_metadata_nor_reverse_lookups() {
        assert_eq!(decide(true, "_ldap._tcp.new.test"), Ok("--learn".into()));
        for name in [
            "_ldap._tcp.shut.any.test",
            "_dmarc.db.test",
            "metadata.google.internal",
            "1.0.0.10.in-addr.arpa",
        ] {
            assert_eq!(decide(true, name), Err(None), "{name}");
        }
    }
}
