//! Why the network policy blocks a call.

use std::net::IpAddr;

use crate::address::SensitiveKind;

/// Why the network policy blocks a call. The message is the `reason` of the Blocked event.
///
/// A `rule` field is the deny rule that matched, as it was written. A `suggestion` field is an
/// allow rule that would let the call through.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Refusal {
    #[error("denied by \"{rule}\"")]
    Denied { rule: String },
    #[error(
        "denied by \"{rule}\", as a path with a dot segment or a control byte could lead anywhere"
    )]
    DeniedEvasivePath { rule: String },
    #[error("it resolves to {address}, which is denied by \"{rule}\"")]
    DeniedAddress { address: IpAddr, rule: String },
    #[error("no rule allows it")]
    UnlistedHost { suggestion: Option<String> },
    #[error("no rule allows this request")]
    UnlistedRequest { suggestion: Option<String> },
    #[error("no request rule matches a path with a dot segment or a control byte")]
    EvasivePath,
    /// It has no suggestion: nobody should be handed a command that opens their cloud credentials.
    #[error("{0} needs a rule of its own")]
    SensitiveAddress(SensitiveKind),
    #[error("it resolves to {address}, {kind}, which needs a rule of its own")]
    ResolvesToSensitive { address: IpAddr, kind: SensitiveKind },
    #[error("it resolves to {address}, a private address, which a wildcard does not open")]
    WildcardResolvesToPrivate { address: IpAddr, suggestion: String },
    #[error("it resolves to {address}, a private address, which --learn does not open")]
    LearnedResolvesToPrivate { address: IpAddr, suggestion: String },
    #[error("it is not published")]
    NotPublished,
}

impl Refusal {
    /// The deny rule that matched, if one did.
    pub fn rule(&self) -> Option<&str> {
        match self {
            Self::Denied { rule }
            | Self::DeniedEvasivePath { rule }
            | Self::DeniedAddress { rule, .. } => Some(rule),
            _ => None,
        }
    }

    /// An allow rule that would let the call through, if one can safely be offered.
    pub fn suggestion(&self) -> Option<&str> {
        match self {
            Self::UnlistedHost { suggestion } | Self::UnlistedRequest { suggestion } => {
                suggestion.as_deref()
            }
            Self::WildcardResolvesToPrivate { suggestion, .. }
            | Self::LearnedResolvesToPrivate { suggestion, .. } => Some(suggestion),
            _ => None,
        }
    }
}
