//! PostgreSQL, MySQL and Redis, for a secret that is a database's URL.
//!
//! The client logs in to the proxy with the placeholder, and the proxy logs in to the server with the
//! password. After that, the server's bytes pass unread, so no row is ever altered.
//!
//! `serve` is the outline. Each engine has a module with its login, which uses the `session` to dial, to
//! get the password and to start TLS. `relay` carries what follows.

pub(crate) mod mysql;
pub(crate) mod postgres;
pub(crate) mod redis;
pub(crate) mod relay;
mod serve;
mod session;
mod stream;

pub(super) use serve::DatabaseLogin;
