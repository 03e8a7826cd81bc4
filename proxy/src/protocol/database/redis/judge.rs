//! Which commands log in, and which could reveal the password.

use super::commands::Command;
use crate::error::DatabaseRefusal;

const JUDGED: [&str; 7] = ["acl", "auth", "config", "hello", "replicaof", "sentinel", "slaveof"];
/// The settings that hold a password.
const PASSWORD_SETTINGS: [&str; 5] =
    ["masterauth", "primaryauth", "requirepass", "tls-client-key-file-pass", "tls-key-file-pass"];

/// The user and the password of `AUTH`, or of `HELLO` with `AUTH`.
pub(super) struct Credentials {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

pub(super) fn is_judged(name: &[u8]) -> bool {
    JUDGED.iter().any(|judged| is(name, judged))
}

/// Redis compares some words only up to a zero byte.
pub(super) fn is(word: &[u8], name: &str) -> bool {
    word.split(|&byte| byte == 0)
        .next()
        .is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// Takes the credentials out of a command. Nothing is left of `AUTH`.
pub(super) fn take_credentials(command: &mut Command) -> Option<Credentials> {
    let mut words = match command.first()? {
        name if is(name, "auth") && (2..=3).contains(&command.len()) => std::mem::take(command),
        name if is(name, "hello") => {
            let start = command.iter().skip(2).position(|word| is(word, "auth"))? + 2;
            (start + 3 <= command.len()).then(|| command.drain(start..start + 3).collect())?
        }
        _ => return None,
    };
    let password = words.pop()?;
    let user = words.into_iter().nth(1).filter(|user| !user.is_empty());
    Some(Credentials { user: user.unwrap_or_else(|| b"default".into()), password })
}

pub(super) fn check(command: &Command, placeholder: &[u8]) -> Result<(), DatabaseRefusal> {
    let [name, action, arguments @ ..] = &command[..] else { return Ok(()) };
    let is_command =
        |wanted_name, wanted_action| is(name, wanted_name) && is(action, wanted_action);
    let names_password = |pattern: &Vec<u8>| {
        PASSWORD_SETTINGS.iter().any(|setting| may_match(pattern, setting.as_bytes()))
    };
    let has_placeholder = |word: &Vec<u8>| !placeholder.is_empty() && word.ends_with(placeholder);
    Err(if is_command("config", "get") && arguments.iter().any(names_password) {
        DatabaseRefusal::RevealsPassword(
            "CONFIG GET of requirepass or masterauth, or of a pattern that matches them,",
        )
    } else if is_command("acl", "getuser") || is_command("acl", "list") {
        DatabaseRefusal::RevealsPassword("the hash in ACL GETUSER or ACL LIST")
    } else if is_command("sentinel", "config") {
        DatabaseRefusal::RevealsPassword("SENTINEL CONFIG")
    } else if (is(name, "replicaof") || is(name, "slaveof")) && !is(action, "no") {
        // A replica logs in to the host that it is given.
        DatabaseRefusal::RevealsPassword("REPLICAOF")
    } else if (is_command("config", "set") || is_command("acl", "setuser"))
        && arguments.iter().any(has_placeholder)
    {
        DatabaseRefusal::StoresPlaceholder
    } else {
        return Ok(());
    })
}

/// False only if the glob `pattern` surely does not match `name`. A bracket or an escape may match anything.
fn may_match(pattern: &[u8], name: &[u8]) -> bool {
    // The lengths of the starts of `name` that the pattern so far can match.
    let mut ends = vec![0];
    for &byte in pattern {
        ends = match (byte, ends.first()) {
            (_, None) => return false,
            (b'[' | b'\\' | 0, _) => return true,
            (b'*', Some(&first)) => (first..=name.len()).collect(),
            _ => {
                let fits = |&end: &usize| {
                    name.get(end)
                        .is_some_and(|next| byte == b'?' || next.eq_ignore_ascii_case(&byte))
                };
                ends.into_iter().filter(fits).map(|end| end + 1).collect()
            }
        };
    }
    ends.contains(&name.len())
}
