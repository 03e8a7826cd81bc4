//! The nftables ruleset that hands a sandbox's traffic to the proxy.
//!
//! It only captures and drops. Names and ranges are decided in the proxy, which can explain a
//! refusal and log it.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use serde_json::{Value, json};

/// The fixed addresses and ports of the network inside a sandbox.
pub struct Capture;

impl Capture {
    /// The sandbox's own IPv4 address, which is the source of its captured traffic.
    pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
    /// The sandbox's own IPv6 address.
    pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0xfd73, 0x616e, 0x6462, 0, 0, 0, 0, 1);
    /// The address of the DNS stub.
    pub const DNS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
    /// The proxy's port on loopback. No server in the sandbox can use this port, so it is one that
    /// no server wants.
    pub const PORT: u16 = 1;
    /// The proxy's port when clients are told to use it. Browsers refuse low ports, and this one is
    /// above the range from which the kernel gives ports to clients.
    pub const EXPLICIT_PORT: u16 = 61128;
}

/// The ruleset, as `nft --json --file` reads it. `localhost_ports` are the ports of the sandbox's
/// loopback that lead to the host's loopback.
pub fn ruleset(localhost_ports: &BTreeSet<u16>) -> Value {
    let mut commands = vec![
        json!({"table": {"family": "inet", "name": "sandbox"}}),
        json!({"counter": {"family": "inet", "table": "sandbox", "name": "dropped"}}),
    ];
    commands.extend(chain("capture", "prerouting", capture_rules(localhost_ports)));
    commands.extend(chain("refuse", "output", refuse_rules()));
    json!({"nftables": commands})
}

/// Hands TCP to the proxy, except for connections between processes of the sandbox.
fn capture_rules(localhost_ports: &BTreeSet<u16>) -> Vec<Value> {
    let loopbacks = [("ip", "127.0.0.1"), ("ip6", "::1")];
    let tproxy = |family, address| json!({"tproxy": {"family": family, "addr": address, "port": Capture::PORT}});
    let mut rules = Vec::new();
    for &port in localhost_ports {
        for (family, address) in loopbacks {
            rules.push(json!([
                field_is(family, "daddr", json!(address)),
                field_is("tcp", "dport", json!(port)),
                tproxy(family, address),
                accept(),
            ]));
        }
    }
    rules.extend(accept_local_traffic());
    rules.extend(
        loopbacks.map(|(family, address)| json!([is_tcp(), tproxy(family, address), accept()])),
    );
    rules
}

/// Logs and drops all that is neither TCP nor local. tproxy cannot refuse such a packet. Dropping
/// it in the output hook makes the sender's system call fail at once.
fn refuse_rules() -> Vec<Value> {
    let mut rules = vec![report_closed_ports(), json!([is_tcp(), accept()])];
    rules.extend(accept_local_traffic());
    rules.push(json!([log()]));
    rules.push(json!([{"counter": "dropped"}, {"drop": null}]));
    rules
}

/// Logs the reset with which the kernel refuses a connection to a closed port, and lets it pass. Only
/// that kind of reset has the sequence number 0.
fn report_closed_ports() -> Value {
    const RST_AND_ACK: u8 = 0x14;
    json!([
        field_is("tcp", "flags", json!(RST_AND_ACK)),
        field_is("tcp", "sequence", json!(0)),
        log()
    ])
}

fn log() -> Value {
    json!({"log": {"group": 1, "snaplen": 128, "queue-threshold": 1}})
}

fn accept_local_traffic() -> [Value; 4] {
    let accept_to = |family, address| json!([field_is(family, "daddr", address), accept()]);
    [
        accept_to("ip", json!({"prefix": {"addr": "127.0.0.0", "len": 8}})),
        accept_to("ip", json!(Capture::OWN_V4)),
        accept_to("ip6", json!("::1")),
        accept_to("ip6", json!(Capture::OWN_V6)),
    ]
}

/// The commands that create a chain and its rules. The chain drops what no rule accepts.
fn chain(name: &str, hook: &str, rules: Vec<Value>) -> Vec<Value> {
    let mut commands = vec![json!({"chain": {
        "family": "inet", "table": "sandbox", "name": name,
        "type": "filter", "hook": hook, "prio": -150, "policy": "drop",
    }})];
    commands.extend(rules.into_iter().map(
        |expr| json!({"rule": {"family": "inet", "table": "sandbox", "chain": name, "expr": expr}}),
    ));
    commands
}

fn field_is(protocol: &str, field: &str, value: Value) -> Value {
    equals(json!({"payload": {"protocol": protocol, "field": field}}), value)
}

fn is_tcp() -> Value {
    equals(json!({"meta": {"key": "l4proto"}}), json!("tcp"))
}

fn equals(left: Value, right: Value) -> Value {
    json!({"match": {"op": "==", "left": left, "right": right}})
}

fn accept() -> Value {
    json!({"accept": null})
}
