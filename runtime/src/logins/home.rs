//! Keeps the login files in a project's private home in step with the store.

use std::path::{Path, PathBuf};

use common::paths;
use common::text::escape_path;
use jiff::Timestamp;
use lens::Tally;
use policy::presets::{self, Login, Preset};
use policy::{Project, RunSpec, StoreError};
use secrets::store::{Projects, Store};
use secrets::{LoginTokens, SavedLogin};
use serde_json::Value;
use workspace::login_files::LoginFiles;
use workspace::{SettingsError, View};

/// What an agent finds of its login at the start of a run.
pub struct LoginState {
    /// The agent's preset.
    pub preset: &'static Preset,
    /// Whether it is logged in.
    pub standing: Standing,
}

/// Whether an agent is logged in.
pub enum Standing {
    /// It is, to the account of this name if that is known.
    LoggedIn(Option<String>),
    /// It has a login, which its issuer has refused to refresh.
    Expired,
    /// Its login has ended at the issuer, and it has taken that out of its files.
    Ended,
    /// The user has revoked the stored login.
    Revoked,
    /// There is a stored login, but the user has logged out in this project.
    LoggedOutHere,
    /// Nothing is stored.
    None,
}

/// What the user should know about a login.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum LoginWarning {
    #[error(
        "moved your login to {about} from this project's private home to the store, for {}\n\
         earlier commands here could read it; to replace its tokens, log out and in again",
        if *.is_shared { "all projects" } else { "this project" }
    )]
    Moved { about: &'static str, is_shared: bool },
    #[error("cannot update the login in {}: {cause}\nmend it or remove it", escape_path(.file))]
    NotWritten { file: PathBuf, cause: SettingsError },
}

/// One agent's login in one project.
struct HomeLogin<'a> {
    project: &'a Project,
    home: &'a Path,
    preset: &'static Preset,
    login: &'static Login,
}

impl LoginState {
    pub(crate) fn is_given(&self) -> bool {
        matches!(self.standing, Standing::LoggedIn(_) | Standing::Expired)
    }
}

/// Moves real logins out of the private home, and puts look-alikes of the stored ones there.
pub fn give(
    spec: &RunSpec,
    view: &View,
) -> Result<(Vec<LoginState>, Vec<LoginWarning>), StoreError> {
    let (project, home) = (spec.project(), &*view.private_home);
    let (mut states, mut warnings) = (Vec::new(), Vec::new());
    // Only a home from before logins were kept outside can have one that the user made for all projects.
    // A later one could be planted, so that every project would talk to a stranger's account.
    if !paths::exists(&project.state.searched_home_record(home)) {
        let is_used = paths::entries(home).next().is_some();
        for (preset, login) in is_used.then(presets::with_login).into_iter().flatten() {
            let here = HomeLogin { project, home, preset, login };
            if let Some(tokens) = here.files().real_login() {
                warnings.push(here.adopt(tokens, true)?);
                here.update(&mut warnings)?;
            }
        }
        project.state.remember_searched_home(home)?;
    }
    for (preset, login) in spec.policy().logins() {
        let here = HomeLogin { project, home, preset, login };
        if let Some(tokens) = here.files().real_login()
            && here.saved()?.is_none()
        {
            warnings.push(here.adopt(tokens, false)?);
        }
        states.push(LoginState { preset, standing: here.update(&mut warnings)? });
    }
    Ok((states, warnings))
}

/// Stores what the agent has saved beside the tokens that were issued in this run. If that fails, the next
/// run finds those details in this home.
pub fn note_details(spec: &RunSpec, view: &View, tally: &Tally) {
    for (preset, login) in spec.policy().logins() {
        let (here, name) = (
            HomeLogin { project: spec.project(), home: &view.private_home, preset, login },
            login.spec(preset.name).name,
        );
        if let Some(Ok(Some(saved))) =
            tally.issued.contains_key(name.as_str()).then(|| here.saved())
            && let files = here.files()
            && files.has_lookalike_of(&saved)
        {
            files.note_given(preset.name, &saved);
            let _ = here.set_details(merged(saved.details, files.details()));
        }
    }
}

/// The details go to every project, so the first ones after a login stand. A later run can only add to
/// them, and move a time such as that of the last refresh.
fn merged(stored: Value, found: Value) -> Value {
    let is_time =
        |value: &Value| value.as_str().is_some_and(|text| text.parse::<Timestamp>().is_ok());
    match (stored, found) {
        (Value::Object(mut stored), Value::Object(found)) => {
            for (key, value) in found {
                let slot = stored.entry(key).or_insert(Value::Null);
                *slot = merged(slot.take(), value);
            }
            Value::Object(stored)
        }
        (stored, found) if stored.is_null() || is_time(&stored) && is_time(&found) => found,
        (stored, _) => stored,
    }
}

impl HomeLogin<'_> {
    fn files(&self) -> LoginFiles<'_> {
        LoginFiles::read(self.home, self.login)
    }

    fn saved(&self) -> Result<Option<SavedLogin>, StoreError> {
        let read = |store: &Store| {
            store.login(&self.login.spec(self.preset.name), Some(self.project.token_owner()))
        };
        Ok(self.project.store().read(read)?.flatten())
    }

    fn set_details(&self, details: Value) -> Result<(), StoreError> {
        let (name, workspace) =
            (self.login.spec(self.preset.name).name, Some(self.project.token_owner()));
        self.project
            .store()
            .read(|store| store.set_login_details(&name, workspace, details))
            .map(drop)
    }

    fn adopt(&self, tokens: LoginTokens, may_share: bool) -> Result<LoginWarning, StoreError> {
        let adopt = |store: Store| {
            store.adopt_login(
                &self.login.spec(self.preset.name),
                self.project.token_owner(),
                may_share,
                tokens,
            )
        };
        let projects = Store::open_or_create(&self.project.state.secret_store())
            .and_then(adopt)
            .map_err(|cause| self.project.store().error(cause))?;
        Ok(LoginWarning::Moved { about: &self.preset.about, is_shared: projects == Projects::All })
    }

    /// Writes the stored login into the files, or takes out one that no longer works.
    fn update(&self, warnings: &mut Vec<LoginWarning>) -> Result<Standing, StoreError> {
        let (files, saved) = (self.files(), self.saved()?);
        let details = saved.as_ref().map(|saved| self.details_of(saved)).transpose()?.flatten();
        let (standing, given) = match (&saved, &details) {
            (Some(saved), _) if saved.entry.revoked.is_some() => (Standing::Revoked, None),
            (Some(saved), _) if !files.has_tokens() && files.was_given(self.preset.name, saved) => {
                // An agent also takes a login out of its files when the issuer rejects it.
                let has_ended = saved.entry.rejected.is_some();
                (if has_ended { Standing::Ended } else { Standing::LoggedOutHere }, None)
            }
            (Some(saved), Some(details)) if saved.entry.rejected.is_some() => {
                (Standing::Expired, Some((saved, details)))
            }
            (Some(saved), Some(details)) => {
                (Standing::LoggedIn(saved.entry.account.clone()), Some((saved, details)))
            }
            _ => (Standing::None, None),
        };
        match files.write(given) {
            Ok(()) => {
                given.into_iter().for_each(|(saved, _)| files.note_given(self.preset.name, saved))
            }
            Err((file, cause)) => warnings.push(LoginWarning::NotWritten { file, cause }),
        }
        Ok(standing)
    }

    /// The run that has logged in stores the details when it ends. Until then, or if it was killed, they
    /// are in its home.
    fn details_of(&self, saved: &SavedLogin) -> Result<Option<Value>, StoreError> {
        if !saved.details.is_null() {
            return Ok(Some(saved.details.clone()));
        }
        let details = paths::entries(self.project.state.private_homes()).find_map(|home| {
            let files = LoginFiles::read(&home, self.login);
            files.has_lookalike_of(saved).then(|| files.details())
        });
        details.map(|details| self.set_details(details.clone()).map(|()| details)).transpose()
    }
}
