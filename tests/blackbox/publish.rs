//! A server inside is reached from the host's loopback, on the published ports and no others.

use crate::assert_has;
use crate::rig::{ADDRESS, with_rig};

#[test]
fn a_dev_server_is_reached_on_its_published_port_only() {
    with_rig(|rig| {
        rig.policy("network.publish = [3000, 3001, 3002]");
        let inner = r#"head -c 3000000 /dev/urandom > big; for place in '3000 -b 0.0.0.0' '3001 -b ::1' 4000; do python3 -m http.server $place > /dev/null 2>&1 & done
            eventually '[ "$(status localhost:3000; status "[::1]:3001"; status localhost:4000)" = "200 200 200 " ]'; touch started; eventually '[ -e done ]'"#;
        let script = format!(
            r#"sandbox run -- sh -c "$INNER" & eventually '[ -e started ]'; curl -sS 127.0.0.1:3000/big | cmp - big
            for place in '[::1]:3000' 127.0.0.1:3001 127.0.0.1:3002 127.0.0.1:4000 {ADDRESS}:3000; do status $place; done
            sandbox run -- true 2> second; touch done; wait"#
        );
        assert_eq!(rig.sh_with(&script, inner).ok(), "200 200 000 000 000");
        assert_has!(rig.read("second"), "cannot publish port 3000; free it on the host");
        assert_eq!(
            rig.calls(),
            [3000, 3000, 3001, 3002].map(|port| format!("Allowed inbound localhost:{port}"))
        );
        let mut results = rig.events("result");
        results.sort_by_key(|result| result["of"].as_u64());
        assert!(results[0]["bytes_sent"].as_u64() > Some(3_000_000));
        assert_has!(results[3]["error"].as_str().unwrap(), "no server inside");
        rig.run("--allow localhost:3000", "echo ran").refused("port 3000 is published too");
        // The ports are free again at once.
        assert_eq!(rig.run("", "echo ran").ok(), "ran");
    });
}
