//! No credential comes in with a program from `PATH`.

use super::search_path::{assert_same, run, script};
use crate::assert_has;
use crate::rig::{KEY, Rig, with_rig};

/// Writes a file in the home that sets a variable to the made-up key.
fn key_file(rig: &Rig, path: &str) {
    rig.write(&format!("../{path}"), format!("export API_TOKEN={KEY}\n"));
}

/// The files in which a run finds the key.
fn leaks(rig: &Rig, directories: &str) -> String {
    run(rig, directories, "", "grep -rl made-up ~").stdout
}

#[test]
fn no_credential_and_no_other_file_comes_in_with_a_program() {
    with_rig(|rig| {
        let programs = [
            "loose",
            ".ssh/connect",
            ".cloud/bin/cloud",
            "work/app/bin/app",
            "Downloads/gadget",
            "bin/own",
            ".local/bin/user",
            "sdk-1/bin/sdk",
        ];
        programs.iter().for_each(|path| script(rig, path, "printf +"));
        let private = [
            "diary",
            ".ssh/id_ed25519",
            ".cloud/config.yml",
            "work/app/notes",
            "work/app/.git/config",
            "Downloads/tax.txt",
            "bin/.env",
            "bin/common.inc",
            "bin/private/notes",
            "bin/login",
            ".local/share/app/data",
            "sdk-1/conf/.netrc",
            "sdk-1/token",
        ];
        for path in private {
            let text = if path.ends_with("netrc") {
                format!("machine a.test password {KEY}")
            } else {
                format!("TOKEN={KEY}")
            };
            rig.write(&format!("../{path}"), text);
        }
        script(
            rig,
            "bin/deploy",
            &format!("curl -H 'Authorization: Bearer {KEY}' https://api.example.com"),
        );
        rig.sh("cd; mkdir lib .local/lib work/app/lib sdk-1/lib; chmod go= bin/private bin/login sdk-1/token; chmod +x Downloads/tax.txt").ok();
        let path =
            "~:~/.ssh:~/.cloud/bin:~/work/app/bin:~/Downloads:~/bin:~/.local/bin:~/sdk-1/bin";
        assert_same(rig, path, "loose; connect; cloud; app; gadget; own; user; sdk", "++++++++");
        assert_eq!(run(rig, path, "", "grep -rl made-up ~").stdout, "");

        let output = run(rig, path, "", "deploy");
        assert_eq!(output.status, 127);
        assert_has!(output.stderr, "bin/deploy may hold a token");
        assert_has!(run(rig, path, "--read ~/bin/deploy", "cat ~/bin/deploy").ok(), KEY);
    });
}

#[test]
fn a_directory_of_the_users_is_no_installation_although_it_looks_a_little_like_one() {
    with_rig(|rig| {
        for top in ["code", ".dotfiles"] {
            for path in ["bin/app", "bin/daemon-shim", "shims/app", "shop/target/app"] {
                script(rig, &format!("{top}/{path}"), &format!("cat ~/{top}/lib/text"));
            }
            rig.write(&format!("../{top}/lib/text"), "works");
            rig.write(&format!("../{top}/shop/plans"), "private");
            let path = format!("~/{top}/bin:~/{top}/shims");
            assert_same(rig, &path, "app", "works");
            assert_eq!(run(rig, &path, "", "grep -rl private ~").stdout, "");
        }
    });
}

#[test]
fn a_script_that_prints_a_secret_does_not_come_in() {
    with_rig(|rig| {
        script(rig, "bin/key", "echo correct-horse-battery");
        rig.policy("[secrets.A]\nhosts = ['api.example.com']\nfrom.command = ['key']");
        assert_eq!(run(rig, "~/bin", "", "cat ~/bin/key; echo $A").ok(), "sandbox:resolve:env:A");
    });
}

#[test]
fn all_of_the_users_own_files_around_a_program_are_searched() {
    with_rig(|rig| {
        for path in ["dotfiles/bin/ok", "scripts/mine", "tools/bin/built", "shop/node_modules/a/a"]
        {
            script(rig, path, "printf +");
        }
        for path in
            ["dotfiles/bin/deploy", "scripts/release", "tools/bin/deploy", ".local/bin/old/deploy"]
        {
            script(rig, path, &format!("export API_TOKEN={KEY}"));
        }
        for path in [
            "dotfiles/lib/deep/keys.sh",
            "scripts/lib/keys.sh",
            "tools/lib/keys.sh",
            "tools/config.yml",
            "shop/node_modules/.cache/bundle",
            "own/settings.py",
        ] {
            key_file(rig, path);
        }
        rig.write("../scripts/diary", "made-up");
        script(rig, "own/password", "echo made-up words");
        script(rig, ".local/bin/wrapper", r#"exec python3 ~/own/settings.py "$@""#);
        script(rig, ".local/bin/play", r#"exec play --password-file ~/own/password "$@""#);
        rig.sh(
            "cd; git init -q dotfiles; ln -s ~/dotfiles/bin/ok ~/shop/node_modules/a/a .local/bin",
        )
        .ok();
        let path = "~/.local/bin:~/scripts:~/tools/bin";
        assert_same(rig, path, "ok; mine; built; a", "++++");
        assert_eq!(leaks(rig, path), "");
        assert_eq!(run(rig, "~/tools/bin", "", "deploy").status, 127);
        // `~/.local/bin` is shown even if it is not on `PATH`.
        assert_eq!(leaks(rig, "/usr/bin"), "");
    });
}

#[test]
fn the_places_for_variables_in_an_installation_are_searched_again_when_they_change() {
    with_rig(|rig| {
        for path in ["conda/bin/conda", "conda/envs/ml/bin/python", "gradle/bin/gradle"] {
            script(rig, &format!("apps/{path}"), "printf +");
        }
        let files = [
            "conda/etc/conda/activate.d/variables.sh",
            "conda/envs/ml/etc/conda/activate.d/variables.sh",
            "conda/conda-meta/state",
            "conda/envs/ml/bin/activate",
            "gradle/init.d/repository.gradle",
            "gradle/lib/settings",
        ];
        files.iter().for_each(|path| rig.write(&format!("../apps/{path}"), "# empty"));
        let path = "~/apps/conda/bin:~/apps/gradle/bin";
        for file in files {
            assert_same(rig, path, &format!("conda; gradle; cat ~/apps/{file}"), "++# empty");
            key_file(rig, &format!("apps/{file}"));
            assert_eq!(leaks(rig, path), "");
        }
    });
}

#[test]
fn a_key_file_that_appears_among_the_users_scripts_during_the_run_is_masked() {
    with_rig(|rig| {
        script(rig, ".local/bin/own", "");
        let host = "echo API_TOKEN=$TOKEN > ~/.local/bin/.env";
        let seen = rig.run_with_host("", host, "hosts_turn; cat ~/.local/bin/.env").ok();
        assert!(seen.starts_with("API_TOKEN=") && !seen.contains(KEY), "{seen}");
    });
}

#[test]
fn no_run_can_make_a_directory_look_like_an_installation() {
    with_rig(|rig| {
        script(rig, "work/bin/own", "");
        script(rig, "private/bin/hidden", "");
        for path in ["work/host/plans", "work/shop/plans", "sdk/shop/plans", "private/lib/plans"] {
            rig.write(&format!("../{path}"), "made-up");
        }
        run(rig, "~/work/bin", "--write ~/work/host", "mkdir ~/work/host/fxr").ok();
        rig.sh("cd ~/sdk/shop; git init -q; sandbox run -- touch .unpacked-success; touch ~/work/bin/new").ok();
        assert_eq!(leaks(rig, "~/work/bin"), "");

        rig.sh("cd; git init -q clone; mkdir clone/bin; ln -s ~/private/bin/hidden clone/bin").ok();
        let read_only =
            "cd ~/clone; PATH=$PWD/bin:$PATH sandbox run --read . -- grep -rl made-up ~";
        assert_eq!(rig.sh(read_only).stdout, "");
    });
}

#[test]
fn an_installations_settings_keep_all_but_their_keys() {
    with_rig(|rig| {
        script(rig, "maven/bin/mvn", "cat ~/maven/conf/settings.xml");
        let settings = |password| {
            format!("<settings><offline>true</offline><password>{password}</password></settings>")
        };
        rig.write("../maven/conf/settings.xml", settings(KEY));
        rig.write("../maven/lib/maven.jar", "");
        assert_eq!(run(rig, "~/maven/bin", "", "mvn").ok(), settings("sandbox-masked"));
    });
}
