//! Reads a `[secrets.NAME]` table. A later file's table replaces an earlier one as a whole.
//!
//! An error about `from` or `placeholder` points at the key, because a user may have pasted the
//! secret itself as the value.

use netpolicy::{Pattern, Target};
use secrets::{Limits, Name, Place, Placeholder, SecretSpec};

use super::credentials;
use super::document::{Document, Result};
use super::error::Fault;
use super::format::{self, BoolOrString};
use super::value::{At, Table};
use crate::origin::Located;
use crate::parse::{ParseError, parse};
use crate::secret::{DotenvSource, Program, Secret, Source};

pub fn read(file: &Document<'_>, name: &At<String>, table: &format::Secret) -> Result<Secret> {
    let format::Secret {
        hosts,
        from,
        requests,
        places,
        plaintext,
        placeholder,
        exclusive,
        token_hosts,
        keep_tokens,
        expires,
        max_uses,
        rate,
        refresh,
        timeout,
    } = table;
    let Located { value: name, origin } = file.convert(name, parse)?;
    let mut source = match from {
        Some(from) => file.key_of(from).holding(source(file, &name, from)?),
        None => origin.holding(Source::Store(None)),
    };
    set_timing(file, &mut source.value, refresh, timeout)?;

    let mut spec = SecretSpec {
        requests: requests.as_ref().map(|list| file.values(list, parse)).transpose()?,
        places: places.as_ref().map(|list| file.values(list, parse)).transpose()?,
        exclusive: *exclusive == Some(true),
        keeps_tokens: keep_tokens.unwrap_or(true),
        token_hosts: file.values(token_hosts, parse)?,
        limits: Limits {
            expires: file.optional(expires, parse)?,
            max_uses: max_uses.map(Into::into),
            rate: file.optional(rate, parse)?,
        },
        ..SecretSpec::new(name)
    };
    if let Some(hosts) = hosts {
        spec.hosts = file.values(hosts.get(), parse)?;
        if spec.hosts.is_empty() {
            return Err(file.key_of(hosts).error(Fault::NoHost));
        }
    }
    if let Source::GithubApp(app) = &source.value {
        spec.places.get_or_insert(vec![Place::Header(http::header::AUTHORIZATION)]);
        if spec.hosts.is_empty() {
            spec.hosts = github_hosts(&app.api.target);
        }
    }
    if !spec.keeps_tokens && !spec.token_hosts.is_empty() {
        return Err(origin.error(Fault::TokenHostsWithoutKeeping));
    }
    if *plaintext == Some(true) {
        if spec.hosts.is_empty() {
            return Err(origin.error(Fault::PlaintextWithoutHosts));
        }
        spec.plaintext = spec.hosts.clone();
    }
    if let Some(placeholder) = placeholder {
        spec.placeholder = file.convert_sensitive(placeholder, parse_placeholder)?.value;
    }
    Ok(Secret { is_shared: *exclusive == Some(false), ..Secret::new(spec, source) })
}

fn source(file: &Document<'_>, secret: &Name, from: &At<Table<format::Source>>) -> Result<Source> {
    let format::Source { env, file: path, dotenv, variable, command, github_app } = &from.get().0;
    if let (None, Some(variable)) = (dotenv, variable) {
        return Err(file.key_of(variable).error(Fault::VariableWithoutDotenv));
    }
    if let Some(app) = github_app
        .as_ref()
        .filter(|_| env.is_none() && path.is_none() && dotenv.is_none() && command.is_none())
    {
        return Ok(Source::GithubApp(credentials::github_app(file, app)?));
    }
    let program = |words: &Vec<String>| -> Result<_, Fault> {
        let (name, arguments) = words.split_first().ok_or(Fault::NoProgram)?;
        Ok(Program::new(file.program(name)?, arguments))
    };
    Ok(match (env, path, dotenv, command) {
        _ if github_app.is_some() => return Err(file.key_of(from).error(Fault::NotOneSource)),
        (Some(name), None, None, None) => {
            Source::Env(file.convert_sensitive(name, |name| parse(name))?.value)
        }
        (None, Some(path), None, None) => {
            Source::File(file.convert_sensitive(path, |path| file.path(path))?.value)
        }
        (None, None, Some(path), None) => {
            let path = file.convert_sensitive(path, |path| file.path(path))?.value;
            let variable = match variable {
                Some(name) => file.convert_sensitive(name, |name| parse(name))?.value,
                None => secret.clone(),
            };
            Source::Dotenv(DotenvSource::new(path, variable))
        }
        (None, None, None, Some(words)) => {
            Source::Command(file.convert_sensitive(words, program)?.value)
        }
        _ => return Err(file.key_of(from).error(Fault::NotOneSource)),
    })
}

/// The hosts that take the tokens of the API at `api`. GitHub Enterprise Server has only one.
fn github_hosts(api: &Target) -> Vec<Pattern> {
    let api = api.authority(true);
    let others = api.strip_prefix("api.").map(|site| [site.to_owned(), format!("uploads.{site}")]);
    [api.clone()]
        .into_iter()
        .chain(others.into_iter().flatten())
        .flat_map(|host| host.parse())
        .collect()
}

/// Applies `refresh` and `timeout`, which only a command takes.
fn set_timing(
    file: &Document<'_>,
    source: &mut Source,
    refresh: &Option<At<String>>,
    timeout: &Option<At<String>>,
) -> Result<()> {
    if let Source::Command(program) = source {
        program.refresh = file.optional(refresh, parse)?;
        program.timeout = file.optional(timeout, parse)?.unwrap_or(program.timeout);
        Ok(())
    } else if let Some(refresh) = refresh {
        Err(file.key_of(refresh).error(Fault::OnlyForCommandSource { key: "refresh" }))
    } else if let Some(timeout) = timeout {
        Err(file.key_of(timeout).error(Fault::OnlyForCommandSource { key: "timeout" }))
    } else {
        Ok(())
    }
}

fn parse_placeholder(value: &BoolOrString) -> Result<Placeholder, ParseError> {
    match value {
        BoolOrString::Bool(true) => Ok(Placeholder::Lookalike),
        BoolOrString::Bool(false) => Ok(Placeholder::Named),
        BoolOrString::String(text) => parse(text),
    }
}
