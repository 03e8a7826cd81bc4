//! What can be wrong with a database's URL.

/// Why a database's URL cannot be used. No message quotes the URL.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum DatabaseUrlError {
    #[error(
        "its URL does not show where the password ends; in a password, write / as %2F, ? as %3F, # as %23, & as %26 and @ as %40"
    )]
    UnescapedPassword,
    #[error(
        "its URL must name one host and at most one port; a Unix socket or a list of hosts does not work"
    )]
    NotOneHost,
    #[error(
        "its URL has a ${{ that nothing has expanded: use double quotes around a URL with references, or write a password's $ as %24"
    )]
    Unexpanded,
    #[error("its URL has a second ?: separate the options with &")]
    SecondQuestionMark,
    #[error("its URL has an unknown value for {0}")]
    UnknownOption(&'static str),
    #[error(
        "its URL has an option with a second password or token, which would be readable inside: remove that\n\
         for a client key, use client_certificates under [network]"
    )]
    HoldsOtherSecret,
    #[error("it is no longer the URL of the database that the run started with: start again")]
    Changed,
}
