//! What one run may take: connections, requests, memory, file descriptors and time.

mod body_memory;
pub(crate) mod descriptors;
mod exceeded;
mod memory;
mod sizes;
mod slots;
mod timeouts;

pub(crate) use body_memory::{BodyMemory, Reservation};
pub use exceeded::LimitExceeded;
pub use memory::{MemoryAccount, MemoryShare};
pub(crate) use sizes::{
    HEAD_LIMITS, MAX_HEAD_BYTES, MAX_HEADERS, MAX_SHORT_BODY_BYTES, UPLOAD_WINDOW_BYTES,
};
pub(crate) use slots::{ConnectionSlot, RequestSlot, Slots};
pub(crate) use timeouts::{DRAIN_TIMEOUT, HANDSHAKE_TIMEOUT};
