//! `capture = "proxy"`: the same closed namespace, for a kernel without tproxy.

use crate::assert_has;
use crate::rig::{KEY, SECRET, with_rig};

#[test]
fn clients_that_follow_the_variables_get_the_same_rules_swaps_and_log() {
    with_rig(|rig| {
        let local = rig.origin("127.0.0.1:5432", None);
        rig.policy("[network]\ncapture = 'proxy'\nallow = ['*.example.org', 'localhost:5432']");
        let script = r#"status -H "authorization: $TOKEN" https://api.example.com; status https://a.example.org
            status http://a.example.org -o /dev/null http://b.example.org -o /dev/null http://other.example.com
            status http://localhost:5432; status -p --noproxy '' http://localhost:5433; curl -s https://other.example.com"#;
        assert_has!(rig.run(SECRET, script).ok(), "200 200 200 200 403 200 403 ");
        assert_eq!(rig.https.headers("authorization")[0], KEY);
        assert_eq!(
            (rig.http.lines(), local.connections()),
            (vec!["GET / HTTP/1.1".to_owned(); 2], 1)
        );
        assert_eq!(
            rig.calls()[1..5],
            [
                "Allowed tls a.example.org:443",
                "Allowed http a.example.org:80 GET /",
                "Allowed http b.example.org:80 GET /",
                "Blocked http other.example.com:80 GET /"
            ]
        );
        assert!(!rig.events("run")[0]["layers"].to_string().contains("nftables"));
    });
}

#[test]
fn nothing_gets_around_the_proxy_or_past_it_under_another_name() {
    with_rig(|rig| {
        rig.policy("[network]\ncapture = 'proxy'\nallow = ['api.example.com']");
        let script =
            "status --noproxy '*' https://api.example.com; status --noproxy '*' http://203.0.113.10
            status --connect-to other.example.com::api.example.com: https://other.example.com
            status -H 'host: other.example.com' http://api.example.com; status $HTTP_PROXY; true";
        assert_eq!(rig.run("", script).ok(), "000 000 403 403 000");
        assert_eq!(rig.https.connections() + rig.http.connections(), 0);
        assert_has!(rig.reasons().concat(), "the proxy takes CONNECT");
    });
}
