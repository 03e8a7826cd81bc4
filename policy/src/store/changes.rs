//! The flags that say where, for what and how much a stored secret may be used.

use std::path::PathBuf;

use netpolicy::{Pattern, RequestPattern};
use secrets::store::{Entry, Projects, Store};
use secrets::{Expiry, Moment, Name, Place, Rate};

use super::projects::{Selection, SelectionError};
use crate::parse::{ParseError, parse};
use crate::project::Project;
use crate::store_dir::Aborted;

/// As the argument of a flag, this clears a list or a limit.
const NONE: &str = "none";

/// The scope flags of `sandbox secret set`, `edit` and `import`, as the user typed them.
#[derive(Default)]
pub struct ScopeText {
    /// `--host`: the hosts that may get the value.
    pub host: Vec<String>,
    /// `--request`: the requests that may carry it.
    pub request: Vec<String>,
    /// `--in`: where in a request it is swapped in.
    pub places: Vec<String>,
    /// `--project`: the projects that may use it.
    pub project: Vec<PathBuf>,
    /// `--add-project`: more projects that may use it.
    pub add_project: Vec<PathBuf>,
    /// `--all-projects`: every project may use it.
    pub all_projects: bool,
    /// `--expires`: when it stops working.
    pub expires: Option<String>,
    /// `--max-uses`: how many requests may use it.
    pub max_uses: Option<String>,
    /// `--rate`: how fast it may be used.
    pub rate: Option<String>,
}

/// What storing a value under a name would do.
pub struct Proposed {
    /// The projects that would get the value.
    pub projects: Projects,
    /// The scope and limits that it would have.
    pub entry: Entry,
    /// The projects of each secret that has the name already.
    pub owners: Vec<Projects>,
}

impl Proposed {
    /// Whether one of the projects would lose a value of its own.
    pub fn replaces(&self) -> bool {
        self.owners.iter().any(|owner| owner.overlaps(&self.projects))
    }
}

/// Why the scope flags cannot be applied. No message repeats an argument, which may be the value.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ScopeError {
    #[error("{flag}: {cause}")]
    Invalid { flag: &'static str, cause: ParseError },
    #[error("{flag} {NONE} stands alone")]
    NoneAmongOthers { flag: &'static str },
    #[error("--max-uses: expected a whole number of 1 or more, or none")]
    BadMaxUses,
    #[error("a secret for all projects needs its own hosts: add --host HOST")]
    AllProjectsWithoutHosts,
    #[error(transparent)]
    Selection(#[from] SelectionError),
}

/// The parsed scope flags. `None` leaves a setting as it is, and an empty list or `Some(None)`
/// clears it.
pub struct Changes {
    hosts: Option<Vec<Pattern>>,
    plaintext: Vec<Pattern>,
    requests: Option<Vec<RequestPattern>>,
    places: Option<Vec<Place>>,
    pub(crate) projects: Selection,
    expires: Option<Option<Expiry>>,
    max_uses: Option<Option<u64>>,
    rate: Option<Option<Rate>>,
}

impl Changes {
    /// Parses the flags. Their paths are relative to the directory of `project`.
    pub fn parse(project: &Project, flags: &ScopeText) -> Result<Self, ScopeError> {
        let is_http = |host: &&String| host.to_ascii_lowercase().starts_with("http://");
        let max_uses =
            limit("--max-uses", &flags.max_uses, parse).ok().filter(|max| *max != Some(Some(0)));
        Ok(Self {
            hosts: list("--host", &flags.host, parse)?,
            plaintext: flags.host.iter().filter(is_http).flat_map(|host| host.parse()).collect(),
            requests: list("--request", &flags.request, parse)?,
            places: list("--in", &flags.places, parse)?,
            projects: Selection::of_scope(
                project,
                &flags.project,
                &flags.add_project,
                flags.all_projects,
            )?,
            expires: limit("--expires", &flags.expires, parse)?,
            max_uses: max_uses.ok_or(ScopeError::BadMaxUses)?,
            rate: limit("--rate", &flags.rate, parse)?,
        })
    }

    /// Whether no flag was given.
    pub fn is_empty(&self) -> bool {
        self.is_only_of_projects() && self.projects.is_empty()
    }

    /// Whether the flags change nothing but the projects.
    pub fn is_only_of_projects(&self) -> bool {
        let Self { hosts, requests, places, expires, max_uses, rate, .. } = self;
        matches!((hosts, requests, places), (None, None, None))
            && matches!((expires, max_uses, rate), (None, None, None))
    }

    /// Whether `--host` names at least one host.
    pub fn names_hosts(&self) -> bool {
        self.hosts.as_ref().is_some_and(|hosts| !hosts.is_empty())
    }

    /// Works out what storing a value under `name` would do. The new value keeps the scope of the
    /// secret that its project has used so far, except where a flag changes that.
    pub fn propose<E: From<ScopeError>>(
        &self,
        store: Option<&Store>,
        name: &Name,
    ) -> Result<Proposed, Aborted<E>> {
        let owners = store.map(|store| store.owners(name)).transpose()?.unwrap_or_default();
        let projects = self.projects.for_new_value(name, &owners);
        let projects = projects.map_err(|error| Aborted::refused(ScopeError::from(error)))?;
        let old = store.map(|store| store.find(name, projects.each()[0])).transpose()?.flatten();
        let entry = old.map(|old| old.entry).unwrap_or_default().renewed();
        let entry = self.apply(entry, &projects).map_err(Aborted::refused)?;
        Ok(Proposed { projects, entry, owners })
    }

    /// Changes what the flags name, in the entry of a secret for `projects`.
    pub(crate) fn apply(&self, mut entry: Entry, projects: &Projects) -> Result<Entry, ScopeError> {
        if let Some(hosts) = &self.hosts {
            (entry.hosts, entry.plaintext) = (hosts.clone(), self.plaintext.clone());
        }
        entry.requests = self.requests.clone().unwrap_or(entry.requests);
        entry.places = self.places.clone().unwrap_or(entry.places);
        let limits = &mut entry.limits;
        if let Some(expiry) = self.expires {
            limits.set_expiry(expiry, Moment::now());
        }
        limits.rate = self.rate.unwrap_or(limits.rate);
        if let Some(max_uses) = self.max_uses {
            (limits.max_uses, limits.uses) = (max_uses, 0);
        }
        // Otherwise any project whose policy you trust could name a host of its own.
        if *projects == Projects::All && entry.hosts.is_empty() {
            return Err(ScopeError::AllProjectsWithoutHosts);
        }
        Ok(entry)
    }
}

type Parser<T> = fn(&str) -> Result<T, ParseError>;

/// Parses the arguments of a flag that may be repeated.
fn list<T>(
    flag: &'static str,
    texts: &[String],
    parse: Parser<T>,
) -> Result<Option<Vec<T>>, ScopeError> {
    let item = |text: &String| match text.as_str() {
        NONE => Err(ScopeError::NoneAmongOthers { flag }),
        text => parse(text).map_err(|cause| ScopeError::Invalid { flag, cause }),
    };
    match texts {
        [] => Ok(None),
        [only] if only == NONE => Ok(Some(Vec::new())),
        _ => texts.iter().map(item).collect::<Result<_, _>>().map(Some),
    }
}

/// Parses the argument of a flag that sets one limit.
fn limit<T>(
    flag: &'static str,
    text: &Option<String>,
    parse: Parser<T>,
) -> Result<Option<Option<T>>, ScopeError> {
    Ok(list(flag, text.as_slice(), parse)?.map(|mut values| values.pop()))
}
