//! Servers on the host's loopback: a call to one is Blocked, and can be allowed during the run.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::approvals::{asked, attended};
use crate::assert_has;
use crate::rig::{ADDRESS, PYTHON, with_rig};

const REFUSED: &str = r#"
def is_refused(host, port):
    try:
        dial(host, port).close()
    except ConnectionRefusedError:
        return True
    return False
"#;

#[test]
fn only_a_port_with_a_server_on_the_host_is_logged_and_all_are_refused_at_once() {
    with_rig(|rig| {
        let places = [
            "127.0.0.1:5001",
            "0.0.0.0:5002",
            "[::1]:5003",
            "[::]:5004",
            &format!("{ADDRESS}:5005"),
        ];
        let servers = places.map(|place| rig.tcp_server(place, drop));
        let code = format!(
            "{REFUSED}print(all(is_refused('localhost', port) for port in range(5000, 5007)), is_refused('127.0.0.2', 5002))"
        );
        let output = rig.python("", &code);
        assert_eq!(output.ok(), "True True");
        assert_eq!(
            rig.calls(),
            [5001, 5002, 5003, 5004].map(|port| format!("Blocked tcp localhost:{port}"))
        );
        assert_eq!(rig.lens("--kind network", &["process"]), ["python3"; 4]);
        assert_has!(
            output.stderr,
            "blocked 1 call to localhost:5001 (the server is on your machine"
        );
        assert_has!(output.stderr, "to allow it: sandbox allow localhost:5001");
        assert_eq!(servers.map(|connections| connections()), [0; 5]);

        let why = r#"status 127.0.0.1:5001; eventually 'tool why_blocked {} | grep "sandbox allow localhost:5001"'"#;
        assert_has!(rig.run("", why).ok(), "call request_host");
    });
}

#[test]
fn a_server_inside_keeps_a_port_that_is_busy_on_the_host() {
    with_rig(|rig| {
        let connections = rig.tcp_server("127.0.0.1:5000", drop);
        let code = r#"
assert socket.socket().connect_ex(("127.0.0.1", 5000))
for address, family in [("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)]:
    with socket.create_server((address, 5000), family=family) as server:
        dial("localhost", 5000).sendall(b"inside")
        print(server.accept()[0].recv(9))"#;
        let output = rig.python("--fail-on-blocked", code);
        assert_eq!((output.ok(), connections()), ("b'inside'\nb'inside'".into(), 0));
        assert!(!output.stderr.contains("to allow it"), "{output:#?}");
    });
}

#[test]
fn a_port_is_allowed_and_closed_again_during_the_run() {
    with_rig(|rig| {
        let server = rig.origin("127.0.0.1:5000", None);
        let calls = "for host in localhost '[::1]' app.localhost; do status $host:5000; done";
        for capture in ["transparent", "proxy"] {
            let policy = format!("network.capture = '{capture}'");
            rig.policy(&policy);
            let host = format!(
                r#"sandbox allow localhost:5000 app.localhost:5000; rm ~/turn/host; eventually '[ -e ~/turn/host ]'
                echo "{policy}" > sandbox.toml; sandbox policy trust > /dev/null"#
            );
            let bind = r#"python3 -c 'import socket; socket.create_server(("", 5000))'"#;
            let script = format!(
                "unset no_proxy NO_PROXY http_proxy HTTP_PROXY all_proxy ALL_PROXY; {calls}; hosts_turn; {calls}; hosts_turn; {calls}; {bind}"
            );
            assert_eq!(
                rig.run_with_host("", &host, &script).ok(),
                "000 000 000 200 200 200 000 000 000"
            );
        }
        assert_eq!(
            server.headers("host")[..3],
            ["localhost:5000", "[::1]:5000", "app.localhost:5000"]
        );
        assert_eq!(server.requests().len(), 6);
    });
}

#[test]
fn the_summary_does_not_suggest_a_rule_that_was_added_during_the_run() {
    with_rig(|rig| {
        rig.origin("127.0.0.1:5000", None);
        rig.policy("");
        let script = "status localhost:5000; status https://api.example.com; hosts_turn";
        let host =
            "eventually 'sandbox lens --blocked | grep -q :5000'; sandbox allow localhost:5000";
        let summary = rig.run_with_host("", host, script).stderr;
        assert_has!(summary, "it was allowed later in the run");
        assert_has!(summary, "to allow it: sandbox allow api.example.com");
        assert!(!summary.contains("to allow it: sandbox allow localhost"), "{summary}");
    });
}

#[test]
fn a_name_under_localhost_needs_its_own_rule_on_the_host_and_gets_no_secret() {
    with_rig(|rig| {
        let (plain, secure) =
            (rig.origin("127.0.0.1:5000", None), rig.https_origin("127.0.0.1:5001"));
        let script = "status app.localhost:5000; status https://app.localhost:5001";
        let ports = "--allow localhost:5000 --allow localhost:5001";
        let output = rig.run(&format!("{ports} --learn"), script);
        assert_eq!(output.ok(), "403 403");
        assert_has!(output.stderr, "allow NAME.localhost:PORT as well");
        let flags = format!("{ports} --allow 'app.localhost:*'");
        let secret = "--secret TOKEN@localhost:5000 --secret TOKEN@localhost:5001";
        assert_eq!(rig.run(&format!("{flags} {secret}"), script).ok(), "403 403");
        assert_eq!((plain.connections(), secure.connections()), (0, 0));
        assert_eq!(rig.run(&flags, script).ok(), "200 200");
        // Unlike curl, Python looks the name up.
        assert_eq!(
            rig.python(
                &flags,
                r#"print(ask("app.localhost", 5000, b"GET / HTTP/1.0\r\n\r\n")[9:12])"#
            )
            .ok(),
            "b'200'"
        );
    });
}

#[test]
fn an_allowed_port_leads_out_only_once_the_server_inside_has_ended() {
    with_rig(|rig| {
        let server = rig.origin("127.0.0.1:5000", None);
        let script = r#"python3 -m http.server 5000 > /dev/null 2>&1 & eventually 'curl -s 127.0.0.1:5000 | grep -q listing'
            hosts_turn; curl -s 127.0.0.1:5000 | grep -q listing || exit; kill $!; eventually 'curl -s 127.0.0.1:5000 | grep hello'"#;
        rig.policy("");
        let output = rig.run_with_host("", "sandbox allow localhost:5000", script);
        assert_eq!((output.ok(), server.requests().len()), ("hello".into(), 1));
        assert_has!(output.stderr, "localhost:5000 leads to a server inside until that ends");
    });
}

#[test]
fn the_user_is_asked_and_once_means_once() {
    with_rig(|rig| {
        let server = rig.origin("127.0.0.1:5000", None);
        rig.policy("network.unlisted = 'ask'");
        let inner = "status localhost:5000; eventually '[ -e once ]'; eventually 'curl -sf localhost:5000'
            eventually '[ -e always ] || ! curl -sf -m 1 localhost:5000'; eventually '[ -e always ]'; eventually 'curl -sf localhost:5000'";
        let output =
            attended(rig, "", inner, "answer once; touch once; answer always; touch always");
        assert!(output.ok().starts_with("000 hello"));
        let rules = rig.lens("--kind network", &["action", "rule"]);
        assert_eq!(rules.iter().filter(|rule| *rule == "Allowed approved once").count(), 1);
        assert_eq!(
            rules.iter().filter(|rule| rule.starts_with("Allowed")).count(),
            server.requests().len()
        );
        assert_has!(asked(rig)[0]["warnings"].to_string(), "your own machine");
        assert_has!(rig.read("sandbox.toml"), "localhost:5000");
    });
}

#[test]
fn request_host_opens_a_port_for_one_connection_of_any_protocol() {
    with_rig(|rig| {
        let connections = rig.tcp_server("127.0.0.1:5432", |mut stream| {
            std::io::Write::write_all(&mut stream, b"greeting").unwrap()
        });
        rig.write("client.py", format!("{PYTHON}{REFUSED}print(rest(dial('localhost', 5432)))\nwhile not is_refused('localhost', 5432): pass"));
        let inner = r#"tool request_host '{"host":"localhost:5432","reason":"tests"}' | grep -c allowed_once; python3 client.py"#;
        assert_eq!(attended(rig, "", inner, "answer once").ok(), "1\nb'greeting'");
        assert_eq!(connections(), 1);
    });
}

#[test]
fn a_reserved_or_denied_port_gets_no_question_and_no_suggestion() {
    with_rig(|rig| {
        let servers = ["127.0.0.1:5000", "127.0.0.1:5001"].map(|place| rig.origin(place, None));
        let _page = common::reserved::claim(5000).unwrap();
        rig.policy("network.unlisted = 'ask'\nnetwork.deny = ['localhost:5001']");
        let script = r#"for port in 5000 5001; do status localhost:$port; tool request_host '{"host":"localhost:'$port'","reason":"a"}'; done
            hosts_turn; status localhost:5000; status localhost:5001; true"#;
        let output = rig.run_with_host(
            "",
            "sandbox approve --json > questions; sandbox allow localhost:5000",
            script,
        );
        assert_has!(output.ok(), "sandbox itself uses this port");
        assert!(output.ok().ends_with("403 000"));
        assert_has!(rig.reasons()[0], "own page is on port 5000");
        assert_has!(rig.reasons()[1], "denied by");
        assert!(!output.stderr.contains("to allow it") && rig.read("questions").is_empty());
        assert_eq!(servers.map(|server| server.connections()), [0, 0]);
    });
}

#[test]
fn psqls_default_socket_gets_remedies_that_work() {
    with_rig(|rig| {
        const SOCKET: &str = "/var/run/postgresql/.s.PGSQL.5432";
        rig.sh_as_root("mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/postgresql", "").ok();
        assert!(!rig.run("", "psql").stderr.contains("sandbox:"));

        let server = UnixListener::bind(SOCKET).unwrap();
        std::fs::set_permissions(SOCKET, PermissionsExt::from_mode(0o777)).unwrap();
        std::thread::spawn(move || server.incoming().for_each(drop));
        let output = rig.run("", "psql");
        assert_has!(
            output.stderr,
            "`psql -h localhost`, and allow that: sandbox allow localhost:5432"
        );
        assert_eq!(rig.calls(), [format!("Blocked unix {SOCKET}")]);

        rig.policy(&format!("filesystem.sockets = ['{SOCKET}']"));
        let output = rig.run("", "psql");
        assert_has!(output.stderr, "server closed the connection");
        assert_eq!(rig.calls(), [""; 0]);
    });
}
