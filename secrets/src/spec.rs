//! What a policy says about a secret: where it may go, and how often. Nothing here holds a value.

use std::str::FromStr;
use std::sync::Arc;

use netpolicy::{Pattern, RequestPattern, Target};

use crate::{Database, Limits, Name, Place};

/// A shorter placeholder could turn up in a request by chance.
const MIN_PLACEHOLDER_LEN: usize = 8;

/// The rules for one secret.
#[derive(Clone, Debug)]
pub struct SecretSpec {
    /// The secret's name.
    pub name: Name,
    /// The hosts that may get the value.
    pub hosts: Vec<Pattern>,
    /// Those of `hosts` that may get the value over plain HTTP.
    pub plaintext: Vec<Pattern>,
    /// The requests that may carry the value. `None` approves any request.
    pub requests: Option<Vec<RequestPattern>>,
    /// Where in a request the placeholder is swapped. `None` means [`Place::defaults_for`].
    pub places: Option<Vec<Place>>,
    /// What the sandbox gets instead of the value.
    pub placeholder: Placeholder,
    /// If true, a request to `hosts` may carry no credential from outside this run.
    pub exclusive: bool,
    /// The policy's limits, which count from the start of the run.
    pub limits: Limits,
    /// If false, the tokens that `hosts` issue go to the command as they are.
    pub keeps_tokens: bool,
    /// More hosts that may get those tokens. They do not get the value.
    pub token_hosts: Vec<Pattern>,
    /// Set if the value is a database's URL. It then goes into no request.
    pub database: Option<Arc<Database>>,
}

/// What the sandbox gets instead of a secret's value.
#[derive(Clone, Debug)]
pub enum Placeholder {
    /// `sandbox:resolve:env:NAME`
    Named,
    /// A made-up key with the shape of the value, for clients that check the shape.
    Lookalike,
    /// Exactly this text.
    Given(String),
}

/// Why a text cannot be a [`Placeholder`].
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PlaceholderError {
    #[error(
        "a placeholder has 8 or more letters, digits and -_.:+/=, or is true for a made-up one"
    )]
    Malformed,
}

impl SecretSpec {
    /// A secret with no hosts yet, and with the default for everything else.
    pub fn new(name: Name) -> Self {
        Self {
            name,
            hosts: Vec::new(),
            plaintext: Vec::new(),
            requests: None,
            places: None,
            placeholder: Placeholder::Named,
            exclusive: false,
            limits: Limits::default(),
            keeps_tokens: true,
            token_hosts: Vec::new(),
            database: None,
        }
    }

    /// True if `target` is one of the secret's hosts.
    pub fn is_for(&self, target: &Target) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(target))
    }

    /// True if `target` gets the value, or the tokens that are issued for it.
    pub(crate) fn is_or_lends_to(&self, target: &Target) -> bool {
        self.is_for(target) || self.token_hosts.iter().any(|pattern| pattern.matches(target))
    }

    /// The places in force: the listed ones, or else the defaults.
    pub fn places(&self) -> &[Place] {
        self.places.as_deref().unwrap_or(Place::defaults_for(&self.name))
    }

    pub(crate) fn allows_place(&self, place: &Place) -> bool {
        self.database.is_none() && place.is_within(self.places())
    }
}

impl FromStr for Placeholder {
    type Err = PlaceholderError;

    fn from_str(text: &str) -> Result<Self, PlaceholderError> {
        // A placeholder is written unescaped into responses of every syntax, and into .env files.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:+/=".contains(&byte);
        if text.len() < MIN_PLACEHOLDER_LEN || !text.bytes().all(is_plain) {
            return Err(PlaceholderError::Malformed);
        }
        Ok(Self::Given(text.to_owned()))
    }
}
