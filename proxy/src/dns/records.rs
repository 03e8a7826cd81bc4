//! Gets an allowed name's SRV, TXT and other records from the host's name servers.
//!
//! The question is made anew from the name and the type. So nothing else of the command's message
//! leaves, such as its ID, its options or the case of its letters.

use std::sync::Arc;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType::{
    self, CAA, CNAME, MX, NAPTR, NS, PTR, SOA, SRV, SSHFP, TLSA, TXT,
};
use lens::{Actor, BlockReason, Journal, Network};
use netpolicy::{HostName, Policy};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::refused_lookups::lookup_event;
use super::response::Request;
use crate::decision::Permit;
use crate::resolve::{Records, Resolver};

/// The types that are looked up. `HTTPS` and `SVCB` are not among them: they would give a client
/// real addresses, and keys to encrypt the server name that the proxy must check.
pub(super) const TYPES: [RecordType; 11] =
    [CAA, CNAME, MX, NAPTR, NS, PTR, SOA, SRV, SSHFP, TLSA, TXT];
const MAX_OPEN_LOOKUPS: usize = 128;

#[derive(Debug, thiserror::Error)]
#[error("{MAX_OPEN_LOOKUPS} lookups are waiting for an answer already")]
struct TooManyLookups;

impl BlockReason for TooManyLookups {}

pub(super) struct RecordLookups {
    journal: Arc<Journal>,
    resolver: Arc<Resolver>,
    open: Arc<Semaphore>,
}

/// A lookup that is allowed and logged, and has yet to be made.
pub(super) struct RecordLookup {
    name: HostName,
    kind: RecordType,
    permit: Permit,
    resolver: Arc<Resolver>,
    _slot: OwnedSemaphorePermit,
}

impl RecordLookups {
    pub fn new(journal: Arc<Journal>, resolver: Arc<Resolver>) -> Self {
        Self { journal, resolver, open: Arc::new(Semaphore::new(MAX_OPEN_LOOKUPS)) }
    }

    /// Decides and logs a question. An error is the code of the response, which has no records.
    pub fn begin(
        &self,
        policy: &Policy,
        name: HostName,
        kind: RecordType,
        caller: &Actor,
    ) -> Result<RecordLookup, ResponseCode> {
        let event =
            Network { method: Some(kind.to_string()), ..lookup_event(Some(name.as_str()), caller) };
        let block = |refusal: &dyn BlockReason, code| {
            self.journal.block(event.clone(), refusal);
            code
        };
        // A refused name has stand-in addresses, so it must not seem to be missing.
        let grant = policy
            .decide_records(&name)
            .map_err(|refusal| block(&refusal, ResponseCode::NoError))?;
        let slot = self
            .open
            .clone()
            .try_acquire_owned()
            .map_err(|_| block(&TooManyLookups, ResponseCode::ServFail))?;
        let permit = Permit::issue(&self.journal, event, grant).or(Err(ResponseCode::ServFail))?;
        Ok(RecordLookup { name, kind, permit, resolver: self.resolver.clone(), _slot: slot })
    }
}

impl RecordLookup {
    /// The response has only the records that were asked for. A host that they name gets a stand-in
    /// address like any other, and needs a rule of its own.
    pub async fn answer(self, request: Request) -> Option<Vec<u8>> {
        let (code, records) = match self.resolver.records(&self.permit, &self.name, self.kind).await
        {
            Ok(Records::Found(records)) => (ResponseCode::NoError, records),
            Ok(Records::NoSuchName) => (ResponseCode::NXDomain, Vec::new()),
            Err(_) => (ResponseCode::ServFail, Vec::new()),
        };
        let response =
            request.respond(code, records.into_iter().map(|record| (record.ttl, record.data)))?;
        self.permit.outcome().bytes_received = response.len() as u64;
        Some(response)
    }
}
