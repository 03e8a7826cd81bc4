//! Puts values in the place of a request's placeholders, where their specs allow it.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri};
use netpolicy::Refusal;
use zeroize::Zeroizing;

use crate::filter::BodySwapper;
use crate::stream::{Part, Settled};
use crate::syntax::{Context, Syntax};
use crate::{Call, Filter, Place, exclusive};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// A short placeholder, repeated, could otherwise stand for gigabytes of a long value.
const MOST_GROWTH: usize = 1 << 20;
/// Basic credentials up to this size come back in a response as they were sent. In longer ones only
/// the value is replaced, as the sender could make them slow to search for.
const LONGEST_RESTORED: usize = 128;
/// A body that one of these describes must arrive as it is, and is not searched.
const SEALS: [&str; 5] =
    ["content-encoding", "content-digest", "content-md5", "digest", "x-amz-content-sha256"];

/// What a call needs of its request's body before the head can be sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    /// A short body is best had whole, so that its refusal sends nothing.
    WholeIfShort,
    /// It may hold a scrubbed response, and none of it may be sent before that is known.
    WholeToCheck,
    /// Swapping may change its length, and the head must give the new one.
    NewLength,
    /// Its hash is part of a signature.
    Whole,
    /// It is signed in chunks of up to 1 MB, each of which is held whole.
    Chunks,
}

impl Call {
    pub fn need(&self, head: &Parts) -> Need {
        if let Some(need) = self.need_for_signing(head) {
            need
        } else if self.body_syntax(head).is_some() {
            Need::NewLength
        } else {
            self.need_for_write_back()
        }
    }

    /// Looks at the credentials of a request that is still as its client made it.
    pub fn examine(
        &mut self,
        head: &Parts,
        authority: &str,
        body: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        self.identify_signer(head, authority, body)?;
        if self.is_exclusive() { exclusive::check(self, head) } else { Ok(()) }
    }

    /// Makes the request the one to send, and notes each secret that it lacks for that. After a
    /// refusal, the request may hold values and must be dropped.
    pub fn rewrite(
        &mut self,
        head: &mut Parts,
        authority: &str,
        body: &mut Option<Bytes>,
    ) -> Result<(), Refusal> {
        self.derived.clear();
        match (body, self.body_syntax(head)) {
            (Some(bytes), Some(syntax)) => {
                if let Some(swapped) = self.swap(bytes, &Place::Body, syntax)? {
                    head.headers.insert(CONTENT_LENGTH, swapped.len().into());
                    *bytes = swapped;
                }
            }
            (Some(bytes), None) => {
                let found = Settled::whole(&self.placeholders, bytes).found;
                self.left.extend(found.iter().map(|found| found.tag));
            }
            (None, _) => {}
        }
        for (name, value) in &mut head.headers {
            if let Some(swapped) = self.swap_header(name, value)? {
                *value = HeaderValue::from_maybe_shared(swapped).map_err(unusable)?;
                value.set_sensitive(true);
            }
        }
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        let new_path = self.swap(path.as_bytes(), &Place::Path, Syntax::Segment)?;
        let new_query = self.swap(query.as_bytes(), &Place::Query, Syntax::Parameter)?;
        if new_path.is_some() || new_query.is_some() {
            let parts = [
                new_path.as_deref().unwrap_or(path.as_bytes()),
                head.uri.query().map_or(b"", |_| b"?"),
                new_query.as_deref().unwrap_or(query.as_bytes()),
            ];
            head.uri = Uri::try_from(parts.concat()).map_err(unusable)?;
        }
        self.sign(head, authority)
    }

    /// What a body that was not had whole must pass through. It keeps a length that the head gives.
    pub fn body_filter(&self, head: &Parts) -> Option<Box<dyn Filter>> {
        let Some(syntax) = self.body_syntax(head) else { return self.chunk_signer() };
        let mut swapper = BodySwapper::new(Place::Body, syntax);
        swapper.keeps_length = head.headers.contains_key(CONTENT_LENGTH);
        Some(Box::new(swapper))
    }

    pub(crate) fn note(&mut self, settled: &Settled, place: &Place) {
        for found in &settled.found {
            match self.may_swap(found.tag, place) {
                true => self.want(found.tag, place),
                false => drop(self.left.insert(found.tag)),
            }
        }
    }

    /// The text with its placeholders swapped, if any was.
    pub(crate) fn fill(
        &self,
        settled: &Settled,
        place: &Place,
        context: &mut Context,
    ) -> Result<Option<Bytes>, Refusal> {
        if !settled.found.iter().any(|found| self.may_swap(found.tag, place)) {
            context.read(&settled.text);
            return Ok(None);
        }
        let mut output = Vec::with_capacity(settled.text.len());
        for Part { text, tag } in settled.parts() {
            match tag.filter(|&index| self.may_swap(index, place)) {
                Some(index) => {
                    output.extend(self.spell(index, context.syntax_for(text))?.as_bytes())
                }
                None => output.extend(text),
            }
            context.read(text);
            if output.len() > settled.text.len() + MOST_GROWTH {
                return Err(unusable(()));
            }
        }
        Ok(Some(output.into()))
    }

    fn spell(
        &self,
        index: usize,
        syntax: Result<Syntax, &str>,
    ) -> Result<Zeroizing<String>, Refusal> {
        let name = self.name(index);
        let refuse =
            |why| Refusal::new(format!("the placeholder of {name} cannot be swapped: {why}"));
        let syntax = syntax.map_err(refuse)?;
        let drawn = self.drawn.get(&index);
        let expected = || drawn.cloned().or(self.vault.secrets[index].values().pop());
        if syntax == Syntax::Cookie && expected().is_some_and(|value| value.expose().contains(';'))
        {
            return Err(refuse("its value would not stay one cookie"));
        }
        Ok(drawn.map_or_else(
            || format!("[secret:{name}]").into(),
            |value| syntax.escape(value.expose()),
        ))
    }

    fn swap(
        &mut self,
        text: &[u8],
        place: &Place,
        syntax: Syntax,
    ) -> Result<Option<Bytes>, Refusal> {
        if self.placeholders.find(text, 0..text.len()).is_none() {
            return Ok(None);
        }
        let settled = Settled::whole(&self.placeholders, text);
        self.note(&settled, place);
        self.fill(&settled, place, &mut Context::new(syntax))
    }

    fn swap_header(
        &mut self,
        name: &HeaderName,
        value: &HeaderValue,
    ) -> Result<Option<Bytes>, Refusal> {
        let place = Place::Header(name.clone());
        let Some((original, credentials)) = (name == AUTHORIZATION).then(|| basic(value)).flatten()
        else {
            let syntax = if name == COOKIE { Syntax::Cookie } else { Syntax::Text };
            return self.swap(value.as_bytes(), &place, syntax);
        };
        let Some(swapped) = self.swap(&credentials, &place, Syntax::Text)? else { return Ok(None) };
        if self.wants() {
            return Ok(Some([b"Basic base64(", &swapped[..], b")"].concat().into()));
        }
        // In https://$TOKEN@host, the client took the placeholder's own colon for the separator.
        let colon: &[u8] = if swapped.contains(&b':') { b"" } else { b":" };
        let encoded = BASE64.encode([&swapped, colon].concat());
        let header = format!("Basic {encoded}");
        if credentials.len() <= LONGEST_RESTORED && self.derived.is_empty() {
            self.derived.push((encoded.into(), original.to_owned()));
        }
        Ok(Some(header.into()))
    }

    /// The syntax of the body, if placeholders are to be swapped in it.
    pub(crate) fn body_syntax(&self, head: &Parts) -> Option<Syntax> {
        let is_sealed = || SEALS.iter().any(|name| head.headers.contains_key(*name));
        if !self.swaps_in(&Place::Body) || is_sealed() || self.signer.is_some() {
            return None;
        }
        Syntax::of_body(head.headers.get(CONTENT_TYPE).map_or(Ok(""), HeaderValue::to_str).ok()?)
    }
}

/// Basic credentials, encoded and decoded.
pub(crate) fn basic(header: &HeaderValue) -> Option<(&str, Vec<u8>)> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    let encoded = scheme.eq_ignore_ascii_case("basic").then_some(encoded.trim())?;
    Some((encoded, BASE64.decode(encoded).ok()?))
}

pub(crate) fn unusable<E>(_: E) -> Refusal {
    Refusal::new("the request is too long once its placeholders are swapped")
}
