//! Seeded sequences of file operations, and kills at seeded moments.

use super::{assert_tree, assert_undone_and_redone, seeds, tree};
use crate::rig::{Rig, with_rig};

/// Takes a seed and a count, and tries that many operations on a few names. Many fail, as they may.
const OPERATIONS: &str = r#"
import ctypes, mmap, os, random, shutil, sys, time
rng = random.Random(int(sys.argv[1]))
held = []
def path(): return os.path.join(*rng.choices("abc", k=rng.choice([1, 1, 2, 2, 3])))
def data(): return rng.randbytes(rng.choice([0, 5, 5, 3000, 200_000]))
def opened(flags): return os.open(path(), flags | os.O_NONBLOCK, 0o644)
def write(flags):
    fd = opened(os.O_WRONLY | os.O_CREAT | flags); os.write(fd, data()[:60_000] * 3); os.close(fd)
def disguise():
    name = path(); old = os.stat(name); fd = os.open(name, os.O_WRONLY | os.O_NONBLOCK)
    os.write(fd, rng.randbytes(old.st_size)); os.close(fd); os.utime(name, ns=(old.st_atime_ns, old.st_mtime_ns))
def mapped():
    fd = opened(os.O_RDWR); memory = mmap.mmap(fd, 0); os.close(fd); memory[0] = (memory[0] + 1) % 256
def remove_tree(name): os.path.isdir(name) and shutil.rmtree(name)  # It would wait on a pipe.
def mode(): return rng.choice([0o000, 0o400, 0o555, 0o644, 0o700, 0o755, 0o755])
operations = [
    lambda: write(os.O_TRUNC), lambda: write(os.O_APPEND), lambda: write(os.O_EXCL), disguise, mapped,
    lambda: os.makedirs(path()), lambda: os.makedirs(path()), lambda: os.rmdir(path()),
    lambda: os.unlink(path()), lambda: os.unlink(path()), lambda: remove_tree(path()),
    lambda: os.rename(path(), path()), lambda: os.rename(path(), path()), lambda: os.truncate(path(), 3),
    lambda: ctypes.CDLL(None).renameat2(-100, path().encode(), -100, path().encode(), 2),
    lambda: os.symlink(rng.choice([path(), "nowhere/at/all"]), path()), lambda: os.link(path(), path()),
    lambda: os.chmod(path(), mode()), lambda: os.fchmod(opened(os.O_RDONLY), mode()),
    lambda: rng.random() < 0.2 and os.mkfifo(path()),
    lambda: held.append(opened(os.O_WRONLY | os.O_CREAT)), lambda: held and os.write(rng.choice(held), data()),
    lambda: held and os.close(held.pop()), lambda: rng.random() < 0.3 and time.sleep(0.25),
]
open(f"began-{sys.argv[1]}", "w").close()
for _ in range(int(sys.argv[2])):
    try: rng.choice(operations)()
    except (OSError, ValueError): pass
"#;

fn operate(rig: &Rig, seed: u32, count: u32) -> String {
    rig.write("operations.py", OPERATIONS);
    format!("python3 -SB operations.py {seed} {count}")
}

/// Gives the project a new start, which the operations have made outside.
fn shuffle(rig: &Rig, seed: u32) {
    let outside = operate(rig, seed + 1000, 100);
    rig.sh(&format!(
        "chmod -R u+rwX .; rm -rf a b c; sed s/0.25/0/ operations.py > quick.py; {}",
        outside.replace("operations", "quick")
    ))
    .ok();
}

#[test]
fn any_sequence_of_operations_is_undone_and_redone() {
    with_rig(|rig| {
        for seed in seeds(12) {
            shuffle(rig, seed);
            let script = operate(rig, seed, 150);
            assert_undone_and_redone(rig, || drop(rig.run("", &script).ok()));
        }
    });
}

#[test]
fn undoing_each_step_from_the_last_passes_through_every_earlier_tree() {
    with_rig(|rig| {
        shuffle(rig, 0);
        let (before, steps) = (tree(), Vec::from_iter((1..=3).map(|seed| operate(rig, seed, 100))));
        rig.run("", &steps.join(&format!("; {}; ", super::PAUSE))).ok();
        // On a busy machine, a sequence can have a pause of its own.
        let count = rig.sh("sandbox steps --json").ok().lines().count();
        assert!(count >= 3);
        (1..=count)
            .rev()
            .for_each(|step| drop(rig.sh(&format!("sandbox undo --yes --step {step}")).ok()));
        assert_tree(&before, "after the undo of all steps");
    });
}

#[test]
fn a_run_that_is_killed_at_any_moment_is_undone() {
    with_rig(|rig| {
        for seed in seeds(10) {
            shuffle(rig, seed);
            let (before, script) = (tree(), operate(rig, seed, 100_000));
            let delay = f64::from(seed % 10 * (seed % 10)) / 100.0;
            let has_begun =
                if seed % 10 == 0 { "true".into() } else { format!("[ -e began-{seed} ]") };
            rig.sh(&format!(
                "sandbox run -- {script} & eventually '{has_begun}'; sleep {delay}; kill -9 $!; wait
                eventually '! pgrep -f ^python3'"
            ))
            .ok();
            if tree() != before {
                rig.sh("sandbox undo --yes").ok();
                assert_tree(&before, &format!("with the seed {seed}"));
            }
        }
    });
}

#[test]
fn an_undo_that_is_killed_at_any_moment_can_be_run_again() {
    with_rig(|rig| {
        rig.sh("set -e; for n in $(seq 100 400); do mkdir d$n; echo $n > d$n/f; echo $n > f$n; chmod 555 d$n; done").ok();
        let before = tree();
        let script = "chmod u+w d*; for n in $(seq 100 400); do rm -r d$n f$n; echo x > d$n; mkdir f$n; done";
        rig.run("", script).ok();
        let (after, mut interrupted) = (tree(), 0);
        // It is killed as soon as it has come to that entry.
        for reached in
            ["! -e f390", "! -e d300", "! -f d101", "-d d110", "-d d250", "-f f200", "-f f399"]
        {
            rig.sh(&format!("sandbox undo -y >/dev/null & until [ {reached} ] || [ -f f400 ]; do :; done; kill -9 $!; wait")).ok();
            interrupted += u32::from(![&before, &after].contains(&&tree()));
            rig.sh("sandbox undo --yes >/dev/null").ok();
            assert_tree(&before, reached);
            rig.sh("sandbox redo >/dev/null").ok();
            assert_tree(&after, reached);
        }
        assert!(interrupted > 0, "no kill came in the middle of an undo");
    });
}
