//! Why a call is blocked. The text of a [`Refusal`] is the `reason` of the Blocked event.

use std::error::Error;
use std::sync::Arc;

use netpolicy::Target;

use super::exclusive::ExclusiveRefusal;
use super::leak::LeakRefusal;
use super::swap::SwapRefusal;
use super::write_back::WriteBackRefusal;
use crate::store::{self, OutOfScope};
use crate::{FrameError, LimitReached, MaskedKey, Name, SigningRefusal, SourceError};

/// Why a request is not sent, or is cut off. No variant holds a secret's value.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Refusal {
    #[error("{name} {cause}")]
    Secret { name: Name, cause: SecretRefusal },
    #[error(
        "{name} is not sent over plain HTTP: use https, or permit it with plaintext = true or --secret {name}@http://{target}"
    )]
    PlainHttp { name: Name, target: Target },
    #[error("this request is not among the requests approved for {0}")]
    RequestNotApproved(Name),
    #[error("{0} is masked, so the request has only its placeholder")]
    MaskedKey(Arc<MaskedKey>),
    #[error(
        "the request has the look-alike of {name}, and that token is not meant for this host; if it is, add token_hosts = [\"{host}\"] under [secrets.{parent}]"
    )]
    MisdirectedToken { name: Name, parent: String, host: String },
    #[error("the request has the look-alike of {0}, and that token is not meant for this host")]
    BoundToken(Name),
    #[error(transparent)]
    Leak(#[from] LeakRefusal),
    /// The store's current value does not fit the places that the policy gives the secret.
    #[error("{name}: {cause}")]
    UnfitValue { name: Name, cause: Arc<SourceError> },
    #[error("the secret store cannot be used: {}", .0.to_string().replace('\n', "; "))]
    Store(Arc<store::Error>),
    #[error(transparent)]
    Swap(#[from] SwapRefusal),
    #[error(transparent)]
    Signing(#[from] SigningRefusal),
    #[error(transparent)]
    Exclusive(#[from] ExclusiveRefusal),
    #[error(transparent)]
    WriteBack(#[from] WriteBackRefusal),
    #[error(transparent)]
    Frame(#[from] FrameError),
}

/// Why one secret cannot be used. The message is meant to follow the secret's name.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SecretRefusal {
    #[error(transparent)]
    Limit(#[from] LimitReached),
    #[error(transparent)]
    OutOfScope(#[from] OutOfScope),
    #[error("is no longer stored for this project")]
    NoLongerStored,
    #[error("was issued for {parent}, which {cause}")]
    ParentEnded { parent: Name, cause: Box<SecretRefusal> },
    #[error("could not be refreshed by {cause}")]
    RefreshFailed { cause: Arc<dyn Error + Send + Sync> },
}

impl Refusal {
    /// True if an issued token or a login has been revoked or removed, so that only a new one helps.
    pub fn has_token_ended(&self) -> bool {
        use SecretRefusal::{Limit, NoLongerStored};
        matches!(self, Self::Secret { name, cause: Limit(LimitReached::Revoked(_)) | NoLongerStored } if name.is_issued())
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        Self::Store(Arc::new(error))
    }
}
