//! What a form asks the user for, and how the page and the queue describe it.

use std::path::Path;
use std::sync::Arc;

use common::text::comma_separated;
use lens::Actor;
use netpolicy::Pattern;
use policy::Project;
use policy::store::describe;
use secrets::store::{Entry, Projects};
use secrets::{Name, Place, Provider};
use serde_json::{Value, json};

use super::env_file::EnvFile;
use super::scope::{self, Level, Remark};
use crate::broker::ApprovalBroker;
use crate::context::RunContext;

/// A request for the values of some keys.
pub struct Form {
    /// The workspace and the state directory, which has the store.
    pub project: Project,
    /// The keys that are asked for.
    pub names: Vec<Name>,
    /// Where their values will go.
    pub destination: Destination,
    /// The agent that asks, or `None` if the user has opened the form. The user can only narrow the
    /// scope that an agent proposes, but can choose any scope otherwise.
    pub asker: Option<Asker>,
}

/// Where the values on a form will go.
pub enum Destination {
    /// They become secrets for these projects, with this proposed scope. The keys that an agent asks
    /// for reach the store only if the user chooses to keep them. Otherwise they end with the run.
    Store(Projects, Box<Entry>),
    /// They are written to a file, where the agent can read them.
    File(EnvFile),
}

/// The agent behind a form.
pub struct Asker {
    pub(super) context: Arc<RunContext>,
    pub(super) caller: Actor,
    /// The reason that the agent gives, redacted. Nothing verifies it.
    pub(super) reason: String,
    pub(super) broker: ApprovalBroker,
}

impl Form {
    /// The proposed scope, or `None` if the values go to a file.
    pub(super) fn entry(&self) -> Option<&Entry> {
        match &self.destination {
            Destination::Store(_, entry) => Some(entry),
            Destination::File(_) => None,
        }
    }

    /// The likely issuer of a key, going by its name or its hosts.
    pub(super) fn provider(&self, name: &Name) -> Option<&'static Provider> {
        Provider::expected(name, self.entry().map_or(&[], |entry| &entry.hosts))
    }

    /// Where in a request the key's placeholder will be swapped.
    pub(super) fn places<'a>(&'a self, name: &Name) -> &'a [Place] {
        let given = self.entry().map(|entry| &entry.places[..]).filter(|places| !places.is_empty());
        given.unwrap_or(Place::defaults_for(name))
    }

    /// The policy file in which the user can keep this approval for later runs, if there is one.
    pub(super) fn policy_file(&self) -> Option<&Path> {
        // A value in a file is kept by adding its name to `pass`. That would also let the user's own
        // environment variable of that name into the sandbox.
        let is_set = |name: &Name| std::env::var_os(name.as_str()).is_some();
        let would_leak = self.entry().is_none() && self.names.iter().any(is_set);
        let file = self.asker.as_ref()?.context.policy_file.as_ref();
        file.filter(|_| !would_leak).map(|file| &*file.path)
    }

    /// The risks of giving the keys the scope `entry`.
    pub(super) fn risks(&self, entry: &Entry) -> Vec<Remark> {
        let mut risks = scope::warnings(entry);
        if let Some(asker) = &self.asker {
            let warnings = asker.broker.host_warnings().for_hosts(&entry.hosts);
            risks.extend(warnings.into_iter().map(|message| Level::Warning.remark(message)));
        }
        risks
    }

    /// Says where the keys would go, for the queue, as in `GET /v1/** at api.example.com`.
    pub(super) fn describe_scope(&self) -> String {
        match &self.destination {
            Destination::File(file) => format!("the file {}", file.path.display()),
            Destination::Store(_, entry) => {
                format!("{} at {}", comma_separated(&entry.requests), comma_separated(&entry.hosts))
            }
        }
    }

    /// The warnings that the queue shows with the question.
    pub(super) fn warnings(&self) -> Vec<String> {
        match &self.destination {
            Destination::File(file) => {
                vec![format!("The agent will be able to read these, in {}.", file.path.display())]
            }
            Destination::Store(_, entry) => {
                let stray = |name| self.provider(name)?.check_hosts(&entry.hosts).err();
                let risks = self.risks(entry).into_iter().map(|remark| remark.text);
                self.names
                    .iter()
                    .find_map(stray)
                    .iter()
                    .map(ToString::to_string)
                    .chain(risks)
                    .collect()
            }
        }
    }

    /// What the page shows: the `Form` of `web/page/collect-api.js`, without `left` and `draft`.
    pub fn to_json(&self) -> Value {
        let (store, file) = match &self.destination {
            Destination::File(file) => (None, Some(file.path.to_string_lossy())),
            Destination::Store(projects, entry) => (Some(scope_json(projects, entry)), None),
        };
        json!({
            "keys": Vec::from_iter(self.names.iter().map(|name| self.key_json(name))),
            "asker": self.asker.as_ref().map(asker_json),
            "store": store,
            "file": file,
            "policy": self.policy_file().map(Path::to_string_lossy),
        })
    }

    fn key_json(&self, name: &Name) -> Value {
        let provider = self.provider(name).filter(|provider| provider.link.is_some());
        let provider =
            provider.map(|provider| json!({ "title": provider.title, "link": provider.link }));
        let places: Vec<_> = self.places(name).iter().map(Place::to_string).collect();
        json!({ "name": name.as_str(), "provider": provider, "places": places })
    }
}

fn asker_json(Asker { context, caller, reason, .. }: &Asker) -> Value {
    let mut command = common::text::shell_words(&context.command);
    context.journal.redact(&mut command);
    json!({
        "run": context.run,
        "command": command,
        "workspace": context.project.workspace.as_ref().map(|path| path.to_string_lossy()),
        "process": caller.process,
        "reason": reason,
    })
}

fn scope_json(projects: &Projects, entry: &Entry) -> Value {
    let scheme = |host: &Pattern| if entry.plaintext.contains(host) { "http://" } else { "" };
    json!({
        "hosts": Vec::from_iter(entry.hosts.iter().map(|host| format!("{}{host}", scheme(host)))),
        "requests": Vec::from_iter(entry.requests.iter().map(ToString::to_string)),
        "projects": describe::listed_projects(projects),
        "limits": describe::limits(&entry.limits),
        "expires": entry.limits.expires,
    })
}
