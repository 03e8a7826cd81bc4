//! Files with a doubtful name, an unusual encoding or an odd line.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{KEY, Recorder, expected, keys, kind, mask, real, shown};

/// Each sample is written as in `samples.txt`.
fn check(samples: &[(&str, &str)]) {
    let faults = samples.iter().filter_map(|(path, sample)| {
        let shown = shown(path, &real(sample, KEY));
        (shown != expected(sample).replace('§', KEY)).then(|| format!("{path}: {shown}"))
    });
    assert_eq!(String::from_iter(faults), "");
}

#[test]
fn a_doubtful_name_lets_words_stay_but_no_key() {
    let dotenv = "GREETING=hello there\nAPI_SECRET=«swordfish»\nOTHER=«§»";
    let json = r#"{"db": "Server=x;Password=«§»", "password": "«Summer2024»"}"#;
    let chart = "name: {{ .Release.Name }}-db\npassword: {{ .Values.password | b64enc }}";
    check(&[
        ("dist.env", dotenv),
        ("prod-schema.env", dotenv),
        (".env.dist.prod", dotenv),
        ("services/messages/secrets.yml", "secret_key_base: «§»\npassword: «hunter2»\nother: «§»"),
        ("services/messages/appsettings.json", json),
        ("services/messages/auth.json", json),
        ("services/messages/config/database.yml", "password: «swordfish»"),
        ("lang/api/secrets.json", r#"{"password": "«swordfish»"}"#),
        ("templates/secrets.yml", "secret_key_base: «§»"),
        ("chart/templates/secrets.yaml", chart),
        ("config/locales/secrets.yml", "en:\n  password: Password\n  hint: 'Token: 8 letters'"),
        ("src/languages/en/auth.json", r#"{"password": "Password"}"#),
        ("src/i18n/resources/en/auth.json", r#"{"password": "Password"}"#),
        ("resources/Lang/en/auth.json", r#"{"password": "Password"}"#),
    ]);
}

#[test]
fn programs_and_their_settings_lose_only_their_keys() {
    let php = "<?php /* It's mine */\ndefine('DB_USER', 'shop');\ndefine( 'DB_PASSWORD', '«hun\\'ter»' );\n\
               define('AUTH_KEY', '«a$ b|c-d+e f!g<h>i_j{k}l~m.n,o;p:q»');\n$password = getenv('DB_PASSWORD');";
    let python = "SECRET_KEY = '«§»' # it's new\nTOKEN = os.environ['TOKEN']\n\
                  DB = {'USER': 'shop', 'PASSWORD': \"«swordfish»\"}\nFIELDS = ('password', 'email')";
    check(&[
        ("wp-config.php", php),
        ("local_settings.py", python),
        ("env.sh", "export TITLE='My own shop'\nexport API_TOKEN=«§»"),
        ("bin/setenv.sh", "DB_PASSWORD=«swordfish»"),
        ("env.local", "OTHER=«§»"),
        (
            "application-local.properties",
            "server.port=8080\nspring.datasource.password=«swordfish»",
        ),
        ("application.yml", "db:\n  password: ${DB_PASSWORD}\n  api-key: «§»"),
        ("docker-compose.override.yml", "a:\n  environment:\n    - API_SECRET=«§»"),
        ("a.postman_environment.json", r#"{"values": [{"key": "token", "value": "«§»"}]}"#),
        ("config.json", r#"{"token": "«§»", "nextToken": "§"}"#),
        (".vscode/launch.json", r#"{"DB": "postgres://a:«§»@h/x", "b": "http://user:pass@h"}"#),
    ]);
    for path in ["secrets/db_password", ".secrets/api_key"] {
        assert_eq!(shown(path, "swordfish\n"), "", "{path}");
    }
    for path in ["privkey.txt", ".ssh/github"] {
        assert_eq!(shown(path, &keys::block("PRIVATE KEY")), "", "{path}");
    }
}

#[test]
fn a_repositorys_config_loses_its_tokens_and_keeps_its_references() {
    let config = "[alias]\nn = !curl -u bob:«swordfish» example.com\nm = !notify «§»\nsince = log @\n\
                  [core]\nsshCommand = sshpass -p «swordfish» ssh -p 2222 -i ~/.ssh/§\nworktree = ../§\n\
                  [jira]\napi = «§»\nother = «@»\n[http]\nextraheader = X-Custom: «§»\ncookie = «a=§»\n\
                  [branch \"§\"]\nmerge = refs/heads/§\n[remote \"a\"]\nfetch = +§:§\n\
                  [user]\nsigningKey = @\n[subrepo]\ncommit = @\n[init]\ndefaultBranch = §";
    check(&[("git config", &config.replace('@', "0f3a9c51e7b24d68a1c09e5f7b3d2a46c8e1f507"))]);
}

#[test]
fn only_a_wildcards_files_are_skipped_for_their_size() {
    for path in [".claude/settings.local.json", "config/database.yml", "settings.xml", "env.sh"] {
        assert!(!kind(path).is_common_name(), "{path}");
    }
    assert!(kind("data.json").is_common_name());
}

#[test]
fn a_key_in_utf16_is_empty() {
    let block = keys::block("PRIVATE KEY");
    for (path, text) in [("api_token.txt", KEY), ("AuthKey.p8", &block), ("deploy_key", &block)] {
        for mark in ["\u{feff}", ""] {
            for unit in [u16::to_le_bytes, u16::to_be_bytes] {
                let bytes =
                    Vec::from_iter(format!("{mark}{text}\r\n").encode_utf16().flat_map(unit));
                for bytes in [&bytes[..], &bytes[..bytes.len() - 1]] {
                    assert_eq!(
                        mask(kind(path), bytes, &Recorder::default()),
                        Some(Vec::new()),
                        "{path}"
                    );
                }
            }
        }
    }
}

#[test]
fn an_odd_line_costs_a_dotenv_file_only_that_line() {
    for (text, masked) in [
        ("PORT=3000\nDEBUG\nFOO\n", "PORT=3000\nDEBUG\nFOO\n"),
        ("PORT=3000\nMSG='it\nA=1\n", "PORT=3000\nMSG='it\nA=1\n"),
        ("PORT=3000\nhunter2\nme:swordfish\nA=1\n", "PORT=3000\n# P\n# P\nA=1\n"),
        ("PASSWORD=\nswordfish\n", "PASSWORD=\n# P\n"),
        ("PASSWORD=\"one\ntwo\nAb3=\nA=1\n", "PASSWORD=P\n# P\n# P\nA=1\n"),
        ("A=-----BEGIN PRIVATE KEY-----\nAb3=\n-----END PRIVATE KEY-----\nB=1\n", "A=P\nB=1\n"),
    ] {
        assert_eq!(shown(".env", text), masked);
    }
    let masked = mask(kind(".env"), b"\xef\xbb\xbf# Caf\xe9\nPIN=1234\n", &Recorder::giving("P"));
    assert_eq!(masked.unwrap(), b"\xef\xbb\xbf# Caf\xe9\nPIN=P\n");
}

#[test]
fn laravels_key_keeps_its_length() {
    let line = |key: &str| format!("APP_KEY=base64:{}\n", BASE64_STANDARD.encode(key));
    assert_eq!(shown(".env", &line(&format!("{KEY}!"))), line(&format!("P{}", "-".repeat(31))));
}
