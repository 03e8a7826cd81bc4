//! The generated files of a sandbox, such as its `/etc/passwd` and its CA bundle.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use common::paths;
use launcher::GeneratedFile;
use netpolicy::Capture;
use nix::unistd::{Gid, Group, Uid, User};

use crate::ca_bundle::SYSTEM_BUNDLES;
use crate::key_stores::{self, KeyStoreError};
use crate::view::View;

/// The name of the generated file that holds every CA that is trusted inside.
pub const CA_BUNDLE_FILE: &str = "ca-bundle.pem";
/// The files under `/etc` that are replaced, in the order in which [`etc_texts`] returns them.
const ETC_FILES: [&str; 5] = ["resolv.conf", "hosts", "nsswitch.conf", "passwd", "group"];

/// The user, as they are known inside.
pub struct Account {
    /// The user's login name.
    pub name: String,
    shell: PathBuf,
}

impl Account {
    /// The account of this process's user. A user that the host does not know is called `user`.
    pub fn current() -> Self {
        match User::from_uid(Uid::effective()) {
            Ok(Some(User { name, shell, .. })) => Self { name, shell },
            _ => Self { name: "user".into(), shell: "/bin/sh".into() },
        }
    }
}

/// Where the DNS stub listens. If the host has no `resolv.conf`, none can be mounted inside, and
/// resolvers ask 127.0.0.1.
pub fn dns_address() -> Ipv4Addr {
    if paths::exists(Path::new("/etc/resolv.conf")) { Capture::DNS } else { Ipv4Addr::LOCALHOST }
}

/// Makes every generated file of a run. `hosts_lines` are added to `/etc/hosts`. `all_cas` has every
/// CA that is trusted inside, and `added_cas` those that the host does not trust, both as PEM.
pub fn generated_files(
    account: &Account,
    view: &View,
    hosts_lines: &str,
    all_cas: String,
    added_cas: &str,
) -> Result<Vec<GeneratedFile>, KeyStoreError> {
    let file = |name: &str, bytes| GeneratedFile { name: name.into(), bytes };
    let etc = ETC_FILES.into_iter().zip(etc_texts(account, view, hosts_lines));
    let mut files = Vec::from_iter(etc.map(|(name, text)| file(name, text.into_bytes())));
    if view.replaced.iter().any(|(_, name)| name == key_stores::JAVA_FILE) {
        files.push(file(key_stores::JAVA_FILE, key_stores::java(&all_cas)));
    }
    files.push(file(key_stores::NSS_FILE, key_stores::nss(added_cas)?));
    files.push(file(CA_BUNDLE_FILE, all_cas.into_bytes()));
    files.extend(view.generated_files.iter().map(|(name, text)| file(name, text.clone().into())));
    Ok(files)
}

fn etc_texts(account: &Account, view: &View, hosts_lines: &str) -> [String; 5] {
    let (user, uid, gid) = (&account.name, Uid::effective(), Gid::effective());
    let group = Group::from_gid(gid).ok().flatten().map_or(user.clone(), |group| group.name);
    // The first entry for an id counts. The files of all other users appear as nobody's.
    [
        format!("nameserver {}\noptions ndots:0\n", dns_address()),
        format!("127.0.0.1 localhost sandbox\n::1 localhost sandbox ip6-localhost\n{hosts_lines}"),
        "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n".into(),
        format!(
            "{user}:x:{uid}:{gid}::{}:{}\nroot:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
            view.home.display(),
            account.shell.display()
        ),
        format!("{group}:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n"),
    ]
}

/// The host's paths that a generated file stands in for, each with that file's name.
pub fn replaced_paths(view: &View) -> impl Iterator<Item = (PathBuf, &str)> {
    let in_etc = ETC_FILES.map(|name| (Path::new("/etc").join(name), name));
    let bundles = SYSTEM_BUNDLES.map(|path| (path.into(), CA_BUNDLE_FILE));
    let others = view.replaced.iter().map(|(path, name)| (path.clone(), name.as_str()));
    in_etc.into_iter().chain(bundles).chain(others)
}
