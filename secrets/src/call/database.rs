//! Gives a database connection the password that the proxy logs in with.

use std::sync::Arc;

use netpolicy::Target;
use zeroize::Zeroizing;

use super::state::Call;
use crate::{Database, Name, Vault};

/// A secret that is a database's URL.
#[derive(Clone)]
pub struct DatabaseSecret {
    /// The secret's name.
    pub name: Name,
    /// All of the URL but the password.
    pub database: Arc<Database>,
    /// What a client in the sandbox has for the password.
    pub placeholder: String,
    index: usize,
}

impl Vault {
    /// The secrets whose URL names `target`.
    pub fn database_secrets(&self, target: &Target) -> Vec<DatabaseSecret> {
        let host = self.host_secrets(&Some(target.clone()));
        let found = host.indices.iter().filter_map(|&index| {
            let secret = &self.secrets[index];
            let database =
                secret.spec.database.clone().filter(|database| database.target == *target)?;
            let (name, placeholder) = (secret.spec.name.clone(), secret.placeholder.clone());
            Some(DatabaseSecret { name, database, placeholder, index })
        });
        found.collect()
    }
}

impl Call {
    /// Notes that the connection needs the secret, for [`Call::acquire_secrets`].
    pub fn want_password(&mut self, secret: &DatabaseSecret) {
        self.wanted.entry(secret.index).or_default();
    }

    /// The password of a secret that has been acquired. It is empty if the URL has none.
    pub fn password(&self, secret: &DatabaseSecret) -> Zeroizing<String> {
        let value = self.acquired.get(&secret.index).filter(|_| secret.database.has_password);
        value.map(|value| value.expose().to_owned()).unwrap_or_default().into()
    }
}
