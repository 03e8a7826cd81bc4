//! Lowers nftables JSON to the netlink batch that `nft` would send for it.
//!
//! It knows only the statements that the sandbox's ruleset uses, and refuses all others. The
//! numbers are the attribute kinds of `linux/netfilter/nf_tables.h`, named where they are used.

use std::net::IpAddr;

use serde_json::Value;

use crate::netlink::{APPEND, Attributes, CREATE, attributes, message, netfilter_header};

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
const COUNTER_OBJECT: u32 = 1;
const LIST_ELEMENT: u16 = 1;

/// `None` if the ruleset holds something unknown. Without `logging`, rules that log are left out.
pub fn lower(ruleset: &Value, logging: bool) -> Option<Vec<u8>> {
    let edge = |kind: i32| message(kind as u16, 0, &netfilter_header(0, SUBSYSTEM), attributes());
    let mut batch = edge(libc::NFNL_MSG_BATCH_BEGIN);
    for command in ruleset["nftables"].as_array()? {
        let (kind, object) = sole_entry(command)?;
        let text = |key: &str| object[key].as_str();
        if text("family")? != "inet" {
            return None;
        }
        // Attribute 1 is the table's name in every message.
        let body = attributes().text(1, text("table").or(text("name"))?);
        batch.extend(match kind {
            "table" => command_message(libc::NFT_MSG_NEWTABLE, CREATE, body),
            "counter" => {
                let (name, kind, data) = (2, 3, 4);
                let body = body.text(name, text("name")?).number(kind, COUNTER_OBJECT);
                command_message(libc::NFT_MSG_NEWOBJ, CREATE, body.nested(data, attributes()))
            }
            "chain" => command_message(libc::NFT_MSG_NEWCHAIN, CREATE, chain(body, object)?),
            "rule" => {
                let statements = object["expr"].as_array()?;
                if !logging && statements.iter().any(|statement| statement.get("log").is_some()) {
                    continue;
                }
                let (chain, expressions) = (2, 4);
                let list = statements.iter().try_fold(attributes(), statement)?;
                let body = body.text(chain, text("chain")?).nested(expressions, list);
                command_message(libc::NFT_MSG_NEWRULE, CREATE | APPEND, body)
            }
            _ => return None,
        });
    }
    batch.extend(edge(libc::NFNL_MSG_BATCH_END));
    Some(batch)
}

/// Asks for every named counter.
pub fn counter_query() -> Vec<u8> {
    command_message(libc::NFT_MSG_GETOBJ, libc::NLM_F_DUMP as u16, attributes())
}

fn command_message(kind: i32, flags: u16, body: Attributes) -> Vec<u8> {
    message(SUBSYSTEM << 8 | kind as u16, flags, &netfilter_header(libc::NFPROTO_INET, 0), body)
}

fn chain(body: Attributes, chain: &Value) -> Option<Attributes> {
    let (name, hook, policy, kind) = (3, 4, 5, 7);
    let number = match chain["hook"].as_str()? {
        "prerouting" => libc::NF_INET_PRE_ROUTING,
        "output" => libc::NF_INET_LOCAL_OUT,
        _ => return None,
    };
    let place = attributes().number(1, number as u32).number(2, chain["prio"].as_i64()? as u32);
    let body = body.text(name, chain["name"].as_str()?).nested(hook, place);
    Some(
        body.number(policy, verdict(chain["policy"].as_str()?)?)
            .text(kind, chain["type"].as_str()?),
    )
}

fn statement(list: Attributes, statement: &Value) -> Option<Attributes> {
    let (kind, body) = sole_entry(statement)?;
    Some(match kind {
        "match" if body["op"] == "==" => comparison(list, &body["left"], &body["right"])?,
        "tproxy" => {
            let (family, address_register, port_register) = (1, 2, 3);
            let (number, address) = address(&body["addr"])?;
            let list = immediate(list, 1, value(&address));
            let list = immediate(list, 2, value(&short(&body["port"])?));
            let target = attributes().number(family, number.into()).number(address_register, 1);
            push(list, "tproxy", target.number(port_register, 2))
        }
        "log" => {
            let (group, snaplen, threshold) = (1, 3, 4);
            let options = attributes()
                .bytes(group, &short(&body["group"])?)
                .number(snaplen, body["snaplen"].as_u64()? as u32)
                .bytes(threshold, &short(&body["queue-threshold"])?);
            push(list, "log", options)
        }
        "counter" => {
            push(list, "objref", attributes().number(1, COUNTER_OBJECT).text(2, body.as_str()?))
        }
        _ => immediate(list, 0, attributes().nested(2, attributes().number(1, verdict(kind)?))),
    })
}

/// A header field is read only once the packet is known to have that header, as `nft` does it.
fn comparison(list: Attributes, left: &Value, right: &Value) -> Option<Attributes> {
    let is_tcp = |list| meta_is(list, libc::NFT_META_L4PROTO, libc::IPPROTO_TCP as u8);
    if left["meta"]["key"] == "l4proto" && right == "tcp" {
        return Some(is_tcp(list));
    }
    let (network, transport) = (1, 2);
    let to_address = |list, offset| {
        let (family, mut bytes) =
            address(right.get("prefix").map_or(right, |prefix| &prefix["addr"]))?;
        if let Some(bits) = right["prefix"]["len"].as_u64() {
            bytes.truncate((bits % 8 == 0).then_some(bits as usize / 8)?);
        }
        Some(payload_is(meta_is(list, libc::NFT_META_NFPROTO, family), network, offset, &bytes))
    };
    match (left["payload"]["protocol"].as_str()?, left["payload"]["field"].as_str()?) {
        ("ip", "daddr") => to_address(list, 16),
        ("ip6", "daddr") => to_address(list, 24),
        ("tcp", "dport") => Some(payload_is(is_tcp(list), transport, 2, &short(right)?)),
        _ => None,
    }
}

fn meta_is(list: Attributes, key: i32, expected: u8) -> Attributes {
    equals(push(list, "meta", attributes().number(1, 1).number(2, key as u32)), &[expected])
}

fn payload_is(list: Attributes, base: u32, offset: u32, expected: &[u8]) -> Attributes {
    let load = attributes().number(1, 1).number(2, base).number(3, offset);
    equals(push(list, "payload", load.number(4, expected.len() as u32)), expected)
}

/// Compares register 1.
fn equals(list: Attributes, expected: &[u8]) -> Attributes {
    let test = attributes().number(1, 1).number(2, libc::NFT_CMP_EQ as u32);
    push(list, "cmp", test.nested(3, value(expected)))
}

fn immediate(list: Attributes, register: u32, data: Attributes) -> Attributes {
    push(list, "immediate", attributes().number(1, register).nested(2, data))
}

fn push(list: Attributes, name: &str, data: Attributes) -> Attributes {
    list.nested(LIST_ELEMENT, attributes().text(1, name).nested(2, data))
}

fn value(bytes: &[u8]) -> Attributes {
    attributes().bytes(1, bytes)
}

fn verdict(name: &str) -> Option<u32> {
    match name {
        "accept" => Some(libc::NF_ACCEPT as u32),
        "drop" => Some(libc::NF_DROP as u32),
        _ => None,
    }
}

fn address(text: &Value) -> Option<(u8, Vec<u8>)> {
    Some(match text.as_str()?.parse().ok()? {
        IpAddr::V4(address) => (libc::NFPROTO_IPV4 as u8, address.octets().into()),
        IpAddr::V6(address) => (libc::NFPROTO_IPV6 as u8, address.octets().into()),
    })
}

fn short(number: &Value) -> Option<[u8; 2]> {
    Some(u16::try_from(number.as_u64()?).ok()?.to_be_bytes())
}

fn sole_entry(object: &Value) -> Option<(&str, &Value)> {
    let entries = object.as_object().filter(|entries| entries.len() == 1)?;
    entries.iter().next().map(|(key, value)| (key.as_str(), value))
}
