//! What a line of the log holds.
//!
//! The JSON of these types is a released format, which `docs/events.md` describes. Renaming a field
//! or a variant changes that format.

mod actor;
mod body;
mod call;
mod run;
mod system;
mod text;

pub use actor::{Action, Actor};
pub use body::{Body, Event, VERSION};
pub use call::{Network, Outcome, ToolCall};
pub use run::{Counts, Phase, Review, Run};
pub use system::{FileEvent, Need, Process};
