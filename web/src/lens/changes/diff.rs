//! One file's diff, a bounded part at a time. Its keys have been masked by the checkpoints.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use workspace::checkpoints::{Body, Hunk, Line};

use super::recorded::{ChangesError, RecordedRun};

const LINES_PER_PART: usize = 1_000;
const MAX_LINE_BYTES: usize = 2_000;

/// The query of `/api/diff`.
#[derive(Deserialize)]
pub struct DiffQuery {
    pub run: String,
    step: Option<usize>,
    /// The file's `id` in the list of changes.
    file: String,
    /// Which part of a long diff, from 0.
    #[serde(default)]
    part: usize,
}

/// A line with its numbers in the old and the new version.
struct NumberedLine<'a> {
    line: &'a Line,
    old: Option<usize>,
    new: Option<usize>,
    /// How many unchanged lines are left out before it.
    skipped: usize,
}

/// The page's `DiffLine`.
#[derive(Serialize)]
struct ShownLine {
    old: Option<usize>,
    new: Option<usize>,
    skipped: usize,
    text: String,
    /// How many bytes were cut from its end.
    cut: usize,
    ending: &'static str,
}

/// Returns the page's `Diff`.
pub fn diff(recorded: &RecordedRun, query: &DiffQuery) -> Result<Value, ChangesError> {
    let file = recorded.file(query.step, &query.file)?;
    let patch = recorded.history.patch(&file)?;
    let (body, hunks) = match &patch.body {
        Body::Text(hunks) => ("text", &hunks[..]),
        Body::Binary => ("binary", &[][..]),
        Body::TooLarge => ("large", &[][..]),
        Body::Unsaved => ("unsaved", &[][..]),
    };
    let parts = hunks.iter().map(|hunk| hunk.lines.len()).sum::<usize>().div_ceil(LINES_PER_PART);
    let part = query.part.min(parts.saturating_sub(1));
    let lines = numbered(hunks).skip(part * LINES_PER_PART).take(LINES_PER_PART);
    let (added, removed) = patch.line_counts();
    Ok(json!({
        "body": body,
        "masked": patch.is_masked,
        "modes": file.modes(),
        "sizes": file.lens(),
        "similarity": file.renamed_from.as_ref().map(|(_, percent)| percent),
        "added": added,
        "removed": removed,
        "part": part,
        "parts": parts,
        "lines": Vec::from_iter(lines.map(shown)),
    }))
}

fn numbered(hunks: &[Hunk]) -> impl Iterator<Item = NumberedLine<'_>> {
    let mut next_old = 1;
    hunks.iter().flat_map(move |hunk| {
        let (mut olds, mut news) = (hunk.old.0.., hunk.new.0..);
        let mut skipped = hunk.old.0.saturating_sub(next_old);
        next_old = hunk.old.0 + hunk.old.1;
        hunk.lines.iter().map(move |line| NumberedLine {
            line,
            old: (line.sign != '+').then(|| olds.next()).flatten(),
            new: (line.sign != '-').then(|| news.next()).flatten(),
            skipped: std::mem::take(&mut skipped),
        })
    })
}

/// Bytes that are not UTF-8 are spelled in hex, as `sandbox diff` does.
fn shown(NumberedLine { line, old, new, skipped }: NumberedLine<'_>) -> ShownLine {
    let ending = ["\r\n", "\n"].into_iter().find(|ending| line.text.ends_with(ending.as_bytes()));
    let ending = ending.unwrap_or_default();
    let bytes = &line.text[..line.text.len() - ending.len()];
    let is_within_character = |at: &usize| bytes.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let limit = bytes.len().min(MAX_LINE_BYTES);
    let end = (limit..).take(4).find(|at| !is_within_character(at)).unwrap_or(limit);
    let mut text = String::new();
    for chunk in bytes[..end].utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    ShownLine { old, new, skipped, text, cut: bytes.len() - end, ending }
}
