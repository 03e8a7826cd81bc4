//! The command as it starts inside, with an environment that is built up from nothing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, bail};
use launcher::{Command, GENERATED_DIR};
use netpolicy::Capture;
use policy::{RunSpec, Source};
use workspace::{BIN_DIR, BUNDLE, View, git, ssh};

use crate::sources::Vaults;

/// These come from the host unasked, as do the locale's categories.
const SAFE: [&str; 13] = [
    "COLORTERM",
    "COLUMNS",
    "FORCE_COLOR",
    "LANG",
    "LANGUAGE",
    "LINES",
    "NO_COLOR",
    "PATH",
    "SHELL",
    "TERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "TZ",
];
/// Terminals and ssh set-ups carry other things in names that start with `LC_`.
const LOCALE: [&str; 13] = [
    "ADDRESS",
    "ALL",
    "COLLATE",
    "CTYPE",
    "IDENTIFICATION",
    "MEASUREMENT",
    "MESSAGES",
    "MONETARY",
    "NAME",
    "NUMERIC",
    "PAPER",
    "TELEPHONE",
    "TIME",
];
const CA_VARIABLES: [&str; 13] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CODEX_CA_CERTIFICATE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

pub fn command(
    spec: &RunSpec,
    view: &View,
    user: &str,
    words: &[OsString],
    vaults: &Vaults,
) -> Result<Command> {
    let (project, policy) = (spec.project(), spec.policy());
    let from_host = |name: String| {
        let is_source =
            |source: &Source| matches!(source, Source::Env(own) if own.as_str() == name);
        let value = std::env::var_os(&name)
            .filter(|_| !policy.secrets.values().any(|secret| is_source(&secret.source.value)));
        value.map(|value| (name, value))
    };
    let own = [
        ("PATH", "/usr/local/bin:/usr/bin:/bin".into()),
        ("HOME", view.home.clone().into()),
        ("PWD", project.directory.clone().into()),
        ("USER", user.into()),
        ("LOGNAME", user.into()),
        ("TMPDIR", "/tmp".into()),
        ("GIT_CONFIG_SYSTEM", Path::new(GENERATED_DIR).join(git::settings::FILE).into()),
    ];
    let bundle = CA_VARIABLES.map(|name| (name, Path::new(GENERATED_DIR).join(BUNDLE).into()));
    let mut variables: BTreeMap<String, OsString> = own
        .into_iter()
        .chain(bundle)
        .chain(workspace::tools::variables(view))
        .map(|(name, value)| (name.into(), value))
        .collect();
    variables.extend(ssh::granted_agent(view).map(|path| ("SSH_AUTH_SOCK".into(), path.into())));
    variables.extend(
        view.git_overrides.as_ref().map(|text| ("GIT_CONFIG_PARAMETERS".into(), text.into())),
    );
    if policy.network.explicit_proxy {
        variables.extend(proxy_variables());
    }
    let safe =
        SAFE.map(String::from).into_iter().chain(LOCALE.map(|category| format!("LC_{category}")));
    variables.extend(
        safe.chain(policy.pass.iter().map(|name| name.value.to_string())).filter_map(from_host),
    );
    variables.extend(
        policy.set.iter().map(|(name, text)| (name.to_string(), text.value.clone().into())),
    );
    if let Some(path) = variables.get_mut("PATH") {
        *path = [BIN_DIR.as_ref(), path.as_os_str()].join(":".as_ref());
    }

    for (name, value) in &variables {
        if let Some(secret) = vaults.found_in(value.as_encoded_bytes()) {
            bail!(
                "the variable {name} holds the value of the secret {secret}, so it cannot go inside\nremove it from [env]"
            );
        }
    }
    for (name, text) in &view.texts {
        if let Some(secret) = vaults.found_in(text.as_bytes()) {
            bail!(
                "the settings that would go inside as {GENERATED_DIR}/{name} hold the value of {secret}: remove it from yours"
            );
        }
    }
    if let Some(secret) = words.iter().find_map(|word| vaults.found_in(word.as_encoded_bytes())) {
        bail!(
            "the command line holds the value of {secret}: your shell has expanded ${secret} outside the sandbox\n\
             let a shell inside expand it, as in: sandbox run ... -- sh -c 'command \"${secret}\"'"
        );
    }
    variables.extend(vaults.own.placeholders().map(|(name, text)| (name.to_string(), text.into())));
    let (program, arguments) = words.split_first().context("name a command to run")?;
    Ok(Command {
        program: view.program.clone().map_or_else(|| program.clone(), Into::into),
        name: program.clone(),
        arguments: arguments.into(),
        environment: variables.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        directory: project.directory.clone(),
        takes_terminal: policy.redaction.output.is_none() && crate::terminal::is_ours_alone(),
    })
}

/// Programs differ in the case that they look for.
fn proxy_variables() -> impl Iterator<Item = (String, OsString)> {
    let url = format!("http://127.0.0.1:{}", Capture::EXPLICIT_PORT);
    let usual = [
        ("ALL_PROXY", &*url),
        ("HTTP_PROXY", &url),
        ("HTTPS_PROXY", &url),
        ("NO_PROXY", "localhost,127.0.0.1,::1"),
    ];
    let both = usual
        .map(|(name, value)| [name.into(), name.to_lowercase()].map(|name| (name, value.into())));
    both.into_iter().flatten().chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
}
