//! Expands the references in a value, as in `postgres://shop:${DB_PASSWORD}@localhost`.
//!
//! A reference takes its value only from its own file. If the environment counted too, a file that came
//! with a repository could send any of the user's variables to a host. Where loaders would disagree on
//! the result, there is none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;

use zeroize::Zeroizing;

use super::read::{Assignment, Error, is_sure_reference, leading_name, parse_with_repeats};
use crate::Name;

/// How many references one value may have in all. This bounds the depth and the length too.
const MAX_REFERENCES: usize = 64;

/// Why the references on a line cannot be expanded. A variable is named only if it stands in braces,
/// because other text after a `$` may be part of a password.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ReferenceError {
    #[error(
        "line {line} refers to {}, which no earlier line of that file sets: set it there, or put the value in single quotes if the $ is part of it",
        .name.as_ref().filter(|name| !name.looks_like_a_key()).map_or("a variable", Name::as_str)
    )]
    NotSet { line: usize, name: Option<Name> },
    #[error("line {line} refers to {name}, which a later line sets: move that line up")]
    SetLater { line: usize, name: Name },
    #[error(
        "line {line} refers to {name}, which has another value in your environment: unset it there, or rename it in the file"
    )]
    SetOutside { line: usize, name: Name },
    #[error(
        "programs would not all read the $ on line {0} alike: write a reference as ${{NAME}} or ${{NAME:-default}}, or write the value out in single quotes"
    )]
    Unsupported(usize),
    #[error("line {0} has more than {MAX_REFERENCES} references in all: write the value out")]
    TooMany(usize),
}

/// All the assignments of a file, with the repeated ones.
pub struct Variables {
    by_name: BTreeMap<Name, Vec<Assignment>>,
    /// Looks a name up in the user's environment.
    outside: fn(&Name) -> Option<OsString>,
}

/// A variable's value, with its references expanded.
#[derive(Default)]
pub struct Expanded {
    /// The line of the variable's last assignment.
    pub line: usize,
    /// The value.
    pub text: Zeroizing<String>,
    /// The stretches of `text` that other lines have given, each with the variable of its line.
    pub pieces: Vec<(Name, Range<usize>)>,
    /// How many references were expanded.
    pub reference_count: usize,
}

struct Reference<'a> {
    name: Name,
    has_braces: bool,
    default: Option<&'a str>,
    /// True if the default counts for an empty variable too, and not only for one that is not set.
    replaces_empty: bool,
}

impl Variables {
    /// Parses a file.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let outside = |name: &Name| std::env::var_os(name.as_str());
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for assignment in parse_with_repeats(bytes)? {
            if let Some(name) = assignment.name.clone() {
                by_name.entry(name).or_default().push(assignment);
            }
        }
        Ok(Self { by_name, outside })
    }

    /// Returns `None` if the file does not set `name`.
    pub fn expand(&self, name: &Name) -> Option<Result<Expanded, ReferenceError>> {
        let last = self.named(name).next_back()?;
        let mut expanded = Expanded { line: last.line, ..Expanded::default() };
        Some(self.append(last, &mut expanded).map(|()| expanded))
    }

    fn named(&self, name: &Name) -> impl DoubleEndedIterator<Item = &Assignment> {
        self.by_name.get(name).into_iter().flatten()
    }

    fn append(&self, assignment: &Assignment, to: &mut Expanded) -> Result<(), ReferenceError> {
        let (line, mut rest) = (assignment.line, assignment.value.as_str());
        if self.has_reference(assignment) {
            // The parser has undone the escapes, so this `$` can no longer be told from the others.
            if assignment.written.contains("\\$") {
                return Err(ReferenceError::Unsupported(line));
            }
            while let Some((before, after_dollar)) = self.split_at_reference(rest) {
                // For Docker Compose, `$$` is an escape.
                let parsed = Reference::parse(after_dollar).filter(|_| !before.ends_with('$'));
                let (reference, after) = parsed.ok_or(ReferenceError::Unsupported(line))?;
                to.push(assignment, before);
                self.append_reference(assignment, reference, to)?;
                rest = after;
            }
        }
        to.push(assignment, rest);
        Ok(())
    }

    fn append_reference(
        &self,
        from: &Assignment,
        Reference { name, has_braces, default, replaces_empty }: Reference<'_>,
        to: &mut Expanded,
    ) -> Result<(), ReferenceError> {
        let (line, start) = (from.line, to.text.len());
        to.reference_count += 1;
        if to.reference_count > MAX_REFERENCES {
            return Err(ReferenceError::TooMany(line));
        } else if self.named(&name).any(|other| other.line > line) {
            // Some loaders would take the later value, and others would not.
            return Err(ReferenceError::SetLater { line, name });
        }
        let earlier = self.named(&name).rfind(|other| other.line < line);
        match earlier {
            Some(earlier) => self.append(earlier, to)?,
            None if default.is_some() => {}
            None => return Err(ReferenceError::NotSet { line, name: has_braces.then_some(name) }),
        }
        if earlier.is_none() || replaces_empty && to.text.len() == start {
            to.push(from, default.unwrap_or_default());
        }
        match (self.outside)(&name) {
            Some(value) if !value.is_empty() && value != to.text[start..] => {
                Err(ReferenceError::SetOutside { line, name })
            }
            _ => Ok(()),
        }
    }

    fn has_reference(&self, Assignment { written, .. }: &Assignment) -> bool {
        let unescaped = Zeroizing::new(written.replace("\\$", ""));
        !written.starts_with('\'') && self.split_at_reference(&unescaped).is_some()
    }

    /// The text before and after the first `$` that starts a reference.
    fn split_at_reference<'a>(&self, text: &'a str) -> Option<(&'a str, &'a str)> {
        let is_set = |name: Name| self.by_name.contains_key(&name);
        let mut splits = text.match_indices('$').map(|(at, _)| (&text[..at], &text[at + 1..]));
        splits.find(|(_, after)| {
            is_sure_reference(after) || leading_name(after).parse().is_ok_and(is_set)
        })
    }
}

impl Expanded {
    fn push(&mut self, from: &Assignment, text: &str) {
        let range = self.text.len()..self.text.len() + text.len();
        if let Some(name) =
            from.name.as_ref().filter(|_| from.line != self.line && !text.is_empty())
        {
            self.pieces.push((name.clone(), range));
        }
        self.text.push_str(text);
    }
}

impl<'a> Reference<'a> {
    /// Parses what follows a `$`. Also returns the rest of `text`.
    fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        let (inner, rest) = match text.strip_prefix('{') {
            Some(in_braces) => in_braces.split_once('}')?,
            None => text.split_at(leading_name(text).len()),
        };
        let (name, modifier) = inner.split_at(leading_name(inner).len());
        let operator = modifier.strip_prefix(':').unwrap_or(modifier);
        let default = operator.strip_prefix('-');
        // `${NAME:?message}` fails if the variable is not set, as any reference does here.
        let is_known = modifier.is_empty() || default.is_some() || operator.starts_with('?');
        let reference = Self {
            name: name.parse().ok()?,
            has_braces: text.starts_with('{'),
            default,
            replaces_empty: modifier.starts_with(':'),
        };
        (is_known && !modifier.contains(['$', '"', '\'', '\\'])).then_some((reference, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url_in(file: &str) -> Result<String, ReferenceError> {
        let outside = |name: &Name| (name.as_str() == "OUTSIDE").then(|| "mine".into());
        let variables = Variables { outside, ..Variables::parse(file.as_bytes()).unwrap() };
        variables.expand(&"URL".parse().unwrap()).unwrap().map(|found| found.text.to_string())
    }

    #[test]
    fn a_reference_takes_the_value_of_an_earlier_line() {
        let earlier = "USER=shop\nPASS='pa$$${X}'\nEMPTY=\nLOGIN=${USER}:${PASS}\n\
                       db=a\ndb=${db:-b}\nOUTSIDE=mine\n";
        for (written, value) in [
            ("${LOGIN}@db", "shop:pa$$${X}@db"),
            ("\"$USER:$PASS@db/$db\"", "shop:pa$$${X}@db/a"),
            ("${PORT:-5432} ${EMPTY:-e} ${USER:-u}${EMPTY}", "5432 e shop"),
            ("${PORT-5432}${EMPTY-e}${USER:?set it}", "5432shop"),
            ("${URL:-own}${OUTSIDE}", "ownmine"),
            ("one\nURL=${URL}two", "onetwo"),
            ("pa$$w0rd$A1${USER}", "pa$$w0rd$A1shop"),
            ("'${USER}'", "${USER}"),
            (r#""\${USER}""#, "${USER}"),
        ] {
            assert_eq!(url_in(&format!("{earlier}URL={written}")).as_deref(), Ok(value));
        }
    }

    #[test]
    fn a_reference_that_loaders_would_read_differently_is_refused() {
        let doubled = (0..30).map(|index| format!("A{}=${{A{index}}}${{A{index}}}\n", index + 1));
        let doubled = format!("A0=x\n{}URL=${{A30}}", String::from_iter(doubled));
        for (file, message) in [
            (doubled.as_str(), "more than 64 references"),
            ("URL=${OUTSIDE}", "line 1 refers to OUTSIDE, which no earlier line"),
            ("A=pa$WORD\nURL=${A}", "line 1 refers to a variable, which no earlier line"),
            ("URL=${URL}", "line 1 refers to URL, which no earlier line"),
            ("A=1\nURL=${A:-2}\nA=3", "line 2 refers to A, which a later line sets"),
            ("URL=${OUTSIDE:-other}", "another value in your environment"),
            ("OUTSIDE=other\nURL=$OUTSIDE", "another value in your environment"),
            ("A=1\nURL=${A", "the $ on line 2"),
            ("A=1\nURL=${A:+set}", "the $ on line 2"),
            ("A=1\nURL=${B:-${A}}", "the $ on line 2"),
            ("A=1\nURL=${B:-\"b\"}", "the $ on line 2"),
            ("A=1\nURL=a$$A", "the $ on line 2"),
            ("A=1\nURL=\"${A}\\${A}\"", "the $ on line 2"),
        ] {
            let error = url_in(file).unwrap_err().to_string();
            assert!(error.contains(message), "{file}: {error}");
        }
    }
}
