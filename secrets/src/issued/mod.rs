//! Tokens that a host issues during a run: OAuth tokens, temporary AWS keys and GitHub App tokens.
//!
//! The sandbox gets a look-alike for each, and the token goes to the store. It is kept there because
//! programs save their tokens in the private home, and expect them to work in the next run.
//!
//! 1. [`Sniffer`] tells how much of a response must be held back to see whether it issues tokens.
//! 2. `shape` finds the tokens among the `fields` of that response.
//! 3. [`Keeper`] puts them in a `set`, which is one record of the store, and rewrites the response.
//! 4. `vault/tokens.rs` loads the store's tokens into a run's vault, where each is a secret.
//!
//! A *login* is a set with one token of each kind, whose look-alikes stay valid when it is refreshed.

mod audience;
mod fields;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod jwt;
mod keeper;
mod login;
mod set;
mod shape;
mod sniff;

pub(crate) use audience::related_hosts;
pub(crate) use fields::{Document, Format};
pub use keeper::{KeepError, Keeper, Kept};
pub(crate) use keeper::{Purpose, Replaced};
pub use login::{LoginSpec, LoginTokens, SavedLogin, is_login_lookalike};
pub use set::TokenKind;
pub(crate) use set::{Token, TokenSet, digest_of};
pub use shape::may_have_token;
pub use sniff::{MAX_TOKEN_RESPONSE_BYTES, Sniffed, Sniffer};
