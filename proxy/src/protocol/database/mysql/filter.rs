//! Keeps a session from logging in again as another user, which no secret has allowed.

use secrets::Engine;

use super::wire;
use crate::error::DatabaseRefusal;
use crate::protocol::database::relay::RequestFilter;

const QUERY: u8 = 0x03;
const CHANGE_USER: u8 = 0x11;
const MAX_PAYLOAD_LEN: usize = 0xff_ffff;

/// Follows the client's packets. It reads only their headers, and each command's first byte.
#[derive(Default)]
pub struct CommandFilter {
    /// The start of a packet, until there is enough of it to judge.
    start: Vec<u8>,
    /// How much of the current packet is still to come, and whether it is dropped.
    left: usize,
    is_dropped: bool,
    /// True if the last packet was number 255 of an upload, whose next packet has the number 0 again.
    wraps_around: bool,
    /// True if the client puts attributes in front of a query's text.
    has_query_attributes: bool,
}

impl CommandFilter {
    pub fn new(has_query_attributes: bool) -> Self {
        Self { has_query_attributes, ..Self::default() }
    }

    /// A query that fails with the reason. So the server sends the error, in its turn.
    fn failing_query(&self) -> Vec<u8> {
        let attributes: &[u8] = if self.has_query_attributes { &[0, 1] } else { &[] };
        let text = format!(
            "SIGNAL SQLSTATE '28000' SET MESSAGE_TEXT = 'sandbox: blocked ({})'",
            DatabaseRefusal::ChangeOfUser
        );
        wire::packet(0, &[&[QUERY], attributes, text.as_bytes()].concat())
    }
}

impl RequestFilter for CommandFilter {
    fn push(
        &mut self,
        mut input: &[u8],
        output: &mut Vec<u8>,
    ) -> Result<Vec<DatabaseRefusal>, DatabaseRefusal> {
        let mut refused = Vec::new();
        while let Some(&byte) = input.first() {
            if self.left > 0 {
                let part;
                (part, input) = input.split_at(self.left.min(input.len()));
                self.left -= part.len();
                output.extend(if self.is_dropped { &[] } else { part });
                continue;
            }
            self.start.push(byte);
            input = &input[1..];
            let Some((&[low, middle, high, number], first)) = self.start.split_first_chunk() else {
                continue;
            };
            let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            if length > first.len() && first.is_empty() {
                continue;
            }
            self.is_dropped = number == 0 && !self.wraps_around && first == [CHANGE_USER];
            if self.is_dropped && length == MAX_PAYLOAD_LEN {
                return Err(DatabaseRefusal::Malformed(Engine::MySql));
            } else if self.is_dropped {
                output.extend(self.failing_query());
                refused.push(DatabaseRefusal::ChangeOfUser);
            } else {
                output.extend(&self.start);
            }
            (self.left, self.wraps_around) =
                (length - first.len(), number == u8::MAX && length > 0);
            self.start.clear();
        }
        Ok(refused)
    }
}
