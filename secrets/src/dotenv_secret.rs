//! A secret whose value a dotenv file puts together from several lines.
//!
//! The lines that give the value must be masked, whatever they look like. A database's URL is shown
//! inside except for its password, so the rest of it must not come from a line that is masked.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use zeroize::Zeroizing;

use crate::dotenv::{Expanded, ReferenceError, Variables};
use crate::keyfile::{self, Placeholders, Treatment};
use crate::masked::names_address_part;
use crate::{Database, Name, Provider};

/// Why a dotenv file gives a secret no value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum DotenvSecretError {
    #[error(transparent)]
    Reference(#[from] ReferenceError),
    #[error(
        "line {line} has {name} outside the URL's password, where the command would see its value: take it out, or write it out there if it is no secret"
    )]
    ShowsMasked { line: usize, name: Name },
}

/// The value of the secret that comes from `variable`, or `None` if the file does not set that.
pub fn value(file: &Variables, variable: &Name) -> Option<Result<Expanded, DotenvSecretError>> {
    Some(file.expand(variable)?.map_err(Into::into).and_then(refuse_shown_keys))
}

/// The variables that must be masked whatever they look like, with their expanded values. Those are
/// `variable` itself, and the lines that give its secret part.
pub fn parts(file: &Variables, variable: &Name) -> BTreeMap<Name, Zeroizing<String>> {
    let Some(Ok(Expanded { text, pieces, .. })) = file.expand(variable) else {
        return BTreeMap::new();
    };
    let text_of = |piece: &Range<usize>| &text[piece.clone()];
    let hidden: Vec<_> = match Database::password_places(&text) {
        Some(passwords) => {
            let (hidden, shown): (Vec<_>, Vec<_>) = pieces.iter().partition(|(_, piece)| {
                passwords.iter().any(|place| piece.start < place.end && place.start < piece.end)
            });
            // A line that is a URL has its password masked anyway. And masking would not hide a value
            // that the URL shows too, as when the user's name is the password.
            let is_needed = |(name, piece): &&(Name, Range<usize>)| {
                !Database::is_url(text_of(piece))
                    && !shown
                        .iter()
                        .any(|(other, at)| other == name && text_of(at) == text_of(piece))
            };
            hidden.into_iter().filter(is_needed).collect()
        }
        // Beside a piece that is masked anyway, the others are settings such as a host or a port.
        None if pieces.iter().any(|(name, piece)| may_be_key(name, text_of(piece))) => Vec::new(),
        None => pieces.iter().filter(|(name, _)| !names_address_part(name.as_str())).collect(),
    };
    let names = hidden.into_iter().map(|(name, _)| name).chain([variable]);
    names
        .map(|name| (name.clone(), file.expand(name).and_then(Result::ok).unwrap_or_default().text))
        .collect()
}

fn refuse_shown_keys(url: Expanded) -> Result<Expanded, DotenvSecretError> {
    let Some(passwords) = Database::password_places(&url.text) else { return Ok(url) };
    for (name, piece) in &url.pieces {
        let text = &url.text[piece.clone()];
        let is_password =
            |place: &Range<usize>| place.start <= piece.start && piece.end <= place.end;
        // As in `${SERVER_URL}/shop` and in `postgres://${LOGIN}@db`, where the line's own password stays one.
        let is_start_of_url = piece.start == 0
            && Database::password_places(text)
                .is_some_and(|own| own.iter().all(|own| passwords.contains(own)));
        let is_login = text.split_once(':').is_some_and(|(user, _)| {
            passwords.contains(&(piece.start + user.len() + 1..piece.end))
                && !is_masked("USER", user)
        });
        if !passwords.iter().any(is_password)
            && !is_start_of_url
            && !is_login
            && may_be_key(name, text)
        {
            return Err(DotenvSecretError::ShowsMasked { line: url.line, name: name.clone() });
        }
    }
    Ok(url)
}

/// A hosted database's user and host look random. So they pass by their names, unless they have a login
/// or an issuer's key in them.
fn may_be_key(name: &Name, text: &str) -> bool {
    let without_port = text.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(':');
    let is_one_word = !without_port.unwrap_or(text).contains([':', '@', '/', '=']);
    match names_address_part(name.as_str()) {
        true if is_one_word => Provider::of_value(text).is_some(),
        true if !text.contains([':', '@']) => is_masked("URL", &format!("postgres://db?{text}")),
        _ => text.contains(char::is_alphanumeric) && is_masked(name.as_str(), text),
    }
}

/// Whether a dotenv file would hide any of this value.
fn is_masked(name: &str, value: &str) -> bool {
    let line = Zeroizing::new(format!("{name}='{value}'\n"));
    keyfile::kind_of(Path::new("/.env"))
        .is_none_or(|kind| keyfile::mask(kind, line.as_bytes(), &ByLooks).is_some())
}

struct ByLooks;

impl Placeholders for ByLooks {
    fn treatment(&self, _: &str, _: &str) -> Treatment {
        Treatment::ByLooks
    }

    fn placeholder(&self, _: &str, _: &str) -> String {
        "placeholder".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINES: &str = "DB_USER=postgres.kq3xv8mzt1w5bn7rj2yd\nDB_HOST=ep-7f3k9q2x8w1z.db.example.com\n\
        DB_PASS=1234\nPLAIN=swordfish\nDB_PORT=5432\nSTRIPE_KEY=sk_live_q7Zk2Xw9Lp4Vb8NcMadeUp\n\
        OTHER=q7Zk2Xw9Lp4Vb8Nc5Rt\nALIAS_HOST=${STRIPE_KEY}\nLOGIN=${DB_USER}:${DB_PASS}\n\
        SERVER_URL=postgres://shop:hunter2@db\nCACHE_URL=redis://q7Zk2Xw9Lp4Vb8@db\n\
        OLD_DB=postgres://admin:hunter2@old/shop\nADMIN_USER=admin:Wd83kLq0Zx71Mn\nDB_CREDENTIALS=shop:swordfish\n\
        PROJECT_REF=kqzxvbmztawcbnyrjdyd\nENDPOINT_ID=ep-cool-darkness-a1b2c3d4\nAPP_ENV=development\n\
        DB_PARAMS=sslmode=disable&connect_timeout=10&pool_timeout=20\nOLD_PARAMS=a=1&password=hunter2\n";

    /// The names of the parts, or the name that is refused.
    fn judge(written: &str) -> Result<String, String> {
        let file = Variables::parse(format!("{LINES}SECRET={written}").as_bytes()).unwrap();
        let variable = "SECRET".parse().unwrap();
        match value(&file, &variable).unwrap() {
            Ok(_) => {
                let others = parts(&file, &variable).into_keys().filter(|name| *name != variable);
                Ok(Vec::from_iter(others.map(|name| name.to_string())).join(" "))
            }
            Err(DotenvSecretError::ShowsMasked { name, .. }) => Err(name.to_string()),
            Err(error) => panic!("{error}"),
        }
    }

    #[test]
    fn the_lines_that_give_a_value_or_a_password_are_its_parts() {
        for (written, names) in [
            ("${PLAIN}-${APP_ENV}", "APP_ENV PLAIN"),
            ("http://${DB_HOST}:${DB_PORT}/${APP_ENV}?token=${OTHER}", ""),
            ("postgres://${PLAIN}:${PLAIN}@db/${PLAIN}", ""),
            ("postgres://${DB_CREDENTIALS}@db?${DB_PARAMS}", "DB_CREDENTIALS"),
            ("postgres://postgres.${PROJECT_REF}:a@db?options=endpoint%3D${ENDPOINT_ID}", ""),
            ("postgres://${LOGIN}@${DB_HOST}:${DB_PORT}/${PLAIN}", "DB_PASS"),
            ("postgres://shop:${PLAIN}99@${DB_HOST}", "PLAIN"),
            ("mysql://${DB_HOST}/shop?user=${DB_USER}&password=${STRIPE_KEY}", "STRIPE_KEY"),
            ("redis://${OTHER}@${DB_HOST}", "OTHER"),
            ("${SERVER_URL}/shop", ""),
        ] {
            assert_eq!(judge(written).as_deref(), Ok(names), "{written}");
        }
    }

    #[test]
    fn no_masked_line_is_shown_as_a_part_of_a_url() {
        for (written, name) in [
            ("postgres://shop:a@db/shop?application_name=${STRIPE_KEY}", "STRIPE_KEY"),
            ("postgres://${OTHER}@db", "OTHER"),
            ("${CACHE_URL}:a@db", "CACHE_URL"),
            ("postgres://shop:a@db?application_name=${OLD_DB}", "OLD_DB"),
            ("postgres://shop:a@db/${ADMIN_USER}", "ADMIN_USER"),
            ("postgres://shop:a@db/${OLD_PARAMS}", "OLD_PARAMS"),
            ("postgres://shop:${DB_PASS}@db/${DB_PASS}", "DB_PASS"),
            ("postgres://${ALIAS_HOST}:a@db", "STRIPE_KEY"),
            ("postgres://shop:a@db/shop?options=${SERVER_URL}", "SERVER_URL"),
        ] {
            assert_eq!(judge(written), Err(name.into()), "{written}");
        }
    }
}
