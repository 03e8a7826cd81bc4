//! What is noted of a large workspace spares a search, and never keeps a `.env` from being hidden.

use std::thread::sleep;
use std::time::Duration;

use crate::rig::{Rig, with_rig};

const LISTING_CACHE: &str = "~/.local/state/sandbox/listings/*";

fn settle_and_note(rig: &Rig) {
    sleep(Duration::from_millis(2100));
    rig.run("", "true").ok();
    rig.sh(&format!("test -s {LISTING_CACHE}")).ok();
}

#[test]
fn a_file_that_comes_after_the_notes_is_hidden_however_it_comes() {
    with_rig(|rig| {
        rig.sh(
            "mkdir -p a/plain a/dated a/moved a/kept b/up/deep && cd a/kept && touch $(seq 1100)",
        )
        .ok();
        rig.write("b/up/deep/.env", "private");
        rig.write("a/moved/notes", "private");
        settle_and_note(rig);
        rig.sh("echo private > a/plain/.env.local
            touch -r a/dated time && echo private > a/dated/.env && touch -r time a/dated
            mv a/moved/notes a/moved/.env
            mkdir a/new && echo private > a/new/.env
            mv b/up up")
            .ok();
        let read = "find . -name '.env*' -exec cat {} + -printf .";
        assert_eq!(rig.run("", read).ok(), ".....");
        // And with notes that were taken while they were there.
        rig.sh("touch a/kept/more").ok();
        settle_and_note(rig);
        assert_eq!(rig.run("", read).ok(), ".....");
    });
}

#[test]
fn a_noted_directory_is_not_listed_again_unless_the_notes_are_damaged() {
    with_rig(|rig| {
        rig.sh("mkdir -p a/many && cd a/many && touch $(seq 1100)").ok();
        rig.write("a/web/.env", "private");
        settle_and_note(rig);
        let is_listed = || {
            let traced = "strace -o ../calls -e getdents64 sandbox run -- cat a/web/.env";
            assert_eq!(rig.sh(traced).ok(), "");
            rig.sh(r"grep -E '= [0-9]{5}$' ../calls").status == 0
        };
        assert!(!is_listed());
        for damage in ["truncate -s -1", "truncate -s 0", "tee <../calls >/dev/null"] {
            rig.sh(&format!("{damage} {LISTING_CACHE}")).ok();
            assert!(is_listed(), "{damage}");
        }
    });
}
