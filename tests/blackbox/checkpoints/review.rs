//! `sandbox diff`, `sandbox steps`, and the lines that close a run.

use super::{PAUSE, assert_tree, changed, tree};
use crate::assert_has;
use crate::rig::{KEY, SECRET, TERMINAL, with_rig};

#[test]
fn the_summary_counts_the_changes_and_gives_the_commands() {
    with_rig(|rig| {
        rig.sh("seq 50 > moved; echo 1 > edited; echo 2 > gone").ok();
        let output = rig.run(
            "",
            "mv moved there; echo >> edited; rm gone; echo 3 > new; touch brief; rm brief",
        );
        let run = output.stderr.split_whitespace().last().unwrap();
        let expected = format!(
            "sandbox: changed 4 files (1 added, 1 modified, 1 deleted, 1 renamed)\n         \
            to review: sandbox diff {run}\n         to undo:   sandbox undo {run}\n"
        );
        assert_eq!(output.stderr, expected);
        assert_eq!(rig.events("run")[1]["changed"], 4);
        assert_eq!(
            changed(rig, run),
            ["modified edited", "deleted gone", "added new", "renamed there"]
        );
        assert_has!(
            rig.sh("sandbox diff --stat").ok(),
            " new            | 1 +\n moved => there | renamed\n 4 files changed, 2 insertions(+), 1 deletion(-)"
        );
    });
}

#[test]
fn git_applies_the_diff() {
    with_rig(|rig| {
        rig.sh(r#"seq 100 > long; seq 200 300 > moved; printf 'a\r\nb\r\n' > crlf; printf '\357\273\277x\n\351\n' > 'odd name'
            printf end > unended; echo x > tool; echo y > kind; ln -s long link; echo gone > gone"#)
            .ok();
        let script = r#"sed -i '1d; s/^50$/x/; $a last' long; mkdir d; mv moved d/new; echo more >> d/new; printf 'c\r\n' >> crlf
            printf '\033[2J\n' >> 'odd name'; printf ed >> unended; chmod +x tool; rm kind gone; ln -s tool kind
            ln -sf crlf link; touch empty; echo z > "$(printf 'q"\t\303\251')""#;
        rig.run("", script).ok();
        let after = tree();
        rig.sh("sandbox diff --raw > ~/patch; sandbox undo --yes; git apply --whitespace=nowarn ~/patch").ok();
        assert_tree(&after, "after git apply");
        assert_has!(
            rig.sh("sandbox diff -- d moved").ok(),
            "similarity index 98%\nrename from moved\nrename to d/new\n"
        );
    });
}

#[test]
fn what_has_no_lines_is_shown_too() {
    with_rig(|rig| {
        rig.sh("mkdir gone private; head -c 500 /dev/zero > binary").ok();
        rig.run("", "rmdir gone; chmod 700 private; echo x >> binary; mkfifo pipe").ok();
        let expected = "diff --git a/binary b/binary\nBinary files a/binary and b/binary differ\n# deleted the directory gone/\n\
            # added the pipe pipe\n# changed the mode from 755 to 700 of the directory private/";
        assert_eq!(rig.sh("sandbox diff").ok(), expected);
        assert_has!(rig.sh("sandbox diff --stat").ok(), "Bin 500 -> 502 bytes");
    });
}

#[test]
fn steps_name_their_commands() {
    with_rig(|rig| {
        rig.write("Makefile.sh", "touch built; true");
        rig.run(
            "",
            &format!(
                "ls; cp Makefile.sh copy; {PAUSE}; cat copy; {PAUSE}; sh Makefile.sh; rm copy; true"
            ),
        )
        .ok();
        let steps = rig.sh("sandbox steps --json").ok();
        let commands = steps.lines().map(|line| {
            serde_json::from_str::<serde_json::Value>(line).unwrap()["commands"].to_string()
        });
        assert_eq!(
            Vec::from_iter(commands),
            [r#"["cp Makefile.sh copy"]"#, r#"["sh Makefile.sh","touch built","rm copy"]"#]
        );
        assert_has!(
            rig.sh("sandbox steps").ok(),
            "1 added, 1 deleted\n  $ sh Makefile.sh\n  $ touch built\n  $ rm copy\n  A built\n  D copy\n"
        );
        assert_eq!(changed(rig, "--step 1"), ["added copy"]);
        assert_eq!(changed(rig, ""), ["added built"]);
    });
}

#[test]
fn keys_are_masked_in_diffs_and_in_steps() {
    with_rig(|rig| {
        rig.sh("mkdir api; printf 'PORT=1\nAPI_KEY=made-up-8Hq2LxP0aa\nOTHER_KEY=made-up-Zk41mQw9bb\n' > api/.env; cp api/.env .env").ok();
        rig.sh("openssl genpkey -algorithm ed25519 -out ~/id.pem").ok();
        let meanwhile = "sed -i 's/PORT=1/PORT=2/; s/P0aa/N3cc/' .env; cp ~/id.pem key.pem";
        rig.write("leaked", KEY);
        let script = "touch a $(cat leaked); rm $(cat leaked); hosts_turn; mv api web; cp .env.example .env.local";
        rig.write(".env.example", "TOKEN=made-up-Own77xYz1");
        rig.run_with_host(SECRET, meanwhile, script).ok();
        let all = rig.sh("sandbox diff --all; sandbox diff --all --json; sandbox diff --all -- web; sandbox diff -- api; sandbox steps").ok();
        assert_has!(
            all,
            "-PORT=1\n-API_KEY=masked-1\n+PORT=2\n+API_KEY=masked-3\n OTHER_KEY=masked-2\n"
        );
        assert_has!(all, "# the keys in key.pem are masked");
        assert!(!all.contains("made-up") && !all.contains("PRIVATE KEY"), "{all}");
    });
}

#[test]
fn a_key_file_stays_masked_under_its_later_names() {
    with_rig(|rig| {
        rig.write(".env", format!("API_KEY={KEY}\n"));
        rig.sh("(cat .env; seq 40000 | sed 's/.*/V&=1/') > .env.large").ok();
        rig.policy("filesystem.unhide = ['.env']");
        rig.run("", &format!("mv .env one; {PAUSE}; mv one two; {PAUSE}; echo PORT=1 >> two")).ok();
        let all = rig.sh("sandbox diff; sandbox diff -- two; sandbox diff --step 1 -- one; sandbox diff --step 3").ok();
        assert_has!(all, " API_KEY=masked-1\n+PORT=1");
        assert!(!all.contains(KEY), "{all}");
        assert_eq!(rig.sh("grep -rl $TOKEN ~/.local/state").stdout, "");
    });
}

#[test]
fn the_commands_text_cannot_steer_the_terminal() {
    with_rig(|rig| {
        let run = rig.run("", r#"name=$(printf 'a\033[2Jb'); printf 'x\033]0;t\007\ry\n' > "$name"; touch "$name" "$(printf '\342\200\256')"; mkdir "$name.d""#);
        let output = rig.sh("sandbox diff; sandbox diff --stat; sandbox diff --json; sandbox steps; sandbox undo --yes; sandbox redo");
        assert_has!(output.ok(), r"+x\u{1b}]0;t\u{7}\ry");
        let all = [run.stderr, output.stdout, output.stderr].concat();
        assert!(!all.contains(['\x1b', '\x07', '\r', '\u{202e}']), "{all:?}");
    });
}

#[test]
fn a_terminal_gets_colours_and_the_pager() {
    with_rig(|rig| {
        rig.run("", "seq 100000 > a").ok();
        let dialogue = r#"
seen = send(b"TERM=xterm PAGER='sed s/^/paged:/ | head -n 7' sandbox diff; echo status=$?.\n", b"status=0.")
assert b"paged:\x1b[32m+1\x1b[0m" in seen and b"+9" not in seen, seen
"#;
        rig.sh_with(r#"python3 -c "${INNER#*#PYTHON}""#, &format!("#PYTHON{TERMINAL}{dialogue}"))
            .ok();
    });
}
