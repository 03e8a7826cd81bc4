//! SRV, TXT and other records: allowed names get them, and no other name leaves.

use std::fs;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RData;
use hickory_proto::rr::rdata::{MX, SRV, TXT};

use super::name_server::{NameServer, address};
use crate::assert_has;
use crate::rig::{ADDRESS, Rig, with_rig};

/// `show(TYPE, NAME)` prints what Node's resolver gets, as MongoDB's driver asks for it.
const SHOW: &str = "const show = (type, name) => require('dns').promises.resolve(name, type)
    .then(found => JSON.stringify(found, ['name', 'port', 'exchange']), error => error.code).then(console.log);";

fn start(rig: &Rig, questions: &str) -> NameServer {
    let name = |text: &str| text.parse().unwrap();
    let text = |text: &str| RData::TXT(TXT::try_new([text.as_bytes()].into_iter()).unwrap());
    let mut zone = vec![
        (
            "_mongodb._tcp.db.example.com",
            RData::SRV(SRV::new(0, 0, 443, name("shard.example.com."))),
        ),
        ("db.example.com", text("replicaSet=a")),
        ("db.example.com", RData::MX(MX::new(1, name("mail.example.com.")))),
        ("shard.example.com", address(ADDRESS)),
    ];
    zone.extend((0..30).map(|number| ("long.example.com", text(&format!("{number:0200}")))));
    fs::write("/mnt/resolv.conf", "nameserver 127.0.0.2\n").unwrap();
    rig.write("ask.js", format!("{SHOW} (async () => {{ {questions} }})()"));
    NameServer::start("127.0.0.2", zone, ResponseCode::NXDomain)
}

#[test]
fn an_allowed_name_has_the_records_that_it_has_outside() {
    with_rig(|rig| {
        start(
            rig,
            "await show('SRV', '_mongodb._tcp.db.example.com');
            for (const type of ['TXT', 'MX', 'CAA']) await show(type, 'db.example.com');
            for (const name of ['missing', 'long']) await show('TXT', name + '.example.com')",
        );
        let outside = rig.sh("node ask.js").ok();
        for part in
            ["shard.example.com", "replicaSet=a", "mail.example.com", "ENODATA\nENOTFOUND", "0029"]
        {
            assert_has!(outside, part);
        }
        assert_eq!(rig.run("--allow '*.example.com:27017'", "node ask.js").ok(), outside);
        assert_eq!(
            rig.lens("--kind network", &["action", "method", "host", "rule"])[..2],
            [
                "Allowed SRV _mongodb._tcp.db.example.com *.example.com:27017",
                "Allowed TXT db.example.com *.example.com:27017"
            ]
        );
        assert_eq!(rig.events("network").len(), rig.events("result").len());
    });
}

#[test]
fn no_data_leaves_in_a_service_label_and_an_answer_allows_no_host() {
    with_rig(|rig| {
        let server = start(rig, "for (const labels of ['_data._tcp', '_mongodb._data', 'data._mongodb._tcp', '_MoNgOdB._TcP'])
                await show('SRV', labels + '.dB.example.com');
            await show('SRV', '_mongodb._tcp.other.example.com'); await show('TXT', 'mcp.sandbox.internal')");
        let output =
            rig.run("--allow db.example.com", "node ask.js; status https://shard.example.com");
        assert_eq!(output.ok().matches("ENODATA").count(), 5);
        assert!(output.ok().contains("shard.example.com") && output.ok().ends_with("403"));
        assert_eq!(server.take_names(), ["_mongodb._tcp.db.example.com"]);
        assert_eq!(rig.calls().iter().filter(|call| call.starts_with("Blocked dns")).count(), 4);
        assert_has!(output.stderr, "sandbox allow other.example.com");
    });
}

#[test]
fn a_name_under_localhost_stays_inside_unless_a_rule_names_it() {
    with_rig(|rig| {
        let host = rig.origin("127.0.0.1:3000", None);
        let code = r#"
server = socket.create_server(("127.0.0.1", 3000))
dial("app.localhost", 3000).sendall(b"inside")
print(server.accept()[0].recv(9), socket.gethostbyname("a.b.localhost"))"#;
        for flags in ["", "--learn"] {
            assert_eq!(rig.python(flags, code).ok(), "b'inside' 127.0.0.1");
            assert_eq!(rig.calls(), [""; 0]);
        }
        assert_eq!((host.connections(), rig.dns_queries().len()), (0, 0));

        rig.policy("network.allow = ['app.localhost:3000']\nnetwork.hosts = { 'app.localhost' = '127.0.0.1' }");
        let code = r#"print(ask("app.localhost", 3000, b"GET / HTTP/1.0\r\n\r\n")[9:12])"#;
        assert_eq!((rig.python("", code).ok(), host.connections()), ("b'200'".into(), 1));
    });
}

#[test]
fn a_question_that_cannot_be_logged_does_not_leave() {
    with_rig(|rig| {
        let server =
            start(rig, "for (let n = 0; n < 60; n++) await show('TXT', `n${n}.example.com`)");
        let output =
            rig.sh("prlimit --fsize=8000 sandbox run --allow '*.example.com' -- node ask.js");
        assert!(output.ok().starts_with("ENOTFOUND") && output.ok().ends_with("ESERVFAIL"));
        let logged = rig.calls().iter().filter(|call| call.starts_with("Allowed")).count();
        assert_eq!(server.take_names().len(), logged);
    });
}
