//! Tests of the built binary, with the real kernel and real clients. `rig` describes their world.

#![allow(clippy::unwrap_used, reason = "in a test's helper too, a panic is the report")]

mod agents;
mod aws;
mod bad_input;
mod chaining;
mod clients;
mod docs;
mod doctor;
mod dotenv;
mod explicit;
mod files;
mod git;
mod grants;
mod http;
mod init;
mod learn;
mod lens;
mod limits;
mod live;
mod nested;
mod network;
mod planted;
mod policy;
mod presets;
mod processes;
mod publish;
mod registries;
mod reload;
mod remotes;
mod resources;
mod rig;
mod scrubbing;
mod secrets;
mod store;
mod swapping;
mod terminal;
mod toolchains;
mod trust;
mod tunnels;
