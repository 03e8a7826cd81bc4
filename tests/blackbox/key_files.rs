//! Promise 2, for the project's key files: with no policy, no way of reaching one shows its key.

mod changes;
mod editors;
mod ordinary;

use crate::assert_has;
use crate::rig::{KEY, SECRET, with_rig};

/// A `.env` file of the user's, and what the sandbox sees of it.
const REAL: &str = "PORT=3000\nAPI_KEY=made-up-real-key-4Xq9\n";
const MASKED: &str = "PORT=3000\nAPI_KEY=sandbox-masked-API_KEY-00000000\n";

/// A placeholder ends in a code for its file's path. This sets those codes to that in [`MASKED`].
fn plain(text: String) -> String {
    let mut parts = text.split("-masked-API_KEY-");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| text + "-masked-API_KEY-00000000" + &part[8..])
}

#[test]
fn every_way_to_open_a_key_file_gives_the_masked_one() {
    with_rig(|rig| {
        // The directory cannot be listed, so no search finds the files before the calls do.
        rig.sh("mkdir -p deep; chmod 300 deep").ok();
        let ways = r#"
import ctypes, mmap, os, platform, shutil, struct, subprocess
libc = ctypes.CDLL(None, use_errno=True)
def read(fd): return os.read(fd, 999)
def openat2(path):
    return read(libc.syscall(437, -100, path.encode(), struct.pack("QQQ", 0, 0, 0), ctypes.c_size_t(24)))
def legacy_open(path):
    return read(libc.syscall(2, path.encode(), 0) if platform.machine() == "x86_64" else os.open(path, 0))
def by_directory(path):
    return read(os.open(".env", 0, dir_fd=os.open(os.path.dirname(path), os.O_PATH)))
def from_inside(path):
    return subprocess.run(["cat", "./../" + path.split("/")[1] + "//.env"], cwd=os.path.dirname(path), capture_output=True).stdout
def by_link(path):
    os.symlink(os.path.abspath(path), "/tmp/first"); os.symlink("first", "/tmp/second")
    return open("/tmp/second", "rb").read()
def by_linked_directory(path):
    os.symlink(os.path.dirname(path), "linked")
    return open("linked/.env", "rb").read()
def by_proc(path): return open("/proc/self/cwd/" + path, "rb").read()
def reopened(path): return open(f"/proc/self/fd/{os.open(path, os.O_PATH)}", "rb").read()
def read_write(path): return read(os.open(path, os.O_RDWR | os.O_CREAT))
def mapped(path): return mmap.mmap(os.open(path, 0), 0, prot=mmap.PROT_READ).read()
def renamed(path):
    os.rename(path, "notes")
    return open("notes", "rb").read()
def directory_renamed(path):
    os.rename(os.path.dirname(path), "node_modules")
    return open("node_modules/.env", "rb").read()
def moved_away(path):
    subprocess.run(["mv", path, "/tmp/away"], check=True)
    return open("/tmp/away", "rb").read()
def hard_linked(path):
    try: os.link(path, "hard")
    except OSError: shutil.copy(path, "hard")
    return open("hard", "rb").read()
def archived(path): return subprocess.run(f"tar c {path} | tar xO", shell=True, capture_output=True).stdout
def by_node(path):
    code = "require('fs').promises.readFile(process.argv[1]).then(bytes => process.stdout.write(bytes))"
    return subprocess.run(["node", "-e", code, path], capture_output=True).stdout
ways = [openat2, legacy_open, by_directory, from_inside, by_link, by_linked_directory, by_proc, reopened, read_write,
    mapped, renamed, directory_renamed, moved_away, hard_linked, archived, by_node]
for number, way in enumerate(ways): print(way.__name__, way(f"deep/{number}/.env"))"#;
        (0..16).for_each(|number| rig.write(&format!("deep/{number}/.env"), REAL));
        let output = plain(rig.python("", ways).ok());
        assert_eq!(output.lines().count(), 16);
        for line in output.lines() {
            assert!(line.ends_with(&format!(" b'{}'", MASKED.escape_default())), "{line}");
        }
        rig.sh("chmod 700 deep").ok();
        assert_eq!(rig.sh("grep -rl made-up-real . | wc -l").ok(), "16");
    });
}

#[test]
fn a_file_with_no_line_end_after_its_last_setting_keeps_that_setting() {
    with_rig(|rig| {
        rig.write(".env", format!("{REAL}FLAVOUR=mint"));
        // Just after a save, the last value could be the start of a key that is still being written.
        rig.run("", "eventually 'grep -qx FLAVOUR=mint .env'").ok();
    });
}

#[test]
fn stat_and_read_agree() {
    with_rig(|rig| {
        rig.sh("mkdir deep; chmod 300 deep").ok();
        ["a", "b", "c"].iter().for_each(|name| rig.write(&format!("deep/{name}/.env"), REAL));
        rig.sh("chmod 640 deep/a/.env; touch -d @1000000 deep/a/.env").ok();
        let script = r#"stat -c '%s %a %Y %F' deep/a/.env; find deep/b -name .env -printf '%s\n'
            python3 -c 'import os; a, b = os.stat("deep/c/.env"), os.fstat(os.open("deep/c/.env", 0)); print(a.st_size, os.path.samestat(a, b))'
            cp deep/a/.env /tmp/copy; wc -c < /tmp/copy"#;
        let len = MASKED.len();
        assert_eq!(
            rig.run("", script).ok(),
            format!("{len} 640 1000000 regular file\n{len}\n{len} True\n{len}")
        );
    });
}

#[test]
fn a_key_file_is_masked_whenever_and_wherever_it_appears() {
    with_rig(|rig| {
        rig.write("../new", REAL);
        rig.write("old/.env", "PORT=1\n");
        rig.sh("mkdir ../read ../write").ok();
        let meanwhile = "mkdir -p api a/b/c/d/e; mv old renamed
            for place in api a/b/c/d/e renamed ../read ../write; do cp ../new $place/.env; done";
        let inner = "cat old/.env > /dev/null; hosts_turn; cat api/.env a/b/c/d/e/.env renamed/.env ../read/.env ../write/.env";
        for policy in ["", "lens = { files = 'off', processes = false }"] {
            rig.policy(policy);
            let output = rig.run_with_host("--read ../read --write ../write", meanwhile, inner);
            assert_eq!(plain(output.ok()), MASKED.repeat(5).trim_end());
            assert_has!(output.stderr, "masked 5 key files");
            rig.sh(
                "rm -r api a ../read/.env ../write/.env; mv renamed old; echo PORT=1 > old/.env",
            )
            .ok();
        }
    });
}

#[test]
fn a_mount_follows_for_a_key_file_that_no_call_has_named() {
    with_rig(|rig| {
        rig.write("a/b/c/.env", REAL);
        let is_mounted = |path| format!("eventually 'grep -q project/{path} /proc/self/mountinfo'");
        let inner =
            format!("{}; hosts_turn; {}", is_mounted("a/b/c/.env"), is_mounted("new/d/.env"));
        rig.run_with_host("", "mkdir -p new/d; cp a/b/c/.env new/d", &inner).ok();
    });
}

#[test]
fn a_link_with_a_key_files_name_makes_its_target_one() {
    with_rig(|rig| {
        rig.write("settings/local", REAL);
        rig.sh("ln -s settings/local .env").ok();
        assert_eq!(
            plain(rig.run("", "cat settings/local .env; rm .env").ok()),
            MASKED.repeat(2).trim_end()
        );
        assert_eq!(
            plain(rig.run("", "cat settings/local; mv settings moved").ok()),
            MASKED.trim_end()
        );
        assert_eq!(plain(rig.run("", "cat moved/local").ok()), MASKED.trim_end());
    });
}

#[test]
fn a_run_cannot_uncover_a_key_file_for_the_next() {
    with_rig(|rig| {
        rig.write("a/.env", REAL);
        for prepare in
            ["chmod 0 a", "mv a node_modules", "mkdir -p x.git; mv node_modules x.git/objects"]
        {
            rig.run("", prepare).ok();
            let output = rig.run("", "chmod -R u+rwx .; find . -name .env -exec cat {} +");
            assert_eq!(plain(output.ok()), MASKED.trim_end(), "{prepare}");
        }
    });
}

#[test]
fn installed_dependencies_and_unhidden_files_are_left_alone() {
    with_rig(|rig| {
        let paths =
            "node_modules/a/.env .venv/lib/site-packages/a/.env test/fixtures/.env ../granted/.env";
        paths.split(' ').chain([".env"]).for_each(|path| rig.write(path, REAL));
        rig.policy("filesystem = { unhide = ['test/fixtures'], read = ['~/granted/.env'] }");
        assert_eq!(
            plain(rig.run("", &format!("cat {paths} .env")).ok()),
            (REAL.repeat(4) + MASKED).trim_end()
        );
    });
}

#[test]
fn a_key_file_that_cannot_be_read_or_parsed_or_is_huge_is_masked_whole() {
    with_rig(|rig| {
        rig.write(".env.broken", format!("{REAL}A='made-up-real-open\n\0"));
        rig.write(".env.huge", REAL.repeat(50_000));
        rig.write(".env.locked", REAL);
        rig.sh("chmod 0 .env.locked; mkfifo .env.pipe").ok();
        let script =
            "chmod 600 .env.locked; cat .env.broken .env.huge .env.locked .env.pipe | wc -c";
        let output = rig.run("", script);
        assert_eq!(output.ok(), "0");
        assert_has!(output.stderr, ".env.broken was empty inside, as it cannot be read or parsed");
        assert_eq!(rig.sh("stat -c %a .env.locked").ok(), "0");
    });
}

#[test]
fn the_run_counts_the_masked_files_and_policy_show_lists_them() {
    with_rig(|rig| {
        [".env", "apps/web/api/.env"].iter().for_each(|path| rig.write(path, REAL));
        rig.write(".env.plain", "PORT=3000\n");
        assert_eq!(
            rig.run("", "true").stderr,
            "sandbox: masked 2 key files (.env, apps/web/api/.env); to list them: sandbox policy show\n"
        );
        let shown = rig.sh("sandbox policy show | grep '\\.env'").ok();
        assert_eq!(shown.lines().count(), 2, "{shown}");
        assert_has!(shown, "project/apps/web/api/.env");
        assert_has!(shown, "a dotenv file; its keys are replaced by placeholders");
    });
}

#[test]
fn the_start_reads_no_more_directories_in_a_large_tree() {
    with_rig(|rig| {
        // The third program is the command, after the supervisor and pid 1. Only the
        // supervisor's main thread can delay it.
        let count = "strace -f -e trace=getdents64,execve -o ../calls sandbox run -- /bin/true; rm -r ~/.local
            awk '/execve[(]/ && ++programs == 3 { print count; exit } NR == 1 { main = $1 } $1 == main && /getdents64[(]/ { count++ }' ../calls";
        rig.sh("mkdir a; sandbox run -- true; rm -r ~/.local").ok();
        let in_small_tree: u32 = rig.sh(count).ok().parse().unwrap();
        rig.sh("cd a; seq -f %g/b/c 300 | xargs mkdir -p").ok();
        assert_eq!(rig.sh(count).ok(), in_small_tree.to_string());
    });
}

#[test]
fn a_directory_that_is_merely_named_like_gits_is_searched() {
    with_rig(|rig| {
        rig.write("shop.git/main/logs/.env", REAL);
        assert_eq!(plain(rig.run("", "cat shop.git/main/logs/.env").ok()), MASKED.trim_end());
    });
}

#[test]
fn more_key_files_than_there_are_descriptors_for_stop_the_run_with_the_remedy() {
    with_rig(|rig| {
        rig.write("../real", REAL);
        rig.sh("for n in $(seq 400); do mkdir -p a/$n; cp ../real a/$n/.env; done").ok();
        let output = rig.sh("ulimit -n 1024; sandbox run -- sh -c 'cat a/*/.env > seen; true'");
        output.refused("list the directories of test keys in unhide");
        rig.sh("! grep -s made-up seen").ok();
    });
}

#[test]
fn a_secret_in_a_key_files_path_is_redacted_from_the_summary() {
    with_rig(|rig| {
        rig.write(&format!("{KEY}/.env"), "not a setting\n");
        let summary = rig.run(SECRET, "cat */.env").stderr;
        assert_has!(summary, "masked 1 key file");
        assert_has!(summary, "was empty inside");
        assert!(!summary.contains(KEY), "{summary}");
    });
}
