//! Small types and helpers that the other crates and `sandbox-door` share.
//!
//! Start with [`text`] for printing untrusted text, [`paths`] for opening a host file without
//! following a planted link, and [`state`] for where sandbox keeps things between runs.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

pub mod any_path;
pub mod control;
pub mod door;
pub mod git;
pub mod in_root;
mod interval;
pub mod mcp;
pub mod paths;
pub mod reserved;
pub mod state;
pub mod text;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use interval::{Interval, ParseIntervalError};

/// The name of a workspace's policy file.
pub const POLICY_FILE: &str = "sandbox.toml";

/// Locks a mutex even if a thread panicked while holding it, so that one panic does not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Fills `bytes` from the kernel's random number generator. Use it for a key, which must not be copied.
pub fn fill_random(bytes: &mut [u8]) -> io::Result<()> {
    use ring::rand::{SecureRandom, SystemRandom};
    SystemRandom::new()
        .fill(bytes)
        .map_err(|_| io::Error::other("the kernel gives no random bytes"))
}

/// Returns `N` bytes from the kernel's random number generator.
pub fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    fill_random(&mut bytes).map(|()| bytes)
}

/// Returns a new six-character ID for a run or a question.
pub fn new_id() -> io::Result<String> {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    Ok(random_bytes::<6>()?
        .iter()
        .map(|byte| char::from(ALPHABET[usize::from(byte % 32)]))
        .collect())
}
