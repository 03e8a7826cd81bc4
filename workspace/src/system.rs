//! The files under `/etc` that a sandbox gets its own version of.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use common::paths;
use common::text::shown;
use launcher::GeneratedFile;
use netpolicy::{CaBundle, Capture};
use nix::unistd::{Gid, Group, Uid, User};
use policy::{Project, RunSpec};

use super::{View, key_stores};

/// The name of our CA bundle among the sandbox's own files.
pub const BUNDLE: &str = "ca-bundle.pem";

/// Where the distributions keep their bundle of roots.
const BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/cert.pem",
];
const IN_ETC: [&str; 5] = ["resolv.conf", "hosts", "nsswitch.conf", "passwd", "group"];

/// The user, as they are known inside.
pub struct Account {
    pub name: String,
    shell: PathBuf,
}

impl Account {
    pub fn current() -> Self {
        match User::from_uid(Uid::effective()) {
            Ok(Some(User { name, shell, .. })) => Self { name, shell },
            _ => Self { name: "user".into(), shell: "/bin/sh".into() },
        }
    }
}

/// Where the DNS stub listens. With no resolv.conf to stand in for, resolvers ask 127.0.0.1.
pub fn dns_address() -> Ipv4Addr {
    if paths::exists(Path::new("/etc/resolv.conf")) { Capture::DNS } else { Ipv4Addr::LOCALHOST }
}

/// `bundle` has every CA that is trusted inside, and `added` those that the host does not have.
pub fn own_files(
    account: &Account,
    view: &View,
    hosts_lines: &str,
    bundle: String,
    added: &str,
) -> Result<Vec<GeneratedFile>> {
    let has_java = view.replaced.iter().any(|(_, name)| name == key_stores::JAVA);
    let java = has_java.then(|| (key_stores::JAVA, key_stores::java(&bundle)));
    let stores = java.into_iter().chain([(key_stores::NSS, key_stores::nss(added)?)]);
    let (user, uid, gid) = (&account.name, Uid::effective(), Gid::effective());
    let group = Group::from_gid(gid).ok().flatten().map_or(user.clone(), |group| group.name);
    // The first entry for an id counts. Files of all other users appear as nobody's.
    let texts = [
        format!("nameserver {}\noptions ndots:0\n", dns_address()),
        format!("127.0.0.1 localhost sandbox\n::1 localhost sandbox ip6-localhost\n{hosts_lines}"),
        "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n".into(),
        format!(
            "{user}:x:{uid}:{gid}::{}:{}\nroot:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
            view.home.display(),
            account.shell.display()
        ),
        format!("{group}:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n"),
    ];
    let own = view.texts.iter().map(|(name, text)| (name.as_str(), text.clone()));
    let texts = IN_ETC.into_iter().zip(texts).chain([(BUNDLE, bundle)]).chain(own);
    let files = texts.map(|(name, text)| (name, text.into())).chain(stores);
    Ok(files.map(|(name, bytes)| GeneratedFile { name: name.into(), bytes }).collect())
}

/// The host's paths that our files stand in for, each with the name of ours.
pub(crate) fn replaced(view: &View) -> impl Iterator<Item = (PathBuf, &str)> {
    let more = view.replaced.iter().map(|(path, name)| (path.clone(), name.as_str()));
    let in_etc = IN_ETC.map(|name| (Path::new("/etc").join(name), name));
    in_etc.into_iter().chain(BUNDLES.map(|path| (path.into(), BUNDLE))).chain(more)
}

/// The real path of the host's bundle of roots, if it has one.
pub fn host_bundle(project: &Project, writable: &[PathBuf]) -> Result<Option<PathBuf>> {
    let named = std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty());
    let path = named.map(|path| project.directory.join(path));
    let path = path.or_else(|| BUNDLES.iter().map(PathBuf::from).find(|path| path.exists()));
    let resolve = |path: PathBuf| {
        let context = || format!("cannot read the CA bundle {}", shown(&path));
        Ok(project.resolve(&path, writable).with_context(context)?.real)
    };
    path.map(resolve).transpose()
}

/// The CAs that the host trusts.
pub fn host_ca_bundle(project: &Project, writable: &[PathBuf]) -> Result<CaBundle> {
    let mut bundle = CaBundle::default();
    if let Some(path) = host_bundle(project, writable)? {
        bundle.add(&paths::read(&path, 16).with_context(|| {
            format!("cannot read the CA bundle {} (SSL_CERT_FILE names another)", shown(&path))
        })?);
    }
    Ok(bundle)
}

/// The CAs that a run trusts: the host's, and those in the policy's `ca_files`.
pub fn ca_bundle(spec: &RunSpec, view: &View) -> Result<CaBundle> {
    let mut bundle = host_ca_bundle(spec.secrets_owner(), &view.writable)?;
    spec.policy().add_ca_files(&mut bundle);
    Ok(bundle)
}
