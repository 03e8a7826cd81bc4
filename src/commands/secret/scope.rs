//! The flags that say where, for what and how much a stored secret may be used.

use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use netpolicy::{Pattern, RequestPattern};
use secrets::store::{Entry, Projects};
use secrets::{Expiry, Place, Rate};

use crate::cli::ScopeFlags;
use crate::message::shown;
use crate::project::Project;

/// Takes a list or a limit away.
const NONE: &str = "none";

/// `None` leaves a setting as it is.
pub struct Changes {
    hosts: Option<Vec<Pattern>>,
    plaintext: Vec<Pattern>,
    requests: Option<Vec<RequestPattern>>,
    places: Option<Vec<Place>>,
    projects: Option<Projects>,
    added_projects: Vec<String>,
    expires: Option<Option<Expiry>>,
    max_uses: Option<Option<u64>>,
    rate: Option<Option<Rate>>,
}

impl Changes {
    pub fn parse(project: &Project, flags: &ScopeFlags) -> Result<Self> {
        let workspaces = |paths: &[std::path::PathBuf]| {
            paths.iter().map(|path| workspace(project, path)).collect::<Result<Vec<_>>>()
        };
        let is_http = |host: &&String| host.to_ascii_lowercase().starts_with("http://");
        let only = Some(workspaces(&flags.project)?).filter(|paths| !paths.is_empty());
        let max_uses =
            limit("--max-uses", &flags.max_uses).ok().filter(|most| *most != Some(Some(0)));
        Ok(Self {
            hosts: list("--host", &flags.host)?,
            plaintext: flags.host.iter().filter(is_http).flat_map(|host| host.parse()).collect(),
            requests: list("--request", &flags.request)?,
            places: list("--in", &flags.places)?,
            projects: flags.all_projects.then_some(Projects::All).or(only.map(Projects::Only)),
            added_projects: workspaces(&flags.add_project)?,
            expires: limit("--expires", &flags.expires)?,
            max_uses: max_uses
                .context("--max-uses: expected a whole number of 1 or more, or none")?,
            rate: limit("--rate", &flags.rate)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        let Self {
            hosts, requests, places, projects, added_projects, expires, max_uses, rate, ..
        } = self;
        matches!((hosts, requests, places, projects), (None, None, None, None))
            && matches!((expires, max_uses, rate), (None, None, None))
            && added_projects.is_empty()
    }

    pub fn names_hosts(&self) -> bool {
        self.hosts.as_ref().is_some_and(|hosts| !hosts.is_empty())
    }

    /// A new secret is for the current project unless the flags say otherwise.
    pub fn apply(&self, project: &Project, old: Option<Entry>) -> Result<Entry> {
        let projects = match (&self.projects, &old, &project.workspace) {
            (Some(projects), ..) | (_, Some(Entry { projects, .. }), _) => projects.clone(),
            (.., Some(here)) => Projects::Only(vec![text(here)?]),
            _ => Projects::Only(Vec::new()),
        };
        let mut entry = Entry { projects, ..old.unwrap_or_else(|| Entry::new(Projects::All)) };
        if let Some(hosts) = &self.hosts {
            (entry.hosts, entry.plaintext) = (hosts.clone(), self.plaintext.clone());
        }
        entry.requests = self.requests.clone().unwrap_or(entry.requests);
        entry.places = self.places.clone().unwrap_or(entry.places);
        let (limits, now) = (&mut entry.limits, Timestamp::now());
        limits.expires =
            self.expires.map_or(limits.expires, |new| new.map(|expiry| expiry.from(now)));
        limits.rate = self.rate.unwrap_or(limits.rate);
        if let Some(max_uses) = self.max_uses {
            (limits.max_uses, limits.uses) = (max_uses, 0);
        }
        match &mut entry.projects {
            // Otherwise any project whose policy you trust could name a host of its own.
            Projects::All => ensure!(
                !entry.hosts.is_empty(),
                "a secret for all projects needs its own hosts: add --host HOST"
            ),
            Projects::Only(paths) => {
                paths.extend(self.added_projects.iter().cloned());
                paths.sort();
                paths.dedup();
                ensure!(
                    !paths.is_empty(),
                    "this directory is no project: change to one, or add --project DIRECTORY or --all-projects"
                );
            }
        }
        Ok(entry)
    }
}

/// The workspace of a run that starts in `directory`.
fn workspace(project: &Project, directory: &Path) -> Result<String> {
    let real = project.resolve(&project.absolute(directory, &project.directory), &[])?.real;
    ensure!(real.is_dir(), "{} is no directory", shown(directory));
    let found = project.workspace_of(&real);
    text(&found.with_context(|| {
        format!("{} is never a project; for all of them use --all-projects", shown(&real))
    })?)
}

fn text(path: &Path) -> Result<String> {
    path.to_str()
        .map(Into::into)
        .with_context(|| format!("the path {} is not UTF-8: rename it", shown(path)))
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
