//! Readers for git's binary formats, as gitformat-index(5) and gitformat-pack(5) describe them.
//!
//! The command can write these files, also while they are read. So nothing is mapped into memory, no
//! length in a file is believed, and memory and work have limits.

mod bitmap;
mod delta;
pub mod id;
pub mod index;
mod number;
pub mod object;
pub mod pack;
#[cfg(test)]
mod tests;
