//! The files in a private home in which an agent saves its login.
//!
//! The command can write them, so nothing that is read here is trusted. Only the keys that the preset
//! names are read or written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use policy::presets::{Login, LoginFile};
use secrets::{LoginTokens, SavedLogin, TokenKind, is_login_lookalike};
use serde_json::Value;

use crate::agent_settings::{self, SettingsError, Table, lookup};

/// Says which logins the home has been given. If one of them is gone from its files, the user has logged
/// out in this project.
const GIVEN_FILE: &str = ".sandbox-logins.json";
/// A longer value is no detail of a login.
const MAX_DETAIL_BYTES: usize = 1024;

/// One agent's login files in one private home.
pub struct LoginFiles<'a> {
    home: &'a Path,
    login: &'a Login,
    /// The contents of each of the login's files. One that cannot be read counts as empty.
    contents: Vec<Table>,
}

impl<'a> LoginFiles<'a> {
    /// Reads the files.
    pub fn read(home: &'a Path, login: &'a Login) -> Self {
        let contents = login.files.iter().map(|file| read(home, &file.file)).collect();
        Self { home, login, contents }
    }

    /// True if some file has a token, real or not.
    pub fn has_tokens(&self) -> bool {
        self.tokens().next().is_some()
    }

    /// True if some file has one of the look-alikes of `saved`.
    pub fn has_lookalike_of(&self, saved: &SavedLogin) -> bool {
        self.tokens().any(|(kind, text)| {
            saved.lookalikes.get(&kind).is_some_and(|lookalike| lookalike == text)
        })
    }

    /// The login in the files, if its tokens are real.
    pub fn real_login(&self) -> Option<LoginTokens> {
        let is_real = |text: &str| !is_login_lookalike(text) && !text.starts_with("sandbox");
        let (file, table) = self.files().find(|(file, table)| {
            let mut tokens = tokens_in(file, table).peekable();
            tokens.peek().is_some() && tokens.all(|(_, text)| is_real(text))
        })?;
        let values = BTreeMap::from_iter(
            self.tokens()
                .filter(|(_, text)| is_real(text))
                .map(|(kind, text)| (kind, text.to_owned().into())),
        );
        let number = |key: &Option<String>| lookup(table, key.as_ref()?)?.as_i64();
        let expires = number(&file.expires_ms).or_else(|| number(&file.expires)?.checked_mul(1000));
        let accounts = self.files().map(|(file, table)| {
            Vec::from_iter(file.account.iter().filter_map(|key| lookup(table, key)?.as_str()))
        });
        let account = accounts
            .max_by_key(Vec::len)
            .and_then(|texts| Some((texts.first()?.to_string(), texts.last()?.to_string())));
        Some(LoginTokens {
            values,
            expires: expires
                .and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok()),
            issuer: self.login.token_urls.first()?.clone(),
            account,
            details: self.details(),
        })
    }

    /// For each file that has a token, and each that goes with one, the values of its `carry` keys.
    pub fn details(&self) -> Value {
        let has_token = |path: &PathBuf| {
            self.files()
                .any(|(file, table)| file.file == *path && tokens_in(file, table).next().is_some())
        };
        let files = self
            .files()
            .filter(|(file, _)| has_token(file.goes_with.as_ref().unwrap_or(&file.file)));
        let carried = |file: &LoginFile, table| {
            let values = file
                .carry
                .iter()
                .filter_map(|key| Some((key.clone(), lookup(table, key)?.clone())));
            Value::Object(
                values.filter(|(_, value)| value.to_string().len() <= MAX_DETAIL_BYTES).collect(),
            )
        };
        Value::Object(
            files
                .map(|(file, table)| (file.file.to_string_lossy().into(), carried(file, table)))
                .collect(),
        )
    }

    /// Makes the files hold `saved`, whose details are `details`. With `None`, takes every login out.
    pub fn write(
        &self,
        saved: Option<(&SavedLogin, &Value)>,
    ) -> Result<(), (PathBuf, SettingsError)> {
        for (file, table) in self.files() {
            let carried = saved.and_then(|(saved, details)| {
                Some((saved, details.get(file.file.to_str()?)?.as_object()?))
            });
            let edited = match carried {
                Some((saved, carried)) => {
                    let lacks = |kind: &TokenKind| !saved.lookalikes.contains_key(kind);
                    let stale = Vec::from_iter(
                        file.tokens
                            .iter()
                            .filter(|(_, kind)| lacks(kind))
                            .map(|(key, _)| key.as_str()),
                    );
                    agent_settings::edit(
                        self.home,
                        &file.file,
                        &stale,
                        values(file, saved, carried),
                    )
                }
                None if tokens_in(file, table).next().is_some() => {
                    let keys = file
                        .tokens
                        .keys()
                        .chain(&file.carry)
                        .chain(&file.expires_ms)
                        .chain(&file.expires);
                    let top_keys = Vec::from_iter(keys.filter_map(|key| key.split('.').next()));
                    agent_settings::edit(self.home, &file.file, &top_keys, Table::new())
                }
                None => Ok(()),
            };
            edited.map_err(|cause| (self.home.join(&file.file), cause))?;
        }
        Ok(())
    }

    /// True if [`LoginFiles::note_given`] was called for this login of the preset.
    pub fn was_given(&self, preset: &str, saved: &SavedLogin) -> bool {
        read(self.home, GIVEN_FILE.as_ref())
            .get(preset)
            .is_some_and(|set| *set == saved.entry.set.to_string())
    }

    /// Notes that the home has this login of the preset.
    pub fn note_given(&self, preset: &str, saved: &SavedLogin) {
        let values = Table::from_iter([(preset.into(), saved.entry.set.to_string().into())]);
        // Without the note, a logout only lasts until the next run.
        let _ = agent_settings::edit(self.home, GIVEN_FILE.as_ref(), &[], values);
    }

    fn files(&self) -> impl Iterator<Item = (&LoginFile, &Table)> {
        self.login.files.iter().zip(&self.contents)
    }

    fn tokens(&self) -> impl Iterator<Item = (TokenKind, &str)> {
        self.files().flat_map(|(file, table)| tokens_in(file, table))
    }
}

fn read(home: &Path, file: &Path) -> Table {
    agent_settings::read_for_update(&home.join(file)).unwrap_or_default()
}

fn tokens_in<'a>(
    file: &'a LoginFile,
    table: &'a Table,
) -> impl Iterator<Item = (TokenKind, &'a str)> {
    file.tokens.iter().filter_map(|(key, kind)| {
        Some((*kind, lookup(table, key)?.as_str().filter(|text| !text.is_empty())?))
    })
}

fn values(file: &LoginFile, saved: &SavedLogin, carried: &Table) -> Table {
    let mut values = carried.clone();
    values.retain(|key, _| file.carry.contains(key));
    values.extend(file.tokens.iter().filter_map(|(key, kind)| {
        Some((key.clone(), saved.lookalikes.get(kind)?.as_str().into()))
    }));
    values.extend(
        file.expires_ms.clone().zip(saved.expires.map(|time| time.as_millisecond().into())),
    );
    values.extend(file.expires.clone().zip(saved.expires.map(|time| time.as_second().into())));
    values
}
