//! Real version managers and package managers, set up as their manuals say.

use std::fs::File;

use crate::rig::{KEY, Rig, with_rig};

/// Puts a Node.js at the path in `$1`, as a manager would unpack it. It is not the system's.
const UNPACK_NODE: &str = r#"unpack_node() { mkdir -p $1/bin $1/lib; cp ~/conda/bin/node $1/bin; cp -P ~/conda/lib/*.so* $1/lib; }"#;
const WHICH_NODE: &str =
    "node -p 'process.version + fs.realpathSync(process.execPath).split(`/`).at(-3)'";

/// Like [`with_rig`], with conda-forge's programs in `~/conda/bin`, which is not on the `PATH`.
fn with_managers(test: impl FnOnce(&Rig)) {
    let managers = File::open(concat!(env!("CARGO_TARGET_TMPDIR"), "/managers/conda"));
    let managers = managers.expect("scripts/install-managers installs the managers");
    with_rig(|rig| {
        rig.mount_from_host(&managers, "conda");
        test(rig);
    });
}

/// Runs `inner` after `profile`, outside and then inside, and returns what both have printed.
#[track_caller]
fn same_output(rig: &Rig, profile: &str, inner: &str) -> String {
    let outside = rig.sh_with(&format!("{profile}\nsh -c \"$INNER\""), inner).ok();
    let inside = rig.sh_with(&format!("{profile}\nsandbox run -- sh -c \"$INNER\""), inner);
    assert_eq!(inside.ok(), outside);
    assert!(!inside.stderr.contains("warning"), "{inside:#?}");
    outside
}

#[test]
#[ignore = "it needs mise, so scripts/test-conda runs it"]
fn mise_gives_the_same_node_by_its_shims_and_when_activated() {
    with_managers(|rig| {
        rig.write(
            "../.config/mise/config.toml",
            format!("[tools]\r\nnode = '22'\r\n[env]\r\nAPI_KEY = '{KEY}'\r\n"),
        );
        rig.sh(&format!(
            "{UNPACK_NODE}; cd; mkdir -p .local/bin; ln -s ~/conda/bin/mise .local/bin
            unpack_node .local/share/mise/installs/node/22.1.0; unpack_node .local/share/mise/installs/node/24.1.0
            MISE_OFFLINE=1 .local/bin/mise reshim"
        ))
        .ok();
        let shims = "PATH=~/.local/share/mise/shims:~/.local/bin:$PATH";
        assert!(same_output(rig, shims, WHICH_NODE).ends_with("22.1.0"));
        assert!(
            same_output(rig, r#"eval "$(~/.local/bin/mise env -s bash)""#, WHICH_NODE)
                .ends_with("22.1.0")
        );
        rig.write("mise.toml", "[tools]\nnode = '24'\n[env]\nMODE = 'test'");
        rig.sh("~/.local/bin/mise trust").ok();
        assert!(same_output(rig, shims, WHICH_NODE).ends_with("24.1.0"));
        let search = format!("{shims} sandbox run -- sh -c \"$INNER\"");
        assert_eq!(
            rig.sh_with(
                &search,
                "grep -rs made-up /.sandbox/*.toml ~/.config; mise env | grep made-up"
            )
            .stdout,
            ""
        );
    });
}

#[test]
#[ignore = "it needs fnm, so scripts/test-conda runs it"]
fn fnm_gives_the_same_node_through_its_link_in_the_runtime_directory() {
    with_managers(|rig| {
        rig.sh_as_root("mount -t tmpfs -o mode=777 tmpfs /run", "").ok();
        rig.sh(&format!(
            "{UNPACK_NODE}; mkdir -p /run/user/4242; unpack_node ~/.local/share/fnm/node-versions/v22.1.0/installation
            ~/conda/bin/fnm default 22.1.0"
        ))
        .ok();
        let profile =
            r#"eval "$(XDG_RUNTIME_DIR=/run/user/4242 ~/conda/bin/fnm env --shell bash)""#;
        let output =
            same_output(rig, profile, &format!("command -v node | cut -c -30; {WHICH_NODE}"));
        assert!(
            output.starts_with("/run/user/4242/fnm_multishells")
                && output.ends_with("installation"),
            "{output}"
        );
    });
}

#[test]
#[ignore = "it needs pnpm and Go, so scripts/test-conda runs it"]
fn what_pnpm_and_go_have_installed_runs_and_both_can_still_build() {
    with_managers(|rig| {
        let profile =
            "export PNPM_HOME=~/.local/share/pnpm; PATH=$PNPM_HOME:~/go/bin:~/conda/bin:$PATH";
        rig.write("../word/package.json", r#"{"name":"word","version":"1.0.0"}"#);
        rig.write("../word/index.js", "module.exports = 'from pnpm'");
        let manifest = r#"{"name":"say","version":"1.0.0","bin":"say.js","dependencies":{"word":"file:/mnt/home/project/word-1.0.0.tgz"}}"#;
        rig.write("../say/package.json", manifest);
        rig.write("../say/say.js", "#!/usr/bin/env node\nconsole.log(require('word'))");
        rig.write("go.mod", "module hello\n");
        rig.write(
            "main.go",
            "package main\nimport \"os\"\nfunc main() { os.Stdout.WriteString(\"from go\\n\") }\n",
        );
        rig.sh(&format!("{profile}; npm pack --silent ../word ../say && pnpm add -g --offline $PWD/say-1.0.0.tgz && go install")).ok();
        assert_eq!(
            same_output(rig, profile, "say; hello; go run ."),
            "from pnpm\nfrom go\nfrom go"
        );
        let install = "echo {} > package.json; pnpm add --offline --silent ./word-1.0.0.tgz && node -p 'require(`word`)'";
        assert_eq!(
            rig.sh_with(&format!("{profile}; sandbox run -- sh -c \"$INNER\""), install).ok(),
            "from pnpm"
        );
    });
}

#[test]
#[ignore = "it needs Go, so scripts/test-conda runs it"]
fn go_installs_a_new_version_for_the_projects_runs_and_the_users_stays() {
    with_managers(|rig| {
        let profile = "PATH=~/go/bin:~/conda/bin:$PATH";
        let program = |word| format!("package main\nfunc main() {{ println(\"{word}\") }}\n");
        rig.write("go.mod", "module hello\n");
        rig.write("main.go", program("old"));
        rig.sh(&format!("{profile}; go install")).ok();
        rig.write("main.go", program("new"));
        let run =
            |inner| rig.sh_with(&format!("{profile}; sandbox run -- sh -c \"$INNER\""), inner);
        let install = "exec 2>&1; hello; go install; hash -r; hello; $(go env GOPATH)/bin/hello";
        assert_eq!(run(install).ok(), "old\nnew\nnew");
        assert_eq!(run("hello 2>&1").ok(), "new");
        rig.sh("mkdir ~/go/src").ok();
        let granted =
            rig.sh(&format!("{profile}; sandbox run --read ~/go/src -- go env GOPATH GOBIN"));
        assert_eq!(granted.ok(), "/mnt/home/go\n/mnt/home/.installed/bin");
        assert_eq!(rig.sh("~/go/bin/hello 2>&1").ok(), "old");
    });
}
