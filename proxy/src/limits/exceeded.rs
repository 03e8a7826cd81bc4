//! The refusal of a call for which the run has no room.

use lens::BlockReason;

/// A limit of the run that a connection or a request has met.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LimitExceeded {
    #[error("{max} connections are open already")]
    Connections { max: u32 },
    #[error("{max} requests are under way already")]
    Requests { max: usize },
    #[error("file descriptors have run out: raise their hard limit (ulimit -Hn)")]
    Descriptors,
    #[error(
        "closed, as the run's connections hold {} GB of memory, and this one was not moving",
        .max_bytes >> 30
    )]
    Memory { max_bytes: usize },
}

impl BlockReason for LimitExceeded {}
