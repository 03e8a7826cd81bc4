//! Works out the lines that have changed in one file. A key file's keys are masked first.

use std::cell::RefCell;
use std::collections::HashMap;

use secrets::keyfile::{self, Kind, Placeholders, Treatment};
use similar::{DiffOp, DiffTag, group_diff_ops};

use super::changes::FileChange;
use crate::checkpoints::entry::{Entry, Node};
use crate::checkpoints::error::Result;
use crate::checkpoints::merge::{MAX_TEXT_BYTES, diff_lines, lines};
use crate::checkpoints::store::Store;
use crate::key_files::Classifier;

const CONTEXT_LINES: usize = 3;

/// How one file's content has changed.
pub struct Patch {
    /// The change.
    pub body: Body,
    /// Whether the file holds keys, which are masked in the hunks or left out of them.
    pub is_masked: bool,
}

/// The change to a file's content.
pub enum Body {
    /// There are no hunks if the content is the same, or if all that has changed is masked.
    Text(Vec<Hunk>),
    /// A version is not text.
    Binary,
    /// A version is too large to compare.
    TooLarge,
    /// The store had no room for a version.
    Unsaved,
}

/// Some changed lines, with the lines around them.
pub struct Hunk {
    /// The number of the first line, and how many lines there are, as a unified diff gives them.
    pub old: (usize, usize),
    /// The same for the new version.
    pub new: (usize, usize),
    /// The lines.
    pub lines: Vec<Line>,
}

/// One line of a hunk.
pub struct Line {
    /// `-`, `+` or a space.
    pub sign: char,
    /// With its line break, if it has one. It may hold any bytes but NUL.
    pub text: Vec<u8>,
}

/// Numbers the different values, so that a diff shows which keys have changed and nothing else of them.
#[derive(Default)]
struct Numbered(RefCell<HashMap<String, usize>>);

impl Patch {
    /// How many lines were added, and how many removed.
    pub fn line_counts(&self) -> (u64, u64) {
        let Body::Text(hunks) = &self.body else { return (0, 0) };
        let count = |sign| {
            hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| line.sign == sign).count()
                as u64
        };
        (count('+'), count('-'))
    }
}

pub fn patch(store: &Store, file: &FileChange) -> Result<Patch> {
    let plain = |body| Ok(Patch { body, is_masked: false });
    let versions = [file.old.as_ref(), file.new.as_ref()];
    if file.unsaved().contains(&true) {
        return plain(Body::Unsaved);
    } else if versions[0].map(|old| &old.node) == versions[1].map(|new| &new.node) {
        return plain(Body::Text(Vec::new()));
    } else if versions.iter().flatten().any(|version| version.file_len() > MAX_TEXT_BYTES) {
        return plain(Body::TooLarge);
    }
    let (mut texts, mut is_masked, placeholders) = (Vec::new(), false, Numbered::default());
    for version in versions {
        let text = bytes_of(store, version)?;
        let mut kinds = file.key_kinds.iter().filter(|_| version.is_some_and(Entry::is_file));
        let masked = kinds.find_map(|kind| mask(*kind, &text, &placeholders));
        is_masked |= masked.is_some();
        texts.push(masked.unwrap_or(text));
    }
    let is_binary = texts.iter().any(|text| text.contains(&0));
    Ok(Patch {
        body: if is_binary { Body::Binary } else { Body::Text(hunks(&texts[0], &texts[1])) },
        is_masked,
    })
}

/// The limits are those of a run, so that a diff shows no more than the command could read.
fn mask(kind: Kind, text: &[u8], placeholders: &Numbered) -> Option<Vec<u8>> {
    match text.len() as u64 > Classifier::max_bytes(kind) {
        true => (!kind.is_common_name()).then(Vec::new),
        false => keyfile::mask(kind, text, placeholders),
    }
}

fn bytes_of(store: &Store, version: Option<&Entry>) -> Result<Vec<u8>> {
    match version.map(|entry| &entry.node) {
        Some(Node::Link(text)) => Ok(text.clone()),
        _ => Ok(store.read_file(version, MAX_TEXT_BYTES)?.unwrap_or_default()),
    }
}

fn hunks(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    let (old, new) = (lines(old), lines(new));
    let hunk = |operations: Vec<DiffOp>| {
        let mut lines = Vec::new();
        let mut add = |sign, texts: &[&[u8]]| {
            lines.extend(texts.iter().map(|text| Line { sign, text: text.to_vec() }))
        };
        for operation in &operations {
            match operation.tag() {
                DiffTag::Equal => add(' ', &old[operation.old_range()]),
                _ => {
                    add('-', &old[operation.old_range()]);
                    add('+', &new[operation.new_range()]);
                }
            }
        }
        let place = |start: usize, other_sign| {
            let len = lines.iter().filter(|line| line.sign != other_sign).count();
            (start + usize::from(len > 0), len)
        };
        let (old, new) = (
            place(operations[0].old_range().start, '+'),
            place(operations[0].new_range().start, '-'),
        );
        Hunk { old, new, lines }
    };
    group_diff_ops(diff_lines(&old, &new), CONTEXT_LINES).into_iter().map(hunk).collect()
}

impl Placeholders for Numbered {
    fn treatment(&self, _name: &str, _value: &str) -> Treatment {
        Treatment::ByLooks
    }

    fn placeholder(&self, _name: &str, value: &str) -> String {
        let mut values = self.0.borrow_mut();
        let next = values.len() + 1;
        format!("masked-{}", values.entry(value.into()).or_insert(next))
    }

    fn may_be_cut(&self) -> bool {
        false
    }
}
