//! A secret's value, and the checks on what a value may hold. No error quotes the value.

use std::io;
use std::process::ExitStatus;

use common::Interval;
use zeroize::Zeroizing;

use crate::{DatabaseUrlError, Place, TypographicChar};

pub(crate) const MAX_VALUE_BYTES: usize = 16 << 10;
/// Scrubbing a shorter value would tear ordinary responses apart.
const MIN_VALUE_CHARS: usize = 4;
/// A shorter value turns up in ordinary text, so it is looked for only in its hosts' responses.
const MIN_DISTINCTIVE_CHARS: usize = 8;
/// A shorter value turns up in a large download by chance.
const MIN_UNCOMMON_BYTES: usize = 6;
/// A shorter value could be found by trying.
const MIN_UNGUESSABLE_BYTES: usize = 16;
/// A random text changes between digits, lower case and upper case at least this often.
const MIN_RANDOM_CHANGES: usize = 6;
/// A value with one of these words is a sample from a template or from documentation.
const SAMPLE_WORDS: [&str; 8] =
    ["changeme", "dummy", "example", "insecure", "placeholder", "sample", "xxxxxx", "your"];

/// The default passwords of well-known software, and the words that people use on a machine for
/// development. Anybody can guess them, and ordinary files are full of them.
const WELL_KNOWN_PASSWORDS: &str = "000000 111111 123456 1234567 12345678 123456789 1234567890 abc123 admin123 administrator \
    airflow anonymous apache bitnami cassandra changeit changeme clickhouse consul couchbase couchdb database \
    default develop developer development django docker drupal elastic elasticsearch example gitlab grafana hadoop \
    homestead influxdb jenkins keycloak kibana laravel letmein localhost localstack manager mariadb master \
    minioadmin mongodb mypassword mysecret mysecretpassword nextcloud opensearch oracle passw0rd password \
    password1 password123 postgis postgres postgresql private production public qwerty rabbitmq raspberry \
    rootpassword sandbox secret server service sonarqube staging supabase superset symfony system temporal \
    testing testpassword testtest timescale tomcat ubuntu username vagrant welcome wordpress zabbix";

/// A secret's value. It cannot be printed or serialised, and is wiped when dropped.
pub struct Value(Zeroizing<String>);

/// Why a value cannot be read or used. The caller names the source, which the message calls "it".
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SourceError {
    #[error("it is empty")]
    Empty,
    #[error("it is longer than 16 kB")]
    TooLong,
    #[error("it is not UTF-8 text; if it was saved as UTF-16, save it as UTF-8")]
    NotText,
    #[error(
        "it is too short to scrub safely: a value needs {MIN_DISTINCTIVE_CHARS} characters in the store, and {MIN_VALUE_CHARS} elsewhere"
    )]
    TooShort,
    #[error("it has a control character; give the value alone")]
    Control,
    #[error(
        "it has several lines, which a header cannot hold; give the value alone, on one line, or let it be swapped in the body only"
    )]
    NotOneLine,
    #[error(
        "it has {0}, as text from a document or a chat can; remove that, or copy the value from where it was issued"
    )]
    TypographicChar(TypographicChar),
    #[error("it has the form NAME=value; give the value alone")]
    Assignment,
    #[error("it ended with {0}; run it yourself to see its message")]
    Failed(ExitStatus),
    #[error("it gave no answer in {0}; if it needs longer, raise the secret's timeout")]
    TimedOut(Interval),
    #[error(transparent)]
    Database(#[from] DatabaseUrlError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Value {
    /// Makes a value that is long enough to scrub. A byte-order mark and the white space around the
    /// value are dropped, since editors and `echo` add them.
    pub fn new(bytes: &[u8]) -> Result<Self, SourceError> {
        let value = Self::of_any_length(bytes)?;
        if value.0.chars().count() < MIN_VALUE_CHARS {
            return Err(SourceError::TooShort);
        }
        Ok(value)
    }

    /// Like [`Value::new`], but accepts a short value. Use it for a value that is never scrubbed,
    /// such as a setting that goes to a `.env` file.
    pub fn of_any_length(bytes: &[u8]) -> Result<Self, SourceError> {
        if bytes.len() > MAX_VALUE_BYTES {
            return Err(SourceError::TooLong);
        }
        let text = str::from_utf8(bytes).or(Err(SourceError::NotText))?;
        let text = Zeroizing::new(text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n"));
        // Only a value of several lines may have tabs.
        let layout: &[char] = if text.contains('\n') { &['\n', '\t'] } else { &[] };
        let is_forbidden = |character: char| character.is_control() && !layout.contains(&character);
        if text.is_empty() {
            Err(SourceError::Empty)
        } else if text.contains('\0') {
            Err(SourceError::NotText)
        } else if text.contains(is_forbidden) {
            Err(SourceError::Control)
        } else {
            Ok(Self(text))
        }
    }

    /// Takes a text that a program has produced, without a check or a change.
    pub(crate) fn exact(text: &str) -> Self {
        Self(text.to_owned().into())
    }

    /// True if both have the same text.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    /// Checks that the value can be swapped into each of `places`. A header holds only one line.
    pub fn fits(&self, places: &[Place]) -> Result<(), SourceError> {
        let is_header = |place: &Place| matches!(place, Place::AnyHeader | Place::Header(_));
        if self.0.contains('\n') && places.iter().any(is_header) {
            return Err(SourceError::NotOneLine);
        }
        Ok(())
    }

    /// Checks that no word processor or chat has added typographic characters. Use it for a value
    /// that a person is entering.
    pub fn check_untouched(&self) -> Result<(), SourceError> {
        TypographicChar::find(&self.0)
            .map_or(Ok(()), |found| Err(SourceError::TypographicChar(found)))
    }

    /// True if the value starts and ends with the same kind of quote, which is probably a mistake.
    pub fn is_quoted(&self) -> bool {
        ['"', '\''].into_iter().any(|quote| self.0.starts_with(quote) && self.0.ends_with(quote))
    }

    /// Checks that the value is long enough to be looked for in any text without matching by
    /// chance.
    pub fn check_distinctive(&self) -> Result<(), SourceError> {
        if self.is_distinctive() { Ok(()) } else { Err(SourceError::TooShort) }
    }

    pub(crate) fn is_distinctive(&self) -> bool {
        self.0.chars().count() >= MIN_DISTINCTIVE_CHARS
    }

    /// True if ordinary text holds the value too: it is very short, or a password such as
    /// `postgres`.
    pub(crate) fn is_common(&self) -> bool {
        self.0.len() < MIN_UNCOMMON_BYTES
            || WELL_KNOWN_PASSWORDS.split(' ').any(|word| word.eq_ignore_ascii_case(&self.0))
    }

    /// True if the value looks randomly made. Only such a value blocks a request that holds it. Any
    /// other could be in an innocent request, and the refusal would confirm a guess.
    pub(crate) fn is_unguessable(&self) -> bool {
        let is_change = |pair: &&[u8]| {
            let (first, second) = (pair[0], pair[1]);
            pair.iter().all(u8::is_ascii_alphanumeric)
                && (first.is_ascii_digit() != second.is_ascii_digit()
                    || first.is_ascii_lowercase() && second.is_ascii_uppercase())
        };
        let lower_case = Zeroizing::new(self.0.to_ascii_lowercase());
        self.0.len() >= MIN_UNGUESSABLE_BYTES
            && self.0.as_bytes().windows(2).filter(is_change).count() >= MIN_RANDOM_CHANGES
            && !SAMPLE_WORDS.iter().any(|word| lower_case.contains(word))
    }

    /// The secret text. No other crate can call this.
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_editors_add_is_dropped() {
        for saved in ["a\nkey", "a\nkey\n", "a\r\nkey\r\n", "\u{feff}a\nkey \r\n\r\n"] {
            assert_eq!(Value::new(saved.as_bytes()).unwrap().expose(), "a\nkey");
        }
    }

    #[test]
    fn only_what_ordinary_text_holds_is_common() {
        let is_common = |text: &str| Value::new(text.as_bytes()).unwrap().is_common();
        assert!(
            ["postgres", "Password", "minioadmin", "ADMIN", "12345678", "x7Q!"].map(is_common)
                == [true; 6]
        );
        assert!(
            ["839201748365", "qmaxtuvberol", "aBcDeFgH", "correcthorsebattery"].map(is_common)
                == [false; 4]
        );
    }
}
