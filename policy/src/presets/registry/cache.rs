//! Keeps a package tool's answer about its registries, since asking takes a few tenths of a second.
//!
//! It is only a cache, so no failure here is an error. An answer with a login in it is never kept.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::{paths, state};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::RegistryError;
use super::host::{Host, variables};
use crate::host_command;

/// A version manager's shim can choose another program with no change that is seen here.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(12);
/// A second change within one tick of a file system's clock would leave a file's time as it is.
const TICK_SECONDS: i64 = 2;
/// A variable with one of these in its name may change the answer.
const VARIABLE_WORDS: [&str; 7] =
    ["CONFIG", "HOME", "NODE", "PIP_", "PREFIX", "REGISTRY", "_VERSION"];

/// What a tool says of its settings.
pub trait Answer: Serialize + DeserializeOwned {
    /// The program that is asked.
    const PROGRAM: &str;

    /// The settings files that the tool has looked for.
    fn files(&self) -> Vec<&Path>;

    fn urls(&self) -> Vec<&str>;
}

#[derive(Serialize, Deserialize)]
struct Record<T> {
    answer: T,
    /// A hash of all that the answer depends on.
    inputs: String,
    seconds: i64,
}

/// The answer from the last time, if nothing has changed since, or else the result of `ask`.
pub fn answer<T: Answer>(
    host: &Host<'_>,
    ask: impl FnOnce() -> Result<T, RegistryError>,
) -> Result<T, RegistryError> {
    let file = host.project.state.registry_cache(T::PROGRAM);
    let seconds = Timestamp::now().as_second();
    let stored = serde_json::from_slice::<Record<T>>(&fs::read(&file).unwrap_or_default()).ok();
    if let Some(record) = stored
        && (0..MAX_AGE.as_secs()).contains(&(seconds - record.seconds))
        && inputs(host, &record.answer, seconds).is_some_and(|now| now == record.inputs)
    {
        return Ok(record.answer);
    }
    let answer = ask()?;
    let has_login = answer
        .urls()
        .iter()
        .any(|url| url.contains(['@', '?']) || secrets::keyfile::has_token(url));
    if let Some(inputs) = inputs(host, &answer, seconds).filter(|_| !has_login)
        && let Ok(bytes) = serde_json::to_vec(&Record { answer: &answer, inputs, seconds })
        && file.parent().is_some_and(|directory| state::create_private(directory).is_ok())
    {
        let _ = paths::replace(&file, &bytes, 0o600);
    }
    Ok(answer)
}

/// `None` if a change could go unnoticed. `now` is from before the tool was asked.
fn inputs<T: Answer>(host: &Host<'_>, answer: &T, now: i64) -> Option<String> {
    let command =
        host_command::command(host.project, host.writable, T::PROGRAM.as_ref(), &[]).ok()?;
    // A virtual environment's Python is a link, and its directory tells it from the others.
    let program = PathBuf::from(command.get_program());
    let program = program.parent()?.canonicalize().ok()?.join(program.file_name()?);
    let (mut stamps, mut texts) = (Vec::new(), String::new());
    for path in answer.files().into_iter().chain([&*program]) {
        let stamp = path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
        if stamp.is_some_and(|(_, changed, _)| now - changed < TICK_SECONDS) {
            return None;
        }
        stamps.push((path.as_os_str().as_encoded_bytes(), stamp));
    }
    for real in answer.files().into_iter().flat_map(Path::canonicalize) {
        texts += &String::from_utf8_lossy(&paths::read(&real, 1).unwrap_or_default());
    }
    let mut variables = variables();
    variables.retain(|name, _| {
        texts.contains(&format!("${{{name}"))
            || VARIABLE_WORDS.iter().any(|word| name.to_uppercase().contains(word))
    });
    Some(state::key(serde_json::to_string(&(stamps, variables)).ok()?.as_ref()))
}
