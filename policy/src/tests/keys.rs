//! Every key of a policy file reaches the compiled policy.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use launcher::observe::FileEvents;
use secrets::Placeholder;

use super::{Fixture, schema_keys, texts};
use crate::mcp::Server;
use crate::{OutputFormat, Permission, Policy, Secret, Source};

const EVERY_KEY: &str = r#"
extends = ["base.toml"]
nested = true
door = "door.toml"

[filesystem]
read = ["~/notes"]
write = ["out"]
hide = ["*.pem"]
unhide = ["public.pem"]
toolchains = false
sockets = ["/run/db.sock"]
devices = ["/dev/dri"]

[env]
pass = ["EDITOR"]
set = { MODE = "test" }

[network]
allow = ["api.example.com"]
deny = ["ads.example.com"]
unlisted = "ask"
inspect = ["api.example.com"]
ca_files = ["ca.crt"]
hosts = { "db.example.com" = "192.0.2.7" }
publish = [3000]
stand_ins = ["100.70.0.0/16"]
capture = "proxy"
client_certificates = { "api.example.com" = { cert = "c.pem", key = "c.key", ca = "c.crt" } }

[secrets.FROM_COMMAND]
hosts = ["api.example.com"]
from = { command = ["vault", "read"] }
requests = ["POST /v1/orders"]
in = ["query"]
plaintext = true
placeholder = true
exclusive = true
expires = "8h"
max_uses = 3
rate = "30/min"
refresh = "10m"
timeout = "5s"
token_hosts = ["api.example.com"]

[secrets.FROM_ENV]
hosts = ["mcp.example.com"]
from = { env = "OUTER" }

[secrets.FROM_FILE]
hosts = ["api.example.com"]
from = { file = "key.txt" }
keep_tokens = false

[secrets.FROM_APP]
hosts = ["api.example.com"]
from.github_app = { id = 7, key = "app.pem", repositories = ["acme/shop"], permissions = { contents = "read" }, api = "https://git.example.com/api/v3" }

[secrets.FROM_DOTENV]
hosts = ["api.example.com"]
from = { dotenv = "keys.env", variable = "INNER" }

[mcp.remote]
url = "https://mcp.example.com/mcp"
secret = "FROM_ENV"
header = "X-Api-Key"
tools = { search = "allow", close = "ask" }
resources = ["note://*"]
prompts = true
timeout = "30s"

[mcp.guarded]
url = "https://mcp.example.com/guarded"
oauth = { client_id = "mine", callback_port = 7777, scopes = ["read"] }

[mcp.local]
command = ["node", "./server.mjs"]
allow = ["files.example.com"]
env = { LEVEL = "debug" }
read = ["data"]

[ssh]
keys = ["SHA256:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU"]
sign = true

[aws]
profile = "work"
region = "eu-west-1"
endpoint = "https://s3.example.com"
buckets = ["ours"]
services = ["sts"]

[gcloud]
configuration = "work"
project = "shop"
buckets = ["ours"]
services = ["run"]

[approvals]
timeout = "10s"
unattended_tools = "allow"
builtin_tools = false

[lens]
files = "all"
processes = false
max_size = "2M"
keep = "forever"
otlp = "http://localhost:4318"

[redact]
patterns = ["emp-[0-9]{6}"]
replacement = "[gone]"
output = "acp"

[checkpoints]
enabled = false
exclude = ["/datasets/", "!.next"]
max_size = "3G"
keep = "2d"

[limits]
time = "2h"
memory = "1.5G"
processes = 64
"#;

fn with_every_key(check: impl FnOnce(&Fixture, &Policy)) {
    let fixture = Fixture::with_policy(EVERY_KEY);
    fixture.write("base.toml", "");
    fixture.write("door.toml", "");
    fixture.write("ca.crt", &rcgen::generate_simple_self_signed([]).unwrap().cert.pem());
    check(&fixture, fixture.spec().policy());
}

fn secret<'a>(policy: &'a Policy, name: &str) -> &'a Secret {
    &policy.secrets[&name.parse().unwrap()]
}

/// So the reader accepts each key of the schema, and a new key fails here until it is tested below.
#[test]
fn the_example_has_exactly_the_keys_of_the_schema() {
    let in_schema = BTreeSet::from_iter(schema_keys().into_iter().map(|(path, _)| path));
    let mut in_example = BTreeSet::new();
    let mut tables = vec![(Vec::new(), EVERY_KEY.parse::<toml::Table>().unwrap())];
    while let Some((above, table)) = tables.pop() {
        let child = |name: &str| [above.clone(), vec![name.to_owned()]].concat();
        for (name, value) in table {
            let path =
                if in_schema.contains(&child("NAME")) { child("NAME") } else { child(&name) };
            tables.extend(value.as_table().map(|table| (path.clone(), table.clone())));
            in_example.insert(path);
        }
    }
    assert_eq!(in_example, in_schema);
}

#[test]
fn top_level_keys() {
    with_every_key(|fixture, policy| {
        assert!(policy.nested);
        assert_eq!(policy.door().unwrap().value, &fixture.path("door.toml"));
        let names = ["base.toml", "ca.crt", "door.toml", "sandbox.toml"];
        assert!(policy.files.keys().eq(&names.map(|name| fixture.path(name))));
    });
}

#[test]
fn filesystem_and_env() {
    with_every_key(|fixture, policy| {
        assert_eq!(policy.read[0].value, fixture.project.home.real.join("notes"));
        assert_eq!(policy.write[0].value, fixture.path("out"));
        assert!(policy.hide[0].hides(&fixture.path("a/b.pem")));
        assert!(policy.unhide[0].matches(&fixture.path("public.pem")));
        assert!(policy.without_toolchains);
        assert_eq!(policy.sockets[0].value, Path::new("/run/db.sock"));
        assert_eq!(policy.devices[0].value, Path::new("/dev/dri"));
        assert_eq!(policy.pass[0].value.as_str(), "EDITOR");
        assert_eq!(policy.set[&"MODE".parse().unwrap()].value, "test");
    });
}

#[test]
fn network() {
    with_every_key(|fixture, policy| {
        let network = &policy.network;
        assert_eq!(texts(&network.allow)[0], "api.example.com");
        assert_eq!(texts(&network.deny), ["ads.example.com"]);
        assert_eq!(texts(&network.inspect), ["api.example.com:*"]);
        assert!(network.ask && network.explicit_proxy);
        assert_eq!(policy.ca_files, [fixture.path("ca.crt")]);
        assert_eq!(texts(network.pins.keys()), ["db.example.com"]);
        assert_eq!(texts(network.pins.values().flatten()), ["192.0.2.7"]);
        assert_eq!(texts(&network.publish), ["3000"]);
        assert!(format!("{:?}", network.stand_ins).contains("100.70.0.0"));
    });
}

#[test]
fn secrets() {
    with_every_key(|fixture, policy| {
        let Secret { spec, source, .. } = secret(policy, "FROM_COMMAND");
        assert_eq!(texts(&spec.hosts), ["api.example.com"]);
        assert_eq!(spec.plaintext, spec.hosts);
        assert_eq!(texts(spec.requests.iter().flatten()), ["POST /v1/orders"]);
        assert_eq!(texts(spec.places()), ["query"]);
        assert!(matches!(spec.placeholder, Placeholder::Lookalike) && spec.exclusive);
        assert!(spec.limits.expires.is_some() && spec.limits.rate.is_some());
        assert_eq!(spec.limits.max_uses, Some(3));
        let Source::Command(program) = &source.value else { panic!("not a command") };
        assert_eq!((program.path.to_str(), &*program.arguments[0]), (Some("vault"), "read"));
        assert_eq!((program.refresh.unwrap().0.as_secs(), program.timeout.0.as_secs()), (600, 5));

        let from_env = &secret(policy, "FROM_ENV").source.value;
        assert!(matches!(from_env, Source::Env(name) if name.as_str() == "OUTER"));
        assert!(policy.source_files().any(|path| path == fixture.path("key.txt")));
        let (_, from_dotenv) = policy.dotenv_secrets().next().unwrap();
        assert_eq!(from_dotenv.variable.as_str(), "INNER");
        assert!(policy.dotenv_sources().eq([fixture.path("keys.env")]));
        assert!(policy.source_files().all(|path| path != from_dotenv.real));
    });
}

#[test]
fn credentials() {
    with_every_key(|fixture, policy| {
        assert_eq!(texts(&secret(policy, "FROM_COMMAND").spec.token_hosts), ["api.example.com"]);
        assert!(!secret(policy, "FROM_FILE").spec.keeps_tokens);
        let Source::GithubApp(app) = &secret(policy, "FROM_APP").source.value else {
            panic!("not an app")
        };
        assert_eq!(
            (
                &*app.id,
                &*app.owner,
                &*app.repositories[0],
                &*app.permissions["contents"],
                &*app.api.path
            ),
            ("7", "acme", "shop", "read", "/api/v3")
        );
        assert!(policy.source_files().any(|path| path == fixture.path("app.pem")));

        let certificate = &policy.client_certificates[0];
        assert_eq!(
            [&certificate.cert, &certificate.key, certificate.ca.as_ref().unwrap()],
            ["c.pem", "c.key", "c.crt"].map(|name| fixture.path(name)).each_ref()
        );
        assert!(policy.ssh.as_ref().is_some_and(|ssh| ssh.keys.len() == 1 && ssh.may_sign_commits));
        let oauth = &policy.mcp["guarded"].oauth.as_ref().unwrap().value;
        assert_eq!(
            (oauth.client_id.as_deref(), oauth.callback_port, oauth.scopes.clone()),
            (Some("mine"), Some(7777), Some(vec!["read".into()]))
        );
    });
}

#[test]
fn clouds() {
    with_every_key(|_, policy| {
        assert!(
            matches!(&secret(policy, "AWS_SECRET_ACCESS_KEY").source.value, Source::Aws { profile: Some(name), .. } if name == "work")
        );
        assert!(
            matches!(&secret(policy, crate::GCLOUD_TOKEN).source.value, Source::Gcloud { configuration: Some(name) } if name == "work")
        );
        let variables = ["AWS_REGION", "AWS_ENDPOINT_URL", "GOOGLE_CLOUD_PROJECT"]
            .map(|name| &*policy.set[&name.parse().unwrap()].value);
        assert_eq!(variables, ["eu-west-1", "https://s3.example.com", "shop"]);
        let rules = texts(&policy.network.allow).join("\n");
        for part in ["/ours/**", "POST s3.example.com:443/\n", "/b/ours/", "run.googleapis.com"] {
            assert!(rules.contains(part), "no {part} in {rules}");
        }
    });
}

#[test]
fn mcp() {
    with_every_key(|fixture, policy| {
        let (remote, local) = (&policy.mcp["remote"], &policy.mcp["local"]);
        assert_eq!(remote.url().unwrap().path, "/mcp");
        assert!(policy.withholds(&"FROM_ENV".parse().unwrap()));
        assert_eq!(remote.header().name, "x-api-key");
        assert_eq!(remote.allowlist.tools["search"], Permission::Allow);
        assert_eq!(remote.allowlist.tools["close"], Permission::Ask);
        assert_eq!(remote.allowlist.resources, ["note://*"]);
        assert_eq!(remote.allowlist.prompts, ["*"]);
        assert_eq!(remote.timeout.0, Duration::from_secs(30));

        let Server::Command(program, arguments) = &local.server.as_ref().unwrap().value else {
            panic!("not a command");
        };
        assert_eq!(program, Path::new("node"));
        assert_eq!(Path::new(&arguments[0]), fixture.path("server.mjs"));
        assert_eq!(local.allow[0].value.to_string(), "files.example.com");
        assert_eq!(texts(local.env.keys()), ["LEVEL"]);
        assert_eq!(local.read[0].value, fixture.path("data"));
    });
}

#[test]
fn approvals_lens_redact_and_limits() {
    with_every_key(|_, Policy { approvals, lens, redaction, limits, .. }| {
        assert_eq!(approvals.timeout.0, Duration::from_secs(10));
        assert!(approvals.allows_unattended_tools && !approvals.builtin_tools);
        assert!(
            lens.observe_options().files == FileEvents::All && !lens.observe_options().processes
        );
        assert_eq!((lens.max_size(), lens.keep.to_string()), (2 << 20, "forever".into()));
        assert!(lens.otlp.is_some());
        assert_eq!((redaction.rules.patterns.len(), &*redaction.rules.replacement), (1, "[gone]"));
        assert!(redaction.output == Some(OutputFormat::Acp));
        assert_eq!(limits.time, Some(Duration::from_secs(7200)));
        assert_eq!((limits.memory, limits.processes), (Some(3 << 29), Some(64)));
    });
}

#[test]
fn checkpoints() {
    with_every_key(|_, Policy { checkpoints, .. }| {
        assert!(!checkpoints.enabled);
        assert_eq!(checkpoints.exclude, ["/datasets/", "!.next"]);
        assert_eq!(checkpoints.max_bytes, 3 << 30);
        assert_eq!(checkpoints.keep, Some(Duration::from_secs(2 * 24 * 3600)));
    });
}
