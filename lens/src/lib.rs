//! The event log of a run: its types, its writer, its reader and its views.

#![forbid(unsafe_code)]

mod chain;
mod event;
mod json;
mod latest;
mod log;
pub mod otlp;
pub mod page;
mod reader;
mod repeats;
pub mod table;
mod text;

pub use chain::{Seal, has_hash};
pub use event::{
    Action, Actor, Body, Counts, Event, FileEvent, Need, Network, Outcome, Phase, Process, Review,
    Run, ToolCall, VERSION,
};
pub use log::{Fill, Log, USUAL_CAP};
pub use reader::{Glance, Line, Reader, time_of};
pub use text::{escape, json_for_terminals, shell_words};
