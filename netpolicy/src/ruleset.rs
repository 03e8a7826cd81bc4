//! The nftables ruleset that hands a sandbox's traffic to the proxy.
//!
//! It only captures and drops. Names and ranges are decided in the proxy, which can explain a
//! refusal and log it.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

/// The addresses of the network inside a sandbox.
pub struct Capture;

impl Capture {
    /// The sandbox's own addresses, which are the source of all captured traffic.
    pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
    pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0xfd73, 0x616e, 0x6462, 0, 0, 0, 0, 1);
    pub const DNS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
    /// The proxy's port on loopback. No server inside can have it, so it is one that none wants.
    pub const PORT: u16 = 1;
    /// The same for an explicit proxy. Browsers refuse low ports, and clients get none this high.
    pub const EXPLICIT_PORT: u16 = 61128;
}

/// The ruleset, as `nft --json --file` reads it.
pub fn ruleset(localhost_ports: &BTreeSet<u16>) -> Value {
    let (accept, drop) = (json!({"accept": null}), json!({"drop": null}));
    let field = |protocol, field| json!({"payload": {"protocol": protocol, "field": field}});
    let is = |left, right| json!({"match": {"op": "==", "left": left, "right": right}});
    let tcp = is(json!({"meta": {"key": "l4proto"}}), json!("tcp"));
    let to_port = |port| is(field("tcp", "dport"), json!(port));
    let to = |family, address| is(field(family, "daddr"), address);
    let tproxy = |family, address| json!({"tproxy": {"family": family, "addr": address, "port": Capture::PORT}});
    let loopbacks = [("ip", "127.0.0.1"), ("ip6", "::1")];
    let local = [
        to("ip", json!({"prefix": {"addr": "127.0.0.0", "len": 8}})),
        to("ip", json!(Capture::OWN_V4)),
        to("ip6", json!("::1")),
        to("ip6", json!(Capture::OWN_V6)),
    ]
    .map(|matched| json!([matched, accept]));

    let mut capture = Vec::new();
    for &port in localhost_ports {
        capture.extend(loopbacks.map(|(family, address)| {
            json!([to(family, json!(address)), to_port(port), tproxy(family, address), accept])
        }));
    }
    capture.extend(local.clone());
    capture
        .extend(loopbacks.map(|(family, address)| json!([tcp, tproxy(family, address), accept])));

    // tproxy cannot refuse what is not TCP. Dropping it on the way out fails the sender at once.
    let mut refuse = vec![json!([tcp, accept])];
    refuse.extend(local);
    refuse.push(json!([{"log": {"group": 1, "snaplen": 128, "queue-threshold": 1}}]));
    refuse.push(json!([{"counter": "dropped"}, drop]));

    let mut commands = vec![
        json!({"table": {"family": "inet", "name": "sandbox"}}),
        json!({"counter": {"family": "inet", "table": "sandbox", "name": "dropped"}}),
    ];
    for (chain, hook, rules) in [("capture", "prerouting", capture), ("refuse", "output", refuse)] {
        commands.push(json!({"chain": {
            "family": "inet", "table": "sandbox", "name": chain,
            "type": "filter", "hook": hook, "prio": -150, "policy": "drop",
        }}));
        commands.extend(rules.into_iter().map(|expr| {
            json!({"rule": {"family": "inet", "table": "sandbox", "chain": chain, "expr": expr}})
        }));
    }
    json!({"nftables": commands})
}
