//! What a person is asked for, and what the page shows of it.

use std::path::Path;
use std::sync::Arc;

use common::text::listed;
use lens::Actor;
use netpolicy::Pattern;
use policy::Project;
use policy::store::describe;
use secrets::store::{Entry, Projects};
use secrets::{Name, Place, Provider};
use serde_json::{Value, json};

use super::env_file::EnvFile;
use super::scope::{self, Level, Remark};
use crate::RunContext;
use crate::broker::ApprovalBroker;

pub struct Form {
    pub project: Project,
    pub names: Vec<Name>,
    pub destination: Destination,
    /// With one, the person can only narrow what is proposed.
    pub asker: Option<Asker>,
}

pub enum Destination {
    /// A secret for these projects. An agent's request is stored only if the person keeps it.
    Store(Projects, Box<Entry>),
    File(EnvFile),
}

pub struct Asker {
    pub context: Arc<RunContext>,
    pub caller: Actor,
    pub reason: String,
    pub broker: ApprovalBroker,
}

impl Form {
    pub fn entry(&self) -> Option<&Entry> {
        match &self.destination {
            Destination::Store(_, entry) => Some(entry),
            Destination::File(_) => None,
        }
    }

    pub fn provider(&self, name: &Name) -> Option<&'static Provider> {
        Provider::expected(name, self.entry().map_or(&[], |entry| &entry.hosts))
    }

    /// Where in a request a key is swapped.
    pub fn places<'a>(&'a self, name: &Name) -> &'a [Place] {
        let given = self.entry().map(|entry| &entry.places[..]).filter(|own| !own.is_empty());
        given.unwrap_or(Place::usual(name))
    }

    /// The policy in which the person can keep this for later runs.
    pub fn policy_file(&self) -> Option<&Path> {
        // `pass` would let a variable of that name in as well.
        let is_set = |name: &Name| std::env::var_os(name.as_str()).is_some();
        let would_leak = self.entry().is_none() && self.names.iter().any(is_set);
        let file = self.asker.as_ref()?.context.policy_file.as_ref();
        file.filter(|_| !would_leak).map(|file| &*file.path)
    }

    pub fn risks(&self, entry: &Entry) -> Vec<Remark> {
        let cautions = self.asker.iter().flat_map(|own| own.broker.cautions().about(&entry.hosts));
        scope::warnings(entry)
            .into_iter()
            .chain(cautions.map(|words| Level::Warning.says(words)))
            .collect()
    }

    /// For the queue, as in `GET /v1/** at api.example.com`.
    pub fn scope(&self) -> String {
        match &self.destination {
            Destination::File(file) => format!("the file {}", file.path.display()),
            Destination::Store(_, entry) => {
                format!("{} at {}", listed(&entry.requests), listed(&entry.hosts))
            }
        }
    }

    /// For the queue.
    pub fn warnings(&self) -> Vec<String> {
        match &self.destination {
            Destination::File(file) => {
                vec![format!("The agent will be able to read these, in {}.", file.path.display())]
            }
            Destination::Store(_, entry) => {
                let stray = |name| self.provider(name)?.stray(&entry.hosts);
                let risks = self.risks(entry).into_iter().map(|remark| remark.text);
                self.names.iter().find_map(stray).into_iter().chain(risks).collect()
            }
        }
    }

    pub fn shown(&self) -> Value {
        let key = |name: &Name| {
            let provider = self.provider(name).filter(|provider| provider.link.is_some());
            let provider =
                provider.map(|provider| json!({ "title": provider.title, "link": provider.link }));
            let places: Vec<_> = self.places(name).iter().map(Place::to_string).collect();
            json!({ "name": name.as_str(), "provider": provider, "places": places })
        };
        let asker = |Asker { context, caller, reason, .. }: &Asker| {
            let mut command = common::text::shell_words(&context.command);
            context.journal.redact(&mut command);
            let workspace = context.project.workspace.as_ref().map(|path| path.to_string_lossy());
            json!({ "run": context.run, "command": command, "workspace": workspace, "process": caller.process, "reason": reason })
        };
        let store = |projects: &Projects, entry: &Entry| {
            let scheme =
                |host: &Pattern| if entry.plaintext.contains(host) { "http://" } else { "" };
            json!({
                "hosts": Vec::from_iter(entry.hosts.iter().map(|host| format!("{}{host}", scheme(host)))),
                "requests": Vec::from_iter(entry.requests.iter().map(ToString::to_string)),
                "projects": describe::listed_projects(projects),
                "limits": describe::limits(&entry.limits),
                "expires": entry.limits.expires,
            })
        };
        let (store, file) = match &self.destination {
            Destination::File(file) => (None, Some(file.path.to_string_lossy())),
            Destination::Store(projects, entry) => (Some(store(projects, entry)), None),
        };
        json!({
            "keys": Vec::from_iter(self.names.iter().map(key)),
            "asker": self.asker.as_ref().map(asker),
            "store": store,
            "file": file,
            "policy": self.policy_file().map(Path::to_string_lossy),
        })
    }
}
