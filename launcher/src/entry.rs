//! Tells pid 1 from an ordinary start of the binary, by `argv[0]`.

use crate::init::{self, ReservedName};

/// Call this first in `main`. In a process that a [`Sandbox`](crate::Sandbox) started, it does that
/// process's work and never returns.
///
/// It fails if something else has started the binary under the name that pid 1 uses.
pub fn take_over_if_internal() -> Result<(), ReservedName> {
    match std::env::args_os().next() {
        Some(name) if name.as_encoded_bytes() == init::NAME.to_bytes() => Err(init::main()),
        _ => Ok(()),
    }
}
