//! Applies an `[mcp.NAME]` table. A later file adds to its tools, and replaces its other keys.
//!
//! An error about a value that may hold a pasted secret points at the key.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use common::mcp::BUILTIN;
use netpolicy::Effect;
use secrets::Name;

use super::document::{Document, Result};
use super::error::{Fault, MAX_SERVER_NAME_LEN};
use super::format::{self, AllOrSome, OneOrMore};
use super::settings::MAX_TIMEOUT;
use super::value::{At, Map, Strings};
use crate::mcp::{Connection, Header, OAuth, Server, Url};
use crate::mcp_allowlist::Permission;
use crate::origin::Located;
use crate::parse::{parse, parse_rule};

pub fn apply(
    file: &Document<'_>,
    name: &At<String>,
    table: &format::Mcp,
    connections: &mut BTreeMap<String, Connection>,
) -> Result<()> {
    let format::Mcp {
        url,
        command,
        secret,
        header,
        oauth,
        tools,
        resources,
        prompts,
        timeout,
        allow,
        env,
        read,
    } = table;
    let origin = file.convert(name, check_name)?.origin;
    let connection =
        connections.entry(name.get().clone()).or_insert_with(|| Connection::new(&origin));

    if let Some(server) = server(file, url, command)? {
        connection.server = Some(server);
    }
    if let Some(names) = secret {
        connection.secrets = secret_names(file, names)?;
    }
    if let Some(header) = header {
        let parse = |text: &String| Header::parse(text).ok_or(Fault::BadHeader);
        connection.header = Some(file.convert_sensitive(header, parse)?);
    }
    if let Some(table) = oauth {
        let format::OAuth { client_id, callback_port, scopes } = &table.get().0;
        let (client_id, callback_port, scopes) =
            (client_id.clone(), callback_port.map(Into::into), scopes.clone());
        connection.oauth =
            Some(file.key_of(table).holding(OAuth { client_id, callback_port, scopes }));
    }
    if let Some(tools) = tools {
        add_tools(file, tools, connection)?;
    }
    if let Some(resources) = resources {
        connection.allowlist.resources = allowlist_entries(file, resources)?;
    }
    if let Some(prompts) = prompts {
        connection.allowlist.prompts = allowlist_entries(file, prompts)?;
    }
    if let Some(timeout) = timeout {
        connection.timeout = file.convert(timeout, parse)?.value;
        if connection.timeout.0 > MAX_TIMEOUT {
            return Err(file.key_of(timeout).error(Fault::TimeoutTooLong));
        }
    }
    if let Some(rules) = allow {
        connection.allow = file.convert_all(rules, |text| parse_rule(text, Effect::Allow))?;
    }
    if let Some(variables) = env {
        connection.env = file.variables(variables)?.into_iter().collect();
    }
    if let Some(paths) = read {
        connection.read = file.convert_all(paths, |text| file.path(text))?;
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), Fault> {
    let is_valid = name.len() <= MAX_SERVER_NAME_LEN
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !is_valid {
        Err(Fault::BadServerName)
    } else if name.eq_ignore_ascii_case(BUILTIN) {
        Err(Fault::ReservedServerName)
    } else {
        Ok(())
    }
}

fn server(
    file: &Document<'_>,
    url: &Option<At<String>>,
    command: &Option<At<Strings>>,
) -> Result<Option<Located<Server>>> {
    match (url, command) {
        (Some(_), Some(command)) => Err(file.key_of(command).error(Fault::UrlAndCommand)),
        (Some(url), None) => {
            let parse =
                |text: &String| Url::parse(text).map(Server::Url).ok_or(Fault::BadServerUrl);
            file.convert_sensitive(url, parse).map(Some)
        }
        (None, Some(words)) => Ok(Some(file.key_of(words).holding(server_command(file, words)?))),
        (None, None) => Ok(None),
    }
}

fn server_command(file: &Document<'_>, command: &At<Strings>) -> Result<Server> {
    let (words, origin) = (command.get(), file.key_of(command));
    let Some((name, arguments)) = words.split_first().filter(|(name, _)| !name.get().is_empty())
    else {
        return Err(origin.error(Fault::NoProgram));
    };
    if words.iter().any(|word| word.get().contains('\0')) {
        return Err(origin.error(Fault::NulInCommand));
    }
    let program = file.convert(name, |name| file.program(name))?.value;
    if is_command_line(file, name.get(), &program) {
        return Err(origin.error(Fault::CommandLineInOneString));
    }
    // The server does not start in the policy's directory, so a relative path is made absolute.
    let argument = |word: &At<String>| {
        let word = word.get();
        if !["./", "../", "~/"].iter().any(|start| word.starts_with(start)) {
            return Ok(word.clone());
        }
        let path = file.path(word).map_err(|fault| origin.error(fault))?;
        Ok(path.to_string_lossy().into())
    };
    Ok(Server::Command(program, arguments.iter().map(argument).collect::<Result<_>>()?))
}

/// Whether the first string of a command is a program together with its arguments, and not the name
/// of a program with a space in it.
fn is_command_line(file: &Document<'_>, text: &str, program: &Path) -> bool {
    let Some((first_word, _)) = text.split_once(char::is_whitespace) else { return false };
    let search = env::var_os("PATH").unwrap_or_default();
    let exists = program.is_absolute() && program.exists()
        || env::split_paths(&search).any(|directory| directory.join(program).exists());
    // A path with a space may name a program that only this machine lacks.
    !exists && (!first_word.contains('/') || file.path(first_word).is_ok_and(|path| path.is_file()))
}

fn secret_names(file: &Document<'_>, names: &At<OneOrMore>) -> Result<Vec<Located<Name>>> {
    let origin = file.key_of(names);
    let parse = |text: &String| match text.parse::<Name>() {
        Ok(name) if !name.looks_like_a_key() => Ok(origin.holding(name)),
        _ => Err(origin.error(Fault::NotASecretName)),
    };
    names.get().as_slice().iter().map(parse).collect()
}

fn add_tools(
    file: &Document<'_>,
    tools: &Map<format::Permission>,
    connection: &mut Connection,
) -> Result<()> {
    connection.has_tools_key = true;
    for (tool, permission) in tools {
        if tool.get().contains('*') {
            return Err(file.at(tool).error(Fault::WildcardTool));
        }
        let permission = match permission {
            format::Permission::Allow => Permission::Allow,
            format::Permission::Ask => Permission::Ask,
        };
        connection.allowlist.tools.insert(tool.get().clone(), permission);
    }
    Ok(())
}

/// Reads `resources` or `prompts`.
fn allowlist_entries(file: &Document<'_>, value: &At<AllOrSome>) -> Result<Vec<String>> {
    let has_inner_star = |entry: &String| entry.strip_suffix('*').unwrap_or(entry).contains('*');
    match value.get() {
        AllOrSome::All(true) => Ok(vec!["*".into()]),
        AllOrSome::All(false) => Ok(Vec::new()),
        AllOrSome::Some(entries) if entries.iter().any(has_inner_star) => {
            Err(file.key_of(value).error(Fault::InnerWildcard))
        }
        AllOrSome::Some(entries) => Ok(entries.clone()),
    }
}
