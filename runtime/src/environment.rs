//! Builds the command that starts inside. Its environment starts empty, and gets only the variables
//! that this file adds.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use launcher::{Command, GENERATED_DIR};
use netpolicy::Capture;
use policy::{RunSpec, Source, presets};
use secrets::{Engine, Name, TlsMode};
use workspace::home::Prelude;
use workspace::{BIN_DIR, BROWSER, CA_BUNDLE_FILE, View, git, ssh};

use crate::sources::Vaults;

/// The variables that are copied from the host without a rule in the policy.
const ALWAYS_PASSED: [&str; 16] = [
    "COLORTERM",
    "COLUMNS",
    "EDITOR",
    "FORCE_COLOR",
    "LANG",
    "LANGUAGE",
    "LINES",
    "NO_COLOR",
    "PAGER",
    "PATH",
    "SHELL",
    "TERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "TZ",
    "VISUAL",
];
/// The `LC_*` variables that are also copied. They are listed by name, because terminals and ssh
/// set-ups carry other data in variables that start with `LC_`.
const LOCALE_CATEGORIES: [&str; 13] = [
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
/// The variables in which programs look for the path of a CA bundle.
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

/// Why the command cannot be started as it is given.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum CommandError {
    #[error("name a command to run")]
    Missing,
    #[error(
        "the variable {variable} holds the value of the secret {secret}, so it cannot go inside\nremove it from [env]"
    )]
    SecretInVariable { variable: String, secret: Name },
    #[error(
        "the settings that would go inside as {GENERATED_DIR}/{file} hold the value of {secret}: remove it from yours"
    )]
    SecretInSettings { file: String, secret: Name },
    #[error(
        "the command line holds the value of {0}: your shell has expanded ${0} outside the sandbox\n\
         let a shell inside expand it, as in: sandbox run ... -- sh -c 'command \"${0}\"'"
    )]
    SecretInArgument(Name),
}

/// Builds the command, with a placeholder for each of its secrets.
pub fn command(
    spec: &RunSpec,
    view: &View,
    user: &str,
    command_line: &[OsString],
    vaults: &Vaults,
) -> Result<Command, CommandError> {
    let (project, policy) = (spec.project(), spec.policy());
    let mut variables = variables(spec, view, user);
    refuse_secret_values(vaults, &variables, view, command_line)?;
    variables
        .extend(vaults.command.placeholders().map(|(name, text)| (name.to_string(), text.into())));
    // An MCP server's settings can name its secrets anywhere. A longer name goes first, as it may start with a shorter.
    let mut own =
        Vec::from_iter(vaults.command.placeholders().filter(|_| policy.mcp_server_run.is_some()));
    own.sort_by_key(|(name, _)| std::cmp::Reverse(name.as_str().len()));
    let fill_in = |text: &OsString| match text.to_str() {
        Some(text) => own
            .iter()
            .fold(text.to_owned(), |text, (name, inside)| text.replace(&name.placeholder(), inside))
            .into(),
        None => text.clone(),
    };
    variables.values_mut().for_each(|value| *value = fill_in(value));
    // To verify a server, libpq needs a CA file even where the URL names none.
    if vaults.command.databases().any(|(_, database)| {
        database.engine == Engine::Postgres && database.tls.mode >= TlsMode::VerifyCa
    }) {
        variables
            .entry("PGSSLROOTCERT".into())
            .or_insert(Path::new(GENERATED_DIR).join(CA_BUNDLE_FILE).into());
    }
    let (program, arguments) = command_line.split_first().ok_or(CommandError::Missing)?;
    Ok(Command {
        program: view.program.clone().map_or_else(|| program.clone(), Into::into),
        name: program.clone(),
        arguments: arguments.iter().map(fill_in).collect(),
        environment: variables.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        directory: project.directory.clone(),
        takes_terminal: policy.redaction.output.is_none()
            && crate::terminal::is_whole_foreground_job(),
    })
}

/// Makes a shell run `prelude` silently, and then the command, which starts an agent.
pub fn run_first(command: &mut Command, command_line: &[OsString], prelude: &Prelude) {
    let quoted = |word: &OsStr| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"));
    let before_own_arguments = presets::agent_in(command_line).map_or(0, |(_, index)| index);
    let agent = [&command.program].into_iter().chain(&command.arguments[..before_own_arguments]);
    let agent = Vec::from_iter(agent.map(|word| quoted(word))).join(" ");
    let files = Vec::from_iter(prelude.files.iter().map(|file| quoted(file.as_os_str()))).join(" ");
    let script = format!(
        "agent() {{ {agent} \"$@\"; }}; (set -- {files}; {}\n) </dev/null >/dev/null 2>&1; exec \"$@\"",
        prelude.script
    );
    let program = std::mem::replace(&mut command.program, "/bin/sh".into());
    command.name = "sh".into();
    command.arguments.splice(..0, ["-c".into(), script.into(), "sh".into(), program]);
}

/// Whether this process is the copy of `sandbox` that every sandbox has on its `PATH`.
pub fn is_inside_sandbox() -> bool {
    std::env::current_exe().is_ok_and(|path| path.starts_with(BIN_DIR))
}

/// The command's variables, except for the placeholders. A later source overrides an earlier one:
/// sandbox's defaults, then the host's variables, then `set` under `[env]`.
fn variables(spec: &RunSpec, view: &View, user: &str) -> BTreeMap<String, OsString> {
    let (project, policy) = (spec.project(), spec.policy());
    // A variable that is the source of a secret is never copied.
    let from_host = |name: String| {
        let is_source =
            |source: &Source| matches!(source, Source::Env(variable) if variable.as_str() == name);
        let value = std::env::var_os(&name)
            .filter(|_| !policy.secrets.values().any(|secret| is_source(&secret.source.value)));
        value.map(|value| (name, value))
    };
    let defaults = [
        ("PATH", "/usr/local/bin:/usr/bin:/bin".into()),
        ("HOME", view.home.clone().into()),
        ("PWD", project.directory.clone().into()),
        ("USER", user.into()),
        ("LOGNAME", user.into()),
        ("TMPDIR", "/tmp".into()),
        ("GIT_CONFIG_SYSTEM", Path::new(GENERATED_DIR).join(git::settings::FILE).into()),
    ];
    let bundle =
        CA_VARIABLES.map(|name| (name, Path::new(GENERATED_DIR).join(CA_BUNDLE_FILE).into()));
    let own = defaults.into_iter().chain(bundle).chain(workspace::tools::variables(view));
    let mut variables = BTreeMap::from_iter(view.tool_variables.clone());
    variables.extend(own.map(|(name, value)| (name.into(), value)));
    variables.extend(ssh::agent_inside(view).map(|path| ("SSH_AUTH_SOCK".into(), path.into())));
    variables.extend(policy.logins().next().map(|_| ("BROWSER".into(), BROWSER.into())));
    variables.extend(
        view.git_overrides.as_ref().map(|text| ("GIT_CONFIG_PARAMETERS".into(), text.into())),
    );
    if policy.network.explicit_proxy {
        variables.extend(proxy_variables());
    }
    let always_passed = ALWAYS_PASSED
        .map(String::from)
        .into_iter()
        .chain(LOCALE_CATEGORIES.map(|category| format!("LC_{category}")));
    variables.extend(
        always_passed
            .chain(policy.pass.iter().map(|name| name.value.to_string()))
            .filter_map(from_host),
    );
    variables.extend(
        policy.set.iter().map(|(name, text)| (name.to_string(), text.value.clone().into())),
    );
    if let Some(path) = variables.get_mut("PATH") {
        *path = workspace::search_path(view, path);
    }
    variables
}

/// Fails if a secret's value would get inside through a variable, a generated file or an argument.
fn refuse_secret_values(
    vaults: &Vaults,
    variables: &BTreeMap<String, OsString>,
    view: &View,
    command_line: &[OsString],
) -> Result<(), CommandError> {
    for (name, value) in variables {
        if let Some(secret) = vaults.found_in(value.as_encoded_bytes()) {
            return Err(CommandError::SecretInVariable {
                variable: name.clone(),
                secret: secret.clone(),
            });
        }
    }
    for (name, text) in &view.generated_files {
        if let Some(secret) = vaults.found_in(text.as_bytes()) {
            return Err(CommandError::SecretInSettings {
                file: name.to_string(),
                secret: secret.clone(),
            });
        }
    }
    if let Some(secret) =
        command_line.iter().find_map(|word| vaults.found_in(word.as_encoded_bytes()))
    {
        return Err(CommandError::SecretInArgument(secret.clone()));
    }
    Ok(())
}

/// The variables that point programs to the proxy. Each is set in upper and in lower case, because
/// programs differ in which they read.
fn proxy_variables() -> impl Iterator<Item = (String, OsString)> {
    let url = format!("http://127.0.0.1:{}", Capture::EXPLICIT_PORT);
    let upper_case = [
        ("ALL_PROXY", &*url),
        ("HTTP_PROXY", &url),
        ("HTTPS_PROXY", &url),
        ("NO_PROXY", "localhost,127.0.0.1,::1"),
    ];
    let both = upper_case
        .map(|(name, value)| [name.into(), name.to_lowercase()].map(|name| (name, value.into())));
    both.into_iter().flatten().chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
}
