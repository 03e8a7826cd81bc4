//! What ssh needs inside.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::paths;
use launcher::{Access, MountKind};
use nix::unistd::Uid;
use policy::{Policy, Project};

use super::View;

const CONFIG: &str = "/etc/ssh/ssh_config";

/// Its real path, if it is granted.
pub fn granted_agent(view: &View) -> Option<PathBuf> {
    let real = paths::resolve(&policy::system::ssh_agent()?).ok()?.real;
    matches!(view.mount_of(&real), Some((_, MountKind::Socket, _))).then_some(real)
}

impl View {
    pub(crate) fn add_ssh(&mut self, project: &Project, policy: &Policy) {
        if granted_agent(self).is_some()
            || policy.network.allow.iter().any(|rule| rule.pattern().has_port(22))
        {
            self.offer(project, &project.state.home.join(".ssh/known_hosts"), "for ssh");
        }
        // Root's files appear as nobody's, and ssh includes none that a stranger owns. So it gets copies.
        let mut included = BTreeMap::new();
        if !Uid::effective().is_root() {
            find_included(&fs::read_to_string(CONFIG).unwrap_or_default(), &mut included);
        }
        for (index, (real, text)) in included.into_iter().enumerate() {
            if self.access(&real) == Some(Access::Read)
                && !policy.hide.iter().any(|rule| rule.hides(&real))
            {
                self.texts.insert(format!("ssh-{index}"), text);
                self.replaced.push((real, format!("ssh-{index}")));
            }
        }
    }
}

/// Only files that anybody may read. A name may have one `*`.
fn find_included(config: &str, found: &mut BTreeMap<PathBuf, String>) {
    let lines = config.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
    let lists = lines.filter(|(key, _)| key.eq_ignore_ascii_case("include"));
    for pattern in lists.flat_map(|(_, list)| list.split_whitespace()) {
        let pattern = Path::new(CONFIG).with_file_name(pattern.trim_matches('"'));
        let name = pattern.file_name().unwrap_or_default().to_string_lossy();
        let matches = |own: &str| {
            name.split_once('*')
                .map_or(own == name, |(start, end)| own.starts_with(start) && own.ends_with(end))
        };
        let entries = pattern.parent().into_iter().flat_map(paths::entries);
        for path in entries
            .filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(matches))
        {
            if let Ok(real) = path.canonicalize()
                && !found.contains_key(&real)
                && real.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o004 != 0)
                && let Ok(text) = fs::read_to_string(&real)
            {
                found.insert(real, text.clone());
                find_included(&text, found);
            }
        }
    }
}
