//! Puts the values of a policy's secrets into the vaults of a run.

use std::sync::Arc;

use common::paths;
use netpolicy::CaBundle;
use policy::{DotenvSource, Policy, Program, Project, RunSpec, Secret, Source};
use secrets::{
    LoadedSecret, LoginSpec, Name, Place, Renewal, SecretSpec, StoreAccess, TokenSettings, Vault,
};
use workspace::View;

use super::database;
use super::dotenv::DotenvError;
use super::error::{SecretFault, SecretWarning, SecretsError, ValueError};
use super::host::Host;
use super::reader::Reader;

/// The values of a run's secrets.
pub struct Vaults {
    /// The secrets that the command has placeholders for.
    pub command: Arc<Vault>,
    /// The secrets of MCP connections, of which the command gets not even a placeholder.
    pub withheld: Arc<Vault>,
}

/// Who gets the placeholders of a vault's secrets.
#[derive(PartialEq)]
enum Holder {
    Command,
    Gateway,
}

impl Vaults {
    /// Reads every secret of the policy. Also returns a warning for each optional key that a
    /// preset's program did not give.
    pub fn read(
        spec: &RunSpec,
        view: &View,
        ca_bundle: &CaBundle,
        run: &str,
    ) -> Result<(Self, Vec<SecretWarning>), SecretsError> {
        let (project, policy) = (spec.secrets_owner(), spec.policy());
        let _users_files = launcher::UsersFiles::enter();
        let (command, warnings) =
            load_vault(project, policy, view, ca_bundle, run, Holder::Command)?;
        let withheld =
            Arc::new(load_vault(project, policy, view, ca_bundle, run, Holder::Gateway)?.0);
        let logins = Vec::from_iter(policy.logins().map(|(preset, login)| login.spec(preset.name)));
        let other_issuers = Vec::from_iter(
            policy.client_certificates.iter().map(|certificate| certificate.hosts.value.clone()),
        );
        let may_have_tokens =
            !(policy.secrets.is_empty() && logins.is_empty() && other_issuers.is_empty());
        let command = command
            .with_withheld(withheld.clone())
            .with_exclusive_hosts(policy.exclusive_hosts.clone())
            .with_tokens(TokenSettings { other_issuers, ..token_settings(project, run, logins) });
        if may_have_tokens && command.has_stale_tokens() {
            command.read_tokens().map_err(|cause| project.store().error(cause))?;
        }
        Ok((Self { command: Arc::new(command), withheld }, warnings))
    }

    /// The name of a secret whose value is in `text`.
    pub fn found_in(&self, text: &[u8]) -> Option<&Name> {
        self.command.found_in(text).or_else(|| self.withheld.found_in(text))
    }

    /// Warns of each value that is too short or too common to be found reliably.
    pub fn warnings(&self) -> Vec<SecretWarning> {
        let both = [&*self.command, &*self.withheld];
        let short = both
            .into_iter()
            .flat_map(Vault::short_secrets)
            .cloned()
            .map(SecretWarning::TooShortForLog);
        let common = both
            .into_iter()
            .flat_map(Vault::common_secrets)
            .cloned()
            .map(SecretWarning::TooCommonToScrub);
        short.chain(common).collect()
    }
}

/// The settings with which a vault keeps issued tokens, and these logins, in the user's store.
pub fn token_settings(project: &Project, run: &str, logins: Vec<LoginSpec>) -> TokenSettings {
    TokenSettings {
        store: project.state.secret_store(),
        run: run.into(),
        project: Some(project.token_owner().into()),
        logins,
        other_issuers: Vec::new(),
    }
}

/// Reads the secrets of one holder into a vault. Also returns the warnings about optional keys.
fn load_vault(
    project: &Project,
    policy: &Policy,
    view: &View,
    ca_bundle: &CaBundle,
    run: &str,
    holder: Holder,
) -> Result<(Vault, Vec<SecretWarning>), SecretsError> {
    let withheld = holder == Holder::Gateway;
    let wanted =
        || policy.secrets.values().filter(|secret| policy.withholds(&secret.spec.name) == withheld);
    let host = Host::new(project, view.writable.clone());
    let reader = Reader::new(host.clone(), ca_bundle, wanted())?;
    let (mut loaded, mut warnings) = (Vec::new(), Vec::new());
    for Secret { spec, source, .. } in wanted() {
        let name = &spec.name;
        // A connection's secret is swapped only in that connection's header. Otherwise an agent
        // could put the placeholder in a tool's arguments, and have the value sent there.
        let permitted = |headers: Vec<Place>| {
            headers.into_iter().filter(|header| header.is_within(spec.places()))
        };
        let places =
            withheld.then(|| permitted(policy.headers_of(name)).collect()).or(spec.places.clone());
        let spec = SecretSpec { places, ..spec.clone() };
        let read = refuse_unhidden(policy, view, &source.value)
            .and_then(|()| reader.read(name, &source.value));
        let secret = read.and_then(|found| {
            let Some((value, renewal)) = found else { return Ok(None) };
            let secret = database::adapt(
                &host,
                policy,
                LoadedSecret { spec, value, renewal },
                &mut warnings,
            )?;
            secret.value.fits(secret.spec.places())?;
            Ok(Some(secret))
        });
        match (secret, &source.value) {
            (Ok(secret), _) => loaded.extend(secret),
            (Err(cause), source) if is_optional(source) => {
                warnings.push(SecretWarning::OptionalKeyMissing { name: name.clone(), cause })
            }
            (Err(cause), _) => {
                let fault = SecretFault::Unreadable { name: name.clone(), cause };
                return Err(source.origin.error(fault).into());
            }
        }
    }
    let store_access = reader.store.map(|store| StoreAccess {
        store,
        run: run.into(),
        project: Some(project.token_owner().into()),
    });
    let vault = Vault::new(loaded, store_access)?;
    let records = project.state.scrub_records(project.token_owner());
    let vault = vault.with_rules(policy.redaction.rules.clone()).with_scrub_records(records);
    wanted()
        .try_for_each(|secret| refuse_script_with_value(&host, policy, view, &vault, secret))?;
    Ok((vault, warnings))
}

/// Reads the secrets for `sandbox redact`, which only searches for their values. A secret that
/// cannot be read is an error, because the filter would let its value through.
pub fn read_to_redact(
    spec: &RunSpec,
    warn: &impl Fn(SecretWarning),
) -> Result<Vault, SecretsError> {
    let (project, policy) = (spec.secrets_owner(), spec.policy());
    let mut ca_bundle = workspace::host_ca_bundle(project, &[]).unwrap_or_default();
    policy.add_ca_files(&mut ca_bundle);
    let host = Host::new(project, policy.writable_paths());
    let (reader, mut loaded) =
        (Reader::new(host, &ca_bundle, policy.secrets.values())?, Vec::new());
    for (name, Secret { spec, source, .. }) in &policy.secrets {
        match (reader.read(name, &source.value), &source.value) {
            (Ok(None), _) => {}
            (Ok(Some((value, _))), _) => {
                let value = spec
                    .database
                    .as_ref()
                    .and_then(|database| database.password_in(&value).ok())
                    .unwrap_or(value);
                loaded.push(LoadedSecret { spec: spec.clone(), value, renewal: Renewal::None })
            }
            (Err(cause), source) if is_optional(source) => {
                warn(SecretWarning::NothingToRedact { name: name.clone(), cause })
            }
            (Err(cause), _) => {
                let fault = SecretFault::CannotRedact { name: name.clone(), cause };
                return Err(source.origin.error(fault).into());
            }
        }
    }
    let vault = Vault::new(loaded, None)?;
    Ok(vault.with_rules(policy.redaction.rules.clone()))
}

/// A preset's key may not exist on this machine, and a team's policy must still work there.
fn is_optional(source: &Source) -> bool {
    matches!(
        source,
        Source::Command(Program { optional: true, .. })
            | Source::Aws { .. }
            | Source::Gcloud { .. }
    )
}

/// Fails if a secret's source is a dotenv file that the command would see unmasked.
fn refuse_unhidden(policy: &Policy, view: &View, source: &Source) -> Result<(), ValueError> {
    let Source::Dotenv(DotenvSource { path, real, .. }) = source else { return Ok(()) };
    if view.access(real).is_some() && policy.unhide.iter().any(|pattern| pattern.covers(real)) {
        return Err(ValueError::Dotenv { path: path.clone(), cause: DotenvError::Unhidden });
    }
    Ok(())
}

/// Fails if a secret's source is a script that contains a value and is visible inside. For example,
/// a script in `~/.local/bin` may do no more than `echo` the key.
fn refuse_script_with_value(
    host: &Host,
    policy: &Policy,
    view: &View,
    vault: &Vault,
    secret: &Secret,
) -> Result<(), SecretsError> {
    let Source::Command(program) = &secret.source.value else { return Ok(()) };
    let Ok(command) = host.command(&program.path, &program.arguments) else { return Ok(()) };
    let real = paths::resolve(command.get_program().as_ref())?.real;
    let text = view.shows(policy, &real).then(|| paths::read(&real, 1).ok()).flatten();
    if let Some(name) = text.and_then(|text| vault.found_in(&text)) {
        let fault = SecretFault::ScriptHoldsValue { script: real, name: name.clone() };
        return Err(secret.source.origin.error(fault).into());
    }
    Ok(())
}
