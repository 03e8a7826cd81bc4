//! TOML values that know their place in the file.

use std::fmt::Display;
use std::rc::Rc;
use std::str::FromStr;

use anyhow::Result;
use toml_edit::{Document, Item};

use super::origin::{Located, Origin, SourceFile};

/// A key and its value.
pub struct Node<'a> {
    pub key: &'a str,
    /// The key's place.
    pub origin: Origin,
    file: &'a Rc<SourceFile>,
    item: &'a Item,
}

/// Words that people use for our keys, and the tables that some of our keys belong in.
const MEANINGS: [(&[&str], &str); 15] = [
    (&["mcpservers", "mcp_servers", "servers"], "[mcp.NAME]"),
    (&["log", "logs", "logging", "audit"], "[lens]"),
    (&["nested"], "nested, above the first table"),
    (&["door"], "door, above the first table"),
    (&["capture"], "capture under [network]"),
    (&["refresh", "timeout"], "it beside from, under [secrets.NAME]"),
    (
        &["allow", "allowed", "allowlist", "allowed_hosts", "allowed_domains", "domains"],
        "allow under [network]",
    ),
    (&["deny", "block", "blocked", "denylist"], "deny under [network]"),
    (&["read", "readonly", "read_only"], "read under [filesystem]"),
    (&["write", "writable", "read_write"], "write under [filesystem]"),
    (&["hide", "hidden", "mask"], "hide under [filesystem]"),
    (&["files", "fs"], "[filesystem]"),
    (&["environment", "pass", "set"], "pass or set under [env]"),
    (
        &["value", "env", "file", "command", "source"],
        "from = { env = \"NAME\" } under [secrets.NAME]",
    ),
    (&["extends", "include"], "extends, above the first table"),
];

/// A line that cannot be parsed is not quoted, as there is no telling what it holds.
pub fn parse(file: &Rc<SourceFile>) -> Result<Document<String>> {
    Document::parse(file.text.clone()).map_err(|error| {
        let place = Origin::File(file.clone(), error.span().unwrap_or_default()).place();
        anyhow::anyhow!("{place}: not valid TOML: {}", error.message().replace('\n', "; "))
    })
}

impl<'a> Node<'a> {
    pub fn root(file: &'a Rc<SourceFile>, document: &'a Document<String>) -> Self {
        Self { key: "", origin: Origin::File(file.clone(), 0..0), file, item: document.as_item() }
    }

    /// The entries of a table whose keys are the user's to choose.
    pub fn entries(&self) -> Result<Vec<Node<'a>>> {
        let table = self.item.as_table_like().ok_or_else(|| self.expected("a table"))?;
        let entry = |(key, item)| {
            let span = table.key(key).and_then(|key| key.span());
            Node { key, origin: self.origin_at(span), file: self.file, item }
        };
        Ok(table.iter().map(entry).collect())
    }

    /// The entries of a table, none of them unknown.
    pub fn fields(&self, known: &[&str]) -> Result<Vec<Node<'a>>> {
        let entries = self.entries()?;
        let Some(unknown) = entries.iter().find(|entry| !known.contains(&entry.key)) else {
            return Ok(entries);
        };
        let word = unknown.key.to_lowercase().replace('-', "_");
        let close = known.iter().map(|key| (strsim::damerau_levenshtein(key, &word), *key)).min();
        let close =
            close.filter(|(distance, key)| *distance <= key.len().div_ceil(4)).map(|(_, key)| key);
        let meaning = close.or(MEANINGS
            .iter()
            .find(|(words, _)| words.contains(&&*word))
            .map(|(_, meaning)| *meaning));
        let hint = match meaning {
            Some(meaning) => format!("did you mean {meaning}?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        Err(unknown.origin.error(format!("unknown key {:?}: {hint}", unknown.key)))
    }

    pub fn string(&self) -> Result<Located<&'a str>> {
        let text = self.item.as_str().ok_or_else(|| self.expected("a string in quotes"))?;
        Ok(self.origin_at(self.item.span()).holding(text))
    }

    pub fn strings(&self) -> Result<Vec<Located<&'a str>>> {
        let wrong = || self.expected("a list of strings, such as [\"a\", \"b\"]");
        let items = self.item.as_array().ok_or_else(wrong)?.iter();
        items
            .map(|item| Ok(self.origin_at(item.span()).holding(item.as_str().ok_or_else(wrong)?)))
            .collect()
    }

    pub fn each<T, E: Display>(
        &self,
        mut parse: impl FnMut(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        self.strings()?.iter().map(|entry| Ok(entry.try_map(|text| parse(text))?.value)).collect()
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self) -> Result<T> {
        Ok(self.string()?.try_map(|text| text.parse())?.value)
    }

    pub fn ports(&self) -> Result<Vec<u16>> {
        let port = |item: &toml_edit::Value| {
            u16::try_from(item.as_integer()?).ok().filter(|&port| port > 0)
        };
        let ports = self.item.as_array().and_then(|items| items.iter().map(port).collect());
        ports.ok_or_else(|| self.expected("a list of ports, such as [3000]"))
    }

    pub fn count(&self) -> Result<u64> {
        let count = self.item.as_integer().filter(|&count| count > 0).map(i64::unsigned_abs);
        count.ok_or_else(|| self.expected("a whole number of 1 or more"))
    }

    pub fn one_or_more_strings(&self) -> Result<Vec<Located<&'a str>>> {
        if self.item.is_array() { self.strings() } else { Ok(vec![self.string()?]) }
    }

    /// For a key that takes one of two words.
    pub fn is_second_of(&self, [first, second]: [&str; 2]) -> Result<bool> {
        let is_second = |text: &&str| match *text == first || *text == second {
            true => Ok(*text == second),
            false => Err(format!("{} is {first:?} or {second:?}", self.key)),
        };
        Ok(self.string()?.try_map(is_second)?.value)
    }

    pub fn boolean(&self) -> Result<bool> {
        self.item.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    fn expected(&self, what: &str) -> anyhow::Error {
        self.origin.error(format!("{} must be {what}", self.key))
    }

    fn origin_at(&self, span: Option<std::ops::Range<usize>>) -> Origin {
        span.map_or(self.origin.clone(), |span| Origin::File(self.file.clone(), span))
    }
}
