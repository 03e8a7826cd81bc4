//! Keeps real keys out of the sandbox.
//!
//! The sandbox gets a *placeholder* for each secret. The proxy *swaps* the placeholder for the
//! value in requests to the secret's hosts, and *scrubs* the value from their responses. Text that
//! is stored or shown, such as the log, is *redacted*.
//!
//! Read in this order:
//!
//! 1. [`SecretSpec`] says where a secret may go, and [`Value`] holds the secret itself.
//! 2. [`Vault`] holds the secrets of one run.
//! 3. [`Call`] takes one request through checking, swapping and signing. A request gets a value
//!    only from [`Call::acquire_secrets`], which spends a use.
//! 4. [`Scrubber`] cleans the response, and [`Keeper`] takes the tokens that it issues.
//!
//! [`MaskedKeys`] has the other keys in the project's files, which the sandbox neither sees nor uses.
//!
//! [`store`] keeps secrets between runs, [`redact`] filters a command's output, and [`dotenv`]
//! reads and edits `.env` files. This crate opens no network connection.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod call;
mod clock;
mod database;
mod detect;
pub mod dotenv;
pub mod dotenv_secret;
mod issued;
pub mod keyfile;
mod limits;
mod lookalike;
mod masked;
mod name;
mod place;
mod providers;
pub mod redact;
mod request;
mod scrub;
mod search;
mod secret_words;
mod sigv4;
mod source;
mod spec;
pub mod store;
mod syntax;
mod typographic;
mod url_error;
mod value;
mod vault;
mod websocket;

pub use call::{
    BodyNeed, Call, DatabaseSecret, ExclusiveRefusal, ExclusiveViolation, Filter, LeakCheck,
    LeakRefusal, Next, Refusal, SecretRefusal, SwapRefusal, WriteBackCheck, WriteBackRefusal,
};
pub use clock::Moment;
pub use database::{Database, Engine, TlsMode, TlsOptions};
#[cfg(feature = "fuzzing")]
pub use issued::fuzzing;
pub use issued::{
    KeepError, Keeper, Kept, LoginSpec, LoginTokens, MAX_TOKEN_RESPONSE_BYTES, SavedLogin, Sniffed,
    Sniffer, TokenKind, is_login_lookalike, may_have_token,
};
pub use limits::{Expiry, LimitReached, LimitSyntaxError, Limits, Rate, UsageLimits};
pub use masked::{MASKED_PREFIX, MaskedKey, MaskedKeys, UnreadHost};
pub use name::{Name, NameError};
pub use place::{Place, PlaceError};
pub use providers::{KeyWarning, Provider};
pub use request::RequestInfo;
pub use scrub::{FrameScrubber, Scrubber};
pub use sigv4::{SignatureFault, SigningRefusal};
pub use source::command_output;
pub use spec::{Placeholder, PlaceholderError, SecretSpec};
pub use syntax::UnsafePosition;
pub use typographic::TypographicChar;
pub use url_error::DatabaseUrlError;
pub use value::{SourceError, Value};
pub use vault::{
    Lease, LoadedSecret, RefreshError, Renewal, Source, StoreAccess, TokenSettings, Vault,
    VaultError,
};
pub use websocket::FrameError;

#[cfg(test)]
mod tests;
