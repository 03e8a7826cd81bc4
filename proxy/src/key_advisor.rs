//! The proxy's source of advice on masked keys. Only the run knows where a secret can come from.

use std::sync::Arc;

use netpolicy::Target;
use secrets::MaskedKey;

/// Says how the user can make masked keys work.
pub trait KeyAdvisor: Send + Sync {
    /// The step that lets the command use `keys` at `target`, as escaped text, or `None` if there is
    /// none. `tls` is false for plain HTTP. It may wait for a disk.
    fn hint(&self, keys: &[Arc<MaskedKey>], target: &Target, tls: bool) -> Option<String>;
}
