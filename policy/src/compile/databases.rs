//! Finds the secrets that are databases' URLs, and gives each the host that it names.
//!
//! The network's rules are needed before a run reads its secrets. So this reads each value that is cheap
//! to read, and keeps all of a URL but its password.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::paths;
use common::text::escape_path;
use netpolicy::Effect;
use nix::fcntl::OFlag;
use secrets::dotenv::Variables;
use secrets::dotenv_secret::{self, DotenvSecretError};
use secrets::{Database, DatabaseUrlError, Engine, Name, TlsMode, Value};

use crate::dotenv::MAX_DOTENV_MEGABYTES;
use crate::model::Policy;
use crate::origin::ErrorAt;
use crate::parse::{ParseError, parse, parse_rule};
use crate::project::Project;
use crate::secret::Source;

/// Where libpq looks for CAs if nothing names a file, relative to the home.
const LIBPQ_CA_FILE: &str = ".postgresql/root.crt";

/// Why a secret that names no host cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum DatabaseError {
    #[error("{name} cannot be used: {cause}")]
    Url { name: Name, cause: UrlFault },
    #[error("{name} is for a host that no rule can allow: {cause}")]
    Host { name: Name, cause: ParseError },
}

/// What is wrong with a URL, or with the lines that it is put together from.
#[derive(Debug, thiserror::Error)]
pub enum UrlFault {
    #[error(transparent)]
    Url(#[from] DatabaseUrlError),
    #[error("{}: {cause}", escape_path(.file))]
    Dotenv { file: PathBuf, cause: DotenvSecretError },
}

/// A secret with `hosts` of its own is a database's only if its URL names one of them. It then needs an
/// allow rule, as any secret does.
pub fn add_hosts(policy: &mut Policy, project: &Project) -> Result<(), ErrorAt<DatabaseError>> {
    for name in Vec::from_iter(policy.secrets.keys().cloned()) {
        let is_of_server = policy.withholds(&name);
        let Some(secret) = policy.secrets.get_mut(&name) else { continue };
        let (spec, origin) = (&mut secret.spec, secret.source.origin.clone());
        let has_hosts = !spec.hosts.is_empty();
        let is_stored = !has_hosts && matches!(secret.source.value, Source::Store(_));
        let entry = is_stored.then(|| project.stored(&name).ok().flatten()).flatten();
        let hosts = entry.map_or_else(|| spec.hosts.clone(), |entry| entry.hosts);
        // This spares each key of an HTTP API the reading and decrypting.
        if !hosts.is_empty() && hosts.iter().all(|host| host.has_port(443)) {
            continue;
        }
        let database = match peek(project, &name, &secret.source.value) {
            Some(Ok(database)) => database,
            Some(Err(cause)) if !has_hosts => {
                return Err(origin.error(DatabaseError::Url { name, cause }));
            }
            _ => continue,
        };
        if !hosts.is_empty() && !hosts.iter().any(|host| host.matches(&database.target)) {
            continue;
        }
        let mut in_full = database.clone();
        add_libpq_defaults(project, &mut in_full);
        let ca_file =
            in_full.tls.ca_file.map(|path| project.absolute(path.as_ref(), &project.directory));
        policy.database_ca_files.extend(ca_file);
        if has_hosts {
            continue;
        }
        let bad_host = |cause| origin.error(DatabaseError::Host { name: name.clone(), cause });
        let host = database.target.to_string();
        spec.hosts.push(parse(&host).map_err(bad_host)?);
        spec.database = Some(Arc::new(database));
        let rule = parse_rule(&host, Effect::Allow).map_err(bad_host)?;
        // A rule with a wildcard is not enough, because it does not reach private addresses.
        secret.allows_its_host = policy.network.allow.iter().all(|rule| rule.to_string() != host);
        if !is_of_server && secret.allows_its_host {
            policy.add_allow_rule(origin.holding(rule));
        }
    }
    Ok(())
}

/// Applies the user's settings for PostgreSQL's clients to the proxy's connection.
pub fn add_libpq_defaults(project: &Project, Database { engine, tls, .. }: &mut Database) {
    if *engine != Engine::Postgres {
        return;
    }
    tls.apply_libpq_defaults(env::var("PGSSLMODE").ok().as_deref(), None);
    // libpq minds a missing file only if it is told to verify.
    let named = env::var("PGSSLROOTCERT").ok().filter(|path| !path.is_empty());
    let is_needed =
        named.as_deref().is_some_and(|path| path == "system" || tls.mode >= TlsMode::VerifyCa);
    let file =
        named.unwrap_or_else(|| project.state.home.join(LIBPQ_CA_FILE).to_string_lossy().into());
    tls.apply_libpq_defaults(None, Some(file).filter(|file| is_needed || Path::new(file).exists()));
}

/// Returns `None` if the value is no database's URL, or cannot be read now. A run reads it again, with
/// all the checks of its source.
pub fn peek(project: &Project, name: &Name, source: &Source) -> Option<Result<Database, UrlFault>> {
    let value = match source {
        Source::Env(variable) => {
            Value::new(env::var_os(variable.as_str())?.as_encoded_bytes()).ok()?
        }
        Source::File(path) => {
            Value::from_file(paths::open(&paths::resolve(path).ok()?.real, OFlag::O_RDONLY).ok()?)
                .ok()?
        }
        Source::Dotenv(source) => {
            let bytes = paths::read(&source.real, MAX_DOTENV_MEGABYTES).ok()?;
            match dotenv_secret::value(&Variables::parse(&bytes).ok()?, &source.variable)? {
                Ok(found) => Value::new(found.text.as_bytes()).ok()?,
                Err(cause) => {
                    return Some(Err(UrlFault::Dotenv { file: source.real.clone(), cause }));
                }
            }
        }
        Source::Store(_) => {
            let find = |store: &secrets::store::Store| {
                store
                    .find(name, project.workspace.as_deref())?
                    .map(|stored| store.value(&stored))
                    .transpose()
            };
            project.store().read(find).ok()???
        }
        _ => return None,
    };
    Some(Database::of(&value)?.map_err(UrlFault::from))
}
