//! Calls other crates' parsers, and gives their errors one type.

use std::error::Error;
use std::str::FromStr;

use netpolicy::{Effect, Pattern, Rule};

type AnyError = Box<dyn Error + Send + Sync>;

/// Why another crate has rejected a text, such as a host, a name or a duration. The message is that
/// crate's own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(AnyError);

impl ParseError {
    pub(crate) fn new(cause: impl Into<AnyError>) -> Self {
        Self(cause.into())
    }
}

pub fn parse<T: FromStr<Err: Into<AnyError>>>(text: &str) -> Result<T, ParseError> {
    text.parse().map_err(ParseError::new)
}

pub fn parse_rule(text: &str, effect: Effect) -> Result<Rule, ParseError> {
    Rule::parse(text, effect).map_err(ParseError::new)
}

pub fn parse_host_pattern(text: &str, effect: Effect) -> Result<Pattern, ParseError> {
    Pattern::parse(text, effect).map_err(ParseError::new)
}
