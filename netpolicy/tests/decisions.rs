//! Decisions as tables of cases. Outside addresses appear here because nothing is sent.

#![cfg(test)]

use netpolicy::{Effect, Host, Policy, Provenance, Reach, Refusal, Request, Rule, Target};

fn policy(allow: &[&str], deny: &[&str]) -> Policy {
    let rules = |texts: &[&str], effect| {
        texts.iter().map(|text| Rule::parse(text, effect).unwrap()).collect()
    };
    Policy {
        allow: rules(allow, Effect::Allow),
        deny: rules(deny, Effect::Deny),
        ..Policy::default()
    }
}

fn target(text: &str) -> Target {
    let (host, port) = Host::with_optional_port(text).unwrap();
    Target { host, port: port.unwrap_or(443) }
}

fn connects(policy: &Policy, text: &str) -> bool {
    policy.decide_connection(&target(text)).is_ok()
}

fn sends(policy: &Policy, request: &str) -> bool {
    let (method, path) = request.split_once(' ').unwrap();
    policy.decide_request(&target("a.test"), Request { method, path }).is_ok()
}

fn may_resolve(policy: &Policy, address: &str, provenance: Provenance<'_>) -> bool {
    let Ok(Reach::All(grant)) = policy.decide_connection(&target("x.a.test")) else { panic!() };
    policy.check_address(&grant, address.parse().unwrap(), provenance).is_ok()
}

const DNS: Provenance<'_> = Provenance::Dns { own_addresses: &[] };

#[test]
fn each_form_of_rule_opens_what_it_says_and_no_more() {
    let cases: [(&str, &[&str], &[&str]); 12] = [
        ("a.test", &["a.test:80", "A.test.:443"], &["a.test:22", "x.a.test", "xa.test"]),
        ("*.a.test", &["x.a.test"], &["a.test", "y.x.a.test", "xa.test", "x.a.test.evil"]),
        ("**.a.test", &["x.a.test", "y.x.a.test"], &["a.test", "x.xa.test"]),
        ("a.test:22", &["a.test:22"], &["a.test:443"]),
        ("a.test:*", &["a.test:1", "a.test:65535"], &["b.test:1"]),
        ("https://a.test/", &["a.test:443"], &["a.test:80"]),
        ("http://a.test:8080", &["a.test:8080"], &["a.test:80"]),
        ("10.0.0.0/24", &["10.0.0.9:5", "[::ffff:10.0.0.9]:5"], &["10.0.1.0:5", "a.test"]),
        ("10.0.0.0/24:5432", &["10.0.0.9:5432"], &["10.0.0.9:443"]),
        ("[fd00::1]:443", &["[fd00::1]:443"], &["[fd00::1]:80", "[fd00::2]:443"]),
        ("[fd00::/64]:22", &["[fd00::7]:22"], &["[fd00::7]:23", "[fd01::7]:22"]),
        ("127.0.0.1:5432", &["localhost:5432", "[::1]:5432"], &["localhost:5433"]),
    ];
    for (rule, open, closed) in cases {
        let policy = policy(&[rule], &[]);
        assert!(open.iter().all(|text| connects(&policy, text)), "{rule} opens {open:?}");
        assert!(!closed.iter().any(|text| connects(&policy, text)), "{rule} closes {closed:?}");
    }
}

#[test]
fn deny_wins_on_every_port_unless_it_names_one() {
    let policy = policy(
        &["**.a.test:*", "localhost:80", "[::/0]"],
        &["x.a.test", "y.a.test:22", "127.0.0.0/8", "10.0.0.0/8"],
    );
    for closed in ["x.a.test:443", "x.a.test:9", "y.a.test:22", "localhost:80", "64:ff9b::a00:1"] {
        assert!(!connects(&policy, closed), "{closed}");
    }
    assert!(connects(&policy, "y.a.test:443"));
}

#[test]
fn sensitive_addresses_need_a_rule_of_their_own() {
    let everything = policy(&["x.a.test", "0.0.0.0/0", "::/0", "100.64.0.0/10"], &[]);
    for address in [
        "169.254.169.254",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "2002:7f00:1::",
        "fd00:ec2::254",
        "100.100.100.200",
        "168.63.129.16",
        "127.0.0.1",
        "127.9.9.9",
        "::1",
        "0.0.0.0",
        "::",
        "fe80::1",
        "224.0.0.1",
        "ff02::1",
    ] {
        assert!(!connects(&everything, address), "dialled {address}");
        assert!(!may_resolve(&everything, address, DNS), "resolved {address}");
        assert!(may_resolve(&everything, address, Provenance::Pinned), "pinned {address}");
    }
    for rule in ["169.254.169.254", "169.254.0.0/16"] {
        let named = policy(&["x.a.test", rule], &[]);
        assert!(connects(&named, "169.254.169.254") && may_resolve(&named, "169.254.169.254", DNS));
    }
}

#[test]
fn a_wildcard_reaches_private_addresses_only_with_a_range() {
    for address in ["10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1", "fd12::1"] {
        assert!(may_resolve(&policy(&["*.a.test", "x.a.test"], &[]), address, DNS));
        assert!(!may_resolve(&policy(&["*.a.test"], &[]), address, DNS));
        assert!(may_resolve(&policy(&["*.a.test", address], &[]), address, DNS));
    }
    assert!(!may_resolve(&policy(&["*.a.test", "10.0.0.0/8:22"], &[]), "10.1.2.3", DNS));
    let on_this_machine = Provenance::Dns { own_addresses: &["203.0.113.1".parse().unwrap()] };
    assert!(!may_resolve(&policy(&["*.a.test"], &[]), "203.0.113.1", on_this_machine));
    assert!(may_resolve(&policy(&["*.a.test"], &[]), "203.0.113.2", on_this_machine));
}

#[test]
fn deny_applies_to_resolved_and_pinned_addresses() {
    let policy = policy(&["x.a.test"], &["203.0.113.0/24"]);
    assert!(!may_resolve(&policy, "203.0.113.5", DNS));
    assert!(!may_resolve(&policy, "::ffff:203.0.113.5", Provenance::Pinned));
}

#[test]
fn an_allowed_request_is_within_the_rule_however_it_is_read() {
    let rules = ["GET a.test/repos/acme/**", "* a.test/one/*", "PUT a.test/p/a%2Fb/*.json"];
    let policy = policy(&rules, &[]);
    for request in [
        "GET /repos/acme",
        "GET /repos/acme/",
        "GET /repos/%61cme/x/y",
        "GET /repos/acme/@scope%2fname",
        "GET /repos/acme/a..b",
        "POST /one/x",
        "PUT /p/a%2fb/c.json",
    ] {
        assert!(sends(&policy, request), "{request}");
    }
    for request in [
        "POST /repos/acme/x",
        "get /repos/acme/x",
        "GET /repos/acme2",
        "GET /repos/ACME/x",
        "GET /repos/acme/../other",
        "GET /repos/acme/%2e%2E/other",
        "GET /repos/acme/%252e%252e/other",
        "GET /repos/acme/..;/other",
        "GET /repos/acme/x%2f..%2f..%2fother",
        "GET /repos/acme/x\\..\\..\\other",
        "GET /repos/acme%2fx",
        "GET /repos/acme/x%00",
        "GET //repos/acme/x",
        "GET /one/",
        "GET /one/x/y",
        "GET /one/x%2Fy",
        "PUT /p/a/b/c.json",
        "PUT /p/a%2Fb/c.php;.json",
    ] {
        assert!(!sends(&policy, request), "{request}");
    }
}

#[test]
fn a_denied_request_is_caught_however_it_is_spelled() {
    let policy = policy(&["a.test"], &["DELETE a.test/admin/*/keys"]);
    for path in [
        "/admin/x/keys",
        "/admin/x/keys/",
        "/ADMIN/x/keys",
        "/%41dmin/x/keys",
        "//admin//x/keys",
        "/admin%2fx%2fkeys",
        "/admin/a%2fb/keys;v=1",
        "/admin\\x\\keys",
        "/other/../admin/x/keys",
    ] {
        assert!(!sends(&policy, &format!("DELETE {path}")), "{path}");
    }
    assert!(sends(&policy, "GET /admin/x/keys") && sends(&policy, "DELETE /admin/x"));
}

#[test]
fn a_wrong_rule_says_what_to_write() {
    for (rule, advice) in [
        ("localhost", "localhost:PORT"),
        ("[::1]:*", "localhost:PORT"),
        ("*", "*.example.org"),
        ("api*.a.test", "*.example.org"),
        (".a.test", "**.a.test"),
        ("a.test:0", "1 to 65535"),
        ("a.test:http", "1 to 65535"),
        ("10.0.0.7/24", "10.0.0.0/24"),
        ("10.0.0.0/33", "10.0.0.0/24"),
        ("https://a.test/v1/x?y", "\"https://a.test\" for the whole host"),
        ("https://a.test/v1/x?y", "\"GET https://a.test/v1/x/**\""),
        ("ssh://a.test", "HOST:PORT"),
        ("GET a.test/x?y=1", "path only"),
        ("GET a.test/x**", "stands alone"),
        ("GET,PUT a.test/x", "one method"),
        ("", "host name"),
    ] {
        let error = Rule::parse(rule, Effect::Allow).unwrap_err().to_string();
        assert!(error.contains(advice), "{rule}: {error}");
    }
}

#[test]
fn learning_opens_no_metadata_address_by_number_or_by_name() {
    let policy = Policy { learn: true, ..Policy::default() };
    let target = |host: &str| Target { host: host.parse().unwrap(), port: 80 };
    let Ok(Reach::All(grant)) = policy.decide_connection(&target("a.example.com")) else {
        panic!()
    };
    for address in ["169.254.169.254", "100.100.100.200", "fd00:ec2::254", "::ffff:169.254.169.254"]
    {
        assert!(policy.decide_connection(&target(address)).is_err(), "{address}");
        let from_dns = Provenance::Dns { own_addresses: &[] };
        assert!(
            policy.check_address(&grant, address.parse().unwrap(), from_dns).is_err(),
            "{address}"
        );
    }
}

#[test]
fn an_escaped_star_in_a_rule_is_no_wildcard() {
    for star in ["%2A", "%2a%2A", "%252A"] {
        let policy = policy(&[&format!("GET a.test/{star}")], &[]);
        assert!(sends(&policy, &format!("GET /{star}")), "{star}");
        assert!(!sends(&policy, "GET /admin"), "{star}");
    }
}

#[test]
fn a_refused_lookup_suggests_its_name_unless_it_is_a_reverse_lookup() {
    let policy = policy(&["**.a.test"], &["x.a.test", "y.a.test:443"]);
    let lookup = |text: &str| {
        let Ok(Host::Name(name)) = text.parse() else { panic!() };
        policy.decide_lookup(&name)
    };
    assert_eq!(lookup("y.a.test"), Ok(()));
    assert_eq!(lookup("x.a.test"), Err(Refusal::Denied { rule: "x.a.test".into() }));
    assert_eq!(lookup("b.test").unwrap_err().suggestion(), Some("b.test"));
    assert_eq!(lookup("1.2.0.192.in-addr.arpa").unwrap_err().suggestion(), None);
}

#[test]
fn no_rule_is_offered_for_the_name_of_a_metadata_service() {
    let service = target("Metadata.Google.Internal.:80");
    let Host::Name(name) = &service.host else { panic!() };
    let unlisted = policy(&[], &[]);
    let refusals = [unlisted.decide_connection(&service).err(), unlisted.decide_lookup(name).err()];
    for refusal in refusals.map(Option::unwrap) {
        assert_eq!(refusal.to_string(), "a cloud metadata address needs a rule of its own");
        assert_eq!(refusal.suggestion(), None);
    }
    assert!(connects(&policy(&["metadata.google.internal"], &[]), "metadata.google.internal:80"));
}
