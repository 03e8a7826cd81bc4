//! Toolchains under the home: visible, read-only, and without their credentials.

mod credentials;
mod differences;
mod installs;
mod managers;
mod search_path;

use crate::rig::{KEY, with_rig};

const PROGRAMS: [&str; 7] = [
    ".cargo/bin/tool",
    ".local/bin/tool",
    ".local/share/pipx/venvs/a/bin/tool",
    ".local/share/uv/tools/a/bin/tool",
    ".nvm/versions/node/v22/bin/tool",
    ".pyenv/versions/3.13/bin/tool",
    ".rustup/toolchains/stable/bin/tool",
];
const CREDENTIALS: [&str; 8] = [
    ".cargo/credentials.toml",
    ".local/share/pipx/venvs/a/pipx_metadata.json",
    ".local/share/uv/credentials/credentials.toml",
    ".local/share/uv/tools/a/uv-receipt.toml",
    ".npmrc",
    ".nvm/.npmrc",
    ".nvm/versions/node/v22/etc/npmrc",
    ".pyenv/versions/3.13/pip.conf",
];

#[test]
fn they_run_cannot_be_changed_hold_no_credential_and_can_be_turned_off() {
    with_rig(|rig| {
        PROGRAMS.iter().for_each(|path| rig.write(&format!("../{path}"), "#!/bin/sh\nprintf +"));
        CREDENTIALS.iter().for_each(|path| rig.write(&format!("../{path}"), KEY));
        let programs = PROGRAMS.join(" ");
        rig.sh(&format!("cd; chmod +x {programs}")).ok();
        let script = format!(
            "cd; for tool in {programs}; do ./$tool; touch $tool && echo changed; done
             grep -r made-up .; mkdir -p .cargo/registry && echo ' cached'"
        );
        assert_eq!(rig.run("", &script).ok(), "+++++++ cached");
        rig.sh("test ! -e ~/.cargo/registry").ok();
        assert_eq!(rig.run("--write ~/.nvm", "touch ~/.nvm/new; cat ~/.nvm/.npmrc").ok(), "");
        rig.policy("filesystem.toolchains = false");
        assert_eq!(rig.run("", "find ~ -name tool").ok(), "");
    });
}

#[test]
fn one_in_another_place_is_found_by_its_variable_unless_that_is_the_home() {
    with_rig(|rig| {
        rig.write("../rust/settings.toml", "found");
        rig.write("../diary", "private");
        let start = "RUSTUP_HOME=~/rust XDG_BIN_HOME=~ sandbox run -- sh -c \"$INNER\"";
        assert_eq!(rig.sh_with(start, "cat $RUSTUP_HOME/* ~/diary; true").ok(), "found");
    });
}

#[test]
fn a_link_that_a_sandbox_has_planted_shows_nothing() {
    with_rig(|rig| {
        rig.write("../private/node_modules/a/tool", "#!/bin/sh\necho seen");
        rig.sh("mkdir ~/.local ~/.cargo; chmod +x ~/private/node_modules/a/tool").ok();
        rig.run(
            "--write ~/.cargo",
            "ln -s ~/private ~/.cargo/bin; ln -s ~/private/node_modules/a/tool claude",
        )
        .ok();
        assert_eq!(rig.run("", "find ~ -name tool").ok(), "");
        assert_eq!(rig.sh("sandbox run -- ./claude").status, 127);
    });
}

#[test]
fn a_secrets_script_that_is_visible_must_not_hold_its_value() {
    with_rig(|rig| {
        rig.write("../.local/bin/key", format!("#!/bin/sh\necho {KEY}"));
        rig.sh("chmod +x ~/.local/bin/key").ok();
        rig.policy("[secrets.A]\nhosts = ['api.example.com']\nfrom.command = ['~/.local/bin/key']");
        rig.run("", "cat ~/.local/bin/key").refused("holds the value of A, and is visible inside");
    });
}
