//! Replaces a request's placeholders with values, in the places where their specs allow it.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use zeroize::Zeroizing;

use super::state::Call;
use crate::search::{Part, Scanned};
use crate::syntax::{Syntax, SyntaxTracker, UnsafePosition};
use crate::vault::Derived;
use crate::{Name, Place};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// How much longer swapping may make one text. Without a limit, a short placeholder that is
/// repeated could expand to gigabytes of a long value.
const MAX_GROWTH_BYTES: usize = 1 << 20;
/// If a response echoes Basic credentials up to this length, the client's original text is
/// restored. In longer credentials only the value is replaced, since a client could make them slow to
/// search for.
const MAX_RESTORED_BASIC_LEN: usize = 128;
/// A body with one of these headers is compressed or checksummed. It must arrive unchanged, so
/// nothing is swapped in it.
const FIXED_BODY_HEADERS: [&str; 5] =
    ["content-encoding", "content-digest", "content-md5", "digest", "x-amz-content-sha256"];

/// Why a request's placeholders are not swapped.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SwapRefusal {
    #[error("the placeholder of {name} cannot be swapped: {cause}")]
    UnsafePosition { name: Name, cause: UnsafePosition },
    #[error("the request is too long once its placeholders are swapped")]
    TooLong,
    #[error(
        "swapping a placeholder would change the Content-Length of a body of over 32 MB: send it without that header"
    )]
    LengthWouldChange,
}

/// The credentials in an `Authorization: Basic` header.
pub(super) struct BasicCredentials<'a> {
    encoded: &'a str,
    /// `user:password`
    pub decoded: Vec<u8>,
}

impl<'a> BasicCredentials<'a> {
    /// Returns `None` for any other header.
    pub fn parse(name: &HeaderName, value: &'a HeaderValue) -> Option<Self> {
        if name != AUTHORIZATION {
            return None;
        }
        let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
        let encoded = scheme.eq_ignore_ascii_case("basic").then_some(encoded.trim())?;
        Some(Self { encoded, decoded: BASE64.decode(encoded).ok()? })
    }
}

impl Call {
    /// Returns the syntax of the body, or `None` if no placeholder is to be swapped in the body.
    pub(super) fn body_syntax(&self, head: &Parts) -> Option<Syntax> {
        let is_fixed = || FIXED_BODY_HEADERS.iter().any(|name| head.headers.contains_key(*name));
        if !self.swaps_in(&Place::Body) || is_fixed() || self.is_signed() {
            return None;
        }
        Syntax::of_body(head.headers.get(CONTENT_TYPE).map_or(Ok(""), HeaderValue::to_str).ok()?)
    }

    /// Swaps in a body that was read whole, and corrects its `Content-Length`.
    pub(super) fn swap_body(
        &mut self,
        head: &mut Parts,
        body: &mut Bytes,
    ) -> Result<(), SwapRefusal> {
        let Some(syntax) = self.body_syntax(head) else {
            let matches = Scanned::whole(&self.placeholders, body).matches;
            self.unswapped.extend(matches.iter().map(|found| found.tag));
            return Ok(());
        };
        if let Some(swapped) = self.swap_text(body, &Place::Body, syntax)? {
            head.headers.insert(CONTENT_LENGTH, swapped.len().into());
            *body = swapped;
        }
        Ok(())
    }

    pub(super) fn swap_headers(&mut self, headers: &mut HeaderMap) -> Result<(), SwapRefusal> {
        for (name, value) in headers {
            let place = Place::Header(name.clone());
            let swapped = match BasicCredentials::parse(name, value) {
                Some(credentials) => self.swap_basic(&credentials, &place)?,
                None if name == COOKIE => {
                    self.swap_text(value.as_bytes(), &place, Syntax::Cookie)?
                }
                None => self.swap_text(value.as_bytes(), &place, Syntax::Text)?,
            };
            if let Some(swapped) = swapped {
                *value = HeaderValue::from_maybe_shared(swapped).or(Err(SwapRefusal::TooLong))?;
                value.set_sensitive(true);
            }
        }
        Ok(())
    }

    pub(super) fn swap_uri(&mut self, uri: &mut Uri) -> Result<(), SwapRefusal> {
        let (path, query) = (uri.path().as_bytes(), uri.query().unwrap_or_default().as_bytes());
        let new_path = self.swap_text(path, &Place::Path, Syntax::PathSegment)?;
        let new_query = self.swap_text(query, &Place::Query, Syntax::Parameter)?;
        if new_path.is_some() || new_query.is_some() {
            let separator: &[u8] = if uri.query().is_some() { b"?" } else { b"" };
            let path = new_path.as_deref().unwrap_or(path);
            let query = new_query.as_deref().unwrap_or(query);
            *uri =
                Uri::try_from([path, separator, query].concat()).or(Err(SwapRefusal::TooLong))?;
        }
        Ok(())
    }

    /// Notes each placeholder in `scanned` as wanted, or as travelling unchanged.
    pub(super) fn note_placeholders(&mut self, scanned: &Scanned, place: &Place) {
        for found in &scanned.matches {
            if self.may_swap(found.tag, place) {
                self.want(found.tag, place);
            } else {
                self.unswapped.insert(found.tag);
            }
        }
    }

    /// Returns the text with its placeholders swapped, or `None` if it has none to swap. Either
    /// way, `tracker` moves past the text.
    pub(super) fn swap_scanned(
        &self,
        scanned: &Scanned,
        place: &Place,
        tracker: &mut SyntaxTracker,
    ) -> Result<Option<Bytes>, SwapRefusal> {
        if !scanned.matches.iter().any(|found| self.may_swap(found.tag, place)) {
            tracker.advance(&scanned.text);
            return Ok(None);
        }
        let mut output = Vec::with_capacity(scanned.text.len());
        for Part { text, tag } in scanned.parts() {
            match tag.filter(|&index| self.may_swap(index, place)) {
                Some(index) => {
                    let replacement = self.replacement(index, text, tracker).map_err(|cause| {
                        SwapRefusal::UnsafePosition { name: self.name(index).clone(), cause }
                    })?;
                    output.extend(replacement.as_bytes());
                }
                None => output.extend(text),
            }
            tracker.advance(text);
            if output.len() > scanned.text.len() + MAX_GROWTH_BYTES {
                return Err(SwapRefusal::TooLong);
            }
        }
        Ok(Some(output.into()))
    }

    /// Returns the secret's value, escaped for where `placeholder` is, or a marker in a dry run.
    fn replacement(
        &self,
        index: usize,
        placeholder: &[u8],
        tracker: &SyntaxTracker,
    ) -> Result<Zeroizing<String>, UnsafePosition> {
        let syntax = tracker.syntax_for(placeholder)?;
        let acquired = self.acquired.get(&index);
        if syntax == Syntax::Cookie {
            // A dry run looks at the current value, so that this refusal costs no use.
            let value =
                acquired.cloned().unwrap_or_else(|| self.vault.secrets[index].current_value());
            if value.expose().contains(';') {
                return Err(UnsafePosition::SplitsCookie);
            }
        }
        Ok(self.value_or_marker(index, syntax))
    }

    pub(super) fn value_or_marker(&self, index: usize, syntax: Syntax) -> Zeroizing<String> {
        match self.acquired.get(&index) {
            Some(value) => syntax.escape(value.expose()),
            None => format!("[secret:{}]", self.name(index)).into(),
        }
    }

    /// Swaps in a complete text. Returns `None` if it has no placeholder to swap.
    fn swap_text(
        &mut self,
        text: &[u8],
        place: &Place,
        syntax: Syntax,
    ) -> Result<Option<Bytes>, SwapRefusal> {
        // Most texts have no placeholder, and this test saves copying them.
        if self.placeholders.find(text).is_none() {
            return Ok(None);
        }
        let scanned = Scanned::whole(&self.placeholders, text);
        self.note_placeholders(&scanned, place);
        self.swap_scanned(&scanned, place, &mut SyntaxTracker::new(syntax))
    }

    /// Swaps inside Basic credentials, and returns the header's new value.
    fn swap_basic(
        &mut self,
        credentials: &BasicCredentials<'_>,
        place: &Place,
    ) -> Result<Option<Bytes>, SwapRefusal> {
        let Some(swapped) = self.swap_text(&credentials.decoded, place, Syntax::Text)? else {
            return Ok(None);
        };
        if self.wants_secrets() {
            // This is a dry run, whose markers a rehearsal shows. Keep them readable.
            return Ok(Some([b"Basic base64(", &swapped[..], b")"].concat().into()));
        }
        // For `https://$TOKEN@host`, a client takes a colon of the placeholder for the separator,
        // and adds none. The value may have no colon, so put the separator back.
        let colon: &[u8] = if swapped.contains(&b':') { b"" } else { b":" };
        let encoded = BASE64.encode([&swapped, colon].concat());
        let header = format!("Basic {encoded}");
        if credentials.decoded.len() <= MAX_RESTORED_BASIC_LEN && self.derived.is_empty() {
            self.derived
                .push(Derived { sent: encoded.into(), original: credentials.encoded.into() });
        }
        Ok(Some(header.into()))
    }
}
