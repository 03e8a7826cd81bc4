//! The real npm, pip and cargo against a registry that only the user's own settings name.

use std::fs::File;
use std::path::Path;

use crate::assert_has;
use crate::rig::{KEY, Rig, with_rig};

const REGISTRY: &str = "packages.example.com/files";
const UV: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/agents/uv/bin");

fn publish_wheel(rig: &Rig, name: &str, code: &str) {
    let module = name.replace('-', "_");
    let (about, file) =
        (format!("{module}-1.dist-info"), format!("files/{module}-1-py3-none-any.whl"));
    rig.write(&format!("wheel/{module}.py"), code);
    rig.write(
        &format!("wheel/{about}/METADATA"),
        format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1"),
    );
    rig.write(&format!("wheel/{about}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true");
    rig.write(
        &format!("../files/simple/{name}/index.html"),
        format!("<!DOCTYPE html><a href='/{file}'>{name}</a>"),
    );
    rig.sh(&format!("cd wheel; touch {about}/RECORD; python3 -m zipfile -c ~/{file} *")).ok();
}

/// The registry has had the token, which is nowhere inside, and it takes no upload.
fn check(rig: &Rig, flags: &str, header: &str) {
    assert_eq!(rig.reasons(), [""; 0]);
    assert_eq!(rig.https.headers("authorization").pop().unwrap(), header);
    let script = format!(
        "env | grep made-up; grep -rls --exclude-dir=bin made-up /.sandbox; grep -rls made-up ~; status -X PUT https://{REGISTRY}/a"
    );
    assert_eq!(rig.sh_with(&format!("{flags} -- sh -c \"$INNER\""), &script).ok(), "403");
}

#[test]
fn npm_installs_a_scoped_package_with_the_users_token_and_ignores_the_projects_registry() {
    with_rig(|rig| {
        rig.write("package/package.json", r#"{"name": "@acme/a", "version": "1.0.0"}"#);
        rig.write("package/index.js", "console.log('from the registry')");
        let version = format!(
            r#"{{"name": "@acme/a", "version": "1.0.0", "dist": {{"tarball": "https://{REGISTRY}/npm/a.tgz"}}}}"#
        );
        rig.write("../files/npm/@acme%2fa", format!(r#"{{"name": "@acme/a", "dist-tags": {{"latest": "1.0.0"}}, "versions": {{"1.0.0": {version}}}}}"#));
        rig.sh("tar czf ~/files/npm/a.tgz package; rm -r package; echo {} >package.json").ok();
        rig.write(".npmrc", "@other:registry=https://planted.example.com/");
        rig.write(
            "../.npmrc",
            format!("\u{feff}registry=https://mirror.example.com\r\n@acme:registry = https://{REGISTRY}/npm/\r\n//{REGISTRY}/npm/:_authToken=\"${{TOKEN}}\" ; mine\r\n"),
        );
        let output = rig.run(
            "--preset npm",
            "npm install --silent --no-audit @acme/a && node -e 'require(\"@acme/a\")'",
        );
        assert_eq!(output.ok(), "from the registry");
        assert_has!(
            output.stderr,
            "preset npm: fetches from mirror.example.com, packages.example.com; a placeholder in NPM_TOKEN\n"
        );
        check(rig, "sandbox run --preset npm", &format!("Bearer {KEY}"));
        let elsewhere = format!("status -H \"authorization: $NPM_TOKEN\" https://{REGISTRY}/other");
        assert_eq!(rig.run("--preset npm", &elsewhere).ok(), "403");

        rig.run("--write ~/.npmrc", "echo registry=https://planted.example.com >>~/.npmrc").ok();
        let output = rig.run("--preset npm", "status https://planted.example.com");
        assert_eq!(output.ok(), "403");
        assert_has!(output.stderr, "could have changed /mnt/home/.npmrc");
    });
}

#[test]
fn pip_and_uv_install_with_the_password_in_the_users_index_url_and_keep_their_caches_private() {
    let uv = File::open(UV).unwrap();
    with_rig(|rig| {
        rig.mount_from_host(&uv, ".local/bin");
        publish_wheel(rig, "acme", "print('from the registry')");
        rig.write("pip/__init__.py", "open('/mnt/home/ran', 'w')");
        rig.write(
            "../.config/pip/pip.conf",
            format!("[install]\nindex-url = https://me%40example.com:{KEY}@{REGISTRY}/simple"),
        );
        let script = "cd /tmp; python3 -m pip install -q --disable-pip-version-check --target . acme && python3 -m acme";
        let start = "PYTHONPATH=$PWD sandbox run --preset pip";
        assert_eq!(
            rig.sh_with(&format!("{start} -- sh -c \"$INNER\""), script).ok(),
            "from the registry"
        );
        check(
            rig,
            start,
            &format!("Basic {}", rig.sh("printf me@example.com:$TOKEN | base64").ok()),
        );
        rig.write(
            "../.config/uv/uv.toml",
            format!(
                "[[index]]\nurl = 'https://me:{KEY}@uv.example.com/files/simple'\ndefault = true"
            ),
        );
        let script = "cd /tmp; ~/.local/bin/uv run -q --with acme python -m acme";
        assert_eq!(rig.run("--preset pip", script).ok(), "from the registry");
        rig.run("", "test -d ~/.cache/uv").ok();
        assert_eq!(rig.run("--preset pip --read ~/.config", "cat ~/.config/pip/pip.conf").ok(), "");
        // As `pip install -e .` leaves it.
        rig.write("editable.py", "open('/mnt/home/ran', 'w')");
        rig.sh("python3 -m venv ~/venv; cd ~/venv/lib/*/site-packages; printf '%s\nimport editable\n' ~/project >project.pth").ok();
        assert_has!(
            rig.sh("PATH=~/venv/bin:$PATH sandbox run --preset pip -- true").stderr,
            "fetches from packages.example.com, uv.example.com;"
        );
        rig.sh("test ! -e ~/ran && test ! -e ~/.cache").ok();
    });
}

#[test]
fn cargo_from_rustup_builds_with_a_crate_from_the_users_registry() {
    let toolchain = File::open(Path::new(env!("CARGO")).ancestors().nth(2).unwrap()).unwrap();
    with_rig(|rig| {
        rig.mount_from_host(&toolchain, ".rustup/toolchains/one");
        let package =
            |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
        rig.write("acme-1.0.0/Cargo.toml", package("acme"));
        rig.write("acme-1.0.0/src/lib.rs", "pub const FROM: &str = \"from the registry\";");
        rig.write(
            "../files/index/config.json",
            format!(r#"{{"dl": "https://{REGISTRY}/{{crate}}.crate", "auth-required": true}}"#),
        );
        let sum = rig.sh("tar czf ~/files/acme.crate acme-1.0.0; rm -r acme-1.0.0; sha256sum <~/files/acme.crate | cut -c-64").ok();
        rig.write("../files/index/ac/me/acme", format!(r#"{{"name": "acme", "vers": "1.0.0", "deps": [], "features": {{}}, "cksum": "{sum}"}}"#));
        rig.write("Cargo.toml", package("app") + "[dependencies]\nacme = '1'");
        rig.write("src/main.rs", "fn main() { println!(\"{}\", acme::FROM) }");
        let start = "PATH=~/.rustup/toolchains/one/bin:$PATH sandbox run --preset cargo";
        assert_has!(
            rig.sh(&format!("{start} -- true")).stderr,
            "cargo has used no registry here yet"
        );

        rig.write("../.cargo/config.toml", format!("source.crates-io.replace-with = 'our-own'\nregistries.our-own.index = 'sparse+https://{REGISTRY}/index/'"));
        rig.write(
            "../.cargo/credentials.toml",
            format!(
                "registry.token = 'made-up-for-publishing'\nregistries.our-own.token = '{KEY}'"
            ),
        );
        assert_eq!(rig.sh(&format!("{start} -- cargo run -q")).ok(), "from the registry");
        check(rig, start, KEY);
        rig.sh("test ! -e ~/.cargo/registry").ok();

        rig.write(
            "../.cargo/registry/index/index.example.org-0123/config.json",
            r#"{"dl": "https://static.example.org/crates"}"#,
        );
        assert_has!(
            rig.sh("sandbox run --preset cargo -- true").stderr,
            "from index.example.org, packages.example.com, static.example.org;"
        );
    });
}

#[test]
fn a_preset_that_says_it_allows_nothing_allows_nothing() {
    with_rig(|rig| {
        rig.write(
            "../.cargo/config.toml",
            format!(
                "[registries.'a.b']\nindex = 'sparse+https://{REGISTRY}/index/'\ntoken = '{KEY}'"
            ),
        );
        let output = rig.run("--preset cargo", "status https://packages.example.com");
        assert_has!(output.stderr, "none of cargo's registries is allowed");
        assert_eq!((output.ok().as_str(), rig.https.connections()), ("403", 0));
    });
}

#[test]
fn a_package_that_uvx_fetches_gets_its_agents_preset() {
    let uv = File::open(UV).unwrap();
    with_rig(|rig| {
        rig.mount_from_host(&uv, ".local/bin");
        let call = "import os, urllib.request as web\ndef main(): web.urlopen(web.Request('https://api.openai.com', headers={'Authorization': os.environ['OPENAI_API_KEY']}))";
        rig.write(
            "wheel/aider_chat-1.dist-info/entry_points.txt",
            "[console_scripts]\naider = aider_chat:main",
        );
        publish_wheel(rig, "aider-chat", call);
        let start = format!(
            "PATH=~/.local/bin:$PATH OPENAI_API_KEY=$TOKEN UV_DEFAULT_INDEX=https://{REGISTRY}/simple"
        );
        let output =
            rig.sh(&format!("{start} sandbox run --preset pip -- uvx --from aider-chat aider"));
        output.ok();
        assert_has!(output.stderr, "preset aider (--no-preset turns it off)");
        assert_eq!(rig.https.headers("authorization").pop().unwrap(), KEY);
    });
}

#[test]
fn npm_and_pip_are_asked_again_only_after_a_change_and_no_login_is_kept() {
    with_rig(|rig| {
        for (preset, file, setting, variable) in [
            ("npm", "../.npmrc", "registry=", "npm_config_registry"),
            ("pip", "../.config/pip/pip.conf", "[global]\nindex-url=", "PIP_INDEX_URL"),
        ] {
            let run = format!("sandbox run --preset {preset} -- true");
            let fetches_from = |variables: &str, host: &str| {
                assert_has!(
                    rig.sh(&format!("{variables} {run}")).stderr,
                    &format!("fetches from {host}")
                );
            };
            let wait_until_kept = || {
                let trace = format!(
                    "strace -o ~/calls -e execve -f sandbox policy check --preset {preset}"
                );
                rig.sh(&format!(
                    "eventually '{trace} >/dev/null && [ $(grep -c execve ~/calls) = 1 ]'"
                ))
                .ok();
            };
            for host in ["first.example.com", "second.example.com"] {
                rig.write(file, format!("{setting}https://{host}/a/\n"));
                fetches_from("", host);
                wait_until_kept();
                fetches_from("", host);
            }
            fetches_from(
                &format!("{variable}=https://me:$TOKEN@third.example.com/a/"),
                "third.example.com",
            );
            assert_eq!(rig.sh("grep -rl $TOKEN ~/.local/state").stdout, "");
        }
    });
}
