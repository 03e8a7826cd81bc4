//! The DNS stub. Input: flags, and messages with a byte for the length in front of each.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use netpolicy::{Effect, Host, Policy, Rule, StandIns};
use proxy::Proxy;
use proxy::fuzzing::{DnsOutcome, dialled, dns_answer};

use crate::input::Input;
use crate::rig;

/// One fewer than the unlisted names that a range of 256 addresses has room for.
const NEARLY_FULL: usize = 188;

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let [has_v6, rest @ ..] = input.flags();
    let ranges = &["198.18.0.0/24", "2001:2::/120"][..1 + usize::from(has_v6)];
    let policy = Policy {
        allow: [Rule::parse("**.ok", Effect::Allow).expect("a rule")].into_iter().collect(),
        deny: [Rule::parse("no.ok", Effect::Deny).expect("a rule")].into_iter().collect(),
        stand_ins: StandIns::parse(ranges).expect("ranges"),
        ..Policy::default()
    };
    let runtime = rig::runtime();
    let (_entered, (proxy, journal)) = (runtime.enter(), rig::proxy(policy));
    if rest == [true; 7] {
        fill(&proxy);
    }

    let (mut given, mut answered) = (HashMap::new(), None);
    while !input.0.is_empty() {
        let (bytes, blocked) = (input.counted(), journal.tally().total);
        let answer = dns_answer(&proxy, bytes);
        let is_logged = journal.tally().total > blocked;
        let query = Message::from_vec(bytes).ok().filter(|message| {
            (message.metadata.message_type, message.metadata.op_code, message.queries.len())
                == (MessageType::Query, OpCode::Query, 1)
        });
        let answer = match answer {
            DnsOutcome::Answered(answer) => Some(answer),
            DnsOutcome::Ignored => None,
            DnsOutcome::Forwarded => {
                let name = query.expect("a question").queries[0].name.to_ascii().to_lowercase();
                assert!(name.ends_with(".ok.") && name != "no.ok.", "{name} would leave");
                continue;
            }
        };
        assert_eq!(answer.is_some(), query.is_some(), "each question is answered, and no more");
        let Some((query, answer)) = query.zip(answer) else {
            assert!(is_logged);
            continue;
        };

        assert!(answer.len() <= 512, "it must fit a datagram");
        let answer = Message::from_vec(&answer).expect("the answer parses");
        let (question, code) = (&query.queries[0], answer.metadata.response_code);
        assert_eq!(answer.metadata.id, query.metadata.id);
        assert_eq!(answer.metadata.message_type, MessageType::Response);
        assert_eq!(answer.queries, query.queries);
        assert!(answer.queries[0].name.iter().eq(question.name.iter()), "the case is kept");

        let labels: Vec<_> = question.name.iter().map(<[u8]>::to_ascii_lowercase).collect();
        let name = String::from_utf8_lossy(&labels.join(&b'.')).into_owned();
        let is_local = name == "localhost" || name.ends_with(".localhost");
        let is_listed = name.ends_with(".ok") && name != "no.ok"
            || is_local
            || [Host::GATEWAY, Host::REHEARSAL, Host::LOGIN].contains(&&*name);
        // The services of a denied host are denied too, but only their records.
        if !(name.starts_with('_') && name.ends_with(".no.ok")) {
            assert_eq!(is_logged, !is_listed || code != ResponseCode::NoError, "{name}");
        }
        assert!(code != ResponseCode::ServFail || !is_listed, "listed names have room");

        let has_address = code == ResponseCode::NoError
            && (question.query_type == RecordType::A
                || question.query_type == RecordType::AAAA && (has_v6 || is_local));
        assert_eq!(answer.answers.len(), usize::from(has_address), "{name}");
        for record in &answer.answers {
            assert_eq!((&record.name, record.record_type()), (&question.name, question.query_type));
            assert!(labels.iter().all(|label| !label.contains(&b'.')), "two names are one");
            let address = match record.data {
                RData::A(address) => IpAddr::from(address.0),
                RData::AAAA(address) => address.0.into(),
                _ => panic!("it is no address"),
            };
            assert_eq!(*given.entry((name.clone(), address.is_ipv4())).or_insert(address), address);
        }
        answered = Some(());
    }
    for ((name, _), address) in given {
        let name = if name.ends_with(".localhost") { "localhost".into() } else { name };
        assert_eq!(dialled(&proxy, address).map(|host| host.to_string()), Some(name));
    }
    answered
}

fn fill(proxy: &Arc<Proxy>) {
    for number in 0..NEARLY_FULL {
        let name = Name::from_ascii(format!("n{number}.ok.")).expect("a name");
        let mut query = Message::new(0, MessageType::Query, OpCode::Query);
        query.queries.push(Query::query(name, RecordType::A));
        let outcome = dns_answer(proxy, &query.to_vec().expect("a message"));
        assert!(matches!(outcome, DnsOutcome::Answered(_)));
    }
}
