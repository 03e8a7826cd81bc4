//! Which of a vault's secrets are for a host. The answer is cached, so that a request costs the
//! same in a run with 100 secrets as in a run with one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use common::lock;
use netpolicy::{Pattern, Target};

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
    /// Those of `indices` that come from the store.
    pub stored: Vec<usize>,
    /// True if a request to the host may carry no credential from outside this run.
    pub is_exclusive: bool,
    pub swaps_in_body: bool,
    /// What the host's last response was searched for. The next response can usually reuse it.
    scrub_targets: Mutex<Option<Arc<ScrubTargets>>>,
    /// How many secrets the vault had when this was worked out.
    vault_len: usize,
}

#[derive(Default)]
pub(super) struct HostCache {
    by_target: HashMap<Option<Target>, Arc<HostSecrets>>,
    /// Keyed by `indices` and `is_exclusive`, so that hosts with the same secrets share one item.
    by_content: HashMap<(Vec<usize>, bool), Arc<HostSecrets>>,
}

impl HostCache {
    pub fn get(
        &mut self,
        secrets: &AppendOnlyVec<Secret>,
        exclusive_hosts: &[Pattern],
        target: &Option<Target>,
    ) -> Arc<HostSecrets> {
        if let Some(host) = self.by_target.get(target).filter(|host| host.is_current(secrets)) {
            return host.clone();
        }
        if self.by_target.len().max(self.by_content.len()) >= MAX_CACHED {
            *self = Self::default();
        }
        let new = HostSecrets::new(secrets, exclusive_hosts, target.as_ref());
        let content = (new.indices.clone(), new.is_exclusive);
        let host = match self.by_content.get(&content) {
            Some(same) if same.vault_len == new.vault_len => same.clone(),
            _ => Arc::new(new),
        };
        self.by_content.insert(content, host.clone());
        self.by_target.insert(target.clone(), host.clone());
        host
    }
}

impl HostSecrets {
    fn new(
        secrets: &AppendOnlyVec<Secret>,
        exclusive_hosts: &[Pattern],
        target: Option<&Target>,
    ) -> Self {
        let vault_len = secrets.len();
        let is_for_host =
            |&index: &usize| target.is_none_or(|target| secrets[index].spec.is_for(target));
        let indices: Vec<_> = (0..vault_len).filter(is_for_host).collect();
        let specs = || indices.iter().map(|&index| &secrets[index].spec);
        let is_listed = |target| exclusive_hosts.iter().any(|host| host.matches(target));
        Self {
            stored: indices.iter().copied().filter(|&index| secrets[index].is_stored()).collect(),
            is_exclusive: specs().any(|spec| spec.exclusive) || target.is_some_and(is_listed),
            swaps_in_body: specs().any(|spec| spec.allows_place(&Place::Body)),
            scrub_targets: Mutex::default(),
            vault_len,
            indices,
        }
    }

    /// False if the vault has admitted a secret since this was worked out.
    pub fn is_current(&self, secrets: &AppendOnlyVec<Secret>) -> bool {
        self.vault_len == secrets.len()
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
