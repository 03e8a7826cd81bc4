//! Finds the placeholder that has signed a request, and signs the request again with the value.

use http::request::Parts;
use jiff::fmt::strtime;
use jiff::{SignedDuration, Timestamp};

use super::canonical::{ALGORITHM, Style, hmac_hex, sha256_hex};
use super::chunks::{ChunkSigner, is_signed_in_chunks};
use super::refusal::{SignatureFault, SigningRefusal};
use super::request::SignedRequest;
use crate::vault::Derived;
use crate::{Name, Value};

/// As far as AWS lets a clock be ahead. A signature for a later time would outlast a revocation.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);
/// Each name costs a pass over that header's values. So the names are limited, and may not repeat.
const MAX_SIGNED_HEADERS: usize = 200;

/// How a request was signed with a placeholder, which is all that it takes to sign it again.
#[derive(Clone)]
pub(crate) struct Signer {
    /// The index in the vault of the secret whose placeholder signed.
    pub secret: usize,
    /// Set by [`Signer::sign`] if the body comes in signed chunks.
    pub chunk_signer: Option<ChunkSigner>,
    /// The [`SignedRequest::identity`] of the signature that was checked.
    checked: String,
    style: Style,
    /// The text that stands for the body in the signature.
    payload: String,
}

impl Signer {
    /// Tries each placeholder as the secret key, in each style. `placeholders` gives each with its
    /// secret's index. Returns `None` if none of them has made the request's signature.
    pub fn identify<'a>(
        signed: &SignedRequest,
        head: &Parts,
        authority: &str,
        body: Option<&[u8]>,
        placeholders: impl Iterator<Item = (usize, &'a str)>,
    ) -> Result<Option<Self>, SignatureFault> {
        let names = || signed.headers.split(';');
        if names().count() > MAX_SIGNED_HEADERS || !names().is_sorted_by(|left, right| left < right)
        {
            return Err(SignatureFault::BadHeaderList);
        }
        let payload =
            signed.declared_payload(head).unwrap_or_else(|| sha256_hex(body.unwrap_or_default()));
        let keys: Vec<_> =
            placeholders.map(|(index, text)| (index, signed.signing_key(text))).collect();
        for style in signed.styles() {
            let text = signed.string_to_sign(head, authority, &payload, style);
            let mut keys = keys.iter();
            if let Some(&(secret, _)) =
                keys.find(|(_, key)| hmac_hex(key, &text) == signed.signature)
            {
                let checked = signed.identity();
                return Ok(Some(Self { secret, chunk_signer: None, checked, style, payload }));
            }
        }
        Ok(None)
    }

    /// Explains why [`Signer::identify`] found nothing, for a request whose key ID is a
    /// placeholder.
    pub fn why_unidentified(signed: &SignedRequest) -> SignatureFault {
        match &*signed.algorithm {
            ALGORITHM => SignatureFault::UnknownKey,
            _ => SignatureFault::UnsupportedAlgorithm,
        }
    }

    /// Checks that a real signature for this request would be safe to give out.
    pub fn check(&self, signed: &SignedRequest) -> Result<(), SignatureFault> {
        let time = strtime::parse("%Y%m%dT%H%M%S%z", signed.time.replace('Z', "+0000"));
        let time = time.and_then(|time| time.to_timestamp());
        if !time.is_ok_and(|time| time.duration_since(Timestamp::now()) <= MAX_CLOCK_SKEW) {
            Err(SignatureFault::BadDate)
        } else if !signed.headers.split(';').any(|name| name == "host") {
            Err(SignatureFault::HostNotSigned)
        } else if self.payload.starts_with("STREAMING-AWS4") && !is_signed_in_chunks(&self.payload)
        {
            Err(SignatureFault::EventStream)
        } else {
            Ok(())
        }
    }

    /// Replaces the request's signature with one made with `value`.
    ///
    /// Returns both signatures, for scrubbing. If the host repeated the real signature to the
    /// client, the client could send the request again from anywhere.
    pub fn sign(
        &mut self,
        head: &mut Parts,
        authority: &str,
        value: &Value,
    ) -> Result<Derived, SigningRefusal> {
        let mut signed = self.parse_again(head)?;
        let key = signed.signing_key(value.expose());
        let text = signed.string_to_sign(head, authority, &self.payload, self.style);
        let signature = hmac_hex(&key, &text);
        let original = std::mem::replace(&mut signed.signature, signature.clone());
        signed.write(head)?;
        self.chunk_signer =
            is_signed_in_chunks(&self.payload).then(|| ChunkSigner::new(key, &signed));
        Ok(Derived { sent: signature.into(), original })
    }

    /// For a dry run: replaces the request's signature with the marker `[signature:NAME]`.
    pub fn mark(&self, head: &mut Parts, name: &Name) -> Result<(), SigningRefusal> {
        let mut signed = self.parse_again(head)?;
        signed.signature = format!("[signature:{name}]");
        signed.write(head)
    }

    /// Reads the signature from a request that the proxy has changed since it was checked. The
    /// proxy removes hop-by-hop headers, so those are taken off the list of signed headers.
    fn parse_again(&self, head: &mut Parts) -> Result<SignedRequest, SigningRefusal> {
        let signed = SignedRequest::parse(head).filter(|signed| signed.identity() == self.checked);
        let mut signed = signed.ok_or(SigningRefusal::SignatureChanged)?;
        let is_present = |name: &&str| *name == "host" || head.headers.contains_key(*name);
        let present = signed.headers.split(';').filter(is_present).collect::<Vec<_>>().join(";");
        if present != signed.headers {
            signed.headers = present;
            // In a presigned URL the list is part of the query, which is about to be signed.
            signed.write(head)?;
        }
        Ok(signed)
    }
}
