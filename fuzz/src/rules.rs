//! Names, rules and decisions. Input: flags, a port, rules with a line each, a host, a method, a
//! path, and what a wildcard is to stand for.

use std::net::IpAddr;

use netpolicy::{Effect, Host, Pattern, Policy, Reach, Request, RequestPattern, Rule, Target};

use crate::input::Input;

const MAX_RULES: usize = 4;

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let (denies, port) = (input.flags(), input.pick(&[443, 80, 22, 1]));
    let (texts, host, method) = (input.text(), input.text(), input.text());
    let (path, filler) = (input.text(), input.text());
    let (mut allow, mut deny) = (Vec::new(), Vec::new());
    for (text, denies) in texts.lines().take(MAX_RULES).zip(denies) {
        match denies {
            true => deny.extend(rule(text, Effect::Deny)),
            false => allow.extend(rule(text, Effect::Allow)),
        }
    }
    let rules: Vec<_> = allow.iter().chain(&deny).collect();

    // Calls that are derived from the rules hit their edge cases far more often than random calls.
    let fill = |text: String| text.replace("**", &format!("{filler}*")).replace('*', filler);
    let near = rules.iter().map(|rule| fill(rule.pattern().to_string().replace(":*", "")));
    let mut targets: Vec<_> =
        near.chain([host.into()]).flat_map(|text| target(&text, port)).collect();
    let ranges = rules.iter().filter_map(|rule| rule.pattern().range());
    targets.extend(ranges.map(|range| Target { host: range.broadcast().into(), port }));
    let near = rules.iter().filter_map(|rule| Some(fill(parts(rule.request()?).1)));
    let paths: Vec<_> = near.chain([path.into()]).filter(|path| is_path(path)).collect();
    method.parse::<http::Method>().ok()?;
    let requests: Vec<_> = paths.iter().map(|path| Request { method, path }).collect();

    for (wide, narrow) in
        rules.iter().flat_map(|&wide| rules.iter().map(move |&narrow| (wide, narrow)))
    {
        compare(wide, narrow, &targets, &requests);
    }
    for target in &targets {
        decide(&allow, &deny, denies[7], target, &requests);
    }
    (!rules.is_empty() && !targets.is_empty() && !requests.is_empty()).then_some(())
}

/// Parses a rule, whose normal form must parse back to it.
fn rule(text: &str, effect: Effect) -> Option<Rule> {
    let rule = Rule::parse(text, effect).ok()?;
    assert_eq!(Rule::parse(&rule.to_string(), effect).as_ref(), Ok(&rule));
    let pattern = rule.pattern();
    assert_eq!(Pattern::parse(&pattern.to_string(), effect).as_ref(), Ok(pattern));
    let normal = rule.request().map_or(pattern.to_string(), |request| {
        assert_eq!(request.to_string().parse().as_ref(), Ok(request));
        let (method, path) = parts(request);
        format!("{method} {pattern}{path}")
    });
    let again = Rule::parse(&normal, effect).expect("the normal form parses");
    assert_eq!((again.pattern(), again.request()), (pattern, rule.request()));
    assert!(rule.covers(&rule));
    Some(rule)
}

/// Parses a host, of which each spelling must be the same host.
fn target(text: &str, port: u16) -> Option<Target> {
    let (host, given_port) = Host::with_optional_port(text).ok()?;
    let (normal, target) = (host.to_string(), Target { host, port: given_port.unwrap_or(port) });
    let host = &target.host;
    for spelling in [&normal, &normal.to_ascii_uppercase(), &host.in_url()] {
        assert_eq!(spelling.parse().as_ref(), Ok(host), "{spelling}");
    }
    let parsed = Host::with_optional_port(&target.to_string());
    assert_eq!(parsed, Ok((host.clone(), Some(target.port))));
    if let Host::Name(_) = host {
        assert_eq!(format!("{normal}.").parse().as_ref(), Ok(host));
        assert!(normal.parse::<IpAddr>().is_err() && !normal.starts_with('-'));
        assert!(
            normal
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.'))
        );
    }
    Some(target)
}

fn compare(wide: &Rule, narrow: &Rule, targets: &[Target], requests: &[Request<'_>]) {
    let both = wide.pattern().intersection(narrow.pattern());
    for target in targets {
        let [by_wide, by_narrow] = [wide, narrow].map(|rule| rule.pattern().matches(target));
        let covers = wide.pattern().covers(narrow.pattern());
        assert!(by_wide || !by_narrow || !covers, "{wide} covers {narrow}, but not {target}");
        assert_eq!(
            both.as_ref().is_some_and(|pattern| pattern.matches(target)),
            by_wide && by_narrow
        );
    }
    if wide.covers(narrow) && wide != narrow {
        for &request in requests {
            let holds = |test: fn(&Rule, Request<'_>) -> bool| {
                test(wide, request) || !test(narrow, request)
            };
            assert!(holds(surely) && holds(possibly), "{wide} covers {narrow}, not {request:?}");
        }
    }
}

/// Compares a policy's decisions with a plain search of its rules.
fn decide(allow: &[Rule], deny: &[Rule], learn: bool, target: &Target, requests: &[Request<'_>]) {
    let policy = |more: Option<Rule>| {
        Policy {
            allow: allow.iter().cloned().chain(more).collect(),
            deny: deny.to_vec(),
            learn,
            ..Policy::default()
        }
        .into_indexed()
    };
    let [allowing, denying] = [allow, deny]
        .map(|all| Vec::from_iter(all.iter().filter(|rule| rule.pattern().matches(target))));
    // An address has more reasons to be refused: it may be sensitive, or an alias of a denied one.
    let is_name = matches!(target.host, Host::Name(_));
    let (tested, is_learned) = (policy(None), learn && allowing.is_empty());

    let reach = tested.decide_connection(target);
    let is_open = denying.iter().all(|rule| rule.request().is_some());
    assert!(reach.is_err() || is_open, "deny wins for {target}");
    assert!(!is_name || reach.is_ok() == (is_open && (learn || !allowing.is_empty())), "{target}");
    if let Ok(Reach::All(_)) = reach {
        assert!(denying.is_empty());
        assert!(learn || allowing.iter().any(|rule| rule.request().is_none()));
    }
    if let (Host::Name(name), Ok(_)) = (&target.host, &reach) {
        assert_eq!(tested.decide_lookup(name), Ok(()));
    }

    for &request in requests {
        let is_denied = denying.iter().any(|rule| possibly(rule, request));
        let allowed: Vec<_> = allowing.iter().filter(|rule| surely(rule, request)).collect();
        assert!(allowed.iter().all(|rule| possibly(rule, request)), "{request:?}");
        match tested.decide_request(target, request) {
            Ok(grant) => {
                assert!(reach.is_ok() && !is_denied, "deny wins for {target} {request:?}");
                let is_named = allowed.iter().any(|rule| rule.to_string() == grant.rule());
                assert!(is_named || learn && grant.is_learned(), "{target} {request:?}");
            }
            Err(refusal) => {
                assert!(!matches!(reach, Ok(Reach::All(_))));
                assert!(!is_name || is_denied || allowed.is_empty() && !is_learned, "{refusal:?}");
                if let Some(text) = refusal.suggestion() {
                    let rule = Rule::parse(text, Effect::Allow).expect("a suggestion is a rule");
                    let decision = policy(Some(rule)).decide_request(target, request);
                    assert!(decision.is_ok(), "{text} does not allow {target} {request:?}");
                }
            }
        }
    }
}

fn surely(rule: &Rule, request: Request<'_>) -> bool {
    rule.request().is_none_or(|pattern| pattern.surely_matches(request))
}

fn possibly(rule: &Rule, request: Request<'_>) -> bool {
    rule.request().is_none_or(|pattern| pattern.possibly_matches(request))
}

fn parts(request: &RequestPattern) -> (String, String) {
    let text = request.to_string();
    let (method, path) = text.split_once(' ').expect("a method and a path");
    (method.into(), path.into())
}

/// Whether `text` is a valid path for an HTTP request.
fn is_path(text: &str) -> bool {
    text.parse::<http::Uri>().is_ok_and(|uri| uri.path() == text)
}
