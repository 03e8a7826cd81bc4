//! A name leads to the same server inside as outside.

use std::fs;

use hickory_proto::op::ResponseCode::{NXDomain, Refused};

use super::name_server::{NameServer, address};
use crate::rig::{ADDRESS, Rig, with_rig};

/// The proxy follows the first line itself, and leaves the second to the C library.
const NSSWITCH_LINES: [&str; 2] = ["hosts: files dns", "hosts: files absent [NOTFOUND=return] dns"];

fn with_each_nsswitch(rig: &Rig, test: impl Fn()) {
    rig.sh_as_root(
        "touch /mnt/nsswitch.conf; mount --bind /mnt/nsswitch.conf /etc/nsswitch.conf",
        "",
    )
    .ok();
    for line in NSSWITCH_LINES {
        fs::write("/mnt/nsswitch.conf", format!("{line}\n")).unwrap();
        test();
    }
}

#[test]
fn name_servers_are_asked_in_order_and_the_next_only_after_a_failure() {
    with_rig(|rig| {
        let zone = |name| vec![(name, address(ADDRESS))];
        NameServer::start("127.0.0.2", Vec::new(), Refused);
        NameServer::start("127.0.0.3", zone("corp.example.com"), NXDomain);
        let public = NameServer::start("127.0.0.4", zone("www.example.com"), NXDomain);
        with_each_nsswitch(rig, || {
            // Nothing listens on 127.0.0.9.
            for first in ["", "nameserver 127.0.0.2", "nameserver 127.0.0.9"] {
                let servers = format!(
                    "{first}\nnameserver 127.0.0.3\nnameserver 127.0.0.4\noptions timeout:1\n"
                );
                fs::write("/mnt/resolv.conf", servers).unwrap();
                let script = "status corp.example.com; status www.example.com";
                assert_eq!(rig.sh(script).stdout.trim(), "200 000");
                assert_eq!(rig.run("--allow '*.example.com'", script).ok(), "200 502");
            }
        });
        assert_eq!(public.take_names(), [""; 0]);
    });
}

#[test]
fn search_domains_complete_the_names_that_the_user_has_written() {
    with_rig(|rig| {
        let zone = ["wiki.corp.test", "git.eng.corp.test"].map(|name| (name, address(ADDRESS)));
        let server = NameServer::start("127.0.0.2", zone.into(), NXDomain);
        with_each_nsswitch(rig, || {
            for ndots in [1, 5] {
                let settings = format!(
                    "nameserver 127.0.0.2\nsearch a.test corp.test\noptions ndots:{ndots}\n"
                );
                fs::write("/mnt/resolv.conf", settings).unwrap();
                let script = "status wiki; status git.eng";
                server.take_names();
                assert_eq!(rig.sh(script).ok(), "200 200");
                let outside = server.take_names();
                assert_eq!(rig.run("--allow wiki --allow git.eng", script).ok(), "200 200");
                assert_eq!(server.take_names(), outside);
                assert_eq!(rig.run("--allow '*.eng'", script).ok(), "403 502");
                assert_eq!(server.take_names(), ["git.eng"]);
                for (denied, expected) in [("**.a.test", "200 200"), ("**.corp.test", "502 502")] {
                    rig.policy(&format!("network.deny = ['{denied}']"));
                    assert_eq!(rig.run("--allow wiki --allow git.eng", script).ok(), expected);
                    assert!(!server.take_names().iter().any(|name| name.ends_with(&denied[2..])));
                }
                rig.policy("");
            }
        });
    });
}

#[test]
fn the_sources_of_nsswitch_decide_and_their_addresses_are_checked() {
    with_rig(|rig| {
        let loopback = rig.origin("127.0.0.1:80", None);
        rig.sh_as_root("echo 'hosts: dns files' > /mnt/nsswitch.conf; mount --bind /mnt/nsswitch.conf /etc/nsswitch.conf", "").ok();
        let script = "status in-hosts-file.example.com; status loopback.example.com";
        assert_eq!(rig.run("--allow '*.example.com'", script).ok(), "200 403");
        assert_eq!((rig.http.connections(), loopback.connections()), (1, 0));

        fs::write("/mnt/nsswitch.conf", "hosts: files\n").unwrap();
        let asked = rig.dns_queries().len();
        assert_eq!(rig.run("--allow '*.example.com'", script).ok(), "200 502");
        assert_eq!((loopback.connections(), rig.dns_queries().len()), (1, asked));
    });
}

#[test]
fn a_vpn_that_connects_during_the_run_is_used() {
    with_rig(|rig| {
        NameServer::start("127.0.0.2", vec![("missing.example.com", address(ADDRESS))], NXDomain);
        rig.sh_as_root("chmod 666 /mnt/resolv.conf /mnt/hosts", "").ok();
        let connect = format!(
            "echo nameserver 127.0.0.2 > /etc/resolv.conf; echo {ADDRESS} missing.example.org >> /etc/hosts"
        );
        let calls = "status missing.example.com; status missing.example.org";
        let flags = "--allow missing.example.com --allow missing.example.org";
        let output = rig.run_with_host(flags, &connect, &format!("{calls}; hosts_turn; {calls}"));
        assert_eq!(output.ok(), "502 502 200 200");
    });
}
