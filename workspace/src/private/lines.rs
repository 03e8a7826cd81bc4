//! Merges two changed versions of a text, line by line.

use std::ops::Range;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

/// After this long, the search for differences settles for coarser ones.
const DIFF_TIMEOUT: Duration = Duration::from_millis(100);

/// Some lines of the base, and what takes their place.
struct Edit<'a> {
    old: Range<usize>,
    new: Vec<&'a [u8]>,
}

/// The host's text with the command's changes, and whether all of those were kept. Where both have
/// changed a line, the host wins.
pub(super) fn merge(base: &[u8], ours: &[u8], host: &[u8]) -> (Vec<u8>, bool) {
    let base = lines(base);
    let (mut edits, hosts_edits) = (edits(&base, ours), edits(&base, host));
    edits.retain(|edit| {
        !hosts_edits.iter().any(|hosts| hosts.old == edit.old && hosts.new == edit.new)
    });
    let count = edits.len();
    let overlap = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
    edits.retain(|edit| !hosts_edits.iter().any(|hosts| overlap(&hosts.old, &edit.old)));
    let is_complete = edits.len() == count;

    // Of lines that both add in one place, the host's come last, because loaders take the last value.
    edits.extend(hosts_edits);
    edits.sort_by_key(|edit| (edit.old.start, edit.old.end));
    let (mut merged, mut next) = (Vec::<&[u8]>::new(), 0);
    for Edit { old, new } in edits {
        merged.extend(&base[next..old.start]);
        merged.extend(new);
        next = old.end;
    }
    merged.extend(&base[next..]);
    (merged.iter().flat_map(|line| line.iter().chain(b"\n")).copied().collect(), is_complete)
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    let lines = text.split_inclusive(|byte| *byte == b'\n');
    lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line)).collect()
}

/// Lines that were added right after changed ones are an edit of their own, so that they can be kept.
fn edits<'a>(base: &[&'a [u8]], text: &'a [u8]) -> Vec<Edit<'a>> {
    let (lines, deadline) = (lines(text), Instant::now() + DIFF_TIMEOUT);
    let operations = capture_diff_slices_deadline(Algorithm::Myers, base, &lines, Some(deadline));
    let mut position = 0;
    let changes = operations.iter().filter_map(|operation| {
        let old = position..position + operation.old_range().len();
        position = old.end;
        (operation.tag() != DiffTag::Equal).then(|| (old, &lines[operation.new_range()]))
    });
    let split = changes.flat_map(|(old, new)| {
        let (replacing, added) = new.split_at(new.len().min(old.len()));
        [
            Edit { old: old.clone(), new: replacing.into() },
            Edit { old: old.end..old.end, new: added.into() },
        ]
    });
    split.filter(|edit| !edit.old.is_empty() || !edit.new.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn merged(ours: &str, host: &str) -> (String, bool) {
        let (text, is_complete) = merge(b"A=1\nB=1\n", ours.as_bytes(), host.as_bytes());
        (String::from_utf8(text).unwrap(), is_complete)
    }

    #[test]
    fn changes_to_different_lines_are_all_kept() {
        assert_eq!(
            merged("A=2\nB=1\nC=1", "A=1\nB=3\nD=1\n"),
            ("A=2\nB=3\nC=1\nD=1\n".into(), true)
        );
        assert_eq!(merged("B=1\nC=1\n", "A=1\nB=1\nC=1\n"), ("B=1\nC=1\n".into(), true));
    }

    #[test]
    fn the_host_wins_a_line_that_both_have_changed() {
        assert_eq!(merged("A=1\nB=2\nC=1\n", "A=1\nB=3\n"), ("A=1\nB=3\nC=1\n".into(), false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_side_without_changes_gives_the_other(base in "([abc]\n){0,8}", ours in "([abc]\n){0,8}", host in "([abc]\n){0,8}") {
            let [base, ours, host] = [&base, &ours, &host].map(|text| text.as_bytes());
            prop_assert_eq!(merge(base, ours, base), (ours.into(), true));
            prop_assert_eq!(merge(base, base, host), (host.into(), true));
            prop_assert!(merge(base, ours, host).0.len() <= ours.len() + host.len());
        }
    }
}
