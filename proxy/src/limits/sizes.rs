//! The limits on HTTP messages that more than one module depends on.

/// The most bytes in a request's head, and in a response's head over HTTP/2.
pub(crate) const MAX_HEAD_BYTES: usize = 256 << 10;
pub(crate) const MAX_HEADERS: usize = 1000;
/// The two limits above and hyper's own limit on a target, in the words of a refusal.
pub(crate) const HEAD_LIMITS: &str = "a head may have 256 kB, 1,000 headers and a target of 64 kB";
/// A body of up to this size may be held whole, so that it keeps a `Content-Length` even if a swap
/// or a scrub changes its length.
pub(crate) const MAX_SHORT_BODY_BYTES: u32 = 1 << 20;
/// The HTTP/2 flow-control window of a client's connection.
pub(crate) const UPLOAD_WINDOW_BYTES: u32 = 1 << 20;
