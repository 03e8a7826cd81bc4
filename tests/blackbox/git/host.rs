//! The user goes on using git outside during a run, and neither side harms the other.

use super::repository;
use crate::rig::with_rig;

#[test]
fn a_worktree_that_the_user_adds_survives_a_prune_inside() {
    with_rig(|rig| {
        repository(rig);
        let inner =
            "hosts_turn; git worktree prune && git gc -q --prune=now && ! git switch -q topic";
        rig.run_with_host("", "git worktree add -q ../linked topic", inner).ok();
        assert_eq!(rig.sh("git -C ../linked branch --show-current; ls .git/worktrees/linked/locked 2> /dev/null; true").ok(), "topic");
    });
}

#[test]
fn what_the_user_sets_up_holds_inside_at_once() {
    with_rig(|rig| {
        repository(rig);
        let outside = "git sparse-checkout set src; git config user.name Other
            printf '#!/bin/sh\\necho hook' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
        let inner = "git config mine.a 1; hosts_turn; git sparse-checkout list; git config mine.a; git commit -q --allow-empty -m two 2>&1; git log -1 --format=%an";
        assert_eq!(rig.run_with_host("", outside, inner).ok(), "src\n1\nhook\nOther");
        assert_eq!(rig.sh("git sparse-checkout list; ! git config mine.a").ok(), "src");
    });
}

#[test]
fn no_change_to_the_config_is_lost_when_both_sides_make_many() {
    with_rig(|rig| {
        repository(rig);
        // As with two gits outside, a change fails while the other side holds the lock.
        let script = r#"sandbox run -- sh -c "$INNER" & eventually '[ -e started ]'
            for n in $(seq 60); do eventually "git config host.k$n $n"; done; touch done; wait $!"#;
        let inner = r#"touch started; for n in $(seq 30); do git branch b$n; eventually "git config inner.k$n $n"; eventually "git branch -qu origin/main b$n"; done
            eventually '[ -e done ]'; for section in host inner branch; do git config --get-regexp ^$section | wc -l; done"#;
        assert_eq!(rig.sh_with(script, inner).ok(), "60\n30\n60");
        let count =
            "for section in host inner branch; do git config --get-regexp ^$section | wc -l; done";
        assert_eq!(rig.sh(count).ok(), "60\n0\n60");
    });
}

#[test]
fn a_tracked_key_file_follows_the_users_checkouts_and_commits() {
    with_rig(|rig| {
        repository(rig);
        rig.sh("echo PORT=1 > .env; git add .env; git commit -qm two; echo KEY=made-up-real-key >> .env").ok();
        let outside = "git checkout -q .env; echo PORT=2 > .env; git commit -qam three; echo KEY=made-up-real-key >> .env";
        let inner = "cat .env; git status --short; hosts_turn; cat .env; git status --short";
        assert_eq!(rig.run_with_host("", outside, inner).ok(), "PORT=1\nPORT=2");
        assert_eq!(rig.sh("git status --short").ok(), " M .env");
    });
}
