//! Answers DNS messages: with stand-in addresses, or with the records of an allowed name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, RecordType};
use lens::{Actor, BlockReason, Journal};
use netpolicy::{Host, HostName};

use super::names::{Lookup, NameTable};
use super::records::{self, RecordLookups};
use super::refused_lookups::{RefusedLookups, lookup_event};
use super::response::{Request, Transport};
use crate::decision::LivePolicy;
use crate::resolve::Resolver;

const TTL_SECONDS: u32 = 3600;

/// Gives out stand-in addresses, and maps them back to names.
pub(crate) struct DnsStub {
    policy: LivePolicy,
    journal: Arc<Journal>,
    names: NameTable,
    refused: Arc<RefusedLookups>,
    records: RecordLookups,
}

/// The response to a DNS message. `None` means that it gets none.
pub(crate) enum Answer {
    Now(Option<Vec<u8>>),
    /// The host's name servers must be asked first.
    Later(BoxFuture<'static, Option<Vec<u8>>>),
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
    pub fn new(policy: LivePolicy, journal: Arc<Journal>, resolver: Arc<Resolver>) -> Self {
        let names = NameTable::new(policy.current().stand_ins);
        let records = RecordLookups::new(journal.clone(), resolver);
        Self { policy, refused: RefusedLookups::new(journal.clone()), journal, names, records }
    }

    /// The response to a DNS message. A malformed message is logged, and gets none.
    pub fn answer(&self, message: &[u8], transport: Transport, caller: &Actor) -> Answer {
        let Some(message) = Message::from_vec(message).ok().filter(is_one_question) else {
            self.journal.block(lookup_event(None, caller), &DnsRefusal::Malformed);
            return Answer::Now(None);
        };
        let (request, policy) = (Request { message, transport }, self.policy.current());
        let question = &request.message.queries[0];
        let (text, kind) = (question.name.to_ascii(), question.query_type);
        let wants_records = records::TYPES.contains(&kind) && question.query_class == DNSClass::IN;
        let loopback = Some((Ipv4Addr::LOCALHOST, Some(Ipv6Addr::LOCALHOST)));
        let addresses = match text.parse() {
            Ok(Host::Localhost) => Ok(loopback),
            Ok(Host::Name(name)) if policy.stays_inside(&name) => Ok(loopback),
            Ok(Host::Name(name)) if wants_records && !Host::Name(name.clone()).is_internal() => {
                return match self.records.begin(&policy, name, kind, caller) {
                    Ok(lookup) => Answer::Later(Box::pin(lookup.answer(request))),
                    Err(code) => Answer::Now(request.respond(code, None)),
                };
            }
            Ok(Host::Name(name)) => self.look_up(name, kind, caller),
            _ => Err(DnsRefusal::NotAHostName),
        };
        let (code, data) = match (kind, addresses) {
            (RecordType::A, Ok(Some((v4, _)))) => {
                (ResponseCode::NoError, Some(RData::A(v4.into())))
            }
            (RecordType::AAAA, Ok(Some((_, Some(v6))))) => {
                (ResponseCode::NoError, Some(RData::AAAA(v6.into())))
            }
            (_, Ok(_)) => (ResponseCode::NoError, None),
            (_, Err(refusal)) => {
                self.journal
                    .block(lookup_event(Some(text.trim_end_matches('.')), caller), &refusal);
                match refusal {
                    DnsRefusal::TableFull => (ResponseCode::ServFail, None),
                    _ => (ResponseCode::NXDomain, None),
                }
            }
        };
        Answer::Now(request.respond(code, data.map(|data| (TTL_SECONDS, data))))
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
