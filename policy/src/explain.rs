//! Says what a run would do with a network call, for `sandbox policy test`. Nothing is sent.

use std::fmt;

use netpolicy::{Grant, Host, Provenance, Reach, Refusal, Request, Target};

use crate::parse::ParseError;

/// What a run would do with a call. It is displayed as the rule or the reason.
#[must_use]
#[derive(Debug)]
pub enum CallVerdict {
    /// Allowed by this rule.
    Allowed(Grant),
    /// Allowed by this rule, except for the requests that `deny` names.
    AllowedExceptRequests(Grant),
    /// Allowed, because the proxy answers this host itself.
    Rehearsal,
    /// Blocked, because a loopback address never leaves the sandbox.
    Loopback,
    /// Blocked by the rules.
    Blocked {
        /// Why the call is not allowed.
        reason: BlockReason,
        /// Whether a run would hold the call and ask the user.
        would_ask: bool,
    },
}

/// Why the rules do not allow a call.
#[derive(Debug)]
pub enum BlockReason {
    /// The network policy refuses it.
    Refused(Box<Refusal>),
    /// A whole connection was tested, and the rules allow only some requests to that host.
    OnlySomeRequests,
}

/// Why a text describes no call.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum CallError {
    #[error("for other protocols write HOST:PORT")]
    UnknownScheme,
    #[error(transparent)]
    Host(#[from] ParseError),
}

struct Call {
    target: Target,
    /// The method and the path, unless the text names only a host.
    request: Option<(String, String)>,
}

/// Decides on a host, a URL or `METHOD URL`. Also returns the call as it was understood.
pub fn call(policy: &netpolicy::Policy, text: &str) -> Result<(String, CallVerdict), CallError> {
    let Call { target, request } = Call::parse(text)?;
    if target.host.is_rehearsal() {
        return Ok((target.to_string(), CallVerdict::Rehearsal));
    } else if matches!(target.host, Host::Address(address) if address.is_loopback()) {
        return Ok((target.to_string(), CallVerdict::Loopback));
    }
    let (subject, decision) = match &request {
        Some((method, path)) => {
            let decision = decide_request(policy, &target, Request { method, path });
            (format!("{method} {target}{path}"), decision)
        }
        None => (target.to_string(), decide_connection(policy, &target)),
    };
    let would_ask = policy.rule_to_ask_for(&target).is_some();
    Ok((subject, decision.unwrap_or_else(|reason| CallVerdict::Blocked { reason, would_ask })))
}

fn decide_request(
    policy: &netpolicy::Policy,
    target: &Target,
    request: Request<'_>,
) -> Result<CallVerdict, BlockReason> {
    let grant = policy.decide_request(target, request)?;
    check_pins(policy, target, grant).map(CallVerdict::Allowed)
}

fn decide_connection(
    policy: &netpolicy::Policy,
    target: &Target,
) -> Result<CallVerdict, BlockReason> {
    match policy.decide_connection(target)? {
        Reach::All(grant) => check_pins(policy, target, grant).map(CallVerdict::Allowed),
        Reach::AllButDeniedRequests(grant) => {
            check_pins(policy, target, grant).map(CallVerdict::AllowedExceptRequests)
        }
        Reach::ListedRequestsOnly => Err(BlockReason::OnlySomeRequests),
    }
}

/// If the policy pins the host's addresses, the grant must reach at least one of them.
fn check_pins(
    policy: &netpolicy::Policy,
    target: &Target,
    grant: Grant,
) -> Result<Grant, BlockReason> {
    let Host::Name(name) = &target.host else { return Ok(grant) };
    let addresses = policy.pins.get(name).into_iter().flatten();
    let checks =
        addresses.map(|&address| policy.check_address(&grant, address, Provenance::Pinned));
    checks.reduce(Result::or).unwrap_or(Ok(()))?;
    Ok(grant)
}

impl Call {
    fn parse(text: &str) -> Result<Self, CallError> {
        let (method, url) = match text.trim().split_once(' ') {
            Some((method, url)) => (Some(method), url.trim()),
            None => (None, text.trim()),
        };
        let (scheme, rest) = match url.split_once("://") {
            Some((scheme, rest)) => (Some(scheme.to_ascii_lowercase()), rest),
            None => (None, url),
        };
        let default_port = match scheme.as_deref() {
            Some("http" | "ws") => 80,
            None | Some("https" | "wss") => 443,
            Some(_) => return Err(CallError::UnknownScheme),
        };
        let rest = rest.split(['?', '#']).next().unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = Host::with_optional_port(authority).map_err(ParseError::new)?;

        let is_request = method.is_some() || scheme.is_some() || !path.is_empty();
        let method = method.unwrap_or("GET").to_ascii_uppercase();
        let path = if path.is_empty() { "/" } else { path };
        let target = Target { host, port: port.unwrap_or(default_port) };
        Ok(Self { target, request: is_request.then(|| (method, path.into())) })
    }
}

impl CallVerdict {
    /// Whether the call would go through without a question.
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Allowed(_) | Self::AllowedExceptRequests(_) | Self::Rehearsal)
    }
}

impl fmt::Display for CallVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allowed(grant) => write!(f, "rule \"{}\"", grant.rule()),
            Self::AllowedExceptRequests(grant) => {
                write!(f, "rule \"{}\", but for the requests in deny", grant.rule())
            }
            Self::Rehearsal => f.write_str("a rehearsal: the proxy answers it, and sends nothing"),
            Self::Loopback => f.write_str(
                "this address stays inside the sandbox; only localhost:PORT leads to the host",
            ),
            Self::Blocked { reason, would_ask: false } => write!(f, "{reason}"),
            Self::Blocked { reason, would_ask: true } => write!(f, "{reason}; a run would ask you"),
        }
    }
}

impl From<Refusal> for BlockReason {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl fmt::Display for BlockReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => write!(f, "{refusal}"),
            Self::OnlySomeRequests => {
                f.write_str("only some requests are allowed: test \"METHOD URL\"")
            }
        }
    }
}
