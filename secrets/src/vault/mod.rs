//! The secrets of one run: their values, their placeholders, and what is left of their limits.
//!
//! Elsewhere in this crate a secret is identified by its index in the [`Vault`]. A vault only
//! grows, so an index stays valid for the whole run.

mod admission;
mod append_only_vec;
mod encodings;
mod finders;
mod host_secrets;
mod known_values;
mod masking;
mod renewal;
mod rotation;
mod scrub_history;
mod scrub_targets;
mod secret;
mod state;
mod token_settings;
mod tokens;

pub(crate) use host_secrets::HostSecrets;
pub(crate) use known_values::{KnownValue, KnownValues};
pub use renewal::{Lease, RefreshError, Source};
pub(crate) use scrub_targets::{Derived, ScrubTargets};
pub(crate) use secret::{Issued, Secret};
pub use secret::{LoadedSecret, Renewal, StoreAccess};
pub use state::{Vault, VaultError};
pub use token_settings::TokenSettings;
pub(crate) use token_settings::any_matches;
