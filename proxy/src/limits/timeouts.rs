//! The timeouts that more than one module depends on.

use std::time::Duration;

/// For each step that opens a conversation: a CONNECT request, a ClientHello or a TLS handshake.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long connections get to end by themselves, once the command has ended.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
