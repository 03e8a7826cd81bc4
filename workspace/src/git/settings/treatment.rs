//! Says, from a setting's name, what becomes of it on the way inside.

use secrets::keyfile::is_boolean_or_small_number;

use crate::git::config::Setting;

/// The sections of git-config(1), and of a few common extensions, whose settings go inside. Those that
/// are missing here are for logins, mail, servers and tracing.
const SECTIONS: &str = "absorb add advice alias am apply attr author bitmappseudomerge blame branch \
    bundle checkout clean clone color column commit commitgraph committer completion core delta diff \
    difftool fastimport feature fetch filter format fsck gc gitflow gpg grep help hook i18n index init \
    interactive lfs log lsrefs mailinfo mailmap maintenance merge mergetool notes pack pager pretty \
    promisor protocol pull push rebase receive reftable remote remotes repack rerere revert safe \
    sequence showbranch sparse splitindex stash status submodule tag tar transfer uploadarchive \
    uploadpack versionsort worktree";
/// What is left out of those sections: ways to log in or to connect, and daemons on the host.
const HOST_ONLY: &str = "core.askpass core.fsmonitor core.gitproxy core.sshcommand \
    gpg.defaultkeycommand gpg.program maintenance.repo receive.certnonceseed remote.proxy \
    remote.proxyauthmethod";
/// All other `http` settings are about logins, proxies and certificates, which the sandbox's own proxy
/// takes care of.
const HTTP_KEYS: &str =
    "followredirects lowspeedlimit lowspeedtime maxrequests postbuffer useragent version";
/// The settings that name a file which git reads.
const FILES: &str = "blame.ignorerevsfile commit.template core.attributesfile core.excludesfile \
    diff.orderfile format.signaturefile fsck.skiplist gpg.allowedsignersfile gpg.revocationfile \
    mailmap.file";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    /// It stays out, because it is about credentials, cannot work inside, or could hold anything.
    LeaveOut,
    /// It goes inside as it is.
    Keep,
    /// It goes inside unless it looks as if it held a token.
    KeepWithoutToken,
    /// It names another config.
    Include,
    /// It names a file to read.
    File,
    /// It names a directory of hooks, or a template that holds one.
    Hooks,
    /// It names a pager or an editor. git's default does the same job, so it may be left out.
    Viewer,
    /// It is a rule for rewriting URLs.
    Rewrite,
    /// It names a key to sign with.
    SigningKey,
    /// It names the directory for git-lfs's objects.
    LfsStorage,
}

impl Treatment {
    pub fn of(setting: &Setting) -> Self {
        let (section, key) = (&*setting.section, setting.key.as_str());
        let has = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
        let name = setting.short_name();
        match (section, key) {
            ("include" | "includeif", "path") => Self::Include,
            ("user" | "author" | "committer", "name" | "email") | ("safe", "directory") => {
                Self::Keep
            }
            ("user", "signingkey") => Self::SigningKey,
            ("core", "hookspath") | ("init", "templatedir") => Self::Hooks,
            ("core", "editor" | "pager")
            | ("sequence", "editor")
            | ("interactive", "difffilter")
            | ("pager", _) => Self::Viewer,
            ("url", "insteadof" | "pushinsteadof") => Self::Rewrite,
            ("gc", "worktreepruneexpire") => Self::LeaveOut,
            ("lfs", "storage") => Self::LfsStorage,
            ("http", _) if has(HTTP_KEYS, key) => Self::KeepWithoutToken,
            ("credential" | "http" | "trace2", _) => Self::LeaveOut,
            _ if has(HOST_ONLY, &name) => Self::LeaveOut,
            _ if has(FILES, &name) => Self::File,
            _ if has(SECTIONS, section) || is_boolean_or_small_number(&setting.value) => {
                Self::KeepWithoutToken
            }
            _ => Self::LeaveOut,
        }
    }
}
