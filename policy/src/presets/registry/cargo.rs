//! Stable cargo cannot print its settings. Outside a project they are its home's files and the
//! environment, and its cache of indexes says where each registry keeps its packages.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::setup::{CARGO_CONFIG, Host, Setup, Url, variables};

pub(super) fn setup(host: &Host<'_>) -> Result<Setup> {
    let variables = variables();
    let home = common::paths::from_variable("CARGO_HOME");
    let home = home.unwrap_or(host.project.state.home.join(".cargo"));
    let read = |name: &str| -> Result<Value> {
        let file = Some(home.join(name))
            .filter(|old| old.exists())
            .unwrap_or(home.join(format!("{name}.toml")));
        host.toml(&file)
    };
    let (config, credentials) = (read("config")?, read("credentials")?);
    let entries = |table: &str| config[table].as_object().cloned().unwrap_or_default();
    let mut setup = Setup::default();
    let mut inside = json!({"registry": {"global-credential-providers": ["cargo:token"]}});

    let mut downloads = Vec::new();
    for entry in fs::read_dir(home.join("registry/index")).into_iter().flatten().flatten() {
        let cached =
            serde_json::from_str::<Value>(&host.settings(&entry.path().join("config.json"))?);
        if let Some(download) = cached.ok().and_then(|own| Url::parse(own["dl"].as_str()?))
            && let Some((index, _hash)) = entry.file_name().to_string_lossy().rsplit_once('-')
        {
            downloads.push((index.to_owned(), download));
        }
    }

    for (name, source) in entries("source") {
        if let Some(other) = source["replace-with"].as_str() {
            inside["source"][&name]["replace-with"] = other.into();
        }
        if let Some(index) = source["registry"].as_str() {
            inside["source"][&name]["registry"] =
                add_index(&mut setup, index).map(|_| index)?.into();
        }
    }
    let named = variables
        .keys()
        .filter_map(|name| name.strip_prefix("CARGO_REGISTRIES_")?.strip_suffix("_INDEX"));
    let named = named.map(|name| (name.to_lowercase().replace('_', "-"), Value::Null));
    let mut registries: serde_json::Map<_, _> = named.collect();
    registries.extend(entries("registries"));
    for (name, registry) in registries {
        let variable =
            |key| format!("CARGO_REGISTRIES_{}_{key}", name.to_uppercase().replace('-', "_"));
        let set = |key| variables.get(&variable(key)).map(String::as_str);
        let Some(index) = set("INDEX").or(registry["index"].as_str()) else { continue };
        let url = add_index(&mut setup, index)?;
        inside["registries"][&name]["index"] = index.into();
        let token = set("TOKEN")
            .or(credentials["registries"][&name]["token"].as_str())
            .or(registry["token"].as_str());
        if let Some(token) =
            token.filter(|_| !setup.tokens.iter().any(|own| own.name == variable("TOKEN")))
        {
            let own = downloads
                .iter()
                .filter(|(_, own)| own.host == url.host)
                .map(|(_, own)| own.clone());
            setup.add_token(&variable("TOKEN"), token.into(), own.chain([url.parent()]).collect());
        }
    }

    for (index, download) in downloads {
        let is_set = setup.hosts.iter().any(|own| own.split(':').next() == Some(&index));
        setup.hosts.extend(
            Url::parse(&format!("https://{index}"))
                .filter(|_| !is_set && index.contains(char::is_alphabetic) && index.contains('.'))
                .map(|url| url.host),
        );
        setup.hosts.insert(download.host);
    }
    ensure!(
        !setup.hosts.is_empty(),
        "cargo has used no registry here yet: run `cargo info serde` once, outside"
    );
    Ok(Setup { file: Some((CARGO_CONFIG, toml::to_string(&inside)?)), ..setup })
}

fn add_index(setup: &mut Setup, index: &str) -> Result<Url> {
    let url = setup.add_registry(index)?;
    ensure!(
        url.login.is_none(),
        "a registry's address holds a password: move it to credentials.toml"
    );
    if !index.starts_with("sparse+") {
        setup.posts = Some("/git-upload-pack");
    }
    Ok(url)
}
