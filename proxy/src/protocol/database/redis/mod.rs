//! The login of Redis and Valkey.
//!
//! Redis has commands that show its own password. A value in the database may hold that text too, and
//! must arrive as it is. So those commands are refused, and no reply is ever changed.

pub(crate) mod commands;
pub(crate) mod filter;
mod judge;
mod login;

pub(super) use login::{error_reply, log_in};
