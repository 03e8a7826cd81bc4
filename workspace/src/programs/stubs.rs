//! Small scripts that say why a program is missing or cannot work inside, and what to do instead.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use common::paths::Resolved;
use common::text::{escape, escape_path, shell_words};
use launcher::{GENERATED_DIR, MountKind};
use nix::unistd::Uid;
use policy::Policy;

use super::findings::{Cause, Missing};
use crate::view::{BIN_DIR, MountReason, Stubs, View};
use crate::warning::Warning;

/// Each stub costs a link at the start. Those that keep another program from running come first.
const MAX_STUBS_PER_DIRECTORY: usize = 100;
const FOR_ROOT: [&str; 3] = ["sudo", "doas", "pkexec"];
const FOR_ROOT_HINT: &str = "cannot work inside, where nothing runs as root\n\
    the user can run the command outside; a package that is installed there appears inside at once";
const FOR_CONTAINERS: [&str; 4] = ["docker", "docker-compose", "nerdctl", "podman"];
const FOR_CONTAINERS_HINT: &str = "cannot reach or start containers inside, as that would give it the whole machine\n\
    the user can start them outside, and let the command reach their ports with: sandbox allow localhost:PORT";

pub fn names_with_hints() -> impl Iterator<Item = &'static str> {
    FOR_ROOT.into_iter().chain(FOR_CONTAINERS)
}

/// The value of `PATH` inside, for the value `outside`.
///
/// A directory's stubs come right after it. So they run only if its own program is not there, and
/// before any later directory's.
pub fn search_path(view: &View, outside: &OsStr) -> OsString {
    let mut inside = OsString::from(BIN_DIR);
    for entry in outside.as_bytes().split(|byte| *byte == b':').map(OsStr::from_bytes) {
        let respelt = view.respelt.get(Path::new(entry)).map(PathBuf::as_path);
        let known_as = respelt.unwrap_or(entry.as_ref());
        let stubs = view.stubs.get(known_as).map(|stubs| stubs.directory.as_path());
        let installs =
            view.installs.iter().filter(|installs| installs.before.as_deref() == Some(known_as));
        let installs = installs.map(|installs| installs.directory.as_path());
        for directory in installs.chain([entry.as_ref()]).chain(respelt).chain(stubs) {
            inside.extend([":".as_ref(), directory.as_os_str()]);
        }
    }
    for installs in view.installs.iter().filter(|installs| installs.before.is_none()) {
        inside.extend([":".as_ref(), installs.directory.as_os_str()]);
    }
    inside
}

/// `missing` has a list for each of `directories`, which are those of `PATH`.
pub fn add_for_missing(view: &mut View, directories: &[PathBuf], missing: Vec<Vec<Missing>>) {
    for (index, programs) in
        missing.into_iter().enumerate().filter(|(_, programs)| !programs.is_empty())
    {
        let is_in = |others: &[PathBuf], name: &OsStr| {
            others.iter().any(|other| other.join(name).is_file())
        };
        let (mut shadowing, others): (Vec<_>, Vec<_>) =
            programs.into_iter().partition(|Missing { name, .. }| {
                is_in(&directories[index + 1..], name) && !is_in(&directories[..index], name)
            });
        shadowing.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(first) = shadowing.first() {
            let names =
                shadowing.iter().map(|program| program.name.to_string_lossy().into()).collect();
            let (directory, why) = (directories[index].clone(), explanation(first));
            view.warnings.push(Warning::ProgramsMissing { names, directory, why });
        }
        let (file, stubs) = (
            format!("missing-{index}.sh"),
            Path::new(GENERATED_DIR).join(format!("missing/{index}")),
        );
        let mut script = String::from("#!/bin/sh\ncase ${0##*/} in\n");
        for program in shadowing.iter().chain(&others).take(MAX_STUBS_PER_DIRECTORY) {
            let name = program.name.to_string_lossy();
            let text =
                format!("{} is not available inside, as {}", escape(&name), explanation(program));
            script += &format!("{}) {} ;;\n", quoted(&name), print_command(&text));
            add_link(view, stubs.join(&program.name), &file);
        }
        let grantable =
            shadowing.into_iter().chain(others).filter(|program| program.cause != Cause::Snap);
        let grants = grantable
            .map(|Missing { name, path, .. }| (name.to_string_lossy().into(), path))
            .collect();
        let stubs =
            Stubs { directory: stubs, script: Path::new(GENERATED_DIR).join(&file), grants };
        view.stubs.insert(directories[index].clone(), stubs);
        view.generated_files.insert(file, script + "esac\nexit 127\n");
    }
}

/// Wraps the programs that cannot work inside, so that their own error is followed by the reason.
/// `programs` are paths, in the order of `PATH`.
pub fn add_hints(view: &mut View, policy: &Policy, programs: &[PathBuf]) {
    let names_a_daemon = |name: &str| ["DOCKER_HOST", "CONTAINER_HOST"].contains(&name);
    let mut variables = policy.set.keys().chain(policy.pass.iter().map(|name| &name.value));
    let may_have_containers = policy.nested
        || !policy.sockets.is_empty()
        || variables.any(|name| names_a_daemon(name.as_str()));
    let mut cases = String::new();
    for name in names_with_hints() {
        let (hint, may_work) = match FOR_ROOT.contains(&name) {
            true => (FOR_ROOT_HINT, Uid::effective().is_root()),
            false => (FOR_CONTAINERS_HINT, may_have_containers),
        };
        let program = programs.iter().find(|path| path.ends_with(name));
        if let Some(directory) =
            program.and_then(|path| path.parent()?.to_str()).filter(|_| !may_work)
        {
            let (directory, hint) = (quoted(directory), print_command(&format!("{name} {hint}")));
            cases += &format!(
                "{name}) PATH=$rest{directory} {name} \"$@\" && exit; status=$?; {hint} ;;\n"
            );
            add_link(view, Path::new(BIN_DIR).join(name), "hints.sh");
        }
    }
    if !cases.is_empty() {
        // The rest of `PATH` chooses the program, since a project can have its own of that name.
        let script = format!(
            "#!/bin/sh\nset -f; IFS=:; rest=\n\
             for entry in $PATH; do [ \"$entry\" = {BIN_DIR} ] || rest=$rest$entry:; done\n\
             case ${{0##*/}} in\n{cases}esac\nexit ${{status:-127}}\n"
        );
        view.generated_files.insert("hints.sh".into(), script);
    }
}

/// The cause, and on a second line the remedy.
fn explanation(Missing { cause, path, .. }: &Missing) -> String {
    let (place, grant) = (escape_path(path), shell_words(&["--read", &path.to_string_lossy()]));
    match cause {
        Cause::Writable => format!(
            "a sandbox could have written {place}\nif you trust it, run again with: {grant}"
        ),
        Cause::LinkLeadsOut => format!(
            "it is a link that a sandbox could have made, and leads to {place}\n\
             if you made that link yourself, run again with: {grant}"
        ),
        Cause::MayHoldToken => {
            format!("{place} may hold a token\nif the command may read it, run again with: {grant}")
        }
        Cause::TooMany => format!(
            "{place} holds more than programs, and too many to show one by one\n\
             if the command may read all of it, run again with: {grant}"
        ),
        Cause::NoInterpreter => format!(
            "{place} does not begin with #!, so it may be no program\n\
             add that line, or run again with: {grant}"
        ),
        Cause::Snap => {
            "it is a snap, which cannot start in a sandbox\ninstall it in another way".into()
        }
    }
}

fn add_link(view: &mut View, path: PathBuf, generated_file: &str) {
    let link = MountKind::Link(Path::new(GENERATED_DIR).join(generated_file));
    view.add(Resolved::direct(path), link, MountReason::Toolchain);
}

/// The shell command that prints a message as sandbox itself would.
fn print_command(text: &str) -> String {
    format!(
        "printf '%s\\n' {} >&2",
        quoted(&format!("sandbox: {}", text.replace('\n', "\n         ")))
    )
}

/// One word for a shell, with exactly these characters.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
