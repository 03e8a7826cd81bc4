//! Lays out events, and other rows, as text for a terminal. It returns strings, and prints nothing.

mod detail;
mod events;
mod layout;

pub use detail::{door_summary, objects_read, size};
pub use events::{Table, TableOptions};
pub use layout::{BAD, DIM, GOOD, columns};
