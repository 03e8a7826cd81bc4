//! A host's share of the vault, worked out once, so that a request costs the same among 100 secrets
//! as with one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use common::lock;
use netpolicy::Target;

use crate::Vault;
use crate::scrub::Sought;

const MOST_KEPT: usize = 256;

pub(crate) struct Share {
    /// Indices into the vault, in order.
    pub secrets: Vec<usize>,
    pub stored: Vec<usize>,
    pub is_exclusive: bool,
    pub swaps_in_body: bool,
    /// What the last of its responses was searched for.
    pub sought: Mutex<Option<Arc<Sought>>>,
    /// How many secrets the vault had.
    known: usize,
}

#[derive(Default)]
pub(crate) struct Shares {
    by_target: HashMap<Option<Target>, Arc<Share>>,
    /// Hosts with the same secrets have one share between them.
    distinct: HashMap<(Vec<usize>, bool), Arc<Share>>,
}

impl Vault {
    /// With no target, it has every secret.
    pub(crate) fn share(&self, target: &Option<Target>) -> Arc<Share> {
        let shares = &mut *lock(&self.shares);
        if let Some(share) = shares.by_target.get(target).filter(|own| own.is_current(self)) {
            return share.clone();
        }
        if shares.by_target.len().max(shares.distinct.len()) >= MOST_KEPT {
            *shares = Shares::default();
        }
        let new = Share::new(self, target.as_ref());
        let key = (new.secrets.clone(), new.is_exclusive);
        let old = shares.distinct.get(&key).filter(|own| own.known == new.known).cloned();
        let share = old.unwrap_or_else(|| Arc::new(new));
        shares.distinct.insert(key, share.clone());
        shares.by_target.insert(target.clone(), share.clone());
        share
    }
}

impl Share {
    fn new(vault: &Vault, target: Option<&Target>) -> Self {
        let (known, all) = (vault.secrets.len(), &vault.secrets);
        let is_own = |&index: &usize| target.is_none_or(|target| all[index].spec.is_for(target));
        let secrets: Vec<_> = (0..known).filter(is_own).collect();
        let specs = || secrets.iter().map(|&index| &all[index].spec);
        Self {
            stored: secrets.iter().copied().filter(|&index| all[index].is_stored()).collect(),
            is_exclusive: specs().any(|spec| spec.exclusive)
                || target.is_some_and(|target| {
                    vault.exclusive_hosts.iter().any(|host| host.matches(target))
                }),
            swaps_in_body: specs().any(|spec| spec.may_stand_in(&crate::Place::Body)),
            sought: Mutex::default(),
            known,
            secrets,
        }
    }

    /// Not after a secret has been admitted.
    pub fn is_current(&self, vault: &Vault) -> bool {
        self.known == vault.secrets.len()
    }
}
