//! Logs in to an MCP server with OAuth, as the specification's "Authorization" describes.
//!
//! Every request goes through the connection's own proxy, which logs it and keeps the tokens. So even this
//! module has only look-alikes. `login` decides when to refresh and when to ask the user, `discovery`
//! finds the authorisation server, and `grant` gets the tokens from it.

mod challenge;
mod discovery;
mod error;
mod grant;
mod http;
mod login;

pub(crate) use challenge::Challenge;
pub(crate) use error::LoginError;
pub(crate) use login::Tried;
pub use login::{Login, LoginPrompt, OpenPage};
