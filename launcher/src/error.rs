//! A failed step of the confinement, with the remedy where one is known.

use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub struct Error {
    step: String,
    cause: String,
    errno: Option<i32>,
    remedy: Option<String>,
}

/// Names the step that a result belongs to, in words that follow "cannot".
pub(crate) trait Step<T> {
    fn step(self, step: impl fmt::Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl fmt::Display) -> Result<T, Error> {
        self.map_err(|error| {
            let error = error.into();
            Error { errno: error.raw_os_error(), ..Error::new(step, error) }
        })
    }
}

impl Error {
    pub(crate) fn new(step: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self { step: step.to_string(), cause: cause.to_string(), errno: None, remedy: None }
    }

    pub(crate) fn is(&self, errnos: &[i32]) -> bool {
        self.errno.is_some_and(|errno| errnos.contains(&errno))
    }

    pub(crate) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn remedy_for(self, errnos: &[i32], remedy: impl Into<String>) -> Self {
        if self.is(errnos) { self.remedy(remedy) } else { self }
    }

    /// For the steps that first need a user namespace or its capabilities.
    pub(crate) fn blame_namespace_limits(self) -> Self {
        let sysctl = |name: &str| fs::read_to_string(format!("/proc/sys/{name}")).ok();
        let own = |name: &str| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
        if self.is(&[libc::ENOSPC, libc::EUSERS]) {
            self.remedy(
                "a limit on namespaces is reached: see `sysctl user`, and raise it, as in \
                 `sudo sysctl user.max_user_namespaces=15000`",
            )
        } else if !self.is(&[libc::EPERM, libc::EACCES]) {
            self
        } else if sysctl("kernel/apparmor_restrict_unprivileged_userns").as_deref() == Some("1\n") {
            self.remedy(apparmor_remedy())
        } else if sysctl("kernel/unprivileged_userns_clone").as_deref() == Some("0\n") {
            self.remedy("turn user namespaces on: sudo sysctl kernel.unprivileged_userns_clone=1")
        } else if self.is(&[libc::EACCES]) && own("attr/current").contains("(enforce)") {
            self.remedy("an AppArmor profile around this process forbids it. For Docker, add --security-opt apparmor=unconfined")
        } else if own("status").contains("Seccomp:\t2") {
            self.remedy(
                "a seccomp filter around this process forbids it, as containers and other sandboxes have\n\
                 for Docker, add --security-opt seccomp=unconfined",
            )
        } else {
            self.remedy("something around this process forbids namespaces, such as a chroot or a security module")
        }
    }
}

fn apparmor_remedy() -> String {
    let binary = std::env::current_exe().unwrap_or_else(|_| "/path/to/sandbox".into());
    let profile =
        include_str!("../apparmor.profile").replace("/usr/bin/sandbox", &format!("{binary:?}"));
    format!(
        "AppArmor keeps capabilities from user namespaces here, as Ubuntu does since 23.10.\n\
         To exempt this binary alone, save this as /etc/apparmor.d/sandbox:\n\n{}\n\
         and load it: sudo apparmor_parser -r /etc/apparmor.d/sandbox",
        profile.lines().map(|line| format!("    {line}\n")).collect::<String>()
    )
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.step, self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "\n{remedy}"))
    }
}
