//! The DNS stub. It answers from the name table, and asks nobody.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::lock;
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use lens::{Actor, Journal, Network};
use netpolicy::{Host, HostName, Refusal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::admission::Slot;
use crate::{Proxy, callers};

/// How long a refused name has to be dialled, which logs it with its port.
const DIAL_WITHIN: Duration = Duration::from_secs(2);
const MOST_WAITING: usize = 4096;
const TIME_TO_LIVE: u32 = 3600;
const LONGEST_QUERY: usize = 4096;
/// For the next question over TCP, and its answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// Refused names that were just looked up, with the refusal unless they have been dialled since.
#[derive(Default)]
pub(crate) struct Lookups(Mutex<HashMap<HostName, Option<(Refusal, Actor)>>>);

impl Lookups {
    pub fn dialled(&self, host: &Host) {
        if let Host::Name(name) = host {
            lock(&self.0).get_mut(name).map(Option::take);
        }
    }

    pub fn settle_all(&self, journal: &Journal) {
        for (name, refusal) in lock(&self.0).drain() {
            refusal.inspect(|(refusal, asker)| block(journal, Some(name.as_str()), refusal, asker));
        }
    }
}

pub(crate) fn serve_datagram(proxy: &Arc<Proxy>, socket: &UdpSocket) -> io::Result<()> {
    let mut query = [0; LONGEST_QUERY];
    let (length, client, mark) = callers::receive(socket, &mut query)?;
    let answer = answer(proxy, &query[..length], &proxy.callers.of_mark(mark));
    if let Some((answer, client)) = answer.zip(client) {
        // A client that is gone needs no answer.
        let _ = socket.send_to(&answer, SocketAddr::from(client));
    }
    Ok(())
}

pub(crate) fn describe(proxy: &Proxy, client: &std::net::TcpStream) -> io::Result<Network> {
    Ok(event(None, &proxy.callers.of_stream(client)))
}

pub(crate) async fn serve_stream(proxy: Arc<Proxy>, mut client: TcpStream, _slot: Slot) {
    let asker = proxy.callers.of_stream(&client);
    while let Ok(Ok(length)) = timeout(PATIENCE, client.read_u16()).await {
        let mut query = Vec::new();
        // What is too long, or was cut short, is logged as malformed below.
        if usize::from(length) <= LONGEST_QUERY {
            let _ =
                timeout(PATIENCE, (&mut client).take(length.into()).read_to_end(&mut query)).await;
        }
        let Some(answer) = answer(&proxy, &query, &asker) else { return };
        let framed = [&(answer.len() as u16).to_be_bytes(), &answer[..]].concat();
        let Ok(Ok(())) = timeout(PATIENCE, client.write_all(&framed)).await else { return };
    }
}

pub(crate) fn answer(proxy: &Arc<Proxy>, query: &[u8], asker: &Actor) -> Option<Vec<u8>> {
    let is_question = |query: &Message| {
        (query.metadata.message_type, query.metadata.op_code) == (MessageType::Query, OpCode::Query)
            && query.queries.len() == 1
    };
    let Some(query) = Message::from_vec(query).ok().filter(is_question) else {
        block(&proxy.journal, None, &Refusal::new("malformed DNS message"), asker);
        return None;
    };
    let mut response = Message::response(query.metadata.id, OpCode::Query);
    response.metadata.recursion_desired = query.metadata.recursion_desired;
    response.metadata.recursion_available = true;
    let question = &query.queries[0];
    match data(proxy, question, asker) {
        Ok(data) => {
            let record = |data| Record::from_rdata(question.name.clone(), TIME_TO_LIVE, data);
            response.answers.extend(data.map(record));
        }
        Err((code, reason)) => {
            block(
                &proxy.journal,
                Some(question.name.to_ascii().trim_end_matches('.')),
                &Refusal::new(reason),
                asker,
            );
            response.metadata.response_code = code;
        }
    }
    response.queries = query.queries;
    response.to_vec().ok()
}

fn data(
    proxy: &Arc<Proxy>,
    question: &Query,
    asker: &Actor,
) -> Result<Option<RData>, (ResponseCode, &'static str)> {
    let wanted = [RecordType::A, RecordType::AAAA].contains(&question.query_type);
    let (v4, v6) = match question.name.to_ascii().parse() {
        Ok(Host::Localhost) => (Ipv4Addr::LOCALHOST, Some(Ipv6Addr::LOCALHOST)),
        Ok(Host::Name(name)) => {
            let decision = proxy.rules.now().decide_lookup(&name);
            let stand_ins = wanted.then(|| proxy.names.stand_ins(&name, decision.is_ok()));
            let full = (ResponseCode::ServFail, "too many different names were looked up");
            let stand_ins = stand_ins.map(|stand_ins| stand_ins.ok_or(full)).transpose()?;
            if let Err(refusal) = decision {
                log_unless_dialled(proxy, name, refusal, asker);
            }
            let Some(stand_ins) = stand_ins else { return Ok(None) };
            stand_ins
        }
        _ => return Err((ResponseCode::NXDomain, "not a host name")),
    };
    Ok(match question.query_type {
        RecordType::A => Some(RData::A(v4.into())),
        RecordType::AAAA => v6.map(|v6| RData::AAAA(v6.into())),
        _ => None,
    })
}

fn log_unless_dialled(proxy: &Arc<Proxy>, name: HostName, mut refusal: Refusal, asker: &Actor) {
    // No rule would get a reverse lookup an answer.
    refusal.suggestion.take_if(|_| name.as_str().ends_with(".arpa"));
    let mut waiting = lock(&proxy.lookups.0);
    if waiting.contains_key(&name) {
        return;
    } else if waiting.len() >= MOST_WAITING {
        return block(&proxy.journal, Some(name.as_str()), &refusal, asker);
    }
    waiting.insert(name.clone(), Some((refusal, asker.clone())));
    let proxy = proxy.clone();
    tokio::spawn(async move {
        tokio::time::sleep(DIAL_WITHIN).await;
        if let Some(Some((refusal, asker))) = lock(&proxy.lookups.0).remove(&name) {
            block(&proxy.journal, Some(name.as_str()), &refusal, &asker);
        }
    });
}

fn block(journal: &Journal, name: Option<&str>, refusal: &Refusal, asker: &Actor) {
    journal.block(event(name, asker), refusal);
}

fn event(name: Option<&str>, asker: &Actor) -> Network {
    let (host, actor) = (name.map(Into::into), asker.clone());
    Network { protocol: "dns".into(), host, actor, ..Network::default() }
}
