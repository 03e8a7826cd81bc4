//! Says what a run would do with a call, without sending anything.

use anyhow::{Result, bail};
use netpolicy::{Grant, Host, Provenance, Reach, Refusal, Request, Target};

/// What a run would do with a call or a path.
#[must_use]
pub enum Verdict {
    /// With the rule or the grant that allows it.
    Allowed(String),
    /// With the reason.
    Blocked(String),
}

/// Decides on a host, a URL or `METHOD URL`. Also returns the target as it was understood.
pub fn call(policy: &netpolicy::Policy, text: &str) -> Result<(String, Verdict)> {
    let (method, url) = text
        .trim()
        .split_once(' ')
        .map_or((None, text.trim()), |(method, url)| (Some(method), url.trim()));
    let (scheme, rest) =
        url.split_once("://").map_or((None, url), |(scheme, rest)| (Some(scheme), rest));
    let default_port = match scheme.map(str::to_ascii_lowercase).as_deref() {
        Some("http" | "ws") => 80,
        None | Some("https" | "wss") => 443,
        Some(_) => bail!("for other protocols write HOST:PORT"),
    };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = Host::with_optional_port(authority)?;
    let target = Target { host, port: port.unwrap_or(default_port) };

    if target.host.is_rehearsal() {
        return Ok((
            target.to_string(),
            Verdict::Allowed("a rehearsal: the proxy answers it, and sends nothing".into()),
        ));
    }
    if let Host::Address(address) = target.host
        && address.is_loopback()
    {
        let why = "this address stays inside the sandbox; only localhost:PORT leads to the host";
        return Ok((target.to_string(), Verdict::Blocked(why.into())));
    }

    let allowed = |grant: Grant| {
        let pins = if let Host::Name(name) = &target.host { policy.pins.get(name) } else { None };
        let checks = pins
            .into_iter()
            .flatten()
            .map(|&address| policy.check_address(&grant, address, Provenance::Pinned));
        checks.reduce(Result::or).unwrap_or(Ok(())).map(|()| format!("rule \"{}\"", grant.rule()))
    };
    let (subject, decision) = if method.is_some() || scheme.is_some() || !path.is_empty() {
        let (method, path) = (
            method.unwrap_or("GET").to_ascii_uppercase(),
            if path.is_empty() { "/" } else { path },
        );
        let decision = policy.decide_request(&target, Request { method: &method, path });
        (format!("{method} {target}{path}"), decision.and_then(allowed))
    } else {
        let decision = policy.decide_connection(&target).and_then(|reach| match reach {
            Reach::Whole(grant) => allowed(grant),
            Reach::ExceptRequests(grant) => Ok(allowed(grant)? + ", but for the requests in deny"),
            Reach::OnlyRequests => {
                Err(Refusal::new("only some requests are allowed: test \"METHOD URL\""))
            }
        });
        (target.to_string(), decision)
    };
    let unless = policy.question(&target).map_or("", |_| "; a run would ask you");
    Ok((
        subject,
        decision.map_or_else(|refusal| Verdict::Blocked(refusal.reason + unless), Verdict::Allowed),
    ))
}
