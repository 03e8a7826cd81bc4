//! Finds, sets and removes the secrets in the store.

use std::path::Path;

use rusqlite::{OptionalExtension, params};
use zeroize::Zeroizing;

use super::cipher::read_key;
use super::database::Store;
use super::entry::Entry;
use super::error::{Damage, Error};
use super::fingerprint::Fingerprint;
use super::projects::{Projects, project_key};
use super::tokens::token_version;
use crate::{Name, Value};

/// A secret that was found in the store. [`Store::value`] reads its value.
#[derive(Clone)]
pub struct StoredSecret {
    pub(super) id: i64,
    /// The name that it was found under.
    pub name: Name,
    /// Its scope and limits. [`Store::edit`] saves a change to them.
    pub entry: Entry,
}

impl StoredSecret {
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Store {
    /// Returns every name under which some project has a secret, sorted.
    pub fn names(&self) -> Result<Vec<Name>, Error> {
        let names: Vec<String> =
            self.column("SELECT DISTINCT name FROM owners ORDER BY name", [])?;
        names
            .iter()
            .map(|name| Name::of_stored(name).or(Err(Error::Damaged(Damage::GarbledName))))
            .collect()
    }

    /// Returns the projects of each secret that has this name.
    pub fn owners(&self, name: &Name) -> Result<Vec<Projects>, Error> {
        let query =
            "SELECT secret FROM owners WHERE name = ? GROUP BY secret ORDER BY min(project)";
        let projects = |id: i64| {
            let query = "SELECT project FROM owners WHERE name = ? AND secret = ?";
            self.column(query, params![name.as_str(), id]).map(Projects::from_keys)
        };
        self.column(query, [name.as_str()])?.into_iter().map(projects).collect()
    }

    /// Returns the secret that a run in `workspace` gets: the project's own, or else the secret for
    /// all projects. With `None`, only the latter counts.
    pub fn find(
        &self,
        name: &Name,
        workspace: Option<&Path>,
    ) -> Result<Option<StoredSecret>, Error> {
        let query = "SELECT id, entry FROM owners JOIN entries ON id = secret
            WHERE name = ? AND project IN (?, x'') ORDER BY project DESC LIMIT 1";
        let params = params![name.as_str(), project_key(workspace)];
        let mut statement = self.connection.prepare_cached(query)?;
        let row = statement.query_row(params, |row| <(i64, String)>::try_from(row)).optional()?;
        let Some((id, text)) = row else { return Ok(None) };
        let entry = serde_json::from_str(&text).or(Err(Error::DamagedSecret(name.clone())))?;
        Ok(Some(StoredSecret { id, name: name.clone(), entry }))
    }

    /// Decrypts a secret's value.
    pub fn value(&self, stored: &StoredSecret) -> Result<Value, Error> {
        // Issued tokens are no value that a policy could send elsewhere.
        let value = Value::new(&self.unseal(stored)?).ok().filter(|_| !stored.name.is_issued());
        value.ok_or(Error::DamagedSecret(stored.name.clone()))
    }

    pub(crate) fn unseal(
        &self,
        StoredSecret { id, name, .. }: &StoredSecret,
    ) -> Result<Zeroizing<Vec<u8>>, Error> {
        let sealed: Vec<Vec<u8>> = self.column("SELECT sealed FROM entries WHERE id = ?", [id])?;
        let cipher = self.cipher()?;
        let plain = sealed.first().and_then(|sealed| cipher.open(name.as_str(), sealed));
        plain.ok_or(Error::DamagedSecret(name.clone()))
    }

    /// Gives a secret another value, for all the projects that use it.
    pub(crate) fn replace_value(&self, stored: &StoredSecret, value: &Value) -> Result<(), Error> {
        self.replace_bytes(stored, value.expose().as_bytes())
    }

    pub(crate) fn replace_bytes(&self, stored: &StoredSecret, bytes: &[u8]) -> Result<(), Error> {
        let sealed = self.cipher()?.seal(stored.name.as_str(), bytes)?;
        self.execute("UPDATE entries SET sealed = ? WHERE id = ?", params![sealed, stored.id])
    }

    /// Returns the fingerprint of `value` under this store's key. The value need not be stored.
    pub fn fingerprint(&self, name: &Name, value: &Value) -> Result<Fingerprint, Error> {
        self.check_key()?;
        Fingerprint::new(&read_key(&self.directory)?, name, value).ok_or(Error::KeyDerivation)
    }

    /// Stores a value for exactly these projects. If they shared a secret with other projects,
    /// those keep the old secret.
    pub fn set(
        &self,
        name: &Name,
        projects: &Projects,
        entry: &Entry,
        value: &Value,
    ) -> Result<(), Error> {
        // A running sandbox may still hold the tokens of a revoked secret of this name.
        if token_version(&self.directory) > 0 {
            self.note_token_change()?;
        }
        self.set_bytes(name, projects, entry, value.expose().as_bytes())
    }

    pub(crate) fn set_bytes(
        &self,
        name: &Name,
        projects: &Projects,
        entry: &Entry,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let sealed = self.cipher()?.seal(name.as_str(), bytes)?;
        let entry = serde_json::to_string(entry)?;
        if self.owners(name)?.contains(projects)
            && let Some(StoredSecret { id, .. }) = self.find(name, projects.each()[0])?
        {
            let update = "UPDATE entries SET sealed = ?, entry = ? WHERE id = ?";
            return self.execute(update, params![sealed, entry, id]);
        }
        self.execute("INSERT INTO entries VALUES (NULL, ?, ?)", params![sealed, entry])?;
        self.add_owners(name, projects, self.connection.last_insert_rowid())
    }

    /// Saves a changed entry, for all the projects that use the secret.
    pub fn edit(&self, secret: &StoredSecret) -> Result<(), Error> {
        if secret.entry.revoked.is_some() && !secret.name.is_issued() {
            self.drop_tokens_of(secret, &Projects::All)?;
        }
        let row = params![serde_json::to_string(&secret.entry)?, secret.id];
        self.execute("UPDATE entries SET entry = ? WHERE id = ?", row)
    }

    /// Gives a secret to exactly these projects, and takes it from all others.
    pub fn assign(&self, secret: &StoredSecret, projects: &Projects) -> Result<(), Error> {
        self.execute("DELETE FROM owners WHERE secret = ?", [secret.id])?;
        self.add_owners(&secret.name, projects, secret.id)
    }

    /// Like [`Store::find`], for a secret that is to be changed for one project alone. If other
    /// projects use the secret too, this project first gets its own copy, history included.
    pub fn separate(
        &self,
        name: &Name,
        workspace: Option<&Path>,
    ) -> Result<Option<StoredSecret>, Error> {
        let Some(found) = self.find(name, workspace)? else { return Ok(None) };
        let project = Projects::of(workspace);
        if self.owners(name)?.contains(&project) {
            return Ok(Some(found));
        }
        let copy_entry = "INSERT INTO entries SELECT NULL, sealed, entry FROM entries WHERE id = ?";
        self.execute(copy_entry, [found.id])?;
        let id = self.connection.last_insert_rowid();
        let copy_history = "INSERT INTO history
            SELECT NULL, ?, attempt FROM history WHERE secret = ? ORDER BY id";
        self.execute(copy_history, [id, found.id])?;
        self.add_owners(name, &project, id)?;
        Ok(Some(StoredSecret { id, ..found }))
    }

    /// Takes a name away from these projects. A secret is deleted once no project has it.
    pub fn remove(&self, name: &Name, projects: &Projects) -> Result<(), Error> {
        for workspace in projects.each() {
            // A damaged secret can be removed too.
            if let Ok(Some(secret)) = self.find(name, workspace)
                && !name.is_issued()
            {
                self.drop_tokens_of(&secret, &Projects::of(workspace))?;
            }
            let row = params![name.as_str(), project_key(workspace)];
            self.execute("DELETE FROM owners WHERE name = ? AND project = ?", row)?;
        }
        self.remove_unowned()
    }

    /// Makes `name` mean the secret `id` in these projects.
    fn add_owners(&self, name: &Name, projects: &Projects, id: i64) -> Result<(), Error> {
        for workspace in projects.each() {
            let row = params![name.as_str(), project_key(workspace), id];
            self.execute("INSERT OR REPLACE INTO owners VALUES (?, ?, ?)", row)?;
        }
        self.remove_unowned()
    }

    fn remove_unowned(&self) -> Result<(), Error> {
        Ok(self.connection.execute_batch(
            "DELETE FROM entries WHERE id NOT IN (SELECT secret FROM owners);
             DELETE FROM history WHERE secret NOT IN (SELECT secret FROM owners);",
        )?)
    }
}
