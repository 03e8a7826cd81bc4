//! Which of a vault's secrets are for a host. The answer is cached, so that a request costs the
//! same in a run with 100 secrets as in a run with one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use common::lock;
use netpolicy::Target;

use super::append_only_vec::AppendOnlyVec;
use super::scrub_targets::{Derived, ScrubTargets};
use super::secret::Secret;
use crate::Place;

/// The cache is emptied when it has this many items.
const MAX_CACHED: usize = 256;

/// The secrets of one host.
pub(crate) struct HostSecrets {
    /// Their indices in the vault, in ascending order.
    pub indices: Vec<usize>,
    /// Those of `indices` that the user has stored.
    pub stored: Vec<usize>,
    /// True if a request to the host may carry no credential from outside this run.
    pub is_exclusive: bool,
    pub swaps_in_body: bool,
    /// True if the tokens in the host's responses are kept outside.
    pub keeps_tokens: bool,
    /// True if the host issues tokens or gets them, even while the vault has none for it.
    pub awaits_tokens: bool,
    /// What the host's last response was searched for. The next response can usually reuse it.
    scrub_targets: Mutex<Option<Arc<ScrubTargets>>>,
    /// The vault's count of changes to its list of secrets, when this was worked out.
    pub membership: u64,
}

/// What the vault says about a host.
pub(super) struct HostFacts {
    pub indices: Vec<usize>,
    pub is_listed_as_exclusive: bool,
    pub keeps_tokens: bool,
    pub awaits_tokens: bool,
}

#[derive(Default)]
pub(super) struct HostCache {
    by_target: HashMap<Option<Target>, Arc<HostSecrets>>,
    /// Keyed by `indices` and the flags, so that hosts with the same secrets share one item.
    by_content: HashMap<(Vec<usize>, [bool; 3]), Arc<HostSecrets>>,
}

impl HostCache {
    pub fn get(
        &mut self,
        target: &Option<Target>,
        membership: u64,
        new: impl FnOnce() -> HostSecrets,
    ) -> Arc<HostSecrets> {
        if let Some(host) = self.by_target.get(target).filter(|host| host.membership == membership)
        {
            return host.clone();
        }
        // An item of an earlier membership holds the needles of tokens that may be gone.
        self.by_content.retain(|_, host| host.membership == membership);
        if self.by_target.len().max(self.by_content.len()) >= MAX_CACHED {
            *self = Self::default();
        }
        let new = new();
        let content =
            (new.indices.clone(), [new.is_exclusive, new.keeps_tokens, new.awaits_tokens]);
        let host = self.by_content.entry(content).or_insert_with(|| Arc::new(new)).clone();
        self.by_target.insert(target.clone(), host.clone());
        host
    }
}

impl HostSecrets {
    pub(super) fn new(secrets: &AppendOnlyVec<Secret>, facts: HostFacts, membership: u64) -> Self {
        let HostFacts { indices, is_listed_as_exclusive, keeps_tokens, awaits_tokens } = facts;
        let specs = || indices.iter().map(|&index| &secrets[index].spec);
        let is_stored =
            |&index: &usize| secrets[index].is_stored() && secrets[index].issued().is_none();
        Self {
            stored: indices.iter().copied().filter(is_stored).collect(),
            is_exclusive: is_listed_as_exclusive || specs().any(|spec| spec.exclusive),
            swaps_in_body: specs().any(|spec| spec.allows_place(&Place::Body)),
            keeps_tokens,
            awaits_tokens,
            scrub_targets: Mutex::default(),
            membership,
            indices,
        }
    }

    pub(super) fn scrub_targets(
        &self,
        secrets: &AppendOnlyVec<Secret>,
        derived: &[Derived],
        generation: u64,
    ) -> Arc<ScrubTargets> {
        let mut cached = lock(&self.scrub_targets);
        cached.take_if(|targets| targets.generation != generation || targets.derived != derived);
        let new = || Arc::new(ScrubTargets::new(secrets, &self.indices, derived, generation));
        cached.get_or_insert_with(new).clone()
    }
}
