//! Turns a secret that is a database's URL into that database's password.

use std::path::Path;
use std::sync::Arc;

use launcher::GENERATED_DIR;
use netpolicy::CaBundle;
use policy::{Policy, Source, host_command};
use secrets::keyfile;
use secrets::{Database, LoadedSecret, SourceError};
use workspace::CA_BUNDLE_FILE;

use super::error::{FetchError, SecretWarning, ValueError};
use super::host::Host;

/// Returns any other secret as it is. That includes a URL that is for other hosts than its own, as for a
/// service that takes connection strings over HTTP.
pub fn adapt(
    host: &Host,
    policy: &Policy,
    mut secret: LoadedSecret,
    warnings: &mut Vec<SecretWarning>,
) -> Result<LoadedSecret, ValueError> {
    let spec = &mut secret.spec;
    let mut database = match (spec.database.take(), Database::of(&secret.value)) {
        (Some(compiled), _) => Database::clone(&compiled),
        (None, Some(Ok(database))) if spec.is_for(&database.target) => database,
        (None, Some(Ok(Database { target, .. })))
            if spec.hosts.iter().any(|pattern| pattern.matches_host(&target.host)) =>
        {
            warnings.push(SecretWarning::DatabaseNotAmongHosts { name: spec.name.clone(), target });
            return Ok(secret);
        }
        (None, _) => return Ok(secret),
    };
    if let Some(Source::File(path) | Source::Dotenv(policy::DotenvSource { real: path, .. })) =
        policy
            .secrets
            .get(&spec.name)
            .filter(|own| own.allows_its_host)
            .map(|own| &own.source.value)
        && !is_users_own(host, path)
    {
        return Err(ValueError::HostNotAllowed { path: path.clone(), target: database.target });
    }
    let has_certificate = policy
        .client_certificates
        .iter()
        .any(|certificate| certificate.hosts.value.matches(&database.target));
    if database.tls.names_client_key && !has_certificate {
        return Err(ValueError::NoClientCertificate(database.target));
    }
    let project = &host.project;
    policy::add_libpq_defaults(project, &mut database);
    if let Some(path) = &database.tls.ca_file {
        let path = project.absolute(path.as_ref(), &project.directory);
        let pem =
            host.read::<FetchError>(&path).map_err(|cause| ValueError::CaFile { path, cause })?;
        database.cas.insert(CaBundle::default()).add(&pem);
    }
    database.ca_file_inside =
        Path::new(GENERATED_DIR).join(CA_BUNDLE_FILE).to_string_lossy().into();
    secret.value = database.password_in(&secret.value).map_err(SourceError::from)?;
    spec.database = Some(Arc::new(database));
    Ok(secret)
}

/// False if a command could have chosen the host in this file's URL, and so opened that host for itself.
/// What a command writes into a dotenv file is recorded, and refused as a source. What comes with a merge
/// is not.
fn is_users_own(host: &Host, path: &Path) -> bool {
    host_command::tainted_by(&host.project, &host.writable, path).is_none()
        || keyfile::kind_of(path).is_some_and(|kind| kind.is_dotenv())
            && workspace::is_untracked(path)
}
