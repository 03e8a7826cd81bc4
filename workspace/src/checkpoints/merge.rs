//! Carries a change over to an entry that has been changed in another way meanwhile.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline};

use super::entry::{Entry, Node, is_directory};
use super::error::Result;
use super::git_paths::{is_equivalent, repository_above};
use super::store::Store;
use crate::git;

/// A larger file is neither merged nor shown line by line.
pub(super) const MAX_TEXT_BYTES: u64 = 8 << 20;
/// After this long, the search for differences settles for coarser ones.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum Merged {
    /// The entry has the change already.
    Unneeded,
    /// The entry was untouched, so it simply becomes the change's result.
    Direct,
    /// The entry with both changes.
    Combined(Entry),
    /// Both have changed the same lines. This is the file with git's conflict markers around those.
    Marked(Entry),
    Conflict,
}

/// Applies the change from `from` to `to` to the entry `now`.
pub(super) fn merge(
    store: &Store,
    path: &Path,
    [from, to, now]: [Option<&Entry>; 3],
) -> Result<Merged> {
    if is_equivalent(store, path, now, to)? {
        return Ok(Merged::Unneeded);
    } else if is_equivalent(store, path, now, from)? {
        return Ok(Merged::Direct);
    } else if is_directory(now) && (is_directory(from) || is_directory(to)) {
        // Only modes differ. The later one stays, unless the directory is to go.
        return Ok(if is_directory(to) { Merged::Unneeded } else { Merged::Direct });
    } else if now.is_none() && is_directory(from) && is_directory(to) {
        return Ok(Merged::Unneeded);
    }
    let [Some(to), Some(now)] =
        [to, now].map(|entry| entry.filter(|entry| entry.content().is_some()))
    else {
        return Ok(Merged::Conflict);
    };
    let from = from.filter(|from| from.is_file());
    let mode = if from.is_some_and(|from| from.mode == now.mode) { to.mode } else { now.mode };
    let combined = |node: &Node| Entry { owner: now.owner, ..Entry::planned(node.clone(), mode) };
    if to.node == now.node || from.is_some_and(|from| from.node == to.node) {
        return Ok(if mode == now.mode {
            Merged::Unneeded
        } else {
            Merged::Combined(combined(&now.node))
        });
    } else if from.is_some_and(|from| from.node == now.node) {
        return Ok(Merged::Combined(combined(&to.node)));
    }
    let base = if from.is_some() { text_of(store, from)? } else { Some(Vec::new()) };
    let (Some(base), Some(theirs), Some(ours)) =
        (base, text_of(store, Some(to))?, text_of(store, Some(now))?)
    else {
        return Ok(Merged::Conflict);
    };
    // git adds each new section at the end of a config, so nearly any two changes would conflict by lines.
    let is_config = path.ends_with("config") && repository_above(path).is_some();
    let settings = is_config.then(|| git::merge::merge(&base, &theirs, &ours)).flatten();
    let (text, is_clean) = settings
        .filter(|(_, is_clean)| *is_clean)
        .unwrap_or_else(|| merge_text(&base, &ours, &theirs));
    let file = combined(&store.put_file(text, mode)?.node);
    Ok(match is_clean {
        true if file.node == now.node && mode == now.mode => Merged::Unneeded,
        true => Merged::Combined(file),
        false => Merged::Marked(file),
    })
}

/// As for git, a file with a NUL is not text.
pub(super) fn text_of(store: &Store, file: Option<&Entry>) -> Result<Option<Vec<u8>>> {
    Ok(store.read_file(file, MAX_TEXT_BYTES)?.filter(|bytes| !bytes.contains(&0)))
}

/// Each line keeps its line break.
pub(super) fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// Each operation starts where the previous one has ended, which `similar` does not ensure for an insertion.
pub(super) fn diff_lines(old: &[&[u8]], new: &[&[u8]]) -> Vec<DiffOp> {
    let (mut old_end, mut new_end) = (0, 0);
    let place = |operation: DiffOp| {
        let (old_index, new_index) = (old_end, new_end);
        let (old_len, new_len) = (operation.old_range().len(), operation.new_range().len());
        (old_end, new_end) = (old_end + old_len, new_end + new_len);
        match operation.tag() {
            DiffTag::Equal => DiffOp::Equal { old_index, new_index, len: old_len },
            _ => DiffOp::Replace { old_index, old_len, new_index, new_len },
        }
    };
    let deadline = Instant::now() + DIFF_TIMEOUT;
    capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline))
        .into_iter()
        .map(place)
        .collect()
}

/// Some lines of the base, and what one side has in their place.
struct Edit<'a> {
    old: Range<usize>,
    new: &'a [&'a [u8]],
    is_ours: bool,
}

/// Returns the text with both sides' changes, and false if it needs conflict markers. As in git, changes
/// to adjacent lines conflict.
fn merge_text(base: &[u8], ours: &[u8], theirs: &[u8]) -> (Vec<u8>, bool) {
    let [base, ours, theirs] = [base, ours, theirs].map(lines);
    let mut edits = Vec::from_iter(edits(&base, &ours, true).chain(edits(&base, &theirs, false)));
    edits.sort_by_key(|edit| (edit.old.start, edit.old.end));
    let (mut merged, mut is_clean, mut done, mut rest) = (Vec::new(), true, 0, &edits[..]);
    while let Some(first) = rest.first() {
        let mut range = first.old.clone();
        let touches = |edit: &&Edit<'_>| {
            let touches = edit.old.start <= range.end;
            range.end = if touches { range.end.max(edit.old.end) } else { range.end };
            touches
        };
        let group;
        (group, rest) = rest.split_at(rest.iter().take_while(touches).count());
        let [ours, theirs] = [true, false].map(|is_ours| {
            let own = Vec::from_iter(group.iter().filter(|edit| edit.is_ours == is_ours));
            (!own.is_empty()).then(|| edited(&base, range.clone(), &own))
        });
        merged.extend(base[done..range.start].concat());
        match (ours, theirs) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                is_clean = false;
                add_conflict(&mut merged, &ours, &theirs);
            }
            (ours, theirs) => merged.extend(ours.or(theirs).unwrap_or_default()),
        }
        done = range.end;
    }
    merged.extend(base[done..].concat());
    (merged, is_clean)
}

fn edits<'a>(
    base: &[&[u8]],
    side: &'a [&'a [u8]],
    is_ours: bool,
) -> impl Iterator<Item = Edit<'a>> + use<'a> {
    let changed =
        diff_lines(base, side).into_iter().filter(|operation| operation.tag() != DiffTag::Equal);
    changed.map(move |operation| Edit {
        old: operation.old_range(),
        new: &side[operation.new_range()],
        is_ours,
    })
}

/// The lines `range` of the base, with one side's edits.
fn edited(base: &[&[u8]], range: Range<usize>, edits: &[&Edit<'_>]) -> Vec<u8> {
    let (mut text, mut done) = (Vec::new(), range.start);
    for Edit { old, new, .. } in edits {
        text.extend(base[done..old.start].concat().into_iter().chain(new.concat()));
        done = old.end;
    }
    text.extend(base[done..range.end].concat());
    text
}

fn add_conflict(merged: &mut Vec<u8>, ours: &[u8], theirs: &[u8]) {
    let line_break: &[u8] =
        if [ours, theirs].iter().any(|side| side.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" };
    for (marker, side) in
        [("<<<<<<< yours", ours), ("=======", theirs), (">>>>>>> the copy's", b"")]
    {
        merged.extend([marker.as_bytes(), line_break, side].concat());
        merged.extend(if side.last().is_some_and(|last| *last != b'\n') {
            line_break
        } else {
            b""
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::merge_text;

    fn merged(base: &str, ours: &str, theirs: &str) -> (String, bool) {
        let (text, is_clean) = merge_text(base.as_bytes(), ours.as_bytes(), theirs.as_bytes());
        (String::from_utf8(text).unwrap(), is_clean)
    }

    #[test]
    fn changes_to_distant_lines_are_both_kept_byte_for_byte() {
        assert_eq!(
            merged("a\r\nb\r\nc", "A\r\nb\r\nc", "a\r\nb\r\nC"),
            ("A\r\nb\r\nC".into(), true)
        );
    }

    #[test]
    fn changes_to_adjacent_lines_conflict() {
        let marked = "<<<<<<< yours\nA\nb\n=======\na\nB\n>>>>>>> the copy's\n";
        assert_eq!(merged("a\nb", "A\nb", "a\nB"), (marked.into(), false));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_change_on_one_side_or_on_both_alike_is_taken_whole(base in "[ab\n]{0,30}", new in "[abc\n]{0,30}") {
            for (ours, theirs) in [(&base, &new), (&new, &base), (&new, &new)] {
                prop_assert_eq!(merged(&base, ours, theirs), (new.clone(), true));
            }
        }
    }
}
