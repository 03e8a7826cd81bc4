//! Finds cargo's registries.
//!
//! Stable cargo cannot print its settings. Outside a project they are the files in cargo's home and
//! the environment, and its cache of indexes says where each registry keeps its packages.

use std::path::Path;

use common::paths;
use serde_json::{Map, Value, json};

use super::error::RegistryError;
use super::host::{Host, variables};
use super::setup::{CARGO_CONFIG, Setup, Url};

/// An index that cargo has used on the host.
struct CachedIndex {
    /// The index's host, as the name of its cache directory has it: without a port.
    host: String,
    /// Where its packages are downloaded from.
    downloads: Url,
}

/// A `[registries.NAME]`, with the variables that override it.
struct Registry {
    name: String,
    index: String,
    token_variable: String,
    token: Option<String>,
}

pub fn setup(host: &mut Host<'_>) -> Result<Setup, RegistryError> {
    let home = paths::from_variable("CARGO_HOME").unwrap_or(host.project.state.home.join(".cargo"));
    let config = read_settings(host, &home, "config")?;
    let credentials = read_settings(host, &home, "credentials")?;
    let cached = cached_indexes(host, &home)?;

    let mut setup = Setup::default();
    let mut inside = json!({"registry": {"global-credential-providers": ["cargo:token"]}});
    for (name, source) in config["source"].as_object().into_iter().flatten() {
        if let Some(other) = source["replace-with"].as_str() {
            inside["source"][name]["replace-with"] = other.into();
        }
        if let Some(index) = source["registry"].as_str() {
            add_index(&mut setup, index)?;
            inside["source"][name]["registry"] = index.into();
        }
    }
    for Registry { name, index, token_variable, token } in registries(&config, &credentials) {
        let url = add_index(&mut setup, &index)?;
        inside["registries"][name]["index"] = index.into();
        // Names that differ only in case, or in - and _, share a variable.
        if let Some(token) = token
            && !setup.tokens.iter().any(|known| known.name == token_variable)
        {
            let downloads = cached.iter().map(|index| index.downloads.clone());
            let urls =
                downloads.filter(|downloads| downloads.host == url.host).chain([url.parent()]);
            setup.add_token(&token_variable, token, urls.collect());
        }
    }
    for index in cached {
        add_cached(&mut setup, index);
    }
    if setup.hosts.is_empty() {
        return Err(RegistryError::CargoHasNoCache);
    }
    Ok(Setup { generated_file: Some((CARGO_CONFIG, toml::to_string(&inside)?)), ..setup })
}

/// Like cargo, this prefers a file's old name, which lacks `.toml`.
fn read_settings(host: &mut Host<'_>, home: &Path, name: &str) -> Result<Value, RegistryError> {
    let old = home.join(name);
    host.read_toml(&if old.exists() { old } else { old.with_extension("toml") })
}

/// Each index has a directory `HOST-HASH` in the cache, with a `config.json` in it.
fn cached_indexes(host: &mut Host<'_>, home: &Path) -> Result<Vec<CachedIndex>, RegistryError> {
    let mut indexes = Vec::new();
    for directory in paths::entries(home.join("registry/index")) {
        let config = host.read(&directory.join("config.json"))?;
        let config: Value = serde_json::from_str(&config).unwrap_or_default();
        let name = directory.file_name().unwrap_or_default().to_string_lossy();
        if let Some(downloads) = config["dl"].as_str().and_then(Url::parse)
            && let Some((host, _hash)) = name.rsplit_once('-')
        {
            indexes.push(CachedIndex { host: host.into(), downloads });
        }
    }
    Ok(indexes)
}

/// The registries that the config or a `CARGO_REGISTRIES_NAME_INDEX` declares.
fn registries(config: &Value, credentials: &Value) -> Vec<Registry> {
    let variables = variables();
    let mut tables: Map<_, _> = variables
        .keys()
        .filter_map(|name| name.strip_prefix("CARGO_REGISTRIES_")?.strip_suffix("_INDEX"))
        .map(|name| (name.to_lowercase().replace('_', "-"), Value::Null))
        .collect();
    tables.extend(config["registries"].as_object().cloned().unwrap_or_default());

    let registry = |(name, table): (String, Value)| {
        let prefix = format!("CARGO_REGISTRIES_{}", name.to_uppercase().replace('-', "_"));
        let variable = |name: &str| variables.get(name).map(String::as_str);
        let index = variable(&format!("{prefix}_INDEX")).or(table["index"].as_str())?.into();
        let token_variable = format!("{prefix}_TOKEN");
        let token = variable(&token_variable)
            .or(credentials["registries"][&name]["token"].as_str())
            .or(table["token"].as_str())
            .map(String::from);
        Some(Registry { name, index, token_variable, token })
    };
    tables.into_iter().filter_map(registry).collect()
}

fn add_index(setup: &mut Setup, index: &str) -> Result<Url, RegistryError> {
    let url = setup.add_registry(index)?;
    if url.login.is_some() {
        return Err(RegistryError::PasswordInIndexUrl);
    }
    // Any other index is a git repository.
    if !index.starts_with("sparse+") {
        setup.post_path = Some("/git-upload-pack");
    }
    Ok(url)
}

/// Allows an index's downloads. The index itself is allowed too if no setting names it, which is
/// how cargo's default registry is found.
fn add_cached(setup: &mut Setup, CachedIndex { host, downloads }: CachedIndex) {
    let is_known = setup.hosts.iter().any(|known| known.split(':').next() == Some(&host));
    let is_domain = host.contains(char::is_alphabetic) && host.contains('.');
    if !is_known && is_domain {
        setup.hosts.extend(Url::parse(&format!("https://{host}")).map(|url| url.host));
    }
    setup.hosts.insert(downloads.host);
}
