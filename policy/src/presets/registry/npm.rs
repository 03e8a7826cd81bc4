//! Finds npm's registries. npm prints them and the paths of its settings files. It prints no token,
//! so the tokens are read from those files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use launcher::GENERATED_DIR;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cache::{self, Answer};
use super::error::RegistryError;
use super::host::{Host, variables};
use super::setup::{Setup, Url};

const NPMRC: &str = "npmrc";

type Settings = BTreeMap<String, String>;

/// What npm prints of its settings, as far as it is needed.
#[derive(Serialize, Deserialize)]
struct Printed {
    registries: Settings,
    /// The global file, and then the user's.
    files: Vec<PathBuf>,
}

impl Answer for Printed {
    const PROGRAM: &str = "npm";

    fn files(&self) -> Vec<&Path> {
        self.files.iter().map(PathBuf::as_path).collect()
    }

    fn urls(&self) -> Vec<&str> {
        self.registries.values().map(String::as_str).collect()
    }
}

pub fn setup(host: &mut Host<'_>) -> Result<Setup, RegistryError> {
    let printed = cache::answer(host, || ask(host))?;
    let saved = saved_settings(host, &printed.files)?;
    let mut registries = saved.clone();
    registries.retain(|key, _| is_registry(key));
    registries.extend(printed.registries);

    // The POST is for `npm audit`, which `npm install` runs too.
    let mut setup = Setup { post_path: Some("/-/npm/v1/security/**"), ..Setup::default() };
    let mut npmrc = String::from("update-notifier=false\n");
    // In reverse, so that the default registry comes first, and its token is NPM_TOKEN.
    for (key, url) in registries.into_iter().rev() {
        let url = setup.add_registry(&url)?;
        npmrc += &format!("{key}={}\n", url.with_login(""));
        let prefix = format!("//{}{}/:", url.host, url.path);
        if let Some((kind, value)) = login(&saved, &url)
            && !npmrc.contains(&format!("\n{prefix}"))
        {
            let placeholder = setup.add_token("NPM_TOKEN", value, vec![url]);
            npmrc += &format!("{prefix}{kind}={placeholder}\n");
        }
    }
    setup.env.push(("NPM_CONFIG_GLOBALCONFIG", format!("{GENERATED_DIR}/{NPMRC}")));
    Ok(Setup { generated_file: Some((NPMRC, npmrc)), ..setup })
}

fn ask(host: &Host<'_>) -> Result<Printed, RegistryError> {
    let printed: Value = host
        .ask("npm", &["config", "list", "--json", "--no-update-notifier", "--logs-max=0"])
        .map_err(|cause| RegistryError::Query { program: "npm", cause })?;
    let mut registries = Settings::new();
    for (key, value) in printed.as_object().ok_or(RegistryError::NoNpmSettings)? {
        // npm masks a password in a URL, or leaves such a setting out. Then the saved one counts.
        if let Some(url) = value.as_str().filter(|url| is_registry(key) && !url.contains("***")) {
            registries.insert(key.clone(), url.into());
        }
    }
    let files = ["globalconfig", "userconfig"].iter().filter_map(|key| printed[key].as_str());
    Ok(Printed { registries, files: files.map(Into::into).collect() })
}

fn is_registry(key: &str) -> bool {
    key == "registry" || key.starts_with('@') && key.ends_with(":registry")
}

/// The settings in npm's global file, in the user's file, and in `npm_config_*` variables.
fn saved_settings(host: &mut Host<'_>, files: &[PathBuf]) -> Result<Settings, RegistryError> {
    let mut saved = Settings::new();
    for file in files {
        let text = host.read(file)?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        saved.extend(pairs.map(|(key, value)| (expand(key), expand(value))));
    }
    for (name, value) in variables() {
        saved.extend(name.strip_prefix("npm_config_").map(|key| (key.into(), value)));
    }
    Ok(saved)
}

/// The credential of a registry, as the name of npm's setting and its value. It comes from the URL
/// itself, else from the settings for the registry's path, else from those for a path above it.
fn login(saved: &Settings, url: &Url) -> Option<(&'static str, String)> {
    if let Some((user, password)) = &url.login {
        return Some(basic_auth(user, password.as_bytes()));
    }
    let get = |key: &str| {
        let setting = |slash| saved.get(&format!("//{}{}{slash}:{key}", url.host, url.path));
        ["/", ""].into_iter().filter_map(setting).find(|value| !value.is_empty())
    };
    let whole = ["_authToken", "_auth"].into_iter().find_map(|key| Some((key, get(key)?.clone())));
    let in_parts =
        || Some(basic_auth(get("username")?, &BASE64_STANDARD.decode(get("_password")?).ok()?));
    let above = || if url.path.is_empty() { None } else { login(saved, &url.parent()) };
    whole.or_else(in_parts).or_else(above)
}

fn basic_auth(user: &str, password: &[u8]) -> (&'static str, String) {
    ("_auth", BASE64_STANDARD.encode([user.as_bytes(), b":", password].concat()))
}

/// Reads a key or a value of an `.npmrc`: without quotes or a comment, and with each `${NAME}`
/// replaced by that variable.
fn expand(text: &str) -> String {
    let text = text.trim();
    let quoted =
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.split(quote).next());
    let mut parts = quoted.or(text.split([';', '#']).next()).unwrap_or_default().trim().split("${");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
        expanded += &std::env::var(name.trim_end_matches('?')).unwrap_or_default();
        expanded += rest;
    }
    expanded
}
