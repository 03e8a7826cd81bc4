//! Works out the step that makes a masked key usable at a host.
//!
//! A step is offered only if a later run would get the very value that was masked. So this reads the
//! value as that run would.

use std::collections::HashMap;
use std::env;
use std::path::Path;
use std::sync::{Arc, Mutex};

use common::lock;
use common::text::{escape, escape_path, shell_words};
use netpolicy::{Host, Target};
use policy::{DotenvSource, RunSpec, Source, source_for_flag};
use proxy::KeyAdvisor;
use secrets::{MaskedKey, Name, UnreadHost, Value, Vault};
use workspace::View;

use crate::sources::dotenv;

const MAX_CACHED: usize = 256;
/// How many numbered names are tried for a new secret.
const MAX_NAME_ATTEMPTS: usize = 10;

/// The hints of one run.
pub struct KeyHints {
    spec: Arc<RunSpec>,
    view: Arc<View>,
    vault: Arc<Vault>,
    withheld: Arc<Vault>,
    /// A client may retry without end, and each step costs a look at the files and the store.
    steps: Mutex<HashMap<Arc<MaskedKey>, Option<Step>>>,
}

/// A masked key's placeholder may have reached a host in TLS that the proxy did not read.
pub struct UnreadCall {
    /// The host and port.
    pub host: String,
    /// The key that the host probably takes, and the step that makes it work.
    pub key_and_hint: Option<(String, String)>,
}

/// How a masked key becomes the secret `name`.
#[derive(Clone)]
struct Step {
    name: Name,
    way: Way,
}

#[derive(Clone)]
enum Way {
    /// `--secret` finds the value by itself.
    Flag,
    /// The policy must name the file. This is the value of `from`, as TOML.
    Policy { from: String },
    /// No source can read the value where it is, so the user must store it.
    Store,
}

impl KeyHints {
    pub fn new(
        spec: Arc<RunSpec>,
        view: Arc<View>,
        vault: Arc<Vault>,
        withheld: Arc<Vault>,
    ) -> Self {
        Self { spec, view, vault, withheld, steps: Mutex::default() }
    }

    /// The hosts that may have rejected a placeholder. Most hosts take no key, so one that no key
    /// points to counts only if it looks like an API, or if the command has failed.
    pub fn unread_calls(&self, has_failed: bool) -> Vec<UnreadCall> {
        let describe = |UnreadHost { target, key, is_api }| {
            let key_and_hint = key.and_then(|key: Arc<MaskedKey>| {
                Some((key.to_string(), self.hint(&[key], &target, true)?))
            });
            (key_and_hint.is_some() || is_api || has_failed)
                .then(|| UnreadCall { host: target.to_string(), key_and_hint })
        };
        self.vault.masked().unread_hosts().into_iter().filter_map(describe).collect()
    }

    /// The variables whose databases `--secret` would give the command. The proxy cannot tell that a client
    /// has tried one, since a closed port of `localhost` answers by itself.
    pub fn masked_databases(&self) -> Vec<Name> {
        let project = self.spec.project();
        let keys = self.vault.masked().databases().into_iter();
        let names = keys.filter_map(|key| {
            let name = key.variable().filter(|name| self.is_free(name))?;
            let source = source_for_flag(project, &name);
            matches!(source, Source::Dotenv(source) if source.real == key.file).then_some(name)
        });
        names.filter(|_| self.spec.policy().mcp_server_run.is_none()).collect()
    }

    fn step(&self, key: &Arc<MaskedKey>) -> Option<Step> {
        let mut steps = lock(&self.steps);
        if steps.len() >= MAX_CACHED {
            steps.clear();
        }
        steps.entry(key.clone()).or_insert_with(|| self.find_step(key)).clone()
    }

    fn find_step(&self, key: &MaskedKey) -> Option<Step> {
        let (project, policy) = (self.spec.project(), self.spec.policy());
        // The key of an MCP connection is meant to stay out of the command's reach.
        if policy.mcp_server_run.is_some() || self.withheld.holds(key) {
            return None;
        }
        let gives_value = |source: &DotenvSource| {
            dotenv::read(project, &self.view.writable, source)
                .is_ok_and(|value| key.has_value(&value))
        };
        if let Some(variable) = key.variable() {
            let is_free = self.is_free(&variable);
            let flag_gives_value = match source_for_flag(project, &variable) {
                Source::Dotenv(source) => gives_value(&source),
                Source::Env(name) => env::var_os(name.as_str())
                    .and_then(|text| Value::new(text.as_encoded_bytes()).ok())
                    .is_some_and(|value| key.has_value(&value)),
                _ => false,
            };
            if is_free && flag_gives_value {
                return Some(Step { name: variable, way: Way::Flag });
            }
            let source = DotenvSource::new(key.file.clone(), variable.clone());
            if let Some(path) = self.path_for_policy(&key.file).filter(|_| gives_value(&source)) {
                let (name, from) = match is_free {
                    true => (variable, format!("{{ dotenv = {path} }}")),
                    false => (
                        self.new_name(key)?,
                        format!("{{ dotenv = {path}, variable = \"{variable}\" }}"),
                    ),
                };
                return Some(Step { name, way: Way::Policy { from } });
            }
        }
        Some(Step { name: self.new_name(key)?, way: Way::Store })
    }

    /// True if the policy has no use for a variable of this name.
    fn is_free(&self, name: &Name) -> bool {
        let policy = self.spec.policy();
        !policy.secrets.contains_key(name)
            && !policy.set.contains_key(name)
            && policy.pass.iter().all(|passed| passed.value != *name)
    }

    /// A name for the key's secret that nothing has yet.
    fn new_name(&self, key: &MaskedKey) -> Option<Name> {
        let name = key.suggested_name();
        let numbered = (2..MAX_NAME_ATTEMPTS).map(|number| format!("{name}_{number}"));
        let project = self.spec.project();
        std::iter::once(name.clone()).chain(numbered).flat_map(|name| name.parse()).find(|name| {
            self.is_free(name)
                && matches!(project.stored(name), Ok(None))
                && matches!(source_for_flag(project, name), Source::Store(_))
        })
    }

    /// `file` as a TOML string for the run's policy file. `None` if the run can have no policy file,
    /// or if the path would not survive being printed.
    fn path_for_policy(&self, file: &Path) -> Option<String> {
        let policy_file = self.spec.policy_path()?;
        let path = file.strip_prefix(policy_file.parent()?).unwrap_or(file).to_str()?;
        let dot = if path.starts_with(['~', '$']) { "./" } else { "" };
        (escape(path) == path).then(|| serde_json::Value::from(format!("{dot}{path}")).to_string())
    }

    fn policy_lines(&self, tables: &str) -> Option<String> {
        let file = self.spec.policy_path()?;
        let file = file.strip_prefix(&self.spec.project().directory).unwrap_or(&file);
        let trust = if self.spec.policy().is_named { "" } else { ", run `sandbox policy trust`" };
        Some(format!("add these lines to {}{trust}, and run again:{tables}", escape_path(file)))
    }
}

impl KeyAdvisor for KeyHints {
    fn hint(&self, keys: &[Arc<MaskedKey>], target: &Target, tls: bool) -> Option<String> {
        let mut all = keys.to_vec();
        for companion in keys.iter().flat_map(|key| self.vault.masked().companions_of(key)) {
            if !all.contains(&companion) {
                all.push(companion);
            }
        }
        // A name without a port stands for ports 80 and 443.
        let host = match target.host {
            Host::Name(_) => target.authority(tls),
            _ => target.to_string(),
        };
        let scope = if tls { host.clone() } else { format!("http://{host}") };

        let (mut steps, mut flags, mut tables) = (Vec::new(), Vec::new(), String::new());
        for (key, Step { name, way }) in all.iter().filter_map(|key| Some((key, self.step(key)?))) {
            match way {
                Way::Policy { from } => {
                    tables += &format!(
                        "\n    [secrets.{name}]\n    hosts = [\"{host}\"]\n    from = {from}"
                    );
                    tables += if tls { "" } else { "\n    plaintext = true" };
                    continue;
                }
                Way::Store => {
                    let command =
                        shell_words(&["sandbox", "secret", "set", name.as_str(), "--host", &scope]);
                    steps.push(format!("store the secret part of {key}: {command}"));
                }
                Way::Flag => {}
            }
            flags.extend(["--secret".into(), format!("{name}@{scope}")]);
        }
        if !flags.is_empty() {
            steps.push(format!("run again with: {}", shell_words(&flags)));
        }
        if !tables.is_empty() {
            steps.extend(self.policy_lines(&tables));
        }
        if steps.is_empty() {
            return None;
        }
        // The command chooses the host, and could be fishing for the key.
        let hosts = Vec::from_iter(host.parse());
        let foreign = keys.iter().find_map(|key| key.issuer()?.check_hosts(&hosts).err());
        let warning = foreign.map(|warning| format!("\n{warning}")).unwrap_or_default();
        Some(format!("to use the key there, {}{warning}", steps.join("\nthen ")))
    }
}
