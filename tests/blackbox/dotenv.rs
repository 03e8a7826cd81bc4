//! `.env` files: importing one, and what a loader finds in a hidden one.

use crate::assert_has;
use crate::rig::{KEY, SECRET, with_rig};

const FILE: &str = r#"# keys
export PLAIN=made-up-plain # the first
QUOTED="made-up \"quoted\" # value"
SINGLE='made-up-$single'
PEM="-----BEGIN MADE-UP-----
bWFkZS11cA==
-----END MADE-UP-----"
PORT=3000
EMPTY=
URL=https://${PLAIN}@example.com
"#;

#[test]
fn import_reads_a_file_as_people_write_it() {
    with_rig(|rig| {
        rig.write(".env", format!("\u{feff}{FILE}").replace('\n', "\r\n"));
        let output = rig.sh("sandbox secret import .env --host api.example.com");
        assert_has!(output.ok(), "stored 4 secrets: PLAIN, QUOTED, SINGLE, PEM");
        for words in [
            "line 8 (PORT): it is too short",
            "line 9 (EMPTY): it is empty",
            "line 10 (URL): it refers to another",
        ] {
            assert_has!(output.stderr, words);
        }
        assert!(!format!("{output:?}").contains("made-up"));
        rig.policy("network.allow = ['api.example.com']\nsecrets = { PLAIN = {}, QUOTED = {}, SINGLE = {}, PEM = {} }");
        rig.run("", r#"status -H "Authorization: $PLAIN|$QUOTED|$SINGLE" -H Content-Type: -d $PEM https://api.example.com/keep"#).ok();
        assert_eq!(
            rig.https.headers("authorization"),
            [r#"made-up-plain|made-up "quoted" # value|made-up-$single"#]
        );
        assert_eq!(
            rig.https.received(),
            ["-----BEGIN MADE-UP-----\nbWFkZS11cA==\n-----END MADE-UP-----"]
        );

        rig.write(".env", "PLAIN=made-up-later\nSINGLE=made-up-later");
        rig.sh("sandbox secret import .env").refused("it is stored already");
        assert_has!(
            rig.sh("sandbox secret import .env PLAIN --replace").ok(),
            "stored 1 secret: PLAIN"
        );
        rig.run("", r#"status -H "Authorization: $PLAIN|$SINGLE" https://api.example.com"#).ok();
        assert_eq!(rig.https.headers("authorization")[1], "made-up-later|made-up-$single");
    });
}

#[test]
fn an_import_that_fails_stores_nothing_and_quotes_nothing() {
    with_rig(|rig| {
        let utf16 = format!("\u{feff}A={KEY}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (bytes, names, words) in [
            (
                format!("A={KEY}\nB=\"{KEY}\n").into_bytes(),
                "",
                "the quote that opens on line 2 is never closed",
            ),
            (format!("A={KEY}\n{KEY}\n").into(), "", "line 2 is not NAME=value"),
            (format!("A={KEY}\nB='{KEY}'{KEY}").into(), "", "goes on after its closing quote"),
            (format!("A={KEY}\nB=zLk").into(), "A B", "line 2 (B): it is too short"),
            (format!("A={KEY}").into(), "A B", "it does not set B"),
            (utf16, "", "save it as UTF-8"),
            (vec![b'#'; 2 << 20], "", "larger than 1 MB"),
        ] {
            rig.write("keys", bytes);
            let output = rig.sh(&format!("sandbox secret import keys {names}"));
            output.refused(words);
            assert!(!output.stderr.contains("zLk"), "{output:?}");
        }
        assert_eq!(rig.sh("sandbox secret list").ok(), "");
    });
}

#[test]
fn under_hide_a_loader_finds_placeholders_and_passed_values_and_nothing_else() {
    with_rig(|rig| {
        let file = format!(
            "TOKEN={KEY}\r\nOTHER=made-up-other\r\nexport PORT=3000 # was {KEY}\r\nNOTE=\"two\r\nlines\"\r\nURL=https://{KEY}@example.com\r\n"
        );
        rig.write(".env", &file);
        rig.write("web/.env.local", "PORT=4000\nPORT='open");
        rig.write("../elsewhere", "PORT=5000");
        rig.sh("ln -s ../elsewhere .env.local").ok();
        rig.policy("env.pass = ['PORT', 'NOTE', 'URL']\nfilesystem.hide = ['.env', '.env*.local']");
        let code = "import dotenv\nfor path in ['.env', 'web/.env.local', '.env.local']: print(dict(dotenv.dotenv_values(path)))";
        let token = "'TOKEN': 'sandbox:resolve:env:TOKEN'";
        let expected =
            format!("{{{token}, 'PORT': '3000', 'NOTE': 'two\\nlines'}}\n{{{token}}}\n{{{token}}}");
        assert_eq!(rig.python(SECRET, code).ok(), expected);
        let output = rig
            .run(SECRET, "cat .env web/.env.local; ! (echo >> .env || rm .env || chmod 666 .env)")
            .ok();
        assert!(
            !output.contains("made-up")
                && output.contains("leaves out URL")
                && output.contains("line 2"),
            "{output}"
        );
        assert_eq!(rig.read(".env"), file);

        rig.write(".env.big.local", format!("NOTE={}", "x".repeat(200_000)));
        assert_has!(rig.run(SECRET, "cat .env.big.local").ok(), "have over 128 kB");

        let replace = format!(
            r#"sandbox run {SECRET} -- sh -c "$INNER" & eventually '[ -e started ]'; printf 'PORT=6000\nOTHER=x' > new; mv new .env
            eventually 'sandbox lens --json | grep -q hide'; touch replaced; wait"#
        );
        let output =
            rig.sh_with(&replace, "touch started; eventually '[ -e replaced ]'; cat .env").ok();
        assert_eq!(output, "TOKEN=sandbox:resolve:env:TOKEN\nPORT=6000");
    });
}
