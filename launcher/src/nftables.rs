//! Encodes a ruleset in nftables JSON as the netlink batch that `nft` would send for it.
//!
//! Many machines lack `nft`. This encoder knows only the statements that the sandbox's ruleset uses,
//! and returns `None` for all others.
//!
//! Attribute types are the `NFTA_*` numbers of `linux/netfilter/nf_tables.h`. Each is named where it
//! is used.

use std::net::IpAddr;

use serde_json::Value;

use crate::netlink::{
    APPEND, Attributes, CREATE, Message, attributes, find, message, netfilter_header,
};

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
/// `NFT_OBJECT_COUNTER`.
const COUNTER_OBJECT: u32 = 1;

// The registers of the kernel's virtual machine for rules.
const VERDICT_REGISTER: u32 = 0;
const REGISTER_1: u32 = 1;
const REGISTER_2: u32 = 2;

/// What to do with the rules that log packets, which a kernel without nflog refuses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LogRules {
    Include,
    Omit,
}

/// Encodes the ruleset as one transaction. Returns `None` if it holds anything unknown.
pub(crate) fn encode(ruleset: &Value, log_rules: LogRules) -> Option<Vec<u8>> {
    let delimiter =
        |kind: i32| message(kind as u16, 0, &netfilter_header(0, SUBSYSTEM), attributes());
    let mut batch = delimiter(libc::NFNL_MSG_BATCH_BEGIN);
    for command in ruleset["nftables"].as_array()? {
        let (kind, object) = sole_entry(command)?;
        if object["family"] != "inet" {
            return None;
        }
        // In every message, attribute 1 is the table's name.
        let body = attributes().text(1, object["table"].as_str().or(object["name"].as_str())?);
        batch.extend(match kind {
            "table" => command_message(libc::NFT_MSG_NEWTABLE, CREATE, body),
            "counter" => command_message(libc::NFT_MSG_NEWOBJ, CREATE, counter(body, object)?),
            "chain" => command_message(libc::NFT_MSG_NEWCHAIN, CREATE, chain(body, object)?),
            "rule" if log_rules == LogRules::Omit && logs(object)? => continue,
            "rule" => command_message(libc::NFT_MSG_NEWRULE, CREATE | APPEND, rule(body, object)?),
            _ => return None,
        });
    }
    batch.extend(delimiter(libc::NFNL_MSG_BATCH_END));
    Some(batch)
}

/// Encodes a request for every named counter.
pub(crate) fn counter_query() -> Vec<u8> {
    command_message(libc::NFT_MSG_GETOBJ, libc::NLM_F_DUMP as u16, attributes())
}

/// Reads the number of packets from an answer to [`counter_query`].
pub(crate) fn packets_counted(answer: &Message) -> Option<u64> {
    let (data, packets) = (4, 2);
    let count = find(answer.netfilter_attribute(data)?, packets)?;
    Some(u64::from_be_bytes(count.try_into().ok()?))
}

fn command_message(kind: i32, flags: u16, body: Attributes) -> Vec<u8> {
    message(SUBSYSTEM << 8 | kind as u16, flags, &netfilter_header(libc::NFPROTO_INET, 0), body)
}

fn counter(body: Attributes, counter: &Value) -> Option<Attributes> {
    let (name, kind, data) = (2, 3, 4);
    let body = body.text(name, counter["name"].as_str()?).number(kind, COUNTER_OBJECT);
    Some(body.nested(data, attributes()))
}

fn chain(body: Attributes, chain: &Value) -> Option<Attributes> {
    let (name, hook, policy, kind) = (3, 4, 5, 7);
    let (hook_number, hook_priority) = (1, 2);
    let number = match chain["hook"].as_str()? {
        "prerouting" => libc::NF_INET_PRE_ROUTING,
        "output" => libc::NF_INET_LOCAL_OUT,
        _ => return None,
    };
    let position = attributes()
        .number(hook_number, number as u32)
        .number(hook_priority, chain["prio"].as_i64()? as u32);
    let body = body
        .text(name, chain["name"].as_str()?)
        .nested(hook, position)
        .number(policy, verdict_code(chain["policy"].as_str()?)?)
        .text(kind, chain["type"].as_str()?);
    Some(body)
}

fn logs(rule: &Value) -> Option<bool> {
    Some(rule["expr"].as_array()?.iter().any(|statement| statement.get("log").is_some()))
}

fn rule(body: Attributes, rule: &Value) -> Option<Attributes> {
    let (chain, expressions) = (2, 4);
    let list = rule["expr"].as_array()?.iter().try_fold(attributes(), statement)?;
    Some(body.text(chain, rule["chain"].as_str()?).nested(expressions, list))
}

/// Appends the kernel's expressions for one statement to `list`, as the functions below do too.
fn statement(list: Attributes, statement: &Value) -> Option<Attributes> {
    let (kind, body) = sole_entry(statement)?;
    match kind {
        "match" if body["op"] == "==" => comparison(list, &body["left"], &body["right"]),
        "tproxy" => tproxy(list, body),
        "log" => log(list, body),
        "counter" => {
            let (kind, name) = (1, 2);
            let reference = attributes().number(kind, COUNTER_OBJECT).text(name, body.as_str()?);
            Some(expression(list, "objref", reference))
        }
        _ => {
            let (verdict, code) = (2, 1);
            let data = attributes().nested(verdict, attributes().number(code, verdict_code(kind)?));
            Some(load_immediate(list, VERDICT_REGISTER, data))
        }
    }
}

fn tproxy(list: Attributes, target: &Value) -> Option<Attributes> {
    let (family, address_register, port_register) = (1, 2, 3);
    let (family_number, address) = address(&target["addr"])?;
    let list = load_immediate(list, REGISTER_1, data_value(&address));
    let list = load_immediate(list, REGISTER_2, data_value(&be_u16(&target["port"])?));
    let options = attributes()
        .number(family, family_number.into())
        .number(address_register, REGISTER_1)
        .number(port_register, REGISTER_2);
    Some(expression(list, "tproxy", options))
}

fn log(list: Attributes, log: &Value) -> Option<Attributes> {
    let (group, snaplen, threshold) = (1, 3, 4);
    let options = attributes()
        .bytes(group, &be_u16(&log["group"])?)
        .number(snaplen, log["snaplen"].as_u64()? as u32)
        .bytes(threshold, &be_u16(&log["queue-threshold"])?);
    Some(expression(list, "log", options))
}

/// Like `nft`, this reads a field of a header only after checking that the packet has that header.
fn comparison(list: Attributes, left: &Value, right: &Value) -> Option<Attributes> {
    let is_tcp = |list| meta_is(list, libc::NFT_META_L4PROTO, libc::IPPROTO_TCP as u8);
    if left["meta"]["key"] == "l4proto" && right == "tcp" {
        return Some(is_tcp(list));
    }
    let tcp_field_is = |list, offset, expected: &[u8]| {
        payload_is(is_tcp(list), libc::NFT_PAYLOAD_TRANSPORT_HEADER, offset, expected)
    };
    // The numbers are the fields' offsets in their headers.
    match (left["payload"]["protocol"].as_str()?, left["payload"]["field"].as_str()?) {
        ("ip", "daddr") => address_is(list, 16, right),
        ("ip6", "daddr") => address_is(list, 24, right),
        ("tcp", "dport") => Some(tcp_field_is(list, 2, &be_u16(right)?)),
        ("tcp", "sequence") => {
            Some(tcp_field_is(list, 4, &u32::try_from(right.as_u64()?).ok()?.to_be_bytes()))
        }
        ("tcp", "flags") => Some(tcp_field_is(list, 13, &[u8::try_from(right.as_u64()?).ok()?])),
        _ => None,
    }
}

/// `expected` is an address, or a prefix of whole bytes.
fn address_is(list: Attributes, offset: u32, expected: &Value) -> Option<Attributes> {
    let (family, mut bytes) =
        address(expected.get("prefix").map_or(expected, |prefix| &prefix["addr"]))?;
    if let Some(bits) = expected["prefix"]["len"].as_u64() {
        if bits % 8 != 0 {
            return None;
        }
        bytes.truncate(bits as usize / 8);
    }
    let list = meta_is(list, libc::NFT_META_NFPROTO, family);
    Some(payload_is(list, libc::NFT_PAYLOAD_NETWORK_HEADER, offset, &bytes))
}

fn meta_is(list: Attributes, meta_key: i32, expected: u8) -> Attributes {
    let (destination, key) = (1, 2);
    let load = attributes().number(destination, REGISTER_1).number(key, meta_key as u32);
    register_1_is(expression(list, "meta", load), &[expected])
}

fn payload_is(list: Attributes, header: i32, field_offset: u32, expected: &[u8]) -> Attributes {
    let (destination, base, offset, length) = (1, 2, 3, 4);
    let load = attributes()
        .number(destination, REGISTER_1)
        .number(base, header as u32)
        .number(offset, field_offset)
        .number(length, expected.len() as u32);
    register_1_is(expression(list, "payload", load), expected)
}

fn register_1_is(list: Attributes, expected: &[u8]) -> Attributes {
    let (source, operator, data) = (1, 2, 3);
    let test = attributes().number(source, REGISTER_1).number(operator, libc::NFT_CMP_EQ as u32);
    expression(list, "cmp", test.nested(data, data_value(expected)))
}

fn load_immediate(list: Attributes, register: u32, value: Attributes) -> Attributes {
    let (destination, data) = (1, 2);
    expression(list, "immediate", attributes().number(destination, register).nested(data, value))
}

fn expression(list: Attributes, kind: &str, options: Attributes) -> Attributes {
    let (list_element, name, data) = (1, 1, 2);
    list.nested(list_element, attributes().text(name, kind).nested(data, options))
}

fn data_value(bytes: &[u8]) -> Attributes {
    let value = 1;
    attributes().bytes(value, bytes)
}

fn verdict_code(name: &str) -> Option<u32> {
    match name {
        "accept" => Some(libc::NF_ACCEPT as u32),
        "drop" => Some(libc::NF_DROP as u32),
        _ => None,
    }
}

/// Returns an address's netfilter family and its bytes.
fn address(text: &Value) -> Option<(u8, Vec<u8>)> {
    Some(match text.as_str()?.parse().ok()? {
        IpAddr::V4(address) => (libc::NFPROTO_IPV4 as u8, address.octets().into()),
        IpAddr::V6(address) => (libc::NFPROTO_IPV6 as u8, address.octets().into()),
    })
}

fn be_u16(number: &Value) -> Option<[u8; 2]> {
    Some(u16::try_from(number.as_u64()?).ok()?.to_be_bytes())
}

/// The key and the value of an object with exactly one entry, such as `{"table": {...}}`.
fn sole_entry(object: &Value) -> Option<(&str, &Value)> {
    let entries = object.as_object().filter(|entries| entries.len() == 1)?;
    entries.iter().next().map(|(key, value)| (key.as_str(), value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::netlink::parse;

    fn ruleset_with(statement: Value) -> Value {
        let rule = json!({"family": "inet", "table": "t", "chain": "c", "expr": [statement]});
        json!({"nftables": [{"rule": rule}]})
    }

    fn destination_is(right: Value) -> Value {
        let left = json!({"payload": {"protocol": "ip", "field": "daddr"}});
        json!({"match": {"op": "==", "left": left, "right": right}})
    }

    /// The name and the options of each expression that a statement becomes.
    fn expressions_of(statement: Value) -> Vec<(String, Vec<u8>)> {
        let messages = parse(&encode(&ruleset_with(statement), LogRules::Include).unwrap());
        let mut list = messages[1].netfilter_attribute(4).unwrap();
        let mut expressions = Vec::new();
        while let Some(element) = find(list, 1) {
            let name = str::from_utf8(find(element, 1).unwrap()).unwrap().trim_end_matches('\0');
            expressions.push((name.to_owned(), find(element, 2).unwrap().to_vec()));
            list = &list[4 + element.len()..];
        }
        expressions
    }

    #[test]
    fn a_table_is_one_message_within_a_transaction() {
        let ruleset = json!({"nftables": [{"table": {"family": "inet", "name": "box"}}]});
        let batch = encode(&ruleset, LogRules::Include).unwrap();
        let kinds: Vec<_> = parse(&batch).iter().map(|message| message.kind).collect();
        assert_eq!(kinds, [0x10, 0x0a00, 0x11]);
        assert_eq!(parse(&batch)[1].body, b"\x01\0\0\0\x08\0\x01\0box\0");
    }

    #[test]
    fn a_prefix_is_compared_after_the_family_and_only_in_its_own_bytes() {
        let prefix = json!({"prefix": {"addr": "127.0.0.0", "len": 8}});
        let expressions = expressions_of(destination_is(prefix));
        let names: Vec<_> = expressions.iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["meta", "cmp", "payload", "cmp"]);
        let (load, compare) = (&expressions[2].1, &expressions[3].1);
        assert_eq!(find(load, 3).unwrap(), 16u32.to_be_bytes());
        assert_eq!(find(load, 4).unwrap(), 1u32.to_be_bytes());
        assert_eq!(find(find(compare, 3).unwrap(), 1).unwrap(), [127]);
    }

    #[test]
    fn the_sandboxs_ruleset_loses_only_its_log_rules_without_nflog() {
        let ruleset = netpolicy::ruleset(&[8080].into());
        let commands = ruleset["nftables"].as_array().unwrap().len();
        let messages = |log_rules| parse(&encode(&ruleset, log_rules).unwrap()).len();
        assert_eq!(messages(LogRules::Include), commands + 2);
        assert_eq!(messages(LogRules::Omit), commands);
    }

    #[test]
    fn what_cannot_be_encoded_exactly_is_refused() {
        let mut not_equal = destination_is(json!("10.0.0.1"));
        not_equal["match"]["op"] = "!=".into();
        for statement in [
            not_equal,
            destination_is(json!({"prefix": {"addr": "172.16.0.0", "len": 12}})),
            json!({"tproxy": {"addr": "127.0.0.1", "port": 65536}}),
            json!({"masquerade": null}),
        ] {
            assert_eq!(encode(&ruleset_with(statement), LogRules::Include), None);
        }
    }
}
