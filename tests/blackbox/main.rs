//! Black-box tests: they run the built binary, with the real kernel and real clients.
//!
//! Each module tests one area. To write a test, start with the top of `rig/mod.rs`.
//!
//! A plain `cargo test` leaves these tests out, as they need programs besides Rust. `scripts/test`
//! installs those programs and runs everything. After that, `cargo test --test blackbox -- WORD`
//! runs the tests with that word in their name.

#![allow(clippy::unwrap_used, reason = "a panic fails the test, in a helper function too")]

mod agents;
mod approvals;
mod aws;
mod bad_input;
mod builtin;
mod chaining;
mod checkpoints;
mod clients;
mod collect;
mod credentials;
mod delivery;
mod docs;
mod doctor;
mod door;
mod dotenv;
mod endurance;
mod exec;
mod explicit;
mod export;
mod fidelity;
mod files;
mod filters;
mod git;
mod git_settings;
mod grants;
mod hiding;
mod http;
mod init;
mod integrity;
mod key_files;
mod key_kinds;
mod landlock;
mod learn;
mod lens;
mod limits;
mod live;
mod masked_keys;
mod mcp;
mod mcp_filter;
mod mcp_mistakes;
mod mcp_servers;
mod messages;
mod nested;
mod network;
mod observer;
mod planted;
mod policy;
mod preset_keys;
mod presets;
mod processes;
mod publish;
mod recipe;
mod redaction;
mod registries;
mod reload;
mod remotes;
mod resources;
mod review;
mod rig;
mod scrubbing;
mod secrets;
mod signals;
mod standards;
mod store;
mod swapping;
mod terminal;
mod tool_events;
mod toolchains;
mod tracked_keys;
mod trail;
mod trust;
mod tunnels;
mod web;
mod wiring;
