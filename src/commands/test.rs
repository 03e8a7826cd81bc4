//! `sandbox policy test`: the decision on one target, with nothing sent.

use std::path::Path;

use anyhow::{Context, Result, bail};
use launcher::{Access, CoverKind, MountKind};
use lens::table::{BAD, GOOD};
use netpolicy::{Grant, Host, Provenance, Reach, Refusal, Request, Target};

use crate::files::{Found, Guard, View};
use crate::paths;
use crate::policy::Policy;
use crate::project::Project;

/// Why it is Allowed, or why it is Blocked.
type Decision = Result<String, String>;

/// The line to print, and the exit status.
pub fn verdict(
    project: &Project,
    policy: &Policy,
    view: &View,
    guards: &[Guard],
    found: &Found,
    text: &str,
) -> Result<(String, u8)> {
    let first_name = text.split('/').next().unwrap_or_default();
    let is_directory_name = text.contains('/') && !first_name.contains(['.', ':', ' ']);
    let is_path = text.starts_with(['/', '.', '~'])
        || is_directory_name
        || !text.is_empty() && paths::exists(&project.directory.join(first_name));
    let (subject, decision) = if is_path {
        let path = project.absolute(Path::new(text), &project.directory);
        let real = paths::resolve(&path).with_context(|| format!("cannot follow {text}"))?.real;
        (real.display().to_string(), on_path(policy, view, guards, found, &real))
    } else {
        on_call(&policy.network, text)
            .with_context(|| format!("{text:?} is no host, URL, \"METHOD URL\" or path"))?
    };
    let (style, action, why, status) = match decision {
        Ok(why) => (GOOD, "Allowed", why, 0),
        Err(why) => (BAD, "Blocked", why, 1),
    };
    Ok((
        format!("{style}{action}{style:#}  {}\n", lens::escape(&format!("{subject}  ({why})"))),
        status,
    ))
}

fn on_path(policy: &Policy, view: &View, guards: &[Guard], found: &Found, path: &Path) -> Decision {
    let covered = |kind| {
        found
            .iter()
            .find(|(cover, _)| cover.kind == kind && path.starts_with(&cover.path))
            .map(|(_, why)| *why)
    };
    let lifted = policy.unhide.iter().any(|pattern| pattern.takes_in(path));
    let would_hide = |guard: &&Guard| guard.would_hide(path) && !(guard.liftable && lifted);
    let hidden = covered(CoverKind::Hide).or(guards
        .iter()
        .find(would_hide)
        .filter(|_| !paths::exists(path))
        .map(|guard| guard.why));
    match (view.mount_of(path), hidden, covered(CoverKind::ReadOnly)) {
        (Some((_, MountKind::Host(_), _)), Some(why), _) => Err(format!("hidden: {why}")),
        (Some((_, MountKind::Host(_), _)), _, Some(why)) => Ok(format!("read-only: {why}")),
        (Some((_, MountKind::Host(Access::Read), why)), ..) => Ok(format!("read-only: {why}")),
        (Some((_, MountKind::Host(Access::Write), why)), ..) => {
            Ok(format!("read and write: {why}"))
        }
        (Some((_, MountKind::Socket, why)), ..) => Ok(format!("connect: {why}")),
        (Some((_, MountKind::Device, why)), ..) => Ok(format!("read and write: {why}")),
        (Some((place, ..)), ..) => {
            Err(format!("no grant covers it; the sandbox has its own {}", place.display()))
        }
        (None, ..) => Err("no grant covers it".into()),
    }
}

fn on_call(policy: &netpolicy::Policy, text: &str) -> Result<(String, Decision)> {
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
            Ok("a rehearsal: the proxy answers it, and sends nothing".into()),
        ));
    }
    if let Host::Address(address) = target.host
        && address.is_loopback()
    {
        let why = "this address stays inside the sandbox; only localhost:PORT leads to the host";
        return Ok((target.to_string(), Err(why.into())));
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
    Ok((subject, decision.map_err(|refusal| refusal.reason + unless)))
}
