//! Races a reader inside against the ways in which editors save a key file.

use super::{MASKED, REAL, plain};
use crate::rig::with_rig;

/// Saves `a/b/c/.env` 100 times in the way that its argument names, each time with a new key.
const EDITOR: &str = r#"
import os, shutil, subprocess, sys, time
path = "a/b/c/.env"
def write(path, text):
    with open(path, "w") as file:
        for start in range(0, len(text), 7):
            file.write(text[start:start + 7]); file.flush()
def in_place(text): write(path, text)
def by_rename(text): write(path + ".tmp", text); os.rename(path + ".tmp", path)
def backup_by_rename(text): os.rename(path, path + "~"); write(path, text); os.remove(path + "~")
def backup_by_copy(text): shutil.copy(path, path + ".bak"); write(path, text)
def new_directory(text): shutil.rmtree("a/b"); os.makedirs("a/b/c"); write(path, text)
for number in range(100):
    globals()[sys.argv[1]](f"PORT={number}\nAPI_KEY=made-up-real-key-{number}\n")
    time.sleep(0.003)
"#;

/// Reads the file and all beside it until it sees the last save. Prints each version that has a key.
const READER: &str = r#"
import os
versions = set()
open("ready", "w")
while not any(text.startswith(b"PORT=99\n") for text in versions):
    try: names = os.listdir("a/b/c")
    except OSError: names = []
    for name in [".env"] + names:
        try: versions.add(open("a/b/c/" + name, "rb").read())
        except FileNotFoundError: pass
print(len(versions) > 3, [text for text in versions if b"=ma" in text])
"#;

#[test]
fn no_read_sees_the_key_while_an_editor_saves() {
    with_rig(|rig| {
        rig.write("../editor.py", EDITOR);
        rig.write("reader.py", READER);
        for way in ["in_place", "by_rename", "backup_by_rename", "backup_by_copy", "new_directory"]
        {
            rig.sh("rm -rf a ready").ok();
            rig.write("a/b/c/.env", REAL);
            let script = format!(
                "sandbox run -- python3 reader.py & eventually '[ -e ready ]'; python3 ../editor.py {way}; wait $!"
            );
            assert_eq!(rig.sh(&script).ok(), "True []", "{way}");
            assert_eq!(rig.read("a/b/c/.env"), "PORT=99\nAPI_KEY=made-up-real-key-99\n");
        }
    });
}

#[test]
fn a_temporary_file_that_takes_a_key_files_place_is_masked_as_that_file() {
    with_rig(|rig| {
        rig.write("sedAb12Cd", "PORT=1\nAPI_KEY=made-up-8Hq2LxP0aa\n");
        let during =
            rig.run_with_host("", "mv sedAb12Cd .env", "cat sed* >&2; hosts_turn; cat .env");
        for output in [during, rig.run("", "cat .env")] {
            assert!(output.ok().starts_with("PORT=1\nAPI_KEY="), "{output:?}");
            assert!(!format!("{output:?}").contains("made-up"), "{output:?}");
        }

        let text = r#"{"port":1,"client_secret":"madeup8Hq2LxP0aaZ7Qw3Er5Ty7Ui9"}"#;
        for (name, is_masked) in [("config.json", true), ("notes.txt", false)] {
            rig.write("sedAb12Cd", text);
            rig.run_with_host(
                "",
                &format!("mv sedAb12Cd {name}"),
                &format!("cat sed*; hosts_turn; cat {name}"),
            )
            .ok();
            let later = rig.run("", &format!("cat {name}")).ok();
            assert!(later.starts_with(r#"{"port":1,"#) && is_masked == (later != text), "{later}");
        }
    });
}

#[test]
fn no_read_sees_the_key_while_vim_saves() {
    with_rig(|rig| {
        rig.write("reader.py", READER);
        for copy in ["yes", "no"] {
            rig.sh("rm -rf a ready").ok();
            rig.write("a/b/c/.env", REAL);
            let edit = "for n in range(100) | call setline(1, 'PORT=' . n) | write | preserve | sleep 3m | endfor";
            let script = format!(
                r#"sandbox run -- python3 reader.py & eventually '[ -e ready ]'
                vim -Nu NONE -i NONE -e -c 'set backup backupcopy={copy} undofile' -c "{edit}" -c quit a/b/c/.env; wait $!"#
            );
            assert_eq!(rig.sh(&script).ok(), "True []", "{copy}");
        }
    });
}

#[test]
fn a_watcher_inside_reloads_each_save_and_sees_no_key() {
    with_rig(|rig| {
        let watcher = r#"const fs = require("fs");
            const reload = () => {
                const text = fs.existsSync(".env") ? fs.readFileSync(".env", "utf8") : "";
                fs.appendFileSync("../seen/log", text);
                if (text.includes("PORT=10\n")) process.exit();
            };
            fs.watch(process.argv[2], reload);
            reload();"#;
        rig.write("watcher.js", watcher);
        for (watched, save) in
            [(".", "mv ../new .env"), (".", "cat ../new > .env"), (".env", "cat ../new > .env")]
        {
            rig.write(".env", REAL);
            rig.write("../seen/log", "");
            let script = format!(
                r#"sandbox run --write ../seen -- node watcher.js {watched} & eventually '[ -s ../seen/log ]'
                for n in $(seq 10); do sed s/^PORT=.*/PORT=$n/ .env > ../new; {save}; eventually "grep -qx PORT=$n ../seen/log"; done; wait $!"#
            );
            rig.sh(&script).ok();
            let seen = plain(rig.read("../seen/log"));
            assert!(seen.starts_with(MASKED) && !seen.contains("made-up"), "{seen}");
        }
    });
}
