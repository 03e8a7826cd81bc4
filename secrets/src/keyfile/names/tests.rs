use super::*;

fn title(path: &str) -> String {
    let kind = kind_of(path.as_ref());
    let name = Path::new(path).file_name().unwrap();
    assert!(kind.is_none() || is_candidate_name(name), "{path} is no candidate");
    kind.map_or(String::new(), |kind| kind.to_string())
}

#[test]
fn every_pattern_is_reached_and_is_a_candidate() {
    for Row(kind, patterns) in TABLE {
        for pattern in *patterns {
            assert!(pattern.matches('*').count() <= 1 && *pattern == pattern.to_lowercase());
            let path = format!("/project/{}", pattern.replace(['*', '?'], "x"));
            let expected = kind.filter(|kind| *kind != Kind::GIT_CONFIG);
            assert_eq!(kind_of(path.as_ref()), expected, "{pattern}");
            assert_eq!(title(&path).is_empty(), expected.is_none());
        }
    }
}

#[test]
fn a_copy_is_known_by_the_name_of_its_original() {
    #[rustfmt::skip]
    let marks = [
        ".@.swp", ".@.swo", ".@.swa", "@.swp", ".@.un~", "@~", "#@#", "@.~1~", "@.bak", "@.BAK2", "@.orig", "@.old",
        "@.save", "@.save.1", "@.backup", "@-backup", "@.tmp", "@___jb_tmp___", "@___jb_old___", ".@.kate-swp",
        "@ copy", "@ copy 2", "@ (1)", "@.tmp.123", "@.tmp.123.1735689600", ".@.Xk3j9Q", "@.AB12CD", "@.2024-01-31",
        "@.bak~", "@_BACKUP_4242", "@.crswap",
    ];
    for name in [".env", ".npmrc", "id_rsa", "server.pem", "prod.tfstate", "secrets.yml", "a.json"]
    {
        for mark in marks {
            let copy = mark.replace('@', name);
            assert_eq!(title(&copy), format!("a copy of {}", title(name)), "{copy}");
        }
    }
    for copy in ["secrets copy.yml", "secrets - Copy (2).yml", "secrets_LOCAL_42.yml"] {
        assert_eq!(title(copy), "a copy of a file of secrets", "{copy}");
    }
    assert_eq!(title(".git/config.bak"), "a copy of a git config with a token");
    assert_eq!(title(".aws/.credentials.swp"), "a copy of a tool's login file");
}

#[test]
fn look_alikes_are_no_key_files() {
    #[rustfmt::skip]
    let paths = [
        ".env.example", ".env.local.sample", ".env-template", "example.env", ".env.dist", ".env.example~",
        "terraform.tfvars.example", "env.py", ".env.d.ts", ".env.js.bak", "key.rs", "environment", "keys", "config",
        "app/config", "default", ".git/config", "server.key.sha256", "secrets.example.yml", "debug.keystore",
        ".git/refs/heads/secrets/new-token", "main.c", "libz.so.1", "~", "#", "##", ".swp", " (",
    ];
    for path in paths {
        assert_eq!(title(path), "", "{path}");
    }
    for name in ["main.c", "index.ts", "libc.so.6", "Makefile", "", &"a".repeat(300)] {
        assert!(!is_candidate_name(name.as_ref()), "{name}");
    }
}

#[test]
fn a_word_for_templates_does_not_excuse_a_real_key_file() {
    for path in ["example.com.key", "dist.pem", "example.com.env", ".env.dist.local", "sample.json"]
    {
        assert_ne!(title(path), "", "{path}");
    }
}
