//! Answers DNS messages from the table of stand-in addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use lens::{Actor, BlockReason, Journal};
use netpolicy::{Host, HostName};

use super::names::{Lookup, NameTable};
use super::refused_lookups::{RefusedLookups, lookup_event};
use crate::decision::LivePolicy;

const TTL_SECONDS: u32 = 3600;

/// Gives out stand-in addresses, and maps them back to names.
pub(crate) struct DnsStub {
    policy: LivePolicy,
    journal: Arc<Journal>,
    names: NameTable,
    refused: Arc<RefusedLookups>,
}

/// Why a DNS message gets no answer, or an error.
#[derive(Debug, thiserror::Error)]
enum DnsRefusal {
    #[error("malformed DNS message")]
    Malformed,
    #[error("not a host name")]
    NotAHostName,
    #[error("too many different names were looked up")]
    TableFull,
}

impl BlockReason for DnsRefusal {}

impl DnsStub {
    pub fn new(policy: LivePolicy, journal: Arc<Journal>) -> Self {
        let names = NameTable::new(policy.current().stand_ins);
        Self { policy, refused: RefusedLookups::new(journal.clone()), journal, names }
    }

    /// The response to a DNS message. A malformed message is logged, and gets none.
    pub fn answer(&self, message: &[u8], caller: &Actor) -> Option<Vec<u8>> {
        let Some(query) = Message::from_vec(message).ok().filter(is_one_question) else {
            self.journal.block(lookup_event(None, caller), &DnsRefusal::Malformed);
            return None;
        };
        let mut response = Message::response(query.metadata.id, OpCode::Query);
        response.metadata.recursion_desired = query.metadata.recursion_desired;
        response.metadata.recursion_available = true;
        let question = &query.queries[0];
        match self.record_data(question, caller) {
            Ok(data) => {
                let record = |data| Record::from_rdata(question.name.clone(), TTL_SECONDS, data);
                response.answers.extend(data.map(record));
            }
            Err(refusal) => {
                let name = question.name.to_ascii();
                self.journal
                    .block(lookup_event(Some(name.trim_end_matches('.')), caller), &refusal);
                response.metadata.response_code = match refusal {
                    DnsRefusal::TableFull => ResponseCode::ServFail,
                    _ => ResponseCode::NXDomain,
                };
            }
        }
        response.queries = query.queries;
        response.to_vec().ok()
    }

    /// The host that a client meant by dialling `dialled`. `None` for a stand-in address that no
    /// name has. This also cancels the pending Blocked event for a refused lookup of the name,
    /// because the caller logs the connection in its place.
    pub fn host_behind(&self, dialled: &Host) -> Option<Host> {
        let host = match dialled {
            Host::Address(address) => self.names.host(*address)?,
            named => named.clone(),
        };
        if let Host::Name(name) = &host {
            self.refused.note_dialled(name);
        }
        Some(host)
    }

    /// Like [`DnsStub::host_behind`], for an event: an unknown stand-in address stands for itself.
    pub fn host_to_log(&self, address: IpAddr) -> Host {
        self.host_behind(&address.into()).unwrap_or(address.into())
    }

    /// Lines for the sandbox's hosts file, with the answers for the first names that rules allow.
    pub fn hosts_lines(&self) -> String {
        // A name without a dot may be the sandbox's own host name.
        let policy = self.policy.current();
        self.names.hosts_lines(policy.exact_names().filter(|name| name.as_str().contains('.')))
    }

    /// Logs the refused lookups that are still waiting for a connection.
    pub fn flush(&self) {
        self.refused.flush();
    }

    /// The answer to a question. Only A and AAAA questions have one.
    fn record_data(&self, question: &Query, caller: &Actor) -> Result<Option<RData>, DnsRefusal> {
        let addresses = match question.name.to_ascii().parse() {
            Ok(Host::Localhost) => Some((Ipv4Addr::LOCALHOST, Some(Ipv6Addr::LOCALHOST))),
            Ok(Host::Name(name)) => self.look_up(name, question.query_type, caller)?,
            _ => return Err(DnsRefusal::NotAHostName),
        };
        Ok(match (question.query_type, addresses) {
            (RecordType::A, Some((v4, _))) => Some(RData::A(v4.into())),
            (RecordType::AAAA, Some((_, Some(v6)))) => Some(RData::AAAA(v6.into())),
            _ => None,
        })
    }

    /// A refused name gets addresses too, so that its connection can be refused with a reason.
    fn look_up(
        &self,
        name: HostName,
        record_type: RecordType,
        caller: &Actor,
    ) -> Result<Option<(Ipv4Addr, Option<Ipv6Addr>)>, DnsRefusal> {
        let decision = self.policy.current().decide_lookup(&name);
        let lookup = if decision.is_ok() { Lookup::Allowed } else { Lookup::Refused };
        let addresses = match record_type {
            RecordType::A | RecordType::AAAA => {
                Some(self.names.stand_ins(&name, lookup).ok_or(DnsRefusal::TableFull)?)
            }
            _ => None,
        };
        if let Err(refusal) = decision {
            self.refused.log_unless_dialled(name, refusal, caller);
        }
        Ok(addresses)
    }
}

fn is_one_question(message: &Message) -> bool {
    message.metadata.message_type == MessageType::Query
        && message.metadata.op_code == OpCode::Query
        && message.queries.len() == 1
}
