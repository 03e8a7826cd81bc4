//! Encodes the stub's responses.

use hickory_proto::op::{Edns, Message, OpCode, ResponseCode};
use hickory_proto::rr::{RData, Record};

/// How a question has come, which limits the size of its response.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Udp,
    Tcp,
}

/// A message with exactly one question.
pub(super) struct Request {
    pub message: Message,
    pub transport: Transport,
}

impl Request {
    /// The response with these records, each with its TTL. If they do not fit, it tells the client
    /// to ask again over TCP.
    pub fn respond(
        &self,
        code: ResponseCode,
        records: impl IntoIterator<Item = (u32, RData)>,
    ) -> Option<Vec<u8>> {
        let query = &self.message;
        let mut response = Message::response(query.metadata.id, OpCode::Query);
        response.metadata.recursion_desired = query.metadata.recursion_desired;
        response.metadata.recursion_available = true;
        response.metadata.response_code = code;
        response.queries.clone_from(&query.queries);
        response.edns = query.edns.as_ref().map(|_| Edns::new());
        let record = |(ttl, data)| Record::from_rdata(query.queries[0].name.clone(), ttl, data);
        response.answers.extend(records.into_iter().map(record));
        let max_len = if self.transport == Transport::Udp { query.max_payload() } else { u16::MAX };
        response.to_vec().ok().filter(|bytes| bytes.len() <= max_len.into()).or_else(|| {
            response.answers.clear();
            response.metadata.truncation = true;
            response.to_vec().ok()
        })
    }
}
