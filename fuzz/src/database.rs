//! A database's URL, the messages of its login, and the filters of its commands.
//!
//! Input: which of these, where to split a stream, and the bytes.

use proxy::fuzzing::{MySqlFilter, RedisFilter, RequestFilter, mysql, postgres};
use secrets::{Database, Value};

use crate::input::{Cuts, Input};
use crate::rig;

const AUTH: &[u8] = b"*2\r\n$4\r\nAUTH\r\n$4\r\nreal\r\n";

type Check = fn(&[u8], Cuts) -> Option<()>;

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let (check, cuts) = (
        input.pick::<Check>(&[url, postgres_login, mysql_login, mysql_commands, redis_commands]),
        input.cuts(),
    );
    check(input.0, cuts)
}

/// The URL for the sandbox names the same server and user, and has none of what a client takes for the password.
fn url(bytes: &[u8], _: Cuts) -> Option<()> {
    let text = rig::value(str::from_utf8(bytes).ok()?)?;
    let database = Database::of(&Value::new(bytes).ok()?)?.ok()?;
    let inside = database.url("placeholder");
    let again = Database::of(&Value::new(inside.as_bytes()).ok()?)
        .expect("a database's URL")
        .expect("a valid one");
    assert_eq!(
        (&again.target, &again.user, again.has_password),
        (&database.target, &database.user, database.has_password)
    );
    if url::Url::parse(text).is_ok_and(|url| url.password().is_some())
        && !text.contains(['\t', '\n'])
    {
        assert_eq!(url::Url::parse(&inside).ok()?.password(), Some("placeholder"));
    }
    Some(())
}

fn postgres_login(bytes: &[u8], _: Cuts) -> Option<()> {
    let _ = (
        postgres::scram_first(bytes),
        postgres::scram_final(bytes),
        postgres::error_field(bytes, b'M'),
    );
    let postgres::Opening::Startup { parameters, .. } = postgres::Opening::parse(bytes)? else {
        return Some(());
    };
    let sent = postgres::startup(b"checked", &parameters);
    let Some(postgres::Opening::Startup { parameters, .. }) = postgres::Opening::parse(&sent[4..])
    else {
        panic!("no startup message")
    };
    let users = Vec::from_iter(
        parameters.iter().filter(|(name, _)| *name == b"user").map(|(_, user)| *user),
    );
    assert_eq!(users, [b"checked"]);
    Some(())
}

fn mysql_login(bytes: &[u8], _: Cuts) -> Option<()> {
    let _ = (mysql::parse_error(bytes), mysql::parse_switch(bytes));
    if let Some(greeting) = mysql::Greeting::parse(bytes) {
        assert_eq!(
            mysql::Greeting::parse(&greeting.payload).expect("a greeting").nonce,
            greeting.nonce
        );
        return Some(());
    }
    let mut answer = mysql::Answer::parse(bytes)?;
    answer.proof = vec![7; 32];
    let sent = mysql::Answer::parse(&answer.encode(false)).expect("an answer");
    assert_eq!((sent.user, sent.proof), (answer.user, answer.proof));
    Some(())
}

fn mysql_commands(bytes: &[u8], cuts: Cuts) -> Option<()> {
    let sent = filtered(|| MySqlFilter::new(false), bytes, cuts)?;
    let (mut rest, mut is_upload) = (&sent[..], false);
    while let Some((&[low, middle, high, number], after)) = rest.split_first_chunk() {
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        assert!(
            number > 0 || is_upload || length == 0 || after.first() != Some(&0x11),
            "a change of user has passed"
        );
        (rest, is_upload) =
            (after.get(length..).unwrap_or_default(), number == u8::MAX && length > 0);
    }
    Some(())
}

fn redis_commands(bytes: &[u8], cuts: Cuts) -> Option<()> {
    let name = || rig::spec("URL").name;
    let sent = filtered(
        || RedisFilter::new(name(), b"default".into(), b"placeholder".into(), AUTH.to_vec().into()),
        bytes,
        cuts,
    )?;
    let mut rest = &sent[..];
    while let Some(command) = next_redis_command(&mut rest) {
        match &Vec::from_iter(command.iter().map(|word| word.to_ascii_lowercase()))[..] {
            [name, action, settings @ ..] if name == b"config" && action == b"get" => {
                assert!(
                    settings.iter().all(|setting| setting != b"requirepass" && setting != b"*"),
                    "the password is asked for"
                );
            }
            [name, .., password] if name == b"auth" && command.len() <= 3 => {
                assert_eq!(password, b"real")
            }
            _ => {}
        }
    }
    Some(())
}

/// Reads as Redis does, which skips the two bytes after a text unseen.
fn next_redis_command<'a>(rest: &mut &'a [u8]) -> Option<Vec<&'a [u8]>> {
    let line =
        |rest: &mut &'a [u8]| rest.split_off(..=rest.iter().position(|&byte| byte == b'\n')?);
    let number = |line: &[u8]| str::from_utf8(&line[1..]).ok()?.trim_end().parse::<usize>().ok();
    let first = line(rest)?;
    if !first.starts_with(b"*") {
        return Some(
            first.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect(),
        );
    }
    let mut word = || {
        let length = number(line(rest)?)?;
        rest.split_off(..length + 2).map(|text| &text[..length])
    };
    (0..number(first)?).map(|_| word()).collect()
}

/// What the server gets, which must not depend on how the bytes are split.
fn filtered<F: RequestFilter>(new: impl Fn() -> F, bytes: &[u8], cuts: Cuts) -> Option<Vec<u8>> {
    let (mut whole, mut in_pieces, mut filter) = (Vec::new(), Vec::new(), new());
    let is_accepted = new().push(bytes, &mut whole).is_ok();
    assert_eq!(
        cuts.pieces(bytes).all(|piece| filter.push(piece, &mut in_pieces).is_ok()),
        is_accepted
    );
    assert_eq!(whole, in_pieces);
    Some(whole)
}
