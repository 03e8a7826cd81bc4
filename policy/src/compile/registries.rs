//! Adds a package tool's registries and tokens to a policy. The rules allow fetching packages, and
//! not publishing any.

use std::sync::Arc;

use netpolicy::Effect;
use secrets::{Name, Place, SecretSpec};

use crate::model::Policy;
use crate::origin::Origin;
use crate::parse::{parse, parse_rule};
use crate::presets::PackageTool;
use crate::presets::registry::{self, RegistryError, Setup, Token, Url};
use crate::project::Project;
use crate::secret::{Secret, Source};
use crate::warning::Warning;

/// What [`add`] has added.
pub struct Added {
    pub hosts: Vec<String>,
    pub tokens: Vec<Name>,
}

pub fn add(
    policy: &mut Policy,
    project: &Project,
    tool: PackageTool,
    origin: &Origin,
    warnings: &mut Vec<Warning>,
) -> Result<Added, Arc<RegistryError>> {
    let setup = registry::setup(tool, project, &policy.writable_paths())?;
    Ok(add_setup(policy, setup, origin, warnings)?)
}

fn add_setup(
    policy: &mut Policy,
    setup: &'static Setup,
    origin: &Origin,
    warnings: &mut Vec<Warning>,
) -> Result<Added, RegistryError> {
    let (mut tokens, mut secrets) = (Vec::new(), Vec::new());
    for token in &setup.tokens {
        let name: Name = parse(&token.name).map_err(|cause| RegistryError::TokenName { cause })?;
        tokens.push(name.clone());
        if policy.defines(&name) {
            continue;
        }
        let spec = token_spec(setup, token, name.clone())?;
        if let Some(host) = spec.plaintext.iter().find(|host| host.localhost_port().is_none()) {
            warnings.push(Warning::TokenOverPlainHttp { name: name.clone(), host: host.clone() });
        }
        secrets.push((
            name,
            Secret::new(spec, origin.holding(Source::Tool(token.value.clone().into()))),
        ));
    }
    // The run goes on after an error here, so nothing is added until every rule has parsed.
    let rules = Vec::from_iter(setup.hosts.iter().flat_map(|host| fetch_requests(setup, host)));
    for rule in &rules {
        parse_rule(rule, Effect::Allow)?;
    }

    for rule in &rules {
        policy.ensure_allow_rule(origin, rule)?;
    }
    policy.secrets.extend(secrets);
    for (name, value) in &setup.env {
        policy.set_default(origin, name, value)?;
    }
    policy.token_files.extend_from_slice(&setup.token_files);
    if let Some((name, text)) = &setup.generated_file {
        policy.generated_files.insert((*name).into(), text.clone());
    }
    Ok(Added { hosts: setup.hosts.iter().cloned().collect(), tokens })
}

/// A token may be sent only in the `Authorization` header of requests that fetch from its registry.
fn token_spec(setup: &Setup, token: &Token, name: Name) -> Result<SecretSpec, RegistryError> {
    let host = |url: &Url| parse(&url.host);
    let plain_urls = token.urls.iter().filter(|url| url.is_plain_http);
    let requests = token.urls.iter().flat_map(|url| fetch_requests(setup, &url.path));
    let requests = requests.map(|text| parse(&text).or(Err(RegistryError::PathMakesNoRule)));
    Ok(SecretSpec {
        hosts: token.urls.iter().map(host).collect::<Result<_, _>>()?,
        plaintext: plain_urls.map(host).collect::<Result<_, _>>()?,
        requests: Some(requests.collect::<Result<_, _>>()?),
        places: Some(vec![Place::Header(http::header::AUTHORIZATION)]),
        ..SecretSpec::new(name)
    })
}

/// The requests that fetching packages takes under `prefix`, which is a host or a path.
fn fetch_requests(setup: &Setup, prefix: &str) -> Vec<String> {
    let mut requests = vec![format!("GET {prefix}/**"), format!("HEAD {prefix}/**")];
    requests.extend(setup.post_path.map(|path| format!("POST {prefix}/**{path}")));
    requests
}
