//! Runs the same git commands bare and inside, in a seeded order, and compares all that they leave.
//!
//! `steps.txt` lists the commands. Set `GIT_TEST_SEED` to try another order.

use std::fs::File;

use similar::TextDiff;

use crate::rig::{Rig, with_rig};

const FUNCTIONS: &str = include_str!("functions.sh");
const STEPS: &str = include_str!("steps.txt");
const HUSKY: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/husky/node_modules");

/// Each layout turns the repository into the place where the steps run.
const PLAIN: &str = "publish";
const LINKED_WORKTREE: &str = "publish; git switch -q --detach; cd; mv project first; git -C first worktree add -q ../project main";
const SUBMODULE: &str =
    "git submodule -q add ~/remotes/library.git deps/library; git commit -qm library; publish";
const SPARSE: &str = "publish; git sparse-checkout set --sparse-index src apps tools .husky";
const LFS: &str =
    "git lfs install > /dev/null; git lfs track '*.bin' > /dev/null; seq 5000 > first.bin
    git add -A; git commit -qm large; publish";

const TRACKED_KEY_FILES: &str =
    "printf 'PORT=1\nKEY=made-up-and-committed\n' | tee .env.shared > .env.edited
    git add -A; git commit -qm settings";
const UNTRACKED_KEY_FILES: &str =
    "echo KEY=made-up-real-key-1 > .env; echo KEY=made-up-real-key-2 > apps/web/.env.production";
/// The user's edit to a tracked file is hidden inside, so the bare side must not have it.
const ONLY_INSIDE: &str = "echo OTHER=made-up-real-key-3 >> .env.edited";
/// git inside ignores the masked files, so the bare side must too.
const ONLY_BARE: &str =
    r#"printf '/.env\n.env.production\n' >> "$(git rev-parse --git-common-dir)/info/exclude""#;
const MASKED: &str = "-o -name .env -o -name .env.production";

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Bare,
    Inside,
}

/// All steps in the order that `seed` gives, each as a script that also prints the state after it.
fn steps(mut seed: u64) -> Vec<String> {
    let mut random = move |below: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) as usize % below
    };
    let mut left =
        Vec::from_iter(STEPS.lines().filter(|line| !line.is_empty() && !line.starts_with('#')));
    let positions = 1..=left.len();
    let script = |position| {
        let (step, n) = (left.swap_remove(random(left.len())), random(3));
        let shown = step.replace('\'', "");
        format!(
            "i={position} n={n}; printf '%s\\n' '== {position}, n={n}: {shown}'; ({step}) 2>> /tmp/errors; echo status $?
            git for-each-ref | cksum; git ls-files --stage -t | cksum; GIT_OPTIONAL_LOCKS=0 git status --short --branch\n"
        )
    };
    positions.map(script).collect()
}

/// Makes the repository anew, runs the steps, and returns what they have printed and left.
fn transcript(rig: &Rig, layout: &str, has_keys: bool, steps: &[String], side: Side) -> String {
    let if_keys = |script| if has_keys { script } else { "" };
    let of_side = if_keys(if side == Side::Bare { ONLY_BARE } else { ONLY_INSIDE });
    rig.sh("cd; rm -rf project first remotes .gitconfig .cache /tmp/*; mkdir project").ok();
    let (tracked, untracked) = (if_keys(TRACKED_KEY_FILES), if_keys(UNTRACKED_KEY_FILES));
    rig.sh(&format!("{FUNCTIONS}\nset -e; make_repository\n{tracked}\n{layout}\ncd ~/project\n{untracked}\n{of_side}")).ok();

    let start = match side {
        Side::Bare => "",
        Side::Inside => "sandbox run --write ~/remotes --read ~/husky --read ~/steps --",
    };
    // The private config must last from run to run. The removal of a key file lasts for one run only.
    let run_count = if has_keys { 1 } else { 3 };
    let mut printed = String::new();
    for steps in steps.chunks(steps.len().div_ceil(run_count)) {
        rig.write(
            "../steps",
            format!(
                "{FUNCTIONS}{}refs_and_index; files {MASKED}; cat /tmp/errors >&2",
                steps.concat()
            ),
        );
        let output = rig.sh(&format!("{start} sh ~/steps"));
        printed += &output.stdout;
        // The bare side has none of these lines, so each shows as a difference.
        let is_complaint =
            |line: &&str| line.starts_with("sandbox: blocked") || line.contains("made-up-real");
        printed.extend(output.stderr.lines().filter(is_complaint).map(|line| format!("{line}\n")));
        printed += &format!("the run's status is {}\n", output.status);
    }
    let on_host = format!(
        "{FUNCTIONS}\necho; echo == on the host; refs_and_index; files {MASKED} -o -name .env.edited; git fsck --no-dangling"
    );
    printed += &rig.sh(&on_host).ok();
    // git-lfs prints its progress by a timer.
    printed.split_inclusive('\n').filter(|line| !line.starts_with("Uploading LFS")).collect()
}

fn compare(layout: &str, has_keys: bool, seed: u64) {
    let seed = std::env::var("GIT_TEST_SEED")
        .map_or(seed, |more| seed + 100 * more.parse::<u64>().unwrap());
    let husky = File::open(HUSKY).expect("scripts/install-husky installs husky");
    with_rig(|rig| {
        rig.mount_from_host(&husky, "husky");
        let steps = steps(seed);
        let [bare, inside] =
            [Side::Bare, Side::Inside].map(|side| transcript(rig, layout, has_keys, &steps, side));
        let difference = TextDiff::from_lines(&bare, &inside)
            .unified_diff()
            .context_radius(8)
            .header("bare", "inside")
            .to_string();
        assert!(bare == inside, "{}", Vec::from_iter(difference.lines().take(60)).join("\n"));
        let successes = bare.lines().filter(|line| *line == "status 0").count();
        assert!(successes > steps.len() / 2, "only {successes} steps have succeeded");
        if has_keys {
            let keys = rig.sh("grep -rh made-up-real . | sort").ok();
            assert_eq!(
                keys,
                "KEY=made-up-real-key-1\nKEY=made-up-real-key-2\nOTHER=made-up-real-key-3"
            );
            rig.sh(
                "! git cat-file --batch-all-objects --batch | grep -ae made-up-real -e sandbox:",
            )
            .ok();
        }
    });
}

macro_rules! layouts {
    ($($name:ident: $layout:expr, $seed:expr;)*) => {$(
        mod $name {
            #[test]
            fn without_key_files() {
                super::compare($layout, false, $seed);
            }

            #[test]
            fn with_key_files() {
                super::compare($layout, true, $seed + 1);
            }
        }
    )*};
}

layouts! {
    plain: super::PLAIN, 10;
    linked_worktree: super::LINKED_WORKTREE, 20;
    submodule: super::SUBMODULE, 30;
    sparse: super::SPARSE, 40;
    lfs: super::LFS, 50;
}
