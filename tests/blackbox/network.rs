//! Promises 1 and 4: only what a rule allows leaves, and each call is in the log.

mod certificates;
mod distributions;
mod local_services;
mod name_server;
mod records;
mod resolution;

use std::io::{Read, Write};
use std::net::UdpSocket;

use crate::assert_has;
use crate::rig::{ADDRESS, with_rig};

#[test]
fn an_empty_policy_reaches_nothing() {
    with_rig(|rig| {
        let script = format!(
            "status https://api.example.com; status http://api.example.com; status http://{ADDRESS}"
        );
        assert_eq!(rig.run("", &script).ok(), "403 403 403");
        assert_eq!(
            (rig.https.connections(), rig.http.connections(), rig.dns_queries().len()),
            (0, 0, 0)
        );
        assert_eq!(
            rig.calls(),
            [
                "Blocked https api.example.com:443 GET /",
                "Blocked http api.example.com:80 GET /",
                "Blocked http 203.0.113.10:80 GET /",
            ]
        );
        assert_eq!(rig.sh(&script).ok(), "200 200 200");
    });
}

#[test]
fn each_kind_of_name_rule_opens_its_depth_and_no_look_alike() {
    with_rig(|rig| {
        let names =
            "example.org a.example.org b.a.example.org badexample.org a.example.org.evil.test";
        let script = format!("for name in {names}; do status https://$name; done");
        for (rule, expected) in [
            ("example.org", "200 403 403 403 403"),
            ("*.example.org", "403 200 403 403 403"),
            ("**.example.org", "403 200 200 403 403"),
        ] {
            let before = rig.https.connections();
            assert_eq!(rig.run(&format!("--allow '{rule}'"), &script).ok(), expected, "{rule}");
            assert_eq!(rig.https.connections() - before, expected.matches("200").count());
        }
    });
}

#[test]
fn a_name_opens_the_web_ports_and_a_port_only_itself() {
    with_rig(|rig| {
        let other = rig.https_origin(&format!("{ADDRESS}:8443"));
        let script = "status https://api.example.com; status https://api.example.com:8443";
        assert_eq!(rig.run("--allow api.example.com", script).ok(), "200 403");
        assert_eq!(other.connections(), 0);
        assert_eq!(rig.run("--allow api.example.com:8443", script).ok(), "403 200");
        assert_eq!(rig.run("--allow 'api.example.com:*'", script).ok(), "200 200");
        assert_eq!((rig.https.connections(), other.connections()), (2, 2));
    });
}

#[test]
fn deny_wins_by_name_by_request_and_by_resolved_address() {
    with_rig(|rig| {
        let second = rig.https_origin("203.0.113.20:443");
        rig.policy(
            r#"[network]
            allow = ["*.example.org"]
            deny = ["admin.example.org", "203.0.113.20", "DELETE www.example.org/**"]"#,
        );
        let script = "for name in www admin second; do status https://$name.example.org; done
            status -X DELETE https://www.example.org/a; status -H 'X-HTTP-Method-Override: delete' https://www.example.org/a";
        assert_eq!(rig.run("", script).ok(), "200 403 403 403 403");
        assert_eq!((rig.https.requests().len(), second.connections()), (1, 0));
        assert_has!(rig.reasons()[1], "resolves to 203.0.113.20, which is denied");
        assert_eq!(rig.sh(script).ok(), "200 200 200 200 200");
    });
}

#[test]
fn a_denied_request_leaves_other_protocols_their_port_and_http_there_is_still_judged() {
    with_rig(|rig| {
        let connections = rig.tcp_server(&format!("{ADDRESS}:5432"), |mut stream| {
            let mut request = [0; 8];
            stream.read_exact(&mut request).unwrap();
            stream.write_all(b"E\0\0\0\x18SFATAL\0Mreached me\0\0").unwrap();
            let _ = stream.read_to_end(&mut Vec::new());
        });
        let web = rig.origin(&format!("{ADDRESS}:8000"), None);
        let policy =
            "network.allow = ['api.example.com:*']\nnetwork.deny = ['DELETE api.example.com";
        rig.policy(&format!("{policy}/**']"));
        let psql = "psql 'host=api.example.com sslmode=disable gssencmode=disable' 2>&1";
        assert_has!(rig.run("", psql).stdout, "reached me");
        assert_eq!(rig.calls(), ["Allowed tcp api.example.com:5432"]);

        let script = "status api.example.com:8000; status -X DELETE api.example.com:8000";
        assert_eq!(rig.run("", script).ok(), "200 403");
        let code = r#"
for port, start in [(8000, b"DEL"), (8000, b"*1 / HTTP/1.1\r\n\r\n"), (8000, b"A\0 / HTTP/1.1\r\n\r\n"), (443, b"\0\0\0\x08")]:
    print(ask("api.example.com", port, start))"#;
        let output = rig.python("", code);
        assert_eq!(output.ok(), ["b'<reset>'"; 4].join("\n"));
        assert_has!(output.stderr, "name the HTTP ports in that rule");
        assert_eq!((web.connections(), rig.https.connections()), (1, 0));

        // A rule that names the port says that the port is for HTTP.
        rig.policy(&format!("{policy}:5432/**']"));
        assert_has!(rig.run("", psql).stderr, "only HTTP may be sent");
        assert_eq!(connections(), 1);
    });
}

#[test]
fn an_allowed_name_does_not_open_its_address() {
    with_rig(|rig| {
        let script = format!(
            "status --resolve api.example.com:443:{ADDRESS} https://api.example.com; status https://{ADDRESS}"
        );
        assert_eq!(rig.run("--allow api.example.com", &script).ok(), "403 403");
        assert_eq!(rig.https.connections(), 0);
        assert_eq!(
            rig.run("--allow api.example.com", "status https://api.example.com").ok(),
            "200"
        );
    });
}

#[test]
fn address_and_range_rules_work_in_both_families() {
    with_rig(|rig| {
        let six = rig.https_origin("[2001:db8::10]:443");
        let script = format!(
            "status https://{ADDRESS}; status 'https://[2001:db8::10]'; status 'http://[::ffff:{ADDRESS}]'; status https://api.example.com"
        );
        assert_eq!(rig.run("--allow 203.0.113.0/28", &script).ok(), "200 403 200 403");
        assert_eq!((six.connections(), rig.dns_queries().len()), (0, 0));
        assert_eq!(
            rig.run("--allow 2001:db8::/64 --allow 203.0.113.11", &script).ok(),
            "403 200 403 403"
        );
        assert_eq!(
            rig.run("--allow '[2001:db8::10]:443' --allow 203.0.113.10:80", &script).ok(),
            "403 200 200 403"
        );
        let crossed = "status -4 https://six.example.com; status -6 https://api.example.com";
        assert_eq!(
            rig.run("--allow '*.example.com' --allow six.example.com", crossed).ok(),
            "200 200"
        );
        // That address is one of the host's own, which a wildcard does not open.
        assert_eq!(rig.run("--allow '*.example.com'", crossed).ok(), "403 200");
    });
}

#[test]
fn a_resolved_address_is_checked_before_it_is_dialled() {
    with_rig(|rig| {
        let (private, loopback) =
            (rig.https_origin("10.0.0.5:443"), rig.https_origin("127.0.0.1:443"));
        let script = "status https://private.example.com; status https://loopback.example.com";
        assert_eq!(rig.run("--allow '*.example.com'", script).ok(), "403 403");
        assert_eq!((private.connections(), loopback.connections()), (0, 0));
        let events = rig.events("network");
        assert_eq!(
            (&events[1]["action"], &events[1]["of"]),
            (&"Blocked".into(), &events[0]["seq"])
        );
        assert!(!rig.sh("sandbox lens --kind network").ok().contains("Allowed"));
        for flags in [
            "--allow private.example.com --allow loopback.example.com",
            "--allow '*.example.com' --allow 0.0.0.0/0",
        ] {
            assert_eq!(rig.run(flags, script).ok(), "200 403");
        }
        assert_eq!(loopback.connections(), 0);
        assert_eq!(
            rig.run("--allow '*.example.com' --allow localhost:443", script).ok(),
            "403 200"
        );
    });
}

#[test]
fn a_pin_is_the_users_word() {
    with_rig(|rig| {
        let loopback = rig.https_origin("127.0.0.1:443");
        rig.policy(
            r#"[network]
            allow = ["*.example.com"]
            hosts = { "pinned.example.com" = "127.0.0.1", "unlisted.example.org" = "127.0.0.1" }"#,
        );
        let script = "for name in pinned.example.com in-hosts-file.example.com unlisted.example.org; do status https://$name; done";
        assert_eq!(rig.run("", script).ok(), "200 200 403");
        assert_eq!((loopback.connections(), rig.dns_queries().len()), (2, 0));
    });
}

#[test]
fn the_hosts_loopback_opens_one_port_at_a_time() {
    with_rig(|rig| {
        let (open, closed) =
            (rig.origin("127.0.0.1:5000", None), rig.origin("127.0.0.1:5001", None));
        let script = "for host in localhost 127.0.0.1 '[::1]'; do status \"http://$host:5000\"; done; status localhost:5001; status localhost:1";
        assert_eq!(rig.run("--allow localhost:5000", script).ok(), "200 200 200 000 403");
        assert_eq!((open.requests().len(), closed.connections()), (3, 0));
        assert_eq!(rig.calls()[..3], ["Allowed http localhost:5000 GET /"; 3]);
        assert_eq!(rig.sh("status localhost:5001").ok(), "200");
    });
}

#[test]
fn a_server_inside_can_have_any_port() {
    with_rig(|rig| {
        let code = r#"
outside = tls("api.example.com")
server = socket.create_server(("0.0.0.0", 443))
dial("localhost", 443).sendall(b"inside")
print(server.accept()[0].recv(9), tls("api.example.com").version())"#;
        assert_eq!(rig.python("--allow api.example.com", code).ok(), "b'inside' TLSv1.3");
    });
}

#[test]
fn no_question_about_an_unlisted_name_leaves_and_each_is_logged() {
    with_rig(|rig| {
        let code = r#"
print(socket.gethostbyname("stolen-data.example.org")[:7])
question = b"\0\1\1\0\0\1\0\0\0\0\0\0\4text\7example\3org\0\0\x10\0\1"
stub = dial("127.0.0.53", 53)
stub.sendall(len(question).to_bytes(2, "big") + question)
print(stub.recv(99)[8:10])
tls("api.example.com")"#;
        assert_eq!(rig.python("--allow api.example.com", code).ok(), "198.18.\nb'\\x00\\x00'");
        assert!(
            !rig.dns_queries().is_empty()
                && rig.dns_queries().iter().all(|name| name == "api.example.com")
        );
        let mut calls = rig.calls();
        calls.sort();
        assert_eq!(
            calls,
            [
                "Allowed tls api.example.com:443",
                "Blocked dns stolen-data.example.org",
                "Blocked dns text.example.org TXT"
            ]
        );
    });
}

#[test]
fn udp_fails_at_once_and_is_logged() {
    with_rig(|rig| {
        let server = UdpSocket::bind("[::]:4433").unwrap();
        let code = r#"
for family, host in [(socket.AF_INET, "api.example.com"), (socket.AF_INET6, "2001:db8::10")]:
    try:
        print(socket.socket(family, socket.SOCK_DGRAM).sendto(b"inside", (host, 4433)))
    except PermissionError:
        print("refused")"#;
        assert_eq!(
            rig.python("--allow 'api.example.com:*' --allow ::/0", code).ok(),
            "refused\nrefused"
        );
        assert_eq!(
            rig.calls(),
            ["Blocked udp api.example.com:4433", "Blocked udp 2001:db8::10:4433"]
        );
        assert_eq!(rig.sh("sed -i s/inside/outside/ client.py; python3 client.py").ok(), "7\n7");
        let mut first = [0; 7];
        server.recv(&mut first).unwrap();
        assert_eq!(&first, b"outside");
    });
}

#[test]
fn every_packet_of_a_flood_is_counted() {
    with_rig(|rig| {
        let code = r#"
sender = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(5000):
    try:
        sender.sendto(b"", ("203.0.113.10", 9))
    except PermissionError:
        pass"#;
        rig.python("", code).ok();
        assert_eq!(
            rig.events("network")
                .iter()
                .map(|event| event["count"].as_u64().unwrap_or(1))
                .sum::<u64>(),
            5000
        );
    });
}

#[test]
fn a_host_without_ipv6_works() {
    with_rig(|rig| {
        // New namespaces then copy this one's settings.
        let script = r#"echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6
            echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6"#;
        rig.sh_as_root(script, "").ok();
        assert_eq!(
            rig.run("--allow api.example.com", "status https://api.example.com").ok(),
            "200"
        );
    });
}

#[test]
fn nft_lists_the_same_rules_from_json_as_from_our_netlink() {
    with_rig(|rig| {
        let script = r#"export XDG_STATE_HOME=/tmp/state; mkdir /tmp/work; cd /tmp/work
            sandbox policy show --nft --allow localhost:5432 > rules.json
            unshare --net sh -c 'nft --json --file rules.json && nft list ruleset' > theirs
            sandbox run --allow localhost:5432 -- sh -c "$INNER" &
            eventually '[ -e started ]'
            nsenter --net --target "$(pgrep -f ^sandbox-init)" nft list ruleset > ours
            touch listed; wait; diff theirs ours && cat ours"#;
        let rules = rig.sh_as_root(script, "touch started; eventually '[ -e listed ]'").ok();
        assert_has!(rules, "ip daddr 127.0.0.1 tcp dport 5432 tproxy ip to 127.0.0.1:1 accept");
    });
}

#[test]
fn no_proxy_variable_is_set_and_no_helper_program_is_needed() {
    with_rig(|rig| {
        let script = r#"https_proxy=http://203.0.113.99 no_proxy=.example.com PATH=/nowhere /mnt/bin/sandbox run --allow api.example.com -- /bin/sh -c "$INNER""#;
        let inner = "PATH=/usr/bin; env | grep -ci proxy; status https://api.example.com";
        assert_eq!(rig.sh_with(script, inner).ok(), "0\n200");
    });
}

#[test]
fn a_call_is_in_the_log_before_it_reaches_its_host() {
    with_rig(|rig| {
        let _server = rig.tcp_server(&format!("{ADDRESS}:25"), |mut stream| {
            std::io::copy(&mut std::fs::File::open("/tmp/events").unwrap(), &mut stream).unwrap();
        });
        let seen = rig
            .python(
                "--allow mail.example.com:25 --log /tmp/events",
                "print(rest(dial('mail.example.com', 25)))",
            )
            .ok();
        assert_has!(seen, r#""action":"Allowed","protocol":"tcp","host":"mail.example.com""#);
    });
}

#[test]
fn without_the_log_there_is_no_call() {
    with_rig(|rig| {
        let script =
            r#"prlimit --fsize=8000 sandbox run --allow api.example.com -- sh -c "$INNER""#;
        let output =
            rig.sh_with(script, "for n in $(seq 50); do status http://api.example.com; done");
        assert!(output.ok().starts_with("200") && output.ok().ends_with("403"), "{output:?}");
        assert_has!(output.stderr, "the log cannot be written");
        assert_has!(output.stderr, "the log is incomplete, lacking");
        assert_eq!(
            rig.http.requests().len(),
            rig.calls().iter().filter(|call| call.starts_with("Allowed")).count()
        );
    });
}

#[test]
fn the_stand_in_range_can_be_one_that_fetch_tools_take_for_public() {
    with_rig(|rig| {
        let code = r#"
import ipaddress, urllib.request
found = {entry[4][0] for entry in socket.getaddrinfo("api.example.com", 443)}
print(sorted(found), all(ipaddress.ip_address(address).is_global for address in found))
print(urllib.request.urlopen("https://api.example.com").read())"#;
        for (ranges, expected) in [
            ("", "['198.18.0.1', '2001:2::1'] False"),
            ("network.stand_ins = ['11.0.0.0/24']", "['11.0.0.1'] True"),
            ("network.stand_ins = ['11.0.0.0/8', '2a00::/16']", "['11.0.0.1', '2a00::1'] True"),
        ] {
            rig.policy(ranges);
            assert_eq!(
                rig.python("--allow api.example.com", code).ok(),
                format!("{expected}\nb'hello'")
            );
        }
        rig.run("--allow 11.0.0.7", "echo ran").refused("stand in for names");
    });
}

#[test]
fn the_hosts_file_has_the_stubs_answers_for_the_first_names_that_are_allowed() {
    with_rig(|rig| {
        let more: String = (0..100).map(|number| format!("'n{number}.example.com',")).collect();
        rig.policy(&format!(
            "network.allow = ['*.example.org', 'sandbox', 'shut.example.com', 'api.example.com', 'api.example.com:22', {more}]
            network.deny = ['shut.example.com']"
        ));
        let listed = rig.run("", "tail -n +3 /etc/hosts | cut -d' ' -f2 | uniq").ok();
        assert_eq!((listed.lines().count(), listed.lines().next()), (32, Some("api.example.com")));
        assert!(!listed.contains("shut") && !listed.contains("org"), "{listed}");
        let script = "for name in api.example.com n30.example.com; do for source in files dns; do
            getent -s $source ahosts $name | cut -d' ' -f1 | sort -u | xargs; done; done | uniq -c";
        let answers = rig.run("", script).ok();
        assert_eq!(answers.lines().filter(|line| line.trim().starts_with("2 198.18.")).count(), 2);
        let last = rig.run("", "getent ahostsv4 n99.example.com").ok();
        assert!(last.starts_with("198.18.0.33 "), "{last}");
    });
}
