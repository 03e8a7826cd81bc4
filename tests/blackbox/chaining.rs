//! Behind a company's proxy: the policy first, and then the chain.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{Shutdown, TcpStream};
use std::sync::Mutex;

use crate::assert_has;
use crate::rig::{ADDRESS, KEY, Output, Rig, with_rig};

const PROXY: &str = "http://me:pass%40word@127.0.0.1:3128";
static ASKED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// It knows every name, and wants a login.
fn company_proxy(mut client: TcpStream) {
    let head: Vec<_> = BufReader::new(&client)
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    if !head.contains(&"Proxy-Authorization: Basic bWU6cGFzc0B3b3Jk".into()) {
        return client.write_all(b"HTTP/1.1 407 Who\r\n\r\n").unwrap();
    }
    let target = head[0].split(' ').nth(1).unwrap();
    ASKED.lock().unwrap().push(target.into());
    let origin =
        TcpStream::connect(format!("{ADDRESS}:{}", target.rsplit(':').next().unwrap())).unwrap();
    client.write_all(b"HTTP/1.0 200 Go on\r\nVia: company\r\n\r\n").unwrap();
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        drop((copy(&mut from, &mut to), to.shutdown(Shutdown::Write)))
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pass(&client, &origin));
        pass(&origin, &client);
    });
}

fn run(rig: &Rig, variables: &str, script: &str) -> Output {
    let flags =
        "--allow '**.example.com' --allow localhost:8080 --secret TOKEN@missing.example.com";
    rig.sh_with(&format!("{variables} sandbox run {flags} -- sh -c \"$INNER\""), script)
}

#[test]
fn allowed_calls_go_through_it_but_for_no_proxy_and_blocked_ones_never_reach_it() {
    with_rig(|rig| {
        let (_count, _local) =
            (rig.tcp_server("127.0.0.1:3128", company_proxy), rig.origin("127.0.0.1:8080", None));
        let script = r#"status -H "authorization: $TOKEN" https://missing.example.com; status https://tunnel.example.com
            status http://plain.example.com; status https://a.inner.example.com; status http://localhost:8080
            status https://other.example.org; status https://loopback.example.com; env | grep -ci proxy; true"#;
        let variables = format!(
            "HTTPS_PROXY={PROXY} http_proxy={PROXY} NO_PROXY='10.0.0.0/8, *.inner.example.com:443'"
        );
        assert_eq!(run(rig, &variables, script).ok(), "200 200 200 200 200 403 403 0");
        assert_eq!(
            *ASKED.lock().unwrap(),
            ["missing.example.com:443", "tunnel.example.com:443", "plain.example.com:80"]
        );
        assert_eq!(rig.https.headers("authorization")[0], KEY);
        let learning = format!("{variables} sandbox run --learn -- sh -c \"$INNER\"");
        assert_eq!(
            rig.sh_with(
                &learning,
                "status https://a.example.org; status https://missing.example.org"
            )
            .ok(),
            "200 403"
        );
    });
}

#[test]
fn a_proxy_that_refuses_is_down_or_is_misspelt_is_never_bypassed_and_its_password_never_shown() {
    with_rig(|rig| {
        let _count = rig.tcp_server("127.0.0.1:3128", company_proxy);
        for (proxy, cause) in [
            ("me:hunter2@127.0.0.1:3128", "through the host's proxy: it answered 407"),
            ("http://me:hunter2@127.0.0.1:3129", "through the host's proxy: Connection refused"),
            ("socks5://me:hunter2@127.0.0.1:3128", "HTTPS_PROXY must have the form"),
            ("'http://me:hunter2 @'", "HTTPS_PROXY must have the form"),
        ] {
            let output =
                run(rig, &format!("HTTPS_PROXY={proxy}"), "curl -s https://api.example.com");
            assert_has!(output.stderr, cause);
            assert!(!format!("{output:?}").contains("hunter2"));
        }
        assert_eq!(rig.https.connections(), 0);
    });
}
