//! The list of protocols.

use super::interface::Protocol;
use super::{connect, database, http, tunnel};

/// Within a stage, a connection is offered to the protocols in this order. A protocol that adds
/// credentials goes before the tunnel, which takes whatever needs no inspection.
pub(super) const PROTOCOLS: &[&dyn Protocol] = &[
    &connect::ExplicitProxy,
    &database::DatabaseLogin,
    // If its dial fails, the tunnel hands the connection back, so that HTTP can explain the
    // failure.
    &tunnel::OpaqueTunnel,
    &http::PlainHttp,
    &http::InterceptedTls,
];
