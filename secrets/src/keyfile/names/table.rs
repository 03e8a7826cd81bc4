//! The table of key files. The first row that matches a name decides.
//!
//! A pattern ignores case. It has at most one `*`, and `?` stands for one character. `dir/name` means
//! a file right in a directory of that name, and `dir//name` a file at any depth under it.

use crate::keyfile::kind::Strictness::{
    AllButPlainNames, AllButPlainValues, EvidentKeys, RandomValues, Tokens,
};
use crate::keyfile::kind::Syntax::{
    Dotenv, GitConfig, Hcl, Htpasswd, Ini, Json, Netrc, Pgpass, Shell, Source, TerraformState,
    Toml, UrlList, Xml, Yaml,
};
use crate::keyfile::kind::{Format, Kind, Syntax};

const DOTENV: &str = "a dotenv file";
const LOGIN: &str = "a tool's login file";
const SETTINGS: &str = "a settings file with keys";
const SECRETS: &str = "a file of secrets";
const PRIVATE_KEY: &str = "a private key";
const STATE: &str = "an infrastructure state file";
const VARIABLES: &str = "a file of infrastructure variables";

/// Any JSON file, which is how a cloud's key files are found under whatever name they were saved.
const ANY_JSON: Kind = Kind::settings("a JSON file with a key", Json, EvidentKeys).common();

/// Some names, and the kind of their files. `None` is for look-alikes that hold no key.
pub(super) struct Row(pub Option<Kind>, pub &'static [&'static str]);

#[rustfmt::skip]
pub(super) static TABLE: &[Row] = &[
    // Source code, documents and encrypted files that are named after `.env`.
    Row(None, &[
        ".env*.ts", ".env*.mts", ".env*.js", ".env*.mjs", ".env*.cjs", ".env*.py", ".env*.rb", ".env*.go",
        ".env*.rs", ".env*.php", ".env*.md", ".env*.enc", ".env*.gpg", ".env*.age", ".env.vault", "go.env",
    ]),
    // Every Android developer has this key, and Firebase's identifiers are shipped in the app.
    Row(None, &["debug.keystore", "google-services.json"]),

    row(Kind::settings(DOTENV, Json, AllButPlainValues), &[".env*.json", "cypress.env.json", "*.private.env.json"]),
    row(Kind::settings(DOTENV, Yaml, AllButPlainValues), &[".env*.yml", ".env*.yaml"]),
    row(Kind::settings(DOTENV, Toml, AllButPlainValues), &[".env*.toml"]),
    row(Kind::settings(DOTENV, Shell, AllButPlainValues), &[".envrc", ".envrc.*", ".env*.sh", "secrets.sh", ".secrets.sh"]),
    row(Kind::settings(DOTENV, Dotenv, AllButPlainValues), &[
        ".env", ".env.*", ".env-*", ".env_*", "*.env", "*.env.local", ".flaskenv", ".dev.vars", ".dev.vars.*",
        "env.local", "*.env.txt", ".secrets", ".secret", ".secret.local", ".renviron",
    ]),

    row(login(Ini), &[
        ".npmrc", ".yarnrc", ".pypirc", "pip.conf", "pip.ini", ".my.cnf", ".pg_service.conf", ".s3cfg", ".boto",
        ".sentryclirc", "sentry.properties", ".databrickscfg", "rclone.conf", ".aws/config", ".oci/config",
    ]),
    row(Kind::settings(LOGIN, Ini, AllButPlainNames), &[".aws/credentials"]),
    row(login(Yaml), &[
        ".yarnrc.yml", ".gemrc", ".condarc", ".bundle/config", "gh/hosts.yml", ".config/hub", "doctl/config.yaml",
        ".kube/config", "kubeconfig", "*.kubeconfig", "kubeconfig*.yaml", "kubeconfig*.yml", "talosconfig",
    ]),
    row(Kind::settings(LOGIN, Yaml, AllButPlainNames), &[".gem/credentials", "gem/credentials"]),
    row(login(Toml), &[".cargo/credentials", "credentials.toml", "auth.toml", "bunfig.toml", ".bunfig.toml"]),
    row(login(Json), &[
        ".docker/config.json", ".dockercfg", ".dockerconfigjson", "auth.json", "credentials.tfrc.json",
        "credentials.json", ".credentials.json", "sftp.json", "sftp-config.json", ".ftpconfig", ".remote-sync.json",
    ]),
    row(login(Hcl), &[".terraformrc", "terraform.rc"]),
    row(login(Xml), &["nuget.config", "settings-security.xml", "*.publishsettings"]),
    row(login(Xml).only_with("<settings"), &["settings.xml"]),
    row(login(Netrc), &[".netrc", "_netrc", ".authinfo"]),
    row(login(Pgpass), &[".pgpass", "pgpass.conf"]),
    row(login(Htpasswd), &["*.htpasswd", ".htdigest"]),
    row(login(UrlList), &[".git-credentials", "git/credentials"]),
    row(login(Ini).only_with("aws_"), &["credentials"]),
    row(Kind::settings(LOGIN, GitConfig, Tokens), &[".gitconfig"]),
    row(Kind::GIT_CONFIG, &[".git/config"]),
    row(Kind::new(LOGIN, Format::Key), &[
        ".vault-token", ".vault_pass", ".vault-pass", ".vault_pass.txt", ".vault_password", ".vault-password",
        ".mylogin.cnf", ".passwd-s3fs", "gcloud/credentials.db", "gcloud/access_tokens.db",
    ]),

    row(settings(Ini), &["gradle.properties", "local.properties", "key.properties", "keystore.properties", "signing.properties"]),
    row(settings(Json), &[
        ".mcp.json", "mcp.json", "mcp_config.json", "*mcp_settings.json", "claude_desktop_config.json",
        "local.settings.json", "appsettings*.json", ".runtimeconfig.json", "*.postman_environment.json",
        "*.postman_globals.json",
    ]),
    row(mixed(Json), &[
        ".claude/settings.local.json", ".claude/settings.json", ".gemini/settings.json", "opencode.json", "opencode.jsonc",
    ]),
    row(settings(Toml), &[".codex/config.toml", "mise.local.toml", ".mise.local.toml"]),
    row(settings(Yaml), &[".aider.conf.yml"]),
    row(settings(Yaml).often_harmless(), &["config/database.yml"]),
    row(mixed(Ini), &["application*.properties"]),
    row(mixed(Yaml), &["application*.yml", "application*.yaml", "*compose.override.yml", "*compose.override.yaml"]),
    row(mixed(Shell), &["env.sh", "setenv.sh"]),
    row(mixed(Source), &["wp-config.php", "settings.local.php", "local_settings.py", "settings_local.py"]),

    row(secrets(Yaml), &["secrets.yml", "secrets.yaml", "secrets.*.yml", "secrets.*.yaml", "*.secrets.yml", "*.secrets.yaml"]),
    row(secrets(Yaml), &["secret.yml", "secret.yaml", "credentials.yml", "credentials.yaml"]),
    row(secrets(Toml), &["secrets.toml", "*.secrets.toml"]),
    row(secrets(Json), &["secrets.json", "secrets.*.json", "*.secrets.json"]),
    row(secrets(Ini), &["secrets.properties", "secrets.ini"]),

    // The first records only the backend's settings, and Terraform stops if a plain one differs.
    row(Kind::settings(STATE, Json, Tokens), &[".terraform/terraform.tfstate"]),
    row(Kind::settings(STATE, TerraformState, AllButPlainNames), &["*.tfstate"]),
    row(Kind::settings(STATE, Json, AllButPlainNames), &[".pulumi//*.json"]),
    row(Kind::settings(VARIABLES, Hcl, Tokens), &["*.tfbackend"]),
    row(Kind::settings(VARIABLES, Hcl, AllButPlainValues), &["*.tfvars", "*.pkrvars.hcl"]),
    row(Kind::settings(VARIABLES, Json, AllButPlainValues), &["*.tfvars.json"]),

    row(Kind::new(PRIVATE_KEY, Format::PossibleKey).common(), &["*truststore.jks", "*truststore.p12", "cacerts.jks"]),
    row(Kind::new(PRIVATE_KEY, Format::Key), &[
        "*.pem", "*.key", "*.ppk", "*.p12", "*.pfx", "*.pkcs12", "*.jks", "*.jceks", "*.keystore", "*.pk8", "*.jwk",
        "*.kdbx", "*.keytab", "*.agekey", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_ecdsa_sk", "id_ed25519_sk",
        "secring.gpg", "git-crypt//default",
    ]),
    // Docker Compose reads each secret from a file of its own.
    row(Kind::new(SECRETS, Format::PossibleToken).common(), &[
        "secrets/*password", "secrets/*passwd", "secrets/*pass", "secrets/*secret", "secrets/*token", "secrets/*key",
        ".secrets/*password", ".secrets/*passwd", ".secrets/*pass", ".secrets/*secret", ".secrets/*token", ".secrets/*key",
    ]),
    // `.p8` is also the extension of PICO-8's games.
    row(Kind::new(PRIVATE_KEY, Format::PossibleKey).common(), &[
        "*.p8", "*.asc", "*.gpg", "*.pgp", "*.der", "*.crt", "*.ovpn", "*.priv", "*.private", "*_rsa", "*_dsa", "*_ecdsa",
        "*_ed25519", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*_key", "*-key", "privkey", "private.txt", ".ssh/identity", ".ssh/key", ".ssh/deploy",
        ".ssh/github", ".ssh/gitlab", ".ssh/bitbucket", ".ssh/google_compute_engine",
    ]),
    row(Kind::new(SECRETS, Format::PossibleToken).common(), &[
        "key.txt", "keys.txt", "*_key.txt", "*-key.txt", "apikey.txt", "*password.txt", "*token.txt", "*secret.txt",
        "privkey.txt", "privatekey.txt", "secretkey.txt", ".token", ".password",
    ]),

    row(ANY_JSON, &["*.json"]),
    // While they save a file, `sed -i`, GNOME's editors and Sublime Text write it under these names.
    row(Kind { strictness: Tokens, ..Kind::new("a temporary file with a key", Format::Unknown) }.common(), &[
        "sed??????", ".goutputstream-*", ".subl*",
    ]),
];

const fn row(kind: Kind, patterns: &'static [&'static str]) -> Row {
    Row(Some(kind), patterns)
}

const fn login(syntax: Syntax) -> Kind {
    Kind::settings(LOGIN, syntax, RandomValues)
}

const fn settings(syntax: Syntax) -> Kind {
    Kind::settings(SETTINGS, syntax, RandomValues)
}

/// For a file that is mostly code or plain settings, so that a random word is most often a hash.
const fn mixed(syntax: Syntax) -> Kind {
    Kind::settings(SETTINGS, syntax, Tokens).often_harmless()
}

const fn secrets(syntax: Syntax) -> Kind {
    Kind::settings(SECRETS, syntax, AllButPlainNames)
}
