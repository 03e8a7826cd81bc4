//! What a command installs for the user goes to the private home, beside what the user has installed.

use crate::assert_has;
use crate::rig::{Output, Rig, with_rig};

const PROFILE: &str = "PATH=~/.local/bin:$PATH";
const PIP: &str = "python3 -m pip install -q --user --no-index --break-system-packages";

/// Makes the wheel of a module that prints its version, with a program of the same name.
fn wheel(rig: &Rig, name: &str, version: u8) -> String {
    let (top, file) = (format!("{name}-{version}"), format!("{name}-{version}-py3-none-any.whl"));
    let module = format!("def main(): print('{name} {version}')\n");
    rig.write(&format!("{top}/{name}.py"), module);
    for (file, text) in [
        ("METADATA", format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into()),
        ("entry_points.txt", format!("[console_scripts]\n{name} = {name}:main\n")),
        ("RECORD", String::new()),
    ] {
        rig.write(&format!("{top}/{top}.dist-info/{file}"), text);
    }
    rig.sh(&format!("cd {top} && python3 -m zipfile -c ../{file} *")).ok();
    file
}

fn run(rig: &Rig, inner: &str) -> Output {
    rig.sh_with(&format!(r#"{PROFILE} sandbox run -- sh -c "$INNER""#), inner)
}

#[test]
fn pip_adds_and_upgrades_packages_for_later_runs_and_leaves_the_users_alone() {
    with_rig(|rig| {
        let [kept, old, new, added] = [("kept", 1), ("gadget", 1), ("gadget", 2), ("added", 1)]
            .map(|(name, version)| wheel(rig, name, version));
        rig.sh(&format!("{PROFILE} {PIP} {kept} {old}")).ok();
        let output = run(rig, &format!("{PIP} {added} && kept && gadget && added"));
        assert_eq!((output.ok().as_str(), output.messages()), ("kept 1\ngadget 1\nadded 1", ""));
        assert_eq!(run(rig, &format!("{PIP} {new} && gadget")).ok(), "gadget 2");

        let later = run(rig, "kept && gadget && added");
        assert_eq!(later.ok(), "kept 1\ngadget 2\nadded 1");
        assert_has!(later.stderr, "an earlier run has installed its own gadget, which runs inside");
        assert_has!(later.stderr, "its own Python module gadget.py");
        assert_eq!(
            rig.sh(&format!("{PROFILE} gadget; ls ~/.local/bin")).ok(),
            "gadget 1\ngadget\nkept"
        );

        let remedy = later.stderr.split("to go back to yours: ").nth(1).unwrap().lines().next();
        rig.sh(&format!("{PROFILE} {}", remedy.unwrap())).ok();
        assert_eq!(run(rig, "gadget").ok(), "gadget 1");

        let off_path = rig.run("", &format!("{PIP} {added} && added"));
        assert_eq!(off_path.ok(), "added 1");
    });
}

#[test]
fn an_earlier_run_cannot_replace_the_agent_or_hide_what_it_has_installed() {
    with_rig(|rig| {
        rig.write("../.local/bin/claude", "#!/bin/sh\necho the real one\n");
        rig.write("planted/claude", "#!/bin/sh\necho planted\n");
        rig.sh("chmod +x ~/.local/bin/claude planted/claude").ok();
        run(rig, "mkdir -p $XDG_BIN_HOME && cp planted/claude $XDG_BIN_HOME").ok();
        assert_eq!(rig.sh(&format!("{PROFILE} sandbox run -- claude")).ok(), "the real one");

        assert_eq!(
            rig.sh("mkdir ~/none; PATH=~/none $(command -v sandbox) run -- claude").stdout,
            ""
        );
        run(rig, "chmod 111 $XDG_BIN_HOME").ok();
        assert_eq!(run(rig, "claude; chmod 755 $XDG_BIN_HOME").ok(), "the real one");
        run(rig, "rm -r $XDG_BIN_HOME && ln -s $PWD/planted $XDG_BIN_HOME").ok();
        assert_eq!(run(rig, "claude").ok(), "the real one");
    });
}

#[test]
fn no_run_can_replace_the_agent_through_a_directory_of_path_that_the_user_lacks() {
    with_rig(|rig| {
        rig.write("../agent/claude", "#!/bin/sh\necho the real one\n");
        rig.write("claude", "#!/bin/sh\necho planted\n");
        rig.sh("chmod +x ~/agent/claude claude").ok();
        for plant in ["chmod 111 ~/bin", "chmod 755 ~/bin; mv ~/bin ~/other; ln -s ~/other ~/bin"] {
            rig.run("", &format!("mkdir -p ~/bin; cp claude ~/bin; {plant}"));
            assert_eq!(
                rig.sh("PATH=~/bin:~/agent:$PATH sandbox run -- claude").ok(),
                "the real one"
            );
        }
    });
}
