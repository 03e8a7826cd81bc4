//! A key file that git tracks shows its committed content, however git has stored that.

use crate::assert_has;
use crate::rig::{KEY, Rig, with_rig};

const COMMITTED: &str = "API_KEY=committed-value-1234";
/// `new DIRECTORY [FLAG]` makes a repository that tracks `.env` and `sub/.env`, and enters it.
/// `edit FILE...` adds the user's real key to files. `show FILE...` prints files from inside.
const FUNCTIONS: &str = r#"set -e
git config --global user.name Tester; git config --global user.email tester@example.com
git config --global protocol.file.allow always
new() {
    git init -q $2 $1; cd $1; mkdir sub
    echo API_KEY=committed-value-1234 | tee .env >sub/.env
    for n in $(seq 200); do echo $n >file$n; done
    git add -A; git commit -qm first
}
edit() { for file; do echo "REAL_KEY=$TOKEN" >>$file; done; }
show() { sandbox run -- cat "$@"; }
"#;

fn sh(rig: &Rig, script: &str) -> String {
    rig.sh(&format!("{FUNCTIONS}{script}")).ok()
}

#[track_caller]
fn assert_masked(seen: &str) {
    let is_masked = !seen.contains(KEY) && !seen.contains(COMMITTED);
    assert!(is_masked && seen.contains("REAL_KEY="), "{seen}");
}

#[test]
fn a_tracked_key_file_shows_what_the_index_has_and_hides_local_edits() {
    with_rig(|rig| {
        assert_eq!(sh(rig, "new .; show .env"), COMMITTED);
        sh(rig, "edit .env");
        assert_eq!(rig.run("", "cat .env; git diff; git status --short").ok(), COMMITTED);
        let staged = "echo API_KEY=staged-value-1234 >.env; git add .env; edit .env; show .env";
        assert_eq!(sh(rig, staged), "API_KEY=staged-value-1234");
        assert!(rig.read(".env").contains(KEY));
    });
}

#[test]
fn every_form_of_index_is_read() {
    with_rig(|rig| {
        let split = "git config splitIndex.maxPercentChange 100; git update-index --split-index";
        // These leave deleted, replaced and added entries beside the shared index.
        let changes = "git rm -q file1*; echo 0 | tee file2* >/dev/null; git add -u
            echo API_KEY=other-value-1234 >.env; git add .env; git checkout -q HEAD .env
            git rm -q --cached sub/.env; git add sub/.env";
        let forms = [
            ("", "touch later; git add -N later".to_owned()),
            ("", "git update-index --index-version 4".into()),
            ("", "git update-index --skip-worktree .env".into()),
            ("", "git -c index.threads=4 -c core.untrackedCache=true add --renormalize .".into()),
            ("", split.into()),
            ("", format!("{split}; {changes}")),
            ("", format!("git update-index --index-version 4; {split}; {changes}")),
            ("--object-format=sha256", "true".into()),
            ("--object-format=sha256", format!("{split}; {changes}; git gc -q")),
        ];
        for (number, (flag, change)) in forms.iter().enumerate() {
            let script =
                format!("new {number} {flag}; {change}; edit .env sub/.env; show .env sub/.env");
            assert_eq!(sh(rig, &script), [COMMITTED; 2].join("\n"), "{flag} {change}");
        }
        let removed = format!("new gone; {split}; git rm -q --cached .env; edit .env; show .env");
        assert_masked(&sh(rig, &removed));
    });
}

#[test]
fn a_file_in_a_directory_that_a_sparse_index_sums_up_is_found() {
    with_rig(|rig| {
        let script = "new .; mkdir sub/deep; cp .env sub/deep; git add -A; git commit -qm deep
            git sparse-checkout set --cone --sparse-index other; git ls-files --sparse | grep -qx sub/
            mkdir -p sub/deep; edit .env sub/deep/.env sub/.env.local; show .env sub/deep/.env";
        assert_eq!(sh(rig, script), [COMMITTED; 2].join("\n"));
        assert_masked(&sh(rig, "show sub/.env.local"));
    });
}

#[test]
fn objects_are_read_from_packs_through_both_kinds_of_delta_and_from_alternates() {
    with_rig(|rig| {
        // git stores the largest version whole, so the last and smallest becomes a delta.
        let history = "new origin; seq -f 'KEY_%g=some-long-value' 5000 >.env
            for n in $(seq 12); do sed -i ${n}00,${n}20d .env; git commit -qam $n; done; cp .env ~/expected";
        sh(rig, history);
        let is_delta =
            "git rev-parse :.env | git cat-file --batch-check='%(deltabase)' | grep -q '[^0]'";
        let compare = "edit .env; show .env | cmp - ~/expected; echo same";
        for store in [
            format!("git repack -qadf; {is_delta}"),
            format!("git -c repack.useDeltaBaseOffset=false repack -qadf; {is_delta}"),
            "for n in 1 2 3; do echo $n >more; git add more; git commit -qm more; git repack -qd; done
             git multi-pack-index write"
                .into(),
            // This moves every offset into the table that is meant for packs of over 2 GB.
            "git repack -qad; p=$(ls .git/objects/pack/*.pack); rm ${p%pack}idx
             git index-pack --index-version=2,12 $p >/dev/null"
                .into(),
        ] {
            assert_eq!(sh(rig, &format!("cd origin; {store}; {compare}")), "same", "{store}");
        }
        let borrowed = "git clone -qs origin middle; git clone -qs middle last; edit last/.env
            echo ../../../origin/.git/objects >middle/.git/objects/info/alternates
            show last/.env | cmp - ~/expected; echo same";
        assert_eq!(sh(rig, borrowed), "same");
        // From here the other two repositories are out of sight.
        assert_masked(&sh(rig, "cd last; show .env"));
    });
}

#[test]
fn worktrees_and_submodules_have_indexes_of_their_own() {
    with_rig(|rig| {
        let script = "(new ~/library; echo API_KEY=library-value-1234 >.env; git commit -qam own)
            new .; git submodule -q add ~/library library; git worktree add -q ~/linked
            mkdir sub/.git; edit library/.env sub/.env; show library/.env sub/.env
            cd ~/linked; echo API_KEY=linked-value-1234 >.env; git add .env; edit .env; show .env";
        let expected = ["API_KEY=library-value-1234", COMMITTED, "API_KEY=linked-value-1234"];
        assert_eq!(sh(rig, script), expected.join("\n"));
    });
}

#[test]
fn line_ends_are_those_that_git_checks_out() {
    with_rig(|rig| {
        let inside = "sandbox run -- sh -c 'git status --short; tr \"\\r\" R <.env'";
        let crlf = "new crlf; git config core.autocrlf true; rm .env; git checkout -q .env";
        assert_eq!(sh(rig, &format!("{crlf}; {inside}")), format!("{COMMITTED}R"));
        assert_eq!(sh(rig, &format!("cd crlf; edit .env; {inside}")), format!("{COMMITTED}R"));
        let by_editor = "new lf; edit .env; sed -i 's/$/\\r/' .env";
        assert_eq!(sh(rig, &format!("{by_editor}; {inside}")), COMMITTED);
    });
}

#[test]
fn a_file_that_is_too_large_to_mask_shows_only_while_it_is_unchanged() {
    with_rig(|rig| {
        let script = "new .; seq -f 'KEY_%g=some-long-value' 60000 >.env; git commit -qam large
            git config core.autocrlf true; rm .env; git checkout -q .env
            show .env | cmp - .env; edit .env; show .env | wc -c";
        assert_eq!(sh(rig, script), "0");
    });
}

#[test]
fn a_conflict_an_intent_to_add_and_a_link_in_the_index_leave_the_file_masked() {
    with_rig(|rig| {
        let entry = "git rm -q --cached .env; id=$(git rev-parse HEAD:.env)
            printf \"$mode $id $stage\\t.env\\n\" | git update-index --index-info";
        for (number, change) in [
            "git rm -q --cached .env; git add -N .env".to_owned(),
            format!("mode=100644 stage=2; {entry}"),
            format!("mode=120000 stage=0; {entry}"),
        ]
        .iter()
        .enumerate()
        {
            assert_masked(&sh(rig, &format!("new {number}; {change}; edit .env; show .env")));
        }
    });
}

#[test]
fn an_entry_with_the_real_files_status_does_not_unmask_it() {
    with_rig(|rig| {
        let forge = r#"new .; old=$(git rev-parse :.env); edit .env; git add .env; new=$(git rev-parse :.env)
            python3 -c "index = open('.git/index', 'rb').read()
open('.git/index', 'wb').write(index.replace(bytes.fromhex('$new'), bytes.fromhex('$old')))"
            show .env"#;
        assert_eq!(sh(rig, forge), COMMITTED);
    });
}

#[test]
fn a_damaged_repository_leaves_the_file_masked() {
    with_rig(|rig| {
        let loose = "o=.git/objects/$(git rev-parse :.env | sed 's|..|&/|'); rm -f $o";
        let pack = "git gc -q; p=$(ls .git/objects/pack/*.pack); chmod u+w .git/objects/pack/*";
        let damages = [
            "truncate -s 500 .git/index".to_owned(),
            "truncate -s 100G .git/index".into(),
            "rm .git/index; mkfifo .git/index".into(),
            "git update-index --split-index; rm .git/sharedindex.*".into(),
            format!("{loose}; mkfifo $o"),
            format!("{loose}; ln -s /dev/zero $o"),
            format!("{loose}; cp .git/objects/$(git rev-parse :file1 | sed 's|..|&/|') $o"),
            format!("{loose}; echo . >.git/objects/info/alternates"),
            format!("{pack}; truncate -s 12 $p; truncate -s 100G $p"),
            format!("{pack}; truncate -s 1100 ${{p%pack}}idx"),
            format!("{pack}; rm $p; mkfifo $p"),
        ];
        for (number, damage) in damages.iter().enumerate() {
            assert_masked(&sh(rig, &format!("new {number}; {damage}; edit .env; show .env")));
        }
    });
}

#[test]
fn an_index_of_a_million_entries_costs_little_memory() {
    with_rig(|rig| {
        // Half of the names are those of key files, which is more than the supervisor keeps.
        let script = r#"new .; id=$(git rev-parse :file1)
            seq -w 500000 | sed "s|.*|100644 $id\tm/&/.env\n100644 $id\tm/&/a.json|" | git update-index --index-info
            edit .env sub/.env
            sandbox run -- sh -c 'cat .env sub/.env; touch done; until test -e measured; do sleep 0.1; done' &
            until test -e done; do kill -0 $!; sleep 0.1; done
            # The pages of the program itself do not count, as a debug build has many.
            awk '/VmHWM/ { peak = $2 } /RssFile/ { print peak - $2 }' /proc/$!/status; touch measured; wait"#;
        let output = sh(rig, script);
        let (seen, kilobytes) = output.rsplit_once('\n').unwrap();
        assert_eq!(seen, [COMMITTED; 2].join("\n"));
        assert!(kilobytes.parse::<u32>().unwrap() < 24 << 10, "{kilobytes} kB");
    });
}

#[test]
fn a_tracked_file_that_the_policy_hides_gets_a_notice() {
    with_rig(|rig| {
        sh(rig, "new . --object-format=sha256; git update-index --index-version 4 --split-index");
        rig.policy("filesystem.hide = ['file7']");
        assert_has!(rig.run("", "true").stderr, "git tracks file7, which is hidden");
        assert_eq!(rig.sh("git rm -q --cached file7; sandbox run -- true").stderr, "");
    });
}
