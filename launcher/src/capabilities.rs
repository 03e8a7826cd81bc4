//! Lets a thread of the supervisor act on files with no more rights than the command has.

use std::marker::PhantomData;

use crate::sys;

/// While this exists, the thread that made it has no capability in effect. That changes something
/// only if root has started sandbox: the thread can then no longer pass a file's permissions.
pub struct Unprivileged {
    before: sys::CapabilitySets,
    /// Capabilities belong to one thread, so this must not move to another.
    not_send: PhantomData<*const ()>,
}

impl Unprivileged {
    /// Suspends the calling thread's capabilities.
    pub fn enter() -> nix::Result<Self> {
        let before = sys::CapabilitySets::of_this_thread()?;
        before.with_none_in_effect().apply()?;
        Ok(Self { before, not_send: PhantomData })
    }
}

impl Drop for Unprivileged {
    fn drop(&mut self) {
        let _ = self.before.apply();
    }
}
