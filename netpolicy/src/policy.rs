//! Decisions: from rules and a call to a [`Grant`] or a [`Refusal`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::request::is_evasive;
use crate::{Host, HostName, Index, Indexes, Pattern, Request, Rule, StandIns, Target, address};

/// The `rule` of a call that only learning has let through. No rule can be spelt so.
const LEARNED: &str = "--learn";

/// The network part of a policy. The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// Hosts whose TLS is opened so that each request is logged.
    pub inspect: Vec<Pattern>,
    /// Addresses to use for these names in place of DNS.
    pub pins: BTreeMap<HostName, Vec<IpAddr>>,
    /// The ports inside that appear on the host's loopback.
    pub publish: BTreeSet<u16>,
    pub stand_ins: StandIns,
    /// Whether a public host that no rule names is let through.
    pub learn: bool,
    /// Whether a person is asked about a host that no rule names.
    pub ask: bool,
    /// Whether clients are told of the proxy, and nothing is captured.
    pub explicit_proxy: bool,
    /// Without them, each decision tries every rule.
    pub indexes: Indexes,
}

/// Proof that a rule allows a call. Only a [`Policy`] makes one.
#[derive(Clone, Debug)]
pub struct Grant {
    target: Target,
    rule: String,
    by_wildcard: bool,
}

/// Why a call is blocked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: String,
    /// The deny rule that matched.
    pub rule: Option<String>,
    /// An allow rule that would let the call through.
    pub suggestion: Option<String>,
}

/// How far a connection to a target may go.
#[derive(Clone, Debug)]
pub enum Reach {
    /// Anything may be sent.
    Whole(Grant),
    /// Anything but some requests may be sent.
    ExceptRequests(Grant),
    /// Only some requests may be sent.
    OnlyRequests,
}

/// Where the address for a name came from.
#[derive(Clone, Copy, Debug)]
pub enum Provenance<'a> {
    /// The policy's `hosts`, or the host's hosts file: the user's word.
    Pinned,
    /// A DNS answer, which whoever owns the name controls.
    Dns { own_addresses: &'a [IpAddr] },
}

impl Policy {
    /// Indexes the rules, which must not be edited from then on but in a copy.
    pub fn shared(mut self) -> Arc<Self> {
        let (allow, deny) = (Index::new(&self.allow), Index::new(&self.deny));
        self.indexes = Indexes { allow, deny, inspect: Index::new(&self.inspect) };
        Arc::new(self)
    }

    pub fn decide_connection(&self, target: &Target) -> Result<Reach, Refusal> {
        if let Some(rule) = self.denying(target).find(|rule| rule.request().is_none()) {
            return Err(Refusal::denied(rule));
        }
        match Grant::best(target, self.allowing(target).filter(|rule| rule.request().is_none())) {
            Some(grant) if self.denying(target).next().is_some() => {
                Ok(Reach::ExceptRequests(grant))
            }
            Some(grant) => Ok(Reach::Whole(grant)),
            None if self.allowing(target).next().is_some() => Ok(Reach::OnlyRequests),
            None => self.unlisted(target).map(|grant| match self.denying(target).next() {
                Some(_) => Reach::ExceptRequests(grant),
                None => Reach::Whole(grant),
            }),
        }
    }

    pub fn decide_request(&self, target: &Target, request: Request<'_>) -> Result<Grant, Refusal> {
        let denies = |rule: &&Rule| rule.request().is_none_or(|own| own.possibly_matches(request));
        if let Some(rule) = self.denying(target).find(denies) {
            let mut refusal = Refusal::denied(rule);
            if rule.request().is_some() && is_evasive(request.path) {
                refusal.reason +=
                    ", as a path with a dot segment or a control byte could lead anywhere";
            }
            return Err(refusal);
        }
        let allows = |rule: &&Rule| rule.request().is_none_or(|own| own.surely_matches(request));
        if self.allowing(target).next().is_none() {
            return self.unlisted(target);
        }
        Grant::best(target, self.allowing(target).filter(allows)).ok_or_else(|| {
            if is_evasive(request.path) {
                Refusal::new("no request rule matches a path with a dot segment or a control byte")
            } else {
                Refusal::new("no rule allows this request")
                    .suggesting(request_rule(target, request))
            }
        })
    }

    /// Checks an address that an allowed name stands for, before it is dialled.
    pub fn check_address(
        &self,
        grant: &Grant,
        address: IpAddr,
        provenance: Provenance<'_>,
    ) -> Result<(), Refusal> {
        let (address, port) = (address.to_canonical(), grant.target.port);
        let takes_in = |rule: &&Rule| {
            rule.request().is_none() && rule.pattern().matches_address(address, port)
        };
        if let Some(rule) = self.indexes.deny.near(&self.deny, &address.into()).find(takes_in) {
            let reason = format!("it resolves to {address}, which is denied by \"{rule}\"");
            return Err(Refusal { reason, ..Refusal::denied(rule) });
        }
        let Provenance::Dns { own_addresses } = provenance else { return Ok(()) };
        let mut covering = self.indexes.allow.near(&self.allow, &address.into()).filter(takes_in);
        if let Some((range, kind)) = address::sensitive(address) {
            if !covering.any(|rule| stays_within(rule, range)) {
                let reason = format!("it resolves to {address}, {kind} address");
                return Err(Refusal::new(format!("{reason}, which needs a rule of its own")));
            }
        } else if grant.by_wildcard
            && (address::is_private(address) || own_addresses.contains(&address))
            && covering.next().is_none()
        {
            let reason = format!("it resolves to {address}, a private address");
            let opener = if grant.is_learned() { LEARNED } else { "a wildcard" };
            return Err(Refusal::new(format!("{reason}, which {opener} does not open"))
                .suggesting(Some(host_rule(&grant.target))));
        }
        Ok(())
    }

    /// Decides a DNS question, which has no port: some port of the name must be reachable.
    pub fn decide_lookup(&self, name: &HostName) -> Result<(), Refusal> {
        let host = Host::Name(name.clone());
        let named = |rule: &&Rule| rule.pattern().matches_host(&host);
        let closes_every_port = |rule: &&Rule| {
            let matches = |port| rule.pattern().matches(&Target { host: host.clone(), port });
            rule.request().is_none() && matches(1) && matches(2)
        };
        match (
            self.indexes.deny.near(&self.deny, &host).find(closes_every_port),
            self.indexes.allow.near(&self.allow, &host).find(named),
        ) {
            _ if host.is_internal() => Ok(()),
            (Some(rule), _) => Err(Refusal::denied(rule)),
            (None, Some(_)) => Ok(()),
            (None, None) if self.learn => Ok(()),
            (None, None) => Err(Refusal::unlisted(&Target { host, port: 443 })),
        }
    }

    /// The names that a rule has without a wildcard and that may be looked up, in the rules' order.
    pub fn exact_names(&self) -> impl Iterator<Item = HostName> {
        let exact = self.allow.iter().map(Rule::pattern).filter(|own| !own.is_wildcard());
        exact.filter_map(|pattern| match pattern.anchor() {
            Host::Name(name) if self.decide_lookup(&name).is_ok() => Some(name),
            _ => None,
        })
    }

    /// Decides a connection from the host's loopback into the sandbox.
    pub fn decide_inbound(&self, port: u16) -> Result<Grant, Refusal> {
        let target = Target { host: Host::Localhost, port };
        let grant = Grant { target, rule: "publish".into(), by_wildcard: false };
        self.publish.contains(&port).then_some(grant).ok_or(Refusal::new("it is not published"))
    }

    /// Whether a connection that `old` let through may be carrying something that this would not.
    /// Nothing says here which address a name led to, so any rule for addresses counts for all names.
    pub fn narrows(&self, old: &Self, target: &Target) -> bool {
        let name = match &target.host {
            Host::Name(name) => Some(name),
            _ => None,
        };
        let is_for_addresses = |rule: &&Rule| name.is_some() && rule.pattern().range().is_some();
        let mut denied = self.denying(target).chain(self.deny.iter().filter(is_for_addresses));
        let is_newly_denied = denied
            .any(|rule| !old.indexes.deny.around(&old.deny, rule.pattern()).any(|own| own == rule));
        // One more stands for a new secret, which a response under way is not scrubbed of.
        let inspections =
            |policy: &Self| policy.inspect.iter().filter(|own| own.matches(target)).count();
        let must_end = is_newly_denied || inspections(self) > inspections(old);
        // A person may have let it through all the same.
        let Ok(reach) = old.decide_connection(target) else { return must_end };
        let mut allowed = old.allowing(target).chain(old.allow.iter().filter(is_for_addresses));
        let is_lost = |rule: &Rule| {
            // An exact name may lead to a private address, and a wildcard may not.
            let stands_in = |own: &Rule| {
                own.covers(rule)
                    && !rule.opens_more_than(own)
                    && (rule.pattern().is_wildcard() || !own.pattern().is_wildcard())
            };
            !self
                .indexes
                .allow
                .around(&self.allow, rule.pattern())
                .any(|own| own == rule || stands_in(own))
        };
        // A request rule for a host ends the learning of it.
        let is_confined = !matches!(reach, Reach::OnlyRequests)
            && matches!(self.decide_connection(target), Ok(Reach::OnlyRequests));
        is_confined
            || must_end
            || allowed.any(is_lost)
            || name.is_some_and(|name| self.pins.get(name) != old.pins.get(name))
    }

    pub fn inspects(&self, target: &Target) -> bool {
        self.indexes
            .inspect
            .near(&self.inspect, &target.host)
            .any(|pattern| pattern.matches(target))
    }

    /// The ports of the host's loopback that appear inside.
    pub fn localhost_ports(&self) -> BTreeSet<u16> {
        self.allow.iter().filter_map(|rule| rule.pattern().localhost_port()).collect()
    }

    /// A rule for addresses that can never be dialled as such, since they stand in for names.
    pub fn rule_within_stand_ins(&self) -> Option<&Rule> {
        self.allow.iter().find(|rule| {
            rule.pattern()
                .range()
                .is_some_and(|own| self.stand_ins.ranges().any(|all| all.contains(&own)))
        })
    }

    /// A learned name is held to public addresses when it is dialled, as a wildcard's is.
    fn unlisted(&self, target: &Target) -> Result<Grant, Refusal> {
        let may_be_public = match target.host {
            Host::Name(_) => true,
            Host::Address(address) => {
                address::sensitive(address).is_none() && !address::is_private(address)
            }
            Host::Localhost => false,
        };
        match self.learn && may_be_public {
            true => Ok(Grant { target: target.clone(), rule: LEARNED.into(), by_wildcard: true }),
            false => Err(Refusal::unlisted(target)),
        }
    }

    fn allowing(&self, target: &Target) -> impl Iterator<Item = &Rule> {
        let sensitive = match target.host {
            Host::Address(address) => address::sensitive(address),
            _ => None,
        };
        self.indexes.allow.near(&self.allow, &target.host).filter(move |rule| {
            rule.pattern().matches(target)
                && sensitive.is_none_or(|(range, _)| stays_within(rule, range))
        })
    }

    fn denying(&self, target: &Target) -> impl Iterator<Item = &Rule> {
        self.indexes.deny.near(&self.deny, &target.host).filter(|rule| {
            rule.pattern().matches(target) || rule.pattern().matches_dialled_address(target)
        })
    }
}

/// Whether an address rule was written for this sensitive range, and does not merely include it.
pub(crate) fn stays_within(rule: &Rule, range: IpNet) -> bool {
    rule.pattern().range().is_none_or(|own| range.contains(&own))
}

impl Grant {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The deciding rule, as written.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// Whether only a wildcard matched, which keeps the name from private addresses.
    pub fn by_wildcard(&self) -> bool {
        self.by_wildcard
    }

    pub fn is_learned(&self) -> bool {
        self.rule == LEARNED
    }

    /// The rule that would allow a learned call.
    pub fn suggestion(&self) -> Option<String> {
        self.is_learned().then(|| host_rule(&self.target))
    }

    /// An exact rule wins over a wildcard, as it lets the name resolve to more.
    fn best<'a>(target: &Target, rules: impl Iterator<Item = &'a Rule>) -> Option<Self> {
        let rule = rules.min_by_key(|rule| rule.pattern().is_wildcard())?;
        let by_wildcard = rule.pattern().is_wildcard();
        Some(Self { target: target.clone(), rule: rule.to_string(), by_wildcard })
    }
}

impl Refusal {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), rule: None, suggestion: None }
    }

    fn suggesting(self, suggestion: Option<String>) -> Self {
        Self { suggestion, ..self }
    }

    fn denied(rule: &Rule) -> Self {
        Self { rule: Some(rule.to_string()), ..Self::new(format!("denied by \"{rule}\"")) }
    }

    fn unlisted(target: &Target) -> Self {
        // Nobody should be handed a ready command that opens their cloud credentials.
        if let Host::Address(address) = target.host
            && let Some((_, kind)) = address::sensitive(address)
        {
            return Self::new(format!("{kind} address needs a rule of its own"));
        }
        Self::new("no rule allows it").suggesting(Some(host_rule(target)))
    }
}

fn host_rule(target: &Target) -> String {
    match (&target.host, target.port) {
        (Host::Name(name), 80 | 443) => name.to_string(),
        _ => target.to_string(),
    }
}

/// The method and path come from inside, so only plain ones are offered back as a rule.
fn request_rule(target: &Target, Request { method, path }: Request<'_>) -> Option<String> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.~%@:+=,".contains(&byte);
    let usable = method.bytes().all(|byte| byte.is_ascii_uppercase())
        && path.starts_with('/')
        && path.len() <= 200
        && path.bytes().all(plain);
    usable.then(|| format!("{method} {}{path}", host_rule(target)))
}
