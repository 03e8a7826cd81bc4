//! Why a call does not get through.
//!
//! A [`Refusal`] means that the call is blocked, and gets a 403. An [`UpstreamError`] means that
//! the call is allowed but has failed, and gets a 502. A [`Failure`] is either. They become text
//! only where an event or a response is built.

mod cause;
mod connection;
mod database;
mod failure;
mod refusal;
mod request;

pub(crate) use cause::with_causes;
pub use cause::{BoxError, Cause};
pub(crate) use connection::{ConnectionRefusal, DialRefusal};
pub use database::DatabaseRefusal;
pub(crate) use database::LoginFailure;
pub(crate) use failure::{Failure, Unsearchable, UpstreamError};
pub(crate) use refusal::Refusal;
pub(crate) use request::RequestRefusal;
pub use request::{BodyError, BodyKind};
