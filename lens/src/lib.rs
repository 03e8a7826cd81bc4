//! The event log of a run: its types, its writer, its reader and its views.

#![forbid(unsafe_code)]

mod chain;
mod event;
mod journal;
mod json;
mod latest;
mod log;
pub mod otlp;
pub mod query;
mod reader;
mod repeats;
pub mod retention;
pub mod runs;
pub mod table;
pub mod trail;

pub use chain::{ChainHead, has_hash};
pub use event::{
    Action, Actor, Body, Counts, Event, FileEvent, Need, Network, Outcome, Phase, Process, Review,
    Run, ToolCall, VERSION,
};
pub use journal::{BlockedCall, Journal, Redact, Tally};
pub use log::{DEFAULT_MAX_BYTES, FillLevel, Log};
pub use reader::{EventHeader, Line, Reader, time_of};
