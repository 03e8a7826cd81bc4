//! The log of a run: what the command called, ran and touched, and whether each was allowed.
//!
//! A log is a file with one [`Event`] a line, as JSON. Each line ends in a hash that chains it to the
//! lines before. Start reading at `event/body.rs`.
//!
//! - To write, other crates use a [`Journal`], which redacts each event and appends it to a [`Log`].
//! - To read, use a [`Reader`], or [`query`] to filter, sum up and verify. [`table`] and [`otlp`] give
//!   events other forms.
//! - [`runs`] finds the logs that this machine keeps, and [`retention`] says how long it keeps them.
//! - The [`trail`] is a separate record, of the user's own changes and of each log's last hash.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod chain;
mod event;
mod journal;
mod json;
pub mod otlp;
pub mod query;
mod reader;
mod recent;
mod repeats;
pub mod retention;
pub mod runs;
pub mod table;
pub mod trail;
mod writer;

pub use chain::ChainHead;
pub use event::{
    Action, Actor, Body, Counts, Event, FileEvent, Need, Network, Outcome, Phase, Process, Review,
    Run, ToolCall, VERSION,
};
pub use journal::{BlockReason, BlockedCall, Journal, LogRefusal, Redact, Tally};
pub use reader::{EventHeader, Line, Reader};
pub use writer::{DEFAULT_MAX_BYTES, FillLevel, Log};
