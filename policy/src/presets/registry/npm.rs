//! npm names its registries and its files. It prints no token, so those are read from the files.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use launcher::GENERATED_DIR;

use super::setup::{Host, Setup, Url, variables};

pub(super) fn setup(host: &Host<'_>) -> Result<Setup> {
    let config =
        host.ask("npm", &["config", "list", "--json", "--no-update-notifier", "--logs-max=0"])?;
    let mut saved = BTreeMap::new();
    for file in ["globalconfig", "userconfig"].iter().filter_map(|key| config[key].as_str()) {
        let text = host.settings(file.as_ref())?;
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        saved.extend(pairs.map(|(key, value)| (expanded(key), expanded(value))));
    }
    saved.extend(variables().into_iter().filter_map(|(name, value)| {
        Some((name.to_owned().strip_prefix("npm_config_")?.into(), value))
    }));

    let mut setup = Setup { posts: Some("/-/npm/v1/security/**"), ..Setup::default() };
    let mut text = String::from("update-notifier=false\n");
    let entries = config.as_object().context("npm has printed no settings")?;
    let mut registries: BTreeMap<_, _> =
        saved.iter().map(|(key, url)| (key, url.as_str())).collect();
    // It masks a password in a URL, or leaves such a setting out.
    registries.extend(
        entries
            .iter()
            .filter_map(|(key, url)| Some((key, url.as_str().filter(|url| !url.contains("***"))?))),
    );
    registries
        .retain(|key, _| *key == "registry" || key.starts_with('@') && key.ends_with(":registry"));
    for (key, url) in registries.into_iter().rev() {
        let url = setup.add_registry(url)?;
        text += &format!("{key}={}\n", url.with_login(""));
        let place = format!("//{}{}/", url.host, url.path);
        if let Some((kind, value)) =
            login(&saved, &url).filter(|_| !text.contains(&format!("\n{place}:")))
        {
            text += &format!("{place}:{kind}={}\n", setup.add_token("NPM_TOKEN", value, vec![url]));
        }
    }
    setup.env.push(("NPM_CONFIG_GLOBALCONFIG", format!("{GENERATED_DIR}/npmrc")));
    Ok(Setup { file: Some(("npmrc", text)), ..setup })
}

/// The one for the registry's own path, else for the nearest path above it.
fn login(saved: &BTreeMap<String, String>, url: &Url) -> Option<(&'static str, String)> {
    let mut urls = std::iter::successors(Some(url.clone()), |url| {
        (!url.path.is_empty()).then(|| url.parent())
    });
    let basic = |user: &str, password: &[u8]| {
        ("_auth", BASE64_STANDARD.encode([user.as_bytes(), b":", password].concat()))
    };
    let in_url = url.login.as_ref().map(|(user, password)| basic(user, password.as_bytes()));
    in_url.or(urls.find_map(|Url { host, path, .. }| {
        let get = |key| {
            ["/", ""].iter().find_map(|end| {
                saved.get(&format!("//{host}{path}{end}:{key}")).filter(|value| !value.is_empty())
            })
        };
        let whole =
            ["_authToken", "_auth"].into_iter().find_map(|key| Some((key, get(key)?.clone())));
        whole.or_else(|| {
            Some(basic(get("username")?, &BASE64_STANDARD.decode(get("_password")?).ok()?))
        })
    }))
}

/// Without quotes or a comment, and with each `${NAME}` replaced.
fn expanded(text: &str) -> String {
    let text = text.trim();
    let quoted =
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.split(quote).next());
    let mut parts = quoted.or(text.split([';', '#']).next()).unwrap_or_default().trim().split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.filter_map(|part| part.split_once('}')).fold(start, |text, (name, rest)| {
        text + &std::env::var(name.trim_end_matches('?')).unwrap_or_default() + rest
    })
}
