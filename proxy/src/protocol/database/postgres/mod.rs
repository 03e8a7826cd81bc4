//! PostgreSQL's login: SCRAM towards the client, and SCRAM, MD5 or a plain password towards the server.

mod client;
mod login;
mod server;
pub(crate) mod wire;

pub(super) use login::{error_message, log_in};
