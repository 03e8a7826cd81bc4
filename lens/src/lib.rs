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

pub use chain::{Seal, has_hash};
pub use event::{
    Action, Actor, Body, Counts, Event, FileEvent, Need, Network, Outcome, Phase, Process, Review,
    Run, ToolCall, VERSION,
};
pub use journal::{BlockedCall, Journal, Redact, Tally};
pub use log::{Fill, Log, USUAL_CAP};
pub use reader::{Glance, Line, Reader, time_of};
