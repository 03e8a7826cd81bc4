//! The event log of a run: its types, its writer, its reader and its terminal view.

#![forbid(unsafe_code)]

mod event;
mod log;
mod reader;
pub mod table;
mod text;

pub use event::{
    Action, Actor, Body, Counts, Event, FileEvent, Need, Network, Outcome, Phase, Process, Review,
    Run, VERSION,
};
pub use log::Log;
pub use reader::{Line, Reader};
pub use text::{escape, json_for_terminals, shell_words};
