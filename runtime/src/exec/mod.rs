//! `sandbox exec`: runs one more command in a sandbox that is under way.
//!
//! The caller asks the supervisor over the control socket (`caller.rs`). The supervisor checks and logs the
//! request, and hands it to pid 1 together with the caller's socket (`serve.rs`). Pid 1 starts the command as
//! its own child, so nothing has to enter the namespaces, and no layer can be missed.

mod caller;
mod protocol;
mod serve;

pub use caller::{ExecError, ExecRequest, exec};
pub(crate) use serve::Host;
