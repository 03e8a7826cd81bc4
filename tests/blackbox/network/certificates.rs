//! Self-signed servers, and clients that bring their own CA file.

use crate::assert_has;
use crate::rig::{ADDRESS, KEY, SECRET, with_rig};

/// Answers each request with its `Authorization` header's length.
const SERVER: &str = r#"
import http.server, os, ssl, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers()
        self.wfile.write(b"%d" % len(self.headers["Authorization"]))
server = http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("self.pem", "../self.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
if not os.fork():
    server.serve_forever()
"#;

#[test]
fn a_stock_self_signed_certificate_works_once_it_is_in_ca_files() {
    with_rig(|rig| {
        rig.write("server.py", SERVER);
        for (port, names, works) in [
            (8441, "/CN=api.example.com", true),
            (8442, "/CN=any -addext subjectAltName=DNS:api.example.com", true),
            (8443, "/CN=other.example.com", false),
        ] {
            rig.sh(&format!(
                "openssl req -x509 -newkey rsa:2048 -noenc -keyout ../self.key -out self.pem -subj {names}
                python3 server.py {ADDRESS} {port} > /dev/null 2>&1"
            )).ok();
            let flags = format!("--secret TOKEN@api.example.com:{port}");
            let curl =
                format!(r#"curl -s -H "Authorization: $TOKEN" https://api.example.com:{port}"#);
            assert_eq!(rig.sh(&format!("{curl} --cacert self.pem")).stdout.is_empty(), !works);
            rig.policy("");
            assert_has!(rig.run(&flags, &curl).ok(), "list it in network.ca_files");
            rig.policy("network.ca_files = ['self.pem']");
            let expected = if works { KEY.len().to_string() } else { "NotValidForName".into() };
            assert_has!(rig.run(&flags, &curl).ok(), &expected);
        }
    });
}

#[test]
fn a_client_with_its_own_ca_file_gets_a_remedy_that_works() {
    with_rig(|rig| {
        rig.write("ca.pem", rig.authority.pem());
        for client in [
            "curl -sf --capath /none --cacert $CA https://api.example.com",
            r#"python3 -c "import ssl, urllib.request as u; u.urlopen('https://api.example.com', context=ssl.create_default_context(cafile='$CA'))""#,
            r#"node -e "https.get('https://api.example.com', {family: 4, ca: fs.readFileSync('$CA')}, response => response.resume())""#,
        ] {
            rig.sh(&format!("CA=ca.pem; {client}")).ok();
            let output = rig.run(SECRET, &format!("CA=ca.pem; {client}"));
            assert_ne!(output.status, 0);
            assert_has!(output.stderr, "give it /.sandbox/ca-bundle.pem instead");
            rig.run(SECRET, &format!("CA=/.sandbox/ca-bundle.pem; {client}")).ok();
        }
    });
}
