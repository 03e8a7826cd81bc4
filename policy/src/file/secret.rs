//! Applies a `[secrets.NAME]` table.
//!
//! An error about `from` or `placeholder` points at the key, because a user may have pasted the
//! secret itself as the value.

use anyhow::{Result, bail, ensure};
use secrets::{Limits, Placeholder, SecretSpec};

use super::document::Document;
use super::format::{self, BoolOrString, ONE_SOURCE};
use super::value::{At, Table};
use crate::model::{Program, Secret, Source, USUAL_TIMEOUT};
use crate::origin::Located;

pub fn read(file: &Document<'_>, name: &At<String>, table: &format::Secret) -> Result<Secret> {
    let format::Secret {
        hosts,
        from,
        requests,
        places,
        plaintext,
        placeholder,
        exclusive,
        expires,
        max_uses,
        rate,
        refresh,
        timeout,
    } = table;
    let Located { value: name, origin } = file.convert(name, str::parse)?;
    let mut source = match from {
        Some(from) => file.key_of(from).holding(source(file, from)?),
        None => origin.holding(Source::Store(None)),
    };
    if let Source::Command(program) = &mut source.value {
        program.refresh = file.optional(refresh, str::parse)?;
        program.timeout = file.optional(timeout, str::parse)?.unwrap_or(program.timeout);
    } else if let Some((key, value)) = [("refresh", refresh), ("timeout", timeout)]
        .into_iter()
        .find_map(|(key, value)| Some((key, value.as_ref()?)))
    {
        bail!(
            file.key_of(value)
                .error(format!("{key} is only for a secret with from = {{ command = [...] }}"))
        );
    }

    let mut spec = SecretSpec {
        requests: requests.as_ref().map(|list| file.values(list, str::parse)).transpose()?,
        places: places.as_ref().map(|list| file.values(list, str::parse)).transpose()?,
        exclusive: *exclusive == Some(true),
        limits: Limits {
            expires: file.optional(expires, str::parse)?,
            max_uses: max_uses.map(Into::into),
            rate: file.optional(rate, str::parse)?,
        },
        ..SecretSpec::new(name)
    };
    if let Some(hosts) = hosts {
        spec.hosts = file.values(hosts.get(), str::parse)?;
        ensure!(!spec.hosts.is_empty(), file.key_of(hosts).error("name at least one host"));
    }
    if *plaintext == Some(true) {
        ensure!(
            !spec.hosts.is_empty(),
            origin.error("with plaintext, name the hosts that it is for")
        );
        spec.plaintext = spec.hosts.clone();
    }
    if let Some(value) = placeholder {
        spec.placeholder = match value.get() {
            BoolOrString::Bool(true) => Placeholder::Lookalike,
            BoolOrString::Bool(false) => Placeholder::Named,
            BoolOrString::String(text) => {
                text.parse().map_err(|error| file.key_of(value).error(error))?
            }
        };
    }
    Ok(Secret { spec, source, is_shared: *exclusive == Some(false) })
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

fn source(file: &Document<'_>, from: &At<Table<format::Source>>) -> Result<Source> {
    let format::Source { env, file: path, command } = &from.get().0;
    Ok(match (env, path, command) {
        (Some(name), None, None) => {
            Source::Env(name.get().parse().map_err(|error| file.key_of(name).error(error))?)
        }
        (None, Some(path), None) => {
            Source::File(file.path(path.get()).map_err(|error| file.key_of(path).error(error))?)
        }
        (None, None, Some(command)) => {
            let origin = file.key_of(command);
            let (name, arguments) =
                command.get().split_first().ok_or_else(|| origin.error("name a program"))?;
            let path = if name.contains('/') {
                file.path(name).map_err(|error| origin.error(error))?
            } else {
                name.into()
            };
            Source::Command(Program {
                path,
                arguments: arguments.into(),
                refresh: None,
                timeout: USUAL_TIMEOUT,
                optional: false,
            })
        }
        _ => bail!(file.key_of(from).error(ONE_SOURCE)),
    })
}
