//! Checks what a person has filled in. The page only shows what is found here.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use common::Interval;
use netpolicy::{Pattern, RequestPattern};
use policy::store::describe;
use secrets::store::{Entry, Fingerprint, Projects, Store};
use secrets::{Expiry, Moment, Name, Provider, SourceError, Value, dotenv};
use serde::{Deserialize, Serialize};

use super::form::{Destination, Form};
use super::scope::{self, Level, MOST_ROWS, Remark};

/// What a person has filled in so far.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Draft {
    pub values: BTreeMap<String, String>,
    /// A row that is not ticked is empty.
    hosts: Vec<String>,
    requests: Vec<String>,
    /// A length of time, `none`, or empty to leave the limit as it is.
    expires: String,
    once: bool,
    keep: bool,
    /// The names whose present values may go.
    replace: Vec<String>,
    /// Whether a file that git tracks may be written.
    tracked: bool,
    /// Why the person declines.
    pub reason: String,
}

#[derive(Default, Serialize)]
pub struct Review {
    keys: Vec<KeyReview>,
    hosts: Vec<Vec<Remark>>,
    requests: Vec<Vec<Remark>>,
    remarks: Vec<Remark>,
    tracked: bool,
    /// The first thing that stands in the way.
    pub missing: Option<String>,
}

#[derive(Serialize)]
struct KeyReview {
    remarks: Vec<Remark>,
    /// What a new value would replace.
    existing: Option<String>,
}

/// A draft with nothing in its way.
pub struct Submission {
    pub values: Vec<(Name, Value)>,
    pub keep: bool,
    scope: Entry,
    /// `None` leaves the limit as it is.
    expires: Option<Option<Interval>>,
    once: bool,
    replace: Vec<String>,
}

impl Draft {
    pub fn review(&self, form: &Form) -> (Review, Option<Submission>) {
        let mut review = Review::default();
        let submission = self.check(form, &mut review);
        review.missing = submission.as_ref().err().map(|error| format!("{error:#}"));
        (review, submission.ok())
    }

    fn check(&self, form: &Form, review: &mut Review) -> Result<Submission> {
        let mut scope = form.entry().cloned().unwrap_or_default();
        let in_scope = form.entry().map_or(Ok(()), |_| self.narrow(form, &mut scope, review));
        let (mut values, mut keys) = (Vec::new(), Ok(()));
        for name in &form.names {
            let text = self.values.get(name.as_str()).map_or("", |text| text.trim());
            let (value, existing) = (value(form, name, text), existing(form, name, self.keep)?);
            let mut remarks = cautions(form, name, text, &scope.hosts);
            let obstacle = match value {
                _ if text.is_empty() => Some(format!("Enter the value of {name}")),
                Err(error) => {
                    remarks.retain(|own| own.level != Level::Fine);
                    remarks.insert(0, Level::Error.says(format!("This cannot be used: {error}")));
                    Some(format!("Correct the value of {name}"))
                }
                Ok(value) => {
                    values.push((name.clone(), value));
                    let is_unasked =
                        existing.is_some() && !self.replace.contains(&name.to_string());
                    is_unasked.then(|| format!("Tick that {name} is to be replaced"))
                }
            };
            keys = keys.and(obstacle.map_or(Ok(()), |text| Err(anyhow::Error::msg(text))));
            review.keys.push(KeyReview { remarks, existing });
        }
        review.tracked = matches!(&form.destination, Destination::File(file) if file.is_tracked());
        in_scope.and(keys)?;
        ensure!(
            self.tracked || !review.tracked,
            "Git tracks the file: tick that it may be written"
        );
        let can_keep = form.entry().is_some() || form.policy_file().is_some();
        ensure!(!self.keep || can_keep, "There is no policy to keep this in");
        let expires = match self.expires.as_str() {
            "" => None,
            "none" => Some(None),
            text => Some(Some(text.parse().map_err(anyhow::Error::msg)?)),
        };
        ensure!(
            expires.is_some() || !scope.limits.is_expired(Moment::now()),
            "The time limit that is set has passed: choose another, or none"
        );
        let replace = self.replace.clone();
        Ok(Submission { values, keep: self.keep, scope, expires, once: self.once, replace })
    }

    /// Makes `scope`, which is what was shown, into what was chosen.
    fn narrow(&self, form: &Form, scope: &mut Entry, review: &mut Review) -> Result<()> {
        ensure!(
            self.hosts.len().max(self.requests.len()) <= 5 * MOST_ROWS,
            "There are too many rows"
        );
        let ceiling = form.entry().filter(|_| form.asker.is_some());
        let wider = "This is wider than what was asked for. It can only be narrowed.";
        let host = |text: &str| {
            let Some(shown) = ceiling else { return Ok(text.trim().parse()?) };
            let host = scope::proposed_host(text)?;
            shown.hosts.iter().any(|own| own.covers(&host)).then_some(host).context(wider)
        };
        let request = |text: &str| {
            let Some(shown) = ceiling else { return Ok(text.parse::<RequestPattern>()?) };
            let request = scope::request(text)?;
            let is_within = shown.requests.iter().any(|own| scope::is_within(&request, own));
            is_within.then_some(request).context(wider)
        };
        (scope.hosts, review.hosts) = rows(&self.hosts, host, scope::host_tags);
        (scope.requests, review.requests) = rows(&self.requests, request, scope::request_tags);
        let plain = self.hosts.iter().filter(|text| scope::is_plain(text));
        scope.plaintext = plain.flat_map(|text| host(text)).collect();
        let mut tags = review.hosts.iter().chain(&review.requests).flatten();
        let is_sound = tags.all(|tag| tag.level != Level::Error);
        if ceiling.is_none() || !scope.requests.is_empty() {
            review.remarks = form.risks(scope);
        }
        ensure!(is_sound, "Correct the marked host or request");
        // In the store, an empty list sets no bound.
        let is_free =
            ceiling.is_none() && !matches!(form.destination, Destination::Store(Projects::All, _));
        ensure!(is_free || !scope.hosts.is_empty(), "Tick at least one host");
        ensure!(ceiling.is_none() || !scope.requests.is_empty(), "Tick at least one request");
        Ok(())
    }
}

impl Submission {
    /// Gives an entry the scope and the limits that were chosen.
    pub fn apply(&self, entry: Entry) -> Entry {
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

    /// For within a change of the store.
    pub fn store(&self, store: &Store, projects: &Projects, entry: &Entry) -> Result<()> {
        for (name, value) in &self.values {
            let replaces = store.owners(name)?.iter().any(|owner| owner.overlaps(projects));
            ensure!(
                self.replace.contains(&name.to_string()) || !replaces,
                "{name} has just been stored by another command"
            );
            store.set(name, projects, entry, value)?;
        }
        Ok(())
    }

    pub fn fingerprints(&self, store: &Store) -> Result<Vec<(Name, Fingerprint)>> {
        let one = |(name, value): &(Name, _)| Ok((name.clone(), store.fingerprint(name, value)?));
        self.values.iter().map(one).collect()
    }
}

/// What can be used of the rows, and the tags of each.
fn rows<T: PartialEq>(
    texts: &[String],
    parse: impl Fn(&str) -> Result<T>,
    tags: fn(&T) -> Vec<Remark>,
) -> (Vec<T>, Vec<Vec<Remark>>) {
    let mut items = Vec::new();
    let row = |text: &String| match (!text.trim().is_empty()).then(|| parse(text)) {
        None => Vec::new(),
        Some(Err(error)) => vec![Level::Error.says(error.to_string())],
        Some(Ok(item)) => {
            let tags = tags(&item);
            items.extend((!items.contains(&item)).then_some(item));
            tags
        }
    };
    let tags = texts.iter().map(row).collect();
    (items, tags)
}

fn value(form: &Form, name: &Name, text: &str) -> Result<Value> {
    let value = Value::of_any_length(text.as_bytes())?;
    value.check_untouched()?;
    ensure!(!text.starts_with(&format!("{name}=")), SourceError::Assignment);
    ensure!(!text.contains("sandbox:resolve:"), "it is a placeholder, and not the key itself");
    match &form.destination {
        Destination::Store(..) => {
            value.check_distinctive()?;
            ensure!(
                !name.placeholder().contains(text),
                "it is part of the key's placeholder, and not the key itself"
            );
            value.fits(form.places(name))?;
        }
        Destination::File(_) => {
            dotenv::quote(&value)?;
            if let Some(secret) = twin(form, text) {
                anyhow::bail!("it holds the value of {secret}, which the agent must not read");
            }
        }
    }
    Ok(value)
}

/// The secret of the run whose value is in `text`.
fn twin<'a>(form: &'a Form, text: &str) -> Option<&'a Name> {
    let context = &form.asker.as_ref()?.context;
    [&context.vault, &context.withheld]
        .into_iter()
        .find_map(|vault| vault.found_in(text.as_bytes()))
}

/// Describes the value that would be lost, if there is one.
fn existing(form: &Form, name: &Name, keep: bool) -> Result<Option<String>> {
    Ok(match &form.destination {
        Destination::File(file) => {
            file.sets(name)?.then(|| "The file has a value for it already.".into())
        }
        Destination::Store(..) if form.asker.is_some() && !keep => None,
        Destination::Store(projects, _) => {
            let replaced = |store: &Store| {
                store.check_key()?;
                let owners = store.owners(name)?;
                let mut losers = projects
                    .each()
                    .into_iter()
                    .filter(|one| owners.iter().any(|owner| owner.each().contains(one)));
                losers.next().map_or(Ok(None), |workspace| store.find(name, workspace))
            };
            form.project.store().read(replaced)?.flatten().map(|old| {
                format!("It is stored already (hosts: {}).", describe::hosts(&old.entry))
            })
        }
    })
}

fn cautions(form: &Form, name: &Name, text: &str, hosts: &[Pattern]) -> Vec<Remark> {
    let (issuer, expected) = (Provider::of_value(text), form.provider(name));
    let stray = issuer.or(expected).and_then(|provider| provider.stray(hosts));
    let mut remarks = Vec::from_iter(stray.map(|text| Level::Danger.says(text)));
    let ended = form.asker.as_ref().and_then(|asker| asker.context.ended_by_policy(name));
    remarks.extend(ended.map(|text| Level::Warning.says(text)));
    if text.is_empty() {
        return remarks;
    }
    let is_store = form.entry().is_some();
    let is_spaced = is_store && !text.contains('\n') && text.contains(char::is_whitespace);
    let warnings = [
        expected.or(issuer).and_then(|provider| provider.misfit(text)),
        issuer.filter(|_| !is_store).map(|Provider { title, .. }| {
            format!("A key for {title} works as a placeholder too: the agent need not read it.")
        }),
        (twin(form, text).filter(|other| is_store && *other != name))
            .map(|other| format!("This is the value of {other}, which has a scope of its own.")),
        (Value::new(text.as_bytes()).is_ok_and(|value| value.is_quoted()))
            .then(|| "It is in quotes, and they would be part of it.".into()),
        is_spaced.then(|| "It has a space in it. Leave out a word such as Bearer.".into()),
        (!text.is_ascii())
            .then(|| "It has characters outside ASCII, as text from a chat can.".into()),
    ];
    remarks.extend(warnings.into_iter().flatten().map(|text| Level::Warning.says(text)));
    if remarks.is_empty() {
        let kind = issuer.map(|own| format!(", in the format of {}", own.title));
        let length = text.chars().count();
        remarks.push(Level::Fine.says(format!("{length} characters{}", kind.unwrap_or_default())));
    }
    remarks
}
