//! Picks the changes to a private config that are also made in the host's config.

use std::path::Path;

use super::merge::{self, Name, Settings};

/// What git needs to read a repository and to fetch into it. None of these makes git run a program.
/// A `*` stands for any subsection.
const HARMLESS: [&str; 24] = [
    "branch.*.merge",
    "branch.*.remote",
    "core.bare",
    "core.filemode",
    "core.ignorecase",
    "core.logallrefupdates",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "core.worktree",
    "extensions.objectformat",
    "extensions.partialclone",
    "extensions.refstorage",
    "extensions.relativeworktrees",
    "extensions.worktreeconfig",
    "remote.*.fetch",
    "remote.*.mirror",
    "remote.*.partialclonefilter",
    "remote.*.promisor",
    "remote.*.tagopt",
    "remote.*.url",
    "submodule.*.active",
    "submodule.*.url",
];
/// For any other scheme, git runs a program that is named after it.
const BUILT_IN_SCHEMES: [&str; 5] = ["https", "http", "ssh", "git", "file"];
/// One change of a config carries at most this many settings, because each costs a search of the file.
const MAX_SETTINGS: usize = 1000;

/// Which settings are carried.
#[derive(Clone, Copy)]
pub(crate) enum Carried<'a> {
    /// For a repository of the user's: the upstream of a branch, on a remote that the host has. Also as for
    /// `MovedCheckout`.
    Tracking(&'a dyn Fn(&Path) -> bool),
    /// After a submodule has been moved, its `core.worktree` is removed. git then takes the directory with
    /// the `.git` file. The new value is never carried, as relative paths of hooks would start there. The
    /// function says whether a value of that setting names a checkout.
    MovedCheckout(&'a dyn Fn(&Path) -> bool),
    /// For a repository that the command has made: all that runs nothing. The function says whether
    /// a value of `core.worktree` names a directory that the command can write anyway.
    Harmless(&'a dyn Fn(&str) -> bool),
}

/// The host's config with those changes from `base` to `ours` that are carried. `None` if there are none.
pub(crate) fn carry(
    base: &[u8],
    ours: &[u8],
    host: &[u8],
    carried: Carried<'_>,
) -> Option<Vec<u8>> {
    let (base, ours) = (merge::settings(base)?, merge::settings(ours)?);
    let mut changes = merge::changes(&base, &ours);
    let worktree = Name::new("core", None, "worktree");
    let removal = |is_checkout: &dyn Fn(&Path) -> bool| {
        let has_moved = base.get(&worktree).is_some_and(|old| {
            ours.get(&worktree) != Some(old) && !old.iter().any(|path| is_checkout(path.as_ref()))
        });
        has_moved.then(|| (worktree.clone(), Vec::new()))
    };
    match carried {
        Carried::Tracking(is_checkout) => {
            changes.retain(|name, _| is_tracking(name, &base, &ours));
            changes.extend(removal(is_checkout));
        }
        Carried::MovedCheckout(is_checkout) => changes = removal(is_checkout).into_iter().collect(),
        Carried::Harmless(is_writable) => changes.retain(|name, values| {
            values.iter().all(|value| is_harmless(name, value, is_writable))
        }),
    }
    let changes = Settings::from_iter(changes.into_iter().take(MAX_SETTINGS));
    let changed = merge::apply(host, &changes).filter(|_| !changes.is_empty())?;
    // The library that wrote the text must not be the only judge of what it says.
    let made = merge::changes(&merge::settings(host)?, &merge::settings(&changed)?);
    made.iter().all(|(name, values)| changes.get(name) == Some(values)).then_some(changed)
}

/// A submodule's config `ours` without its `core.worktree`, if that is not as in `base`.
pub(crate) fn without_new_worktree(base: &[u8], ours: &[u8]) -> Option<Vec<u8>> {
    let name = Name::new("core", None, "worktree");
    let (old, new) = (merge::settings(base)?.remove(&name), merge::settings(ours)?.remove(&name)?);
    merge::apply(ours, &[(name, Vec::new())].into()).filter(|_| old != Some(new))
}

/// Whether a config has only the settings that git writes for a new clone.
pub(crate) fn is_all_harmless(text: &[u8]) -> bool {
    adds_only_harmless(b"", text)
}

/// Whether each setting that the config `new` adds to `old`, or changes, is one that git writes for a clone.
pub(crate) fn adds_only_harmless(old: &[u8], new: &[u8]) -> bool {
    let Some((old, new)) = merge::settings(old).zip(merge::settings(new)) else { return false };
    let changes = merge::changes(&old, &new);
    changes
        .iter()
        .all(|(name, values)| values.iter().all(|value| is_harmless(name, value, &|_| true)))
}

/// Whether a setting is part of a branch's upstream that the host can use, or that was removed.
fn is_tracking(name: &Name, base: &Settings, ours: &Settings) -> bool {
    let ("branch", Some(branch), "remote" | "merge") =
        (&*name.section, name.subsection.as_deref(), &*name.key)
    else {
        return false;
    };
    let values =
        |key| ours.get(&Name::new("branch", Some(branch), key)).map_or(&[][..], Vec::as_slice);
    let is_hosts_remote = |remote: &str| {
        let url = Name::new("remote", Some(remote), "url");
        remote == "." || base.contains_key(&url) && base.get(&url) == ours.get(&url)
    };
    is_plain(branch)
        && values("merge")
            .iter()
            .all(|reference| reference.starts_with("refs/") && is_plain(reference))
        && match values("remote") {
            [] => ours.get(name).is_none(),
            [remote] => is_hosts_remote(remote),
            _ => false,
        }
}

fn is_harmless(name: &Name, value: &str, is_writable: &dyn Fn(&str) -> bool) -> bool {
    let any = if name.subsection.is_some() { ".*" } else { "" };
    let pattern = format!("{}{any}.{}", name.section, name.key);
    let is_safe_value = match name.key.as_str() {
        "worktree" => is_writable(value),
        // Each of these may be a URL.
        "url" | "remote" | "partialclone" => is_built_in_url(value),
        _ => true,
    };
    HARMLESS.contains(&pattern.as_str())
        && is_safe_value
        && name.subsection.as_deref().is_none_or(|text| is_plain(text) && is_built_in_url(text))
        && is_plain(value)
}

fn is_built_in_url(text: &str) -> bool {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme);
    let helper = text.split_once("::").filter(|(start, _)| !start.contains(['/', '[']));
    helper.is_none() && scheme.is_none_or(|scheme| BUILT_IN_SCHEMES.contains(&scheme))
}

/// git passes these values to other programs, so none may look like an option.
fn is_plain(text: &str) -> bool {
    (!text.starts_with('-') || text == "--no-tags")
        && !text.contains(|c: char| c.is_control() || c == '\u{fffd}')
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "[remote \"origin\"]\n\turl = https://git.test/a\n[branch \"main\"]\n\tremote = origin\n\tmerge = refs/heads/main\n";

    fn carried_names(ours: &str, carried: Carried<'_>) -> Vec<String> {
        let changed = carry(HOST.as_bytes(), ours.as_bytes(), HOST.as_bytes(), carried);
        changed
            .map(|text| merge::changed_names(HOST.as_bytes(), &text).unwrap())
            .unwrap_or_default()
    }

    #[test]
    fn only_an_upstream_on_a_remote_of_the_hosts_is_carried() {
        let branch = |remote: &str| {
            format!("{HOST}[branch \"b\"]\nremote = {remote}\nmerge = refs/heads/b\n")
        };
        for remote in ["origin", "."] {
            let ours = branch(remote) + "rebase = true\n[core]\nhooksPath = x\n";
            assert_eq!(
                carried_names(&ours, Carried::Tracking(&|_| false)),
                ["branch.b.merge", "branch.b.remote"]
            );
        }
        for ours in [
            branch("fork") + "[remote \"fork\"]\nurl = https://git.test/b\n",
            branch("ext::sh"),
            branch("origin").replace("git.test/a", "git.test/b"),
            branch("origin").replace("refs/heads/b", "--upload-pack=x"),
            branch("origin") + "remote = ext::sh\n",
        ] {
            assert_eq!(carried_names(&ours, Carried::Tracking(&|_| false)), [""; 0], "{ours}");
        }
        let renamed = carried_names(
            &HOST.replace("branch \"main", "branch \"trunk"),
            Carried::Tracking(&|_| false),
        );
        assert_eq!(
            renamed,
            [
                "branch.main.merge",
                "branch.main.remote",
                "branch.trunk.merge",
                "branch.trunk.remote"
            ]
        );
    }

    #[test]
    fn a_repository_of_the_commands_gets_nothing_that_runs_a_program() {
        let ours = format!(
            "{HOST}[core]\nbare = false\nfsmonitor = x\nworktree = /home\n[include]\npath = x\n\
             [remote \"a\"]\nurl = git@git.test:a\nuploadpack = x\n[remote \"b\"]\nurl = ext::sh\n\
             [remote \"c\"]\nurl = x://y\n[remote \"d\"]\nurl = -oProxyCommand=x\n[submodule \"s\"]\nupdate = !x\n"
        );
        assert_eq!(
            carried_names(&ours, Carried::Harmless(&|_| false)),
            ["core.bare", "remote.a.url"]
        );
    }
}
