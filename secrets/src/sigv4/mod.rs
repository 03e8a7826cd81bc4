//! AWS Signature Version 4: a request that was signed with a placeholder is signed again with the
//! value.
//!
//! A request does not say which secret key signed it. So the client's signature is checked against
//! each placeholder, which also reveals how this client spells a request for signing.
//!
//! [`SignedRequest`] reads a request's signature, [`Signer`] replaces it, and [`ChunkSigner`] does
//! the same for the chunks of a streamed upload. `call/sign.rs` connects them to a call.

mod canonical;
mod chunks;
mod refusal;
mod request;
mod signer;

pub(crate) use chunks::{ChunkSigner, is_signed_in_chunks};
pub use refusal::{SignatureFault, SigningRefusal};
pub(crate) use request::{SignedRequest, version_2_key_id};
pub(crate) use signer::Signer;
