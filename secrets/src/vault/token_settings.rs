//! What a vault knows about issued tokens before it has any.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use netpolicy::{Pattern, Target};

use crate::LoginSpec;

/// Where a run keeps issued tokens, and which logins it has.
pub struct TokenSettings {
    /// The store's directory. The store is created when the first token comes.
    pub store: PathBuf,
    /// The run's ID, for each token's history.
    pub run: String,
    /// The run's workspace.
    pub project: Option<PathBuf>,
    /// The logins that the run may use and make.
    pub logins: Vec<LoginSpec>,
    /// The hosts that get a credential which is no secret of the vault's: a client certificate.
    pub other_issuers: Vec<Pattern>,
}

pub(crate) struct Tokens {
    pub settings: TokenSettings,
    /// The store's version of its tokens when the tokens were last read.
    pub(super) read_version: AtomicU64,
    /// Stays locked while they are read.
    pub(super) reading: Mutex<()>,
}

impl Tokens {
    pub(super) fn new(settings: TokenSettings) -> Self {
        Self { settings, read_version: AtomicU64::new(0), reading: Mutex::default() }
    }

    /// The login that `target` issues tokens for, or gets the tokens of.
    pub fn login_at(&self, target: &Target) -> Option<&LoginSpec> {
        let has_target =
            |login: &&LoginSpec| login.is_issuer(target) || any_matches(&login.hosts, target);
        self.settings.logins.iter().find(has_target)
    }
}

pub(crate) fn any_matches(patterns: &[Pattern], target: &Target) -> bool {
    patterns.iter().any(|pattern| pattern.matches(target))
}
