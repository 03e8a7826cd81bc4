//! Takes one request through checking, swapping and signing. [`Call`] lists the steps in order.
//!
//! `state.rs` defines `Call`, and each other file adds the methods for one step. `rewrite.rs` joins
//! the steps, and is the place to start reading.

mod acquire;
mod database;
mod exclusive;
mod filter;
mod grant;
mod head;
mod leak;
mod refusal;
mod rewrite;
mod sign;
mod state;
mod swap;
mod token_request;
mod write_back;

pub use database::DatabaseSecret;
pub use exclusive::{ExclusiveRefusal, ExclusiveViolation};
pub use filter::{Filter, Next};
pub use leak::{LeakCheck, LeakRefusal};
pub use refusal::{Refusal, SecretRefusal};
pub use rewrite::BodyNeed;
pub use state::Call;
pub use swap::SwapRefusal;
pub use write_back::{WriteBackCheck, WriteBackRefusal};
