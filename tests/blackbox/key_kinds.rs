//! The kinds of key file: with no policy, their keys are hidden and their tools still read them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::rig::{Rig, with_rig};

/// Takes the place of each `@KEY@` below.
const MADE_UP_KEY: &str = "q7Zk2Xw9Lp4Vb8Nc3Jd6Rt1Ym5Hs0Gf";
const PRIVATE_KEY: &str = "-----BEGIN PRIVATE KEY-----\n@KEY@\n-----END PRIVATE KEY-----\n";
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIBszCCAVmg\n-----END CERTIFICATE-----\n";
const SERVICE_ACCOUNT: &str = r#"{"type": "service_account", "project_id": "shop",
  "private_key": "-----BEGIN PRIVATE KEY-----\n@KEY@\n-----END PRIVATE KEY-----\n"}"#;

/// A path, the content, and a plain part that must stay. With no such part, the file must be empty.
#[rustfmt::skip]
const KEY_FILES: &[(&str, &str, &str)] = &[
    (".env", "PORT=3000\nAPI_KEY=@KEY@\n", "PORT=3000"),
    (".env.production", "NODE_ENV=production\n# OLD=@KEY@\n", "NODE_ENV=production"),
    ("apps/web/api/.env", "URL=postgres://shop:@KEY@@db:5432/shop\n", "@db:5432/shop"),
    ("deploy/prod.env", "DEBUG=true\r\nANYTHING=@KEY@\r\n", "DEBUG=true"),
    (".dev.vars", "TOKEN=\"@KEY@\"\n", "TOKEN="),
    (".envrc", "use flake\nexport TOKEN=@KEY@\n", "use flake"),
    (".env.swp", "b0VIM 9.0\0\0API_KEY=@KEY@\0", ""),
    (".env~", "PORT=3000\nAPI_KEY=@KEY@\n", "PORT=3000"),
    ("#.env#", "PORT=3000\nAPI_KEY=@KEY@\n", "PORT=3000"),
    (".npmrc", "save-exact=true\n//npm.example.com/:_authToken=@KEY@\n", "save-exact=true"),
    (".pypirc", "[main]\nusername = __token__\npassword = @KEY@\n", "__token__"),
    (".netrc", "machine example.com login ada password @KEY@\n", "login ada"),
    (".pgpass", "db:5432:*:shop:@KEY@\n", "db:5432:*:shop:"),
    (".git-credentials", "https://ada:@KEY@@example.com\n", "@example.com"),
    (".aws/credentials", "[default]\naws_secret_access_key = @KEY@\n", "[default]"),
    (".kube/config", "users:\n- name: ada\n  user:\n    token: @KEY@\n", "name: ada"),
    (".mcp.json", r#"{"mcpServers": {"a": {"command": "npx", "env": {"KEY": "@KEY@"}}}}"#, "npx"),
    ("android/key.properties", "keyAlias=upload\nkeyPassword=@KEY@\n", "keyAlias=upload"),
    ("config/secrets.yml", "port: 25\nsecret_key_base: @KEY@\n", "port: 25"),
    (".streamlit/secrets.toml", "[db]\nhost = \"db\"\nother = \"@KEY@\"\n", "host = \"db\""),
    ("terraform.tfstate", r#"{"version": 4, "outputs": {"a": {"value": "@KEY@"}}}"#, "\"version\": 4"),
    ("infra/prod.tfvars", "region = \"eu-west-1\"\ndb_password = \"@KEY@\"\n", "eu-west-1"),
    ("shop-3f9a1c77b2d4.json", SERVICE_ACCOUNT, "service_account"),
    ("certs/server.pem", PRIVATE_KEY, ""),
    ("certs/server.pem.bak", PRIVATE_KEY, ""),
    ("deploy/id_ed25519", PRIVATE_KEY, ""),
    ("config/master.key", "@KEY@", ""),
    ("android/upload.jks", "\0\0\0\u{2}@KEY@", ""),
];

const HARMLESS_FILES: &[(&str, &str)] = &[
    (".env.example", "API_KEY=your-key-here\n"),
    (".env.test", "PORT=3001\nDATABASE_URL=postgres://localhost:5432/shop_test\n"),
    (".env.d.ts", "declare const API_KEY: string;\n"),
    ("env.py", "PASSWORD = input()\n"),
    ("web/.npmrc", "//npm.example.com/:_authToken=${NPM_TOKEN}\n"),
    ("certs/ca.pem", CERTIFICATE),
    ("talk.key", "PK\u{3}\u{4}\0slides"),
    ("locales/en/auth.json", r#"{"password": "Password"}"#),
];

fn write(rig: &Rig, path: &str, template: &str) {
    rig.write(path, template.replace("@KEY@", MADE_UP_KEY));
}

#[test]
fn no_ordinary_key_file_shows_its_key() {
    with_rig(|rig| {
        for (path, content, _) in KEY_FILES {
            write(rig, path, content);
        }
        let paths = Vec::from_iter(KEY_FILES.iter().map(|(path, ..)| format!("'{path}'")));
        let script = format!("for f in {}; do cat \"$f\"; echo =====; done", paths.join(" "));
        let output = rig.run("", &script).ok();
        assert_eq!(output.matches("=====").count(), KEY_FILES.len());
        for ((path, content, plain), shown) in KEY_FILES.iter().zip(output.split("=====")) {
            assert!(!shown.contains(MADE_UP_KEY) && shown.contains(plain), "{path}: {shown}");
            assert_eq!(shown.trim().is_empty(), plain.is_empty(), "{path}: {shown}");
            assert_eq!(rig.read(path), content.replace("@KEY@", MADE_UP_KEY));
        }
        assert_eq!(rig.run("", &format!("grep -rl {MADE_UP_KEY} . || echo none")).ok(), "none");
    });
}

#[test]
fn a_large_file_of_settings_does_not_show_its_key() {
    with_rig(|rig| {
        let padding = "\"ls\", ".repeat(20_000);
        let settings = format!(r#"{{"allow": [{padding}"pwd"], "env": {{"API_TOKEN": "@KEY@"}}}}"#);
        write(rig, ".claude/settings.local.json", &settings);
        let end = rig.run("", "tail -c 80 .claude/settings.local.json").ok();
        assert!(end.contains("sandbox-masked-API_TOKEN"), "{end}");
    });
}

#[test]
fn files_that_only_look_like_key_files_are_unchanged() {
    with_rig(|rig| {
        for (path, content) in HARMLESS_FILES {
            rig.write(path, content);
        }
        let script = "find . -type f | sort | xargs sha256sum";
        assert_eq!(rig.run("", script).ok(), rig.sh(script).ok());
    });
}

#[test]
fn dotenv_loaders_read_the_masked_file() {
    with_rig(|rig| {
        let file = "PORT=3000\nexport NAME=\"My Shop\" # shown\nDB_PASS=1234\nPEM=\"a\n@KEY@\"\n\
                    URL=postgres://shop:@KEY@@db:5432/shop\n";
        write(rig, ".env", file);
        write(rig, ".envrc", "export PATH=$PWD/bin:$PATH\nexport API_TOKEN='@KEY@'\n");
        let python = "import dotenv, urllib.parse; v = dotenv.dotenv_values('.env')\n\
                      u = urllib.parse.urlparse(v['URL'])\n\
                      print(v['PORT'], v['NAME'], v['DB_PASS'][:22], v['PEM'][:18], u.hostname, u.port)";
        let node = "const v = process.env, u = new URL(v.URL); \
                    console.log(v.PORT, v.NAME, v.DB_PASS.slice(0, 22), v.PEM.slice(0, 18), u.hostname, u.port)";
        let expected = "3000 My Shop sandbox-masked-DB_PASS sandbox-masked-PEM db 5432";
        assert_eq!(rig.python("", python).ok(), expected);
        assert_eq!(rig.run("", &format!("node --env-file=.env -e '{node}'")).ok(), expected);
        let shell = rig.run("", ". ./.envrc; echo ${PATH%%:*} ${API_TOKEN%-*}").ok();
        assert_eq!(shell, "/mnt/home/project/bin sandbox-masked-API_TOKEN");
    });
}

#[test]
fn npm_and_json_readers_read_the_masked_files() {
    with_rig(|rig| {
        rig.write("package.json", "{}");
        write(
            rig,
            ".npmrc",
            "registry=https://npm.example.com/\n//npm.example.com/:_authToken=@KEY@\n",
        );
        write(rig, "account.json", SERVICE_ACCOUNT);
        assert_eq!(rig.run("", "npm config get registry").ok(), "https://npm.example.com/");
        let code = "import json; v = json.load(open('account.json'))\n\
                    print(v['project_id'], v['private_key'].startswith('sandbox-masked-'))";
        assert_eq!(rig.python("", code).ok(), "shop True");
    });
}

#[test]
fn git_reads_its_config_the_same_but_for_the_tokens() {
    with_rig(|rig| {
        let login = BASE64_STANDARD.encode(format!("x-access-token:{MADE_UP_KEY}"));
        rig.sh(&format!(
            "git init -q && git remote add origin https://ada:{MADE_UP_KEY}@example.com/shop.git
             git remote add plain git@example.com:shop.git
             git config http.https://example.com/.extraheader 'AUTHORIZATION: basic {login}'
             git config url.https://ghp_{MADE_UP_KEY}@example.com/.insteadOf shop:
             git config credential.helper '!f() {{ echo \"password={MADE_UP_KEY}\"; }}; f'"
        ))
        .ok();
        let list = "git config --local --list";
        let (outside, inside) = (rig.sh(list).ok(), rig.run("", list).ok());
        assert!(!inside.contains(MADE_UP_KEY) && !inside.contains(&login), "{inside}");
        let changed = outside.lines().filter(|line| !inside.lines().any(|shown| shown == *line));
        assert_eq!(changed.count(), 4, "{inside}");
        let header = "git config http.https://example.com/.extraheader | cut -d' ' -f3 | base64 -d";
        assert!(rig.run("", header).ok().starts_with("x-access-token:sandbox-masked-"));
        assert!(rig.run("", "git remote get-url origin").ok().ends_with("@example.com/shop.git"));
    });
}
