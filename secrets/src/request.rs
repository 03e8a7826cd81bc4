//! The facts about a request that decide whether it may have a secret.

use netpolicy::{Request, RequestPattern, Target};

/// Where a request goes, and what it asks for.
pub struct RequestInfo {
    /// The host and port. `None` in a rehearsal that names no host. Every secret then
    /// applies.
    pub target: Option<Target>,
    /// True if the request goes to the host over TLS.
    pub tls: bool,
    /// The request's method, followed by each method that an override header could turn it into.
    pub methods: Vec<String>,
    /// The URL's path, as the client sent it.
    pub path: String,
}

impl RequestInfo {
    /// True if the request matches one of the `approved` patterns, whichever of its methods the
    /// server acts on.
    pub(crate) fn is_among(&self, approved: &[RequestPattern]) -> bool {
        self.target.is_none()
            || self.methods.iter().all(|method| {
                let request = Request { method, path: &self.path };
                approved.iter().any(|pattern| pattern.surely_matches(request))
            })
    }
}
