//! Applies `[ssh]`, `[aws]`, `[gcloud]` and `client_certificates`, and reads a `github_app` source.

use netpolicy::{Effect, HttpUrl};

use super::document::{Document, Result};
use super::error::Fault;
use super::format::{self, NumberOrString};
use super::value::{At, Map, Strings, Table};
use crate::credentials::{ClientCertificate, Cloud, GithubApp, Ssh};
use crate::model::Policy;
use crate::parse::parse_host_pattern;
use crate::presets;

const GITHUB_API: &str = "https://api.github.com";
/// The length of a SHA-256 hash in base64 without padding.
const FINGERPRINT_LEN: usize = 43;

pub fn ssh(file: &Document<'_>, table: &At<Table<format::Ssh>>, policy: &mut Policy) -> Result<()> {
    let format::Ssh { keys, sign } = &table.get().0;
    let origin = file.key_of(table);
    let ssh = policy.ssh.get_or_insert_with(|| Ssh {
        origin: origin.clone(),
        keys: Vec::new(),
        may_sign_commits: false,
    });
    for key in keys {
        let is_base64 = |hash: &str| {
            hash.len() == FINGERPRINT_LEN
                && hash.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
        };
        if !key.get().strip_prefix("SHA256:").is_some_and(is_base64) {
            // The text may be a pasted private key.
            return Err(file.at(key).unquoted_error(Fault::NotAFingerprint));
        }
        ssh.keys.push(key.get().clone());
    }
    ssh.may_sign_commits = sign.unwrap_or(ssh.may_sign_commits);
    if ssh.keys.is_empty() { Err(origin.error(Fault::NoSshKey)) } else { Ok(()) }
}

pub fn client_certificates(
    file: &Document<'_>,
    table: &Map<Table<format::ClientCertificate>>,
    policy: &mut Policy,
) -> Result<()> {
    for (hosts, Table(format::ClientCertificate { cert, key, ca })) in table {
        let hosts = file.convert(hosts, |text| parse_host_pattern(text, Effect::Allow))?;
        let path = |text: &Option<At<String>>| {
            let converted =
                text.as_ref().map(|text| file.convert_sensitive(text, |text| file.path(text)));
            Ok(converted.transpose()?.map(|path| path.value))
        };
        let (Some(cert), Some(key), ca) = (path(cert)?, path(key)?, path(ca)?) else {
            return Err(hosts.origin.error(Fault::IncompleteClientCertificate));
        };
        policy.client_certificates.retain(|earlier| earlier.hosts.value != hosts.value);
        policy.client_certificates.push(ClientCertificate { hosts, cert, key, ca });
    }
    Ok(())
}

pub fn aws(file: &Document<'_>, table: &format::Aws, policy: &mut Policy) -> Result<()> {
    let format::Aws { profile, region, endpoint, buckets, services } = table;
    select(policy, "aws");
    let cloud = &mut policy.aws;
    cloud.profile = file.optional(profile, profile_name)?.or(cloud.profile.take());
    cloud.region = file.optional(region, plain_name)?.or(cloud.region.take());
    if let Some(url) = endpoint {
        cloud.endpoint = Some(file.convert_sensitive(url, |text| server_url(text))?.value);
    }
    add_names(file, cloud, buckets, services)
}

pub fn gcloud(file: &Document<'_>, table: &format::Gcloud, policy: &mut Policy) -> Result<()> {
    let format::Gcloud { configuration, project, buckets, services } = table;
    select(policy, "gcloud");
    let cloud = &mut policy.gcloud;
    cloud.profile = file.optional(configuration, plain_name)?.or(cloud.profile.take());
    cloud.project = file.optional(project, profile_name)?.or(cloud.project.take());
    add_names(file, cloud, buckets, services)
}

pub fn github_app(file: &Document<'_>, table: &At<Table<format::GithubApp>>) -> Result<GithubApp> {
    let format::GithubApp { id, key, repositories, permissions, api } = &table.get().0;
    let repository = |text: &str| {
        let is_plain = |word: &str| {
            !word.trim_matches('.').is_empty()
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        let parts = text.split_once('/').filter(|(owner, name)| is_plain(owner) && is_plain(name));
        parts.map(|(owner, name)| (owner.to_owned(), name.to_owned())).ok_or(Fault::NotARepository)
    };
    let (owners, repositories): (Vec<_>, Vec<_>) =
        file.values(repositories, repository)?.into_iter().unzip();
    let (Some(id), Some(key), Some(owner)) = (id, key, owners.first()) else {
        return Err(file.key_of(table).error(Fault::IncompleteGithubApp));
    };
    if owners.iter().any(|other| !other.eq_ignore_ascii_case(owner)) {
        return Err(file.key_of(table).error(Fault::SeveralOwners));
    }
    let api =
        api.as_ref().map(|url| file.convert_sensitive(url, |text| server_url(text))).transpose()?;
    Ok(GithubApp {
        id: match id {
            NumberOrString::Number(number) => number.to_string(),
            NumberOrString::String(text) => text.clone(),
        },
        key: file.convert_sensitive(key, |text| file.path(text))?.value,
        owner: owner.clone(),
        repositories,
        permissions: permissions
            .iter()
            .map(|(name, level)| (name.get().clone(), level.clone()))
            .collect(),
        api: api
            .map(|url| url.value)
            .or_else(|| HttpUrl::parse(GITHUB_API))
            .expect("the default is a URL"),
    })
}

fn select(policy: &mut Policy, preset: &str) {
    presets::named(preset).into_iter().for_each(|preset| policy.select_preset(preset));
}

fn add_names(
    file: &Document<'_>,
    cloud: &mut Cloud,
    buckets: &Strings,
    services: &Strings,
) -> Result<()> {
    let service = |text: &str| match plain_name(text)? {
        name if name == "storage" || name.split(['.', '-']).any(|word| word == "s3") => {
            Err(Fault::WholeStorageService)
        }
        name => Ok(name),
    };
    cloud.buckets.extend(file.convert_all(buckets, plain_name)?);
    cloud.services.extend(file.convert_all(services, service)?);
    Ok(())
}

/// A name that becomes part of a rule, and so must have no wildcard and no separator.
fn plain_name(text: &str) -> Result<String, Fault> {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.split('.').all(|label| !label.is_empty())
        && text.bytes().all(|byte| {
            byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.".contains(&byte)
        });
    if is_plain { Ok(text.into()) } else { Err(Fault::NotAPlainName) }
}

/// A name that becomes an argument or a variable.
fn profile_name(text: &str) -> Result<String, Fault> {
    if text.is_empty() || text.contains(char::is_control) {
        Err(Fault::NotAPlainName)
    } else {
        Ok(text.into())
    }
}

fn server_url(text: &str) -> Result<HttpUrl, Fault> {
    HttpUrl::parse(text)
        .filter(|url| !url.target.host.is_internal() && url.query.is_none())
        .ok_or(Fault::BadApiUrl)
}
