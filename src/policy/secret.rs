//! Reads a `[secrets.NAME]` table.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use secrets::{Interval, Name, Placeholder, Spec};

use super::document::Node;
use super::{Program, Secret, Source};

const KEYS: [&str; 12] = [
    "hosts",
    "from",
    "requests",
    "in",
    "plaintext",
    "placeholder",
    "exclusive",
    "expires",
    "max_uses",
    "rate",
    "refresh",
    "timeout",
];
/// Long enough to type a passphrase or touch a key.
pub(super) const USUAL_TIMEOUT: Interval = Interval(std::time::Duration::from_secs(60));

/// `path` makes a path of the file absolute.
pub fn read(
    name: Name,
    table: &Node<'_>,
    path: &dyn Fn(&str) -> Result<PathBuf>,
) -> Result<Secret> {
    let mut fields = table.fields(&KEYS)?;
    fields.sort_by_key(|field| field.key != "from");
    let mut spec = Spec::new(name.clone());
    let (mut source, mut plaintext) = (table.origin.holding(Source::Store(None)), false);
    let mut is_shared = false;
    for field in fields {
        match (field.key, &mut source.value) {
            ("from", _) => source = field.origin.holding(self::source(&field, path)?),
            ("hosts", _) => {
                spec.hosts = field.each(str::parse)?;
                ensure!(!spec.hosts.is_empty(), field.origin.error("name at least one host"));
            }
            ("requests", _) => spec.requests = Some(field.each(str::parse)?),
            ("in", _) => spec.places = Some(field.each(str::parse)?),
            ("plaintext", _) => plaintext = field.boolean()?,
            ("placeholder", _) => spec.placeholder = placeholder(&field)?,
            ("exclusive", _) => {
                (spec.exclusive, is_shared) = field.boolean().map(|is_on| (is_on, !is_on))?
            }
            ("expires", _) => spec.limits.expires = Some(field.parsed()?),
            ("max_uses", _) => spec.limits.max_uses = Some(field.count()?),
            ("rate", _) => spec.limits.rate = Some(field.parsed()?),
            ("refresh", Source::Command(program)) => program.refresh = Some(field.parsed()?),
            ("timeout", Source::Command(program)) => program.timeout = field.parsed()?,
            (key, _) => bail!(
                field
                    .origin
                    .error(format!("{key} is only for a secret with from = {{ command = [...] }}"))
            ),
        }
    }
    if plaintext {
        ensure!(
            !spec.hosts.is_empty(),
            table.origin.error("with plaintext, name the hosts that it is for")
        );
        spec.plaintext = spec.hosts.clone();
    }
    Ok(Secret { spec, source, is_shared })
}

/// Comes last, as a connection gives its secret the host of its URL.
pub fn check_hosts(Secret { spec, source, .. }: &Secret) -> Result<()> {
    ensure!(
        !spec.hosts.is_empty() || matches!(source.value, Source::Store(_)),
        source.origin.error(format!(
            "{} needs the hosts that may get it: hosts = [\"api.example.com\"]",
            spec.name
        ))
    );
    Ok(())
}

/// Errors point at the key, in case the value is the secret itself.
fn placeholder(field: &Node<'_>) -> Result<Placeholder> {
    match field.boolean() {
        Ok(true) => Ok(Placeholder::Lookalike),
        Ok(false) => Ok(Placeholder::Named),
        Err(_) => field.string()?.value.parse().map_err(|error| field.origin.error(error)),
    }
}

fn source(from: &Node<'_>, path: &dyn Fn(&str) -> Result<PathBuf>) -> Result<Source> {
    let example = "from takes exactly one of env, file and command, as in from = { env = \"NAME\" }; leave it out for the store";
    ensure!(from.entries().is_ok(), from.origin.error(example));
    let fields = from.fields(&["env", "file", "command"])?;
    let [field] = &fields[..] else {
        bail!(from.origin.error(example));
    };
    // Errors point at the key, in case the value is the secret itself.
    let blame = |error: anyhow::Error| field.origin.error(error);
    Ok(match field.key {
        "env" => {
            Source::Env(field.string()?.value.parse().map_err(|error: &str| blame(anyhow!(error)))?)
        }
        "file" => Source::File(path(field.string()?.value).map_err(blame)?),
        _ => {
            let mut words = field.strings()?.into_iter().map(|word| word.value.to_owned());
            let name = words.next().ok_or_else(|| blame(anyhow!("name a program")))?;
            let path = if name.contains('/') { path(&name).map_err(blame)? } else { name.into() };
            Source::Command(Program {
                path,
                arguments: words.collect(),
                refresh: None,
                timeout: USUAL_TIMEOUT,
                optional: false,
            })
        }
    })
}
