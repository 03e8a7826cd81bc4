//! The flags that say where, for what and how much a stored secret may be used.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use netpolicy::{Pattern, RequestPattern};
use secrets::store::{Entry, Projects, Store};
use secrets::{Expiry, Moment, Name, Place, Rate};

use super::projects::Selection;
use crate::project::Project;

/// Takes a list or a limit away.
const NONE: &str = "none";

/// The scope flags of `sandbox secret set`, `edit` and `import`, as the user typed them.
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
    pub projects: Projects,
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

/// `None` leaves a setting as it is.
pub struct Changes {
    hosts: Option<Vec<Pattern>>,
    plaintext: Vec<Pattern>,
    requests: Option<Vec<RequestPattern>>,
    places: Option<Vec<Place>>,
    pub projects: Selection,
    expires: Option<Option<Expiry>>,
    max_uses: Option<Option<u64>>,
    rate: Option<Option<Rate>>,
}

impl Changes {
    pub fn parse(project: &Project, flags: &ScopeText) -> Result<Self> {
        let is_http = |host: &&String| host.to_ascii_lowercase().starts_with("http://");
        let max_uses =
            limit("--max-uses", &flags.max_uses).ok().filter(|most| *most != Some(Some(0)));
        Ok(Self {
            hosts: list("--host", &flags.host)?,
            plaintext: flags.host.iter().filter(is_http).flat_map(|host| host.parse()).collect(),
            requests: list("--request", &flags.request)?,
            places: list("--in", &flags.places)?,
            projects: Selection::of_scope(
                project,
                &flags.project,
                &flags.add_project,
                flags.all_projects,
            )?,
            expires: limit("--expires", &flags.expires)?,
            max_uses: max_uses
                .context("--max-uses: expected a whole number of 1 or more, or none")?,
            rate: limit("--rate", &flags.rate)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.is_only_of_projects() && self.projects.is_empty()
    }

    pub fn is_only_of_projects(&self) -> bool {
        let Self { hosts, requests, places, expires, max_uses, rate, .. } = self;
        matches!((hosts, requests, places), (None, None, None))
            && matches!((expires, max_uses, rate), (None, None, None))
    }

    pub fn names_hosts(&self) -> bool {
        self.hosts.as_ref().is_some_and(|hosts| !hosts.is_empty())
    }

    /// A new value keeps the scope of the secret that its project has used so far, except where a
    /// flag changes that.
    pub fn propose(&self, store: Option<&Store>, name: &Name) -> Result<Proposed> {
        let owners = store.map(|store| store.owners(name)).transpose()?.unwrap_or_default();
        let projects = self.projects.for_new_value(name, &owners)?;
        let old = store.map(|store| store.find(name, projects.each()[0])).transpose()?.flatten();
        let entry =
            self.apply(old.map(|old| old.entry).unwrap_or_default().renewed(), &projects)?;
        Ok(Proposed { projects, entry, owners })
    }

    /// Changes what the flags name, in the entry of a secret for `projects`.
    pub fn apply(&self, mut entry: Entry, projects: &Projects) -> Result<Entry> {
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
        ensure!(
            *projects != Projects::All || !entry.hosts.is_empty(),
            "a secret for all projects needs its own hosts: add --host HOST"
        );
        Ok(entry)
    }
}

/// Errors do not repeat the argument, in case it is the value.
fn list<T: FromStr<Err: Display>>(flag: &str, texts: &[String]) -> Result<Option<Vec<T>>> {
    let parse = |text: &String| {
        ensure!(text != NONE, "{flag} {NONE} stands alone");
        text.parse().map_err(|error| anyhow!("{flag}: {error}"))
    };
    match texts {
        [] => Ok(None),
        [only] if only == NONE => Ok(Some(Vec::new())),
        _ => texts.iter().map(parse).collect::<Result<_>>().map(Some),
    }
}

fn limit<T: FromStr<Err: Display>>(flag: &str, text: &Option<String>) -> Result<Option<Option<T>>> {
    Ok(list(flag, text.as_slice())?.map(|mut one| one.pop()))
}
