//! Tests of the built binary, with the real kernel and real clients. `rig` describes their world.

#![allow(clippy::unwrap_used, reason = "in a test's helper too, a panic is the report")]

mod bad_input;
mod docs;
mod files;
mod http;
mod lens;
mod network;
mod planted;
mod policy;
mod processes;
mod rig;
mod secrets;
mod terminal;
mod trust;
mod tunnels;
