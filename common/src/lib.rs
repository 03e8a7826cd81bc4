//! What `sandbox` and `sandbox-door` share.

#![forbid(unsafe_code)]

pub mod door;
pub mod guard;
pub mod mcp;
pub mod reserved;
