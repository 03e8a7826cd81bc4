//! Decisions: from the rules and a call to a [`Grant`] or a [`Refusal`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use crate::address::{self, SensitiveKind};
use crate::grant::{Grant, Reach};
use crate::host::{Host, HostName, Target};
use crate::index::{RuleIndex, RuleIndexes};
use crate::pattern::Pattern;
use crate::refusal::Refusal;
use crate::request::{Request, is_evasive};
use crate::rule::Rule;
use crate::stand_ins::StandIns;

/// A request with a longer path gets no suggested rule.
const MAX_SUGGESTED_PATH_LEN: usize = 200;

/// The network part of a policy. The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The calls that may leave the sandbox.
    pub allow: Vec<Rule>,
    /// The calls that may not leave, whatever `allow` says.
    pub deny: Vec<Rule>,
    /// The hosts whose TLS is intercepted so that each request is logged.
    pub inspect: Vec<Pattern>,
    /// Addresses to use for these names in place of DNS.
    pub pins: BTreeMap<HostName, Vec<IpAddr>>,
    /// The sandbox's ports that appear on the host's loopback.
    pub publish: BTreeSet<u16>,
    /// The ranges from which the DNS stub gives out stand-in addresses.
    pub stand_ins: StandIns,
    /// Whether a public host that no rule names is let through.
    pub learn: bool,
    /// Whether a person is asked about a host that no rule names.
    pub ask: bool,
    /// Whether clients are told to use the proxy, instead of having their traffic captured.
    pub explicit_proxy: bool,
    /// Speeds up decisions. Leave it at its default: [`Policy::into_indexed`] fills it in.
    pub indexes: RuleIndexes,
}

/// Where the address for a name came from.
#[derive(Clone, Copy, Debug)]
pub enum Provenance<'a> {
    /// From the policy's `hosts` or the host's hosts file, so the user chose the address.
    Pinned,
    /// From a DNS answer, so whoever owns the name chose the address.
    Dns {
        /// The addresses of this machine's network interfaces, which count as private.
        own_addresses: &'a [IpAddr],
    },
}

impl Policy {
    /// Indexes the rules, and makes the policy immutable. To change it, edit a clone and index the
    /// clone. Without indexes, each decision tries every rule.
    pub fn into_indexed(mut self) -> Arc<Self> {
        let (allow, deny) = (RuleIndex::new(&self.allow), RuleIndex::new(&self.deny));
        self.indexes = RuleIndexes { allow, deny, inspect: RuleIndex::new(&self.inspect) };
        Arc::new(self)
    }

    /// Decides a TCP connection to `target`, before anything is known of what it will carry.
    pub fn decide_connection(&self, target: &Target) -> Result<Reach, Refusal> {
        if let Some(rule) = self.deny_rules_for(target).find(|rule| rule.is_for_whole_host()) {
            return Err(Refusal::Denied { rule: rule.to_string() });
        }
        let whole_host_rules = self.allow_rules_for(target).filter(|rule| rule.is_for_whole_host());
        let grant = match Grant::by_best_rule(target, whole_host_rules) {
            Some(grant) => grant,
            None if self.allow_rules_for(target).next().is_some() => {
                return Ok(Reach::ListedRequestsOnly);
            }
            None => self.decide_unlisted(target)?,
        };
        Ok(match self.deny_rules_for(target).next() {
            Some(_) => Reach::AllButDeniedRequests(grant),
            None => Reach::All(grant),
        })
    }

    /// True if `target` has rules that deny requests, and none of them says that its port is for HTTP.
    /// Another protocol may then use the port.
    pub fn admits_other_protocols(&self, target: &Target) -> bool {
        ![80, 443].contains(&target.port)
            && matches!(self.decide_connection(target), Ok(Reach::AllButDeniedRequests(_)))
            && self.deny_rules_for(target).all(|rule| rule.pattern().has_every_port())
    }

    /// True if some `deny` rule covers `target`, in whole or in part.
    pub fn has_deny_rule(&self, target: &Target) -> bool {
        self.deny_rules_for(target).next().is_some()
    }

    /// Decides one HTTP request to `target`.
    pub fn decide_request(&self, target: &Target, request: Request<'_>) -> Result<Grant, Refusal> {
        let denies =
            |rule: &&Rule| rule.request().is_none_or(|pattern| pattern.possibly_matches(request));
        if let Some(rule) = self.deny_rules_for(target).find(denies) {
            if !rule.is_for_whole_host() && is_evasive(request.path) {
                return Err(Refusal::DeniedEvasivePath { rule: rule.to_string() });
            }
            return Err(Refusal::Denied { rule: rule.to_string() });
        }
        if self.allow_rules_for(target).next().is_none() {
            return self.decide_unlisted(target);
        }
        let allows =
            |rule: &&Rule| rule.request().is_none_or(|pattern| pattern.surely_matches(request));
        Grant::by_best_rule(target, self.allow_rules_for(target).filter(allows)).ok_or_else(|| {
            if is_evasive(request.path) {
                Refusal::EvasivePath
            } else {
                Refusal::UnlistedRequest { suggestion: suggest_request_rule(target, request) }
            }
        })
    }

    /// Checks an address that an allowed name resolves to, before the address is dialled.
    ///
    /// `deny` applies to every address. An address from DNS must also not be sensitive, nor private
    /// if only a wildcard allowed the name, unless a rule for addresses allows it.
    pub fn check_address(
        &self,
        grant: &Grant,
        address: IpAddr,
        provenance: Provenance<'_>,
    ) -> Result<(), Refusal> {
        let (address, port) = (address.to_canonical(), grant.target().port);
        let host = Host::from(address);
        let matches = |rule: &&Rule| {
            rule.is_for_whole_host() && rule.pattern().matches_address(address, port)
        };
        if let Some(rule) = self.indexes.deny.candidates_for(&self.deny, &host).find(matches) {
            return Err(Refusal::DeniedAddress { address, rule: rule.to_string() });
        }
        let Provenance::Dns { own_addresses } = provenance else { return Ok(()) };
        let mut allowing = self.indexes.allow.candidates_for(&self.allow, &host).filter(matches);
        if let Some((range, kind)) = address::sensitive(address) {
            if !allowing.any(|rule| rule.stays_within(range)) {
                return Err(Refusal::ResolvesToSensitive { address, kind });
            }
        } else if grant.by_wildcard()
            && (address::is_private(address) || own_addresses.contains(&address))
            && allowing.next().is_none()
        {
            let suggestion = grant.target().suggested_rule();
            if grant.is_learned() {
                return Err(Refusal::LearnedResolvesToPrivate { address, suggestion });
            }
            return Err(Refusal::WildcardResolvesToPrivate { address, suggestion });
        }
        Ok(())
    }

    /// Decides a DNS question. A question has no port, so it passes if some port may be reachable.
    pub fn decide_lookup(&self, name: &HostName) -> Result<(), Refusal> {
        let host = Host::Name(name.clone());
        if host.is_internal() {
            return Ok(());
        }
        let denies_host = |rule: &&Rule| {
            let pattern = rule.pattern();
            rule.is_for_whole_host() && pattern.has_every_port() && pattern.matches_host(&host)
        };
        if let Some(rule) = self.indexes.deny.candidates_for(&self.deny, &host).find(denies_host) {
            return Err(Refusal::Denied { rule: rule.to_string() });
        }
        let mut candidates = self.indexes.allow.candidates_for(&self.allow, &host);
        if self.learn || candidates.any(|rule| rule.pattern().matches_host(&host)) {
            return Ok(());
        }
        Err(Self::unlisted_lookup(name))
    }

    /// Why a name that no rule allows is not looked up.
    pub(crate) fn unlisted_lookup(name: &HostName) -> Refusal {
        if address::METADATA_NAMES.contains(&name.as_str()) {
            return Refusal::SensitiveAddress(SensitiveKind::CloudMetadata);
        }
        // Programs make reverse lookups in passing, and work without them.
        let is_reverse_lookup = name.as_str().ends_with(".arpa");
        Refusal::UnlistedHost { suggestion: (!is_reverse_lookup).then(|| name.to_string()) }
    }

    /// True for a name such as `app.localhost`, which means the sandbox's own loopback (RFC 6761). A rule
    /// for such a name makes it an ordinary one.
    pub fn stays_inside(&self, name: &HostName) -> bool {
        let host = Host::Name(name.clone());
        let names_it = |rule: &Rule| rule.pattern().matches_host(&host);
        name.is_under_localhost()
            && !self.indexes.allow.candidates_for(&self.allow, &host).any(names_it)
    }

    /// Decides a connection from the host's loopback into the sandbox.
    pub fn decide_inbound(&self, port: u16) -> Result<Grant, Refusal> {
        if !self.publish.contains(&port) {
            return Err(Refusal::NotPublished);
        }
        Ok(Grant::published(Target { host: Host::Localhost, port }))
    }

    /// The names that allow rules give without a wildcard and that `deny` does not close, in the
    /// order of the rules.
    pub fn exact_names(&self) -> impl Iterator<Item = HostName> {
        let exact = self.allow.iter().map(Rule::pattern).filter(|pattern| !pattern.is_wildcard());
        exact.filter_map(|pattern| match pattern.base_host() {
            Host::Name(name) if self.decide_lookup(&name).is_ok() => Some(name),
            _ => None,
        })
    }

    /// True if `inspect` asks for the TLS of `target` to be intercepted.
    pub fn inspects(&self, target: &Target) -> bool {
        let mut candidates = self.indexes.inspect.candidates_for(&self.inspect, &target.host);
        candidates.any(|pattern| pattern.matches(target))
    }

    /// The ports of the host's loopback that appear inside the sandbox.
    pub fn localhost_ports(&self) -> BTreeSet<u16> {
        self.allow.iter().filter_map(|rule| rule.pattern().localhost_port()).collect()
    }

    /// An allow rule that can never match, because all its addresses are stand-in addresses.
    pub fn rule_within_stand_ins(&self) -> Option<&Rule> {
        let is_within = |range| self.stand_ins.ranges().any(|stand_ins| stand_ins.contains(&range));
        self.allow.iter().find(|rule| rule.pattern().range().is_some_and(is_within))
    }

    /// Decides a target that no allow rule names. Only `--learn` lets such a target through, and
    /// only if it is public. For a name, [`Policy::check_address`] sees to that later.
    fn decide_unlisted(&self, target: &Target) -> Result<Grant, Refusal> {
        let may_be_public = match target.host {
            Host::Name(ref name) if address::METADATA_NAMES.contains(&name.as_str()) => {
                return Err(Refusal::SensitiveAddress(SensitiveKind::CloudMetadata));
            }
            Host::Name(_) => true,
            Host::Address(address) => match address::sensitive(address) {
                Some((_, kind)) => return Err(Refusal::SensitiveAddress(kind)),
                None => !address::is_private(address),
            },
            Host::Localhost => false,
        };
        if self.learn && may_be_public {
            return Ok(Grant::learned(target));
        }
        Err(Refusal::UnlistedHost { suggestion: Some(target.suggested_rule()) })
    }

    /// The allow rules that match `target`. A broad range does not match a sensitive address.
    pub(crate) fn allow_rules_for(&self, target: &Target) -> impl Iterator<Item = &Rule> {
        let sensitive = match target.host {
            Host::Address(address) => address::sensitive(address),
            _ => None,
        };
        self.indexes.allow.candidates_for(&self.allow, &target.host).filter(move |rule| {
            rule.pattern().matches(target)
                && sensitive.is_none_or(|(range, _)| rule.stays_within(range))
        })
    }

    /// The deny rules that match `target` under any spelling of its address.
    pub(crate) fn deny_rules_for(&self, target: &Target) -> impl Iterator<Item = &Rule> {
        self.indexes.deny.candidates_for(&self.deny, &target.host).filter(|rule| {
            rule.pattern().matches(target) || rule.pattern().matches_dialled_address(target)
        })
    }
}

/// A rule that would allow exactly this request. The sandbox chose the method and the path, and the
/// user may paste the rule into a shell, so only a plain method and path are offered.
fn suggest_request_rule(target: &Target, Request { method, path }: Request<'_>) -> Option<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~%@:+=,".contains(&byte);
    let is_usable = method.bytes().all(|byte| byte.is_ascii_uppercase())
        && path.starts_with('/')
        && path.len() <= MAX_SUGGESTED_PATH_LEN
        && path.bytes().all(is_plain);
    is_usable.then(|| format!("{method} {}{path}", target.suggested_rule()))
}
