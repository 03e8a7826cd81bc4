//! The shape of a policy file. serde reads a file into these types, and the JSON Schema is derived
//! from them, so each doc comment here is also the text that an editor shows.
//!
//! `errorMessage` replaces the usual message for a value of the wrong type.
//!
//! An enum of words has `variant_identifier`, so that it is read only from a string. Without that,
//! serde would take the table `{ allow = [] }` for the word "allow".

use std::num::{NonZeroU16, NonZeroU64};

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use super::value::{At, Map, Strings, Table};
use crate::presets;

/// The message for a `from` that is anything but one source.
pub const ONE_SOURCE: &str = "from takes exactly one of env, file, dotenv, command and github_app, as in from = { env = \"NAME\" }; leave it out for the store";
const NEEDS_UNIT: &str = "give a unit, in quotes, as in time = \"2h\" or memory = \"512M\"";

/// What commands may do under `sandbox run`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "sandbox.toml")]
pub struct PolicyToml {
    /// Presets and other policy files that this one builds on.
    #[schemars(schema_with = "presets_or_files")]
    pub extends: Strings,
    /// Lets a sandbox start inside this one, at the cost of Landlock's file rules.
    pub nested: Option<bool>,
    /// The rules file of a data door, which the agent gets as the MCP server `door`.
    pub door: Option<At<String>>,
    /// What is visible besides the workspace.
    pub filesystem: Table<Filesystem>,
    /// The environment, which starts empty.
    pub env: Table<Env>,
    /// What the command may connect to. With no rule, there is no network.
    pub network: Table<Network>,
    /// Keys that commands can use and cannot read, by the name of their variable.
    pub secrets: Map<Table<Secret>>,
    /// The keys in your SSH agent that the command may use.
    pub ssh: Option<At<Table<Ssh>>>,
    /// What the command may use of AWS, with your credentials. It applies the preset `aws`.
    pub aws: Option<Table<Aws>>,
    /// What the command may use of Google Cloud, with your login. It applies the preset `gcloud`.
    pub gcloud: Option<Table<Gcloud>>,
    /// MCP servers, by name.
    pub mcp: Map<Table<Mcp>>,
    /// How the user is asked.
    pub approvals: Table<Approvals>,
    /// What is kept so that a run can be undone.
    pub checkpoints: Table<Checkpoints>,
    /// What is logged, and what happens to the log.
    pub lens: Table<Lens>,
    /// What is removed from the log, besides secrets and well-known keys.
    pub redact: Table<Redact>,
    /// The time, memory and processes that a run may use.
    pub limits: Table<Limits>,
}

/// `[filesystem]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filesystem {
    /// Paths to show read-only.
    pub read: Strings,
    /// Paths to show writable.
    pub write: Strings,
    /// Patterns to hide, as in `.gitignore`. `.env` and `.env.local` are hidden already.
    pub hide: Strings,
    /// Patterns to show although `hide` or a default hides them.
    pub unhide: Strings,
    /// `false` leaves out the toolchains under your home directory.
    pub toolchains: Option<bool>,
    /// Unix sockets to connect to, such as "$SSH_AUTH_SOCK".
    pub sockets: Strings,
    /// Devices, or directories of them, such as "/dev/dri".
    pub devices: Strings,
}

/// `[env]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Env {
    /// Variables to copy from outside.
    pub pass: Strings,
    /// Variables with fixed values.
    pub set: Map<String>,
}

/// `[network]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// `HOST`, `*.DOMAIN`, `**.DOMAIN`, `HOST:PORT`, a CIDR range, `localhost:PORT` or `METHOD HOST/PATH`.
    pub allow: Strings,
    /// Rules that win over `allow`.
    pub deny: Strings,
    /// What happens to a call that no rule matches. Default: "block".
    pub unlisted: Option<Unlisted>,
    /// Hosts whose TLS is intercepted, to log each request.
    pub inspect: Strings,
    /// PEM files with more CAs to trust.
    pub ca_files: Strings,
    /// The certificates that the proxy shows to servers, by host. Their keys stay outside.
    pub client_certificates: Map<Table<ClientCertificate>>,
    /// Addresses to use in place of DNS, by host name.
    pub hosts: Map<Addresses>,
    /// Ports inside to open on the host's loopback.
    #[schemars(extend("errorMessage" = "publish must be a list of ports, such as [3000]"))]
    pub publish: Vec<NonZeroU16>,
    /// The address ranges that names resolve to inside.
    pub stand_ins: Option<At<Vec<String>>>,
    /// How traffic reaches the proxy. "proxy" is for a kernel without tproxy.
    pub capture: Option<Capture>,
}

/// A secret. Inside, the variable of this name holds a placeholder.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Secret {
    /// The hosts that may get the value. Allow them under `[network]` too. A database's URL needs none.
    pub hosts: Option<At<Strings>>,
    /// Where the value comes from. Default: the secret store.
    #[schemars(extend("errorMessage" = ONE_SOURCE))]
    pub from: Option<At<Table<Source>>>,
    /// The requests that may carry it, such as "POST /v1/orders".
    pub requests: Option<Strings>,
    /// Where it is swapped in: header, header:NAME, path, query, body, websocket or sigv4.
    #[serde(rename = "in")]
    pub places: Option<Strings>,
    /// Whether it may be sent over plain HTTP.
    pub plaintext: Option<bool>,
    /// `true` for a placeholder that looks like the value, or a text of your own.
    pub placeholder: Option<At<BoolOrString>>,
    /// Whether requests to its hosts are blocked if they carry another credential.
    pub exclusive: Option<bool>,
    /// More hosts that may get the tokens which its hosts issue. They do not get the value itself.
    pub token_hosts: Strings,
    /// `false` lets the command read the tokens that its hosts issue.
    pub keep_tokens: Option<bool>,
    /// When it stops working, such as "8h".
    pub expires: Option<At<String>>,
    /// How many requests of a run may use it.
    pub max_uses: Option<NonZeroU64>,
    /// How fast it may be used, such as "30/min".
    pub rate: Option<At<String>>,
    /// How often a `command` is run again for a new value.
    pub refresh: Option<At<String>>,
    /// How long a `command` may take. Default: "1m".
    pub timeout: Option<At<String>>,
}

/// The source of a secret's value.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    /// A variable outside the sandbox.
    pub env: Option<At<String>>,
    /// A file that holds only the value.
    pub file: Option<At<String>>,
    /// A dotenv file, such as ".env". Inside, it shows the placeholder.
    pub dotenv: Option<At<String>>,
    /// The variable in the `dotenv` file. Default: the secret's name.
    pub variable: Option<At<String>>,
    /// A program that prints the value, and its arguments.
    pub command: Option<At<Vec<String>>>,
    /// A GitHub App, whose installation tokens are the values.
    pub github_app: Option<At<Table<GithubApp>>>,
}

/// A GitHub App.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GithubApp {
    /// The app's ID, or its client ID.
    pub id: Option<NumberOrString>,
    /// The PEM file of its private key.
    pub key: Option<At<String>>,
    /// The repositories that a token is for, such as "acme/shop". They must have one owner.
    pub repositories: Strings,
    /// What a token may do, as in `{ contents = "read" }`. Default: all that the app may.
    pub permissions: Map<String>,
    /// The root of the API, for GitHub Enterprise.
    pub api: Option<At<String>>,
}

/// A client certificate.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientCertificate {
    /// The PEM file of the certificate and its chain.
    pub cert: Option<At<String>>,
    /// The PEM file of its private key.
    pub key: Option<At<String>>,
    /// The PEM file of the server's own CA, if that is a private one.
    pub ca: Option<At<String>>,
}

/// `[ssh]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ssh {
    /// The keys' fingerprints, as `ssh-add -l` prints them. They work only towards allowed hosts.
    pub keys: Strings,
    /// Whether they may sign git's commits and tags.
    pub sign: Option<bool>,
}

/// `[aws]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Aws {
    /// The profile whose credentials are used. Default: the one that the AWS CLI would use.
    pub profile: Option<At<String>>,
    /// The region. Default: the profile's.
    pub region: Option<At<String>>,
    /// The URL of a server that takes AWS's place, such as MinIO.
    pub endpoint: Option<At<String>>,
    /// The S3 buckets to allow.
    pub buckets: Strings,
    /// The other services to allow, such as "lambda".
    pub services: Strings,
}

/// `[gcloud]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gcloud {
    /// The configuration of gcloud whose login is used. Default: the active one.
    pub configuration: Option<At<String>>,
    /// The project. Default: the configuration's.
    pub project: Option<At<String>>,
    /// The Cloud Storage buckets to allow.
    pub buckets: Strings,
    /// The other services to allow, such as "bigquery".
    pub services: Strings,
}

/// How the gateway logs in to an MCP server.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OAuth {
    /// The ID of a public client that you have registered. Default: the gateway registers itself.
    pub client_id: Option<String>,
    /// The port on 127.0.0.1 that this client's redirect URI has. Default: any free one.
    pub callback_port: Option<NonZeroU16>,
    /// The scopes to ask for. Default: those that the server names.
    pub scopes: Option<Vec<String>>,
}

/// An MCP server. Inside, it is at `http://mcp.sandbox.internal/NAME` and at `sandbox mcp NAME`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Mcp {
    /// A server that speaks Streamable HTTP.
    pub url: Option<At<String>>,
    /// A server that speaks stdio, and its arguments. It gets a sandbox of its own.
    pub command: Option<At<Strings>>,
    /// The name of the server's secret, which the agent never gets.
    pub secret: Option<At<OneOrMore>>,
    /// The header that carries the secret to a `url`. Default: "Authorization: Bearer".
    pub header: Option<At<String>>,
    /// How the gateway logs in, if the `url` asks for OAuth.
    pub oauth: Option<At<Table<OAuth>>>,
    /// The tools that the agent may use. It sees no others.
    #[schemars(extend("errorMessage" = "tools is a table, as in tools = { search = \"allow\", close = \"ask\" }"))]
    pub tools: Option<Map<Permission>>,
    /// `true`, or the URIs that the agent may read. A URI may end in `*`.
    pub resources: Option<At<AllOrSome>>,
    /// `true`, or the names of the prompts that the agent may use.
    pub prompts: Option<At<AllOrSome>>,
    /// How long a request may take. Default: "5m".
    pub timeout: Option<At<String>>,
    /// The network rules of the `command`.
    pub allow: Option<Strings>,
    /// Variables for the `command`.
    pub env: Option<Map<String>>,
    /// Paths that the `command` may read.
    pub read: Option<Strings>,
}

/// `[approvals]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// How long a call waits for an answer. Default: "2m".
    pub timeout: Option<At<String>>,
    /// What happens to a tool marked "ask" when nobody is present. Default: "deny".
    pub unattended_tools: Option<Unattended>,
    /// `false` removes the tools `why_blocked`, `request_host` and `collect_secret`.
    pub builtin_tools: Option<bool>,
}

/// `[checkpoints]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Checkpoints {
    /// `false` makes no checkpoints, so that no run can be undone.
    pub enabled: Option<bool>,
    /// What checkpoints leave out, written as in `.gitignore`.
    pub exclude: Strings,
    /// How much the project's checkpoints may take. Default: "10G".
    #[schemars(extend("errorMessage" = NEEDS_UNIT))]
    pub max_size: Option<At<String>>,
    /// How long a run can be undone, or "forever". Default: "14d".
    #[schemars(extend("errorMessage" = NEEDS_UNIT))]
    pub keep: Option<At<String>>,
}

/// `[lens]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Lens {
    /// Which file events are logged. Default: "writes".
    pub files: Option<FileEvents>,
    /// `false` logs no programs, and names none on network events.
    pub processes: Option<bool>,
    /// The largest size of the log. Default: "1G".
    pub max_size: Option<At<String>>,
    /// How long the log is kept, or "forever". Default: "30d".
    pub keep: Option<At<String>>,
    /// The URL of an OTLP/HTTP collector that gets each event.
    pub otlp: Option<At<String>>,
}

/// `[redact]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Redact {
    /// Regular expressions for more text to remove.
    pub patterns: Strings,
    /// The text that replaces a match. Default: `[REDACTED]`.
    pub replacement: Option<String>,
    /// Whether the command's output is redacted too, as text or as ACP.
    #[schemars(extend("errorMessage" = "output is false, true or \"acp\""))]
    pub output: Option<Output>,
}

/// `[limits]`
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The longest that the command may run, such as "2h".
    #[schemars(extend("errorMessage" = NEEDS_UNIT))]
    pub time: Option<At<String>>,
    /// The most memory that it may use, such as "4G".
    #[schemars(extend("errorMessage" = NEEDS_UNIT))]
    pub memory: Option<At<String>>,
    /// The most processes that it may have, counting threads.
    pub processes: Option<NonZeroU64>,
}

/// What happens to a call that no rule matches.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Unlisted {
    Block,
    Ask,
}

/// How traffic reaches the proxy.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Capture {
    Transparent,
    Proxy,
}

/// What happens to a tool marked "ask" when nobody is present.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Unattended {
    Deny,
    Allow,
}

/// Which file events are logged.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum FileEvents {
    Off,
    Writes,
    All,
}

/// "ask" holds each call until the user answers.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "lowercase")]
#[schemars(extend("errorMessage" = "a tool is \"allow\" or \"ask\": leave it out to deny it"))]
pub enum Permission {
    Allow,
    Ask,
}

/// A protocol whose messages are redacted one by one.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "lowercase")]
pub enum Protocol {
    Acp,
}

/// A switch, or a protocol.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Output {
    Switch(bool),
    Protocol(Protocol),
}

/// A switch, or a text.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum BoolOrString {
    Bool(bool),
    String(String),
}

/// A number, or a text.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum NumberOrString {
    Number(u64),
    String(String),
}

/// All, none, or those that are listed.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum AllOrSome {
    All(bool),
    Some(Vec<String>),
}

/// One string, or a list of them.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OneOrMore {
    One(String),
    More(Vec<String>),
}

/// One IP address, or a list of them.
pub type Addresses = OneOrMore;

impl OneOrMore {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::More(texts) => texts,
        }
    }
}

/// Returns the JSON Schema of `sandbox.toml`, for editors.
pub fn schema() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(remove_null)).into_generator();
    generator.into_root_schema_for::<PolicyToml>().to_value()
}

/// Takes `null` out of the schema of an optional key. TOML has no null: such a key is left out.
fn remove_null(schema: &mut Schema) {
    schema.remove("default");
    for keyword in ["type", "enum", "anyOf"] {
        let Some(Value::Array(options)) = schema.get_mut(keyword) else { continue };
        options.retain(|option| !option.is_null() && option != "null" && option["type"] != "null");
        match (keyword, &options.clone()[..]) {
            ("type", [only]) => _ = schema.insert(keyword.into(), only.clone()),
            ("anyOf", [Value::Object(only)]) => {
                schema.remove(keyword);
                for (key, value) in only {
                    schema.ensure_object().entry(key).or_insert(value.clone());
                }
            }
            _ => {}
        }
    }
}

/// The schema of `extends`, which lets an editor complete the names of presets.
fn presets_or_files(_: &mut SchemaGenerator) -> Schema {
    let file = json_schema!({"type": "string", "pattern": "\\.toml$"});
    json_schema!({"type": "array", "items": {"anyOf": [{"enum": presets::names()}, file]}})
}
