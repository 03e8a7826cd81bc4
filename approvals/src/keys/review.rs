//! Checks what the user has filled in on a form. The page makes no checks of its own: it only shows
//! the results of these.

use std::collections::BTreeMap;
use std::path::PathBuf;

use common::text::escape_path;
use common::{Interval, ParseIntervalError};
use netpolicy::{Pattern, RequestPattern};
use policy::StoreError;
use policy::store::describe;
use secrets::store::{Entry, Fingerprint, Projects, Store};
use secrets::{Expiry, Moment, Name, Provider, SourceError, Value, dotenv};
use serde::{Deserialize, Serialize};

use super::env_file::EnvFileError;
use super::form::{Destination, Form};
use super::scope::{self, Level, MAX_ROWS, Remark, RowError};

/// How many rows of hosts, or of requests, a draft may have. The user can add to the proposed rows.
const MAX_DRAFT_ROWS: usize = 5 * MAX_ROWS;

/// What the user must correct before submitting the form.
#[derive(Debug, thiserror::Error)]
enum DraftError {
    #[error("Enter the value of {0}")]
    NoValue(Name),
    #[error("Correct the value of {0}")]
    InvalidValue(Name),
    #[error("Tick that {0} is to be replaced")]
    ReplacementUnconfirmed(Name),
    #[error("Git tracks the file: tick that it may be written")]
    TrackedFileUnconfirmed,
    #[error("There is no policy to keep this in")]
    NoPolicyFile,
    #[error("The time limit that is set has passed: choose another, or none")]
    Expired,
    #[error("There are too many rows")]
    TooManyRows,
    #[error("Correct the marked host or request")]
    InvalidRow,
    #[error("Tick at least one host")]
    NoHosts,
    #[error("Tick at least one request")]
    NoRequests,
    #[error("Cannot add to {}: {cause}", escape_path(.path))]
    EnvFile { path: PathBuf, cause: EnvFileError },
    #[error(transparent)]
    Interval(#[from] ParseIntervalError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why a typed text cannot be a key's value.
#[derive(Debug, thiserror::Error)]
enum ValueError {
    #[error("it is a placeholder, and not the key itself")]
    Placeholder,
    #[error("it is part of the key's placeholder, and not the key itself")]
    PartOfPlaceholder,
    #[error("it holds the value of {0}, which the agent must not read")]
    HoldsSecret(Name),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Dotenv(#[from] dotenv::Error),
}

type Result<T, E = DraftError> = std::result::Result<T, E>;

/// What the user has filled in so far, as the page sends it. Nothing in it has been checked.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Draft {
    /// The values that were typed, by the names of their keys.
    pub values: BTreeMap<String, String>,
    /// One item for each row, here and in `requests`. A row that is not ticked is an empty string.
    hosts: Vec<String>,
    requests: Vec<String>,
    /// A length of time, `none`, or empty to leave the time limit as it is.
    expires: String,
    /// Whether each key may be used only once.
    once: bool,
    /// Whether to keep the keys for later runs.
    keep: bool,
    /// The names whose existing values may be replaced.
    replace: Vec<String>,
    /// Whether a file that git tracks may be written.
    tracked: bool,
    /// The user's reason for declining, which the agent will read.
    pub reason: String,
}

/// The results of checking a [`Draft`], for the page to show.
#[derive(Default, Serialize)]
pub struct Review {
    keys: Vec<KeyReview>,
    /// The tags of each row, here and in `requests`.
    hosts: Vec<Vec<Remark>>,
    requests: Vec<Vec<Remark>>,
    /// Warnings about the scope as a whole.
    remarks: Vec<Remark>,
    /// Whether git tracks the file that the values would go to.
    tracked: bool,
    /// The first thing that the user must correct before submitting, if there is any.
    pub missing: Option<String>,
}

#[derive(Serialize)]
struct KeyReview {
    remarks: Vec<Remark>,
    /// Describes the value that a new one would replace.
    existing: Option<String>,
}

/// A [`Draft`] that has passed every check. Only [`Draft::review`] makes one.
pub struct Submission {
    pub(super) values: Vec<(Name, Value)>,
    pub(super) keep: bool,
    scope: Entry,
    /// `None` leaves the time limit as it is, and `Some(None)` removes it.
    expires: Option<Option<Interval>>,
    once: bool,
    /// The names whose stored values the user has agreed to replace.
    pub(super) replace: Vec<String>,
}

impl Draft {
    /// Checks the draft. Returns what the page should show, and a submission if nothing is wrong.
    pub fn review(&self, form: &Form) -> (Review, Option<Submission>) {
        let mut review = Review::default();
        let submission = self.check(form, &mut review);
        review.missing = submission.as_ref().err().map(ToString::to_string);
        (review, submission.ok())
    }

    /// Fills in `review`. An error is the first thing that the user must correct.
    fn check(&self, form: &Form, review: &mut Review) -> Result<Submission> {
        let mut scope = form.entry().cloned().unwrap_or_default();
        // The page marks all mistakes at once, so the keys are reviewed even if the scope is wrong.
        let scope_check =
            form.entry().map_or(Ok(()), |_| self.choose_scope(form, &mut scope, review));
        let mut value_checks = Vec::new();
        for name in &form.names {
            let existing = describe_existing(form, name, self.keep)?;
            let mut key = KeyReview { remarks: Vec::new(), existing };
            let value = self.check_key(form, name, &scope.hosts, &mut key);
            value_checks.push(value.map(|value| (name.clone(), value)));
            review.keys.push(key);
        }
        review.tracked = matches!(&form.destination, Destination::File(file) if file.is_tracked());
        scope_check?;
        let values = value_checks.into_iter().collect::<Result<_>>()?;
        if review.tracked && !self.tracked {
            return Err(DraftError::TrackedFileUnconfirmed);
        }
        let can_keep = form.entry().is_some() || form.policy_file().is_some();
        if self.keep && !can_keep {
            return Err(DraftError::NoPolicyFile);
        }
        let expires = match self.expires.as_str() {
            "" => None,
            "none" => Some(None),
            text => Some(Some(text.parse()?)),
        };
        if expires.is_none() && scope.limits.is_expired(Moment::now()) {
            return Err(DraftError::Expired);
        }
        let replace = self.replace.clone();
        Ok(Submission { values, keep: self.keep, scope, expires, once: self.once, replace })
    }

    /// Returns the value that was typed for `name`, and puts the remarks on it in `review`.
    fn check_key(
        &self,
        form: &Form,
        name: &Name,
        hosts: &[Pattern],
        review: &mut KeyReview,
    ) -> Result<Value> {
        let text = self.values.get(name.as_str()).map_or("", |text| text.trim());
        review.remarks = value_remarks(form, name, text, hosts);
        if text.is_empty() {
            return Err(DraftError::NoValue(name.clone()));
        }
        let value = match parse_value(form, name, text) {
            Ok(value) => value,
            Err(error) => {
                review.remarks.retain(|remark| remark.level != Level::Fine);
                review
                    .remarks
                    .insert(0, Level::Error.remark(format!("This cannot be used: {error}")));
                return Err(DraftError::InvalidValue(name.clone()));
            }
        };
        if review.existing.is_some() && !self.replace.contains(&name.to_string()) {
            return Err(DraftError::ReplacementUnconfirmed(name.clone()));
        }
        Ok(value)
    }

    /// Replaces the proposed hosts and requests in `scope` with those that the user has chosen.
    fn choose_scope(&self, form: &Form, scope: &mut Entry, review: &mut Review) -> Result<()> {
        if self.hosts.len().max(self.requests.len()) > MAX_DRAFT_ROWS {
            return Err(DraftError::TooManyRows);
        }
        // The user can only narrow what an agent has proposed. With no agent, there is no ceiling.
        let ceiling = form.entry().filter(|_| form.asker.is_some());
        let parse_host = |text: &str| {
            let Some(ceiling) = ceiling else { return Ok(text.trim().parse()?) };
            let host = scope::proposed_host(text)?;
            ceiling
                .hosts
                .iter()
                .any(|proposed| proposed.covers(&host))
                .then_some(host)
                .ok_or(RowError::WiderThanProposed)
        };
        let parse_request = |text: &str| {
            let Some(ceiling) = ceiling else { return Ok(text.parse::<RequestPattern>()?) };
            let request = scope::proposed_request(text)?;
            let is_within =
                ceiling.requests.iter().any(|proposed| scope::is_within(&request, proposed));
            is_within.then_some(request).ok_or(RowError::WiderThanProposed)
        };
        (scope.hosts, review.hosts) = parse_rows(&self.hosts, parse_host, scope::host_tags);
        (scope.requests, review.requests) =
            parse_rows(&self.requests, parse_request, scope::request_tags);
        let plain = self.hosts.iter().filter(|text| scope::is_plain_http(text));
        scope.plaintext = plain.flat_map(|text| parse_host(text)).collect();
        let mut tags = review.hosts.iter().chain(&review.requests).flatten();
        let rows_are_valid = tags.all(|tag| tag.level != Level::Error);
        if ceiling.is_none() || !scope.requests.is_empty() {
            review.remarks = form.risks(scope);
        }
        if !rows_are_valid {
            return Err(DraftError::InvalidRow);
        }
        // In the store, an empty list means no restriction. Only the user's own form may leave the
        // hosts open like that, and not for a secret that all projects can use.
        let may_omit_hosts =
            ceiling.is_none() && !matches!(form.destination, Destination::Store(Projects::All, _));
        if !may_omit_hosts && scope.hosts.is_empty() {
            return Err(DraftError::NoHosts);
        }
        if ceiling.is_some() && scope.requests.is_empty() {
            return Err(DraftError::NoRequests);
        }
        Ok(())
    }
}

impl Submission {
    /// Returns `entry` with the scope and the limits that the user has chosen.
    pub(super) fn apply(&self, entry: Entry) -> Entry {
        let Entry { hosts, plaintext, requests, .. } = self.scope.clone();
        let mut entry = Entry { hosts, plaintext, requests, ..entry }.renewed();
        if let Some(interval) = self.expires {
            entry.limits.set_expiry(interval.map(Expiry::After), Moment::now());
        }
        if self.once {
            (entry.limits.max_uses, entry.limits.uses) = (Some(1), 0);
        }
        entry
    }

    pub(super) fn fingerprints(
        &self,
        store: &Store,
    ) -> Result<Vec<(Name, Fingerprint)>, secrets::store::Error> {
        let fingerprint =
            |(name, value): &(Name, _)| Ok((name.clone(), store.fingerprint(name, value)?));
        self.values.iter().map(fingerprint).collect()
    }
}

/// Parses the rows of hosts or of requests. Returns the distinct valid items, and the tags of each
/// row. A row that cannot be parsed gets its error as a tag.
fn parse_rows<T: PartialEq>(
    rows: &[String],
    parse: impl Fn(&str) -> Result<T, RowError>,
    tags_of: fn(&T) -> Vec<Remark>,
) -> (Vec<T>, Vec<Vec<Remark>>) {
    let (mut items, mut tags) = (Vec::new(), Vec::new());
    for row in rows {
        if row.trim().is_empty() {
            tags.push(Vec::new());
            continue;
        }
        match parse(row) {
            Ok(item) => {
                tags.push(tags_of(&item));
                if !items.contains(&item) {
                    items.push(item);
                }
            }
            Err(error) => tags.push(vec![Level::Error.remark(error.to_string())]),
        }
    }
    (items, tags)
}

/// Checks that `text` can serve as the value of `name` at the form's destination.
fn parse_value(form: &Form, name: &Name, text: &str) -> Result<Value, ValueError> {
    let value = Value::of_any_length(text.as_bytes())?;
    value.check_untouched()?;
    if text.starts_with(&format!("{name}=")) {
        return Err(SourceError::Assignment.into());
    }
    if text.contains("sandbox:resolve:") {
        return Err(ValueError::Placeholder);
    }
    match &form.destination {
        Destination::Store(..) => {
            value.check_distinctive()?;
            if name.placeholder().contains(text) {
                return Err(ValueError::PartOfPlaceholder);
            }
            value.fits(form.places(name))?;
        }
        Destination::File(_) => {
            dotenv::quote(&value)?;
            if let Some(secret) = secret_within(form, text) {
                return Err(ValueError::HoldsSecret(secret.clone()));
            }
        }
    }
    Ok(value)
}

/// The name of a secret of the run whose value occurs in `text`, if there is one.
fn secret_within<'a>(form: &'a Form, text: &str) -> Option<&'a Name> {
    let context = &form.asker.as_ref()?.context;
    [&context.vault, &context.withheld]
        .into_iter()
        .find_map(|vault| vault.found_in(text.as_bytes()))
}

/// Describes the value that a new value of `name` would replace, if there is one.
fn describe_existing(form: &Form, name: &Name, keep: bool) -> Result<Option<String>> {
    Ok(match &form.destination {
        Destination::File(file) => file
            .has_value(name)
            .map_err(|cause| DraftError::EnvFile { path: file.path.clone(), cause })?
            .then(|| "The file has a value for it already.".into()),
        // A key that is given for one run does not reach the store, and so replaces nothing.
        Destination::Store(..) if form.asker.is_some() && !keep => None,
        Destination::Store(projects, _) => {
            let replaced = |store: &Store| {
                store.check_key()?;
                let owners = store.owners(name)?;
                let affected = projects
                    .each()
                    .into_iter()
                    .find(|workspace| owners.iter().any(|owner| owner.each().contains(workspace)));
                affected.map_or(Ok(None), |workspace| store.find(name, workspace))
            };
            form.project.store().read(replaced)?.flatten().map(|old| {
                format!("It is stored already (hosts: {}).", describe::hosts(&old.entry))
            })
        }
    })
}

/// The warnings about the value `text`. If there are none, one remark gives its length and format.
fn value_remarks(form: &Form, name: &Name, text: &str, hosts: &[Pattern]) -> Vec<Remark> {
    let (issuer, expected) = (Provider::of_value(text), form.provider(name));
    let stray = issuer
        .or(expected)
        .and_then(|provider| Some(provider.check_hosts(hosts).err()?.to_string()));
    let mut remarks = Vec::from_iter(stray.map(|text| Level::Danger.remark(text)));
    let at_limit = form.asker.as_ref().and_then(|asker| asker.context.policy_limit_warning(name));
    remarks.extend(at_limit.map(|text| Level::Warning.remark(text)));
    if text.is_empty() {
        return remarks;
    }
    let is_store = form.entry().is_some();
    let misfit = expected
        .or(issuer)
        .and_then(|provider| Some(provider.check_format(text).err()?.to_string()));
    remarks.extend(misfit.map(|text| Level::Warning.remark(text)));
    let mut warn = |message: &str| remarks.push(Level::Warning.remark(message));
    if !is_store && let Some(Provider { title, .. }) = issuer {
        warn(&format!("A key for {title} works as a placeholder too: the agent need not read it."));
    }
    if is_store && let Some(other) = secret_within(form, text).filter(|other| *other != name) {
        warn(&format!("This is the value of {other}, which has a scope of its own."));
    }
    if Value::new(text.as_bytes()).is_ok_and(|value| value.is_quoted()) {
        warn("It is in quotes, and they would be part of it.");
    }
    if is_store && !text.contains('\n') && text.contains(char::is_whitespace) {
        warn("It has a space in it. Leave out a word such as Bearer.");
    }
    if !text.is_ascii() {
        warn("It has characters outside ASCII, as text from a chat can.");
    }
    if remarks.is_empty() {
        let kind = issuer.map(|provider| format!(", in the format of {}", provider.title));
        let length = text.chars().count();
        remarks
            .push(Level::Fine.remark(format!("{length} characters{}", kind.unwrap_or_default())));
    }
    remarks
}
