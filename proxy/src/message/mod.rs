//! The parts of HTTP messages that both sides of the proxy use: headers, bodies, and the accounting
//! of the memory that bodies take.

pub(crate) mod headers;
mod meter;
mod payload;
mod read_ahead;
mod upload;

pub(crate) use meter::{Backlog, Meter};
pub(crate) use payload::{Payload, Producer};
pub(crate) use read_ahead::ReadAhead;
pub(crate) use upload::Upload;
