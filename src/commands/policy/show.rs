//! `sandbox policy show`: prints everything that a run would be given.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;

use common::text::{comma_separated, escape_path};
use launcher::observe::ObserveOptions;
use launcher::{Access, MaskKind, MountKind};
use lens::retention::Retention;
use lens::table::DIM;
use netpolicy::Host;
use policy::mcp::{Connection, OAuth, Server, Url};
use policy::store::describe::limits as stored_limits;
use policy::{Origin, OutputFormat, Permission, Policy, Secret, Source};
use runtime::Inspection;
use secrets::{Limits, Placeholder};
use workspace::MaskReason;

/// One line of output: a label, a subject, and a remark that may be empty.
type Row = (&'static str, String, String);

/// The labels of the rows that are not named like their keys.
const RENAMED_KEYS: [(&str, &str); 4] = [
    ("unattended", "unattended_tools"),
    ("built-in", "builtin_tools"),
    ("in", "output"),
    ("with", "replacement"),
];

pub fn describe(inspection: &Inspection<'_>) -> io::Result<String> {
    let (project, policy) = (inspection.spec.project(), inspection.spec.policy());
    let path =
        |path: &Option<std::path::PathBuf>| path.as_deref().map_or("none".into(), escape_path);
    let sections = [
        (
            "Project",
            vec![
                row("workspace", path(&project.workspace), ""),
                row("policy", path(&policy.file), ""),
                row(
                    "personal",
                    path(&policy.personal.as_ref().map(|personal| personal.file.clone())),
                    "",
                ),
            ],
        ),
        (
            "Presets",
            policy
                .presets
                .iter()
                .map(|applied| row("preset", applied.preset.name, &applied.summary))
                .collect(),
        ),
        ("Files", files(inspection)?),
        ("Network", network(policy)),
        ("Approvals", of_table(policy, "approvals", approvals(policy))),
        (
            "Secrets",
            policy
                .secrets
                .values()
                .flat_map(|secret| secret_rows(policy, secret))
                .chain(other_credentials(policy))
                .collect(),
        ),
        ("MCP", policy.mcp.iter().flat_map(connection_rows).chain(builtin_tools(policy)).collect()),
        ("Environment", environment(policy)),
        ("Limits", of_table(policy, "limits", limits(policy))),
        ("Checkpoints", of_table(policy, "checkpoints", checkpoints(policy))),
        ("Log", of_table(policy, "lens", log(policy))),
        ("Redaction", of_table(policy, "redact", redaction(policy))),
    ];
    let sections = sections.iter().filter(|(_, rows)| !rows.is_empty()).map(|(title, rows)| {
        let remarked = rows.iter().filter(|(.., remark)| !remark.is_empty());
        let width =
            remarked.map(|(_, subject, _)| subject.chars().count()).max().unwrap_or(0).min(48);
        let lines = rows.iter().map(|(label, subject, remark)| match remark.is_empty() {
            true => format!("  {label:10} {subject}\n"),
            false => format!("  {label:10} {subject:width$}  {DIM}{remark}{DIM:#}\n"),
        });
        format!("{title}\n{}", lines.collect::<String>())
    });
    Ok(sections.collect::<Vec<_>>().join("\n"))
}

fn files(inspection: &Inspection<'_>) -> io::Result<Vec<Row>> {
    let (Inspection { view, masks, .. }, policy) = (inspection, inspection.spec.policy());
    let mounts = view.mounts().filter_map(|(mount, why)| {
        let path = mount.path.display();
        Some(match mount.kind {
            MountKind::Host(Access::Read) => row("read", path, why),
            MountKind::Host(Access::Write) => row("write", path, why),
            MountKind::Private(source) => {
                row("write", path, format!("{why}, kept in {}", source.display()))
            }
            MountKind::Scratch => row("write", path, format!("empty, and {why}")),
            MountKind::Alias(source, access) => row(
                if access == Access::Read { "read" } else { "write" },
                path,
                format!("{why}, from {}", source.display()),
            ),
            MountKind::Socket(_) => row("socket", path, why),
            MountKind::Device => row("device", path, why),
            MountKind::Link(_) | MountKind::Seeded(_) => return None,
        })
    });
    let missing = policy.missing_grants.iter().map(|grant| {
        row("left out", grant.value.display(), format!("{}, but it does not exist", grant.origin))
    });
    let patterns = missing.chain(entries(policy, "hide", &policy.hide)).chain(entries(
        policy,
        "unhide",
        &policy.unhide,
    ));
    let masked = masks.iter().filter_map(|(mask, why)| match mask.kind {
        MaskKind::Hide | MaskKind::Show(_) => Some(row("hidden", mask.path.display(), why)),
        MaskKind::ReadOnly => Some(row("read-only", mask.path.display(), why)),
        MaskKind::Pin | MaskKind::Replace(_) => None,
    });
    let key_files = inspection.key_files()?.into_iter();
    let key_files = key_files.map(|(path, file)| row("masked", path.display(), file));
    let private = inspection.private_git_paths().into_iter();
    let private = private.map(|path| row("private", path.display(), MaskReason::GitConfig));
    Ok(mounts.chain(patterns).chain(masked).chain(key_files).chain(private).collect())
}

fn network(policy: &Policy) -> Vec<Row> {
    let network = &policy.network;
    let mut rows =
        Vec::from_iter(policy.allow_rules().map(|(rule, origin)| row("allow", rule, origin)));
    rows.extend(entries(policy, "deny", &network.deny));
    rows.extend(
        policy
            .exclusive_hosts
            .iter()
            .map(|host| row("exclusive", host, "takes no key but the run's own")),
    );
    rows.extend(entries(policy, "inspect", &network.inspect));
    rows.extend(network.pins.iter().map(|(name, addresses)| {
        let pin = row("pin", format!("{name} = {}", comma_separated(addresses)), "");
        set_by(policy, &format!("network.hosts.{name}"), pin)
    }));
    rows.extend(network.publish.iter().map(|port| {
        written_at(
            row("publish", port, "on the host's loopback"),
            policy.origins.of_entry("publish", port),
        )
    }));
    rows.extend(policy.ca_files.iter().map(|path| path.display()).map(|path| {
        written_at(row("trust CA", &path, ""), policy.origins.of_entry("ca_files", path))
    }));
    rows.extend(network.explicit_proxy.then(|| {
        set_by(
            policy,
            "network.capture",
            row("capture", "proxy", "through the usual variables only"),
        )
    }));
    let unlisted = row(
        if network.ask { "ask" } else { "block" },
        if network.allow.is_empty() { "everything" } else { "everything else" },
        "",
    );
    rows.push(set_by(policy, "network.unlisted", unlisted));
    rows
}

fn secret_rows(policy: &Policy, Secret { spec, source, .. }: &Secret) -> Vec<Row> {
    let from = match &source.value {
        Source::Env(name) => format!("the variable {name}"),
        Source::File(path) => format!("the file {}", path.display()),
        Source::Dotenv(source) => format!("{} in {}", source.variable, source.path.display()),
        Source::Command(program) => {
            let refresh = program.refresh.map(|interval| format!(", again after {interval}"));
            format!("the command {}{}", program.path.display(), refresh.unwrap_or_default())
        }
        Source::GithubApp(app) => format!(
            "the GitHub App {}, for {}/{{{}}}",
            app.id,
            app.owner,
            app.repositories.join(",")
        ),
        Source::Aws { profile, .. } => {
            format!("the AWS CLI, with the profile {}", profile.as_deref().unwrap_or("in use"))
        }
        Source::Gcloud { configuration } => format!(
            "gcloud, with the configuration {}",
            configuration.as_deref().unwrap_or("in use")
        ),
        Source::Tool(_) => "the tool's settings".into(),
        Source::Store(Some(_)) => "the store".into(),
        Source::Store(None) => "the store, which cannot give it: see `sandbox policy check`".into(),
    };
    let placeholder = match &spec.placeholder {
        _ if policy.withholds(&spec.name) => "only for MCP, with no placeholder inside".into(),
        _ if spec.database.is_some() => "its URL, with a placeholder for the password".into(),
        Placeholder::Named => spec.name.placeholder(),
        Placeholder::Lookalike => "a look-alike of its value".into(),
        Placeholder::Given(_) => "the policy's placeholder".into(),
    };
    let mut rows = vec![
        row("name", &spec.name, placeholder),
        row("  from", from, &source.origin),
        row("  hosts", comma_separated(&spec.hosts), ""),
        match &spec.database {
            Some(database) => row("  in", format!("the login to {}", database.engine), ""),
            None => row("  in", comma_separated(spec.places()), ""),
        },
    ];
    rows.extend((!spec.token_hosts.is_empty()).then(|| {
        row(
            "  tokens",
            comma_separated(&spec.token_hosts),
            "get the tokens that it is exchanged for",
        )
    }));
    rows.extend(
        (!spec.keeps_tokens).then(|| row("  tokens", "go to the command", "keep_tokens = false")),
    );
    rows.extend(
        spec.requests.as_ref().map(|requests| row("  requests", comma_separated(requests), "")),
    );
    rows.extend(
        (!spec.plaintext.is_empty())
            .then(|| row("  over HTTP", comma_separated(&spec.plaintext), "")),
    );
    rows.extend(spec.exclusive.then(|| row("  others", "blocked: it is exclusive", "")));
    let Limits { expires, max_uses, rate } = spec.limits;
    rows.extend(expires.map(|expiry| row("  expires", expiry, "")));
    rows.extend(max_uses.map(|max| row("  max_uses", max, "")));
    rows.extend(rate.map(|rate| row("  rate", rate, "")));
    if let Source::Store(Some(entry)) = &source.value {
        rows.extend(
            (!entry.requests.is_empty())
                .then(|| row("  requests", comma_separated(&entry.requests), "stored")),
        );
        rows.extend(
            stored_limits(&entry.limits).iter().map(|limit| row("  limit", limit, "stored")),
        );
    }
    rows
}

fn other_credentials(policy: &Policy) -> Vec<Row> {
    let mut rows = Vec::new();
    for (preset, login) in policy.logins() {
        let spec = login.spec(preset.name);
        rows.extend([
            row("name", spec.name, "made inside, and kept outside"),
            row("  hosts", comma_separated(&spec.hosts), ""),
        ]);
    }
    rows.extend(policy.client_certificates.iter().map(|certificate| {
        row(
            "cert",
            certificate.cert.display(),
            format!("for {}, {}", certificate.hosts.value, certificate.hosts.origin),
        )
    }));
    if let Some(ssh) = &policy.ssh {
        let uses = if ssh.may_sign_commits {
            "for allowed hosts and commits"
        } else {
            "for allowed hosts"
        };
        rows.extend(
            ssh.keys.iter().map(|key| set_by(policy, "ssh.keys", row("SSH key", key, uses))),
        );
    }
    rows
}

fn connection_rows((name, connection): (&String, &Connection)) -> Vec<Row> {
    let mut rows =
        vec![row("name", name, format!("http://{}/{name}, {}", Host::GATEWAY, connection.origin))];
    rows.extend(connection.server.iter().map(|server| match &server.value {
        Server::Url(Url { target, tls, path, .. }) => {
            let (scheme, path) = (if *tls { "https" } else { "http" }, path.split('?').next());
            row(
                "  url",
                format!("{scheme}://{}{}", target.authority(*tls), path.unwrap_or_default()),
                "",
            )
        }
        Server::Inside(words) => {
            row("  command", common::text::shell_words(words), "in the agent's sandbox")
        }
        Server::Door(rules) => row("  rules", rules.display(), "the data door"),
        Server::Command(program, arguments) => {
            let command_line = [&[program.to_string_lossy().into()], &arguments[..]].concat();
            row("  command", common::text::shell_words(&command_line), "")
        }
    }));
    let carrier = connection
        .url()
        .filter(|_| connection.from_agent.is_none())
        .map(|_| format!("in {}", connection.header().name))
        .unwrap_or_default();
    rows.extend(connection.secrets.iter().map(|name| row("  secret", &name.value, &carrier)));
    if let Some(OAuth { client_id, callback_port, scopes }) =
        connection.oauth.as_ref().map(|oauth| &oauth.value)
    {
        rows.extend(client_id.iter().map(|id| row("  client", id, "")));
        rows.extend(callback_port.map(|port| row("  callback", port, "")));
        rows.extend(scopes.iter().map(|scopes| row("  scopes", scopes.join(" "), "")));
    }
    rows.extend(connection.allowlist.tools.iter().map(|(tool, permission)| {
        row("  tool", tool, if *permission == Permission::Ask { "ask" } else { "allow" })
    }));
    rows.extend(connection.allowlist.has_all_tools.then(|| row("  tool", "*", "allow")));
    rows.extend(connection.allowlist.resources.iter().map(|uri| row("  resource", uri, "")));
    rows.extend(connection.allowlist.prompts.iter().map(|name| row("  prompt", name, "")));
    rows.extend(connection.allow.iter().map(|rule| row("  allow", &rule.value, &rule.origin)));
    rows.extend(
        connection.read.iter().map(|path| row("  read", path.value.display(), &path.origin)),
    );
    rows.extend(
        connection
            .env
            .iter()
            .map(|(name, text)| row("  env", format!("{name}={}", text.value), "")),
    );
    rows.push(row("  timeout", connection.timeout, ""));
    rows
}

fn builtin_tools(policy: &Policy) -> Option<Row> {
    let remark = format!("the built-in tools, at http://{}/", Host::GATEWAY);
    policy.approvals.builtin_tools.then(|| row("name", common::mcp::BUILTIN, remark))
}

fn environment(policy: &Policy) -> Vec<Row> {
    let passed = policy.pass.iter().map(|name| row("pass", &name.value, &name.origin));
    passed
        .chain(
            policy
                .set
                .iter()
                .map(|(name, text)| row("set", format!("{name}={}", text.value), &text.origin)),
        )
        .collect()
}

fn approvals(Policy { approvals, .. }: &Policy) -> Vec<Row> {
    let unattended = if approvals.allows_unattended_tools { "allow" } else { "deny" };
    vec![
        row("timeout", approvals.timeout, ""),
        row("unattended", unattended, "for tools marked \"ask\""),
        row(
            "built-in",
            if approvals.builtin_tools { "on" } else { "off" },
            "the tools of `sandbox mcp`",
        ),
    ]
}

fn limits(policy: &Policy) -> Vec<Row> {
    let launcher::Limits { time, memory, processes } = policy.limits;
    let rows = [
        time.map(|time| row("time", common::Interval(time), "")),
        memory.map(|bytes| row("memory", format!("{}M", bytes >> 20), "")),
        processes.map(|max| row("processes", max, "")),
        policy.nested.then(|| row("nested", "true", "Landlock's file rules are off")),
    ];
    rows.into_iter().flatten().collect()
}

fn checkpoints(Policy { checkpoints, .. }: &Policy) -> Vec<Row> {
    if !checkpoints.enabled {
        return vec![row("enabled", false, "no run can be undone")];
    }
    let keep = checkpoints.keep.map_or(Retention::Forever, Retention::For);
    let limits =
        [row("max_size", format!("{}M", checkpoints.max_bytes >> 20), ""), row("keep", keep, "")];
    limits
        .into_iter()
        .chain(checkpoints.exclude.iter().map(|pattern| row("exclude", pattern, "")))
        .collect()
}

fn log(Policy { lens, .. }: &Policy) -> Vec<Row> {
    let ObserveOptions { processes, files } = lens.observe_options();
    let mut rows = vec![
        row("files", format!("{files:?}").to_lowercase(), ""),
        row("processes", processes, ""),
        row("max_size", format!("{}M", lens.max_size() >> 20), ""),
        row("keep", lens.keep, ""),
    ];
    match runtime::export::endpoint(lens.otlp.as_ref()) {
        Ok(Some(endpoint)) => rows.push(row("otlp", endpoint, "")),
        Ok(None) => {}
        Err(error) => rows.push(row("otlp", error, "")),
    }
    rows
}

fn redaction(Policy { redaction, .. }: &Policy) -> Vec<Row> {
    let applies_to = match redaction.output {
        None => "the log",
        Some(OutputFormat::Text) => "the log and the output",
        Some(OutputFormat::Acp) => "the log and the output, as ACP",
    };
    let mut rows =
        vec![row("in", applies_to, ""), row("redact", "secrets and well-known keys", "")];
    rows.extend(
        redaction
            .pattern_origins
            .iter()
            .map(|location| row("redact", format!("the pattern at {location}"), "")),
    );
    rows.push(row("with", &redaction.rules.replacement, ""));
    rows
}

/// A row for each entry of the list `key`, with every place that has the entry.
fn entries(policy: &Policy, key: &'static str, list: &[impl Display]) -> Vec<Row> {
    let mut seen = HashSet::new();
    // The order of `hide` matters, so its entries are shown as often as they are written.
    let texts = list
        .iter()
        .map(ToString::to_string)
        .filter(|text| key == "hide" || seen.insert(text.clone()));
    texts.map(|text| written_at(row(key, &text, ""), policy.origins.of_entry(key, text))).collect()
}

/// Adds to each row of a table of plain settings where its value was set.
fn of_table(policy: &Policy, table: &str, rows: Vec<Row>) -> Vec<Row> {
    let with_origin = |row: Row| match row.0 {
        "exclude" => {
            let origins = policy.origins.of_entry("exclude", &row.1);
            written_at(row, origins)
        }
        "nested" => set_by(policy, "nested", row),
        label => {
            let key = RENAMED_KEYS
                .iter()
                .find(|(shown, _)| *shown == label)
                .map_or(label, |(_, key)| key);
            set_by(policy, &format!("{table}.{key}"), row)
        }
    };
    rows.into_iter().map(with_origin).collect()
}

fn set_by(policy: &Policy, key: &str, row: Row) -> Row {
    written_at(row, policy.origins.of_key(key))
}

fn written_at<'a>(
    (label, subject, remark): Row,
    origins: impl IntoIterator<Item = &'a Origin>,
) -> Row {
    let remark = (!remark.is_empty()).then_some(remark);
    let parts =
        Vec::from_iter(remark.into_iter().chain(origins.into_iter().map(ToString::to_string)));
    (label, subject, parts.join(", "))
}

fn row(label: &'static str, subject: impl Display, remark: impl Display) -> Row {
    (label, common::text::escape(&subject.to_string()), common::text::escape(&remark.to_string()))
}
