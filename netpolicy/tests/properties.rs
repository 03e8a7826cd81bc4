//! Seeded property tests of matching, against models written the slow and obvious way.

#![cfg(test)]

use netpolicy::{Effect, Host, Pattern, Policy, Request, RequestPattern, Rule, RuleIndex, Target};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const ADDRESSES: [&str; 10] = [
    "0.0.0.0/0",
    "10.0.0.0/8",
    "10.1.0.0/16",
    "10.1.2.3",
    "127.0.0.0/8",
    "localhost",
    "::/0",
    "fd00::/8",
    "fd00::1",
    "64:ff9b::a01:203",
];

/// Few and confusable labels, so that near misses are common.
fn labels() -> impl Strategy<Value = Vec<&'static str>> {
    vec(select(&["a", "b", "ab", "a-b"][..]), 1..5)
}

fn pattern_text() -> impl Strategy<Value = String> {
    (select(&["", "*.", "**."][..]), labels(), select(&["", ":22", ":443", ":*"][..]))
        .prop_map(|(front, labels, port)| format!("{front}{}{port}", labels.join(".")))
}

fn target() -> impl Strategy<Value = Target> {
    (labels(), select(&[22, 80, 443][..]))
        .prop_map(|(labels, port)| Target { host: labels.join(".").parse().unwrap(), port })
}

fn allow(text: &str) -> Pattern {
    Pattern::parse(text, Effect::Allow).unwrap()
}

fn glob_model(pattern: &[&str], path: &[&str]) -> bool {
    match pattern {
        [] => path.is_empty(),
        ["**", rest @ ..] => (0..=path.len()).any(|skip| glob_model(rest, &path[skip..])),
        [first, rest @ ..] => {
            path.first().is_some_and(|segment| *first == "*" || first == segment)
                && glob_model(rest, &path[1..])
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn wildcards_count_whole_labels(parent in labels(), name in labels()) {
        let host: Host = format!("{}.", name.join(".").to_uppercase()).parse().unwrap();
        let extra = name.ends_with(&parent).then(|| name.len() - parent.len());
        let matches = |front| allow(&format!("{front}{}", parent.join("."))).matches_host(&host);
        prop_assert_eq!(matches(""), extra == Some(0));
        prop_assert_eq!(matches("*."), extra == Some(1));
        prop_assert_eq!(matches("**."), extra >= Some(1));
    }

    #[test]
    fn ranges_match_by_prefix(base: u32, flipped in 0..32u32, prefix in 0..=32u32) {
        let base = base & u32::MAX.checked_shl(32 - prefix).unwrap_or(0);
        let pattern = allow(&format!("{}/{prefix}", std::net::Ipv4Addr::from(base)));
        let address = std::net::Ipv4Addr::from(base ^ (1 << flipped));
        let mapped = std::net::IpAddr::from(address.to_ipv6_mapped());
        prop_assert_eq!(pattern.matches_host(&mapped.into()), flipped < 32 - prefix);
    }

    #[test]
    fn covering_and_overlap_agree_with_matching(
        a in pattern_text(), b in pattern_text(), targets in vec(target(), 30),
    ) {
        let (a, b) = (allow(&a), allow(&b));
        prop_assert_eq!(&allow(&a.to_string()), &a);
        for target in targets.iter().filter(|target| b.matches(target)) {
            let agrees = if a.matches(target) { a.overlaps(&b) } else { !a.covers(&b) };
            prop_assert!(agrees);
        }
    }

    #[test]
    fn a_call_passes_when_some_rule_allows_and_none_denies(
        allowed in vec(pattern_text(), 0..12), denied in vec(pattern_text(), 0..4), target in target(),
    ) {
        let rules = |texts: &[String], effect| -> Vec<Rule> {
            texts.iter().map(|text| Rule::parse(text, effect).unwrap()).collect()
        };
        let (allow, deny) = (rules(&allowed, Effect::Allow), rules(&denied, Effect::Deny));
        let hit = |rules: &[Rule]| rules.iter().any(|rule| rule.pattern().matches(&target));
        let expected = hit(&allow) && !hit(&deny);
        let mut policy = Policy { allow, deny, ..Policy::default() };
        let decision = policy.decide_connection(&target);
        prop_assert_eq!(decision.is_ok(), expected);
        prop_assert_eq!(policy.clone().into_indexed().decide_connection(&target).is_ok(), expected);
        if let Some(suggestion) = decision.err().and_then(|refusal| refusal.suggestion().map(String::from)) {
            policy.allow.extend(rules(&[suggestion], Effect::Allow));
            prop_assert!(policy.decide_connection(&target).is_ok());
        }
    }

    #[test]
    fn the_index_has_every_rule_that_covers_another_and_keeps_their_order(
        texts in vec(prop_oneof![pattern_text(), select(&ADDRESSES[..]).prop_map(String::from)], 1..20),
    ) {
        let list: Vec<_> = texts.iter().map(|text| Pattern::parse(text, Effect::Deny).unwrap()).collect();
        let (index, other) = (RuleIndex::new(&list), Vec::from_iter(list.iter().rev().cloned()));
        for pattern in &list {
            prop_assert!(index.candidates_covering(&other, pattern).eq(&other));
            let covers = |candidate: &&Pattern| candidate.covers(pattern);
            prop_assert!(index.candidates_covering(&list, pattern).filter(covers).eq(list.iter().filter(covers)));
        }
    }

    #[test]
    fn path_globs_agree_with_the_model(
        pattern in vec(select(&["a", "b", "*", "**"][..]), 1..5),
        path in vec(select(&["a", "b", "ab"][..]), 1..6),
    ) {
        let rule: RequestPattern = format!("GET /{}", pattern.join("/")).parse().unwrap();
        let request = Request { method: "GET", path: &format!("/{}", path.join("/")) };
        prop_assert_eq!(rule.surely_matches(request), glob_model(&pattern, &path));
        prop_assert_eq!(rule.possibly_matches(request), glob_model(&pattern, &path));
    }

    #[test]
    fn no_allowed_path_resolves_outside_its_subtree(
        parts in vec(select(&["/", "/", ".", "%2e", "%2F", "\\", "in", ";", "%25", "2e"][..]), 0..9),
    ) {
        let path = format!("/in/{}", parts.concat());
        let rule: RequestPattern = "GET /in/**".parse().unwrap();
        if rule.surely_matches(Request { method: "GET", path: &path }) {
            let mut text = path;
            for _ in 0..3 {
                let resolved = url::Url::parse(&format!("http://h{text}")).unwrap();
                prop_assert!(resolved.path().starts_with("/in/"), "{text}");
                text = percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into_owned();
            }
        }
    }

    #[test]
    fn any_text_parses_or_is_refused(parts in vec(select(
        &["a", ".", "*", ":", "/", "[", "]", "1", " ", "é", "://", "http", "%", "::"][..]), 0..10),
    ) {
        if let Ok(rule) = Rule::parse(&parts.concat(), Effect::Allow) {
            prop_assert_eq!(&allow(&rule.pattern().to_string()), rule.pattern());
        }
    }
}
