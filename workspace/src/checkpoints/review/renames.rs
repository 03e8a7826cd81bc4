//! Pairs deleted files with added ones that have the same content, or much of it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;

use crate::checkpoints::entry::Entry;
use crate::checkpoints::error::Result;
use crate::checkpoints::merge::{lines, text_of};
use crate::checkpoints::store::Store;

/// Changed files are compared only if there are at most this many on each side.
const MAX_COMPARED_FILES: usize = 200;
const MAX_COMPARED_BYTES: u64 = 256 << 10;
/// git's default.
const MIN_SIMILARITY: u8 = 50;

/// For each line's hash, how many bytes such lines have together.
type Fingerprint = HashMap<u64, u64>;

/// Returns indexes into `deleted` and `added`, with how many percent of the content are the same.
pub(super) fn find(
    store: &Store,
    deleted: &[(&Path, &Entry)],
    added: &[(&Path, &Entry)],
) -> Result<Vec<(usize, usize, u8)>> {
    let (mut pairs, mut is_paired) =
        (Vec::new(), [vec![false; deleted.len()], vec![false; added.len()]]);
    // Of several files with one content, those that have kept their name are paired first.
    for needs_name in [true, false] {
        let key = |(path, file): &(&Path, &Entry)| {
            let content = file.content().filter(|_| needs_name || file.file_len() > 0)?;
            Some((*content, path.file_name().filter(|_| needs_name).map(ToOwned::to_owned)))
        };
        let mut by_key = HashMap::<_, Vec<usize>>::new();
        for index in (0..deleted.len()).rev().filter(|index| !is_paired[0][*index]) {
            key(&deleted[index])
                .into_iter()
                .for_each(|key| by_key.entry(key).or_default().push(index));
        }
        for (new, file) in added.iter().enumerate() {
            if let Some(old) =
                key(file).filter(|_| !is_paired[1][new]).and_then(|key| by_key.get_mut(&key)?.pop())
            {
                (is_paired[0][old], is_paired[1][new]) = (true, true);
                pairs.push((old, new, 100));
            }
        }
    }

    let rest = |side: usize| {
        Vec::from_iter((0..is_paired[side].len()).filter(|index| !is_paired[side][*index]))
    };
    let (old_rest, new_rest) = (rest(0), rest(1));
    if ![&old_rest, &new_rest].iter().all(|rest| (1..=MAX_COMPARED_FILES).contains(&rest.len())) {
        return Ok(pairs);
    }
    let new_prints =
        new_rest.iter().map(|new| fingerprint(store, added[*new].1)).collect::<Result<Vec<_>>>()?;
    let mut candidates = Vec::new();
    for old in old_rest {
        let old_print = fingerprint(store, deleted[old].1)?;
        for (&new, new_print) in new_rest.iter().zip(&new_prints) {
            let lens = [deleted[old].1, added[new].1].map(Entry::file_len);
            if lens[0].min(lens[1]) * 2 >= lens[0].max(lens[1]) {
                let shared = old_print
                    .iter()
                    .map(|(line, bytes)| *bytes.min(new_print.get(line).unwrap_or(&0)));
                candidates.push((
                    old,
                    new,
                    (shared.sum::<u64>() * 100 / lens[0].max(lens[1]).max(1)).min(99) as u8,
                ));
            }
        }
    }
    candidates.sort_by_key(|(.., similarity)| std::cmp::Reverse(*similarity));
    for (old, new, similarity) in candidates {
        if similarity >= MIN_SIMILARITY && !is_paired[0][old] && !is_paired[1][new] {
            (is_paired[0][old], is_paired[1][new]) = (true, true);
            pairs.push((old, new, similarity));
        }
    }
    Ok(pairs)
}

fn fingerprint(store: &Store, file: &Entry) -> Result<Fingerprint> {
    let text = text_of(store, Some(file).filter(|file| file.file_len() <= MAX_COMPARED_BYTES))?;
    let mut bytes_by_line = Fingerprint::new();
    for line in lines(&text.unwrap_or_default()) {
        let mut hasher = DefaultHasher::new();
        hasher.write(line);
        *bytes_by_line.entry(hasher.finish()).or_default() += line.len() as u64;
    }
    Ok(bytes_by_line)
}
