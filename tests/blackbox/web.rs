//! `sandbox lens --web` and `--html`, as a client and a sandbox meet them. `browser` has the page.

pub mod browser;

use crate::assert_has;
use crate::rig::{Output, PROJECT, Rig, with_rig};

/// `serve FLAGS` starts a server on port 7000, and sets `$link` and `$token`.
const SERVE: &str = r#"
serve() {
    rm -f ~/link; sandbox lens --web --port 7000 "$@" > ~/link 2> ~/said & server=$!
    trap 'kill $server 2> /dev/null' EXIT
    eventually '[ -s ~/link ]'; link=$(cat ~/link); token=${link#*=}; token=${token%#*}
}
api=http://127.0.0.1:7000/api
"#;

fn served(rig: &Rig, flags: &str, script: &str) -> Output {
    rig.sh(&format!("{SERVE}serve {flags}; {script}"))
}

/// The answer to what the Allow button would send for the latest run's Blocked call.
fn press_allow(rig: &Rig, flags: &str, rule: &str, file: &str) -> String {
    let call = &rig.events("network")[0];
    let order =
        serde_json::json!({"run": call["run"], "seq": call["seq"], "rule": rule, "file": file});
    let headers = r#"-H "authorization: Bearer $token" -H 'origin: http://127.0.0.1:7000'"#;
    served(rig, flags, &format!("curl -s {headers} --json '{order}' $api/allow")).ok()
}

#[test]
fn the_page_needs_its_token_its_host_and_its_origin() {
    with_rig(|rig| {
        let key = r#"-H "authorization: Bearer $token""#;
        let cases = [
            ("$link", 200),
            ("KEY $api/runs", 200),
            ("KEY -H 'host: localhost:9' -H 'origin: http://localhost:9' $api/runs", 200),
            ("KEY -H 'origin: http://127.0.0.1:7000' --json {} $api/allow", 422),
            ("http://127.0.0.1:7000/", 401),
            ("http://127.0.0.1:7000/?token=", 401),
            ("http://127.0.0.1:7000/?token=${token%?}", 401),
            ("http://127.0.0.1:7000/missing", 401),
            ("$api/runs", 401),
            ("$api/runs?token=$token", 401),
            ("'http://127.0.0.1:7000/api/events?run=a&offset=0'", 401),
            ("-H 'origin: http://127.0.0.1:7000' --json {} $api/allow", 401),
            ("-H 'host: rebound.example.com:7000' $link", 403),
            ("KEY -H 'host: localhost.example.com' $api/runs", 403),
            ("KEY -H 'host: localhost:1@example.com' $api/runs", 403),
            ("KEY -H 'host:' $api/runs", 403),
            ("KEY -H 'origin: http://127.0.0.1:3000' $api/runs", 403),
            ("KEY -H 'origin: null' --json {} $api/allow", 403),
            ("KEY --json {} $api/allow", 403),
            ("$api/approvals", 401),
            ("-H 'origin: http://127.0.0.1:7000' --json {} $api/approve", 401),
            ("$api/changes?run=a", 401),
            ("'http://127.0.0.1:7000/api/diff?run=a&file=a'", 401),
            ("-H 'origin: http://127.0.0.1:7000' --json {} $api/plan", 401),
            ("KEY http://127.0.0.2:7000/api/runs", 0),
            ("KEY http://10.0.0.1:7000/api/runs", 0),
        ];
        let script = cases.map(|(call, _)| format!("status {}; ", call.replace("KEY", key)));
        let statuses = served(rig, "", &(script.concat() + "true")).ok();
        let statuses = statuses.split(' ').map(|status| status.parse().unwrap());
        assert_eq!(Vec::from_iter(cases.iter().map(|case| case.0).zip(statuses)), cases);

        let headers = served(rig, "", "curl -s -o /dev/null -D - $link").ok();
        for part in ["default-src 'none'", "frame-ancestors 'none'", "no-referrer", "no-store"] {
            assert_has!(headers, part);
        }
        assert!(!headers.contains("unsafe-") && !headers.contains("cookie"), "{headers}");
        let tokens = [(); 2].map(|()| served(rig, "", "echo $token").ok());
        assert!(tokens[0].len() == 32 && tokens[0] != tokens[1], "{tokens:?}");
    });
}

#[test]
fn no_rule_lets_a_sandbox_reach_the_page() {
    with_rig(|rig| {
        let _control = rig.origin("127.0.0.1:7001", None);
        rig.policy(
            "[network]
            allow = ['localhost:7000', 'localhost:7001', '*.example.com:*', '127.0.0.0/8', '0.0.0.0/8']
            hosts = { 'pin.example.com' = '127.0.0.1', 'zero.example.com' = '0.0.0.0', 'mapped.example.com' = '::ffff:127.0.0.1' }",
        );
        let inner = r#"touch started; eventually '[ -e serving ]'
            for host in localhost 127.0.0.1 [::1] pin.example.com zero.example.com mapped.example.com \
                loopback.example.com in-hosts-file.example.com; do
                status http://$host:7001; status http://$host:7000
            done
            curl -sk https://pin.example.com:7000 > /dev/null; touch tried; eventually '[ -e stopped ]'
            status http://localhost:7000"#;
        // The sandbox is there first, and the server has a state of its own.
        let script = r#"sandbox run -q -- sh -c "$INNER" & run=$!; eventually '[ -e started ]'
            XDG_STATE_HOME=~/other serve; touch serving; eventually '[ -e tried ]'
            kill $server; wait $server; touch stopped; wait $run"#;
        let statuses = rig.sh_with(&format!("{SERVE}{script}"), inner).ok();
        assert_eq!(statuses, "200 403 ".repeat(8) + "502");
        assert_eq!(rig.reasons(), ["sandbox's own page is on port 7000, which no rule opens"; 9]);
    });
}

#[test]
fn the_hosts_proxy_is_not_asked_for_the_pages_port() {
    with_rig(|rig| {
        let asked = rig.tcp_server("127.0.0.1:3128", drop);
        let script = "http_proxy=127.0.0.1:3128 https_proxy=127.0.0.1:3128 \
            sandbox run --allow 'api.example.com:*' -- curl -s http://api.example.com:7000 http://api.example.com:7001";
        let output = served(rig, "", script).ok();
        assert_has!(output, "own page is on port 7000");
        assert_has!(output, "cannot connect through the host's proxy");
        assert_eq!(asked(), 1);
    });
}

#[test]
fn allow_adds_only_what_the_log_suggests_to_a_policy_that_is_trusted() {
    with_rig(|rig| {
        let (rule, file) = ("cdn.example.org", &format!("{PROJECT}/sandbox.toml"));
        rig.policy("# mine\n");
        rig.run("--log events", "status https://cdn.example.org");
        rig.sh("cp events copy").ok();
        assert_has!(press_allow(rig, "", "**.example.org", file), "another rule or file");
        assert_has!(press_allow(rig, "", rule, "/mnt/home/other.toml"), "another rule or file");
        assert_has!(press_allow(rig, "--log copy", rule, file), "not of a run of yours");
        assert_eq!(rig.read("sandbox.toml"), "# mine\n");
        rig.write("sandbox.toml", "# the agent's\n");
        assert_has!(press_allow(rig, "", rule, file), "sandbox policy trust");
        assert_eq!(rig.read("sandbox.toml"), "# the agent's\n");

        rig.write("../named.toml", "");
        rig.run("--policy ../named.toml", "status https://cdn.example.org");
        assert_has!(press_allow(rig, "", rule, "/mnt/home/named.toml"), "allowed cdn.example.org");
        assert_eq!(rig.run("--policy ../named.toml", "status https://cdn.example.org").ok(), "200");
    });
}

#[test]
fn changes_are_undone_only_with_the_token_the_origin_the_digest_and_a_run_of_ones_own() {
    with_rig(|rig| {
        rig.write("notes", "mine\n");
        rig.run("--log ../events", "echo agent > notes").ok();
        rig.sh("cp ../events ../copy").ok();
        let post = |flags: &str, headers: &str, route: &str, body: &serde_json::Value| {
            served(rig, flags, &format!("curl -s {headers} --json '{body}' $api/{route}")).ok()
        };
        let key = r#"-H "authorization: Bearer $token""#;
        let origin = "-H 'origin: http://127.0.0.1:7000'";
        let both = &format!("{key} {origin}");
        let request = serde_json::json!({"run": rig.events("run")[0]["run"], "direction": "undo"});
        let plan: serde_json::Value = post("", both, "plan", &request).parse().unwrap();
        let consent = serde_json::json!({"request": request, "digest": plan["digest"]});
        let guess = serde_json::json!({"request": request, "digest": ""});
        assert_has!(post("", origin, "carry-out", &consent), "The token is missing");
        assert_has!(post("", key, "carry-out", &consent), "Only this server's own page");
        assert_has!(post("", both, "carry-out", &guess), "nothing was done");
        assert_has!(post("--log ../copy", both, "carry-out", &consent), "not of a run of yours");
        assert_eq!(rig.read("notes"), "agent\n");
        assert_has!(post("", both, "carry-out", &consent), "undid run");
        assert_eq!(rig.read("notes"), "mine\n");
    });
}

#[test]
fn mistakes_in_asking_for_a_page_name_their_remedy() {
    with_rig(|rig| {
        rig.sh("sandbox lens --html").refused("there are no runs yet");
        rig.run("--log events", "ln -s ../victim planted.html").ok();
        rig.write("notes", "no log\n");
        for (flags, words) in [
            ("--web --html", "cannot be used with"),
            ("--web --json", "cannot be used with"),
            ("--html --follow", "cannot be used with"),
            ("--html --blocked", "cannot be used with"),
            ("runs --web --log events", "give one of RUN and --log"),
            ("--port 7000", "--web"),
            ("unknown --web", "no run is called unknown"),
            ("--log notes --web", "line 1 is not a sandbox event"),
            ("runs --html", "--html shows one run"),
            ("--html events", "it is the log itself"),
            ("--html planted.html", "is a symbolic link"),
        ] {
            rig.sh(&format!("sandbox lens {flags}")).refused(words);
        }
        served(rig, "", "sandbox lens --web --port 7000").refused("cannot listen on port 7000");
        assert_has!(rig.read("../said"), "ssh -N -L 7000:127.0.0.1:7000");
        let terminal = r#"python3 -c 'import pty; pty.spawn(["sandbox", "lens", "--html"])'"#;
        assert_has!(rig.sh(terminal).ok(), "name a file");
        rig.sh("sandbox lens --html report.html && sandbox lens --html | cmp - report.html").ok();
    });
}
