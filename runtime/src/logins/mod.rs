//! An agent's own login, with its tokens outside.
//!
//! The agent logs in and refreshes by itself, and the proxy keeps the tokens. This module does the rest.
//! `home` gives each project's private home the look-alikes. `shim` is the browser that the agent opens,
//! and passes the page to the login `host`, for `browser` to open outside. That host also has `metadata`.

mod browser;
mod home;
mod host;
mod metadata;
mod shim;

pub use home::{LoginState, LoginWarning, Standing};
pub(crate) use home::{give, note_details};
pub(crate) use host::LoginHost;
pub use shim::ask_to_open;
