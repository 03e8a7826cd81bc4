//! Applies an `[mcp.NAME]` table. A later file adds to its tools, and replaces its other keys.
//!
//! An error about a value that may hold a pasted secret points at the key.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use common::mcp::BUILTIN;
use netpolicy::{Effect, Rule};
use secrets::Name;

use super::document::Document;
use super::format::{self, AllOrSome, OneOrMore};
use super::settings::MAX_TIMEOUT;
use super::value::{At, Strings};
use crate::mcp::{Connection, Server};
use crate::mcp_allowlist::Permission;
use crate::origin::Located;

const MAX_NAME_LEN: usize = 64;

pub fn read(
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

    match (url, command) {
        (Some(_), Some(command)) => {
            bail!(file.key_of(command).error("a connection has a url or a command, not both"))
        }
        (Some(url), None) => {
            let url = file.key_of(url).holding(url.get());
            connection.server = Some(url.try_map(|text| text.parse().map(Server::Url))?);
        }
        (None, Some(words)) => {
            connection.server = Some(file.key_of(words).holding(server_command(file, words)?))
        }
        (None, None) => {}
    }
    if let Some(names) = secret {
        connection.secrets = secret_names(file, names)?;
    }
    if let Some(header) = header {
        connection.header =
            Some(file.key_of(header).holding(header.get()).try_map(|text| text.parse())?);
    }
    connection.names_tools |= tools.is_some();
    for (tool, permission) in tools.iter().flatten() {
        ensure!(
            !tool.get().contains('*'),
            file.at(tool).error("name each tool: there is no wildcard")
        );
        let permission = match permission {
            format::Permission::Allow => Permission::Allow,
            format::Permission::Ask => Permission::Ask,
        };
        connection.picks.tools.insert(tool.get().clone(), permission);
    }
    if let Some(resources) = resources {
        connection.picks.resources = picked(file, resources)?;
    }
    if let Some(prompts) = prompts {
        connection.picks.prompts = picked(file, prompts)?;
    }
    if let Some(timeout) = timeout {
        connection.timeout = file.convert(timeout, str::parse)?.value;
        ensure!(
            connection.timeout.0 <= MAX_TIMEOUT,
            file.key_of(timeout).error("a timeout is at most a day")
        );
    }
    if let Some(rules) = allow {
        connection.allow = file.convert_all(rules, |text| Rule::parse(text, Effect::Allow))?;
    }
    if let Some(variables) = env {
        connection.env = file.variables(variables)?.into_iter().collect();
    }
    if let Some(paths) = read {
        connection.read = file.convert_all(paths, |text| file.path(text))?;
    }
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    ensure!(
        name.len() <= MAX_NAME_LEN
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(is_plain),
        "a connection's name has up to {MAX_NAME_LEN} letters, digits, - and _, and starts with a letter or a digit"
    );
    ensure!(
        !name.eq_ignore_ascii_case(BUILTIN),
        "this name is taken by the built-in tools: choose another"
    );
    Ok(())
}

fn secret_names(file: &Document<'_>, names: &At<OneOrMore>) -> Result<Vec<Located<Name>>> {
    let parse = |text: &&String| {
        let name = text.parse::<Name>().ok().filter(|name| !name.looks_like_a_key());
        name.ok_or("secret takes a name, from [secrets.NAME] or the store, and not a value")
    };
    names
        .get()
        .as_slice()
        .iter()
        .map(|text| file.key_of(names).holding(text).try_map(parse))
        .collect()
}

fn server_command(file: &Document<'_>, command: &At<Strings>) -> Result<Server> {
    let (words, origin) = (command.get(), file.key_of(command));
    let Some((name, arguments)) = words.split_first().filter(|(name, _)| !name.get().is_empty())
    else {
        bail!(origin.error("name a program"));
    };
    ensure!(
        words.iter().all(|word| !word.get().contains('\0')),
        origin.error("a command cannot hold a NUL")
    );
    let program = file
        .convert(name, |name| if name.contains('/') { file.path(name) } else { Ok(name.into()) })?
        .value;
    if let Some((first, _)) = name.get().split_once(char::is_whitespace) {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let exists = program.is_absolute() && program.exists()
            || std::env::split_paths(&search).any(|directory| directory.join(&program).exists());
        // A path with a space may name a program that this machine lacks.
        let is_command_line =
            !first.contains('/') || file.path(first).is_ok_and(|path| path.is_file());
        ensure!(
            exists || !is_command_line,
            origin
                .error("each word is its own string, as in command = [\"node\", \"~/server.mjs\"]")
        );
    }
    let argument = |word: &At<String>| {
        let word = word.get();
        let is_path = ["./", "../", "~/"].iter().any(|start| word.starts_with(start));
        Ok(if is_path { file.path(word)?.to_string_lossy().into() } else { word.clone() })
    };
    Ok(Server::Command(program, arguments.iter().map(argument).collect::<Result<_>>()?))
}

fn picked(file: &Document<'_>, picks: &At<AllOrSome>) -> Result<Vec<String>> {
    match picks.get() {
        AllOrSome::All(is_all) => Ok(Vec::from_iter(is_all.then(|| "*".into()))),
        AllOrSome::Some(names) => {
            let has_inner_star =
                |name: &String| name.strip_suffix('*').unwrap_or(name).contains('*');
            ensure!(
                !names.iter().any(has_inner_star),
                file.key_of(picks).error("* may stand only at the end")
            );
            Ok(names.clone())
        }
    }
}
